#include "plait/codegen/accesses.h"

#include <string>
#include <utility>

#include "plait/graph/element.h"
#include "plait/graph/op.h"

namespace plait::codegen {
namespace {

using loops::Register;

class DiscardingEmitter : public loops::Emitter {
 public:
  using Emitter::Emitter;
  Register emit(loops::Instruction instruction) override { return instruction.result; }
};

class Recorder : public Element {
 public:
  using Element::Element;

  std::vector<Access> take() { return std::move(accesses_); }

  loops::Emitter& emitter() override { return emitter_; }

  Register load(size_t operand, const Index& index) override {
    Access& access = accesses_.emplace_back(context_);
    access.operand = operand;
    access.index = index;
    return emitter_.new_register(node().inputs[operand]->dtype().arithmetic());
  }

  Register reduce(loops::ScalarOp /*op*/, DType /*dtype*/, const Shape& extents,
                  const std::function<Register(const Index&)>& term) override {
    const Index index = index_over(extents, new_name() + '_');
    Access inner = context_;
    for (const Dim& variable : index) {
      if (!variable.is_static()) inner.loops.push_back(variable);
    }
    return within(std::move(inner), [&] { return term(index); });
  }

  Register when(Register /*condition*/, const std::function<Register()>& value,
                Register /*otherwise*/) override {
    return within({0, {}, context_.loops, true, true}, value);
  }

  Register with_index(Register /*index*/, const Dim& extent,
                      const std::function<Register(const Dim&)>& value) override {
    return within({0, {}, context_.loops, context_.conditional, true},
                  [&] { return value(Dim::index(new_name(), extent)); });
  }

 private:
  std::string new_name() {
    return 'r' + std::to_string(node().id) + '_' + std::to_string(names_++);
  }

  Register within(Access context, const std::function<Register()>& body) {
    std::swap(context, context_);
    const Register result = body();
    context_ = std::move(context);
    return result;
  }

  loops::Kernel kernel_;
  DiscardingEmitter emitter_{kernel_};
  Access context_{};
  std::vector<Access> accesses_;
  int names_ = 0;
};

}  // namespace

std::vector<Access> accesses_of(const Node& node, const Index& index) {
  Recorder recorder(node, index);
  node.op->element_rule()(recorder);
  return recorder.take();
}

}  // namespace plait::codegen

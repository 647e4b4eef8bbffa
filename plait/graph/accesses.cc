#include "plait/graph/accesses.h"

#include <algorithm>
#include <string>
#include <utility>

#include "plait/graph/element.h"
#include "plait/graph/op.h"

namespace plait {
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
    Register result;
    loop(extents, [&](const Index& index) { result = term(index); });
    return result;
  }

  Register when(Register condition, const std::function<Register()>& value,
                Register otherwise) override {
    only_if(condition, [&] { value(); });
    return otherwise;
  }

  Register with_start(Register start, const Dim& size, const Dim& extent,
                      const std::function<Register(const Dim&)>& value) override {
    Register result;
    within({0, {}, context_.loops, context_.conditional, true, context_.share},
           [&] { result = value(bind(start, max(extent - size + 1, 0))); });
    return result;
  }

  int result_buffer(size_t result) override { return scratch(node().outputs[result]->dtype(), 0); }

  int scratch(DType dtype, const Dim& elements) override {
    kernel_.buffers.push_back({loops::Buffer::Role::kScratch, dtype, elements});
    return static_cast<int>(kernel_.buffers.size()) - 1;
  }

  void loop(const Shape& extents, const std::function<void(const Index&)>& body) override {
    const Index index = index_over(extents, new_name() + '_');
    Access inner = context_;
    for (const Dim& variable : index) {
      if (!variable.is_static()) inner.loops.push_back(variable);
    }
    within(std::move(inner), [&] { body(index); });
  }

  void loop_over(const Range& range, const std::function<void(const Dim&)>& body) override {
    if (range.extent == 0) return;
    const Dim variable = Dim::index(new_name(), range.extent);
    Access inner = context_;
    inner.loops.push_back(variable);
    inner.share *= std::min(1.0, range.typical.estimate() / std::max(range.extent.estimate(), 1.0));
    within(std::move(inner), [&] { body(variable); });
  }

  void only_if(Register /*condition*/, const std::function<void()>& body) override {
    within({0, {}, context_.loops, true, true, context_.share}, body);
  }

  void at(Register position, const Dim& extent,
          const std::function<void(const Dim&)>& body) override {
    only_if(position, [&] { body(bind(position, extent)); });
  }

  Dim bind(Register /*position*/, const Dim& extent) override {
    return Dim::index(new_name(), extent);
  }

 private:
  std::string new_name() {
    return 'r' + std::to_string(node().id) + '_' + std::to_string(names_++);
  }

  void within(Access context, const std::function<void()>& body) {
    std::swap(context, context_);
    body();
    context_ = std::move(context);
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

}  // namespace plait

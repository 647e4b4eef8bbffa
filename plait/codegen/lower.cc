#include "plait/codegen/lower.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "plait/codegen/nest_emitter.h"
#include "plait/graph/element.h"
#include "plait/graph/op.h"
#include "plait/graph/updates.h"

namespace plait::codegen {
namespace {

using loops::Buffer;
using loops::Register;
using loops::ScalarOp;
using Loop = NestEmitter::Loop;

// Whether 0 <= `position` < `limit`.
Register is_below(loops::Emitter& out, Register position, Register limit) {
  return out.apply(ScalarOp::kLess,
                   {out.cast(position, DType::kUInt64), out.cast(limit, DType::kUInt64)});
}

class Lowering {
 public:
  Lowering(const Graph& region, const Nest& nest, loops::Kernel& kernel)
      : nest_(nest), out_(kernel), buffers_(region.values().size(), -1) {
    for (const Value* input : region.inputs()) {
      buffers_[input->id] = add_buffer(Buffer::Role::kInput, input->dtype(), input->shape());
    }
    const Node& root = region.nodes().back();
    const Value& result = *root.output();
    for (const Value* output : root.outputs)
      buffers_[output->id] = add_buffer(Buffer::Role::kOutput, output->dtype(), output->shape());
    const Domain domain = root.op->domain(root);
    const auto turn = [&](const Index& in_order) {
      const Index index = turn_ = in_order.select(inverse_permutation(nest.order));
      const Register element = compute(result, index);
      if (!root.op->is_procedure())
        out_.store(buffer_of(result), flatten_index(index, result.shape()),
                   out_.cast(element, result.dtype()));
    };
    const Ints ordered = Shape(inverse_permutation(nest.order)).select(domain.ordered_axes).sizes();
    out_.loop(domain.extents.select(nest.order), Loop::kResult, turn, ordered);
    out_.finish();
  }

  NestEmitter& out() { return out_; }
  int buffer_of(const Value& result) const { return buffers_[result.id]; }

  // The domain's axes in the order in which the stores walk memory, if that is plain.
  std::optional<Ints> order_of_stores() {
    std::optional<Shape> strides;
    loops::walk(out_.kernel().body, [&](const loops::Instruction& instruction) {
      if (instruction.opcode == loops::Opcode::kStore)
        strides = affine_strides(instruction.index, turn_);
    });
    // Along an axis that an index from data picks, the stride seems to be 0.
    if (!strides || std::ranges::count(*strides, Dim(0)) != std::ranges::count(turn_, Dim(0)))
      return std::nullopt;
    const auto stride = [&](int64_t axis) { return std::abs((*strides)[axis].estimate()); };
    Ints order = nest_.order;
    std::ranges::stable_sort(order, std::greater(), stride);
    return order;
  }

  int add_buffer(Buffer::Role role, DType dtype, const Shape& shape) {
    out_.kernel().buffers.push_back({role, dtype, shape.numel()});
    return static_cast<int>(out_.kernel().buffers.size()) - 1;
  }

  // An index from data, once checked. Equal checks give one variable, so that a load and a store
  // through the same index are seen to have one address.
  struct Checked {
    int source;  // The register.
    Dim size, extent;
    Register given, valid;
    Dim variable;
  };

  Checked check(Register start, const Dim& size, const Dim& extent) {
    for (const Checked& known : checked_) {
      if (known.source == start.id && known.size == size && known.extent == extent) return known;
    }
    if (const std::optional<NestEmitter::Check> earlier = out_.check_of(start);
        earlier && size == 1 && provably_at_most(earlier->extent, extent)) {
      // Selected again, which spares widening the id twice.
      const Register given =
          out_.cast(out_.select(earlier->valid, earlier->value, out_.constant(0, earlier->value)),
                    DType::kInt64);
      const Register any = out_.apply(ScalarOp::kLessEqual, {out_.index(1), out_.index(extent)});
      return checked_.emplace_back(start.id, size, extent, given, any, out_.bind(given, extent));
    }
    const Register bounded =
        start.dtype == DType::kUInt64
            ? out_.apply(ScalarOp::kMin, {start, out_.constant(INT64_MAX, start)})
            : start;
    const Register given = out_.cast(bounded, DType::kInt64);
    const Register zero = out_.constant(0, given);
    const Register position =
        out_.select(out_.apply(ScalarOp::kLess, {given, zero}),
                    out_.apply(ScalarOp::kAdd, {given, out_.index(extent)}), given);
    const Dim count = max(extent - size + 1, 0);
    const Register valid = is_below(out_, position, out_.index(count));
    // After a fault the result is unspecified, so element 0 will do, if there is one.
    return checked_.emplace_back(start.id, size, extent, given, valid,
                                 out_.bind(out_.select(valid, position, zero), count));
  }

  // Whether each index from data that `index` holds is in range. Undefined if it holds none.
  Register validity_of(const Dim& index) {
    Register all;
    for (const Checked& known : checked_) {
      if (known.variable.is_static() || !index.contains(known.variable)) continue;
      all = all.defined() ? out_.apply(ScalarOp::kAnd, {all, known.valid}) : known.valid;
    }
    return all;
  }

  Register evaluate(const Value& value, const Index& index) {
    const DType dtype = value.dtype().arithmetic();
    // Only dead code asks for an element of an empty tensor.
    if (value.shape().numel() == 0) return out_.constant(0, dtype);
    if (value.is_constant())
      return out_.once(value.id, {}, [&] { return out_.constant(value.data.item(), dtype); });
    if (value.kind == Value::Kind::kInput) {
      const Dim address = flatten_index(index, value.shape());
      return out_.once(value.id, {address}, [&] { return load(buffers_[value.id], address); });
    }
    const auto staged = nest_.staged.find(value.producer->id);
    return out_.once(value.id, index, [&] {
      return staged == nest_.staged.end() ? compute(value, index)
                                          : load_staged(value, index, staged->second);
    });
  }

 private:
  Register compute(const Value& value, const Index& index);

  // An address that is really needed is always in range, so a test changes no result.
  Register load(int buffer, const Dim& address) {
    const Dim elements = out_.kernel().buffers[buffer].elements;
    const DType dtype = out_.kernel().buffers[buffer].dtype.arithmetic();
    const auto plain = [&] { return out_.cast(out_.load(buffer, address), dtype); };
    if (!out_.is_speculating() ||
        (provably_at_most(0, address) && provably_at_most(address + 1, elements)))
      return plain();
    const Register result = out_.local(out_.constant(0, dtype));
    out_.when(is_below(out_, out_.index(address), out_.index(elements)),
              [&] { out_.assign(result, plain()); });
    return out_.read(result);
  }

  Register load_staged(const Value& value, const Index& index, int row_axes) {
    const Index row = index.slice(0, row_axes);
    const Shape extents = value.shape().slice(row_axes, index.rank());
    int& buffer = buffers_[value.id];
    if (buffer < 0)
      buffer = add_buffer(Buffer::Role::kScratch, value.dtype().arithmetic(), extents);
    out_.once(~value.id, row, [&] {
      out_.loop(extents, Loop::kParallel, [&](const Index& inner) {
        out_.store(buffer, flatten_index(inner, extents), compute(value, row.append(inner)));
      });
      return Register();
    });
    return load(buffer, flatten_index(index.slice(row_axes, index.rank()), extents));
  }

  const Nest& nest_;
  NestEmitter out_;
  std::vector<int>
      buffers_;  // By value: an input's or a result's buffer, or a staged value's scratch.
  Index turn_;   // The variables over the domain.
  std::vector<Checked> checked_;
};

class LoweredElement : public Element {
 public:
  LoweredElement(Lowering& lowering, const Node& node, const Index& index)
      : Element(node, index), lowering_(lowering), out_(lowering.out()) {}

  loops::Emitter& emitter() override { return out_; }

  Register load(size_t operand, const Index& index) override {
    return lowering_.evaluate(*node().inputs[operand], index);
  }

  Register reduce(ScalarOp op, DType dtype, const Shape& extents,
                  const std::function<Register(const Index&)>& term) override {
    const Register total = out_.local(out_.constant(loops::identity_of(op, dtype), dtype));
    out_.loop(extents, Loop::kSerial,
              [&](const Index& index) { out_.accumulate(op, total, term(index)); });
    return out_.read(total);
  }

  Register when(Register condition, const std::function<Register()>& value,
                Register otherwise) override {
    const Register result = out_.local(otherwise);
    out_.when(condition, [&] { out_.assign(result, value()); });
    return out_.read(result);
  }

  Register with_start(Register start, const Dim& size, const Dim& extent,
                      const std::function<Register(const Dim&)>& value) override {
    const Lowering::Checked checked = lowering_.check(start, size, extent);
    const Register limit = out_.index(extent);
    out_.emit({.opcode = loops::Opcode::kFault,
               .operands = {out_.apply(ScalarOp::kNot, {checked.valid}), checked.given, limit},
               .site = node().id});
    // A view has been required to fit.
    if (node().op->is_rearranging() || provably_at_most(size, extent))
      return value(checked.variable);
    Register inner;
    const Register result = when(
        out_.apply(ScalarOp::kLessEqual, {out_.index(size), limit}),
        [&] { return inner = value(checked.variable); }, out_.constant(0, dtype().arithmetic()));
    if (const std::optional<Dim> index = out_.index_in(inner);
        index && index->contains(checked.variable))
      out_.note_index(result, *index);
    return result;
  }

  int result_buffer(size_t result) override { return lowering_.buffer_of(*node().outputs[result]); }

  int scratch(DType dtype, const Dim& elements) override {
    return lowering_.add_buffer(Buffer::Role::kScratch, dtype, {elements});
  }

  void loop(const Shape& extents, const std::function<void(const Index&)>& body) override {
    out_.loop(extents, Loop::kSerial, body);
  }

  void loop_over(const Range& range, const std::function<void(const Dim&)>& body) override {
    out_.loop_between(range.begin, range.end, range.extent, range.typical, body);
  }

  void only_if(Register condition, const std::function<void()>& body) override {
    out_.when(condition, body);
  }

  void at(Register position, const Dim& extent,
          const std::function<void(const Dim&)>& body) override {
    // The compiler's own positions are in range wherever the indices that they hold are.
    const std::optional<Dim> index =
        node().op->is_internal() ? out_.index_in(position) : std::nullopt;
    if (!index || (index->is_static() &&
                   !(provably_at_most(0, *index) && provably_at_most(*index + 1, extent)))) {
      const Register within = is_below(out_, position, out_.index(extent));
      return out_.when(within, [&] { body(index ? *index : bind(position, extent)); });
    }
    const Register valid = lowering_.validity_of(*index);
    if (!valid.defined()) return body(*index);
    out_.when(valid, [&] { body(*index); });
  }

  Dim bind(Register position, const Dim& extent) override { return out_.bind(position, extent); }

 private:
  Lowering& lowering_;
  NestEmitter& out_;
};

Register Lowering::compute(const Value& value, const Index& index) {
  LoweredElement element(*this, *value.producer, index);
  return value.producer->op->element_rule()(element);
}

loops::Kernel with_own_loops(const Graph& region, loops::Kernel kernel) {
  const Node& node = region.nodes().back();
  for (const Value* input : region.inputs())
    kernel.buffers.push_back({Buffer::Role::kInput, input->dtype(), input->shape().numel()});
  std::vector<int> buffers;
  for (const Value* input : node.inputs) buffers.push_back(input->id);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (const int operand = overwritten_operand(node, i); operand >= 0)
      buffers[operand] = static_cast<int>(kernel.buffers.size());
    const Value& output = *node.outputs[i];
    kernel.buffers.push_back({Buffer::Role::kOutput, output.dtype(), output.shape().numel()});
  }
  node.op->loops_rule()(node, buffers, kernel);
  return kernel;
}

}  // namespace

loops::Kernel lower_region(const Graph& region, int size_count, const Nest& nest) {
  loops::Kernel kernel;
  kernel.size_count = size_count;
  if (region.nodes().back().op->loops_rule()) return with_own_loops(region, std::move(kernel));
  Lowering lowering(region, nest, kernel);
  // A write through a transposed view is better made in the order of the memory beneath it.
  const Node& root = region.nodes().back();
  const auto reduces = [](const Node& node) { return node.op->cost() == Cost::kReduction; };
  if (!root.op->is_procedure() || !root.op->is_overwriting() ||
      !root.op->domain(root).ordered_axes.empty() || !nest.staged.empty() ||
      std::ranges::any_of(region.nodes(), reduces)) {
    return kernel;
  }
  const Ints order = lowering.order_of_stores().value_or(nest.order);
  return order == nest.order ? kernel : lower_region(region, size_count, {order, {}});
}

}  // namespace plait::codegen

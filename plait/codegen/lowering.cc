#include "plait/codegen/lowering.h"

#include <optional>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/graph/element.h"
#include "plait/graph/op.h"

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

}  // namespace

std::vector<int> add_input_buffers(loops::Kernel& kernel, const Graph& region) {
  std::vector<int> buffers(region.values().size(), -1);
  for (const Value* input : region.inputs())
    buffers[input->id] =
        add_buffer(kernel, {Buffer::Role::kInput, input->dtype(), input->shape().numel()});
  return buffers;
}

void add_output_buffers(loops::Kernel& kernel, const Graph& region, std::vector<int>& buffers) {
  for (const Value* output : region.nodes().back().outputs)
    buffers[output->id] =
        add_buffer(kernel, {Buffer::Role::kOutput, output->dtype(), output->shape().numel()});
}

class Lowering::Rule : public Element {
 public:
  Rule(Lowering& lowering, const Node& node, const Index& index)
      : Element(node, index), lowering_(lowering), out_(lowering.out_) {}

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

  int result_buffer(size_t result) override {
    return lowering_.buffers_[node().outputs[result]->id];
  }

  int scratch(DType dtype, const Dim& elements) override {
    return lowering_.add_scratch(dtype, elements);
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

Register Lowering::evaluate(const Value& value, const Index& index) {
  const DType dtype = value.dtype().arithmetic();
  // Only dead code asks for an element of an empty tensor.
  if (value.shape().numel() == 0) return out_.constant(0, dtype);
  if (value.is_constant())
    return out_.once(value.id, {}, [&] { return out_.constant(value.data.item(), dtype); });
  if (value.kind == Value::Kind::kInput) {
    const Dim address = flatten_index(index, value.shape());
    return out_.once(value.id, {address}, [&] { return load(buffers_[value.id], address); });
  }
  if (&value == supplied_) return out_.once(value.id, index, supplier_);
  const auto staged = staged_.find(value.producer->id);
  return out_.once(value.id, index, [&] {
    return staged == staged_.end() ? compute(value, index)
                                   : load_staged(value, index, staged->second);
  });
}

void Lowering::store(const Node& root, const Index& index) {
  const Value& result = *root.output();
  const Register element = &result == supplied_ ? supplier_() : compute(result, index);
  if (!root.op->is_procedure())
    out_.store(buffers_[result.id], flatten_index(index, result.shape()),
               out_.cast(element, result.dtype()));
}

void Lowering::supply(const Value& value, std::function<Register()> element) {
  supplied_ = &value;
  supplier_ = std::move(element);
}

Lowering::Checked Lowering::check(Register start, const Dim& size, const Dim& extent) {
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

Register Lowering::validity_of(const Dim& index) {
  Register all;
  for (const Checked& known : checked_) {
    if (known.variable.is_static() || !index.contains(known.variable)) continue;
    all = all.defined() ? out_.apply(ScalarOp::kAnd, {all, known.valid}) : known.valid;
  }
  return all;
}

Register Lowering::compute(const Value& value, const Index& index) {
  Rule element(*this, *value.producer, index);
  return value.producer->op->element_rule()(element);
}

// An address that is really needed is always in range, so a test changes no result.
Register Lowering::load(int buffer, const Dim& address) {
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

Register Lowering::load_staged(const Value& value, const Index& index, int row_axes) {
  const Index row = index.slice(0, row_axes);
  const Shape extents = value.shape().slice(row_axes, index.rank());
  int& buffer = buffers_[value.id];
  if (buffer < 0) buffer = add_scratch(value.dtype().arithmetic(), extents.numel());
  out_.once(~value.id, row, [&] {
    out_.loop(extents, Loop::kParallel, [&](const Index& inner) {
      out_.store(buffer, flatten_index(inner, extents), compute(value, row.append(inner)));
    });
    return Register();
  });
  return load(buffer, flatten_index(index.slice(row_axes, index.rank()), extents));
}

int Lowering::add_scratch(DType dtype, const Dim& elements) {
  return add_buffer(out_.kernel(), {Buffer::Role::kScratch, dtype, elements});
}

}  // namespace plait::codegen

// Joining, padding and masking.
#include <algorithm>

#include "plait/graph/element.h"
#include "plait/graph/layout.h"
#include "plait/graph/transfers.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

// Pieces that were cut from an axis add up to it again: max(n - 1, 0) + min(n, 1) is n. To see
// that, each minimum and maximum is written with min(d, 0), for the difference d of its operands.
Dim cancel_clamps(const Dim& total) {
  const Dim cancelled = total.substitute([](const Dim& dim) -> std::optional<Dim> {
    const Atom& atom = *dim.atom();
    if (atom.kind != Atom::Kind::kMin && atom.kind != Atom::Kind::kMax) return dim;
    const bool rising = (atom.left - atom.right).terms().front().coefficient > 0;
    const Dim& a = rising ? atom.left : atom.right;
    const Dim& b = rising ? atom.right : atom.left;
    const Dim shortfall = plait::min(a - b, 0);
    return atom.kind == Atom::Kind::kMin ? b + shortfall : a - shortfall;
  });
  return cancelled.weight() < total.weight() ? cancelled : total;
}

TensorType infer_concat(Call& call) {
  const int64_t axis = call.axis();
  Shape shape = call.shape(0);
  for (size_t i = 1; i < call.count(); ++i) {
    call.check(call.rank(i) == call.rank(0), "the ranks differ");
    for (int other = 0; other < shape.rank(); ++other) {
      const Dim& dim = call.shape(i)[other];
      if (other == axis) {
        shape[other] += dim;
      } else if (dim != shape[other]) {
        call.require_equal(
            shape[other], dim,
            cat("the sizes ", shape[other], " and ", dim, " on axis ", other, " differ"));
        if (dim.is_static()) shape[other] = dim;
      }
    }
  }
  return {call.common_dtype(), shape.with(axis, cancel_clamps(shape[axis]))};
}

loops::Register joined_element(Element& e) {
  const auto axis = e.get<int64_t>("axis");
  loops::Register result = e.emitter().constant(0, e.dtype().arithmetic());
  Dim position = e.index()[axis];
  for (size_t i = 0; i < e.count(); ++i) {
    result = e.when_within(
        {position}, {e.shape(i)[axis]}, [&] { return e.load(i, e.index().with(axis, position)); },
        [&] { return result; });
    position -= e.shape(i)[axis];
  }
  return result;
}

TensorType infer_pad(Call& call) {
  const Shape& before = call.get<Shape>("before");
  const Shape& after = call.get<Shape>("after");
  Shape shape = call.shape(0);
  call.check(before.size() == shape.size() && after.size() == shape.size(),
             "before and after need an entry for each axis");
  call.check(call.rank(1) == 0, "the value must have rank 0");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    call.require_at_most(0, before[axis], "padding cannot be negative");
    call.require_at_most(0, after[axis], "padding cannot be negative");
    shape[axis] += before[axis] + after[axis];
  }
  return {call.common_dtype(), shape};
}

loops::Register padded_element(Element& e) {
  Index index = e.index();
  Ints padded;
  for (int axis = 0; axis < index.rank(); ++axis) {
    index[axis] -= e.get<Shape>("before")[axis];
    if (e.shape(0)[axis] != e.node().output()->shape()[axis]) padded.push_back(axis);
  }
  return e.when_within(
      index.select(padded), e.shape(0).select(padded), [&] { return e.load(0, index); },
      [&] { return e.load(1, {}); });
}

// How far each element of the last two axes lies to the right of the main diagonal.
Tensor diagonal_offsets(std::string_view function, const Operand& x) {
  if (x.rank() < 2) refuse(ErrorKind::kValue, function, "x needs at least two axes", x);
  return positions(x.shape(), x.rank() - 1) - positions(x.shape(), x.rank() - 2);
}

}  // namespace

static const OpDef& concat_op =
    define(OpDef("Concat", "Joins `tensors` along `axis`. Their other extents must be equal.")
               .operand("tensors", DTypes::kAny, OperandDef::Count::kVariadic)
               .attribute("axis", int64_t{0})
               .infer(infer_concat)
               .element(joined_element, Cost::kCheap)
               .rearranges());

// Outside a graph there is nothing to fuse with, and each new list of shapes would compile a
// kernel.
static Tensor concat_by_copying(const Operands& operands, int64_t axis, const std::string& device) {
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const Operand& operand : operands) types.push_back(operand.if_tensor()->type());
  Tensor result =
      Tensor::empty(std::move(infer(concat_op, types, {{"axis", axis}}).results[0]), device);
  const Shape& shape = result.shape();
  int64_t step = 1;
  for (int inner = shape.rank() - 1; inner > axis; --inner) step *= shape[inner].value();
  TensorData part = result.held();
  const DType dtype = result.dtype();
  part.shares_last_word = dtype.shares_words();
  for (size_t i = 0; i < operands.size(); ++i) {
    part.type = std::move(types[i]);
    if (axis > 0) part.layout = Layout::strided(part.type.shape, shape.strides().sizes());
    if (part.type.shape.numel() != 0) copy_elements(operands[i].if_tensor()->held(), part);
    const int64_t next = part.first + part.type.shape[axis].value() * step;
    part.origin += next / dtype.per_word() * dtype.word_bytes();
    part.first = next % dtype.per_word();
  }
  return result;
}

Tensor concat(const std::vector<Tensor>& tensors, int64_t axis) {
  if (tensors.empty()) fail(ErrorKind::kValue, "concat: needs at least one tensor");
  Operands operands;
  operands.reserve(tensors.size());
  for (const Tensor& tensor : tensors) operands.push_back(tensor);
  operands = promote("concat", std::move(operands), Promotion::kCommon);
  axis = normalize_axis("concat", axis, tensors.front());
  const bool at_once =
      GraphScope::current() == nullptr && std::ranges::all_of(tensors, &Tensor::has_data);
  return at_once ? concat_by_copying(operands, axis, device_of(concat_op, tensors))
                 : apply_op(concat_op, operands, {{"axis", axis}});
}

Tensor concat_(const std::vector<Tensor>& tensors, int64_t axis) {
  if (tensors.empty()) fail(ErrorKind::kValue, "concat_: needs at least one tensor");
  return apply_op(*concat_op.inplace(), {tensors.begin(), tensors.end()},
                  {{"axis", normalize_axis("concat_", axis, tensors.front())}});
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t axis) {
  if (tensors.empty()) fail(ErrorKind::kValue, "stack: needs at least one tensor");
  axis = normalize_axis("stack", axis, tensors.front(), tensors.front().rank() + 1);
  std::vector<Tensor> layers;
  layers.reserve(tensors.size());
  for (const Tensor& tensor : tensors) layers.push_back(unsqueeze(tensor, axis));
  return concat(layers, axis);
}

static const Function& concat_function =
    expose("concat", concat, concat_op.doc(), {"tensors", {"axis", int64_t{0}}});
static const Function& concat_twin_function =
    expose("concat_", concat_,
           "As `concat`, but the result is an alias of all of `tensors`, which share one dtype.",
           {"tensors", {"axis", int64_t{0}}});
static const Function& stack_function =
    expose("stack", stack, "Joins `tensors`, all of one shape, along a new axis.",
           {"tensors", {"axis", int64_t{0}}});

static const OpDef& pad_op = define(OpDef("Pad",
                                          "Surrounds `x` with `value`: `before[k]` elements at the "
                                          "start of each axis k, and `after[k]` at its end.")
                                        .operand("x")
                                        .operand("value")
                                        .attribute("before", AttributeKind::kShape)
                                        .attribute("after", AttributeKind::kShape)
                                        .infer(infer_pad)
                                        .element(padded_element, Cost::kFree));

Tensor pad(const Operand& x, const Shape& before, const Shape& after, const Operand& value) {
  return apply_op(pad_op, {x, with_dtype(value, x.dtype())},
                  {{"before", before}, {"after", after}});
}

static const Function& pad_function =
    expose("pad", pad, pad_op.doc(), {"x", "before", "after", {"value", Operand(0)}});

Tensor tril(const Operand& x, int64_t diagonal) {
  const CallSite site(x);
  return where(diagonal_offsets("tril", x) <= diagonal, x, false);
}

Tensor triu(const Operand& x, int64_t diagonal) {
  const CallSite site(x);
  return where(diagonal_offsets("triu", x) >= diagonal, x, false);
}

static const Function& tril_function =
    expose("tril", tril, "Zeroes what lies above `diagonal` in the last two axes.",
           {"x", {"diagonal", int64_t{0}}});
static const Function& triu_function =
    expose("triu", triu, "Zeroes what lies below `diagonal` in the last two axes.",
           {"x", {"diagonal", int64_t{0}}});

}  // namespace plait::ops

#include "plait/graph/updates.h"

#include <algorithm>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/element.h"
#include "plait/graph/inference.h"

namespace plait {
namespace {

using loops::Register;
using loops::ScalarOp;

const OpDef& positions_op = define(
    OpDef("Positions", "Each element's row-major position.")
        .internal()
        .attribute("shape", AttributeKind::kShape)
        .infer([](Call& call) { return TensorType{DType::kInt64, call.get<Shape>("shape")}; })
        .element(
            [](Element& e) {
              return e.emitter().index(flatten_index(e.index(), e.node().output()->shape()));
            },
            Cost::kFree));

TensorType infer_put(Call& call) {
  call.check(call.dtype(1) == DType::kInt64 && call.dtype(2) == call.dtype(0),
             "the positions must be int64, and the values have the dtype of x");
  call.require_broadcasts_to(call.shape(2), call.shape(1));
  return call.type(0);
}

void put_element(Element& e) {
  loops::Emitter& out = e.emitter();
  const Register position = e.load(1, e.index());
  Register value = e.load(2, broadcast_index(e.index(), e.shape(2), e.shape(1)));
  e.at(position, e.shape(0).numel(), [&](const Dim& address) {
    const int result = e.result_buffer();
    if (const std::optional<ScalarOp> op = combining_op(e.node().attributes))
      value = out.apply(*op, {out.cast(out.load(result, address), value.dtype), value});
    out.store(result, address, out.cast(value, e.dtype()));
  });
}

const OpDef& put_op = define(OpDef("Put", "`x` with `values` written at `positions`.")
                                 .internal()
                                 .operand("x")
                                 .operand("positions")
                                 .operand("values")
                                 .attribute("ordered_axes", Ints())
                                 .attribute("combine", std::string())
                                 .infer(infer_put)
                                 .overwrites()
                                 .procedure(
                                     [](const Node& node) {
                                       return Domain{node.inputs[1]->shape(),
                                                     node.attributes.get<Ints>("ordered_axes")};
                                     },
                                     put_element));

const OpDef& overwrite_op = define(
    OpDef("Overwrite", "`value`, in the memory of `x`.")
        .internal()
        .operand("x")
        .operand("value")
        .infer([](Call& call) {
          call.check(call.rank(0) == call.rank(1), "the ranks differ");
          for (int axis = 0; axis < call.rank(0); ++axis)
            call.require_equal(call.shape(0)[axis], call.shape(1)[axis], "the shapes differ");
          return TensorType{call.common_dtype(), call.shape(0)};
        })
        .overwrites()
        .element([](Element& e) { return e.load(1, e.index()); }, Cost::kCheap));

const OpDef& snapshot_op =
    define(OpDef("Snapshot", "A copy of `x` that a write forces.")
               .internal()
               .takes_packed()
               .operand("x")
               .attribute("reason", std::string())
               .infer([](Call& call) { return call.type(0); })
               .element([](Element& e) { return e.load(0, e.index()); }, Cost::kCheap));

const OpDef& blank_op =
    define(OpDef("Blank", "Memory with no contents.")
               .internal()
               .takes_packed()
               .attribute("shape", AttributeKind::kShape)
               .attribute("dtype", AttributeKind::kDType)
               .infer([](Call& call) {
                 return TensorType{call.get<DType>("dtype"), call.get<Shape>("shape")};
               })
               .procedure([](const Node& /*node*/) { return Domain{{0}}; }, [](Element& /*e*/) {}));

}  // namespace

Tensor positions_in(const Shape& shape) {
  return record(positions_op, {}, {{"shape", shape}}).front();
}

Tensor put(const Tensor& x, const Patch& patch) {
  const std::string combine(patch.combine ? name_of(*patch.combine) : "");
  return record(put_op, {x, patch.positions, patch.values},
                {{"ordered_axes", patch.ordered_axes}, {"combine", combine}})
      .front();
}

std::optional<ScalarOp> combining_op(const Attributes& put_attributes) {
  for (const ScalarOp op : {ScalarOp::kAdd, ScalarOp::kMul, ScalarOp::kMax, ScalarOp::kMin}) {
    if (name_of(op) == put_attributes.get<std::string>("combine")) return op;
  }
  return std::nullopt;
}

Tensor overwrite(const Tensor& x, const Tensor& value) {
  return record(overwrite_op, {x, value}).front();
}

Tensor snapshot(const Tensor& x, std::string reason) {
  return record(snapshot_op, {x}, {{"reason", std::move(reason)}}).front();
}

Tensor blank(const TensorType& type) {
  return record(blank_op, {}, {{"shape", type.shape}, {"dtype", type.dtype}}).front();
}

int overwritten_operand(const Node& node, size_t result) {
  if (node.op->taken_rule()) {
    const std::vector<size_t> taken = node.op->taken_rule()(node.attributes);
    return result < taken.size() ? static_cast<int>(taken[result]) : -1;
  }
  if (node.op->control() == Control::kNone) return node.op->is_overwriting() ? 0 : -1;
  // A body's inputs are its first values.
  const Value* target = bodies_of(node.attributes).back()->outputs()[result].target;
  return target == nullptr ? -1 : static_cast<int>(node.op->first_argument()) + target->id;
}

}  // namespace plait

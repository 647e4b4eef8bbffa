// Ops whose indices come from data. A negative one counts from the end; one out of range faults.
#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::ops {

static const OpDef& index_select_op = define(
    OpDef("IndexSelect",
          "Picks slices along `axis`, which the axes of `indices` replace. A negative index counts "
          "from the end.")
        .operand("x")
        .operand("indices", DTypes::kIntegers)
        .attribute("axis", int64_t{0})
        .infer([](Call& call) {
          const Shape& shape = call.shape(0);
          const int64_t axis = call.axis();
          return TensorType{call.dtype(0), shape.slice(0, axis)
                                               .append(call.shape(1))
                                               .append(shape.slice(axis + 1, shape.rank()))};
        })
        .element(
            [](Element& e) {
              const Index& index = e.index();
              const auto axis = e.get<int64_t>("axis");
              const int64_t end = axis + e.shape(1).rank();
              return e.with_index(e.load(1, index.slice(axis, end)), e.shape(0)[axis],
                                  [&](const Dim& picked) {
                                    return e.load(0, index.slice(0, axis).append({picked}).append(
                                                         index.slice(end, index.rank())));
                                  });
            },
            Cost::kCheap));

Tensor index_select(const Operand& x, const Operand& indices, int64_t axis) {
  return apply_op(index_select_op, {x, indices},
                  {{"axis", normalize_axis("index_select", axis, x)}});
}

Tensor gather(const Operand& x, const Operand& indices, int64_t axis) {
  return index_select(x, indices, axis);
}

static const Function& index_select_function = expose(
    "index_select", index_select, index_select_op.doc(), {"x", "indices", {"axis", int64_t{0}}});
static const Function& gather_function = expose(
    "gather", gather, "Another name for `index_select`.", {"x", "indices", {"axis", int64_t{0}}});

static const OpDef& take_along_axis_op = define(
    OpDef("TakeAlongAxis",
          "Picks one element along `axis` for each of `indices`, which has the rank of `x`. The "
          "other axes broadcast.")
        .operand("x")
        .operand("indices", DTypes::kIntegers)
        .attribute("axis", int64_t{0})
        .infer([](Call& call) {
          call.check(call.rank(0) == call.rank(1), "the ranks differ");
          return TensorType{call.dtype(0),
                            call.broadcast(call.shape(0).with(call.axis(), 1), call.shape(1))};
        })
        .element(
            [](Element& e) {
              const auto axis = e.get<int64_t>("axis");
              const Index index =
                  broadcast_index(e.index(), e.shape(0).with(axis, 1), e.node().output()->shape());
              return e.with_index(e.load_broadcast(1), e.shape(0)[axis], [&](const Dim& picked) {
                return e.load(0, index.with(axis, picked));
              });
            },
            Cost::kCheap));

Tensor take_along_axis(const Operand& x, const Operand& indices, int64_t axis) {
  return apply_op(take_along_axis_op, {x, indices},
                  {{"axis", normalize_axis("take_along_axis", axis, x)}});
}

static const Function& take_along_axis_function =
    expose("take_along_axis", take_along_axis, take_along_axis_op.doc(),
           {"x", "indices", {"axis", int64_t{-1}}});

}  // namespace plait::ops

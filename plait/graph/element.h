// An element rule gives one element of an op's result, as loop IR. It says nothing of loops over
// the result or of memory: `load` may read a buffer or compute the operand on the spot, which is
// all that fusion is.
#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "plait/graph/graph.h"
#include "plait/graph/loops/emitter.h"

namespace plait {

// The index of the element of an operand of shape `from` that broadcasting to `to` shows at
// `index`.
Index broadcast_index(const Index& index, const Shape& from, const Shape& to);

// What an element rule is given. Registers hold the `arithmetic()` of a value's dtype.
class Element {
 public:
  using Register = loops::Register;

  Element(const Node& node, Index index) : node_(node), index_(std::move(index)) {}
  virtual ~Element() = default;

  const Node& node() const { return node_; }
  // Which element of the result is wanted.
  const Index& index() const { return index_; }
  DType dtype() const { return node_.output()->dtype(); }
  size_t count() const { return node_.inputs.size(); }
  const Shape& shape(size_t operand) const { return node_.inputs[operand]->shape(); }
  template <typename T>
  const T& get(std::string_view name) const {
    return node_.attributes.get<T>(name);
  }

  virtual loops::Emitter& emitter() = 0;
  // `index` must be within the operand's shape whenever this point is reached.
  virtual Register load(size_t operand, const Index& index) = 0;
  // Combines `term(i)` with `op`, for every index i within `extents`.
  virtual Register reduce(loops::ScalarOp op, DType dtype, const Shape& extents,
                          const std::function<Register(const Index&)>& term) = 0;
  // `value()` where `condition` holds, and it is evaluated only there; else `otherwise`.
  virtual Register when(Register condition, const std::function<Register()>& value,
                        Register otherwise) = 0;
  // `value(i)` for an index i that comes from data, where a negative one counts from the end. One
  // outside `extent` faults.
  virtual Register with_index(Register index, const Dim& extent,
                              const std::function<Register(const Dim&)>& value) = 0;

  // The operand's element that broadcasting pairs with the wanted one.
  Register load_broadcast(size_t operand) {
    return load(operand, broadcast_index(index_, shape(operand), node_.output()->shape()));
  }
  // `value()` where every `index[k]` is within [0, extents[k]), else `otherwise()`. Tests only what
  // it cannot prove.
  Register when_within(const Index& index, const Shape& extents,
                       const std::function<Register()>& value,
                       const std::function<Register()>& otherwise);

 private:
  const Node& node_;
  Index index_;
};

}  // namespace plait

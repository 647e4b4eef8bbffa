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
  // Which element of the result is wanted, or for a procedure, which turn of its domain this is.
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
  // Indices whose bounds come from data. Both are `int64`, and 0 <= `begin`, `end` <= `extent`.
  struct Range {
    Register begin, end;
    Dim extent;
    Dim typical;  // About how many there are.
  };
  // As `reduce`, over a range.
  Register reduce_range(loops::ScalarOp op, DType dtype, const Range& range,
                        const std::function<Register(const Dim&)>& term);
  // `value()` where `condition` holds, and it is evaluated only there; else `otherwise`.
  virtual Register when(Register condition, const std::function<Register()>& value,
                        Register otherwise) = 0;
  // `value(i)` for the start i, which comes from data, of `size` elements within `extent`. A
  // negative one counts from the end. If the elements do not all lie within, it faults.
  virtual Register with_start(Register start, const Dim& size, const Dim& extent,
                              const std::function<Register(const Dim&)>& value) = 0;
  Register with_index(Register index, const Dim& extent,
                      const std::function<Register(const Dim&)>& value) {
    return with_start(index, 1, extent, value);
  }

  // For procedures, which load and store these two kinds of buffer through `emitter()`, by
  // row-major position and in the buffer's own dtype.
  virtual int result_buffer(size_t result) = 0;
  int result_buffer() { return result_buffer(0); }
  // Uninitialised, and private to this turn of the domain.
  virtual int scratch(DType dtype, const Dim& elements) = 0;
  // Runs `body` for each index within `extents`, in order. They may not depend on other indices.
  virtual void loop(const Shape& extents, const std::function<void(const Index&)>& body) = 0;
  // Runs `body` for each index of `range`, in order.
  virtual void loop_over(const Range& range, const std::function<void(const Dim&)>& body) = 0;
  virtual void only_if(Register condition, const std::function<void()>& body) = 0;
  // Runs `body(position)` if the `int64` lies in [0, extent) and no index that led to it faulted.
  virtual void at(Register position, const Dim& extent,
                  const std::function<void(const Dim&)>& body) = 0;
  // An `int64` as an index. It must lie in [0, extent) wherever the index is used.
  virtual Dim bind(Register position, const Dim& extent) = 0;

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

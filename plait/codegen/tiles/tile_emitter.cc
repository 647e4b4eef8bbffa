#include "plait/codegen/tiles/tile_emitter.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"

namespace plait::codegen {

using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

int64_t even_part(const Dim& extent, int64_t most, int64_t multiple) {
  if (!extent.is_static()) return most;
  if (extent <= most) return extent;
  return std::min(most,
                  ceil_div(ceil_div(extent, ceil_div(extent, most)), multiple).value() * multiple);
}

Dim stride_along(const Dim& address, const Dim& variable) {
  return affine_strides(address, {variable}).value_or(Shape{-1}).front();
}

Dim TileEmitter::variable(std::string_view name, const Dim& extent) {
  return Dim::index(cat(name, variables_++), extent);
}

void TileEmitter::loop(std::string_view name, const Interval& part, const Dim& extent, int64_t step,
                       const Turn& turn) {
  const Dim size = part.size();
  if (size.is_static() && size <= 0) return;
  if (size.is_static() && size <= step) return turn(part.begin);
  const Dim counter = variable(name, extent);
  emit({.opcode = Opcode::kFor,
        .variable = counter,
        .begin = part.begin,
        .end = part.end,
        .step = step,
        .body = collect([&] { turn(counter); })});
}

Dim TileEmitter::let(std::string_view name, const Dim& value, const Dim& most) {
  if (most == 0) return 0;
  if (value.is_static() || (value.atom() != nullptr && value.atom()->is_symbol())) return value;
  Dim bound = variable(name, most + 1);
  emit({.opcode = Opcode::kBind, .operands = {index(value)}, .variable = bound});
  return bound;
}

Index TileEmitter::unflatten(Dim position, const Shape& extents) {
  Index index = extents;
  for (int axis = extents.rank() - 1; axis >= 0; --axis) {
    index[axis] = let("at", axis == 0 ? position : position % extents[axis], extents[axis] - 1);
    if (axis > 0)
      position = let("rest", position / extents[axis], extents.slice(0, axis).numel() - 1);
  }
  return index;
}

Interval TileEmitter::part_of(const Dim& extent, const Dim& first, int64_t size) {
  if (extent % size == 0) return {first, first + size};
  return {first, first + let("size", min(extent - first, size), size)};
}

Dim TileEmitter::spread_stride(const Dim& length) const {
  const int line = kLineBytes / dtype_.bytes();
  return (ceil_div(length, line) / 2 * 2 + 1) * line;
}

void TileEmitter::if_less(const Dim& a, const Dim& b, const Body& body) {
  if (provably_at_most(b, a)) return;
  if (provably_at_most(a + 1, b)) return body();
  emit_if(*this, apply(ScalarOp::kLess, {index(a), index(b)}), body);
}

void TileEmitter::if_equal(const Dim& a, const Dim& b, const Body& body) {
  if (a == b) return body();
  if (provably_at_most(a + 1, b) || provably_at_most(b + 1, a)) return;
  emit_if(*this, apply(ScalarOp::kEqual, {index(a), index(b)}), body);
}

int TileEmitter::scratch(const Dim& elements) {
  return add_buffer(kernel(), {loops::Buffer::Role::kScratch, dtype_, elements});
}

Register TileEmitter::load_vector(int buffer, const Dim& index, Register mask) {
  return cast(load_lanes(*this, buffer, index, lanes(), mask), dtype_);
}

Register TileEmitter::first_lanes(const Dim& count) {
  const Register limit = splat(*this, cast(index(count), DType::kInt32), lanes());
  return apply(ScalarOp::kLess, {lane_ids(*this, DType::kInt32, lanes()), limit});
}

Register TileEmitter::load_splat(int buffer, const Dim& index) {
  return splat(*this, cast(load(buffer, index), dtype_), lanes());
}

void TileEmitter::store_vector(int buffer, const Dim& index, Register value) {
  store(buffer, index, cast(value, kernel().buffers[buffer].dtype));
}

void TileEmitter::prefetch(int buffer, const Dim& index, bool later) {
  emit({.opcode = Opcode::kPrefetch, .buffer = buffer, .index = index, .streaming = later});
}

// The parts along the second axis are neighbours, so a thread tends to keep to its own rows.
TileEmitter::Task TileEmitter::start_grid(loops::Grid grid) {
  loops::Kernel& own = kernel();
  own.tasks = grid.copies;
  std::array<Dim, 2> parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    loops::Grid::Axis& axis = grid.axes[i];
    axis.parts = add_size(own);
    if (axis.most_in_part == 0) axis.most_in_part = axis.cells;
    parts[i] = axis.cells == 1 ? Dim(1) : axis.parts;
    own.tasks *= parts[i];
  }
  own.grid = grid;
  if (own.tasks != 1) own.task = variable("task", own.tasks);

  Task task;
  Dim rest = own.task;
  for (size_t i = parts.size(); i-- > 0;) {
    const Dim& cells = grid.axes[i].cells;
    const Dim part = let("part", rest % parts[i], parts[i] - 1);
    task.cells[i] = {let("begin", part * cells / parts[i], cells - 1),
                     let("end", (part + 1) * cells / parts[i], cells)};
    rest = let("rest", rest / parts[i], own.tasks - 1);
  }
  task.copy = let("copy", rest, grid.copies - 1);
  return task;
}

}  // namespace plait::codegen

#include "tests/lang/random_values.h"

#include <algorithm>

namespace plait::lang::fuzz {

using enum ScalarOp;

const Memory* RandomValues::memory_for(const std::vector<Role>& roles) {
  std::vector<const Memory*> fitting;
  for (const Memory& memory : context_.memories) {
    if (std::ranges::count(roles, memory.role) > 0) fitting.push_back(&memory);
  }
  return fitting.empty() ? nullptr : dice_.pick(fitting);
}

int RandomValues::wrap(int real, int period) {
  if (dice_.one_in(2)) return with(kFmod, real, period);
  return with(kMax, with(kMin, real, period), -period);
}

int RandomValues::converted(int value, DType dtype) {
  const DType from = dtype_of(value);
  if (from.is_integer() && dtype.is_float()) {
    // A large integer rounds the same way everywhere, but would overflow 16 bits.
    if (dtype.bits() > 16 && dice_.one_in(3)) return wrap(out_.cast(value, dtype));
    value = with(dice_.one_in(2) ? kFmod : kAnd, value, kSmall - 1);
  }
  if (from.is_integer() && dtype.is_integer() && from.bits() == dtype.bits() && dice_.one_in(3))
    return out_.bitcast(value, dtype);
  return out_.cast(value, dtype);
}

int RandomValues::masked(int mask) { return with(kAnd, value(DType::kInt32, 1), mask); }

// An index may count as out of range if its arithmetic overflows, so none does.
int RandomValues::index(const Memory& memory, int axis) {
  const std::vector<int>& counters = context_.counters;
  const int64_t kind = context_.elementwise ? 2 : dice_.between(0, 11);
  if (kind == 0) {
    const DType dtype = dice_.pick<DType>({DType::kInt8, DType::kUInt8, DType::kUInt16,
                                           DType::kInt32, DType::kUInt32, DType::kInt64});
    const int data = value(dtype, 1);
    return dtype.bits() == 8 ? data : with(kSub, with(kAnd, data, 31), dice_.between(0, 2));
  }
  if (kind == 1) {
    const Memory* table = memory_for({Role::kRead, Role::kAnything});
    if (table != nullptr && table->dtype.is_integer())
      return out_.load(table->array, indices(*table));
    return out_.floor_modulo(value(DType::kInt32, 1), out_.extent(memory.array, axis));
  }
  if (counters.empty() || dice_.one_in(8) || (axis >= std::ssize(counters) && dice_.one_in(2)))
    return out_.constant(dice_.between(dice_.one_in(8) ? -1 : 0, 3), DType::kInt32);
  const int counter = axis < std::ssize(counters) && (context_.elementwise || !dice_.one_in(4))
                          ? counters[axis]
                          : dice_.pick(counters);
  if (kind < 6) return counter;
  const int near = with(kAdd, counter, dice_.between(-2, 2));
  const int extent = out_.cast(out_.extent(memory.array, axis), dtype_of(counter));
  switch (dice_.between(0, 9)) {
    case 0:
    case 1:
      return within(near, extent);
    case 2:
      return out_.apply(kSub, {extent, near});
    case 3:
      return with(kMul, near, dice_.pick<int>({2, 3, -1}));
    case 4:
      return out_.floor_divide(near, literal(dice_.between(2, 4), near));
    case 5:
      return out_.apply(kAdd, {near, out_.cast(dice_.pick(counters), dtype_of(near))});
    case 6:
      return with(dice_.pick<ScalarOp>({kDiv, kFmod, kShiftRight}), near, dice_.between(1, 5));
    default:
      return near;
  }
}

int RandomValues::within(int index, int extent) {
  if (dice_.one_in(2)) return out_.floor_modulo(index, extent);
  return out_.apply(kMin, {with(kMax, index, 0), with(kSub, extent, 1)});
}

std::vector<int> RandomValues::indices(const Memory& memory) {
  std::vector<int> made = memory.role == Role::kOwn ? memory.own : std::vector<int>();
  for (int axis = std::ssize(made); axis < std::ssize(memory.shape); ++axis) {
    const int any = index(memory, axis);
    made.push_back(context_.careful
                       ? within(out_.cast(any, DType::kInt32), out_.extent(memory.array, axis))
                       : any);
  }
  return made;
}

std::vector<std::vector<int>> RandomValues::neighbourhood(const Memory& memory) {
  const std::vector<int> centre = indices(memory);
  const size_t first_free = memory.role == Role::kOwn ? memory.own.size() : 0;
  std::vector<std::vector<int>> points;
  if (centre.size() > first_free && memory.shape.back() <= 4) {
    for (int64_t component = 0; component < memory.shape.back(); ++component)
      points.emplace_back(centre).back() = out_.constant(component, DType::kInt32);
    if (dice_.one_in(4)) std::ranges::reverse(points);
    return points;
  }
  points.push_back(centre);
  for (size_t axis = first_free; axis < centre.size() && !context_.careful; ++axis) {
    if (!dtype_of(centre[axis]).is_signed()) continue;
    for (const int step : {-1, 1})
      points.emplace_back(centre)[axis] = with(kAdd, centre[axis], step);
  }
  return points;
}

int RandomValues::read(const Memory& memory, const std::vector<int>& index, DType dtype) {
  const int loaded = out_.load(memory.array, index);
  return converted(memory.sums ? wrap(loaded) : loaded, dtype);
}

int RandomValues::leaf(DType dtype) {
  const int64_t kind = dice_.between(0, 11);
  const Memory* memory = memory_for({Role::kAnything, Role::kRead, Role::kOwn});
  if (kind < 5 && memory != nullptr) {
    if (dtype.is_bool() || !dice_.one_in(6)) return read(*memory, indices(*memory), dtype);
    int total = out_.constant(0, dtype.arithmetic());
    for (const std::vector<int>& point : neighbourhood(*memory))
      total = out_.apply(kSub, {read(*memory, point, dtype.arithmetic()), total});
    return out_.cast(dtype.is_float() ? wrap(total) : total, dtype);
  }
  if (kind < 8 && !context_.values.empty()) return converted(dice_.pick(context_.values), dtype);
  if (kind < 10 && !context_.counters.empty())
    return converted(dice_.pick(context_.counters), dtype);
  if (memory != nullptr && !memory->shape.empty() && dice_.one_in(5))
    return converted(out_.extent(memory->array, 0), dtype);
  if (context_.elementwise || !dice_.one_in(8)) return out_.constant(dice_.number(dtype), dtype);
  const int drawn = out_.random(dtype);
  return dtype.is_float() ? out_.apply(kFloor, {with(kMul, drawn, kSmall)}) : drawn;
}

// It may be infinite or NaN. Adding 0 drops a sign of zero that a reduction's order could decide.
int RandomValues::quotient(DType dtype, int depth) {
  return out_.apply(kDiv, {value(dtype, depth), with(kAdd, value(dtype, depth), 0)});
}

// The test with which a stencil leaves out the edges.
int RandomValues::is_inside() {
  const Memory memory = dice_.pick(context_.memories);
  int inside = out_.constant(true, DType::kBool);
  for (size_t axis = 0; axis < std::min(context_.counters.size(), memory.shape.size()); ++axis) {
    const int counter = context_.counters[axis];
    const int extent = out_.cast(out_.extent(memory.array, axis), dtype_of(counter));
    inside = out_.apply(kAnd, {inside, out_.apply(kLess, {literal(0, counter), counter})});
    inside = out_.apply(kAnd, {inside, out_.apply(kLess, {counter, with(kSub, extent, 1)})});
  }
  return inside;
}

int RandomValues::truth(int depth) {
  if (!context_.counters.empty() && dice_.one_in(8)) return is_inside();
  const auto comparison = dice_.pick<ScalarOp>({kEqual, kNotEqual, kLess, kLess, kLessEqual});
  const int64_t kind = dice_.between(0, 7);
  if (kind == 0) return out_.apply(kNot, {value(DType::kBool, depth)});
  if (kind == 1) {
    return out_.apply(dice_.pick<ScalarOp>({kAnd, kOr, kXor, kMax, kMin}),
                      {truth(std::max(depth - 1, 0)), value(DType::kBool, depth)});
  }
  if (kind < 4 && !context_.counters.empty()) {
    const int counter = dice_.pick(context_.counters);
    const Memory* memory = memory_for({Role::kRead, Role::kOwn, Role::kAnything});
    int edge = literal(dice_.between(-1, 9), counter);
    if (memory != nullptr && !memory->shape.empty() && dice_.one_in(2))
      edge = with(kSub, out_.cast(out_.extent(memory->array, 0), dtype_of(counter)), 1);
    return out_.apply(comparison,
                      dice_.one_in(2) ? std::vector{counter, edge} : std::vector{edge, counter});
  }
  const DType dtype = dice_.dtype();
  const int left = dtype.is_float() && kind == 4 ? quotient(dtype, 0) : value(dtype, depth);
  return out_.apply(comparison, {left, value(dtype, depth)});
}

int RandomValues::integer(DType dtype, int depth) {
  const int64_t kind = dice_.between(0, 11);
  if (kind == 0) return out_.apply(dice_.pick<ScalarOp>({kNeg, kAbs, kNot}), {value(dtype, depth)});
  if (kind == 1 && dice_.one_in(2)) return out_.cast(quotient(DType::kFloat32, 0), dtype);
  if (kind == 1 && dtype.bits() >= 32) {
    const DType same_width = dtype.bits() == 32 ? DType::kFloat32 : DType::kFloat64;
    return out_.bitcast(with(kAdd, value(same_width, depth), 0), dtype);
  }
  const int a = value(dtype, depth);
  const int b = dice_.one_in(3) ? out_.constant(dice_.number(dtype), dtype) : value(dtype, depth);
  if (kind == 2) return out_.floor_divide(a, b);
  if (kind == 3) return out_.floor_modulo(a, b);
  if (kind < 8) return out_.apply(dice_.pick<ScalarOp>({kAdd, kSub, kMul}), {a, b});
  return out_.apply(dice_.pick<ScalarOp>(
                        {kDiv, kFmod, kPow, kMax, kMin, kAnd, kOr, kXor, kShiftLeft, kShiftRight}),
                    {a, b});
}

int RandomValues::real(DType dtype, int depth) {
  const int a = value(dtype, depth);
  const auto rounding = dice_.pick<ScalarOp>({kFloor, kCeil, kTrunc, kRound});
  switch (dice_.between(0, 9)) {
    case 0:
      return out_.apply(dice_.one_in(2) ? kNeg : kAbs, {a});
    case 1:
      return out_.apply(rounding, {with(kDiv, a, dice_.pick<int>({2, 4, -8}))});
    case 2:
      return out_.apply(rounding, {out_.apply(kSqrt, {out_.apply(kAbs, {a})})});
    case 3: {
      // At no small whole number is one of these within an error of a half.
      const int wide = out_.cast(a, dtype.arithmetic());
      const int image = out_.apply(dice_.pick<ScalarOp>({kSin, kCos, kTanh, kAtan}), {wide});
      return out_.cast(out_.apply(kRound, {with(kMul, image, 8)}), dtype);
    }
    case 4:
      return out_.apply(dice_.one_in(2) ? kMax : kMin, {a, value(dtype, depth)});
    case 5:
      return wrap(out_.apply(kMulAdd, {a, value(dtype, depth), value(dtype, 0)}));
    default:
      return wrap(out_.apply(dice_.pick<ScalarOp>({kAdd, kSub, kMul}), {a, value(dtype, depth)}));
  }
}

std::vector<int> RandomValues::call(int function) {
  std::vector<int> arguments = {masked(3)};
  const std::vector<int> parameters = out_.code().functions[function].parameters;
  for (size_t i = 1; i < parameters.size(); ++i)
    arguments.push_back(value(dtype_of(parameters[i]), 1));
  return out_.call(function, arguments);
}

int RandomValues::value(DType dtype, int depth) {
  if (depth == 0 || dice_.one_in(5)) return leaf(dtype);
  --depth;
  if (dice_.one_in(10))
    return out_.apply(kSelect, {truth(depth), value(dtype, depth), value(dtype, depth)});
  if (dice_.one_in(10)) return converted(value(dice_.dtype(), depth + 1), dtype);
  if (dtype.is_bool()) return truth(depth);
  return dtype.is_float() ? real(dtype, depth) : integer(dtype, depth);
}

}  // namespace plait::lang::fuzz

// Scans, sorts and searches, by the standard library's algorithms.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "plait/devices/reference/arithmetic.h"
#include "plait/devices/reference/primitives.h"

namespace plait::reference {
namespace {

using loops::ScalarOp;

// NaN comes after every number.
bool precedes(DType dtype, Bits a, Bits b) {
  if (dtype.is_float()) {
    const double x = to_double(dtype, a);
    const double y = to_double(dtype, b);
    return x < y || (std::isnan(y) && !std::isnan(x));
  }
  if (dtype.is_bool()) return a == 0 && b != 0;
  return dtype.is_signed() ? to_signed(dtype, a) < to_signed(dtype, b) : a < b;
}

std::vector<Bits> read_line(const Array& array, int64_t first, int64_t stride, int64_t length) {
  std::vector<Bits> line(length);
  for (int64_t i = 0; i < length; ++i) line[i] = load(array.dtype, array.data, first + i * stride);
  return line;
}

// Each line of the result along the node's axis is the start of what `change` makes of the
// operand's.
template <typename Change>
void transform_lines(const Step& step, const Change& change) {
  const Array& x = step.operands[0];
  const Array& result = step.result;
  if (result.size() == 0) return;
  const int64_t axis = step.get<int64_t>("axis");
  const std::array layouts = {row_major(x.shape), row_major(result.shape)};
  const int64_t stride = layouts[0].strides[axis];
  Ints lines = x.shape;
  lines[axis] = 1;
  for_each_row(lines, layouts, [&](const Row<2>& row) {
    for (int64_t k = 0; k < row.length; ++k) {
      const std::vector<Bits> line = change(read_line(x, row.at(0, k), stride, x.shape[axis]));
      for (int64_t i = 0; i < result.shape[axis]; ++i)
        store(result.dtype, result.data, row.at(1, k) + i * stride, line[i]);
    }
  });
}

}  // namespace

void run_scan(const Step& step, ScalarOp op) {
  const DType dtype = step.result.dtype;
  const DType wide = dtype.is_float() ? DType::kFloat64 : dtype;
  transform_lines(step, [&](std::vector<Bits> line) {
    for (Bits& element : line) element = apply(ScalarOp::kCast, dtype, wide, element);
    std::partial_sum(line.begin(), line.end(), line.begin(),
                     [&](Bits a, Bits b) { return apply(op, wide, wide, a, b); });
    for (Bits& total : line) total = apply(ScalarOp::kCast, wide, dtype, total);
    return line;
  });
}

void run_argsort(const Step& step) {
  const DType dtype = step.operands[0].dtype;
  const bool descending = step.get<bool>("descending");
  transform_lines(step, [&](const std::vector<Bits>& line) {
    std::vector<Bits> order(line.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](Bits a, Bits b) {
      return descending ? precedes(dtype, line[b], line[a]) : precedes(dtype, line[a], line[b]);
    });
    return order;
  });
}

void run_first_positions(const Step& step) {
  const Array& ids = step.operands[0];
  std::unordered_map<Bits, int64_t> firsts;
  for (int64_t i = 0; i < ids.size(); ++i) {
    const int64_t first = firsts.try_emplace(load(ids.dtype, ids.data, i), i).first->second;
    store(DType::kInt64, step.result.data, i, first);
  }
}

void run_searchsorted(const Step& step) {
  const Array& values = step.operands[1];
  const std::vector<Bits> sorted = read_line(step.operands[0], 0, 1, step.operands[0].size());
  const bool right = step.get<bool>("right");
  const auto less = [&](Bits a, Bits b) { return precedes(values.dtype, a, b); };
  for (int64_t i = 0; i < values.size(); ++i) {
    const Bits value = load(values.dtype, values.data, i);
    const auto found = right ? std::ranges::upper_bound(sorted, value, less)
                             : std::ranges::lower_bound(sorted, value, less);
    store(DType::kInt64, step.result.data, i, found - sorted.begin());
  }
}

}  // namespace plait::reference

// The ops on ids and segments, by plain loops.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "plait/devices/reference/arithmetic.h"
#include "plait/devices/reference/primitives.h"
#include "plait/ops/checks.h"

namespace plait::reference {
namespace {

using loops::ScalarOp;

int64_t load_integer(const Array& array, int64_t position) {
  const Bits bits = load(array.dtype, array.data, position);
  return array.dtype.is_signed() ? to_signed(array.dtype, bits)
                                 : static_cast<int64_t>(std::min<Bits>(bits, INT64_MAX));
}

// The offsets of segments that cover `size` slices, or none after recording a fault.
std::vector<int64_t> checked_offsets(const Step& step, const Array& indptr, int64_t size) {
  std::vector<int64_t> offsets;
  for (int64_t i = 0; i < indptr.size(); ++i) {
    const int64_t offset = load_integer(indptr, i);
    std::optional<int64_t> bound;
    if (i == 0) {
      if (offset != 0) bound = ops::kFirstOffset;
    } else if (offset < offsets.back()) {
      bound = ~offsets.back();
    } else if (offset > size || (i == indptr.size() - 1 && offset != size)) {
      bound = size;
    }
    if (bound) {
      record_fault(step.fault, /*site=*/0, offset, *bound);
      return {};
    }
    offsets.push_back(offset);
  }
  return offsets;
}

// Calls `visit(segment, begin, end)` for each segment, unless `indptr` is malformed.
template <typename Visit>
void for_each_segment(const Step& step, const Array& indptr, int64_t size, const Visit& visit) {
  const std::vector<int64_t> offsets = checked_offsets(step, indptr, size);
  for (int64_t i = 0; i + 1 < std::ssize(offsets); ++i) visit(i, offsets[i], offsets[i + 1]);
}

}  // namespace

void run_checked_ids(const Step& step) {
  const int64_t extent = step.get<Dim>("extent").evaluate(step.sizes);
  for (int64_t i = 0; i < step.result.size(); ++i) {
    const int64_t id = load_integer(step.operands[0], i);
    if (id < 0 || id >= extent) return record_fault(step.fault, /*site=*/0, id, extent);
    store(step.result.dtype, step.result.data, i, id);
  }
}

void run_segment_ids(const Step& step) {
  for_each_segment(step, step.operands[0], step.result.size(),
                   [&](int64_t segment, int64_t begin, int64_t end) {
                     for (int64_t i = begin; i < end; ++i)
                       store(step.result.dtype, step.result.data, i, segment);
                   });
}

void run_segment_lengths(const Step& step) {
  for_each_segment(step, step.operands[0], step.get<Dim>("size").evaluate(step.sizes),
                   [&](int64_t segment, int64_t begin, int64_t end) {
                     store(step.result.dtype, step.result.data, segment, end - begin);
                   });
}

void run_segment_reduce(const Step& step) {
  const Array& x = step.operands[0];
  const auto& reduction = step.get<std::string>("reduction");
  const ScalarOp op = reduction == "max"    ? ScalarOp::kMax
                      : reduction == "min"  ? ScalarOp::kMin
                      : reduction == "prod" ? ScalarOp::kMul
                                            : ScalarOp::kAdd;
  const DType wide = x.dtype.is_float() ? DType::kFloat64 : x.dtype;
  const int64_t width = step.result.size() / step.result.shape[0];
  const auto reduce = [&](int64_t begin, int64_t end, int64_t column) {
    const auto term = [&](int64_t slice) {
      return apply(ScalarOp::kCast, x.dtype, wide, load(x.dtype, x.data, slice * width + column));
    };
    if (begin == end) return bits_of(op == ScalarOp::kMul ? 1 : 0, x.dtype);
    Bits total = term(begin);
    for (int64_t i = begin + 1; i < end; ++i) total = apply(op, wide, wide, total, term(i));
    if (reduction == "mean")
      total = apply(ScalarOp::kDiv, wide, wide, total, bits_of(end - begin, wide));
    return apply(ScalarOp::kCast, wide, x.dtype, total);
  };
  for_each_segment(
      step, step.operands[1], x.shape[0], [&](int64_t segment, int64_t begin, int64_t end) {
        for (int64_t column = 0; column < width; ++column)
          store(x.dtype, step.result.data, segment * width + column, reduce(begin, end, column));
      });
}

}  // namespace plait::reference

#include "plait/devices/reference/primitives.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>

#include "plait/devices/reference/arithmetic.h"
#include "plait/graph/updates.h"

namespace plait::reference {
namespace {

using loops::ScalarOp;

void run_scalar(const Step& step, ScalarOp op) {
  const Array& result = step.result;
  const size_t count = step.operands.size();
  // An op with fewer than three operands is given its last again, and ignores it.
  std::array<const Array*, 3> operands;
  std::array<Layout, 4> layouts;
  for (size_t k = 0; k < 3; ++k) {
    operands[k] = &step.operands[std::min(k, count - 1)];
    layouts[k] = broadcast_layout(operands[k]->shape, result.shape.size());
  }
  layouts[3] = row_major(result.shape);
  for_each_row(result.shape, layouts, [&](const Row<4>& row) {
    for (int64_t i = 0; i < row.length; ++i) {
      const auto read = [&](size_t k) {
        return load(operands[k]->dtype, operands[k]->data, row.at(k, i));
      };
      store(result.dtype, result.data, row.at(3, i),
            apply(op, operands[2]->dtype, result.dtype, read(0), read(1), read(2)));
    }
  });
}

void run_size(const Step& step) {
  store(DType::kInt64, step.result.data, 0, step.get<Dim>("value").evaluate(step.sizes));
}

void run_positions(const Step& step) {
  const int64_t count = step.result.size();
  for (int64_t i = 0; i < count; ++i) store(DType::kInt64, step.result.data, i, i);
}

// Fills the result from the elements of `source` that `layout` picks.
void fill_from(const Step& step, const Array& source, Layout layout) {
  const Array& result = step.result;
  copy_elements(result.shape, result, row_major(result.shape), source, std::move(layout));
}

void run_copy(const Step& step) { fill_from(step, step.operands[0], row_major(step.result.shape)); }

void run_transpose(const Step& step) {
  const Ints strides = row_major(step.operands[0].shape).strides;
  Layout layout;
  for (const int64_t axis : step.get<Ints>("permutation")) layout.strides.push_back(strides[axis]);
  fill_from(step, step.operands[0], layout);
}

void run_broadcast_to(const Step& step) {
  const Array& x = step.operands[0];
  fill_from(step, x, broadcast_layout(x.shape, step.result.shape.size()));
}

// A step that is never taken may be too large to multiply.
int64_t stepped(int64_t stride, int64_t step, int64_t count) {
  return count > 1 ? stride * step : 0;
}

// A box of `part` elements within a row-major array of shape `whole`.
Layout box_layout(const Ints& whole, const Ints& part, const Ints& starts, const Ints& steps) {
  Layout layout = row_major(whole);
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    layout.offset += starts[axis] * layout.strides[axis];
    layout.strides[axis] = stepped(layout.strides[axis], steps[axis], part[axis]);
  }
  return layout;
}

void write_box(const Array& whole, const Array& part, const Ints& starts, const Ints& steps) {
  if (part.size() == 0) return;
  copy_elements(part.shape, whole, box_layout(whole.shape, part.shape, starts, steps), part,
                row_major(part.shape));
}

void run_slice(const Step& step) {
  const Array& x = step.operands[0];
  fill_from(
      step, x,
      box_layout(x.shape, step.result.shape, step.extents("starts"), step.get<Ints>("steps")));
}

void run_windows(const Step& step) {
  const Array& x = step.operands[0];
  const Ints window = step.extents("window");
  Layout layout = row_major(x.shape);
  for (size_t k = 0; k < window.size(); ++k) {
    const size_t axis = x.shape.size() - window.size() + k;
    const int64_t stride = layout.strides[axis];
    layout.strides[axis] = stepped(stride, step.get<Ints>("strides")[k], step.result.shape[axis]);
    layout.strides.push_back(stepped(stride, step.get<Ints>("dilations")[k], window[k]));
  }
  fill_from(step, x, layout);
}

void run_pad(const Step& step) {
  const size_t rank = step.result.shape.size();
  fill_from(step, step.operands[1], broadcast_layout({}, rank));
  write_box(step.result, step.operands[0], step.extents("before"), Ints::filled(rank, 1));
}

void run_concat(const Step& step) {
  const int64_t axis = step.get<int64_t>("axis");
  const size_t rank = step.result.shape.size();
  Ints starts = Ints::filled(rank, 0);
  for (const Array& part : step.operands) {
    write_box(step.result, part, starts, Ints::filled(rank, 1));
    starts[axis] += part.shape[axis];
  }
}

// Where an index says that `size` elements start, or none after recording a fault.
std::optional<int64_t> checked_index(const Step& step, int64_t position, int64_t extent,
                                     int64_t size = 1) {
  const Array& indices = step.operands[1];
  const Bits bits = load(indices.dtype, indices.data, position);
  const int64_t index = indices.dtype.is_signed()
                            ? to_signed(indices.dtype, bits)
                            : static_cast<int64_t>(std::min<Bits>(bits, INT64_MAX));
  const int64_t start = index < 0 ? index + extent : index;
  if (start >= 0 && start <= extent - size) return start;
  record_fault(step.fault, /*site=*/0, index, extent);
  return std::nullopt;
}

// Each element of the result is that of `x` at `outer`, moved along `axis` by the index at `which`.
void gather(const Step& step, Layout outer, Layout which) {
  const Array& x = step.operands[0];
  const Array& result = step.result;
  const int64_t axis = step.get<int64_t>("axis");
  const int64_t stride = row_major(x.shape).strides[axis];
  const std::array layouts = {row_major(result.shape), std::move(outer), std::move(which)};
  for_each_row(result.shape, layouts, [&](const Row<3>& row) {
    for (int64_t i = 0; i < row.length; ++i) {
      const auto index = checked_index(step, row.at(2, i), x.shape[axis]);
      store(result.dtype, result.data, row.at(0, i),
            index ? load(x.dtype, x.data, row.at(1, i) + *index * stride) : 0);
    }
  });
}

void run_index_select(const Step& step) {
  const Ints& indices = step.operands[1].shape;
  const int64_t axis = step.get<int64_t>("axis");
  Layout outer = row_major(step.operands[0].shape);
  outer.strides.insert(outer.strides.erase(outer.strides.begin() + axis), indices.size(), 0);
  Layout which = broadcast_layout(indices, axis + indices.size());
  which.strides.resize(step.result.shape.size(), 0);
  gather(step, outer, which);
}

void run_take_along_axis(const Step& step) {
  const size_t rank = step.result.shape.size();
  Layout outer = broadcast_layout(step.operands[0].shape, rank);
  outer.strides[step.get<int64_t>("axis")] = 0;
  gather(step, outer, broadcast_layout(step.operands[1].shape, rank));
}

void run_dynamic_slice(const Step& step) {
  const Array& x = step.operands[0];
  const Ints& axes = step.get<Ints>("axes");
  const Ints& sizes = step.result.shape;
  Ints starts = Ints::filled(sizes.size(), 0);
  for (int64_t k = 0; k < std::ssize(axes); ++k)
    starts[axes[k]] = checked_index(step, k, x.shape[axes[k]], sizes[axes[k]]).value_or(0);
  fill_from(step, x, box_layout(x.shape, sizes, starts, Ints::filled(sizes.size(), 1)));
}

void run_check_count(const Step& step) {
  const int64_t count = to_signed(DType::kInt64, load(DType::kInt64, step.operands[0].data, 0));
  const int64_t expected = step.get<Dim>("expected").evaluate(step.sizes);
  if (count != expected) record_fault(step.fault, /*site=*/0, count, expected);
  store(DType::kInt64, step.result.data, 0, expected);
}

void run_check_range(const Step& step) {
  const Array& x = step.operands[0];
  const int64_t most = step.get<Dim>("most").evaluate(step.sizes);
  for (int64_t i = 0; i < x.size(); ++i) {
    const Bits bits = load(x.dtype, x.data, i);
    const int64_t count = x.dtype.is_signed()
                              ? to_signed(x.dtype, bits)
                              : static_cast<int64_t>(std::min<Bits>(bits, INT64_MAX));
    const bool wrong = count < 0 || count > most;
    if (wrong) record_fault(step.fault, /*site=*/0, count, most);
    store(DType::kInt64, step.result.data, i, wrong ? 0 : count);
  }
}

void run_measure(const Step& step) {
  const int64_t count = to_signed(DType::kInt64, load(DType::kInt64, step.operands[0].data, 0));
  if (count < 0) record_fault(step.fault, /*site=*/0, count, 0);
  store(DType::kInt64, step.result.data, 0, count);
}

// The result may be the very memory of `source`.
void take_contents(const Step& step, const Array& source) {
  if (source.data != step.result.data) fill_from(step, source, row_major(step.result.shape));
}

void run_put(const Step& step) {
  const Array& result = step.result;
  const Array& positions = step.operands[1];
  const Array& values = step.operands[2];
  const std::optional<ScalarOp> combine = combining_op(step.attributes);
  const Bits elements = result.size();
  take_contents(step, step.operands[0]);
  const std::array layouts = {row_major(positions.shape),
                              broadcast_layout(values.shape, positions.shape.size())};
  for_each_row(positions.shape, layouts, [&](const Row<2>& row) {
    for (int64_t i = 0; i < row.length; ++i) {
      const Bits bits = load(DType::kInt64, positions.data, row.at(0, i));
      if (bits >= elements) continue;
      const auto position = static_cast<int64_t>(bits);
      Bits value = load(values.dtype, values.data, row.at(1, i));
      if (combine) {
        value = apply(*combine, result.dtype, result.dtype,
                      load(result.dtype, result.data, position), value);
      }
      store(result.dtype, result.data, position, value);
    }
  });
}

void run_reduction(const Step& step, ScalarOp op, const Scalar& initial) {
  const Array& x = step.operands[0];
  const DType wide = x.dtype.is_float() ? DType::kFloat64 : x.dtype;
  Ints kept = x.shape;
  for (const int64_t axis : step.get<Ints>("axes")) kept[axis] = 1;
  std::vector<Bits> totals(step.result.size(), bits_of(initial, wide));
  const std::array layouts = {row_major(x.shape), broadcast_layout(kept, kept.size())};
  for_each_row(x.shape, layouts, [&](const Row<2>& row) {
    for (int64_t i = 0; i < row.length; ++i) {
      Bits element = load(x.dtype, x.data, row.at(0, i));
      if (x.dtype.is_float()) element = std::bit_cast<Bits>(to_double(x.dtype, element));
      Bits& total = totals[row.at(1, i)];
      total = apply(op, wide, wide, total, element);
    }
  });
  for (int64_t i = 0; i < std::ssize(totals); ++i) {
    store(x.dtype, step.result.data, i, apply(ScalarOp::kCast, wide, x.dtype, totals[i]));
  }
}

}  // namespace

Primitive find_primitive(const OpDef& op) {
  static const auto* const primitives = new std::map<std::string_view, Primitive>{
      {"Alone", run_copy},
      {"Argsort", run_argsort},
      {"Blank", [](const Step& /*step*/) {}},
      {"BroadcastTo", run_broadcast_to},
      {"Cast", [](const Step& step) { run_scalar(step, ScalarOp::kCast); }},
      {"CheckEntryCount", run_check},
      {"CheckIndptr", run_check},
      {"CheckMask", run_check_count},
      {"CheckRows", run_check},
      {"CheckSeeds", run_check},
      {"CheckedIds", run_checked_ids},
      {"CheckedCounts", run_check_range},
      {"CheckedTotal", run_check_range},
      {"CheckedBins", run_check_range},
      {"CheckedLabels", run_check_range},
      {"CheckedLengths", run_check_range},
      {"CheckLengths", run_check_count},
      {"Clone", run_copy},
      {"Concat", run_concat},
      {"Copysign", run_copysign},
      {"Cumprod", [](const Step& step) { run_scan(step, ScalarOp::kMul); }},
      {"Cumsum", [](const Step& step) { run_scan(step, ScalarOp::kAdd); }},
      {"Dequantize", run_dequantize},
      {"DrawEntries", run_draw_entries},
      {"DynamicSlice", run_dynamic_slice},
      {"FirstPositions", run_first_positions},
      {"FollowSeeds", run_follow_seeds},
      {"IndexSelect", run_index_select},
      {"Iota", run_positions},
      {"MatMul", run_matmul},
      {"Measure", run_measure},
      {"Nextafter", run_nextafter},
      {"Overwrite", [](const Step& step) { take_contents(step, step.operands[1]); }},
      {"Pad", run_pad},
      {"Positions", run_positions},
      {"Put", run_put},
      {"ReduceMax",
       [](const Step& s) { run_reduction(s, ScalarOp::kMax, Scalar::lowest(s.result.dtype)); }},
      {"ReduceMin",
       [](const Step& s) { run_reduction(s, ScalarOp::kMin, Scalar::highest(s.result.dtype)); }},
      {"ReduceProd", [](const Step& step) { run_reduction(step, ScalarOp::kMul, 1); }},
      {"ReduceSum", [](const Step& step) { run_reduction(step, ScalarOp::kAdd, 0); }},
      {"Reshape", run_copy},
      {"ScanRows", run_scan_rows},
      {"Searchsorted", run_searchsorted},
      {"SegmentIds", run_segment_ids},
      {"SegmentLengths", run_segment_lengths},
      {"SegmentReduce", run_segment_reduce},
      {"Size", run_size},
      {"Slice", run_slice},
      {"Snapshot", run_copy},
      {"TakeAlongAxis", run_take_along_axis},
      {"Topk", run_argsort},
      {"Threefry", run_threefry},
      {"Transpose", run_transpose},
      {"Where", [](const Step& step) { run_scalar(step, ScalarOp::kSelect); }},
      {"Windows", run_windows},
  };
  if (const auto found = primitives->find(op.name()); found != primitives->end()) {
    return found->second;
  }
  if (!op.scalar_op() || op.effect() != Effect::kPure) return nullptr;
  return [](const Step& step) { run_scalar(step, step.op.scalar_op().value()); };
}

}  // namespace plait::reference

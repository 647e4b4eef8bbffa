#include "plait/codegen/tiles/product_plan.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/graph/quantized.h"

namespace plait::codegen {
namespace {

using Source = ProductPlan::Source;

// Settles how the left operand is read, and regroups the axes for that.
Source arrange_left(const Anchored& anchored, Contraction& contraction, const TileEmitter& out) {
  std::erase_if(contraction.rows, std::mem_fn(&Dim::is_static));
  const auto place = anchored.place_of(0, contraction.left);
  const bool is_plain =
      place && place->input->dtype() == out.dtype() && contraction.padded_axes.empty();
  if (is_plain) merge_last_tap(contraction, place->address);
  const Dim inner = contraction.depth.back();
  if (!inner.is_static() && !lies_along(anchored, 0, contraction.left, inner)) {
    if (!contraction.taps().is_static() || !contraction.padded_axes.empty() ||
        contraction.rows.empty() ||
        !lies_along(anchored, 0, contraction.left, contraction.rows.back()))
      return Source::kCopied;
    // Lanes run along the rows, which must then be one run of memory.
    const Index rows = contraction.rows;
    int first = rows.rank() - 1;
    while (first > 0 && anchored.stride_of(0, contraction.left, rows[first - 1]) ==
                            extents_of_variables(rows.slice(first, rows.rank())).numel())
      --first;
    contraction.batch = contraction.batch.append(rows.slice(0, first));
    contraction.rows = rows.slice(first, rows.rank());
    return Source::kTransposed;
  }
  if (!is_plain) return Source::kCopied;
  const Dim address = anchored.place_of(0, contraction.left).value().address;
  const std::optional<Shape> strides = affine_strides(address, contraction.depth);
  return strides && !std::ranges::any_of(*strides, has_variable) ? Source::kInPlace
                                                                 : Source::kCopied;
}

// Whether vectors can load the codes from an input, in lanes that each have one scale.
bool can_stream(const Codes& codes, const Contraction& contraction, int64_t width) {
  const DType dtype = codes.codes->dtype();
  const auto place = Anchored::place_of(*codes.codes, codes.index);
  const auto strides =
      place ? affine_strides(place->address, {contraction.depth.back(), contraction.column})
            : std::nullopt;
  const DType zero = codes.zero_points != nullptr ? codes.zero_points->dtype() : dtype;
  if (!strides || std::ranges::any_of(*strides, has_variable) || !zero.is_integer() ||
      zero.bytes() > 1 || (dtype.shares_words() && dtype.bits() != 2 && dtype.bits() != 4))
    return false;
  if (strides->back() == 1) return width % dtype.per_word() == 0;
  return strides->front() == 1 && codes.run % dtype.per_word() == 0 &&
         (codes.run == 0 || std::has_single_bit(static_cast<uint64_t>(codes.run)));
}

// The longest part of a run that fits a block, and that no later run starts within.
int64_t segment_for(int64_t run, const Dim& depth, int64_t longest) {
  constexpr int64_t kCycle = 32, kShortest = 16;
  if (run == 0) return std::max<int64_t>(even_part(depth, longest, kCycle), 1);
  for (int64_t length = std::min(run, longest); length >= kShortest; --length) {
    if (run % length == 0) return length;
  }
  return run;
}

// A copy pays only if several tiles read it.
Source source_of_right(const Anchored& anchored, const Contraction& contraction, bool is_one_tile) {
  const Dim& inner = contraction.depth.back();
  if (lies_along(anchored, 1, contraction.right, inner)) return Source::kTransposed;
  const auto place = anchored.place_of(1, contraction.right);
  const auto strides =
      place ? affine_strides(place->address, {inner, contraction.column}) : std::nullopt;
  return is_one_tile && strides && strides->back() == 1 ? Source::kInPlace : Source::kCopied;
}

}  // namespace

ProductPlan::ProductPlan(const Anchored& anchored, Contraction given, const TileEmitter& out)
    : contraction(with_most_rows(anchored, std::move(given))),
      left(arrange_left(anchored, contraction, out)),
      packed_inputs(inputs_to_pack(anchored, contraction)) {
  batches = extents_of_variables(contraction.batch).numel();
  rows = extents_of_variables(contraction.rows).numel();
  taps = extents_of_variables(contraction.taps()).numel();
  inner = extent_of_variable(contraction.depth.back());
  columns = extent_of_variable(contraction.column);
  tile = choose_tile(out, columns);
  if (contraction.depth.rank() == 1 && anchored.anchor().is("MatMul")) {
    if (out.dtype() == DType::kFloat32) codes = find_codes(anchored, contraction);
    // Weights are quantised to save memory, so their floats are never kept.
    if (!codes && dequantizer_of(*anchored.anchor().inputs[1]) != nullptr) packed_inputs.clear();
  }
  if (codes && !packed_inputs.empty()) {
    right = Source::kCoded;
    if (tile.vectors == 3) tile = choose_tile(out, 2 * out.lanes());
  } else if (!packed_inputs.empty()) {
    right = Source::kPacked;
  } else if (taps == 1) {
    right = source_of_right(anchored, contraction, provably_at_most(rows, tile.rows));
  }
  width = int64_t{tile.vectors} * out.lanes();
  panels = ceil_div(columns, width);
  if (codes && right == Source::kTransposed) run = codes->run;
  // Each streamed row unpacks the codes again, but a copy that turns them round costs many rows.
  streamed_rows = right == Source::kTransposed ? 16 : 8;
  if (codes && right != Source::kCoded &&
      (provably_at_most(streamed_rows + 1, rows) || !can_stream(*codes, contraction, width)))
    codes.reset();

  // The second cache holds a block of the left operand, a panel's block and the next one, and the
  // sums so far.
  const int64_t room = out.processor().cache_bytes / out.dtype().bytes();
  int64_t longest = std::clamp<int64_t>(room / 8 / width, 64, 512);
  // Shorter blocks leave room for more rows, which share each copy.
  if (right != Source::kPacked) longest = std::min<int64_t>(longest, 256);
  // With one narrow panel, the time goes in reading the left operand, and long runs of that are
  // best.
  if (panels == 1 && tile.vectors == 1) longest = std::clamp<int64_t>(room / 8 / width, 64, 2048);
  // Each row of the operand is then a stream, and the processor follows only a few.
  if (right == Source::kInPlace && !provably_at_most(panels, 2)) longest = rows == 1 ? 8 : 16;
  constexpr int64_t kMostStreams = 64;
  if (codes)
    segment = segment_for(codes->run, inner, right == Source::kCoded ? longest : kMostStreams);
  chunk = right == Source::kCoded ? segment * even_part(ceil_div(inner, segment),
                                                        std::max<int64_t>(longest / segment, 1))
                                  : even_part(inner, longest, out.lanes());
  if (run > longest) run = 0;
  if (run > 0 && chunk != inner) chunk = std::max<int64_t>(chunk / run, 1) * run;
  chunks = max(ceil_div(inner, chunk), 1);
  if (chunks == 1) block_taps = even_part(taps, std::max<int64_t>(longest / chunk, 1));
  most_depth = block_taps * chunk;

  const Dim weights = taps * inner * panels * width;
  rows_outside = right == Source::kPacked && blocks() == 1 && weights <= room / 2;
  constexpr int64_t kMostRows = 512;
  most_rows =
      std::clamp<int64_t>(room * 3 / 8 / most_depth, tile.rows, kMostRows) / tile.rows * tile.rows;
  if (rows.is_static())
    most_rows = std::min(most_rows, ceil_div(rows, tile.rows).value() * tile.rows);
  most_panels = blocks() == 1 ? panels : Dim(std::max<int64_t>(room / 2 / most_rows / width, 1));
  // Streams of codes should be long, and few rows leave room for that.
  if (codes)
    most_panels += (1 - min(max(rows - streamed_rows, 0), 1)) * (room / 8 / streamed_rows / width);
}

}  // namespace plait::codegen

#include "plait/codegen/tiles/product_plan.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/graph/op.h"
#include "plait/graph/quantized.h"

namespace plait::codegen {
namespace {

using Source = ProductPlan::Source;

bool lies_along(const Anchored& anchored, size_t operand, const Index& index, const Dim& variable) {
  return !variable.is_static() && anchored.stride_of(operand, index, variable).value_or(0) == 1;
}

// Where the last tap steps over just the inner axis, the two are one longer run of memory.
void merge_last_tap(Contraction& contraction, const Dim& address) {
  Index& depth = contraction.depth;
  if (depth.rank() < 2) return;
  const Dim tap = depth[depth.size() - 2], inner = depth.back();
  const Dim extent = extent_of_variable(inner);
  if (tap.is_static() || !extent.is_static() || stride_along(address, tap) != extent ||
      (extent != 1 && stride_along(address, inner) != 1))
    return;
  const Dim both = Dim::index("run", extent_of_variable(tap) * extent);
  for (Index* index : {&contraction.left, &contraction.right})
    *index = substituted(*index, {tap, inner}, {both / extent, both % extent});
  depth.pop_back();
  depth.back() = both;
}

// An axis of the batch along which the right operand is only a broadcast makes more rows instead.
Contraction with_most_rows(const Anchored& anchored, Contraction contraction) {
  const auto place = anchored.place_of(1, contraction.right);
  if (!place) return contraction;
  Index shared, own;
  for (const Dim& variable : contraction.batch)
    (place->address.contains(variable) ? own : shared).push_back(variable);
  contraction.batch = own;
  contraction.rows = shared.append(contraction.rows);
  contraction.right = substituted(contraction.right, shared, Shape::filled(shared.size(), 0));
  return contraction;
}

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

// Weights that are made from far fewer elements are better made again than kept.
std::vector<int> inputs_to_pack(const Anchored& anchored, const Contraction& contraction) {
  constexpr double kMostGrowth = 4;
  std::vector<int> inputs = anchored.fixed_inputs_of(1);
  double given = 0;
  for (const int input : inputs)
    given += anchored.region().inputs()[input]->shape().numel().estimate();
  const Index variables =
      contraction.right_batch().append(contraction.depth).append({contraction.column});
  if (extents_of_variables(variables).numel().estimate() > kMostGrowth * given) inputs.clear();
  return inputs;
}

// The right operand as small integers, if each run of terms has one scale for each column.
std::optional<Codes> find_codes(const Anchored& anchored, const Contraction& contraction) {
  constexpr int kMostBits = 8;
  const auto is_plain_float = [](const Value* value) {
    return value->dtype().is_float() && !value->dtype().is_packed();
  };
  const Value* value = anchored.anchor().inputs[1];
  Index index = contraction.right;
  const Node* node = value->producer;
  for (; node != nullptr && !node->inputs.empty(); node = value->producer) {
    const Value* source = node->inputs.front();
    if (node->op->view_map()) {
      index = node->op->view_map()({index, source->shape(), value->shape(), node->attributes});
    } else if (!node->is("Cast") || !is_plain_float(source) ||
               value->dtype() != value->dtype().arithmetic()) {
      break;  // A cast to 16 bits has to round.
    }
    value = source;
  }
  if (node == nullptr || !(node->is("Dequantize") || node->is("Cast"))) return std::nullopt;
  const Dim term = contraction.depth.back();
  Codes found{.codes = node->inputs.front(), .index = index};
  const DType dtype = found.codes->dtype();
  if (!dtype.is_integer() || dtype.bits() > kMostBits) return std::nullopt;
  if (node->is("Cast")) return found;

  found.scales = node->inputs[1];
  if (node->inputs.size() > 2) found.zero_points = node->inputs[2];
  found.group = group_index(*node, index);
  const auto changes_with = [](const Index& group, const Dim& variable) {
    return std::ranges::any_of(group, [&](const Dim& dim) { return dim.contains(variable); });
  };
  if (!changes_with(found.group, term)) return found;
  const int64_t size = node->attributes.get<int64_t>("group_size");
  if (size < 2) return std::nullopt;
  const Dim within = Dim::index("within", size);
  const Dim start = Dim::index("group", ceil_div(extent_of_variable(term), size)) * size;
  if (changes_with(substituted(found.group, {term}, {start + within}), within)) return std::nullopt;
  found.run = size;
  return found;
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

Index index_at(const Contraction& contraction, const Index& index, const Position& position) {
  const auto spread = [](const Dim& flat, const Index& variables) {
    return unflatten_index(flat, extents_of_variables(variables));
  };
  const Index variables = contraction.batch.append(contraction.rows)
                              .append(contraction.depth)
                              .append({contraction.column});
  const Index values = spread(position.batch, contraction.batch)
                           .append(spread(position.row, contraction.rows))
                           .append(spread(position.tap, contraction.taps()))
                           .append({position.inner, position.column});
  return substituted(index, variables, values);
}

Index substituted(const Index& index, const Index& variables, const Index& values) {
  return index.substitute([&](const Dim& atom) -> std::optional<Dim> {
    const size_t found = std::ranges::find(variables, atom) - variables.begin();
    return found < values.size() ? std::optional(values[found]) : std::nullopt;
  });
}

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

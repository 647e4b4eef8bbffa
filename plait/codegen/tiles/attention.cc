// The template for attention: its tasks and its hooks.
#include <algorithm>
#include <set>
#include <utility>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/attention_forms.h"
#include "plait/codegen/tiles/forms.h"
#include "plait/graph/accesses.h"
#include "plait/graph/element.h"

namespace plait::codegen {
namespace {

using formula::Number;
using loops::ScalarOp;
using enum AttentionPlan::Operand;

}  // namespace

AttentionEmitter::AttentionEmitter(const Anchored& anchored, const Attending& attending,
                                   const Processor& processor, loops::Kernel& kernel)
    : TileEmitter(kernel, processor, anchored.anchor().output()->dtype().arithmetic()),
      anchored_(anchored),
      plan_(anchored.anchor(), attending, *this),
      buffers_(add_input_buffers(kernel, anchored.region())),
      filler_(*this, anchored, buffers_),
      softmax_(*this, plan_, lanes()) {
  add_output_buffers(kernel, anchored.region(), buffers_);
}

Interval AttentionEmitter::start() {
  // In multiply-adds: a vector of weights, and one that is copied from beyond the caches.
  constexpr int kWeight = 12, kCopy = 8;
  const Dim columns = plan_.features + plan_.width;
  const Dim keys = plan_.keys_seen(plan_.rows);
  const Dim terms = saturated(keys * (columns + kWeight)) / (plan_.attending.causal ? 2 : 1);
  const Task task =
      start_grid({.copies = plan_.batches,
                  .axes = {{{.cells = ceil_div(plan_.rows, plan_.panel),
                             .most_in_part = plan_.most_panels,
                             .overhead = 0},
                            {.cells = 1,
                             .most_in_part = 1,
                             .overhead = saturated(keys * columns) * kCopy / lanes()}}},
                  .cell_work = (terms + columns * kCopy) * min(plan_.rows, plan_.panel) / lanes()});
  batch_ = task.copy;
  softmax_.start();
  return task.cells[0];
}

Rows AttentionEmitter::lines_for(Operand operand, const Dim& lines) {
  const Dim stride = spread_stride(plan_.columns_of(operand));
  return {scratch(rounded_up(lines, kLineBytes / dtype().bytes()) * stride), 0, stride};
}

// Whether some element that the operand is made from moves in memory with both variables.
bool AttentionEmitter::reads_a_matrix(Operand operand, const Index& index, const Dim& line,
                                      const Dim& column) const {
  std::set<const Value*> seen;
  for (std::vector left = {std::pair(plan_.anchor.inputs[operand], index)}; !left.empty();) {
    const auto [value, at] = std::move(left.back());
    left.pop_back();
    const Dim address = flatten_index(at, value->shape());
    if (!address.contains(line) || !address.contains(column) || !seen.insert(value).second)
      continue;
    if (value->producer == nullptr) return true;
    for (const Access& access : accesses_of(*value->producer, at)) {
      if (access.pinned && !access.conditional) return true;  // Data picks the element.
      left.emplace_back(value->producer->inputs[access.operand], access.index);
    }
  }
  return false;
}

void AttentionEmitter::copy(Operand operand, const Stretch& lines, const Interval& columns,
                            const Rows& to, bool turned) {
  const Dim extent = plan_.columns_of(operand);
  const Dim line = Dim::index("line", lines.extent), column = Dim::index("column", extent);
  const Index index = plan_.index_of(operand, batch_, line, column);
  const auto lies_along = [&](const Dim& variable) {
    return !variable.is_static() && anchored_.stride_of(operand, index, variable).value_or(0) == 1;
  };
  const bool is_mask = AttentionPlan::is_mask(operand);
  // A mask that is made of positions is as easily computed either way round.
  const bool is_computed =
      is_mask && plan_.group == 1 && !reads_a_matrix(operand, index, line, column);
  const bool lies_turned =
      is_computed ? turned : lines.most > 1 && lies_along(line) && !lies_along(column);
  const auto fill = lies_turned == turned ? &BlockFiller::fill : &BlockFiller::fill_transposing;
  const auto element_of = [&](Hook& hook, const Dim& i, const Dim& j) {
    return softmax_.element_of(hook, operand, plan_.index_of(operand, batch_, i, j));
  };
  const auto copy_part = [&](const Stretch& part) {
    const Dim done = part.part.begin - columns.begin;
    if (!turned) return (filler_.*fill)(lines, part, to.from(0, done), element_of);
    (filler_.*fill)(part, lines, to.from(done, 0),
                    [&](Hook& hook, const Dim& j, const Dim& i) { return element_of(hook, i, j); });
  };
  if (is_mask) return copy_part({columns, extent, plan_.block});
  // What is turned passes through scratch of a static size.
  constexpr int64_t kMostColumns = 256;
  const int64_t most = extent.is_static() ? std::min(extent.value(), kMostColumns) : kMostColumns;
  loop("part", columns, extent, most,
       [&](const Dim& first) { copy_part({part_of(extent, first, most), extent, most}); });
}

std::optional<Rows> AttentionEmitter::find_in_place(Operand operand) const {
  const Dim key = Dim::index("key", plan_.keys);
  const Dim column = Dim::index("column", plan_.columns_of(operand));
  const auto place = anchored_.place_of(operand, plan_.index_of(operand, batch_, key, column));
  if (!place) return std::nullopt;
  const std::optional<Shape> strides = affine_strides(place->address, {key, column});
  if (!strides || (*strides)[1] != 1) return std::nullopt;
  return Rows{buffers_[place->input->id], place->address - key * (*strides)[0] - column,
              (*strides)[0]};
}

void AttentionEmitter::finish(const Interval& rows, const Rows& sums, const Rows& factors) {
  emit_hook(*this, anchored_, buffers_, [&](Hook& hook) {
    NestEmitter& out = hook.out();
    hook.loop(rows, plan_.rows, [&](const Dim& row) {
      const Register factor = out.load(factors.buffer, factors.at(row - rows.begin, 0));
      hook.loop({0, plan_.width}, plan_.width, [&](const Dim& column) {
        hook.store(plan_.index_of(kResult, batch_, row, column), [&] {
          const Register sum = out.load(sums.buffer, sums.at(row - rows.begin, column));
          return out.apply(ScalarOp::kMul, {sum, factor});
        });
      });
    });
  });
}

Number AttentionEmitter::lanes_below(const Dim& count) {
  return number(first_lanes(max(min(count, lanes()), 0)));
}

void tile_attention(const Anchored& anchored, const Attending& attending,
                    const Processor& processor, TiledKernel& result) {
  AttentionEmitter out(anchored, attending, processor, result.loops);
  const AttentionPlan& plan = out.plan();
  result.loops.body = out.collect([&] {
    const Interval panels = out.start();
    if (provably_at_most(plan.few_rows + 1, plan.group)) return attend_in_panels(out, panels);
    out.if_at_most(plan.rows, plan.few_rows, [&] { attend_by_rows(out); });
    out.if_less(plan.few_rows, plan.rows, [&] { attend_in_panels(out, panels); });
  });
}

}  // namespace plait::codegen

// The template for attention: its tasks, its hooks, and the arithmetic of its softmax.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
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
using loops::Register;
using loops::ScalarOp;
using enum AttentionPlan::Operand;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The coefficients of 2^x for |x| up to 1/2, lowest degree first. The first is exactly 1, so a peak
// that stays where it is changes no sum.
std::vector<double> power_series(DType dtype) {
  // These minimise the greatest relative error, to 1e-7.
  if (dtype == DType::kFloat32)
    return {1, 0.693147f, 0.24022247f, 0.055507112f, 0.009671294f, 0.0013269407f};
  constexpr int kDegree = 13;
  std::vector<double> series = {1};
  for (int k = 1; k <= kDegree; ++k) series.push_back(series.back() * std::numbers::ln2 / k);
  return series;
}

int mantissa_bits_of(DType dtype) { return dtype == DType::kFloat32 ? 23 : 52; }
int exponent_bias_of(DType dtype) { return dtype == DType::kFloat32 ? 127 : 1023; }

// exp(difference) / 2^shift, for a difference up to 0. Cheaper than `exp`: nothing overflows, and
// the difference is already rounded, so one rounding more in its product with log2(e) does no harm.
Number shifted_exp(Number difference, Number shift) {
  const DType dtype = difference.reg.dtype;
  const Number bias = shift.like(exponent_bias_of(dtype)) - shift;
  // A sum with this is rounded to an integer, whose low bits are a biased exponent.
  const Number rounder = bias + std::ldexp(1.5, mantissa_bits_of(dtype));
  // At this limit they are zeros, and so is the result. A NaN passes.
  const Number least = bias * -std::numbers::ln2;
  const Number x = formula::select(difference < least, least, difference);
  const Number rounded = mul_add(x, std::numbers::log2e, rounder);
  const Number rest = mul_add(x, std::numbers::log2e, rounder - rounded);
  const std::vector<double> series = power_series(dtype);
  Number power = x.like(series.back());
  for (size_t k = series.size() - 1; k-- > 0;) power = mul_add(power, rest, series[k]);
  return power * (rounded.bits() << mantissa_bits_of(dtype)).bitcast(dtype);
}

}  // namespace

AttentionEmitter::AttentionEmitter(const Anchored& anchored, const Attending& attending,
                                   const Processor& processor, loops::Kernel& kernel)
    : TileEmitter(kernel, processor, anchored.anchor().output()->dtype().arithmetic()),
      anchored_(anchored),
      plan_(anchored.anchor(), attending, *this),
      buffers_(add_input_buffers(kernel, anchored.region())),
      filler_(*this, anchored, buffers_) {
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
  // The logarithm of the number of keys, rounded up.
  const Register count = splat(*this, cast(index(max(2 * plan_.keys - 1, 1)), dtype()), lanes());
  const Number exponent = number(count).bits() >> mantissa_bits_of(dtype());
  headroom_ = exponent.cast(dtype()) - exponent_bias_of(dtype());
  return task.cells[0];
}

Rows AttentionEmitter::lines_for(Operand operand, const Dim& lines) {
  const Dim stride = spread_stride(plan_.columns_of(operand));
  return {scratch(rounded_up(lines, kLineBytes / dtype().bytes()) * stride), 0, stride};
}

Register AttentionEmitter::scale(loops::Emitter& out) const {
  const Number given{&out, out.constant(plan_.attending.scale, dtype())};
  if (!plan_.attending.over_root_features) return given.reg;
  const Number features{&out, out.cast(out.index(plan_.features), dtype())};
  return (given / formula::apply(ScalarOp::kSqrt, features)).reg;
}

Register AttentionEmitter::element_of(Hook& hook, Operand operand, const Dim& line,
                                      const Dim& column) const {
  NestEmitter& out = hook.out();
  const Register element = hook.load(operand, plan_.index_of(operand, batch_, line, column));
  if (operand == kQuery) return out.apply(ScalarOp::kMul, {element, scale(out)});
  if (!element.dtype.is_bool()) return element;
  return out.select(element, out.constant(kInfinity, dtype()), out.constant(-kInfinity, dtype()));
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
  const auto copy_part = [&](const Stretch& part) {
    const Dim done = part.part.begin - columns.begin;
    if (!turned) {
      return (filler_.*fill)(
          lines, part, to.from(0, done),
          [&](Hook& hook, const Dim& i, const Dim& j) { return element_of(hook, operand, i, j); });
    }
    (filler_.*fill)(part, lines, to.from(done, 0), [&](Hook& hook, const Dim& j, const Dim& i) {
      return element_of(hook, operand, i, j);
    });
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

// The lowest finite number, since -inf less -inf would be NaN.
Number AttentionEmitter::first_peak() {
  return number(vector_of(dtype() == DType::kFloat32 ? std::numeric_limits<float>::lowest()
                                                     : std::numeric_limits<double>::lowest()));
}

// With no features, the scale never meets a query. If it is infinite, the scores are still NaN.
Number AttentionEmitter::first_total() {
  if (plan_.features.is_static()) return number(vector_of(0));
  return number(splat(*this, scale(*this), lanes())) * 0;
}

Number AttentionEmitter::never() { return number(vector_of(-kInfinity)); }

// A `bool` has become either infinity. As a ceiling, that also hides a score that is NaN. One that
// it allows becomes infinite, and so still makes its row NaN.
Number AttentionEmitter::score_of(Number product, const MaskLoader& load) {
  Number score = product;
  if (plan_.attending.cap != 0)
    score = formula::apply(ScalarOp::kTanh, score) * plan_.attending.cap;
  if (plan_.masks.empty()) return score;
  if (plan_.masks.back() == kKept) score = formula::select(load(kKept) < 0, score.like(0), score);
  const Number mask = load(kMask);
  if (!plan_.anchor.inputs[kMask]->dtype().is_bool()) return score + mask;
  return formula::select(score < mask, score, mask);
}

// Where the product is not kept, the mask is the score. Elsewhere the product is taken to make up
// for less than half of a mask that is vast.
Number AttentionEmitter::is_weightless(Number peak, const MaskLoader& load) {
  const Number faint = peak - (exponent_bias_of(dtype()) + 1);
  Number limit = raise(first_peak(), at_most(faint * 2, -Attending::kVast));
  if (plan_.masks.back() == kKept) limit = formula::select(load(kKept) < 0, faint, limit);
  return load(kMask) < limit;
}

Number AttentionEmitter::weigh(Number score, Number peak) const {
  return shifted_exp(score - peak, headroom_);
}

Number AttentionEmitter::decay(Number before, Number peak) {
  return shifted_exp(before - peak, number(vector_of(0)));
}

// A row whose keys are all hidden gets 0 / 0, but a sum over no keys is 0.
Number AttentionEmitter::factor_for(Number total) {
  const Number inverse = total.like(1) / total;
  if (plan_.keys.is_static()) return inverse;
  return formula::select(number(splat(*this, within(0, plan_.keys), lanes())), inverse,
                         total.like(0));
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

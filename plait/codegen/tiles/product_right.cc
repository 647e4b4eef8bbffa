#include "plait/codegen/tiles/product_right.h"

#include <algorithm>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {
namespace {

using Source = ProductPlan::Source;

// As [batch, panel, depth, width], with zeros past the last column. 16-bit weights stay so.
Packing pack(const Anchored& anchored, const ProductPlan& plan, const Processor& processor) {
  Packing packing{.inputs = plan.packed_inputs};
  loops::Kernel& kernel = packing.loops;
  const std::vector<int> buffers = add_packing_inputs(packing, anchored);
  Contraction own = plan.contraction;
  own.batch = own.right_batch();
  const DType dtype = anchored.anchor().inputs[1]->dtype();
  const Dim batches = extents_of_variables(own.batch).numel();
  const Dim size = plan.taps * plan.inner * plan.width;
  const int packed =
      add_buffer(kernel, {loops::Buffer::Role::kOutput, dtype, batches * plan.panels * size});

  TileEmitter out(kernel, processor, dtype.arithmetic());
  BlockFiller filler(out, anchored, buffers);
  kernel.body = out.collect([&] {
    const TileEmitter::Task task =
        out.start_grid({batches, {{{.cells = 1}, {.cells = plan.panels}}}, size});
    out.loop("panel", task.cells[1], plan.panels, 1, [&](const Dim& panel) {
      const Rows to{packed, (task.copy * plan.panels + panel) * size, plan.width};
      const Interval columns = out.part_of(plan.columns, panel * plan.width, plan.width);
      out.if_less(columns.size(), plan.width, [&] { filler.clear(packed, to.start, size); });
      out.loop("tap", plan.taps, [&](const Dim& tap) {
        filler.fill({{0, plan.inner}, plan.inner, plan.inner}, {columns, plan.columns, plan.width},
                    to.from(tap * plan.inner, 0), [&](Hook& hook, const Dim& k, const Dim& column) {
                      return hook.load(1, index_at(own, own.right, {task.copy, 0, tap, k, column}));
                    });
      });
    });
  });
  return packing;
}

}  // namespace

RightOperand::RightOperand(TileEmitter& out, const Anchored& anchored,
                           const std::vector<int>& buffers, const ProductPlan& plan,
                           TiledKernel& result)
    : out_(out), anchored_(anchored), buffers_(buffers), plan_(plan) {
  if (plan.right == Source::kPacked)
    packed_ = add_packing(result, pack(anchored, plan, out.processor()));
  if (plan.right == Source::kCoded) coded_.emplace(out, anchored, plan, result);
}

RightOperand::Panel RightOperand::open(const Dim& batch, const DepthBlock& block, const Dim& panel,
                                       const Interval& columns) {
  if (plan_.right == Source::kPacked)
    return {{packed_, packed_at(batch, panel, block.first), plan_.width}};
  if (plan_.right != Source::kInPlace) {
    const Rows to{out_.scratch(rounded_up(plan_.most_depth, out_.lanes()) * plan_.width), 0,
                  plan_.width};
    if (coded_) {
      coded_->decode(coded_->start_of(batch, block.number, panel), block, to);
    } else {
      out_.if_less(0, block.length(), [&] { copy(batch, block, columns, to); });
    }
    return {to};
  }
  const Strided right = strided(batch).value();
  Panel own{{right.buffer, right.at(block.first, columns.begin), right.down}};
  for (int vector = 0; columns.size() != plan_.width && vector < plan_.tile.vectors; ++vector)
    own.masks.push_back(out_.first_lanes(columns.size() - vector * out_.lanes()));
  return own;
}

std::optional<RightOperand::Ahead> RightOperand::ahead(const Dim& batch, const DepthBlock& block,
                                                       const Interval& panels, const Dim& panel,
                                                       const Dim& tile) {
  if (coded_) {
    const Dim next = out_.let("ahead", coded_->start_of(batch, block.number, panel + 1), kMaxBytes);
    const int line = kLineBytes / out_.dtype().bytes();
    return Ahead{coded_->buffer(), [=](const Dim& k) { return next + k * line; }};
  }
  const std::optional<Strided> right = strided(batch);
  const bool is_packed = plan_.right == Source::kPacked;
  if (plan_.rows_outside || plan_.right == Source::kInPlace ||
      !(is_packed || (right && (right->across == 1 || right->down == 1))))
    return std::nullopt;
  const int buffer = is_packed ? packed_ : right->buffer;
  const int64_t line =
      std::min<int64_t>(kLineBytes / out_.kernel().buffers[buffer].dtype.bytes(), plan_.width);
  // The rows of an operand that is not packed may start within a line, and so reach one more.
  const Dim share = min(tile, ceil_div(Dim(plan_.width), line) - (is_packed ? 1 : 0));
  // After the task's last panel comes its first, in the next block.
  const Dim wraps = 1 - min(panels.end - panel - 1, 1);
  const Dim next = panel + 1 - wraps * panels.size();
  const Dim depth = block.first + wraps * block.length();
  const Dim start =
      out_.let("ahead",
               is_packed ? packed_at(batch, next, depth) + share * block.length() * line
                         : max(right->at(depth, next * plan_.width + share * line), 0),
               kMaxBytes);
  if (is_packed) return Ahead{buffer, [=](const Dim& k) { return start + k * line; }};
  if (right->across == 1)
    return Ahead{buffer, [=](const Dim& k) { return start + k * right->down; }};
  return Ahead{buffer,
               [=](const Dim& k) { return start + k % line * right->across + k / line * line; }};
}

std::optional<RightOperand::Strided> RightOperand::strided(const Dim& batch) const {
  const Contraction& contraction = plan_.contraction;
  const auto place = anchored_.place_of(1, contraction.right);
  if (!place || plan_.taps != 1) return std::nullopt;
  const auto strides =
      affine_strides(place->address, {contraction.depth.back(), contraction.column});
  if (!strides) return std::nullopt;
  const Index first = index_at(contraction, contraction.right, {batch});
  return Strided{buffers_[place->input->id], anchored_.place_of(1, first).value().address,
                 strides->front(), strides->back()};
}

Dim RightOperand::packed_at(const Dim& batch, const Dim& panel, const Dim& depth) const {
  const Index own = plan_.contraction.right_batch();
  const Dim item =
      flatten_index(index_at(plan_.contraction, own, {batch}), extents_of_variables(own));
  return ((item * plan_.panels + panel) * plan_.taps * plan_.inner + depth) * plan_.width;
}

void RightOperand::copy(const Dim& batch, const DepthBlock& block, const Interval& columns,
                        const Rows& to) {
  BlockFiller filler(out_, anchored_, buffers_);
  const bool transposes = plan_.right == Source::kTransposed;
  // Lanes past the last column are multiplied too, and stray subnormals there could slow that.
  const int lanes = out_.lanes();
  out_.if_less(columns.size(), plan_.width, [&] {
    const Dim last = out_.let("last", columns.size() / lanes * lanes, plan_.width);
    out_.loop("k", {0, block.length()}, plan_.most_depth, 1, [&](const Dim& k) {
      // A named count of columns gets tiles about as narrow as it needs.
      filler.clear(to.buffer, to.at(k, last),
                   plan_.columns.is_static() ? plan_.width - last : Dim(lanes));
    });
  });
  out_.loop("tap", block.taps, plan_.taps, 1, [&](const Dim& tap) {
    (filler.*(transposes ? &BlockFiller::fill_transposing : &BlockFiller::fill))(
        {block.inner, plan_.inner, plan_.chunk, plan_.run}, {columns, plan_.columns, plan_.width},
        to.from((tap - block.taps.begin) * plan_.chunk, 0),
        [&](Hook& hook, const Dim& k, const Dim& column) {
          return hook.load(
              1, index_at(plan_.contraction, plan_.contraction.right, {batch, 0, tap, k, column}));
        });
  });
}

}  // namespace plait::codegen

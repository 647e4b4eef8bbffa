// The template for products and convolutions. A convolution is a product whose left operand has a
// window in each row, and that matrix exists only a block at a time.
#include <algorithm>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/forms.h"
#include "plait/codegen/tiles/panels.h"
#include "plait/codegen/tiles/prefetches.h"
#include "plait/codegen/tiles/product_plan.h"

namespace plait::codegen {
int64_t knob(const char* name, int64_t usual);
namespace {

using loops::Buffer;
using loops::Register;
using loops::ScalarOp;
using Source = ProductPlan::Source;

constexpr int kLineBytes = 64;

Dim rounded_up(const Dim& count, int64_t multiple) { return ceil_div(count, multiple) * multiple; }

Interval columns_of(TileEmitter& out, const ProductPlan& plan, const Dim& panel) {
  const Dim first = panel * plan.width;
  if (plan.columns % plan.width == 0) return {first, first + plan.width};
  return {first, first + out.let("width", min(plan.columns - first, plan.width), plan.width)};
}

// The batch's variables that the right operand changes with.
Index right_batch(const Contraction& contraction) {
  Index batch = contraction.batch;
  std::erase_if(batch, [&](const Dim& variable) {
    return std::ranges::none_of(contraction.right, [&](auto& dim) { return dim.contains(variable); });
  });
  return batch;
}

// Gives the right operand as [batch, panel, depth, width], with zeros past the last column.
Packing pack_right(const Anchored& anchored, const ProductPlan& plan, const Processor& processor) {
  Packing packing{.inputs = plan.packed_inputs};
  loops::Kernel& kernel = packing.loops;
  std::vector<int> buffers(anchored.region().values().size(), -1);
  for (const int position : packing.inputs) {
    const Value& input = *anchored.region().inputs()[position];
    buffers[input.id] = add_buffer(kernel, {Buffer::Role::kInput, input.dtype(), input.shape().numel()});
  }
  Contraction own = plan.contraction;
  own.batch = right_batch(own);
  const DType dtype = anchored.anchor().inputs[1]->dtype();
  const Dim batches = extents_of_variables(own.batch).numel();
  const Dim size = plan.taps * plan.inner * plan.width;
  const int packed = add_buffer(kernel, {Buffer::Role::kOutput, dtype, batches * plan.panels * size});

  TileEmitter out(kernel, processor, dtype.arithmetic());
  BlockFiller filler(out, anchored, buffers);
  kernel.body = out.collect([&] {
    const TileEmitter::Task task = out.start_grid(
        {batches, {{{1, 0, 1, 0}, {plan.panels, 0, plan.panels, 0}}}, size});
    out.loop("panel", task.cells[1], plan.panels, 1, [&](const Dim& panel) {
      const Rows to{packed, (task.copy * plan.panels + panel) * size, plan.width};
      const Interval columns = columns_of(out, plan, panel);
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

class Product {
 public:
  Product(const Anchored& anchored, const Contraction& contraction, const Processor& processor,
          TiledKernel& result)
      : anchored_(anchored),
        out_(result.loops, processor, anchored.anchor().output()->dtype().arithmetic()),
        plan_(anchored, contraction, out_),
        buffers_(add_input_buffers(result.loops, anchored.region())),
        filler_(out_, anchored, buffers_) {
    if (plan_.right == Source::kPacked) {
      Buffer packed = result.packing.emplace(pack_right(anchored, plan_, processor)).loops.buffers.back();
      packed.role = Buffer::Role::kInput;
      right_ = add_buffer(result.loops, std::move(packed));
    }
    add_output_buffers(result.loops, anchored.region(), buffers_);
    add_scratch();
    result.loops.body = out_.collect([&] { emit_task(); });
  }

 private:
  // A part of the depth.
  struct Block {
    Dim length() const { return taps.size() * inner.size(); }

    Dim number;
    Interval taps, inner;
  };

  void add_scratch() {
    const int lanes = out_.lanes();
    const Dim rows = plan_.rows_outside ? Dim(plan_.tile.rows)
                                        : min(rounded_up(plan_.rows, plan_.tile.rows), plan_.most_rows);
    if (plan_.left != Source::kInPlace) {
      // An odd number of lines, so that the rows fall in different sets of the cache.
      const int line = kLineBytes / out_.dtype().bytes();
      const int64_t stride = (ceil_div(Dim(plan_.most_depth), line).value() | 1) * line;
      left_ = {out_.scratch(rounded_up(rows, lanes) * stride), 0, stride};
    }
    if (plan_.right != Source::kPacked)
      right_ = out_.scratch(rounded_up(plan_.most_depth, lanes) * plan_.width);
    sums_ = out_.scratch(plan_.width * (plan_.blocks() == 1
                                            ? Dim(plan_.tile.rows)
                                            : rows * min(plan_.panels, plan_.most_panels)));
  }

  loops::Grid grid() const {
    // What a vector costs, in multiply-adds, if it is copied or comes from beyond the caches.
    constexpr int kCopy = 4, kFetch = 6;
    const TileShape tile = plan_.tile;
    const Dim depth = saturated(plan_.taps * plan_.inner);
    const Dim tiles = ceil_div(plan_.rows, tile.rows);
    const int left_cost = kFetch + (plan_.left == Source::kInPlace ? 0 : kCopy);
    const int right_cost = kFetch + (plan_.right == Source::kPacked ? 0 : kCopy);
    return {.copies = plan_.batches,
            .axes = {{{.cells = tiles,
                       .most_in_part = plan_.rows_outside ? tiles : Dim(plan_.most_rows / tile.rows),
                       .overhead = depth * tile.rows * left_cost / out_.lanes()},
                      {.cells = plan_.panels,
                       .most_in_part = plan_.most_panels,
                       .overhead = depth * tile.vectors * right_cost}}},
            .cell_work = (depth + kCopy) * min(plan_.rows, tile.rows) * tile.vectors};
  }

  void emit_task() {
    const TileEmitter::Task task = out_.start_grid(grid());
    batch_ = task.copy;
    panels_ = task.cells[1];
    const int height = plan_.tile.rows;
    rows_ = {task.cells[0].begin * height,
             out_.let("end", min(task.cells[0].end * height, plan_.rows), plan_.rows)};
    // A sum of no terms still takes a block, which stores its zeros.
    out_.loop("block", max(plan_.blocks(), 1), [&](const Dim& number) {
      const Block block = block_at(number);
      if (!plan_.rows_outside) return multiply(block, rows_);
      out_.loop("top", rows_, plan_.rows, height, [&](const Dim& top) {
        const Dim count = plan_.rows % height == 0
                              ? Dim(height)
                              : out_.let("count", min(plan_.rows - top, height), height);
        multiply(block, {top, top + count});
      });
    });
  }

  Block block_at(const Dim& number) {
    const auto part = [&](const Dim& position, int64_t size, const Dim& extent) -> Interval {
      const Dim begin = out_.let("begin", position * size, extent);
      if (extent.is_static() && extent % size == 0) return {begin, begin + size};
      return {begin, begin + out_.let("size", max(min(extent - begin, size), 0), size)};
    };
    if (plan_.blocks() == 1) return {0, {0, plan_.taps}, {0, plan_.inner}};
    if (plan_.taps == 1) return {number, {0, 1}, part(number, plan_.chunk, plan_.inner)};
    return {number, part(number / plan_.chunks, plan_.block_taps, plan_.taps),
            part(number % plan_.chunks, plan_.chunk, plan_.inner)};
  }

  Index at(const Index& index, Position position) const {
    position.batch = batch_;
    return index_at(plan_.contraction, index, position);
  }

  void multiply(const Block& block, const Interval& rows) {
    if (plan_.left != Source::kInPlace) out_.if_less(0, block.length(), [&] { fill_left(block, rows); });
    out_.loop("panel", panels_, plan_.panels, 1, [&](const Dim& panel) {
      const Interval columns = columns_of(out_, plan_, panel);
      Rows right{right_, 0, plan_.width};
      if (plan_.right == Source::kPacked) {
        right.start = packed_at(panel, block.taps.begin * plan_.inner + block.inner.begin);
      } else {
        out_.if_less(0, block.length(), [&] { fill_right(block, columns, right); });
      }
      // The sums of a lone block are stored and used at once, so one tile's room serves all.
      const auto sums_at = [&](const Dim& row, const Dim& top) {
        const Dim position = plan_.blocks() == 1
                                 ? row - top
                                 : (panel - panels_.begin) * rows.size() + row - rows.begin;
        return Rows{sums_, position * plan_.width, plan_.width};
      };
      cover_rows(
          out_, rows, plan_.rows, plan_.tile.rows,
          [&](const Interval& cell, const Dim& first, int height) {
            RegisterTile tile(out_, {height, plan_.tile.vectors});
            add_block(tile, block, {first, first + height}, rows.begin, right,
                      ahead(block, panel, cell.begin - rows.begin));
            const Rows sums = sums_at(first, cell.begin);
            out_.if_less(0, block.number, [&] { tile.add_from(sums.buffer, sums.start, sums.stride); });
            tile.store_to(sums.buffer, sums.start, sums.stride);
          },
          [&](const Interval& cell) {
            out_.if_less(plan_.blocks() - 2, block.number,
                         [&] { finish(cell, columns, sums_at(cell.begin, cell.begin)); });
          });
    });
  }

  Dim packed_at(const Dim& panel, const Dim& depth) const {
    const Index batch = right_batch(plan_.contraction);
    const Dim item = flatten_index(at(batch, {}), extents_of_variables(batch));
    return ((item * plan_.panels + panel) * plan_.taps * plan_.inner + depth) * plan_.width;
  }

  // Lines of the right operand for a tile to ask for, one at each turn. The first tiles of a panel
  // share the next panel between them, which then arrives while the multipliers are busy.
  std::optional<Rows> ahead(const Block& block, const Dim& panel, const Dim& row) {
    if (plan_.rows_outside || !knob("K_PF", 1)) return std::nullopt;
    const int line = kLineBytes / out_.dtype().bytes();
    // After the task's last panel comes its first, in the next block.
    const Dim wraps = 1 - min(panels_.end - panel - 1, 1);
    const Dim next = panel + 1 - wraps * panels_.size();
    const Dim deeper = wraps * block.length();
    const auto bound = [&](int buffer, const Dim& start, const Dim& stride) {
      constexpr int64_t kAnywhere = int64_t{1} << 48;
      return Rows{buffer, out_.let("ahead", start, kAnywhere), stride};
    };
    if (plan_.right == Source::kPacked) {
      const int64_t step = std::min<int64_t>(kLineBytes / out_.kernel().buffers[right_].dtype.bytes(), plan_.width);
      const Dim share = min(row / plan_.tile.rows, ceil_div(Dim(plan_.width), step) - 1);
      const Dim depth = block.taps.begin * plan_.inner + block.inner.begin + deeper;
      return bound(right_, packed_at(next, depth) + share * block.length() * step, step);
    }
    const Contraction& contraction = plan_.contraction;
    const auto place = anchored_.place_of(1, contraction.right);
    if (!place || plan_.taps != 1) return std::nullopt;
    const auto strides = affine_strides(place->address, {contraction.depth.back(), contraction.column});
    if (!strides) return std::nullopt;
    const Dim &down = (*strides)[0], &across = (*strides)[1];
    const Dim origin = anchored_.place_of(1, at(contraction.right, {})).value().address +
                       (block.inner.begin + deeper) * down + next * plan_.width * across;
    const Dim share = min(row / plan_.tile.rows, ceil_div(Dim(plan_.width), line));
    if (across == 1) return bound(buffers_[place->input->id], origin + share * line, down);
    return std::nullopt;
  }

  void add_block(RegisterTile& tile, const Block& block, const Interval& rows, const Dim& top,
                 const Rows& right, const std::optional<Rows>& ahead) {
    const auto add_terms = [&](const Dim& count, const Dim& done, const auto& left) {
      const auto add = [&](const Dim& k) {
        if (ahead) out_.prefetch(ahead->buffer, ahead->at(done + k, 0), /*later=*/true);
        tile.add_product([&](int row) { return left(row, k); },
                         [&](int vector) {
                           return out_.load_vector(right.buffer, right.at(done + k, vector * out_.lanes()));
                         });
      };
      int64_t unroll = rows.size() == plan_.tile.rows ? knob("K_U", 1) : 1;
      if (count % unroll != 0) unroll = 1;
      out_.loop("k", {0, count}, plan_.most_depth, unroll, [&](const Dim& k) {
        for (int i = 0; i < unroll; ++i) add(k + i);
      });
    };
    if (plan_.left != Source::kInPlace) {
      return add_terms(block.length(), 0, [&](int row, const Dim& k) {
        return out_.load_splat(left_.buffer, left_.at(rows.begin - top + row, k));
      });
    }
    const Contraction& contraction = plan_.contraction;
    const Anchored::Place place = anchored_.place_of(0, contraction.left).value();
    const Shape strides = affine_strides(place.address, contraction.depth).value();
    const auto start_of = [&](const Dim& row) {
      return anchored_.place_of(0, at(contraction.left, {.row = row})).value().address;
    };
    const Dim elements = place.input->shape().numel();
    std::vector<Dim> starts = {out_.let("start", start_of(rows.begin), elements)};
    for (int row = 1; row < rows.size(); ++row) {
      const Dim apart = start_of(rows.begin + row) - start_of(rows.begin);
      starts.push_back(apart.is_static() ? starts.front() + apart
                                         : out_.let("start", start_of(rows.begin + row), elements));
    }
    out_.loop("tap", block.taps, plan_.taps, 1, [&](const Dim& tap) {
      const Index first = at(contraction.depth, {.tap = tap, .inner = block.inner.begin});
      Dim offset = 0;
      for (size_t axis = 0; axis < first.size(); ++axis) offset += first[axis] * strides[axis];
      add_terms(block.inner.size(), (tap - block.taps.begin) * block.inner.size(), [&](int row, const Dim& k) {
        return out_.load_splat(buffers_[place.input->id], starts[row] + offset + k * strides.back());
      });
    });
  }

  void fill_left(const Block& block, const Interval& rows) {
    const Contraction& contraction = plan_.contraction;
    if (plan_.left == Source::kTransposed) {
      return filler_.fill_transposing(
          {rows, plan_.rows, plan_.most_rows}, {block.inner, plan_.inner, plan_.chunk}, left_,
          [&](Hook& hook, const Dim& row, const Dim& k) {
            return hook.load(0, at(contraction.left, {.row = row, .inner = k}));
          });
    }
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      NestEmitter& code = hook.out();
      hook.loop(rows, plan_.rows, [&](const Dim& row) {
        hook.loop(block.taps, plan_.taps, [&](const Dim& tap) {
          const auto fill = [&](bool is_padding) {
            hook.loop(block.inner, plan_.inner, [&](const Dim& k) {
              const Dim column = (tap - block.taps.begin) * plan_.chunk + k - block.inner.begin;
              code.store(left_.buffer, left_.at(row - rows.begin, column),
                         is_padding ? code.constant(0, out_.dtype())
                                    : hook.load(0, at(contraction.left, {0, row, tap, k})));
            });
          };
          const Register within =
              hook.is_within(0, at(contraction.left, {0, row, tap}), contraction.padded_axes);
          if (!within.defined()) return fill(false);
          code.when(within, [&] { fill(false); });
          code.when(code.apply(ScalarOp::kNot, {within}), [&] { fill(true); });
        });
      });
    });
  }

  void fill_right(const Block& block, const Interval& columns, const Rows& to) {
    out_.if_less(columns.size(), plan_.width,
                 [&] { filler_.clear(to.buffer, 0, block.length() * plan_.width); });
    out_.loop("tap", block.taps, plan_.taps, 1, [&](const Dim& tap) {
      const auto fill = plan_.right == Source::kTransposed ? &BlockFiller::fill_transposing : &BlockFiller::fill;
      (filler_.*fill)({block.inner, plan_.inner, plan_.chunk}, {columns, plan_.columns, plan_.width},
                      to.from((tap - block.taps.begin) * plan_.chunk, 0),
                      [&](Hook& hook, const Dim& k, const Dim& column) {
                        return hook.load(1, at(plan_.contraction.right, {0, 0, tap, k, column}));
                      });
    });
  }

  // Hands a tile's sums to whatever follows the anchor.
  void finish(const Interval& rows, const Interval& columns, const Rows& sums) {
    const Contraction& contraction = plan_.contraction;
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      hook.loop(rows, plan_.rows, [&](const Dim& row) {
        hook.loop(columns, plan_.columns, [&](const Dim& column) {
          const Position position{.row = row, .column = column};
          hook.store(at(contraction.result, position), [&] {
            const Register sum = hook.out().load(sums.buffer, sums.at(row - rows.begin, column - columns.begin));
            if (!contraction.addend) return sum;
            return hook.out().apply(ScalarOp::kAdd, {sum, hook.load(2, at(*contraction.addend, position))});
          });
        });
      });
    });
  }

  const Anchored& anchored_;
  TileEmitter out_;
  ProductPlan plan_;
  std::vector<int> buffers_;
  BlockFiller filler_;
  Rows left_{};
  int right_ = -1, sums_ = -1;
  // The task's.
  Dim batch_;
  Interval rows_, panels_;
};

}  // namespace

void tile_product(const Anchored& anchored, const Contraction& contraction,
                  const Processor& processor, TiledKernel& result) {
  const Product product(anchored, contraction, processor, result);
}

}  // namespace plait::codegen

// The template for products and convolutions. A convolution is a product whose left operand has a
// window in each row, and that matrix exists only a block at a time.
#include <algorithm>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/forms.h"
#include "plait/codegen/tiles/product_right.h"

namespace plait::codegen {
namespace {

using loops::Register;
using loops::ScalarOp;
using Source = ProductPlan::Source;

// What `address` gains from each row to the next, if that is the same throughout.
std::optional<Dim> even_stride(const Dim& address, const Index& rows) {
  const std::optional<Shape> strides = affine_strides(address, rows);
  if (!strides || std::ranges::any_of(*strides, has_variable)) return std::nullopt;
  for (size_t axis = 1; axis < rows.size(); ++axis) {
    if ((*strides)[axis - 1] != (*strides)[axis] * extent_of_variable(rows[axis]))
      return std::nullopt;
  }
  return rows.empty() ? Dim(0) : strides->back();
}

class Product {
 public:
  Product(const Anchored& anchored, const Contraction& contraction, const Processor& processor,
          TiledKernel& result)
      : anchored_(anchored),
        out_(result.loops, processor, anchored.anchor().output()->dtype().arithmetic()),
        plan_(anchored, contraction, out_),
        buffers_(add_input_buffers(result.loops, anchored.region())),
        right_(out_, anchored, buffers_, plan_, result) {
    add_output_buffers(result.loops, anchored.region(), buffers_);
  }

  void emit() {
    add_scratch();
    out_.kernel().body = out_.collect([&] { emit_task(); });
  }

 private:
  // What the tiles of one block of one panel share.
  struct Sweep {
    const DepthBlock& block;
    const Interval& rows;
    Dim panel;
    RightOperand::Panel right;
  };

  void add_scratch() {
    const Dim rows = plan_.rows_outside
                         ? Dim(plan_.tile.rows)
                         : min(rounded_up(plan_.rows, plan_.tile.rows), plan_.most_rows);
    if (plan_.left != Source::kInPlace) {
      const int64_t stride = out_.spread_stride(plan_.most_depth);
      left_ = {out_.scratch(rounded_up(rows, out_.lanes()) * stride), 0, stride};
    }
    sums_ = out_.scratch(plan_.width * (plan_.blocks() == 1
                                            ? Dim(plan_.tile.rows)
                                            : rows * min(plan_.panels, plan_.most_panels)));
  }

  loops::Grid grid() const {
    const TileShape tile = plan_.tile;
    const Dim depth = saturated(plan_.taps * plan_.inner);
    const Dim tiles = ceil_div(plan_.rows, tile.rows);
    const int left_cost = kCostOfActivations + (plan_.left == Source::kInPlace ? 0 : kCostOfCopy);
    const int right_cost = kCostOfWeights + (plan_.right == Source::kPacked ? 0 : kCostOfCopy);
    return {
        .copies = plan_.batches,
        .axes = {{{.cells = tiles,
                   .most_in_part = plan_.rows_outside ? tiles : Dim(plan_.most_rows / tile.rows),
                   .overhead = depth * tile.rows * left_cost / out_.lanes()},
                  {.cells = plan_.panels,
                   .most_in_part = plan_.most_panels,
                   .overhead = depth * tile.vectors * right_cost}}},
        .cell_work = (depth + kCostOfCopy) * min(plan_.rows, tile.rows) * tile.vectors};
  }

  void emit_task() {
    const TileEmitter::Task task = out_.start_grid(grid());
    batch_ = task.copy;
    panels_ = task.cells[1];
    const int height = plan_.tile.rows;
    const Interval rows = {
        task.cells[0].begin * height,
        out_.let("end", min(task.cells[0].end * height, plan_.rows), plan_.rows)};
    if (!plan_.codes) return multiply_blocks(rows);
    if (plan_.right == Source::kCoded) {
      // All the product's rows decide, and not the task's, since the two ways round differently.
      // Beyond this, storing a block's values costs less than having each tile unpack them.
      const int few = out_.processor().vector_registers * 3 / 4;
      out_.if_at_most(plan_.rows, few, [&] { multiply_blocks(rows, /*unpacks=*/true); });
      return out_.if_less(few, plan_.rows, [&] { multiply_blocks(rows); });
    }
    StreamedOperand streamed(out_, anchored_, buffers_, plan_);
    const Dim obstacle = out_.let(
        "obstacle",
        min(max(plan_.rows - plan_.streamed_rows, 0) + streamed.misalignment(batch_), 1), 1);
    out_.if_less(0, obstacle, [&] { multiply_blocks(rows); });
    out_.if_equal(obstacle, 0, [&] {
      const Interval columns = {
          panels_.begin * plan_.width,
          out_.let("end", min(panels_.end * plan_.width, plan_.columns), plan_.columns)};
      store_results(rows, columns, streamed.multiply(batch_, rows, columns));
    });
  }

  // With `unpacks`, tiles read the codes of the right operand, and not a block of its values.
  void multiply_blocks(const Interval& rows, bool unpacks = false) {
    const int height = plan_.tile.rows;
    // A sum of no terms still takes a block, which stores its zeros.
    out_.loop("block", max(plan_.blocks(), 1), [&](const Dim& number) {
      const DepthBlock block = block_at(number);
      if (!plan_.rows_outside) return multiply(block, rows, unpacks);
      out_.loop("top", rows, plan_.rows, height, [&](const Dim& top) {
        multiply(block, out_.part_of(plan_.rows, top, height), unpacks);
      });
    });
  }

  DepthBlock block_at(const Dim& number) {
    const auto part = [&](const Dim& position, int64_t size, const Dim& extent) -> Interval {
      const Dim begin = out_.let("begin", position * size, extent);
      if (extent.is_static() && extent % size == 0) return {begin, begin + size};
      return {begin, begin + out_.let("size", max(min(extent - begin, size), 0), size)};
    };
    DepthBlock block{number, {0, plan_.taps}, {0, plan_.inner}};
    if (plan_.taps != 1 && plan_.blocks() != 1)
      block.taps = part(number / plan_.chunks, plan_.block_taps, plan_.taps);
    if (plan_.blocks() != 1)
      block.inner =
          part(plan_.taps == 1 ? number : number % plan_.chunks, plan_.chunk, plan_.inner);
    block.first = block.taps.begin * plan_.inner + block.inner.begin;
    return block;
  }

  Index at(const Index& index, Position position) const {
    position.batch = batch_;
    return index_at(plan_.contraction, index, position);
  }

  void multiply(const DepthBlock& block, const Interval& rows, bool unpacks) {
    if (plan_.left != Source::kInPlace)
      out_.if_less(0, block.length(), [&] { copy_left(block, rows); });
    out_.loop("panel", panels_, plan_.panels, 1, [&](const Dim& panel) {
      const Interval columns = out_.part_of(plan_.columns, panel * plan_.width, plan_.width);
      if (unpacks) return multiply_codes({block, rows, panel, {}}, columns);
      const Sweep sweep{block, rows, panel, right_.open(batch_, block, panel, columns)};
      const auto tile = [&](const Interval& cell, const Dim& first, int height) {
        for_each_width(columns.size(),
                       [&](int vectors) { emit_tile(sweep, cell, first, {height, vectors}); });
      };
      cover_rows(out_, rows, plan_.rows, plan_.tile.rows, tile,
                 [&](const Interval& cell) { finish(sweep, cell, columns); });
    });
  }

  // Each tile unpacks the codes for itself.
  void multiply_codes(const Sweep& sweep, const Interval& columns) {
    // Each height is more code, so a named count of rows that needs more takes halves of cells.
    constexpr int kHighestForNamed = 4;
    const Dim& all = plan_.rows;
    const int most = all.is_static() ? plan_.tile.rows : kHighestForNamed;
    const Dim step = all.is_static()
                         ? Dim(most)
                         : most - (most - plan_.tile.rows / 2) * min(max(all - most, 0), 1);
    out_.loop("part", {0, ceil_div(sweep.rows.size(), step)}, all, 1, [&](const Dim& part) {
      const Dim first = out_.let("first", sweep.rows.begin + part * step, all - 1);
      const Dim count = out_.let("count", min(all - first, step), most);
      const Interval cell{first, first + count};
      const Rows sums = sums_at(sweep, cell, first);
      out_.if_equal(sweep.block.number, 0, [&] {
        BlockFiller(out_, anchored_, buffers_).clear(sums.buffer, sums.start, count * plan_.width);
      });
      for (int height = 1; height <= most; ++height) {
        if (all.is_static() && height != min(all, most) && height != all % most) continue;
        out_.if_equal(count, height, [&] { emit_coded_tile(sweep, first, height, sums); });
      }
      finish(sweep, cell, columns);
    });
  }

  void emit_coded_tile(const Sweep& sweep, const Dim& first, int height, const Rows& sums) {
    const DepthBlock& block = sweep.block;
    std::optional<InPlace> left;
    if (plan_.left == Source::kInPlace) left = left_in_place(first, height);
    const auto element = [&](int row, const Dim& k) {
      if (!left) return out_.load_splat(left_.buffer, left_.at(first - sweep.rows.begin + row, k));
      return out_.load_splat(left->buffer,
                             left->starts[row] + (block.inner.begin + k) * left->strides.back());
    };
    CodedOperand& right = *right_.coded();
    right.multiply(right.start_of(batch_, block.number, sweep.panel), block, height, element, sums);
  }

  void finish(const Sweep& sweep, const Interval& cell, const Interval& columns) {
    out_.if_less(plan_.blocks() - 2, sweep.block.number,
                 [&] { store_results(cell, columns, sums_at(sweep, cell, cell.begin)); });
  }

  // A named count of columns may be far short of a panel, so it gets narrower tiles too.
  void for_each_width(const Dim& columns, const std::function<void(int vectors)>& emit) {
    const int most = plan_.tile.vectors, lanes = out_.lanes();
    if (plan_.columns.is_static()) return emit(most);
    for (int vectors = 1; vectors <= most; vectors *= 2) {
      out_.if_less(vectors == 1 ? -1 : vectors / 2 * lanes, columns,
                   [&] { out_.if_at_most(columns, vectors * lanes, [&] { emit(vectors); }); });
    }
  }

  // The sums of a lone block are stored and used at once, so one cell's room serves all.
  Rows sums_at(const Sweep& sweep, const Interval& cell, const Dim& row) const {
    const Dim position = plan_.blocks() == 1 ? row - cell.begin
                                             : (sweep.panel - panels_.begin) * sweep.rows.size() +
                                                   row - sweep.rows.begin;
    return {sums_, position * plan_.width, plan_.width};
  }

  // Each block starts from zero, which keeps the error of a long sum small.
  void emit_tile(const Sweep& sweep, const Interval& cell, const Dim& first, TileShape shape) {
    const DepthBlock& block = sweep.block;
    const auto ahead = right_.ahead(batch_, block, panels_, sweep.panel,
                                    (cell.begin - sweep.rows.begin) / plan_.tile.rows);
    const Rows sums = sums_at(sweep, cell, first);
    if (plan_.right != Source::kInPlace)
      out_.if_less(0, block.number, [&] { ask_for(sums, shape); });
    RegisterTile tile(out_, shape);
    const auto add_terms = [&](const Dim& done, const Dim& count, const auto& left) {
      // A loop's own instructions show only beside the few multiplications of a small tile.
      constexpr int kSmallTile = 12;
      const int unrolled = shape.rows == plan_.tile.rows &&
                                   shape.rows * shape.vectors <= kSmallTile && count % 2 == 0
                               ? 2
                               : 1;
      out_.loop("k", {0, count}, plan_.most_depth, unrolled, [&](const Dim& turn) {
        for (int i = 0; i < unrolled; ++i) {
          const Dim k = turn + i;
          if (ahead) out_.prefetch(ahead->buffer, ahead->line(done + k), /*later=*/true);
          tile.add_product([&](int row) { return left(row, k); },
                           [&](int vector) { return sweep.right.load(out_, done + k, vector); });
        }
      });
    };
    if (plan_.left == Source::kInPlace) {
      const InPlace left = left_in_place(first, shape.rows);
      out_.loop("tap", block.taps, plan_.taps, 1, [&](const Dim& tap) {
        const Index term = at(plan_.contraction.depth, {.tap = tap, .inner = block.inner.begin});
        Dim offset = 0;
        for (size_t axis = 0; axis < term.size(); ++axis) offset += term[axis] * left.strides[axis];
        add_terms((tap - block.taps.begin) * block.inner.size(), block.inner.size(),
                  [&](int row, const Dim& k) {
                    return out_.load_splat(left.buffer,
                                           left.starts[row] + offset + k * left.strides.back());
                  });
      });
    } else {
      add_terms(0, block.length(), [&](int row, const Dim& k) {
        return out_.load_splat(left_.buffer, left_.at(first - sweep.rows.begin + row, k));
      });
    }
    out_.if_less(0, block.number, [&] { tile.add_from(sums.buffer, sums.start, sums.stride); });
    tile.store_to(sums.buffer, sums.start, sums.stride);
  }

  // The sums so far may have left the cache since the last block.
  void ask_for(const Rows& sums, TileShape shape) {
    const int line = kLineBytes / out_.dtype().bytes();
    for (int row = 0; row < shape.rows; ++row) {
      for (int column = 0; column < shape.vectors * out_.lanes(); column += line)
        out_.prefetch(sums.buffer, sums.at(row, column), /*later=*/true);
    }
  }

  // Some rows of the left operand, in its own buffer.
  struct InPlace {
    int buffer;
    std::vector<Dim> starts;
    Shape strides;  // Along the depth.
  };

  InPlace left_in_place(const Dim& first, int count) {
    const Contraction& contraction = plan_.contraction;
    const Anchored::Place place = anchored_.place_of(0, contraction.left).value();
    InPlace left{
        buffers_[place.input->id], {}, affine_strides(place.address, contraction.depth).value()};
    const Shape extents = extents_of_variables(contraction.rows);
    const Index origin = substituted(contraction.left, contraction.depth,
                                     Shape::filled(contraction.depth.size(), 0));
    const auto start_at = [&](const Index& row) {
      const Index index = at(substituted(origin, contraction.rows, row), {});
      return out_.let("start", anchored_.place_of(0, index).value().address,
                      place.input->shape().numel());
    };
    const std::optional<Dim> apart = even_stride(place.address, contraction.rows);
    for (int row = 0; row < count; ++row) {
      if (row > 0 && apart) {
        left.starts.push_back(left.starts.front() + *apart * row);
      } else if (apart) {
        left.starts.push_back(start_at(Shape::filled(extents.size(), 0)) + *apart * first);
      } else {
        left.starts.push_back(start_at(out_.unflatten(first + row, extents)));
      }
    }
    return left;
  }

  void copy_left(const DepthBlock& block, const Interval& rows) {
    const Contraction& contraction = plan_.contraction;
    if (plan_.left == Source::kTransposed) {
      return BlockFiller(out_, anchored_, buffers_)
          .fill_transposing({rows, plan_.rows, plan_.most_rows},
                            {block.inner, plan_.inner, plan_.chunk}, left_,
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

  void store_results(const Interval& rows, const Interval& columns, const Rows& sums) {
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      hook.loop(rows, plan_.rows, [&](const Dim& row) {
        hook.loop(columns, plan_.columns, [&](const Dim& column) {
          store_sum(
              hook, plan_.contraction,
              [&](const Index& index) { return at(index, {.row = row, .column = column}); },
              sums.buffer, sums.at(row - rows.begin, column - columns.begin));
        });
      });
    });
  }

  const Anchored& anchored_;
  TileEmitter out_;
  ProductPlan plan_;
  std::vector<int> buffers_;
  RightOperand right_;
  Rows left_{};
  int sums_ = -1;
  // The task's.
  Dim batch_;
  Interval panels_;
};

}  // namespace

void store_sum(Hook& hook, const Contraction& contraction,
               const std::function<Index(const Index&)>& at, int buffer, const Dim& address) {
  hook.store(at(contraction.result), [&] {
    const Register sum = hook.out().load(buffer, address);
    if (!contraction.addend) return sum;
    return hook.out().apply(ScalarOp::kAdd, {sum, hook.load(2, at(*contraction.addend))});
  });
}

void tile_product(const Anchored& anchored, const Contraction& contraction,
                  const Processor& processor, TiledKernel& result) {
  Product(anchored, contraction, processor, result).emit();
}

}  // namespace plait::codegen

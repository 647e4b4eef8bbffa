// The template for depthwise convolutions, and those with narrow groups. The windows of a tile's
// places overlap, so it loads each position of the line once and adds it to every sum that has it.
#include <map>
#include <utility>
#include <vector>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/depthwise_plan.h"
#include "plait/codegen/tiles/forms.h"
#include "plait/codegen/tiles/panels.h"
#include "plait/codegen/tiles/register_tile.h"

namespace plait::codegen {
namespace {

using loops::Buffer;
using loops::Register;
using loops::ScalarOp;

// The first column of a vector. The last vector overlaps the one before rather than stick out.
Dim first_column(TileEmitter& out, const DepthwisePlan& plan, const Dim& vector) {
  const Dim first = vector * out.lanes(), last = plan.columns - out.lanes();
  return plan.columns % out.lanes() == 0 ? first : out.let("column", min(first, last), last);
}

// Stores the right operand for `vectors` as [vector, depth, lane].
void fill_weights(TileEmitter& out, const Anchored& anchored, const std::vector<int>& buffers,
                  const DepthwisePlan& plan, const Interval& vectors, int to, const Dim& start) {
  const Contraction& contraction = plan.contraction;
  const Shape extents = extents_of_variables(contraction.depth);
  out.loop("vector", vectors, plan.vectors, 1, [&](const Dim& vector) {
    const Dim first = first_column(out, plan, vector);
    emit_hook(out, anchored, buffers, [&](Hook& hook) {
      hook.loop({0, plan.depth}, plan.depth, [&](const Dim& term) {
        hook.loop({0, out.lanes()}, out.lanes(), [&](const Dim& lane) {
          const Point point = Point()
                                  .with(contraction.depth, unflatten_index(term, extents))
                                  .with({contraction.column}, {first + lane});
          const Dim row = (vector - vectors.begin) * plan.depth + term;
          hook.out().store(to, start + row * out.lanes() + lane,
                           hook.load(1, point(contraction.right)));
        });
      });
    });
  });
}

Packing pack_weights(const Anchored& anchored, const DepthwisePlan& plan, const TileEmitter& like,
                     std::vector<int> inputs) {
  Packing packing{.inputs = std::move(inputs)};
  loops::Kernel& kernel = packing.loops;
  const std::vector<int> buffers = add_packing_inputs(packing, anchored);
  const Dim size = plan.depth * like.lanes();
  const int packed = add_buffer(kernel, {Buffer::Role::kOutput, like.dtype(), plan.vectors * size});
  TileEmitter out(kernel, plan.processor, like.dtype());
  kernel.body = out.collect([&] {
    const Interval vectors =
        out.start_grid({1, {{{.cells = 1}, {.cells = plan.vectors}}}, size}).cells[1];
    fill_weights(out, anchored, buffers, plan, vectors, packed, vectors.begin * size);
  });
  return packing;
}

class Depthwise {
 public:
  Depthwise(const Anchored& anchored, const Contraction& contraction, const Processor& processor,
            DType dtype, TiledKernel& result)
      : anchored_(anchored),
        contraction_(contraction),
        plan_(anchored, contraction, processor, dtype),
        out_(result.loops, plan_.processor, dtype),
        buffers_(add_input_buffers(result.loops, anchored.region())) {
    if (std::vector<int> inputs = anchored.fixed_inputs_of(1); !inputs.empty()) {
      weights_ = add_packing(result, pack_weights(anchored, plan_, out_, std::move(inputs)));
    }
    add_output_buffers(result.loops, anchored.region(), buffers_);
    result.loops.body = out_.collect([&] { emit_task(); });
  }

 private:
  // A place of a tile, and a tap of a chunk.
  struct Use {
    int place, tap;
  };

  void emit_task() {
    // What a weight costs, in multiply-adds, if each task copies it. And a place's result.
    constexpr int kCopy = 32, kStore = 8;
    const bool packed = weights_ >= 0;
    const Dim size = plan_.depth * out_.lanes();
    // A task goes through all its weights for each tile, so they take only a part of the cache.
    constexpr int kShareOfCache = 8;
    const int64_t room = out_.processor().cache_bytes / kShareOfCache / out_.dtype().bytes();
    const Dim most_vectors = min(max(room / size, 1), plan_.vectors);
    const Shape lines = extents_of_variables(plan_.lines);
    const Dim cells = lines.numel() * plan_.tiles, depth = saturated(plan_.depth);
    const TileEmitter::Task task =
        out_.start_grid({.axes = {{{.cells = cells, .most_in_part = cells, .overhead = kCopy},
                                   {.cells = plan_.vectors,
                                    .most_in_part = most_vectors,
                                    .overhead = depth * (packed ? 1 : kCopy)}}},
                         .cell_work = (depth + kStore) * plan_.places});
    const Interval& vectors = task.cells[1];
    if (!packed) {
      weights_ = out_.scratch(most_vectors * size);
      fill_weights(out_, anchored_, buffers_, plan_, vectors, weights_, 0);
    }
    out_.loop("cell", task.cells[0], cells, 1, [&](const Dim& cell) {
      const Index index = out_.unflatten(cell, lines.append({plan_.tiles}));
      const Point line = Point().with(plan_.lines, index);
      out_.loop("vector", vectors, plan_.vectors, 1, [&](const Dim& vector) {
        first_place_ = index.back() * plan_.places;
        first_column_ = first_column(out_, plan_, vector);
        first_weight_ = (packed ? vector : vector - vectors.begin) * size;
        RegisterTile tile(out_, {plan_.places, 1});
        add_window(tile, line, 0);
        finish(tile, line, vector);
      });
    });
  }

  void when_within(const Dim& position, int64_t axis, const TileEmitter::Body& body) {
    const Dim& extent = anchored_.anchor().inputs[0]->shape()[axis];
    if (provably_at_most(position + 1, 0) || provably_at_most(extent, position)) return;
    if (provably_at_most(0, position) && provably_at_most(position + 1, extent)) return body();
    emit_if(
        out_,
        out_.apply(ScalarOp::kLess, {unsigned_index(out_, position), unsigned_index(out_, extent)}),
        body);
  }

  // `point` has a value for the outer taps before `level`.
  void add_window(RegisterTile& tile, const Point& point, size_t level) {
    if (level == plan_.outer_taps.size()) return add_line(tile, point, 0);
    const Dim& variable = plan_.outer_taps[level];
    out_.loop("tap", extent_of_variable(variable),
              [&](const Dim& tap) { add_window(tile, point.with({variable}, {tap}), level + 1); });
  }

  // Skips a line of the window that is padding along one of the padded axes from `level` on.
  void add_line(RegisterTile& tile, const Point& point, size_t level) {
    if (level < contraction_.padded_axes.size()) {
      const int64_t axis = contraction_.padded_axes[level];
      const auto rest = [&] { add_line(tile, point, level + 1); };
      return axis == plan_.axis ? rest() : when_within(point(contraction_.left)[axis], axis, rest);
    }
    const Dim taps = extent_of_variable(plan_.tap), whole = taps / plan_.chunk;
    out_.loop("chunk", whole,
              [&](const Dim& chunk) { add_chunk(tile, point, chunk * plan_.chunk, plan_.chunk); });
    if (const Dim rest = taps % plan_.chunk; rest != 0)
      add_chunk(tile, point, whole * plan_.chunk, static_cast<int>(rest.value()));
  }

  void add_chunk(RegisterTile& tile, const Point& line, const Dim& first_tap, int taps) {
    const Index origin =
        line.with({plan_.place, plan_.tap}, {first_place_, first_tap})(contraction_.left);
    std::map<int64_t, std::vector<Use>> uses;  // By distance from the origin along the line.
    for (int place = 0; place < plan_.places; ++place) {
      for (int tap = 0; tap < taps; ++tap)
        uses[place * plan_.stride + tap * plan_.dilation].push_back({place, tap});
    }
    // Without gaps between the positions, each is copied once. Else each use has a copy.
    const bool dense = uses.rbegin()->first < std::ssize(uses);
    const int staged = plan_.in_place ? -1
                       : dense        ? stage(origin, 1, std::ssize(uses), 1)
                                      : stage(origin, plan_.places, taps, plan_.dilation);
    const Shape extents = extents_of_variables(contraction_.depth);
    for_each_inner([&](const Dim& k) {
      std::vector<Register> weights;
      for (int tap = 0; tap < taps; ++tap) {
        const Point term = line.with({plan_.tap, contraction_.depth.back()}, {first_tap + tap, k});
        const Dim row = flatten_index(term(contraction_.depth), extents);
        weights.push_back(out_.load_vector(weights_, first_weight_ + row * out_.lanes()));
      }
      for (const auto& [distance, sharing] : uses) {
        const Index index = moved(origin, distance);
        const int64_t slot = dense ? distance : sharing[0].place * taps + sharing[0].tap;
        const auto add = [&] {
          const Register element =
              plan_.in_place ? load_in_place(index, k)
                             : out_.load_vector(staged, (slot * plan_.inner + k) * out_.lanes());
          for (const Use& use : sharing) {
            tile.set(
                use.place, 0,
                out_.apply(ScalarOp::kMulAdd, {element, weights[use.tap], tile.get(use.place, 0)}));
          }
        };
        plan_.axis < 0 ? add() : when_within(index[plan_.axis], plan_.axis, add);
      }
    });
  }

  // Each element of a group takes a shuffle of its own where a vector has several groups.
  void for_each_inner(const TileEmitter::Turn& turn) {
    if (!plan_.in_place || out_.lanes() <= plan_.sharers) return out_.loop("k", plan_.inner, turn);
    for (int k = 0; k < plan_.inner; ++k) turn(k);
  }

  Index moved(const Index& index, const Dim& distance) const {
    return plan_.axis < 0 ? index : index.with(plan_.axis, index[plan_.axis] + distance);
  }

  // In each lane, the element `k` of its column's group.
  Register load_in_place(const Index& index, const Dim& k) {
    const Point first =
        Point().with({contraction_.column, contraction_.depth.back()}, {first_column_, 0});
    const Anchored::Place place = anchored_.place_of(0, first(index)).value();
    const int buffer = buffers_[place.input->id];
    const int groups = out_.lanes() / plan_.sharers;
    if (groups <= 1) return out_.load_splat(buffer, place.address + k);
    Register value =
        out_.cast(load_lanes(out_, buffer, place.address, groups * plan_.inner), out_.dtype());
    if (plan_.inner > 1) value = every_nth(out_, value, static_cast<int>(k.value()), plan_.inner);
    return plan_.sharers > 1 ? interleave(out_, std::vector(plan_.sharers, value)) : value;
  }

  // New scratch with the left operand as [place, tap, inner, lane], but for its padding.
  int stage(const Index& origin, int64_t places, int64_t taps, int64_t dilation) {
    const int lanes = out_.lanes();
    const int staged = out_.scratch(places * taps * plan_.inner * lanes);
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      const auto over = [&](int64_t count, const TileEmitter::Turn& turn) {
        hook.loop({0, count}, count, turn);
      };
      over(places * taps, [&](const Dim& slot) {
        const Index index = moved(origin, slot / taps * plan_.stride + slot % taps * dilation);
        const auto copy = [&] {
          over(plan_.inner, [&](const Dim& k) {
            over(lanes, [&](const Dim& lane) {
              const Point point = Point().with({contraction_.column, contraction_.depth.back()},
                                               {first_column_ + lane, k});
              hook.out().store(staged, (slot * plan_.inner + k) * lanes + lane,
                               hook.load(0, point(index)));
            });
          });
        };
        const Register within = plan_.axis < 0 ? Register() : hook.is_within(0, index, plan_.axis);
        within.defined() ? hook.out().when(within, copy) : copy();
      });
    });
    return staged;
  }

  // Hands the sums to whatever follows the anchor, but for those that are another tile's or no
  // one's.
  void finish(RegisterTile& tile, const Point& line, const Dim& vector) {
    const int lanes = out_.lanes();
    const int sums = out_.scratch(plan_.places * lanes);
    tile.store_to(sums, 0, lanes);
    const Dim length = extent_of_variable(plan_.place);
    const Interval places = out_.part_of(length, first_place_, plan_.places);
    const Interval columns = out_.part_of(plan_.columns, vector * lanes, lanes);
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      hook.loop(places, length, [&](const Dim& place) {
        hook.loop(columns, plan_.columns, [&](const Dim& column) {
          const Point point = line.with({plan_.place, contraction_.column}, {place, column});
          store_sum(hook, contraction_, point, sums,
                    (place - first_place_) * lanes + column - first_column_);
        });
      });
    });
  }

  const Anchored& anchored_;
  const Contraction& contraction_;
  DepthwisePlan plan_;
  TileEmitter out_;
  std::vector<int> buffers_;
  int weights_ = -1;
  // The tile's.
  Dim first_place_, first_column_, first_weight_;
};

}  // namespace

void tile_depthwise(const Anchored& anchored, const Contraction& contraction,
                    const Processor& processor, TiledKernel& result) {
  const DType dtype = anchored.anchor().output()->dtype().arithmetic();
  const Depthwise depthwise(anchored, contraction, processor, dtype, result);
}

}  // namespace plait::codegen

// The template for contractions in which each column has elements of its own, or shares them with a
// few neighbours: depthwise convolutions, and those with narrow groups.
//
// Lanes run along the columns. A tile is one vector of them at several neighbouring places of a
// *line*, which is the rows' last axis. The places' windows overlap, so a tile loads each position
// of the line once and adds it to every sum that has it.
#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/forms.h"
#include "plait/codegen/tiles/register_tile.h"

namespace plait::codegen {
int64_t knob2(const char* name, int64_t usual) {
  const char* v = std::getenv(name);
  return v ? std::atoll(v) : usual;
}
namespace {

using loops::Buffer;
using loops::Register;
using loops::ScalarOp;

// Values for some of a contraction's variables.
class Point {
 public:
  Point with(const Index& variables, const Index& values) const {
    Point point = *this;
    for (size_t i = 0; i < variables.size(); ++i) {
      if (!variables[i].is_static()) point.values_[variables[i]] = values[i];
    }
    return point;
  }
  Point with(const Dim& variable, const Dim& value) const {
    return with(Index{variable}, Index{value});
  }

  Index operator()(const Index& index) const {
    return index.substitute([&](const Dim& atom) -> std::optional<Dim> {
      const auto found = values_.find(atom);
      return found == values_.end() ? std::nullopt : std::optional(found->second);
    });
  }

 private:
  std::unordered_map<Dim, Dim> values_;
};

// The size of parts that cut `extent` evenly, and are at most `most`.
int even_part(const Dim& extent, int most) {
  return static_cast<int>(ceil_div(extent, ceil_div(extent, most)).value());
}

// Vectors are never wider than the columns are many, so no lane needs a mask.
Processor narrowed(Processor processor, const Dim& columns, DType dtype) {
  const auto lanes = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(columns.value())));
  processor.vector_bytes =
      static_cast<int>(std::min<int64_t>(processor.vector_bytes, lanes * dtype.bytes()));
  return processor;
}

struct DepthwisePlan {
  DepthwisePlan(const Anchored& anchored, const Contraction& given, const TileEmitter& out)
      : contraction(given),
        inner(static_cast<int>(extent_of_variable(given.depth.back()).value())),
        columns(extent_of_variable(given.column)),
        vectors(ceil_div(columns, out.lanes())),
        depth(extents_of_variables(given.depth).numel()) {
    find_line();
    find_groups(anchored, out.lanes());

    // A turn holds the sums, a chunk of weights, an element, and what arranges its lanes.
    constexpr int kMostPlaces = 14, kMostOfNamedLine = 8;
    const int registers = out.processor().vector_registers;
    const Dim taps = extent_of_variable(tap), length = extent_of_variable(place);
    chunk = taps.is_static() ? even_part(taps, registers / 2 - 1 - (registers > 16 ? 4 : 0)) : 1;
    const int most = std::min<int>(registers - chunk - (sharers * inner > 1 ? 4 : 2), knob2("D_W", kMostPlaces));
    places = length.is_static() ? even_part(length, most) : std::min(most, kMostOfNamedLine);
    tiles = ceil_div(length, places);
  }

  void find_line() {
    lines = contraction.batch.append(contraction.rows);
    outer_taps = contraction.taps();
    std::erase_if(lines, std::mem_fn(&Dim::is_static));
    if (lines.empty()) return;
    place = lines.back();
    lines.pop_back();
    const auto holds_place = [&](const Dim& dim) { return dim.contains(place); };
    axis = std::ranges::find_if(contraction.left, holds_place) - contraction.left.begin();
    const Dim& position = contraction.left[axis];
    std::erase_if(outer_taps, [&](const Dim& variable) {
      if (!variable.is_static() && position.contains(variable)) tap = variable;
      return variable.is_static() || variable == tap;
    });
    const Shape steps = affine_strides(position, {place, tap}).value();
    stride = steps[0].value();
    dilation = tap.is_static() ? 1 : steps[1].value();
  }

  void find_groups(const Anchored& anchored, int lanes) {
    const Dim &column = contraction.column, &k = contraction.depth.back();
    const auto left_at = [&](const Dim& value) { return Point().with(column, value)(contraction.left); };
    while (left_at(sharers) == left_at(0)) ++sharers;
    const auto found = anchored.place_of(0, contraction.left);
    if (!found || !std::has_single_bit(static_cast<unsigned>(sharers * inner))) return;
    const Dim first = anchored.place_of(0, Point().with(k, 0)(left_at(0))).value().address;
    groups_in_vector = std::max(lanes / sharers, 1);
    in_place = found->address == first + column / sharers * inner + k;
  }

  const Contraction& contraction;
  int inner;        // The extent of the depth's last axis: a group's elements.
  int sharers = 1;  // The columns of a group.
  Dim columns, vectors, depth;

  // The variables that pick a line and a place in it, and likewise in the window. `place` and `tap`
  // may be 0.
  Index lines, outer_taps;
  Dim place, tap;
  // Of the left operand along the line, or -1. A position there gains these with each of the two.
  int64_t axis = -1;
  int64_t stride = 1, dilation = 1;

  int places = 1;  // Of a tile. Those of a line's last tile may lie past its end.
  int chunk = 1;   // The taps whose weights are in registers together.
  Dim tiles;       // Of a line.

  // The left operand's groups lie side by side in an input, so tiles load them from there.
  bool in_place = false;
  int groups_in_vector = 1;
};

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
                                  .with(contraction.column, first + lane);
          const Dim row = (vector - vectors.begin) * plan.depth + term;
          hook.out().store(to, start + row * out.lanes() + lane, hook.load(1, point(contraction.right)));
        });
      });
    });
  });
}

Packing pack_weights(const Anchored& anchored, const DepthwisePlan& plan, const TileEmitter& like,
                     std::vector<int> inputs) {
  Packing packing{.inputs = std::move(inputs)};
  loops::Kernel& kernel = packing.loops;
  std::vector<int> buffers(anchored.region().values().size(), -1);
  for (const int position : packing.inputs) {
    const Value& input = *anchored.region().inputs()[position];
    buffers[input.id] = add_buffer(kernel, {Buffer::Role::kInput, input.dtype(), input.shape().numel()});
  }
  const Dim size = plan.depth * like.lanes();
  const int packed = add_buffer(kernel, {Buffer::Role::kOutput, like.dtype(), plan.vectors * size});
  TileEmitter out(kernel, like.processor(), like.dtype());
  kernel.body = out.collect([&] {
    const Interval vectors =
        out.start_grid({1, {{{1, 0, 1, 0}, {plan.vectors, 0, plan.vectors, 0}}}, size}).cells[1];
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
        out_(result.loops, narrowed(processor, extent_of_variable(contraction.column), dtype), dtype),
        plan_(anchored, contraction, out_),
        buffers_(add_input_buffers(result.loops, anchored.region())) {
    if (std::vector<int> inputs = anchored.fixed_inputs_of(1); !inputs.empty()) {
      result.packing = pack_weights(anchored, plan_, out_, std::move(inputs));
      Buffer packed = result.packing->loops.buffers.back();
      packed.role = Buffer::Role::kInput;
      weights_ = add_buffer(result.loops, std::move(packed));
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
    // A task goes through all its weights for each tile.
    const int64_t room = out_.processor().second_cache_bytes / knob2("D_ROOM", 8) / out_.dtype().bytes();
    const Dim most_vectors = min(max(room / size, 1), plan_.vectors);
    const Shape lines = extents_of_variables(plan_.lines);
    const Dim cells = lines.numel() * plan_.tiles, depth = saturated(plan_.depth);
    const TileEmitter::Task task = out_.start_grid(
        {.axes = {{{.cells = cells, .most_in_part = cells, .overhead = kCopy},
                   {.cells = plan_.vectors, .most_in_part = most_vectors, .overhead = depth * (packed ? 1 : kCopy)}}},
         .cell_work = (depth + kStore) * plan_.places});
    const Interval& vectors = task.cells[1];
    if (!packed) {
      weights_ = out_.scratch(most_vectors * size);
      fill_weights(out_, anchored_, buffers_, plan_, vectors, weights_, 0);
    }
    out_.loop("cell", task.cells[0], cells, 1, [&](const Dim& cell) {
      const Shape extents = lines.append({plan_.tiles});
      Index index = unflatten_index(cell, extents);
      for (size_t i = 0; i < index.size(); ++i) index[i] = out_.let("at", index[i], extents[i] - 1);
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
    emit_if(out_,
            out_.apply(ScalarOp::kLess, {unsigned_index(out_, position), unsigned_index(out_, extent)}),
            body);
  }

  // `point` has a value for the outer taps before `level`.
  void add_window(RegisterTile& tile, const Point& point, size_t level) {
    if (level == plan_.outer_taps.size()) return add_line(tile, point, 0);
    const Dim& variable = plan_.outer_taps[level];
    out_.loop("tap", extent_of_variable(variable),
              [&](const Dim& tap) { add_window(tile, point.with(variable, tap), level + 1); });
  }

  // Skips a line of the window that is padding along one of the padded axes from `level` on.
  void add_line(RegisterTile& tile, const Point& point, size_t level) {
    if (level < contraction_.padded_axes.size()) {
      const int64_t axis = contraction_.padded_axes[level];
      const auto rest = [&] { add_line(tile, point, level + 1); };
      return axis == plan_.axis ? rest() : when_within(point(contraction_.left)[axis], axis, rest);
    }
    const Dim taps = extent_of_variable(plan_.tap), whole = taps / plan_.chunk;
    out_.loop("chunk", whole, [&](const Dim& chunk) { add_chunk(tile, point, chunk * plan_.chunk, plan_.chunk); });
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
    for (int k = 0; k < plan_.inner; ++k) {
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
          const Register element = plan_.in_place ? load_in_place(index, k)
                                                  : out_.load_vector(staged, (slot * plan_.inner + k) * out_.lanes());
          for (const Use& use : sharing) {
            tile.set(use.place, 0,
                     out_.apply(ScalarOp::kMulAdd, {element, weights[use.tap], tile.get(use.place, 0)}));
          }
        };
        plan_.axis < 0 ? add() : when_within(index[plan_.axis], plan_.axis, add);
      }
    }
  }

  Index moved(const Index& index, const Dim& distance) const {
    return plan_.axis < 0 ? index : index.with(plan_.axis, index[plan_.axis] + distance);
  }

  // In each lane, the element `k` of its column's group.
  Register load_in_place(const Index& index, int k) {
    const Point first = Point().with({contraction_.column, contraction_.depth.back()}, {first_column_, 0});
    const Anchored::Place place = anchored_.place_of(0, first(index)).value();
    const int buffer = buffers_[place.input->id];
    if (plan_.groups_in_vector == 1) return out_.load_splat(buffer, place.address + k);
    Register value = out_.cast(
        load_lanes(out_, buffer, place.address, plan_.groups_in_vector * plan_.inner), out_.dtype());
    if (plan_.inner > 1) value = every_nth(out_, value, k, plan_.inner);
    return plan_.sharers > 1 ? interleave(out_, std::vector(plan_.sharers, value)) : value;
  }

  // New scratch with the left operand as [place, tap, inner, lane], but for its padding.
  int stage(const Index& origin, int64_t places, int64_t taps, int64_t dilation) {
    const int lanes = out_.lanes();
    const int staged = out_.scratch(places * taps * plan_.inner * lanes);
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      const auto over = [&](int64_t count, const TileEmitter::Turn& turn) { hook.loop({0, count}, count, turn); };
      over(places * taps, [&](const Dim& slot) {
        const Index index = moved(origin, slot / taps * plan_.stride + slot % taps * dilation);
        const auto copy = [&] {
          over(plan_.inner, [&](const Dim& k) {
            over(lanes, [&](const Dim& lane) {
              const Point point =
                  Point().with({contraction_.column, contraction_.depth.back()}, {first_column_ + lane, k});
              hook.out().store(staged, (slot * plan_.inner + k) * lanes + lane, hook.load(0, point(index)));
            });
          });
        };
        const Register within = plan_.axis < 0 ? Register() : hook.is_within(0, index, plan_.axis);
        within.defined() ? hook.out().when(within, copy) : copy();
      });
    });
    return staged;
  }

  // Hands the sums to whatever follows the anchor, but for those that are another tile's or no one's.
  void finish(RegisterTile& tile, const Point& line, const Dim& vector) {
    const int lanes = out_.lanes();
    const int sums = out_.scratch(plan_.places * lanes);
    tile.store_to(sums, 0, lanes);
    const auto part = [&](const Dim& first, int size, const Dim& extent) -> Interval {
      if (extent % size == 0) return {first, first + size};
      return {first, first + out_.let("count", min(extent - first, size), size)};
    };
    const Dim length = extent_of_variable(plan_.place);
    const Interval places = part(first_place_, plan_.places, length);
    const Interval columns = part(vector * lanes, lanes, plan_.columns);
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      hook.loop(places, length, [&](const Dim& place) {
        hook.loop(columns, plan_.columns, [&](const Dim& column) {
          const Point point = line.with({plan_.place, contraction_.column}, {place, column});
          hook.store(point(contraction_.result), [&] {
            const Register sum = hook.out().load(sums, (place - first_place_) * lanes + column - first_column_);
            if (!contraction_.addend) return sum;
            return hook.out().apply(ScalarOp::kAdd, {sum, hook.load(2, point(*contraction_.addend))});
          });
        });
      });
    });
  }

  const Anchored& anchored_;
  const Contraction& contraction_;
  TileEmitter out_;
  DepthwisePlan plan_;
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

// Drawing some of each seed's neighbours.
//
// Threefry gives each seed a key, from its node and its place in the list, and the key starts a
// SplitMix64 stream. So no seed's draws depend on another's, nor on who runs them. The draws give
// positions alone: a later pass reads the columns there, with all its cache misses in flight at
// once.
#include <functional>
#include <vector>

#include "plait/graph/element.h"
#include "plait/sparse/operands.h"
#include "plait/sparse/pattern.h"

namespace plait::sparse {
namespace {

using loops::Register;
using loops::ScalarOp;
using enum ScalarOp;
using Tensors = std::vector<Tensor>;
using Types = std::vector<TensorType>;

constexpr DType kBits = DType::kUInt64;
constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;  // 2^64 over the golden ratio.

// A fanout up to this is drawn in straight code, whose length is its square.
constexpr int64_t kMostUnrolled = 32;

class Stream {
 public:
  // No bound will be above `most`.
  Stream(loops::Emitter& out, Register key, const Dim& most)
      : out_(out), state_(out.local(key)), is_narrow_(provably_at_most(most, UINT32_MAX)) {}

  // Uniform in [0, `bound`), to within `bound` / 2^64.
  Register below(Register bound) {
    Register bits = with(kAdd, out_.read(state_), kGolden);
    out_.assign(state_, bits);
    bits = with(kMul, folded(bits, 30), 0xBF58476D1CE4E5B9);
    bits = with(kMul, folded(bits, 27), 0x94D049BB133111EB);
    return out_.cast(high_product(folded(bits, 31), out_.cast(bound, kBits)), DType::kInt64);
  }

 private:
  Register with(ScalarOp op, Register a, uint64_t b) {
    return out_.apply(op, {a, out_.constant(b, kBits)});
  }
  Register folded(Register bits, int shift) {
    return out_.apply(kXor, {bits, with(kShiftRight, bits, shift)});
  }
  Register low(Register bits) { return with(kAnd, bits, UINT32_MAX); }
  Register high(Register bits) { return with(kShiftRight, bits, 32); }
  Register multiply_add(Register a, Register b, Register c) {
    return out_.apply(kAdd, {out_.apply(kMul, {a, b}), c});
  }
  // The upper half of the 128 bits.
  Register high_product(Register a, Register b) {
    const Register first = multiply_add(high(a), low(b), high(out_.apply(kMul, {low(a), low(b)})));
    if (is_narrow_) return high(first);
    const Register second = multiply_add(low(a), high(b), low(first));
    return multiply_add(high(a), high(b), out_.apply(kAdd, {high(first), high(second)}));
  }

  loops::Emitter& out_;
  Register state_;
  bool is_narrow_;
};

// Fills one seed's slots of the results with positions from its row.
class RowSampler {
 public:
  explicit RowSampler(Element& e) : e_(e), out_(e.emitter()), positions_(e.result_buffer(0)) {
    const Dim& seed = e.index()[0];
    const Dim& size = e.get<Dim>("size");
    const Dim typical = min(size / max(e.shape(0)[0], 1) + 1, kTypicalRow);
    const Register begin = e.load(0, {seed});
    row_ = range_within(e, begin, add(begin, e.load(1, {seed})), e.get<Dim>("nnz"), typical);
    slots_ = range_within(e, e.load(2, {seed}), e.load(2, {seed + 1}), size, typical);
    length_ = subtract(row_.end, row_.begin);
  }

  void sample() {
    const Register node = e_.load(4, e_.index());
    e_.loop_over(slots_, [&](const Dim& slot) { out_.store(e_.result_buffer(1), slot, node); });
    if (e_.get<bool>("replace")) return draw_each();
    const Register count = subtract(slots_.end, slots_.begin);
    either(out_.apply(kLess, {count, length_}), [&] { choose(count); }, [&] { take_all(); });
  }

 private:
  Register add(Register a, Register b) { return out_.apply(kAdd, {a, b}); }
  Register subtract(Register a, Register b) { return out_.apply(kSub, {a, b}); }
  // How many of the seed's slots come before this one.
  Register rank_of(const Dim& slot) { return subtract(out_.index(slot), slots_.begin); }
  Stream stream() { return {out_, e_.load(3, e_.index()), row_.extent}; }

  void either(Register condition, const std::function<void()>& then,
              const std::function<void()>& otherwise) {
    e_.only_if(condition, then);
    e_.only_if(out_.apply(kNot, {condition}), otherwise);
  }

  void take_all() {
    e_.loop_over(slots_, [&](const Dim& slot) {
      out_.store(positions_, slot, add(row_.begin, rank_of(slot)));
    });
  }

  void draw_each() {
    Stream random = stream();
    e_.loop_over(slots_, [&](const Dim& slot) {
      out_.store(positions_, slot, add(row_.begin, random.below(length_)));
    });
  }

  // A draw takes about as long as 8 steps of an insertion.
  void choose(Register count) {
    Stream random = stream();
    const Register few = out_.apply(kMin, {count, out_.index(INT32_MAX)});
    const Register budget = out_.apply(kShiftRight, {out_.apply(kMul, {few, few}), out_.index(4)});
    either(
        out_.apply(kLessEqual, {subtract(length_, count), budget}), [&] { walk_row(random); },
        [&] { insert_each(random, count); });
  }

  // Takes each entry with the chance of the slots that are left among the entries that are left.
  void walk_row(Stream& random) {
    const Register next = out_.local(slots_.begin);
    e_.loop_over(row_, [&](const Dim& position) {
      const Register slot = out_.read(next);
      e_.only_if(out_.apply(kLess, {slot, slots_.end}), [&] {
        const Register entry = out_.index(position);
        const Register taken = out_.apply(
            kLess, {random.below(subtract(row_.end, entry)), subtract(slots_.end, slot)});
        // The next entry overwrites one that is not taken, which spares a branch on a coin's toss.
        out_.store(positions_, e_.bind(slot, slots_.extent), entry);
        out_.assign(next, add(slot, out_.cast(taken, DType::kInt64)));
      });
    });
  }

  // Each draw is a rank among the entries not yet taken, and the picks so far ascend. If the new
  // pick belongs in the ith slot, it is the entry i past that rank. So each slot comes to hold the
  // middle one of that entry, its own pick and the pick before, and nothing branches.
  void insert_each(Stream& random, Register count) {
    const Dim& fanout = e_.get<Dim>("fanout");
    if (!fanout.is_static() || fanout > kMostUnrolled) return insert_in_memory(random);
    e_.only_if(out_.apply(kEqual, {count, out_.index(fanout)}),
               [&] { insert_in_registers(random, fanout); });
  }

  void insert_in_registers(Stream& random, int64_t count) {
    std::vector<Register> picks;
    for (int64_t last = 0; last < count; ++last) {
      const Register drawn = random.below(subtract(length_, out_.index(last)));
      // Downwards, so that each slot still sees the old pick before it.
      for (int64_t slot = last; slot >= 0; --slot) {
        Register arriving = add(drawn, out_.index(slot));
        if (slot > 0) arriving = out_.apply(kMax, {arriving, picks[slot - 1]});
        if (slot == last) {
          picks.push_back(arriving);
        } else {
          picks[slot] = out_.apply(kMin, {picks[slot], arriving});
        }
      }
    }
    const Dim first = e_.bind(slots_.begin, max(slots_.extent - count + 1, 0));
    for (int64_t slot = 0; slot < count; ++slot)
      out_.store(positions_, first + slot, add(row_.begin, picks[slot]));
  }

  void insert_in_memory(Stream& random) {
    e_.loop_over(slots_, [&](const Dim& last) {
      const Register drawn = add(row_.begin, random.below(subtract(length_, rank_of(last))));
      const Register before = out_.local(out_.index(0));
      const auto arriving = [&](const Dim& slot) {
        return out_.apply(kMax, {add(drawn, rank_of(slot)), out_.read(before)});
      };
      e_.loop_over({slots_.begin, out_.index(last), slots_.extent, slots_.typical},
                   [&](const Dim& slot) {
                     const Register held = out_.load(positions_, slot);
                     out_.store(positions_, slot, out_.apply(kMin, {held, arriving(slot)}));
                     out_.assign(before, held);
                   });
      out_.store(positions_, last, arriving(last));
    });
  }

  Element& e_;
  loops::Emitter& out_;
  int positions_;
  Element::Range row_, slots_;
  Register length_;
};

const OpDef& draw_entries_op = define(
    OpDef("DrawEntries",
          "From each span, as many positions as `offsets` has room for, and its seed for each.")
        .internal()
        .operand("begins", DTypes::kIds)
        .operand("lengths", DTypes::kIds)
        .operand("offsets", DTypes::kIds)
        .operand("keys", DTypes::kIntegers)
        .operand("seeds", DTypes::kIds)
        .attribute("fanout", AttributeKind::kDim)
        .attribute("nnz", AttributeKind::kDim)
        .attribute("size", AttributeKind::kDim)
        .attribute("replace", false)
        .infer_list([](Call& call) {
          const Dim& size = call.get<Dim>("size");
          return Types{PatternType::positions(size), {call.dtype(4), {size}}};
        })
        .procedure([](const Node& node) { return Domain{node.inputs[0]->shape()}; },
                   [](Element& e) { RowSampler(e).sample(); }));

Types infer_sample(Call& call) {
  const PatternType pattern(call);
  call.check(pattern.compressed, "the matrix must be CSR");
  const Dim seeds = PatternType::length_of(call, 2, "seeds");
  if (call.dtype(3) != kBits || call.rank(3) != 0)
    call.fail(ErrorKind::kType, "the key must be one uint64");
  if (const Dim& fanout = call.get<Dim>("fanout"); fanout != -1) {
    call.require_at_most(0, fanout, cat("fanout must be -1 or more, but is ", fanout));
    if (call.get<bool>("replace")) {
      call.require_at_most(fanout, kMaxBytes / max(seeds, 1),
                           cat("a fanout of ", fanout, " gives too many entries"));
    }
  }
  const Dim& size = call.get<Dim>("size");
  return {pattern.ids(size), pattern.ids(size), PatternType::positions(size)};
}

Tensors sample_rows(const Application& in) {
  const Pattern pattern(in);
  const Dim& fanout = in.get<Dim>("fanout");
  const Dim& size = in.get<Dim>("size");
  const bool replace = in.get<bool>("replace") && fanout != -1;
  const Tensor seeds = ids_below(in[2], pattern.rows());
  const Spans rows = pattern.spans(seeds);
  const Tensor counts = fanout == -1 ? rows.lengths
                        : replace    ? ops::minimum(rows.lengths, 1) * wide(fanout)
                                     : ops::minimum(rows.lengths, wide(fanout));
  const Tensor offsets = ops::cumulative_sum(counts, 0, DType::kInt64, true);
  pattern.measure(ops::select(offsets, {seeds.numel()}), size);
  const Tensor counters =
      ops::cast(seeds, kBits) * kGolden + ops::cast(places_below(seeds.numel()), kBits);
  const Tensors drawn = ops::apply_list_op(
      draw_entries_op,
      {rows.begins, rows.lengths, offsets, ops::threefry(in[3], counters), pattern.narrow(seeds)},
      {{"fanout", fanout}, {"nnz", pattern.nnz()}, {"size", size}, {"replace", replace}});
  return {drawn[1], pattern.narrow(pattern.col(drawn[0])), drawn[0]};
}

const OpDef& sample_neighbors_op = define(
    pattern_op("SparseSampleNeighbors", "sample_neighbors",
               "The rows, the columns and the positions of entries drawn from each seed's row.")
        .operand("seeds", DTypes::kIntegers)
        .operand("key", DTypes::kIntegers)
        .attribute("fanout", AttributeKind::kDim)
        .attribute("replace", false)
        .finds_size("size")
        .infer_list(infer_sample)
        .decompose_list(sample_rows));

}  // namespace

Coo sample_neighbors(const Csr& matrix, const Operand& seeds, int64_t fanout, const Operand& seed,
                     bool replace) {
  const ops::CallSite site(seeds);
  if (fanout < -1) {
    fail(ErrorKind::kValue, with_origin(OriginScope::provenance().origin, "sample_neighbors"),
         ": fanout must be -1 or more, but is ", fanout);
  }
  // No row is that long, and a larger number is no size.
  if (!replace && fanout >= kMaxBytes) fanout = -1;
  const Operand key = ops::seed_block(sample_neighbors_op.function_name(), seed);
  return moved<Coo>(apply_to(sample_neighbors_op, matrix, {as_list(seeds), key},
                             {{"fanout", Dim(fanout)}, {"replace", replace}}),
                    matrix.shape, matrix.values);
}

}  // namespace plait::sparse

// Where each id first appears, by a hash table that no thread ever waits for.
//
// A slot holds a position, and stands for the id there. A thread claims an empty slot by an
// exchange, and lowers the position in one that has its own id. Which slot an id gets depends on
// timing, but the position that ends up in it does not.
#include "plait/codegen/gpu/procedures.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/ops/sort_keys.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Register;
using loops::ScalarOp;

constexpr DType kWord = DType::kUInt32;
constexpr int64_t kEmpty = 0xFFFFFFFF;

class FirstPositions {
 public:
  using Id = std::function<Number(TemplateEmitter&, const Dim& position)>;

  // Adds the dispatches that fill the table.
  FirstPositions(loops::Method& method, const Frame& frame, const Dim& count, DType dtype,
                 const Id& id)
      : count_(count),
        keys_(method, frame, ops::key_dtype(dtype), count),
        table_(method, frame, kWord, 2 * count),
        slots_(method, frame, kWord, count) {
    add_threads(method, frame, {count}, [&](TemplateEmitter& out, const Index& at) {
      keys_.store(out, at[0], id(out, at[0]).reg);
      for (int i = 0; i < 2; ++i) table_.store(out, 2 * at[0] + i, out.constant(kEmpty, kWord));
    });
    add_threads(method, frame, {count},
                [&](TemplateEmitter& out, const Index& at) { insert(out, at[0]); });
  }

  Number first_of(TemplateEmitter& out, const Dim& position) const {
    return table_.load(out, bind(out, slots_.load(out, position), 2 * count_));
  }

 private:
  // Every bit of the key bears on the top bits of the product, which are then scaled to the table.
  Number home_of(TemplateEmitter& out, Number key) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    Number hash = key.cast(DType::kUInt64) * kGoldenRatio;
    hash = (hash ^ (hash >> 32)) * kGoldenRatio;
    return (((hash >> 32) * number_of(out, 2 * count_, DType::kUInt64)) >> 32).cast(kWord);
  }

  void insert(TemplateEmitter& out, const Dim& position) const {
    const int table = table_.written_by(out);
    const Number key = keys_.load(out, position), own = number_of(out, position, kWord);
    const Register probe = out.local(home_of(out, key).reg);
    emit_until(out, [&] {
      const Number here{&out, out.read(probe)};
      const Dim slot = bind(out, here, 2 * count_);
      // A stale position still has the slot's id, and most repeats then need no atomic.
      const Register seen = out.local(out.load(table, slot));
      out.when(equal(Number{&out, out.read(seen)}, kEmpty).reg, [&] {
        const Number old{&out, out.exchange(table, slot, out.constant(kEmpty, kWord), own.reg,
                                            /*relaxed=*/true)};
        out.assign(seen, select(equal(old, kEmpty), own, old).reg);
      });
      const Number holder{&out, out.read(seen)};
      const Number matches = equal(keys_.load(out, bind(out, holder, count_)), key);
      out.atomic(ScalarOp::kMin, table, slot, own.reg, (matches & (own < holder)).reg);
      const Number next =
          select(here + 1 < number_of(out, 2 * count_, kWord), here + 1, here.like(0));
      out.assign(probe, select(matches, here, next).reg);
      return matches.reg;
    });
    slots_.store(out, position, out.read(probe));
  }

  Dim count_;
  Temporary keys_, table_, slots_;
};

void store_result(TemplateEmitter& out, const Frame& frame, const Dim& index, Register value) {
  out.store(frame.buffers[frame.anchored.anchor().output()->id], index,
            out.cast(value, DType::kInt64));
}

}  // namespace

Methods find_first_positions(const Frame& frame) {
  const Value& ids = *frame.anchored.anchor().inputs[0];
  const Dim& count = ids.shape()[0];
  Methods methods;
  offer(methods, "a hash table", {is_countable(count)}, [&](loops::Method& method) {
    const FirstPositions firsts(
        method, frame, count, ids.dtype(),
        [](TemplateEmitter& out, const Dim& i) { return load_operand(out, 0, {i}); });
    add_threads(method, frame, {count}, [&](TemplateEmitter& out, const Index& at) {
      store_result(out, frame, at[0], firsts.first_of(out, at[0]).reg);
    });
  });
  return methods;
}

// With the seeds put before the rows, the first position of a row is its seed's. The walk would
// stop at the first edge whose row is no seed or an earlier one, and up to there a search finds
// each run.
Methods follow_seeds(const Frame& frame) {
  const Node& node = frame.anchored.anchor();
  const Dim &seeds = node.inputs[0]->shape()[0], &edges = node.inputs[1]->shape()[0];
  Methods methods;
  offer(methods, "a hash table and searches",
        {seeds, edges, seeds + edges - 256, is_countable(seeds + edges)},
        [&](loops::Method& method) {
          const Temporary stop(method, frame, kWord, 1);
          const DType dtype = node.inputs[0]->dtype();
          const FirstPositions firsts(
              method, frame, seeds + edges, dtype, [&](TemplateEmitter& out, const Dim& i) {
                const Register id = out.local(out.constant(0, dtype));
                out.when(out.within(i, seeds),
                         [&] { out.assign(id, load_operand(out, 0, {out.bind(i, seeds)}).reg); });
                out.when(out.within(i - seeds, edges), [&] {
                  out.assign(id, load_operand(out, 1, {out.bind(i - seeds, edges)}).reg);
                });
                out.if_below(i, 1, [&] { stop.store(out, 0, out.index(edges)); });
                return Number{&out, out.read(id)};
              });
          add_threads(method, frame, {edges}, [&](TemplateEmitter& out, const Index& at) {
            const Number seed = firsts.first_of(out, seeds + at[0]);
            const Number last = firsts.first_of(out, seeds + max(at[0] - 1, 0));
            out.atomic(ScalarOp::kMin, stop.written_by(out), 0, number_of(out, at[0], kWord).reg,
                       ((seed < last) | !(seed < number_of(out, seeds, kWord))).reg);
          });
          add_threads(method, frame, {seeds + 1}, [&](TemplateEmitter& out, const Index& at) {
            const Register low = out.local(out.constant(0, kWord)),
                           high = out.local(stop.load(out, 0).reg);
            emit_until(out, [&] {
              const Number begin{&out, out.read(low)}, end{&out, out.read(high)};
              const Number middle = (begin + end) >> 1;
              out.when((begin < end).reg, [&] {
                const Number is_before = firsts.first_of(out, seeds + bind(out, middle, edges)) <
                                         number_of(out, at[0], kWord);
                out.assign(low, select(is_before, middle + 1, begin).reg);
                out.assign(high, select(is_before, end, middle).reg);
              });
              return equal(begin, end).reg;
            });
            store_result(out, frame, at[0], out.read(low));
          });
        });
  return methods;
}

}  // namespace plait::codegen::gpu

// Writes and sums at positions that may repeat. They give the bits that one thread would.
//
// Integers combine to the same in any order, so they take atomics. For anything else the turns are
// sorted by position, and one thread takes all those that have the same, in order.
#include <algorithm>
#include <numeric>
#include <optional>

#include "plait/codegen/gpu/radix.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/lower.h"
#include "plait/graph/op.h"
#include "plait/graph/updates.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

constexpr size_t kPositions = 1;  // The operand.

// Every device can add 64 bits atomically, if need be by halves.
bool suits_atomics(DType dtype, ScalarOp op) {
  return dtype.is_integer() && !dtype.is_packed() && op != ScalarOp::kMul &&
         (dtype.bytes() == 4 || (dtype.bytes() == 8 && op == ScalarOp::kAdd));
}

// The kernel's loops are all those of the domain, and it loads an element only to combine with it.
loops::Kernel with_atomics(loops::Kernel kernel, ScalarOp op) {
  const int result = operand_count(kernel) - 1;
  loops::walk(kernel, [&](Instruction& instruction) {
    if (is_loop(instruction)) instruction.parallel = true;
    if (instruction.buffer != result) return;
    if (instruction.opcode == Opcode::kLoad) {
      instruction = {.opcode = Opcode::kConstant,
                     .result = instruction.result,
                     .constant = loops::identity_of(op, instruction.result.dtype)};
    } else {
      instruction.opcode = Opcode::kAtomic;
      instruction.op = op;
    }
  });
  return kernel;
}

// Whether a step along `axis` moves all positions alike, as it does within the rows of an
// `index_add`. The same turns then collide at each place along it, so one sort serves them all.
bool is_rigid(const Frame& frame, const Shape& extents, int64_t axis) {
  loops::Kernel trial = frame.whole;
  Hook hook(trial, frame.anchored, frame.buffers);
  std::optional<Shape> stride;
  hook.out().loop(extents.with(axis, 1), NestEmitter::Loop::kResult, [&](const Index& index) {
    hook.out().loop({extents[axis]}, NestEmitter::Loop::kSerial, [&](const Index& along) {
      const Register position = hook.load(kPositions, index.with(axis, along[0]));
      if (const std::optional<Dim> known = hook.out().index_in(position))
        stride = affine_strides(*known, along);
    });
  });
  const auto binds_within = [](const Instruction& loop) {
    return is_loop(loop) && !loop.parallel && any_within(loop.body, [](const Instruction& inner) {
             return inner.opcode == Opcode::kBind;
           });
  };
  return stride && !has_variable(stride->front()) && !any_within(hook.finish(), binds_within);
}

class SortedScatter {
 public:
  SortedScatter(const Frame& frame, const Domain& domain)
      : frame_(frame),
        elements_(frame.anchored.anchor().output()->shape().numel()),
        ordered_(Shape::filled(domain.extents.size(), 1)),
        rigid_(ordered_),
        lines_(ordered_) {
    for (int axis = 0; axis < domain.extents.rank(); ++axis) {
      if (domain.extents[axis] == 1) continue;
      Shape& kind = std::ranges::count(domain.ordered_axes, axis) > 0 ? ordered_
                    : is_rigid(frame, domain.extents, axis)           ? rigid_
                                                                      : lines_;
      kind[axis] = domain.extents[axis];
    }
  }

  Methods methods() const {
    const Gpu& gpu = frame_.gpu;
    const Dim turns = ordered_.numel(), independent = lines_.numel() * rigid_.numel();
    const int64_t enough = gpu.emulated ? gpu.busy_threads / 32 : gpu.busy_threads / 4;
    const Sort sort{
        {lines_.numel(), turns}, DType::kUInt32, std::bind_front(&SortedScatter::key, this)};
    Methods methods;
    offer_sorts(methods, frame_, sort, "a scatter, sorted ",
                {independent, turns - (gpu.emulated ? 1 << 16 : 256), enough - independent,
                 is_countable(elements_)},
                {lines_.numel(), turns, rigid_.numel()},
                std::bind_front(&SortedScatter::take_run, this));
    return methods;
  }

 private:
  Index index_of(TemplateEmitter& out, const Dim& line, const Dim& turn, const Dim& place) const {
    Index index = out.unflatten(line, lines_);
    const Index ordered = out.unflatten(turn, ordered_), rigid = out.unflatten(place, rigid_);
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] += ordered[axis] + rigid[axis];
    return index;
  }

  Register key(TemplateEmitter& out, const Dim& line, const Dim& turn) const {
    const Number position = load_operand(out, kPositions, index_of(out, line, turn, 0));
    const Number outside = number_of(out, elements_, DType::kUInt64);
    return apply(ScalarOp::kMin, position.cast(DType::kUInt64), outside).cast(DType::kUInt32).reg;
  }

  // The thread of the first of equal keys takes them all. Turns that write nothing need no order.
  void take_run(TemplateEmitter& out, const Sorted& sorted, const Index& at) const {
    const Dim turns = ordered_.numel();
    const Dim &line = at[0], &first = at[1];
    const Number key = sorted.key(line, first);
    const Number writes = key < number_of(out, elements_, DType::kUInt32);
    const Number follows = Number{&out, out.within(first - 1, turns)} &
                           equal(sorted.key(line, max(first - 1, 0)), key);
    out.when((!(follows & writes)).reg, [&] {
      const Register next = out.local(number_of(out, first, DType::kUInt32).reg);
      emit_until(out, [&] {
        const Dim rank = out.bind(out.read(next), turns);
        const Index index = index_of(out, line, bind(out, sorted.place(line, rank), turns), at[2]);
        out.hook([&](Hook& hook) { hook.take_turn(index); });
        out.assign(next, number_of(out, rank + 1, DType::kUInt32).reg);
        const Number has_next{&out, out.within(rank + 1, turns)};
        return (!(writes & has_next & equal(sorted.key(line, min(rank + 1, turns - 1)), key))).reg;
      });
    });
  }

  const Frame& frame_;
  Dim elements_;
  // Each axis of the domain has its extent in one of these, and 1 in the others.
  Shape ordered_, rigid_, lines_;
};

}  // namespace

Methods order_scatter(const Job& job) {
  const Node& root = job.region.nodes().back();
  const auto reduces = [](const Node& node) { return node.op->cost() == Cost::kReduction; };
  if (!root.is("Put") || std::ranges::any_of(job.region.nodes(), reduces)) return {};
  const Domain domain = root.op->domain(root);
  if (domain.ordered_axes.empty() || domain.extents.numel() == 0) return {};
  const std::optional<ScalarOp> op = combining_op(root.attributes);
  if (op && suits_atomics(root.output()->dtype(), *op))
    return share_loops(with_atomics(job.portable, *op), job.gpu);

  Methods methods = SortedScatter(Frame(job, root), domain).methods();
  // Else a thread goes along the ordered axes, for each index of the others.
  Ints order = Ints::filled(domain.extents.size(), 0);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(
      order, [&](int64_t axis) { return std::ranges::count(domain.ordered_axes, axis) == 0; });
  std::ranges::move(
      share_loops(lower_region(job.region, job.portable.size_count, {order, {}}), job.gpu),
      std::back_inserter(methods));
  return methods;
}

}  // namespace plait::codegen::gpu

#include <bit>
#include <limits>
#include <map>

#include "plait/codegen/formula.h"
#include "plait/codegen/gpu/group_emitter.h"
#include "plait/codegen/gpu/legalize.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

class Expander {
 public:
  Expander(loops::Kernel& kernel, const Features& features)
      : kernel_(kernel), group_(kernel.workgroup.value()), has_subgroups_(features.subgroups) {}

  std::optional<Register> operator()(loops::BlockEmitter& out, const Instruction& reduction) {
    const bool whole = reduction.opcode == Opcode::kReduceGroup;
    if (!whole && reduction.opcode != Opcode::kReduceSubgroup) return std::nullopt;
    out_ = &out;
    op_ = reduction.op;
    const Number value{&out, reduction.operands[0]};
    const DType dtype = value.reg.dtype;
    const Number wide =
        dtype.bytes() < 4 ? value.cast(DType::integer(4, dtype.is_signed())) : value;
    if (!whole) return (has_subgroups_ ? over_subgroup(wide).cast(dtype) : value).reg;
    return (has_subgroups_ && dtype.bytes() < 8 ? in_two_steps(wide) : in_a_tree(wide))
        .cast(dtype)
        .reg;
  }

 private:
  Number built_in(ScalarOp op, Number value) const {
    return {out_, out_->emit({.opcode = Opcode::kReduceSubgroup,
                              .result = out_->new_register(value.reg.dtype),
                              .operands = {value.reg},
                              .op = op})};
  }

  Number over_subgroup(Number value) const {
    PLAIT_CHECK(value.reg.dtype.bytes() == 4, "subgroups reduce only 32 bits");
    const Number result = built_in(op_, value);
    if (!value.reg.dtype.is_float() || op_ == ScalarOp::kAdd || op_ == ScalarOp::kMul)
      return result;
    // A device's extremes pass over a NaN.
    const Number nans = built_in(ScalarOp::kOr, (!equal(value, value)).cast(DType::kUInt32));
    return select(equal(nans, 0), result, value.like(std::numeric_limits<double>::quiet_NaN()));
  }

  // All reductions of one width share an array, and leave it free for the next.
  int array_for(DType dtype) {
    const auto [entry, added] = arrays_.try_emplace(dtype.bytes());
    if (added)
      entry->second =
          add_buffer(kernel_, {loops::Buffer::Role::kGroup, dtype.code(), group_.threads});
    return entry->second;
  }
  void put(const Dim& index, Number value) {
    out_->store(array_for(value.reg.dtype), index, value.bitcast(value.reg.dtype.code()).reg);
  }
  Number get(const Dim& index, DType dtype) {
    return Number{out_, out_->load(array_for(dtype), index)}.bitcast(dtype);
  }
  void barrier() const { out_->emit({.opcode = Opcode::kBarrier, .relaxed = true}); }

  Number in_two_steps(Number value) {
    name_subgroups(group_);
    const DType dtype = value.reg.dtype;
    const Number part = over_subgroup(value);
    const Register total = out_->local(part.reg);
    // A workgroup that is one subgroup needs no memory.
    emit_if(*out_, out_->within(1, group_.subgroups), [&] {
      // Which lanes of a subgroup are in use is not defined, but all have the same to store.
      put(group_.subgroup, part);
      barrier();
      out_->assign(total, get(0, dtype).reg);
      const Dim other = Dim::index(cat("other", total.id), group_.threads);
      out_->emit(
          {.opcode = Opcode::kFor,
           .variable = other,
           .begin = 1,
           .end = group_.subgroups,
           .body = out_->collect([&] { out_->accumulate(op_, total, get(other, dtype).reg); })});
      barrier();
    });
    return {out_, out_->read(total)};
  }

  Number in_a_tree(Number value) {
    const DType dtype = value.reg.dtype;
    const Dim& thread = group_.thread;
    put(thread, value);
    barrier();
    for (int half = static_cast<int>(std::bit_ceil<unsigned>(group_.threads) / 2); half > 0;
         half /= 2) {
      emit_if(*out_, out_->within(thread, std::min(half, group_.threads - half)),
              [&] { put(thread, apply(op_, get(thread, dtype), get(thread + half, dtype))); });
      barrier();
    }
    const Number total = get(0, dtype);
    barrier();
    return total;
  }

  loops::Kernel& kernel_;
  loops::Workgroup& group_;
  bool has_subgroups_;
  std::map<int, int> arrays_;  // By the bytes of an element.
  loops::BlockEmitter* out_ = nullptr;
  ScalarOp op_ = ScalarOp::kAdd;
};

}  // namespace

void expand_groups(loops::Kernel& kernel, const Features& features) {
  loops::rewrite_instructions(kernel, Expander(kernel, features));
  loops::Workgroup& group = kernel.workgroup.value();
  if (features.subgroups || group.lane == 0) return;
  // Each thread is then a subgroup.
  substitute(kernel.body, std::exchange(group.subgroup, 0), group.thread);
  substitute(kernel.body, std::exchange(group.subgroups, 0), group.threads);
  substitute(kernel.body, std::exchange(group.lane, 0), 0);
}

}  // namespace plait::codegen::gpu

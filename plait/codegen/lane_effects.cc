#include "plait/codegen/lane_effects.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

constexpr int64_t kBias = int64_t{1} << 31;

// A mask is already as wide as the values that it came from, so bytes would take packing.
DType staged_dtype(DType dtype) { return dtype.is_bool() ? DType::kInt32 : dtype; }

}  // namespace

LaneEffects::LaneEffects(loops::BlockEmitter& out, const LaneIndices& indices)
    : out_(out),
      indices_(indices),
      lane_(Dim::index(name_of(indices.variable()) + "_lane", indices.lanes())) {}

LaneEffects::Slot LaneEffects::new_slot(DType dtype) {
  std::vector<loops::Buffer>& buffers = out_.kernel().buffers;
  auto stack = std::ranges::find(stacks_, dtype, &Stack::dtype);
  if (stack == stacks_.end()) {
    stack = stacks_.insert(stack, {dtype, static_cast<int>(buffers.size()), 0});
    buffers.push_back({loops::Buffer::Role::kPrivate, dtype, 0});
  }
  const Slot slot{stack->buffer, std::exchange(stack->used, stack->used + indices_.lanes())};
  buffers[slot.buffer].elements = max(buffers[slot.buffer].elements, stack->used);
  return slot;
}

void LaneEffects::stage(Register value) {
  if (value.lanes == 1 || slots_.contains(value.id)) return;
  const DType dtype = staged_dtype(value.dtype);
  const Slot slot = slots_[value.id] = new_slot(dtype);
  out_.store(slot.buffer, slot.offset, out_.cast(value, dtype));
}

// A variable is never negative, so its low bits will do if it is below 2^32. One that stands for
// any `int32` has a bias, which is taken off here, so that the addresses need not.
void LaneEffects::stage(const Dim& symbol) {
  const LaneIndices::Binding* binding = indices_.binding_of(symbol);
  if (binding == nullptr || variables_.contains(name_of(symbol))) return;
  const Dim& extent = symbol.atom()->left;
  Variable variable{provably_at_most(extent, 2 * kBias) ? binding->low : binding->whole, 0};
  if (variable.value.dtype == DType::kInt32 && !provably_at_most(extent, kBias)) {
    variable = {out_.apply(ScalarOp::kXor, {binding->low, out_.constant(INT32_MIN, binding->low)}),
                kBias};
  }
  stage(variable.value);
  variables_[name_of(symbol)] = variable;
}

void LaneEffects::stage(const Instruction& effect) {
  stage(live_);
  stage(effect.mask);
  for (const Register operand : effect.operands) stage(operand);
  for (const Dim& symbol : effect.index.symbols()) stage(symbol);
}

Register LaneEffects::add(const Instruction& effect, Register live) {
  live_ = live;
  if (effect.opcode == Opcode::kReport) {
    reports_.push_back(effect);
    if (effect.report != loops::Report::kOnce) flush();
    return {};
  }
  stage(effect);
  atomics_.push_back(effect);
  touched_.insert(effect.buffer);
  if (!effect.result.defined()) return {};
  const DType dtype = staged_dtype(effect.result.dtype);
  result_ = new_slot(dtype);
  out_.store(result_.buffer, result_.offset, out_.constant(0, dtype, indices_.lanes()));
  flush();
  const Register old = out_.emit({.opcode = Opcode::kLoad,
                                  .result = out_.new_register(dtype, indices_.lanes()),
                                  .buffer = result_.buffer,
                                  .index = result_.offset});
  return out_.cast(old, effect.result.dtype);
}

void LaneEffects::flush() {
  if (!atomics_.empty()) emit_lanes(atomics_);
  if (!reports_.empty()) {
    std::set<int> masks;
    Register some;
    for (const Instruction& report : reports_) {
      if (!masks.insert(report.mask.id).second) continue;
      const Register mask =
          splat(out_, report.mask.defined() ? report.mask : out_.constant(true, DType::kBool),
                indices_.lanes());
      some = some.defined() ? out_.apply(ScalarOp::kOr, {some, mask}) : mask;
    }
    emit_if(out_, any_lane(out_, both(out_, live_, some)), [&] {
      for (const Instruction& report : reports_) stage(report);
      emit_lanes(reports_);
    });
  }
  atomics_.clear();
  reports_.clear();
  touched_.clear();
  slots_.clear();
  variables_.clear();
  for (Stack& stack : stacks_) stack.used = 0;
}

Register LaneEffects::in_lane(Register value) {
  if (value.lanes == 1) return value;
  const Slot slot = slots_.at(value.id);
  return out_.cast(out_.load(slot.buffer, lane_ + slot.offset), value.dtype);
}

void LaneEffects::under(Register mask, const std::function<void()>& body) {
  mask.defined() ? emit_if(out_, in_lane(mask), body) : body();
}

void LaneEffects::emit_one(Instruction effect) {
  for (Register& operand : effect.operands) operand = in_lane(operand);
  effect.index = effect.index.substitute(indices_.variable(), indices_.variable() + lane_);
  effect.mask = {};
  if (effect.result.defined()) effect.result = out_.new_register(effect.result.dtype);
  if (const Register old = out_.emit(std::move(effect)); old.defined())
    out_.store(result_.buffer, lane_ + result_.offset, out_.cast(old, staged_dtype(old.dtype)));
}

void LaneEffects::emit_lanes(const Block& effects) {
  const auto emit_lane = [&] {
    std::set<std::string> bound;
    for (const Instruction& effect : effects) {
      for (const Dim& symbol : effect.index.symbols()) {
        const auto found = variables_.find(name_of(symbol));
        if (found == variables_.end() || !bound.insert(found->first).second) continue;
        const auto [vector, bias] = found->second;
        Register value = out_.cast(in_lane(vector), DType::kInt64);
        if (bias != 0) value = out_.apply(ScalarOp::kAdd, {value, out_.index(bias)});
        out_.emit({.opcode = Opcode::kBind, .operands = {value}, .variable = symbol});
      }
    }
    for (auto next = effects.begin(); next != effects.end();) {
      const Register mask = next->mask;
      under(mask, [&] {
        for (; next != effects.end() && next->mask.id == mask.id; ++next) emit_one(*next);
      });
    }
  };
  out_.emit({.opcode = Opcode::kFor,
             .variable = lane_,
             .end = indices_.lanes(),
             .body = out_.collect([&] { under(live_, emit_lane); })});
}

}  // namespace plait::codegen

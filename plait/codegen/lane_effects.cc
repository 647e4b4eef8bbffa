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

LaneEffects::Slot LaneEffects::new_slot(DType dtype, int lanes) {
  std::vector<loops::Buffer>& buffers = out_.kernel().buffers;
  auto stack = std::ranges::find(stacks_, dtype, &Stack::dtype);
  if (stack == stacks_.end()) {
    stack = stacks_.insert(stack, {dtype, static_cast<int>(buffers.size()), 0});
    buffers.push_back({loops::Buffer::Role::kPrivate, dtype, 0});
  }
  const Slot slot{stack->buffer, std::exchange(stack->used, stack->used + lanes)};
  buffers[slot.buffer].elements = max(buffers[slot.buffer].elements, stack->used);
  return slot;
}

void LaneEffects::stage(Register value) {
  if (value.lanes == 1 || slots_.contains(value.id)) return;
  const DType dtype = staged_dtype(value.dtype);
  const Slot slot = slots_[value.id] = new_slot(dtype, value.lanes);
  out_.store(slot.buffer, slot.offset, out_.cast(value, dtype));
}

// A variable is never negative, so its low bits will do if it is below 2^32. One that stands for
// any `int32` has a bias, which is taken off here, so that the addresses need not.
void LaneEffects::stage(const Dim& symbol) {
  const LaneIndices::Binding* binding = indices_.binding_of(symbol);
  if (binding == nullptr || variables_.contains(name_of(symbol))) return;
  const Dim& extent = symbol.atom()->left;
  Variable variable{symbol, provably_at_most(extent, 2 * kBias) ? binding->low : binding->whole, 0};
  if (variable.value.dtype == DType::kInt32 && !provably_at_most(extent, kBias)) {
    variable = {symbol,
                out_.apply(ScalarOp::kXor, {binding->low, out_.constant(INT32_MIN, binding->low)}),
                kBias};
  }
  stage(variable.value);
  variables_[name_of(symbol)] = variable;
}

void LaneEffects::stage(const Instruction& effect) {
  stage(effect.mask);
  for (const Register operand : effect.operands) stage(operand);
  for (const Dim& symbol : effect.index.symbols()) stage(symbol);
}

// Whether they update two neighbouring entries of an element, and one move of both will do. Pairs
// that overlapped in part would each wait for the last to reach the cache.
bool LaneEffects::are_fellows(const Instruction& first, const Instruction& second) const {
  const DType dtype = out_.kernel().buffers[first.buffer].dtype;
  const auto is_plain = [&](const Instruction& atomic) {
    return atomic.exclusive && !dtype.is_packed() && !atomic.result.defined() &&
           atomic.operands[0].dtype == dtype && atomic.operands[0].lanes == indices_.lanes();
  };
  if (first.buffer != second.buffer || first.op != second.op || first.mask.id != second.mask.id ||
      dtype.bytes() < 4 || !is_plain(first) || !is_plain(second) || second.index - first.index != 1)
    return false;
  return is_multiple(first.index, 2) || is_multiple(first.index, 3);
}

Register LaneEffects::add(const Instruction& effect, Register live) {
  live_ = live;
  if (effect.opcode == Opcode::kReport) {
    const bool waits = effect.report == loops::Report::kOnce;
    if (!waits) flush();
    reports_.push_back(effect);
    if (!waits) flush();
    return {};
  }
  stage(live_);
  touched_.insert(effect.buffer);
  if (!atomics_.empty() && are_fellows(atomics_.back(), effect)) {
    Register& terms = atomics_.back().operands[0];
    terms = interleave(out_, {terms, effect.operands[0]});
    return {};
  }
  if (!atomics_.empty()) stage(atomics_.back());
  atomics_.push_back(effect);
  if (!effect.result.defined()) return {};
  const DType dtype = staged_dtype(effect.result.dtype);
  result_ = new_slot(dtype, indices_.lanes());
  out_.store(result_.buffer, result_.offset, out_.constant(0, dtype, indices_.lanes()));
  flush();
  return out_.cast(load_lanes(out_, result_.buffer, result_.offset, indices_.lanes()),
                   effect.result.dtype);
}

void LaneEffects::flush() {
  if (!atomics_.empty()) {
    stage(atomics_.back());
    out_.emit({.opcode = Opcode::kFor,
               .variable = lane_,
               .end = indices_.lanes(),
               .body = out_.collect([&] { under(live_, [&] { emit_lane(atomics_); }); })});
  }
  if (!reports_.empty()) emit_reports();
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
  const int width = value.lanes / indices_.lanes();
  return out_.cast(load_lanes(out_, slot.buffer, width * lane_ + slot.offset, width), value.dtype);
}

void LaneEffects::under(Register mask, const std::function<void()>& body) {
  mask.defined() ? emit_if(out_, in_lane(mask), body) : body();
}

void LaneEffects::emit_one(Instruction effect) {
  for (Register& operand : effect.operands) operand = in_lane(operand);
  effect.index = effect.index.substitute(indices_.variable(), indices_.variable() + lane_);
  if (effect.opcode == Opcode::kAtomic && effect.operands[0].lanes > 1) {
    const Register old = load_lanes(out_, effect.buffer, effect.index, effect.operands[0].lanes);
    return out_.store(effect.buffer, effect.index,
                      out_.apply(effect.op, {old, effect.operands[0]}));
  }
  effect.mask = {};
  if (effect.result.defined()) effect.result = out_.new_register(effect.result.dtype);
  if (const Register old = out_.emit(std::move(effect)); old.defined())
    out_.store(result_.buffer, lane_ + result_.offset, out_.cast(old, staged_dtype(old.dtype)));
}

void LaneEffects::emit_lane(const Block& effects) {
  for (const auto& [name, variable] : variables_) {
    Register value = out_.cast(in_lane(variable.value), DType::kInt64);
    if (variable.bias != 0) value = out_.apply(ScalarOp::kAdd, {value, out_.index(variable.bias)});
    out_.emit({.opcode = Opcode::kBind, .operands = {value}, .variable = variable.symbol});
  }
  for (auto next = effects.begin(); next != effects.end();) {
    const Register mask = next->mask;
    under(mask, [&] {
      for (; next != effects.end() && next->mask.id == mask.id; ++next) emit_one(*next);
    });
  }
}

// After one report the others may be skipped, or the task has ended. So one lane is enough.
void LaneEffects::emit_reports() {
  const int lanes = indices_.lanes();
  std::set<int> masks;
  Register some;
  for (const Instruction& report : reports_) {
    if (!masks.insert(report.mask.id).second) continue;
    const Register mask =
        splat(out_, report.mask.defined() ? report.mask : out_.constant(true, DType::kBool), lanes);
    some = some.defined() ? out_.apply(ScalarOp::kOr, {some, mask}) : mask;
  }
  some = both(out_, live_, some);
  variables_.clear();
  emit_if(out_, any_lane(out_, some), [&] {
    for (Instruction& report : reports_) {
      if (masks.size() == 1) report.mask = {};
      stage(report);
    }
    const Register ids = lane_ids(out_, DType::kInt32, lanes);
    const Register first =
        reduce_lanes(out_, ScalarOp::kMin, out_.select(some, ids, out_.constant(lanes - 1, ids)));
    out_.emit({.opcode = Opcode::kBind,
               .operands = {out_.cast(first, DType::kInt64)},
               .variable = lane_});
    emit_lane(reports_);
  });
}

}  // namespace plait::codegen

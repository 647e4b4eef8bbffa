#include "plait/codegen/nest_emitter.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace plait::codegen {

using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

size_t NestEmitter::depth_of(const Dim& dim) const {
  size_t depth = 0;
  dim.any_atom([&](const auto& atom) {
    if (atom->kind != Atom::Kind::kIndex) return false;
    if (const auto own = variable_depths_.find(atom->name); own != variable_depths_.end())
      depth = std::max(depth, own->second);
    return false;
  });
  return depth;
}

Register NestEmitter::emit(Instruction instruction) {
  const Opcode opcode = instruction.opcode;
  const bool pure = opcode == Opcode::kConstant || opcode == Opcode::kIndex ||
                    opcode == Opcode::kScalar || opcode == Opcode::kBind;
  size_t depth = scopes_.size() - 1;
  register_depths_.resize(kernel().register_count);
  if (pure || opcode == Opcode::kFault) {
    depth = std::max(pure ? 0 : scopes_.back().guard, depth_of(instruction.index));
    for (const Register& operand : instruction.operands)
      depth = std::max(depth, register_depths_[operand.id]);
  }
  if (instruction.result.defined()) register_depths_[instruction.result.id] = depth;
  if (opcode == Opcode::kIndex) note_index(instruction.result, instruction.index);
  if (opcode == Opcode::kConstant && instruction.result.dtype == DType::kInt64)
    note_index(instruction.result, instruction.constant.as<int64_t>());
  note_check(instruction);
  return scopes_[depth].block.emplace_back(std::move(instruction)).result;
}

int NestEmitter::source_of(Register value) const {
  const auto found = sources_.find(value.id);
  return found != sources_.end() ? found->second : value.id;
}

// Follows `u64(x) < u64(extent) ? x : 0` through casts that widen.
void NestEmitter::note_check(const Instruction& instruction) {
  const Register result = instruction.result;
  const std::vector<Register>& operands = instruction.operands;
  if (instruction.opcode == Opcode::kConstant && instruction.constant.as<double>() == 0)
    zeros_.insert(result.id);
  if (instruction.opcode != Opcode::kScalar || !operands.back().dtype.is_integer()) return;
  if (instruction.op == ScalarOp::kCast && result.dtype.is_integer() && result.dtype.bits() == 64) {
    sources_[result.id] = source_of(operands[0]);
  } else if (instruction.op == ScalarOp::kLess && operands[0].dtype == DType::kUInt64) {
    const auto extent = indices_.find(source_of(operands[1]));
    if (extent != indices_.end() && provably_at_most(0, extent->second))
      checks_[result.id] = {operands[0], result, extent->second};
  } else if (instruction.op == ScalarOp::kSelect && zeros_.contains(operands[2].id)) {
    const std::optional<Check> check = check_of(operands[0]);
    if (check && source_of(check->value) == source_of(operands[1])) checks_[result.id] = *check;
  }
}

std::optional<NestEmitter::Check> NestEmitter::check_of(Register value) const {
  const auto found = checks_.find(source_of(value));
  return found != checks_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Dim> NestEmitter::index_in(Register value) const {
  const auto found = indices_.find(value.id);
  if (found == indices_.end() || depth_of(found->second) >= scopes_.size()) return std::nullopt;
  return found->second;
}

Dim NestEmitter::new_variable(const Dim& extent, size_t depth) {
  std::string name = prefix_ + std::to_string(variable_depths_.size());
  variable_depths_[name] = depth;
  return Dim::index(std::move(name), extent);
}

// The header joins its parent only when the body is complete, so whatever the body hoists comes
// first.
void NestEmitter::nest(Instruction header, const std::function<void()>& body) {
  const size_t guard = header.opcode == Opcode::kIf ? scopes_.size() : scopes_.back().guard;
  scopes_.emplace_back().guard = guard;
  body();
  header.body = std::move(scopes_.back().block);
  scopes_.pop_back();
  emit(std::move(header));
}

void NestEmitter::loop(const Shape& extents, Loop kind,
                       const std::function<void(const Index&)>& body, const Ints& ordered) {
  if (extents.numel() == 0) return;
  Index index = Shape::filled(extents.size(), 0);
  const std::function<void(size_t)> open = [&](size_t axis) {
    if (axis == extents.size()) return body(index);
    if (extents[axis] == 1) return open(axis + 1);
    index[axis] = new_variable(extents[axis], scopes_.size());
    nest({.opcode = Opcode::kFor,
          .variable = index[axis],
          .end = extents[axis],
          .parallel = kind != Loop::kSerial && !ordered.contains(static_cast<int64_t>(axis))},
         [&] {
           scopes_.back().may_not_run =
               kind != Loop::kResult && !provably_at_most(1, extents[axis]);
           open(axis + 1);
         });
  };
  open(0);
}

void NestEmitter::loop_over_part(const Dim& begin, const Dim& end, const Dim& extent,
                                 const std::function<void(const Dim&)>& body) {
  if (extent == 1) return body(0);
  if (end - begin == 1) return body(begin);
  const Dim variable = new_variable(extent, scopes_.size());
  nest({.opcode = Opcode::kFor, .variable = variable, .begin = begin, .end = end, .parallel = true},
       [&] { body(variable); });
}

void NestEmitter::loop_between(Register begin, Register end, const Dim& extent, const Dim& typical,
                               const std::function<void(const Dim&)>& body) {
  if (extent == 0) return;
  const Dim first = bind(begin, extent + 1);
  const Dim last = bind(end, extent + 1);
  const Dim variable = new_variable(extent, scopes_.size());
  nest({.opcode = Opcode::kFor,
        .variable = variable,
        .begin = first,
        .end = last,
        .typical = typical},
       [&] {
         scopes_.back().may_not_run = true;
         body(variable);
       });
}

void NestEmitter::when(Register condition, const std::function<void()>& body) {
  nest({.opcode = Opcode::kIf, .operands = {condition}}, body);
}

Dim NestEmitter::bind(Register value, const Dim& extent) {
  Dim variable = new_variable(extent, register_depths_[value.id]);
  emit({.opcode = Opcode::kBind, .operands = {value}, .variable = variable});
  return variable;
}

Register NestEmitter::once(int key, const Index& index, const std::function<Register()>& compute) {
  for (const Scope& scope : scopes_) {
    for (auto [known, end] = scope.known.equal_range(key); known != end; ++known) {
      if (known->second.index == index) return known->second.value;
    }
  }
  size_t depth = scopes_.back().guard;
  for (const Dim& dim : index) depth = std::max(depth, depth_of(dim));

  const auto first_inner = scopes_.begin() + static_cast<ptrdiff_t>(depth) + 1;
  std::vector<Scope> inner(std::make_move_iterator(first_inner),
                           std::make_move_iterator(scopes_.end()));
  scopes_.resize(depth + 1);
  const bool speculated =
      std::exchange(speculating_, speculating_ || std::ranges::any_of(inner, &Scope::may_not_run));
  const Register value = compute();
  speculating_ = speculated;
  scopes_.back().known.emplace(key, Known{index, value});
  std::ranges::move(inner, std::back_inserter(scopes_));
  return value;
}

}  // namespace plait::codegen

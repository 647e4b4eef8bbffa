#include "plait/codegen/bits/nests.h"

#include <algorithm>
#include <utility>

#include "plait/core/strings.h"

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;

loops::Bits payload(const Instruction& instruction) {
  return instruction.opcode == Opcode::kConstant
             ? loops::bits_of(instruction.constant, instruction.result.dtype)
             : static_cast<loops::Bits>(instruction.op);
}

size_t hash_of(const Instruction& instruction) {
  size_t hash = instruction.index.hash() + payload(instruction);
  for (const Register operand : instruction.operands) hash = hash * 1000003 + operand.id;
  return hash;
}

bool are_alike(const Instruction& a, const Instruction& b) {
  return a.opcode == b.opcode && a.result.dtype == b.result.dtype && payload(a) == payload(b) &&
         std::ranges::equal(a.operands, b.operands, {}, &Register::id, &Register::id) &&
         a.buffer == b.buffer && a.mask.id == b.mask.id && a.index == b.index && a.end == b.end;
}

}  // namespace

size_t Nest::depth_of(Register value) const {
  const auto found = register_depths_.find(value.id);
  return found != register_depths_.end() ? found->second : 0;
}

size_t Nest::depth_of(const Dim& dim) const {
  size_t depth = 0;
  for (const Dim& symbol : dim.symbols()) {
    const auto found = variable_depths_.find(name_of(symbol));
    if (found != variable_depths_.end()) depth = std::max(depth, found->second);
  }
  return depth;
}

std::optional<loops::Bits> Nest::constant_in(Register value) const {
  const auto found = constants_.find(value.id);
  return found != constants_.end() ? std::optional(found->second) : std::nullopt;
}

// Gives no register unless the result is a constant or an operand.
Register Nest::fold(const Instruction& instruction) {
  const std::vector<Register>& operands = instruction.operands;
  const ScalarOp op = instruction.op;
  const DType dtype = operands.back().dtype, result = instruction.result.dtype;
  std::array<std::optional<loops::Bits>, 3> known;
  for (size_t i = 0; i < operands.size(); ++i) known[i] = constant_in(operands[i]);
  if (op == kSelect && (known[0] || operands[1].id == operands[2].id))
    return operands[known[0] == 0U ? 2 : 1];
  if (dtype.is_float() || result.is_float()) return {};
  if (std::all_of(known.begin(), known.begin() + std::ssize(operands), std::identity())) {
    const loops::Bits bits = loops::apply(op, dtype, result, *known[0], known[1].value_or(0));
    return constant(Scalar::load(result, &bits), result);
  }
  if (loops::is_combining(op)) {
    for (const int side : {0, 1}) {
      if (known[side] == loops::bits_of(loops::identity_of(op, dtype), dtype))
        return operands[1 - side];
      if (known[side] == 0U && (op == kMul || op == kAnd)) return operands[side];
    }
  }
  const bool keeps = op == kSub || op == kShiftLeft || op == kShiftRight;
  return known[1] == (op == kDiv ? 1U : 0U) && (keeps || op == kDiv) ? operands[0] : Register();
}

const Instruction& Nest::append(size_t depth, Instruction instruction) {
  if (instruction.result.defined()) register_depths_[instruction.result.id] = depth;
  if (instruction.opcode == Opcode::kConstant)
    constants_[instruction.result.id] = payload(instruction);
  if (instruction.opcode == Opcode::kBind) variable_depths_[name_of(instruction.variable)] = depth;
  return scopes_[depth].block.emplace_back(std::move(instruction));
}

const Instruction& Nest::share(Instruction instruction) {
  size_t depth = std::max(depth_of(instruction.index), depth_of(instruction.end));
  depth = std::max(depth, depth_of(instruction.mask));
  for (const Register operand : instruction.operands) depth = std::max(depth, depth_of(operand));
  Scope& scope = scopes_.at(depth);
  const size_t hash = hash_of(instruction);
  for (auto [at, last] = scope.shared.equal_range(hash); at != last; ++at) {
    const Instruction& earlier = scope.block[at->second];
    const bool binds = instruction.opcode == Opcode::kBind;
    if (are_alike(earlier, instruction) &&
        (!binds || earlier.variable.atom()->left == instruction.variable.atom()->left))
      return earlier;
  }
  scope.shared.emplace(hash, scope.block.size());
  return append(depth, std::move(instruction));
}

Register Nest::emit(Instruction instruction) {
  if (instruction.mask.defined() && constant_in(instruction.mask) == 1U) instruction.mask = {};
  const Opcode opcode = instruction.opcode;
  if (opcode == Opcode::kScalar) {
    if (const Register folded = fold(instruction); folded.defined()) return folded;
  }
  const bool pure = opcode <= Opcode::kScalar || opcode == Opcode::kWithin;
  return (pure ? share(std::move(instruction)) : append(scopes_.size() - 1, std::move(instruction)))
      .result;
}

Register Nest::steady_load(int buffer, const Dim& position, Register mask) {
  return share({.opcode = Opcode::kLoad,
                .result = new_register(kernel().buffers[buffer].dtype),
                .buffer = buffer,
                .index = position,
                .mask = constant_in(mask) == 1U ? Register() : mask})
      .result;
}

Number Nest::is_inside(int buffer, const Dim& position) {
  return number(position).cast(DType::kUInt64) <
         number(kernel().buffers[buffer].elements).cast(DType::kUInt64);
}

Register Nest::pinned(Register value) { return read(local(value)); }

Dim Nest::variable(const Dim& extent) {
  return Dim::index(cat('w', kernel().register_count++), extent);
}

Dim Nest::bind(Register value, const Dim& extent) {
  if (const std::optional<loops::Bits> known = constant_in(value))
    return static_cast<int64_t>(*known);
  const Dim fresh = variable(extent);
  if (fresh.is_static()) return fresh;
  return share({.opcode = Opcode::kBind, .operands = {value}, .variable = fresh}).variable;
}

Dim Nest::bind(Register value) {
  constexpr int64_t kBias = int64_t{1} << 60;
  return bind(((number(value) + kBias) & (2 * kBias - 1)).reg, 2 * kBias) - kBias;
}

Block Nest::collect(const std::function<void()>& fill, const Dim& variable) {
  if (!variable.is_static()) variable_depths_[name_of(variable)] = scopes_.size();
  scopes_.emplace_back();
  fill();
  Block block = std::move(scopes_.back().block);
  scopes_.pop_back();
  return block;
}

void Nest::when(Register condition, const std::function<void()>& body) {
  if (const std::optional<loops::Bits> known = constant_in(condition)) {
    if (*known != 0) body();
    return;
  }
  emit({.opcode = Opcode::kIf, .operands = {condition}, .body = collect(body)});
}

void Turns::restrict_to(Number low, Number high) {
  begin = apply(kMax, begin, low);
  end = apply(kMin, end, high);
  restricted = true;
}

void Turns::require(Number condition) {
  if (out.constant_in(condition.reg) == 1U) return;
  end = select(condition, end, end.like(0));
  restricted = true;
}

Number lanes_from(Number lane) {
  if (lane.reg.dtype.is_signed()) lane = apply(kMax, lane, 0);
  const Number count = apply(kMin, lane, kLanes).cast(DType::kUInt64);
  return apply(kShiftLeft, count.like(~uint64_t{0}), count).cast(kWord);
}

Number lowest_lane(Number word) {
  const Number power = (word & -word).cast(DType::kInt32).cast(DType::kFloat32);
  return ((power.bitcast(kWord) >> 23) - 127) & (kLanes - 1);
}

Number count_lanes(Number word) {
  word = word - ((word >> 1) & 0x55555555);
  word = (word & 0x33333333) + ((word >> 2) & 0x33333333);
  return (((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24;
}

Number reverse_lanes(Number word) {
  uint32_t low = ~uint32_t{0};
  for (int width = kLanes / 2; width > 0; width /= 2) {
    low ^= low << width;
    word = ((word >> width) & low) | ((word & low) << width);
  }
  return word;
}

}  // namespace plait::codegen::bits

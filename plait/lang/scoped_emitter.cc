#include "plait/lang/scoped_emitter.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "plait/core/strings.h"
#include "plait/graph/loops/arithmetic.h"

namespace plait::lang {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

bool is_pure(Opcode opcode) { return opcode <= Opcode::kScalar || opcode == Opcode::kWithin; }

loops::Bits bits_in(const Instruction& instruction) {
  return instruction.opcode == Opcode::kConstant
             ? loops::bits_of(instruction.constant, instruction.result.dtype)
             : 0;
}

size_t hash_of(const Instruction& instruction) {
  constexpr size_t kMultiplier = 0x9e3779b97f4a7c15;
  size_t hash = bits_in(instruction) + (static_cast<size_t>(instruction.op) << 48);
  const auto mix = [&](size_t part) { hash = (hash + part) * kMultiplier + (hash >> 32); };
  for (const Register operand : instruction.operands) mix(operand.id);
  mix(instruction.index.hash());
  mix(instruction.end.hash());
  mix(instruction.buffer);
  return hash;
}

bool is_same(const Instruction& a, const Instruction& b) {
  return a.opcode == b.opcode && a.op == b.op && a.result.dtype == b.result.dtype &&
         a.buffer == b.buffer && a.index == b.index && a.end == b.end && bits_in(a) == bits_in(b) &&
         std::ranges::equal(a.operands, b.operands, {}, &Register::id, &Register::id);
}

// Removes, from the end backwards, what nothing after it uses.
class Sweep {
 public:
  Sweep(const Block& body, const std::vector<Register>& results, int registers) : used_(registers) {
    for (const Register result : results) used_[result.id] = true;
    // A read may see an assignment that stands after it.
    loops::walk(body, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kRead) used_[instruction.operands[0].id] = true;
    });
  }

  void run(Block& block) {
    auto kept = block.rbegin();
    for (auto next = block.rbegin(); next != block.rend(); ++next) {
      if (!stays(*next)) continue;
      if (kept != next) *kept = std::move(*next);
      ++kept;
    }
    block.erase(block.begin(), kept.base());
  }

 private:
  bool is_needed(Instruction& instruction) {
    switch (instruction.opcode) {
      case Opcode::kBind:
        return variables_.contains(instruction.variable.atom());
      case Opcode::kAssign:
      case Opcode::kAccumulate:
        return used_[instruction.operands[0].id];
      case Opcode::kIf:
        run(instruction.body);
        return !instruction.body.empty();
      case Opcode::kFor:
      case Opcode::kWhile:
        use(instruction.operands);
        run(instruction.body);
        return true;
      case Opcode::kAtomic:
        return true;
      default:
        return !instruction.result.defined() || used_[instruction.result.id];
    }
  }

  bool stays(Instruction& instruction) {
    if (!is_needed(instruction)) return false;
    use(instruction.operands);
    if (instruction.mask.defined()) used_[instruction.mask.id] = true;
    use(instruction.index);
    use(instruction.end);
    return true;
  }

  void use(const std::vector<Register>& registers) {
    for (const Register value : registers) used_[value.id] = true;
  }
  void use(const Dim& dim) {
    if (dim.is_static()) return;
    dim.any_atom([&](const std::shared_ptr<const Atom>& atom) {
      if (atom->kind == Atom::Kind::kIndex) variables_.insert(atom.get());
      return false;
    });
  }

  std::vector<bool> used_;
  std::unordered_set<const Atom*> variables_;  // Each is made once, and shared from then on.
};

}  // namespace

ScopedEmitter::ScopedEmitter(loops::Kernel& kernel)
    : Emitter(kernel), open_{{0, 0, {}}}, is_open_{true}, first_(kernel.register_count) {}

Register ScopedEmitter::emit(Instruction instruction) {
  if (!is_pure(instruction.opcode)) return append(open_.size() - 1, std::move(instruction));
  const Register folded = fold(instruction);
  return folded.defined() ? folded : share(std::move(instruction));
}

Register ScopedEmitter::load_constant(int buffer, const Dim& index) {
  return share({.opcode = Opcode::kLoad,
                .result = new_register(kernel().buffers[buffer].dtype),
                .buffer = buffer,
                .index = index});
}

Register ScopedEmitter::parameter(DType dtype) {
  const Register result = new_register(dtype);
  depths_.resize(kernel().register_count - first_);
  return result;
}

Register ScopedEmitter::fold(const Instruction& instruction) {
  if (instruction.opcode == Opcode::kWithin && instruction.index.is_static() &&
      (instruction.index < 0 || instruction.end.is_static())) {
    return constant(instruction.index >= 0 && instruction.index < instruction.end, DType::kBool);
  }
  if (instruction.opcode != Opcode::kScalar || !instruction.operands[0].dtype.is_bool()) return {};
  const std::vector<Register>& operands = instruction.operands;
  const std::optional<bool> first = truth_of(operands[0]);
  switch (instruction.op) {
    case ScalarOp::kNot:
      if (first) return constant(!*first, DType::kBool);
      return opposites_.contains(operands[0].id) ? opposites_[operands[0].id] : Register();
    case ScalarOp::kAnd:
    case ScalarOp::kOr: {
      const bool neutral = instruction.op == ScalarOp::kAnd;
      if (first) return operands[*first == neutral ? 1 : 0];
      if (const std::optional<bool> second = truth_of(operands[1])) {
        return operands[*second == neutral ? 0 : 1];
      }
      return operands[0].id == operands[1].id ? operands[0] : Register();
    }
    case ScalarOp::kSelect:
      return first ? operands[*first ? 1 : 2] : Register();
    default:
      return {};
  }
}

Register ScopedEmitter::share(Instruction instruction) {
  const size_t hash = hash_of(instruction);
  for (auto [entry, end] = known_.equal_range(hash); entry != end;) {
    const Known known = entry->second;
    if (!is_open(known.block)) {
      entry = known_.erase(entry);
      continue;
    }
    const Instruction& earlier = open_[known.depth].instructions[known.position];
    if (is_same(earlier, instruction)) return earlier.result;
    ++entry;
  }
  size_t depth = std::max(depth_of(instruction.index), depth_of(instruction.end));
  for (const Register operand : instruction.operands) {
    depth = std::max(depth, depths_[operand.id - first_]);
  }
  // It leaves a branch only to leave a loop.
  while (instruction.opcode != Opcode::kConstant && depth + 1 < open_.size() &&
         open_[depth + 1].loop_depth != depth + 1) {
    ++depth;
  }
  const Register result = instruction.result;
  if (result.dtype.is_bool() && instruction.opcode == Opcode::kConstant) {
    truths_[result.id] = bits_in(instruction) != 0;
  } else if (instruction.opcode == Opcode::kScalar && instruction.op == ScalarOp::kNot) {
    opposites_[result.id] = instruction.operands[0];
  }
  known_.emplace(hash, Known{open_[depth].number, depth, open_[depth].instructions.size()});
  return append(depth, std::move(instruction));
}

Register ScopedEmitter::append(size_t depth, Instruction instruction) {
  const Register result = instruction.result;
  if (result.defined()) {
    depths_.resize(kernel().register_count - first_);
    depths_[result.id - first_] = depth;
  }
  open_[depth].instructions.push_back(std::move(instruction));
  return result;
}

Block ScopedEmitter::collect(bool is_loop, const std::function<void()>& fill) {
  const size_t loop_depth = is_loop ? open_.size() : open_.back().loop_depth;
  open_.push_back({static_cast<int>(is_open_.size()), loop_depth, {}});
  is_open_.push_back(true);
  fill();
  is_open_[present()] = false;
  Block block = std::move(open_.back().instructions);
  open_.pop_back();
  return block;
}

void ScopedEmitter::when(Register condition, const std::function<void()>& body) {
  const std::optional<bool> truth = truth_of(condition);
  if (!truth) {
    emit({.opcode = Opcode::kIf, .operands = {condition}, .body = collect(false, body)});
  } else if (*truth) {
    body();
  }
}

Block ScopedEmitter::finish(const std::vector<Register>& results) {
  Block body = std::move(open_.front().instructions);
  // The first drops reads, and so lets the second drop locals.
  for (int pass = 0; pass < 2; ++pass) Sweep(body, results, kernel().register_count).run(body);
  return body;
}

Dim ScopedEmitter::new_variable(const Dim& extent, Variable variable) {
  const std::string name = cat('v', variables_.size());
  variables_.emplace(name, variable);
  return Dim::index(name, extent);
}

Dim ScopedEmitter::loop_variable(const Dim& extent) {
  return new_variable(extent, {open_.size() - 1, false});
}

Dim ScopedEmitter::bind(Register value, int64_t low, const Dim& extent) {
  const size_t depth = depths_[value.id - first_];
  const auto step = [&](ScalarOp op, std::vector<Register> operands) {
    return append(depth, {.opcode = Opcode::kScalar,
                          .result = new_register(DType::kInt64),
                          .operands = std::move(operands),
                          .op = op});
  };
  if (value.dtype != DType::kInt64) value = step(ScalarOp::kCast, {value});
  if (low != 0) value = step(ScalarOp::kSub, {value, constant(low, DType::kInt64)});
  const Dim variable = new_variable(extent, {depth, true});
  append(depth, {.opcode = Opcode::kBind, .operands = {value}, .variable = variable});
  return variable;
}

bool ScopedEmitter::is_data(const Atom& variable) const {
  return variable.kind == Atom::Kind::kIndex && variables_.at(variable.name).data;
}

size_t ScopedEmitter::depth_of(const Dim& dim) const {
  size_t depth = 0;
  if (dim.is_static()) return depth;
  dim.any_atom([&](const std::shared_ptr<const Atom>& atom) {
    if (atom->kind == Atom::Kind::kIndex) depth = std::max(depth, variables_.at(atom->name).depth);
    return false;
  });
  return depth;
}

bool ScopedEmitter::has_data_from(const Dim& dim, size_t depth) const {
  return depth > 0 && dim.any_atom([&](const std::shared_ptr<const Atom>& atom) {
    return is_data(*atom) && variables_.at(atom->name).depth >= depth;
  });
}

bool ScopedEmitter::has_changing_data(const Dim& dim) const {
  const auto outermost = std::ranges::find_if(open_, &Open::loop_depth);
  return outermost != open_.end() && has_data_from(dim, outermost->loop_depth);
}

bool ScopedEmitter::has_data_of_this_turn(const Dim& dim) const {
  return has_data_from(dim, open_.back().loop_depth);
}

Register ScopedEmitter::both(Register a, Register b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  return apply(ScalarOp::kAnd, {a, b});
}

Register ScopedEmitter::opposite(Register mask) {
  return mask.defined() ? apply(ScalarOp::kNot, {mask}) : constant(false, DType::kBool);
}

std::optional<bool> ScopedEmitter::truth_of(Register mask) const {
  if (!mask.defined()) return true;
  const auto found = truths_.find(mask.id);
  return found != truths_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace plait::lang

#include "plait/lang/rewriting.h"

#include <algorithm>
#include <span>
#include <utility>

#include "plait/graph/lang/rules.h"

namespace plait::lang {

bool commutes(ScalarOp op, DType dtype) {
  using enum ScalarOp;
  // The larger of two floats depends on their order where they are zeros.
  return op == kAdd || op == kMul || op == kAnd || op == kOr || op == kXor || op == kEqual ||
         op == kNotEqual || ((op == kMin || op == kMax) && !dtype.is_float());
}

int64_t size_of(const Block& block) {
  int64_t size = std::ssize(block);
  for (const Instruction& instruction : block) {
    size += size_of(instruction.body) + size_of(instruction.otherwise);
  }
  return size;
}

int depth_of(const Block& block) {
  int depth = 0;
  for (const Instruction& instruction : block) {
    if (!is_loop(instruction) && instruction.opcode != Opcode::kIf) continue;
    const int own = std::max(static_cast<int>(instruction.results.size()), 1);
    depth =
        std::max({depth, own + depth_of(instruction.body), own + depth_of(instruction.otherwise)});
  }
  return depth;
}

int64_t local_bytes_of(const Code& code, const Block& block) {
  int64_t bytes = 0;
  walk(block, [&](const Instruction& instruction) {
    if (instruction.opcode == Opcode::kDeclare) bytes += bytes_of(code.arrays[instruction.array]);
  });
  return bytes;
}

bool has_own(const Block& body, Opcode jump) {
  return std::ranges::any_of(body, [&](const Instruction& instruction) {
    if (instruction.opcode != Opcode::kIf) return instruction.opcode == jump;
    return has_own(instruction.body, jump) || has_own(instruction.otherwise, jump);
  });
}

void for_each_body(Code& code, const std::function<void(Block&)>& visit) {
  visit(code.body);
  for (Function& function : code.functions) visit(function.body);
}

Constants::Constants(const Code& code) : code_(code), values_(code.values.size()) {
  const auto note = [&](const Instruction& instruction) {
    if (instruction.opcode != Opcode::kConstant) return;
    const int value = instruction.results[0];
    if (!code.values[value].is_integer()) return;
    const Scalar constant = instruction.constant.cast(code.values[value]);
    values_[value] = constant.fits(DType::kInt64) ? constant.as<int64_t>() : INT64_MAX;
  };
  walk(code.body, note);
  for (const Function& function : code.functions) walk(function.body, note);
}

std::optional<int64_t> Constants::of(int value) const {
  return value < std::ssize(values_) ? values_[value] : std::nullopt;
}

std::optional<int64_t> Constants::position_of(const Instruction& access) const {
  const Ints& extents = code_.arrays[access.array].extents;
  uint64_t position = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const std::optional<int64_t> index = of(access.operands[axis]);
    if (!index || *index < 0 || *index >= extents[axis]) return std::nullopt;
    position = position * extents[axis] + *index;
  }
  return static_cast<int64_t>(position);
}

bool Constants::misses(const Instruction& access) const {
  const auto indices = std::span(access.operands).first(code_.arrays[access.array].rank());
  return std::ranges::all_of(indices, [&](int index) { return of(index).has_value(); }) &&
         !position_of(access);
}

int Writer::new_value(DType dtype) {
  code_.values.push_back(dtype);
  return static_cast<int>(code_.values.size()) - 1;
}

int Writer::define(Instruction instruction, DType dtype) {
  instruction.results = {new_value(dtype)};
  return block_.emplace_back(std::move(instruction)).results[0];
}

int Writer::constant(const Scalar& value, DType dtype) {
  return define({.opcode = Opcode::kConstant, .constant = value.cast(dtype)}, dtype);
}

int Writer::apply(ScalarOp op, std::vector<int> operands) {
  const DType dtype = loops::is_comparison(op) ? DType::kBool : code_.values[operands.back()];
  return define({.opcode = Opcode::kScalar, .operands = std::move(operands), .op = op}, dtype);
}

int Writer::cast(int value, DType dtype) {
  if (code_.values[value] == dtype) return value;
  return define({.opcode = Opcode::kScalar, .operands = {value}, .op = ScalarOp::kCast}, dtype);
}

void Writer::rename(int value, int result) {
  emit(
      {.opcode = Opcode::kScalar, .results = {result}, .operands = {value}, .op = ScalarOp::kCast});
}

int Writer::declare(DType dtype, std::string name) {
  const int variable = add_variable(code_, dtype, std::move(name));
  block_.push_back({.opcode = Opcode::kDeclare, .array = variable});
  return variable;
}

int Writer::load(int variable) {
  return define({.opcode = Opcode::kLoad, .array = variable}, code_.arrays[variable].dtype);
}

void Writer::store(int variable, int value) {
  block_.push_back({.opcode = Opcode::kStore, .operands = {value}, .array = variable});
}

void Writer::when(int condition, Block body) {
  block_.push_back({.opcode = Opcode::kIf, .operands = {condition}, .body = std::move(body)});
}

void Writer::copy(const Block& block, std::unordered_map<int, int>& renamed) {
  Block copied = block;
  std::unordered_map<int, int> locals;
  walk(copied, [&](Instruction& instruction) {
    for (int& operand : instruction.operands) {
      if (const auto found = renamed.find(operand); found != renamed.end()) operand = found->second;
    }
    for (int& result : instruction.results) {
      const int fresh = new_value(code_.values[result]);
      renamed[std::exchange(result, fresh)] = fresh;
    }
    if (instruction.opcode == Opcode::kDeclare) {
      locals[instruction.array] = static_cast<int>(code_.arrays.size());
      code_.arrays.push_back(Array(code_.arrays[instruction.array]));
    }
    if (const auto found = locals.find(instruction.array); found != locals.end()) {
      instruction.array = found->second;
    }
  });
  std::ranges::move(copied, std::back_inserter(block_));
}

int add_variable(Code& code, DType dtype, std::string name) {
  code.arrays.push_back({.kind = Array::Kind::kLocal, .name = std::move(name), .dtype = dtype});
  return static_cast<int>(code.arrays.size()) - 1;
}

void rewrite(Code& code, Block& block, const std::function<bool(Instruction&, Writer&)>& replace) {
  if (block.empty()) return;
  Block result;
  result.reserve(block.size());
  Writer out(code, result);
  for (Instruction& instruction : block) {
    rewrite(code, instruction.body, replace);
    rewrite(code, instruction.otherwise, replace);
    if (!replace(instruction, out)) result.push_back(std::move(instruction));
  }
  block = std::move(result);
}

}  // namespace plait::lang

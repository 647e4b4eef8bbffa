#include "plait/lang/cells.h"

#include <algorithm>
#include <utility>

namespace plait::lang {
namespace {

// The entries of a vector or a matrix that a turn may write. Each is a select for every other.
constexpr int64_t kMostEntries = 16;

class Finder {
 public:
  Finder(const BoundCode& stage, std::span<const Tensor> memory)
      : stage_(stage), code_(*stage.code), bindings_(stage.bindings), memory_(memory) {}

  std::optional<OwnTurns> run() {
    if (!find_loop() || !find_cells()) return std::nullopt;
    return std::move(turns_);
  }

 private:
  std::optional<Dim> dim_of(int value) const {
    const auto found = dims_.find(value);
    return found == dims_.end() ? std::nullopt : std::optional(found->second);
  }

  // Notes the values that are constants or extents.
  void note_dims() {
    walk(code_.body, [&](const Instruction& instruction) {
      if (instruction.results.size() != 1) return;
      const int result = instruction.results.front();
      const DType dtype = code_.values[result];
      if (dtype != DType::kInt32 && dtype != DType::kInt64) return;
      if (instruction.opcode == Opcode::kConstant) {
        dims_[result] = instruction.constant.as<int64_t>();
      } else if (instruction.opcode == Opcode::kExtent) {
        dims_[result] = bindings_[instruction.array].shape[instruction.axis];
      } else if (instruction.opcode == Opcode::kScalar && instruction.op == ScalarOp::kCast) {
        const std::optional<Dim> dim = dim_of(instruction.operands.front());
        if (dim && !dim->is_static()) dims_[result] = *dim;
      }
    });
  }

  bool find_loop() {
    note_dims();
    if (code_.body.empty() || !code_.body.back().parallel) return true;
    loop_ = &code_.body.back();
    for (size_t axis = 0; axis < loop_->results.size(); ++axis) {
      const std::optional<Dim> end = dim_of(loop_->operands[2 * axis + 1]);
      if (dim_of(loop_->operands[2 * axis]) != std::optional<Dim>(0) || !end) return false;
      extents_.push_back(*end);
    }
    return true;
  }

  // The first array that shows the same elements.
  int representative(int array) const {
    return static_cast<int>(std::ranges::find(bindings_, bindings_[array]) - bindings_.begin());
  }

  // Null unless each index is a variable of the loop or a constant, and is sure to be in range.
  std::optional<Cell> cell_of(const Instruction& access) const {
    const Binding& binding = bindings_[access.array];
    if (code_.arrays[access.array].dtype != memory_[binding.operand].dtype()) return std::nullopt;
    Cell cell{representative(access.array), {}};
    for (int axis = 0; axis < binding.shape.rank(); ++axis) {
      const int index = access.operands[axis];
      const int64_t variable =
          loop_ == nullptr ? 0 : std::ranges::find(loop_->results, index) - loop_->results.begin();
      const std::optional<Dim> constant = dim_of(index);
      if (variable < extents_.rank()) {
        if (!provably_at_most(extents_[variable], binding.shape[axis])) return std::nullopt;
        cell.pattern.push_back(~variable);
      } else if (constant && constant->is_static() && *constant >= 0 && *constant < kMostExtent &&
                 provably_at_most(*constant + 1, binding.shape[axis])) {
        cell.pattern.push_back(constant->value());
      } else {
        return std::nullopt;
      }
    }
    return cell;
  }

  // Whether the turns' cells cover the array between them, each element once.
  bool covers(const Cell& cell) const {
    const Shape& shape = bindings_[cell.array].shape;
    Dim entries = 1;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t entry = cell.pattern[axis];
      if (entry < 0 ? shape[axis] != extents_[~entry] : !shape[axis].is_static()) return false;
      if (entry >= 0) entries *= shape[axis];
    }
    const auto once = [&](int64_t axis) { return std::ranges::count(cell.pattern, ~axis) == 1; };
    return entries <= kMostEntries && std::ranges::all_of(Ints::range(0, extents_.rank()), once);
  }

  bool find_cells() {
    bool plain = true;
    walk(code_.body, [&](const Instruction& instruction) {
      plain = plain && instruction.opcode != Opcode::kCall &&
              (!instruction.parallel || &instruction == loop_);
      if (!plain || !accesses_operand(stage_, instruction)) return;
      std::optional<Cell> cell = cell_of(instruction);
      const bool writes = instruction.opcode != Opcode::kLoad;
      plain = cell && (!writes || covers(*cell));
      if (!plain) return;
      if (writes) turns_.written.emplace(cell->array, cell->pattern);
      turns_.accesses.push_back(std::move(*cell));
    });
    const auto is_own = [&](const Cell& cell) {
      return std::ranges::all_of(turns_.written, [&](const auto& write) {
        const auto same_variable = [](int64_t a, int64_t b) {
          return a == b || (a >= 0 && b >= 0);
        };
        return bindings_[write.first].operand != bindings_[cell.array].operand ||
               (write.first == cell.array &&
                std::ranges::equal(write.second, cell.pattern, same_variable));
      });
    };
    return plain && std::ranges::all_of(turns_.accesses, is_own);
  }

  const BoundCode& stage_;
  const Code& code_;
  const std::vector<Binding>& bindings_;
  std::span<const Tensor> memory_;
  const Instruction* loop_ = nullptr;
  Shape extents_;
  std::map<int, Dim> dims_;  // By value.
  OwnTurns turns_;
};

}  // namespace

bool accesses_operand(const BoundCode& stage, const Instruction& instruction) {
  return instruction.array >= 0 && instruction.opcode != Opcode::kExtent &&
         stage.bindings[instruction.array].operand >= 0;
}

std::optional<OwnTurns> find_own_turns(const BoundCode& stage, std::span<const Tensor> memory) {
  return Finder(stage, memory).run();
}

}  // namespace plait::lang

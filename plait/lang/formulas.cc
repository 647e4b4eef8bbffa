// Writes one turn as code of its own, in which each cell is a local that starts from an operand of
// rank 0. Simplifying drops what the result does not depend on, such as its own old value, and the
// operands that are left become parameters.
#include <algorithm>
#include <utility>

#include "plait/lang/cells.h"
#include "plait/lang/lower.h"
#include "plait/lang/simplify.h"

namespace plait::lang {
namespace {

class TurnWriter {
 public:
  TurnWriter(const BoundCode& stage, const OwnTurns& turns, int array)
      : stage_(stage),
        turns_(turns),
        code_(*stage.code),
        bindings_(stage.bindings),
        turn_(std::exchange(code_.body, {})),
        array_(array),
        pattern_(turns.written.at(array)) {}

  std::optional<ElementFormula> run() {
    for (size_t axis = 0; axis < pattern_.size(); ++axis) add_index(axis);
    const std::vector<Cell> entries = all_entries();
    for (const Cell& cell : turns_.accesses) add_cell(cell);
    for (const Cell& cell : entries) add_cell(cell);
    add_turn();
    const int result = add_operand(code_.arrays[array_].dtype);
    store(result, pick_entry(entries));
    code_ = simplify(std::move(code_), bindings_);
    const auto nests = [](const Instruction& instruction) { return !instruction.body.empty(); };
    if (entries.size() > 1 && std::ranges::any_of(code_.body, nests)) return std::nullopt;
    return as_function(result);
  }

 private:
  int add_value(DType dtype) {
    code_.values.push_back(dtype);
    return static_cast<int>(code_.values.size()) - 1;
  }
  int emit(Instruction instruction, DType dtype) {
    instruction.results = {add_value(dtype)};
    return code_.body.emplace_back(std::move(instruction)).results.front();
  }
  int constant(int64_t number, DType dtype) {
    return emit({.opcode = Opcode::kConstant, .constant = Scalar(number).cast(dtype)}, dtype);
  }
  int apply(ScalarOp op, std::vector<int> operands, DType dtype) {
    return emit({.opcode = Opcode::kScalar, .operands = std::move(operands), .op = op}, dtype);
  }

  int load(int array) {
    return emit({.opcode = Opcode::kLoad, .array = array}, code_.arrays[array].dtype);
  }
  void store(int array, int value) {
    code_.body.push_back({.opcode = Opcode::kStore, .operands = {value}, .array = array});
  }

  int add_array(Array::Kind kind, DType dtype) {
    code_.arrays.push_back({.kind = kind, .dtype = dtype});
    bindings_.emplace_back();
    return static_cast<int>(code_.arrays.size()) - 1;
  }
  // It overlaps no other.
  int add_operand(DType dtype) {
    const int operand = std::ranges::max(bindings_, {}, &Binding::operand).operand + 1;
    const int array = add_array(Array::Kind::kOperand, dtype);
    bindings_[array].operand = operand;
    return array;
  }

  void add_index(size_t axis) {
    index_.push_back(load(axis_sources_.emplace_back(add_operand(DType::kInt64))));
    if (pattern_[axis] >= 0) return;
    code_.body.push_back({.opcode = Opcode::kScalar,
                          .results = {turn_.back().results[~pattern_[axis]]},
                          .operands = {index_.back()},
                          .op = ScalarOp::kCast});
  }

  void add_cell(const Cell& cell) {
    if (locals_.contains(cell)) return;
    const DType dtype = code_.arrays[cell.array].dtype;
    const int local = locals_[cell] = add_array(Array::Kind::kLocal, dtype);
    code_.body.push_back({.opcode = Opcode::kDeclare, .array = local});
    store(local, load(cell_sources_.emplace_back(cell, add_operand(dtype)).second));
  }

  // The cells of the array, in row-major order.
  std::vector<Cell> all_entries() const {
    std::vector<Cell> entries = {{array_, {}}};
    for (size_t axis = 0; axis < pattern_.size(); ++axis) {
      const int64_t count = pattern_[axis] < 0 ? 1 : bindings_[array_].shape[axis].value();
      for (const Cell& start : std::exchange(entries, {})) {
        for (int64_t i = 0; i < count; ++i)
          entries.emplace_back(start).pattern.push_back(pattern_[axis] < 0 ? pattern_[axis] : i);
      }
    }
    return entries;
  }

  void add_turn() {
    auto cell = turns_.accesses.begin();
    bool continues = false;
    walk(turn_, [&](Instruction& instruction) {
      continues = continues || instruction.opcode == Opcode::kContinue;
      if (instruction.opcode == Opcode::kExtent) {
        const Dim extent = bindings_[instruction.array].shape[instruction.axis];
        instruction.opcode = Opcode::kLoad;
        instruction.array = size_sources_.emplace_back(extent, add_operand(DType::kInt32)).second;
        instruction.axis = 0;
      } else if (accesses_operand(stage_, instruction)) {
        std::vector<int>& operands = instruction.operands;
        operands.erase(operands.begin(), operands.begin() + std::ssize(cell->pattern));
        instruction.array = locals_.at(*cell++);
      }
    });
    if (!turn_.back().parallel) return append(std::move(turn_));
    Block body = std::move(turn_.back().body);
    turn_.pop_back();
    append(std::move(turn_));
    if (!continues) return append(std::move(body));
    // A loop of one turn, for it to leave.
    const std::vector<int> bounds = {constant(0, DType::kInt32), constant(1, DType::kInt32)};
    emit({.opcode = Opcode::kFor, .operands = bounds, .body = std::move(body)}, DType::kInt32);
  }

  void append(Block block) { std::ranges::move(block, std::back_inserter(code_.body)); }

  // The new value of the entry that the index names.
  int pick_entry(const std::vector<Cell>& entries) {
    if (entries.size() == 1) return load(locals_.at(entries.front()));
    const DType dtype = code_.arrays[array_].dtype;
    int picked = -1;
    for (const Cell& entry : entries) {
      const int candidate = apply(ScalarOp::kCast, {load(locals_.at(entry))}, dtype.arithmetic());
      int is_it = constant(1, DType::kBool);
      for (size_t axis = 0; axis < index_.size(); ++axis) {
        if (entry.pattern[axis] < 0) continue;
        const int wanted = constant(entry.pattern[axis], DType::kInt64);
        const int equal = apply(ScalarOp::kEqual, {index_[axis], wanted}, DType::kBool);
        is_it = apply(ScalarOp::kAnd, {is_it, equal}, DType::kBool);
      }
      picked = picked < 0
                   ? candidate
                   : apply(ScalarOp::kSelect, {is_it, candidate, picked}, dtype.arithmetic());
    }
    return apply(ScalarOp::kCast, {picked}, dtype);
  }

  std::optional<ElementFormula> as_function(int result) {
    const Uses uses = uses_of(code_);
    Function function{.name = code_.name, .results = {code_.arrays[result].dtype}};
    std::map<int, int> parameters;  // By array.
    const auto takes = [&](int source) {
      if (uses.reads[source])
        function.parameters.push_back(parameters[source] = add_value(code_.arrays[source].dtype));
      return uses.reads[source];
    };
    ElementFormula formula;
    for (size_t axis = 0; axis < axis_sources_.size(); ++axis) {
      if (takes(axis_sources_[axis])) formula.axes.push_back(static_cast<int64_t>(axis));
    }
    for (const auto& [size, source] : size_sources_) {
      if (takes(source)) formula.sizes.push_back(size);
    }
    for (const auto& [cell, source] : cell_sources_) {
      if (!takes(source)) continue;
      for (int64_t& entry : formula.cells.emplace_back(cell).pattern) {
        if (entry < 0) entry = ~(std::ranges::find(pattern_, entry) - pattern_.begin());
      }
    }
    function.body = std::exchange(code_.body, {});
    walk(function.body, [&](Instruction& instruction) {
      if (instruction.array == result) {
        instruction = {.opcode = Opcode::kReturn, .operands = instruction.operands};
      } else if (parameters.contains(instruction.array)) {
        instruction = {.opcode = Opcode::kScalar,
                       .results = instruction.results,
                       .operands = {parameters[instruction.array]},
                       .op = ScalarOp::kCast};
      }
    });
    if (!is_self_contained(code_, code_.functions.emplace_back(std::move(function))))
      return std::nullopt;
    formula.code = std::make_shared<const Code>(std::move(code_));
    return formula;
  }

  const BoundCode& stage_;
  const OwnTurns& turns_;
  Code code_;
  std::vector<Binding> bindings_;
  Block turn_;  // The stage's body.
  int array_;
  const Pattern& pattern_;
  std::vector<int> index_;  // Values, by the array's axis.
  std::map<Cell, int> locals_;
  // The operands that stand for parameters.
  std::vector<int> axis_sources_;
  std::vector<std::pair<Dim, int>> size_sources_;
  std::vector<std::pair<Cell, int>> cell_sources_;
};

}  // namespace

std::optional<ElementFormula> formula_of(const BoundCode& stage, const OwnTurns& turns, int array) {
  return TurnWriter(stage, turns, array).run();
}

}  // namespace plait::lang

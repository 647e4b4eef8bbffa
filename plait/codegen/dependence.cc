#include "plait/codegen/dependence.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"

namespace plait::codegen {
namespace {

using loops::Instruction;
using loops::Opcode;
using Tests = std::vector<const Instruction*>;

struct Access {
  Dim address;
  Tests passed;  // Each a `kWithin`.
};

class Gatherer {
 public:
  Gatherer(const loops::Kernel& kernel, const Instruction& loop, int buffer)
      : loop_(loop), buffer_(buffer) {
    gather(kernel.body, {}, false);
  }

  std::vector<Access> accesses;

 private:
  // The tests that `condition` implies, and then `others`.
  Tests implied_by(loops::Register condition, const Tests& others) const {
    constexpr size_t kMostTests = 16;
    const auto found = implied_.find(condition.id);
    Tests tests = found != implied_.end() ? found->second : Tests();
    tests.insert(tests.end(), others.begin(), others.end());
    tests.resize(std::min(tests.size(), kMostTests));
    return tests;
  }

  void gather(const loops::Block& block, const Tests& passed, bool in_loop) {
    for (const Instruction& instruction : block) {
      const std::vector<loops::Register>& operands = instruction.operands;
      const int result = instruction.result.id;
      implied_.erase(result);
      if (instruction.opcode == Opcode::kWithin) implied_[result] = {&instruction};
      if (instruction.opcode == Opcode::kScalar && instruction.op == loops::ScalarOp::kAnd)
        implied_[result] = implied_by(operands[0], implied_by(operands[1], {}));
      if (in_loop && instruction.buffer == buffer_)
        accesses.push_back({instruction.index, implied_by(instruction.mask, passed)});
      gather(instruction.body,
             instruction.opcode == Opcode::kIf ? implied_by(operands[0], passed) : passed,
             in_loop || &instruction == &loop_);
    }
  }

  const Instruction& loop_;
  int buffer_;
  std::unordered_map<int, Tests> implied_;
};

struct Digit {
  Dim stride, extent;
  // Of one that tells the turn: its value, from a variable alone. Else 0.
  Dim value;
};

struct Number {
  Dim offset;  // The same in all turns.
  std::vector<Digit> digits{};
};

class Reader {
 public:
  Reader(const Instruction& loop, const Index& variables, bool uses_tests)
      : varying_(variables_of(loop)), variables_(variables), uses_tests_(uses_tests) {}

  std::optional<Number> read(const Access& access) const {
    Number number{access.address};
    for (const Dim& symbol : access.address.symbols()) {
      if (!varying_.contains(name_of(symbol))) continue;
      const std::optional<Shape> strides = affine_strides(access.address, {symbol});
      if (!strides || holds_any(strides->front(), varying_)) return std::nullopt;
      Digit digit = digit_of(symbol, strides->front(), access.passed);
      if (holds_any(digit.extent, varying_)) return std::nullopt;
      if (!provably_at_most(0, digit.stride)) {
        digit.stride = -digit.stride;
        digit.value = digit.extent - 1 - digit.value;
        if (!provably_at_most(0, digit.stride)) return std::nullopt;
      }
      number.offset -= digit.stride * digit.value;
      if (std::ranges::count(variables_, symbol) == 0) digit.value = 0;
      number.digits.push_back(std::move(digit));
    }
    for (const Instruction* test : access.passed) {
      if (uses_tests_) read_constant(*test, number);
    }
    const auto tells_turn = [](const Digit& digit) { return digit.value != 0; };
    if (std::ranges::count_if(number.digits, tells_turn) != std::ssize(variables_))
      return std::nullopt;
    return number;
  }

 private:
  // The 1 of `x[i, 1]` is a digit too. Its stride is a guess, which can only cost the proof.
  void read_constant(const Instruction& test, Number& number) const {
    if (!test.index.is_static() || test.index <= 0 || holds_any(test.end, varying_)) return;
    for (const Term& term : number.offset.terms()) {
      const Dim stride = Dim::from_terms({{term.coefficient / test.index.value(), term.factors}});
      if (!provably_at_most(0, stride) || stride == 0 || stride.contains(test.end)) continue;
      number.offset -= stride * test.index;
      return number.digits.push_back({stride, test.end, 0});
    }
  }

  Digit digit_of(const Dim& symbol, const Dim& stride, const Tests& passed) const {
    for (const Instruction* test : passed) {
      const std::optional<Shape> slopes = affine_strides(test->index, {symbol});
      if (!uses_tests_ || !slopes) continue;
      const Dim& slope = slopes->front();
      if (slope.is_static() && slope != 0 && stride % slope == 0 &&
          !holds_any(test->index - slope * symbol, varying_) && !holds_any(test->end, varying_))
        return {stride / slope, test->end, test->index};
    }
    return {stride, symbol.atom()->left, symbol};
  }

  Names varying_;
  const Index& variables_;
  bool uses_tests_;
};

// Widens `digits` to cover those of another address. Those that tell the turn must be the same.
bool cover(std::vector<Digit>& digits, const std::vector<Digit>& others) {
  std::vector<bool> taken(digits.size());
  for (const Digit& other : others) {
    size_t at = 0;
    while (at < taken.size() &&
           (taken[at] || digits[at].stride != other.stride || digits[at].value != other.value))
      ++at;
    if (at < taken.size()) {
      taken[at] = true;
      digits[at].extent = max(digits[at].extent, other.extent);
    } else if (other.value == 0) {
      digits.push_back({other.stride, max(other.extent, 1), 0});
    } else {
      return false;
    }
  }
  // An address without a digit has 0 there, even if the digit's own loop is empty.
  for (size_t at = 0; at < taken.size(); ++at) {
    if (!taken[at]) digits[at].extent = max(digits[at].extent, 1);
  }
  return true;
}

// Whether `slack` is at least 0 wherever a buffer of so many `elements` has any.
bool holds_unless_empty(Dim slack, const Dim& elements) {
  if (const std::vector<Term> terms = elements.terms(); terms.size() == 1) {
    Names shifted;
    for (const auto& factor : terms.front().factors) {
      const Dim size = Dim::from_atom(factor);
      if (factor->is_symbol() && shifted.insert(factor->name).second)
        slack = slack.substitute(size, size + 1);
    }
  }
  return provably_at_most(0, slack);
}

bool keep_apart(const std::vector<Access>& accesses, const Reader& reader, const Dim& elements) {
  std::optional<Number> all;
  int64_t lowest = 0, highest = 0, spacing = 0;  // Of the offsets, from the first.
  for (const Access& access : accesses) {
    const std::optional<Number> number = reader.read(access);
    if (!number) return false;
    if (!all) all = number;
    const Dim shift = number->offset - all->offset;
    if (!shift.is_static() || !cover(all->digits, number->digits)) return false;
    lowest = std::min(lowest, shift.value());
    highest = std::max(highest, shift.value());
    spacing = std::gcd(spacing, shift.value());
  }
  if (!all) return true;
  std::vector<Digit>& digits = all->digits;
  if (spacing != 0) digits.push_back({spacing, (Dim(highest) - lowest) / spacing + 1, 0});
  std::ranges::stable_sort(digits, {}, [](const Digit& digit) { return digit.stride.estimate(); });
  Dim span = 0;
  bool matters = false;  // Digits below the turn's may run into each other.
  for (const Digit& digit : digits) {
    matters = matters || digit.value != 0;
    if (matters && !holds_unless_empty(digit.stride - span - 1, elements)) return false;
    span += (digit.extent - 1) * digit.stride;
  }
  return true;
}

}  // namespace

bool turns_keep_apart(const loops::Kernel& kernel, const Instruction& loop, const Index& variables,
                      int buffer) {
  Index several;  // A loop of one turn needs no digit.
  for (const Dim& variable : variables) {
    if (!provably_at_most(variable.atom()->left, 1)) several.push_back(variable);
  }
  if (several.empty()) return true;
  const Gatherer gatherer(kernel, loop, buffer);
  const Dim& elements = kernel.buffers[buffer].elements;
  try {
    return keep_apart(gatherer.accesses, Reader(loop, several, true), elements) ||
           keep_apart(gatherer.accesses, Reader(loop, several, false), elements);
  } catch (const Error&) {
    return false;  // The algebra overflowed.
  }
}

}  // namespace plait::codegen

// A gather tests that its axis has an element before it loads one. That is the same for a whole
// launch, so the kernel is scheduled without the tests, and keeps a plain copy for the other case.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

// The extent in each test of the form `1 <= extent`, by the test's register.
std::map<int, Dim> find_tests(const Block& body) {
  std::set<int> ones;
  std::map<int, Dim> extents, tests;

  for (const Instruction& instruction : body) {
    const std::vector<Register>& operands = instruction.operands;
    if (instruction.opcode == Opcode::kConstant && instruction.constant.as<double>() == 1)
      ones.insert(instruction.result.id);
    if (instruction.opcode == Opcode::kIndex && !has_variable(instruction.index))
      extents[instruction.result.id] = instruction.index;
    if (instruction.opcode == Opcode::kScalar && instruction.op == ScalarOp::kLessEqual &&
        ones.contains(operands[0].id) && extents.contains(operands[1].id) &&
        provably_at_most(0, extents[operands[1].id]))
      tests[instruction.result.id] = extents[operands[1].id];
  }
  return tests;
}

// Appends `block` to `result`, with each test true and each condition on one replaced by its body.
void pass_tests(Block block, const std::map<int, Dim>& tests, Block& result) {
  for (Instruction& instruction : block) {
    Block body = std::exchange(instruction.body, {});
    if (instruction.opcode == Opcode::kIf && tests.contains(instruction.operands[0].id)) {
      pass_tests(std::move(body), tests, result);
    } else if (tests.contains(instruction.result.id)) {
      result.push_back({.result = instruction.result, .constant = Scalar(true)});
    } else {
      pass_tests(std::move(body), tests, instruction.body);
      result.push_back(std::move(instruction));
    }
  }
}

// Replaces each local that is set once, in its own block, by the values that it holds.
class LocalForwarder {
 public:
  explicit LocalForwarder(Block& body) {
    loops::walk(body, [&](const Instruction& instruction) {
      if (changes_local(instruction)) ++writes_[instruction.operands[0].id];
    });
    forward(body);
  }

 private:
  void forward(Block& block) {
    std::set<int> own;
    Block kept;
    for (Instruction& instruction : block) {
      std::vector<Register>& operands = instruction.operands;
      for (Register& operand : operands) {
        if (const auto found = reads_.find(operand.id); found != reads_.end())
          operand = found->second;
      }
      if (instruction.opcode == Opcode::kLocal) own.insert(instruction.result.id);
      if (instruction.opcode == Opcode::kAssign && own.contains(operands[0].id) &&
          writes_[operands[0].id] == 1) {
        held_[operands[0].id] = operands[1];
      } else if (instruction.opcode == Opcode::kRead && held_.contains(operands[0].id)) {
        reads_[instruction.result.id] = held_[operands[0].id];
      } else {
        forward(instruction.body);
        kept.push_back(std::move(instruction));
      }
    }
    block = std::move(kept);
  }

  std::map<int, int> writes_;
  std::map<int, Register> held_, reads_;
};

}  // namespace

void assuming_nonempty(loops::Kernel& kernel, const std::function<void()>& schedule) {
  const std::map<int, Dim> tests = find_tests(kernel.body);
  if (tests.empty() || kernel.handwritten) return schedule();
  Block plain = std::exchange(kernel.body, {});
  pass_tests(plain, tests, kernel.body);
  const LocalForwarder forwarder(kernel.body);
  schedule();

  Dim least = tests.begin()->second;
  for (const auto& [id, extent] : tests) least = min(least, extent);
  loops::BlockEmitter out(kernel);
  kernel.body = out.collect([&] {
    const auto is_zero = [&](const Dim& dim) {
      return out.apply(ScalarOp::kEqual, {out.index(dim), out.index(0)});
    };
    const Register usual = out.apply(ScalarOp::kNot, {is_zero(least)});
    const Register rare = is_zero(least + kernel.task);
    out.emit({.opcode = Opcode::kIf, .operands = {usual}, .body = std::move(kernel.body)});
    out.emit({.opcode = Opcode::kIf, .operands = {rare}, .body = std::move(plain)});
  });
}

}  // namespace plait::codegen

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/graph/lang/rules.h"
#include "plait/lang/jumps.h"
#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {
namespace {

// In instructions: what the copies of one function may add, and all that may be copied.
constexpr int64_t kMostGrowthOfOne = 8'000;
constexpr int64_t kMostGrowth = 60'000;

// Each once.
std::vector<int> callees_of(const Block& block) {
  std::vector<int> callees;
  walk(block, [&](const Instruction& instruction) {
    if (instruction.opcode == Opcode::kCall) callees.push_back(instruction.function);
  });
  std::ranges::sort(callees);
  callees.erase(std::ranges::unique(callees).begin(), callees.end());
  return callees;
}

class CallGraph {
 public:
  explicit CallGraph(const Code& code) {
    for (const Function& function : code.functions) callees_.push_back(callees_of(function.body));
  }

  // The functions that a call in `block` may lead to. Each comes after those that it calls, except
  // around a cycle.
  std::vector<int> reached_from(const Block& block) const {
    std::vector<bool> seen(callees_.size());
    std::vector<int> order;
    for (const int function : callees_of(block)) visit(function, seen, order);
    return order;
  }

 private:
  void visit(int function, std::vector<bool>& seen, std::vector<int>& order) const {
    if (seen[function]) return;
    seen[function] = true;
    for (const int callee : callees_[function]) visit(callee, seen, order);
    order.push_back(function);
  }

  std::vector<std::vector<int>> callees_;
};

class Inliner {
 public:
  explicit Inliner(Code& code) : code_(code), candidates_(code.functions.size()) {}

  void run() {
    std::vector<int64_t> calls(code_.functions.size());
    for_each_body(code_, [&](const Block& body) {
      walk(body, [&](const Instruction& instruction) {
        if (instruction.opcode == Opcode::kCall) ++calls[instruction.function];
      });
    });
    const CallGraph graph(code_);
    for (const int position : graph.reached_from(code_.body)) {
      Function& function = code_.functions[position];
      const bool recurses = std::ranges::count(graph.reached_from(function.body), position) > 0;
      inline_within(function.body);
      const int64_t size = size_of(function.body);
      const int64_t copied = size * calls[position];
      if (recurses || copied - size > kMostGrowthOfOne || copied > budget_) continue;
      budget_ -= copied;
      // The function itself stays as it is, since some calls to it may.
      Candidate& candidate = candidates_[position].emplace(function);
      unify_returns(code_, candidate.function);
      candidate.depth = depth_of(candidate.function.body);
      candidate.local_bytes = local_bytes_of(code_, candidate.function.body);
    }
    inline_within(code_.body);
  }

 private:
  struct Candidate {
    Function function;
    int depth = 0;
    int64_t local_bytes = 0;
  };

  void inline_within(Block& body) {
    const int depth = depth_of(body);
    int64_t local_bytes = local_bytes_of(code_, body);
    rewrite(code_, body, [&](Instruction& call, Writer& out) {
      if (call.opcode != Opcode::kCall || !candidates_[call.function]) return false;
      const Candidate& callee = *candidates_[call.function];
      if (depth + callee.depth >= kMostLoopDepth ||
          local_bytes + callee.local_bytes > kMostIndexedLocalBytes ||
          callee.local_bytes > spare_bytes_) {
        return false;
      }
      local_bytes += callee.local_bytes;
      spare_bytes_ -= callee.local_bytes;
      std::unordered_map<int, int> renamed;
      for (size_t i = 0; i < call.operands.size(); ++i) {
        renamed[callee.function.parameters[i]] = call.operands[i];
      }
      Block copied;
      Writer(code_, copied).copy(callee.function.body, renamed);
      const std::vector<int> results = std::move(copied.back().operands);
      copied.pop_back();
      for (Instruction& instruction : copied) out.emit(std::move(instruction));
      for (size_t i = 0; i < results.size(); ++i) out.rename(results[i], call.results[i]);
      return true;
    });
  }

  Code& code_;
  std::vector<std::optional<Candidate>> candidates_;
  int64_t budget_ = kMostGrowth;
  int64_t spare_bytes_ = kMostLocalBytes / 8;
};

}  // namespace

void drop_uncalled_functions(Code& code) {
  if (code.functions.empty()) return;
  std::vector<int> kept = CallGraph(code).reached_from(code.body);
  std::ranges::sort(kept);
  std::vector<int> positions(code.functions.size(), -1);
  std::vector<Function> functions;
  for (const int function : kept) {
    positions[function] = static_cast<int>(functions.size());
    functions.push_back(std::move(code.functions[function]));
  }
  code.functions = std::move(functions);
  for_each_body(code, [&](Block& body) {
    walk(body, [&](Instruction& instruction) {
      if (instruction.opcode == Opcode::kCall)
        instruction.function = positions[instruction.function];
    });
  });
}

void inline_calls(Code& code) {
  if (code.functions.empty()) return;
  Inliner(code).run();
  drop_uncalled_functions(code);
}

}  // namespace plait::lang

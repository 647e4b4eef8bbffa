#include <algorithm>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plait/graph/lang/rules.h"
#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {
namespace {

constexpr int64_t kMostUnrolledTurns = 16;
// In instructions, once unrolled. More is worth it where a local may then live in registers.
constexpr int64_t kTiny = 96;
constexpr int64_t kMostToFreeALocal = 768;
constexpr int64_t kMostGrowth = 8'000;
// A larger local would take too many registers.
constexpr int64_t kSmallLocalBytes = 512;

class Unroller {
 public:
  explicit Unroller(Code& code) : code_(code), constants_(code) {}

  bool run() {
    for_each_body(code_, [&](Block& body) {
      spare_bytes_ = kMostIndexedLocalBytes - local_bytes_of(code_, body);
      rewrite(code_, body, [&](const Instruction& loop, Writer& out) {
        const std::optional<int64_t> turns = turns_of(loop);
        if (!turns || !pays(loop, *turns)) return false;
        for (int64_t turn = 0; turn < *turns; ++turn) write_turn(loop, turn, out);
        return changed_ = true;
      });
    });
    return changed_;
  }

 private:
  int64_t begin_of(const Instruction& loop, size_t axis) const {
    return *constants_.of(loop.operands[2 * axis]);
  }
  // Unsigned, since the difference of two bounds may not fit.
  uint64_t count_of(const Instruction& loop, size_t axis) const {
    const int64_t begin = begin_of(loop, axis);
    return static_cast<uint64_t>(std::max(begin, *constants_.of(loop.operands[2 * axis + 1]))) -
           begin;
  }

  // If it is a serial loop of a few turns.
  std::optional<int64_t> turns_of(const Instruction& loop) const {
    const auto is_constant = [&](int value) { return constants_.of(value).has_value(); };
    if (loop.opcode != Opcode::kFor || loop.parallel ||
        !std::ranges::all_of(loop.operands, is_constant)) {
      return std::nullopt;
    }
    int64_t turns = 1;
    for (size_t axis = 0; axis < loop.results.size(); ++axis) {
      turns *=
          static_cast<int64_t>(std::min<uint64_t>(count_of(loop, axis), kMostUnrolledTurns + 1));
      if (turns > kMostUnrolledTurns) return std::nullopt;
    }
    return turns;
  }

  bool pays(const Instruction& loop, int64_t turns) {
    if (has_own(loop.body, Opcode::kBreak) || has_own(loop.body, Opcode::kContinue)) return false;
    if (turns <= 1) return true;
    bool indexes_local = false;
    bool nests = false;

    walk(loop.body, [&](const Instruction& instruction) {
      nests = nests || is_loop(instruction);
      if (instruction.array < 0 || !is_local(code_, instruction.array)) return;
      const Array& local = code_.arrays[instruction.array];
      const bool small = bytes_of(local) <= kSmallLocalBytes;
      indexes_local = indexes_local ||
                      (small && is_access(instruction) && !constants_.position_of(instruction));
    });
    const int64_t size = turns * size_of(loop.body);
    const int64_t limit = indexes_local ? kMostToFreeALocal : nests ? 0 : kTiny;
    const int64_t bytes = turns * local_bytes_of(code_, loop.body);
    if (size > std::min(limit, budget_) || bytes > spare_bytes_) return false;
    budget_ -= size;
    spare_bytes_ -= bytes;
    return true;
  }

  void write_turn(const Instruction& loop, int64_t turn, Writer& out) const {
    std::unordered_map<int, int> renamed;
    for (size_t axis = loop.results.size(); axis-- > 0;) {
      const auto count = static_cast<int64_t>(count_of(loop, axis));
      const int variable = loop.results[axis];
      renamed[variable] = out.constant(begin_of(loop, axis) + turn % count, code_.values[variable]);
      turn /= count;
    }
    out.copy(loop.body, renamed);
  }

  Code& code_;
  const Constants constants_;
  int64_t budget_ = kMostGrowth;
  int64_t spare_bytes_ = 0;  // For the locals of the present function.
  bool changed_ = false;
};

}  // namespace

bool unroll_loops(Code& code) { return Unroller(code).run(); }

}  // namespace plait::lang

// Chooses which loop of each nest runs in lanes, by building each candidate and estimating its
// cost.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "plait/codegen/schedule.h"
#include "plait/codegen/widen.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

// What a loop's body does, as far as it bears on running it in lanes.
struct Survey {
  explicit Survey(const Instruction& loop) {
    std::set<int> own_locals;
    std::vector<Dim> own_variables = {loop.variable};
    loops::walk(loop.body, [&](const Instruction& instruction) {
      const Opcode opcode = instruction.opcode;
      if (opcode == Opcode::kLocal) own_locals.insert(instruction.result.id);
      if (opcode == Opcode::kBind) own_variables.push_back(instruction.variable);
      const bool uses_local =
          opcode == Opcode::kRead || opcode == Opcode::kAssign || opcode == Opcode::kAccumulate;
      if (uses_local && !own_locals.contains(instruction.operands[0].id)) {
        possible = possible && opcode == Opcode::kAccumulate;
        totals.push_back(&instruction);
      }
      const auto bounds_vary = [&](const Dim& variable) {
        return instruction.begin.contains(variable) || instruction.end.contains(variable);
      };
      // Lanes would share a worker's scratch.
      const bool stores_inside = opcode == Opcode::kStore &&
                                 (!loop.parallel || !instruction.index.contains(loop.variable));
      if (stores_inside || std::ranges::any_of(own_variables, bounds_vary)) possible = false;
      accumulates = accumulates || opcode == Opcode::kAccumulate;
      ++length;
      if (opcode == Opcode::kScalar && loops::is_transcendental(instruction.op)) ++functions;
      if (instruction.result.defined()) widest = std::max(widest, instruction.result.dtype.bytes());
    });
  }

  // How many registers to run side by side. Each step of a reduction or of a polynomial waits for
  // the one before, which leaves the processor idle unless the body has other work.
  int chains() const {
    constexpr int kShortBody = 32;
    if (length > kShortBody || functions > 1) return 1;
    return functions == 1 ? 2 : accumulates ? 4 : 1;
  }

  bool possible = true;
  bool accumulates = false;
  int length = 0;
  int functions = 0;
  int widest = 1;
  std::vector<const Instruction*> totals;  // Accumulations into locals from outside the loop.
};

class Vectorizer {
 public:
  Vectorizer(loops::Kernel& kernel, int vector_bytes) : out_(kernel), vector_bytes_(vector_bytes) {}

  struct Choice {
    Block code;
    int lanes;
  };

  Choice choose(const Instruction& loop) {
    Choice inner{{loop}, 1};
    inner.code.front().body = vectorize(loop.body);
    const Survey survey(loop);
    if (!survey.possible) return inner;
    const int lanes = vector_bytes_ / std::min(survey.widest, 4);
    const int widest = lanes * survey.chains();
    const auto whole_vectors = [&](int width) {
      return loop.begin + (loop.end - loop.begin) / width * width;
    };
    Block outer = out_.collect([&] {
      const Dim rest = widest > lanes ? whole_vectors(widest) : loop.begin;
      emit_range(loop, survey, widest, {loop.begin, rest, rest});
      emit_range(loop, survey, lanes, {rest, whole_vectors(lanes), loop.end});
    });
    return cost(outer) < cost(inner.code) ? Choice{std::move(outer), widest} : std::move(inner);
  }

  Block vectorize(const Block& block) {
    Block result;
    for (const Instruction& instruction : block) {
      if (instruction.opcode == Opcode::kFor) {
        std::ranges::move(choose(instruction).code, std::back_inserter(result));
      } else {
        result.emplace_back(instruction).body = vectorize(instruction.body);
      }
    }
    return result;
  }

 private:
  // Whole vectors from `begin` to `tail`, and then one under a mask.
  struct Range {
    Dim begin, tail, end;
  };

  void emit_range(const Instruction& loop, const Survey& survey, int lanes, const Range& range) {
    if (range.begin == range.end) return;
    const auto emit_loops = [&] {
      std::map<int, Register> totals;
      for (const Instruction* step : survey.totals) {
        const Register total = step->operands[0];
        totals[total.id] = out_.local(
            out_.constant(loops::identity_of(step->op, total.dtype), total.dtype, lanes));
      }
      for (const bool masked : {false, true}) {
        const Dim& begin = masked ? range.tail : range.begin;
        const Dim& end = masked ? range.end : range.tail;
        if (begin == end) continue;
        Block body = out_.collect([&] {
          widen_body(out_, loop, lanes,
                     masked ? first_lanes(end - loop.variable, lanes) : Register(), totals);
        });
        out_.emit({.opcode = Opcode::kFor,
                   .variable = loop.variable,
                   .begin = begin,
                   .end = end,
                   .step = lanes,
                   .parallel = loop.parallel,
                   .body = std::move(body)});
      }
      for (const Instruction* step : survey.totals) {
        const Register total = step->operands[0];
        out_.accumulate(step->op, total, reduce_lanes(out_, step->op, out_.read(totals[total.id])));
      }
    };
    if (survey.totals.empty() || (range.end - range.begin).is_static()) return emit_loops();
    // Combining the lanes is worth skipping when the range is empty.
    const Register any =
        out_.apply(ScalarOp::kLess, {out_.index(range.begin), out_.index(range.end)});
    out_.emit({.opcode = Opcode::kIf, .operands = {any}, .body = out_.collect(emit_loops)});
  }

  Register first_lanes(const Dim& count, int lanes) {
    const Register limit = splat(out_, out_.cast(out_.index(count), DType::kInt32), lanes);
    return out_.apply(ScalarOp::kLess, {lane_ids(out_, DType::kInt32, lanes), limit});
  }

  // In about a cycle's worth of instructions.
  double cost(const Instruction& instruction) const {
    const Register value = instruction.result.defined() || instruction.operands.empty()
                               ? instruction.result
                               : instruction.operands.front();
    const double registers = std::max(1, value.lanes * value.dtype.bytes() / vector_bytes_);
    switch (instruction.opcode) {
      case Opcode::kFor: {
        const double trips =
            (instruction.end - instruction.begin + (instruction.step - 1)).estimate() /
            static_cast<double>(instruction.step);
        return 2 + std::max(0.0, std::floor(trips)) * (1 + cost(instruction.body));
      }
      case Opcode::kConstant:
      case Opcode::kSplat:
      case Opcode::kLaneIds:
      case Opcode::kLocal:
      case Opcode::kRead:
        return 0;
      case Opcode::kGather:
        return 1.5 * value.lanes;
      case Opcode::kScatter:
        return 3.0 * value.lanes;
      case Opcode::kStore:
        return instruction.mask.defined() ? 8 * registers : registers;
      case Opcode::kReduceLanes:
        return 6 + registers;
      case Opcode::kScalar:
        if (!value.dtype.is_float() &&
            (instruction.op == ScalarOp::kDiv || instruction.op == ScalarOp::kFmod))
          return 4.0 * value.lanes;
        return loops::is_transcendental(instruction.op) ? 20 * registers : registers;
      default:
        return registers + cost(instruction.body);
    }
  }

  double cost(const Block& block) const {
    double total = 0;
    for (const Instruction& instruction : block) total += cost(instruction);
    return total;
  }

  loops::BlockEmitter out_;
  int vector_bytes_;
};

}  // namespace

int preferred_lanes(loops::Kernel& kernel, const Instruction& loop, int vector_bytes) {
  return Vectorizer(kernel, vector_bytes).choose(loop).lanes;
}

void vectorize(loops::Kernel& kernel, int vector_bytes) {
  kernel.body = Vectorizer(kernel, vector_bytes).vectorize(kernel.body);
}

}  // namespace plait::codegen

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "plait/codegen/hazards.h"
#include "plait/passes/lower.h"

namespace plait::passes {
namespace {

// Whether the kernel may write its output over the value `input`.
bool tolerates(const Step& step, int input) {
  for (int i = 0; std::cmp_less(i, step.inputs.size()); ++i) {
    if (step.inputs[i] != input) continue;
    if ((step.is_library() || !step.loops) && step.claim.reusable_input != i) return false;
    if (step.loops && !codegen::can_overwrite(*step.loops, i)) return false;
  }
  return true;
}

}  // namespace

// Going backwards, an output's buffer is already the last of its chain, and an input that has not
// been seen yet is read for the last time.
void reuse_memory(Plan& plan) {
  std::vector<int> merged_into(plan.buffers.size());
  std::iota(merged_into.begin(), merged_into.end(), 0);
  std::vector<bool> used_later(plan.values.size());
  for (Step& step : std::views::reverse(plan.steps)) {
    if (is_plain_kernel(step) && step.overwrites.front() < 0) {
      const Stored& output = plan.values[step.outputs.front()];
      const auto spare = std::ranges::find_if(step.inputs, [&](int input) {
        const Stored& value = plan.values[input];
        const Buffer& buffer = plan.buffers[value.buffer];
        return !used_later[input] && buffer.kind == Buffer::Kind::kTemporary &&
               value.type.dtype == output.type.dtype &&
               buffer.bytes == plan.buffers[output.buffer].bytes && tolerates(step, input);
      });
      if (spare != step.inputs.end()) {
        step.overwrites.front() = *spare;
        merged_into[plan.values[*spare].buffer] = merged_into[output.buffer];
      }
    }
    for (const int input : step.inputs) used_later[input] = true;
    for (const int base : step.overwrites) {
      if (base >= 0) used_later[base] = true;
    }
  }
  for (Stored& value : plan.values) value.buffer = merged_into[value.buffer];
}

}  // namespace plait::passes

// Goes by the names that the devices give their memories.
#include <algorithm>
#include <string>
#include <utility>

#include "plait/graph/op.h"
#include "plait/passes/check_plan.h"

namespace plait::passes {
namespace {

class MemoryChecker {
 public:
  MemoryChecker(const Plan& plan, Targets targets) : plan_(plan), targets_(targets) {}

  void run() const {
    for (const int id : plan_.arena) {
      for (const int lower : plan_.buffers[id].below) {
        PLAIT_CHECK(plan_.buffers[lower].memory == plan_.buffers[id].memory, "buffer ", id,
                    " lies on buffer ", lower, ", which is in another memory");
      }
    }
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Step& step = plan_.steps[i];
      if (step.control != Control::kNone) {
        for (const Plan& body : step.bodies) check_body(step, body, i);
      } else if (step.transfers) {
        check_transfer(step, i);
      } else {
        for (const int value : step.inputs) check_touch(step, value, i);
        for (const int value : step.outputs) check_touch(step, value, i);
      }
    }
  }

 private:
  int memory_of_value(int value) const { return plan_.buffers[plan_.values[value].buffer].memory; }

  std::string memory_of_target(int device) const {
    return targets_.empty() ? "cpu" : targets_[device].device->info().memory;
  }

  void check_touch(const Step& step, int value, size_t position) const {
    const int memory = memory_of_value(value);
    PLAIT_CHECK(memory >= kHost && std::cmp_less_equal(memory, targets_.size()), "step ", position,
                " touches value ", value, ", which is in no memory");
    const std::string name = memory == kHost ? "cpu" : memory_of_target(memory - 1);
    PLAIT_CHECK(name == memory_of_target(step.device), "step ", position,
                " works in the memory of ", memory_of_target(step.device), ", but value ", value,
                " is in that of ", name);
  }

  void check_transfer(const Step& step, size_t position) const {
    PLAIT_CHECK(step.inputs.size() == 1 && step.outputs.size() == 1, "step ", position,
                " does not transfer one value");
    const int from = step.inputs.front(), to = step.outputs.front();
    const bool uploads = memory_of_value(from) == kHost;
    PLAIT_CHECK(uploads != (memory_of_value(to) == kHost), "step ", position,
                " transfers neither to nor from the host");
    check_touch(step, uploads ? to : from, position);
    const Dim& room =
        step.window ? step.window->bytes : plan_.buffers[plan_.values[to].buffer].bytes;
    PLAIT_CHECK(room == plan_.buffers[plan_.values[from].buffer].bytes ||
                    room == plan_.values[from].type.nbytes(),
                "step ", position, " transfers ", plan_.values[from].type, " to ", room, " bytes");
  }

  void check_body(const Step& step, const Plan& body, size_t position) const {
    const size_t own = step.control == Control::kWhile ? 0 : 1;
    for (const Buffer& buffer : body.buffers) {
      const bool is_argument = buffer.kind == Buffer::Kind::kInput && buffer.memory != kAnywhere;
      const bool is_result =
          buffer.kind == Buffer::Kind::kResult && step.control == Control::kConditional;
      if (!is_argument && !is_result) continue;
      const int value =
          is_argument ? step.inputs.at(own + buffer.position) : step.outputs.at(buffer.position);
      PLAIT_CHECK(memory_of_value(value) == buffer.memory, "step ", position, " has value ", value,
                  " in another memory than its body does");
    }
    if (has_segmented_body(step)) return;
    for (const int id : body.arena) {
      const auto serves = [&](int arena) {
        return plan_.buffers[arena].memory == body.buffers[id].memory;
      };
      PLAIT_CHECK(std::ranges::any_of(step.arenas, serves), "step ", position,
                  " has no arena in a memory that its body uses");
    }
  }

  const Plan& plan_;
  Targets targets_;
};

}  // namespace

void check_memories(const Plan& plan, Targets targets) { MemoryChecker(plan, targets).run(); }

}  // namespace plait::passes

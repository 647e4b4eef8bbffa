// Runs the plan on the names of values in place of their contents: each buffer holds one name, a
// step must find the names that it reads, and leaves those that it makes.
#include "plait/passes/check_plan.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "plait/graph/op.h"
#include "plait/graph/updates.h"

namespace plait::passes {
namespace {

using Kind = Buffer::Kind;

bool is_source(const Buffer& buffer) {
  return buffer.kind == Kind::kInput || buffer.kind == Kind::kVariable;
}

// Whether the op that ends a region is defined to work in the memory of the region's input `slot`,
// and nothing else there reads that input.
bool op_overwrites(const Graph& region, size_t slot) {
  const Node& node = region.nodes().back();
  const Value* input = region.inputs().at(slot);
  for (size_t result = 0; result < node.outputs.size(); ++result) {
    const int operand = overwritten_operand(node, result);
    if (operand >= 0 && node.inputs[operand] == input) return count_uses(region)[input->id] == 1;
  }
  return false;
}

class Checker {
 public:
  Checker(const Plan& plan, Targets targets)
      : plan_(plan),
        targets_(targets),
        held_(plan.buffers.size(), -1),
        made_(plan.values.size()),
        is_arena_(plan.buffers.size()) {
    for (const Requirement& checked : plan.requirements) {
      if (checked.relation != Requirement::Relation::kEqualOrOne)
        bounds_[checked.left].insert(checked.right);
    }
  }

  void run() {
    for (int value = 0; std::cmp_less(value, plan_.values.size()); ++value) check_value(value);
    for (const Step& step : plan_.steps) {
      step_ = &step;
      check_step(step);
    }
    step_ = nullptr;
    check_ending();
  }

 private:
  struct Named {
    friend std::ostream& operator<<(std::ostream& out, const Named& named) {
      if (named.value < 0) return out << "nothing";
      const std::string& name = named.plan.values[named.value].name;
      return out << "value " << named.value << (name.empty() ? "" : cat(" (", name, ')'));
    }

    const Plan& plan;
    int value;
  };

  Named named(int value) const { return {plan_, value}; }

  template <typename... Parts>
  void require(bool condition, const Parts&... parts) const {
    if (condition) return;
    std::string where;
    if (step_ != nullptr) {
      const OpDef* source = step_->provenance.source;
      where = cat("step ", step_ - plan_.steps.data(),
                  source == nullptr ? "" : cat(" (", source->function_name(), ')'), ' ');
    }
    fail_check(__FILE__, __LINE__, "the plan is sound", cat(where, parts...));
  }

  int buffer_of(int value) const {
    require(value >= 0 && std::cmp_less(value, plan_.values.size()), "names value ", value,
            ", which does not exist");
    return plan_.values[value].buffer;
  }

  // By algebra, or because each run checks it.
  bool is_at_most(const Dim& a, const Dim& b) const {
    const auto bounds = bounds_.find(a);
    return (bounds != bounds_.end() && bounds->second.contains(b)) || provably_at_most(a, b);
  }

  void check_value(int value) {
    const Stored& stored = plan_.values[value];
    require(stored.buffer >= 0 && std::cmp_less(stored.buffer, plan_.buffers.size()), named(value),
            " has no buffer");
    const Dim& room = plan_.buffers[stored.buffer].bytes;
    require(is_at_most(stored.type.nbytes(), room), named(value), " is ", stored.type,
            ", which does not fit in ", room, " bytes");
    if (!stored.given) return;
    require(held_[stored.buffer] < 0, named(value), " and ", named(held_[stored.buffer]),
            " both start in buffer ", stored.buffer);
    held_[stored.buffer] = value;
    made_[value] = true;
  }

  void check_step(const Step& step) {
    for (const int value : step.inputs) {
      const int held = held_[buffer_of(value)];
      require(held == value, "reads ", named(value), ", but its buffer holds ", named(held));
    }
    require(step.overwrites.size() == step.outputs.size(), "has ", step.outputs.size(),
            " outputs, but says what ", step.overwrites.size(), " overwrite");
    for (size_t i = 0; i < step.outputs.size(); ++i) store(step.outputs[i], step.overwrites[i]);
    if (step.control != Control::kNone) return check_control(step);

    const bool takes_over = step.region != nullptr && step.region->nodes().back().op->taken_rule();
    require(step.outputs.size() == 1 ||
                (!step.window && (takes_over || std::ranges::count(step.overwrites, -1) ==
                                                    std::ssize(step.outputs))),
            "has several outputs, and works in place");
    if (step.window) check_window(*step.window, buffer_of(step.outputs.at(0)));
    for (size_t slot = 0; slot < step.inputs.size(); ++slot) {
      // Only an input that was just overwritten is gone from its buffer.
      const int output = held_[buffer_of(step.inputs[slot])];
      if (output != step.inputs[slot]) check_in_place(step, slot, output);
    }
  }

  void store(int value, int overwritten) {
    const int id = buffer_of(value);
    const Buffer& buffer = plan_.buffers[id];
    require(!made_[value], "makes ", named(value), " again");
    require(buffer.kind != Kind::kConstant, "writes a constant");
    require(!is_source(buffer) || buffer.written, "writes buffer ", id,
            ", an input or a variable that is only to be read");
    require(!is_arena_[id], "stores ", named(value), " in the arena of a body");
    require(held_[id] == overwritten, "puts ", named(value), " over ", named(held_[id]),
            ", but is meant to overwrite ", named(overwritten));
    made_[value] = true;
    held_[id] = value;
  }

  void check_in_place(const Step& step, size_t slot, int output) const {
    const int value = step.inputs[slot];
    if (step.loops && !step.own_loops) {
      const auto input = static_cast<int>(slot);
      const auto result = static_cast<int>(
          step.inputs.size() + (std::ranges::find(step.outputs, output) - step.outputs.begin()));
      if (step.window) {
        walk(step.loops->body, [&](const loops::Instruction& instruction) {
          require(instruction.buffer != input, "reads ", named(value), " and writes part of it");
        });
      }
      const std::optional<std::string> load = find_clobbered_load(*step.loops, input, result);
      require(!load, "overwrites ", named(value), " while it reads it: ", load.value_or(""));
      if (!step.is_library()) return;
    }
    require(!step.window, "reads ", named(value), " and writes part of it");
    require(std::ranges::count(step.inputs, value) == 1, "overwrites ", named(value),
            ", which its kernel is given twice");
    require(std::cmp_equal(slot, step.claim.reusable_input) || op_overwrites(*step.region, slot),
            "overwrites ", named(value), ", which its library may still be reading");
  }

  void check_control(const Step& step) {
    // A count or a condition is read before any body runs.
    const size_t own = step.control == Control::kRepeat || step.control == Control::kConditional;
    require(own <= step.inputs.size(), "lacks its count or its condition");
    const std::span<const int> arguments = std::span(step.inputs).subspan(own);
    std::unordered_map<int, int> times_given;
    for (const int value : arguments) ++times_given[value];
    for (const Plan& body : step.bodies) {
      for (const Buffer& buffer : body.buffers) {
        if (buffer.kind != Kind::kInput || !buffer.written) continue;
        require(buffer.position < arguments.size(), "has a body with too many inputs");
        const int value = arguments[buffer.position];
        require(held_[buffer_of(value)] != value, "has a body that writes ", named(value),
                ", which the step does not overwrite");
      }
      check_plan(body, targets_);
    }
    for (const int value : arguments) {
      if (held_[buffer_of(value)] == value) continue;
      require(times_given[value] == 1, "overwrites ", named(value),
              ", which its bodies are given twice");
    }
    // The results of a branch come first, and a body takes them to be apart from its inputs.
    const size_t results =
        step.control == Control::kConditional ? step.bodies.at(0).results.size() : 0;
    for (size_t i = 0; i < results; ++i) {
      require(!times_given.contains(step.overwrites.at(i)), "puts a branch's result over ",
              named(step.overwrites[i]), ", which the branch is given");
    }
    for (const int arena : step.arenas) {
      require(plan_.buffers.at(arena).kind == Kind::kTemporary && held_[arena] < 0,
              "has an arena that is not a temporary of its own");
      is_arena_[arena] = true;
    }
  }

  void check_window(const Step::Window& window, int buffer) const {
    const Dim end = window.offset + window.bytes;
    const Dim& room = plan_.buffers[buffer].bytes;
    const Dim any = min(window.bytes, 1);  // An empty one may start anywhere.
    require((is_at_most(0, window.offset) && is_at_most(end, room)) ||
                (is_at_most(0, any * window.offset) && is_at_most(any * end, room)),
            "writes bytes ", window.offset, " to ", end, " of a buffer of ", room);
  }

  void check_ending() const {
    for (size_t i = 0; i < plan_.results.size(); ++i) {
      const int id = buffer_of(plan_.results[i]);
      require(plan_.buffers[id].kind == Kind::kResult && plan_.buffers[id].position == i, "result ",
              i, " is not in the buffer for it");
      require(held_[id] == plan_.results[i], "result ", i, " ends as ", named(held_[id]), ", not ",
              named(plan_.results[i]));
    }
    std::vector<bool> updated(plan_.buffers.size());
    for (const int value : plan_.updates) {
      const int id = buffer_of(value);
      require(is_source(plan_.buffers[id]), named(value), " updates no input or variable");
      require(held_[id] == value, "buffer ", id, " ends as ", named(held_[id]), ", not ",
              named(value));
      updated[id] = true;
    }
    for (size_t id = 0; id < plan_.buffers.size(); ++id) {
      if (!is_source(plan_.buffers[id]) || updated[id] || held_[id] < 0) continue;
      require(plan_.values[held_[id]].given, "buffer ", id, " has no update, but ends as ",
              named(held_[id]));
    }
  }

  const Plan& plan_;
  Targets targets_;
  std::unordered_map<Dim, std::unordered_set<Dim>> bounds_;  // What each is at most.
  const Step* step_ = nullptr;                               // For messages.
  std::vector<int> held_;                                    // By buffer: a value, or -1.
  std::vector<bool> made_;                                   // By value.
  std::vector<bool> is_arena_;                               // By buffer.
};

}  // namespace

void check_plan(const Plan& plan, Targets targets) {
  Checker(plan, targets).run();
  check_relations(plan);
  check_cuts(plan);
  check_memories(plan, targets);
}

}  // namespace plait::passes

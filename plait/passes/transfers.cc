// A value never changes, so a copy of it in another memory serves every later reader there. A write
// takes over the copy in its own memory, and its result stays there until a step elsewhere needs
// it.
//
// An input, a variable and a result each have a *home*, which is where the plan's caller has them.
// The values that pass through one lie in that very buffer whenever they are in its memory.
#include <algorithm>
#include <map>
#include <utility>

#include "plait/graph/op.h"
#include "plait/passes/lower.h"

namespace plait::passes {
namespace {

using Kind = Buffer::Kind;

// The memories in which a step needs its inputs and leaves its outputs.
struct Needs {
  std::vector<int> inputs, outputs;
};

// What the bodies of a step are given. An argument that none writes is given once for each memory
// in which they read it, so that a loop does not move it on every turn.
class Arguments {
 public:
  explicit Arguments(size_t count) : homes_(count, kAnywhere), is_written_(count) {}

  void set_written(size_t argument, int home) {
    is_written_.at(argument) = true;
    homes_[argument] = home;
  }
  bool is_written(size_t argument) const { return is_written_.at(argument); }
  const std::vector<int>& homes() const { return homes_; }
  // Of those that have been added.
  const std::vector<size_t>& originals() const { return originals_; }

  size_t position_in(size_t argument, int memory) {
    const auto [entry, added] = positions_.try_emplace({argument, memory}, argument);
    if (added && homes_[argument] == kAnywhere) {
      homes_[argument] = memory;
    } else if (added) {
      entry->second = homes_.size();
      homes_.push_back(memory);
      originals_.push_back(argument);
    }
    return entry->second;
  }

 private:
  std::vector<int> homes_;
  std::vector<bool> is_written_;
  std::vector<size_t> originals_;
  std::map<std::pair<size_t, int>, size_t> positions_;
};

// The input whose memory an `Overwrite` takes without reading it, or -1.
int discarded_input(const Step& step) {
  if (!step.is_kernel() || !step.region->nodes().back().is("Overwrite")) return -1;
  const Value* target = step.region->nodes().back().inputs.front();
  if (count_uses(*step.region)[target->id] != 1 ||
      std::ranges::count(step.inputs, step.overwrites.front()) != 1)
    return -1;
  return step.overwrites.front();
}

class Router {
 public:
  // Routes the plan's bodies.
  Router(Plan& plan, Targets targets)
      : plan_(plan), targets_(targets), chains_(plan.buffers.size()), copies_(plan.values.size()) {
    for (const Stored& value : plan.values) originals_.push_back(value.buffer);
    for (Step& step : plan.steps) {
      const int memory = step.is_kernel() ? memory_of(targets, step.device) : kAnywhere;
      needs_.push_back(step.is_kernel() ? Needs{std::vector(step.inputs.size(), memory),
                                                std::vector(step.outputs.size(), memory)}
                                        : route_bodies(step));
      note_uses(step, needs_.back());
    }
  }

  void route_outermost() {
    for (int buffer = 0; std::cmp_less(buffer, chains_.size()); ++buffer) {
      const Kind kind = plan_.buffers[buffer].kind;
      if (kind != Kind::kConstant && kind != Kind::kTemporary) set_home(buffer, best_home(buffer));
    }
    route();
  }

 private:
  // The values that `lower` put in one buffer.
  struct Chain {
    int last_writer = kAnywhere, first_reader = kAnywhere;  // Memories.
    bool is_read_on_host = false;
    int home = kAnywhere;
    int at_home = -1;       // The value that the buffer holds by now.
    bool is_taken = false;  // The buffer has been given a memory.
  };

  void note_uses(const Step& step, const Needs& needs) {
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      Chain& chain = chains_[originals_[step.inputs[i]]];
      if (chain.first_reader == kAnywhere) chain.first_reader = needs.inputs[i];
      chain.is_read_on_host |= needs.inputs[i] == kHost;
    }
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (needs.outputs[i] != kAnywhere)
        chains_[originals_[step.outputs[i]]].last_writer = needs.outputs[i];
    }
  }

  // Most inputs come from the host.
  int best_home(int buffer) const {
    const Chain& chain = chains_[buffer];
    if (chain.last_writer != kAnywhere) return chain.last_writer;
    if (chain.is_read_on_host && plan_.buffers[buffer].kind == Kind::kInput) return kHost;
    if (chain.first_reader != kAnywhere) return chain.first_reader;
    return have_one_memory(targets_) ? memory_of(targets_, 0) : kHost;
  }

  void set_home(int buffer, int memory) {
    chains_[buffer].home = plan_.buffers[buffer].memory = memory;
    chains_[buffer].is_taken = true;
  }

  Needs route_bodies(Step& step) {
    const size_t own = step.control == Control::kWhile ? 0 : 1;
    Arguments arguments(step.inputs.size() - own);
    std::vector<int> results;
    std::vector<Router> bodies;
    for (Plan& body : step.bodies) bodies.emplace_back(body, targets_).propose(arguments, results);
    for (Router& body : bodies) body.route_body(arguments, results);

    Needs needs{std::vector(own + arguments.homes().size(), kAnywhere),
                std::vector(step.outputs.size(), kAnywhere)};
    std::ranges::copy_backward(arguments.homes(), needs.inputs.end());
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const auto given = std::span(step.inputs).subspan(own);
      needs.outputs[i] =
          step.overwrites[i] < 0
              ? results.at(i)
              : arguments.homes().at(std::ranges::find(given, step.overwrites[i]) - given.begin());
    }
    for (const size_t argument : arguments.originals())
      step.inputs.push_back(step.inputs[own + argument]);
    return needs;
  }

  // The bodies of a step must agree on the homes of their results and of what any of them writes.
  void propose(Arguments& arguments, std::vector<int>& results) const {
    for (int id = 0; std::cmp_less(id, chains_.size()); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.kind == Kind::kInput && buffer.written)
        arguments.set_written(buffer.position, best_home(id));
    }
    for (size_t i = results.size(); i < plan_.results.size(); ++i)
      results.push_back(best_home(originals_[plan_.results[i]]));
  }

  void route_body(Arguments& arguments, const std::vector<int>& results) {
    arguments_ = &arguments;
    for (int id = 0; std::cmp_less(id, chains_.size()); ++id) {
      Buffer& buffer = plan_.buffers[id];
      if (buffer.kind == Kind::kResult) set_home(id, results[buffer.position]);
      if (buffer.kind != Kind::kInput) continue;
      buffer.memory = kAnywhere;
      if (arguments.is_written(buffer.position)) set_home(id, arguments.homes()[buffer.position]);
    }
    route();
  }

  void route() {
    for (int value = 0; std::cmp_less(value, originals_.size()); ++value) {
      Chain& chain = chains_[originals_[value]];
      if (plan_.values[value].given && chain.home != kAnywhere)
        copies_[value].push_back(chain.at_home = value);
    }
    std::vector<Step> steps = std::exchange(plan_.steps, {});
    for (size_t i = 0; i < steps.size(); ++i) add_step(std::move(steps[i]), needs_[i]);
    for (std::vector<int>* values : {&plan_.results, &plan_.updates}) {
      for (int& value : *values) {
        const int home = chains_[originals_[value]].home;
        if (home != kAnywhere) value = fetch(value, home);
      }
    }
  }

  void add_step(Step step, const Needs& needs) {
    const int discarded = discarded_input(step);
    if (discarded >= 0) make_room(discarded, needs.outputs.front());
    for (size_t i = 0; i < step.inputs.size(); ++i)
      step.inputs[i] = fetch(step.inputs[i], needs.inputs[i]);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const int value = step.outputs[i];
      int& base = step.overwrites[i];
      if (base >= 0) base = fetch(base, needs.outputs[i]);
      put(value, value,
          base >= 0 ? plan_.values[base].buffer : buffer_for(value, needs.outputs[i]));
    }
    plan_.steps.push_back(std::move(step));
  }

  int memory_holding(int value) const { return plan_.buffers[plan_.values[value].buffer].memory; }

  // The copy of `value` in `memory`, or -1.
  int find(int value, int memory) const {
    for (const int copy : copies_[value]) {
      if (memory_holding(copy) == memory) return copy;
    }
    return -1;
  }

  // The copy of `value` in `memory`, which is made if need be.
  int fetch(int value, int memory) {
    if (memory == kAnywhere) return fetch_any(value);
    if (const int copy = find(value, memory); copy >= 0) return copy;
    const Chain& chain = chains_[originals_[value]];
    const Kind kind = plan_.buffers[originals_[value]].kind;
    const bool is_blank = kind == Kind::kTemporary || kind == Kind::kResult;
    if (plan_.values[value].given && (is_blank || chain.home == kAnywhere))
      return give(value, memory);

    const int source = memory == kHost ? copies_[value].front() : fetch(value, kHost);
    const int overwritten = memory == chain.home ? chain.at_home : -1;
    const int copy = add_copy(value, buffer_for(value, memory), false);
    plan_.steps.push_back({.transfers = true,
                           .device = (memory == kHost ? memory_holding(source) : memory) - 1,
                           .inputs = {source},
                           .outputs = {copy},
                           .overwrites = {overwritten}});
    return copy;
  }

  // For a count, a condition, or an argument that no kernel touches.
  int fetch_any(int value) {
    if (plan_.buffers[originals_[value]].kind == Kind::kConstant) return fetch(value, kHost);
    if (const int copy = find(value, kHost); copy >= 0) return copy;
    if (!copies_[value].empty()) return copies_[value].front();
    return plan_.buffers[originals_[value]].kind == Kind::kInput ? value : fetch(value, kHost);
  }

  // A constant, a blank and an argument that is only read can each be anywhere from the start.
  int give(int value, int memory) {
    const int original = originals_[value];
    Buffer buffer = plan_.buffers[original];
    if (buffer.kind == Kind::kInput) {
      buffer.position = arguments_->position_in(buffer.position, memory);
      chains_[original].is_taken = buffer.position != plan_.buffers[original].position;
    }
    if (!std::exchange(chains_[original].is_taken, true)) {
      plan_.buffers[original].memory = memory;
      return put(value, value, original);
    }
    if (buffer.kind == Kind::kResult) buffer.kind = Kind::kTemporary;
    buffer.memory = memory;
    return add_copy(value, add_buffer(std::move(buffer)), true);
  }

  // Lets any contents stand for those of `value` in `memory`.
  void make_room(int value, int memory) {
    if (find(value, memory) >= 0) return;
    const Chain& chain = chains_[originals_[value]];
    if (memory == chain.home && chain.at_home >= 0) return copies_[value].push_back(chain.at_home);
    if (!plan_.values[value].given || chain.home != kAnywhere)
      add_copy(value, buffer_for(value, memory), true);
  }

  // Where a step may store `value`, or a copy of it, in `memory`.
  int buffer_for(int value, int memory) {
    const int original = originals_[value];
    Chain& chain = chains_[original];
    if (memory == chain.home) return original;
    if (std::exchange(chain.is_taken, true))
      return add_buffer({.bytes = plan_.buffers[original].bytes, .memory = memory});
    plan_.buffers[original].memory = memory;
    return original;
  }

  int add_buffer(Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  int add_copy(int value, int buffer, bool given) {
    plan_.values.push_back({plan_.values[value].type, plan_.values[value].name, buffer, given});
    return put(value, static_cast<int>(plan_.values.size()) - 1, buffer);
  }

  int put(int value, int copy, int buffer) {
    plan_.values[copy].buffer = buffer;
    if (buffer == originals_[value]) chains_[buffer].at_home = copy;
    return copies_[value].emplace_back(copy);
  }

  Plan& plan_;
  Targets targets_;
  Arguments* arguments_ = nullptr;  // Of a body.
  // By the steps, buffers and values that the plan had at first.
  std::vector<Needs> needs_;
  std::vector<Chain> chains_;
  std::vector<std::vector<int>> copies_;  // The one that its step made comes first.
  std::vector<int> originals_;            // Each value's buffer.
};

}  // namespace

void add_transfers(Plan& plan, Targets targets) {
  if (have_one_memory(targets) && memory_of(targets, 0) == kHost) return;
  Router(plan, targets).route_outermost();
}

}  // namespace plait::passes

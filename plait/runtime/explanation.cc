#include "plait/runtime/explanation.h"

#include <algorithm>
#include <array>
#include <span>
#include <unordered_set>
#include <utility>

#include "plait/graph/lang/code.h"
#include "plait/runtime/explanation_places.h"
#include "plait/runtime/report.h"

namespace plait {
namespace {

using passes::Buffer;
using passes::Plan;
using passes::Step;
using Names = std::vector<std::string>;

void add_once(Names& names, const std::string& name) {
  if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
}

// By value, the position of the step that overwrites it, or else the number of steps.
std::vector<size_t> find_overwriters(const Plan& plan) {
  std::vector<size_t> overwriters(plan.values.size(), plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const int value : plan.steps[i].overwrites) {
      if (value >= 0) overwriters[value] = i;
    }
  }
  return overwriters;
}

struct ControlWords {
  const char* kind;
  std::array<const char*, 2> roles;
};

ControlWords words_for(Control control) {
  if (control == Control::kRepeat) return {"repeat", {"body"}};
  if (control == Control::kWhile) return {"while_loop", {"condition", "body"}};
  return {"conditional", {"then", "else"}};
}

Explanation::Value::Kind kind_of(const Plan& plan, const passes::Stored& stored) {
  using Kind = Explanation::Value::Kind;
  if (!stored.given) return Kind::kResult;
  const Buffer::Kind kind = plan.buffers[stored.buffer].kind;
  if (kind == Buffer::Kind::kInput) return Kind::kInput;
  if (kind == Buffer::Kind::kVariable) return Kind::kVariable;
  return kind == Buffer::Kind::kConstant ? Kind::kConstant : Kind::kBlank;
}

// `base` is the position of the plan's first value among all.
Explanation::Ports ports_of(const Plan& plan, int base) {
  using Kind = Explanation::Value::Kind;
  Explanation::Ports ports;
  for (int value = 0; value < std::ssize(plan.values); ++value) {
    const Kind kind = kind_of(plan, plan.values[value]);
    if (kind == Kind::kInput || kind == Kind::kVariable) ports.sources.push_back(base + value);
  }
  for (const int value : plan.results) ports.outputs.push_back(base + value);
  for (const int value : plan.updates) ports.updates.push_back(base + value);
  return ports;
}

// The nodes that passes make of one op share its provenance, and need not stand together.
std::vector<Explanation::Source> sources_of(const std::vector<NodeSummary>& nodes) {
  std::vector<Explanation::Source> sources;
  std::unordered_set<std::string> seen;
  for (const NodeSummary& node : nodes) {
    const OpDef& source = *node.provenance.source;
    const std::string& name = node.code != nullptr ? node.code->name : source.name();
    if (seen.insert(name + '\n' + node.provenance.origin).second)
      sources.push_back({name, source.view_map() != nullptr || source.effect() == Effect::kView});
  }
  return sources;
}

class Explainer {
 public:
  // What a body has from the step that runs it.
  struct Context {
    std::string label;
    std::span<const std::string> arguments;
    std::span<const int> values;  // Those that `arguments` names.
  };

  // Fills the values and the blocks of `whole`.
  Explainer(const Executable& executable, const LastRun& last, Explanation& whole)
      : executable_(executable),
        figures_(figures_of(last)),
        places_(places_of(last)),
        whole_(whole) {}

  Explanation::Ports add_steps(const Plan& plan, const Context& context, size_t first_number,
                               std::vector<Explanation::Step>& steps) {
    Names names = name_given_values(plan, context);
    const int base = add_values(plan, context, names);
    std::vector<int> block_of(plan.buffers.size(), -1);
    std::unordered_set<std::string> measured;
    const std::vector<size_t> overwriters = find_overwriters(plan);
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      const Step& step = plan.steps[i];
      Explanation::Step& told = steps.emplace_back();
      told.label = cat(context.label, first_number + i);
      told.number = steps_numbered_++;
      if (!measured.empty()) {
        for (const Dim& size : passes::sizes_needed(plan, step)) {
          if (measured.contains(size.to_string())) told.waits_for.push_back(size.to_string());
        }
      }
      if (step.measures) measured.insert(step.measures->to_string());
      const auto found = figures_.find(&step);
      const StepFigures* figures = found == figures_.end() ? nullptr : &found->second;
      if (figures != nullptr) told.live_bytes = figures->live_bytes;
      if (step.measures)
        told.wait = {step.measures->to_string(),
                     figures != nullptr ? figures->measured : std::nullopt};
      for (const int value : step.inputs) {
        told.inputs.push_back(names[value]);
        told.operands.push_back(base + value);
        Explanation::Value& operand = whole_.values[base + value];
        if (step.anchor && operand.kind == Explanation::Value::Kind::kConstant &&
            operand.type == TensorType{DType::kUInt8, {0}})
          operand.kind = Explanation::Value::Kind::kPacked;
      }
      for (size_t output = 0; output < step.outputs.size(); ++output) {
        const int value = step.outputs[output], old = step.overwrites.at(output);
        names[value] = name_result(plan, value, old < 0 ? "" : names[old]);
        told.results.push_back({names[value], plan.values[value].type, old < 0 ? "" : names[old],
                                base + value, old < 0 ? -1 : base + old});
        whole_.values[base + value].name = old >= 0 && names[value] == names[old]
                                               ? whole_.values[base + old].name
                                               : unquoted(plan.values[value], names[value]);
      }
      if (step.transfers) {
        told.kind = "transfer";
        told.transfer = {
            memory_of(plan, step.inputs.front()), memory_of(plan, step.outputs.front()),
            figures != nullptr ? std::optional(figures->transferred_bytes) : std::nullopt};
      } else if (step.control == Control::kNone) {
        describe_kernel(plan, step, told);
      } else {
        describe_control(step, told);
      }
      add_to_blocks(plan, step, told, block_of);
      if (!step.forced) continue;
      // Other work may have fused into a copy. What it saves is the next input to be overwritten.
      const auto saved = std::ranges::min_element(step.inputs, {}, [&](int value) {
        return overwriters[value] == i ? SIZE_MAX : overwriters[value];
      });
      told.copy = {saved == step.inputs.end() ? "a value" : names[*saved], {}, step.reason};
      if (figures != nullptr) told.copy->bytes = figures->forced_bytes;
    }
    return ports_of(plan, base);
  }

 private:
  static std::string shown(const std::string& name) {
    return is_identifier(name) ? name : quote(name);
  }

  static const std::string& unquoted(const passes::Stored& stored, const std::string& name) {
    return name.starts_with('"') ? stored.name : name;
  }

  // Gives the position of the first. Those that steps make are named later.
  int add_values(const Plan& plan, const Context& context, const Names& names) {
    const auto base = static_cast<int>(whole_.values.size());
    for (size_t value = 0; value < names.size(); ++value) {
      const passes::Stored& stored = plan.values[value];
      const Explanation::Value::Kind kind = kind_of(plan, stored);
      const size_t position = plan.buffers[stored.buffer].position;
      const bool is_argument =
          kind == Explanation::Value::Kind::kInput && position < context.values.size();
      whole_.values.push_back({kind,
                               is_argument ? whole_.values[context.values[position]].name
                                           : unquoted(stored, names[value]),
                               stored.type});
    }
    return base;
  }

  // Makes each buffer that the step touches live until the end of its bodies.
  void add_to_blocks(const Plan& plan, const Step& step, const Explanation::Step& told,
                     std::vector<int>& block_of) {
    const auto touch = [&](int value, int position) {
      const int buffer = plan.values[value].buffer;
      const auto place = places_.find(&plan.buffers[buffer]);
      if (place == places_.end()) return;
      if (block_of[buffer] < 0) {
        block_of[buffer] = static_cast<int>(whole_.blocks.size());
        whole_.blocks.push_back(
            {memory_of(plan, value), place->second.offset, place->second.bytes, told.number});
      }
      Explanation::Block& block = whole_.blocks[block_of[buffer]];
      block.last = steps_numbered_ - 1;
      if (block.values.empty() || block.values.back() != position) block.values.push_back(position);
    };
    for (size_t i = 0; i < step.inputs.size(); ++i) touch(step.inputs[i], told.operands[i]);
    for (size_t i = 0; i < step.outputs.size(); ++i) touch(step.outputs[i], told.results[i].value);
  }

  const std::string& memory_of(const Plan& plan, int value) const {
    return executable_.memory(plan.buffers[plan.values[value].buffer].memory).name();
  }

  std::string fresh_name() { return cat('#', values_named_++); }

  // A value that no step makes, such as a reshape, is called what the first in its buffer is.
  Names name_given_values(const Plan& plan, const Context& context) {
    Names names(plan.values.size());
    for (size_t value = 0; value < names.size(); ++value) {
      const passes::Stored& stored = plan.values[value];
      const Buffer& buffer = plan.buffers[stored.buffer];
      if (!stored.given) continue;
      if (buffer.kind == Buffer::Kind::kInput && buffer.position < context.arguments.size()) {
        names[value] = context.arguments[buffer.position];
      } else {
        names[value] = stored.name.empty() ? fresh_name() : shown(stored.name);
      }
    }
    return names;
  }

  // An input or a variable keeps its name when it is written.
  std::string name_result(const Plan& plan, int value, const std::string& overwritten) {
    const passes::Stored& stored = plan.values[value];
    const Buffer& buffer = plan.buffers[stored.buffer];
    if (buffer.written && !overwritten.empty()) return overwritten;
    const bool is_output = std::ranges::count(plan.results, value) > 0;
    return is_output && !stored.name.empty() ? shown(stored.name) : fresh_name();
  }

  void describe_kernel(const Plan& plan, const Step& step, Explanation::Step& told) const {
    const bool library = step.is_library();
    told.kind = "kernel";
    told.device = executable_.target(step).name;
    told.placed_because = step.placed.empty() && executable_.targets().size() > 1
                              ? "it is the first device, and runs these ops"
                              : step.placed;
    const std::string& name = step.claim.reason;
    told.method = library       ? (name.empty() ? "native" : name)
                  : step.anchor ? "template"
                                : "generated";
    told.chosen_because = step.claim.choice;
    told.in_words = step.in_words;
    if (const auto found = figures_.find(&step); found != figures_.end())
      told.gpu_method = found->second.gpu_method;
    for (const NodeSummary& node : executable_.kernel(step).nodes) {
      told.ops.push_back(node.op->name());
      add_once(told.origins, node.provenance.origin);
      if (node.code != nullptr) add_once(told.code, node.code->name);
      if (node.provenance.source != node.op) add_once(told.part_of, node.provenance.source->name());
    }
    told.sources = sources_of(executable_.kernel(step).nodes);
    const bool writes = plan.buffers[plan.values[step.outputs.front()].buffer].written;
    if (!library && !step.forced && !writes && !step.measures && !step.own_loops)
      told.stored_because = step.reason;
  }

  void describe_control(const Step& step, Explanation::Step& told) {
    const ControlWords words = words_for(step.control);
    told.kind = words.kind;
    add_once(told.origins, step.provenance.origin);
    const size_t own = step.control == Control::kWhile ? 0 : 1;
    const Context context{told.label + '.', std::span(told.inputs).subspan(own),
                          std::span(told.operands).subspan(own)};
    size_t number = 0;
    for (size_t body = 0; body < step.bodies.size(); ++body) {
      told.bodies.push_back({words.roles.at(body), {}});
      told.ports.push_back(add_steps(step.bodies[body], context, number, told.bodies.back().steps));
      number += step.bodies[body].steps.size();
    }
  }

  const Executable& executable_;
  Figures figures_;
  BufferPlaces places_;
  Explanation& whole_;
  size_t values_named_ = 0;
  int steps_numbered_ = 0;
};

}  // namespace

Explanation explain(const Executable& executable, const LastRun& last) {
  const bool sized = last.instance != nullptr &&
                     (last.instance->footprint() != nullptr || !last.trace.visits.empty());
  Explanation explanation{make_report(executable, last), sized};
  explanation.ports = Explainer(executable, last, explanation)
                          .add_steps(executable.plan(), {}, 0, explanation.steps);
  const Copies copies = last.copies.value_or(Copies());
  const auto add_copy = [&](const char* of, int64_t bytes, const char* reason) {
    if (bytes > 0) explanation.copies.push_back({of, bytes, reason});
  };
  add_copy("operands", last.op_by_op ? copies.forced : 0, "they overlap what their ops write");
  add_copy("written inputs", copies.inputs,
           "the caller's are strided, so they are packed before the run and unpacked after it");
  add_copy("bound outputs", copies.outputs, "they overlap an input or each other");
  return explanation;
}

}  // namespace plait

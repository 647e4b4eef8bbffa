#include "plait/passes/lower.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_set>
#include <utility>

#include "plait/graph/data_sizes.h"
#include "plait/graph/inference.h"
#include "plait/graph/region.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/updates.h"

namespace plait::passes {
namespace {

// `body` with the constants among the node's arguments in place of its inputs, so that they fold
// and are packed once. Its nodes that have no pin take the node's.
Body with_constants(const Graph& body, const Node& node) {
  Rewriter rewriter(body);
  for (size_t i = 0; i < body.inputs().size(); ++i) {
    const Value* argument = node.inputs[node.op->first_argument() + i];
    if (argument->is_constant() && argument->type == body.inputs()[i]->type)
      rewriter.map(body.inputs()[i],
                   Tensor(rewriter.graph().add_constant(argument->data, argument->name)));
  }
  return rewriter.run([&](const Node& inner) {
    Provenance provenance = inner;
    if (provenance.device.empty()) provenance.device = node.device;
    const OriginScope origin(std::move(provenance));
    rewriter.copy(inner);
  });
}

std::string why_placed(const Group& group) {
  std::vector<std::string> reasons;
  for (const Node* node : group.nodes) {
    const std::string& why = node->placement.why;
    if (node->placement.device == group.device && !why.empty() &&
        std::ranges::count(reasons, why) == 0)
      reasons.push_back(why);
  }
  return join(reasons, "; ");
}

class Lowerer {
 public:
  explicit Lowerer(const Graph& graph) : graph_(graph), stored_(graph.values().size(), -1) {
    for (size_t i = 0; i < graph.inputs().size(); ++i)
      add_given(graph.inputs()[i], Buffer::Kind::kInput, i);
    for (size_t i = 0; i < graph.variables().size(); ++i)
      add_given(graph.variables()[i], Buffer::Kind::kVariable, i);
  }

  void add_group(const Group& group) {
    const Node& root = *group.nodes.back();
    Step step{.device = group.device,
              .claim = group.claim,
              .provenance = root,
              .reason = group.reason,
              .placed = why_placed(group),
              .speaks = root.speaks,
              .own_loops = root.op->loops_rule() != nullptr};

    if (root.op->control() != Control::kNone) {
      lower_control(root, step);
    } else {
      lower_kernel(group, step);
    }
    for (size_t i = 0; i < root.outputs.size(); ++i) {
      const int operand = overwritten_operand(root, i);
      const int base = step.overwrites.emplace_back(operand < 0 ? -1 : find(root.inputs[operand]));
      const Value* result = root.outputs[i];
      step.outputs.push_back(add_value(result, base < 0
                                                   ? add_buffer({.bytes = result->type.nbytes()})
                                                   : plan_.values[base].buffer));
      if (base < 0) continue;
      if (result->name.empty()) plan_.values.back().name = plan_.values[base].name;
      Buffer& buffer = plan_.buffers[plan_.values[base].buffer];
      buffer.written = buffer.kind != Buffer::Kind::kTemporary;
    }
    plan_.steps.push_back(std::move(step));
  }

  Plan finish() {
    for (const Output& output : graph_.outputs()) {
      const int id = find(output.value);
      (output.target == nullptr ? plan_.results : plan_.updates).push_back(id);
      Stored& value = plan_.values[id];
      if (output.target != nullptr) {
        PLAIT_CHECK(value.buffer == plan_.values[find(output.target)].buffer,
                    "updates are anchored");
        continue;
      }
      Buffer& buffer = plan_.buffers[value.buffer];
      PLAIT_CHECK(buffer.kind == Buffer::Kind::kTemporary, "each output has memory of its own");
      buffer.kind = Buffer::Kind::kResult;
      buffer.position = plan_.results.size() - 1;
      value.type = output.value->type;
      value.name = output.name;
    }
    for (const auto& [requirement, node] : requirements_of(graph_, Reach::kOwnNodes))
      plan_.requirements.push_back(requirement);
    // A value and its buffer may have sizes that are equal only by the graph's requirements.
    for (const Stored& value : plan_.values) {
      const Requirement fits{Requirement::Relation::kEqual, value.type.nbytes(),
                             plan_.buffers[value.buffer].bytes};
      if (fits.left != fits.right) plan_.requirements.push_back(fits);
    }
    std::unordered_set<std::string> seen;
    for (const Value& value : graph_.values()) {
      if (!value.shape().is_static() && seen.insert(cat(value.type)).second)
        plan_.dynamic_types.push_back(value.type);
    }
    return std::move(plan_);
  }

 private:
  int add_buffer(Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  int add_value(const Value* value, int buffer, bool given = false) {
    plan_.values.push_back({value->type, value->name, buffer, given});
    return stored_[value->id] = static_cast<int>(plan_.values.size()) - 1;
  }

  int add_given(const Value* value, Buffer::Kind kind, size_t position = 0) {
    return add_value(value,
                     add_buffer({kind, value->type.nbytes(), position,
                                 value->is_constant() ? value->data : Tensor()}),
                     true);
  }

  // A reshape is its operand, and a blank is memory that no step fills. Gives -1 for any other
  // result that no step stores.
  int find(const Value* value) {
    // A library may have stored the reshape itself.
    while (stored_[value->id] < 0 && value->producer != nullptr &&
           value->producer->op->is_keeping_bytes())
      value = value->producer->inputs.front();
    if (stored_[value->id] >= 0) return stored_[value->id];
    if (value->is_constant()) return add_given(value, Buffer::Kind::kConstant);
    return value->producer->is("Blank") ? add_given(value, Buffer::Kind::kTemporary) : -1;
  }

  // Stands for an operand that a kernel names, but of which it reads no element.
  int add_placeholder(const Step& step) {
    const int slot = static_cast<int>(step.inputs.size());
    loops::walk(step.loops.value().body, [&](const loops::Instruction& instruction) {
      PLAIT_CHECK(instruction.buffer != slot, "a kernel reads a value that is not stored");
    });
    const Tensor nothing = Tensor::empty({DType::kUInt8, {0}});
    plan_.values.push_back(
        {nothing.type(), "", add_buffer({Buffer::Kind::kConstant, 0, 0, nothing}), true});
    return static_cast<int>(plan_.values.size()) - 1;
  }

  // This follows from the requirements of the reshapes between the two. But those may go through a
  // size that is not measured until after the step that reads `read`.
  void require_fit(const Value* read, int stored) {
    if (!graph_.finds_sizes()) return;
    const Requirement fits{Requirement::Relation::kEqual, read->type.nbytes(),
                           plan_.buffers[plan_.values[stored].buffer].bytes};
    if (fits.left != fits.right) plan_.requirements.push_back(fits);
  }

  void lower_kernel(const Group& group, Step& step) {
    const Node& root = *group.nodes.back();
    const bool has_loops = !step.is_library() || group.claim.backed;
    Region region = extract_region(group.nodes, !has_loops       ? KeepConstants::kAll
                                                : step.own_loops ? KeepConstants::kNone
                                                                 : KeepConstants::kScalars);
    step.region = region.graph;
    step.sizes = std::move(region.sizes);
    step.turns = root.op->domain(root).extents.numel();
    // A library has work to do while any of its results has an element.
    for (size_t i = 1;
         !root.op->is_procedure() && !root.op->taken_rule() && i < root.outputs.size(); ++i)
      step.turns += root.outputs[i]->shape().numel();
    if (root.op->is_measuring()) step.measures = sizes_found_by(root).front();

    if (group.anchor != nullptr)
      step.anchor =
          static_cast<int>(std::ranges::find(group.nodes, group.anchor) - group.nodes.begin());
    if (has_loops)
      step.loops =
          codegen::lower_region(*step.region, static_cast<int>(step.sizes.size()), group.nest);
    for (const Value* input : region.inputs) {
      const int stored = find(input);
      step.inputs.push_back(stored >= 0 ? stored : add_placeholder(step));
      if (stored >= 0) require_fit(input, stored);
    }
    if (root.is("Snapshot")) {
      const auto& reason = root.attributes.get<std::string>("reason");
      step.forced = !reason.empty();
      step.reason = step.forced ? reason : "its user overwrites what it reads";
    }
  }

  void lower_control(const Node& node, Step& step) {
    step.control = node.op->control();
    for (const Value* input : node.inputs)
      require_fit(input, step.inputs.emplace_back(find(input)));
  }

  const Graph& graph_;
  Plan plan_;
  std::vector<int> stored_;  // By value.
};

}  // namespace

Plan lower(const Graph& graph, const std::vector<Group>& groups) {
  Lowerer lowerer(graph);
  for (const Group& group : groups) lowerer.add_group(group);
  return lowerer.finish();
}

void plan_bodies(Plan& plan, const std::vector<Group>& groups, const FoundSizes& found,
                 const CompileBody& compile_body) {
  for (size_t i = 0; i < groups.size(); ++i) {
    Step& step = plan.steps[i];
    const Node& node = *groups[i].nodes.back();
    if (step.control == Control::kNone) continue;
    for (const Body& body : bodies_of(node.attributes)) {
      Plan& inner = step.bodies.emplace_back(compile_body(with_constants(*body, node)));
      // The passes may drop an op but not what it required, and nothing outside will check these.
      const FoundSizes own(*body);
      for (const auto& [requirement, user] : requirements_of(*body, Reach::kOwnNodes)) {
        if (found.occur_in(requirement) && !own.occur_in(requirement))
          inner.requirements.insert(inner.requirements.begin(), requirement);
      }
    }
  }
}

void adopt_bodies(Plan& plan, const FoundSizes& found) {
  for (Step& step : plan.steps) {
    std::map<int, int64_t> typical_bytes;  // By memory.
    for (Plan& inner : step.bodies) {
      for (const int buffer : inner.arena) {
        int64_t& bytes = typical_bytes[inner.buffers[buffer].memory];
        bytes = std::max(bytes, inner.typical_arena_bytes);
      }
      // A branch may be there to keep a size from data away from what cannot take it.
      for (const Requirement& requirement : inner.requirements) {
        if (found.occur_in(requirement)) {
          inner.checks_itself = true;
        } else {
          plan.requirements.push_back(requirement);
        }
      }
    }
    for (const auto& [memory, bytes] : typical_bytes) {
      step.arenas.push_back(static_cast<int>(plan.buffers.size()));
      plan.buffers.push_back({.bytes = bytes, .memory = memory});
    }
  }
}

}  // namespace plait::passes

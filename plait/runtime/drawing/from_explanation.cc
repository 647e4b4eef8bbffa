// The diagram of a compiled graph: a box for each step, and the arena.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "plait/runtime/drawing/diagram.h"
#include "plait/runtime/drawing/text.h"
#include "plait/runtime/explanation.h"

namespace plait::drawing {
namespace {

using Step = Explanation::Step;
using ValueKind = Explanation::Value::Kind;

constexpr size_t kMostFacts = 40;

std::string with_bytes(const std::string& text, const std::optional<int64_t>& bytes) {
  return bytes ? cat(text, " (", format_bytes(*bytes), ")") : text;
}

// Gives blocks that lie in no arena the lowest offsets that keep them apart in the chart.
void stack(std::vector<Block>& blocks) {
  std::ranges::stable_sort(blocks, {}, &Block::first);
  std::multimap<int64_t, const Block*> live;
  for (Block& block : blocks) {
    std::erase_if(live, [&](const auto& entry) { return entry.second->last < block.first; });
    for (const auto& [offset, other] : live) {
      if (block.offset + block.bytes <= offset) break;
      block.offset = offset + other->bytes;
    }
    live.emplace(block.offset, &block);
  }
}

std::string summary_of(const Explanation& explanation) {
  const Report& report = explanation.report;
  std::string out = counted(report.kernels, "kernel");
  const auto add = [&](int64_t bytes, const char* what) {
    if (bytes > 0) append(out, " · ", format_bytes(bytes), what);
  };
  add(report.arena_bytes, " of arena");
  add(report.live_bytes, " live at most");
  add(report.copied_bytes, " copied");
  add(report.transferred_bytes, " transferred");
  if (report.op_by_op) out += " · the last run went op by op";
  return out;
}

class Drawer {
 public:
  Drawer(const Explanation& explanation, int64_t max_boxes)
      : explanation_(explanation),
        max_boxes_(max_boxes),
        makers_(explanation.values.size(), -1),
        touchers_(explanation.values.size()) {}

  Diagram draw() && {
    // So that a device's colour does not depend on which runs first.
    for (const auto& [device, nodes] : explanation_.report.devices) diagram_.device_number(device);
    add_scope("", explanation_.steps, explanation_.ports);
    if (diagram_.boxes.empty()) diagram_.add_box(0, {Box::Kind::kNote, "an empty graph"});
    diagram_.title =
        diagram_.devices.empty() ? "compiled" : "compiled for " + join(diagram_.devices);
    diagram_.summary = summary_of(explanation_);
    add_lanes();
    return std::move(diagram_);
  }

 private:
  // A size that a step of this scope measures.
  struct Size {
    int box;
    std::vector<int> waiting{};  // The boxes that need it, in order.
  };
  using Measured = std::unordered_map<std::string, Size>;

  bool is_full() const { return std::ssize(diagram_.boxes) >= max_boxes_; }

  int add_scope(std::string title, const std::vector<Step>& steps,
                const Explanation::Ports& ports) {
    const int scope = diagram_.add_scope(std::move(title));
    Measured measured;
    size_t drawn = 0;
    for (; drawn < steps.size() && !is_full(); ++drawn) add_step(scope, steps[drawn], measured);
    if (drawn < steps.size()) {
      const std::vector<int>& boxes = diagram_.scopes[scope].boxes;
      std::vector<Edge> edges;
      if (!boxes.empty()) edges.push_back({boxes.back(), Edge::Kind::kOrder, "the rest"});
      const auto left = static_cast<int64_t>(steps.size() - drawn);
      diagram_.add_box(scope, {Box::Kind::kNote, "not drawn", counted(left, "step")}, edges);
      return scope;
    }
    for (const int value : ports.outputs) add_result(scope, value, false);
    for (const int value : ports.updates) {
      if (explanation_.values[value].kind == ValueKind::kResult) add_result(scope, value, true);
    }
    if (scope == 0) {
      for (const int value : ports.sources) maker_of(scope, value);
    }
    return scope;
  }

  std::string declaration(int value) const {
    return cat(explanation_.values[value].name, ": ", explanation_.values[value].type);
  }

  // An input or a variable gets its box on first use.
  int maker_of(int scope, int value) {
    if (makers_[value] >= 0) return makers_[value];
    const auto& [kind, name, type] = explanation_.values[value];
    const bool is_input = kind == ValueKind::kInput;
    Box box{is_input ? Box::Kind::kInput : Box::Kind::kVariable, name, cat(type)};
    box.add_fact(!is_input ? "variable" : scope == 0 ? "input" : "argument", declaration(value));
    return makers_[value] = diagram_.add_box(scope, std::move(box));
  }

  void read(int scope, int value, Edge::Kind edge_kind, Box& box, std::vector<Edge>& edges) {
    const auto& [kind, name, type] = explanation_.values[value];
    if (kind == ValueKind::kBlank) return;
    if (kind == ValueKind::kPacked) {
      const std::string text = name.starts_with('#') ? "packed weights" : name + ", packed";
      box.add_fact("constant", text);
      box.lines.push_back({Line::Kind::kConstant, text});
      return;
    }
    const bool is_constant = kind == ValueKind::kConstant;
    if (box.facts.size() < kMostFacts) {
      box.add_fact(is_constant                       ? "constant"
                   : edge_kind == Edge::Kind::kWrite ? "in place on"
                                                     : "reads",
                   declaration(value));
    }
    if (is_constant) {
      box.lines.push_back(
          {Line::Kind::kConstant, name.starts_with('#') ? cat(type) : declaration(value)});
    } else {
      edges.push_back({maker_of(scope, value), edge_kind, name});
    }
  }

  void add_result(int scope, int value, bool is_update) {
    const auto& [kind, name, type] = explanation_.values[value];
    Box box{Box::Kind::kOutput, name, is_update ? "updated" : cat(type)};
    box.add_fact(is_update ? "updated" : scope == 0 ? "output" : "result", declaration(value));
    std::vector<Edge> edges;
    read(scope, value, Edge::Kind::kData, box, edges);
    diagram_.add_box(scope, std::move(box), std::move(edges));
  }

  void describe_kernel(const Step& step, Box& box) {
    box.device = diagram_.device_number(step.device);
    box.heavy = step.method != "generated" || !step.code.empty();
    box.badge = diagram_.devices.size() > 1 ? cat(step.device, " · ", step.method) : step.method;
    for (const auto& [name, only_moves] : step.sources) box.chips.push_back({name, only_moves});
    box.add_fact("device", step.device);
    box.add_fact("placed because", step.placed_because);
    box.add_fact("method", step.method);
    box.add_fact("chosen because", step.chosen_because);
    box.add_fact("on the GPU", step.gpu_method);
    box.add_fact("ops", join(step.ops, " "));
    box.add_fact("part of", join(step.part_of, " "));
    box.add_fact("code", join(step.code));
    box.add_fact("bits", step.in_words);
    box.add_fact("stored because", step.stored_because);
  }

  static void add_warnings(const Step& step, Box& box) {
    if (step.copy) {
      const std::string copy = with_bytes("copy of " + step.copy->of, step.copy->bytes);
      box.lines.push_back({Line::Kind::kWarning, copy});
      box.add_fact("copy", cat(copy, ": ", step.copy->reason));
    }
    if (step.wait) {
      const std::string size =
          step.wait->value ? cat(step.wait->size, " = ", *step.wait->value) : step.wait->size;
      box.lines.push_back({Line::Kind::kWarning, "the host waits for " + size});
      box.add_fact("finds", size);
    }
  }

  // An edge from the step that measures a size is needed only where no operand has waited already.
  static void add_waits(const Step& step, const Measured& measured, std::vector<Edge>& edges) {
    for (const std::string& name : step.waits_for) {
      const Size& size = measured.at(name);
      const auto has_waited = [&](const Edge& edge) {
        return std::ranges::binary_search(size.waiting, edge.from);
      };
      if (std::ranges::none_of(edges, has_waited))
        edges.push_back({size.box, Edge::Kind::kOrder, "the size " + name});
    }
  }

  void add_step(int scope, const Step& step, Measured& measured) {
    Box box{step.transfer           ? Box::Kind::kTransfer
            : step.kind == "kernel" ? Box::Kind::kKernel
                                    : Box::Kind::kControl,
            cat(step.kind, " ", step.label)};
    box.step = step.number;
    diagram_.steps.push_back(step.label);
    std::vector<Edge> edges;
    for (const int value : step.operands) {
      if (std::ranges::count(step.results, value, &Explanation::Result::overwritten) == 0)
        read(scope, value, Edge::Kind::kData, box, edges);
    }
    for (const Explanation::Result& result : step.results) {
      if (result.overwritten >= 0) read(scope, result.overwritten, Edge::Kind::kWrite, box, edges);
    }
    for (const Explanation::Result& result : step.results) {
      box.lines.push_back({Line::Kind::kResult, declaration(result.value)});
      box.add_fact("gives", declaration(result.value));
    }
    add_waits(step, measured, edges);
    add_warnings(step, box);
    if (box.kind == Box::Kind::kKernel) describe_kernel(step, box);
    if (step.transfer) {
      box.badge =
          with_bytes(cat(step.transfer->from, " → ", step.transfer->to), step.transfer->bytes);
      box.add_fact("moves", box.badge);
    }
    for (size_t i = 0; i < std::min(step.origins.size(), kMostFacts); ++i)
      box.add_fact("from", step.origins[i]);
    if (step.live_bytes) box.add_fact("live memory", format_bytes(*step.live_bytes));
    for (size_t i = 0; i < step.bodies.size(); ++i)
      box.scopes.push_back(add_scope(step.bodies[i].role, step.bodies[i].steps, step.ports[i]));

    const int number = diagram_.add_box(scope, std::move(box), std::move(edges));
    for (const int value : step.operands) touchers_[value].push_back(number);
    for (const Explanation::Result& result : step.results) {
      makers_[result.value] = number;
      touchers_[result.value].push_back(number);
    }
    for (const std::string& size : step.waits_for) measured.at(size).waiting.push_back(number);
    if (step.wait) measured.insert_or_assign(step.wait->size, Size{number});
  }

  Block block_of(const Explanation::Block& told) const {
    const int last = std::min(told.last, static_cast<int>(diagram_.steps.size()) - 1);
    Block block{told.offset.value_or(0), told.bytes, told.first, last,
                explanation_.values[told.values.front()].name};
    block.description =
        cat(join(told.values, ", then ", [this](int value) { return declaration(value); }), " · ",
            format_bytes(told.bytes), told.offset ? cat(" at offset ", *told.offset) : "",
            " · steps ", diagram_.steps[told.first], " to ", diagram_.steps[last]);
    for (const int value : told.values)
      block.boxes.insert(block.boxes.end(), touchers_[value].begin(), touchers_[value].end());
    std::ranges::sort(block.boxes);
    block.boxes.erase(std::ranges::unique(block.boxes).begin(), block.boxes.end());
    return block;
  }

  void add_lanes() {
    std::map<std::pair<std::string, bool>, std::vector<Block>> groups;
    for (const Explanation::Block& block : explanation_.blocks) {
      if (block.bytes > 0 && block.first < std::ssize(diagram_.steps))
        groups[{block.memory, !block.offset}].push_back(block_of(block));
    }
    for (auto& [key, blocks] : groups) {
      const auto& [memory, held] = key;
      if (held) stack(blocks);
      Lane& lane = diagram_.lanes.emplace_back();
      lane.title = held ? "held on " + memory + " while the host waits" : "arena on " + memory;
      for (const Block& block : blocks)
        lane.height = std::max(lane.height, block.offset + block.bytes);
      lane.blocks = std::move(blocks);
    }
    if (!diagram_.lanes.empty()) return;
    diagram_.without_lanes = explanation_.sized
                                 ? "No intermediate value takes memory."
                                 : "The arena depends on sizes, so it is drawn only after a run.";
  }

  const Explanation& explanation_;
  int64_t max_boxes_;
  Diagram diagram_;
  // Boxes, by value.
  std::vector<int> makers_;
  std::vector<std::vector<int>> touchers_;
};

}  // namespace

Diagram diagram_of(const Explanation& explanation, int64_t max_boxes) {
  return Drawer(explanation, max_boxes).draw();
}

}  // namespace plait::drawing

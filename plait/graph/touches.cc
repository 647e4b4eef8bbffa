#include "plait/graph/touches.h"

#include <algorithm>
#include <deque>

#include "plait/graph/op.h"

namespace plait {
namespace {

using Visit = std::function<void(const Graph&, const std::vector<Event>&)>;

// Whether a control node may run no body whose outputs are its results. They are then its
// arguments'.
bool may_pass_through(const Node& node) {
  if (node.op->control() != Control::kRepeat) return node.op->control() == Control::kWhile;
  const Value& count = *node.inputs.front();
  return !count.is_constant() || count.data.item<int64_t>() < 1;
}

class Walk {
 public:
  explicit Walk(const Visit& visit) : visit_(visit) {}

  std::vector<Event> events_of(const Graph& graph, Footprints& footprints) {
    std::vector<Event> events;
    auto output = graph.outputs().begin();
    const auto add_outputs = [&](size_t position) {
      for (; output != graph.outputs().end() && output->position <= position; ++output)
        touch(events.emplace_back(nullptr, &*output), footprints, *output->value, false);
    };
    for (const Node& node : graph.nodes()) {
      add_outputs(node.id);
      Event& event = events.emplace_back(&node, nullptr);
      if (node.op->control() != Control::kNone) {
        touch_through_bodies(event, footprints);
        continue;
      }
      const Effect effect = node.op->effect();
      const size_t first =
          effect == Effect::kView ? node.op->shown_operands(node.inputs.size()) : 0;
      for (size_t i = first; i < node.inputs.size(); ++i)
        touch(event, footprints, *node.inputs[i], std::ranges::binary_search(node.written, i));
    }
    add_outputs(graph.nodes().size());
    visit_(graph, events);
    return events;
  }

 private:
  static void touch(Event& event, Footprints& footprints, const Value& value, bool writes) {
    for (const Value* root : footprints.roots(value)) {
      if (root->written)
        event.touches.push_back({root, &footprints, &value, event.node, event.output, writes});
    }
  }

  void touch_through_bodies(Event& event, Footprints& footprints) {
    const Node& node = *event.node;
    const size_t first = node.op->first_argument();
    const size_t read = first + (may_pass_through(node) ? node.outputs.size() : 0);
    for (size_t i = 0; i < read; ++i) touch(event, footprints, *node.inputs[i], false);
    const std::vector<const Value*> arguments(node.inputs.begin() + static_cast<int64_t>(first),
                                              node.inputs.end());
    for (const Body& body : bodies_of(node.attributes)) {
      Footprints& inside = frames_.emplace_back(footprints, *body, arguments);
      for (const Event& inner : events_of(*body, inside)) {
        std::ranges::copy_if(inner.touches, std::back_inserter(event.touches),
                             [&](const Touch& touch) { return touch.root->graph != body.get(); });
      }
    }
  }

  const Visit& visit_;
  std::deque<Footprints> frames_;
};

}  // namespace

const ViewFootprint& Touch::footprint() const {
  const bool rearranges = node != nullptr && node->op->view_map() && value == node->inputs.front();
  return rearranges ? footprints->read_by(*node) : footprints->of(*value);
}

std::span<const Area> Touch::areas() const {
  return std::ranges::equal_range(footprint().areas, root, std::less(),
                                  [](const Area& area) { return area.base->value; });
}

const Provenance& Event::provenance() const {
  if (node != nullptr) return *node;
  return *output;
}

void visit_events(const Graph& graph, const Visit& visit) {
  Footprints footprints;
  Walk(visit).events_of(graph, footprints);
}

}  // namespace plait

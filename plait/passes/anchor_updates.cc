// An update's value is the end of a chain of results, each in the memory of the one before. Where
// that chain does not start at the update's target, an `Overwrite` puts its first value there.
#include <algorithm>
#include <map>
#include <utility>

#include "plait/graph/rewriter.h"
#include "plait/graph/updates.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"
#include "plait/passes/places.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace {

struct Anchor {
  const Output* update;

  const Value* start;
  const Value* link;  // What follows `start` in the chain, or null.
  bool adopts;        // All later readers of `start` read it in the target.
};

class Anchorer {
 public:
  explicit Anchorer(const Graph& graph)
      : graph_(graph),
        versions_(graph),
        claimed_(graph.values().size()),
        last_reader_(graph.values().size(), -1) {
    for (const Node& node : graph.nodes()) {
      for (const Value* input : node.inputs) last_reader_[versions_.owner(input)->id] = node.id;
    }
    std::vector<const Output*> loose;
    for (const Output& update : graph.outputs()) {
      if (update.target != nullptr && !claim_if_anchored(update)) loose.push_back(&update);
    }
    for (const Output* update : loose) plan_anchor(*update);
  }

  GraphPtr run() {
    if (anchors_.empty()) return std::const_pointer_cast<Graph>(graph_.shared_from_this());
    Rewriter rewriter(graph_);
    std::map<const Value*, Tensor> new_bases;  // By link.
    std::map<const Output*, Tensor> new_values;
    const auto add_anchors = [&](int position) {
      for (auto [entry, end] = anchors_.equal_range(position); entry != end; ++entry) {
        const Anchor& anchor = entry->second;
        const Tensor placed = add_overwrite(anchor, rewriter);
        if (anchor.adopts) rewriter.map(anchor.start, placed);
        (anchor.link != nullptr ? new_bases[anchor.link] : new_values[anchor.update]) = placed;
      }
    };
    for (const Node& node : graph_.nodes()) {
      add_anchors(node.id);
      const OriginScope origin(node);
      std::vector<Tensor> operands = rewriter.operands(node);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (const auto found = new_bases.find(node.outputs[i]); found != new_bases.end())
          operands[std::max(overwritten_operand(node, i), 0)] = found->second;
      }
      rewriter.copy(node, operands);
    }
    add_anchors(static_cast<int>(graph_.nodes().size()));
    for (const Output& output : graph_.outputs()) {
      const auto found = new_values.find(&output);
      rewriter.add_output(output,
                          found != new_values.end() ? found->second : rewriter[output.value]);
    }
    return rewriter.graph().shared_from_this();
  }

 private:
  static int position_after(const Value* value) {
    return value->producer == nullptr ? 0 : value->producer->id + 1;
  }

  // Whether the chain starts with the result of the write itself, as in `x += 1`.
  static bool is_written_directly(const Anchor& anchor) {
    const Node* node = anchor.start->producer;
    return node != nullptr && node->source->effect() == Effect::kWrite &&
           (anchor.link != nullptr || node->source == anchor.update->source);
  }

  static Tensor add_overwrite(const Anchor& anchor, Rewriter& rewriter) {
    const OriginScope origin(is_written_directly(anchor) ? Provenance(*anchor.start->producer)
                                                         : Provenance(*anchor.update));
    const Tensor memory = rewriter[anchor.update->target];
    // A loop that carries the target's own value on may as well start from the target.
    const Node* maker = anchor.start->producer;
    if (maker != nullptr && maker->is("Clone") && maker->inputs.front() == anchor.update->target)
      return memory;
    const Tensor value = rewriter[anchor.start];
    return overwrite(with_shape(memory, value.shape()), value);
  }

  // Claims values from `value` back, for as long as each is in the memory of another. Gives the
  // first that it does not claim, and the one after that.
  std::pair<const Value*, const Value*> claim_chain(const Value* value) {
    const Value* link = nullptr;
    while (!claimed_[value->id] && previous_version(value) != nullptr) {
      claimed_[value->id] = true;
      link = std::exchange(value, previous_version(value));
    }
    return {value, link};
  }

  bool claim_if_anchored(const Output& update) {
    const Value* first = update.value;
    while (!claimed_[first->id] && previous_version(first) != nullptr)
      first = previous_version(first);
    if (first != update.target) return false;
    claim_chain(update.value);
    return true;
  }

  void plan_anchor(const Output& update) {
    const auto [start, link] = claim_chain(update.value);
    const bool adopts =
        !claimed_[start->id] && start->producer != nullptr && !start->producer->op->view_map();
    if (adopts) claimed_[start->id] = true;
    const Anchor anchor{&update, start, link, adopts};
    const int latest =
        link != nullptr ? link->producer->id : static_cast<int>(graph_.nodes().size());
    int position = position_after(start);
    if (!is_written_directly(anchor))
      position = std::max(position, last_reader_[update.target->id] + 1);
    anchors_.emplace(std::min(position, latest), anchor);
  }

  const Graph& graph_;
  Versions versions_;
  // By value.
  std::vector<bool> claimed_;  // It is in the memory of some target.
  std::vector<int> last_reader_;

  std::multimap<int, Anchor> anchors_;  // By the node that each stands before.
};

}  // namespace

GraphPtr anchor_updates(const Graph& graph) { return Anchorer(graph).run(); }

}  // namespace plait::passes

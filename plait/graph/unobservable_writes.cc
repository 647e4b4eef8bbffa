// Walks each graph backwards, gathering what is read, and asks of each write whether any of that is
// among its elements.
#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "plait/graph/alias.h"
#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/graph/touches.h"

namespace plait {
namespace {

// The reads of one root. Their elements are worked out only once a write asks.
class Reads {
 public:
  void add(const Touch& touch) { unindexed_.push_back(&touch); }

  bool observe(const Touch& write) {
    for (; !unindexed_.empty(); unindexed_.pop_back()) {
      const Touch& read = *unindexed_.back();
      if (!known_.insert(&read.footprint()).second) continue;
      for (const Area& area : read.areas()) {
        boxes_.add(area.box);
        areas_.push_back(&area);
      }
    }
    return std::ranges::any_of(write.areas(), [&](const Area& area) {
      return boxes_.any_meeting(area.box,
                                [&](size_t number) { return may_share(*areas_[number], area); });
    });
  }

 private:
  std::vector<const Touch*> unindexed_;
  std::unordered_set<const ViewFootprint*> known_;
  BoxIndex boxes_;
  std::vector<const Area*> areas_;
};

class Finder {
 public:
  void search(const Graph& graph, const std::vector<Event>& events) {
    if (!searched_.insert(&graph).second) return;
    // The caller sees what is written to anything else.
    const auto is_local = [&](const Touch& touch) {
      return touch.root->graph == &graph && touch.root->kind == Value::Kind::kResult;
    };
    std::unordered_map<const Value*, Reads> later;
    const size_t earlier_messages = messages_.size();
    for (const Event& event : std::views::reverse(events)) {
      if (event.node != nullptr && event.node->op->effect() == Effect::kWrite) {
        const auto observed = [&](const Touch& touch) {
          return touch.writes && (!is_local(touch) || later[touch.root].observe(touch));
        };
        if (event.node->output()->shape().numel() != 0 &&
            std::ranges::none_of(event.touches, observed)) {
          report(*event.node);
        }
      }
      for (const Touch& touch : event.touches) {
        if (is_local(touch) && (!touch.writes || reads_target(*touch.node)))
          later[touch.root].add(touch);
      }
    }
    std::reverse(messages_.begin() + static_cast<int64_t>(earlier_messages), messages_.end());
  }

  std::vector<std::string> take() { return std::move(messages_); }

 private:
  void report(const Node& node) {
    messages_.push_back(cat(
        with_origin(node.origin, node.source->function_name()),
        ": nothing can observe this write: no later op or output reads those elements, and they "
        "belong to no input or variable. If they were meant to, take a view with a name that "
        "ends in _, such as reshape_: the others give an independent value"));
  }

  // Whether a write's new elements depend on the old ones. Only a decomposition can show that not.
  bool reads_target(const Node& node) {
    const OpDef& op = node.op->pure();
    if (!op.is_elementwise() || op.element_rule() || reading_.contains(&op)) return true;
    const GraphPtr trial = std::make_shared<Graph>();
    const GraphScope scope(*trial);
    std::vector<Tensor> operands;
    for (const Value* operand : node.inputs)
      operands.emplace_back(trial->add_input(operand->type, ""));
    output(op.decomposition()({operands, node.attributes, node.output()->type}).front());
    if (count_uses(*trial).front() == 0) return false;
    reading_.insert(&op);
    return true;
  }

  std::unordered_set<const Graph*> searched_;
  std::unordered_set<const OpDef*> reading_;
  std::vector<std::string> messages_;
};

}  // namespace

std::vector<std::string> unobservable_writes(const Graph& graph) {
  Finder finder;
  visit_events(graph, [&](const Graph& part, const std::vector<Event>& events) {
    finder.search(part, events);
  });
  return finder.take();
}

}  // namespace plait

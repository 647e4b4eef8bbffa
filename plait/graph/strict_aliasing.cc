// Each access is compared with the earlier ones to its root. Mostly one look at the order settles
// that: it follows the latest of them, which follow the rest. Only otherwise are elements compared.
#include <algorithm>
#include <limits>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "plait/graph/alias.h"
#include "plait/graph/op.h"
#include "plait/graph/touches.h"

namespace plait {
namespace {

// The order that data flow and sequences put on events, which are numbered in program order.
class Order {
 public:
  Order(const Graph& graph, const std::vector<Event>& events) : events_(events.size()) {
    std::vector<size_t> event_of_node(graph.nodes().size());
    std::unordered_map<int, size_t> last_of_sequence;
    for (size_t number = 0; number < events.size(); ++number) {
      const Event& event = events[number];
      const auto uses = [&](const Value* value) {
        if (value->producer != nullptr) add_edge(event_of_node[value->producer->id], number);
      };
      if (event.node != nullptr) {
        event_of_node[event.node->id] = number;
        std::ranges::for_each(event.node->inputs, uses);
      } else {
        uses(event.output->value);
      }
      const int sequence = events_[number].sequence = event.provenance().sequence;
      if (sequence == 0) continue;
      const auto [last, first] = last_of_sequence.try_emplace(sequence, number);
      if (!first) add_edge(std::exchange(last->second, number), number);
    }
    number_tree();
  }

  // Whether `from` is `to` or comes before it. False too if finding out takes more than `steps`.
  bool leads(size_t from, size_t to, int64_t steps = std::numeric_limits<int64_t>::max()) {
    ++search_;
    const Entry& goal = events_[to];
    queue_.assign(1, from);
    for (size_t next = 0; next < queue_.size(); ++next) {
      const Entry& entry = events_[queue_[next]];
      if (entry.place <= goal.place && goal.place < entry.place + entry.descendants) return true;
      if (entry.sequence != 0 && entry.sequence == goal.sequence) return true;
      if (entry.depth >= goal.depth) continue;
      for (const size_t successor : entry.successors) {
        if (successor > to) break;
        if (--steps < 0) return false;
        if (std::exchange(events_[successor].seen, search_) != search_) queue_.push_back(successor);
      }
    }
    return false;
  }

 private:
  // The longest paths make a tree, in which ancestry takes one comparison. A search stops as soon
  // as it meets the goal's branch, and in a model's graph most side paths soon do.
  struct Entry {
    std::vector<size_t> successors;
    int sequence = 0;
    size_t depth = 0;
    size_t parent = 0;       // If the depth is not 0.
    size_t place = 0;        // In preorder.
    size_t descendants = 1;  // With itself.
    int64_t seen = 0;
  };

  void add_edge(size_t from, size_t to) {
    events_[from].successors.push_back(to);
    if (events_[from].depth < events_[to].depth) return;
    events_[to].depth = events_[from].depth + 1;
    events_[to].parent = from;
  }

  void number_tree() {
    for (const Entry& entry : std::views::reverse(events_)) {
      if (entry.depth > 0) events_[entry.parent].descendants += entry.descendants;
    }
    std::vector<size_t> free_below(events_.size());
    size_t free_on_top = 0;
    for (size_t number = 0; number < events_.size(); ++number) {
      Entry& entry = events_[number];
      size_t& free = entry.depth > 0 ? free_below[entry.parent] : free_on_top;
      entry.place = free;
      free += entry.descendants;
      free_below[number] = entry.place + 1;
    }
  }

  std::vector<Entry> events_;
  std::vector<size_t> queue_;
  int64_t search_ = 0;
};

std::string describe(const Node& node) {
  return cat(node.source->name(), " (", node.source->function_name(),
             node.origin.empty() ? "" : " at ", node.origin, ')');
}

std::string describe(const Touch& touch, const Event& event) {
  const std::string who =
      touch.node != nullptr ? describe(*touch.node)
                            : cat("output ", quote(touch.output->name),
                                  touch.output->origin.empty() ? "" : " at ", touch.output->origin);
  return touch.node == event.node ? who : cat(who, " within ", describe(*event.node));
}

// Whether `write`, which repeats nothing, has so many elements that it fills its box or its range
// of positions, and `other` lies within that.
bool covers(const ViewFootprint& write, const Area& other) {
  const Area& area = write.areas.front();
  if (write.areas.size() != 1 || !area.exact) return false;
  if (area.nonnegative.empty() && area.zero.empty() && other.zero.empty() &&
      area.position == other.position) {
    return true;
  }
  if (!write.shape.is_static()) return false;
  const auto fills_and_holds = [&](size_t first, size_t end) {
    int64_t left = write.shape.numel().value();
    for (size_t axis = first; axis < end; ++axis) {
      const auto [low, high] = area.box[axis];
      if (other.box[axis].low < low || other.box[axis].high > high || high < low) return false;
      left /= high - low + 1;
    }
    return left >= 1;
  };
  const size_t rank = area.index.size();
  return fills_and_holds(0, rank) || fills_and_holds(rank, rank + 1);
}

class Checker {
 public:
  Checker(const Graph& graph, const std::vector<Event>& events)
      : events_(events), order_(graph, events) {}

  void check(size_t event, const Touch& touch) {
    History& history = histories_[touch.root];
    const Sighting now = {event, &touch, nullptr};
    // What a write follows, it stands for from here on, and so does a read that follows many
    // writes.
    std::vector<size_t>& latest = touch.writes ? history.latest : history.latest_writes;
    const size_t before = latest.size();
    const size_t last = before > 0 ? latest.back() : 0;
    forget_followed(latest, event);
    if (!latest.empty()) compare_elements(history, now);
    if (touch.writes) {
      if (latest.empty()) history.latest_writes.clear();
      history.latest_writes.push_back(event);
    } else if (latest.size() < before) {
      latest.push_back(latest.size() + 1 == before ? last : event);
    }
    history.latest.push_back(event);
    history.unindexed.push_back(now);
  }

 private:
  static constexpr int64_t kQuickSteps = 64;

  struct Sighting {
    size_t event;
    const Touch* touch;
    const Area* area;
  };

  struct Indexed {
    BoxIndex boxes;
    std::vector<Sighting> sightings;
  };

  // Of one root.
  struct History {
    // Every access so far, and every write, is one of these events or leads to one.
    std::vector<size_t> latest, latest_writes;
    std::vector<Sighting> unindexed;
    Indexed reads, writes;
  };

  void forget_followed(std::vector<size_t>& latest, size_t event) {
    while (!latest.empty() && order_.leads(latest.back(), event, kQuickSteps)) latest.pop_back();
  }

  void compare_elements(History& history, const Sighting& now) {
    for (const Sighting& earlier : std::exchange(history.unindexed, {})) {
      Indexed& indexed = earlier.touch->writes ? history.writes : history.reads;
      for (const Area& area : earlier.touch->areas()) {
        indexed.boxes.add(area.box);
        indexed.sightings.push_back({earlier.event, earlier.touch, &area});
      }
    }
    for (const Area& area : now.touch->areas()) {
      compare_with(history.writes, {now.event, now.touch, &area});
      if (now.touch->writes) compare_with(history.reads, {now.event, now.touch, &area});
    }
  }

  void compare_with(Indexed& indexed, const Sighting& now) {
    // Whatever would conflict with one of these conflicts with the present write too.
    std::vector<size_t> superseded;
    const Sighting* earlier = nullptr;
    const bool ambiguous = indexed.boxes.any_meeting(now.area->box, [&](size_t number) {
      earlier = &indexed.sightings[number];
      if (!order_.leads(earlier->event, now.event, kQuickSteps)) {
        if (!may_share(*earlier->area, *now.area)) return false;
        if (!order_.leads(earlier->event, now.event)) return true;
      }
      if (now.touch->writes && covers(now.touch->footprint(), *earlier->area))
        superseded.push_back(number);
      return false;
    });
    if (ambiguous) refuse(*earlier, now);
    for (const size_t number : superseded) indexed.boxes.remove(number);
  }

  [[noreturn]] void refuse(const Sighting& first, const Sighting& second) const {
    const Value& root = *first.touch->root;
    const auto verb = [](const Sighting& one) { return one.touch->writes ? " writes" : " reads"; };
    fail(ErrorKind::kValue, "Inplacing ambiguity detected. ",
         describe(*first.touch, events_[first.event]), verb(first), " elements of ",
         root.name.empty() ? cat("a tensor (", root.type, ')') : quote(root.name), " that ",
         describe(*second.touch, events_[second.event]), verb(second),
         ", and only the order written says which comes first. Give the second a result of the "
         "first, or put both in one in_sequence block");
  }

  const std::vector<Event>& events_;
  Order order_;
  std::unordered_map<const Value*, History> histories_;
};

}  // namespace

void check_strict_aliasing(const Graph& graph) {
  visit_events(graph, [&](const Graph& part, const std::vector<Event>& events) {
    Checker checker(part, events);
    for (size_t number = 0; number < events.size(); ++number) {
      // A body returns when all its ops are done, which is an order of its own.
      const Output* output = events[number].output;
      if (&part != &graph && output != nullptr && output->position == part.nodes().size()) break;
      for (const Touch& touch : events[number].touches) checker.check(number, touch);
    }
  });
}

}  // namespace plait

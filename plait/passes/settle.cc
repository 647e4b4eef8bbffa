// Finding the cheapest cut among several memories is NP-hard. This starts from the order of
// preference, and tries moving groups of nodes to a memory that they border on: each connected
// stretch whole, and then groups grown from each node on a border, best neighbour first.
//
// A node is never counted as faster than on the device that is preferred for it. So only transfers
// make one move, however the devices' figures compare.
#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>
#include <utility>

#include "plait/graph/accesses.h"
#include "plait/graph/op.h"
#include "plait/graph/tiling.h"
#include "plait/passes/offers.h"

namespace plait::passes {
namespace {

// These keep the search near-linear.
constexpr int kMostRounds = 4;
constexpr size_t kPatience = 32;        // Moves beyond the best so far.
constexpr size_t kMostNeighbours = 32;  // A value that more nodes touch draws none of them along.

// In seconds. It breaks a tie in favour of the order of preference.
constexpr double kReluctance = 1e-10;
constexpr double kImpossible = std::numeric_limits<double>::infinity();

double estimate(const Dim& dim) { return std::fmin(dim.estimate(), 0x1p50); }

double count_operations(const Node& node) {
  constexpr double kOfExpensive = 16;
  const Shape extents = node.op->domain(node).extents;
  double each = node.op->cost() == Cost::kExpensive ? kOfExpensive : 1;
  if (node.op->tiling_rule() != nullptr) {
    const std::optional<Tiling> tiling = node.op->tiling_rule()(node);
    if (const auto* product = tiling ? std::get_if<Contraction>(&tiling->form) : nullptr)
      return 2 * estimate(extents.numel()) * estimate(extents_of_variables(product->depth).numel());
    // Attention takes two products over its keys.
    const Shape& keys = node.inputs.at(1)->shape();
    if (tiling) return 4 * estimate(extents.numel()) * estimate(keys[keys.rank() - 2]);
  }
  if (node.op->element_rule() && node.op->cost() == Cost::kReduction) {
    for (const Access& access : accesses_of(node, index_over(extents, "i"))) {
      double turns = access.share;
      for (const Dim& loop : access.loops) turns *= estimate(extent_of_variable(loop));
      each = std::max(each, turns);
    }
  }
  return each * estimate(extents.numel());
}

// What any device must do for a node. One that fuses has neither a launch nor traffic of its own.
struct Work {
  explicit Work(const Node& node) {
    const bool has_kernel = node.op->cost() == Cost::kReduction || node.op->ends_kernel() ||
                            node.op->decomposition() || node.op->loops_rule();
    if (node.op->cost() == Cost::kFree && !has_kernel) return;
    operations = count_operations(node);
    if (!has_kernel) return;
    launches = 1;
    // A write touches only its own elements.
    for (const Value* value : std::span(node.inputs).subspan(node.op->is_overwriting() ? 1 : 0))
      bytes += estimate(value->type.nbytes());
    if (!node.op->is_overwriting()) bytes += estimate(node.output()->type.nbytes());
  }

  double seconds(const Costs& costs) const {
    return launches * costs.launch_seconds +
           std::max(operations / costs.operations_per_second, bytes / costs.bytes_per_second);
  }

  double operations = 0, bytes = 0, launches = 0;
};

class Settler {
 public:
  Settler(Graph& graph, Targets targets, bool with_ports)
      : graph_(graph),
        targets_(targets),
        memory_count_(static_cast<int>(targets.size()) + 1),
        offers_(targets),
        places_(graph.nodes().size()),
        links_(graph.values().size()) {
    for (const Value& value : graph.values()) {
      links_[value.id].bytes = estimate(value.type.nbytes());
      links_[value.id].touches.resize(memory_count_);
    }
    for (const Node& node : graph.nodes()) add_node(node, with_ports || !node.placement.settled);
    add_ports(with_ports);
  }

  void run() {
    bool has_gained = true;
    for (int round = 0; round < kMostRounds && has_gained; ++round) {
      has_gained = false;
      for (int memory = 0; memory < memory_count_; ++memory) {
        has_gained |= move_stretches(memory);
        for (const Node& node : graph_.nodes()) {
          if (may_move(node.id, memory) && borders_on(node.id, memory))
            has_gained |= grow(node.id, memory);
        }
      }
    }
    for (const Node& node : graph_.nodes()) settle(node);
  }

 private:
  struct Place {
    int memory = kHost;
    std::vector<double> delays;  // By memory, against the preferred one. Empty if it must stay.
    std::vector<int> links;
  };

  // A value, which is moved once to each memory that touches it.
  struct Link {
    double bytes = 0;
    std::vector<int> nodes;
    std::vector<int> touches;  // By memory.
  };

  // A node, and the memory that it has left.
  using Moves = std::vector<std::pair<int, int>>;

  const Costs& costs_of(int device) const { return targets_[device].device->info().costs; }

  void add_node(const Node& node, bool is_open) {
    Place& place = places_[node.id];
    place.memory = memory_of(targets_, node.placement.device);
    for (const Value* value : node.inputs) {
      if (!value->is_constant()) join(node.id, *value);
    }
    for (const Value* value : node.outputs) join(node.id, *value);
    if (!is_open || pinned_target(node, targets_) || node.op->control() != Control::kNone) return;
    const Work work(node);
    const int first = offers_.place(node).device;
    const int preferred = first >= 0 ? first : node.placement.device;
    for (int memory = 0; memory < memory_count_; ++memory) {
      const int device = offers_.place_in(node, memory).device;
      const double delay = device < 0
                               ? kImpossible
                               : work.seconds(costs_of(device)) - work.seconds(costs_of(preferred));
      place.delays.push_back(device == preferred ? 0 : std::max(delay, 0.0) + kReluctance);
    }
    if (place.delays[place.memory] == kImpossible) place.delays.clear();
  }

  void join(int node, const Value& value) {
    Link& link = links_[value.id];
    if (!link.nodes.empty() && link.nodes.back() == node) return;
    link.nodes.push_back(node);
    ++link.touches[places_[node].memory];
    places_[node].links.push_back(value.id);
  }

  // What is written has its home where that happens, and so has a variable where it is read.
  void add_ports(bool with_ports) {
    const int first = memory_of(targets_, 0);
    std::vector<bool> is_written(links_.size());
    for (const Output& output : graph_.outputs()) {
      if (output.target == nullptr) {
        if (with_ports) ++links_[output.value->id].touches[first];
        continue;
      }
      is_written[output.target->id] = true;
      const Node* writer = output.value->producer;
      if (writer != nullptr &&
          std::ranges::count(places_[writer->id].links, output.target->id) == 0)
        join(writer->id, *output.target);
    }
    for (const Value* input : graph_.inputs()) {
      if (with_ports && !is_written[input->id]) ++links_[input->id].touches[first];
    }
  }

  // Every transfer is to or from the host.
  double seconds_of(const Link& link) const {
    double seconds = 0;
    int memories = 0;
    for (int memory = 0; memory < memory_count_; ++memory) {
      if (link.touches[memory] == 0) continue;
      ++memories;
      if (memory == kHost) continue;
      const Costs& costs = costs_of(memory - 1);
      seconds += costs.transfer_seconds + link.bytes / costs.transfer_bytes_per_second;
    }
    return memories > 1 ? seconds : 0;
  }

  // Gives the time saved.
  double move(int node, int memory) {
    Place& place = places_[node];
    double saved = place.delays[place.memory] - place.delays[memory];
    for (const int id : place.links) {
      Link& link = links_[id];
      const double before = seconds_of(link);
      --link.touches[place.memory];
      ++link.touches[memory];
      saved += before - seconds_of(link);
    }
    place.memory = memory;
    return saved;
  }

  double gain_of(int node, int memory) {
    const int present = places_[node].memory;
    const double saved = move(node, memory);
    move(node, present);
    return saved;
  }

  void undo(Moves& moves, size_t kept) {
    for (; moves.size() > kept; moves.pop_back()) move(moves.back().first, moves.back().second);
  }

  bool may_move(int node, int memory) const {
    const Place& place = places_[node];
    return place.memory != memory && !place.delays.empty() && place.delays[memory] != kImpossible;
  }

  bool borders_on(int node, int memory) const {
    return std::ranges::any_of(places_[node].links,
                               [&](int link) { return links_[link].touches[memory] > 0; });
  }

  bool move_stretches(int memory) {
    bool has_gained = false;
    std::vector<bool> is_tried(places_.size()), is_followed(links_.size());
    for (int seed = 0; std::cmp_less(seed, places_.size()); ++seed) {
      Moves moves;
      double saved = 0;
      for (std::vector<int> open = {seed}; !open.empty();) {
        const int node = open.back();
        open.pop_back();
        if (is_tried[node] || !may_move(node, memory)) continue;
        is_tried[node] = true;
        moves.emplace_back(node, places_[node].memory);
        saved += move(node, memory);
        for (const int link : places_[node].links) {
          if (is_followed[link]) continue;
          is_followed[link] = true;
          open.insert(open.end(), links_[link].nodes.begin(), links_[link].nodes.end());
        }
      }
      const bool gains = saved > kReluctance / 2;
      if (!gains) undo(moves, 0);
      has_gained |= gains;
    }
    return has_gained;
  }

  bool grow(int seed, int memory) {
    std::priority_queue<std::pair<double, int>> frontier;
    frontier.emplace(gain_of(seed, memory), seed);
    Moves moves;
    double saved = 0, most = 0;
    size_t kept = 0;
    while (!frontier.empty() && moves.size() < kept + kPatience) {
      const int node = frontier.top().second;
      frontier.pop();
      if (!may_move(node, memory)) continue;
      moves.emplace_back(node, places_[node].memory);
      saved += move(node, memory);
      if (saved > most + kReluctance / 2) {
        most = saved;
        kept = moves.size();
      }
      for (const int link : places_[node].links) {
        if (links_[link].nodes.size() > kMostNeighbours) continue;
        for (const int other : links_[link].nodes) {
          if (may_move(other, memory)) frontier.emplace(gain_of(other, memory), other);
        }
      }
    }
    undo(moves, kept);
    return kept > 0;
  }

  void settle(const Node& node) {
    const Place& place = places_[node.id];
    Placement placement = node.placement;
    if (place.memory != memory_of(targets_, placement.device)) {
      const bool is_preferred = place.delays[place.memory] == 0;
      placement = is_preferred ? offers_.place(node) : Placement();
      if (placement.device < 0) placement = offers_.place_in(node, place.memory);
      if (!is_preferred) placement.why = "that saves more in transfers than it costs";
    }
    placement.settled = true;
    graph_.set_placement(node, std::move(placement));
  }

  Graph& graph_;
  Targets targets_;
  int memory_count_;
  Offers offers_;
  std::vector<Place> places_;  // By node.
  std::vector<Link> links_;    // By value.
};

}  // namespace

void settle_nodes(Graph& graph, Targets targets, bool with_ports) {
  if (have_one_memory(targets)) return;
  const int first = memory_of(targets, 0);
  const auto is_in_first = [&](const Node& node) {
    return memory_of(targets, node.placement.device) == first;
  };
  if (!std::ranges::all_of(graph.nodes(), is_in_first)) Settler(graph, targets, with_ports).run();
}

}  // namespace plait::passes

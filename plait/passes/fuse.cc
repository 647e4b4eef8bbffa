// Walks the graph backwards, knowing for each value which kernels ask for which of its elements,
// and inside which loops. A node joins its user's kernel if that would compute each of its elements
// about once. There are no patterns: all comes from the ops' element rules.
#include "plait/passes/fuse.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "plait/graph/accesses.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"
#include "plait/passes/fuse_demands.h"
#include "plait/passes/fuse_tiles.h"

namespace plait::passes {
namespace fusion {
namespace {

// These bound the size of a kernel's code.
constexpr int kMostAccesses = 512;
constexpr int kMostSegmentLoops = 8;
constexpr int kMostIndexWeight = 128;
constexpr size_t kMostFreeDemands = 32;
constexpr size_t kMostCheapDemands = 4;

// If a value is stored on one side of a cast to a packed dtype, that should be the packed side.
Cost cost_of(const Node& node) {
  const bool packs = node.op->scalar_op() == loops::ScalarOp::kCast &&
                     node.output()->dtype().is_packed() &&
                     node.output()->dtype().bits() < node.inputs.front()->dtype().bits();
  return packs ? Cost::kCheap : node.op->cost();
}

class Fuser {
 public:
  Fuser(const Graph& graph, Targets targets, int depth)
      : graph_(graph),
        targets_(targets),
        versions_(graph),
        most_depth_(depth),
        demands_(graph.values().size()),
        stored_(graph.values().size()),
        lineages_(trace_lineages(graph)),
        logic_(find_logic(graph)),
        library_(grow_library_groups(graph, targets, versions_)) {
    for (const Node& node : graph.nodes()) {
      if (node.op->is_measuring()) store(node.output(), "the host reads it");
    }
    for (const Output& output : graph.outputs()) store(output.value, "it is an output");
  }

  std::vector<Group> run() {
    std::vector<Group*> library_at(graph_.nodes().size());
    for (Group& group : library_) library_at[group.nodes.back()->id] = &group;
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      if (Group* group = library_at[node.id]) {
        add_library_kernel(std::move(*group));
      } else if (node.op->control() != Control::kNone) {
        add_whole(node, "control flow reads it");
      } else if (node.op->loops_rule()) {
        add_whole(node, "a user's loop reads it");
      } else {
        visit(node);
      }
      for (const Value* result : node.outputs) demands_[result->id] = {};
    }
    std::vector<Group> groups;
    for (Kernel& kernel : std::views::reverse(kernels_)) groups.push_back(finish(kernel));
    return groups;
  }

 private:
  void store(const Value* value, std::string reason) {
    if (stored_[value->id].empty()) stored_[value->id] = std::move(reason);
  }

  void add_library_kernel(Group group) {
    for (const Node* node : group.nodes) {
      for (const Value* input : node->inputs) {
        if (std::ranges::count(group.nodes, input->producer) == 0)
          store(input, "a library reads it");
      }
    }
    group.reason = "a library computes it";
    kernels_.emplace_back().group = std::move(group);
  }

  // For a node that nothing joins.
  void add_whole(const Node& node, const char* reason) {
    for (const Value* input : node.inputs) store(input, reason);
    Group& group = kernels_.emplace_back().group;
    group.nodes = {&node};
    if (!node.op->loops_rule()) return;
    group.device = node.placement.device;
    group.claim.kind = Claim::Kind::kGenerated;
    group.reason = "a user's loop writes it";
  }

  void visit(const Node& node) {
    // The results of a procedure are stored together.
    for (const Value* other : node.outputs | std::views::drop(1)) {
      if (!stored_[other->id].empty() || !demands_[other->id].empty())
        store(node.output(), "its op stores its elements itself");
    }
    const std::vector<Demand> demands = std::move(demands_[node.output()->id]);
    std::string reason = std::move(stored_[node.output()->id]);
    if (reason.empty() && demands.empty()) return;  // Libraries took it, or nothing reads it.
    if (reason.empty()) reason = try_fusing(node, demands);
    if (reason.empty()) return;
    if (node.is("Blank")) return;
    if (node.op->is_keeping_bytes()) return store(node.inputs.front(), std::move(reason));

    Kernel& kernel = kernels_.emplace_back();
    kernel.group.device = node.placement.device;
    kernel.group.claim.kind = Claim::Kind::kGenerated;
    kernel.group.reason = std::move(reason);
    kernel.position = node.id;
    const Domain domain = node.op->domain(node);
    kernel.variables = index_over(domain.extents, "i");
    kernel.scatters = node.op->is_overwriting() && !domain.ordered_axes.empty();
    kernel.is_by_element =
        targets_[kernel.group.device].device->info().processor.gpu &&
        (kernel.scatters || (node.op->is_procedure() && !node.op->is_overwriting()));
    if (node.op->is_overwriting()) store(node.inputs.front(), "a write changes it");
    // Only loops that are parallel, and have none within them, can be put in another order.
    if (node.op->cost() == Cost::kReduction || !domain.ordered_axes.empty() ||
        (node.op->is_procedure() && !node.op->is_overwriting()))
      kernel.row_axes = axes_used(kernel, kernel.variables);
    join(node, {kernels_.size() - 1, kernel.variables, {}});
  }

  // Has the node join the kernels that demand it, or says why it cannot.
  std::string try_fusing(const Node& node, const std::vector<Demand>& demands) {
    std::string reason = check_limits(node, demands);
    if (reason.empty()) reason = check_tiles(node, demands, kernels_, lineages_);
    if (!reason.empty()) return reason;
    const auto is_hook = [](const Demand& demand) { return demand.hook >= 0; };
    const auto is_elsewhere = [&](const Demand& demand) {
      return demand.kernel != demands.front().kernel;
    };
    if (node.placement.tiled || (demands.size() == 1 && is_hook(demands.front()))) {
      join(node, demands.front());
      return "";
    }
    if (demands.size() > 1 &&
        (is_worth_repeating(node, demands) ||
         spreads_a_mask(node, demands, kernels_, lineages_[node.output()->id]))) {
      for (const Demand& demand : demands) {
        if (is_hook(demand)) continue;
        reason = check_count(node, demand, kernels_[demand.kernel].row_axes);
        if (!reason.empty()) return reason;
      }
    } else if (cost_of(node) != Cost::kFree && !is_free_as_logic(node, demands)) {
      if (std::ranges::any_of(demands, is_elsewhere)) return "several kernels use it";
      if (demands.size() > (cost_of(node) == Cost::kCheap ? kMostCheapDemands : 1)) {
        if (try_staging(node, demands)) return "";
        // Two passes over a row that cannot be staged still beat a trip through memory.
        const bool twice_a_row = demands.size() == 2 && node.op->cost() == Cost::kExpensive &&
                                 is_per_row(demands[0]) != is_per_row(demands[1]);
        if (!twice_a_row) return "its user reads it at several indices";
      }
      reason = check_repetition(node, demands);
      if (!reason.empty()) return reason;
    } else if (std::ranges::any_of(
                   demands, [&](const Demand& demand) { return divides_often(node, demand); })) {
      return "its user would divide to find each element, many times";
    }
    for (const Demand& demand : demands) join(node, demand);
    return "";
  }

  bool is_free_as_logic(const Node& node, const std::vector<Demand>& demands) const {
    const auto slices = [&](const Demand& one) { return is_for_bits(one, kernels_[one.kernel]); };
    return logic_[node.output()->id] && std::ranges::all_of(demands, slices);
  }

  // A row for each entry of a sparse structure is far larger than what it is made from or reduced
  // to, so each of a few users computes it afresh.
  bool is_worth_repeating(const Node& node, const std::vector<Demand>& demands) const {
    const Cost cost = node.op->cost();
    return (cost == Cost::kCheap ||
            (cost == Cost::kExpensive && lineages_[node.output()->id].spread)) &&
           node.output()->shape().rank() > 1 && demands.size() <= kMostCheapDemands &&
           std::ranges::any_of(demands, [&](const Demand& demand) {
             return is_per_entry(kernels_[demand.kernel], demand);
           });
  }

  // A view is not free if its index map divides by what changes in a reduction's loop, as when a
  // product reads the windows of a convolution. Copying it once beats that many times over.
  bool divides_often(const Node& node, const Demand& demand) const {
    constexpr double kOften = 8;
    const Kernel& kernel = kernels_[demand.kernel];
    if (demand.loops.empty() || demand.hook >= 0 ||
        !exceeds(count_evaluations(kernel, demand, kernel.row_axes) / kOften, node))
      return false;
    const auto divides = [&](const auto& atom) {
      return atom->kind == Atom::Kind::kDivide && mentions({atom->left}, demand.loops.back());
    };
    return std::ranges::any_of(accesses_of(node, demand.index), [&](const Access& access) {
      return std::ranges::any_of(access.index,
                                 [&](const Dim& dim) { return dim.any_atom(divides); });
    });
  }

  // Any number of layers may share a mask.
  bool are_too_many(const std::vector<Demand>& demands) const {
    const auto counts = [&](const Demand& demand) { return !is_for_mask(demand, kernels_); };
    return demands.size() > kMostFreeDemands &&
           std::cmp_greater(std::ranges::count_if(demands, counts), kMostFreeDemands);
  }

  // What only spreads its operands is computed where it is used, so that less is transferred.
  bool may_follow(const Node& node, int device) const {
    return node.op->cost() == Cost::kFree && (node.inputs.empty() || node.op->is_repeating()) &&
           node.device.empty() &&
           memory_of(targets_, device) != memory_of(targets_, node.placement.device) &&
           targets_[device]
                   .device->claim(*extract_region(std::array{&node}, KeepConstants::kAll).graph)
                   .kind != Claim::Kind::kNone;
  }

  std::string check_limits(const Node& node, const std::vector<Demand>& demands) const {
    if (node.op->ends_kernel()) return "its op stores its elements itself";
    if (are_too_many(demands)) return "it is read in too many places";
    for (const Demand& demand : demands) {
      const Kernel& kernel = kernels_[demand.kernel];
      if (kernel.group.device != node.placement.device && !may_follow(node, kernel.group.device))
        return "another device uses it";
      if (kernel.is_by_element && node.op->cost() == Cost::kReduction)
        return "many threads would each compute it";
      // A view that repeats is left to its operand, which is smaller.
      if (const int deadline = versions_.deadline(node);
          kernel.position > deadline && !node.op->is_repeating())
        return describe(graph_.nodes()[deadline]) +
               " overwrites what it reads before its user runs";
      const auto too_long = [](const Dim& dim) { return dim.weight() > kMostIndexWeight; };
      if (demand.depth > most_depth_ || kernel.accesses > kMostAccesses ||
          (lineages_[node.output()->id].follows_reduction &&
           kernel.segment_loops >= kMostSegmentLoops) ||
          std::ranges::any_of(demand.index, too_long)) {
        return "its user's kernel is large enough";
      }
    }
    return "";
  }

  std::string check_repetition(const Node& node, const std::vector<Demand>& demands) {
    Kernel& kernel = kernels_[demands.front().kernel];
    std::optional<Ints> row_axes = kernel.row_axes;
    for (const Demand& demand : demands) {
      const Ints axes = axes_used(kernel, demand.index);
      const size_t all_axes = axes_used(kernel, kernel.variables).size();
      const bool reduces = node.op->cost() == Cost::kReduction;
      // A single row is a single task, so the rest of the kernel would lose its threads.
      const bool fixes_rows =
          is_per_row(demand) && (!axes.empty() || all_axes <= 1) &&
          (reduces || (lineages_[node.output()->id].follows_reduction && axes.size() < all_axes));
      if (!row_axes && fixes_rows) row_axes = axes;
      if (reduces && (!is_per_row(demand) || row_axes != axes))
        return "it reduces, and not along its user's rows";
      if (std::string reason = check_count(node, demand, row_axes); !reason.empty()) return reason;
    }
    kernel.row_axes = std::move(row_axes);
    return "";
  }

  std::string check_count(const Node& node, const Demand& demand,
                          const std::optional<Ints>& row_axes) const {
    const Kernel& kernel = kernels_[demand.kernel];
    const bool cheap = cost_of(node) == Cost::kCheap;
    if (is_picked_unknown_times(kernel, demand)) {
      // Light work costs a gather little however often it is done, whereas storing it could cost a
      // sample without limit.
      const bool combined = is_per_entry(kernel, demand) || !demand.loops.empty();
      const bool named = !node.output()->shape().is_static();
      if (combined ? lineages_[node.output()->id].heavy : named && !cheap)
        return "a gather might compute each element many times";
      if (named) return "";
    }
    double evaluations = count_evaluations(kernel, demand, row_axes);
    // The lanes along a row share what its segment's entries have for all of it.
    if (cheap && demand.in_segment && kernel.variables.rank() > 1 &&
        !kernel.variables.back().is_static() && !mentions(demand.index, kernel.variables.back()))
      evaluations /= std::max(extent_of(kernel.variables.back()), 1.0);
    return exceeds(evaluations, node) ? "its user would compute each element many times" : "";
  }

  // A value that several passes over a row need is computed once for the row, into scratch.
  bool try_staging(const Node& node, const std::vector<Demand>& demands) {
    Kernel& kernel = kernels_[demands.front().kernel];
    // Rows that are not contiguous are better walked several at a time, which scratch would
    // prevent.
    const Ints all_axes = axes_used(kernel, kernel.variables);
    if (node.op->cost() == Cost::kReduction || !kernel.row_axes ||
        !std::equal(kernel.row_axes->begin(), kernel.row_axes->end(), all_axes.begin())) {
      return false;
    }
    const Shape& shape = node.output()->shape();
    const Index& first = demands.front().index;
    int row_rank = 0;
    const auto picks_row = [&](const Demand& demand) {
      const Index axis = {demand.index[row_rank]};
      const auto is_row_axis = [&](int64_t used) { return kernel.row_axes->contains(used); };
      return axis[0] == first[row_rank] && is_per_row({0, axis, demand.loops, demand.pinned}) &&
             std::ranges::all_of(axes_used(kernel, axis), is_row_axis);
    };
    while (row_rank < shape.rank() && std::ranges::all_of(demands, picks_row)) ++row_rank;
    const Index row = first.slice(0, row_rank);
    const Index along =
        index_over(shape.slice(row_rank, shape.rank()), cat("staged", node.id, '_'));
    Demand whole{demands.front().kernel,
                 row.append(along),
                 {},
                 false,
                 1,
                 std::ranges::max(demands, {}, &Demand::depth).depth};
    std::ranges::copy_if(along, std::back_inserter(whole.loops),
                         [](const Dim& variable) { return !variable.is_static(); });
    const auto reads_whole_row = [&](const Demand& demand) {
      return !demand.pinned &&
             2 * count_evaluations(kernel, demand, kernel.row_axes) >= shape.numel().estimate();
    };
    if (whole.loops.empty() || axes_used(kernel, row) != *kernel.row_axes ||
        !std::ranges::any_of(demands, reads_whole_row) ||
        std::ranges::any_of(demands, &Demand::pinned) ||
        exceeds(count_evaluations(kernel, whole, kernel.row_axes), node)) {
      return false;
    }
    kernel.staged.emplace_back(&node, row_rank);
    join(node, whole);
    return true;
  }

  // Adds the node to the demand's kernel, and passes the demand on to its operands.
  void join(const Node& node, const Demand& demand) {
    Kernel& kernel = kernels_[demand.kernel];
    if (kernel.group.nodes.empty() || kernel.group.nodes.back() != &node)
      kernel.group.nodes.push_back(&node);
    if (node.placement.tiled) {
      kernel.group.anchor = &node;
      kernel.anchor_depth = demand.depth;
    }

    for (Access& access : accesses_of(node, demand.index)) {
      const Value* operand = node.inputs[access.operand];

      ++kernel.accesses;
      const bool in_segment = access.share != 1;
      if (in_segment) ++kernel.segment_loops;
      if (node.placement.tiled) std::ranges::copy(access.loops, std::back_inserter(kernel.terms));
      if (operand->producer == nullptr) continue;
      const double share = in_segment ? share_of_segments(kernel, demand, access) : 1;
      Demand next{demand.kernel,
                  std::move(access.index),
                  demand.loops,
                  demand.pinned || access.pinned,
                  demand.share * share,
                  demand.depth + 1,
                  access.pinned ? ++guards_ : demand.guard,
                  demand.in_segment || in_segment,
                  node.placement.tiled ? static_cast<int>(access.operand) : demand.hook};
      hoist(demand, next.loops);
      next.loops.insert(next.loops.end(), access.loops.begin(), access.loops.end());
      hoist(next, next.loops);
      if (access.conditional) {
        next.share *= std::min(1.0, operand->shape().numel().estimate() /
                                        std::max(node.output()->shape().numel().estimate(), 1.0));
      }
      std::vector<Demand>& demands = demands_[operand->id];
      const auto same = [&](const Demand& other) {
        return other.kernel == next.kernel && other.guard == next.guard &&
               other.hook == next.hook && other.index == next.index;
      };
      if (!are_too_many(demands) && std::ranges::none_of(demands, same))
        demands.push_back(std::move(next));
    }
  }

  Group finish(Kernel& kernel) const {
    Group& group = kernel.group;
    if (group.claim.kind != Claim::Kind::kGenerated) return std::move(group);
    std::ranges::reverse(group.nodes);
    for (const Node* node : group.nodes) {
      if (node->op->tiling_rule() == nullptr) continue;
      const Region alone = extract_region(std::array{node}, KeepConstants::kAll);
      const Claim claim = targets_[group.device].device->claim(*alone.graph);
      group.claim.choice = claim.kind == Claim::Kind::kLibrary
                               ? "a library would need the quantised weights as floats"
                               : claim.choice;
    }
    group.nest.order = loop_order(kernel, kernel.row_axes);
    for (const auto& [node, row_rank] : kernel.staged) {
      group.nest
          .staged[static_cast<int>(std::ranges::find(group.nodes, node) - group.nodes.begin())] =
          row_rank;
    }
    return std::move(group);
  }

  const Graph& graph_;
  Targets targets_;
  Versions versions_;
  int most_depth_;
  int guards_ = 0;
  // By value.
  std::vector<std::vector<Demand>> demands_;
  std::vector<std::string> stored_;  // Why it must be stored, if it must.
  std::vector<Lineage> lineages_;
  std::vector<bool> logic_;
  std::vector<Group> library_;
  std::vector<Kernel> kernels_;  // The last to run comes first.
};

}  // namespace
}  // namespace fusion

std::vector<Group> fuse(const Graph& graph, Targets targets, int depth) {
  return fusion::Fuser(graph, targets, depth).run();
}

}  // namespace plait::passes

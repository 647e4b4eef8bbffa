// Adds the nodes in the order written, except that one which overwrites an operand waits while the
// operand has other readers. When only such nodes are left, the first goes ahead after a copy.
#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "plait/graph/data_sizes.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/updates.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace {

class Orderer {
 public:
  explicit Orderer(const Graph& graph)
      : graph_(graph),
        versions_(graph),
        rewriter_(graph),
        values_(graph.values().size()),
        nodes_(graph.nodes().size()) {
    for (const Output& output : graph.outputs()) {
      for (const Value* value = output.value; output.target != nullptr && value != nullptr;
           value = previous_version(value))
        values_[value->id].in_target = true;
      if (output.target == nullptr) values_[output.value->id].output = &output;
    }
    for (const Value& value : graph.values())
      values_[versions_.owner(&value)->id].views.push_back(&value);
    const std::vector<std::vector<const Node*>> finders = finders_needed(graph);
    for (size_t id = 0; id < finders.size(); ++id) {
      for (const Node* finder : finders[id]) add_edge(finder->id, static_cast<int>(id));
    }
    std::unordered_map<int, int> last_of_sequence;
    int last_speaker = -1;
    for (const Node& node : graph.nodes()) {
      if (node.speaks && last_speaker >= 0) add_edge(last_speaker, node.id);
      if (node.speaks) last_speaker = node.id;
      for (const Value* input : node.inputs) {
        if (input->producer != nullptr) add_edge(input->producer->id, node.id);
      }
      if (versions_.is_folded_view(node)) continue;
      for (const Value* input : node.inputs) {
        values_[input->id].readers.push_back(&node);
        count_read(input, 1);
      }
      if (node.sequence == 0) continue;
      const auto [last, first] = last_of_sequence.emplace(node.sequence, node.id);
      if (!first) add_edge(std::exchange(last->second, node.id), node.id);
    }
  }

  GraphPtr run() {
    for (const Node& node : graph_.nodes()) {
      if (nodes_[node.id].missing == 0) offer(node);
    }
    while (!ready_.empty() || !waiting_.empty()) {
      const int id = ready_.empty() ? waiting_.extract(waiting_.begin()).value()
                                    : ready_.extract(ready_.begin()).value().second;
      add(graph_.nodes()[id]);
      nodes_[id].done = true;
      for (const int next : nodes_[id].successors) {
        if (--nodes_[next].missing == 0) offer(graph_.nodes()[next]);
      }
    }
    std::unordered_set<const Value*> taken;
    for (const Output& output : graph_.outputs()) {
      const Tensor value = rewriter_[output.value];
      const Value* first = value.value();
      while (output.target == nullptr && previous_version(first) != nullptr)
        first = previous_version(first);
      const bool alone =
          output.target != nullptr || (first->producer != nullptr && taken.insert(first).second);
      const OriginScope origin("a copy for an output");
      rewriter_.add_output(output, alone ? value : ops::clone(value));
    }
    return rewriter_.graph().shared_from_this();
  }

 private:
  struct ValueState {
    bool in_target = false;  // It is a version of a written input or variable.
    const Output* output = nullptr;
    std::vector<const Node*> readers;
    int reads_left = 0;
    // Of an owner.
    std::vector<const Value*> views;  // Itself too.
    int view_reads_left = 0;
    std::vector<int> waiters;
  };

  struct NodeState {
    std::vector<int> successors;
    int missing = 0;
    bool done = false;
  };

  void add_edge(int from, int to) {
    nodes_[from].successors.push_back(to);
    ++nodes_[to].missing;
  }

  ValueState& owner_state(const Value* value) { return values_[versions_.owner(value)->id]; }

  void count_read(const Value* value, int change) {
    values_[value->id].reads_left += change;
    owner_state(value).view_reads_left += change;
  }

  // Whether the base's memory belongs to someone else.
  bool must_copy(const Tie& tie) const {
    const Value* holder = holder_of(tie.base);
    return !values_[tie.result->id].in_target &&
           (holder->producer == nullptr || values_[holder->id].in_target);
  }

  // A base of the node that another node has yet to read, or null.
  const Value* find_busy_base(const Node& node) {
    for (const Tie& tie : ties_of(node)) {
      const auto own =
          std::ranges::count(node.inputs, versions_.owner(tie.base),
                             [&](const Value* input) { return versions_.owner(input); });
      if (!must_copy(tie) && owner_state(tie.base).view_reads_left > own) return tie.base;
    }
    return nullptr;
  }

  void offer(const Node& node) {
    if (const Value* busy = find_busy_base(node)) {
      waiting_.insert(node.id);
      owner_state(busy).waiters.push_back(node.id);
      return;
    }
    // The views of a value must exist by the time that it is overwritten, to be copied.
    const bool urgent =
        versions_.is_folded_view(node) &&
        versions_.overwritten_at(versions_.owner(node.output())) != Versions::kNever;
    ready_.emplace(!urgent, node.id);
  }

  std::string describe_reader(const Value* value, const Node& writer) const {
    const ValueState& state = values_[value->id];
    const auto other = std::ranges::find_if(
        state.readers, [&](const Node* node) { return !nodes_[node->id].done && node != &writer; });
    if (state.reads_left > 0) return describe(other != state.readers.end() ? **other : writer);
    const Output& output = *state.output;
    return cat("output ", quote(output.name),
               output.origin.empty() ? "" : " (" + output.origin + ")");
  }

  // Gives the operand for a tie, once no one else needs the memory.
  Tensor take_over(const Node& node, const Tie& tie) {
    const Tensor base = rewriter_[tie.base];
    std::unordered_set<const Value*> copied;
    for (const Value* view : owner_state(tie.base).views) {
      if (values_[view->id].reads_left == 0 && values_[view->id].output == nullptr) continue;
      if (!values_[tie.result->id].in_target && !is_users_write(node)) return ops::clone(base);
      const std::string reason = cat(describe(node), " overwrites it, but ",
                                     describe_reader(view, node), " needs the old value");
      // A view that still waits for a size will be taken of the copy.
      while (view->producer != nullptr && !nodes_[view->producer->id].done)
        view = view->producer->inputs.front();
      if (!copied.insert(view).second) continue;
      rewriter_.map(view, snapshot(rewriter_[view], view->shape().numel() == 0 ? "" : reason));
    }
    return base;
  }

  void add(const Node& node) {
    const OriginScope origin(node);
    if (versions_.is_folded_view(node)) return rewriter_.copy(node);

    std::vector<Tensor> operands(node.inputs.size());
    const auto read_the_rest = [&](size_t first) {
      for (size_t i = first; i < operands.size(); ++i) {
        if (operands[i].defined()) continue;
        operands[i] = rewriter_[node.inputs[i]];
        count_read(node.inputs[i], -1);
      }
    };
    // A kernel may read what it overwrites, which is checked once its accesses are known. A loop
    // reads its other operands on every turn.
    if (node.op->is_overwriting()) read_the_rest(1);
    std::vector<Tie> ties = ties_of(node);
    std::ranges::stable_partition(ties, [&](const Tie& tie) { return must_copy(tie); });
    for (const Tie& tie : ties) {
      count_read(tie.base, -1);
      operands[tie.operand] =
          must_copy(tie) ? ops::clone(rewriter_[tie.base]) : take_over(node, tie);
    }
    read_the_rest(0);
    rewriter_.copy(node, operands);

    for (const Value* input : node.inputs) {
      for (const int waiter : std::exchange(owner_state(input).waiters, {})) {
        if (waiting_.erase(waiter) > 0) offer(graph_.nodes()[waiter]);
      }
    }
  }

  const Graph& graph_;
  Versions versions_;
  Rewriter rewriter_;
  std::vector<ValueState> values_;
  std::vector<NodeState> nodes_;
  std::set<std::pair<bool, int>> ready_;
  std::set<int> waiting_;
};

}  // namespace

GraphPtr order_writes(const Graph& graph) { return Orderer(graph).run(); }

}  // namespace plait::passes

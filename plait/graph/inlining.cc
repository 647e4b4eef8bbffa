#include "plait/graph/inlining.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

// For each output, whether a node after it may write what it shows.
std::vector<bool> written_afterwards(const Graph& graph) {
  std::vector<bool> answers(graph.outputs().size());
  std::unordered_set<const Value*> written;
  size_t position = graph.nodes().size();
  for (size_t i = answers.size(); i-- > 0;) {
    const Output& output = graph.outputs()[i];
    for (; position > output.position; --position) {
      const Node& node = graph.nodes()[position - 1];
      for (const size_t operand : node.written) {
        for (const Value* root : roots_of(*node.inputs[operand])) written.insert(root);
      }
    }
    answers[i] = std::ranges::any_of(roots_of(*output.value),
                                     [&](const Value* root) { return written.contains(root); });
  }
  return answers;
}

int returned_input(const Graph& body, size_t output);

// The argument that a result of control flow is, whichever way that goes, or null.
const Value* passed_through(const Value& result) {
  const Node& node = *result.producer;
  const auto position = static_cast<size_t>(result.id - node.outputs.front()->id);
  const std::vector<Body> bodies = bodies_of(node.attributes);
  const int input = returned_input(*bodies.back(), position);
  const Control control = node.op->control();
  const bool always =
      control == Control::kCall ||
      (control == Control::kConditional ? returned_input(*bodies.front(), position) == input
                                        : std::cmp_equal(input, position));
  return input >= 0 && always ? node.inputs[node.op->first_argument() + input] : nullptr;
}

// The position of the input that an output is, as that input is left at the end; or -1.
int returned_input(const Graph& body, size_t output) {
  size_t taken = body.outputs()[output].position;
  const Value* value = before_writes(body.outputs()[output].value);
  while (value->producer != nullptr) {
    if (value->producer->op->control() == Control::kNone || value->written) return -1;
    taken = value->producer->id + 1;
    value = passed_through(*value);
    if (value == nullptr) return -1;
    value = before_writes(value);
  }
  if (value->kind != Value::Kind::kInput) return -1;
  for (size_t i = taken; value->written && i < body.nodes().size(); ++i) {
    const Node& node = body.nodes()[i];
    for (const size_t operand : node.written) {
      if (std::ranges::count(roots_of(*node.inputs[operand]), value) > 0) return -1;
    }
  }
  return static_cast<int>(std::ranges::find(body.inputs(), value) - body.inputs().begin());
}

class Inliner {
 public:
  Inliner(const Graph& graph, const std::vector<Tensor>& sources, const Inlining& inlining)
      : graph_(graph), inlining_(inlining), mapped_(graph.values().size()) {
    PLAIT_CHECK(sources.size() == graph.inputs().size() + graph.variables().size());
    auto source = sources.begin();
    for (const Value* input : graph.inputs()) mapped_[input->id] = *source++;
    for (const Value* variable : graph.variables()) mapped_[variable->id] = *source++;
  }

  std::vector<Tensor> run() {
    const std::vector<bool> outdated = written_afterwards(graph_);
    std::vector<Tensor> results;
    size_t position = 0;
    for (const Output& output : graph_.outputs()) {
      for (; position < output.position; ++position) add(graph_.nodes()[position]);
      if (output.target != nullptr) {
        fail(ErrorKind::kValue, "`update` is for passes alone, so the graph ", quote(graph_.name()),
             " cannot be called; write with an in-place op");
      }
      const size_t i = results.size();
      const bool may_alias = i < inlining_.aliasing_results.size() && inlining_.aliasing_results[i];
      results.push_back(!outdated[i] && (may_alias || claim(output.value)) ? operand(output.value)
                                                                           : clone(output));
    }
    for (; position < graph_.nodes().size(); ++position) add(graph_.nodes()[position]);
    return results;
  }

 private:
  Tensor operand(const Value* value) {
    Tensor& mapped = mapped_[value->id];
    if (!mapped.defined()) mapped = Tensor(target_.add_constant(value->data, value->name));
    return mapped;
  }

  // Whether `value` is the whole of some memory that the graph made, and the first result to be so.
  bool claim(const Value* value) {
    const Value* whole = before_writes(value);
    return whole->producer != nullptr && whole->producer->op->effect() == Effect::kPure &&
           claimed_.insert(whole).second;
  }

  // Two calls of one graph are not ordered by a sequence within it, so each gets sequences anew.
  Provenance inherit(Provenance inner) {
    if (inner.origin.empty()) inner.origin = caller_.origin;
    if (inner.device.empty()) inner.device = caller_.device;
    if (caller_.sequence != 0) {
      inner.sequence = caller_.sequence;
    } else if (inner.sequence != 0) {
      int& fresh = sequences_[inner.sequence];
      if (fresh == 0) fresh = new_sequence();
      inner.sequence = fresh;
    }
    return inner;
  }

  Tensor clone(const Output& output) {
    const OriginScope origin(inherit(output));
    return record(op_named("Clone"), {operand(output.value)}).front();
  }

  void add(const Node& node) {
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const Value* input : node.inputs) operands.push_back(operand(input));
    const OriginScope origin(inherit(node));
    const Attributes attributes =
        inlining_.replacement ? node.attributes.substitute(inlining_.replacement) : node.attributes;
    const std::vector<Tensor> results = inlining_.add_node
                                            ? inlining_.add_node(*node.op, operands, attributes)
                                            : record(*node.op, operands, attributes);
    for (size_t i = 0; i < results.size(); ++i) {
      const Value* result = node.outputs[i];
      mapped_[result->id] = results[i];
      if (!result->name.empty()) target_.set_name(results[i].value(), result->name);
    }
  }

  const Graph& graph_;
  const Inlining& inlining_;
  Graph& target_ = *GraphScope::current();
  const Provenance caller_ = OriginScope::provenance();
  std::vector<Tensor> mapped_;
  std::unordered_set<const Value*> claimed_;
  std::unordered_map<int, int> sequences_;
};

}  // namespace

std::vector<Tensor> inline_graph(const Graph& graph, const std::vector<Tensor>& sources,
                                 const Inlining& inlining) {
  PLAIT_CHECK(GraphScope::current() != nullptr && GraphScope::current() != &graph);
  return Inliner(graph, sources, inlining).run();
}

const Value* before_writes(const Value* value) {
  while (value->producer != nullptr && value->producer->op->effect() == Effect::kWrite)
    value = value->producer->inputs.front();
  return value;
}

std::vector<bool> returned_arguments(const Graph& body) {
  std::vector<bool> returned(body.outputs().size());
  for (size_t i = 0; i < returned.size(); ++i)
    returned[i] = std::cmp_equal(returned_input(body, i), i);
  return returned;
}

std::vector<TensorType> input_types(const Graph& graph) {
  std::vector<TensorType> types;
  types.reserve(graph.inputs().size());
  for (const Value* input : graph.inputs()) types.push_back(input->type);
  return types;
}

}  // namespace plait

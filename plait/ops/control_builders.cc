// A user's subgraphs each have their own parameters, captures and named dimensions, whereas every
// body of a node takes all of its arguments. The builders trace a subgraph again where that
// differs.
#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "plait/graph/data_sizes.h"
#include "plait/graph/inlining.h"
#include "plait/ops/control.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

template <typename... Parts>
[[noreturn]] void refuse_use(ErrorKind kind, std::string_view function, const Parts&... parts) {
  fail(kind, with_origin(OriginScope::provenance().origin, function), ": ", parts...);
}

// Memory of its own, so that a body may write it.
Tensor fresh_tensor(std::string_view function, const Operand& number, const TensorType& type) {
  if (number.dtype().is_float() && !type.dtype.is_float()) {
    refuse_use(ErrorKind::kType, function, "the number ", *number.if_scalar(),
               " cannot stand for a parameter that is ", type);
  }
  if (!type.shape.is_static()) {
    refuse_use(ErrorKind::kValue, function, "a number cannot stand for a parameter that is ", type,
               "; pass a tensor");
  }
  return type.shape.empty() ? clone(number.to_tensor(type.dtype))
                            : full(type.shape, number, type.dtype);
}

// The graph's parameters are its first `expected` inputs.
std::vector<Tensor> to_tensors(std::string_view function, std::string_view role, const Graph& graph,
                               size_t expected, const ArgumentList& arguments) {
  if (arguments.size() != expected) {
    refuse_use(ErrorKind::kValue, function, role, " takes ", expected,
               expected == 1 ? " argument" : " arguments", ", but was given ", arguments.size());
  }
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < expected; ++i) {
    const TensorType& type = graph.inputs()[i]->type;
    const Tensor* given = arguments[i].if_tensor();
    tensors.push_back(given != nullptr ? *given : fresh_tensor(function, arguments[i], type));
    const TensorType& actual = tensors.back().type();
    if (actual.dtype == type.dtype && actual.shape.size() == type.shape.size()) continue;
    refuse_use(actual.dtype == type.dtype ? ErrorKind::kValue : ErrorKind::kType, function,
               "argument ", i, " is ", actual, ", but ", role, " takes ", type);
  }
  return tensors;
}

std::vector<Tensor> to_tensors(std::string_view function, std::string_view role,
                               const Subgraph& graph, const ArgumentList& arguments) {
  if (graph.body == nullptr || graph.captures.size() > graph.body->inputs().size())
    refuse_use(ErrorKind::kValue, function, role, " is no graph; make one with create_graph");
  return to_tensors(function, role, *graph.body, graph.parameter_count(), arguments);
}

// Gives each name that is the whole extent of an input the extent that it meets first. A name that
// a capture has keeps its meaning, since the body cannot tell the two uses apart. Null if none
// changes.
Dim::Replacement bind_dimensions(const Subgraph& graph, const std::vector<Tensor>& arguments) {
  std::unordered_map<Dim, Dim> bound;
  const auto bind = [&](const Shape& declared, const Shape& actual) {
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      const Atom* atom = declared[axis].atom();
      if (atom != nullptr && atom->kind == Atom::Kind::kSize)
        bound.emplace(declared[axis], actual[axis]);
    }
  };
  for (const Tensor& capture : graph.captures) {
    for (const Dim& extent : capture.shape()) {
      for (const Dim& symbol : extent.symbols()) bound.emplace(symbol, symbol);
    }
  }
  for (size_t i = 0; i < arguments.size(); ++i)
    bind(graph.body->inputs()[i]->shape(), arguments[i].shape());
  std::erase_if(bound, [](const auto& binding) { return binding.first == binding.second; });
  if (bound.empty()) return nullptr;
  return [bound = std::move(bound)](const Dim& atom) -> std::optional<Dim> {
    const auto found = bound.find(atom);
    return found == bound.end() ? std::nullopt : std::optional(found->second);
  };
}

Tensor as_scalar(const Tensor& tensor) { return tensor.rank() == 0 ? tensor : reshape(tensor, {}); }

void check_one_element(std::string_view function, std::string_view role, const TensorType& type,
                       DTypes dtypes) {
  const Dim count = type.shape.numel();
  if (accepts(dtypes, type.dtype) && (!count.is_static() || count == 1)) return;
  refuse_use(accepts(dtypes, type.dtype) ? ErrorKind::kValue : ErrorKind::kType, function, role,
             " must be one ", dtypes == DTypes::kBools ? "bool" : "integer", ", but is ", type);
}

// A control node in the making.
class NodeBuilder {
 public:
  explicit NodeBuilder(const char* op) : op_(op_named(op)) {}

  // These give the arguments' positions. A loop carries arguments by position, so those stay apart.
  std::vector<size_t> append(const std::vector<Tensor>& tensors) {
    std::vector<size_t> positions;
    for (const Tensor& tensor : tensors) {
      positions.push_back(arguments_.size());
      arguments_.push_back(tensor);
    }
    return positions;
  }

  std::vector<size_t> share(const std::vector<Tensor>& tensors) {
    std::vector<size_t> positions;
    for (const Tensor& tensor : tensors) {
      const auto [entry, added] = shared_.emplace(tensor.identity(), arguments_.size());
      if (added) arguments_.push_back(tensor);
      positions.push_back(entry->second);
    }
    return positions;
  }

  // `positions` are those of the graph's parameters. An answer is made a scalar.
  void add_body(const char* name, Subgraph graph, std::vector<size_t> positions,
                bool is_answer = false) {
    graph.body = with_own_sizes(graph.body);
    for (const Tensor& capture : graph.captures) check_capture(name, capture);
    std::vector<Tensor> given;
    given.reserve(positions.size());
    for (const size_t position : positions) given.push_back(arguments_[position]);
    for (const size_t position : share(graph.captures)) positions.push_back(position);
    uses_.push_back(
        {name, graph.body, std::move(positions), bind_dimensions(graph, given), is_answer});
  }

  const std::vector<Tensor>& arguments() const { return arguments_; }

  Attributes bodies() const {
    Attributes attributes;
    for (const Use& use : uses_) attributes.emplace_back(use.name, fitted(use));
    return attributes;
  }

  std::vector<Tensor> record(std::vector<Tensor> operands = {}) const {
    operands.insert(operands.end(), arguments_.begin(), arguments_.end());
    return plait::record(op_, operands, bodies());
  }

 private:
  struct Use {
    const char* name;
    Body body;
    std::vector<size_t> positions;  // Of each input, among the arguments.
    Dim::Replacement replacement;
    bool is_answer;
  };

  // Each use of a body finds sizes of its own. One that runs at once has only its sibling to avoid.
  Body with_own_sizes(const Body& body) const {
    if (GraphScope::current() != nullptr) {
      return with_renamed_sizes(body, [](const std::string& name) {
        const size_t letter = name.find_last_not_of("_0123456789");
        return GraphScope::new_size(letter == std::string::npos ? name
                                                                : name.substr(0, letter + 1));
      });
    }
    if (uses_.empty() || !uses_.front().body->finds_sizes()) return body;
    const std::vector<Dim> sibling = sizes_found_within(*uses_.front().body);
    std::unordered_set<Dim> taken(sibling.begin(), sibling.end());
    return with_renamed_sizes(body, taken);
  }

  void check_capture(const char* name, const Tensor& capture) const {
    if (capture.has_data() || (GraphScope::current() != nullptr &&
                               GraphScope::value_of(capture)->graph == GraphScope::current()))
      return;
    refuse_use(ErrorKind::kValue, op_.function_name(), name, " captured a tensor (", capture.type(),
               ") of a graph that is not open; use it within that graph, or pass the tensor as an "
               "argument");
  }

  // A `Call` would not do here: its results are values, and a loop tells those from its arguments.
  Body fitted(const Use& use) const {
    const Graph& body = *use.body;
    const bool reshapes = use.is_answer && !body.outputs().front().value->shape().empty();
    if (!use.replacement && !reshapes &&
        std::ranges::equal(use.positions, Ints::range(0, std::ssize(arguments_)),
                           [](size_t a, int64_t b) { return std::cmp_equal(a, b); }))
      return use.body;

    std::vector<TensorType> types;
    for (const Tensor& argument : arguments_) types.push_back(argument.type());
    for (size_t i = 0; i < use.positions.size(); ++i) {
      const Shape& declared = body.inputs()[i]->shape();
      types[use.positions[i]].shape =
          use.replacement ? declared.substitute(use.replacement) : declared;
    }
    const auto trace = [&](const std::vector<Tensor>& parameters) {
      std::vector<Tensor> sources;
      for (const size_t position : use.positions) sources.push_back(parameters[position]);
      std::vector<Tensor> results =
          inline_graph(body, sources, {std::vector(body.outputs().size(), true), use.replacement});
      if (reshapes) results.front() = as_scalar(results.front());
      return results;
    };
    return trace_subgraph(body.name(), types, trace).body;
  }

  const OpDef& op_;
  std::vector<Tensor> arguments_;
  std::map<const void*, size_t> shared_;
  std::vector<Use> uses_;
};

// Captures come after the parameters, so inference alone would let a result replace one.
void check_carries(std::string_view function, const Subgraph& body) {
  if (body.body->outputs().size() <= body.parameter_count()) return;
  refuse_use(ErrorKind::kValue, function, "body gives ", body.body->outputs().size(),
             " results, but has only ", body.parameter_count(),
             body.parameter_count() == 1 ? " parameter" : " parameters",
             " to carry them to the next turn");
}

Tensor count_tensor(const Operand& count) {
  check_one_element("repeat", "count", {count.dtype(), count.shape()}, DTypes::kIntegers);
  if (const Scalar* number = count.if_scalar(); number != nullptr && number->as<double>() < 0)
    refuse_use(ErrorKind::kValue, "repeat", "count must not be negative, but is ", *number);
  // A count beyond `int64` would wrap to no turns at all.
  if (count.if_tensor() != nullptr && count.dtype() == DType::kUInt64)
    return as_scalar(cast(minimum(count, INT64_MAX), DType::kInt64));
  return as_scalar(count.to_tensor(DType::kInt64));
}

}  // namespace

std::vector<Tensor> call(const Subgraph& graph, const ArgumentList& arguments,
                         Operand::Location location) {
  const CallSite site({0, location});
  NodeBuilder node("Call");
  node.add_body("body", graph, node.append(to_tensors("call", "body", graph, arguments)));
  return node.record();
}

std::vector<Tensor> repeat(const Subgraph& graph, const Operand& count,
                           const ArgumentList& arguments) {
  const CallSite site(count);
  const Tensor turns = count_tensor(count);
  const std::vector<Tensor> tensors = to_tensors("repeat", "body", graph, arguments);
  check_carries("repeat", graph);
  NodeBuilder node("Repeat");
  node.add_body("body", graph, node.append(tensors));
  return node.record({turns});
}

std::vector<Tensor> while_loop(const Subgraph& condition, const Subgraph& body,
                               const ArgumentList& arguments, Operand::Location location) {
  const CallSite site({0, location});
  const std::vector<Tensor> tensors = to_tensors("while_loop", "body", body, arguments);
  to_tensors("while_loop", "condition", condition, tensors);
  check_carries("while_loop", body);
  const std::vector<Output>& answers = condition.body->outputs();
  if (answers.size() != 1) {
    refuse_use(ErrorKind::kValue, "while_loop", "condition must give one result, but gives ",
               answers.size());
  }
  check_one_element("while_loop", "the result of condition", answers[0].value->type,
                    DTypes::kBools);
  NodeBuilder node("While");
  const std::vector<size_t> positions = node.append(tensors);
  node.add_body("body", body, positions);
  node.add_body("condition", condition, positions, /*is_answer=*/true);
  return node.record();
}

std::vector<Tensor> conditional(const Operand& condition, const Subgraph& then_branch,
                                const Subgraph& else_branch, const ArgumentList& then_inputs,
                                const ArgumentList& else_inputs) {
  const CallSite site(condition);
  check_one_element("conditional", "condition", {condition.dtype(), condition.shape()},
                    DTypes::kBools);
  const Tensor answer = as_scalar(condition.to_tensor());
  const std::vector<Tensor> then_tensors =
      to_tensors("conditional", "then_branch", then_branch, then_inputs);
  const std::vector<Tensor> else_tensors =
      to_tensors("conditional", "else_branch", else_branch, else_inputs);
  NodeBuilder node("Conditional");
  const std::vector<size_t> then_positions = node.append(then_tensors);
  const bool same =
      std::ranges::equal(then_tensors, else_tensors, {}, &Tensor::identity, &Tensor::identity);
  const std::vector<size_t> else_positions = same ? then_positions : node.append(else_tensors);
  node.add_body("then_branch", then_branch, then_positions);
  node.add_body("else_branch", else_branch, else_positions);
  return node.record({answer});
}

TensorMap call(const Ir& model, const ArgumentList& inputs, Operand::Location location) {
  const CallSite site({0, location});
  const Graph& main = model.main_graph();
  const std::vector<Tensor> tensors =
      to_tensors("call", "the program", main, main.inputs().size(), inputs);
  NodeBuilder node("Call");
  node.add_body("body", model, node.append(tensors));
  const Attributes bodies = node.bodies();
  const Graph& body = *bodies.get<Body>("body");
  std::vector<Tensor> results;
  // Where only a run can tell whether the extents agree, a `Call` node stays to have that checked.
  if (GraphScope::current() != nullptr &&
      std::ranges::equal(node.arguments(), input_types(body), {}, &Tensor::type)) {
    std::vector<Tensor> sources;
    for (const Tensor& argument : node.arguments()) {
      sources.emplace_back(GraphScope::value_of(argument));
      check_within_reach(*sources.back().value(), "call");
    }
    results = inline_graph(body, sources);
  } else {
    results = record(op_named("Call"), node.arguments(), bodies);
  }
  TensorMap outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs.emplace(main.outputs()[i].name, results[i]);
  return outputs;
}

TensorMap call(const Ir& model, std::initializer_list<Operand> inputs, Operand::Location location) {
  return call(model, ArgumentList(inputs), location);
}

TensorMap call(const Ir& model, const TensorMap& inputs, Operand::Location location) {
  const CallSite site({0, location});
  std::vector<std::string> names;
  for (const Value* input : model.main_graph().inputs()) names.push_back(input->name);
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::count(names, name) > 0) continue;
    refuse_use(ErrorKind::kValue, "call", "the program has no input ", quote(name),
               suggestion(name, names));
  }
  ArgumentList ordered;
  for (const Value* input : model.main_graph().inputs()) {
    const auto given = inputs.find(input->name);
    if (given == inputs.end()) {
      refuse_use(ErrorKind::kValue, "call", "the input ", quote(input->name), " (", input->type,
                 ") is missing");
    }
    ordered.emplace_back(given->second);
  }
  return call(model, ordered, location);
}

}  // namespace plait::ops

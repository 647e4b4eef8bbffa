#include "plait/runtime/quantize_weights.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/op.h"
#include "plait/ops/ops.h"
#include "plait/runtime/find_weights.h"

namespace plait {
namespace {

using Values = std::vector<const Value*>;

// Constants that show the same memory are one weight, whichever bodies they are in.
using Identity = std::pair<const void*, std::string>;

Identity identity_of(const Value& value) {
  if (!value.is_constant()) return {&value, ""};
  return {value.data.raw_data(), cat(value.type)};
}

int64_t stored_bytes(const Graph& main) {
  int64_t bytes = 0;
  std::set<Identity> counted;
  std::set<const Graph*> seen = {&main};
  for (std::vector<const Graph*> left = {&main}; !left.empty();) {
    const Graph& graph = *left.back();
    left.pop_back();
    for (const Value& value : graph.values()) {
      if (value.data.defined() && counted.insert(identity_of(value)).second)
        bytes += value.type.nbytes().value();
    }
    for (const Node& node : graph.nodes()) {
      for (const Body& body : bodies_of(node.attributes)) {
        if (seen.insert(body.get()).second) left.push_back(body.get());
      }
    }
  }
  return bytes;
}

// Measures in `float64`, with one compiled graph for each dtype.
class Meter {
 public:
  Deviation measure(std::string name, const Tensor& original, const Tensor& changed) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    Deviation result{std::move(name), original.type()};
    if (changed.type() != original.type())
      return {result.name, result.type, kInfinity, kInfinity, kInfinity};
    const int64_t count = original.numel();
    if (count == 0) return result;
    const TensorMap sums =
        session_for(original.dtype())
            .run({{"original", ops::flatten_(original)}, {"changed", ops::flatten_(changed)}});
    const auto error = sums.at("error").item<double>();
    result.max_error = sums.at("most").item<double>();
    result.rms_error = std::sqrt(error / static_cast<double>(count));
    result.relative_error = error == 0 ? 0 : std::sqrt(error / sums.at("norm").item<double>());
    return result;
  }

 private:
  Session& session_for(DType dtype) {
    if (const auto known = sessions_.find(dtype.key()); known != sessions_.end())
      return known->second;
    Ir ir;
    {
      const GraphScope scope(ir.main_graph());
      const Tensor a = ops::cast(input({"n"}, dtype, "original"), DType::kFloat64);
      const Tensor b = ops::cast(input({"n"}, dtype, "changed"), DType::kFloat64);
      const auto error = [&] {
        return ops::where((a == b) | (ops::isnan(a) & ops::isnan(b)), 0, ops::abs(a - b));
      };
      output(ops::max(error()), "most");
      output(ops::sumsquare(error()), "error");
      output(ops::sumsquare(ops::where(ops::isfinite(a), a, 0)), "norm");
    }
    return sessions_.emplace(dtype.key(), Session(ir)).first->second;
  }

  std::map<std::array<uint64_t, 2>, Session> sessions_;
};

std::vector<std::pair<const char*, Tensor>> parts_of(const ops::Quantized& weights) {
  std::vector<std::pair<const char*, Tensor>> parts = {{"codes", weights.codes},
                                                       {"scales", weights.scales}};
  if (weights.zero_points.defined()) parts.emplace_back("zero_points", weights.zero_points);
  return parts;
}

using Replacements = std::map<Identity, ops::Quantized>;

// A quantised weight, or what some nodes make of one. Its nodes are added where it is first used,
// and a body gets the parts, so that the product and the `Dequantize` are in one graph.
struct Recipe {
  Values parts;
  Attributes grouping;
  std::vector<const Node*> steps{};
};

// Copies one graph. `Rewriter` would keep its variables.
class Copier {
 public:
  using Bodies = std::map<std::pair<const Graph*, std::string>, Body>;

  Copier(const Graph& source, const Replacements& replacements, Bodies& bodies)
      : source_(source),
        replacements_(replacements),
        bodies_(bodies),
        graph_(std::make_shared<Graph>(source.name())),
        mapped_(source.values().size()) {}

  // `arguments` are those of a body's inputs, by position, whose parts it takes after the others.
  GraphPtr run(const std::map<size_t, Recipe>& arguments) {
    const Values& inputs = source_.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!arguments.contains(i))
        mapped_[inputs[i]->id] = graph_->add_input(inputs[i]->type, inputs[i]->name);
    }
    for (const auto& [position, given] : arguments) {
      Recipe& own = recipes_[inputs[position]] = given;
      for (const Value*& part : own.parts) part = graph_->add_input(part->type, "");
    }
    for (const Value* variable : source_.variables()) {
      if (recipe_for(variable) == nullptr)
        mapped_[variable->id] = graph_->add_variable(variable->data, variable->name);
    }
    auto output = source_.outputs().begin();
    const auto add_outputs = [&](size_t position) {
      for (; output != source_.outputs().end() && output->position == position; ++output)
        graph_->add_output(value_for(output->value, output->origin), output->name, *output);
    };
    for (const Node& node : source_.nodes()) {
      add_outputs(node.id);
      copy(node);
    }
    add_outputs(source_.nodes().size());
    return graph_;
  }

 private:
  void copy(const Node& node) {
    if (passes_weights_on(node) && !node.output()->root->written) {
      if (const Recipe* recipe = recipe_for(node.inputs.front())) {
        (recipes_[node.output()] = *recipe).steps.push_back(&node);
        return;
      }
    }
    Values operands;
    std::map<size_t, Recipe> arguments;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_steady = node.op->control() != Control::kNone && is_steady_argument(node, i);
      if (const Recipe* recipe = is_steady ? recipe_for(node.inputs[i]) : nullptr) {
        arguments[i - node.op->first_argument()] = *recipe;
      } else {
        operands.push_back(value_for(node.inputs[i], node.origin));
      }
    }
    for (const auto& [position, recipe] : arguments)
      operands.insert(operands.end(), recipe.parts.begin(), recipe.parts.end());
    Attributes attributes = node.attributes;
    for (auto& [name, attribute] : attributes) {
      if (auto* body = std::get_if<Body>(&attribute)) *body = body_for(**body, arguments);
    }
    const Node& added =
        graph_->add_node(*node.op, std::move(operands), std::move(attributes), node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      mapped_[node.outputs[i]->id] = added.outputs[i];
      graph_->set_name(added.outputs[i], node.outputs[i]->name);
    }
  }

  // Layers that share a body still do.
  Body body_for(const Graph& body, const std::map<size_t, Recipe>& arguments) {
    std::string key;
    const auto note = [&](const Attributes& attributes) {
      for (const auto& [name, value] : attributes) key += ' ' + to_string(value);
    };
    for (const auto& [position, recipe] : arguments) {
      key += cat(';', position, ' ', recipe.parts.front()->type);
      note(recipe.grouping);
      for (const Node* step : recipe.steps) {
        key += ' ' + step->op->name();
        note(step->attributes);
      }
    }
    Body& copy = bodies_[{&body, key}];
    if (copy == nullptr) copy = Copier(body, replacements_, bodies_).run(arguments);
    return copy;
  }

  // Null unless the value is made of a quantised weight.
  const Recipe* recipe_for(const Value* value) {
    if (const auto known = recipes_.find(value); known != recipes_.end()) return &known->second;
    const auto found =
        value->data.defined() ? replacements_.find(identity_of(*value)) : replacements_.end();
    if (found == replacements_.end()) return nullptr;
    const ops::Quantized& weights = found->second;
    Recipe& recipe = recipes_[value] = {
        {}, {{"group_size", weights.group_size}, {"axis", weights.axis.value_or(0)}}};
    for (const auto& [suffix, data] : parts_of(weights)) {
      std::string name = value->name.empty() ? "" : cat(value->name, '_', suffix);
      while (source_.has_source(name) || graph_->has_source(name)) name += '_';
      recipe.parts.push_back(value->is_constant() ? graph_->add_constant(data, name)
                                                  : graph_->add_variable(data, name));
    }
    return &recipe;
  }

  const Value* value_for(const Value* value, const std::string& origin) {
    const Value*& mapped = mapped_[value->id];
    if (mapped != nullptr) return mapped;
    const Recipe* recipe = recipe_for(value);
    if (recipe == nullptr) return mapped = graph_->add_constant(value->data, value->name);
    mapped = graph_->add_node(op_named("Dequantize"), recipe->parts, recipe->grouping, {origin})
                 .output();
    for (const Node* step : recipe->steps)
      mapped =
          graph_->add_node(step->op->pure(), {mapped}, step->attributes, {step->origin}).output();
    graph_->set_name(mapped, value->name);
    return mapped;
  }

  const Graph& source_;
  const Replacements& replacements_;
  Bodies& bodies_;
  GraphPtr graph_;
  Values mapped_;
  std::map<const Value*, Recipe> recipes_;
};

std::string name_of(const Value& value) {
  return value.name.empty() ? cat('#', value.id) : value.name;
}

// Empty if there is none.
std::string obstacle_to_quantizing(const Value& value) {
  if (value.written) return "the graph writes it";
  if (value.shape().rank() < 2) return "it is a vector";
  if (!ops::all(ops::isfinite(value.data)).item<bool>()) return "it is not all finite";
  return "";
}

}  // namespace

QuantizedIr quantize_weights(const Ir& ir, const QuantizeOptions& options) {
  const GraphScope at_once(nullptr);
  const auto quantize = [&](const Tensor& data, int64_t axis) {
    return ops::quantize(data, options.bits, options.group_size, axis, options.symmetric);
  };
  {
    // Bad options are refused even where there is no weight.
    Ir unused;
    const GraphScope scope(unused.main_graph());
    quantize(input({"n"}, DType::kFloat32, "weights"), 0);
  }

  QuantizedIr result;
  Replacements replacements;
  std::set<Identity> seen;
  Meter meter;
  for (const auto& [value, axis] : find_weights(ir.main_graph())) {
    if (!seen.insert(identity_of(*value)).second) continue;
    if (std::string obstacle = obstacle_to_quantizing(*value); !obstacle.empty()) {
      result.kept.push_back({name_of(*value), value->type, std::move(obstacle)});
      continue;
    }
    const ops::Quantized weights = quantize(value->data, axis);
    QuantizedIr::Weight weight{
        meter.measure(name_of(*value), value->data, ops::dequantize(weights)), axis,
        value->type.nbytes()};
    for (const auto& [suffix, data] : parts_of(weights))
      weight.bytes_after += data.nbytes().value();
    if (weight.bytes_after < weight.bytes_before) {
      result.weights.push_back(std::move(weight));
      replacements.emplace(identity_of(*value), weights);
    } else {
      result.kept.push_back({weight.name, weight.type, "it would be no smaller"});
    }
    value->data.storage()->release_pages();
  }
  Copier::Bodies bodies;
  result.ir = Ir(Copier(ir.main_graph(), replacements, bodies).run({}));
  result.bytes_before = stored_bytes(ir.main_graph());
  result.bytes_after = stored_bytes(result.ir.main_graph());
  return result;
}

std::vector<Deviation> compare_outputs(const Ir& original, const Ir& changed,
                                       const TensorMap& inputs,
                                       const std::vector<std::string>& devices,
                                       const SessionOptions& options) {
  const GraphScope at_once(nullptr);
  const auto run = [&](const Ir& ir) {
    TensorMap copies;
    for (const auto& [name, tensor] : inputs) copies[name] = tensor.copy();
    return Session(ir, devices, options).run(copies);
  };
  const TensorMap expected = run(original), got = run(changed);
  Meter meter;
  std::vector<Deviation> deviations;
  for (const auto& [name, tensor] : original.outputs()) {
    if (!got.contains(name))
      fail(ErrorKind::kValue, "compare_outputs: the changed graph has no output ", quote(name));
    deviations.push_back(meter.measure(name, expected.at(name), got.at(name)));
  }
  return deviations;
}

}  // namespace plait

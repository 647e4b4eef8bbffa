#include "tools/inputs.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/data_sizes.h"
#include "plait/graph/inference.h"
#include "tools/given_inputs.h"

namespace plait::tool {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

// The sizes that `--dim` and the given inputs fix.
Sizes learn_sizes(const Graph& graph, const TensorMap& inputs, const Sizes& flags) {
  const std::vector<std::string> names = dimension_names(graph);
  const std::vector<Dim> found = sizes_found_within(graph);
  for (const auto& [name, size] : flags) {
    if (std::ranges::count(found, Dim(name)) > 0)
      fail(ErrorKind::kValue, "--dim: ", Dim(name), " depends on the data, so each run finds it");
    check_known(name, names, "dimension", "--dim");
  }
  Sizes sizes = flags;
  for (const Value* input : graph.inputs()) {
    const auto given = inputs.find(input->name);
    if (given == inputs.end()) continue;
    const TensorType& type = given->second.type();
    if (type.shape.rank() != input->shape().rank()) {
      fail(ErrorKind::kValue, "input ", quote(input->name), " has the wrong rank: expected ",
           input->type, ", got ", type);
    }
    for (int axis = 0; axis < type.shape.rank(); ++axis) {
      const Atom* atom = input->shape()[axis].atom();
      if (atom == nullptr || !atom->is_symbol()) continue;
      const int64_t size = type.shape[axis];
      if (flags.contains(atom->name) && flags.at(atom->name) != size) {
        fail(ErrorKind::kValue, "--dim makes ", input->shape()[axis], " ", flags.at(atom->name),
             ", but input ", quote(input->name), " (", input->type, ") is given as ", type);
      }
      sizes.emplace(atom->name, size);
    }
  }
  return sizes;
}

void check_sizes_known(const std::vector<const Value*>& inputs, const Sizes& sizes) {
  std::vector<std::string> unknown;
  for (const Value* input : inputs) {
    for (const Dim& extent : input->shape()) {
      for (const Dim& symbol : extent.symbols()) {
        const std::string& name = symbol.atom()->name;
        if (!sizes.contains(name) && !contains(unknown, name)) unknown.push_back(name);
      }
    }
  }
  if (unknown.empty()) return;
  const auto flag = [](const std::string& name) { return cat("--dim ", Dim(name), "=SIZE"); };
  fail(ErrorKind::kValue, "--random needs a size for each named dimension: add ",
       join(unknown, " ", flag));
}

// Nothing if it depends on data.
std::optional<int64_t> value_of(const Dim& extent, const Sizes& sizes) {
  const auto is_known = [&](const Dim& name) { return sizes.contains(name.atom()->name); };
  if (!std::ranges::all_of(extent.symbols(), is_known)) return std::nullopt;
  return extent.evaluate(sizes);
}

// Whether integers that come from `input` pick along an axis on which 0 may be the only valid
// index.
bool indexes_single_row(const Graph& graph, const Value* input, const Sizes& sizes) {
  std::vector<bool> derived(graph.values().size());
  derived[input->id] = true;
  for (const Node& node : graph.nodes()) {
    if ((node.is("IndexSelect") || node.is("TakeAlongAxis")) && derived[node.inputs[1]->id]) {
      const Dim& extent = node.inputs[0]->shape()[node.attributes.get<int64_t>("axis")];
      if (value_of(extent, sizes).value_or(1) == 1) return true;
    }
    const auto is_derived = [&](const Value* value) -> bool { return derived[value->id]; };
    for (const Value* result : node.outputs) {
      derived[result->id] =
          result->dtype().is_integer() && std::ranges::any_of(node.inputs, is_derived);
    }
  }
  return false;
}

// Some operands must rise evenly from 0: seeds, since they are distinct, and an `indptr`, which
// ends at the length of what it divides. If `input`, of `count` elements, is one, this gives its
// last.
std::optional<int64_t> end_of_rise(const Graph& graph, const Value* input, int64_t count,
                                   const Sizes& sizes) {
  for (const Node& node : graph.nodes()) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value* value = node.inputs[i];
      while (value->producer != nullptr && value->producer->is("Cast"))
        value = value->producer->inputs.front();
      if (value != input) continue;
      const std::string& role = node.op->operand_at(i).name;
      if (role == "seeds") return count - 1;
      const bool is_indptr =
          role == "indptr" ||
          (role == "row_or_indptr" && node.attributes.get<std::string>("format") == "csr");
      if (!is_indptr) continue;
      return value_of(node.inputs.size() == 1 ? node.attributes.get<Dim>("size")
                                              : node.inputs[i == 0 ? 1 : 0]->shape().at(0),
                      sizes);
    }
  }
  return std::nullopt;
}

// Uniform from -1 to 1, or over as much of that as a packed dtype holds.
Scalar random_float(uint64_t bits, DType dtype) {
  const double uniform = static_cast<double>(bits >> 11) * 0x1p-52 - 1;
  if (!dtype.is_packed()) return uniform;
  const double low = std::max(Scalar::lowest(dtype).as<double>(), -1.0);
  const double high = std::min(Scalar::highest(dtype).as<double>(), 1.0);
  return low + (uniform + 1) / 2 * (high - low);
}

// Integers are 0 or 1, which serve as indices and as masks. The
// standard fixes what the engine gives but not its distributions, so none of those is used.
Tensor random_input(const Graph& graph, const Value* input, const Sizes& sizes, uint64_t seed) {
  const DType dtype = input->dtype();
  const TensorType type{dtype, input->shape().evaluate(sizes)};
  check_type(type, cat("input ", quote(input->name)));
  const Tensor tensor = Tensor::empty({dtype.code(), type.shape});
  const int64_t count = tensor.numel();
  if (const std::optional<int64_t> end = end_of_rise(graph, input, count, sizes)) {
    const long double step = static_cast<long double>(*end) / std::max<int64_t>(count - 1, 1);
    for (int64_t i = 0; i < count; ++i)
      Scalar(std::llround(step * i)).store(dtype, tensor.raw_data() + i * dtype.bytes());
    return tensor_from_codes(tensor, dtype);
  }
  // Each input has a stream of its own, so it stays the same when another is given in a file.
  std::vector<uint32_t> key(input->name.begin(), input->name.end());
  key.insert(key.end(), {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)});
  std::seed_seq sequence(key.begin(), key.end());
  std::mt19937_64 engine(sequence);
  const uint64_t mask = dtype.is_integer() && indexes_single_row(graph, input, sizes) ? 0 : 1;
  std::byte* element = tensor.raw_data();
  for (int64_t left = count; left > 0; --left, element += dtype.bytes()) {
    const Scalar value = dtype.is_float() ? random_float(engine(), dtype) : Scalar(engine() & mask);
    value.store(dtype, element);
  }
  return tensor_from_codes(tensor, dtype);
}

}  // namespace

std::vector<std::string> dimension_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Value* input : graph.inputs()) {
    for (const Dim& extent : input->shape()) {
      for (const Dim& symbol : extent.symbols()) {
        if (!contains(names, symbol.atom()->name)) names.push_back(symbol.atom()->name);
      }
    }
  }
  return names;
}

TensorMap gather_inputs(const Graph& graph, const Options& options) {
  TensorMap inputs = read_given_inputs(graph, options);
  const Sizes sizes = learn_sizes(graph, inputs, options.dims);
  std::vector<const Value*> missing = graph.inputs();
  std::erase_if(missing, [&](const Value* input) { return inputs.contains(input->name); });
  if (!missing.empty() && !options.random) {
    const auto show = [](const Value* v) { return cat(quote(v->name), " (", v->type, ")"); };
    fail(ErrorKind::kValue, missing.size() == 1 ? "missing input " : "missing inputs ",
         join(missing, ", ", show),
         ": give -i NAME=FILE.npy, -i 'NAME=[1, 2]', -i FILE.npz or --random");
  }
  check_sizes_known(missing, sizes);
  for (const Value* input : missing) {
    inputs[input->name] = random_input(graph, input, sizes, options.seed);
  }
  return inputs;
}

}  // namespace plait::tool

#include "plait/runtime/ports.h"

#include <algorithm>
#include <utility>

namespace plait {
namespace {

// Checks all but the extents.
void check_form(const Tensor& given, const TensorType& type, std::string_view kind,
                std::string_view name) {
  if (!given.has_data())
    fail(ErrorKind::kValue, kind, ' ', quote(name), ": expected a tensor that holds data");
  const bool dtype_differs = given.dtype() != type.dtype;
  if (!dtype_differs && given.rank() == type.shape.rank()) return;
  fail(dtype_differs ? ErrorKind::kType : ErrorKind::kValue, kind, ' ', quote(name), ": expected ",
       type, ", but got ", given.type(), ": ",
       dtype_differs ? cat("its dtype is ", given.dtype(), ", not ", type.dtype)
                     : cat("its rank is ", given.rank(), ", not ", type.shape.rank()));
}

}  // namespace

Ports::Ports(const Graph& graph) {
  for (const Output& output : graph.outputs())
    outputs_.push_back({output.name, output.value->type});
  for (const Value* variable : graph.variables())
    variables_.push_back({variable->name, variable->type, variable->written});
  for (const Value* input : graph.inputs()) {
    Ints& positions = symbol_at_.emplace_back(Ints::filled(input->shape().size(), -1));
    for (size_t axis = 0; axis < positions.size(); ++axis) {
      const Atom* atom = input->shape()[axis].atom();
      if (atom == nullptr || !atom->is_symbol()) continue;
      positions[axis] = std::ranges::find(symbols_, atom->name) - symbols_.begin();
      if (std::cmp_less(positions[axis], symbols_.size())) continue;
      symbols_.push_back(atom->name);
      sources_.push_back({inputs_.size(), axis});
    }
    inputs_.push_back({input->name, input->type, input->written});
  }
}

void Ports::check_present(std::span<const Tensor> inputs) const {
  if (inputs.size() != inputs_.size()) {
    fail(ErrorKind::kValue, "the graph has ", inputs_.size(), " inputs, but ", inputs.size(),
         " were given");
  }
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined())
      missing.push_back(cat(quote(inputs_[i].name), " (", inputs_[i].type, ')'));
  }
  if (!missing.empty())
    fail(ErrorKind::kValue, missing.size() == 1 ? "missing input " : "missing inputs ",
         join(missing));
}

void Ports::fail_extent(std::span<const Tensor> inputs, Source wrong, int64_t expected) const {
  const Port& port = inputs_[wrong.input];
  const Dim& declared = port.type.shape[wrong.axis];
  std::string reason = declared.is_static() ? "" : cat(", which is ", declared);
  if (const int64_t symbol = symbol_at_[wrong.input][wrong.axis]; symbol >= 0) {
    reason += cat(" as input ", quote(inputs_[sources_[symbol].input].name), " has it");
  }
  fail(ErrorKind::kValue, "input ", quote(port.name), ": expected ", port.type, ", but got ",
       inputs[wrong.input].type(), ": axis ", wrong.axis, " is ",
       inputs[wrong.input].shape()[wrong.axis], ", not ", expected, reason);
}

Ints Ports::bind(std::span<const Tensor> inputs) const {
  check_present(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_form(inputs[i], inputs_[i].type, "input", inputs_[i].name);
    if (inputs_[i].written && !inputs[i].is_writable()) {
      fail(ErrorKind::kValue, "input ", quote(inputs_[i].name),
           ": the graph writes it, but it is read-only or shows an element twice");
    }
  }
  Ints values;
  values.reserve(sources_.size());
  for (const Source& source : sources_)
    values.push_back(inputs[source.input].shape()[source.axis].value());
  Sizes sizes;  // Only for extents that are expressions.
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < symbol_at_[i].size(); ++axis) {
      const Dim& declared = inputs_[i].type.shape[axis];
      const int64_t symbol = symbol_at_[i][axis];
      while (symbol < 0 && !declared.is_static() && sizes.size() < values.size())
        sizes.emplace(symbols_[sizes.size()], values[sizes.size()]);
      const int64_t expected = symbol >= 0 ? values[symbol] : declared.evaluate(sizes);
      if (inputs[i].shape()[axis] != expected) fail_extent(inputs, {i, axis}, expected);
    }
  }
  return values;
}

std::string Ports::note_on_failure() const {
  std::vector<std::string> names;
  for (const std::vector<Port>* ports : {&inputs_, &variables_}) {
    for (const Port& port : *ports) {
      if (port.written) names.push_back(quote(port.name));
    }
  }
  if (names.empty()) return "";
  return cat("; what the graph writes now holds unspecified values: ", join(names));
}

size_t position_of(const std::vector<Port>& ports, std::string_view name, std::string_view kind) {
  constexpr size_t kMostListed = 20;
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  const std::string listed =
      join(std::span(names).first(std::min(names.size(), kMostListed)), ", ", quote);
  fail(ErrorKind::kValue, "there is no ", kind, ' ', quote(name), suggestion(name, names),
       "; the graph has ", names.empty() ? "none" : listed,
       names.size() > kMostListed ? "..." : "");
}

void check_tensor(const Tensor& given, const TensorType& type, std::string_view kind,
                  std::string_view name) {
  check_form(given, type, kind, name);
  const auto matches = [](const Dim& have, const Dim& want) {
    return !want.is_static() || have == want;
  };
  if (!std::ranges::equal(given.shape(), type.shape, matches))
    fail(ErrorKind::kValue, kind, ' ', quote(name), ": expected ", type, ", but got ",
         given.type());
}

}  // namespace plait

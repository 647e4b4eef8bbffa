#include "tools/given_inputs.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <utility>

#include "plait/core/error.h"
#include "plait/formats/tensor_files.h"
#include "plait/graph/graph.h"
#include "plait/graph/text_lexer.h"

namespace plait::tool {
namespace {

bool exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

// Whether `text` is meant as one, even if it is a wrong one, such as "1,2" or "(1, 2)".
bool is_literal(const std::string& text) {
  if (exists(text)) return false;
  std::string_view first = text;
  first.remove_prefix(std::min(first.find_first_not_of(" \t\r\n+"), first.size()));
  if (first.starts_with('[') || first.starts_with('(')) return true;
  first = first.substr(0, first.find_first_of(", \t\r\n"));
  for (const std::string_view word : {"true", "True", "TRUE", "false", "False", "FALSE"}) {
    if (first == word) return true;
  }
  double number = 0;
  const char* end = first.data() + first.size();
  return !first.empty() && std::from_chars(first.data(), end, number).ptr == end;
}

class InputReader {
 public:
  InputReader(const Graph& graph, const Sizes& dims) : graph_(graph), dims_(dims) {
    for (const Value* input : graph.inputs()) names_.push_back(input->name);
  }

  void read(const std::string& argument) {
    const auto [name, source] = split(argument);
    const std::string flag = "-i " + text::abbreviate(argument);
    if (name) check_known(*name, names_, "input", flag);
    if (source.empty()) fail(ErrorKind::kValue, flag, ": expected a file or a value");
    if (is_literal(source)) {
      const Value& input = target(name, "", source);
      return add(input, read_literal(source, input));
    }
    const TensorFile file = load_tensors(source, [&](std::string_view stored) {
      const Value* input = find(name, stored);
      return input != nullptr ? std::optional(input->dtype()) : std::nullopt;
    });
    if (file.is_archive && name)
      return add(target(name, "", source), member_of(file, *name, source));
    for (const auto& [stored, tensor] : file.tensors) {
      if (file.is_archive) check_known(stored, names_, "input", flag);
      add(target(name, stored, source), tensor);
    }
  }

  TensorMap finish() { return std::move(inputs_); }

 private:
  const Value* named(std::string_view name) const {
    const auto found = std::ranges::find(graph_.inputs(), name, &Value::name);
    return found == graph_.inputs().end() ? nullptr : *found;
  }

  // The one of that name, or else the only one.
  static const Tensor& member_of(const TensorFile& archive, const std::string& name,
                                 const std::string& source) {
    std::vector<std::string> members;
    for (const auto& [stored, tensor] : archive.tensors) {
      if (stored == name || archive.tensors.size() == 1) return tensor;
      members.push_back(stored);
    }
    fail(ErrorKind::kValue, source, ": the archive has no ", quote(name), suggestion(name, members),
         "; it has ", members.empty() ? "nothing" : text::abbreviate(join(members, ", ", quote)));
  }

  // The input that a tensor is for: by the argument's name, or its own, or as the only one.
  const Value* find(const std::optional<std::string>& given, std::string_view stored) const {
    if (const Value* input = named(given ? *given : stored)) return input;
    return names_.size() == 1 ? graph_.inputs().front() : nullptr;
  }

  const Value& target(const std::optional<std::string>& given, const std::string& stored,
                      const std::string& source) const {
    if (const Value* input = find(given, stored)) return *input;
    const std::string shown = is_literal(source) ? text::abbreviate(source) : source;
    fail(ErrorKind::kValue, shown, ": the graph has ", names_.size(), " inputs",
         stored.empty() ? "" : cat(" and none is ", quote(stored), suggestion(stored, names_)),
         ", so say which this is, as -i NAME=", shown);
  }

  // Splits NAME=SOURCE. A name or a path may itself hold an equals sign.
  std::pair<std::optional<std::string>, std::string> split(const std::string& argument) const {
    size_t equals = argument.rfind('=');
    while (equals != std::string::npos && named(argument.substr(0, equals)) == nullptr)
      equals = std::string_view(argument).substr(0, equals).rfind('=');
    if (equals == std::string::npos && !exists(argument)) equals = argument.find('=');
    if (equals == std::string::npos) return {std::nullopt, argument};
    return {argument.substr(0, equals), argument.substr(equals + 1)};
  }

  // An empty list cannot show the extents after its own, so the input's type gives those.
  Tensor read_literal(const std::string& text, const Value& input) const {
    const Tensor tensor = parse_tensor(text, input.dtype(), "input " + quote(input.name));
    if (tensor.numel() != 0) return tensor;
    Sizes sizes = dims_;
    Shape shape = tensor.shape();
    while (shape.size() < input.shape().size()) {
      const Dim& extent = input.shape()[shape.size()];
      for (const Dim& symbol : extent.symbols()) sizes.emplace(symbol.atom()->name, 0);
      shape.emplace_back(std::max<int64_t>(extent.evaluate(sizes), 0));
    }
    return Tensor::empty({input.dtype(), shape});
  }

  void add(const Value& input, const Tensor& tensor) {
    if (!inputs_.emplace(input.name, tensor).second)
      fail(ErrorKind::kValue, "input ", quote(input.name), " is given twice");
  }

  const Graph& graph_;
  const Sizes& dims_;
  std::vector<std::string> names_;
  TensorMap inputs_;
};

}  // namespace

void check_known(const std::string& name, const std::vector<std::string>& names,
                 std::string_view kind, std::string_view source) {
  if (std::ranges::count(names, name) > 0) return;
  fail(ErrorKind::kValue, source, ": the graph has no ", kind, " ", quote(name),
       suggestion(name, names), "; it has ", names.empty() ? "none" : join(names, ", ", quote));
}

TensorMap read_given_inputs(const Graph& graph, const Options& options) {
  InputReader reader(graph, options.dims);
  for (const std::string& argument : options.inputs) reader.read(argument);
  return reader.finish();
}

}  // namespace plait::tool

// The commands that run nothing: show and devices.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <map>

#include "plait/graph/lang/code.h"
#include "plait/graph/statements.h"
#include "plait/plait.h"
#include "plait/runtime/executable.h"
#include "tools/commands.h"
#include "tools/describe.h"
#include "tools/inputs.h"
#include "tools/progress_line.h"

namespace plait::tool {
namespace {

Json port_json(const std::string& name, const TensorType& type) {
  Json::Members members = members_of(type);
  members.emplace(members.begin(), "name", name);
  return Json::object(members);
}

Json ports_json(const std::vector<const Value*>& values) {
  std::vector<Json> ports;
  for (const Value* value : values) ports.push_back(port_json(value->name, value->type));
  return Json::array(ports);
}

Json outline(const Graph& graph) {
  std::vector<Json> outputs;
  for (const Output& output : graph.outputs()) {
    outputs.push_back(port_json(output.name, output.value->type));
  }
  std::map<std::string, int64_t> ops, kernels;
  size_t nodes = 0;
  int64_t constant_bytes = 0;
  const std::vector<const Graph*> graphs = with_subgraphs(graph);
  for (const Graph* part : graphs) {
    nodes += part->nodes().size();
    for (const Node& node : part->nodes()) {
      ++ops[node.op->name()];
      if (const lang::CodePtr code = code_of(node.attributes)) ++kernels[code->name];
    }
    for (const Value* constant : part->constants())
      constant_bytes += constant->type.nbytes().value();
  }
  const std::vector<std::string> dimensions = dimension_names(graph);
  Json::Members members = {
      {"inputs", ports_json(graph.inputs())},
      {"outputs", Json::array(outputs)},
      {"variables", ports_json(graph.variables())},
      {"dimensions", Json::array({dimensions.begin(), dimensions.end()})},
      {"subgraphs", graphs.size() - 1},
      {"nodes", nodes},
      {"ops", Json::object({ops.begin(), ops.end()})},
      {"constant_bytes", constant_bytes},
  };
  if (!kernels.empty())
    members.emplace_back("kernels", Json::object({kernels.begin(), kernels.end()}));
  return Json::object(members);
}

}  // namespace

Exit show(const Options& options) {
  constexpr int64_t kMostElementsShown = 64;
  const Ir ir = load_graph(options.file);
  if (options.json) {
    std::cout << outline(ir.main_graph()) << '\n';
  } else {
    std::cout << to_text(ir, {.max_elements = options.full ? INT64_MAX : kMostElementsShown,
                              .origins = options.origins});
  }
  return Exit::kSuccess;
}

Exit list_devices(const Options& options) {
  const std::vector<DeviceStatus> all = devices();
  if (options.json) {
    std::vector<Json> items;
    for (const auto& [name, available, detail] : all) {
      items.push_back(Json::object({{"name", name}, {"available", available}, {"detail", detail}}));
    }
    std::cout << Json::array(items) << '\n';
    return Exit::kSuccess;
  }
  size_t width = 0;
  for (const DeviceStatus& device : all) width = std::max(width, device.name.size());
  for (const auto& [name, available, detail] : all) {
    std::cout << std::left << std::setw(static_cast<int>(width) + 2) << name
              << (available ? "" : "unavailable: ") << detail << '\n';
  }
  return Exit::kSuccess;
}

}  // namespace plait::tool

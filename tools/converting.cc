// The `convert` command, and its report on quantising.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "plait/plait.h"
#include "tools/commands.h"
#include "tools/describe.h"
#include "tools/inputs.h"
#include "tools/progress_line.h"

namespace plait::tool {
namespace {

struct OutputErrors {
  std::vector<Deviation> outputs;
  std::string inputs;  // What they were, or why nothing was measured.
};

// Inputs that are asked for must work. Otherwise they are drawn, and the graph may refuse those.
OutputErrors measure_outputs(const Ir& original, const Ir& changed, Options options) {
  constexpr int64_t kDrawnSize = 4;
  const bool is_asked = !options.inputs.empty() || options.random || !options.dims.empty();
  const bool is_given = !options.inputs.empty();
  const char* source = !is_given        ? "random inputs"
                       : options.random ? "the given inputs, and random others"
                                        : "the given inputs";
  if (!is_given) {
    options.random = true;
    for (const std::string& name : dimension_names(original.main_graph()))
      options.dims.emplace(name, kDrawnSize);
  }
  try {
    const TensorMap inputs = gather_inputs(original.main_graph(), options);
    return {compare_outputs(original, changed, inputs, options.devices, options.session), source};
  } catch (const Error& error) {
    if (is_asked || error.kind() == ErrorKind::kInternal || error.kind() == ErrorKind::kDevice)
      throw;
    return {{}, cat("the graph refused random inputs, so give -i or --dim: ", error.what())};
  }
}

Json::Members members_of(const Deviation& deviation) {
  Json::Members members = tool::members_of(deviation.type);
  members.emplace(members.begin(), "name", deviation.name);
  members.insert(members.end(), {{"max_error", deviation.max_error},
                                 {"rms_error", deviation.rms_error},
                                 {"relative_error", deviation.relative_error}});
  return members;
}

Json report_json(const QuantizedIr& result, const QuantizeOptions& options,
                 const OutputErrors& errors) {
  std::vector<Json> weights, kept, outputs;
  for (const QuantizedIr::Weight& weight : result.weights) {
    Json::Members members = members_of(weight);
    members.insert(members.end(), {{"axis", weight.axis},
                                   {"bytes_before", weight.bytes_before},
                                   {"bytes_after", weight.bytes_after}});
    weights.push_back(Json::object(members));
  }
  for (const auto& [name, type, reason] : result.kept) {
    Json::Members members = tool::members_of(type);
    members.emplace(members.begin(), "name", name);
    members.emplace_back("reason", reason);
    kept.push_back(Json::object(members));
  }
  for (const Deviation& output : errors.outputs)
    outputs.push_back(Json::object(members_of(output)));
  return Json::object({{"bits", options.bits},
                       {"group_size", options.group_size},
                       {"symmetric", options.symmetric},
                       {"bytes_before", result.bytes_before},
                       {"bytes_after", result.bytes_after},
                       {"weights", Json::array(weights)},
                       {"kept", Json::array(kept)},
                       {"measured_on", errors.inputs},
                       {"outputs", Json::array(outputs)}});
}

using Row = std::vector<std::string>;

Row row_of(const Deviation& deviation) {
  const auto number = [](double value) {
    return (std::ostringstream() << std::setprecision(3) << value).str();
  };
  return {printable(deviation.name), cat(deviation.type), number(deviation.max_error),
          number(deviation.rms_error), number(100 * deviation.relative_error) + '%'};
}

void print_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      std::cout << row[i] << std::string(widths[i] - row[i].size() + 2, ' ');
    std::cout << row.back() << '\n';
  }
  std::cout << '\n';
}

void print_report(const QuantizedIr& result, const QuantizeOptions& options,
                  const OutputErrors& errors) {
  const auto sizes = [](int64_t before, int64_t after) {
    return cat(format_bytes(before), " -> ", format_bytes(after));
  };
  std::vector<Row> rows = {{"weight", "type", "max error", "rms error", "relative", "size"}};
  for (const QuantizedIr::Weight& weight : result.weights)
    rows.emplace_back(row_of(weight)).push_back(sizes(weight.bytes_before, weight.bytes_after));
  if (rows.size() > 1) print_table(rows);

  rows = {{"kept", "type", "because"}};
  for (const auto& [name, type, reason] : result.kept)
    rows.push_back({printable(name), cat(type), reason});
  if (rows.size() > 1) print_table(rows);

  rows = {{"output", "type", "max error", "rms error", "relative"}};
  for (const Deviation& output : errors.outputs) rows.push_back(row_of(output));
  if (rows.size() > 1) print_table(rows);

  const size_t count = result.weights.size();
  std::cout << count << (count == 1 ? " weight" : " weights") << " quantised to " << options.bits
            << " bits, "
            << (options.group_size == 0 ? "a whole axis in each group"
                                        : cat("in groups of ", options.group_size))
            << (options.symmetric ? "" : ", with zero points") << '\n'
            << "constants and variables: " << sizes(result.bytes_before, result.bytes_after) << '\n'
            << (errors.outputs.empty() ? "outputs not compared: " : "outputs compared on ")
            << errors.inputs << '\n';
}

}  // namespace

Exit convert(const Options& options) {
  const Ir ir = load_graph(options.file);
  if (!options.quantize_bits) {
    save(ir, options.output);
    return Exit::kSuccess;
  }
  const QuantizeOptions wanted{*options.quantize_bits,
                               options.group_size.value_or(ops::kDefaultGroupSize),
                               !options.zero_points};
  const QuantizedIr result = quantize_weights(ir, wanted);
  const OutputErrors errors = ir.outputs().empty() ? OutputErrors{{}, "the graph has none"}
                                                   : measure_outputs(ir, result.ir, options);
  save(result.ir, options.output);
  if (options.json) {
    std::cout << report_json(result, wanted, errors) << '\n';
  } else {
    print_report(result, wanted, errors);
  }
  return Exit::kSuccess;
}

}  // namespace plait::tool

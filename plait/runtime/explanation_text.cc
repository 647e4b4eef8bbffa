#include <algorithm>
#include <ostream>
#include <span>
#include <sstream>

#include "plait/runtime/explanation.h"

namespace plait {
namespace {

using Steps = std::vector<Explanation::Step>;

constexpr size_t kChartRows = 24;
constexpr int64_t kChartWidth = 40;

void print(std::ostream& out, const Explanation::Copy& copy) {
  out << "copy of " << copy.of;
  if (copy.bytes) out << " (" << format_bytes(*copy.bytes) << ')';
  out << ": " << printable_text(copy.reason) << '\n';
}

void print(std::ostream& out, const Explanation::Step& step, const std::string& margin) {
  out << margin << step.label << ". "
      << join(step.results, ", ", [](const auto& one) { return cat(one.name, ": ", one.type); })
      << (step.results.empty() ? "" : " = ") << step.kind << '(' << join(step.inputs) << ')';
  if (!step.device.empty()) out << " on " << step.device << ", " << printable_text(step.method);
  if (step.transfer) {
    out << " from " << step.transfer->from << " to " << step.transfer->to;
    if (step.transfer->bytes) out << ", " << format_bytes(*step.transfer->bytes);
  }
  out << '\n';

  const std::string inner = margin + "   ";
  if (!step.ops.empty()) out << inner << "ops: " << join(step.ops, " ") << '\n';
  if (!step.part_of.empty()) out << inner << "part of: " << join(step.part_of, " ") << '\n';
  if (!step.code.empty()) out << inner << "code: " << join(step.code, ", ", printable_text) << '\n';
  if (!step.origins.empty())
    out << inner << "from: " << join(step.origins, ", ", printable_text) << '\n';
  std::vector<std::string> overwritten;
  for (const Explanation::Result& result : step.results) {
    if (!result.in_place_on.empty()) overwritten.push_back(result.in_place_on);
  }
  if (!overwritten.empty()) out << inner << "in place on " << join(overwritten) << '\n';
  if (!step.placed_because.empty())
    out << inner << "placed there because " << printable_text(step.placed_because) << '\n';
  if (!step.gpu_method.empty()) out << inner << "on the GPU: " << step.gpu_method << '\n';
  if (!step.chosen_because.empty())
    out << inner << "chosen because " << printable_text(step.chosen_because) << '\n';
  if (!step.in_words.empty()) out << inner << step.in_words << '\n';
  if (!step.stored_because.empty())
    out << inner << "stored because " << printable_text(step.stored_because) << '\n';
  if (step.copy) print(out << inner, *step.copy);
  if (step.wait) {
    out << inner << "the host waits here, and reads the size " << step.wait->size;
    if (step.wait->value) out << " = " << *step.wait->value;
    out << '\n';
  }
  for (const Explanation::Body& body : step.bodies) {
    out << inner << body.role << (body.steps.empty() ? ": nothing\n" : ":\n");
    for (const Explanation::Step& within : body.steps) print(out, within, inner + "   ");
  }
}

// The kernels, and control flow that has none.
void find_leaves(const Steps& steps, std::vector<const Explanation::Step*>& leaves) {
  for (const Explanation::Step& step : steps) {
    const size_t before = leaves.size();
    for (const Explanation::Body& body : step.bodies) find_leaves(body.steps, leaves);
    if (leaves.size() == before) leaves.push_back(&step);
  }
}

// A row for each step or, if they are many, for the peak of each run of them.
void print_chart(std::ostream& out, const Steps& steps, int64_t peak) {
  std::vector<const Explanation::Step*> leaves;
  find_leaves(steps, leaves);
  const size_t each = (leaves.size() + kChartRows - 1) / kChartRows;
  std::vector<std::pair<std::string, int64_t>> rows;
  size_t widest = 0;
  for (size_t first = 0; first < leaves.size(); first += each) {
    const auto run = std::span(leaves).subspan(first, std::min(each, leaves.size() - first));
    int64_t bytes = 0;
    for (const Explanation::Step* step : run) bytes = std::max(bytes, step->live_bytes.value_or(0));
    rows.emplace_back(run.front()->label + (run.size() > 1 ? '-' + run.back()->label : ""), bytes);
    widest = std::max(widest, rows.back().first.size());
  }
  out << "\nlive memory by step:\n";
  for (const auto& [label, bytes] : rows) {
    const double share = static_cast<double>(bytes) / static_cast<double>(peak);
    std::string bar(bytes == 0 ? 0 : std::max<int64_t>(1, share * kChartWidth), '#');
    bar.resize(kChartWidth, ' ');
    out << std::string(3 + widest - label.size(), ' ') << label << " |" << bar << "| "
        << format_bytes(bytes) << '\n';
  }
}

}  // namespace

std::string printable_text(const std::string& text) {
  const std::string quoted = quote(text);
  return quoted.find("\\x") == std::string::npos ? text : quoted;
}

std::string to_text(const Explanation& explanation) {
  const Report& report = explanation.report;
  std::ostringstream out;
  out << report.kernels << (report.kernels == 1 ? " kernel" : " kernels");
  if (explanation.sized) {
    out << ", with an arena of " << format_bytes(report.arena_bytes) << " for at most "
        << format_bytes(report.live_bytes) << " live";
  }
  if (report.copied_bytes > 0) out << "; " << format_bytes(report.copied_bytes) << " copied";
  if (report.transferred_bytes > 0)
    out << "; " << format_bytes(report.transferred_bytes) << " transferred";
  out << '\n';
  if (report.op_by_op) {
    out << "The last run used none of them: an input that the graph writes overlapped another, so "
           "it went op by op.\n";
  }
  for (const Explanation::Step& step : explanation.steps) print(out << '\n', step, "");
  for (const Explanation::Copy& copy : explanation.copies) print(out << '\n', copy);
  if (report.live_bytes > 0) print_chart(out, explanation.steps, report.live_bytes);
  return std::move(out).str();
}

}  // namespace plait

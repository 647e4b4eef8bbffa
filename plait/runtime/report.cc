#include "plait/runtime/report.h"

#include <algorithm>
#include <sstream>

namespace plait {
namespace {

std::string name_of(const passes::Plan& plan, int id) {
  const passes::Buffer& buffer = plan.buffers[id];
  if (buffer.kind == passes::Buffer::Kind::kTemporary || buffer.name.empty()) return cat('#', id);
  return is_identifier(buffer.name) ? buffer.name : quote(buffer.name);
}

std::string list_origins(const std::vector<NodeSummary>& nodes) {
  std::vector<std::string> origins;
  for (const NodeSummary& node : nodes) {
    // Origins come from users' files, and this text goes to a terminal.
    const std::string quoted = quote(node.origin);
    const std::string shown = quoted.find("\\x") == std::string::npos ? node.origin : quoted;
    if (!shown.empty() && std::ranges::count(origins, shown) == 0) origins.push_back(shown);
  }
  return join(origins);
}

}  // namespace

Report make_report(const Executable& executable, const Instance* instance) {
  const passes::Plan& plan = executable.plan();
  Report report;
  report.kernels = static_cast<int64_t>(plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    report.devices[executable.target(plan.steps[i]).name] +=
        static_cast<int64_t>(executable.nodes(i).size());
  }
  if (instance == nullptr) return report;
  report.arena_bytes = instance->arena_bytes();
  report.live_bytes = instance->live_bytes();
  for (size_t i = 0; i < plan.results.size(); ++i) {
    if (plan.results[i].target >= 0)
      report.copied_bytes += instance->result_types()[i].nbytes().value();
  }
  return report;
}

std::string explain(const Executable& executable, const Instance* instance) {
  const passes::Plan& plan = executable.plan();
  const Report report = make_report(executable, instance);
  const auto name = [&](int buffer) { return name_of(plan, buffer); };
  std::ostringstream out;
  out << report.kernels << (report.kernels == 1 ? " kernel" : " kernels");
  if (instance != nullptr) {
    out << ", with an arena of " << format_bytes(report.arena_bytes) << " for at most "
        << format_bytes(report.live_bytes) << " live";
  }
  out << '\n';
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const passes::Step& step = plan.steps[i];
    const bool library = step.claim.kind == Claim::Kind::kLibrary;
    out << '\n'
        << i << ". "
        << join(step.outputs(), ", ",
                [&](int buffer) { return cat(name(buffer), ": ", plan.buffers[buffer].type); })
        << " = kernel(" << join(step.inputs(), ", ", name) << ") on "
        << executable.target(step).name << ", "
        << (!library                    ? "generated"
            : step.claim.reason.empty() ? "native"
                                        : step.claim.reason)
        << "\n   ops: "
        << join(executable.nodes(i), " ", [](const NodeSummary& node) { return node.op; }) << '\n';
    if (const std::string origins = list_origins(executable.nodes(i)); !origins.empty())
      out << "   from: " << origins << '\n';
    if (!library) out << "   stored because " << step.reason << '\n';
  }
  for (const passes::Result& result : plan.results) {
    if (result.target < 0) continue;
    out << "\ncopy of " << name(result.target)
        << ": the graph writes it, and its new value is computed in memory of its own\n";
  }
  return std::move(out).str();
}

}  // namespace plait

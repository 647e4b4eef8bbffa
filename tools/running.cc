// The commands that run a graph: run, bench, explain and check.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <utility>

#include "plait/graph/lang/code.h"
#include "plait/plait.h"
#include "plait/runtime/admission.h"
#include "plait/runtime/compare.h"
#include "plait/runtime/executable.h"
#include "plait/runtime/profile.h"
#include "tools/commands.h"
#include "tools/describe.h"
#include "tools/inputs.h"
#include "tools/progress_line.h"
#include "tools/sessions.h"

namespace plait::tool {
namespace {

// What a kernel prints comes from a file, so only its tabs and line ends may drive a terminal.
void show_prints(std::ostream& out, std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find_first_of("\t\n"));
    shown += printable_text(std::string(piece));
    shown += text.substr(piece.size(), 1);
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
  }
  if (!(out << shown << std::flush)) fail(ErrorKind::kFile, "cannot write what a kernel printed");
}

// One result goes in a `.npy`; anything else is an archive.
void save_results(NamedTensors results, const NamedTensors& written, const std::string& path) {
  for (auto [name, tensor] : written) {
    const auto is_taken = [&](const auto& result) { return result.first == name; };
    while (std::ranges::any_of(results, is_taken)) name += ".input";
    results.emplace_back(name, tensor);
  }
  if (!path.ends_with(".npy")) return save_npz(results, path);
  if (results.size() != 1) {
    fail(ErrorKind::kValue, path, ": a .npy file holds one array, but the run gives ",
         results.size(), "; name a .npz file");
  }
  save_npy(results[0].second, path);
}

Json to_json(const NamedTensors& tensors) {
  Json::Members members;
  for (const auto& [name, tensor] : tensors) members.emplace_back(name, tool::to_json(tensor));
  return Json::object(members);
}

class Stopwatch {
 public:
  // The milliseconds since the last call, or since construction.
  double lap() {
    const Clock::time_point last = std::exchange(start_, Clock::now());
    return std::chrono::duration<double, std::milli>(start_ - last).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

std::string format_time(double milliseconds) { return format_seconds(milliseconds / 1000); }

// Times runs that each start from the same inputs.
class TimedRun {
 public:
  TimedRun(Session& session, const TensorMap& inputs) : session_(session) {
    for (const Port& port : session.inputs()) {
      const Tensor& input = inputs_.emplace_back(inputs.at(port.name));
      if (port.written) originals_.emplace_back(input, input.copy());
    }
  }

  void restore_inputs() const {
    for (const auto& [input, original] : originals_) input.assign(original);
  }

  double operator()() {
    restore_inputs();
    std::vector<Tensor> outputs(session_.outputs().size());
    Stopwatch watch;
    session_.run_into(inputs_, outputs);
    return watch.lap();
  }

 private:
  Session& session_;
  std::vector<Tensor> inputs_;
  std::vector<std::pair<Tensor, Tensor>> originals_;
};

// Sorted. Warms up first, for a tenth as long as it measures.
std::vector<double> measure(TimedRun& timed_run, const Options& options) {
  constexpr int64_t kFewestRuns = 5, kMostRuns = 1'000'000;
  const auto repeat = [&](int64_t fewest, int64_t most, double milliseconds) {
    std::vector<double> times;
    Stopwatch watch;
    while (std::ssize(times) < fewest || (std::ssize(times) < most && milliseconds > 0)) {
      times.push_back(timed_run());
      milliseconds -= watch.lap();
    }
    return times;
  };
  const int64_t most = options.runs.value_or(kMostRuns);
  repeat(1, most / 10, options.seconds * 100);
  std::vector<double> times =
      repeat(options.runs.value_or(kFewestRuns), most, options.seconds * 1e3);
  std::ranges::sort(times);
  return times;
}

double quantile(const std::vector<double>& sorted, double fraction) {
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   position - static_cast<double>(below));
}

std::string counted(int64_t count, std::string_view noun) {
  return cat(count, " ", noun, count == 1 ? "" : "s");
}

std::string describe(const Difference& difference) {
  const std::string error = cat("largest error ", std::setprecision(2), difference.error);
  if (difference.count == 0) return cat("agrees, ", error);
  if (difference.shapes) {
    return cat("differs in shape: got ", difference.shapes->got, ", expected ",
               difference.shapes->expected);
  }
  return cat("differs in ", counted(difference.count, "element"), ", ", error, " at ",
             difference.index, ": got ", difference.got.to_string(difference.dtype), ", expected ",
             difference.expected.to_string(difference.dtype));
}

Json to_json(const Difference& difference) {
  Json::Members members = {{"elements", difference.count}, {"largest_error", difference.error}};
  if (difference.shapes) {
    members.emplace_back("got_shape", tool::to_json(difference.shapes->got));
    members.emplace_back("expected_shape", tool::to_json(difference.shapes->expected));
  } else if (difference.count > 0) {
    members.emplace_back("index", tool::to_json(Shape(difference.index)));
    members.emplace_back("got", Json(difference.got, difference.dtype));
    members.emplace_back("expected", Json(difference.expected, difference.dtype));
  }
  return Json::object(members);
}

Json to_json(const Comparison& comparison, double tolerance) {
  std::vector<Json> results;
  for (const auto& [name, type, difference] : comparison.results) {
    Json::Members members = members_of(type);
    members.emplace(members.begin(), "name", name);
    members.emplace_back("difference", to_json(difference));
    results.push_back(Json::object(members));
  }
  Json culprit;
  if (comparison.culprit) {
    const auto& [node, difference] = *comparison.culprit;
    Json::Members members = {{"position", node->id},
                             {"op", node->op->name()},
                             {"origin", node->origin},
                             {"difference", to_json(difference)}};
    if (const lang::CodePtr code = code_of(node->attributes))
      members.emplace_back("code", code->name);
    culprit = Json::object(members);
  }
  return Json::object({{"agrees", comparison.agrees()},
                       {"tolerance", tolerance},
                       {"results", Json::array(results)},
                       {"first_differing_node", culprit}});
}

}  // namespace

Exit run(const Options& options) {
  const Ir ir = load_graph(options.file);
  const TensorMap inputs = gather_inputs(ir.main_graph(), options);
  Session session = open_session(ir, options);
  if (options.json) {
    set_print_handler([](std::string_view text) { show_prints(std::cerr, text); });
  } else {
    set_print_handler([](std::string_view text) { show_prints(std::cout, text); });
  }
  const TensorMap results = session.run(inputs);

  NamedTensors outputs, written;
  for (const Port& port : session.outputs()) outputs.emplace_back(port.name, results.at(port.name));
  for (const Port& port : session.inputs()) {
    if (port.written) written.emplace_back(port.name, inputs.at(port.name));
  }
  if (!options.output.empty()) save_results(outputs, written, options.output);
  if (options.json) {
    std::cout << Json::object({{"outputs", to_json(outputs)},
                               {"written_inputs", to_json(written)},
                               {"report", tool::to_json(session.report())}})
              << '\n';
  } else if (options.output.empty()) {
    for (const auto& [name, tensor] : outputs) {
      std::cout << printable(name) << ": " << tool::describe(tensor) << '\n';
    }
    for (const auto& [name, tensor] : written) {
      std::cout << printable(name) << " (written input): " << tool::describe(tensor) << '\n';
    }
  }
  return Exit::kSuccess;
}

Exit bench(const Options& options) {
  quieten_kernels();
  Stopwatch watch;
  const Ir ir = load_graph(options.file);
  const double loading = watch.lap();
  const TensorMap inputs = gather_inputs(ir.main_graph(), options);
  watch.lap();
  Session session = open_session(ir, options);
  const double compiling = watch.lap();
  TimedRun timed_run(session, inputs);
  const double first_run = timed_run();
  const std::vector<double> times = measure(timed_run, options);

  const Report report = session.report();
  // These runs come apart from the others, since waiting for each step slows them.
  Profile profile;
  if (options.profile || !options.trace.empty()) {
    constexpr int64_t kMostProfiled = 100;
    timed_run.restore_inputs();
    profile =
        session.profile(inputs, options.runs.value_or(std::min(std::ssize(times), kMostProfiled)));
    if (!options.trace.empty()) save_trace(profile, options.trace);
  }

  const std::string device = join(options.devices, ",");
  if (options.json) {
    Json::Members members = {{"device", device},
                             {"threads", session.threads()},
                             {"runs", times.size()},
                             {"median_ms", quantile(times, 0.5)},
                             {"min_ms", times.front()},
                             {"p10_ms", quantile(times, 0.1)},
                             {"p90_ms", quantile(times, 0.9)},
                             {"max_ms", times.back()},
                             {"load_ms", loading},
                             {"compile_ms", compiling},
                             {"first_run_ms", first_run},
                             {"report", tool::to_json(report)}};
    if (options.profile) members.emplace_back("profile", Json::verbatim(plait::to_json(profile)));
    std::cout << Json::object(members) << '\n';
    return Exit::kSuccess;
  }
  std::cout << "median     " << format_time(quantile(times, 0.5)) << " over "
            << counted(std::ssize(times), "run") << " on " << device << " with "
            << counted(session.threads(), "thread") << '\n'
            << "spread     min " << format_time(times.front()) << ", 10% "
            << format_time(quantile(times, 0.1)) << ", 90% " << format_time(quantile(times, 0.9))
            << ", max " << format_time(times.back()) << '\n'
            << "start-up   load " << format_time(loading) << ", compile " << format_time(compiling)
            << ", first run " << format_time(first_run) << '\n'
            << "plan       " << counted(report.kernels, "kernel") << ", an arena of "
            << format_bytes(report.arena_bytes) << '\n';
  if (options.profile) std::cout << '\n' << to_text(profile);
  return Exit::kSuccess;
}

Exit explain(const Options& options) {
  const Session session = open_sized_session(load_graph(options.file), options);
  if (options.json) {
    std::cout << tool::to_json(session.explanation()) << '\n';
  } else {
    std::cout << session.explain();
  }
  return Exit::kSuccess;
}

Exit check(const Options& options) {
  quieten_kernels();
  const Ir ir = load_graph(options.file);
  warn(admit(ir.main_graph(), options.session));
  const double tolerance = options.tolerance.value_or(default_tolerance(ir));
  const Comparison comparison = compare_with_reference(ir, gather_inputs(ir.main_graph(), options),
                                                       options.devices, tolerance, options.session);
  if (options.json) {
    std::cout << to_json(comparison, tolerance) << '\n';
  } else {
    for (const auto& [name, type, difference] : comparison.results) {
      std::cout << printable(name) << ": " << type << ' ' << describe(difference) << '\n';
    }
    if (comparison.culprit) {
      const auto& [node, difference] = *comparison.culprit;
      const lang::CodePtr code = code_of(node->attributes);
      std::cout << "first node that differs: " << node->op->name()
                << (code == nullptr ? "" : ' ' + printable(code->name)) << ", node " << node->id
                << (node->origin.empty() ? "" : cat(", from ", printable_text(node->origin)))
                << "\n  the graph up to it " << describe(difference) << '\n';
    }
    std::cout << join(options.devices, ",")
              << (comparison.agrees() ? " agrees with" : " differs from")
              << " reference at a tolerance of " << tolerance << '\n';
  }
  return comparison.agrees() ? Exit::kSuccess : Exit::kFailure;
}

}  // namespace plait::tool

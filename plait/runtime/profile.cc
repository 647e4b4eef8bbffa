// The three forms of a profile: a table, JSON and a trace.
#include "plait/runtime/profile.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <span>
#include <sstream>

#include "plait/formats/io.h"
#include "plait/formats/json.h"
#include "plait/runtime/explanation.h"

namespace plait {
namespace {

using Count = Profile::Count;
using Step = Profile::Step;

std::optional<double> per_nanosecond(const std::optional<Count>& count, int64_t nanoseconds) {
  if (!count || nanoseconds == 0) return std::nullopt;
  return static_cast<double>(count->value) / static_cast<double>(nanoseconds);
}

// Three digits or more, and never an exponent.
std::string format_number(double number) {
  const int decimals = number >= 99.95 ? 0 : number >= 9.995 ? 1 : number >= 0.9995 ? 2 : 3;
  return cat(std::fixed, std::setprecision(decimals), number);
}

std::string format_rate(const std::optional<Count>& count, int64_t nanoseconds) {
  if (nanoseconds == 0 || (count && count->value == 0)) return "-";
  if (!count) return "?";
  return (count->exact ? "" : "<") + format_number(*per_nanosecond(count, nanoseconds));
}

std::string format_origins(const std::vector<std::string>& origins) {
  constexpr size_t kMostShown = 3;
  const size_t shown = std::min(origins.size(), kMostShown);
  return join(std::span(origins).first(shown), ", ", printable_text) +
         (origins.size() > shown ? cat(" and ", origins.size() - shown, " more") : "");
}

constexpr size_t kNumberColumns = 5;
using Row = std::array<std::string, kNumberColumns + 3>;

Row row_of(const Step& step, const Profile& profile) {
  const auto runs = static_cast<double>(profile.runs);
  const auto nanoseconds = static_cast<double>(step.nanoseconds);
  const double share = nanoseconds / static_cast<double>(std::max<int64_t>(profile.nanoseconds, 1));
  return {step.calls == 0 ? "-" : format_seconds(nanoseconds / runs / 1e9),
          cat(std::fixed, std::setprecision(1), 100 * share, '%'),
          step.calls % profile.runs == 0 ? cat(step.calls / profile.runs)
                                         : format_number(static_cast<double>(step.calls) / runs),
          format_rate(step.operations, step.nanoseconds),
          format_rate(step.bytes, step.nanoseconds),
          step.label,
          printable_text(step.method.empty() ? step.device : cat(step.device, ", ", step.method)),
          printable_text(step.name) +
              (step.origins.empty() ? "" : "  from " + format_origins(step.origins))};
}

size_t characters_in(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

void print_table(std::ostream& out, const std::vector<Row>& rows) {
  std::array<size_t, std::tuple_size_v<Row> - 1> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i)
      widths[i] = std::max(widths[i], characters_in(row[i]));
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string gap(widths[i] - characters_in(row[i]), ' ');
      out << (i < kNumberColumns ? gap + row[i] : row[i] + gap) << "  ";
    }
    out << row.back() << '\n';
  }
}

Json strings(const std::vector<std::string>& all) { return Json::array({all.begin(), all.end()}); }
Json or_null(const std::optional<double>& number) { return number ? Json(*number) : Json(); }
double milliseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e6; }

Json::Members count_members(const std::optional<Count>& operations, const Count& bytes,
                            int64_t nanoseconds) {
  return {{"operations", operations ? Json(operations->value) : Json()},
          {"operations_exact", operations && operations->exact},
          {"bytes", bytes.value},
          {"bytes_exact", bytes.exact},
          {"gflops", or_null(per_nanosecond(operations, nanoseconds))},
          {"gb_per_second", or_null(per_nanosecond(bytes, nanoseconds))}};
}

Json step_json(const Step& step) {
  Json::Members members = {{"label", step.label},
                           {"kind", step.kind},
                           {"name", step.name},
                           {"device", step.device},
                           {"method", step.method.empty() ? Json() : Json(step.method)},
                           {"ops", strings(step.ops)},
                           {"origins", strings(step.origins)},
                           {"calls", step.calls},
                           {"total_ms", milliseconds(step.nanoseconds)}};
  std::ranges::move(count_members(step.operations, step.bytes, step.nanoseconds),
                    std::back_inserter(members));
  return Json::object(members);
}

// Each track is a thread of one process. Events on a track must nest, and these never overlap.
class TraceWriter {
 public:
  explicit TraceWriter(const std::string& path) : file_(path) {
    file_.write("{\"traceEvents\": [\n");
    file_.write(cat(metadata("process_name", 1, "plait")));
  }

  void add(const std::string& track, const std::string& name, const std::string& category,
           const Profile::Span& span, const Json::Members& arguments) {
    const size_t thread = std::ranges::find(tracks_, track) - tracks_.begin() + 1;
    if (thread > tracks_.size())
      write(metadata("thread_name", thread, tracks_.emplace_back(track)));
    write(Json::object({{"name", name},
                        {"cat", category},
                        {"ph", std::string("X")},
                        {"ts", static_cast<double>(span.start) / 1e3},
                        {"dur", static_cast<double>(span.duration) / 1e3},
                        {"pid", 1},
                        {"tid", thread},
                        {"args", Json::object(arguments)}}));
  }

  void finish(const Json::Members& notes) {
    file_.write(
        cat("\n], \"displayTimeUnit\": \"ns\", \"otherData\": ", Json::object(notes), "}\n"));
    file_.commit();
  }

 private:
  static Json metadata(const std::string& what, size_t thread, const std::string& name) {
    return Json::object({{"name", what},
                         {"ph", std::string("M")},
                         {"pid", 1},
                         {"tid", thread},
                         {"args", Json::object({{"name", name}})}});
  }

  void write(const Json& event) { file_.write(cat(",\n", event)); }

  OutputFile file_;
  std::vector<std::string> tracks_;
};

}  // namespace

std::optional<double> Step::gflops() const { return per_nanosecond(operations, nanoseconds); }
std::optional<double> Step::gb_per_second() const { return per_nanosecond(bytes, nanoseconds); }

std::string format_seconds(double seconds) {
  if (seconds >= 999.5) return cat(format_number(seconds), " s");
  if (seconds >= 0.9995) return cat(std::setprecision(3), seconds, " s");
  if (seconds >= 0.9995e-3) return cat(std::setprecision(3), seconds * 1e3, " ms");
  return cat(std::setprecision(3), seconds * 1e6, " µs");
}

std::string to_text(const Profile& profile) {
  if (profile.runs == 0) return "no runs\n";
  std::vector<const Step*> order;
  int64_t within = 0;
  for (const Step& step : profile.steps) {
    order.push_back(&step);
    within += step.nanoseconds;
  }
  std::ranges::stable_sort(order, std::greater(), &Step::nanoseconds);
  const auto per_run = [&](int64_t nanoseconds) {
    return format_seconds(static_cast<double>(nanoseconds) / static_cast<double>(profile.runs) /
                          1e9);
  };
  std::ostringstream out;
  out << "A profiled run takes " << per_run(profile.nanoseconds) << ", of which " << per_run(within)
      << " in its steps (" << (profile.runs == 1 ? "1 run" : cat("the mean of ", profile.runs))
      << ").\n";
  if (order.empty()) return std::move(out).str();

  std::vector<Row> rows = {{"time", "share", "calls", "GFLOP/s", "GB/s", "step", "on", "what"}};
  for (const Step* step : order) rows.push_back(row_of(*step, profile));
  print_table(out, rows);
  const auto shows = [&](char mark) {
    return std::ranges::any_of(
        rows, [&](const Row& row) { return row[3].starts_with(mark) || row[4].starts_with(mark); });
  };
  if (shows('<')) out << "< marks an upper bound: the step may touch fewer elements.\n";
  if (shows('?')) out << "? marks work that shapes do not tell.\n";
  return std::move(out).str();
}

std::string to_json(const Profile& profile) {
  std::vector<Json> steps;
  for (const Step& step : profile.steps) steps.push_back(step_json(step));
  return cat(Json::object({{"runs", profile.runs},
                           {"total_ms", milliseconds(profile.nanoseconds)},
                           {"steps", Json::array(steps)}}));
}

void save_trace(const Profile& profile, const std::string& path) {
  TraceWriter trace(path);
  for (size_t i = 0; i < profile.run_spans.size(); ++i)
    trace.add("runs", "run", "run", profile.run_spans[i], {{"number", i}});
  for (const auto& [position, span, operations, bytes] : profile.calls) {
    const Step& step = profile.steps.at(position);
    Json::Members arguments = count_members(operations, bytes, span.duration);
    arguments.insert(arguments.begin(), {{"step", step.label}, {"from", join(step.origins)}});
    trace.add(step.kind == "kernel" ? step.device : "transfers", step.name, step.kind, span,
              arguments);
  }
  trace.finish({{"runs", profile.runs}, {"dropped_calls", profile.dropped_calls}});
}

}  // namespace plait

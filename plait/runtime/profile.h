// Where the time of some runs went, step by step: what `Session::profile` gives. docs/tool.md says
// how operations and bytes are counted.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace plait {

// Every figure is a total over all the runs.
struct Profile {
  struct Count {
    int64_t value = 0;
    bool exact = true;  // If not, it is an upper bound.
  };

  struct Step {
    // In billions a second. There are none for a step that never ran, or whose count is unknown.
    std::optional<double> gflops() const;
    std::optional<double> gb_per_second() const;

    // As in `Explanation`. The copies of the caller's own tensors are "in", "back" and "out".
    std::string label;
    std::string kind;  // "kernel" or "transfer".
    std::string name;  // The user's kernels and ops that it runs, or what it moves.
    std::string device, method;
    std::vector<std::string> ops, origins;

    int64_t calls = 0;
    int64_t nanoseconds = 0;
    std::optional<Count> operations = Count();  // Missing if unknown.
    Count bytes;                                // Read and written.
  };

  // In nanoseconds, from the start of the profile.
  struct Span {
    int64_t start = 0, duration = 0;
  };

  struct Call {
    size_t step;
    Span span;
    std::optional<Count> operations;
    Count bytes;
  };

  int64_t runs = 0;
  int64_t nanoseconds = 0;  // Of the whole runs, so with the host's work between the steps.
  std::vector<Step> steps;  // In the order of the plan.

  // The timeline, which keeps only its start if it is very long.
  std::vector<Span> run_spans;
  std::vector<Call> calls;
  int64_t dropped_calls = 0;
};

// A table for people, with the slowest step first.
std::string to_text(const Profile& profile);
// One line of JSON, without the timeline.
std::string to_json(const Profile& profile);
// Writes the timeline in the Trace Event format, which Perfetto opens.
void save_trace(const Profile& profile, const std::string& path);

// "12.3 ms".
std::string format_seconds(double seconds);

}  // namespace plait

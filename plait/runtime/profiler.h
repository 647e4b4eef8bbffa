// Records the steps of runs as they happen. All that takes time, such as counting their work, waits
// until the runs are over.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "plait/runtime/explanation.h"
#include "plait/runtime/instance.h"
#include "plait/runtime/profile.h"

namespace plait {

// For one thread. Each `note_` records what began at `start` and has just ended.
class Profiler {
 public:
  // Copies between the caller's tensors and those that the steps work on.
  enum class Copying : uint8_t { kInputs, kWrittenInputs, kOutputs };

  int64_t now() const { return (std::chrono::steady_clock::now() - origin_).count(); }

  void note_launch(const passes::Step& step, std::span<const int64_t> sizes, int64_t start);
  void note_transfer(const passes::Step& step, int64_t bytes, int64_t start);
  // This first waits for the devices of `executable`. With no bytes it does nothing.
  void note_copying(Copying copying, const Executable& executable, int64_t bytes, int64_t start);
  void note_run(const std::shared_ptr<const Instance>& instance, int64_t start);

  Profile finish() &&;

 private:
  // The calls of one step at the same sizes. A transfer's only size is its bytes.
  struct Tally {
    int64_t calls = 0, nanoseconds = 0;
    size_t number = 0;
  };
  struct SizesBefore {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    bool operator()(std::span<const int64_t> a, std::span<const int64_t> b) const;
  };
  using Tallies = std::map<std::vector<int64_t>, Tally, SizesBefore>;

  void note(Tallies& tallies, std::span<const int64_t> sizes, const Profile::Span& span);
  void add_steps(const Executable& executable, const passes::Plan& plan,
                 const std::vector<Explanation::Step>& told);
  // `region` is null for a transfer.
  void add_step(Profile::Step step, const Tallies& tallies, const Graph* region);
  void add_copying(Copying copying, const char* label, const char* name);

  std::chrono::steady_clock::time_point origin_ = std::chrono::steady_clock::now();
  // One for each executable that has run, which they keep alive. As a rule there is one.
  std::vector<std::shared_ptr<const Instance>> instances_;
  std::unordered_map<const passes::Step*, Tallies> steps_;
  std::array<Tallies, 3> copyings_;
  // By tally: what its calls have in common, once `finish` has found it.
  std::vector<Profile::Call> patterns_;
  Profile profile_;  // Until then, the `step` of a call is the number of its tally.
};

}  // namespace plait

#include "plait/runtime/profiler.h"

#include <algorithm>
#include <utility>

#include "plait/graph/lang/code.h"
#include "plait/runtime/report.h"
#include "plait/runtime/work.h"

namespace plait {
namespace {

// A trace of so many is some tens of megabytes.
constexpr size_t kMostCallsKept = 100'000;

void add(Profile::Count& total, const Profile::Count& each, int64_t calls) {
  int64_t all = 0;
  if (__builtin_mul_overflow(each.value, calls, &all) ||
      __builtin_add_overflow(total.value, all, &total.value))
    total.value = INT64_MAX;
  total.exact = total.exact && each.exact;
}

// What the user wrote, without the ops that only move elements unless there are no others.
std::string name_of(const Executable::Kernel& kernel) {
  constexpr size_t kMostNames = 8;
  std::vector<std::string> working, moving;
  for (const NodeSummary& node : kernel.nodes) {
    const OpDef& source = *node.provenance.source;
    if (node.code == nullptr && source.name() == "Kernel") continue;
    const std::string& name = node.code != nullptr ? node.code->name : source.name();
    const bool moves =
        source.pure().view_map() || source.is_internal() || source.control() != Control::kNone;
    auto& names = node.code == nullptr && moves ? moving : working;
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  std::vector<std::string>& names = working.empty() ? moving : working;
  if (names.empty()) return kernel.nodes.back().op->name();
  if (names.size() > kMostNames) {
    names.resize(kMostNames);
    names.back() = "...";
  }
  return join(names, " ");
}

}  // namespace

bool Profiler::SizesBefore::operator()(std::span<const int64_t> a,
                                       std::span<const int64_t> b) const {
  return std::ranges::lexicographical_compare(a, b);
}

void Profiler::note_launch(const passes::Step& step, std::span<const int64_t> sizes,
                           int64_t start) {
  const Profile::Span span{start, now() - start};
  note(steps_[&step], sizes, span);
}

void Profiler::note_transfer(const passes::Step& step, int64_t bytes, int64_t start) {
  note_launch(step, {&bytes, 1}, start);
}

void Profiler::note_copying(Copying copying, const Executable& executable, int64_t bytes,
                            int64_t start) {
  if (bytes == 0) return;
  for (int memory = 1; std::cmp_less(memory, executable.memory_count()); ++memory)
    executable.memory(memory).wait();
  note(copyings_.at(static_cast<size_t>(copying)), {&bytes, 1}, {start, now() - start});
}

void Profiler::note_run(const std::shared_ptr<const Instance>& instance, int64_t start) {
  const Profile::Span span{start, now() - start};
  ++profile_.runs;
  profile_.nanoseconds += span.duration;
  const bool shows_calls = !profile_.calls.empty() && profile_.calls.back().span.start >= start;
  if ((profile_.dropped_calls == 0 || shows_calls) && profile_.run_spans.size() < kMostCallsKept)
    profile_.run_spans.push_back(span);
  const auto is_same = [&](const auto& seen) {
    return &seen->executable() == &instance->executable();
  };
  if (std::ranges::none_of(instances_, is_same)) instances_.push_back(instance);
}

void Profiler::note(Tallies& tallies, std::span<const int64_t> sizes, const Profile::Span& span) {
  auto found = tallies.find(sizes);
  if (found == tallies.end()) {
    found =
        tallies.emplace(std::vector(sizes.begin(), sizes.end()), Tally{.number = patterns_.size()})
            .first;
    patterns_.emplace_back();
  }
  Tally& tally = found->second;
  ++tally.calls;
  tally.nanoseconds += span.duration;
  if (profile_.calls.size() < kMostCallsKept) {
    profile_.calls.push_back({.step = tally.number, .span = span});
  } else {
    ++profile_.dropped_calls;
  }
}

Profile Profiler::finish() && {
  add_copying(Copying::kInputs, "in", "copies of the inputs");
  for (const std::shared_ptr<const Instance>& instance : instances_) {
    const Executable& executable = instance->executable();
    add_steps(executable, executable.plan(), explain(executable, {}).steps);
  }
  add_copying(Copying::kWrittenInputs, "back", "copies back to the written inputs");
  add_copying(Copying::kOutputs, "out", "copies of the outputs");
  for (Profile::Call& call : profile_.calls) {
    const Profile::Span span = call.span;
    call = patterns_[call.step];
    call.span = span;
  }
  return std::move(profile_);
}

void Profiler::add_steps(const Executable& executable, const passes::Plan& plan,
                         const std::vector<Explanation::Step>& told) {
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const passes::Step& step = plan.steps[i];
    const Explanation::Step& words = told.at(i);
    for (size_t body = 0; body < step.bodies.size(); ++body)
      add_steps(executable, step.bodies[body], words.bodies.at(body).steps);
    if (step.control != Control::kNone) continue;
    Profile::Step row{.label = words.label,
                      .kind = words.kind,
                      .device = executable.target(step).name,
                      .method = words.method,
                      .ops = words.ops,
                      .origins = words.origins};
    if (const auto& transfer = words.transfer) {
      row.name = cat("transfer from ", transfer->from, " to ", transfer->to);
      add_step(std::move(row), steps_[&step], nullptr);
    } else {
      row.name = name_of(executable.kernel(step));
      add_step(std::move(row), steps_[&step], executable.kernel(step).region.get());
    }
  }
}

void Profiler::add_step(Profile::Step step, const Tallies& tallies, const Graph* region) {
  for (const auto& [sizes, tally] : tallies) {
    const KernelWork work =
        region != nullptr ? count_work(*region, sizes) : KernelWork{.bytes = {sizes.front()}};
    patterns_[tally.number] = {profile_.steps.size(), {}, work.operations, work.bytes};
    step.calls += tally.calls;
    step.nanoseconds += tally.nanoseconds;
    add(step.bytes, work.bytes, tally.calls);
    if (!work.operations) step.operations.reset();
    if (step.operations) add(*step.operations, *work.operations, tally.calls);
  }
  profile_.steps.push_back(std::move(step));
}

void Profiler::add_copying(Copying copying, const char* label, const char* name) {
  const Tallies& tallies = copyings_.at(static_cast<size_t>(copying));
  if (tallies.empty()) return;
  add_step({.label = label, .kind = "transfer", .name = name, .device = "host"}, tallies, nullptr);
}

}  // namespace plait

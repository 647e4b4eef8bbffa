#include "plait/devices/cpu/native.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "plait/core/error.h"
#include "plait/core/formula.h"
#include "plait/devices/cpu/native_factorize.h"
#include "plait/devices/cpu/native_scan.h"
#include "plait/devices/cpu/native_sort.h"
#include "plait/graph/region.h"

namespace plait::cpu::native {
namespace {

// Generated code lets operands fuse, which wins on a line that is known to be shorter than these.
constexpr int64_t kLeastSorted = 16;
constexpr int64_t kLeastSummed = 128 << 10;

enum class Job : uint8_t { kFactorize, kSort, kArgsort, kCumsum, kRepetitions };

// What a region asks for. Each has one operand.
struct Problem {
  Job job;
  DType dtype, result_dtype;
  bool descending = false;
};

struct Reading {
  Problem problem;
  const Value* operand;
  Dim lines, length;  // For `Repetitions`, the lengths of the result and of the counts.
};

bool is_shorter(const Dim& length, int64_t least) { return provably_at_most(length, least - 1); }

// Whether the node's lines are contiguous, and if so how many there are and how long.
bool read_lines(const Node& node, Reading& reading) {
  const Shape& shape = node.inputs.front()->shape();
  const auto axis = static_cast<size_t>(node.attributes.get<int64_t>("axis"));
  reading.lines = shape.with(axis, 1).numel();
  reading.length = shape[axis];
  return std::all_of(shape.begin() + axis + 1, shape.end(),
                     [](const Dim& dim) { return dim == 1; });
}

// `cumsum` widens its terms first, which the kernel does as it reads them.
bool widens_terms(const Node& cast, const Node& sum) {
  return cast.is("Cast") && sum.is("Cumsum") && sum.inputs.front() == cast.output() &&
         !cast.inputs.front()->dtype().is_float() && cast.output()->dtype().bits() == 64;
}

std::optional<Reading> read(const Graph& region) {
  const auto& nodes = region.nodes();
  const Node& node = nodes.back();
  if (nodes.size() > 2 || node.inputs.size() != 1) return std::nullopt;
  if (nodes.size() == 2 && !widens_terms(nodes.front(), node)) return std::nullopt;
  const Value* operand = nodes.front().inputs.front();
  Reading reading = {
      .problem = {.dtype = operand->dtype()}, .operand = operand, .lines = 1, .length = 0};
  Problem& problem = reading.problem;
  const auto accept_if = [&](bool suits, Job job) {
    problem.job = job;
    problem.result_dtype = node.output()->dtype();
    return suits ? std::optional(reading) : std::nullopt;
  };
  if (node.is("Factorize") || node.is("Repetitions")) {
    reading.length = operand->shape().numel();
    if (node.is("Factorize"))
      return accept_if(!provably_at_most(kMostIds + 1, reading.length), Job::kFactorize);
    reading.lines = node.output()->shape().numel();
    return accept_if(true, Job::kRepetitions);
  }
  if (node.is("Sort") || node.is("Argsort")) {
    problem.descending = node.attributes.get<bool>("descending");
    return accept_if(problem.dtype.bits() >= 32 && read_lines(node, reading) &&
                         !is_shorter(reading.length, kLeastSorted),
                     node.is("Sort") ? Job::kSort : Job::kArgsort);
  }
  if (!node.is("Cumsum")) return std::nullopt;
  const DType total = node.output()->dtype();
  return accept_if(total.is_integer() && total.bits() >= 32 && read_lines(node, reading) &&
                       reading.lines == 1 && !is_shorter(reading.length, kLeastSummed),
                   Job::kCumsum);
}

class Prepared final : public PreparedKernel {
 public:
  Prepared(const Problem& problem, const std::byte* constant, int64_t lines, int64_t length,
           int threads)
      : problem_(problem), constant_(constant), lines_(lines), length_(length), threads_(threads) {
    if (problem.job == Job::kFactorize && length > kMostIds) {
      fail(ErrorKind::kUnsupported, "cpu: cannot relabel ", length, " ids at once, but only ",
           kMostIds, "; cpu:generated has no such limit");
    }
  }

  size_t workspace_bytes() const override {
    if (problem_.job == Job::kFactorize) {
      return problem_.dtype.bits() == 64 ? factorize_workspace<uint64_t>(length_, threads_)
                                         : factorize_workspace<uint32_t>(length_, threads_);
    }
    const bool sorts = problem_.job == Job::kSort || problem_.job == Job::kArgsort;
    return sorts ? sorting().workspace_bytes() : 0;
  }

  void launch(const PlaitLaunch& launch) const override {
    const PlaitBufferView* results = launch.buffers + launch.buffer_count - result_count();
    const std::byte* operand = results == launch.buffers ? constant_ : address_of(*launch.buffers);
    std::byte* result = address_of(results[0]);
    std::byte* workspace = address_of(launch.workspace);
    switch (problem_.job) {
      case Job::kFactorize:
        *as<int64_t>(results[2]) = problem_.dtype.bits() == 64
                                       ? label<uint64_t>(operand, results, workspace)
                                       : label<uint32_t>(operand, results, workspace);
        return;
      case Job::kSort:
      case Job::kArgsort:
        return sorting().run(operand, result, workspace);
      case Job::kCumsum:
        return running_sum(operand, problem_.dtype, length_, result, problem_.result_dtype,
                           threads_);
      case Job::kRepetitions:
        return repetitions(operand, problem_.dtype, length_, as<int64_t>(results[0]), lines_,
                           threads_);
    }
  }

 private:
  template <typename T>
  static T* as(const PlaitBufferView& view) {
    return reinterpret_cast<T*>(address_of(view));
  }

  int result_count() const { return problem_.job == Job::kFactorize ? 3 : 1; }

  Sorting sorting() const {
    return {problem_.dtype, problem_.descending, problem_.job == Job::kArgsort, lines_, length_,
            threads_};
  }

  template <typename Id>
  int64_t label(const std::byte* ids, const PlaitBufferView* results, std::byte* workspace) const {
    return factorize(reinterpret_cast<const Id*>(ids), length_, as<Id>(results[0]),
                     as<Id>(results[1]), workspace, threads_);
  }

  Problem problem_;
  const std::byte* constant_;
  int64_t lines_, length_;
  int threads_;
};

class Compiled final : public CompiledKernel {
 public:
  explicit Compiled(const Reading& reading)
      : problem_(reading.problem),
        constant_(reading.operand->data),
        lines_(reading.lines, position_of),
        length_(reading.length, position_of) {}

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<Prepared>(problem_,
                                      constant_.defined() ? constant_.raw_data() : nullptr,
                                      lines_(sizes), length_(sizes), std::max(threads, 1));
  }

 private:
  static size_t position_of(const std::string& name) {
    size_t position = 0;
    while (size_symbol(position) != Dim(name)) ++position;
    return position;
  }

  Problem problem_;
  Tensor constant_;  // The operand, if it is one.
  Formula lines_, length_;
};

}  // namespace
}  // namespace plait::cpu::native

namespace plait::cpu {

Claim claim_native(const Graph& region) {
  const std::optional<native::Reading> reading = native::read(region);
  if (!reading) return {};
  const native::Problem& problem = reading->problem;
  const bool in_place = problem.job == native::Job::kCumsum && !region.inputs().empty() &&
                        problem.dtype == problem.result_dtype;
  return {.kind = Claim::Kind::kLibrary, .reusable_input = in_place ? 0 : -1, .reason = "native"};
}

std::unique_ptr<CompiledKernel> compile_native(const Graph& region) {
  const std::optional<native::Reading> reading = native::read(region);
  return reading ? std::make_unique<native::Compiled>(*reading) : nullptr;
}

}  // namespace plait::cpu

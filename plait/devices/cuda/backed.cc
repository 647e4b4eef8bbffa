#include "plait/devices/cuda/backed.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/cuda/companions.h"
#include "plait/devices/cuda/generated.h"
#include "plait/graph/region.h"

namespace plait::cuda {
namespace {

uint64_t aligned_up(uint64_t bytes) {
  return (bytes + kWorkspaceAlignment - 1) / kWorkspaceAlignment * kWorkspaceAlignment;
}

// Where a slot's first element is among a launch's buffers.
struct Source {
  int buffer = -1;
  uint64_t offset = 0;  // In bytes.
};

// A library's plan at some sizes, with the kernels that come before and after it.
struct Steps {
  std::array<Source, kWorkspace> sources{};
  Spans spans{};
  std::shared_ptr<const Plan> plan{};
  std::unique_ptr<PreparedKernel> prologue{}, epilogue{};
  // The operand that the first of those writes anew, at the start of the workspace.
  Slot rewritten = kW;
  size_t rewritten_bytes = 0;
  std::string method{};
};

class InLibrary final : public PreparedKernel {
 public:
  InLibrary(Resources& resources, Steps steps) : resources_(resources), steps_(std::move(steps)) {}

  std::string method() const override { return steps_.method; }
  size_t workspace_bytes() const override {
    size_t most = steps_.plan->workspace_bytes;
    for (const PreparedKernel* kernel : {steps_.prologue.get(), steps_.epilogue.get()})
      most = std::max(most, kernel != nullptr ? kernel->workspace_bytes() : 0);
    most += aligned_up(steps_.rewritten_bytes);
    return most == 0 ? 0 : most + kWorkspaceAlignment;
  }

  void launch(const PlaitLaunch& launch) const override {
    Stream& stream = resources_.stream();
    std::array<uint64_t, kSlotCount> words{};
    for (size_t slot = 0; slot < kWorkspace; ++slot) {
      if (const Source& source = steps_.sources[slot]; source.buffer >= 0)
        words[slot] = common::device_address(launch.buffers[source.buffer]) + source.offset;
    }
    const uint64_t workspace = aligned_up(common::device_address(launch.workspace));
    const uint64_t rest = workspace + aligned_up(steps_.rewritten_bytes);
    if (steps_.plan->workspace_bytes > 0) words[kWorkspace] = rest;
    if (steps_.prologue != nullptr) {
      uint64_t& operand = words[steps_.rewritten];
      run(*steps_.prologue, launch, {operand, workspace}, rest);
      operand = workspace;
    }
    issue(stream, words);
    if (steps_.epilogue != nullptr)
      run(*steps_.epilogue, launch, {words[kBias], words[kResidual], words[kY]}, rest);
  }

 private:
  // A view may start at any element. That is rare, so it is copied rather than planned for.
  void issue(Stream& stream, std::array<uint64_t, kSlotCount> words) const {
    const uint64_t result = words[kY];
    std::vector<std::unique_ptr<Allocation>> copies;
    for (size_t slot = 0; slot < kWorkspace; ++slot) {
      if (words[slot] % kOperandAlignment == 0) continue;
      const uint64_t copy =
          copies.emplace_back(std::make_unique<Allocation>(resources_, steps_.spans[slot]))
              ->address();
      if (slot != kY) stream.copy(copy, words[slot], steps_.spans[slot]);
      words[slot] = copy;
    }
    stream.add(steps_.plan, words, 0, words.size());
    stream.copy(result, words[kY], steps_.spans[kY]);
  }

  // With those of `addresses` that are not 0 as its buffers.
  static void run(const PreparedKernel& kernel, PlaitLaunch launch,
                  std::initializer_list<uint64_t> addresses, uint64_t workspace) {
    std::array<PlaitBufferView, kSlotCount> views{};
    launch.buffers = views.data();
    launch.buffer_count = 0;
    launch.workspace = {as_pointer(workspace), 0, 0};
    for (const uint64_t address : addresses) {
      if (address != 0) views[launch.buffer_count++].buffer = as_pointer(address);
    }
    kernel.launch(launch);
  }

  Resources& resources_;
  Steps steps_;
};

class Instead final : public PreparedKernel {
 public:
  Instead(std::unique_ptr<PreparedKernel> kernel, std::string reason)
      : kernel_(std::move(kernel)), reason_(std::move(reason)) {}

  std::string method() const override {
    return cat("generated code (", kernel_->method(), "), since ", reason_);
  }
  size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  void launch(const PlaitLaunch& launch) const override { kernel_->launch(launch); }

 private:
  std::unique_ptr<PreparedKernel> kernel_;
  std::string reason_;
};

// A kernel that is made when sizes first call for it.
class Companion {
 public:
  const Generated& get(Resources& resources, const std::function<loops::Kernel()>& make) {
    std::call_once(made_, [&] { kernel_ = std::make_unique<Generated>(resources, make()); });
    return *kernel_;
  }

 private:
  std::once_flag made_;
  std::unique_ptr<Generated> kernel_;
};

// With one channel, or one place in the window, the two orders are the same.
bool has_channels_last(const common::Layout& weights, const Sizes& sizes) {
  const Shape& shape = weights.shape;
  return shape[1].evaluate(sizes) == 1 || shape.slice(2, shape.rank()).numel().evaluate(sizes) == 1;
}

class Backed final : public CompiledKernel {
 public:
  Backed(Resources& resources, Libraries& libraries, const KernelSource& source)
      : resources_(resources),
        libraries_(libraries),
        generated_(resources, *source.loops),
        precision_(source.precision),
        size_count_(source.loops->size_count),
        output_(static_cast<int>(source.loops->buffers.size()) - 1),
        is_packed_(std::cmp_greater(output_, source.region->inputs().size())) {
    // What was a constant when the region was claimed may now be an input.
    try {
      problem_ = libraries.read(*source.region);
    } catch (Declined& declined) {
      unread_ = std::move(declined.reason);
    }
  }

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    try {
      if (!problem_) throw Declined{unread_};
      return std::make_unique<InLibrary>(resources_, plan(*problem_, sizes, threads));
    } catch (Declined& declined) {
      return std::make_unique<Instead>(generated_.prepare(sizes, threads),
                                       std::move(declined.reason));
    }
  }

 private:
  Steps locate(const common::Problem& problem, const Sizes& sizes) const {
    Steps steps;
    const auto add = [&](Slot slot, int buffer, const common::Layout& layout,
                         int64_t element_bytes) {
      steps.sources[slot] = {buffer,
                             static_cast<uint64_t>(layout.offset.evaluate(sizes) * element_bytes)};
      steps.spans[slot] = at_sizes(layout, sizes).span() * element_bytes;
    };
    const int bytes = problem.dtype.bytes();
    add(kX, problem.x.input, problem.x, bytes);
    add(kW, problem.w.input, problem.w, bytes);
    if (is_packed_) steps.sources[kW] = {output_ - 1, 0};
    add(kY, output_, problem.y, bytes);
    if (problem.bias) add(kBias, problem.bias->input, *problem.bias, bytes);
    if (problem.residual) add(kResidual, problem.residual->input, *problem.residual, bytes);
    if (const auto& attention = problem.attention) {
      add(kValue, attention->value.input, attention->value, bytes);
      if (attention->mask)
        add(kMask, attention->mask->input, *attention->mask, attention->mask_is_bool ? 1 : bytes);
    }
    return steps;
  }

  Steps plan(const common::Problem& problem, std::span<const int64_t> values, int threads) const {
    if (problem.convolution && !problem.convolution->channels_last)
      throw Declined{"its channels are not last"};
    const Sizes sizes = region_sizes(values);
    const Form form = form_of(problem, sizes);
    Steps steps = locate(problem, sizes);
    const Epilogue epilogue{problem.bias.has_value(), problem.residual.has_value(),
                            problem.scale.value_or(1), problem.activation};
    Request request{problem.dtype, precision_, epilogue, size_count_ > 0};
    try {
      steps.plan = libraries_.plan(form, request, steps.spans);
      steps.method = steps.plan->name;
    } catch (const Declined& declined) {
      if (std::exchange(request.epilogue, {}) == Epilogue()) throw;
      steps.plan = libraries_.plan(form, request, steps.spans);
      steps.method = cat(steps.plan->name, ", and then generated code for the epilogue, since ",
                         declined.reason);
      steps.epilogue =
          epilogue_
              .get(resources_,
                   [&] { return epilogue_kernel(problem, epilogue, size_count_, resources_.gpu); })
              .prepare(values, threads);
    }
    const auto rewrite = [&](Slot slot, const common::Layout& layout, auto make) {
      steps.prologue =
          prologue_.get(resources_, [&] { return make(problem, size_count_, resources_.gpu); })
              .prepare(values, threads);
      steps.method += cat(", after a kernel that rewrites the ", slot == kW ? "weights" : "mask");
      steps.rewritten = slot;
      steps.rewritten_bytes = at_sizes(layout, sizes).span() * problem.dtype.bytes();
    };
    if (problem.attention && problem.attention->mask) {
      rewrite(kMask, additive_mask(*problem.attention->mask), mask_kernel);
    } else if (problem.convolution && !is_packed_ && !has_channels_last(problem.w, sizes)) {
      rewrite(kW, problem.w, weights_kernel);
    }
    return steps;
  }

  Resources& resources_;
  Libraries& libraries_;
  Generated generated_;
  Precision precision_;
  int size_count_;
  int output_;      // Its position among a launch's buffers.
  bool is_packed_;  // The weights are then the buffer before that.
  std::optional<common::Problem> problem_;
  std::string unread_;  // Why there is none.
  mutable Companion prologue_, epilogue_;
};

}  // namespace

std::unique_ptr<CompiledKernel> compile_backed(Resources& resources, Libraries& libraries,
                                               const KernelSource& source) {
  return std::make_unique<Backed>(resources, libraries, source);
}

}  // namespace plait::cuda

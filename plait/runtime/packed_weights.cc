#include "plait/runtime/packed_weights.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "plait/runtime/short_array.h"
#include "plait/runtime/streams.h"

namespace plait {
namespace {

using passes::Buffer;
using passes::Plan;
using passes::Step;
using Views = std::vector<PlaitBufferView>;

// One packing, with its latest results. Thread-safe.
class Packer {
 public:
  Packer(const Device& device, const loops::Kernel& loops, std::unique_ptr<CompiledKernel> code,
         int threads)
      : device_(device),
        code_(std::move(code)),
        kernel_(code_->prepare({}, threads)),
        bytes_(loops.buffers[output_of(loops)].elements.value() *
               loops.buffers[output_of(loops)].dtype.bytes()) {}

  std::shared_ptr<Storage> pack(Views views) const {
    std::shared_ptr<Storage> packed = device_.allocate(bytes_);
    const std::shared_ptr<Storage> workspace = device_.allocate(kernel_->workspace_bytes());
    views.push_back({packed->data(), 0, 0});
    loops::FaultRecord fault;
    kernel_->launch({.struct_size = sizeof(PlaitLaunch),
                     .buffers = views.data(),
                     .buffer_count = views.size(),
                     .workspace = {workspace->data(), 0, 0},
                     .fault = &fault.raised});
    device_.synchronize();
    PLAIT_CHECK(fault.raised == 0);
    return packed;
  }

  // With `may_keep`, equal versions mean equal contents.
  std::shared_ptr<Storage> find_or_pack(const PlaitBufferView* buffers,
                                        const std::vector<int>& inputs, bool may_keep) {
    const auto is_current = [&](const Copy& copy) {
      return std::ranges::equal(copy.sources, inputs, [&](const PlaitBufferView& old, int input) {
        return address_of(old) == address_of(buffers[input]) &&
               old.version == buffers[input].version;
      });
    };
    const auto sources = [&] {
      Views views;
      for (const int input : inputs) views.push_back(buffers[input]);
      return views;
    };
    if (!may_keep) return pack(sources());
    const std::lock_guard lock(mutex_);
    if (const auto found = std::ranges::find_if(copies_, is_current); found != copies_.end()) {
      std::rotate(found, found + 1, copies_.end());
      return copies_.back().packed;
    }
    if (copies_.size() == kMostCopies) copies_.erase(copies_.begin());
    return copies_.emplace_back(sources(), pack(sources())).packed;
  }

 private:
  // Forks of a session share their kernels, and nothing says when a variable is gone.
  static constexpr size_t kMostCopies = 4;

  struct Copy {
    Views sources;
    std::shared_ptr<Storage> packed;
  };

  static size_t output_of(const loops::Kernel& loops) {
    return std::ranges::find(loops.buffers, loops::Buffer::Role::kOutput, &loops::Buffer::role) -
           loops.buffers.begin();
  }

  const Device& device_;
  std::unique_ptr<CompiledKernel> code_;
  std::unique_ptr<PreparedKernel> kernel_;
  size_t bytes_;
  std::mutex mutex_;
  std::vector<Copy> copies_;  // The one used longest ago comes first.
};

// A step's packed weights: `constant`, or else what `packer` makes of `inputs`.
struct Weights {
  std::shared_ptr<Storage> constant;
  std::shared_ptr<Packer> packer;
  std::vector<int> inputs;
  std::vector<int> variables;  // Those of `inputs` that are not constants.
  size_t position;             // Among the kernel's buffers.
};

class PreparedWithWeights final : public PreparedKernel {
 public:
  PreparedWithWeights(std::unique_ptr<PreparedKernel> kernel, const Weights& weights)
      : kernel_(std::move(kernel)), weights_(weights) {}

  size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  std::string method() const override { return kernel_->method(); }

  void launch(const PlaitLaunch& given) const override {
    std::shared_ptr<Storage> held;
    if (weights_.packer != nullptr) {
      const auto is_versioned = [&](int input) { return given.buffers[input].version != 0; };
      held = weights_.packer->find_or_pack(given.buffers, weights_.inputs,
                                           std::ranges::all_of(weights_.variables, is_versioned));
      if (!held->is_on_host()) Streams::keep(held);
    }
    ShortArray<PlaitBufferView, 16> room(given.buffer_count + 1);
    const std::span views = room.span();
    const size_t at = weights_.position;
    std::copy_n(given.buffers, at, views.data());
    views[at] = {(held != nullptr ? held : weights_.constant)->data(), 0, 0};
    std::copy_n(given.buffers + at, given.buffer_count - at, views.data() + at + 1);
    PlaitLaunch launch = given;
    launch.buffers = views.data();
    ++launch.buffer_count;
    kernel_->launch(launch);
  }

 private:
  std::unique_ptr<PreparedKernel> kernel_;
  const Weights& weights_;
};

class CompiledWithWeights final : public CompiledKernel {
 public:
  CompiledWithWeights(std::unique_ptr<CompiledKernel> code, Weights weights)
      : code_(std::move(code)), weights_(std::move(weights)) {}

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<PreparedWithWeights>(code_->prepare(sizes, threads), weights_);
  }

 private:
  std::unique_ptr<CompiledKernel> code_;
  Weights weights_;
};

struct Job {
  Plan* plan;
  Step* step;
  const codegen::Packing* packing;
  std::shared_ptr<Packer> packer{};
};

void find_jobs(Plan& plan, std::vector<Job>& jobs) {
  for (Step& step : plan.steps) {
    if (step.packing) jobs.push_back({&plan, &step, &*step.packing});
    for (Plan& body : step.bodies) find_jobs(body, jobs);
  }
}

Buffer& buffer_of(Plan& plan, int value) { return plan.buffers[plan.values[value].buffer]; }

// Steps that pack the same buffers alike, as with tied weights, share a packer.
void make_packers(std::vector<Job>& jobs, passes::Targets targets, int threads) {
  for (size_t device = 0; device < targets.size(); ++device) {
    std::map<std::string, std::vector<Job*>> alike;
    for (Job& job : jobs) {
      if (std::cmp_not_equal(job.step->device, device)) continue;
      std::string key = cat(static_cast<const void*>(job.plan), to_text(job.packing->loops));
      for (const int input : job.packing->inputs) key += cat(' ', job.step->inputs[input]);
      alike[key].push_back(&job);
    }
    if (alike.empty()) continue;
    const Graph no_region;
    std::vector<KernelSource> sources;
    for (const auto& [key, sharers] : alike)
      sources.push_back({&no_region, &sharers.front()->packing->loops});
    auto codes = targets[device].device->compile(sources, threads);
    auto code = codes.begin();
    for (const auto& [key, sharers] : alike) {
      const auto packer = std::make_shared<Packer>(
          *targets[device].device, sharers.front()->packing->loops, std::move(*code++), threads);
      for (Job* job : sharers) job->packer = packer;
    }
  }
}

// Gives the step nothing in place of a constant, and frees that if no step reads it any more.
void let_go(Plan& plan, Step& step, int input) {
  const int value = step.inputs[input];
  buffer_of(plan, value).data.storage()->release_pages();
  const Tensor nothing = Tensor::empty({DType::kUInt8, {0}}, buffer_of(plan, value).data.device());
  const int memory = buffer_of(plan, value).memory;
  plan.buffers.push_back(
      {.kind = Buffer::Kind::kConstant, .bytes = 0, .data = nothing, .memory = memory});
  plan.values.push_back(
      {nothing.type(), plan.values[value].name, static_cast<int>(plan.buffers.size()) - 1, true});
  step.inputs[input] = static_cast<int>(plan.values.size()) - 1;
  const auto reads = [&](const Step& other) { return std::ranges::count(other.inputs, value) > 0; };
  if (std::ranges::none_of(plan.steps, reads)) buffer_of(plan, value).data = nothing;
}

}  // namespace

void pack_weights(Plan& plan, passes::Targets targets, int threads, const CodeOfStep& code_of) {
  std::vector<Job> jobs;
  find_jobs(plan, jobs);
  make_packers(jobs, targets, threads);
  std::map<const Packer*, std::shared_ptr<Storage>> constants;
  for (const Job& job : jobs) {
    Step& step = *job.step;
    Weights weights{.inputs = job.packing->inputs, .position = step.inputs.size()};
    Views views;
    for (const int input : weights.inputs) {
      const Buffer& buffer = buffer_of(*job.plan, step.inputs[input]);
      if (buffer.kind == Buffer::Kind::kConstant) {
        views.push_back({buffer.data.address(), 0, 0});
      } else {
        weights.variables.push_back(input);
      }
    }
    if (!weights.variables.empty()) {
      weights.packer = job.packer;
    } else {
      std::shared_ptr<Storage>& packed = constants[job.packer.get()];
      if (packed == nullptr) packed = job.packer->pack(std::move(views));
      weights.constant = packed;
      for (const int input : job.packing->replaced) let_go(*job.plan, step, input);
    }
    std::unique_ptr<CompiledKernel>& code = code_of(step);
    code = std::make_unique<CompiledWithWeights>(std::move(code), std::move(weights));
    step.packing.reset();
  }
  if (!jobs.empty()) Storage::release_unused();
}

}  // namespace plait

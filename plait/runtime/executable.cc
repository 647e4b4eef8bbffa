#include "plait/runtime/executable.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "plait/graph/inference.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

using passes::Buffer;
using passes::Step;

// A copy of some bytes between two bands of a known pattern.
class GuardedBytes {
 public:
  static constexpr size_t kBand = 4 * kAlignment;
  static constexpr auto kPattern = std::byte{0xFF};  // NaN in every float dtype.

  // Without `contents`, filled with the pattern too.
  GuardedBytes(size_t bytes, const void* contents)
      : bytes_(bytes), storage_(Storage::allocate(bytes + 2 * kBand)) {
    std::fill_n(storage_->data(), storage_->bytes(), kPattern);
    if (contents != nullptr) std::memcpy(data(), contents, bytes);
  }

  std::byte* data() const { return storage_->data() + kBand; }

  bool intact() const {
    const auto untouched = [](const std::byte* band) {
      return std::cmp_equal(std::count(band, band + kBand, kPattern), kBand);
    };
    return untouched(storage_->data()) && untouched(data() + bytes_);
  }

 private:
  size_t bytes_;
  std::shared_ptr<Storage> storage_;
};

std::string describe(const NodeSummary& node) { return with_origin(node.origin, node.function); }

}  // namespace

VariableState::VariableState(Tensor data) : data(std::move(data)) {
  static std::atomic<uint64_t> versions = 0;
  version = ++versions;
}

Executable::Executable(passes::Plan plan, std::vector<passes::Target> targets, int threads)
    : plan_(std::move(plan)),
      targets_(std::move(targets)),
      threads_(threads),
      kernels_(plan_.steps.size()) {
  for (size_t device = 0; device < targets_.size(); ++device) {
    std::vector<size_t> positions;
    std::vector<KernelSource> sources;
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Step& step = plan_.steps[i];
      if (std::cmp_not_equal(step.device, device)) continue;
      positions.push_back(i);
      sources.push_back({step.region.get(), step.loops ? &*step.loops : nullptr});
    }
    if (sources.empty()) continue;
    std::vector<std::unique_ptr<CompiledKernel>> compiled =
        targets_[device].device->compile(sources, threads);
    for (size_t i = 0; i < positions.size(); ++i)
      kernels_[positions[i]] = std::move(compiled.at(i));
  }
  for (Step& step : plan_.steps) {
    std::vector<NodeSummary>& nodes = nodes_.emplace_back();
    for (const Node& node : step.region->nodes())
      nodes.push_back({node.op->name(), node.op->function_name(), node.origin});
    step.region = nullptr;
    step.loops.reset();
  }
}

Instance::Instance(std::shared_ptr<const Executable> executable, const Sizes& sizes)
    : executable_(std::move(executable)) {
  const passes::Plan& plan = executable_->plan();
  for (const Requirement& requirement : plan.requirements) {
    if (requirement.holds(sizes)) continue;
    fail(ErrorKind::kValue, "the sizes do not suit the graph: ", requirement.left, " is ",
         requirement.left.evaluate(sizes), " and ", requirement.right, " is ",
         requirement.right.evaluate(sizes));
  }
  const auto concrete = [&](const TensorType& type) {
    TensorType result{type.dtype, type.shape.evaluate(sizes)};
    check_type(result, "a tensor of the graph");
    return result;
  };
  for (const TensorType& type : plan.dynamic_types) concrete(type);
  for (const Buffer& buffer : plan.buffers)
    bytes_.push_back(concrete(buffer.type).nbytes().value());
  for (const passes::Result& result : plan.results) result_types_.push_back(concrete(result.type));

  offsets_.resize(bytes_.size());
  const auto end_of = [&](int buffer) {
    return (ceil_div(Dim(offsets_[buffer]) + bytes_[buffer], kAlignment) * kAlignment).value();
  };
  for (const int buffer : plan.arena) {
    if (const int reused = plan.buffers[buffer].reuses; reused >= 0)
      offsets_[buffer] = offsets_[reused];
    for (const int lower : plan.buffers[buffer].below)
      offsets_[buffer] = std::max(offsets_[buffer], end_of(lower));
    arena_bytes_ = std::max(arena_bytes_, end_of(buffer));
  }

  for (size_t i = 0; i < plan.steps.size(); ++i) {
    Launch& launch = launches_.emplace_back();
    if (std::ranges::all_of(plan.steps[i].outputs(),
                            [&](int buffer) { return bytes_[buffer] == 0; }))
      continue;
    launch.sizes = Shape(plan.steps[i].sizes).evaluate(sizes);
    launch.kernel = executable_->kernel(i).prepare(launch.sizes, executable_->threads());
    workspace_bytes_ = std::max(workspace_bytes_, launch.kernel->workspace_bytes());
  }
}

int64_t Instance::live_bytes() const {
  const std::vector<double> bytes(bytes_.begin(), bytes_.end());
  return static_cast<int64_t>(passes::peak_bytes(executable_->plan(), bytes));
}

void Instance::run(std::span<const Tensor> inputs, std::span<const VariableState> variables,
                   std::span<const Tensor> results, bool guarded) const {
  const passes::Plan& plan = executable_->plan();
  // Each run takes its own arena, from a pool that keeps it warm, so runs need not take turns.
  const size_t bytes = arena_bytes_ + workspace_bytes_;
  const std::shared_ptr<Storage> arena =
      bytes == 0 ? nullptr : executable_->targets().front().device->allocate(bytes);
  std::byte* base = bytes == 0 ? nullptr : arena->data();

  const auto view_of = [&](int id) -> PlaitBufferView {
    const Buffer& buffer = plan.buffers[id];
    switch (buffer.kind) {
      case Buffer::Kind::kInput:
        return {inputs[buffer.position].raw_data(), 0, 0};
      case Buffer::Kind::kVariable:
        return {variables[buffer.position].data.raw_data(), 0, variables[buffer.position].version};
      case Buffer::Kind::kConstant:
        return {buffer.data.raw_data(), 0, 0};
      case Buffer::Kind::kResult:
        return {results[buffer.position].raw_data(), 0, 0};
      default:
        return {base, static_cast<uint64_t>(offsets_[id]), 0};
    }
  };
  std::vector<PlaitBufferView> views;
  const Device* previous = nullptr;
  for (size_t i = 0; i < launches_.size(); ++i) {
    if (launches_[i].kernel == nullptr) continue;
    const Step& step = plan.steps[i];
    const Device* device = executable_->target(step).device;
    if (previous != nullptr && previous != device) previous->synchronize();
    previous = device;
    views.resize(step.buffers.size());
    std::ranges::transform(step.buffers, views.begin(), view_of);
    if (guarded) {
      launch_guarded(i, views);
    } else {
      launch(i, views, base + arena_bytes_);
    }
  }
  if (previous != nullptr) previous->synchronize();
}

void Instance::launch(size_t step, std::span<const PlaitBufferView> buffers,
                      void* workspace) const {
  const Launch& launch = launches_[step];
  loops::FaultRecord fault;
  launch.kernel->launch({sizeof(PlaitLaunch),
                         nullptr,
                         buffers.data(),
                         buffers.size(),
                         launch.sizes.data(),
                         launch.sizes.size(),
                         {workspace, 0, 0},
                         &fault.raised});
  if (fault.raised == 0) return;
  fail(ErrorKind::kIndex, describe(executable_->nodes(step).at(fault.site)), ": index ",
       fault.index, " is out of range for an axis of extent ", fault.extent);
}

void Instance::launch_guarded(size_t step, std::span<const PlaitBufferView> buffers) const {
  const Step& planned = executable_->plan().steps[step];
  std::vector<GuardedBytes> copies;
  std::vector<PlaitBufferView> views;
  for (size_t i = 0; i < buffers.size(); ++i) {
    copies.emplace_back(bytes_[planned.buffers[i]],
                        i < planned.input_count ? address_of(buffers[i]) : nullptr);
    views.push_back({copies.back().data(), 0, buffers[i].version});
  }
  const GuardedBytes workspace(launches_[step].kernel->workspace_bytes(), nullptr);
  launch(step, views, workspace.data());
  executable_->target(planned).device->synchronize();

  const auto check = [&](bool condition, const std::string& misdeed) {
    if (condition) return;
    fail(ErrorKind::kDevice, describe(executable_->nodes(step).back()), ": its kernel on ",
         executable_->target(planned).name, ' ', misdeed);
  };
  check(workspace.intact(), "wrote outside its workspace");
  for (size_t i = 0; i < buffers.size(); ++i) {
    const std::span<const std::byte> contents(copies[i].data(), bytes_[planned.buffers[i]]);
    check(copies[i].intact(), cat("wrote outside buffer ", i));
    if (i < planned.input_count) {
      check(std::equal(contents.begin(), contents.end(), address_of(buffers[i])),
            cat("wrote to input ", i));
    } else {
      std::ranges::copy(contents, address_of(buffers[i]));
    }
  }
}

}  // namespace plait

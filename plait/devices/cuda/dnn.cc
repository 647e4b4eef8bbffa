#include "plait/devices/cuda/dnn.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/cuda/dnn_graphs.h"

namespace plait::cuda {

using dnn::api;
using dnn::Descriptor;

struct Dnn::State {
  // A handle has one stream, and serves one thread at a time. That of the null stream is for
  // planning.
  cudnnHandle_t handle_for(CUstream stream) {
    const std::lock_guard lock(mutex);
    if (const auto found = handles.find(stream); found != handles.end()) return found->second;
    cudnnHandle_t handle = nullptr;
    dnn::decline_unless(api().cudnnCreate(&handle));
    dnn::decline_unless(api().cudnnSetStream(handle, stream));
    return handles[stream] = handle;
  }

  Context& context;
  std::mutex mutex{};
  std::map<CUstream, cudnnHandle_t> handles{};
  std::mutex planning{};
  // Through one of these, graphs that differ only in their sizes share the kernels that cuDNN
  // compiles.
  std::map<std::string, Descriptor> kernel_caches{};
};

namespace {

constexpr size_t kMostCandidates = 64;
constexpr int64_t kMostWorkspaceBytes = int64_t{1} << 30;

class GraphPlan final : public Plan {
 public:
  GraphPlan(Dnn::State& state, const Descriptor& plan, dnn::Operations operations)
      : state_(state),
        plan_(plan),
        slots_(std::move(operations.slots)),
        numbers_(std::move(operations.numbers)) {}
  ~GraphPlan() override {
    state_.context.release([&] { plan_.reset(); });
  }

  void issue(CUstream stream, std::span<const uint64_t> words) const override {
    std::vector<int64_t> ids;
    std::vector<const void*> pointers;
    for (const auto& [id, slot] : slots_) {
      ids.push_back(id);
      pointers.push_back(as_pointer(words[slot]));
    }
    for (const auto& [id, number] : numbers_) {
      ids.push_back(id);
      pointers.push_back(&number);
    }
    try {
      Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
      pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
               as_pointer(words[kWorkspace]))
          .finalize();
      // Not every engine lets two threads run one plan at once.
      const std::lock_guard lock(mutex_);
      dnn::decline_unless(api().cudnnBackendExecute(state_.handle_for(stream),
                                                    plan_.value().handle(), pack.handle()));
    } catch (const Declined& failure) {
      state_.context.blame(stream, cat(name, " failed: ", failure.reason));
    }
  }

 private:
  Dnn::State& state_;
  std::optional<Descriptor> plan_;
  std::vector<std::pair<int64_t, Slot>> slots_;
  std::vector<std::pair<int64_t, float>> numbers_;
  mutable std::mutex mutex_;
};

bool is_acceptable(const Descriptor& engine, const Request& request) {
  const auto objects = [&](cudnnBackendNumericalNote_t note) {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      // The errors of these two are relative to the largest element, and not to each sum.
      case CUDNN_NUMERICAL_NOTE_FFT:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD:
        return true;
      // For `float32` this means TF32, and no other note says so.
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return request.dtype == DType::kFloat32 && request.precision != Precision::kTf32;
      default:
        return false;
    }
  };
  // A later cuDNN may have more kinds of note than these headers.
  return std::ranges::none_of(engine.get<cudnnBackendNumericalNote_t>(
                                  CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                  size_t{4} * CUDNN_NUMERICAL_NOTE_TYPE_COUNT),
                              objects);
}

// That takes about a second, and is done for each size unless graphs share kernels.
bool compiles(const Descriptor& engine) {
  return std::ranges::count(engine.get<cudnnBackendBehaviorNote_t>(
                                CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                size_t{4} * CUDNN_BEHAVIOR_NOTE_TYPE_COUNT),
                            CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

// None, with a `reason`, if the heuristics fail.
std::vector<Descriptor> candidates_for(const Descriptor& graph, cudnnBackendHeurMode_t mode,
                                       std::string& reason) {
  try {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
        .finalize();
    return heuristics.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                            kMostCandidates);
  } catch (const Declined& refusal) {
    reason = refusal.reason;
    return {};
  }
}

// `family`, unless it is empty, names the graphs that may share kernels.
std::shared_ptr<const Plan> make_plan(Dnn::State& state, dnn::Operations operations,
                                      const Request& request, const std::string& family) {
  const Context::Current current(state.context);
  const std::lock_guard lock(state.planning);
  cudnnHandle_t handle = state.handle_for(nullptr);
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations.list)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  if (!family.empty())
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, CUDNN_TYPE_BOOLEAN, true);
  graph.finalize();
  if (!family.empty() && !state.kernel_caches.contains(family)) {
    state.kernel_caches.emplace(family, Descriptor(CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR)
                                            .set(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, {graph})
                                            .finalize());
  }

  std::string reason = "cuDNN has no engine for it that is deterministic and keeps the precision";
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    // What it falls back on for a fused graph is slower than leaving the epilogue to a kernel.
    if (mode == CUDNN_HEUR_MODE_FALLBACK && request.epilogue != Epilogue()) break;
    for (const Descriptor& candidate : candidates_for(graph, mode, reason)) {
      try {
        const Descriptor engine =
            candidate.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
        if (!is_acceptable(engine, request)) continue;
        if (request.sizes_vary && family.empty() && compiles(engine))
          throw Declined{"cuDNN would compile its engine anew for each size"};
        Descriptor ready(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        ready.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
            .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {candidate});
        if (!family.empty())
          ready.set(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, {state.kernel_caches.at(family)});
        const int64_t bytes =
            ready.finalize()
                .get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64)
                .at(0);
        if (bytes > kMostWorkspaceBytes) continue;
        const int64_t number =
            engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64).at(0);
        auto plan = std::make_shared<GraphPlan>(state, ready, std::move(operations));
        plan->name = cat("cuDNN's engine ", number);
        plan->workspace_bytes = bytes;
        return plan;
      } catch (const Declined& refusal) {
        reason = refusal.reason;
      }
    }
  }
  throw Declined{reason};
}

}  // namespace

Dnn::Dnn(Context& context) : state_(std::make_unique<State>(context)) { api(); }
Dnn::~Dnn() = default;

std::string Dnn::description() { return api().description; }

std::shared_ptr<const Plan> Dnn::plan(const Convolution& form, const Request& request) {
  return make_plan(*state_, dnn::operations_for(form, request), request, "");
}

std::shared_ptr<const Plan> Dnn::plan(const Attention& form, const Request& request) {
  // A kernel may have built in which axes an operand lacks or repeats along.
  std::string family =
      cat(request.dtype, ' ', form.query.shape[3], ' ', form.value.shape[3], ' ', form.causal, ' ',
          form.query.shape[1] / form.key.shape[1], ' ', form.query.shape[1] / form.value.shape[1]);
  for (const Strided& array : {form.query, form.key, form.value, form.mask.value_or(Strided())}) {
    for (size_t i = 0; i < array.shape.size(); ++i)
      family += array.shape[i] == 1 ? '1' : array.strides[i] == 0 ? '0' : 'n';
  }
  return make_plan(*state_, dnn::operations_for(form, request), request,
                   request.sizes_vary ? family : "");
}

}  // namespace plait::cuda

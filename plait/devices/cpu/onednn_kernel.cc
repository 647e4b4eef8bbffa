#include "plait/devices/cpu/onednn_kernel.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "plait/core/thread_pool.h"
#include "plait/devices/cpu/onednn_plan.h"
#include "plait/devices/cpu/onednn_weights.h"
#include "plait/graph/region.h"

namespace plait::cpu::onednn {
namespace {

size_t aligned(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

// Calls `function(begin, count)` on a share of `count` bytes for each thread. oneDNN shares rows
// out in the same order, so each thread mostly meets what is in its own cache.
template <typename Function>
void for_shares(int threads, size_t count, const Function& function) {
  constexpr size_t kLeastShare = 32 << 10;
  const size_t share = std::max(aligned(count / threads + 1), kLeastShare);
  const auto shares = static_cast<int64_t>((count + share - 1) / share);
  parallel_for(threads, shares, [&](int64_t task, int) {
    function(task * share, std::min(share, count - task * share));
  });
}

// The steps of an epilogue that Plait does itself, on consecutive elements of `float32`.
struct Epilogue {
  // `product` may be `y`.
  void apply(const float* product, float* y, size_t count) const {
    using Vector [[gnu::vector_size(16)]] = float;
    constexpr size_t kLanes = sizeof(Vector) / sizeof(float);
    const Epilogue steps = *this;  // A copy that the stores cannot change stays in registers.
    size_t i = 0;
    for (; i + kLanes <= count; i += kLanes) steps.apply_at<Vector>(product, y, i);
    for (; i < count; ++i) steps.apply_at<float>(product, y, i);
  }

  template <typename Lanes>
  void apply_at(const float* product, float* y, size_t position) const {
    const auto load = [&](const float* values) {
      Lanes lanes;
      std::memcpy(&lanes, values + position, sizeof(lanes));
      return lanes;
    };
    Lanes value = load(product);
    if (bias != nullptr) value += load(bias);
    if (residual != nullptr) value += load(residual);
    value *= scale;
    if (relu) value = value <= 0 ? Lanes{} : value;
    std::memcpy(y + position, &value, sizeof(value));
  }

  const float* bias = nullptr;
  const float* residual = nullptr;
  float scale = 1;
  bool relu = false;
};

// oneDNN's own ReLU turns NaN into 0. Of the post-ops that can stand in for it, `hardswish` turns
// -inf into NaN, and `elu` costs several times this pass over a slab that is still in the cache.
[[gnu::flatten]] void relu(float* values, size_t count) {
  Epilogue{.relu = true}.apply(values, values, count);
}

const float* floats_at(const std::byte* base, int64_t position) {
  return base == nullptr ? nullptr : reinterpret_cast<const float*>(base) + position;
}

// What a compiled kernel shares with all that it prepares.
struct Shared {
  Problem problem;
  std::optional<ConstantWeights> constant_weights;
  VariableWeights variable_weights;
  KeptSweeps kept_sweeps;
};

// An operand at known sizes.
class Source {
 public:
  Source() = default;
  Source(const Operand& operand, DType dtype, const Sizes& sizes)
      : input_(operand.input), offset_(operand.offset.evaluate(sizes) * dtype.bytes()) {
    if (operand.constant.defined()) constant_ = operand.constant.raw_data() + offset_;
  }

  const std::byte* address(const PlaitLaunch& launch) const {
    return input_ < 0 ? constant_ : address_of(launch.buffers[input_]) + offset_;
  }
  uint64_t version(const PlaitLaunch& launch) const {
    return input_ < 0 ? 0 : launch.buffers[input_].version;
  }

 private:
  int input_ = -1;
  int64_t offset_ = 0;
  const std::byte* constant_ = nullptr;
};

class Prepared final : public PreparedKernel {
 public:
  Prepared(Shared& shared, const Sizes& sizes, int threads)
      : shared_(shared),
        problem_(shared.problem),
        threads_(threads),
        element_bytes_(problem_.dtype.bytes()),
        x_(problem_.x, problem_.dtype, sizes),
        w_(problem_.w, problem_.dtype, sizes),
        y_shape_(problem_.y.shape.evaluate(sizes)),
        y_strides_(problem_.y.strides.evaluate(sizes)) {
    if (problem_.bias) bias_ = Source(*problem_.bias, problem_.dtype, sizes);
    if (problem_.residual) residual_ = Source(*problem_.residual, problem_.dtype, sizes);
    stages_ = make_stages(sizes, /*pack=*/shared.constant_weights.has_value());
    // Only a launch can tell whether an input is a variable, whose packed copy can be kept.
    if (!stages_.empty() && !stages_.front().sweep.plain_weights && !problem_.w.is_constant() &&
        problem_.is_flat_product()) {
      variable_stages_ = make_stages(sizes, /*pack=*/true);
    }
    for (const Stage& stage : stages_) {
      if (!stage.sweep.plain_weights || stage.constant_weights != nullptr) continue;
      packing_bytes_ = std::max(packing_bytes_, stage.weights_format.get_size());
    }
  }

  size_t workspace_bytes() const override { return scratch_bytes_ + packing_bytes_; }

  void launch(const PlaitLaunch& launch) const override {
    const Addresses whole{x_.address(launch), w_.address(launch), bias_.address(launch),
                          address_of(launch.buffers[launch.buffer_count - 1]),
                          address_of(launch.workspace)};
    const std::byte* residual = residual_.address(launch);
    if (stages_.empty()) return fill_from_epilogue(whole, residual);

    const uint64_t version = w_.version(launch);
    const bool as_variable = version != 0 && !variable_stages_.empty();
    const Format* packed = nullptr;  // What the workspace holds.
    for (const Stage& stage : as_variable ? variable_stages_ : stages_) {
      Addresses addresses = whole;
      std::shared_ptr<Storage> kept;  // Another launch may drop the shared copy meanwhile.
      const Format& format = stage.weights_format;
      const std::optional<Format>& plain = stage.sweep.plain_weights;
      if (stage.constant_weights != nullptr) {
        addresses.w = stage.constant_weights;
      } else if (plain && version != 0) {
        kept = shared_.variable_weights.in(format, *plain, whole.w, version, threads_);
        addresses.w = kept->data();
      } else if (plain) {
        if (packed == nullptr || *packed != format)
          reorder(*plain, whole.w, format, whole.scratch + scratch_bytes_, threads_);
        packed = &format;
        addresses.w = whole.scratch + scratch_bytes_;
      }
      if (stage.sweep.panels) {
        run_panels(stage, addresses, residual);
      } else {
        run_slabs(stage, addresses, residual);
      }
    }
  }

 private:
  struct Stage {
    Sweep sweep;
    Primitive primitive;
    Format weights_format;
    size_t worker_bytes;  // Of scratch memory: the primitive's, then a panel.
    const std::byte* constant_weights = nullptr;
  };

  std::vector<Stage> make_stages(const Sizes& sizes, bool pack) {
    std::vector<Stage> stages;
    for (const Sweep& sweep : make_plan(problem_, sizes, threads_, pack, shared_.kept_sweeps)) {
      const Primitive primitive =
          sweep.primitive ? *sweep.primitive : Primitive(sweep.description, sweep.threads);
      const int64_t panel = sweep.panels ? sweep.panels->rows * sweep.panels->columns : 0;
      const size_t bytes = aligned(primitive.scratch_bytes()) + aligned(panel * element_bytes_);
      Stage& stage = stages.emplace_back(sweep, primitive, sweep.weights_format(), bytes);
      if (shared_.constant_weights) {
        stage.constant_weights = shared_.constant_weights->in(stage.weights_format, threads_);
      }
      scratch_bytes_ = std::max(scratch_bytes_, bytes * sweep.workers);
    }
    return stages;
  }

  void run_panels(const Stage& stage, const Addresses& whole, const std::byte* residual) const {
    const Panels& panels = *stage.sweep.panels;
    const int64_t channels = y_shape_.back();
    parallel_for(stage.sweep.workers, panels.count, [&](int64_t panel, int worker) {
      const int64_t begin = panel * panels.columns;
      const int64_t computed_from = std::min(begin, panels.packed_columns - panels.columns);
      std::byte* scratch = whole.scratch + worker * stage.worker_bytes;
      std::byte* product = scratch + aligned(stage.primitive.scratch_bytes());
      const std::byte* w = whole.w + computed_from * panels.packed_depth * element_bytes_;
      stage.primitive.run({whole.x, w, nullptr, product, scratch});
      for (int64_t row = 0; row < panels.rows; ++row) {
        const int64_t position = row * channels + begin;
        const Epilogue epilogue{floats_at(whole.bias, begin), floats_at(residual, position),
                                problem_.scale.value_or(1), has_relu()};
        epilogue.apply(floats_at(product, row * panels.columns + begin - computed_from),
                       reinterpret_cast<float*>(whole.y) + position,
                       std::min(panels.columns, channels - begin));
      }
    });
  }

  void run_slabs(const Stage& stage, const Addresses& whole, const std::byte* residual) const {
    const Sweep& sweep = stage.sweep;
    const size_t bytes = sweep.slabs.y * element_bytes_;
    for (int64_t i = 0; i < sweep.slabs.count; ++i) {
      const int64_t y_offset = (sweep.y_begin + i * sweep.slabs.y) * element_bytes_;
      Addresses slab = whole;
      slab.x += (sweep.x_begin + i * sweep.slabs.x) * element_bytes_;
      slab.y += y_offset;
      // The primitive adds to what the result holds.
      if (residual != nullptr && residual != whole.y) {
        for_shares(threads_, bytes, [&](size_t begin, size_t count) {
          std::memcpy(slab.y + begin, residual + y_offset + begin, count);
        });
      }
      run_batch(stage, slab);
      if (has_relu()) {
        for_shares(threads_, bytes, [&](size_t begin, size_t count) {
          relu(reinterpret_cast<float*>(slab.y + begin), count / sizeof(float));
        });
      }
    }
  }

  void run_batch(const Stage& stage, const Addresses& slab) const {
    const std::vector<Loop>& loops = stage.sweep.batch;
    int64_t steps = 1;
    for (const Loop& loop : loops) steps *= loop.count;
    const auto run_step = [&](int64_t step, int worker) {
      Addresses addresses = slab;
      for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
        const int64_t bytes = step % loop->count * element_bytes_;
        addresses.x += loop->x * bytes;
        addresses.w += loop->w * bytes;
        addresses.y += loop->y * bytes;
        step /= loop->count;
      }
      addresses.scratch += worker * stage.worker_bytes;
      stage.primitive.run(addresses);
    };
    if (stage.sweep.workers > 1) {
      parallel_for(stage.sweep.workers, steps, run_step);
    } else {
      // Not as tasks, within which the primitive would have no other threads.
      for (int64_t step = 0; step < steps; ++step) run_step(step, 0);
    }
  }

  // Every sum is over nothing, or over padding alone.
  void fill_from_epilogue(const Addresses& addresses, const std::byte* residual) const {
    const auto load = [&](const std::byte* base, int64_t position) {
      return Scalar::load(problem_.dtype, base + position * element_bytes_).as<float>();
    };
    const int axis = problem_.channel_axis();
    const int64_t channel_stride = std::max<int64_t>(y_strides_[axis], 1);
    const int64_t count = Shape(y_shape_).numel().value();
    for (int64_t i = 0; i < count; ++i) {
      float value = 0;
      if (problem_.bias) value += load(addresses.bias, i / channel_stride % y_shape_[axis]);
      if (problem_.residual) value += load(residual, i);
      if (problem_.scale) value *= *problem_.scale;
      if (has_relu()) relu(&value, 1);
      Scalar(value).store(problem_.dtype, addresses.y + i * element_bytes_);
    }
  }

  Shared& shared_;
  bool has_relu() const { return problem_.activation == common::Activation::kRelu; }

  const Problem& problem_;
  int threads_;
  int64_t element_bytes_;
  Source x_, w_, bias_, residual_;
  Ints y_shape_, y_strides_;
  std::vector<Stage> stages_, variable_stages_;
  // The workspace holds scratch memory, then weights that are packed on each launch.
  size_t scratch_bytes_ = 0, packing_bytes_ = 0;
};

class Compiled final : public CompiledKernel {
 public:
  Compiled(Problem problem, int threads) : shared_{.problem = std::move(problem)} {
    if (shared_.problem.has_fixed_weights()) pack_constant_weights(threads);
  }

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<Prepared>(shared_, region_sizes(sizes), threads);
  }

 private:
  void pack_constant_weights(int threads) {
    Problem& problem = shared_.problem;
    const std::vector<Sweep> plan = make_typical_plan(problem, threads);
    if (plan.empty() || !plan.front().description) return;
    const std::byte* data =
        problem.w.constant.raw_data() + problem.w.offset.value() * problem.dtype.bytes();
    shared_.constant_weights.emplace(*plan.front().plain_weights, data,
                                     plan.front().weights_format(), threads);
    problem.w.constant = Tensor();
    // The bias may lie in one block of memory with the weights, and would keep it all alive.
    if (problem.bias && problem.bias->is_constant()) {
      problem.bias->constant = problem.bias->constant.copy();
    }
  }

  mutable Shared shared_;
};

}  // namespace

std::unique_ptr<CompiledKernel> make_kernel(Problem problem, int threads) {
  return std::make_unique<Compiled>(std::move(problem), threads);
}

}  // namespace plait::cpu::onednn

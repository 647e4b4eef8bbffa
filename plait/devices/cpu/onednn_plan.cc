#include "plait/devices/cpu/onednn_plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "plait/core/error.h"

namespace plait::cpu::onednn {
namespace {

using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

// About what the last level of cache holds for each thread.
constexpr int64_t kSlabBytesPerThread = 2 << 20;
// With this many rows, packing the weights costs less than it gains in one product.
constexpr int64_t kRowsThatRepayPacking = 256;
// Multiply-adds for each thread: the least worth waking it for, and the least for which an image is
// convolved alone.
constexpr double kLeastWork = 1 << 15;
constexpr double kLeastImageWork = 1 << 23;
// Panels pay while each is wide enough for the kernel, and reading the weights is the greater cost.
constexpr int64_t kLeastPanelColumns = 48;
constexpr int64_t kMostRowsPerPanel = 32;
// Weights up to this size stay in the cache, so that one more slab of rows costs little.
constexpr int64_t kMostBytesForRoundSlabs = 1 << 20;
// The AVX2 kernel for 1x1 convolutions has 32-bit offsets.
constexpr int64_t kMostPointwiseChannels = 1 << 18;

int64_t product(std::span<const int64_t> values) {
  return std::accumulate(values.begin(), values.end(), int64_t{1}, std::multiplies());
}

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The most rows, up to `rows`, that are a multiple of 16 with at most four significant bits. Fewer
// than 16 stay as they are.
int64_t round_rows(int64_t rows) {
  const auto step = std::max<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(rows)) / 8, 16);
  return rows < step ? rows : rows / step * step;
}

bool has_instructions(dnnl::cpu_isa wanted) {
  const auto bits = static_cast<unsigned>(wanted);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

// A layout at known sizes.
struct Extents {
  Extents(const Layout& layout, const Sizes& sizes)
      : shape(layout.shape.evaluate(sizes)), strides(layout.strides.evaluate(sizes)) {}
  explicit Extents(Ints dense) : shape(std::move(dense)) {
    strides = Shape(shape).strides().sizes();
  }

  // Axes are counted from the end, where 1 is the last. Those before the first broadcast.
  int64_t extent(size_t axis) const { return axis > shape.size() ? 1 : shape[shape.size() - axis]; }
  int64_t stride(size_t axis) const { return extent(axis) == 1 ? 0 : strides[shape.size() - axis]; }

  Ints shape, strides;
};

struct Matrix {
  // The last two axes, with the stride of an extent of 1 made what oneDNN expects.
  static Matrix of(const Extents& tensor) {
    const int64_t rows = tensor.extent(2), columns = tensor.extent(1);
    if (tensor.stride(1) <= 1 && (rows == 1 || tensor.stride(2) >= columns)) {
      return {rows, columns, std::max(tensor.stride(2), columns), 1};
    }
    return {rows, columns, 1, std::max(tensor.stride(1), rows)};
  }

  int64_t rows, columns, row_stride, column_stride;
};

class Planner {
 public:
  Planner(const Problem& problem, Extents x, Extents w, Extents y, int threads)
      : problem_(problem), x_(std::move(x)), w_(std::move(w)), y_(std::move(y)) {
    type_ = problem.dtype == DType::kFloat32   ? dnnl::memory::data_type::f32
            : problem.dtype == DType::kFloat16 ? dnnl::memory::data_type::f16
                                               : dnnl::memory::data_type::bf16;
    channels_ = y_.shape[problem.channel_axis()];
    depth_ = problem.convolution ? product(std::span(w_.shape).subspan(1)) : w_.extent(2);
    threads_ = static_cast<int>(std::clamp<double>(work() / kLeastWork, 1, threads));
    // There, oneDNN's older direct kernels beat its default ones on some shapes.
    avx2_ = problem.dtype == DType::kFloat32 && has_instructions(dnnl::cpu_isa::avx2) &&
            !has_instructions(dnnl::cpu_isa::avx512_core);

    dnnl::post_ops steps;
    if (problem.residual) steps.append_sum();
    // Adding -0, unlike +0, keeps the sign of a zero.
    if (problem.scale) steps.append_eltwise(dnnl::algorithm::eltwise_linear, *problem.scale, -0.0F);
    attributes_.set_post_ops(steps);
  }

  std::vector<Sweep> plan(bool pack, KeptSweeps* kept = nullptr) const {
    if (product(x_.shape) == 0 || product(w_.shape) == 0) return {};
    describe_for_threads(threads_);
    if (problem_.convolution) return plan_convolution();
    if (problem_.is_flat_product()) return plan_rows(Matrix::of(w_), pack, kept);
    return {plan_batch()};
  }

 private:
  double work() const {
    return static_cast<double>(product(y_.shape)) * static_cast<double>(depth_);
  }

  int64_t slab_elements() const { return kSlabBytesPerThread * threads_ / problem_.dtype.bytes(); }

  // Cuts `count` rows or images into slabs of at most `most`: even ones and a smaller last one, or
  // else those of `round` sizes.
  std::vector<Sweep> cut(int64_t count, int64_t most, const std::function<Sweep(int64_t)>& describe,
                         bool round = false) const {
    const int64_t x_step = product(x_.shape) / count, y_step = product(y_.shape) / count;
    const int64_t size = round ? most : divide_up(count, divide_up(count, most));
    std::vector<Sweep> sweeps;
    for (int64_t done = 0; done < count;) {
      int64_t each = std::min(size, count - done);
      if (round) each = round_rows(each);
      const int64_t slabs = (count - done) / each;
      Sweep& sweep = sweeps.emplace_back(describe(each));
      sweep.threads = threads_;
      sweep.x_begin = done * x_step;
      sweep.y_begin = done * y_step;
      sweep.slabs = {.count = slabs, .x = each * x_step, .y = each * y_step};
      done += slabs * each;
    }
    return sweeps;
  }

  // Dense rows times one matrix.
  std::vector<Sweep> plan_rows(const Matrix& w, bool pack, KeptSweeps* kept = nullptr) const {
    const int64_t rows = product(y_.shape) / channels_, widest = std::max(depth_, channels_);
    pack = pack || rows >= kRowsThatRepayPacking;
    const bool as_convolution = pack && avx2_ && widest <= kMostPointwiseChannels;
    const Format filters({channels_, depth_, 1, 1}, type_, {w.column_stride, w.row_stride, 1, 1});
    if (as_convolution) {
      if (std::optional<Sweep> sweep = plan_panels(rows, filters)) return {*std::move(sweep)};
    }
    const int64_t most = std::max(slab_elements() / widest, 2 * kRowsThatRepayPacking);
    const auto describe = [&](int64_t count) -> Sweep {
      if (as_convolution) {
        const Convolution pointwise{{1, 1}, {1, 1}, {0, 0, 0, 0}};
        return {.description = describe_convolution(
                    pointwise, {{1, depth_, 1, count}, type_, Tag::nhwc}, filters.get_dims(),
                    Tag::OIhw8i8o, {{1, channels_, 1, count}, type_, Tag::nhwc}),
                .plain_weights = filters};
      }
      const Format plain = stack(w, {}, &Loop::w);
      return {
          .description = describe_product({{count, depth_}, type_, Tag::ab},
                                          pack ? Format(plain.get_dims(), type_, Tag::any) : plain,
                                          {{count, channels_}, type_, Tag::ab}),
          .plain_weights = pack ? std::optional(plain) : std::nullopt};
    };
    if (kept == nullptr || problem_.y.shape.is_static() || !problem_.w.is_static() || !pack ||
        depth_ * channels_ * problem_.dtype.bytes() > kMostBytesForRoundSlabs)
      return cut(rows, most, describe);
    const auto recall = [&](int64_t count) {
      return kept->find_or_make(count, threads_, [&] { return describe(count); });
    };
    // Few rows come in few enough counts to keep a sweep for each.
    return cut(rows, most, recall, /*round=*/rows >= kRowsThatRepayPacking);
  }

  // The 1x1 kernel shares out only rows, so with few of them each thread would wait for all the
  // weights, and some would have no rows at all.
  std::optional<Sweep> plan_panels(int64_t rows, const Format& filters) const {
    constexpr int64_t kBlock = 8;
    const int64_t wanted = std::min<int64_t>(threads_, channels_ / kLeastPanelColumns);
    if (wanted < 2 || rows > kMostRowsPerPanel * wanted) return std::nullopt;
    const int64_t blocks = divide_up(channels_, kBlock);
    const int64_t columns = divide_up(blocks, wanted) * kBlock;
    describe_for_threads(1);
    const dnnl::convolution_forward::primitive_desc description(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        {{1, depth_, 1, rows}, type_, Tag::nhwc}, {{columns, depth_, 1, 1}, type_, Tag::OIhw8i8o},
        {{1, columns, 1, rows}, type_, Tag::nhwc}, {1, 1}, {0, 0}, {0, 0}, strict_attributes(),
        /*allow_empty=*/true);
    describe_for_threads(threads_);
    if (!is_optimized(description)) return std::nullopt;
    const Panels panels{.count = divide_up(channels_, columns),
                        .rows = rows,
                        .columns = columns,
                        .packed_columns = blocks * kBlock,
                        .packed_depth = divide_up(depth_, kBlock) * kBlock,
                        .weights = {filters.get_dims(), type_, Tag::OIhw8i8o}};
    return Sweep{.description = description,
                 .plain_weights = filters,
                 .panels = panels,
                 .workers = static_cast<int>(panels.count)};
  }

  // Any other product, on its operands where they lie.
  Sweep plan_batch() const {
    const std::vector<Loop> loops = batch_loops();
    Sweep sweep{.slabs = {.y = product(y_.shape)}};
    for (size_t taken = std::min<size_t>(loops.size(), 2);; --taken) {
      const std::span inner = std::span(loops).last(taken);
      sweep.batch.assign(loops.begin(), loops.end() - static_cast<ptrdiff_t>(taken));
      int64_t steps = 1;
      for (const Loop& loop : sweep.batch) steps *= loop.count;
      const bool divides_evenly = steps % threads_ == 0 || steps >= int64_t{8} * threads_;
      sweep.workers = divides_evenly ? threads_ : 1;
      sweep.threads = divides_evenly ? 1 : threads_;
      describe_for_threads(sweep.threads);
      // oneDNN cannot broadcast both operands along one axis.
      if (std::ranges::any_of(inner, [](const Loop& loop) { return loop.x == 0 && loop.w == 0; })) {
        continue;
      }
      const Format x = stack(Matrix::of(x_), inner, &Loop::x);
      const Format w = stack(Matrix::of(w_), inner, &Loop::w);
      const Format y = stack(Matrix::of(y_), inner, &Loop::y);
      if (x && w) sweep.description = describe_product(x, w, y);
      if (taken == 0 || is_optimized(sweep.description)) return sweep;
    }
  }

  // The batch axes, outermost first, with neighbours merged where every operand allows.
  std::vector<Loop> batch_loops() const {
    std::vector<Loop> loops;
    for (size_t axis = y_.shape.size(); axis > 2; --axis) {
      const Loop loop{y_.extent(axis), x_.stride(axis), w_.stride(axis), y_.stride(axis)};
      if (loop.count == 1) continue;
      if (!loops.empty() && loops.back().x == loop.count * loop.x &&
          loops.back().w == loop.count * loop.w && loops.back().y == loop.count * loop.y) {
        loops.back() = {loops.back().count * loop.count, loop.x, loop.w, loop.y};
      } else {
        loops.push_back(loop);
      }
    }
    return loops;
  }

  // One operand's matrices over `loops`. Null if they overlap, which oneDNN does not allow.
  Format stack(const Matrix& matrix, std::span<const Loop> loops, int64_t Loop::* operand) const {
    Dims extents{matrix.rows, matrix.columns};
    Dims strides{matrix.row_stride, matrix.column_stride};
    int64_t span = std::max(extents[0] * strides[0], extents[1] * strides[1]);
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      const int64_t step = (*loop).*operand;
      extents.insert(extents.begin(), step == 0 ? 1 : loop->count);
      strides.insert(strides.begin(), step == 0 ? span : step);
      span = std::max(span, loop->count * step);
    }
    return {extents, type_, strides, /*allow_empty=*/true};
  }

  dnnl::primitive_desc describe_product(const Format& x, const Format& w, const Format& y) const {
    Dims extents(y.get_ndims(), 1);
    extents.back() = channels_;
    const Format bias = problem_.bias ? dense(extents) : Format();
    return dnnl::matmul::primitive_desc(engine(), x, w, bias, y, attributes_, /*allow_empty=*/true);
  }

  std::vector<Sweep> plan_convolution() const {
    const Convolution& convolution = *problem_.convolution;
    const size_t variant = w_.shape.size() - 3;
    const auto all_are = [](const Ints& values, int64_t value) {
      return std::ranges::count(values, value) == std::ssize(values);
    };
    Tag tag = Tag::any;
    if (avx2_ && convolution.channels_last && convolution.groups == 1) {
      if (depth_ == w_.shape[1] && all_are(convolution.padding, 0)) {
        if (all_are(convolution.strides, 1)) return plan_rows({depth_, channels_, 1, depth_}, true);
        tag = std::array{Tag::OIw8i8o, Tag::OIhw8i8o, Tag::OIdhw8i8o}[variant];
      } else if (w_.shape[1] <= 4) {
        tag = std::array{Tag::Owi8o, Tag::Ohwi8o, Tag::Odhwi8o}[variant];
      }
    }

    Dims weights = w_.shape;
    if (convolution.groups > 1) {
      weights[0] /= convolution.groups;
      weights.insert(weights.begin(), convolution.groups);
    }
    // The layout that oneDNN picks depends on the batch, so large images go one at a time.
    const int64_t batch = y_.shape[0];
    const bool alone =
        tag == Tag::any && work() / static_cast<double>(batch) >= kLeastImageWork * threads_;
    const int64_t fitting = slab_elements() / (product(y_.shape) / batch);
    return cut(batch, alone ? 1 : std::max<int64_t>(fitting, 1), [&](int64_t count) -> Sweep {
      return {.description = describe_convolution(convolution, images(x_, count), weights, tag,
                                                  images(y_, count)),
              .plain_weights = dense(weights)};
    });
  }

  Format images(const Extents& tensor, int64_t count) const {
    Dims extents = tensor.shape;
    extents[0] = count;
    if (!problem_.convolution->channels_last) return dense(extents);
    std::rotate(extents.begin() + 1, extents.end() - 1, extents.end());
    return {extents, type_, std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}[extents.size() - 3]};
  }

  // The weights' layout selects the kernel. If the one for `tag` declines, oneDNN chooses.
  dnnl::primitive_desc describe_convolution(const Convolution& convolution, const Format& x,
                                            const Dims& weights, Tag tag, const Format& y) const {
    Dims gaps = convolution.dilations;
    for (int64_t& gap : gaps) --gap;
    const auto ends = convolution.padding.begin() + std::ssize(gaps);
    const dnnl::convolution_forward::primitive_desc description(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, x,
        {weights, type_, tag}, problem_.bias ? dense({channels_}) : Format(), y,
        convolution.strides, gaps, {convolution.padding.begin(), ends},
        {ends, convolution.padding.end()}, attributes_, /*allow_empty=*/true);
    if (tag == Tag::any || is_optimized(description)) return description;
    return describe_convolution(convolution, x, weights, Tag::any, y);
  }

  Format dense(const Dims& extents) const { return {extents, type_, Extents(extents).strides}; }

  const Problem& problem_;
  Extents x_, w_, y_;
  dnnl::memory::data_type type_;
  int64_t channels_;  // Of the result.
  int64_t depth_;     // The terms of each sum.
  int threads_;
  bool avx2_;
  dnnl::primitive_attr attributes_ = strict_attributes();
};

// Makes up extents that fit the weights. Values for the symbols would not do, since they might
// break what the graph requires of its sizes.
Planner typical_planner(const Problem& problem, int threads) {
  constexpr int64_t kTypicalExtent = 32;
  const auto typical = [](const Dim& extent, int64_t otherwise) {
    return extent.is_static() && extent.value() > 0 ? extent.value() : otherwise;
  };
  const Extents w(problem.w, Sizes());
  Ints y;
  for (const Dim& extent : problem.y.shape) y.push_back(typical(extent, 1));
  Ints x = y;
  if (const auto& convolution = problem.convolution) {
    x[problem.channel_axis()] = w.shape[1] * convolution->groups;
    const size_t rank = convolution->strides.size();
    for (size_t i = 0; i < rank; ++i) {
      const size_t axis = i + (convolution->channels_last ? 1 : 2);
      const int64_t reach = (w.shape[i + 2] - 1) * convolution->dilations[i] + 1 -
                            convolution->padding[i] - convolution->padding[rank + i];
      const int64_t stride = convolution->strides[i];
      x[axis] =
          typical(problem.x.shape[axis], std::max<int64_t>(reach, 1) + kTypicalExtent * stride);
      y[axis] = std::max<int64_t>((x[axis] - reach) / stride + 1, 1);
    }
  } else {
    const size_t rows = y.size() - 2;
    x[rows] = y[rows] = typical(problem.y.shape[rows], kTypicalExtent);
    x.back() = w.extent(2);
  }
  return {problem, Extents(x), w, Extents(y), threads};
}

}  // namespace

Sweep KeptSweeps::find_or_make(int64_t rows, int threads, const std::function<Sweep()>& describe) {
  const std::lock_guard lock(mutex_);
  if (const auto found = sweeps_.find({rows, threads}); found != sweeps_.end())
    return found->second;
  Sweep sweep = describe();
  if (sweep.description) sweep.primitive.emplace(sweep.description, threads);
  return sweeps_[{rows, threads}] = std::move(sweep);
}

std::vector<Sweep> make_plan(const Problem& problem, const Sizes& sizes, int threads, bool pack,
                             KeptSweeps& kept) {
  const Extents x(problem.x, sizes), w(problem.w, sizes);
  std::vector<Sweep> sweeps = Planner(problem, x, w, {problem.y, sizes}, threads).plan(pack, &kept);
  for (const Sweep& sweep : sweeps) {
    if (sweep.description) continue;
    fail(ErrorKind::kUnsupported, problem.convolution ? "conv" : "matmul",
         ": oneDNN has no implementation for operands of shapes ", x.shape, " and ", w.shape);
  }
  return sweeps;
}

std::vector<Sweep> make_typical_plan(const Problem& problem, int threads) {
  return typical_planner(problem, threads).plan(true);
}

bool has_fast_kernel(const Problem& problem) {
  const bool float32 = problem.dtype == DType::kFloat32;
  const bool native =
      float32 ||
      (problem.dtype == DType::kBFloat16 && has_instructions(dnnl::cpu_isa::avx512_core_bf16)) ||
      (problem.dtype == DType::kFloat16 && has_instructions(dnnl::cpu_isa::avx512_core_fp16));
  if (!native || !problem.convolution) return native;
  // Without AVX2 oneDNN uses SSE convolutions, which crash unless buffers are aligned to 16 bytes.
  if (!has_instructions(dnnl::cpu_isa::avx2)) return false;
  if (float32 && problem.convolution->groups == 1) return true;
  // Some others have only plain loops, such as a depthwise one with dilation. Ask.
  if (!problem.w.is_static()) return float32;
  Problem as_run = problem;
  if (!std::exchange(as_run.convolution->channels_last, true)) {
    for (Shape* shape : {&as_run.x.shape, &as_run.y.shape}) {
      std::rotate(shape->begin() + 1, shape->begin() + 2, shape->end());
    }
  }
  return std::ranges::all_of(make_typical_plan(as_run, 1),
                             [](const Sweep& sweep) { return is_optimized(sweep.description); });
}

}  // namespace plait::cpu::onednn

#include "plait/devices/cpu/onednn.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "plait/core/error.h"
#include "plait/devices/cpu/onednn_kernel.h"
#include "plait/devices/cpu/onednn_plan.h"

namespace plait::cpu {
namespace {

using common::Activation;

// oneDNN multiplies strides, dilations and padding by extents in 32 bits.
constexpr int64_t kLargestWindowParameter = 1024;

// oneDNN's fast products take matrices stored by rows or by columns, and write them by rows.
bool is_matrix_stack(const common::Layout& layout, bool may_be_by_columns) {
  const int rows = layout.shape.rank() - 2, columns = rows + 1;
  const auto ascends = [](const Dim& stride) { return provably_at_most(0, stride); };
  return layout.is_dense() || (std::ranges::all_of(layout.strides, ascends) &&
                               (layout.has_lines(rows, columns) ||
                                (may_be_by_columns && layout.has_lines(columns, rows))));
}

// Why oneDNN does not do it well, or null.
const char* objection_to(const common::Problem& problem) {
  if (problem.attention) return "it is no matrix product or convolution";
  if (problem.activation != Activation::kNone &&
      (problem.activation != Activation::kRelu || problem.dtype != DType::kFloat32))
    return "the only activation that it takes is a ReLU in float32";
  if (const auto& convolution = problem.convolution) {
    if (convolution->strides.size() > 3) return "oneDNN convolves along one to three axes";
    for (const Ints& values :
         {convolution->strides, convolution->dilations, convolution->padding}) {
      if (std::ranges::max(values) > kLargestWindowParameter)
        return "a stride, a dilation or the padding is too large for oneDNN";
    }
    const bool is_dense = problem.x.is_dense() && problem.w.is_dense() && problem.y.is_dense();
    return is_dense ? nullptr : "a convolution is fast only on dense tensors";
  }
  if (!is_matrix_stack(problem.x, true) || !is_matrix_stack(problem.w, true) ||
      !is_matrix_stack(problem.y, false))
    return "a product is slow on such strides";
  const bool could_pack = problem.w.is_constant() && problem.w.is_static() &&
                          problem.w.shape.slice(0, problem.w.shape.rank() - 2).numel() == 1;
  if (could_pack && !(problem.x.is_dense() && problem.y.is_dense()))
    return "packed weights gain more than the copy costs, and need dense rows";
  return nullptr;
}

}  // namespace

Claim claim_onednn(const Graph& region) {
  auto reading = common::read_problem(region);
  auto* problem = std::get_if<onednn::Problem>(&reading);
  if (problem == nullptr) return {.reason = std::get<std::string>(std::move(reading))};
  if (const char* objection = objection_to(*problem)) return {.reason = objection};

  const bool wants_channels_last = problem->convolution && !problem->convolution->channels_last;
  if (!onednn::has_fast_kernel(*problem)) {
    return {.reason =
                cat("oneDNN has no fast ", problem->dtype, " kernel for it on this processor")};
  }
  return {.kind = Claim::Kind::kLibrary,
          .channels_last = wants_channels_last,
          .reusable_input = problem->reusable_input,
          .reason = "oneDNN"};
}

std::unique_ptr<CompiledKernel> compile_onednn(const Graph& region, int threads) {
  auto reading = common::read_problem(region);
  PLAIT_CHECK(std::holds_alternative<onednn::Problem>(reading), std::get<std::string>(reading));
  return onednn::make_kernel(std::get<onednn::Problem>(std::move(reading)), threads);
}

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return cat(version.major, '.', version.minor, '.', version.patch);
}

}  // namespace plait::cpu

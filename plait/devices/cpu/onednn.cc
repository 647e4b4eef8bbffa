#include "plait/devices/cpu/onednn.h"

#include <utility>
#include <variant>

#include "plait/core/error.h"
#include "plait/devices/cpu/onednn_kernel.h"
#include "plait/devices/cpu/onednn_plan.h"
#include "plait/devices/cpu/onednn_problem.h"

namespace plait::cpu {

Claim claim_onednn(const Graph& region) {
  auto reading = onednn::read_problem(region);
  auto* problem = std::get_if<onednn::Problem>(&reading);
  if (problem == nullptr) return {.reason = std::get<std::string>(std::move(reading))};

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
  auto reading = onednn::read_problem(region);
  PLAIT_CHECK(std::holds_alternative<onednn::Problem>(reading), std::get<std::string>(reading));
  return onednn::make_kernel(std::get<onednn::Problem>(std::move(reading)), threads);
}

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return cat(version.major, '.', version.minor, '.', version.patch);
}

}  // namespace plait::cpu

#include "plait/devices/cuda/libraries.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/op.h"

namespace plait::cuda {
namespace {

using common::Activation;

constexpr size_t kMostPlans = 4096;

void require(bool condition, std::string_view otherwise) {
  if (!condition) throw Declined{std::string(otherwise)};
}

// Gives why it is not there, or "".
template <typename Library>
std::string open(std::optional<Library>& library, Context& context) {
  try {
    library.emplace(context);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

// A claim is for all sizes, and is backed, so it need only be right for most.
Sizes usual_sizes(const Graph& region) {
  constexpr int64_t kUsual = 64;
  Sizes sizes;
  for (const Value& value : region.values()) {
    for (const Dim& extent : value.shape()) {
      for (const Dim& symbol : extent.symbols()) sizes[symbol.atom()->name] = kUsual;
    }
  }
  return sizes;
}

void check_epilogue(const common::Problem& problem) {
  if (problem.convolution) {
    require(!problem.scale && problem.activation != Activation::kGeluTanh,
            "cuDNN's fast engines have no such epilogue");
    require(problem.convolution->channels_last ||
                (!problem.residual && problem.activation == Activation::kNone),
            "its channels are not last");
  }
  // Its factor is a `float32`, and does not apply to the bias.
  require(!problem.scale || (!problem.bias && problem.dtype != DType::kFloat64),
          "cuBLASLt has no such epilogue");
  require(problem.activation != Activation::kGeluTanh || problem.dtype.bytes() == 2,
          "cuBLASLt's GELU is not held to the precision of this dtype");
}

}  // namespace

Libraries::Libraries(Resources& resources, bool wanted) : resources_(resources) {
  without_blas_ = wanted ? open(blas_, resources.context) : "this variant does without cuBLASLt";
  without_dnn_ = wanted ? open(dnn_, resources.context) : "this variant does without cuDNN";
}

std::string Libraries::description() const {
  return cat(blas_ ? Blas::description() : without_blas_, "; ",
             dnn_ ? Dnn::description() : without_dnn_);
}

void Libraries::check_anchor(const Node& anchor) const {
  const DType dtype = anchor.output()->dtype();
  const auto is_plain = [](const Value* value) { return !value->dtype().is_packed(); };
  require(dtype.is_float() && std::ranges::all_of(anchor.inputs, is_plain),
          "the libraries are given only plain floats");
  if (anchor.is("MatMul")) {
    require(anchor.op->tiling_rule()(anchor).has_value(),
            "plain loops are as fast for it, and fuse more");
    return require(blas_.has_value(), without_blas_);
  }
  if (anchor.is("Conv")) {
    require(anchor.attributes.get<int64_t>("groups") == 1 || anchor.inputs[1]->shape()[1] != 1,
            "a depthwise convolution waits for memory, and generated code fuses more");
    require(anchor.op->tiling_rule()(anchor).has_value(), "it is better padded first");
    require(dtype != DType::kFloat64, "cuDNN has no fast engines for float64");
  } else {
    require(dtype.bytes() == 2,
            "cuDNN's attention computes on tensor cores, which would round this dtype");
  }
  require(dnn_.has_value(), without_dnn_);
}

common::Problem Libraries::read(const Graph& region) const {
  auto reading = common::read_problem(region);
  if (auto* reason = std::get_if<std::string>(&reading)) throw Declined{std::move(*reason)};
  common::Problem problem = std::get<common::Problem>(std::move(reading));
  check_epilogue(problem);
  // The loop IR has a constant of one element within it, and so no buffer for that.
  const auto check = [](const std::optional<common::Operand>& operand) {
    require(!operand || !operand->is_constant() || operand->constant.numel() > 1,
            "an operand is one constant number");
  };
  for (const auto& operand : {{problem.x}, {problem.w}, problem.bias, problem.residual})
    check(operand);
  if (problem.attention) {
    check(problem.attention->value);
    check(problem.attention->mask);
  }
  return problem;
}

Claim Libraries::claim(const Graph& region) const {
  const Node* anchor = common::find_anchor(region);
  if (anchor == nullptr) return {.kind = Claim::Kind::kGenerated};
  try {
    check_anchor(*anchor);
    form_of(read(region), usual_sizes(region));
  } catch (Declined& declined) {
    return {.kind = Claim::Kind::kGenerated, .choice = std::move(declined.reason)};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kValue) throw;
    return {.kind = Claim::Kind::kGenerated, .choice = "its extents have no usual values"};
  }
  return {.kind = Claim::Kind::kLibrary,
          .channels_last = anchor->is("Conv"),
          .reason = anchor->is("MatMul") ? "cuBLASLt" : "cuDNN",
          .backed = true};
}

// Neither library says of its fast kernels what their ReLU makes of a NaN, so each is tried once.
// Bytes of all ones are a NaN in every dtype.
bool Libraries::passes_nan(const std::shared_ptr<const Plan>& plan, DType dtype,
                           const Spans& spans) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = passing_nan_.find(plan->code); known != passing_nan_.end())
      return known->second;
  }
  const size_t most = std::ranges::max(spans);
  const Allocation operands(resources_, most), result(resources_, spans[kY]),
      workspace(resources_, plan->workspace_bytes);
  std::array<uint64_t, kSlotCount> words{};
  words.fill(operands.address());
  words[kY] = result.address();
  words[kWorkspace] = workspace.address();
  Stream& stream = resources_.stream();
  stream.fill(operands.address(), most, std::byte{0xFF});
  stream.add(plan, words, 0, words.size());
  std::array<std::byte, sizeof(double)> first{};
  stream.download(first.data(), result.address(), dtype.bytes());
  const bool passes = std::isnan(Scalar::load(dtype, first.data()).as<double>());
  const std::lock_guard lock(mutex_);
  if (!plan->code.empty()) passing_nan_[plan->code] = passes;
  return passes;
}

std::shared_ptr<const Plan> Libraries::make_plan(const Form& form, const Request& request,
                                                 const Spans& spans) {
  if (const auto* attention = std::get_if<Attention>(&form))
    return dnn_.value().plan(*attention, request);
  const auto* product = std::get_if<Product>(&form);
  std::shared_ptr<const Plan> plan = product != nullptr
                                         ? blas_.value().plan(*product, request)
                                         : dnn_.value().plan(std::get<Convolution>(form), request);
  if (request.epilogue.activation == Activation::kRelu && !passes_nan(plan, request.dtype, spans))
    throw Declined{cat("the ReLU of ", plan->name, " loses NaN")};
  return plan;
}

std::shared_ptr<const Plan> Libraries::plan(const Form& form, const Request& request,
                                            const Spans& spans) {
  resources_.context.require_working();
  const auto& [bias, residual, scale, activation] = request.epilogue;
  const std::string key =
      cat(to_text(form), ' ', request.dtype, ' ', static_cast<int>(request.precision),
          request.sizes_vary, bias, residual, static_cast<int>(activation),
          std::bit_cast<uint32_t>(scale));
  std::unique_lock lock(mutex_);
  auto known = plans_.find(key);
  if (known == plans_.end()) {
    lock.unlock();
    decltype(plans_)::mapped_type outcome;
    try {
      outcome = make_plan(form, request, spans);
    } catch (Declined& declined) {
      outcome = std::move(declined);
    }
    lock.lock();
    if (plans_.size() >= kMostPlans) plans_.clear();
    known = plans_.emplace(key, std::move(outcome)).first;
  }
  if (const auto* declined = std::get_if<Declined>(&known->second)) throw Declined(*declined);
  return std::get<std::shared_ptr<const Plan>>(known->second);
}

}  // namespace plait::cuda

// cuBLASLt's matrices lie by columns, and a matrix that lies by rows is the transpose of such a
// one. So it is asked for the transposed result, as the transposed weights times the transposed
// input. Its A is the weights and its B the input, and a bias runs along its rows, which are
// Plait's columns.
#include "plait/devices/cuda/blas.h"

#include <cublasLt.h>

#include <array>
#include <type_traits>

#include "plait/core/error.h"

namespace plait::cuda {
namespace {

using common::Activation;

// What NVIDIA advises for Hopper and later, and so enough for any.
constexpr uint64_t kMostWorkspaceBytes = 32 << 20;

// clang-format off
#define PLAIT_CUBLASLT_FUNCTIONS(X) \
  X(cublasLtCreate) X(cublasLtGetStatusName) X(cublasLtGetVersion) X(cublasLtMatmul) \
  X(cublasLtMatmulAlgoConfigGetAttribute) X(cublasLtMatmulAlgoGetHeuristic) \
  X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute) \
  X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy) \
  X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatrixLayoutCreate) \
  X(cublasLtMatrixLayoutDestroy) X(cublasLtMatrixLayoutSetAttribute)
// clang-format on

struct Api {
  Api() {
    const Library library({"cuBLASLt",
                           "PLAIT_CUDA_CUBLASLT",
                           driver().releases_of("libcublasLt.so"),
                           {"cu13", "cublas"}});
    PLAIT_CUBLASLT_FUNCTIONS(PLAIT_CUDA_FIND)
  }

  PLAIT_CUBLASLT_FUNCTIONS(PLAIT_CUDA_DECLARE)
};

const Api& api() {
  static const Api the_api;
  return the_api;
}

void decline_unless(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Declined{cat("cuBLASLt gave ", api().cublasLtGetStatusName(status))};
}

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <typename Handle, typename... Parameters, typename... Arguments>
Owned<Handle> make(cublasStatus_t (*create)(Handle*, Parameters...),
                   cublasStatus_t (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  decline_unless(create(&handle, arguments...));
  return {handle, destroy};
}

// Each attribute has a type of its own, which `value` must be of.
template <typename Value>
cublasStatus_t set(cublasLtMatmulDesc_t of, cublasLtMatmulDescAttributes_t which, Value value) {
  return api().cublasLtMatmulDescSetAttribute(of, which, static_cast<const void*>(&value),
                                              sizeof(value));
}
template <typename Value>
cublasStatus_t set(cublasLtMatrixLayout_t of, cublasLtMatrixLayoutAttribute_t which, Value value) {
  return api().cublasLtMatrixLayoutSetAttribute(of, which, &value, sizeof(value));
}
template <typename Value>
cublasStatus_t set(cublasLtMatmulPreference_t of, cublasLtMatmulPreferenceAttributes_t which,
                   Value value) {
  return api().cublasLtMatmulPreferenceSetAttribute(of, which, &value, sizeof(value));
}

cudaDataType data_type(DType dtype) {
  if (dtype.bytes() == 2) return dtype == DType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasComputeType_t compute_type(const Request& request) {
  if (request.dtype == DType::kFloat64) return CUBLAS_COMPUTE_64F;
  const bool may_round = request.dtype == DType::kFloat32 && request.precision == Precision::kTf32;
  return may_round ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cublasLtEpilogue_t epilogue_for(const Epilogue& epilogue) {
  if (epilogue.activation == Activation::kRelu)
    return epilogue.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  // This is the form with `tanh`, and not the one with `erf`.
  if (epilogue.activation == Activation::kGeluTanh)
    return epilogue.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

class ProductPlan final : public Plan {
 public:
  ProductPlan(Context& context, cublasLtHandle_t handle, const Product& product,
              const Request& request)
      : context_(context),
        handle_(handle),
        request_(request),
        operation_(make(api().cublasLtMatmulDescCreate, api().cublasLtMatmulDescDestroy,
                        compute_type(request), data_type(request.dtype.arithmetic()))),
        w_(layout_of(product, product.w, product.depth, product.columns)),
        x_(layout_of(product, product.x, product.rows, product.depth)),
        y_(layout_of(product, product.y, product.rows, product.columns)) {
    const auto turn = [](const Product::Matrix& matrix) -> int32_t {
      return matrix.by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    };
    decline_unless(set(operation_.get(), CUBLASLT_MATMUL_DESC_TRANSA, turn(product.w)));
    decline_unless(set(operation_.get(), CUBLASLT_MATMUL_DESC_TRANSB, turn(product.x)));
    decline_unless(set<uint32_t>(operation_.get(), CUBLASLT_MATMUL_DESC_EPILOGUE,
                                 epilogue_for(request.epilogue)));
    // The heuristics take the bias's alignment from its address.
    if (request.epilogue.bias)
      decline_unless(
          set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, as_pointer(kOperandAlignment)));
    choose_algorithm();
  }

  void issue(CUstream stream, std::span<const uint64_t> words) const override {
    const Epilogue& epilogue = request_.epilogue;
    const std::array<float, 2> narrow = {epilogue.scale, epilogue.residual ? epilogue.scale : 0};
    const std::array<double, 2> wide = {narrow[0], narrow[1]};
    const auto factor = [&](size_t which) {
      return request_.dtype == DType::kFloat64 ? static_cast<const void*>(&wide[which])
                                               : &narrow[which];
    };
    // The descriptor holds the bias's address.
    const std::lock_guard lock(mutex_);
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    if (epilogue.bias)
      status = set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, as_pointer(words[kBias]));
    if (status == CUBLAS_STATUS_SUCCESS) {
      status = api().cublasLtMatmul(handle_, operation_.get(), factor(0), as_pointer(words[kW]),
                                    w_.get(), as_pointer(words[kX]), x_.get(), factor(1),
                                    as_pointer(words[epilogue.residual ? kResidual : kY]), y_.get(),
                                    as_pointer(words[kY]), y_.get(), &algorithm_,
                                    as_pointer(words[kWorkspace]), workspace_bytes, stream);
    }
    if (status != CUBLAS_STATUS_SUCCESS)
      context_.blame(stream, cat(name, " gave ", api().cublasLtGetStatusName(status)));
  }

 private:
  Owned<cublasLtMatrixLayout_t> layout_of(const Product& product, const Product::Matrix& matrix,
                                          int64_t rows, int64_t columns) const {
    auto layout = make(api().cublasLtMatrixLayoutCreate, api().cublasLtMatrixLayoutDestroy,
                       data_type(request_.dtype), matrix.by_rows ? columns : rows,
                       matrix.by_rows ? rows : columns, matrix.line_stride);
    if (product.batch > 1) {
      decline_unless(set(layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                         static_cast<int32_t>(product.batch)));
      decline_unless(
          set(layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride));
    }
    return layout;
  }

  template <typename Value>
  Value configured(cublasLtMatmulAlgoConfigAttributes_t which) const {
    Value value{};
    size_t written = 0;
    decline_unless(api().cublasLtMatmulAlgoConfigGetAttribute(&algorithm_, which, &value,
                                                              sizeof(value), &written));
    return value;
  }

  void choose_algorithm() {
    const auto preference =
        make(api().cublasLtMatmulPreferenceCreate, api().cublasLtMatmulPreferenceDestroy);
    decline_unless(
        set(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes));
    // The other schemes round the sums of a split depth to the result's dtype before they add them.
    decline_unless(set<uint32_t>(preference.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                 CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    for (const auto which :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      decline_unless(set<uint32_t>(preference.get(), which, kOperandAlignment));

    std::array<cublasLtMatmulHeuristicResult_t, 4> results{};
    int count = 0;
    decline_unless(api().cublasLtMatmulAlgoGetHeuristic(
        handle_, operation_.get(), w_.get(), x_.get(), y_.get(), y_.get(), preference.get(),
        results.size(), results.data(), &count));
    for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(count)) {
      if (result.state != CUBLAS_STATUS_SUCCESS) continue;
      algorithm_ = result.algo;
      const auto scheme = configured<uint32_t>(CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME);
      if (scheme != CUBLASLT_REDUCTION_SCHEME_NONE &&
          scheme != CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        continue;
      workspace_bytes = result.workspaceSize;
      name = cat("cuBLASLt's algorithm ", configured<int32_t>(CUBLASLT_ALGO_CONFIG_ID));
      code = cat(name, ' ', request_.dtype, ' ', int{compute_type(request_)}, ' ',
                 int{epilogue_for(request_.epilogue)}, ' ', scheme, ' ',
                 configured<uint32_t>(CUBLASLT_ALGO_CONFIG_TILE_ID), ' ',
                 configured<uint32_t>(CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION));
      return;
    }
    throw Declined{"cuBLASLt has no algorithm for it that sums in full precision"};
  }

  Context& context_;
  cublasLtHandle_t handle_;
  Request request_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> w_, x_, y_;
  cublasLtMatmulAlgo_t algorithm_{};
  mutable std::mutex mutex_;
};

}  // namespace

Blas::Blas(Context& context) : context_(context) { api(); }

std::string Blas::description() {
  const size_t version = api().cublasLtGetVersion();
  return cat("cuBLASLt ", version / 10000, '.', version / 100 % 100, '.', version % 100);
}

std::shared_ptr<const Plan> Blas::plan(const Product& product, const Request& request) {
  const Context::Current current(context_);
  std::call_once(created_, [&] { decline_unless(api().cublasLtCreate(&handle_)); });
  return std::make_shared<ProductPlan>(context_, handle_, product, request);
}

}  // namespace plait::cuda

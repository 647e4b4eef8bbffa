// cuBLASLt, as its header describes it. Where the caller does not rule them out, the heuristics
// offer what it should not want: sums in the result's dtype, and operands aligned to 256 bytes.
#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numbers>

#include "tests/devices/stand_in/machine.h"
#include "tests/devices/stand_in/numbers.h"

namespace stand_in {
namespace {

constexpr size_t kWorkspaceBytes = 1000, kWorkspaceAlignment = 256;

// Each attribute that it knows starts at its default, and has the size of that.
class Attributes {
 public:
  template <typename T>
  void allow(int which, T value) {
    values_[which] = {sizeof(T), static_cast<uint64_t>(value)};
  }

  cublasStatus_t set(int which, const void* value, size_t size) {
    expect(values_.contains(which) && values_[which].first == size,
           "an attribute of cuBLASLt's is unknown, or has another size");
    values_[which].second = 0;
    std::memcpy(&values_[which].second, value, size);
    return CUBLAS_STATUS_SUCCESS;
  }
  int64_t operator[](int which) const { return static_cast<int64_t>(values_.at(which).second); }

 private:
  std::map<int, std::pair<size_t, uint64_t>> values_;
};

struct Operation : Attributes {
  cublasComputeType_t compute{};
  cudaDataType scale{};
};

// By columns.
struct Layout : Attributes {
  int64_t batch() const { return (*this)[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]; }

  Format format{};
  int64_t rows = 0, columns = 0, leading = 0;
};

struct Algorithm {
  uint32_t scheme;
  std::array<int64_t, 4> alignments;  // Of A, B, C and D.
  int64_t bias_alignment;
};

template <typename T>
T& object(void* handle) {
  return *static_cast<T*>(handle);
}

// A matrix of the batch, in memory.
class Matrix {
 public:
  Matrix(const Gpu& gpu, const Layout& layout, const void* address, int64_t item)
      : layout_(layout), bytes_(bytes_of(layout.format)) {
    const int64_t first = item * layout[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET];
    start_ = memory_at(gpu, reinterpret_cast<uintptr_t>(address) + first * bytes_,
                       ((layout.columns - 1) * layout.leading + layout.rows) * bytes_);
  }

  std::byte* at(int64_t row, int64_t column) const {
    return start_ + (column * layout_.leading + row) * bytes_;
  }
  // By columns with no gaps, after transposing it if asked.
  std::vector<double> read(bool transposed, bool as_tf32) const {
    std::vector<double> all(layout_.rows * layout_.columns);
    for (int64_t column = 0; column < layout_.columns; ++column) {
      for (int64_t row = 0; row < layout_.rows; ++row) {
        const double value = load(layout_.format, at(row, column));
        all[transposed ? row * layout_.columns + column : column * layout_.rows + row] =
            as_tf32 ? to_tf32(value) : value;
      }
    }
    return all;
  }

 private:
  const Layout& layout_;
  size_t bytes_;
  std::byte* start_;
};

double activated(double x, int64_t epilogue, bool loses_nan) {
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0)
    return x > 0 || (std::isnan(x) && !loses_nan) ? x : 0;
  if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

struct Product {
  bool turns(int which) const { return operation[which] == CUBLAS_OP_T; }
  int64_t depth() const { return turns(CUBLASLT_MATMUL_DESC_TRANSA) ? a.rows : a.columns; }

  void check() const {
    const bool turns_a = turns(CUBLASLT_MATMUL_DESC_TRANSA),
               turns_b = turns(CUBLASLT_MATMUL_DESC_TRANSB);
    expect(
        (turns_a ? a.columns : a.rows) == d.rows && (turns_b ? b.rows : b.columns) == d.columns &&
            (turns_b ? b.columns : b.rows) == depth() && c.rows == d.rows && c.columns == d.columns,
        "the extents of a product do not fit");
    for (const Layout* layout : {&a, &b, &c})
      expect(layout->format == d.format && layout->batch() == d.batch(),
             "the matrices of a product differ in dtype or batch");
    const bool wide = d.format == Format::kDouble;
    expect(operation.scale == (wide ? CUDA_R_64F : CUDA_R_32F) &&
               (wide ? operation.compute == CUBLAS_COMPUTE_64F
                     : operation.compute == CUBLAS_COMPUTE_32F ||
                           (operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 &&
                            d.format == Format::kSingle)),
           "the types of a product do not go together");
  }

  void run(const Gpu& gpu, int64_t item) const {
    const bool as_tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    const std::vector<double> left =
        Matrix(gpu, a, addresses[0], item).read(turns(CUBLASLT_MATMUL_DESC_TRANSA), as_tf32);
    const std::vector<double> right =
        Matrix(gpu, b, addresses[1], item).read(turns(CUBLASLT_MATMUL_DESC_TRANSB), as_tf32);
    const Matrix addend(gpu, c, addresses[2], item), result(gpu, d, addresses[3], item);
    const int64_t epilogue = operation[CUBLASLT_MATMUL_DESC_EPILOGUE], terms = depth();
    const std::byte* bias = (epilogue & CUBLASLT_EPILOGUE_BIAS) == 0
                                ? nullptr
                                : memory_at(gpu, operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER],
                                            d.rows * bytes_of(d.format));
    for (int64_t column = 0; column < d.columns; ++column) {
      std::vector<double> sums(d.rows);
      for (int64_t k = 0; k < terms; ++k) {
        const double factor = right[column * terms + k], *line = &left[k * d.rows];
        for (size_t row = 0; row < sums.size(); ++row) sums[row] += line[row] * factor;
        if (rounds_sums)
          std::ranges::transform(sums, sums.begin(),
                                 [&](double sum) { return rounded(d.format, sum); });
      }
      for (int64_t row = 0; row < d.rows; ++row) {
        double value = alpha * sums[row];
        if (beta != 0) value += beta * load(c.format, addend.at(row, column));
        if (bias != nullptr) value += load(d.format, bias + row * bytes_of(d.format));
        store(d.format, result.at(row, column), activated(value, epilogue, loses_nan));
      }
    }
  }

  Operation operation;
  Layout a, b, c, d;
  std::array<const void*, 4> addresses{};
  double alpha = 0, beta = 0;
  bool rounds_sums = false, loses_nan = false;
};

Product product_of(void* operation, void* a, void* b, void* c, void* d) {
  Product product{object<Operation>(operation), object<Layout>(a), object<Layout>(b),
                  object<Layout>(c), object<Layout>(d)};
  product.check();
  return product;
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char* cublasLtGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED"
                                               : "CUBLAS_STATUS_EXECUTION_FAILED";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  expect(!is_capturing, "a handle is made during a capture");
  *handle = reinterpret_cast<cublasLtHandle_t>(&current_gpu());
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType scale) {
  auto* operation = new Operation{{}, compute, scale};
  operation->allow<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
  operation->allow<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N);
  operation->allow<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT);
  operation->allow<uintptr_t>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0);
  *handle = reinterpret_cast<cublasLtMatmulDesc_t>(operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  const std::map<cudaDataType, Format> formats = {{CUDA_R_16F, Format::kHalf},
                                                  {CUDA_R_16BF, Format::kBrain},
                                                  {CUDA_R_32F, Format::kSingle},
                                                  {CUDA_R_64F, Format::kDouble}};
  expect(rows > 0 && columns > 0 && std::cmp_greater_equal(leading, rows),
         "a matrix is empty, or its columns overlap");
  auto* layout = new Layout{
      {}, formats.at(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  layout->allow<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
  layout->allow<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0);
  *handle = reinterpret_cast<cublasLtMatrixLayout_t>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  auto* preference = new Attributes;
  preference->allow<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0);
  preference->allow<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                              CUBLASLT_REDUCTION_SCHEME_MASK);
  for (int i = 0; i < 4; ++i)
    preference->allow<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, 256);
  *handle = reinterpret_cast<cublasLtMatmulPreference_t>(preference);
  return CUBLAS_STATUS_SUCCESS;
}

#define STAND_IN_OBJECT(name, Type, Which)                                           \
  cublasStatus_t name##Destroy(name##_t handle) {                                    \
    delete &object<Type>(handle);                                                    \
    return CUBLAS_STATUS_SUCCESS;                                                    \
  }                                                                                  \
  cublasStatus_t name##SetAttribute(name##_t handle, Which which, const void* value, \
                                    size_t size) {                                   \
    return object<Type>(handle).set(which, value, size);                             \
  }
STAND_IN_OBJECT(cublasLtMatmulDesc, Operation, cublasLtMatmulDescAttributes_t)
STAND_IN_OBJECT(cublasLtMatrixLayout, Layout, cublasLtMatrixLayoutAttribute_t)
STAND_IN_OBJECT(cublasLtMatmulPreference, Attributes, cublasLtMatmulPreferenceAttributes_t)

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int most,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  note_call(__func__);
  expect(reinterpret_cast<Gpu*>(handle) == &current_gpu(), "a handle is used in another context");
  const Product product = product_of(operation, a, b, c, d);
  const std::string mood = setting("LIBRARIES");
  *count = 0;
  if (mood == "decline" ||
      (mood == "no-epilogues" &&
       product.operation[CUBLASLT_MATMUL_DESC_EPILOGUE] != CUBLASLT_EPILOGUE_DEFAULT))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const Attributes& wishes = object<Attributes>(preference);
  const int64_t bias = product.operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER] | 256;
  for (const uint32_t scheme :
       {CUBLASLT_REDUCTION_SCHEME_INPLACE, CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE,
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
    const size_t workspace = scheme == CUBLASLT_REDUCTION_SCHEME_NONE ? 0 : kWorkspaceBytes;
    if (*count == most || (scheme & ~wishes[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK]) != 0 ||
        std::cmp_greater(workspace, wishes[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES]))
      continue;
    Algorithm algorithm{scheme, {}, bias & -bias};
    for (int i = 0; i < 4; ++i)
      algorithm.alignments[i] = wishes[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
    cublasLtMatmulHeuristicResult_t& result = results[(*count)++] = {.workspaceSize = workspace};
    std::memcpy(&result.algo, &algorithm, sizeof(algorithm));
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algorithm,
                                                    cublasLtMatmulAlgoConfigAttributes_t which,
                                                    void* value, size_t size, size_t* written) {
  expect(size == sizeof(uint32_t) && which <= CUBLASLT_ALGO_CONFIG_STAGES_ID,
         "an attribute of an algorithm is unknown, or has another size");
  *static_cast<uint32_t*>(value) =
      which == CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME ? bytes_as<Algorithm>(algorithm).scheme : 7;
  *written = size;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  if (enter(__func__) != CUDA_SUCCESS) return CUBLAS_STATUS_EXECUTION_FAILED;
  Gpu& gpu = current_gpu();
  expect(reinterpret_cast<Gpu*>(handle) == &gpu, "a handle is used in another context");
  Product product = product_of(operation, a_layout, b_layout, c_layout, d_layout);
  const auto algorithm = bytes_as<Algorithm>(chosen);
  const Format scale = product.operation.scale == CUDA_R_64F ? Format::kDouble : Format::kSingle;
  product.addresses = {a, b, c, d};
  product.alpha = load(scale, alpha);
  product.beta = load(scale, beta);
  product.rounds_sums = (algorithm.scheme & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0;
  product.loses_nan = setting("LIBRARIES") == "lose-nan";
  for (int i = 0; i < 4; ++i)
    expect(reinterpret_cast<intptr_t>(product.addresses[i]) % algorithm.alignments[i] == 0,
           "a matrix is less aligned than the heuristics were told");
  expect(product.operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER] % algorithm.bias_alignment == 0,
         "a bias is less aligned than the heuristics were told");
  expect(d != a && d != b, "a product overwrites a factor");
  const auto scratch = reinterpret_cast<uintptr_t>(workspace);
  expect(scratch % kWorkspaceAlignment == 0 &&
             (algorithm.scheme == 0 || workspace_bytes >= kWorkspaceBytes),
         "cuBLASLt's workspace is too small, or not aligned to 256 bytes");
  if (setting("IDLE") == "1") return CUBLAS_STATUS_SUCCESS;
  stream_of(stream).add([=, &gpu] {
    if (workspace_bytes > 0)
      std::memset(memory_at(gpu, scratch, workspace_bytes), 0xEE, workspace_bytes);
    for (int64_t item = 0; item < product.d.batch(); ++item) product.run(gpu, item);
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"

}  // namespace stand_in

// Quantising from C++. The Python tests compare the numbers with NumPy's.
#include <gtest/gtest.h>

#include "plait/plait.h"

namespace plait {
namespace {

// Each group of four is a multiple of 7, -8, 0, 3, so 4 bits hold it exactly.
Tensor exact_weights() {
  return tensor<float>({7, 14, -8, -16, 0, 0, 3, 6, 28, 7, -32, -8, 0, 0, 12, 3}, {8, 2});
}

TEST(Quantize, RunsAtOnce) {
  const ops::Quantized weights = ops::quantize(exact_weights(), 4, 4);
  EXPECT_EQ(weights.codes.dtype(), qint(4));
  EXPECT_FALSE(weights.zero_points.defined());
  EXPECT_EQ(weights.scales.to_vector<float>(), (std::vector<float>{1, 2, 4, 1}));
  EXPECT_EQ(ops::dequantize(weights).to_vector<float>(), exact_weights().to_vector<float>());
  EXPECT_EQ(ops::quantized_matmul(ops::ones({8}), weights).to_vector<float>(),
            (std::vector<float>{10, 6}));
  EXPECT_THROW(ops::dequantize({}), Error);
}

TEST(Quantize, ReplacesTheWeightsOfAGraph) {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    output(ops::matmul(input({"n", 8}, DType::kFloat32, "x"), constant(exact_weights(), "w")), "y");
  }
  const TensorMap inputs = {{"x", ops::ones({3, 8})}};
  const QuantizedIr exact = quantize_weights(ir, {.group_size = 4});
  ASSERT_EQ(exact.weights.size(), 1);
  EXPECT_EQ(exact.weights[0].name, "w");
  EXPECT_EQ(exact.weights[0].max_error, 0);
  EXPECT_EQ(exact.bytes_before, 64);
  EXPECT_EQ(exact.bytes_after, 8 + 16);
  EXPECT_EQ(compare_outputs(ir, exact.ir, inputs).at(0).max_error, 0);

  const QuantizedIr coarse = quantize_weights(ir, {.bits = 2});
  EXPECT_GT(coarse.weights.at(0).relative_error, 0);
  EXPECT_GT(compare_outputs(ir, coarse.ir, inputs).at(0).max_error, 0);
}

}  // namespace
}  // namespace plait

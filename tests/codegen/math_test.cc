// Holds each function to the bound in docs/cpu.md, against the C library in double precision.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <vector>

#include "plait/plait.h"

namespace plait {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Function {
  const char* name;
  Tensor (*build)(const Operand&);
  double (*exact)(double);
  double bound;              // In units of the last place.
  double flushes_below = 0;  // Smaller results may be 0.
};

const Function kFunctions[] = {
    {"exp", ops::exp, std::exp, 2.5, 1.67e-38}, {"expm1", ops::expm1, std::expm1, 2},
    {"log", ops::log, std::log, 1.5},           {"log1p", ops::log1p, std::log1p, 1.5},
    {"tanh", ops::tanh, std::tanh, 3},          {"erf", ops::erf, std::erf, 2.5},
    {"sin", ops::sin, std::sin, 2.5},           {"cos", ops::cos, std::cos, 2.5},
};

// Infinite where a NaN, an infinity, a zero or a sign is wrong.
double error_in_last_places(float result, double exact) {
  if (std::isnan(exact)) return std::isnan(result) ? 0 : kInfinity;
  if (std::isnan(result) || std::signbit(result) != std::signbit(exact)) return kInfinity;
  const auto rounded = static_cast<float>(exact);
  if (std::isinf(rounded) || exact == 0) return result == rounded ? 0 : kInfinity;
  return std::ldexp(std::abs(result - exact), 23 - std::max(std::ilogb(exact), -126));
}

// Floats spread evenly over all bit patterns, and every one near a point where something changes.
std::vector<float> sweep() {
  const uint64_t stride = getenv("PLAIT_TEST_FULL") != nullptr ? 211 : 6007;
  std::vector<float> values;
  for (uint64_t bits = 0; bits >> 32 == 0; bits += stride) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  std::vector<double> edges = {
      0,  0x1p-126, 0x1p-25, 0.3465736, 0.4142136, 0.7071068, 1,   1.4142136, 4,        10,
      18, 86.99,    87.3,    88.37626,  88.72284,  89,        1e4, 0x1p22,    kInfinity};
  for (const double turns : {0.5, 1.0, 1.5, 2.0, 80.5, 161.0, 16815.5, 1e6})
    edges.push_back(turns * std::numbers::pi);
  for (const double edge : edges) {
    for (int step = -300; step <= 300; ++step) {
      const auto value =
          std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(edge)) + step);
      values.insert(values.end(), {value, -value});
    }
  }
  return values;
}

std::vector<float> evaluate(Tensor (*build)(const Operand&), const std::string& device,
                            const std::vector<float>& values) {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    output(build(input({"n"}, DType::kFloat32, "x")), "y");
  }
  return Session(ir, device).run({{"x", tensor(values)}}).at("y").to_vector<float>();
}

// `cpu:sse2` has no fused multiply-add.
class Math : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Devices, Math, ::testing::Values("cpu", "cpu:sse2", "cpu:wide"));

TEST_P(Math, MeetsItsBounds) {
  const std::vector<float> values = sweep();
  for (const Function& function : kFunctions) {
    const std::vector<float> results = evaluate(function.build, GetParam(), values);
    double worst = 0;
    float worst_at = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double exact = function.exact(values[i]);
      if (results[i] == 0 && std::abs(exact) < function.flushes_below) continue;
      if (const double error = error_in_last_places(results[i], exact); error > worst) {
        worst = error;
        worst_at = values[i];
      }
    }
    EXPECT_LE(worst, function.bound) << function.name << " at " << worst_at;
  }
}

TEST_P(Math, IsExactWhereModelsRelyOnIt) {
  using Floats = std::vector<float>;
  EXPECT_EQ(evaluate(ops::exp, GetParam(), {0, -88, -10000, -kInfinity}), (Floats{1, 0, 0, 0}));
  EXPECT_EQ(evaluate(ops::expm1, GetParam(), {-20, -kInfinity}), (Floats{-1, -1}));
  EXPECT_EQ(evaluate(ops::tanh, GetParam(), {10, -1e30, kInfinity}), (Floats{1, -1, 1}));
  EXPECT_EQ(evaluate(ops::erf, GetParam(), {4, -1e30, kInfinity}), (Floats{1, -1, 1}));
  EXPECT_EQ(evaluate(ops::cos, GetParam(), {0}), Floats{1});
}

// Were the product fused into the subtraction, its rounding error would be raised to the power.
TEST_P(Math, KeepsTheSoftmaxOfHugeProductsFinite) {
  const auto build = [](const Operand& x) { return ops::softmax(ops::mul(x, 0.3)); };
  for (const float value : {1.1e30f, -1.1e30f}) {
    EXPECT_EQ(evaluate(build, GetParam(), std::vector<float>(64, value)),
              std::vector<float>(64, 1.0f / 64));
  }
}

}  // namespace
}  // namespace plait

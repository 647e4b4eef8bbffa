// Random integer expressions as indices, conditions and bounds. `reference:loops` throws if an
// access leaves its buffer, so this also tests every proof that drops a check.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "plait/graph/lang/text.h"
#include "plait/lang/builder.h"
#include "plait/runtime/launcher.h"
#include "tests/lang/listener.h"
#include "tests/lang/random_kernels.h"

namespace plait::lang {
namespace {

constexpr DType kI32 = DType::kInt32, kI64 = DType::kInt64;
constexpr int kTurns = 48;

class IndexKernel {
 public:
  explicit IndexKernel(uint64_t seed) : dice_(seed) {}

  // Each turn notes whether a condition held, what it loaded if so, and whether +, - or * wrapped.
  CodePtr write() {
    const Grid x = b_.array("x", kI32, 1), notes = b_.array("notes", kI32, 2);
    const Expr k = b_.scalar("k", kI32), n = x.extent(0);
    const Expr begin = dice_.between(0, 2), margin = dice_.between(0, 2);
    b_.parallel_for({begin, n - margin}, [&](const Expr& i) {
      leaves_ = {i, i, i, i, n, n, k, x[i] - 9};
      const Place sum = b_.variable(0), held = b_.variable(0);
      wrapped_.emplace(b_.variable(false));
      const auto visit = [&] {
        const Expr index = expression(3);
        leaves_.insert(leaves_.end(), 6, index);
        b_.if_then(condition(2), [&] {
          held += 1;
          sum += x[index];
        });
      };
      if (dice_.one_in(3)) {
        const Expr first = expression(2);
        b_.serial_for({first, min(first + 3, expression(2))}, [&](const Expr& j) {
          leaves_.insert(leaves_.end(), 4, j);
          visit();
        });
      } else {
        visit();
      }
      notes(i, 0) = held;
      notes(i, 1) = sum;
      notes(i, 2) = *wrapped_;
    });
    return b_.finish().code();
  }

 private:
  Expr constant() {
    return b_.constant(dice_.one_in(8) ? dice_.pick<int64_t>({INT32_MAX, INT32_MIN, 1 << 30, 65536})
                                       : dice_.between(-3, 4),
                       kI32);
  }

  Expr ring(ScalarOp op, const Expr& a, const Expr& b) {
    const Expr result = apply(op, {a, b});
    *wrapped_ |= apply(op, {cast(a, kI64), cast(b, kI64)}) != result;
    return result;
  }

  Expr expression(int depth) {
    if (depth == 0 || dice_.one_in(5)) return dice_.one_in(6) ? constant() : dice_.pick(leaves_);
    const Expr a = expression(depth - 1);
    const Expr b = dice_.one_in(2) ? constant() : expression(depth - 1);
    const Expr n = leaves_[4];
    switch (dice_.between(0, 13)) {
      case 0:
        return ring(ScalarOp::kSub, a, b);
      case 1:
        return ring(ScalarOp::kMul, a, b);
      case 2:
        return apply(dice_.pick<ScalarOp>({ScalarOp::kMin, ScalarOp::kMax}), {a, b});
      case 3:
        return max(0, min(a, n - 1));
      case 4:
        return a % (dice_.one_in(2) ? n : b);
      case 5:
        return floor_divide(a, b);
      case 6:
        return apply(dice_.pick<ScalarOp>({ScalarOp::kDiv, ScalarOp::kFmod}), {a, b});
      case 7:
        return a & (dice_.one_in(2) ? Expr(31) : b);
      case 8:
        return dice_.one_in(2) ? a << b : a >> b;
      case 9:
        return cast(cast(a, dice_.pick<DType>({DType::kInt8, DType::kUInt32, kI64})), kI32);
      default:
        return ring(ScalarOp::kAdd, a, b);
    }
  }

  Expr condition(int depth) {
    if (depth > 0 && dice_.one_in(2)) {
      const Expr a = condition(depth - 1), b = condition(depth - 1);
      return dice_.one_in(4) ? a | !b : a & b;
    }
    const Expr a = expression(dice_.one_in(2) ? 0 : 1);
    const Expr b = dice_.pick<Expr>({0, leaves_[4], leaves_[4] - 1, expression(1)});
    return dice_.pick<Expr>({a < b, a<b, a >= b, a >= b, a> b, a == b, a != b});
  }

  fuzz::Dice dice_;
  Builder b_{"indices"};
  std::vector<Expr> leaves_;
  std::optional<Place> wrapped_;
};

void agrees(const char* device, uint64_t seeds) {
  const Listener listener;
  if (std::getenv("PLAIT_TEST_FULL") != nullptr) seeds *= 10;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    // Every other kernel is for one extent, as with a field.
    std::vector<int> sizes = {1, 5, kTurns};
    Code written = *IndexKernel(seed).write();
    if (seed % 2 == 1) {
      sizes = {sizes[seed % 3]};
      written.arrays[0].extents = sizes[0];
    }
    const CodePtr code = seal(std::move(written));
    Launcher oracle(code, "reference");
    Launcher launcher(code, device);
    for (const int size : sizes) {
      std::vector<int32_t> values(size);
      std::iota(values.begin(), values.end(), 1);
      for (const int32_t k : {2, -1, INT32_MAX, INT32_MIN + 1}) {
        const auto run = [&](Launcher& one) {
          const Tensor notes = tensor(std::vector<int32_t>(3 * kTurns), {kTurns, 3});
          one.run(std::vector<Launcher::Argument>{tensor(values), notes, Scalar(k)});
          return notes.to_vector<int32_t>();
        };
        const std::vector<int32_t> expected = run(oracle);
        std::vector<int32_t> actual = run(launcher);
        // An index that wrapped may count as out of range, and so add nothing.
        for (size_t i = 0; i < actual.size(); i += 3) {
          if (expected[i + 2] != 0) actual[i + 1] = std::max(actual[i + 1], expected[i + 1]);
        }
        ASSERT_EQ(actual, expected) << "seed " << seed << ", size " << size << ", k " << k << '\n'
                                    << to_text(*code);
      }
    }
  }
}

TEST(RandomIndices, Loops) { agrees("reference:loops", 300); }
TEST(RandomIndices, Cpu) { agrees("cpu", 12); }
TEST(RandomIndices, Vulkan) { agrees("vulkan", 8); }
TEST(RandomIndices, Cuda) { agrees("cuda", 8); }

}  // namespace
}  // namespace plait::lang

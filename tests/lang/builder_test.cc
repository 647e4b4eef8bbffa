// Kernels from `lang::Builder` against known answers, which is what checks `reference` itself.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "plait/graph/lang/draws.h"
#include "plait/graph/lang/text.h"
#include "plait/plait.h"
#include "plait/runtime/launcher.h"
#include "tests/lang/listener.h"
#include "tests/support/built.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using lang::Expr;
using lang::Grid;
using lang::Place;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr DType kInt32 = DType::kInt32;
constexpr DType kFloat32 = DType::kFloat32;

lang::Kernel saxpy() {
  lang::Builder b("saxpy");
  const Expr a = b.scalar("a", kFloat32);
  const Grid x = b.array("x", kFloat32, 1), y = b.array("y", kFloat32, 1);
  b.parallel_for(x.extent(0), [&](const Expr& i) { y[i] = a * x[i] + y[i]; });
  return b.finish();
}

TEST(KernelBuilder, RunsAtOnceOrInAGraph) {
  const Tensor x = tensor<float>({1, 2, 3}), y = tensor<float>({10, 20, 30});
  saxpy()(2, x, y);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(12, 24, 36));

  Session session(built([&] {
    const Tensor z = input({"n"}, kFloat32, "z") + 1;
    saxpy()(0.5, z, z);
    output(z * 2, "out");
  }));
  EXPECT_THAT(session.run({{"z", x}}).at("out").to_vector<float>(), ElementsAre(6, 9, 12));
}

TEST(KernelBuilder, Promotes) {
  lang::Builder b("k");
  const Expr byte = b.scalar("byte", DType::kUInt8), half = b.scalar("half", DType::kFloat16);
  const Expr word = b.scalar("word", DType::kInt16), large = b.scalar("large", DType::kUInt64);
  EXPECT_EQ((byte + 1).dtype(), DType::kUInt8);
  EXPECT_EQ((byte + 300).dtype(), kInt32);
  EXPECT_EQ((byte * 0.5).dtype(), kFloat32);
  EXPECT_EQ((byte - word).dtype(), DType::kInt16);
  EXPECT_EQ((half * 0.5 + word).dtype(), DType::kFloat16);
  EXPECT_EQ((word / 2).dtype(), kFloat32);
  EXPECT_EQ(sqrt(word).dtype(), kFloat32);
  EXPECT_EQ(((byte > 1) + (word > 1)).dtype(), kInt32);
  EXPECT_EQ(((byte > 1) & !word).dtype(), DType::kBool);
  EXPECT_EQ(select(half, 1, 2.5).dtype(), kFloat32);
  EXPECT_THAT([&] { (void)(large + word); }, Fails(ErrorKind::kType, "both uint64 and int16"));
}

TEST(KernelBuilder, RefusesMistakes) {
  lang::Builder b("k"), other("other");
  const Grid x = b.array("x", kFloat32, 2);
  Expr escaped = 0;
  b.serial_for(3, [&](const Expr& i) { escaped = i; });
  EXPECT_THAT([&] { x(escaped, 0) = 1; }, Fails(ErrorKind::kValue, "outside the block"));
  EXPECT_THAT([&] { x[0] = 1; }, Fails(ErrorKind::kValue, "x has rank 2, but is given 1 index"));
  EXPECT_THAT([&] { x(0.5, 0) = 1; }, Fails(ErrorKind::kType, "expected an integer"));
  EXPECT_THAT([&] { x(0, 0) = other.scalar("s", kInt32); },
              Fails(ErrorKind::kValue, "a value of the kernel other"));
  EXPECT_THAT([&] { lang::sqrt(2); }, Fails(ErrorKind::kValue, "numbers alone"));
  const lang::Kernel kernel = b.finish();
  EXPECT_THAT([&] { kernel(); }, Fails(ErrorKind::kValue, "expected 1 arguments, got 0"));
  EXPECT_THAT([&] { kernel(1); }, Fails(ErrorKind::kType, "x needs a tensor, got 1"));
  EXPECT_THAT([&] { x(0, 0) = 1; }, Fails(ErrorKind::kValue, "already been finished"));
}

TEST(KernelBuilder, TakesTheSeedLast) {
  lang::Builder b("noise");
  const Expr offset = b.random(DType::kFloat64);
  const Grid x = b.array("x", DType::kFloat64, 1);
  b.parallel_for(x.extent(0),
                 [&](const Expr& i) { x[i] = b.random(DType::kFloat64) + offset * 0; });
  const Tensor values = ops::zeros({4000}, DType::kFloat64),
               seed = scalar_tensor(7, DType::kUInt64);
  b.finish()(values, seed);
  EXPECT_EQ(seed.item<int>(), 8);
  EXPECT_THAT(values.to_vector<double>(),
              testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(1))));
  // Five standard errors.
  EXPECT_NEAR(ops::mean(values).item<double>(), 0.5, 5 / std::sqrt(12 * 4000));
}

class KnownKernels : public testing::TestWithParam<std::string> {
 protected:
  static std::vector<Tensor> run(const lang::CodePtr& code,
                                 const std::vector<Launcher::Argument>& arguments) {
    return Launcher(code, GetParam()).run(arguments);
  }
  std::vector<Tensor> run(const std::vector<Launcher::Argument>& arguments) {
    return run(b.finish().code(), arguments);
  }

  lang::Builder b{"k"};
  lang::Listener listener;
};

INSTANTIATE_TEST_SUITE_P(On, KnownKernels,
                         testing::Values("reference", "reference:loops", "cpu", "vulkan", "cuda"));

TEST_P(KnownKernels, LoopAndJump) {
  const Grid steps = b.result("steps", kInt32, {8});
  const Place odd_sum = b.result("odd_sum", kInt32);
  b.parallel_for({1, 8}, [&](const Expr& i) {
    const Place n = b.variable(i);
    b.while_loop([&] { return n != 1; },
                 [&] {
                   b.if_then(n % 2, [&] { n = 3 * n + 1; }, [&] { n = floor_divide(n, 2); });
                   steps[i] += 1;
                 });
  });
  b.serial_for(100, [&](const Expr& i) {
    b.if_then(i % 2 == 0, [&] { b.continue_loop(); });
    b.if_then(i > 7, [&] { b.break_loop(); });
    odd_sum += i;
  });
  const std::vector<Tensor> results = run({});
  EXPECT_THAT(results[0].to_vector<int>(), ElementsAre(0, 0, 1, 7, 2, 5, 8, 16));
  EXPECT_EQ(results[1].item<int>(), 16);
}

TEST_P(KnownKernels, ShareLocalsAndCombine) {
  const Grid x = b.array("x", kInt32, 2), counts = b.result("counts", DType::kUInt8, {3});
  const Place most = b.variable(0);
  b.parallel_for(x.extent(0), x.extent(1), [&](const Expr& i, const Expr& j) {
    most.atomic(lang::ScalarOp::kMax, x(i, j));
    counts[x(i, j) % 3] -= 1;
  });
  b.parallel_for(x.extent(0), [&](const Expr& i) {
    const Grid row = b.local("row", kInt32, {3});
    b.serial_for(3, [&](const Expr& j) { row[2 - j] = most - x(i, j); });
    b.serial_for(3, [&](const Expr& j) { x(i, j) = row[j]; });
  });
  const Tensor data = tensor({1, -2, 3, 9, 4, 5}, {2, 3});
  EXPECT_THAT(run({data})[0].to_vector<int>(), ElementsAre(254, 253, 255));
  EXPECT_THAT(data.to_vector<int>(), ElementsAre(6, 11, 8, 4, 5, 0));
}

// Neighbouring turns, which may be lanes of one vector, update the same element.
TEST_P(KnownKernels, CombineAcrossNeighbours) {
  const Grid counts = b.result("counts", kInt32, {66});
  b.parallel_for(32, [&](const Expr& i) {
    counts[2 * i] += i;
    counts[2 * i + 2] += 100;
  });
  std::vector<int> expected(66);
  for (size_t i = 0; i < 32; ++i) {
    expected[2 * i] += static_cast<int>(i);
    expected[2 * i + 2] += 100;
  }
  EXPECT_EQ(run({})[0].to_vector<int>(), expected);
}

TEST_P(KnownKernels, DivideDown) {
  const Grid x = b.array("x", kInt32, 1), y = b.array("y", kInt32, 1);
  const Grid real = b.result("real", kFloat32, {4});
  b.parallel_for(4, [&](const Expr& i) { real[i] = cast(x[i], kFloat32) % y[i]; });
  b.parallel_for(x.extent(0), [&](const Expr& i) {
    const Expr rest = x[i] % y[i];
    x[i] = floor_divide(x[i], y[i]);
    y[i] = rest;
  });
  const Tensor a = tensor({7, -7, 7, -7, 7, INT32_MIN}), c = tensor({2, 2, -2, -2, 0, -1});
  EXPECT_THAT(run({a, c})[0].to_vector<float>(), ElementsAre(1, 1, -1, -1));
  EXPECT_THAT(a.to_vector<int>(), ElementsAre(3, -4, -4, 3, 0, INT32_MIN));
  EXPECT_THAT(c.to_vector<int>(), ElementsAre(1, 1, -1, -1, 0, 0));
}

TEST_P(KnownKernels, CheckEachAxis) {
  const Grid x = b.array("x", kInt32, 2);
  const Expr column = b.scalar("column", DType::kInt64);
  const int line = __LINE__ + 1;
  b.parallel_for(x.extent(0), [&](const Expr& i) { x(i, 0) = x(0, column) + 5; });
  x(0, column) = 9;
  const Tensor data = tensor({1, 2, 3, 4}, {2, 2});
  run({data, 2});
  EXPECT_THAT(data.to_vector<int>(), ElementsAre(5, 2, 5, 4));
  EXPECT_THAT(
      listener.warnings,
      ElementsAre(HasSubstr(cat("builder_test.cc:", line, ": kernel k: Out of bound access:",
                                " index (0, 2) of x, whose shape is (2, 2)"))));

  lang::Builder strict("strict", true);
  strict.array("x", kInt32, 1)[-1] = 0;
  EXPECT_THAT([&] { run(strict.finish().code(), {tensor({1})}); },
              testing::ThrowsMessage<Error>(HasSubstr("Out of bound access: index -1 of x")));
}

TEST_P(KnownKernels, PrintAndFail) {
  const Expr x = b.scalar("x", kFloat32);
  b.serial_for(2,
               [&](const Expr& i) { b.print({"turn ", i - 1, ": ", {x * i, ".1f"}, " ", x > i}); });
  b.check(x < 0, {x, " is not negative"});
  b.print({"not reached"});
  EXPECT_THAT([&] { run({0.5}); }, Fails(ErrorKind::kAssertion, "k: 0.500000 is not negative"));
  EXPECT_EQ(listener.printed, "turn -1: 0.0 1\nturn 0: 0.5 0\n");
}

TEST_P(KnownKernels, DrawByStreamAndTurn) {
  const Grid drawn = b.result("drawn", DType::kUInt32, {3, 2});
  drawn(2, 0) = b.random(DType::kUInt32);
  b.parallel_for(0, [](const Expr&) {});
  b.parallel_for({5, 7}, 2, [&](const Expr& i, const Expr& j) {
    b.random(DType::kUInt32);
    drawn(i - 5, j) = b.random(DType::kUInt32);
  });
  drawn(2, 1) = b.random(DType::kUInt32);
  const auto draw = [](uint64_t stream, uint64_t turn, uint32_t count) {
    const auto key = lang::turn_key<uint64_t>(11, stream, turn);
    return lang::draw<uint32_t>(key, key >> 32, count);
  };
  EXPECT_THAT(run({scalar_tensor(11, DType::kUInt64)})[0].to_vector<uint32_t>(),
              ElementsAre(draw(2, 0, 1), draw(2, 1, 1), draw(2, 2, 1), draw(2, 3, 1), draw(0, 0, 0),
                          draw(0, 0, 1)));
}

TEST_P(KnownKernels, RecurseUntilTheStackEnds) {
  const lang::CodePtr code = lang::parse_code(R"(kernel @k {
    operand n: i64[]
    result total: i64[]
    function sum(%n: i64): (i64) {
      %zero: i64 = constant 0
      %more = not_equal(%n, %zero)
      if %more {
        %one: i64 = constant 1
        %less = sub(%n, %one)
        %rest = call sum(%less) @ "sum.py:3"
        %all = add(%rest, %n)
        return(%all)
      }
    }
    %count = load n[]
    %total = call sum(%count)
    store total[], %total
  })");
  EXPECT_EQ(run(code, {1000})[0].item<int>(), 500'500);
  EXPECT_THAT([&] { run(code, {-1}); },
              testing::ThrowsMessage<Error>(HasSubstr("sum.py:3: kernel k: the stack is used up")));
}

TEST_P(KnownKernels, StopWhenInterrupted) {
  const Place count = b.result("count", kInt32);
  b.while_loop([] { return Expr(true); }, [&] { count += 1; });
  set_interruption_check([] { fail(ErrorKind::kValue, "interrupted"); });
  EXPECT_THAT([&] { run({}); }, Fails(ErrorKind::kValue, "interrupted"));
  set_interruption_check(nullptr);
}

}  // namespace
}  // namespace plait

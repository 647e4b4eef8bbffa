#include "plait/runtime/launcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "plait/graph/layout.h"
#include "plait/lang/builder.h"
#include "plait/lang/code_builder.h"
#include "plait/lang/nodes.h"
#include "plait/plait.h"
#include "tests/support/built.h"
#include "tests/support/errors.h"

namespace plait::lang {
namespace {

using testing::ElementsAre;
using Arguments = std::vector<Launcher::Argument>;
using Numbers = std::vector<int32_t>;

constexpr DType kI32 = DType::kInt32;

Numbers counting(size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

template <typename T>
Tensor view(std::vector<T>& memory, DType dtype, int64_t byte_offset, Shape shape, Ints strides) {
  return Tensor::from_storage(Storage::borrow(memory.data(), memory.size() * sizeof(T)),
                              {dtype, std::move(shape)}, byte_offset, std::move(strides));
}

Tensor view(Numbers& memory, int64_t start, Shape shape, Ints strides) {
  return view(memory, kI32, start * 4, std::move(shape), std::move(strides));
}

// y = a * x + y
CodePtr axpy() {
  Builder b("axpy");
  const Expr a = b.scalar("a", kI32);
  const Grid x = b.array("x", kI32, 1), y = b.array("y", kI32, 1);
  b.parallel_for(y.extent(0), [&](const Expr& i) { y[i] = a * x[i] + y[i]; });
  return b.finish().code();
}

// In order, so that its result tells exactly how its arguments overlap.
CodePtr chain() {
  Builder b("chain");
  const Grid to = b.array("to", kI32, 2), from = b.array("from", kI32, 2);
  b.serial_for(to.extent(0), [&](const Expr& i) {
    b.serial_for(to.extent(1), [&](const Expr& j) {
      to(i, j) = from(i, j) * 3 + 1;
      to(i, j) = to(i, j) + from(i, j);
    });
  });
  return b.finish().code();
}

class Launching : public testing::TestWithParam<std::string> {};

TEST_P(Launching, CompilesOnceForAllExtents) {
  Launcher launcher(axpy(), GetParam());
  for (const size_t size : {5, 0, 1, 2, 1000, 70'001}) {
    const Tensor x = tensor(counting(size)), y = x.copy();
    EXPECT_TRUE(launcher.run(Arguments{Scalar(2), x, y}).empty());
    Numbers expected = counting(size);
    for (int32_t& number : expected) number *= 3;
    EXPECT_EQ(y.to_vector<int32_t>(), expected);
  }
  EXPECT_EQ(launcher.compilations(), 1);
}

TEST_P(Launching, GivesResultsInMemoryOfTheirOwn) {
  Builder b("total");
  const Grid x = b.array("x", kI32, 1), unused = b.array("unused", DType::kFloat32, 2);
  const Place sum = b.result("sum", kI32);
  const Grid extents = b.result("extents", kI32, {3});
  b.parallel_for(x.extent(0), [&](const Expr& i) { sum += x[i]; });
  extents[1] = unused.extent(1);
  Launcher launcher(b.finish().code(), GetParam());
  const Tensor wide = Tensor::empty({DType::kFloat32, {2, 7}});
  const auto first = launcher.run(Arguments{tensor(counting(100)), wide});
  const auto second = launcher.run(Arguments{tensor(Numbers()), wide});
  EXPECT_EQ(first[0].item<int>(), 4950);
  EXPECT_EQ(second[0].item<int>(), 0);
  EXPECT_THAT(first[1].to_vector<int>(), ElementsAre(0, 7, 0));
}

TEST_P(Launching, ShiftsAndStridesAreNoNewVariants) {
  Launcher launcher(axpy(), GetParam());
  for (const int step : {2, 3, 5}) {
    Numbers x = counting(100), y(100);
    launcher.run(
        Arguments{Scalar(1), view(x, 99, {step + 4}, -step), view(y, step, {step + 4}, step)});
    Numbers expected(100);
    for (int i = 0; i < step + 4; ++i) expected[step + i * step] = 99 - i * step;
    EXPECT_EQ(y, expected);
  }
  EXPECT_EQ(launcher.compilations(), 1);
}

TEST_P(Launching, OverlappingViewsActAsTheMemoryThatTheyShow) {
  Launcher launcher(chain(), GetParam());
  std::mt19937 random(7);
  const std::vector<Ints> layouts = {{4, 1}, {-9, 2}, {1, 5}};
  const auto pick = [&](int count) { return static_cast<int64_t>(random() % count); };
  for (int round = 0; round < 150; ++round) {
    const int64_t rows = 2 + pick(3), columns = 4, to = 30 + pick(8), from = 30 + pick(8);
    const Ints& a = layouts[pick(2)];
    const Ints b = round % 8 == 0 ? Ints{0, -1} : layouts[pick(3)];
    Numbers memory = counting(80), expected = memory;
    launcher.run(
        Arguments{view(memory, to, {rows, columns}, a), view(memory, from, {rows, columns}, b)});
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        auto& target = reinterpret_cast<uint32_t&>(expected[to + i * a[0] + j * a[1]]);
        const auto& source = reinterpret_cast<uint32_t&>(expected[from + i * b[0] + j * b[1]]);
        target = source * 3 + 1;
        target += source;
      }
    }
    ASSERT_EQ(memory, expected) << "from " << from << b << " to " << to << a;
  }
}

TEST_P(Launching, TakesOneTensorTwiceAndAScalarWithinAnArray) {
  Launcher launcher(axpy(), GetParam());
  const Tensor x = tensor(counting(4));
  launcher.run(Arguments{Scalar(10), x, x});
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(0, 11, 22, 33));

  Numbers memory = {2, 1, 1};
  launcher.run(Arguments{view(memory, 0, {}, {}), tensor({5, 6, 7}), view(memory, 0, {3}, 1)});
  EXPECT_THAT(memory, ElementsAre(12, 13, 15));
}

TEST_P(Launching, WritesInterleavedMembersOfDifferentWidths) {
  struct Record {
    double weight;
    int32_t id;
    int32_t untouched;
  };
  Builder b("swap");
  const Grid weight = b.array("weight", DType::kFloat64, 1), id = b.array("id", kI32, 1);
  b.parallel_for(id.extent(0), [&](const Expr& i) {
    const Expr old = id[i];
    id[i] = weight[i];
    weight[i] = old;
  });
  std::vector<Record> records;
  for (int i = 0; i < 100; ++i) records.push_back({i * 2.0, -i, 7});
  Launcher(b.finish().code(), GetParam())
      .run(
          Arguments{view(records, DType::kFloat64, 0, {100}, 2), view(records, kI32, 8, {100}, 4)});
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(records[i].weight, -i);
    EXPECT_EQ(records[i].id, 2 * i);
    EXPECT_EQ(records[i].untouched, 7);
  }
}

TEST_P(Launching, SumsIntoAViewLeaveItsGapsAsTheyWere) {
  Builder b("histogram");
  const Grid ids = b.array("ids", kI32, 1), bins = b.array("bins", DType::kFloat32, 1);
  b.parallel_for(ids.extent(0), [&](const Expr& i) { bins[ids[i] % 3] += 1.0F; });
  // As floats, the gaps are a negative zero and a signalling NaN.
  Numbers memory = {0, INT32_MIN, 0, -5'000'000, 0};
  const Tensor bins_given = view(memory, DType::kFloat32, 0, {3}, 2);
  Launcher(b.finish().code(), GetParam(), 2).run(Arguments{tensor(counting(150'000)), bins_given});
  EXPECT_THAT(bins_given.to_vector<float>(), ElementsAre(50'000, 50'000, 50'000));
  EXPECT_EQ(memory[1], INT32_MIN);
  EXPECT_EQ(memory[3], -5'000'000);
}

TEST_P(Launching, ViewsOfOneWidthShareTheirBits) {
  Builder b("bits");
  const Grid flags = b.array("flags", DType::kBool, 1), bytes = b.array("bytes", DType::kUInt8, 1);
  bytes[0] = bytes[1] + 1;
  flags[1] = flags[2];
  std::vector<uint8_t> memory = {0, 200, 0, 9};
  Launcher(b.finish().code(), GetParam())
      .run(
          Arguments{view(memory, DType::kBool, 0, {4}, 1), view(memory, DType::kUInt8, 0, {4}, 1)});
  EXPECT_THAT(memory, ElementsAre(201, 0, 0, 9));
}

INSTANTIATE_TEST_SUITE_P(Devices, Launching,
                         testing::Values("cpu", "cpu:sse2", "reference", "reference:loops"));

TEST(Launcher, CopiesWhatIsMisalignedOrHasNoStrides) {
  Launcher launcher(axpy());
  std::vector<char> bytes(13);
  const Tensor odd = view(bytes, kI32, 1, {3}, 1);
  odd.assign(tensor({1, 2, 3}));
  launcher.run(Arguments{Scalar(4), view(bytes, kI32, 1, {3}, 1), odd});
  EXPECT_THAT(odd.to_vector<int>(), ElementsAre(5, 10, 15));

  const Tensor left = tensor({1}), right = tensor({2, 3});
  launcher.run(Arguments{Scalar(1), odd, join_parts({left, right}, 0)});
  EXPECT_THAT(left.to_vector<int>(), ElementsAre(6));
  EXPECT_THAT(right.to_vector<int>(), ElementsAre(12, 18));

  EXPECT_THAT([&] { launcher.run(Arguments{Scalar(1), view(bytes, kI32, 0, {3}, 1), odd}); },
              Fails(ErrorKind::kValue, R"("x" and "y" share, but one of them is misaligned)"));
}

TEST(Launcher, RefusesWrongArgumentsBeforeItWrites) {
  Launcher launcher(axpy());
  Numbers memory = counting(4);
  const Tensor x = tensor(counting(4)), y = view(memory, 0, {4}, 1);
  const auto with = [&](Arguments arguments) {
    return [&, arguments] { launcher.run(arguments); };
  };
  EXPECT_THAT(with({x, y}), Fails(ErrorKind::kValue, "takes 3 arguments, but was given 2"));
  EXPECT_THAT(with({Scalar(1), tensor({1.0F}), y}),
              Fails(ErrorKind::kType, R"(takes i32[?] for "x", but was given f32[1])"));
  EXPECT_THAT(with({x, x, y}), Fails(ErrorKind::kValue, R"(takes i32[] for "a")"));
  EXPECT_THAT(with({Scalar(1), Scalar(1), y}), Fails(ErrorKind::kType, "was given a number"));
  EXPECT_THAT(with({Scalar(1), Tensor(), y}), Fails(ErrorKind::kValue, "undefined"));
  EXPECT_THAT(with({Scalar(1), x, borrow(std::as_const(memory).data(), {4})}),
              Fails(ErrorKind::kValue, R"(writes "y", but was given read-only memory)"));
  EXPECT_THAT(with({Scalar(1), x, view(memory, 0, {4}, 0)}), Fails(ErrorKind::kValue, "twice"));
  EXPECT_THAT(with({Scalar(1), view(memory, 0, {kMostExtent + 1}, 0), y}),
              Fails(ErrorKind::kValue, "an extent above 2147483647"));
  EXPECT_EQ(memory, counting(4));
  launcher.run(Arguments{Scalar(1), view(memory, 3, {kMostExtent}, 0), x});
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(3, 4, 5, 6));
}

TEST(Launcher, RefusesAnotherStaticExtentAndANumberThatItWrites) {
  CodeBuilder b("fixed");
  const int pair = b.add_array({.name = "pair", .dtype = kI32, .extents = {2}});
  const int total = b.add_array({.name = "total", .dtype = kI32});
  b.store(total, {}, b.load(pair, {b.constant(1, kI32)}));
  Launcher launcher(b.finish());
  EXPECT_THAT([&] { launcher.run(Arguments{tensor({1, 2, 3}), scalar_tensor(0, kI32)}); },
              Fails(ErrorKind::kValue, R"(takes i32[2] for "pair", but was given i32[3])"));
  EXPECT_THAT([&] { launcher.run(Arguments{tensor({1, 2}), Scalar(0)}); },
              Fails(ErrorKind::kType, R"(writes "total", but was given a number)"));
}

TEST(Launcher, RefusesSharedElementsOfDifferentWidths) {
  Builder b("widen");
  const Grid from = b.array("from", DType::kInt16, 1), to = b.array("to", kI32, 1);
  b.parallel_for(to.extent(0), [&](const Expr& i) { to[i] = from[i]; });
  Launcher launcher(b.finish().code());
  Numbers memory = {1, 2, 3, 4, 5, 6};
  const auto run = [&](int64_t first_byte, int64_t step) {
    launcher.run(
        Arguments{view(memory, DType::kInt16, first_byte, {2}, step), view(memory, 0, {2}, 5)});
  };
  EXPECT_THAT([&] { run(0, 1); }, Fails(ErrorKind::kValue, "differ in width"));
  run(4, 4);
  EXPECT_THAT(memory, ElementsAre(2, 2, 3, 4, 5, 4));
}

TEST(Launcher, TakesMoreArgumentsThanItHasRoomForOnTheStack) {
  Builder b("many");
  const Place sum = b.result("sum", kI32);
  Arguments arguments;
  for (int i = 0; i < 60; ++i) {
    const Expr scale = b.scalar(cat("s", i), kI32);
    sum += scale * b.array(cat("x", i), kI32, 1)[1];
    arguments.insert(arguments.end(), {Scalar(i), tensor({0, 2})});
  }
  EXPECT_EQ(Launcher(b.finish().code()).run(arguments)[0].item<int>(), 59 * 60);
}

TEST(Launcher, ServesSeveralThreads) {
  Launcher launcher(axpy());
  std::vector<Numbers> results(4, Numbers(600));
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        const Tensor ones = tensor(Numbers(300, 1));
        for (int size = 1; size <= 300; ++size)
          launcher.run(
              Arguments{Scalar(1), ones, view(results[thread], 0, {size}, 1 + thread % 2)});
      });
    }
  }
  for (int thread = 0; thread < 4; ++thread) {
    for (int i = 0; i < 300; ++i) ASSERT_EQ(results[thread][i * (1 + thread % 2)], 300 - i);
  }
}

TEST(EagerKernel, DoesNotKeepItsCodeAlive) {
  CodePtr code = axpy();
  const std::weak_ptr<const Code> watched = code;
  const Tensor x = tensor({1, 2});
  for (int round = 0; round < 2; ++round) call(code, {scalar_tensor(1, kI32), x, x});
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(4, 8));
  code = nullptr;
  EXPECT_TRUE(watched.expired());
}

TEST(EagerKernel, KeepsASessionRightWhenItsInputsOverlap) {
  Session session(built([] {
    const Tensor to = input({1, "n"}, kI32, "to"), from = input({1, "n"}, kI32, "from");
    call(chain(), {to, from});
    output(ops::sum(from), "sum");
  }));
  Numbers memory = {1, 0, 0, 0};
  const TensorMap results = session.run(
      {{"to", view(memory, 1, {1, 3}, {3, 1})}, {"from", view(memory, 0, {1, 3}, {3, 1})}});
  EXPECT_TRUE(session.report().op_by_op);
  EXPECT_THAT(memory, ElementsAre(1, 5, 21, 85));
  EXPECT_EQ(results.at("sum").item<int>(), 27);
}

}  // namespace
}  // namespace plait::lang

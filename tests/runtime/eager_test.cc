// Ops that run at once share compiled programs, and must not show it.
#include "plait/runtime/eager.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cmath>
#include <functional>
#include <random>
#include <thread>

#include "tests/runtime/graphs.h"

namespace plait {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Ids = std::vector<int64_t>;

Ids ids_of(const Tensor& tensor) { return tensor.to_vector<int64_t>(); }

Ids random_ids(std::mt19937& random, int64_t length, int64_t bound) {
  Ids ids(length);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % bound);
  return ids;
}

template <typename Element>
Ids generated(int64_t length, const Element& element) {
  Ids ids;
  for (int64_t i = 0; i < length; ++i) ids.push_back(element(i));
  return ids;
}

// Whether a few ops agree with loops on ids of these lengths.
bool ops_agree(std::mt19937& random, int64_t length, int64_t picks) {
  const Ids a = random_ids(random, length, 50);
  const Ids b = random_ids(random, length, 3);
  const Ids at = random_ids(random, length == 0 ? 0 : picks, length);
  const auto k = static_cast<int64_t>(random() % 9) + 1;
  Ids nonzero;
  for (int64_t i = 0; i < length; ++i) {
    if (b[i] != 0) nonzero.push_back(i);
  }
  return ids_of(ops::sub(tensor(a), tensor(b))) ==
             generated(length, [&](int64_t i) { return a[i] - b[i]; }) &&
         ids_of(ops::div(tensor(a), k)) == generated(length, [&](int64_t i) { return a[i] / k; }) &&
         ids_of(ops::sub(k, tensor(a))) == generated(length, [&](int64_t i) { return k - a[i]; }) &&
         ids_of(ops::index_select(tensor(a), tensor(at))) ==
             generated(std::ssize(at), [&](int64_t i) { return a[at[i]]; }) &&
         ids_of(ops::full({length}, k, DType::kInt64)) == Ids(length, k) &&
         ids_of(ops::nonzero(tensor(b)).front()) == nonzero;
}

TEST(Eager, OneProgramServesEveryLength) {
  std::mt19937 random(1);
  for (int64_t length = 0; length < 5; ++length) {
    for (int64_t picks = 0; picks < 5; ++picks)
      ASSERT_TRUE(ops_agree(random, length, picks)) << length << ' ' << picks;
  }
  for (int turn = 0; turn < 200; ++turn) {
    const auto length = static_cast<int64_t>(random() % 700);
    ASSERT_TRUE(ops_agree(random, length, random() % 700)) << length;
  }
}

TEST(Eager, TellsDTypesOfOneWidthApart) {
  const auto halved = [](DType dtype) {
    int32_t bits = -8;
    const Tensor half = ops::div(borrow(&bits, TensorType{dtype, {1}}), 2);
    EXPECT_EQ(half.dtype(), dtype);
    return half.item<double>();
  };
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_EQ(halved(DType::kInt32), -4);
    EXPECT_EQ(halved(DType::kUInt32), 2147483644);
    EXPECT_TRUE(std::isnan(halved(DType::kFloat32)));
  }
}

TEST(Eager, TellsReductionsOfCastsApart) {
  const Tensor x = tensor<int8_t>({100, 0, 100, -2});
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_EQ(ops::sum(x).item<double>(), 198);
    EXPECT_EQ(ops::count_nonzero(x).item<double>(), 3);
    EXPECT_EQ(ops::mean(x).item<double>(), 49.5);
    EXPECT_EQ(ops::any(x).item<double>(), 1);
    EXPECT_EQ(ops::all(x).item<double>(), 0);
  }
}

TEST(Eager, TellsAttributesApart) {
  const Tensor x = tensor<int64_t>({1, 2, 3, 4}, {2, 2});
  const Tensor at = tensor<int64_t>({1, 1}, {1, 2});
  const Tensor values = tensor<int64_t>({5, 2}, {1, 2});
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_THAT(ids_of(ops::cumsum(x, 0)), ElementsAre(1, 2, 4, 6));
    EXPECT_THAT(ids_of(ops::cumsum(x, 1)), ElementsAre(1, 3, 3, 7));
    EXPECT_THAT(ids_of(ops::scatter(x, at, values, 0, "max")), ElementsAre(1, 2, 5, 4));
    EXPECT_THAT(ids_of(ops::scatter(x, at, values, 0, "min")), ElementsAre(1, 2, 3, 2));
    EXPECT_THAT(ids_of(ops::transpose(x, Ints{1, 0})), ElementsAre(1, 3, 2, 4));
    EXPECT_THAT(ids_of(ops::transpose(x, Ints{0, 1})), ElementsAre(1, 2, 3, 4));
    EXPECT_EQ(ops::cast(x, DType::kInt16).dtype(), DType::kInt16);
    EXPECT_EQ(ops::cast(x, DType::kUInt16).dtype(), DType::kUInt16);
    EXPECT_THAT(floats(ops::leaky_relu(tensor({-4.0F}), 0.5)), ElementsAre(-2));
    EXPECT_THAT(floats(ops::leaky_relu(tensor({-4.0F}), 0.25)), ElementsAre(-1));
  }
}

TEST(Eager, MultipliesFewRowsAndMany) {
  const Tensor w = tensor<float>({1, 2, 3, 4, 5, 6}, {3, 2});
  for (const int64_t rows : {300, 0, 1, 3, 255, 256, 2, 301}) {
    std::vector<float> x, expected;
    for (int64_t row = 0; row < rows; ++row) {
      const auto value = static_cast<float>(row);
      x.insert(x.end(), {value, 1, 0});
      expected.insert(expected.end(), {value + 3, 2 * value + 4});
    }
    EXPECT_EQ(floats(ops::matmul(tensor(x, {rows, 3}), w)), expected) << rows;
  }
}

TEST(Eager, SlicesAtEveryPlace) {
  for (int64_t length = 0; length < 6; ++length) {
    const Tensor x = tensor(generated(length, [](int64_t i) { return 10 * i; }));
    for (int64_t start = 0; start <= length; ++start) {
      for (int64_t stop = start; stop <= length; ++stop) {
        ASSERT_EQ(ids_of(ops::slice(x, start, stop)),
                  generated(stop - start, [&](int64_t i) { return 10 * (start + i); }));
      }
    }
  }
}

TEST(Eager, ALengthOfOneStillBroadcasts) {
  const Tensor one = tensor<int64_t>({10});
  const Tensor three = tensor<int64_t>({1, 2, 3});
  const Tensor none = tensor(Ids());
  EXPECT_THAT(ids_of(three - three), ElementsAre(0, 0, 0));
  EXPECT_THAT(ids_of(one - three), ElementsAre(9, 8, 7));
  EXPECT_THAT(ids_of(three - one), ElementsAre(-9, -8, -7));
  EXPECT_THAT(ids_of(one - one), ElementsAre(0));
  EXPECT_EQ((one - none).shape(), Shape{0});
  EXPECT_EQ((none - one).shape(), Shape{0});
  EXPECT_THAT(ids_of(ops::sub_(three.copy(), one)), ElementsAre(-9, -8, -7));
}

TEST(Eager, FollowsStridesAndOverlap) {
  const Tensor x = tensor<int64_t>({1, 2, 3, 4, 5, 6});
  const Tensor first = ops::slice_(x, 0, 3);
  const Tensor even = ops::slice_(x, 0, 6, 2);
  EXPECT_THAT(ids_of(first + first), ElementsAre(2, 4, 6));
  EXPECT_THAT(ids_of(first + even), ElementsAre(2, 5, 8));
  EXPECT_THAT(ids_of(ops::flip_(first) + first), ElementsAre(4, 4, 4));
  ops::add_(first, tensor<int64_t>({0, 0, 0}));
  ops::add_(ops::slice_(x, 1, 4), first);
  EXPECT_THAT(ids_of(x), ElementsAre(1, 3, 5, 7, 5, 6));
  ops::add_(even, first);
  EXPECT_THAT(ids_of(x), ElementsAre(2, 3, 8, 7, 10, 6));
}

TEST(Eager, TakesLongLists) {
  std::vector<Tensor> arrays;
  Ids expected;
  for (int64_t i = 0; i < 20; ++i) {
    arrays.push_back(tensor(Ids(i % 4, 100 - i)));
    if (i % 4 != 0) expected.push_back(100 - i);
  }
  EXPECT_EQ(ids_of(ops::relabel(arrays).back()), expected);
}

TEST(Eager, ConcatCopiesAlongAnyAxisFromAnyLayout) {
  const Tensor x = tensor<int64_t>({1, 2, 3, 4}, {2, 2});
  const Tensor column = tensor<int64_t>({8, 9}, {2, 1});
  const Tensor joined = ops::concat_({column, ops::slice_(x, 1, 2, {}, 1)}, 1);
  EXPECT_THAT(ids_of(ops::concat({ops::transpose_(x), tensor(Ids(), {2, 0}), joined, column}, 1)),
              ElementsAre(1, 3, 8, 2, 8, 2, 4, 9, 4, 9));
  EXPECT_THAT(ids_of(ops::concat({joined, ops::transpose_(x)})),
              ElementsAre(8, 2, 9, 4, 1, 3, 2, 4));
}

std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return cat(static_cast<int>(error.kind()), ' ', error.what());
  }
  return "no error";
}

// `call` is wrong for `bad` and right for `good`. The dtypes that it uses are this test's alone, so
// that its first call finds nothing compiled.
void expect_same_error(const std::function<void(int64_t)>& call, int64_t bad, int64_t good,
                       const std::string& text) {
  const std::string first = error_of([&] { call(bad); });
  EXPECT_THAT(first, HasSubstr(text));
  call(good);
  EXPECT_EQ(error_of([&] { call(bad); }), first);
}

TEST(Eager, ErrorsAreTheSameOnceTheOpIsCompiled) {
  const auto filled = [](int64_t length) { return tensor(std::vector<uint16_t>(length, 2)); };
  expect_same_error([&](int64_t n) { ops::maximum(filled(3), filled(n)); }, 4, 3,
                    "maximum: the sizes 3 and 4 do not broadcast: x is u16[3] and y is u16[4]");
  expect_same_error([&](int64_t n) { ops::mul_(filled(n), filled(3)); }, 1, 3,
                    "mul_: cannot broadcast [3] to [1]");
  expect_same_error([&](int64_t n) { ops::argmax(filled(n)); }, 0, 3, "argmax: ");
  expect_same_error([&](int64_t n) { ops::index_select(filled(n), filled(3)); }, 2, 3,
                    "index_select: index 2 is out of range for an axis of extent 2");
  expect_same_error([&](int64_t n) { ops::zeros({n}, DType::kUInt16); }, int64_t{1} << 60, 3,
                    "the result is too large: u16[1152921504606846976]");
  std::array<uint16_t, 2> memory = {1, 2};
  expect_same_error(
      [&](int64_t writable) {
        ops::sub_(borrow(memory.data(), TensorType{DType::kUInt16, {2}}, writable != 0), 1);
      },
      0, 1, "sub_: cannot write to read-only memory");
  EXPECT_THAT(memory, ElementsAre(0, 1));
}

TEST(Eager, ResultsHaveAlignedMemoryOfTheirOwn) {
  for (const int64_t length : {1, 100, 20000, 30000}) {
    const Tensor x = tensor(Ids(length, 1));
    std::vector<Tensor> all = {x};
    for (int turn = 0; turn < 2; ++turn) {
      all.insert(all.end(),
                 {ops::clone(x), ops::cast(x, x.dtype()), ops::reshape(x, {length}), x + 0,
                  ops::concat({x}), ops::slice(x, 0, length), ops::zeros({length}, x.dtype()),
                  ops::arange(0, length, x.dtype()), ops::nonzero(x).front()});
    }
    for (size_t i = 0; i < all.size(); ++i) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(all[i].raw_data()) % kAlignment, 0);
      for (size_t j = 0; j < i; ++j) EXPECT_FALSE(all[i].may_overlap(all[j])) << i << ' ' << j;
    }
  }
}

TEST(Eager, AResultOfAnotherSizeTakesTheMemoryOfOneThatWasDropped) {
  Storage::release_unused();
  const std::byte* first = Tensor::empty({DType::kUInt8, {3'000'000}}).raw_data();
  EXPECT_EQ(Tensor::empty({DType::kUInt8, {1'900'000}}).raw_data(), first);
  EXPECT_EQ(Tensor::empty({DType::kUInt8, {2'900'000}}).raw_data(), first);
  EXPECT_NE(Tensor::empty({DType::kUInt8, {200'000}}).raw_data(), first);
}

TEST(Eager, KeepsDevicesApart) {
  const Tensor x = tensor<int64_t>({1, 2});
  EagerContext good{{"reference"}};
  EagerContext bad{{"referenc_"}};
  EXPECT_THAT(ids_of(run_eagerly(op_named("Add"), {x, x}, {}, good).front()), ElementsAre(2, 4));
  EXPECT_THAT([&] { run_eagerly(op_named("Add"), {x, x}, {}, bad); },
              Fails(ErrorKind::kDevice, "referenc_"));
}

TEST(Eager, RunsOnManyThreadsAndAsTheyEnd) {
  static std::atomic<int> agreed;
  struct LastWords {
    ~LastWords() { agreed += ops_agree(random, 7, 9) ? 1 : 0; }
    std::mt19937 random;
  };
  constexpr int kThreads = 4, kTurns = 100;
  agreed = 0;
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < kThreads; ++seed) {
    threads.emplace_back([seed] {
      thread_local LastWords last{std::mt19937(seed)};
      for (int turn = 0; turn < kTurns; ++turn)
        agreed += ops_agree(last.random, last.random() % 40, last.random() % 40) ? 1 : 0;
    });
  }
  threads.clear();
  EXPECT_EQ(agreed, kThreads * (kTurns + 1));
}

TEST(Eager, RunsInAForkedChild) {
  std::mt19937 random(2);
  ASSERT_TRUE(ops_agree(random, 50000, 50000));
  const pid_t child = fork();
  if (child == 0) _exit(ops_agree(random, 60000, 40000) ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

// Inputs that overlap make a session go op by op.
TEST(Eager, OpByOpRunsLearnSizesFromCalledBodiesAndFromSums) {
  Session session(built([] {
    Tensor written = input({2}, DType::kInt64, "written");
    const Tensor seeds = input({"n"}, DType::kInt64, "seeds");
    written += 1;
    const auto reached = [](const Tensor& ids) {
      return sparse::to_block({ids, ids * 2, {9, 9}}, ids).source_ids;
    };
    const Tensor sources = ops::call(create_graph(reached, seeds), seeds).front();
    output(sources + ops::full(sources.shape(), 10, DType::kInt64), "y");
  }));
  const Tensor both = tensor<int64_t>({0, 1});
  EXPECT_EQ(session.run({{"written", both}, {"seeds", both}}).at("y").to_vector<int>(),
            (std::vector{11, 12, 14}));
  EXPECT_TRUE(session.report().op_by_op);
}

TEST(Eager, OpByOpRunsFindSizesAfreshOnEachTurn) {
  Session session(built([] {
    const Tensor x = input({"n"}, DType::kInt64, "x");
    const Tensor y = input({"n"}, DType::kInt64, "y");
    const auto body = [](const std::vector<Tensor>& in) {
      const Tensor positive = ops::masked_select(in[0], in[0] > 0);
      const Tensor total = in[1] * 10 + positive.shape()[0];
      return std::vector{in[0] - 1, total};
    };
    x += 1;
    const Tensor zero = constant(int64(0));
    output(ops::repeat(create_graph(body, y, zero), 3, {y, zero})[1], "counts");
    output(ops::arange(0, ops::measure(ops::sum(y)) - ops::nonzero(y)[0].shape()[0]), "steps");
  }));
  const Tensor both = tensor<int64_t>({-1, 0, 1, 2});
  const TensorMap results = session.run({{"x", both}, {"y", both}});
  EXPECT_EQ(results.at("counts").item<int64_t>(), 321);
  EXPECT_THAT(ids_of(results.at("steps")), ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace plait

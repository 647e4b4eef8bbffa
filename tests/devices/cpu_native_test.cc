// The CPU device's native kernels, against the standard library and against generated code. The
// lengths lie on both sides of each point at which a kernel changes its method.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plait/ops/counting.h"
#include "plait/plait.h"

namespace plait {
namespace {

using testing::HasSubstr;
using testing::Not;
using Tensors = std::vector<Tensor>;
using Build = std::function<Tensors()>;
// Gives the bits of the element at a position.
using Pattern = std::function<uint64_t(uint64_t)>;

uint64_t scramble(uint64_t bits) {
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 29) * 0x9fb21c651e98df25;
  return bits ^ bits >> 32;
}

uint64_t noise(uint64_t position) {
  static const uint64_t seed = scramble(GTEST_FLAG_GET(random_seed) + 1);
  return scramble(seed + position);
}

template <typename T>
Tensor make(const Shape& shape, const Pattern& pattern, DType dtype = DType::of<T>()) {
  const Tensor data = Tensor::empty({dtype, shape});
  for (int64_t i = 0, count = shape.numel(); i < count; ++i) {
    const uint64_t bits = pattern(i);
    std::memcpy(data.raw_data() + i * sizeof(T), &bits, sizeof(T));
  }
  return data;
}

template <typename T>
Tensor shaped(const std::vector<T>& values, const Shape& shape) {
  const Tensor data = Tensor::empty({DType::of<T>(), shape});
  std::copy(values.begin(), values.end(), data.data<T>());
  return data;
}

template <typename T>
Tensor shaped(const std::vector<T>& values) {
  return shaped(values, {values.size()});
}

Ir trace(const Build& build) {
  Ir ir;
  GraphScope scope(ir.main_graph());
  const Tensors results = build();
  for (size_t i = 0; i < results.size(); ++i) output(results[i], std::to_string(i));
  return ir;
}

// One graph on several thread counts, and without native kernels.
class Runs {
 public:
  explicit Runs(const Build& build) {
    const Ir ir = trace(build);
    for (const int threads : {1, 2, 3, 8})
      sessions_.emplace_back(ir, "cpu", SessionOptions{.threads = threads, .guard_buffers = true});
    EXPECT_THAT(sessions_.front().explain(), HasSubstr("on cpu, native"));
    sessions_.emplace_back(ir, "cpu:generated");
  }

  void expect(const TensorMap& inputs, const Tensors& expected) {
    for (size_t session = 0; session < sessions_.size(); ++session) {
      const TensorMap results = sessions_[session].run(inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        const Tensor& result = results.at(std::to_string(i));
        ASSERT_EQ(result.type(), expected[i].type()) << "session " << session;
        const size_t bytes = result.numel().value() * result.dtype().bytes();
        ASSERT_TRUE(bytes == 0 ||
                    std::memcmp(result.raw_data(), expected[i].raw_data(), bytes) == 0)
            << "session " << session << ", result " << i << " of " << result.type();
      }
    }
  }

 private:
  std::deque<Session> sessions_;
};

// Calls `check` on each pattern at each length.
void for_each_case(const std::vector<Pattern>& patterns, const std::vector<int64_t>& lengths,
                   const std::function<void(const Pattern&, int64_t)>& check) {
  for (size_t i = 0; i < patterns.size(); ++i) {
    for (const int64_t length : lengths) {
      SCOPED_TRACE(cat("pattern ", i, ", length ", length));
      check(patterns[i], length);
    }
  }
}

uint64_t extreme(uint64_t position) {
  constexpr uint64_t kValues[] = {0,          1,          ~0ULL,      1ULL << 63, ~0ULL >> 1,
                                  0x7fffffff, 0x80000000, 0xffffffff, 1ULL << 32};
  return kValues[noise(position) % std::size(kValues)];
}

template <typename T>
void check_relabel(const std::vector<Pattern>& patterns, const std::vector<int64_t>& lengths) {
  Runs runs([] { return ops::relabel({input({"n"}, DType::of<T>(), "x")}); });
  for_each_case(patterns, lengths, [&](const Pattern& pattern, int64_t length) {
    const Tensor ids = make<T>({length}, pattern);
    std::unordered_map<T, T> seen(length);
    std::vector<T> labels, distinct;
    for (const T id : ids.to_vector<T>()) {
      const auto [entry, is_new] = seen.try_emplace(id, seen.size());
      labels.push_back(entry->second);
      if (is_new) distinct.push_back(id);
    }
    runs.expect({{"x", ids}}, {shaped(labels), shaped(distinct)});
  });
}

TEST(NativeFactorize, LabelsAnyIdsInOrderOfFirstAppearance) {
  const std::vector<Pattern> patterns = {
      noise,
      extreme,
      [](uint64_t) { return ~0ULL; },
      [](uint64_t i) { return noise(i) % 300 - 150; },
      [](uint64_t i) { return (~0ULL >> 1) - noise(i) % 50; },
      [](uint64_t i) { return noise(i) % 900 << 20; },
      [](uint64_t i) { return i % 7 == 0 ? extreme(i) : scramble(noise(i) % 5000); },
  };
  check_relabel<int64_t>(patterns, {0, 1, 2, 100, 1024, 1025, 1100, 16385});
  check_relabel<int32_t>(patterns, {0, 1, 100, 1025, 16385});
  check_relabel<uint64_t>(patterns, {1100});
  check_relabel<uint32_t>(patterns, {1100});
}

TEST(NativeFactorize, SharesTablesAmongThreads) {
  const std::vector<Pattern> patterns = {
      [](uint64_t i) { return noise(i) % 70'000; },
      [](uint64_t i) { return i % 5 == 0 ? extreme(i) : scramble(noise(i) % (i / 4 + 1)); },
  };
  check_relabel<int64_t>(patterns, {262'145});
  check_relabel<int32_t>(patterns, {280'000});
}

TEST(NativeFactorize, DealsManyDistinctIdsIntoParts) {
  const Pattern late_repeats = [](uint64_t i) {
    if (i < 140'000) return noise(i);
    return i % 3 == 0 ? extreme(i) : noise(noise(i) % 200'000);
  };
  check_relabel<int64_t>({late_repeats}, {540'001});
  check_relabel<uint32_t>({late_repeats}, {530'000});
}

TEST(NativeFactorize, GrowsItsTable) {
  // The pause in new ids makes the first estimate too low.
  const Pattern pausing = [](uint64_t i) { return i > 250'000 && i < 300'000 ? 0 : noise(i); };
  check_relabel<int64_t>({pausing}, {600'000});
  check_relabel<int32_t>({noise}, {300'000});
}

template <typename T>
void check_isin(const std::vector<Pattern>& patterns, const std::vector<int64_t>& lengths) {
  Runs runs([] {
    const Tensor x = input({"n"}, DType::of<T>(), "x");
    return Tensors{ops::isin(x, input({"m"}, DType::of<T>(), "candidates"))};
  });
  for_each_case(patterns, lengths, [&](const Pattern& pattern, int64_t length) {
    const Tensor candidates = make<T>({length}, pattern);
    const Tensor x = make<T>({9001}, [&](uint64_t i) {
      return i % 9 == 0 ? extreme(i) : pattern(noise(i) % (2 * length + 1)) + (i % 9 == 1);
    });
    const std::unordered_set<T> set(candidates.data<T>(), candidates.data<T>() + length);
    const auto is_in = [&](uint64_t i) { return set.contains(x.data<T>()[i]); };
    runs.expect({{"x", x}, {"candidates", candidates}}, {make<bool>(x.shape(), is_in)});
  });
}

TEST(NativeIsin, FindsIdsOfAnyRange) {
  const Pattern narrow = [](uint64_t i) { return noise(i) % 400'000 - 200'000; };
  const std::vector<Pattern> patterns = {noise, extreme, narrow, [](uint64_t i) { return ~i; }};
  check_isin<int64_t>(patterns, {0, 1, 64, 5000});
  check_isin<int32_t>(patterns, {0, 1, 64, 5000});
  check_isin<uint64_t>({noise, narrow}, {262'144});
}

TEST(NativeIsin, TakesAConstantOrOneValueTwice) {
  Runs runs([] {
    const Tensor x = input({"n"}, DType::kInt64, "x"), fixed = constant(tensor<int64_t>({7, -2}));
    return Tensors{ops::isin(x, fixed), ops::isin(fixed, x), ops::isin(x, x)};
  });
  runs.expect({{"x", tensor<int64_t>({3, 7, 0})}},
              {shaped<bool>({false, true, false}), shaped<bool>({true, false}),
               shaped<bool>({true, true, true})});
}

template <typename T>
bool comes_before(T a, T b) {
  return a < b || (a == a && b != b);
}

template <typename T>
void check_sorts(const std::vector<Pattern>& patterns, const std::vector<int64_t>& lengths,
                 int64_t lines = 1, bool descending = false) {
  Runs runs([&] {
    const Tensor x = input({"lines", "n"}, DType::of<T>(), "x");
    return Tensors{ops::argsort(x, -1, descending), ops::sort(x, -1, descending)};
  });
  for_each_case(patterns, lengths, [&](const Pattern& pattern, int64_t length) {
    const Tensor x = make<T>({lines, length}, pattern);
    std::vector<int64_t> order(lines * length);
    std::vector<T> sorted;
    for (int64_t start = 0; start < lines * length; start += length) {
      const T* line = x.data<T>() + start;
      int64_t* places = order.data() + start;
      std::iota(places, places + length, 0);
      std::stable_sort(places, places + length, [&](int64_t a, int64_t b) {
        return descending ? comes_before(line[b], line[a]) : comes_before(line[a], line[b]);
      });
      for (int64_t i = 0; i < length; ++i) sorted.push_back(line[places[i]]);
    }
    runs.expect({{"x", x}}, {shaped(order, x.shape()), shaped(sorted, x.shape())});
  });
}

const std::vector<int64_t> kShortLines = {0, 1, 2, 12, 13, 33, 64, 65, 128, 129, 700, 3000};

// Wide keys, most of which differ only in the low bits that a position takes the place of.
uint64_t clustered(uint64_t i) { return scramble(noise(i) % 3) + noise(~i) % 2000; }
uint64_t with_outlier(uint64_t i) { return i == 5 ? ~0ULL >> 1 : noise(i) % 100'000; }

TEST(NativeSort, OrdersIntegersStably) {
  const std::vector<Pattern> patterns = {
      noise,
      extreme,
      clustered,
      with_outlier,
      [](uint64_t i) { return i / 3; },
      [](uint64_t i) { return -i / 3; },
      [](uint64_t i) { return noise(i) % 40 - 20; },
      [](uint64_t i) { return noise(i) << 27; },
      [](uint64_t i) { return noise(i) >> noise(~i) % 64; },
  };
  check_sorts<int64_t>(patterns, kShortLines);
  check_sorts<int32_t>(patterns, kShortLines, 1, /*descending=*/true);
  check_sorts<uint64_t>(patterns, {50, 300}, 3, /*descending=*/true);
  check_sorts<uint32_t>(patterns, {50, 300}, 3);
}

template <typename T>
std::vector<Pattern> float_patterns() {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Limits = std::numeric_limits<T>;
  const Pattern special = [](uint64_t i) {
    const T values[] = {0, 0, 1, Limits::infinity(), Limits::max(), Limits::denorm_min()};
    const Bits nan = std::bit_cast<Bits>(Limits::quiet_NaN()) + noise(i) % 3;
    const Bits bits = i % 5 == 1 ? nan : std::bit_cast<Bits>(values[noise(i) % std::size(values)]);
    return bits | noise(~i) << (8 * sizeof(T) - 1);
  };
  const Pattern near_zero = [](uint64_t i) {
    return std::bit_cast<Bits>(static_cast<T>(noise(i) % 100'001) / 7 - 7000);
  };
  return {special, near_zero, noise};
}

TEST(NativeSort, KeepsTheBitsOfZerosAndNans) {
  for (const bool descending : {false, true}) {
    check_sorts<float>(float_patterns<float>(), kShortLines, 1, descending);
    check_sorts<double>(float_patterns<double>(), kShortLines, 1, descending);
  }
}

TEST(NativeSort, SplitsLongLines) {
  const Pattern one_descent = [](uint64_t i) { return i == 35'000 ? 0 : i; };
  const Pattern hub = [](uint64_t i) { return i % 4 == 0 ? noise(i) % 3000 : 1500; };
  check_sorts<int64_t>({noise, clustered, with_outlier, one_descent, hub}, {70'000});
  check_sorts<int32_t>({noise}, {16'384, 70'000});
  check_sorts<float>(float_patterns<float>(), {70'000}, 1, /*descending=*/true);
}

TEST(NativeSort, SharesLinesAmongThreads) {
  check_sorts<float>({noise}, {20, 150}, 200);
  check_sorts<int64_t>({clustered}, {17'000}, 3);
}

template <typename T, typename Total = int64_t>
void check_cumsum(DType dtype = DType::of<T>()) {
  Runs runs([&] {
    return Tensors{ops::cumulative_sum(input({"n"}, dtype, "x"), 0, DType::of<Total>())};
  });
  for_each_case({noise}, {0, 1, 100, 131'072, 300'001},
                [&](const Pattern& pattern, int64_t length) {
                  const Tensor x = make<T>({length}, pattern, dtype);
                  const T* terms = reinterpret_cast<const T*>(x.raw_data());
                  std::vector<Total> totals;
                  for (uint64_t i = 0, total = 0; std::cmp_less(i, length); ++i)
                    totals.push_back(total += dtype.is_bool() ? terms[i] != 0 : terms[i]);
                  runs.expect({{"x", x}}, {shaped(totals)});
                });
}

TEST(NativeCumsum, WidensItsTermsAndWraps) {
  check_cumsum<int64_t>();
  check_cumsum<int32_t>();
  check_cumsum<int32_t, int32_t>();
  check_cumsum<uint16_t, uint64_t>();
  check_cumsum<int8_t>();
  check_cumsum<uint8_t>(DType::kBool);
}

TEST(NativeCumsum, WorksInPlaceOnADeadValue) {
  Runs runs([] { return Tensors{ops::cumsum(input({"n"}, DType::kInt64, "x") + 1) - 1}; });
  const Tensor x = make<int64_t>({150'000}, [](uint64_t) { return 0; });
  runs.expect({{"x", x}}, {make<int64_t>(x.shape(), std::identity())});
}

template <typename T>
void check_repetitions(const std::vector<Pattern>& patterns, DType dtype = DType::of<T>()) {
  Runs runs([&] {
    const Dim size = input({"size"}, DType::kBool, "like").shape()[0];
    return Tensors{ops::repetitions(input({"n"}, dtype, "x"), size)};
  });
  for_each_case(patterns, {0, 1, 63, 200, 140'000}, [&](const Pattern& pattern, int64_t length) {
    const Tensor x = make<T>({length}, pattern, dtype);
    const T* counts = reinterpret_cast<const T*>(x.raw_data());
    const size_t most = 2 * length + 70;
    std::vector<int64_t> owners;
    for (int64_t i = 0; i < length; ++i) {
      const T count = dtype.is_bool() ? counts[i] != 0 : counts[i];
      for (T k = 0; k < count && owners.size() < most; ++k) owners.push_back(i);
    }
    const size_t exact = owners.size();
    owners.resize(most, length);
    for (const size_t size : {most, exact, exact / 2}) {
      owners.resize(size);
      runs.expect({{"x", x}, {"like", Tensor::empty({DType::kBool, {size}})}}, {shaped(owners)});
    }
  });
}

TEST(NativeRepetitions, FindsWhereAMaskIsTrue) {
  check_repetitions<uint8_t>({noise, [](uint64_t i) { return noise(i) % 2 * 128; },
                              [](uint64_t i) { return noise(i) % 300 == 0; }},
                             DType::kBool);
}

TEST(NativeRepetitions, RepeatsCutsAndPads) {
  const Pattern skewed = [](uint64_t i) { return noise(i) % (i % 64 == 0 ? 60 : 3); };
  check_repetitions<int64_t>({skewed});
  check_repetitions<int32_t>({skewed});
  check_repetitions<uint8_t>({noise});
}

TEST(NativeRepetitions, TakesNegativeCountsAsZeroAndSumsThatWouldWrap) {
  check_repetitions<int64_t>({[](uint64_t i) { return noise(i) % 7 - 3; },
                              [](uint64_t i) { return i % 50 == 40 ? 1ULL << 62 : 1; }});
  check_repetitions<uint64_t>({[](uint64_t i) { return i % 50 == 40 ? ~0ULL : 1; }});
}

TEST(NativeCumsum, NeedsNoWidenedCopy) {
  const Ir ir = trace([] { return Tensors{ops::cumsum(input({"n"}, DType::kBool, "x"))}; });
  EXPECT_EQ(Session(ir, "cpu").report().kernels, 1);
}

TEST(Native, LeavesToGeneratedCodeWhatThatDoesBetter) {
  const auto explain = [](const Build& build) { return Session(trace(build), "cpu").explain(); };
  const auto ids = [](const Shape& shape) { return input(shape, DType::kInt64, ""); };
  EXPECT_THAT(explain([&] {
                return Tensors{ops::argsort(ids({"n", 4})), ops::sort(ids({"n", 2}), 0),
                               ops::cumsum(ids({1000})), ops::cumsum(ids({"m", "n"}), 1),
                               ops::cumsum(input({"n"}, DType::kFloat32, ""))};
              }),
              Not(HasSubstr("on cpu, native")));
  EXPECT_THAT(explain([&] { return Tensors{ops::sort(ids({100, 1}), 0)}; }),
              HasSubstr("on cpu, native"));
}

}  // namespace
}  // namespace plait

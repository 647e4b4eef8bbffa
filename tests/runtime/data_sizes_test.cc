// Runs whose sizes depend on their data.
#include <algorithm>
#include <numeric>
#include <random>
#include <thread>

#include "plait/runtime/explanation.h"
#include "tests/runtime/graphs.h"

namespace plait {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Ids = std::vector<int64_t>;

Ids ids(const Tensor& tensor) { return tensor.to_vector<int64_t>(); }
Tensor ids_input(const char* name, const Dim& size = "n") {
  return input({size}, DType::kInt64, name);
}
Tensor above(const Tensor& x, const Operand& limit) {
  return ops::compress(x, ops::less(limit, x));
}

Ids above(Ids x, int64_t limit) {
  std::erase_if(x, [&](int64_t value) { return value <= limit; });
  return x;
}

int64_t total(const Ids& x) { return std::accumulate(x.begin(), x.end(), int64_t{0}); }

Ids random_ids(std::mt19937& random, size_t count, int64_t limit) {
  Ids x(count);
  for (int64_t& value : x) value = static_cast<int64_t>(random() % limit);
  return x;
}

// Three cuts, with values that live across none, one and all of them.
Ir sieve() {
  return built([] {
    const Tensor x = ids_input("x");
    const Tensor sums = ops::cumsum(x);
    const Tensor some = above(x, 2);
    const Tensor fewer = above(ops::cumsum(some), 9);
    output(above(ops::concat({fewer, some, sums}), 5), "y");
    output(ops::sum(sums) + ops::sum(fewer), "total");
  });
}

void expect_sieved(Session& session, const Ids& x) {
  Ids sums = x, some = above(x, 2), all = some;
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  std::partial_sum(all.begin(), all.end(), all.begin());
  all = above(all, 9);
  const int64_t expected_total = total(sums) + total(all);
  all.insert(all.end(), some.begin(), some.end());
  all.insert(all.end(), sums.begin(), sums.end());
  const TensorMap results = session.run({{"x", tensor(x)}});
  EXPECT_EQ(ids(results.at("y")), above(all, 5));
  EXPECT_EQ(results.at("total").item<int64_t>(), expected_total);
}

TEST_P(InEachMode, EverySizeFromDataUsesOneCompilation) {
  Session session = session_of(sieve());
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  for (const Ids& x : {Ids{}, Ids{0}, Ids{3}, Ids{10}}) expect_sieved(session, x);
  // More sizes than a segment keeps, and buffers on and off the stack.
  for (int round = 0; round < 80; ++round)
    expect_sieved(session, random_ids(random, random() % (round % 20 == 0 ? 3000 : 50), 7));
  EXPECT_EQ(session.report().compilations, 1);
}

TEST(DataSizes, ThreadsAndForksRunAtOnce) {
  Session session(sieve(), "cpu");
  Session fork = session.fork();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      Session& own = seed == 0 ? fork : session;
      for (int round = 0; round < 300; ++round) {
        expect_sieved(own, random_ids(random, random() % 60, 7));
        EXPECT_EQ(own.report().compilations, 1);
      }
    });
  }
}

TEST_P(InEachMode, ABreadthFirstSearchMeasuresOnEachTurn) {
  constexpr int64_t kNodes = 40, kDegree = 2;
  Session session = session_of(built([] {
    const Tensor next = input({"n", kDegree}, DType::kInt64, "next");
    const auto go_on = [](const Tensor& depths, const Tensor& depth) {
      return ops::any(ops::equal(depths, depth));
    };
    const auto step = [&](const Tensor& depths, const Tensor& depth) {
      const Tensor frontier = ops::nonzero(ops::equal(depths, depth)).front();
      const Tensor reached = ops::flatten(ops::index_select(next, frontier));
      const Tensor fresh = ops::compress(reached, ops::less(ops::index_select(depths, reached), 0));
      return std::vector{ops::scatter(depths, fresh, ops::zeros_like(fresh) + depth + 1),
                         depth + 1};
    };
    const Tensor start = ids_input("start");
    const TensorType count{DType::kInt64, {}};
    output(ops::while_loop(create_graph(go_on, start, count), create_graph(step, start, count),
                           {start, 0})[0],
           "depths");
  }));
  std::mt19937 random(2);  // NOLINT(cert-msc51-cpp)
  for (int round = 0; round < 5; ++round) {
    const Ids next = random_ids(random, kNodes * kDegree, kNodes);
    Ids depths(kNodes, -1), queue = {round};
    depths[round] = 0;
    const Tensor start = tensor(depths);
    for (size_t i = 0; i < queue.size(); ++i) {
      for (const int64_t node : std::span(next).subspan(queue[i] * kDegree, kDegree)) {
        if (depths[node] >= 0) continue;
        depths[node] = depths[queue[i]] + 1;
        queue.push_back(node);
      }
    }
    const TensorMap inputs = {{"next", tensor(next, {kNodes, kDegree})}, {"start", start}};
    EXPECT_EQ(ids(session.run(inputs).at("depths")), depths);
  }
  EXPECT_EQ(session.report().compilations, 1);
}

// A loop whose condition measures, around a branch of which one side does, around a loop that does
// not, all on a size that the outermost graph finds.
TEST_P(InEachMode, BodiesMeasureAtAnyDepth) {
  Session session = session_of(built([] {
    const Tensor kept = above(ids_input("x"), 0);
    const TensorType count{DType::kInt64, {}};
    const auto go_on = [&](const Tensor& limit, const Tensor& /*sum*/) {
      return ops::less(0, ops::sum(above(kept, limit)));
    };
    const auto step = [&](const Tensor& limit, const Tensor& sum) {
      const Subgraph measuring = create_graph([&] {
        const Tensor left = above(kept, limit);
        const auto twice = [](const Tensor& t) { return t * 2; };
        return ops::sum(ops::repeat(create_graph(twice, left), limit, {left})[0]);
      });
      const Subgraph plain = create_graph([&] { return ops::sum(kept); });
      const Tensor even = ops::equal(ops::fmod(limit, 2), 0);
      return std::vector{limit + 1, sum + ops::conditional(even, measuring, plain)[0]};
    };
    const auto search = [&](const Tensor& sum) {
      return ops::while_loop(create_graph(go_on, count, count), create_graph(step, count, count),
                             {0, sum})[1];
    };
    output(ops::repeat(create_graph(search, count), input({}, DType::kInt64, "times"), {0})[0],
           "sum");
  }));
  for (const Ids& x : {Ids{}, Ids{-1}, Ids{1}, Ids{3, 0, 7, -2, 5}}) {
    int64_t sum = 0;
    for (int64_t limit = 0; !above(x, limit).empty(); ++limit)
      sum += limit % 2 == 0 ? total(above(x, limit)) << limit : total(above(x, 0));
    for (const int64_t times : {0, 3}) {
      const TensorMap inputs = {{"x", tensor(x)}, {"times", int64(times)}};
      EXPECT_EQ(session.run(inputs).at("sum").item<int64_t>(), times * sum);
      EXPECT_LE(session.report().live_bytes, session.report().arena_bytes);
    }
  }
  EXPECT_THAT(session.explain(), HasSubstr("the host waits here"));
}

TEST_P(InEachMode, AFoundSizeBroadcastsOrIsRefusedInTheOpsWords) {
  Session session = session_of(built([] {
    const Tensor x = ids_input("x");
    output(above(x, 0) + ids_input("y", "m"), "z");
  }));
  const auto run = [&](const Ids& x, const Ids& y) {
    return ids(session.run({{"x", tensor(x)}, {"y", tensor(y)}}).at("z"));
  };
  EXPECT_THAT(run({1, 0, 2}, {10, 20}), ElementsAre(11, 22));
  EXPECT_THAT([&] { run({1, 2, 3}, {10, 20}); },
              Fails(ErrorKind::kValue, "add: the sizes 3 and 2 do not broadcast"));
  EXPECT_THAT(run({0, 5, 0}, {10, 20}), ElementsAre(15, 25));
  EXPECT_THAT(run({1, 2, 3}, {10}), ElementsAre(11, 12, 13));
  EXPECT_THAT(run({0}, {10}), IsEmpty());
  EXPECT_EQ(session.report().compilations, 1);
}

TEST_P(InEachMode, ARequirementOnAMergedSizeKeepsItsWords) {
  Session session = session_of(built([] {
    const Tensor x = ids_input("x");
    output(above(x, 0), "a");
    output(above(x, 0) * ids_input("y", "m"), "z");
  }));
  const TensorMap inputs = {{"x", tensor<int64_t>({1, 2, 3})}, {"y", tensor<int64_t>({1, 2})}};
  EXPECT_THAT([&] { session.run(inputs); },
              Fails(ErrorKind::kValue, "mul: the sizes 3 and 2 do not broadcast"));
}

// The reshapes are no steps, so nothing orders the reader of the second after the first one's size.
TEST_P(InEachMode, NoKernelReadsPastABufferWhileASizeIsPending) {
  Session session = session_of(built([] {
    const Tensor sums = ops::cumsum(ids_input("x"));
    const Tensor counts = ops::cumsum(ops::cumsum(ids_input("counts", 100'000)));
    const Dim late = ops::measure(ops::index_select(counts, 1));
    const Dim early = ops::measure(input({}, DType::kInt64, "early"));
    output(ops::sum(ops::reshape(ops::reshape(sums, {late}), {early})), "y");
  }));
  const auto run = [&](int64_t early) {
    const TensorMap inputs = {{"x", tensor<int64_t>({1, 2, 3})},
                              {"counts", ops::full({100'000}, 1, DType::kInt64)},
                              {"early", int64(early)}};
    return session.run(inputs).at("y").item<int64_t>();
  };
  EXPECT_THAT([&] { run(int64_t{1} << 32); }, Fails(ErrorKind::kValue, "size_"));
  EXPECT_EQ(run(3), 1 + 3 + 6);
}

TEST_P(InEachMode, ABodysRequirementIsCheckedOnEachTurn) {
  Session session = session_of(built([] {
    const Tensor x = ids_input("x");
    const auto step = [&](const Tensor& limit, const Tensor& sum) {
      const Tensor pairs = ops::reshape(above(x, limit), {-1, 2});
      return std::vector{limit + 1, sum + ops::sum(ops::index_select(pairs, 1, 1))};
    };
    const Tensor times = input({}, DType::kInt64, "times");
    output(ops::repeat(create_graph(step, times, times), times, {0, 0})[1], "sum");
  }));
  const auto run = [&](int64_t times) {
    const TensorMap inputs = {{"x", tensor<int64_t>({1, 1, 2, 3})}, {"times", int64(times)}};
    return session.run(inputs).at("sum").item<int64_t>();
  };
  EXPECT_THAT([&] { run(3); }, Fails(ErrorKind::kValue, "reshape"));
  EXPECT_EQ(run(2), 1 + 3 + 3);
}

TEST_P(InEachMode, AbsurdSizesFromDataRaise) {
  Session session = session_of(built([] {
    const Dim size = ops::measure(input({}, DType::kInt64, "count"));
    output(ops::cumsum(ops::full({size, size}, 1, DType::kInt64)), "y");
  }));
  const auto run = [&](int64_t count) { return session.run({{"count", int64(count)}}).at("y"); };
  EXPECT_THAT([&] { run(-3); }, Fails(ErrorKind::kValue, "-3"));
  EXPECT_THAT([&] { run(INT64_MAX); }, Fails(ErrorKind::kValue, "too large"));
  EXPECT_THAT([&] { run(int64_t{1} << 32); }, Fails(ErrorKind::kValue, "too large"));
  EXPECT_THAT([&] { run(int64_t{1} << 26); }, Fails(ErrorKind::kMemory, "cannot allocate"));
  EXPECT_THAT(ids(run(2)), ElementsAre(1, 1, 2, 2));
}

TEST_P(InEachMode, ABoundOutputMustHaveTheSizeThatIsFound) {
  Session session = session_of(built([] {
    const Tensor x = ids_input("x");
    output(ops::reshape(above(x, 0), {-1, 1}), "y");
    x += 1;
  }));
  Tensor x;
  const auto run = [&](const Tensor& y) {
    x = tensor<int64_t>({4, 0, 6});
    session.run({{"x", x}}, {{"y", y}});
    return ids(y);
  };
  const auto zeros = [](const Shape& shape) { return ops::zeros(shape, DType::kInt64); };
  const auto strided = [&](int64_t rows) {
    return ops::slice_(zeros({2 * rows, 1}), 0, 2 * rows, {2});
  };
  EXPECT_THAT(run(zeros({2, 1})), ElementsAre(4, 6));
  EXPECT_THAT(run(strided(2)), ElementsAre(4, 6));
  for (const Tensor& wrong : {zeros({1, 1}), zeros({3, 1}), strided(3)})
    EXPECT_THAT([&] { run(wrong); }, Fails(ErrorKind::kValue, "expected i64[2, 1], but got"));
  // What is known beforehand is refused before anything is written.
  for (const Tensor& wrong : {zeros({2, 2}), zeros({2}), ops::zeros({2, 1})}) {
    EXPECT_THROW(run(wrong), Error);
    EXPECT_THAT(ids(x), ElementsAre(4, 0, 6));
  }
}

TEST_P(InEachMode, AResultMayBeFilledBeforeItsShapeIsKnown) {
  Session session = session_of(built([] {
    const Tensor sums = ops::cumsum(ids_input("x", 6));
    const Dim rows = ops::measure(ops::index_select(sums, 0));
    output(ops::reshape(sums, {rows, -1}), "y");
    output(ops::zeros({rows, 0}), "nothing");
  }));
  const auto run = [&](int64_t rows) {
    return session.run({{"x", tensor<int64_t>({rows, 1, 1, 1, 1, 1})}});
  };
  EXPECT_THAT([&] { run(4); }, Fails(ErrorKind::kValue, "reshape"));
  const TensorMap results = run(2);
  EXPECT_EQ(results.at("y").shape(), Shape({2, 3}));
  EXPECT_THAT(ids(results.at("y")), ElementsAre(2, 3, 4, 5, 6, 7));
  EXPECT_EQ(results.at("nothing").shape(), Shape({2, 0}));
}

TEST_P(InEachMode, OutputsWhoseSizesMergeKeepTheirShapes) {
  Session session = session_of(built([] {
    const Tensor x = ids_input("x");
    output(above(x, 0), "a");
    output(above(x, 0) * 2, "b");
    output(above(constant(tensor<int64_t>({0, 9})), 0), "fixed");
  }));
  const TensorMap results = session.run({{"x", tensor<int64_t>({1, 0, 2})}});
  EXPECT_THAT(ids(results.at("a")), ElementsAre(1, 2));
  EXPECT_THAT(ids(results.at("b")), ElementsAre(2, 4));
  EXPECT_THAT(ids(results.at("fixed")), ElementsAre(9));
}

TEST_P(InEachMode, AKernelMayHaveSeveralOutputs) {
  Session session = session_of(
      built([] { output(ops::relabel_({ids_input("a"), ids_input("b", "m")}), "seen"); }));
  const Tensor a = tensor<int64_t>({0, 20, 10}), b = tensor<int64_t>({20, 5, 6});
  EXPECT_THAT(ids(session.run({{"a", a}, {"b", b}}).at("seen")), ElementsAre(0, 20, 10, 5, 6));
  EXPECT_THAT(ids(a), ElementsAre(0, 1, 2));
  EXPECT_THAT(ids(b), ElementsAre(1, 3, 4));
  EXPECT_THAT(ids(session.run({{"a", tensor(Ids())}, {"b", tensor(Ids())}}).at("seen")), IsEmpty());
}

TEST(DataSizes, EntangledInputsGoOpByOpIntoABoundOutput) {
  Session session(built([] {
    const Tensor x = ids_input("x"), y = ids_input("y");
    x += 1;
    output(above(y, 1), "z");
  }));
  const auto run = [&](int64_t size) {
    const Tensor x = tensor<int64_t>({0, 1, 2}), z = ops::zeros({size}, DType::kInt64);
    session.run({{"x", x}, {"y", x}}, {{"z", z}});
    return ids(z);
  };
  EXPECT_THAT([&] { run(3); }, Fails(ErrorKind::kValue, "expected i64[2], but got i64[3]"));
  EXPECT_THAT(run(2), ElementsAre(2, 3));
  EXPECT_TRUE(session.report().op_by_op);
  EXPECT_THAT(session.explain(), HasSubstr("op by op"));
}

TEST(DataSizes, AFailedRunLeavesNoOutputsBehind) {
  Session session(built([] {
    const Tensor x = ids_input("x");
    output(ops::index_select(x, above(x, 0)), "y");
  }));
  std::vector<Tensor> outputs(1);
  EXPECT_THAT([&] { session.run_into(std::vector{tensor<int64_t>({1, 7})}, outputs); },
              Fails(ErrorKind::kIndex, "index 7"));
  session.run_into(std::vector{tensor<int64_t>({0, 2, 0})}, outputs);
  EXPECT_THAT(ids(outputs[0]), ElementsAre(0));
}

TEST(DataSizes, TheReportIsOfTheLastRun) {
  Session session(built([] {
    const Dim size = ops::measure(input({}, DType::kInt64, "count"));
    const Tensor sums = ops::cumsum(ops::arange(0, size, DType::kInt64));
    const Dim other = ops::measure(ops::index_select(sums, 2));
    output(ops::full({other}, 1, DType::kInt64) * ops::sum(sums), "y");
  }));
  EXPECT_EQ(session.report().arena_bytes, 0);
  EXPECT_THAT(session.explain(), AllOf(HasSubstr("the host waits here"), Not(HasSubstr("arena"))));
  for (const int64_t count : {100'000, 1000}) {
    session.run({{"count", int64(count)}});
    const Report report = session.report();
    EXPECT_GE(report.live_bytes, 8 * count);
    EXPECT_GE(report.arena_bytes, report.live_bytes);
    EXPECT_LT(report.arena_bytes, 8 * count + 1000);
    Ids found;
    for (const Explanation::Step& step : session.explanation().steps) {
      if (step.wait) found.push_back(step.wait->value.value_or(-1));
    }
    EXPECT_THAT(found, ElementsAre(count, 0 + 1 + 2));
    EXPECT_THAT(session.explain(), HasSubstr(cat(" = ", count, '\n')));
  }
}

TEST(DataSizes, ALongChainHoldsOnlyItsLatestLinks) {
  constexpr int64_t kLinks = 300, kSize = 1000;
  Session session(built([] {
    Tensor x = ids_input("x");
    for (int64_t link = 0; link < kLinks; ++link) x = above(x, 0) - 1;
    output(x, "y");
  }));
  const Tensor y = session.run({{"x", ops::arange(0, kSize, DType::kInt64)}}).at("y");
  EXPECT_EQ(ids(y), Ints::range(0, kSize - kLinks));
  EXPECT_LT(session.report().arena_bytes, 6 * 8 * kSize);
}

// Rows go to oneDNN in slabs of round sizes. Small integers make every sum exact.
TEST(DataSizes, AProductTakesAnyCountOfRows) {
  constexpr int64_t kRows = 2100, kDepth = 24, kColumns = 40;
  std::mt19937 random(3);  // NOLINT(cert-msc51-cpp)
  const Ids x = random_ids(random, kRows * kDepth, 5), w = random_ids(random, kDepth * kColumns, 5);
  const Ids residual = random_ids(random, kRows * kColumns, 200);
  const auto matrix = [](const Ids& values, int64_t columns) {
    return ops::cast(ops::reshape(tensor(values), {-1, columns}), DType::kFloat32);
  };
  const TensorMap given = {
      {"x", matrix(x, kDepth)}, {"w", matrix(w, kColumns)}, {"r", matrix(residual, kColumns)}};
  Ids expected(residual.size());
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    for (int64_t k = 0; k < kDepth; ++k)
      expected[i] += x[i / kColumns * kDepth + k] * w[k * kColumns + i % kColumns];
    expected[i] = std::max<int64_t>(expected[i] - residual[i], 0);
  }
  for (const bool fixed : {true, false}) {
    const Ir ir = built([&] {
      const auto take = [&](const char* name) {
        return input(given.at(name).shape(), DType::kFloat32, name);
      };
      const Tensor rows =
          ops::arange(0, ops::measure(input({}, DType::kInt64, "count")), DType::kInt64);
      const Tensor weights = take("w");
      const Tensor product = ops::matmul(ops::index_select(take("x"), rows),
                                         fixed ? constant(given.at("w")) : weights);
      output(ops::relu(product + -ops::index_select(take("r"), rows)), "y");
    });
    for (const char* device : {"cpu:generated", "cpu:onednn"}) {
      SCOPED_TRACE(device);
      Session session(ir, device);
      TensorMap inputs = given;
      for (const int64_t count : {0, 1, 255, 256, 257, 271, 1037, 2047, 2100, 1037}) {
        inputs["count"] = int64(count);
        EXPECT_EQ(ids(session.run(inputs).at("y")),
                  Ids(expected.begin(), expected.begin() + count * kColumns));
      }
    }
  }
}

}  // namespace
}  // namespace plait

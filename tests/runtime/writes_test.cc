// Variables and inputs that are overwritten in their own memory.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <random>
#include <thread>

#include "tests/runtime/graphs.h"

namespace plait {

INSTANTIATE_TEST_SUITE_P(Runtime, InEachMode,
                         testing::Values(Mode{"cpu", "cpu"}, Mode{"reference", "reference"},
                                         Mode{"loops", "reference:loops"},
                                         Mode{"guarded", "cpu", {.guard_buffers = true}},
                                         Mode{"debug", "cpu", {.debug_memory = true}}),
                         testing::PrintToStringParamName());

namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// Rows of one page each, which the system provides only when they are touched.
class UntouchedRows {
 public:
  static constexpr int64_t kRows = 512;

  UntouchedRows() { madvise(data_, bytes_, MADV_NOHUGEPAGE); }
  ~UntouchedRows() { munmap(data_, bytes_); }

  static int64_t columns() { return getpagesize() / 4; }
  Tensor tensor() const { return borrow(static_cast<float*>(data_), {kRows, columns()}); }

  std::vector<int64_t> touched() const {
    std::vector<unsigned char> present(kRows);
    EXPECT_EQ(mincore(data_, bytes_, present.data()), 0);
    std::vector<int64_t> rows;
    for (int64_t row = 0; row < kRows; ++row) {
      if ((present[row] & 1) != 0) rows.push_back(row);
    }
    return rows;
  }

 private:
  size_t bytes_ = kRows * getpagesize();
  void* data_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

void increment_row(const Tensor& x, const Tensor& row) {
  ops::add_(ops::dynamic_slice_(x, row, {0}, {1}), 1);
}

TEST(Writes, ARunTouchesOnlyTheRowsThatItWrites) {
  Session session(built([] {
    const Tensor x = input({"n", "m"}, DType::kFloat32, "x");
    const Tensor first = input({}, DType::kInt64, "first");
    increment_row(x, first);
    const auto next = [&](const Tensor& row) {
      increment_row(x, row);
      return row + 100;
    };
    ops::repeat(create_graph(next, first), 3, {first});
  }));
  const UntouchedRows rows;
  session.run({{"x", rows.tensor()}, {"first", int64(7)}});
  EXPECT_THAT(rows.touched(), ElementsAre(7, 107, 207));
  EXPECT_THAT(floats(ops::select_(rows.tensor(), {7})), Each(2));
  EXPECT_THAT(floats(ops::select_(rows.tensor(), {207})), Each(1));
  EXPECT_EQ(session.report().copied_bytes, 0);
}

TEST(Writes, AnEagerOpTouchesOnlyTheRowsThatItWrites) {
  const UntouchedRows rows;
  const Tensor x = rows.tensor();
  ops::index_add_(x, tensor<int64_t>({3, -1, 3}), 1);
  ops::scatter_(x, tensor<int64_t>({9}, {1, 1}), 5);
  ops::add_(ops::select_(x, {20}), ops::select_(x, {3}));
  ops::repeat(create_graph(increment_row, x, int64(0)), 4, {x, int64(30)});
  EXPECT_THAT(rows.touched(), ElementsAre(3, 9, 20, 30, 511));
  EXPECT_THAT(floats(ops::slice(x, {0, 0}, {31, 1})),
              ElementsAre(0, 0, 0, 2, 0, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0,
                          0, 0, 0, 0, 0, 4));
}

TEST(Writes, AnEagerOpReadsItsOperandsBeforeItWrites) {
  const Tensor x = counting({1000});
  ops::add_(ops::slice_(x, 1), ops::slice_(x, 0, -1));
  for (int i = 1; i < 1000; ++i) ASSERT_EQ(x.at(i).as<int>(), 2 * i - 1);

  const Tensor square = counting({2, 2});
  ops::copy_(square, ops::transpose_(square));
  EXPECT_THAT(floats(square), ElementsAre(0, 2, 1, 3));

  const Tensor ids = tensor<int64_t>({1, 2, 0});
  ops::scatter_(ids, ids, tensor<int64_t>({7, 8, 9}));
  EXPECT_THAT(ids.to_vector<int64_t>(), ElementsAre(9, 7, 8));
}

TEST(Writes, AnEagerOpRefusesMemoryThatItMayNotWrite) {
  const std::vector<float> fixed = {1, 2};
  const Tensor x = borrow(fixed.data(), {2});
  const Subgraph doubling = create_graph([](const Tensor& t) { ops::mul_(t, 2); }, x);
  EXPECT_THAT([&] { ops::add_(x, 1); },
              Fails(ErrorKind::kValue, "add_: cannot write to read-only"));
  EXPECT_THAT([&] { ops::repeat(doubling, 2, {x}); },
              Fails(ErrorKind::kValue, "repeat: cannot write to read-only"));
  EXPECT_THAT([&] { ops::call(doubling, {ops::broadcast_to_(tensor<float>({1}), {2})}); },
              Fails(ErrorKind::kValue, "may show one element twice"));
  EXPECT_THAT(fixed, ElementsAre(1, 2));
}

// Adds 1 to `count`, and `step` to each row of `table` that `rows` names.
Ir counter() {
  const Tensor zeros = ops::zeros({4096});
  return built([&] {
    const Tensor rows = input({"n"}, DType::kInt64, "rows");
    const Tensor step = variable(tensor<float>({10}), "step");
    const Tensor count = variable(zeros, "count");
    ops::add_(count, 1);
    const OriginScope origin("model.py:7");
    ops::index_add_(variable(tensor<float>({0, 1, 2}), "table"), rows, step);
  });
}

TensorMap rows(std::initializer_list<int64_t> values) { return {{"rows", tensor(values)}}; }

TEST_P(InEachMode, EachSessionWritesVariablesOfItsOwn) {
  const Ir ir = counter();
  Session first = session_of(ir);
  first.run(rows({0}));
  const Tensor seen = first.read("table");
  Session fork = first.fork(), second = session_of(ir);
  first.run(rows({1}));
  fork.write("step", tensor<float>({100}));
  fork.run(rows({2}));
  EXPECT_THAT(floats(seen), ElementsAre(10, 1, 2));
  EXPECT_THAT(floats(first.read("table")), ElementsAre(10, 11, 2));
  EXPECT_THAT(floats(fork.read("table")), ElementsAre(10, 1, 102));
  EXPECT_THAT(floats(second.read("table")), ElementsAre(0, 1, 2));

  const Tensor given = tensor<float>({5, 6, 7});
  first.write("table", ops::flip_(given));
  first.run(rows({0}));
  EXPECT_THAT(floats(first.read("table")), ElementsAre(17, 6, 5));
  EXPECT_THAT(floats(given), ElementsAre(5, 6, 7));

  for (int round = 0; round < 2; ++round) {
    fork.reset();
    fork.run(rows({1}));
    EXPECT_THAT(floats(fork.read("table")), ElementsAre(0, 11, 2));
  }
}

TEST(Writes, OtherThreadsSeeVariablesOnlyBetweenRuns) {
  Session session(counter());
  const std::string path = cat(testing::TempDir(), "plait-state-", getpid(), ".plait");
  std::atomic<bool> done = false;
  std::thread runner([&] {
    while (!done) {
      session.run(rows({0}));
      std::this_thread::yield();
    }
  });
  const auto expect_whole = [](const Session& state) {
    const std::vector<float> count = floats(state.read("count"));
    EXPECT_EQ(std::ranges::count(count, count.front()), count.size());
    return count.front();
  };
  for (int round = 0; round < 20; ++round) {
    expect_whole(session);
    const Session fork = session.fork();
    EXPECT_EQ(floats(fork.read("table")).front(), 10 * expect_whole(fork));
    if (round % 4 == 0) session.reset();
    if (round % 10 != 9) continue;
    session.save(path);
    const Session saved(load(path));
    EXPECT_EQ(floats(saved.read("table")).front(), 10 * expect_whole(saved));
  }
  done = true;
  runner.join();
  std::filesystem::remove(path);
}

TEST_P(InEachMode, AFailedRunNamesWhatItSpoiltAndLeavesTheSessionUsable) {
  Session session = session_of(counter());
  EXPECT_THAT([&] { session.run({{"rows", tensor<int32_t>({0})}}); },
              Fails(ErrorKind::kType, "expected i64[n]"));
  EXPECT_THAT(floats(session.read("count")), Each(0));
  EXPECT_THAT([&] { session.run(rows({0, 3})); },
              Fails(ErrorKind::kIndex,
                    "model.py:7: index_add_: index 3 is out of range for an axis of extent 3; what "
                    R"(the graph writes now holds unspecified values: "count", "table")"));
  session.reset();
  session.run(rows({-1}));
  EXPECT_THAT(floats(session.read("table")), ElementsAre(0, 1, 12));
}

TEST_P(InEachMode, AWriteIntoAnEmptyTensorFaults) {
  Session session = session_of(built([] {
    ops::index_add_(input({"n"}, DType::kFloat32, "x"), input({"m"}, DType::kInt64, "i"), 1);
  }));
  session.run({{"x", ops::zeros({0})}, {"i", ops::zeros({0}, DType::kInt64)}});
  EXPECT_THAT([&] { session.run({{"x", ops::zeros({0})}, {"i", tensor<int64_t>({0})}}); },
              Fails(ErrorKind::kIndex, "index 0 is out of range for an axis of extent 0"));
}

TEST_P(InEachMode, ProducersWriteIntoTheirPartsOfAConcat) {
  Session session = session_of(built([] {
    const Tensor x = input({"n", 64}, DType::kFloat32, "x");
    const Tensor w = input({64, 64}, DType::kFloat32, "w");
    output(ops::concat({ops::matmul(x, w), x + 1, ops::matmul(w, w)}), "y");
  }));
  for (const int64_t n : {0, 3, 300}) {
    const Tensor y =
        session.run({{"x", ops::full({n, 64}, 1.0)}, {"w", ops::full({64, 64}, 2.0)}}).at("y");
    std::vector<float> expected(n * 64, 128);
    expected.resize(2 * n * 64, 2);
    expected.resize((2 * n + 64) * 64, 256);
    EXPECT_EQ(floats(y), expected);
  }
}

// With this many rows, oneDNN packs its weights, as a template always does.
TEST(Writes, AProductNeverUsesWeightsThatWerePackedBeforeAWrite) {
  const Tensor zeros = ops::zeros({64, 64}), ones = ops::full({64, 64}, 1.0);
  const Ir ir = built([&] {
    const Tensor x = input({256, 64}, DType::kFloat32, "x");
    const Tensor written = variable(zeros, "written");
    const Tensor kept = variable(ones, "kept");
    const auto turn = [&](const Tensor& total) {
      ops::add_(written, 1);
      return total + ops::matmul(x, written) + ops::matmul(x, kept);
    };
    const Tensor before = ops::matmul(x, written);
    output(ops::repeat(create_graph(turn, before), 2, {before}).front(), "y");
  });
  const TensorMap inputs = {{"x", ops::full({256, 64}, 1.0)}};
  for (const char* device : {"cpu:generated", "cpu:onednn"}) {
    SCOPED_TRACE(device);
    Session session(ir, device);
    EXPECT_THAT(floats(session.run(inputs).at("y")), Each(64 * (0 + 1 + 2 + 2 * 1)));
    EXPECT_THAT(floats(session.run(inputs).at("y")), Each(64 * (2 + 3 + 4 + 2 * 1)));
    session.write("kept", ops::full({64, 64}, 5.0));
    EXPECT_THAT(floats(session.run(inputs).at("y")), Each(64 * (4 + 5 + 6 + 2 * 5)));
  }
}

// p *= 2; y = p + q; q += p; z = q - 1
Ir two_written_inputs() {
  return built([] {
    const Tensor p = input({"n"}, DType::kFloat32, "p"), q = input({"n"}, DType::kFloat32, "q");
    output(ops::mul_(p, 2) + q, "y");
    output(ops::add_(q, p) - 1, "z");
  });
}

TEST_P(InEachMode, InputsAndBoundOutputsMayOverlapInAnyWay) {
  constexpr int64_t kLength = 24;
  Session session = session_of(two_written_inputs());
  std::mt19937 random(1);
  int compiled = 0, replayed = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const Tensor memory = counting({kLength});
    std::vector<float> expected = floats(memory);
    const int64_t count = random() % 5;
    std::vector<Tensor> views;
    std::vector<std::vector<float*>> places(4);
    for (std::vector<float*>& place : places) {
      const int64_t step = std::array{1, 1, 2, 3, -1}[random() % 5];
      const int64_t first = 4 + random() % 8;
      views.push_back(Tensor::from_storage(memory.storage(), {DType::kFloat32, {count}}, first * 4,
                                           Ints{step}));
      for (int64_t i = 0; i < count; ++i) place.push_back(&expected[first + i * step]);
    }
    const std::vector<float*>&p = places[0], &q = places[1];
    std::vector<float> y(count), z(count);
    for (int64_t i = 0; i < count; ++i) *p[i] *= 2;
    for (int64_t i = 0; i < count; ++i) y[i] = *p[i] + *q[i];
    for (int64_t i = 0; i < count; ++i) z[i] = (*q[i] = y[i]) - 1;
    for (int64_t i = 0; i < count; ++i) *places[2][i] = y[i];
    for (int64_t i = 0; i < count; ++i) *places[3][i] = z[i];

    session.run({{"p", views[0]}, {"q", views[1]}}, {{"y", views[2]}, {"z", views[3]}});
    ASSERT_EQ(floats(memory), expected) << "trial " << trial;
    const bool shared = std::ranges::find_first_of(p, q) != p.end();
    ASSERT_EQ(session.report().op_by_op, shared) << "trial " << trial;
    ++(shared ? replayed : compiled);
  }
  EXPECT_GT(std::min(compiled, replayed), 30);
}

TEST(Writes, ExplainSaysWhatTheCallersTensorsCost) {
  Session session(two_written_inputs());
  const Tensor x = counting({512});
  const Tensor head = ops::slice_(x, 0, 256), tail = ops::slice_(x, 256);
  session.run({{"p", head}, {"q", tail}});
  EXPECT_EQ(session.report().copied_bytes, 0);

  session.run({{"p", head}, {"q", ops::flip_(tail)}}, {{"y", head}});
  EXPECT_EQ(session.report().copied_bytes, 3 * 1024);
  EXPECT_THAT(session.explain(), HasSubstr("copy of written inputs (2 KiB): the caller's are"));
  EXPECT_THAT(session.explain(), HasSubstr("copy of bound outputs (1 KiB): they overlap"));

  session.run({{"p", head}, {"q", head}});
  EXPECT_THAT(session.explain(), HasSubstr("overlapped another, so it went op by op"));
}

}  // namespace
}  // namespace plait

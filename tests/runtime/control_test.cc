// Loops and branches: compiled, at once, and op by op.
#include <stdexcept>

#include "plait/runtime/explanation.h"
#include "tests/runtime/graphs.h"

namespace plait {
namespace {

using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// The turns that each of 1 to `count` takes to reach 1, all told, by a loop in a loop with a
// branch.
Tensor collatz_turns(const Tensor& count) {
  const auto go_on = [](const Tensor& n, const Tensor& /*turns*/) { return ops::less(1, n); };
  const auto step = [](const Tensor& n, const Tensor& turns) {
    const Subgraph halve = create_graph([&] { return n / 2; });
    const Subgraph grow = create_graph([&] { return 3 * n + 1; });
    const Tensor even = ops::equal(ops::fmod(n, 2), 0);
    return std::vector{ops::conditional(even, halve, grow).front(), turns + 1};
  };
  const auto next = [&](const Tensor& start, const Tensor& turns) {
    const std::vector<Tensor> ended = ops::while_loop(
        create_graph(go_on, start, turns), create_graph(step, start, turns), {start, turns});
    return std::vector{start + 1, ended[1]};
  };
  return ops::repeat(create_graph(next, count, count), count, {1, 0})[1];
}

int64_t expected_collatz_turns(int64_t count) {
  int64_t turns = 0;
  for (int64_t start = 1; start <= count; ++start) {
    for (int64_t n = start; n > 1; n = n % 2 == 0 ? n / 2 : 3 * n + 1) ++turns;
  }
  return turns;
}

TEST_P(InEachMode, NestedControlFlowRunsAsWritten) {
  Session session =
      session_of(built([] { output(collatz_turns(input({}, DType::kInt64, "count")), "turns"); }));
  for (const int64_t count : {-3, 0, 1, 2, 30}) {
    EXPECT_EQ(session.run({{"count", int64(count)}}).at("turns").item<int64_t>(),
              expected_collatz_turns(count));
  }
}

TEST(Control, RunsAtOnceOutsideAGraph) {
  EXPECT_EQ(collatz_turns(int64(30)).item<int64_t>(), expected_collatz_turns(30));
}

TEST(Control, TellsBodiesApartAtOnce) {
  const Tensor x = tensor<float>({1});
  for (int factor = 2; factor < 40; ++factor) {
    const Subgraph scale = create_graph([&](const Tensor& t) { return t * factor; }, x);
    EXPECT_THAT(floats(ops::repeat(scale, 2, {x}).front()), ElementsAre(factor * factor));
  }
}

// `kept` is written on every turn, and `fresh` only on the first, after which it is a new tensor.
// `read` is only read.
std::vector<Tensor> write_in_a_loop(const Tensor& kept, const Tensor& fresh, const Tensor& read,
                                    const Operand& count) {
  const auto turn = [&](const Tensor& a, const Tensor& b, const Tensor& c) {
    const Subgraph increment = create_graph([&] { ops::add_(a, 1); });
    ops::conditional(ops::less(ops::sum(a), 1000), increment, create_graph([] {}));
    ops::call(create_graph([&] { ops::add_(b, c); }));
    return std::vector{a, b * 2};
  };
  return ops::repeat(create_graph(turn, kept, fresh, read), count, {kept, fresh, read});
}

void expect_writes_in_a_loop(
    const std::function<std::vector<Tensor>(const Tensor&, const Tensor&, const Tensor&, int64_t)>&
        run) {
  for (const bool overlapping : {false, true}) {
    for (const int64_t count : {0, 1, 3}) {
      SCOPED_TRACE(cat(count, " turns, overlapping: ", overlapping));
      float a = 1, c = overlapping ? a : 5, b = 10, callers_b = b;
      for (int64_t turn = 0; turn < count; ++turn) {
        a += 1;
        b += overlapping ? a : c;
        if (turn == 0) callers_b = b;
        b *= 2;
      }
      const Tensor kept = ops::full({2}, 1.0), fresh = ops::flip_(ops::full({2}, 10.0));
      const std::vector<Tensor> results =
          run(kept, fresh, overlapping ? kept : ops::full({2}, 5.0), count);
      EXPECT_THAT(floats(results[0]), Each(a));
      EXPECT_THAT(floats(results[1]), Each(b));
      EXPECT_THAT(floats(kept), Each(a));
      EXPECT_THAT(floats(fresh), Each(callers_b));
      EXPECT_FALSE(aliases(results[0], kept) || aliases(results[1], fresh));
    }
  }
}

TEST_P(InEachMode, ALoopsWritesReachInputsHoweverTheyOverlap) {
  Session session = session_of(built([] {
    const auto vector = [](const char* name) { return input({"n"}, DType::kFloat32, name); };
    const std::vector<Tensor> results = write_in_a_loop(
        vector("kept"), vector("fresh"), vector("read"), input({}, DType::kInt64, "count"));
    output(results[0], "a");
    output(results[1], "b");
  }));
  expect_writes_in_a_loop([&](const Tensor& kept, const Tensor& fresh, const Tensor& read,
                              int64_t count) {
    const TensorMap results =
        session.run({{"kept", kept}, {"fresh", fresh}, {"read", read}, {"count", int64(count)}});
    return std::vector{results.at("a"), results.at("b")};
  });
}

TEST(Control, ALoopsWritesReachItsArgumentsAtOnce) {
  expect_writes_in_a_loop([](const Tensor& kept, const Tensor& fresh, const Tensor& read,
                             int64_t count) { return write_in_a_loop(kept, fresh, read, count); });
}

TEST_P(InEachMode, OpByOpRunsWhileLoopsAndViewsOfSeveralOperands) {
  Session session = session_of(built([] {
    const Tensor p = input({2}, DType::kFloat32, "p"), q = input({2}, DType::kFloat32, "q");
    const Tensor i = input({}, DType::kInt64, "i");
    const Tensor other = variable(tensor<float>({100}), "other");
    const Subgraph small = create_graph([&] { return ops::less(ops::sum(q), 10); });
    ops::while_loop(small, create_graph([&] { ops::add_(ops::concat_({p, other}), 1); }));
    const OriginScope origin("model.py:5");
    ops::mul_(ops::dynamic_slice_(q, i, {0}, {1}), -1);
  }));
  const Tensor x = tensor<float>({0, 1, 2});
  TensorMap inputs = {{"p", ops::slice_(x, 0, 2)}, {"q", ops::slice_(x, 1)}, {"i", int64(1)}};
  session.run(inputs);
  EXPECT_THAT(floats(x), ElementsAre(7, 8, -2));
  EXPECT_THAT(floats(session.read("other")), ElementsAre(107));
  inputs["i"] = int64(2);
  EXPECT_THAT([&] { session.run(inputs); }, Fails(ErrorKind::kIndex, "model.py:5: "));
}

TEST_P(InEachMode, AFaultEndsALoop) {
  Session session = session_of(built([] {
    const Tensor x = input({4}, DType::kFloat32, "x");
    const auto step = [&](const Tensor& i) {
      ops::index_add_(x, i, 1);
      return i + 1;
    };
    const Tensor first = input({}, DType::kInt64, "first");
    ops::repeat(create_graph(step, first), int64_t{1} << 60, {first});
  }));
  EXPECT_THAT([&] { session.run({{"x", ops::zeros({4})}, {"first", int64(0)}}); },
              Fails(ErrorKind::kIndex, "index_add_: index 4 is out of range"));
}

TEST(Control, TheHostCanEndAnEndlessLoop) {
  Session session(built([] {
    const Tensor x = input({}, DType::kFloat32, "x");
    const Subgraph positive = create_graph([&] { return ops::less(0, x); });
    ops::while_loop(positive, create_graph([&] { ops::add_(x, 1); }));
  }));
  set_interruption_check([] { throw std::domain_error("enough"); });
  EXPECT_THROW(session.run({{"x", ops::full({}, 1.0)}}), std::domain_error);
  EXPECT_NO_THROW(session.run({{"x", ops::full({}, -1.0)}}));
  set_interruption_check(nullptr);
}

// On each turn for which `flip` holds, `x` is reversed in place, which takes a copy.
Ir flipping() {
  return built([] {
    const Tensor x = input({"n"}, DType::kFloat32, "x");
    const Tensor flip = input({}, DType::kBool, "flip");
    const Subgraph turn = create_graph([&] {
      const Subgraph reverse = create_graph([&] {
        const OriginScope origin("model.py:3");
        ops::copy_(x, ops::flip_(x));
      });
      ops::conditional(flip, reverse, create_graph([] {}));
    });
    ops::repeat(turn, input({}, DType::kInt64, "count"));
  });
}

TEST(Control, TheReportCountsTheCopiesThatWereMade) {
  Session session(flipping());
  const auto copied = [&](bool flip, int64_t count) {
    session.run({{"x", counting({256})},
                 {"flip", scalar_tensor(flip, DType::kBool)},
                 {"count", int64(count)}});
    return session.report().copied_bytes;
  };
  EXPECT_EQ(copied(true, 5), 5 * 1024);
  EXPECT_EQ(copied(true, 0), 0);
  EXPECT_EQ(copied(false, 5), 0);
  const Report report = session.report();
  EXPECT_EQ(report.kernels, 2);
  EXPECT_EQ(report.arena_bytes, 1024);
  EXPECT_EQ(report.live_bytes, 1024);
}

TEST(Control, ExplainIndentsBodies) {
  Session session(flipping());
  EXPECT_THAT(session.explain(), HasSubstr("copy of x: "));
  session.run(
      {{"x", counting({256})}, {"flip", scalar_tensor(true, DType::kBool)}, {"count", int64(1)}});
  const std::string text = session.explain();
  EXPECT_THAT(text, ContainsRegex("\n0\\. x: f32\\[n\\] = repeat\\(count, "));
  EXPECT_THAT(text, HasSubstr("\n   body:\n      0.0. x: f32[n] = conditional(flip, "));
  EXPECT_THAT(text, ContainsRegex("\n {15}copy of x \\(1 KiB\\): CopyInplace at model.py:3 "));
  EXPECT_THAT(text, HasSubstr("\n               in place on x\n         else: nothing\n"));
  EXPECT_THAT(text, HasSubstr(cat("0.0.1 |", std::string(40, '#'), "| 1 KiB")));
}

}  // namespace
}  // namespace plait

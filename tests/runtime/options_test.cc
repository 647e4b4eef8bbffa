// What a session refuses, warns of and checks.
#include <algorithm>
#include <cmath>
#include <utility>

#include "plait/graph/updates.h"
#include "plait/runtime/explanation.h"
#include "plait/runtime/instance.h"
#include "tests/runtime/graphs.h"

namespace plait {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;

TEST(Options, StrictAliasingLooksIntoCalls) {
  const auto graph = [](bool pinned) {
    return built([&] {
      const Tensor x = input({2}, DType::kFloat32, "x");
      const Subgraph increment = create_graph([](const Tensor& t) { ops::add_(t, 1); }, x);
      std::optional<InSequence> sequence;
      if (pinned) sequence.emplace();
      output(ops::neg(x), "y");
      ops::call(increment, {x});
    });
  };
  EXPECT_THAT([&] { Session(graph(false), "cpu", {.strict_aliasing = true}); },
              Fails(ErrorKind::kValue, "Inplacing ambiguity detected."));
  for (const bool pinned : {false, true}) {
    Session session(graph(pinned), "cpu", {.strict_aliasing = pinned, .deterministic = false});
    EXPECT_THAT(floats(session.run({{"x", tensor<float>({1, 2})}}).at("y")), ElementsAre(-1, -2));
  }
}

TEST(Options, RequireInplaceRefusesAForcedCopy) {
  const auto graph = [](bool flipped) {
    return built([&] {
      const Tensor x = input({256}, DType::kFloat32, "x");
      ops::add_(x, flipped ? ops::flip_(x) : x);
    });
  };
  EXPECT_EQ(Session(graph(false), "cpu", {.require_inplace = true}).report().copied_bytes, 0);
  EXPECT_EQ(Session(graph(true)).report().copied_bytes, 1024);
  EXPECT_THAT([&] { Session(graph(true), "cpu", {.require_inplace = true}); },
              Fails(ErrorKind::kValue, "add_ needs a copy"));
}

TEST(Options, AWriteThatNothingObservesDrawsAWarning) {
  const auto warnings = [](bool observed) {
    const auto body = [&](const Tensor& x) {
      const Tensor y = x * 2;
      const OriginScope origin("model.py:4");
      ops::relu_(y);
      return observed ? y : x;
    };
    const Ir ir = built([&] {
      const Tensor x = input({2}, DType::kFloat32, "x");
      output(ops::call(create_graph(body, x), {x}).front());
    });
    return Session(ir).warnings();
  };
  EXPECT_THAT(warnings(true), IsEmpty());
  EXPECT_THAT(warnings(false), ElementsAre(HasSubstr("model.py:4")));
}

TEST(Options, RefusesWhatOnlyPassesMayMakeAtAnyDepth) {
  const Ir internal = built([] {
    const Tensor x = input({2}, DType::kFloat32, "x");
    const Subgraph inner = create_graph([] { return blank({DType::kFloat32, {2}}); });
    output(ops::call(create_graph([&] { return ops::call(inner); })).front() + x);
  });
  EXPECT_THAT([&] { Session{internal}; }, Fails(ErrorKind::kValue, "Blank is for passes alone"));
  const Ir updating = built([] {
    const Tensor x = input({2}, DType::kFloat32, "x");
    GraphScope::current()->add_update(x.value(), (x + 1).value());
  });
  EXPECT_THAT([&] { Session{updating}; }, Fails(ErrorKind::kValue, "`update` is for passes alone"));
}

// Each product is stored, and is dead once the next has been made.
Ir products(int count) {
  return built([&] {
    const Tensor w = input({16, 16}, DType::kFloat32, "w");
    Tensor x = w;
    for (int i = 0; i < count; ++i) x = ops::matmul(x, w);
    output(x, "y");
  });
}

TEST(Options, DebugMemoryReusesNothing) {
  EXPECT_LE(Session(products(6)).report().arena_bytes, 2 * 1024);
  EXPECT_EQ(Session(products(6), "cpu", {.debug_memory = true}).report().arena_bytes, 5 * 1024);
}

// With its last two steps swapped, a plan reads a temporary that is yet to be written or, on a
// later turn of a loop, that is dead.
TEST(Options, DebugMemoryPoisonsWhatABrokenPlanReads) {
  const Ir looping = built([] {
    const Tensor w = input({16, 16}, DType::kFloat32, "w");
    const auto turn = [&](const Tensor& /*last*/) { return ops::matmul(ops::matmul(w, w), w); };
    output(ops::repeat(create_graph(turn, w), 2, {w}).front(), "y");
  });
  const std::vector<passes::Target> targets = {{"cpu", &open_device("cpu")}};
  for (const Ir& ir : {products(2), looping}) {
    passes::Plan plan = passes::compile(ir.main_graph(), targets, {.reuse_memory = false});
    const auto loop = std::ranges::find(plan.steps, Control::kRepeat, &passes::Step::control);
    std::vector<passes::Step>& steps =
        loop == plan.steps.end() ? plan.steps : loop->bodies[0].steps;
    std::swap(steps.at(0), steps.at(1));
    Tensor w = ops::zeros({16, 16}), y = ops::zeros({16, 16});
    const Instance instance(std::make_shared<Executable>(std::move(plan), targets, 1), {},
                            {y.type()}, {.poison = true});
    instance.run({&w, 1}, {}, {&y, 1});
    EXPECT_THAT(floats(y), Each(IsNan()));
  }
}

TEST(Explain, ChartsManyStepsInFewRows) {
  const Session session(products(100));
  const Explanation explanation = session.explanation();
  ASSERT_EQ(explanation.steps.size(), 100);
  EXPECT_EQ(explanation.steps[50].live_bytes, 2048);
  const std::string text = session.explain();
  EXPECT_EQ(std::ranges::count(text, '|'), 2 * 20);
  EXPECT_THAT(text, HasSubstr(cat("   95-99 |", std::string(40, '#'), "| 2 KiB")));
}

TEST(Explain, NamesTheUsersOpAndWhatACopySaves) {
  const Session session(built([] {
    const Tensor y = input({256}, DType::kFloat32, "y"), x = input({256}, DType::kFloat32, "x");
    ops::scaled_add_(x, ops::flip_(x), y, y);
  }));
  EXPECT_THAT(session.explain(), HasSubstr("copy of x (1 KiB): "));
  EXPECT_THAT(session.explanation().steps.back().part_of, testing::Contains("ScaledAddInplace"));
}

TEST(Explain, QuotesAnOriginThatCouldDriveATerminal) {
  const Session session(built([] {
    const Tensor x = input({4}, DType::kFloat32, "x");
    const OriginScope origin("\x1b[2J");
    ops::copy_(x, ops::flip_(x));
  }));
  EXPECT_THAT(session.explain(),
              testing::AllOf(HasSubstr("\\x1"), testing::Not(HasSubstr("\x1b"))));
}

}  // namespace
}  // namespace plait

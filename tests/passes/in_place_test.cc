// What works in place, what is copied and why, seen in the plan.
#include <gmock/gmock.h>

#include <functional>

#include "plait/passes/lower.h"
#include "plait/plait.h"
#include "tests/support/errors.h"

namespace plait::passes {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Build = std::function<void()>;

Tensor floats(const Shape& shape, std::string name = "") {
  return input(shape, DType::kFloat32, std::move(name));
}

Tensor weight() { return constant(tensor(std::vector<float>(64UL * 64, 1), {64, 64})); }

Plan plan_of(const Build& build, const CompileOptions& options = {}) {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    build();
  }
  Plan plan =
      plan_portable(ir.main_graph(), std::vector<Target>{{"cpu", &open_device("cpu")}}, options);
  check_plan(plan);
  return plan;
}

// How many elements each kernel computes, those in bodies too.
Shape turns_of(const Plan& plan) {
  Shape turns;
  for (const Step& step : plan.steps) {
    if (step.control == Control::kNone) turns.push_back(step.turns);
    for (const Plan& body : step.bodies) turns = turns.append(turns_of(body));
  }
  return turns;
}

std::vector<std::string> copies_of(const Plan& plan) {
  std::vector<std::string> copies;
  for (const Step& step : plan.steps) {
    if (step.forced) copies.push_back(cat(plan.values[step.outputs[0]].type, ": ", step.reason));
  }
  return copies;
}

TEST(InPlace, AWriteThroughAnyViewIsOneKernelOverItsOwnElements) {
  const std::vector<std::function<Tensor(const Tensor&)>> views = {
      [](const Tensor& x) { return ops::select_(x, {3}); },
      [](const Tensor& x) { return ops::select_(ops::transpose_(x), {-1}, 1); },
      [](const Tensor& x) { return ops::slice_(ops::flatten_(ops::transpose_(x)), 8, 24, 2); },
      [](const Tensor& x) { return ops::flip_(ops::select_(x, {0})); },
      [](const Tensor& x) { return ops::dynamic_slice_(x, input({}, DType::kInt32), {0}, {1}); }};
  for (const auto& view : views) {
    for (const Dim& rows : {Dim(1000), Dim("n")}) {
      Dim elements;
      const Plan plan = plan_of([&] {
        const Tensor part = view(floats({rows, 8}));
        elements = part.numel();
        part += 1;
      });
      EXPECT_THAT(turns_of(plan), ElementsAre(elements));
      EXPECT_THAT(plan.arena, IsEmpty());
    }
  }
}

TEST(InPlace, AKernelMayReadItsOwnElementsAndDisjointOnes) {
  const std::vector<Build> graphs = {[] {
                                       const Tensor x = floats({"n", 64});
                                       x += x * floats({64});
                                     },
                                     [] {
                                       const Tensor x = floats({"n", 64});
                                       x -= ops::mean(x, 1, true);
                                     },
                                     [] {
                                       const Tensor x = floats({"n", 64});
                                       ops::copy_(x, ops::softmax(x));
                                     },
                                     [] {
                                       const Tensor x = floats({64});
                                       ops::slice_(x, 0, 64, 2) += ops::slice_(x, 1, 64, 2);
                                     },
                                     [] {
                                       const Tensor x = floats({"n", 4});
                                       ops::select_(x, {0}, 1) += ops::select_(x, {1}, 1);
                                     }};
  for (const Build& build : graphs) {
    const Plan plan = plan_of(build);
    EXPECT_EQ(plan.steps.size(), 1U);
    EXPECT_THAT(plan.arena, IsEmpty());
  }
}

TEST(InPlace, AnOverlappingOperandIsCopiedAndNothingMore) {
  const auto copies = [](const std::function<void(const Tensor&)>& write) {
    return copies_of(plan_of([&] { write(floats({100, 8})); }));
  };
  EXPECT_THAT(
      copies([](const Tensor& x) { ops::copy_(ops::slice_(x, 1, 4), ops::slice_(x, 0, 3)); }),
      ElementsAre(HasSubstr("f32[3, 8]: CopyInplace")));
  EXPECT_THAT(copies([](const Tensor& x) { x -= ops::select_(x, {0}); }),
              ElementsAre(HasSubstr("f32[8]: SubInplace")));
  // These sources had memory of their own as written.
  EXPECT_THAT(copies([](const Tensor& x) { ops::copy_(ops::select_(x, {0}), ops::sum(x, 0)); }),
              IsEmpty());
  EXPECT_THAT(copies([](const Tensor& x) { ops::copy_(x, ops::flip_(x) * 2); }), IsEmpty());
}

TEST(InPlace, FusionNeverMovesAReadPastAWrite) {
  const Plan plan = plan_of([] {
    const Tensor x = floats({1000, 8});
    const Tensor total = ops::sum(ops::transpose_(x), 1);
    ops::fill_(ops::select_(x, {0}), 1);
    output(total + ops::select_(x, {1}));
  });
  EXPECT_THAT(turns_of(plan), ElementsAre(8, 8, 8));
  EXPECT_THAT(plan.steps[0].reason, HasSubstr("CopyInplace"));
  EXPECT_THAT(copies_of(plan), IsEmpty());
}

TEST(InPlace, OptimisingForcesNoCopy) {
  const std::vector<std::function<Tensor(const Tensor&)>> keepers = {
      [](const Tensor& x) { return ops::clone(x); }, [](const Tensor& x) { return x * 1; },
      [](const Tensor& x) { return ops::copy_(ops::zeros({64}), x); },
      [](const Tensor& x) { return ops::exp(x); }};
  for (const auto& keep : keepers) {
    EXPECT_THAT(copies_of(plan_of([&] {
                  const Tensor x = floats({64});
                  const Tensor a = keep(x);
                  const Tensor b = keep(x);
                  output(keep(x));
                  ops::fill_(ops::select_(a, {0}), 1);
                  ops::fill_(ops::select_(x, {1}), 2);
                  output(a + b + x);
                })),
                IsEmpty());
  }
}

TEST(InPlace, RequireInplaceNamesTheReaderThatForcesACopy) {
  const Build build = [] {
    const Tensor cache = floats({100, 8});
    {
      const OriginScope origin("decode.py:29");
      output(cache, "before");
    }
    ops::fill_(ops::select_(cache, {0}), 1);
  };
  EXPECT_THAT(copies_of(plan_of(build)), ElementsAre(HasSubstr("f32[100, 8]")));
  EXPECT_THAT([&] { plan_of(build, {.require_inplace = true}); },
              Fails(ErrorKind::kValue,
                    "overwrites it, but output \"before\" (decode.py:29) needs the old value"));
}

TEST(InPlace, AnOrdinaryOpTakesOverAnOperandThatDies) {
  const Build build = [] {
    const Tensor product = ops::matmul(floats({"n", 64}), weight());
    output(ops::softmax(product));
  };
  EXPECT_THAT(plan_of(build).arena, IsEmpty());
  EXPECT_EQ(plan_of(build, {.reuse_memory = false}).arena.size(), 1U);
  EXPECT_EQ(
      plan_of([] { output(ops::flip(ops::matmul(floats({"n", 64}), weight()))); }).arena.size(),
      1U);
}

TEST(InPlace, ProducersWriteStraightIntoAConcatOrAVariable) {
  const Plan joined = plan_of([] {
    output(ops::concat({ops::matmul(floats({"n", 64}), weight()), ops::exp(floats({"m", 64})),
                        ops::matmul(floats({3, 64}), weight())}));
  });
  EXPECT_EQ(joined.steps.size(), 3U);
  EXPECT_THAT(joined.arena, IsEmpty());
  const Plan assigned = plan_of([] {
    ops::copy_(ops::slice_(floats({100, 64}), 10, 20), ops::matmul(floats({10, 64}), weight()));
  });
  const Plan prefilled = plan_of([] {
    const Tensor rows = floats({"n", 64});
    ops::copy_(ops::select_(floats({"b", "n", 64}), {-1}), ops::matmul(rows, weight()));
  });
  EXPECT_THAT(prefilled.arena, IsEmpty());
  EXPECT_EQ(assigned.steps.size(), 1U);
  EXPECT_THAT(assigned.arena, IsEmpty());
}

TEST(InPlace, StateThatPassesThroughInnerControlFlowStaysWhereItIs) {
  using Pass = std::function<Tensor(const Subgraph&, const Tensor&)>;
  const std::vector<Pass> passes = {
      [](const Subgraph& write, const Tensor& x) { return ops::call(write, {x})[0]; },
      [](const Subgraph& write, const Tensor& x) { return ops::repeat(write, 3, {x})[0]; },
      [](const Subgraph& write, const Tensor& x) {
        const Subgraph keep = create_graph([](const Tensor& same) { return same; }, x);
        return ops::conditional(ops::select_(x, {0, 0}) > 0, write, keep, {x}, {x})[0];
      }};
  for (const Pass& pass : passes) {
    const Plan plan = plan_of([&] {
      const Tensor x = floats({1000, 8});
      const Subgraph write = create_graph(
          [](const Tensor& a) {
            ops::select_(a, {1}) += 1;
            return a;
          },
          x);
      ops::repeat(create_graph([&](const Tensor& a) { return pass(write, a); }, x), 5, {x});
    });
    EXPECT_THAT(turns_of(plan), testing::Contains(8).Times(1));
    EXPECT_THAT(turns_of(plan), testing::Not(testing::Contains(8000)));
  }
}

TEST(InPlace, ABranchPatchesCarriedStateInPlace) {
  const Plan plan = plan_of([] {
    const Tensor x = floats({1000, 8});
    const Tensor at = input({1}, DType::kInt32);
    const Subgraph add = create_graph([&](const Tensor& a) { return ops::index_add(a, at, 1); }, x);
    const Subgraph keep = create_graph([](const Tensor& a) { return a; }, x);
    const auto turn = [&](const Tensor& a) {
      return ops::conditional(at > 0, add, keep, {a}, {a});
    };
    output(ops::repeat(create_graph(turn, x), 5, {x})[0]);
  });
  EXPECT_THAT(turns_of(plan.steps.back().bodies.at(0)), testing::Not(testing::Contains(8000)));
  EXPECT_THAT(turns_of(plan.steps.back().bodies.at(0)), testing::Contains(8));
}

TEST(InPlace, ACopyThroughAJointViewIsCounted) {
  EXPECT_THAT(copies_of(plan_of([] {
                const Tensor x = floats({100});
                ops::copy_(ops::concat_({ops::slice_(x, 2), ops::slice_(x, 0, 2)}), x);
              })),
              testing::Contains(HasSubstr("f32[98]")));
}

TEST(InPlace, WholeAndPartialWritesInTurnNeedNoOtherMemory) {
  const Plan plan = plan_of([] {
    const Tensor x = floats({1000, 8});
    x *= 0.5;
    ops::fill_(ops::select_(x, {0}), 0);
    ops::maximum_(x, 0);
  });
  EXPECT_THAT(turns_of(plan), ElementsAre(8000, 8, 8000));
  EXPECT_THAT(plan.arena, IsEmpty());
}

TEST(InPlace, APartOfAJointViewCostsItsOwnElements) {
  const Plan plan =
      plan_of([] { ops::select_(ops::concat_({floats({1000, 8}), floats({1000, 8})}), {5}) += 1; });
  EXPECT_THAT(turns_of(plan), testing::Each(8));
}

TEST(InPlace, EachPartOfAJointViewIsWrittenWhereItLies) {
  const Plan plan =
      plan_of([] { ops::concat_({floats({5}), ops::slice_(floats({100}), 0, 7)}) *= 2; });
  EXPECT_THAT(turns_of(plan), testing::UnorderedElementsAre(5, 7));
  EXPECT_THAT(plan.arena, IsEmpty());
}

}  // namespace
}  // namespace plait::passes

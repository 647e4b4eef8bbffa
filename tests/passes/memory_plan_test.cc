// Scheduling and placing, on plans built by hand.
#include <gmock/gmock.h>

#include <map>

#include "tests/passes/plans.h"
#include "tests/support/errors.h"

namespace plait::passes {
namespace {

using Kind = Buffer::Kind;
using testing::ElementsAre;

std::vector<double> load_at(const Plan& plan, const Sizes& sizes = {}) {
  const std::vector<int64_t> bytes = bytes_at(plan, sizes);
  return live_bytes(plan, std::vector<double>(bytes.begin(), bytes.end()));
}

double peak_at(const Plan& plan, const Sizes& sizes = {}) {
  return std::ranges::max(load_at(plan, sizes));
}

std::vector<int> values_made(const Plan& plan) {
  std::vector<int> values;
  for (const Step& step : plan.steps) values.push_back(step.outputs[0]);
  return values;
}

// Three large values, and only then the small ones that are made of them.
PlanBuilder three_branches() {
  PlanBuilder builder;
  for (int i = 0; i < 3; ++i) builder.make(100);
  builder.result({builder.make(1, {0}), builder.make(1, {1}), builder.make(1, {2})});
  return builder;
}

TEST(LiveBytes, CountATemporaryFromItsFirstStepToItsLast) {
  PlanBuilder builder;
  const int blank = builder.given(Kind::kTemporary, 1000);
  const int x = builder.make(1, {builder.given(Kind::kInput, 5000)});
  const int y = builder.make(10, {x});
  builder.plan.buffers.push_back({.bytes = 100});
  builder.plan.steps.back().arenas = {static_cast<int>(builder.plan.buffers.size()) - 1};
  builder.result({builder.overwrite(builder.overwrite(blank, {y}))});
  EXPECT_THAT(load_at(builder.plan), ElementsAre(1, 111, 1010, 1000, 1000));
}

TEST(Scheduling, FinishesOneBranchBeforeStartingTheNext) {
  Plan plan = three_branches().plan;
  EXPECT_EQ(peak_at(plan), 301);
  schedule(plan);
  EXPECT_EQ(peak_at(plan), 103);
}

TEST(Scheduling, TakesFirstTheOperandThatNeedsTheMostRoom) {
  PlanBuilder builder;
  const int held = builder.make(50);
  const int small = builder.make(1, {builder.make(100, {builder.make(100)})});
  builder.result({held, small});
  schedule(builder.plan);
  EXPECT_EQ(peak_at(builder.plan), 200);
}

TEST(Scheduling, KeepsTheOrderWrittenUnlessAnotherIsBetter) {
  PlanBuilder builder;
  const int x = builder.make(20);
  const int y = builder.make(10);
  builder.result({y, x});
  schedule(builder.plan);
  EXPECT_THAT(values_made(builder.plan), ElementsAre(0, 1, 2));
}

TEST(Scheduling, KeepsTheStepsOfASequenceInOrder) {
  Plan plan = three_branches().plan;
  plan.steps[1].provenance.sequence = plan.steps[3].provenance.sequence = 7;
  schedule(plan);
  const std::vector<int> order = values_made(plan);
  EXPECT_LT(std::ranges::find(order, 1), std::ranges::find(order, 3));
  EXPECT_LT(peak_at(plan), 301);
}

TEST(Scheduling, AWriteWaitsForTheReadersOfWhatItOverwrites) {
  // Writing at once would free the large value before the other is made.
  PlanBuilder builder;
  const int state = builder.given(Kind::kVariable, 8, true);
  const int large = builder.make(100);
  const int reader = builder.make(100, {state, builder.make(1, {large})});
  builder.plan.updates.push_back(builder.overwrite(state, {large}));
  builder.result({reader});
  schedule(builder.plan);
  const std::vector<int> order = values_made(builder.plan);
  EXPECT_LT(std::ranges::find(order, reader), std::ranges::find(order, builder.plan.updates[0]));
}

TEST(Placing, AChainNeedsRoomForTwoOrWithoutSharingForAll) {
  PlanBuilder builder;
  int value = builder.make("n");
  for (int i = 0; i < 4; ++i) value = builder.make("n", {value});
  builder.result({value});
  Plan& plan = builder.plan;
  place(plan);
  EXPECT_EQ(arena_at(plan, bytes_at(plan, {{"n", 640}})).bytes, 2 * 640);
  place(plan, false);
  EXPECT_EQ(arena_at(plan, bytes_at(plan, {{"n", 640}})).bytes, 5 * 640);
  EXPECT_EQ(arena_at(plan, bytes_at(plan, {{"n", 0}})).bytes, 0);
}

TEST(Placing, IgnoresABufferThatNoStepTouches) {
  PlanBuilder builder;
  builder.plan.buffers.push_back({.bytes = 6400});
  builder.result({builder.make(64)});
  place(builder.plan);
  EXPECT_THAT(builder.plan.arena, ElementsAre(1));
  EXPECT_EQ(builder.plan.typical_arena_bytes, 64);
}

TEST(Placing, AnArenaTooLargeToCountIsRefused) {
  PlanBuilder builder;
  builder.result({builder.make("n"), builder.make("n")});
  place(builder.plan);
  EXPECT_THAT([&] { arena_at(builder.plan, bytes_at(builder.plan, {{"n", int64_t{1} << 62}})); },
              Fails(ErrorKind::kValue, "does not fit in 64 bits"));
}

TEST(Placing, KeepsFewRelationsWhenAllAreLiveAtOnce) {
  constexpr int kCount = 20'000;
  PlanBuilder builder;
  std::vector<int> all;
  for (int i = 0; i < kCount; ++i) all.push_back(builder.make(64 * (1 + i % 7)));
  builder.result(all);
  Plan& plan = builder.plan;
  schedule(plan);
  place(plan);
  check_plan(plan);
  size_t relations = 0;
  for (const Buffer& buffer : plan.buffers) relations += buffer.below.size();
  EXPECT_LE(relations, 3U * kCount);
  EXPECT_EQ(plan.typical_arena_bytes, peak_at(plan));
}

TEST(MemoryPlan, RandomPlansStayRightAtAnySizeAndNeedNoMore) {
  std::mt19937 random(2);  // NOLINT(cert-msc51-cpp)
  const Sizes typical = {{"n", static_cast<int64_t>(Dim("n").estimate())},
                         {"m", static_cast<int64_t>(Dim("m").estimate())}};
  for (int round = 0; round < 200; ++round) {
    SCOPED_TRACE(round);
    Plan plan = random_plan(random, 30);
    const double written = peak_at(plan, typical);
    schedule(plan);
    EXPECT_LE(peak_at(plan, typical), written);
    std::map<int, int> latest;
    for (const Step& step : plan.steps) {
      const int sequence = step.provenance.sequence;
      if (sequence == 0) continue;
      EXPECT_LE(std::exchange(latest[sequence], step.outputs[0]), step.outputs[0]);
    }
    place(plan, round % 8 != 0);
    check_plan(plan);
    const std::vector<int64_t> bytes =
        bytes_at(plan, {{"n", random() % 500}, {"m", random() % 20}});
    ASSERT_TRUE(runs_intact(plan, bytes, arena_at(plan, bytes)));
  }
}

TEST(MemoryPlan, ArenasAreTightFarFromTheTypicalSizes) {
  std::mt19937 random(3);  // NOLINT(cert-msc51-cpp)
  for (int round = 0; round < 100; ++round) {
    Plan plan = random_plan(random, 60);
    schedule(plan);
    place(plan);
    for (const Sizes& sizes : {Sizes{{"n", 100'000}, {"m", 10}}, Sizes{{"n", 1000}, {"m", 1000}},
                               Sizes{{"n", 100'000}, {"m", 400}}}) {
      EXPECT_LE(static_cast<double>(arena_at(plan, bytes_at(plan, sizes)).bytes),
                1.05 * peak_at(plan, sizes))
          << round;
    }
  }
}

}  // namespace
}  // namespace plait::passes

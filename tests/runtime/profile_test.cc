// tests/python/test_profile.py checks the counts, on every device.
#include "plait/runtime/profile.h"

#include <gmock/gmock.h>

#include "plait/plait.h"

namespace plait {
namespace {

TEST(Profile, TimesGuardedLaunchesAndLeavesOtherRunsOut) {
  Session session(parse("graph main(%x: f32[n]) { %y = Mul(%x, %x) output y = %y }"), "cpu",
                  {.guard_buffers = true});
  const TensorMap inputs = {{"x", tensor<float>({1, 2, 3})}};
  session.profile(inputs);
  EXPECT_THAT(session.run(inputs).at("y").to_vector<float>(), testing::ElementsAre(1, 4, 9));

  const Profile profile = session.profile(inputs, 2);
  ASSERT_EQ(profile.steps.size(), 1);
  const Profile::Step& step = profile.steps[0];
  EXPECT_EQ(step.operations.value().value, 2 * 3);
  EXPECT_EQ(step.bytes.value, 2 * (12 + 12));
  ASSERT_EQ(profile.calls.size(), 2);
  EXPECT_EQ(step.nanoseconds, profile.calls[0].span.duration + profile.calls[1].span.duration);
  EXPECT_DOUBLE_EQ(step.gb_per_second().value(), 8 * step.gflops().value());
}

TEST(Profile, ShowsTheMeanOfARunWithTheSlowestStepFirst) {
  const auto step = [](const char* name, int64_t calls, int64_t nanoseconds,
                       std::optional<Profile::Count> operations, Profile::Count bytes) {
    return Profile::Step{"0", "kernel", name,        "cpu",      "",   {},
                         {},  calls,    nanoseconds, operations, bytes};
  };
  const Profile profile{
      .runs = 2,
      .nanoseconds = 10'000'000,
      .steps = {step("Never", 0, 0, Profile::Count(), {}),
                step("Sort", 1, 2'000, std::nullopt, {500, false}),
                step("MatMul", 6, 8'000'000, Profile::Count{1'000'000'000}, {20'000'000})}};
  EXPECT_EQ(to_text(profile),
            "A profiled run takes 5 ms, of which 4 ms in its steps (the mean of 2).\n"
            "time  share  calls  GFLOP/s    GB/s  step  on   what\n"
            "4 ms  80.0%      3      125    2.50  0     cpu  MatMul\n"
            "1 µs   0.0%  0.500        ?  <0.250  0     cpu  Sort\n"
            "   -   0.0%      0        -       -  0     cpu  Never\n"
            "< marks an upper bound: the step may touch fewer elements.\n"
            "? marks work that shapes do not tell.\n");
}

}  // namespace
}  // namespace plait

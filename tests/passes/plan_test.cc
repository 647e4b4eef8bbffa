// Fusing and lowering, seen in the plan that they give.
#include "plait/passes/plan.h"

#include <gmock/gmock.h>

#include <functional>

#include "plait/graph/region.h"
#include "plait/plait.h"
#include "tests/passes/plans.h"

namespace plait::passes {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Tensor floats(const Shape& shape) { return input(shape, DType::kFloat32); }

Plan plan_of(const std::function<Tensor()>& build, const std::string& device = "cpu") {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    output(build());
  }
  return compile(ir.main_graph(), std::vector<Target>{{device, &open_device(device)}});
}

int count_in(const Step& step, const std::function<bool(const loops::Instruction&)>& test) {
  int count = 0;
  loops::walk(step.loops.value().body,
              [&](const loops::Instruction& instruction) { count += test(instruction) ? 1 : 0; });
  return count;
}

int count_in(const Step& step, loops::Opcode opcode) {
  return count_in(
      step, [&](const loops::Instruction& instruction) { return instruction.opcode == opcode; });
}

TEST(Fuse, RowWiseCompositesAreOneKernelOnAnyAxis) {
  const std::vector<std::function<Tensor(const Tensor&, int64_t)>> composites = {
      [](const Tensor& x, int64_t axis) { return ops::softmax(x * 2, axis); },
      [](const Tensor& x, int64_t axis) { return ops::log_softmax(x, axis); },
      [](const Tensor& x, int64_t axis) { return ops::layer_norm(x + x, {}, {}, 1e-5, axis); },
      [](const Tensor& x, int64_t axis) { return ops::rms_norm(x, {}, 1e-5, axis); },
      [](const Tensor& x, int64_t axis) { return ops::var(x, axis); },
      [](const Tensor& x, int64_t axis) { return ops::logsumexp(x, axis); },
      [](const Tensor& x, int64_t axis) { return ops::argmax(x, axis); }};
  for (size_t i = 0; i < composites.size(); ++i) {
    for (const Shape& shape :
         {Shape{"b", "n", 384}, Shape{"n"}, Shape{1, 1000}, Shape{8, 1, "n"}}) {
      for (int64_t axis = 0; axis < shape.rank(); ++axis) {
        if (shape.rank() > 1 && axis == 0 && (i == 2 || i == 3))
          continue;  // A whole tensor as one row.
        const Plan plan = plan_of([&] { return composites[i](floats(shape), axis); });
        EXPECT_EQ(plan.steps.size(), 1U)
            << i << " on axis " << axis << " of " << shape << ": " << join(kernels_of(plan), " | ");
      }
    }
  }
}

TEST(Fuse, SoftmaxTakesEachExponentialOnce) {
  const Plan plan = plan_of([] { return ops::softmax(floats({"n", "m"})); }, "reference:loops");
  const auto is_exp = [](const loops::Instruction& instruction) {
    return instruction.opcode == loops::Opcode::kScalar && instruction.op == loops::ScalarOp::kExp;
  };
  EXPECT_EQ(count_in(plan.steps.at(0), is_exp), 1);
  EXPECT_EQ(plan.steps[0].loops.value().buffers.back().role, loops::Buffer::Role::kScratch);
}

TEST(Fuse, GathersViewsAndPadsFoldIntoTheirUser) {
  const Plan plan = plan_of([] {
    const Tensor rows = ops::index_select(floats({1000, 16}), input({"n"}, DType::kInt64));
    return ops::sum(ops::exp(ops::pad(ops::transpose(rows), {0, 1}, {0, 1})), 1);
  });
  EXPECT_THAT(kernels_of(plan), ElementsAre("IndexSelect Transpose Pad Exp ReduceSum"));
}

TEST(Fuse, StoresWhatWouldBeComputedAgainAndSaysWhy) {
  const Plan broadcast = plan_of([] { return floats({"n", 64}) * ops::exp(floats({64})); });
  EXPECT_THAT(kernels_of(broadcast), ElementsAre("Exp", "Mul"));
  EXPECT_THAT(broadcast.steps[0].reason, HasSubstr("many times"));

  const Plan crossing = plan_of([] {
    const Tensor x = floats({"n", "m"});
    return x - ops::max(x, 0, true) - ops::min(x, 1, true);
  });
  ASSERT_EQ(crossing.steps.size(), 2U);
  EXPECT_THAT(crossing.steps[0].reason, HasSubstr("rows"));
}

// No template takes integers.
TEST(Fuse, AGeneratedConvCopiesItsWindowsOnlyIfManyChannelsReadThem) {
  const auto kernels = [](int64_t channels) {
    return kernels_of(plan_of([&] {
      return ops::conv(input({"n", 4, 9, 9}, DType::kInt32),
                       input({channels, 4, 3, 3}, DType::kInt32));
    }));
  };
  EXPECT_THAT(kernels(2), ElementsAre(HasSubstr("MatMul")));
  EXPECT_THAT(kernels(64), ElementsAre("Windows Transpose", HasSubstr("MatMul")));
}

TEST(Fuse, ALongChainIsCutIntoKernelsOfBoundedSize) {
  const Plan plan = plan_of(
      [] {
        Tensor x = floats({"n"});
        for (int i = 0; i < 1000; ++i) x = ops::abs(x - 1);
        return x;
      },
      "reference:loops");
  EXPECT_GT(plan.steps.size(), 1U);
  EXPECT_LT(plan.steps.size(), 20U);
}

Tensor layer_between_others() {
  const Tensor flat = ops::flatten(ops::tanh(floats({"n", 8, 8})));
  const Tensor weight = constant(tensor(std::vector<float>(64UL * 32, 1), {64, 32}));
  return ops::tanh(ops::matmul(ops::reshape(flat, {-1, 64}), weight) + floats({32}));
}

TEST(Fuse, ALibraryTakesItsEpilogueAndAStoredReshapeIsFree) {
  EXPECT_THAT(kernels_of(plan_of(layer_between_others, "cpu:onednn")),
              ElementsAre("Tanh", HasSubstr("MatMul Add"), "Tanh"));
}

TEST(Fuse, ATemplateTakesWhatComesBeforeAndAfter) {
  EXPECT_THAT(kernels_of(plan_of(layer_between_others, "cpu:generated")),
              ElementsAre("Tanh Reshape MatMul Add Tanh"));
}

TEST(Lower, ContiguousAxesBecomeOneVectorLoop) {
  const Plan plan = plan_of([] { return floats({4096, 3, 2}) * floats({4096, 3, 2}); });
  EXPECT_EQ(count_in(plan.steps.at(0), loops::Opcode::kGather), 0);
  EXPECT_THAT(to_text(plan.steps[0].loops.value()), Not(HasSubstr(": f32 = load")));
  EXPECT_GT(plan.steps[0].loops.value().tasks.value(), 1);
}

TEST(Lower, LanesRunAlongWhicheverAxisIsContiguous) {
  const std::vector<std::function<Tensor()>> graphs = {
      [] { return ops::sum(floats({"n", 256}), 0); },
      [] { return ops::softmax(floats({100, 256}), 0); },
      [] { return ops::neg_(ops::transpose_(floats({100, 256}))); },
      [] { return ops::reshape(ops::transpose(floats({12, "n", 32}), {1, 0, 2}), {-1, 384}) + 1; },
      [] {
        return ops::transpose(
            ops::max_pool(ops::transpose(floats({"n", 56, 56, 64}), {0, 3, 1, 2}), 3, 2, 1),
            {0, 2, 3, 1});
      }};
  for (const auto& build : graphs) {
    const Plan plan = plan_of(build);
    const std::string text = to_text(plan.steps.at(0).loops.value());
    EXPECT_THAT(text, Not(HasSubstr("gather")));
    EXPECT_THAT(text, Not(HasSubstr(": f32 = load")));
  }
}

TEST(Lower, ATaskTakesManyShortRowsOrPartOfALongOne) {
  const Plan plan = plan_of([] { return floats({"n", "m"}) + floats({"m"}); });
  const Dim& tasks = plan.steps.at(0).loops.value().tasks;
  const auto count = [&](int64_t n, int64_t m) {
    return tasks.evaluate(region_sizes(Shape(plan.steps[0].sizes).evaluate({{"n", n}, {"m", m}})));
  };
  for (const int64_t m : {2, 1 << 10, 1 << 20}) {
    EXPECT_THAT(count((1 << 20) / m, m), testing::AllOf(testing::Ge(64), testing::Le(1024))) << m;
  }
}

TEST(Lower, ATransposeRunsInTiles) {
  const Plan plan = plan_of([] { return ops::transpose(floats({1024, 512})); });
  EXPECT_EQ(plan.steps.at(0).loops.value().tasks, (512 / 256) * (1024 / 16));
}

}  // namespace
}  // namespace plait::passes

// Breaks sound plans as a faulty pass would, and expects the check to say so.
#include <gmock/gmock.h>

#include <functional>

#include "plait/passes/lower.h"
#include "plait/plait.h"
#include "tests/passes/plans.h"
#include "tests/support/errors.h"

namespace plait::passes {
namespace {

using Kind = Buffer::Kind;

void expect_caught(const Plan& plan, const std::string& message) {
  EXPECT_THAT([&] { check_plan(plan); }, Fails(ErrorKind::kInternal, message));
}

// Checks the plan as it is, and then with the damage done.
void expect_caught(Plan plan, const std::function<void(Plan&)>& damage,
                   const std::string& message) {
  check_plan(plan);
  damage(plan);
  expect_caught(plan, message);
}

Plan plan_of(const std::function<void()>& build, bool reuse = false,
             const std::string& device = "cpu:generated") {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    build();
  }
  return plan_portable(ir.main_graph(), std::vector<Target>{{device, &open_device(device)}},
                       {.reuse_memory = reuse});
}

Tensor floats(const Shape& shape) { return input(shape, DType::kFloat32); }
Buffer& buffer_of(Plan& plan, int value) { return plan.buffers[plan.values[value].buffer]; }

// An in-place pass with no scruples: the step's result takes the memory of one of its inputs.
void force_reuse(Plan& plan, Step& step, size_t slot = 0) {
  const int from = plan.values[step.inputs[slot]].buffer;
  const int to = plan.values[step.outputs[0]].buffer;
  for (Stored& value : plan.values) value.buffer = value.buffer == from ? to : value.buffer;
  step.overwrites[0] = step.inputs[slot];
  place(plan);
}

// A plan that stores a square matrix, and then `function` of it.
Plan plan_after_product(const std::function<Tensor(const Tensor&)>& function,
                        const std::string& device = "cpu") {
  return plan_of([&] { output(function(ops::matmul(floats({"n", 64}), floats({64, "n"})))); },
                 false, device);
}

TEST(CheckPlan, CatchesReuseOfAValueThatIsReadLater) {
  const Plan plan = plan_of([] {
    const Tensor x = ops::cumsum(floats({"n", 8}), 1);
    output(ops::exp(x));
    output(ops::sin(x));
  });
  ASSERT_EQ(plan.steps.size(), 3U);
  expect_caught(plan, [](Plan& p) { force_reuse(p, p.steps[1]); }, "but its buffer holds");
  Plan last = plan;
  force_reuse(last, last.steps[2]);
  check_plan(last);
}

TEST(CheckPlan, CatchesAKernelThatReadsWhatItHasOverwritten) {
  const std::vector<std::function<Tensor(const Tensor&)>> functions = {
      [](const Tensor& x) { return ops::sin(ops::transpose(x)); },
      [](const Tensor& x) { return ops::sin(ops::flip(x, 0)); },
      [](const Tensor& x) { return ops::sin(x) + ops::flip(x, 1); },
      [](const Tensor& x) { return ops::sin(ops::pad(ops::slice(x, {1}), {0, 0}, {1, 0})); },
      [](const Tensor& x) { return ops::softmax(ops::flip(x, 0)); },
      [](const Tensor& x) { return ops::index_select(x, input({x.shape()[0]}, DType::kInt64)); }};
  for (size_t i = 0; i < functions.size(); ++i) {
    SCOPED_TRACE(i);
    const Plan plan = plan_of([&] { output(functions[i](ops::cumsum(floats({16, 16}), 1))); });
    ASSERT_EQ(plan.steps.size(), 2U);
    expect_caught(
        plan,
        [](Plan& p) {
          Step& step = p.steps[1];
          force_reuse(p, step,
                      std::ranges::find(step.inputs, p.steps[0].outputs[0]) - step.inputs.begin());
        },
        "may follow the store");
  }
}

TEST(CheckPlan, ProvesElementwiseAndRowWiseKernelsInPlace) {
  const std::vector<std::function<Tensor(const Tensor&)>> functions = {
      [](const Tensor& x) { return ops::sin(x) * x; },
      [](const Tensor& x) { return ops::softmax(x, 0); },
      [](const Tensor& x) { return ops::log_softmax(x, 2); },
      [](const Tensor& x) { return ops::layer_norm(x, {}, {}, 1e-5, 1); }};
  for (size_t i = 0; i < functions.size(); ++i) {
    SCOPED_TRACE(i);
    Plan plan = plan_of([&] { output(functions[i](ops::cumsum(floats({"n", 8, 8}), 1))); });
    force_reuse(plan, plan.steps.at(1));
    check_plan(plan);
  }
}

TEST(CheckPlan, CatchesAShiftedStoreInAWriteThatWasSound) {
  const Plan plan = plan_of([] {
    const Tensor x = floats({16});
    ops::slice_(x, {0}, {8}) += ops::slice_(x, {8}, {16});
  });
  const auto shift = [](Plan& p) {
    walk(p.steps.back().loops.value().body, [](loops::Instruction& instruction) {
      if (instruction.opcode == loops::Opcode::kStore) instruction.index += 1;
    });
  };
  expect_caught(plan, shift, "may follow the store");
}

TEST(CheckPlan, CatchesALibraryThatIsGivenItsOperandAsItsResult) {
  const Plan plan = plan_after_product(
      [](const Tensor& x) { return ops::matmul(x, floats({"n", "n"})); }, "reference");
  expect_caught(plan, [](Plan& p) { force_reuse(p, p.steps.back()); }, "may still be reading");

  Plan allowed = plan;
  allowed.steps.back().claim.reusable_input = 0;
  force_reuse(allowed, allowed.steps.back());
  expect_caught(
      allowed, [](Plan& p) { p.steps.back().inputs[1] = p.steps.back().inputs[0]; }, "given twice");
}

Plan read_then_write() {
  return plan_of([] {
    const Tensor x = floats({"n"});
    output(ops::sum(x));
    x *= 2;
  });
}

TEST(CheckPlan, CatchesAWriteThatMovedBeforeARead) {
  expect_caught(
      read_then_write(), [](Plan& p) { std::ranges::reverse(p.steps); }, "but its buffer holds");
}

TEST(CheckPlan, CatchesWritesThatAreUndeclaredLostOrForbidden) {
  const Plan plan = read_then_write();
  expect_caught(
      plan, [](Plan& p) { p.steps.back().overwrites = {-1}; }, "meant to overwrite nothing");
  expect_caught(plan, [](Plan& p) { p.steps.pop_back(); }, "ends as");
  expect_caught(plan, [](Plan& p) { p.updates.clear(); }, "has no update");
  expect_caught(plan, [](Plan& p) { p.steps.push_back(p.steps.back()); }, "but its buffer holds");
  expect_caught(
      plan, [](Plan& p) { buffer_of(p, p.updates[0]).written = false; }, "only to be read");
  expect_caught(
      plan, [](Plan& p) { buffer_of(p, p.updates[0]).kind = Kind::kConstant; },
      "writes a constant");
  expect_caught(plan, [](Plan& p) { buffer_of(p, p.updates[0]).bytes = 4096; }, "does not fit");
}

TEST(CheckPlan, CatchesAResultThatIsOverwrittenOrMisplaced) {
  PlanBuilder builder;
  const int result = builder.result({});
  expect_caught(
      builder.plan, [](Plan& p) { p.buffers[0].position = 1; }, "not in the buffer for it");
  builder.overwrite(result);
  expect_caught(builder.plan, "result 0 ends as");
}

TEST(CheckPlan, AWindowMustLieWithinItsBufferAtEverySize) {
  const Dim first = "n";
  const Dim second = "m";
  PlanBuilder builder;
  builder.result(
      {builder.overwrite(builder.overwrite(builder.given(Kind::kTemporary, first + second)))});
  Plan& plan = builder.plan;
  plan.steps[0].window = {0, first};
  plan.steps[1].window = {first, second};
  place(plan);
  expect_caught(plan, [](Plan& p) { p.steps[1].window.value().bytes += 1; }, "writes bytes");
  expect_caught(plan, [](Plan& p) { p.steps[0].window.value().offset = -1; }, "writes bytes");
}

TEST(CheckPlan, CatchesFaultsInAndAroundALoop) {
  const Plan plan = plan_of([] {
    const Tensor x = floats({8});
    const Tensor y = floats({8});
    const Subgraph body = create_graph(
        [](const Tensor& a, const Tensor& b) { a += ops::cumsum(ops::cumsum(b, 0), 0); }, x, y);
    ops::repeat(body, input({}, DType::kInt64), {x, y});
  });
  ASSERT_EQ(plan.steps.size(), 1U);
  expect_caught(plan, [](Plan& p) { p.steps[0].inputs[2] = p.steps[0].inputs[1]; }, "given twice");
  expect_caught(
      plan, [](Plan& p) { std::swap(p.steps[0].inputs[1], p.steps[0].inputs[2]); },
      "does not overwrite");
  expect_caught(
      plan, [](Plan& p) { std::ranges::reverse(p.steps[0].bodies[0].steps); },
      "but its buffer holds");
  expect_caught(plan, [](Plan& p) { p.arena.clear(); }, "is not in the arena");
}

// Adds a step that measures `size`.
void measure(PlanBuilder& builder, const Dim& size, std::vector<int> inputs = {}) {
  builder.plan.values[builder.make(8, std::move(inputs))].type = {DType::kInt64, {}};
  builder.plan.steps.back().measures = size;
}

TEST(CheckPlan, CatchesFaultsAroundACut) {
  PlanBuilder builder;
  const int across = builder.make(100);
  measure(builder, "k", {builder.make(100, {across})});
  const int sized = builder.make("k", {across});
  builder.result({sized});
  Plan& plan = builder.plan;
  place(plan);
  EXPECT_TRUE(buffer_of(plan, across).held);
  EXPECT_FALSE(buffer_of(plan, sized).held);
  expect_caught(plan, [](Plan& p) { p.steps[0].sizes = {"k"}; }, "needs k before it is measured");
  expect_caught(plan, [](Plan& p) { p.steps[2].sizes = {"k"}; }, "needs k before it is measured");
  expect_caught(plan, [](Plan& p) { p.steps[2].turns = 0; }, "does not give one int64");
  expect_caught(plan, [](Plan& p) { p.steps[0].measures = "j"; }, "does not give one int64");
  expect_caught(plan, [&](Plan& p) { p.arena.push_back(p.values[across].buffer); }, "both held");
  expect_caught(plan, [&](Plan& p) { buffer_of(p, sized).below = {p.arena[0]}; }, "another arena");
  expect_caught(
      plan,
      [](Plan& p) {
        p.steps[2].measures.reset();
        place(p);
        p.steps[2].measures = "k";
      },
      "uses it across a cut");
  measure(builder, "k");
  place(plan);
  expect_caught(plan, "k is measured twice");
}

TEST(CheckPlan, CatchesAnArenaAroundABodyThatMeasures) {
  const Plan plan = plan_of([] {
    const Tensor x = ops::cumsum(floats({8}));
    const Subgraph body = create_graph(
        [&](const Tensor& sum) { return sum + ops::sum(ops::compress(x, ops::less(sum, x))); },
        TensorType{DType::kFloat32, {}});
    output(ops::repeat(body, input({}, DType::kInt64), {0})[0]);
  });
  expect_caught(
      plan,
      [](Plan& p) {
        Step& loop = *std::ranges::find(p.steps, Control::kRepeat, &Step::control);
        std::vector<Plan> bodies = std::exchange(loop.bodies, {});
        place(p);
        loop.bodies = std::move(bodies);
      },
      "uses it across a cut");
}

// Where `below` puts the temporaries, with no second packing.
Arena planned_arena(Plan plan, const std::vector<int64_t>& bytes) {
  plan.shares_memory = false;
  return arena_at(plan, bytes);
}

TEST(CheckPlan, CatchesEveryLostRelationThatLetsBuffersMeet) {
  std::mt19937 random(4);  // NOLINT(cert-msc51-cpp)
  int harmful = 0;
  int implied = 0;
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    Plan plan = random_plan(random, 12);
    place(plan);
    std::vector<int>& below = plan.buffers[plan.arena[random() % plan.arena.size()]].below;
    if (below.empty()) continue;
    below.erase(below.begin() + static_cast<ptrdiff_t>(random() % below.size()));
    const std::vector<int64_t> bytes =
        bytes_at(plan, {{"n", random() % 500}, {"m", random() % 20}});
    const Arena arena = planned_arena(plan, bytes);
    if (runs_intact(plan, bytes, arena)) {
      implied += testing::Value([&] { check_plan(plan); }, testing::Throws<Error>()) ? 0 : 1;
      continue;
    }
    ++harmful;
    expect_caught(plan, "may overlap");
    EXPECT_THAT([&] { check_arena(plan, bytes, arena); }, Fails(ErrorKind::kInternal, "overlap"));
  }
  EXPECT_GT(harmful, 50);
  EXPECT_GT(implied, 0);  // A relation that follows from the others is not missed.
}

TEST(CheckPlan, CatchesAnArenaThatIsOutOfOrderOrTooSmall) {
  PlanBuilder builder;
  builder.result({builder.make(100), builder.make(100)});
  Plan& plan = builder.plan;
  place(plan);
  expect_caught(plan, [](Plan& p) { std::ranges::reverse(p.arena); }, "is laid out before");
  Arena arena = arena_at(plan, bytes_at(plan));
  arena.heights[kHost] -= 64;
  EXPECT_THAT([&] { check_arena(plan, bytes_at(plan), arena); },
              Fails(ErrorKind::kInternal, "outside the arena"));
}

}  // namespace
}  // namespace plait::passes

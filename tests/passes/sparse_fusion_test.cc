// What fusion stores of gathers, segment reductions and scatters, seen in the plan.
#include <gmock/gmock.h>

#include <algorithm>
#include <functional>

#include "plait/graph/region.h"
#include "plait/passes/plan.h"
#include "plait/plait.h"
#include "tests/passes/plans.h"

namespace plait::passes {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;

Tensor floats(const Shape& shape) { return input(shape, DType::kFloat32); }
Tensor ids(const Dim& count) { return input({count}, DType::kInt32); }

Plan plan_of(const std::function<std::vector<Tensor>()>& build) {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    for (const Tensor& result : build()) output(result);
  }
  const std::string device = "cpu:generated";
  return compile(ir.main_graph(), std::vector<Target>{{device, &open_device(device)}});
}

// The shapes of the values that kernels make.
std::vector<Shape> stored_by(const Plan& plan) {
  std::vector<Shape> shapes;
  for (const Step& step : plan.steps) {
    for (const int value : step.outputs) shapes.push_back(plan.values[value].type.shape);
  }
  return shapes;
}

int count_in(const Step& step, const std::function<bool(const loops::Instruction&)>& test) {
  int count = 0;
  loops::walk(step.loops.value().body,
              [&](const loops::Instruction& instruction) { count += test(instruction) ? 1 : 0; });
  return count;
}

// Named extents all look alike to an estimate, and unlike the static ones beside them.
struct Extents {
  Dim nodes, edges, features;
};

class SparseFusion : public testing::TestWithParam<Extents> {
 protected:
  Tensor table() const { return floats({nodes_, features_}); }
  Tensor gather(const Tensor& x) const { return ops::index_select(x, ids(edges_)); }
  Tensor weights() const { return ops::unsqueeze(floats({edges_}), 1); }
  Tensor indptr() const { return ids(nodes_ + 1); }

  bool stores_row_for_each_edge(const Plan& plan) const {
    return std::ranges::any_of(stored_by(plan), [&](const Shape& shape) {
      return shape.rank() > 1 && shape[0] == edges_ && shape.back() == features_;
    });
  }

  const Dim nodes_ = GetParam().nodes, edges_ = GetParam().edges, features_ = GetParam().features;
};

INSTANTIATE_TEST_SUITE_P(, SparseFusion,
                         testing::Values(Extents{"n", "e", "f"}, Extents{"n", "e", 100},
                                         Extents{1000000, "e", 64}, Extents{"n", 5000000, 16},
                                         Extents{1000, 33333, 64}));

TEST_P(SparseFusion, MessagesAndWhatFollowsTheirReductionAreOneKernel) {
  const std::vector<std::function<Tensor()>> layers = {
      [&] { return ops::segment_sum(gather(table()) * weights(), indptr()); },
      [&] {
        const Tensor x = table();
        return ops::segment_max(ops::relu(gather(x) - gather(x)) * weights(), indptr());
      },
      [&] { return ops::segment_sum(ops::tanh(gather(table()) + gather(table())), indptr()); },
      [&] {
        const Tensor scale = floats({nodes_});
        return ops::segment_sum(gather(table()) * ops::unsqueeze(gather(scale) * gather(scale), 1),
                                indptr());
      },
      [&] {
        return ops::segment_sum(gather(floats({nodes_, 4, features_})) * floats({edges_, 4, 1}),
                                indptr());
      },
      [&] { return ops::relu(ops::segment_mean(gather(table()), indptr()) + floats({features_})); },
      [&] { return ops::segment_sum(gather(floats({nodes_})) * floats({edges_}), indptr()); },
      [&] {
        return sparse::spmm(sparse::Csr{indptr(), ids(edges_), {nodes_, nodes_}, floats({edges_})},
                            table());
      },
      [&] { return ops::sum(gather(table()) * gather(table()), 1); }};
  for (size_t i = 0; i < layers.size(); ++i)
    EXPECT_THAT(kernels_of(plan_of([&] { return std::vector{layers[i]()}; })), SizeIs(1)) << i;
}

TEST_P(SparseFusion, MessagesWithSeveralUsersAreComputedByEach) {
  const std::vector<std::function<std::vector<Tensor>(const Tensor&)>> users = {
      [&](const Tensor& messages) {
        const Tensor offsets = indptr();
        return std::vector{ops::segment_sum(messages, offsets),
                           ops::segment_max(messages, offsets)};
      },
      [&](const Tensor& messages) {
        const Tensor offsets = indptr();
        return std::vector{ops::segment_mean(messages, offsets) +
                           ops::segment_min(messages, offsets)};
      },
      [&](const Tensor& messages) {
        const Tensor offsets = indptr();
        const Tensor attention =
            ops::segment_softmax(ops::sum(messages * gather(table()), 1), offsets);
        return std::vector{ops::segment_sum(messages * ops::unsqueeze(attention, 1), offsets)};
      },
      [&](const Tensor& messages) {
        return std::vector{ops::index_add(table(), ids(edges_), messages)};
      },
      [&](const Tensor& messages) {
        const Tensor targets = ids(edges_);
        return std::vector{ops::scatter_reduce(messages, targets, "sum", {}, 0, nodes_),
                           ops::scatter_reduce(messages, targets, "max", {}, 0, nodes_)};
      }};
  for (size_t i = 0; i < users.size(); ++i) {
    for (const bool activated : {false, true}) {
      const Plan plan = plan_of([&] {
        const Tensor messages = gather(table()) * weights();
        return users[i](activated ? ops::tanh(messages) : messages);
      });
      EXPECT_FALSE(stores_row_for_each_edge(plan)) << i << ": " << join(kernels_of(plan), " | ");
    }
  }
}

TEST_P(SparseFusion, HeavyWorkOnNodesIsNotDoneAgainForEachEdge) {
  const std::vector<std::function<Tensor()>> tables = {
      [&] { return ops::exp(table()); }, [&] { return table() + table(); },
      [&] { return ops::relu(ops::matmul(floats({nodes_, 8}), floats({8, features_})) + 1); }};
  for (const auto& make_table : tables) {
    const Plan summed =
        plan_of([&] { return std::vector{ops::segment_sum(gather(make_table()), indptr())}; });
    EXPECT_THAT(kernels_of(summed), ElementsAre(testing::_, "IndexSelect SegmentReduce"));
    const Plan dotted =
        plan_of([&] { return std::vector{ops::sum(gather(make_table()) * gather(table()), 1)}; });
    EXPECT_THAT(stored_by(dotted), ElementsAre(Shape{nodes_, features_}, Shape{edges_}));
  }
}

TEST(SparseFusionOfSamples, NothingAsLargeAsTheGraphIsComputed) {
  for (const auto& [nodes, edges, seeds] :
       {std::tuple<Dim, Dim, Dim>{"n", "e", "s"}, {"n", "e", 1000}, {3000000, 100000000, "s"}}) {
    const Plan plan = plan_of([nodes = nodes, edges = edges, seeds = seeds] {
      const sparse::Csr matrix{ids(nodes + 1), ids(edges), {nodes, nodes}, floats({edges}) * 2};
      const Tensor rows = ids(seeds);
      const Tensor offsets = ops::cast(matrix.indptr, DType::kInt64) + 1;
      return std::vector{sparse::select_rows(matrix, rows).values,
                         sparse::sample_neighbors(matrix, rows, 10, 7).col,
                         ops::index_select(offsets, rows),
                         ops::index_select(floats({nodes, 64}) * floats({64}) + 1, rows)};
    });
    for (const Dim& extent : {nodes, nodes + 1, edges})
      EXPECT_THAT(stored_by(plan), Each(Not(Contains(extent)))) << join(kernels_of(plan), " | ");
  }
}

TEST(SparseFusionOfSamples, OneElementOfEachRowIsComputedAlone) {
  const Plan plan = plan_of([] {
    const Tensor labels = input({"n", 1}, DType::kInt64);
    return std::vector{ops::sum(ops::take_along_axis(ops::exp(floats({"n", "c"})), labels))};
  });
  EXPECT_THAT(kernels_of(plan), ElementsAre(HasSubstr("Exp")));
}

// The work of their kernel is a long expression, which must not outgrow the limit.
TEST(SparseFusionOfRelations, ManyMatricesWithLongSizesStillFuse) {
  constexpr int kRelations = 30;
  const Plan plan = plan_of([] {
    const Tensor x = floats({"n", "h", "f"});
    Tensor total = x;
    for (int i = 0; i < kRelations; ++i) {
      const Tensor kept = ops::slice(ids(cat("a", i)), {0}, {Dim("h") * Dim("f")});
      const Tensor columns = ops::concat({kept, ids(cat("b", i)), ids(cat("c", i))});
      total = total + ops::segment_sum(ops::index_select(x, columns), ids(Dim("n") + 1));
    }
    return std::vector{total};
  });
  EXPECT_THAT(kernels_of(plan), Contains(HasSubstr("IndexSelect SegmentReduce Add")).Times(4));
}

TEST(SparseKernels, AColumnIsCheckedOnceAndItsRowIsAskedForEarly) {
  const Plan plan = plan_of([] {
    return std::vector{sparse::spmm(sparse::Csr{ids(100001), ids(900000), {100000, 100000}},
                                    floats({100000, 16}))};
  });
  ASSERT_THAT(plan.steps, SizeIs(1));
  const auto wraps = [](const loops::Instruction& step) {
    return step.opcode == loops::Opcode::kScalar && step.op == loops::ScalarOp::kLess &&
           step.operands[0].dtype == DType::kInt64 && step.result.lanes == 1;
  };
  // The one signed comparison asks whether the segment has several blocks.
  EXPECT_EQ(count_in(plan.steps[0], wraps), 1);
  EXPECT_GT(count_in(plan.steps[0],
                     [](const auto& step) { return step.opcode == loops::Opcode::kPrefetch; }),
            0);
}

TEST(SparseKernels, AnIndexThatAConditionChoosesIsSharedByTheLanesOfARow) {
  const Plan plan = plan_of([] {
    const Tensor columns = ops::concat({ids("a"), ids("b")});
    return std::vector{ops::segment_sum(ops::index_select(floats({"n", 64}), columns), ids("m"))};
  });
  ASSERT_THAT(plan.steps, SizeIs(1));
  const auto count = [&](loops::Opcode opcode) {
    return count_in(plan.steps[0], [&](const auto& step) { return step.opcode == opcode; });
  };
  EXPECT_EQ(count(loops::Opcode::kGather), 0);
  EXPECT_GT(count(loops::Opcode::kPrefetch), 0);
}

TEST(SparseKernels, LongReductionsAndScattersOfRowsHaveTasksButShortOnesDoNot) {
  const auto tasks = [](const std::function<Tensor()>& build, int64_t size) {
    const Plan plan = plan_of([&] { return std::vector{build()}; });
    const Step& step = plan.steps.back();
    return step.loops.value().tasks.evaluate(region_sizes(Ints::filled(step.sizes.size(), size)));
  };
  const std::vector<std::function<Tensor()>> builds = {
      [] { return ops::max(ids("n")); }, [] { return ops::sum(floats({"n"})); },
      [] { return ops::index_add(floats({"n", 32}), ids("e"), floats({"e", 32})); },
      [] { return ops::scatter_reduce(floats({"e", 32}), ids("e"), "sum", {}, 0, Dim("n")); }};
  for (const auto& build : builds) {
    EXPECT_EQ(tasks(build, 100), 1);
    EXPECT_GT(tasks(build, 10000000), 16);
  }
}

}  // namespace
}  // namespace plait::passes

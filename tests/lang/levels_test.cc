// Sparse fields through `lang::Builder`. The Python tests cover the layouts and their lowering.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "plait/graph/lang/text.h"
#include "plait/plait.h"
#include "tests/support/built.h"

namespace plait {
namespace {

using lang::Expr;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr DType kInt32 = DType::kInt32;

struct Line {
  std::string device = "cpu";
  lang::Level blocks = lang::Level::root(device).pointer({4}, {}, /*capacity=*/3);
  lang::Field x = blocks.dense({2}).place("x", kInt32);

  // Each active cell's right neighbour gets one more than it has, and block 0 goes.
  lang::Kernel spread() const {
    lang::Builder b("spread");
    const lang::Grid cells = b.field(x);
    const lang::Place visits = b.result("visits", kInt32);
    b.for_active(x.level(), [&](const std::vector<Expr>& at) {
      visits += 1;
      b.if_then(at[0] % 2 == 1, [&] { cells[(at[0] + 1) % 8] = at[0]; });
    });
    b.if_then(b.is_active(blocks, {2}), [&] { b.deactivate(blocks, {0}); });
    return b.finish();
  }
};

class LevelsOn : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Each, LevelsOn, testing::Values("cpu", "vulkan", "cuda"));

TEST_P(LevelsOn, RunAtOnce) {
  const Line line{GetParam()};
  line.x.assign(tensor<int>({9, 0, 0, 0, 0, 0, 0, 0}));
  const lang::Kernel spread = line.spread();
  EXPECT_EQ(spread()[0].item<int>(), 2);
  EXPECT_THAT(line.x.to_dense().to_vector<int>(), ElementsAre(9, 0, 1, 0, 0, 0, 0, 0));
  EXPECT_EQ(spread()[0].item<int>(), 4);
  EXPECT_THAT(line.x.to_dense().to_vector<int>(), ElementsAre(0, 0, 1, 0, 3, 0, 0, 0));
  spread();
  try {
    spread();
    ADD_FAILURE();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kMemory);
    EXPECT_THAT(error.what(), HasSubstr("x.pointer: all 3"));
  }
  line.blocks.deactivate_all();
  EXPECT_EQ(spread()[0].item<int>(), 0);
}

TEST(Levels, BecomeVariablesOfAGraph) {
  const Line line;
  line.x.assign(tensor<int>({9, 0, 0, 0, 0, 0, 0, 0}));
  const Ir ir = built([&] {
    line.spread()();
    output(line.spread()()[0], "visits");
  });
  for (const char* device : {"cpu", "reference", "vulkan", "cuda"}) {
    Session session(parse(to_text(ir)), device);
    EXPECT_EQ(session.run().at("visits").item<int>(), 4);
    EXPECT_THAT(line.x.read_from(session).to_vector<int>(), ElementsAre(0, 0, 1, 0, 3, 0, 0, 0));
    line.x.write_to(session, tensor<int>({0, 0, 0, 0, 0, 0, 0, 8}));
    EXPECT_THAT(line.x.read_from(session).to_vector<int>(), ElementsAre(0, 0, 0, 0, 0, 0, 0, 8));
  }
  EXPECT_THAT(line.x.to_dense().to_vector<int>(), ElementsAre(9, 0, 0, 0, 0, 0, 0, 0));
}

TEST(Levels, HoldListsAndTakeASeed) {
  const lang::Level lists = lang::Level::root().dense({2}).dynamic(3);
  const lang::Field x = lists.place("x", kInt32);
  lang::Builder b("push");
  const Expr last = b.append(lists, {1});
  b.field(x)(1, last) =
      b.scalar("base", kInt32) + cast(b.random(DType::kFloat32), kInt32) + b.length(lists, {1});
  const lang::Kernel push = b.finish();
  const Tensor seed = scalar_tensor(5, DType::kUInt64);
  push(10, seed);
  push(20, seed);
  EXPECT_THAT(x.to_dense().to_vector<int>(), ElementsAre(0, 0, 0, 11, 22, 0));
  EXPECT_EQ(seed.item<int>(), 7);
}

TEST(Levels, AnInnerParallelLoopLeavesTheOuterOnesLocalsAlone) {
  const auto parse_nest = [](const std::string& body) {
    lang::parse_code(R"(kernel @k {
      local v: i32[]
      %0: i32 = constant 0
      parallel for %i in range(%0, %0) {
        declare v
        parallel for %j in range(%0, %0) { )" +
                     body + " } } }");
  };
  parse_nest("%1 = load v[]");
  EXPECT_THROW(parse_nest("store v[], %j"), Error);
}

}  // namespace
}  // namespace plait

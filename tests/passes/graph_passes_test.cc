// The passes from graph to graph: text in, text out.
#include <functional>

#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/graph/text.h"
#include "plait/graph/verifier.h"
#include "plait/passes/passes.h"
#include "plait/runtime/session.h"
#include "tests/support/errors.h"

namespace plait::passes {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

GraphPtr after(const std::function<GraphPtr(const Graph&)>& pass, std::string_view text) {
  GraphPtr result = pass(parse(text).main_graph());
  verify_nodes(*result);
  return result;
}

std::string ops_of(const GraphPtr& graph) {
  return join(graph->nodes(), " ", [](const Node& node) { return node.op->name(); });
}

GraphPtr on_cpu(const Graph& graph) {
  return partition(graph, std::vector<Target>{{"cpu", &open_device("cpu")}});
}

TEST(Functionalize, AWriteThroughAViewUpdatesItsRootAndSparesEarlierReads) {
  const GraphPtr graph = after(functionalize, R"(
      graph main(%x: f32[2, 3]) {
        output before = %x
        %flat = ReshapeInplace(%x) shape=[-1]
        %written = NegInplace(%flat)
        output after = %x
      })");
  EXPECT_EQ(ops_of(graph), "Reshape Neg Reshape Overwrite");
  ASSERT_EQ(graph->outputs().size(), 3U);
  EXPECT_EQ(graph->outputs()[0].value, graph->inputs()[0]);
  EXPECT_EQ(graph->outputs()[1].value, graph->nodes().back().output());
  EXPECT_EQ(graph->outputs()[2].value, graph->nodes().back().output());
  EXPECT_EQ(graph->outputs()[2].target, graph->inputs()[0]);
}

TEST(Functionalize, TakesASiblingViewAgainAfterAWrite) {
  EXPECT_EQ(ops_of(after(functionalize, R"(
      graph main(%x: f32[4]) {
        %y = Exp(%x)
        %head = SliceInplace(%y) starts=[0] sizes=[3] steps=[1]
        %tail = SliceInplace(%y) starts=[1] sizes=[3] steps=[1]
        %written = AddInplace(%tail, %head)
        output head = %head
      })")),
            "Exp Clone Slice Slice Add Positions Slice Put Slice");
}

TEST(Functionalize, AScatterThroughAChainOfViewsIsOnePut) {
  EXPECT_EQ(
      ops_of(after([](const Graph& graph) { return remove_dead_code(*functionalize(graph)); }, R"(
      graph main(%x: f32[4, 6], %i: i64[2], %y: f32[2]) {
        %t = TransposeInplace(%x) permutation=[1, 0]
        %flat = ReshapeInplace(%t) shape=[-1]
        %written = IndexAddInplace(%flat, %i, %y)
      })")),
      "Positions Transpose Reshape IndexSelect Put");
}

TEST(ComposeGathers, PicksFromTheIndicesUnlessTheGatherIsNeededWhole) {
  const auto gathers_from_x = [](std::string_view more) {
    const GraphPtr graph = after(compose_gathers, cat(R"(
        graph main(%x: f32[n, 8], %i: i64[6], %j: i32[e]) {
          %rows = IndexSelect(%x, %i) axis=0
          %head = Slice(%rows) starts=[1, 0] sizes=[2, 8] steps=[2, 1]
          %picked = IndexSelect(%rows, %j) axis=0
          output head = %head
          output picked = %picked
        )",
                                                      more, "\n}"));
    return count_uses(*graph)[graph->inputs().front()->id];
  };
  EXPECT_EQ(gathers_from_x(""), 2);
  EXPECT_EQ(gathers_from_x("output rows = %rows"), 1);
  EXPECT_EQ(gathers_from_x("%y = IndexSelect(%rows, %j) axis=1\noutput y = %y"), 1);
  EXPECT_EQ(
      gathers_from_x("%y = Slice(%rows) starts=[0, 7] sizes=[6, 8] steps=[1, -1]\noutput y = %y"),
      1);
}

TEST(ComposeGathers, KeepsValuesAndTheOpThatAFaultNames) {
  Session session(parse(R"(
      graph main(%x: i64[2, n], %i: i64[m], %j: i32[3], %k: i64[1, 2]) {
        %a = IndexSelect(%x, %i) axis=1 @ "first"
        %b = IndexSelect(%a, %j) axis=1 @ "second"
        %c = IndexSelect(%b, %k) axis=1
        %d = Slice(%b) starts=[0, 2] sizes=[2, 2] steps=[1, -2]
        output c = %c
        output d = %d
      })"));
  const auto run = [&](int64_t i, int32_t j) {
    return session.run({{"x", tensor<int64_t>({10, 11, 12, 20, 21, 22}, {2, 3})},
                        {"i", tensor<int64_t>({2, i})},
                        {"j", tensor<int32_t>({j, 1, 0})},
                        {"k", tensor<int64_t>({-1, 1}, {1, 2})}});
  };
  const TensorMap results = run(-3, -1);
  EXPECT_THAT(results.at("c").to_vector<int>(), ElementsAre(12, 10, 22, 20));
  EXPECT_THAT(results.at("d").to_vector<int>(), ElementsAre(12, 10, 22, 20));
  EXPECT_THAT([&] { run(3, 0); }, Fails(ErrorKind::kIndex, "first: index_select: index 3"));
  EXPECT_THAT([&] { run(0, 2); }, Fails(ErrorKind::kIndex, "second: index_select: index 2"));
}

TEST(Specialize, UnitesExtentsUnlessOneBroadcasts) {
  const Ir ir = parse(R"(
      graph main(%x: f32[n], %y: f32[m]) {
        %z = Add(%x, %y)
        output z = %z
      })");
  const GraphPtr usual = specialize(ir.main_graph(), {});
  EXPECT_EQ(usual->inputs()[0]->shape(), usual->inputs()[1]->shape());
  EXPECT_TRUE(requirements_of(*usual).empty());
  const GraphPtr other =
      specialize(ir.main_graph(), std::vector{ir.main_graph().nodes()[0].requirements[0]});
  EXPECT_THAT(to_text(*other), HasSubstr("%x: f32[1], %y: f32[m]"));
}

TEST(Simplify, MergesReshapes) {
  EXPECT_EQ(ops_of(after(simplify, R"(
      graph main(%x: f32[n, 6]) {
        %a = Reshape(%x) shape=[n, 2, 3]
        %b = Reshape(%a) shape=[-1]
        output y = %b
      })")),
            "Reshape");
}

TEST(Simplify, CancelsTransposesButKeepsASquareOne) {
  EXPECT_EQ(ops_of(after(simplify, R"(
      graph main(%x: f32[n, 3, 3]) {
        %a = Transpose(%x) permutation=[1, 2, 0]
        %b = Transpose(%a) permutation=[2, 0, 1]
        %c = Transpose(%b) permutation=[0, 2, 1]
        output y = %c
      })")),
            "Transpose");
}

TEST(Simplify, FoldsConstantsMergesEqualNodesAndDropsDeadOnes) {
  const GraphPtr graph = after(simplify, R"(
      graph main(%x: f32[2]) {
        constant %c: f32[2] = [4.0, 9.0]
        %root = Sqrt(%c)
        %again = Sqrt(%c)
        %a = Mul(%x, %root)
        %b = Mul(%x, %again)
        %dead = Exp(%a)
        %y = Sub(%a, %b)
        output y = %y
      })");
  EXPECT_EQ(ops_of(graph), "Mul Sub");
  ASSERT_EQ(graph->constants().size(), 1U);
  EXPECT_THAT(graph->constants()[0]->data.to_vector<float>(), ElementsAre(2, 3));
}

TEST(Simplify, AppliesOnlyIdentitiesThatKeepEveryBit) {
  EXPECT_EQ(ops_of(after(simplify, R"(
      graph main(%x: f32[n]) {
        constant %zero: f32[] = 0.0
        constant %one: f32[] = 1.0
        constant %two: f32[] = 2.0
        %a = Mul(%one, %x)
        %b = Add(%a, %zero)
        %c = Pow(%b, %two)
        output y = %c
      })")),
            "Add Mul");
}

TEST(Simplify, LeavesBroadcastsVariablesAndFaultsUnfolded) {
  EXPECT_EQ(ops_of(after(simplify, R"(
      graph main() {
        constant %c: f32[2] = 1.0
        constant %i: i32[] = 2
        variable %v: f32[2] = 1.0
        %wide = BroadcastTo(%c) shape=[1000, 2]
        %picked = IndexSelect(%c, %i)
        %negated = Neg(%v)
        output a = %wide
        output b = %picked
        output c = %negated
      })")),
            "BroadcastTo IndexSelect Neg");
}

TEST(Simplify, FoldsBatchNormIntoConv) {
  const GraphPtr graph = after([](const Graph& source) { return simplify(*on_cpu(source)); }, R"(
      graph main(%x: f32[n, 1, 8]) {
        constant %w: f32[2, 1, 1] = [1.0, 2.0]
        constant %scale: f32[2] = [6.0, 8.0]
        constant %shift: f32[2] = [1.0, 2.0]
        constant %variance: f32[2] = 4.0
        %c = Conv(%x, %w) strides=[1] dilations=[1] padding=[0, 0]
        %y = BatchNorm(%c, %scale, %shift, %shift, %variance) eps=0.0
        output y = %y
      })");
  ASSERT_EQ(ops_of(graph), "Conv");
  EXPECT_THAT(graph->nodes()[0].inputs.at(1)->data.to_vector<float>(), ElementsAre(3, 8));
  EXPECT_THAT(graph->nodes()[0].inputs.at(2)->data.to_vector<float>(), ElementsAre(-2, -6));
}

// Claims one op, and nothing else.
class Specialist : public Device {
 public:
  explicit Specialist(std::string op) : op_(std::move(op)) {}

  const DeviceInfo& info() const override { return info_; }
  Claim claim(const Graph& region) const override {
    if (region.nodes().size() == 1 && region.nodes()[0].is(op_))
      return {.kind = Claim::Kind::kLibrary};
    return {.reason = "only " + op_};
  }
  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> /*sources*/,
                                                       int /*threads*/) const override {
    return {};
  }

 private:
  std::string op_;
  DeviceInfo info_;
};

constexpr std::string_view kSoftmax = R"(
    graph main(%x: f32[n, 8]) {
      %y = Softmax(%x) axis=1 @ "model.py:3"
      output y = %y
    })";

TEST(Partition, ExpandsACompositeOnlyIfNoDeviceClaimsIt) {
  const Specialist softmax("Softmax");
  const std::vector<Target> targets = {{"cpu", &open_device("cpu")}, {"softmax", &softmax}};
  EXPECT_EQ(ops_of(after([&](const Graph& graph) { return partition(graph, targets); }, kSoftmax)),
            "Softmax");
  EXPECT_EQ(ops_of(after(on_cpu, kSoftmax)), "ReduceMax Sub Exp ReduceSum Div Mul");
}

TEST(Partition, GivesEachPartToTheFirstDeviceThatClaimsIt) {
  const Specialist exp("Exp");
  const std::vector<Target> targets = {{"exp", &exp}, {"cpu", &open_device("cpu")}};
  const GraphPtr graph =
      after([&](const Graph& source) { return partition(source, targets); }, kSoftmax);
  for (const Node& node : graph->nodes()) {
    EXPECT_EQ(node.placement.device, node.is("Exp") ? 0 : 1);
    EXPECT_EQ(node.origin, "model.py:3");
  }
  EXPECT_THAT([&] { partition(parse(kSoftmax).main_graph(), std::span(targets).first(1)); },
              Fails(ErrorKind::kUnsupported,
                    "model.py:3: max giving f32[n, 1] cannot run on exp (only Exp)"));
}

TEST(Layouts, KeepChannelsLastFromOneConvToTheNext) {
  const auto pass = [](const Graph& graph) { return simplify(*choose_layouts(*on_cpu(graph))); };
  EXPECT_EQ(ops_of(after(pass, R"(
      graph main(%x: f32[n, 4, 8, 8]) {
        constant %w: f32[4, 4, 1, 1] = 0.5
        %a = Conv(%x, %w) strides=[1, 1] dilations=[1, 1] padding=[0, 0, 0, 0]
        %b = Tanh(%a)
        %c = Conv(%b, %w) strides=[1, 1] dilations=[1, 1] padding=[0, 0, 0, 0]
        %d = Add(%c, %b)
        output y = %d
      })")),
            "Transpose Conv Tanh Conv Add Transpose");
}

TEST(AnchorUpdates, PutsAChainThatStartsElsewhereInItsTarget) {
  const GraphPtr graph = after(anchor_updates, R"(
      graph main(%x: f32[4], %at: i64[1], %y: f32[1]) {
        %doubled = Add(%x, %x)
        %patched = Put(%doubled, %at, %y)
        update %x = %patched
      })");
  ASSERT_EQ(ops_of(graph), "Add Overwrite Put");
  EXPECT_EQ(graph->nodes()[2].inputs[0], graph->nodes()[1].output());
}

TEST(OrderWrites, RunsAReaderFirstIfItCanAndElseCopiesWhatItReads) {
  const auto order = [](std::string_view operands) {
    return ops_of(after(order_writes, cat(R"(
        graph main(%x: f32[4], %at: i64[1], %y: f32[1]) {
          %new = Put(%x, %at, %y)
          %head = Slice(%x) starts=[0] sizes=[1] steps=[1]
          %z = Add()",
                                          operands, R"()
          output z = %z
          update %x = %new
        })")));
  };
  EXPECT_EQ(order("%head, %y"), "Slice Add Put");
  EXPECT_EQ(order("%head, %new"), "Slice Snapshot Put Add");
}

TEST(OrderWrites, CopiesAnOutputOnlyIfItWouldShareMemory) {
  EXPECT_EQ(ops_of(after(order_writes, R"(
      graph main(%x: f32[4]) {
        %y = Exp(%x)
        output first = %y
        %square = Reshape(%y) shape=[2, 2]
        output second = %square
        output input = %x
      })")),
            "Exp Reshape Clone Clone");
}

}  // namespace
}  // namespace plait::passes

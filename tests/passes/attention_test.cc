// Recognising attention: text in, text out. tests/python/test_written_attention.py has the numbers.
#include <ranges>
#include <string>

#include "plait/graph/op.h"
#include "plait/graph/text.h"
#include "plait/graph/verifier.h"
#include "plait/passes/passes.h"
#include "tests/support/errors.h"

namespace plait::passes {
namespace {

using testing::HasSubstr;
using testing::Not;

GraphPtr recognized(std::string_view text) {
  GraphPtr result = recognize_attention(*simplify(parse(text).main_graph()));
  verify_nodes(*result);
  return result;
}

// `adjustments` make %scores of %products, which are f32[b, 4, n, n].
GraphPtr with_scores(std::string_view adjustments) {
  return recognized(cat(R"(
      graph main(%q: f32[b, 4, n, 8], %k: f32[b, n, 4, 8], %v: f32[b, 4, n, 8],
                 %real: bool[b, 1, 1, n], %padding: f32[b, 1, 1, n]) {
        constant %zero: f32[] = 0.0
        constant %never: f32[] = -inf
        constant %huge: f32[] = -1e9
        constant %lowest: f32[] = -3.4028235e38
        %keys = Iota() count=n
        %queries = Reshape(%keys) shape=[n, 1]
        %earlier = LessEqual(%keys, %queries)
        %turned = Transpose(%k) permutation=[0, 2, 3, 1]
        %products = MatMul(%q, %turned))",
                        '\n', adjustments, R"(
        %weights = Softmax(%scores) axis=3
        %y = MatMul(%weights, %v)
        output y = %y
      })"));
}

std::string ops_of(const GraphPtr& graph) {
  return join(graph->nodes(), " ", [](const Node& node) { return node.op->name(); });
}

// The types of the keys and of any masks, and whether it is causal.
std::string summary_of(const GraphPtr& graph) {
  for (const Node& node : graph->nodes()) {
    if (!node.is("Attention") && !node.is("AdjustedAttention")) continue;
    std::string summary = cat(node.inputs[1]->type);
    for (const Value* mask : node.inputs | std::views::drop(3)) summary += cat(' ', mask->type);
    return summary + (node.attributes.get<bool>("causal") ? " causal" : "");
  }
  return "none";
}

TEST(RecognizeAttention, TakesAScaleAndAnAddedMask) {
  const GraphPtr graph = with_scores(R"(
      constant %root: f32[] = 4.0
      %scaled = Div(%products, %root)
      %scores = Add(%padding, %scaled))");
  EXPECT_EQ(ops_of(graph), "Transpose Attention");
  EXPECT_EQ(summary_of(graph), "f32[b, 4, n, 8] f32[b, 1, 1, n]");
  EXPECT_EQ(graph->nodes().back().attributes.get<double>("scale"), 0.25);
  EXPECT_FALSE(graph->nodes().back().attributes.get<bool>("over_root_features"));
}

TEST(RecognizeAttention, ComputesAMaskBeneathItsBroadcast) {
  EXPECT_EQ(summary_of(with_scores(R"(
      %wide = BroadcastTo(%real) shape=[b, 1, n, n]
      %mask = Where(%wide, %zero, %lowest)
      %scores = Add(%products, %mask))")),
            "f32[b, 4, n, 8] f32[b, 1, 1, n]");
}

TEST(RecognizeAttention, LeavesNothingOfACausalMask) {
  for (const char* adjustments : {
           "%scores = Where(%earlier, %products, %never)",
           "%later = Greater(%keys, %queries)\n%scores = MaskedFill(%products, %later, %lowest)",
           "%mask = Where(%earlier, %zero, %lowest)\n%scores = Add(%products, %mask)",
       }) {
    const GraphPtr graph = with_scores(adjustments);
    EXPECT_EQ(ops_of(graph), "Transpose Attention") << adjustments;
    EXPECT_EQ(summary_of(graph), "f32[b, 4, n, 8] causal") << adjustments;
  }
}

TEST(RecognizeAttention, TakesTheCausalPartOutOfAMask) {
  EXPECT_EQ(summary_of(with_scores(R"(
      %both = LogicalAnd(%earlier, %real)
      %scores = Where(%both, %products, %never))")),
            "f32[b, 4, n, 8] bool[b, 1, 1, n] causal");
  EXPECT_EQ(summary_of(with_scores(R"(
      %padded = Add(%products, %padding)
      %scores = Where(%earlier, %padded, %never))")),
            "f32[b, 4, n, 8] f32[b, 1, 1, n] causal");
}

TEST(RecognizeAttention, IsNotCausalWhereALaterKeyMayHaveWeight) {
  EXPECT_EQ(summary_of(with_scores(R"(
      %filled = Where(%earlier, %products, %lowest)
      %scores = Add(%filled, %padding))")),
            "f32[b, 4, n, 8] f32[b, 1, n, n] bool[1, 1, n, n]");
  EXPECT_EQ(summary_of(with_scores("%scores = Where(%earlier, %products, %huge)")),
            "f32[b, 4, n, 8] f32[1, 1, n, n] bool[1, 1, n, n]");
  EXPECT_EQ(summary_of(with_scores(R"(
      %later = LessEqual(%queries, %keys)
      %scores = Where(%later, %products, %never))")),
            "f32[b, 4, n, 8] bool[1, 1, n, n]");
}

TEST(RecognizeAttention, KeepsASelectionApartFromABias) {
  EXPECT_EQ(summary_of(with_scores(R"(
      %padded = Add(%products, %padding)
      %scores = Where(%real, %padded, %never))")),
            "f32[b, 4, n, 8] f32[b, 1, 1, n] bool[b, 1, 1, n]");
}

TEST(RecognizeAttention, PartsTheFactorsAtATanh) {
  const GraphPtr graph = with_scores(R"(
      constant %cap: f32[] = 32.0
      %small = Div(%products, %cap)
      %bounded = Tanh(%small)
      %scores = Mul(%bounded, %cap))");
  EXPECT_EQ(ops_of(graph), "Transpose AdjustedAttention");
  EXPECT_EQ(graph->nodes().back().attributes.get<double>("scale"), 1.0 / 32);
  EXPECT_EQ(graph->nodes().back().attributes.get<double>("cap"), 32);
}

std::string with_constant(std::string_view rows, std::string_view starts) {
  return summary_of(
      recognized(cat("graph main(%x: f32[n, 8]) {\nconstant %all: bool[3, 3] = ", rows,
                     "\n%mask = Slice(%all) starts=", starts, R"( sizes=[n, n] steps=[1, 1]
        constant %never: f32[] = -inf
        %turned = Transpose(%x) permutation=[1, 0]
        %products = MatMul(%x, %turned)
        %scores = Where(%mask, %products, %never)
        %weights = Softmax(%scores) axis=1
        %y = MatMul(%weights, %x)
        output y = %y
      })")));
}

TEST(RecognizeAttention, ReadsTheTriangleOfAConstant) {
  const char* triangle = "[[true, false, false], [true, true, false], [true, true, true]]";
  const char* window = "[[true, false, false], [true, true, false], [false, true, true]]";
  const char* leaky = "[[true, false, false], [true, true, true], [true, true, true]]";
  EXPECT_EQ(with_constant(triangle, "[0, 0]"), "f32[n, 8] causal");
  EXPECT_EQ(with_constant(window, "[0, 0]"), "f32[n, 8] bool[n, n] causal");
  EXPECT_EQ(with_constant(triangle, "[1, 0]"), "f32[n, 8] bool[n, n]");
  EXPECT_EQ(with_constant(leaky, "[0, 0]"), "f32[n, 8] bool[n, n]");
}

TEST(RecognizeAttention, GroupsRepeatedHeads) {
  EXPECT_EQ(summary_of(recognized(R"(
      graph main(%q: f32[b, 6, n, 8], %shared: f32[b, 2, 1, m, 8], %padding: f32[b, 1, 1, m]) {
        %repeated = BroadcastTo(%shared) shape=[b, 2, 3, m, 8]
        %k = Reshape(%repeated) shape=[b, 6, m, 8]
        %turned = Transpose(%k) permutation=[0, 1, 3, 2]
        %products = MatMul(%q, %turned)
        %scores = Add(%products, %padding)
        %weights = Softmax(%scores) axis=3
        %y = MatMul(%weights, %k)
        output y = %y
      })")),
            "f32[b, 2, 1, m, 8] f32[b, 1, 1, 1, m]");
}

TEST(RecognizeAttention, LeavesScoresThatAreAnOutput) {
  EXPECT_EQ(summary_of(with_scores("%scores = Add(%products, %padding)\noutput s = %scores")),
            "none");
}

TEST(RecognizeAttention, GivesEachProductToOneAttention) {
  const std::string ops = ops_of(recognized(R"(
      graph main(%x: f32[n, n]) {
        %first = MatMul(%x, %x)
        %weights = Softmax(%first) axis=1
        %second = MatMul(%weights, %x)
        %again = Softmax(%second) axis=1
        %y = MatMul(%again, %x)
        output y = %y
      })"));
  EXPECT_EQ(ops, "Transpose Attention Softmax MatMul");
}

TEST(RecognizeAttention, LeavesTwoLayersOfWeights) {
  EXPECT_THAT(ops_of(recognized(R"(
      graph main(%x: f32[n, 2]) {
        constant %w: f32[2, 2] = [[1.0, 2.0], [3.0, 4.0]]
        %hidden = MatMul(%x, %w)
        %weights = Softmax(%hidden) axis=1
        %y = MatMul(%weights, %w)
        output y = %y
      })")),
              Not(HasSubstr("Attention")));
}

}  // namespace
}  // namespace plait::passes

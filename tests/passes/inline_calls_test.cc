// What `inline_calls` leaves for the later passes. tests/ops/control_flow_test.cc checks the
// values.
#include <gmock/gmock.h>

#include "plait/graph/op.h"
#include "plait/graph/text.h"
#include "plait/passes/passes.h"

namespace plait::passes {
namespace {

using testing::ElementsAre;

GraphPtr inlined(std::string_view text) { return inline_calls(parse(text).main_graph()); }

std::vector<std::string> op_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) names.push_back(node.op->name());
  return names;
}

TEST(InlineCalls, ClonesOnlyTheResultsThatWouldAlias) {
  EXPECT_EQ(to_text(*inlined(R"(
      subgraph @f(%a: f32[n]) {
        %made = Neg(%a)
        output early = %made
        %again = ReluInplace(%made)
        output late = %again
        output twice = %made
        output argument = %a
      }
      graph main(%x: f32[n]) { %early, %late, %twice, %argument = Call(%x) body=@f })")),
            R"(graph main(%x: f32[n]) {
  %made: f32[n] = Neg(%x)
  %early: f32[n] = Clone(%made)
  %again: f32[n] = ReluInplace(%made)
  %twice: f32[n] = Clone(%made)
  %argument: f32[n] = Clone(%x)
}
)");
}

TEST(InlineCalls, KeepsOriginsAndGivesEachCallItsOwnSequences) {
  EXPECT_EQ(to_text(*inlined(R"(
      subgraph @f(%a: f32[]) {
        %0 = Neg(%a) in_sequence=1 @ "first"
        %1 = Relu(%a) in_sequence=1 @ "second"
        %2 = Abs(%a) @ ""
      }
      graph main(%x: f32[]) {
        Call(%x) body=@f @ "one"
        Call(%x) body=@f @ "two"
        Call(%x) body=@f in_sequence=2 @ "pinned"
      })"),
                    {.origins = true}),
            R"(graph main(%x: f32[]) {
  %0: f32[] = Neg(%x) in_sequence=1 @ "first"
  %1: f32[] = Relu(%x) in_sequence=1 @ "second"
  %2: f32[] = Abs(%x) @ "one"
  %3: f32[] = Neg(%x) in_sequence=2 @ "first"
  %4: f32[] = Relu(%x) in_sequence=2 @ "second"
  %5: f32[] = Abs(%x) @ "two"
  %6: f32[] = Neg(%x) in_sequence=3 @ "first"
  %7: f32[] = Relu(%x) in_sequence=3 @ "second"
  %8: f32[] = Abs(%x) in_sequence=3 @ "pinned"
}
)");
}

// The body writes its second argument and then makes %y to replace its first.
std::string loop(std::string_view rest, std::string_view arguments) {
  return cat(R"(subgraph @bump(%b: f32[n]) { %0 = ReluInplace(%b) }
                subgraph @step(%a: f32[n], %b: f32[n]) {
                  Call(%b) body=@bump  )",
             rest, R"(  output y = %y }
                graph main(%count: i64[], %x: f32[n], %y: f32[n]) {
                  %z = Repeat(%count, )",
             arguments, ") body=@step }");
}

TEST(InlineCalls, PeelsALoopOnlyWhereAWriteCouldTellItsFirstTurn) {
  for (const std::string& text :
       {loop("%y = Neg(%a)", "%x, %y"), loop("%y = NegInplace(%a)", "%x, %x")}) {
    const GraphPtr graph = inlined(text);
    EXPECT_THAT(op_names(*graph), ElementsAre("Repeat"));
    EXPECT_EQ(graph->depth(), 1);
  }
  for (const std::string& text :
       {loop("%y = Neg(%a)", "%x, %x"), loop("%0 = NegInplace(%a)  %y = Abs(%0)", "%x, %y")}) {
    const GraphPtr graph = inlined(text);
    EXPECT_THAT(op_names(*graph),
                ElementsAre("Maximum", "Sub", "Greater", "Conditional", "Repeat"));
    const Node& rest = graph->nodes().back();
    EXPECT_EQ(rest.inputs[1]->producer, &graph->nodes()[3]);
    EXPECT_THAT(rest.written, ElementsAre(2));
  }
}

}  // namespace
}  // namespace plait::passes

// Subgraphs in the text form, and what inference refuses of control flow that no builder made.
#include <random>

#include "plait/graph/statements.h"
#include "plait/graph/text.h"
#include "plait/graph/verifier.h"
#include "tests/graph/parse_error.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// Exactly as it prints.
constexpr std::string_view kPrinted = R"(subgraph @"do nothing"() {
}

subgraph @step(%x: f32[n], %i: i32[]) {
  constant %one: i32[] = 1
  %0: f32[n] = ReluInplace(%x) in_sequence=1
  %1: i32[] = Add(%i, %one)
  output output = %0 in_sequence=1
  output output_1 = %1
}

subgraph @step~2(%x: f32[n], %i: i32[]) {
  %a: f32[n], %b: i32[] = Call(%x, %i) body=@step
  %0: bool[] = Less(%i, %b)
  output output = %0
}

graph main(%x: f32[n], %i: i32[], %flag: bool[]) {
  %0: i64[] = Size() value=n
  Repeat(%0) body=@"do nothing" in_sequence=2
  Conditional(%flag) then_branch=@"do nothing" else_branch=@"do nothing" in_sequence=2
  %y: f32[n], %1: i32[] = While(%x, %i) condition=@step~2 body=@step
  output y = %y
}
)";

TEST(TextSubgraphs, PrintAsTheyWereParsedAndStayShared) {
  const Ir ir = parse(kPrinted);
  EXPECT_EQ(to_text(ir), kPrinted);
  EXPECT_EQ(subgraphs_of(ir.main_graph()).size(), 3U);
  verify(ir.main_graph());
}

TEST(TextSubgraphs, SequencesOfTwoTextsStayApart) {
  const Ir a = parse(kPrinted), b = parse(kPrinted);
  EXPECT_EQ(a.main_graph().nodes()[1].sequence, a.main_graph().nodes()[2].sequence);
  EXPECT_NE(a.main_graph().nodes()[1].sequence, b.main_graph().nodes()[1].sequence);
}

TEST(TextSubgraphs, HoldUpdates) {
  const std::string text = R"(subgraph @test(%x: f32[n], %flag: bool[]) {
  %0: f32[n] = Relu(%x)
  output output = %flag
  update %x = %0
}

subgraph @step(%x: f32[n], %flag: bool[]) {
  update %flag = %flag
}

graph main(%x: f32[n], %flag: bool[]) {
  %0: bool[] = While(%x, %flag) condition=@test body=@step
}
)";
  const Ir ir = parse(text);
  EXPECT_EQ(to_text(ir), text);
  EXPECT_THAT([&] { verify_written_by_user(ir.main_graph()); },
              Fails(ErrorKind::kValue, "<text>:4: `update`"));
}

TEST(TextSubgraphs, UseOnlyTheDimensionsOfTheMainGraph) {
  const Ir ir =
      parse("subgraph @f() { %a = Size() value=k }\ngraph main(%x: f32[n]) { Call() body=@f }");
  EXPECT_THAT([&] { verify_dimensions(ir.main_graph()); },
              Fails(ErrorKind::kValue, "<text>:1: size: uses the dimension k"));
}

TEST(TextSubgraphs, AreCheckedAgainstTheirUse) {
  const std::pair<const char*, const char*> cases[] = {
      {"Call(%x) body=@same", "expected a name for each result of Call, which has 1, got 0"},
      {"Call(%x) body=same", "expected a subgraph such as @step, got 'same'"},
      {"Call(%x) body=@sane", "@sane is not defined before this use (did you mean"},
      {"Call(%x) body=@same~2", "@same~2 is not defined"},
      {"Call(%x)", "needs the attribute body, a graph"},
      {"Call() body=@same", "body takes 1 arguments, but was given 0"},
      {"Call(%count) body=@same", "argument 0 is i64[], but body takes f32[2]"},
      {"Call() body=@keeps", "body has the variable \"v\""},
      {"Call(%x) body=@misfit", "an update is f32[4], but its target is f32[2]"},
      {"Call() body=@none in_sequence=-1", "expected a number within the range of uint64"},
      {"Repeat() body=@none", "takes at least 1 operand"},
      {"Repeat(%counts) body=@none", "count must be i64[]"},
      {"Repeat(%count, %x) body=@grows", "result 0 of body is f32[4]"},
      {"Repeat(%count) body=@yes", "body gives 1 results, but has only 0 arguments"},
      {"While() condition=@none body=@none", "condition must give one result, but gives 0"},
      {"While(%x) condition=@same body=@same", "condition is f32[2], but must be bool[]"},
      {"Conditional(%flags) then_branch=@none else_branch=@none", "condition must be bool[]"},
      {"Conditional(%flag) then_branch=@yes else_branch=@none", "else_branch gives 0"},
      {"Conditional(%flag, %x) then_branch=@same else_branch=@updates", "must update the same"},
      {"%y = Relu(%inner)", "%inner is not defined before this use"},
  };
  for (const auto& [statement, message] : cases) {
    const std::string text = cat(R"(subgraph @none() {}
        subgraph @yes() { constant %inner: bool[] = true  output y = %inner }
        subgraph @keeps() { variable %v: bool[] = true }
        subgraph @same(%x: f32[2]) { output y = %x }
        subgraph @updates(%x: f32[2]) { update %x = %x }
        subgraph @grows(%x: f32[2]) { %y = Concat(%x, %x)  output y = %y }
        subgraph @misfit(%x: f32[2]) { %y = Concat(%x, %x)  update %x = %y }
        graph main(%x: f32[2], %count: i64[], %counts: i64[1], %flag: bool[], %flags: bool[1]) {
        )",
                                 statement, '}');
    EXPECT_THAT(parse_error(text), AllOf(StartsWith("g.txt:9:"), HasSubstr(message)));
  }
  EXPECT_EQ(parse_error("subgraph @f() { Call() body=@f } graph main() {}"),
            "g.txt:1:29: @f is not defined before this use");
  EXPECT_EQ(parse_error("subgraph @f() {}\nsubgraph @f() {}"),
            "g.txt:2:10: @f is already defined on line 1");
  EXPECT_THAT(parse_error("subgraph @f() {}"), HasSubstr("expected 'graph' after the subgraphs"));
}

// Each of `levels` subgraphs calls the one before it `calls` times.
std::string tower(int levels, int calls) {
  std::string text = "subgraph @f~0() {}\n";
  for (int level = 1; level <= levels; ++level) {
    text += level < levels ? cat("subgraph @f~", level, "() {") : "graph main() {";
    for (int call = 0; call < calls; ++call) text += cat(" Call() body=@f~", level - 1);
    text += "}\n";
  }
  return text;
}

TEST(TextSubgraphs, AreBoundedInDepthAndExpansion) {
  EXPECT_EQ(parse(tower(32, 1)).main_graph().depth(), 32);
  EXPECT_THAT(parse_error(tower(100'000, 1)), HasSubstr("these nest 33 deep"));
  EXPECT_THAT(parse_error(tower(30, 10)), HasSubstr("expand to 10000000 nodes"));
  // Nothing may walk a shared body once for each use.
  const Ir wide = parse(tower(22, 2));
  verify(wide.main_graph());
  EXPECT_LT(to_text(wide).size(), 2000U);
}

TEST(TextSubgraphs, AnyTypoIsRefusedOrGivesAGraphThatPrints) {
  std::mt19937 random(3);
  for (int i = 0; i < 3000; ++i) {
    std::string text(kPrinted);
    const char typed = text[random() % text.size()];
    const size_t at = random() % text.size(), erased = i % 10 == 0 ? text.size() : random() % 3;
    text.replace(at, erased, random() % 2, typed);
    if (const std::string error = parse_error(text); error != "no error") {
      ASSERT_THAT(error, StartsWith("g.txt:")) << text;
    } else {
      const std::string printed = to_text(parse(text));
      ASSERT_EQ(to_text(parse(printed)), printed) << text;
    }
  }
}

}  // namespace
}  // namespace plait

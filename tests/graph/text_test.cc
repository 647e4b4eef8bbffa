#include "plait/graph/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "plait/graph/op.h"
#include "tests/graph/parse_error.h"

namespace plait {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// Exactly as it prints.
constexpr std::string_view kPrinted = R"(graph main(%x: f32[n, 6], %"ids:0": i64["batch size"]) {
  constant %c: f32[2, 3] = [[1.0, 2.5, -0.0], [inf, -inf, nan]]
  variable %w: f32[] = 0.5
  %a: f32[n, 2, 3] = Reshape(%x) shape=[n, 2, 3]
  output before = %w
  %a~2: f32[] = AddInplace(%w, %w)
  constant %0: bool[3, 4] = true
  %1: f32[n, 2, 3] = Add(%a, %c)
  %"7": i64[] = Size() value=2*n
  output "y:0" = %1
  output size = %"7"
}
)";

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// The statements start on line 2.
std::string graph_of(std::string_view body) {
  return cat("graph main(%x: f32[n, 6]) {\n", body, "\n}");
}

Tensor data_of(std::string_view type, std::string_view data) {
  return parse(graph_of(cat("constant %c: ", type, " = ", data))).main_graph().constants()[0]->data;
}

TEST(Text, PrintsWhatItParsed) { EXPECT_EQ(to_text(parse(kPrinted)), kPrinted); }

TEST(Text, BuildsTheGraphThatIsWritten) {
  const Ir ir = parse(kPrinted, "g.txt");
  const Graph& graph = ir.main_graph();
  std::vector<std::string> names;
  for (const Value& value : graph.values()) names.push_back(value.name);
  EXPECT_THAT(names, ElementsAre("x", "ids:0", "c", "w", "a", "a", "", "", "7"));
  EXPECT_EQ(graph.inputs()[1]->type, (TensorType{DType::kInt64, {"batch size"}}));
  EXPECT_EQ(graph.variables()[0]->data.item<float>(), 0.5f);
  EXPECT_EQ(graph.nodes()[2].inputs[0], graph.nodes()[0].output());
  EXPECT_EQ(graph.nodes()[3].attributes.get<Dim>("value"), 2 * Dim("n"));
  EXPECT_EQ(graph.nodes()[0].origin, "g.txt:4");
  EXPECT_EQ(graph.outputs()[0].position, 1);
  EXPECT_EQ(graph.outputs()[1].position, 4);
}

TEST(Text, IgnoresLayout) {
  const std::string text(kPrinted);
  for (const std::string& variant :
       {replace_all(text, "\n", "\r\n"), replace_all(text, "\n", "\r"),
        replace_all(text, "\n", " "), replace_all(text, "  ", "\t"), replace_all(text, ", ", ","),
        replace_all(text, " = ", "="), replace_all(text, "\n", " # \"a\" %b é\n\n"),
        replace_all(text, "3]", "3,]"), replace_all(text, "f32", "float32"), "\xEF\xBB\xBF" + text,
        "# A title.\nplait 1\n" + text}) {
    EXPECT_EQ(to_text(parse(variant)), text) << variant;
  }
}

TEST(Text, KeepsOrigins) {
  const Ir ir = parse(graph_of(R"(%a = Relu(%x) @ "model.py:14"
                                  %b = Relu(%a) @ ""
                                  %c = Relu(%b))"));
  const Ir again = parse(to_text(ir, {.origins = true}), "other");
  std::vector<std::string> origins;
  for (const Node& node : again.main_graph().nodes()) origins.push_back(node.origin);
  EXPECT_THAT(origins, ElementsAre("model.py:14", "", "<text>:4"));
}

TEST(Text, HasUpdates) {
  const Ir ir = parse(graph_of("%a = Relu(%x) update %x = %a"));
  EXPECT_EQ(ir.main_graph().outputs()[0].target, ir.main_graph().inputs()[0]);
  EXPECT_THAT(to_text(ir), HasSubstr("\n  update %x = %a\n"));
}

TEST(Text, ReservesNoWord) {
  const std::string text = R"(graph graph(%output: f32[min, output, constant]) {
  %constant: i64[] = Size() value=min
  output output = %constant
  %min: i64[] = Size() value=output
  constant %base64: i32[] = 1
}
)";
  EXPECT_EQ(to_text(parse(text)), text);
}

TEST(Text, SummaryLeavesLargeDataOut) {
  const std::string summary = to_text(parse(kPrinted), {.max_elements = 5});
  EXPECT_THAT(summary, AllOf(HasSubstr("%c: f32[2, 3] = ...\n"), HasSubstr("%w: f32[] = 0.5\n")));
  EXPECT_THAT(parse_error(summary), HasSubstr("g.txt:2:28: expected data, got '...'"));
}

TEST(TextData, ReadsEveryForm) {
  for (const char* data : {"[1, 2, 3, 4]", "[[1, 2], [+3, 4]]", R"(base64 "AQACAAMABAA=")"}) {
    EXPECT_THAT(data_of("i16[2, 2]", data).to_vector<int>(), ElementsAre(1, 2, 3, 4)) << data;
  }
  EXPECT_EQ(data_of("f64[7, 3]", "-2").to_vector<double>(), std::vector<double>(21, -2));
  EXPECT_THAT(data_of("bool[4]", "[true, 0, 1, false]").to_vector<int>(), ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(data_of("f32[4]", "[.5, 1., 1E2, 1e-60]").to_vector<float>(),
              ElementsAre(0.5f, 1.0f, 100.0f, 0.0f));
  for (const char* data : {"[]", "[[], []]", "7"}) EXPECT_EQ(data_of("u8[2, 0]", data).numel(), 0);
}

TEST(TextData, ReadsTheEndsOfRanges) {
  EXPECT_EQ(data_of("i64[]", "-9223372036854775808").item<int64_t>(), INT64_MIN);
  EXPECT_EQ(data_of("u64[]", "18446744073709551615").item<uint64_t>(), UINT64_MAX);
  EXPECT_EQ(data_of("f16[]", "65519").item<float>(), 65504.0f);
  EXPECT_EQ(std::bit_cast<uint32_t>(data_of("f32[]", "1e-45").item<float>()), 1);
  EXPECT_TRUE(std::signbit(data_of("bf16[]", "-0.0").item<float>()));
  // Rounding this to a double and then to a float gives its neighbour.
  EXPECT_EQ(data_of("f32[]", "7.038531e-26").item<float>(), 7.038531e-26f);
}

TEST(TextDim, HasPythonsPrecedence) {
  const Sizes sizes{{"n", 7}, {"min", 2}, {"a b", 1}};
  const std::pair<const char*, int64_t> cases[] = {
      {"1 + 2*n", 15},    {"n - 2 - 3", 2},
      {"-n // 2", -4},    {"-(n // 2)", -3},
      {"2*n // 4", 3},    {"2*(n // 4)", 2},
      {"-n % 3", 2},      {"n%3 + n%min", 2},
      {"n - -1", 8},      {"n // 2 // 2", 1},
      {"min(min, n)", 2}, {"max(n, 9) * min", 18},
      {"(n)%(4)", 3},     {"broadcast(\"a b\", n)", 7}};
  for (const auto& [text, value] : cases) EXPECT_EQ(parse_dim(text).evaluate(sizes), value) << text;
  EXPECT_EQ(parse_dim("-9223372036854775808"), INT64_MIN);
}

Dim random_dim(std::mt19937& random, int depth) {
  const Dim leaves[] = {"n", "m", "min", "a \"b\"", 1, 2, 3, 8, -1, -5};
  if (depth == 0) return leaves[random() % std::size(leaves)];
  const Dim a = random_dim(random, random() % depth), b = random_dim(random, depth - 1);
  const Dim results[] = {a + b, a - b, a * b, a / b, a % b, min(a, b), max(a, b), broadcast(a, b)};
  return results[random() % std::size(results)];
}

TEST(TextDim, ReadsBackWhatIsPrinted) {
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    const Dim dim = random_dim(random, 1 + i % 3);
    ASSERT_EQ(parse_dim(dim.to_string()), dim);
  }
}

TEST(TextErrors, SayWhereAndWhat) {
  const std::pair<const char*, const char*> cases[] = {
      {"%a = Reshape(%x) shape=[n 6]",
       "2:27: expected ',' or ']' in a list of dimensions, got '6'"},
      {"%a = Reshape(%x) shape=6", "2:24: expected '[' to open a list of dimensions, got '6'"},
      {"%a = Reshape(%x) shape=[2n]", "2:25: expected an integer, got '2n'"},
      {"%a = Reshape(%x) shape=[n / 2]",
       "2:27: expected ',' or ']' in a list of dimensions, got '/'"},
      {"%a = Reshape(%x) size=[6]", "2:18: unknown attribute \"size\" of Reshape, which has shape"},
      {"%a = Size() value=1 value=2", "2:21: the attribute value is given twice"},
      {"%a = Size() value=abs(n)", "2:19: expected one of the functions min, max and broadcast"},
      {"%a = Reshap(%x)", "2:6: unknown op \"Reshap\" (did you mean \"Reshape\"?)"},
      {"%a = Zig(%x) %b = Relu(%a) %c = Bar() n=min(1, 2) %d = Zig()",
       "2:6: unknown ops \"Bar\", \"Zig\""},
      {"%a = Relu(x)", "2:11: expected a value such as %x, got 'x'"},
      {"%a = Relu(%a)", "2:11: %a is not defined before this use"},
      {"%x = Relu(%x)", "2:1: %x is already defined on line 1"},
      {"%a: f32[n] = Relu(%x)", "2:1: %a is declared as f32[n], but Relu gives f32[n, 6]"},
      {"%a, %b = Relu(%x)", "2:10: expected a name for each result of Relu, which has 1, got 2"},
      {"%a = MatMul(%x, %x) output = %a", "2:28: expected the output's name, got '='"},
      {"a = Relu(%x)", "2:1: expected a statement"},
      {"output \"y = %x", "2:8: expected a closing quote for this string, got the end of the line"},
      {"output \"é\\n\" = %x", "2:10: expected one of the escapes"},
      {"output\u00a0y = %x", "2:7: expected the output's name, got \"\u00a0\" (U+00A0)"},
      {"constant %c: float[] = 1", "2:14: expected a dtype (bool, i8,"},
      {"constant %c: f32[n] = 1",
       "2:14: expected a static shape for a tensor with data, got f32[n]"},
      {"constant %c: u8[] = 256", "2:21: expected a number within the range of uint8, got 256"},
      {"constant %c: u8[] = -1", "2:21: expected a number within the range of uint8, got -1"},
      {"constant %c: f16[] = 1e5", "2:22: expected a number within the range of float16, got 1e5"},
      {"constant %c: i32[] = 1.5", "2:22: expected an integer, got '1.5'"},
      {"constant %c: bool[] = 2", "2:23: expected true or false, got '2'"},
      {"constant %c: f32[2] = [1,5, 2,5]",
       "2:23: expected a list of 2 for f32[2], got a list of 4"},
      {"constant %c: i8[2, 2] = [[1, 2, 3], [4]]",
       "2:26: expected a list of 2 for axis 1 of i8[2, 2], got a list of 3"},
      {"constant %c: i8[2] = base64 \"AA==\"", "2:29: expected the base64 of 2 bytes for i8[2]"},
      {"constant %c: i8[2] = base64 \"!\"", "2:29: expected base64, got \"!\""},
      {"} graph", "2:3: expected the end of the text after the graph, got 'graph'"},
  };
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(parse_error(graph_of(body)), StartsWith(cat("g.txt:", message))) << body;
    EXPECT_EQ(parse_error(replace_all(graph_of(body), "\n", "\r\n")), parse_error(graph_of(body)));
  }
  EXPECT_EQ(parse_error(""),
            "g.txt:1:1: expected 'graph' to start the text, got the end of the text");
  EXPECT_THAT(parse_error("plait 2 anything ?"),
              HasSubstr("has version 2, and this release reads up to version 1"));
}

TEST(TextErrors, PlaceThoseOfTheGraph) {
  EXPECT_THAT(parse_error(graph_of("%a = Reshape(%x) shape=[-1, -1]")),
              AllOf(StartsWith("g.txt:2:6: reshape"), HasSubstr("at most one '-1'")));
  EXPECT_THAT(parse_error(graph_of("output y = %x output y = %x")), StartsWith("g.txt:2:22: "));
  EXPECT_THAT(parse_error(graph_of("constant %c: f32[-1] = 0")), StartsWith("g.txt:2:14: "));
  EXPECT_THAT(parse_error(graph_of("%a = Size() value=9223372036854775807 + 1")),
              StartsWith("g.txt:2:39: "));
}

TEST(TextErrors, BoundDepthAndSize) {
  for (const char opening : {'(', '-'}) {
    EXPECT_THAT(parse_error(graph_of("%a = Size() value=" + std::string(1'000'000, opening))),
                HasSubstr("too complex"));
  }
  EXPECT_THAT(parse_error(graph_of("constant %c: f32[1, 1] = " + std::string(1'000'000, '['))),
              HasSubstr("expected a number, got '['"));
  EXPECT_THAT(parse_error(graph_of("constant %c: f32[1000000000000] = 0")), HasSubstr("may fill"));
  EXPECT_THAT(parse_error(graph_of("constant %c: f32[1000000000000] = [0]")),
              HasSubstr("got a list of 1"));
  EXPECT_LT(parse_error(graph_of(std::string(1'000'000, 'a'))).size(), 300);
}

TEST(TextErrors, EveryPrefixIsRefused) {
  for (size_t length = 0; length < kPrinted.rfind('}'); ++length) {
    EXPECT_THAT(parse_error(kPrinted.substr(0, length)), StartsWith("g.txt:")) << length;
  }
}

TEST(TextErrors, AnyTypoIsRefusedOrGivesAGraphThatPrints) {
  std::mt19937 random(2);
  for (int i = 0; i < 5000; ++i) {
    std::string text(kPrinted);
    const char typed = i % 8 == 0 ? static_cast<char>(random()) : text[random() % text.size()];
    const size_t at = random() % text.size(), erased = random() % 3;
    text.replace(at, erased, random() % 2, typed);
    if (const std::string error = parse_error(text); error != "no error") {
      ASSERT_THAT(error, StartsWith("g.txt:")) << text;
    } else {
      const std::string printed = to_text(parse(text));
      ASSERT_EQ(to_text(parse(printed)), printed) << text;
    }
  }
}

TEST(Text, HandlesLongGraphs) {
  constexpr int kNodes = 100'000;
  std::string text = "graph main(%h: f32[n]) {\n  %h~2: f32[n] = Relu(%h)\n";
  for (int i = 2; i <= kNodes; ++i) text += cat("  %h~", i + 1, ": f32[n] = Relu(%h~", i, ")\n");
  text += "}\n";
  const Ir ir = parse(text);
  EXPECT_EQ(ir.main_graph().nodes().size(), kNodes);
  EXPECT_TRUE(to_text(ir) == text);
}

}  // namespace
}  // namespace plait

#include "plait/lang/simplify.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "plait/graph/lang/rules.h"
#include "plait/graph/lang/text.h"
#include "plait/lang/builder.h"

namespace plait::lang {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr DType kI32 = DType::kInt32, kF32 = DType::kFloat32;

// Each array is an operand of its own, or with `overlap`, a view of the same one.
Code simplified(const Code& code, bool overlap = false, const std::map<int, Scalar>& known = {}) {
  std::vector<Binding> bindings(code.arrays.size());
  for (int i = 0; i < std::ssize(code.arrays); ++i) {
    if (code.arrays[i].kind == Array::Kind::kLocal) continue;
    Shape shape;
    for (const int64_t extent : code.arrays[i].extents) {
      shape.push_back(extent == kAnyExtent ? Dim(cat("n", i, "_", shape.size())) : Dim(extent));
    }
    bindings[i] = Binding::whole(overlap ? 0 : i, shape);
  }
  Code result = simplify(code, bindings, known);
  verify(result);
  return result;
}

std::string after(std::string_view text) { return to_text(simplified(*parse_code(text))); }
std::string same(std::string_view text) { return to_text(*parse_code(text)); }

// The names of the instructions, without constants: "for{load add store}".
std::string outline(const Block& block) {
  std::vector<std::string> parts;
  for (const Instruction& instruction : block) {
    if (instruction.opcode == Opcode::kConstant) continue;
    std::string& part =
        parts.emplace_back(instruction.opcode == Opcode::kScalar ? name_of(instruction.op)
                                                                 : name_of(instruction.opcode));
    if (!instruction.body.empty()) part += "{" + outline(instruction.body) + "}";
    if (!instruction.otherwise.empty()) part += "else{" + outline(instruction.otherwise) + "}";
  }
  return join(parts, " ");
}

std::string outline(Builder& b, bool overlap = false) {
  return outline(simplified(*b.finish().code(), overlap).body);
}

TEST(SimplifyCode, InlinesAFunctionWithAnEarlyReturn) {
  EXPECT_EQ(after(R"(kernel @k {
    operand x: i32[]
    function clip(%a: i32): (i32) {
      %nine: i32 = constant 9
      %over: bool = less(%nine, %a)
      if %over { return(%nine) }
      return(%a)
    }
    %v: i32 = load x[]
    %r: i32 = call clip(%v)
    store x[], %r
  })"),
            same(R"(kernel @k {
    operand x: i32[]
    %nine: i32 = constant 9
    %v: i32 = load x[]
    %r: i32 = min(%v, %nine)
    store x[], %r
  })"));
}

TEST(SimplifyCode, KeepsAFunctionThatRecursesAndDropsOneThatIsNotCalled) {
  const Code code = simplified(*parse_code(R"(kernel @k {
    operand x: i32[]
    function idle(): () { }
    function down(%a: i32): (i32) {
      %r: i32 = call down(%a)
      return(%r)
    }
    %v: i32 = load x[]
    %w: i32 = call down(%v)
    store x[], %w
  })"));
  ASSERT_EQ(code.functions.size(), 1);
  EXPECT_EQ(code.functions[0].name, "down");
  EXPECT_EQ(outline(code.body), "load call store");
}

TEST(SimplifyCode, DoesNotInlineWhatWouldBeHuge) {
  std::string text = "kernel @k { operand x: i32[]\n";
  text += "function f0(%a0: i32): (i32) { %b0: i32 = mul(%a0, %a0)\n return(%b0) }\n";
  for (int i = 1; i <= 40; ++i) {
    text +=
        cat("function f", i, "(%a", i, ": i32): (i32) {\n %b", i, ": i32 = call f", i - 1, "(%a", i,
            ")\n %c", i, ": i32 = call f", i - 1, "(%b", i, ")\n return(%c", i, ") }\n");
  }
  const Code code = simplified(
      *parse_code(text + "%v: i32 = load x[]\n %w: i32 = call f40(%v)\n store x[], %w }"));
  EXPECT_FALSE(code.functions.empty());
  EXPECT_LT(code.values.size(), 100'000);
}

TEST(SimplifyCode, FoldsOnlyWhatKeepsEveryFloat) {
  Builder b("k");
  const Expr a = b.scalar("a", kF32);
  const Grid y = b.array("y", kF32, 1);
  y[0] = a * 1.0f / 1.0f - 0.0f;
  y[1] = a * 0.0f;
  y[2] = a + 0.0f;
  y[3] = a - Expr(a);
  y[4] = a / 4.0f;
  y[5] = a / 3.0f;
  y[6] = a == Expr(a);
  EXPECT_EQ(outline(b),
            "load store mul store add store sub store mul store div store equal cast store");
}

TEST(SimplifyCode, FoldsIntegersAsTheyWrap) {
  Builder b("k");
  const Place y = b.result("y", kI32);
  const Expr lowest = b.constant(INT32_MAX, kI32) + 1;
  y = floor_divide(lowest, -1) + floor_divide(b.constant(-7, kI32), 2) + b.constant(-7, kI32) % 0;
  const Code code = simplified(*b.finish().code());
  ASSERT_EQ(outline(code.body), "store");
  EXPECT_EQ(code.body.front().constant.as<int64_t>(), INT32_MAX - 3);
}

TEST(SimplifyCode, TakesKnownOperandsUnlessTheyAreWritten) {
  for (const bool writes : {false, true}) {
    Builder b("k");
    const Grid a = b.array("a", kI32, 0), y = b.array("y", kI32, 0);
    if (writes) a.at({}) += 1;
    y.at({}) = a.at({}) * 2;
    EXPECT_EQ(outline(simplified(*b.finish().code(), false, {{0, 21}}).body),
              writes ? "atomic load mul store" : "store");
  }
}

TEST(SimplifyCode, SeesThroughLocals) {
  Builder b("k");
  const Grid x = b.array("x", kF32, 1), y = b.array("y", kF32, 1);
  b.parallel_for(x.extent(0), [&](const Expr& i) {
    const Grid v = b.local("v", kF32, {3});
    b.serial_for(3, [&](const Expr& k) { v[k] = x[i] * (k + 1); });
    v[0] += v[2];
    y[i] = v[0];
  });
  EXPECT_EQ(outline(b), "extent for{load mul add store}");
}

TEST(SimplifyCode, LoadsAgainOnlyAfterAStoreToTheSameOperand) {
  for (const bool overlap : {false, true}) {
    Builder b("k");
    const Grid x = b.array("x", kI32, 1), y = b.array("y", kI32, 1);
    y[0] = x[5];
    y[1] = x[5];
    EXPECT_EQ(outline(b, overlap), overlap ? "load store load store" : "load store store");
  }
}

TEST(SimplifyCode, ForwardsAStoreOnlyIfItIsInRange) {
  Builder b("k");
  const Grid x = b.array("x", kI32, 1), y = b.array("y", kI32, 1), z = b.array("z", kI32, 1);
  b.parallel_for(x.extent(0), [&](const Expr& i) {
    x[i] = i;
    y[i] = x[i];
    z[i] = y[i];
  });
  EXPECT_EQ(outline(b), "extent for{store store load store}");
}

TEST(SimplifyCode, MakesSelectsOfASmallBranchAlone) {
  Builder b("k");
  const Expr a = b.scalar("a", kF32);
  const Grid x = b.array("x", kF32, 1);
  const Place v = b.variable(a);
  b.if_then(a < 0, [&] { v = -a; }, [&] { v *= a; });
  x[0] = v;
  b.if_then(v < 1, [&] { v = x[1]; });
  x[2] = v;
  EXPECT_EQ(outline(b),
            "load declare less neg mul select store store less if{load store} load store");
}

TEST(SimplifyCode, KeepsTheAtomicsOfReductionsAlone) {
  Builder b("k");
  const Grid x = b.array("x", kF32, 1);
  const Place shared = b.variable(0.0f);
  b.parallel_for(x.extent(0), [&](const Expr& i) {
    const Place sum = b.variable(0.0f), running = b.variable(0.0f);
    b.serial_for(i, [&](const Expr& j) {
      running += x[j];
      sum += running;
    });
    shared += sum;
  });
  x[0] = shared;
  EXPECT_EQ(
      outline(b),
      "declare extent for{declare declare for{load load add store atomic} load atomic} load store");
}

TEST(SimplifyCode, FindsAReductionThatIsSpelledOutUnlessItsOrderWasAskedFor) {
  for (const bool parallel : {false, true}) {
    Builder b("k");
    const Grid x = b.array("x", kF32, 1);
    const auto body = [&](const Expr& i) {
      const Place sum = b.variable(0.0f);
      b.serial_for(i, [&](const Expr& j) { sum = sum - x[j]; });
      x[i] = sum;
    };
    parallel ? b.parallel_for(x.extent(0), body) : b.serial_for(x.extent(0), body);
    EXPECT_EQ(outline(b).find("load neg atomic") != std::string::npos, parallel);
  }
}

TEST(SimplifyCode, DropsAVariableThatOnlyFeedsItselfButNotAnEndlessLoop) {
  Builder b("k");
  const Expr n = b.scalar("n", kI32);
  const Place v = b.variable(1);
  b.serial_for(n, [&](const Expr& i) { v = v * 3 + i; });
  b.while_loop([&] { return b.constant(true, DType::kBool); }, [&] { v = v + 1; });
  EXPECT_EQ(outline(b), "loop");
}

TEST(SimplifyCode, KeepsWhatMustBeReported) {
  for (const bool strict : {false, true}) {
    Builder b("k", strict);
    const Expr n = b.scalar("n", kI32);
    const Grid x = b.array("x", kI32, 1);
    b.variable(x[n]);
    b.local("v", kI32, {2})[2] = 1;
    EXPECT_EQ(outline(b), strict ? "load load declare store" : "declare store");
  }
}

TEST(SimplifyCode, ExpandsDraws) {
  Builder b("k");
  const Grid x = b.array("x", kF32, 1);
  b.parallel_for(x.extent(0), [&](const Expr& i) { x[i] = b.random(kF32) + b.random(kF32); });
  const Code code = simplified(*b.finish().code());
  EXPECT_EQ(code.seed, -1);
  EXPECT_THAT(outline(code.body), Not(HasSubstr("random")));
  EXPECT_THAT(outline(code.body), Not(HasSubstr("declare")));
  EXPECT_THAT(outline(code.body), testing::EndsWith("store} add store"));
}

}  // namespace
}  // namespace plait::lang

// The text form of kernels, their place in files, and what the verifier refuses.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>

#include "plait/formats/file.h"
#include "plait/graph/lang/messages.h"
#include "plait/graph/lang/rules.h"
#include "plait/graph/lang/text.h"
#include "plait/graph/statements.h"
#include "plait/graph/text.h"
#include "plait/lang/code_builder.h"
#include "plait/lang/nodes.h"
#include "plait/ops/ops.h"
#include "plait/runtime/launcher.h"
#include "tests/lang/listener.h"
#include "tests/support/built.h"
#include "tests/support/errors.h"

namespace plait::lang {
namespace {

using testing::HasSubstr;

constexpr std::string_view kSample = R"(kernel @"all of it" {
  operand x: f32[_, 3] first_index=[-1]
  seed seed: u64[]
  operand "": i8[_]
  result total: i64[]
  local v: f16[2]
  local v~2: i32[]
  function even(%0: i32): (bool) {
    %1: i32 = constant 0
    %2: bool = less_equal(%0, %1)
    if %2 {
      return(%2)
    }
    %3: bool = call odd(%0) @ "a.py:1"
    return(%3)
  }
  function odd(%4: i32): (bool) {
    %5: i32 = constant 2
    %6: i32 = floor_divide(%4, %5)
    %7: bool = call even(%6) @ "a.py:2"
  }
  %8: i32 = constant -1
  %9: i32 = extent x axis=0
  parallel for %10 in range(%8, %9), %11 in range(%8, %9) {
    declare v
    %12: f32 = load x[%10, %11] @ "a.py:3"
    %13: f16 = cast(%12)
    %14: f16 = atomic max v[%11], %13 @ "a.py:4"
    %15: bool = call even(%10) @ "a.py:5"
    if %15 {
      continue
    } else {
      %16: u32 = random()
      %17: i64 = cast(%16)
      atomic add total[], %17
    }
    %18: i8 = load ""[%10] @ ""
    %19: f32 = cast(%18)
    store x[%18, %11], %19 @ "a.py:6"
  }
  loop {
    declare v~2
    %20: i32 = load v~2[]
    print("\"%s\" ", %20: "04x", %9, "\x0a") @ "a.py:7"
    break
  }
  %21: bool = less(%9, %8)
  if %21 {
    fail("never") @ "a.py:8"
  }
}
)";

TEST(CodeText, PrintsAsItWasWritten) { EXPECT_EQ(to_text(*parse_code(kSample)), kSample); }

TEST(CodeText, InfersDTypesAndOrigins) {
  EXPECT_THAT(to_text(*parse_code(R"(kernel @k { operand x: float64[_]
      %n = extent x axis=0  %last = load x[%n] })")),
              HasSubstr(R"(%1: f64 = load x[%0] @ "<kernel>:2")"));
}

TEST(CodeText, KeepsEveryBitOfAConstant) {
  const std::vector<uint64_t> patterns = {0,
                                          1,
                                          0x8000,
                                          0x7e01,
                                          0xfe00,
                                          0x7c00,
                                          0x7fc0,
                                          0x3555,
                                          0x80000000,
                                          0x7fc00001,
                                          0xffc00000,
                                          0xff800000,
                                          0x7f7fffff,
                                          0x3dcccccd,
                                          0x7ff8000000000001,
                                          0x8000000000000000,
                                          0x7fefffffffffffff,
                                          0xffffffffffffffff};
  for (const DType dtype : DType::all()) {
    for (const uint64_t pattern : patterns) {
      CodeBuilder builder("k");
      builder.constant(Scalar::load(dtype, &pattern), dtype);
      const CodePtr code = builder.finish();
      uint64_t before = 0, after = 0;
      code->body[0].constant.store(dtype, &before);
      parse_code(to_text(*code))->body[0].constant.store(dtype, &after);
      EXPECT_EQ(after, before) << to_text(*code);
    }
  }
}

TEST(CodeText, RefusesEachMistakeWithItsPlace) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"%a = add(%i, %f)", "2:6: expected i32 for operand 2 of add, got f32"},
      {"%a = add(%i)", "add takes 2 operands, got 1"},
      {"%a = sqrt(%i)", "sqrt is not defined for i32"},
      {"%a = xor(%f, %f)", "xor is not defined for f32"},
      {"%a = neg(%b)", "neg is not defined for bool"},
      {"%h: f16 = cast(%f) %a = neg(%h)", "neg on f16 needs a cast to f32"},
      {"%a: i64 = bitcast(%f)", "two numeric dtypes of one width, got f32 and i64"},
      {"%a = cast(%f)", "cast needs one result, with a dtype"},
      {"%a: i64 = neg(%i)", "expected (i32) for the results, got (i64)"},
      {"%a = select(%i, %f, %f)", "expected bool for operand 1 of select"},
      {"%a = floor_divide(%f, %f)", "floor_divide is not defined for f32"},
      {"%a: u8 = constant 256", "expected a number within the range of uint8, got 256"},
      {"%a = sqr(%f)", R"(unknown instruction "sqr" (did you mean "sqrt"?))"},
      {"neg(%f)", "which has 1, got 0 names"},
      {"%i = neg(%i)", "2:1: %i is already defined on line 1"},
      {"%a = neg(%a)", "2:10: %a is not defined before this use"},
      {"if %b { %a = neg(%i) } else { %c = neg(%a) }", "used outside the block that defines it"},
      {"for %k in range(%i, %i) {} %a = neg(%k)", "used outside the block that defines it"},
      {"%a = neg(%p)", "used outside the block that defines it"},
      {"%a = load x[]", "x has rank 1, but is given 0 indices"},
      {"%a = load x[%f]", "expected an integer for an index of x, got f32"},
      {"%a = load y[%i]", "2:11: y is not defined"},
      {"store x[%i], %i", "x holds f32, but is given i32"},
      {"atomic sub x[%i], %f", "an atomic is one of"},
      {"atomic or x[%i], %f", "atomic or is not defined for f32"},
      {"%a = extent x axis=1", "x has rank 1, so no axis 1"},
      {"%a = load v[]", "v is used outside the block that declares it"},
      {"if %b { declare v } %a = load v[]", "v is used outside the block that declares it"},
      {"declare v declare v", "v is declared twice"},
      {"declare x", "only a local is declared"},
      {"%a = load s[]", "only random may use the seed"},
      {"declare big %n = neg(%i) %a = load big[%n]", "indexed at run time may take 256 KiB"},
      {"if %i {}", "expected bool for operand 1 of if, got i32"},
      {"for %k in range(%f, %f) {}", "expected i32 or i64 for the bounds"},
      {"if %b { break }", "2:9: break stands outside any loop"},
      {"parallel for %k in range(%i, %i) { if %b { break } }", "cannot leave a parallel loop"},
      {"loop { parallel for %k in range(%i, %i) {} }", "only a for at the top level"},
      {"parallel loop {}", "only a for at the top level"},
      {"return()", "return stands outside any function"},
      {"call f(%f)", "expected i32 for operand 1 of call, got f32"},
      {"%a = call f(%i)", "which has 0, got 1 names"},
      {R"(print(%f: "d"))", "'d' is no format for f32"},
      {R"(print(%i: "n"))", "'n' is no format for i32"},
      {"operand late: f32[]", "its arrays, then its functions, then its instructions"},
  };
  for (const auto& [lines, message] : mistakes) {
    const std::string text =
        "kernel @k { operand x: f32[_] seed s: u64[] local v: i32[] local big: f64[32769] "
        "function f(%p: i32): () {} "
        "%i: i32 = constant 1 %f: f32 = constant 1 %b: bool = constant true\n" +
        lines + "}";
    EXPECT_THAT([&] { parse_code(text); }, testing::ThrowsMessage<Error>(HasSubstr(message)))
        << lines;
  }
}

TEST(CodeText, RefusesWhatIsBeyondTheLimits) {
  const auto repeated = [](const std::string& part, int count) {
    return join(Ints::range(0, count), "", [&](int64_t) { return part; });
  };
  const auto functions = [](int64_t i) { return cat("function f", i, "(): () {}"); };
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"local v: f32[_]", "the local v needs fixed extents"},
      {"operand x: f32[2147483648]", "not from 0 to 2147483647"},
      {"operand x: f32[" + repeated("1,", 33) + "]", "has rank 33, and the limit is 32"},
      {"operand x: f32[] first_index=[1]", "more first indices than axes"},
      {"local v: f64[" + repeated("2147483647,", 8) + "0]", "locals may take 16 MiB"},
      {"result r: u8[67108864] result s: u8[]", "results may take 64 MiB, but with s"},
      {"seed s: u32[]", "one seed, of type u64[]"},
      {"%a = random()", "random needs a seed"},
      {"function f(): (i32) { return() }", "expected (i32) for return, got ()"},
      {"%b: bool = constant true" + repeated(" if %b {", 100'000), "blocks may nest 256 deep"},
      {repeated("loop {", 100'000), "loops may nest 64 deep"},
      {"%n: i32 = constant 1 " + repeated("loop {", 63) +
           "for %i in range(%n, %n), %j in range(%n, %n) {",
       "counting each axis"},
      {"function f(): () {" + repeated("{", 100'000), "to close the function"},
      {join(Ints::range(0, kMostFunctions + 1), "", functions), "may have 1024 functions"},
  };
  for (const auto& [lines, message] : mistakes) {
    EXPECT_THAT([&] { parse_code("kernel @k {" + lines + "}"); },
                testing::ThrowsMessage<Error>(HasSubstr(message)))
        << message;
  }
}

// No text can say these.
TEST(VerifyCode, RefusesWhatOnlyAProgramCanMake) {
  const CodePtr valid = parse_code(R"(kernel @k { operand x: i32[_]
      %i: i32 = constant 0  %v = load x[%i] @ "a.py:2"  print(%v) })");
  const std::vector<std::pair<std::function<void(Code&)>, std::string>> mistakes = {
      {[](Code& c) { c.body[1].operands[0] = 9; }, "a.py:2: kernel k: there is no value 9"},
      {[](Code& c) { c.body[1].results[0] = 0; }, "a value is defined twice"},
      {[](Code& c) { c.body[1].array = -1; }, "there is no array -1"},
      {[](Code& c) { c.body[1].site = -2; }, "there is no site -2"},
      {[](Code& c) { c.body[1].site = 1; }, "load has a site of another kind"},
      {[](Code& c) { c.sites[1].fields.clear(); }, "print takes 0 operands, got 1"},
      {[](Code& c) { c.body[1].body.emplace_back(); }, "a block that it never runs"},
      {[](Code& c) { c.seed = 0; }, "the seed must be an operand of type u64[]"},
      {[](Code& c) { c.functions.push_back({"f", {1, 1}}); }, "a value is defined twice"},
  };
  for (const auto& [damage, message] : mistakes) {
    Code code = *valid;
    damage(code);
    EXPECT_THAT([&] { verify(code); }, Fails(ErrorKind::kValue, message));
  }
}

TEST(CodeBuilder, GoesOnAfterAMistake) {
  CodeBuilder builder("k");
  const int half = builder.constant(1, DType::kFloat16);
  EXPECT_THAT([&] { builder.apply(ScalarOp::kAdd, {builder.constant(1, DType::kFloat32), half}); },
              Fails(ErrorKind::kType, "operands of one dtype, got f32 and f16"));
  EXPECT_THAT([&] { builder.end(); }, Fails(ErrorKind::kValue, "no open block"));
  builder.begin_loop();
  EXPECT_THAT([&] { builder.begin_else(); }, Fails(ErrorKind::kValue, "must follow"));
  EXPECT_THAT([&] { builder.finish(); }, Fails(ErrorKind::kValue, "while a block is open"));
  const int outer = builder.declare_outside(1, DType::kFloat16, {}, "v");
  const int two = builder.constant(2, DType::kFloat16);
  builder.store(outer, {}, builder.apply(ScalarOp::kAdd, {half, two}));
  builder.emit_break();
  builder.end();
  EXPECT_EQ(builder.constant(2.0, DType::kFloat16), two);
  const int result = builder.add_array({Array::Kind::kResult, "r", DType::kFloat16});
  builder.store(result, {}, builder.apply(ScalarOp::kMul, {builder.load(outer, {}), two}));
  EXPECT_EQ(Launcher(builder.finish(), "reference").run({})[0].item<float>(), 6);
  EXPECT_THAT([&] { builder.emit_break(); }, Fails(ErrorKind::kValue, "already been finished"));
}

std::string printed(const Scalar& value, DType dtype, const std::string& format) {
  const Code code{.sites = {{Site::Kind::kPrint, "", "%d", {{dtype, format, "%n"}}}}};
  const Scalar held = value.cast(dtype);
  uint64_t word = 0;
  held.store(dtype.is_float() ? DType::kFloat64 : DType::kUInt64, &word);
  return word_report(code, 0, {&word, 1});
}

TEST(KernelMessages, FormatEachDType) {
  EXPECT_EQ(printed(1.5, DType::kFloat32, ""), "%d1.500000%n");
  EXPECT_EQ(printed(0.1, DType::kFloat16, ""), "%d0.099976%n");
  EXPECT_EQ(printed(2.25, DType::kFloat64, ""), "%d2.250000000000%n");
  EXPECT_EQ(printed(2.25, DType::kFloat64, "10.3e"), "%d 2.250e+00%n");
  EXPECT_EQ(printed(1.5, DType::kFloat32, "+.2"), "%d+1.50%n");
  EXPECT_EQ(printed(-1, DType::kUInt64, ""), "%d18446744073709551615%n");
  EXPECT_EQ(printed(-7, DType::kInt8, "05d"), "%d-0007%n");
  EXPECT_EQ(printed(-1, DType::kInt32, "x"), "%dffffffff%n");
  EXPECT_EQ(printed(true, DType::kBool, "-3"), "%d1  %n");
  for (const char* format : {"s", "n", "*d", "1$d", "ld", "d%d", "1000d", ".1000d", "f"})
    EXPECT_FALSE(is_valid_format(format, DType::kInt32)) << format;
}

TEST(KernelMessages, NameTheIndexAsItsAuthorWouldHave) {
  const Code code{.name = "step",
                  .arrays = {{.name = "x", .extents = {10, 10}},
                             {.name = "y", .extents = {4}, .first_index = {-2}}},
                  .sites = {{.origin = "heat.py:14"}}};
  EXPECT_EQ(word_report(code, 0, std::vector<uint64_t>{0, 12, 3, 10, 10}),
            "heat.py:14: kernel step: Out of bound access: index (12, 3) of x, whose shape is "
            "(10, 10)");
  EXPECT_THAT(word_report(code, 0, std::vector<uint64_t>{1, ~uint64_t{0}, 4}),
              HasSubstr("index -3 of y, whose shape is (4,) and offset is (-2,)"));
}

TEST(KernelFiles, HoldEachCodeOnceAndNeverUnchecked) {
  const auto adding = [](int amount) {
    Code code = *parse_code(cat("kernel @add { operand x: i32[_] %i: i32 = constant 1",
                                " %v: i32 = constant ", amount, " atomic add x[%i], %v }"));
    code.arrays[0].unchecked = true;
    return seal(std::move(code));
  };
  const Ir ir = built([&] {
    const Tensor x = input({"n"}, DType::kInt32, "x");
    for (const int amount : {1, 10, 1}) call(adding(amount), {x});
    output(x, "y");
  });
  EXPECT_THAT(to_text(ir), HasSubstr("Kernel(%x) code=@add\n  Kernel(%x) code=@add~2\n"));
  for (const std::string name : {"kernels.plait", "kernels.plait.txt"}) {
    save(ir, testing::TempDir() + name);
    const Ir loaded = load(testing::TempDir() + name);
    EXPECT_EQ(to_text(loaded), to_text(ir));
    const Codes codes = codes_of(loaded.main_graph());
    EXPECT_EQ(codes.positions.size(), 2);
    for (const CodePtr& code : codes.distinct) EXPECT_FALSE(code->arrays[0].unchecked);
    Session session(loaded);
    EXPECT_THAT(session.run({{"x", tensor({0, 5})}}).at("y").to_vector<int>(),
                testing::ElementsAre(0, 17));
  }
}

// Runs it if it parses. `reference:loops` throws `kInternal` for an access outside a buffer.
bool is_refused(const std::string& text, const std::string& device) {
  CodePtr code;
  try {
    code = parse_code(text);
  } catch (const Error& error) {
    EXPECT_NE(error.kind(), ErrorKind::kInternal) << error.what() << "\n" << text;
    return true;
  }
  try {
    std::vector<Launcher::Argument> arguments;
    for (const int operand : code->arrays_of(Array::Kind::kOperand)) {
      Ints shape = code->arrays[operand].extents;
      std::ranges::replace(shape, kAnyExtent, 5);
      arguments.emplace_back(ops::full(Shape(shape), 3, code->arrays[operand].dtype));
    }
    Launcher(code, device).run(arguments);
  } catch (const Error& error) {
    EXPECT_NE(error.kind(), ErrorKind::kInternal) << error.what() << "\n" << text;
  }
  return false;
}

TEST(CodeText, IsRefusedWhenCutShort) {
  for (size_t size = 0; size + 1 < kSample.size(); ++size)
    EXPECT_TRUE(is_refused(std::string(kSample.substr(0, size)), "reference")) << size;
}

TEST(CodeText, IsRefusedOrRunsSafelyWhenMutated) {
  const Listener listener;
  set_interruption_check([] { fail(ErrorKind::kValue, "it may never end"); });
  const std::vector<std::string> words = {
      "0",    "1",   "2",          "8",        "9",    "10",           "11", "18",
      "20",   "-7",  "2147483647", "i32",      "i64",  "f32",          "x",  "v",
      "even", "odd", "break",      "continue", "less", "floor_modulo", ""};
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz_0123456789";
  std::vector<std::pair<size_t, size_t>> spans;
  for (size_t at = 0; (at = kSample.find_first_of(kLetters, at)) != std::string_view::npos;) {
    const size_t end = kSample.find_first_not_of(kLetters, at);
    if (!kSample.substr(0, at).ends_with("a.py:") && kSample.substr(at, 4) != "a.py" &&
        kSample.substr(at, 3) != "py:") {
      spans.emplace_back(at, end - at);
    }
    at = end;
  }
  int run = 0;
  const size_t step = std::getenv("PLAIT_TEST_FULL") != nullptr ? 1 : 3;
  for (size_t i = 0; i < spans.size() * words.size(); i += step) {
    const auto [at, size] = spans[i / words.size()];
    const std::string text = std::string(kSample).replace(at, size, words[i % words.size()]);
    if (text == kSample) continue;
    const char* device = run % 64 == 0 ? "cpu" : run % 2 == 0 ? "reference" : "reference:loops";
    run += is_refused(text, device) ? 0 : 1;
  }
  set_interruption_check(nullptr);
  EXPECT_GT(run, 50);
}

}  // namespace
}  // namespace plait::lang

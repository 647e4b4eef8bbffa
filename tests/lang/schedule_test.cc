// The steps that schedule a user's loops: what each makes of a kernel, and that the results stay
// those of the interpreter, which also checks every access that a step has unmasked.
#include "plait/codegen/schedule.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "plait/core/error.h"
#include "plait/core/strings.h"
#include "plait/devices/device.h"
#include "plait/graph/lang/text.h"
#include "plait/graph/region.h"
#include "plait/lang/lower.h"
#include "plait/lang/simplify.h"

namespace plait::codegen {
namespace {

using loops::Kernel;
using loops::Opcode;
using testing::HasSubstr;
using testing::Not;
using Step = std::function<void(Kernel&)>;
using Contents = std::vector<std::vector<int32_t>>;

constexpr int kVectorBytes = 32;

// Every array is an `i32` operand, and each `_` is the next size. `%n` is the first extent of `x`.
Kernel lowered(const std::string& arrays, const std::string& body) {
  const lang::CodePtr code = lang::parse_code(cat("kernel @k {\n", arrays, R"(
    %zero: i32 = constant 0
    %one: i32 = constant 1
    %two: i32 = constant 2
    %n = extent x axis=0
  )",
                                                  body, "\n}"));
  Kernel kernel;
  std::vector<lang::Binding> bindings(code->arrays.size());
  const lang::Uses uses = lang::uses_of(*code);
  for (const int array : code->arrays_of(lang::Array::Kind::kOperand)) {
    Shape shape;
    for (const int64_t extent : code->arrays[array].extents)
      shape.push_back(extent == lang::kAnyExtent ? size_symbol(kernel.size_count++) : Dim(extent));
    bindings[array] = lang::Binding::whole(static_cast<int>(kernel.buffers.size()), shape);
    const auto role =
        uses.writes[array] ? loops::Buffer::Role::kOutput : loops::Buffer::Role::kInput;
    kernel.buffers.push_back({role, DType::kInt32, shape.numel()});
  }
  std::vector<int> buffers(kernel.buffers.size());
  std::iota(buffers.begin(), buffers.end(), 0);
  const auto simple = std::make_shared<const lang::Code>(lang::simplify(*code, bindings));
  bindings.resize(simple->arrays.size());
  lang::lower({simple, bindings}, buffers, kernel);
  return kernel;
}

// The loops, branches and effects. A `?` marks a mask.
std::string outline(const loops::Block& block) {
  std::vector<std::string> parts;
  for (const loops::Instruction& step : block) {
    const auto add = [&](const char* name) {
      parts.push_back(cat(name, step.mask.defined() ? "?" : ""));
      if (loops::has_body(step.opcode)) parts.back() += "{" + outline(step.body) + "}";
    };
    if (step.opcode == Opcode::kFor)
      add(step.compact ? "compact" : step.parallel ? "parallel" : "for");
    if (step.opcode == Opcode::kIf) add("if");
    if (step.opcode == Opcode::kWhile) add("while");
    if (step.opcode == Opcode::kLoad) add("load");
    if (step.opcode == Opcode::kStore) add("store");
    if (step.opcode == Opcode::kAtomic) add(step.exclusive ? "update" : "atomic");
    if (step.opcode == Opcode::kAccumulate) add("accumulate");
    if (step.opcode == Opcode::kReport) add("report");
  }
  return join(parts, " ");
}

Kernel after(Kernel kernel, std::initializer_list<Step> steps) {
  for (const Step& step : steps) {
    step(kernel);
    loops::verify(kernel);
  }
  return kernel;
}

std::string outline(const Kernel& kernel, std::initializer_list<Step> steps) {
  return outline(after(kernel, steps).body);
}

void make_tasks(Kernel& kernel) { distribute(kernel, kVectorBytes); }

std::unique_ptr<CompiledKernel> compile(const Kernel& kernel, const std::string& device) {
  loops::verify(kernel);
  const Graph region;
  const KernelSource source{&region, &kernel};
  return std::move(open_device(device).compile({&source, 1}, 1)[0]);
}

Contents run(const CompiledKernel& kernel, Contents contents, const Ints& sizes, int threads) {
  const auto prepared = kernel.prepare(sizes, threads);
  const auto workspace = Storage::allocate(prepared->workspace_bytes());
  std::vector<PlaitBufferView> views;
  for (std::vector<int32_t>& buffer : contents) views.push_back({buffer.data()});
  loops::FaultRecord fault;
  prepared->launch({.struct_size = sizeof(PlaitLaunch),
                    .buffers = views.data(),
                    .buffer_count = views.size(),
                    .sizes = sizes.data(),
                    .size_count = sizes.size(),
                    .workspace = {workspace->data()},
                    .fault = &fault.raised});
  return contents;
}

// Elements are below `limit`, and each array of rank 0 holds that.
void expect_same_results(const Kernel& kernel, const std::vector<Ints>& all_sizes,
                         int32_t limit = 40) {
  const auto portable = compile(kernel, "reference:loops");
  const auto scalar = compile(
      after(kernel, {privatize_inner_totals, demote_atomics, reshape_loops, make_tasks,
                     privatize_totals, share_serial_loop, find_parallel_loops, split_edges}),
      "reference:loops");
  const auto native =
      compile(after(kernel, {[](Kernel& k) { schedule_for_vectors(k, kVectorBytes); }}), "cpu");
  std::mt19937 random(5);
  for (const Ints& sizes : all_sizes) {
    SCOPED_TRACE(join(sizes, " "));
    Contents contents;
    for (const loops::Buffer& buffer : kernel.buffers) {
      std::vector<int32_t>& values =
          contents.emplace_back(buffer.elements.evaluate(region_sizes(sizes)));
      for (int32_t& value : values)
        value = buffer.elements == 1 ? limit : static_cast<int32_t>(random() % limit);
    }
    const Contents expected = run(*portable, contents, sizes, 1);
    EXPECT_TRUE(run(*scalar, contents, sizes, 1) == expected);
    for (const int threads : {1, 3})
      EXPECT_TRUE(run(*native, contents, sizes, threads) == expected) << threads;
  }
}

const char kLines[] = "operand x: i32[_]\n operand y: i32[_]";
const char kPlanes[] = "operand x: i32[_, _]\n operand y: i32[_, _]";
const std::vector<Ints> kLineSizes = {{0, 0},   {1, 1}, {2, 2},         {37, 37},   {37, 20},
                                      {20, 37}, {9, 0}, {30000, 30000}, {30000, 17}};
const std::vector<Ints> kPlaneSizes = {{0, 3, 0, 3},       {3, 0, 3, 0},      {1, 1, 1, 1},
                                       {9, 21, 9, 21},     {9, 21, 5, 12},    {5, 12, 9, 21},
                                       {4000, 2, 4000, 2}, {2, 9000, 2, 9000}};

TEST(Edges, AnotherArraysEndLeavesOneEdge) {
  const Kernel kernel = lowered(kLines, R"(
    parallel for %i in range(%zero, %n) {
      %v = load x[%i]
      store y[%i], %v
    })");
  EXPECT_EQ(outline(kernel, {split_edges}), "parallel{load store} compact{load report? store?}");
  expect_same_results(kernel, kLineSizes);
}

TEST(Edges, BothEndsShareOneCopy) {
  const Kernel kernel = lowered(kLines, R"(
    parallel for %i in range(%zero, %n) {
      %left = sub(%i, %two)
      %right = add(%i, %one)
      %a = load x[%left]
      %b = load x[%right]
      %v = add(%a, %b)
      store y[%i], %v
    })");
  EXPECT_EQ(
      outline(kernel, {split_edges}),
      "for{compact{report? load? report? load? report? store?} if{parallel{load load store}}}");
  expect_same_results(kernel, kLineSizes);
}

TEST(Edges, AUsersOwnTestsFoldToo) {
  const Kernel kernel = lowered(kPlanes, R"(
    %m = extent x axis=1
    parallel for %i in range(%zero, %n), %j in range(%zero, %m) {
      %first_row = equal(%i, %zero)
      %first_column = less(%j, %one)
      %border = or(%first_row, %first_column)
      if %border { store y[%i, %j], %two } else {
        %up = sub(%i, %one)
        %left = sub(%j, %one)
        %v = load x[%up, %left]
        store y[%i, %j], %v
      }
    })");
  EXPECT_THAT(outline(kernel, {split_edges}), HasSubstr("if{parallel{load store}}"));
  expect_same_results(kernel, kPlaneSizes);
}

TEST(Edges, ATestThatHalfTheTurnsFailStays) {
  const Kernel kernel = lowered("operand x: i32[4000]", R"(
    %half: i32 = constant 2000
    parallel for %i in range(%zero, %n) {
      %low = less(%i, %half)
      if %low { store x[%i], %one }
    })");
  EXPECT_EQ(outline(kernel, {split_edges}), "parallel{if{store}}");
}

TEST(Edges, AnInnerLoopsChecksAreMadeOnce) {
  const Kernel kernel = lowered("operand x: i32[_]\n operand w: i32[_]\n operand y: i32[_]", R"(
    %taps = extent w axis=0
    parallel for %i in range(%zero, %n) {
      for %k in range(%zero, %taps) {
        %at = add(%i, %k)
        %a = load x[%at]
        %b = load w[%k]
        %v = mul(%a, %b)
        atomic add y[%i], %v
      }
    })");
  EXPECT_THAT(outline(kernel, {privatize_inner_totals, demote_atomics, split_edges}),
              testing::StartsWith("parallel{for{load load accumulate} load? store?} compact{"));
  expect_same_results(kernel, {{50, 7, 50}, {50, 0, 50}, {5, 9, 5}, {50, 7, 20}, {3000, 30, 3000}});
}

TEST(Edges, ASerialLoopKeepsItsOrder) {
  const Kernel kernel = lowered(kLines, R"(
    for %i in range(%zero, %n) {
      %before = sub(%i, %one)
      %a = load y[%before]
      %b = load x[%i]
      %v = add(%a, %b)
      store y[%i], %v
    })");
  EXPECT_THAT(outline(kernel, {find_parallel_loops, split_edges}),
              HasSubstr("if{for{load load store}}"));
  expect_same_results(kernel, kLineSizes);
}

TEST(Edges, ALoopThatBreaksStaysBroken) {
  expect_same_results(lowered(kLines, R"(
    for %i in range(%zero, %n) {
      %before = sub(%i, %two)
      %v = load x[%before]
      %found = equal(%v, %two)
      if %found { break }
      store y[%i], %v
    })"),
                      kLineSizes);
}

struct Scatter {
  const char *first, *second;  // Indices, from the values in the test.
  bool has_one_writer;
};

class Demotion : public testing::TestWithParam<Scatter> {};

TEST_P(Demotion, NeedsOneWriterForEachElement) {
  const Kernel kernel =
      lowered("operand x: i32[_, _]\n operand y: i32[_, _, _]", cat(R"(
    %m = extent x axis=1
    parallel for %i in range(%zero, %n), %j in range(%zero, %m) {
      %v = load x[%i, %j]
      %next = add(%j, %one)
      %sum = add(%i, %j)
      %twice = mul(%j, %two)
      %half = floor_divide(%j, %two)
      %mirror = sub(%m, %j)
      atomic add y[)",
                                                                    GetParam().first, R"(], %v
      atomic xor y[)",
                                                                    GetParam().second, "], %v\n}"));
  EXPECT_EQ(outline(kernel, {demote_atomics}).find("atomic") == std::string::npos,
            GetParam().has_one_writer);
  if (GetParam().has_one_writer)
    expect_same_results(kernel, {{6, 30, 6, 30, 30}, {6, 30, 30, 6, 2}});
}

INSTANTIATE_TEST_SUITE_P(Atomics, Demotion,
                         testing::Values(Scatter{"%i, %j, %zero", "%i, %j, %zero", true},
                                         Scatter{"%j, %i, %one", "%j, %i, %one", true},
                                         Scatter{"%i, %twice, %zero", "%i, %twice, %zero", true},
                                         Scatter{"%i, %mirror, %zero", "%i, %mirror, %zero", true},
                                         Scatter{"%i, %j, %zero", "%i, %j, %one", true},
                                         Scatter{"%one, %j, %i", "%zero, %j, %i", true},
                                         Scatter{"%i, %j, %zero", "%i, %next, %zero", false},
                                         Scatter{"%i, %j, %zero", "%j, %i, %zero", false},
                                         Scatter{"%i, %half, %zero", "%i, %half, %zero", false},
                                         Scatter{"%sum, %zero, %zero", "%sum, %zero, %zero", false},
                                         Scatter{"%i, %v, %zero", "%i, %v, %zero", false}));

TEST(Atomics, ALoadOfANeighbourKeepsThem) {
  EXPECT_THAT(outline(lowered(kLines, R"(
    parallel for %i in range(%zero, %n) {
      %next = add(%i, %one)
      store y[%next], %one
      atomic add y[%i], %one
    })"),
                      {demote_atomics}),
              HasSubstr("atomic"));
}

TEST(Atomics, SerialCodeNeedsNone) {
  const Kernel kernel = lowered(kLines, R"(
    for %i in range(%zero, %n) {
      %v = load x[%i]
      %old = atomic add y[%v], %one
      store x[%i], %old
    })");
  EXPECT_THAT(outline(kernel, {demote_atomics}), Not(HasSubstr("atomic")));
  expect_same_results(kernel, kLineSizes);
}

TEST(Totals, TheLastTaskAloneUpdatesThem) {
  const Kernel kernel = lowered("operand x: i32[_, _]\n operand totals: i32[2]", R"(
    %m = extent x axis=1
    parallel for %i in range(%zero, %n), %j in range(%zero, %m) {
      %v = load x[%i, %j]
      atomic add totals[%zero], %v
      atomic xor totals[%one], %v
    })");
  const Kernel shared = after(kernel, {make_tasks, privatize_totals, share_serial_loop});
  EXPECT_EQ(outline(shared.body),
            "for{parallel{parallel{load accumulate accumulate}} accumulate accumulate} "
            "if{store store} if{compact{load} compact{load} update? update?}");
  EXPECT_TRUE(shared.last_task_waits);
  expect_same_results(kernel, {{0, 5}, {5, 0}, {3, 7}, {300, 170}, {2, 30000}});
}

TEST(Totals, OneThatATurnReadsIsNotHeldBack) {
  const Kernel kernel = lowered("operand x: i32[_]\n operand total: i32[]", R"(
    parallel for %i in range(%zero, %n) {
      atomic add total[], %one
      %seen = load total[]
      store x[%i], %seen
    })");
  EXPECT_EQ(outline(kernel, {make_tasks, copy_targets, privatize_totals}),
            "parallel{atomic load store}");
}

TEST(Totals, OneOutOfRangeIsLeftAlone) {
  expect_same_results(lowered(kLines, R"(
    %far: i32 = constant 20
    parallel for %i in range(%zero, %n) {
      %v = load x[%i]
      atomic max y[%far], %v
    })"),
                      kLineSizes);
}

TEST(Totals, ARowHasOneWriterOnceItIsSummed) {
  const Kernel kernel = lowered("operand x: i32[_, _]\n operand rows: i32[_]", R"(
    %m = extent x axis=1
    parallel for %i in range(%zero, %n), %j in range(%zero, %m) {
      %v = load x[%i, %j]
      atomic add rows[%i], %v
    })");
  EXPECT_THAT(outline(kernel, {privatize_inner_totals, demote_atomics}),
              testing::EndsWith("accumulate} load? store?}"));
  expect_same_results(kernel,
                      {{3, 7, 3}, {3, 0, 3}, {300, 170, 300}, {300, 170, 100}, {2, 30000, 2}});
}

TEST(Totals, ASerialLoopIsSharedOnlyIfNothingSeesItsOrder) {
  const auto sum = [](const std::string& also) {
    return lowered("operand x: i32[_]\n operand y: i32[2]\n local total: i32[]", cat(R"(
      declare total
      for %i in range(%zero, %n) {
        %v = load x[%i]
        atomic add total[], %v
        )",
                                                                                     also, R"(
      }
      %total = load total[]
      store y[%zero], %total)"));
  };
  const auto is_shared = [](const Kernel& kernel) {
    return after(kernel, {make_tasks, share_serial_loop}).last_task_waits;
  };
  EXPECT_TRUE(is_shared(sum("")));
  for (const char* also :
       {"store y[%one], %v", "print(\"\", %v)", "%w = load y[%v]\n atomic add total[], %w"})
    EXPECT_FALSE(is_shared(sum(also))) << also;
  expect_same_results(sum(""), {{0}, {400000}});
}

std::string histogram(const std::string& op) {
  return cat(R"(
    parallel for %i in range(%zero, %n) {
      %v = load x[%i]
      %term = sub(%i, %v)
      atomic )",
             op, " y[%v], %term\n}");
}

TEST(Copies, ASmallTargetAlwaysHasThem) {
  const Kernel kernel = after(lowered("operand x: i32[_]\n operand y: i32[64]", histogram("add")),
                              {make_tasks, copy_targets});
  EXPECT_EQ(outline(kernel.body), "parallel{load report? update?}");
  EXPECT_THAT(to_text(kernel), HasSubstr("merging b1 by add, handwritten"));
}

TEST(Copies, TheSizesDecideForAnyOther) {
  for (const std::string op : {"add", "mul", "max", "min", "and", "or", "xor"}) {
    const Kernel kernel = lowered(kLines, histogram(op));
    EXPECT_EQ(outline(kernel, {make_tasks, copy_targets}),
              "parallel{load report? if{atomic?} if{update?}}");
    expect_same_results(kernel, {{30000, 30}, {30000, 20000}, {30000, 400000}, {30000, 0}});
  }
}

TEST(Copies, ATargetWithTwoOperationsHasNone) {
  const Kernel kernel = lowered(kLines, R"(
    parallel for %i in range(%zero, %n) {
      %v = load x[%i]
      atomic add y[%v], %one
      atomic max y[%i], %one
    })");
  EXPECT_THAT(after(kernel, {make_tasks, copy_targets}).merges, testing::IsEmpty());
}

TEST(ParallelLoops, AnInnerLoopIsOneIfItsTurnsKeepApart) {
  const auto rows = [](const std::string& source) {
    return lowered(kPlanes, cat(R"(
      %m = extent x axis=1
      parallel for %i in range(%zero, %n) {
        for %j in range(%zero, %m) {
          %before = sub(%j, %one)
          %v = load )",
                                source, R"([%i, %before]
          store y[%i, %j], %v
        }
      })"));
  };
  EXPECT_THAT(outline(rows("x"), {find_parallel_loops}), testing::StartsWith("parallel{parallel{"));
  EXPECT_THAT(outline(rows("y"), {find_parallel_loops}), testing::StartsWith("parallel{for{"));
  expect_same_results(rows("x"), kPlaneSizes);
  expect_same_results(rows("y"), kPlaneSizes);
}

TEST(Tasks, ABoundFromAnArgumentIsMeasured) {
  const Kernel kernel =
      lowered("operand x: i32[_]\n operand count: i32[]\n operand total: i32[2]", R"(
    %count = load count[]
    parallel for %i in range(%one, %count) {
      %v = load x[%i]
      atomic add total[%one], %v
      store x[%i], %i
    })");
  const Kernel measured =
      after(kernel, {[](Kernel& k) { measuring_bounds(k, [&] { make_tasks(k); }); }});
  EXPECT_EQ(measured.size_count, 3);
  EXPECT_EQ(measured.tasks.evaluate(region_sizes(Ints{1 << 20, 1, 10})), 1);
  EXPECT_GT(measured.tasks.evaluate(region_sizes(Ints{10, 1, 1 << 20})), 16);
  for (const int32_t count : {1, 2, 50, 30000})
    expect_same_results(kernel, {{0}, {50}, {30000}}, count);
}

TEST(Tasks, DataThatAllMustAgreeOnIsLoadedOnlyToMeasure) {
  for (const char* body :
       {"for %j in range(%zero, %count) { atomic add y[%j], %i }", "atomic add y[%count], %i"}) {
    const Kernel kernel = lowered(
        cat(kLines, "\n operand count: i32[]"),
        cat("%count = load count[]\n parallel for %i in range(%zero, %n) {\n", body, "\n}"));
    const Kernel scheduled =
        after(kernel, {[](Kernel& k) { schedule_for_vectors(k, kVectorBytes); }});
    ASSERT_GE(scheduled.measured, 0);
    int loads = 0;
    loops::walk(scheduled,
                [&](const loops::Instruction& load) { loads += load.buffer == 2 ? 1 : 0; });
    EXPECT_EQ(loads, 1) << body;
    expect_same_results(kernel, {{9, 50}, {9000, 50}, {9000, 40}});
  }
}

int64_t tasks_at(const Kernel& kernel, const Ints& sizes) {
  return after(kernel, {make_tasks}).tasks.evaluate(region_sizes(sizes));
}

TEST(Tasks, FewTurnsAreSharedOnlyIfTheyMayBeHeavy) {
  const auto turns = [](const std::string& body) {
    return lowered(
        kLines, cat("%m = extent y axis=0\n parallel for %i in range(%zero, %n) {\n", body, "\n}"));
  };
  const Kernel light = turns("store x[%i], %one");
  EXPECT_EQ(tasks_at(light, {1000, 0}), 1);
  const Kernel counted =
      turns("for %k in range(%zero, %m) {\n %v = load y[%k]\n atomic add x[%i], %v\n}");
  EXPECT_EQ(tasks_at(counted, {4, 10}), 1);
  EXPECT_EQ(tasks_at(counted, {4, 1000000}), 4);
  const Kernel open_ended = turns(R"(loop {
    %old = atomic add x[%i], %one
    %done = less(%m, %old)
    if %done { break }
  })");
  EXPECT_EQ(tasks_at(open_ended, {4, 0}), 4);
  EXPECT_GE(tasks_at(open_ended, {1000, 0}), 32);
  EXPECT_TRUE(after(open_ended, {make_tasks}).uneven);
  expect_same_results(open_ended, {{4, 90}, {1000, 60}});
}

TEST(Tasks, ANestOfAnyRankIsShared) {
  std::vector<std::string> extents, axes, indices;
  std::string body;
  for (int axis = 0; axis < 8; ++axis) {
    extents.emplace_back("_");
    body += cat("%e", axis, " = extent x axis=", axis, "\n");
    axes.push_back(cat("%i", axis, " in range(%one, %e", axis, ")"));
    indices.push_back(cat("%i", axis));
  }
  const Kernel kernel = lowered(cat("operand x: i32[", join(extents, ", "), "]"),
                                cat(body, "parallel for ", join(axes, ", "), " {\n atomic add x[",
                                    join(indices, ", "), "], %i3\n}"));
  EXPECT_GE(tasks_at(kernel, {3, 3, 3, 3, 9, 9, 9, 900}), 8);
  expect_same_results(kernel, {{3, 4, 3, 4, 3, 4, 3, 30}, {3, 1, 3, 3, 3, 3, 3, 3}});
}

TEST(Tasks, EndlessCountsDoNotOverflow) {
  const Kernel kernel = lowered("operand x: i32[4]", R"(
    %most: i32 = constant 2147483647
    parallel for %i in range(%zero, %most) {
      for %j in range(%zero, %most), %k in range(%zero, %most), %l in range(%zero, %most) {
        %old = atomic add x[%zero], %k
        store x[%one], %old
      }
    })");
  EXPECT_GT(after(kernel, {[](Kernel& k) { schedule_for_vectors(k, kVectorBytes); }}).tasks.value(),
            1);
}

TEST(Tasks, ADeepNestKeepsItsExpressionsShort) {
  constexpr int kDepth = 63;
  std::string body = "%few = min(%n, %one)\n parallel for %i in range(%zero, %n) {\n";
  for (int depth = 0; depth < kDepth; ++depth)
    body += cat("for %j", depth, " in range(%zero, %few) {\n");
  body += "%v = load y[%i]\n %w = add(%v, %i)\n store y[%i], %w\n";
  for (int depth = 0; depth <= kDepth; ++depth) body += "}\n";
  expect_same_results(lowered(kLines, body), {{0, 0}, {9, 5}});
}

Kernel recursive() {
  return lowered(R"(operand x: i32[_]
    function down(%a: i32): (i32) {
      %unit: i32 = constant 1
      %less = sub(%a, %unit)
      %more = less(%unit, %a)
      if %more {
        %r = call down(%less)
        return(%r)
      }
      return(%a)
    })",
                 R"(
    parallel for %i in range(%zero, %n) {
      %v = call down(%i)
      atomic max x[%v], %i
    })");
}

using Changes = std::vector<std::pair<Opcode, std::function<void(loops::Instruction&)>>>;

Kernel with_change(Kernel kernel, const Changes::value_type& change) {
  loops::walk(kernel, [&](loops::Instruction& step) {
    if (step.opcode == change.first) change.second(step);
  });
  return kernel;
}

TEST(LoopVerifier, RefusesMalformedCallsAtomicsAndReports) {
  const Kernel kernel = recursive();
  loops::verify(kernel);
  const Changes changes = {{Opcode::kCall, [](auto& step) { ++step.function; }},
                           {Opcode::kCall, [](auto& step) { step.operands.pop_back(); }},
                           {Opcode::kCall, [](auto& step) { step.operands[1] = step.operands[0]; }},
                           {Opcode::kAtomic, [](auto& step) { step.op = loops::ScalarOp::kSub; }},
                           {Opcode::kAtomic, [](auto& step) { step.mask = step.operands[0]; }},
                           {Opcode::kAtomic, [](auto& step) { step.buffer = 1; }},
                           {Opcode::kReport, [](auto& step) { step.operands[0] = step.mask; }}};
  for (const auto& change : changes)
    EXPECT_THROW(loops::verify(with_change(kernel, change)), Error);
}

TEST(LoopText, ShowsFunctionsAndEveryField) {
  const Kernel kernel = recursive();
  const std::string text = to_text(kernel);
  const Changes changes = {
      {Opcode::kAtomic, [](auto& step) { step.op = loops::ScalarOp::kMin; }},
      {Opcode::kAtomic, [](auto& step) { step.exclusive = true; }},
      {Opcode::kAtomic, [](auto& step) { step.index += 1; }},
      {Opcode::kReport, [](auto& step) { step.report = loops::Report::kFatal; }},
      {Opcode::kReport, [](auto& step) { ++step.site; }},
      {Opcode::kCall, [](auto& step) { ++step.site; }},
      {Opcode::kCall, [](auto& step) { ++step.function; }},
      {Opcode::kFor, [](auto& step) { step.compact = true; }}};
  for (const auto& change : changes) EXPECT_NE(to_text(with_change(kernel, change)), text);
  Kernel changed = kernel;
  changed.functions[0].body.erase(changed.functions[0].body.begin());
  EXPECT_NE(to_text(changed), text);
  EXPECT_THROW(loops::verify(changed), Error);
  expect_same_results(kernel, {{0}, {40}});
}

}  // namespace
}  // namespace plait::codegen

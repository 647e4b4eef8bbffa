// Sizes that depend on data, as the graph and the passes see them. Only `measure` finds any here.
#include "plait/graph/data_sizes.h"

#include <functional>

#include "plait/graph/verifier.h"
#include "plait/passes/passes.h"
#include "plait/plait.h"
#include "tests/support/built.h"
#include "tests/support/errors.h"

namespace plait::passes {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Tensors = std::vector<Tensor>;

Tensor count_up_to(const Tensor& count) {
  return ops::arange(0, ops::measure(count), DType::kInt64);
}
Tensor number(int64_t value) { return scalar_tensor(value, DType::kInt64); }
std::vector<int64_t> integers(const Tensor& tensor) { return tensor.to_vector<int64_t>(); }

size_t count_measures(const Graph& graph) {
  return std::ranges::count_if(graph.nodes(),
                               [](const Node& node) { return node.op->is_measuring(); });
}

TEST(FoundSizes, GetNamesThatNothingElseHas) {
  const Ir ir = built([] {
    const Tensor count = input({}, DType::kInt64, "count");
    input({"size_1"}, DType::kInt64, "other");
    EXPECT_NE(ops::measure(count), Dim("size_1"));
    EXPECT_NE(ops::measure(count), ops::measure(count));
  });
  EXPECT_EQ(sizes_found_within(ir.main_graph()).size(), 3U);
  verify(ir.main_graph());
}

TEST(FoundSizes, KeepTheirFinderAliveAndNoOther) {
  const GraphPtr graph = remove_dead_code(parse(R"(
      graph main(%a: i64[], %b: i64[]) {
        %unused = Measure(%a) size=j
        %used = Measure(%b) size=k
        %y = BroadcastTo(%a) shape=[k]
        output y = %y
      })")
                                              .main_graph());
  EXPECT_THAT(sizes_found_within(*graph), ElementsAre(Dim("k")));
}

TEST(FoundSizes, MergeWithTheirNodes) {
  const GraphPtr graph = simplify(parse(R"(
      graph main(%a: i64[]) {
        %first = Measure(%a) size=j
        %second = Measure(%a) size=k
        %x = BroadcastTo(%a) shape=[j]
        %y = BroadcastTo(%a) shape=[k]
        %z = Add(%x, %y)
        output z = %z
      })")
                                      .main_graph());
  EXPECT_EQ(count_measures(*graph), 1U);
  EXPECT_EQ(graph->outputs().front().value->shape(), Shape{"j"});
}

TEST(FoundSizes, AFileMayNotUseOneThatHasNoValue) {
  const auto opening = [](const char* text) {
    return [text] { const Session session(parse(text)); };
  };
  EXPECT_THAT(opening(R"(
      graph main(%a: i64[]) {
        %y = BroadcastTo(%a) shape=[k]
        %late = Measure(%a) size=k
        output y = %y
      })"),
              Fails(ErrorKind::kValue,
                    "uses the dimension k, which depends on data and has no value here"));
  EXPECT_THAT(opening(R"(
      graph main(%a: i64[], %b: i64[]) {
        %first = Measure(%a) size=k
        %second = Measure(%b) size=k
      })"),
              Fails(ErrorKind::kValue, "but two do"));
  EXPECT_THAT(opening(R"(
      graph main(%a: i64[], %b: i64[k]) {
        %first = Measure(%a) size=k
      })"),
              Fails(ErrorKind::kValue, "it is also an extent of an input"));
  EXPECT_THAT(opening(R"(
      graph main(%a: i64[], %b: i64[2*k]) {
        %first = Measure(%a) size=k
      })"),
              Fails(ErrorKind::kValue, "an input's extents cannot depend on data"));
  EXPECT_THAT(opening(R"(
      graph main(%a: i64[]) {
        %first = Measure(%a) size=3
      })"),
              Fails(ErrorKind::kValue, "size must be a name"));
  EXPECT_THAT(opening(R"(
      graph main(%a: i64[3]) {
        %counts = Bincount(%a) minlength=k length=k
      })"),
              Fails(ErrorKind::kValue, "it cannot use the size k, which it finds"));
}

TEST(FoundSizes, StayWithinALoopOrABranch) {
  built([] {
    const Tensor count = input({}, DType::kInt64, "count");
    const Subgraph counting = create_graph(count_up_to, count);
    EXPECT_THAT([&] { ops::conditional(count > 0, counting, counting, count, count); },
                Fails(ErrorKind::kValue, "known only within the loop or branch that finds it"));
    const Tensor x = input({"n"}, DType::kInt64, "x");
    const Subgraph step = create_graph([](const Tensor& t) { return count_up_to(ops::sum(t)); }, x);
    EXPECT_THAT([&] { ops::repeat(step, 2, x); }, Fails(ErrorKind::kValue, "result 0 of body"));
  });
  const Ir leaked = built([] {
    const Tensor count = input({}, DType::kInt64, "count");
    Dim inner;
    const auto step = [&](const Tensor& t) { return t + (inner = ops::measure(t)); };
    ops::repeat(create_graph(step, count), 2, count);
    output(ops::zeros({inner}), "y");
  });
  EXPECT_THAT([&] { const Session session(leaked); },
              Fails(ErrorKind::kValue, "uses the dimension"));
}

class WithFoundSizes : public testing::TestWithParam<const char*> {
 protected:
  // Through the text form, so that each graph here also shows that it survives that.
  static Session session_of(const std::function<void()>& build) {
    return Session(parse(to_text(built(build))), GetParam());
  }
};

TEST_P(WithFoundSizes, EachCallHasItsOwn) {
  Session session = session_of([] {
    const Tensor a = input({}, DType::kInt64, "a");
    const Subgraph counting = create_graph(count_up_to, a);
    const Tensor first = ops::call(counting, a).front();
    const Tensor second = ops::call(counting, a + 1).front();
    output(ops::concat({first, second}), "y");
  });
  EXPECT_THAT(integers(session.run({{"a", number(2)}}).at("y")), ElementsAre(0, 1, 0, 1, 2));
  EXPECT_THAT(integers(session.run({{"a", number(0)}}).at("y")), ElementsAre(0));
  EXPECT_THAT([&] { session.run({{"a", number(-1)}}); },
              Fails(ErrorKind::kValue, "measure: a size cannot be negative, but is -1"));
}

TEST_P(WithFoundSizes, AProgramThatFindsOneCanBeCalledTwice) {
  const Ir model = built([] { output(count_up_to(input({}, DType::kInt64, "count")), "y"); });
  Session session = session_of([&] {
    const Tensor first = ops::call(model, {input({}, DType::kInt64, "a")}).at("y");
    output(ops::call(model, {ops::sum(first)}).at("y"), "y");
  });
  EXPECT_THAT(integers(session.run({{"a", number(4)}}).at("y")), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(integers(ops::call(model, {number(2)}).at("y")), ElementsAre(0, 1));
}

TEST_P(WithFoundSizes, AWriteBetweenTwoMeasuresKeepsThemApart) {
  Session session = session_of([] {
    Tensor a = input({}, DType::kInt64, "a");
    output(count_up_to(a), "before");
    a += 1;
    output(count_up_to(a), "after");
  });
  const TensorMap results = session.run({{"a", number(0)}});
  EXPECT_THAT(integers(results.at("before")), IsEmpty());
  EXPECT_THAT(integers(results.at("after")), ElementsAre(0));
}

TEST_P(WithFoundSizes, AViewOfAnOldValueMayWaitForASizeFromTheNewOne) {
  for (const bool reshapes : {false, true}) {
    Session session = session_of([&] {
      Tensor x = input({"n"}, DType::kInt64, "x");
      const Tensor old = ops::reshape(x, {-1, 1});
      x += 1;
      const Dim size = ops::measure(ops::max(x));
      output((reshapes ? ops::reshape(old, {size, 1}) : ops::slice(old, 0, size - 1)) * 10, "y");
    });
    const Tensor x = tensor<int64_t>({2, 0, 1});
    const std::vector<int64_t> expected = reshapes ? Ints{20, 0, 10} : Ints{20, 0};
    EXPECT_EQ(integers(session.run({{"x", x}}).at("y")), expected);
    EXPECT_THAT(integers(x), ElementsAre(3, 1, 2));
  }
}

TEST_P(WithFoundSizes, OneBroadcastsWithoutAnotherCompilation) {
  Session session = session_of([] {
    const Tensor counted = count_up_to(input({}, DType::kInt64, "a"));
    output(counted + input({"n"}, DType::kInt64, "x"), "y");
  });
  const auto run = [&](int64_t a, const std::vector<int64_t>& x) {
    return integers(session.run({{"a", number(a)}, {"x", tensor(x)}}).at("y"));
  };
  EXPECT_THAT(run(2, {10, 20}), ElementsAre(10, 21));
  EXPECT_THAT(run(1, {10, 20}), ElementsAre(10, 20));
  EXPECT_THAT(run(3, {10}), ElementsAre(10, 11, 12));
  EXPECT_THAT([&] { run(3, {10, 20}); },
              Fails(ErrorKind::kValue, "add: the sizes 3 and 2 do not broadcast"));
  EXPECT_EQ(session.report().compilations, 1);
}

TEST_P(WithFoundSizes, ALoopWhoseFirstTurnIsPeeledFindsThemOnEachTurn) {
  Session session = session_of([] {
    const Tensor a = input({}, DType::kInt64, "a");
    const Tensor outer = count_up_to(a);
    const auto small = [&](const Tensor& t) {
      return ops::sum(count_up_to(t)) < 30 + ops::sum(outer);
    };
    const auto step = [](Tensor t) {
      t += 1;
      return t + ops::sum(count_up_to(t)) % 2;
    };
    output(ops::while_loop(create_graph(small, a), create_graph(step, a), a).front(), "y");
  });
  const auto triangle = [](int64_t t) { return t * (t - 1) / 2; };
  int64_t expected = 3;
  while (triangle(expected) < 30 + triangle(3)) expected += 1 + triangle(expected + 1) % 2;
  const Tensor a = number(3);
  EXPECT_EQ(session.run({{"a", a}}).at("y").item<int64_t>(), expected);
  EXPECT_EQ(a.item<int64_t>(), 4);
}

TEST_P(WithFoundSizes, ABodyWritesItsArgumentWithValuesOfOne) {
  Session session = session_of([] {
    const Tensor x = input({"n"}, DType::kInt64, "x");
    const Tensor a = input({}, DType::kInt64, "a");
    ops::repeat(create_graph([&](Tensor t) { return t += count_up_to(a) + 1; }, x), 2, x);
  });
  const Tensor x = tensor<int64_t>({0, 0, 0});
  session.run({{"x", x}, {"a", number(3)}});
  EXPECT_THAT(integers(x), ElementsAre(2, 4, 6));
  session.run({{"x", x}, {"a", number(1)}});
  EXPECT_THAT(integers(x), ElementsAre(4, 6, 8));
  EXPECT_THAT(([&] { session.run({{"x", x}, {"a", number(4)}}); }),
              Fails(ErrorKind::kValue, "add_"));
}

TEST_P(WithFoundSizes, ABranchOrALoopThatDoesNotRunRequiresNothingOfOne) {
  Session session = session_of([] {
    const Tensor a = input({}, DType::kInt64, "a");
    const Tensor least = input({}, DType::kInt64, "least");
    const Tensor counted = count_up_to(a);
    const auto last = [&] { return ops::argmax(counted); };
    const auto guarded = [&] {
      return ops::conditional(a > least, create_graph(last), create_graph([&] { return a - 1; }));
    };
    const auto add_guarded = [&](const Tensor& t) {
      return t + ops::call(create_graph(guarded)).front();
    };
    output(ops::repeat(create_graph(add_guarded, a), 2, {0}).front(), "nested");
    const auto add_last = [&](const Tensor& t) { return t + last(); };
    output(ops::repeat(create_graph(add_last, a), a, {0}).front(), "looped");
  });
  const auto run = [&](int64_t a, int64_t least) {
    const TensorMap results = session.run({{"a", number(a)}, {"least", number(least)}});
    return Ints{results.at("nested").item<int64_t>(), results.at("looped").item<int64_t>()};
  };
  EXPECT_THAT(run(0, 0), ElementsAre(-2, 0));
  EXPECT_THAT(run(4, 0), ElementsAre(6, 12));
  EXPECT_THAT([&] { run(0, -1); }, Fails(ErrorKind::kValue, "argmax"));
}

TEST_P(WithFoundSizes, PeelingALoopTakesNoNameOfAnInput) {
  // The input has the names that the peeled condition would come to first.
  Session session(parse(R"(
      subgraph @more(%t: i64[]) {
        %count = Measure(%t) size=k
        %copies = BroadcastTo(%t) shape=[k]
        %square = ReduceSum(%copies) axes=[0]
        %double = Add(%t, %t)
        %answer = Less(%square, %double)
        output answer = %answer
      }
      subgraph @step(%t: i64[]) {
        %written = AddInplace(%t, %t)
        %next = Add(%t, %t)
        output next = %next
      }
      graph main(%a: i64[], %x: i64[k_3, k_4]) {
        %last = While(%a) condition=@more body=@step
        %y = Add(%x, %last)
        output y = %y
      })"),
                  GetParam());
  const Tensor x = tensor<int64_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  EXPECT_THAT(integers(session.run({{"a", number(1)}, {"x", x}}).at("y")),
              ElementsAre(5, 6, 7, 8, 9, 10));
}

INSTANTIATE_TEST_SUITE_P(Devices, WithFoundSizes,
                         testing::Values("cpu", "reference", "reference:loops"));

}  // namespace
}  // namespace plait::passes

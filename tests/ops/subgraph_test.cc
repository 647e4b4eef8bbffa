// Making subgraphs and using them: captures, variables, dimensions, other programs, and mistakes.
#include "plait/graph/verifier.h"
#include "plait/plait.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using enum ErrorKind;
using testing::ElementsAre;
using testing::IsEmpty;
using Tensors = std::vector<Tensor>;

const TensorType kScalar{DType::kFloat32, {}};
const TensorType kVector{DType::kFloat32, {"n"}};

std::vector<float> floats(const Tensor& tensor) { return tensor.to_vector<float>(); }

std::vector<std::string> op_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) names.push_back(node.op->name());
  return names;
}

class Subgraphs : public testing::Test {
 protected:
  Graph& graph() { return ir_.main_graph(); }

  // Closes the graph, and runs it on each device.
  void on_every_device(const std::function<void(Session&)>& check) {
    scope_.reset();
    verify(graph());
    for (const char* device : {"reference", "reference:loops", "cpu"}) {
      SCOPED_TRACE(device);
      Session session(ir_, device);
      check(session);
    }
  }

  Ir ir_;
  std::optional<GraphScope> scope_{std::in_place, ir_.main_graph()};
};

TEST_F(Subgraphs, TakeAndGiveTensorsInEveryForm) {
  const Tensor x = input({2}, DType::kFloat32);
  const auto shape_of = [](const Subgraph& made) {
    return std::pair(made.parameter_count(), made.body->outputs().size());
  };
  using Counts = std::pair<size_t, size_t>;
  EXPECT_EQ(shape_of(ir_.create_graph([] {})), Counts(0, 0));
  EXPECT_EQ(shape_of(ir_.create_graph([](auto a) { return a + 1; }, x)), Counts(1, 1));
  EXPECT_EQ(
      shape_of(ir_.create_graph([](Tensor a, Tensor& b) { return std::pair(b, a); }, x, kScalar)),
      Counts(2, 2));
  EXPECT_EQ(shape_of(ir_.create_graph([](const Tensors& all) { return all; }, Tensors{x, x}, x)),
            Counts(3, 3));
  const Subgraph numbers = ir_.create_graph([](const Tensors&) {}, 0, 0.5, true);
  EXPECT_THAT(to_text(*numbers.body),
              testing::HasSubstr("i32[], %input_1: f32[], %input_2: bool[]"));
  EXPECT_THAT(graph().nodes(), IsEmpty());
}

TEST_F(Subgraphs, CaptureEachTensorOnceAndShareConstants) {
  const Tensor w = input({2}, DType::kFloat32, "w");
  const Tensor fixed = constant(tensor<float>({1, 2}));
  const Subgraph step = ir_.create_graph([&](Tensor a) { return (a * fixed + w) * w + fixed; }, w);
  ASSERT_EQ(step.captures.size(), 1U);
  EXPECT_EQ(step.captures[0].identity(), w.identity());
  ASSERT_EQ(step.body->constants().size(), 1U);
  EXPECT_EQ(step.body->constants()[0]->data.raw_data(), fixed.value()->data.raw_data());
  ops::call(step, {w});
  ops::repeat(step, 2, {w});
  EXPECT_EQ(graph().nodes()[0].attributes, graph().nodes()[1].attributes);
}

TEST_F(Subgraphs, HandDataToTheCaptureOfTheGraphAround) {
  const Tensor data = tensor<float>({1, 2});
  const GraphScope capturing(
      graph(), [](const Tensor& given) { return input(given.shape(), given.dtype(), "given"); });
  const Subgraph outer = create_graph([&] { return ops::call(create_graph([&] { data += 1; })); });
  ops::call(outer);
  ASSERT_EQ(graph().inputs().size(), 1U);
  EXPECT_TRUE(graph().inputs()[0]->written);
}

TEST_F(Subgraphs, GiveTheirVariablesToTheProgramWhetherOrNotItIsOpen) {
  scope_.reset();
  const Subgraph tick = ir_.create_graph([&] {
    return ops::call(ir_.create_graph([] { return variable(tensor<float>({0}), "ticks") += 1; }));
  });
  scope_.emplace(graph());
  ops::repeat(ir_.create_graph([&] { ops::call(tick); }), 3);
  output(ops::call(tick)[0], "y");
  on_every_device([](Session& session) {
    EXPECT_THAT(floats(session.run().at("y")), ElementsAre(4));
    EXPECT_THAT(floats(session.run().at("y")), ElementsAre(8));
    EXPECT_THAT(floats(session.read("ticks")), ElementsAre(8));
  });
}

TEST_F(Subgraphs, TakeNumbersAsTensorsThatTheyMayWrite) {
  const Tensor x = input({"n"}, DType::kFloat32, "x");
  const Subgraph step = ir_.create_graph([](Tensor total, Tensor by) { return total += by; },
                                         TensorType{DType::kFloat32, {2}}, kScalar);
  output(ops::repeat(step, 3, {1, x.shape()[0]})[0], "fixed");
  output(ops::repeat(step, x.shape()[0] - 2, {0.5, 2})[0], "named");
  output(ops::repeat(step, input({1, 1}, DType::kUInt64, "count"), {0, 1})[0], "given");
  on_every_device([](Session& session) {
    for (const int n : {4, 1}) {
      const TensorMap results =
          session.run({{"x", ops::zeros({n})}, {"count", tensor<uint64_t>({5}, {1, 1})}});
      EXPECT_THAT(floats(results.at("fixed")), ElementsAre(1 + 3 * n, 1 + 3 * n));
      EXPECT_EQ(floats(results.at("named"))[1], n == 4 ? 4.5 : 0.5);
      EXPECT_THAT(floats(results.at("given")), ElementsAre(5, 5));
    }
  });
}

TEST_F(Subgraphs, BindTheirDimensionsAtEachUse) {
  const Subgraph count_up = ir_.create_graph(
      [](Tensor a) { return a += ops::arange(0, a.shape()[0], DType::kFloat32); }, kVector);
  const Subgraph twice =
      ir_.create_graph([&](Tensor a) { return ops::repeat(count_up, 2, {a}); }, kVector);
  const Subgraph outer =
      ir_.create_graph([](Tensor a, Tensor b) { return ops::reshape(a, {a.shape()[0], 1}) * b; },
                       kVector, TensorType{DType::kFloat32, {"m"}});
  const Tensor m = input({"m"}, DType::kFloat32, "m"), n = input({"n"}, DType::kFloat32, "n");
  output(ops::call(twice, {ops::concat({m, n})})[0], "joined");
  output(ops::call(twice, {ops::zeros({2})})[0], "fixed");
  output(ops::call(outer, {m, n})[0], "crossed");
  EXPECT_EQ(graph().outputs().back().value->shape(), (Shape{"m", "n"}));
  on_every_device([](Session& session) {
    const TensorMap results =
        session.run({{"m", tensor<float>({10})}, {"n", tensor<float>({20, 30})}});
    EXPECT_THAT(floats(results.at("joined")), ElementsAre(10, 22, 34));
    EXPECT_THAT(floats(results.at("fixed")), ElementsAre(0, 2));
    EXPECT_THAT(floats(results.at("crossed")), ElementsAre(200, 300));
  });
  const Tensor data = ops::zeros({3});
  ops::call(twice, {data});
  EXPECT_THAT(floats(data), ElementsAre(0, 2, 4));
}

TEST_F(Subgraphs, HaveARunCheckExtentsThatMustAgree) {
  const Tensor n = input({"n"}, DType::kFloat32, "n"), m = input({"m"}, DType::kFloat32, "m");
  // Binding n to m here would silently divide by the wrong size.
  const Subgraph shift =
      ir_.create_graph([&](Tensor a) { return a + ops::sum(n) / n.shape()[0]; }, n);
  output(ops::call(shift, {m})[0], "y");
  on_every_device([](Session& session) {
    EXPECT_THAT(
        floats(session.run({{"n", tensor<float>({1, 3})}, {"m", tensor<float>({0, 1})}}).at("y")),
        ElementsAre(2, 3));
    EXPECT_THAT([&] { session.run({{"n", ops::ones({2})}, {"m", ops::ones({3})}}); },
                Fails(kValue, "call: argument 0 is f32[3], but body takes f32[2]"));
  });
}

TEST_F(Subgraphs, RunAtOnceOnWhatTheyCapturedByReference) {
  scope_.reset();
  const Tensor total = tensor<float>({0, 0});
  const Subgraph add =
      create_graph([&](Tensor a) { total += a * (variable(tensor<float>({0})) += 1); }, kScalar);
  ops::repeat(add, 2, {10});
  ops::call(add, {100});
  EXPECT_THAT(floats(total), ElementsAre(330, 330));
}

TEST_F(Subgraphs, GiveTheirNodesTheCallersLine) {
  const int line = __LINE__ + 1;
  const Subgraph step = ir_.create_graph([](Tensor a) { return a + 1; }, kScalar);
  const Subgraph test = ir_.create_graph([](Tensor a) { return a < 1; }, kScalar);
  const Tensor x = input({}, DType::kFloat32);
  ops::call(step, {x});
  ops::repeat(step, 2, {x});
  ops::while_loop(test, step, {x});
  ops::conditional(true, step, step, {x}, {x});
  output(x);
  const auto at = [&](int offset) { return cat("subgraph_test.cc:", line + offset); };
  EXPECT_EQ(step.body->nodes()[0].origin, at(0));
  for (const Node& node : graph().nodes()) EXPECT_EQ(node.origin, at(3 + node.id));
  EXPECT_EQ(graph().outputs()[0].origin, at(7));
}

TEST_F(Subgraphs, RefuseWrongArgumentsAndResults) {
  const Tensor x = input({2}, DType::kFloat32), flag = input({}, DType::kBool);
  const auto of = [&](auto function) { return ir_.create_graph(function, x); };
  const Subgraph same = of([](Tensor a) { return a; }), test = of([&](Tensor) { return flag; });
  const Subgraph grow = of([](Tensor a) { return ops::concat({a, a}); });
  const Subgraph two = of([&](Tensor a) { return Tensors{a, x}; });
  const Subgraph write = of([](Tensor a) { a += 1; });
  const Subgraph count = ir_.create_graph([](Tensor) {}, 0);
  const std::tuple<std::function<void()>, ErrorKind, const char*> cases[] = {
      {[&] { ops::call(same); }, kValue, "call: body takes 1 argument, but was given 0"},
      {[&] { ops::call(same, {flag}); }, kType, "argument 0 is bool[], but body takes f32[2]"},
      {[&] { ops::call(same, {ops::zeros({3})}); }, kValue,
       "argument 0 is f32[3], but body takes f32[2]"},
      {[&] { ops::call(same, {ops::zeros({1, 2})}); }, kValue,
       "is f32[1, 2], but body takes f32[2]"},
      {[&] { ops::call(count, {0.5}); }, kType, "0.5 cannot stand for a parameter that is i32[]"},
      {[&] { ops::call(write, {tensor<float>({1, 2})}); }, kValue,
       "call: cannot write to a constant"},
      {[&] { ops::call(Subgraph()); }, kValue, "body is no graph"},
      {[&] { ops::repeat(same, -1, {x}); }, kValue, "count must not be negative, but is -1"},
      {[&] { ops::repeat(same, 1.5, {x}); }, kType, "count must be one integer, but is f32[]"},
      {[&] { ops::repeat(same, ops::zeros({2}, DType::kInt8), {x}); }, kValue,
       "one integer, but is i8[2]"},
      {[&] { ops::repeat(grow, 2, {x}); }, kValue,
       "result 0 of body is f32[4], but it replaces an argument that is f32[2]"},
      {[&] { ops::repeat(two, 2, {x}); }, kValue, "body gives 2 results, but has only 1 parameter"},
      {[&] { ops::while_loop(same, same, {x}); }, kType,
       "condition must be one bool, but is f32[2]"},
      {[&] { ops::while_loop(two, same, {x}); }, kValue,
       "condition must give one result, but gives 2"},
      {[&] { ops::while_loop(test, test, {x}); }, kType, "while_loop: result 0 of body is bool[]"},
      {[&] { ops::conditional(x > 0, same, same, {x}, {x}); }, kValue, "one bool, but is bool[2]"},
      {[&] { ops::conditional(flag, same, same, {x}); }, kValue, "else_branch takes 1 argument"},
      {[&] { ops::conditional(flag, two, same, {x}, {x}); }, kValue,
       "gives 2 results, but else_branch gives 1"},
      {[&] { ops::conditional(flag, grow, same, {x}, {x}); }, kValue,
       "is f32[4], but that of else_branch is f32[2]"},
      {[&] { of([](Tensor) { input({}, DType::kBool); }); }, kValue,
       "a subgraph declares no inputs"},
      {[&] { of([](Tensor a) { output(a); }); }, kValue, "a subgraph declares no outputs"},
      {[&] { of([](Tensor) { return Tensor(); }); }, kValue, "the tensor is undefined"},
  };
  for (const auto& [mistake, kind, message] : cases) {
    EXPECT_THAT(mistake, Fails(kind, message));
    EXPECT_EQ(GraphScope::current(), &graph());
  }
}

TEST_F(Subgraphs, RefuseTensorsThatAreOutOfReach) {
  const Tensor x = input({}, DType::kFloat32);
  Tensor leaked;
  Subgraph inner, harmless;
  ir_.create_graph(
      [&](Tensor a) {
        leaked = a + 1;
        inner = create_graph([&] { return a * 2; });
        harmless = create_graph([&] { return x * 2; });
      },
      x);
  const char* message = "of another graph, \"subgraph\"; a tensor leaves a subgraph";
  EXPECT_THAT([&] { leaked + x; }, Fails(kValue, message));
  EXPECT_THAT([&] { output(leaked); }, Fails(kValue, message));
  EXPECT_THAT([&] { ir_.create_graph([&] { return leaked; }); }, Fails(kValue, message));
  EXPECT_THAT([&] { ops::call(inner); },
              Fails(kValue, "body captured a tensor (f32[]) of a graph that is not open"));
  EXPECT_EQ(ops::call(harmless).size(), 1U);

  scope_.reset();
  EXPECT_THAT([&] { ops::call(harmless); }, Fails(kValue, "of a graph that is not open"));
  Ir other;
  scope_.emplace(other.main_graph());
  EXPECT_THAT([&] { ops::call(harmless); }, Fails(kValue, "of a graph that is not open"));
}

TEST_F(Subgraphs, RefuseRecursion) {
  const std::function<void()> endless = [&] { ops::call(ir_.create_graph(endless)); };
  EXPECT_THAT(endless, Fails(kValue, "a subgraph cannot call itself"));
  EXPECT_THAT([&] { ir_.create_graph([&] { ops::call(ir_); }); },
              Fails(kValue, "a program cannot call itself"));
}

// Adds `x` to its variable, gives that before and after, and then doubles `x`.
Ir accumulator() {
  Ir model;
  const GraphScope scope(model.main_graph());
  const Tensor x = input({"n"}, DType::kFloat32, "x");
  const Tensor total = variable(tensor<float>({0}, {}), "total");
  output(total, "before");
  output(total += ops::sum(x), "after");
  x *= 2;
  return model;
}

using Programs = Subgraphs;

TEST_F(Programs, AddTheirOpsAndShareTheirVariablesBetweenCalls) {
  const Ir model = accumulator();
  const Tensor x = input({"m"}, DType::kFloat32, "x");
  variable(tensor<float>({-1}), "total");
  const TensorMap first = ops::call(model, {{"x", x}});
  EXPECT_THAT(op_names(graph()),
              ElementsAre("Clone", "ReduceSum", "AddInplace", "MulInplace", "Clone"));
  ops::repeat(ir_.create_graph([&] { ops::call(model, {ops::slice_(x, 1)}); }), 2);
  output(first.at("before"), "before");
  output(first.at("after"), "after");
  output(ops::call(accumulator(), {x}).at("after"), "apart");
  on_every_device([](Session& session) {
    const Tensor data = tensor<float>({1, 10});
    const TensorMap results = session.run({{"x", data}});
    EXPECT_EQ(results.at("before").item<float>(), 0);
    EXPECT_EQ(results.at("after").item<float>(), 11);
    EXPECT_EQ(results.at("apart").item<float>(), 82);
    EXPECT_THAT(floats(data), ElementsAre(4, 160));
    ASSERT_EQ(session.variables().size(), 3U);
    EXPECT_EQ(session.read("total").item<float>(), -1);
    EXPECT_EQ(session.read("total_1").item<float>(), 11 + 20 + 40);
  });
}

TEST_F(Programs, ServeAsSubgraphs) {
  const Ir halve = parse(R"(graph halve(%x: f32[n]) {
      variable %by: f32[] = 2  %y = DivInplace(%x, %by)  output y = %y })");
  const Ir is_large = parse(R"(graph is_large(%x: f32[k]) {
      variable %limit: f32[1] = 3  %sum = ReduceSum(%x) axes=[0]  %y = Less(%limit, %sum)  output y = %y })");
  output(ops::while_loop(is_large, halve, {input({2}, DType::kFloat32, "x")})[0], "y");
  on_every_device([](Session& session) {
    const Tensor data = tensor<float>({8, 16});
    EXPECT_THAT(floats(session.run({{"x", data}}).at("y")), ElementsAre(1, 2));
    EXPECT_THAT(floats(data), ElementsAre(1, 2));
  });
  EXPECT_THAT(floats(ops::call(halve, {{"x", tensor<float>({4, 6, 8})}}).at("y")),
              ElementsAre(2, 3, 4));
  EXPECT_THAT([&] { ops::call(accumulator(), {ops::ones({1})}); },
              Fails(kValue, "writes its variable \"total\""));
}

TEST_F(Programs, KeepWhatTheyRequireOfExtents) {
  const Ir model = parse("graph main(%a: f32[2, 3]) { output y = %a }");
  output(ops::call(model, {input({"n", "m"}, DType::kFloat32, "x")}).at("y"), "y");
  on_every_device([](Session& session) {
    EXPECT_EQ(session.run({{"x", ops::ones({2, 3})}}).at("y").shape(), (Shape{2, 3}));
    EXPECT_THAT([&] { session.run({{"x", ops::ones({3, 2})}}); },
                Fails(kValue, "is f32[3, 2], but body takes f32[2, 3]"));
  });
}

TEST_F(Programs, RefuseWrongInputsAndAddNothing) {
  const Ir model = accumulator();
  const Tensor x = input({2}, DType::kFloat32);
  EXPECT_THAT([&] { ops::call(model, TensorMap()); },
              Fails(kValue, "the input \"x\" (f32[n]) is missing"));
  EXPECT_THAT([&] { ops::call(model, {{"x", x}, {"z", x}}); },
              Fails(kValue, "the program has no input \"z\""));
  EXPECT_THAT([&] { ops::call(model, {x, x}); },
              Fails(kValue, "the program takes 1 argument, but was given 2"));
  EXPECT_THAT([&] { ops::call(model, {1}); },
              Fails(kValue, "a number cannot stand for a parameter that is f32[n]"));
  EXPECT_EQ(graph().values().size(), 1U);
}

}  // namespace
}  // namespace plait

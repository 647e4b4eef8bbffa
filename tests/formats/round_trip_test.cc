// Whatever is saved, in either form, loads as the same graph.
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "plait/graph/inference.h"
#include "plait/plait.h"
#include "tests/formats/file_fixture.h"

namespace plait {
namespace {

// No one op of the library has every kind of attribute.
const OpDef& every_kind_op() {
  static const OpDef& op = define(OpDef("EveryKind", "Gives its operand.")
                                      .operand("x")
                                      .attribute("flag", Attribute(false))
                                      .attribute("integer", Attribute(int64_t{0}))
                                      .attribute("real", Attribute(0.0))
                                      .attribute("text", Attribute(std::string("none")))
                                      .attribute("dtype", Attribute(DType::kFloat32))
                                      .attribute("dim", Attribute(Dim(1)))
                                      .attribute("ints", Attribute(Ints{1}))
                                      .attribute("shape", Attribute(Shape{1}))
                                      .infer([](Call& call) { return call.type(0); })
                                      .decompose([](const Application& a) { return a[0]; }));
  return op;
}

Tensor random_bits(TensorType type, std::mt19937& random) {
  Tensor data = Tensor::empty(type);
  for (int64_t i = 0; i < data.nbytes().value(); ++i) {
    data.raw_data()[i] = std::byte(type.dtype.is_bool() ? random() % 2 : random());
  }
  return data;
}

struct Form {
  const char* file;
  bool mmap;
};

class RoundTrip : public FileFixture, public ::testing::WithParamInterface<Form> {
 protected:
  // Compares field by field, not through the printer, which is under test.
  void expect_survives() {
    save(ir_, path(GetParam().file));
    const Ir loaded = load(path(GetParam().file), {.mmap = GetParam().mmap});
    expect_same(graph_, loaded.main_graph());
    save(loaded, path(cat("again-", GetParam().file)));
    EXPECT_TRUE(get(cat("again-", GetParam().file)) == get(GetParam().file));
  }

  void expect_same(const Graph& a, const Graph& b) {
    EXPECT_EQ(graphs_.emplace(&a, &b).first->second, &b) << "a subgraph is no longer shared";
    EXPECT_EQ(a.name(), b.name());
    ASSERT_EQ(a.values().size(), b.values().size());
    ASSERT_EQ(a.nodes().size(), b.nodes().size());
    ASSERT_EQ(a.outputs().size(), b.outputs().size());
    for (const Value& value : a.values()) expect_same(value, b.values()[value.id]);
    for (const Node& node : a.nodes()) expect_same(node, b.nodes()[node.id]);
    for (size_t i = 0; i < a.outputs().size(); ++i) {
      const Output &x = a.outputs()[i], &y = b.outputs()[i];
      EXPECT_EQ(std::tie(x.name, x.position, x.value->id),
                std::tie(y.name, y.position, y.value->id));
      expect_same_provenance(x, y);
    }
  }

  void expect_same_provenance(const Provenance& a, const Provenance& b) {
    EXPECT_EQ(a.origin, b.origin);
    EXPECT_EQ(a.device, b.device);
    EXPECT_EQ(new_sequences_.emplace(a.sequence, b.sequence).first->second, b.sequence);
    EXPECT_EQ(old_sequences_.emplace(b.sequence, a.sequence).first->second, a.sequence);
  }

  static void expect_same(const Value& a, const Value& b) {
    EXPECT_EQ(std::tie(a.kind, a.name, a.root->id), std::tie(b.kind, b.name, b.root->id));
    ASSERT_EQ(a.type, b.type);
    if (a.data.defined()) {
      EXPECT_TRUE(bytes_of(a.data) == bytes_of(b.data)) << a.data << " became " << b.data;
    }
  }

  void expect_same(const Node& a, const Node& b) {
    EXPECT_EQ(a.op, b.op);
    const std::vector<Body> bodies = bodies_of(a.attributes);
    for (size_t i = 0; i < bodies.size(); ++i)
      expect_same(*bodies[i], *bodies_of(b.attributes).at(i));
    EXPECT_TRUE(!bodies.empty() || a.attributes == b.attributes)
        << a.op->name() << ", node " << a.id;
    expect_same_provenance(a, b);
    EXPECT_TRUE(std::ranges::equal(a.inputs, b.inputs, {}, &Value::id, &Value::id));
  }

  Ir ir_{std::make_shared<Graph>("a graph")};
  Graph& graph_ = ir_.main_graph();
  std::map<const Graph*, const Graph*> graphs_;
  std::map<int, int> new_sequences_{{0, 0}}, old_sequences_{{0, 0}};
};

TEST_P(RoundTrip, EmptyGraph) { expect_survives(); }

TEST_P(RoundTrip, EveryKindOfAttribute) {
  const Value* x = graph_.add_input({DType::kFloat32, {"n", "m"}}, "x");
  const Dim n = "n", m = "m";
  const std::vector<Attributes> cases = {
      {},
      {{"flag", true}, {"integer", INT64_MIN}, {"real", 1e-5}, {"dtype", DType::kBFloat16}},
      {{"integer", INT64_MAX}, {"real", -INFINITY * 1.0}, {"text", std::string()}},
      {{"real", 5e-324}, {"text", std::string("\"\\\n\0\xFF é #", 10)}},
      {{"dim", Dim(0)}, {"ints", Ints{}}, {"shape", Shape{}}},
      {{"dim", min((n + 1) / 2, m % 3) - broadcast(n, m) * max(n, Dim(4))}},
      {{"ints", Ints{INT64_MIN, 0, INT64_MAX}}, {"shape", Shape{-1, n * m, 0}}},
  };
  for (const Attributes& attributes : cases)
    graph_.add_node(every_kind_op(), {x}, attributes, {"a:1"});
  expect_survives();
}

TEST_P(RoundTrip, NegativeZeroIsNotTheDefault) {
  graph_.add_node(every_kind_op(), {graph_.add_input({}, "x")}, {{"real", -0.0}});
  save(ir_, path(GetParam().file));
  const Ir loaded = load(path(GetParam().file));
  EXPECT_TRUE(std::signbit(loaded.main_graph().nodes()[0].attributes.get<double>("real")));
}

TEST_P(RoundTrip, EveryDTypeAndSize) {
  std::mt19937 random(1);
  const Shape shapes[] = {{}, {0}, {3, 0, 2}, {1}, {2, 3, 4}, {256}, {257}, {3, 30'001}};
  for (const DType dtype : DType::all()) {
    for (const Shape& shape : shapes) {
      graph_.add_constant(random_bits({dtype, shape}, random));
      graph_.add_variable(random_bits({dtype, shape}, random));
      const Tensor one = random_bits({dtype, {}}, random);
      graph_.add_constant(
          Tensor::from_storage(one.storage(), {dtype, shape}, 0, Ints::filled(shape.size(), 0))
              .copy());
    }
  }
  expect_survives();
}

TEST_P(RoundTrip, EverySixteenBitFloat) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (int first = 0; first <= UINT16_MAX; first += 16) {
      std::vector<uint16_t> bits(16);
      std::iota(bits.begin(), bits.end(), first);
      graph_.add_constant(tensor_from_bytes(std::as_bytes(std::span(bits)), {dtype, {16}}));
    }
  }
  expect_survives();
}

TEST_P(RoundTrip, SpecialFloats) {
  for (const uint32_t bits : {0x80000000u, 0x7F800000u, 0xFF800000u, 0x7FC00000u, 0xFFC00000u,
                              0x7F800001u, 0x7FC12345u, 0x00000001u, 0x7F7FFFFFu}) {
    for (const Shape& shape : {Shape{}, Shape{2}, Shape{500}}) {
      const std::vector<uint32_t> values(shape.numel().value(), bits);
      graph_.add_constant(
          tensor_from_bytes(std::as_bytes(std::span(values)), {DType::kFloat32, shape}));
    }
  }
  expect_survives();
}

TEST_P(RoundTrip, AwkwardNames) {
  const std::string names[] = {"x",  "x~2", "0", "1",      "a b", "%",
                               "\"", "\\",  "é", "\xFF\n", "#",   "min"};
  for (const std::string& name : names) graph_.add_input({DType::kInt8, {name}}, name);
  for (const std::string& name : names) {
    for (const std::string& hint : {name, std::string(), name}) {
      const Value* constant = graph_.add_constant(tensor<int8_t>({1}), hint);
      graph_.set_name(graph_.add_node(every_kind_op(), {constant}, {}, {hint}).output(), hint);
    }
    graph_.add_output(&graph_.values().back(), name);
  }
  expect_survives();
}

TEST_P(RoundTrip, ViewsWritesAndTheOutputsBetweenThem) {
  const GraphScope scope(graph_);
  const OriginScope origin("model.py:1");
  const Tensor x = input({"n", 6}, DType::kFloat32, "x");
  output(x, "first");
  const Tensor state = variable(tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3}), "state");
  output(state, "before");
  ops::relu_(ops::reshape_(x, {-1, 3}));
  ops::add_(ops::flatten_(state), 1.5);
  output(state, "after");
  output(ops::softmax(x * ops::flatten(state), 1), "y");
  output(constant(tensor<int32_t>({7})), "last");
  expect_survives();
}

TEST_P(RoundTrip, SubgraphsAndSequences) {
  const GraphScope scope(graph_);
  const Tensor x = input({"n"}, DType::kFloat32, "x");
  const Tensor state = variable(tensor<float>({1, 2}), "state");
  const Subgraph scale = ir_.create_graph(
      [&](const Tensor& a) {
        const auto pinned = in_sequence();
        state += constant(tensor<float>({3, 4}), "step");
        return a * ops::sum(state);
      },
      x);
  const Subgraph both = ir_.create_graph(
      [&](const Tensor& a, const Tensor& b) { return std::pair(b, ops::call(scale, {a})[0]); }, x,
      x);
  const Subgraph nothing = trace_subgraph("\"a b\"~2", {}, [](const auto& none) { return none; });
  const auto pinned = in_sequence();
  ops::conditional(ops::any(x > 0), nothing, nothing);
  output(ops::repeat(both, x.shape()[0], {x, ops::call(scale, {x})[0]})[1], "y");
  expect_survives();
}

INSTANTIATE_TEST_SUITE_P(, RoundTrip,
                         ::testing::Values(Form{"g.plait", false}, Form{"g.plait", true},
                                           Form{"g.plait.txt", false}),
                         [](const auto& info) {
                           if (std::string_view(info.param.file).ends_with(".txt")) return "Text";
                           return info.param.mmap ? "Mapped" : "Read";
                         });

}  // namespace
}  // namespace plait

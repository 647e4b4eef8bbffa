// The C++ builder, as a program uses it. The ops' values are checked by the conformance suite.
#include "plait/graph/verifier.h"
#include "plait/plait.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using testing::ElementsAre;

class Builder : public testing::Test {
 protected:
  Graph& graph() { return ir_.main_graph(); }

  Ir ir_;
  GraphScope scope_{ir_.main_graph()};
};

TEST_F(Builder, ReshapeAddsOneOpAndOneTensorAndOnlyItsTwinAliases) {
  const Tensor x = input({"n", 6}, DType::kFloat32, "x");
  const Tensor rows = ops::reshape(x, {-1, 3});
  EXPECT_EQ(rows.shape(), (Shape{2 * Dim("n"), 3}));
  EXPECT_FALSE(x.is_aliased());
  const Tensor flat = ops::flatten_(x);
  EXPECT_TRUE(x.is_aliased() && flat.is_aliased());
  EXPECT_FALSE(rows.is_aliased());
  ASSERT_EQ(graph().nodes().size(), 2U);
  EXPECT_EQ(graph().values().size(), 3U);
  EXPECT_EQ(graph().nodes()[1].op->name(), "ReshapeInplace");
}

TEST_F(Builder, ReshapeShowsABadShapeAsPythonWould) {
  const Tensor x = input({2, 3}, DType::kFloat32);
  EXPECT_THAT([&] { ops::reshape(x, {-2}); },
              Fails(ErrorKind::kValue, "Invalid shape value in reshape: -2 in (-2,)"));
  EXPECT_THAT([&] { ops::reshape(x, {6, 0}); },
              Fails(ErrorKind::kValue, "Invalid shape value in reshape: 0 in (6, 0)"));
  EXPECT_THAT([&] { ops::reshape(x, {-1, -1}); },
              Fails(ErrorKind::kValue, "at most one '-1' value, but is (-1, -1)"));
  EXPECT_THAT([&] { ops::reshape(x, {4, -1}); },
              Fails(ErrorKind::kValue, "6 elements do not fill the shape (4, -1)"));
  EXPECT_TRUE(graph().nodes().empty());
}

TEST_F(Builder, AnErrorGivesTheCallersLineTheOpAndTheOperands) {
  const Tensor x = input({"n", 384}, DType::kFloat32);
  const Tensor w = input({768, 10}, DType::kFloat32);
  const int line = __LINE__ + 1;
  const auto multiply = [&] { ops::matmul(x, w); };
  EXPECT_THAT(
      multiply,
      Fails(ErrorKind::kValue,
            cat("builder_test.cc:", line,
                ": matmul: the inner sizes differ: x is f32[n, 384] and w is f32[768, 10]")));
}

TEST_F(Builder, NumbersTakeTheTensorsDType) {
  const Tensor bytes = input({4}, DType::kUInt8);
  EXPECT_EQ((bytes + 1).dtype(), DType::kUInt8);
  EXPECT_EQ((0.5 * bytes).dtype(), DType::kFloat32);
  EXPECT_EQ((bytes < 1000).dtype(), DType::kBool);
  EXPECT_EQ(ops::sum(bytes).dtype(), DType::kUInt64);
  EXPECT_THAT([&] { bytes + 256; }, Fails(ErrorKind::kValue, "add: 256 does not fit in uint8"));
  EXPECT_THAT([&] { bytes += 0.5; },
              Fails(ErrorKind::kType, "add_: a write keeps its target's dtype"));
}

TEST_F(Builder, RefusesWritesToConstantsAndBroadcasts) {
  const Tensor fixed = constant(tensor<float>({1, 2}));
  const Tensor wide = ops::broadcast_to_(input({2}, DType::kFloat32), {3, 2});
  EXPECT_THAT([&] { ops::relu_(ops::flatten_(fixed)); },
              Fails(ErrorKind::kValue, "cannot write to a constant"));
  EXPECT_THAT([&] { ops::relu_(ops::transpose_(wide)); },
              Fails(ErrorKind::kValue, "one element twice"));
}

TEST_F(Builder, RefusesRepeatedNamesAndOtherGraphsTensors) {
  const Tensor x = input({2}, DType::kFloat32, "x");
  EXPECT_THAT([] { variable(tensor<int>({1}), "x"); },
              Fails(ErrorKind::kValue, "already has an input or variable named \"x\""));
  Ir other;
  const GraphScope inner(other.main_graph());
  EXPECT_THAT([&] { ops::exp(x); }, Fails(ErrorKind::kValue, "of another graph"));
}

TEST_F(Builder, VerifierFindsADimensionThatNoInputGives) {
  output(ops::zeros({"k"}));
  EXPECT_THAT([&] { verify(graph()); }, Fails(ErrorKind::kValue, "uses the dimension k"));
}

TEST_F(Builder, VerifierFindsAWrongResultType) {
  const Tensor x = input({2}, DType::kFloat32);
  graph().add_inferred_node(op_named("Exp"), {x.value()}, {}, {{DType::kFloat32, {3}}});
  EXPECT_THAT([&] { verify(graph()); },
              Fails(ErrorKind::kValue, "its result is f32[3], but should be f32[2]"));
}

TEST(Eager, OpsRunAtOnceAndGiveMemoryOfTheirOwn) {
  const Tensor a = tensor<int64_t>({-10, -3, 20});
  EXPECT_THAT((a / 7).to_vector<int>(), ElementsAre(-1, 0, 2));
  const Tensor copy = ops::reshape(a, {3, 1});
  a.data<int64_t>()[0] = 5;
  EXPECT_THAT(copy.to_vector<int64_t>(), ElementsAre(-10, -3, 20));
  EXPECT_TRUE(copy.shape()[1] < copy.shape()[0] && copy.shape()[0] > 2);
  EXPECT_EQ(ops::split(a, {3}).size(), 1U);
  EXPECT_EQ(ops::split(a, 3).size(), 3U);
  EXPECT_EQ(ops::index_select(a, -1).item<double>(), 20);
  EXPECT_THAT(ops::arange(2, 5, DType::kInt64).to_vector<int>(), ElementsAre(2, 3, 4));
  EXPECT_EQ(ops::concat({tensor(std::vector<int64_t>()), a}).shape()[0], 3);
}

TEST(Eager, AnyChainOfViewsIsAView) {
  std::vector<float> memory = {0, 1, 2, 3, 4, 5};
  const Tensor columns = ops::flatten_(ops::transpose_(borrow(memory.data(), {2, 3})));
  EXPECT_THAT(columns.to_vector<int>(), ElementsAre(0, 3, 1, 4, 2, 5));
  ops::slice_(columns, 1, 4) *= 10;
  EXPECT_THAT(memory, ElementsAre(0, 10, 2, 30, 40, 5));
}

TEST(Eager, MisuseOfATensorIsAnError) {
  const Tensor x = tensor<float>({1, 2, 3, 4}, {2, 2});
  EXPECT_THAT([&] { x.data<double>(); }, Fails(ErrorKind::kType, "asked for float64"));
  EXPECT_THAT([&] { ops::transpose_(x).data<float>(); },
              Fails(ErrorKind::kValue, "not contiguous"));
  EXPECT_THAT([&] { x.item<float>(); }, Fails(ErrorKind::kValue, "exactly one element"));
  EXPECT_THAT([] { tensor<int>({1, 2, 3}, {2, 2}); },
              Fails(ErrorKind::kValue, "has 4 elements, but 3 were given"));
  const float fixed = 1;
  EXPECT_EQ(*borrow(&fixed, {}).data<const float>(), 1);
  EXPECT_THAT([&] { borrow(&fixed, {}).data<float>(); }, Fails(ErrorKind::kValue, "read-only"));
  EXPECT_THAT([] { ops::exp(Tensor()); }, Fails(ErrorKind::kValue, "undefined"));
  EXPECT_THAT([] { ops::zeros({"n"}); }, Fails(ErrorKind::kValue, "n has no value"));
  EXPECT_THAT([] { input({1}, DType::kBool); }, Fails(ErrorKind::kValue, "no graph is open"));
  EXPECT_THAT([&] { Tensor::from_storage(x.storage(), x.type(), 4); },
              Fails(ErrorKind::kValue, "takes bytes 4 to 20"));
}

}  // namespace
}  // namespace plait

// Graphs that tempt the compiler into unsafe or runaway code.
#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "plait/plait.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using testing::ElementsAre;

Ir graph_of(const TensorType& type, const std::function<Tensor(const Tensor&)>& build) {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  output(build(input(type.shape, type.dtype, "x")), "y");
  return ir;
}

std::vector<double> run(const Ir& ir, const Tensor& x, const std::string& device = "cpu") {
  return Session(ir, device).run({{"x", x}}).at("y").to_vector<double>();
}

TEST(HardGraphs, NothingIsLoadedForALoopThatNeverRuns) {
  for (const int64_t start : {int64_t{0}, int64_t{10'000'000'000}}) {
    const Ir ir = graph_of({DType::kFloat32, {"n", 1}}, [&](const Tensor& x) {
      const Tensor row = ops::slice(x, start, start + 1);
      return ops::sum(ops::flatten(ops::broadcast_to(row, row.shape().with(1, 5))));
    });
    // The interpreter checks every access.
    for (const char* device : {"reference:loops", "cpu"}) {
      EXPECT_THAT(run(ir, ops::ones({0, 1}), device), ElementsAre(0));
      EXPECT_THAT(run(ir, ops::ones({3, 1}), device), ElementsAre(start == 0 ? 5 : 0));
    }
  }
}

TEST(HardGraphs, UnitingExtentsNeverChangesTheSizeOfAnInput) {
  Session session(parse(R"(
      graph main(%a: f32[n], %b: f32[m], %c: f32[100000000*(n // m)]) {
        %both = Add(%a, %b)
        %total = ReduceSum(%c) axes=[0]
        output both = %both
        output total = %total
      })"));
  const Tensor empty = ops::zeros({0});
  EXPECT_EQ(session.run({{"a", empty}, {"b", empty}, {"c", empty}}).at("total").item<float>(), 0);
}

TEST(HardGraphs, AValueTooLargeToIndexIsRefusedEvenIfNeverStored) {
  Session session(parse(R"(
      graph main(%x: f32[3, 1, 1], %p: f32[a, 0], %q: f32[b, 0]) {
        %wide = BroadcastTo(%x) shape=[3, a, b]
        %folded = Reshape(%wide) shape=[3*b, a]
        %y = Slice(%folded) starts=[10000000, 0] sizes=[1, 2] steps=[1, 1]
        output y = %y
      })"));
  const auto with_rows = [](int64_t rows) { return Tensor::empty({DType::kFloat32, {rows, 0}}); };
  const TensorMap inputs = {
      {"x", ops::ones({3, 1, 1})}, {"p", with_rows(274177)}, {"q", with_rows(67280421310721)}};
  EXPECT_THAT([&] { session.run(inputs); },
              testing::Throws<Error>(testing::Property(&Error::kind, ErrorKind::kValue)));
}

TEST(HardGraphs, StencilsOfStencilsStaySmall) {
  const Ir ir = graph_of({DType::kInt64, {100}}, [](Tensor x) {
    for (int layer = 0; layer < 40; ++layer) {
      x = ops::pad(ops::slice(-x, 0, -1), {0}, {1}) + ops::pad(ops::slice(x * 3, 0, -2), {0}, {2});
    }
    return x;
  });
  const Tensor x = ops::arange(0, 100, DType::kInt64);
  EXPECT_EQ(run(ir, x, "reference:loops"), run(ir, x, "reference"));
}

TEST(HardGraphs, CuttingAndJoiningAnAxisKeepsItsExtent) {
  const Ir ir = graph_of({DType::kInt32, {"n"}}, [](Tensor x) {
    for (int turn = 0; turn < 31; ++turn) x = ops::concat({ops::slice(x, 1), ops::slice(x, 0, 1)});
    EXPECT_EQ(x.shape(), Shape{"n"});
    return x;
  });
  EXPECT_THAT(run(ir, tensor<int32_t>({1, 2, 3}), "reference:loops"), ElementsAre(2, 3, 1));
}

TEST(HardGraphs, IndicesTooLongToComposeRunUnfused) {
  const Ir ir = graph_of({DType::kInt32, {"n", "m", "k"}}, [](const Tensor& x) {
    const Tensor padded = ops::pad(ops::slice(x, -1, {}, {}, 1), {1, 1, 1}, {1, 1, 1});
    const Tensor y = ops::flatten(ops::tile(padded, {2, 3, 2}));
    return ops::transpose(ops::unsqueeze(y, 0) + ops::unsqueeze(y, 1));
  });
  const Tensor x = ops::reshape(ops::arange(1, 5), {1, 2, 2});
  EXPECT_EQ(run(ir, x), run(ir, x, "reference"));
}

TEST(HardGraphs, AThousandTensorsStack) {
  const Ir ir = graph_of({DType::kInt32, {2}}, [](const Tensor& x) {
    std::vector<Tensor> rows;
    for (int i = 0; i < 1000; ++i) rows.push_back(x * i);
    return ops::stack(rows);
  });
  const std::vector<double> y = run(ir, tensor<int32_t>({1, -2}), "reference:loops");
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(y.at(i), i % 2 == 0 ? i / 2 : 1 - i);
}

TEST(HardGraphs, TilesCoverEveryElementOfAnyShape) {
  for (const Ints& permutation : {Ints{0, 2, 1}, Ints{2, 1, 0}, Ints{1, 0, 2}}) {
    const Ir ir = graph_of({DType::kInt32, {"a", "b", "c"}},
                           [&](const Tensor& x) { return ops::transpose(x, permutation); });
    for (const Shape& shape : {Shape{3, 37, 517}, Shape{19, 1, 300}, Shape{5000, 3, 2}}) {
      const Tensor x = ops::reshape(ops::arange(shape.numel()), shape);
      EXPECT_EQ(run(ir, x), run(ir, x, "reference")) << permutation << " of " << shape;
    }
  }
}

TEST(HardGraphs, ManyNamedAxesStillCompile) {
  Shape shape;
  for (int axis = 0; axis < 12; ++axis) shape.emplace_back(cat('n', axis));
  const Ir ir =
      graph_of({DType::kInt32, shape}, [](const Tensor& x) { return ops::transpose(x) + 1; });
  const Tensor x = ops::reshape(ops::arange(4096), Shape::filled(12, 2));
  EXPECT_EQ(run(ir, x), run(ir, x, "reference"));
}

TEST(HardGraphs, ASubscriptPastANamedExtentIsAnIndexError) {
  const Ir ir =
      graph_of({DType::kInt32, {"n"}}, [](const Tensor& x) { return ops::select_(x, {-3}); });
  EXPECT_THAT(run(ir, tensor<int32_t>({7, 8, 9})), ElementsAre(7));
  EXPECT_THAT([&] { run(ir, tensor<int32_t>({7, 8})); },
              Fails(ErrorKind::kIndex, "index -3 is out of range for axis 0 of extent 2"));
}

TEST(HardGraphs, AScaleThatWouldSpoilTheWeightsStaysOutsideAConv) {
  const auto scaled = [](float weight, float scale) {
    const Ir ir = graph_of({DType::kFloat32, {1, 1, 1}}, [&](const Tensor& x) {
      return ops::conv(x, constant(tensor<float>({weight}, {1, 1, 1})), 1, 1) * scale;
    });
    return run(ir, tensor<float>({0x1p-100F}, {1, 1, 1}));
  };
  EXPECT_THAT(scaled(0x1p100F, 0x1p100F), ElementsAre(0, 0x1p100, 0));
  EXPECT_THAT(scaled(1, NAN), testing::Each(testing::IsNan()));
}

TEST(HardGraphs, LongSumsKeepTheirDigits) {
  constexpr int64_t kCount = int64_t{1} << 25;
  for (const Shape& shape : {Shape{kCount}, Shape{kCount / 4, 4}}) {
    // The second shape has two loops that cannot merge.
    const Ir ir = graph_of({DType::kFloat32, shape.slice(1, shape.rank())},
                           [&](const Tensor& x) { return ops::sum(ops::broadcast_to(x, shape)); });
    EXPECT_NEAR(run(ir, ops::full(shape.slice(1, shape.rank()), 0.1F)).at(0) / kCount, 0.1, 2e-7);
  }
}

TEST(HardGraphs, AnExplicitCastToSixteenBitsRounds) {
  const Ir ir = graph_of({DType::kFloat16, {}}, [](const Tensor& x) {
    return ops::isinf(ops::cast(x * x, DType::kFloat16) / x);
  });
  EXPECT_THAT(run(ir, scalar_tensor(300, DType::kFloat16)), ElementsAre(1));
}

TEST(HardGraphs, FoldingNeverStoresWhatARunWouldNot) {
  const Ir ir = graph_of({DType::kFloat32, {}}, [](const Tensor& x) {
    const Tensor image = constant(tensor<float>({1, 2, 3, 4}, {1, 1, 2, 2}));
    return ops::max(ops::max_pool(image, 1, 1'000'000, 1'000'000)) + x;
  });
  EXPECT_THAT(run(ir, scalar_tensor(10, DType::kFloat32)), ElementsAre(11));
}

}  // namespace
}  // namespace plait

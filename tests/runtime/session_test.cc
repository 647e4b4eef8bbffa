#include <thread>

#include "plait/plait.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<float> values(const Tensor& tensor) { return tensor.to_vector<float>(); }

class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  static Session session_of(std::string_view text) { return Session(parse(text), GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(Session, OnEachDevice,
                         testing::Values("cpu", "reference", "vulkan", "cuda"));

constexpr std::string_view kSum = R"(
    graph main(%x: f32[n], %y: f32[m]) {
      %z = Add(%x, %y) @ "model.py:2"
      output z = %z
    })";

TEST_P(OnEachDevice, RunsAGraphFromTheBuilder) {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    const Tensor x = input({"n", 6}, DType::kFloat32, "x");
    output(ops::relu_(ops::reshape(x, {-1, 3})) + 1, "y");
  }
  Session session(ir, GetParam());
  for (const int64_t n : {2, 0, 1, 1000}) {
    const Tensor x = ops::full({n, 6}, -1.0, DType::kFloat32);
    const Tensor y = session.run({{"x", x}}).at("y");
    EXPECT_EQ(y.shape(), (Shape{2 * n, 3}));
    EXPECT_THAT(values(y), Each(1));
    EXPECT_THAT(values(x), Each(-1));
  }
  EXPECT_EQ(session.report().compilations, 1);
}

TEST_P(OnEachDevice, ANamedDimensionBroadcastsWhenItIsOne) {
  Session session = session_of(kSum);
  const auto add = [&](const Tensor& x, const Tensor& y) {
    return values(session.run({{"x", x}, {"y", y}}).at("z"));
  };
  EXPECT_THAT(add(tensor<float>({1, 2}), tensor<float>({10, 20})), ElementsAre(11, 22));
  EXPECT_THAT(add(tensor<float>({1}), tensor<float>({10})), ElementsAre(11));
  EXPECT_EQ(session.report().compilations, 1);
  EXPECT_THAT(add(tensor<float>({1}), tensor<float>({10, 20})), ElementsAre(11, 21));
  EXPECT_THAT(add(tensor<float>({1, 2, 3}), tensor<float>({10})), ElementsAre(11, 12, 13));
  EXPECT_THAT([&] { add(tensor<float>({1, 2, 3}), tensor<float>({10, 20})); },
              Fails(ErrorKind::kValue, "model.py:2: add: the sizes 3 and 2 do not broadcast"));
}

TEST_P(OnEachDevice, NamesWhatIsWrongWithAnInput) {
  Session session = session_of(R"(
      graph main(%ids: i64[n, 2], %mask: bool[n]) {
        output y = %ids
      })");
  const Tensor ids = ops::zeros({3, 2}, DType::kInt64);
  const Tensor mask = ops::zeros({3}, DType::kBool);
  const auto running = [&](const TensorMap& inputs) {
    return [&session, inputs] { session.run(inputs); };
  };
  EXPECT_THAT(running({}),
              Fails(ErrorKind::kValue, R"(missing inputs "ids" (i64[n, 2]), "mask" (bool[n]))"));
  EXPECT_THAT(running({{"id", ids}}),
              Fails(ErrorKind::kValue, R"(no input "id" (did you mean "ids"?))"));
  EXPECT_THAT(running({{"ids", ids}, {"mask", ids}}),
              Fails(ErrorKind::kType, "expected bool[n], but got i64[3, 2]"));
  EXPECT_THAT(running({{"ids", ops::flatten(ids)}, {"mask", mask}}),
              Fails(ErrorKind::kValue, "its rank is 1, not 2"));
  EXPECT_THAT(running({{"ids", ops::transpose(ids)}, {"mask", mask}}),
              Fails(ErrorKind::kValue, "axis 1 is 3, not 2"));
  EXPECT_THAT(running({{"ids", ids}, {"mask", ops::slice(mask, 1)}}),
              Fails(ErrorKind::kValue, R"(axis 0 is 2, not 3, which is n as input "ids" has it)"));
}

constexpr std::string_view kLookup = R"(
    graph main(%i: i32[n]) {
      constant %one: f32[] = 1.0
      variable %v: f32[2] = [10.0, 20.0]
      %w = AddInplace(%v, %one)
      %y = IndexSelect(%v, %i) @ "model.py:9"
      output y = %y
    })";

TEST_P(OnEachDevice, VariablesKeepTheirValuesAndForksPartWays) {
  Session session = session_of(kLookup);
  const TensorMap last = {{"i", tensor<int32_t>({-1})}};
  const Tensor first = session.run(last).at("y");
  Session fork = session.fork();
  EXPECT_THAT(values(session.run(last).at("y")), ElementsAre(22));
  EXPECT_THAT(values(first), ElementsAre(21));
  EXPECT_THAT(values(fork.read("v")), ElementsAre(11, 21));
  fork.write("v", tensor<float>({0, 5}));
  EXPECT_THAT(values(fork.run(last).at("y")), ElementsAre(6));
  session.reset();
  EXPECT_THAT(values(session.read("v")), ElementsAre(10, 20));
}

TEST_P(OnEachDevice, AFaultNamesTheIndex) {
  Session session = session_of(kLookup);
  std::vector<int32_t> indices(100, 1);
  indices[77] = -3;
  EXPECT_THAT([&] { session.run({{"i", tensor(indices)}}); },
              Fails(ErrorKind::kIndex,
                    "model.py:9: index_select: index -3 is out of range for an axis of extent 2"));
}

TEST_P(OnEachDevice, RunsThatWriteVariablesTakeTurns) {
  Session session = session_of(kLookup);
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (size_t run = 0; run < 100; ++run)
        session.run({{"i", tensor(std::vector<int32_t>(run))}});
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(values(session.read("v")), ElementsAre(410, 420));
}

TEST_P(OnEachDevice, OverlappingInputsGiveNumPysAnswer) {
  Session session = session_of(R"(
      graph main(%p: f32[n], %q: f32[n]) {
        constant %ten: f32[] = 10.0
        %w = MulInplace(%p, %ten)
        %y = Add(%p, %q)
        output y = %y
      })");
  const Tensor x = tensor<float>({1, 2, 3, 4});
  EXPECT_THAT(values(session.run({{"p", ops::slice_(x, 0, 3)}, {"q", ops::slice_(x, 1)}}).at("y")),
              ElementsAre(30, 50, 34));
  EXPECT_THAT(values(x), ElementsAre(10, 20, 30, 4));
}

TEST_P(OnEachDevice, ABoundOutputMayOverlapAnInput) {
  Session session = session_of(kSum);
  const Tensor x = ops::arange(0, 100, DType::kFloat32);
  const Tensor head = ops::slice_(x, 0, -1);
  session.run({{"x", head}, {"y", head}}, {{"z", ops::slice_(x, 1)}});
  for (int i = 1; i < 100; ++i) EXPECT_EQ(x.at(i).as<int>(), 2 * (i - 1));
  EXPECT_THAT([&] { session.run({{"x", head}, {"y", head}}, {{"z", x}}); },
              Fails(ErrorKind::kValue, "expected f32[99], but got f32[100]"));
}

TEST(Session, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Ir ir = parse(R"(
      graph main(%x: f32[n, m]) {
        %rows = Softmax(%x) axis=1
        %total = ReduceSum(%rows) axes=[0, 1]
        output rows = %rows
        output total = %total
      })");
  const TensorMap inputs = {{"x", ops::reshape(ops::sin(ops::arange(300 * 777)), {300, 777})}};
  const TensorMap one = Session(ir, "cpu", {.threads = 1}).run(inputs);
  const TensorMap three = Session(ir, "cpu", {.threads = 3}).run(inputs);
  EXPECT_EQ(values(one.at("rows")), values(three.at("rows")));
  EXPECT_EQ(one.at("total").item<float>(), three.at("total").item<float>());
  EXPECT_NEAR(one.at("total").item<float>(), 300, 1e-3);
}

TEST(Session, ReportsAndExplainsTheLastRun) {
  Session session(parse(R"(
      graph main(%x: f32[n, 64], %w: f32[64]) {
        %scale = Exp(%w) @ "model.py:1"
        %y = Mul(%x, %scale)
        output y = %y
      })"));
  session.run({{"x", ops::zeros({5, 64})}, {"w", ops::zeros({64})}});
  const Report report = session.report();
  EXPECT_EQ(report.kernels, 2);
  EXPECT_EQ(report.arena_bytes, 256);
  EXPECT_EQ(report.live_bytes, 256);
  EXPECT_EQ(report.devices.at("cpu"), 2);
  EXPECT_THAT(
      session.explain(),
      HasSubstr(
          "from: model.py:1\n   stored because its user would compute each element many times"));
}

TEST(Session, RefusesSizesThatNoMemoryCouldHold) {
  Session session(parse(R"(
      graph main(%x: f32[n, 0]) {
        %y = ReduceSum(%x) axes=[1]
        output y = %y
      })"));
  const auto run = [&](int shift) {
    session.run({{"x", Tensor::empty({DType::kFloat32, {int64_t{1} << shift, 0}})}});
  };
  EXPECT_THAT([&] { run(50); }, Fails(ErrorKind::kMemory, "cannot allocate"));
  EXPECT_THAT([&] { run(62); }, Fails(ErrorKind::kValue, "too large"));
}

}  // namespace
}  // namespace plait

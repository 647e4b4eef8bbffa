// The reference device called directly. The conformance suite runs it through sessions.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "plait/devices/device.h"
#include "plait/graph/loops/emitter.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"
#include "plait/plait.h"

namespace plait {
namespace {

using loops::Opcode;
using Role = loops::Buffer::Role;
using Fault = std::array<int64_t, 4>;
using testing::ElementsAre;

Fault launch(const std::string& name, const KernelSource& source, const Ints& sizes,
             const std::vector<Tensor>& tensors) {
  const Device& device = open_device(name);
  const auto kernels = device.compile({&source, 1}, 2);
  const auto prepared = kernels.front()->prepare(sizes, 2);
  const auto workspace = device.allocate(prepared->workspace_bytes());
  std::vector<PlaitBufferView> buffers;
  for (const Tensor& tensor : tensors) buffers.push_back({tensor.raw_data()});
  Fault fault{};
  prepared->launch({sizeof(PlaitLaunch),
                    nullptr,
                    buffers.data(),
                    buffers.size(),
                    sizes.data(),
                    sizes.size(),
                    {workspace->data()},
                    fault.data()});
  return fault;
}

// Runs the one op that `build` records on the given `x`.
Tensor run_primitive(const Tensor& x, const std::function<Tensor(const Tensor&)>& build,
                     const Fault& expected = {}) {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  const Tensor built = build(input(x.shape(), x.dtype()));
  output(built);
  EXPECT_EQ(open_device("reference").claim(ir.main_graph()).kind, Claim::Kind::kLibrary);
  const Tensor result = Tensor::empty(built.type());
  EXPECT_EQ(launch("reference", {&ir.main_graph(), nullptr}, {}, {x, result}), expected);
  return result;
}

TEST(Reference, DeclinesComposites) {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  output(ops::softmax(input({3}, DType::kFloat32)));
  EXPECT_EQ(open_device("reference").claim(ir.main_graph()).kind, Claim::Kind::kNone);
}

TEST(Reference, AccumulatesInDouble) {
  const Tensor x = tensor<float>({1e8, 1, -1e8}, {1, 3});
  EXPECT_EQ(run_primitive(x, [](const Tensor& x) { return ops::sum(x); }).item<float>(), 1);
  const Tensor ones = tensor<float>({1, 1, 1}, {3, 1});
  EXPECT_EQ(run_primitive(x, [&](const Tensor& x) { return ops::matmul(x, ones); }).item<float>(),
            1);
}

TEST(Reference, MultipliesMatricesLargerThanATile) {
  // With x[i][k] = i + k, element [i][j] of x times x is a sum that has a closed form.
  constexpr int64_t kSide = 260;
  std::vector<double> x, expected;
  for (int64_t i = 0; i < kSide; ++i) {
    for (int64_t j = 0; j < kSide; ++j) {
      const int64_t sum = kSide * (kSide - 1) / 2;
      const int64_t squares = sum * (2 * kSide - 1) / 3;
      x.push_back(static_cast<double>(i + j));
      expected.push_back(static_cast<double>(kSide * i * j + (i + j) * sum + squares));
    }
  }
  const auto square = [](const Tensor& x) { return ops::matmul(x, x); };
  EXPECT_EQ(run_primitive(tensor(x, {kSide, kSide}), square).to_vector<double>(), expected);
}

TEST(Reference, RecordsTheFirstIndexOutOfRangeAndCarriesOn) {
  const Tensor indices = tensor<int8_t>({-3, -4, 3, 2});
  const auto select = [&](const Tensor& x) { return ops::index_select(x, indices); };
  const Tensor result = run_primitive(tensor<int32_t>({5, 6, 7}), select, {1, 0, -4, 3});
  EXPECT_EQ(result.at(0).as<int>(), 5);
  EXPECT_EQ(result.at(3).as<int>(), 7);
}

// y[i] = x[i + shift] for i < n, by way of scratch. With `guarded`, an index past the end faults
// and is not read.
loops::Kernel shifted_copy(int64_t shift, bool guarded) {
  const Dim n = size_symbol(0);
  const Dim i = Dim::index("i", n);
  loops::Kernel kernel = {.buffers = {{Role::kInput, DType::kInt32, n},
                                      {Role::kOutput, DType::kInt32, n},
                                      {Role::kScratch, DType::kInt32, n}},
                          .size_count = 1};
  loops::BlockEmitter emit(kernel);
  const auto loop = [&](const std::function<void()>& body) {
    emit.emit({.opcode = Opcode::kFor, .variable = i, .end = n, .body = emit.collect(body)});
  };
  kernel.body = emit.collect([&] {
    loop([&] {
      loops::Register inside;
      if (guarded) {
        const std::vector operands = {emit.index(i + shift), emit.index(n)};
        inside = emit.apply(loops::ScalarOp::kLess, operands);
        const loops::Register outside = emit.apply(loops::ScalarOp::kNot, {inside});
        emit.emit(
            {.opcode = Opcode::kFault, .operands = {outside, operands[0], operands[1]}, .site = 4});
      }
      emit.store(2, n - 1 - i,
                 emit.emit({.opcode = Opcode::kLoad,
                            .result = emit.new_register(DType::kInt32),
                            .buffer = 0,
                            .index = i + shift,
                            .mask = inside}));
    });
    loop([&] { emit.store(1, i, emit.load(2, n - 1 - i)); });
  });
  return kernel;
}

TEST(ReferenceLoops, ChecksEveryAccessThatIsNotMasked) {
  const Tensor y = Tensor::empty({DType::kInt32, {3}});
  const auto run = [&](const loops::Kernel& kernel) {
    const Graph unread;
    return launch("reference:loops", {&unread, &kernel}, {3}, {tensor<int32_t>({5, 6, 7}), y});
  };
  EXPECT_EQ(run(shifted_copy(0, false)), Fault{});
  EXPECT_THAT(y.to_vector<int32_t>(), ElementsAre(5, 6, 7));
  EXPECT_EQ(run(shifted_copy(2, true)), (Fault{1, 4, 3, 3}));
  EXPECT_EQ(y.at(0).as<int>(), 7);
  for (const int64_t shift : {-1, 1}) {
    EXPECT_THAT([&] { run(shifted_copy(shift, false)); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("of buffer 0, which has 3")));
  }
}

}  // namespace
}  // namespace plait

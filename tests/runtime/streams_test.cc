// Runs plans on a device that holds all its work back for as long as it may, and notes each call.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "plait/passes/lower.h"
#include "plait/runtime/instance.h"
#include "tests/runtime/graphs.h"

namespace plait {
namespace {

using testing::ElementsAre;
using Log = std::vector<std::string>;

// Runs the kernels of `reference:loops`. One that is not "cpu" has memory of its own.
class Mock : public Device {
 public:
  Mock(std::string memory, Log& log) : log_(log) {
    info_.host_memory = memory == "cpu";
    info_.memory = std::move(memory);
  }

  const DeviceInfo& info() const override { return info_; }
  DeviceInfo& info() { return info_; }
  Claim claim(const Graph& /*region*/) const override { return {.kind = Claim::Kind::kGenerated}; }
  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> sources,
                                                       int threads) const override {
    auto kernels = open_device("reference:loops").compile(sources, threads);
    for (size_t i = 0; i < kernels.size(); ++i) {
      kernels[i] = std::make_unique<Compiled>(*this, std::move(kernels[i]),
                                              sources[i].region->nodes().back().op->name());
    }
    return kernels;
  }

  std::shared_ptr<Storage> allocate(size_t bytes) const override {
    EXPECT_LE(bytes, static_cast<size_t>(info_.most_allocation_bytes));
    const std::shared_ptr<Storage> real = Storage::allocate(bytes);
    const auto check = [this, real](const void* /*data*/) { EXPECT_TRUE(pending_.empty()); };
    return Storage::borrow(real->data(), bytes, std::shared_ptr<const void>(real->data(), check),
                           true, info_.memory);
  }
  void copy(CopyDirection direction, const PlaitBufferView& to, const PlaitBufferView& from,
            size_t bytes) const override {
    log_.emplace_back(direction == CopyDirection::kToHost ? "download" : "upload");
    catch_up();
    std::memcpy(address_of(to), address_of(from), bytes);
  }
  void flush() const override { log_.emplace_back("flush"); }
  void synchronize() const override {
    if (!info_.host_memory) log_.emplace_back("wait");
    catch_up();
  }

 private:
  struct Prepared : PreparedKernel {
    Prepared(const Mock& mock, std::unique_ptr<PreparedKernel> real, std::string op)
        : mock(mock), real(std::move(real)), op(std::move(op)) {}

    size_t workspace_bytes() const override { return real->workspace_bytes(); }
    void launch(const PlaitLaunch& launch) const override {
      mock.log_.push_back(op);
      if (mock.info_.host_memory) return real->launch(launch);
      mock.pending_.emplace_back([this, launch] { real->launch(launch); });
    }

    const Mock& mock;
    std::unique_ptr<PreparedKernel> real;
    std::string op;
  };

  struct Compiled : CompiledKernel {
    Compiled(const Mock& mock, std::unique_ptr<CompiledKernel> real, std::string op)
        : mock(mock), real(std::move(real)), op(std::move(op)) {}

    std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                            int threads) const override {
      return std::make_unique<Prepared>(mock, real->prepare(sizes, threads), op);
    }

    const Mock& mock;
    std::unique_ptr<CompiledKernel> real;
    std::string op;
  };

  void catch_up() const {
    for (const auto& launch : std::exchange(pending_, {})) launch();
  }

  DeviceInfo info_;
  Log& log_;
  mutable std::vector<std::function<void()>> pending_;
};

constexpr int64_t kLength = 64;

class TwoMemories : public testing::Test {
 protected:
  passes::Plan plan_of(const Ir& ir) const {
    return passes::plan_portable(ir.main_graph(), targets_);
  }

  // Each input counts from 0, and each output is a vector like them.
  std::vector<std::vector<float>> run(const Ir& ir) {
    const auto executable =
        std::make_shared<Executable>(passes::compile(ir.main_graph(), targets_), targets_, 1);
    const Tensor values = counting({kLength});
    const auto tensor_in = [&](const std::string& memory) {
      const Tensor copy = values.copy();
      return Tensor::from_storage(
          Storage::borrow(copy.raw_data(), copy.nbytes().value(), copy.storage(), true, memory),
          copy.type(), 0);
    };
    std::vector<Tensor> inputs, results;
    for (size_t i = 0; i < ir.inputs().size(); ++i)
      inputs.push_back(tensor_in(executable->input_memory(i)));
    for (size_t i = 0; i < ir.outputs().size(); ++i)
      results.push_back(tensor_in(executable->result_memory(i)));
    log_.clear();
    Instance(executable, {}, std::vector(results.size(), values.type()), {})
        .run(inputs, {}, results);
    std::vector<std::vector<float>> read;
    for (const Tensor& result : results) {
      std::memcpy(read.emplace_back(kLength).data(), result.address(), kLength * sizeof(float));
    }
    return read;
  }

  Log log_;
  Mock far_{"far", log_}, near_{"cpu", log_};
  std::vector<passes::Target> targets_ = {{"far", &far_}, {"near", &near_}};
};

Tensor vector_input() { return input({kLength}, DType::kFloat32); }

template <typename Function>
Tensor on(const char* device, const Function& function) {
  const auto pinned = on_device(device);
  return function();
}

TEST_F(TwoMemories, WorkAtOnce) {
  const auto results = run(built([] {
    const Tensor x = vector_input(), y = vector_input();
    const Tensor mine = on("near", [&] { return ops::cumsum(x); });
    const Tensor theirs = on("far", [&] { return ops::neg(y); });
    output(on("near", [&] { return mine + theirs; }));
  }));
  EXPECT_THAT(log_, ElementsAre("Neg", "flush", "Cumsum", "download", "flush", "Add", "wait"));
  EXPECT_EQ(results[0][4], 6);
}

TEST_F(TwoMemories, DownloadAheadOfWorkThatTheHostDoesNotNeed) {
  run(built([] {
    const Tensor x = vector_input();
    output(on("far", [&] { return ops::cumsum(x); }));
    const Tensor needed = on("far", [&] { return ops::neg(x); });
    output(on("near", [&] { return ops::abs(needed); }));
  }));
  EXPECT_THAT(log_, ElementsAre("Neg", "download", "Cumsum", "flush", "Abs", "wait"));
}

TEST_F(TwoMemories, UploadBeforeTheHostWorks) {
  run(built([] {
    const Tensor x = vector_input();
    output(on("near", [&] { return ops::abs(x); }));
    output(on("far", [&] { return ops::neg(x); }));
  }));
  EXPECT_THAT(log_, ElementsAre("upload", "Neg", "flush", "Abs", "wait"));
}

TEST_F(TwoMemories, RaiseTheFaultOfAnEarlierLaunchThatIsStillPending) {
  const Ir ir = built([] {
    const Tensor x = vector_input();
    const auto pick = [&](float by) {
      return ops::index_select(ops::cumsum(x), ops::cast(x * 0 + by, DType::kInt64));
    };
    output(on("far", [&] { return pick(100); }));
    output(on("near", [&] { return pick(200); }));
  });
  EXPECT_THAT([&] { run(ir); }, Fails(ErrorKind::kIndex, "index 100 is out of range"));
}

TEST_F(TwoMemories, SplitAnArenaThatIsTooLargeForOneAllocation) {
  const Ir ir = built([] {
    std::vector<Tensor> sums = {vector_input()};
    for (int i = 0; i < 5; ++i) sums.push_back(ops::cumsum(ops::flip(sums.back())));
    output(ops::cumsum(sums[1] + sums[2] + sums[3] + sums[4] + sums[5]));
  });
  const auto whole = run(ir);
  far_.info().most_allocation_bytes = 3 * kLength * sizeof(float);
  EXPECT_EQ(run(ir), whole);
}

TEST_F(TwoMemories, KeepHeavyWorkOnTheFasterDevice) {
  far_.info().costs.operations_per_second = 1e13;
  far_.info().costs.bytes_per_second = 1e12;
  const auto transfers_around = [&](const std::function<Tensor(const Tensor&)>& work) {
    const passes::Plan plan = plan_of(built([&] {
      const Tensor x = on("near", [] { return ops::abs(input({512, 512}, DType::kFloat32)); });
      const Tensor y = work(x);
      output(on("near", [&] { return ops::neg(y); }));
    }));
    return std::ranges::count_if(plan.steps, &passes::Step::transfers);
  };
  EXPECT_EQ(transfers_around([](const Tensor& x) { return x + 1; }), 0);
  EXPECT_EQ(transfers_around([](const Tensor& x) { return ops::matmul(x, x); }), 2);
}

TEST_F(TwoMemories, AreKeptApartByTheCheckOfPlans) {
  const passes::Plan plan = plan_of(built([] {
    const Tensor x = on("near", [] { return ops::abs(vector_input()); });
    output(on("far", [&] { return ops::neg(x); }));
  }));
  passes::check_plan(plan, targets_);
  const auto expect_caught = [&](const std::function<void(passes::Plan&)>& damage,
                                 const std::string& message) {
    passes::Plan damaged = plan;
    damage(damaged);
    EXPECT_THAT([&] { passes::check_plan(damaged, targets_); },
                Fails(ErrorKind::kInternal, message));
  };
  expect_caught([](passes::Plan& p) { p.steps[0].device = 0; }, "works in the memory of far");
  expect_caught([](passes::Plan& p) { p.steps[1].device = 1; }, "works in the memory of cpu");
  expect_caught(
      [](passes::Plan& p) {
        p.buffers[p.values[p.steps[1].outputs[0]].buffer].memory = passes::kHost;
      },
      "neither to nor from the host");
}

}  // namespace
}  // namespace plait

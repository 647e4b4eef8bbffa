// A large model's weights take memory once, in the form that the device uses.
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/runtime/graphs.h"

namespace plait {
namespace {

constexpr int64_t kWidth = 1024, kLayers = 12, kWeightBytes = kLayers * kWidth * kWidth * 4;

int64_t resident_bytes() {
  Storage::release_unused();
  int64_t all = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * getpagesize();
}

class Weights : public testing::TestWithParam<std::string> {
 protected:
  // Doubles a row of equal elements at each layer.
  Weights() {
    save(built([] {
           Tensor x = input({1, kWidth}, DType::kFloat32, "x");
           for (int layer = 0; layer < kLayers; ++layer) {
             std::vector<float> weights(kWidth * kWidth, 2.0F / kWidth);
             weights[layer * kWidth] *= 2;  // No two layers are equal.
             weights[(layer + 1) * kWidth] = 0;
             x = ops::matmul(x, tensor(weights, {kWidth, kWidth}));
           }
           output(x, "y");
         }),
         path_);
  }
  ~Weights() override { std::filesystem::remove(path_); }

  static void expect_right(Session& session) {
    EXPECT_THAT(floats(session.run({{"x", ops::full({1, kWidth}, 1.0)}}).at("y")),
                testing::Each(1 << kLayers));
  }

  std::string path_ = cat(testing::TempDir(), "plait-weights-", getpid(), ".plait");
};

TEST_P(Weights, AreResidentOnlyInTheirPackedForm) {
  Session first(load(path_), GetParam());  // Brings in the device's code.
  expect_right(first);
  for (const bool mmap : {false, true}) {
    const int64_t before = resident_bytes();
    const Ir ir = load(path_, {.mmap = mmap});
    Session session(ir, GetParam());
    expect_right(session);
    EXPECT_LT(resident_bytes() - before, kWeightBytes * 5 / 4) << "mmap: " << mmap;
  }
}

TEST_P(Weights, StayInMemoryIfTheyCannotBeSpilled) {
  for (const char* folder : {"", "/no/such/folder"}) {
    setenv("PLAIT_SPILL_DIR", folder, 1);
    const Ir ir = load(path_);
    unsetenv("PLAIT_SPILL_DIR");
    for (const Value* constant : ir.main_graph().constants())
      EXPECT_TRUE(constant->data.storage()->writable());
    Session session(ir, GetParam());
    expect_right(session);
  }
}

TEST_P(Weights, OutliveTheirFile) {
  const Ir ir = load(path_);
  std::ofstream(path_) << "overwritten in place";
  Session(ir, GetParam()).save(path_);
  Session session(load(path_), GetParam());
  expect_right(session);
}

INSTANTIATE_TEST_SUITE_P(Devices, Weights, testing::Values("cpu:generated", "cpu:onednn"));

}  // namespace
}  // namespace plait

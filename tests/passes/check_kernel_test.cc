// The proof that a kernel may work in place, on kernels built by hand.
#include <gmock/gmock.h>

#include <functional>
#include <map>
#include <random>

#include "plait/core/error.h"
#include "plait/passes/check_plan.h"

namespace plait::passes {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

constexpr loops::Register kValue{0, DType::kFloat32};

Instruction load(const Dim& index, int buffer = 0) {
  return {.opcode = Opcode::kLoad, .result = kValue, .buffer = buffer, .index = index};
}

Instruction store(const Dim& index) {
  return {.opcode = Opcode::kStore, .operands = {kValue}, .buffer = 1, .index = index};
}

Instruction loop(const Dim& variable, Block body, bool parallel = true) {
  return {.opcode = Opcode::kFor,
          .variable = variable,
          .end = variable.atom()->left,
          .parallel = parallel,
          .body = std::move(body)};
}

Instruction bind(const Dim& variable) { return {.opcode = Opcode::kBind, .variable = variable}; }

bool proved(Block body, DType input = DType::kFloat32) {
  loops::Kernel kernel;
  kernel.buffers = {{loops::Buffer::Role::kInput, input, "n"},
                    {loops::Buffer::Role::kOutput, DType::kFloat32, "n"}};
  kernel.body = std::move(body);
  return !find_clobbered_load(kernel, 0, 1);
}

class CheckKernel : public testing::Test {
 protected:
  const Dim n = "n";
  const Dim i = Dim::index("i", "m");
  const Dim j = Dim::index("j", n);
  const Dim k = Dim::index("k", n);
};

TEST_F(CheckKernel, AnElementMayBeReadByTheTurnThatThenStoresIt) {
  EXPECT_TRUE(proved({loop(j, {load(j), store(j)})}));
  EXPECT_FALSE(proved({loop(j, {store(j), load(j)})}));
  EXPECT_FALSE(proved({loop(j, {load(j + 1), store(j)})}));
  EXPECT_FALSE(proved({loop(j, {load(n - 1 - j), store(j)})}));
  EXPECT_FALSE(proved({loop(j, {loop(k, {load(k * n + j), store(j * n + k)})})}));
  EXPECT_FALSE(proved({loop(j, {load(j), store(j)})}, DType::kFloat16));
}

TEST_F(CheckKernel, TurnsThatRunInOrderMayStoreOneElementTwice) {
  EXPECT_TRUE(proved({loop(j, {bind(k), load(k), store(k)})}));
  EXPECT_FALSE(proved({loop(j, {bind(k), load(k), store(k)}, false)}));
  EXPECT_FALSE(proved({loop(j, {bind(k), load(k), store(j)})}));
  EXPECT_TRUE(proved({loop(j, {bind(k), load(k, 1), store(k)}, false)}));
}

TEST_F(CheckKernel, ElementsThatAreNeverStoredMayBeReadAtAnyTime) {
  const Dim small = Dim::index("small", 10);
  EXPECT_TRUE(proved({loop(small, {store(2 * small), load(19 - 2 * small)}, false)}));
  EXPECT_TRUE(proved({loop(small, {load(small + 10), store(small)})}));
  EXPECT_FALSE(proved({loop(small, {load(small + 9), store(small)})}));
}

TEST_F(CheckKernel, ARowMayBeReadWholeBeforeItIsStored) {
  const auto rows = [&](const Dim& read) {
    return Block{loop(i, {loop(k, {load(read)}, false), loop(j, {store(i * n + j)})})};
  };
  EXPECT_TRUE(proved(rows(i * n + k)));
  EXPECT_FALSE(proved(rows(k)));
  EXPECT_FALSE(proved(rows(i * n + k + 1)));
  EXPECT_FALSE(proved({loop(i, {loop(j, {loop(k, {load(i * n + k)}), store(i * n + j)})})}));
  const Dim longer = Dim::index("k", n + 1);
  EXPECT_FALSE(
      proved({loop(i, {loop(longer, {load(i * n + longer)}), loop(j, {store(i * n + j)})})}));
  EXPECT_TRUE(proved({loop(k, {load(n - 1 - k)}), loop(j, {store(j)})}));
}

TEST_F(CheckKernel, ANameInTwoScopesIsTwoVariables) {
  EXPECT_FALSE(proved({loop(i, {bind(j), loop(k, {load(k)}), bind(k), store(k)})}));
}

TEST_F(CheckKernel, AxesOfOneExtentMayBeReadInAnyOrder) {
  Dim read = i * 256;
  Dim written = read;
  std::vector<Dim> readers, writers;
  for (int axis = 0; axis < 8; ++axis) {
    read += readers.emplace_back(Dim::index(cat('r', axis), 2)) * (1 << (7 - axis));
    written += writers.emplace_back(Dim::index(cat('w', axis), 2)) * (1 << axis);
  }
  Instruction reading = load(read);
  Instruction writing = store(written);
  for (const Dim& variable : readers) reading = loop(variable, {reading}, false);
  for (const Dim& variable : writers) writing = loop(variable, {writing});
  EXPECT_TRUE(proved({loop(i, {reading, writing})}));
}

// Runs a kernel on addresses alone, with its parallel loops forwards or backwards.
bool sees_a_store(const Block& kernel, bool backwards) {
  std::map<int64_t, bool> stored;
  Sizes at;
  bool seen = false;
  const std::function<void(const Block&)> run = [&](const Block& block) {
    for (const Instruction& instruction : block) {
      if (instruction.opcode == Opcode::kLoad) seen |= stored[instruction.index.evaluate(at)];
      if (instruction.opcode == Opcode::kStore) stored[instruction.index.evaluate(at)] = true;
      for (int64_t turn = 0, end = instruction.end; turn < end; ++turn) {
        at[instruction.variable.atom()->name] =
            backwards && instruction.parallel ? end - 1 - turn : turn;
        run(instruction.body);
      }
    }
  };
  run(kernel);
  return seen;
}

TEST_F(CheckKernel, NeverProvesAKernelWhoseLoadSeesAStore) {
  std::mt19937 random(5);  // NOLINT(cert-msc51-cpp)
  int proofs = 0;
  int hazards = 0;
  for (int round = 0; round < 3000; ++round) {
    const Dim row = Dim::index("row", 2 + random() % 2);
    const Dim column = Dim::index("column", 2 + random() % 2);
    const Dim own = Dim::index("own", 2 + random() % 2);
    const bool by_rows = random() % 2 == 0;
    const auto address = [&](const Dim& a, const Dim& b) {
      return by_rows ? a * 3 + b : b * 3 + a;
    };
    const std::vector<Dim> variables = {row, row, own, own, 0, 2, 2 - own, column, column};
    const bool nested = random() % 2 == 0;
    const auto pick = [&] { return variables[random() % (variables.size() - (nested ? 0 : 2))]; };
    const Dim first = pick();
    const Dim read = address(first, pick());
    const Instruction reading = loop(own, {load(read + (random() % 8 == 0 ? 1 : 0))}, false);
    const Instruction writing = store(address(row, column));
    Block turn = {reading, nested ? writing : loop(column, {writing})};
    if (random() % 5 == 0) std::swap(turn[0], turn[1]);
    const Block kernel = {loop(row, nested ? Block{loop(column, turn)} : turn, random() % 5 != 0)};

    const bool hazard = sees_a_store(kernel, false) || sees_a_store(kernel, true);
    const bool proof = proved(kernel);
    ASSERT_FALSE(hazard && proof) << round;
    hazards += hazard ? 1 : 0;
    proofs += proof ? 1 : 0;
  }
  EXPECT_GT(proofs, 200);
  EXPECT_GT(hazards, 200);
}

}  // namespace
}  // namespace plait::passes

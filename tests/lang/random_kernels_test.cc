#include "tests/lang/random_kernels.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <set>

#include "plait/graph/lang/text.h"

namespace plait::lang::fuzz {
namespace {

Setting setting_for(uint64_t seed, const std::string& device) {
  using enum Setting::Mode;
  using enum Setting::Checks;
  Dice dice(~seed);
  return {device,
          dice.pick<Setting::Mode>({kEager, kEager, kEager, kGraph, kText, kFile}),
          dice.one_in(2),
          dice.one_in(3),
          dice.one_in(5),
          dice.pick<int>({1, 2, 3, 3}),
          dice.pick<Setting::Checks>({kWarn, kWarn, kWarn, kStrict, kNone, kNone})};
}

// PLAIT_KERNEL_SEEDS=FIRST:END takes the place of these seeds.
void agrees(const std::string& device, unsigned first, unsigned count) {
  unsigned end = first + (std::getenv("PLAIT_TEST_FULL") != nullptr ? 10 * count : count);
  const char* chosen = std::getenv("PLAIT_KERNEL_SEEDS");
  if (chosen != nullptr) {
    ASSERT_EQ(std::sscanf(chosen, "%u:%u", &first, &end), 2)
        << "expected FIRST:END, got " << chosen;
  }
  constexpr int kMostShrunk = 3;
  int failures = 0;
  for (unsigned seed = first; seed < end; ++seed) {
    // It tells which seed crashed.
    if (chosen != nullptr) std::cerr << "seed " << seed << '\r';
    const Case given = random_case(seed);
    const Setting setting = setting_for(seed, device);
    if (const std::optional<std::string> report = difference(given, setting)) {
      ADD_FAILURE() << "seed " << seed << " on " << device << ": "
                    << (++failures <= kMostShrunk ? reproduction(given, setting)
                                                  : report->substr(0, report->find('\n')));
    }
  }
}

TEST(RandomKernels, Reference) { agrees("reference", 0, 60); }
TEST(RandomKernels, Loops) { agrees("reference:loops", 1000, 150); }
TEST(RandomKernels, Cpu) { agrees("cpu", 3000, 40); }
TEST(RandomKernels, Sse2) { agrees("cpu:sse2", 4000, 15); }
TEST(RandomKernels, Wide) { agrees("cpu:wide", 5000, 15); }
TEST(RandomKernels, PackedLoops) { agrees("reference:loops", kFirstPackedSeed, 80); }
TEST(RandomKernels, PackedCpu) { agrees("cpu", kFirstPackedSeed + 1000, 25); }
TEST(RandomKernels, Vulkan) { agrees("vulkan", 6000, 20); }
TEST(RandomKernels, MinimalVulkan) { agrees("vulkan:minimal", 7000, 20); }
TEST(RandomKernels, PackedVulkan) { agrees("vulkan", kFirstPackedSeed + 2000, 10); }
TEST(RandomKernels, PackedMinimalVulkan) { agrees("vulkan:minimal", kFirstPackedSeed + 3000, 10); }
TEST(RandomKernels, Cuda) { agrees("cuda", 8000, 20); }
TEST(RandomKernels, PackedCuda) { agrees("cuda", kFirstPackedSeed + 4000, 10); }

TEST(GeneratedKernels, HaveEveryOpcodeAndDType) {
  std::set<Opcode> opcodes;
  std::set<std::string> dtypes;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const CodePtr code = random_case(seed).code;
    const auto note = [&](const Instruction& instruction) { opcodes.insert(instruction.opcode); };
    walk(code->body, note);
    for (const Function& function : code->functions) walk(function.body, note);
    for (const Array& array : code->arrays) dtypes.insert(array.dtype.name());
  }
  // After a failure, memory holds unspecified values.
  EXPECT_EQ(opcodes.size(), static_cast<size_t>(Opcode::kFail));
  EXPECT_EQ(dtypes.size(), DType::all().size());
}

TEST(GeneratedKernels, PrintAsTheyParse) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const std::string text = to_text(*random_case(seed).code);
    ASSERT_EQ(to_text(*parse_code(text)), text);
  }
}

}  // namespace
}  // namespace plait::lang::fuzz

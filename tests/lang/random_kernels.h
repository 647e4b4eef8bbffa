// Turns a seed into a kernel and its arguments, on which every device must give `reference`'s bits.
//
// Floats hold small whole numbers, so neither the order of a sum nor a fused multiply-add shows.
// In a parallel loop each piece of memory has one role that rules out races.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "plait/graph/lang/code.h"
#include "plait/graph/tensor.h"

namespace plait::lang::fuzz {

// From this seed on, many dtypes are packed.
inline constexpr uint32_t kFirstPackedSeed = 1'000'000;

// Gives the same numbers with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed), packs_(seed >= kFirstPackedSeed) {}

  uint64_t bits() { return engine_(); }
  // Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

  DType dtype();
  // A float is at most `kSmall`. An integer is mostly small, and else near an end of its range.
  Scalar number(DType dtype);

 private:
  std::mt19937_64 engine_;
  bool packs_;
};

// Every dtype of floats holds the whole numbers up to this.
inline constexpr int kSmall = 64;

// An argument: a view of one of the case's tensors.
struct View {
  Tensor of(const Tensor& whole) const;
  friend bool operator==(const View&, const View&) = default;

  int root = 0;
  Ints before{}, after{}, steps{};  // By axis: what is left out at each end, and the step.
  bool flipped = false, transposed = false;
};

struct Case {
  std::vector<Tensor> roots;
  std::vector<View> arguments;
  CodePtr code;
  // An instruction whose last operand is one of these ends a loop or a recursion.
  std::set<int> vital;
};

// Some tensors and views of them, with no code yet.
Case random_arguments(Dice& dice);
Case random_case(uint64_t seed);

// How a case runs.
struct Setting {
  enum class Mode : uint8_t { kEager, kGraph, kText, kFile };
  // Only code whose indices are all in range goes unchecked.
  enum class Checks : uint8_t { kWarn, kStrict, kNone };

  std::string device;
  Mode mode = Mode::kEager;
  bool named = false;       // The graph's inputs have named dimensions.
  bool neighbours = false;  // Ops make some of the arguments, and use them afterwards.
  bool repeated = false;    // It runs three times: in a graph, twice of them in a loop.
  int threads = 3;
  Checks checks = Checks::kWarn;
};

// How the run differs from an eager one on `reference`, if it does.
std::optional<std::string> difference(const Case& given, const Setting& setting);
// Takes out all the instructions that the difference does not need, and describes what is left.
std::string reproduction(Case given, const Setting& setting);

}  // namespace plait::lang::fuzz

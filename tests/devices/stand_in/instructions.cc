// What a kernel calls for shuffles, votes and inline PTX, each as the PTX ISA defines it.
#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "tests/devices/stand_in/blocks.h"
#include "tests/devices/stand_in/machine.h"
#include "tests/devices/stand_in/numbers.h"

namespace stand_in {
namespace {

using Lanes = std::array<Part*, kWarp>;

template <typename T>
T& operand(const Part* part, int position) {
  return *static_cast<T*>(part->operands[position]);
}

// The operands are the result, the value and the lane to take it from.
void shuffle(const Lanes& lanes) {
  for (const Part* lane : lanes) {
    if (lane == nullptr) continue;
    const Part* source = lanes[operand<uint32_t>(lane, 2) % kWarp];
    expect(source != nullptr, "a shuffle reads a lane that takes no part");
    operand<uint32_t>(lane, 0) = operand<uint32_t>(source, 1);
  }
}

void vote(const Lanes& lanes) {
  uint32_t votes = 0;
  for (int i = 0; i < kWarp; ++i)
    votes |= lanes[i] != nullptr && operand<int>(lanes[i], 1) != 0 ? 1U << i : 0;
  for (const Part* lane : lanes) {
    if (lane != nullptr) operand<uint32_t>(lane, 0) = votes;
  }
}

void expect_whole(const Lanes& lanes) {
  expect(std::ranges::count(lanes, nullptr) == 0, "an aligned instruction lacks a lane");
}

// Lanes 0 to 7 give the rows of the first matrix, and so on. Each four lanes get a row of each, or
// with
// `.trans` a column, two elements apiece.
template <bool kTransposed>
void load_matrices(const Lanes& lanes) {
  expect_whole(lanes);
  const Kernel& kernel = running_kernel();
  const auto element = [&](int matrix, int row, int column) -> uint32_t {
    const auto offset = operand<uint32_t>(lanes[8 * matrix + row], 4);
    const std::byte* start = kernel.shared_begin + offset;
    expect(reinterpret_cast<uintptr_t>(start) % 16 == 0 && start + 16 <= kernel.shared_end,
           "a row for ldmatrix is not 16 aligned bytes of shared memory");
    return bytes_as<uint16_t>(start + 2 * column);
  };
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto half = [&](int i) {
        return kTransposed ? element(matrix, lane % 4 * 2 + i, lane / 4)
                           : element(matrix, lane / 4, lane % 4 * 2 + i);
      };
      operand<uint32_t>(lanes[lane], matrix) = half(0) | half(1) << 16;
    }
  }
}

// The operands are four of D, four of A, two of B and four of C.
template <Format kFormat>
void multiply_matrices(const Lanes& lanes) {
  expect_whole(lanes);
  std::array<std::array<double, 16>, 16> a{};
  std::array<std::array<double, 16>, 8> b{};  // By column.
  for (int lane = 0; lane < kWarp; ++lane) {
    const int group = lane >> 2, place = lane % 4;
    const auto element = [&](int first, int i) {
      return load(kFormat, &operand<std::byte>(lanes[lane], first + i / 2) + 2 * (i & 1));
    };
    for (int i = 0; i < 8; ++i) {
      const bool is_upper = i < 2 || (i >= 4 && i < 6);
      a[is_upper ? group : group + 8][place * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(4, i);
    }
    for (int i = 0; i < 4; ++i) b[group][place * 2 + (i & 1) + (i < 2 ? 0 : 8)] = element(8, i);
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int row = (lane >> 2) + (i < 2 ? 0 : 8), column = lane % 4 * 2 + (i & 1);
      double sum = operand<float>(lanes[lane], 10 + i);
      for (int k = 0; k < 16; ++k) sum += a[row][k] * b[column][k];
      operand<float>(lanes[lane], i) = static_cast<float>(sum);
    }
  }
}

Part::Complete warp_instruction(std::string_view name) {
  if (name == "ldmatrix.sync.aligned.m8n8.x4.shared.b16") return load_matrices<false>;
  if (name == "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16") return load_matrices<true>;
  if (name == "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
    return multiply_matrices<Format::kHalf>;
  if (name == "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")
    return multiply_matrices<Format::kBrain>;
  misuse("it does not know the instruction " + std::string(name));
}

// What GCC's checks say first.
struct Place {
  const char* file;
  uint32_t line;
};

[[noreturn]] void undefined(const Place* place, const char* what) {
  misuse(std::string(place->file) + ":" + std::to_string(place->line) +
         " has undefined behaviour: " + what);
}

}  // namespace

extern "C" {

uint32_t stand_in_shuffle(uint32_t mask, uint32_t value, uint32_t lane) {
  uint32_t result = 0;
  std::array<void*, 3> operands = {&result, &value, &lane};
  take_part({shuffle, mask, nullptr, operands.data()});
  return result;
}

uint32_t stand_in_vote(uint32_t mask, int predicate) {
  uint32_t result = 0;
  std::array<void*, 2> operands = {&result, &predicate};
  take_part({vote, mask, nullptr, operands.data()});
  return result;
}

// `operands` are in the order in which the instruction's text has them.
void stand_in_ptx(const char* text, void** operands) {
  const std::string_view name = text;
  if (name == "cvt.f32.f16")
    return store(Format::kSingle, operands[0], load(Format::kHalf, operands[1]));
  if (name == "cvt.rn.f16.f32")
    return store(Format::kHalf, operands[0], load(Format::kSingle, operands[1]));
  if (name == "cvt.rn.bf16.f32")
    return store(Format::kBrain, operands[0], load(Format::kSingle, operands[1]));
  take_part({warp_instruction(name), ~0U, text, operands});
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): GCC calls these.
#define STAND_IN_CHECK(name) \
  void __ubsan_handle_##name##_abort(const Place* place) { undefined(place, #name); }
STAND_IN_CHECK(add_overflow)
STAND_IN_CHECK(sub_overflow)
STAND_IN_CHECK(mul_overflow)
STAND_IN_CHECK(negate_overflow)
STAND_IN_CHECK(divrem_overflow)
STAND_IN_CHECK(shift_out_of_bounds)
STAND_IN_CHECK(out_of_bounds)
STAND_IN_CHECK(type_mismatch_v1)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // extern "C"

}  // namespace stand_in

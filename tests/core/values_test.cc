// Dtypes, scalars, strings and storage.
#include <cmath>
#include <limits>

#include "plait/core/scalar.h"
#include "plait/core/storage.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

TEST(DType, ReadsBackBothOfItsNames) {
  for (const DType dtype : DType::all()) {
    EXPECT_EQ(DType::from_name(dtype.name()), dtype);
    EXPECT_EQ(DType::from_name(dtype.short_name()), dtype);
  }
  EXPECT_EQ(DType::kBFloat16.name(), "bfloat16");
  EXPECT_EQ(DType::from_name("float"), std::nullopt);
}

TEST(DType, PromotesByTheArrayApi) {
  EXPECT_EQ(promote(DType::kUInt8, DType::kInt8), DType::kInt16);
  EXPECT_EQ(promote(DType::kInt64, DType::kUInt32), DType::kInt64);
  EXPECT_EQ(promote(DType::kInt64, DType::kFloat16), DType::kFloat16);
  EXPECT_EQ(promote(DType::kFloat16, DType::kBFloat16), DType::kFloat32);
  EXPECT_EQ(promote(DType::kUInt64, DType::kInt8), std::nullopt);
}

TEST(Scalar, CastsFloatsToIntegersBySaturating) {
  EXPECT_EQ(Scalar(-1.9).as<int8_t>(), -1);
  EXPECT_EQ(Scalar(300.0).as<int8_t>(), 127);
  EXPECT_EQ(Scalar(-3.0).as<uint32_t>(), 0U);
  EXPECT_EQ(Scalar(-1e30).as<int64_t>(), INT64_MIN);
  EXPECT_EQ(Scalar(0x1p64).as<uint64_t>(), UINT64_MAX);
  EXPECT_EQ(Scalar(std::nan("")).as<int32_t>(), 0);
  EXPECT_EQ(Scalar(200).as<int8_t>(), -56);
}

TEST(Scalar, FitsOnlyWhereItKeepsItsValue) {
  EXPECT_TRUE(Scalar(255).fits(DType::kUInt8));
  EXPECT_FALSE(Scalar(256).fits(DType::kUInt8));
  EXPECT_FALSE(Scalar(-1).fits(DType::kUInt64));
  EXPECT_FALSE(Scalar(UINT64_MAX).fits(DType::kInt64));
}

// Every value comes back, and the point halfway to the next goes to whichever is even.
void check_rounding(uint16_t (*narrow)(double), float (*widen)(uint16_t), uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const double value = widen(bits);
    const double halfway = (value + widen(bits + 1)) / 2;
    ASSERT_EQ(narrow(value), bits);
    ASSERT_EQ(narrow(-value), bits | 0x8000);
    ASSERT_EQ(narrow(halfway), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(halfway, 0)), bits);
    ASSERT_EQ(narrow(std::nextafter(halfway, 1e300)), bits + 1);
  }
  EXPECT_EQ(narrow(1e300), infinity);
  EXPECT_TRUE(std::isnan(widen(narrow(std::nan("")))));
}

TEST(Scalar, RoundsToSixteenBitsOnce) {
  EXPECT_EQ(from_float16_bits(0x7BFF), 65504.0F);
  EXPECT_EQ(from_float16_bits(1), 0x1p-24F);
  check_rounding(to_float16_bits, from_float16_bits, 0x7C00);
  check_rounding(to_bfloat16_bits, from_bfloat16_bits, 0x7F80);
  const int64_t just_past_halfway = (int64_t{1} << 62) + (int64_t{1} << 54) + 1;
  EXPECT_EQ(Scalar(just_past_halfway).cast(DType::kBFloat16).as<double>(), 0x1p62 + 0x1p55);
}

TEST(Scalar, PrintsTheShortestExactText) {
  EXPECT_EQ(Scalar(0.1F).to_string(DType::kFloat32), "0.1");
  EXPECT_EQ(Scalar(2.0).to_string(), "2.0");
  EXPECT_EQ(Scalar(-0.0).to_string(), "-0.0");
  EXPECT_EQ(Scalar::lowest(DType::kFloat16).to_string(), "-inf");
}

TEST(Strings, QuoteLeavesNothingThatATerminalWouldObey) {
  EXPECT_EQ(quote("a\"b\\c\n\x1b\xff é"), R"("a\"b\\c\x0a\x1b\xff é")");
  EXPECT_EQ(quote("\xc2\x9b"), R"("\xc2\x9b")");
}

TEST(Strings, SuggestOnlyWhatIsNear) {
  EXPECT_EQ(suggestion("input_id", {"mask", "input_ids"}), " (did you mean \"input_ids\"?)");
  EXPECT_EQ(suggestion("x", {"y", "weights"}), "");
  EXPECT_EQ(format_bytes(48 << 20), "48 MiB");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
}

TEST(Storage, IsAlignedAndReusesLargeBlocks) {
  for (const size_t bytes : {0, 1, 1000, 1 << 20, 5 << 20}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(Storage::allocate(bytes)->data()) % kAlignment, 0U);
  }
  Storage::allocate(3 << 20)->data()[7] = std::byte{42};
  EXPECT_EQ(Storage::allocate(3 << 20)->data()[7], std::byte{42});
}

TEST(Storage, ReportsAFailedAllocation) {
  EXPECT_THAT([] { Storage::allocate(size_t{1} << 55); },
              Fails(ErrorKind::kMemory, "cannot allocate 32 PiB"));
}

}  // namespace
}  // namespace plait

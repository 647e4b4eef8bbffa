// Packed dtypes from C++: tensors, and kernels on their elements and on parts of words.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "plait/graph/lang/text.h"
#include "plait/plait.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using lang::Expr;
using lang::Grid;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(PackedTensors, FillWordsFromTheLowEnd) {
  const Tensor x = ops::cast(tensor<int>({1, -2, 3, 4, 5, 6, 7, 8, 9}), qint(4));
  EXPECT_EQ(x.nbytes(), 8);
  EXPECT_EQ(*reinterpret_cast<const uint32_t*>(x.raw_data()), 0x876543E1U);
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(1, -2, 3, 4, 5, 6, 7, -8, -7));
  EXPECT_THAT(ops::slice_(x, 6, 9).codes().to_vector<int>(), ElementsAre(7, 8, 9));
}

TEST(PackedTensors, AViewLeavesTheRestOfItsWordsAlone) {
  const Tensor x = ops::cast(ops::arange(0, 12, DType::kInt32), qint(3, false));
  const Tensor start = ops::slice_(x, 0, 3), middle = ops::slice_(x, 8, 11);
  EXPECT_FALSE(aliases(start, middle));
  ops::add_(start, 7);
  middle.assign(start);
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(7, 0, 1, 3, 4, 5, 6, 7, 7, 0, 1, 3));
}

TEST(PackedKernels, ComputeInWholeIntegers) {
  lang::Builder b("neighbours");
  const Grid x = b.array("x", qint(1, false), 1), sums = b.array("sums", qint(3), 1);
  b.parallel_for(sums.extent(0), [&](const Expr& i) { sums[i] = x[i] + x[i + 1] + 2 * x[i + 2]; });
  const Tensor out = ops::zeros({4}, qint(3));
  b.finish()(ops::cast(tensor<int>({1, 1, 1, 0, 1, 0}), qint(1, false)), out);
  EXPECT_THAT(out.to_vector<int>(), ElementsAre(-4, 2, 3, 1));
}

TEST(PackedKernels, PartsOfAWordChangeApart) {
  lang::Builder b("members");
  const Grid words = b.array("words", DType::kUInt16, 1);
  const lang::Place level = b.result("level", DType::kFloat32);
  b.parallel_for(100'002, [&](const Expr& t) {
    words[t % 2].bits(0, qint(7)) -= 1;
    words[t % 2].bits(7, qint(3, false)) = t % 2 + 4;
    words[t % 2].bits(10, qfixed(6, 1.0, false)).atomic(lang::ScalarOp::kMax, (t % 7) / 8);
  });
  level = words[1].bits(10, qfixed(6, 1.0, false));
  const lang::Kernel kernel = b.finish();
  const Tensor memory = ops::zeros({2}, DType::kUInt16);
  EXPECT_EQ(kernel(memory).front().item<float>(), 0.75F);
  const int count = -50'001 & 127;
  EXPECT_THAT(memory.to_vector<int>(),
              ElementsAre(count | 4 << 7 | 48 << 10, count | 5 << 7 | 48 << 10));
  const std::string text = lang::to_text(*kernel.code());
  EXPECT_THAT(text, HasSubstr("atomic equal"));
  EXPECT_EQ(lang::to_text(*lang::parse_code(text)), text);
}

TEST(PackedKernels, APartMustFitItsWord) {
  lang::Builder b("members");
  const Grid words = b.array("words", DType::kUInt16, 1), reals = b.array("reals", DType(), 1);
  EXPECT_THAT([&] { words[0].bits(10, qint(7)); },
              Fails(ErrorKind::kValue, "7 bits from bit 10 overflow a word of 16"));
  EXPECT_THAT([&] { reals[0].bits(0, qint(7)); }, Fails(ErrorKind::kType, "plain unsigned"));
}

}  // namespace
}  // namespace plait

#include "plait/core/dim.h"

#include <algorithm>
#include <functional>
#include <random>

#include "plait/core/shape.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

TEST(Dim, HasOneFormForEqualPolynomials) {
  const Dim n = "n";
  const Dim m = "m";
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ(n + 1 - n, 1);
  EXPECT_EQ(min(n, m), min(m, n));
  EXPECT_EQ((2 * n * m - n + 3).to_string(), "2*m*n - n + 3");
  EXPECT_EQ(Dim("batch size").to_string(), "\"batch size\"");
}

TEST(Dim, ConvertsToAnIntegerOnlyWhenStatic) {
  const int64_t six = Dim(2) * 3;
  EXPECT_EQ(six, 6);
  EXPECT_THAT([] { return Dim("n").value(); }, Fails(ErrorKind::kValue, "n has no value"));
}

TEST(Dim, DividesAsPythonDoes) {
  EXPECT_EQ(Dim(-7) / 2, -4);
  EXPECT_EQ(Dim(-7) % 2, 1);
  EXPECT_EQ(Dim(7) % -2, -1);
  const Dim n = "n";
  EXPECT_EQ(6 * n / 3, 2 * n);
  EXPECT_EQ((6 * n + 4) % 3, 1);
  EXPECT_EQ(n / 2 / 3, n / 6);
  EXPECT_EQ((n * n - 1) / (n + 1), n - 1);
}

TEST(Dim, AnIndexThatIsSplitAndJoinedCancels) {
  for (const Shape& shape :
       {Shape{"a", 12, "b", 32}, Shape{3, 1, 5, 7}, Shape{"a", Dim("b") + 1}}) {
    const Dim offset = Dim::index("i", shape.numel());
    EXPECT_EQ(flatten_index(unflatten_index(offset, shape), shape), offset) << shape;
    const Index index = index_over(shape, "i");
    EXPECT_EQ(unflatten_index(flatten_index(index, shape), shape), index) << shape;
  }
}

TEST(Dim, BroadcastsWithoutAnAtomWhereTheAnswerIsKnown) {
  const Dim n = "n";
  EXPECT_EQ(broadcast(n, 1), n);
  EXPECT_EQ(broadcast(n, 5), 5);
  EXPECT_EQ(broadcast(min(n, 512), n), n);
  EXPECT_EQ(broadcast(broadcast(n, "m"), n), broadcast("m", n));
  EXPECT_EQ(broadcast(n, "m").evaluate({{"n", 1}, {"m", 0}}), 0);
}

TEST(Dim, RefusesOverflowAndRunawayGrowth) {
  EXPECT_THAT([] { return Dim(INT64_MAX) + 1; }, Fails(ErrorKind::kValue, "64 bits"));
  EXPECT_THAT([] { return (Dim("n") * "n").evaluate({{"n", int64_t{1} << 32}}); },
              Fails(ErrorKind::kValue, "64 bits"));
  const auto grow = [] {
    Dim dim = "n";
    for (int i = 0; i < 100; ++i) dim = dim % Dim(cat('m', i));
  };
  EXPECT_THAT(grow, Fails(ErrorKind::kValue, "too long"));
}

TEST(AffineStrides, AreFoundOnlyForAffineAddresses) {
  const Index index = index_over({"n", 8}, "i");
  EXPECT_EQ(affine_strides(index[0] * Dim("m") - index[1] + 3, index), (Shape{"m", -1}));
  EXPECT_EQ(affine_strides(index[0] * index[1], index), std::nullopt);
  EXPECT_EQ(affine_strides(index[1] / 3, index), std::nullopt);
}

// An expression, beside the same in plain integers.
struct Twin {
  Dim dim;
  std::function<int64_t(const Sizes&)> plain;
};

int64_t floored(int64_t a, int64_t b) { return (a - ((a % b) + b) % b) / b; }

Twin random_twin(std::mt19937& random, int depth) {
  if (depth == 0 || random() % 5 == 0) {
    const std::vector<Dim> leaves = {"n", "m", Dim::index("i", Dim("n") + 1), Dim::index("j", 4)};
    if (random() % 3 == 0) {
      const auto value = static_cast<int64_t>(random() % 13) - 4;
      return {value, [value](const Sizes&) { return value; }};
    }
    const Dim& leaf = leaves[random() % leaves.size()];
    return {leaf, [leaf](const Sizes& sizes) { return sizes.at(leaf.atom()->name); }};
  }
  const Twin a = random_twin(random, depth - 1);
  Twin b = random_twin(random, depth - 1);
  const auto kind = random() % 7;
  if (kind >= 5) {  // A divisor that is never 0.
    const auto scale = static_cast<int64_t>(random() % 6) + 1;
    const int64_t named = random() % 3 == 0 ? 1 : 0;
    b = {(named * Dim("m") + 1) * scale,
         [=](const Sizes& sizes) { return (named * sizes.at("m") + 1) * scale; }};
  }
  const std::vector<Dim> dims = {a.dim + b.dim, a.dim - b.dim, kind == 2 ? a.dim * b.dim : Dim(),
                                 min(a.dim, b.dim), max(a.dim, b.dim)};
  const Dim dim = kind == 5 ? a.dim / b.dim : kind == 6 ? a.dim % b.dim : dims[kind];
  return {dim, [=](const Sizes& sizes) {
            const int64_t x = a.plain(sizes);
            const int64_t y = b.plain(sizes);
            if (kind >= 5) return kind == 5 ? floored(x, y) : x - y * floored(x, y);
            return std::vector{x + y, x - y, x * y, std::min(x, y), std::max(x, y)}[kind];
          }};
}

TEST(Dim, SimplifiesAndProvesOnlyWhatIsTrue) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  int proved = 0;
  for (int round = 0; round < 1500; ++round) {
    const Twin a = random_twin(random, 3);
    const Twin b = random_twin(random, 2);
    const bool at_most = provably_at_most(a.dim, b.dim);
    proved += at_most ? 1 : 0;
    for (int sample = 0; sample < 20; ++sample) {
      Sizes sizes = {{"n", random() % 9}, {"m", random() % 6}, {"j", random() % 4}};
      sizes["i"] = static_cast<int64_t>(random()) % (sizes["n"] + 1);
      ASSERT_EQ(a.dim.evaluate(sizes), a.plain(sizes)) << a.dim;
      ASSERT_EQ(a.dim.substitute("m", sizes["m"]).evaluate(sizes), a.plain(sizes)) << a.dim;
      ASSERT_TRUE(!at_most || a.plain(sizes) <= b.plain(sizes)) << a.dim << " <= " << b.dim;
    }
  }
  EXPECT_GT(proved, 200);
}

}  // namespace
}  // namespace plait

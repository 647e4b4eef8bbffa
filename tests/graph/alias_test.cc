#include "plait/graph/alias.h"

#include <algorithm>

#include "tests/graph/random_views.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using testing::ElementsAre;
using Tensors = std::vector<Tensor>;
using Shown = std::vector<RandomViews::Elements>;

constexpr DType kInt = DType::kInt64;

// What must be answered if any one of `cases` may come true.
Overlap expected_overlap(std::span<const Shown> cases, const Tensors& all, size_t a, size_t b) {
  if (std::ranges::none_of(cases, [&](const Shown& in) { return intersect(in[a], in[b]); }))
    return Overlap::kDisjoint;
  const bool same = std::ranges::all_of(cases, [&](const Shown& in) { return in[a] == in[b]; });
  return same && all[a].shape() == all[b].shape() ? Overlap::kIdentical : Overlap::kOverlapping;
}

bool accepts_write(const Tensor& target) {
  try {
    ops::add_(target, 1);
    return true;
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr("may show one element twice"));
    return false;
  }
}

TEST(Alias, MatchesBruteForceInGraphs) {
  std::mt19937 random(1);
  std::map<Overlap, int> counts;
  for (int trial = 0; trial < 100; ++trial) {
    const RandomViews views(random, 12, /*dynamic=*/true);
    const std::vector<Shown> cases = views.shown();
    Ir ir;
    const GraphScope scope(ir.main_graph());
    const Tensors roots = views.input_roots();
    const Tensors all = views.build(roots, input({}, kInt));
    for (size_t a = 0; a < all.size(); ++a) {
      for (size_t b = 0; b <= a; ++b) {
        const Overlap expected = expected_overlap(cases, all, a, b);
        ASSERT_EQ(overlap(all[a], all[b]), expected) << a << ", " << b << " of\n" << to_text(ir);
        ++counts[expected];
      }
    }
    for (size_t a = all.size(); a-- > 0;) {
      const auto repeats = [&](const Shown& in) { return has_repeats(in[a]); };
      ASSERT_EQ(accepts_write(all[a]), std::ranges::none_of(cases, repeats)) << a << " of\n"
                                                                             << to_text(ir);
    }
  }
  for (const Overlap kind : {Overlap::kDisjoint, Overlap::kIdentical, Overlap::kOverlapping})
    EXPECT_GT(counts[kind], 1000);
}

TEST(Alias, MatchesBruteForceWithData) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 100; ++trial) {
    SCOPED_TRACE(trial);
    const RandomViews views(random, 12, /*dynamic=*/true);
    const int64_t start = trial % views.starts();
    const Shown shown = views.shown()[start];
    const Tensors roots = views.numbered_roots();
    const Tensors all = views.build(roots, scalar_tensor(start, kInt));
    for (size_t a = 0; a < all.size(); ++a) {
      ASSERT_EQ(all[a].to_vector<int64_t>(), shown[a]) << a;
      ASSERT_EQ(all[a].is_writable(), !has_repeats(shown[a])) << a;
      for (size_t b = 0; b <= a; ++b)
        ASSERT_EQ(overlap(all[a], all[b]), expected_overlap({&shown, 1}, all, a, b))
            << a << ", " << b;
    }
    // A write from another view of the same memory, which must be read first.
    const size_t target = all.size() - 1 - trial % 6;
    if (has_repeats(shown[target])) continue;
    all[target].assign(ops::flip_(all[target]));
    const RandomViews::Elements& written = shown[target];
    for (size_t root = 0; root < roots.size(); ++root) {
      RandomViews::Elements expected = shown[root];
      for (int64_t& element : expected) {
        const auto found = std::ranges::find(written, element);
        if (found != written.end()) element = written.rbegin()[found - written.begin()];
      }
      ASSERT_EQ(roots[root].to_vector<int64_t>(), expected);
    }
  }
}

// Views of a tensor of shape [n, m], each of an earlier one.
Tensors named_views(std::mt19937 random, const Tensor& root, bool aliasing) {
  Tensors all = {root};
  while (all.size() < 8) {
    const Tensor x = all[random() % all.size()];
    const auto axis = static_cast<int64_t>(random() % x.rank());
    const auto bound = [&] {
      const Bounds choices[] = {{}, {}, 1, 2, -1, x.shape()[axis] / 2};
      return choices[random() % std::size(choices)];
    };
    const auto slice = [&] {
      const Bounds start = bound();
      const Bounds stop = bound();
      const int64_t steps[] = {1, 1, 2, -1};
      return (aliasing ? ops::slice_ : ops::slice)(x, start, stop, steps[random() % 4], axis);
    };
    const size_t kind = random() % 7;
    all.push_back(kind == 0   ? (aliasing ? ops::flatten_ : ops::flatten)(x)
                  : kind == 1 ? (aliasing ? ops::transpose_ : ops::transpose)(x, {})
                  : kind == 2 ? (aliasing ? ops::concat_ : ops::concat)({slice(), slice()}, axis)
                              : slice());
  }
  return all;
}

TEST(Alias, ClaimsOnlyWhatHoldsAtEverySize) {
  constexpr int64_t kSizes = 5;
  int proofs = 0;
  for (int seed = 0; seed < 60; ++seed) {
    Ir pure, ir;
    {
      const GraphScope scope(pure.main_graph());
      for (const Tensor& value : named_views(std::mt19937(seed), input({"n", "m"}, kInt), false))
        output(value);
    }
    Session session(pure, "reference");
    std::vector<Shown> cases(kSizes * kSizes);
    for (int64_t k = 0; k < std::ssize(cases); ++k) {
      const Shape shape = {k / kSizes, k % kSizes};
      Tensors outputs(session.outputs().size());
      session.run_into(Tensors{tensor(Ints::range(0, shape.numel()), shape)}, outputs);
      for (const Tensor& value : outputs) cases[k].push_back(value.to_vector<int64_t>());
    }
    const GraphScope scope(ir.main_graph());
    const Tensors all = named_views(std::mt19937(seed), input({"n", "m"}, kInt), true);
    for (size_t a = 0; a < all.size(); ++a) {
      const bool writable = accepts_write(all[a]);
      for (size_t b = 0; b < a; ++b) {
        const Overlap answer = overlap(all[a], all[b]);
        proofs += answer == Overlap::kOverlapping ? 0 : 1;
        for (const Shown& in : cases) {
          ASSERT_FALSE((answer == Overlap::kDisjoint && intersect(in[a], in[b])) ||
                       (answer == Overlap::kIdentical && in[a] != in[b]) ||
                       (writable && has_repeats(in[a])))
              << a << ", " << b << " of\n"
              << to_text(ir);
        }
      }
    }
  }
  EXPECT_GT(proofs, 100);
}

class InGraph : public testing::Test {
  Ir ir_;
  GraphScope scope_{ir_.main_graph()};
};

TEST_F(InGraph, AliasesAreFoundForEverySizeOfANamedDimension) {
  const Dim n = "n";
  const Tensor x = input({n, "m"}, kInt);
  const Tensor flat = ops::flatten_(x);
  const Tensor across = ops::flatten_(ops::transpose_(x));
  EXPECT_FALSE(aliases(ops::select_(x, {0}), ops::slice_(x, 1)));
  EXPECT_FALSE(aliases(ops::select_(x, {-1}), ops::slice_(x, 0, -1)));
  EXPECT_TRUE(aliases(ops::select_(x, {0}), ops::select_(x, {-1})));
  EXPECT_FALSE(aliases(ops::select_(x, {0}, 1), ops::select_(x, {1}, 1)));
  EXPECT_FALSE(aliases(ops::slice_(x, 0, n / 2), ops::slice_(x, n / 2)));
  EXPECT_TRUE(aliases(ops::slice_(x, 0, (n + 1) / 2), ops::slice_(x, n / 2)));
  for (const Tensor& view : {x, flat, across})
    EXPECT_FALSE(aliases(ops::slice_(view, 0, {}, 2), ops::slice_(view, 1, {}, 2)));
  EXPECT_TRUE(aliases(ops::slice_(flat, 0, {}, 2), ops::slice_(across, 1, {}, 2)));
  EXPECT_FALSE(aliases(ops::flatten_(ops::slice_(x, 1)), ops::flatten_(ops::slice_(x, 0, 1))));
  EXPECT_FALSE(aliases(ops::flatten_(ops::slice_(x, 1, {}, {}, 1)), ops::select_(x, {0}, 1)));
  EXPECT_EQ(overlap(ops::flip_(ops::flip_(x)), x), Overlap::kIdentical);
  EXPECT_EQ(overlap(ops::reshape_(flat, x.shape()), x), Overlap::kIdentical);
  EXPECT_EQ(overlap(ops::flip_(x), x), Overlap::kOverlapping);

  const Tensor y = input({"k", "m"}, kInt);
  const Tensor both = ops::concat_({x, y});
  EXPECT_FALSE(aliases(ops::slice_(both, 0, n), y));
  EXPECT_TRUE(aliases(ops::select_(both, {0}), y));
  EXPECT_TRUE(accepts_write(ops::flatten_(both)));
  EXPECT_TRUE(accepts_write(ops::concat_({ops::slice_(x, 1), ops::slice_(x, 0, 1)})));
  EXPECT_TRUE(accepts_write(ops::concat_({ops::slice_(x, 1, {}, 2), ops::slice_(x, 0, {}, 2)})));
  EXPECT_FALSE(accepts_write(ops::concat_({ops::slice_(x, 1), ops::slice_(x, 0, -1)})));
  EXPECT_TRUE(accepts_write(ops::broadcast_to_(x, {1, n, "m"})));
  EXPECT_TRUE(accepts_write(ops::select_(ops::broadcast_to_(x, {"k", n, "m"}), {0})));
  EXPECT_FALSE(accepts_write(ops::broadcast_to_(x, {"k", n, "m"})));
}

TEST_F(InGraph, OnlyAliasesShareElements) {
  const Tensor x = input({4}, kInt);
  EXPECT_FALSE(aliases(x, ops::reshape(x, {2, 2})));
  EXPECT_EQ(overlap(x, ops::add_(x, 1)), Overlap::kIdentical);
  EXPECT_EQ(overlap(x, ops::detach_(x)), Overlap::kIdentical);
  EXPECT_FALSE(aliases(x, tensor<int64_t>({1, 2, 3, 4})));
  EXPECT_THAT([&] { aliases(x, Tensor()); }, Fails(ErrorKind::kValue, "undefined"));
}

TEST_F(InGraph, ADynamicSliceHasOneUnknownStart) {
  const Tensor x = input({10}, kInt);
  const Tensor start = input({}, kInt);
  const Tensor window = ops::dynamic_slice_(ops::slice_(x, 0, 6), start, 0, {2});
  EXPECT_TRUE(aliases(window, ops::slice_(x, 5)));
  EXPECT_FALSE(aliases(window, ops::slice_(x, 6)));
  EXPECT_FALSE(aliases(ops::select_(window, {0}), ops::select_(window, {1})));
  EXPECT_FALSE(aliases(window, start));
  EXPECT_TRUE(accepts_write(ops::concat_({window, ops::slice_(x, 6)})));
  EXPECT_FALSE(accepts_write(ops::concat_({window, ops::dynamic_slice_(x, start + 2, 0, {2})})));
}

// Each round moves the elements in a way that no algebra shortens.
Tensor shuffled(Tensor x, int rounds) {
  for (int round = 0; round < rounds; ++round)
    x = ops::transpose_(ops::reshape_(x, {round % 2 == 0 ? 5 : 3, -1}));
  return x;
}

TEST_F(InGraph, PartsOfOneViewAreComparedWithinIt) {
  const Tensor other = input({3}, kInt);
  const Tensor named = ops::slice_(ops::reshape_(input({"n", 4}, kInt), {4, "n"}), 1, 5, 2, 1);
  for (const Tensor& hard : {named, shuffled(input({60}, kInt), 500)}) {
    const Tensor flat = ops::flatten_(hard);
    const Tensors halves = ops::split_(flat, 2);
    EXPECT_FALSE(aliases(halves[0], halves[1]));
    EXPECT_TRUE(accepts_write(ops::concat_({halves[1], other, halves[0]})));
    EXPECT_FALSE(accepts_write(ops::concat_({halves[1], other, flat})));
  }
}

// The same in a graph and with data.
void check_long_chains(const Tensor& x) {
  const Tensor even = ops::slice_(x, 0, {}, 2);
  const Tensor odd = ops::slice_(x, 1, {}, 2);
  Tensor flipped = even;
  for (int step = 0; step < 100'000; ++step) flipped = ops::flip_(flipped);
  EXPECT_EQ(overlap(flipped, even), Overlap::kIdentical);

  const Tensor mixed = shuffled(ops::select_(ops::broadcast_to_(even, {2, 30}), {1}), 2000);
  EXPECT_FALSE(aliases(mixed, odd));
  EXPECT_TRUE(aliases(mixed, even));
  EXPECT_TRUE(accepts_write(mixed));

  Tensor doubled = even;
  for (int step = 0; step < 40; ++step) doubled = ops::concat_({doubled, ops::flip_(doubled)});
  EXPECT_FALSE(aliases(doubled, odd));
  EXPECT_TRUE(aliases(doubled, ops::select_(x, {2})));
  EXPECT_FALSE(aliases(ops::slice_(doubled, -1), ops::select_(x, {2})));
  EXPECT_TRUE(accepts_write(ops::slice_(doubled, -30)));
}

void check_many_parts(const Tensor& x) {
  Tensors parts = ops::split_(x, x.numel().value());
  Tensor nested = parts.front();
  for (size_t part = 1; part < parts.size(); ++part) nested = ops::concat_({nested, parts[part]});
  EXPECT_EQ(overlap(nested, x), Overlap::kIdentical);
  EXPECT_TRUE(accepts_write(nested));
  std::ranges::reverse(parts);
  EXPECT_EQ(overlap(ops::concat_(parts), ops::flip_(x)), Overlap::kIdentical);
  parts.push_back(parts[17]);
  EXPECT_FALSE(accepts_write(ops::concat_(parts)));
}

TEST_F(InGraph, ChainsMayBeOfAnyLength) { check_long_chains(input({60}, kInt)); }
TEST_F(InGraph, JoinsMayHaveManyParts) { check_many_parts(input({2000}, kInt)); }
TEST(WithData, ChainsMayBeOfAnyLength) { check_long_chains(tensor(Ints::range(0, 60))); }
TEST(WithData, JoinsMayHaveManyParts) { check_many_parts(tensor(Ints::range(0, 2000))); }

TEST(WithData, BorrowedMemoryIsComparedByItsBytes) {
  std::vector<int32_t> words(8);
  const auto at = [&](int64_t byte, DType dtype, int64_t count, int64_t stride) {
    return Tensor::from_storage(Storage::borrow(words.data(), 32), {dtype, {count}}, byte, stride);
  };
  const Tensor even = at(0, DType::kInt32, 4, 2);
  EXPECT_EQ(overlap(even, ops::slice_(borrow(words.data(), {8}), 0, {}, 2)), Overlap::kIdentical);
  EXPECT_EQ(overlap(even, at(0, DType::kFloat32, 4, 2)), Overlap::kOverlapping);
  EXPECT_FALSE(aliases(even, at(4, DType::kFloat32, 4, 2)));
  for (int64_t byte = 0; byte < 8; ++byte) {
    EXPECT_EQ(aliases(even, at(byte, DType::kInt8, 3, 8)), byte < 4) << byte;
    EXPECT_EQ(aliases(even, at(byte, DType::kInt32, 3, 2)), byte != 4) << byte;
  }
}

TEST(WithData, StridesThatInterleaveAreWritableUnlessTheyMeet) {
  const Tensor memory = Tensor::empty({kInt, {20}});
  const auto strided = [&](Shape shape) {
    return Tensor::from_storage(memory.storage(), {kInt, std::move(shape)}, 0, Ints{2, 3});
  };
  EXPECT_TRUE(strided({3, 3}).is_writable());
  EXPECT_FALSE(strided({4, 3}).is_writable());
}

TEST(WithData, AJoinShowsSeveralStorages) {
  const Tensor a = tensor<int64_t>({1, 2});
  const Tensor b = tensor<int64_t>({3, 4, 5});
  EXPECT_FALSE(b.is_aliased());
  const Tensor both = ops::concat_({a, b});
  EXPECT_TRUE(a.is_aliased() && b.is_aliased() && both.is_aliased());
  EXPECT_FALSE(both.strides() || both.is_contiguous() || both.copy().is_aliased());
  EXPECT_TRUE(both.may_overlap(b) && b.may_overlap(both) && !both.may_overlap(both.copy()));
  ops::mul_(ops::slice_(both, 1, 3), 10);
  EXPECT_THAT(a.to_vector<int>(), ElementsAre(1, 20));
  EXPECT_THAT(b.to_vector<int>(), ElementsAre(30, 4, 5));
  EXPECT_EQ(both.at(2).as<int>(), 30);
  EXPECT_EQ(ops::sum(both).item<int>(), 60);
  EXPECT_EQ(ops::slice_(both, 3).data<int64_t>(), b.data<int64_t>() + 1);

  const int64_t fixed[] = {7, 8};
  const Tensor partly = ops::concat_({a, b, borrow(fixed, {2})});
  EXPECT_THAT([&] { ops::add_(partly, 1); }, Fails(ErrorKind::kValue, "read-only"));
  ops::add_(ops::slice_(partly, 1, 3), 1);
  EXPECT_THAT(partly.to_vector<int>(), ElementsAre(1, 21, 31, 4, 5, 7, 8));
}

TEST(WithData, LargeJoinsAreCopiedBothWays) {
  const Tensor a = tensor(Ints::range(0, 1200), {40, 30});
  const Tensor b = tensor(Ints::range(1200, 2000), {20, 40});
  const Tensor both = ops::concat_({a, ops::transpose_(b)}, 1);
  const std::function<Tensor(const Tensor&)> views[] = {
      [](const Tensor& x) { return x; },
      [](const Tensor& x) { return ops::flatten_(x); },
      [](const Tensor& x) { return ops::slice_(ops::flatten_(x), 7, {}, 3); },
      [](const Tensor& x) { return ops::slice_(ops::transpose_(x), {-2, 1}, {}, {-3, 2}); },
      [](const Tensor& x) { return ops::concat_({ops::slice_(x, 25), ops::slice_(x, 0, 9)}); },
  };
  for (const auto& view : views) {
    const Tensor plain = ops::concat({a, ops::transpose_(b)}, 1);
    const Tensor values = view(plain).copy();
    const Tensor joined = view(both);
    for (int64_t k = 0; k < values.numel(); ++k)
      ASSERT_EQ(values.at(k).as<int>(), joined.at(k).as<int>());
    ASSERT_EQ(view(both).to_vector<int>(), values.to_vector<int>());
    view(both).assign(ops::flip_(values));
    ASSERT_EQ(view(both).to_vector<int>(), ops::flip_(values).to_vector<int>());
    view(plain).assign(ops::flip_(values));
    ASSERT_EQ(ops::concat({a, ops::transpose_(b)}, 1).to_vector<int>(), plain.to_vector<int>());
  }
}

TEST(WithData, ADynamicSliceKeepsItsStart) {
  const Tensor x = tensor(Ints::range(0, 12), {3, 4});
  const Tensor start = tensor<int32_t>({-3, 1});
  const Tensor window = ops::dynamic_slice_(x, start, {1, 0}, {2, 2});
  start.data<int32_t>()[0] = 0;
  EXPECT_THAT(window.to_vector<int>(), ElementsAre(5, 6, 9, 10));
  for (const Tensor& outside : {tensor<int64_t>({3}), tensor<int64_t>({-1}), tensor<int64_t>({-5}),
                                tensor<int64_t>({INT64_MIN}), tensor<uint64_t>({UINT64_MAX - 2})}) {
    EXPECT_THAT([&] { ops::dynamic_slice_(x, outside, 1, {2}); },
                Fails(ErrorKind::kIndex, "out of range"));
  }
}

}  // namespace
}  // namespace plait

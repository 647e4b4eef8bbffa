// The ops as a library of id arrays, with no graph open, and what `relabel_` adds to a graph.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <vector>

#include "plait/plait.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Values = std::vector<int64_t>;

Values values(const Tensor& x) { return x.to_vector<int64_t>(); }

class IdArrays : public testing::TestWithParam<DType> {
 protected:
  static Tensor ids(const Values& each) { return ops::cast(tensor(each), GetParam()); }
  static int64_t least() { return Scalar::lowest(GetParam()).as<int64_t>(); }
  static int64_t greatest() { return Scalar::highest(GetParam()).as<int64_t>(); }
  // Also checks that the width is kept.
  static Values ids_in(const Tensor& x) {
    EXPECT_EQ(x.dtype(), GetParam());
    return values(x);
  }
};

TEST_P(IdArrays, AreMadeAtAnyLengthWithAnyValue) {
  const DType dtype = GetParam();
  EXPECT_EQ(ops::zeros({0}, dtype).shape()[0], 0);
  EXPECT_EQ(ops::zeros({2, 0}, dtype).shape(), Shape({2, 0}));
  EXPECT_THAT(ids_in(ops::full({0}, -8, dtype)), IsEmpty());
  EXPECT_THAT(ids_in(ops::full({2}, least(), dtype)), ElementsAre(least(), least()));
  EXPECT_THAT(ids_in(ops::full({1}, greatest(), dtype)), ElementsAre(greatest()));
  EXPECT_THAT(ids_in(ops::arange(-1, 2, dtype)), ElementsAre(-1, 0, 1));
  EXPECT_THAT(ids_in(ops::arange(4, 4, dtype)), IsEmpty());
  EXPECT_THAT(ids_in(ops::arange(greatest(), least(), dtype)), IsEmpty());
  EXPECT_THAT(ids_in(ops::arange(least(), least() + 2, dtype)), ElementsAre(least(), least() + 1));
  EXPECT_THAT(ids_in(ops::arange(greatest() - 1, greatest(), dtype)), ElementsAre(greatest() - 1));
}

TEST_P(IdArrays, ResultsShareNothingWithTheirOperands) {
  const Tensor x = ids({4, 5});
  for (const Tensor& copy :
       {ops::clone(x), ops::cast(x, GetParam()), ops::concat({x}), ops::sort(x), ops::unique(x),
        ops::index_select(x, ops::IndexRange(0, 2)), ops::relabel({x}).back(),
        ops::repeat_interleave(x, 1), ops::masked_select(x, x > 0)}) {
    EXPECT_THAT(ids_in(copy), ElementsAre(4, 5));
    ops::fill_(copy, 0);
  }
  EXPECT_THAT(values(x), ElementsAre(4, 5));
}

TEST_P(IdArrays, TakeANumberOnEitherSide) {
  const Tensor x = ids({-10, -3, 7});
  EXPECT_THAT(ids_in(x / 7), ElementsAre(-1, 0, 1));
  EXPECT_THAT(ids_in(-20 / x), ElementsAre(2, 6, -2));
  EXPECT_THAT(ids_in(x % 7), ElementsAre(-3, -3, 0));
  EXPECT_THAT(ids_in(int64_t{8} % x), ElementsAre(8, 2, 1));
  EXPECT_THAT(ids_in(1 - x * size_t{2}), ElementsAre(21, 7, -13));
  EXPECT_THAT(ids_in(-x + x / x), ElementsAre(11, 4, -6));
  EXPECT_THAT(values(-3 < x), ElementsAre(0, 0, 1));
  EXPECT_THAT(values(-3 != x), ElementsAre(1, 0, 1));
  EXPECT_THAT(values(x >= -3), ElementsAre(0, 1, 1));
  EXPECT_THAT(values(x < INT64_MAX), ElementsAre(1, 1, 1));
  EXPECT_THAT(ids_in(2 * ids({})), IsEmpty());
}

TEST_P(IdArrays, JoinScatterAndAddUp) {
  const Tensor x = ids({2, 0, 1});
  const Tensor none = ids({});
  EXPECT_THAT(ids_in(ops::concat({none, x, none, x})), ElementsAre(2, 0, 1, 2, 0, 1));
  EXPECT_THAT(ids_in(ops::concat({none, none})), IsEmpty());
  EXPECT_THAT(ids_in(ops::scatter(ops::zeros_like(x), x, ids({7, 8, 9}))), ElementsAre(8, 9, 7));
  EXPECT_THAT(ids_in(ops::scatter(x, none, none)), ElementsAre(2, 0, 1));
  EXPECT_THAT(ids_in(ops::scatter_reduce(x, ids({1, 1, 1}), "max", {}, 0, 2)), ElementsAre(0, 2));
  EXPECT_THAT(ids_in(ops::cumulative_sum(x, 0, GetParam(), true)), ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(ids_in(ops::cumulative_sum(none, 0, GetParam(), true)), ElementsAre(0));
  EXPECT_THAT(ids_in(ops::repeat_interleave(ids({7, 8, 9}), x)), ElementsAre(7, 7, 9));
}

TEST_P(IdArrays, AreSelectedByArrayNumberOrRange) {
  const Tensor x = ids({10, 11, 12, 13});
  const auto range = [&](int64_t start, int64_t stop) {
    return ids_in(ops::index_select(x, ops::IndexRange(start, stop)));
  };
  EXPECT_THAT(ids_in(ops::index_select(x, ids({3, -4}))), ElementsAre(13, 10));
  EXPECT_EQ(ops::index_select(x, 2).rank(), 0);
  EXPECT_EQ(ops::index_select(x, -1).item<int>(), 13);
  EXPECT_THAT(range(1, 3), ElementsAre(11, 12));
  EXPECT_THAT(range(-3, 4), ElementsAre(11, 12, 13));
  EXPECT_THAT(range(0, -3), ElementsAre(10));
  EXPECT_THAT(range(4, 4), IsEmpty());
  EXPECT_THAT(range(3, 2), IsEmpty());
  EXPECT_THAT([&] { ops::index_select(x, 4); }, Fails(ErrorKind::kIndex, "index_select: index 4"));
  EXPECT_THAT([&] { range(2, 5); }, Fails(ErrorKind::kIndex, "index_select: the range's stop, 5,"));
  EXPECT_THAT([&] { range(-5, 2); }, Fails(ErrorKind::kIndex, "start, -5,"));
  EXPECT_THAT([&] { range(0, INT64_MAX); }, Fails(ErrorKind::kIndex, cat(INT64_MAX)));
  EXPECT_THAT([&] { range(INT64_MIN, 0); }, Fails(ErrorKind::kIndex, cat(INT64_MIN)));
}

TEST_P(IdArrays, TellTheirDistinctIds) {
  const Tensor x = ids({9, least(), 9, 4});
  const std::vector<Tensor> found = ops::unique(x, {.return_inverse = true, .return_counts = true});
  ASSERT_EQ(found.size(), 3);
  EXPECT_THAT(ids_in(found[0]), ElementsAre(least(), 4, 9));
  EXPECT_THAT(values(found[1]), ElementsAre(2, 0, 2, 1));
  EXPECT_THAT(values(found[2]), ElementsAre(1, 1, 2));
  EXPECT_THAT(values(ops::unique(x, {.return_index = true})[1]), ElementsAre(1, 3, 0));
  EXPECT_THAT(ids_in(ops::unique(ids({}))), IsEmpty());
}

TEST_P(IdArrays, ArePackedAndPadded) {
  const Tensor padded = ops::reshape(ids({4, -1, 6, -1, -1, -1, 7, 8, 9}), {3, 3});
  const std::vector<Tensor> packed = ops::pack_padded(padded, -1);
  EXPECT_THAT(ids_in(packed[0]), ElementsAre(4, 7, 8, 9));
  EXPECT_THAT(values(packed[1]), ElementsAre(1, 0, 3));
  EXPECT_THAT(values(packed[2]), ElementsAre(0, 1, 1, 4));
  EXPECT_THAT(ids_in(ops::pad_segments(packed[0], packed[2], 2)), ElementsAre(4, 0, 0, 0, 7, 8));
}

TEST_P(IdArrays, AreRelabelledInOrderOfFirstAppearance) {
  const Tensor a = ids({0, 20, 10}), b = ids({20, 5, 6});
  EXPECT_THAT(ids_in(ops::relabel({a, b})[1]), ElementsAre(1, 3, 4));
  EXPECT_THAT(values(b), ElementsAre(20, 5, 6));
  EXPECT_THAT(ids_in(ops::relabel_({a, b})), ElementsAre(0, 20, 10, 5, 6));
  EXPECT_THAT(values(a), ElementsAre(0, 1, 2));
  EXPECT_THAT(values(b), ElementsAre(1, 3, 4));

  const Tensor extreme = ids({-1, greatest(), least(), -1, 0, least()});
  EXPECT_THAT(ids_in(ops::relabel_({extreme, ids({}), extreme})),
              ElementsAre(-1, greatest(), least(), 0));
  EXPECT_THAT(values(extreme), ElementsAre(0, 1, 2, 0, 3, 2));
  EXPECT_THAT(ids_in(ops::relabel_({ids({})})), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Of, IdArrays, testing::Values(DType::kInt32, DType::kInt64),
                         [](const auto& info) { return cat(info.param); });

// Expects `relabel_({good, ...})` to refuse each second array that it should.
void expect_refusals(const Tensor& good, const Tensor& narrow, const Tensor& floats,
                     const Tensor& fixed, const Tensor& repeating) {
  const auto with = [&](const Tensor& bad) { return [=] { ops::relabel_({good, bad}); }; };
  EXPECT_THAT(with(narrow), Fails(ErrorKind::kType, "relabel_: arrays[1] (i32[2]) must have"));
  EXPECT_THAT(with(floats), Fails(ErrorKind::kType, "relabel_: arrays[1] (f32[2]) must hold"));
  EXPECT_THAT(with(fixed), Fails(ErrorKind::kValue, "relabel_: arrays[1] (i64[2]) cannot be"));
  EXPECT_THAT(with(repeating), Fails(ErrorKind::kValue, "relabel_: arrays[1] (i64[3, 2]) cannot"));
  EXPECT_THAT(with(Tensor()), Fails(ErrorKind::kValue, "relabel_: arrays[1] is undefined"));
  EXPECT_THAT([] { ops::relabel_({}); }, Fails(ErrorKind::kValue, "relabel_: needs at least one"));
}

TEST(Relabel, RefusesBeforeItWrites) {
  const Tensor good = tensor<int64_t>({7, 9});
  const int64_t read_only[] = {3, 4};
  expect_refusals(good, tensor<int32_t>({1, 2}), tensor<float>({1, 2}), borrow(read_only, {2}),
                  ops::broadcast_to_(good, {3, 2}));
  EXPECT_THAT(values(good), ElementsAre(7, 9));
}

TEST(Relabel, RefusesBeforeItAddsToAGraph) {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  const Tensor good = input({2}, DType::kInt64);
  expect_refusals(good, input({2}, DType::kInt32), input({2}, DType::kFloat32),
                  constant(tensor<int64_t>({3, 4})), ops::broadcast_to_(good, {3, 2}));
  EXPECT_EQ(ir.main_graph().nodes().size(), 1);

  ops::relabel_({good});
  EXPECT_EQ(ir.main_graph().nodes().back().source->function_name(), "relabel_");
}

TEST(IndexRange, IsCheckedAgainstANamedExtentInEachRun) {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    const Tensor x = input({"n"}, DType::kInt64, "x");
    output(ops::index_select(x, ops::IndexRange(-3, x.numel() - 1)), "y");
  }
  Session session(ir, "cpu");
  const auto run = [&](int length) {
    return values(session.run({{"x", ops::arange(0, length, DType::kInt64)}}).at("y"));
  };
  EXPECT_THAT(run(5), ElementsAre(2, 3));
  EXPECT_THAT([&] { run(2); }, Fails(ErrorKind::kIndex, "start, -3, is out of range"));
}

}  // namespace
}  // namespace plait

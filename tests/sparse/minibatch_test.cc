// Sampling is checked against the laws of chance, and blocks against a map of ids.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "tests/sparse/matrices.h"

namespace plait::sparse {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Row `i` has the columns from 0 up to `degrees[i]`.
Csr rows_of(const Ids& degrees) {
  Listed matrix{std::ssize(degrees), std::ranges::max(degrees), {}};
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = 0; col < degrees[row]; ++col) matrix.entries.push_back({row, col});
  }
  Csr csr = matrix.csr();
  csr.values = {};
  return csr;
}

Ids picks(const Csr& matrix, const Ids& seeds, int64_t fanout, int64_t seed, bool replace = false) {
  return read(sample_neighbors(matrix, ids(seeds), fanout, seed, replace).col);
}

// Pearson's statistic must lie within five standard deviations, by Wilson and Hilferty's cube root.
// Too even is as wrong as too uneven.
void expect_uniform(const Ids& outcomes, int64_t kinds) {
  std::map<int64_t, double> counts;
  for (const int64_t outcome : outcomes) ++counts[outcome];
  ASSERT_EQ(std::ssize(counts), kinds);
  const double expected = static_cast<double>(outcomes.size()) / static_cast<double>(kinds);
  double statistic = 0;
  for (const auto& [outcome, count] : counts) statistic += std::pow(count - expected, 2) / expected;
  const auto freedom = static_cast<double>(kinds - 1);
  const double variance = 2 / (9 * freedom);
  EXPECT_NEAR(std::cbrt(statistic / freedom), 1 - variance, 5 * std::sqrt(variance));
}

// Each `count` picks as one number: the set of them, or with `ordered` the sequence.
Ids grouped(const Ids& picks, int64_t count, bool ordered = false) {
  Ids groups(picks.size() / count);
  for (size_t k = 0; k < picks.size(); ++k) {
    int64_t& group = groups[k / count];
    group = ordered ? group * 64 + picks[k] : group | int64_t{1} << picks[k];
  }
  return groups;
}

constexpr int64_t kTrials = 30'000;

TEST(Sampling, MakesEverySubsetEquallyLikely) {
  // The last two are nearly whole rows, which are walked rather than drawn from.
  for (const auto [degree, fanout, subsets] : std::vector<std::array<int64_t, 3>>{
           {7, 1, 7}, {7, 3, 35}, {10, 5, 252}, {40, 2, 780}, {9, 7, 36}, {14, 11, 364}}) {
    SCOPED_TRACE(cat(fanout, " of ", degree));
    expect_uniform(grouped(picks(rows_of({3, degree}), Ids(kTrials, 1), fanout, 1), fanout),
                   subsets);
  }
}

TEST(Sampling, ReachesEveryPositionOfALongRowEquallyOften) {
  // The picks of one row exclude each other, so take one of them at random.
  std::mt19937_64 random(2);
  for (const int64_t fanout : {25, 100}) {
    const Ids all = picks(rows_of({3, 500}), Ids(10'000, 1), fanout, 2);
    Ids one_each;
    for (size_t first = 0; first < all.size(); first += fanout)
      one_each.push_back(all[first + random() % fanout]);
    expect_uniform(one_each, 500);
  }
}

TEST(Sampling, ReachesAllOfARowThatIsLongerThan32BitsCount) {
  constexpr int64_t kParts = 100, kPart = int64_t{3} << 30, kLength = kParts * kPart;
  // Fusion never stores the columns or the values.
  const Ir ir = graph_of([&] {
    const Csr matrix = {ids({0, kLength}),
                        ops::zeros({kLength}, DType::kInt64),
                        {1, 1},
                        ops::arange(0, kLength, DType::kInt64)};
    return Tensors{sample_neighbors(matrix, input({"k"}, DType::kInt64, "seeds"), 2, 6).values};
  });
  Session session(ir, "cpu");
  Ids parts, remainders;
  for (const int64_t position : read(run(session, {{"seeds", ids(Ids(5000, 0))}})[0])) {
    parts.push_back(position / kPart);
    remainders.push_back(position % 256);
  }
  expect_uniform(parts, kParts);
  expect_uniform(remainders, 256);
}

TEST(Sampling, MakesEverySequenceEquallyLikelyWithReplacement) {
  expect_uniform(grouped(picks(rows_of({2, 4}), Ids(kTrials, 1), 5, 3, true), 5, true), 1024);
}

TEST(Sampling, DrawsIndependentlyForNeighbouringRowsAndSeeds) {
  const Csr matrix = rows_of(Ids(kTrials, 12));
  Ids nodes(kTrials);
  std::iota(nodes.begin(), nodes.end(), 0);
  const Ids first = picks(matrix, nodes, 1, 7);
  expect_uniform(grouped(first, 2, true), 144);
  Ids later_nodes(nodes.begin() + 1, nodes.end());
  later_nodes.push_back(0);
  for (Ids other : {picks(matrix, nodes, 1, 8), picks(matrix, nodes, 1, 7 + (int64_t{1} << 32)),
                    picks(matrix, later_nodes, 1, 7)}) {
    for (size_t k = 0; k < other.size(); ++k) other[k] += 12 * first[k];
    expect_uniform(other, 144);
  }
}

TEST(Sampling, TakesASeedAsTheRandomOpsDo) {
  const Csr matrix = rows_of({3, 500});
  const Tensor seeds = ids({1, 1, 1, 1});
  const Ids expected = read(sample_neighbors(matrix, seeds, 5, (int64_t{2} << 32) + 9).col);
  EXPECT_EQ(read(sample_neighbors(matrix, seeds, 5, tensor<uint32_t>({9, 2})).col), expected);
  EXPECT_EQ(read(sample_neighbors(matrix, seeds, 5, ids({(int64_t{2} << 32) + 9})).col), expected);
  EXPECT_NE(read(sample_neighbors(matrix, seeds, 5, 9).col), expected);
}

TEST(Sampling, GivesWholeRowsOrNothingAtTheEndsOfTheFanout) {
  const Csr matrix = rows_of({3, 0, 2});
  const auto picks = [&](const Ids& seeds, int64_t fanout, bool replace = false) {
    Session session(graph_of([&] {
                      return Tensors{sample_neighbors(matrix, ids(seeds), fanout, 0, replace).col};
                    }),
                    "reference:loops");
    return read(run(session, {})[0]);
  };
  for (const int64_t fanout : {int64_t{-1}, int64_t{3}, int64_t{1} << 40, INT64_MAX})
    EXPECT_THAT(picks({2, 1, 0, 2}, fanout), ElementsAre(0, 1, 0, 1, 2, 0, 1)) << fanout;
  EXPECT_THAT(picks({2, 1, 0}, -1, true), ElementsAre(0, 1, 0, 1, 2));
  EXPECT_THAT(picks({2, 1, 0}, 0), IsEmpty());
  EXPECT_THAT(picks({}, 2), IsEmpty());
  EXPECT_THAT(picks({1, 1}, 2, true), IsEmpty());
}

// The block's `indptr`, columns, values and source ids.
std::vector<Ids> block_of(const Listed& edges, const Ids& seeds) {
  Ids sources;
  std::map<int64_t, int64_t> labels;
  const auto label = [&](int64_t id) {
    const auto [found, added] = labels.emplace(id, sources.size());
    if (added) sources.push_back(id);
    return found->second;
  };
  for (const int64_t seed : seeds) label(seed);
  Listed block{std::ssize(seeds), 0, {}};
  for (const auto& [row, col, value] : edges.entries)
    block.entries.push_back({labels.at(row), label(col), value});
  block = block.by_row();
  return {block.indptr(), block.each(&Entry::col), block.each(&Entry::value), sources};
}

Tensors parts_of(const Block& block) {
  return {block.csr.indptr, block.csr.indices, block.csr.values, block.source_ids};
}

std::vector<Ids> read_all(const Tensors& tensors) {
  std::vector<Ids> all;
  for (const Tensor& one : tensors) all.push_back(read(one));
  return all;
}

// Each seed in turn has as many of its own entries as it should. Values tell entries apart.
void expect_sample(const Listed& graph, const Ids& seeds, int64_t fanout, bool replace,
                   const Listed& sample) {
  const Ids indptr = graph.indptr();
  auto next = sample.entries.begin();
  for (const int64_t seed : seeds) {
    const int64_t degree = indptr[seed + 1] - indptr[seed];
    const int64_t count = replace && degree > 0 ? fanout : std::min(fanout, degree);
    ASSERT_GE(sample.entries.end() - next, count);
    for (int64_t k = 0; k < count; ++k, ++next) {
      const Entry& entry = graph.entries.at(next->value - 1);
      ASSERT_TRUE(entry.row == seed && next->row == seed && next->col == entry.col);
      ASSERT_TRUE(replace || k == 0 || next[-1].value < next->value);
    }
  }
  EXPECT_EQ(next, sample.entries.end());
}

TEST(Minibatch, IsTheSameOnEveryDeviceAndThreadCountAndCompilesOnce) {
  constexpr int64_t kNodes = 3000, kFanout = 12;
  std::mt19937_64 random(4);
  const Listed graph = random_matrix(kNodes, kNodes, 40'000, random);
  Ids nodes(kNodes);
  std::iota(nodes.begin(), nodes.end(), 0);
  std::ranges::shuffle(nodes, random);
  for (const auto& [dtype, replace] : {std::pair(DType::kInt32, false), {DType::kInt64, true}}) {
    const Csr matrix = graph.csr(dtype);
    const Ir ir = graph_of([&] {
      const Tensor seeds = input({"k"}, DType::kInt64, "seeds");
      const Coo edges =
          sample_neighbors(matrix, seeds, kFanout, input({}, DType::kInt64, "seed"), replace);
      Tensors results = parts_of(to_block(edges, seeds));
      results.insert(results.end(), {edges.row, edges.col, edges.values});
      return results;
    });
    std::vector<Session> sessions;
    for (const std::string& device : kDevices)
      sessions.emplace_back(ir, device, SessionOptions{.threads = 1, .guard_buffers = true});
    sessions.emplace_back(parse(to_text(ir)), "cpu", SessionOptions{.threads = 3});
    for (const int64_t count : {40, 0, 1, 2000}) {
      const Ids seeds(nodes.begin(), nodes.begin() + count);
      const TensorMap inputs = {{"seeds", ids(seeds)},
                                {"seed", scalar_tensor(count, DType::kInt64)}};
      const std::vector<Ids> results = read_all(run(sessions.front(), inputs));
      Listed sample{kNodes, kNodes, {}};
      for (size_t k = 0; k < results[4].size(); ++k)
        sample.entries.push_back({results[4][k], results[5][k], results[6][k]});
      expect_sample(graph, seeds, kFanout, replace, sample);
      EXPECT_EQ(std::vector(results.begin(), results.begin() + 4), block_of(sample, seeds));
      for (Session& session : sessions) {
        EXPECT_EQ(read_all(run(session, inputs)), results) << count << " seeds, " << dtype;
        EXPECT_EQ(session.report().compilations, 1);
      }
      if (count != 40) continue;
      EXPECT_EQ(read(sample_neighbors(matrix, ids(seeds), kFanout, count, replace).values),
                results[6]);
    }
  }
}

TEST(Minibatch, TakesMemoryForTheRowsThatItTouchesAlone) {
  constexpr int64_t kNodes = 200'000;
  const Csr matrix = {ops::arange(0, kNodes + 1, DType::kInt32),
                      ops::arange(0, kNodes, DType::kInt32),
                      {kNodes, kNodes},
                      ops::ones({kNodes})};
  const Ir ir = graph_of([&] {
    const Tensor seeds = input({"k"}, DType::kInt64, "seeds");
    Tensors results = parts_of(to_block(sample_neighbors(matrix, seeds, 5, 0), seeds));
    for (const Csr& part : {select_rows(matrix, seeds), slice_rows(matrix, 7, 11)})
      results.insert(results.end(), {part.indptr, part.indices, part.values});
    results.push_back(lookup(matrix, seeds, seeds));
    return results;
  });
  Session session(ir, "cpu");
  EXPECT_THAT(read(run(session, {{"seeds", ids({5, 199'999})}}).back()), ElementsAre(1, 1));
  EXPECT_LT(session.report().arena_bytes, kNodes / 2);
}

TEST(ToBlock, AgreesWithAMapWhetherOrNotTheEdgesFollowTheSeeds) {
  const Ir ir = graph_of([] {
    const Coo edges = {input({"n"}, DType::kInt32, "row"),
                       input({"n"}, DType::kInt32, "col"),
                       {900, 2000},
                       input({"n"}, DType::kInt64, "values")};
    return parts_of(to_block(edges, input({"k"}, DType::kInt32, "seeds")));
  });
  Ids seeds(900);
  std::iota(seeds.begin(), seeds.end(), 0);
  std::mt19937_64 random(5);
  for (const std::string& device : kDevices) {
    Session session(ir, device, {.threads = 3, .guard_buffers = true});
    for (const int64_t count : {0, 1, 9, 5000}) {
      const Listed shuffled = random_matrix(900, 2000, count, random);
      Listed one_late = shuffled.by_row();
      one_late.entries.push_back({0, 7, 0});
      for (const Listed& edges : {shuffled, shuffled.by_row(), one_late}) {
        const Coo coo = edges.coo(DType::kInt32);
        const TensorMap inputs = {{"row", coo.row},
                                  {"col", coo.col},
                                  {"values", coo.values},
                                  {"seeds", ids(seeds, DType::kInt32)}};
        EXPECT_EQ(read_all(run(session, inputs)), block_of(edges, seeds)) << device << count;
      }
    }
  }
}

TEST(ToBlock, GroupsEdgesThatComeInAnyOrderAndTakesHugeIds) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  const Listed edges = {
      kHuge, kHuge, {{7, kHuge - 1, 1}, {kHuge - 2, 7, 2}, {7, 0, 3}, {kHuge - 2, kHuge - 1, 4}}};
  const Block block = to_block(edges.coo(), ids({kHuge - 2, 3, 7}));
  EXPECT_THAT(read_all(parts_of(block)),
              ElementsAre(Ids{0, 2, 2, 4}, Ids{2, 3, 3, 4}, Ids{2, 4, 1, 3},
                          Ids{kHuge - 2, 3, 7, kHuge - 1, 0}));
  EXPECT_EQ(block.csr.shape, Shape({3, 5}));
}

}  // namespace
}  // namespace plait::sparse

// Ops that run at once reach large strided operands where they lie. The oracle is plain loops.
#include <sys/mman.h>
#include <unistd.h>

#include <numeric>
#include <random>

#include "plait/runtime/eager.h"
#include "tests/runtime/graphs.h"

namespace plait {
namespace {

using Ids = std::vector<int64_t>;

Ids ids_of(const Tensor& tensor) { return tensor.to_vector<int64_t>(); }

// A matrix within memory whose every element holds its own position.
struct Table {
  Table(int64_t rows, int64_t columns, int64_t down, int64_t across)
      : rows(rows), columns(columns), down(down), across(across) {
    constexpr int64_t kMargin = 3;
    start = kMargin - std::min<int64_t>(down, 0) * (rows - 1) -
            std::min<int64_t>(across, 0) * (columns - 1);
    memory.resize(2 * kMargin + 1 + std::abs(down) * (rows - 1) + std::abs(across) * (columns - 1));
    std::iota(memory.begin(), memory.end(), 0);
  }

  int64_t position(int64_t row, int64_t column) const {
    return start + row * down + column * across;
  }
  Tensor view() {
    return Tensor::from_storage(Storage::borrow(memory.data(), memory.size() * sizeof(int64_t)),
                                {DType::kInt64, {rows, columns}}, start * 8, Ints{down, across});
  }

  int64_t rows, columns, down, across, start;
  Ids memory;
};

// Some have the same signs, and so share a program.
std::vector<Table> writable_tables() {
  return {{600, 11, 16, 1},  {700, 9, 25, 1},   {600, 11, 1, 601}, {600, 11, 40, 3},
          {800, 7, 2, 1601}, {600, 11, -13, 1}, {600, 11, 11, -1}, {600, 11, -2, -1300}};
}

const Ids kPicks = {599, 0, 17, 17, 300, 1};

TEST(EagerStrided, Reads) {
  std::vector<Table> tables = writable_tables();
  tables.insert(tables.end(), {{600, 11, 0, 1}, {600, 11, 3, 0}, {600, 11, 1, 1}});
  for (Table& table : tables) {
    SCOPED_TRACE(cat(table.down, ' ', table.across));
    Ids picked, less, sums(table.rows);
    for (const int64_t row : kPicks) {
      for (int64_t column = 0; column < table.columns; ++column)
        picked.push_back(table.position(row, column));
    }
    for (int64_t row = 0; row < table.rows; ++row) {
      for (int64_t column = 0; column < table.columns; ++column) {
        less.push_back(table.position(row, column) - 5);
        sums[row] += table.position(row, column);
      }
    }
    EXPECT_EQ(ids_of(ops::index_select(table.view(), tensor(kPicks))), picked);
    EXPECT_EQ(ids_of(table.view() - 5), less);
    EXPECT_EQ(ids_of(ops::sum(table.view(), 1)), sums);
  }
}

TEST(EagerStrided, WritesChangeTheirElementsAlone) {
  for (Table& table : writable_tables()) {
    SCOPED_TRACE(cat(table.down, ' ', table.across));
    Ids values(kPicks.size() * table.columns), expected = table.memory;
    std::iota(values.begin(), values.end(), 1000);
    for (int64_t column = 0; column < table.columns; ++column) {
      for (size_t i = 0; i < kPicks.size(); ++i)
        expected[table.position(kPicks[i], column)] += values[i * table.columns + column];
      for (int64_t row = 0; row < table.rows; ++row) expected[table.position(row, column)] *= -3;
    }
    const Tensor view = table.view();
    const Tensor rows = tensor(values, {kPicks.size(), table.columns});
    const Tensor apart = ops::index_add(view, tensor(kPicks), rows);
    EXPECT_EQ(ops::index_add_(view, tensor(kPicks), rows).identity(), view.identity());
    EXPECT_EQ(ids_of(apart), ids_of(view));
    ops::mul_(view, -3);
    EXPECT_EQ(table.memory, expected);
  }
}

TEST(EagerStrided, ColumnsOfAnEdgeListAreIds) {
  constexpr int64_t kEdges = 5000;
  std::mt19937 random(1);
  Ids edges(2 * kEdges), sources, degrees(50), differences;
  for (int64_t& id : edges) id = static_cast<int64_t>(random() % 50);
  for (int64_t i = 0; i < kEdges; ++i) {
    sources.push_back(10 * edges[2 * i]);
    ++degrees[edges[2 * i + 1]];
    differences.insert(differences.end(), {edges[2 * i] - edges[2 * i + 1], edges[2 * i + 1]});
  }
  const Tensor list = tensor(edges, {kEdges, 2});
  const Tensor from = ops::select_(list, {0}, 1);
  const Tensor to = ops::select_(list, {1}, 1);
  EXPECT_EQ(ids_of(ops::index_select(ops::arange(0, 50, DType::kInt64) * 10, from)), sources);
  EXPECT_EQ(ids_of(ops::bincount(to)), degrees);
  ops::sub_(from, to);
  EXPECT_EQ(ids_of(list), differences);
}

TEST(EagerStrided, AWriteReadsItsOperandsFirst) {
  constexpr int64_t kLength = 5000;
  for (const int64_t step : {1, 2}) {
    Ids expected(2 * kLength + 2);
    std::iota(expected.begin(), expected.end(), 0);
    const Tensor x = tensor(expected);
    for (int64_t i = 0; i < kLength; ++i) expected[2 + 2 * i] += step * i;
    ops::add_(ops::slice_(x, 2, 2 + 2 * kLength, 2), ops::slice_(x, 0, step * kLength, step));
    EXPECT_EQ(ids_of(x), expected) << step;
  }
}

TEST(EagerStrided, RefusesWhatItDoesOfOtherLayouts) {
  Table table(600, 11, 16, 1), repeated(600, 11, 0, 1);
  const Ids before = table.memory;
  EXPECT_THAT([&] { ops::index_select(table.view(), tensor(Ids{600})); },
              Fails(ErrorKind::kIndex, "index 600 is out of range for an axis of extent 600"));
  EXPECT_THAT([&] { ops::index_add_(table.view(), tensor(Ids{600}), 1); },
              Fails(ErrorKind::kIndex, "index 600 is out of range for an axis of extent 600"));
  EXPECT_THAT([&] { ops::add_(table.view(), tensor(Ids(12))); },
              Fails(ErrorKind::kValue, "cannot broadcast [12] to [600, 11]"));
  EXPECT_THAT([&] { ops::add_(repeated.view(), 1); }, Fails(ErrorKind::kValue, "cannot write to"));
  EXPECT_EQ(table.memory, before);
}

// Each row has a page, and only the pages of the picked rows can be touched.
TEST(EagerStrided, TouchesOnlyThePickedRows) {
  constexpr int64_t kRows = 600;
  constexpr int64_t kColumns = 8;
  const int64_t page = sysconf(_SC_PAGESIZE);
  void* memory = mmap(nullptr, kRows * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  for (const int64_t row : kPicks)
    ASSERT_EQ(mprotect(static_cast<char*>(memory) + row * page, page, PROT_READ | PROT_WRITE), 0);
  for (const int64_t across : {1, 3}) {
    const Tensor table =
        Tensor::from_storage(Storage::borrow(memory, kRows * page),
                             {DType::kInt64, {kRows, kColumns}}, 0, Ints{page / 8, across});
    ops::index_copy_(table, tensor(kPicks), 5);
    ops::index_add_(table, tensor(kPicks), 2);
    EXPECT_EQ(ids_of(ops::index_select(table, tensor(Ids{17, 599}))),
              (Ids{9, 9, 9, 9, 9, 9, 9, 9, 7, 7, 7, 7, 7, 7, 7, 7}));
  }
  munmap(memory, kRows * page);
}

TEST(EagerStrided, EveryDeviceAgrees) {
  for (const char* device : {"cpu:generated", "cpu:sse2", "reference", "reference:loops"}) {
    Table table(600, 11, 40, -3);
    Ids expected = table.memory;
    for (int64_t row = 0; row < table.rows; ++row) {
      for (int64_t column = 0; column < table.columns; ++column)
        expected[table.position(row, column)] += 7;
    }
    EagerContext context{{device}};
    run_eagerly(op_named("AddInplace"), {table.view(), tensor(Ids{7})}, {}, context);
    EXPECT_EQ(table.memory, expected) << device;
  }
}

}  // namespace
}  // namespace plait

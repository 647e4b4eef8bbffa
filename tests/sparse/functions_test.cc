// Each function on matrices, in both formats, against loops over a list of entries.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <tuple>

#include "tests/sparse/matrices.h"

namespace plait::sparse {
namespace {

using testing::ElementsAre;

struct Problem {
  Listed matrix;
  Ids rows, cols;  // Equally many. Some are negative.
};

constexpr int64_t kStart = 2, kStop = -1;

// Results, each under a name for the failure's message.
template <typename Result>
using Answers = std::vector<std::pair<std::string, Result>>;

void add(Answers<Tensor>& answers, const std::string& name, const Coo& matrix) {
  for (const Tensor& part : {matrix.row, matrix.col, matrix.values})
    answers.emplace_back(name, part);
}

void add(Answers<Tensor>& answers, const std::string& name, const Csr& matrix) {
  for (const Tensor& part : {matrix.indptr, matrix.indices, matrix.values})
    answers.emplace_back(name, part);
}

Csr converted(const Coo& matrix) { return to_csr(matrix); }
Coo converted(const Csr& matrix) { return to_coo(matrix); }

// Without `whole`, leaves out what takes memory for each row.
template <typename Matrix>
Answers<Tensor> computed(const Matrix& matrix, const Tensor& rows, const Tensor& cols,
                         bool whole = true) {
  Answers<Tensor> answers;
  add(answers, "validate", validate(matrix));
  add(answers, "transpose", transpose(matrix));
  add(answers, "slice_rows", slice_rows(matrix, kStart, kStop));
  add(answers, "select_rows", select_rows(matrix, rows));
  add(answers, "submatrix", submatrix(matrix, rows, cols));
  add(answers, "sort", sort(matrix));
  add(answers, "merge_duplicates", merge_duplicates(matrix));
  answers.emplace_back("find_entries", find_entries(matrix, rows, cols));
  answers.emplace_back("lookup", lookup(matrix, rows, cols));
  answers.emplace_back("is_sorted", is_sorted(matrix));
  answers.emplace_back("has_duplicates", has_duplicates(matrix));
  if (!whole) return answers;
  add(answers, "the other format", converted(matrix));
  answers.emplace_back("row_lengths", row_lengths(matrix));
  answers.emplace_back("to_dense", to_dense(matrix));
  add(answers, "from_dense", from_dense(answers.back().second));
  return answers;
}

// What `computed` should give.
class Oracle {
 public:
  Oracle(const Problem& problem, bool csr, bool whole = true)
      : matrix_(csr ? problem.matrix.by_row() : problem.matrix),
        rows_(from_start(problem.rows, matrix_.rows)),
        cols_(from_start(problem.cols, matrix_.cols)) {
    add(matrix_, csr);
    add(transposed(), csr);
    add(sliced(), csr);
    add(crossed(false), csr);
    add(crossed(true), csr);
    Listed sorted = matrix_;
    std::ranges::stable_sort(sorted.entries, {}, place_of);
    add(sorted, csr);
    const Listed merged = summed();
    add(merged, csr);
    add_queries();
    answers.push_back({std::ranges::is_sorted(matrix_.entries, {}, place_of)});
    answers.push_back({merged.entries.size() < matrix_.entries.size()});
    if (!whole) return;
    add(matrix_, !csr);
    Ids lengths(matrix_.rows), dense(matrix_.rows * matrix_.cols);
    for (const Entry& entry : matrix_.entries) {
      ++lengths[entry.row];
      dense[entry.row * matrix_.cols + entry.col] += entry.value;
    }
    answers.insert(answers.end(), {lengths, dense});
    add(merged, false);
  }

  std::vector<Ids> answers;

 private:
  static std::pair<int64_t, int64_t> place_of(const Entry& entry) { return {entry.row, entry.col}; }

  static Ids from_start(Ids subscripts, int64_t extent) {
    for (int64_t& subscript : subscripts) subscript += subscript < 0 ? extent : 0;
    return subscripts;
  }

  void add(const Listed& given, bool csr) {
    const Listed matrix = csr ? given.by_row() : given;
    answers.push_back(csr ? matrix.indptr() : matrix.each(&Entry::row));
    answers.push_back(matrix.each(&Entry::col));
    answers.push_back(matrix.each(&Entry::value));
  }

  Listed transposed() const {
    Listed result{matrix_.cols, matrix_.rows, matrix_.entries};
    for (Entry& entry : result.entries) std::swap(entry.row, entry.col);
    return result;
  }

  Listed sliced() const {
    Listed result{std::max<int64_t>(matrix_.rows + kStop - kStart, 0), matrix_.cols, {}};
    for (const auto& [row, col, value] : matrix_.entries) {
      if (row >= kStart && row < matrix_.rows + kStop)
        result.entries.push_back({row - kStart, col, value});
    }
    return result;
  }

  Listed crossed(bool with_columns) const {
    Listed result{std::ssize(rows_), with_columns ? std::ssize(cols_) : matrix_.cols, {}};
    std::multimap<int64_t, int64_t> new_rows, new_cols;
    for (int64_t k = 0; k < std::ssize(rows_); ++k) {
      new_rows.emplace(rows_[k], k);
      new_cols.emplace(cols_[k], k);
    }
    for (const auto& [row, col, value] : matrix_.entries) {
      for (auto [i, last] = new_rows.equal_range(row); i != last; ++i) {
        if (!with_columns) result.entries.push_back({i->second, col, value});
        for (auto [j, end] = new_cols.equal_range(col); with_columns && j != end; ++j)
          result.entries.push_back({i->second, j->second, value});
      }
    }
    return result.by_row();
  }

  Listed summed() const {
    std::map<std::pair<int64_t, int64_t>, int64_t> sums;
    for (const Entry& entry : matrix_.entries) sums[place_of(entry)] += entry.value;
    Listed result{matrix_.rows, matrix_.cols, {}};
    for (const auto& [place, sum] : sums)
      result.entries.push_back({place.first, place.second, sum});
    return result;
  }

  void add_queries() {
    Ids firsts(rows_.size(), -1), sums(rows_.size());
    for (size_t k = 0; k < rows_.size(); ++k) {
      for (int64_t position = std::ssize(matrix_.entries) - 1; position >= 0; --position) {
        const Entry& entry = matrix_.entries[position];
        if (entry.row != rows_[k] || entry.col != cols_[k]) continue;
        firsts[k] = position;
        sums[k] += entry.value;
      }
    }
    answers.insert(answers.end(), {firsts, sums});
  }

  Listed matrix_;
  Ids rows_, cols_;
};

std::vector<Problem> problems() {
  std::mt19937_64 random(1);
  std::vector<Problem> all;
  const auto add = [&](int64_t rows, int64_t cols, int64_t nnz, int64_t listed) {
    all.push_back({random_matrix(rows, cols, nnz, random), random_ids(listed, -rows, rows, random),
                   random_ids(listed, -cols, cols, random)});
  };
  add(9, 7, 40, 12);
  add(5, 6, 0, 3);
  add(0, 4, 0, 0);
  add(4, 0, 0, 0);
  add(1, 1, 1, 1);
  add(6, 5, 20, 0);
  add(300, 200, 20'000, 70);
  for (int k = 0; k < 20; ++k) {
    const Ids sizes = random_ids(4, 1, 20, random);
    add(sizes[0], sizes[1], sizes[2] * (k % 4 + 1), sizes[3]);
  }
  // One in order, with no entry twice.
  all.push_back({{4, 4, {{0, 1, 5}, {0, 3, 6}, {2, 0, 7}, {3, 3, 8}}}, {3, 0}, {3, -1}});
  return all;
}

// A session's results are named by `names`.
void expect_answers(const Answers<Tensor>& names, const Tensors& results, const Oracle& oracle) {
  ASSERT_EQ(results.size(), oracle.answers.size());
  for (size_t k = 0; k < results.size(); ++k)
    EXPECT_EQ(read(results[k]), oracle.answers[k]) << names[k].first << ", result " << k;
}

Tensors tensors_of(const Answers<Tensor>& answers) {
  Tensors tensors;
  for (const auto& [name, tensor] : answers) tensors.push_back(tensor);
  return tensors;
}

// Every extent has a name of its own, and the subscripts have the other width.
class Compiled {
 public:
  Compiled(bool csr, DType dtype, bool whole = true)
      : csr_(csr),
        whole_(whole),
        dtype_(dtype),
        other_(dtype == DType::kInt64 ? DType::kInt32 : DType::kInt64) {
    if (!whole) other_ = dtype;
    ir = graph_of([&] {
      input({"rows", 0}, DType::kBool, "height");
      input({"cols", 0}, DType::kBool, "width");
      const Tensor outer = input({"a"}, dtype, "outer");
      const Tensor inner = input({"b"}, dtype, "inner");
      const Tensor values = input({"c"}, DType::kInt64, "values");
      const Tensor rows = input({"k"}, other_, "rows");
      const Tensor cols = input({"k"}, other_, "cols");
      const Shape shape = {"rows", "cols"};
      names_ = csr ? computed(Csr{outer, inner, shape, values}, rows, cols, whole)
                   : computed(Coo{outer, inner, shape, values}, rows, cols, whole);
      return tensors_of(names_);
    });
  }

  void expect_solves(Session& session, const Problem& problem) const {
    const Listed& matrix = problem.matrix;
    SCOPED_TRACE(cat(matrix.rows, " by ", matrix.cols, " with ", matrix.entries.size()));
    const Coo entries = (csr_ ? matrix.by_row() : matrix).coo(dtype_);
    const TensorMap inputs = {{"height", Tensor::empty({DType::kBool, {matrix.rows, 0}})},
                              {"width", Tensor::empty({DType::kBool, {matrix.cols, 0}})},
                              {"outer", csr_ ? ids(matrix.indptr(), dtype_) : entries.row},
                              {"inner", entries.col},
                              {"values", entries.values},
                              {"rows", ids(problem.rows, other_)},
                              {"cols", ids(problem.cols, other_)}};
    expect_answers(names_, run(session, inputs), Oracle(problem, csr_, whole_));
  }

  Ir ir;

 private:
  bool csr_, whole_;
  DType dtype_, other_;
  Answers<Tensor> names_;
};

TEST(Functions, AgreeWithLoopsOnEveryDeviceAndCompileOnce) {
  for (const std::string& device : kDevices) {
    for (const bool csr : {false, true}) {
      for (const DType dtype : {DType::kInt32, DType::kInt64}) {
        // Compiling is what takes the time, so the two CPU devices share the four kinds.
        if (device.starts_with("cpu") && (csr == (dtype == DType::kInt32)) != (device == "cpu"))
          continue;
        SCOPED_TRACE(cat(device, csr ? " csr " : " coo ", dtype));
        const Compiled compiled(csr, dtype);
        Session session(compiled.ir, device, {.threads = 3, .guard_buffers = device != "cpu"});
        for (const Problem& problem : problems()) {
          if (problem.matrix.rows < 100 || device != "reference:loops")
            compiled.expect_solves(session, problem);
        }
        EXPECT_EQ(session.report().compilations, 1);
      }
    }
  }
}

TEST(Functions, RunAtOnce) {
  const Problem problem = problems().front();
  const Tensor rows = ids(problem.rows);
  const Tensor cols = ids(problem.cols);
  const Answers<Tensor> of_csr = computed(problem.matrix.csr(DType::kInt32), rows, cols);
  expect_answers(of_csr, tensors_of(of_csr), Oracle(problem, true));
  const Answers<Tensor> of_coo = computed(problem.matrix.coo(), rows, cols);
  expect_answers(of_coo, tensors_of(of_coo), Oracle(problem, false));
  EXPECT_EQ(of_csr.front().second.dtype(), DType::kInt32);
}

TEST(Functions, SurviveTheFileAndTheTextForm) {
  const std::string path =
      std::filesystem::path(testing::TempDir()) / cat("sparse", getpid(), ".plait");
  for (const bool csr : {false, true}) {
    const Compiled compiled(csr, DType::kInt32);
    save(compiled.ir, path);
    for (const Ir& ir : {load(path), parse(to_text(compiled.ir))}) {
      Session session(ir, "reference");
      compiled.expect_solves(session, problems().front());
    }
  }
  std::filesystem::remove(path);
}

TEST(Functions, TakeNoMemoryForTheShapeOfAHugeMatrix) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  Problem problem = problems().front();
  // Rows that differ by 2^24 have places that differ by 2^64.
  const auto spread = [](int64_t id) { return id == 8 ? kHuge - 1 : id << 24; };
  for (Entry& entry : problem.matrix.entries)
    entry = {spread(entry.row), spread(entry.col), entry.value};
  for (Ids* listed : {&problem.rows, &problem.cols}) {
    for (int64_t& id : *listed) id = id < 0 ? -1 : spread(id);
  }
  problem.matrix.rows = problem.matrix.cols = kHuge;
  const Compiled compiled(false, DType::kInt64, false);
  Session session(compiled.ir, "reference:loops");
  compiled.expect_solves(session, problem);
  const Answers<Tensor> at_once =
      computed(problem.matrix.coo(), ids(problem.rows), ids(problem.cols), false);
  expect_answers(at_once, tensors_of(at_once), Oracle(problem, false, false));
}

// 0 1 0
// 2 0 3+4
const Listed kSmall = {2, 3, {{1, 2, 3}, {0, 1, 1}, {1, 0, 2}, {1, 2, 4}}};

// Gives what `function` makes of constants, as one graph on the device that compiles fastest.
Tensors evaluated(const std::function<Tensors()>& function) {
  Session session(graph_of(function), "reference:loops");
  return run(session, {});
}

TEST(Functions, TakeAMissingValueForOne) {
  Coo matrix = kSmall.coo();
  matrix.values = {};
  const Tensors results = evaluated([&] {
    EXPECT_FALSE(to_csr(matrix).values.defined());
    EXPECT_FALSE(merge_duplicates(matrix, "max").values.defined());
    return Tensors{to_dense(matrix), merge_duplicates(matrix).values, lookup(matrix, 1, 2)};
  });
  for (const Tensor& result : results) EXPECT_EQ(result.dtype(), DType::kFloat32);
  EXPECT_THAT(read(results[0]), ElementsAre(0, 1, 0, 1, 0, 2));
  EXPECT_THAT(read(results[1]), ElementsAre(1, 1, 2));
  EXPECT_EQ(results[2].rank(), 0);
  EXPECT_THAT(read(results[2]), ElementsAre(2));
}

TEST(Functions, CarrySlicesOfValuesAndBroadcastPlaces) {
  Csr matrix = kSmall.csr();
  matrix.values = tensor<float>({1, 10, 3, 30, 2, 0, 4, 40}, {4, 2});
  const Tensors results = evaluated([&] {
    const Tensor dense = to_dense(matrix);
    return Tensors{dense,
                   lookup(matrix, tensor<int8_t>({0, 1}, {2, 1}), tensor<uint8_t>({0, 1, 2})),
                   from_dense(dense, DType::kInt32).values, merge_duplicates(matrix, "min").values};
  });
  for (const Tensor& dense : {results[0], results[1]}) {
    EXPECT_EQ(dense.shape(), Shape({2, 3, 2}));
    EXPECT_THAT(read(dense), ElementsAre(0, 0, 1, 10, 0, 0, 2, 0, 0, 0, 7, 70));
  }
  EXPECT_THAT(read(results[2]), ElementsAre(1, 10, 2, 0, 7, 70));
  EXPECT_THAT(read(results[3]), ElementsAre(1, 10, 2, 0, 3, 30));
}

TEST(Functions, MergeValuesInTheirOwnDType) {
  Coo matrix = kSmall.coo();
  matrix.values = tensor<int8_t>({100, 1, 2, 100});
  const Tensors results = evaluated([&] {
    return Tensors{merge_duplicates(matrix).values, merge_duplicates(matrix, "mean").values};
  });
  EXPECT_EQ(results[0].dtype(), DType::kInt8);
  EXPECT_THAT(read(results[0]), ElementsAre(1, 2, -56));
  EXPECT_THAT(results[1].to_vector<float>(), ElementsAre(1, 2, 100));
}

TEST(Functions, ClampSlicesAsPythonDoes) {
  const std::vector<std::tuple<int64_t, int64_t, Ids>> cases = {{-9, 9, {0, 1, 4}},
                                                                {-1, INT64_MAX, {0, 3}},
                                                                {INT64_MIN, 1, {0, 1}},
                                                                {2, 1, {0}},
                                                                {5, 7, {0}}};
  for (const auto& [start, stop, indptr] : cases) {
    const auto slice = [&] { return Tensors{slice_rows(kSmall.csr(), start, stop).indptr}; };
    EXPECT_EQ(read(evaluated(slice)[0]), indptr) << start << ':' << stop;
  }
}

}  // namespace
}  // namespace plait::sparse

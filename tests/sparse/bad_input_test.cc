// Each error names the user's function and the value that is wrong.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <tuple>
#include <type_traits>

#include "tests/sparse/matrices.h"

namespace plait::sparse {
namespace {

using testing::AllOf;

constexpr int64_t kRows = 3, kCols = 4;

Tensors parts(const Coo& matrix) { return {matrix.row, matrix.col}; }
Tensors parts(const Csr& matrix) { return {matrix.indptr, matrix.indices}; }

using Calls = std::map<std::string, std::function<Tensors()>>;

// Each of these reads the whole matrix.
template <typename Matrix>
Calls calls_on(const Matrix& m) {
  const Tensor all = ids({0, 1, 2});
  Calls calls = {
      {"validate", [=] { return Tensors{parts(validate(m))[0]}; }},
      {"to_dense", [=] { return Tensors{to_dense(m)}; }},
      {"transpose", [=] { return parts(transpose(m)); }},
      {"slice_rows", [=] { return parts(slice_rows(m, 0, kRows)); }},
      {"select_rows", [=] { return parts(select_rows(m, all)); }},
      {"submatrix", [=] { return parts(submatrix(m, all, all)); }},
      {"find_entries", [=] { return Tensors{find_entries(m, all, all)}; }},
      {"lookup", [=] { return Tensors{lookup(m, all, all)}; }},
      {"sort", [=] { return parts(sort(m)); }},
      {"merge_duplicates", [=] { return parts(merge_duplicates(m)); }},
      {"is_sorted", [=] { return Tensors{is_sorted(m)}; }},
      {"has_duplicates", [=] { return Tensors{has_duplicates(m)}; }},
  };
  if constexpr (std::is_same_v<Matrix, Csr>) {
    calls["to_coo"] = [=] { return parts(to_coo(m)); };
    calls["sample_neighbors"] = [=] { return parts(sample_neighbors(m, all, 9, 0)); };
  } else {
    calls["to_csr"] = [=] { return parts(to_csr(m)); };
    calls["to_block"] = [=] { return parts(to_block(m, all).csr); };
  }
  return calls;
}

auto FailsIn(const std::string& function, ErrorKind kind, const std::string& text) {
  return AllOf(Fails(kind, function + ": "), Fails(kind, text));
}

struct Flaw {
  Ids outer, inner;
  ErrorKind kind;
  std::string text;
};

template <typename Matrix>
void expect_each_refuses(const std::vector<Flaw>& flaws) {
  for (const auto& [function, unused] : calls_on(Matrix())) {
    const Ir ir = graph_of([&] {
      const Matrix matrix = {input({"a"}, DType::kInt64, "outer"),
                             input({"b"}, DType::kInt64, "inner"),
                             {kRows, kCols}};
      return calls_on(matrix).at(function)();
    });
    for (const char* device : {"reference", "reference:loops", "cpu"}) {
      Session session(ir, device, {.guard_buffers = true});
      for (const Flaw& flaw : flaws) {
        const TensorMap inputs = {{"outer", ids(flaw.outer)}, {"inner", ids(flaw.inner)}};
        EXPECT_THAT([&] { session.run(inputs); }, FailsIn(function, flaw.kind, flaw.text))
            << function << " on " << device;
      }
    }
  }
}

TEST(BadInput, AMalformedCsrMatrix) {
  using enum ErrorKind;
  expect_each_refuses<Csr>({
      {{0, 1, 2, 3}, {0, 4, 1}, kIndex, "index 4 "},
      {{0, 1, 2, 3}, {0, 1, -1}, kIndex, "index -1 "},
      {{0, 1, 2, 3}, {INT64_MIN, 1, 2}, kIndex, "index -9223372036854775808 "},
      {{1, 1, 2, 3}, {0, 1, 2}, kValue, "starts at 1"},
      {{0, 2, 1, 3}, {0, 1, 2}, kValue, "1 follows 2"},
      {{0, 1, 2, 2}, {0, 1, 2}, kValue, "ends at 2"},
      {{0, 1, 2, 77}, {0, 1, 2}, kValue, "77"},
      {{0, INT64_MAX, 2, 3}, {0, 1, 2}, kValue, "9223372036854775807"},
      {{0, -5, 2, 3}, {0, 1, 2}, kValue, "-5"},
      {{0, 1, 3}, {0, 1, 2}, kValue, "one element more than the 3 rows"},
  });
}

TEST(BadInput, AMalformedCooMatrix) {
  using enum ErrorKind;
  expect_each_refuses<Coo>({
      {{0, 3, 1}, {0, 1, 2}, kIndex, "index 3 "},
      {{0, -1, 1}, {0, 1, 2}, kIndex, "index -1 "},
      {{0, 2, 1}, {0, 1, 4}, kIndex, "index 4 "},
      {{0, 2, 1}, {-4, 1, 2}, kIndex, "index -4 "},
      {{0, 2}, {0, 1, 2}, kValue, "row and col differ in length"},
  });
}

TEST(BadInput, WhatTheTypesShow) {
  using enum ErrorKind;
  const Tensor three = ids({0, 1, 2});
  const Tensor narrow = ids({0, 1, 2}, DType::kInt32);
  const std::vector<std::tuple<Coo, ErrorKind, std::string>> cases = {
      {{three, narrow, {3, 4}}, kType, "row is int64 but col is int32"},
      {{tensor<float>({0}), three, {3, 4}}, kType, "row must be int32 or int64, but is float32"},
      {{three, Tensor(), {3, 4}}, kValue, "has no col"},
      {{three, tensor<int64_t>({0}, {1, 1}), {3, 4}}, kValue, "col must be a vector"},
      {{three, ids({0}), {3, 4}}, kValue, "row has 3 elements but col has 1"},
      {{three, three, {3}}, kValue, "rows and columns, but is [3]"},
      {{three, three, {3, -4}}, kValue, "but is [3, -4]"},
      {{three, three, {3, 4}, ids({1, 2})}, kValue, "each of the 3 entries, but is i64[2]"},
      {{narrow, narrow, {3, int64_t{1} << 31}}, kValue, "int32 cannot count 2147483648 columns"},
  };
  for (const auto& [matrix, kind, text] : cases) {
    for (const auto& [function, call] : calls_on(matrix))
      EXPECT_THAT(call, FailsIn(function, kind, text));
  }
  for (const auto& [function, call] : calls_on(Csr{three, three, {3, 4}}))
    EXPECT_THAT(call, FailsIn(function, kValue, "than the 3 rows, but has 3"));
}

const Listed kMatrix = {kRows, kCols, {{0, 1}, {2, 3}, {2, 0}}};

// `function` makes a graph of constants.
std::function<void()> running(const std::function<Tensors()>& function, const char* device) {
  return [=] { Session(graph_of(function), device).run({}); };
}

TEST(BadInput, ArgumentsOutOfRange) {
  using enum ErrorKind;
  const Csr m = kMatrix.csr(DType::kInt32);
  const Coo edges = kMatrix.coo(DType::kInt32);
  const int64_t beyond = (int64_t{1} << 32) + 1;  // As an int32 it would be in range.
  const std::vector<std::tuple<std::string, std::function<Tensors()>, ErrorKind, std::string>>
      cases = {
          {"select_rows", [&] { return parts(select_rows(m, ids({0, -4}))); }, kIndex, "index -4 "},
          {"select_rows", [&] { return parts(select_rows(edges, ids({beyond}))); }, kIndex,
           cat(beyond)},
          {"select_rows", [&] { return parts(select_rows(m, tensor<uint64_t>({UINT64_MAX}))); },
           kIndex, "out of range"},
          {"select_rows", [&] { return parts(select_rows(m, 0.5)); }, kType, "rows"},
          {"select_rows", [&] { return parts(select_rows(m, tensor<int>({0}, {1, 1}))); }, kValue,
           "rows must be a vector"},
          {"submatrix", [&] { return parts(submatrix(m, 0, ids({1, 4}))); }, kIndex, "index 4 "},
          {"lookup", [&] { return Tensors{lookup(m, 0, beyond)}; }, kIndex, cat(beyond)},
          {"lookup", [&] { return Tensors{lookup(m, ids({0, 1}), ids({0, 1, 2}))}; }, kValue,
           "broadcast"},
          {"merge_duplicates", [&] { return parts(merge_duplicates(m, "add")); }, kValue, "add"},
          {"from_dense", [&] { return parts(from_dense(ids({1}))); }, kValue, "two axes"},
          {"from_dense", [&] { return parts(from_dense(to_dense(m), DType::kInt8)); }, kType,
           "int8"},
          {"to_dense", [&] { return Tensors{to_dense(Coo{ids({0}), ids({0}), {beyond, beyond}})}; },
           kValue, "too large"},
          {"to_csr", [&] { return parts(to_csr({ids({0}), ids({0}), {INT64_MAX, 1}})); }, kValue,
           "too large"},
          {"sample_neighbors", [&] { return parts(sample_neighbors(m, -1, 2, 0)); }, kIndex,
           "index -1 "},
          {"sample_neighbors", [&] { return parts(sample_neighbors(m, beyond, 0, 0)); }, kIndex,
           cat(beyond)},
          {"sample_neighbors", [&] { return parts(sample_neighbors(m, 0, -2, 0)); }, kValue,
           "but is -2"},
          {"sample_neighbors", [&] { return parts(sample_neighbors(m, 0, 2, 0.5)); }, kType,
           "a seed must be"},
          {"sample_neighbors", [&] { return parts(sample_neighbors(m, 0, beyond, 0, true)); },
           kValue, cat(beyond, " entries, which int32 cannot count")},
          {"sample_neighbors", [&] { return parts(sample_neighbors(m, 0, INT64_MAX, 0, true)); },
           kValue, "too many"},
          {"to_block", [&] { return Tensors{to_block(edges, ids({2, 0, 2, 1})).source_ids}; },
           kValue, "2 is listed again at position 2"},
          {"to_block", [&] { return Tensors{to_block(edges, ids({0, 1})).source_ids}; }, kValue,
           "has the row 2"},
          {"to_block", [&] { return Tensors{to_block(edges, ids({0, 1})).csr.indices}; }, kValue,
           "has the row 2"},
          {"to_block", [&] { return Tensors{to_block(edges, ids({})).csr.indptr}; }, kValue,
           "must be a seed"},
          {"to_block",
           [&] { return Tensors{to_block({ids({}), ids({}), {3, 3}}, ids({1, 1})).csr.indptr}; },
           kValue, "1 is listed again"},
          {"to_block", [&] { return parts(to_block(edges, ids({0, 2, beyond})).csr); }, kIndex,
           cat(beyond)},
      };
  for (const auto& [function, call, kind, text] : cases) {
    for (const char* device : {"reference", "reference:loops"})
      EXPECT_THAT(running(call, device), FailsIn(function, kind, text)) << device;
  }
}

TEST(BadInput, ValuesOfAnotherLengthThanARunFinds) {
  const Ir ir = graph_of([] {
    const Tensor index = input({"n"}, DType::kInt64, "index");
    return Tensors{to_csr({index, index, {3, 3}, input({"m"}, DType::kInt64, "values")}).values};
  });
  Session session(ir, "reference");
  EXPECT_THAT([&] { session.run({{"index", ids({0, 1})}, {"values", ids({5, 6, 7})}}); },
              FailsIn("to_csr", ErrorKind::kValue, "3 values for 2 entries"));
}

TEST(BadInput, RaisesAtOnceOutsideAGraph) {
  const Csr falling = {ids({0, 2, 1, 3}), ids({0, 1, 2}), {kRows, kCols}};
  EXPECT_THAT([&] { validate(falling); }, FailsIn("validate", ErrorKind::kValue, "1 follows 2"));
  EXPECT_THAT([&] { validate(Csr{ids({0, 2, 0}), ids({}), {2, 2}}); },
              FailsIn("validate", ErrorKind::kValue, "indptr must"));
}

}  // namespace
}  // namespace plait::sparse

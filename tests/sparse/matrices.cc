#include "tests/sparse/matrices.h"

#include <algorithm>
#include <numeric>

namespace plait::sparse {

Listed Listed::by_row() const {
  Listed grouped = *this;
  std::ranges::stable_sort(grouped.entries, {}, &Entry::row);
  return grouped;
}

Ids Listed::each(int64_t Entry::* field) const {
  Ids all;
  for (const Entry& entry : entries) all.push_back(entry.*field);
  return all;
}

Ids Listed::indptr() const {
  Ids offsets(rows + 1);
  for (const Entry& entry : entries) ++offsets[entry.row + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return offsets;
}

Coo Listed::coo(DType dtype) const {
  return {ids(each(&Entry::row), dtype),
          ids(each(&Entry::col), dtype),
          {rows, cols},
          ids(each(&Entry::value))};
}

Csr Listed::csr(DType dtype) const {
  const Coo grouped = by_row().coo(dtype);
  return {ids(indptr(), dtype), grouped.col, grouped.shape, grouped.values};
}

Listed random_matrix(int64_t rows, int64_t cols, int64_t nnz, std::mt19937_64& random) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  Listed matrix{rows, cols, {}};
  for (int64_t k = 0; k < nnz; ++k)
    matrix.entries.push_back({below(below(rows) + 1), below(cols), k + 1});
  return matrix;
}

Ids random_ids(int64_t count, int64_t low, int64_t end, std::mt19937_64& random) {
  Ids drawn(low < end ? count : 0);
  for (int64_t& id : drawn) id = low + static_cast<int64_t>(random() % (end - low));
  return drawn;
}

Tensor ids(const Ids& values, DType dtype) {
  if (dtype == DType::kInt64) return tensor(values);
  return tensor(std::vector<int32_t>(values.begin(), values.end()));
}

Ir graph_of(const std::function<Tensors()>& function) {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  int count = 0;
  for (const Tensor& result : function()) output(result, cat('y', count++));
  return ir;
}

Tensors run(Session& session, const TensorMap& inputs) {
  const TensorMap outputs = session.run(inputs);
  Tensors results;
  for (size_t k = 0; k < outputs.size(); ++k) results.push_back(outputs.at(cat('y', k)));
  return results;
}

}  // namespace plait::sparse

// A matrix as a plain list of entries, which the tests compute on with loops.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "plait/plait.h"
#include "tests/support/errors.h"

namespace plait::sparse {

using Ids = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

struct Entry {
  int64_t row, col;
  int64_t value = 1;
};

struct Listed {
  // Stably.
  Listed by_row() const;
  Ids each(int64_t Entry::* field) const;
  // Of entries that are grouped by row.
  Ids indptr() const;
  Coo coo(DType dtype = DType::kInt64) const;
  Csr csr(DType dtype = DType::kInt64) const;

  int64_t rows, cols;
  std::vector<Entry> entries;
};

// Low rows are long and many high ones empty. Each entry has a value of its own.
Listed random_matrix(int64_t rows, int64_t cols, int64_t nnz, std::mt19937_64& random);
Ids random_ids(int64_t count, int64_t low, int64_t end, std::mt19937_64& random);

Tensor ids(const Ids& values, DType dtype = DType::kInt64);
inline Ids read(const Tensor& x) { return x.to_vector<int64_t>(); }

inline const std::vector<std::string> kDevices = {"reference", "reference:loops", "cpu",
                                                  "cpu:generated"};

// A graph whose outputs are what `function` gives.
Ir graph_of(const std::function<Tensors()>& function);
Tensors run(Session& session, const TensorMap& inputs);

}  // namespace plait::sparse

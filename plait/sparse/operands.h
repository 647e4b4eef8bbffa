// How a matrix becomes the operands of an op, and an op's results a matrix.
//
// An op sees only a matrix's pattern (sparse/pattern.h). Where it moves entries it also gives their
// old positions, and the builder gathers the values, so those that nothing uses cost nothing.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "plait/ops/definition.h"
#include "plait/sparse/sparse.h"

namespace plait::sparse {

// Throws, naming `function`, for what the types alone show to be wrong: a tensor that is missing or
// no vector, mixed id widths, a shape that is not two extents, or lengths that differ.
void check_types(std::string_view function, const Coo& matrix);
void check_types(std::string_view function, const Csr& matrix);

// Checks the types, and applies an op that `pattern_op` began to the matrix and then `others`.
std::vector<Tensor> apply_to(const OpDef& op, const Coo& matrix, const ops::Operands& others = {},
                             Attributes attributes = {});
std::vector<Tensor> apply_to(const OpDef& op, const Csr& matrix, const ops::Operands& others = {},
                             Attributes attributes = {});

// `others`, and then the values if there are any.
ops::Operands with_values(ops::Operands others, const Tensor& values);
// One id counts as a list of one.
Operand as_list(const Operand& ids);

// These give nothing if there are no values.
Tensor values_at(const Tensor& values, const Tensor& positions);
Tensor copy_of(const Tensor& values);

// The matrix of an op whose results are its two index tensors and the positions of its entries.
template <typename Matrix>
Matrix moved(const std::vector<Tensor>& results, Shape shape, const Tensor& values) {
  return {results[0], results[1], std::move(shape), values_at(values, results[2])};
}

}  // namespace plait::sparse

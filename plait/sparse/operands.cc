#include "plait/sparse/operands.h"

#include <string>
#include <utility>

namespace plait::sparse {
namespace {

// A matrix's fields, under the names that its user knows them by.
class Fields {
 public:
  explicit Fields(std::string_view function) : function_(function) {}

  void check_ids(std::string_view first_name, const Tensor& first, std::string_view second_name,
                 const Tensor& second) const {
    check_vector(first_name, first);
    check_vector(second_name, second);
    if (first.dtype() == second.dtype()) return;
    refuse(ErrorKind::kType, first_name, " is ", first.dtype(), " but ", second_name, " is ",
           second.dtype(), "; cast one of them");
  }

  void check_shape(const Shape& shape) const {
    const auto is_negative = [](const Dim& extent) { return extent.is_static() && extent < 0; };
    if (shape.rank() == 2 && !is_negative(shape[0]) && !is_negative(shape[1])) return;
    refuse(ErrorKind::kValue, "a matrix's shape must be its numbers of rows and columns, but is ",
           shape);
  }

  void check_values(const Tensor& values, const Dim& nnz) const {
    if (!values.defined() || (values.rank() > 0 && !differ(values.shape()[0], nnz))) return;
    refuse(ErrorKind::kValue, "values must have a slice for each of the ", nnz, " entries, but is ",
           values.type());
  }

  // What named dimensions leave open, a run checks.
  static bool differ(const Dim& a, const Dim& b) {
    const Dim difference = a - b;
    return difference.is_static() && difference != 0;
  }

  template <typename... Parts>
  [[noreturn]] void refuse(ErrorKind kind, const Parts&... parts) const {
    fail(kind, with_origin(OriginScope::provenance().origin, function_), ": ", parts...);
  }

 private:
  void check_vector(std::string_view name, const Tensor& ids) const {
    if (!ids.defined()) refuse(ErrorKind::kValue, "the matrix has no ", name);
    if (!accepts(DTypes::kIds, ids.dtype()))
      refuse(ErrorKind::kType, name, " must be int32 or int64, but is ", ids.dtype());
    if (ids.rank() != 1) refuse(ErrorKind::kValue, name, " must be a vector, but is ", ids.type());
  }

  std::string_view function_;
};

std::vector<Tensor> apply_as(std::string format, const OpDef& op, std::vector<Tensor> operands,
                             const Shape& shape, const Tensor& values, const ops::Operands& others,
                             Attributes attributes) {
  attributes.set("format", std::move(format));
  attributes.set("shape", shape);
  if (values.defined() && values.shape()[0] != operands[1].numel())
    attributes.set("value_count", values.shape()[0]);
  for (const Operand& other : others) operands.push_back(other.to_tensor());
  return record(op, operands, std::move(attributes));
}

}  // namespace

void check_types(std::string_view function, const Coo& matrix) {
  const Fields fields(function);
  fields.check_ids("row", matrix.row, "col", matrix.col);
  fields.check_shape(matrix.shape);
  if (Fields::differ(matrix.row.numel(), matrix.col.numel())) {
    fields.refuse(ErrorKind::kValue, "row has ", matrix.row.numel(), " elements but col has ",
                  matrix.col.numel());
  }
  fields.check_values(matrix.values, matrix.nnz());
}

void check_types(std::string_view function, const Csr& matrix) {
  const Fields fields(function);
  fields.check_ids("indptr", matrix.indptr, "indices", matrix.indices);
  fields.check_shape(matrix.shape);
  if (Fields::differ(matrix.indptr.numel() - 1, matrix.shape[0])) {
    fields.refuse(ErrorKind::kValue, "indptr must have one element more than the ", matrix.shape[0],
                  " rows, but has ", matrix.indptr.numel());
  }
  fields.check_values(matrix.values, matrix.nnz());
}

std::vector<Tensor> apply_to(const OpDef& op, const Coo& matrix, const ops::Operands& others,
                             Attributes attributes) {
  check_types(op.function_name(), matrix);
  return apply_as("coo", op, {matrix.row, matrix.col}, matrix.shape, matrix.values, others,
                  std::move(attributes));
}

std::vector<Tensor> apply_to(const OpDef& op, const Csr& matrix, const ops::Operands& others,
                             Attributes attributes) {
  check_types(op.function_name(), matrix);
  return apply_as("csr", op, {matrix.indptr, matrix.indices}, matrix.shape, matrix.values, others,
                  std::move(attributes));
}

ops::Operands with_values(ops::Operands others, const Tensor& values) {
  if (values.defined()) others.emplace_back(values);
  return others;
}

Operand as_list(const Operand& ids) { return ids.rank() == 0 ? Operand(ops::flatten(ids)) : ids; }

Tensor values_at(const Tensor& values, const Tensor& positions) {
  return values.defined() ? ops::index_select(values, positions) : Tensor();
}

Tensor copy_of(const Tensor& values) { return values.defined() ? ops::clone(values) : Tensor(); }

}  // namespace plait::sparse

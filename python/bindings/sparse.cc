// The functions of plait/sparse/sparse.h. python/plait/sparse.py has sorted out the arguments by
// now.
#include "plait/sparse/sparse.h"

#include <tuple>
#include <utility>

#include "plait/sparse/operands.h"
#include "python/bindings/arrays.h"
#include "python/bindings/origin.h"

namespace plait::python {
namespace {

using sparse::Coo;
using sparse::Csr;

constinit Imported csr_class("plait._matrices", "Csr");
constinit Imported coo_class("plait._matrices", "Coo");

Tensor field(nb::handle matrix, const char* name) {
  const nb::object object = matrix.attr(name);
  return object.is_none() ? Tensor() : nb::cast<const TensorHandle&>(object).operand();
}

Csr to_csr_record(nb::handle matrix) {
  return {field(matrix, "indptr"), field(matrix, "indices"),
          to_shape(matrix.attr("shape"), "shape"), field(matrix, "values")};
}

Coo to_coo_record(nb::handle matrix) {
  return {field(matrix, "row"), field(matrix, "col"), to_shape(matrix.attr("shape"), "shape"),
          field(matrix, "values")};
}

nb::object make_matrix(Imported& kind, const Tensor& first, const Tensor& second,
                       const Shape& shape, const Tensor& values) {
  return (*kind).attr("_of")(to_python(first), to_python(second), to_tuple(shape),
                             values.defined() ? to_python(values) : nb::none());
}

nb::object to_result(const Tensor& tensor) { return to_python(tensor); }
nb::object to_result(const Csr& matrix) {
  return make_matrix(csr_class, matrix.indptr, matrix.indices, matrix.shape, matrix.values);
}
nb::object to_result(const Coo& matrix) {
  return make_matrix(coo_class, matrix.row, matrix.col, matrix.shape, matrix.values);
}
nb::object to_result(const sparse::Block& block) {
  return nb::make_tuple(to_result(block.csr), to_result(block.source_ids));
}

// One argument, which converts to whatever its parameter takes.
struct Given {
  template <typename T>
  T as() const {
    if constexpr (std::is_same_v<T, Csr>) return to_csr_record(object);
    if constexpr (std::is_same_v<T, Coo>) return to_coo_record(object);
    if constexpr (std::is_same_v<T, Operand>) return read_operand(object, what);
    if constexpr (std::is_same_v<T, Dim>) return to_dim(object, what);
    if constexpr (std::is_same_v<T, DType>) return to_dtype(object, what);
    if constexpr (std::is_same_v<T, std::string>) return to_text(object, what);
    if constexpr (std::is_same_v<T, int64_t>) return to_integer(object, what);
    if constexpr (std::is_same_v<T, bool>) return to_bool(object, what);
  }

  nb::handle object;
  std::string what;
};

template <typename Result, typename... Parameters>
nb::object call(Result (*function)(Parameters...), const std::vector<Given>& given) {
  PLAIT_CHECK(given.size() == sizeof...(Parameters));
  const auto arguments = [&]<size_t... kPosition>(std::index_sequence<kPosition...>) {
    return std::tuple{given[kPosition].template as<std::decay_t<Parameters>>()...};
  }(std::index_sequence_for<Parameters...>());
  return to_result(record_or_run([&] { return std::apply(function, arguments); }));
}

using Names = std::vector<const char*>;

std::vector<Given> describe(const std::string& function, const Names& names, const nb::args& args) {
  std::vector<Given> given;
  for (nb::handle object : args)
    given.push_back({object, function + ": " + names.at(given.size())});
  return given;
}

template <typename Function>
void define(nb::module_& module, const std::string& name, Function* function, const Names& names) {
  module.def(("sparse_" + name).c_str(),
             [=](const nb::args& args) { return call(function, describe(name, names, args)); });
}

// For a function with an overload for each format. `Rest` are its parameters after the matrix.
template <typename... Rest, typename CsrResult, typename CooResult>
void define_both(nb::module_& module, const std::string& name,
                 CsrResult (*on_csr)(const Csr&, Rest...), CooResult (*on_coo)(const Coo&, Rest...),
                 const Names& names = {"matrix"}) {
  module.def(("sparse_" + name).c_str(), [=](const nb::args& args) {
    const std::vector<Given> given = describe(name, names, args);
    return csr_class.holds(given.at(0).object) ? call(on_csr, given) : call(on_coo, given);
  });
}

}  // namespace

void bind_sparse(nb::module_& module) {
  using namespace sparse;  // NOLINT(google-build-using-namespace): each line names two functions.
  define(module, "to_csr", to_csr, {"matrix"});
  define(module, "to_coo", to_coo, {"matrix"});
  define(module, "from_dense", from_dense, {"dense", "index_dtype"});
  define(module, "sample_neighbors", sample_neighbors,
         {"csr", "seeds", "fanout", "seed", "replace"});
  define(module, "to_block", to_block, {"edges", "seeds"});

  define_both(module, "validate", validate, validate);
  define_both(module, "to_dense", to_dense, to_dense);
  define_both(module, "transpose", transpose, transpose);
  define_both(module, "slice_rows", slice_rows, slice_rows, {"matrix", "start", "stop"});
  define_both(module, "select_rows", select_rows, select_rows, {"matrix", "rows"});
  define_both(module, "submatrix", submatrix, submatrix, {"matrix", "rows", "cols"});
  define_both(module, "row_lengths", row_lengths, row_lengths);
  define_both(module, "find_entries", find_entries, find_entries, {"matrix", "rows", "cols"});
  define_both(module, "lookup", lookup, lookup, {"matrix", "rows", "cols"});
  define_both(module, "sort", sort, sort);
  define_both(module, "merge_duplicates", merge_duplicates, merge_duplicates,
              {"matrix", "reduction"});
  define_both(module, "is_sorted", is_sorted, is_sorted);
  define_both(module, "has_duplicates", has_duplicates, has_duplicates);
  define_both(module, "spmm", spmm, spmm, {"matrix", "x", "reduction"});
  define_both(module, "sddmm", sddmm, sddmm, {"matrix", "x", "y", "op"});
  define_both(module, "edge_softmax", edge_softmax, edge_softmax, {"matrix", "scores"});

  module.def("sparse_check_types", [](nb::handle matrix) {
    if (csr_class.holds(matrix)) {
      check_types("Csr", to_csr_record(matrix));
    } else {
      check_types("Coo", to_coo_record(matrix));
    }
  });
}

}  // namespace plait::python

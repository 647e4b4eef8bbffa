"""Sparse matrices, as plain tensors and functions on them.

With a graph open each function adds to it; with none, each runs at once. A matrix is a `Csr`, a
`Coo` or one of SciPy's. Its entries may stand in any order within a row, and may repeat. Without
`values`, each is 1. Read as a graph, row `i` lists the neighbours of node `i`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeAlias

from . import _graphs, _plait, _scipy
from ._errors import InvalidTypeError, InvalidValueError
from ._ids import as_ids
from ._matrices import FORMATS, Coo, Csr, Matrix, as_matrix, dense_operand
from ._matrix_ports import named_parts
from ._mismatches import on_behalf_of
from ._results import Unstackable
from .ops import (
    segment_ids,
    segment_lengths,
    segment_max,
    segment_mean,
    segment_min,
    segment_reduce,
    segment_softmax,
    segment_sum,
)

if TYPE_CHECKING:
    from ._tensor import Tensor
    from ._typing import DTypeLike, Operand, ShapeLike, SupportsToCsr

MatrixLike: TypeAlias = "Matrix | SupportsToCsr"

__all__ = [
    "COO", "CSR", "Block", "Coo", "Csr", "Matrix", "coalesce", "constant", "coo", "coo_matrix",
    "coo_to_csr", "csr", "csr_matrix", "csr_to_coo", "edge_softmax", "find_entries", "from_arrays",
    "from_coo", "from_csr", "from_dense", "from_scipy", "has_duplicates", "input", "is_sorted",
    "lookup", "merge_duplicates", "output", "row_lengths", "sample_neighbors", "sddmm",
    "segment_ids", "segment_lengths", "segment_max", "segment_mean", "segment_min",
    "segment_reduce", "segment_softmax", "segment_sum", "select_rows", "slice_rows", "sort", "spmm",
    "submatrix", "sum_duplicates", "to_arrays", "to_block", "to_coo", "to_csr", "to_dense",
    "to_scipy", "transpose", "validate", "variable",
]  # fmt: skip


def _with_ids(function: str, matrix: Any, *ids: Any) -> tuple[Any, ...]:
    return as_matrix(matrix, f"{function}: matrix"), *(as_ids(item, None) for item in ids)


def _reduction(function: str, reduction: str | None, reduce: str | None) -> str:
    if reduction is not None and reduce is not None:
        raise InvalidTypeError(f"{function}: reduce is another name for reduction, so give one")
    return next((name for name in (reduction, reduce) if name is not None), "sum")


def validate(matrix: MatrixLike) -> Any:
    """A copy, every index of which has been checked. Other functions check those that they use."""
    return _plait.sparse_validate(as_matrix(matrix, "validate: matrix"))


# Conversions.


def from_scipy(matrix: SupportsToCsr) -> Any:
    """COO gives a `Coo` and CSR a `Csr`, which share its memory. Other formats give a new `Csr`."""
    if not _scipy.is_matrix(matrix):
        raise InvalidTypeError(
            f"from_scipy: matrix must be a SciPy sparse matrix, not {type(matrix).__name__}"
        )
    return as_matrix(matrix, "from_scipy: matrix")


def to_scipy(matrix: MatrixLike) -> Any:
    """A `csr_array` or `coo_array` that shares the memory. Floats of 16 bits become `float32`."""
    return as_matrix(matrix, "to_scipy: matrix").to_scipy()


def to_csr(matrix: MatrixLike) -> Csr:
    """The entries of a row keep their order. A `Csr` is given back as it is."""
    return as_matrix(matrix, "to_csr: matrix").to_csr()


def to_coo(matrix: MatrixLike) -> Coo:
    """The entries keep their order. A `Coo` is given back as it is."""
    return as_matrix(matrix, "to_coo: matrix").to_coo()


def to_dense(matrix: MatrixLike) -> Tensor:
    """Repeated entries add up. Without values the result is `float32`."""
    return as_matrix(matrix, "to_dense: matrix").to_dense()


def from_dense(dense: Operand, index_dtype: DTypeLike = _plait.int64) -> Coo:
    """The elements of a matrix that are not zero, in row-major order.

    Further axes go to the values.
    """
    return _plait.sparse_from_dense(dense_operand(dense, "from_dense: dense"), index_dtype)


def transpose(matrix: MatrixLike) -> Any:
    """In the same format."""
    return as_matrix(matrix, "transpose: matrix").transpose()


# Parts. Rows and columns are numbered afresh, in the order asked for. A negative one counts from
# the end.


def slice_rows(
    matrix: MatrixLike, start: SupportsIndex | None, stop: SupportsIndex | None = None
) -> Any:
    """The rows from `start` up to `stop`, which clamp as a slice's do."""
    return as_matrix(matrix, "slice_rows: matrix")[start:stop]


def select_rows(matrix: MatrixLike, rows: Operand) -> Any:
    """The rows listed, which may repeat."""
    return _plait.sparse_select_rows(*_with_ids("select_rows", matrix, rows))


def submatrix(matrix: MatrixLike, rows: Operand, cols: Operand) -> Any:
    """The rows and the columns listed, which may repeat."""
    return _plait.sparse_submatrix(*_with_ids("submatrix", matrix, rows, cols))


def row_lengths(matrix: MatrixLike) -> Tensor:
    """How many entries each row has."""
    return _plait.sparse_row_lengths(as_matrix(matrix, "row_lengths: matrix"))


# Entries.


def find_entries(matrix: MatrixLike, rows: Operand, cols: Operand) -> Tensor:
    """The position of the first entry at each place, or -1. `rows` and `cols` broadcast."""
    return _plait.sparse_find_entries(*_with_ids("find_entries", matrix, rows, cols))


def lookup(matrix: MatrixLike, rows: Operand, cols: Operand) -> Tensor:
    """The element of `to_dense` at each place. `rows` and `cols` broadcast."""
    return _plait.sparse_lookup(*_with_ids("lookup", matrix, rows, cols))


def sort(matrix: MatrixLike) -> Any:
    """By row and then by column. Repeated entries keep their order."""
    return _plait.sparse_sort(as_matrix(matrix, "sort: matrix"))


def merge_duplicates(
    matrix: MatrixLike, reduction: str | None = None, *, reduce: str | None = None
) -> Any:
    """Sorts, and makes repeated entries one by "sum" (the default) or as `segment_reduce` can."""
    return _plait.sparse_merge_duplicates(
        as_matrix(matrix, "merge_duplicates: matrix"),
        _reduction("merge_duplicates", reduction, reduce),
    )


def is_sorted(matrix: MatrixLike) -> Tensor:
    """Whether the entries stand by row and then by column, as a `bool` of rank 0."""
    return _plait.sparse_is_sorted(as_matrix(matrix, "is_sorted: matrix"))


def has_duplicates(matrix: MatrixLike) -> Tensor:
    """Whether two entries share a place, as a `bool` of rank 0."""
    return _plait.sparse_has_duplicates(as_matrix(matrix, "has_duplicates: matrix"))


# Products.


def spmm(
    matrix: MatrixLike,
    x: Operand,
    reduction: str | None = None,
    *,
    reduce: str | None = None,
    values: Operand | None = None,
) -> Tensor:
    """For each row, "sum" (the default), "mean", "max" or "min" of `value * x[column]`.

    A value's axes pair with the leading ones of `x[column]`. An empty row gives 0. `values` stand
    in for the matrix's own.
    """
    record = as_matrix(matrix, "spmm: matrix")
    return _plait.sparse_spmm(
        record if values is None else record.with_values(values),
        dense_operand(x, "spmm: x"),
        _reduction("spmm", reduction, reduce),
    )


def sddmm(matrix: MatrixLike, x: Operand, y: Operand, op: str = "dot") -> Tensor:
    """For each entry, `x[row]` and `y[column]` combined by `op`, times the entry's value.

    `op` is "dot", along the last axis, or "add", "sub", "mul" or "div".
    """
    dense = dense_operand(x, "sddmm: x"), dense_operand(y, "sddmm: y")
    return _plait.sparse_sddmm(as_matrix(matrix, "sddmm: matrix"), *dense, op)


def edge_softmax(matrix: MatrixLike, scores: Operand | None = None) -> Tensor:
    """A softmax over each row's entries of `scores`, which are the matrix's values by default."""
    record = as_matrix(matrix, "edge_softmax: matrix")
    scores = record.values if scores is None else scores
    if scores is None:
        raise InvalidValueError("edge_softmax: the matrix has no values, so scores must be given")
    return _plait.sparse_edge_softmax(record, scores)


# Minibatches.


def sample_neighbors(
    csr: MatrixLike, seeds: Operand, fanout: SupportsIndex, seed: Operand, replace: bool = False
) -> Coo:
    """For each of `seeds` in turn, `fanout` entries of its row, drawn uniformly.

    A row with no more gives all its entries, and so does each row if `fanout` is -1. With
    `replace`, a row that is not empty gives exactly `fanout`. The result has the matrix's shape and
    ids, and depends on the arguments alone. `seed` is an integer or a tensor. Under `compile` each
    new integer traces again, so pass an array there.
    """
    record, seeds = _with_ids("sample_neighbors", csr, seeds)
    if not isinstance(record, Csr):
        with on_behalf_of("sample_neighbors"):
            record = record.to_csr()
    return _plait.sparse_sample_neighbors(record, seeds, fanout, seed, replace)


class _Block(NamedTuple):
    csr: Csr
    source_ids: Tensor


class Block(Unstackable, _Block):
    """From `to_block`: `csr` has a row for each seed, and a column for each of `source_ids`."""

    __slots__ = ()


def to_block(edges: MatrixLike, seeds: Operand) -> Block:
    """`edges` with small ids: `(csr, source_ids)`.

    `source_ids` lists the seeds, and then the other columns in order of first appearance. The seeds
    must be distinct, and each entry's row must be one of them.
    """
    record, seeds = _with_ids("to_block", edges, seeds)
    if not isinstance(record, Coo):
        with on_behalf_of("to_block"):
            record = record.to_coo()
    return Block(*_plait.sparse_to_block(record, seeds))


# Matrices at the edges of a graph.


def input(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str = "matrix",
    *,
    index_dtype: DTypeLike = _plait.int64,
    format: str = "csr",
    nnz: SupportsIndex | str | None = None,
    value_shape: ShapeLike = (),
) -> Any:
    """Adds the inputs that `to_arrays` lists. `Session.run` takes a matrix for them, under `name`.

    `dtype` is that of the values, and without it there are none. Each has `value_shape`. The
    matrix that a run is given may have any format, and either width of ids.
    """
    extents = _plait.as_shape(shape)
    if len(extents) != 2:
        raise InvalidValueError(f"sparse.input: shape must have two extents, but is {extents}")
    if format not in FORMATS:
        raise InvalidValueError(f"sparse.input: format must be 'csr' or 'coo', not {format!r}")
    kind = FORMATS[format]
    entries = f"{name}_nnz" if nnz is None else nnz
    lengths = (extents[0] + 1 if kind is Csr else entries, entries)
    first, second = (
        _plait.input([length], index_dtype, f"{name}_{part}")
        for part, length in zip(kind._index_fields, lengths, strict=True)
    )
    values = None
    if dtype is not None:
        values = _plait.input([entries, *_plait.as_shape(value_shape)], dtype, f"{name}_values")
    for part, extent in zip(("rows", "cols"), extents, strict=True):
        _plait.input([extent, 0], _plait.bool_, f"{name}_{part}")
    return kind(first, second, shape=extents, values=values)


def _declare(declare: Callable[..., Tensor], matrix: Any, name: str | None) -> Any:
    record = as_matrix(matrix, f"sparse.{declare.__name__}: matrix")
    fields = zip(
        (*record._index_fields, "values"), (*record._indices(), record.values), strict=True
    )
    first, second, values = (
        None if tensor is None else declare(tensor, name=name and f"{name}_{part}")
        for part, tensor in fields
    )
    return record._of(first, second, record.shape, values)


def constant(matrix: MatrixLike, name: str | None = None) -> Any:
    """Adds a copy of `matrix` that cannot be written, which is saved with the graph."""
    return _declare(_graphs.constant, matrix, name)


def variable(matrix: MatrixLike, name: str | None = None) -> Any:
    """Adds a variable for each tensor of `matrix`, named as in `to_arrays`."""
    return _declare(_graphs.variable, matrix, name)


def output(matrix: MatrixLike, name: str = "matrix") -> None:
    """Adds the outputs that `to_arrays` lists. `from_arrays` makes a matrix of a run's results."""
    _graphs.output(as_matrix(matrix, "sparse.output: matrix"), name)


def to_arrays(matrix: MatrixLike, name: str = "matrix") -> dict[str, Any]:
    """The matrix as named arrays, for a graph's inputs or an .npz file.

    They are NAME_indptr and NAME_indices, or NAME_row and NAME_col; NAME_values, if there are any;
    and NAME_rows and NAME_cols, which are empty, with the shapes (rows, 0) and (columns, 0).
    """
    return named_parts(matrix, name, "to_arrays")


def from_arrays(arrays: Mapping[str, Any], name: str = "matrix") -> Any:
    """The matrix that `to_arrays` or `output` took apart under this name."""
    for kind in FORMATS.values():
        keys = [f"{name}_{part}" for part in (*kind._index_fields, "rows", "cols")]
        if all(key in arrays for key in keys):
            first, second, rows, cols = (arrays[key] for key in keys)
            shape = (rows.shape[0], cols.shape[0])
            return kind(first, second, shape=shape, values=arrays.get(f"{name}_values"))
    raise InvalidValueError(
        f"from_arrays: there is no matrix {name!r} among {', '.join(arrays) or 'no arrays'}"
    )


# The names that SciPy, PyTorch and DGL have.
CSR = csr = csr_matrix = from_csr = Csr
COO = coo = coo_matrix = from_coo = Coo
coalesce = sum_duplicates = merge_duplicates
coo_to_csr = to_csr
csr_to_coo = to_coo

"""`Csr` and `Coo`: records of tensors, and the ways of writing one down."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from . import _plait, _scipy, _trees, ops
from ._errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from ._gathering import as_array
from ._ids import as_ids, common_dtype
from ._mismatches import on_behalf_of
from ._symbolic import Dim, known_elements

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._tensor import Tensor
    from ._typing import DTypeLike, Operand, ShapeLike

Extents: TypeAlias = tuple[int | Dim, int | Dim]


class Matrix(_trees.Record):
    """What `Csr` and `Coo` share. No field can be rebound, but its tensor can be written."""

    __slots__ = ("shape", "values")
    # Has NumPy leave `array @ matrix` to the matrix.
    __array_ufunc__ = None
    __iter__ = None

    format: ClassVar[str]
    ndim = 2
    _index_fields: ClassVar[tuple[str, str]]

    shape: Extents
    values: Tensor | None

    def __init__(self, first: Any, second: Any, /, *rest: Any, **named: Any) -> None:
        kind = type(self).__name__
        shape, values = _shape_and_values(kind, rest, named)
        unnamed = values is None and any(item is shape for item in rest)
        if unnamed and isinstance(shape, list) and _has_two(second):
            raise InvalidTypeError(
                f"{kind}: {shape} may be the shape or the two values: say shape= or values="
            )
        if second is None and isinstance(first, tuple):
            first, second, values = self._from_scipys_tuple(first, shape, values)
        if second is None:
            source = self._converted(first)
            if shape is not None and _differ(_plait.as_shape(shape), source.shape):
                raise InvalidValueError(
                    f"{kind}: shape is {shape}, but the matrix has {source.shape}"
                )
            (first, second), shape = source._indices(), source.shape
            values = source.values if values is None else values
        dtype = common_dtype([first, second], _plait.int64)
        first, second = (
            _held(as_ids(x, dtype), f"{kind}: {name}")
            for x, name in zip((first, second), self._index_fields, strict=True)
        )
        if values is not None:
            values = _held(values, f"{kind}: values")
        if shape is None:
            # Wrong types are worded before any data is looked at.
            _plait.sparse_check_types(self._of(first, second, self._least_shape(first), values))
            shape = self._inferred_shape(first, second)
        self._set(first, second, _plait.as_shape(shape), values)
        _plait.sparse_check_types(self)

    def _set(self, first: Tensor, second: Tensor, shape: Any, values: Tensor | None) -> None:
        names = (*self._index_fields, "shape", "values")
        for name, field in zip(names, (first, second, shape, values), strict=True):
            object.__setattr__(self, name, field)

    @classmethod
    def _of(cls, first: Any, second: Any, shape: Any, values: Any) -> Self:
        """Without conversions or checks."""
        matrix = cls.__new__(cls)
        matrix._set(first, second, shape, values)
        return matrix

    def _indices(self) -> tuple[Tensor, Tensor]:
        return getattr(self, self._index_fields[0]), getattr(self, self._index_fields[1])

    def _converted(self, source: Any) -> Matrix:
        if not is_matrix(source):
            source = _plait.sparse_from_dense(source, _plait.int64)
        matrix = as_matrix(source, type(self).__name__)
        return matrix.to_csr() if self.format == "csr" else matrix.to_coo()

    def _from_scipys_tuple(self, items: tuple[Any, ...], shape: Any, values: Any) -> Any:
        if values is None and len(items) == 3 and self.format == "csr":
            return items[2], items[1], items[0]
        if values is None and _is_shape(items):
            return Coo([], [], shape=items, values=[]), None, None
        if values is None and len(items) == 2 and _is_pair(items[1]):
            return Coo(*items[1], shape=shape, values=items[0]), None, None
        raise InvalidTypeError(
            f"{type(self).__name__}: a tuple must be a shape, (values, (row, col)), or for a Csr "
            "(values, indices, indptr), with no other values"
        )

    def _least_shape(self, first: Tensor) -> Extents:
        return (0, 0)

    def _inferred_shape(self, first: Tensor, second: Tensor) -> Extents:
        return _extent_of(first), _extent_of(second)

    def __setattr__(self, name: str, value: object) -> None:
        # `matrix.values *= 2` ends by assigning the tensor that it has written.
        if value is None or getattr(self, name, None) is not value:
            raise AttributeError(
                f"a matrix's {name} cannot be rebound: use with_values, or make another matrix"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self._indices(), self.shape, self.values)

    def _parts(self) -> dict[str, Any]:
        """An extent travels as an empty tensor of that length, so it varies as any other does."""
        parts: dict[str, Any] = dict(zip(self._index_fields, self._indices(), strict=True))
        if self.values is not None:
            parts["values"] = self.values
        for name, extent in zip(("rows", "cols"), self.shape, strict=True):
            if _plait.is_recording():
                parts[name] = ops.zeros((extent, 0), _plait.bool_)
            else:
                parts[name] = _plait.share(np.empty((extent, 0), bool))
        return parts

    @classmethod
    def _from_parts(cls, parts: Mapping[str, Any]) -> Self:
        first, second = (parts[name] for name in cls._index_fields)
        rows = first.shape[0] - 1 if cls.format == "csr" else parts["rows"].shape[0]
        return cls._of(first, second, (rows, parts["cols"].shape[0]), parts.get("values"))

    @property
    def nnz(self) -> int | Dim:
        """The number of entries, repeated ones and stored zeros included."""
        return self._indices()[1].size

    @property
    def data(self) -> Tensor | None:
        """SciPy's name for `values`."""
        return self.values

    @property
    def val(self) -> Tensor | None:
        """DGL's name for `values`."""
        return self.values

    @property
    def dtype(self) -> _plait.DType:
        """That of the values, or `float32` without them."""
        return _plait.float32 if self.values is None else self.values.dtype

    @property
    def index_dtype(self) -> _plait.DType:
        """`int32` or `int64`."""
        return self._indices()[1].dtype

    @property
    def T(self) -> Self:
        """The transpose, in the same format. Unlike a tensor's, it is no alias."""
        return self.transpose()

    def transpose(self) -> Self:
        """As `T`."""
        return _plait.sparse_transpose(self)

    def with_values(self, values: Operand | None) -> Self:
        """The same entries, with other values or none. It shares the index tensors."""
        return type(self)(*self._indices(), shape=self.shape, values=values)

    def with_index_dtype(self, dtype: DTypeLike) -> Self:
        """A copy of the index tensors as `int32` or `int64`, which they must fit."""
        source = self
        if _plait.as_dtype(dtype).bits < self.index_dtype.bits:
            # A cast could wrap a stray index into range.
            with on_behalf_of("with_index_dtype"):
                source = _plait.sparse_validate(self.with_values(None))
        first, second = (ops.cast(x, dtype) for x in source._indices())
        matrix = type(self)(first, second, shape=self.shape, values=self.values)
        limit = np.iinfo(second.dtype.name).max
        if any(isinstance(n, int) and n > limit for n in (*self.shape, self.nnz)):
            raise InvalidValueError(f"with_index_dtype: {second.dtype} is too narrow for {self!r}")
        return matrix

    def to_csr(self) -> Csr:
        """This matrix itself if it is a `Csr`. The entries of a row keep their order."""
        return self if isinstance(self, Csr) else _plait.sparse_to_csr(self)

    def to_coo(self) -> Coo:
        """This matrix itself if it is a `Coo`. The entries keep their order."""
        return self if isinstance(self, Coo) else _plait.sparse_to_coo(self)

    def to_dense(self) -> Tensor:
        """Repeated entries add up."""
        return _plait.sparse_to_dense(self)

    def to_scipy(self) -> Any:
        """A `csr_array` or a `coo_array` that shares the memory."""
        return _scipy.from_matrix(self)

    def coalesce(self) -> Self:
        """Sorted, with repeated entries added up."""
        return _plait.sparse_merge_duplicates(self, "sum")

    def toarray(self) -> NDArray[Any]:
        """`to_dense`, as a NumPy array."""
        return self.to_dense().numpy()

    tocsr = to_csr
    tocoo = to_coo
    todense = to_dense

    def __matmul__(self, x: Operand) -> Tensor:
        return _plait.sparse_spmm(self, dense_operand(x, "@: the right operand"), "sum")

    def __rmatmul__(self, x: Operand) -> Tensor:
        columns_first = ops.moveaxis(dense_operand(x, "@: the left operand"), -1, 0)
        with on_behalf_of("@"):
            product = self._swapped() @ columns_first
        return ops.moveaxis(product, 0, -1)

    def __getitem__(self, key: Any) -> Any:
        """Two integers or arrays look elements up. With a slice, or rows alone, it is a matrix."""
        entries = key if isinstance(key, tuple) else (key,)
        if not 1 <= len(entries) <= 2:
            raise OutOfRangeError(f"a matrix takes one or two subscripts, not {len(entries)}")
        if any(entry is None or entry is Ellipsis for entry in entries):
            raise OutOfRangeError("a matrix's subscripts must be integers, slices or arrays")
        rows, cols = (*entries, slice(None))[:2]
        if not isinstance(rows, slice) and not isinstance(cols, slice):
            return _plait.sparse_lookup(self, self._positions(rows, 0), self._positions(cols, 1))
        if not isinstance(cols, slice) or cols.step is not None:
            listed = (ops.flatten(self._positions(x, k)) for k, x in enumerate((rows, cols)))
            return _plait.sparse_submatrix(self, *listed)
        if not _is_whole(cols):
            return (self if _is_whole(rows) else self[rows,])._slice_columns(cols)
        if isinstance(rows, slice) and rows.step is None:
            stop = self.shape[0] if rows.stop is None else rows.stop
            return _plait.sparse_slice_rows(self, 0 if rows.start is None else rows.start, stop)
        return _plait.sparse_select_rows(self, ops.flatten(self._positions(rows, 0)))

    def _swapped(self) -> Coo:
        """The transpose as coordinates, which takes no sort. It shares what tensors it can."""
        first, col = self._indices()
        row = ops.segment_ids(first, self.nnz) if isinstance(self, Csr) else first
        return Coo._of(col, row, self.shape[::-1], self.values)

    def _slice_columns(self, cols: slice) -> Matrix:
        """One pass picks the entries of a range of columns, where a list needs looking up."""
        with on_behalf_of("submatrix"):
            part: Coo = self._swapped()[cols]._swapped()
            return part.to_csr() if isinstance(self, Csr) else part

    def _positions(self, entry: Any, axis: int) -> Any:
        """The rows or the columns that a slice, a mask or some integers pick."""
        if not isinstance(entry, slice):
            entry = as_array(as_ids(entry, None), None)
            if not _plait.as_dtype(entry.dtype).is_bool:
                return entry
        return ops.arange(self.shape[axis], dtype=self.index_dtype)[entry]

    def __repr__(self) -> str:
        values = "no values" if self.values is None else f"values {self.values._type()}"
        return (
            f"<{type(self).__name__} of shape {self.shape}, {self.nnz} entries, "
            f"{self.index_dtype} ids, {values}>"
        )


class Csr(Matrix):
    """Compressed rows: row `i` has the columns `indices[indptr[i]:indptr[i + 1]]`.

    `Csr(indptr, indices, shape=None, values=None)` shares the arrays that it is given. The values
    may also come before the shape. Without a shape, the last column is the greatest one listed.
    SciPy's `Csr((values, indices, indptr), shape=...)` and `Csr((values, (row, col)), shape=...)`
    work too, and `Csr(matrix)` converts a sparse or a dense matrix.
    """

    __module__ = "plait.sparse"
    __slots__ = ("indices", "indptr")
    format = "csr"
    _index_fields = ("indptr", "indices")

    indptr: Tensor
    indices: Tensor

    def __init__(
        self,
        indptr: Any,
        indices: Operand | None = None,
        *shape_and_values: Any,
        shape: ShapeLike | None = None,
        values: Operand | None = None,
        data: Operand | None = None,
    ) -> None:
        super().__init__(indptr, indices, *shape_and_values, shape=shape, values=values, data=data)

    def _least_shape(self, first: Tensor) -> Extents:
        return _plait.dim_max(first.size - 1, 0), 0

    def _inferred_shape(self, first: Tensor, second: Tensor) -> Extents:
        return first.size - 1, _extent_of(second)


class Coo(Matrix):
    """Coordinates: entry `k` is at `(row[k], col[k])`.

    `Coo(row, col, shape=None, values=None)` shares the arrays that it is given. The values may also
    come before the shape. Without a shape, the last row and column are the greatest ones listed.
    SciPy's `Coo((values, (row, col)), shape=...)` works too, and `Coo(matrix)` converts a sparse or
    a dense matrix.
    """

    __module__ = "plait.sparse"
    __slots__ = ("col", "row")
    format = "coo"
    _index_fields = ("row", "col")

    row: Tensor
    col: Tensor

    def __init__(
        self,
        row: Any,
        col: Operand | None = None,
        *shape_and_values: Any,
        shape: ShapeLike | None = None,
        values: Operand | None = None,
        data: Operand | None = None,
    ) -> None:
        super().__init__(row, col, *shape_and_values, shape=shape, values=values, data=data)


FORMATS: dict[str, type[Matrix]] = {"csr": Csr, "coo": Coo}


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _is_shape(item: Any) -> bool:
    return _is_pair(item) and all(isinstance(n, int | np.integer | Dim | str) for n in item)


def _has_two(ids: Any) -> bool:
    return _is_pair(ids) or str(getattr(ids, "shape", None)) == "(2,)"


def _differ(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return list(map(str, a)) != list(map(str, b))


def _shape_and_values(kind: str, rest: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Any]:
    """C++ has the shape first, and SciPy and DGL the values. A shape is a pair of extents."""
    shapes = [] if named.get("shape") is None else [named["shape"]]
    values = [named[name] for name in ("values", "data") if named.get(name) is not None]
    # Two integers in a list may be values as well, so a tuple has the first claim.
    for item in sorted(rest, key=lambda item: not isinstance(item, tuple)):
        if item is not None:
            wanted = not shapes and (_is_shape(item) or isinstance(item, tuple))
            (shapes if wanted else values).append(item)
    if len(rest) > 2 or len(values) > 1:
        raise InvalidTypeError(
            f"{kind}: takes two arrays of ids, one shape (rows, columns) and one array of values"
        )
    return shapes[0] if shapes else None, values[0] if values else None


def _held(data: Any, what: str) -> Tensor:
    """A tensor for `data`, which shares an array's memory."""
    if isinstance(data, _plait.TensorHandle):
        return data  # type: ignore[return-value]
    if not isinstance(data, list | tuple | range | int | float) and not _trees.is_foreign_array(
        data
    ):
        raise InvalidTypeError(f"{what} must be an array, but is of type {type(data).__name__}")
    if isinstance(data, list | tuple) and _plait.is_recording():
        return ops.clone(data)
    return _plait.read_data(data, None)


def _extent_of(ids: Tensor) -> int | Dim:
    """One more than the greatest id. In a graph that is a size which depends on data."""
    known = known_elements(ids)
    if known is not None:
        return int(known.max(initial=-1)) + 1
    return ops.measure(ops.maximum(ops.cast(ops.max(ids), _plait.int64), -1) + 1)


def is_matrix(item: Any) -> bool:
    return isinstance(item, Matrix) or _scipy.is_matrix(item)


def as_matrix(item: Any, what: str) -> Matrix:
    if isinstance(item, Matrix):
        return item
    if not _scipy.is_matrix(item):
        raise InvalidTypeError(
            f"{what} must be a Csr, a Coo or a SciPy matrix, but is of type {type(item).__name__}"
        )
    format, first, second, values = _scipy.to_arrays(item, what)
    return FORMATS[format](first, second, shape=item.shape, values=values)


def dense_operand(x: Any, what: str) -> Any:
    if is_matrix(x):
        raise InvalidTypeError(f"{what} must be dense, but is a sparse matrix: use to_dense")
    return x

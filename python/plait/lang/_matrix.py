"""Small vectors and matrices. One class serves Python and kernels: its entries are scalars."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, MutableSequence, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._plait import DType

from . import _algebra, _arithmetic, _positions, _reals
from ._dtypes import promote, resolve_dtype
from ._errors import KernelRuntimeError, KernelSyntaxError, KernelTypeError
from ._operators import Operators
from ._positions import Shape
from ._scalars import (
    Expr,
    alike,
    as_number,
    cast,
    dtype_of,
    is_scalar,
    is_unknown,
    operator_for,
    typed,
)
from ._tracing import in_kernel


def _read(rows: Any) -> tuple[Shape, list[Any]]:
    """The shape and the entries of nested sequences."""
    if isinstance(rows, Matrix):
        return rows.shape, rows.scalars()
    if isinstance(rows, np.ndarray):
        rows = rows.tolist()
    if not isinstance(rows, list | tuple | range):
        raise KernelTypeError(
            f"a matrix is made from a list of numbers or of rows, not {type(rows).__name__}"
        )
    if not any(isinstance(row, list | tuple | range | Matrix) or np.ndim(row) for row in rows
               if not isinstance(row, Expr)):  # fmt: skip
        return (len(rows),), list(rows)
    parts = [_read(row) for row in rows]
    if any(shape != parts[0][0] or len(shape) != 1 for shape, _ in parts):
        raise KernelTypeError("the rows of a matrix must be vectors of one length")
    return (len(parts), *parts[0][0]), [entry for _, row in parts for entry in row]


def as_matrix(value: Any) -> Matrix:
    """A matrix itself, or one of the entries of a list or an array, whose numbers stay numbers."""
    if isinstance(value, Matrix):
        return value
    shape, entries = _read(value)
    mixed = any(isinstance(entry, Expr) for entry in entries)
    return Matrix.of(shape, alike(entries) if mixed else [as_number(e) for e in entries])


class Matrix(Operators):
    """A matrix of `n` rows and `m` columns, or a vector of `n` entries. Operators act entrywise."""

    __slots__ = ("_dtype", "_entries", "_is_difference", "shape")

    shape: Shape
    _entries: MutableSequence[Any]
    _dtype: DType | None  # What Python's numbers were converted to.
    _is_difference: bool  # It is the result of `!=`.

    def __init__(self, arr: Any, dt: Any = None) -> None:
        shape, entries = _read(arr)
        dtype = None if dt is None else resolve_dtype(dt)
        entries = alike(entries) if dtype is None else [typed(entry, dtype) for entry in entries]
        self._hold(shape, entries, dtype)

    def _hold(self, shape: Shape, entries: MutableSequence[Any], dtype: DType | None) -> None:
        assign = object.__setattr__
        assign(self, "shape", shape)
        assign(self, "_entries", entries)
        assign(self, "_dtype", dtype)
        assign(self, "_is_difference", False)

    @staticmethod
    def of(shape: Shape, entries: MutableSequence[Any], dtype: DType | None = None) -> Matrix:
        """Takes row-major `entries` as they are. An array's element gives a view of its memory."""
        made = object.__new__(Vector if len(shape) == 1 else Matrix)
        made._hold(shape, entries, dtype)
        return made

    def scalars(self) -> list[Any]:
        """The entries, row by row."""
        return list(self._entries)

    @property
    def n(self) -> int:
        return self.shape[0]

    @property
    def m(self) -> int:
        return self.shape[1] if len(self.shape) == 2 else 1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def entries(self) -> NDArray[Any]:
        return self.to_numpy()

    def get_shape(self) -> Shape:
        return self.shape

    def element_type(self) -> DType:
        """The dtype of the entries. In a kernel, Python's numbers take the default ones."""
        if self._dtype is not None and not in_kernel():
            return self._dtype
        return functools.reduce(promote, map(dtype_of, self._entries))

    # Entries.

    def _get(self, shape: Shape, positions: list[int]) -> Any:
        if not shape:
            return self._entries[positions[0]]
        return Matrix.of(shape, [self._entries[position] for position in positions], self._dtype)

    def _set(self, shape: Shape, positions: list[int], value: Any) -> None:
        values = [value] * len(positions) if is_scalar(value) else _read(value)[1]
        if len(values) != len(positions) or not (shape or is_scalar(value)):
            raise KernelRuntimeError(
                f"value len does not match: cannot assign {len(values)} entries to {len(positions)}"
            )
        for position, new in zip(positions, values, strict=True):
            old = self._entries[position]
            if isinstance(old, Expr) or isinstance(new, Expr):
                self._entries[position] = cast(new, dtype_of(old))
            elif self._dtype is not None:
                self._entries[position] = typed(new, self._dtype)
            else:
                self._entries[position] = type(as_number(old))(as_number(new))

    def __getitem__(self, key: Any) -> Any:
        indices = tuple(key) if isinstance(key, tuple | list | Matrix) else (key,)
        if any(map(is_unknown, indices)):
            from ._members import subscript  # It builds on this module.

            return subscript(self, indices, "a matrix")
        return self._get(*_positions.subscripted(self.shape, indices))

    def __setitem__(self, key: Any, value: Any) -> None:
        indices = tuple(key) if isinstance(key, tuple | list | Matrix) else (key,)
        self._set(*_positions.subscripted(self.shape, indices), value)

    def __getattr__(self, name: str) -> Any:
        if not _positions.is_swizzle(name):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return self._get(*_positions.swizzled(self.shape, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if _positions.is_swizzle(name):
            self._set(*_positions.swizzled(self.shape, name), value)
        else:
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return self.n

    def _rows(self) -> list[list[Any]]:
        entries, m = self.scalars(), self.m
        return [entries[row * m : (row + 1) * m] for row in range(self.n)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.scalars() if self.ndim == 1 else self._rows())

    def fill(self, val: Any) -> None:
        self._set(self.shape, list(range(len(self._entries))), val)

    # Conversions.

    def to_list(self) -> list[Any]:
        plain = [e if isinstance(e, Expr) else as_number(e) for e in self._entries]
        return list(Matrix.of(self.shape, plain))

    def to_numpy(self) -> NDArray[Any]:
        numbers = [as_number(entry) for entry in self._entries]
        return np.array(numbers, self._dtype and self._dtype.dtype).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Matrix.of, (self.shape, self.scalars(), self._dtype)

    def cast(self, dtype: Any) -> Matrix:
        dtype = resolve_dtype(dtype)
        if in_kernel():
            return Matrix.of(self.shape, [cast(entry, dtype) for entry in self._entries])
        return Matrix.of(self.shape, [typed(entry, dtype) for entry in self._entries], dtype)

    def __repr__(self) -> str:
        if any(isinstance(entry, Expr) for entry in self._entries):
            return f"<{'x'.join(map(str, self.shape))} ti.{type(self).__name__}>"
        return str(self.to_numpy())

    # Operators.

    @staticmethod
    def _operate(name: str, *operands: Any) -> Any:
        result = operator_for(name)(*operands)
        if name == "not_equal" and isinstance(result, Matrix):
            result._is_difference = True
        return result

    def __bool__(self) -> bool:
        """So `a == b` holds when all entries are equal, and `a != b` when they are not."""
        return any(self._entries) if self._is_difference else all(self._entries)

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, Matrix | list | tuple | np.ndarray):
            return NotImplemented
        other = as_matrix(other)
        left = [self.scalars()] if self.ndim == 1 else self._rows()
        if len(left[0]) != other.n:
            raise KernelTypeError(
                f"Dimension mismatch between the shapes {self.shape} and {other.shape} of `@`"
            )
        columns = list(zip(*other._rows(), strict=True))
        entries = [_algebra.dot(row, column) for row in left for column in columns]
        shape = self.shape[:-1] + other.shape[1:]
        return Matrix.of(shape, entries) if shape else entries[0]

    def __rmatmul__(self, other: Any) -> Any:
        if not isinstance(other, list | tuple | np.ndarray):
            return NotImplemented
        return as_matrix(other) @ self

    # Reductions.

    def sum(self) -> Any:
        return functools.reduce(_arithmetic.add, self._entries)

    def max(self) -> Any:
        return functools.reduce(_arithmetic.maximum, self._entries)

    def min(self) -> Any:
        return functools.reduce(_arithmetic.minimum, self._entries)

    def any(self) -> Any:
        return functools.reduce(_arithmetic.bit_or, map(_arithmetic.truth, self._entries))

    def all(self) -> Any:
        return functools.reduce(_arithmetic.bit_and, map(_arithmetic.truth, self._entries))

    def norm_sqr(self) -> Any:
        return _algebra.dot(self._entries, self._entries)

    def norm(self, eps: Any = 0) -> Any:
        """The root of `norm_sqr() + eps`."""
        return _reals.sqrt(_algebra.padded(self.norm_sqr(), eps))

    def norm_inv(self, eps: Any = 0) -> Any:
        return _arithmetic.reciprocal(self.norm(eps))

    def normalized(self, eps: Any = 0) -> Any:
        """Divided by `norm() + eps`."""
        self._vector("normalized")
        return self * _arithmetic.reciprocal(_algebra.padded(self.norm(), eps))

    # Linear algebra.

    def _vector(self, what: str) -> list[Any]:
        if self.m != 1:
            raise KernelTypeError(f"`{what}` expected a vector, but got the shape {self.shape}")
        return self.scalars()

    def square_rows(self, what: str) -> list[list[Any]]:
        """The rows. `what` names the function that needs a square matrix."""
        if self.shape != (self.n, self.n):
            raise KernelTypeError(f"`{what}` expected a square matrix, got shape {self.shape}")
        return self._rows()

    def _pair(self, other: Any, what: str) -> tuple[list[Any], list[Any]]:
        a, b = self._vector(what), as_matrix(other)._vector(what)
        if len(a) != len(b):
            raise KernelTypeError(f"`{what}` needs vectors of one size, not {len(a)} and {len(b)}")
        return a, b

    def dot(self, other: Any) -> Any:
        return _algebra.dot(*self._pair(other, "dot"))

    def cross(self, other: Any) -> Any:
        """A vector in three dimensions, and a scalar in two."""
        a, b = self._pair(other, "cross")
        if len(a) not in (2, 3):
            raise KernelTypeError("Cross product is only supported between pairs of 2D/3D vectors")
        if len(a) == 2:
            return _algebra.determinant([a, b])
        return Matrix.of((3,), _algebra.cross(a, b))

    def outer_product(self, other: Any) -> Matrix:
        a, b = self._vector("outer_product"), as_matrix(other)._vector("outer_product")
        products = itertools.starmap(_arithmetic.multiply, itertools.product(a, b))
        return Matrix.of((len(a), len(b)), list(products))

    def transpose(self) -> Matrix:
        if self.ndim == 1:
            raise KernelTypeError(
                "`transpose()` cannot apply to a vector: for `a @ b.transpose()`, "
                "write `a.outer_product(b)`"
            )
        entries = [entry for column in zip(*self._rows(), strict=True) for entry in column]
        return Matrix.of(self.shape[::-1], entries, self._dtype)

    def trace(self) -> Any:
        diagonal = (row[i] for i, row in enumerate(self.square_rows("trace")))
        return functools.reduce(_arithmetic.add, diagonal)

    def determinant(self) -> Any:
        return _algebra.determinant(self.square_rows("determinant"))

    def inverse(self) -> Matrix:
        return as_matrix(_algebra.inverse(self.square_rows("inverse")))

    # Constructors.

    @staticmethod
    def _filled(value: int, dt: Any, n: int, m: int | None) -> Matrix:
        return Vector([value] * n, dt) if m is None else Matrix([[value] * m] * n, dt)

    @staticmethod
    def zero(dt: Any, n: int, m: int | None = None) -> Matrix:
        return Matrix._filled(0, dt, n, m)

    @staticmethod
    def one(dt: Any, n: int, m: int | None = None) -> Matrix:
        return Matrix._filled(1, dt, n, m)

    @staticmethod
    def unit(n: int, i: Any, dt: Any = None) -> Matrix:
        if not isinstance(i, Expr):
            _positions.subscripted((n,), (i,))
        return Vector([_arithmetic.equal(i, k) for k in range(n)], int if dt is None else dt)

    @staticmethod
    def identity(dt: Any, n: int) -> Matrix:
        return Matrix([[int(i == j) for j in range(n)] for i in range(n)], dt)

    @staticmethod
    def diag(dim: int, val: Any) -> Matrix:
        zero = typed(0, val.dtype) if isinstance(val, Expr) else 0
        return Matrix([[val if i == j else zero for j in range(dim)] for i in range(dim)])

    @staticmethod
    def rows(rows: Sequence[Any]) -> Matrix:
        made = Matrix(rows)
        if made.ndim != 2:
            raise KernelSyntaxError("the rows or columns of a matrix must be vectors or lists")
        return made

    @staticmethod
    def cols(cols: Sequence[Any]) -> Matrix:
        return Matrix.rows(cols).transpose()

    @staticmethod
    def rotation2d(alpha: Any) -> Matrix:
        cosine, sine = _reals.cos(alpha), _reals.sin(alpha)
        return Matrix([[cosine, -sine], [sine, cosine]])

    @classmethod
    def field(cls, n: int, m: int, dtype: Any, *arguments: Any, **options: Any) -> Any:
        from ._types import MatrixType  # It builds on this module.

        return MatrixType(n, m, dtype).field(*arguments, **options)

    @classmethod
    def ndarray(cls, n: int, m: int, dtype: Any, shape: Any) -> Any:
        from ._types import MatrixType

        return MatrixType(n, m, dtype).ndarray(shape)


class Vector(Matrix):
    """A `Matrix` with one axis."""

    __slots__ = ()

    @classmethod
    def field(cls, n: int, dtype: Any, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        from ._types import VectorType

        return VectorType(n, dtype).field(*arguments, **options)

    @classmethod
    def ndarray(cls, n: int, dtype: Any, shape: Any) -> Any:  # type: ignore[override]
        from ._types import VectorType

        return VectorType(n, dtype).ndarray(shape)

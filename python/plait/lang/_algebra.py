"""Products, determinants and inverses of small matrices, given as lists of scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ._arithmetic import Scalar, add, multiply, negate, reciprocal, subtract
from ._errors import KernelTypeError
from ._scalars import Expr

Rows = Sequence[Sequence[Scalar]]
Indices = tuple[int, ...]

# The minors to expand double with each row.
_MOST_ROWS = 6


def dot(a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar:
    return functools.reduce(add, map(multiply, a, b))


def cross(a: Sequence[Scalar], b: Sequence[Scalar]) -> list[Scalar]:
    pairs = ((1, 2), (2, 0), (0, 1))
    return [subtract(multiply(a[i], b[j]), multiply(a[j], b[i])) for i, j in pairs]


def padded(x: Scalar, eps: Scalar) -> Scalar:
    """`x + eps`. No compiler may drop a float's `+ 0`, which turns -0 into 0."""
    return x if not isinstance(eps, Expr) and eps == 0 else add(x, eps)


def _without(indices: Indices, index: int) -> Indices:
    return tuple(other for other in indices if other != index)


def _minors(rows: Rows) -> Callable[[Indices, Indices], Any]:
    """The determinant of some rows and columns, by Laplace's expansion. Each is computed once."""
    if len(rows) > _MOST_ROWS:
        raise KernelTypeError(
            f"determinants and inverses of more than {_MOST_ROWS} rows are not supported"
        )

    @functools.cache
    def minor(kept_rows: Indices, columns: Indices) -> Scalar:
        if len(columns) <= 1:
            return rows[kept_rows[0]][columns[0]] if columns else 1
        total = None
        for place, column in enumerate(columns):
            rest = minor(kept_rows[1:], _without(columns, column))
            term = multiply(rows[kept_rows[0]][column], rest)
            total = term if total is None else (subtract if place % 2 else add)(total, term)
        return total

    return minor


def determinant(rows: Rows) -> Scalar:
    everything = tuple(range(len(rows)))
    return _minors(rows)(everything, everything)


def inverse(rows: Rows) -> list[list[Scalar]]:
    """The adjugate over the determinant, which needs no branch."""
    minor, everything = _minors(rows), tuple(range(len(rows)))
    scale = reciprocal(minor(everything, everything))
    scales = (scale, negate(scale))
    return [
        [
            multiply(minor(_without(everything, j), _without(everything, i)), scales[(i + j) % 2])
            for j in everything
        ]
        for i in everything
    ]

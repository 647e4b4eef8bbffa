"""Lifts functions of scalars to vectors and matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _arithmetic
from ._errors import KernelTypeError
from ._matrix import Matrix, as_matrix
from ._scalars import SCALARS, is_scalar


def is_operand(value: Any) -> bool:
    """Whether it is a scalar or a matrix, or can stand for one."""
    return isinstance(value, (*SCALARS, Matrix, list, tuple, np.ndarray))


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """Matrices must have one shape, and a scalar goes with each entry."""
    if all(isinstance(operand, SCALARS) for operand in operands):
        return function(*operands)
    for operand in operands:
        if not is_operand(operand):
            raise KernelTypeError(
                f"expected a scalar, a vector or a matrix, but got {type(operand).__name__}"
            )
    parts = [operand if is_scalar(operand) else as_matrix(operand) for operand in operands]
    shapes = [part.shape for part in parts if isinstance(part, Matrix)]
    if not shapes:
        return function(*parts)
    if any(shape != shapes[0] for shape in shapes):
        listed = " and ".join(str(shape) for shape in shapes)
        raise KernelTypeError(f"Cannot perform an elementwise operation on the shapes {listed}")
    columns = [part.scalars() if isinstance(part, Matrix) else None for part in parts]
    size = max(len(column) for column in columns if column is not None)
    filled = [column or [part] * size for column, part in zip(columns, parts, strict=True)]
    return Matrix.of(shapes[0], list(map(function, *filled)))


def operator_named(name: str) -> Callable[..., Any]:
    """A function of `_arithmetic`, as one of Python's operators calls it."""
    function = getattr(_arithmetic, name)

    def operate(*operands: Any) -> Any:
        if not all(map(is_operand, operands)):
            return NotImplemented
        return elementwise(function, *operands)

    return operate

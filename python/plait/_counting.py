"""The ops on sizes from data whose kind of result no table of builder functions describes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _plait, ops
from ._results import Results

if TYPE_CHECKING:
    from ._symbolic import Dim
    from ._typing import Operand


def measure(count: Operand) -> int | Dim:
    """One integer from data, which must not be negative, as a size for shapes and slices.

    In a graph it is a `Dim` with a new name. Outside one it is an `int`.
    """
    return _plait.measure(count)


def unique(
    x: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    sorted: bool = True,
    size: Operand | None = None,
    fill_value: Operand = 0,
) -> Any:
    """The distinct elements of `x`, ascending whatever `sorted` says. Each NaN is distinct.

    With a flag, it gives a tuple as NumPy does: those, and then whichever are asked for of their
    first positions, the inverse and the counts. `size` is as for `unique_values`.
    """
    if return_index or (return_inverse and return_counts):
        values, *others = ops.unique_all(x, size, fill_value)
        flags = (return_index, return_inverse, return_counts)
        return Results([values, *(y for y, flag in zip(others, flags, strict=True) if flag)])
    if return_inverse:
        return Results(ops.unique_inverse(x, size, fill_value))
    if return_counts:
        return Results(ops.unique_counts(x, size, fill_value))
    return ops.unique_values(x, size, fill_value)


OPS: dict[str, Any] = {"measure": measure, "unique": unique}
for _function in OPS.values():
    _function.__module__ = "plait.ops"

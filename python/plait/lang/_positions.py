"""Which entries of a vector or matrix a subscript or a swizzle names.

Each answer is the shape of what is named, `()` for one entry, and its row-major positions.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ._errors import KernelIndexError, KernelSyntaxError, KernelTypeError
from ._scalars import is_unknown, known
from ._tracing import in_kernel

Shape = tuple[int, ...]

_SWIZZLES = ("xyzw", "rgba", "stpq")


def is_swizzle(name: str) -> bool:
    return 0 < len(name) <= 4 and any(set(name) <= set(letters) for letters in _SWIZZLES)


def swizzled(shape: Shape, name: str) -> tuple[Shape, list[int]]:
    """For a `name` that `is_swizzle`."""
    letters = next(letters for letters in _SWIZZLES if name[0] in letters)[: shape[0]]
    if len(shape) == 2 and shape[1] != 1:
        raise KernelSyntaxError(f"a matrix has no attribute '{name}': only vectors have swizzles")
    if not set(name) <= set(letters):
        raise KernelSyntaxError(
            f"vec{shape[0]} only has attributes={tuple(letters)}, got={tuple(name)}"
        )
    return (len(name),) if len(name) > 1 else (), [letters.index(letter) for letter in name]


def _known(index: Any) -> Any:
    if is_unknown(index):
        raise KernelTypeError("a slice of a matrix needs indices that are known at compile time")
    return known(index)


def _along(index: Any, extent: int, axis: int) -> range:
    if isinstance(index, slice):
        bounds = slice(_known(index.start), _known(index.stop), _known(index.step))
        named = range(extent)[bounds]
        if not named:
            raise KernelIndexError(f"an empty slice of axis {axis} of a matrix")
        return named
    index = _known(index)
    if not isinstance(index, int | np.integer):
        raise KernelTypeError(f"indices must be integers, but got {type(index).__name__}")
    if not (0 if in_kernel() else -extent) <= index < extent:
        raise KernelIndexError(
            f"The {axis}-th matrix index is out of range: 0 <= {index} < {extent}"
        )
    first = int(index) % extent
    return range(first, first + 1)


def check_rank(shape: Shape, indices: tuple[Any, ...]) -> None:
    if len(indices) != len(shape):
        raise KernelIndexError(f"Expected {len(shape)} indices, got {len(indices)}")


def subscripted(shape: Shape, indices: tuple[Any, ...]) -> tuple[Shape, list[int]]:
    """For integers and slices that are known at compile time."""
    check_rank(shape, indices)
    ranges = [_along(*pair, axis) for axis, pair in enumerate(zip(indices, shape, strict=True))]
    kept = tuple(
        len(named) for named, index in zip(ranges, indices, strict=True) if isinstance(index, slice)
    )
    if len(shape) == 1:
        return kept, list(ranges[0])
    return kept, [row * shape[1] + column for row, column in itertools.product(*ranges)]

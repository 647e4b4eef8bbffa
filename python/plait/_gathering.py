"""Reads and writes through arrays of integers, at the cost of the elements that they pick."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _plait, ops
from ._symbolic import Number

if TYPE_CHECKING:
    from ._tensor import Tensor


class Views:
    """The rearrangements, as aliases or as values."""

    def __init__(self, alias: bool) -> None:
        self.alias = alias
        self.slice: Any = ops.slice_ if alias else ops.slice
        self.select = ops.select_ if alias else ops.select
        self.unsqueeze = ops.unsqueeze_ if alias else ops.unsqueeze
        self.split = ops.split_ if alias else ops.split

    def transpose(self, x: Tensor, order: list[int]) -> Tensor:
        if order == sorted(order):
            return x
        return ops.transpose_(x, order) if self.alias else ops.transpose(x, order)

    def merge(self, x: Tensor, axis: int, count: int) -> Tensor:
        """Makes one axis of the `count` from `axis` on."""
        if count == 1:
            return x
        extents: Any = x.shape
        shape = (*extents[:axis], math.prod(extents[axis : axis + count]), *extents[axis + count :])
        return ops.reshape_(x, shape) if self.alias else ops.reshape(x, shape)


def moved(rank: int, axes: list[int], position: int) -> list[int]:
    """The permutation that brings `axes` together at `position`."""
    others = [axis for axis in range(rank) if axis not in axes]
    return others[:position] + axes + others[position:]


def with_extent(x: Any, axis: int, extent: Any, views: Views) -> Any:
    """`x`, whose axis each run checks to have that extent, as a split into one part does."""
    return x if str(x.shape[axis]) == str(extent) else views.split(x, [extent], axis)[0]


def is_packed(x: Tensor) -> bool:
    """Whether `x` is data that ops take at once as it lies, with no copy."""
    found = _plait.span_of(x, False) if x.has_data and not _plait.is_recording() else None
    extents: Any = x.shape
    return found is not None and all(
        extents[k] == 1 or stride == math.prod(extents[k + 1 :])
        for k, stride in enumerate(found[2])
    )


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.generic | Number)


def as_array(value: Any, dtype: _plait.DType | None) -> Any:
    """`value` with a shape to ask for. Only a list takes `dtype`."""
    if isinstance(value, np.ndarray | _plait.TensorHandle):
        return value
    is_list = isinstance(value, list | tuple | range)
    return ops.cast(value, dtype) if is_list and dtype else ops.clone(value)


def at_most_rank(value: Any, rank: int) -> Any:
    """NumPy lets a value that is assigned have extra leading axes of extent 1."""
    return ops.squeeze(value, list(range(value.ndim - rank))) if value.ndim > rank else value


class Pick(NamedTuple):
    """Arrays that broadcast together, each for one axis of `x`."""

    x: Tensor
    arrays: dict[int, Any]
    position: int  # Where the arrays' axes stand in what is picked.
    views: Views

    def gather(self) -> Tensor:
        x, arrays, position, views = self._within_span(for_writing=False)
        if len(arrays) == 1:
            [(axis, indices)] = arrays.items()
            picked = ops.index_select(x, indices, axis)
            order = moved(picked.ndim, list(range(axis, axis + indices.ndim)), position)
            return Views(alias=False).transpose(picked, order)

        offset: Any = 0
        for axis, indices in arrays.items():
            extent = x.shape[axis]
            # Picking from 0, 1, 2... checks each index, and counts the negative ones from the end.
            offset = offset * extent + ops.index_select(ops.arange(extent, dtype="int64"), indices)
        x = views.transpose(x, moved(x.ndim, list(arrays), position))
        return ops.index_select(views.merge(x, position, len(arrays)), offset, position)

    def scatter(self, value: Any) -> None:
        x, arrays, position, views = self._within_span(for_writing=True)
        depth = max(indices.ndim for indices in arrays.values())
        rank = x.ndim - len(arrays) + depth
        if not is_number(value):
            value = at_most_rank(as_array(value, x.dtype), rank)
        if list(arrays) == [position]:
            ops.index_copy_(x, arrays[position], value, position)
            return
        if position > 0 and not is_number(value):
            if value.ndim < rank:
                value = ops.unsqueeze(value, list(range(rank - value.ndim)))
            order = moved(rank, list(range(position, position + depth)), 0)
            value = Views(alias=False).transpose(value, order)
        leading = views.transpose(x, moved(x.ndim, list(arrays), 0))
        ops.index_put_(leading, list(arrays.values()), value)

    def _within_span(self, for_writing: bool) -> Pick:
        """The same elements, picked from contiguous memory where they would come from a view.

        An op that runs at once copies all of an operand that is not contiguous.
        """
        x, arrays, position, views = self
        if _plait.is_recording() or not x.has_data:
            return self
        if is_packed(x) and (len(arrays) == 1 or max(arrays) < len(arrays)):
            return self
        found = _plait.span_of(x, for_writing)
        if found is None:
            return self

        span, first, strides = found
        steps = [np.arange(int(n)) * stride for n, stride in zip(x.shape, strides, strict=True)]
        offsets: Any = first
        for axis, indices in arrays.items():
            offsets = offsets + ops.index_select(steps[axis], indices)
        others = [step for axis, step in enumerate(steps) if axis not in arrays]
        rest = sum(np.ix_(*others), np.int64(0))
        rest = np.expand_dims(rest, tuple(range(position, position + offsets.ndim)))
        offsets = ops.reshape_(offsets, (*offsets.shape, *[1] * (len(others) - position)))
        return Pick(span, {0: offsets + rest}, 0, views)

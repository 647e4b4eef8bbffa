"""NumPy's subscripts, in terms of ops. Basic ones alias; arrays of integers gather."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _plait, ops
from ._errors import InvalidTypeError, InvalidValueError, OutOfRangeError, UnsupportedError
from ._symbolic import Dim

if TYPE_CHECKING:
    from ._tensor import Tensor


def get_item(x: Tensor, key: Any) -> Tensor:
    written = _parse(key)
    entries = _expand(written, x.ndim)
    if not any(map(_is_array, entries)):
        return _view(x, entries)

    # Apply the rest first, leaving the arrays' axes whole.
    basic = [slice(None) if _is_array(entry) else entry for entry in entries]
    if any(not isinstance(entry, slice) or entry != slice(None) for entry in basic):
        x = _view(x, basic, alias=False)
    kept = [entry for entry in entries if not _is_integer(entry)]
    arrays = {axis: entry for axis, entry in enumerate(kept) if _is_array(entry)}
    # As in NumPy, the gathered axes go first unless the arrays and integers stand side by side.
    picks = [i for i, entry in enumerate(written) if _is_array(entry) or _is_integer(entry)]
    return _gather(x, arrays, min(arrays) if picks[-1] - picks[0] < len(picks) else 0)


def set_item(x: Tensor, key: Any, value: Any) -> None:
    entries = _expand(_parse(key), x.ndim)
    if any(map(_is_array, entries)):
        raise UnsupportedError(
            "assignment takes integers, slices, None and ... as subscripts, but was given an array"
        )
    target = _view(x, entries)
    # NumPy lets the value have extra leading axes of extent 1.
    if isinstance(value, np.ndarray | _plait.TensorHandle) and value.ndim > target.ndim:
        target = ops.unsqueeze_(target, list(range(value.ndim - target.ndim)))
    ops.copy_(target, value)


def _is_integer(entry: Any) -> bool:
    return isinstance(entry, int | Dim)


def _is_array(entry: Any) -> bool:
    return isinstance(entry, np.ndarray | _plait.TensorHandle)


def _parse(key: Any) -> list[Any]:
    """Gives integers, `Dim`s, slices, None, `...` and arrays."""
    entries = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, np.integer):
            entry = int(entry)
        elif isinstance(entry, list | tuple | range):
            entry = _plait.read_data(entry, _plait.int64 if np.size(entry) == 0 else None).numpy()

        if _is_array(entry):
            dtype = _plait.as_dtype(entry.dtype)
            if dtype.is_bool:
                raise UnsupportedError(
                    "a mask as a subscript gives a size that depends on data: use ops.where, "
                    "or the positions from numpy.nonzero"
                )
            if not dtype.is_integer:
                raise OutOfRangeError(f"an array as a subscript must hold integers, not {dtype}")
        elif isinstance(entry, bool) or not (
            _is_integer(entry) or isinstance(entry, slice) or entry is None or entry is Ellipsis
        ):
            raise OutOfRangeError(
                "a subscript must be an integer, a slice, None, ... or an array of integers, "
                f"but is of type {type(entry).__name__}"
            )
        entries.append(entry)
    return entries


def _expand(entries: list[Any], rank: int) -> list[Any]:
    """Replaces `...`, or fills the end, so that each axis has an entry."""
    ellipses = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    if len(ellipses) > 1:
        raise OutOfRangeError("a subscript can contain at most one '...'")
    used = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if used > rank:
        raise OutOfRangeError(f"too many subscripts: {used} for a tensor of rank {rank}")
    at = ellipses[0] if ellipses else len(entries)
    return entries[:at] + [slice(None)] * (rank - used) + entries[at + 1 :]


def _view(x: Tensor, entries: list[Any], alias: bool = True) -> Tensor:
    """Applies basic subscripts."""
    slices: dict[int, tuple[Any, Any, int]] = {}
    positions = {}
    for axis, entry in enumerate(entry for entry in entries if entry is not None):
        if _is_integer(entry):
            positions[axis] = _slice_part(entry)
        elif any(part is not None for part in (entry.start, entry.stop, entry.step)):
            step = 1 if entry.step is None else _clamp(operator.index(_slice_part(entry.step)))
            if step == 0:
                raise InvalidValueError("a slice's step cannot be zero")
            slices[axis] = (_slice_part(entry.start), _slice_part(entry.stop), step)
    kept = [entry for entry in entries if not _is_integer(entry)]
    added = [axis for axis, entry in enumerate(kept) if entry is None]

    if slices or not (added or positions):
        starts, stops, steps = zip(*slices.values(), strict=True) if slices else ((), (), ())
        x = (ops.slice_ if alias else ops.slice)(x, starts, stops, steps, list(slices))
    if positions:
        x = (ops.select_ if alias else ops.select)(x, list(positions.values()), list(positions))
    if added:
        x = (ops.unsqueeze_ if alias else ops.unsqueeze)(x, added)
    return x


def _slice_part(part: Any) -> Any:
    if part is None or isinstance(part, Dim):
        return part
    if not hasattr(part, "__index__"):
        raise InvalidTypeError(f"a slice takes integers or None, not {type(part).__name__}")
    return _clamp(operator.index(part))


def _clamp(bound: int) -> int:
    """Python's slices take any integer. No extent is this large, so the meaning stays."""
    return max(-(2**60), min(bound, 2**60))


def _gather(x: Tensor, arrays: dict[int, Any], position: int) -> Tensor:
    """Replaces the axes that `arrays` has keys for with the arrays' own, at `position`."""
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    order = others[:position] + list(arrays) + others[position:]
    if order != sorted(order):
        x = ops.transpose(x, order)
    if len(arrays) == 1:
        return ops.index_select(x, arrays[min(arrays)], position)

    shape = x.shape
    offset: Any = 0
    count: Any = 1
    for extent, indices in zip(shape[position:], arrays.values(), strict=False):
        # Picking from 0, 1, 2... checks each index, and counts the negative ones from the end.
        offset = offset * extent + ops.index_select(ops.arange(extent, dtype="int64"), indices)
        count *= extent
    merged = ops.reshape(x, (*shape[:position], count, *shape[position + len(arrays) :]))
    return ops.index_select(merged, offset, axis=position)

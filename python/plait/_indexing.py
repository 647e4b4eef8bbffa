"""NumPy's subscripts, in terms of ops.

Basic ones alias. With arrays among them, the basic ones apply first, and the arrays then gather
from that view or scatter into it. A mask stands for the positions where it is true, and `_masks`
spares finding those for one that stands alone.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _masks, _plait, ops
from ._errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from ._gathering import Pick, Views, is_packed, with_extent
from ._symbolic import Dim, is_symbolic, known_elements

if TYPE_CHECKING:
    from ._tensor import Tensor

_ARRAYS = (np.ndarray, _plait.TensorHandle)
_WHOLE = slice(None)


def get_item(x: Tensor, key: Any) -> Any:
    entries = _parse(key)
    if not any(map(_is_array, entries)):
        view = _view(x, _expand(entries, x.ndim), Views(alias=True))
        view._subscript = (x, entries)
        return view
    # A graph fuses rearrangements away. Run at once they would copy, where aliases cost nothing.
    views = Views(alias=x.has_data and not _plait.is_recording())
    pick = _pick(_unmarked(x) if views.alias else x, entries, views)
    return _masks.select(pick) if _masks.stands_alone(pick) else pick.gather()


def set_item(x: Tensor, key: Any, value: Any) -> None:
    entries = _parse(key)
    # `x[key] += 1` ends by assigning the view that it has written to itself.
    source, earlier = getattr(value, "_subscript", (None, ()))
    if source is x and len(earlier) == len(entries) and all(map(_is_same, earlier, entries)):
        return
    views = Views(alias=True)
    if any(map(_is_array, entries)):
        pick = _pick(x, entries, views)
        _masks.assign(pick, value) if _masks.stands_alone(pick) else pick.scatter(value)
        return
    target = _view(x, _expand(entries, x.ndim), views)
    # NumPy lets the value have extra leading axes of extent 1.
    if isinstance(value, _ARRAYS) and value.ndim > target.ndim:
        target = ops.unsqueeze_(target, list(range(value.ndim - target.ndim)))
    ops.copy_(target, value)


def _is_same(a: Any, b: Any) -> bool:
    """Without `==` on a `Dim`, which would make a trace depend on its value."""
    if isinstance(a, slice) and isinstance(b, slice):
        return all(map(_is_same, (a.start, a.stop, a.step), (b.start, b.stop, b.step)))
    return a is b or (type(a) is type(b) is int and a == b)


def _unmarked(x: Tensor) -> Tensor:
    """The same data, whose passing views leave `x.is_aliased` as it is."""
    return _plait.kept_by(x, x)


def _is_integer(entry: Any) -> bool:
    return isinstance(entry, int | Dim)


def _is_array(entry: Any) -> bool:
    return isinstance(entry, _ARRAYS)


def _is_mask(entry: Any) -> bool:
    return _is_array(entry) and _plait.as_dtype(entry.dtype).is_bool


def _parse(key: Any) -> list[Any]:
    """Gives integers, `Dim`s, slices, None, `...` and arrays."""
    return [_parse_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]


def _parse_entry(entry: Any) -> Any:
    if type(entry) in (int, slice, Dim) or entry is None or entry is Ellipsis:
        return entry
    if isinstance(entry, bool | np.bool_ | list | tuple | range):
        # Within a subscript NumPy stacks any tuple, an op's results too.
        entry = _from_literal(tuple(entry) if isinstance(entry, tuple) else entry)
    elif not _is_array(entry):
        if getattr(entry, "ndim", 0) == 0 and hasattr(entry, "__index__"):
            return operator.index(entry)
        if isinstance(entry, np.generic) or not (
            hasattr(entry, "__dlpack__") or hasattr(entry, "__array__")
        ):
            raise OutOfRangeError(
                "a subscript must be an integer, a slice, None, ... or an array of integers or "
                f"bools, but is of type {type(entry).__name__}"
            )
        entry = _plait.read_data(entry, None)
    dtype = _plait.as_dtype(entry.dtype)
    if not (dtype.is_integer or dtype.is_bool):
        raise OutOfRangeError(f"an array as a subscript must hold integers or bools, not {dtype}")
    return entry


def _from_literal(items: Any) -> Tensor:
    if _plait.is_recording() and is_symbolic(items):
        return ops.clone(items)
    data = _plait.read_data(items, None)
    if data.size == 0:
        data = _plait.read_data(data, _plait.int64)
    return _plait.constant(data, None) if _plait.is_recording() else data


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if _is_mask(entry) else 1


def _expand(entries: list[Any], rank: int) -> list[Any]:
    """Replaces `...`, or fills the end, so that the entries cover every axis."""
    ellipses = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    if len(ellipses) > 1:
        raise OutOfRangeError("a subscript can contain at most one '...'")
    used = sum(map(_axes_taken, entries))
    if used > rank:
        raise OutOfRangeError(f"too many subscripts: {used} for a tensor of rank {rank}")
    at = ellipses[0] if ellipses else len(entries)
    return entries[:at] + [_WHOLE] * (rank - used) + entries[at + 1 :]


def _view(x: Tensor, entries: list[Any], views: Views) -> Tensor:
    """Applies basic subscripts."""
    slices: dict[int, tuple[Any, Any, int]] = {}
    positions = {}
    for axis, entry in enumerate(entry for entry in entries if entry is not None):
        if _is_integer(entry):
            positions[axis] = _slice_part(entry)
        elif not _is_whole(entry):
            step = 1 if entry.step is None else _clamp(operator.index(_slice_part(entry.step)))
            if step == 0:
                raise InvalidValueError("a slice's step cannot be zero")
            slices[axis] = (_slice_part(entry.start), _slice_part(entry.stop), step)
    kept = [entry for entry in entries if not _is_integer(entry)]
    added = [axis for axis, entry in enumerate(kept) if entry is None]

    if slices or not (added or positions):
        starts, stops, steps = zip(*slices.values(), strict=True) if slices else ((), (), ())
        x = views.slice(x, starts, stops, steps, list(slices))
    if positions:
        x = views.select(x, list(positions.values()), list(positions))
    return views.unsqueeze(x, added) if added else x


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def _slice_part(part: Any) -> Any:
    if part is None or isinstance(part, Dim):
        return part
    if isinstance(part, _plait.TensorHandle) and not part.has_data:
        raise InvalidTypeError(
            "a slice's bounds decide a size, so cannot be tensors of the graph: use "
            "ops.dynamic_slice_ or ops.dynamic_update_, a subscript like start + ops.arange(n), or "
            "ops.measure to make a size of the tensor"
        )
    if not hasattr(part, "__index__"):
        raise InvalidTypeError(f"a slice takes integers or None, not {type(part).__name__}")
    return _clamp(operator.index(part))


def _clamp(bound: int) -> int:
    """Python's slices take any integer. No extent is this large, so the meaning stays."""
    return max(-(2**60), min(bound, 2**60))


def _pick(x: Tensor, written: list[Any], views: Views) -> Pick:
    """Applies the basic subscripts, and lays out the arrays. Only a lone one may stay a mask."""
    entries = _expand(written, x.ndim)
    basic: list[Any] = []
    for entry in entries:
        # A mask of rank 0 adds an axis to select from.
        basic += ([_WHOLE] * _axes_taken(entry) or [None]) if _is_array(entry) else [entry]
    if not all(map(_is_whole, basic)):
        x = _view(x, basic, views)

    arrays: dict[int, Any] = {}
    axis = 0
    for entry in entries:
        if _is_mask(entry):
            x, covered = _lay_out_mask(x, axis, entry, views)
            arrays.update(enumerate(covered, axis))
            axis += len(covered)
        elif not _is_integer(entry):
            if _is_array(entry):
                arrays[axis] = entry
            axis += 1

    # As in NumPy, the gathered axes go first unless the arrays and integers stand side by side.
    picks = [i for i, entry in enumerate(written) if _is_array(entry) or _is_integer(entry)]
    position = min(arrays) if picks[-1] - picks[0] < len(picks) else 0
    if len(arrays) > 1:
        arrays = {k: ops.nonzero(a)[0] if _is_mask(a) else a for k, a in arrays.items()}
    return Pick(x, arrays, position, views)


def _lay_out_mask(x: Tensor, axis: int, mask: Any, views: Views) -> tuple[Tensor, list[Any]]:
    """Gives a view of `x`, and what indexes each of its axes from `axis` on that `mask` covers."""
    shape = mask.shape or (1,)
    extents = x.shape[axis : axis + len(shape)]
    pairs = list(zip(extents, shape, strict=True))
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        raise OutOfRangeError(
            f"a mask of shape {shape} was given for axes whose extents are {extents}"
        )
    for k, extent in enumerate(shape):
        x = with_extent(x, axis + k, extent, views)
    known = known_elements(mask)
    if known is None:
        return views.merge(x, axis, len(shape)), [mask if mask.ndim == 1 else ops.flatten(mask)]
    if is_packed(x):
        return views.merge(x, axis, len(shape)), [np.flatnonzero(known)]
    return x, list(np.nonzero(known.reshape(shape)))

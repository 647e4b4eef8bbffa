"""Subscripts and attributes. Those of a place are places, so that they can be assigned to."""

from __future__ import annotations

import itertools
import math
import types
from typing import Any

from . import _positions
from ._activity import if_list
from ._compilation import current
from ._dtypes import i32
from ._errors import KernelSyntaxError, KernelTypeError
from ._field import Field
from ._matrix import Matrix
from ._ndarray import Ndarray
from ._places import Place, StructPlace, as_variables, describe, load
from ._positions import Shape
from ._scalars import NUMBERS, Expr, cast, known
from ._views import View, as_index, clamped, flat_indices, signed, view_of


def takes_places(function: Any) -> bool:
    """Whether it wants its arguments as places, where they are places, and not as values."""
    return getattr(function, "takes_places", False) is True


def _known(index: Any) -> Any:
    if isinstance(index, slice):
        return slice(known(index.start), known(index.stop), known(index.step))
    return known(index)


def _within(shape: Shape, indices: list[Any]) -> bool:
    """Whether every index is known, and in range."""
    for axis, (index, extent) in enumerate(zip(indices, shape, strict=True)):
        if not isinstance(index, slice):
            number = as_index(index, axis).constant
            if number is None or not 0 <= number < extent:
                return False
    return True


def _clamped_entry(shape: Shape, indices: tuple[Expr, ...]) -> list[Expr]:
    """An element's index is clamped as one row-major offset."""
    if len(shape) == 1:
        return [clamped(indices[0], shape[0])]
    columns = cast(shape[1], i32)
    offset = clamped(signed(indices[0]) * columns + signed(indices[1]), math.prod(shape))
    return [offset // columns, offset % columns]


def _entries_of_place(place: Place, indices: list[Any]) -> Any:
    _positions.check_rank(place.shape, tuple(indices))
    within = _within(place.shape, indices)
    if place.chosen is not None:
        if not within:
            return _entries_of_matrix(place.load(), indices)
        return place.select(*_positions.subscripted(place.shape, tuple(indices)))

    axes, shape = [], []
    for axis, (index, extent) in enumerate(zip(indices, place.shape, strict=True)):
        if isinstance(index, slice):
            named = _positions.subscripted((extent,), (index,))[1]
            axes.append([cast(position, i32) for position in named])
            shape.append(len(named))
        else:
            axes.append([as_index(index, axis)])
    clamps = place.array.clamps and not within
    entries = [
        (*place.prefix, *(i.id for i in (_clamped_entry(place.shape, at) if clamps else at)))
        for at in itertools.product(*axes)
    ]
    in_range = place.in_range and within
    if not shape:
        return Place(place.array, entries[0], (), in_range)
    return Place(place.array, (), tuple(shape), in_range, entries)


def _entries_of_matrix(matrix: Matrix, indices: list[Any]) -> Any:
    _positions.check_rank(matrix.shape, tuple(indices))
    if _within(matrix.shape, indices):
        return matrix[tuple(indices)]
    return load(_entries_of_place(as_variables(matrix, describe(matrix)), indices))


def _from_the_start(key: Any) -> list[Any]:
    """A variable's `v[-1]` is a habit from Python. An array's is out of range, like any other."""
    indices = flat_indices(key)
    if any(isinstance(index, NUMBERS) and index < 0 for index in indices):
        raise KernelSyntaxError("Negative indices are not supported in Taichi kernels.")
    return indices


def subscript(base: Any, key: Any, name: str) -> Any:
    """`base[key]`, where `key` holds no place. `name` is what messages call `base`."""
    if isinstance(base, Field) and (found := if_list(base, key, name)):
        return found
    if isinstance(base, Field):
        base = view_of(base, name)
    if isinstance(base, View):
        return base.element(key)
    if isinstance(base, Place) and base.shape:
        indices = _from_the_start(key) if base.array.is_local else flat_indices(key)
        return _entries_of_place(base, indices)
    if isinstance(base, Matrix):
        return _entries_of_matrix(base, _from_the_start(key))
    if isinstance(base, StructPlace):
        return base.members[key]
    if isinstance(base, (Place, Expr)):
        raise KernelTypeError(f"`{name}` is a scalar of type {describe(base)}, and has no entries")
    if isinstance(base, Ndarray):
        raise KernelTypeError(
            f"the ndarray `{name}` must be an argument of the kernel, as a `ti.types.ndarray()`"
        )
    key = tuple(map(_known, key)) if isinstance(key, tuple) else _known(key)
    if any(isinstance(index, Expr) for index in flat_indices(key)):
        raise KernelTypeError(
            f"`{name}` ({type(base).__name__}) exists only at compile time, so its index "
            "must be known then: loop with `ti.static`, or use a vector or a field"
        )
    return base[key]


def _struct_attribute(place: StructPlace, name: str) -> Any:
    if name in place.members:
        return place.members[name]
    method = place.type.methods.get(name)
    if isinstance(method, property) and method.fget and takes_places(method.fget):
        return method.fget(place)
    if takes_places(method):
        return types.MethodType(place.type.methods[name], place)
    return getattr(place.load(), name)


def attribute(base: Any, name: str, base_name: str) -> Any:
    if isinstance(base, Field):
        current().fields[base] = None
    if isinstance(base, Place):
        if base.shape and _positions.is_swizzle(name):
            return base.select(*_positions.swizzled(base.shape, name))
        return base.store if base.shape and name == "fill" else getattr(base.load(), name)
    if isinstance(base, StructPlace):
        return _struct_attribute(base, name)
    if name == "fill" and isinstance(base, Field):
        return view_of(base, base_name).fill
    if name == "fill" and isinstance(base, Matrix):
        raise KernelSyntaxError("only a variable or an element of an array can be filled")
    if isinstance(base, (Field, Ndarray)) and name in _PYTHON_ONLY:
        raise KernelSyntaxError(f"`{name}` cannot be called in a kernel, only from Python")
    return getattr(base, name)


# They would run once, as the kernel compiles, and not at each call.
_PYTHON_ONLY = frozenset({"fill", "copy_from", "from_numpy", "to_numpy", "from_torch", "to_torch"})

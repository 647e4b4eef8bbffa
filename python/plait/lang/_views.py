"""Fields and ndarrays as a kernel sees them: the places of their elements, and their shapes."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from plait._plait import DType, Level

from . import _arithmetic
from ._compilation import current
from ._dtypes import i32, i64
from ._errors import KernelIndexError, KernelSyntaxError, KernelTypeError
from ._field import Field, StructField
from ._layout import Cells
from ._matrix import Matrix
from ._places import Array, Place, StructPlace, describe
from ._positions import Shape
from ._ranges import loop_over
from ._scalars import Expr, as_expr, cast, is_scalar
from ._snode import SNode
from ._specialization import ArrayOperand, ArrayParameter, FieldOperand, Operand
from ._types import split_type

_ANY_EXTENT = -1


def flat_indices(key: Any) -> list[Any]:
    """The scalars and slices of a subscript, which may hold vectors and tuples."""
    if isinstance(key, (tuple, list)):
        return [index for part in key for index in flat_indices(part)]
    if isinstance(key, Matrix) and key.m == 1:
        return key.scalars()
    return [] if key is None else [key]


def as_index(index: Any, axis: int) -> Expr:
    if is_scalar(index) and not (expr := as_expr(index)).dtype.is_float:
        return cast(expr, i32) if expr.dtype.is_bool else expr
    raise KernelTypeError(
        f"indices must be integers, however '{describe(index)}' is provided as index {axis}"
    )


def signed(index: Expr) -> Expr:
    """In a type in which it can be offset, and compared with an extent."""
    if index.dtype.bits < 32 or index.dtype is i32:
        return cast(index, i32)
    if index.dtype.bits == 64 and not index.dtype.is_signed:
        index = _arithmetic.minimum(index, cast(2**62, index.dtype))
    return cast(index, i64)


def clamped(index: Expr, extent: Any) -> Expr:
    result: Expr = _arithmetic.maximum(
        _arithmetic.minimum(signed(index), cast(extent, i32) - cast(1, i32)), cast(0, i32)
    )
    return result


def _under(layout: Place | StructPlace, indices: Sequence[int]) -> Place | StructPlace:
    if isinstance(layout, Place):
        return Place(layout.array, indices, layout.shape, in_range=not indices)
    members = {name: _under(member, indices) for name, member in layout.members.items()}
    return StructPlace(layout.type, members)


def _operand(operand: Operand, dtype: DType, shape: Shape, add: Callable[[], int]) -> Array:
    compilation = current()

    def add_and_note() -> int:
        id = add()
        compilation.operands[id] = operand
        return id

    return Array(compilation, add_and_note, dtype, shape)


def level_in_kernel(node: SNode) -> Level | None:
    """Nothing unless it is a sparse level, or lies beneath one."""
    if node._layout is None:
        return None
    current().fields[node._layout] = None
    level: Level = node._layout.part(node._level)
    return level


@contextlib.contextmanager
def loop_over_cells(node: SNode, offset: Shape) -> Iterator[list[Expr]]:
    """The body of a loop over those that are active, whose indices start at `offset`."""
    if (level := level_in_kernel(node)) is None:
        bounds = [(first, first + n) for first, n in zip(offset, node.shape, strict=True)]
        with loop_over(bounds) as indices:
            yield indices
        return
    compilation = current()
    compilation.open_guards()
    ends = [Expr(end, i32) for end in compilation.stand_ins.bounds(compilation.builder, level)]
    with loop_over(list(zip(ends[::2], ends[1::2], strict=True))) as indices:
        yield [index + cast(first, i32) for index, first in zip(indices, offset, strict=True)]


class View:
    """`layout` is an element as it would be if there were no axes before the element's own."""

    kind = "Array"
    entry: Shape = ()  # Indices that follow those given, for a component of a sparse field.

    def __init__(self, layout: Place | StructPlace, ndim: int) -> None:
        self.layout = layout
        self.ndim = ndim

    def bounds(self) -> list[tuple[Any, Any]]:
        """The first index of each axis, and the one after its last."""
        raise NotImplementedError

    def loop(self) -> contextlib.AbstractContextManager[list[Expr]]:
        """The body of a loop over its elements."""
        return loop_over(self.bounds())

    def _from_zero(self, index: Expr, axis: int) -> Expr:
        raise NotImplementedError

    def element(self, key: Any) -> Place | StructPlace:
        indices = flat_indices(key)
        if any(isinstance(index, slice) for index in indices):
            raise KernelSyntaxError("A field or an ndarray does not support index of slice type")
        if len(indices) != self.ndim:
            raise KernelIndexError(
                f"{self.kind} with dim {self.ndim} accessed with indices of dim {len(indices)}"
            )
        ids = [self._from_zero(as_index(i, axis), axis).id for axis, i in enumerate(indices)]
        return _under(self.layout, ids + [cast(i, i32).id for i in self.entry])

    def fill(self, val: Any) -> None:
        with self.loop() as indices:
            _fill(self.element(indices), val)


def _fill(place: Place | StructPlace, value: Any) -> None:
    if isinstance(place, StructPlace) and is_scalar(value):
        for member in place.members.values():
            _fill(member, value)
    else:
        place.store(value)


class FieldView(View):
    kind = "Field"

    def __init__(self, field: Field, name: str) -> None:
        self._node, self._shape, self._offset = field.snode, field.shape, field.offset
        if isinstance(field, StructField):
            members = {
                member: view_of(part, f"{name}.{member}").layout
                for member, part in field.field_dict.items()
            }
            super().__init__(StructPlace(field.element_type, members), len(self._shape))
            return
        shape, dtype = split_type(field.element_type)
        compilation = current()
        if (cells := getattr(field, "_cells", None)) is None:
            add = functools.partial(
                compilation.builder.add_operand, name, dtype, (*self._shape, *shape), self._offset
            )
            array = _operand(FieldOperand(field), dtype, shape, add)
        elif not isinstance(cells, Cells):
            array = cells.array(name)
        else:
            compilation.fields[cells.layout], self.entry = None, cells.entry
            stand_in = compilation.stand_ins.field(compilation.builder, cells.store, name)
            array = Array(compilation, lambda: stand_in, dtype, shape)
        array.compute = getattr(field, "_compute", None)
        super().__init__(Place(array, (), shape, in_range=True), len(self._shape))

    def bounds(self) -> list[tuple[Any, Any]]:
        return [(first, first + n) for first, n in zip(self._offset, self._shape, strict=True)]

    def loop(self) -> contextlib.AbstractContextManager[list[Expr]]:
        return loop_over_cells(self._node, self._offset)

    def _from_zero(self, index: Expr, axis: int) -> Expr:
        return signed(index) - cast(self._offset[axis], i32) if self._offset[axis] else index


def view_of(field: Field, name: str) -> FieldView:
    """`name` is for messages, if the field has none of its own."""
    compilation = current()
    compilation.fields[field] = None
    views: dict[Field, FieldView] = compilation.views
    if field not in views:
        views[field] = FieldView(field, field.name or name)
    return views[field]


class _ElementShape(tuple[int, ...]):
    """An attribute in Python, which Taichi's kernels call as a method."""

    def __call__(self) -> Shape:
        return tuple(self)


class NdarrayView(View):
    """What an ndarray parameter names within the kernel."""

    def __init__(self, position: int, name: str, parameter: ArrayParameter) -> None:
        self.element_type = parameter.element_type
        shape, self.dtype = split_type(self.element_type)
        self.element_shape = _ElementShape(shape)
        if shape:
            self.n, self.m = (*shape, 1)[:2]
        extents = (_ANY_EXTENT,) * parameter.ndim + shape
        unchecked = parameter.boundary == "unsafe"
        add = functools.partial(
            current().builder.add_operand, name, self.dtype, extents, (), unchecked
        )
        self._array = _operand(ArrayOperand(position), self.dtype, shape, add)
        self._array.clamps = parameter.boundary == "clamp"
        super().__init__(Place(self._array, (), shape, in_range=True), parameter.ndim)

    @functools.cached_property
    def _clamping(self) -> NdarrayView:
        view, array = copy.copy(self), self._array
        view._array = dataclasses.replace(array, add=lambda: array.id, clamps=True)
        view.layout = Place(view._array, (), array.element_shape, in_range=True)
        return view

    @property
    def clamping(self) -> NdarrayView:
        """The same array with its indices clamped. It is one object, to key a real function by."""
        return self if self._array.clamps else self._clamping

    def _extent(self, axis: int) -> Expr:
        return Expr(self._array.compilation.builder.extent(self._array.id, axis), i32)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(map(self._extent, range(self.ndim)))

    def bounds(self) -> list[tuple[Any, Any]]:
        return [(0, extent) for extent in self.shape]

    def _from_zero(self, index: Expr, axis: int) -> Expr:
        return clamped(index, self._extent(axis)) if self._array.clamps else index

"""The tree of layouts under `root`, which gives fields their shapes.

Extents multiply down the levels. Whatever the levels, a dense field is one row-major tensor, so a
node knows only its parent and its extents, and keeps no field alive. The first sparse level on the
way down starts a `Layout`, which holds the memory of all that lies beneath it.
"""

from __future__ import annotations

import abc
import dataclasses
import math
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Self

from plait._errors import InvalidTypeError, InvalidValueError
from plait._plait import DType

from . import _runtime
from ._container import MOST_EXTENT
from ._errors import KernelRuntimeError, KernelSyntaxError, refuse_differentiation
from ._layout import Layout
from ._matrix import Matrix, Vector
from ._positions import Shape
from ._quant import Word
from ._tracing import in_kernel

_MOST_AXES = 12


@dataclasses.dataclass(frozen=True)
class Axis:
    number: int


def axes(*numbers: int) -> list[Axis]:
    """Axes for `dense`, by number: `axes(0, 2)` is `ti.ik`."""
    if not all(0 <= operator.index(number) < _MOST_AXES for number in numbers):
        raise KernelRuntimeError(f"Too many dimensions: axes are numbered 0 to {_MOST_AXES - 1}")
    return [Axis(int(number)) for number in numbers]


def integers(given: Any, what: str) -> Shape:
    """One integer or several."""
    try:
        return tuple(map(operator.index, given if hasattr(given, "__len__") else (given,)))
    except TypeError:
        raise InvalidTypeError(f"{what} must be an integer or several, but is {given!r}") from None


class Placeable(abc.ABC):
    """What a node needs of a field."""

    @abc.abstractmethod
    def _place(self, parent: SNode, offset: Shape) -> None: ...

    @abc.abstractmethod
    def _scalar_dtypes(self) -> list[DType]:
        """Of each scalar of one element."""

    @abc.abstractmethod
    def _destroy(self) -> None: ...

    def _as_listed(self) -> list[weakref.ref[Placeable]]:
        """The fields that `append` would write."""
        return [weakref.ref(self)]


def placeables(items: Sequence[Any]) -> Iterator[Placeable]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from placeables(item)
        elif isinstance(item, Placeable):
            yield item
        else:
            raise InvalidValueError(f"{item!r} cannot be placed")


class SNode:
    """One level of a layout. `for i, j in node` visits its `shape`."""

    def __init__(self, parent: SNode | None, kind: str, extents: dict[int, int]) -> None:
        self._parent = parent
        self._kind = kind
        self._extents = extents  # By the axis's number, with the levels above multiplied in.
        self._word: Word | None = None  # Of a `quant_array`.
        self._tree: SNodeTree | None = None if parent is None else parent._tree
        self._layout: Layout | None = None if parent is None else parent._layout
        self._level: int = 0 if parent is None else parent._level  # A part of that.
        self._listed: list[weakref.ref[Placeable]] = []  # The fields of a dynamic level.
        self.shape: Shape = tuple(extent for _, extent in sorted(extents.items()))

    def _check_open(self) -> None:
        if self._kind == "place":
            raise KernelRuntimeError("a field's own node takes no children: use its parent()")
        if self._tree is not None and self._tree.finalized:
            raise KernelRuntimeError("FieldsBuilder finalized")

    def dense(self, axes: Sequence[Axis], dimensions: Any) -> SNode:
        """A level below this one. One extent serves for all of `axes`."""
        return self._add("dense", axes, dimensions)

    def bitmasked(self, axes: Sequence[Axis], dimensions: Any) -> SNode:
        """A level whose cells are each active or not, and have their memory either way."""
        return self._add("bitmasked", axes, dimensions)

    def pointer(self, axes: Sequence[Axis], dimensions: Any, capacity: int | None = None) -> SNode:
        """A level whose cells have memory only while they are active.

        To have more than `capacity` of them active raises `MemoryError`. By default all can be.
        """
        if capacity is not None and not 0 < operator.index(capacity) < MOST_EXTENT:
            raise KernelRuntimeError(
                f"a pointer's capacity must be from 1 to {MOST_EXTENT - 1} blocks, got {capacity}"
            )
        return self._add("pointer", axes, dimensions, capacity or 0)

    def dynamic(self, axis: Sequence[Axis], dimension: int, chunk_size: int | None = None) -> SNode:
        """A list of up to `dimension` cells in each of this level's, along an axis of its own.

        `chunk_size` is a hint to Taichi. Here a list takes memory by the page, as it grows.
        """
        if isinstance(axis, list | tuple) and all(isinstance(a, Axis) for a in axis):
            numbers = [a.number for a in axis]
            if len(numbers) != 1 or numbers[0] <= max(self._extents, default=-1):
                raise KernelRuntimeError(
                    "a dynamic level has one axis, which comes after those above it, "
                    f"{sorted(self._extents)}, but it was given {numbers}"
                )
        return self._add("dynamic", axis, dimension)

    def _add(self, kind: str, axes: Sequence[Axis], dimensions: Any, *options: int) -> SNode:
        self._check_open()
        if self._word is not None:
            raise KernelRuntimeError("a quant_array holds fields, and no further level")
        if not isinstance(axes, list | tuple) or not all(isinstance(a, Axis) for a in axes):
            raise InvalidTypeError(f"axes must be such as ti.i or ti.ij, but are {axes!r}")
        sizes = integers(dimensions, "a field's shape")
        sizes = sizes * len(axes) if len(sizes) == 1 else sizes
        if len(sizes) != len(axes):
            raise KernelRuntimeError(
                f"axes and sizes must have the same size, but got {len(axes)} and {len(sizes)}"
            )
        extents = dict(self._extents)
        for axis, size in zip(axes, sizes, strict=True):
            extent = extents[axis.number] = extents.get(axis.number, 1) * size
            if not 0 < extent <= MOST_EXTENT:
                raise KernelRuntimeError(
                    "Every dimension of a field should be positive and below 2**31, "
                    f"got {extent if size > 0 else size} in dimension {axis.number}"
                )
        node = SNode(self, kind, extents)
        if kind != "dense" and self._layout is None:
            node._start_layout(self)
        if node._layout is not None:
            numbers = [axis.number for axis in axes]
            node._level = node._layout.add(node._level, kind, sizes, numbers, *options)
        return node

    def _start_layout(self, parent: SNode) -> None:
        self._layout = layout = Layout()
        self._level = layout.add(0, "dense", parent.shape, sorted(parent._extents))
        above: SNode | None = parent
        while above is not None:
            layout.above += (above,)
            above = above._parent
        self._adopt(layout)

    def place(self, *args: Any, offset: Any = None) -> Self:
        """Gives fields this node's shape. `offset` is the first index of each axis."""
        self._check_open()
        first = (0,) * len(self.shape) if offset is None else integers(offset, "offset")
        if len(first) != len(self.shape):
            raise KernelRuntimeError(
                "The dimensionality of shape and offset must be the same "
                f"({len(self.shape)} != {len(first)})"
            )
        for start, extent in zip(first, self.shape, strict=True):
            if not -MOST_EXTENT <= start <= MOST_EXTENT - extent:
                raise KernelRuntimeError(f"the offset {start} takes indices beyond 32 bits")
        fields = list(placeables(args))
        if self._word is not None and self._parent is not None:
            dtypes = [dtype for field in fields for dtype in field._scalar_dtypes()]
            for dtype in dtypes:
                self._word.check_holds(dtype)
            cells = math.prod(self.shape) // math.prod(self._parent.shape)
            self._word.take([dtype.bits for dtype in dtypes], cells)
        for field in fields:
            field._place(self, first)
            self._adopt(field)
            if self._kind == "dynamic":
                self._listed += field._as_listed()
        return self

    def _adopt(self, field: Placeable | Layout) -> None:
        if self._tree is not None:
            self._tree.fields.add(field)

    def parent(self, n: int = 1) -> SNode | None:
        """The node `n` levels up, or None beyond the root."""
        node: SNode | None = self
        for _ in range(n):
            node = node and node._parent
        return node

    def quant_array(self, axes: Sequence[Axis], dimensions: Any, max_num_bits: int) -> SNode:
        """A last level, whose quantised elements must fit a word of `max_num_bits` together."""
        word = Word("quant_array", max_num_bits)
        level = self.dense(axes, dimensions)
        level._kind, level._word = "quant_array", word
        return level

    lazy_grad = lazy_dual = refuse_differentiation

    def deactivate_all(self) -> None:
        """Deactivates every cell of this level and of those beneath it, and frees their memory."""
        if in_kernel():
            raise KernelSyntaxError(
                "`deactivate_all` cannot be called in a kernel: there, loop over the node and call "
                "`ti.deactivate`"
            )
        if self._layout is None:
            for layout in _runtime.layouts():
                if self in layout.above:
                    layout.deactivate_all(0)
        elif self._kind != "place":
            self._layout.deactivate_all(self._level)

    def __reduce__(self) -> Any:
        """A copy belongs to no `FieldsBuilder`."""
        if self is root:
            return "root"
        state = {"_layout": self._layout, "_level": self._level}
        return SNode, (self._parent, self._kind, self._extents), state

    def __repr__(self) -> str:
        return "ti.root" if self._parent is None else f"<ti.SNode of type {self._kind}>"

    def __str__(self) -> str:
        if self._parent is None:
            return repr(self)
        return f"{self._parent} => {self._kind} {list(self.shape)}"


root = SNode(None, "root", {})


def rescale_index(a: Any, b: Any, index: Any) -> Matrix:
    """The index of `b` that corresponds to `index` of `a`. Each is a field or a node."""
    entries = list(index) if isinstance(index, list | tuple | Matrix) else [index]
    for axis, (old, new) in enumerate(list(zip(a.shape, b.shape, strict=False))[: len(entries)]):
        entries[axis] = entries[axis] // (old // new) if old > new else entries[axis] * (new // old)
    return Vector(entries)


class SNodeTree:
    """The fields of one `FieldsBuilder`."""

    def __init__(self) -> None:
        self.fields: weakref.WeakSet[Placeable | Layout] = weakref.WeakSet()
        self.finalized = False
        self.destroyed = False

    def destroy(self) -> None:
        """Frees their memory. Using one of them is then an error."""
        if self.destroyed:
            raise KernelRuntimeError("SNode tree has been destroyed")
        self.destroyed = True
        for field in list(self.fields):
            field._destroy()


class FieldsBuilder(SNode):
    """A root of its own, whose fields can be freed together."""

    _tree: SNodeTree

    def __init__(self) -> None:
        super().__init__(None, "root", {})
        self._tree = SNodeTree()

    @property
    def finalized(self) -> bool:
        return self._tree.finalized

    def finalize(self, raise_warning: bool = True) -> SNodeTree:
        """Ends the layout."""
        self._check_open()
        self._tree.finalized = True
        return self._tree

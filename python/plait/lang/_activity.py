"""What a kernel asks of sparse levels, and does to them."""

from __future__ import annotations

from typing import Any

from plait._plait import Level

from . import _runtime
from ._compilation import current
from ._dtypes import i32, u1
from ._errors import KernelIndexError, KernelTypeError
from ._field import Field
from ._places import describe
from ._scalars import Expr, cast
from ._snode import SNode
from ._views import as_index, flat_indices, level_in_kernel, signed, view_of


def _node_of(thing: Any, name: str) -> SNode:
    if isinstance(thing, Field):
        current().fields[thing] = None
        return thing.snode
    if not isinstance(thing, SNode):
        raise KernelTypeError(f"`ti.{name}` takes a node or a field, not {describe(thing)}")
    return thing


def _cell(
    thing: Any, indices: Any, name: str, is_list: bool = False
) -> tuple[Level | None, list[int]]:
    """A node's cells count from 0, and a field's from its offset. A list lacks the last index."""
    compilation = current(f"`ti.{name}`")
    node, given = _node_of(thing, name), flat_indices(indices)
    if len(given) != (rank := len(node.shape) - is_list):
        raise KernelIndexError(
            f"`ti.{name}` needs {rank} indices for a node of shape {node.shape}, "
            f"but was given {len(given)}"
        )
    cell = [as_index(index, axis) for axis, index in enumerate(given)]
    if isinstance(thing, Field) and any(thing.offset):
        cell = [signed(i) - cast(first, i32) for i, first in zip(cell, thing.offset, strict=False)]
    compilation.open_guards()
    return level_in_kernel(node), [index.id for index in cell]


def is_active(node: Any, indices: Any) -> Any:
    """Whether a cell of a level is active. That of a dense level is, if the one above it is."""
    level, cell = _cell(node, indices, "is_active")
    if level is None:
        return cast(True, u1)
    return Expr(current().stand_ins.is_active(current().builder, level, cell), u1)


def activate(node: Any, indices: Any) -> None:
    """Activates a cell of a level, and those above it."""
    level, cell = _cell(node, indices, "activate")
    if level is not None:
        current().stand_ins.activate(current().builder, level, cell)


def deactivate(node: Any, indices: Any) -> None:
    """Deactivates a cell of a sparse level, or empties a list. All that lay in it then reads 0."""
    given = flat_indices(indices)
    is_list = _dynamic(node) is not None and len(given) < len(node.shape)
    level, cell = _cell(node, given, "deactivate", is_list)
    if level is not None:
        current().stand_ins.deactivate(current().builder, level, cell)


def _dynamic(thing: Any) -> SNode | None:
    """The dynamic level that it is, or that it is placed in."""
    node = thing.snode if isinstance(thing, Field) else thing
    if isinstance(node, SNode) and node._kind == "place":
        node = node.parent()
    return node if isinstance(node, SNode) and node._kind == "dynamic" else None


def _list(thing: Any, indices: Any, name: str) -> tuple[Level, list[int]]:
    if _dynamic(thing) is None:
        raise KernelTypeError(f"`ti.{name}` only works on dynamic nodes, and {thing!r} is none")
    level, cell = _cell(thing, indices, name, is_list=True)
    assert level is not None
    return level, cell


def length(node: Any, indices: Any) -> Any:
    """Of one list of a dynamic level."""
    level, cell = _list(node, indices, "length")
    return Expr(current().stand_ins.length(current().builder, level, cell), i32)


def append(node: Any, indices: Any, val: Any) -> Any:
    """Adds an element to one list of a dynamic level, and gives its position there."""
    level, cell = _list(node, indices, "append")
    fields: list[Any] = [node]
    if isinstance(node, SNode):
        fields = [field() for field in (_dynamic(node) or node)._listed]
    if len(fields) != 1 or fields[0] is None:
        raise KernelTypeError(
            f"`ti.append` needs a level with one field, but this has {len(fields)}: "
            "make them one field of structs, or call `x[i].append` on one of them"
        )
    position = Expr(current().stand_ins.append(current().builder, level, cell), i32)
    builder, offset = current().builder, fields[0].offset
    index = [*(Expr(id, builder.dtype_of(id)) for id in cell), position]
    key = [signed(i) + cast(first, i32) for i, first in zip(index, offset, strict=True)]
    view_of(fields[0], "the list").element(key).store(val)
    return position


class List:
    """What `x[i]` is in a kernel, where `x` has one more axis, which is dynamic."""

    def __init__(self, field: Field, indices: list[Any]) -> None:
        self._field, self._indices = field, indices

    def append(self, val: Any) -> Any:
        return append(self._field, self._indices, val)

    def length(self) -> Any:
        return length(self._field, self._indices)

    def deactivate(self) -> None:
        deactivate(self._field, self._indices)


def if_list(field: Field, key: Any, name: str) -> List | None:
    indices = flat_indices(key)
    if _dynamic(field) is None or len(indices) != len(field.shape) - 1:
        return None
    view_of(field, name)  # So that messages have its name.
    return List(field, indices)


def no_activate(*nodes: Any) -> None:
    """Throughout this kernel, a write to an inactive cell of these levels is dropped."""
    compilation = current("`ti.no_activate`")
    for node in nodes:
        if (level := level_in_kernel(_node_of(node, "no_activate"))) is not None:
            compilation.stand_ins.no_activate(level)


def deactivate_all_snodes() -> None:
    """Deactivates every cell of every sparse level that has been made since `init`."""
    for layout in _runtime.layouts():
        layout.deactivate_all(0)

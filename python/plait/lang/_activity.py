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
from ._views import as_index, flat_indices, level_in_kernel, signed


def _node_of(thing: Any, name: str) -> SNode:
    if isinstance(thing, Field):
        current().fields[thing] = None
        return thing.snode
    if not isinstance(thing, SNode):
        raise KernelTypeError(f"`ti.{name}` takes a node or a field, not {describe(thing)}")
    return thing


def _cell(thing: Any, indices: Any, name: str) -> tuple[Level | None, list[int]]:
    """A node's cells count from 0, and a field's from its offset."""
    compilation = current(f"`ti.{name}`")
    node, given = _node_of(thing, name), flat_indices(indices)
    if len(given) != len(node.shape):
        raise KernelIndexError(
            f"`ti.{name}` needs {len(node.shape)} indices for a node of shape {node.shape}, "
            f"but was given {len(given)}"
        )
    cell = [as_index(index, axis) for axis, index in enumerate(given)]
    if isinstance(thing, Field) and any(thing.offset):
        cell = [signed(i) - cast(first, i32) for i, first in zip(cell, thing.offset, strict=True)]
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
    """Deactivates a cell of a `pointer` or `bitmasked` level. All that lies in it then reads 0."""
    level, cell = _cell(node, indices, "deactivate")
    if level is not None:
        current().stand_ins.deactivate(current().builder, level, cell)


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

"""What assigning to a name, or to a pattern of names, means."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from ._errors import KernelSyntaxError, KernelTypeError
from ._field import Field
from ._frames import Frame
from ._matrix import Matrix
from ._ndarray import Ndarray
from ._places import PLACES, Place, StructPlace, as_variables, describe, load
from ._printing import Text
from ._views import View


def unpacked(target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    """Each target within a pattern such as `a, (b, c)`, with its share of `value`."""
    if not isinstance(target, (ast.Tuple, ast.List)):
        yield target, value
        return
    if any(isinstance(part, ast.Starred) for part in target.elts):
        raise KernelSyntaxError("A starred target is not supported in a kernel")
    items = load(value) if isinstance(value, Place) else value
    if isinstance(items, Matrix):
        if items.m > 1:
            raise KernelTypeError("Matrices with more than one columns cannot be unpacked")
        items = items.scalars()
    if not isinstance(items, (list, tuple, range)) and not getattr(items, "ndim", 0):
        raise KernelSyntaxError(f"Cannot unpack type: {describe(items)}")
    if len(items) != len(target.elts):
        raise KernelSyntaxError(
            "The number of targets is not equal to value length: "
            f"{len(target.elts)} and {len(items)}"
        )
    for part, item in zip(target.elts, items, strict=True):
        yield from unpacked(part, item)


def name_of(target: ast.expr) -> str:
    if not isinstance(target, ast.Name):
        raise KernelSyntaxError(f"Expected a name, but got `{ast.unparse(target)}`")
    return target.id


def bind_statically(names: dict[str, Any], target: ast.expr, value: Any) -> None:
    """The names stand for the very objects, as those of a comprehension or a static loop do."""
    for part, item in unpacked(target, value):
        names[name_of(part)] = item


def variable(frame: Frame, name: str) -> Place | StructPlace:
    """What a name that is about to be assigned to stands for."""
    found = frame.find(name)
    if isinstance(found, PLACES):
        return found
    if name in frame.immutable and frame.immutable[name] is found:
        raise KernelSyntaxError(
            f'Kernel argument "{name}" is immutable in the kernel: copy it to a new variable'
        )
    raise KernelSyntaxError(
        f"Variable '{name}' cannot be assigned: "
        + (
            "it stands for a constant, a list or a value that is not in a variable"
            if frame.binds(name)
            else "it belongs to Python, and a kernel sees it as a constant"
        )
    )


def assign_name(frame: Frame, name: str, value: Any) -> None:
    """The first assignment makes a variable of the value's type, and later ones cast to it."""
    if frame.binds(name):
        variable(frame, name).store(value)
        return
    if isinstance(value, (str, Text, Field, Ndarray, View)):
        raise KernelTypeError(
            f"Invalid constant scalar data type: {type(value).__name__}. A variable holds numbers; "
            f"`{name} = ti.static(...)` gives another name to anything else"
        )
    # What `:=` makes under an `and` is still there after it.
    frame.compilation.open_guards()
    guards = len(frame.compilation.position.guards) - frame.first_guard
    frame.scopes[-1][name] = as_variables(value, name, outside=guards)

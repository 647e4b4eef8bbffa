"""What Python's own functions mean within a kernel. The others run as the kernel compiles."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable
from typing import Any

from . import _arithmetic, _functions
from ._errors import KernelSyntaxError, KernelTypeError
from ._matrix import Matrix, as_matrix
from ._printing import format_method, is_running, kernel_print
from ._scalars import is_scalar


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(*values: Any) -> Any:
        if len(values) != 1:
            raise KernelSyntaxError(f"`{kind.__name__}` takes one argument within a kernel")
        if isinstance(values[0], str):
            return kind(values[0])
        return _functions.cast(values[0], kind)

    return convert


def _extreme(builtin: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        if options or not values:
            return builtin(*values, **options)
        items = values[0] if len(values) == 1 and isinstance(values[0], (list, tuple)) else values
        return ours(*items)

    return extreme


def _quantifier(name: str) -> Callable[[Any], Any]:
    def holds(value: Any) -> Any:
        if is_scalar(value):
            return _arithmetic.truth(value)
        return getattr(as_matrix(value), name)()

    return holds


_ON_VALUES: dict[Any, Callable[..., Any]] = {
    min: _extreme(min, _functions.min),
    max: _extreme(max, _functions.max),
    any: _quantifier("any"),
    all: _quantifier("all"),
}
_CONVERSIONS: dict[Any, Callable[..., Any]] = {k: _conversion(k) for k in (int, float, bool)}


def meaning_of(function: Any, arguments: list[Any], in_static: bool) -> Any:
    """What to call in place of `function`."""
    if function is print:
        return kernel_print
    if isinstance(function, type):
        return function if in_static else _CONVERSIONS.get(function, function)
    if not isinstance(function, types.BuiltinFunctionType):
        return function
    owner = function.__self__
    if isinstance(owner, str) and function.__name__ == "format":
        return functools.partial(format_method, owner)
    if function in _ON_VALUES and (
        is_running(arguments) or all(is_scalar(x) or isinstance(x, Matrix) for x in arguments)
    ):
        return _ON_VALUES[function]
    if (owner is math or function is round) and is_running(arguments):
        name = function.__name__
        raise KernelTypeError(
            f"Python's `{name}` cannot take a value that is known only at run time. "
            f"Did you mean to use `ti.{name}` or `ti.math.{name}`?"
        )
    return function

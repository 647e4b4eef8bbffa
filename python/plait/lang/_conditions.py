"""Truth at run time: `and`, `or` and `a if c else b`, which skip what they do not need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _arithmetic
from ._compilation import current
from ._elementwise import elementwise, is_operand
from ._errors import KernelSyntaxError, KernelTypeError
from ._matrix import Matrix
from ._places import as_variables, describe, load
from ._printing import is_running
from ._scalars import Expr, as_expr, dtype_of, is_scalar
from ._struct import Struct, members_of
from ._values import type_of


def as_condition(value: Any, keyword: str) -> Expr:
    if not is_scalar(value) or dtype_of(value).is_float:
        raise KernelTypeError(
            f"`{keyword}` conditions must be an integer; found {describe(value)}. "
            "Compare a float with 0, and reduce a vector with `any` or `all`"
        )
    result: Expr = _arithmetic.truth(as_expr(value))
    return result


def _when(condition: Expr, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, if `condition` holds. If not, some value of that type, to no effect."""
    compilation = current()
    position = compilation.position
    position.guards.append(condition)
    value = compute()
    if position.opened == len(position.guards):
        carrier = as_variables(value, "value", outside=1) if is_running(value) else value
        compilation.builder.end()
        position.opened -= 1
        position.depth -= 1
        position.guards.pop()
        return load(carrier)
    position.guards.pop()
    return value


def logical(is_and: bool, left: Any, compute_right: Callable[[], Any]) -> Any:
    """On scalars it gives one of the two, as in Python. On vectors it acts entry by entry."""
    if not isinstance(left, (Expr, Matrix)):
        return compute_right() if bool(left) == is_and else left
    on_entries = _arithmetic.logical_and if is_and else _arithmetic.logical_or
    if isinstance(left, Matrix):
        return elementwise(on_entries, left, compute_right())
    truth = _arithmetic.truth(left)
    right = _when(truth if is_and else _arithmetic.logical_not(truth), compute_right)
    if not is_scalar(right) or (left.dtype.is_bool and dtype_of(right).is_bool):
        return elementwise(on_entries, left, right)
    _arithmetic.require_integers("and" if is_and else "or", left, as_expr(right))
    return _arithmetic.select(truth, *((right, left) if is_and else (left, right)))


def _select(condition: Expr, a: Any, b: Any) -> Any:
    if isinstance(a, Struct) and isinstance(b, Struct):
        ours, theirs = members_of(a), members_of(b)
        if set(ours) == set(theirs):
            chosen = {name: _select(condition, ours[name], theirs[name]) for name in ours}
            return Struct.of(chosen, type_of(a) if type_of(a) == type_of(b) else None)
    elif isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        if len(a) == len(b):
            items = [_select(condition, *pair) for pair in zip(a, b, strict=True)]
            return items if isinstance(a, list) else tuple(items)
    elif is_operand(a) and is_operand(b):
        return elementwise(_arithmetic.select, condition, a, b)
    elif a is None and b is None:
        return None
    raise KernelTypeError(f"cannot choose between '{describe(a)}' and '{describe(b)}' at run time")


def choose(test: Any, compute_a: Callable[[], Any], compute_b: Callable[[], Any]) -> Any:
    """For a `test` that is known only at run time. The result has the type that holds both."""
    if isinstance(test, Matrix):
        raise KernelSyntaxError('The condition must be a scalar. Please use "ti.select" instead')
    condition = as_condition(test, "if")
    a = _when(condition, compute_a)
    return _select(condition, a, _when(_arithmetic.logical_not(condition), compute_b))

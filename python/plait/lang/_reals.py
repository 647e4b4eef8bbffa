"""Roots, logarithms, trigonometry and rounding, on scalars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait._plait import ScalarOp

from ._arithmetic import Scalar, as_float, quietly, select, unary
from ._dtypes import short_name
from ._errors import KernelTypeError
from ._scalars import Expr, apply, as_expr

Unary = Callable[[Scalar], Scalar]


def require_real(name: str, x: Expr) -> None:
    if not x.dtype.is_float:
        raise KernelTypeError(
            f"'{name}' takes real inputs only, however '{short_name(x.dtype)}' is provided"
        )


def _on_floats(function: Any) -> Unary:
    return lambda number: quietly(function)(float(number))


def _keeping_integers(rounding: Any) -> Unary:
    return lambda number: quietly(rounding)(number) if isinstance(number, float) else number


def _real(op: ScalarOp, on_numbers: Unary, takes_integers: bool = False) -> Unary:
    @unary(on_numbers)
    def function(x: Expr) -> Expr:
        if not takes_integers:
            require_real(op.name, x)
        x = as_float(x)
        return apply(op, x.dtype, x)

    return function


sqrt = _real(ScalarOp.sqrt, _on_floats(np.sqrt), takes_integers=True)
exp = _real(ScalarOp.exp, _on_floats(np.exp), takes_integers=True)
log = _real(ScalarOp.log, _on_floats(np.log), takes_integers=True)
log2 = _real(ScalarOp.log2, _on_floats(np.log2), takes_integers=True)
sin = _real(ScalarOp.sin, _on_floats(np.sin))
cos = _real(ScalarOp.cos, _on_floats(np.cos))
tan = _real(ScalarOp.tan, _on_floats(np.tan))
asin = _real(ScalarOp.asin, _on_floats(np.arcsin))
acos = _real(ScalarOp.acos, _on_floats(np.arccos))
tanh = _real(ScalarOp.tanh, _on_floats(np.tanh))
floor = _real(ScalarOp.floor, _keeping_integers(np.floor))
ceil = _real(ScalarOp.ceil, _keeping_integers(np.ceil))


@unary(_keeping_integers(np.rint))
def nearest(x: Expr) -> Expr:
    """Halves go away from zero, though on numbers they go to the even neighbour, as in Python."""
    require_real("round", x)
    whole = apply(ScalarOp.trunc, x.dtype, x)
    fraction = x - whole  # It is exact, where `x + 0.5` may round up.
    away = whole + apply(ScalarOp.trunc, x.dtype, fraction + fraction)
    return as_expr(select(abs(fraction) > 0, away, x))

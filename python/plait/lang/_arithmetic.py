"""The operators on scalars, with their promotion. On numbers alone they are Python's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._plait import DType, ScalarOp

from ._dtypes import UNSIGNED, default_fp, f32, promote, short_name, u1, u8
from ._errors import KernelTypeError
from ._scalars import Expr, apply, as_expr, as_number, cast, constant
from ._tracing import builder

Scalar = Any
Binary = Callable[[Scalar, Scalar], Scalar]

# Beyond this, multiplying out a float's power loses more than `pow` does.
_MOST_MULTIPLIED_POWER = 32


def quietly(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function for Python's numbers, which gives NaN or infinity as a kernel would."""

    def call(*numbers: Any) -> Any:
        with np.errstate(all="ignore"):
            return as_number(function(*numbers))

    return call


def binary(on_numbers: Binary) -> Callable[[Callable[[Expr, Expr], Expr]], Binary]:
    """Completes a function of two `Expr`s with its form for numbers."""

    def complete(on_exprs: Callable[[Expr, Expr], Expr]) -> Binary:
        @functools.wraps(on_exprs)
        def function(a: Scalar, b: Scalar) -> Scalar:
            if isinstance(a, Expr) or isinstance(b, Expr):
                return on_exprs(as_expr(a), as_expr(b))
            return on_numbers(as_number(a), as_number(b))

        return function

    return complete


def unary(
    on_numbers: Callable[[Any], Any],
) -> Callable[[Callable[[Expr], Expr]], Callable[[Scalar], Scalar]]:
    def complete(on_expr: Callable[[Expr], Expr]) -> Callable[[Scalar], Scalar]:
        @functools.wraps(on_expr)
        def function(x: Scalar) -> Scalar:
            return on_expr(x) if isinstance(x, Expr) else on_numbers(as_number(x))

        return function

    return complete


def require_integers(symbol: str, *operands: Expr) -> None:
    if any(operand.dtype.is_float for operand in operands):
        names = " and ".join(f"'{short_name(operand.dtype)}'" for operand in operands)
        raise KernelTypeError(f"unsupported operand type(s) for '{symbol}': {names}")


def _common(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    if a.dtype is b.dtype:
        return a, b
    dtype = promote(a.dtype, b.dtype)
    return cast(a, dtype), cast(b, dtype)


def _computed(op: ScalarOp | Callable[[int, int], int], *operands: Expr) -> Expr:
    """On operands of one dtype. A `u1` is an integer of one bit, which wraps like any other."""
    dtype = operands[0].dtype
    if dtype.is_bool:
        wide = _computed(op, *(cast(operand, u8) for operand in operands))
        return cast(apply(ScalarOp.and_, u8, wide, constant(1, u8)), u1)
    if isinstance(op, ScalarOp):
        return apply(op, dtype, *operands)
    return Expr(op(*(operand.id for operand in operands)), dtype)


def as_float(x: Expr) -> Expr:
    return x if x.dtype.is_float else cast(x, default_fp())


def _ieee(exact: Binary, inexact: Callable[..., Any]) -> Binary:
    """Python's operator, or NumPy's answer where Python would raise or turn complex."""

    def function(a: Any, b: Any) -> Any:
        try:
            result = exact(a, b)
        except (ZeroDivisionError, OverflowError):
            return quietly(inexact)(a, b)
        return math.nan if isinstance(result, complex) else result

    return function


@binary(operator.add)
def add(a: Expr, b: Expr) -> Expr:
    return _computed(ScalarOp.add, *_common(a, b))


@binary(operator.sub)
def subtract(a: Expr, b: Expr) -> Expr:
    return _computed(ScalarOp.sub, *_common(a, b))


@binary(operator.mul)
def multiply(a: Expr, b: Expr) -> Expr:
    return _computed(ScalarOp.mul, *_common(a, b))


@binary(_ieee(operator.truediv, np.divide))
def divide(a: Expr, b: Expr) -> Expr:
    return _computed(ScalarOp.div, *_common(as_float(a), as_float(b)))


@unary(lambda number: divide(1, number))
def reciprocal(x: Expr) -> Expr:
    """Unlike `1 / x`, it leaves an `f16` one."""
    x = as_float(x)
    return _computed(ScalarOp.div, constant(1, x.dtype), x)


@binary(_ieee(operator.floordiv, np.floor_divide))
def floor_divide(a: Expr, b: Expr) -> Expr:
    a, b = _common(a, b)
    if a.dtype.is_float:
        return _computed(ScalarOp.floor, _computed(ScalarOp.div, a, b))
    return _computed(builder().floor_divide, a, b)


@binary(_ieee(operator.mod, np.mod))
def modulo(a: Expr, b: Expr) -> Expr:
    a, b = _common(a, b)
    if a.dtype.is_float:
        return _computed(ScalarOp.sub, a, _computed(ScalarOp.mul, b, floor_divide(a, b)))
    return _computed(builder().floor_modulo, a, b)


def _truncated_quotient(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return divide(a, b)
    size = floor_divide(abs(a), abs(b))
    return size if (a < 0) == (b < 0) else -size


def _truncated_remainder(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return quietly(np.fmod)(a, b)
    return a - b * _truncated_quotient(a, b) if b else 0


@binary(_truncated_quotient)
def raw_divide(a: Expr, b: Expr) -> Expr:
    return _computed(ScalarOp.div, *_common(a, b))


@binary(_truncated_remainder)
def raw_modulo(a: Expr, b: Expr) -> Expr:
    return _computed(ScalarOp.fmod, *_common(a, b))


def _multiplied_out(base: Expr, exponent: int) -> Expr:
    if exponent <= 1:
        return base if exponent else constant(1, base.dtype)
    half = _multiplied_out(base, exponent // 2)
    square = _computed(ScalarOp.mul, half, half)
    return _computed(ScalarOp.mul, square, base) if exponent % 2 else square


@binary(_ieee(operator.pow, np.float_power))
def power(base: Expr, exponent: Expr) -> Expr:
    """An integer exponent leaves the base's type alone."""
    known = exponent.constant
    if exponent.dtype.is_float:
        base, exponent = _common(base, exponent)
    if not base.dtype.is_float:
        if known is not None and known >= 0:
            return _multiplied_out(base, int(known))
        # Narrowing the exponent would change it, but the power wraps alike at any width.
        wide = promote(base.dtype, exponent.dtype)
        return cast(_computed(ScalarOp.pow, cast(base, wide), cast(exponent, wide)), base.dtype)
    if known is not None and abs(known) <= _MOST_MULTIPLIED_POWER and known == int(known):
        product = _multiplied_out(base, abs(int(known)))
        return product if known >= 0 else as_expr(reciprocal(product))
    if known == 0.5:
        return _computed(ScalarOp.sqrt, base)
    return _computed(ScalarOp.pow, base, cast(exponent, base.dtype))


def _bitwise(op: ScalarOp, symbol: str, on_numbers: Binary) -> Binary:
    @binary(on_numbers)
    def function(a: Expr, b: Expr) -> Expr:
        require_integers(symbol, a, b)
        a, b = _common(a, b)
        return apply(op, a.dtype, a, b)

    return function


bit_and = _bitwise(ScalarOp.and_, "&", operator.and_)
bit_or = _bitwise(ScalarOp.or_, "|", operator.or_)
bit_xor = _bitwise(ScalarOp.xor, "^", operator.xor)


@binary(operator.lshift)
def shift_left(a: Expr, b: Expr) -> Expr:
    require_integers("<<", a, b)
    return _computed(ScalarOp.shift_left, a, cast(b, a.dtype))


@binary(operator.rshift)
def shift_right(a: Expr, b: Expr) -> Expr:
    require_integers(">>", a, b)
    return _computed(ScalarOp.shift_right, a, cast(b, a.dtype))


@binary(operator.rshift)
def shift_right_logical(a: Expr, b: Expr) -> Expr:
    require_integers("bit_shr", a, b)
    return cast(shift_right(cast(a, UNSIGNED[a.dtype.bits]), b), a.dtype)


def _comparison(op: ScalarOp, on_numbers: Binary) -> Binary:
    return binary(on_numbers)(lambda a, b: apply(op, u1, *_common(a, b)))


equal = _comparison(ScalarOp.equal, operator.eq)
not_equal = _comparison(ScalarOp.not_equal, operator.ne)
less = _comparison(ScalarOp.less, operator.lt)
less_equal = _comparison(ScalarOp.less_equal, operator.le)


def _extreme(op: ScalarOp, choose: Binary, beats: Binary) -> Binary:
    """Like C's `fmax` and `fmin`, and unlike `op` on floats, it prefers a number to NaN."""

    def on_numbers(a: Any, b: Any) -> Any:
        chosen = b if a != a else choose(a, b)
        return float(chosen) if isinstance(a, float) or isinstance(b, float) else chosen

    @binary(on_numbers)
    def function(a: Expr, b: Expr) -> Expr:
        a, b = _common(a, b)
        if not a.dtype.is_float:
            return apply(op, a.dtype, a, b)
        if a.constant is not None:
            a, b = b, a
        first = beats(a, b)
        if b.constant is None or b.constant != b.constant:
            first = bit_or(first, not_equal(b, b))
        return apply(ScalarOp.select, a.dtype, first, a, b)

    return function


maximum = _extreme(ScalarOp.max, max, lambda a, b: less(b, a))
minimum = _extreme(ScalarOp.min, min, less)


@binary(math.atan2)
def atan2(y: Expr, x: Expr) -> Expr:
    dtype = promote(promote(y.dtype, x.dtype), f32)
    return _computed(ScalarOp.atan2, cast(y, dtype), cast(x, dtype))


@unary(operator.neg)
def negate(x: Expr) -> Expr:
    if x.constant is not None and not x.dtype.is_bool:
        return constant(-x.constant, x.dtype)
    return _computed(ScalarOp.neg, x)


@unary(abs)
def absolute(x: Expr) -> Expr:
    return _computed(ScalarOp.abs, x) if x.dtype.is_float or x.dtype.is_signed else x


@unary(lambda x: not x if isinstance(x, bool) else ~x)
def bit_not(x: Expr) -> Expr:
    require_integers("~", x)
    return apply(ScalarOp.not_, x.dtype, x)


@unary(bool)
def truth(x: Expr) -> Expr:
    """Whether it is not zero, as a `u1`."""
    return x if x.dtype.is_bool else apply(ScalarOp.not_equal, u1, x, constant(0, x.dtype))


@unary(operator.not_)
def logical_not(x: Expr) -> Expr:
    require_integers("not", x)
    return apply(ScalarOp.not_, u1, truth(x))


def _logical(op: ScalarOp, symbol: str, on_numbers: Binary) -> Binary:
    """Of two entries: 0 or 1. On whole scalars, `and` and `or` are branches instead."""

    @binary(on_numbers)
    def function(a: Expr, b: Expr) -> Expr:
        require_integers(symbol, a, b)
        return cast(apply(op, u1, truth(a), truth(b)), promote(a.dtype, b.dtype))

    return function


logical_and = _logical(ScalarOp.and_, "and", lambda a, b: bool(a and b))
logical_or = _logical(ScalarOp.or_, "or", lambda a, b: bool(a or b))


def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if not any(isinstance(operand, Expr) for operand in (condition, a, b)):
        chosen = as_number(a if condition else b)
        return float(chosen) if isinstance(as_number(a) + as_number(b), float) else chosen
    condition = as_expr(condition)
    require_integers("ifte", condition)
    a, b = _common(as_expr(a), as_expr(b))
    return apply(ScalarOp.select, a.dtype, truth(condition), a, b)


def require_one_width(a: DType, b: DType) -> None:
    if a.bits != b.bits or a.is_bool != b.is_bool:
        raise KernelTypeError(
            f"bit_cast needs types of one width, but got {short_name(a)} and {short_name(b)}"
        )


def bit_cast(scalar: Scalar, dtype: DType) -> Expr:
    x = as_expr(scalar)
    require_one_width(x.dtype, dtype)
    return x if x.dtype is dtype else Expr(builder().bitcast(x.id, dtype), dtype)

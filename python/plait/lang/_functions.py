"""The functions of the language. Each acts entrywise on matrices, and works in plain Python."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from plait._plait import DType

from . import _arithmetic, _reals, _scalars
from ._dtypes import SIGNED, f32, i32, promote, resolve_dtype, short_name, stored_as
from ._elementwise import elementwise
from ._errors import KernelSyntaxError, KernelTypeError
from ._scalars import Expr, as_number, constant, is_scalar, literal
from ._tracing import builder, in_kernel
from ._values import convert, type_of


def cast(obj: Any, dtype: Any) -> Any:
    """Converts to `dtype`. A float truncates toward zero, and an integer wraps."""
    dtype = resolve_dtype(dtype)
    if in_kernel():
        return elementwise(lambda x: _scalars.cast(x, dtype), obj)
    return elementwise(lambda x: stored_as(as_number(x), dtype), obj)


def annotate(dtype: DType, value: Any) -> Any:
    """What `ti.i64(value)` gives: a cast, or for a literal, its full value in that type."""
    if not is_scalar(value):
        raise KernelSyntaxError(
            "A primitive type cannot decorate an expression with a compound type: use `ti.cast`"
        )
    if isinstance(value, Expr):
        return _scalars.cast(value, dtype)
    number = as_number(value)
    if isinstance(number, float) and not dtype.is_float:
        raise KernelTypeError(
            "Floating-point literals must be annotated with a floating-point type. "
            "For type casting, use `ti.cast`."
        )
    if type(number) is int and dtype.is_float:
        raise KernelTypeError(
            "Integer literals must be annotated with a integer type. "
            "For type casting, use `ti.cast`."
        )
    return literal(number, dtype)


def bit_cast(obj: Any, dtype: Any) -> Any:
    """The same bits as another dtype of their width."""
    dtype = resolve_dtype(dtype)

    def reinterpret(x: Any) -> Any:
        if in_kernel():
            return _arithmetic.bit_cast(x, dtype)
        source = _scalars.dtype_of(x)
        _arithmetic.require_one_width(source, dtype)
        return np.array(stored_as(as_number(x), source), source.dtype).view(dtype.dtype).item()

    return elementwise(reinterpret, obj)


def zero(x: Any) -> Any:
    """Zeros of the type of `x`."""
    return convert(0, type_of(x))


def one(x: Any) -> Any:
    """Ones of the type of `x`."""
    return convert(1, type_of(x))


def abs(x: Any) -> Any:
    return elementwise(_arithmetic.absolute, x)


def sqrt(x: Any) -> Any:
    return elementwise(_reals.sqrt, x)


def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return elementwise(_arithmetic.reciprocal, sqrt(x))


def exp(x: Any) -> Any:
    return elementwise(_reals.exp, x)


def log(x: Any) -> Any:
    return elementwise(_reals.log, x)


def sin(x: Any) -> Any:
    return elementwise(_reals.sin, x)


def cos(x: Any) -> Any:
    return elementwise(_reals.cos, x)


def tan(x: Any) -> Any:
    return elementwise(_reals.tan, x)


def asin(x: Any) -> Any:
    return elementwise(_reals.asin, x)


def acos(x: Any) -> Any:
    return elementwise(_reals.acos, x)


def atan2(x1: Any, x2: Any) -> Any:
    """The angle of the point whose y is `x1` and whose x is `x2`."""
    return elementwise(_arithmetic.atan2, x1, x2)


def tanh(x: Any) -> Any:
    return elementwise(_reals.tanh, x)


def _rounded(function: Any, x: Any, dtype: Any) -> Any:
    whole = elementwise(function, x)
    return whole if dtype is None else cast(whole, dtype)


def floor(x: Any, dtype: Any = None) -> Any:
    """Rounds down. The result is a float, unless `dtype` says otherwise."""
    return _rounded(_reals.floor, x, dtype)


def ceil(x: Any, dtype: Any = None) -> Any:
    """Rounds up. The result is a float, unless `dtype` says otherwise."""
    return _rounded(_reals.ceil, x, dtype)


def round(x: Any, dtype: Any = None) -> Any:
    """Rounds to the nearest whole number. At run time, halves go away from zero."""
    return _rounded(_reals.nearest, x, dtype)


def pow(base: Any, exponent: Any) -> Any:
    return elementwise(_arithmetic.power, base, exponent)


def _folded(name: str, function: Any, operands: tuple[Any, ...]) -> Any:
    if not operands:
        raise KernelTypeError(f"{name} needs at least one argument")
    return functools.reduce(functools.partial(elementwise, function), operands)


def max(*args: Any) -> Any:
    """The greatest of the arguments. NaN loses to any number."""
    return _folded("max", _arithmetic.maximum, args)


def min(*args: Any) -> Any:
    """The least of the arguments. NaN loses to any number."""
    return _folded("min", _arithmetic.minimum, args)


def select(cond: Any, x1: Any, x2: Any) -> Any:
    """`x1` where `cond` is not zero, and `x2` elsewhere. Both are computed."""
    return elementwise(_arithmetic.select, cond, x1, x2)


def raw_div(x1: Any, x2: Any) -> Any:
    """Divides as C does: a quotient of integers is truncated toward zero."""
    return elementwise(_arithmetic.raw_divide, x1, x2)


def raw_mod(x1: Any, x2: Any) -> Any:
    """The remainder that has the sign of `x1`."""
    return elementwise(_arithmetic.raw_modulo, x1, x2)


def bit_shr(x1: Any, x2: Any) -> Any:
    """Shifts zeros in from the left, where `>>` shifts in the sign."""
    return elementwise(_arithmetic.shift_right_logical, x1, x2)


def logical_and(a: Any, b: Any) -> Any:
    return elementwise(_arithmetic.logical_and, a, b)


def logical_or(a: Any, b: Any) -> Any:
    return elementwise(_arithmetic.logical_or, a, b)


def logical_not(a: Any) -> Any:
    return elementwise(_arithmetic.logical_not, a)


def frexp(x: Any) -> tuple[Any, Any]:
    """A fraction of size in [0.5, 1) and an `i32` such that `x` is `fraction * 2**exponent`."""
    if not is_scalar(x):
        raise KernelTypeError("frexp takes a scalar")
    if not isinstance(x, Expr):
        return math.frexp(x)
    _reals.require_real("frexp", x)
    dtype = promote(x.dtype, f32)
    wide, layout, integer = _scalars.cast(x, dtype), np.finfo(dtype.dtype), SIGNED[dtype.bits]
    # A GPU may take a subnormal number for 0, so only its bits are used.
    given, mask = bit_cast(wide, integer), ((1 << layout.nexp) - 1) << layout.nmant
    size = given & constant((1 << dtype.bits - 1) - 1, integer)
    subnormal = size < constant(1 << layout.nmant, integer)
    bits = select(subnormal, bit_cast(cast(size, dtype), integer) | given ^ size, given)
    half = bit_cast(constant(0.5, dtype), integer)
    fraction = bit_cast(bits & constant(~mask, integer) | half, dtype)
    exponent = ((bits & constant(mask, integer)) - half) >> layout.nmant
    exponent -= select(subnormal, layout.nmant - layout.minexp, 0)
    ordinary = (size != 0) & (size < constant(mask, integer))
    return select(ordinary, cast(fraction, x.dtype), x), cast(select(ordinary, exponent, 0), i32)


def random(dtype: Any = float) -> Any:
    """Uniform over [0, 1) for a float type, and over all its values for an integer type."""
    dtype = resolve_dtype(dtype)
    return Expr(builder("ti.random").random(dtype), dtype)


def randn(dt: Any = None) -> Any:
    """A draw from the standard normal distribution, by the Box-Muller transform."""
    dtype = resolve_dtype(float if dt is None else dt)
    if not dtype.is_float:
        raise KernelTypeError(f"randn needs a float type, not {short_name(dtype)}")
    wide = promote(dtype, f32)
    radius = sqrt(-2 * log(1 - random(wide)))
    return cast(radius * cos(constant(math.tau, wide) * random(wide)), dtype)

"""Elementwise functions, on every special value and every pair of them."""

import math

import numpy as np

from tests.python.oracle.case import (
    NUMBERS,
    Case,
    call,
    is_float,
    narrow,
    on_floats,
    sample,
    special,
    wide,
)
from tests.python.support import BOOL, DTYPES, INTEGERS


def unary(dtype):
    return [call(special(dtype)), call(sample(dtype)), call(sample(dtype, 2, 0))]


def binary(dtype):
    values = special(dtype)
    return [
        call(values[:, None], values),
        call(sample(dtype), sample(dtype, 1).reshape(())),
        call(sample(dtype, 2, 1, 3), sample(dtype, 4, 1)),
        call(sample(dtype, 0, 1), sample(dtype, 1, 3)),
    ]


def wrap(value, dtype):
    limits = np.iinfo(dtype)
    return (value - limits.min) % 2**limits.bits + limits.min


def numeric(integers, floats=None):
    """Integers go through Python's own, which cannot overflow, and then wrap."""

    def oracle(*arrays):
        dtype = arrays[0].dtype
        if is_float(dtype):
            return narrow((floats or integers)(*(x.astype(np.float64) for x in arrays)), dtype)
        each = np.vectorize(lambda *xs: wrap(integers(*map(int, xs)), dtype), [object])
        return each(*(x.astype(object) for x in arrays)).astype(dtype)

    return oracle


def truncated(x, y):
    return 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def integer_power(x, y):
    if y >= 0:
        return pow(x, y, 2**64)
    return x ** (y % 2) if abs(x) == 1 else 0


def shift(direction):
    def oracle(x, y):
        bits = np.iinfo(x.dtype).bits
        return numeric(lambda a, b: direction(a, b if 0 <= b < bits else bits))(x, y)

    return oracle


def exactly(function):
    """For a function that does no arithmetic. NumPy's own bfloat16 loops are left out of it."""

    def oracle(*arrays):
        dtype = arrays[0].dtype
        result = function(*(x.astype(np.float64) if is_float(dtype) else x for x in arrays))
        return result if result.dtype == BOOL else result.astype(dtype)

    return oracle


def erf(x):
    return np.vectorize(math.erf, [np.float64])(x.astype(np.float64))


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def clip(x, min=None, max=None):
    x = x if min is None else exactly(np.maximum)(x, np.asarray(min, x.dtype))
    return x if max is None else exactly(np.minimum)(x, np.asarray(max, x.dtype))


def clip_calls(dtype):
    values, one = special(dtype), True if dtype == BOOL else 1
    return [
        call(values[:, None, None], values[::3, None], values[::2]),
        call(values, one),
        call(values, max=one),
        *unary(dtype),
    ]


def where_calls(dtype):
    values = special(dtype)
    return [
        call(values[:, None], values, values[::-1]),
        call(sample(BOOL, 3, 1), sample(dtype), sample(dtype, 4)),
        call(sample(BOOL), sample(dtype), sample(dtype)),
        call(sample(BOOL, 0), sample(dtype, 2, 1), sample(dtype, 1)),
    ]


def cast(x, dtype):
    if dtype == BOOL:
        return np.asarray(x != 0)
    if not is_float(x.dtype) or is_float(dtype):
        return narrow(x.astype(np.float64) if is_float(x.dtype) else x, dtype)
    limits = np.iinfo(dtype)

    def saturate(value):
        return 0 if math.isnan(value) else int(min(max(value, limits.min), limits.max))

    return np.array([saturate(float(v)) for v in x.flat], dtype).reshape(x.shape)


def cast_calls(dtype):
    return [call(x, target) for (x,), _ in unary(dtype) for target in DTYPES]


def copy_calls(dtype):
    rows = [call(sample(dtype, 2, len(special(other))), special(other)) for other in DTYPES]
    return [*rows, call(sample(dtype), sample(BOOL)), call(sample(dtype, 0, 3), sample(dtype, 1))]


def copy(x, source):
    return np.broadcast_to(cast(source, x.dtype), x.shape)


BITS = [BOOL, *INTEGERS]

CASES = {
    "add": Case(numeric(lambda x, y: x + y), binary, NUMBERS),
    "sub": Case(numeric(lambda x, y: x - y), binary, NUMBERS),
    "mul": Case(numeric(lambda x, y: x * y), binary, NUMBERS),
    "div": Case(numeric(truncated, np.divide), binary, NUMBERS),
    "fmod": Case(numeric(lambda x, y: y and x - y * truncated(x, y), np.fmod), binary, NUMBERS),
    "true_divide": Case(on_floats(np.divide), binary, ulps=1),
    "floor_divide": Case(numeric(lambda x, y: y and x // y, np.floor_divide), binary, NUMBERS, 2),
    "remainder": Case(numeric(lambda x, y: y and x % y, np.remainder), binary, NUMBERS),
    "pow": Case(numeric(integer_power, np.power), binary, NUMBERS, ulps=2),
    "atan2": Case(on_floats(np.arctan2), binary, ulps=2),
    "maximum": Case(exactly(np.maximum), binary, ties=True),
    "minimum": Case(exactly(np.minimum), binary, ties=True),
    "neg": Case(numeric(lambda x: -x), unary, NUMBERS),
    "abs": Case(numeric(abs), unary, NUMBERS),
    "sign": Case(exactly(np.sign), unary, NUMBERS, ties=True),
    "square": Case(numeric(lambda x: x * x), unary, NUMBERS),
    "floor": Case(numeric(int, np.floor), unary, NUMBERS),
    "ceil": Case(numeric(int, np.ceil), unary, NUMBERS),
    "trunc": Case(numeric(int, np.trunc), unary, NUMBERS),
    "round": Case(numeric(int, np.rint), unary, NUMBERS),
    "relu": Case(exactly(lambda x: np.maximum(x, 0)), unary, NUMBERS, ties=True),
    "bitwise_and": Case(np.bitwise_and, binary, BITS),
    "bitwise_or": Case(np.bitwise_or, binary, BITS),
    "bitwise_xor": Case(np.bitwise_xor, binary, BITS),
    "bitwise_not": Case(np.invert, unary, BITS),
    "shift_left": Case(shift(lambda x, y: x << y), binary, INTEGERS),
    "shift_right": Case(shift(lambda x, y: x >> y), binary, INTEGERS),
    "logical_not": Case(exactly(np.logical_not), unary),
    "leaky_relu": Case(
        on_floats(lambda x, slope=0.01: np.where(x < 0, x * slope, x)),
        lambda dtype: [*unary(dtype), call(special(dtype), slope=-2)],
        ulps=1,
    ),
    "clip": Case(clip, clip_calls, ties=True),
    "where": Case(lambda c, x, y: np.where(c != 0, x, y), where_calls),
    "clone": Case(np.copy, unary),
    "cast": Case(cast, cast_calls),
    "copy_": Case(copy, copy_calls),
    "fill_": Case(
        lambda x, value: np.full_like(x, value),
        lambda dtype: [call(x, value) for (x,), _ in unary(dtype) for value in (True, 3, 2.5)],
    ),
    # Where `x` is very negative, `1 + erf` and `1 + tanh` cancel.
    "gelu": Case(on_floats(lambda x: x / 2 * (1 + erf(x / np.sqrt(2)))), unary, ulps=4, scale=1),
    "gelu_tanh": Case(on_floats(gelu_tanh), unary, ulps=4, scale=1),
}

for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    CASES[name] = Case(exactly(getattr(np, name)), binary)
for name in ("logical_and", "logical_or", "logical_xor"):
    CASES[name] = Case(exactly(getattr(np, name)), binary)
for name in ("isnan", "isinf", "isfinite"):
    CASES[name] = Case(lambda x, name=name: getattr(np, name)(wide(x)), unary)

FUNCTIONS_OF_FLOATS = {
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x * (1 / (1 + np.exp(-x))),
    "softplus": lambda x: np.logaddexp(x, 0),
    **{
        name: getattr(np, name)
        for name in ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10")
    },
    **{
        prefix + name + suffix: getattr(np, prefix + name + suffix)
        for prefix in ("", "a")
        for name in ("sin", "cos", "tan")
        for suffix in ("", "h")
    },
}
for name, function in FUNCTIONS_OF_FLOATS.items():
    CASES[name] = Case(on_floats(function), unary, ulps=3)

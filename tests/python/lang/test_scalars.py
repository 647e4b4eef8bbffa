"""Operators and functions of scalars: their types and their values."""

import itertools
import math
import operator

import numpy as np
import pytest

import plait.lang as ti

# Each beats all before it.
INTEGERS = [ti.i8, ti.u8, ti.i16, ti.u16, ti.i32, ti.u32, ti.i64, ti.u64]
FLOATS = [ti.f16, ti.f32, ti.f64]
ORDER = [ti.u1, *INTEGERS, *FLOATS]


def traced(function):
    """What a plain function gives when a kernel that is being compiled calls it."""
    results = []

    def call():
        results.append(function())

    @ti.kernel
    def kernel():
        call()

    kernel()
    return results[0]


def mapped(functions, result, *arrays):
    """A row for each function, of its values at the entries of the arrays, from a kernel."""

    @ti.kernel
    def kernel(a: ti.types.ndarray(), b: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in a:
            for row in ti.static(range(len(functions))):
                if ti.static(len(arrays) == 1):
                    out[row, i] = functions[row](a[i])
                else:
                    out[row, i] = functions[row](a[i], b[i])

    out = np.zeros((len(functions), len(arrays[0])), result)
    kernel(arrays[0], arrays[-1], out)
    return out


def pairs_of(values, dtype):
    return [
        np.array(side, dtype) for side in zip(*itertools.product(values, repeat=2), strict=True)
    ]


def result_types(function, dtypes):
    def table():
        pairs = itertools.product(dtypes, repeat=2)
        return {(a, b): function(ti.cast(1, a), ti.cast(1, b)).dtype for a, b in pairs}

    return traced(table)


def higher(*dtypes):
    return max(dtypes, key=ORDER.index)


def as_float(dtype):
    return dtype if dtype.is_float else ti.f32


@pytest.mark.parametrize(
    ("functions", "dtypes", "rule"),
    [
        (
            [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod],
            ORDER,
            higher,
        ),
        ([ti.min, ti.max, ti.raw_div, ti.raw_mod, lambda a, b: ti.select(1, a, b)], ORDER, higher),
        ([operator.truediv], ORDER, lambda a, b: higher(as_float(a), as_float(b))),
        ([operator.pow], ORDER, lambda a, b: higher(a, b) if b.is_float else a),
        ([ti.atan2], ORDER, lambda a, b: higher(a, b, ti.f32)),
        ([operator.lt, operator.ge, operator.eq], ORDER, lambda a, b: ti.u1),
        ([operator.and_, operator.or_, operator.xor], ORDER[:9], higher),
        ([operator.lshift, operator.rshift, ti.bit_shr], ORDER[:9], lambda a, b: a),
    ],
)
def test_promotion(functions, dtypes, rule):
    ti.init(arch="reference")
    for function in functions:
        types = result_types(function, dtypes)
        assert types == {pair: rule(*pair) for pair in types}


@pytest.mark.parametrize(("real", "integer"), [(ti.f32, ti.i32), (ti.f64, ti.i64)])
def test_literals_take_the_default_types(real, integer):
    ti.init(default_fp=real, default_ip=integer)

    def types():
        byte, half = ti.i8(1), ti.f16(1.0)
        values = [
            byte + 1,
            byte + 1.0,
            byte / byte,
            ti.sqrt(byte),
            half * 2.0,
            half * 2,
            byte + True,
        ]
        return [value.dtype for value in (*values, ti.cast(byte, float), ti.cast(half, int))]

    assert traced(types) == [integer, real, real, real, real, ti.f16, ti.i8, real, integer]


def test_a_typed_literal_keeps_its_whole_value(device):
    @ti.kernel
    def literals() -> tuple[ti.i64, ti.u64, ti.f64, ti.f64, ti.f64, ti.i64]:
        return ti.i64(2**40), ti.u64(2**63), ti.f64(0.1), ti.f64(-0.1), 0.1, ti.i64(-(2**63))

    assert tuple(literals()) == (2**40, 2**63, 0.1, -0.1, float(np.float32(0.1)), -(2**63))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ti.i32(1) + 2**31, ti.KernelTypeError, "exceeded the range of default_ip: i32"),
        (lambda: ti.u8(256), ti.KernelTypeError, "exceeded the range of specified dtype: u8"),
        (lambda: ti.f32(1), ti.KernelTypeError, "Integer literals must be annotated"),
        (lambda: ti.i32(1.0), ti.KernelTypeError, "Floating-point literals must be annotated"),
        (lambda: ti.i32(ti.Vector([1, 2])), ti.KernelSyntaxError, "compound type"),
        (lambda: ti.f32(1.0) & 1, ti.KernelTypeError, "for '&': 'f32' and 'i32'"),
        (lambda: ti.i32(1) << 1.0, ti.KernelTypeError, "for '<<': 'i32' and 'f32'"),
        (lambda: ~ti.f32(1.0), ti.KernelTypeError, "for '~': 'f32'"),
        (lambda: ti.floor(ti.i32(1)), ti.KernelTypeError, "'floor' takes real inputs only"),
        (lambda: ti.bit_cast(1.0, ti.i64), ti.KernelTypeError, "one width, but got f32 and i64"),
        (lambda: ti.cast(1, "text"), ti.KernelTypeError, "Invalid data type text"),
        (lambda: ti.sqrt("text"), ti.KernelTypeError, "expected a scalar, a vector or a matrix"),
        (lambda: bool(ti.random()), ti.KernelTypeError, "has no truth"),
        (lambda: ti.randn(ti.i32), ti.KernelTypeError, "needs a float type"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        traced(mistake)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operators_wrap(device, dtype):
    limits, bits = np.iinfo(dtype), dtype.bits
    edges = (limits.min, -7, -2, -1, 0, 1, 2, 3, 7, 100, limits.max)
    a, b = pairs_of([value for value in edges if value >= limits.min], dtype)
    wrapping = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
    oracles = {function: function for function in (*wrapping, operator.lt, operator.ge)} | {
        operator.floordiv: lambda x, y: x // y if y else 0,
        operator.mod: lambda x, y: x % y if y else 0,
        ti.raw_div: truncated,
        ti.raw_mod: lambda x, y: x - y * truncated(x, y) if y else 0,
        ti.max: max,
        ti.min: min,
        (lambda x, y: x ** (y & 15)): lambda x, y: x ** (y & 15),
        (lambda x, y: x**5 - y**0): lambda x, y: x**5 - 1,
        (lambda x, y: x << (y & 7)): lambda x, y: x << (y & 7),
        (lambda x, y: x >> (y & 7)): lambda x, y: x >> (y & 7),
        (lambda x, y: ti.bit_shr(x, y & 7)): lambda x, y: x % 2**bits >> (y & 7),
        (lambda x, y: abs(x) + -y): lambda x, y: abs(x) - y,
        (lambda x, y: ~x): lambda x, y: ~x,
        (lambda x, y: ti.math.popcnt(x)): lambda x, y: (x % 2**bits).bit_count(),
        (lambda x, y: ti.math.clz(x)): lambda x, y: bits - (x % 2**bits).bit_length(),
    }
    for row, oracle in zip(mapped(list(oracles), dtype, a, b), oracles.values(), strict=True):
        exact = map(oracle, a.tolist(), b.tolist())
        assert row.tolist() == [(value - limits.min) % 2**bits + limits.min for value in exact]


def test_a_bool_is_an_integer_of_one_bit(device):
    a, b = pairs_of([False, True], bool)
    functions = [operator.add, operator.mul, lambda x, y: ~x, lambda x, y: x + 0 + y, operator.lt]
    expected = [a ^ b, a & b, ~a, a.astype(int) + b, a < b]
    np.testing.assert_array_equal(mapped(functions, np.int32, a, b), expected)


def test_a_signed_operand_turns_unsigned_at_equal_width(device):
    a, b = np.array([-1, 5], np.int32), np.array([2, 2], np.uint32)
    results = mapped([operator.lt, operator.floordiv], np.int64, a, b)
    assert results.tolist() == [[0, 0], [2**31 - 1, 2]]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_operators(device, dtype):
    a, b = pairs_of([-7.5, -2, -0.25, 0.5, 1, 3], dtype)
    oracles = {
        operator.add: np.add,
        operator.mul: np.multiply,
        operator.truediv: np.divide,
        operator.floordiv: np.floor_divide,
        operator.mod: np.mod,
        ti.raw_mod: np.fmod,
        ti.atan2: np.arctan2,
        (lambda x, y: abs(x) ** ti.min(y, 2)): lambda x, y: abs(x) ** np.minimum(y, 2),
        (lambda x, y: x ** ti.cast(y / 2, int)): lambda x, y: x ** np.trunc(y / 2),
        (lambda x, y: x**3 * y**-2): lambda x, y: x**3 / y**2,
        (lambda x, y: abs(x) ** 0.5): lambda x, y: np.sqrt(abs(x)),
    }
    for row, oracle in zip(mapped(list(oracles), dtype, a, b), oracles.values(), strict=True):
        expected = oracle(a.astype(float), b.astype(float)).astype(dtype)
        np.testing.assert_allclose(row, expected, rtol=4 * np.finfo(dtype).eps)


FUNCTIONS = {
    ti.sqrt: np.sqrt,
    ti.rsqrt: lambda x: 1 / np.sqrt(x),
    ti.exp: np.exp,
    ti.log: np.log,
    ti.math.log2: np.log2,
    ti.sin: np.sin,
    ti.cos: np.cos,
    ti.tan: np.tan,
    ti.asin: np.arcsin,
    ti.acos: np.arccos,
    ti.tanh: np.tanh,
    ti.floor: np.floor,
    ti.ceil: np.ceil,
    ti.abs: np.abs,
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions(device, dtype):
    x = np.linspace(0.03, 0.97, 37).astype(dtype)
    for row, oracle in zip(mapped(list(FUNCTIONS), dtype, x), FUNCTIONS.values(), strict=True):
        np.testing.assert_allclose(row, oracle(x.astype(float)), rtol=4 * np.finfo(dtype).eps)


def test_functions_work_in_plain_python():
    for function, oracle in FUNCTIONS.items():
        assert function(0.3) == pytest.approx(oracle(0.3))
        np.testing.assert_allclose(function(ti.Vector([0.3, 0.6])), oracle(np.array([0.3, 0.6])))
    assert math.isnan(ti.sqrt(-1)) and ti.log(0) == -math.inf
    assert (ti.max(1, 2.5, 2), ti.min(3, math.nan), ti.select(0, 1, 2)) == (2.5, 3, 2)
    assert (ti.raw_div(-7, 2), ti.raw_mod(-7, 2), ti.pow(2, -1)) == (-3, -1, 0.5)
    assert (ti.floor(-1.5, int), ti.cast(300, ti.u8), ti.frexp(12.0)) == (-2, 44, (0.75, 4))
    assert ti.bit_cast(1.0, ti.i32) == 0x3F800000
    with pytest.raises(ti.KernelSyntaxError, match="only inside a kernel"):
        ti.random()


def test_halves_round_away_from_zero(device):
    x = np.array([0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, -0.2, 8388609, np.inf], np.float32)
    [rounded] = mapped([ti.round], np.float32, x)
    assert rounded.tolist() == [1, -1, 2, 3, -3, 0, 0, 8388609, np.inf]
    assert np.signbit(rounded[6])
    typed = [lambda x, f=f: f(x, ti.i32) >> 0 for f in (ti.floor, ti.ceil, ti.round)]
    assert mapped(typed, np.int32, x[3:5]).tolist() == [[2, -3], [3, -2], [3, -3]]


def test_nan_loses_to_any_number(device):
    a, b = pairs_of([np.nan, -np.inf, -1, 2], np.float32)
    functions = [ti.max, ti.min, lambda x, y: ti.max(0, x), lambda x, y: ti.min(x, math.nan)]
    expected = [np.fmax(a, b), np.fmin(a, b), np.fmax(0, a), a]
    np.testing.assert_array_equal(mapped(functions, np.float32, a, b), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_frexp(device, dtype):
    limits = np.finfo(dtype)
    edges = [limits.max, limits.tiny, -3 * limits.smallest_subnormal, np.inf, np.nan]
    x = np.array([0, 1, -12, 0.3, *edges], dtype)
    parts = mapped([lambda x: ti.frexp(x)[0], lambda x: ti.frexp(x)[1]], np.float64, x)
    np.testing.assert_array_equal(parts, np.frexp(x.astype(float)))


def test_casts(device):
    x = np.array([-2.75, -0.5, 0, 0.5, 100.9], np.float32)
    functions = [
        lambda x: ti.cast(x, ti.i32),
        lambda x: ti.cast(x, ti.u1),
        lambda x: ti.u8(ti.i32(x)),
        lambda x: ti.f16(x),
        lambda x: ti.bit_cast(x, ti.u32),
    ]
    whole = x.astype(np.int32)
    expected = [whole, x != 0, whole.astype(np.uint8), x.astype(np.float16), x.view(np.uint32)]
    np.testing.assert_array_equal(mapped(functions, np.float64, x), expected)


def test_draws_have_their_distributions(device):
    functions = [lambda _: ti.random(), lambda _: ti.randn(), lambda _: ti.random(ti.i32) / 2.0**31]
    uniform, normal, signed = mapped(functions, np.float64, np.zeros(20000))
    assert uniform.min() >= 0 and uniform.max() < 1
    assert (uniform.mean(), uniform.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.01)
    assert (signed.mean(), signed.var()) == pytest.approx((0, 1 / 3), abs=0.02)
    assert (normal.mean(), normal.var()) == pytest.approx((0, 1), abs=0.04)
    assert (abs(normal) < 1).mean() == pytest.approx(math.erf(0.5**0.5), abs=0.015)

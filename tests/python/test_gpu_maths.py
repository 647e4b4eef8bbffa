"""Holds each function on a GPU to its bound in docs/gpu.md, against NumPy's `longdouble`."""

import os

import numpy as np
import pytest

from plait import ops
from tests.python.support import run

COUNT = 200_000 if os.environ.get("PLAIT_TEST_FULL") == "1" else 4000  # Of each kind of sample.
HALF_PI = 2 * np.arctan(np.longdouble(1))
FLOATS = [np.float32, np.float64]

pytestmark = pytest.mark.parametrize("device", ["vulkan", "cuda"])


def erf(x):
    """By the series whose terms all have one sign."""
    x = np.clip(x, -7, 7)
    term, total = x, x
    for k in range(1, 160):
        term = term * (2 * x * x) / (2 * k + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(HALF_PI / 2)


def power(x, y):
    # At 0 and infinity, some C libraries take a huge `long double` to be odd.
    exact = (x == 0) | np.isinf(x)
    return np.where(exact, np.power(x.astype(float), y.astype(float)), np.power(x, y))


# The oracle, and the bound in units of the last place.
UNARY = {
    "exp": (np.exp, 2.5),
    "expm1": (np.expm1, 2),
    "log": (np.log, 1.5),
    "log1p": (np.log1p, 1.5),
    "log2": (np.log2, 1.5),
    "log10": (np.log10, 1.5),
    "sin": (np.sin, 1.5),
    "cos": (np.cos, 1.5),
    "tan": (np.tan, 3.5),
    "asin": (np.arcsin, 3),
    "acos": (np.arccos, 3),
    "atan": (np.arctan, 2.5),
    "sinh": (np.sinh, 2),
    "cosh": (np.cosh, 1.5),
    "tanh": (np.tanh, 2.5),
    "asinh": (np.arcsinh, 2.5),
    "acosh": (np.arccosh, 2.5),
    "atanh": (np.arctanh, 2),
    "erf": (erf, 2.5),
}
BINARY = {"pow": (power, 1), "atan2": (np.arctan2, 3), "fmod": (np.fmod, 0)}


def special_values(dtype):
    limits = np.finfo(dtype)
    plain = [0, 0.5, 1, 1.5, 2, 3, 10, 2**23 + 1, 2**24 + 2, 2.0**63, np.inf, np.nan]
    values = np.array([*plain, limits.tiny, limits.max, 1 + limits.eps, 1 - limits.epsneg], dtype)
    return np.concatenate([values, -values])


def samples(dtype, random):
    limits = np.finfo(dtype)
    # The floats that come closest to a multiple of pi/2, and those where a formula changes.
    closest = 16367173 * 2.0**72 if dtype == np.float32 else 6381956970095103 * 2.0**797
    most = float(np.log(limits.max))
    edges = np.array([closest, 0.5, 1, 6400, 2**20, 4 / limits.eps, most, most + np.log(2)], dtype)
    kinds = [
        np.frombuffer(random.bytes(COUNT * limits.bits // 8), dtype),
        random.uniform(0, 1, COUNT),
        random.uniform(0, 8, COUNT),
        random.uniform(0, 1.2 * most, COUNT),
        2 ** random.uniform(-30, 30, COUNT),
        1 + random.uniform(-1, 1, COUNT) * limits.eps ** random.random(COUNT),
        np.floor(2 ** random.uniform(0, 24, COUNT)) * HALF_PI,
        np.outer(edges, 1 + np.arange(-8, 9) * limits.eps).ravel(),
    ]
    values = np.concatenate([kind.astype(dtype) for kind in kinds])
    return values * random.choice([-1, 1], len(values)).astype(dtype)


def assert_within(device, bound, function, oracle, *operands):
    # Vulkan may take a subnormal to be 0, and may give 0 for a result that is about as small.
    tiny = np.finfo(operands[0].dtype).tiny if device == "vulkan" else 0
    operands = [np.where(abs(x) < tiny, np.copysign(0, x), x).astype(x.dtype) for x in operands]
    actual = run(function, *operands, device=device)
    exact = oracle(*(x.astype(np.longdouble) for x in operands))
    rounded = exact.astype(actual.dtype)
    last_place = np.spacing(np.minimum(abs(rounded), np.finfo(actual.dtype).max / 1.5))
    errors = np.where(np.isfinite(rounded) & (exact != 0), abs(actual - exact) / last_place, np.inf)
    errors[(actual == rounded) & np.isinf(errors)] = 0
    errors[(actual == 0) & (abs(exact) < 2 * tiny)] = 0
    errors[np.signbit(actual) != np.signbit(rounded)] = np.inf
    errors[np.isnan(actual) & np.isnan(exact)] = 0
    worst = np.argmax(errors)
    assert errors[worst] <= bound, ([x[worst] for x in operands], actual[worst], exact[worst])


@pytest.fixture(autouse=True)
def quiet_oracles():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary_functions_meet_their_bounds(name, dtype, device):
    oracle, bound = UNARY[name]
    x = np.concatenate([special_values(dtype), samples(dtype, np.random.default_rng(0))])
    assert_within(device, bound, getattr(ops, name), oracle, x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_binary_functions_meet_their_bounds(name, dtype, device):
    oracle, bound = BINARY[name]
    random, special = np.random.default_rng(0), special_values(dtype)
    x, y = samples(dtype, random), random.permutation(samples(dtype, random))
    # Powers over the whole range of results, where an error in the logarithm counts the most.
    bases = random.uniform(0.5, 2, len(x)).astype(dtype)
    most = np.log(np.finfo(dtype).max)
    powers = (random.uniform(-most, most, len(x)) / np.log(bases)).astype(dtype)
    x = np.concatenate([np.repeat(special, len(special)), x, bases])
    y = np.concatenate([np.tile(special, len(special)), y, powers])
    assert_within(device, bound, getattr(ops, name), oracle, x, y)


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_that_programs_rely_on_are_exact(dtype, device):
    counts = np.arange(11)
    for function, operands, expected in [
        (ops.exp, [[0, -800, -np.inf]], [1, 0, 0]),
        (ops.expm1, [[-40, -np.inf]], [-1, -1]),
        (ops.tanh, [[20, -1e30, np.inf]], [1, -1, 1]),
        (ops.erf, [[6, -1e30, np.inf]], [1, -1, 1]),
        (ops.cos, [[0]], [1]),
        (ops.cosh, [[0]], [1]),
        (ops.log2, [2.0 ** np.arange(-126, 128)], np.arange(-126, 128)),
        (ops.log10, [10**counts], counts),
        (ops.pow, [np.full(11, -10), counts], (-10) ** counts),
        (ops.pow, [counts**2, np.full(11, 0.5)], counts),
    ]:
        actual = run(function, *(np.array(x, dtype) for x in operands), device=device)
        np.testing.assert_array_equal(actual, expected)

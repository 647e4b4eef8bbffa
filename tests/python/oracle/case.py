"""A case says which dtypes a function takes, how to call it, and what NumPy gives."""

import dataclasses
from collections.abc import Callable

import ml_dtypes
import numpy as np

from tests.python.support import BOOL, DTYPES, FLOATS, INTEGERS

NUMBERS = INTEGERS + FLOATS


@dataclasses.dataclass
class Case:
    # Takes the function's own arguments, and gives its result, of the right dtype.
    oracle: Callable
    # Takes a dtype, and gives the calls to make. Each NumPy array in them becomes an input.
    calls: Callable
    accepts: tuple = tuple(DTYPES)
    # The error allowed, in epsilons of the dtype in which arithmetic is done. With none, the result
    # is exact, down to the signs of zeros.
    ulps: float = 0
    # The error is relative to the larger of this and the result: the size of terms that may cancel.
    scale: float = 0
    # Whether either of two zeros may win a comparison.
    ties: bool = False
    # Whether the shapes must be known when the graph is built.
    static: bool = False


def call(*arguments, **keywords):
    return arguments, keywords


def is_float(dtype):
    return dtype in FLOATS


def float_dtype(dtype):
    """The result's dtype, for a function of floats."""
    return dtype if is_float(dtype) else np.dtype(np.float32)


def wide(x):
    """`x` as a function of floats sees it, in a type that is wider than any of Plait's."""
    return x.astype(float_dtype(x.dtype)).astype(np.float64).astype(np.longdouble)


def narrow(x, dtype):
    """Rounds to `dtype`."""
    x = np.asarray(x)
    return (x.astype(np.float64) if x.dtype == np.longdouble else x).astype(dtype)


def on_floats(function):
    """The oracle for a function of floats, whose arrays `function` gets widened."""

    def oracle(*arguments, **keywords):
        def widen(x):
            return wide(x) if isinstance(x, np.ndarray) else x

        result = function(*map(widen, arguments), **{k: widen(v) for k, v in keywords.items()})
        return narrow(result, float_dtype(arguments[0].dtype))

    return oracle


def special(dtype):
    """The values at which functions go wrong."""
    if dtype == BOOL:
        return np.array([False, True])
    if is_float(dtype):
        limits = ml_dtypes.finfo(dtype)
        positive = [0, 1, 0.5, 1.5, 2.5, 0.1, 3, 7, 1e-3, 11, 100.7, 6e4, limits.max, np.inf]
        values = np.array(positive, np.float64)
        return np.concatenate([values, -values, [np.nan]]).astype(dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, limits.max - 1, limits.max]
    if limits.min < 0:
        values += [-1, -2, -7, -100, limits.min + 1, limits.min]
    return np.array(values, dtype)


def sample(dtype, *shape):
    """Seeded values of a modest size. The floats are multiples of 1/8, which every dtype holds."""
    numbers = np.random.default_rng([len(shape), *shape]).integers(-24, 25, shape)
    if dtype == BOOL:
        return np.asarray(numbers > 0)
    return np.asarray(numbers / 8 if is_float(dtype) else numbers).astype(dtype)

"""What packed dtypes hold, worked out in NumPy, and a way to check many results in one graph."""

import os
import re

import ml_dtypes
import numpy as np

import plait
from plait import qfixed, qfloat, qint
from tests.python.support import GPUS

QINTS = [qint(bits, signed) for bits in range(1, 33) for signed in (True, False)]
FIXED = [
    qfixed(1, 1.0, False), qfixed(3, 4.0), qfixed(5, 0.7, False), qfixed(8, 1.5), qfixed(10, 100.0),
    qfixed(13, 2.0, False), qfixed(22, 3.3), qfixed(23, 1e6), qfixed(32, 1.0),
    qfixed(32, 9.0, False),
]  # fmt: skip
QFLOATS = [
    qfloat(2, 1, False), qfloat(3, 3), qfloat(4, 5, False), qfloat(5, 5), qfloat(6, 13),
    qfloat(8, 8), qfloat(7, 23, False), qfloat(8, 24),
]  # fmt: skip
FLOAT8S = [
    plait.float8_e4m3fn, plait.float8_e4m3fnuz, plait.float8_e5m2, plait.float8_e5m2fnuz,
    plait.float8_e8m0fnu,
]  # fmt: skip
NARROW = [*FLOAT8S, plait.float4_e2m1fn]
PACKED = QINTS + FIXED + QFLOATS + NARROW
# One of each way to lie in memory, and of each kind of code.
TYPICAL = [
    qint(1, False), qint(3), qint(4), qint(7), qint(10, False), qint(21), qfixed(5, 0.7, False),
    qfloat(3, 3), plait.float8_e4m3fn,
]  # fmt: skip
FEW = [qint(1, False), qint(3), qint(4), qfixed(5, 0.7, False)]

DEVICES = ["cpu", "cpu:sse2", "reference", "reference:loops"]
FULL = bool(os.environ.get("PLAIT_TEST_FULL"))


def dtypes_for(device, on_cpu=TYPICAL):
    """The devices that compile take fewer, except in a full run."""
    if FULL or device == "reference":
        return PACKED
    return FEW if device in ("cpu:sse2", *GPUS) else on_cpu


def wrap(whole, dtype):
    """Whole numbers of any size, in two's complement of the dtype's width."""
    if whole.dtype.kind == "f":
        whole = np.fmod(np.where(np.isfinite(whole), whole, 0), 2.0**32)
    low = whole.astype(np.int64) & (2**dtype.bits - 1)
    return low - (low >> (dtype.bits - 1) << dtype.bits) if dtype.has_sign else low


def round_away(x):
    return np.trunc(x) + np.trunc(2 * (x - np.trunc(x)))


def round_to_qfloat(x, dtype):
    exponent_bits, fraction_bits = map(int, re.findall(r"\d+", dtype.name))
    bias = 2 ** (exponent_bits - 1) - 1
    unit = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, 1 - bias) - fraction_bits)
    rounded = np.where(np.isfinite(x), round_away(x / unit) * unit, x)
    rounded = np.where(abs(rounded) >= 2.0 ** (bias + 1), np.copysign(np.inf, x), rounded)
    return rounded if dtype.has_sign else np.where(x <= 0, 0, rounded)


def stored(x, dtype):
    """The values of a cast of `x` to a packed dtype, in its `arithmetic`."""
    x = np.asarray(x)
    with np.errstate(all="ignore"):
        if dtype.is_integer:
            values = wrap(x if x.dtype.kind in "biu" else np.trunc(x.astype(float)), dtype)
        elif dtype.is_fixed:
            step = dtype.max_value / 2 ** (dtype.bits - dtype.has_sign)
            values = wrap(round_away(x.astype(float) / step), dtype) * step
        elif dtype in NARROW:
            values = x.astype(float).astype(getattr(ml_dtypes, dtype.name))
        else:
            values = round_to_qfloat(x.astype(float), dtype)
        return np.asarray(values).astype(dtype.arithmetic.name)


def sample(dtype, *shape, seed=0):
    """Finite values of the dtype: any of an integer or fixed-point one, and modest floats."""
    random = np.random.default_rng([dtype.bits, seed, *shape])
    if dtype.is_integer or dtype.is_fixed:
        return stored(random.integers(0, 2**dtype.bits, shape) * (dtype.step or 1), dtype)
    return stored(random.uniform(-3 if dtype.has_sign else 0.1, 3, shape), dtype)


def unpacked(array):
    """Widens what is from `ml_dtypes`, which NumPy's own checks do not know."""
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def assert_holds(tensor, expected, dtype=None, note=""):
    assert dtype is None or tensor.dtype is dtype, note
    np.testing.assert_array_equal(
        unpacked(tensor), expected, strict=True, err_msg=f"{tensor.dtype} {note}"
    )


class Batch:
    """A graph with many small results. Use it as a context, which runs and checks them all."""

    def __init__(self, device, named=False, **options):
        self.device, self.named, self.options = device, named, options
        self.ir, self.inputs, self.expected, self.after = plait.Ir(), {}, [], []

    def __enter__(self):
        self.ir.main_graph.__enter__()
        return self

    def __exit__(self, kind, *rest):
        self.ir.main_graph.__exit__(kind, *rest)
        if kind is not None:
            return
        session = plait.Session(self.ir, self.device, **self.options)
        results = session.run(self.inputs, keep_on_device=True)
        for result, expected in zip(results.values(), self.expected, strict=True):
            assert_holds(result, *expected)
        for name, expected in self.after:
            assert_holds(self.inputs[name], expected, note=f"in {name}")

    def input(self, values, dtype=None):
        name = f"x{len(self.inputs)}"
        data = self.inputs[name] = plait.tensor(values, dtype)
        # Equal extents share a name, so that they broadcast.
        shape = [f"n{n}" if self.named and n > 1 else n for n in data.shape]
        return plait.input(shape, data.dtype, name)

    def expect(self, tensor, values, dtype=None, note=""):
        """With `dtype`, the tensor has that and holds `values` cast to it."""
        plait.output(tensor, f"y{len(self.expected)}")
        if dtype is None:
            assert not tensor.dtype.is_packed, note
        self.expected.append((values if dtype is None else stored(values, dtype), dtype, note))

    def expect_written(self, tensor, values):
        self.after.append((tensor.name, stored(values, tensor.dtype)))

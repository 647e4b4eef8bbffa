"""Operands for matrix products, and how near to NumPy's `float64` a result must be."""

import os
import re

import ml_dtypes
import numpy as np

import plait
from tests.python.support import build

FULL = os.environ.get("PLAIT_TEST_FULL") == "1"
# One for each width of vector.
WIDTHS = ["cpu:sse2", "cpu:avx2", "cpu:wide"]
DEVICES = ["cpu", "cpu:generated", *WIDTHS]

# Around the heights of tiles, the widths of panels and the lengths of blocks, on any device.
ROWS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 17, 31, 65]
COLUMNS = [0, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 48, 63, 64, 65, 129]
DEPTHS = [0, 1, 2, 3, 7, 15, 16, 17, 33, 64, 127, 257, 511, 512, 513, 1030]


def normal(random, shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def whole(random, shape, dtype=np.float32):
    """Numbers whose sums of products are exact, in any order."""
    return random.integers(-2, 3, shape).astype(dtype)


def assert_product(actual, x, w):
    """Each term may round in 32 bits or more, and then the sum once to its dtype."""
    actual = np.asarray(actual)
    left, right = x.astype(np.float64), w.astype(np.float64)
    expected = left @ right
    assert (actual.dtype, actual.shape) == (x.dtype, expected.shape)
    limits = ml_dtypes.finfo(x.dtype)
    step = min(float(limits.eps), 2.0**-23)
    allowed = (x.shape[-1] + 1) * step * (abs(left) @ abs(right))
    allowed += float(limits.eps) / 2 * np.maximum(abs(expected), float(limits.tiny))
    wrong = ~(abs(actual.astype(np.float64) - expected) <= allowed)
    assert not wrong.any(), f"{x.shape} @ {w.shape} differs at {np.argwhere(wrong)[:8].tolist()}"


def session_of(function, device="cpu", dtype=np.float32, threads=3, **shapes):
    """Of inputs with these shapes and one dtype. Its output is "y"."""
    ir = build(function, **{name: (shape, dtype) for name, shape in shapes.items()})
    return plait.Session(ir, device, threads=threads)


def methods_of(session):
    """What runs each kernel."""
    return re.findall(r"= kernel\(.*\) on \S+, (\w+)", session.explain())

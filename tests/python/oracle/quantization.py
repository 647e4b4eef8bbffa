"""Quantising, group by group."""

import numpy as np

from tests.python.oracle.case import Case, call, narrow, sample
from tests.python.support import FLOATS


def groups(extent, size):
    return [slice(i, i + size) for i in range(0, extent, size)] if size else [slice(None)]


def summed_axis(x, axis):
    return max(x.ndim - 2, 0) if axis is None else axis


def quantize(x, bits=4, group_size=32, axis=None, symmetric=True):
    """The codes, the scales, and unless `symmetric` the zero points."""
    axis, dtype = summed_axis(x, axis), x.dtype
    x = np.moveaxis(x, axis, 0).astype(np.float64 if dtype == np.float64 else np.float32)
    lowest = -(1 << (bits - 1)) if symmetric else 0
    highest = lowest + (1 << bits) - 1
    parts = groups(len(x), group_size)
    codes = np.zeros(x.shape, np.int8 if symmetric else np.uint8)
    scales = np.zeros((len(parts), *x.shape[1:]), dtype)
    zero_points = np.zeros(scales.shape, np.uint8)
    for i, part in enumerate(parts):
        above, below = x[part].max(0, initial=0), abs(x[part].min(0, initial=0))
        if symmetric:
            exact = np.maximum(above / highest, below / -lowest)
        else:
            exact = above / highest + below / highest
        nearest = np.asarray(exact).astype(dtype)
        scales[i] = np.where(
            nearest < exact, np.nextafter(nearest, np.array(np.inf, dtype)), nearest
        )
        step = np.where(scales[i] == 0, 1, scales[i].astype(x.dtype))
        zero_points[i] = 0 if symmetric else np.round(below / step)
        codes[part] = np.clip(np.round(x[part] / step) + zero_points[i], lowest, highest)
    results = [codes, scales] if symmetric else [codes, scales, zero_points]
    return [np.moveaxis(result, 0, axis) for result in results]


def values(codes, scales, zero_points=None, group_size=32, axis=None):
    """In `float64`."""
    codes = np.asarray(codes)
    axis = summed_axis(codes, axis)
    group = np.arange(codes.shape[axis]) // (group_size or np.iinfo(np.int64).max)

    def spread(part):
        return np.take(np.asarray(part).astype(np.float64), group, axis)

    steps = codes.astype(np.float64) - (0 if zero_points is None else spread(zero_points))
    return steps * spread(scales)


def dequantize(codes, scales, *others, **keywords):
    return narrow(values(codes, scales, *others, **keywords), scales.dtype)


def quantized_matmul(x, *weights, **keywords):
    return narrow(x.astype(np.float64) @ values(*weights, **keywords), x.dtype)


def quantize_calls(dtype):
    return [
        call(sample(dtype, 40, 3)),
        call(sample(dtype, 3, 7), 2, 3, -1, False),
        call(sample(dtype, 2, 6, 2), bits=8, group_size=0),
        call(sample(dtype, 9), 5, 4, symmetric=False),
        call(sample(dtype, 0, 2), 3, 2),
    ]


def weights_calls(dtype):
    """Their values are exact in every float dtype."""
    codes = sample(np.dtype("int8"), 7, 3) // 4
    return [
        call(codes, sample(dtype, 1, 3)),
        call(codes, sample(dtype, 3, 3), sample(np.dtype("int8"), 3, 3) // 8, 3),
        call(codes, sample(dtype, 7, 2), group_size=2, axis=-1),
        call(codes, sample(dtype, 1, 3), group_size=0),
    ]


def product_calls(dtype):
    return [
        call(sample(dtype, *shape), *arguments, **keywords)
        for shape in [(7,), (2, 2, 7)]
        for arguments, keywords in weights_calls(dtype)
    ]


CASES = {
    "quantize": Case(quantize, quantize_calls, FLOATS),
    "dequantize": Case(dequantize, weights_calls, FLOATS),
    "quantized_matmul": Case(quantized_matmul, product_calls, FLOATS, ties=True),
}

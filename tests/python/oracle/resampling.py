"""Transposed convolution, interpolation and region pooling, one element at a time."""

import itertools
import math
from fractions import Fraction

import numpy as np

from tests.python.oracle.case import NUMBERS, Case, call, float_dtype, narrow, sample, wide
from tests.python.oracle.networks import exact
from tests.python.oracle.reductions import small
from tests.python.support import FLOATS


def conv_transpose(x, weight, stride=1, padding=0, dilation=1, groups=1, **more):
    rank = x.ndim - 2
    extents, window = np.array(x.shape[2:]), np.array(weight.shape[2:])
    whole = (extents - 1) * stride + (window - 1) * dilation + 1 + more.get("output_padding", 0)
    before, after = np.resize(padding, (2, rank))
    shape, pad_type = whole - before - after, more.get("pad_type", "not_set")
    if "output_shape" in more or pad_type.startswith("same"):
        shape = np.array(more.get("output_shape", extents * stride))[-rank:]
        total = np.maximum(whole - shape, 0)
        before = total // 2 if pad_type == "same_upper" else total - total // 2
    ins, outs = len(weight) // groups, weight.shape[1]
    result = exact(np.zeros((len(x), outs * groups, *shape), x.dtype))
    for place, tap in itertools.product(np.ndindex(*extents), np.ndindex(*window)):
        position = np.multiply(place, stride) + np.multiply(tap, dilation) - before
        for g in range(groups if np.all((position >= 0) & (position < shape)) else 0):
            rows = slice(g * ins, (g + 1) * ins)
            terms = exact(x[:, rows, *place]) @ exact(weight[rows, :, *tap])
            result[:, g * outs : (g + 1) * outs, *position] += terms
    if "bias" in more:
        result += exact(more["bias"]).reshape(-1, *[1] * rank)
    return narrow(result, x.dtype)


def conv_transpose_calls(dtype):
    def make(x, weight, **keywords):
        return call(sample(dtype, *x), sample(dtype, *weight), **keywords)

    return [
        make((2, 3, 3, 2), (3, 2, 2, 3)),
        make((1, 2, 4), (2, 3, 3), stride=3, padding=(4, 1), dilation=2, bias=sample(dtype, 3)),
        make((1, 4, 2, 3), (4, 3, 2, 2), stride=(2, 1), padding=(1, 0), groups=2),
        make((1, 2, 3), (2, 1, 2), stride=3, output_padding=2),
        make((1, 1, 3, 3), (1, 2, 3, 3), stride=(3, 2), output_shape=(10, 6)),
        make((1, 1, 3), (1, 1, 3), stride=2, output_shape=(1, 1, 4), pad_type="same_upper"),
        *(make((1, 2, 3), (2, 2, 3), stride=2, pad_type=p) for p in ("same_upper", "same_lower")),
        make((0, 2, 3), (2, 2, 2), pad_type="valid"),
    ]


HALF = Fraction(1, 2)
NEAREST = {
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
# From a position, the scale and the last positions of the operand and of the result.
COORDINATES = {
    "half_pixel": lambda i, scale, last, end: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, scale, last, end: (i + HALF) / scale - HALF if end else 0,
    "align_corners": lambda i, scale, last, end: Fraction(i * last, end) if end else 0,
    "asymmetric": lambda i, scale, last, end: i / scale,
    "tf_crop_and_resize": lambda i, scale, last, end: Fraction(i * last, end) if end else last / 2,
}


def kernel(mode, s):
    if mode == "linear":
        return max(1 - s, 0)
    return (5 * s**3 - 9 * s**2 + 4) / 4 if s <= 1 else -3 * (s - 1) * (s - 2) ** 2 / 4 * (s < 2)


def interpolate(x, factors, mode="nearest", rounding="round_prefer_floor", places="half_pixel"):
    factors = [1, 1, *[factors] * (x.ndim - 2)] if np.isscalar(factors) else factors
    result = x if mode == "nearest" else wide(x)
    for axis, (extent, factor) in enumerate(zip(x.shape, factors, strict=True)):
        scale = Fraction(factor).limit_denominator(1000)
        size = math.floor(extent * scale)
        sources = [COORDINATES[places](i, scale, extent - 1, size - 1) for i in range(size)]
        if mode == "nearest":
            picked = [min(max(NEAREST[rounding](at), 0), extent - 1) for at in sources]
            result = np.take(result, np.array(picked, int), axis)
            continue
        weights = np.zeros((size, extent))
        for i, at in enumerate(sources):
            for j in range(math.floor(at) - 1, math.floor(at) + 3):
                weights[i, min(max(j, 0), extent - 1)] += kernel(mode, abs(at - j))
        result = np.moveaxis(np.tensordot(weights, result, (1, axis)), 0, axis)
    return result if mode == "nearest" else narrow(result, float_dtype(x.dtype))


def interpolate_calls(dtype):
    x = small(dtype, 1, 2, 4, 5)
    rows = [call(x, 2), call(x, 1.5, "linear"), call(x, (2, 1, 0.5, 1), "cubic")]
    if dtype != np.float32:
        return rows
    modes = [("linear", "floor"), ("cubic", "floor"), *(("nearest", name) for name in NEAREST)]
    for mode, places, factors in itertools.product(modes, COORDINATES, [(2, 0.6), (0.3, 7 / 3)]):
        rows.append(call(x[0, 0], factors, *mode, places))
    return [*rows, call(x, 1.0), call(x[0, 0, 0, 0, ...], ()), call(x[:, :, :0], 2, "linear")]


def bilinear(image, y, x):
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    rows, columns = (
        [(int(y), 1 - y % 1), (math.ceil(y), y % 1)],
        [(int(x), 1 - x % 1), (math.ceil(x), x % 1)],
    )
    return sum(image[:, i, j] * a * b for i, a in rows for j, b in columns)


def roi_align(x, rois, batch_index, output_size, spatial_scale=1, sampling_ratio=0):
    result = np.zeros((len(rois), x.shape[1], *output_size))
    for r, (left, top, right, bottom) in enumerate(exact(rois) * spatial_scale):
        bins = np.maximum([bottom - top, right - left], 1) / output_size
        counts = [sampling_ratio or math.ceil(size) for size in bins]
        for place, point in itertools.product(np.ndindex(*output_size), np.ndindex(*counts)):
            at = (top, left) + bins * (place + (np.array(point) + 0.5) / counts)
            result[r, :, *place] += bilinear(exact(x[batch_index[r]]), *at) / math.prod(counts)
    return narrow(result, x.dtype)


def roi_align_calls(dtype):
    x, index = sample(dtype, 2, 2, 5, 7), np.array([1, 0, -1, 0, 1], np.int8)
    boxes = [
        [0, 0, 6, 4],
        [1.25, 0.5, 5.5, 3],
        [2, 2, 2.25, 2],
        [-7.25, -3.5, 19, 9],
        [20, 0, 30, 4],
    ]
    rois = np.array(boxes, np.float32)
    return [
        *(call(x, rois, index, (2, 3), 1.0, ratio) for ratio in (0, 2)),
        call(x, rois * 2, index, (3, 1), 0.5, 1),
        call(x[:, :, :1, :1], rois, index, (2, 2)),
        *(call(x, rois[:0], index[:0], (2, 2), 1.0, ratio) for ratio in (0, 2)),
    ]


CASES = {
    "conv_transpose": Case(conv_transpose, conv_transpose_calls, NUMBERS, ties=True),
    "interpolate": Case(interpolate, interpolate_calls, ulps=8, scale=3),
    "roi_align": Case(roi_align, roi_align_calls, FLOATS, ulps=16, scale=3),
}

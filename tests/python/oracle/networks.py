"""Matmul, convolution, pooling and attention, as plain loops."""

import itertools
import math

import numpy as np

from tests.python.oracle.case import (
    NUMBERS,
    Case,
    call,
    float_dtype,
    is_float,
    narrow,
    on_floats,
    sample,
    wide,
)
from tests.python.oracle.reductions import awkward, small, softmax
from tests.python.support import BOOL


def exact(x):
    """Products and sums of the samples are exact in these, or wrap as they should."""
    return x.astype(np.float64) if is_float(x.dtype) else x


def matmul_calls(dtype):
    shapes = [
        ((3, 4), (4, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((2, 0), (0, 3)),
        ((0, 2), (2, 3)),
        ((0,), (0,)),
    ]
    rows = [call(sample(dtype, *x), sample(dtype, *w)) for x, w in shapes]
    return [*rows, call(awkward(dtype), sample(dtype, 3, 2))]


class Windows:
    """Where each window of a convolution or a pool lies."""

    def __init__(self, extents, size, stride, padding, dilation, ceil_mode=False):
        rank = len(extents)
        self.extents = np.array(extents)
        self.size, self.stride, self.dilation = (
            np.broadcast_to(values, rank) for values in (size, stride, dilation)
        )
        self.before, self.after = np.resize(padding, (2, rank))
        self.shape = []
        for i in range(rank):
            room = (
                extents[i] + self.before[i] + self.after[i] - (self.size[i] - 1) * self.dilation[i]
            )
            count = (math.ceil if ceil_mode else math.floor)((room - 1) / self.stride[i]) + 1
            while ceil_mode and (count - 1) * self.stride[i] >= extents[i] + self.before[i]:
                count -= 1
            self.shape.append(count)

    def __iter__(self):
        """Each place and tap, the position read, and whether that is within x, and its padding."""
        for place, tap in itertools.product(np.ndindex(*self.shape), np.ndindex(*self.size)):
            position = place * self.stride + tap * self.dilation - self.before
            inside = np.all((position >= 0) & (position < self.extents))
            yield place, tap, tuple(position), inside, np.all(position < self.extents + self.after)


def conv(x, weight, stride=1, padding=0, dilation=1, groups=1, bias=None):
    windows = Windows(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    outs, ins = weight.shape[:2]
    result = exact(np.zeros((len(x), outs, *windows.shape), x.dtype))
    for place, tap, position, inside, _ in windows:
        for out in range(outs if inside else 0):
            first = out // (outs // groups) * ins
            pixels = exact(x[:, first : first + ins, *position])
            result[:, out, *place] += pixels @ exact(weight[out, :, *tap])
    if bias is not None:
        result += exact(bias).reshape(-1, *[1] * len(windows.shape))
    return narrow(result, x.dtype)


def conv_calls(dtype):
    def make(x, weight, **keywords):
        return call(sample(dtype, *x), sample(dtype, *weight), **keywords)

    return [
        make((2, 3, 5, 4), (2, 3, 3, 2)),
        make((1, 2, 7), (3, 2, 3), stride=2, padding=2, dilation=2, bias=sample(dtype, 3)),
        make((1, 4, 4, 5), (6, 2, 2, 3), stride=(1, 2), padding=(0, 2, 1, 0), groups=2),
        make((2, 3, 4, 4), (3, 1, 3, 3), padding=(1, 0), groups=3),
        make((1, 2, 3, 2, 3), (2, 2, 2, 1, 2), dilation=(2, 1, 1)),
        make((0, 2, 3), (2, 2, 2)),
        make((2, 0, 3), (2, 0, 2), bias=sample(dtype, 2)),
        make((2, 2, 0), (1, 2, 2), padding=1),
    ]


def max_pool(x, kernel_size, stride=1, padding=0, dilation=1, ceil_mode=False):
    windows = Windows(x.shape[2:], kernel_size, stride, padding, dilation, ceil_mode)
    lowest = -np.inf if is_float(x.dtype) else x.dtype != BOOL and np.iinfo(x.dtype).min
    result = exact(np.full((*x.shape[:2], *windows.shape), lowest, x.dtype))
    for place, _, position, inside, _ in windows:
        if inside:
            result[:, :, *place] = np.maximum(result[:, :, *place], exact(x[:, :, *position]))
    return narrow(result, x.dtype)


def average_pool(
    x, kernel_size, stride=1, padding=0, dilation=1, ceil_mode=False, count_include_pad=False
):
    windows = Windows(x.shape[2:], kernel_size, stride, padding, dilation, ceil_mode)
    total, count = np.zeros((*x.shape[:2], *windows.shape), x.dtype), np.zeros(windows.shape)
    for place, _, position, inside, padded in windows:
        count[place] += padded if count_include_pad else inside
        if inside:
            total[:, :, *place] += x[:, :, *position]
    return total / count


def pool_calls(dtype, make=sample):
    return [
        call(make(dtype, 2, 2, 5, 4), 2),
        call(make(dtype, 2, 2, 5, 4), 2, 2),
        call(make(dtype, 1, 2, 5, 6), (3, 2), (2, 1), (1, 0, 2, 1)),
        call(make(dtype, 1, 2, 8), 2, 1, 1, dilation=3),
        call(make(dtype, 1, 1, 6, 5), 3, 2, 1, ceil_mode=True),
        call(make(dtype, 1, 1, 3), 2, 2, 1, ceil_mode=True),
        call(make(dtype, 1, 1, 2, 3, 4), (1, 2, 3), 2, ceil_mode=True),
        call(make(dtype, 0, 2, 4), 2),
        call((awkward(dtype) if is_float(dtype) else make(dtype, 4, 3))[None], 2, 1, 1),
    ]


def average_pool_calls(dtype):
    return [
        call(*arguments, **keywords, count_include_pad=include)
        for arguments, keywords in pool_calls(dtype, small)
        for include in (False, True)
    ]


def attention(query, key, value, mask=None, scale=None, causal=False):
    scores = wide(query) @ wide(key).swapaxes(-1, -2)
    scores = scores * (1 / np.sqrt(np.longdouble(query.shape[-1])) if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == BOOL else scores + wide(mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return narrow(softmax(scores) @ wide(value), float_dtype(query.dtype))


def attention_calls(dtype):
    query, key, value = small(dtype, 2, 3, 4), small(dtype, 2, 5, 4), small(dtype, 2, 5, 2)
    allowed = sample(BOOL, 3, 5) | np.eye(3, 5, dtype=bool)
    return [
        call(query, key, value),
        call(query, key[0], value[:1], scale=0.25),
        call(query, key, value, allowed),
        call(query, key, value, sample(float_dtype(dtype), 2, 1, 5), causal=True),
        call(key, query, query, causal=True),
        call(query[:, :0], key, value),
        call(query, key[:, :0], value[:, :0]),
    ]


CASES = {
    "matmul": Case(
        lambda x, w: narrow(exact(x) @ exact(w), x.dtype), matmul_calls, NUMBERS, ties=True
    ),
    "conv": Case(conv, conv_calls, NUMBERS, ties=True),
    "max_pool": Case(max_pool, pool_calls),
    "average_pool": Case(on_floats(average_pool), average_pool_calls, ulps=1),
    "attention": Case(attention, attention_calls, ulps=16, scale=3),
}

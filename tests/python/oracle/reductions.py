"""Reductions, softmax and the norms."""

import numpy as np

from tests.python.oracle.case import Case, call, is_float, narrow, on_floats, sample, special
from tests.python.support import BOOL, UNSIGNED


def awkward(dtype):
    """Rows whose reduction is the same in any order."""
    if not is_float(dtype):
        values = special(dtype)
        return np.stack([values, values[::-1], np.roll(values, 3)], 1)
    inf, nan = np.inf, np.nan
    rows = [[1, nan, 2], [nan, 1, nan], [inf, 1, 2], [1, -inf, 2], [inf, -inf, 1], [-inf] * 3]
    return np.array([*rows, [0, 0, 0], [2, 2, 1], [3, 1, 1]]).astype(dtype)


def single_axes(dtype):
    x = sample(dtype, 2, 3, 4)
    return [
        call(x),
        call(x, None, keepdims=True),
        call(x, 0),
        call(x, -2, keepdims=True),
        call(sample(dtype), None),
        call(sample(dtype, 0, 3), 1),
        call(awkward(dtype), 1),
    ]


def any_axes(dtype):
    x, empty = sample(dtype, 2, 3, 4), sample(dtype, 2, 0)
    return [*single_axes(dtype), call(x, (2, 0)), call(x, ()), call(empty, 1), call(empty)]


def accumulating(function):
    def oracle(x, axis=None, keepdims=False):
        if is_float(x.dtype):
            return narrow(function(x.astype(np.float64), axis, keepdims=keepdims), x.dtype)
        return function(x, axis, np.uint64 if x.dtype in UNSIGNED else np.int64, keepdims=keepdims)

    return oracle


def extreme(function, highest):
    def oracle(x, axis=None, keepdims=False):
        if is_float(x.dtype):
            values, initial = x.astype(np.float64), np.inf if highest else -np.inf
        elif x.dtype == BOOL:
            values, initial = x, highest
        else:
            values, initial = x, np.iinfo(x.dtype).max if highest else np.iinfo(x.dtype).min
        return narrow(function(values, axis, keepdims=keepdims, initial=initial), x.dtype)

    return oracle


def positions(function):
    def oracle(x, axis=0, keepdims=False):
        return function(x.astype(np.float64) if is_float(x.dtype) else x, axis, keepdims=keepdims)

    return oracle


def modest(calls):
    """Keeps integers small, so that the error of a function of floats has a known scale."""

    def limited(dtype):
        return [
            call(x if is_float(dtype) else np.asarray(x % 4).astype(dtype), *rest, **keywords)
            for (x, *rest), keywords in calls(dtype)
        ]

    return limited


def mean(x, axis=None, keepdims=False):
    return x.sum(axis, keepdims=keepdims) / np.ones_like(x).sum(axis, keepdims=keepdims)


def var(x, axis=None, keepdims=False, correction=0):
    count = np.ones_like(x).sum(axis, keepdims=keepdims)
    squares = ((x - mean(x, axis, True)) ** 2).sum(axis, keepdims=keepdims)
    return squares / np.maximum(count - correction, 0)


def var_calls(dtype):
    return [*any_axes(dtype), *(call(sample(dtype, 3, 4), 1, correction=c) for c in (1, 0.5))]


def logsumexp_calls(dtype):
    return [*any_axes(dtype), call(sample(dtype, 3, 4) * dtype.type(100), 1)]


def logsumexp(x, axis=None, keepdims=False):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


def log_softmax(x, axis=-1):
    if x.ndim == 0:
        return x - x
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - logsumexp(shifted, axis, keepdims=True)


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def softmax_calls(dtype):
    x = sample(dtype, 2, 3, 4)
    empties = [call(sample(dtype, 0, 3)), call(sample(dtype, 3, 0)), call(sample(dtype))]
    return [call(x), call(x, 0), call(x * dtype.type(100), -2), call(awkward(dtype)), *empties]


def standardize(x, axes, eps):
    return (x - mean(x, axes, True)) / np.sqrt(var(x, axes, True) + eps)


def layer_norm(x, weight=1, bias=0, eps=1e-5, axis=-1):
    return standardize(x, tuple(range(x.ndim))[axis:], eps) * weight + bias


def rms_norm(x, weight=1, eps=1e-5, axis=-1):
    return x / np.sqrt(mean(x * x, tuple(range(x.ndim))[axis:], True) + eps) * weight


def small(dtype, *shape):
    x = sample(dtype, *shape)
    return x if is_float(dtype) else np.asarray(x % 4).astype(dtype)


def rms_norm_calls(dtype):
    x = small(dtype, 2, 3, 4)
    return [
        call(x),
        call(x, small(dtype, 4)),
        call(x, small(dtype, 3, 4), eps=0.5, axis=1),
        call(awkward(dtype)),
        call(small(dtype)),
        call(small(dtype, 0, 4)),
        call(small(dtype, 4, 0)),
    ]


def layer_norm_calls(dtype):
    x, weight, bias = small(dtype, 2, 3, 4), small(dtype, 4), small(dtype, 5)[1:]
    return [*rms_norm_calls(dtype), call(x, weight, bias), call(x, bias=bias)]


def per_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def batch_norm(x, *statistics, eps=1e-5):
    weight, bias, centre, variance = (per_channel(values, x) for values in statistics)
    return (x - centre) / np.sqrt(variance + eps) * weight + bias


def batch_norm_calls(dtype):
    statistics = [*small(dtype, 3, 3), np.array([1, 2, 3]).astype(dtype)]
    shapes = [(2, 3, 4, 2), (4, 3), (0, 3, 2)]
    return [
        *(call(small(dtype, *shape), *statistics) for shape in shapes),
        call(awkward(dtype), *statistics, eps=0.5),
    ]


def group_norm(x, weight, bias, num_groups, eps=1e-5):
    groups = np.split(x, num_groups, axis=1)
    standard = np.concatenate([standardize(g, tuple(range(1, x.ndim)), eps) for g in groups], 1)
    return standard * per_channel(weight, x) + per_channel(bias, x)


def group_norm_calls(dtype):
    rows = [((2, 6, 3, 2), 3), ((2, 6, 5), 1), ((3, 6), 2), ((0, 6, 2), 6)]
    return [call(small(dtype, *shape), *small(dtype, 2, 6), groups, 0.25) for shape, groups in rows]


CASES = {
    # Sums of the samples are exact in any order.
    "sum": Case(accumulating(np.sum), any_axes, ties=True),
    "prod": Case(accumulating(np.prod), any_axes, ulps=12),
    "max": Case(extreme(np.max, highest=False), any_axes),
    "min": Case(extreme(np.min, highest=True), any_axes),
    "any": Case(lambda x, *rest, **keywords: np.any(x != 0, *rest, **keywords), any_axes),
    "all": Case(lambda x, *rest, **keywords: np.all(x != 0, *rest, **keywords), any_axes),
    "argmax": Case(positions(np.argmax), single_axes),
    "argmin": Case(positions(np.argmin), single_axes),
    "mean": Case(on_floats(mean), modest(any_axes), ulps=1),
    "var": Case(on_floats(var), modest(var_calls), ulps=8),
    "logsumexp": Case(on_floats(logsumexp), modest(logsumexp_calls), ulps=4, scale=1),
    "softmax": Case(on_floats(softmax), modest(softmax_calls), ulps=4),
    "log_softmax": Case(on_floats(log_softmax), modest(softmax_calls), ulps=4, scale=1),
    "layer_norm": Case(on_floats(layer_norm), modest(layer_norm_calls), ulps=8, scale=3),
    "rms_norm": Case(on_floats(rms_norm), modest(rms_norm_calls), ulps=4),
    "batch_norm": Case(on_floats(batch_norm), modest(batch_norm_calls), ulps=4, scale=9),
    "group_norm": Case(on_floats(group_norm), group_norm_calls, ulps=8, scale=3),
}

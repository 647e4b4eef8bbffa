"""The functions on runs of consecutive slices."""

from itertools import pairwise

import numpy as np

from tests.python.oracle.case import (
    Case,
    call,
    float_dtype,
    is_float,
    narrow,
    sample,
    special,
    wide,
)
from tests.python.support import INTEGERS, UNSIGNED

REDUCTIONS = {"sum": np.sum, "mean": np.mean, "prod": np.prod, "max": np.max, "min": np.min}


def segment_reduce(x, indptr, reduction="sum"):
    if is_float(x.dtype) or reduction == "mean":
        dtype, x = float_dtype(x.dtype), wide(x)
    elif reduction in ("max", "min"):
        dtype = x.dtype
    else:
        dtype = np.uint64 if x.dtype in UNSIGNED else np.int64
        x = x.astype(dtype)
    result = np.full((len(indptr) - 1, *x.shape[1:]), reduction == "prod", x.dtype)
    for i, (begin, end) in enumerate(pairwise(indptr)):
        if begin < end:
            result[i] = REDUCTIONS[reduction](x[begin:end], axis=0)
    return narrow(result, dtype)


def segment_softmax(x, indptr):
    result = wide(x)
    for part in np.split(result, indptr[1:-1].astype(int)):
        greatest = part.max(axis=0, initial=-np.inf)
        powers = np.exp(part - greatest)
        part[...] = np.where(greatest == -np.inf, 0, powers / powers.sum(axis=0))
    return narrow(result, float_dtype(x.dtype))


def segment_calls(dtype):
    extremes = special(dtype)
    return [
        call(sample(dtype, 7), np.array([0, 0, 3, 3, 4, 7, 7])),
        call(sample(dtype, 5, 2, 3), np.array([0, 4, 5], np.uint8)),
        call(sample(dtype, 3, 0), np.array([0, 3], np.int32)),
        call(sample(dtype, 0, 2), np.array([0, 0, 0], np.int16)),
        call(sample(dtype, 0, 2), np.array([0])),
        call(extremes, np.arange(len(extremes) + 1)),
        call(extremes[[0, -1, 1]], np.array([0, 3], np.uint64)),
    ]


def reduce_calls(dtype):
    return [call(*given, name) for given, _ in segment_calls(dtype) for name in REDUCTIONS]


def indptr_calls(dtype):
    offsets = [[0, 0, 3, 3, 4, 100, 100], [0, 1], [0, 0], [0]]
    return [call(np.array(each).astype(dtype), each[-1]) for each in offsets]


def segment_ids(indptr, _size):
    return np.repeat(np.arange(len(indptr) - 1, dtype=indptr.dtype), np.diff(indptr).astype(int))


def reducing(name, **bounds):
    return Case(lambda x, indptr: segment_reduce(x, indptr, name), segment_calls, **bounds)


CASES = {
    "segment_reduce": Case(segment_reduce, reduce_calls, ulps=1, ties=True),
    "segment_sum": reducing("sum", ties=True),
    "segment_mean": reducing("mean", ulps=1, ties=True),
    "segment_max": reducing("max", ties=True),
    "segment_min": reducing("min", ties=True),
    "segment_softmax": Case(segment_softmax, segment_calls, ulps=8),
    "segment_lengths": Case(lambda indptr, _size: np.diff(indptr), indptr_calls, INTEGERS),
    "segment_ids": Case(segment_ids, indptr_calls, INTEGERS),
}

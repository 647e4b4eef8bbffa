"""Scans, sorting and searching, and the functions whose lengths depend on the data."""

import numpy as np

from tests.python.oracle.case import Case, call, is_float, sample, special
from tests.python.oracle.structural import each
from tests.python.support import BOOL, FLOATS, INTEGERS, SIGNED, UNSIGNED


def sortable(x):
    """`x` in a dtype that NumPy puts NaN last in."""
    x = np.asarray(x)
    return x.astype(np.float64) if is_float(x.dtype) else x


def cumulative(function):
    def oracle(x, axis=None, dtype=None, include_initial=False):
        if dtype is None:
            dtype = x.dtype if is_float(x.dtype) else np.uint64 if x.dtype in UNSIGNED else np.int64
        terms = sortable(x.astype(dtype))
        totals = function(terms, axis=axis, dtype=terms.dtype, include_initial=include_initial)
        return totals.astype(dtype)

    return oracle


def in_shape(oracle):
    return lambda x, dim=0, axis=None: oracle(x, dim if axis is None else axis).reshape(x.shape)


def scan_calls(dtype):
    rows = each(((3, 4),), ((3, 4), -1), ((2, 3, 2), 1), ((0, 2),), ((2, 0), 0), ((),))(dtype)
    return [*rows, call(special(dtype)), call(sample(dtype, 2, 3), axis=1)]


def cumulative_calls(dtype):
    x = sample(dtype, 3, 4)
    return [
        *each(((5,),), ((),), ((0,), None, None, True), ((3, 4), -2, None, True))(dtype),
        call(x, axis=1, dtype=np.dtype(np.float32)),
        call(x > 0, axis=0, dtype=np.dtype(np.int8), include_initial=True),
    ]


def argsort(x, axis=-1, descending=False, stable=True):
    lines = np.atleast_1d(sortable(x))
    ranks = np.unique(lines, return_inverse=True)[1].reshape(lines.shape)
    return np.argsort(-ranks if descending else ranks, axis, stable=True).reshape(x.shape)


def sort(x, axis=-1, descending=False, stable=True):
    order = np.atleast_1d(argsort(x, axis, descending))
    return np.take_along_axis(np.atleast_1d(x), order, axis).reshape(x.shape)


def topk(x, k, axis=-1, largest=True, sorted=True):
    x = np.atleast_1d(x)
    return [np.take(f(x, axis, largest), np.arange(k), axis) for f in (sort, argsort)]


def twice(dtype):
    """The special values, each with an equal."""
    return np.concatenate([special(dtype), special(dtype)[::-1]])


def sort_calls(dtype):
    rows = each(((3, 40),), ((3, 4, 5), 1, True), ((4, 2), 0), ((0, 2),), ((2, 0),), ((),))(dtype)
    return [*rows, call(twice(dtype)), call(twice(dtype), descending=True, stable=False)]


def topk_calls(dtype):
    rows = each(((3, 40), 5), ((6, 2), 6, 0, False), ((3, 4), 0), ((0, 4), 2), ((), 1))(dtype)
    return [*rows, call(twice(dtype), 4), call(twice(dtype), 3, 0, False, False)]


def searchsorted(x, values, side="left", sorter=None):
    return np.searchsorted(sortable(x), sortable(values), side, sorter)


def searchsorted_calls(dtype):
    x = twice(dtype)
    return [
        *(call(sort(x), x.reshape(2, -1), side) for side in ("left", "right")),
        call(x, sample(dtype, 9), sorter=argsort(x)),
        call(sort(sample(dtype, 7)), True),
        call(x[:0], x),
        call(sort(x), x[:0]),
    ]


def isin_calls(dtype):
    x = sample(dtype, 6, 5)
    return [
        call(x, sample(dtype, 3, 4)),
        call(special(dtype), special(dtype)[::2], invert=True),
        call(special(dtype), special(dtype)),
        call(x, x[:0]),
        call(x[:0], x),
        call(sample(dtype), sample(dtype)),
    ]


def histogram(x, levels, absolute_of_input=False):
    x = x.astype(np.float64).ravel()
    bins = np.digitize(np.abs(x) if absolute_of_input else x, levels)
    return np.bincount(bins, minlength=len(levels) + 1)


def histogram_calls(dtype):
    return [
        *each(((6, 5), [-1, 0, 0.5, 2]), ((9,), [1.5], True), ((0,), [1, 2]), ((), []))(dtype),
        call(special(dtype), [-np.inf, 0, 3], absolute_of_input=True),
    ]


def onehot(x, num_classes, values=None, axis=-1):
    values = np.array([0, 1], np.float32) if values is None else values
    return np.moveaxis(values[np.eye(num_classes, dtype=int)[x.astype(int)]], -1, axis)


def class_calls(*extras):
    def calls(dtype):
        x = np.array([[2, 0, 3], [1, 1, -1 if dtype in SIGNED else 3]], dtype)
        return [
            call(x, 4),
            call(x[:0], 3),
            call(x[0, 0, ...], 5, axis=0),
            *(call(x, 4, extra, axis) for extra in extras for axis in (0, -2)),
        ]

    return calls


def fit(x, size, fill_value=0, axis=0):
    """`x`, cut or padded to `size` along `axis`."""
    if size is None:
        return x
    padding = np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), fill_value, x.dtype)
    return np.take(np.concatenate([x, padding], axis), np.arange(size), axis)


def repeat_interleave(x, repeats, axis=None, size=None, fill_value=0):
    repeated = np.repeat(x, np.asarray(repeats).astype(np.int64), axis)
    return fit(repeated, size, fill_value, (axis or 0) % repeated.ndim)


def repeat_calls(dtype):
    x = sample(dtype, 2, 3)
    return [
        *each(((2, 3), 2), ((2, 3), 3, 0), ((2, 3), 0, -1), ((), 2), ((0, 2), 2, 1))(dtype),
        *(call(x, np.array([2, 0, 3], index), 1, size=5) for index in INTEGERS),
        *(call(x, np.array([0, 2, 1, 0, 0, 4]), size=size, fill_value=True) for size in (0, 4, 9)),
        *(call(x, np.array([2, 0, 3], index), 1) for index in INTEGERS),
        *(call(x, np.array(repeats)) for repeats in ([0, 2, 1, 0, 0, 4], [0], 3)),
        call(x[:0], np.zeros(0, np.int32), 0),
        call(x, np.array([2]), 0, 4),
        call(x, 2, 1, 7),
        call(x[:0], np.zeros(0, np.int32), 0, 2),
    ]


def nonzero(x, size=None, fill_value=0):
    return [fit(along, size, fill_value) for along in np.nonzero(x)]


def unique(*wanted):
    def oracle(x, size=None, fill_value=0):
        _, first, inverse, counts = np.unique(sortable(x), True, True, True, equal_nan=False)
        values = fit(x.ravel()[first], size, fill_value)
        results = [values, fit(first, size), inverse.reshape(x.shape), fit(counts, size)]
        return [results[k] for k in wanted]

    return oracle


def sized_calls(*shapes):
    shapes = [(0, 3), (4, 2, 5), *shapes]
    return lambda dtype: [
        *(call(sample(dtype, *shape), size) for shape in shapes for size in (0, 45, None)),
        *(call(twice(dtype), size=size, fill_value=True) for size in (3, 70, None)),
    ]


def mask(*shape):
    return sample(BOOL, *shape)


def compress_calls(dtype):
    x = sample(dtype, 5, 4)
    return [
        call(x, mask(5)),
        call(x, mask(4), -1),
        call(x, np.zeros(5, bool)),
        call(x[:0], mask(0)),
        call(x[:0], mask(4), 1),
    ]


def masked_select(x, mask):
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


def masked_select_calls(dtype):
    pairs = [((5, 4), (5, 4)), ((5, 4), (4,)), ((5, 1), (2, 1, 3)), ((0, 3), (3,)), ((), ())]
    return [call(sample(dtype, *x), mask(*picked)) for x, picked in pairs]


def bincount(x, weights=None, minlength=0, length=None):
    counts = np.bincount(x.astype(np.int64), minlength=length or minlength)
    if weights is None:
        return counts
    sums = np.bincount(x.astype(np.int64), weights.astype(np.float64), len(counts))
    wide = np.uint64 if weights.dtype in UNSIGNED else np.int64
    return sums.astype(weights.dtype if is_float(weights.dtype) else wide)


def bincount_calls(dtype):
    x = np.array([3, 0, 7, 3, 3, 1], dtype)
    weights = [np.abs(sample(each, 6)) for each in (*FLOATS, BOOL, *SIGNED[:1], *UNSIGNED[:1])]
    return [
        *(call(ids, minlength=least) for ids in (x, x[:0]) for least in (0, 3, 12)),
        *(call(x, each) for each in weights),
        call(x, length=8),
        call(x, weights[2], length=20),
        call(x[:0], length=0),
    ]


def pad_rows(x, lengths, width=None, fill_value=0):
    width = int(lengths.max(initial=0)) if width is None else width
    ends = np.cumsum(lengths.astype(int))
    rows = [
        fit(x[end - int(n) : end], width, fill_value) for n, end in zip(lengths, ends, strict=True)
    ]
    return np.array(rows, x.dtype).reshape(len(lengths), width, *x.shape[1:])


def padding_calls(describe):
    def calls(dtype):
        x, lengths = sample(dtype, 6, 2), np.array([2, 0, 3, 1, 0])
        return [
            *(call(x[:, 0], describe(lengths).astype(index)) for index in INTEGERS[2:5]),
            *(call(x, describe(lengths), width, True) for width in (None, 0, 2, 5)),
            *(call(x[:0], describe(lengths[:rows] * 0), w) for rows in (0, 2) for w in (None, 3)),
        ]

    return calls


def indptr_of(lengths):
    return np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)


def pack_rows(x, lengths):
    rows = np.broadcast_to(x, (len(lengths), len(x))) if x.ndim == 1 else x
    return [rows[np.arange(rows.shape[1]) < lengths[:, None]], indptr_of(lengths)]


def pack_rows_calls(dtype):
    lengths = np.array([2, 0, 4], np.int32)
    return [
        *(call(sample(dtype, *shape), lengths) for shape in [(3, 4), (3, 5, 2), (4,)]),
        call(sample(dtype, 3, 0), lengths.astype(np.uint8) * 0),
        call(sample(dtype, 0, 3), lengths[:0]),
    ]


def pack_padded(x, pad_value):
    is_pad = (x == pad_value) | ((x != x) & (pad_value != pad_value))
    lengths = np.array([[*row, True].index(True) for row in is_pad], np.int64)
    values, indptr = pack_rows(x, lengths)
    return [values, lengths, indptr]


def pack_padded_calls(dtype):
    x = np.array([[3, 0, 2], [0, 0, 0], [1, 2, 3], [2, 1, 0]], dtype)
    values = twice(dtype).reshape(2, -1)
    return [
        call(x, False),
        call(x[:0], True),
        call(x[:, :0], True),
        call(values, values[0, -1, ...]),
    ]


CASES = {
    "cumsum": Case(in_shape(cumulative(np.cumulative_sum)), scan_calls),
    "cumprod": Case(in_shape(cumulative(np.cumulative_prod)), scan_calls),
    "cumulative_sum": Case(cumulative(np.cumulative_sum), cumulative_calls),
    "cumulative_prod": Case(cumulative(np.cumulative_prod), cumulative_calls),
    "sort": Case(sort, sort_calls),
    "argsort": Case(argsort, sort_calls),
    "topk": Case(topk, topk_calls),
    "searchsorted": Case(searchsorted, searchsorted_calls),
    "isin": Case(
        lambda x, candidates, invert=False: np.isin(
            sortable(x), sortable(candidates), False, invert
        ),
        isin_calls,
    ),
    "histogram": Case(histogram, histogram_calls),
    "onehot": Case(
        onehot, class_calls(np.array([-0.5, 3], np.float16), np.array([True, False])), INTEGERS
    ),
    "one_hot": Case(
        lambda x, classes, dtype=np.int64, axis=-1: onehot(x, classes, None, axis).astype(dtype),
        class_calls(np.dtype(bool), np.dtype(np.float64)),
        INTEGERS,
    ),
    "repeat_interleave": Case(repeat_interleave, repeat_calls),
    "nonzero": Case(nonzero, sized_calls((1,))),
    "flatnonzero": Case(
        lambda x, *rest, **more: nonzero(x.ravel(), *rest, **more), sized_calls(())
    ),
    "argwhere": Case(
        lambda x, size=None, fill_value=0: fit(np.argwhere(x), size, fill_value), sized_calls(())
    ),
    "compress": Case(lambda x, mask, axis=0: np.compress(mask, x, axis), compress_calls),
    "masked_select": Case(masked_select, masked_select_calls),
    "bincount": Case(bincount, bincount_calls, (BOOL, *INTEGERS)),
    "pad_rows": Case(pad_rows, padding_calls(np.asarray)),
    "pad_segments": Case(
        lambda x, indptr, *rest: pad_rows(x, np.diff(indptr), *rest), padding_calls(indptr_of)
    ),
    "pack_rows": Case(pack_rows, pack_rows_calls),
    "pack_padded": Case(pack_padded, pack_padded_calls),
    "unique_values": Case(unique(0), sized_calls(())),
    "unique_counts": Case(unique(0, 3), sized_calls(())),
    "unique_inverse": Case(unique(0, 2), sized_calls(())),
    "unique_all": Case(unique(0, 1, 2, 3), sized_calls(())),
}

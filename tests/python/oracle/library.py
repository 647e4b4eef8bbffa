"""The further elementwise ops, reductions and rearrangements of PopXL and the Array API."""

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
    special,
    wide,
)
from tests.python.oracle.elementwise import binary, unary
from tests.python.oracle.networks import exact
from tests.python.oracle.reductions import (
    accumulating,
    any_axes,
    batch_norm,
    batch_norm_calls,
    modest,
    single_axes,
    var,
    var_calls,
)
from tests.python.oracle.structural import SHAPES, each, index_select_calls
from tests.python.support import INTEGERS


def nextafter(x, y):
    return np.nextafter(x.astype(float_dtype(x.dtype)), y.astype(float_dtype(y.dtype)))


def nextafter_calls(dtype):
    if not is_float(dtype):
        return binary(dtype)
    least = np.array([1, 2], f"u{dtype.itemsize}").view(dtype)
    values = np.concatenate([least, -least, special(dtype)])
    return [*binary(dtype), call(values[:, None], values)]


def hypot_calls(dtype):
    scale = 1e-200 if dtype == np.float64 else 1e-30
    sides = np.array([3 * scale, 4 * scale, 3 / scale, 4 / scale])
    if not is_float(dtype) or dtype == np.float16:
        return binary(dtype)
    return [*binary(dtype), call(sides[:, None].astype(dtype), sides.astype(dtype))]


def summed(function):
    """The sum of `function` of each element, which for integers is found in 64 bits."""

    def oracle(x, axis=None, keepdims=False):
        if is_float(x.dtype):
            return narrow(function(exact(x)).sum(axis, keepdims=keepdims), x.dtype)
        return np.sum(function(accumulating(np.sum)(x, ())), axis, keepdims=keepdims)

    return oracle


def median(x, axis=None, keepdims=False):
    axes = np.arange(x.ndim)[slice(None) if axis is None else list(np.atleast_1d(axis))]
    kept = [1 if i in axes else n for i, n in enumerate(x.shape)]
    result = np.empty(kept, x.dtype)
    for index in np.ndindex(*kept):
        row = x[(*(slice(None) if i in axes else at for i, at in enumerate(index)), ...)].ravel()
        ordered = sorted(row.tolist())
        result[index] = np.nan if np.any(row != row) else ordered[(len(row) - 1) // 2]
    return result if keepdims else result.squeeze(tuple(axes))


def gather(x, indices, axis=0, zero_OOR=False):
    if not zero_OOR:
        return np.take(x, indices, axis)
    rows = np.moveaxis(x, axis, 0)
    zero = np.zeros(rows.shape[1:], x.dtype)
    return np.stack(
        [rows[i] if -len(rows) <= i < len(rows) else zero for i in indices.tolist()], axis
    )


def gather_calls(dtype):
    strays = [np.array([-1, 4, -4, -5, 3, 127]).astype(index) for index in INTEGERS]
    return [
        *index_select_calls(dtype),
        *(call(sample(dtype, 3, 4, 2), indices, 1, zero_OOR=True) for indices in strays),
        call(special(dtype), np.array([-(2**63), -1, 2**63 - 1]), zero_OOR=True),
        call(sample(dtype, 0, 2), np.array([0, -1]), zero_OOR=True),
    ]


def pairs(*rows):
    return lambda dtype: [call(sample(dtype, *x), sample(dtype, *y), **k) for x, y, k in rows]


def lists(*rows):
    return lambda dtype: [call([sample(dtype, *s) for s in shapes], **k) for shapes, k in rows]


def product(function):
    return lambda x, y, **keywords: narrow(function(exact(x), exact(y), **keywords), x.dtype)


def diff(x, axis=-1, n=1, prepend=None, append=None):
    shape = np.sum(x, axis, keepdims=True).shape
    parts = [
        p if p.ndim else np.broadcast_to(p, shape) for p in (prepend, x, append) if p is not None
    ]
    return np.diff(np.concatenate(parts, axis), n, axis)


def diff_calls(dtype):
    x = sample(dtype, 3, 5)
    return [
        *each(((3, 5),), ((3, 5), 0, 2), ((3,), 0, 0), ((2,), 0, 4), ((0, 2), 0), ((1,),))(dtype),
        call(x, prepend=sample(dtype), append=sample(dtype, 3, 2)),
        call(x, 0, 2, sample(dtype, 1, 5)),
    ]


def linspace_calls(dtype):
    rows = [(0, 6, 7), (8, 1, 5), (0.1, 0.7, 11), (2, 3, 1), (2, 3, 0), (5, 5, 3)]
    return [call(*row, dtype=dtype, endpoint=end) for row in rows for end in (True, False)]


def eye_calls(dtype):
    rows = [(3,), (2, 4, 1), (4, 2, -1), (1, 3), (3, 1), (2, 2, 5), (0,), (2, 0)]
    return [call(*row, dtype=dtype) for row in rows]


VIEWS = {
    "expand_dims": Case(
        lambda x, axis=0: np.expand_dims(x, axis), each(((2, 3),), ((2, 3), (1, -1)), ((),))
    ),
    "matrix_transpose": Case(np.matrix_transpose, each(((2, 3),), ((2, 3, 4),), ((2, 0, 1),))),
    "moveaxis": Case(
        np.moveaxis,
        each(
            ((2, 3, 4), 0, -1),
            ((2, 3, 4, 5), (3, 0), (1, 2)),
            ((2, 3, 4, 5), (0, 1), (-1, 0)),
            ((0, 2), 1, 0),
            ((), (), ()),
        ),
    ),
    "subsample": Case(
        lambda x, strides: x[(*(slice(None, None, s) for s in np.atleast_1d(strides)), ...)],
        each(((5, 6), (2, 3)), ((7,), 9), ((0, 3), (2, 1)), ((), ())),
    ),
    "unstack": Case(
        lambda x, axis=0: list(np.unstack(x, axis=axis)),
        each(((2, 3),), ((2, 3, 4), -2), ((3,),), ((2, 0),)),
        static=True,
    ),
}

CASES = VIEWS | {
    "copysign": Case(on_floats(np.copysign), binary),
    "nextafter": Case(nextafter, nextafter_calls),
    "signbit": Case(lambda x: np.signbit(wide(x)), unary),
    "hypot": Case(on_floats(np.hypot), hypot_calls, ulps=2),
    "logaddexp": Case(on_floats(np.logaddexp), binary, ulps=2, scale=1),
    "positive": Case(np.copy, unary, NUMBERS),
    "imag": Case(np.zeros_like, unary, NUMBERS),
    "identity": Case(np.copy, unary),
    "std": Case(on_floats(lambda *a, **k: np.sqrt(var(*a, **k))), modest(var_calls), ulps=8),
    "l1": Case(summed(np.abs), any_axes),
    "sumsquare": Case(summed(np.square), any_axes),
    "l2": Case(
        on_floats(lambda x, *a, **k: np.sqrt(np.sum(x * x, *a, **k))), modest(any_axes), ulps=1
    ),
    "logsum": Case(on_floats(lambda *a, **k: np.log(np.sum(*a, **k))), modest(any_axes), ulps=3),
    "count_nonzero": Case(lambda x, *a, **k: np.sum(x != 0, *a, **k), any_axes),
    "median": Case(
        median,
        lambda dtype: [*single_axes(dtype), call(sample(dtype, 2, 3, 5), (2, 0))],
        ties=True,
    ),
    "batch_norm_inference": Case(
        on_floats(lambda *arguments, epsilon=1e-5: batch_norm(*arguments, eps=epsilon)),
        lambda dtype: [call(*a, epsilon=0.25) for a, _ in modest(batch_norm_calls)(dtype)],
        ulps=4,
        scale=9,
    ),
    "gather": Case(gather, gather_calls),
    "take": Case(
        np.take,
        lambda dtype: [
            *(call(sample(dtype, *s), np.array([2, -1])) for s in [(4,), (2, 3)]),
            call(sample(dtype, 2, 3), np.array([[2], [0]]), axis=1),
            call(sample(dtype, 0), np.zeros(0, np.int32)),
        ],
    ),
    "roll": Case(
        np.roll,
        each(
            ((2, 5), 3),
            ((2, 5), -7, 1),
            ((3, 5), (1, 2), (0, -1)),
            ((3, 5), 1, (1, 1)),
            ((4,), 2**40 + 1, 0),
            ((0, 2), 1, 0),
            ((), 1),
        ),
    ),
    "diff": Case(diff, diff_calls),
    "broadcast_arrays": Case(
        lambda arrays: list(np.broadcast_arrays(*arrays)),
        lists(([(2, 1, 3), (4, 1), ()], {}), ([(1,), (2, 0)], {}), ([()], {})),
    ),
    "meshgrid": Case(
        lambda arrays, **keywords: list(np.meshgrid(*arrays, **keywords)),
        lists(
            ([(2,), (3,), (4,)], {}),
            ([(2,), (3,)], {"indexing": "ij"}),
            ([(2,)], {}),
            ([(0,), (1,)], {}),
        ),
    ),
    "tensordot": Case(
        product(np.tensordot),
        pairs(
            ((2, 3, 4), (3, 4, 5), {}),
            ((2, 3), (4,), {"axes": 0}),
            ((2, 3, 4), (4, 5, 2), {"axes": ((0, -1), (2, 0))}),
            ((3,), (3,), {"axes": 1}),
            ((2, 0), (0, 3), {"axes": 1}),
            ((), (), {"axes": 0}),
        ),
        NUMBERS,
        ties=True,
    ),
    "vecdot": Case(
        product(np.vecdot),
        pairs(((2, 1, 4), (3, 4), {}), ((4, 3), (2, 4, 1), {"axis": -2}), ((2, 0), (0,), {})),
        NUMBERS,
        ties=True,
    ),
    "linspace": Case(
        lambda *arguments, dtype, endpoint: np.linspace(*arguments, endpoint).astype(dtype),
        linspace_calls,
        ulps=1,
    ),
    "eye": Case(np.eye, eye_calls),
    "init": Case(np.zeros, lambda dtype: [call(shape, dtype) for shape in SHAPES]),
}

"""Functions that make, rearrange, join and index tensors."""

import numpy as np

from tests.python.oracle.case import NUMBERS, Case, call, sample, special
from tests.python.support import INTEGERS, SIGNED


def each(*rows):
    """Calls from rows of a shape for `x`, and then the other arguments."""
    return lambda dtype: [call(sample(dtype, *shape), *rest) for shape, *rest in rows]


def slice_(x, start=None, stop=None, step=None, axis=None):
    parts = [None if part is None else np.atleast_1d(part) for part in (start, stop, step)]
    count = max((len(part) for part in parts if part is not None), default=0)
    key = [slice(None)] * x.ndim
    for i, where in enumerate(range(count) if axis is None else np.atleast_1d(axis)):
        key[where] = slice(*(None if part is None else part[i] for part in parts))
    return x[(*key, ...)]


def select(x, index, axis=None):
    index = np.atleast_1d(index)
    key = dict(
        zip(range(len(index)) if axis is None else np.atleast_1d(axis) % x.ndim, index, strict=True)
    )
    return x[(*(key.get(where, slice(None)) for where in range(x.ndim)), ...)]


def split(x, splits, axis=0):
    return np.split(x, splits if isinstance(splits, int) else np.cumsum(splits)[:-1], axis)


def pad(x, before, after, value=0):
    result = np.full(np.add(before, after).astype(int) + np.array(x.shape, int), value, x.dtype)
    result[tuple(slice(b, b + n) for b, n in zip(before, x.shape, strict=True))] = x
    return result


def joins(*rows):
    return lambda dtype: [call([sample(dtype, *s) for s in shapes], axis) for shapes, axis in rows]


def index_select_calls(dtype):
    x = sample(dtype, 3, 4, 2)
    return [
        *(call(x, np.array([2, 0, 2], index)) for index in INTEGERS),
        *(call(x, np.array([[-1, -4], [3, 0]], index), 1) for index in SIGNED),
        call(x, 1, -1),
        call(x, np.array(-3)),
        call(x, np.zeros((0, 5), np.int32), 1),
        call(sample(dtype, 0, 3), np.array([2]), 1),
        call(sample(dtype, 0), np.zeros(0, np.int64)),
        call(special(dtype), np.arange(len(special(dtype)))[::-1]),
    ]


def take_along_axis_calls(dtype):
    x = sample(dtype, 2, 3)
    return [
        *(call(x, np.array([[2, 0, 0, 1], [1, 1, 2, 0]], index)) for index in INTEGERS),
        call(x, np.array([[-1, -2, 0]]), 0),
        call(x, np.array([[-3, 2]]), 1),
        call(sample(dtype, 1, 3), np.array([[0], [2]]), 1),
        call(x, np.zeros((2, 0), np.int32), 1),
    ]


def arange_calls(dtype):
    bounds = [(5, None, 1), (2, 11, 3), (9, 0, -2), (3, 3, 1), (4, 1, 1), (0.5, 3, 0.75)]
    if dtype in INTEGERS:
        bounds.pop()
    return [call(start, stop, step=step, dtype=dtype) for start, stop, step in bounds]


SHAPES = [(), (0,), (2, 0), (2, 3)]


def filled(dtype):
    return [call(shape, dtype) for shape in SHAPES]


def filled_like(*values):
    return lambda dtype: [
        call(sample(dtype, *shape), *values, dtype=other)
        for shape in SHAPES
        for other in (None, np.dtype(np.int16))
    ]


def triangles(dtype):
    square = np.tile(special(dtype), (3, 1))
    return [call(square), *each(((2, 3, 4), 1), ((4, 3), -1), ((2, 2), 9), ((0, 3), 0))(dtype)]


# Those whose twins alias.
VIEWS = {
    "reshape": Case(
        np.reshape,
        each(((2, 3, 4), (4, -1)), ((), (1, 1)), ((1,), ()), ((2, 0), (0, 5)), ((0, 3), (-1, 2))),
    ),
    "flatten": Case(np.ravel, each(((2, 3, 4),), ((),), ((3, 0),))),
    "transpose": Case(
        np.transpose,
        each(((2, 3, 4),), ((2, 3, 4), (1, -1, 0)), ((2, 3), (0, 1)), ((),), ((0, 2),)),
    ),
    "squeeze": Case(
        np.squeeze, each(((1, 3, 1), -1), ((1, 3, 1), (0, 2)), ((1, 0), 0), ((1,), 0), ((),))
    ),
    "unsqueeze": Case(np.expand_dims, each(((2, 3), 1), ((2, 3), (0, -1)), ((), 0), ((0,), -1))),
    "broadcast_to": Case(
        np.broadcast_to,
        each(((3, 1), (2, 3, 4)), ((), ()), ((), (2,)), ((1, 2), (0, 2)), ((0,), (3, 0))),
    ),
    "slice": Case(
        slice_,
        each(
            ((5, 6), 1, 4),
            ((5, 6), (None, -2), (3, None)),
            ((5, 6), (-99, 99), (99, -99), (2, -3)),
            ((5, 6), None, 1, -2, -1),
            ((5, 6), (4, 1), (2, 3), None, (1, 0)),
            ((0, 2), None, None, -1),
            ((),),
        ),
    ),
    "select": Case(
        select, each(((5, 6), 1), ((5, 6), (-5, 5)), ((2, 3, 4), (-1, 1), (2, 0)), ((0, 2), 1, -1))
    ),
    "flip": Case(
        np.flip, each(((2, 3, 4),), ((2, 3, 4), -1), ((2, 3, 4), (0, 1)), ((),), ((0, 2),))
    ),
    "split": Case(
        split, each(((6, 2), 3), ((2, 6), (1, 0, 5), -1), ((0, 2), 2), ((3,), 1), ((4,), (4,)))
    ),
    "concat": Case(
        np.concatenate,
        joins(([(2, 3), (1, 3), (0, 3), (4, 3)], 0), ([(2, 1), (2, 5)], -1), ([(0, 2)], 1)),
    ),
}

CASES = VIEWS | {
    "full": Case(
        lambda shape, value, dtype=None: np.full(shape, value, dtype),
        lambda dtype: [call(s, 3, dtype) for s in SHAPES] + [call((2,), special(dtype)[-1, ...])],
    ),
    "zeros": Case(np.zeros, filled),
    "ones": Case(np.ones, filled),
    "full_like": Case(np.full_like, filled_like(7)),
    "zeros_like": Case(np.zeros_like, filled_like()),
    "ones_like": Case(np.ones_like, filled_like()),
    "arange": Case(
        lambda *bounds, step, dtype: np.arange(*bounds, step=step).astype(dtype),
        lambda dtype: arange_calls(dtype if dtype in NUMBERS else np.dtype(np.int32)),
    ),
    "stack": Case(np.stack, joins(([(2, 3)] * 3, 1), ([()] * 2, 0), ([(0,)] * 2, -1))),
    "tile": Case(
        np.tile, each(((2, 3), (2, 2)), ((2, 3), 2), ((3,), (2, 1, 2)), ((), ()), ((2,), (0,)))
    ),
    "pad": Case(
        pad,
        each(
            ((2, 3), (1, 0), (2, 3)),
            ((2,), (0,), (1,), 5),
            ((0, 2), (1, 1), (1, 0), 1),
            ((), (), ()),
        ),
    ),
    "tril": Case(np.tril, triangles),
    "triu": Case(np.triu, triangles),
    "index_select": Case(lambda x, indices, axis=0: np.take(x, indices, axis), index_select_calls),
    "take_along_axis": Case(
        lambda x, indices, axis=-1: np.take_along_axis(x, indices.astype(np.int64), axis),
        take_along_axis_calls,
    ),
}

"""Functions that slice or write at places that come from data."""

import numpy as np

from tests.python.oracle.case import NUMBERS, Case, call, is_float, sample
from tests.python.support import BOOL, INTEGERS, SIGNED

COMBINERS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
TORCH_NAMES = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


def written(x, key, values, reduction="none"):
    """A copy of `x` after one write for each element that `key` picks, in order."""
    result = x.copy()
    places = np.arange(x.size).reshape(x.shape)[key]
    values = np.broadcast_to(np.asarray(values).astype(x.dtype), places.shape)
    flat = result.reshape(-1)
    if reduction != "none":
        COMBINERS[reduction].at(flat, places.ravel(), values.ravel())
        return result
    # NumPy does not promise that the last write wins.
    last = places.size - 1 - np.unique(places.ravel()[::-1], return_index=True)[1]
    flat[places.ravel()[last]] = values.ravel()[last]
    return result


def window(x, index, axes, sizes):
    key = [slice(None)] * x.ndim
    for start, axis, size in zip(np.ravel(index).tolist(), axes, sizes, strict=True):
        first = start + x.shape[axis] if start < 0 else start
        key[axis] = slice(first, first + size)
    return (*key, ...)


def dynamic_update(x, index, t_update, axes, sizes=None, no_overlap=False):
    sizes = [t_update.shape[axis] for axis in axes] if sizes is None else sizes
    return written(x, window(x, index, axes, sizes), t_update)


def scatter(x, indices, values, axis=0, reduction="none"):
    key = list(np.indices(indices.shape))
    key[axis] = indices.astype(np.int64)
    return written(x, tuple(key), values, reduction)


def scatter_reduce(data, indices, reduction, initial_values=None, axis=0, axis_size=None):
    if indices.ndim < data.ndim:
        indices = np.expand_dims(indices, [k for k in range(data.ndim) if k != axis % data.ndim])
    indices = np.broadcast_to(indices, data.shape)
    reduction = TORCH_NAMES.get(reduction, reduction)
    if reduction == "mean":
        sums, counts = (
            scatter_reduce(x, indices, "sum", start, axis, axis_size)
            for x, start in (
                (data.astype(float), None if axis_size else initial_values.astype(float)),
                (np.ones(data.shape), None if axis_size else np.ones(initial_values.shape)),
            )
        )
        return (sums / counts.clip(1)).astype(data.dtype if is_float(data.dtype) else np.float32)
    if initial_values is not None:
        return scatter(initial_values, indices, data, axis, reduction)
    shape = list(data.shape)
    shape[axis] = axis_size
    result = np.full(shape, reduction == "prod", data.dtype)
    reached = set()
    for source in np.ndindex(data.shape):
        target = list(source)
        target[axis] = indices[source] % axis_size
        target = tuple(target)
        combines = target in reached and reduction != "none"
        result[target] = (
            COMBINERS[reduction](result[target], data[source]) if combines else data[source]
        )
        reached.add(target)
    return result


def slices(reduction):
    def oracle(x, indices, values, axis=0):
        key = (*[slice(None)] * (axis % x.ndim), np.asarray(indices).astype(np.int64))
        return written(x, key, values, reduction)

    return oracle


def index_put(x, indices, values, accumulate=False):
    key = tuple(index.astype(np.int64) for index in indices)
    return written(x, key, values, "sum" if accumulate else "none")


def masked_scatter(x, mask, values):
    result = x.copy()
    result[np.broadcast_to(mask, x.shape)] = np.ravel(values)
    return result


def in_arithmetic_dtype(function):
    """16-bit floats round once, at the end."""

    def oracle(x, *others):
        dtype = np.float32 if is_float(x.dtype) and x.itemsize == 2 else x.dtype
        return function(*(np.asarray(y).astype(dtype) for y in (x, *others))).astype(x.dtype)

    return oracle


def window_calls(dtype):
    x = sample(dtype, 4, 5, 3)
    return [
        *(call(x, np.array([1, 2], index), [1, 0], [3, 2]) for index in INTEGERS),
        *(call(x, np.array(-3, index), [-2], [2]) for index in SIGNED),
        call(x, np.array([0]), [0], [4], no_overlap=True),
        call(x, 2, [2], [1]),
        call(x, np.array([5]), [1], [0]),
        call(sample(dtype), np.zeros(0, np.int32), [], []),
    ]


def dynamic_update_calls(dtype):
    calls = []
    for (x, index, axes, sizes), keywords in window_calls(dtype):
        update = sample(dtype, *x[window(x, index, axes, sizes)].shape)
        calls.append(call(x, index, update, axes, sizes, **keywords))
    x = sample(dtype, 4, 5)
    return [
        *calls,
        call(x, np.array(-2), sample(dtype, 4, 2), [1]),
        call(x, np.array(3), sample(dtype, 5), [0], [1]),
    ]


REPEATING = np.array([[2, 0, -1], [2, -3, 1], [-1, 0, 1], [1, 0, 2]])


def scatter_calls(dtype):
    x, values = sample(dtype, 3, 4), sample(dtype, 4, 3)
    return [
        *(call(x, (REPEATING % 3).astype(index), values) for index in INTEGERS),
        *(call(x, REPEATING, values, 0, reduction) for reduction in ["none", *COMBINERS]),
        call(x, REPEATING.T, sample(dtype, 3, 1), -1),
        call(x, REPEATING[:1], True),
        call(x, REPEATING[:0], values[:0]),
        call(sample(dtype, 0), np.zeros(0, np.int32), sample(dtype, 0)),
    ]


def scatter_reduce_calls(dtype):
    data = sample(dtype, 4, 3)
    return [
        row
        for reduction in ["none", "mean", *COMBINERS, *(TORCH_NAMES if dtype == np.float32 else ())]
        for row in (
            call(data, REPEATING, reduction, sample(dtype, 3, 3)),
            call(data, REPEATING, reduction, axis=-1, axis_size=5),
            call(data, np.array([3, 0, 3, 3]), reduction, axis_size=4),
            call(data[:0], np.zeros(0, np.int32), reduction, axis_size=2),
        )
    ]


def slices_calls(dtype):
    x = sample(dtype, 3, 4, 2)
    return [
        *(call(x, np.array([2, 0, 2], index), sample(dtype, 3, 4, 2)) for index in INTEGERS),
        call(x, REPEATING, sample(dtype, 3, 4, 3, 2), 1),
        call(x, np.array([-1, 1, 0]), sample(dtype, 4, 1), -1),
        call(x, 1, sample(dtype, 2)),
        call(x, np.zeros(0, np.int32), True, 1),
        call(sample(dtype, 0, 3), np.array([2]), sample(dtype), 1),
    ]


def index_put_calls(dtype):
    x = sample(dtype, 3, 4, 2)
    columns = np.array([3, 0, 3], np.uint8)
    return [
        call(x, indices, sample(dtype, *shape), accumulate)
        for accumulate in (False, True)
        for indices, shape in [
            ([REPEATING], (4, 3, 4, 2)),
            ([REPEATING, columns], (3, 1)),
            ([REPEATING[:, :1], columns, np.array(-1, np.int8)], (4, 3)),
            ([np.array(1), np.array(-4)], ()),
            ([np.zeros((0, 1), np.int32), columns], (2,)),
        ]
    ]


def masks():
    return [
        sample(BOOL, 3, 4),
        sample(BOOL, 4),
        sample(BOOL, 3, 1),
        np.array(True),
        np.array(False),
    ]


def masked_scatter_calls(dtype):
    x = sample(dtype, 3, 4)
    return [
        *(call(x, mask, sample(dtype, np.broadcast_to(mask, x.shape).sum())) for mask in masks()),
        call(x, np.array([[True], [False], [True]]), sample(dtype, 2, 4)),
        call(sample(dtype), np.array(True), sample(dtype, 1)),
        call(sample(dtype, 0, 2), sample(BOOL, 2), sample(dtype, 0)),
    ]


def masked_fill_calls(dtype):
    x = sample(dtype, 3, 4)
    return [
        *(call(x, mask, True) for mask in masks()),
        call(x, sample(BOOL, 3, 1), sample(dtype, 4)),
        call(sample(dtype, 0), sample(BOOL, 0), False),
    ]


def scaled_add_calls(dtype):
    x, y = sample(dtype, 2, 3), sample(dtype, 3)
    calls = [call(x, y, sample(dtype), sample(dtype, 2, 1)), call(x[:0], y, True, True)]
    return calls if dtype == BOOL else [*calls, call(x, y), call(x, y, 2.0, 3)]


def increment_mod_calls(dtype):
    x = sample(dtype, 5, 3)
    calls = [call(x, sample(dtype, 3), np.array(7, dtype))]
    return calls if dtype == BOOL else [*calls, call(x, 1, 3), call(sample(dtype), 2.0, 5.0)]


# Those whose twins alias.
VIEWS = {
    "detach": Case(np.copy, lambda dtype: [call(sample(dtype, *s)) for s in [(), (0,), (2, 3)]]),
    "dynamic_slice": Case(
        lambda x, index, axes, sizes, no_overlap=False: x[window(x, index, axes, sizes)],
        window_calls,
    ),
}

CASES = VIEWS | {
    "dynamic_update": Case(dynamic_update, dynamic_update_calls),
    "scatter": Case(scatter, scatter_calls, ties=True),
    "scatter_reduce": Case(scatter_reduce, scatter_reduce_calls, ties=True),
    "index_add": Case(slices("sum"), slices_calls),
    "index_copy": Case(slices("none"), slices_calls),
    "index_put": Case(index_put, index_put_calls),
    "masked_fill": Case(
        lambda x, mask, value: np.where(mask, np.asarray(value, x.dtype), x), masked_fill_calls
    ),
    "masked_scatter": Case(masked_scatter, masked_scatter_calls),
    "scaled_add": Case(
        in_arithmetic_dtype(lambda x, y, a=1, b=1: a * x + b * y), scaled_add_calls, NUMBERS
    ),
    "increment_mod": Case(
        in_arithmetic_dtype(lambda x, increment, modulus: (x + increment) % modulus),
        increment_mod_calls,
        NUMBERS,
    ),
}

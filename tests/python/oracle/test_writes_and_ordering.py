"""Indexed writes and ordering ops beyond the table of cases: at once, at size, and on bad input."""

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.oracle import ordering, writes
from tests.python.support import assert_same, build, floats, raises, run

CASES = ordering.CASES | writes.CASES
DEVICES = ["reference", "reference:loops", "cpu"]


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def check_at_once(name, *arguments, **keywords):
    expected = as_list(CASES[name].oracle(*arguments, **keywords))
    actual = as_list(getattr(ops, name)(*arguments, **keywords))
    for result, value in zip(actual, expected, strict=True):
        assert_same(result, value)
    if hasattr(ops, name + "_") and name not in writes.VIEWS:
        # Every other element of a larger array, so that a stray write shows.
        whole = np.stack([arguments[0], arguments[0]], -1)
        getattr(ops, name + "_")(whole[..., 0], *arguments[1:], **keywords)
        assert_same(whole, np.stack([expected[0], arguments[0]], -1))


def large_calls():
    random = np.random.default_rng(0)
    line = random.standard_normal(200_003).astype(np.float32)
    line[random.integers(0, line.size, 50)] = np.nan
    ids = random.integers(-(2**62), 2**62, 5000)[random.integers(0, 5000, 100_000)]
    table = random.integers(-99, 99, (700, 301)).astype(np.float32)
    rows = random.integers(-700, 700, 900)
    columns = random.integers(-301, 301, table.shape).astype(np.int16)
    mask = table > 40
    return [
        ("sort", line),
        ("sort", table, 0, True),
        ("argsort", ids),
        ("topk", line, 128),
        ("topk", table, 100, 1, False),
        ("cumsum", table, 0),
        ("cumsum", ids),
        ("searchsorted", np.sort(ids), ids[:50_000] + 1),
        ("isin", ids, ids[:2000]),
        ("histogram", line, [-2, -0.5, 0, 1]),
        ("one_hot", rows, 700),
        ("repeat_interleave", table, rows[:700] % 4, 0),
        ("nonzero", mask),
        ("unique_all", ids),
        ("unique_counts", line),
        ("dynamic_slice", table, np.array([-600, 3]), [0, 1], [555, 290]),
        ("dynamic_update", table, np.array(50), table[:600] + 1, [0]),
        ("scatter", table, columns, table + 1, 1),
        ("scatter", table, columns, table + 1, 0, "max"),
        ("index_add", table, rows, table[rows] * 2),
        ("index_copy", table, rows[:500] % 301, floats(700, 500), 1),
        ("index_put", table, [rows[:700, None], columns], table + 1, True),
        ("masked_scatter", table, mask, floats(mask.sum())),
    ]


@pytest.mark.parametrize("row", large_calls(), ids=lambda row: row[0])
def test_at_once_at_sizes_for_vectors_and_threads(row):
    check_at_once(*row)


@pytest.mark.parametrize("x", [np.zeros((2, 0), np.int32), np.zeros((2, 3), np.int32)], ids=str)
def test_lengths_are_exact_at_once_when_nothing_is_picked(x):
    check_at_once("nonzero", x)
    check_at_once("unique_all", x)
    check_at_once("repeat_interleave", x, x.ravel())


def test_a_long_scan_stays_accurate():
    tenths = np.full(1_000_000, 0.1, np.float32)
    assert_same(ops.cumsum(tenths), np.cumsum(tenths, dtype=np.float64).astype(np.float32))


def test_popxl_forms():
    def function(x):
        classes, values = plait.constant(3), plait.constant(np.array([5, 7]))
        hot = ops.onehot(t=x, num_classes=classes, values=values, axis=0)
        return ops.cumsum(t=ops.scaled_add(X=hot, Y=hot, a=2.0, b=1.0), dim=1)

    assert_same(run(function, np.array([2, 0])), np.array([[15, 36], [15, 30], [21, 36]]))


STRAYS = {
    "dynamic_slice": lambda x, i: ops.dynamic_slice(x, i, [0], [1]),
    "dynamic_update": lambda x, i: ops.dynamic_update(x, i, 1, [0], [1]),
    "scatter_": lambda x, i: ops.scatter_(x, i.reshape((1, 1)), 1),
    "index_add_": lambda x, i: ops.index_add_(x, i, 1),
    "index_copy": lambda x, i: ops.index_copy(x, i, 1),
    # The flattened position would be in range.
    "index_put_": lambda x, i: ops.index_put_(x.T, [ops.ones_like(i), i], 1),
    "onehot": lambda x, i: ops.onehot(i, 5),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", STRAYS)
def test_an_index_out_of_range_raises_and_touches_nothing_beyond(name, device):
    session = plait.Session(build(STRAYS[name], x=((5, 4), "float32"), i=((), "int64")), device)
    whole = floats(7, 4)
    for stray in (5, -6, 2**40, -(2**63)):
        with raises(IndexError, f"{name}: .*{stray} .* 5"):
            session.run({"x": whole[1:6], "i": np.array(stray)})
        assert_same(whole[[0, 6]], floats(7, 4)[[0, 6]])
    for index in (4, -5):
        session.run({"x": whole[1:6], "i": np.array(index)})


@pytest.mark.parametrize("device", DEVICES)
def test_run_time_errors(device):
    def fails(builtin, match, function, *arrays):
        with raises(builtin, match):
            run(function, *arrays, device=device, dynamic=True)

    x, mask = floats(4), np.array([True, False, True, False])
    for start in (2, -2):
        fails(
            IndexError,
            "dynamic_slice: .* overruns",
            lambda x, i: x.dynamic_slice(i, [0], [3]),
            x,
            np.array(start),
        )
    fails(IndexError, "index_add", lambda x, i: ops.index_add(x, i, 1), x[:0], np.array([0]))
    for count in (0, 1, 3):
        message = f"masked_scatter_: the mask picks 2 elements, but there are {count} values"
        fails(ValueError, message, ops.masked_scatter_, x, mask, floats(count))
    fails(ValueError, "more values", ops.masked_scatter, x[:0], mask[:0], x)
    fails(ValueError, "topk: axis 0 has fewer than 5", lambda x: ops.topk(x, 5)[0], x)
    negative = np.array([3, -1, 0, 2])
    fails(ValueError, "negative", lambda x, r: ops.repeat_interleave(x, r, size=4), x, negative)


X, INDICES = floats(3, 4), np.zeros((2, 4), np.int32)
REFUSED = [
    (ValueError, "one entry for each", lambda: ops.dynamic_slice(X, INDICES[0], [0], [1])),
    (ValueError, "one entry for each", lambda: ops.dynamic_slice(X, 0, [0], [1, 1])),
    (ValueError, "size 5 does not fit on axis 1", lambda: ops.dynamic_slice(X, 0, [1], [5])),
    (ValueError, "size -1 does not fit", lambda: ops.dynamic_slice(X, 0, [1], [-1])),
    (ValueError, "twice", lambda: ops.dynamic_slice(X, INDICES[:, 0], [1, -1], [1, 1])),
    (TypeError, "index must be an integer", lambda: ops.dynamic_update(X, 0.5, X, [0])),
    (ValueError, "cannot broadcast", lambda: ops.dynamic_update(X, 0, X, [0], [2])),
    (ValueError, "the rank of x", lambda: ops.scatter(X, INDICES[0], 1)),
    (ValueError, "longer than x on axis 0", lambda: ops.scatter(X, INDICES.T, 1, 1)),
    (ValueError, "reduction.*prod", lambda: ops.scatter(X, INDICES, 1, reduction="mean")),
    (ValueError, "initial_values or axis_size", lambda: ops.scatter_reduce(X, INDICES, "sum")),
    (ValueError, "vector along the axis", lambda: ops.scatter_reduce(X, INDICES[0], "sum", X)),
    (ValueError, "scatter_reduce: .*mean", lambda: ops.scatter_reduce(X, INDICES, "median")),
    (TypeError, "PyTorch's order", lambda: ops.scatter_reduce(X, 0, INDICES, X)),
    (ValueError, "arange: 2147483648 does not", lambda: ops.arange(0, 2**31 + 1, 2**30, "int32")),
    (ValueError, "arange: -1 does not fit in uint8", lambda: ops.arange(-1, 3, dtype="uint8")),
    (ValueError, "zeros: the shape .* negative", lambda: ops.zeros((2, -1))),
    (ValueError, "sort: there is no axis 3", lambda: ops.sort(X, dim=3)),
    (ValueError, "full: 256 does not fit", lambda: ops.full(2, 256, "uint8")),
    (ValueError, "pack_padded: 4294967296 does not", lambda: ops.pack_padded(INDICES, 2**32)),
    (TypeError, "index_add_: a write keeps", lambda: ops.index_add_(INDICES.copy(), 0, 0.5)),
    (ValueError, "no axis 2", lambda: ops.index_copy(X, 0, 1, 2)),
    (ValueError, "more indices than axes", lambda: ops.index_put(X, [INDICES] * 3, 1)),
    (ValueError, "at least one", lambda: ops.index_put(X, [], 1)),
    (TypeError, "mask must be bool", lambda: ops.masked_fill(X, X, 1)),
    (TypeError, "dtypes differ", lambda: ops.concat_([X, INDICES])),
    (ValueError, "needs an axis", lambda: ops.cumulative_sum(X)),
    (ValueError, "sort: there is no axis 2", lambda: ops.sort(X, 2)),
    (ValueError, "topk: k must be", lambda: ops.topk(X, -1)),
    (TypeError, "topk: k must be", lambda: ops.topk(X, 1.5)),
    (ValueError, "must be a vector", lambda: ops.searchsorted(X, 1)),
    (ValueError, "side.*right", lambda: ops.searchsorted(X[0], 1, "middle")),
    (ValueError, "level 2 is 1", lambda: ops.histogram(X, [0, 1, 1])),
    (ValueError, "level 0 is nan", lambda: ops.histogram(X, [np.nan])),
    (ValueError, "two elements", lambda: ops.onehot(INDICES, 3, X[0])),
    (ValueError, "at least one axis", lambda: ops.nonzero(1)),
    (ValueError, "one is -2", lambda: ops.repeat_interleave(X, np.array([1, -2, 3]), 0)),
    (ValueError, "too large", lambda: ops.repeat_interleave(X, np.full(4, 2**62), 1)),
    (ValueError, "repeats must be", lambda: ops.repeat_interleave(X, INDICES[0], 0)),
    (TypeError, "repeats must be integers", lambda: ops.repeat_interleave(X, X[0], 1)),
]


@pytest.mark.parametrize(("builtin", "match", "function"), REFUSED, ids=[r[1] for r in REFUSED])
def test_bad_arguments_are_refused(builtin, match, function):
    with raises(builtin, match):
        function()


def test_a_given_size_must_be_known_before_the_graph_runs():
    with plait.Ir().main_graph:
        x = plait.input(("n",), plait.int32)
        with raises(TypeError, "known before the graph runs"):
            ops.unique_values(x, size=x[0])


def test_scatter_reduce_takes_its_arguments_as_pytorch_does():
    x, index, src = np.float32([9, 2, 5]), np.array([0, 1, 0]), np.float32([1, 6, 2])
    assert_same(ops.scatter_reduce(x, 0, index, src, "amax"), np.float32([9, 6, 5]))
    assert_same(ops.scatter_reduce(x, 0, index, src, reduce="mean"), np.float32([4, 4, 5]))
    assert_same(ops.scatter_reduce(x, index, src, "sum"), np.float32([12, 8, 5]))
    alone = ops.scatter_reduce(x, dim=-1, index=index, src=src, reduce="mean", include_self=False)
    assert_same(alone, np.float32([1.5, 6, 5]))
    into_none = ops.scatter_reduce(src, index, dim=0, dim_size=3, reduce="amin")
    assert_same(into_none, np.float32([1, 6, 0]))
    assert_same(ops.scatter(x, index, src, dim=0, reduce="add"), np.float32([12, 8, 5]))


def test_compress_takes_its_arguments_as_numpy_does():
    for arguments in (
        (np.array([True, False, True]), X, 0),
        ([False, True, True, False], X > 2, -1),
        (X.ravel() % 5 == 0, X),
    ):
        assert_same(ops.compress(*arguments), np.compress(*arguments))
    assert_same(ops.compress(condition=X[0] > 1, a=X[1]), X[1, 2:])


def test_an_empty_list_suits_its_parameter():
    assert_same(ops.bincount([], minlength=2), np.zeros(2, np.int64))
    assert_same(ops.index_add(X, [], 1), X)
    for nothing in (
        ops.take(X, [], 0),
        ops.compress(X[:0], []),
        ops.repeat_interleave(X[:0], [], 0),
    ):
        assert_same(nothing, X[:0])

"""The ops on ids against NumPy, on seeded arrays of many lengths, and what they refuse."""

from functools import partial

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.oracle import ordering
from tests.python.support import assert_same, raises

WAYS = ["eager", "reference", "reference:loops", "cpu:generated", "cpu"]
WIDTHS = [np.int32, np.int64]


def runner(way, function, examples):
    """Calls `function` at once, or as one graph for all lengths, and gives a list of arrays."""

    def listed(results):
        return list(results) if isinstance(results, list | tuple) else [results]

    if way == "eager":
        return lambda *arrays: [np.asarray(result) for result in listed(function(*arrays))]
    ir = plait.Ir()
    with ir.main_graph:
        inputs = [
            plait.input([f"n{i}_{axis}" for axis in range(x.ndim)], x.dtype, f"x{i}")
            for i, x in enumerate(examples)
        ]
        for result in listed(function(*inputs)):
            plait.output(result)
    session = plait.Session(ir, way, threads=3)
    return lambda *arrays: list(session.run({f"x{i}": x for i, x in enumerate(arrays)}).values())


def relabel(arrays):
    labels = {}
    flat = [[labels.setdefault(key, len(labels)) for key in x.ravel().tolist()] for x in arrays]
    relabelled = [
        np.array(each, x.dtype).reshape(x.shape) for each, x in zip(flat, arrays, strict=True)
    ]
    return [*relabelled, np.array(list(labels), arrays[0].dtype)]


def random_ids(rng, dtype, length):
    """Few or many distinct ones, that differ in their low or high bits, and some extreme ones."""
    limits = np.iinfo(dtype)
    spread = max(1, length // rng.choice([1, 7, 1000]))
    ids = rng.integers(-spread, spread, length) << rng.choice([0, limits.bits - 18])
    extremes = rng.choice(np.array([limits.min, limits.max, -1, 0]), length)
    return np.where(rng.random(length) < 0.05, extremes, ids).astype(dtype)


def ours(a, b, counts):
    labels, ids = ops.relabel([a, b])
    return [
        *labels,
        ids,
        *ops.unique_all(a),
        ops.unique(b),
        ops.sort(a),
        ops.argsort(a),
        ops.searchsorted(ops.sort(b), a),
        ops.searchsorted(ops.sort(a), b, "right"),
        ops.isin(a, b),
        ops.flatnonzero(counts),
        ops.masked_select(a, a < 0),
        ops.cumsum(counts),
        ops.bincount(counts),
        ops.repeat_interleave(a, counts),
        ops.pad_rows(ops.repeat_interleave(a, counts), counts, fill_value=-1),
        *ops.pack_rows(ops.arange(0, 6, a.dtype), counts),
    ]


def numpys(a, b, counts):
    columns = np.arange(counts.max(initial=0))
    return [
        *relabel([a, b]),
        *np.unique(a, True, True, True),
        np.unique(b),
        np.sort(a),
        np.argsort(a, stable=True),
        np.searchsorted(np.sort(b), a),
        np.searchsorted(np.sort(a), b, "right"),
        np.isin(a, b),
        np.flatnonzero(counts),
        a[a < 0],
        np.cumsum(counts, dtype=np.int64),
        np.bincount(counts),
        np.repeat(a, counts),
        np.where(columns < counts[:, None], a[:, None], -1),
        *ordering.pack_rows(np.arange(6, dtype=a.dtype), counts),
    ]


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("way", WAYS)
def test_random_ids_agree_with_numpy(way, dtype):
    rng = np.random.default_rng(5)
    run = runner(way, ours, [np.zeros(0, dtype)] * 3)
    longest = 300 if way.startswith("reference") else 90_001
    for length in [0, 1, 2, 64, *rng.integers(0, 300, 6), longest]:
        a = random_ids(rng, dtype, length)
        b = random_ids(rng, dtype, rng.integers(0, length + 2))
        counts = rng.integers(0, rng.integers(1, 8), length).astype(dtype)
        expected = numpys(a, b, counts)
        for actual, wanted in zip(run(a, b, counts), expected, strict=True):
            assert_same(actual, wanted)


def test_a_saved_graph_finds_its_sizes_again(tmp_path):
    rng = np.random.default_rng(7)
    arrays = {"a": random_ids(rng, np.int32, 50), "b": random_ids(rng, np.int32, 9)}
    arrays["counts"] = rng.integers(0, 4, 50, np.int32)
    ir = plait.Ir()
    with ir.main_graph:
        for result in ours(*(plait.input([f"{name}s"], np.int32, name) for name in arrays)):
            plait.output(result)
    ir.save(tmp_path / "ids.plait")
    for again in (plait.load(tmp_path / "ids.plait"), plait.parse(str(ir))):
        results = plait.Session(again, "reference").run(arrays).values()
        for actual, wanted in zip(results, numpys(**arrays), strict=True):
            assert_same(actual, wanted)


VIEWS = {
    "twice": lambda x: [x, x],
    "overlapping": lambda x: [x[3:], x[:-2]],
    "interleaved": lambda x: [x[1::2], x[::2]],
    "reversed": lambda x: [x[::-3], x[5:5]],
    "transposed": lambda x: [x.reshape(4, -1).T, x[7, ...]],
}


@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(("way", "length"), [*((way, 40) for way in WAYS), ("eager", 100_000)])
def test_relabelling_reads_every_view_before_it_writes(way, length, views):
    x = random_ids(np.random.default_rng(6), np.int64, length)
    expected = x.copy()
    *labels, ids = relabel(views(x))
    for view, each in zip(views(expected), labels, strict=True):
        view[...] = each
    (seen,) = runner(way, lambda *arrays: ops.relabel_(list(arrays)), views(x))(*views(x))
    assert_same(seen, ids)
    assert_same(x, expected)


@pytest.mark.parametrize("way", WAYS)
def test_labels_must_fit_before_any_is_written(way):
    x = np.arange(127, -128, -1, dtype=np.int8)
    given = x.copy()

    def relabel_and_ignore_the_ids(ids):
        ops.relabel_([ids])
        return ids + 1

    run = runner(way, relabel_and_ignore_the_ids, [x])
    with raises(ValueError, "relabel_: there are 255 distinct ids, but their dtype holds only 128"):
        run(given)
    assert_same(given, x)
    run(given[:128])
    assert_same(given[:128], np.arange(128, dtype=np.int8))


X = np.arange(6)
FAULTS = [
    (ValueError, "bincount: .*negative.* -3", ops.bincount, [[1, -3, 0]]),
    (ValueError, "bincount: the result is too large", ops.bincount, [[1, 2**63 - 1]]),
    (IndexError, "bincount: index 4 .* 4", lambda x: ops.bincount(x, length=4), [[3, 4]]),
    (ValueError, "bincount: .*negative.* -1", lambda x: ops.bincount(x, length=4), [[-1]]),
    (ValueError, "bincount: .*807 or more", ops.bincount, [np.uint64([2**64 - 1])]),
    *(
        (
            IndexError,
            "scatter_reduce: index 7",
            partial(ops.scatter_reduce, reduction=how, axis_size=3),
            [X[:2], [0, 7]],
        )
        for how in ("sum", "mean", "max")
    ),
    (ValueError, "bincount: .*one weight", ops.bincount, [X, X[:2]]),
    (ValueError, "repeat_interleave: .*one is -2", ops.repeat_interleave, [X, X - 2 * (X == 0)]),
    (ValueError, "repeat_interleave: .*too large", ops.repeat_interleave, [X[:4], [2**62] * 4]),
    (ValueError, "compress: the mask", lambda x, y: ops.compress(x, y > 0), [X, X[:4]]),
    (ValueError, "pad_rows: .*add up to 5, but x has 6", ops.pad_rows, [X, [2, 3]]),
    (ValueError, "pad_rows: .*add up to 0, but x has 6", ops.pad_rows, [X, [0, 0]]),
    (ValueError, "pad_rows: .*add up to 9", lambda x, n: ops.pad_rows(x, n, 5), [X, [5, 4]]),
    (ValueError, "pad_rows: .*one is -1", ops.pad_rows, [X, [6, -1, 1]]),
    (ValueError, "pad_rows: .*no lengths", ops.pad_rows, [X, X[:0]]),
    (ValueError, "pad_segments: .*2 follows 4", ops.pad_segments, [X, [0, 4, 2, 6]]),
    (ValueError, "pad_segments: .*-9", lambda x, p: ops.pad_segments(x, p, 2), [X, [-9, 6]]),
    (ValueError, "pack_rows: a length is 4.* 3", ops.pack_rows, [X.reshape(2, 3), [1, 4]]),
    (ValueError, "pack_rows: .*one length", ops.pack_rows, [X.reshape(2, 3), [1]]),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("builtin", "match", "function", "arrays"), FAULTS, ids=[f[1] for f in FAULTS]
)
def test_bad_data_names_the_op_and_the_value(way, builtin, match, function, arrays):
    arrays = [np.array(x) for x in arrays]
    run = runner(way, function, arrays)
    with raises(builtin, match):
        run(*arrays)


@pytest.mark.parametrize("way", WAYS)
def test_counts_whose_sum_wraps_are_cut_to_a_given_size(way):
    counts = np.array([2, 2**63 - 1, 2**63 - 1, 1])
    run = runner(way, lambda x, counts: ops.repeat_interleave(x, counts, size=5), [X, counts])
    assert_same(*run(X[:4], counts), np.array([0, 0, 1, 1, 1]))


def test_hundreds_of_arrays_are_relabelled_at_once():
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-99, 99, (k % 7, 4))[:, ::2] for k in range(200)]
    expected = relabel(arrays)
    labels, ids = ops.relabel(arrays)
    assert not plait.aliases(labels[1], arrays[1])
    for results in ([*labels, ids], [*arrays, ops.relabel_(arrays)]):
        for ours, theirs in zip(results, expected, strict=True):
            assert_same(ours, theirs)

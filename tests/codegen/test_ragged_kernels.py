"""Generated kernels with bounds or rows from data, at the sizes where their loops change shape."""

import numpy as np
import pytest

import plait
from plait import ops

DEVICES = ["cpu:generated", "cpu:sse2", "cpu:wide"]
LENGTHS = [0, 1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 0, 64, 65, 2048, 2049, 4500, 3]


def run(function, *arrays, device="cpu:generated", threads=None):
    """With the first extent of each array named, and the others static."""
    ir = plait.Ir()
    with ir.main_graph:
        inputs = [
            plait.input((f"n{i}", *a.shape[1:]), a.dtype, name=f"x{i}")
            for i, a in enumerate(arrays)
        ]
        plait.output(function(*inputs), name="y")
    session = plait.Session(ir, device, threads=threads)
    return session.run({f"x{i}": a for i, a in enumerate(arrays)})["y"]


def segments(lengths, nodes, dtype=np.int32):
    indptr = np.cumsum([0, *lengths]).astype(dtype)
    return indptr, np.random.default_rng(0).integers(-nodes, nodes, indptr[-1]).astype(dtype)


def whole_numbers(*shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.random.default_rng(len(shape)).integers(-9, 10, shape).astype(dtype)


def sums_of(terms, indptr):
    return np.stack([part.sum(0, dtype=terms.dtype) for part in np.split(terms, indptr[1:-1])])


def aggregate(x, columns, indptr, bias):
    return ops.segment_sum(x[columns], indptr) + bias


@pytest.mark.parametrize("device", DEVICES)
def test_one_kernel_serves_every_width(device):
    indptr, columns = segments(LENGTHS, 50)
    summed = plait.compile(aggregate, device)
    gathered = plait.compile(lambda x, ids: x[ids] + ops.arange(0, x.shape[1]), device)
    added = plait.compile(lambda y, ids, rows: ops.index_add_(y, ids, rows), device)
    for width in [*range(2, 70), 95, 96, 97, 100, 128, 129, 191, 193, 200]:
        x, bias = whole_numbers(50, width), whole_numbers(width)
        expected = sums_of(x[columns], indptr) + bias
        np.testing.assert_array_equal(summed(x, columns, indptr, bias), expected)
        ids = columns[:90]
        np.testing.assert_array_equal(gathered(x, ids), x[ids] + np.arange(width))
        rows, expected = x[ids], x.copy()
        np.add.at(expected, ids, rows)
        added(x, ids, rows)
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("width", [2, 3, 5, 12, 47, 65, 100, 128])
@pytest.mark.parametrize(("dtype", "ids"), [(np.float32, np.int32), (np.float64, np.int64)])
def test_static_widths(width, dtype, ids):
    indptr, columns = segments(LENGTHS, 3000, ids)
    x, weights = whole_numbers(3000, width, dtype=dtype), whole_numbers(len(columns), dtype=dtype)
    result = run(
        lambda x, c, p, w: ops.segment_sum(x[c] * w[:, None], p), x, columns, indptr, weights
    )
    np.testing.assert_array_equal(result, sums_of(x[columns] * weights[:, None], indptr))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_segments_of_single_elements(device, dtype):
    indptr, columns = segments(LENGTHS, 50)
    x = whole_numbers(50, dtype=dtype)
    expected = sums_of(x[columns], indptr)
    np.testing.assert_array_equal(run(ops.segment_sum, x[columns], indptr, device=device), expected)
    gathered = run(lambda x, c, p: ops.segment_sum(x[c], p), x, columns, indptr, device=device)
    np.testing.assert_array_equal(gathered, expected)
    greatest = [max(part, default=0) for part in np.split(x[columns] - 20, indptr[1:-1])]
    np.testing.assert_array_equal(
        run(ops.segment_max, x[columns] - 20, indptr, device=device), greatest
    )


@pytest.mark.parametrize("shape", [(50,), (50, 37)])
def test_columns_that_come_through_conditions_and_other_gathers(shape):
    indptr, columns = segments(LENGTHS, 50)
    x, renamed = whole_numbers(*shape), np.random.default_rng(0).permutation(50)
    result = run(
        lambda x, names, first, rest, p: ops.segment_sum(x[names[ops.concat([first, rest])]], p),
        *(x, renamed, columns[:100], columns[100:], indptr),
    )
    np.testing.assert_array_equal(result, sums_of(x[renamed[columns]], indptr))


@pytest.mark.parametrize("shape", [(1,), (1, 16)])
def test_the_error_of_a_long_segment_is_that_of_one_block(shape):
    count = 4_000_000
    arrays = np.full(shape, 0.1, np.float32), np.zeros(count, np.int32), np.array([0, count])
    result = run(lambda x, c, p: ops.segment_sum(x[c], p), *arrays)
    np.testing.assert_allclose(result, count * 0.1, rtol=3e-5)


def test_an_empty_table_is_never_read():
    summed = plait.compile(aggregate, "cpu:generated")
    x, bias = np.zeros((0, 20), np.float32), whole_numbers(20)
    result = summed(x, np.zeros(0, np.int32), np.zeros(4, np.int32), bias)
    np.testing.assert_array_equal(result, np.tile(bias, (3, 1)))
    with pytest.raises(IndexError):
        summed(x, np.zeros(2, np.int32), np.array([0, 1, 2, 2], np.int32), bias)


def test_malformed_offsets_end_the_kernel():
    """Carrying on through all these segments would take hours."""
    count = 2_000_000
    indptr = np.tile(np.array([0, count], np.int32), count // 2)
    arrays = np.ones(1, np.float32), np.zeros(count, np.int32), indptr
    with pytest.raises(ValueError, match="indptr"):
        run(lambda x, c, p: ops.segment_sum(x[c], p), *arrays)


@pytest.mark.parametrize("width", [16, 100])
def test_a_result_too_large_for_the_caches(width):
    x = whole_numbers(1000, width)
    ids = np.random.default_rng(0).integers(0, 1000, 9_000_000 // width)
    np.testing.assert_array_equal(run(ops.index_select, x, ids), x[ids])


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_scattered_rows_arrive_in_order_on_any_number_of_threads(threads):
    random = np.random.default_rng(0)
    start, rows = np.ones((700, 24), np.float32), random.standard_normal((9000, 24), np.float32)
    ids = random.integers(-700, 700, 9000)
    added, copied = start.copy(), start.copy()
    np.add.at(added, ids, rows)
    for target, row in zip(ids, rows, strict=True):
        copied[target] = row
    np.testing.assert_array_equal(run(ops.index_add, start, ids, rows, threads=threads), added)
    np.testing.assert_array_equal(run(ops.index_copy, start, ids, rows, threads=threads), copied)
    ids[8000] = 700
    with pytest.raises(IndexError, match="700"):
        run(ops.index_add, start, ids, rows, threads=threads)


@pytest.mark.parametrize("shape", [(0,), (5,), (1_000_003,), (3001, 333)])
def test_a_reduction_to_one_result_has_the_same_bits_on_any_number_of_threads(shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    sums = [run(lambda x: ops.sum(x[..., ::-1]), x, threads=threads) for threads in (1, 2, 5)]
    assert sums[0] == sums[1] == sums[2]
    np.testing.assert_allclose(sums[0], x.sum(dtype=np.float64), rtol=1e-6)
    assert run(lambda x: ops.sum(x > 0.5), x, threads=3) == np.sum(x > 0.5)
    if x.size > 0:
        np.testing.assert_array_equal(run(lambda x: x - ops.max(x), x, threads=3), x - x.max())

"""Scans, sorts, labels and scatters on a GPU, at sizes that lead to each of their methods."""

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.gpu.support import DEVICES, methods_of, whole_numbers
from tests.python.support import assert_same, build, raises, run

pytestmark = pytest.mark.parametrize("device", DEVICES)


def integers(low, high, shape, dtype=np.int64):
    return np.random.default_rng(3).integers(low, high, shape, dtype)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_lines_of_any_count_and_length_are_scanned(device, dtype, axis):
    session = plait.Session(build(lambda x: ops.cumsum(x + 1, axis), x=(("n", "m"), dtype)), device)
    methods = set()
    for shape in [(1, 1), (300, 7), (3, 513), (1, 70_001), (9001, 2), (2100, 40), (0, 5)]:
        x = whole_numbers(shape, dtype)
        assert_same(session.run({"x": x})["y"], np.cumsum(x + 1, axis, dtype))
        methods |= methods_of(session)
    assert ("a scan by workgroups" in methods) == (device != "vulkan")
    assert "a scan by threads" in methods


def test_a_long_scan_keeps_its_accuracy_and_the_sign_of_zero(device):
    x = np.full(200_000, 0.1, np.float32)
    x[0] = -0.0
    sums = run(ops.cumsum, x, device=device)
    np.testing.assert_allclose(sums, np.cumsum(x, dtype=np.float64), rtol=1e-7)
    assert np.signbit(sums[0])


def test_a_long_product_wraps(device):
    x = integers(0, 50, 30_000) * 2 + 1
    assert_same(run(ops.cumprod, x, device=device), np.cumprod(x))


def test_a_row_is_not_reduced_again_for_each_element_that_is_scanned(device):
    ir = build(lambda x: ops.cumsum(x - ops.max(x, 1, keepdims=True), 1), x=((3, 5000), np.float32))
    session = plait.Session(ir, device)
    x = whole_numbers((3, 5000))
    assert_same(session.run({"x": x})["y"], np.cumsum(x - x.max(1, keepdims=True), 1))
    assert "many threads would each compute it" in session.explain()


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.int64])
def test_a_sort_is_stable(device, dtype):
    session = plait.Session(build(lambda x: ops.argsort(x, 1), x=(("n", "m"), dtype)), device)
    methods = set()
    for shape in [(1, 1), (50, 100), (1, 2049), (3, 9000), (1, 150_000)]:
        x = integers(-128, 128, shape).astype(dtype)
        assert_same(session.run({"x": x})["y"], np.argsort(x, 1, kind="stable"))
        methods |= methods_of(session)
    assert methods == {"a sort by counting", "a sort by digits"}


def test_a_sort_takes_as_many_digits_as_differ(device):
    session = plait.Session(build(ops.argsort, x=(("n",), np.uint64)), device)
    for bits in [0, 1, 4, 5, 8, 9, 17, 32, 33, 61, 64]:
        x = integers(0, 2**bits, 5000, np.uint64) | np.uint64(2**63 if bits < 64 else 0)
        assert_same(session.run({"x": x})["y"], np.argsort(x, kind="stable"))


def test_the_largest_of_each_column_come_first(device):
    x = np.random.default_rng(4).normal(size=(3000, 3)).astype(np.float32)
    x[7, 1] = np.nan
    found = run(lambda x: ops.topk(x, 5, axis=0).indices, x, device=device)
    assert_same(found, np.argsort(-np.nan_to_num(x, nan=np.inf), 0, kind="stable")[:5])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_ids_are_labelled_in_order_of_first_appearance(device, dtype):
    session = plait.Session(build(lambda x: ops.relabel_([x]), x=(("n",), dtype)), device)
    # Ids that differ only in their high bits must spread over the table too.
    high = np.iinfo(dtype).bits - 17
    for count, distinct, shift in [(1, 1, 0), (50_000, 3, 0), (50_000, 2**16, high), (999, 500, 0)]:
        x = integers(0, distinct, count, dtype) << shift
        labels = {}
        expected = [labels.setdefault(int(id_), len(labels)) for id_ in x]
        assert_same(session.run({"x": x})["y"], np.array(list(labels), dtype))
        assert_same(x, np.array(expected, dtype))
    assert "a hash table" in methods_of(session)


@pytest.mark.parametrize("shuffled", [False, True])
def test_edges_are_grouped_by_seed(device, shuffled):
    rng = np.random.default_rng(5)
    seeds = rng.permutation(1000)[:200]
    places = np.repeat(np.arange(200), rng.integers(0, 6, 200))
    if shuffled:
        places[-50:] = rng.permutation(places[-50:])

    def offsets(seeds, row):
        return plait.sparse.to_block(plait.sparse.Coo(row, row, (1000, 1000)), seeds)[0].indptr

    assert_same(
        run(offsets, seeds, seeds[places], device=device),
        np.searchsorted(np.sort(places), np.arange(201)),
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_repeated_rows_are_added_in_order(device, dtype):
    ir = build(ops.index_add, x=(("n", "w"), dtype), i=(("m",), np.int64), v=(("m", "w"), dtype))
    session = plait.Session(ir, device)
    methods = set()
    for rows, count, width in [(4, 9, 3), (70, 1000, 5), (3000, 70_000, 1), (2, 70_000, 2)]:
        indices = integers(-rows, rows, count)
        scale = np.iinfo(dtype).max // 5 if np.issubdtype(dtype, np.integer) else 1
        values = (np.random.default_rng(6).normal(size=(count, width)) * scale).astype(dtype)
        expected = np.ones((rows, width), dtype)
        actual = session.run({"x": expected, "i": indices, "v": values})["y"]
        np.add.at(expected, indices, values)
        assert_same(actual, expected)
        methods |= methods_of(session)
    assert ("a scatter, sorted by digits" in methods) == (dtype == np.float32)


def test_the_last_write_to_each_element_wins(device):
    indices, values = integers(0, 500, (70_000, 2)), integers(-100, 100, (70_000, 2), np.int8)
    expected = np.zeros((600, 2), np.int8)
    actual = run(ops.scatter, expected, indices, values, device=device)
    for column in range(2):
        last = dict(zip(indices[:, column], values[:, column], strict=True))
        expected[list(last), column] = list(last.values())
    assert_same(actual, expected)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_bad_index_among_many_is_named(device, dtype):
    indices = integers(0, 10, 70_000)
    indices[50_000] = 12
    with raises(IndexError, match="index 12 is out of range for an axis of extent 10"):
        run(ops.index_add, np.zeros(10, dtype), indices, np.ones(70_000, dtype), device=device)

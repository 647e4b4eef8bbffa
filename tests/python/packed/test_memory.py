"""Views, gathers and writes of packed tensors, and what they cost."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import plait
from plait import ops, qfixed, qint
from tests.python.packed.oracle import (
    DEVICES,
    FEW,
    PACKED,
    TYPICAL,
    Batch,
    assert_holds,
    dtypes_for,
    sample,
    stored,
)
from tests.python.support import GPUS, raises

on_each_device = pytest.mark.parametrize("device", [*DEVICES, *GPUS])


def random_slice(random, extent):
    low, high = sorted(random.integers(0, extent + 1, 2))
    step = int(random.choice([1, 1, 1, 2, 3, -1, -2]))
    if high - low < 2:
        return slice(None, None, step)
    return slice(int(low), int(high), step) if step > 0 else slice(int(high) - 1, int(low), step)


def random_view(random, x, positions):
    """A chain of aliases of `x`, and the same of an array."""
    for _ in range(random.integers(1, 5)):
        kind = random.integers(4)
        if kind == 0:
            order = random.permutation(positions.ndim).tolist()
            x, positions = ops.transpose_(x, order), positions.transpose(order)
        elif kind == 1:
            rows = random.choice([n for n in range(1, 8) if positions.size % n == 0])
            x, positions = ops.reshape_(x, (int(rows), -1)), positions.reshape(rows, -1)
        else:
            key = tuple(random_slice(random, extent) for extent in positions.shape)
            x, positions = x[key], positions[key]
    return x, positions


def positions_of(array):
    return np.arange(array.size).reshape(array.shape)


def test_a_transpose_and_then_a_reshape_of_four_bit_integers():
    a = np.arange(-7, 8, dtype=np.int8).reshape(3, 5)
    x = plait.tensor(a, qint(4))
    assert_holds(x.T.reshape(3, 5), a.T.reshape(3, 5), qint(4))
    assert_holds(x.T.reshape_((15,)), a.T.reshape(15), qint(4))
    for device in DEVICES:
        with Batch(device) as batch:
            batch.expect(batch.input(a, qint(4)).T.reshape(3, 5), a.T.reshape(3, 5), qint(4))


@pytest.mark.parametrize("dtype", PACKED, ids=str)
def test_views_of_data_at_every_offset(dtype):
    a, b = sample(dtype, 70, seed=1), sample(dtype, 70, seed=2)
    for start in range(34):
        x, expected = plait.tensor(a, dtype), a.copy()
        part = slice(start, start + 1 + 7 * start % 36)
        assert_holds(x[part], a[part], dtype)
        assert x[start].item() == a[start]
        x[part] = plait.tensor(b, dtype)[3 : 3 + len(a[part])]
        expected[part] = b[3 : 3 + len(a[part])]
        assert_holds(x, expected)


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 5, 6, 9, 10])
def test_long_rows_are_copied_between_any_slots(bits):
    dtype, random = qint(bits), np.random.default_rng(bits)
    a, b = sample(dtype, 4, 151, seed=1), sample(dtype, 4, 151, seed=2)
    for source, target, count in random.integers([0, 0, 33], [40, 40, 111], (30, 3)).tolist():
        for rows in (1, slice(None, None, -1)):
            x, expected = plait.tensor(a, dtype), a.copy()
            x[rows, target : target + count] = plait.tensor(b, dtype)[rows, source : source + count]
            expected[rows, target : target + count] = b[rows, source : source + count]
            assert_holds(x, expected)


@pytest.mark.parametrize("dtype", TYPICAL, ids=str)
def test_chains_of_views_of_data(dtype):
    random = np.random.default_rng(dtype.bits)
    for seed in range(40):
        a = sample(dtype, 5, 6, 7, seed=seed)
        x = plait.tensor(a, dtype)
        view, positions = random_view(random, x, positions_of(a))
        assert_holds(view, a.flat[positions], dtype)
        other = sample(dtype, *positions.shape)
        flat = view.flatten_()
        flat += plait.tensor(other.ravel(), dtype)
        a.flat[positions] = stored(a.flat[positions] + other, dtype)
        assert_holds(x, a)


@on_each_device
def test_chains_of_views_in_a_graph(device):
    random = np.random.default_rng(1)
    with Batch(device) as batch:
        for dtype in dtypes_for(device, PACKED[:20] + TYPICAL):
            a = sample(dtype, 5, 6, 7)
            x = batch.input(a, dtype)
            view, positions = random_view(random, x, positions_of(a))
            batch.expect(view, a.flat[positions], dtype)
            view, positions = random_view(random, x, positions_of(a))
            other = sample(dtype, *positions.shape)
            view -= batch.input(other, dtype)
            after = a.copy()
            after.flat[positions] = stored(a.flat[positions] - other, dtype)
            batch.expect_written(x, after)


@on_each_device
def test_a_write_reads_its_own_words_first(device):
    with Batch(device, named=True) as batch:
        for dtype in dtypes_for(device):
            a = sample(dtype, 3, 67)
            x = batch.input(a, dtype)
            x[:, 1:] = x[:, :-1]
            x[1, ::2] = x[2, ::-2]
            after = a.copy()
            after[:, 1:] = a[:, :-1]
            after[1, ::2] = after[2, ::-2]
            batch.expect_written(x, after)


@pytest.mark.parametrize("dtype", FEW, ids=str)
@pytest.mark.parametrize("device", ["cpu", "reference", *GPUS])
def test_a_session_writes_a_view_and_leaves_its_neighbours(dtype, device):
    ir = plait.Ir()
    with ir.main_graph:
        x, y = plait.input(("n",), dtype, "x"), plait.input(("n",), dtype, "y")
        plait.output(x - y, "difference")
        x += y
    session = plait.Session(ir, device)
    a, b = sample(dtype, 200, seed=1), sample(dtype, 200, seed=2)
    for start, count in [(0, 3), (0, 64), (1, 5), (29, 71), (32, 1), (40, 160), (7, 0)]:
        whole, other, out = (plait.tensor(values, dtype) for values in (a, b, a))
        part = slice(start, start + count)
        session.run({"x": whole[part], "y": other[200 - count :]}, {"difference": out[part]})
        for tensor, sign in ((whole, np.add), (out, np.subtract)):
            expected = a.copy()
            expected[part] = stored(sign(a[part], b[200 - count :]), dtype)
            assert_holds(tensor, expected, note=str(part))


@pytest.mark.parametrize("dtype", [*FEW, qint(6, False), qint(9), qint(7)], ids=str)
def test_the_threads_of_a_kernel_share_words(dtype):
    a = sample(dtype, 1031, 517)
    with Batch("cpu", threads=4) as batch:
        x, y = batch.input(a, dtype), batch.input(a, dtype)
        batch.expect(x.T + x.T, a.T + a.T, dtype)
        batch.expect(ops.min(x[:, :3], 1), a[:, :3].min(1), dtype)
        y[:, 1::3] += x[::-1, 2::3]
        after = a.copy()
        after[:, 1::3] += a[::-1, 2::3]
        batch.expect_written(y, after)


@pytest.mark.parametrize("dtype", [qint(2, False), qint(5), qint(10)], ids=str)
def test_threads_that_write_alternate_elements_lose_nothing(dtype):
    x = plait.tensor(np.zeros(4 * 3001, np.int8), dtype)
    turns = [61, 62, 63, 65]

    def count(lane):
        view = x[lane::4]
        for _ in range(turns[lane]):
            view += 1

    threads = [threading.Thread(target=count, args=(lane,)) for lane in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_holds(x, stored(np.tile(turns, 3001), dtype))


@on_each_device
def test_gathers(device):
    rows = np.array([4, 0, -1, 4, 2, 6, 1])
    with Batch(device, named=True) as batch:
        for dtype in dtypes_for(device):
            a = sample(dtype, 9, 11)
            x = batch.input(a, dtype)
            batch.expect(x[batch.input(rows, qint(4))], a[rows], dtype)
            along = sample(qint(3, False), 9, 5)
            picked = ops.take_along_axis(x, batch.input(along, qint(3, False)), 1)
            batch.expect(picked, np.take_along_axis(a, along, 1), dtype)


def test_packed_indices_count_past_their_own_range():
    table = np.arange(300.0)
    indices = plait.tensor([-8, 7, -1], qint(4))
    assert plait.tensor(table)[indices].tolist() == [292, 7, 299]
    with raises(IndexError, "-8"):
        plait.tensor(table[:5])[indices[:1]]


@on_each_device
def test_scatters_with_repeated_indices(device):
    places = np.random.default_rng(0).integers(0, 13, 90)
    with Batch(device) as batch:
        for dtype in dtypes_for(device):
            a, values = sample(dtype, 15, 3), sample(dtype, 90, 3)
            x, indices = batch.input(a, dtype), batch.input(places, qint(5))
            updates = batch.input(values, dtype)
            last = a.copy()
            for place, row in zip(places, values, strict=True):
                last[place] = row
            batch.expect(ops.index_copy(x, indices, updates), last, dtype)
            total = a.copy()
            for place, row in zip(places, values, strict=True):
                total[place] = stored(total[place] + row, dtype)
            ops.index_add_(x, indices, updates)
            batch.expect_written(x, total)


def test_a_large_scatter_counts_into_contended_words():
    places = np.random.default_rng(0).integers(0, 50, 400_000)
    with Batch("cpu", threads=4) as batch:
        for dtype in (qint(3), qint(10, False), qint(13)):
            x = batch.input(np.zeros(50, np.int8), dtype)
            ops.index_add_(x, batch.input(places), batch.input(places % 3, dtype))
            batch.expect_written(x, np.bincount(places, places % 3))


@on_each_device
def test_concat_and_pad(device):
    with Batch(device) as batch:
        for dtype in dtypes_for(device):
            a, b = sample(dtype, 5, 7), sample(dtype, 5, 3)
            x, y = batch.input(a, dtype), batch.input(b, dtype)
            batch.expect(ops.concat([x, y, x], 1), np.hstack([a, b, a]), dtype)
            batch.expect(ops.concat([x + x, x], 0), np.vstack([a + a, a]), dtype)
            padded = ops.pad(x, [1, 2], [0, 3], value=a[0, 0].item())
            batch.expect(padded, np.pad(a, [(1, 0), (2, 3)], constant_values=a[0, 0]), dtype)


@pytest.mark.parametrize("dtype", TYPICAL, ids=str)
def test_joining_data(dtype):
    a, b = sample(dtype, 5, 7), sample(dtype, 5, 3)
    x, y = plait.tensor(a, dtype), plait.tensor(b, dtype)
    assert_holds(ops.concat([x, y, x[:, 1:]], 1), np.hstack([a, b, a[:, 1:]]), dtype)
    assert_holds(ops.stack([x[1], x[3]]), a[1::2], dtype)
    both = ops.concat_([x, y], 1)
    assert_holds(both, np.hstack([a, b]), dtype)
    both[:, 5:9] = both[:, :4]
    assert_holds(x, np.hstack([a[:, :5], a[:, :2]]))
    assert_holds(y, np.hstack([a[:, 2:4], b[:, 2:]]))


@pytest.mark.parametrize("dtype", TYPICAL, ids=str)
def test_aliases_counts_elements_and_not_words(dtype):
    random = np.random.default_rng(2)
    a = sample(dtype, 5, 6, 7)

    def check(x):
        assert not plait.aliases(x[0, 0, :3], x[0, 0, 3:])
        for _ in range(25):
            (u, first), (v, second) = (random_view(random, x, positions_of(a)) for _ in "uv")
            assert plait.aliases(u, v) == bool(np.intersect1d(first, second).size)

    check(plait.tensor(a, dtype))
    with plait.Ir().main_graph:
        check(plait.input(a.shape, dtype, "x"))


@pytest.mark.parametrize("bits", range(1, 33))
def test_nbytes(bits):
    per_word = 32 // bits
    for count in (0, 1, 33, 1000):
        nbytes = plait.tensor(np.zeros(count, np.int8), qint(bits)).nbytes
        assert count * bits / 8 <= nbytes <= -(-count // per_word) * 4


def test_a_four_by_eight_array_of_bits_is_one_word():
    assert plait.tensor(np.ones((4, 8), bool), qint(1, False)).nbytes == 4


def report_of(function, *arrays):
    session = plait.Session(plait.compile(function).ir(*arrays), "cpu")
    session.run(dict(zip(("x", "y"), arrays, strict=False)))
    return session.report()


@pytest.mark.parametrize("dtype", [*TYPICAL, qfixed(30, 1)], ids=str)
def test_unpacking_and_packing_fuse(dtype):
    x = plait.tensor(sample(dtype, 64, 100), dtype)
    for function in (
        lambda x: ops.cast(ops.cast(x, plait.float32) * 0.3 + 1, dtype),
        lambda x: ops.sum(x * x + x, 1),
    ):
        report = report_of(function, x)
        assert (report["kernels"], report["arena_bytes"]) == (1, 0)


@pytest.mark.parametrize("bits", [1, 3, 4])
def test_the_arena_holds_what_is_stored_packed(bits):
    def twice(x):
        packed = ops.cast(ops.exp(x), qint(bits))
        return ops.sum(packed, 0), ops.max(packed, 1)

    report = report_of(twice, np.ones((1000, 1000), np.float32))
    size = 4 * 10**6 // (32 // bits)
    assert size <= report["arena_bytes"] < 1.05 * size


def test_a_packed_constant_stays_packed():
    weights = sample(qint(4), 256, 256)
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((256,), plait.float32, "x")
        plait.output(ops.sum(plait.constant(weights, qint(4)) * x, 1), "y")
    session = plait.Session(ir)
    assert_holds(session.run({"x": np.ones(256, "f4")})["y"], weights.sum(1, dtype="f4"))
    assert "qi4[256, 256]" in str(ir)
    assert session.report()["arena_bytes"] == 0


def test_a_reduction_outside_a_graph_stores_no_wider_copy():
    script = """
import plait
from plait import ops
bits = ops.ones((1 << 14, 1 << 15), plait.qint(1, signed=False))
totals = [int(ops.sum(bits)), int(ops.count_nonzero(bits)), bool(ops.all(bits))]
assert totals == [1 << 29, 1 << 29, True] and ops.mean(bits, 1)[5] == 1
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10)
"""
    # The bits take 64 MiB, and a byte for each would take 512.
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 400

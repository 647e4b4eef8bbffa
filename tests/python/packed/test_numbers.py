"""Casts, promotion, arithmetic and reductions of packed dtypes, against unpacked NumPy."""

import ml_dtypes
import numpy as np
import pytest

import plait
from plait import ops, qfixed, qfloat, qint
from tests.python.packed.oracle import (
    DEVICES,
    FIXED,
    NARROW,
    PACKED,
    QFLOATS,
    TYPICAL,
    Batch,
    assert_holds,
    dtypes_for,
    sample,
    stored,
    unpacked,
)
from tests.python.support import DTYPES, GPUS, raises

on_each_device = pytest.mark.parametrize("device", [*DEVICES, *GPUS])


def hard_floats(dtype):
    """Values of the dtype, the ties between them with their neighbours, and what it cannot hold."""
    if dtype in NARROW:
        codes = np.arange(2**dtype.bits, dtype=np.uint8).view(getattr(ml_dtypes, dtype.name))
        values = codes.astype(float)
    elif dtype in QFLOATS:
        values = stored(np.ldexp(1.3, np.arange(-150, 130)), dtype).astype(float)
    else:
        values = sample(dtype, 40).astype(float)
    values = np.unique(values[np.isfinite(values)])
    if dtype in QFLOATS:
        ties = values + np.ldexp(1.0, np.frexp(values)[1] - 2 - int(dtype.name.split("m")[1]))
    elif dtype in NARROW:
        ties = values + np.diff(values, append=2 * values[-1] - values[-2]) / 2
    else:
        ties = values + (dtype.step or 1) / 2
    with np.errstate(over="ignore"):
        ties = ties.astype(np.float32)
        far = [0, 0.99, 1e-45, 1e-30, 300.7, 5e9, 2.0**32 + 512, 1e19, 3e38, np.inf]
        near = [np.nextafter(ties, side, dtype=np.float32) for side in (0, np.inf)]
        positive = np.concatenate([values, ties, *near, far]).astype(np.float32)
    if dtype is plait.float8_e8m0fnu:
        # ml_dtypes rounds every subnormal above the least power up, and not to the nearest.
        positive = positive[(positive <= 2.0**-127) | (positive >= 1.5 * 2.0**-127)]
    return np.concatenate([positive, -positive, [np.nan]], dtype=np.float32)


@on_each_device
def test_floats_are_packed_and_unpacked(device):
    with Batch(device) as batch:
        for dtype in PACKED if device not in ("cpu:sse2", *GPUS) else TYPICAL + NARROW:
            values = hard_floats(dtype)
            batch.expect(ops.cast(batch.input(values), dtype), values, dtype)
            held = stored(values, dtype)
            batch.expect(ops.cast(batch.input(held, dtype), plait.float64), held.astype(float))


@pytest.mark.parametrize("dtype", PACKED, ids=str)
def test_the_host_casts_alike(dtype):
    values = hard_floats(dtype)
    assert_holds(plait.tensor(values, dtype), stored(values, dtype), dtype)


@on_each_device
def test_every_code_of_the_narrow_floats_keeps_its_bits(device):
    for dtype in NARROW:
        codes = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.dtype)
        wide = codes.astype(np.float32)
        ir = plait.Ir()
        with ir.main_graph:
            x = plait.input(codes.shape, dtype, "x")
            plait.output(ops.cast(x, plait.float32), "wide")
            plait.output(x[::-1], "moved")
            plait.output(ops.cast(plait.input(codes.shape, plait.float32, "w"), dtype), "narrow")
        results = plait.Session(ir, device).run({"x": codes, "w": wide})
        numbers = ~np.isnan(wide)
        assert np.isnan(results["wide"][~numbers]).all()
        assert results["wide"][numbers].tobytes() == wide[numbers].tobytes()
        assert results["moved"].tobytes() == codes[::-1].tobytes()
        assert results["narrow"][numbers].tobytes() == codes[numbers].tobytes()


@on_each_device
def test_casts_from_and_to_every_plain_dtype(device):
    whole = np.array([0, 1, -1, 5, -8, 100, 255, 2**15, -(2**24), 2**31 + 256, 2**40, 3])
    dtypes = TYPICAL + FIXED[-1:] if device.startswith("reference") else [qint(5), FIXED[3]]
    with Batch(device) as batch:
        for dtype in dtypes:
            for plain in DTYPES:
                with np.errstate(over="ignore"):
                    values = whole.astype(plain)
                batch.expect(ops.cast(batch.input(values), dtype), values, dtype, str(plain))
                held = sample(dtype, 13)
                if dtype.is_float and plain.kind in "iu":
                    expected = held.clip(np.iinfo(plain).min, None).astype(plain)
                else:
                    with np.errstate(over="ignore"):
                        expected = unpacked(held.astype(plain))
                batch.expect(ops.cast(batch.input(held, dtype), plain), expected, note=str(dtype))


@on_each_device
def test_casts_between_packed_dtypes(device):
    dtypes = dtypes_for(device)
    with Batch(device, named=True) as batch:
        for i, source in enumerate(dtypes):
            for target in (dtypes[i - 1], dtypes[(7 * i + 3) % len(dtypes)]):
                values = sample(source, 67)
                batch.expect(ops.cast(batch.input(values, source), target), values, target)


@on_each_device
def test_a_cast_in_the_middle_of_a_kernel_rounds(device):
    values = np.linspace(-9, 9, 75, dtype=np.float32)
    with Batch(device) as batch:
        for dtype in dtypes_for(device):
            twice = ops.cast(ops.cast(batch.input(values), dtype), dtype.arithmetic)
            batch.expect(twice, stored(values, dtype))


@pytest.mark.parametrize(
    ("a", "b", "both"),
    [
        (qint(3), qint(5), qint(5)),
        (qint(4), qint(4, False), qint(5)),
        (qint(32), qint(32, False), plait.int64),
        (qint(4), plait.int8, plait.int8),
        (qint(4), plait.uint8, plait.int16),
        (qint(12, False), plait.uint8, plait.uint16),
        (qint(1, False), plait.bool, qint(1, False)),
        (qint(1), plait.bool, qint(2)),
        (qint(4), plait.float16, plait.float16),
        (qint(4), plait.float8_e5m2, plait.float8_e5m2),
        (qfixed(8, 1), plait.int32, plait.float32),
        (qfixed(8, 1), qfixed(8, 2), plait.float32),
        (qfixed(30, 1), plait.float32, plait.float64),
        (qfloat(5, 5), plait.float16, plait.float32),
        (plait.float8_e4m3fn, plait.float8_e5m2, plait.float32),
        (plait.float8_e4m3fn, plait.bfloat16, plait.bfloat16),
        (plait.float8_e8m0fnu, plait.float16, plait.float32),
    ],
    ids=str,
)
def test_promotion(a, b, both):
    x, y = (
        plait.tensor(sample(dtype if dtype.is_packed else qint(1, False), 9), dtype)
        for dtype in (a, b)
    )
    exact = x.numpy().astype(float) + y.numpy().astype(float)
    expected = stored(exact, both) if both.is_packed else unpacked(exact.astype(both.dtype))
    assert_holds(x + y, expected, both)
    assert_holds(y + x, expected, both)


def test_numbers_take_the_dtype():
    x = plait.tensor([-8, 3, 7], qint(4))
    assert_holds(x + 1, np.int8([-7, 4, -8]), qint(4))
    assert_holds(x * 0.5, np.float32([-4, 1.5, 3.5]), plait.float32)
    assert_holds(x / 2, np.float32([-4, 1.5, 3.5]), plait.float32)
    assert (x < 100).tolist() == (x != -9).tolist() == [True] * 3
    with raises(ValueError, "8 .*qint4"):
        x + 8
    fixed = plait.tensor([-0.5, 0.75], qfixed(8, 1))
    assert_holds(fixed / 2, np.float32([-0.25, 0.375]), qfixed(8, 1))
    assert (fixed < 5).tolist() == [True, True]
    assert ops.clip(fixed, -3, 3).tolist() == [-0.5, 0.75]
    narrow = plait.tensor([0.3, 448], plait.float8_e4m3fn)
    assert (narrow == 0.3).tolist() == [True, False]
    assert (narrow < 1000).tolist() == [True, True]
    assert (narrow / 896).tolist() == [0, 0.5]
    assert (plait.tensor([3.0], qfloat(4, 4, False)) + -1).tolist() == [2]


@on_each_device
def test_arithmetic_wraps_or_rounds_after_each_op(device):
    with Batch(device, named=True) as batch:
        for dtype in dtypes_for(device, PACKED):
            a, b = sample(dtype, 3, 23), sample(dtype, 23)
            x, y = batch.input(a, dtype), batch.input(b, dtype)
            with np.errstate(all="ignore"):
                product, total = stored(a * b, dtype), stored(a + b, dtype)
                expected = np.maximum(stored(product - total, dtype), a)
            batch.expect(ops.maximum(x * y - (x + y), x), expected, dtype)


@on_each_device
def test_integer_operators(device):
    with Batch(device) as batch:
        for dtype in (dtype for dtype in dtypes_for(device, TYPICAL[:3]) if dtype.is_integer):
            a, b = (sample(dtype, 45, seed=seed).astype(np.int64) for seed in (1, 2))
            x, y = batch.input(a, dtype), batch.input(b, dtype)
            with np.errstate(all="ignore"):
                batch.expect(x // y, a // b, dtype)
                batch.expect(x % y, a % b, dtype)
            batch.expect(~x & y | x ^ -y, ~a & b | a ^ -b, dtype)
            batch.expect(abs(x), abs(a), dtype)
            by = np.where((b < 0) | (b > 32), 32, b)
            batch.expect(x << y, a << by, dtype)
            batch.expect(x >> y, a >> by, dtype)


@on_each_device
def test_comparisons_and_selection(device):
    with Batch(device) as batch:
        for dtype in dtypes_for(device):
            a, b = sample(dtype, 5, 15, seed=1), sample(dtype, 5, 15, seed=2)
            x, y = batch.input(a, dtype), batch.input(b, dtype)
            batch.expect((x < y) ^ (x == 1) ^ (y >= -1), (a < b) ^ (a == 1) ^ (b >= -1))
            batch.expect(ops.where(x > y, y, x), np.minimum(a, b), dtype)


def total_dtype(dtype):
    if dtype.is_float:
        return dtype.arithmetic.dtype
    return np.dtype(np.int64 if dtype.is_signed else np.uint64)


@on_each_device
def test_reductions(device):
    with Batch(device, named=True) as batch:
        for dtype in dtypes_for(device):
            a = sample(dtype, 7, 37)
            x = batch.input(a, dtype)
            batch.expect(ops.max(x, 1), a.max(1), dtype)
            batch.expect(ops.min(x, 0), a.min(0), dtype)
            batch.expect(ops.argmax(x, 1), a.argmax(1))
            # These have few enough bits for their sums to be exact in any order.
            if dtype.is_integer or (dtype.bits <= 6 and not dtype.is_fixed):
                for axis in (None, 0):
                    batch.expect(ops.sum(x, axis), a.sum(axis, total_dtype(dtype)))
                batch.expect(ops.cumsum(x, 1), a.cumsum(1, total_dtype(dtype)))


@pytest.mark.parametrize("dtype", [FIXED[3], FIXED[-1], QFLOATS[4], NARROW[0], qint(3)], ids=str)
def test_totals_and_means_are_plain_floats(dtype):
    a = sample(dtype, 100_003)
    x = plait.tensor(a, dtype)
    assert ops.mean(x).dtype is (dtype.arithmetic if dtype.is_float else plait.float32)
    np.testing.assert_allclose(ops.mean(x).item(), a.mean(dtype=float), atol=1e-5)
    np.testing.assert_allclose(ops.sum(x).item(), a.sum(dtype=float), rtol=1e-5, atol=0.05)


@on_each_device
def test_an_empty_reduction_gives_an_end_of_the_range(device):
    ends = {
        qint(3): (-4, 3),
        qint(1, False): (0, 1),
        qint(20): (-(2**19), 2**19 - 1),
        qfixed(4, 2): (-2, 1.75),
        qfloat(3, 3): (-np.inf, np.inf),
        qfloat(3, 3, False): (0, np.inf),
        plait.float8_e4m3fn: (-448, 448),
        plait.float4_e2m1fn: (-6, 6),
    }
    with Batch(device) as batch:
        for dtype, (lowest, highest) in ends.items():
            x = batch.input(np.zeros((3, 0), np.int8), dtype)
            batch.expect(ops.max(x, 1), [lowest] * 3, dtype)
            batch.expect(ops.min(x, 1), [highest] * 3, dtype)
            batch.expect(ops.sum(x, 1), np.zeros(3, total_dtype(dtype)))


@on_each_device
def test_sorts(device):
    with Batch(device) as batch:
        for dtype in dtypes_for(device, TYPICAL[1::3]):
            a = sample(dtype, 3, 29)
            x = batch.input(a, dtype)
            batch.expect(ops.sort(x), np.sort(a), dtype)
            batch.expect(ops.argsort(x, 0), np.argsort(a, 0, kind="stable"))
            batch.expect(ops.topk(x, 4)[0], np.sort(a)[:, :-5:-1], dtype)


@pytest.mark.parametrize("dtype", [qint(1, False), qint(3), qint(12), FIXED[2]], ids=str)
def test_sizes_from_packed_data(dtype):
    a = sample(dtype, 1001)
    x = plait.tensor(a, dtype)
    assert_holds(x[x > 0], a[a > 0], dtype)
    assert_holds(ops.nonzero(x)[0], a.nonzero()[0])
    assert_holds(ops.unique_values(x), np.unique(a), dtype)


def test_relabelling_needs_a_label_for_each_id():
    x = plait.tensor([7, 5, 3, 5, -1, 3], qint(4))
    assert_holds(ops.relabel_([x[1:]]), np.int8([5, 3, -1]), qint(4))
    assert x.tolist() == [7, 0, 1, 0, 2, 1]
    x = plait.tensor([0, 1, -1, -2], qint(2))
    with raises(Exception, "4 distinct ids, but their dtype holds only 2"):
        ops.relabel_([x])
    assert x.tolist() == [0, 1, -1, -2]


@pytest.mark.parametrize(
    ("dtype", "greatest"),
    [(qfixed(3, 1), 0.75), (qfixed(4, 2), 0.75), (plait.float8_e4m3fn, 0.9375)],
    ids=str,
)
def test_uniform_numbers_stay_below_high(dtype, greatest):
    numbers = ops.random_uniform(np.uint32([1, 2]), (999,), 0.25, 1, dtype)
    assert (numbers.dtype, numbers.min().item(), numbers.max().item()) == (dtype, 0.25, greatest)


def test_scans_and_segments_sum_in_plain_floats():
    x = plait.tensor([0.75] * 3, qfixed(3, 1))
    assert_holds(ops.cumsum(x), np.float32([0.75, 1.5, 2.25]), plait.float32)
    assert_holds(ops.segment_sum(x, [0, 3]), np.float32([2.25]), plait.float32)

"""The methods that any kernel gets on a GPU, each at sizes that lead to it."""

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.gpu.support import DEVICES, methods_of, whole_numbers
from tests.python.support import assert_same, bfloat16, build, raises, run

pytestmark = pytest.mark.parametrize("device", DEVICES)


def test_rows_of_any_count_and_length_are_summed(device):
    session = plait.Session(build(lambda x: ops.sum(x * 2, 1), x=(("n", "m"), np.float32)), device)
    methods = set()
    for shape in [(1, 1), (700, 3), (300, 41), (5, 700), (1, 70_001), (3, 20_000), (2, 0), (0, 9)]:
        x = whole_numbers(shape)
        assert_same(session.run({"x": x})["y"], (x * 2).sum(1))
        methods |= methods_of(session)
    assert len(methods) == (3 if device == "vulkan" else 4), methods
    assert session.report()["compilations"] == 1


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float64])
def test_columns_are_reduced(device, dtype):
    session = plait.Session(build(lambda x: ops.max(x, 0), x=(("n", "m"), dtype)), device)
    for shape in [(3, 500), (4000, 70), (9000, 2)]:
        x = np.random.default_rng(1).integers(-128, 128, shape).astype(dtype)
        x[x > 120] = -128
        x[shape[0] // 3, ::2] = 127
        assert_same(session.run({"x": x})["y"], x.max(0))


def test_an_extreme_passes_nan_on_from_any_thread(device):
    session = plait.Session(build(lambda x: ops.min(x, 1), x=(("n", "m"), np.float32)), device)
    for length in [40, 900, 50_000]:
        x = whole_numbers((4, length))
        x[1, 0] = x[2, length // 2] = x[3, -1] = np.nan
        assert_same(session.run({"x": x})["y"], x.min(1))


def test_the_stages_of_a_softmax_see_each_other(device):
    session = plait.Session(build(lambda x: ops.softmax(x + 1), x=(("n", "m"), np.float32)), device)
    for shape in [(300, 5), (40, 100), (3, 1000), (2, 40_000)]:
        x = np.random.default_rng(2).normal(size=shape).astype(np.float32)
        powers = np.exp((x + 1).astype(np.float64))
        np.testing.assert_allclose(
            session.run({"x": x})["y"], powers / powers.sum(1, keepdims=True), rtol=1e-5
        )


def test_a_row_is_read_before_it_is_overwritten(device):
    def centre(x):
        x -= x[:, :1] + ops.sum(x, 1, keepdims=True)

    session = plait.Session(build(centre, x=(("n", "m"), np.float32)), device)
    for shape in [(200, 3), (20, 100), (2, 30_000)]:
        x = whole_numbers(shape)
        expected = x - (x[:, :1] + x.sum(1, keepdims=True))
        session.run({"x": x})
        assert_same(x, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (bfloat16, 2**-7)])
def test_a_row_of_whole_vectors_is_held_in_registers(device, dtype, tolerance):
    def program(x, scale):
        x[...] = ops.layer_norm(x, scale)

    session = plait.Session(build(program, x=(("n", "m"), dtype), scale=(("m",), dtype)), device)
    # The last run of a thread's is there for all, for some, or for none.
    for length in (128, 520, 1024, 4104):
        x, scale = whole_numbers((600, length), dtype), whole_numbers(length, dtype, seed=1)
        centred = x.astype(float) - x.astype(float).mean(1, keepdims=True)
        expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * scale.astype(float)
        session.run({"x": x, "scale": scale})
        np.testing.assert_allclose(x.astype(float), expected, rtol=tolerance, atol=1e-6)
        if device in ("vulkan:gpu", "cuda:generated"):
            assert methods_of(session) == {"a workgroup for each row, which it holds in registers"}


def test_a_long_sum_keeps_its_accuracy(device):
    x = np.full(3_000_000, 0.1, np.float32)
    np.testing.assert_allclose(run(ops.sum, x, device=device), x.sum(dtype=np.float64), rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, bfloat16, np.float32, np.int64])
def test_neighbours_move_as_vectors_where_the_sizes_allow(device, dtype):
    ir = build(lambda x, b: x * b + b, x=(("n", "m"), dtype), b=(("m",), dtype))
    session = plait.Session(ir, device)
    methods = set()
    for shape in [(70, 1024), (71, 1023), (1, 3)]:
        x, b = abs(whole_numbers(shape)).astype(dtype), abs(whole_numbers(shape[1])).astype(dtype)
        assert_same(session.run({"x": x, "b": b})["y"], x * b + b)
        methods |= methods_of(session)
    assert len(methods) == 2


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.float32])
def test_a_part_that_starts_within_a_word_leaves_its_neighbours(device, dtype):
    a, b = whole_numbers(70_003, dtype), whole_numbers(70_000, dtype, seed=1)
    joined = run(lambda a, b: ops.concat([a[::-1], b[::-1], a]), a, b, device=device)
    assert_same(joined, np.concatenate([a[::-1], b[::-1], a]))


def test_indices_are_divided_by_any_size(device):
    ir = build(lambda x: ops.transpose(x, (2, 0, 1)), x=(("a", "b", "c"), np.int32))
    session = plait.Session(ir, device)
    for shape in [(1, 1, 1), (7, 1, 641), (3, 1025, 5), (2, 2, 4096), (1, 65_537, 3)]:
        x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        assert_same(session.run({"x": x})["y"], x.transpose(2, 0, 1))


def test_positions_past_32_bits_do_not_wrap(device):
    def far(x):
        return ops.arange(0, x.shape[0] * 2**31, 2**31, plait.int64) // 3 + x

    x = np.arange(9)
    assert_same(run(far, x, device=device, dynamic=True), x * 2**31 // 3 + x)


@pytest.mark.parametrize("target", [np.dtype("float16"), bfloat16])
def test_casts_to_16_bits_round_once(device, target):
    codes = np.arange(0x7C00 if target == np.float16 else 0x7F7F, dtype=np.uint16)
    values = codes.view(target).astype(np.float64)[256:]
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([ties * (1 - 2**-40), ties, ties * (1 + 2**-40)])
    low, high = codes[256:-1], codes[257:]
    expected = np.concatenate([low, np.where(low % 2 == 0, low, high), high])
    assert_same(run(lambda x: ops.cast(x, target), x, device=device).view(np.uint16), expected)


def test_the_first_kernel_that_faults_is_named(device):
    def twice(x, i):
        return ops.index_select(ops.cumsum(ops.index_select(x, i), 0), i + 100)

    with raises(IndexError, match="index 7 is out of range for an axis of extent 5"):
        run(twice, whole_numbers(5), np.array([0, 7, 1]), device=device)


def test_a_quotient_that_is_rounded_to_a_whole_number_is_exact(device):
    b = np.concatenate([np.arange(1, 3000), [0.1, 1.2242733e-35, 1e35, np.inf, 0]]).astype(
        np.float32
    )
    tiny = np.where(b < 1, 3.0484785e-30, 0).astype(np.float32)
    for a in (b, b * 7, np.nextafter(b * 3, 0), np.full_like(b, -0.0), tiny):
        with np.errstate(all="ignore"):
            expected = np.floor(a / b)
        assert_same(run(lambda a, b: ops.floor(a / b), a, b, device=device), expected)


def test_a_rounding_is_kept_though_its_result_is_widened(device):
    def narrowed(x):
        return ops.cast(ops.cast(x, plait.float32), plait.float64)

    for x in (np.array([0.1, 1 + 2**-30]), np.array([2**24 + 1], np.int32), np.array([2**40 + 1])):
        assert_same(run(narrowed, x, device=device), x.astype(np.float32).astype(np.float64))


@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "round"])
def test_large_doubles_are_rounded_to_whole_numbers(device, name):
    x = np.array([0, 0.25, 0.5, 1.5, 2.5, 2**24 + 0.5, 3e9 + 0.75, 2**52 - 0.5, 2**52 + 1, np.inf])
    x = np.concatenate([x, -x])
    assert run(getattr(ops, name), x, device=device).tobytes() == getattr(np, name)(x).tobytes()

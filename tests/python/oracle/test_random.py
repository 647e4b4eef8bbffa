"""Random ops: their bits against another implementation, their distributions and their counters."""

import math

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import DEVICES, FLOATS, assert_same, build, floats, raises, run

WORD = 2**32 - 1
SEED = np.array([0x89ABCDEF, 0x01234567], np.uint32)
SEED_NUMBER = 0x0123456789ABCDEF
# From Random123's `kat_vectors`, for threefry2x32 with 20 rounds: counter, key and result.
KNOWN_ANSWERS = [
    [(0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)],
    [(WORD, WORD), (WORD, WORD), (0x1CB996FC, 0xBB002BE7)],
    [(0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)],
]
COUNTERS, KEYS, RESULTS = np.array(KNOWN_ANSWERS, "<u4").view("<u8")[..., 0].T


def threefry(key, counter):
    """In 64-bit arithmetic, masked to words."""
    key, counter = np.asarray(key, np.uint64), np.asarray(counter, np.uint64)
    keys = [key & WORD, key >> 32, (key & WORD) ^ (key >> 32) ^ 0x1BD11BDA]
    a, b = ((counter & WORD) + keys[0]) & WORD, ((counter >> 32) + keys[1]) & WORD
    for turn in range(1, 6):
        for amount in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            a = (a + b) & WORD
            b = ((b << amount) & WORD | b >> (32 - amount)) ^ a
        a, b = (a + keys[turn % 3]) & WORD, (b + keys[(turn + 1) % 3] + turn) & WORD
    return b << 32 | a


def blocks(count, stream=0, draw=1, seed=SEED_NUMBER):
    """What the graph's random op number `stream` has for each element, the `draw`th time."""
    return threefry(threefry(seed, (stream + 1 << 40) + draw), np.arange(count))


def unit(count, **which):
    return ((blocks(count, **which) & WORD) >> 8).astype(np.float32) / np.float32(2**24)


def draws(session, count):
    return [session.run({})["y"] for _ in range(count)]


@pytest.mark.parametrize("device", [*DEVICES, "reference:loops"])
def test_the_generator_gives_the_published_answers(device):
    assert_same(threefry(KEYS, COUNTERS), RESULTS)
    assert_same(run(ops.threefry, KEYS, COUNTERS, device=device), RESULTS)
    keys, counters = np.random.default_rng(0).integers(0, 2**64, (2, 37), np.uint64)
    keys = keys[:, None]
    assert_same(run(ops.threefry, keys, counters, device=device), threefry(keys, counters))


@pytest.mark.parametrize(("device", "threads"), [("reference", 1), ("cpu", 1), ("cpu", 3)])
def test_every_device_draws_the_same_bits(device, threads):
    ir = plait.Ir()
    with ir.main_graph:
        seed, x = plait.input((2,), "uint32", "seed"), plait.input(("n", 3), "float32", "x")
        plait.output(ops.random_uniform(seed, x.shape), "single")
        plait.output(ops.random_uniform(SEED_NUMBER, x.shape, dtype="float64"), "double")
        plait.output(ops.dropout(x, seed, 0.75), "dropped")
        plait.output(ops.shaped_dropout(x, seed, (x.shape[0], 1), 0.5), "rows")
        plait.output(ops.random_uniform(seed, x.shape, -0.3, 1.1), "scaled")
        plait.output(ops.random_normal(seed, x.shape), "normal")
    session, reference = plait.Session(ir, device, threads=threads), plait.Session(ir, "reference")
    for draw, n in enumerate([5, 0, 1, 40_001], 1):
        inputs = {"seed": SEED, "x": floats(n, 3)}
        results = {name: value.ravel() for name, value in session.run(inputs).items()}
        x = inputs["x"].ravel()
        assert_same(results["single"], unit(3 * n, draw=draw))
        assert_same(results["double"], (blocks(3 * n, 1, draw) >> 11) / 2**53)
        assert_same(results["dropped"], x * 4 * (unit(3 * n, stream=2, draw=draw) >= 0.75))
        assert_same(results["rows"], x * 2 * (unit(n, stream=3, draw=draw) >= 0.5).repeat(3))
        assert_same(results["scaled"], reference.run(inputs)["scaled"].ravel())
        bits = blocks(3 * n, 5, draw)
        radius = np.sqrt(-2 * np.log((((bits & WORD) >> 8) + 1) / 2**24))
        expected = radius * np.cos(2 * np.pi * (bits >> 40) / 2**24)
        np.testing.assert_allclose(results["normal"], expected, rtol=0, atol=4e-6)


def distance(numbers, cdf):
    """Kolmogorov's statistic, which a true sample takes above 1.95 one time in a thousand."""
    levels = cdf(np.sort(numbers.astype(np.float64)))
    return np.abs(levels - (np.arange(len(levels)) + 0.5) / len(levels)).max() * len(levels) ** 0.5


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_distributions(dtype):
    count = 100_000 if dtype.itemsize > 2 else 5_000
    uniform = run(lambda: ops.random_uniform(1, (count,), -1, 3, dtype), device="cpu")
    normal = run(lambda: ops.random_normal(2, (count,), 1, 2, dtype), device="cpu")
    assert uniform.dtype == normal.dtype == dtype
    assert uniform.min() >= -1 and uniform.max() < 3
    assert distance(uniform, lambda x: (x + 1) / 4) < 1.95
    assert distance(normal, np.vectorize(lambda x: (1 + math.erf((x - 1) / 8**0.5)) / 2)) < 1.95
    kept = run(lambda x: ops.dropout(x, 3, 0.2), np.ones(count, dtype), device="cpu")
    assert set(kept.tolist()) == {0, 1.25}
    assert abs(np.mean(kept == 0) - 0.2) < 4 * (0.2 * 0.8 / count) ** 0.5


def test_neighbours_runs_ops_and_seeds_are_uncorrelated():
    count = 50_000
    ir = build(lambda: ops.stack([ops.random_uniform(seed, (count,)) for seed in (0, 0, 1)]))
    rows = np.concatenate(draws(plait.Session(ir, "cpu"), 2))
    rows = np.concatenate([rows, np.roll(rows[:1], 1)])
    assert np.abs(np.corrcoef(rows) - np.eye(7)).max() < 4.5 / count**0.5


@pytest.mark.parametrize("device", DEVICES)
def test_the_ends_of_the_ranges(device):
    x = np.array([np.nan, np.inf, 1], np.float32)
    assert_same(run(lambda x: ops.dropout(x, 0, 0), x, device=device), x)
    assert_same(run(lambda x: ops.dropout(x, 0, 1), x, device=device), np.zeros(3, np.float32))
    assert run(lambda: ops.random_uniform(0, (), 2, 2), device=device) == 2
    assert run(lambda: ops.random_normal(-1, (), 5, 0), device=device) == 5
    narrow = run(lambda: ops.random_uniform(0, (99,), 1, 1 + 2**-10, "float16"), device=device)
    assert set(narrow.tolist()) == {1}
    tiny = run(lambda: ops.random_uniform(0, (99,), 0, 1e-35), device=device)
    assert 5e-36 < tiny.max() < 1e-35
    wide = run(lambda: ops.random_uniform(0, (99,), -1e308, 1e308, "float64"), device=device)
    assert -1e308 <= wide.min() < -1e307 and 1e307 < wide.max() < 1e308


@pytest.mark.parametrize("device", DEVICES)
def test_the_counter_is_saved_forked_and_reset(device, tmp_path):
    ir = build(lambda: ops.random_uniform(SEED_NUMBER, (9,)))
    session = plait.Session(ir, device, strict_aliasing=True, require_inplace=True)
    expected = [unit(9, draw=draw) for draw in range(1, 5)]
    assert_same(draws(session, 2), expected[:2])
    session.save(tmp_path / "saved.plait")
    for other in (plait.Session(plait.load(tmp_path / "saved.plait"), device), session.fork()):
        assert_same(draws(other, 2), expected[2:])
    session.reset()
    assert_same(draws(session, 4), expected)
    assert_same(draws(plait.Session(plait.parse(str(ir)), device), 1), expected[:1])


@pytest.mark.parametrize("device", DEVICES)
def test_each_turn_of_a_loop_draws_again(device):
    def turn(rows):
        return ops.concat([rows[1:], ops.random_uniform(SEED_NUMBER, (1, 5))])

    ir = plait.Ir()
    with ir.main_graph:
        rows = ops.zeros((3, 5))
        (result,) = ops.repeat(ir.create_graph(turn, rows), 3, rows)
        plait.output(result, "y")
    results = np.concatenate(draws(plait.Session(ir, device), 2))
    assert_same(results, [unit(5, draw=draw) for draw in range(1, 7)])


def test_a_loop_that_runs_at_once_draws_again():
    def turn(rows):
        return ops.concat([rows[1:], ops.random_uniform(0, (1, 5))])

    results = [np.asarray(ops.repeat(turn, 3, ops.zeros((3, 5)))[0]) for _ in range(2)]
    assert len(np.unique(results)) == 30


def test_equal_calls_are_not_merged_and_fuse_into_their_users():
    def twice(x):
        return ops.dropout(x, SEED_NUMBER, 0.5) - ops.dropout(x, SEED_NUMBER, 0.5)

    session = plait.Session(build(twice, x=((100_000,), "float32")), "cpu")
    first, second = (unit(100_000, stream=stream) >= 0.5 for stream in (0, 1))
    assert_same(
        session.run({"x": np.ones(100_000, np.float32)})["y"],
        np.float32(2) * first - np.float32(2) * second,
    )
    assert session.report()["arena_bytes"] < 10_000


def test_at_once_and_compiled_each_call_draws_again():
    compiled = plait.compile(lambda x: ops.dropout(x, 7, 0.5))
    for function in (compiled, lambda x: ops.dropout(x, 7, 0.5)):
        results = [np.asarray(function(np.ones(64, np.float32))).tobytes() for _ in range(3)]
        assert len(set(results)) == 3
    x = np.ones(64, np.float32)
    ops.dropout_(x[::2], SEED, 0.5)
    assert set(x[::2]) == {0, 2} and set(x[1::2]) == {1}


def test_derived_seeds_are_the_same_in_every_run():
    expected = threefry(SEED_NUMBER, np.arange(3)).astype("<u8").view("<u4").reshape(3, 2)
    session = plait.Session(build(lambda: ops.stack(ops.split_random_seed(SEED, 3))), "cpu")
    assert_same(draws(session, 2), [expected] * 2)
    assert_same(ops.create_random_seed(SEED_NUMBER, np.uint32(2)), expected[2])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda: ops.random_uniform(0.5, (2,)), TypeError, "random_uniform: a seed.*f32"),
        (lambda: ops.random_normal([1, 2, 3], (2,)), ValueError, r"random_normal: a seed.*\[3\]"),
        (lambda: ops.random_uniform(0, (2,), 2, 1), ValueError, "low is 2.*above high"),
        (lambda: ops.random_uniform(0, (2,), 0, 1e5, "float16"), ValueError, "high must be finite"),
        (lambda: ops.random_uniform(0, (2,), dtype="int32"), TypeError, "float, but is int32"),
        (lambda: ops.random_uniform(0, (-1,)), ValueError, "random_uniform"),
        (lambda: ops.random_normal(0, (2,), std=-1), ValueError, "std cannot be negative"),
        (lambda: ops.random_normal(0, (2,), np.nan), ValueError, "mean must be finite"),
        (lambda: ops.dropout(floats(2), 0, 1.5), ValueError, "dropout.*from 0 to 1, but is 1.5"),
        (lambda: ops.dropout(floats(2), 0, np.nan), ValueError, "dropout.*from 0 to 1"),
        (lambda: ops.dropout(np.arange(2), 0, 0.5), TypeError, "dropout"),
        (lambda: ops.shaped_dropout(floats(2), 0, (3,)), ValueError, "dropout.*[23].*[23]"),
        (lambda: ops.split_random_seed(0, -1), ValueError, "split_random_seed: n"),
        (lambda: ops.create_random_seed(0, [1, 2]), ValueError, "modifier must have rank 0"),
    ],
)
def test_a_refused_call_leaves_no_counter(function, error, message):
    ir = plait.Ir()
    with ir.main_graph, raises(error, message):
        function()
    assert not ir.main_graph.variables

"""Loops that run in vector lanes, against the same source run by Python itself."""

import importlib.util
import math
import os
import random
import warnings

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.support import GPUS

Array = ti.types.ndarray()
FULL = os.environ.get("PLAIT_TEST_FULL") == "1"
# Fewer turns than lanes, whole vectors, and several with a rest.
COUNTS = (1, 5, 32, 77)


@pytest.fixture(params=["cpu", "cpu:sse2", "cpu:wide", "reference:loops", *GPUS])
def arch(request):
    ti.init(arch=request.param, enable_fallback=False)
    return request.param


def integers(count, high, seed=0):
    return np.random.default_rng(seed).integers(0, high, count, dtype=np.int32)


def check(function, *makers):
    """Calls `function` as a kernel and as it is, on arrays that `makers` make from a count."""
    kernel = ti.kernel(function)
    for count in COUNTS:
        expected = [make(count) for make in makers]
        arrays = [array.copy() for array in expected]
        function(*expected)
        kernel(*arrays)
        for array, wanted in zip(arrays, expected, strict=True):
            np.testing.assert_array_equal(array, wanted)


def small(count):
    return integers(count, 30)


def zeros(count):
    return np.zeros(count, np.int32)


def test_lanes_leave_a_while_loop_at_different_times(arch):
    def collatz(x: Array, steps: Array, peaks: Array):
        for i in range(x.shape[0]):
            value = x[i] + 1
            count = 0
            peak = value
            while value != 1:
                if value % 2 == 0:
                    value = value // 2
                else:
                    value = 3 * value + 1
                    count += 100
                peak = max(peak, value)
                count += 1
            steps[i] = count
            peaks[i] = peak

    check(collatz, small, zeros, zeros)


def test_a_local_that_only_an_outer_loop_reads_again_keeps_its_value(arch):
    def carry(x: Array, y: Array):
        for i in range(x.shape[0]):
            state = x[i]
            for k in range(4):
                y[i] = y[i] * 3 + state
                while state % 7 != k:
                    state += 3

    check(carry, small, zeros)


def test_inner_bounds_differ_by_lane(arch):
    def sums(x: Array, y: Array):
        for i in range(x.shape[0]):
            total = 0
            for j in range(x[i] - 10, i):
                if j % 5 == 0:
                    continue
                if total > 200:
                    break
                total += j
            y[i] = total

    check(sums, small, zeros)


def test_segments_of_every_length_take_each_entry_once(arch):
    def products(starts: Array, columns: Array, x: Array, y: Array):
        for i in range(y.shape[0]):
            total = 0
            for k in range(starts[i], starts[i + 1]):
                total += x[columns[k]] * k
            for j in range(i):
                total += x[j]
            y[i] = total

    def starts(count):
        return np.arange(count + 1).cumsum().astype(np.int32)

    check(products, starts, lambda count: integers(starts(count)[-1], count), small, zeros)


@pytest.mark.parametrize("entry", [3, 18])
def test_a_segment_is_checked_in_its_vectors_and_in_its_rest(arch, entry):
    @ti.kernel
    def pick(ends: Array, columns: Array, x: Array, y: Array):
        for i in y:
            total = 0
            for k in range(ends[i]):
                total += x[columns[k]]
            y[i] = total

    ends, columns, x, y = np.full(4, 19, np.int32), small(19), small(30) + 1, zeros(4)
    columns[entry] = 41
    with pytest.warns(Warning, match="41"):
        pick(ends, columns, x, y)
    np.testing.assert_array_equal(y, np.full(4, x[np.delete(columns, entry)].sum()))


def test_a_serial_loop_adds_its_terms_in_lanes(arch):
    def totals(x: Array, y: Array):
        for i in range(y.shape[0]):
            plus, mixed, seen = i, 1, 0
            for j in range(x.shape[0]):
                plus = plus + x[j] - j
                if x[j] > i:
                    mixed ^= x[j]
            for j in range(x.shape[0]):
                plus = x[j] - plus
            for j in range(x.shape[0]):
                plus += x[j]
                seen = max(seen, plus)
            y[i] = plus * 1000 + mixed + seen

    check(totals, small, lambda _: zeros(1))


def test_a_shared_load_is_not_made_for_lanes_that_skip_it(arch):
    def guarded(x: Array, far: Array, y: Array):
        for i in range(x.shape[0]):
            if x[i] > 100:
                y[i] = x[far[0]]
            elif x[i] > 10:
                y[i] = x[0]

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check(guarded, small, lambda _: np.array([2**31 - 1], np.int32), zeros)


def test_lanes_that_meet_in_one_element_lose_no_update(arch):
    def histogram(x: Array, bins: Array, extremes: Array):
        for i in range(x.shape[0]):
            bins[x[i] % 3] += i
            if x[i] > 9:
                bins[x[i] % 2 + 3] += 1
                extremes[0] += x[i]
            extremes[1 + x[i] % 2] |= x[i]

    check(histogram, small, lambda _: zeros(5), lambda _: zeros(3))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_lanes_that_meet_in_one_vector_lose_no_update(arch, size):
    grid = ti.Vector.field(size, ti.f32, 6)

    @ti.kernel
    def scatter(x: Array):
        for i in x:
            share = ti.Vector([(x[i] + k) * (i - k) * (i + k) % 50 for k in ti.static(range(size))])
            for step in ti.static(range(2)):
                grid[x[i] % 5 + step] += share * (step + 1)

    x = small(333)
    scatter(x)
    i, k = np.ogrid[:333, :size]
    expected = np.zeros((6, size))
    for step in range(2):
        np.add.at(expected, x % 5 + step, (x[i] + k) * (i - k) * (i + k) % 50 * (step + 1))
    np.testing.assert_array_equal(grid.to_numpy(), expected)


def test_each_lane_draws_its_own_ticket(arch):
    @ti.kernel
    def compact(x: Array, count: Array, kept: Array):
        for i in x:
            if x[i] * x[i] % 7 < 3:
                kept[ti.atomic_add(count[0], 1)] = i

    x, count, kept = small(77), zeros(1), zeros(77)
    compact(x, count, kept)
    assert sorted(kept[: count[0]]) == list(np.flatnonzero(x * x % 7 < 3))


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint16, np.int64, np.float16, np.float32, np.float64]
)
def test_locked_updates_give_each_turn_the_element_as_it_was(dtype):
    ti.init(arch=ti.cpu, cpu_max_num_threads=4)

    @ti.kernel
    def update(x: Array, cells: Array, before: Array):
        for i in x:
            cell = i * i % 1009
            before[i, 0] = ti.atomic_add(cells[cell, 0], 1)
            before[i, 1] = ti.atomic_max(cells[cell, 1], x[i])
            before[i, 2] = ti.atomic_min(cells[cell, 2], x[i])

    x = integers(40000, 100).astype(dtype)
    cells, before = np.tile(np.array([0, 50, 50], dtype), (1009, 1)), np.zeros((len(x), 3), dtype)
    update(x, cells, before)
    cell = np.arange(len(x)) ** 2 % 1009
    for k in np.unique(cell):
        own, seen = x[cell == k], before[cell == k]
        assert list(cells[k]) == [len(own), max(50, own.max()), min(50, own.min())]
        assert sorted(seen[:, 0]) == list(range(len(own)))
        assert set(seen[:, 1:].ravel()) <= {50, *own}


def test_a_turn_reads_what_it_stored_and_runs_once(arch):
    def chain(x: Array, y: Array):
        for i in range(x.shape[0]):
            x[i] = x[i] + 1
            y[i] += x[i]
            x[i] = y[i] * 2
            y[i] += x[i]

    check(chain, small, zeros)


def test_a_lock_does_not_wait_for_a_lane_beside_it(arch):
    @ti.kernel
    def locked(lock: Array, total: Array):
        for i in range(40):
            while ti.atomic_or(lock[0], 1) == 1:
                pass
            total[0] += i * i % 11
            ti.atomic_and(lock[0], 0)

    total = zeros(1)
    locked(zeros(1), total)
    assert total[0] == sum(i * i % 11 for i in range(40))


def test_each_lane_has_its_own_indexed_vector(arch):
    @ti.kernel
    def tally(x: Array, y: Array):
        for i in x:
            counts = ti.Vector([0, 0, 0, 0, 0])
            for k in range(x[i]):
                counts[(k * k + i) % 5] += k
            for k in range(5):
                y[i] = y[i] * 7 + counts[k]

    x, y = small(77), zeros(77)
    tally(x, y)
    for i in range(77):
        counts = [sum(k for k in range(x[i]) if (k * k + i) % 5 == b) for b in range(5)]
        assert y[i] == sum(count * 7 ** (4 - b) for b, count in enumerate(counts))


@pytest.mark.parametrize(
    ("size", "dtype"),
    [(2, np.float32), (3, np.float32), (4, np.int32), (9, np.float32), (3, np.int8), (5, np.int64)],
)
def test_elements_are_taken_apart_and_put_together(arch, size, dtype):
    Vectors = ti.types.ndarray(dtype=ti.types.vector(size), ndim=1)

    @ti.kernel
    def rotate(x: Vectors, y: Vectors, z: Vectors):
        for i in x:
            for k in ti.static(range(size)):
                y[i][k] = x[i][(k + 1) % size] + x[i][k]
            if x[i][0] > 9:
                z[i] = y[i]
            z[i][1] = z[i][0] + x[i][1]

    for count in COUNTS:
        x = integers((count, size), 30).astype(dtype)
        y, z = np.zeros_like(x), np.ones_like(x)
        rotate(x, y, z)
        np.testing.assert_array_equal(y, np.roll(x, -1, 1) + x)
        expected = np.where(x[:, :1] > 9, y, 1)
        expected[:, 1] = expected[:, 0] + x[:, 1]
        np.testing.assert_array_equal(z, expected)


def test_the_lane_that_is_out_of_range_is_the_one_reported(arch):
    table = ti.field(ti.i32, 30)
    table.from_numpy(np.arange(30, dtype=np.int32) + 1)

    @ti.kernel
    def pick(x: Array, y: Array):
        for i in x:
            y[i] = table[x[i]] * table[x[i] // 2] * (i * i + 1)

    x, y = small(77), zeros(77)
    x[43] = 31
    with pytest.warns(Warning, match="31"):
        pick(x, y)
    expected = np.where(x < 30, x + 1, 0) * (x // 2 + 1) * (np.arange(77) ** 2 + 1)
    np.testing.assert_array_equal(y, expected)


def test_a_turn_that_fails_has_no_later_effect(arch):
    ti.init(arch=arch, debug=True)

    @ti.kernel
    def fail(before: Array, after: Array):
        for i in range(64):
            before[i % 61] += 1
            assert i != 21, f"turn {i}"
            after[i] = 1

    before, after = zeros(64), zeros(64)
    with pytest.raises(AssertionError, match="turn 21"):
        fail(before, after)
    assert (before[21], after[21]) == (1, 0)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_division_in_lanes_is_exact(arch, dtype):
    @ti.kernel
    def divide(a: Array, b: Array, quotient: Array, rest: Array):
        for i in a:
            quotient[i] = a[i] // b[i]
            rest[i] = a[i] % b[i]

    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, limits.max - 1, limits.max, 1, 2, 3, 46341, -1, -7]
    a, b = (v.ravel().astype(dtype) for v in np.meshgrid(values, values))
    quotient, rest = np.zeros_like(a), np.zeros_like(a)
    divide(a, b, quotient, rest)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotient, a // b)
        np.testing.assert_array_equal(rest, a % b)


def samples(dtype):
    rng = np.random.default_rng(0)
    special = [
        0,
        0.5,
        1,
        2,
        3,
        1e-40,
        1e-310,
        88.7,
        708,
        710,
        2**20,
        2**24 + 2,
        3e38,
        np.inf,
        np.nan,
    ]
    spread = [rng.uniform(0, 1, 400), rng.uniform(0, 20, 400), np.exp(rng.uniform(-40, 15, 400))]
    values = np.concatenate([special, np.arange(1, 40) * math.pi / 2, *spread]).astype(dtype)
    return np.concatenate([values, -values])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", ["cpu", "cpu:sse2"])
def test_functions_in_lanes_meet_their_bounds(target, dtype):
    ti.init(arch=target)

    @ti.kernel
    def evaluate(x: Array, y: Array, out: Array):
        for i in x:
            out[0, i] = ti.log(x[i])
            out[1, i] = ti.sin(x[i])
            out[2, i] = ti.cos(x[i])
            out[3, i] = ti.tan(x[i])
            out[4, i] = ti.asin(x[i])
            out[5, i] = ti.acos(x[i])
            out[6, i] = ti.atan2(x[i], y[i])
            out[7, i] = x[i] ** y[i]
            out[8, i] = ti.exp(x[i])

    values = samples(dtype)
    special = np.concatenate([values[:15], -values[:15]])
    x = np.concatenate([values, np.repeat(special, 30)])
    y = np.concatenate([np.random.default_rng(1).permutation(values), np.tile(special, 30)])
    out = np.zeros((9, len(x)), dtype)
    evaluate(x, y, out)
    a, b = x.astype(np.longdouble), y.astype(np.longdouble)
    with np.errstate(all="ignore"):
        unary = [f(a) for f in (np.log, np.sin, np.cos, np.tan, np.arcsin, np.arccos)]
        exact = [*unary, np.arctan2(a, b), a**b, np.where((a < -86) & (out[8] == 0), 0, np.exp(a))]
        for results, wanted, bound in zip(
            out, exact, [1.5, 2.5, 2.5, 4, 4, 4, 3, 1, 2.5], strict=True
        ):
            rounded = wanted.astype(dtype)
            plain = np.isfinite(rounded) & (rounded != 0)
            np.testing.assert_array_equal(results[~plain], rounded[~plain])
            assert (np.signbit(results) == np.signbit(rounded))[~np.isnan(rounded)].all()
            assert (abs(results - wanted) / np.spacing(abs(rounded)))[plain].max() <= bound


class Writer:
    """Writes a loop whose turns branch, loop and jump, each in its own way, and never race."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.names = 0

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def value(self, scope):
        def atom():
            return self.random.choice([*scope, *scope, "i", "x[i]", "x[0]", "y[i]", "3"])

        form = self.random.choice(["{} + {}", "{} * 5 + {}", "{} ^ {}", "x[({} + {}) % n]", "7"])
        return f"({form.format(atom(), atom())}) & 255"

    def condition(self, scope):
        return f"({self.value(scope)}) % {self.random.randint(2, 5)} != 1"

    def block(self, depth, scope, changeable, in_loop):
        scope, changeable = list(scope), list(changeable)
        kinds = ["set", "set", "add", "declare", "store", "count"]
        kinds += ["if", "if", "for", "while"] * (depth < 6) + ["jump"] * in_loop

        def say(line):
            self.lines.append("    " * depth + line)

        for _ in range(self.random.randint(1, 4)):
            kind, value = self.random.choice(kinds), self.value(scope)
            if kind in ("set", "add"):
                say(f"{self.random.choice(changeable)} {'=' if kind == 'set' else '+='} {value}")
            elif kind == "declare":
                scope.append(self.name())
                changeable.append(scope[-1])
                say(f"{scope[-1]} = {value}")
            elif kind == "store":
                say(f"y[i] = (y[i] * 3 + ({value})) & 255")
            elif kind == "count":
                say(f"bins[({self.value(scope)}) % 4] += {value}")
            elif kind == "jump":
                say(f"if {self.condition(scope)}: {self.random.choice(['break', 'continue'])}")
            elif kind == "if":
                for line in [f"if {self.condition(scope)}:", "else:"][: self.random.randint(1, 2)]:
                    say(line)
                    self.block(depth + 1, scope, changeable, in_loop)
            else:
                counter = self.name()
                if kind == "for":
                    say(f"for {counter} in range(({value}) % 4):")
                else:
                    say(f"{counter} = 0")
                    say(f"while {counter} < 3 and {self.condition(scope)}:")
                    say(f"    {counter} += 1")
                self.block(depth + 1, [*scope, counter], changeable, True)

    def source(self):
        for _ in range(3):
            self.block(2, "abc", "abc", False)
        head = [
            "import plait.lang as ti",
            "def loop(x: ti.types.ndarray(), y: ti.types.ndarray(), bins: ti.types.ndarray()):",
            "    n = x.shape[0]",
            "    for i in range(n):",
            "        a, b, c = x[i], 1, 2",
        ]
        return "\n".join([*head, *self.lines, "        y[i] = y[i] + a\n"])


@pytest.mark.parametrize("seed", range(200 if FULL else 18))
def test_generated_control_flow(seed, tmp_path):
    ti.init(arch=["cpu", "cpu:sse2", "cpu:wide"][seed % 3])
    path = tmp_path / f"generated_{seed}.py"
    path.write_text(Writer(seed).source())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    check(module.loop, small, zeros, lambda _: zeros(4))


@pytest.mark.parametrize(
    "dtype", [ti.u8, ti.i16, ti.i32, ti.u64, ti.f16, plait.bfloat16, ti.f32, ti.f64, ti.u1]
)
def test_a_contended_atomic_has_one_winner_at_every_dtype(dtype):
    @ti.kernel
    def claim(flags: ti.types.ndarray(), wins: ti.types.ndarray()):
        for i in range(200_000):
            slot = i % flags.shape[0]
            if ti.atomic_max(flags[slot], ti.cast(1, dtype)) == 0:
                wins[slot] += 1

    ti.init(arch=ti.cpu)
    flags, wins = ti.ndarray(dtype, 5003), np.zeros(5003, np.int32)
    claim(flags, wins)
    assert (wins == 1).all()
    assert (flags.to_numpy().astype(np.float64) == 1).all()

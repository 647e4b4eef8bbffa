"""Each kind of loop, and which of them are parallel."""

import itertools

import numpy as np
import pytest

import plait.lang as ti

ARRAY = ti.types.ndarray()


def test_a_local_that_a_parallel_loop_adds_to_is_a_reduction(device):
    @ti.kernel
    def centre(a: ARRAY) -> tuple[int, int, ti.math.ivec2]:
        total, most = 0, -1
        parity = ti.Vector([0, 0])
        for i in a:
            total += a[i]
            ti.atomic_max(most, a[i])
            parity[a[i] % 2] -= 1
        for i in a:
            a[i] -= total // a.shape[0]
        return total, most, parity

    given = np.random.default_rng(0).integers(0, 1000, 20_000, dtype=np.int32)
    a = given.copy()
    total, most, parity = centre(a)
    assert (total, most) == (given.sum(), given.max())
    assert parity.to_list() == (-np.bincount(given % 2)).tolist()
    np.testing.assert_array_equal(a, given - given.sum() // given.size)


def test_updates_of_memory_are_atomic(device):
    @ti.kernel
    def scatter(keys: ARRAY, out: ARRAY):
        for i in keys:
            k = keys[i]
            out[0, k] += 2
            out[1, k] -= 1
            out[2, k] |= 1 << i % 31
            out[3, k] ^= i

    keys = np.random.default_rng(1).integers(0, 3, 20_000, dtype=np.int32)
    out = np.zeros((4, 3), np.int32)
    scatter(keys, out)
    for k in range(3):
        at = np.flatnonzero(keys == k)
        bits = [np.bitwise_or.reduce(1 << at % 31), np.bitwise_xor.reduce(at)]
        assert out[:, k].tolist() == [2 * at.size, -at.size, *bits]


@pytest.mark.parametrize("in_memory", [False, True])
def test_each_atomic_gives_the_old_value(device, in_memory):
    @ti.func
    def steps(x: ti.template()):
        x = 12
        olds = [ti.atomic_add(x, 3), ti.atomic_sub(x, 1), ti.atomic_mul(x, 2), ti.atomic_min(x, 9)]
        more = [ti.atomic_max(x, 14), ti.atomic_and(x, 7), ti.atomic_or(x, 9), ti.atomic_xor(x, 1)]
        return [*olds, *more, x]

    @ti.kernel
    def run(a: ARRAY) -> ti.types.vector(9, int):
        local = 0
        return steps(a[0] if ti.static(in_memory) else local)

    assert run(np.zeros(1, np.int32)).to_list() == [12, 15, 14, 28, 9, 14, 6, 15, 14]


def test_tickets_from_an_atomic_are_distinct(device):
    @ti.kernel
    def compact(a: ARRAY, out: ARRAY) -> int:
        count = 0
        for i in a:
            if a[i] % 3:
                continue
            out[ti.atomic_add(count, 1)] = a[i]
        return count

    a = np.arange(10_000, dtype=np.int32)
    out = np.zeros_like(a)
    np.testing.assert_array_equal(np.sort(out[: compact(a, out)]), a[::3])


def test_ndrange_takes_extents_and_pairs(device):
    @ti.kernel
    def mark(a: ARRAY, low: int):
        for i, j, k in ti.ndrange((low, 3), a.shape[1], [1, 2]):
            a[i, j, k] += 1
        for at in ti.grouped(ti.ndrange(*a.shape)):
            a[at] += 10 * at.sum()
        for i in ti.ndrange((3, low)):
            a[i, 0, 0] = -1

    a = np.zeros((4, 2, 3), np.int32)
    mark(a, 1)
    expected = 10 * np.indices(a.shape).sum(0)
    expected[1:3, :, 1] += 1
    np.testing.assert_array_equal(a, expected)


def test_ndrange_in_plain_python():
    expected = list(itertools.product(range(2), range(3, 5)))
    assert list(ti.ndrange(np.int64(2), (3, 5))) == expected
    assert [tuple(at * 1) for at in ti.grouped(ti.ndrange(2, (3, 5)))] == expected
    assert list(ti.ndrange((4, 2))) == []
    with pytest.raises(TypeError, match="integer"):
        ti.ndrange(2.5)


@pytest.mark.parametrize("shape", [(), (5,), (3, 4), (2, 3, 2)])
def test_grouped_serves_every_rank(device, shape):
    @ti.kernel
    def shift(a: ti.template(), b: ARRAY):
        for at in ti.grouped(a):
            a[at] = b[at + 1] if ti.static(len(a.shape) > 0) else b[at]

    a = ti.field(int, shape)
    b = np.random.default_rng(2).integers(0, 99, tuple(n + 1 for n in shape), dtype=np.int32)
    shift(a, b)
    np.testing.assert_array_equal(a.to_numpy(), b[(slice(1, None),) * len(shape)])


def test_a_fields_indices_start_at_its_offset(device):
    x = ti.field(int, (2, 3), offset=(-1, 10))

    @ti.kernel
    def label() -> int:
        for i, j in x:
            x[i, j] = 100 * i + j
        return x[-1, ti.u8(12)]

    assert label() == -88
    assert x.to_numpy().tolist() == [[-90, -89, -88], [10, 11, 12]]


def test_while_break_and_continue_agree_with_python(device):
    @ti.pyfunc
    def collatz(start):
        n, odd = start, 0
        while n > 1:
            if n % 2 == 0:
                n //= 2
                continue
            if odd == 20:
                break
            n, odd = 3 * n + 1, odd + 1
        for k in range(2, start):
            if start % k == 0:
                odd += 100 * k
                break
        return odd

    @ti.kernel
    def table(out: ARRAY):
        for i in out:
            out[i] = collatz(i)

    out = np.zeros(100, np.int32)
    table(out)
    assert out.tolist() == [collatz(i) for i in range(100)]


def test_bounds_are_read_once_and_break_leaves_every_axis(device):
    @ti.kernel
    def count() -> tuple[int, int]:
        n, turns, cells = 3, 0, 0
        for _ in range(1):
            for _k in range(n):
                n -= 1
                turns += 1
            for i, j in ti.ndrange(3, 3):
                if i == 1 and j == 1:
                    break
                cells += 1
        return turns, cells

    assert list(count()) == [3, 4]


@pytest.mark.parametrize("settings", [{"serialize": True}, {"parallelize": 1, "block_dim": 4}])
def test_loop_config_makes_the_next_loop_serial(device, settings):
    @ti.kernel
    def scan(a: ARRAY, stop: int):
        ti.loop_config(**settings)
        for i in range(1, a.shape[0]):
            if i == stop:
                break
            a[i] += a[i - 1]

    a = np.ones(20_000, np.int32)
    scan(a, 19_000)
    assert a.tolist() == [*range(1, 19_001), *[1] * 1000]


def test_a_loop_under_a_branch_is_serial(device):
    @ti.kernel
    def scan(a: ARRAY):
        if True:
            for i in range(1, a.shape[0]):
                a[i] += a[i - 1]

    a = np.ones(20_000, np.int32)
    scan(a)
    np.testing.assert_array_equal(a, np.arange(1, 20_001))


def test_a_loop_stays_parallel_within_what_is_static_or_inlined():
    """Only a parallel loop refuses `break`."""

    @ti.func
    def inner():
        for _ in range(4):
            break

    @ti.kernel
    def outer():
        ti.loop_config(serialize=True)
        inner()
        for _ in ti.static(range(1)):
            if ti.static(True):
                inner()

    with pytest.raises(ti.KernelSyntaxError, match=r"(?s) {16}inner\(\).*Cannot break"):
        outer()


def test_static_loops_unroll(device):
    @ti.kernel
    def unrolled(x: int) -> tuple[int, int, int]:
        digits, stencil, a, b = 0, 0, x, x
        for k, digit in ti.static(enumerate([4, 5, 6, 7, 8])):
            if ti.static(k == 1):
                continue
            if ti.static(digit == 8):
                break
            digits = 10 * digits + digit
        for offset in ti.static(ti.grouped(ti.ndrange((-1, 2), 2))):
            stencil += [1, 10][offset[1]] * (offset * x).norm_sqr()
        for variable, step in ti.static([(a, 1), (b, 2)]):
            variable += step
        return digits, stencil, a * b

    assert list(unrolled(2)) == [467, 8 + 10 * 20, 12]


def test_a_float_bound_is_cast_with_a_warning(device):
    @ti.kernel
    def count(end: float) -> int:
        turns = 0
        for _ in range(end):
            turns += 1
        return turns

    with pytest.warns(UserWarning, match="from f32 to i32"):
        assert count(3.9) == 3

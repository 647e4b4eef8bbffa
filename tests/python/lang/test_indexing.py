"""Subscripts, swizzles and slices within kernels, in range and out of it."""

import inspect
import warnings

import numpy as np
import pytest

import plait.lang as ti

ARRAY = ti.types.ndarray()
MATRIX = ti.types.matrix(2, 2, int)


def test_rank_zero_takes_none_or_an_empty_tuple(device):
    x = ti.field(float, ())

    @ti.kernel
    def move(a: ARRAY):
        x[None] = a[()] + 1
        a[None] = x[()] * 2

    a = ti.ndarray(int, ())
    a[None] = 3
    move(a)
    assert (x[None], a[None]) == (4, 8)


def test_stores_cast_and_a_scalar_fills_an_element(device):
    @ti.kernel
    def write(v: ARRAY, m: ARRAY, k: int):
        v[0] = 2.9
        v[1] = [1.5, 2, 3]
        v[1][k] += 10
        m[0] = [[1, 2], [3, 4]]
        m[0][k, 0] = v[1][2]
        m[1] = m[0] @ m[0]
        m[1][ti.Vector([0, k])] *= -1

    v, m = ti.Vector.ndarray(3, int, 2), ti.ndarray(MATRIX, 2)
    write(v, m, 1)
    assert v.to_numpy().tolist() == [[2, 2, 2], [1, 12, 3]]
    assert m.to_numpy().tolist() == [[[1, 2], [3, 4]], [[7, -10], [15, 22]]]


@pytest.mark.parametrize("in_memory", [False, True])
def test_swizzles_and_slices_can_be_assigned_to(device, in_memory):
    @ti.func
    def edit(v: ti.template(), m: ti.template(), k):
        v = [1, 2, 3]
        v.zx = v.xy
        v[1:] *= 2
        v.gb[1] += v.zy[k]
        m.fill(1)
        m[k, :] = v.xy
        m[:, 0] += 5
        m[::-1, k] = m[:, k]

    @ti.kernel
    def call(vs: ARRAY, ms: ARRAY, k: int):
        if ti.static(in_memory):
            edit(vs[0], ms[0], k)
        else:
            v, m = vs[0], ms[0]
            edit(v, m, k)
            vs[0], ms[0] = v, m

    vs, ms = ti.Vector.ndarray(3, int, 1), ti.ndarray(MATRIX, 1)
    call(vs, ms, 1)
    assert vs.to_numpy().tolist() == [[2, 4, 6]]
    assert ms.to_numpy().tolist() == [[[6, 4], [7, 1]]]


def test_run_time_indices_into_variables_and_values(device):
    table = ti.Vector([5, 6, 7])

    @ti.kernel
    def pick(k: int, given: ti.math.ivec2) -> ti.math.ivec4:
        v = ti.Vector([0, 0])
        v[0] = 1
        v[k] = 2
        return [v[0], table[k + 1], given[k], (v * 3)[1 - k]]

    assert [pick(k, [8, 9]).to_list() for k in (0, 1)] == [[2, 6, 8, 0], [1, 7, 9, 3]]


def test_fill_and_shapes_in_a_kernel(device):
    x = ti.Vector.field(2, float, (2, 3), offset=(1, -1))

    @ti.kernel
    def fill(a: ARRAY, value: float) -> ti.math.ivec4:
        x.fill([value, 1])
        a.fill(x[2, 1].x)
        return [x.shape[1], x.n, a.shape[0], len(a.shape) + a.element_shape[0]]

    a = ti.Vector.ndarray(3, int, 5)
    assert fill(a, 4).to_list() == [3, 2, 5, 4]
    assert x.to_numpy().tolist() == [[[4, 1]] * 3] * 2
    assert a.to_numpy().tolist() == [[4] * 3] * 5


def test_out_of_range_reads_zero_drops_writes_and_warns_once(device):
    @ti.kernel
    def stray(a: ARRAY, i: int) -> int:
        a[i] = 5
        a[0][i] += 5
        return a[-1].sum() + a[0][2] + a[0][1]

    a = ti.Vector.ndarray(2, int, 3)
    a.fill(1)
    with pytest.warns() as caught:
        assert stray(a, 7) == 1
    assert a.to_numpy().tolist() == [[1, 1]] * 3
    line = inspect.getsourcelines(stray)[1] + 2
    assert len(caught) == 1
    assert f"test_indexing.py:{line}: kernel stray" in str(caught[0].message)
    assert "index (7, 0) of a" in str(caught[0].message)


def test_the_line_that_is_named_is_that_of_the_subscript(device):
    @ti.func
    def after(a: ARRAY, i):
        return a[i + 1]

    @ti.kernel
    def last(a: ARRAY) -> float:
        return after(a, 2)

    line = inspect.getsourcelines(after)[1] + 2
    with pytest.warns(match=f"test_indexing.py:{line}: kernel last"):
        last(np.ones(3))


@pytest.mark.parametrize("setting", ["debug", "check_out_of_bound"])
def test_out_of_range_raises_if_asked_to(device, setting):
    ti.init(device, **{setting: True})

    @ti.kernel
    def read(a: ARRAY, i: int, j: int, k: int):
        a[i][j]
        v = ti.Vector([1, 2])
        v[k] = 1

    a = ti.Vector.ndarray(2, int, 3)
    for indices in [(3, 0, 0), (-1, 0, 0), (0, 2, 0), (0, -1, 0), (0, 0, 2)]:
        with pytest.raises(AssertionError, match="Out of bound access"):
            read(a, *indices)
    read(a, 2, 1, 1)


@pytest.mark.parametrize("index_type", [ti.i8, ti.i32, ti.i64])
def test_clamp_takes_each_axis_and_then_one_offset(device, index_type):
    @ti.kernel
    def read(a: ti.types.ndarray(boundary="clamp"), i: index_type, j: index_type) -> ti.math.ivec3:
        return [a[i, j][0, 0], a[0, 0][i, j], a[0, 0][2, 0]]

    given = np.arange(24, dtype=np.int32).reshape(2, 3, 2, 2)
    a = ti.ndarray(MATRIX, (2, 3))
    a.from_numpy(given)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for i, j in [(0, 2), (-1, 3), (2, 0), (1, -1), (100, -100), (-128, 127)]:
            element = given[np.clip(i, 0, 1), np.clip(j, 0, 2), 0, 0]
            assert read(a, i, j).to_list() == [element, np.clip(2 * i + j, 0, 3), 3]


def test_clamp_takes_the_largest_unsigned_index_to_the_end(device):
    @ti.kernel
    def write(a: ti.types.ndarray(boundary="clamp"), i: ti.u64, j: ti.u32):
        a[i] += 1
        a[j] += 1

    a = np.zeros(3, np.int32)
    write(a, 2**64 - 1, 2**32 - 1)
    assert a.tolist() == [0, 0, 2]


def test_unsafe_gives_the_same_in_range(device):
    @ti.kernel
    def gather(a: ti.types.ndarray(boundary="unsafe"), at: ARRAY):
        for i in at:
            at[i] = a[at[i]]

    at = np.array([2, 0, 1], np.int32)
    gather(np.array([5, 6, 7], np.int32), at)
    assert at.tolist() == [7, 5, 6]

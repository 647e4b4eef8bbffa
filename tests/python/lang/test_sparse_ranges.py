"""Loops over a range that reach sparse fields, against NumPy and a model of what is active."""

import warnings

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.lang.sparse_support import Model, cells_visited, lay_out
from tests.python.support import GPUS, assert_same, raises

BIT = ti.types.quant.int(1, False)


def read(values, i, j):
    return values[i, j] if 0 <= i < values.shape[0] and 0 <= j < values.shape[1] else 0


@pytest.mark.parametrize("always", [True, False])
@pytest.mark.parametrize(
    ("layout", "device"),
    [
        ("pointer 3 4, dense 4 40", "cpu"),
        ("pointer 3 4, dense 4 40", "reference:loops"),
        ("pointer 4 2, dense 3 80", "cpu"),
        ("pointer 2 20, dense 6 8", "cpu"),
        ("pointer 2 20, dense 6 8", "reference"),
        ("pointer 2 2, pointer 1 2, bitmasked 3 4, dense 2 10", "cpu"),
        ("bitmasked 4 16, dense 3 10", "cpu"),
        ("pointer 3, dense 4 160", "reference"),
        *(("pointer 3 4, dense 4 40", device) for device in GPUS),
        *(("pointer 2 2, pointer 1 2, bitmasked 3 4, dense 2 10", device) for device in GPUS),
    ],
)
def test_any_range_writes_activates_and_warns_cell_by_cell(
    default_settings, layout, device, always
):
    ti.init(arch=device, enable_fallback=False)
    x, y, z = (ti.field(ti.i32) for _ in range(3))
    lay_out("pointer 2 2, dense 6 80", x)
    lay_out(layout, y, offset=(-5, 7))
    lay_out(layout, z)

    @ti.kernel
    def step(top: ti.i32, bottom: ti.i32, left: ti.i32, right: ti.i32) -> ti.i32:
        turns = 0
        for i, j in ti.ndrange((top, bottom), (left, right)):
            turns += 1
            if always or x[i, j] % 3 == 0:
                y[i - 5, j + 7] = x[i, j] + 2 * x[i - 1, j + 1]
                z[i + 1, j - 3] += i + j
        return turns

    random = np.random.default_rng(0)
    values = random.integers(1, 100, (12, 160), np.int32)
    values[6:, :80] = 0
    x.from_numpy(values)
    boxes = [(1, 11, 3, 159), (3, 4, 42, 43), (5, 5, 9, 20), (2, 7, 90, 85), (-9, 20, -200, 300)]
    boxes += [(2, 3, 43, 81), (0, 4, 40, 80), (11, 12, 80, 160), (7, 8, 80, 83)]
    for top, bottom, left, right in boxes:
        ti.deactivate_all_snodes()
        x.from_numpy(values)
        first, second, turns, misses = Model(layout), Model(layout), 0, False
        for i, j in ti.ndrange((top, bottom), (left, right)):
            turns += 1
            if always or read(values, i, j) % 3 == 0:
                misses |= not (1 <= i < 11 and 3 <= j < 159)
                total = read(values, i, j) + 2 * read(values, i - 1, j + 1)
                for model, cell, value in [(first, (i, j), total), (second, (i + 1, j - 3), i + j)]:
                    if 0 <= cell[0] < 12 and 0 <= cell[1] < 160:
                        model.write(np.array(cell), value)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", plait.OutOfRangeWarning)
            assert step(top, bottom, left, right) == turns
        assert bool(caught) == misses
        for field, model in [(y, first), (z, second)]:
            assert_same(field.to_numpy(), model.values)
            assert_same(cells_visited(field) > 0, model.active[-1])


def test_a_range_within_long_blocks():
    x = ti.field(ti.i32)
    block, _ = lay_out("pointer 10, dense 3000", x)

    @ti.kernel
    def add(begin: ti.i32, end: ti.i32):
        for i in range(begin, end):
            x[i] += i

    expected = np.zeros(30_000, np.int32)
    for begin, end in [(5, 9), (2999, 9001), (21_000, 24_000), (28_000, 27_000)]:
        add(begin, end)
        expected[begin:end] += np.arange(begin, end, dtype=np.int32)
    assert_same(x.to_numpy(), expected)
    assert np.flatnonzero(cells_visited(block)).tolist() == [0, 1, 2, 3, 7]


def test_a_loop_over_active_cells_within_a_range():
    x, y = ti.field(ti.i32), ti.field(ti.i32)
    lay_out("pointer 8, dense 16", x)
    lay_out("pointer 8, dense 2", y)
    y[3] = 1

    @ti.kernel
    def count():
        for i in range(1, 127):
            for _j in y:
                x[i] += 1

    count()
    assert x.to_numpy().tolist() == [0] + [2] * 126 + [0]


@pytest.mark.parametrize("turns", [32, 100_000])
def test_a_range_that_wraps_round_a_field_loses_no_sum(turns):
    x, y = ti.field(ti.i32), ti.field(ti.i32)
    lay_out("pointer 2, dense 16", x)
    lay_out("pointer 3125, dense 32", y)

    @ti.kernel
    def add():
        for i in range(turns):
            y[i] = 1
            x[(i + 32) % 32] += 1

    add()
    assert x.to_numpy().tolist() == [turns // 32] * 32


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        "pointer 6 30, dense 8 8",
        "pointer 2 2, dense 24 120",
        "bitmasked 3 2, dense 16 120",
        "pointer 3 1, bitmasked 2 5, dense 8 48",
    ],
)
def test_life_over_a_range_runs_in_whole_words(layout, wraps):
    x, y = ti.field(BIT), ti.field(BIT)
    lay_out(layout, x)
    lay_out(layout, y)
    rim = 0 if wraps else 1

    @ti.kernel
    def life():
        ti.loop_config(bit_vectorize=True)
        for i, j in ti.ndrange((rim, 48 - rim), (rim, 240 - rim)):
            count = 0
            for a, b in ti.ndrange((-1, 2), (-1, 2)):
                count += x[(i + a) % 48, (j + b) % 240] if ti.static(wraps) else x[i + a, j + b]
            y[i, j] = count == 3 or (count == 4 and x[i, j] == 1)

    cells = np.random.default_rng(0).integers(0, 2, (48, 240), np.uint8)
    x.from_numpy(cells)
    life()
    count = sum(np.roll(cells, (a, b), (0, 1)) for a in (-1, 0, 1) for b in (-1, 0, 1))
    expected = (count == 3) | (count == 4) & (cells == 1)
    if not wraps:
        expected = np.pad(expected[1:-1, 1:-1], 1)
    assert np.array_equal(y.to_numpy(), expected)
    assert cells_visited(y).all()


@pytest.mark.parametrize("over_range", [False, True])
def test_a_bitmasked_leaf_is_named_as_the_obstacle(over_range):
    x = ti.field(BIT, name="x")
    lay_out("pointer 2 2, bitmasked 8 64", x)

    @ti.kernel
    def flip():
        ti.loop_config(bit_vectorize=True)
        for i, j in ti.ndrange(16, 128) if ti.static(over_range) else x:
            x[i, j] = 1 - x[i, j]

    with raises(ti.CompilationError, "flip.*each cell of the level x.bitmasked is active on its"):
        flip()

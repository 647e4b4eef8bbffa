"""Loops over block-sparse fields of bits are sliced too, across the edges of their blocks."""

import numpy as np
import pytest

import plait.lang as ti
from tests.python.bits.support import BIT, count_around, kernel_of, life_of, noise, shifted

DEMAND = "ti.loop_config(bit_vectorize=True)\n"
FIELDS = "x: ti.template(), y: ti.template()"
OFFSETS = [(di, dj) for di in (-1, 0, 1) for dj in (-1, 0, 1) if di or dj]


def fields(count, rows, words):
    """They share 4x4 blocks, each of so many rows of so many words."""
    block = ti.root.pointer(ti.ij, (4, 4))
    placed = [ti.field(BIT) for _ in range(count)]
    for field in placed:
        block.dense(ti.ij, (rows, words)).quant_array(ti.j, 32, max_num_bits=32).place(field)
    return placed


def fill_middle(x):
    """Activates the four blocks in the middle. Gives the cells, and which are active."""
    rows, columns = (extent // 4 for extent in x.shape)
    middle = noise(2 * rows, 2 * columns).astype(np.uint8)
    body = f"for i, j in cells:\n    x[i + {rows}, j + {columns}] = cells[i, j]"
    kernel_of(body, "cells: ti.types.ndarray()", x=x)(middle)
    margins = [(rows, rows), (columns, columns)]
    return np.pad(middle, margins), np.pad(np.ones_like(middle), margins)


@pytest.fixture(params=[(1024, 32), (8, 1), (16, 2), (5, 7)], ids=str)
def block(request, device):
    # The interpreter is too slow for 4096 rows.
    return (16, 32) if request.param[0] == 1024 and device == "reference:loops" else request.param


@pytest.mark.parametrize("debug", [False, True])
def test_copies_at_all_eight_offsets_to_two_fields(device, debug):
    ti.init(arch=device, debug=debug)
    x, y, z = fields(3, 16 if device == "reference:loops" else 1024, 32)
    cells, active = fill_middle(x)
    body = (
        DEMAND + "for i, j in x:\n    y[i, j] = x[i + di, j + dj]\n    z[i, j] = x[i + di, j + dj]"
    )
    copy = kernel_of(body, "di: ti.template(), dj: ti.template()", x=x, y=y, z=z)
    for offset in OFFSETS:
        copy(*offset)
        expected = shifted(cells, *offset) & active
        assert np.array_equal(y.to_numpy(), expected) and np.array_equal(z.to_numpy(), expected)


LIFE = """for i, j in x:
    around = 0
    for di, dj in ti.static(OFFSETS):
        around += ti.cast(x[i + di, j + dj], ti.u32)
    alive = (around == 3) | ((around == 2) & (x[i, j] == 1))
"""


def test_life(block):
    x, y = fields(2, *block)
    cells, active = fill_middle(x)
    step = kernel_of(DEMAND + LIFE + "    y[i, j] = alive", FIELDS, OFFSETS=OFFSETS)
    step(x, y)
    assert np.array_equal(y.to_numpy(), life_of(cells) & active)


def test_writes_under_a_condition_activate_only_their_blocks(block):
    (x,), (y,) = fields(1, *block), fields(1, *block)
    cells, _ = fill_middle(x)
    rows, columns = block[0], 32 * block[1]
    body = f"for i, j in x:\n    if x[i, j] and i < {2 * rows}: y[i - 1, j + 1] ^= 1"
    kernel_of(DEMAND + body, FIELDS)(x, y)
    cells[2 * rows :] = 0
    expected = shifted(cells, 1, -1)
    assert np.array_equal(y.to_numpy(), expected)
    count = kernel_of(
        "for i, j in y:\n    total[None] += 1", y=y, total=(total := ti.field(int, ()))
    )
    count()
    written = expected.reshape(4, rows, 4, columns).any(axis=(1, 3))
    assert total[None] == written.sum() * rows * columns


@pytest.mark.parametrize("seed", range(2))
def test_a_random_rule_of_radius_two(block, seed):
    x, y = fields(2, *block)
    cells, active = fill_middle(x)
    rule = noise(2, 25, seed=seed)
    born, stays = (int(row @ (1 << np.arange(25))) for row in rule)
    body = f"""for i, j in x:
    count = -x[i, j]
    for di in range(-2, 3):
        for dj in range(-2, 3):
            count += x[i + di, j + dj]
    y[i, j] = (({stays} if x[i, j] else {born}) >> count) & 1
"""
    kernel_of(DEMAND + body, FIELDS)(x, y)
    assert np.array_equal(y.to_numpy(), rule[cells, count_around(cells, 2)] & active)


def test_a_loop_over_a_range_finds_its_blocks_as_it_goes(block):
    (x,), (y,) = fields(1, *block), fields(1, *block)
    cells, _ = fill_middle(x)
    loop = LIFE.replace("in x:", "in ti.ndrange((1, x.shape[0] - 1), (1, x.shape[1] - 1)):")
    kernel_of(DEMAND + loop + "    if alive: y[i, j] = 1", FIELDS, OFFSETS=OFFSETS)(x, y)
    assert np.array_equal(y.to_numpy(), life_of(cells))


@pytest.mark.parametrize("loop", ["x", "ti.ndrange(*x.shape)"])
@pytest.mark.parametrize("edge", ["wrap", "clip"])
def test_neighbours_that_wrap_or_are_clamped(block, edge, loop):
    x, y = fields(2, *block)
    random = np.random.default_rng(block)
    kept = random.random((4, 4)) < 0.7
    kept[::3, ::3] = True
    active = np.kron(kept, np.ones((block[0], 32 * block[1]), np.uint8))
    cells = noise(*x.shape).astype(np.uint8) & active
    x.from_numpy(cells)
    index = {"wrap": "({} + {}) % {}", "clip": "min(max({} + {}, 0), {} - 1)"}[edge]
    terms, expected = [], np.zeros_like(cells)
    for di, dj in random.integers(-3, 4, (3, 2)):
        terms.append(f"x[{index.format('i', di, x.shape[0])}, {index.format('j', dj, x.shape[1])}]")
        rows = cells.take(np.arange(x.shape[0]) + di, 0, mode=edge)
        expected += rows.take(np.arange(x.shape[1]) + dj, 1, mode=edge)
    kernel_of(f"for i, j in {loop}:\n    y[i, j] = {' + '.join(terms)} == 1", FIELDS)(x, y)
    assert np.array_equal(y.to_numpy(), (expected == 1) & (active if loop == "x" else 1))

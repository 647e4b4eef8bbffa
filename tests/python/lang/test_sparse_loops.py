"""Loops over the active cells of sparse fields, and the neighbours that they reach."""

import numpy as np
import pytest

import plait.lang as ti
from tests.python.lang.sparse_support import Model, cells_visited, lay_out
from tests.python.support import GPUS, assert_same


@pytest.fixture(params=["cpu", "reference", "reference:loops", *GPUS])
def device(request, default_settings):
    ti.init(arch=request.param, enable_fallback=False)
    return request.param


def shifted(values, by):
    """`values[i + by]`, and 0 beyond the edges."""
    padded = np.pad(values, 40)
    return padded[tuple(slice(40 + d, 40 + d + n) for d, n in zip(by, values.shape, strict=True))]


def blocky(shape, block, seed, dtype=np.int32):
    """Random values in half of the blocks."""
    random = np.random.default_rng(seed)
    kept = np.kron(random.random(np.array(shape) // block) < 0.5, np.ones(block, bool))
    return (random.integers(1, 50, shape) * kept).astype(dtype)


def test_a_loop_over_alternate_active_blocks_leaves_the_others_at_zero(device):
    x = ti.field(ti.i32)
    block = ti.root.pointer(ti.i, 10)
    block.dense(ti.i, 7).place(x)

    @ti.kernel
    def run():
        for b in range(5):
            ti.activate(block, 2 * b)
        for i in x:
            x[i] = i + 1

    run()
    index = np.arange(70, dtype=np.int32)
    assert_same(x.to_numpy(), np.where(index // 7 % 2 == 0, index + 1, 0))


@pytest.mark.filterwarnings("ignore::plait.OutOfRangeWarning")
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("pointer 4 3, dense 6 16", "same"),
        ("pointer 4 3, dense 6 16", "pointer 4 3, dense 6 16"),
        ("pointer 4 3, dense 6 16", "pointer 2 1, dense 12 48"),
        ("pointer 2 1, dense 12 48", "pointer 2 2, pointer 2 3, dense 6 8"),
        ("pointer 4 3, dense 6 16", "pointer 3 4, bitmasked 4 4, dense 2 3"),
        ("pointer 2 2, bitmasked 2 3, dense 6 8", "pointer 4, dense 6 48"),
        ("pointer 4 3, bitmasked 6 16", "same"),
        ("bitmasked 4 3, dense 6 16", "pointer 8 16, dense 3 3"),
        ("pointer 4, dense 6 48", "bitmasked 24 48"),
    ],
)
def test_neighbours_across_blocks(device, source, target):
    x, y = ti.field(ti.f32), ti.field(ti.f32)
    lay_out(source, *([x, y] if target == "same" else [x]))
    if target != "same":
        lay_out(target, y)

    @ti.kernel
    def step():
        for i, j in x:
            total = x[i - 1, j] + 2 * x[i, j + 1] + 3 * x[i + 7, j - 17] + 4 * x[i + 6, j + 16]
            y[i, j] = total + 5 * x[(i + 1) % 24, (j - 2) % 48]

    values = blocky((24, 48), (6, 16), 1, np.float32)
    x.from_numpy(values)
    visited = cells_visited(x) > 0
    step()
    offsets = [(-1, 0), (0, 1), (7, -17), (6, 16)]
    expected = sum(k * shifted(values, by) for k, by in enumerate(offsets, 1))
    expected += 5 * np.roll(values, (-1, 2), (0, 1))
    assert_same(y.to_numpy(), np.where(visited, expected, 0))
    model = Model(source if target == "same" else target)
    for cell in np.argwhere(visited):
        model.write(cell, 0)
    assert_same(cells_visited(y) > 0, model.active[-1])
    assert_same(cells_visited(x) > 0, visited)


@pytest.mark.filterwarnings("ignore::plait.OutOfRangeWarning")
@pytest.mark.parametrize("always", [True, False])
@pytest.mark.parametrize(
    "layout",
    [
        "pointer 4 3, dense 6 16",
        "pointer 2 1, pointer 2 3, bitmasked 3 4, dense 2 4",
        "bitmasked 2 3, pointer 2 2, dense 6 8",
        "bitmasked 24 48",
    ],
)
def test_a_loop_does_not_visit_what_it_activates(device, layout, always):
    x, y = ti.field(ti.i32), ti.field(ti.i32)
    lay_out(layout, x, y)

    @ti.kernel
    def spread():
        for i, j in x:
            if ti.static(always) or x[i, j] % 7 == 1:
                y[i + 1, j - 3] += x[i, j] + 1
                y[i, j + 1] += 1

    values = blocky((24, 48), (6, 16), 3)
    x.from_numpy(values)
    before = cells_visited(x) > 0
    spread()
    writes = before & (always | (values % 7 == 1))
    assert_same(y.to_numpy(), shifted((values + 1) * writes, (-1, 3)) + shifted(writes, (0, -1)))
    model = Model(layout)
    for cell in np.argwhere(before | shifted(writes, (-1, 3)) | shifted(writes, (0, -1))):
        model.write(cell, 0)
    assert_same(cells_visited(x) > 0, model.active[-1])


def test_loops_over_a_neighbourhood_and_three_axes(device):
    x, y = ti.Vector.field(2, ti.i32), ti.field(ti.i64)
    ti.root.pointer(ti.ijk, 3).dense(ti.ijk, (2, 3, 8)).place(x, y, offset=(-2, 0, 5))

    @ti.kernel
    def gather():
        for i, j, k in x:
            for a, b in ti.ndrange((-1, 2), (-1, 2)):
                if a == 0 and b == 0:
                    continue
                if -2 <= i + a < 4 and 5 <= k + b < 29:
                    y[i, j, k] += x[i + a, j, k + b].sum()

    values = blocky((6, 9, 24), (2, 3, 8), 4)
    x.from_numpy(np.stack([values, 2 * values], -1))
    gather()
    around = sum(shifted(values, (a, 0, b)) for a in (-1, 0, 1) for b in (-1, 0, 1)) - values
    assert_same(y.to_numpy(), (3 * around * (values > 0)).astype(np.int64))


def test_serial_loops_jumps_and_draws(device):
    x = ti.field(ti.f32)
    ti.root.pointer(ti.ij, 4).bitmasked(ti.ij, 8).place(x)
    mask = blocky((32, 32), (2, 2), 5) > 0
    x.from_numpy(mask)

    @ti.kernel
    def count(most: ti.i32) -> ti.i32:
        n = 0
        ti.loop_config(serialize=True)
        for _i, _j in x:
            if n == most:
                break
            n += 1
        return n

    @ti.kernel
    def draw(field: ti.template()):
        for i, j in field:
            if j % 3 == 0:
                continue
            field[i, j] = ti.random()

    assert (count(5), count(10**6)) == (5, mask.sum())
    dense = ti.field(ti.f32, (32, 32))
    dense.fill(1)
    for field in (x, dense):
        ti.init(arch=device, random_seed=3)
        draw(field)
        draw(field)
    assert_same(x.to_numpy(), dense.to_numpy() * mask)


@pytest.mark.filterwarnings("ignore::plait.OutOfRangeWarning")
@pytest.mark.parametrize("shares_pointer", [True, False])
def test_bits_cross_the_edges_of_blocks_in_whole_words(shares_pointer):
    x, y, z = (ti.field(ti.types.quant.int(1, False)) for _ in range(3))
    block = ti.root.pointer(ti.ij, (4, 4))
    for field in (x, y, z):
        top = ti.root.pointer(ti.ij, (4, 4)) if field is y and not shares_pointer else block
        top.dense(ti.ij, (1024, 32)).quant_array(ti.j, 32, max_num_bits=32).place(field)

    @ti.kernel
    def copy(dx: ti.template(), dy: ti.template()):
        ti.loop_config(bit_vectorize=True)
        for i, j in x:
            y[i, j] = x[i + dx, j + dy]
            z[i, j] = x[i + dx, j + dy]

    @ti.kernel
    def life():
        ti.loop_config(bit_vectorize=True)
        for i, j in x:
            around = -x[i, j]
            for a, b in ti.ndrange((-1, 2), (-1, 2)):
                around += x[i + a, j + b]
            if around == 3 or (around == 2 and x[i, j] == 1):
                y[i, j] = 1
            else:
                y[i, j] = 0

    active = np.kron(np.arange(16).reshape(4, 4) % 5 != 1, np.ones((1024, 1024), np.uint8))
    values = np.random.default_rng(0).integers(0, 2, (4096, 4096), np.uint8) * active
    x.from_numpy(values)
    around = np.zeros_like(values)
    for by in [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]:
        neighbours = shifted(values, by)
        around += neighbours
        if shares_pointer or by == (1, -1):
            copy(*by)
            assert np.array_equal(y.to_numpy(), neighbours * active)
            assert np.array_equal(z.to_numpy(), neighbours * active)
    life()
    assert np.array_equal(y.to_numpy(), ((around == 3) | (around == 2) & values) * active)

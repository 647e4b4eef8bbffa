"""Kernels over bits. Each loop has `bit_vectorize`, so it is sliced or the test fails."""

import warnings

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.bits.support import (
    BIT,
    SIGNED_BIT,
    count_around,
    holding,
    kernel_of,
    life_of,
    noise,
    shifted,
)

ARRAYS = "x: ti.types.ndarray(), y: ti.types.ndarray()"
FIELDS = "x: ti.template(), y: ti.template()"
SHAPE = (11, 739)


def sliced(body, parameters=FIELDS, **names):
    return kernel_of("ti.loop_config(bit_vectorize=True)\n" + "\n".join(body), parameters, **names)


def after(body, cells, make=ti.field, *more, parameters="", **names):
    """What the lines `body` leave in `y`, which starts as other noise."""
    x, y = holding(cells, BIT, make), holding(noise(*cells.shape, seed=1), BIT, make)
    sliced(body, (FIELDS if make is ti.field else ARRAYS) + parameters, **names)(x, y, *more)
    return y.to_numpy()


def life_with(neighbour):
    return [
        "for i, j in x:",
        "    n, m = x.shape",
        "    around = -int(x[i, j])",
        "    for di in range(-1, 2):",
        "        for dj in range(-1, 2):",
        f"            {neighbour}",
        "    y[i, j] = (around == 3) | ((around == 2) & (x[i, j] == 1))",
    ]


BORDERS = {
    "constant": "if 0 <= i + di < n and 0 <= j + dj < m: around += x[i + di, j + dj]",
    "wrap": "around += x[(i + di) % n, (j + dj) % m]",
    "edge": "around += x[ti.math.clamp(i + di, 0, n - 1), ti.min(ti.max(j + dj, 0), m - 1)]",
}


@pytest.mark.parametrize("shape", [(9, 1024), SHAPE, (6, 17)])
@pytest.mark.parametrize("border", BORDERS)
def test_life_on_fields(device, border, shape):
    cells = noise(*shape)
    np.testing.assert_array_equal(after(life_with(BORDERS[border]), cells), life_of(cells, border))


@pytest.mark.parametrize("border", BORDERS)
def test_one_compilation_serves_ndarrays_of_every_size(device, border):
    step = sliced(life_with(BORDERS[border]), ARRAYS)
    for shape in [(2, 2), (3, 31), (5, 32), (4, 33), (7, 96), SHAPE, (3, 33001)]:
        cells = noise(*shape)
        x, y = holding(cells, BIT, ti.ndarray), ti.ndarray(BIT, shape)
        step(x, y)
        np.testing.assert_array_equal(y.to_numpy(), life_of(cells, border), str(shape))


@pytest.mark.parametrize("dj", [-65, -32, -1, 0, 1, 31, 64, 700])
def test_a_copy_at_an_offset_reads_zeros_beyond_the_edges_and_warns(device, dj):
    cells = noise(*SHAPE)
    with pytest.warns(plait.OutOfRangeWarning, match="subject: Out of bound access"):
        copy = after(
            ["for i, j in x:", f"    y[i, j] = x[ti.max(i, 1) + 1, j] ^ x[i + 1, j + {dj}]"], cells
        )
    rows = shifted(cells, 1, 0)[np.maximum(np.arange(11), 1)]
    np.testing.assert_array_equal(copy, rows ^ shifted(cells, 1, dj))


def test_a_warning_comes_only_if_some_turn_is_out_of_range(device):
    copy = sliced(["for i, j in x:", "    if x[i, j]: y[i, j + 2] = 1"])
    cells = noise(*SHAPE)
    cells[:, -2:] = 0
    x, y = holding(cells), ti.field(BIT, SHAPE)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        copy(x, y)
    x[4, 738] = 1
    with pytest.warns(plait.OutOfRangeWarning, match="4, 740"):
        copy(x, y)
    np.testing.assert_array_equal(y.to_numpy(), shifted(cells, 0, -2))


def test_debug_checks_bounds_and_assertions_in_words(device):
    ti.init(arch=device, debug=True)
    cells = noise(*SHAPE)
    np.testing.assert_array_equal(after(life_with(BORDERS["constant"]), cells), life_of(cells))
    with pytest.raises(AssertionError, match="Out of bound access"):
        after(["for i, j in x:", "    y[i, j] = x[i, j + 1]"], cells)

    check = sliced(["for i, j in x:", "    assert x[i, j] == y[i, j], f'{x[i, j] + 5} at {i} {j}'"])
    x, y = holding(cells), holding(cells)
    check(x, y)
    y[7, 400] = 1 - cells[7, 400]
    with pytest.raises(AssertionError, match=f"{cells[7, 400] + 5} at 7 400"):
        check(x, y)


RADIUS_TWO = [
    "for i, j in x:",
    "    n, m = x.shape",
    "    count = -int(x[i, j])",
    "    for di, dj in ti.ndrange((-2, 3), (-2, 3)):",
    "        count += x[(i + di) % n, (j + dj) % m]",
]
RULES = {
    "mask": ["    y[i, j] = ((stays if x[i, j] else born) >> count) & 1"],
    "field": ["    y[i, j] = table[x[i, j], count] != 0"],
    "vector": ["    rule = ti.Vector(entries)", "    y[i, j] = rule[25 * x[i, j] + count]"],
    "branches": [
        "    alive = 0",
        "    for k in ti.static(range(50)):",
        "        if ti.static(entries[k]):",
        "            if x[i, j] == k // 25 and count == k % 25: alive = 1",
        "    y[i, j] = alive",
    ],
}


@pytest.mark.parametrize("form", RULES)
def test_a_random_rule_of_radius_two(device, form):
    rule = noise(2, 25, seed=len(form))
    born, stays = (int(row @ (1 << np.arange(25))) for row in rule)
    # Every count occurs.
    cells = (np.random.default_rng(0).random(SHAPE) < np.linspace(0, 1, SHAPE[1])).astype(int)
    names = {"table": holding(rule, ti.i32), "entries": rule.ravel().tolist()}
    result = after(
        RADIUS_TWO + RULES[form],
        cells,
        ti.field,
        born,
        stays,
        parameters=", born: int, stays: int",
        **names,
    )
    np.testing.assert_array_equal(result, rule[cells, count_around(cells, 2, "wrap")])


@pytest.mark.parametrize("shape", [(9, 1024), SHAPE, (6, 17)])
def test_a_window_that_is_cut_off_at_the_borders(device, shape):
    body = life_with("around += x[a, b]")
    body[3] = "    for a in range(ti.max(i - 1, 0), ti.min(i + 2, n)):"
    body[4] = "        for b in range(ti.max(j - 1, 0), ti.min(j + 2, m)):"
    cells = noise(*shape)
    np.testing.assert_array_equal(after(body, cells), life_of(cells))


def test_a_modulus_that_is_an_argument(device):
    cells = noise(*SHAPE)
    body = ["for i, j in x:", "    y[i, j] = x[i, (j - 1) % m] ^ (j % m == 7)"]
    j = np.arange(SHAPE[1])
    for m in (739, 300, 9):
        result = after(body, cells, ti.field, m, parameters=", m: int")
        np.testing.assert_array_equal(result, cells[:, (j - 1) % m] ^ (j % m == 7))


def test_a_radius_that_is_an_argument(device):
    body = [
        "for i, j in x:",
        "    count, some = 0, 0",
        "    for d in range(-radius, radius + 1):",
        "        if 0 <= j + d < x.shape[1]:",
        "            count += x[i, j + d]",
        "            some |= x[i, j + d]",
        "    y[i, j] = (count > radius) ^ some",
    ]
    cells = noise(*SHAPE)
    count = sum(shifted(cells, 0, d) for d in range(-3, 4))
    result = after(body, cells, ti.field, 3, parameters=", radius: int")
    np.testing.assert_array_equal(result, (count > 3) ^ (count > 0))


def test_a_red_black_sweep_works_in_place(device):
    cells = noise(*SHAPE)
    x = holding(cells)
    body = [
        "for i, j in ti.ndrange((1, 10), (1, 738)):",
        "    if (i + j) % 2 == colour:",
        "        x[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] > 2",
    ]
    sweep = sliced(body, "colour: int", x=x)
    for colour in (0, 1):
        sweep(colour)
        around = sum(shifted(cells, *d) for d in [(-1, 0), (1, 0), (0, -1), (0, 1)])
        chosen = np.pad(np.indices((9, 737)).sum(axis=0) % 2 == colour, 1)
        cells = np.where(chosen, around > 2, cells)
    np.testing.assert_array_equal(x.to_numpy(), cells)


def test_turns_that_share_words_lose_no_write(device):
    shape = (3000, 333) if device == "cpu" else SHAPE
    cells = (np.random.default_rng(0).random(shape) < 0.05).astype(int)
    grown, flipped, parity = ti.field(BIT, shape), ti.field(BIT, shape), ti.field(BIT, shape[1])
    body = [
        "for i, j in ti.ndrange((1, x.shape[0] - 1), (1, x.shape[1] - 1)):",
        "    parity[j] += x[i, j]",
        "    for di, dj in ti.static([(-1, 0), (0, 1), (1, -1)]):",
        "        flipped[i + di, j + dj] ^= x[i, j]",
        "        if x[i, j]: y[i + di, j + dj] = 1",
    ]
    sliced(body, flipped=flipped, parity=parity)(holding(cells), grown)
    inner = np.pad(cells[1:-1, 1:-1], 1)
    hits = sum(shifted(inner, *d) for d in [(1, 0), (0, -1), (-1, 1)])
    np.testing.assert_array_equal(grown.to_numpy(), hits > 0)
    np.testing.assert_array_equal(flipped.to_numpy(), hits % 2)
    np.testing.assert_array_equal(parity.to_numpy(), inner.sum(axis=0) % 2)


def test_totals_count_bits(device):
    cells = noise(*SHAPE)
    share, found = ti.field(ti.f32, ()), ti.field(BIT, 2)
    rows = ti.field(ti.i64, 11)
    body = [
        "for i, j in x:",
        "    rows[i] += 3 * x[i, j] - y[i, j]",
        "    share[None] += x[i, j]",
        "    if x[i, j] and j == 738: found[0] = 1",
        "    if x[i, j] > 1 + y[i, j]: found[1] = 1",
    ]
    sliced(body, rows=rows, share=share, found=found)(holding(cells), holding(-cells, SIGNED_BIT))
    np.testing.assert_array_equal(rows.to_numpy(), 4 * cells.sum(axis=1))
    assert (share[None], found[0], found[1]) == (cells.sum(), 1, 1)


@pytest.mark.parametrize("debug", [False, True])
def test_a_loop_within_a_loop_over_rows(device, debug):
    ti.init(arch=device, debug=debug)
    body = [
        "for i in range(x.shape[0]):",
        "    for j in range(1, x.shape[1]):",
        "        y[i, j] = x[i, j] & ~x[i, j - 1]",
    ]
    cells = noise(*SHAPE)
    result = after(body, cells, ti.ndarray)
    np.testing.assert_array_equal(result[:, 1:], (cells > shifted(cells, 0, -1))[:, 1:])
    np.testing.assert_array_equal(result[:, 0], noise(*SHAPE, seed=1)[:, 0])


def test_the_axes_of_a_loop_may_come_in_any_order(device):
    cells = noise(*SHAPE)
    result = after(["for j, i in ti.ndrange(739, 11):", "    y[i, j] = 1 - x[10 - i, j]"], cells)
    np.testing.assert_array_equal(result, 1 - cells[::-1])


def test_a_long_line_and_a_volume(device):
    line = noise(100003)
    result = after(["for i in range(1, 100002):", "    y[i] = x[i - 1] ^ (x[i] | x[i + 1])"], line)
    np.testing.assert_array_equal(result[1:-1], line[:-2] ^ (line[1:-1] | line[2:]))
    volume = noise(4, 5, 201)
    body = ["for I in ti.grouped(x):", "    y[I] = x[(I + 1) % ti.Vector([4, 5, 201])] + x[I] == 1"]
    np.testing.assert_array_equal(after(body, volume), np.roll(volume, -1, (0, 1, 2)) ^ volume)


OBSTACLES = {
    "f[i, j] = x[i, j]": "it writes float32 elements, which are not bits",
    "y[i, j] = f[i, j] > 0": "it reads float32 elements that differ from turn to turn",
    "y[i, j] = ti.sqrt(x[i, j] + 1) > 1.2": "it computes in float32",
    "y[i, j] = x[j, i]": "it reads bits that are not next to each other",
    "y[i, j] = x[i, j // 2]": "it reads bits that are not next to each other",
    "y[i, j] = x[i, j + x[i, j]]": "it reads bits that are not next to each other",
    "y[i, 2 * j] = x[i, j]": "it writes bits that are not next to each other",
    "x[i, j] = x[i, j - 1]": "it reads elements that other turns write",
    "x[i, j] ^= x[i + 1, j]": "it reads elements that other turns write",
    "print(x[i, j])": "it prints",
    "while x[i, j]: x[i, j] = 0": "it has a `while` loop",
    "y[i, j] = ti.atomic_add(f[0, 0], x[i, j]) > 3": "it uses the result of an atomic",
    "f[i, j] += 1": "it touches no 1-bit element",
}


@pytest.mark.parametrize("line", OBSTACLES)
def test_an_obstacle_is_an_error_that_names_it(line):
    x, y, f = (
        holding(noise(2048, 2048)),
        ti.field(BIT, (2048, 2048)),
        ti.field(ti.f32, (2048, 2048)),
    )
    kernel = sliced(["for i, j in x:", "    " + line], f=f)
    for _ in range(2):
        with pytest.raises(ti.CompilationError, match=r"subject.*bit_vectorize") as caught:
            kernel(x, y)
        assert OBSTACLES[line] in str(caught.value)
    assert not y.to_numpy().any()


def test_without_the_demand_an_obstacle_leaves_the_plain_loop(device):
    cells = noise(70, 70)
    y = ti.field(BIT, (70, 70))
    kernel_of("for i, j in x:\n    y[i, j] = x[j, i]", FIELDS)(holding(cells), y)
    np.testing.assert_array_equal(y.to_numpy(), cells.T)


def test_the_demand_needs_a_parallel_loop():
    x = ti.field(BIT, 64)
    for head in [
        "ti.loop_config(bit_vectorize=True, serialize=True)",
        "if x[0]:\n  ti.loop_config(bit_vectorize=True)",
    ]:
        loop = ("\n  " if "if" in head else "\n") + "for i in x: x[i] = 1"
        with pytest.raises(ti.CompilationError, match="needs a loop at the top level"):
            kernel_of(head + loop, x=x)()


def test_arguments_that_overlap_are_an_obstacle():
    x = holding(noise(500), BIT, ti.ndarray)
    step = sliced(["for i in range(499):", "    y[i + 1] = x[i]"], ARRAYS)
    with pytest.raises(ti.CompilationError, match=r"subject.*overlap"):
        step(x, x)

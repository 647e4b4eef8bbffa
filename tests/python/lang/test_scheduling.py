"""Loops large enough for threads, edges and private copies give what NumPy or `reference` does."""

import importlib.util
import os
import random
import warnings

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops

pytestmark = pytest.mark.host

Array = ti.types.ndarray()


def start(threads, arch="cpu"):
    ti.init(arch=arch, enable_fallback=False, cpu_max_num_threads=threads)


def test_a_long_float_sum_is_accurate_and_the_same_on_any_threads():
    values = np.full(20_000_000, 0.1, np.float32)
    sums = set()
    for threads in (1, 2, 5):
        start(threads)

        @ti.kernel
        def add_up(x: Array) -> ti.f32:
            total = 0.0
            for i in x:
                total += x[i]
            return total

        sums |= {add_up(values) for _ in range(3)}
    assert len(sums) == 1
    assert sums.pop() == pytest.approx(values.sum(dtype=np.float64), rel=1e-5)


@pytest.mark.parametrize("cells", [100, 50_000, 4_000_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.uint64])
def test_a_scatter_loses_no_update(cells, dtype):
    start(3)

    @ti.kernel
    def scatter(places: Array, weights: Array, sums: Array, least: Array):
        for p in places:
            sums[places[p]] += weights[p]
            ti.atomic_min(least[places[p]], weights[p])

    generator = np.random.default_rng(0)
    places = generator.integers(0, cells, 200_000).astype(np.int32)
    weights = generator.integers(1, 9, places.size).astype(dtype)
    sums, least = np.ones(cells, dtype), np.full(cells, 7, dtype)
    expected_sums, expected_least = sums.copy(), least.copy()
    np.add.at(expected_sums, places, weights)
    np.minimum.at(expected_least, places, weights)
    scatter(places, weights, sums, least)
    np.testing.assert_array_equal(sums, expected_sums)
    np.testing.assert_array_equal(least, expected_least)


def test_a_scatter_into_copies_rounds_the_same_each_time():
    start(3)

    @ti.kernel
    def scatter(x: Array, sums: Array):
        for p in x:
            sums[int(x[p] * 64)] += x[p]

    x = np.random.default_rng(0).random(300_000, np.float32)
    results = [np.zeros(64, np.float32) for _ in range(8)]
    for sums in results:
        scatter(x, sums)
    assert len({sums.tobytes() for sums in results}) == 1
    np.testing.assert_allclose(results[0], np.bincount((x * 64).astype(int), x), rtol=1e-4)


def test_bounds_that_are_arguments_may_change_from_call_to_call():
    start(3)

    @ti.kernel
    def mark(x: Array, rows: int, begin: int, end: int) -> int:
        count = 0
        for i, j in ti.ndrange(rows, (begin, end)):
            x[i * end + j] += i - j
            count += 1
        return count

    for rows, begin, end in [(3, 1, 5), (0, 0, 9), (-2, 0, 9), (4, 7, 3), (700, 2, 400), (1, 0, 1)]:
        x = np.zeros(280_000, np.int32)
        i, j = np.meshgrid(np.arange(rows), np.arange(begin, end), indexing="ij")
        expected = x.copy()
        expected[i * end + j] = i - j
        assert mark(x, rows, begin, end) == i.size
        np.testing.assert_array_equal(x, expected)


def test_two_axes_may_share_a_bound():
    @ti.kernel
    def corner(x: Array, begin: int, end: int):
        for i, j in ti.ndrange(end - 1, (begin, end)):
            x[i, j] += 1

    x, expected = np.zeros((2, 40, 40), np.int32)
    corner(x, 3, 30)
    expected[:29, 3:30] = 1
    np.testing.assert_array_equal(x, expected)


def test_an_index_may_hold_the_square_of_a_bound():
    @ti.kernel
    def rows(x: Array, n: int):
        for i in range(n, 9):
            for k in range(n):
                x[i * n + k] += k + 1

    x = np.zeros(30, np.int32)
    rows(x, 3)
    assert x.tolist() == [0] * 9 + [1, 2, 3] * 6 + [0] * 3


def test_a_totals_index_is_not_loaded_again_after_its_check(tmp_path):
    @ti.kernel
    def add_at(x: Array, place: Array, same_place: Array, terms: Array):
        n = place[0]
        for i in terms:
            x[n] += terms[i]
            if i == 0:
                same_place[0] = 1500

    # Two maps of one file overlap, though their addresses do not.
    np.array([3], np.int32).tofile(tmp_path / "place")
    places = [np.memmap(tmp_path / "place", np.int32, "r+") for _ in range(2)]
    base = np.zeros(3000, np.int32)
    add_at(base[:1000], *places, np.ones(100_000, np.int32))
    assert base.nonzero()[0].tolist() == [3]
    assert base[3] == 100_000


def test_merging_copies_does_not_write_between_a_views_elements():
    start(4)

    @ti.kernel
    def count(keys: Array, a: Array, b: Array):
        for i in keys:
            a[keys[i]] += 1
            b[keys[i]] += 1

    n = 100_000
    keys = np.random.default_rng(0).integers(0, n, 5 * n, np.int32)
    expected = np.bincount(keys, minlength=n)
    for _ in range(40):
        base = np.zeros((2 * n, 2), np.float32)
        a, b = base[:n, 0], base[n // 2 : n // 2 + n, 1]
        count(keys, a, b)
        assert np.array_equal(a, expected)
        assert np.array_equal(b, expected)


def scattered(rows, places):
    result = np.zeros_like(rows)
    np.add.at(result, places, rows)
    return result


@pytest.mark.parametrize(
    ("consume", "oracle"),
    [
        (lambda y, _: ops.sum(y), lambda y, _: y.sum()),
        (lambda y, _: ops.sum(y, 0), lambda y, _: y.sum(0)),
        (lambda y, _: y / ops.sum(y, 1, keepdims=True), lambda y, _: y / y.sum(1, keepdims=True)),
        (lambda y, ids: ops.index_select(y, ids, 0), lambda y, ids: y[ids]),
        (lambda y, ids: ops.index_add(ops.zeros_like(y), ids, y, 0), scattered),
    ],
)
def test_a_while_loop_may_be_fused_into_an_ops_kernel(consume, oracle):
    @ti.kernel
    def mantissas(x: Array, y: Array):
        for i, j in y:
            value = x[i, j]
            while value >= 1:
                value *= 0.5
            y[i, j] = value

    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input(("n", "m"), plait.float32, name="x")
        y = ops.zeros(x.shape, plait.float32)
        mantissas(x, y)
        plait.output(consume(y, plait.input(("n",), plait.int32, name="ids")), name="result")
    session = plait.Session(ir, "cpu", threads=3)
    generator = np.random.default_rng(0)
    for shape in [(3, 5), (2000, 301)]:
        values = generator.uniform(1, 1000, shape).astype(np.float32)
        ids = generator.integers(0, shape[0], shape[0], np.int32)
        expected = oracle(np.frexp(values.astype(np.float64))[0], ids)
        result = session.run({"x": values, "ids": ids})["result"]
        np.testing.assert_allclose(result, expected, rtol=1e-5)


class Writer:
    """Writes loops over planes whose turns do not race: each stores to its own element, if any."""

    def __init__(self, seed):
        self.choice = random.Random(seed).choice

    def limit(self):
        return self.choice(["x.shape[0]", "x.shape[1]", "y.shape[0]", "y.shape[1]", "n", "n", "45"])

    def span(self):
        begin = self.choice(["0", "0", "1", "-2", "c"])
        return f"{begin}, {self.limit()}{self.choice(['', '', ' - 1'])}"

    def index(self, names, usual):
        a, b = self.choice([usual, usual, usual, *names]), self.choice(names)
        shift = self.choice(["0", "1", "-1", "2", "-3", "c"])
        near = f"{a} + {shift}"
        return self.choice(
            [
                *[a] * 3,
                *[near] * 3,
                f"{a} + {b}",
                f"{a} - {b}",
                f"2 * {near}",
                f"{self.limit()} - 1 - {a}",
                f"({near}) % {self.limit()}",
                f"max({near}, 0)",
                f"min({near}, {self.limit()} - 1)",
                f"{a} // 2",
                f"{a} * c + {b}",
                shift,
                f"x[{a}, {b}]",
            ]
        )

    def place(self, names):
        return f"{self.index(names, 'i')}, {self.index(names, names[-1])}"

    def condition(self, names):
        other = self.choice(["0", "1", "3", f"{self.limit()} - 1", "c", *names])
        simple = f"{self.choice(names)} {self.choice(['<', '>', '==', '!=', '>='])} {other}"
        word = self.choice(["", "", "and", "or"])
        return f"{simple} {word} ({self.condition(names)})" if word else simple

    def block(self, names, depth):
        lines = []
        for _ in range(self.choice([1, 2, 2])):
            kind = self.choice(
                ["update", "update", "own", "total", "if", "for"][: 6 if depth else 4]
            )
            value = f"x[{self.place(names)}] + {self.choice(names)}"
            if kind == "update":
                lines.append(f"y[{self.place(names)}] += {value}")
            elif kind == "own":
                lines.append(f"z[i, j] {self.choice(['=', '+=', '^='])} {value}")
            elif kind == "total":
                lines.append(f"totals[{self.choice(['0', '1', 'c', 'i', 'j'])}] += {value}")
            elif kind == "if":
                lines += [f"if {self.condition(names)}:", *self.block(names, depth - 1)]
            elif "k" not in names:
                span = self.choice(["-1, 2", "c", "9", "c, 12", "min(i, 9)", "x[i, j] // 4"])
                lines += [f"for k in range({span}):", *self.block([*names, "k"], depth - 1)]
        return [f"    {line}" for line in lines or ["pass"]]

    def kernel(self):
        rows, columns = self.span(), self.span()
        body = self.block(["i", "j"], 2)
        if self.choice([True, True, False]):
            lines = [f"for i, j in ti.ndrange(({rows}), ({columns})):", *body]
        else:
            lines = [f"for i in range({rows}):", f"    for j in range({columns}):"]
            lines += [f"    {line}" for line in body]
        if self.choice([True, *[False] * 5]):
            lines.insert(0, "ti.loop_config(serialize=True)")
        header = "def run(x: Array, y: Array, z: Array, totals: Array, n: int, c: int):"
        preamble = ["import plait.lang as ti", "Array = ti.types.ndarray()", "@ti.kernel", header]
        return "\n".join([*preamble, *(f"    {line}" for line in lines), ""])


# The shapes of x, y and z, and then n and c.
CASES = [
    ((90, 110), (90, 110), (90, 110), 90, 1),
    ((23, 40), (31, 17), (20, 44), 28, -2),
    ((12, 3), (40, 40), (1, 1), 13, 5),
    ((2, 2), (2, 2), (2, 2), -1, 0),
]


def results_on(arch, path):
    start(3, arch)
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    generator = np.random.default_rng(0)
    results = []
    for *shapes, n, c in CASES:
        arrays = [generator.integers(0, 30, shape, np.int32) for shape in [*shapes, shapes[1][:1]]]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module.run(*arrays, n, c)
        results += arrays
    return results


@pytest.mark.parametrize("seed", range(300 if os.environ.get("PLAIT_TEST_FULL") == "1" else 24))
def test_generated_stencils_and_scatters_agree_with_reference(seed, tmp_path):
    path = tmp_path / "generated.py"
    path.write_text(Writer(seed).kernel())
    for got, expected in zip(results_on("cpu", path), results_on("reference", path), strict=True):
        np.testing.assert_array_equal(got, expected, err_msg=path.read_text())

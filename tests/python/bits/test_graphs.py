"""Ops on 1-bit tensors are sliced, and `explain` says so."""

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.python.bits.support import BIT, kernel_of, life_of, noise

U1, I1 = plait.qint(1, signed=False), plait.qint(1)
SHAPES = [(5, 256), (7, 701), (3, 3)]


def session_of(function, device, *shapes, dtype=U1):
    ir = plait.Ir()
    with ir.main_graph:
        inputs = [plait.input(shape, dtype, name=f"x{i}") for i, shape in enumerate(shapes)]
        plait.output(function(*inputs), "y")
    return plait.Session(ir, device)


def run(session, *arrays, dtype=U1):
    inputs = {f"x{i}": plait.tensor(array, dtype) for i, array in enumerate(arrays)}
    return session.run(inputs)["y"]


def check(function, oracle, device, count=1):
    """At fixed extents, and at named ones."""
    for shapes in [*([shape] for shape in SHAPES[:2]), SHAPES]:
        declared = shapes[0] if len(shapes) == 1 else ("n", "m")
        session = session_of(function, device, *[declared] * count)
        assert "in whole words" in session.explain()
        assert "bit by bit" not in session.explain()
        for shape in shapes:
            arrays = [noise(*shape, seed=i) for i in range(count)]
            np.testing.assert_array_equal(run(session, *arrays), oracle(*arrays), str(shape))


def rule(cells, around):
    return ops.cast(ops.equal(around, 3) | (ops.equal(around, 2) & ops.equal(cells, 1)), U1)


NEIGHBOURS = [(i, j) for i, j in np.ndindex(3, 3) if (i, j) != (1, 1)]


@pytest.mark.parametrize("dtype", [plait.uint8, plait.qint(4, signed=False)], ids=str)
def test_life_by_padding_and_slicing(device, dtype):
    def step(x):
        n, m = x.shape
        padded = ops.pad(ops.cast(x, dtype), [1, 1], [1, 1])
        return rule(x, sum(padded[i : i + n, j : j + m] for i, j in NEIGHBOURS))

    check(step, life_of, device)


def test_life_by_rolling(device):
    def step(x):
        wide = ops.cast(x, plait.uint8)
        return rule(x, sum(ops.roll(wide, (i - 1, j - 1), (0, 1)) for i, j in NEIGHBOURS))

    check(step, lambda x: life_of(x, "wrap"), device)


CASES = {
    "logic": (lambda a, b: (a & ~b) ^ b, lambda a, b: a | b),
    "sums wrap": (lambda a, b: a + b * a, lambda a, b: (a + b * a) % 2),
    "where": (lambda a, b: ops.where(a > b, b, ~b), lambda a, b: np.where(a > b, b, 1 - b)),
    "slices": (lambda a, b: a[1:, 2:] ^ b[:-1, :-2], lambda a, b: a[1:, 2:] ^ b[:-1, :-2]),
    "a row": (lambda a, b: a & b[0], lambda a, b: a & b[0]),
    "a column": (lambda a, b: a | b[:, :1], lambda a, b: a | b[:, :1]),
    "flip": (lambda a, b: ops.flip(a, 1) ^ b, lambda a, b: a[:, ::-1] ^ b),
    "a far roll": (lambda a, b: ops.roll(a, 100, 1) ^ b, lambda a, b: np.roll(a, 100, 1) ^ b),
    "concat": (
        lambda a, b: ~ops.concat([a, b], 1),
        lambda a, b: 1 - np.concatenate([a, b], 1),
    ),
    "concat, turned": (
        lambda a, b: ops.concat([a[:, 1:], a[:, :1]], 1) & b,
        lambda a, b: np.roll(a, -1, 1) & b,
    ),
    "sum": (lambda a, b: ops.sum(a ^ b), lambda a, b: (a ^ b).sum()),
    "sums of rows": (lambda a, b: ops.sum(a & b, 1), lambda a, b: (a & b).sum(1)),
    "mean": (
        lambda a, b: ops.round(ops.mean(ops.cast(a, plait.float32), 1) * a.shape[1]),
        lambda a, b: a.sum(1),
    ),
    "any": (lambda a, b: ops.any(a > b, 1), lambda a, b: (a > b).any(1)),
    "all": (lambda a, b: ops.all(a >= a * b), lambda a, b: True),
    "max": (lambda a, b: ops.max(a & b, 1), lambda a, b: (a & b).max(1)),
    "max of columns": (lambda a, b: ops.max(a & b, 0), lambda a, b: (a & b).max(0)),
}


@pytest.mark.parametrize("name", CASES)
def test_ops(device, name):
    check(*CASES[name], device, count=2)


@pytest.mark.parametrize("shift", [0, 1, -33, 701, 1000])
def test_an_eager_roll(shift):
    cells = noise(7, 701)
    rolled = ops.roll(plait.tensor(cells, U1), (shift, shift), (0, 1))
    np.testing.assert_array_equal(rolled.to_numpy(), np.roll(cells, shift, (0, 1)))


def test_signed_bits_count_down(device):
    cells = -noise(9, 333)
    session = session_of(ops.sum, device, cells.shape, dtype=I1)
    assert "in whole words" in session.explain()
    assert run(session, cells, dtype=I1) == cells.sum()


def test_a_write_to_a_view_leaves_its_neighbours(device):
    def patch(a, b):
        a = ops.clone(a)
        a[1:-1, 3:-5] ^= b[2:, 8:]
        return a

    def expected(a, b):
        a = a.copy()
        a[1:-1, 3:-5] ^= b[2:, 8:]
        return a

    check(patch, expected, device, count=2)


def test_explain_gives_the_obstacle(device):
    cells = noise(50, 70)
    session = session_of(lambda x: ops.cast(x, plait.float32) * 2, device, cells.shape)
    assert "bit by bit because it computes in float32" in session.explain()
    np.testing.assert_array_equal(run(session, cells), 2 * cells)
    assert "bit" not in session_of(ops.exp, device, (5,), dtype=plait.float32).explain()


def test_the_demand_is_saved_with_the_graph(tmp_path):
    loop = "ti.loop_config(bit_vectorize=True)\nfor i, j in x:\n    "
    for line, works in [("x[i, j] = ~x[i, j]", True), ("x[i, j] = ti.sin(j * 0.1) > 0", False)]:
        kernel = kernel_of(loop + line, "x: ti.types.ndarray(BIT)", BIT=BIT)
        ir = plait.Ir()
        with ir.main_graph:
            x = ops.clone(plait.input(("n", "m"), U1, name="x0"))
            kernel(x)
            plait.output(x, "y")
        ir.save(tmp_path / "bits.plait")
        loaded = plait.load(tmp_path / "bits.plait")
        if works:
            np.testing.assert_array_equal(
                run(plait.Session(loaded), noise(5, 99)), 1 - noise(5, 99)
            )
        else:
            with pytest.raises(ti.CompilationError, match=r"subject.*computes in float32"):
                plait.Session(loaded)

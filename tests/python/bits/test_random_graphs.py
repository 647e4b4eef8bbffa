"""Random views and arithmetic of 1-bit tensors against NumPy, whether or not they are sliced."""

import random

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.bits.support import DEVICES, FULL, noise
from tests.python.support import GPUS

U1 = plait.qint(1, signed=False)


def expression(xp, x, pick, depth):
    """A small integer of the shape of `x`. `xp` is `ops` or NumPy."""
    if depth == 0:
        return x
    a = expression(xp, x, pick, depth - 1)
    (rows, columns), step, axis = x.shape, pick([1, 2, 31, 32, 33]), pick([0, 1, 1])

    def b():
        return expression(xp, x, pick, pick(range(depth)))

    def pad(before, after):
        if xp is ops:
            return ops.pad(a, before, after, 1)
        return np.pad(a, list(zip(before, after, strict=True)), constant_values=1)

    return pick(
        [
            lambda: a + b(),
            lambda: a - b() * pick([1, 3]),
            lambda: (a ^ b()) & pick([1, 3, 6]),
            lambda: xp.where(a > b(), a >> 1, b()),
            lambda: xp.maximum(a, b()) % 3,
            lambda: xp.roll(a, step * pick([1, -1]), axis),
            lambda: xp.flip(a, axis),
            lambda: pad([1, step], [0, 0])[:rows, :columns],
            lambda: pad([0, 0], [1, step])[1:, step:],
            lambda: xp.concat([a[:, step:], b()[:, :step]], 1),
            lambda: a + b()[:1],
            lambda: a * b()[:, 2:3],
        ]
    )()


def program(xp, x, seed):
    pick = random.Random(seed).choice
    value = expression(xp, x, pick, 4)
    return value > pick([0, 1]) if seed % 2 else value & 1


@pytest.mark.parametrize("seed", range(300 if FULL else 30))
@pytest.mark.parametrize("device", [*DEVICES, *GPUS])
def test_a_random_graph(seed, device):
    shapes = [(5, [34, 64, 333, 1024][seed % 4]), (2, 97)]
    named = seed % 3 == 0
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input(("n", "m") if named else shapes[0], U1, name="x")
        bits = ops.cast(program(ops, ops.cast(x, plait.int8), seed), U1)
        plait.output(ops.sum(bits, 1) if seed % 5 == 0 else bits, "y")
    session = plait.Session(ir, device)
    for shape in shapes[: 1 + named]:
        cells = noise(*shape, seed=seed)
        expected = program(np, cells.astype(np.int8), seed)
        result = session.run({"x": plait.tensor(cells, U1)})["y"]
        np.testing.assert_array_equal(result, expected.sum(1) if seed % 5 == 0 else expected)

"""State that passes through inner subgraphs, against Python's own loops."""

import numpy as np
import pytest

import plait
from plait import ops

DEVICES = ["cpu", "reference", "reference:loops"]


def bump(a):
    a[1] += 1
    return a


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("turn", "bumps"),
    [
        (lambda a: ops.call(bump, a), 5),
        (lambda a: ops.repeat(bump, 2, a), 10),
        (lambda a: ops.conditional(a[1] < 3, lambda: bump(a), lambda: a), 3),
    ],
)
def test_an_inner_write_reaches_the_caller_on_every_turn(device, turn, bumps):
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.variable(np.zeros(1000, np.int32), name="x")
        ops.repeat(turn, 5, x)
    session = plait.Session(ir, device, require_inplace=True)
    session.run()
    np.testing.assert_array_equal(session.read("x"), np.eye(1, 1000, 1)[0] * bumps)
    assert session.report()["copied_bytes"] == 0


@pytest.mark.parametrize("device", DEVICES)
def test_a_branch_patches_a_carried_value_and_spares_the_original(device):
    def turn(a, i):
        (b,) = ops.conditional(i % 2 == 0, lambda: a.index_add(i[None], 1), lambda: a)
        return b, i + 1

    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((6,), plait.int32, "x")
        plait.output(ops.repeat(turn, 5, x, 0)[0], "y")
    x = np.zeros(6, np.int32)
    assert plait.Session(ir, device).run({"x": x})["y"].tolist() == [1, 0, 1, 0, 1, 0]
    assert not x.any()


def test_aliases_sees_through_parameters_and_captures():
    answers = []

    def inner(c, a):
        answers.extend([plait.aliases(c, x[2:4]), plait.aliases(c, x[:2]), plait.aliases(c, a)])

    def outer(a, b):
        answers.extend([plait.aliases(a, b), plait.aliases(a, x), plait.aliases(a * 1, x)])
        ops.call(inner, b[1:], a)

    with plait.Ir().main_graph:
        x = plait.input((8,), plait.float32)
        ops.call(outer, x[::2], x[1::2])
    assert answers == [False, True, False, True, False, False]


def test_a_size_that_is_wrongly_taken_not_to_broadcast_refuses_nothing():
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((1, "n"), plait.int64, "x")
        x[:, -2] = -1
        middle = x[:, 1:3:2]
        x.copy_(middle)
        plait.output(middle.reshape_(()), "y")
    assert plait.Session(ir).run({"x": np.arange(3)[None]})["y"] == -1

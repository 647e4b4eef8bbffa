"""Launches that nobody waits for fail, warn and stop as those on the CPU do."""

import subprocess
import sys

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import on_device, ops
from tests.python.split.split_support import BOTH
from tests.python.support import build, floats, raises

PAIRS = [("vulkan", "vulkan"), ("vulkan", "cpu"), ("cpu", "vulkan")]
PORTS = {"x": ((8,), "float32"), "i": ((2,), "int64")}


def given(*indices):
    return {"x": floats(8), "i": np.array(indices)}


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_the_earliest_fault_is_raised_and_the_session_goes_on(first, second):
    def program(x, i):
        with on_device(first):
            picked = ops.cumsum(ops.index_select(x, i))
        with on_device(second):
            return ops.index_select(picked, i - 1)

    session = plait.Session(build(program, **PORTS), BOTH)
    with raises(IndexError, "index_select: index 9 is out of range for an axis of extent 8"):
        session.run(given(1, 9))
    with raises(IndexError, "index_select: index 4 is out of range for an axis of extent 2"):
        session.run(given(1, 5))
    assert session.run(given(2, 1))["y"].tolist() == [3, 2]


@ti.kernel
def shout(x: ti.types.ndarray()):
    print("got", x[0])


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_nothing_is_printed_after_a_fault(first, second, capsys):
    def program(x, i):
        with on_device(first):
            picked = ops.cumsum(ops.index_select(x, i))
        with on_device(second):
            shout(picked)

    session = plait.Session(build(program, **PORTS), BOTH)
    with raises(IndexError):
        session.run(given(9, 9))
    session.run(given(3, 1))
    assert capsys.readouterr().out == "got 3.000000\n"


def test_a_fault_ends_a_loop_that_it_would_keep_going():
    def program(x, i):
        return ops.while_loop(lambda t: t < 1e30, lambda t: t + 0 * ops.sum(x[i]), x[0])[0]

    with raises(IndexError, "index 9"):
        plait.Session(build(program, **PORTS), "vulkan").run(given(1, 9))


@ti.kernel
def stray(x: ti.types.ndarray(), i: ti.types.ndarray()):
    for j in range(2):
        x[i[j]] += 1


def test_kernels_that_are_not_waited_for_warn_once_a_run():
    def program(x, i):
        ops.repeat(lambda: stray(x, i), 300)

    session = plait.Session(build(program, **PORTS), "vulkan")
    for _ in range(2):
        inputs = given(1, 9)
        with pytest.warns(plait.OutOfRangeWarning) as caught:
            session.run(inputs)
        assert (len(caught), inputs["x"][1]) == (1, 301)


def test_ctrl_c_ends_a_loop_that_only_launches():
    script = """
import signal, numpy as np, plait
ir = plait.Ir()
with ir.main_graph:
    turns = plait.input((), "int64", "turns")
    plait.output(plait.ops.repeat(lambda x: x + 1, turns, plait.ops.zeros(4))[0], "y")
session = plait.Session(ir, "vulkan")
session.run({"turns": 1})
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    session.run({"turns": 1 << 60})
except KeyboardInterrupt:
    print(session.run({"turns": 3})["y"][0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"3.0\n", b"")

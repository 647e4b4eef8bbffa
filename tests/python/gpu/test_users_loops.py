"""What a GPU makes of a user's loops: inner ones become rows, and checks move to the host."""

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.gpu.support import DEVICES, methods_of, whole_numbers
from tests.python.support import assert_same, build

pytestmark = pytest.mark.parametrize("device", DEVICES)

Array = ti.types.ndarray()
GRID = (("n", "m"), np.float32)


def test_the_turns_of_an_inner_loop_see_what_the_row_read_before_them(device):
    @ti.kernel
    def shift(x: Array):
        for i in range(x.shape[0]):
            first = x[i, 0]
            for j in range(x.shape[1]):
                x[i, j] -= first

    x = whole_numbers((5, 3000)) + 10
    expected = x - x[:, :1]
    plait.Session(build(shift, x=GRID), device).run({"x": x})
    assert_same(x, expected)


def test_an_inner_loop_that_carries_a_value_keeps_its_order(device):
    @ti.kernel
    def running(x: Array):
        for i in range(x.shape[0]):
            for j in range(1, x.shape[1]):
                x[i, j] += x[i, j - 1]

    x = whole_numbers((5, 3000))
    expected = x.cumsum(1)
    plait.Session(build(running, x=GRID), device).run({"x": x})
    assert_same(x, expected)


def test_rows_share_a_loop_over_all_of_them(device):
    @ti.kernel
    def distances(x: Array, y: Array):
        for i in range(y.shape[0]):
            total = 0.0
            for j in range(x.shape[0]):
                total += abs(x[j] - y[i])
            y[i] = total

    ir = build(distances, x=(("m",), np.float32), y=(("n",), np.float32))
    session = plait.Session(ir, device)
    for count in (3, 1001, 4096):
        x, y = whole_numbers(37), whole_numbers(count, seed=1)
        expected = abs(x - y[:, None]).sum(1)
        session.run({"x": x, "y": y})
        assert_same(y, expected)


def test_indices_are_checked_only_at_sizes_that_need_it(device, tmp_path, monkeypatch):
    @ti.kernel
    def add(x: Array, y: Array):
        for i, j in y:
            y[i, j] += x[i, j]

    def count_checking():
        sources = [*tmp_path.glob("*.glsl"), *tmp_path.glob("*.cu")]
        return sum("volatile" in path.read_text() for path in sources)

    monkeypatch.setenv("PLAIT_DUMP_KERNELS", str(tmp_path))
    session = plait.Session(build(add, x=(("a", "b"), np.float32), y=GRID), device)
    x, y = whole_numbers((9, 20)), np.zeros((9, 19), np.float32)
    session.run({"x": x, "y": y})
    assert_same(y, x[:, :19])
    assert count_checking() == 0

    y = np.zeros((9, 21), np.float32)
    with pytest.warns(RuntimeWarning, match=r"index \(\d, 20\) of x"):
        session.run({"x": x, "y": y})
    assert_same(y, np.pad(x, [(0, 0), (0, 1)]))
    assert count_checking() > 0


def test_a_row_makes_its_checks_though_its_inner_loop_is_empty(device):
    @ti.kernel
    def spread(x: Array, y: Array):
        for i in range(y.shape[0]):
            value = x[i]
            for j in range(y.shape[1]):
                y[i, j] = value

    session = plait.Session(build(spread, x=(("a",), np.float32), y=GRID), device)
    with pytest.warns(RuntimeWarning, match="Out of bound access"):
        session.run({"x": whole_numbers(3), "y": np.zeros((4, 0), np.float32)})


def test_a_few_long_sums_are_shared_out(device):
    @ti.kernel
    def sums(x: Array, y: Array):
        for i in range(x.shape[0]):
            total = 0.0
            for j in range(x.shape[1]):
                total += x[i, j]
            y[i] = total

    session = plait.Session(build(sums, x=GRID, y=(("n",), np.float32)), device)
    x, y = whole_numbers((3, 50_000)), np.zeros(3, np.float32)
    session.run({"x": x, "y": y})
    assert_same(y, x.sum(1))
    assert "for parts of each row" in methods_of(session).pop()

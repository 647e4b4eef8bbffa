"""What is moved between memories, and how often."""

import json
import subprocess

import numpy as np
import pytest

import plait
from plait import on_device, ops
from tests.python.split.split_support import BOTH, transfers
from tests.python.support import build, floats

N = 256
BYTES = 4 * N
X = {"x": ((N,), "float32")}
UP, DOWN = ("cpu", "vulkan"), ("vulkan", "cpu")


def run(program, devices=BOTH, **options):
    session = plait.Session(build(program, **X), devices, **options)
    return session, session.run({"x": floats(N)}).get("y")


def moved(session):
    return session.report()["transferred_bytes"]


def used_twice(x):
    with on_device("vulkan"):
        doubled = x * 2
    with on_device("cpu"):
        return ops.cumsum(doubled) + ops.sort(doubled)


def test_a_value_is_moved_once():
    session, y = run(used_twice)
    np.testing.assert_array_equal(y, np.cumsum(2 * floats(N)) + 2 * floats(N))
    assert (transfers(session), moved(session)) == ([DOWN], BYTES)
    assert "from vulkan to cpu, 1 KiB" in session.explain()


def test_the_tool_shows_placements_and_transfers(plait_tool, tmp_path):
    build(used_twice, **X).save(path := tmp_path / "split.plait")
    flags = ["--device", "vulkan,cpu", "--json"]
    done = subprocess.run([plait_tool, "explain", path, *flags], capture_output=True, check=True)
    told = json.loads(done.stdout)
    kernel, transfer = told["steps"][:2]
    assert (kernel["device"], kernel["placed_because"]) == ("vulkan", "it is pinned there")
    assert [transfer[key] for key in ("kind", "from", "to", "bytes")] == ["transfer", *DOWN, BYTES]
    assert told["report"]["transferred_bytes"] == BYTES


def test_one_device_reaches_another_through_the_host():
    def program(x):
        with on_device("vulkan"):
            x = x + 1
        with on_device("vulkan:minimal"):
            return x * 2

    session, y = run(program, ["vulkan", "vulkan:minimal"])
    np.testing.assert_array_equal(y, floats(N) * 2 + 2)
    first, second = transfers(session)
    assert (first, second[0]) == (DOWN, "cpu")


def test_a_constant_is_in_each_memory_that_reads_it():
    def program(x):
        weights = plait.constant(floats(N))
        with on_device("vulkan"):
            total = ops.max(x * weights)
        with on_device("cpu"):
            return total - weights

    session, y = run(program)
    np.testing.assert_array_equal(y, (N - 1) ** 2 - floats(N))
    assert moved(session) == 4


def test_a_variable_stays_on_its_device_and_takes_a_row_from_the_host():
    def program(x):
        cache = plait.variable(np.zeros((64, N), np.float32), name="cache")
        with on_device("cpu"):
            row = x + 1
        with on_device("vulkan"):
            cache[3] = row
            cache[5] += row

    session, _ = run(program)
    session.run({"x": floats(N)})
    assert moved(session) == BYTES
    expected = np.zeros((64, N), np.float32)
    expected[3], expected[5] = floats(N) + 1, floats(N) * 2 + 2
    np.testing.assert_array_equal(session.read("cache"), expected)


@pytest.mark.parametrize("debug_memory", [False, True])
def test_consecutive_writes_on_one_device_make_no_round_trip(debug_memory):
    def program(x):
        state = plait.variable(np.zeros(N, np.float32), name="state")
        for i, device in enumerate(["cpu", "cpu", "vulkan", "vulkan"]):
            with on_device(device):
                state[i : i + 2] += 10**i
        return state

    session, _ = run(program, debug_memory=debug_memory)
    assert session.run({"x": floats(N)})["y"][:6].tolist() == [2, 22, 220, 2200, 2000, 0]
    assert transfers(session) == [DOWN, UP]


def test_what_a_write_replaces_whole_is_not_moved():
    def program(x):
        state = plait.variable(np.zeros(N, np.float32), name="state")
        with on_device("cpu"):
            ops.copy_(state, x + 1)
        with on_device("vulkan"):
            state[0] = 7

    session, _ = run(program)
    assert session.read("state")[:3].tolist() == [7, 2, 3]
    assert transfers(session) == [UP]


def test_a_loop_moves_what_it_only_reads_once():
    def program(x):
        with on_device("cpu"):
            step = x + 1

        def turn(total):
            with on_device("cpu"):
                largest = ops.max(step)
            with on_device("vulkan"):
                return total + step + largest

        with on_device("vulkan"):
            return ops.repeat(turn, 10, ops.zeros(N))[0]

    session, y = run(program)
    np.testing.assert_array_equal(y, 10 * (floats(N) + 1 + N))
    assert moved(session) == BYTES + 10 * 4


@pytest.mark.parametrize("devices", [BOTH, BOTH[::-1]])
@pytest.mark.parametrize("debug_memory", [False, True])
def test_sizes_and_conditions_cross_the_boundary(devices, debug_memory):
    first, second = devices

    def program(x):
        def goes_on(limit, total):
            with on_device(second):
                return ops.sum(x[x < limit]) < 20

        def turn(limit, total):
            with on_device(first):
                picked = x[x < limit]
            with on_device(second):
                return limit + 1, total + ops.sum(picked)

        limit, total = ops.while_loop(goes_on, turn, x[0], x[0])
        with on_device(first):
            kept = x[x < limit]
        with on_device(second):
            return kept + total

    _, y = run(program, devices, debug_memory=debug_memory)
    np.testing.assert_array_equal(y, floats(7) + 35)


def test_a_split_model_matches_an_unsplit_one():
    random = np.random.default_rng(0)
    filters = random.standard_normal((3, 8, 8, 3, 3), np.float32) / 8
    head = random.standard_normal((8, 4), np.float32)

    def model(devices):
        def program(x):
            for device, weights in zip(devices, filters, strict=True):
                with on_device(device):
                    x = ops.relu(ops.conv(x, weights, padding=1)) + x
            return ops.softmax(ops.mean(x, axis=(2, 3)) @ plait.variable(head, name="head"))

        return build(program, x=(("n", 8, 6, 6), "float32"))

    x = {"x": random.standard_normal((2, 8, 6, 6), np.float32)}
    expected = plait.Session(model(["cpu"] * 3), "reference").run(x)["y"]
    session = plait.Session(model(["vulkan", "cpu", "vulkan"]), BOTH)
    np.testing.assert_allclose(session.run(x)["y"], expected, rtol=1e-4)
    assert transfers(session) == [DOWN, UP]

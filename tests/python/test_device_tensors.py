"""Tensors that lie in a device's memory, and sessions, ops and compiled functions on them."""

import copy
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import DTYPES, assert_same, build, floats, raises

VIEWS = {
    "all": lambda x: x,
    "a row": lambda x: x[3],
    "an element": lambda x: x[3, 5, ...],
    "nothing": lambda x: x[:0],
    "a column": lambda x: x[:, 7],
    "backwards": lambda x: x[::-2, 40:3:-3],
    "a transpose": lambda x: x.T,
}


def numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 4, shape).astype(np.int8)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_goes_there_and_back(gpu_device, dtype):
    data = abs(numbers(3, 5)).astype(dtype)
    x = plait.tensor(data, device=gpu_device)
    assert (x.device, x.to(gpu_device)._identity()) == (gpu_device, x._identity())
    assert_same(x, data)
    assert_same(x.T.to("cpu"), data.T)
    assert x[1, 2].item() == data[1, 2]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [plait.int8, plait.qint(3)], ids=str)
def test_a_view_is_read_and_written_without_its_gaps(gpu_device, view, dtype):
    expected = numbers(400, 151)
    x = plait.tensor(expected, dtype, gpu_device)
    assert_same(VIEWS[view](x), VIEWS[view](expected))
    other = numbers(*VIEWS[view](expected).shape)
    VIEWS[view](x)[...] = plait.tensor(other, dtype)
    VIEWS[view](expected)[...] = other
    assert_same(x, expected)


@pytest.mark.parametrize("dtype", [plait.int8, plait.qint(3)], ids=str)
@pytest.mark.parametrize("rows", [3, 60])
def test_views_that_no_strides_describe(dtype, rows):
    a, b = numbers(rows, 7), numbers(rows, 5)
    x, y = (plait.tensor(data, dtype, "vulkan") for data in (a, b))
    joined = ops.concat_([x, y], 1)
    both = np.concatenate([a, b], 1)
    assert_same(joined, both)
    flat = ops.flatten_(joined.T)[1::2]
    assert_same(flat, both.T.ravel()[1::2])
    flat[...] = 3
    both.T.flat[1::2] = 3
    assert_same(ops.concat([x, y], 1), both)
    with raises(ValueError, "lie on vulkan and cpu"):
        ops.concat_([x, y.to("cpu")], 1)


def test_numpy_and_dlpack_never_pass_a_copy_off_as_the_memory():
    x = plait.tensor(floats(4), device="vulkan")
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 1
    x.to_numpy()[0] = 1
    with raises(ValueError, "lies on vulkan"):
        np.asarray(x, copy=False)
    with pytest.raises(BufferError, match="lies on vulkan"):
        np.from_dlpack(x)
    assert x.__dlpack_device__() == (7, 0)
    assert_same(np.from_dlpack(x, device="cpu"), floats(4))


@pytest.mark.parametrize("shape", [(3,), (5000,), (40, 3, 50)])
def test_printing(shape):
    x = plait.tensor(floats(*shape))
    assert repr(x.to("vulkan")) == repr(x)[:-1] + ", device='vulkan')"


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dtype", [plait.int8, plait.qint(3)], ids=str)
def test_a_copy_lies_beside_its_source(copier, dtype):
    made = copier(plait.tensor(numbers(9), dtype, "vulkan"))
    assert (made.device, made.dtype) == ("vulkan", dtype)
    assert_same(made, numbers(9))


def test_ops_run_where_their_operands_lie(gpu_device):
    data = floats(80, 90)
    x = plait.tensor(data, device=gpu_device)
    for ours, theirs in [
        (2 * x.T + data.T, 3 * data.T),
        (ops.max(x[::2], 1), data[::2].max(1)),
        (x[x > 7190], data[data > 7190]),
        (x[[3, 1], 2:4], data[[3, 1], 2:4]),
        (ops.zeros_like(x), 0 * data),
        (ops.stack([x[0], data[1]]), data[:2]),
    ]:
        assert ours.device == gpu_device
        assert_same(ours, theirs)
    x[1:] += x[:-1]
    data[1:] += data[:-1].copy()
    assert_same(x, data)


def test_a_write_from_a_device_reaches_only_the_elements_of_an_array():
    data, expected = floats(200, 100), floats(200, 100)
    ops.add_(data[:, ::2], plait.tensor(floats(50), device="vulkan"))
    expected[:, ::2] += floats(50)
    assert_same(data, expected)


def test_two_devices_need_a_move_or_a_pin():
    x, y = (plait.tensor(floats(3), device=name) for name in ("vulkan", "vulkan:minimal"))
    assert not plait.aliases(x, y)
    with raises(ValueError, "add: .* two devices, vulkan and vulkan:minimal"):
        x + y
    add = plait.compile(lambda a, b: a + b)
    with raises(ValueError, "two devices"):
        add(x, y)
    assert_same(x + y.to("vulkan"), 2 * floats(3))
    for name in ("cpu", "vulkan"):
        with plait.on_device(name):
            assert [(x + y).device, add(x, y).device] == [name, name]


def test_a_compiled_function_runs_beside_its_tensors_and_writes_its_captures():
    total = plait.tensor(floats(3), device="vulkan")
    double = plait.compile(lambda x: x * 2)
    assert [double(x).device for x in (total, floats(3), total)] == ["vulkan", "cpu", "vulkan"]
    for device in (None, "cpu", "vulkan:minimal"):
        result = plait.compile(lambda x: ops.add_(total, x) * 1, device)(floats(3))
        assert result.device == (device or "vulkan")
    assert_same(total, 4 * floats(3))


def test_too_much_memory_is_an_error_that_leaves_the_device_usable():
    with raises(MemoryError):
        ops.broadcast_to_(plait.tensor(1.0, device="vulkan"), (1 << 20, 1 << 20)) + 1
    assert (plait.tensor(1.0, device="vulkan") + 1).item() == 2


@pytest.mark.parametrize("home", ["cpu", "vulkan", "vulkan:minimal"])
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_session_takes_and_fills_tensors_anywhere(device, home):
    session = plait.Session(build(lambda x: ops.add_(x, 1) * 2, x=(("n",), "float32")), device)
    x, y = (plait.tensor(floats(6), device=home) for _ in range(2))
    assert session.run({"x": x}, keep_on_device=True)["y"].device == device
    assert session.run({"x": x}, {"y": y})["y"] is y
    session.run({"x": x[:3]}, {"y": y[::2]})
    assert_same(x, np.float32([3, 4, 5, 5, 6, 7]))
    assert_same(y, np.float32([6, 6, 8, 10, 10, 14]))
    session.run({"x": x})["y"][0] = 0


@pytest.mark.parametrize("home", ["cpu", "vulkan"])
def test_inputs_that_overlap(home):
    def shift(a, b):
        kept = plait.variable(floats(2), name="kept")
        ops.add_(ops.concat_([a, kept]), 10)
        return b + 1

    session = plait.Session(build(shift, a=((4,), "float32"), b=((4,), "float32")), "vulkan")
    x = plait.tensor(floats(6), device=home)
    assert_same(session.run({"a": x[:4], "b": x[2:]})["y"], np.float32([13, 14, 5, 6]))
    assert_same(session.read("kept"), floats(2) + 10)
    assert session.report()["op_by_op"]


def test_variables(gpu_device, tmp_path):
    def step():
        first = plait.tensor(floats(3), device=gpu_device)
        rate, total = plait.variable(first, name="rate"), plait.variable(first, name="total")
        return ops.add_(total, rate) + plait.constant(first)

    session = plait.Session(build(step), gpu_device)
    assert_same(session.run()["y"], 3 * floats(3))
    fork = session.fork()
    session.write("rate", plait.tensor(np.ones(3, np.float32), device="vulkan"))
    session.run()
    assert_same(fork.run()["y"], 4 * floats(3))
    session.save(tmp_path / "saved.plait")
    assert_same(plait.Session(plait.load(tmp_path / "saved.plait")).run()["y"], 3 * floats(3) + 2)
    session.write("total", 5 * floats(3))
    assert_same(session.read("total"), 5 * floats(3))
    session.reset()
    assert_same(session.run()["y"], 3 * floats(3))


def test_a_tensor_is_whole_for_any_thread(gpu_device):
    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(lambda n: plait.tensor(floats(n), device=gpu_device), range(2, 30)))
        sums = list(pool.map(lambda x: (x + 1).numpy().sum(), reversed(made)))
    assert sums == [n * (n + 1) / 2 for n in reversed(range(2, 30))]


@pytest.mark.parametrize("devices", ["vulkan", "vulkan:0,minimal,cpu", "cpu,vulkan"])
def test_the_tool_takes_devices(plait_tool, tmp_path, devices):
    build(lambda x: ops.exp(x) + 1, x=((5,), "float32")).save(tmp_path / "graph.plait")
    command = [plait_tool, "check", tmp_path / "graph.plait", "--random", "--device", devices]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr

"""The Vulkan plugin's launches, limits and failures. Some tests put a mock before the driver."""

import ctypes
import functools
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.devices.processes import ROOT, check_doubles, doubling, in_process_with
from tests.python.support import assert_same, build, floats, raises, run

MOCK_LOADER = ROOT / "bazel-bin/tests/devices/plugins/libmock_loader.so"
DEVICE_LOST, OUT_OF_DEVICE_MEMORY, TIMEOUT = -4, -2, 2
MIB = 1 << 20


class Mock:
    """The numbers that plugins/mock_loader.cc describes."""

    def _number(self, name):
        find = ctypes.CDLL(str(MOCK_LOADER)).mock_number
        find.restype = ctypes.POINTER(ctypes.c_int64)
        return find(name.encode())

    def __getitem__(self, name):
        return self._number(name)[0]

    def __setitem__(self, name, value):
        self._number(name)[0] = value

    def count(self, name, action):
        before = self[name]
        action()
        return self[name] - before


mock = Mock()


def in_own_process(status=0, **variables):
    """Runs the test on the mock."""

    def all_variables():
        real = os.environ["PLAIT_VULKAN_LOADER"]
        return {"MOCK_VULKAN_REAL": real, "PLAIT_VULKAN_LOADER": str(MOCK_LOADER), **variables}

    return in_process_with(all_variables, status)


def softmaxes(device="vulkan:gpu"):
    """Three kernels, each of which reads what the one before it wrote."""

    def chain(x):
        for axis in (0, 1, 0):
            x = ops.softmax(x, axis)
        return x

    session = plait.Session(build(chain, x=((24, 40), np.float32)), device)
    return session, lambda: session.run({"x": floats(24, 40) / 100})


@pytest.mark.parametrize("count", [63 * 128, 63 * 128 + 1, 16_319, 16_385, 300_001])
def test_passes_the_limits_of_a_dispatch_and_a_binding(count):
    check_doubles(doubling("vulkan:minimal"), count)


def test_passes_the_drivers_own_binding_limit():
    count = 130 * MIB // 4
    ir = build(lambda x, i: ops.index_select(x, i, 0), x=(["n"], np.int32), i=((3,), np.int32))
    x, indices = np.zeros(count, np.int32), np.array([0, count // 2, count - 1], np.int32)
    x[indices] = [7, 8, 9]
    assert plait.Session(ir, "vulkan:gpu").run({"x": x, "i": indices})["y"].tolist() == [7, 8, 9]


def test_takes_more_buffers_than_a_shader_binds():
    inputs = {f"x{i}": floats(33) * i for i in range(12)}
    ir = build(lambda *xs: sum(xs[1:], xs[0]), **dict.fromkeys(inputs, ((33,), np.float32)))
    assert_same(plait.Session(ir, "vulkan:minimal").run(inputs)["y"], floats(33) * 66)


def test_raises_a_fault_from_the_first_of_many_launches(vulkan_device):
    def gather_often(x, i):
        def turn(total, i):
            return total + ops.index_select(x, i, 0), i * 0

        return ops.repeat(turn, 1500, ops.zeros([1], plait.float32), i)[0]

    ir = build(gather_often, x=((4,), np.float32), i=((1,), np.int32))
    session = plait.Session(ir, vulkan_device)
    with raises(IndexError, "index 9 "):
        session.run({"x": floats(4) + 1, "i": np.array([9], np.int32)})
    assert session.run({"x": floats(4) + 1, "i": np.array([3], np.int32)})["y"] == 1503


@pytest.mark.parametrize("device", ["vulkan", "vulkan:minimal"])
def test_loads_nothing_at_a_wild_index_that_all_threads_share(device):
    @ti.kernel
    def peek(x: ti.types.ndarray(), at: ti.types.ndarray()):
        for i in x:
            if at[0] < x.shape[0]:
                x[i] = x[at[0]]

    ir = build(peek, x=(["n"], np.float32), at=((1,), np.int32))
    x = floats(20_000)
    plait.Session(ir, device).run({"x": x, "at": np.array([2**31 - 1], np.int32)})
    assert_same(x, floats(20_000))


def test_threads_share_a_session(vulkan_device):
    session = doubling(vulkan_device)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: check_doubles(session, 1000 + i), range(60)))


def test_checks_of_loops_pass_where_none_is_cut():
    x = np.ones((2, 70_000), np.int32)
    ir = build(lambda x: ops.sum(x, 1), x=(["m", "n"], np.int32))
    assert plait.Session(ir, "vulkan:checked-loops").run({"x": x})["y"].tolist() == [70_000] * 2


def test_refuses_float64_where_there_is_none():
    ir = build(ops.exp, x=((4,), np.float64))
    with pytest.raises(plait.Error, match="no float64"):
        plait.Session(ir, "vulkan:no-float64")
    assert plait.Session(ir, ["vulkan:no-float64", "cpu"]).run({"x": np.zeros(4)})["y"][0] == 1


def test_prints_floats_where_there_is_no_float64(capsys):
    @ti.kernel
    def show(x: ti.types.ndarray()):
        ti.loop_config(serialize=True)
        for i in range(x.shape[0]):
            print(f"{x[i]:.8e}")

    x = np.array([0, -0.0, 1.5, -0.1, 3e38, 1e-45, -3e-40, np.inf, np.nan], np.float32)
    plait.Session(build(show, x=(["n"], np.float32)), "vulkan:no-float64").run({"x": x})
    assert capsys.readouterr().out.split() == [f"{value:.8e}" for value in x.tolist()]


def test_leaves_a_cast_that_needs_float64_to_the_next_device():
    ir = build(
        lambda x: ops.cast(ops.cast(x, plait.qfixed(8, max_value=1.5)), x.dtype),
        x=((1,), np.float32),
    )
    session = plait.Session(ir, ["vulkan:no-float64", "cpu"])
    assert session.run({"x": np.array([0.751], np.float32)})["y"] == 0.75


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_adds_64_bits_by_halves(dtype):
    values = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64).astype(dtype)
    indices, expected = np.arange(5000) % 7, np.zeros(7, dtype)
    actual = run(ops.index_add, expected, indices, values, device="vulkan:no-atomics64")
    np.add.at(expected, indices, values)
    assert_same(actual, expected)


def test_refuses_a_kernel_that_needs_what_is_missing():
    @ti.kernel
    def within(x: ti.types.ndarray()):
        for i in x:
            x[i] = ti.cast(ti.sqrt(ti.cast(x[i], ti.f64) + 1e-12), ti.f32)

    @ti.kernel
    def tally(x: ti.types.ndarray(), counts: ti.types.ndarray()):
        for i in x:
            counts[x[i]] += 1

    with pytest.raises(plait.Error, match="no float64"):
        plait.Session(build(within, x=((4,), np.float32)), "vulkan:no-float64")
    with pytest.raises(plait.Error, match="no 64-bit atomics"):
        ir = build(tally, x=((4,), np.int32), counts=((4,), np.int64))
        plait.Session(ir, "vulkan:no-atomics64")


def test_dumps_its_shaders(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_DUMP_KERNELS", str(tmp_path))
    check_doubles(doubling("vulkan"))
    (source,) = tmp_path.glob("*.glsl")
    assert "void main()" in source.read_text()
    assert source.with_suffix(".loops").exists()


@in_own_process()
def test_records_once_and_replays():
    session, once = softmaxes()
    once()
    assert mock.count("vkQueueSubmit", once) == 1
    assert mock.count("vkBeginCommandBuffer", lambda: [once() for _ in range(20)]) == 0
    assert mock.count("vkAllocateMemory", once) == 0
    assert mock.count("vkCreateComputePipelines", lambda: softmaxes()[1]()) == 0

    # Sizes that are about as large share their shaders.
    session = doubling("vulkan")
    check_doubles(session, 600)
    assert mock.count("vkCreateComputePipelines", lambda: check_doubles(session, 700)) == 0


@in_own_process()
def test_has_barriers_only_between_kernels_that_conflict():
    def count_barriers(action):
        # A command buffer starts with one and ends with one.
        return mock.count("vkCmdPipelineBarrier", action) - 2

    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((24, 40), plait.float32, "x")
        for i, function in enumerate([ops.exp, ops.tanh, ops.sqrt]):
            plait.output(function(x[i : 20 - i]), f"y{i}")
    apart = plait.Session(ir, "vulkan")
    session, chained = softmaxes()
    assert count_barriers(lambda: apart.run({"x": floats(24, 40)})) == 0
    assert apart.report()["kernels"] == 3
    assert count_barriers(chained) >= session.report()["kernels"] - 1 >= 2


@in_own_process(status=70, PLAIT_VULKAN_VALIDATE="1")
def test_validation_catches_a_missing_barrier_and_fails_the_process():
    _, once = softmaxes()
    mock["no barriers"] = 1
    try:
        once()
    except plait.Error as error:
        if "READ_AFTER_WRITE" in str(error).replace("-", "_"):
            return
    os._exit(1)


@in_own_process()
def test_survives_running_out_of_memory():
    session, in_first_block = doubling("vulkan"), plait.tensor(floats(3), device="vulkan")
    check_doubles(session)
    mock["budget"] = mock["allocated"] + 100 * MIB
    large = np.zeros(70 * MIB, np.uint8)
    held = plait.tensor(large, device="vulkan")
    with raises(MemoryError, "cannot allocate 70 MiB: the device is out of memory"):
        plait.tensor(large, device="vulkan")
    check_doubles(session)

    # A block that is unused is given back to make room.
    del held
    plait.tensor(np.zeros(90 * MIB, np.uint8), device="vulkan")

    for function, use in [
        ("vkBeginCommandBuffer", lambda: check_doubles(session, 77)),
        ("vkQueueSubmit", lambda: check_doubles(session, 77)),
        ("vkCreateComputePipelines", softmaxes),
    ]:
        mock[f"fail {function}"] = OUT_OF_DEVICE_MEMORY
        with raises(MemoryError, "out of memory"):
            use()
        mock[f"fail {function}"] = 0
    check_doubles(session, 77)
    softmaxes()[1]()
    assert_same(in_first_block, floats(3))


@in_own_process()
def test_survives_a_lost_device():
    for device, function in (("vulkan", "vkWaitSemaphores"), ("vulkan:gpu", "vkQueueSubmit")):
        session, tensor = doubling(device), plait.tensor(floats(3), device=device)
        check_doubles(session)
        mock[f"fail {function}"] = DEVICE_LOST
        with pytest.raises(plait.Error, match="the device was lost"):
            check_doubles(session)
        mock[f"fail {function}"] = 0
        for use in (functools.partial(check_doubles, session), tensor.numpy):
            with pytest.raises(plait.Error, match="the device was lost"):
                use()
    check_doubles(doubling("cpu"))


@in_own_process()
def test_gives_up_on_a_kernel_that_does_not_stop():
    @ti.kernel
    def speak(x: ti.types.ndarray()):
        print(x[0])

    @ti.kernel
    def count_down(x: ti.types.ndarray()):
        while x[0] > 0:
            x[0] -= 1

    counting = plait.Session(build(count_down, x=((1,), np.int32)), "vulkan")
    session = plait.Session(build(speak, x=((1,), np.float32)), "vulkan")
    session.run({"x": floats(1)})

    def interrupt(waits):
        while mock["vkWaitSemaphores"] == waits:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    mock["fail vkWaitSemaphores"] = TIMEOUT
    threading.Thread(target=interrupt, args=[mock["vkWaitSemaphores"]]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run({"x": floats(1)})
    with pytest.raises(plait.Error, match="still running a kernel that would not stop"):
        check_doubles(doubling("vulkan"))
    mock["fail vkWaitSemaphores"] = 0
    # The word to stop must not reach the next kernel.
    x = np.full(1, 70_000, np.int32)
    counting.run({"x": x})
    assert x[0] == 0
    check_doubles(doubling("vulkan"))
    session.run({"x": floats(1)})


@in_own_process()
def test_chooses_among_devices():
    mock["twins"] = 1
    check_doubles(doubling("vulkan:1"))
    assert_same(plait.tensor(floats(9), device="vulkan").to("vulkan:1").numpy(), floats(9))
    with pytest.raises(plait.Error, match=r"no Vulkan device 2; Vulkan has vulkan:0 .*vulkan:1 "):
        doubling("vulkan:2")
    mock["version"] = 1 << 22 | 1 << 12
    with pytest.raises(plait.Error, match=r"unusable, since it is older than Vulkan 1\.2"):
        doubling("vulkan:gpu")


@in_own_process()
def test_works_within_a_plainer_device():
    mock["no addresses"] = mock["uncached"] = 1
    session = doubling("vulkan")
    assert mock.count("vkCmdCopyBuffer", lambda: check_doubles(session)) == 1  # Only the result.
    with raises(MemoryError, "the most that the device gives at once"):
        plait.tensor(np.zeros(2049 * MIB, np.uint8), device="vulkan")


# In a child, the layer's own exit handler waits for its threads.
@in_own_process(PLAIT_VULKAN_VALIDATE="0")
def test_is_refused_in_a_forked_child():
    session, tensor = doubling("vulkan"), plait.tensor(floats(3), device="vulkan")
    check_doubles(session)
    if (child := os.fork()) == 0:
        for use in (functools.partial(check_doubles, session), tensor.numpy, softmaxes):
            with pytest.raises(plait.Error, match="forked"):
                use()
        check_doubles(doubling("cpu"))
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    check_doubles(session)


def check_unavailable(reason):
    assert "vulkan" not in plait.devices()
    with pytest.raises(plait.Error, match=f"{reason}.*the other devices are cpu, cuda, reference"):
        doubling("vulkan")
    check_doubles(doubling("cpu"))


@in_own_process(PLAIT_VULKAN_LOADER=str(ROOT / "absent.so"))
def test_says_that_there_is_no_loader():
    check_unavailable("PLAIT_VULKAN_LOADER cannot be loaded")


@in_own_process(VK_DRIVER_FILES=str(ROOT / "absent.json"))
def test_says_that_there_is_no_driver():
    check_unavailable("no Vulkan driver")


@in_own_process(PLAIT_VULKAN_VALIDATE="1", VK_LOADER_LAYERS_DISABLE="~all~", VK_LAYER_PATH="absent")
def test_says_that_there_is_no_validation_layer():
    check_unavailable("VK_LAYER_KHRONOS_validation is not installed")

"""The CUDA plugin's start, streams, memory, replay and failures."""

import contextlib
import io
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import plait
import plait.lang as ti
from devtools import cuda
from plait import ops
from tests.devices.cuda_support import (
    CAPTURE_INVALIDATED,
    ILLEGAL_ADDRESS,
    WAITS,
    context_of,
    count_calls,
    fail_next,
    made_by,
    on_stand_in,
    used_bytes,
)
from tests.devices.processes import check_doubles, doubling
from tests.python.support import assert_same, build, floats, raises

MIB = 1 << 20
ALLOCATIONS, LAUNCHES = "cuMemAlloc_v2", "cuLaunchKernel"


def chain(x):
    """Several kernels in a row. The result is smaller than the rest, so only the last writes it."""
    for axis in (1, 0) * 3:
        x = ops.softmax(x, axis)
    return x[:, 1:]


def chain_in_numpy(x):
    for axis in (1, 0) * 3:
        x = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
    return x[:, 1:]


def check_chain(session, x):
    np.testing.assert_allclose(session.run({"x": x})["y"], chain_in_numpy(x), rtol=1e-5)


def refusal(device="cuda"):
    with raises(plait.DeviceError) as caught:
        doubling(device)
    check_doubles(doubling("cpu"))
    return str(caught.value)


@on_stand_in(PLAIT_CUDA_DRIVER="/nowhere/libcuda.so.1")
def test_without_a_driver_the_other_devices_work():
    assert "PLAIT_CUDA_DRIVER cannot be loaded" in refusal()
    assert "cuda" not in plait.devices()
    ti.init(ti.gpu)
    assert ti.config().arch == ti.vulkan


@on_stand_in(PLAIT_CUDA_DRIVER=lambda: os.environ["STAND_IN_DRIVER_STUB"])
def test_nvidias_stub_has_every_function_and_is_told_from_a_driver():
    assert "is a toolkit's stub" in refusal()


@on_stand_in(STAND_IN_GPUS="")
def test_a_driver_that_finds_no_gpu():
    assert "CUDA_ERROR_NO_DEVICE" in refusal()


@on_stand_in(STAND_IN_DRIVER_VERSION="11080")
def test_a_driver_that_is_too_old():
    assert "is for CUDA 11.8, but Plait needs one for 12" in refusal()


@on_stand_in(PLAIT_CUDA_NVRTC="libm.so.6")
def test_a_library_that_is_another():
    assert "lacks nvrtcCompileProgram" in refusal()


@on_stand_in(
    PLAIT_CUDA_NVRTC=None, PYTHONPATH=lambda: f"{os.environ['PYTHONPATH']}:{cuda.packages('nvrtc')}"
)
def test_finds_nvrtc_in_its_wheel_and_gives_the_driver_its_cubin():
    # Which the stand-in cannot run.
    with raises(plait.DeviceError, "cannot load a kernel"):
        check_doubles(doubling("cuda"))
    with open("/proc/self/maps") as maps:
        loaded = {line.split()[-1] for line in maps if "libnvrtc" in line}
    assert {os.path.dirname(path) for path in loaded} == {os.environ["STAND_IN_NVRTC_FOLDER"]}
    assert len(loaded) == 2


@on_stand_in(STAND_IN_GPUS="90 75 61 990")
def test_each_gpu_has_a_name_and_code_of_its_own():
    half = floats(70, 8).astype(np.float16) / 64
    for name in ("cuda:0", "cuda:1", "cuda:3"):
        x = plait.tensor(half, device=name)
        product = plait.compile(lambda x: x.T @ x, f"{name},generated")(x)
        np.testing.assert_allclose(product, half.T.astype("f8") @ half, rtol=1e-3)
        assert (x + x).device == name.removesuffix(":0")
        assert_same(x.to("cuda") + 1, half + 1)
    assert "no usable CUDA device 2" in refusal("cuda:2")
    assert "cuda:1 (Stand-in GPU 1), cuda:2 (Stand-in GPU 2; unusable, since" in refusal("cuda:4")
    assert "did you mean" in refusal("cuda:generate")


@on_stand_in()
def test_takes_a_context_only_to_work_and_leaves_the_threads_own():
    assert count_calls(plait.devices, "cuDevicePrimaryCtxRetain") == 0
    check_doubles(doubling("cuda"))
    assert made_by("cuCtxGetCurrent").value is None
    with context_of(1):
        theirs = made_by("cuCtxGetCurrent").value
        check_doubles(doubling("cuda"))
        assert made_by("cuCtxGetCurrent").value == theirs


@on_stand_in()
def test_a_run_of_a_shape_that_has_come_before_is_one_graph():
    session = plait.Session(build(chain, x=(("n", 40), np.float32)), "cuda")
    check_chain(session, floats(23, 40) / 1000)  # This fills the pool.
    for turn in range(4):
        for rows in (24, 25):
            x = floats(rows, 40) / 1000 + turn
            launches = count_calls(lambda x=x: check_chain(session, x), LAUNCHES)
            assert launches >= 6 if turn < 2 else launches == 0
    assert count_calls(lambda: check_chain(session, x), "cuGraphLaunch") == 1
    assert count_calls(lambda: check_chain(session, x), *WAITS) == 3  # In, the run, and out.
    assert count_calls(lambda: check_chain(session, x), ALLOCATIONS) == 0


@on_stand_in()
def test_only_the_kernels_whose_addresses_change_stay_out_of_the_graph():
    # The arena is of another size than the tensors that are kept, so they do not take its block.
    session = plait.Session(build(chain, x=((32, 32), np.float32)), "cuda")
    kept = []

    def run():
        x = np.random.default_rng(len(kept)).random((32, 32), np.float32)
        given = plait.tensor(x, device="cuda")
        kept.append((x, given, session.run({"x": given}, keep_on_device=True)["y"]))

    assert count_calls(lambda: [run() for _ in range(20)], "cuGraphInstantiateWithFlags") == 1
    assert count_calls(run, LAUNCHES) == 2
    for x, _, y in kept:
        np.testing.assert_allclose(y, chain_in_numpy(x), rtol=1e-5)


@on_stand_in()
def test_capturing_does_not_advance_a_variable():
    ir = plait.Ir()
    with ir.main_graph:
        count = plait.variable(np.int32(0), name="count")
        count += 1
        plait.output(count, "y")
        plait.output(chain(ops.random_uniform(count.astype(np.uint64), (24, 40))), "drawn")
    cpu = plait.Session(ir, "cpu")
    # The first run fills the pool, the second finds its addresses, and the third is captured.
    for device, graphs in (("cuda", 4), ("cuda:no-graphs", 0)):
        session, runs = plait.Session(ir, device), []
        cpu.reset()
        run_all = lambda s=session, runs=runs: runs.extend(s.run() for _ in range(6))  # noqa: E731
        assert count_calls(run_all, "cuGraphLaunch") == graphs
        assert [int(run["y"]) for run in runs] == [1, 2, 3, 4, 5, 6]
        for run in runs:
            np.testing.assert_allclose(run["drawn"], cpu.run()["drawn"], rtol=1e-5)


@on_stand_in()
def test_a_capture_that_fails_leaves_the_run_right_and_is_tried_again():
    for rows, function in enumerate(["cuStreamBeginCapture_v2", LAUNCHES, "cuStreamEndCapture"], 5):
        session = plait.Session(build(chain, x=((rows, 40), np.float32)), "cuda")
        run = partial(check_chain, session, floats(rows, 40) / 1000)
        run()
        fail_next(function, CAPTURE_INVALIDATED)
        graphs = [count_calls(run, "cuGraphLaunch") for _ in range(8)]
        assert graphs[:4] == [0] * 4 and graphs[-1] == 1


def test_a_replayed_run_still_raises_for_its_index():
    ir = build(
        lambda x, i: chain(ops.index_select(x, i, 0)), x=((9, 40), np.float32), i=((5,), np.int32)
    )
    session, x = plait.Session(ir, "cuda"), floats(9, 40) / 1000
    for last in (4, 5, 6, 9, 7, -10, 8):
        inputs = {"x": x, "i": np.array([0, 1, 2, 3, last], np.int32)}
        if abs(last) < 9:
            np.testing.assert_allclose(
                session.run(inputs)["y"], chain_in_numpy(x[inputs["i"]]), rtol=1e-5
            )
        else:
            with raises(IndexError, f"index {last} is out of range"):
                session.run(inputs)


@on_stand_in()
def test_the_host_waits_once_for_each_size_that_data_gives():
    def program(ids, table, steps):
        for _ in range(steps):
            ids = ops.relabel_([ids // 2])
        return ops.sum(ops.index_select(table, ids))

    ids = np.random.default_rng(0).integers(0, 500, 300)
    inputs = {
        "ids": plait.tensor(ids, device="cuda"),
        "table": plait.tensor(floats(500), device="cuda"),
    }
    for steps in range(4):
        ports = {"ids": (("n",), np.int64), "table": ((500,), np.float32)}
        session = plait.Session(build(lambda a, b, n=steps: program(a, b, n), **ports), "cuda")
        results = []
        waits = count_calls(
            lambda s=session, r=results: r.append(s.run(inputs, keep_on_device=True)), *WAITS
        )
        assert waits == steps + 1
        assert results[0]["y"].item() == (np.unique(ids >> steps) if steps else ids).sum()


@pytest.mark.parametrize("count", [1, 4 * MIB - 1, 4 * MIB, 4 * MIB + 1, 17 * MIB + 5])
def test_transfers_of_any_size_pass_through_the_staging(count):
    data = np.random.default_rng(count).integers(0, 256, count, np.uint8)
    assert_same(plait.tensor(data, device="cuda").numpy(), data)


def test_many_uploads_in_one_run_keep_their_bytes():
    def program(x):
        total = 0
        for turn in range(12):
            with plait.on_device("cpu"):
                part = x + turn
            with plait.on_device("cuda"):
                total = total + part[:: 2**14]
        return total

    x = floats(300_000)
    session = plait.Session(build(program, x=(x.shape, x.dtype)), ["cpu", "cuda"])
    assert_same(session.run({"x": x})["y"], 12 * x[:: 2**14] + 66)


@on_stand_in(STAND_IN_MEBIBYTES="64")
def test_the_pool_keeps_little_and_gives_it_up_before_it_fails():
    def allocate(mebibytes):
        return plait.tensor(np.zeros(mebibytes * MIB, np.uint8), device="cuda")

    held = [allocate(4) for _ in range(12)]
    with raises(MemoryError, "no room for 20 MiB more, of its 64 MiB"):
        allocate(20)
    held.clear()
    assert used_bytes() == 16 * MIB
    assert count_calls(lambda: allocate(4), ALLOCATIONS) == 0
    assert allocate(60).nbytes == 60 * MIB
    check_doubles(doubling("cuda"))


@on_stand_in()
def test_changing_sizes_and_threads_take_no_more_and_more():
    session = doubling("cuda")

    def run_all():
        for count in range(100_000, 101_000, 50):
            thread = threading.Thread(target=check_doubles, args=(session, count))
            thread.start()
            thread.join()

    run_all()
    assert count_calls(run_all, ALLOCATIONS) == 0
    # A thread may be joined a moment before it hands its stream on.
    assert count_calls(run_all, "cuStreamCreate") < 5


def test_threads_run_one_session_at_once():
    session = plait.Session(
        build(lambda x: chain(x @ np.eye(40, dtype="f4")), x=(("n", 40), np.float32)), "cuda"
    )

    def work(seed):
        for turn in range(12):
            check_chain(
                session, np.random.default_rng([seed, turn]).random((20 + seed % 2, 40), np.float32)
            )

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


@on_stand_in()
def test_a_fault_of_the_gpu_sticks_to_it_alone():
    session, x = doubling("cuda"), plait.tensor(floats(3), device="cuda")
    fail_next("cuStreamSynchronize", ILLEGAL_ADDRESS)
    for action in (lambda: check_doubles(session), x.numpy, lambda: doubling("cuda")):
        with raises(plait.DeviceError, "lost to this process.*CUDA_ERROR_ILLEGAL_ADDRESS"):
            action()
    check_doubles(doubling("cuda:1"))


@on_stand_in()
def test_a_launch_that_fails_leaves_the_device_usable():
    session = plait.Session(
        build(lambda x: chain(x @ np.eye(40, dtype="f4")), x=((9, 40), np.float32)),
        "cuda:no-graphs",
    )
    for function, message in ((LAUNCHES, "cannot launch a kernel"), ("cublasLtMatmul", "cuBLASLt")):
        fail_next(function, 1)
        with raises(plait.DeviceError, message):
            check_chain(session, floats(9, 40) / 1000)
        check_chain(session, floats(9, 40) / 1000)


@on_stand_in()
def test_a_forked_child_is_told_to_spawn():
    session, x = doubling("cuda"), plait.tensor(floats(3), device="cuda")
    check_doubles(session)
    if (child := os.fork()) == 0:
        with raises(plait.DeviceError, "forked"):
            check_doubles(session)
        del x
        check_doubles(doubling("cpu"))
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(x, floats(3))


@on_stand_in()
def test_ctrl_c_ends_a_kernel_that_would_not():
    ti.init(ti.cuda, enable_fallback=False)
    state = ti.field(ti.i32, 2)

    @ti.kernel
    def spin(limit: ti.i32):
        for _ in range(3):
            while state[0] < limit:
                state[1] += 1

    spin(0)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        spin(1)
    check_doubles(doubling("cuda"))


@on_stand_in(STAND_IN_LOADS_WAIT="1")
def test_a_print_may_use_the_gpu_while_its_kernel_waits_for_room():
    ti.init(ti.cuda, enable_fallback=False)
    count = 3000  # Their reports are more than the ring holds.

    @ti.kernel
    def speak():
        for i in range(count):
            print(i, ti.Vector([i] * 200))

    class Listener(io.StringIO):
        def write(self, text):
            first = self.tell() == 0
            written = super().write(text)
            if first:
                check_doubles(doubling("cuda"))
            return written

    with contextlib.redirect_stdout(Listener()) as heard:
        speak()
    assert sorted(int(line.split()[0]) for line in heard.getvalue().splitlines()) == [*range(count)]


@on_stand_in(PLAIT_CACHE_DIR=lambda: f"{os.environ['PLAIT_CACHE_DIR']}/cuda-{os.getpid()}")
def test_a_cubin_is_compiled_once_for_each_architecture():
    # Each set of options is a device of its own, which shares only the disk.
    compiles = [
        count_calls(lambda name=name: check_doubles(doubling(name)), "nvrtcCompileProgram")
        for name in ("cuda", "cuda:no-graphs", "cuda:1", "cuda:1,no-graphs")
    ]
    assert compiles == [1, 0, 1, 0]

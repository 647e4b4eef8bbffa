"""The tool on graphs that hold kernels."""

import json
import signal
import subprocess

import numpy as np
import pytest

import plait
import plait.lang as ti


@pytest.fixture(autouse=True)
def debugging():
    ti.init(arch=ti.cpu, debug=True)
    yield
    ti.reset()


def save(kernel, dtype=plait.float32):
    """A graph that only calls `kernel` on its input, which holds 0, 1, 2 and 3."""
    ir = plait.Ir()
    with ir.main_graph:
        kernel(plait.input(("n",), dtype, "x"))
    ir.save("model.plait")
    np.save("x.npy", np.arange(4).astype(dtype.name))
    return "model.plait -i x.npy"


@pytest.fixture
def talker(tool):
    @ti.kernel
    def running_sum(x: ti.types.ndarray()):
        print("extent", x.shape[0], "\x1b[2J")
        ti.loop_config(serialize=True)
        for i in range(1, x.shape[0]):
            x[i] += x[i - 1]

    return save(running_sum)


def test_run_shows_prints_as_text_before_its_results(tool, talker):
    lines = tool(f"run {talker}").splitlines()
    assert lines[0] == r'"extent 4 \x1b[2J"'
    assert lines[1].startswith("x (written input): f32[4]")
    assert lines[2].strip() == "[0, 1, 3, 6]"


def test_prints_stay_out_of_json(tool, talker):
    done = tool.start(f"run {talker} --json", 0)
    assert json.loads(done.stdout)["written_inputs"]["x"]["values"] == [0, 1, 3, 6]
    assert "extent 4" in done.stderr


def test_bench_and_check_drop_prints(tool, talker):
    assert tool.json(f"bench {talker} --runs 3")["runs"] == 3
    checked = tool.json(f"check {talker}")
    assert (checked["agrees"], checked["tolerance"]) == (True, 1e-3)


def test_show_and_explain_name_the_kernel(tool, talker):
    assert "running_sum" in tool("show model.plait")
    assert tool.json("show model.plait")["kernels"] == {"running_sum": 1}
    assert "code: running_sum" in tool(f"explain {talker}")
    steps = tool.json(f"explain {talker} --device reference")["steps"]
    assert ["running_sum"] in [step["code"] for step in steps]


def test_a_failed_assert_is_the_error(tool):
    @ti.kernel
    def careful(x: ti.types.ndarray()):
        for i in x:
            assert x[i] < 3, f"element {i} is large"

    assert "kernel careful: element 3 is large" in tool.error(f"run {save(careful)}")


@pytest.mark.parametrize("command", ["run", "bench --runs 3", "check"])
def test_an_index_out_of_range_warns_once(tool, command):
    ti.init(arch=ti.cpu)

    @ti.kernel
    def careless(x: ti.types.ndarray()):
        x[0] = x[9]

    [warning] = tool.start(f"{command} {save(careless)}", 0).stderr.splitlines()
    assert warning.startswith("plait: warning: ")
    assert "index 9 of x" in warning


def test_an_interrupt_ends_a_kernel_whose_prints_have_been_shown(tool):
    @ti.kernel
    def endless(x: ti.types.ndarray()):
        print("started")
        while x[0] >= 0:
            x[1] += 1

    command = [tool.path, "run", *save(endless).split()]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == "started\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=20) == -signal.SIGINT
        finally:
            process.kill()

"""The GPU bundle runs away from the checkout, on a Python that has no packages."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bundle import jobs
from devtools.common import ROOT
from tests.devices.cuda_support import on_stand_in


@pytest.fixture(scope="module")
def run(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([repository / "dev", "gpu-bundle", folder / "made"], check=True)
    bundle = (folder / "made").rename(folder / "moved elsewhere")
    assert sum(file.stat().st_size for file in bundle.iterdir()) < 50 << 20
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)

    def run(*arguments, **variables):
        env = {"PATH": f"{folder}/bare/bin:/usr/bin:/bin", **variables}
        done = subprocess.run(
            [bundle / "run", *arguments], cwd=folder, env=env, capture_output=True, text=True
        )
        report = (folder / "gpu-report.txt").read_text()
        assert done.stdout and report.startswith(done.stdout), done.stderr
        return done.returncode, done.stdout

    return run


def test_carries_on_without_cuda_and_runs_the_rest_on_lavapipe(run):
    driver = {"VK_DRIVER_FILES": os.environ["VK_DRIVER_FILES"], "PLAIT_CUDA_DRIVER": "/nowhere"}
    status, report = run(
        "--small", "--suite", "Control", "--group", "kernels", "--group", "bert-64", **driver
    )
    assert re.findall(r"^== (\w+)", report, re.MULTILINE) == [
        "Conformance",
        "Signals",
        "Benchmarks",
        "1",
    ], report
    assert status == 1 and report.endswith("cuda is not available\n")
    assert "ok       Conformance.Control on vulkan" in report
    for title in ("softmax of 4096, bfloat16", "matmul 128", "relabel_", "BERT-base"):
        assert re.search(rf"^{title}.* \d+(\.\d+)? [mµ]s", report, re.MULTILINE), report


def test_reports_the_library_paths_through_the_stand_in(run):
    stand_in = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("STAND_IN", "PLAIT_CUDA"))
    }
    status, report = run(
        "--small",
        "--device",
        "cuda",
        "--part",
        "libraries",
        "--part",
        "signals",
        "--part",
        "benchmarks",
        "--group",
        "resnet50-1",
        **stand_in,
    )
    assert status == 0, report
    assert "ok       relu of NaN, bfloat16: cuBLASLt's algorithm" in report
    assert "ok       Ctrl-C" in report
    assert "skipped  CuPy, on the default stream: cupy is not installed" in report
    assert "ResNet-50, batch 1" in report


def test_ends_when_its_time_is_up(run):
    status, report = run(
        "--device",
        "vulkan",
        "--seconds",
        "4",
        "--small",
        VK_DRIVER_FILES=os.environ["VK_DRIVER_FILES"],
    )
    assert status == 1 and "Conformance.RandomGraphs on vulkan ran out of time" in report, report


CHECKS = """
import os, plait
from tests.devices.cuda_support import ILLEGAL_ADDRESS, fail_next

def checks(device):
    def add():
        return (plait.tensor([1], device=device) + 1).tolist()

    yield "an error", lambda: 1 / 0
    yield "a crash", os.abort
    yield "a fault", lambda: (fail_next("cuStreamSynchronize", ILLEGAL_ADDRESS), add())
    yield "the last", add
"""


@on_stand_in()
def test_a_worker_carries_on_past_a_crash_and_a_lost_gpu():
    folder = Path(os.environ["PLAIT_CACHE_DIR"])
    (folder / "rough.py").write_text(CHECKS)
    command = [sys.executable, ROOT / "bundle/worker.py", "checks", "rough", "cuda"]
    path = f"{os.environ['PYTHONPATH']}:{ROOT}:{folder}"
    worker = jobs.Worker("rough", command, {**os.environ, "PYTHONPATH": path}, math.inf)
    jobs.run_all([worker], 1, math.inf)
    assert worker.problem() == "failed in an error; a crash: its process died of signal 6; a fault"
    assert worker.results().endswith("ok       the last: [2]\n")


def test_a_worker_carries_on_past_an_item_that_hangs():
    program = """
import os, signal
if os.environ["PLAIT_TEST_FIRST"] == "0":
    print("-- starting 0 a pause", flush=True)
    signal.pause()
print("-- starting 1 the last", "ok", "-- done", sep=os.linesep)
"""
    worker = jobs.Worker("slow", [sys.executable, "-c", program], os.environ, patience=3)
    jobs.run_all([worker], 1, math.inf)
    assert worker.results() == "FAILED   a pause: its process hung\nok\n"

"""The benchmarks' kernels, at their full sizes, keep everything in registers."""

import os
import re
from pathlib import Path

import numpy as np

import plait
from benchmarks import gpu_graphs
from tests.devices.cuda_support import on_stand_in

USAGE = re.compile(
    r"kernel (\S+)\n.*?for '(sm_\d+)'.*?(\d+) bytes spill stores, (\d+) bytes spill loads", re.S
)


def on_an_h100(**variables):
    """Every kernel is then compiled anew, and ptxas says what each uses."""
    return on_stand_in(
        STAND_IN_MULTIPROCESSORS="132",
        STAND_IN_REPORT=lambda: f"{os.environ['PLAIT_CACHE_DIR']}/ptxas-{os.urandom(4).hex()}",
        PLAIT_CACHE_DIR="",
        **variables,
    )


def check_no_spills(fewest_kernels):
    usages = USAGE.findall(Path(os.environ["STAND_IN_REPORT"]).read_text())
    for target in ("sm_80", "sm_90"):
        assert sum(usage[1] == target for usage in usages) >= fewest_kernels
    assert [usage for usage in usages if usage[2:] != ("0", "0")] == []


@on_an_h100(STAND_IN_IDLE="1")
def test_graphs_spill_nothing():
    for graph in gpu_graphs.kernels(small=False):
        for device in ("cuda", "cuda:generated"):
            plait.Session(graph.ir(), device)
    for name in gpu_graphs.MODELS:
        plait.Session(gpu_graphs.model(name, small=False).ir(), "cuda")
    check_no_spills(20)


@on_an_h100()
def test_relabelling_spills_nothing():
    ids = np.random.default_rng(0).integers(0, 1 << 40, 300_000)
    seen = plait.Session(gpu_graphs.relabelling(), "cuda").run({"ids": ids.copy()})["seen"]
    assert sorted(seen) == sorted(set(ids))
    check_no_spills(4)

"""How the time that the passes take grows with the graph. `pass_scaling.cc` builds the graphs."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from timing import Case


def pass_scaling(*arguments: object) -> str:
    program = Path(os.environ["PLAIT_BENCHMARKS_DIR"], "pass_scaling")
    return subprocess.check_output([program, *map(str, arguments)], text=True)


def seconds(shape: str, nodes: int, times: float = 1) -> float:
    return times * float(pass_scaling(shape, nodes))


def passes(_threads: int) -> Iterator[Case]:
    """the CPU time of the passes for 100,000 nodes, against two limits, on graphs of many shapes"""
    for shape in pass_scaling().split():
        limits = {"13 x 10,000 nodes": partial(seconds, shape, 10_000, 13), "10 s": lambda: 10.0}
        ours = partial(seconds, shape, 100_000)
        yield Case(f"passes {shape}", ours, limits, goal=1.0, single_shot=True)

"""The benchmarks of `plait.lang`, against Taichi on the same source and against Numba."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import CheckError
from peer_process import PeerProcess, serving
from timing import Case, GeometricMean, Timer

from devtools import environments

# The size at which each example's first call is timed, where running takes next to no time.
EXAMPLES = {"fractal": 16, "heat": 64, "gravity": 64, "mpm": 256}
# An orbit near the edge of the set is chaotic, so a different rounding changes its pixel.
SHARE_THAT_MAY_DIFFER = {"fractal": 0.02}
STORAGES = ("fields", "ndarrays")


@contextlib.contextmanager
def side(name: str, threads: int, arch: str = "cpu") -> Iterator[PeerProcess]:
    """A new process for "plait", "taichi" or "numba", with nothing in its disk cache."""
    python = sys.executable if name == "plait" else environments.python("kernels")
    script = Path(__file__).with_name("kernel_process.py")
    command = [python, script, "--serve", name, str(threads), arch]
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {
            "PLAIT_CACHE_DIR": cache,
            "MESA_SHADER_CACHE_DISABLE": "true",
            # It overrides `ti.init`, so the caller's must not pass through.
            "TI_ARCH": "x64" if arch == "cpu" else arch,
            "TI_OFFLINE_CACHE": "0",
            "TI_LOG_LEVEL": "error",
            "TI_SKIP_VERSION_CHECK": "ON",  # It would ask a server on the internet.
        }
        if name != "plait":
            del env["PYTHONPATH"]
        with serving(command, env) as process:
            yield process


def prepared(process: PeerProcess, name: str, *options: Any) -> tuple[Timer, np.ndarray]:
    """A program's timer, and its result after one sample."""
    key = " ".join([name, *options])
    process.ask("make", key, name, process.ask("usual_size", name), *options)
    return partial(process.ask, "seconds", key), process.result(key)


def compared(
    title: str, ours: tuple[Timer, np.ndarray], peers: dict[str, Any], goal: float
) -> Case:
    timer, actual = ours
    for peer, (_, expected) in peers.items():
        differing = 1 - np.isclose(actual, expected, rtol=1e-3, atol=1e-3).mean()
        if actual.shape != expected.shape or differing > SHARE_THAT_MAY_DIFFER.get(title, 0):
            raise CheckError(f"{title}: {differing:.2%} of the results differ from {peer}'s")
    return Case(title, timer, {peer: timer for peer, (timer, _) in peers.items()}, goal)


def simulations(
    threads: int, arch: str = "cpu", goal: float = 1.5
) -> Iterator[Case | GeometricMean]:
    """the fractal, heat, n-body and MPM examples, against Taichi"""
    with side("plait", threads, arch) as plait, side("taichi", threads, arch) as taichi:
        for name in EXAMPLES:
            yield compared(name, prepared(plait, name), {"Taichi": prepared(taichi, name)}, 1)
    yield GeometricMean("the four examples", goal)


def streams(threads: int, arch: str = "cpu", goal: float = 0.95) -> Iterator[Case]:
    """a stencil, saxpy and a reduction, against Taichi and parallel Numba"""
    for name in ("stencil", "saxpy", "reduction"):
        with contextlib.ExitStack() as stack:
            plait, taichi = (
                stack.enter_context(side(each, threads, arch)) for each in ("plait", "taichi")
            )
            peers = {f"Taichi, {storage}": prepared(taichi, name, storage) for storage in STORAGES}
            if arch == "cpu":
                peers["Numba"] = prepared(stack.enter_context(side("numba", threads)), name)
            for storage in STORAGES:
                yield compared(f"{name}, {storage}", prepared(plait, name, storage), peers, goal)


def first_call(threads: int, arch: str = "cpu", goal: float = 2) -> Iterator[Case]:
    """a kernel's first call in a new process, with cold disk caches, against Taichi"""

    def seconds(who: str, name: str, size: int) -> float:
        with side(who, threads, arch) as process:
            process.ask("make", name, name, size)
            return process.ask("seconds", name, 1)

    for name, size in (EXAMPLES | {"saxpy": 64}).items():
        plait, taichi = (partial(seconds, who, name, size) for who in ("plait", "taichi"))
        yield Case(f"first call of {name}", plait, {"Taichi": taichi}, goal, single_shot=True)


def launch(threads: int, arch: str = "cpu", goal: float = 5) -> Iterator[Case]:
    """a call from Python of a kernel on 16 floats, against Taichi"""
    with side("plait", threads, arch) as plait, side("taichi", threads, arch) as taichi:
        for storage in ("none", *STORAGES):
            title = f"launch, {'no arguments' if storage == 'none' else storage}"
            peers = {"Taichi": prepared(taichi, "launch", storage)}
            yield compared(title, prepared(plait, "launch", storage), peers, goal)


def vulkan_kernels(threads: int) -> Iterator[Case | GeometricMean]:
    """`simulations` and `streams` on Vulkan, against Taichi on the same driver"""
    yield from simulations(threads, "vulkan", goal=1)
    yield from streams(threads, "vulkan", goal=1)


def vulkan_calls(threads: int) -> Iterator[Case]:
    """`first_call` and `launch` on Vulkan, against Taichi on the same driver"""
    yield from first_call(threads, "vulkan", goal=1)
    yield from launch(threads, "vulkan", goal=1)

"""The benchmarks of sparse fields, against Taichi on the same source and against a dense grid."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from cases import CheckError
from kernels import compared, side
from peer_process import PeerProcess
from timing import Case, Size, Timer

SIZE = 8192
LAYOUTS = ("pointer 8", "pointer 16", "pointer 32")
SHARE_OF_DENSE = 0.03


def prepared(process: PeerProcess, program: str, layout: str) -> tuple[Timer, np.ndarray]:
    key = "dense" if layout == "dense" else "sparse"  # Each replaces the one before.
    process.ask("make", key, f"sparse_{program}", SIZE, layout)
    return partial(process.ask, "seconds", key), process.result(key)


def memory_of(layout: str, threads: int) -> int:
    """What a process grows by, once a small grid has loaded all that compiling needs."""
    with side("plait", threads) as process:
        readings = []
        for size in (256, SIZE):
            process.ask("make", size, "sparse_update", size, layout)
            process.ask("seconds", size)
            readings.append(process.ask("resident_bytes"))
        return int(readings[1] - readings[0])


def sparse(threads: int) -> Iterator[Case | Size]:
    """an 8192x8192 grid with 1% of its blocks active, against Taichi and the dense grid"""
    dense_bytes = memory_of("dense", threads)
    for layout in LAYOUTS:
        yield Size(layout, memory_of(layout, threads), "dense", dense_bytes, SHARE_OF_DENSE)
    with side("plait", threads) as plait, side("taichi", threads) as taichi:

        def against_taichi(program: str, layout: str, like: np.ndarray | None = None) -> Case:
            ours, theirs = (prepared(each, program, layout) for each in (plait, taichi))
            if like is not None and (ours[1] != like).any():
                raise CheckError("the sparse grid's results differ from the dense one's")
            return compared(f"{program}, {layout}", ours, {"Taichi": theirs}, 1)

        for program in ("update", "stencil"):
            dense, expected = prepared(plait, program, "dense")
            for layout in LAYOUTS:
                # The dense grid has these blocks, but its stencil also writes the cells round them.
                is_same = (program, layout) == ("update", "pointer 16")
                case = against_taichi(program, layout, expected if is_same else None)
                case.peers["dense"] = dense
                case.goal = {"Taichi": 1, "dense": round(1 / SHARE_OF_DENSE, 1)}
                yield case
        yield against_taichi("stencil", "bitmasked 16")
        yield against_taichi("activation", "pointer 8")
        yield against_taichi("activation", "pointer 32")
        yield against_taichi("particles", "pointer 8")

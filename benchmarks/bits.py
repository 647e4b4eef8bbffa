"""The benchmarks of bit-slicing: Conway's Life at a bit a cell, against a byte a cell."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from cases import CheckError
from kernels import prepared, side
from timing import Case, Size

HUGE = 65536


def life(threads: int) -> Iterator[Case | Size]:
    """two steps of Life on 8192² bits, against Taichi and Numba on bytes; the memory of 65,536²"""
    with contextlib.ExitStack() as stack:
        plait, taichi, numba = (
            stack.enter_context(side(each, threads)) for each in ("plait", "taichi", "numba")
        )
        peers = {"Taichi": prepared(taichi, "life", "bytes"), "Numba": prepared(numba, "life")}
        timer, cells = prepared(plait, "life")
        for peer, (_, expected) in peers.items():
            if (cells != expected).any():
                raise CheckError(f"life: the cells differ from {peer}'s")
        timers = {peer: timer for peer, (timer, _) in peers.items()}
        yield Case("life", timer, timers, 6)
        # The peers keep their dead border, which is less work.
        timer, wrapped = prepared(plait, "torus")
        if (wrapped != cells)[3:-3, 3:-3].any():
            raise CheckError("life: away from the border, the torus differs")
        yield Case("life on a torus", timer, timers)

    command = [sys.executable, Path(__file__).with_name("life_programs.py"), str(HUGE)]
    outcome = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    if not outcome["turned"]:
        raise CheckError("life: the huge grid's blinkers did not all turn")
    yield Size("peak of life, 65,536²", outcome["peak_bytes"], "the two grids", HUGE**2 // 4, 1.1)

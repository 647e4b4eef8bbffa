"""Conway's Life inside a dead border: one source for bits and for bytes, on Plait and Taichi.

By itself it steps a grid of bits, and prints its own peak of resident memory:

./dev python benchmarks/life_programs.py 65536
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from kernel_work import Program, random_cells

import plait.lang as ti


def stepper(old, new):
    """Steps from `old` to `new`. Each is a kernel of its own, which is Taichi's fastest form."""
    rows, columns = old.shape

    @ti.kernel
    def step():
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                around = old[i - 1, j - 1] + old[i - 1, j] + old[i - 1, j + 1]
                around += old[i, j - 1] + old[i, j + 1]
                around += old[i + 1, j - 1] + old[i + 1, j] + old[i + 1, j + 1]
                new[i, j] = ti.cast((around | old[i, j]) == 3, ti.u8)

    return step


def life(size: int, cell: str = "bits") -> Program:
    dtype = ti.types.quant.int(1, False) if cell == "bits" else ti.u8
    old, new = (ti.field(dtype, (size, size)) for _ in range(2))
    old.from_numpy(random_cells(size))
    there, back = stepper(old, new), stepper(new, old)
    return Program(lambda: (there(), back()), lambda: old.to_numpy().astype(np.uint8))


def torus(size: int) -> Program:
    """The example, whose neighbours wrap round."""
    from examples.life import Life

    world = Life(random_cells(size))
    return Program(lambda: (world.step(), world.step()), world.cells.to_numpy)


def step_a_huge_grid(size: int) -> dict[str, float]:
    """Every page is written. Blinkers fill the grid, so the count shows that each turned."""
    old, new = (ti.field(ti.types.quant.int(1, False), (size, size)) for _ in range(2))

    @ti.kernel
    def lay_blinkers():
        for i, j in old:
            old[i, j] = i % 8 == 4 and 3 <= j % 8 <= 5

    @ti.kernel
    def count_upright() -> ti.i64:
        count = ti.i64(0)
        for i, j in new:
            count += new[i, j] if j % 8 == 4 else -new[i, j]
        return count

    lay_blinkers()
    step = stepper(old, new)
    step()
    start = time.perf_counter()
    step()
    seconds = time.perf_counter() - start
    turned = count_upright() == 3 * (size // 8) ** 2
    # `getrusage` would count the parent's memory from before the fork.
    peak_bytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    return {"turned": turned, "seconds": seconds, "peak_bytes": peak_bytes}


if __name__ == "__main__":
    print(json.dumps(step_a_huge_grid(int(sys.argv[1]))))

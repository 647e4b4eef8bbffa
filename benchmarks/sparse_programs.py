"""The programs of the sparse benchmarks, which Plait and Taichi both run.

A grid has a random 1% of its blocks active. A `layout` is "dense", or a level and the side of its
blocks, such as "pointer 16". The dense grid holds the same values, and its loops visit every cell.
"""

from collections.abc import Callable

import numpy as np
from kernel_work import STENCIL_RATE, Program

import plait.lang as ti

SHARE_ACTIVE = 0.01


def chosen_blocks(size: int, side: int) -> np.ndarray:
    """In no order, and none at the edge of the grid."""
    inner = size // side - 2
    count = round(SHARE_ACTIVE * (size // side) ** 2)
    positions = np.random.default_rng(side).choice(inner * inner, count, replace=False)
    return (np.stack(np.divmod(positions, inner), axis=1) + 1).astype(np.int32)


class Grid:
    def __init__(self, size: int, layout: str) -> None:
        kind, _, given = layout.partition(" ")
        side = int(given or 16)
        self.size, self.is_dense = size, kind == "dense"
        self.x, self.y = x, y = ti.field(ti.f32), ti.field(ti.f32)
        if self.is_dense:
            self.top = ti.root
            for field in (x, y):
                ti.root.dense(ti.ij, size).place(field)
        else:
            self.top = getattr(ti.root, kind)(ti.ij, size // side)
            for field in (x, y):
                self.top.dense(ti.ij, side).place(field)
        chosen = chosen_blocks(size, side)
        corners = ti.Vector.field(2, ti.i32, len(chosen))
        corners.from_numpy(side * chosen)

        @ti.kernel
        def paint():
            for k in range(corners.shape[0]):
                for a, b in ti.ndrange(side, side):
                    i, j = corners[k] + ti.Vector([a, b])
                    x[i, j] = (i + 3 * j) % 7

        self.paint = paint
        paint()

    def sums(self, field) -> Callable[[], np.ndarray]:
        return lambda: field.to_numpy().sum(axis=1)


def sparse_update(size: int, layout: str) -> Program:
    grid = Grid(size, layout)
    x, y = grid.x, grid.y

    @ti.kernel
    def update():
        for i, j in x:
            y[i, j] = 0.5 * y[i, j] + x[i, j]

    return Program(update, grid.sums(y), restart=lambda: y.fill(0), repeats=2)


def sparse_stencil(size: int, layout: str) -> Program:
    grid = Grid(size, layout)
    x, y = grid.x, grid.y

    @ti.func
    def diffuse_at(i, j):
        around = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]
        y[i, j] = x[i, j] + STENCIL_RATE * (around - 4 * x[i, j])

    @ti.kernel
    def diffuse():
        if ti.static(grid.is_dense):
            for i in range(1, size - 1):
                for j in range(1, size - 1):
                    diffuse_at(i, j)
        else:
            for i, j in x:
                diffuse_at(i, j)

    return Program(diffuse, grid.sums(y), repeats=2)


def sparse_activation(size: int, layout: str) -> Program:
    """Deactivates everything, and writes every cell of the blocks again."""
    grid = Grid(size, layout)

    def run() -> None:
        grid.top.deactivate_all()
        grid.paint()

    return Program(run, grid.sums(grid.x))


def sparse_particles(size: int, layout: str) -> Program:
    """Deactivates everything, and has particles add to the 3x3 cells around each."""
    grid = Grid(size, layout)
    x, random = grid.x, np.random.default_rng(0)
    side = int(layout.split()[1])
    blocks = np.repeat(chosen_blocks(size, side), 16, axis=0)
    particles = ti.Vector.field(2, ti.i32, len(blocks))
    particles.from_numpy(
        (side * blocks + random.integers(1, side - 1, blocks.shape)).astype(np.int32)
    )

    @ti.kernel
    def splat():
        for p in range(particles.shape[0]):
            for offset in ti.static(ti.grouped(ti.ndrange((-1, 2), (-1, 2)))):
                x[particles[p] + offset] += 1.0

    def run() -> None:
        grid.top.deactivate_all()
        splat()

    return Program(run, grid.sums(x))


PROGRAMS = {
    each.__name__: each
    for each in (sparse_update, sparse_stencil, sparse_activation, sparse_particles)
}

"""The programs of the kernel benchmarks. Plait and Taichi both run this source, and the examples'.

Each function makes a `Program` of about the given size. Making it calls none of the timed kernels.
Loops are over `range`, which Taichi runs much faster than `ndrange` or `for i in x`.
"""

from collections.abc import Callable

import numpy as np
import sparse_programs
from kernel_work import SAXPY_FACTOR, STENCIL_RATE, Program, small_numbers
from life_programs import life, torus

import plait.lang as ti
from examples import heat_stencil, mandelbrot, nbody, snowballs


def fractal(size: int) -> Program:
    picture = mandelbrot.Mandelbrot(size * 3 // 4, size)
    view = (*mandelbrot.CENTRE, mandelbrot.SPAN)
    return Program(lambda: picture.paint(*view), picture.pixels.to_numpy)


def heat(size: int) -> Program:
    plate = heat_stencil.Plate(size)
    start = 60 + 10 * small_numbers(size, size)
    plate.temperature.from_numpy(start)
    plate.spare.from_numpy(start)
    return Program(plate.step_twice, plate.temperature.to_numpy)


def gravity(size: int) -> Program:
    galaxy = nbody.Galaxy(size)
    return Program(galaxy.step, galaxy.velocity.to_numpy, restart=galaxy.start)


def mpm(size: int) -> Program:
    snow = snowballs.Snow(size)
    return Program(snow.step, snow.velocity.to_numpy, restart=snow.start, repeats=20)


def stored(values: np.ndarray, storage: str):
    array = (ti.field if storage == "fields" else ti.ndarray)(ti.f32, values.shape)
    array.from_numpy(values)
    return array


def annotation(storage: str, ndim: int):
    return ti.template() if storage == "fields" else ti.types.ndarray(ti.f32, ndim=ndim)


def stencil(size: int, storage: str = "ndarrays") -> Program:
    plane = annotation(storage, 2)

    @ti.kernel
    def diffuse(old: plane, new: plane):
        for i in range(1, old.shape[0] - 1):
            for j in range(1, old.shape[1] - 1):
                around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
                new[i, j] = old[i, j] + STENCIL_RATE * (around - 4 * old[i, j])

    old, new = (stored(small_numbers(size, size), storage) for _ in range(2))
    return Program(lambda: diffuse(old, new), new.to_numpy)


def saxpy(size: int, storage: str = "ndarrays") -> Program:
    line = annotation(storage, 1)

    @ti.kernel
    def add_multiple(a: ti.f32, x: line, y: line):
        for i in range(y.shape[0]):
            y[i] = a * x[i] + y[i]

    x, y = (stored(values, storage) for values in small_numbers(2, size))
    return Program(lambda: add_multiple(SAXPY_FACTOR, x, y), y.to_numpy)


def reduction(size: int, storage: str = "ndarrays") -> Program:
    line = annotation(storage, 1)

    @ti.kernel
    def add_up(x: line) -> ti.f32:
        total = 0.0
        for i in range(x.shape[0]):
            total += x[i]
        return total

    x = stored(small_numbers(size), storage)
    return Program(lambda: add_up(x), lambda: np.array([add_up(x)]))


def launch(size: int, storage: str = "ndarrays") -> Program:
    """Work so small that only the call counts: `saxpy`, or a kernel with no arguments."""
    if storage == "none":
        counts = stored(small_numbers(size), "fields")

        @ti.kernel
        def count():
            for i in counts:
                counts[i] += 1

        return Program(count, counts.to_numpy, repeats=200)
    program = saxpy(size, storage)
    program.repeats = 200
    return program


PROGRAMS: dict[str, Callable[..., Program]] = {
    each.__name__: each for each in (fractal, heat, gravity, mpm, stencil, saxpy, reduction, launch)
}
PROGRAMS |= {"life": life, "torus": torus}
PROGRAMS |= sparse_programs.PROGRAMS

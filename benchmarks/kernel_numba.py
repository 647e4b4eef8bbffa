"""Numba's forms of some programs of `kernel_programs`: parallel, with fast maths and no checks."""

import numba
import numpy as np
from kernel_work import SAXPY_FACTOR, STENCIL_RATE, Program, random_cells, small_numbers

compiled = numba.njit(parallel=True, fastmath=True, error_model="numpy")


def stencil(size: int) -> Program:
    rate, four = np.float32(STENCIL_RATE), np.float32(4)  # A bare literal would be a `float64`.

    @compiled
    def diffuse(old, new):
        for i in numba.prange(1, old.shape[0] - 1):
            # No index can be negative, so none needs Numba's wrapping, and the loop vectorises.
            above, row, below, out = old[i - 1], old[i], old[i + 1], new[i]
            for j in range(old.shape[1] - 2):
                around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
                out[j + 1] = row[j + 1] + rate * (around - four * row[j + 1])

    old, new = (small_numbers(size, size) for _ in range(2))
    return Program(lambda: diffuse(old, new), new.copy)


def saxpy(size: int) -> Program:
    @compiled
    def add_multiple(a, x, y):
        for i in numba.prange(len(y)):
            y[i] = a * x[i] + y[i]

    x, y = small_numbers(2, size)
    return Program(lambda: add_multiple(np.float32(SAXPY_FACTOR), x, y), y.copy)


def reduction(size: int) -> Program:
    @compiled
    def add_up(x):
        total = np.float32(0)
        for i in numba.prange(len(x)):
            total += x[i]
        return total

    x = small_numbers(size)
    return Program(lambda: add_up(x), lambda: np.array([add_up(x)]))


def life(size: int) -> Program:
    @compiled
    def step(old, new):
        for i in numba.prange(1, old.shape[0] - 1):
            above, row, below, out = old[i - 1], old[i], old[i + 1], new[i]
            for j in range(old.shape[1] - 2):
                around = above[j] + above[j + 1] + above[j + 2] + row[j] + row[j + 2]
                around += below[j] + below[j + 1] + below[j + 2]
                # The cast lets the sums stay in bytes.
                out[j + 1] = np.uint8(around | row[j + 1]) == 3

    old, new = random_cells(size), np.zeros((size, size), np.uint8)
    return Program(lambda: (step(old, new), step(new, old)), old.copy)


PROGRAMS = {each.__name__: each for each in (stencil, saxpy, life, reduction)}

"""What every side of the kernel benchmarks shares: the sizes, the data, and what is timed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

SIZES = {
    "fractal": 1024,
    "heat": 2048,
    "gravity": 4096,
    "mpm": 16384,
    "stencil": 2048,
    "saxpy": 1 << 24,
    "reduction": 1 << 24,
    "launch": 16,
    "life": 8192,
    "torus": 8192,
}
# Taichi cannot launch a loop that needs more workgroups than the driver allows along one axis.
VULKAN_SIZES = SIZES | {"saxpy": 1 << 22, "reduction": 1 << 22}
SAXPY_FACTOR = 0.5
STENCIL_RATE = 0.2


@dataclass
class Program:
    run: Callable[[], object]
    result: Callable[[], np.ndarray]
    # Untimed, before each sample, so that every sample of a simulation does the same work.
    restart: Callable[[], object] = lambda: None
    repeats: int = 1  # The runs in a sample.


def size_of(program: str, arch: str) -> int:
    return (VULKAN_SIZES if arch.startswith("vulkan") else SIZES)[program]


def small_numbers(*shape: int) -> np.ndarray:
    """Whole numbers about 0, so that a sum of `float32` is exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def random_cells(size: int) -> np.ndarray:
    """A square of bytes that are 0 or 1, with a border of zeros."""
    return np.pad(np.random.default_rng(size).integers(0, 2, (size - 2,) * 2, np.uint8), 1)

"""A program and how to run it. Its `repr` is Python that makes it again."""

import dataclasses
import math

import numpy as np

# This generator's numbers are the same in every release of NumPy.
_NUMBERS = np.random.RandomState(0).randint(-30_000, 30_000, 1 << 21)
_SMALL_NUMBERS = _NUMBERS % 19 - 9


def data(seed, shape, dtype):
    """Whole numbers: of one digit if they are floats, so that sums of them stay exact."""
    numbers = _SMALL_NUMBERS if np.dtype(dtype).kind == "f" else _NUMBERS
    start = seed * 61 % 65_521
    return numbers[start : start + math.prod(shape)].astype(dtype).reshape(shape)


@dataclasses.dataclass(frozen=True)
class Case:
    # Statements that use `plait`, `ops`, `ir` and `data`, and may add to `answers`.
    source: str
    # The named dimensions of each run.
    runs: tuple[dict[str, int], ...]
    # The caller's arrays, by name: a key of `LAYOUTS`. An output that is here is bound.
    layouts: dict[str, str] = dataclasses.field(default_factory=dict)
    # For an input or bound output: an input whose memory it lies in if it fits, and the offset.
    overlaps: dict[str, tuple[str, int]] = dataclasses.field(default_factory=dict)
    # Of "file", "text", "debug_memory", "require_inplace" and "strict_aliasing".
    options: tuple[str, ...] = ()

    def __repr__(self):
        settings = [(field.name, getattr(self, field.name)) for field in dataclasses.fields(self)]
        lines = [f"    {name}={value!r},\n" for name, value in settings[1:] if value]
        return f'Case(\n    """\\\n{self.source}""",\n{"".join(lines)})'


# How many elements of memory each element takes, and how to see that memory as the array.
LAYOUTS = {
    "dense": (1, lambda memory, shape: memory.reshape(shape)),
    "spaced": (2, lambda memory, shape: memory[::2].reshape(shape)),
    "reversed": (1, lambda memory, shape: memory[::-1].reshape(shape)),
    "transposed": (1, lambda memory, shape: memory.reshape(shape[::-1]).T),
}


@dataclasses.dataclass(frozen=True)
class Place:
    """Where an input or a bound output lies, in buffers that are named after their first user."""

    buffer: str
    offset: int
    shape: tuple[int, ...]
    layout: str

    @property
    def end(self):
        return self.offset + math.prod(self.shape) * LAYOUTS[self.layout][0]

    def array(self, buffers):
        return LAYOUTS[self.layout][1](buffers[self.buffer][self.offset : self.end], self.shape)

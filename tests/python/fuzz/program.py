"""A program while it is being written: its text, and what is known of each tensor in scope.

Sizes are chosen before any statement, so an extent is known by its size in each run. Two extents
that agree in every run may meet, whether or not Plait can prove that they do.
"""

import contextlib
import math
import random
from typing import NamedTuple

DTYPES = ["int32"] * 4 + ["float32"] * 4 + ["int64", "int64", "uint8", "int8", "int16", "float64"]
# A root that may be any other: that of a parameter whose arguments are not all known yet.
UNKNOWN = "?"


class Extent(NamedTuple):
    sizes: tuple[int, ...]
    text: str  # A number, a dimension's name, or an expression. Empty until its tensor is named.

    @property
    def is_static(self):
        return self.text.isdigit()

    def derived(self, function):
        sizes = tuple(map(function, self.sizes))
        return Extent(sizes, str(sizes[0]) if self.is_static else "")

    def part(self, count):
        sizes = tuple(size // count for size in self.sizes)
        return Extent(sizes, str(sizes[0]) if self.is_static else f"({self} // {count})")

    def __str__(self):
        return self.text


class Value(NamedTuple):
    name: str
    dtype: str
    shape: tuple[Extent, ...]
    counts: tuple[int, ...]  # Of its elements, in each run.
    roots: frozenset[str]  # The memory that it may show.
    writable: bool

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_float(self):
        return self.dtype.startswith("float")

    def may_share(self, other):
        return UNKNOWN in self.roots or UNKNOWN in other.roots or bool(self.roots & other.roots)

    def __str__(self):
        return self.name


def sizes_of(shape):
    return [extent.sizes for extent in shape]


def replaced(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def listed(items):
    return ", ".join(map(str, items))


def as_tuple(items):
    return f"({items[0]},)" if len(items) == 1 else f"({listed(items)})"


class Program:
    def __init__(self, seed, large):
        self.random = random.Random(seed)
        self.large = large
        self.most_elements = 120_000 if large else 200
        self.dtype = self.choose(DTYPES)
        self.runs = self.choose((1, 2, 2, 3))
        self.dimensions = {}
        self.declarations, self.lines = [], []
        self.indent = ""
        self.depth = 0  # Of bodies.
        self.count = 0
        self.scope = []
        self.inputs = []
        self.written = set()
        self.subgraph_results = set()
        self.layouts, self.overlaps = {}, {}
        self.features = set()

    # Chance. These are several times quicker than `Random`'s own.

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return low + int(self.random.random() * (high - low + 1))

    def choose(self, choices):
        return choices[int(self.random.random() * len(choices))]

    def shuffled(self, items):
        return sorted(items, key=lambda _: self.random.random())

    def pick(self, accepts=None):
        """A tensor in scope, more likely a recent one, or None. Few are tiny or empty."""
        values = list(filter(accepts, self.scope))
        if not values:
            return None
        if self.chance(0.5):
            values = values[-3:]
        first, second = self.choose(values), self.choose(values)
        return first if max(first.counts) >= (4000 if self.large else 2) else second

    # Extents.

    def static(self, size):
        return Extent((size,) * self.runs, str(size))

    def counts(self, shape):
        return tuple(map(math.prod, zip(*sizes_of(shape), strict=True))) or (1,) * self.runs

    def product(self, shape):
        counts = self.counts(shape)
        if all(extent.is_static for extent in shape):
            return self.static(counts[0])
        return Extent(counts, " * ".join(map(str, shape)))

    def fits(self, shape):
        return len(shape) <= 4 and max(self.counts(shape)) <= self.most_elements

    # Text.

    def new_name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def emit(self, line, *features):
        self.lines.append(self.indent + line)
        self.features.update(features)

    def value(self, name, dtype, shape, roots=None, writable=True):
        """Brings a tensor into scope. Without `roots`, it has memory of its own."""
        shape = tuple(
            extent if extent.text.isalnum() else Extent(extent.sizes, f"{name}.shape[{axis}]")
            for axis, extent in enumerate(shape)
        )
        value = Value(name, dtype, shape, self.counts(shape), roots or frozenset([name]), writable)
        self.scope.append(value)
        return value

    def let(self, expression, dtype, shape, *features):
        name = self.new_name("v")
        self.emit(f"{name} = {expression}", *features)
        return self.value(name, dtype, shape)

    def alias(self, expression, x, shape, *features):
        name = self.new_name("v")
        self.emit(f"{name} = {expression}", *features)
        return self.value(name, x.dtype, shape, x.roots, x.writable)

    def note_write(self, x, *sources):
        self.written |= x.roots
        if any(isinstance(source, Value) and source.roots & x.roots for source in sources):
            self.features.add("source shares its target's memory")
        if any(root[0] == "x" for root in x.roots):
            self.features.add("written input")
        if any(root[0] == "w" for root in x.roots):
            self.features.add("written variable")

    @contextlib.contextmanager
    def indented(self, header, *features):
        self.emit(header, *features)
        self.indent += "    "
        yield
        self.indent = self.indent[:-4]

    @contextlib.contextmanager
    def body(self, header):
        outer = len(self.scope)
        self.depth += 1
        with self.indented(header):
            yield
        self.depth -= 1
        # What a body declares stands at the top of the program.
        self.scope[outer:] = [value for value in self.scope[outer:] if value.name[0] in "xwc"]

"""Turns a seed into a program."""

import collections
import itertools
import re
from types import CodeType
from typing import NamedTuple

from tests.python.fuzz import control, operands, statements
from tests.python.fuzz.arrays import Inexact
from tests.python.fuzz.case import LAYOUTS, Case
from tests.python.fuzz.expected import compiled, expected_runs
from tests.python.fuzz.program import Extent, Program

# How often each is asked for.
OPTIONS = {
    "file": 0.03,
    "text": 0.05,
    "debug_memory": 0.1,
    "require_inplace": 0.06,
    "strict_aliasing": 0.03,
}
LARGE_SHAPES = [
    (20_011,),
    (32_768,),
    (150, 150),
    (128, 192),
    (515, 48),
    (37, 701),
    (5003, 4),
    (3, 9001),
    (28, 28, 28),
    (6, 64, 65),
    (3, 16, 20, 21),
]


def _first_tensor(p):
    """Chooses the sizes. Any named dimensions are those of an input."""
    if p.large:
        sizes = p.choose(LARGE_SHAPES)
    else:
        sizes = [
            p.choose((1, 2, 3, 3, 4, 4, 5, 6)) for _ in range(p.choose((1, 1, 2, 2, 2, 2, 3, 3)))
        ]
        sizes = [p.between(4, 20)] if len(sizes) == 1 else sizes
    shape = [p.static(size) for size in sizes]
    if p.runs == 1 or p.chance(0.4):
        return operands.new(p, shape, p.dtype)
    for name, axis in zip("nm"[: p.choose((1, 1, 2))], p.shuffled(range(len(shape))), strict=False):
        size = sizes[axis]
        others = [p.choose((0, 1, size + 1, p.between(2, size + 2))) for _ in range(p.runs - 1)]
        shape[axis] = Extent(tuple(p.shuffled([size, *others])), name)
        p.features.update(f"named dimension of {size}" for size in others if size < 2)
    return operands.new_input(p, shape, p.dtype)


def _output(p, x):
    name = p.new_name("y")
    p.emit(f'plait.output({x}, "{name}")')
    if p.chance(0.12):
        p.layouts[name] = p.choose(["dense"] * 3 + list(LAYOUTS))
        p.features.add("bound output")
        if p.inputs and p.chance(0.3):
            p.overlaps[name] = (p.choose(p.inputs).name, p.choose((0, 0, 1, -2)))
            p.features.add("bound output that overlaps an input")


def _statement(p):
    draw = p.random.random()
    if draw < 0.42:
        statements.write(p)
    elif draw < 0.55:
        statements.view(p)
    elif draw < 0.65 and p.depth < 3 and len(p.lines) < 25:
        p.choose(control.KINDS)(p, _fill)
    elif 0.65 <= draw < 0.71 and p.depth == 0:
        _output(p, p.pick())
        p.features.add("output before the end")
    elif 0.71 <= draw < 0.73:
        with p.indented("with plait.in_sequence():", "in_sequence"):
            statements.write(p)
            _fill(p)
    else:
        statements.compute(p)


def _fill(p):
    for _ in range(p.choose((1, 1, 2, 3))):
        _statement(p)


def _finish(p):
    """Exposes what would otherwise be dead, and little else: an output hides faults of fusion."""
    mentions = collections.Counter(re.findall(r"v\d+", "\n".join(p.lines)))
    for x in list(p.scope):
        is_root = x.name[0] == "v" and x.name in x.roots
        is_unused = mentions[x.name] == 1
        if p.chance(0.8 if is_root and (is_unused or x.name in p.written) else 0.3 * is_unused):
            _output(p, x)
    for _ in range(2 * p.chance(0.4)):
        a = p.pick(lambda a: a.name not in a.roots) or p.pick()
        b = p.pick(lambda b, a=a: b is not a and b.roots & a.roots) if p.chance(0.8) else None
        p.emit(f"answers.append(plait.aliases({a}, {b or p.pick()}))", "aliases")


def _write_program(seed, large):
    p = Program(seed, large)
    first = _first_tensor(p)
    if p.chance(0.4):
        statements.elementwise_value(p, first)
    for _ in range(p.between(2, 6)):
        _statement(p)
    _finish(p)
    options = tuple(option for option, share in OPTIONS.items() if p.chance(share))
    runs = tuple(
        {name: extent.sizes[run] for name, extent in p.dimensions.items()} for run in range(p.runs)
    )
    source = "\n".join([*p.declarations, *p.lines, ""])
    return Case(source, runs, p.layouts, p.overlaps, options), {*p.features, *options, p.dtype}


class Generated(NamedTuple):
    case: Case
    code: CodeType
    runs: list  # What NumPy gives.
    features: set[str]


def generate(seed, sizes):
    """`sizes` is "small", "large", or "mixed" for large at even seeds."""
    large = sizes == "large" or (sizes == "mixed" and seed % 2 == 0)
    for attempt in itertools.count():
        case, features = _write_program(seed + (attempt << 64), large)
        code = compiled(case)
        try:
            runs = expected_runs(case, code)
        except Inexact:
            continue
        return Generated(case, code, runs, features | {"large" if large else "small"})

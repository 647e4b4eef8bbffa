"""Runs a case's source with NumPy, and records all that its caller could see."""

import contextlib
import dataclasses

import numpy as np

from tests.python.fuzz.arrays import Array, fresh, heap
from tests.python.fuzz.case import Place, data
from tests.python.fuzz.oracle import Ops

# Elements round each of the caller's arrays, which no run may change.
MARGIN = 4
# Up to this many elements, the alias analysis must be exact.
FEW = 1000

OPS = Ops()


@dataclasses.dataclass
class Run:
    inputs: dict = dataclasses.field(default_factory=dict)  # `Place`s.
    bound: dict = dataclasses.field(default_factory=dict)  # `Place`s of outputs.
    before: dict = dataclasses.field(default_factory=dict)  # The caller's buffers.
    after: dict = dataclasses.field(default_factory=dict)
    outputs: dict = dataclasses.field(default_factory=dict)
    variables: dict = dataclasses.field(default_factory=dict)
    # For each call of `aliases`: what it must give, or None if it may give either.
    answers: list = dataclasses.field(default_factory=list)


class Plait:
    """Stands in for the module `plait`, and for the `Ir`, during one run."""

    in_sequence = contextlib.nullcontext

    def __init__(self, case, number, variables):
        self.case = case
        self.number = number
        self.run = Run(variables=dict(variables))

    def input(self, shape, dtype, name):
        sizes = self.case.runs[self.number]
        shape = tuple(sizes[extent] if isinstance(extent, str) else extent for extent in shape)
        self.run.inputs[name] = self._place(name, shape, dtype)
        array = self.run.inputs[name].array(self.run.after)
        return Array(array, array.dtype, True, True, False)

    def variable(self, initial, name):
        variable = fresh(self.run.variables.get(name, initial))
        self.run.variables[name] = variable.elements
        return variable

    def constant(self, values):
        return fresh(values, writable=False)

    def output(self, tensor, name):
        self.run.outputs[name] = tensor.read()

    def create_graph(self, function, *arguments):
        return function

    def aliases(self, a, b):
        if self.case.overlaps:
            return None
        if a.dtype == b.dtype and np.isin(a.positions(), b.positions(), kind="sort").any():
            return True
        is_known = not (self.case.runs[0] or a.moves or b.moves)
        return False if is_known and max(a.size, b.size) <= FEW else None

    def finish(self):
        run = self.run
        for name, values in run.outputs.items():
            if name in self.case.layouts:
                run.bound[name] = self._place(name, values.shape, values.dtype)
                run.bound[name].array(run.after)[...] = values
        run.after = {name: buffer.copy() for name, buffer in run.after.items()}
        run.variables = {name: values.copy() for name, values in run.variables.items()}
        return run

    def _place(self, name, shape, dtype):
        run, layout = self.run, self.case.layouts.get(name, "dense")
        other, offset = self.case.overlaps.get(name, (None, 0))
        if other in run.inputs:
            place = Place(run.inputs[other].buffer, MARGIN + offset, shape, layout)
            buffer = run.before[place.buffer]
            if buffer.dtype == dtype and place.end <= buffer.size:
                return place
        place = Place(name, MARGIN, shape, layout)
        seed = int(name[1:]) + 100 * self.number
        run.before[name] = data(seed, (place.end + MARGIN,), dtype)
        run.after[name] = heap.copy(run.before[name])
        return place


def expected_runs(case, code):
    """Raises `Inexact` for a program that cannot be judged, and other errors for an invalid one."""
    runs, variables = [], {}
    for number in range(len(case.runs)):
        heap.used = 0
        plait = Plait(case, number, variables)
        names = {"plait": plait, "ir": plait, "ops": OPS, "answers": plait.run.answers}
        with np.errstate(all="ignore"):
            exec(code, names | {"data": data})
        runs.append(plait.finish())
        variables = runs[-1].variables
    return runs


def compiled(case):
    return compile(case.source, "program", "exec")

"""Runs a case with Plait, and compares it with NumPy."""

import contextlib
import re
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import plait
from tests.python.fuzz.case import data
from tests.python.fuzz.expected import compiled, expected_runs

# More than many machines have cores, and no divisor of most sizes.
THREADS = 3


class Failure(NamedTuple):
    stage: str  # A device, or what was being done to the graph.
    message: str

    @property
    def kind(self):
        """What stays the same while a program shrinks."""
        words = re.sub(r"program:\d+:|\[.*?\]|\b[a-z]?\d+\b", "", self.message.partition("\n")[0])
        return self.stage, " ".join(re.findall(r"[A-Za-z_]+", words)[:12])

    def __str__(self):
        return f"{self.stage}: {self.message}"


class Mismatch(Exception):
    pass


def compare(what, actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise Mismatch(
            f"wrong type\n{what} is {actual.dtype}{list(actual.shape)}, "
            f"not {expected.dtype}{list(expected.shape)}"
        )
    if actual.tobytes() != expected.tobytes() and (wrong := actual != expected).any():
        with np.printoptions(threshold=60):
            raise Mismatch(
                f"wrong values\n{what} differs in {wrong.sum()} of {wrong.size} elements, first at "
                f"{np.argwhere(wrong)[0].tolist()}\nPlait: {actual}\nNumPy: {expected}"
            )


def build(code, runs, scope=contextlib.nullcontext):
    ir, answers = plait.Ir(), []
    with ir.main_graph, scope():
        exec(code, {"plait": plait, "ops": plait.ops, "ir": ir, "data": data, "answers": answers})
    for run in runs:
        for i, (answer, right) in enumerate(zip(answers, run.answers, strict=True)):
            if right is not None and answer != right:
                raise Mismatch(f"aliases gave {answer}\nin its call number {i}")
    return ir


def round_trip(ir, options):
    if "text" in options:
        ir = plait.parse(str(ir))
    if "file" in options:
        with tempfile.TemporaryDirectory() as folder:
            ir.save(Path(folder, "program.plait"))
            ir = plait.load(Path(folder, "program.plait"))
    return ir


def check_runs(session, runs):
    """Gives the bytes that each run copied."""
    copied, kept = [], []
    for number, run in enumerate(runs):
        buffers = {name: buffer.copy() for name, buffer in run.before.items()}
        inputs = {name: place.array(buffers) for name, place in run.inputs.items()}
        bound = {name: place.array(buffers) for name, place in run.bound.items()}
        outputs = session.run(inputs, bound or None)
        for name, buffer in buffers.items():
            compare(f"after run {number}, the memory of {name}", buffer, run.after[name])
        for name, values in run.variables.items():
            compare(f"after run {number}, {name}", session.read(name), values)
        for name in run.outputs.keys() - bound.keys():
            kept.append((f"in run {number}, {name}", outputs[name], run.outputs[name]))
        # An output shares no memory with an input.
        for buffer in buffers.values():
            buffer.fill(1)
        copied.append(session.report()["copied_bytes"])
    # Nor with a variable, a later run's outputs, or another output.
    for what, actual, expected in kept:
        compare(what, actual, expected)
        actual.fill(1)
    return copied


def refusal(ir, device, option, runs=()):
    """A run may be refused too, if an extent broadcasts in it and so it compiles a variant."""
    try:
        check_runs(plait.Session(ir, device, **{option: True}), runs)
    except plait.InvalidValueError as error:
        return str(error)
    return None


def check_require_inplace(case, ir, device, runs, copied):
    message = refusal(ir, device, "require_inplace", runs)
    if message is not None and "needs a copy" not in message:
        raise Mismatch(f"require_inplace gave another error\n{message}")
    is_dense = not case.overlaps and set(case.layouts.values()) <= {"dense"}
    # The option concerns writes, but a pure update or a loop's new state may be copied too.
    has_other_copies = re.search(
        r"(update|scatter|index_add|index_copy|repeat|loop)\(", case.source
    )
    if message is None and is_dense and not has_other_copies and any(copied):
        raise Mismatch(f"require_inplace allowed a copy\nof {copied} bytes")
    # A copy in a body, or of a dynamic size, may come to nothing in these runs. A run on inputs
    # that overlap may go op by op, and so not use the plan at all.
    always_copies = not case.runs[0] and not case.overlaps and "create_graph" not in case.source
    if message is not None and always_copies and not all(copied):
        raise Mismatch(f"require_inplace refused a graph that copies nothing\n{message}")


def check_strict_aliasing(code, ir, device, runs):
    message = refusal(ir, device, "strict_aliasing")
    if message is None:
        return
    if not message.startswith("Inplacing ambiguity detected."):
        raise Mismatch(f"strict_aliasing gave another error\n{message}")
    pinned = build(code, runs, plait.in_sequence)
    if message := refusal(pinned, device, "strict_aliasing"):
        raise Mismatch(f"strict_aliasing refused a graph that is all in sequence\n{message}")


def find_failure(case, device, code, runs):
    """How Plait departs from NumPy's `runs`, on `reference` or on `device`, if it does."""
    stage = "building"
    try:
        with warnings.catch_warnings():
            # Many programs have a write that nothing observes.
            warnings.simplefilter("ignore")
            ir = build(code, runs)
            stage = "saving"
            loaded = round_trip(ir, case.options)
            stage = "reference"
            check_runs(plait.Session(ir, "reference", threads=1), runs)
            stage = device
            options = {"debug_memory": True} if "debug_memory" in case.options else {}
            copied = check_runs(plait.Session(loaded, device, threads=THREADS, **options), runs)
            if "require_inplace" in case.options:
                check_require_inplace(case, loaded, device, runs, copied)
            if "strict_aliasing" in case.options:
                check_strict_aliasing(code, ir, device, runs)
    except Mismatch as mismatch:
        return Failure(stage, str(mismatch))
    except Exception as error:
        return Failure(stage, f"{type(error).__name__}: {error}")
    return None


def check(case, device):
    """Raises unless Plait agrees with NumPy."""
    code = compiled(case)
    if failure := find_failure(case, device, code, expected_runs(case, code)):
        raise AssertionError(str(failure))

"""Every function of `plait.ops`, in every dtype, on the reference device against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import plait
from plait import _control, _counting, _plait, ops
from tests.python.oracle import (
    elementwise,
    library,
    networks,
    ordering,
    quantization,
    reductions,
    resampling,
    segments,
    structural,
    training,
    writes,
)
from tests.python.oracle.case import is_float
from tests.python.support import BOOL, DTYPES, raises

CASES = elementwise.CASES | structural.CASES | reductions.CASES | networks.CASES
CASES |= writes.CASES | ordering.CASES | library.CASES | resampling.CASES | training.CASES
CASES |= segments.CASES | quantization.CASES
VIEWS = structural.VIEWS | writes.VIEWS | library.VIEWS
TWINS = [name + "_" for name in CASES if hasattr(ops, name + "_")]
DEVICE = "reference"


# These are in test_random.py.
RANDOM = """create_random_seed dropout dropout_ random_normal random_uniform shaped_dropout
    split_random_seed threefry"""
# These are in test_ids.py.
RELABELLING = ["relabel", "relabel_"]


def test_every_function_has_a_case():
    other_names = [function.name for function in _plait.all_functions() if function.same_as]
    elsewhere = [*other_names, *RANDOM.split(), *_control.OPS, *_counting.OPS, *RELABELLING]
    assert sorted([*CASES, *TWINS, *elsewhere]) == sorted(ops.__all__)


def category(dtype):
    return 0 if dtype == BOOL else 2 if is_float(dtype) else 1


def assert_close(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected)
        return
    limits = ml_dtypes.finfo(expected.dtype)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    # A 16-bit result is computed in 32 bits, so it is off by its last rounding at most.
    error = case.ulps * float(min(limits.eps, np.finfo(np.float32).eps))
    rounding = float(limits.eps) if case.ulps and limits.bits == 16 else 0
    subnormal = float(limits.tiny) if case.ulps else 0
    np.testing.assert_allclose(actual, expected, error + rounding, error * case.scale + subnormal)
    if not case.ties and not case.scale:
        zeros = (actual == 0) & (expected == 0)
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


class Checks:
    """Gathers many calls of one function into one graph."""

    def __init__(self, name, dynamic):
        self.case = CASES.get(name) or CASES[name[:-1]]
        self.name, self.dynamic = name, dynamic and not self.case.static
        self.writes = name.endswith("_") and name[:-1] not in VIEWS
        self.target = 1 if name == "where_" else 0
        self.ir, self.inputs, self.expected = plait.Ir(), {}, []

    def declare(self, argument):
        if isinstance(argument, list):
            return [self.declare(item) for item in argument]
        if not isinstance(argument, np.ndarray):
            return argument
        name = f"x{len(self.inputs)}"
        self.inputs[name] = argument.copy()
        shape = [f"{name}_{i}" for i in range(argument.ndim)] if self.dynamic else argument.shape
        return plait.input(shape, argument.dtype, name)

    def apply(self, arguments, keywords):
        arguments = [self.declare(argument) for argument in arguments]
        keywords = {key: self.declare(value) for key, value in keywords.items()}
        return arguments[self.target], getattr(ops, self.name)(*arguments, **keywords)

    def add(self, arguments, keywords):
        label = f"{self.name}{arguments} {keywords}"
        with np.errstate(all="ignore"):
            expected = self.case.oracle(*arguments, **keywords)
        expected = list(map(np.asarray, expected if isinstance(expected, list) else [expected]))
        if self.writes:
            target = np.broadcast_to(arguments[self.target], expected[0].shape)
            arguments = (*arguments[: self.target], target, *arguments[self.target + 1 :])
            if category(expected[0].dtype) > category(target.dtype):
                self.refuse(arguments, keywords)
                return
            expected = [expected[0].astype(target.dtype)]

        with self.ir.main_graph:
            x, results = self.apply(arguments, keywords)
            if isinstance(results, plait.Quantized):
                results = [part for part in results[:3] if part is not None]
            results = results if isinstance(results, list | tuple) else [results]
            for result, value in zip(results, expected, strict=True):
                assert self.writes or result.is_aliased == self.name.endswith("_")
                plait.output(result, f"y{len(self.expected)}")
                self.expected.append((value, label, x.name if self.writes else None))

    def refuse(self, arguments, keywords):
        with plait.Ir().main_graph, raises(TypeError, self.name.rstrip("_")):
            Checks(self.name, self.dynamic).apply(arguments, keywords)

    def run(self):
        results = plait.Session(self.ir, DEVICE).run(self.inputs)
        for actual, (expected, label, written) in zip(results.values(), self.expected, strict=True):
            try:
                assert_close(actual, expected, self.case)
                if written is not None:
                    assert_close(self.inputs[written], expected, self.case)
            except AssertionError as error:
                error.add_note(label)
                raise


@pytest.mark.parametrize("name", [*CASES, *TWINS])
def test_every_dtype(name):
    checks = Checks(name, dynamic=False)
    for dtype in DTYPES:
        for arguments, keywords in checks.case.calls(dtype):
            (checks.add if dtype in checks.case.accepts else checks.refuse)(arguments, keywords)
    checks.run()


@pytest.mark.parametrize("name", [*CASES, *TWINS])
def test_named_dimensions(name):
    checks = Checks(name, dynamic=True)
    dtype = np.dtype(np.float32 if np.float32 in checks.case.accepts else np.int32)
    for arguments, keywords in checks.case.calls(dtype):
        checks.add(arguments, keywords)
    checks.run()

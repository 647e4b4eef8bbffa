"""Every function, on packed operands, gives what it gives on unpacked ones, cast to its dtype.

tests/python/oracle has the calls, and checks the unpacked results against NumPy.
"""

import numpy as np
import pytest

import plait
from plait import ops, qfixed, qfloat, qint
from tests.python.oracle.test_against_numpy import CASES, TWINS, VIEWS
from tests.python.packed.oracle import FULL, stored, unpacked
from tests.python.support import GPUS, bfloat16, raises

# The floats are wide enough for the calls' scatters, which round after each update, to be exact.
STAND_INS = [qint(6), qfloat(6, 14), qfixed(20, 64)]
REFUSE_PACKED_FLOATS = ["nextafter", "nextafter_", "quantize", "dequantize", "quantized_matmul"]
# These calls hold what only a byte can, or give the ends of a dtype's range.
NEED_A_BYTE = ["searchsorted", "segment_lengths", "segment_ids", "max", "min"]


def replaced_by(dtype):
    """The plain dtype whose calls it takes over."""
    return bfloat16 if dtype.is_float else np.dtype("int8")


class Calls:
    """One function's calls in a graph, with the arrays of one dtype packed, or only rounded."""

    def __init__(self, name, packed):
        self.name, self.packed = name, packed
        self.ir, self.inputs, self.labels = plait.Ir(), {}, []

    def declare(self, argument, dtype):
        if isinstance(argument, list):
            return [self.declare(item, dtype) for item in argument]
        if not isinstance(argument, np.ndarray):
            return argument
        name = f"x{len(self.inputs)}"
        if argument.dtype == replaced_by(dtype):
            data = plait.tensor(stored(argument, dtype), dtype if self.packed else None)
        else:
            data = plait.tensor(argument)
        self.inputs[name] = data
        return plait.input(data.shape, data.dtype, name)

    def add(self, dtype, arguments, keywords):
        with self.ir.main_graph:
            results = getattr(ops, self.name)(
                *(self.declare(argument, dtype) for argument in arguments),
                **{key: self.declare(value, dtype) for key, value in keywords.items()},
            )
            for result in results if isinstance(results, list | tuple) else [results]:
                plait.output(result, f"y{len(self.labels)}")
                self.labels.append(f"{self.name} on {dtype}: {arguments} {keywords}")

    def run(self, device):
        inputs = {name: plait.tensor(data) for name, data in self.inputs.items()}
        return plait.Session(self.ir, device).run(inputs, keep_on_device=True).values()


def calls_of(name, dtype):
    case = CASES.get(name) or CASES[name[:-1]]
    if replaced_by(dtype) not in case.accepts:
        return
    for arguments, keywords in case.calls(replaced_by(dtype)):
        if name in TWINS and name[:-1] not in VIEWS:
            with np.errstate(all="ignore"):
                result = np.asarray(case.oracle(*arguments, **keywords))
            if dtype.is_integer and result.dtype.kind not in "biu":
                continue
            target = int(name == "where_")
            arguments = list(arguments)
            arguments[target] = np.broadcast_to(arguments[target], result.shape)
        yield arguments, keywords


def stand_ins_for(name):
    if name in NEED_A_BYTE:
        return [qint(8), STAND_INS[1]]
    # It casts numbers that are far out of range, which the others would wrap.
    return [STAND_INS[1]] if name == "copy_" else STAND_INS


def assert_alike(actual, plain, label):
    expected = unpacked(plain)
    if actual.dtype.is_packed:
        expected = stored(expected, actual.dtype)
    np.testing.assert_allclose(unpacked(actual), expected, 1e-5, 1e-6, err_msg=label, strict=True)


@pytest.mark.parametrize("name", [*CASES, *TWINS])
@pytest.mark.parametrize("device", ["reference", *GPUS] + ["reference:loops", "cpu"] * FULL)
def test_packed_operands(name, device):
    packed, plain = Calls(name, packed=True), Calls(name, packed=False)
    for dtype in stand_ins_for(name):
        for arguments, keywords in calls_of(name, dtype):
            if dtype.is_float and name in REFUSE_PACKED_FLOATS:
                with raises(TypeError, "packed"):
                    Calls(name, packed=True).add(dtype, arguments, keywords)
                continue
            packed.add(dtype, arguments, keywords)
            plain.add(dtype, arguments, keywords)
    expected = plain.run("reference")
    for actual, wanted, label in zip(packed.run(device), expected, packed.labels, strict=True):
        assert_alike(actual, wanted, label)

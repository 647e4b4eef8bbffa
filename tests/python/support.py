"""What the Python tests share."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import plait

bfloat16 = np.dtype(ml_dtypes.bfloat16)
SIGNED = [np.dtype(name) for name in ("int8", "int16", "int32", "int64")]
UNSIGNED = [np.dtype(name) for name in ("uint8", "uint16", "uint32", "uint64")]
INTEGERS = SIGNED + UNSIGNED
FLOATS = [np.dtype("float16"), bfloat16, np.dtype("float32"), np.dtype("float64")]
BOOL = np.dtype("bool")
DTYPES = [BOOL, *INTEGERS, *FLOATS]
DEVICES = ["reference", "cpu"]
GPUS = ["vulkan", "vulkan:minimal", "cuda"]


@contextlib.contextmanager
def raises(builtin, match=None):
    """Expects an error that is both Plait's and `builtin`."""
    with pytest.raises(builtin, match=match) as caught:
        yield caught
    assert isinstance(caught.value, plait.Error), repr(caught.value)


def assert_same(actual, expected):
    """The same dtype, shape and elements."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype == bfloat16:
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)


def floats(*shape):
    """0, 1, 2... as float32."""
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def build(function, **inputs):
    """The graph of `function`, whose inputs are given as (shape, dtype). Its output is "y"."""
    ir = plait.Ir()
    with ir.main_graph:
        tensors = [plait.input(shape, dtype, name) for name, (shape, dtype) in inputs.items()]
        if (result := function(*tensors)) is not None:
            plait.output(result, "y")
    return ir


def run(function, *arrays, device="reference", dynamic=False):
    """Runs `function` as a graph on `arrays`, and gives its result."""
    inputs = {
        f"x{i}": ([f"d{i}_{axis}" for axis in range(a.ndim)] if dynamic else a.shape, a.dtype)
        for i, a in enumerate(arrays)
    }
    session = plait.Session(build(function, **inputs), device)
    return session.run(dict(zip(inputs, arrays, strict=True))).get("y")


def eager(function, *arrays):
    result = function(*map(plait.from_dlpack, arrays))
    return None if result is None else np.array(result)


def compiled(function, *arrays):
    result = plait.compile(function)(*arrays)
    return None if result is None else result.numpy()


def on(device, dynamic):
    return lambda function, *arrays: run(function, *arrays, device=device, dynamic=dynamic)


MODES = {"eager": eager, "compiled": compiled} | {
    f"{device}-{'dynamic' if dynamic else 'static'}": on(device, dynamic)
    for device in DEVICES
    for dynamic in (False, True)
}


def check(execute, function, make_arrays):
    """`function` gives the same result, and leaves the same memory, as on NumPy's arrays."""
    ours, theirs = make_arrays(), make_arrays()
    result, expected = execute(function, *ours), function(*theirs)
    if expected is not None:
        assert_same(result, expected)
    for a, b in zip(ours, theirs, strict=True):
        assert_same(a if a.base is None else a.base, b if b.base is None else b.base)

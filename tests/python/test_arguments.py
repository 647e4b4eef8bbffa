"""An argument that cannot be used gets an error that names the function and the parameter."""

import subprocess
import sys

import numpy as np
import pytest

import plait
from plait import _plait, ops
from tests.python.support import assert_same, build, floats, raises

IMAGE = (("n", "c", "h", "w"), plait.float32)
FILLERS = {"tensors": [], "dtype": "float32", "float": 1.0, "floats": [1.0], "string": ""}


def calls(*kinds):
    """For each parameter of these kinds, its name in errors and a call that gives it a value."""
    found = []
    for function in _plait.all_functions():
        rest = {
            name: FILLERS.get(kind, 1)
            for name, kind, _, *default in function.parameters
            if not default
        }
        for name, kind, *_ in function.parameters:
            if kind in kinds:

                def call(value, function=function, rest=rest, name=name):
                    getattr(ops, function.name)(**{**rest, name: value})

                found.append((f"^{function.name}: {name}", call))
    assert found
    return found


class Broken(int):
    def __bool__(self):
        raise RuntimeError("broken")


class Raising:
    def __init__(self, error):
        self.error = error

    def __index__(self):
        raise self.error


def test_a_static_parameter_refuses_what_is_known_only_at_run_time():
    with plait.Ir().main_graph:
        n = plait.input(("n",)).shape[0]
        scalar, vector = plait.input((), "int64"), plait.input(("k",), "int64")
        cases = [
            (calls("int", "ints", "float", "splits"), [n, n + 1]),
            (calls("ints"), [(1, 1, n)]),
            (calls("float"), [n**-0.5]),
            (calls("int", "ints", "float", "shape", "bounds", "splits"), [scalar, vector]),
            (calls("ints", "shape", "bounds", "splits"), [(scalar,)]),
        ]
        for found, values in cases:
            for name, call in found:
                for value in values:
                    with raises(
                        TypeError, name + r"(\[0\])? must be known when the graph is built"
                    ):
                        call(value)
        for stop in (n / 2, scalar):
            with raises(TypeError, "arange: stop must be known when the graph is built"):
                ops.arange(0, stop)


def test_a_conversion_that_fails_names_the_parameter():
    for name, call in calls("int", "ints", "shape", "bounds", "splits"):
        for value in (plait.tensor(1.5), np.array(1.5)):
            with raises(TypeError, name + " must be an integer"):
                call(value)
        with raises(ValueError, name + ".*broken"):
            call(Raising(RuntimeError("broken")))
    for name, call in calls("float"):
        for value in (plait.tensor([1.0, 2.0]), floats(2), "1"):
            with raises(TypeError, name + " must be a number"):
                call(value)
        with raises(ValueError, name + ".*too large"):
            call(10**400)
    for name, call in calls("bool"):
        with raises(ValueError, name + ".*broken"):
            call(Broken())
    with pytest.raises(KeyboardInterrupt):
        ops.tril(floats(2, 2), Raising(KeyboardInterrupt()))


def test_a_conversion_may_fail_before_the_bindings_have_imported_anything():
    script = """
import plait
try:
    plait.ops.tril(plait.tensor([[1.0]]), plait.tensor(1.5))
except plait.Error as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr == ""
    assert result.stdout == "tril: diagonal must be an integer, but is a tensor of type f32[]\n"


def test_compile_traces_again_for_a_static_parameter():
    traces = []

    @plait.compile
    def function(x):
        traces.append(x)
        return ops.max_pool(x, x.shape[2:]), ops.leaky_relu(-x, slope=x.shape[2] ** -0.5)

    for side in (4, 16, 4):
        x = floats(1, 2, side, side)
        pooled, scaled = function(x)
        assert_same(pooled, x.max((2, 3), keepdims=True))
        assert_same(scaled, -x * side**-0.5)
    assert len(traces) == 2


def test_a_tensor_with_data_is_a_shape_in_a_graph_too():
    shape = plait.tensor([3, 2])
    ir = build(lambda x: ops.reshape(x, shape), x=((6,), plait.float32))
    assert ir.outputs["y"].shape == (3, 2)


def test_a_wrong_entry_is_named_by_its_position():
    with raises(TypeError, r"^reshape: shape\[1\] must be an integer or a name, but is a tensor"):
        ops.reshape(floats(4), (2, plait.tensor(1.5)))
    with raises(TypeError, r"^concat: tensors\[1\] must be a tensor"):
        ops.concat([floats(2), None])
    with raises(TypeError, r"^input: shape\[0\] must be an integer or a name, but is None"):
        build(lambda x: x, x=((None, 3), plait.float32))


@pytest.mark.parametrize("dtype", [plait.float16, np.float16, np.dtype("float16"), "float16"])
def test_to_points_a_dtype_to_cast(dtype):
    with raises(TypeError, "use cast"):
        plait.tensor(1.0).to(dtype)
    with raises(TypeError, "use cast"):
        build(lambda x: x.to(dtype), x=IMAGE)


@pytest.fixture
def ir():
    return build(lambda x: x + 1, x=((2,), plait.float32))


def test_a_sessions_options(ir):
    for session in (
        plait.Session(ir, "cpu", strict_aliasing=False, require_inplace=False, deterministic=True),
        plait.Session(ir, "cpu", None, False, False, True),
        plait.Session(ir, threads=0, deterministic=False),
        plait.Session(ir, "cpu", None, True, True, debug_memory=True),
    ):
        assert_same(session.run({"x": floats(2)})["y"], floats(2) + 1)
        assert session.threads == plait.Session(ir).threads
    with raises(TypeError, "strict_aliasing must be True or False"):
        plait.Session(ir, "cpu", None, "yes")
    with raises(TypeError, "no option 'strict'.*strict_aliasing"):
        plait.compile(abs, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ir, s: plait.Session(), "Session: ir is missing"),
        (lambda ir, s: plait.Session(ir, thread=1), 'Session: has no parameter "thread"'),
        (lambda ir, s: plait.Session(ir, "cpu", device="cpu"), "Session: device was given twice"),
        (lambda ir, s: plait.Session(ir, deterministic=None), "Session: deterministic must be"),
        (lambda ir, s: s.run(x=floats(2)), 'run: has no parameter "x"; it takes inputs'),
        (lambda ir, s: s.run({}, {}, False, 1), "run: takes at most 3 arguments"),
        (lambda ir, s: s.run({}, keep_on_device="no"), "run: keep_on_device must be"),
        (lambda ir, s: s.read(), "read: variable is missing"),
        (lambda ir, s: s.write("v"), "write: data is missing"),
        (lambda ir, s: s.save(None), "path must be a string or a path"),
        (lambda ir, s: ir.save(), "save: path is missing"),
        (lambda ir, s: plait.tensor(1).to(dtype="int8"), 'to: has no parameter "dtype"'),
    ],
)
def test_a_wrong_call_of_a_method(ir, call, message):
    with raises(TypeError, "^" + message):
        call(ir, plait.Session(ir, "reference"))


def test_saving_as_onnx_is_refused(ir, tmp_path):
    for source in (ir, plait.Session(ir, "reference")):
        with pytest.raises(plait.UnsupportedError, match=r"x\.onnx: .*writes only \.plait"):
            source.save(tmp_path / "x.onnx")
    assert list(tmp_path.iterdir()) == []

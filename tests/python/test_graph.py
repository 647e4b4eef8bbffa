"""Building, inspecting, saving and loading graphs."""

import inspect
import pickle
import threading

import numpy as np
import onnx
import pytest

import plait
from plait import ops
from tests.python.support import DTYPES, assert_same, build, floats, raises, run


@pytest.mark.parametrize("numpy_dtype", DTYPES, ids=str)
def test_dtypes_meet_numpys(numpy_dtype):
    dtype = getattr(plait, numpy_dtype.name)
    assert plait.tensor(np.zeros(2, numpy_dtype)).dtype is dtype
    assert (str(dtype), dtype.itemsize) == (numpy_dtype.name, numpy_dtype.itemsize)
    assert dtype == numpy_dtype
    assert np.dtype(dtype) == numpy_dtype
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert [other for other in DTYPES if dtype == other] == [numpy_dtype]
    assert dtype != "nonsense"


@pytest.mark.parametrize(
    ("name", "op_type", "aliased"),
    [("reshape", "Reshape", False), ("reshape_", "ReshapeInplace", True)],
)
def test_reshape_adds_one_op_and_one_tensor(name, op_type, aliased):
    ir = plait.Ir()
    with ir.main_graph as graph:
        x = plait.variable(np.ones((1, 2, 3)))
        assert not x.is_aliased
        y = getattr(ops, name)(x, (3, -1))
    (op,) = graph.ops
    assert (op.type, op.inputs, op.outputs, y.shape) == (op_type, [x], [y], (3, 2))
    assert (graph.tensors, graph.variables, graph.constants) == ([x, y], [x], [])
    assert list(op.attrs) == ["shape"]
    assert x.is_aliased == y.is_aliased == aliased


@pytest.mark.parametrize("name", ["flatten", "flatten_"])
def test_flatten_is_a_reshape(name):
    ir = build(lambda x: getattr(x, name)(), x=((2, 3), plait.float32))
    assert [op.type for op in ir.main_graph.ops] == ["Reshape" + "Inplace" * name.endswith("_")]
    assert ir.outputs["y"].shape == (6,)


@pytest.mark.parametrize("reshape", [ops.reshape, ops.reshape_])
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((-2, 3), "Invalid shape value in reshape"),
        ((0, 3), "Invalid shape value in reshape"),
        ((-3,), "Invalid shape value in reshape"),
        ((-1, -1), "Reshape shape can contain at most one '-1' value"),
    ],
)
def test_reshape_refuses_bad_shapes(reshape, shape, message):
    with plait.Ir().main_graph as graph:
        x = plait.input((2, 3), plait.float32)
        with raises(ValueError, message) as caught:
            reshape(x, shape)
    assert str(shape) in str(caught.value)
    assert graph.ops == []


def test_ops_and_errors_know_the_users_line():
    with plait.Ir().main_graph as graph:
        x = plait.input(("n", 4), plait.float32)
        line = inspect.currentframe().f_lineno
        y = np.ones(4, np.float32) + x[1:].relu() * 2.0
        with raises(ValueError, rf"^test_graph\.py:{line + 3}: matmul: .*4.*5"):
            y @ floats(5, 2)
    assert {op.origin for op in graph.ops} == {f"test_graph.py:{line + 1}"}


def test_inputs_and_outputs_keep_their_order_and_identity():
    ir = plait.Ir()
    with ir.main_graph:
        z, a = plait.input((2,), plait.int32, "z"), plait.input((), "float32", "a")
        total = z + a
        plait.output(total, "total")
        plait.output(z, "same")
    assert list(ir.inputs) == ["z", "a"]
    assert list(ir.outputs) == ["total", "same"]
    assert ir.inputs["a"] is a
    assert {z: 1, a: 2}[ir.outputs["same"]] == 1
    assert total in ir.main_graph.tensors
    assert total not in ir.inputs.values()
    assert (a.name, a.shape, a.nbytes, z.nbytes) == ("a", (), 4, 8)


def test_a_tensor_keeps_its_graph_alive():
    with plait.Ir().main_graph:
        y = plait.input(("n", 3), plait.float16, "x").T
    assert (y.shape, y.dtype) == ((3, "n"), plait.float16)


def test_python_numbers_give_32_bits_and_arrays_keep_their_dtype():
    with plait.Ir().main_graph:
        for make in (plait.variable, plait.constant, plait.tensor):
            dtypes = [make(data).dtype for data in (1, 1.5, True, [[1, 2]], [1, 2.5], np.ones(2))]
            assert dtypes == ["int32", "float32", "bool", "int32", "float32", "float64"]
            assert make([2**40]).dtype is plait.int64
            assert make(np.ones(2), plait.int8).dtype is plait.int8


def test_constants_are_copies():
    data = floats(3)
    ir = build(lambda: plait.constant(data) + data)
    data[:] = 9
    assert_same(plait.Session(ir, "reference").run()["y"], floats(3) * 2)


def test_dimensions_do_integer_arithmetic():
    with plait.Ir().main_graph:
        n, six = plait.input(("n", 6), plait.float32).shape
    assert type(six) is int
    assert isinstance(n, plait.Dim)
    assert n == "n" == plait.Dim("n") != plait.Dim("m")
    assert (2 * n + 4) // 2 - n == 2
    assert (np.int64(3) * n) % 3 == 0
    assert n**2 == n * n != n
    assert n + 1 > n >= 0
    assert len({n, n + 0, n + 1}) == 2
    for question in (int, bool, float, range, lambda n: n > 2):
        with raises(TypeError, "value of n"):
            question(n)
    with pytest.raises(ZeroDivisionError):
        n // 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x.reshape(n, -1, 2),
        lambda x, n: x[: n // 2],
        lambda x, n: x[n - 1],
        lambda x, n: x[1 - n],
        lambda x, n: x[2 - n],
        lambda x, n: x * n - (n % 2),
        lambda x, n: x * (1 / n) + n**-1,
        lambda x, n: np.ones(4, np.float32) * n + x,
    ],
)
def test_a_dimension_serves_as_size_bound_and_scalar(function):
    ir = build(lambda x: function(x, x.shape[0]), x=(("n", 4), plait.float32))
    session = plait.Session(ir, "reference")
    for n in (2, 3, 8):
        actual = session.run({"x": floats(n, 4)})["y"]
        np.testing.assert_allclose(actual, function(floats(n, 4), n), rtol=1e-6, strict=True)


def test_an_index_beyond_a_dynamic_extent_fails_the_run():
    for index in (3, -4):
        with pytest.raises(plait.Error):
            run(lambda x: x[index], floats(3), dynamic=True)  # noqa: B023


def test_a_graphs_tensor_has_no_value():
    with plait.Ir().main_graph:
        x = plait.input((), plait.float32)
        with raises(TypeError, r"ops\.conditional"):
            bool(x > 0)
        for read in (float, np.asarray, plait.constant, plait.from_dlpack, plait.Tensor.numpy):
            with raises(TypeError, "needs data"):
                read(x)


def test_graphs_nest_and_belong_to_one_thread():
    outer, inner = plait.Ir(), plait.Ir()
    eager = []
    with outer.main_graph:
        x = plait.input((2,), plait.float32)
        with inner.main_graph:
            with pytest.raises(plait.Error, match="graph"):
                ops.neg(x)
            with raises(ValueError, "opened last"):
                outer.main_graph.__exit__(None, None, None)
        thread = threading.Thread(target=lambda: eager.append(ops.neg(floats(2))))
        thread.start()
        thread.join()
        ops.neg(x)
    assert (len(outer.main_graph.ops), len(inner.main_graph.ops)) == (1, 0)
    assert_same(eager[0], -floats(2))
    with pytest.raises(plait.Error, match="graph"):
        plait.input((2,), plait.float32)


def test_an_exception_closes_the_graph():
    with pytest.raises(KeyError), plait.Ir().main_graph:
        raise KeyError
    assert ops.zeros(2).has_data


@pytest.mark.parametrize(
    ("arguments", "builtin", "message"),
    [
        (((2, -3), plait.int8), ValueError, "-3"),
        (((2.5,), plait.int8), TypeError, "shape.*integer.*float"),
        (((2**70,), plait.int8), ValueError, "64 bits"),
        (((2**40, 2**40), plait.int8), ValueError, None),
        (((1,) * 40, plait.int8), ValueError, "40"),
        (((2,), np.complex64), TypeError, "complex64"),
        (((2,), None), TypeError, "dtype"),
        (((2,), plait.int8, 7), TypeError, "name"),
        (((2,), plait.int8, "taken"), ValueError, "taken"),
    ],
)
def test_input_refuses(arguments, builtin, message):
    with plait.Ir().main_graph:
        plait.input((), plait.int8, "taken")
        with raises(builtin, message):
            plait.input(*arguments)


@pytest.fixture
def affine():
    return build(lambda x: x @ plait.constant(floats(3, 2)) + 1, x=(("n", 3), plait.float32))


def check_affine(ir):
    result = plait.Session(ir, "reference").run({"x": floats(4, 3)})
    assert_same(result["y"], floats(4, 3) @ floats(3, 2) + 1)


@pytest.mark.parametrize(
    ("name", "mmap"), [("m.plait", False), ("m.plait", True), ("m.txt", False)]
)
def test_a_saved_graph_loads(affine, tmp_path, name, mmap):
    affine.save(tmp_path / name)
    loaded = plait.load(tmp_path / name, mmap=mmap)
    assert str(loaded) == str(affine)
    check_affine(loaded)


def test_the_text_form_parses(affine):
    check_affine(plait.parse(str(affine)))
    with pytest.raises(plait.Error, match="MatMull"):
        plait.parse(str(affine).replace("MatMul", "MatMull"))


def test_bad_files_are_refused(affine, tmp_path):
    path = tmp_path / "m.plait"
    for read in (plait.load, plait.from_onnx):
        with raises(FileNotFoundError, r"m\.plait"):
            read(path)
        with raises(OSError):
            read(tmp_path)
        with raises(TypeError, "path"):
            read(3)
    with raises(OSError, "nowhere"):
        affine.save(tmp_path / "nowhere" / "m.plait")
    with raises(ValueError, "path"):
        affine.save("m\0.plait")
    affine.save(path)
    for content in (path.read_bytes()[:-5], b"", b"\x89PNG\r\n\x1a\n" * 9):
        path.write_bytes(content)
        with raises(ValueError, r"m\.plait"):
            plait.load(path)


def test_onnx_comes_as_a_path_bytes_or_a_message(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        main(float[n, 3] x) => (float[n, 2] y)
        <float[3, 2] w = {0, 1, 2, 3, 4, 5}, float one = {1}>
        { p = MatMul(x, w) y = Add(p, one) }"""
    )
    path = tmp_path / "m.onnx"
    onnx.save(model, path)
    for source in (model, model.SerializeToString(), path, str(path)):
        check_affine(plait.from_onnx(source))
    check_affine(plait.load(path))
    with raises(ValueError):
        plait.from_onnx(model.SerializeToString()[:-9])


def test_devices_are_listed():
    assert {"cpu", "reference"} <= set(plait.devices())

"""Running sessions: inputs, outputs, variables, memory and threads."""

import gc
import resource
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import DEVICES, DTYPES, assert_same, build, floats, raises, run

VECTOR = (("n",), plait.float32)
MATRIX = (("n", 3), plait.float32)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def doubler(device):
    return plait.Session(build(lambda x: x * 2, x=MATRIX), device)


@pytest.fixture
def incrementer(device):
    return plait.Session(build(lambda x: ops.sum(x.add_(1)), x=MATRIX), device)


@pytest.fixture
def counter():
    ir = plait.Ir()
    with ir.main_graph:
        count = plait.variable([0, 10], name="count")
        plait.output(count, "before")
        count += 1
        plait.output(count, "after")
    return ir


def unaligned(array):
    raw = np.zeros(array.nbytes + 1, np.uint8)
    result = raw[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    assert not result.flags.aligned
    return result


def field(array):
    """Its strides are not whole elements."""
    records = np.zeros(array.shape, [("pad", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    array.flags.writeable = False
    return array


SHARED_LAYOUTS = {
    "contiguous": lambda: floats(4, 3),
    "fortran": lambda: np.asfortranarray(floats(4, 3)),
    "strided": lambda: floats(8, 7)[1::2, 1:7:2],
    "reversed": lambda: floats(4, 3)[::-1, ::-1],
    "unaligned": lambda: unaligned(floats(4, 3)),
    "empty": lambda: floats(0, 3),
    "empty slice": lambda: floats(4, 6)[4:, ::-2],
}
UNWRITABLE_LAYOUTS = {
    "swapped": lambda: floats(4, 3).astype(">f4"),
    "field": lambda: field(floats(4, 3)),
    "read-only": lambda: read_only(floats(4, 3)),
    "broadcast": lambda: np.broadcast_to(floats(3), (4, 3)),
    "repeating": lambda: np.lib.stride_tricks.as_strided(floats(6), (4, 3), (4, 4)),
}


@pytest.mark.parametrize("layout", SHARED_LAYOUTS | UNWRITABLE_LAYOUTS)
def test_any_layout_is_read(doubler, layout):
    x = (SHARED_LAYOUTS | UNWRITABLE_LAYOUTS)[layout]()
    assert_same(doubler.run({"x": x})["y"], x * 2)


@pytest.mark.parametrize("layout", SHARED_LAYOUTS)
def test_a_written_input_and_a_given_output_are_the_callers_arrays(incrementer, doubler, layout):
    x = SHARED_LAYOUTS[layout]()
    expected = x + 1
    assert incrementer.run({"x": x})["y"] == expected.sum()
    assert_same(x, expected)
    assert doubler.run({"x": expected}, outputs={"y": x})["y"] is x
    assert_same(x, expected * 2)


@pytest.mark.parametrize("layout", UNWRITABLE_LAYOUTS)
def test_an_array_that_cannot_be_written_is_refused(incrementer, doubler, layout):
    x = UNWRITABLE_LAYOUTS[layout]()
    before = x.copy()
    with raises(ValueError, '"x"'):
        incrementer.run({"x": x})
    with raises(ValueError, '"y"'):
        doubler.run({"x": floats(4, 3)}, outputs={"y": x})
    assert_same(x, before)


def test_a_written_input_must_be_an_array(incrementer):
    with raises(TypeError, '"x".*writes'):
        incrementer.run({"x": [[1.0, 2.0, 3.0]]})


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_goes_in_and_out(dtype):
    x = floats(2, 3).astype(dtype)
    assert_same(run(ops.transpose, x), x.T)
    assert_same(run(ops.clone, x.astype(dtype.newbyteorder())), x)


def test_other_kinds_of_input(doubler):
    x = floats(2, 3)

    class OnlyDLPack:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

    class OnlyArray:
        def __array__(self, dtype=None, copy=None):
            return x

    for value in (plait.tensor(x), OnlyDLPack(), OnlyArray(), memoryview(x), x.tolist()):
        assert_same(doubler.run({"x": value})["y"], x * 2)
    assert_same(doubler.run(types.MappingProxyType({"x": x}))["y"], x * 2)


def test_a_python_number_takes_the_inputs_dtype_if_it_fits():
    ir = build(lambda a, b: a * b, a=((), plait.uint8), b=((), plait.float64))
    session = plait.Session(ir, "reference")
    assert session.run({"a": 3, "b": 0.1})["y"] == 3 * 0.1
    assert session.run({"a": np.uint8(3), "b": 2})["y"] == 6
    with raises(ValueError, '"a".*300.*uint8'):
        session.run({"a": 300, "b": 0.1})
    with raises(TypeError, '"a"'):
        session.run({"a": 2.5, "b": 0.1})


@pytest.mark.parametrize(
    ("inputs", "builtin", "message"),
    [
        ({}, ValueError, "x"),
        ({"xx": floats(2, 3)}, ValueError, "xx.*x"),
        ({"x": floats(2, 3).astype(np.float64)}, TypeError, "x.*(f32|float32).*(f64|float64)"),
        ({"x": floats(3)}, ValueError, r"x.*\[n, 3\].*\[3\]"),
        ({"x": floats(2, 4)}, ValueError, "x.*3.*4"),
        ({"x": floats(2, 3).astype(np.complex64)}, TypeError, "x.*complex64"),
        ({"x": np.array(["a"])}, TypeError, "x.*U1"),
        ({"x": np.array([None])}, TypeError, "x.*object"),
        ({"x": np.zeros(2, "datetime64[s]")}, TypeError, "x.*datetime64"),
        ({"x": None}, TypeError, "x.*None"),
        ({"x": "text"}, TypeError, "x.*str"),
        ({"x": [[1.0], [1.0, 2.0]]}, ValueError, "x.*unequal"),
        ({0: floats(2, 3)}, TypeError, "name or a tensor"),
        ([floats(2, 3)], TypeError, "dict.*list"),
    ],
)
def test_wrong_inputs_are_refused(doubler, inputs, builtin, message):
    with raises(builtin, message):
        doubler.run(inputs)


def test_wrong_inputs_are_refused_before_any_write(device):
    session = plait.Session(build(lambda a, b: a.add_(1) * b, a=VECTOR, b=VECTOR), device)
    a = floats(3)
    with raises(ValueError, "3.*4|4.*3"):
        session.run({"a": a, "b": floats(4)})
    with raises(ValueError, '"y"'):
        session.run({"a": a, "b": floats(3)}, outputs={"y": floats(4)})
    with raises(TypeError, '"y"'):
        session.run({"a": a, "b": floats(3)}, outputs={"y": np.zeros(3)})
    with raises(ValueError, "z.*y"):
        session.run({"a": a, "b": floats(3)}, outputs={"z": floats(3)})
    assert_same(a, floats(3))


def test_wrong_sessions_are_refused(counter):
    with pytest.raises(plait.DeviceError, match=r"gpu9.*cpu"):
        plait.Session(counter, "gpu9")
    with pytest.raises(plait.Error, match="device"):
        plait.Session(counter, [])
    with raises(ValueError, "threads"):
        plait.Session(counter, threads=-1)
    with raises(TypeError, "Ir"):
        plait.Session("model.plait")


def test_keys_may_be_tensors(device):
    ir = build(lambda x: -x, x=VECTOR)
    x, y = ir.inputs["x"], ir.outputs["y"]
    session = plait.Session(ir, [device], threads=1)
    target = np.empty(3, np.float32)
    session.run({x: floats(3)}, {y: target})
    assert_same(target, -floats(3))
    assert session.threads == 1
    with raises(ValueError, "twice"):
        session.run({x: floats(3), "x": floats(3)})
    with raises(ValueError, "key of an input"):
        session.run({y: floats(3)})
    with raises(ValueError, "key of an output"):
        session.run({x: floats(3)}, {x: target})
    with raises(TypeError, "needs data"):
        session.run({x: x})


def test_one_compilation_serves_every_size(doubler, device):
    for n in (5, 1, 0, 1000):
        assert_same(doubler.run({"x": floats(n, 3)})["y"], floats(n, 3) * 2)
    report = doubler.report()
    assert report["compilations"] == 1
    assert report["kernels"] >= 1
    assert list(report["devices"]) == [device]
    assert {"arena_bytes", "live_bytes", "copied_bytes"} < report.keys()
    assert "test_session.py" in doubler.explain()


def test_results_have_memory_of_their_own(device):
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((3,), plait.float32, "x")
        results = [x + 1, x + 1, x, x[:], plait.constant(floats(3)), plait.variable(floats(3))]
        for i, result in enumerate(results + results[:1]):
            plait.output(result, f"y{i}")
    session = plait.Session(ir, device)
    x = floats(3)
    first, second = (list(session.run({"x": x}).values()) for _ in range(2))
    expected = [x + 1, x + 1, x, x, x, x, x + 1]
    for result, value in zip(first, [value.copy() for value in expected], strict=True):
        assert_same(result, value)
        result[:] = -7
    third = session.run({"x": x}, outputs={"y2": np.empty(3, np.float32)}).values()
    del session, ir
    gc.collect()
    for result, value in zip([*second, *third], expected * 2, strict=True):
        assert_same(result, value)
    assert_same(x, floats(3))


def test_a_contiguous_input_is_not_copied(device):
    ir = build(lambda x, i: x[i], x=(("n",), plait.uint8), i=((), plait.int64))
    session = plait.Session(ir, device)
    # Its pages take no memory until they are written, and a copy's would.
    x = np.zeros(2**31 + 9, np.uint8)
    x[2**31 + 5] = 7
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert session.run({"x": x, "i": 2**31 + 5})["y"] == 7
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kib < 2**18


def test_an_output_may_go_into_an_input(device):
    session = plait.Session(build(lambda x: ops.flip(x) + 1, x=VECTOR), device)
    x = floats(1000)
    session.run({"x": x}, {"y": x})
    assert_same(x, floats(1000)[::-1] + 1)


def test_results_can_stay_tensors(doubler):
    y = doubler.run({"x": floats(2, 3)}, keep_on_device=True)["y"]
    assert isinstance(y, plait.Tensor)
    assert_same(doubler.run({"x": y})["y"], floats(2, 3) * 4)


def test_a_run_keeps_no_reference_to_its_arrays(doubler):
    x, y = floats(2, 3), floats(2, 3)
    references = [weakref.ref(x), weakref.ref(y)]
    doubler.run({"x": x}, {"y": y})
    with pytest.raises(plait.Error):
        doubler.run({"x": x}, {"y": y.T})
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_an_index_out_of_range_fails_the_run_and_not_the_session(device):
    ir = build(lambda x, i: x[i], x=VECTOR, i=(("k",), plait.int64))
    session = plait.Session(ir, device)
    with raises(IndexError, "index_select.*17.*5"):
        session.run({"x": floats(5), "i": np.array([0, 17])})
    assert_same(session.run({"x": floats(5), "i": np.array([-5, 4])})["y"], floats(5)[[0, 4]])


def test_a_result_too_large_for_memory_is_an_error(device):
    ir = build(lambda x: ops.full((x.shape[0], 2**50), 1.0), x=VECTOR)
    with raises(MemoryError):
        plait.Session(ir, device).run({"x": floats(4)})


def test_variables_keep_their_values(counter, device, tmp_path):
    session = plait.Session(counter, device)
    (count,) = counter.main_graph.variables
    results = [session.run() for _ in range(3)]
    assert [result["before"].tolist() for result in results] == [[0, 10], [1, 11], [2, 12]]
    assert [result["after"].tolist() for result in results] == [[1, 11], [2, 12], [3, 13]]

    fork = session.fork()
    session.save(tmp_path / "state.plait")
    session.read(count)[:] = 99
    assert session.read("count").tolist() == [3, 13]
    session.write(count, [5, 6])
    assert session.run()["after"].tolist() == [6, 7]
    session.reset()
    assert session.read(count).tolist() == [0, 10]
    assert fork.run()["after"].tolist() == [4, 14]
    assert plait.Session(counter, device).run()["after"].tolist() == [1, 11]
    restored = plait.Session(plait.load(tmp_path / "state.plait"), device)
    assert restored.run()["after"].tolist() == [4, 14]


def test_wrong_variables_are_refused(counter):
    session = plait.Session(counter, "reference")
    with raises(ValueError, "cuont.*count"):
        session.read("cuont")
    with raises(ValueError, "cuont.*count"):
        session.write("cuont", [1, 2])
    with raises(ValueError, "count.*2.*3"):
        session.write("count", [1, 2, 3])
    with raises(TypeError, "count"):
        session.write("count", floats(2))


def test_threads_share_a_session(device):
    ir = build(lambda x: ops.softmax(x @ floats(3, 3) / 100), x=MATRIX)
    session = plait.Session(ir, device)
    inputs = [floats(n, 3) / n for n in range(1, 41)]
    expected = [session.run({"x": x})["y"] for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: session.run({"x": x})["y"], inputs * 5)
    for result, value in zip(results, expected * 5, strict=True):
        assert_same(result, value)


def test_runs_that_write_variables_take_turns(counter, device):
    session = plait.Session(counter, device)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: session.run()["after"].tolist(), range(400)))
    assert sorted(results) == [[i, i + 10] for i in range(1, 401)]


def test_a_run_gives_up_the_gil():
    session = plait.Session(build(lambda x: x @ x, x=((200, 200), plait.float32)), "reference")
    inputs = {"x": floats(200, 200)}
    session.run(inputs)
    start, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(start.wait()))
    interval = sys.getswitchinterval()
    # Python now never takes the GIL from this thread, so the other runs only if it is given up.
    sys.setswitchinterval(1000)
    try:
        other.start()
        start.set()
        seen = any(session.run(inputs) and ran for _ in range(500))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert seen

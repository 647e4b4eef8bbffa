"""`on_device`, and where ops go without it."""

import numpy as np
import pytest

import plait
from plait import on_device, ops
from tests.python.split.split_support import BOTH, devices_running, transfers
from tests.python.support import assert_same, build, floats, raises

X = {"x": ((4, 8), "float32")}


def on(device, function, *arguments):
    with on_device(device):
        return function(*arguments)


def nested(x):
    with on_device("cpu"):
        return ops.abs(on("vulkan", ops.floor, ops.neg(x)))


def test_the_innermost_pin_wins_and_files_keep_it(tmp_path):
    ir = build(nested, **X)
    assert 'Floor(%0) on_device="vulkan"' in str(ir)
    ir.save(tmp_path / "pinned.plait")
    for copy in (ir, plait.parse(str(ir)), plait.load(tmp_path / "pinned.plait")):
        session = plait.Session(copy, BOTH)
        assert session.run({"x": floats(4, 8) / 2})["y"][0, :3].tolist() == [0, 1, 1]
        assert session.report()["devices"] == {"cpu": 2, "vulkan": 1}
        assert "on cpu, generated" in session.explain()
        assert "placed there because it is pinned there" in session.explain()


def test_a_pin_ends_with_its_block_even_on_an_error():
    def program(x):
        with pytest.raises(ZeroDivisionError), on_device("cpu"):
            _ = 1 // 0
        return ops.neg(x)

    assert "on_device" not in str(build(program, **X))


@pytest.mark.parametrize(
    "run",
    [
        lambda body, x: ops.call(body, x),
        lambda body, x: ops.repeat(body, 3, x),
        lambda body, x: ops.conditional(x[0, 0] < 1, body, body, [x], [x]),
    ],
)
def test_a_body_takes_the_pin_of_its_call_unless_it_has_its_own(run):
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((4, 8), name="x")
        body = ir.create_graph(lambda x: ops.neg(on("vulkan", ops.floor, x)), x)
        plait.output(on("cpu", run, body, x)[0], "y")
    session = plait.Session(ir, BOTH)
    assert set(devices_running(session, "Neg")) == {"cpu"}
    assert set(devices_running(session, "Floor")) == {"vulkan"}
    np.testing.assert_array_equal(session.run({"x": floats(4, 8)})["y"], -floats(4, 8))


def test_equal_ops_that_are_pinned_apart_do_not_merge():
    ir = build(lambda x: on("cpu", ops.exp, x) - on("vulkan", ops.exp, x), **X)
    assert sorted(devices_running(plait.Session(ir, BOTH), "Exp")) == ["cpu", "vulkan"]


def test_a_library_takes_no_op_that_is_pinned_elsewhere():
    def program(x):
        return on("vulkan", ops.relu, on("cpu", ops.matmul, x, floats(8, 8)))

    session = plait.Session(build(program, **X), ["cpu:onednn", "cpu", "vulkan"])
    assert devices_running(session, "Maximum") == ["vulkan"]


def test_a_pin_may_use_another_name_of_a_device():
    session = plait.Session(build(lambda x: on("vulkan:0", ops.neg, x), **X), ["cpu", "vulkan"])
    assert session.report()["devices"] == {"vulkan": 1}


def test_a_session_that_is_made_under_a_pin_takes_no_notice():
    ir = build(lambda x: ops.softmax(x + ops.exp(plait.constant(floats(8)) * 0)), **X)
    with on_device("vulkan"):
        session = plait.Session(ir, "cpu")
        assert session.run({"x": np.zeros((4, 8), np.float32)})["y"][0, 0] == 1 / 8


def test_bad_pins_are_refused():
    with raises(plait.DeviceError, r'test_pins.py:\d+: floor: it is pinned to "vulkan", .*: cpu$'):
        plait.Session(build(nested, **X), "cpu")
    assert plait.Session(build(nested, **X), "reference").report()["devices"] == {"reference": 3}
    narrow = "vulkan:no-float64"
    ir = build(lambda x: on(narrow, ops.neg, x), x=((4,), "float64"))
    with raises(plait.UnsupportedError, f"neg .* on {narrow} .*float64.*, to which it is pinned"):
        plait.Session(ir, [narrow, "cpu"])
    with raises(TypeError, "must be a name such as 'cpu'"), on_device(["cpu"]):
        pass
    with raises(ValueError, "name is empty"), on_device(""):
        pass
    with raises(ValueError, "name is empty"):
        plait.parse(str(build(nested, **X)).replace('"cpu"', '""'))


def widened(x):
    return ops.floor(ops.cast(ops.cumsum(ops.cast(ops.abs(x), "float64"), axis=1), "float32"))


def test_a_device_alone_does_not_fall_back():
    with raises(plait.UnsupportedError, r"test_pins.py:\d+: .* on vulkan:no-float64 .*float64"):
        plait.Session(build(widened, **X), "vulkan:no-float64")


def test_what_the_first_device_refuses_goes_to_the_next():
    session = plait.Session(build(widened, **X), ["vulkan:no-float64", "cpu"])
    np.testing.assert_array_equal(session.run({"x": floats(4, 8)})["y"], floats(4, 8).cumsum(1))
    assert devices_running(session, "Floor") == ["vulkan:no-float64"]
    assert "placed there because Cast cannot run on vulkan:no-float64 (" in session.explain()


@pytest.mark.parametrize("devices", [["vulkan", "cpu:onednn"], ["cpu", "vulkan"]])
def test_a_graph_that_the_first_device_can_run_stays_whole(devices):
    ir = build(lambda x: ops.softmax(ops.sort(x @ floats(8, 8))), **X)
    session = plait.Session(ir, devices)
    assert list(session.report()["devices"]) == devices[:1]
    assert transfers(session) == []


@pytest.mark.parametrize("length", [1, 100])
def test_cheap_ops_between_two_pins_follow_them(length):
    def program(x):
        x = on("cpu", ops.abs, ops.ceil(x))
        for _ in range(length):
            x = ops.neg(x)
        return ops.floor(on("cpu", ops.sqrt, x))

    session = plait.Session(build(program, **X), BOTH)
    assert devices_running(session, "Neg") == ["cpu"]
    assert devices_running(session, "Ceil") == devices_running(session, "Floor") == ["vulkan"]
    assert "that saves more in transfers" in session.explain()
    assert transfers(session) == [("vulkan", "cpu"), ("cpu", "vulkan")]


def test_a_gather_goes_to_a_table_on_the_host():
    def program(x, indices):
        return ops.neg(ops.index_select(on("cpu", ops.abs, x), indices))

    ir = build(program, x=((1 << 20, 8), "float32"), indices=((4,), "int64"))
    assert plait.Session(ir, BOTH).report()["transferred_bytes"] == 4 * 8 * 4


def test_a_compiled_function_and_an_eager_loop_bring_their_own_pins():
    x = floats(4, 8) / 2
    assert_same(plait.compile(nested)(x), np.abs(np.floor(-x)))
    assert_same(ops.repeat(nested, 1, plait.tensor(x))[0], np.abs(np.floor(-x)))


def test_an_oracle_ignores_pins_when_it_goes_op_by_op():
    ir = build(lambda a, b: on("elsewhere", ops.add_, a, b), a=((3,), "int64"), b=((3,), "int64"))
    data = np.arange(4)
    session = plait.Session(ir, "reference")
    session.run({"a": data[1:], "b": data[:-1]})
    assert session.report()["op_by_op"]
    assert data.tolist() == [0, 1, 3, 5]


def test_a_pin_decides_where_every_eager_result_lies():
    a, b = (plait.tensor(floats(3), device=name) for name in ("vulkan", "vulkan:minimal"))
    assert ops.zeros_like(a).device == "vulkan"
    with on_device("cpu"):
        results = [ops.concat([a, b]), ops.ones_like(a), a + b]
    assert [result.device for result in results] == ["cpu"] * 3
    assert_same(results[0], np.tile(floats(3), 2))

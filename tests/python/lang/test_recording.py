"""Kernels that are called while a graph is open."""

import subprocess

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.python.support import assert_same, floats, raises


@ti.kernel
def scale(x: ti.types.ndarray(), factor: ti.f32):
    for index in ti.grouped(x):
        x[index] *= factor


@ti.kernel
def deposit(account: ti.template(), x: ti.types.ndarray(ndim=1)):
    for i in x:
        account[i % account.shape[0]] += x[i]


@ti.kernel
def moments(x: ti.types.ndarray(ti.math.vec2, 1), start: ti.i32) -> tuple[ti.i32, ti.math.vec2]:
    count, total = start, ti.math.vec2(0)
    for i in x:
        count += 1
        total += x[i]
    return count, total


def recorded(function, *shapes):
    """The graph of `function` on inputs x0, x1..., with its results as y0, y1..."""
    ir = plait.Ir()
    with ir.main_graph:
        results = function(*(plait.input(shape, name=f"x{i}") for i, shape in enumerate(shapes)))
        for i, result in enumerate(results or ()):
            plait.output(result, f"y{i}")
    return ir


def test_a_call_is_one_node_for_all_extents(device):
    ir = recorded(lambda x: scale(x, x.shape[0]), ("n", 2))
    (node,) = (op for op in ir.main_graph.ops if op.type == "Kernel")
    assert node.origin.startswith("test_recording.py:")
    assert node.attrs["code"].name == "scale"
    assert str(node.attrs["code"]).count("scale") == 1
    session = plait.Session(ir, device)
    for rows in (3, 0, 100):
        x = floats(rows, 2)
        session.run({"x0": x})
        assert_same(x, rows * floats(rows, 2))
    scale(floats(2, 2), 1)
    assert (ti.compiled_count(), session.report()["compilations"]) == (1, 1)


def test_returns_are_tensors_and_scalars_are_cast(device):
    ir = recorded(moments, ("n", 2), ())
    outputs = plait.Session(ir, device).run({"x0": floats(3, 2), "x1": 10.9})
    assert_same(outputs["y0"], np.int32(13))
    assert_same(outputs["y1"], np.float32([6, 9]))


def test_a_named_extent_of_an_element_is_checked_as_the_graph_runs(device):
    session = plait.Session(recorded(lambda x: moments(x, 0), ("n", "k")), device)
    assert session.run({"x0": floats(2, 2)})["y1"].tolist() == [2, 4]
    with raises(ValueError, "moments"):
        session.run({"x0": floats(2, 3)})


def test_vector_and_struct_arguments_take_tensors(device):
    pair = ti.types.struct(weight=ti.f32, at=ti.math.vec2)

    @ti.kernel
    def blend(p: pair, v: ti.math.vec2) -> pair:
        return pair(p.weight + 1, p.at + p.weight * v)

    def function(v, w):
        result = blend({"weight": w, "at": [w, 100]}, v)
        return result.weight, result.at

    outputs = plait.Session(recorded(function, 2, ()), device).run({"x0": [1.0, 2.0], "x1": 3.0})
    assert (outputs["y0"], outputs["y1"].tolist()) == (4, [6, 106])


def test_wrong_arguments_record_nothing():
    def function(x):
        with raises(ti.ArgumentTypeError, r"factor \(type=float32\[n, 3\]\)"):
            scale(x, x)
        with raises(ValueError, r"required element type: VectorType\[2, f32\]"):
            moments(x, 0)
        with raises(ValueError, r"required ndim=1, but 2d ndarray with shape \(n, 3\)"):
            deposit(ti.field(ti.f32, 1), x)

    ir = recorded(function, ("n", 3))
    assert ir.main_graph.ops == []
    with raises(ValueError, "belongs to a graph"):
        scale(ir.inputs["x0"], 1)
    with ir.main_graph, raises(ValueError, "constant"):
        scale(floats(3), 2)


def test_views_are_written_and_earlier_reads_keep_their_values(device):
    def function(x):
        before = x + 0
        scale(x[1:, ::2], 2)
        scale(x.T[0], 10)
        return before, x

    x, expected = floats(3, 4), floats(3, 4)
    outputs = plait.Session(recorded(function, ("n", 4)), device).run({"x0": x})
    expected[1:, ::2] *= 2
    expected[:, 0] *= 10
    assert_same(outputs["y0"], floats(3, 4))
    assert_same(outputs["y1"], expected)
    assert_same(x, expected)


def test_a_kernel_fuses_with_its_neighbours():
    def function(x):
        y = ops.relu(x - 2)
        scale(y, 3)
        return [y + 1]

    session = plait.Session(recorded(function, ("n",)), "cpu")
    assert_same(session.run({"x0": floats(99)})["y0"], np.maximum(floats(99) - 2, 0) * 3 + 1)
    assert session.report()["kernels"] == 1


def test_a_field_is_one_variable_that_starts_from_its_contents(device):
    account, array = ti.field(ti.f32, 2), ti.ndarray(ti.f32, 3)
    account.fill(100)
    array.fill(1)
    ir = recorded(lambda x: deposit(account, x), ("n",))
    with ir.main_graph:
        deposit(account, array)
        scale(array, 2)
        plait.output(ops.sum(account), "sum")
    account[0] = -1
    assert len(ir.main_graph.variables) == 2

    session = plait.Session(ir, device)
    del ir
    assert [session.run({"x0": floats(4)})["sum"] for _ in range(2)] == [209, 221]
    assert (session.read(account).tolist(), session.read(array).tolist()) == ([110, 111], [4] * 3)
    assert (account.to_numpy().tolist(), array[0]) == ([-1, 100], 1)
    fork = session.fork()
    fork.write(account, [1, 2])
    assert (fork.read(account).tolist(), session.read(account)[0]) == ([1, 2], 110)
    with raises(ValueError, "the graph does not use this field"):
        session.read(ti.field(ti.f32, 2))


def test_a_field_becomes_a_variable_however_little_a_kernel_uses_it(device):
    visited, measured = ti.field(int, 2), ti.field(int, 1)
    structs = ti.Struct.field({"a": int, "b": int}, shape=1)
    visited.fill(7)

    @ti.kernel
    def count(x: ti.types.ndarray()):
        for i in visited:
            x[i] = measured.shape[0]
        structs.a[0] += 2

    session = plait.Session(recorded(count, 2), device)
    session.run({"x0": floats(2)})
    assert (session.read(visited).tolist(), session.read(measured).tolist()) == ([7, 7], [0])
    assert session.read(structs) == {"a": [2], "b": [0]}
    x = floats(2)
    plait.compile(lambda x: count(x), device=device)(x)
    assert (x.tolist(), structs[0].a) == ([1, 1], 2)


def test_variables_take_the_names_of_their_fields():
    fields = [ti.field(ti.f32, 1, name=name) for name in ("heat", "heat", "x0")]

    def function(x):
        for count, field in enumerate(fields):
            deposit(field, x * count)

    ir = recorded(function, 1)
    assert [variable.name for variable in ir.main_graph.variables] == ["heat", "heat_2", "x0_2"]
    session = plait.Session(ir, "reference")
    del ir
    recorded(lambda x: deposit(fields[1], x), 1)
    session.run({"x0": [5.0]})
    assert [session.read(field).item() for field in fields] == [0, 5, 10]


def test_components_and_members_are_parts_of_their_variables(device):
    vectors, structs = ti.Vector.field(2, ti.f32, 2), ti.Struct.field({"a": ti.f32}, shape=2)

    def function(x):
        deposit(vectors.get_scalar_field(1), x)
        deposit(structs.a, x)
        return [ops.sum(vectors.get_scalar_field(1)), structs[1].a]

    session = plait.Session(recorded(function, 2), device)
    assert session.run({"x0": [3.0, 4.0]}) == {"y0": 7, "y1": 4}
    assert session.read(vectors).tolist() == [[0, 3], [0, 4]]
    assert session.read(structs.a).tolist() == session.read(structs)["a"].tolist() == [3, 4]
    for key, message in ((structs, "each member"), (vectors.get_scalar_field(0), "component")):
        with pytest.raises(plait.Error, match=message):
            session.write(key, [1, 2])


def test_writes_from_python_are_recorded_in_order(device):
    account, saved = ti.field(ti.f32, 2, offset=0), ti.Vector.field(2, ti.i32, 2, offset=5)

    def function(x):
        account.fill(1)
        account[1] = x[0]
        first = account[0]
        deposit(account, x)
        saved.from_numpy(floats(2, 2))
        saved[6][0] += ops.cast(account[1], plait.int32)
        return [first]

    session = plait.Session(recorded(function, 2), device)
    for _ in range(2):
        assert session.run({"x0": [3.0, 4.0]}) == {"y0": 1}
        assert session.read(account).tolist() == [4, 7]
        assert session.read(saved).tolist() == [[0, 1], [9, 3]]
    assert not account.to_numpy().any()


def test_control_flow(device):
    account = ti.field(ti.f32, 1)

    def step(x):
        scale(x, 2)
        deposit(account, x)

    ir = plait.Ir()
    body = ir.create_graph(step, plait.TensorSpec(("n",), plait.float32))
    with ir.main_graph:
        x = plait.input(("n",), name="x")
        ops.call(body, x)
        ops.repeat(step, 2, x)
        ops.conditional(ops.sum(x) > 10, lambda: deposit(account, x), lambda: None)
    assert len(ir.main_graph.variables) == 1
    session = plait.Session(ir, device)
    session.run({"x": np.float32([1, 2])})
    assert session.read(account) == 3 * (2 + 4 + 8 + 8)

    x = np.float32([1])
    ops.repeat(step, 3, x)
    assert (x[0], account[0]) == (8, 14)


def test_compile_uses_fields_by_reference(device):
    account, other = ti.field(ti.f32, 2, name="account"), ti.field(ti.f32, 2)
    traces = []

    @plait.compile(device=device)
    def step(target, x, factor):
        traces.append(target)
        scale(x, factor)
        deposit(target, x)
        return target[1]

    assert step(account, floats(4), 2.0).item() == 8
    account[1] = 100
    assert step(account, floats(2), 3.0).item() == 103
    assert step(other, floats(2), 1.0).item() == 1
    assert (account.to_numpy().tolist(), traces) == ([4, 103], [account, other])

    session = plait.Session(step.ir(account, floats(2), 1.0), device)
    session.run({"x": floats(2), "factor": 5.0})
    assert (session.read(account).tolist(), account[1]) == ([4, 108], 103)


def test_a_compiled_function_cannot_take_a_field_to_numpy():
    with raises(TypeError, "use ops.clone"):
        plait.compile(lambda x: x.to_numpy())(ti.field(ti.f32, 2))


def test_compile_knows_the_elements_of_its_arguments(device):
    @ti.kernel
    def swap(x: ti.types.ndarray()):
        for i in x:
            x[i] = x[i].yx

    @plait.compile(device=device)
    def step(vectors, plain):
        swap(vectors)
        ops.repeat(swap, 2, vectors)
        return moments(plain, 0)[1] + ops.sum(vectors, 0)

    vectors = ti.Vector.ndarray(2, ti.f32, 2)
    vectors.from_numpy(floats(2, 2))
    assert step(vectors, floats(3, 2)).tolist() == [10, 11]
    assert step(vectors, floats(1, 2)).tolist() == [2, 5]
    with raises(ValueError, "required element type"):
        step(vectors, floats(1, 3))


def test_an_array_that_a_compiled_function_makes_starts_afresh(device):
    @plait.compile(device=device)
    def sums(x):
        account = ti.field(ti.f32, 2)
        deposit(account, x)
        return ops.clone(account)

    assert [sums(floats(4)).tolist() for _ in range(2)] == [[2, 4]] * 2


def test_a_graph_goes_on_with_the_draws(device):
    @ti.kernel
    def draw() -> ti.u32:
        return ti.random(ti.u32)

    ti.init(device, random_seed=3)
    ir = recorded(lambda: (draw(), draw()))
    session = plait.Session(ir, device)
    drawn = [value.item() for _ in range(2) for value in session.run().values()]
    compiled = plait.compile(draw, device)
    assert drawn == [draw(), compiled().item(), compiled().item(), draw()]
    assert (len(set(drawn)), len(ir.main_graph.variables)) == (4, 1)


@ti.kernel
def report(x: ti.types.ndarray(), i: ti.i32):
    assert i >= 0, f"{i} is negative"
    print("entry", x[i])


def test_sessions_print_warn_and_fail(device, capsys):
    session = plait.Session(recorded(report, 2, ()), device)
    session.run({"x0": floats(2), "x1": 1.0})
    with pytest.warns(plait.OutOfRangeWarning, match="report"):
        session.run({"x0": floats(2), "x1": 2.0})
    assert capsys.readouterr().out == "entry 1.000000\nentry 0.000000\n"

    ti.init(device, debug=True)
    session = plait.Session(recorded(report, 2, ()), device)
    with raises(ti.KernelAssertionError, "-1 is negative"):
        session.run({"x0": floats(2), "x1": -1.0})


@pytest.mark.parametrize("name", ["model.plait", "model.plait.txt"])
def test_a_saved_graph_runs_without_python(device, name, tmp_path, plait_tool):
    account = ti.field(ti.f32, 2)
    account.fill(10)

    def function(x):
        deposit(account, x)
        report(x, 1)
        return [account]

    path = tmp_path / name
    recorded(function, ("n",)).save(path)
    session = plait.Session(plait.load(path), device)
    session.run({"x0": floats(4)})
    assert session.read(account).tolist() == [12, 14]

    np.save(tmp_path / "x.npy", floats(5))
    command = [plait_tool, "run", path, "-i", "x0=x.npy", "-o", "out.npz", "--device", device]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "entry 1.000000" in done.stdout
    assert np.load(tmp_path / "out.npz")["y0"].tolist() == [16, 14]


def test_a_loaded_graph_checks_what_was_unsafe(device):
    @ti.kernel
    def far(x: ti.types.ndarray(boundary="unsafe")) -> ti.f32:
        return x[1 << 30]

    session = plait.Session(plait.parse(str(recorded(lambda x: [far(x)], ("n",)))), device)
    with pytest.warns(plait.OutOfRangeWarning):
        assert session.run({"x0": floats(2)}) == {"y0": 0}

"""`plait.compile`: what is traced once, what traces again, and what is used by reference."""

import collections
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import assert_same, floats, raises


def counted(function, device="cpu"):
    """The compiled function, and a list that gains an entry with each trace."""
    traces = []

    def noting(*arguments, **keywords):
        traces.append(None)
        return function(*arguments, **keywords)

    return plait.compile(noting, device), traces


def step(x, v, dt):
    x += v * dt
    return (v * v).sum()


def test_one_trace_serves_every_size_and_float():
    compiled, traces = counted(step)
    for n, dt in [(3, 0.5), (1000, 0.25), (0, 2.0), (1, -1.0)]:
        x, v = floats(n), floats(n) % 3
        energy = compiled(x, v, dt)
        assert isinstance(energy, plait.Tensor)
        assert_same(energy, (v * v).sum())
        assert_same(x, floats(n) + v * dt)
    assert len(traces) == 1


def test_each_dtype_and_rank_traces_once():
    compiled, traces = counted(lambda x: x + x)
    arrays = [floats(2), floats(2, 2), np.arange(2), np.float32(3)]
    for x in [*arrays, *map(plait.tensor, arrays), floats(2).astype(">f4")]:
        assert_same(compiled(x), np.asarray(x) * 2)
    assert len(traces) == len(arrays)


def test_writes_reach_tensors_and_strided_arrays():
    compiled = plait.compile(step)
    tensor, array = plait.tensor(floats(3)), floats(6)
    compiled(tensor, floats(3), 1.0)
    compiled(array[::-2], floats(3), 1.0)
    assert (tensor.tolist(), array.tolist()) == ([0, 2, 4], [0, 3, 2, 4, 4, 5])
    compiled(array, array, 1.0)
    assert array.tolist() == [0, 6, 4, 8, 8, 10]


def test_sizes_broadcast_and_are_checked_in_each_call():
    compiled, traces = counted(lambda a, b: a + b)
    for a, b in [((2, 3), (2, 3)), ((2, 1), (1, 3)), ((1, 1), (4, 5)), ((0, 1), (1, 3))]:
        assert_same(compiled(floats(*a), floats(*b)), floats(*a) + floats(*b))
    with raises(ValueError, r"test_compile\.py.*add.*3.*4"):
        compiled(floats(2, 3), floats(2, 4))
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x.reshape(-1, 3), [[(2, 6)], [(9, 1)], [(0, 3)]]),
        (lambda x: x[1:, ::-2].T[-1], [[(2, 6)], [(9, 1)]]),
        (lambda x: ops.split(x, 2, axis=1)[1], [[(2, 6)], [(1, 2)]]),
        (lambda x: ops.concat([x, x]).mean(0), [[(2, 6)], [(1, 2)]]),
        (lambda x: x * ops.arange(x.shape[1]) / x.size, [[(2, 6)], [(1, 2)]]),
        (lambda x, w: ops.softmax(x @ w / 99), [[(2, 3), (3, 4)], [(5, 1), (1, 2)]]),
        (lambda x, w: ops.layer_norm(x, w), [[(2, 3), (3,)], [(5, 8), (8,)]]),
        (lambda q: ops.attention(q / 9, q / 9, q, causal=True), [[(2, 3, 4)], [(1, 5, 2)]]),
        (
            lambda x, w: ops.max_pool(ops.conv(x, w, padding=1), 2),
            [[(1, 2, 6, 6), (4, 2, 3, 3)], [(2, 3, 5, 7), (1, 3, 1, 2)]],
        ),
        (lambda x, w: ops.conv(x, w, groups=2), [[(1, 4, 6), (2, 2, 3)], [(2, 2, 3), (4, 1, 2)]]),
    ],
)
def test_ops_that_reason_about_sizes_trace_once(function, shapes):
    compiled, traces = counted(function)
    for call in shapes:
        arguments = [plait.tensor(floats(*shape) % 7) for shape in call]
        expected = function(*arguments).numpy()
        np.testing.assert_allclose(compiled(*arguments).numpy(), expected, 1e-5, 1e-6, strict=True)
    assert len(traces) == 1


def test_sizes_that_an_op_cannot_take_are_refused():
    reshape, fourth = plait.compile(lambda x: x.reshape(-1, 3)), plait.compile(lambda x: x[3])
    assert reshape(floats(6)).shape == (2, 3)
    with raises(ValueError, "reshape"):
        reshape(floats(7))
    assert fourth(floats(4)).item() == 3
    with raises(IndexError, "index 3 .* extent 2"):
        fourth(floats(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: x * a,
        lambda x, a: a - x,
        lambda x, a: x * (1 - a**2 / 3) + abs(-a) % 0.07,
        lambda x, a: x * (a / x.shape[0]),
        lambda x, a: np.ones(3, np.float32) * a + x,
        lambda x, a: ops.where(x > a, a, x),
        lambda x, a: ops.clip(x, -a, a),
        lambda x, a: ops.full((2,), a, x.dtype),
        lambda x, a: x * [[a, 2, x.shape[0]], [0.3, -a, 1]],
        lambda x, a: x + plait.tensor(a) + plait.tensor([a], plait.float64),
        lambda x, a: x * [x[2], x[0], x[1]] - plait.tensor(x.shape, x.dtype),
        lambda x, a: ops.clone(x).fill_(a * 2**25 + 1),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_a_float_argument_acts_as_a_python_float(function, dtype):
    compiled, traces = counted(function, "reference")
    x = plait.tensor(np.arange(3, dtype=dtype))
    for a in (0.1, 1 / 3):
        assert_same(compiled(x, a), function(x, a))
    assert len(traces) == 1


def test_a_float_keeps_64_bits():
    assert plait.compile(lambda x, a: x * a)(np.ones(1), 0.1).item() == 0.1


def test_ints_bools_and_strings_trace_for_each_value():
    compiled, traces = counted(lambda x, tag: (x + 1, repr(tag)))
    tags = [1, 2, True, "1", None, plait.int8, (1, 2)]
    for tag in tags * 2:
        assert compiled(floats(2), tag)[1] == repr(tag)
    assert len(traces) == len(tags)


@pytest.mark.parametrize(
    ("function", "expected_traces"),
    [
        (lambda x: x + 1 if x.shape[0] > 2 else x - 1, 2),
        (lambda x: x + 1 if x.shape[0] % 2 else x - 1, 2),
        (lambda x: x + 1 if x.shape == (3,) else x - 1, 2),
        (lambda x: x + 1 if x.shape[0] >= 0 else x - 1, 1),
        (lambda x: x[: min(x.shape[0], 3)], 2),
        (lambda x: x.squeeze(), 2),
        (lambda x: x * len(x), 4),
        (lambda x: x * math.sqrt(x.shape[0]), 4),
        (lambda x: x * np.sqrt(x.shape[0]), 4),
        (lambda x: x + np.ones(x.shape, np.float32), 4),
        (lambda x: sum(x), 4),
    ],
)
def test_asking_about_a_size_traces_again_when_the_answer_changes(function, expected_traces):
    compiled, traces = counted(function, "reference")
    for n in [1, 2, 3, 4] * 2:
        assert_same(compiled(floats(n)), function(floats(n)))
    assert len(traces) == expected_traces


def test_asking_about_a_float_traces_again_when_the_answer_changes():
    def branch(x, a):
        for _ in range(1500):
            a = a + 1.0
        return x + 1 if a > 1500 else x - 1

    compiled, traces = counted(branch, "reference")
    assert [compiled(floats(1), a).item() for a in (1.0, 2.0, -1.0, -2.0)] == [1, 1, -1, -1]
    assert len(traces) == 2

    compiled, traces = counted(lambda x, slope: ops.leaky_relu(x, slope), "reference")
    for slope in (0.5, 0.25, 0.5, math.nan, math.nan):
        assert_same(compiled(np.float32(-4), slope), np.float32(-4 * slope))
    assert len(traces) == 3


def test_branching_on_a_tensor_is_refused():
    with raises(TypeError, r"ops\.conditional"):
        plait.compile(lambda x: x if x.sum() > 0 else -x)(floats(2))
    assert ops.zeros(1).has_data


def test_containers_nest_in_arguments_and_results():
    Pair = collections.namedtuple("Pair", "left right")

    @plait.compile(device="reference")
    def function(layers, pair, *, scale=1.0):
        total = sum(layer["w"] * scale for layer in layers)
        return {"total": total, "rest": [Pair(pair.right, None), (total.shape[0], scale * 2, "s")]}

    for n, scale in [(2, 0.5), (3, 4.0)]:
        result = function([{"w": floats(n)}, {"w": floats(n)}], Pair(1, floats(1)), scale=scale)
        assert_same(result["total"], floats(n) * 2 * scale)
        pair, numbers = result["rest"]
        assert (type(pair), pair.left.tolist(), pair.right) == (Pair, [0], None)
        assert numbers == (n, scale * 2, "s")
        assert list(map(type, numbers)) == [int, float, str]


def test_keywords_share_a_trace_with_positions():
    traces = []

    @plait.compile
    def subtract(a, b):
        """Subtracts."""
        traces.append(None)
        return a - b

    a, b = floats(2), floats(2) * 3
    for result in (subtract(a, b), subtract(a, b=b), subtract(b=b, a=a)):
        assert_same(result, a - b)
    assert (len(traces), subtract.__name__, subtract.__doc__) == (1, "subtract", "Subtracts.")
    with pytest.raises(TypeError, match="'b'"):
        subtract(a)
    with raises(TypeError, "argument b .* set"):
        subtract(a, {1})


@pytest.mark.parametrize("make", [plait.tensor, np.array])
def test_captured_data_is_used_by_reference(make):
    class Model:
        def __init__(self):
            self.weights, self.count = make(floats(3)), make(np.zeros((), np.int32))

        @plait.compile
        def apply(self, x):
            self.weights[:] * x  # Reading through a view makes no second copy.
            ops.add_(self.count, 1)
            return x * self.weights

    model, other = Model(), Model()
    assert model.apply(floats(3)).tolist() == [0, 1, 4]
    model.weights[1:] = 10
    assert model.apply(floats(3)).tolist() == [0, 10, 20]
    assert other.apply(floats(3)).tolist() == [0, 1, 4]
    assert (model.count.item(), other.count.item()) == (2, 1)
    assert list(model.apply.ir(floats(3)).inputs) == ["x"]


@pytest.mark.parametrize("make", [plait.tensor, np.array])
def test_an_array_made_in_the_function_starts_afresh_unless_it_is_kept(make):
    kept = []

    @plait.compile
    def accumulate(x):
        if not kept:
            kept.append(make(floats(2)))
        fresh = make(floats(2))
        fresh += x
        kept[0] += x
        return fresh * 2

    for _ in range(3):
        assert accumulate(floats(2)).tolist() == [0, 4]
    assert kept[0].tolist() == [0, 4]


def test_overlapping_captures_see_each_others_writes():
    memory = floats(4)

    @plait.compile
    def update():
        ops.mul_(memory[:3], 10)
        return ops.clone(memory[1:])

    assert update().tolist() == [10, 20, 3]
    assert update().tolist() == [100, 200, 3]
    with raises(NotImplementedError, "another NumPy view"):
        update.ir()


def test_a_compiled_function_joins_the_open_graph():
    inner, traces = counted(lambda x, a: x * a)
    outer = plait.compile(lambda x, a: inner(inner(x, a), 2.0))
    assert outer(floats(2), 3.0).tolist() == [0, 6]
    assert outer(floats(3), 4.0).tolist() == [0, 8, 16]
    assert len(traces) == 2


def test_the_ir_stands_on_its_own(tmp_path):
    weights, total = plait.tensor(floats(3)), plait.tensor(0.0)

    @plait.compile
    def function(batch, scale):
        y = batch["x"] @ weights * scale
        ops.add_(total, y.sum())
        return {"y": y, "total": total}

    ir = function.ir({"x": floats(2, 3)}, 1.0)
    assert (list(ir.inputs), list(ir.outputs)) == (["batch_x", "scale"], ["y", "total"])
    ir.save(tmp_path / "f.plait")
    weights[:] = 0
    session = plait.Session(plait.load(tmp_path / "f.plait"))
    expected = floats(5, 3) @ floats(3) * 0.5
    for runs in (1, 2):
        result = session.run({"batch_x": floats(5, 3), "scale": 0.5})
        assert_same(result["y"], expected)
        assert result["total"] == expected.sum() * runs
    assert total.item() == 0


def test_the_ir_fixes_what_the_function_asked_about():
    compiled = plait.compile(lambda x, a: x[0] * len(x) if a > 0 else x)
    ir = compiled.ir(floats(2, 3), 1.0)
    assert {name: x.shape for name, x in ir.inputs.items()} == {"x": (2, "x_1")}


def test_threads_share_a_compiled_function():
    compiled = plait.compile(lambda x, a: x * a if x.shape[0] % 2 else x + a)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: compiled(floats(n), float(n)), range(60)))
    for n, result in enumerate(results):
        assert_same(result, floats(n) * n if n % 2 else floats(n) + n)


def test_sizes_that_grow_too_long_are_fixed_for_each_set_of_shapes():
    def network(x, *windows):
        for window in windows:
            x = ops.conv(x, window, padding=window.shape[-1] // 2) + x
        return x

    compiled, traces = counted(network)
    windows = [np.array([[[0, 1, 0]]], np.float32)] * 20
    for length in (5, 8, 5, 8):
        assert_same(compiled(floats(1, 1, length), *windows), floats(1, 1, length) * 2**20)
    assert len(traces) == 4  # For each length, one that gives up and one that is kept.

"""Subgraphs, loops, branches and programs within programs, against Python's own control flow."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import DEVICES, MODES, assert_same, build, floats, raises


class Python:
    """What the control ops mean."""

    @staticmethod
    def call(function, *arguments):
        result = function(*arguments)
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        own = dict(enumerate(arguments))
        return tuple(x if x is own.get(i) else np.array(x) for i, x in enumerate(results))

    @classmethod
    def while_loop(cls, condition, body, *arguments):
        arguments, count = list(arguments), len(arguments)
        while condition(*arguments):
            results = cls.call(body, *arguments)
            arguments[: (count := len(results))] = results
        return tuple(arguments[:count])

    @classmethod
    def repeat(cls, body, count, *arguments):
        turns = iter(range(count))
        return cls.while_loop(lambda *_: next(turns, None) is not None, body, *arguments)

    @classmethod
    def conditional(cls, condition, then_branch, else_branch, then_inputs=(), else_inputs=()):
        if condition:
            return cls.call(then_branch, *then_inputs)
        return cls.call(else_branch, *else_inputs)


def writes_reach_the_caller(flow, x, y, n):
    def update(row, whole):
        row += 1
        y[0] = whole[1]
        return row * 2

    [doubled] = flow.call(update, x[1], x)
    return doubled + x


def fills_rows(flow, x, y, n):
    def step(i, cache):
        cache[i] = cache[i - 1] * 2 + y[i]
        return i + 1, cache

    i, cache = flow.repeat(step, n, 1, x)
    return cache[i - 1]


def swaps(flow, x, y, n):
    def step(a, b):
        a += 1
        return b, a + b

    a, b = flow.repeat(step, n, x, y)
    return a - b


def halves(flow, x, y, n):
    def step(count, x):
        x[x > 1] //= 2
        return count + 1

    [count] = flow.while_loop(lambda count, x: x.max() > 1, step, np.int64(0), x)
    return count


def nests(flow, x, y, n):
    def bump(row):
        row += y[0]

    def outer(i):
        flow.conditional(i % 2 == 0, lambda: flow.repeat(bump, i + 1, x[0]), bump, [], [y[1]])
        return i + 1

    flow.repeat(outer, n, 0)


def chooses(flow, x, y, n):
    a, b = flow.conditional(n > 5, lambda p: (p, p + 1), lambda p, q: (q * 2, p), [x], [x, y])
    return a * 3 + b


def never_turns(flow, x, y, n):
    return flow.repeat(lambda a: a + y, n - 3, x)[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "program", [writes_reach_the_caller, fills_rows, swaps, halves, nests, chooses, never_turns]
)
def test_functions_agree_with_python(mode, program):
    ours, theirs = ([floats(4, 37), floats(4, 37) % 5, np.array(3)] for _ in range(2))
    actual = MODES[mode](lambda *arrays: program(ops, *arrays), *ours)
    expected = program(Python, *theirs)
    if expected is not None:
        assert_same(actual, expected)
    for a, b in zip(ours, theirs, strict=True):
        assert_same(a, b)


@pytest.mark.parametrize("device", DEVICES)
def test_a_graph_is_made_once_and_used_anywhere(device, tmp_path):
    def affine(x, weights, scale, *, log):
        log.append(scale)
        return (x @ weights["w"] + weights["b"]) * scale

    ir, log = plait.Ir(), []
    weights = {"w": plait.TensorSpec((2, 2)), "b": plait.TensorSpec(2, "float32")}
    g = ir.create_graph(affine, plait.TensorSpec(("n", 2)), log=log, scale=2, weights=weights)
    small = ir.create_graph(lambda x, *_: x.sum() < 100, *(t.spec for t in g.inputs))
    assert log == [2]
    assert [t.shape for t in g.inputs] == [("n", 2), (2, 2), (2,)]
    assert [t.spec for t in g.outputs] == [g.inputs[0].spec]
    assert [op.type for op in g.ops] == ["MatMul", "Add", "Mul"]

    w, b = floats(2, 2), floats(2)
    with ir.main_graph:
        x = plait.input(("m", 2), name="x")
        results = [
            *ops.call(g, x, {"b": b, "w": w}),
            *ops.call(g, [x, w], inputs_dict={g.inputs[2]: [0, 1]}),
            *ops.conditional(x.sum() > 0, g, ir.create_graph(ops.neg, x), [x, w, b], [x]),
            *ops.repeat(g, 2, x, w, b),
            *ops.while_loop(small, g, x, w, b),
        ]
        plait.output(ops.stack(results), "y")
    [loop] = [op for op in ir.main_graph.ops if op.type == "While"]
    assert [op.type for op in loop.attrs["body"].ops] == ["MatMul", "Add", "Mul"]

    ir.save(tmp_path / "loops.plait")
    once = (floats(1, 2) @ w + b) * 2
    twice = (once @ w + b) * 2
    actual = plait.Session(plait.load(tmp_path / "loops.plait"), device).run({"x": floats(1, 2)})
    assert_same(actual["y"], np.stack([once, once, once, twice, (twice @ w + b) * 2]))
    assert_same(ops.call(g, floats(1, 2), w, b)[0], once)


@pytest.mark.parametrize("device", DEVICES)
def test_a_module_captures_and_declares_variables(device):
    class Accumulate:
        def build(self, x):
            self.total = plait.variable(np.zeros(3, np.float32), name="total")
            self.total += x * scale
            return (x + k for k in (1,))

    ir = plait.Ir()
    with ir.main_graph:
        scale = plait.input((), name="scale")
        g = ir.create_graph(Accumulate(), plait.TensorSpec(3))
        ops.repeat(g, 3, floats(3))
    assert g.name == "Accumulate"
    assert {t.name for t in g.captures} == {"scale", "total"}
    session = plait.Session(ir, device)
    for runs in (1, 2):
        session.run({"scale": 2.0})
        assert_same(session.read("total"), (floats(3) * 3 + 3) * 2 * runs)


def test_nested_state_keeps_its_form():
    def step(state, count, label):
        assert label == "plain"
        return {"b": state["a"][0], "a": [state["b"] + 1]}, count + 1

    state, count = ops.repeat(step, 3, {"a": [1.0], "b": 10.0}, 0, "plain")
    assert (state["a"][0].item(), state["b"].item(), count.item()) == (12, 2, 3)


def test_numbers_stand_for_tensors():
    @plait.compile
    def decay(x, rate):
        def step(total, rate, length):
            return total + rate * length

        return ops.repeat(step, x.shape[0], 0.0, rate, x.shape[0])[0]

    assert [decay(floats(n), rate).item() for n, rate in ((2, 0.5), (3, 2.0))] == [2, 18]
    assert ops.conditional(False, lambda: 1, lambda: 2)[0].item() == 2


def counter():
    ir = plait.Ir()
    with ir.main_graph:
        x, step = plait.input(("n",), name="x"), plait.input((), name="step")
        calls = plait.variable(0.0, name="calls")
        calls += step
        plait.output(x + calls, "y")
        plait.output(calls, "calls")
    return ir


@pytest.mark.parametrize("device", DEVICES)
def test_a_program_within_another(device):
    model = counter()

    def twice_and_more(x):
        for call in (
            lambda x: model({"x": x, model.inputs["step"]: 1}),
            lambda x: model(step=np.float32(1), x=x),
            lambda x: model(x, 1.0),
            lambda x: ops.call(model, {"step": 1, "x": x}),
            lambda x: ops.call(model, x, 1),
        ):
            outputs = call(x)
            assert list(outputs) == ["y", "calls"]
            x = outputs["y"]
        return ops.repeat(model, 2, x, 0)[0]

    step = plait.compile(twice_and_more, device)
    # The loop feeds the count back as the step.
    assert_same(step(floats(3)), floats(3) + 15 + 5 + 10)
    assert_same(step(floats(2)), floats(2) + 65 + 15 + 30)


def test_a_program_runs_at_once():
    model = build(lambda x: x.mul_(2) + 1, x=(("n",), "float32"))
    x = floats(3)
    assert_same(model(x=x)["y"], floats(3) * 2 + 1)
    assert_same(x, floats(3) * 2)


@pytest.mark.parametrize("wrap", [plait.compile, lambda function: function])
def test_bodies_use_captured_arrays_by_reference(wrap):
    total, table = plait.tensor([0.0, 0.0]), floats(3, 2)

    @plait.compile
    def add_row(i):
        ops.add_(total, plait.from_dlpack(table)[i])
        return i + 1

    run = wrap(lambda n: ops.repeat(add_row, n, 0))
    run(np.array(3))
    table *= 10
    run(np.array(2))
    assert_same(total, floats(3, 2).sum(0) + table[:2].sum(0))


@pytest.mark.parametrize("wrap", [plait.compile, lambda function: function])
def test_a_loop_cannot_write_an_array_that_it_makes(wrap):
    def step(x):
        total = np.zeros(3, np.float32)
        total += x
        return total

    with raises(NotImplementedError, "step writes an array that it makes"):
        wrap(lambda x: ops.repeat(step, 2, x))(floats(3))
    assert_same(wrap(lambda x: ops.call(step, x)[0])(floats(3)), floats(3))


@pytest.mark.parametrize("wrap", [plait.compile, lambda function: function])
def test_the_arguments_of_a_loop_may_overlap(wrap):
    def step(p, q):
        p += q

    ours, theirs = floats(9), floats(9)
    wrap(lambda p, q: ops.repeat(step, 3, p, q))(ours[1:], ours[:-1])
    Python.repeat(step, 3, theirs[1:], theirs[:-1])
    assert_same(ours, theirs)


def test_compile_never_draws_the_same_numbers_again():
    @plait.compile
    def draw(out, variant):
        def fill(i):
            out[i] = ops.random_uniform(7, (4,))
            return i + 1

        ops.repeat(fill, 2, 0)

    rows = np.zeros((4, 2, 4), np.float32)
    for out, variant in zip(rows, "aaba", strict=True):
        draw(out, variant)
    assert len(np.unique(rows)) == rows.size


def test_an_exception_leaves_the_scopes_sound():
    def fail(x):
        plait.Ir().main_graph.__enter__()
        raise KeyError

    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((2,), name="x")
        with pytest.raises(KeyError):
            ops.repeat(lambda x: ops.call(fail, x), 2, x)
        with raises(ValueError, "opened last"):
            ir.create_graph(lambda: ir.main_graph.__exit__())
        plait.output(x + 1, "y")
    assert [op.type for op in ir.main_graph.ops] == ["Add"]
    assert ops.add(1, 2).item() == 3


@pytest.mark.parametrize(
    ("use", "builtin", "message"),
    [
        (lambda g, x: ops.call(g), ValueError, "takes 1 argument, but was given 0"),
        (lambda g, x: ops.call(g, x, x), ValueError, "takes 1 argument, but was given 2"),
        (lambda g, x: ops.call(g, x.cast("int32")), TypeError, "i32"),
        (lambda g, x: ops.call(g, x[1:]), ValueError, r"f32\[2\]"),
        (lambda g, x: ops.call(g, x.spec), TypeError, "needs tensors"),
        (lambda g, x: ops.call(g, "x"), ValueError, "was given 0"),
        (lambda g, x: ops.call(g, inputs_dict={x: x}), ValueError, "has no input"),
        (lambda g, x: ops.call(g, x, inputs_dict={g.inputs[0]: x}), ValueError, "twice"),
        (lambda g, x: ops.call(g, inputs_dict=[x]), TypeError, "dict"),
        (lambda g, x: ops.call(abs, inputs_dict={x: x}), TypeError, "by position"),
        (lambda g, x: ops.call(3, x), TypeError, "a graph or a function"),
        (lambda g, x: ops.call(lambda: "x"), TypeError, "must return"),
        (lambda g, x: ops.repeat(g, -1, x), ValueError, "negative"),
        (lambda g, x: ops.repeat(g, 1.5, x), TypeError, "integer"),
        (lambda g, x: ops.repeat(g, None, x), TypeError, "repeat_count"),
        (lambda g, x: ops.repeat(lambda a: (a, a), 2, x), ValueError, "2 results"),
        (lambda g, x: ops.repeat(x, 2), TypeError, "repeat_interleave"),
        (lambda g, x: ops.repeat([1, 2], 2), TypeError, "repeat_interleave"),
        (
            lambda g, x: ops.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, a), (0, 0.0)),
            TypeError,
            r"while_loop: body takes \(i, a\), but was given 1 argument: a tuple of 2; .* write \*",
        ),
        (
            lambda g, x: ops.while_loop(lambda i: i < 3, lambda i, a: i + 1, 0, x),
            TypeError,
            r"while_loop: cond takes \(i\), but was given 2 arguments: 0, float32\[3\]$",
        ),
        (
            lambda g, x: ops.conditional(True, lambda a: a, lambda a: -a, [x]),
            TypeError,
            r"else_branch takes \(a\), but was given 0 arguments; .* else_inputs",
        ),
        (
            lambda g, x: plait.Ir().create_graph(lambda a: a, x.spec, b=2),
            TypeError,
            r"create_graph: fn takes \(a\), but was given 2 arguments: float32\[3\], b=2",
        ),
        (lambda g, x: ops.while_loop(g, g, x), TypeError, "bool"),
        (lambda g, x: ops.conditional(x > 0, g, g, [x], [x]), ValueError, "one bool"),
        (lambda g, x: ops.conditional(True, g, lambda: None, [x]), ValueError, "results"),
        (lambda g, x: counter()(x=x), ValueError, "not given its input.*step"),
        (lambda g, x: counter()(x, 1, steps=1), ValueError, "no input 'steps'"),
        (lambda g, x: g.outputs[0] + x, ValueError, "another graph"),
        (lambda g, x: g.__enter__(), ValueError, "finished"),
    ],
)
def test_wrong_uses_are_refused(use, builtin, message):
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((3,))
        g = ir.create_graph(ops.neg, x)
        with raises(builtin, message):
            use(g, x)


def test_a_bodys_own_type_error_is_left_as_it_is():
    with pytest.raises(TypeError, match="has no len") as caught:
        ops.call(lambda a: len(3), 1)
    assert not isinstance(caught.value, plait.Error)


@pytest.mark.parametrize("recording", [False, True])
def test_a_program_names_the_input_that_does_not_fit(recording):
    program = build(lambda a, b: a + b, a=(("n", 3), "float32"), b=(("n", 1), "float32"))
    for a, b, builtin, message in [
        (floats(2, 4), floats(2, 1), ValueError, r"'a' is f32\[2, 4\], but the program takes"),
        (floats(2, 3), floats(5, 1), ValueError, r"'b' is f32\[5, 1\], but the program takes"),
        (floats(2, 3), floats(2), ValueError, r"'b' is f32\[2\], but the program takes"),
        (np.zeros((2, 3)), floats(2, 1), TypeError, r"'a' is f64\[2, 3\], but the program takes"),
    ]:
        scope = plait.Ir().main_graph if recording else contextlib.nullcontext()
        with scope, raises(builtin, "call: input " + message) as caught:
            program(b=b, a=a)
        assert "argument" not in str(caught.value)


def test_ctrl_c_ends_an_endless_loop():
    script = """
import signal, numpy as np, plait
spin = plait.compile(lambda i: plait.ops.while_loop(lambda i: i > 0, lambda i: i | 1, i))
spin(np.array(0))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    spin(np.array(1))
except KeyboardInterrupt:
    print(spin(np.array(-4))[0].item())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"-4\n", b"")

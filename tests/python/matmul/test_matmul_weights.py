"""Weights are packed once, and never used after they have changed."""

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.matmul.oracle import (
    DEVICES,
    ROWS,
    assert_product,
    normal,
    session_of,
    whole,
)
from tests.python.support import FLOATS, assert_same, build


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_constant_weights_serve_any_rows(dtype, device, random):
    w = normal(random, (531, 71), dtype)
    session = session_of(lambda x: x @ plait.constant(w), device, dtype, x=("m", 531))
    for rows in [*ROWS, 600]:
        x = normal(random, (rows, 531), dtype)
        assert_product(session.run({"x": x})["y"], x, w)


def test_each_fork_sees_its_own_latest_write(random):
    first = whole(random, (37, 21))
    sessions = [session_of(lambda x: x @ plait.variable(first, name="w"), x=("m", 37))]
    weights = [first]
    for _ in range(120):
        which, action = random.integers(len(sessions)), random.integers(6)
        if action < 2:
            weights[which] = whole(random, first.shape)
            sessions[which].write("w", weights[which])
        elif action == 2:
            sessions[which].reset()
            weights[which] = first
        elif action == 3:
            sessions.append(sessions[which].fork())
            weights.append(weights[which])
        elif action == 4 and len(sessions) > 1:
            del sessions[which], weights[which]  # The next fork may get its memory.
            continue
        x = whole(random, (random.integers(1, 9), 37))
        assert_same(sessions[which].run({"x": x})["y"], x @ weights[which])


def test_forks_run_at_once(random):
    x, first = whole(random, (9, 37)), whole(random, (37, 21))
    session = session_of(lambda x: x @ plait.variable(first, name="w"), x=x.shape)

    def work(seed):
        fork, own = session.fork(), np.random.default_rng(seed)
        for _ in range(20):
            w = whole(own, (37, 21))
            fork.write("w", w)
            for _ in range(2):
                assert_same(fork.run({"x": x})["y"], x @ w)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_given_weights_are_read_again_in_each_run(random):
    x, w = whole(random, (9, 37)), whole(random, (37, 21))
    session = session_of(ops.matmul, x=x.shape, w=w.shape)
    for _ in range(3):
        w[...] = whole(random, w.shape)
        assert_same(session.run({"x": x, "w": w})["y"], x @ w)


def test_weights_that_several_variables_make_follow_each(random):
    values = {"w": whole(random, (21, 37), np.int8), "scale": whole(random, 21)}
    offset, x = whole(random, (37, 1)), whole(random, (9, 37))

    def product(x):
        w, scale = (plait.variable(value, name=name) for name, value in values.items())
        return x @ (ops.cast(w, plait.float32).T * scale + plait.constant(offset))

    session = session_of(product, x=x.shape)
    for name in ["w", "scale", "scale", "w"]:
        assert_same(session.run({"x": x})["y"], x @ (values["w"].T * values["scale"] + offset))
        values[name] = whole(random, values[name].shape, values[name].dtype)
        session.write(name, values[name])
    assert session.report()["kernels"] == 1


def test_weights_that_an_input_or_a_size_changes_are_not_kept(random):
    w = whole(random, (37, 21))

    def product(x, scale):
        held = plait.constant(w)
        return x @ (held * scale) + x @ (held + x.shape[0])

    session = session_of(product, x=("m", 37), scale=())
    for rows, scale in [(3, 2), (3, -1), (8, -1)]:
        x = whole(random, (rows, 37))
        y = session.run({"x": x, "scale": np.float32(scale)})["y"]
        assert_same(y, x @ (w * scale) + x @ (w + rows))


def test_random_weights_are_drawn_in_each_run():
    x = np.eye(20, dtype=np.float32)
    session = session_of(lambda x: x @ ops.random_uniform(7, (20, 20)), x=x.shape)
    assert (session.run({"x": x})["y"] != session.run({"x": x})["y"]).mean() > 0.9


@pytest.mark.parametrize("hold", [plait.constant, plait.variable])
def test_tied_weights_serve_every_reader(hold, random):
    table, x = whole(random, (21, 21)), whole(random, (21, 21))
    ir = plait.Ir()
    with ir.main_graph:
        given, w = plait.input(x.shape, name="x"), hold(table)
        for name, y in {
            "twice": given @ w @ w,
            "transposed": given @ w.T,
            "left": w @ given,
            "added": given @ w + w,
            "both": (given + w) @ w,
            "halves": ops.concat([given @ w[:, :10], given @ w[:, 10:20]], 1),
            "rows": w[ops.cast(given[0], plait.int64)],
            "itself": w,
        }.items():
            plait.output(y, name)
    expected = {
        "twice": x @ table @ table,
        "transposed": x @ table.T,
        "left": table @ x,
        "added": x @ table + table,
        "both": (x + table) @ table,
        "halves": x @ table[:, :20],
        "rows": table[x[0].astype(int)],
        "itself": table,
    }
    # The first session must leave the graph's constants whole for the second.
    for _ in range(2):
        outputs = plait.Session(ir).run({"x": x})
        for name, value in expected.items():
            assert_same(outputs[name], value)


def test_a_reshaped_constant_is_still_there_for_its_other_shape(random):
    table, x = whole(random, (12, 20)), whole(random, (20, 12))

    def products(x):
        w = plait.constant(table)
        return (x @ w) @ ops.reshape(w, (20, 12)) + ops.reshape(w, (20, 12))

    turned = table.reshape(20, 12)
    assert_same(session_of(products, x=x.shape).run({"x": x})["y"], x @ table @ turned + turned)


def test_equal_kernels_pack_their_own_weights(random):
    x, weights = whole(random, (5, 20)), [whole(random, (20, 20)) for _ in range(4)]

    def layers(x, given):
        held = [
            plait.constant(weights[0]),
            given,
            plait.variable(weights[2]),
            plait.constant(weights[3]),
        ]
        for w in held:
            x = x @ w
        return x

    session = session_of(layers, x=x.shape, w=(20, 20))
    for _ in range(2):
        weights[1] = whole(random, (20, 20))
        assert_same(session.run({"x": x, "w": weights[1]})["y"], np.linalg.multi_dot([x, *weights]))


def test_a_variable_that_the_graph_writes_is_read_as_it_is_then(random):
    x, w = whole(random, (5, 20)), whole(random, (20, 20))

    def step(x):
        held = plait.variable(w)
        before = x @ held
        held[3:7] += 1
        return before - 2 * (x @ held)

    session = session_of(step, x=x.shape)
    for _ in range(3):
        before = x @ w
        w[3:7] += 1
        assert_same(session.run({"x": x})["y"], before - 2 * (x @ w))


def three_turns(body, *state):
    return ops.repeat(body, 3, *state)


def while_fewer_than_three(body, *state):
    def counted(count, *state):
        return count + 1, *body(*state)

    return ops.while_loop(lambda count, *_: count < 3, counted, 0, *state)[1:]


def in_branches(body, *state):
    for _ in range(3):
        taken = state[0][0, 0] < 1e9
        state = ops.conditional(taken, body, lambda *same: same, state, state)
    return state


def nested(body, *state):
    return ops.repeat(lambda *inner: tuple(ops.repeat(body, 1, *inner)), 3, *state)


BODIES = {
    "captured": lambda held: lambda x, a, b: (x @ held, a, b),
    "passed on": lambda _: lambda x, a, b: (x @ a, a, b),
    "changed": lambda _: lambda x, a, b: (x @ a, a - b, b),
    "swapped": lambda _: lambda x, a, b: (x @ a, b, a),
    "replaced": lambda held: lambda x, a, b: (x @ a, held, b),
    "written": lambda held: lambda x, a, b: (x @ operator.isub(held, b), a, b),
}


@pytest.mark.parametrize("loop", [three_turns, while_fewer_than_three, in_branches, nested])
@pytest.mark.parametrize("body", BODIES)
def test_weights_in_a_body_are_those_of_its_turn(body, loop, random):
    x = whole(random, (5, 12))
    values = {name: whole(random, (12, 12)) for name in ("held", "a", "b")}

    def function(x):
        held, a, b = (plait.variable(value, name=name) for name, value in values.items())
        return loop(BODIES[body](held), x, a, b)[0]

    session = plait.Session(build(function, x=(("m", 12), x.dtype)))
    for name in ["held", "a", "b", "a"]:
        state = x, values["a"], values["b"]
        for _ in range(3):
            state = BODIES[body](values["held"])(*state)
        assert_same(session.run({"x": x})["y"], state[0])
        values[name] = whole(random, (12, 12))
        session.write(name, values[name])


def test_a_constant_in_a_body_is_still_there_outside_it(random):
    x, w = whole(random, (12, 12)), whole(random, (12, 12))

    def function(x):
        held = plait.constant(w)
        return ops.repeat(lambda x: x @ held, 2, x @ held)[0] + held

    assert_same(session_of(function, x=x.shape).run({"x": x})["y"], x @ w @ w @ w + w)


def test_a_compiled_function_sees_what_it_captured_change(random):
    x, w = whole(random, (5, 20)), whole(random, (20, 20))
    held = plait.from_dlpack(w)
    product = plait.compile(lambda x: x @ held)
    for _ in range(3):
        assert_same(product(x), x @ w)
        assert_same(ops.matmul(x, held), x @ w)
        w[...] = whole(random, w.shape)

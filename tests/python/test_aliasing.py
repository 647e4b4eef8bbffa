"""Views and writes, against NumPy's real views."""

import random

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import DEVICES, MODES, assert_same, check, floats, raises, run

S = np.s_


@pytest.fixture(params=MODES)
def execute(request):
    return MODES[request.param]


def test_only_basic_subscripts_and_underscores_alias():
    x = plait.tensor(floats(3, 4))
    for copy in (x[[0]], x[1:, [0]], x.reshape(12), x.transpose(), x.cast(x.dtype), +x, x + 0):
        assert not np.shares_memory(copy.numpy(), x.numpy())
    assert not x.is_aliased
    for view in (x[0], x[0, 0], x[...], x.T, x.reshape_(12), x.flip_(), x.relu_(), *x.split_(3)):
        assert np.shares_memory(view.numpy(), x.numpy())
        assert view.is_aliased
    assert x.is_aliased


def shift(a):
    a[1:] = a[:-1]


def shift_back(a):
    a[:-1] += a[1:]


def transpose(a):
    a[...] = a.T


def reverse(a):
    a *= a[::-1]


def subtract_first_row(a):
    a -= a[0]


def interleave(a):
    a[::2] = a[1::2] * 2
    return a[1::2] + a[::2]


def read_around_a_write(a):
    before = a + 0
    row = a[1]
    a *= 2
    row += 1
    return before * 100 + a


def broadcast_values(a):
    a[0] = 5
    a[:, 1] = np.full((1, 1, 1), 7, np.int8)
    a[1:, :1] = [[2.5]]


@pytest.mark.parametrize(
    "function",
    [
        shift,
        shift_back,
        transpose,
        reverse,
        subtract_first_row,
        interleave,
        read_around_a_write,
        broadcast_values,
    ],
)
def test_an_op_reads_before_it_writes(execute, function):
    for size in (2, 300):
        check(execute, function, lambda size=size: [floats(size, size) % 17])


def test_a_write_reads_its_own_target(execute):
    def update(a, b):
        b[...] = 2 * a + b

    check(execute, update, lambda: [np.array([1, 2]), np.array([10, 20])])


@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize(
    "keys", [(S[:-1], S[1:]), (S[:], S[:]), (S[::-1], S[:]), (S[::2], S[1::2])]
)
def test_inputs_may_overlap(execute, keys, size):
    def update(p, q):
        p *= 10
        return p + q

    def make_arrays():
        x = np.arange(1, size + 1)
        return [x[key] for key in keys]

    check(execute, update, make_arrays)


@pytest.mark.parametrize("device", DEVICES)
def test_a_reshape_without_an_underscore_is_a_value(device):
    def update(x):
        flat = x.flatten()
        flat += 1
        x *= 2
        return flat

    x = floats(2, 3)
    assert_same(run(update, x, device=device), floats(6) + 1)
    assert_same(x, floats(2, 3) * 2)


@pytest.mark.parametrize("device", DEVICES)
def test_a_write_through_a_chain_of_views_reaches_a_variable(device):
    ir = plait.Ir()
    with ir.main_graph:
        table = plait.variable(floats(2, 3), name="table")
        rows = table[[1, 0]]
        table.T.flatten_()[1:4] += 10
        plait.output(rows, "rows")
    session = plait.Session(ir, device)
    expected = floats(2, 3)
    for _ in range(3):
        assert_same(session.run()["rows"], expected[[1, 0]])
        expected.T.flat[1:4] += 10
        assert_same(session.read(table), expected)


@pytest.mark.parametrize("mode", ["eager", "reference-static"])
@pytest.mark.parametrize(
    ("write", "builtin"),
    [
        (lambda x: x.add_(0.5), TypeError),
        (lambda x: x.true_divide_(2), TypeError),
        (lambda x: x.sqrt_(), TypeError),
        (lambda x: x.add_(np.ones((2, 3), np.int32)), ValueError),
        (lambda x: x.__setitem__(S[:2], [1, 2, 3]), ValueError),
        (lambda x: x.__setitem__(S[:], np.ones((2, 3))), ValueError),
        (lambda x: x.__setitem__([0, 1], [1, 2, 3]), ValueError),
        (lambda x: x.broadcast_to_(2, 3).add_(1), ValueError),
        (lambda x: x.broadcast_to_(2, 3).T.fill_(1), ValueError),
    ],
)
def test_wrong_writes_are_refused(mode, write, builtin):
    x = np.arange(3, dtype=np.int32)
    with raises(builtin):
        MODES[mode](write, x)
    assert x.tolist() == [0, 1, 2]


def test_a_constant_cannot_be_written():
    with plait.Ir().main_graph:
        for target in (plait.constant(floats(3)), plait.constant(floats(3))[1:], floats(3)):
            with raises(ValueError, "constant"):
                ops.add_(target, 1)


def random_view(rng, x, shape):
    """A view of the 6 x 6 `x` that has `shape`."""
    key = []
    for extent in shape:
        step = rng.choice([s for s in (1, 2, 5) if (extent - 1) * s < 6])
        start = rng.randrange(6 - (extent - 1) * step)
        key.append(slice(start, start + (extent - 1) * step + 1, step))
    view = (x.T if rng.random() < 0.4 else x)[tuple(key)]
    return view[:: rng.choice([1, -1]), :: rng.choice([1, 1, -1])]


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_of_views_and_writes(execute, seed):
    def program(a, b):
        rng = random.Random(seed)
        tensors = [a, b, a + b]
        for _ in range(6):
            shape = rng.randint(1, 6), rng.randint(1, 6)
            target, source = (random_view(rng, rng.choice(tensors), shape) for _ in range(2))
            match rng.randrange(4):
                case 0:
                    target[...] = source
                case 1:
                    target += source
                case 2:
                    target -= source[-1] * 3
                case 3:
                    tensors.append(rng.choice(tensors) ^ source[0, 0])
        return sum(tensor * (i + 1) for i, tensor in enumerate(tensors))

    check(execute, program, lambda: [np.arange(36).reshape(6, 6), np.arange(36).reshape(6, 6) ** 2])


def test_aliases_answers_per_element():
    x = plait.tensor(floats(6))
    with plait.Ir().main_graph:
        y = plait.input((6,))
        assert plait.aliases(y[::2], y[2:]) and not plait.aliases(y[::2], y[1::2])
        assert not plait.aliases(y, y.reshape(6)) and not plait.aliases(x, y)
    assert plait.aliases(x[::2], x.numpy()[2:]) and not plait.aliases(x[::2], x.numpy()[1::2])
    with raises(TypeError):
        plait.aliases(x, 1)


def test_a_joined_view_gives_numpy_a_copy_that_says_so():
    a, b = floats(2), floats(3)
    joined = ops.concat_([a, b])
    joined += 1
    assert_same(np.concatenate([a, b]), np.float32([1, 2, 1, 2, 3]))
    assert_same(joined.numpy(), np.concatenate([a, b]))
    assert not joined.numpy().flags.writeable
    assert_same(np.from_dlpack(joined), joined.numpy())
    with pytest.raises(BufferError):
        np.from_dlpack(joined, copy=False)
    with raises(ValueError, "no strides"):
        np.asarray(joined, copy=False)
    plait.compile(lambda x: x.mul_(2))(joined)
    assert_same(b, np.float32([2, 4, 6]))


def read_then_write(x):
    total = x.sum()
    x += 1
    return total


def test_strict_aliasing_asks_for_a_sequence():
    with raises(ValueError, "^Inplacing ambiguity detected"):
        plait.compile(read_then_write, strict_aliasing=True)(floats(3))
    with raises(ValueError, "^Inplacing ambiguity detected"):
        plait.compile(plait.in_sequence(False)(read_then_write), strict_aliasing=True)(floats(3))
    pinned = plait.compile(plait.in_sequence()(read_then_write), strict_aliasing=True)
    x = floats(3)
    assert (pinned(x).item(), x.tolist()) == (3, [1, 2, 3])


def test_data_flows_through_an_augmented_assignment():
    total = np.zeros(3, np.float32)

    def program(x, y, z):
        def step(_):
            nonlocal y
            y += 1
            y *= y

        x += 1
        x *= 2
        ops.call(step, x)
        z[x > 2] += 1
        tally = total
        tally += x
        return tally * x

    x, y, z = floats(3), floats(3), floats(3)
    assert plait.compile(program, strict_aliasing=True)(x, y, z).tolist() == [4, 16, 36]
    assert (y.tolist(), z.tolist(), total.tolist()) == ([1, 4, 9], [0, 2, 3], [2, 4, 6])


@pytest.mark.parametrize("key", [0, slice(1, None), [0, 2]])
def test_strict_aliasing_needs_a_sequence_after_a_subscript_assignment(key):
    def assign(x):
        x[key] = 7
        return x * 2

    def add(x):
        x[key] += 1
        return x * 2

    for program in (assign, add):
        with raises(ValueError, "^Inplacing ambiguity detected.*in_sequence"):
            plait.compile(program, "reference", strict_aliasing=True)(floats(3))
        pinned = plait.compile(plait.in_sequence()(program), "reference", strict_aliasing=True)
        assert_same(pinned(floats(3)), program(floats(3)))


def test_an_augmented_assignment_keeps_the_tensor():
    ir = plait.Ir()
    with ir.main_graph:
        state = {"w": plait.variable(floats(2), name="w")}

        def step():
            state["w"] += 1

        step()
        ops.repeat(step, 2)
        plait.output(state["w"])
    session, out = plait.Session(ir), floats(2)
    session.run(outputs={state["w"]: out})
    assert out.tolist() == session.read(state["w"]).tolist() == [3, 4]


def test_a_sequence_ends_with_an_exception():
    with pytest.raises(KeyError), plait.in_sequence():
        raise KeyError
    with raises(ValueError, "^Inplacing ambiguity detected"):
        plait.compile(read_then_write, strict_aliasing=True)(floats(3))


def test_require_inplace_refuses_a_copy():
    with raises(ValueError, "require_inplace"):
        plait.compile(transpose, require_inplace=True)(floats(3, 3))


def test_a_write_that_nothing_observes_warns_at_the_users_line():
    def lost(x):
        x.reshape(-1).add_(1)
        return x

    for make in (lambda: plait.compile(lost)(floats(3)), lambda: run(lost, floats(3))):
        with pytest.warns(plait.UnobservedWriteWarning) as caught:
            make()
        [warning] = caught
        assert f"test_aliasing.py:{lost.__code__.co_firstlineno + 1}" in str(warning.message)
        assert warning.filename.endswith(("test_aliasing.py", "support.py"))

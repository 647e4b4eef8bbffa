"""Subscripts, views and writes, against NumPy's real views."""

import random

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import DEVICES, assert_same, floats, raises, run

S = np.s_


def eager(function, *arrays):
    result = function(*map(plait.from_dlpack, arrays))
    return None if result is None else np.array(result)


def on(device, dynamic):
    return lambda function, *arrays: run(function, *arrays, device=device, dynamic=dynamic)


MODES = {"eager": eager} | {
    f"{device}-{'dynamic' if dynamic else 'static'}": on(device, dynamic)
    for device in DEVICES
    for dynamic in (False, True)
}


@pytest.fixture(params=MODES)
def execute(request):
    return MODES[request.param]


def check(execute, function, make_arrays):
    """`function` gives the same result, and leaves the same memory, as on NumPy's arrays."""
    ours, theirs = make_arrays(), make_arrays()
    result, expected = execute(function, *ours), function(*theirs)
    if expected is not None:
        assert_same(result, expected)
    for a, b in zip(ours, theirs, strict=True):
        assert_same(a if a.base is None else a.base, b if b.base is None else b.base)


# fmt: off
BASIC = [
    S[1], S[-1], S[np.int8(2)], S[1, -2, 3], S[:], S[...], S[()], S[1:], S[:-1], S[::2], S[::-1],
    S[2:0:-1], S[-9:9], S[9:-9:-2], S[2:1], S[:, 1], S[..., -1], S[0, ..., 1:3], S[None],
    S[:, None, 1, ..., None], S[1:2, ::-3, 4::-2], S[: 10**30, -(10**30) :: 10**30],
]
ADVANCED = [
    S[[2, 0, -1]], S[[]], S[:, [1, 1]], S[np.array([[0, 1], [2, -3]], np.int8)],
    S[[0, 2], [1, -1]], S[[0, 2], :, [1, -1]], S[:, [[0], [3]], [1, 2]], S[1, :, [4, 0]],
    S[:, 1, [4, 0]], S[None, [1], None, ::-1], S[[0, 1], None, [1, 2]], S[1:, [0], ..., [1, 2]],
    S[[0, 1], [1, 2], np.array([2, 3], np.uint64)], S[:, (0, 1)], S[..., np.array(2)],
]
# fmt: on


@pytest.mark.parametrize("mode", ["eager", "reference-static", "reference-dynamic"])
@pytest.mark.parametrize("key", BASIC + ADVANCED, ids=str)
def test_subscripts_read(mode, key):
    check(MODES[mode], lambda x: x[key], lambda: [floats(3, 4, 5)])


@pytest.mark.parametrize("mode", ["eager", "reference-dynamic"])
@pytest.mark.parametrize("key", BASIC, ids=str)
def test_basic_subscripts_write(mode, key):
    def update(x):
        x[key] *= -1
        x[key] += x[key]

    check(MODES[mode], update, lambda: [floats(3, 4, 5)])


def test_only_basic_subscripts_and_underscores_alias():
    x = plait.tensor(floats(3, 4))
    for copy in (x[[0]], x[1:, [0]], x.reshape(12), x.transpose(), x.cast(x.dtype), +x, x + 0):
        assert not np.shares_memory(copy.numpy(), x.numpy())
    assert not x.is_aliased
    for view in (x[0], x[0, 0], x[...], x.T, x.reshape_(12), x.flip_(), x.relu_(), *x.split_(3)):
        assert np.shares_memory(view.numpy(), x.numpy())
        assert view.is_aliased
    assert x.is_aliased


@pytest.mark.parametrize(
    ("key", "builtin", "message"),
    [
        (S[3], IndexError, "index 3 .* axis 0 of extent 3"),
        (S[0, -5], IndexError, "index -5 .* axis 1 of extent 4"),
        (S[[3]], IndexError, "3"),
        (S[[0], [4]], IndexError, "4"),
        (S[0, 0, 0], IndexError, "too many"),
        (S[..., ...], IndexError, "at most one"),
        (S[0.5], IndexError, "float"),
        (S[True], IndexError, "bool"),
        (S[[0.5]], IndexError, "float32"),
        (S[[True, False, True]], NotImplementedError, "mask"),
        (S[::0], ValueError, "step"),
        (S[0.5:], TypeError, "float"),
        (S[[0, 1], [0, 1, 2]], ValueError, "2.*3"),
    ],
    ids=str,
)
def test_wrong_subscripts_are_refused(key, builtin, message):
    with raises(builtin, message):
        plait.tensor(floats(3, 4))[key]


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
        (lambda x: x.__setitem__([0], 1), NotImplementedError),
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

"""Reading, assigning and updating through every kind of subscript, against NumPy."""

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import MODES, assert_same, build, check, floats, raises

S = np.s_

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
    S[np.array(1), 1:, np.array(-1, np.int8)], S[None, :, [1, 1, 3], ::2], S[::-1, [3], None, [0]],
]
ROWS = np.array([True, False, True])
COLUMNS = np.array([False, True, True, False])
GRID = np.arange(20).reshape(4, 5) % 3 == 0
MASKS = [
    S[floats(3, 4, 5) % 7 < 2], S[ROWS], S[:, COLUMNS], S[..., GRID], S[1, GRID], S[ROWS, 1:, -1],
    S[ROWS, COLUMNS], S[ROWS, :, [4, 0]], S[0, :, GRID[0]], S[None, ::2, COLUMNS, None],
    S[[[0], [2], [0]], COLUMNS], S[np.array(1), COLUMNS], S[ROWS & False], S[:, np.array(True), 2],
    S[np.array(False)], S[[1], GRID], S[np.arange(3) == 1, [3]],
]
LITERAL_MASKS = [S[[True, False, True]], S[True], S[1, False], S[..., np.True_, [1, 2]]]
# fmt: on


@pytest.mark.parametrize("mode", ["eager", "reference-static", "reference-dynamic"])
@pytest.mark.parametrize("key", BASIC + ADVANCED + MASKS + LITERAL_MASKS, ids=str)
def test_subscripts_read(mode, key):
    check(MODES[mode], lambda x: x[key], lambda: [floats(3, 4, 5)])


@pytest.mark.parametrize("mode", ["eager", "reference-dynamic"])
@pytest.mark.parametrize("key", BASIC, ids=str)
def test_basic_subscripts_write(mode, key):
    def update(x):
        x[key] *= -1
        x[key] += x[key]

    check(MODES[mode], update, lambda: [floats(3, 4, 5)])


def updates(x, key, values):
    x[key] += 1
    x[key] *= values
    x[key] = x[key] * 2 - values
    before = x + 0
    x[key] = values
    before += x
    x[key] = -3
    return before


def values_for(key):
    return floats(*floats(3, 4, 5)[key].shape) + 100


@pytest.mark.parametrize("mode", ["eager", "reference-dynamic"])
@pytest.mark.parametrize("key", ADVANCED + MASKS + LITERAL_MASKS, ids=str)
def test_known_arrays_write(mode, key):
    check(MODES[mode], lambda x, v: updates(x, key, v), lambda: [floats(3, 4, 5), values_for(key)])


@pytest.mark.parametrize("mode", ["reference-static", "reference-dynamic"])
@pytest.mark.parametrize("key", ADVANCED[2:] + MASKS, ids=str)
def test_arrays_given_at_run_time(mode, key):
    entries = key if isinstance(key, tuple) else (key,)
    places = [i for i, x in enumerate(entries) if isinstance(x, list | tuple | np.ndarray)]

    def key_with(arrays):
        given = dict(zip(places, arrays, strict=True))
        return tuple(given.get(i, entry) for i, entry in enumerate(entries))

    def program(x, values, *arrays):
        return updates(x, key_with(arrays), values)

    arrays = [np.array(entries[i]) for i in places]
    check(MODES[mode], lambda x, *rest: x[key_with(rest)], lambda: [floats(3, 4, 5), *arrays])
    check(MODES[mode], program, lambda: [floats(3, 4, 5), values_for(key), *arrays])


@pytest.mark.parametrize("mode", ["eager", "reference-static"])
@pytest.mark.parametrize("key", [S[:, [3, 0], [1, 1]], S[1, :, [4, 0]], S[:, COLUMNS, 0]], ids=str)
def test_values_broadcast_and_are_cast(mode, key):
    rows, columns = floats(3, 4, 5)[key].shape

    def program(x):
        total = x + 0
        for value in (
            list(range(columns)),
            np.arange(rows, dtype=np.int8)[:, None],
            np.full((1, 1, rows, columns), 2.5),
            np.float64(7),
            True,
        ):
            x[key] = value
            total += x
        return total

    check(MODES[mode], program, lambda: [floats(3, 4, 5)])


@pytest.mark.parametrize("key", ADVANCED + MASKS, ids=str)
def test_arrays_pick_from_strided_memory(key):
    def make_arrays():
        return [np.arange(240, dtype=np.float32).reshape(10, 6, 4)[::-2, ::2].transpose(1, 2, 0)]

    check(MODES["eager"], lambda x: updates(x, key, values_for(key)), make_arrays)


def test_a_pick_at_once_never_copies_the_rest():
    x = plait.from_dlpack(np.broadcast_to(floats(3), (2**20, 2**20, 3)))
    assert_same(x[[5, -1], :2, [2, 1]], np.float32([[2, 2], [1, 1]]))
    with raises(ValueError, "cannot write"):
        x[[0], [0]] = 1


def repeated_indices(x, y, mask, i):
    x[[1, 1]] += x[[1, 1]]
    y[[0, 2, 0]] = x[:3]


def rows_by_a_scalar(x, y, mask, i):
    x[i] = y[0]
    x[i + 1] += y[i]
    y[i, -i] *= 2


def overlapping_values(x, y, mask, i):
    x[[1, 2, 0]] = x[:3]
    y.T[[i, i + 1]] = y[:2]


def masked_arithmetic(x, y, mask, i):
    x[mask] = y[mask] * 2
    y[mask] *= -1
    x[mask] -= abs(y[mask]) + x[mask] // 3
    y[~mask] = -x[~mask]


def masks_of_other_shapes(x, y, mask, i):
    x[mask] = y.T[mask.T]
    y[mask[0]] += x[i]
    y[mask[:, 0], 0] = x[0][mask[::-1, 0]]


def one_selected_value(x, y, mask, i):
    x[mask] = y[y == y.max()]


def a_selection_keeps_its_values(x, y, mask, i):
    kept, other = x[mask], y[mask]
    x += 1
    y[mask] = kept
    x[mask] = other


def the_mask_changes(x, y, mask, i):
    kept = x[mask]
    mask[...] = mask[::-1]
    y[mask] = kept
    mask[mask] = y[mask] > 2


def a_selection_is_written(x, y, mask, i):
    first, second, factor = x[mask], y[mask], y[0, 0] + 2
    doubled = first * factor
    first += 1
    factor += 1
    second[::2] = -1
    x[mask] = doubled + first
    y[mask] = second + factor


def selected_indices(x, y, mask, i):
    labels = (y[0] * 1000).astype(np.int64) * ~mask[0] + i
    x[mask[0], labels[mask[0]]] += 5


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "program",
    [
        repeated_indices,
        rows_by_a_scalar,
        overlapping_values,
        masked_arithmetic,
        masks_of_other_shapes,
        one_selected_value,
        a_selection_keeps_its_values,
        the_mask_changes,
        a_selection_is_written,
        selected_indices,
    ],
)
def test_programs_agree_with_numpy(mode, program):
    n = 5 if mode.startswith("reference") else 203
    mask = np.random.default_rng(1).random((n, n)) < 0.4
    check(MODES[mode], program, lambda: [floats(n, n) % 19, floats(n, n), mask.copy(), np.array(2)])


def test_elementwise_ops_take_a_selection():
    def program(x, mask):
        chosen = x[mask]
        ops.add_(chosen, ops.sqrt(chosen).floor())
        x[mask] = ops.where(chosen > 6, chosen.clip(0, 9), np.float32(2) * chosen).astype("int32")

    x, mask = floats(12), np.arange(12) % 3 > 0
    expected = x + np.floor(np.sqrt(x))
    expected = np.where(mask, np.where(expected > 6, expected.clip(0, 9), 2 * expected), x)
    MODES["reference-dynamic"](program, x, mask)
    assert_same(x, expected)


@pytest.mark.parametrize("mode", ["eager", "reference-static", "reference-dynamic", "compiled"])
@pytest.mark.parametrize("count", [0, 1, 2, 3, 9])
@pytest.mark.parametrize("mask", [ROWS, ROWS & False], ids=str)
def test_the_count_of_values_is_checked(mode, count, mask):
    def assign(x, mask, values):
        x[mask] = values

    if count in (1, mask.sum()):
        check(MODES[mode], assign, lambda: [floats(3), mask, floats(count) + 5])
    else:
        with raises(ValueError):
            MODES[mode](assign, floats(3), mask, floats(count))


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("shape", [(2, 4), (4, 2), (1, 4)])
def test_the_shape_of_a_mask_is_checked_in_each_run(known, shape):
    fixed = np.ones(shape, bool)

    def assign(x, mask):
        x[fixed if known else mask] = 0

    if shape == (2, 4):
        check(MODES["reference-dynamic"], assign, lambda: [floats(2, 4), fixed])
    else:
        with raises(ValueError):
            MODES["reference-dynamic"](assign, floats(2, 4), fixed)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x[x > 1],
        lambda x: x[x > 1].sum(),
        lambda x: x[x > 9].sum(),
        lambda x: x[x > 1][::-1] * x[x > 1].shape[0],
        lambda x: x[x > 1][:, None] + x,
        lambda x: x[x > 1] + x[x > 3],
        lambda x: x[x.astype("int32")[x > 1] - 1],
        lambda x: x[x > 0][x[x > 0] < 3],
        lambda x: x.__setitem__(S[:], x[x > 3]),
        lambda x: x.__setitem__(S[1:], x[x < 4]),
    ],
)
@pytest.mark.parametrize("mode", ["reference-static", "compiled"])
def test_a_selection_is_a_tensor_like_any_other(mode, use):
    def program(x):
        result = use(x)
        return None if result is None else result.astype("float32")

    check(MODES[mode], program, lambda: [floats(5)])


def test_a_constant_mask_can_be_read():
    check(MODES["cpu-static"], lambda x: x[ROWS].sum(0), lambda: [floats(3, 4)])
    actual = MODES["cpu-static"](lambda x: x[plait.constant(ROWS)], floats(3, 4))
    assert_same(actual, floats(3, 4)[ROWS])


def test_compile_uses_a_captured_mask_by_reference():
    mask, traces = ROWS.copy(), []

    @plait.compile
    def write(x):
        traces.append("write")
        x[mask] += 1

    @plait.compile
    def read(x):
        traces.append("read")
        return x[mask].sum(), x[mask] * 2

    for pattern in ([1, 0, 1], [0, 1, 1], [0, 0, 1]):
        mask[:] = pattern
        x = floats(3)
        write(x)
        assert_same(x, floats(3) + mask)
        total, doubled = read(x)
        assert_same(total, x[mask].sum())
        assert_same(doubled, x[mask] * 2)
    assert traces == ["write", "read"]


def test_a_captured_mask_may_be_written():
    mask = plait.tensor(ROWS)

    def program(x):
        mask[...] = x > 0
        return x[mask]

    assert_same(plait.compile(program)(floats(3)), floats(3)[1:])
    assert_same(ops.call(program, 1 - floats(3))[0], np.float32([1]))
    assert_same(mask, [True, False, False])


def test_a_slice_refuses_a_tensor_of_the_graph():
    with raises(TypeError, "dynamic_slice_"):
        build(lambda x, i: x[i : i + 2], x=((5,), "float32"), i=((), "int64"))


def test_an_augmented_assignment_writes_once():
    def update(x):
        x[1:] += 1

    ir = build(update, x=((5,), "float32"))
    assert [op.type for op in ir.main_graph.ops] == ["SliceInplace", "AddInplace"]


def test_a_masked_assignment_is_one_kernel():
    def update(x, y):
        mask = x > 0
        x[mask] = y[mask] * 2

    ir = build(update, x=(("a", "b"), "float32"), y=(("c", "d"), "float32"))
    assert plait.Session(ir, require_inplace=True).report()["kernels"] == 1


@pytest.mark.filterwarnings("error")
def test_a_masked_update_is_one_kernel_and_draws_no_warning():
    def update(x, mask):
        x[mask] += 1

    ir = build(update, x=(("a", "b"), "float32"), mask=(("c",), "bool"))
    assert plait.Session(ir, require_inplace=True).report()["kernels"] == 1


def test_writes_through_arrays_copy_nothing():
    def update(x, i, mask):
        x[i] = 1
        x[i] += x[i - 1]
        x[[3, 5], [i, i]] *= 2
        x[mask] += 1

    ir = build(update, x=((1000, 64), "float32"), i=((), "int64"), mask=((1000,), "bool"))
    session = plait.Session(ir, require_inplace=True)
    arrays = {"x": floats(1000, 64), "i": np.array(7), "mask": np.arange(1000) % 2 == 0}
    expected = floats(1000, 64)
    session.run(arrays)
    update(expected, arrays["i"], arrays["mask"])
    assert_same(arrays["x"], expected)
    assert session.report()["copied_bytes"] == 0
    assert session.report()["arena_bytes"] < 4 * expected[0].nbytes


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
        (S[[0.5]], IndexError, "float32"),
        (S[[True, False]], IndexError, r"mask of shape \(2,\).*\(3,\)"),
        (S[0, np.ones((4, 1), bool)], IndexError, "too many"),
        (S[::0], ValueError, "step"),
        (S[0.5:], TypeError, "float"),
        (S[[0, 1], [0, 1, 2]], ValueError, "2.*3"),
    ],
    ids=str,
)
def test_wrong_subscripts_are_refused(key, builtin, message):
    with raises(builtin, message):
        plait.tensor(floats(3, 4))[key]
    with raises(builtin, message):
        plait.tensor(floats(3, 4))[key] = 1

"""Sizes that depend on data, as Python meets them."""

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import DEVICES, MODES, assert_same, build, floats, raises


def test_relabelling_feeds_a_gather(tmp_path):
    def lookup(ids):
        table = plait.variable(floats(1000, 16), name="table")
        rows = ops.index_select(table, ops.relabel_([ids]))
        flat = table.flatten_()
        flat *= 0.5
        return rows

    build(lookup, ids=(("n",), plait.int64)).save(tmp_path / "lookup.plait")
    session = plait.Session(plait.load(tmp_path / "lookup.plait"))
    for scale, given, labels, seen in (
        (1, [7, 3, 7], [0, 1, 0], [7, 3]),
        (0.5, [-1, 2, 5, 2], [0, 1, 2, 1], [-1, 2, 5]),
        (0.25, [], [], []),
    ):
        ids = np.int64(given)
        assert_same(session.run({"ids": ids})["y"], floats(1000, 16)[seen] * scale)
        assert_same(ids, np.int64(labels))
    assert session.report()["compilations"] == 1


@pytest.mark.parametrize("way", [lambda f: f, plait.compile])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_relabelling_writes_the_callers_arrays(dtype, way):
    memory = np.array([0, 6, 20, 5, 10, 20], dtype)
    a, b = memory[::2], memory[::-2]
    arrays, ids = way(ops.relabel)([a, b])
    assert memory.tolist() == [0, 6, 20, 5, 10, 20]
    assert [x.tolist() for x in arrays] == [[0, 1, 2], [1, 3, 4]]
    assert_same(ids, np.array([0, 20, 10, 5, 6], dtype))
    assert_same(way(ops.relabel_)([a, b]), ids)
    assert memory.tolist() == [0, 4, 1, 3, 2, 1]


def test_relabel_takes_lists_and_loose_arrays():
    (a, b, empty), ids = ops.relabel([[9, 2**40], [9], []])
    assert [x.tolist() for x in (a, b, empty, ids)] == [[0, 1], [0], [], [9, 2**40]]
    assert_same(ops.relabel(np.int32([4, 4]), [5]).ids, np.int32([4, 5]))


@pytest.mark.parametrize(
    ("second", "builtin", "message"),
    [
        (lambda a: [5, 6], TypeError, r"arrays\[1\] .* list"),
        (lambda a: 5, TypeError, r"arrays\[1\] .* int"),
        (lambda a: np.frombuffer(bytes(16), np.int64), ValueError, "read-only"),
        (lambda a: np.int32([5, 6]), TypeError, "i(nt)?32"),
        (lambda a: np.ones(2), TypeError, "f(loat)?64"),
        (lambda a: a.astype(">i8"), ValueError, "order"),
    ],
)
def test_relabelling_refuses_before_it_writes(second, builtin, message):
    first = np.int64([7, 3, 7])
    with raises(builtin, f"relabel_: .*{message}"):
        ops.relabel_([first, second(first)])
    assert first.tolist() == [7, 3, 7]


@pytest.mark.parametrize("device", [None, "reference"])
@pytest.mark.parametrize("flags", list(np.ndindex(2, 2, 2)), ids=str)
def test_unique_takes_numpys_flags(flags, device):
    x = np.int32([[4, -1, 4], [9, -1, 4]])
    unique = ops.unique if device is None else plait.compile(ops.unique, device)
    ours, theirs = unique(x, *map(bool, flags)), np.unique(x, *flags)
    for a, b in zip(ours, theirs, strict=True) if any(flags) else [(ours, theirs)]:
        assert_same(a, b)


@pytest.mark.parametrize("mode", ["eager", "reference-dynamic"])
def test_where_takes_a_condition_alone(mode):
    x = floats(3, 4) % 5
    assert_same(MODES[mode](lambda x: ops.stack(list(ops.where(x > 2))), x), np.where(x > 2))


@pytest.mark.parametrize("mode", ["eager", "reference-dynamic"])
@pytest.mark.parametrize(
    "indices",
    [-1, range(1, 3), range(3, -1, -2), range(0), slice(1, 99), slice(None, None, -2), []],
)
def test_index_select_takes_an_integer_a_range_or_a_slice(mode, indices):
    x = floats(3, 4)
    assert_same(MODES[mode](lambda x: ops.index_select(x, indices, axis=1), x), x[:, indices])


def test_pytorchs_spellings_work():
    x = plait.tensor(floats(3, 4))
    assert_same(x.index_select(dim=1, index=np.array([2])), floats(3, 4)[:, [2]])
    assert_same((x // 5).unique(return_counts=True)[1], np.int64([5, 5, 2]))


def test_a_range_of_indices_is_checked():
    with raises(IndexError, "index_select: .*3"):
        ops.index_select(floats(3), range(4))


@pytest.mark.parametrize("device", DEVICES)
def test_a_measured_size_shapes_later_ops(device):
    def program(count, x):
        n = ops.measure(count)
        assert isinstance(n, plait.Dim)
        return ops.concat([ops.arange(n, dtype="float32"), ops.zeros(2 * n), x[:n] + n])

    session = plait.Session(build(program, count=((), "int32"), x=((4,), "float32")), device)
    for n in (3, 0, 1, 6):
        expected = np.concatenate([floats(n), np.zeros(2 * n, np.float32), floats(4)[:n] + n])
        assert_same(session.run({"count": n, "x": floats(4)})["y"], expected)
    assert session.report()["compilations"] == 1
    with raises(ValueError, "measure: .*-2"):
        session.run({"count": -2, "x": floats(4)})
    assert ops.measure(np.int8(3)) == 3


def test_compile_returns_any_size_from_one_trace():
    traces = []

    @plait.compile
    def positives(x):
        traces.append(1)
        kept = x[x > 0]
        count = kept.shape[0]
        return {"kept": kept, "count": count, "rest": x.shape[0] - count, "half": count / 2}

    for x in (floats(5) - 1, floats(0), -floats(3), floats(2), floats(300)):
        result, count = positives(x), int((x > 0).sum())
        assert_same(result.pop("kept"), x[x > 0])
        assert result == {"count": count, "rest": len(x) - count, "half": count / 2}
        assert list(map(type, result.values())) == [int, int, float]
    assert len(traces) == 1


@pytest.mark.parametrize("mode", ["reference-static", "compiled"])
@pytest.mark.parametrize(
    "ask",
    [
        len,
        list,
        lambda y: bool(y.shape[0]),
        lambda y: int(y.shape[0] + 1),
        lambda y: range(y.size),
        lambda y: bool(y.shape[0] > 2),
        lambda y: bool(1 / y.shape[0] < 0.5),
    ],
)
def test_python_cannot_know_such_a_size(mode, ask):
    with raises(TypeError, r"ops\.conditional"):
        MODES[mode](lambda x: ask(x[x > 0]), floats(3))


def test_comparing_such_a_size_gives_a_condition():
    @plait.compile(device="reference")
    def mean(x):
        kept = x[x > 0]
        return ops.conditional(kept.shape[0] == 0, lambda: -1.0, kept.mean)[0]

    assert [mean(x).item() for x in (floats(4), -floats(4))] == [2, -1]


@pytest.mark.parametrize("device", DEVICES)
def test_a_run_fills_an_output_of_the_right_size(device):
    session = plait.Session(build(lambda x: x[x > 1] * 2, x=(("n",), "float32")), device)
    x = floats(5)
    for out in (np.zeros(3, np.float32), np.zeros(6, np.float32)[::2]):
        assert session.run({"x": x}, {"y": out})["y"] is out
        assert_same(out, x[2:] * 2)
    for length in (2, 4):
        memory = np.zeros(8, np.float32)
        with raises(ValueError, f"y.*{length}"):
            session.run({"x": x}, {"y": memory[:length]})
        assert not memory[length:].any()
    kept = session.run({"x": x}, keep_on_device=True)["y"]
    session.run({"x": x + 5})
    assert isinstance(kept, plait.Tensor)
    assert_same(kept, x[2:] * 2)


def reach(adjacent, seen):
    def grow(seen):
        return seen | adjacent[ops.nonzero(seen)[0]].any(0)

    return ops.while_loop(lambda seen: (grow(seen) != seen).any(), grow, seen)[0]


@pytest.mark.parametrize("mode", MODES)
def test_each_turn_of_a_loop_finds_its_own_sizes(mode):
    nodes = np.arange(12)
    adjacent = (nodes[:, None] + 2 == nodes) | (nodes[:, None] * 3 == nodes)
    assert_same(MODES[mode](reach, adjacent, nodes == 3), (nodes >= 3) & (nodes % 2 == 1))


@pytest.mark.parametrize("mode", ["eager", "reference-dynamic", "compiled"])
def test_each_call_of_a_body_finds_its_own_sizes(mode):
    def program(x):
        (many,), (few,) = (ops.call(lambda y: y[y > 0], x - shift) for shift in (0, 3))
        return ops.concat([many, few])

    assert_same(MODES[mode](program, floats(5)), np.float32([1, 2, 3, 4, 1]))


def test_a_size_found_in_a_loop_or_a_branch_stays_there():
    for control in (
        lambda x: ops.repeat(lambda y: y[y > 0], 2, x),
        lambda x: ops.conditional(x.any(), lambda: x[x > 0], lambda: x[x < 0]),
    ):
        with raises(ValueError, "data"):
            plait.compile(control)(floats(3))

"""Sparse fields, against a NumPy model of their values and of each level's activity."""

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.lang.sparse_support import LAYOUTS, Model, cells_visited, lay_out, layout_steps
from tests.python.support import GPUS, assert_same, raises


@pytest.fixture(params=["cpu", "reference", "reference:loops", *GPUS])
def device(request, default_settings):
    ti.init(arch=request.param, enable_fallback=False)
    return request.param


@ti.kernel
def scatter(x: ti.template(), cells: ti.types.ndarray(ti.math.ivec2, 1)):
    for k in cells:
        x[cells[k]] += k + 1


@ti.kernel
def drop(node: ti.template(), cells: ti.types.ndarray(ti.math.ivec2, 1)):
    for k in cells:
        ti.deactivate(node, [cells[k][axis] for axis in ti.static(range(len(node.shape)))])


@ti.kernel
def ask(node: ti.template(), answers: ti.types.ndarray()):
    for cell in ti.grouped(answers):
        answers[cell] = ti.is_active(node, cell)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_writes_and_deactivations(device, layout):
    x = ti.field(ti.i32)
    nodes = lay_out(layout, x)
    model, random = Model(layout), np.random.default_rng(len(layout))
    sparse = [depth for depth, (kind, *_) in enumerate(layout_steps(layout)) if kind != "dense"]
    for _ in range(4):
        cells = random.integers(0, x.shape, (9, 2)).astype(np.int32)
        scatter(x, cells)
        for k, cell in enumerate(cells):
            model.write(cell, model.values[tuple(cell)] + k + 1)
        for depth in sparse:
            dropped = np.zeros((2, 2), np.int32)
            active = np.argwhere(model.active[depth])
            if len(active):
                dropped[:, : active.shape[1]] = random.permutation(active)[:2]
            drop(nodes[depth], dropped)
            for cell in dropped:
                model.deactivate(depth, cell)
        assert_same(x.to_numpy(), model.values)
        assert_same(cells_visited(x), model.active[-1].astype(np.int32))
        for depth in sparse:
            answers = np.zeros(nodes[depth].shape, np.int32)
            ask(nodes[depth], answers)
            assert_same(answers, model.active[depth].astype(np.int32))
            assert_same(cells_visited(nodes[depth]), answers)
    nodes[0].deactivate_all()
    assert not x.to_numpy().any()
    assert not cells_visited(x).any()


@pytest.mark.parametrize(
    "layout", ["pointer 64 64, dense 2 2", "pointer 4 4, pointer 16 16, bitmasked 2 2"]
)
def test_contended_activation_loses_nothing_and_wastes_no_slot(layout):
    x = ti.field(ti.i32)
    nodes = lay_out(layout, x)

    @ti.kernel
    def rush():
        # Every task walks the same cells in the same order.
        for _task in range(64):
            for k in range(128 * 128):
                x[k // 128, k * 37 % 128] += 1

    for _ in range(20):
        rush()
        assert_same(x.to_numpy(), np.full((128, 128), 64, np.int32))
        assert (cells_visited(x) == 1).all()
        nodes[0].deactivate_all()


def test_deactivating_and_writing_in_turn_needs_no_more_slots(device):
    x = ti.field(ti.i32)
    block = ti.root.pointer(ti.i, 8, capacity=2)
    block.dense(ti.i, 4).place(x)

    @ti.kernel
    def churn() -> ti.i32:
        seen = 0
        ti.loop_config(serialize=True)
        for turn in range(100):
            x[4 + turn % 4] += 1
            seen += x[4] + x[5] + x[6] + x[7] + ti.is_active(block, 1)
            ti.deactivate(block, 1)
            seen += x[4 + turn % 4] + ti.is_active(block, 1)
        x[30] = 5
        for _i in x:
            seen += 1000
        return seen

    assert churn() == 4200
    assert_same(x.to_numpy(), np.where(np.arange(32) == 30, 5, 0).astype(np.int32))


def test_an_exhausted_pool_raises_and_stays_usable(device):
    x = ti.field(ti.i32, name="x")
    block = ti.root.pointer(ti.i, 100, capacity=3)
    block.dense(ti.i, 2).place(x)

    @ti.kernel
    def fill(n: ti.i32):
        ti.loop_config(serialize=True)
        for b in range(n):
            x[2 * b] = 1
            if b == 3:
                ti.deactivate(block, 0)
            if b == 1 and n > 4:
                ti.deactivate(block, 1)

    fill(3)
    with raises(MemoryError, r"test_levels.py:\d+.*x.pointer: all 3 of its pool.*capacity"):
        fill(5)
    assert np.flatnonzero(cells_visited(block)).tolist() == [0, 2]
    x[199] = 7
    assert np.flatnonzero(x.to_numpy()).tolist() == [0, 4, 199]
    with raises(MemoryError):
        x[100] = 1


def test_siblings_share_a_pointer_and_keep_their_own_masks(device):
    fine, coarse, flag = ti.field(ti.f32), ti.Matrix.field(2, 2, ti.f64), ti.field(ti.u8)
    pair = ti.Struct.field({"a": ti.i16, "b": ti.math.vec2})
    block = ti.root.pointer(ti.i, 6)
    pixel = block.bitmasked(ti.i, 4)
    pixel.place(fine)
    block.dense(ti.i, 2).place(coarse, pair)
    block.place(flag)

    @ti.real_func
    def touch(i: ti.i32, depth: ti.i32):
        fine[i] = depth
        if depth > 0:
            touch(i + 9, depth - 1)

    @ti.kernel
    def run():
        touch(2, 2)
        for i in coarse:
            coarse[i] = ti.Matrix([[i, 1], [2, 3]])
            pair[i].b[i % 2] = 1
        for i in fine:
            flag[ti.rescale_index(fine, flag, [i])] += 1
        ti.deactivate(block, 0)

    run()
    assert np.flatnonzero(cells_visited(fine)).tolist() == [11, 20]
    assert np.flatnonzero(cells_visited(pair)).tolist() == [4, 5, 10, 11]
    assert flag.to_numpy().tolist() == [0, 0, 1, 0, 0, 1]
    assert coarse.to_numpy()[:, 0, 0].tolist() == [0, 0, 0, 0, 4, 5, 0, 0, 0, 0, 10, 11]
    assert (pair[5].b == [0, 1]).all() and (pair[1].b == [0, 0]).all()
    pixel.deactivate_all()
    assert not cells_visited(fine).any()
    assert (flag[2], fine[11], cells_visited(block).sum()) == (1, 0, 2)


def test_a_read_activates_nothing_and_no_activate_drops_writes(device):
    x = ti.field(ti.i32)
    block = ti.root.pointer(ti.i, 4)
    block.dense(ti.i, 16).place(x)
    x[17] = 3

    @ti.kernel
    def total() -> ti.i32:
        result = 0
        for i in range(64):
            result += x[i]
        return result

    @ti.kernel
    def only_active():
        ti.no_activate(block)
        for i in range(64):
            x[i] += 1
        for i in x:
            x[i + 8] += 1

    assert (total(), x[0]) == (3, 0)
    only_active()
    assert x.to_numpy().tolist() == [0] * 16 + [1, 4] + [1] * 6 + [2] * 8 + [0] * 32


@pytest.mark.parametrize(
    "layout", ["pointer 2 2, dense 4 4", "pointer 2, dense 4 8", "bitmasked 8 8"]
)
def test_out_of_range(device, layout):
    x, total = ti.field(ti.i32, name="x"), ti.field(ti.i32, ())
    lay_out(layout, x, offset=(10, 0))
    x[17, 7] = x[10, 0] = 1

    @ti.kernel
    def poke(i: ti.i64, j: ti.u64):
        x[i, j] = x[i, j] + 5

    @ti.kernel
    def look():
        for i, j in x:
            total[None] += x[i, j + 1]

    before = x.to_numpy(), cells_visited(x)
    for i, j in [(9, 0), (18, 0), (10, 8), (10 + 2**32, 0), (10, 2**32)]:
        with pytest.warns(
            plait.OutOfRangeWarning,
            match=rf"index \({i}, {j}\) of x, whose shape is \(8, 8\) and offset is \(10, 0\)",
        ):
            poke(i, j)
    assert_same(x.to_numpy(), before[0])
    assert_same(cells_visited(x), before[1])
    with pytest.warns(plait.OutOfRangeWarning, match=r"test_levels.py:\d+.*, 8\) of x"):
        look()
    assert total[None] == (0 if layout.startswith("bitmasked") else 1)
    ti.init(arch=device, debug=True)
    for kernel in (look, lambda: poke(9, 0)):
        with raises(AssertionError, "Out of bound access"):
            kernel()


def test_lists(device):
    x = ti.Struct.field({"key": ti.i32, "half": ti.f32})
    lists = ti.root.pointer(ti.i, 5).dynamic(ti.j, 40, chunk_size=8)
    lists.place(x)
    flat = ti.field(ti.i32, name="flat")
    ti.root.dynamic(ti.i, 6).place(flat)
    lengths = ti.field(ti.i32, 5)

    @ti.kernel
    def sort_out():
        for k in range(90):
            x[k % 3 * 2].append(x.element_type(k, k / 2))
        x[1, 6].key = 9
        x[4].deactivate()
        for i in lengths:
            lengths[i] = x[i].length()
        for i, j in x:
            if i == 1 and j < 3:
                ti.append(lists, i, x[i, 6])

    @ti.kernel
    def push(n: ti.i32) -> ti.i32:
        for _k in range(n):
            ti.append(flat.parent(), [], 7)
        return ti.length(flat.parent(), [])

    sort_out()
    assert lengths.to_numpy().tolist() == [30, 7, 30, 0, 0]
    assert_same(cells_visited(x) > 0, np.arange(40) < np.array([[30], [10], [30], [0], [0]]))
    keys, halves = x.key.to_numpy(), x.half.to_numpy()
    assert sorted(keys[2, :30]) == list(range(1, 90, 3))
    assert_same(halves[2], (keys[2] / 2).astype(np.float32))
    assert keys[1, :11].tolist() == [0] * 6 + [9] * 4 + [0]
    assert not keys[4].any()
    assert push(4) == 4
    with pytest.warns(plait.OutOfRangeWarning, match="index 6 of flat"):
        assert push(4) == 6
    flat.parent().deactivate_all()
    assert (push(1), flat.to_numpy().tolist()) == (1, [7, 0, 0, 0, 0, 0])


def test_contended_deactivation_and_compaction_keep_every_survivor():
    x = ti.field(ti.i32)
    top, block, _ = lay_out("pointer 8 8, pointer 8 8, dense 2 2", x)

    @ti.kernel
    def turn(dead: ti.types.ndarray(), born: ti.types.ndarray()):
        for _task, i, j in ti.ndrange(16, 64, 64):
            if dead[i, j]:
                ti.deactivate(block, [i, j])
            if i // 8 == j // 8 == dead[0, 0]:
                ti.deactivate(top, [i // 8, j // 8])
        for _task, i, j in ti.ndrange(16, 128, 128):
            if born[i // 2, j // 2]:
                x[i, j] += 1

    random, expected = np.random.default_rng(0), np.zeros((64, 64), np.int32)
    for _ in range(30):
        dead, born = (random.random((2, 64, 64)) < 0.3).astype(np.int32)
        turn(dead, born)
        corner = slice(8 * dead[0, 0], 8 * dead[0, 0] + 8)
        expected[corner, corner] = 0
        expected = expected * (1 - dead) + 16 * born
        assert_same(x.to_numpy(), np.kron(expected, np.ones((2, 2), np.int32)))
        assert_same(cells_visited(block), np.sign(expected))


@pytest.mark.parametrize("cells", [256, 2**33])
def test_compaction_finds_few_or_many_dead_blocks_though_some_were_revived(device, cells):
    x = ti.field(ti.i32)
    block = ti.root.pointer(ti.ij, (256, 1), capacity=256)
    if cells > 256:  # Their numbers need 64 bits.
        block = block.pointer(ti.j, 2**13, capacity=256).pointer(ti.j, 2**12, capacity=256)
    block.dense(ti.j, 2).place(x)
    column = block.shape[1] - 1

    @ti.kernel
    def run(steps: ti.types.ndarray(), found: ti.types.ndarray()) -> ti.i32:
        ti.loop_config(serialize=True)
        for k in range(steps.shape[0]):
            if steps[k] < 0:
                ti.deactivate(block, [-steps[k], column])
            else:
                x[steps[k], 2 * column] += 1
        blocks = 0
        for i, j in block:
            found[i] = x[i, 2 * j]
            blocks += 1
        return blocks

    random, expected = np.random.default_rng(0), np.zeros(256, np.int32)
    for count in [1, 5, 60, 3, 600, 0, 40]:
        chosen = random.integers(1, 256, count)
        steps = np.concatenate([random.integers(1, 256, 200), -chosen, chosen[::2], -chosen[::4]])
        for step in steps:
            expected[abs(step)] = 0 if step < 0 else expected[step] + 1
        found = np.zeros(256, np.int32)
        assert run(steps.astype(np.int32), found) == np.count_nonzero(expected)
        assert_same(found, expected)

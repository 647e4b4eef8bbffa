"""Sparse fields as Python, graphs and files reach them, and the memory that they take."""

import copy
import pickle
import resource
import subprocess
import sys

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.python.lang.sparse_support import cells_visited, lay_out
from tests.python.support import GPUS, assert_same, raises

MIB = 1 << 20


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


@ti.kernel
def paint(x: ti.template(), row: ti.i32, columns: ti.i32):
    for j in range(columns):
        x[row, j] += 1


@ti.kernel
def total(x: ti.template()) -> ti.f64:
    result = ti.f64(0.0)
    for i, j in x:
        result += x[i, j]
    return result


def test_elements_fills_and_arrays():
    x = ti.Vector.field(2, ti.i32)
    lay_out("pointer 3 2, dense 2 2", x, offset=(-3, 0))
    expected = np.zeros((6, 4, 2), np.int32)
    assert x[0, 0].to_list() == [0, 0]
    assert not cells_visited(x).any()
    x[-3, 3] = [1, 2]
    x.fill(7)
    expected[:2, 2:] = 7
    x[2, 0][1] = expected[5, 0, 1] = 9
    assert_same(x.to_numpy(), expected)
    assert_same(np.asarray(x), expected)
    assert ops.sum(x).item() == expected.sum()
    with raises(ValueError, "no op can write or alias"):
        ops.add_(x, 1)
    with raises(IndexError, "out of range"):
        x[3, 0]

    data = np.zeros((6, 4, 2))
    data[2, 1, 1] = 4.5
    x.from_numpy(data)
    assert_same(x.to_numpy(), data.astype(np.int32))
    assert cells_visited(x.parent(2)).tolist() == [[0, 1], [1, 0], [1, 0]]


def test_components():
    v, w = ti.Vector.field(2, ti.f32), ti.Vector.field(2, ti.f32)
    block = ti.root.pointer(ti.i, 4)
    block.dense(ti.i, 2).place(v)
    for entry in range(2):
        block.dense(ti.i, 2).place(w.get_scalar_field(entry))
    second = v.get_scalar_field(1)

    @ti.kernel
    def run():
        for i in second:
            second[i] += i
            w[i] = v[i]

    second[2] = 5
    v.get_scalar_field(0).fill(1)
    run()
    assert w.to_numpy()[1:5].tolist() == [[0, 0], [1, 7], [1, 3], [0, 0]]
    assert second.to_numpy().tolist() == [0, 0, 7, 3, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "dtype", [ti.u1, ti.f16, ti.u64, ti.types.quant.int(5), ti.types.quant.fixed(9, max_value=4)]
)
def test_dtypes_survive_neighbours_and_compaction(dtype):
    x, y = ti.field(dtype), ti.field(dtype)
    block, _ = lay_out("pointer 3 3, dense 3 7", x, y)

    @ti.kernel
    def run():
        ti.deactivate(block, [0, 0])
        for i, j in x:
            y[i, j] = x[i, (j + 2) % 21]

    x[0, 0] = 1
    values = np.random.default_rng(0).integers(0, 2 if dtype is ti.u1 else 4, (9, 21))
    x.from_numpy(values)
    run()
    values[:3, :7] = 0
    np.testing.assert_array_equal(x.to_numpy(), values)
    expected = np.roll(values, -2, 1)
    expected[:3, :7] = 0
    np.testing.assert_array_equal(y.to_numpy(), expected)


def test_copies_and_pickles_keep_to_the_active_blocks():
    x, y = ti.field(ti.f32), ti.field(ti.i32)
    lay_out("pointer 256 256, pointer 64 64, dense 64 64", x)
    lay_out("pointer 512 512, pointer 256 256, bitmasked 8 8", y)
    paint(x, 999_999, 100)
    y[5, 5] = 3
    y.copy_from(x)
    assert (total(y), y[999_999, 99], y[5, 5]) == (100, 1, 0)
    data = pickle.dumps(x)
    assert len(data) < 100_000
    for twin in (pickle.loads(data), copy.deepcopy(x)):
        paint(twin, 7, 1)
        assert (total(twin), total(x)) == (101, 100)
        twin.parent(3).deactivate_all()
        assert total(twin) == 0

    small, dense = ti.field(ti.i32), ti.field(ti.f32, (4, 4))
    lay_out("pointer 2 2, dense 2 2", small)
    dense[3, 3] = 2.5
    small.copy_from(dense)
    dense.copy_from(small)
    assert (dense[3, 3], cells_visited(small).sum()) == (2, 4)


def test_a_field_placed_later_is_cleared_too():
    x, late = ti.field(ti.i32), ti.field(ti.i32)
    block, _ = lay_out("pointer 2, dense 2", x)

    @ti.kernel
    def clear():
        ti.deactivate(block, 0)

    clear()
    block.dense(ti.i, 3).place(late)
    late[1] = 4
    clear()
    x[3] = 1
    assert not late.to_numpy().any()


def test_everything_can_be_deactivated_or_destroyed():
    x, y, z = (ti.field(ti.i32) for _ in range(3))
    lay_out("dense 2, bitmasked 4", x)
    lay_out("pointer 8", y)
    builder = ti.FieldsBuilder()
    (block,) = lay_out("pointer 8", z, root=builder)
    tree = builder.finalize()
    x[1] = y[1] = z[1] = 1
    ti.root.deactivate_all()
    assert (x[1], y[1], z[1]) == (0, 0, 1)
    x[1] = 1
    ti.deactivate_all_snodes()
    assert (x[1], z[1]) == (0, 0)

    @ti.kernel
    def touch():
        ti.activate(block, 1)

    touch()
    tree.destroy()
    for use in (touch, z.to_numpy, block.deactivate_all):
        with pytest.raises((ti.KernelRuntimeError, ti.CompilationError), match="destroyed"):
            use()


def test_mistakes():
    x, never = ti.field(ti.f32, name="x"), ti.Vector.field(3, ti.f32, name="never")
    block, _ = lay_out("pointer 4 2, dense 8 8", x)
    with raises(ti.KernelRuntimeError, r"'x' has been placed already.*\(32, 16\).*\(4, 2\)"):
        block.place(x)
    with raises(ti.KernelRuntimeError, r"'never' has not been placed.*3.*f32"):
        never.to_numpy()
    with raises(ti.KernelRuntimeError, "capacity must be from 1 to 2147483646 blocks, got 0"):
        ti.root.pointer(ti.i, 4, capacity=0)
    with raises(ti.KernelRuntimeError, r"after those above it, \[0, 1\]"):
        block.dynamic(ti.j, 4)
    with raises(ValueError, "2\\^62 cells"):
        ti.root.pointer(ti.ijk, 2**30)

    @ti.kernel
    def misuse(case: ti.template()):
        if ti.static(case == 0):
            ti.activate(block, 1)
        elif ti.static(case == 1):
            block.deactivate_all()
        else:
            ti.length(block, 0)

    messages = [r"needs 2 indices .* \(4, 2\), but was given 1", "in a kernel", "dynamic nodes"]
    for case, message in enumerate(messages):
        with raises(ti.CompilationError, message):
            misuse(case)


@pytest.mark.host
def test_memory_follows_the_active_blocks():
    x = ti.field(ti.f32)
    top, block, _ = lay_out("pointer 64 64, pointer 256 256, dense 64 64", x)

    @ti.kernel
    def grow():
        for i, j in ti.ndrange(64, 64):
            ti.activate(block, [i, j])
        for i, j in x:
            x[i, j] = 1

    @ti.kernel
    def thin():
        for i, j in block:
            if (i + j) % 8 != 0:
                ti.deactivate(block, [i, j])

    for warm_up in (thin, lambda: total(x), top.deactivate_all, grow, top.deactivate_all):
        warm_up()
    before = resident_bytes()
    grow()
    assert 56 * MIB < resident_bytes() - before < 72 * MIB
    thin()
    assert resident_bytes() - before < 16 * MIB
    assert total(x) == 2**24 / 8
    top.deactivate_all()
    assert resident_bytes() - before < 8 * MIB


def test_too_little_address_space_lowers_a_capacity_that_was_not_given():
    program = """if True:
        import resource, plait.lang as ti
        resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))
        for capacity in (None, 1 << 20, 100):
            x = ti.field(ti.f32)
            ti.root.pointer(ti.ij, 1024, capacity).dense(ti.ij, 1024).place(x)
            try:
                x[5, 5] = 2
                print(x[5, 5])
            except MemoryError as error:
                print(error)
    """
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith("2.0\ncannot reserve")
    assert done.stdout.endswith("a smaller capacity needs less\n2.0\n")


@pytest.mark.parametrize("inner", ["dynamic", "bitmasked", "pointer", "bitmasked lists"])
@pytest.mark.host
def test_vast_blocks_cost_only_what_is_active_in_them(inner):
    x = ti.field(ti.i32, name="x")
    block = ti.root.pointer(ti.i, 100_000)
    if inner == "bitmasked lists":
        block.bitmasked(ti.i, 1).dynamic(ti.j, 1 << 20).place(x)
    elif inner == "bitmasked":
        block.bitmasked(ti.j, 1 << 10).dense(ti.j, 1 << 10).place(x)
    else:
        getattr(block, inner)(ti.j, 1 << 20).place(x)

    @ti.kernel
    def grow():
        for i in range(200):
            x[i, i % 3] = i

    @ti.kernel
    def thin():
        for i in block:
            if i % 2 == 0:
                ti.deactivate(block, i)

    @ti.kernel
    def in_order() -> ti.i32:
        result = 0
        ti.loop_config(serialize=True)
        for i, j in x:
            result += x[i, j] * (j == i % 3)
        return result

    for warm_up in (thin, in_order, lambda: total(x), block.deactivate_all):
        warm_up()
    before = resident_bytes()
    for _ in range(2):
        grow()
        thin()
        assert total(x) == in_order() == 100**2
    assert len(pickle.dumps(x)) < 2 * MIB
    block.deactivate_all()
    assert resident_bytes() - before < 64 * MIB
    for i in range(200):
        x[i, 2] = 1
    assert total(x) == 200


@pytest.mark.host
def test_long_lists_leave_room_for_many_blocks():
    x = ti.field(ti.i32)
    block = ti.root.pointer(ti.i, 1 << 21)
    lists = block.dynamic(ti.j, 1 << 20, chunk_size=512)
    lists.place(x)

    @ti.kernel
    def grow():
        for i in range(20_000):
            ti.append(lists, i * 100, 2)

    grow()
    assert total(x) == 40_000
    block.deactivate_all()
    assert total(x) == 0


def test_no_variable_passes_for_the_dense_form():
    x, y = ti.field(ti.f32, name="x"), ti.field(ti.f32, name="y")
    block, _ = lay_out("pointer 32 32, dense 8 8", x)
    lay_out("bitmasked 8 8", y)
    ir = painting(x, block)
    with ir.main_graph:
        plait.output(total(y), "other")
    session = plait.Session(ir)
    for name, variable in [("x", "x.pool"), ("y", "y.cells")]:
        assert not session.read(variable).any()
        with raises((KeyError, ValueError), variable):
            session.read(name)


def test_a_full_pool_cites_no_line_of_plait():
    x = ti.field(ti.f32, name="x")
    ti.root.pointer(ti.i, 4, capacity=1).dense(ti.i, 2).place(x)
    x[0] = 1
    with raises(MemoryError, "^kernel write_x: cannot activate another block of x.pointer"):
        x[7] = 1


def painting(x, block):
    """Each run paints 10 cells of a row, after clearing the first block, and gives the total."""

    @ti.kernel
    def clear():
        ti.deactivate(block, [0, 0])

    ir = plait.Ir()
    with ir.main_graph:
        clear()
        paint(x, plait.input((), plait.int32, "row"), 10)
        plait.output(total(x), "total")
    return ir


def run(session, row):
    return session.run({"row": np.int32(row)})["total"]


@pytest.mark.parametrize("device", ["cpu", "reference", "reference:loops", *GPUS])
def test_a_session_has_its_own_blocks(device):
    x = ti.field(ti.f32, name="x")
    block, _ = lay_out("pointer 32 32, bitmasked 8 8", x)
    x[100, 100] = 5
    session = plait.Session(painting(x, block), device)
    assert [run(session, row) for row in (0, 20, 20)] == [15, 17, 27]
    assert total(x) == 5
    expected = x.to_numpy()
    expected[0, 8:10], expected[20, :10] = 1, 2
    assert_same(session.read(x), expected)
    fork = session.fork()
    session.reset()
    assert (run(session, 30), run(fork, 30)) == (15, 37)
    session.write(x, 2 * np.eye(256, dtype=np.float32))
    assert run(session, 255) == 2 * 248 + 10
    with raises(ValueError, r"shape \(256, 256\)"):
        session.write(x, np.zeros(3, np.float32))


@pytest.mark.parametrize("name", ["grid.plait", "grid.plait.txt"])
def test_a_file_holds_only_the_active_blocks(name, tmp_path, plait_tool):
    x = ti.field(ti.f32, name="x")
    _, block, _ = lay_out("pointer 128 128, pointer 256 256, dense 32 32", x)
    x[2**20 - 1, 2**20 - 1] = 5
    before = resident_bytes()
    session = plait.Session(painting(x, block))
    assert run(session, 500_000) == 15
    session.fork().save(tmp_path / name)
    assert (tmp_path / name).stat().st_size < 100_000
    loaded = plait.Session(plait.load(tmp_path / name))
    assert run(loaded, 77) == 25
    loaded.reset()
    assert run(loaded, 0) == 25
    assert resident_bytes() - before < 100 * MIB

    np.save(tmp_path / "row.npy", np.int32(3))
    command = [plait_tool, "run", name, "-i", "row=row.npy", "-o", "out.npz"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert np.load(tmp_path / "out.npz")["total"] == 25
    subprocess.run([plait_tool, "check", name, "-i", "row=row.npy"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{399998: "AAAA"}', "got 3 bytes at 399998"),
        ('{8: "AAAA", 9: "AAAA"}', "between bytes 11 and 400000"),
        ('{0: "?"}', "expected base64"),
    ],
)
def test_malformed_stretches_are_refused(data, message):
    with raises(ValueError, message):
        plait.parse(f"graph main() {{ variable %x: f32[100000] = reserved {data} }}")


def test_python_access_is_recorded():
    x = ti.field(ti.i32, name="x")
    block, _ = lay_out("pointer 4, dense 2", x)
    x[0] = 1
    ir = plait.Ir()
    with ir.main_graph:
        plait.output(x[0], "first")
        block.deactivate_all()
        x[plait.input((), plait.int64, "i")] = 3
        x.fill(x[5] + 1)
        plait.output(ops.clone(x), "all")
    results = plait.Session(ir).run({"i": np.int64(5)})
    assert (results["first"], results["all"].tolist()) == (1, [0, 0, 0, 0, 4, 4, 0, 0])
    assert x.to_numpy().tolist() == [1] + [0] * 7


def test_a_compiled_function_works_on_the_field_itself(tmp_path):
    x = ti.field(ti.f32, name="x")
    top, _, _ = lay_out("pointer 128 128, pointer 256 256, dense 32 32", x)

    @plait.compile
    def step(row):
        def turn(count):
            paint(x, row + count, 3)
            return count + 1

        ops.while_loop(lambda count: count < 4, turn, ops.zeros((), plait.int32))
        return total(x)

    assert [step(np.int32(row)).item() for row in (5, 900_000)] == [12, 24]
    assert x[900_003, 2] == 1
    top.deactivate_all()
    assert step(np.int32(0)).item() == 12


def test_a_compiled_function_that_fails_leaves_the_field_whole():
    x = ti.field(ti.f32)
    block = ti.root.pointer(ti.ij, 4, capacity=1)
    block.dense(ti.ij, 2).place(x)
    x[0, 0] = 1

    @ti.kernel
    def move():
        ti.deactivate(block, [0, 0])
        x[7, 7] = 1

    with raises(MemoryError):
        plait.compile(move)()
    assert not cells_visited(x).any()
    move()
    assert (x[7, 7], total(x)) == (1, 1)

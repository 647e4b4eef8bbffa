"""Dense fields and their layouts."""

import weakref

import numpy as np
import pytest

import plait.lang as ti
from tests.python.support import assert_same, floats, raises


@ti.kernel
def number(x: ti.template()):
    for i, j in x:
        x[i, j] = 10 * i + j


def test_extents_multiply_down_the_levels(device):
    x, y = ti.field(ti.i32), ti.Vector.field(2, ti.f32)
    blocks = ti.root.dense(ti.i, 3)
    cells = blocks.dense(ti.ij, (2, 4))
    cells.place(x, y)
    assert (x.shape, y.shape, y.tensor.shape, blocks.shape) == ((6, 4), (6, 4), (6, 4, 2), (3,))
    assert [x.parent(n) for n in (1, 2, 3, 4)] == [cells, blocks, ti.root, None]
    assert x.snode.parent() is cells
    assert str(x.snode) == "ti.root => dense [3] => dense [6, 4] => place [6, 4]"
    number(x)
    assert x.to_numpy().tolist() == [[10 * i + j for j in range(4)] for i in range(6)]


def test_axes_are_in_the_order_of_their_numbers():
    x, y, z = (ti.field(ti.f32) for _ in range(3))
    ti.root.dense(ti.j, 2).dense(ti.l, 3).dense(ti.i, 5).place(x)
    ti.root.dense(ti.axes(1, 0), (2, 3)).place([y])
    ti.root.place(z)
    assert (x.shape, y.shape, z.shape) == ((5, 2, 3), (3, 2), ())
    assert ti.field(ti.f32, (1,) * 12).shape == (1,) * 12


@pytest.mark.parametrize("options", [{"order": "ji"}, {"layout": ti.Layout.SOA}], ids=str)
def test_order_and_layout_change_no_result(device, options):
    x = ti.Vector.field(2, ti.i32, (2, 3), **options)
    number(x)
    assert x.to_numpy().tolist() == [[[10 * i + j] * 2 for j in range(3)] for i in range(2)]


def test_offsets(device):
    x, y = ti.field(ti.i32, (2, 3), offset=(-1, 5)), ti.field(ti.i32)
    ti.root.dense(ti.ij, (2, 3)).place(y, offset=(7, 0))
    number(x)
    assert x.to_numpy().tolist() == [[-5, -4, -3], [5, 6, 7]]
    x[-1, 7] += 100
    y.copy_from(x)
    assert (y[7, 2], y[ti.Vector([8, 0])]) == (97, 5)
    with raises(IndexError, r"\(1, 5\) is out of range.*offset \(-1, 5\)"):
        x[1, 5]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shape": 0}, ti.KernelRuntimeError, "should be positive"),
        ({"shape": (2, 2**31)}, ti.KernelRuntimeError, r"below 2\*\*31"),
        ({"shape": 2.0}, TypeError, "must be an integer"),
        ({"shape": (1,) * 13}, ti.KernelRuntimeError, "Too many dimensions"),
        ({"offset": 1}, ti.KernelSyntaxError, "shape cannot be None when offset is set"),
        ({"order": "i"}, ti.KernelSyntaxError, "shape cannot be None when order is set"),
        ({"shape": (2, 2), "offset": 1}, ti.KernelSyntaxError, r"shape and offset.*\(2 != 1\)"),
        ({"shape": 2, "offset": 2**31 - 2}, ti.KernelRuntimeError, "beyond 32 bits"),
        ({"shape": 2, "order": "ij"}, ti.KernelSyntaxError, r"shape and order.*\(1 != 2\)"),
        ({"shape": (2, 2), "order": "ii"}, ti.KernelSyntaxError, "must be different"),
        ({"shape": (2, 2), "order": "ik"}, ti.KernelSyntaxError, "Invalid axis k"),
        ({"shape": 2, "needs_grad": True}, ti.KernelRuntimeError, "i32 is not supported"),
    ],
)
def test_invalid_fields(options, error, message):
    with raises(error, message):
        ti.field(ti.i32, **options)


def test_a_field_is_placed_exactly_once():
    x = ti.field(ti.i32, name="x")
    for use in (lambda: x.shape, lambda: x[0], x.to_numpy, lambda: x.fill(0), lambda: number(x)):
        with raises(RuntimeError, "'x' has not been placed"):
            use()
    ti.root.dense(ti.ij, 2).place(x)
    with raises(RuntimeError, "'x' has been placed already"):
        ti.root.dense(ti.i, 2).place(x)
    number(x)
    assert x[1, 1] == 11


def test_invalid_layouts():
    with raises(ValueError, "1 cannot be placed"):
        ti.root.place(1)
    with raises(RuntimeError, "axes and sizes must have the same size"):
        ti.root.dense(ti.ij, (1, 2, 3))
    with raises(RuntimeError, r"below 2\*\*31"):
        ti.root.dense(ti.i, 2**16).dense(ti.i, 2**15)


def test_a_builders_fields_can_be_destroyed(device):
    builder, x, kept = ti.FieldsBuilder(), ti.field(ti.i32), ti.field(ti.i32, (1, 2))
    builder.dense(ti.ij, 2).place(x)
    tree = builder.finalize()
    with raises(RuntimeError, "FieldsBuilder finalized"):
        builder.dense(ti.i, 2)
    number(x)
    number(kept)
    assert x[1, 0] == 10
    memory = weakref.ref(x.tensor)
    tree.destroy()
    assert memory() is None
    for use in (lambda: x[0, 0], x.to_numpy, lambda: number(x), tree.destroy):
        with raises(RuntimeError, "destroyed"):
            use()
    number(kept)
    assert ti.compiled_count() == 2


def test_a_dropped_field_is_freed_although_kernels_have_used_it():
    x = ti.field(ti.i32, (2, 2))
    number(x)
    memory = weakref.ref(x.tensor)
    del x
    assert memory() is None


def test_numpy_and_columns():
    vectors, columns = ti.Vector.field(2, ti.f32, 3), ti.Matrix.field(2, 1, ti.f32, 3)
    vectors.from_numpy(floats(3, 2, 1))
    columns.from_numpy(floats(3, 2))
    for x in (vectors, columns):
        assert (x.n, x.m) == (2, 1)
        assert_same(x.to_numpy(), floats(3, 2))
        assert_same(x.to_numpy(keep_dims=True, dtype=np.int8), floats(3, 2, 1).astype(np.int8))
    assert str(vectors) == str(floats(3, 2))
    with raises(ValueError, r"ti.field shape \(3, 2\) does not match"):
        vectors.from_numpy(floats(2, 3))
    with raises(ti.KernelIndexError, "1d field indexed with 2d indices"):
        vectors[0, 0]


def test_a_component_shares_its_fields_memory(device):
    @ti.kernel
    def double_into(target: ti.template(), source: ti.template()):
        for i in source:
            target[i] = 2 * source[i]

    x = ti.Matrix.field(2, 2, ti.f32, 3)
    x.from_numpy(floats(3, 2, 2))
    expected = floats(3, 2, 2)
    for _ in range(2):
        double_into(x.get_scalar_field(1, 0), x.get_scalar_field(0, 1))
    x.get_scalar_field(0, 0).fill(-1)
    x.get_scalar_field(1, 1)[2] = 50
    expected[:, 1, 0], expected[:, 0, 0], expected[2, 1, 1] = 2 * expected[:, 0, 1], -1, 50
    assert_same(x.to_numpy(), expected)
    assert ti.compiled_count() == 1
    with raises(IndexError, r"has no \(2, 0\)"):
        x.get_scalar_field(2, 0)


def test_components_may_be_placed_apart():
    x, uneven = ti.Vector.field(2, ti.f32), ti.Vector.field(2, ti.f32)
    for entry in range(2):
        ti.root.dense(ti.i, 3).place(x.get_scalar_field(entry))
    x[1] = [4, 5]
    assert x.get_scalar_field(1).to_numpy().tolist() == [0, 5, 0]
    ti.root.dense(ti.i, 3).place(uneven.get_scalar_field(0))
    with raises(RuntimeError, "different shapes"):
        ti.root.dense(ti.i, 4).place(uneven.get_scalar_field(1))


def test_fields_of_structs(device):
    body = ti.types.struct(mass=ti.f32, at=ti.math.vec2, tag=ti.types.struct(id=ti.i32))
    bodies = body.field(shape=2, offset=1)

    @ti.kernel
    def move():
        for i in bodies:
            bodies[i].at += bodies[i].mass
            bodies[i].tag.id += i

    bodies.fill(1)
    bodies[1].mass = 3
    bodies[1].at[1] = 10
    bodies[1].tag.id = 20
    bodies[2] = {"mass": 0.5, "at": [4, 5], "tag": {"id": 6}}
    move()
    assert bodies[1].to_dict() == {"mass": 3, "at": [4, 13], "tag": {"id": 21}}
    assert bodies.at.to_numpy().tolist() == [[4, 13], [4.5, 5.5]]

    copied, loaded = body.field(shape=2), body.field(shape=2)
    copied.copy_from(bodies)
    loaded.from_numpy(copied.to_numpy())
    loaded[0] = loaded[1]
    assert (loaded.keys, loaded.tag.id.to_numpy().tolist()) == (["mass", "at", "tag"], [8, 8])
    with raises(IndexError, "out of range"):
        bodies[0]
    with raises(TypeError, "cannot assign the members"):
        bodies[1] = {"mass": 1}


def test_members_may_be_placed_apart_or_named_like_attributes():
    x = ti.Struct.field({"a": ti.f32, "name": ti.i32, "parent": ti.i32})
    for member in ("a", "name", "parent"):
        ti.root.dense(ti.i, 3).place(x.get_member_field(member))
    x[2].name = 4
    x.parent[1] = 5
    assert (x.shape, x.get_member_field("name")[2], x[1].parent) == ((3,), 4, 5)


def test_rescale_index(device):
    fine, coarse = ti.field(ti.i32, (4, 2)), ti.field(ti.i32, (2, 4))

    @ti.kernel
    def count():
        ti.block_local(coarse)
        for index in ti.grouped(fine):
            coarse[ti.rescale_index(fine, coarse, index)] += 1

    count()
    assert coarse.to_numpy().tolist() == [[2, 0, 2, 0]] * 2


def test_needs_grad_gives_a_second_field():
    x = ti.Vector.field(2, ti.f32, 3, needs_grad=True)
    x.grad.fill(1)
    assert (x.to_numpy().sum(), x.grad.to_numpy().sum()) == (0, 6)
    with raises(NotImplementedError, "differentiating"):
        number.grad(x)

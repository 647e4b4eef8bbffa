"""Ndarrays, as Python uses them."""

import copy
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.python.support import DTYPES, assert_same, floats, raises


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_starts_at_zero_and_holds_its_values(dtype):
    array = ti.ndarray(dtype, (2, 3))
    assert isinstance(array, ti.ScalarNdarray)
    assert_same(array.to_numpy(), np.zeros((2, 3), dtype))
    array.fill(1)
    array[1, 2] = 0
    assert_same(array.to_numpy(), np.array([[1, 1, 1], [1, 1, 0]], dtype))
    assert (array[0, 0], array[1, 2]) == (1, 0)


def test_64_bit_integers_are_exact_and_narrow_ones_wrap():
    wide, narrow = ti.ndarray(ti.u64, 1), ti.ndarray(ti.i8, 3)
    wide[0] = 2**64 - 1
    narrow[0], narrow[1], narrow[2] = 200, -1.9, 1e9
    assert wide[0] == 2**64 - 1
    assert list(narrow) == [-56, -1, 127]


def test_attributes():
    vectors = ti.Vector.ndarray(10, ti.f64, 5)
    assert isinstance(vectors, ti.VectorNdarray)
    assert (vectors.size, vectors.element_size, vectors.dtype) == (5, 80, ti.f64)
    assert (vectors.shape, vectors.element_shape, vectors.total_shape) == ((5,), (10,), (5, 10))
    assert (vectors.n, vectors.element_type.shape()) == (10, [10])

    matrices = ti.ndarray(ti.types.matrix(3, 4, ti.i32), (np.int64(2), np.uint8(6)))
    assert isinstance(matrices, ti.MatrixNdarray)
    assert (matrices.n, matrices.m, matrices.shape, matrices.size) == (3, 4, (2, 6), 12)
    assert matrices.element_type.element_type() is ti.i32
    assert matrices.element_type.shape() == [3, 4]
    assert ti.Matrix.ndarray(3, 4, ti.i32, (2, 6)).total_shape == matrices.tensor.shape

    scalars = ti.ndarray(float, ())
    assert (scalars.shape, scalars.element_shape, scalars.size) == ((), (), 1)
    assert (scalars.element_type.element_type(), scalars.element_type.shape()) == (ti.f32, [])
    assert isinstance(ti.ndarray(ti.math.ivec3, 1), ti.VectorNdarray)
    assert isinstance(ti.ndarray(ti.math.mat2, 1), ti.MatrixNdarray)


def test_an_array_keeps_the_default_type_that_it_was_made_with():
    ti.init(default_fp=ti.f64)
    array = ti.Vector.ndarray(2, float, 1)
    ti.init()
    assert array.dtype is array.element_type.element_type() is ti.f64


@pytest.mark.parametrize("shape", [0, -1, 1.5, 2**31, (3, 0), (2, 1.0), None, "3", [[2]]], ids=str)
def test_invalid_shapes(shape):
    with raises(ti.KernelRuntimeError, "is not a valid shape for ndarray"):
        ti.ndarray(ti.f32, shape)


def test_invalid_element_types_and_sizes():
    for dtype in (ti.types.struct(a=ti.f32), ti.types.vector(), "text", None):
        with raises(ti.KernelRuntimeError, "is not supported as ndarray element type"):
            ti.ndarray(dtype, 1)
    with pytest.raises(plait.Error):
        ti.ndarray(ti.f64, (2**30, 2**30, 2**30))
    with raises(MemoryError):
        ti.ndarray(ti.f64, (2**30, 2**18))


def test_reused_memory_is_zero():
    for size in (7, 1 << 14, 1 << 21):
        for _ in range(3):
            array = ti.ndarray(ti.i32, size)
            assert not array.to_numpy().any()
            array.fill(-1)
            del array


def test_large_arrays_made_in_turn_take_the_memory_of_one():
    script = """
import plait.lang as ti

for turn in range(300):
    array = ti.ndarray(ti.f32, (8192, 8192))
    array[turn, 7] = 1
    if turn % 100 == 0:
        array.fill(2)
# The peak that getrusage gives starts from that of the parent process.
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert int(output) * 1024 < 2 * 8192 * 8192 * 4


def test_fill():
    vectors, matrices = ti.Vector.ndarray(2, ti.f32, 3), ti.Matrix.ndarray(2, 2, ti.i32, 3)
    vectors.fill(2.5)
    assert vectors.to_numpy().tolist() == [[2.5, 2.5]] * 3
    vectors.fill(ti.Vector([1, 2]))
    assert vectors.to_numpy().tolist() == [[1, 2]] * 3
    matrices.fill([[1, 2], [3, 4]])
    assert matrices.to_numpy().tolist() == [[[1, 2], [3, 4]]] * 3
    with raises(TypeError, r"cannot assign '\[Tensor \(2\) i32\]' to '\[Tensor \(2, 2\) i32\]'"):
        matrices.fill([1, 2])
    with raises(TypeError, "cannot assign 'str'"):
        vectors.fill("1")


def test_copies_are_independent():
    array = ti.Vector.ndarray(3, ti.f32, 2)
    array.from_numpy(floats(2, 3))
    deep, other, plain = copy.deepcopy(array), ti.Vector.ndarray(3, ti.i64, 2), array.to_numpy()
    other.copy_from(array)
    array.fill(-1)
    assert isinstance(deep, ti.VectorNdarray)
    assert_same(deep.to_numpy(), floats(2, 3))
    assert_same(plain, floats(2, 3))
    assert_same(other.to_numpy(), floats(2, 3).astype(np.int64))
    with raises(ValueError, "does not match"):
        array.copy_from(ti.ndarray(ti.f32, (2, 3)))
    with raises(TypeError, "Cannot copy from"):
        array.copy_from(plain)


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_array_or_field_is_whole(copier):
    placed = ti.Vector.field(2, ti.f32, 2, offset=1)
    for original in (ti.Vector.ndarray(2, ti.f32, 3), placed):
        original[1] = [1, 2]
        copied = copier(original)
        copied[2] = 5
        assert (type(copied), copied.offset) == (type(original), original.offset)
        assert (ops.sum(copied).item(), ops.sum(original).item()) == (13, 3)
    assert copier(placed).parent(2) is ti.root


def test_pytorch_is_reached_through_dlpack(monkeypatch):
    class Imitation(np.ndarray):
        def detach(self):
            return self

        cpu = detach

    module = types.SimpleNamespace(from_dlpack=lambda x: np.from_dlpack(x).view(Imitation))
    monkeypatch.setitem(sys.modules, "torch", module)
    source, target = ti.Vector.field(2, ti.f32, 3), ti.Matrix.ndarray(2, 1, ti.i32, 3)
    source.from_numpy(floats(3, 2))
    exported = source.to_torch(keep_dims=True)
    source.fill(0)
    target.from_torch(exported)
    assert_same(target.to_torch(), floats(3, 2, 1).astype(np.int32))


def test_from_numpy_converts_as_a_cast_does():
    array = ti.ndarray(ti.i16, (2, 2))
    array.from_numpy(np.array([[1.9, np.nan], [-1e9, 1e9]]).T)
    assert array.to_numpy().tolist() == [[1, -32768], [0, 32767]]
    array.from_numpy(array.tensor.numpy()[::-1])
    assert array.to_numpy().tolist() == [[0, 32767], [1, -32768]]
    with raises(ValueError, r"Mismatch shape.*\(2, 2\).*\(4,\)"):
        array.from_numpy(np.zeros(4))
    with raises(TypeError, "complex"):
        array.from_numpy(np.zeros((2, 2), complex))


@pytest.mark.host
def test_dlpack_the_tensor_and_ops_share_the_memory():
    array = ti.Vector.ndarray(2, ti.f32, 3)
    np.from_dlpack(array)[1] = [1, 2]
    ops.mul_(array, 3)
    plait.from_dlpack(array)[0, 0] = 5
    assert array.tensor.tolist() == np.asarray(array).tolist() == [[5, 0], [3, 6], [0, 0]]
    assert ops.sum(array).item() == 14
    assert (plait.tensor([1.0, 1.0]) + array).tolist() == [[6, 1], [4, 7], [1, 1]]


def test_elements_write_through():
    vectors, matrices = ti.Vector.ndarray(3, ti.i32, 3), ti.Matrix.ndarray(2, 2, ti.f32, (1, 2))
    vectors[0][1] = 4
    vectors[0].z += 2
    vectors[1] = [7, 8, 9]
    vectors[1] += vectors[0]
    vectors[2] = 6
    assert vectors.to_numpy().tolist() == [[0, 4, 2], [7, 12, 11], [6, 6, 6]]
    matrices[0, 1][1, 0] = 2.5
    matrices[0, 0] = matrices[0, 1]
    matrices[0, 1][0, 0] = 1
    assert matrices.to_numpy().tolist() == [[[[0, 0], [2.5, 0]], [[1, 0], [2.5, 0]]]]
    matrices[0, 1] = matrices[0, 1].transpose()
    assert matrices[0, 1] == [[1, 2.5], [0, 0]]


def test_an_element_outlives_its_array():
    element = ti.Vector.ndarray(2, ti.f32, 1 << 20)[5]
    element[1] = 3
    assert element.to_list() == [0, 3]


def test_comparing_an_element():
    array = ti.Vector.ndarray(2, ti.f32, ())
    array[None] = [1, 2]
    assert array[()] == [1, 2]
    assert (array[None] == ti.Vector([1, 2])).all()
    assert not (array[None] == [1, 3]).all()
    assert not bool(array[None] == [1, 3])


def test_wrong_indices():
    array = ti.Vector.ndarray(2, ti.f32, (3, 4))
    with raises(ti.KernelIndexError, "2d ndarray indexed with 1d indices"):
        array[0]
    with raises(ti.KernelIndexError, "2d ndarray indexed with 3d indices"):
        array[0, 0, 0] = 1
    for index in ((3, 0), (0, -1), (2**70, 0)):
        with raises(IndexError, "out of range"):
            array[index]
        with raises(IndexError, "out of range"):
            array[index] = 1
    with raises(IndexError, "out of range"):
        array[0, 0][2] = 1
    for index in ((0, 1.0), (0, slice(None))):
        with raises(TypeError, "must be integers"):
            array[index]
    with raises(NotImplementedError, "only available in a kernel"):
        list(array)
    assert not array.to_numpy().any()


def test_arrays_may_be_dropped_or_used_after_reset():
    dropped, kept = ti.ndarray(ti.f32, 4), ti.ndarray(ti.f32, 4)
    kept.fill(3)
    ti.reset()
    del dropped
    assert kept[2] == 3


def test_get_type():
    described = ti.ndarray(ti.math.vec2, (3, 4), needs_grad=True).get_type()
    assert (described.element_type, described.shape) == (ti.math.vec2, (3, 4))
    assert (described.needs_grad, described.layout) == (True, ti.Layout.AOS)

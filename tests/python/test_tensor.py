"""Tensors with data: memory shared with NumPy, DLPack, operators and the ops' calling forms."""

import copy
import gc
import inspect
import operator
import pickle
import weakref

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import DTYPES, assert_same, bfloat16, floats, raises


def test_tensor_copies_and_from_dlpack_shares():
    array = floats(2, 3)
    copied, shared = plait.tensor(array), plait.from_dlpack(array)
    array += 1
    assert_same(copied, floats(2, 3))
    assert_same(shared, floats(2, 3) + 1)
    copied.numpy()[0, 0] = 7
    assert copied[0, 0].item() == 7
    assert np.shares_memory(np.asarray(shared), array)
    assert not np.shares_memory(np.array(shared), array)
    assert not np.shares_memory(plait.tensor(shared).numpy(), array)
    assert (shared.device, shared.to("reference").tolist()) == ("cpu", array.tolist())


def test_shared_memory_lives_as_long_as_any_user():
    array = floats(1000).copy()
    reference = weakref.ref(array)
    view = np.from_dlpack(plait.from_dlpack(plait.from_dlpack(array)[::-2].numpy().__dlpack__()))
    del array
    gc.collect()
    assert reference() is not None
    assert_same(view, floats(1000)[::-2])
    del view
    assert reference() is None


def test_a_capsule_that_nobody_takes_lets_go():
    array = np.ones(3)
    reference = weakref.ref(array)
    capsules = [plait.from_dlpack(array).__dlpack__(max_version=v) for v in (None, (1, 0))]
    del array, capsules
    assert reference() is None


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_dlpack_carries_every_dtype_with_strides(dtype, version):
    array = floats(4, 6).astype(dtype)[::-1, 1::2].T
    capsule = plait.from_dlpack(array).__dlpack__(max_version=version)
    back = plait.from_dlpack(capsule).numpy()
    assert_same(back, array)
    assert (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)
    with raises(ValueError, "used already"):
        plait.from_dlpack(capsule)
    if dtype != bfloat16:
        assert_same(np.from_dlpack(plait.from_dlpack(array)), array)
        assert_same(plait.from_dlpack(array.__dlpack__(max_version=version)), array)


def test_dlpack_options():
    x = plait.tensor(floats(2, 3))

    class OldProducer:
        def __dlpack__(self, stream=None):
            return x.__dlpack__()

    assert np.shares_memory(plait.from_dlpack(OldProducer()).numpy(), x.numpy())
    assert not np.shares_memory(np.from_dlpack(x, copy=True), x.numpy())
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(2, 0))
    with raises(TypeError, "DLPack type code 5"):
        plait.from_dlpack(np.ones(2, np.complex64).__dlpack__())
    with raises(TypeError, "list"):
        plait.from_dlpack([1, 2])
    with raises(ValueError, "order"):
        plait.from_dlpack(np.ones(2, ">f4"))


def test_read_only_memory_stays_read_only():
    array = floats(3)
    array.flags.writeable = False
    for x in (plait.from_dlpack(array), plait.from_dlpack(array.__dlpack__(max_version=(1, 0)))):
        assert not x.numpy().flags.writeable
        assert not np.from_dlpack(x[1:]).flags.writeable
        with pytest.raises(BufferError, match="read-only"):
            x.__dlpack__()
        with raises(ValueError, "read-only"):
            x += 1
    assert not ops.broadcast_to_(floats(3), (2, 3)).numpy().flags.writeable


def test_a_view_that_strides_cannot_describe():
    array = floats(2, 3)
    view = plait.from_dlpack(array).T.flatten_()
    assert_same(view, array.T.flatten())
    assert_same(np.from_dlpack(view), array.T.flatten())
    assert not view.numpy().flags.writeable
    with pytest.raises(BufferError):
        np.from_dlpack(view, copy=False)
    view[:2] = -1
    assert array.tolist() == [[-1, 1, 2], [-1, 4, 5]]


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        ([], None, np.zeros(0, np.float32)),
        ([[], []], plait.int8, np.zeros((2, 0), np.int8)),
        (range(3), None, np.arange(3, dtype=np.int32)),
        ([2**64 - 1, 1], None, np.array([2**64 - 1, 1], np.uint64)),
        ([2**53 + 1], plait.int64, np.array([2**53 + 1])),
        ([10**30, 1], plait.float64, np.array([1e30, 1])),
        ([1e30, np.inf], None, np.array([1e30, np.inf], np.float32)),
        (0.1, plait.float64, np.float64(0.1)),
        ([300.7, np.nan, -1.5], np.int8, np.array([127, 0, -1], np.int8)),
        ([np.float64(0.1)], None, np.array([0.1])),
        (np.float16(2), None, np.float16(2)),
        (np.full(70_000, 1e9), plait.int16, np.full(70_000, 32767, np.int16)),
    ],
)
def test_tensor_reads_python_data(data, dtype, expected):
    assert_same(plait.tensor(data, dtype), expected)


@pytest.mark.parametrize(
    ("data", "dtype", "builtin", "message"),
    [
        ([1, 256], plait.uint8, ValueError, "256.*uint8"),
        (-1, plait.uint64, ValueError, "-1.*uint64"),
        ([2**64], None, ValueError, "does not fit"),
        ([[1], 2], None, ValueError, "unequal"),
        ([1, None], None, TypeError, "NoneType"),
        (["1"], None, TypeError, "str"),
        ([1j], None, TypeError, "complex"),
        (b"12", None, TypeError, "bytes"),
        (1, "float", TypeError, "float32"),
    ],
)
def test_tensor_refuses(data, dtype, builtin, message):
    with raises(builtin, message):
        plait.tensor(data, dtype)


def test_a_tensor_acts_as_a_python_value():
    x = plait.tensor([[1, 2], [3, 4]])
    assert (len(x), x.ndim, x.size, x.nbytes) == (2, 2, 4, 16)
    assert [row.tolist() for row in x] == [[1, 2], [3, 4]]
    assert (int(x[1, 0]), float(x[0, 1]), "abc"[x[0, 0]], f"{x[1, 1]:03}") == (3, 2.0, "b", "004")
    assert plait.tensor(2**64 - 1).item() == 2**64 - 1
    assert plait.tensor([True]).item() is True
    assert 3 in x
    assert 5 not in x
    assert operator.eq(x, None) is False
    assert len({x, x, plait.tensor(x)}) == 2
    assert repr(x[0]) == "tensor([1, 2], dtype=int32)"
    for clone in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert_same(clone, x)
        assert not np.shares_memory(clone.numpy(), x.numpy())
    for wrong in (bool, float):
        with raises(ValueError):
            wrong(x)
    for wrong in (lambda: len(x[0, 0]), lambda: range(plait.tensor(1.5)), plait.Tensor):
        with raises(TypeError):
            wrong()


def test_transposes_alias_and_sizes_have_popxls_names():
    array = floats(2, 3, 4)
    x = plait.from_dlpack(array)
    for view, expected in ((x.T_, array.T), (x.mT, array.swapaxes(1, 2))):
        assert_same(view, expected)
        assert np.shares_memory(view.numpy(), array)
    assert (x.rank, x.nelms) == (3, 24)
    with plait.Ir().main_graph:
        rows = plait.input(("n", 3))
        assert (rows.mT.shape, rows.nelms) == (rows.shape[::-1], rows.shape[0] * 3)
    with raises(ValueError, r"mT needs two axes.*\[4\]"):
        _ = x[0, 0].mT


def test_numpys_functions_take_tensors():
    x = plait.tensor(floats(2, 3))
    assert_same(np.sqrt(x), np.sqrt(floats(2, 3)))
    assert_same(np.concatenate([x, x], axis=1), np.tile(floats(2, 3), 2))
    assert (np.sum(x), np.max(x), np.all(x == x), np.add.reduce(x, None)) == (15, 5, True, 15)
    assert np.asarray(x, np.int8).dtype == np.int8


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, *COMPARISONS, "matmul"])
def test_operators_mean_what_pythons_do(name):
    dtype = np.float32 if name in ("truediv", "matmul") else np.int32
    a, b = np.array([[-7, 7], [2, 0]], dtype), np.array([[2, 4], [2, 1]], dtype)
    apply = getattr(operator, f"__{name}__")
    x, y = plait.tensor(a), plait.tensor(b)
    forms = [(x, y, a, b), (x, b, a, b), (a, y, a, b), (x, b.tolist(), a, b)]
    if name != "matmul":
        forms += [(x, 2, a, 2), (-7, y, -7, b), (dtype(-7), y, -7, b)]
    for left, right, *arrays in forms:
        result = apply(left, right)
        assert isinstance(result, plait.Tensor)
        assert_same(result, apply(*arrays))
    if name not in COMPARISONS:
        assign = getattr(operator, f"__i{name}__")
        memory, array = x.numpy(), a.copy()
        assert assign(x, y) is x
        assert assign(array, y) is array
        assert_same(memory, apply(a, b))
        assert_same(array, apply(a, b))


def test_unary_operators():
    a = np.array([-2, 0, 3], np.int16)
    for apply in (operator.neg, operator.pos, operator.abs, operator.invert):
        assert_same(apply(plait.tensor(a)), apply(a))
    assert round(plait.tensor([0.5, 1.5])).tolist() == [0, 2]


def test_an_operand_that_is_no_number_is_left_to_python():
    class Other:
        def __radd__(self, left):
            return "other"

    assert plait.tensor(1) + Other() == "other"
    with pytest.raises(TypeError, match="unsupported operand"):
        plait.tensor(1) - "1"


def test_lists_of_floats_lose_no_precision():
    x = plait.tensor(np.ones(2))
    assert_same(x * [0.1, 0.2], np.array([0.1, 0.2]))
    assert_same(ops.concat([x[:1], [0.1]]), np.array([1, 0.1]))
    assert_same(ops.stack([x[0], 0.1]), np.array([1, 0.1]))
    assert_same(ops.cast([0.1], plait.float64), np.array([0.1]))
    assert_same(x * 10**30, np.full(2, 1e30))
    x[:] = [0.1, 0.2]
    assert_same(x, np.array([0.1, 0.2]))
    assert ops.neg([0.1]).dtype is plait.float32


def test_calling_forms():
    x = plait.tensor(floats(6))
    forms = [x.reshape(2, 3), x.reshape([2, 3]), x.reshape(shape=np.array([2, -1]))]
    for result in [*forms, ops.reshape(shape=(2, np.int8(3)), x=x), x.reshape(3, 2).reshape(2, 3)]:
        assert_same(result, floats(2, 3))
    assert_same(forms[0].transpose(1, 0), floats(2, 3).T)
    assert_same(forms[0].sum(axis=-1, keepdims=True), floats(2, 3).sum(-1, keepdims=True))
    assert_same(ops.arange(0, 10, 2), np.arange(0, 10, 2, np.int32))
    assert_same(ops.arange(0, np.int8(10), plait.int64), np.arange(10))
    assert_same(ops.arange(10, plait.int64), np.arange(10))
    assert_same(ops.arange(0, 10, plait.int64, 2), np.arange(0, 10, 2))
    assert_same(ops.arange(0, 10, 2, np.int64), np.arange(0, 10, 2))
    assert list(inspect.signature(ops.max).parameters) == ["x", "axis", "keepdims"]
    assert list(inspect.signature(x.max).parameters) == ["axis", "keepdims"]
    assert pickle.loads(pickle.dumps(ops.sum)) is ops.sum


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda x: ops.add(x), TypeError, "add: y is missing"),
        (lambda x: ops.add(x, x, x), TypeError, "add: takes at most 2"),
        (lambda x: ops.add(x, x, x=x), TypeError, "add: x was given twice"),
        (lambda x: ops.add(x, None), TypeError, "add: y must be.*None"),
        (lambda x: ops.add(x, 10**400), ValueError, "add: y.*too large"),
        (lambda x: ops.add(x.cast("int64"), 2**64), ValueError, "add: y.*64 bits"),
        (lambda x: x.sum(along=0), TypeError, 'sum: has no parameter "along".*axis'),
        (lambda x: x.sum(0.5), TypeError, "sum: axis must be an integer"),
        (lambda x: x.sum(0, "yes"), TypeError, "sum: keepdims"),
        (lambda x: x.softmax(np.zeros(2, int)), TypeError, "softmax: axis"),
        (lambda x: x.leaky_relu("1"), TypeError, "leaky_relu: slope"),
        (lambda x: ops.concat(x), TypeError, "concat: tensors must be a list"),
        (lambda x: ops.zeros("n"), ValueError, "n"),
        (lambda x: ops.relu_(np.ones(2, ">f4")), ValueError, "relu_: x cannot be written"),
        (lambda x: ops.relu_(np.float32(1)), TypeError, "relu_: x is a NumPy scalar"),
    ],
)
def test_wrong_calls_are_refused(call, builtin, message):
    with raises(builtin, message):
        call(plait.tensor(floats(2)))

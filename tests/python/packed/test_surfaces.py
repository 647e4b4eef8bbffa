"""Packed dtypes where Python meets them: dtypes, arrays, sessions and `compile`."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import plait
from plait import _plait, ops, qfixed, qfloat, qint
from tests.python.packed.oracle import (
    FEW,
    FLOAT8S,
    PACKED,
    TYPICAL,
    assert_holds,
    sample,
    stored,
)
from tests.python.support import GPUS, build, raises

SMALL = {
    ml_dtypes.int4: qint(4),
    ml_dtypes.uint4: qint(4, False),
    ml_dtypes.int2: qint(2),
    ml_dtypes.uint2: qint(2, False),
    ml_dtypes.float4_e2m1fn: plait.float4_e2m1fn,
}


def test_equal_dtypes_are_one_object():
    assert len(set(PACKED)) == len(PACKED)
    for dtype in PACKED:
        assert dtype.is_packed
        assert eval(repr(dtype)) is dtype
        assert pickle.loads(pickle.dumps(dtype)) is copy.deepcopy(dtype) is dtype
        assert plait.TensorSpec((), str(dtype)).dtype is dtype
    assert qint(8) != plait.int8
    assert qint(8) != np.int8
    assert qfixed(8, 1) is qfixed(bits=8, max_value=1.0, signed=True) is not qfixed(8, 2)


def test_the_properties_of_dtypes():
    assert repr(qint(3, signed=False)) == "plait.qint(3, signed=False)"
    assert (qint(9).bits, qint(9).arithmetic, qint(9).dtype) == (9, plait.int16, np.int16)
    fixed = qfixed(8, 1.5, signed=False)
    assert (fixed.is_fixed, fixed.is_float, fixed.has_sign) == (True, True, False)
    assert (fixed.step, fixed.max_value, fixed.dtype) == (1.5 / 256, 1.5, np.float32)
    assert qfixed(23, 1).dtype == np.float64
    assert (qfloat(6, 13).bits, qfloat(6, 13).step, qfloat(6, 13).dtype) == (19, None, np.float32)
    assert np.dtype(plait.float8_e5m2) == ml_dtypes.float8_e5m2
    assert not plait.float16.is_packed


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: qint(0), "from 1 to 32 bits, but bits is 0"),
        (lambda: qint(33, False), "from 1 to 32 bits, but bits is 33"),
        (lambda: qint(2**32 + 4), "bits is 4294967300"),
        (lambda: qfixed(33, 1), "bits is 33"),
        (lambda: qfixed(8, -2), "max_value .* is -2"),
        (lambda: qfixed(8, np.nan), "max_value .* is nan"),
        (lambda: qfloat(9, 4), "from 2 to 8 bits, but exp is 9"),
        (lambda: qfloat(8, 25), "from 2 to 24 bits, but frac is 25"),
        (lambda: plait.tensor(1, "qint33"), "bits is 33"),
        (lambda: plait.tensor([1, 8], qint(4)), "holds 8, which does not fit in qint4"),
        (lambda: plait.tensor(-1, qint(9, False)), "holds -1, which does not fit in quint9"),
    ],
)
def test_impossible_numbers(make, message):
    with raises(ValueError, message):
        make()


def test_wrong_kinds_of_argument():
    for make in (lambda: qint(4.0), lambda: qint(4, "no"), lambda: qfixed(8), lambda: qint(None)):
        with raises(TypeError, "q(int|fixed)"):
            make()


def test_a_number_as_it_is_stored():
    assert [_plait.stored_as(x, qint(4)) for x in (9, -9.7, True, 2**70 + 3)] == [-7, 7, 1, 3]
    assert _plait.stored_as(0.3, qfixed(3, 1)) == 0.25


@pytest.mark.parametrize("dtype", [*TYPICAL, plait.float4_e2m1fn], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (7, 9), (301, 259)], ids=str)
def test_to_and_from_numpy(dtype, shape):
    a = sample(dtype, *shape)
    x = plait.tensor(a.T, dtype).T
    for array in (x.numpy(), x.to_numpy(), np.asarray(x)):
        assert array.dtype == dtype.dtype
        assert_holds(array, a)
    assert_holds(pickle.loads(pickle.dumps(x)), a, dtype)
    x.to_numpy()[...] = 1
    assert_holds(x, a)


def test_a_write_to_an_unpacked_copy_is_refused():
    x = plait.tensor([1, -2, 3], qint(3))
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 0
    with pytest.raises(ValueError, match="read-only"):
        np.negative(x, out=x)
    with raises(ValueError, "NumPy cannot share it"):
        np.asarray(x, copy=False)


def test_printing_and_single_elements():
    x = plait.tensor([1, -2, 3], qint(3))
    assert repr(x[1:]) == "tensor([-2,  3], dtype=qint3)"
    assert (x.tolist(), int(x[1]), [10, 20][x[0]], list(x)[2].item()) == ([1, -2, 3], -2, 20, 3)
    assert repr(plait.tensor(0.5, qfixed(4, 1))) == "tensor(0.5, dtype=qfixed4(1.0))"
    assert repr(plait.tensor([1.5], plait.float4_e2m1fn)) == "tensor([1.5], dtype=float4_e2m1fn)"


@pytest.mark.parametrize("dtype", FEW, ids=str)
def test_subscripts(dtype):
    a = sample(dtype, 6, 7)
    x = plait.tensor(a, dtype)[1:, 1:]
    a = a[1:, 1:]
    for key in ([3, 0, 3], (slice(None), [1, -1]), ([0, 1], [2, 3]), a > a[0, 0], (None, 2)):
        assert_holds(x[key], a[key], dtype)
        x[key] = a[key] = a[4, 1].item()
        assert_holds(x, a)


@pytest.mark.parametrize("dtype", FLOAT8S, ids=str)
def test_eight_bit_floats_share_memory(dtype):
    array = np.ones((4, 6), dtype.dtype)
    x = plait.from_dlpack(array[:, ::2])
    assert x.dtype is dtype
    x += x
    again = plait.from_dlpack(x.__dlpack__(max_version=(1, 1)))
    assert again.dtype is dtype
    again.numpy()[0, 0] = 4
    assert array[:2, :3].astype(float).tolist() == [[4, 1, 2], [2, 1, 2]]


@pytest.mark.parametrize("theirs", SMALL)
@pytest.mark.parametrize("count", [11, 70_001])
def test_the_small_types_of_ml_dtypes_are_packed(theirs, count):
    dtype = SMALL[theirs]
    a = sample(dtype, 2 * count)
    array = a.astype(theirs)[::2]
    assert_holds(plait.tensor(array), a[::2], dtype)
    assert plait.tensor([1], theirs).dtype is dtype
    with raises(TypeError, "cannot be written or shared"):
        plait.from_dlpack(array)
    with pytest.raises(plait.Error, match="cannot be written"):
        ops.add_(array, array)


def test_dlpack_refuses_what_it_cannot_describe():
    with pytest.raises(BufferError, match="qint8: cast the tensor to int8"):
        np.from_dlpack(plait.tensor([1], qint(8)))


def doubling(dtype, written=False):
    return plait.Session(build(lambda x: x.add_(x) if written else x + x, x=(("n",), dtype)))


@pytest.mark.parametrize("dtype", TYPICAL, ids=str)
def test_a_session_takes_and_gives_arrays(dtype):
    session = doubling(dtype)
    for count in (0, 37, 70_001):
        a = sample(dtype, count)
        expected = stored(a + a, dtype)
        result = session.run({"x": a.astype(dtype.dtype)})["y"]
        assert (result.dtype, result.flags.writeable) == (dtype.dtype, True)
        assert_holds(result, expected)
        out = np.zeros(2 * count, dtype.dtype)[::2]
        assert session.run({"x": plait.tensor(a, dtype)}, {"y": out})["y"] is out
        assert_holds(out, expected)
        assert_holds(session.run({"x": a.tolist()}, keep_on_device=True)["y"], expected, dtype)


@pytest.mark.parametrize("count", [3, 70_001])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (qint(4), 8),
        (qint(4), -9),
        (qint(1, False), 2),
        (qfixed(8, 1), 0.999),
        (qfixed(8, 1), np.nan),
        (qfixed(8, 1, False), -0.01),
        (qfloat(4, 4, False), -1.0),
        (plait.float4_e2m1fn, 7.0),
    ],
    ids=str,
)
def test_a_session_refuses_what_does_not_fit(dtype, value, count):
    array = np.zeros(count, type(value))
    array[1] = value
    for given in (array, array[:3].tolist()):
        with raises(ValueError, f'input "x" holds {value}, which does not fit'):
            doubling(dtype).run({"x": given})


def test_a_session_refuses_other_dtypes():
    for given in (np.zeros(2, np.float32), [0.5], plait.tensor([1], qint(5))):
        with raises(TypeError, "not qint4"):
            doubling(qint(4)).run({"x": given})
    with raises(TypeError, "not float8_e5m2"):
        doubling(plait.float8_e5m2).run({"x": np.zeros(2, np.float32)})
    with raises(ValueError, "holds 500"):
        doubling(plait.float8_e4m3fn).run({"x": [500.0]})


@pytest.mark.parametrize("theirs", [np.int8, ml_dtypes.int4])
def test_a_written_input_is_written_in_the_callers_array(theirs):
    array = np.array([1, 2, 3, 4, 5, 6], theirs)
    doubling(qint(4), written=True).run({"x": array[::2]})
    assert array.tolist() == [2, 2, 6, 4, -6, 6]


def test_an_array_that_cannot_take_the_writes_is_refused():
    session = doubling(qint(4), written=True)
    with raises(TypeError, "an array of int8, but the array's dtype is int32"):
        session.run({"x": np.ones(3, np.int32)})
    with raises(ValueError, "read-only"):
        session.run({"x": plait.tensor([1], qint(4)).numpy()})
    with raises(ValueError, "twice"):
        session.run({"x": np.lib.stride_tricks.as_strided(np.ones(1, np.int8), (3,), (0,))})
    array = np.ones(4, np.int8)
    with raises(ValueError, "cannot overlap"):
        session.run({"x": array[:3]}, {"y": array[1:]})
    with raises(ValueError, "expected qi4"):
        doubling(qint(4)).run({"x": array}, {"y": np.zeros(5, np.int8)})
    assert array.tolist() == [1] * 4


@pytest.mark.parametrize("dtype", TYPICAL, ids=str)
def test_variables(dtype, tmp_path):
    a, b = sample(dtype, 5, 7, seed=1), sample(dtype, 5, 7, seed=2)
    ir = plait.Ir()
    with ir.main_graph:
        v = plait.variable(a, dtype, "v")
        v[1:] += plait.constant(b[0], dtype)
    session = plait.Session(ir)
    session.write(v, b.astype(dtype.dtype))
    fork = session.fork()
    session.run()
    session.save(tmp_path / "state.plait")
    expected = np.vstack([b[:1], stored(b[1:] + b[0], dtype)])
    assert_holds(session.read(v), expected)
    assert_holds(plait.Session(plait.load(tmp_path / "state.plait")).read("v"), expected)
    assert_holds(fork.read(v), b)
    session.reset()
    assert_holds(session.read(v), a)


def test_compile_writes_arguments_and_captures():
    counts = plait.tensor(np.zeros(20, np.int8), qint(3))
    first, second = counts[1:6], counts[2:7]

    @plait.compile
    def step(x):
        own = plait.tensor([0] * 5, qint(3))
        own += 1
        x += own
        first.add_(own)
        second.add_(own)
        return own

    for _ in range(2):
        assert_holds(step(counts[11:16]), np.ones(5, np.int8), qint(3))
    assert counts.tolist() == [0, 2, -4, -4, -4, -4, 2, 0, 0, 0, 0, 2, 2, 2, 2, 2, 0, 0, 0, 0]


def test_compile_takes_the_arrays_of_ml_dtypes():
    array = np.array([3, 7], ml_dtypes.int4)
    assert plait.compile(lambda x: x.add_(1))(array).dtype is qint(4)
    assert array.tolist() == [4, -8]


@pytest.mark.parametrize("device", ["cpu", "reference", "reference:loops", *GPUS])
@pytest.mark.parametrize("dtype", [qint(3), qint(7), qfixed(5, 4)], ids=str)
def test_control_flow(dtype, device):
    def turn(state):
        state[1:] += state[:-1]
        return state

    @plait.compile(device=device)
    def function(x, flag):
        ops.repeat(turn, 3, x[2:])
        (y,) = ops.conditional(flag, lambda: -x, lambda: x + x)
        return y

    for flag in (True, False):
        a = sample(dtype, 25)
        x = plait.tensor(a, dtype)
        y = function(x, np.bool_(flag))
        for _ in range(3):
            a[3:] = stored(a[3:] + a[2:-1], dtype)
        assert_holds(x, a)
        assert_holds(y, stored(-a if flag else a + a, dtype), dtype)

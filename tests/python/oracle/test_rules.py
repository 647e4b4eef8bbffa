"""The rules that hold across ops: promotion, scalars, integers, casts, shapes and indices."""

import itertools
import operator

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.oracle.case import is_float, special
from tests.python.support import (
    BOOL,
    DEVICES,
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_same,
    bfloat16,
    build,
    floats,
    raises,
    run,
)


def result_dtype(function, *dtypes):
    with plait.Ir().main_graph:
        return np.dtype(function(*(plait.input((2,), dtype) for dtype in dtypes)).dtype)


def promoted(a, b):
    """None where no dtype holds both."""
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if bfloat16 in (a, b) and a != b:
        return np.dtype(np.float64 if np.float64 in (a, b) else np.float32)
    result = np.promote_types(a, b)
    return result if is_float(result) == is_float(a) else None


def test_two_tensors_promote():
    functions = [ops.maximum, lambda x, y: ops.where(True, x, y), lambda x, y: ops.concat([x, y])]
    for a, b, function in itertools.product(DTYPES, DTYPES, functions):
        if (expected := promoted(a, b)) is None:
            with raises(TypeError, "uint64"):
                result_dtype(function, a, b)
        else:
            assert result_dtype(function, a, b) == expected, (a, b)


def test_promotion_keeps_values():
    for a, b in itertools.combinations([BOOL, *INTEGERS], 2):
        if promoted(a, b) is not None:
            x, y = special(a)[:, None], special(b)
            assert_same(run(ops.add, x, y), x + y)
            assert_same(run(ops.less, x, y), x < y)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_a_scalar_takes_the_tensors_dtype(dtype):
    fractional = dtype if is_float(dtype) else np.float32
    for function in (lambda x: x + 1, lambda x: 2 * x, lambda x: x - True, lambda x: x // 2):
        assert result_dtype(function, dtype) == dtype
    for function in (lambda x: x + 0.5, lambda x: 2.0 * x, lambda x: x / 2, lambda x: x / x):
        assert result_dtype(function, dtype) == fractional
    assert result_dtype(lambda x: x > 0.5, dtype) == BOOL


def test_a_numpy_scalar_keeps_its_dtype():
    assert result_dtype(lambda x: x * np.float64(2), np.float32) == np.float64
    assert result_dtype(lambda x: x * np.int64(2), np.int8) == np.int64


def test_a_float_scalar_is_rounded_once():
    assert_same(run(lambda x: x * 0.1, np.ones(1)), np.array([0.1]))
    # Through float32, this would land on a tie and round down.
    above_a_tie = 1 + 2.0**-11 + 2.0**-30
    assert run(lambda x: x * above_a_tie, np.ones((), np.float16)) == 1 + 2.0**-10


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_an_integer_that_does_not_fit_raises_except_in_a_comparison(dtype):
    limits, x = np.iinfo(dtype), special(dtype)
    assert_same(run(lambda x: x + limits.max, x), x + limits.max)
    for number in (limits.max + 1, limits.min - 1, 10**30):
        for function in (ops.add, ops.fill_, ops.full_like, lambda x, n: ops.where(True, n, x)):
            with raises(ValueError, "not fit"):
                result_dtype(lambda x: function(x, number), dtype)  # noqa: B023
        for compare in (operator.eq, operator.ne, operator.lt, operator.ge):
            assert_same(run(lambda x: compare(x, number), x), compare(x, number))  # noqa: B023


def test_a_write_keeps_its_targets_dtype():
    x = np.array([100, -100], np.int8)
    run(ops.add_, x, np.array([100, 1000]))
    assert_same(x, np.array([-56, -124], np.int8))
    y = np.ones(2, np.float32)
    run(ops.mul_, y, np.array([0.1, 1e300]))
    assert_same(y, np.array([0.1, np.inf], np.float32))


LEAST = np.iinfo(np.int32).min


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("function", "x", "dtype", "expected"),
    [
        (lambda x: x // 2, [-7], "int32", [-4]),
        (lambda x: ops.div(x, 2), [-7], "int32", [-3]),
        (lambda x: x % 2, [-7], "int32", [1]),
        (lambda x: ops.fmod(x, 2), [-7], "int32", [-1]),
        (lambda x: x / 2, [-7], "int32", [-3.5]),
        (lambda x: x % -1, [LEAST], "int32", [0]),
        (lambda x: x // -1, [LEAST], "int32", [LEAST]),
        (lambda x: 5 // x + 5 % x, [0], "int64", [0]),
        (lambda x: (x << 40) + (x >> 40), [5, -5], "int32", [0, -1]),
        (lambda x: x.cast("int8").cast("uint16"), [200], "uint16", [65480]),
        (lambda x: x.cast("int32").cast("bool"), [0.5, 1.5, -0.5], "float32", [False, True, False]),
        (lambda x: x.cast("uint8"), [np.nan, -3, 255.9, 1e9], "float32", [0, 0, 255, 255]),
        (lambda x: (x + x).cast("int32"), [200], "uint8", [144]),
        (lambda x: (x > 0).cast("float32"), [-1, 1], "int8", [0, 1]),
        (lambda x: 1 / (x.sqrt() * x.sqrt()), [-0.0, -1], "float32", [np.inf, np.nan]),
        (lambda x: x.sum(), [127] * 3, "int8", 381),
        (lambda x: x.sum(), [1] * 4096, "float16", 4096),
        (lambda x: x.mean(), [1] * 70_000, "float16", 1),
        (
            lambda x: x[None, None].pad((0, 0, 1), (0, 0, 0)).max_pool(2, 2),
            [-3, -2, -1],
            "float32",
            [[[0, -1]]],
        ),
    ],
)
def test_numbers(device, constant, function, x, dtype, expected):
    x = np.array(x, dtype)
    if constant:
        actual = run(lambda: function(plait.constant(x)), device=device)
    else:
        actual = run(function, x, device=device)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (ops.add, [(2, 3), (4,)], "add.*3.*4"),
        (ops.add, [(0,), (2,)], "add.*0.*2"),
        (ops.add_, [(1,), (2,)], "add_.*[12].*[12]"),
        (ops.matmul, [(2, 3), (4, 5)], "matmul.*3.*4"),
        (ops.matmul, [(2, 1), (4, 5)], "matmul.*1.*4"),
        (ops.matmul, [(), (4,)], "matmul"),
        (ops.argmax, [(0, 2)], "argmax.*empty"),
        (lambda x: x.reshape(4, -1), [(2, 3)], r"reshape.*\(4, -1\)"),
        (lambda x: x.sum(2), [(2, 3)], "sum.*axis 2"),
        (lambda x: x.sum((0, -2)), [(2, 3)], "sum.*twice"),
        (lambda x: x.transpose(0), [(2, 3)], "transpose"),
        (lambda x: x.squeeze(0), [(2, 3)], "squeeze|reshape"),
        (lambda x: x.split(2)[0], [(3,)], "split|reshape"),
        (lambda x: x.broadcast_to(3), [(2,)], "broadcast_to.*2.*3"),
        (lambda x: x.pad(-1, 0), [(2,)], "pad.*negative"),
        (lambda x: x.tile(-1), [(2,)], None),
        (lambda x: x.max_pool(4), [(1, 1, 3)], "max_pool.*4.*3"),
        (lambda x: x.max_pool(2, stride=0), [(1, 1, 3)], "max_pool.*stride"),
        (lambda x, y: ops.concat([x, y]), [(2, 3), (2, 4)], "concat.*3.*4"),
        (lambda x, y: ops.stack([x, y]), [(1,), (2,)], "1.*2"),
        (ops.conv, [(1, 2, 5), (1, 3, 2)], "conv.*2.*3"),
        (ops.layer_norm, [(2, 3), (4,)], "layer_norm.*[34].*[34]"),
        (ops.attention, [(2, 3), (2, 3), (4, 3)], "attention.*2.*4"),
    ],
)
def test_wrong_shapes_raise(dynamic, function, shapes, message):
    with raises(ValueError, message):
        run(function, *(floats(*shape) for shape in shapes), dynamic=dynamic)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("function", [ops.index_select, ops.take_along_axis])
@pytest.mark.parametrize(
    ("extent", "index", "dtype"),
    [
        (5, 5, "int32"),
        (5, -6, "int8"),
        (5, -(2**63), "int64"),
        (5, 2**32 + 1, "int64"),
        (5, 2**63 - 1, "uint64"),
        (0, 0, "int32"),
    ],
)
def test_an_index_out_of_range_raises(device, function, extent, index, dtype):
    with raises(IndexError, f"{function.__name__}.*{index}.*{extent}"):
        run(function, floats(extent), np.array([index], dtype), device=device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_huge_unsigned_index_does_not_count_from_the_end(device):
    with raises(IndexError):
        run(ops.index_select, floats(5), np.array([2**64 - 1], np.uint64), device=device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_failed_run_names_any_tensor_that_it_wrote(device):
    ir = build(lambda acc, i: acc.add_(acc[i]), acc=((2,), "float32"), i=((2,), "int64"))
    acc = floats(2)
    with raises(IndexError) as caught:
        plait.Session(ir, device).run({"acc": acc, "i": np.array([1, 2])})
    assert acc.tolist() == [0, 1] or "acc" in str(caught.value)

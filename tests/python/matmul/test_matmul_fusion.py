"""What comes before and after a product joins its kernel, and `explain` says what runs it."""

import json
import subprocess
import types

import numpy as np
import pytest
import scipy.special

import plait
import plait.lang as ti
from plait import ops
from tests.python.matmul.oracle import FULL, WIDTHS, methods_of, normal, session_of, whole
from tests.python.support import assert_same, bfloat16, build, raises

# The ops that the cases use, as NumPy has them.
NUMPY = types.SimpleNamespace(
    abs=np.abs,
    cast=np.astype,
    clip=np.clip,
    concat=np.concatenate,
    flip=np.flip,
    maximum=np.maximum,
    pad=lambda x, before, after: np.pad(x, list(zip(before, after, strict=True))),
    relu=lambda x: np.maximum(x, 0),
    reshape=np.reshape,
    sum=np.sum,
    transpose=np.transpose,
    where=np.where,
)
DEPTH, COLUMNS = 530, 70
SHAPES = {"x": ("m", DEPTH), "w": (DEPTH, COLUMNS), "r": ("m", COLUMNS), "b": (COLUMNS,)}

# Each is given the ops, and then operands of `SHAPES`.
ONE_KERNEL = {
    "bias and relu": lambda o, x, w, r, b: o.relu(x @ w + b),
    "a residual": lambda o, x, w, r, b: r - x @ w,
    "a scale for each row": lambda o, x, w, r, b: (x @ w) * r[:, :1],
    "the product twice": lambda o, x, w, r, b: (lambda y: o.relu(y) - y * y)(x @ w),
    "a comparison": lambda o, x, w, r, b: x @ w > b,
    "a choice": lambda o, x, w, r, b: o.where(r > 0, x @ w, b),
    "a cast to bytes": lambda o, x, w, r, b: o.cast(o.clip(x @ w, -99, 99), "int8"),
    "a wider result": lambda o, x, w, r, b: o.cast(x @ w, "float64") / 4,
    "a narrower result": lambda o, x, w, r, b: o.cast(x @ w, "float16"),
    "a transpose that keeps rows whole": lambda o, x, w, r, b: o.transpose(
        x @ o.reshape(w, (2, DEPTH, 35)) + b[:35], (1, 0, 2)
    ),
    "arithmetic before": lambda o, x, w, r, b: o.relu(x * 2 - 1) @ (o.abs(w) - b),
    "comparisons before": lambda o, x, w, r, b: o.cast(x > 0, "float32") @ o.cast(w < b, "float32"),
    "wider operands": lambda o, x, w, r, b: o.cast(x, "float64") @ o.cast(w, "float64"),
    "one operand on both sides": lambda o, x, w, r, b: x @ x.T,
    "an operand that is also added": lambda o, x, w, r, b: r @ w[:COLUMNS] + r,
    "a pad before": lambda o, x, w, r, b: o.pad(x[:, 5:], [1, 2], [2, 3]) @ w,
    "a gather of rows": lambda o, x, w, r, b: w[o.cast(r[:, 0], "int64")] @ w.T,
    "a gather of weights": lambda o, x, w, r, b: r @ w[o.cast(b, "int64")],
}
SEVERAL_KERNELS = {
    "a transpose after": lambda o, x, w, r, b: (x @ w + b).T,
    "a split into heads": lambda o, x, w, r, b: o.transpose(
        o.reshape(x @ w + b, (x.shape[0], 7, 10)), (1, 0, 2)
    ),
    "one value on both sides": lambda o, x, w, r, b: o.abs(x) @ o.abs(x).T,
    "a flip after": lambda o, x, w, r, b: o.flip(x @ w, 1) + r,
    "a slice after": lambda o, x, w, r, b: (x @ w)[1:, ::3],
    "a pad after": lambda o, x, w, r, b: o.pad(x @ w, [1, 2], [0, 3]),
    "a broadcast after": lambda o, x, w, r, b: (x @ w)[:, None] * b[:3, None],
    "a gather after": lambda o, x, w, r, b: (x @ w)[:, o.cast(b, "int64")],
    "a sum after": lambda o, x, w, r, b: (lambda y: y - o.sum(y, 1)[:, None])(x @ w),
    "a sum before": lambda o, x, w, r, b: (x - o.sum(x, 1)[:, None]) @ w,
    "a sum beside": lambda o, x, w, r, b: x @ w + o.sum(x, 1)[:, None],
    "its own transpose": lambda o, x, w, r, b: (lambda y: y - 2 * y.T)(x @ x.T),
    "two products": lambda o, x, w, r, b: x @ w - r @ w[:COLUMNS],
    "a product of a product": lambda o, x, w, r, b: o.relu(x @ w) @ w.T,
    "concats before": lambda o, x, w, r, b: o.concat([r, x], 1) @ o.concat([w, w[:COLUMNS]]),
    "a concat after": lambda o, x, w, r, b: o.concat([x @ w, r, r @ w.T], 1),
    "a reshape across the depth": lambda o, x, w, r, b: x @ o.reshape(w.T, (DEPTH, COLUMNS)),
}


def arrays_at(rows, random):
    return {
        name: whole(random, [rows if extent == "m" else extent for extent in shape])
        for name, shape in SHAPES.items()
    }


def devices_for(names):
    """A quick run takes each case on one device."""
    return [
        pytest.param(name, device, id=f"{name}-{device}")
        for position, name in enumerate(names)
        for device in (WIDTHS if FULL else [WIDTHS[position % len(WIDTHS)]])
    ]


@pytest.mark.parametrize(("name", "device"), devices_for(ONE_KERNEL | SEVERAL_KERNELS))
def test_neighbours(name, device):
    function = (ONE_KERNEL | SEVERAL_KERNELS)[name]
    random = np.random.default_rng(0)
    ir = build(
        lambda *given: function(ops, *given), **{n: (s, "float32") for n, s in SHAPES.items()}
    )
    session = plait.Session(ir, device, threads=3, debug_memory=name in SEVERAL_KERNELS)
    for rows in (13, 0, 1, 67):
        arrays = arrays_at(rows, random)
        assert_same(session.run(arrays)["y"], function(NUMPY, *arrays.values()))
    assert name in SEVERAL_KERNELS or methods_of(session) == ["template"], session.explain()


# A statement on operands of `SHAPES`, and whether it is one kernel.
WRITES = {
    "r += x @ w": True,
    "r[...] = o.relu(x @ w + b) - r": True,
    "r[:, 3:40] = x @ w[:, :37]": True,
    "r[::-1, ::2] -= x @ w[:, :35]": True,
    "r.T[...] *= w.T @ x.T": True,
    "w[...] += x.T @ r": True,
    "b[None] += x[:, :1].T @ r": True,
    # These overwrite what the product reads, or what another of its turns does.
    "r[...] = r @ w[:70]": False,
    "r += r @ w[:70]": False,
    "w[...] = w @ w[:70]": False,
    "x[:, :70] = x @ w": False,
    "x[:, :70] += x[:, 70:] @ w[70:]": False,
    "r[...] = x @ w + r[::-1]": False,
    "r[...] = x @ w + r[:, :1]": False,
    "w[:70] = x[:, :70].T @ r + w[:70].T": False,
    "y = x @ w; w += 1; x *= 2; r[...] = y": False,
    # The last write to an element wins.
    "r[:, o.cast(b, 'int64')] = x @ w": False,
}


@pytest.mark.parametrize(("statement", "device"), devices_for(WRITES))
def test_writes(statement, device):
    def execute(o, *operands):
        exec(statement, {"o": o}, dict(zip(SHAPES, operands, strict=True)))

    random = np.random.default_rng(0)
    session = session_of(lambda *given: execute(ops, *given), device, **SHAPES)
    for rows in (13, 0, 1, 67):
        ours = arrays_at(rows, random)
        theirs = [array.copy() for array in ours.values()]
        session.run(ours)
        execute(NUMPY, *theirs)
        for actual, expected in zip(ours.values(), theirs, strict=True):
            assert_same(actual, expected)
    if WRITES[statement]:
        assert methods_of(session) == ["template"], session.explain()
        assert (session.report()["copied_bytes"], session.report()["live_bytes"]) == (0, 0)


def test_products_are_added_to_rows_that_repeat():
    random = np.random.default_rng(0)
    arrays = {"x": whole(random, (700, 40)), "w": whole(random, (40, 70))}
    arrays |= {"table": whole(random, (3, 70)), "ids": random.integers(0, 3, 700)}
    ir = build(
        lambda x, w, table, ids: ops.index_add(table, ids, x @ w),
        **{name: (array.shape, array.dtype) for name, array in arrays.items()},
    )
    expected = arrays["table"].copy()
    np.add.at(expected, arrays["ids"], arrays["x"] @ arrays["w"])
    session = plait.Session(ir, threads=4)
    for _ in range(10):
        assert_same(session.run(arrays)["y"], expected)


def test_a_residual_that_dies_gives_its_memory_to_the_result():
    random = np.random.default_rng(0)
    x, w = whole(random, (13, 70)), whole(random, (70, 70))
    session = session_of(lambda x, w: (x @ w + x @ w.T) @ w, x=("m", 70), w=w.shape)
    assert_same(session.run({"x": x, "w": w})["y"], (x @ w + x @ w.T) @ w)
    assert methods_of(session) == ["template"] * 3
    assert "in place on" in session.explain()


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.int8], ids=lambda d: np.dtype(d).name)
def test_narrow_operands_bias_and_gelu_are_one_kernel(dtype):
    random = np.random.default_rng(0)
    x, w = (normal(random, shape, dtype) for shape in [(13, DEPTH), (DEPTH, COLUMNS)])
    bias = normal(random, COLUMNS)

    def layer(x):
        weights = ops.cast(plait.variable(w), plait.float32)
        return ops.gelu(ops.cast(x, plait.float32) @ weights / 16 + bias)

    session = session_of(layer, dtype=dtype, x=("m", DEPTH))
    y = x.astype(np.float64) @ w.astype(np.float64) / 16 + bias
    expected = y * (1 + scipy.special.erf(y / 2**0.5)) / 2
    np.testing.assert_allclose(session.run({"x": x})["y"], expected, rtol=0, atol=1e-5)
    assert methods_of(session) == ["template"]


GATHERS = {
    "rows": lambda x, w, ids: x[ids] @ w,
    "the depth": lambda x, w, ids: x[:, ids] @ w[:9],
    "columns": lambda x, w, ids: x @ w[:, ids],
    "a residual": lambda x, w, ids: x @ w[:, :9] + x[:, ids],
}


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("name", GATHERS)
def test_an_index_out_of_range_raises_in_each_run(name, fixed):
    random = np.random.default_rng(0)
    x, w, ids = whole(random, (20, 20)), whole(random, (20, 20)), random.integers(-20, 20, 9)
    arrays = {"x": x} if fixed else {"x": x, "w": w, "ids": ids}

    def function(x, *given):
        held = given or (plait.variable(w), plait.variable(ids, name="ids"))
        return GATHERS[name](x, *held)

    session = plait.Session(build(function, **{n: (a.shape, a.dtype) for n, a in arrays.items()}))
    for stray in (20, -21, 2**40, 19):
        ids[4] = stray
        if fixed:
            session.write("ids", ids)
        for _ in range(2 if stray != 19 else 0):
            with raises(IndexError, f"index {stray} is out of range.* 20"):
                session.run(arrays)
    assert_same(session.run(arrays)["y"], GATHERS[name](x, w, ids))
    assert methods_of(session) == ["template"]


@ti.kernel
def stripe(x: ti.types.ndarray(ndim=2)):
    for i, j in x:
        if (i + j) % 3 == 0:
            x[i, j] = 1 - x[i, j]


@ti.kernel
def halve_until_small(x: ti.types.ndarray(ndim=2), y: ti.types.ndarray(ndim=2)):
    for i, j in y:
        value = x[i, j]
        while abs(value) > 4:
            value /= 2
        y[i, j] = value


def striped(x):
    return np.where(np.indices(x.shape).sum(axis=0) % 3 == 0, 1 - x, x)


@pytest.mark.parametrize("device", WIDTHS)
def test_loops_that_users_write_fuse_on_either_side(device):
    def function(x, w):
        left, right = ops.clone(x), ops.clone(w)
        stripe(left)
        stripe(right)
        product = left @ right
        stripe(product)
        return product

    random = np.random.default_rng(0)
    session = session_of(function, device, x=("m", "k"), w=("k", "n"))
    for m, k, n in [(13, 530, 70), (1, 3, 2), (5, 0, 17)]:
        x, w = whole(random, (m, k)), whole(random, (k, n))
        assert_same(session.run({"x": x, "w": w})["y"], striped(striped(x) @ striped(w)))
    assert methods_of(session) == ["template"], session.explain()


def test_a_loop_within_a_users_loop_follows_a_product():
    def function(x, w):
        y = ops.zeros((x.shape[0], COLUMNS))
        halve_until_small(x @ w, y)
        return y

    random = np.random.default_rng(0)
    x, w = whole(random, (13, DEPTH)), whole(random, (DEPTH, COLUMNS))
    expected = x @ w
    while (abs(expected) > 4).any():
        expected = np.where(abs(expected) > 4, expected / 2, expected)
    session = session_of(function, x=("m", DEPTH), w=w.shape)
    assert_same(session.run({"x": x, "w": w})["y"], expected)


def explained(plait_tool, path, device):
    command = [plait_tool, "explain", path, "--json", "--device", device]
    return json.loads(subprocess.check_output(command))


def test_explain_gives_the_method_and_why_it_was_chosen(plait_tool, tmp_path):
    path = tmp_path / "product.plait"
    build(ops.matmul, x=(("m", 64), "float32"), w=((64, 64), "float32")).save(path)
    for device, method in {"cpu:generated": "template", "cpu:onednn": "oneDNN"}.items():
        (step,) = explained(plait_tool, path, device)["steps"]
        assert (step["method"], step["chosen_because"]) == (method, None)
    told = explained(plait_tool, path, "cpu")
    (step,) = told["steps"]
    assert step["method"] == "template"
    assert "oneDNN" in step["chosen_because"]
    assert f"chosen because {step['chosen_because']}\n" in told["explanation"]


def test_a_long_sum_with_few_results_goes_to_the_library():
    random = np.random.default_rng(0)
    x, w = whole(random, (8, 20_000)), whole(random, (20_000, 8))
    session = session_of(ops.matmul, x=x.shape, w=w.shape)
    assert_same(session.run({"x": x, "w": w})["y"], x @ w)
    assert methods_of(session) == ["oneDNN"]
    assert "chosen because oneDNN shares out a long sum" in session.explain()


def test_explain_says_why_a_library_refused():
    session = session_of(ops.matmul, "cpu:onednn", np.float64, x=(9, 64), w=(64, 64))
    assert methods_of(session) == ["template"]
    assert "chosen because" in session.explain()


def test_explain_says_why_a_product_is_stored():
    session = session_of(lambda x, w: ops.flip(x @ w, 1), x=(9, 64), w=(64, 64))
    assert methods_of(session) == ["template", "generated"]
    assert "stored because its user does not take its rows as they are" in session.explain()

"""`ops.quantize` and `ops.dequantize`, and the record that goes between them."""

import pickle

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.matmul.oracle import WIDTHS, normal
from tests.python.oracle import quantization as oracle
from tests.python.support import FLOATS, GPUS, assert_same, raises

DEVICES = ["cpu", *WIDTHS, "reference", "reference:loops", *GPUS]


def assert_near(weights, w):
    """Each value is within half a step, but for the rounding of a quotient."""
    steps = oracle.values(np.ones(w.shape), weights.scales, None, *weights[3:])
    assert (abs(oracle.values(*weights) - w.astype(np.float64)) <= steps * 0.5001).all()


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("bits", range(2, 9))
def test_every_width(bits, symmetric):
    random = np.random.default_rng(bits)
    for shape, size, axis in [((75, 37), 32, None), ((37, 75), 7, 1)]:
        w = normal(random, shape)
        weights = ops.quantize(w, bits, size, axis, symmetric)
        assert weights.codes.dtype == plait.qint(bits, signed=symmetric)
        assert (weights.group_size, weights.axis, weights.shape) == (size, axis or 0, shape)
        assert (weights.zero_points is None) == symmetric
        assert_near(weights, w)
        expected = oracle.quantize(w, bits, size, axis, symmetric)[1]
        np.testing.assert_allclose(weights.scales.numpy(), expected, 1e-6)
        assert_same(ops.dequantize(weights), oracle.values(*weights).astype(np.float32))


@pytest.mark.parametrize("device", DEVICES)
def test_in_a_graph_of_any_size(device):
    ir = plait.Ir()
    with ir.main_graph:
        weights = plait.input(("k", "n"), name="w").quantize(3, 8, symmetric=False)
        for name in ("codes", "scales", "zero_points"):
            plait.output(getattr(weights, name), name)
        plait.output(ops.dequantize(weights), "values")
    session = plait.Session(plait.parse(str(ir)), device)
    for shape in [(21, 35), (8, 1), (1, 3), (0, 2)]:
        w = normal(np.random.default_rng(shape), shape)
        *parts, values = session.run({"w": w}).values()
        assert_near(plait.Quantized(*parts, 8), w)
        assert_same(values, oracle.values(*parts, 8).astype(np.float32))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_scales_keep_the_dtype_and_still_cover_their_groups(dtype):
    magnitudes = 10.0 ** np.arange(-7, 4)
    w = (normal(np.random.default_rng(0), (64, 11)) * magnitudes).astype(dtype)
    weights = ops.quantize(w, 8, 16, symmetric=False)
    assert weights.scales.numpy().dtype == dtype
    assert_near(weights, w)


@pytest.mark.parametrize("symmetric", [True, False])
def test_unusual_groups(symmetric):
    w = np.zeros((4, 7), np.float32)
    w[:, 1], w[:, 2], w[:2, 3] = 3, -3, (3e38, -3e38)
    w[1, 4:] = np.nan, np.inf, -np.inf
    weights = ops.quantize(np.concatenate([w, np.ones_like(w)]), 4, 4, symmetric=symmetric)
    values = ops.dequantize(weights).numpy()
    assert not weights.scales.numpy()[0, 0] and not values[:4, 0].any()
    np.testing.assert_allclose(values[:4, 1:3], w[:, 1:3], 1e-6)
    np.testing.assert_allclose(values[:4, 3], w[:, 3], 0.15)
    assert np.isnan(values[:4, 4:]).all()
    np.testing.assert_allclose(values[4:], 1, 1e-6)


def test_the_record():
    w = normal(np.random.default_rng(1), (6, 64))
    weights = ops.quantize(w, group_size=16, axis=-1, symmetric=False)
    values = ops.dequantize(weights).numpy()
    assert weights.nbytes == 6 * 32 + 6 * 4 * 4 + 6 * 2
    assert_same(ops.dequantize(*weights), values)
    assert_same(ops.dequantize(weights.T), values.T)
    assert_same(ops.dequantize(pickle.loads(pickle.dumps(weights))), values)
    x = normal(np.random.default_rng(2), (3, 64))
    for product in [
        x @ weights.T,
        plait.tensor(x) @ weights.T,
        ops.matmul(x, weights.T),
        (weights @ x.T).T,
        plait.compile(lambda x: x @ weights.T)(x),
        plait.compile(lambda x, weights: x @ weights.T)(x, weights),
    ]:
        np.testing.assert_allclose(product.numpy(), x @ values.T, atol=1e-5)


W = np.ones((8, 3), np.float32)
CODES = np.ones((8, 3), np.int8)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: ops.quantize(W, 1), ValueError, "quantize: bits must be from 2 to 8, but is 1"),
        (lambda: ops.quantize(W, 9), ValueError, "from 2 to 8, but is 9"),
        (lambda: ops.quantize(W, 4, -2), ValueError, "group_size must be .* but is -2"),
        (lambda: ops.quantize(W, 4, 2**40), ValueError, "group_size must be from 1 to"),
        (lambda: ops.quantize(W, axis=2), ValueError, "quantize.*axis 2"),
        (lambda: ops.quantize(W[0, 0]), ValueError, "quantize: groups need an axis"),
        (lambda: ops.quantize(CODES), TypeError, "quantize.*i8"),
        (lambda: ops.dequantize(CODES, W[:2]), ValueError, r"groups of 32 .* must be \[1, 3\]"),
        (lambda: ops.dequantize(CODES, W[0]), ValueError, r"scales must be \[1, 3\]"),
        (lambda: ops.dequantize(CODES, W[:1, :2]), ValueError, r"scales must be \[1, 3\]"),
        (lambda: ops.dequantize(CODES, W[:1], CODES), ValueError, "zero_points must have the"),
        (lambda: ops.dequantize(CODES, CODES[:1]), TypeError, "dequantize.*scales"),
        (lambda: ops.dequantize(ops.quantize(W), W), TypeError, "must be the last"),
        (lambda: W @ ops.quantize(W), ValueError, "quantized_matmul: the inner sizes differ"),
        (lambda: ops.relu(ops.quantize(W)), TypeError, "must be one tensor"),
    ],
)
def test_bad_arguments(call, kind, words):
    with raises(kind, words):
        call()

"""`plait.quantize_weights`: which weights it finds, and the errors that it reports."""

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.matmul.oracle import methods_of, normal
from tests.python.oracle import quantization as oracle
from tests.python.support import build, raises

RANDOM = np.random.default_rng(0)
A, B, X = normal(RANDOM, (64, 64)) / 8, normal(RANDOM, (64, 64)) / 8, normal(RANDOM, (3, 64))


def rounded(w, axis=0):
    return oracle.values(*oracle.quantize(w, axis=axis), axis=axis)


def quantized(function, expected, **options):
    """Checks the graph of `function` once it is quantised, and as its text parses back."""
    result = plait.quantize_weights(build(function, x=(X.shape, np.float32)), **options)
    for ir, device in [(result.ir, "cpu"), (plait.parse(str(result.ir)), "reference")]:
        np.testing.assert_allclose(
            plait.Session(ir, device).run({"x": X})["y"], expected, atol=1e-5
        )
    return result


def test_the_report():
    def model(x):
        return x @ plait.variable(A, name="a") + plait.constant(B[0], name="bias")

    result = quantized(model, X @ rounded(A) + B[0], inputs={"x": X})
    (weight,), (output,) = result.weights, result.outputs
    assert (weight.name, weight.shape, weight.dtype, weight.axis) == (
        "a",
        A.shape,
        plait.float32,
        0,
    )
    assert (weight.bytes_before, weight.bytes_after) == (64 * 64 * 4, 64 * 32 + 2 * 64 * 4)
    assert result.bytes_after == weight.bytes_after + 256
    assert result.bytes_before == weight.bytes_before + 256
    assert [v.name for v in result.ir.main_graph.variables] == ["a_codes", "a_scales"]
    for reported, before, error in [
        (weight, A, rounded(A) - A),
        (output, X @ A + B[0], X @ (rounded(A) - A)),
    ]:
        assert reported.max_error == pytest.approx(abs(error).max(), 1e-4)
        assert reported.rms_error == pytest.approx(np.sqrt(np.mean(error**2)), 1e-4)
        assert reported.relative_error == pytest.approx(
            np.linalg.norm(error) / np.linalg.norm(before), 1e-4
        )


@pytest.mark.parametrize(
    ("function", "axis"),
    [
        (lambda x, w: x @ w.T, 1),
        (lambda x, w: (w @ x.T).T, 1),
        (lambda x, w: x @ w[:, 5:25], 0),
        (lambda x, w: x[0] @ w[None], 0),
        (lambda x, w: x @ w.astype(np.float64), 0),
        (lambda x, w: (x @ w) @ w.T + w[0], 0),
    ],
)
def test_groups_lie_along_the_sum(function, axis):
    result = quantized(lambda x: function(x, plait.constant(A)), function(X, rounded(A, axis)))
    assert [weight.axis for weight in result.weights] == [axis]
    assert result.bytes_after == result.weights[0].bytes_after


@pytest.mark.parametrize("declare", [plait.constant, plait.variable])
def test_weights_in_subgraphs(declare):
    def model(x):
        a, b = declare(A, name="a"), declare(B, name="b").T
        layer = lambda x, w: x @ w  # noqa: E731
        (x,) = ops.repeat(lambda x: ops.call(layer, x, a)[0], 2, x)
        return ops.conditional(x[0, 0] < 1e9, lambda: x @ b, lambda: x @ a)[0]

    result = quantized(model, X @ rounded(A) @ rounded(A) @ rounded(B, 1).T)
    assert sorted(weight.name for weight in result.weights) == ["a", "b"]
    assert result.bytes_after < result.bytes_before / 6
    session = plait.Session(result.ir)
    assert session.report()["arena_bytes"] < A.nbytes, session.explain()


def test_layers_still_share_their_body():
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input(X.shape, name="x")
        layer = ir.create_graph(lambda x, w: x @ w, x, plait.TensorSpec(A.shape, plait.float32))
        for w in (A, B):
            (x,) = ops.call(layer, x, plait.variable(w))
        plait.output(x, "y")
    changed = plait.quantize_weights(ir).ir
    assert str(changed).count("Dequantize") == 1
    session = plait.Session(changed)
    np.testing.assert_allclose(session.run({"x": X})["y"], X @ rounded(A) @ rounded(B), atol=1e-5)
    assert methods_of(session) == ["template"] * 2


def test_a_weight_that_a_loop_carries():
    def model(x):
        return ops.repeat(
            lambda x, a, b: (x @ a @ b, a, b / 2), 2, x, *map(plait.constant, (A, B))
        )[0]

    result = quantized(model, X @ rounded(A) @ B @ rounded(A) @ (B / 2))
    assert len(result.weights) == 1


def test_weights_that_are_kept():
    holed = np.where(A > 0.3, np.inf, A)

    def model(x):
        trained = plait.variable(A, name="trained")
        plait.output(x @ plait.constant(holed, name="holed"), "unbounded")
        plait.output(x @ plait.constant(B[0], name="vector"), "dots")
        plait.output(x[:, :1] @ plait.constant(B[:1], name="flat"), "outer")
        y = x @ trained
        trained *= 2
        return y

    result = quantized(model, X @ A, inputs={"x": X})
    assert not result.weights and result.bytes_after == result.bytes_before
    assert dict(result.kept) == {
        "trained": "the graph writes it",
        "holed": "it is not all finite",
        "vector": "it is a vector",
        "flat": "it would be no smaller",
    }
    assert [output.max_error for output in result.outputs] == [0] * 4


def test_inputs_and_the_original_are_unchanged():
    ir = build(lambda x: ops.relu_(x) @ plait.constant(A), x=(X.shape, np.float32))
    text, x = str(ir), X.copy()
    once = plait.quantize_weights(ir, inputs={"x": x}).ir
    assert str(ir) == text and (x == X).all()
    assert not plait.quantize_weights(once).weights


def test_bad_arguments():
    ir = build(ops.relu, x=((2,), np.float32))
    with raises(ValueError, "bits must be from 2 to 8, but is 16"):
        plait.quantize_weights(ir, 16)
    with raises(ValueError, "group_size must be"):
        plait.quantize_weights(ir, group_size=-1)
    with raises(TypeError, "must be an Ir"):
        plait.quantize_weights(A)
    with raises(ValueError, '"z"'):
        plait.quantize_weights(ir, inputs={"z": X})

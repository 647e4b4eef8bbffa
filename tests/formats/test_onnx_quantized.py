"""Quantised ONNX models, against ONNX Runtime. ONNX's own cases are in test_onnx_suite.py."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from tests.python.matmul.oracle import methods_of, normal
from tests.python.support import raises


def model_of(nodes, inputs, constants):
    def declare(name, array):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )

    graph = helper.make_graph(
        nodes,
        "main",
        [declare(*entry) for entry in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(data, name) for name, data in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def check(model, inputs):
    # Its optimiser would round the activations of a product with a `DequantizeLinear`.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    for device in ("reference", "cpu"):
        session = plait.Session(plait.from_onnx(model), device)
        y = session.run(inputs)["y"]
        np.testing.assert_allclose(y, expected, atol=1e-5 * abs(expected).max())
    return session


def n_bits(bits=4, depth=80, columns=21, extras=(), given=(), **attributes):
    random = np.random.default_rng(bits)
    blocks = -(-depth // 32)
    arrays = {
        "x": normal(random, (2, 3, depth)),
        "b": random.integers(0, 256, (columns, blocks, 4 * bits), np.uint8),
        "scales": normal(random, (columns, blocks)),
    }
    optional = {
        "zeros": random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
        "floats": normal(random, (columns, blocks)) + 8,
        "order": random.permutation(np.arange(depth, dtype=np.int32) // 32),
        "bias": normal(random, columns),
    }
    names = [*arrays, *extras]
    arrays |= {name: optional[name] for name in extras if name}
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": 32} | attributes
    node = helper.make_node("MatMulNBits", names, ["y"], domain="com.microsoft", **attributes)
    inputs = {name: arrays.pop(name) for name in ("x", *given)}
    return model_of([node], inputs, arrays), inputs


@pytest.mark.parametrize(
    ("bits", "extras"),
    [(bits, extras) for bits in (2, 4, 8) for extras in ([], ["zeros"])]
    + [(4, ["floats"]), (4, ["", "", "bias"])],
)
def test_matmul_n_bits(bits, extras):
    assert methods_of(check(*n_bits(bits, extras=extras))) == ["template"]


def test_matmul_n_bits_with_weights_that_are_inputs_or_reordered():
    check(*n_bits(extras=["zeros"], given=["b", "scales", "zeros"]))
    # ONNX Runtime ignores packed zero points beside `g_idx`, so cannot judge the two together.
    check(*n_bits(depth=96, extras=["", "order"]))


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"block_size": 24}, "block_size must be a power of two"),
        ({"N": 22}, "expected 22 rows of 48 bytes for B"),
        ({"K": 70}, "inner sizes differ"),
        ({"K": -1}, '"K" must be from 1'),
    ],
)
def test_a_bad_matmul_n_bits(attributes, words):
    with raises(ValueError, f"MatMulNBits node.*{words}"):
        plait.from_onnx(n_bits(**attributes)[0])


@pytest.mark.parametrize("element", [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8])
@pytest.mark.parametrize(
    ("groups", "attributes"),
    [((), {}), ((40,), {"axis": 1}), ((3, 40), {"axis": 0, "block_size": 32})],
)
def test_a_product_with_dequantized_weights(element, groups, attributes):
    random, dtype = np.random.default_rng(element), helper.tensor_dtype_to_np_dtype(element)
    constants = {
        "codes": random.integers(0, 8, (80, 40)).astype(dtype),
        "scales": normal(random, groups),
        "zeros": random.integers(0, 8, groups).astype(dtype),
    }
    nodes = [
        helper.make_node("DequantizeLinear", list(constants), ["w"], **attributes),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    inputs = {"x": normal(random, (2, 80))}
    assert methods_of(check(model_of(nodes, inputs, constants), inputs)) == ["template"]


def test_activations_that_are_quantized_and_dequantized():
    constants = {"scale": np.array(2**-6, np.float32), "zero": np.array(100, np.uint8)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["y"]),
    ]
    inputs = {"x": normal(np.random.default_rng(0), (5, 70))}
    assert check(model_of(nodes, inputs, constants), inputs).report()["kernels"] == 1

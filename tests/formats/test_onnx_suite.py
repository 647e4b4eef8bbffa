"""ONNX's own node tests, for the ops that docs/onnx.md lists."""

import os
import re
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import plait

TABLE = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text().split("\n## ")[1]
# Each op, with the opset from which it is supported if that is not its first.
DOCUMENTED = dict(re.findall(r"`(\w+)`(?: \((\d+)\))?", TABLE))

INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
FLOATS = ["FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"]
PACKED = ["INT4", "UINT4", "INT2", "UINT2", "FLOAT4E2M1"]
PACKED += [name for name in TensorProto.DataType.DESCRIPTOR.values_by_name if "FLOAT8" in name]
ELEMENT_TYPES = {getattr(TensorProto, name) for name in ["BOOL", *INTEGERS, *FLOATS, *PACKED]}

# The suite gives these inputs at run time. They decide a shape, so real models make them constant.
SHAPE_INPUTS = {
    "ConstantOfShape": [0],
    "Dropout": [2],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Slice": [1, 2, 3, 4],
    **{op: [1] for op in ("Expand", "Reshape", "Split", "Squeeze", "Tile", "Trilu", "Unsqueeze")},
    **{op: [1] for op in DOCUMENTED if op.startswith("Reduce")},
}

# Cases that meet a documented limit, and the words with which each must be refused.
REFUSED = {
    "test_training_dropout": '"training_mode" must be the constant false',
    "test_batchnorm_.*training_mode": '"training_mode" is 1',
    "test_maxpool_with_argmax": "output 1 .* is not supported",
}

# This case counts the part of a window that hangs over the end of the padding. ONNX Runtime, which
# judges it instead, counts only the padding that the model asks for.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def has_plain_tensors(case):
    graph = case.model.graph
    return all(v.type.tensor_type.elem_type in ELEMENT_TYPES for v in [*graph.input, *graph.output])


@pytest.fixture(scope="module")
def cases():
    """The cases of one node, by op."""
    with warnings.catch_warnings(action="ignore"):
        suite = load_model_tests(kind="node")
    by_op = defaultdict(list)
    for case in suite:
        nodes = case.model.graph.node
        if len(nodes) == 1 and not nodes[0].domain and has_plain_tensors(case):
            by_op[nodes[0].op_type].append(case)
    return by_op


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def run_case(case, device):
    for inputs, expected in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        graph = model.graph
        feeds = {port.name: as_array(x) for port, x in zip(graph.input, inputs, strict=True)}
        for position, name in enumerate(graph.node[0].input):
            if name and position in SHAPE_INPUTS.get(graph.node[0].op_type, []):
                graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
        outputs = plait.Session(plait.from_onnx(model), device).run(feeds)
        if case.name == DISPUTED:
            expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
        for port, value in zip(graph.output, expected, strict=True):
            check(outputs[port.name], as_array(value), case)


def check(got, expected, case):
    if "int" in expected.dtype.name:
        # Packed integers meet NumPy as plain ones.
        expected = expected.astype(plait.TensorSpec((), expected.dtype).dtype.dtype)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case.name
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected, err_msg=case.name)
        return
    # As in ONNX's own runner, `bfloat16` is allowed two units in the last place.
    rtol = max(case.rtol, 2**-6) if got.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(
        got.astype("f8"), expected.astype("f8"), rtol, case.atol, err_msg=case.name
    )


@pytest.mark.parametrize("op", DOCUMENTED)
def test_node_cases(op, cases):
    assert cases[op]
    devices = ["cpu", "reference"] if os.environ.get("PLAIT_TEST_FULL") else ["cpu"]
    for case in cases[op]:
        refusal = next((v for name, v in REFUSED.items() if re.match(name, case.name)), None)
        for device in devices:
            if refusal:
                with pytest.raises(plait.Error, match=refusal):
                    run_case(case, device)
            else:
                run_case(case, device)


@pytest.mark.parametrize("opset", range(1, onnx.defs.onnx_opset_version() + 1))
def test_the_documented_ops_are_exactly_those_supported(opset):
    schemas = onnx.defs.get_all_schemas_with_history()
    ops = {s.name for s in schemas if not s.domain and s.since_version <= opset}
    nodes = [helper.make_node(op, [], []) for op in ops]
    model = helper.make_model(
        helper.make_graph(nodes, "all", [], []), opset_imports=[helper.make_opsetid("", opset)]
    )
    with pytest.raises(plait.Error, match="unsupported ONNX ops") as refusal:
        plait.from_onnx(model)
    refused = set(re.findall(r"^  (\w+)", str(refusal.value), re.MULTILINE))
    assert ops - refused == {
        op for op in ops & DOCUMENTED.keys() if int(DOCUMENTED[op] or 0) <= opset
    }

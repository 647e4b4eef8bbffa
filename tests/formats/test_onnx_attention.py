"""ONNX's `Attention` with named dimensions: its results, and that it runs as one node."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import plait
from tests.formats.onnx_text import model_of

HEADS = "float[b, 6, n, 8] q, float[b, 2, n, 8] k, float[b, 2, n, 4] v"
JOINED = "float[b, n, 48] q, float[b, n, 16] k, float[b, n, 8] v"
PAST = "float[b, 2, p, 8] pk, float[b, 2, p, 4] pv"

# The inputs, the node, and whether the memory is linear in the length.
CASES = {
    "grouped": (HEADS, "y = Attention(q, k, v)", True),
    "named features": ("float[b, 2, n, p] q", "y = Attention(q, q, q)", True),
    "causal": (JOINED, "y = Attention<is_causal=1, q_num_heads=6, kv_num_heads=2>(q, k, v)", True),
    "padding": (f"{HEADS}, bool[b, 1, 1, n] m", "y = Attention<is_causal=1>(q, k, v, m)", True),
    "bias": (f"{HEADS}, float[n] m", "y = Attention<is_causal=1, scale=0.1>(q, k, v, m)", True),
    "counts": (f"{HEADS}, int64[b] c", 'y = Attention(q, k, v, "", "", "", c)', True),
    "past": (
        f"{HEADS}, {PAST}, bool[b, 1, n, t] m",
        "y, nk, nv = Attention<is_causal=1>(q, k, v, m, pk, pv)",
        False,
    ),
    "window": (HEADS, "y = Attention<is_causal=1, left_window_size=3>(q, k, v)", True),
    "only past": (f"{HEADS}, {PAST}", 'y = Attention<is_causal=1>(q, k, v, "", pk, pv)', True),
    "capped": (HEADS, "y = Attention<is_causal=1, softcap=2.0>(q, k, v)", True),
}


def inputs_for(model, length):
    random = np.random.default_rng(length)
    sizes = {"b": 2, "n": length, "p": 5, "t": length + 5}
    arrays = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        x = random.normal(size=[dim.dim_value or sizes[dim.dim_param] for dim in tensor.shape.dim])
        arrays[port.name] = x > 0 if tensor.elem_type == onnx.TensorProto.BOOL else x.astype("f4")
    return arrays | ({"c": np.array([length // 2, length])} if "c" in arrays else {})


@pytest.mark.parametrize("name", CASES)
def test_runs_as_one_node(name):
    inputs, body, is_linear = CASES[name]
    model = model_of(25, inputs, body)
    session = plait.Session(plait.from_onnx(model), "cpu:generated")
    assert re.search(r"ops: .*\b(Adjusted)?Attention\b", session.explain())
    arenas = []
    for length in (1, 19, 64, 256):
        feeds = inputs_for(model, length)
        # The reference takes the shape of its causal triangle from the mask.
        rows = {"m": feeds["m"] * np.ones((length, 1), feeds["m"].dtype)} if "m" in feeds else {}
        (expected,) = ReferenceEvaluator(model).run(None, feeds | rows)
        np.testing.assert_allclose(session.run(feeds)["y"], expected, rtol=0, atol=1e-5)
        arenas.append(session.report()["arena_bytes"])
    assert not is_linear or arenas[-1] <= 4 * arenas[-2] + 1024


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        (JOINED, "y = Attention(q, k, v)", 'rank 3 need a positive attribute "q_num_heads"'),
        (HEADS, "y = Attention<kv_num_heads=3>(q, k, v)", '"kv_num_heads" is 3, but'),
        ("float[2, 2] q", "y = Attention(q, q, q)", "all of rank 3 or all of rank 4"),
        (HEADS, "y = Attention(k, q, q)", "2 heads of queries cannot share 6"),
        (f"{HEADS}, {PAST}", 'y = Attention(q, k, v, "", pk)', "input 5 is missing"),
        (HEADS, "y = Attention<left_window_size=-2>(q, k, v)", "must be -1 or more"),
        (HEADS, "y = Attention<qk_matmul_output_mode=4>(q, k, v)", "must be 0 to 3"),
        (HEADS, "y = Attention<softmax_precision=7>(q, k, v)", "must be a float"),
    ],
)
def test_refusals(inputs, body, message):
    with pytest.raises(plait.Error, match=message):
        plait.from_onnx(model_of(25, inputs, body))

"""`plait convert --quantize`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import plait
from tests.formats.test_onnx_quantized import model_of

RANDOM = np.random.default_rng(0)
W, X = RANDOM.standard_normal((2, 24, 96), np.float32)


@pytest.fixture(autouse=True)
def models(tool):
    gemm = helper.make_node("Gemm", ["x", "w", "bias"], ["y"], transB=1)
    model = model_of([gemm], {"x": X}, {"w": W, "bias": W[:, 0].copy()})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, "model.onnx")
    np.save("x.npy", X)


@pytest.mark.parametrize(
    ("source", "target", "flags", "bits", "groups"),
    [
        ("model.onnx", "small.plait", "int4", 4, 3),
        ("model.plait", "small.plait.txt", "int8 --group-size 0", 8, 1),
        ("model.plait.txt", "small.plait", "int2 --group-size 48 --zero-points", 2, 2),
    ],
)
def test_the_reported_error_is_that_of_the_file(tool, source, target, flags, bits, groups):
    if source != "model.onnx":
        assert tool(f"convert model.onnx {source}") == ""
    report = tool.json(f"convert {source} {target} -i x.npy --quantize {flags}")
    (weight,), (output,) = report["weights"], report["outputs"]
    assert (report["bits"], weight["name"], weight["shape"], weight["axis"]) == (
        bits,
        "w",
        [24, 96],
        1,
    )
    zero_points = 24 * groups * bits // 8 * (not report["symmetric"])
    assert weight["bytes_after"] == W.size * bits // 8 + 24 * groups * 4 + zero_points
    assert report["bytes_before"] - report["bytes_after"] == W.nbytes - weight["bytes_after"]

    session = plait.Session(plait.load(target))
    error = session.run({"x": X})["y"] - (X @ W.T + W[:, 0])
    assert output["max_error"] == pytest.approx(abs(error).max(), 1e-3)
    changed = session.run({"x": np.eye(96, dtype=np.float32)})["y"] - W[:, 0]
    assert weight["rms_error"] == pytest.approx(np.sqrt(np.mean((changed - W.T) ** 2)), 1e-3)
    assert 0 < weight["relative_error"] < 2.0 ** (1 - bits)


def test_the_text_of_the_report(tool):
    text = tool("convert model.onnx small.plait --quantize int4")
    assert "\nw       f32[24, 96]" in text and "\ny       f32[4, 24]" in text
    assert "1 weight quantised to 4 bits, in groups of 32" in text
    assert "outputs compared on random inputs" in text
    assert Path("small.plait").stat().st_size < W.nbytes / 2


def test_a_graph_with_no_weights(tool):
    assert tool.json("convert scale.plait.txt same.plait --quantize int8")["weights"] == []


def test_a_graph_that_refuses_random_inputs_is_still_written(tool):
    ir = plait.Ir()
    with ir.main_graph:
        plait.output(plait.input(("n",), name="x").reshape(1, 96) @ plait.constant(W.T), "y")
    ir.save("picky.plait")
    assert "outputs not compared" in tool("convert picky.plait small.plait --quantize int4")
    assert tool.json("convert picky.plait small.plait --quantize int4 --dim n=96")["outputs"]


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--quantize int16", 2, 'expected int2 to int8, got "int16"'),
        ("--quantize int4 --group-size -1", 2, "--group-size: expected a whole number"),
        ("--group-size 16", 2, "requires --quantize"),
        ("--quantize int4 -i z=x.npy", 1, 'no input "z"'),
    ],
)
def test_bad_options_write_nothing(tool, flags, code, words):
    assert words in tool.error(f"convert model.onnx small.plait {flags}", code)
    assert not Path("small.plait").exists()

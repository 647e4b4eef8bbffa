"""MiniLM and ResNet-50 give ONNX Runtime's outputs, by every way in, before and after `convert`."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import plait
from benchmarks.pretrained import minilm_onnx, resnet50_onnx
from tests.examples.test_examples import devices_of

pytestmark = pytest.mark.models


def tokens(batch, length):
    random = np.random.default_rng(batch * 1000 + length)
    lengths = random.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": random.integers(0, 30522, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


def images(batch):
    return {"image": np.random.default_rng(batch).normal(size=(batch, 3, 224, 224)).astype("f4")}


@dataclass
class Model:
    files: dict[str, Path]
    inputs: list[dict[str, np.ndarray]]
    oracle: onnxruntime.InferenceSession

    def check(self, inputs, outputs):
        names = [output.name for output in self.oracle.get_outputs()]
        assert list(outputs) == names
        for name, expected in zip(names, self.oracle.run(names, inputs), strict=True):
            np.testing.assert_allclose(outputs[name], expected, rtol=0, atol=1e-4, strict=True)


@pytest.fixture(scope="module", params=["minilm", "resnet50"])
def model(request, plait_tool, tmp_path_factory):
    if request.param == "minilm":
        sizes = [(2, 16), (1, 1), (1, 128), (5, 37), (3, 1), (1, 512)]
        source, inputs = minilm_onnx(), [tokens(*size) for size in sizes]
    else:
        source, inputs = resnet50_onnx(), [images(1), images(3)]
    converted = tmp_path_factory.mktemp("models") / "model.plait"
    subprocess.run([plait_tool, "convert", source, converted], check=True)
    yield Model({"onnx": source, "plait": converted}, inputs, onnxruntime.InferenceSession(source))
    converted.unlink()


@pytest.mark.parametrize("form", ["onnx", "plait"])
def test_from_python_compiled_once(model, form):
    session = plait.Session(plait.load(model.files[form]))
    for inputs in model.inputs:
        model.check(inputs, session.run(inputs))
    assert session.report()["compilations"] == 1


@pytest.mark.parametrize("device", ["vulkan", "vulkan:gpu", "cuda"])
def test_on_a_gpu_alone(model, device):
    ir = plait.load(model.files["onnx"])
    session, inputs = plait.Session(ir, device), model.inputs[0]
    outputs = session.run(inputs)
    model.check(inputs, outputs)
    for name, expected in plait.Session(ir, "cpu").run(inputs).items():
        np.testing.assert_allclose(outputs[name], expected, rtol=0, atol=1e-4, strict=True)
    assert devices_of(session) == {device}


def test_minilms_attention_is_recognised_and_takes_linear_memory():
    session = plait.Session(plait.load(minilm_onnx()), "cpu:generated")
    arenas = []
    for length in (128, 512):
        session.run(tokens(1, length))
        arenas.append(session.report()["arena_bytes"])
    assert len(re.findall(r"ops: .*\bAttention\b", session.explain())) == 6
    assert arenas[1] <= 4 * arenas[0]


@pytest.mark.parametrize("form", ["onnx", "plait"])
@pytest.mark.parametrize("program", ["tool", "cpp"])
def test_from_a_program(model, form, program, plait_tool, built_examples, tmp_path):
    given, result = tmp_path / "inputs.npz", tmp_path / "outputs.npz"
    np.savez(given, **model.inputs[0])
    command = {
        "tool": [plait_tool, "run", model.files[form], "-i", given, "-o", result],
        "cpp": [built_examples / "run_model", model.files[form], given, result],
    }
    subprocess.run(command[program], check=True)
    with np.load(result) as outputs:
        model.check(model.inputs[0], outputs)

"""The programs in examples/ do what they say."""

import json
import re
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import plait
from benchmarks.pretrained import resnet50_onnx
from examples import classify_image


def stdout_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def devices_of(session):
    """Those that run its kernels."""
    return set(re.findall(r"= \w+\(.*\) on (\S+), ", session.explain()))


def test_mlp_agrees_with_numpy(repository, plait_tool, tmp_path):
    path = repository / "examples" / "mlp.plait.txt"

    def weight(name):
        after_type = path.read_text().split(f"constant %{name}:")[1].split("=", 1)[1]
        return np.array(json.JSONDecoder().raw_decode(after_type.lstrip())[0])

    x = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    stdout_of(plait_tool, "run", path, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")

    hidden = np.maximum(x @ weight("w1") + weight("b1"), 0)
    scores = np.exp(hidden @ weight("w2") + weight("b2"))
    expected = scores / scores.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, rtol=1e-5)


def test_build_graph_keeps_a_running_mean(built_examples):
    lines = stdout_of(built_examples / "build_graph").splitlines()
    assert lines[-2:] == ["mean so far: 2, 4", "mean so far: 4, 3"]


def test_find_peaks_runs_its_kernel_at_once_and_in_a_graph(built_examples):
    lines = stdout_of(built_examples / "find_peaks").splitlines()
    assert lines == ["peaks above 2.5: 2", "mean height of the magnitude's peaks: 4.66667"]


def test_the_centre_of_a_plate_settles_at_the_mean_of_its_edges(repository):
    line = stdout_of(sys.executable, repository / "examples" / "diffuse_heat.py")
    assert line.endswith("the centre is at 25.0 degrees\n")


@pytest.mark.models
def test_sentence_search_finds_a_sentence_that_shares_no_word(repository):
    script = repository / "examples" / "sentence_search.py"
    best = stdout_of(sys.executable, script, "Where does my cat nap?").splitlines()[0]
    assert best.endswith("Our kitten sleeps on the radiator all afternoon.")


@pytest.fixture
def picture(tmp_path):
    path = tmp_path / "fractal.png"
    extents = [(-2, -1.2, 1, 1.2), (-1, -0.6, 0, 0.6), (-0.8, 0, -0.6, 0.2)]
    Image.merge("RGB", [Image.effect_mandelbrot((320, 240), e, 40) for e in extents]).save(path)
    return path


@pytest.mark.models
def test_classifier_agrees_with_onnx_runtime(repository, picture):
    inputs = {"image": classify_image.read_image(picture)}
    [expected] = onnxruntime.InferenceSession(resnet50_onnx()).run(None, inputs)
    logits = plait.Session(classify_image.resnet50()).run(inputs)["logits"]
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)

    lines = stdout_of(sys.executable, repository / "examples" / "classify_image.py", picture)
    shown = [float(line.split("%")[0]) / 100 for line in lines.splitlines()]
    probabilities = np.exp(expected[0]) / np.exp(expected[0]).sum()
    np.testing.assert_allclose(shown, np.sort(probabilities)[:-6:-1], atol=1e-3)

"""The `.plait` file is what docs/format.md says, and files of earlier releases still run."""

import base64
import json
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.formats import plait_reader

DATA = Path(__file__).parent / "data"


@pytest.fixture
def convert(plait_tool, tmp_path):
    """Gives what the independent reader finds in the file that the tool makes of `source`."""

    def convert(source):
        subprocess.run([plait_tool, "convert", source, tmp_path / "out.plait"], check=True)
        return plait_reader.read(tmp_path / "out.plait")

    return convert


def of_kind(graph, kind):
    return [statement[kind] for statement in graph["statements"] if kind in statement]


def test_the_graph_is_as_specified(convert):
    graph = convert(DATA / "version1.plait.txt")
    assert graph["name"] == "main"
    assert of_kind(graph, "input")[0] == {
        "name": "x",
        "type": {"dtype": "float32", "shape": {"dims": [{"expression": "n"}, {"number": 6}]}},
    }
    assert of_kind(graph, "variable")[0]["array"].tolist() == [10, 20]

    nodes = {node["op"]: node for node in of_kind(graph, "node")}
    assert nodes["MatMul"] == {
        "op": "MatMul",
        "operands": [4, 2],
        "attributes": [],
        "results": ["h"],
        "origin": "model.py:2",
        "sequence": 0,
    }
    for op, attribute in [
        ("Reshape", {"name": "shape", "shape": {"dims": [{"expression": "2*n"}, {"number": 3}]}}),
        ("LeakyRelu", {"name": "slope", "real": 0.25}),
        ("ReduceSum", {"name": "axes", "ints": {"values": [0]}}),
        ("ReduceSum", {"name": "keepdims", "boolean": True}),
        ("IndexSelect", {"name": "axis", "integer": 0}),
        ("Cast", {"name": "dtype", "dtype": "int8"}),
    ]:
        assert attribute in nodes[op]["attributes"]
    for position, name, line in [(8, "before", 11), (11, "after", 14)]:
        origin = f"{DATA / 'version1.plait.txt'}:{line}"
        output = {"name": name, "value": 3, "origin": origin, "sequence": 0}
        assert graph["statements"][position] == {"output": output}


def test_subgraphs_are_as_specified(convert):
    graph = convert(DATA / "control.plait.txt")
    subgraphs = graph["subgraphs"]
    assert [one["name"] for one in subgraphs] == ["is_large", "halve", "step", "tally", "skip"]
    assert of_kind(subgraphs[1], "constant")[0]["array"] == 0.5

    def bodies(node):
        return {one["name"]: subgraphs[one["subgraph"]]["name"] for one in node["attributes"]}

    assert bodies(of_kind(subgraphs[2], "node")[0]) == {"body": "halve"}
    loop, _, branch, call = of_kind(graph, "node")
    assert bodies(loop) == {"condition": "is_large", "body": "step"}
    assert loop["results"] == ["small", "turns"]
    assert bodies(branch) == {"then_branch": "tally", "else_branch": "skip"}
    assert (branch["results"], bodies(call)) == ([], {"body": "halve"})
    assert [one["sequence"] for one in (loop, branch, *of_kind(graph, "output"))] == [0, 1, 0, 0, 1]


@pytest.mark.parametrize("name", ["control.plait", "control.plait.txt"])
def test_saved_control_flow_runs(plait_tool, tmp_path, name):
    np.savez(tmp_path / "in.npz", x=np.array([3, 20], np.float32))
    command = [plait_tool, "run", DATA / name, "-i", "in.npz", "-o", "out.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as outputs:
        assert outputs["y"].tolist() == [3 / 64, 20 / 64]
        assert (outputs["turns"], outputs["runs"]) == (5, 1)


def test_show_counts_each_subgraph_once(plait_tool):
    command = [plait_tool, "show", DATA / "control.plait", "--json"]
    shown = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert (shown["subgraphs"], shown["nodes"]) == (5, 10)
    assert (shown["ops"]["Call"], shown["ops"]["Mul"]) == (2, 1)


def test_the_weights_are_as_specified(convert, tmp_path):
    random = np.random.default_rng(0)
    dtypes = [*"?bhilBHILefd", ml_dtypes.bfloat16]
    arrays = [random.uniform(0, 100, (3, 5)).round().astype(dtype) for dtype in dtypes]
    sizes = [0, 1, 64, plait_reader.CHUNK - 1, plait_reader.CHUNK, 2 * plait_reader.CHUNK + 1]
    arrays += [random.integers(0, 256, size, np.uint8) for size in sizes]
    arrays.append(arrays[1])
    lines = []
    for i, array in enumerate(arrays):
        data = base64.b64encode(array.tobytes()).decode()
        lines.append(f'constant %{i}: {array.dtype}{list(array.shape)} = base64 "{data}"')
    (tmp_path / "in.txt").write_text("\n".join(["graph main() {", *lines, "}"]))

    constants = of_kind(convert(tmp_path / "in.txt"), "constant")
    for constant, array in zip(constants, arrays, strict=True):
        np.testing.assert_array_equal(constant["array"], array, strict=True)
    assert constants[-1]["blob"] == constants[1]["blob"]


@pytest.mark.parametrize("name", ["version1.plait", "version1.plait.txt"])
def test_files_of_version_1_run(plait_tool, tmp_path, name):
    x = np.linspace(-2, 2, 18, dtype=np.float32).reshape(3, 6)
    np.savez(tmp_path / "in.npz", **{"x": x, "ids:0": np.array([3, 0, -2])})
    command = [plait_tool, "run", DATA / name, "-i", "in.npz", "-o", "out.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)

    h = x.reshape(6, 3) @ np.array([[0.5, -1], [2, 0.25], [-1.5, 1]])
    h = np.where(h > 0, h, h / 4)
    expected = {
        "before": [10, 20],
        "after": h.sum(0) + np.array([10, 20]),
        "probabilities:0": np.exp(h) / np.exp(h).sum(1, keepdims=True),
        "picked": [-4, 1, 3],
        "size": 4,
    }
    with np.load(tmp_path / "out.npz") as outputs:
        assert sorted(outputs.files) == sorted(expected)
        for output, values in expected.items():
            np.testing.assert_allclose(outputs[output], values, rtol=1e-5, err_msg=output)

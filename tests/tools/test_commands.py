"""What each command of the tool does with good input."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import plait
from plait import ops, sparse
from tests.formats.onnx_text import floats, model_of

X, W = floats(4, 3), floats(3)


def test_the_first_command_of_the_readme(tool, repository):
    path = repository / "examples" / "mlp.plait.txt"
    head, *rows = tool(["run", path, "--random", "--dim", "n=4"]).splitlines()
    assert head.startswith("probabilities: f32[4, 3]")
    sums = [sum(map(float, row.strip(" [],").split(","))) for row in rows]
    np.testing.assert_allclose(sums, [1] * 4, atol=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        "scale.plait.txt -i x=x.npy -i w=w.npy",
        "scale.plait.txt -i both.npz",
        "-i x=a=b.npy -i w.npz scale.plait.txt --threads 1",
        "scale.plait.txt -i both.npz --device reference --dim n=4",
        "--device cpu,reference scale.plait.txt -i both.npz",
    ],
)
def test_run_takes_inputs_in_every_way(tool, arguments):
    for name, array in {"x": X, "a=b": X, "w": W}.items():
        np.save(f"{name}.npy", array)
    np.savez("both.npz", w=W, x=X)
    np.savez_compressed("w.npz", w=W)
    assert tool(f"run {arguments} -o out.npz") == ""
    np.testing.assert_array_equal(np.load("out.npz")["y"], X * W, strict=True)


def test_run_prints_a_summary(tool):
    np.save("small.npy", np.array([[1, -2.5], [np.nan, 10]], "f4"))
    assert tool("run same.plait.txt -i small.npy").splitlines() == [
        "y: f32[2, 2]  min -2.5  max 10  mean 2.8333  1 NaN",
        "  [[   1, -2.5],",
        "   [ nan,   10]]",
    ]
    np.save("large.npy", np.arange(100, dtype="f4").reshape(10, 10))
    assert tool("run same.plait.txt -i large.npy").splitlines()[1:] == [
        "  [[ 0,  1,  2,  3, ...,  6,  7,  8,  9],",
        "   [10, 11, 12, 13, ..., 16, 17, 18, 19],",
        "   ...,",
        "   [80, 81, 82, 83, ..., 86, 87, 88, 89],",
        "   [90, 91, 92, 93, ..., 96, 97, 98, 99]]",
    ]
    assert tool("run same.plait.txt --random --dim n=0 --dim m=2") == "y: f32[0, 2]\n"


def test_run_prints_json(tool):
    np.save("x.npy", np.array([[0.1, -np.inf, np.nan]], "f4"))
    result = tool.json("run same.plait.txt -i x.npy")
    assert result["outputs"]["y"] == {
        "dtype": "float32",
        "shape": [1, 3],
        "min": "-inf",
        "max": 0.1,
        "mean": "-inf",
        "nans": 1,
        "values": [0.1, "-inf", "nan"],
    }
    assert result["report"]["compilations"] == 1


def test_names_from_a_file_stay_text(tool):
    model = model_of(13, "float[1] x", "y = Neg(x)")
    name = 'a"\\x41\n\x1b[2Jé'
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    Path("m.onnx").write_bytes(model.SerializeToString())
    assert list(tool.json("run m.onnx --random")["outputs"]) == [name]
    assert "\x1b" not in tool("run m.onnx --random") + tool("show m.onnx")


def test_a_written_input_is_reported_and_its_file_is_not_changed(tool):
    np.save("x.npy", np.array([1, 2], "i4"))
    assert "x (written input): i32[2]" in tool("run writes.plait.txt -i x.npy")
    result = tool.json("run writes.plait.txt -i x.npy -o out.npz")
    assert result["written_inputs"]["x"]["values"] == [2, 4]
    assert {k: v.tolist() for k, v in np.load("out.npz").items()} == {
        "before": [-1, -2],
        "x": [2, 4],
    }
    assert np.load("x.npy").tolist() == [1, 2]


def test_random_floats_are_seeded_and_uniform(tool):
    def draw(flags=""):
        tool(f"run same.plait.txt --random --dim n=100 --dim m=100 -o y.npy {flags}")
        return np.load("y.npy")

    first = draw()
    np.testing.assert_array_equal(first, draw("--seed 0"))
    assert (first != draw("--seed 1")).mean() > 0.99
    np.testing.assert_allclose(np.quantile(first, [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.03)


@pytest.mark.parametrize("table", [[5], [5, 6], [5, 6, 7]])
def test_random_integers_are_valid_indices(tool, table):
    np.save("table.npy", np.array(table, "f4"))
    result = tool.json("run lookup.plait.txt -i table=table.npy --random --dim n=50")
    assert set(result["outputs"]["y"]["values"]) == set(table[:2])


def test_random_learns_sizes_from_the_given_inputs(tool):
    Path("m.onnx").write_bytes(
        model_of(13, "float[n, 3] a, float[n, 3] b", "y = Neg(b)").SerializeToString()
    )
    np.save("a.npy", X)
    assert tool.json("run m.onnx -i a=a.npy --random")["outputs"]["y"]["shape"] == [4, 3]


def test_zero_threads_means_every_cpu(tool):
    command = "bench scale.plait.txt --random --dim n=8 --runs 1"
    assert "or 0 for every CPU" in tool.error(f"{command} --threads 100000")
    assert tool.json(f"{command} --threads 0")["threads"] == tool.json(command)["threads"]


def test_bench(tool):
    result = tool.json("bench writes.plait.txt --random --dim n=8 --runs 7 --threads 1")
    assert (result["runs"], result["threads"], result["device"]) == (7, 1, "cpu")
    times = [result[f"{name}_ms"] for name in ("min", "p10", "median", "p90", "max")]
    assert times == sorted(times)
    assert "over 5 runs on cpu" in tool("bench scale.plait.txt --random --dim n=8 --seconds 0")


def test_convert_goes_through_every_form_and_load_goes_by_content(tool):
    weight = floats(3, 100)
    model = model_of(13, "float[n, 3] x", "p = MatMul(x, w)  y = Relu(p)", w=weight)
    Path("a.onnx").write_bytes(model.SerializeToString())
    for step in ("a.onnx b.plait", "b.plait c.plait.txt", "c.plait.txt d.plait"):
        tool(f"convert {step}")
    assert "= MatMul(%x, %w)" in Path("c.plait.txt").read_text()
    np.save("x.npy", X)
    for name in ("a.onnx", "c.plait.txt", "d.plait"):
        shutil.copy(name, "unnamed")
        tool("run unnamed -i x.npy -o y.npy")
        np.testing.assert_allclose(np.load("y.npy"), np.maximum(X @ weight, 0), atol=1e-5)


def test_show(tool):
    model = model_of(13, "float[n, 3] x", "[layer] y = MatMul(x, w)", w=floats(3, 100))
    Path("m.onnx").write_bytes(model.SerializeToString())
    assert "constant %w: f32[3, 100] = ..." in tool("show m.onnx")
    assert r"MatMul node \"layer\"" in tool("show m.onnx --origins")
    Path("full.txt").write_text(tool("show m.onnx --full"))
    assert tool.json("show full.txt") == {
        "inputs": [{"name": "x", "dtype": "float32", "shape": ["n", 3]}],
        "outputs": [{"name": "y", "dtype": "float32", "shape": ["n", 100]}],
        "variables": [],
        "dimensions": ["n"],
        "nodes": 1,
        "ops": {"MatMul": 1},
        "subgraphs": 0,
        "constant_bytes": 1200,
    }


def test_explain(tool):
    assert "scale.plait.txt:2" in tool("explain scale.plait.txt")
    result = tool.json("explain scale.plait.txt --dim n=8")
    assert result["report"]["kernels"] == 1
    assert "Mul" in result["explanation"]


def test_devices(tool):
    available = {device["name"] for device in tool.json("devices") if device["available"]}
    assert available >= {"cpu", "reference"}
    assert {line.split()[0] for line in tool("devices").splitlines()} >= available


@pytest.mark.parametrize(
    "command", ["run", "bench", "check", "explain", "show", "convert", "devices", "cache"]
)
def test_help_has_examples(tool, command):
    assert f"  {command} " in tool("--help")
    assert f"\n  plait {command} " in tool(f"{command} --help")


class TestDataSizes:
    PICK = """graph main(%x: f32[n], %mask: bool[n], %at: i64[2]) {
      %kept = Compress(%x, %mask) axis=0 size=k
      %y = IndexSelect(%kept, %at) axis=0
      output kept = %kept
      output y = %y
    }"""

    @pytest.fixture(autouse=True)
    def files(self, tool):
        Path("g.txt").write_text(self.PICK)
        np.savez("in.npz", x=np.float32([1, 2, 3, 4]), mask=np.bool_([1, 0, 1, 1]), at=[2, 0])

    def test_run_prints_and_saves_the_sizes_that_it_finds(self, tool):
        assert "kept: f32[3]" in tool("run g.txt -i in.npz")
        tool("run g.txt -i in.npz -o out.npz")
        with np.load("out.npz") as out:
            assert (out["kept"].tolist(), out["y"].tolist()) == ([1, 3, 4], [4, 1])

    def test_random_inputs_need_only_the_inputs_sizes(self, tool):
        (count,) = tool.json("run g.txt --random --dim n=200")["outputs"]["kept"]["shape"]
        assert 50 < count < 150
        assert tool.json("bench g.txt --random --dim n=200 --runs 3")["report"]["compilations"] == 1
        assert tool.json("check g.txt --random --dim n=200")["agrees"]
        assert "k depends on the data" in tool.error("run g.txt --random --dim n=200 --dim k=3")

    def test_random_seeds_and_offsets_are_well_formed(self, tool):
        ir = plait.Ir()
        with ir.main_graph:
            indptr = plait.input((7,), plait.int32, name="indptr")
            indices = plait.input(("nnz",), plait.int32, name="indices")
            seeds = plait.input(("batch",), plait.int64, name="seeds")
            edges = sparse.sample_neighbors(sparse.Csr(indptr, indices, (6, 6)), seeds, -1, 0)
            plait.output(sparse.to_block(edges, seeds)[0].indptr, name="block")
            offsets = plait.input((3,), plait.int64, name="offsets")
            plait.output(ops.segment_sum(ops.ones_like(indices), offsets), name="lengths")
        ir.save("g.plait")
        outputs = tool.json("run g.plait --random --dim nnz=18 --dim batch=4")["outputs"]
        assert outputs["block"]["values"] == [0, 3, 6, 9, 12]
        assert outputs["lengths"]["values"] == [9, 9]

    def test_show_and_explain_name_the_size(self, tool):
        assert tool.json("show g.txt")["outputs"][0]["shape"] == ["k"]
        assert "the host waits here, and reads the size k\n" in tool("explain g.txt")
        assert "reads the size k = 3\n" in tool("explain g.txt -i in.npz")
        steps = tool.json("explain g.txt -i in.npz")["steps"]
        assert [step["wait"] for step in steps if step["wait"]] == [{"size": "k", "value": 3}]

    def test_check_reports_sizes_that_differ(self, tool):
        # As in `TestCheck`, only the fused kernel keeps the fractions.
        Path("g.txt").write_text("""graph main(%x: f16[n]) {
          constant %big: f16[] = 2048
          %sum = Add(%x, %big)
          %mask = Less(%big, %sum)
          %kept = Compress(%x, %mask) axis=0 size=k
          %y = Neg(%kept)
          output y = %y
        }""")
        np.save("x.npy", np.float16([0.25, 8, 0.5]))
        result = tool.json("check g.txt -i x.npy", code=1)
        difference = result["results"][0]["difference"]
        assert (difference["got_shape"], difference["expected_shape"]) == ([3], [1])
        assert result["first_differing_node"]["op"] == "Less"
        assert "differs in shape: got [3], expected [1]" in tool("check g.txt -i x.npy", code=1)


class TestCheck:
    # Alone, each node rounds to `float16`, so adding and taking away 2048 loses the fraction.
    # Fused, the two stay in 32 bits and keep it. So the devices differ only if %sum is no output.
    FUSED = """graph main(%x: f16[n], %z: f16[n]) {{
      constant %big: f16[] = 2048
      %other = Neg(%z)
      %a = Abs(%x)
      %sum = Add(%a, %big)
      %fraction = Sub(%sum, %big)
      %again = Abs(%other)
      %y = {last}(%again, %fraction)
      output y = %y
    }}"""

    def test_agreement(self, tool):
        assert "cpu agrees with reference" in tool("check scale.plait.txt --random --dim n=100")
        result = tool.json("check writes.plait.txt --random --dim n=100")
        assert [each["name"] for each in result["results"]] == ["before", "x"]
        assert (result["agrees"], result["first_differing_node"]) == (True, None)

    @pytest.mark.parametrize("last", ["Mul", "MulInplace"])
    def test_finds_a_difference_that_needs_fusion(self, tool, last):
        Path("g.txt").write_text(self.FUSED.format(last=last))
        result = tool.json("check g.txt --random --dim n=64", code=1)
        node = result["first_differing_node"]
        assert (node["op"], node["position"], node["origin"]) == ("Sub", 3, "g.txt:6")
        assert node["difference"]["expected"] == 0 < node["difference"]["got"]
        text = tool("check g.txt --random --dim n=64", code=1)
        assert "first node that differs: Sub, node 3, from g.txt:6" in text
        tool("check g.txt --random --dim n=64 --tolerance 1")
        tool("check g.txt --random --dim n=64 --device reference --tolerance 0")

    def test_nan_and_infinity_agree_with_themselves(self, tool):
        np.save("x.npy", np.array([[np.nan, np.inf, -np.inf, 0]], "f4"))
        assert tool.json("check same.plait.txt -i x.npy --tolerance 0")["agrees"]

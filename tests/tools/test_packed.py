"""The tool on graphs with packed inputs and outputs."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

GRAPH = """graph main(%x: qi4[n], %f: qufixed5(0.5)[n], %e: f8e4m3fn[n]) {
  %doubled = AddInplace(%x, %x)
  %g = Mul(%f, %f)
  %h = Neg(%e)
  output g = %g
  output h = %h
}"""


@pytest.fixture(autouse=True)
def _graph(tool):
    Path("packed.plait.txt").write_text(GRAPH)


@pytest.mark.parametrize(
    ("integers", "floats"), [(np.int64, np.float32), (ml_dtypes.int4, ml_dtypes.float8_e4m3fn)]
)
def test_run_packs_and_unpacks_arrays(tool, integers, floats):
    x, e = np.array([1, -3, 7], integers), np.array([0.5, -448, 3], floats)
    np.savez("in.npz", f=[0.25, 0.375, 0], e=e)
    np.save("x.npy", x)
    command = "run packed.plait.txt -i x=x.npy -i in.npz"
    text = tool(command)
    assert "qi4[3]  min -6  max 2" in text
    assert tool.json(command)["outputs"]["h"]["values"] == [-0.5, 448, -3]
    tool(f"{command} -o out.npz")
    with np.load("out.npz") as out:
        assert (out["x"].dtype, out["x"].tolist()) == (np.int8, [2, -6, -2])
        assert (out["g"].dtype, out["g"].tolist()) == (np.float32, [1 / 16, 9 / 64, 0])
        assert (out["h"].dtype, out["h"].tolist()) == (np.float32, [-0.5, 448, -3])


def test_arrays_that_do_not_fit(tool):
    np.save("x.npy", [1, 8])
    message = tool.error("run packed.plait.txt -i x=x.npy --random")
    assert "x.npy: the array holds 8, which does not fit in qint4: its range is -8 to 7" in message
    np.save("x.npy", [0.5])
    assert "float64, not qint4" in tool.error("run packed.plait.txt -i x=x.npy --random")
    np.save("f.npy", np.zeros(2, ml_dtypes.int4))
    assert "opaque bytes" in tool.error("run packed.plait.txt -i f=f.npy --random")


def test_random_inputs_stay_in_range(tool):
    g = tool.json("run packed.plait.txt --random --dim n=999")["outputs"]["g"]
    assert (g["dtype"], g["min"], g["max"]) == ("qufixed5(0.5)", 0, 15 / 64)


@pytest.mark.parametrize("command", ["check", "bench --runs 2", "explain"])
def test_the_other_commands_run(tool, command):
    assert tool(f"{command} packed.plait.txt --random --dim n=77")


def test_show_and_convert(tool):
    tool("convert packed.plait.txt packed.plait")
    assert "qufixed5(0.5)[n]" in tool("show packed.plait")

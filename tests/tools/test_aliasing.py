"""What the tool says and refuses about writes."""

import numpy as np
import pytest

import plait
from plait import ops


def test_explain_gives_each_copy_and_the_memory_over_time(tool):
    text = tool("explain reverse.plait.txt --dim n=256")
    assert text.startswith("2 kernels, with an arena of 1 KiB for at most 1 KiB live; 1 KiB copied")
    assert "   copy of x (1 KiB): CopyInplace at model.py:3 " in text
    assert "   in place on x\n" in text
    assert f"1 |{'#' * 40}| 1 KiB" in text


def test_explain_as_json_nests_bodies(tool):
    def turn(x):
        x[...] = x[::-1]

    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input(("n",), plait.float32, name="x")
        ops.repeat(ir.create_graph(turn, x), 3, x)
    ir.save("loop.plait")

    (loop,) = tool.json("explain loop.plait")["steps"]
    assert (loop["kind"], loop["live_bytes"]) == ("repeat", None)
    result = tool.json("explain loop.plait --dim n=256")
    assert result["report"]["copied_bytes"] == 3 * 1024
    copy, write = result["steps"][0]["bodies"]["body"]
    assert (copy["label"], copy["device"], copy["live_bytes"]) == ("0.0", "cpu", 1024)
    assert (copy["copy"]["of"], copy["copy"]["bytes"]) == ("x", 1024)
    assert write["copy"] is None
    assert write["results"] == [
        {"name": "x", "dtype": "float32", "shape": ["n"], "in_place_on": "x"}
    ]
    assert any("test_aliasing.py:" in origin for origin in write["origins"])


@pytest.mark.parametrize("command", ["run", "check", "explain", "bench --runs 1"])
def test_options_refuse_and_warnings_go_to_stderr(tool, command):
    message = tool.error(f"{command} reverse.plait.txt --random --dim n=4 --require-inplace")
    assert "copy_ needs a copy" in message
    message = tool.error(f"{command} careless.plait.txt --random --strict-aliasing")
    assert message.startswith("plait: Inplacing ambiguity detected.")

    done = tool.start(f"{command} careless.plait.txt --random", 0)
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("plait: warning: ")
    assert "model.py:4" in warning
    assert "warning" not in done.stdout


def test_debug_memory_by_flag_or_variable(tool, monkeypatch):
    ir = plait.Ir()
    with ir.main_graph:
        w = plait.input((16, 16), plait.float32, name="w")
        plait.output(w @ w @ w @ w @ w @ w, name="y")
    ir.save("powers.plait")
    np.save("w.npy", 2 * np.eye(16, dtype=np.float32))

    def arena(flags=""):
        result = tool.json(f"run powers.plait -i w.npy {flags}")
        assert result["outputs"]["y"]["values"] == (64 * np.eye(16)).ravel().tolist()
        return result["report"]["arena_bytes"]

    assert arena() <= 2 * 1024
    assert arena("--debug-memory") == 4 * 1024
    monkeypatch.setenv("PLAIT_DEBUG_MEMORY", "1")
    assert arena() == 4 * 1024

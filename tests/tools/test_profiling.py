"""`bench --profile` and `--trace`. tests/python/test_profile.py checks the counts."""

import json
import re
from pathlib import Path

import pytest

BENCH = "bench g.plait.txt --random --dim n=20 --runs 4"


@pytest.fixture(autouse=True)
def _graph(tool):
    Path("g.plait.txt").write_text(r"""graph main(%x: f32[n, 32], %w: f32[32, 16], %at: i64[5]) {
      %y = MatMul(%x, %w) @ "model.py:3"
      %z = IndexSelect(%x, %at) axis=0 @ "\x1b[2J\"</b>\\\xff"
      output y = %y
      output z = %z
    }""")


def test_the_table_has_a_row_for_each_kernel(tool):
    assert "GFLOP/s" not in tool(BENCH)
    text = tool(f"{BENCH} --profile")
    assert text.startswith("median")
    assert "(the mean of 4)" in text
    product = r"s +[\d.]+% +1 +[\d.]+ +[\d.]+  \d +cpu, \w+ +MatMul  from model.py:3$"
    assert re.search(product, text, re.MULTILINE), text
    assert re.search(r'% +1 +- +<[\d.]+ .* IndexSelect  from "\\x1b\[2J', text), text
    assert "\x1b" not in text
    shares = [float(share) for share in re.findall(r"([\d.]+)% +1 ", text)]
    assert shares == sorted(shares, reverse=True)


def test_json_has_totals(tool):
    assert "profile" not in tool.json(BENCH)
    profile = tool.json(f"{BENCH} --profile")["profile"]
    steps = {step["name"]: step for step in profile["steps"]}
    assert (profile["runs"], steps["MatMul"]["calls"]) == (4, 4)
    assert steps["MatMul"]["operations"] == 4 * 2 * 20 * 32 * 16
    assert steps["IndexSelect"]["origins"] == ['\x1b[2J"</b>\\\xff']


def test_a_trace_needs_no_table(tool):
    assert "GFLOP/s" not in tool(f"{BENCH} --trace t.json")
    trace = json.loads(Path("t.json").read_text(), parse_constant=pytest.fail)
    calls = [event for event in trace["traceEvents"] if event.get("cat") == "kernel"]
    assert sorted(call["name"] for call in calls) == ["IndexSelect"] * 4 + ["MatMul"] * 4
    assert {call["args"]["from"] for call in calls} == {"model.py:3", '\x1b[2J"</b>\\\xff'}
    assert all(call.keys() >= {"ph", "ts", "dur", "pid", "tid"} for call in calls)


def test_a_trace_that_cannot_be_written(tool):
    assert "absent/t.json" in tool.error(f"{BENCH} --trace absent/t.json")


def test_a_graph_with_no_kernels(tool):
    Path("empty.plait.txt").write_text("graph main() {}")
    assert "A profiled run takes" in tool("bench empty.plait.txt --runs 1 --profile")

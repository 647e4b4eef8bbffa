"""Runs the tool in an empty folder that holds a few small graphs."""

import json
import subprocess

import pytest

GRAPHS = {
    "scale": """graph main(%x: f32[n, 3], %w: f32[3]) {
      %y = Mul(%x, %w)
      output y = %y
    }""",
    "same": """graph main(%x: f32[n, m]) {
      output y = %x
    }""",
    "writes": """graph main(%x: i32[n]) {
      %before = Neg(%x)
      %doubled = AddInplace(%x, %x)
      output before = %before
    }""",
    "reverse": """graph main(%x: f32[n]) {
      %flipped = SliceInplace(%x) starts=[n - 1] sizes=[n] steps=[-1]
      %written = CopyInplace(%x, %flipped) @ "model.py:3"
    }""",
    "careless": """graph main(%x: f32[2]) {
      %y = Neg(%x)
      %z = Exp(%y)
      %written = AbsInplace(%y) @ "model.py:4"
      output z = %z
    }""",
    "lookup": """graph main(%ids: i64[n], %table: f32[rows]) {
      %y = IndexSelect(%table, %ids) axis=0
      output y = %y
    }""",
}


class Tool:
    def __init__(self, path):
        self.path = path

    def start(self, arguments, code):
        arguments = arguments.split() if isinstance(arguments, str) else arguments
        done = subprocess.run([self.path, *arguments], capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def __call__(self, arguments, code=0):
        """What a command that reports no error prints."""
        done = self.start(arguments, code)
        assert done.stderr == ""
        return done.stdout

    def json(self, arguments, code=0):
        return json.loads(self(f"{arguments} --json", code), parse_constant=pytest.fail)

    def error(self, arguments, code=1):
        """The one message of a command that fails."""
        done = self.start(arguments, code)
        assert done.stdout == ""
        assert done.stderr.startswith("plait: ")
        assert done.stderr.count("plait: ") - done.stderr.count(".plait: ") == 1
        return done.stderr


@pytest.fixture
def tool(plait_tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in GRAPHS.items():
        (tmp_path / f"{name}.plait.txt").write_text(text)
    return Tool(plait_tool)

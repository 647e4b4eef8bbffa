"""Kernels work wherever their source can be found."""

from __future__ import annotations

import functools
import linecache
import os
import pty
import subprocess
import sys

import pytest

import plait.lang as ti

pytestmark = pytest.mark.host

PROGRAM = """\
import plait.lang as ti
@ti.func
def twice(x):
    x += x
    return x

@ti.kernel
def answer(x: int) -> int:
    return twice(x)

print("got", answer(21))
"""


def run(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def test_closures_and_their_string_annotations():
    def make(size, dtype):
        vector = ti.types.vector(size, dtype)

        class Holder:
            @staticmethod
            @ti.func
            def scaled(v: vector, by: dtype):
                return v * by

        @ti.kernel
        def ramp(by: "float") -> vector:  # noqa: UP037
            return Holder.scaled(ti.Vector([i + later for i in range(size)]), by)

        later = 1
        return ramp

    assert make(2, ti.i32)(2.5).to_list() == [2, 4]
    assert make(3, ti.f64)(2.5).to_list() == [2.5, 5, 7.5]


def test_an_annotation_that_names_nothing_fails_at_the_call():
    @ti.kernel
    def wrong(x: nothing):  # noqa: F821
        pass

    with pytest.raises(ti.KernelNameError, match=r"(?s)test_source\.py.*\^\n.*`x: nothing`"):
        wrong(1)


def test_definitions_that_are_decorated_or_oddly_laid_out():
    def logged(function):
        return functools.wraps(function)(lambda *arguments: [function(*arguments)])

    # fmt: off
    @logged
    @ti.kernel
    def odd(x: int,
    y: int) -> int:
        """Text
at the margin."""
    # A comment at the margin.
        return (x +
  y)
    # fmt: on

    def late(x: int) -> int:
        return -x

    assert odd(1, 2) == [3]
    assert ti.kernel(late)(4) == -4


def test_a_notebooks_cell(monkeypatch, capsys):
    name = "<cell-1>"
    monkeypatch.setitem(linecache.cache, name, (0, None, PROGRAM.splitlines(True), name))
    exec(compile(PROGRAM, name, "exec"), {})
    assert capsys.readouterr().out == "got 42\n"


def test_a_file_that_changes_after_it_is_imported(tmp_path):
    path, kernels = tmp_path / "edited.py", []
    for result in ("1", "22"):
        path.write_text(f"@ti.kernel\ndef answer() -> int:\n    return {result}\n")
        names = {"ti": ti}
        exec(compile(path.read_text(), path, "exec"), names)
        kernels.append(names["answer"])
    path.unlink()
    assert [kernel() for kernel in kernels] == [1, 22]


def test_without_source_the_call_says_so():
    names = {"ti": ti}
    exec("@ti.kernel\ndef lost(): pass", names)
    with pytest.raises(ti.KernelSyntaxError, match="Cannot find the source code of `lost`"):
        names["lost"]()
    with pytest.raises(ti.KernelSyntaxError, match="plain `def`"):
        ti.kernel(lambda: None)()


def test_the_command_line():
    assert run("-c", PROGRAM).stdout == "got 42\n"


def test_a_file_as_standard_input(tmp_path):
    (tmp_path / "input").write_text(PROGRAM)
    with (tmp_path / "input").open() as file:
        assert run("-", stdin=file).stdout == "got 42\n"


def test_the_prompt(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"HOME": str(tmp_path), "TERM": "dumb"}
    command = [sys.executable, "-q"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        seen = b""
        for line in [*PROGRAM.splitlines(), "exit()"]:
            start = len(seen)
            while not seen[start:].endswith((b">>> ", b"... ")):
                seen += os.read(ours, 4096)
            os.write(ours, f"{line}\n".encode())
    os.close(ours)
    assert b"got 42" in seen

"""The line of progress, as a terminal gets it."""

import contextlib
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

KERNELS = 20
RUN = ["run", "many.plait.txt", "--random", "--threads", "1"]


@pytest.fixture(autouse=True)
def _graph(tool, monkeypatch):
    monkeypatch.delenv("PLAIT_PROGRESS_DELAY", raising=False)
    inputs = ", ".join(f"%x{i}: f32[2]" for i in range(KERNELS))
    body = " ".join(f"%y{i} = Neg(%x{i}) output y{i} = %y{i}" for i in range(KERNELS))
    Path("many.plait.txt").write_text(f"graph main({inputs}) {{ {body} }}")


def on_terminal(tool, arguments, on_text=lambda text: None):
    """The exit code, stdout, and what stderr's terminal is sent."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([tool.path, *arguments], stdout=subprocess.PIPE, stderr=theirs) as child:
        os.close(theirs)
        sent = ""
        # Reading fails once the child has closed its end.
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while piece := terminal.read(4096):
                sent += piece.decode()
                on_text(sent)
        return child.wait(), child.stdout.read().decode(), sent


def screen(sent):
    """What is left to see."""
    lines = []
    for line in sent.split("\n"):
        shown = ""
        for stroke in line.split("\r"):
            shown = stroke + shown[len(stroke) :]
        lines.append(shown.rstrip())
    return "\n".join(lines)


def test_it_counts_the_kernels_and_leaves_nothing(tool, monkeypatch):
    monkeypatch.setenv("PLAIT_PROGRESS_DELAY", "0")
    code, output, sent = on_terminal(tool, RUN)
    assert list(dict.fromkeys(re.findall(r"\rplait: (.+?) \(\d+ s\)", sent))) == [
        "loading the graph",
        "optimising the graph",
        *(f"compiling kernels, {done} of {KERNELS}" for done in (0, 8, 16)),
        "preparing weights",
    ]
    assert screen(sent) == ""
    # With stderr in a pipe, `tool` insists that it is empty.
    assert (code, output) == (0, tool(RUN))


def test_a_job_shorter_than_the_delay_shows_nothing(tool, monkeypatch):
    monkeypatch.setenv("PLAIT_PROGRESS_DELAY", "3600")
    assert on_terminal(tool, RUN)[::2] == (0, "")


def test_a_silent_stage_shows_after_a_second_and_gives_way_to_an_error(tool):
    os.mkfifo("slow")
    ends = [os.open("slow", os.O_RDWR)]

    def release(sent):
        if ends and "s)" in sent:
            os.write(ends[0], b"graph g(")
            os.close(ends.pop())

    code, _, sent = on_terminal(tool, ["show", "slow"], release)
    assert re.match(r"\rplait: loading the graph \([1-9]\d* s\)", sent)
    assert code == 1
    assert re.fullmatch(r"plait: slow:1:9: expected [^\n]*the text\n", screen(sent)), sent


def test_a_delay_that_is_no_number(tool, monkeypatch):
    monkeypatch.setenv("PLAIT_PROGRESS_DELAY", "soon")
    code, _, sent = on_terminal(tool, RUN)
    assert code == 1
    assert 'PLAIT_PROGRESS_DELAY: expected a number of seconds, or inf, got "soon"' in sent

"""Paths, progress messages and child processes, for every other script."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn, Union

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(
    os.environ.get("PLAIT_DEV_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait-dev"
).resolve()

Command = Sequence[Union[str, Path]]


class DevError(Exception):
    """A failure that is reported as one line, without a traceback."""


def say(message: str) -> None:
    """Reports progress on stderr, since stdout belongs to the program that `./dev` runs."""
    print(f"dev: {message}", file=sys.stderr, flush=True)


def run(command: Command, env: Mapping[str, str] | None = None) -> None:
    """Runs a step in the checkout's root with its output on stderr, and raises if it fails."""
    step = subprocess.run(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    _check(command, step.returncode)


def output(command: Command, env: Mapping[str, str] | None = None) -> str:
    """Like `run`, but returns what the step wrote to stdout."""
    step = subprocess.run(
        command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    )
    _check(command, step.returncode)
    return step.stdout


def become(command: Command, env: Mapping[str, str]) -> NoReturn:
    """Replaces this process, so the program gets the caller's directory, streams and signals."""
    # Python ignores these two signals, and a program inherits that across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execve(command[0], [str(word) for word in command], env)


def source_files() -> list[Path]:
    """The checkout's files, relative to its root, without hidden files and build outputs."""
    files = []
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = [
            name for name in subfolders if not name.startswith((".", "bazel-", "__pycache__"))
        ]
        relative = Path(folder).relative_to(ROOT)
        files += [relative / name for name in names if not name.startswith(".")]
    return sorted(files)


def _check(command: Command, status: int) -> None:
    if status != 0:
        words = shlex.join(str(word) for word in command)
        raise DevError(f"exit status {status} from: {words[:200]}")

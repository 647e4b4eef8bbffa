"""What the tests of GPUs' plugins share."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import plait
from tests.python.support import assert_same, build, floats

ROOT = Path(__file__).resolve().parents[2]


def in_process_with(variables, status=0, errors=""):
    """Runs a test in a Python of its own, since a process starts each driver once.

    `variables` gives those to set, and None for each to remove. `errors` must be in stderr.
    """

    def decorate(body):
        @functools.wraps(body)
        def test():
            given = os.environ | variables()
            module = ".".join(
                Path(body.__code__.co_filename).relative_to(ROOT).with_suffix("").parts
            )
            done = subprocess.run(
                [sys.executable, "-c", f"import {module} as m; m.{body.__name__}.__wrapped__()"],
                env={name: value for name, value in given.items() if value is not None},
                cwd=ROOT,
                capture_output=True,
                text=True,
                timeout=300,
            )
            assert done.returncode == status and errors in done.stderr, done.stdout + done.stderr

        return test

    return decorate


def doubling(device):
    return plait.Session(build(lambda x: x * 2, x=(["n"], np.float32)), device)


def check_doubles(session, count=5):
    assert_same(session.run({"x": floats(count)})["y"], floats(count) * 2)

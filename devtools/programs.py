"""`./dev plait`, `python` and `bench`: build what a program needs, then become it."""

from __future__ import annotations

import os
from typing import NoReturn

from devtools import bazel, environments, vulkan
from devtools.common import ROOT, become


def environment() -> dict[str, str]:
    """The caller's variables, and those through which scripts and tests find what is built."""
    env = environments.caller_environment()
    search = [str(bazel.BIN / "python"), str(ROOT / "devtools" / "site"), env.get("PYTHONPATH")]
    return env | {
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
        "PLAIT_TOOL": str(bazel.BIN / "tools" / "plait"),
        "PLAIT_EXAMPLES_DIR": str(bazel.BIN / "examples"),
        "PLAIT_BENCHMARKS_DIR": str(bazel.BIN / "benchmarks"),
    }


def plait(arguments: list[str]) -> NoReturn:
    bazel.build(bazel.TOOL, bazel.LIBRARIES)
    become([bazel.BIN / "tools" / "plait", *arguments], vulkan.for_programs(os.environ))


def python(arguments: list[str]) -> NoReturn:
    bazel.build(bazel.PACKAGE, bazel.LIBRARIES)
    become([environments.python("python"), *arguments], vulkan.for_programs(environment()))


def bench(names: list[str]) -> NoReturn:
    bazel.build(bazel.PACKAGE, bazel.LIBRARIES, bazel.TOOL, bazel.EXAMPLES, bazel.BENCHMARKS)
    env = vulkan.for_programs(environment())
    env["PYTHONPATH"] += f"{os.pathsep}{ROOT}"  # For `examples` and `devtools`.
    become([environments.python("bench"), ROOT / "benchmarks" / "run.py", *names], env)

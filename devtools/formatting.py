"""`./dev format`, and the same formatters as checks for `./dev lint`."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from devtools import environments
from devtools.common import ROOT, Command, DevError, source_files

# Buildifier wants these loaded from rules_cc, but Bazel 7 has them built in.
_BUILT_IN_RULES = (
    "cc-binary",
    "cc-common",
    "cc-import",
    "cc-library",
    "cc-test",
    "cc-toolchain",
    "cc-toolchain-suite",
)


def main(arguments: list[str]) -> int:
    return 0 if apply(chosen_files(arguments), check=False) else 1


def chosen_files(arguments: list[str]) -> list[Path]:
    """The source files at or under the paths given, or all of them."""
    paths = [Path(os.path.realpath(argument)) for argument in arguments] or [ROOT]
    for path in paths:
        if not path.exists() or not path.is_relative_to(ROOT):
            raise DevError(f"{path} is not a file or folder of this checkout")
    return [file for file in source_files() if any(map((ROOT / file).is_relative_to, paths))]


def apply(files: list[Path], check: bool) -> bool:
    """Rewrites `files`, or with `check` only reports on them. Returns whether all is well."""
    commands: list[Command] = []
    if cpp := [file for file in files if file.suffix in (".c", ".cc", ".h", ".proto")]:
        flags = ["--dry-run", "--Werror"] if check else ["-i"]
        commands.append([clang_tool("clang-format"), *flags, *cpp])
    if starlark := [file for file in files if _is_starlark(file)]:
        flags = ["--mode=check", "--lint=warn"] if check else ["--mode=fix"]
        unwanted = ",".join(f"-native-{name}" for name in _BUILT_IN_RULES)
        commands.append([clang_tool("buildifier"), *flags, f"--warnings={unwanted}", *starlark])
    if python := [file for file in files if file.suffix in (".py", ".pyi") or file == Path("dev")]:
        ruff = environments.python("lint").parent / "ruff"
        rules = [] if check else ["--select=I", "--fix"]
        commands.append([ruff, "check", "--quiet", "--no-cache", *rules, *python])
        flags = ["--check"] if check else []
        commands.append([ruff, "format", "--quiet", "--no-cache", *flags, *python])
    statuses = [subprocess.run(command, cwd=ROOT).returncode for command in commands]
    return not any(statuses)


def clang_tool(name: str) -> Path:
    return environments.conda_prefix("clang") / "bin" / name


def _is_starlark(file: Path) -> bool:
    return file.suffix in (".bazel", ".bzl", ".BUILD") or file.name == "WORKSPACE"

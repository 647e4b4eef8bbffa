"""Runs clang-tidy on the C++ files that have not passed it with their present content."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from devtools import bazel, environments
from devtools.common import CACHE, ROOT, say
from devtools.formatting import clang_tool

_PASSED = CACHE / "tidy"
_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def check(files: list[Path]) -> bool:
    sources = [file for file in files if file.suffix == ".cc"]
    if not sources:
        return True
    bazel.build(bazel.GENERATED_HEADERS)
    pending = [source for source in sources if not _mark(source).exists()]
    say(f"clang-tidy: {len(pending)} of {len(sources)} files to check")
    _PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(_check_one, pending)))


def _check_one(source: Path) -> bool:
    mark = _mark(source)
    command = [str(clang_tool("clang-tidy")), "--quiet", str(source), "--", *_compiler_flags()]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
        return False
    # A file that was edited meanwhile may not be the one that passed.
    if mark == _mark(source):
        mark.touch()
    return True


@functools.cache
def _compiler_flags() -> list[str]:
    """One set for every file, with the headers of the GCC that builds it."""
    prefix = environments.toolchain()
    triple = "x86_64-conda-linux-gnu"
    nanobind = next(prefix.glob("lib/python3.*/site-packages/nanobind"))
    system = [
        prefix / "include",
        prefix / "include" / "eigen3",
        next(prefix.glob("include/python3.*")),
        nanobind / "include",
        environments.conda_prefix("cuda") / "include",
        environments.conda_prefix("cuda") / "targets" / "x86_64-linux" / "include",
    ]
    return [
        *("-std=c++20", "-DNDEBUG", "-w", "-iquote.", "-iquotebazel-bin", f"--target={triple}"),
        f"--sysroot={prefix}/{triple}/sysroot",
        f"--gcc-install-dir={next(prefix.glob(f'lib/gcc/{triple}/*.*'))}",
        *(f"-isystem{folder}" for folder in system),
    ]


def _mark(source: Path) -> Path:
    """The file whose presence says that `source` passed, with the headers that it has now."""
    digest = hashlib.sha256(f"{clang_tool('clang-tidy')} {_compiler_flags()} {source}".encode())
    digest.update((ROOT / ".clang-tidy").read_bytes())
    unread, seen = [ROOT / source], set()
    while unread:
        file = unread.pop()
        text = file.read_bytes()
        digest.update(hashlib.sha256(text).digest())
        for name in _INCLUDE.findall(text):
            places = (base / name.decode() for base in (file.parent, ROOT, bazel.BIN))
            header = next((place.resolve() for place in places if place.is_file()), None)
            if header and header not in seen:
                seen.add(header)
                unread.append(header)
    return _PASSED / digest.hexdigest()

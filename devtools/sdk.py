"""`./dev sdk DIR`: what a program in C or C++ is built against. The folder may be moved.

bin/plait
include/plait/      the public headers, and those that they include
lib/                libplait.so, the plugins and their libraries; cmake/ and pkgconfig/
share/licenses/
"""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path

from devtools import bazel, environments, licences, stage
from devtools.common import ROOT, DevError, say
from devtools.version import SUMMARY, VERSION

_PUBLIC_HEADERS = (
    "plait/plait.h",
    "plait/c/api.h",
    "plait/devices/export_device.h",
    "plait/graph/lang/messages.h",
    "plait/graph/pools.h",
    "plait/lang/levels/levels.h",
    "plait/ops/function.h",
    "plait/runtime/compare.h",
    "plait/runtime/explanation.h",
    "plait/runtime/progress.h",
)
_INCLUDE = re.compile(r'^#include "(plait/[^"]+)"', re.MULTILINE)
_TEMPLATES = {
    "plait-config.cmake": "lib/cmake/plait",
    "plait-config-version.cmake": "lib/cmake/plait",
    "plait.pc": "lib/pkgconfig",
}


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        raise DevError("usage: ./dev sdk DIR")
    folder = Path(arguments[0]).resolve()
    if folder.exists() and not folder.is_dir():
        raise DevError(f"{folder} is not a folder")
    bazel.build(bazel.LIBRARIES, bazel.TOOL)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        _gather(tree)
        for file in [path for path in tree.rglob("*") if path.is_file()]:
            target = folder / file.relative_to(tree)
            target.parent.mkdir(parents=True, exist_ok=True)
            # A program that runs from an earlier copy keeps the file that it has mapped.
            target.unlink(missing_ok=True)
            shutil.move(file, target)
    say(f"give CMake -DCMAKE_PREFIX_PATH={folder}, or set PKG_CONFIG_PATH={folder}/lib/pkgconfig")
    return 0


def _gather(tree: Path) -> None:
    libraries = stage.copy_binaries(tree, {})
    licences.copy(environments.toolchain(), libraries, tree / "share" / "licenses" / "plait")
    pending = list(_PUBLIC_HEADERS)
    while pending:
        name = pending.pop()
        if not (copy := tree / "include" / name).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, copy)
            pending += _INCLUDE.findall(copy.read_text(encoding="utf-8"))
    for name, place in _TEMPLATES.items():
        text = (ROOT / "devtools" / "templates" / name).read_text()
        (tree / place).mkdir(parents=True, exist_ok=True)
        (tree / place / name).write_text(
            text.replace("@VERSION@", VERSION).replace("@SUMMARY@", SUMMARY)
        )

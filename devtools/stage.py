"""`./dev stage DIR`: assembles DIR/plait, a Python package that needs nothing of the toolchain.

    plait/*.py, _plait.abi3.so, _plait.pyi
    plait/bin/plait
    plait/lib/          libplait.so, the plugins, and every library of the prefix that they need

The prefix's libraries get new sonames. The loader takes any library already in the process that
has the soname asked for, and the system's libstdc++ is older than the one that Plait needs.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path

from devtools import bazel, elf, environments
from devtools.common import ROOT, DevError, output, run

# A process must have one unwinder, or exceptions cannot cross from one library to another.
_FROM_THE_SYSTEM = ("libgcc_s.so.1",)

EXTENSION = {"_plait.abi3.so": bazel.BIN / "python" / "plait" / "_plait.abi3.so"}


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        raise DevError("usage: ./dev stage DIR")
    package = Path(arguments[0], "plait").resolve()
    if package.exists():
        raise DevError(f"{package} already exists")
    bazel.build(bazel.PACKAGE, bazel.LIBRARIES, bazel.TOOL)
    copy_python_files(package)
    copy_binaries(package, EXTENSION)
    return 0


def copy_python_files(package: Path) -> None:
    shutil.copytree(
        ROOT / "python" / "plait", package, ignore=shutil.ignore_patterns("__pycache__")
    )


def copy_binaries(package: Path, more: dict[str, Path]) -> list[Path]:
    """Copies the tool, the libraries and `more` with all that they need, which it also returns.

    `more` is by place in the package. Each file finds the others by $ORIGIN.
    """
    prefix = environments.toolchain()
    patchelf = prefix / "bin" / "patchelf"
    lib = package / "lib"
    built = {
        package / "bin" / "plait": bazel.BIN / "tools" / "plait",
        **{package / name: path for name, path in more.items()},
        **{lib / path.name: path for path in (bazel.BIN / "plait").glob("libplait*.so")},
    }
    pending = list(built.items())
    sonames: dict[str, str] = {}
    while pending:
        copy, original = pending.pop()
        copy.parent.mkdir(parents=True, exist_ok=True)
        run([prefix / "bin" / "x86_64-conda-linux-gnu-strip", "-o", copy, original])
        copy.chmod(0o755)
        elf.weaken_unique_symbols(copy)

        edits = [] if copy in built else ["--set-soname", copy.name]
        for needed in output([patchelf, "--print-needed", copy]).split():
            library = prefix / "lib" / needed
            if needed in _FROM_THE_SYSTEM or not library.exists():
                continue
            if needed not in sonames:
                sonames[needed] = _private_soname(library)
                pending.append((lib / sonames[needed], library))
            edits += ["--replace-needed", needed, sonames[needed]]
        if edits:
            run([patchelf, *edits, copy])
        run([patchelf, "--set-rpath", f"$ORIGIN/{os.path.relpath(lib, copy.parent)}", copy])
    return [prefix / "lib" / name for name in sonames]


def _private_soname(library: Path) -> str:
    digest = hashlib.sha256(library.read_bytes()).hexdigest()[:8]
    return library.name.replace(".so", f"-{digest}.so", 1)

"""Installs the pinned conda-forge prefixes and Python environments, outside the checkout."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from devtools import licences
from devtools.common import CACHE, ROOT, Command, DevError, run, say

PINS = ROOT / "devtools" / "pins"
CONDA_SETS = ("browser", "build", "clang", "cmake", "cuda", "geometric", "python311", "vulkan")
PYPI_SETS = ("python", "test", "bench", "cudnn", "kernels", "ncnn", "nvrtc", "lint")
# These are just the packages that they name, without what those depend on.
BARE_SETS = ("cuda", "cudnn")
CHANNEL_FLAGS = ("--override-channels", "--channel", "conda-forge")
_RATTLER = "py-rattler==0.28.0"


def specs(path: Path) -> list[str]:
    """The lines of a `.in` or `.lock` file, without its comments."""
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


def conda_client() -> str | None:
    return shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")


def conda_prefix(name: str) -> Path:
    """The prefix that holds the conda-forge packages of `pins/NAME.lock`."""
    pins = specs(PINS / f"{name}.lock")

    def install(prefix: Path) -> None:
        client = conda_client()
        wanted = [*(["--no-deps"] if name in BARE_SETS else []), *pins]
        if client:
            run([client, "create", "--yes", "--quiet", "--prefix", prefix, *CHANNEL_FLAGS, *wanted])
        else:
            script = ROOT / "devtools" / "rattler_install.py"
            run([_rattler_python(), "-I", script, prefix, *wanted])
        if name == "build":
            licences.keep(prefix)

    return _installed(name, pins, install)


def toolchain() -> Path:
    return conda_prefix("build")


def python(name: str) -> Path:
    """An interpreter that can import the packages of `pins/python.lock` and `pins/NAME.lock`."""
    interpreter = toolchain() / "bin" / "python"
    base = None if name == "python" else python("python").parent.parent
    pins = specs(PINS / f"{name}.lock")

    def install(folder: Path) -> None:
        run([interpreter, "-I", "-m", "venv", "--without-pip", folder])
        pip: Command = [interpreter, "-I", "-m", "pip", "--python", folder / "bin" / "python"]
        run([*pip, "install", "--quiet", "--no-deps", "--only-binary=:all:", *pins])
        if base:
            (site_packages(folder) / "base.pth").write_text(f"{site_packages(base)}\n")

    return _installed(name, [str(base or interpreter), *pins], install) / "bin" / "python"


def geometric_python() -> tuple[list[str], dict[str, str]]:
    """The command and variables of a Python with DGL and PyTorch Geometric, and without Plait."""
    command = [str(conda_prefix("geometric") / "bin" / "python"), "-I"]
    return command, caller_environment() | {"DGLBACKEND": "pytorch"}


def caller_environment() -> dict[str, str]:
    """The caller's variables, less those that would point our Python at another's files."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/python3.*/site-packages"))


def _rattler_python() -> Path:
    def install(folder: Path) -> None:
        try:
            run([sys.executable, "-m", "venv", folder])
        except DevError as error:
            raise DevError(
                "the toolchain is installed by micromamba, mamba or conda from PATH, or else "
                "through Python's venv module (python3-venv on Debian); none of them works here"
            ) from error
        run([folder / "bin" / "python", "-I", "-m", "pip", "install", "--quiet", _RATTLER])

    return _installed("rattler", [sys.executable, _RATTLER], install) / "bin" / "python"


def _installed(name: str, key: list[str], install: Callable[[Path], None]) -> Path:
    """Returns the folder for `key`, filled by `install` exactly once.

    Prefixes cannot be moved, so each is built in place and marked when it is whole. What an
    interrupted run leaves has no mark, and is removed.
    """
    digest = hashlib.sha256("\n".join(key).encode()).hexdigest()[:12]
    folder = CACHE / f"{name}-{digest}"
    mark = folder / ".complete"
    if mark.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{folder.name}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process to install the {name} packages")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not mark.exists():
            say(f"installing the {name} packages in {folder}")
            if folder.exists():
                shutil.rmtree(folder)
            install(folder)
            mark.touch()
    return folder

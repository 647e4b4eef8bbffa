"""`./dev wheel DIR`: one wheel for every Python from 3.11 on.

It holds the staged package, with the extension twice: for the stable ABI, which nanobind has from
3.12 on, and for 3.11. Python takes a file named for its own version before one for the stable ABI.
"""

from __future__ import annotations

import base64
import hashlib
import os
import shutil
import stat
import tempfile
import zipfile
from pathlib import Path

from devtools import bazel, environments, licences, stage
from devtools.common import ROOT, DevError, say
from devtools.version import SUMMARY, VERSION

NAME = f"plait-{VERSION}"
_TAG = "cp311-abi3-manylinux_2_28_x86_64"
_OLDEST_EXTENSION = "_plait.cpython-311-x86_64-linux-gnu.so"
_MOST_BYTES = 70_000_000
_REQUIREMENTS = ("numpy>=2.0", "ml_dtypes>=0.5")


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        raise DevError("usage: ./dev wheel DIR")
    print(build(Path(arguments[0])))
    return 0


def metadata() -> str:
    fields = [
        ("Metadata-Version", "2.2"),
        ("Name", "plait"),
        ("Version", VERSION),
        ("Summary", SUMMARY),
        ("Requires-Python", ">=3.11"),
        *(("Requires-Dist", requirement) for requirement in _REQUIREMENTS),
        ("Description-Content-Type", "text/markdown"),
    ]
    head = "".join(f"{name}: {value}\n" for name, value in fields)
    return f"{head}\n{(ROOT / 'README.md').read_text(encoding='utf-8')}"


def write_info(folder: Path) -> Path:
    """Makes the `.dist-info` folder, but for what depends on the files."""
    info = folder / f"{NAME}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(metadata(), encoding="utf-8")
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: plait\nRoot-Is-Purelib: false\nTag: {_TAG}\n"
    )
    (info / "entry_points.txt").write_text("[console_scripts]\nplait = _plait_command:main\n")
    return info


def build(folder: Path) -> Path:
    if folder.exists() and not folder.is_dir():
        raise DevError(f"{folder} is not a folder")
    os.environ["PLAIT_PYTHON311_PREFIX"] = str(environments.conda_prefix("python311"))
    bazel.build(bazel.PACKAGE, bazel.LIBRARIES, bazel.TOOL, f"//python:oldest/{_OLDEST_EXTENSION}")
    wheel = folder.resolve() / f"{NAME}-{_TAG}.whl"
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        package = tree / "plait"
        stage.copy_python_files(package)
        oldest = {_OLDEST_EXTENSION: bazel.BIN / "python" / "oldest" / _OLDEST_EXTENSION}
        libraries = stage.copy_binaries(package, stage.EXTENSION | oldest)
        shutil.copyfile(ROOT / "python" / "_plait_command.py", tree / "_plait_command.py")
        info = write_info(tree)
        licences.copy(environments.toolchain(), libraries, info / "licenses")
        made = Path(scratch, wheel.name)
        _archive(tree, info, made)
        size = made.stat().st_size
        if size >= _MOST_BYTES:
            raise DevError(f"the wheel has {size:,} bytes, which is not under {_MOST_BYTES:,}")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(made, wheel)
    say(f"the wheel has {size / 1e6:.1f} MB")
    return wheel


def _archive(tree: Path, info: Path, wheel: Path) -> None:
    """Equal files give an equal wheel: it has no times, and no owners."""
    files = sorted(path for path in tree.rglob("*") if path.is_file())
    files.sort(key=lambda path: path.is_relative_to(info))
    record = f"{info.name}/RECORD"
    rows = []
    with zipfile.ZipFile(wheel, "w") as archive:

        def add(name: str, data: bytes, is_program: bool) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if is_program else 0o644)) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)

        for file in files:
            name, data = file.relative_to(tree).as_posix(), file.read_bytes()
            add(name, data, data.startswith(b"\x7fELF"))
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            rows.append(f"{name},sha256={digest},{len(data)}\n")
        add(record, "".join([*rows, f"{record},,\n"]).encode(), False)

"""The licences of the libraries that are shipped with Plait, from their conda packages."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from devtools.common import DevError

# Those that are linked statically, or are headers alone. Shared libraries are found by their files.
_BUILT_IN = (
    "cli11",
    "dlpack",
    "eigen",
    "libprotobuf-static",
    "libvulkan-headers",
    "llvmdev",
    "nanobind",
    "vulkan-memory-allocator",
    "xxhash",
    "zlib",
)


def _records(prefix: Path) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(prefix.glob("conda-meta/*.json"))]


def keep(prefix: Path) -> Path:
    """Copies them into the prefix from the package cache, which may be cleared later."""
    kept = prefix / "package-licences"
    if not kept.exists():
        partial = Path(tempfile.mkdtemp(dir=prefix))
        for record in _records(prefix):
            source = Path(record.get("extracted_package_dir") or "", "info", "licenses")
            if source.is_dir():
                shutil.copytree(source, partial / record["name"])
        partial.rename(kept)
    return kept


def copy(prefix: Path, libraries: Iterable[Path], folder: Path) -> None:
    """Fills `folder` for what is built in and for `libraries`, which lie in the prefix."""
    files = {library.relative_to(prefix).as_posix() for library in libraries}
    lines = ["Plait's libraries hold code of these, whose licences lie beside this file:", ""]
    for record in _records(prefix):
        name = record["name"]
        if name not in _BUILT_IN and files.isdisjoint(record["files"]):
            continue
        texts = [prefix / file for file in record["files"] if file.startswith("share/licenses/")]
        # GCC's libraries bring only their exception to this licence.
        if record["license"].startswith("GPL-3.0"):
            texts.append(keep(prefix) / "binutils_impl_linux-64" / "COPYING3")
        if (keep(prefix) / name).is_dir():
            shutil.copytree(keep(prefix) / name, folder / name)
        elif not texts or not all(text.exists() for text in texts):
            raise DevError(f"the licence of {name} is gone: delete {prefix}, and try again")
        (folder / name).mkdir(parents=True, exist_ok=True)
        for text in texts:
            shutil.copyfile(text, folder / name / text.name)
        lines.append(f"{name} {record['version']}: {record['license']}")
    (folder / "NOTICE").write_text("\n".join(lines) + "\n")

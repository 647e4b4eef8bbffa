"""`./dev gpu-bundle DIR`: a check of Plait on a GPU, for a machine with no toolchain or network.

run                 unpacks the archives into a temporary folder, and runs checks/report.py
*.tar.xz
    plait/          the staged package, with the conformance suite and the Vulkan loader
    checks/         bundle/, and what it needs of benchmarks/
    spare/          NumPy and ml_dtypes, for a machine that lacks them
"""

from __future__ import annotations

import lzma
import shutil
import subprocess
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from devtools import bazel, environments, stage
from devtools.common import ROOT, DevError, say

_CONFORMANCE = "//tests:conformance_test"
_BENCHMARKS = ("gpu_cases.py", "gpu_graphs.py", "table.py", "timing.py")
_MOST_BYTES = 50 << 20
# The first makes the addresses in machine code repeat.
_FILTERS = ({"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 5})


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        raise DevError("usage: ./dev gpu-bundle DIR")
    folder = Path(arguments[0]).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DevError(f"{folder} already exists, and is not an empty folder")
    bazel.build(bazel.PACKAGE, bazel.LIBRARIES, bazel.TOOL, _CONFORMANCE)
    with tempfile.TemporaryDirectory() as scratch:
        _gather(Path(scratch))
        folder.mkdir(parents=True, exist_ok=True)
        _compress(Path(scratch), folder)
    shutil.copyfile(ROOT / "bundle" / "launcher.py", folder / "run")
    (folder / "run").chmod(0o755)
    size = sum(file.stat().st_size for file in folder.iterdir())
    say(f"{folder} holds {size / (1 << 20):.1f} MiB; start {folder / 'run'} on the GPU's machine")
    if size >= _MOST_BYTES:
        raise DevError(f"that is not under {_MOST_BYTES >> 20} MiB")
    return 0


def _gather(tree: Path) -> None:
    package = tree / "plait"
    stage.copy_python_files(package)
    stage.copy_binaries(
        package, stage.EXTENSION | {"bin/conformance": bazel.BIN / "tests" / "conformance_test"}
    )
    loader = "lib/libvulkan.so.1"
    shutil.copyfile(environments.conda_prefix("vulkan") / loader, package / loader)
    unwanted = shutil.ignore_patterns("__pycache__", "tests", "*.pyi", "*.a", "launcher.py")
    shutil.copytree(ROOT / "bundle", tree / "checks", ignore=unwanted)
    for name in _BENCHMARKS:
        shutil.copyfile(ROOT / "benchmarks" / name, tree / "checks" / name)
    installed = environments.site_packages(environments.python("python").parent.parent)
    for name in ("numpy", "ml_dtypes"):
        for part in installed.glob(f"{name}*"):
            shutil.copytree(part, tree / "spare" / name / part.name, ignore=unwanted)
    (tree / "version").write_text(_version())


def _version() -> str:
    if not shutil.which("git"):
        return "of an unknown commit"
    command = ["git", "describe", "--always", "--dirty"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return f"at commit {found}" if found else "of an unknown commit"


def _compress(tree: Path, folder: Path) -> None:
    """Makes two archives of about one size, so that two cores can pack them and unpack them."""
    files = sorted(path for path in tree.rglob("*") if path.is_file())
    first = [file for file in files if file.name.startswith(("libdnnl", "libSPIRV", "libglslang"))]

    def pack(name: str, members: list[Path]) -> None:
        with lzma.open(folder / f"{name}.tar.xz", "w", filters=_FILTERS) as stream:  # noqa: SIM117
            with tarfile.open(fileobj=stream, mode="w") as archive:
                for file in members:
                    archive.add(file, file.relative_to(tree).as_posix())

    with ThreadPoolExecutor() as pool:
        list(pool.map(pack, ("libraries", "plait"), (first, sorted(set(files) - set(first)))))

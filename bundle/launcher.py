#!/usr/bin/env python3
"""The bundle's `run`: unpacks the archives beside it, and starts `report.py` from those."""

import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def unpack(archive: Path, folder: str) -> None:
    with tarfile.open(archive) as contents:
        contents.extractall(folder, filter="data")


def main() -> int:
    if sys.version_info[:2] != (3, 12):
        sys.exit(f"run: this needs Python 3.12, but {sys.executable} is {sys.version.split()[0]}")
    archives = sorted(Path(__file__).resolve().parent.glob("*.tar.xz"))
    if not archives:
        sys.exit("run: its archives must lie beside it")
    with tempfile.TemporaryDirectory(prefix="plait-gpu-") as folder:
        os.makedirs(f"{folder}/plait/lib")
        with ThreadPoolExecutor() as pool:
            list(pool.map(unpack, archives, [folder] * len(archives)))
        command = [sys.executable, f"{folder}/checks/report.py", *sys.argv[1:]]
        return subprocess.run(command, env={**os.environ, "TMPDIR": folder}).returncode


if __name__ == "__main__":
    sys.exit(main())

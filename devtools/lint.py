"""`./dev lint`: the formatters as checks, ruff, buildifier, mypy and clang-tidy."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from devtools import environments, formatting, stage, tidy
from devtools.common import CACHE, ROOT, DevError, say


def main(arguments: list[str]) -> int:
    files = formatting.chosen_files(arguments)
    checks: dict[str, Callable[[], bool]] = {
        "format and style": lambda: formatting.apply(files, check=True),
        "mypy": lambda: _check_types(files),
        "clang-tidy": lambda: tidy.check(files),
    }
    failed = []
    for name, check in checks.items():
        try:
            if not check():
                failed.append(name)
        except DevError as error:
            say(str(error))
            failed.append(name)
    say(f"lint failed: {', '.join(failed)}" if failed else "lint passed")
    return 1 if failed else 0


def _check_types(files: list[Path]) -> bool:
    """Checks each folder of source whole, if any of its files is among `files`."""
    folders = [
        folder
        for folder in ("devtools", "python/plait", "python/_plait_command.py", "bundle")
        if any(file.is_relative_to(folder) and file.suffix in (".py", ".pyi") for file in files)
    ]
    if not folders:
        return True
    # A copy has nothing else for mypy to find, such as Bazel's outputs.
    with tempfile.TemporaryDirectory() as scratch:
        for folder in ("devtools", "bundle", "benchmarks"):
            Path(scratch, folder).symlink_to(ROOT / folder)
        if folders != ["devtools"]:
            stage.copy_python_files(Path(scratch, "python/plait"))
            Path(scratch, "python/_plait_command.py").symlink_to(ROOT / "python/_plait_command.py")
        flags = [f"--config-file={ROOT}/pyproject.toml", f"--cache-dir={CACHE}/mypy"]
        command = [str(environments.python("lint")), "-m", "mypy", "--no-error-summary", *flags]
        return subprocess.run([*command, *folders], cwd=scratch).returncode == 0

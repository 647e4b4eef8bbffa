"""The build back end (PEP 517), through which pip builds what `./dev wheel` does."""

from __future__ import annotations

import io
import tarfile
from pathlib import Path

from devtools import bazel, wheel
from devtools.common import ROOT, DevError, output, source_files


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    return wheel.write_info(Path(metadata_directory)).name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip will delete a clone of its own, which would leave Bazel's server and outputs behind.
    is_fresh = not bazel.BIN.is_symlink()
    try:
        return wheel.build(Path(wheel_directory)).name
    except DevError as error:
        raise SystemExit(f"cannot build Plait: {error}") from None
    finally:
        if is_fresh and bazel.BIN.is_symlink():
            bazel.main(["clean", "--expunge"])


def project_files() -> list[Path]:
    """Those that git tracks, or in an unpacked source archive, all that a build reads."""
    if (ROOT / ".git").exists():
        tracked = map(Path, output(["git", "ls-files", "-z"]).split("\0"))
        return [file for file in tracked if (ROOT / file).is_file()]
    files = [Path(".bazelignore"), Path(".bazelrc"), *source_files()]
    return [file for file in files if file.parts[0] not in ("dist", "PKG-INFO")]


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return entry

    path = Path(sdist_directory, f"{wheel.NAME}.tar.gz")
    with tarfile.open(path, "w:gz") as archive:
        for file in project_files():
            archive.add(ROOT / file, f"{wheel.NAME}/{file}", filter=anonymous)
        data = wheel.metadata().encode()
        entry = tarfile.TarInfo(f"{wheel.NAME}/PKG-INFO")
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))
    return path.name

"""Runs the toolchain's Bazel, and skips it when no source has changed."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from devtools import environments
from devtools.common import CACHE, ROOT, DevError, source_files

BIN = ROOT / "bazel-bin"
LIBRARIES = "//plait:libraries"
TOOL = "//tools:plait"
PACKAGE = "//python:package"
EXAMPLES = "//examples"
BENCHMARKS = "//benchmarks"
MOCK_LOADER = "//tests/devices/plugins:libmock_loader.so"
STAND_IN = "//tests/devices/stand_in:libstand_in.so"
GENERATED_HEADERS = "//plait/formats:messages_headers"

# Kept among the outputs, so that whatever removes or redirects those does the same to these.
_STAMPS = BIN / "dev-stamps"
_QUIET = ("--ui_event_filters=-info", "--show_progress_rate_limit=10")


def build(*targets: str) -> None:
    """Brings `targets` up to date, or raises."""
    failed = set(targets) - try_build(*targets)
    if failed:
        raise DevError(f"could not build {', '.join(sorted(failed))}")


def try_build(*targets: str) -> set[str]:
    """Builds as many of `targets` as it can, and returns those that are up to date."""
    state = _source_state()
    stale = [target for target in targets if not _stamp_matches(target, state)]
    if not stale:
        return set(targets)
    with tempfile.TemporaryDirectory() as scratch:
        events = Path(scratch, "events.json")
        flags = ["--keep_going", f"--build_event_json_file={events}", *_QUIET]
        _call("build", *flags, *stale)
        completed = _completed_labels(events)
    built = {target for target in stale if _label(target) in completed}
    for target in stale:
        if target in built:
            _STAMPS.mkdir(exist_ok=True)
            _stamp(target).write_text(state)
        else:
            _stamp(target).unlink(missing_ok=True)
    return built | (set(targets) - set(stale))


def main(arguments: list[str]) -> int:
    """`./dev bazel`. The caller's flags may change any output, so no stamp is trusted after it."""
    for stamp in _STAMPS.glob("*"):
        stamp.unlink(missing_ok=True)
    command = _command(*(arguments or ["help"]))
    return subprocess.run(command, cwd=ROOT, env=_environment()).returncode


def build_main(arguments: list[str]) -> int:
    """`./dev build`."""
    everything = all(argument.startswith("-") for argument in arguments)
    return main(["build", "--keep_going", *_QUIET, *arguments, *(["//..."] if everything else [])])


def _call(verb: str, *arguments: str) -> None:
    command = _command(verb, *arguments)
    env = _environment()
    subprocess.run(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr)


def _command(verb: str, *arguments: str) -> list[str]:
    prefix = environments.toolchain()
    # The `bazel` wrapper splits arguments at spaces, so this does its one job instead: Bazel's
    # helper programs find their libraries relative to the output root.
    startup = [f"{prefix}/bin/bazel-real", f"--output_user_root={prefix}/share/bazel"]
    cache = [f"--disk_cache={CACHE}/bazel"] if verb == "build" else []
    return [*startup, "--nohome_rc", "--nosystem_rc", verb, *cache, *arguments]


def _environment() -> dict[str, str]:
    prefix = environments.toolchain()
    return environments.caller_environment() | {
        "JAVA_HOME": f"{prefix}/lib/jvm",
        "PLAIT_PREFIX": str(prefix),
        "PLAIT_CUDA_PREFIX": str(environments.conda_prefix("cuda")),
    }


def _source_state() -> str:
    """A digest that changes whenever a file of the checkout does."""
    digest = hashlib.sha256(str(environments.toolchain()).encode())
    for path in [Path(".bazelrc"), *source_files()]:
        try:
            status = os.stat(ROOT / path)
        except FileNotFoundError:
            continue
        digest.update(f"{path} {status.st_ctime_ns} {status.st_size}\n".encode())
    return digest.hexdigest()


def _label(target: str) -> str:
    return target if ":" in target else f"{target}:{target.rsplit('/', 1)[-1]}"


def _stamp(target: str) -> Path:
    return _STAMPS / target.replace("/", "_")


def _stamp_matches(target: str, state: str) -> bool:
    try:
        return _stamp(target).read_text() == state
    except FileNotFoundError:
        return False


def _completed_labels(events: Path) -> set[str]:
    lines = events.read_text().splitlines() if events.exists() else []
    return {
        event["id"]["targetCompleted"]["label"]
        for event in map(json.loads, lines)
        if event.get("completed", {}).get("success")
    }

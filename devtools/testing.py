"""`./dev test`: builds and runs the GoogleTest programs and pytest, and sums their results."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from devtools import bazel, cuda, environments, programs, vulkan
from devtools.common import ROOT, Command, DevError, say

TESTS = ROOT / "tests"
_PYTEST_RAN_NOTHING = 5

# What the pytest files of a folder need beside the libraries and the package.
_PYTEST_PROGRAMS = {
    "devices": (bazel.MOCK_LOADER, bazel.TOOL),
    "docs": (bazel.TOOL,),
    "packaging": (bazel.TOOL,),
    "python": (),
    "tools": (bazel.TOOL,),
}
_ALL_PROGRAMS = (bazel.TOOL, bazel.EXAMPLES, bazel.BENCHMARKS)

# These run again with narrower subgroups, and then keep only some of their tests on Vulkan.
_AT_TWO_WIDTHS = ("tests/conformance", "pytest")
_AGAIN = {"PLAIT_TEST_SECOND_WIDTH": "1", **vulkan.SUBGROUPS_OF_4}
_NARROW = " with subgroups of 4"

Outcomes = list[tuple[str, str]]  # Each test, with how it ended.


@dataclass
class Selection:
    """The tests that a command line asks for."""

    full: bool = False
    models: bool = False
    gtest_files: dict[str, list[Path]] = field(default_factory=dict)  # by folder
    gtest_flags: list[str] = field(default_factory=list)
    pytest_paths: dict[str, str] = field(default_factory=dict)  # each with its folder
    pytest_flags: list[str] = field(default_factory=list)


def main(arguments: list[str]) -> int:
    selection = _select(arguments)
    needed = _needed_targets(selection)
    built = bazel.try_build(*needed) if needed else set()
    counts: Counter[str] = Counter()
    failures = [f"{target} did not build" for target in needed if target not in built]
    counts["failed"] += len(failures)

    with tempfile.TemporaryDirectory(prefix="plait-test-") as scratch:
        env = cuda.for_tests(vulkan.for_tests(programs.environment()))
        env |= {"PLAIT_CACHE_DIR": f"{scratch}/cache", "PLAIT_VERIFY": "1"}
        if selection.full:
            env["PLAIT_TEST_FULL"] = "1"
        outcomes = _run_all(selection, built, env, Path(scratch))
        counts.update(outcome for _, outcome in outcomes)
        failures += [test for test, outcome in outcomes if outcome == "failed"]

    for failure in failures:
        print(f"FAILED {failure}")
    if not counts["passed"] + counts["failed"] + counts["skipped"]:
        say("no test was selected")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] or not counts["passed"] + counts["skipped"] else 0


def _run_all(selection: Selection, built: set[str], env: dict[str, str], scratch: Path) -> Outcomes:
    """Runs the C++ tests beside pytest. If there are both, the former's output comes last."""

    def run_each(runners: dict[str, Command], report: Path, log: IO[str] | None) -> Outcomes:
        outcomes = [one for name in runners for one in _run(name, runners[name], env, report, log)]
        for name in (name for name in _AT_TWO_WIDTHS if name in runners):
            again = _run(name + _NARROW, runners[name], env | _AGAIN, report, log)
            outcomes += [(test + _NARROW, outcome) for test, outcome in again]
        return outcomes

    gtest_report, pytest_report = scratch / "gtest.xml", scratch / "pytest.xml"
    gtests = _gtest_runners(selection, built, gtest_report)
    pytests = _pytest_runners(selection, built, pytest_report)
    if not pytests:
        return run_each(gtests, gtest_report, None)
    with (scratch / "gtest.log").open("w+", errors="replace") as log:
        with ThreadPoolExecutor(1) as pool:
            beside = pool.submit(run_each, gtests, gtest_report, log)
            outcomes = run_each(pytests, pytest_report, None) + beside.result()
        log.seek(0)
        print(log.read(), end="", flush=True)
    return outcomes


def _select(arguments: list[str]) -> Selection:
    selection = Selection(full="--full" in arguments, models="--models" in arguments)
    paths = []
    for argument in arguments:
        if argument in ("--full", "--models"):
            continue
        if argument.startswith("--gtest_"):
            selection.gtest_flags.append(argument)
        elif found := _test_path(argument):
            paths.append(found)
        else:
            selection.pytest_flags.append(argument)

    # Flags of one runner alone select that runner.
    gtest = bool(selection.gtest_flags) or not selection.pytest_flags
    pytest = bool(selection.pytest_flags) or not selection.gtest_flags
    for path, node in paths or [(TESTS, "")]:
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        for file in files:
            folder = file.relative_to(TESTS).parts[0]
            if gtest and file.name.endswith("_test.cc"):
                selection.gtest_files.setdefault(folder, []).append(file)
            elif pytest and file.match("test_*.py"):
                selection.pytest_paths[f"{file}{node}"] = folder
    return selection


def _test_path(argument: str) -> tuple[Path, str] | None:
    """Splits an argument that names something under tests/ into its path and pytest node."""
    name, separator, node = argument.partition("::")
    for base in (Path.cwd(), ROOT):
        path = (base / name).resolve()
        if path.is_relative_to(TESTS) and path.exists():
            return path, separator + node
    if name.startswith("tests/"):
        raise DevError(f"{name} does not exist")
    return None


def _needed_targets(selection: Selection) -> list[str]:
    targets = {f"//tests:{folder}_test" for folder in selection.gtest_files}
    if set(selection.gtest_files) - {"core"}:
        targets |= {bazel.LIBRARIES, bazel.STAND_IN}
    for folder in selection.pytest_paths.values():
        targets |= {bazel.LIBRARIES, bazel.PACKAGE, bazel.STAND_IN}
        targets.update(_PYTEST_PROGRAMS.get(folder, _ALL_PROGRAMS))
    return sorted(targets)


def _gtest_runners(selection: Selection, built: set[str], report: Path) -> dict[str, Command]:
    runners: dict[str, Command] = {}
    for folder, files in selection.gtest_files.items():
        if f"//tests:{folder}_test" in built:
            runners[f"tests/{folder}"] = [
                bazel.BIN / "tests" / f"{folder}_test",
                "--gtest_brief=1",
                f"--gtest_output=xml:{report}",
                *_gtest_filter(folder, files),
                *selection.gtest_flags,
            ]
    return runners


def _pytest_runners(selection: Selection, built: set[str], report: Path) -> dict[str, Command]:
    if not selection.pytest_paths or bazel.PACKAGE not in built:
        return {}
    command: Command = [
        environments.python("test"),
        *("-m", "pytest", f"--junitxml={report}"),
        *(["--models"] if selection.models else []),
        *selection.pytest_paths,
        *selection.pytest_flags,
    ]
    return {"pytest": command}


def _gtest_filter(folder: str, files: list[Path]) -> list[str]:
    """Narrows a folder's program to the suites of `files`, unless those are all of its files."""
    if set(files) == set((TESTS / folder).rglob("*_test.cc")):
        return []
    text = "".join(file.read_text() for file in files)
    suites = sorted(set(re.findall(r"\b(?:TYPED_)?TEST(?:_[FP])?\(\s*(\w+)", text)))
    patterns = [f"{suite}.*:*/{suite}.*:{suite}/*" for suite in suites]
    return [f"--gtest_filter={':'.join(patterns)}"]


def _run(
    name: str, command: Command, env: dict[str, str], report: Path, log: IO[str] | None
) -> Outcomes:
    """A runner that dies adds a failure of its own."""
    if log is None:
        say(f"running {name}")
    else:
        print(f"dev: ran {name}", file=log, flush=True)
    report.unlink(missing_ok=True)
    status = subprocess.run(command, cwd=ROOT, env=env, stdout=log, stderr=log).returncode
    try:
        outcomes = [_outcome(case) for case in ElementTree.parse(report).iter("testcase")]
    except (OSError, ElementTree.ParseError):
        return [(f"{name} ended with status {status} and wrote no report", "failed")]
    clean = status == 0 or (name.startswith("pytest") and status == _PYTEST_RAN_NOTHING)
    if not clean and all(outcome != "failed" for _, outcome in outcomes):
        outcomes.append((f"{name} ended with status {status}", "failed"))
    return outcomes


def _outcome(case: ElementTree.Element) -> tuple[str, str]:
    name = f"{case.get('classname')}.{case.get('name')}"
    if case.find("failure") is not None or case.find("error") is not None:
        return name, "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return name, "skipped"
    return name, "passed"

"""Checks and times Plait on this machine's GPU, and writes one report."""

import argparse
import contextlib
import importlib.util
import itertools
import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from jobs import Worker, run_all, wait_for, wait_until

HOME = Path(__file__).resolve().parent.parent
PARTS = ("conformance", "libraries", "signals", "benchmarks")
DEVICES = ("cuda", "vulkan")
GROUPS = ("kernels", "resnet50-1", "resnet50-64", "bert-1", "bert-64")
# Of the time: when the checks must have ended, when `torch.compile` is given up, and when the
# models must be ready.
CHECKS_END, PEERS_END, COMPILING_END = 0.45, 0.5, 0.55
# Of the time too: how long one item may take. A model has until `COMPILING_END`.
PATIENCE = 0.14
# What the libraries take on `cuda` is checked without them too.
GENERATED = ("Tiles", "Networks", "Library")
MOST_LINES = 20  # Of a job's that fails. All that it said follows at the end of the report's file.
# Where some containers have NVIDIA's Vulkan driver, and the loader does not look.
NVIDIA_MANIFEST = Path("/usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument(
        "--report", type=Path, default=Path("gpu-report.txt"), help="default: %(default)s"
    )
    parser.add_argument(
        "--seconds", type=float, default=440, help="to take at most (default: %(default)s)"
    )
    parser.add_argument("--device", action="append", help="default: cuda and vulkan")
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all")
    parser.add_argument(
        "--suite", default="", help="only the conformance tests with this in their names"
    )
    parser.add_argument(
        "--group", action="append", choices=GROUPS, help="of benchmarks (default: all)"
    )
    parser.add_argument(
        "--small", action="store_true", help="tiny benchmarks, for trying this without a GPU"
    )
    return parser.parse_args()


def environment() -> dict[str, str]:
    """The tool and the conformance suite find NVIDIA's wheels only through the loader's path."""
    wheels = [
        str(lib) for folder in sys.path if folder for lib in Path(folder).glob("nvidia/*/lib")
    ]
    env = {"PLAIT_VULKAN_LOADER": str(HOME / "plait/lib/libvulkan.so.1"), **os.environ}
    if NVIDIA_MANIFEST.exists():
        env.setdefault("VK_ADD_DRIVER_FILES", str(NVIDIA_MANIFEST))
    # PyTorch may need the machine's own NumPy, so the bundle's is for a machine without.
    packages = [
        HOME,
        *(HOME / "spare" / name for name in ("numpy", "ml_dtypes") if not is_installed(name)),
    ]
    return env | {
        "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, packages), env.get("PYTHONPATH")])),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*wheels, env.get("LD_LIBRARY_PATH")])),
        "PLAIT_CACHE_DIR": str(HOME / "cache"),
        "PLAIT_TEST_WHOLE_SAMPLE": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
        "PYTHONUNBUFFERED": "1",
    }


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def read_listing(output: str) -> list[dict[str, Any]]:
    """What `plait devices --json` has said, among whatever the drivers have. Empty if nothing."""
    for start in re.finditer(r"\[\s*\{", output):
        with contextlib.suppress(json.JSONDecodeError):
            return list(json.JSONDecoder().raw_decode(output, start.start())[0])
    return []


class Run:
    def __init__(self, arguments: argparse.Namespace, report: TextIO) -> None:
        self.arguments, self.report, self.env = arguments, report, environment()
        self.start = time.monotonic()
        self.jobs: list[Worker] = []
        self.problems: list[str] = []

    def say(self, text: str) -> None:
        for stream in (sys.stdout, self.report):
            print(text, file=stream, flush=True)

    def at(self, share: float) -> float:
        return self.start + share * float(self.arguments.seconds)

    def job(self, title: str, *command: str | Path, patience: float = PATIENCE) -> Worker:
        self.jobs.append(Worker(title, command, self.env, patience * self.arguments.seconds))
        return self.jobs[-1]

    def worker(self, kind: str, name: str, device: str, *options: str) -> Worker:
        return self.job(
            f"{name.replace('_', ' ')} on {device}",
            *(sys.executable, str(HOME / "checks/worker.py"), kind, name, device, *options),
            patience=PATIENCE if kind == "checks" or name == "kernels" else COMPILING_END,
        )

    def note(self, job: Worker, text: str) -> None:
        if text.strip():
            self.say(text.rstrip())
        if problem := job.problem():
            self.problems.append(f"{job.title} {problem}")
            self.say(f"FAILED: {self.problems[-1]}")

    def find_devices(self) -> list[str]:
        """Says what the machine has, and gives the devices to use."""
        version = (HOME / "version").read_text().strip()
        self.say(f"Plait {version} on {platform.platform()}, {os.cpu_count()} CPUs\n")
        listing = self.job("plait devices", HOME / "plait/bin/plait", "devices", "--json")
        run_all([listing], 1, self.at(CHECKS_END / 3))
        found = read_listing(listing.output())
        self.note(
            listing,
            "\n".join(f"{each['name']}: {each['detail']}" for each in found) or listing.output(),
        )
        # If one device has ended the listing, the others may still work.
        absent = {each["name"] for each in found if not each["available"]}
        wanted = self.arguments.device or DEVICES
        self.problems += [f"{device} is not available" for device in wanted if device in absent]
        return [device for device in wanted if device not in absent]

    def conformance(self, devices: list[str]) -> list[Worker]:
        program = HOME / "plait/bin/conformance"
        names = subprocess.run(
            [program, "--gtest_list_tests"], env=self.env, capture_output=True, text=True
        ).stdout
        jobs = []
        for suite, tests in re.findall(r"^(On/\S+)\n((?:  .*\n)+)", names, re.MULTILINE):
            for test, device in re.findall(r"^  (\w+)/(\w+)", tests, re.MULTILINE):
                is_twin = device == "cuda_generated" and any(n in suite + test for n in GENERATED)
                is_wanted = ("cuda" if is_twin else device) in devices
                if is_wanted and self.arguments.suite in suite + test:
                    jobs.append(
                        self.job(
                            f"{suite[3:]}{test} on {device}",
                            program,
                            "--gtest_brief=1",
                            f"--gtest_filter={suite}{test}/{device}",
                        )
                    )
        if devices and not jobs:
            self.problems.append("no conformance test was found")
        return jobs

    def check(self, devices: list[str], parts: Sequence[str]) -> None:
        suite = self.conformance(devices) if "conformance" in parts else []
        wanted = [("signals", device) for device in devices if "signals" in parts]
        if "libraries" in parts and "cuda" in devices:
            wanted += [("library_paths", "cuda"), ("sharing", "cuda")]
        workers = [self.worker("checks", module, device) for module, device in wanted]
        at_once = max(len(os.sched_getaffinity(0)) * 3 // 4, 2)
        run_all([*workers, *suite], at_once, self.at(CHECKS_END if "benchmarks" in parts else 1))
        if suite:
            self.say("\n== Conformance")
        for job in suite:
            lines = [line[:300] for line in job.results().splitlines()[:MOST_LINES]]
            self.note(job, "\n".join(lines) if job.problem() else f"ok       {job.title}")
        for worker in workers:
            self.say(f"\n== {worker.title.capitalize()}")
            self.note(worker, worker.results())

    def time(self, benchmarks: dict[str, list[Worker]]) -> None:
        waiting = [job for jobs in benchmarks.values() for job in jobs]
        wait_until(lambda: all(job.is_ready() for job in waiting), self.at(COMPILING_END))
        # One that is still compiling would slow the others.
        for job in waiting:
            if not job.is_ready():
                job.stop()
        for device, jobs in benchmarks.items():
            self.say(
                f"\n== Benchmarks on {device}: "
                "Plait's time, the peer's, the peer's over Plait's, and the goal"
            )
            for job in jobs:
                waiting.remove(job)
                job.tell()
                wait_for(job, self.at(1 - 0.02 * len(waiting)))
                self.note(job, job.results())

    def everything(self) -> None:
        devices, parts = self.find_devices(), self.arguments.part or PARTS
        options = ["--compile-until", str(self.at(PEERS_END)), *["--small"] * self.arguments.small]
        benchmarks = {
            device: [
                self.worker("benchmarks", group, device, *options)
                for group in self.arguments.group or GROUPS
            ]
            for device in (devices if "benchmarks" in parts else [])
        }
        for job in itertools.chain(*benchmarks.values()):
            job.start()
        self.check(devices, parts)
        self.time(benchmarks)
        self.say(f"\n== {len(self.problems)} problems, in {time.monotonic() - self.start:.0f} s")
        self.say("\n".join(self.problems))
        for job in self.jobs:
            if job.problem() and job.results():
                print(f"\n== All that {job.title} said\n{job.results()}", file=self.report)


def main() -> int:
    arguments = parse_arguments()
    with arguments.report.open("w") as report:
        run = Run(arguments, report)
        try:
            run.everything()
        finally:
            for job in run.jobs:
                job.stop()
    return 1 if run.problems else 0


if __name__ == "__main__":
    sys.exit(main())

"""One part of the bundle's run, in a process of its own, so that no failure ends another.

It says when it starts each item. If one ends the process or spoils the device, `jobs.Worker` starts
another process for the rest.
"""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import partial

from jobs import DONE, READY, STARTING

import plait

ROUNDS = 5

Item = tuple[str, Callable[[], str]]  # Its name, and what does it and gives its lines.


def is_working(device: str) -> bool:
    try:
        plait.tensor([1], device=device).numpy()
    except plait.DeviceError:
        return False
    return True


def run_items(items: Iterable[Item], device: str, first: int) -> None:
    for position, (name, action) in list(enumerate(items))[first:]:
        print(STARTING, position, name)
        try:
            print(action())
        except ModuleNotFoundError as error:
            print(f"skipped  {name}: {error.name} is not installed")
        except Exception:
            print(f"FAILED   {name}\n{traceback.format_exc(limit=-3)}")
            if not is_working(device):
                sys.exit(0)
    print(DONE)


def checks(module: str, device: str) -> Iterable[Item]:
    def run(name: str, check: Callable[[], str]) -> str:
        return f"ok       {name}: {check()}"

    for name, check in importlib.import_module(module).checks(device):
        yield name, partial(run, name, check)


def benchmarks(group: str, device: str, small: bool, compile_until: float) -> Iterable[Item]:
    """A model is compiled while others are. Timing waits for a line on standard input."""
    import gpu_cases
    import table
    import timing

    torch = gpu_cases.find_torch(small, compile_until if device.startswith("cuda") else 0)
    is_told = False

    def wait() -> None:
        nonlocal is_told
        if not is_told:
            print(READY)
            is_told = bool(sys.stdin.readline())

    def time(make: Callable[[], timing.Case]) -> str:
        if group == "kernels":
            wait()
        case = make()
        wait()
        case.turn_seconds = 0 if small else 0.05
        if case.peers:
            return "\n".join(map(table.show, timing.measure(case, ROUNDS)))
        seconds = timing.Summary.of([timing.take_turn(case.plait, case) for _ in range(ROUNDS)])
        return table.ROW.format(
            case.title, table.show_time(seconds), "", "no peer", "", ""
        ).rstrip()

    if group == "kernels":
        print(f"The peer is {torch}" if torch else "No PyTorch is here that can use the GPU")
    for name, make in gpu_cases.cases(group, device, small, torch):
        yield name, partial(time, make)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("checks", "benchmarks"))
    parser.add_argument("name", help="of a module of checks, or of a group of benchmarks")
    parser.add_argument("device")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--compile-until", type=float, default=0, help="by time.monotonic")
    given = parser.parse_args()
    items = (
        checks(given.name, given.device)
        if given.kind == "checks"
        else benchmarks(given.name, given.device, given.small, given.compile_until)
    )
    run_items(items, given.device, int(os.environ.get("PLAIT_TEST_FIRST", "0")))


if __name__ == "__main__":
    main()

"""One part of the bundle's run, in a process of its own, so that no failure ends another.

worker.py checks MODULE
worker.py benchmarks GROUP DEVICE [--small]
"""

import importlib
import sys
import traceback
from collections.abc import Callable

READY = "ready to be timed"
ROUNDS = 5


def attempt(name: str, action: Callable[[], str]) -> bool:
    try:
        print(action(), flush=True)
    except ModuleNotFoundError as error:
        print(f"skipped  {name}: {error.name} is not installed", flush=True)
    except Exception:
        print(f"FAILED   {name}\n{traceback.format_exc(limit=-3)}", flush=True)
        return False
    return True


def run_checks(module: str) -> bool:
    checks = importlib.import_module(module).checks()
    passed = [
        attempt(name, lambda name=name, check=check: f"ok       {name}: {check()}")
        for name, check in checks
    ]
    return all(passed)


def run_benchmarks(group: str, device: str, small: bool) -> bool:
    """A model is compiled while others are. Timing waits for a line on standard input."""
    import gpu_cases
    import table
    import timing

    def time(case: timing.Case) -> str:
        case.turn_seconds = 0 if small else 0.05
        if case.peers:
            return "\n".join(map(table.show, timing.measure(case, ROUNDS)))
        seconds = timing.Summary.of([timing.take_turn(case.plait, case) for _ in range(ROUNDS)])
        return table.ROW.format(
            case.title, table.show_time(seconds), "", "no PyTorch", "", ""
        ).rstrip()

    makers = list(gpu_cases.cases(group, device, small))
    if len(makers) == 1:
        case = makers[0]()
        makers = [lambda: case]
    print(READY, flush=True)
    sys.stdin.readline()
    passed = [attempt(group, lambda make=make: time(make())) for make in makers]
    return all(passed)


if __name__ == "__main__":
    kind, *arguments = sys.argv[1:]
    passed = (
        run_checks(*arguments)
        if kind == "checks"
        else run_benchmarks(*arguments[:2], "--small" in arguments)
    )
    sys.exit(0 if passed else 1)

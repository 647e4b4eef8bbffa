"""Programs that run beside each other, each until it ends or its time is up."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

POLL_SECONDS = 0.1
# What a worker says: before an item's number and name, when it waits to be timed, and at its end.
STARTING, READY, DONE = "-- starting", "-- ready", "-- done"
ENDED = re.compile(rf"^({DONE}|\[  PASSED  \])", re.MULTILINE)  # The second is GoogleTest's.


def describe(status: int) -> str:
    return f"died of signal {-status}" if status < 0 else "failed"


class Job:
    def __init__(self, title: str, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        self.title, self.command, self.env = title, command, env
        self.process: subprocess.Popen[bytes] | None = None
        self.was_cut = False
        descriptor, name = tempfile.mkstemp()
        os.close(descriptor)
        self.log = Path(name)

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                bufsize=0,
            )

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def kill(self) -> None:
        """Ends it, with what it has started. A process that the driver holds may linger."""
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.was_cut |= self.process is None or self.is_running()
        self.kill()

    def problem(self) -> str:
        """Once it has been stopped. Empty if it passed."""
        if self.was_cut or self.process is None:
            return "ran out of time"
        return describe(self.process.returncode) if self.process.returncode else ""


class Worker(Job):
    """A program of numbered items, which is run again for those after one that ends it or hangs.

    It takes the number to start with from PLAIT_TEST_FIRST.
    """

    def __init__(
        self, title: str, command: Sequence[str | Path], env: Mapping[str, str], patience: float
    ) -> None:
        """It has hung once it has said nothing for `patience` seconds."""
        super().__init__(title, command, env)
        self.patience, self.first, self.is_told = patience, 0, False

    def start(self) -> None:
        self.env = {**self.env, "PLAIT_TEST_FIRST": str(self.first)}
        self.log.touch()
        super().start()
        if self.is_told:
            self.tell()

    def hangs(self) -> bool:
        is_silent = time.time() - self.log.stat().st_mtime > self.patience
        return is_silent and (self.is_told or READY not in self.output())

    def latest(self) -> tuple[int, str]:
        """The number and the name of the item that was started last."""
        started = re.findall(rf"^{STARTING} (\d+) (.*)", self.output(), re.MULTILINE)
        return (int(started[-1][0]), started[-1][1]) if started else (-1, "")

    def is_running(self) -> bool:
        if self.process is None or self.was_cut:
            return False
        status = self.process.poll()
        if status is None and not self.hangs():
            return True
        number, name = self.latest()
        if ENDED.search(self.output()) or number < self.first:
            return status is None
        self.kill()
        if status != 0:
            with self.log.open("a") as log:
                cause = "hung" if status is None else describe(status)
                print(f"FAILED   {name}: its process {cause}", file=log)
        self.first = number + 1
        self.start()
        return True

    def is_ready(self) -> bool:
        return READY in self.output() or not self.is_running()

    def tell(self) -> None:
        """Lets it start timing."""
        self.is_told = True
        self.log.touch()
        if self.process is not None and self.process.stdin is not None:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")

    def results(self) -> str:
        return re.sub(rf"^({STARTING} .*|{READY}|{DONE})\n", "", self.output(), flags=re.MULTILINE)

    def problem(self) -> str:
        if self.was_cut and (name := self.latest()[1]):
            return f"ran out of time in {name}"
        failures = re.findall(r"^FAILED   (.*)", self.output(), re.MULTILINE)
        more = f", and {len(failures) - 5} more" if len(failures) > 5 else ""
        return f"failed in {'; '.join(failures[:5])}{more}" if failures else super().problem()


def wait_until(is_done: Callable[[], bool], deadline: float) -> None:
    while not is_done() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def wait_for(job: Job, deadline: float) -> None:
    wait_until(lambda: not job.is_running(), deadline)
    job.stop()


def run_all(jobs: Sequence[Job], at_once: int, deadline: float) -> None:
    def is_done() -> bool:
        waiting = [job for job in jobs if job.process is None]
        running = sum(job.is_running() for job in jobs)
        for job in waiting[: at_once - running]:
            job.start()
        return not waiting and running == 0

    wait_until(is_done, deadline)
    for job in jobs:
        job.stop()

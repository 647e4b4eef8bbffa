"""Programs that run beside each other, each until it ends or its time is up."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

POLL_SECONDS = 0.1


class Job:
    def __init__(self, title: str, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        self.title, self.command, self.env = title, command, env
        self.process: subprocess.Popen[bytes] | None = None
        self.was_cut = False

    def start(self) -> None:
        descriptor, self.log = tempfile.mkstemp()
        self.process = subprocess.Popen(
            self.command,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=descriptor,
            stderr=descriptor,
            start_new_session=True,
            bufsize=0,
        )
        os.close(descriptor)

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def output(self) -> str:
        return "" if self.process is None else Path(self.log).read_text(errors="replace")

    def tell(self) -> None:
        """Gives it a line to read."""
        if self.process is not None and self.process.stdin is not None:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")

    def stop(self) -> None:
        """Ends it, with what it has started. A process that the driver holds may linger."""
        self.was_cut |= self.process is None or self.is_running()
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def problem(self) -> str:
        """Once it has been stopped. Empty if it passed."""
        if self.was_cut or self.process is None:
            return "ran out of time"
        status = self.process.returncode
        return "" if status == 0 else f"died of signal {-status}" if status < 0 else "failed"


def wait_until(is_done: Callable[[], bool], deadline: float) -> None:
    while not is_done() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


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

"""Runs peers in a process apart, since some need another Python, NumPy or LLVM."""

import contextlib
import multiprocessing
import subprocess
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from timing import CPU_CLOCKS, Timer

from devtools import environments

# The peers' results reuse freed memory, in huge pages, rather than fault new pages in.
MALLOC = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.hugetlb=1"


class PeerProcess:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def ask(self, *request: Any) -> Any:
        self.connection.send(request)
        return self.connection.recv()

    def prepare(self, function: str, *arguments: Any) -> dict[str, Timer]:
        """The peers of a function of `graph_peers`, which replace those before."""
        names = self.ask("prepare", function, *arguments)
        return {name: partial(self.ask, "seconds", name) for name in names}

    def result(self, peer: str) -> Any:
        return self.ask("result", peer)


@contextlib.contextmanager
def serving(command: list[Any], env: dict[str, str]) -> Iterator[PeerProcess]:
    """Starts a server, whose last argument is the descriptor of its connection."""
    ours, theirs = multiprocessing.Pipe()
    command = [*command, str(theirs.fileno())]
    quiet = subprocess.DEVNULL  # Its greetings would break into the table.
    with subprocess.Popen(command, env=env, stdout=quiet, pass_fds=[theirs.fileno()]), ours:
        theirs.close()
        peers = PeerProcess(ours)
        CPU_CLOCKS.append(partial(peers.ask, "process_time"))
        try:
            yield peers
        finally:
            CPU_CLOCKS.pop()
            with contextlib.suppress(BrokenPipeError):
                ours.send(None)


def peer_process(threads: int) -> contextlib.AbstractContextManager[PeerProcess]:
    """The server of `graph_peers.py`."""
    python, env = environments.geometric_python()
    env |= {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    env["GLIBC_TUNABLES"] = MALLOC
    return serving([*python, Path(__file__).with_name("graph_peers.py")], env)

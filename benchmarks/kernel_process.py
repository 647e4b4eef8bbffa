"""One side of the kernel benchmarks. `kernels.py` starts it and asks it for times and results.

By itself it times one program on Plait, for profiling:

./dev python benchmarks/kernel_process.py mpm [--size N] [--storage fields] [--arch vulkan]
"""

import argparse
import ctypes
import os
import statistics
import sys
import time
import types
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from kernel_work import SIZES, Program, size_of

sys.path.append(str(Path(__file__).parent.parent))  # For `examples`.


class Server:
    def __init__(self, side: str, threads: int, arch: str) -> None:
        self.programs: dict[str, Program] = {}
        self.arch = arch
        os.environ["LP_NUM_THREADS"] = str(threads)  # Lavapipe's.
        if side == "numba":
            os.environ["NUMBA_NUM_THREADS"] = str(threads)
            from kernel_numba import PROGRAMS

            self.makers, self.sync = PROGRAMS, lambda: None
            return
        if side == "taichi":
            if arch == "vulkan" and (loader := os.environ.get("PLAIT_VULKAN_LOADER")):
                ctypes.CDLL(loader)  # Taichi asks for the loader by name, and so gets this one.
            import taichi

            # The one change to the programs: `import plait.lang` gives Taichi.
            sys.modules |= {"plait": types.ModuleType("plait"), "plait.lang": taichi}
        from kernel_programs import PROGRAMS, ti

        device = getattr(ti, arch) if side == "taichi" else arch
        ti.init(arch=device, enable_fallback=False, cpu_max_num_threads=threads)
        self.makers, self.sync = PROGRAMS, ti.sync

    def make(self, name: str, maker: str, *arguments: Any) -> None:
        self.programs[name] = self.makers[maker](*arguments)

    def usual_size(self, maker: str) -> int:
        return size_of(maker, self.arch)

    def seconds(self, name: str, repeats: int | None = None) -> float:
        """Of one run, as the mean of a sample."""
        program = self.programs[name]
        run, repeats = program.run, repeats or program.repeats
        program.restart()
        self.sync()
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        self.sync()
        return (time.perf_counter() - start) / repeats

    def result(self, name: str) -> np.ndarray:
        """After one more sample."""
        self.seconds(name)
        return self.programs[name].result()

    def resident_bytes(self) -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def process_time(self) -> float:
        return time.process_time()


def serve(side: str, threads: str, arch: str, descriptor: str) -> None:
    server = Server(side, int(threads), arch)
    with Connection(int(descriptor)) as connection:
        while request := connection.recv():
            method, *arguments = request
            connection.send(getattr(server, method)(*arguments))


def time_alone() -> None:
    parser = argparse.ArgumentParser(description="Time one kernel benchmark on Plait.")
    parser.add_argument("program", choices=SIZES)
    parser.add_argument("--size", type=int)
    parser.add_argument("--storage", help="fields or ndarrays, where the program has a choice")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--arch", default="cpu")
    parser.add_argument("--seconds", type=float, default=1)
    options = parser.parse_args()

    name, server = options.program, Server("plait", options.threads, options.arch)
    storage = [options.storage] if options.storage else []
    server.make(name, name, options.size or size_of(name, options.arch), *storage)
    first = server.seconds(name, repeats=1)
    end = time.perf_counter() + options.seconds
    samples = [server.seconds(name)]
    while time.perf_counter() < end:
        samples.append(server.seconds(name))
    print(
        f"{name}: first call {first * 1e3:.1f} ms, then a median of "
        f"{statistics.median(samples) * 1e6:.2f} µs and at least {min(samples) * 1e6:.2f} µs"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    else:
        time_alone()

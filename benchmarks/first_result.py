"""Prints the seconds from a model's file to a session and to a result, and the peak resident bytes.

    first_result.py plait|onnxruntime MODEL THREADS INPUTS.npz OUTPUT.npy

The clock starts once the runtime's Python package has been imported.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np


def peak_resident_bytes() -> int:
    """Not `getrusage`, whose figure starts at that of the parent process."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def main(runtime: str, model: str, threads: str, inputs_path: str, output_path: str) -> None:
    inputs = dict(np.load(inputs_path))
    if runtime == "plait":
        import plait

        start = time.perf_counter()
        ir = plait.load(model)
        session = plait.Session(ir, "cpu", threads=int(threads))
        loaded = time.perf_counter()
        (output,) = session.run(inputs).values()
    else:
        from peers import onnxruntime_session

        start = time.perf_counter()
        session = onnxruntime_session(Path(model), int(threads))
        loaded = time.perf_counter()
        (output,) = session.run(None, inputs)
    print(loaded - start, time.perf_counter() - start, peak_resident_bytes())
    np.save(output_path, output)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Prints the seconds from a model's file to its first result, for the `load` benchmark.

    first_result.py plait|onnxruntime MODEL THREADS INPUTS.npz OUTPUT.npy

The clock starts once the runtime's Python package has been imported.
"""

import sys
import time
from pathlib import Path

import numpy as np


def main(runtime: str, model: str, threads: str, inputs_path: str, output_path: str) -> None:
    inputs = dict(np.load(inputs_path))
    if runtime == "plait":
        import plait

        start = time.perf_counter()
        session = plait.Session(plait.load(model), "cpu", threads=int(threads))
        (output,) = session.run(inputs).values()
    else:
        from peers import onnxruntime_session

        start = time.perf_counter()
        session = onnxruntime_session(Path(model), int(threads))
        (output,) = session.run(None, inputs)
    print(time.perf_counter() - start)
    np.save(output_path, output)


if __name__ == "__main__":
    main(*sys.argv[1:])

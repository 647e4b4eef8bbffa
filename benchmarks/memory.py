"""The benchmarks of writes in place, and of the memory that models take."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cases import CheckError, FirstResult, images, models, tokens
from pretrained import minilm_onnx, resnet50_onnx
from timing import Case, Size, Timer, timer

import plait
from plait import ops

ROW_FLOATS = 256
ROWS_VISITED = 1024  # Spread over the whole variable. They are all that the small one has.


def row_writer(rows: int, turns: int | None, threads: int) -> Timer:
    """Times a write to one row: in a run of its own, or as one of `turns` in a loop."""
    ir = plait.Ir()
    with ir.main_graph:
        table = plait.variable(np.zeros((rows, ROW_FLOATS), np.float32), name="table")
        position = plait.variable(np.zeros(1, np.int64), name="position")
        values = plait.input((1, ROW_FLOATS), plait.float32, name="values")

        def write() -> None:
            ops.dynamic_update_(table, position, values, axes=[0], sizes=[1])
            ops.increment_mod_(position, rows // ROWS_VISITED, rows)

        if turns is None:
            write()
        else:
            ops.repeat(ir.create_graph(write), turns)
    session = plait.Session(ir, "cpu", threads=threads)
    inputs = {"values": np.ones((1, ROW_FLOATS), np.float32)}
    for _ in range(ROWS_VISITED):
        session.run(inputs)

    written = session.read("table")
    if not written[:: rows // ROWS_VISITED].all() or written.sum() != ROWS_VISITED * ROW_FLOATS:
        raise CheckError(f"row: of {rows} rows, others were written than should have been")
    if session.report()["copied_bytes"] != 0:
        raise CheckError(f"row: expected no copy, got:\n{session.explain()}")
    seconds = timer(lambda: session.run(inputs), repeats=100)
    return lambda: seconds() / (turns or 1)


def row(threads: int) -> Iterator[Case]:
    """writing one row of a 1 GiB variable, against a 1 MiB one, with no bytes copied"""
    for title, turns in {"row of 1 GiB, in a run": None, "row of 1 GiB, in repeat": 100}.items():
        large, small = (row_writer(rows, turns, threads) for rows in (1 << 20, 1 << 10))
        yield Case(title, large, {"row of 1 MiB": small}, goal=0.5)
        del large, small


def arena(threads: int) -> Iterator[Size]:
    """each model's arena, against the most that is live at once"""
    sizes = [(1, 16), (1, 128), (1, 512), (8, 128)]
    for path, runs in {
        minilm_onnx(): {f"minilm {batch} x {size}": tokens(batch, size) for batch, size in sizes},
        resnet50_onnx(): {f"resnet50 batch {batch}": images(batch) for batch in (1, 8)},
    }.items():
        session = plait.Session(plait.load(path), "cpu", threads=threads)
        for title, inputs in runs.items():
            session.run(inputs)
            report = session.report()
            yield Size(f"arena {title}", report["arena_bytes"], "live", report["live_bytes"], 1.05)


def memory(threads: int) -> Iterator[Size]:
    """the peak resident memory of a process that loads a model and runs it"""
    for name, path, inputs in models(length=128):
        with tempfile.TemporaryDirectory() as folder:
            process = FirstResult(name, path, inputs, threads, Path(folder))
            theirs = process.run("onnxruntime", path).peak_bytes
            for title, model in {
                ".onnx, cold": path,
                ".onnx, warm": path,
                ".plait, warm": process.converted,
            }.items():
                ours = process.run("plait", model).peak_bytes
                yield Size(f"peak {name}{title}", ours, "ONNX Runtime", theirs, 1.0)

"""The benchmarks. Each takes a thread count, and yields cases whose outputs it has checked."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from peers import fuse_transformer, onnxruntime_session
from pretrained import minilm_onnx, resnet50_onnx
from timing import Case, Timer, timer

import plait
from plait import ops

Arrays = dict[str, np.ndarray]

LIMIT = "3x its load, or 2 s"


class CheckError(Exception):
    """A benchmark did not compute what it should, so its time would mean nothing."""


def check_close(title: str, actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    if actual.shape != expected.shape:
        raise CheckError(f"{title}: expected shape {expected.shape}, got {actual.shape}")
    difference = np.max(np.abs(actual - expected))
    if not difference <= tolerance:
        raise CheckError(f"{title}: the outputs differ by {difference:g}, more than {tolerance:g}")


def check_one_kernel(title: str, session: plait.Session) -> None:
    if session.report()["kernels"] != 1:
        raise CheckError(f"{title}: expected one kernel, got:\n{session.explain()}")


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def tokens(batch: int, length: int) -> Arrays:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length), np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def images(batch: int) -> Arrays:
    return {"image": normal(batch, 3, 224, 224)}


def model_cases(
    path: Path, peer_models: dict[str, Path | bytes], runs: dict[str, Arrays], threads: int
) -> Iterator[Case]:
    """Each contender has one session, which serves every size."""
    session = plait.Session(plait.load(path), "cpu", threads=threads)
    peers = {name: onnxruntime_session(model, threads) for name, model in peer_models.items()}
    for title, inputs in runs.items():
        (output,) = session.run(inputs).values()
        for name, peer in peers.items():
            check_close(f"{title}, {name}", output, peer.run(None, inputs)[0], 1e-4)
        theirs = {name: timer(partial(peer.run, None, inputs)) for name, peer in peers.items()}
        yield Case(title, timer(partial(session.run, inputs)), theirs, goal=1)


def minilm(threads: int) -> Iterator[Case]:
    """all-MiniLM-L6-v2, at several batch sizes and lengths"""
    sizes = [(1, 16), (1, 128), (1, 512), (8, 128)]
    runs = {f"minilm {batch} x {length}": tokens(batch, length) for batch, length in sizes}
    path = minilm_onnx()
    fused = fuse_transformer(path, heads=12, features=384)
    return model_cases(path, {"ONNX Runtime": path, "ONNX Runtime, fused": fused}, runs, threads)


def resnet50(threads: int) -> Iterator[Case]:
    """ResNet-50, at batch sizes 1 and 8"""
    runs = {f"resnet50 batch {batch}": images(batch) for batch in (1, 8)}
    path = resnet50_onnx()
    return model_cases(path, {"ONNX Runtime": path}, runs, threads)


@contextlib.contextmanager
def yardstick(name: str, *arguments: int) -> Iterator[Callable[..., float]]:
    """Starts the program of `NAME.cc`, which answers each line with the seconds that it took."""
    command = [Path(os.environ["PLAIT_BENCHMARKS_DIR"], name), *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as program:

        def seconds(*request: int) -> float:
            print(*request, file=program.stdin, flush=True)
            if not (answer := program.stdout.readline()):
                raise CheckError(f"{name} ended with status {program.wait()}")
            return float(answer)

        yield seconds


def chain(threads: int) -> Iterator[Case]:
    """eight elementwise ops on 32M floats, against a C++ loop that moves the same bytes"""
    ir = plait.Ir()
    with ir.main_graph:
        t = plait.input(("n",), plait.float32, name="x")
        plait.output((ops.maximum((ops.abs(t * 3 + 1) - 2) * t, -0.5) + t) * 0.7, name="y")
    session = plait.Session(ir, "cpu", threads=threads)
    x = normal(32 << 20)
    y = np.empty_like(x)
    session.run({"x": x}, outputs={"y": y})
    check_close("chain", y, (np.maximum((np.abs(x * 3 + 1) - 2) * x, -0.5) + x) * 0.7, 1e-4)
    check_one_kernel("chain", session)

    with yardstick("plain_loop", x.size, threads) as plain_loop:
        ours = timer(lambda: session.run({"x": x}, outputs={"y": y}))
        yield Case("chain of 8 on 32M", ours, {"plain loop": plain_loop}, goal=0.8)


def onnx_graph(
    nodes: list[onnx.NodeProto], inputs: Arrays, constants: Arrays, opset: int = 17
) -> bytes:
    """From inputs like these, which have one dtype, to `y`."""
    (dtype,) = {helper.np_dtype_to_tensor_dtype(array.dtype) for array in inputs.values()}
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info(name, dtype, array.shape) for name, array in inputs.items()],
        [helper.make_tensor_value_info("y", dtype, None)],
        [numpy_helper.from_array(data, name) for name, data in constants.items()],
    )
    domains = sorted({node.domain for node in nodes} | {""})
    opsets = [helper.make_opsetid(domain, 1 if domain else opset) for domain in domains]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()


def onnx_model(nodes: list[onnx.NodeProto], shape: tuple[int, ...], constants: Arrays) -> bytes:
    """From `x`, which has `shape`, to `y`."""
    return onnx_graph(nodes, {"x": np.empty(shape, np.float32)}, constants)


def imported(model: bytes) -> plait.Ir:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model)
        return plait.load(path)


def plait_session(model: bytes, threads: int) -> plait.Session:
    return plait.Session(imported(model), "cpu", threads=threads)


def kernel_case(name: str, model: bytes, shape: tuple[int, int], threads: int) -> Case:
    """Both runtimes write into arrays that they are given, so only the kernel is timed."""
    title = f"{name} {shape[0]} x {shape[1]}"
    x = normal(*shape)
    y, expected = np.empty_like(x), np.empty_like(x)
    session, peer = plait_session(model, threads), onnxruntime_session(model, threads)
    binding = peer.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, shape, expected.ctypes.data)

    def run_peer() -> np.ndarray:
        peer.run_with_iobinding(binding)
        return expected  # Which keeps alive the memory that the binding points to.

    ours = timer(lambda: session.run({"x": x}, outputs={"y": y}))
    ours()
    check_close(title, y, run_peer(), 1e-5)
    check_one_kernel(title, session)
    return Case(title, ours, {"ONNX Runtime": timer(run_peer)})


def softmax(threads: int) -> Iterator[Case]:
    """softmax along rows, as one kernel"""
    node = helper.make_node("Softmax", ["x"], ["y"], axis=-1)
    for shape in [(1536, 128), (6144, 512), (64, 32000)]:
        yield kernel_case("softmax", onnx_model([node], shape, {}), shape, threads)


def layer_norm(threads: int) -> Iterator[Case]:
    """layer norm along rows, as one kernel"""
    node = helper.make_node("LayerNormalization", ["x", "weight", "bias"], ["y"])
    for shape in [(1024, 384), (4096, 1024)]:
        weight, bias = normal(2, shape[1])
        model = onnx_model([node], shape, {"weight": weight, "bias": bias})
        yield kernel_case("layer_norm", model, shape, threads)


def call(threads: int) -> Iterator[Case]:
    """the cost of one call from Python, on a tiny graph"""
    nodes = [helper.make_node("Add", ["x", "b"], ["sum"]), helper.make_node("Relu", ["sum"], ["y"])]
    model = onnx_model(nodes, (1, 4), {"b": normal(4)})
    session, peer = plait_session(model, threads), onnxruntime_session(model, threads)
    inputs = {"x": normal(1, 4)}
    check_close("call", session.run(inputs)["y"], peer.run(["y"], inputs)[0], 0)
    ours = timer(lambda: session.run(inputs), repeats=100)
    theirs = timer(lambda: peer.run(["y"], inputs), repeats=100)
    yield Case("call", ours, {"ONNX Runtime": theirs}, goal=1)


def start(threads: int) -> Iterator[Case]:
    """`import plait` in a new process that has imported NumPy"""

    def importing(package: str) -> Timer:
        source = (
            "import numpy, time; start = time.perf_counter();"
            f"import {package}; print(time.perf_counter() - start)"
        )
        return lambda: float(subprocess.check_output([sys.executable, "-c", source]))

    peers = {"ONNX Runtime": importing("onnxruntime"), "100 ms": lambda: 0.1}
    yield Case("start", importing("plait"), peers, goal={"100 ms": 1}, single_shot=True)


def models(length: int) -> list[tuple[str, Path, Arrays]]:
    return [("minilm", minilm_onnx(), tokens(1, length)), ("resnet50", resnet50_onnx(), images(1))]


class Start(NamedTuple):
    """What a process took, from a model's file."""

    load_seconds: float
    result_seconds: float
    peak_bytes: int


class FirstResult:
    """Takes a model from a file to its first result, in a new process each time."""

    def __init__(
        self,
        name: str,
        path: Path,
        inputs: Arrays,
        threads: int,
        folder: Path,
        peer_model: bytes | None = None,
    ) -> None:
        self.name, self.threads, self.folder = name, threads, folder
        self.expected = onnxruntime_session(peer_model or path, threads).run(None, inputs)[0]
        np.savez(folder / "inputs.npz", **inputs)
        self.converted = folder / "model.plait"
        plait.load(path).save(self.converted)

    def run(self, runtime: str, model: Path, cold: bool = False) -> Start:
        """Unless `cold`, runs share a kernel cache."""
        script = Path(__file__).with_name("first_result.py")
        cache = tempfile.mkdtemp(dir=self.folder) if cold else str(self.folder / "cache")
        inputs, output = self.folder / "inputs.npz", self.folder / "output.npy"
        loaded, seconds, peak = subprocess.check_output(
            [sys.executable, script, runtime, model, str(self.threads), inputs, output],
            env=os.environ | {"PLAIT_CACHE_DIR": cache},
        ).split()
        check_close(f"load {self.name}", np.load(output), self.expected, 1e-4)
        return Start(float(loaded), float(seconds), int(peak))

    def timer(self, runtime: str, model: Path, cold: bool = False) -> Timer:
        return lambda: self.run(runtime, model, cold).result_seconds

    def limit(self, model: Path) -> Timer:
        """The most that a cold start aims to take."""
        return lambda: max(3 * self.run("onnxruntime", model).load_seconds, 2)


def load(threads: int) -> Iterator[Case]:
    """from a file to the first result in a new process, with the kernel cache cold and warm"""
    for name, path, inputs in models(length=16):
        with tempfile.TemporaryDirectory() as folder:
            process = FirstResult(name, path, inputs, threads, Path(folder))
            process.run("plait", path)  # Fills the cache.
            for title, ours in {
                ".onnx, cold": process.timer("plait", path, cold=True),
                ".onnx, warm": process.timer("plait", path),
                ".plait, warm": process.timer("plait", process.converted),
            }.items():
                peers = {"ONNX Runtime": process.timer("onnxruntime", path)}
                if title.endswith("cold"):
                    peers[LIMIT] = process.limit(path)
                yield Case(f"load {name}{title}", ours, peers, goal={LIMIT: 1}, single_shot=True)

"""Those graphs beside PyTorch, with all data on the GPU. A time is of one call and its wait."""

import math
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gpu_graphs
import numpy as np
from gpu_graphs import BRAIN, SINGLE, Graph
from timing import Case, Timer, timer

import plait

GROUPS = ("kernels", *gpu_graphs.MODELS)


class Torch:
    """On the GPU, or else on the CPU, which serves to try the benchmarks."""

    def __init__(self, compile_until: float) -> None:
        import torch

        self.compile_until = compile_until
        self.torch, self.device = torch, "cuda" if torch.cuda.is_available() else "cpu"
        torch.set_grad_enabled(False)
        # Both sides go by cuDNN's heuristics, since trials would share the GPU with the checks.
        torch.backends.cudnn.benchmark = False

    def __str__(self) -> str:
        where = self.torch.cuda.get_device_name() if self.device == "cuda" else "the CPU"
        return f"PyTorch {self.torch.__version__} on {where}"

    def compiled(self, function: Callable[..., Any], operands: list[Any]) -> Callable[[], Any]:
        """Raises `TimeoutError` once `time.monotonic()` reaches `compile_until`."""

        def give_up(*_: object) -> None:
            raise TimeoutError("it takes too long")

        signal.signal(signal.SIGALRM, give_up)
        # It comes again, since the compiler swallows some exceptions.
        signal.setitimer(signal.ITIMER_REAL, max(self.compile_until - time.monotonic(), 0.1), 1)
        try:
            compiled = self.torch.compile(lambda *given: function(*given), mode="reduce-overhead")
            for _ in range(3):
                compiled(*operands)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return partial(compiled, *operands)

    def captured(self, work: Callable[[], object]) -> Callable[[], Any]:
        """Its own kernels as one CUDA graph, which needs no compiler."""
        cuda = self.torch.cuda
        cuda.synchronize()
        with cuda.stream(cuda.Stream()):
            for _ in range(3):
                work()
        cuda.synchronize()
        with cuda.graph(graph := cuda.CUDAGraph()):
            work()
        return partial(graph.replay)

    def tensor(self, array: np.ndarray) -> Any:
        if array.dtype == BRAIN:
            return self.tensor(array.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(array).to(self.device, copy=True)

    def weights(self, graph: Graph) -> list[Any]:
        tensors = map(self.tensor, graph.weights)
        last = self.torch.channels_last
        # A graph of CUDA's would otherwise copy them at each call.
        return [
            self.torch.nn.Parameter(t.contiguous(memory_format=last) if t.ndim == 4 else t, False)
            for t in tensors
        ]

    def timer(self, work: Callable[[], object]) -> Timer:
        wait = self.torch.cuda.synchronize if self.device == "cuda" else lambda: None
        return timer(lambda: (work(), wait()))


def find_torch(small: bool, compile_until: float) -> Torch | None:
    """With a `compile_until` of 0, `torch.compile` is left out."""
    try:
        torch = Torch(compile_until)
    except ImportError:
        return None
    return torch if small or torch.device == "cuda" else None


def draw(shape: tuple[int, ...], dtype: np.dtype[Any], seed: int) -> np.ndarray:
    """A large array repeats itself, since drawing it all would take longer than the benchmark."""
    random, count = np.random.default_rng(seed), min(math.prod(shape), 1_000_003)
    if dtype.kind == "b":
        return np.arange(shape[1]) < random.integers(shape[1] // 2, shape[1] + 1, (shape[0], 1))
    if dtype.kind == "i":
        return random.integers(0, 1000, shape)
    return np.resize(random.standard_normal(count, SINGLE).astype(dtype), shape)


def check(
    graph: Graph, arrays: list[np.ndarray], result: plait.Tensor, torch: Torch | None
) -> None:
    """Compares the last rows with PyTorch's in `float32` on the CPU, or else with `cpu`'s."""
    rows = 1 if graph.weights and not graph.moved else 8
    whole = 1 if graph.ours is plait.ops.matmul else None
    operands = [a if i == whole else a[-rows:] for i, a in enumerate(arrays)] + list(graph.weights)
    operands = [a.astype(SINGLE) if a.dtype == BRAIN else a for a in operands]
    if torch is None:
        expected = plait.compile(graph.ours, "cpu")(*operands).numpy()
    else:
        expected = graph.theirs(torch.torch, *map(torch.torch.from_numpy, operands)).numpy()
    error = np.linalg.norm(result[-rows:].numpy().astype(SINGLE) - expected) / np.linalg.norm(
        expected
    )
    if not error <= (1e-5 if result.dtype == plait.float32 else 3e-2):
        raise AssertionError(f"{graph.title}: the result is off by {error:.1e} of its norm")


def case_for(graph: Graph, device: str, torch: Torch | None) -> Case:
    arrays = [draw(*port, seed) for seed, port in enumerate(graph.inputs)]
    inputs = {f"x{i}": plait.tensor(array, device=device) for i, array in enumerate(arrays)}
    session = plait.Session(graph.ir(), device)
    outputs = session.run(inputs, keep_on_device=True)
    ours = timer(partial(session.run, inputs, outputs, keep_on_device=True))
    for _ in range(3):
        ours()
    check(graph, arrays, outputs["y"], torch)
    if not graph.moved:
        ways = Counter(re.findall(r"on the GPU: (.*)", session.explain()))
        print(f"{graph.title} runs as:", *(f"{n:4} x {way}" for way, n in ways.items()), sep="\n")
    if torch is None:
        return Case(graph.title, ours, {})
    theirs = partial(graph.theirs, torch.torch)
    operands = [*map(torch.tensor, arrays), *torch.weights(graph)]
    peers = {"PyTorch": torch.timer(partial(theirs, *operands))}
    if graph.moved:
        source, target = (torch.torch.ones(graph.moved // 8, device=torch.device) for _ in range(2))
        peers["a copy"] = torch.timer(partial(target.copy_, source))
        return Case(graph.title, ours, peers, {"a copy": 0.9})
    if not graph.weights:
        return Case(graph.title, ours, peers, 0.95)
    makers = {}
    if torch.compile_until:
        makers["torch.compile"] = partial(torch.compiled, theirs, operands)
    if torch.device == "cuda":
        makers["PyTorch, captured"] = partial(torch.captured, partial(theirs, *operands))
    for name, make in makers.items():
        try:
            peers[name] = torch.timer(make())
        except Exception as error:  # The first needs a C compiler, which a bare machine lacks.
            print(f"FAILED   the peer {name}\n{error!r:.300}", flush=True)
    return Case(graph.title, ours, peers, {"torch.compile": 1})


def relabelling(device: str, small: bool, torch: Torch | None) -> Case:
    count = 10_000 if small else 10_000_000
    ids = np.random.default_rng(0).integers(0, count // 10, count) * 1_000_003
    given, written = (plait.tensor(ids, device=device) for _ in range(2))
    session = plait.Session(gpu_graphs.relabelling(), device)
    run = partial(session.run, {"ids": written}, keep_on_device=True)
    if not np.array_equal(run()["seen"].numpy()[written.numpy()], ids):
        raise AssertionError("relabel_: the labels do not lead back to the ids")

    def ours() -> float:
        written[...] = given
        return timer(run)()

    title = f"relabel_ of {count:,} ids"
    if torch is None:
        return Case(title, ours, {})
    unique = partial(torch.torch.unique, torch.tensor(ids), sorted=False, return_inverse=True)
    return Case(title, ours, {"torch.unique": torch.timer(unique)}, 1)


def cases(
    group: str, device: str, small: bool, torch: Torch | None
) -> Iterator[tuple[str, Callable[[], Case]]]:
    """The name of each case of one of `GROUPS`, and what makes it."""
    if group != "kernels":
        yield group, lambda: case_for(gpu_graphs.model(group, small), device, torch)
        return
    for graph in gpu_graphs.kernels(small):
        yield graph.title, partial(case_for, graph, device, torch)
    yield "relabel_", partial(relabelling, device, small, torch)

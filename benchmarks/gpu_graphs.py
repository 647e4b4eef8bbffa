"""The graphs that are timed on a GPU. Each is written twice, for Plait and for PyTorch.

Weights are random, and a convolution's batch norm is folded into them. `small` is for trying the
benchmarks where there is no GPU.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import plait
from plait import ops

SINGLE, BRAIN = np.dtype("f4"), np.dtype(ml_dtypes.bfloat16)
MODELS = ("resnet50-1", "resnet50-64", "bert-1", "bert-64")
HEADS = 12


@dataclass
class Graph:
    title: str
    # Each takes the inputs and then the weights, and the second takes `torch` before those.
    ours: Callable[..., plait.Tensor]
    theirs: Callable[..., Any]
    inputs: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]
    weights: list[np.ndarray] = field(default_factory=list)
    moved: int = 0  # If it only waits for memory: the bytes that it reads and writes.

    def ir(self) -> plait.Ir:
        ir = plait.Ir()
        with ir.main_graph:
            inputs = [plait.input(*port, f"x{i}") for i, port in enumerate(self.inputs)]
            plait.output(self.ours(*inputs, *map(plait.constant, self.weights)), "y")
        return ir


class Weights(list[np.ndarray]):
    random = np.random.default_rng(0)

    def add(
        self, *shape: int, scale: float = 0.1, mean: float = 0, dtype: Any = BRAIN
    ) -> "Weights":
        self.append((self.random.standard_normal(shape, SINGLE) * scale + mean).astype(dtype))
        return self


def kernels(small: bool) -> Iterator[Graph]:
    """The memory-bound ones are far larger than any cache, and then comes a product."""
    for dtype in (SINGLE, BRAIN):
        size = 1 << (17 if small else 30)

        def rows(length: int, dtype: np.dtype[Any] = dtype, size: int = size) -> Any:
            return (size // dtype.itemsize // length, length), dtype

        yield Graph(
            f"elementwise, {dtype}",
            lambda x, y: ops.gelu_tanh(x * y + 1) * x,
            lambda t, x, y: t.nn.functional.gelu(x * y + 1, approximate="tanh") * x,
            [rows(4096)] * 2,
            moved=3 * size,
        )
        for length in (1024, 4096):
            yield Graph(
                f"softmax of {length}, {dtype}",
                ops.softmax,
                lambda t, x: t.softmax(x, -1),
                [rows(length)],
                moved=2 * size,
            )
            yield Graph(
                f"layer norm of {length}, {dtype}",
                ops.layer_norm,
                lambda t, x, w, b: t.nn.functional.layer_norm(x, w.shape, w, b),
                [rows(length)],
                Weights().add(length, mean=1, dtype=dtype).add(length, dtype=dtype),
                2 * size,
            )
    for side in (128,) if small else (4096, 8192):
        yield Graph(
            f"matmul {side}, {BRAIN}",
            ops.matmul,
            lambda t, x, w: x @ w,
            [((side, side), BRAIN)] * 2,
        )


def relabelling() -> plait.Ir:
    ir = plait.Ir()
    with ir.main_graph:
        plait.output(ops.relabel_([plait.input(("n",), plait.int64, "ids")]), "seen")
    return ir


def bottlenecks(depths: tuple[int, ...]) -> Iterator[tuple[int, int, int, bool]]:
    """Each one's input channels, width and stride, and whether its shortcut is a convolution."""
    channels = 64
    for stage, depth in enumerate(depths):
        for block in range(depth):
            yield channels, 64 << stage, 2 if stage > 0 and block == 0 else 1, block == 0
            channels = 256 << stage


def resnet_weights(depths: tuple[int, ...]) -> Weights:
    weights = Weights()

    def conv(inputs: int, outputs: int, side: int, gain: float = 2) -> None:
        weights.add(outputs, inputs, side, side, scale=math.sqrt(gain / inputs) / side).add(outputs)

    conv(3, 64, 7)
    for channels, width, _, projects in bottlenecks(depths):
        if projects:
            conv(channels, 4 * width, 1, gain=1)
        conv(channels, width, 1)
        conv(width, width, 3)
        conv(width, 4 * width, 1, gain=0.1)
    return weights.add(1000, 4 * width, scale=0.02).add(1000)


def resnet(depths: tuple[int, ...], x: plait.Tensor, *weights: plait.Tensor) -> plait.Tensor:
    given = iter(weights)

    def conv(x: plait.Tensor, stride: int = 1) -> plait.Tensor:
        w = next(given)
        return ops.conv(x, w, stride, w.shape[-1] // 2, bias=next(given))

    x = ops.max_pool(ops.relu(conv(x, 2)), (3, 3), 2, 1)
    for _, _, stride, projects in bottlenecks(depths):
        shortcut = conv(x, stride) if projects else x
        x = ops.relu(conv(ops.relu(conv(ops.relu(conv(x)), stride))) + shortcut)
    return ops.mean(x, (2, 3)) @ next(given).T + next(given)


def resnet_in_torch(depths: tuple[int, ...], torch: Any, x: Any, *weights: Any) -> Any:
    f, given = torch.nn.functional, iter(weights)

    def conv(x: Any, stride: int = 1) -> Any:
        w = next(given)
        return f.conv2d(x, w, next(given), stride, w.shape[-1] // 2)

    x = f.max_pool2d(conv(x.contiguous(memory_format=torch.channels_last), 2).relu(), 3, 2, 1)
    for _, _, stride, projects in bottlenecks(depths):
        shortcut = conv(x, stride) if projects else x
        x = (conv(conv(conv(x).relu(), stride).relu()) + shortcut).relu()
    return f.linear(x.mean((2, 3)), next(given), next(given))


def bert_weights(layers: int, words: int, length: int, width: int) -> Weights:
    weights = Weights().add(words, width).add(length, width).add(width, mean=1).add(width)
    for _ in range(layers):
        for inner, outer in ((3 * width, width), (4 * width, 4 * width)):
            weights.add(inner, width, scale=width**-0.5).add(inner)
            weights.add(width, outer, scale=0.5 * outer**-0.5).add(width)
            weights.add(width, mean=1).add(width)
    return weights


def bert(ids: plait.Tensor, seen: plait.Tensor, *weights: plait.Tensor) -> plait.Tensor:
    given = iter(weights)
    batch, length = ids.shape

    def linear(x: plait.Tensor) -> plait.Tensor:
        return x @ next(given).T + next(given)

    def norm(x: plait.Tensor) -> plait.Tensor:
        return ops.layer_norm(x, next(given), next(given), 1e-12)

    x = norm(ops.index_select(next(given), ids, 0) + next(given))
    for _ in range(len(weights) // 12):
        qkv = ops.transpose(linear(x).reshape(batch, length, 3, HEADS, -1), (2, 0, 3, 1, 4))
        heads = ops.attention(qkv[0], qkv[1], qkv[2], seen.reshape(batch, 1, 1, length))
        x = norm(linear(ops.transpose(heads, (0, 2, 1, 3)).reshape(x.shape)) + x)
        x = norm(linear(ops.gelu(linear(x))) + x)
    return x


def bert_in_torch(torch: Any, ids: Any, seen: Any, *weights: Any) -> Any:
    f, given = torch.nn.functional, iter(weights)
    batch, length = ids.shape

    def linear(x: Any) -> Any:
        return f.linear(x, next(given), next(given))

    def norm(x: Any) -> Any:
        return f.layer_norm(x, x.shape[-1:], next(given), next(given), 1e-12)

    x = norm(f.embedding(ids, next(given)) + next(given))
    for _ in range(len(weights) // 12):
        q, k, v = linear(x).view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        heads = f.scaled_dot_product_attention(q, k, v, seen.view(batch, 1, 1, length))
        x = norm(linear(heads.transpose(1, 2).reshape(x.shape)) + x)
        x = norm(linear(f.gelu(linear(x))) + x)
    return x


def model(name: str, small: bool) -> Graph:
    """One of `MODELS`, in `bfloat16`."""
    kind, _, count = name.partition("-")
    batch = min(int(count), 2) if small else int(count)
    if kind == "resnet50":
        depths, side = ((1,), 16) if small else ((3, 4, 6, 3), 224)
        return Graph(
            f"ResNet-50, batch {batch}",
            partial(resnet, depths),
            partial(resnet_in_torch, depths),
            [((batch, 3, side, side), BRAIN)],
            resnet_weights(depths),
        )
    layers, words, length, width = (1, 1000, 16, 96) if small else (12, 30522, 128, 768)
    inputs = [((batch, length), np.dtype(dtype)) for dtype in (np.int64, bool)]
    return Graph(
        f"BERT-base, {batch} x {length}",
        bert,
        bert_in_torch,
        inputs,
        bert_weights(layers, words, length, width),
    )

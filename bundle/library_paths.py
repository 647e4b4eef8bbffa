"""Each way into cuBLASLt and cuDNN, against `reference` in `float64`, with the way that it took."""

import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import plait
from plait import ops

HALF, BRAIN, SINGLE, DOUBLE = map(np.dtype, ("f2", ml_dtypes.bfloat16, "f4", "f8"))


@dataclass
class Path:
    name: str
    library: str  # That which must claim it, or "" if none may.
    function: Callable[..., plait.Tensor]
    shapes: list[tuple[int, ...]]
    dtypes: tuple[np.dtype[Any], ...] = (HALF, BRAIN, SINGLE)
    fixed: tuple[int, ...] = ()  # The operands that are constants.
    kernels: int = 1  # A convolution also has one on each side, to put its channels last and back.
    # Changes the operands, as to make a mask of one.
    prepare: Callable[[list[Any]], None] = field(default=lambda arrays: None)


def heads(x: plait.Tensor, count: int) -> plait.Tensor:
    return ops.transpose(x.reshape(*x.shape[:2], count, x.shape[2] // count), (0, 2, 1, 3))


def joined(x: plait.Tensor) -> plait.Tensor:
    return ops.transpose(x, (0, 2, 1, 3)).reshape(x.shape[0], x.shape[2], -1)


def written_gelu(x: plait.Tensor) -> plait.Tensor:
    return 0.5 * x * (1 + ops.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def self_attention(x: plait.Tensor, mask: plait.Tensor) -> plait.Tensor:
    q, k, v = (heads(x[:, :, i : i + 48], 3) for i in (0, 48, 96))
    return joined(ops.attention(q, k, v, mask))


def residual_block(x: plait.Tensor, w: plait.Tensor, b: plait.Tensor) -> plait.Tensor:
    x = ops.relu(ops.conv(x, w, padding=1, bias=b))
    return ops.relu(ops.conv(x, w, padding=1, bias=b) + x)


def with_nan(arrays: list[Any]) -> None:
    arrays[0].reshape(-1)[5] = np.nan


def with_padding(arrays: list[Any]) -> None:
    """The first item sees only its last keys, and the second none."""
    arrays[-1] = arrays[-1] > 0
    arrays[-1][0, ..., :-9] = arrays[-1][1] = False


def with_low_scores(arrays: list[Any]) -> None:
    arrays[-1][..., 1::3] = -np.inf


def with_lowest_scores(arrays: list[Any]) -> None:
    """As Transformers' masks are. The last three queries see nothing, each in its own way."""
    mask, lowest = arrays[-1], ml_dtypes.finfo(arrays[-1].dtype).min
    mask[:, :-9] = lowest
    mask[-3:] = -np.inf
    mask[-2, 4] = lowest
    mask[-3], mask[-3, 7] = lowest, lowest / 2


def _paths() -> Iterator[Path]:
    lt, dnn, halves = "cuBLASLt", "cuDNN", (HALF, BRAIN)
    x, w, b, y = (40, 72), (72, 56), (56,), (40, 56)
    yield Path("product", lt, ops.matmul, [x, w], (HALF, BRAIN, SINGLE, DOUBLE))
    yield Path("odd sizes", lt, ops.matmul, [(13, 37), (37, 19)])
    yield Path("one row", lt, ops.matmul, [(1, 72), w], fixed=(1,))
    yield Path("long depth", lt, ops.matmul, [(8, 8192), (8192, 16)])
    yield Path("transposed input", lt, lambda x, w: x.T @ w, [(72, 40), w])
    yield Path("transposed weights", lt, lambda x, w: x @ w.T, [x, (56, 72)])
    yield Path("slices", lt, lambda x, w: x[3:, 1:65] @ w[8:, 5:], [x, w])
    yield Path("rows from a batch", lt, ops.matmul, [(2, 3, 8, 72), w])
    yield Path("batch", lt, ops.matmul, [(2, 3, 8, 72), (2, 3, *w)])
    yield Path("one input for a batch", lt, ops.matmul, [x, (3, *w)])
    yield Path("two batches that cross", "", ops.matmul, [(2, 1, 8, 72), (3, *w)])
    yield Path(
        "bias",
        lt,
        lambda x, w, b: x @ w + b,
        [(2, *x), w, b],
        (HALF, BRAIN, SINGLE, DOUBLE),
        (1, 2),
    )
    yield Path("scale", lt, lambda x, w, r: (x @ w + r) * 0.25, [x, w, y])
    yield Path("bias and residual", lt, lambda x, w, b, r: x @ w + b + r, [x, w, b, y])
    yield Path("relu of NaN", lt, lambda x, w, b: ops.relu(x @ w + b), [x, w, b], prepare=with_nan)
    yield Path("relu and a view", lt, lambda x, w: ops.relu(x @ w).reshape(8, -1), [x, w], (HALF,))
    yield Path("gelu_tanh", lt, lambda x, w, b: ops.gelu_tanh(x @ w + b), [x, w, b], halves)
    yield Path("gelu written out", lt, lambda x, w: written_gelu(x @ w), [x, w], halves)
    yield Path(
        "gelu_tanh of float32", lt, lambda x, w: ops.gelu_tanh(x @ w), [x, w], (SINGLE,), kernels=2
    )
    yield Path("gelu with erf", lt, lambda x, w: ops.gelu(x @ w), [x, w], halves, kernels=2)
    yield Path(
        "almost gelu", lt, lambda x, w: written_gelu(y := x @ w) + y, [x, w], (HALF,), kernels=2
    )

    def conv(name: str, shapes: list[tuple[int, ...]], **options: Any) -> Path:
        return Path(
            name, dnn, lambda x, w: ops.conv(x, w, **options), shapes, fixed=(1,), kernels=3
        )

    image, window = (2, 16, 9, 10), (16, 16, 3, 3)
    yield conv("convolution", [image, window], padding=1)
    yield conv("pointwise convolution", [image, (24, 16, 1, 1)], stride=2)
    yield conv("three channels", [(2, 3, 20, 20), (16, 3, 7, 7)], stride=2, padding=3)
    yield conv(
        "uneven windows",
        [image, (8, 16, 2, 3)],
        stride=(2, 1),
        dilation=(1, 2),
        padding=(0, 1, 1, 2),
    )
    yield conv("groups", [(2, 64, 6, 6), (64, 32, 3, 3)], groups=2)
    yield conv("narrow groups", [image, (16, 4, 3, 3)], groups=4)
    yield conv("one axis", [(2, 16, 30), (8, 16, 5)], padding=2)
    yield conv("three axes", [(1, 8, 4, 5, 6), (8, 8, 3, 3, 3)], padding=1)
    yield Path("weights from the caller", dnn, ops.conv, [image, window], kernels=3)
    yield Path(
        "depthwise",
        "",
        lambda x, w: ops.conv(x, w, groups=16),
        [image, (16, 1, 3, 3)],
        (HALF,),
        kernels=3,
    )
    yield Path(
        "residual block",
        dnn,
        residual_block,
        [image, window, (16,)],
        fixed=(1, 2),
        kernels=4,
        prepare=with_nan,
    )

    q, k = (2, 4, 32, 16), (2, 4, 40, 16)
    yield Path("attention", dnn, ops.attention, [q, k, (2, 4, 40, 24)], halves)
    yield Path("causal", dnn, partial(ops.attention, causal=True), [q, k, k], halves)
    yield Path("grouped heads", dnn, ops.attention, [q, (2, 2, 40, 16), (2, 2, 40, 16)], (HALF,))
    yield Path("no heads", dnn, ops.attention, [q[2:], k[2:], k[2:]], (HALF,))
    yield Path(
        "added mask", dnn, ops.attention, [q, k, k, (32, 40)], halves, prepare=with_low_scores
    )
    yield Path(
        "lowest mask", dnn, ops.attention, [q, k, k, (32, 40)], halves, prepare=with_lowest_scores
    )
    yield Path("mask for each item", dnn, ops.attention, [q, k, k, (2, 1, 1, 40)], (BRAIN,))
    yield Path(
        "padding mask",
        dnn,
        self_attention,
        [(3, 37, 144), (3, 1, 1, 37)],
        halves,
        prepare=with_padding,
    )
    yield Path("one query", "", ops.attention, [(2, 4, 1, 16), k, k], (HALF,))
    yield Path("attention of float32", "", ops.attention, [q, k, k], (SINGLE,))


PATHS = {f"{path.name}, {dtype}": (path, dtype) for path in _paths() for dtype in path.dtypes}


def run(path: Path, arrays: list[Any], device: str, **options: Any) -> tuple[Any, plait.Session]:
    ir = plait.Ir()
    with ir.main_graph:
        operands = [
            plait.constant(a) if i in path.fixed else plait.input(a.shape, a.dtype, f"x{i}")
            for i, a in enumerate(arrays)
        ]
        plait.output(path.function(*operands), "y")
    session = plait.Session(ir, device, **options)
    inputs = {f"x{i}": a for i, a in enumerate(arrays) if i not in path.fixed}
    # The last of these is replayed.
    first, _, last = (session.run(inputs)["y"] for _ in range(3))
    assert first.tobytes() == last.tobytes(), "two runs differ"
    return last.astype(DOUBLE), session


def error_of(name: str, device: str = "cuda", **options: Any) -> tuple[float, plait.Session]:
    """The largest error, in units of the last place of the largest result."""
    path, dtype = PATHS[name]
    random = np.random.default_rng(zlib.crc32(name.encode()))
    arrays = [random.normal(size=shape).astype(dtype) for shape in path.shapes]
    path.prepare(arrays)
    actual, session = run(path, arrays, device, **options)
    exact, _ = run(path, [a if a.dtype == bool else a.astype(DOUBLE) for a in arrays], "reference")
    assert (np.isnan(actual) == np.isnan(exact)).all(), "NaN is lost, or has come from nowhere"
    unit = float(ml_dtypes.finfo(dtype).eps) * np.nanmax(abs(exact))
    return float(np.nanmax(abs(actual - exact)) / unit), session


def check(name: str, device: str = "cuda") -> plait.Session:
    """Checks the results. In the wider dtypes, the sums' own roundings count too."""
    error, session = error_of(name, device)
    assert error <= (2 if PATHS[name][1].itemsize == 2 else 16), f"the error is {error:.1f} units"
    return session


def ways_of(session: plait.Session, library: str) -> list[str]:
    """How each kernel that the library has claimed ran."""
    steps = re.split(r"\n(?=\s*\d+\. )", session.explain())
    claimed = (step for step in steps if re.search(rf"on \S+, {library}\n", step))
    return [step.split("on the GPU: ")[1].split("\n")[0] for step in claimed]


def check_claim(name: str, device: str = "cuda") -> list[str]:
    """Also checks which library claims it, and with how many of its ops."""
    session, (path, _) = check(name, device), PATHS[name]
    ways = ways_of(session, path.library or r"cu\w+")
    assert bool(ways) == bool(path.library), session.explain()
    assert session.report()["kernels"] <= path.kernels, session.explain()
    return ways


def check_tf32(name: str, device: str = "cuda") -> str:
    """TF32 is allowed, and not required, so this gives whether it was used."""
    error, _ = error_of(name, device, precision="tf32")
    assert error <= 2**14, f"the error is {error:.0f} units"
    return "rounded" if error > 16 else "not rounded"


def checks(device: str) -> Iterator[tuple[str, Callable[[], str]]]:
    def describe(name: str) -> str:
        return "; ".join(dict.fromkeys(check_claim(name, device))) or "generated code"

    for name in PATHS:
        yield name, partial(describe, name)
    for name in ("product, float32", "convolution, float32"):
        yield f"{name}, with TF32", partial(check_tf32, name, device)

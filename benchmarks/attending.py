"""The benchmarks of attention's speed, and of how its memory grows with the length."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from cases import Arrays, CheckError, FirstResult, normal, onnx_graph
from layers import BRIEF_TURN_SECONDS, onnxruntime_timer, plait_timer
from onnx import helper
from peers import onnxruntime_session
from timing import Case, Size

import plait
from plait import ops

HEADS, FEATURES = 8, 64
WIDTH = HEADS * FEATURES
LENGTHS = (1024, 2048, 4096, 8192)


def fused(result: str, causal: bool = False) -> onnx.NodeProto:
    """ONNX Runtime's own op, on "q", "k" and "v", each [batch, length, heads * features]."""
    return helper.make_node(
        "MultiHeadAttention",
        ["q", "k", "v"],
        [result],
        domain="com.microsoft",
        num_heads=HEADS,
        unidirectional=int(causal),
    )


def written_out(result: str) -> tuple[list[onnx.NodeProto], Arrays]:
    """The same as a model's file has it, and the constants that this needs."""
    node = helper.make_node
    nodes = []
    for name, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items():
        nodes.append(node("Reshape", [name, "split"], [f"{name}.split"]))
        nodes.append(node("Transpose", [f"{name}.split"], [f"{name}.heads"], perm=order))
    nodes += [
        node("MatMul", ["q.heads", "k.heads"], ["products"]),
        node("Div", ["products", "root"], ["scores"]),
        node("Softmax", ["scores"], ["weights"], axis=-1),
        node("MatMul", ["weights", "v.heads"], ["mixed"]),
        node("Transpose", ["mixed"], ["by_token"], perm=[0, 2, 1, 3]),
        node("Reshape", ["by_token", "joined"], [result]),
    ]
    return nodes, {
        "split": np.array([0, 0, HEADS, FEATURES]),
        "joined": np.array([0, 0, WIDTH]),
        "root": np.array(FEATURES**0.5, np.float32),
    }


def speed(queries: int, keys: int, causal: bool, threads: int) -> Case:
    title = f"attention {queries} x {keys}{', causal' if causal else ''}"
    key, value = normal(2, 1, keys, WIDTH)
    inputs = {"q": normal(1, queries, WIDTH), "k": key, "v": value}
    ir = plait.Ir()
    with ir.main_graph:
        heads = [
            ops.transpose(
                ops.reshape(plait.input(array.shape, name=name), (1, -1, HEADS, FEATURES)),
                (0, 2, 1, 3),
            )
            for name, array in inputs.items()
        ]
        mixed = ops.transpose(ops.attention(*heads, causal=causal), (0, 2, 1, 3))
        plait.output(ops.reshape(mixed, (1, queries, WIDTH)), "y")
    model = onnx_graph([fused("y", causal)], inputs, {})
    (expected,) = onnxruntime_session(model, threads).run(None, inputs)
    ours = plait_timer(title, plait.Session(ir, "cpu", threads=threads), inputs, expected)
    peers = {"ONNX Runtime, fused": onnxruntime_timer(title, model, inputs, expected, threads)}
    return Case(title, ours, peers, turn_seconds=BRIEF_TURN_SECONDS)


def memory_of_a_layer(length: int, threads: int) -> tuple[int, int]:
    """The arena, and the peak of a process, for imported attention between its projections."""
    weights = dict(zip(("wq", "wk", "wv", "wy"), normal(4, WIDTH, WIDTH) / WIDTH**0.5, strict=True))
    before = [helper.make_node("MatMul", ["x", f"w{name}"], [name]) for name in "qkv"]
    after = helper.make_node("MatMul", ["attended", "wy"], ["y"])
    nodes, constants = written_out("attended")
    inputs = {"x": normal(1, length, WIDTH)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layer.onnx")
        path.write_bytes(onnx_graph([*before, *nodes, after], inputs, weights | constants))
        peer_model = onnx_graph([*before, fused("attended"), after], inputs, weights)
        process = FirstResult(
            f"attention {length}", path, inputs, threads, Path(folder), peer_model
        )
        process.run("plait", path)  # Fills the cache, since compiling has a peak of its own.
        session = plait.Session(plait.load(path), "cpu", threads=threads)
        return session.report()["arena_bytes"], process.run("plait", path).peak_bytes


def growth(threads: int) -> Iterator[Size]:
    """Each length against the shortest, in proportion. A square would end at 8 times that."""
    _, idle = memory_of_a_layer(16, threads)
    arenas, peaks = zip(*(memory_of_a_layer(length, threads) for length in LENGTHS), strict=True)
    for kind, sizes, goal in [
        ("arena", arenas, 1.05),
        ("added peak", [peak - idle for peak in peaks], 1.5),
    ]:
        for length, size in zip(LENGTHS, sizes, strict=True):
            linear = sizes[0] * length // LENGTHS[0]
            yield Size(
                f"attention {length}, {kind}", size, f"linear from {LENGTHS[0]}", linear, goal
            )
        if size > 2 * linear:
            raise CheckError(f"attention: its {kind} grows faster than the length")


def attention(threads: int) -> Iterator[Case | Size]:
    """8 heads of 64 features, as queries x keys, and a layer's memory at lengths up to 8,192"""
    for queries, keys, causal in [
        (128, 128, False),
        (2048, 2048, False),
        (2048, 2048, True),
        (1, 4096, False),
    ]:
        yield speed(queries, keys, causal, threads)
    yield from growth(threads)

"""The benchmarks of products with quantised weights."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from cases import check_close, check_one_kernel, normal, onnx_graph
from layers import BRIEF_TURN_SECONDS, onnxruntime_timer, plait_timer
from onnx import helper
from peers import onnxruntime_session
from timing import Case, timer

import plait
from plait import ops

SIZE = 4096
PEER, ROUNDING_PEER = "MatMulNBits", "MatMulNBits, int8 x"


def packed_rows(codes: np.ndarray, bits: int) -> np.ndarray:
    """Unsigned codes in bytes, the first at the low end."""
    parts = codes.astype(np.uint8).reshape(len(codes), -1, 8 // bits)
    return np.bitwise_or.reduce(parts << np.arange(0, 8, bits, dtype=np.uint8), axis=-1)


def peer_model(x: np.ndarray, weights: plait.Quantized, level: int) -> bytes:
    """The same codes, scales and zero points. Level 4 rounds `x` to 8 bits, and 0 does not."""
    bits, codes = weights.codes.dtype.bits, weights.codes.numpy().T.astype(np.int32)
    if weights.zero_points is None:
        codes += 1 << (bits - 1)
    constants = {
        "codes": packed_rows(codes, bits).reshape(SIZE, SIZE // weights.group_size, -1),
        "scales": np.ascontiguousarray(weights.scales.numpy().T),
    }
    if weights.zero_points is not None:
        constants["zero_points"] = packed_rows(weights.zero_points.numpy().T, bits)
    node = helper.make_node(
        "MatMulNBits",
        ["x", *constants],
        ["y"],
        domain="com.microsoft",
        K=SIZE,
        N=SIZE,
        bits=bits,
        block_size=weights.group_size,
        accuracy_level=level,
    )
    return onnx_graph([node], {"x": x}, constants)


def products(
    threads: int, bits: int, group_size: int, symmetric: bool, goals: dict[int, float | None]
) -> Iterator[Case]:
    """One session serves each count of rows among the keys of `goals`."""
    ir = plait.Ir()
    w = normal(SIZE, SIZE) / SIZE**0.5
    with ir.main_graph:
        plait.output(plait.input(("n", SIZE), name="x") @ plait.constant(w), "y")
    changed = plait.quantize_weights(ir, bits, group_size, symmetric).ir
    session = plait.Session(changed, "cpu", threads=threads)
    weights = ops.quantize(w, bits, group_size, symmetric=symmetric)
    values = ops.dequantize(weights).numpy()
    for rows, goal in goals.items():
        title = f"{rows} x {bits}-bit, groups of {group_size}{'' if symmetric else ', zeros'}"
        inputs = {"x": normal(rows, SIZE)}
        expected = inputs["x"] @ values
        ours = plait_timer(title, session, inputs, expected)
        check_one_kernel(title, session)
        exact = onnxruntime_timer(
            title, peer_model(inputs["x"], weights, 0), inputs, expected, threads
        )
        rounding = onnxruntime_session(peer_model(inputs["x"], weights, 4), threads)
        check_close(f"{title}, {ROUNDING_PEER}", rounding.run(None, inputs)[0], expected, 0.1)
        peers = {PEER: exact, ROUNDING_PEER: timer(partial(rounding.run, None, inputs))}
        yield Case(
            title, ours, peers, {PEER: goal} if goal else None, turn_seconds=BRIEF_TURN_SECONDS
        )


def quantized(threads: int) -> Iterator[Case]:
    """rows times 4096^2 weights of 4 and 8 bits, against ONNX Runtime's MatMulNBits"""
    yield from products(threads, 4, 32, True, {1: 1, 4: None, 16: None, 256: None})
    yield from products(threads, 4, 32, False, {1: 1})
    yield from products(threads, 4, 128, True, {1: 1})
    yield from products(threads, 8, 32, True, {1: None, 256: None})

"""The benchmarks of one matrix product or convolution."""

from collections.abc import Iterator
from functools import partial

import ml_dtypes
import numpy as np
from cases import Arrays, check_close, imported, normal, onnx_graph, plait_session, yardstick
from onnx import helper
from peers import onnxruntime_session
from timing import Case, Timer, timer

import plait
from plait import ops

BRIEF_TURN_SECONDS = 0.04
# For results of about 1, by the name of their dtype.
TOLERANCES = {"float64": 1e-12, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def plait_timer(title: str, session: plait.Session, inputs: Arrays, expected: np.ndarray) -> Timer:
    """Every contender writes into an array that it is given, so only its kernels are timed."""
    dtype = next(iter(inputs.values())).dtype
    y = np.zeros(expected.shape, dtype)
    seconds = timer(partial(session.run, inputs, outputs={"y": y}))
    seconds()
    check_close(title, y.astype(expected.dtype), expected, TOLERANCES[dtype.name])
    return seconds


def onnxruntime_timer(
    title: str, model: bytes, inputs: Arrays, expected: np.ndarray, threads: int
) -> Timer:
    dtype = next(iter(inputs.values())).dtype
    y = np.zeros(expected.shape, dtype)
    session = onnxruntime_session(model, threads)
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, dtype.type, y.shape, y.ctypes.data)

    def run() -> tuple[Arrays, np.ndarray]:
        session.run_with_iobinding(binding)
        return inputs, y  # Which keeps alive the memory that the binding points to.

    run()
    check_close(
        f"{title}, ONNX Runtime", y.astype(expected.dtype), expected, TOLERANCES[dtype.name]
    )
    return timer(run)


def beside_peers(
    title: str,
    model: bytes,
    inputs: Arrays,
    expected: np.ndarray,
    threads: int,
    ir: plait.Ir | None = None,
) -> Case:
    """Plait runs `ir`, or else the same model."""
    ir = ir or imported(model)
    ours, onednn = (
        plait_timer(
            f"{title}, {device}", plait.Session(ir, device, threads=threads), inputs, expected
        )
        for device in ("cpu", "cpu:onednn")
    )
    peers = {"cpu:onednn": onednn}
    if inputs["x"].dtype != ml_dtypes.bfloat16:  # ONNX Runtime has no such product.
        peers["ONNX Runtime"] = onnxruntime_timer(title, model, inputs, expected, threads)
    return Case(title, ours, peers, turn_seconds=BRIEF_TURN_SECONDS)


def product(
    left: tuple[int, ...],
    right: tuple[int, ...],
    given: bool = False,
    transposed: str = "",
    dtype: type = np.float32,
) -> tuple[bytes, Arrays, np.ndarray]:
    """The model of `x @ w`, its inputs and NumPy's result. `w` is a constant unless `given`.

    The operands that `transposed` names lie in memory with their last two axes swapped.
    """
    # The scale tells the two apart if their shapes are equal, and keeps the result near 1.
    x, w = normal(*left).astype(dtype), (np.flip(normal(*right)) / left[-1] ** 0.5).astype(dtype)
    wide = np.promote_types(dtype, np.float32)
    expected = x.astype(wide) @ w.astype(wide)
    operands = {
        name: np.ascontiguousarray(array.mT if name in transposed else array)
        for name, array in {"x": x, "w": w}.items()
    }
    nodes = [helper.make_node("Transpose", [name], [f"{name}.T"]) for name in transposed]
    names = [f"{name}.T" if name in transposed else name for name in operands]
    nodes.append(helper.make_node("MatMul", names, ["y"]))
    constants = {} if given else {"w": operands.pop("w")}
    return onnx_graph(nodes, operands, constants), operands, expected


def against_the_peak(threads: int) -> Iterator[Case]:
    """The peak does as many multiply-adds as the product, so the speed is the share of it."""
    with yardstick("peak", threads) as peak:
        for size in (2048, 4096):
            for given in (False, True):
                title = f"matmul {size}, w {'given' if given else 'constant'}"
                model, inputs, expected = product((size, size), (size, size), given)
                ours = plait_timer(title, plait_session(model, threads), inputs, expected)
                peers = {"the peak": partial(peak, size**3)}
                yield Case(title, ours, peers, goal=0.85, single_shot=size > 2048)


def with_bias_and_gelu(threads: int) -> Case:
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["sum"]),
        helper.make_node("Gelu", ["sum"], ["y"]),
    ]
    inputs = {"x": normal(512, 384)}
    model = onnx_graph(nodes, inputs, {"w": normal(384, 1536) / 20, "b": normal(1536)}, opset=20)
    (expected,) = onnxruntime_session(model, threads).run(None, inputs)
    return beside_peers("matmul 512x384x1536, bias, gelu", model, inputs, expected, threads)


def matmul(threads: int) -> Iterator[Case]:
    """large products as a share of the processor's peak, and others as rows x depth x columns"""
    yield from against_the_peak(threads)
    square = partial(product, (1024, 1024), (1024, 1024))
    for title, make in {
        "1024x1024x1024": square,
        "1024x1024x1024, x.T @ w": partial(square, given=True, transposed="x"),
        "1024x1024x1024, x @ w.T": partial(square, given=True, transposed="w"),
        "1024x1024x1024, float64": partial(square, dtype=np.float64),
        "1024x1024x1024, float16": partial(square, dtype=np.float16),
        "1024x1024x1024, bfloat16": partial(square, dtype=ml_dtypes.bfloat16),
        "96 of 128x64x128": partial(product, (96, 128, 64), (96, 64, 128), given=True),
        "2048x2048x1": partial(product, (2048, 2048), (2048, 1)),
        "1x2048x2048": partial(product, (1, 2048), (2048, 2048)),
        "1x2048x2048, float16": partial(product, (1, 2048), (2048, 2048), dtype=np.float16),
        "4x2048x2048": partial(product, (4, 2048), (2048, 2048)),
        "16x2048x2048": partial(product, (16, 2048), (2048, 2048)),
        "4096x512x10": partial(product, (4096, 512), (512, 10)),
    }.items():
        yield beside_peers(f"matmul {title}", *make(), threads)
    yield with_bias_and_gelu(threads)


def conv(threads: int) -> Iterator[Case]:
    """one convolution, bias and relu, from and to channels first, with the image's side last"""
    for title, (op, channels, side, weight, stride, padding, groups) in {
        "7x7 by 2, 3 to 64, 224": ("Conv", 3, 224, (64, 3, 7, 7), 2, 3, 1),
        "3x3, 64 to 64, 56": ("Conv", 64, 56, (64, 64, 3, 3), 1, 1, 1),
        "1x1, 1024 to 256, 14": ("Conv", 1024, 14, (256, 1024, 1, 1), 1, 0, 1),
        "3x3, 512 to 512, 7": ("Conv", 512, 7, (512, 512, 3, 3), 1, 1, 1),
        "depthwise 3x3, 144, 56": ("Conv", 144, 56, (144, 1, 3, 3), 1, 1, 144),
        "transposed, 128 to 64, 32": ("ConvTranspose", 128, 32, (128, 64, 4, 4), 2, 1, 1),
    }.items():
        window = {"strides": [stride] * 2, "pads": [padding] * 4, "group": groups}
        nodes = [
            helper.make_node(op, ["x", "w", "b"], ["sum"], **window),
            helper.make_node("Relu", ["sum"], ["y"]),
        ]
        terms = channels // groups * weight[2] * weight[3]
        constants = {"w": normal(*weight) / terms**0.5, "b": normal(weight[op != "Conv"])}
        inputs = {"x": normal(1, channels, side, side)}
        model = onnx_graph(nodes, inputs, constants)
        (expected,) = onnxruntime_session(model, threads).run(None, inputs)
        ir = plait.Ir()
        with ir.main_graph:
            convolve = ops.conv if op == "Conv" else ops.conv_transpose
            x, (w, b) = plait.input(inputs["x"].shape, name="x"), constants.values()
            plait.output(ops.relu(convolve(x, w, stride, padding, groups=groups, bias=b)), "y")
        yield beside_peers(f"conv {title}", model, inputs, expected, threads, ir)

"""Models on Vulkan, against ncnn on the same driver and against Plait's own `cpu`."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from cases import Arrays, check_close, images, normal, tokens
from peer_process import PeerProcess, serving
from pretrained import minilm_onnx, resnet50_onnx
from timing import Case, Timer, timer

import plait
from devtools import environments

# Which of its methods is the fastest depends on the driver.
NCNN_SETTINGS: dict[str, dict[str, bool]] = {
    "ncnn": {},
    "ncnn, no sgemm": {"sgemm_convolution": False},
    "ncnn, direct": {"sgemm_convolution": False, "winograd_convolution": False},
}


def ncnn_process() -> contextlib.AbstractContextManager[PeerProcess]:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if loader := env.get("PLAIT_VULKAN_LOADER"):
        env["LD_PRELOAD"] = loader  # ncnn opens the loader by its name alone.
    return serving([environments.python("ncnn"), Path(__file__).with_name("ncnn_process.py")], env)


def on_both(
    title: str, ir: plait.Ir, inputs: Arrays, threads: int
) -> tuple[Timer, Timer, np.ndarray]:
    """Timers for `vulkan` and `cpu`, and the result that they agree on."""
    vulkan, cpu = plait.Session(ir, "vulkan"), plait.Session(ir, "cpu", threads=threads)
    (actual,), (expected,) = vulkan.run(inputs).values(), cpu.run(inputs).values()
    check_close(title, actual, expected, 1e-4)
    return timer(partial(vulkan.run, inputs)), timer(partial(cpu.run, inputs)), actual


def vulkan_models(threads: int) -> Iterator[Case]:
    """ResNet-50 on Vulkan, against ncnn on the same driver; MiniLM and a product, against `cpu`"""
    os.environ["LP_NUM_THREADS"] = str(threads)  # Lavapipe's.
    title, path, inputs = "resnet50 batch 1", resnet50_onnx(), images(1)
    ours, _, logits = on_both(title, plait.load(path), inputs, threads)
    with ncnn_process() as ncnn:
        for name, options in NCNN_SETTINGS.items():
            ncnn.ask("make", name, path, inputs["image"], options)
            check_close(f"{title}, {name}", logits, ncnn.result(name), 1e-4)
        peers = {name: partial(ncnn.ask, "seconds", name) for name in NCNN_SETTINGS}
        yield Case(title, ours, peers, goal=1, single_shot=True)

    title = "minilm 1 x 128"
    ours, cpu, _ = on_both(title, plait.load(minilm_onnx()), tokens(1, 128), threads)
    yield Case(title, ours, {"Plait on cpu": cpu})

    side = 1024
    title, ir = f"matmul {side}, {2 * side**3 / 1e9:.2f} GFLOP", plait.Ir()
    with ir.main_graph:
        x = plait.input((side, side), plait.float32, name="x")
        plait.output(x @ plait.constant(normal(side, side) / side**0.5), name="y")
    ours, cpu, _ = on_both(title, ir, {"x": normal(1, side, side)[0]}, threads)
    yield Case(title, ours, {"Plait on cpu": cpu})

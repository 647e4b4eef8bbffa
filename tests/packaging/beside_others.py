"""Runs Plait in one process with onnx and Numba, and prints the files that the process maps.

usage: beside_others.py plait-first|plait-last [onnxruntime] [torch]
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

X = np.linspace(-2, 2, 96, dtype=np.float32).reshape(8, 12)
W = np.linspace(-1, 1, 60, dtype=np.float32).reshape(12, 5)
EXPECTED = np.tanh(X @ W) + 1


def use_numba():
    """Compiles with Numba's own LLVM."""
    import numba

    @numba.njit
    def sum_of_squares(values):
        total = 0.0
        for value in values.flat:
            total += value * value
        return total

    np.testing.assert_allclose(sum_of_squares(X), np.sum(X * X), rtol=1e-5)


def use_onnx():
    """Parses and checks a model with onnx's own Protocol Buffers and the process's libstdc++."""
    import onnx

    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        main(float[n, 12] x) => (float[n, 12] y) { y = LeakyRelu<alpha = 0.5>(x) }"""
    )
    onnx.checker.check_model(model, full_check=True)
    assert "0.5" in onnx.printer.to_text(model)


def use_onnxruntime():
    import onnx
    import onnxruntime

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        "main(float[8, 12] x) => (float[8, 12] y) { y = Neg(x) }"
    )
    [y] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    np.testing.assert_array_equal(y, -X)


def use_torch():
    """Goes through its own oneDNN, threads and exceptions."""
    import torch

    x = torch.tensor(X.tolist())
    y = torch.nn.functional.conv1d(x[:, :, None], torch.tensor(W.T.tolist())[:, :, None])
    np.testing.assert_allclose(np.tanh(y[..., 0].tolist()) + 1, EXPECTED, atol=1e-4)
    np.testing.assert_raises(RuntimeError, torch.matmul, x, x)
    if plait := sys.modules.get("plait"):
        assert torch.from_dlpack(plait.ops.neg(x)).equal(-x)


def use_plait(scale):
    """Goes through LLVM, oneDNN, Protocol Buffers and an exception. Each scale compiles anew."""
    import plait
    from plait import ops

    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input(("n", 12), plait.float32, name="x")
        plait.output((ops.tanh(ops.matmul(x, plait.constant(W))) + 1) * scale, name="y")
    ir.save("model.plait")
    session = plait.Session(plait.load("model.plait"), "cpu:onednn")
    np.testing.assert_allclose(session.run({"x": X})["y"], EXPECTED * scale, atol=1e-4)
    np.testing.assert_raises(plait.Error, session.run, {"misspelt": X})
    if "VK_DRIVER_FILES" in os.environ:
        # Through shaderc, and the driver's own LLVM.
        y = plait.Session(ir, "vulkan").run({"x": X})["y"]
        np.testing.assert_allclose(y, EXPECTED * scale, atol=1e-4)


def main(order, *more):
    others = [use_onnx, use_numba, *(globals()[f"use_{name}"] for name in more)]
    if order == "plait-first":
        use_plait(2.0)
    for use in [*others, lambda: use_plait(3.0), *others]:
        use()
    lines = Path("/proc/self/maps").read_text().splitlines()
    print(json.dumps(sorted({line[line.index("/") :] for line in lines if "/" in line})))


if __name__ == "__main__":
    main(*sys.argv[1:])

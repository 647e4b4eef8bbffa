"""Runs an ONNX model of convolutions on ncnn's Vulkan back end.

`vulkan_models.py` starts it, and asks it for times and results.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
import onnx
from onnx import helper, numpy_helper

Run = Callable[[], np.ndarray]

NARROW = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage")
FLOAT32_ON_VULKAN = {"vulkan_compute": True} | dict.fromkeys(NARROW, False)


class NcnnModel:
    """The files that ncnn's own optimiser would give: batch norms and ReLUs join convolutions."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.users = Counter(name for node in graph.node for name in node.input)
        self.lines: list[str] = []
        self.weights: list[bytes] = []
        self.blobs: dict[str, list[str]] = {}
        self.layer("Input", [], graph.input[0].name)
        self.nodes = list(graph.node)
        while self.nodes:
            node = self.nodes.pop(0)
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            self.convert(node, attributes)

    def layer(self, kind: str, inputs: list[str], output: str, options: str = "") -> None:
        """A blob has one user, so others get theirs from a `Split`."""
        taken = [self.blobs[name].pop() for name in inputs]
        self.lines.append(f"{kind} {output} {len(taken)} 1 {' '.join([*taken, output])} {options}")
        self.blobs[output] = [output]
        if (count := self.users[output]) > 1:
            self.blobs[output] = parts = [f"{output}.{i}.part" for i in range(count)]
            self.lines.append(f"Split {output}.split 1 {count} {output} {' '.join(parts)}")

    def follower(self, output: str, op: str) -> onnx.NodeProto | None:
        node = self.nodes[0]
        is_sole_user = node.input[0] == output and self.users[output] == 1
        return self.nodes.pop(0) if node.op_type == op and is_sole_user else None

    def add_weights(self, weight: np.ndarray, bias: np.ndarray) -> None:
        float32_tag = bytes(4)
        self.weights += [float32_tag, weight.astype("f4").tobytes(), bias.astype("f4").tobytes()]

    def convert(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> None:
        source, output = node.input[:1], node.output[0]
        if node.op_type == "Conv":
            weight = self.constants[node.input[1]]
            bias = np.zeros(len(weight))
            if norm := self.follower(output, "BatchNormalization"):
                gain, shift, mean, variance = (self.constants[name] for name in norm.input[1:])
                factor = gain / np.sqrt(variance + 1e-5)
                weight, bias = weight * factor[:, None, None, None], shift - mean * factor
                output = norm.output[0]
            if relu := self.follower(output, "Relu"):
                output = relu.output[0]
            self.add_weights(weight, bias)
            window = f"1={weight.shape[-1]} 3={attributes['strides'][0]} 4={attributes['pads'][0]}"
            options = f"0={len(weight)} {window} 5=1 6={weight.size} 9={int(bool(relu))}"
            self.layer("Convolution", source, output, options)
        elif node.op_type == "MaxPool":
            size, step, pad = (attributes[name][0] for name in ("kernel_shape", "strides", "pads"))
            self.layer("Pooling", source, output, f"0=0 1={size} 2={step} 3={pad} 5=1")
        elif node.op_type == "Gemm":
            weight, bias = (self.constants[name] for name in node.input[1:])
            self.add_weights(weight, bias)
            self.layer("InnerProduct", source, output, f"0={len(weight)} 1=1 2={weight.size}")
        else:
            kind, options = {
                "Add": ("BinaryOp", "0=0"),
                "Relu": ("ReLU", ""),
                "GlobalAveragePool": ("Pooling", "0=1 4=1"),
                "Flatten": ("Flatten", ""),
            }[node.op_type]
            self.layer(kind, list(node.input), output, options)

    def save(self, folder: Path) -> tuple[str, str]:
        blobs = sum(int(line.split()[3]) for line in self.lines)
        head = ["7767517", f"{len(self.lines)} {blobs}"]
        (folder / "model.param").write_text("\n".join([*head, *self.lines, ""]))
        (folder / "model.bin").write_bytes(b"".join(self.weights))
        return str(folder / "model.param"), str(folder / "model.bin")


class Server:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        if ncnn.get_gpu_count() == 0:
            raise RuntimeError("ncnn finds no Vulkan device, and would run on the CPU")

    def make(self, name: str, path: Path, image: np.ndarray, options: dict[str, bool]) -> None:
        graph = onnx.load(path).graph
        net = ncnn.Net()
        for option, value in (FLOAT32_ON_VULKAN | options).items():
            setattr(net.opt, f"use_{option}", value)
        net.set_vulkan_device(0)
        with tempfile.TemporaryDirectory() as folder:
            layers, weights = NcnnModel(graph).save(Path(folder))
            if net.load_param(layers) != 0 or net.load_model(weights) != 0:
                raise RuntimeError(f"ncnn cannot load {path}")
        source, result = graph.input[0].name, graph.output[0].name

        def run() -> np.ndarray:
            with net.create_extractor() as extractor:
                extractor.input(source, ncnn.Mat(image[0]))
                return np.array(extractor.extract(result)[1])[None]

        self.runs[name] = run

    def seconds(self, name: str) -> float:
        start = time.perf_counter()
        self.runs[name]()
        return time.perf_counter() - start

    def result(self, name: str) -> np.ndarray:
        return self.runs[name]()

    def process_time(self) -> float:
        return time.process_time()


if __name__ == "__main__":
    server = Server()
    with Connection(int(sys.argv[1])) as connection:
        while request := connection.recv():
            method, *arguments = request
            connection.send(getattr(server, method)(*arguments))

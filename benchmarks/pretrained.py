"""Pretrained models as ONNX files, for the tests and the benchmarks.

Weights are downloaded by name from Hugging Face, whose client reads the `HF_*` variables and keeps
its own cache.
"""

import hashlib
import os
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import cached_assets_path, hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file


def minilm_onnx() -> Path:
    """all-MiniLM-L6-v2.

    Takes `input_ids`, `attention_mask` and `token_type_ids`, each int64[batch_size,
    sequence_length], and gives `last_hidden_state`: float32[batch_size, sequence_length, 384].
    """
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet50_onnx() -> Path:
    """ResNet-50. Takes `image`: float32[batch, 3, 224, 224], and gives `logits`: [batch, 1000]."""
    weights = Path(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    # The weights' path holds their revision, so the name changes with them and with this recipe.
    digest = hashlib.sha256(bytes(weights) + Path(__file__).read_bytes()).hexdigest()[:16]
    path = cached_assets_path("plait", "models") / f"resnet50-{digest}.onnx"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}.partial")
        partial.write_bytes(_resnet50(load_file(weights)).SerializeToString())
        partial.replace(path)
    return path


def _resnet50(weights: dict[str, np.ndarray]) -> onnx.ModelProto:
    nodes = []

    def node(op: str, name: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def conv_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return node("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    def relu(x: str) -> str:
        return node("Relu", f"{x}.relu", x)

    x = relu(conv_norm("image", "conv1", "bn1", stride=2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate((3, 4, 6, 3), start=1):
        for block in range(blocks):
            name = f"layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            y = relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1"))
            y = relu(conv_norm(y, f"{name}.conv2", f"{name}.bn2", stride))
            y = conv_norm(y, f"{name}.conv3", f"{name}.bn3")
            if block == 0:
                x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = relu(node("Add", name, y, x))
    x = node("Flatten", "features", node("GlobalAveragePool", "pool", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    used = {name for each in nodes for name in each.input}
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(weights[name], name) for name in sorted(used & weights.keys())],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])

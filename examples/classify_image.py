"""Says what is in a picture, with a ResNet-50 that is built from ops and its published weights.

./dev python examples/classify_image.py photo.jpg
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import plait
from plait import ops

SIZE = 224
CROP = 0.95  # The share of the picture's shorter side that the weights expect to see.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def resnet50() -> plait.Ir:
    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))

    def weight(name: str) -> plait.Tensor:
        return plait.constant(weights[name], name=name)

    def conv_norm(x: plait.Tensor, conv: str, norm: str, stride: int = 1) -> plait.Tensor:
        kernel = weight(f"{conv}.weight")
        x = ops.conv(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("weight", "bias", "running_mean", "running_var")
        return ops.batch_norm(x, *(weight(f"{norm}.{part}") for part in parts))

    def bottleneck(x: plait.Tensor, name: str, stride: int) -> plait.Tensor:
        y = ops.relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1"))
        y = ops.relu(conv_norm(y, f"{name}.conv2", f"{name}.bn2", stride))
        y = conv_norm(y, f"{name}.conv3", f"{name}.bn3")
        if f"{name}.downsample.0.weight" in weights:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return ops.relu(x + y)

    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input(("batch", 3, SIZE, SIZE), plait.float32, name="image")
        x = ops.relu(conv_norm(x, "conv1", "bn1", stride=2))
        x = ops.max_pool(x, 3, stride=2, padding=1)
        for stage, blocks in enumerate((3, 4, 6, 3), start=1):
            for block in range(blocks):
                x = bottleneck(x, f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1)
        logits = ops.mean(x, axis=(2, 3)) @ weight("fc.weight").T + weight("fc.bias")
        plait.output(logits, name="logits")
        plait.output(ops.softmax(logits), name="probabilities")
    return ir


def read_image(path: Path) -> np.ndarray:
    """The middle of the picture, normalised, as a batch of one."""
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    picture = ImageOps.fit(picture, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    pixels = (np.asarray(picture, np.float32) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify a picture into ImageNet's classes.")
    parser.add_argument("image", type=Path)
    try:
        image = read_image(parser.parse_args().image)
    except OSError as error:
        parser.exit(1, f"{error}\n")

    probabilities = plait.Session(resnet50()).run({"image": image})["probabilities"][0]
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    labels = json.loads(config.read_text())["id2label"]
    for best in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[best]:6.1%}  {labels[str(best)]}")


if __name__ == "__main__":
    main()

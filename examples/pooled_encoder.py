"""Joins an ONNX text encoder and a pooling kernel into one file, which runs with no Python.

./dev python examples/pooled_encoder.py encoder.plait
./dev plait run encoder.plait --random --dim batch=2 --dim length=8
"""

import argparse
from pathlib import Path

from huggingface_hub import hf_hub_download

import plait
import plait.lang as ti
from plait import ops

MODEL = "Xenova/all-MiniLM-L6-v2"


@ti.kernel
def pool(
    tokens: ti.types.ndarray(ti.f32, ndim=3),
    mask: ti.types.ndarray(ti.i64, ndim=2),
    vectors: ti.types.ndarray(ti.f32, ndim=2),
):
    """Adds up the tokens of each text that are not padding, and scales the sum to length 1."""
    for text, feature in vectors:
        total = 0.0
        for token in range(tokens.shape[1]):
            if mask[text, token] != 0:
                total += tokens[text, token, feature]
        vectors[text, feature] = total
    for text in range(vectors.shape[0]):
        squares = 1e-24  # A text of no tokens then gives zeros.
        for feature in range(vectors.shape[1]):
            squares += vectors[text, feature] ** 2
        for feature in range(vectors.shape[1]):
            vectors[text, feature] = vectors[text, feature] * ti.rsqrt(squares)


def with_pooling(encoder: plait.Ir) -> plait.Ir:
    """The encoder's inputs, of which one is `attention_mask`, to a unit vector for each text."""
    ir = plait.Ir()
    with ir.main_graph:
        inputs = {
            name: plait.input(("batch", "length"), plait.int64, name=name)
            for name in encoder.inputs
        }
        tokens = encoder(inputs)["last_hidden_state"]
        vectors = ops.zeros((tokens.shape[0], tokens.shape[2]), plait.float32)
        pool(tokens, inputs["attention_mask"], vectors)  # In a graph, a call is recorded.
        plait.output(vectors, name="vectors")
    return ir


def main() -> None:
    parser = argparse.ArgumentParser(description="Save a text encoder with its pooling.")
    parser.add_argument("output", nargs="?", type=Path, default="encoder.plait")
    parser.add_argument("--model", type=Path, help=f"an ONNX file; by default {MODEL}")
    arguments = parser.parse_args()

    ti.init(arch=ti.cpu)
    encoder = plait.from_onnx(arguments.model or hf_hub_download(MODEL, "onnx/model.onnx"))
    with_pooling(encoder).save(arguments.output)
    print(f"saved {arguments.output}")


if __name__ == "__main__":
    main()

"""Finds the sentences that are nearest in meaning to a query, with all-MiniLM-L6-v2.

./dev python examples/sentence_search.py "what should I cook tonight?"
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import plait

MODEL = "Xenova/all-MiniLM-L6-v2"
LONGEST = 256  # Tokens. The model was not made for longer texts.

SENTENCES = [
    "Simmer the lentils with onion and cumin for twenty minutes.",
    "The last train to the airport leaves at half past eleven.",
    "Our kitten sleeps on the radiator all afternoon.",
    "Shares fell sharply after the bank raised interest rates.",
    "The compiler fuses the loops, so the data is read only once.",
    "Heavy rain and strong winds are expected along the coast.",
    "She scored twice in the second half to win the cup.",
    "A telescope in orbit has photographed a distant galaxy.",
]


class Encoder:
    """Turns texts into unit vectors, whose dot product says how alike they are."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        # Batch and length are named dimensions, so this compiles once for all of them.
        self.session = plait.Session(plait.load(hf_hub_download(MODEL, "onnx/model.onnx")))

    def __call__(self, texts: list[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(
            texts, padding=Padding(), truncation=Truncation(LONGEST)
        )
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self.session.run(inputs)["last_hidden_state"]
        vectors = (tokens * mask[..., None]).sum(axis=1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Search sentences by meaning.")
    parser.add_argument("query")
    parser.add_argument("--file", type=Path, help="search the lines of this file")
    arguments = parser.parse_args()
    lines = arguments.file.read_text().splitlines() if arguments.file else SENTENCES
    sentences = [line for line in lines if line.strip()]
    if not sentences:
        parser.error(f"{arguments.file} has no sentences")

    encode = Encoder()
    vectors = np.concatenate([encode(sentences[i : i + 32]) for i in range(0, len(sentences), 32)])
    scores = vectors @ encode([arguments.query])[0]
    for best in np.argsort(-scores)[:3]:
        print(f"{scores[best]:5.2f}  {sentences[best]}")


if __name__ == "__main__":
    main()

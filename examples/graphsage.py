"""Two-layer GraphSAGE inference as one graph: it samples, relabels, gathers and aggregates.

How many nodes a minibatch reaches depends on the data, yet the graph compiles once. This script
makes a network and its weights up, saves them with the graph in one file, and runs that file:

    ./dev python examples/graphsage.py sage.plait --fanouts 25 10
    ./dev plait run sage.plait -i sage.npz -o scores.npz
    ./dev build //examples && bazel-bin/examples/classify_nodes sage.plait 0 17 42
"""

import argparse
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

import plait
from plait import ops, sparse


class Layer(NamedTuple):
    """In PyTorch Geometric's SAGEConv: `lin_r.weight.T`, `lin_l.weight.T` and `lin_l.bias`."""

    own: np.ndarray
    neighbours: np.ndarray
    bias: np.ndarray


def graphsage(
    network: sparse.Csr, features: np.ndarray, layers: Sequence[Layer], fanouts: Sequence[int]
) -> plait.Ir:
    """Gives "scores" for the distinct nodes "seeds".

    Row `i` of `network` lists the neighbours that node `i` reads. `fanouts` says how many of them
    to draw at each hop away from the seeds, and -1 takes them all.
    """
    ir = plait.Ir()
    with ir.main_graph:
        graph = sparse.constant(network, name="network")
        nodes = plait.input(("batch",), plait.int64, name="seeds")
        random_seed = plait.input((), plait.int64, name="random_seed")

        # Outwards: each hop numbers the nodes that it reaches, after those that it started from.
        blocks = []
        for hop, fanout in enumerate(fanouts):
            edges = sparse.sample_neighbors(graph, nodes, fanout, random_seed * len(fanouts) + hop)
            block, nodes = sparse.to_block(edges, nodes)
            blocks.append(block)

        # Inwards: each layer combines a node's own row with the mean of its neighbours'.
        h = ops.index_select(plait.constant(features, name="features"), nodes)
        for block, layer in zip(reversed(blocks), layers, strict=True):
            own, neighbours, bias = map(plait.constant, layer)
            h = h[: block.shape[0]] @ own + sparse.spmm(block, h, "mean") @ neighbours + bias
            if block is not blocks[0]:
                h = ops.relu(h)
        plait.output(h, name="scores")
    return ir


def random_network(nodes: int, degree: float, random: np.random.Generator) -> sparse.Csr:
    """Degrees follow a power law with about this mean, and a node is read as often as it reads."""
    degrees = np.rint(random.pareto(2.0, nodes) * degree).astype(np.int64)
    indices = random.permutation(np.repeat(np.arange(nodes), degrees))
    return sparse.Csr(np.concatenate([[0], np.cumsum(degrees)]), indices, (nodes, nodes))


def random_layers(widths: Sequence[int], random: np.random.Generator) -> list[Layer]:
    def draw(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) / shape[0] ** 0.5

    return [Layer(draw(a, b), draw(a, b), draw(b)) for a, b in pairwise(widths)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Saves a GraphSAGE network, and runs it.")
    parser.add_argument("file", type=Path, nargs="?", default=Path("graphsage.plait"))
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument(
        "--fanouts", type=int, nargs=2, default=[25, 10], metavar="N", help="-1 takes all"
    )
    options = parser.parse_args()

    random = np.random.default_rng(0)
    network = random_network(options.nodes, 16, random)
    features = random.standard_normal((options.nodes, 64), np.float32)
    layers = random_layers([64, 128, 16], random)
    graphsage(network, features, layers, options.fanouts).save(options.file)

    session = plait.Session(plait.load(options.file))
    batches = np.array_split(random.permutation(options.nodes), 20)
    classes = np.empty(options.nodes, np.int64)
    for step, seeds in enumerate(batches):
        inputs = {"seeds": seeds, "random_seed": np.array(step)}
        classes[seeds] = session.run(inputs)["scores"].argmax(axis=1)
    np.savez(options.file.with_suffix(".npz"), **inputs)

    print(f"wrote {options.file}, and a batch of inputs to {options.file.with_suffix('.npz')}")
    print("nodes in each class:", *np.bincount(classes))
    print(f"batches: {len(batches)}, compilations: {session.report()['compilations']}")


if __name__ == "__main__":
    main()

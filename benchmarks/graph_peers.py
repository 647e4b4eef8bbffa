"""The peers of the graph benchmarks. This runs in their own Python, and serves `peer_process`.

Each function takes NumPy arrays, and gives each peer's work by name. What a user would do once for
a graph, such as converting it, is done here and not timed.
"""

import itertools
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import dgl
import numpy as np
import pandas
import scipy.sparse
import torch
from dgl import graphbolt
from dgl.graphbolt.internal import unique_and_compact_csc_formats

Peers = dict[str, Callable[[], Any]]


def csc_graph(indptr: np.ndarray, indices: np.ndarray) -> dgl.DGLGraph:
    """Row `i` lists the nodes that send to `i`."""
    edges = np.arange(len(indices), dtype=indices.dtype)
    ids = tuple(map(torch.from_numpy, (indptr, indices, edges)))
    return dgl.graph(("csc", ids), num_nodes=len(indptr) - 1).formats("csc")


def relabel(ids: np.ndarray) -> Peers:
    """Each gives the distinct ids, and the labels in one or several pieces."""
    tensor = torch.from_numpy(ids)
    nodes = int(ids.max()) + 1
    # Python reaches `aten::Relabel_` only through an edge subgraph, which copies the ids first.
    graph = dgl.graph(tensor.chunk(2), num_nodes=nodes)._graph
    edges = [torch.arange(len(ids) // 2)]

    def edge_subgraph() -> tuple[torch.Tensor, ...]:
        subgraph = graph.edge_subgraph(edges, preserve_nodes=False)
        return subgraph.induced_nodes[0], *subgraph.graph.edges(0)[:2]

    # Its parallel `ConcurrentIdHashMap` numbers the sources of a block, here with one destination.
    star = dgl.graph((tensor, torch.zeros_like(tensor)), num_nodes=nodes)

    def to_block() -> tuple[torch.Tensor, ...]:
        block = dgl.to_block(star, tensor.new_zeros(1), include_dst_in_src=False)
        return block.srcdata[dgl.NID], block.edges(order=None)[0]

    return {
        "pandas.factorize": lambda: pandas.factorize(ids)[::-1],
        "torch.unique": lambda: torch.unique(tensor, sorted=False, return_inverse=True),
        "DGL Relabel_": edge_subgraph,
        "DGL to_block": to_block,
    }


def spmm(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray | None, x: np.ndarray, reduce: str
) -> Peers:
    shape = (len(indptr) - 1, len(x))
    weights = np.ones(len(indices), x.dtype) if values is None else values
    matrix = torch.sparse_csr_tensor(*map(torch.from_numpy, (indptr, indices, weights)), shape)
    graph, dense = csc_graph(indptr, indices), torch.from_numpy(x)
    op, each = ("copy_lhs", None) if values is None else ("mul", torch.from_numpy(values))
    peers = {"DGL": lambda: dgl.ops.gspmm(graph, op, reduce, dense, each)}
    if reduce != "sum":
        return peers | {"PyTorch": lambda: torch.sparse.mm(matrix, dense, reduce)}
    array = scipy.sparse.csr_array((weights, indices, indptr), shape)
    peers |= {"SciPy": lambda: array @ x, "PyTorch, MKL": lambda: matrix @ dense}
    if x.ndim == 2:
        peers["PyTorch, reduce"] = lambda: torch.sparse.mm(matrix, dense, "sum")
    return peers


def index_select(table: np.ndarray, ids: np.ndarray) -> Peers:
    tensor, index = torch.from_numpy(table), torch.from_numpy(ids)
    return {
        "NumPy": lambda: table.take(ids, axis=0),
        "PyTorch": lambda: torch.index_select(tensor, 0, index),
        "DGL GraphBolt": lambda: torch.ops.graphbolt.index_select(tensor, index),
    }


def graphsage(
    indptr: np.ndarray,
    indices: np.ndarray,
    features: np.ndarray,
    layers: Sequence[Sequence[np.ndarray]],
    fanouts: Sequence[int],
    batches: np.ndarray,
) -> Peers:
    """Each call takes the next batch. `fanouts` starts at the seeds."""
    table = torch.from_numpy(features)
    convolutions = []
    for own, neighbours, bias in layers:
        convolution = dgl.nn.SAGEConv(*own.shape, "mean").eval()
        weights = {"fc_self.weight": own.T, "fc_neigh.weight": neighbours.T, "fc_self.bias": bias}
        convolution.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
        convolutions.append(convolution)

    def infer(sample: Callable[[torch.Tensor], Any]) -> Callable[[], torch.Tensor]:
        seeds = itertools.cycle(torch.from_numpy(batches))

        def run() -> torch.Tensor:
            nodes, blocks = sample(next(seeds))
            h = torch.index_select(table, 0, nodes)
            for convolution, block in zip(convolutions, blocks, strict=True):
                h = convolution(block, h)
                if block is not blocks[-1]:
                    h.relu_()
            return h

        return run

    graph = csc_graph(indptr, indices)
    sampler = dgl.dataloading.NeighborSampler(fanouts[::-1], fused=True)
    bolt = graphbolt.fused_csc_sampling_graph(torch.from_numpy(indptr), torch.from_numpy(indices))

    # GraphBolt's steps, without the data pipes that would otherwise call them.
    def sample_by_graphbolt(seeds: torch.Tensor) -> tuple[torch.Tensor, list[Any]]:
        blocks = []
        for fanout in fanouts:
            edges = bolt.sample_neighbors(seeds, torch.tensor([fanout])).sampled_csc
            nodes, edges = unique_and_compact_csc_formats(edges, seeds)
            data = ("csc", (edges.indptr, edges.indices, edges.indices.new_empty(0)))
            blocks.insert(0, dgl.create_block(data, len(nodes), len(seeds), node_count_check=False))
            seeds = nodes
        return seeds, blocks

    return {
        "DGL": infer(lambda seeds: sampler.sample_blocks(graph, seeds)[::2]),
        "DGL GraphBolt": infer(sample_by_graphbolt),
    }


class Server:
    def __init__(self) -> None:
        self.peers: Peers = {}

    def prepare(self, function: str, *arguments: Any) -> list[str]:
        # An unpickled array has neither the alignment nor the huge pages of one that NumPy makes.
        copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
        self.peers = globals()[function](*copies)
        return list(self.peers)

    def result(self, peer: str) -> Any:
        result = self.peers[peer]()
        return list(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)

    def seconds(self, peer: str) -> float:
        work = self.peers[peer]
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def process_time(self) -> float:
        return time.process_time()


def main() -> None:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    server = Server()
    with Connection(int(sys.argv[1])) as connection, torch.inference_mode():
        while request := connection.recv():
            method, *arguments = request
            connection.send(getattr(server, method)(*arguments))


if __name__ == "__main__":
    main()

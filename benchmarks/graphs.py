"""The benchmarks of ids, sparse products and graph networks. All degrees are skewed."""

import itertools
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from cases import Arrays, CheckError, check_close, check_one_kernel, normal
from peer_process import peer_process
from timing import Case, Timer, timer

import plait
from examples import graphsage as example
from plait import ops, sparse

IDS, DISTINCT = 10_000_000, 2_000_000


def session_of(
    function: Callable[..., plait.Tensor], inputs: Arrays, threads: int
) -> plait.Session:
    """Its output is "y". The length of each input is a named dimension."""
    ir = plait.Ir()
    with ir.main_graph:
        tensors = {
            name: plait.input((f"{name}_length", *array.shape[1:]), array.dtype, name=name)
            for name, array in inputs.items()
        }
        plait.output(function(**tensors), name="y")
    return plait.Session(ir, "cpu", threads=threads)


def skewed_draws(count: int, choices: int) -> np.ndarray:
    """Every number below `choices`, in random order, as often as a power law says."""
    random = np.random.default_rng(0)
    weights = random.pareto(2.0, choices)
    repeats = 1 + random.multinomial(count - choices, weights / weights.sum())
    return random.permutation(np.repeat(np.arange(choices), repeats))


def random_ids() -> np.ndarray:
    return np.random.default_rng(1).choice(1 << 40, DISTINCT, replace=False)


def check_labels(title: str, ids: np.ndarray, distinct: np.ndarray, labels: np.ndarray) -> None:
    if len(distinct) != DISTINCT or not np.array_equal(distinct[labels], ids):
        raise CheckError(f"{title}: the labels do not lead back to the {DISTINCT} distinct ids")


def relabeller(title: str, ids: np.ndarray, threads: int) -> Timer:
    written = ids.copy()
    inputs = {"ids": written}
    session = session_of(lambda ids: ops.relabel_([ids]), inputs, threads)
    check_labels(title, ids, session.run(inputs)["y"], written)
    if np.diff(np.maximum.accumulate(written), prepend=-1).max() != 1:
        raise CheckError(f"{title}: the labels are not in order of first appearance")

    def seconds() -> float:
        np.copyto(written, ids)
        start = time.perf_counter()
        session.run(inputs)
        return time.perf_counter() - start

    return seconds


def relabel(threads: int) -> Iterator[Case]:
    """relabel_ of 10M ids, of which 2M are distinct"""
    title, ids = "relabel_ 10M", random_ids()[skewed_draws(IDS, DISTINCT)]
    with peer_process(threads) as process:
        peers = process.prepare("relabel", ids)
        for name in peers:
            distinct, *labels = process.result(name)
            check_labels(f"{title}, {name}", ids, distinct, np.concatenate(labels))
        yield Case(title, relabeller(title, ids, threads), peers, goal=2.0, single_shot=True)


def id_bits(threads: int) -> Iterator[Case]:
    """the same on ids that share their low or their high bits, against random ones"""
    draws = skewed_draws(IDS, DISTINCT)
    peers = {"random ids": relabeller("random ids", random_ids()[draws], threads)}
    for title, ids in {"low bits": draws << 42, "high bits": draws + (0x5A5A5A5A << 32)}.items():
        title = f"relabel_ shared {title}"
        yield Case(title, relabeller(title, ids, threads), peers, goal=0.5, single_shot=True)


def product(
    reduce: str,
    indptr: plait.Tensor,
    indices: plait.Tensor,
    x: plait.Tensor,
    values: plait.Tensor | None = None,
) -> plait.Tensor:
    shape = (indptr.shape[0] - 1, x.shape[0])
    return sparse.spmm(sparse.Csr(indptr, indices, shape, values), x, reduce)


def spmm(threads: int) -> Iterator[Case]:
    """a CSR matrix of 200K rows and 3.2M entries times features of several widths"""
    nodes = 200_000
    network = example.random_network(nodes, 16, np.random.default_rng(0))
    indptr, indices = (ids.numpy().astype(np.int32) for ids in (network.indptr, network.indices))
    # A row's values are scaled as in a graph convolution, so that long rows' sums stay near 1.
    lengths = np.diff(indptr)
    weights = normal(len(indices)) / np.sqrt(np.repeat(lengths, lengths), dtype=np.float32)
    with peer_process(threads) as process:
        for reduce, width in [("sum", 1), ("sum", 16), ("sum", 128), ("mean", 64)]:
            title = f"spmm {reduce} x {width}"
            x = normal(nodes, width) if width > 1 else normal(nodes)
            values = weights if reduce == "sum" else None
            inputs = {"indptr": indptr, "indices": indices, "x": x}
            inputs |= {} if values is None else {"values": values}
            session = session_of(partial(product, reduce), inputs, threads)
            result = session.run(inputs)["y"]
            check_one_kernel(title, session)
            peers = process.prepare("spmm", indptr, indices, values, x, reduce)
            for name in peers:
                check_close(f"{title}, {name}", result, process.result(name), 1e-4)
            ours = timer(partial(session.run, inputs))
            yield Case(title, ours, peers, goal=1.2, single_shot=width > 16)


def index_select(threads: int) -> Iterator[Case]:
    """gathering rows of several widths"""
    with peer_process(threads) as process:
        for rows, count, width in [
            (DISTINCT, IDS, 1),
            (10**6, 2 * 10**6, 16),
            (200_000, 400_000, 128),
        ]:
            title = f"index_select {count / 1e6:g}M x {width}"
            table = normal(rows, width) if width > 1 else np.arange(rows)[::-1].copy()
            inputs = {"x": table, "indices": skewed_draws(count, rows)}
            session = session_of(ops.index_select, inputs, threads)
            result = session.run(inputs)["y"]
            peers = process.prepare("index_select", *inputs.values())
            for name in peers:
                check_close(f"{title}, {name}", result, process.result(name), 0)
            yield Case(
                title, timer(partial(session.run, inputs)), peers, goal=0.95, single_shot=True
            )


def graphsage(threads: int) -> Iterator[Case]:
    """a GraphSAGE minibatch, from its seeds to their scores, compiled once for 1,000 batches"""
    nodes, fanouts = 500_000, [25, 10]
    random = np.random.default_rng(0)
    network = example.random_network(nodes, 32, random)
    features = normal(nodes, 128)
    layers = example.random_layers([128, 128, 64], random)
    batches = np.stack([random.choice(nodes, 1024, replace=False) for _ in range(1000)])
    arrays = network.indptr.numpy(), network.indices.numpy(), features, list(map(tuple, layers))

    def session_with(fanouts: list[int]) -> plait.Session:
        return plait.Session(example.graphsage(network, features, layers, fanouts), threads=threads)

    with peer_process(threads) as process:
        # Samples differ from one library to the next, so the check takes every neighbour.
        few = batches[:1, :32]
        scores = session_with([-1, -1]).run({"seeds": few[0], "random_seed": np.array(0)})["scores"]
        for name in process.prepare("graphsage", *arrays, [-1, -1], few):
            check_close(f"graphsage, {name}", scores, process.result(name), 1e-4)

        session = session_with(fanouts)
        inputs = [{"seeds": seeds, "random_seed": np.array(i)} for i, seeds in enumerate(batches)]
        for batch in inputs:
            session.run(batch)
        if (count := session.report()["compilations"]) != 1:
            raise CheckError(f"graphsage: {len(inputs)} batches took {count} compilations")
        peers = process.prepare("graphsage", *arrays, fanouts, batches)
        following = itertools.cycle(inputs)
        yield Case(
            "graphsage 1024 x 25 x 10", timer(lambda: session.run(next(following))), peers, goal=2.0
        )


def eager(_threads: int) -> Iterator[Case]:
    """ops that run at once from C++ on 100 ids, against a plain loop and a microsecond"""

    @cache
    def rows_of_round(_round: int) -> dict[str, list[float]]:
        program = Path(os.environ["PLAIT_BENCHMARKS_DIR"], "eager_call")
        lines = subprocess.check_output([program], text=True).splitlines()
        return {name: list(map(float, times)) for name, *times in map(str.split, lines)}

    def column(name: str, position: int, allowance: float = 0) -> Timer:
        rounds = itertools.count()
        return lambda: rows_of_round(next(rounds))[name][position] + allowance

    for name in rows_of_round(0):
        limit = {"plain loop + 1 µs": column(name, 1, allowance=1e-6)}
        yield Case(f"eager {name}", column(name, 0), limit, goal=1.0, single_shot=True)

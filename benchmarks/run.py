"""`./dev bench`: times Plait and its peers in turn, checks their outputs, and prints a table."""

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterator

import attending
import bits
import cases
import graphs
import kernels
import layers
import memory
import onnxruntime
import quantized
import scaling
import sparse_grids
import vulkan_models
from table import ROW, show
from timing import Case, GeometricMean, Result, Size, measure

BENCHMARKS: dict[str, Callable[[int], Iterator[Case | Size | GeometricMean]]] = {
    benchmark.__name__: benchmark
    for benchmark in (
        cases.minilm,
        cases.resnet50,
        layers.matmul,
        layers.conv,
        quantized.quantized,
        attending.attention,
        cases.chain,
        cases.softmax,
        cases.layer_norm,
        cases.call,
        cases.start,
        cases.load,
        memory.row,
        memory.arena,
        memory.memory,
        scaling.passes,
        graphs.relabel,
        graphs.id_bits,
        graphs.spmm,
        graphs.index_select,
        graphs.graphsage,
        graphs.eager,
        kernels.simulations,
        kernels.streams,
        kernels.first_call,
        kernels.launch,
        kernels.vulkan_kernels,
        kernels.vulkan_calls,
        vulkan_models.vulkan_models,
        sparse_grids.sparse,
        bits.life,
    )
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Times Plait and its peers in turn, and checks their outputs.",
        epilog="benchmarks:\n"
        + "\n".join(f"  {name:<18}{each.__doc__}" for name, each in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument(
        "--threads",
        type=int,
        default=len(os.sched_getaffinity(0)),
        help="for every contender (default: %(default)s)",
    )
    parser.add_argument("--rounds", type=int, default=9, help="turns each (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print a JSON object for each row")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}; there are {', '.join(BENCHMARKS)}")
    if arguments.threads < 1:
        parser.error(f"--threads must be at least 1, got {arguments.threads}")
    if arguments.rounds < 2:
        parser.error(f"--rounds must be at least 2, to show a spread, got {arguments.rounds}")
    return arguments


def results_of(name: str, threads: int, rounds: int) -> Iterator[Result | Size]:
    measured: list[Result] = []
    for case in BENCHMARKS[name](threads):
        if isinstance(case, Case):
            results = measure(case, rounds)
            measured += results
            yield from results
        else:
            yield case.of(measured) if isinstance(case, GeometricMean) else case


def main() -> int:
    arguments = parse_arguments()
    if not arguments.json:
        print(
            f"threads: {arguments.threads}, rounds: {arguments.rounds}, "
            f"load average: {os.getloadavg()[0]:.1f}, ONNX Runtime {onnxruntime.__version__}\n"
            "Medians, with quartiles as the spread. Speed is the peer's time over Plait's.\n"
        )
        print(ROW.format("benchmark", "Plait", "peer", "", "speed", "goal"), flush=True)
    status = 0
    for name in arguments.names or BENCHMARKS:
        try:
            for result in results_of(name, arguments.threads, arguments.rounds):
                row = json.dumps(dataclasses.asdict(result)) if arguments.json else show(result)
                print(row, flush=True)
        except cases.CheckError as error:
            print(f"error: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())

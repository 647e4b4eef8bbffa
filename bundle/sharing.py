"""DLPack with PyTorch and CuPy: no copy, and the right order while their streams are busy."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import plait

COUNT = 1 << 22
# A wait that is missing shows only if the other library's work is still pending.
BUSY_CYCLES = 200_000_000


def exchange(
    library: Any,
    full: Callable[[float], Any],
    stall: Callable[[], None],
    address: Callable[[Any], int],
) -> str:
    step = plait.compile(lambda x: x * 2 + 1)
    step(full(0))
    theirs = full(0)
    theirs += 0  # Loading its kernel would outlast the stall.
    stall()
    theirs += 3
    result = library.from_dlpack(step(theirs))
    assert bool((result == 7).all()), "Plait read before the producer had written"
    assert address(library.from_dlpack(plait.from_dlpack(theirs))) == address(theirs), (
        "it was copied"
    )

    copies = []
    for value in range(20):
        lent = library.from_dlpack(step(full(value)))
        stall()
        copies.append(lent + 0)
        del lent
        plait.tensor(np.zeros(COUNT, np.float32), device="cuda")
    assert all(bool((copy == 2 * i + 1).all()) for i, copy in enumerate(copies)), (
        "memory was used again under a pending read"
    )
    return "shared, in order"


def with_torch(own_stream: bool) -> str:
    torch = importlib.import_module("torch")
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        return exchange(
            torch,
            lambda value: torch.full((COUNT,), float(value), device="cuda"),
            lambda: torch.cuda._sleep(BUSY_CYCLES),
            lambda tensor: tensor.data_ptr(),
        )


def with_cupy(own_stream: bool) -> str:
    cupy = importlib.import_module("cupy")
    loop = f"for (long long t = clock64(); clock64() - t < {BUSY_CYCLES};);"
    source = f'extern "C" __global__ void stall() {{ {loop} }}'
    stall = cupy.RawKernel(source, "stall")
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null:
        return exchange(
            cupy,
            lambda value: cupy.full(COUNT, value, "float32"),
            lambda: stall((1,), (1,), ()),
            lambda array: array.data.ptr,
        )


def checks(device: str) -> Iterator[tuple[str, Callable[[], str]]]:
    assert device == "cuda", "the other libraries use the first GPU"
    for name, check in (("PyTorch", with_torch), ("CuPy", with_cupy)):
        yield f"{name}, on the default stream", partial(check, False)
        yield f"{name}, on a stream of its own", partial(check, True)

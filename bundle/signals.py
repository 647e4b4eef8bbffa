"""What rests on a GPU's memory behaving as assumed, which no stand-in or emulator can show.

Kernels talk to the host while they run, and their threads hand each other blocks and locks.
"""

import contextlib
import io
import os
import signal
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import plait
import plait.lang as ti
from plait import ops


def prints() -> str:
    count, width = 4000, 200  # Their reports go round the ring.

    @ti.kernel
    def speak() -> None:
        for i in range(count):
            print(ti.Vector([i] * width))

    with contextlib.redirect_stdout(io.StringIO()) as heard:
        speak()
    assert sorted(heard.getvalue().splitlines()) == sorted(str([i] * width) for i in range(count))
    return "each arrives once, and whole"


def interrupt() -> str:
    state: Any = ti.field(ti.i32, 2)

    @ti.kernel
    def spin(limit: int) -> None:
        for _ in range(3):
            while state[0] < limit:
                state[1] += 1

    spin(0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        spin(1)
    except KeyboardInterrupt:
        spin(0)
        return "ends a kernel that would not"
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    raise AssertionError("the kernel ended by itself")


def bad_indices() -> str:
    gather = plait.compile(ops.index_select, ti.config().device)
    table, indices = np.arange(50, dtype=np.float32), np.full(1 << 18, 77)
    try:
        gather(table, indices)
    except IndexError as error:
        assert "77" in str(error), error
    else:
        raise AssertionError("no error is raised")
    assert (gather(table, indices - 70).numpy() == 7).all()
    return "all threads may have one"


def activation() -> str:
    count, side = 100_000, 1024
    hits: Any = ti.field(ti.i32)
    ti.root.pointer(ti.i, 16).pointer(ti.i, 16).bitmasked(ti.i, 4).place(hits)

    @ti.kernel
    def scatter() -> None:
        for i in range(count):
            hits[i * 24 % side] += 1

    scatter()
    assert (hits.to_numpy() == np.bincount(np.arange(count) * 24 % side, minlength=side)).all()
    return "threads that meet get one block"


def lock() -> str:
    state: Any = ti.field(ti.i32, 3)

    @ti.kernel
    def enter() -> None:
        for _ in range(300):
            while ti.atomic_or(state[0], 1) == 1:
                pass
            ti.atomic_max(state[2], ti.atomic_add(state[1], 1))
            ti.atomic_and(state[0], 0)

    enter()
    assert state.to_numpy().tolist() == [0, 300, 299]
    return "every thread gets it"


def checks(device: str) -> Iterator[tuple[str, Callable[[], str]]]:
    def run(check: Callable[[], str]) -> str:
        ti.init(device, enable_fallback=False)
        return check()

    yield "bad indices", partial(run, bad_indices)
    yield "activation", partial(run, activation)
    # If these fail, they may hang.
    yield "prints", partial(run, prints)
    yield "a lock", partial(run, lock)
    yield "Ctrl-C", partial(run, interrupt)

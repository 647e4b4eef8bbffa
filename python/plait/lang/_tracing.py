"""The kernel that this thread is compiling, if any.

Values and functions behave in one way in plain Python and in another within a kernel, where they
append instructions to its code.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._errors import KernelSyntaxError

if TYPE_CHECKING:
    from plait._plait import CodeBuilder


class _State(threading.local):
    builder: CodeBuilder | None = None


_state = _State()


def in_kernel() -> bool:
    return _state.builder is not None


def builder(what: str = "a value of a kernel") -> CodeBuilder:
    """The open builder. `what` names the thing that needs one."""
    found = _state.builder
    if found is None:
        raise KernelSyntaxError(f"{what} cannot be used in Python scope, only inside a kernel")
    return found


@contextlib.contextmanager
def tracing(opened: CodeBuilder) -> Iterator[None]:
    """Makes `opened` this thread's builder."""
    outer, _state.builder = _state.builder, opened
    try:
        yield
    finally:
        _state.builder = outer

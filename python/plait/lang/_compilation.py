"""The state of one kernel as it compiles, which all the functions that it calls share."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from plait._plait import CodeBuilder, StandIns

from . import _tracing
from ._scalars import Expr
from ._specialization import Operand


@dataclass(slots=True)
class Position:
    """Where the next instruction goes, within the kernel's body or a real function's."""

    depth: int = 0  # Of run-time blocks. A `for` at depth 0 is parallel.
    parallel: bool = False  # It is within a parallel loop.
    serialize: bool = False  # `loop_config` asked it of the next loop.
    in_words: bool = False  # Likewise, for `bit_vectorize`.
    # The conditions of the `and`, `or` and `if` expressions that are being evaluated. Arithmetic
    # may be done whatever they are, so only the first `opened` of them have a branch.
    guards: list[Expr] = field(default_factory=list)
    opened: int = 0


class Compilation:
    def __init__(self, builder: CodeBuilder) -> None:
        self.builder = builder
        self.stand_ins = StandIns()
        self.position = Position()
        self.origin = ""
        self.operands: dict[int, Operand] = {}  # By array.
        self.fields: dict[Any, None] = {}  # All that the source names, in order, and layouts.
        self.views: dict[Any, Any] = {}  # By field.
        self.published: dict[int, int] = {}  # The result that takes the place of each such local.
        self.functions: dict[Any, int] = {}  # Each specialization of a real function.

    def set_origin(self, origin: str) -> None:
        if origin != self.origin:
            self.origin = origin
            self.builder.set_origin(origin)

    def open_guards(self) -> None:
        """Call it before anything that has an effect, or may be out of range."""
        position = self.position
        while position.opened < len(position.guards):
            self.builder.begin_if(position.guards[position.opened].id)
            position.opened += 1
            position.depth += 1

    @contextlib.contextmanager
    def block(self, parallel: bool = False) -> Iterator[None]:
        """The body of the block that the builder has just begun."""
        position = self.position
        position.depth += 1
        position.parallel |= parallel
        yield
        position.parallel &= not parallel
        position.depth -= 1
        self.builder.end()


class _State(threading.local):
    compilation: Compilation


_state = _State()


def current(what: str = "a value of a kernel") -> Compilation:
    """That of this thread. `what` names the thing that needs one."""
    _tracing.builder(what)
    return _state.compilation


@contextlib.contextmanager
def compiling(compilation: Compilation) -> Iterator[None]:
    outer = getattr(_state, "compilation", None)
    _state.compilation = compilation
    try:
        with _tracing.tracing(compilation.builder):
            yield
    finally:
        # These lead back to it, and the cycle would keep fields and templates alive.
        compilation.views.clear()
        compilation.functions.clear()
        del _state.compilation
        if outer is not None:
            _state.compilation = outer

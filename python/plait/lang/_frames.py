"""One call of a function as it compiles: its names, and where its source has got to."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Callable, Iterator
from typing import Any

from ._compilation import current
from ._diagnostics import Node
from ._source import Definition


class Loop(enum.Enum):
    """What a `break` or a `continue` stands in."""

    STATIC = enum.auto()
    PARALLEL = enum.auto()
    SERIAL = enum.auto()


class Frame:
    """`give` takes what a `return` gives. Only that of a real function may be under a branch."""

    def __init__(
        self, definition: Definition, give: Callable[[Any], None], is_real: bool = False
    ) -> None:
        self.compilation = current()
        self.definition = definition
        self.give = give
        self.is_real = is_real
        self.scopes: list[dict[str, Any]] = [{}]
        self.immutable: dict[str, Any] = {}  # The arguments of a kernel or a real function.
        self.loops: list[tuple[Loop, int]] = []  # With the depth of each one's body.
        self.first_depth = self.compilation.position.depth
        self.first_guard = len(self.compilation.position.guards)
        self.in_static = False
        self.gave_a_value = False
        self.blamed: Node | None = None  # The innermost node that an error has passed through.
        self._file = os.path.basename(definition.filename)

    def mark(self, node: Node) -> None:
        """The instructions that follow come from its line."""
        self.compilation.set_origin(f"{self._file}:{node.lineno}")

    def blame(self, node: Node) -> None:
        if self.blamed is None:
            self.blamed = node

    def binds(self, name: str) -> bool:
        return any(name in scope for scope in self.scopes)

    def find(self, name: str) -> Any:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        return self.definition.find(name)

    @contextlib.contextmanager
    def scope(self) -> Iterator[dict[str, Any]]:
        self.scopes.append({})
        yield self.scopes[-1]
        self.scopes.pop()

    @contextlib.contextmanager
    def loop(self, kind: Loop) -> Iterator[dict[str, Any]]:
        """The scope of a loop's body."""
        self.loops.append((kind, self.compilation.position.depth))
        with self.scope() as names:
            yield names
        self.loops.pop()

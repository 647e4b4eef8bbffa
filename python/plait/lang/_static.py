"""What a kernel does as it compiles."""

from __future__ import annotations

from typing import Any

from ._errors import CompilationError, KernelTypeError
from ._matrix import Matrix
from ._places import PLACES
from ._scalars import is_unknown, known


class StaticAssertionError(CompilationError, AssertionError):
    """A `static_assert` failed."""


def _known(value: Any) -> Any:
    entries = value.scalars() if isinstance(value, Matrix) else [value]
    if any(isinstance(entry, PLACES) or is_unknown(entry) for entry in entries):
        raise KernelTypeError(
            "Input to ti.static must be compile-time constants or global pointers, "
            "but this is known only at run time"
        )
    return known(value)


def static(x: Any, *xs: Any) -> Any:
    """Makes an `if`, a `for` or an assignment happen at compile time. It gives its arguments."""
    return [_known(value) for value in (x, *xs)] if xs else _known(x)


vars(static)["takes_places"] = True


def static_print(*args: Any, **kwargs: Any) -> None:
    """Python's `print`, once, as the kernel compiles."""
    print(*args, **kwargs)


def static_assert(cond: Any, msg: Any = None) -> None:
    """Refuses to compile the kernel unless `cond`, which must be known by then, holds."""
    if is_unknown(cond):
        raise KernelTypeError("Static assert with non-static condition")
    if not _known(cond):
        raise StaticAssertionError("AssertionError" if msg is None else f"AssertionError: {msg}")

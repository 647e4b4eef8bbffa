"""What a `for` can run over, and how it runs: `ndrange`, `grouped` and `loop_config`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._compilation import current
from ._dtypes import i32, integer_range
from ._errors import CompilationError, KernelSyntaxError, KernelTypeError
from ._matrix import Matrix
from ._scalars import Expr, as_number, cast, dtype_of, is_scalar, is_unknown, known


def _known(bound: Any) -> int:
    if is_unknown(bound):
        raise KernelTypeError("a static loop needs bounds that are known at compile time")
    return int(known(bound))


class Ndrange:
    """Every tuple of indices within `bounds`, the last axis fastest."""

    def __init__(self, axes: Sequence[Any]) -> None:
        self.bounds: list[tuple[Any, Any]] = []
        for axis in axes:
            pair = tuple(axis) if isinstance(axis, (tuple, list)) else (0, axis)
            if len(pair) != 2:
                raise KernelSyntaxError(
                    "Every argument of ndrange should be a scalar or a tuple/list like (begin, end)"
                )
            if not all(is_scalar(bound) and not dtype_of(bound).is_float for bound in pair):
                raise KernelTypeError(
                    "Every argument of ndrange should be an integer scalar "
                    "or a tuple/list of (int, int)"
                )
            self.bounds.append((pair[0], pair[1]))

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*(range(_known(a), _known(b)) for a, b in self.bounds))

    def grouped(self) -> Grouped:
        return Grouped(self)


class Grouped:
    """The same loop, with its indices in one vector."""

    def __init__(self, over: Any) -> None:
        self.over = over

    def __iter__(self) -> Iterator[Matrix]:
        if not isinstance(self.over, Ndrange):
            raise KernelTypeError("only the `for` of a kernel can visit a field or an ndarray")
        return (Matrix.of((len(indices),), list(indices)) for indices in self.over)


def ndrange(*args: Any) -> Ndrange:
    """A loop over several axes, each an extent or a `(begin, end)`. Python can iterate it too."""
    return Ndrange(args)


def grouped(x: Any) -> Grouped:
    """For `for I in grouped(x)`, where `x` is a field, an ndarray or an `ndrange`."""
    return Grouped(x)


def loop_config(
    *,
    block_dim: int | None = None,
    serialize: bool = False,
    parallelize: int | None = None,
    block_dim_adaptive: bool = True,
    bit_vectorize: bool = False,
) -> None:
    """Applies to the next `for`. `serialize` and `parallelize=1` run its turns in order.

    With `bit_vectorize`, it is an error unless the loop becomes logic on whole words of bits.
    The other settings are hints, and the compiler makes its own choice.
    """
    position = current("`ti.loop_config`").position
    for name, size in (("block_dim", block_dim), ("parallelize", parallelize)):
        if size is not None and not isinstance(size, (int, np.integer)):
            raise KernelTypeError(f"`{name}` must be an integer that is known at compile time")
    position.in_words = bool(bit_vectorize)
    position.serialize = bool(serialize) or parallelize == 1


def _as_bound(bound: Any) -> int:
    if not isinstance(bound, Expr) and int(as_number(bound)) not in integer_range(i32):
        raise KernelTypeError(f"the bounds of a loop are `i32`, which cannot hold {bound}")
    return cast(bound if isinstance(bound, Expr) else int(bound), i32).id


def next_loop_is_parallel() -> bool:
    position = current().position
    return position.depth == 0 and not position.serialize


@contextlib.contextmanager
def loop_over(bounds: Sequence[tuple[Any, Any]]) -> Iterator[list[Expr]]:
    """The body of one loop with an index for each pair. With no pair, it has one turn."""
    compilation = current()
    compilation.open_guards()
    parallel = next_loop_is_parallel()
    in_words = compilation.position.in_words
    compilation.position.serialize = compilation.position.in_words = False
    if in_words and not parallel:
        raise CompilationError(
            "`bit_vectorize` needs a loop at the top level, whose turns are parallel"
        )
    ids = [_as_bound(bound) for pair in bounds or [(0, 1)] for bound in pair]
    variables = compilation.builder.begin_for(ids, parallel, in_words)
    with compilation.block(parallel):
        yield [Expr(variable, i32) for variable in variables[: len(bounds)]]

"""Ops whose namesakes in NumPy or PyTorch take their arguments in another order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ._mismatches import explaining_call

Builder: TypeAlias = Callable[..., Any]


def _is_mask(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return bool(item) and all(type(flag).__name__ == "bool" for flag in item)
    return getattr(item, "ndim", None) == 1 and str(getattr(item, "dtype", "")).endswith("bool")


def condition_first(builder: Builder, name: str) -> Builder:
    """NumPy's `compress(condition, a, axis=None)`."""

    def as_numpy(condition: Any, a: Any, axis: Any = None) -> Any:
        from . import ops

        return builder(ops.flatten(a), condition) if axis is None else builder(a, condition, axis)

    def call(*arguments: Any, **keywords: Any) -> Any:
        swapped = len(arguments) > 1 and not _is_mask(arguments[1]) and _is_mask(arguments[0])
        if not swapped and keywords.keys().isdisjoint({"condition", "a"}):
            return builder(*arguments, **keywords)
        with explaining_call(f"{name}, in NumPy's order,", as_numpy, arguments, keywords):
            return as_numpy(*arguments, **keywords)

    return call


def target_first(builder: Builder, name: str) -> Builder:
    """PyTorch's `scatter_reduce(x, dim, index, src, reduce)`, whose `dim` may be left for last."""

    def as_torch(
        x: Any, dim: Any, index: Any, src: Any, reduce: str, *, include_self: bool = True
    ) -> Any:
        from . import ops

        if include_self:
            return builder(src, index, reduce, x, dim)
        reached = builder(ops.ones_like(src, bool), index, "max", ops.zeros_like(x, bool), dim)
        alone = builder(src, index, reduce, axis=dim, axis_size=reached.shape[dim])
        return ops.where(reached, alone, x)

    def dim_last(
        x: Any, index: Any, src: Any, reduce: str, dim: Any = 0, *, include_self: bool = True
    ) -> Any:
        return as_torch(x, dim, index, src, reduce, include_self=include_self)

    def call(*arguments: Any, **keywords: Any) -> Any:
        third = arguments[2] if len(arguments) > 2 else keywords.get("src") if arguments else None
        if third is None or isinstance(third, str):
            return builder(*arguments, **keywords)
        has_dim = len(arguments) < 2 or isinstance(arguments[1], int)
        form: Builder = as_torch if has_dim else dim_last
        with explaining_call(f"{name}, in PyTorch's order,", form, arguments, keywords):
            return form(*arguments, **keywords)

    return call

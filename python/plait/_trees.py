"""Nested lists, tuples, dicts and matrices, taken apart into leaves and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeAlias, cast

from . import _scipy

# None for a leaf; else the container's type, a dict's keys, and the children's structures.
Structure: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Structure, ...]] | None"
# For each set of keys, the order in which a dict with those keys is taken apart.
Orders: TypeAlias = "dict[frozenset[Any], tuple[Any, ...]]"


class Record:
    """A value that is made of named arrays."""

    __slots__ = ()

    def _parts(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_parts(cls, parts: Mapping[str, Any]) -> Self:
        raise NotImplementedError


def is_foreign_array(leaf: Any) -> bool:
    """A kernel's field is not: a function takes it as it is, and captures its tensor."""
    if isinstance(leaf, type) or hasattr(leaf, "_is_global"):
        return False
    return hasattr(leaf, "__dlpack__") or hasattr(leaf, "__array__")


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves of `tree`, and gives the rest of it, which is hashable."""
    # SciPy's DOK is a dict too.
    if _scipy.is_matrix(tree):
        from ._matrices import as_matrix

        tree = as_matrix(tree, "a matrix")
    if isinstance(tree, Record):
        parts = tree._parts()
        leaves += parts.values()
        return type(tree), tuple(parts), (None,) * len(parts)
    if isinstance(tree, dict):
        kind = OrderedDict if isinstance(tree, OrderedDict) else dict
        return kind, tuple(tree), tuple([flatten(child, leaves) for child in tree.values()])
    if isinstance(tree, list | tuple):
        plain = list if isinstance(tree, list) else tuple
        children = tuple([flatten(child, leaves) for child in tree])
        return type(tree) if hasattr(tree, "_make") else plain, None, children
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        pairs = zip(keys, items, strict=True)
        if issubclass(kind, Record):
            return kind._from_parts(dict(pairs))
        return cast("type[dict[Any, Any]]", kind)(pairs)
    return getattr(kind, "_make", kind)(items)


def reordered(tree: Any, orders: Orders) -> Any:
    """`tree`, with each dict in the order that `orders` has for it, or else adds."""
    if isinstance(tree, dict) and not _scipy.is_matrix(tree):
        kind = OrderedDict if isinstance(tree, OrderedDict) else dict
        keys = orders.setdefault(frozenset(tree), tuple(tree))
        return kind((key, reordered(tree[key], orders)) for key in keys)
    if isinstance(tree, list | tuple):
        plain = list if isinstance(tree, list) else tuple
        return getattr(tree, "_make", plain)([reordered(child, orders) for child in tree])
    return tree


def paths(structure: Structure, prefix: str) -> Iterator[str]:
    """A name for each leaf, such as "params_bias" or "layers_0"."""
    if structure is None:
        yield prefix
        return
    kind, keys, children = structure
    fields: Any = getattr(kind, "_fields", range(len(children)))
    labels = keys or fields
    for label, child in zip(labels, children, strict=True):
        yield from paths(child, f"{prefix}_{label}" if prefix else str(label))

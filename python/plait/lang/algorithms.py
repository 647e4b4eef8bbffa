"""Algorithms on whole fields and ndarrays. Python calls them, and an open graph records them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from plait import ops
from plait._errors import InvalidTypeError, InvalidValueError

from ._container import Container
from ._field import StructField

__all__ = ["parallel_sort"]


def _containers(array: Any) -> Iterator[Container]:
    if isinstance(array, StructField):
        for member in array.field_dict.values():
            yield from _containers(member)
    elif isinstance(array, Container):
        yield array
    else:
        raise InvalidTypeError(
            f"parallel_sort takes fields or ndarrays, not {type(array).__name__}"
        )


def parallel_sort(keys: Any, values: Any = None) -> None:
    """Sorts the scalars `keys` in place, and `values` along with them. Ties keep their order."""
    arrays = [*_containers(keys), *(() if values is None else _containers(values))]
    if not isinstance(keys, Container) or keys.element_shape or len(keys.shape) != 1:
        raise InvalidValueError("parallel_sort: the keys must be scalars along one axis")
    if any(array.shape != keys.shape for array in arrays):
        raise InvalidValueError(
            f"parallel_sort: the keys have the shape {keys.shape}, and the values {values.shape}"
        )
    order = ops.argsort(keys.tensor)
    # All are read before any is written, since the keys may be a part of the values.
    ordered = [ops.index_select(array.tensor, order) for array in arrays]
    for array, contents in zip(arrays, ordered, strict=True):
        array.from_numpy(contents)

"""Python's lists as ids, which take their width from the arrays beside them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _plait, _trees
from ._arrays import literal_array

_LITERALS = (list, tuple, range, int)


def common_dtype(items: Iterable[Any], default: _plait.DType | None) -> _plait.DType | None:
    """The dtype of the first of `items` that has one of its own."""
    for item in items:
        if isinstance(item, _plait.TensorHandle):
            return item.dtype
        if _trees.is_foreign_array(item):
            return _plait.read_data(item, None).dtype
    return default


def as_ids(item: Any, dtype: _plait.DType | None) -> Any:
    """Gives Python's integers `dtype`, which they must fit. The op judges all else."""
    if not isinstance(item, _LITERALS) or (dtype is not None and not dtype.is_integer):
        return item
    leaves: list[Any] = []
    if _plait.is_recording() and isinstance(item, list | tuple):
        _trees.flatten(item, leaves)
    if not all(isinstance(leaf, int | np.integer) for leaf in leaves):
        return item
    array, _ = literal_array(item, dtype, "a list of ids")
    if array.size == 0:
        array = array.astype(dtype.dtype if dtype else np.int32)
    if array.dtype.kind not in "iu":
        return item
    data = _plait.read_data(array, None)
    return _plait.constant(data, None) if _plait.is_recording() else data

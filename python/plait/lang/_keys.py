"""Keys for the arguments that a kernel is specialised on. Equal keys may share compiled code.

An object that is keyed by identity has its `id` in the key, so that no cache keeps it alive. The
cache must then drop the key when the object dies, since another may get its `id`.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from plait import _plait
from plait._tensor import Tensor

from ._matrix import Matrix
from ._ndarray import Ndarray
from ._struct import Struct, members_of

_BY_VALUE = frozenset([int, bool, str, bytes, type(None), _plait.DType])


def template_key(value: Any, mortal: list[Any] | None = None) -> Hashable:
    """Appends to `mortal` each object whose `id` is in the key."""
    kind: Any = type(value)
    if kind in _BY_VALUE:
        return kind, value
    if not (hasattr(kind, "_is_global") or hasattr(kind, "_data_oriented")):
        if isinstance(value, float | np.floating):
            # Unlike the float itself, this tells the zeros apart and is equal for two NaNs.
            return kind, float(value).hex()
        if (parts := _parts(value)) is not None:
            return kind, *[template_key(part, mortal) for part in parts]
        if kind.__hash__ not in (None, object.__hash__) and not isinstance(value, Tensor):
            try:
                return kind, hash(value), value
            except TypeError:  # It holds something that has no hash.
                pass
    if mortal is not None:
        mortal.append(value)
    return id(value)


def _parts(value: Any) -> Any:
    """What a container holds at present, or None for anything else."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, set):
        return list(value)
    if isinstance(value, Matrix):
        return value.shape, value._dtype, *value.scalars()
    if isinstance(value, Struct):
        return value._type, *members_of(value).items()
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    return None


def array_keys(element_rank: int) -> Callable[[Any], Hashable]:
    """For a parameter whose elements have that many axes. No extent is in a key but theirs."""

    def key_of(array: Any) -> Hashable:
        if isinstance(array, Ndarray):
            return array._key
        if not isinstance(array, np.ndarray | Tensor):
            array = None if hasattr(array, "_is_global") else _plait.as_array(array, "an argument")
            if array is None:
                return None
        if element_rank == 0:
            return array.dtype, array.ndim
        return array.dtype, array.ndim, array.shape[-element_rank:]

    return key_of

"""The arrays that a traced function reaches other than through its arguments.

Each becomes an input, which every call feeds from the same memory. The exception is an array that
the function made for itself: Python would make it anew in each call, so it must keep no writes.
It is recognised by nothing else referring to it once the function has returned.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _plait
from ._errors import UnsupportedError
from ._tensor import Tensor


class _Capture(NamedTuple):
    placeholder: Tensor
    data: Tensor
    # Holds the NumPy array that owns the memory, if one does. `data` refers only to this list.
    owner: list[Any] | None


class Captures:
    def __init__(self, fresh_name: Callable[[str], str]) -> None:
        self._fresh_name = fresh_name
        self._captures: dict[Any, _Capture] = {}
        self._owners: dict[int, list[Any]] = {}

    def placeholder(self, data: Tensor) -> Tensor:
        """The input that stands for `data` in the open graph."""
        key = (_plait.layout_of(data), data.dtype, data.shape)
        if key not in self._captures:
            owner = None
            array = _plait.exporter_of(data)
            while isinstance(array, np.ndarray) and array.base is not None:
                array = array.base
            if isinstance(array, np.ndarray) and array.flags.owndata:
                owner = self._owners.setdefault(id(array), [array])
                data = _plait.kept_by(data, owner)
            placeholder = _plait.input(data.shape, data.dtype, self._fresh_name("captured"))
            self._captures[key] = _Capture(placeholder, data, owner)
        return self._captures[key].placeholder

    def settle(self, ir: _plait.Ir) -> tuple[_plait.Ir, dict[str, Tensor]]:
        """Gives `ir` with the function's own arrays built in, and the data for the other inputs."""
        written = _plait.written_inputs(ir)
        captures = {capture.placeholder.name: capture for capture in self._captures.values()}
        if any(c.owner and not _is_private(c) for name, c in captures.items() if name in written):
            gc.collect()  # A cycle may be all that refers to it.
        private = {name: c.data for name, c in captures.items() if _is_private(c)}
        shared = {name: c.data for name, c in captures.items() if name not in private}
        return build_in(ir, private, keep_writes=False), shared


def build_in(ir: _plait.Ir, data: dict[str, Tensor], keep_writes: bool) -> _plait.Ir:
    """Replaces inputs with copies of their data: variables if written and `keep_writes`."""
    if not data:
        return ir
    for name in _plait.written_inputs(ir) & data.keys():
        if any(other != name and _plait.may_overlap(data[name], data[other]) for other in data):
            raise UnsupportedError(
                "the function writes an array that it also uses through another NumPy view: "
                "make it a tensor first, with plait.from_dlpack, and take views of that"
            )
    copies = {name: _plait.copy_data(tensor) for name, tensor in data.items()}
    return _plait.bind_inputs(ir, copies, keep_writes)


def _is_private(capture: _Capture) -> bool:
    unshared = [object()]
    owner = capture.owner
    return owner is not None and sys.getrefcount(owner[0]) == sys.getrefcount(unshared[0])

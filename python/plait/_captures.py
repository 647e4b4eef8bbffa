"""The arrays that a traced function reaches other than through its arguments.

Each becomes an input, which every call feeds from the same memory. The exception is an array that
the function made for itself: Python would make it anew in each call, so it must keep no writes.
It is recognised by nothing else referring to it once the function has returned.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _plait
from ._errors import UnsupportedError

if TYPE_CHECKING:
    from ._tensor import Tensor

# Called after a compiled function has failed, to mend captured arrays that it left half done.
repairs: list[Callable[[], None]] = []


class _Capture(NamedTuple):
    data: Tensor
    # Holds the NumPy array that owns the memory, if one does. `data` refers only to this list.
    owner: list[Any] | None


class Captures:
    def __init__(self, fresh_name: Callable[[str], str]) -> None:
        self._fresh_name = fresh_name
        self._placeholders: dict[Any, Tensor] = {}
        self._captures: dict[str, _Capture] = {}  # By the placeholder's name.
        self._owners: dict[int, list[Any]] = {}

    def placeholder(self, data: Tensor) -> Tensor:
        """The input that stands for `data` in the open graph."""
        key = (_plait.layout_of(data), data.dtype, data.shape)
        if key not in self._placeholders:
            name = self._fresh_name(_plait.lasting_name(data) or "captured")
            self._placeholders[key] = _plait.input(data.shape, data.dtype, name)
            self._captures[name] = self._hold(data)
        return self._placeholders[key]

    def _hold(self, data: Tensor) -> _Capture:
        array = _plait.exporter_of(data)
        while isinstance(array, np.ndarray) and array.base is not None:
            array = array.base
        if not (isinstance(array, np.ndarray) and array.flags.owndata):
            return _Capture(data, None)
        owner = self._owners.setdefault(id(array), [array])
        return _Capture(_plait.kept_by(data, owner), owner)

    def refuse_own_writes(self, body: _plait.Graph) -> None:
        """An array that a loop's function makes would keep its writes from turn to turn."""
        flags = body._written()[len(body.inputs) :]
        if any(_is_private(c) for c, flag in zip(self._of(body), flags, strict=True) if c and flag):
            raise UnsupportedError(
                f"the loop's function {body.name} writes an array that it makes itself, which "
                "happens only once: make a tensor of the graph instead, with ops.zeros or ops.clone"
            )

    def _of(self, body: _plait.Graph) -> list[_Capture | None]:
        by_placeholder = {id(x): self._captures[x.name] for x in self._placeholders.values()}
        found: list[_Capture | None] = []
        for position, tensor in enumerate(body.captures):
            if tensor.has_data:
                found.append(capture := self._hold(tensor))
                body._replace_capture(position, capture.data)
            else:
                found.append(by_placeholder.get(id(tensor)))
        return found

    def settle(self, ir: _plait.Ir) -> tuple[_plait.Ir, dict[str, Tensor]]:
        """Gives `ir` with the function's own arrays built in, and the data for the other inputs."""
        written = _plait.written_inputs(ir)
        captures = self._captures
        if any(c.owner and not _is_private(c) for name, c in captures.items() if name in written):
            gc.collect()  # A cycle may be all that refers to it.
        private = {name: c.data for name, c in captures.items() if _is_private(c)}
        shared = {name: c.data for name, c in captures.items() if name not in private}
        return build_in(ir, private, keep_writes=False), shared


def build_in(ir: _plait.Ir, data: dict[str, Tensor], keep_writes: bool) -> _plait.Ir:
    """Replaces inputs with copies of their data.

    With `keep_writes`, those that are written become variables, as do the fields of kernels.
    """
    if not data:
        return ir
    written = _plait.written_inputs(ir) & data.keys()
    for name in written:
        if any(other != name and _plait.may_overlap(data[name], data[other]) for other in data):
            raise UnsupportedError(
                "the function writes an array that it also uses through another NumPy view: "
                "make it a tensor first, with plait.from_dlpack, and take views of that"
            )
    copies = {name: _plait.copy_data(tensor, "cpu") for name, tensor in data.items()}
    fields = {name for name, tensor in data.items() if _plait.lasting_name(tensor)}
    return _plait.bind_inputs(ir, copies, written | fields if keep_writes else set())


def _is_private(capture: _Capture) -> bool:
    unshared = [object()]
    owner = capture.owner
    return owner is not None and sys.getrefcount(owner[0]) == sys.getrefcount(unshared[0])

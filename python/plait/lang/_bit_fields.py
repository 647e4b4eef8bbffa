"""How Python reaches a field whose scalars lie in the words of a `BitpackedFields`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait import ops
from plait._plait import DType
from plait._tensor import Tensor

from ._bit_ranges import Slot, SlotArray
from ._compilation import current
from ._container import is_recording
from ._dtypes import f64
from ._field import field
from ._kernel import Kernel
from ._layout import as_index, blank, check_shape
from ._places import Place
from ._positions import Shape
from ._ranges import loop_over
from ._types import NdarrayType, Template
from ._values import flatten
from ._views import FieldView, NdarrayView, view_of


def _transfer(members: Template, task: Template, data: NdarrayType, index: NdarrayType) -> None:
    task(members, data, index)  # type: ignore[operator]


_TRANSFER = Kernel(_transfer, counted=False)


class Members:
    """Where a bitpacked field's scalars are. It serves Python as `Cells` do for a sparse field."""

    def __init__(self, slots: Sequence[Slot], dtype: DType, element: Shape) -> None:
        self.slots, self.dtype, self.element = slots, dtype, element
        self.shape: Shape = slots[0].words.shape

    @property
    def words(self) -> list[Any]:
        return list(dict.fromkeys(slot.words for slot in self.slots))

    def tensors(self) -> list[Tensor]:
        return [tensor for words in self.words for tensor in words._tensors()]

    def array(self, name: str) -> SlotArray:
        """For the kernel that is compiling."""

        def words_of(words: Any) -> Any:
            layout: Any = view_of(words, name).layout
            return layout.array

        first = words_of(self.slots[0].words)
        return SlotArray(
            current(),
            lambda: first.id,
            self.dtype,
            self.element,
            slots=self.slots,
            words_of=words_of,
        )

    # These emit the body of `_transfer`. Indices count from 0.

    def _at(self, cell: Sequence[Any]) -> Place:
        array = self.array("field")
        array.compute = f64 if self.dtype.is_float else None
        return Place(array, [index.id for index in cell], self.element, in_range=False)

    def _within(self, data: NdarrayView, cell: Sequence[Any]) -> Place:
        layout: Any = data.layout
        layout.array.compute = f64 if self.dtype.is_float else None
        return Place(layout.array, [index.id for index in cell], self.element, in_range=False)

    def _named(self, index: NdarrayView) -> list[Any]:
        return [index.element(axis).load() for axis in range(len(self.shape))]

    def _each_active(self, body: Callable[[list[Any]], None]) -> None:
        view: FieldView = view_of(self.slots[0].words, "field")
        with view.loop() as indices:
            offset = self.slots[0].words.offset
            body([index - first for index, first in zip(indices, offset, strict=True)])

    def _emit_read(self, data: NdarrayView, index: NdarrayView) -> None:
        self._within(data, []).store(self._at(self._named(index)).load())

    def _emit_write(self, data: NdarrayView, index: NdarrayView) -> None:
        self._at(self._named(index)).store(self._within(data, []).load())

    def _emit_fill(self, data: NdarrayView, index: NdarrayView) -> None:
        self._each_active(lambda cell: self._at(cell).store(self._within(data, []).load()))

    def _emit_read_all(self, data: NdarrayView, index: NdarrayView) -> None:
        with loop_over([(0, extent) for extent in self.shape]) as cell:
            self._within(data, cell).store(self._at(cell).load())

    def _emit_write_all(self, data: NdarrayView, index: NdarrayView) -> None:
        """A cell that is to stay as it is stays inactive too."""
        compilation = current()
        with loop_over([(0, extent) for extent in self.shape]) as cell:
            place, given = self._at(cell), self._within(data, cell).load()
            pairs = zip(flatten(place.load()), flatten(given), strict=True)
            differs = functools.reduce(lambda a, b: a | b, (old != new for old, new in pairs))
            compilation.builder.begin_if(differs.id)
            with compilation.block():
                place.store(given)

    # From Python. While a graph is open, these are recorded.

    def _holding(self, element: Any) -> Tensor:
        made = blank(self.dtype, self.element)
        made[...] = element
        return made

    def _do(
        self,
        task: Callable[..., None],
        data: Tensor,
        index: Sequence[Any] = (),
        at_once: bool = False,
    ) -> Tensor:
        if at_once or not is_recording():
            _TRANSFER.run((self, task, data, np.array(index, np.int32)))
        else:
            _TRANSFER.record((self, task, data, ops.stack([as_index(i) for i in (*index, 0)])))
        return data

    def dense(self, at_once: bool = False) -> Tensor:
        memory = self.tensors()[0].device
        dense = blank(self.dtype, self.shape + self.element, at_once, memory)
        return self._do(Members._emit_read_all, dense, at_once=at_once)

    def assign(self, dense: Tensor) -> None:
        self._do(Members._emit_write_all, dense)

    def fill(self, element: Any) -> None:
        self._do(Members._emit_fill, self._holding(element))

    def read(self, index: Sequence[Any]) -> Tensor:
        return self._do(Members._emit_read, blank(self.dtype, self.element), index)

    def write(self, index: Sequence[Any], element: Any) -> None:
        self._do(Members._emit_write, self._holding(element), index)

    def _as_in_session(self, read: Callable[[Tensor], Tensor]) -> Members:
        """The same slots in dense copies of a session's words."""
        copies = {}
        for words in self.words:
            copies[words] = field(words.dtype, self.shape)
            copies[words].from_numpy(
                read(words.tensor) if words._cells is None else words._cells.read_from(read)
            )
        slots = [dataclasses.replace(slot, words=copies[slot.words]) for slot in self.slots]
        return Members(slots, self.dtype, self.element)

    def read_from(self, read: Callable[[Tensor], Tensor]) -> Tensor:
        return self._as_in_session(read).dense()

    def write_to(
        self,
        dense: Tensor,
        read: Callable[[Tensor], Tensor],
        write: Callable[[Tensor, Tensor], None],
    ) -> None:
        check_shape(dense, self.shape + self.element)
        changed = self._as_in_session(read)
        changed.assign(dense)
        for words, copy in zip(self.words, changed.words, strict=True):
            if words._cells is None:
                write(words.tensor, copy.tensor)
            else:
                words._cells.write_to(copy.tensor, read, write)

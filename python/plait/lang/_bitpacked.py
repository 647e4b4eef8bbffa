"""`BitpackedFields`: quantised fields whose elements share one word for each cell."""

from __future__ import annotations

import dataclasses
import itertools
import re
import weakref
from collections.abc import Iterator
from typing import Any

from plait._errors import InvalidValueError
from plait._plait import DType

from . import _snode
from ._bit_fields import Members
from ._bit_ranges import Bits, Coded, SharedExponent, Slot
from ._dtypes import UNSIGNED
from ._errors import KernelRuntimeError, KernelSyntaxError
from ._field import Field, MatrixField, ScalarField, StructField, field
from ._placed import common_node
from ._positions import Shape
from ._quant import Word
from ._snode import SNode


def _scalar_fields(given: Any) -> Iterator[tuple[ScalarField, MatrixField | None]]:
    """Each with the field of vectors or matrices that it is a component of, if any."""
    if isinstance(given, list | tuple):
        for item in given:
            yield from _scalar_fields(item)
    elif isinstance(given, StructField):
        yield from _scalar_fields(list(given.field_dict.values()))
    elif isinstance(given, MatrixField):
        for entry in itertools.product(*map(range, given.element_shape)):
            yield given.get_scalar_field(*entry), given
    elif isinstance(given, ScalarField):
        yield given, getattr(given, "_owner", lambda: None)()
    else:
        raise InvalidValueError(f"{given!r} cannot be placed")


class BitpackedFields(_snode.Placeable):
    """Place fields in this, and then this in a layout. They share one word of `max_num_bits`."""

    def __init__(self, max_num_bits: int) -> None:
        self._word = Word("BitpackedFields", max_num_bits)
        self._waiting: list[tuple[ScalarField, MatrixField | None, Slot]] | None = []
        self._given: list[weakref.ref[_snode.Placeable]] = []

    def place(self, *args: Any, shared_exponent: bool = False) -> None:
        """With `shared_exponent`, the fields are floats, which then have one exponent in all."""
        waiting = self._unplaced()
        parts = list(_scalar_fields(args))
        seen = [part for part, _, _ in waiting]
        for part, _ in parts:
            self._word.check_holds(part.dtype)
            if part._node is not None or any(part is other for other in seen):
                raise KernelRuntimeError(
                    f"{part._label()} of {part.dtype.bits} bits has been placed already"
                )
            seen.append(part)
        dtypes = [part.dtype for part, _ in parts]
        slots = self._sharing(dtypes) if shared_exponent else self._apart(dtypes)
        waiting += [(*part, slot) for part, slot in zip(parts, slots, strict=True)]
        self._given += map(weakref.ref, _snode.placeables(args))

    def _unplaced(self) -> list[tuple[ScalarField, MatrixField | None, Slot]]:
        if self._waiting is None:
            raise KernelRuntimeError(
                f"these BitpackedFields, of {self._word.used} bits, have been placed already"
            )
        return self._waiting

    def _ranges(self, widths: list[int]) -> list[Bits]:
        starts = itertools.accumulate(widths, initial=self._word.take(widths))
        return list(map(Bits, starts, widths))

    def _apart(self, dtypes: list[DType]) -> list[Slot]:
        ranges = self._ranges([dtype.bits for dtype in dtypes])
        return [Slot(None, Coded(*pair)) for pair in zip(ranges, dtypes, strict=True)]

    def _sharing(self, dtypes: list[DType]) -> list[Slot]:
        if len(dtypes) < 2:
            raise KernelSyntaxError("At least 2 fields need to be placed when shared_exponent=True")
        exponents = {_exponent_bits(dtype) for dtype in dtypes}
        if len(exponents) > 1:
            raise KernelRuntimeError(
                f"floats that share an exponent must agree on its bits: {sorted(exponents)}"
            )
        width = exponents.pop()
        exponent, *digits = self._ranges([width, *(dtype.bits - width for dtype in dtypes)])
        group = SharedExponent(exponent, tuple(zip(digits, dtypes, strict=True)))
        return [Slot(None, group, member) for member in range(len(dtypes))]

    def _scalar_dtypes(self) -> list[DType]:
        return [UNSIGNED[self._word.bits]]

    def _place(self, parent: SNode, offset: Shape) -> None:
        waiting = self._unplaced()
        for part, _, _ in waiting:
            Field._place(part, parent, offset)
        self._waiting = None
        name = "+".join(part.name for part, _, _ in waiting if part.name)
        words = field(UNSIGNED[self._word.bits], name=name)
        words._place(parent, offset)
        parent._adopt(words)
        for part, owner, slot in waiting:
            _settle(part, [dataclasses.replace(slot, words=words)])
            components: list[Any] = [] if owner is None else list(owner._components.values())
            if owner is not None and all(isinstance(c._cells, Members) for c in components):
                common_node(components)
                Field._place(owner, parent, offset)
                _settle(owner, [component._cells.slots[0] for component in components])

    def _as_listed(self) -> list[weakref.ref[_snode.Placeable]]:
        return self._given

    def _destroy(self) -> None:
        """Its words and its fields belong to the tree themselves."""


def _exponent_bits(dtype: DType) -> int:
    found = re.fullmatch(r"qu?float_e(\d)m\d+", dtype.name)
    if found is None:
        raise KernelRuntimeError(f"only `ti.types.quant.float` can share an exponent, not {dtype}")
    return int(found[1])


def _settle(placed: Any, slots: list[Slot]) -> None:
    placed._cells = Members(slots, placed.dtype, placed.element_shape)
    placed.snode._adopt(placed)

"""The code with which a kernel reaches scalars that are ranges of bits in a field of words."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plait._plait import DType, ScalarOp, qint

from . import _arithmetic
from ._arithmetic import bit_cast, maximum, minimum, select
from ._dtypes import f64, i32, i64
from ._places import Array, Indices, exchange_until_done
from ._scalars import Expr, apply, cast, packed, unpacked
from ._tracing import builder

_FRACTION, _BIAS = 52, 1023  # Of `f64`.


@dataclasses.dataclass(frozen=True)
class Bits:
    """Some neighbouring bits of a word."""

    first: int
    count: int

    def mask(self, word: DType) -> Expr:
        return cast(((1 << self.count) - 1) << self.first, word)

    def of(self, word: Expr) -> Expr:
        result: Expr = (word & self.mask(word.dtype)) >> self.first
        return result

    def holding(self, code: Expr, word: DType) -> Expr:
        result: Expr = (cast(code, word) << self.first) & self.mask(word)
        return result

    def replaced(self, word: Expr, code: Expr) -> Expr:
        result: Expr = word & ~self.mask(word.dtype) | self.holding(code, word.dtype)
        return result


@dataclasses.dataclass(frozen=True)
class Coded:
    """One scalar, whose bits are those of its packed dtype."""

    bits: Bits
    dtype: DType

    def decode(self, word: Expr, member: int, compute: DType) -> Expr:
        code = builder().cast(self.bits.of(word).id, qint(self.dtype.bits, False))
        return unpacked(builder().bitcast(code, self.dtype), compute)

    def code(self, value: Expr, word: DType) -> Expr:
        code = builder().bitcast(packed(value, self.dtype), qint(self.dtype.bits, False))
        return Expr(builder().cast(code, word), word)

    def replaced(self, word: Expr, values: Mapping[int, Expr]) -> Expr:
        return self.bits.replaced(word, self.code(values[0], word.dtype))


@dataclasses.dataclass(frozen=True)
class SharedExponent:
    """Floats that count steps of one power of two, which suits the greatest of them.

    Each has a sign, if its dtype has, above digits with no hidden bit.
    """

    exponent: Bits
    members: tuple[tuple[Bits, DType], ...]

    def _digits(self, member: int) -> int:
        bits, dtype = self.members[member]
        return bits.count - dtype.has_sign

    def _step(self, exponent: Expr, member: int) -> Expr:
        bias = (1 << (self.exponent.count - 1)) - 1
        field = cast(exponent, i64) + (_BIAS - bias - self._digits(member) + 1)
        return bit_cast(field << _FRACTION, f64)

    def decode(self, word: Expr, member: int, compute: DType) -> Expr:
        code, digits = cast(self.members[member][0].of(word), i32), self._digits(member)
        size = cast(code & ((1 << digits) - 1), f64) * self._step(self.exponent.of(word), member)
        return cast(select(code >> digits, -size, size), compute)

    def replaced(self, word: Expr, values: Mapping[int, Expr]) -> Expr:
        numbers = [
            cast(values[member], f64) if member in values else self.decode(word, member, f64)
            for member in range(len(self.members))
        ]
        zero = cast(0, f64)
        sizes = [
            maximum(_arithmetic.absolute(number) if dtype.has_sign else number, zero)
            for number, (_, dtype) in zip(numbers, self.members, strict=True)
        ]
        bias = (1 << (self.exponent.count - 1)) - 1
        field = bit_cast(functools.reduce(maximum, sizes), i64) >> _FRACTION
        exponent = minimum(maximum(field + (bias - _BIAS), 0), 2 * bias)
        word = self.exponent.replaced(word, exponent)
        for member, (bits, dtype) in enumerate(self.members):
            digits = self._digits(member)
            steps = cast(sizes[member] / self._step(exponent, member) + cast(0.5, f64), i32)
            code = minimum(steps, (1 << digits) - 1)
            if dtype.has_sign:
                code |= cast(numbers[member] < zero, i32) << digits
            word = bits.replaced(word, code)
        return word


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where one scalar of each element lies: in `words`, a field, as a member of `group`."""

    words: Any
    group: Coded | SharedExponent
    member: int = 0


@dataclasses.dataclass(eq=False)
class SlotArray(Array):
    """A field with a slot for each entry. `words_of` gives the array for a slot's words."""

    slots: Sequence[Slot] = ()
    words_of: Callable[[Any], Array] | None = None

    def _words(self, slot: Slot) -> Array:
        assert self.words_of is not None
        return self.words_of(slot.words)

    def _split(self, indices: Indices) -> tuple[Indices, Indices]:
        rank = len(indices) - len(self.element_shape)
        return indices[:rank], indices[rank:]

    def _entries(self) -> dict[tuple[int, ...], Slot]:
        """Each slot, by the constants that name its entry."""
        axes = [[cast(k, i32).id for k in range(extent)] for extent in self.element_shape]
        return dict(zip(itertools.product(*axes), self.slots, strict=True))

    def _with_slot(self, indices: Indices, use: Callable[[Slot, Indices], Expr]) -> Expr:
        """What `use` gives for the slot that the indices pick, or 0 if there is none."""
        cell, entry = self._split(indices)
        entries, out = self._entries(), builder()
        if tuple(entry) in entries:
            return use(entries[tuple(entry)], cell)
        result = out.declare(self.value_dtype, (), "entry")
        for constants, slot in entries.items():
            pairs = zip(entry, constants, strict=True)
            tests = [Expr(given, out.dtype_of(given)) == Expr(own, i32) for given, own in pairs]
            out.begin_if(functools.reduce(_arithmetic.bit_and, tests).id)
            out.store(result, (), use(slot, cell).id)
            out.end()
        return Expr(out.load(result, ()), self.value_dtype)

    def _decode(self, slot: Slot, word: Expr) -> Expr:
        return slot.group.decode(word, slot.member, self.value_dtype)

    def _change(self, slot: Slot, cell: Indices, change: Callable[[Expr], Expr]) -> Expr:
        """Of the whole word, in one step. Gives it as it was."""
        words = self._words(slot)
        old = exchange_until_done(words, cell, lambda word: change(Expr(word, words.dtype)).id)
        return Expr(old, words.dtype)

    def _store(self, slot: Slot, cell: Indices, values: Mapping[int, Expr]) -> None:
        group, words = slot.group, self._words(slot)
        if isinstance(group, SharedExponent):
            self._change(slot, cell, lambda word: group.replaced(word, values))
            return
        # These become a plain load and store wherever a turn has the word to itself.
        bits = group.bits.holding(group.code(values[0], words.dtype), words.dtype)
        words.atomic(ScalarOp.and_, cell, bits | ~group.bits.mask(words.dtype))
        words.atomic(ScalarOp.or_, cell, bits)

    def load(self, indices: Indices) -> Expr:
        return self._with_slot(
            indices, lambda slot, cell: self._decode(slot, self._words(slot).load(cell))
        )

    def store(self, indices: Indices, scalar: Expr) -> None:
        def store(slot: Slot, cell: Indices) -> Expr:
            self._store(slot, cell, {slot.member: scalar})
            return cast(0, self.value_dtype)

        self._with_slot(indices, store)

    def store_all(self, entries: Sequence[Indices], scalars: Sequence[Expr]) -> None:
        """Those that share an exponent go together, or an old neighbour could cost them digits."""
        known = self._entries()
        together: dict[tuple[Slot, tuple[int, ...]], dict[int, Expr]] = {}
        for indices, scalar in zip(entries, scalars, strict=True):
            cell, entry = self._split(indices)
            if (slot := known.get(tuple(entry))) is None:
                self.store(indices, scalar)
            else:
                first = dataclasses.replace(slot, member=0)
                together.setdefault((first, tuple(cell)), {})[slot.member] = scalar
        for (slot, cell), values in together.items():
            self._store(slot, cell, values)

    def update(self, indices: Indices, change: Callable[[Expr], Expr]) -> Expr:
        def update(slot: Slot, cell: Indices) -> Expr:
            def changed(word: Expr) -> Expr:
                return slot.group.replaced(word, {slot.member: change(self._decode(slot, word))})

            return self._decode(slot, self._change(slot, cell, changed))

        return self._with_slot(indices, update)

    def atomic(self, op: ScalarOp, indices: Indices, scalar: Expr) -> Expr:
        return self.update(indices, lambda old: apply(op, old.dtype, old, scalar))

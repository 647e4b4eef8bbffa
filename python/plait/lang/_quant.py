"""Quantised types: packed dtypes as a kernel's author names them, and the words that hold them."""

from __future__ import annotations

import builtins
import operator
from typing import Any

from plait import _plait
from plait._errors import InvalidTypeError
from plait._plait import DType

from ._dtypes import Computed, resolve_dtype, short_name
from ._errors import KernelRuntimeError

WORD_BITS = (8, 16, 32, 64)


def _computed(dtype: DType, compute: Any) -> Any:
    if compute is None:
        return dtype
    compute = resolve_dtype(compute)
    if compute.is_packed or compute.is_bool or compute.is_float != dtype.is_float:
        kind = "float" if dtype.is_float else "integer"
        raise InvalidTypeError(f"{dtype} is computed in a plain {kind}, not {short_name(compute)}")
    return Computed(dtype, compute)


class quant:
    """Types of 1 to 32 bits. A kernel loads them as `compute`, or else as the default types."""

    @staticmethod
    def int(bits: builtins.int, signed: bool = True, compute: Any = None) -> Any:
        """Integers that wrap when they are stored."""
        return _computed(_plait.qint(bits, signed), compute)

    @staticmethod
    def fixed(
        bits: builtins.int,
        signed: bool = True,
        max_value: builtins.float = 1.0,
        compute: Any = None,
        scale: builtins.float | None = None,
    ) -> Any:
        """Multiples of a step, which is `scale` if that is given. They round and wrap."""
        if scale is not None:
            _plait.qint(bits)  # It checks the width.
            max_value = scale * 2.0 ** (bits - 1 if signed else bits)
        return _computed(_plait.qfixed(bits, max_value, signed), compute)

    @staticmethod
    def float(
        exp: builtins.int, frac: builtins.int, signed: bool = True, compute: Any = None
    ) -> Any:
        """Floats of `exp + frac` bits. The sign, if there is one, is among `frac`."""
        return _computed(_plait.qfloat(exp, frac, signed), compute)


class Word:
    """Counts the bits that a layout puts in one word."""

    def __init__(self, layout: str, max_num_bits: Any) -> None:
        self.layout = layout
        self.bits = operator.index(max_num_bits)
        self.used = 0
        if self.bits not in WORD_BITS:
            raise KernelRuntimeError(
                f"the word of a {layout} has 8, 16, 32 or 64 bits, but max_num_bits is {self.bits}"
            )

    def check_holds(self, dtype: DType) -> None:
        if not dtype.is_packed:
            raise KernelRuntimeError(
                f"a {self.layout} holds only quantised types, such as `ti.types.quant.int(5)`, "
                f"but was given a field of {short_name(dtype)}"
            )

    def take(self, widths: list[int], copies: int = 1) -> int:
        """Makes room for `copies` of elements of these widths, and gives the first bit of that."""
        needed = copies * sum(widths)
        if self.used + needed > self.bits:
            parts = " + ".join(map(str, widths))
            if copies > 1:
                parts = f"{copies} x " + (f"({parts})" if len(widths) > 1 else parts)
            taken = f", after the {self.used} that it holds already" if self.used else ""
            raise KernelRuntimeError(
                f"a {self.layout} overflows its word: {parts} bits{taken} make "
                f"{self.used + needed}, and max_num_bits is {self.bits}"
            )
        self.used += needed
        return self.used - needed

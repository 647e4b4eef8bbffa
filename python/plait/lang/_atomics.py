"""Reads, changes and writes a place in one step: `atomic_*`, and `+=` and its like."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait._plait import ScalarOp

from . import _arithmetic
from ._compilation import current
from ._errors import KernelTypeError
from ._matrix import Matrix
from ._places import Indices, Place, describe, load, writable
from ._scalars import Expr, cast, is_scalar

Atomic = Callable[[Any, Any], Any]


def _fits(place: Place, value: Any) -> bool:
    if isinstance(value, Matrix):
        return value.shape == place.shape
    return is_scalar(value) or (bool(place.shape) and isinstance(value, (list, tuple, np.ndarray)))


def _atomic(name: str, op: ScalarOp, compute: Callable[[Expr, Expr], Expr]) -> Atomic:
    bitwise = op in (ScalarOp.and_, ScalarOp.or_, ScalarOp.xor)

    def atomic(x: Any, y: Any) -> Any:
        current(f"`ti.{name}`")
        place, value = writable(x, name), load(y)
        if (
            not isinstance(place, Place)
            or not _fits(place, value)
            or (bitwise and place.array.dtype.is_float)
        ):
            raise KernelTypeError(
                f"unsupported operand type(s) for '{name}': "
                f"'{describe(place)}' and '{describe(value)}'"
            )
        array = place.array
        place.prepare_to_write()
        done = _ON_BITS.get(op, op) if array.dtype.is_bool else op
        # A packed float need not hold a term's negative, nor one that would still change a sum.
        exact = array.dtype.is_packed and array.dtype.is_float and not array.dtype.is_fixed

        def update(indices: Indices, scalar: Expr) -> Expr:
            if array.dtype.is_packed:
                scalar = cast(scalar if exact else cast(scalar, array.dtype), array.value_dtype)
            if not array.is_shared:
                old = array.load(indices)
                array.store(indices, compute(old, scalar))
                return old
            if exact:
                if array.is_local:
                    array.publish()
                return array.update(indices, lambda old: compute(old, scalar))
            operand = _arithmetic.negate(scalar) if name == "atomic_sub" else scalar
            return array.atomic(done, indices, operand)

        olds = list(map(update, place.entries(), place.scalars_for(value)))
        return place.value_from(olds)

    atomic.__name__ = atomic.__qualname__ = name
    atomic.__doc__ = "Updates `x` with `y`, cast to its type, in one step, and gives the old `x`."
    vars(atomic)["takes_places"] = True
    return atomic


# A `u1` is an integer of one bit.
_ON_BITS = {ScalarOp.add: ScalarOp.xor, ScalarOp.mul: ScalarOp.and_}

atomic_add = _atomic("atomic_add", ScalarOp.add, _arithmetic.add)
atomic_sub = _atomic("atomic_sub", ScalarOp.add, _arithmetic.subtract)
atomic_mul = _atomic("atomic_mul", ScalarOp.mul, _arithmetic.multiply)
atomic_min = _atomic("atomic_min", ScalarOp.min, _arithmetic.minimum)
atomic_max = _atomic("atomic_max", ScalarOp.max, _arithmetic.maximum)
atomic_and = _atomic("atomic_and", ScalarOp.and_, _arithmetic.bit_and)
atomic_or = _atomic("atomic_or", ScalarOp.or_, _arithmetic.bit_or)
atomic_xor = _atomic("atomic_xor", ScalarOp.xor, _arithmetic.bit_xor)

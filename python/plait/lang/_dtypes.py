"""Scalar types: their short names, what `int` and `float` stand for, and promotion."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from plait import _plait
from plait._plait import DType

from . import _config
from ._errors import KernelTypeError

u1 = _plait.bool_
i8, i16, i32, i64 = _plait.int8, _plait.int16, _plait.int32, _plait.int64
u8, u16, u32, u64 = _plait.uint8, _plait.uint16, _plait.uint32, _plait.uint64
f16, f32, f64 = _plait.float16, _plait.float32, _plait.float64

SIGNED = {8: i8, 16: i16, 32: i32, 64: i64}
UNSIGNED = {8: u8, 16: u16, 32: u32, 64: u64}
_BY_NAME = {
    dtype.name: dtype
    for dtype in (u1, *SIGNED.values(), *UNSIGNED.values(), f16, _plait.bfloat16, f32, f64)
}


@dataclasses.dataclass(frozen=True)
class Computed:
    """A packed dtype, with the type that its author wants it loaded as."""

    dtype: DType
    compute: DType


def default_fp() -> DType:
    return _config.config().default_fp


def default_ip() -> DType:
    return _config.config().default_ip


def is_dtype(candidate: Any) -> bool:
    """Whether it names a scalar type in an annotation."""
    return isinstance(candidate, DType | Computed) or any(
        candidate is kind for kind in (float, int, bool)
    )


def resolve_dtype(dtype: Any) -> DType:
    """The dtype for one of Plait's or NumPy's, or for `float`, `int` or `bool`."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, Computed):
        return dtype.dtype
    if dtype is float:
        return default_fp()
    if dtype is int:
        return default_ip()
    if dtype is bool:
        return u1
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        found = _BY_NAME.get(np.dtype(dtype).name)
        if found is not None:
            return found
    raise KernelTypeError(f"Invalid data type {dtype}")


def compute_dtype(given: Any) -> DType:
    """What a kernel loads a scalar type as. No value of a kernel is packed."""
    if isinstance(given, Computed):
        return given.compute
    dtype = resolve_dtype(given)
    if not dtype.is_packed:
        return dtype
    if dtype.is_float:
        return f64 if default_fp() is f64 else f32
    return (SIGNED if dtype.is_signed else UNSIGNED)[max(default_ip().bits, 32)]


def short_name(dtype: DType) -> str:
    """As messages spell it: "f32", "u1"."""
    if dtype.is_bool:
        return "u1"
    if dtype.is_packed:
        return dtype.to_string()
    if dtype.is_float:
        return "bf16" if dtype is _plait.bfloat16 else f"f{dtype.bits}"
    return f"{'i' if dtype.is_signed else 'u'}{dtype.bits}"


def _rank(dtype: DType) -> tuple[bool, int, bool]:
    return dtype.is_float, 1 if dtype.is_bool else dtype.bits, not dtype.is_signed


def promote(a: DType, b: DType) -> DType:
    """A float beats an integer, then the wider wins, then the unsigned."""
    if a is b:
        return a
    if _rank(a) == _rank(b):  # The two 16-bit floats.
        return f32
    return a if _rank(a) > _rank(b) else b


def integer_range(dtype: DType) -> range:
    if dtype.is_bool:
        return range(2)
    half = 1 << (dtype.bits - 1)
    return range(-half, half) if dtype.is_signed else range(2 * half)


def stored_as(number: bool | int | float, dtype: DType) -> bool | int | float:
    """The Python number that a variable of `dtype` holds once it is given `number`."""
    if dtype.is_bool:
        return bool(number)
    if dtype.is_packed and (dtype.is_float or isinstance(number, float)):
        stored: int | float = _plait.stored_as(float(number), dtype)
        return stored
    if dtype.is_float:
        if dtype is f64:
            return float(number)
        with np.errstate(over="ignore"):
            return float(dtype.dtype.type(float(number)))
    held = integer_range(dtype)
    if isinstance(number, float):
        return 0 if number != number else int(min(max(number, held.start), held.stop - 1))
    return (number - held.start) % (1 << dtype.bits) + held.start

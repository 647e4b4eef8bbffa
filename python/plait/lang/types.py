"""Types: of scalars, of vectors, matrices and structs, and of a kernel's parameters."""

from __future__ import annotations

from typing import Any

from plait._plait import DType

from ._dtypes import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from ._quant import quant
from ._types import MatrixType, NdarrayType, RefType, StructType, Template, VectorType

__all__ = [
    "argpack", "f16", "f32", "f64", "float16", "float32", "float64", "i8", "i16", "i32", "i64",
    "int8", "int16", "int32", "int64", "is_integral", "is_real", "is_signed", "is_tensor", "matrix",
    "ndarray", "quant", "ref", "struct", "template", "u1", "u8", "u16", "u32", "u64", "uint1",
    "uint8", "uint16", "uint32", "uint64", "vector",
]  # fmt: skip

float16, float32, float64 = f16, f32, f64
int8, int16, int32, int64 = i8, i16, i32, i64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64

ndarray = NdarrayType
ref = RefType
template = Template


def vector(n: int | None = None, dtype: Any = None) -> VectorType:
    """The type of `n` entries. In an array's annotation, what is left out matches any."""
    return VectorType(n, dtype)


def matrix(n: int | None = None, m: int | None = None, dtype: Any = None) -> MatrixType:
    """The type of `n` rows and `m` columns. Likewise, what is left out matches any."""
    return MatrixType(n, m, dtype)


def struct(**members: Any) -> StructType:
    """The type with these members, each given by its own type."""
    methods = members.pop("__struct_methods", None)
    return StructType(members, methods)


def argpack(**members: Any) -> StructType:
    """Arguments that travel together. It is a struct type."""
    return StructType(members, name="argpack")


def is_integral(dtype: Any) -> bool:
    return isinstance(dtype, DType) and not dtype.is_float


def is_real(dtype: Any) -> bool:
    return isinstance(dtype, DType) and dtype.is_float


def is_signed(dtype: Any) -> bool:
    return isinstance(dtype, DType) and dtype.is_signed


def is_tensor(dtype: Any) -> bool:
    return isinstance(dtype, MatrixType)

"""What holds for values of every element type: scalars, vectors, matrices and structs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from plait._plait import DType

from ._dtypes import stored_as
from ._errors import KernelTypeError
from ._matrix import Matrix, as_matrix
from ._scalars import as_number, cast, dtype_of, is_scalar
from ._struct import Struct, members_of
from ._tracing import in_kernel
from ._types import MatrixType, StructType, matrix_type, resolve_type, type_name

_SEQUENCES = (Matrix, list, tuple, np.ndarray)


def is_value(candidate: Any) -> bool:
    return is_scalar(candidate) or isinstance(candidate, Matrix | Struct)


def type_of(value: Any) -> Any:
    """The element type that a variable takes from it. A list counts as a vector or matrix."""
    if is_scalar(value):
        return dtype_of(value)
    if isinstance(value, Struct):
        if value._type is not None:
            return value._type
        members = {name: type_of(member) for name, member in members_of(value).items()}
        return StructType(members, value._methods)
    matrix = as_matrix(value)
    return matrix_type(matrix.shape, matrix.element_type())


def dtypes_in(element_type: Any) -> list[DType]:
    """The dtype of each scalar, in the order of `flatten`."""
    if isinstance(element_type, MatrixType):
        return [element_type.dtype] * math.prod(element_type.get_shape())
    if isinstance(element_type, StructType):
        return [dtype for member in element_type.members.values() for dtype in dtypes_in(member)]
    return [resolve_type(element_type)]


def flatten(value: Any) -> list[Any]:
    """Its scalars: a matrix's row by row, and a struct's member by member."""
    if is_scalar(value):
        return [value]
    if isinstance(value, Struct):
        return [scalar for member in members_of(value).values() for scalar in flatten(member)]
    return as_matrix(value).scalars()


def rebuild(element_type: Any, scalars: Iterable[Any]) -> Any:
    """Undoes `flatten`, converting nothing. From an iterator it takes only what it needs."""
    return _rebuild(element_type, iter(scalars))


def _rebuild(element_type: Any, scalars: Iterator[Any]) -> Any:
    if isinstance(element_type, MatrixType):
        shape = element_type.get_shape()
        entries = [next(scalars) for _ in range(math.prod(shape))]
        return Matrix.of(shape, entries, None if in_kernel() else element_type.dtype)
    if isinstance(element_type, StructType):
        members = {name: _rebuild(kind, scalars) for name, kind in element_type.members.items()}
        return Struct.of(members, element_type)
    return next(scalars)


def convert(value: Any, element_type: Any) -> Any:
    """A new value of `element_type`, as a store makes it: scalars are cast, and one fills all."""
    element_type = resolve_type(element_type)
    if isinstance(element_type, DType):
        if is_scalar(value):
            if in_kernel():
                return cast(value, element_type)
            number = as_number(value)
            return float(number) if element_type.is_float else stored_as(number, element_type)
    elif isinstance(element_type, MatrixType):
        shape = element_type.get_shape()
        if is_scalar(value):
            return Matrix.of(shape, [value] * math.prod(shape)).cast(element_type.dtype)
        if isinstance(value, _SEQUENCES) and (matrix := as_matrix(value)).shape == shape:
            return matrix.cast(element_type.dtype)
    elif is_scalar(value):
        return element_type.filled_with_scalar(value)
    elif isinstance(value, Struct | dict):
        members = members_of(value)
        if set(members) == set(element_type.members):
            return element_type(**members)
    described = is_value(value) or isinstance(value, _SEQUENCES)
    given = type_name(type_of(value)) if described else type(value).__name__
    raise KernelTypeError(f"cannot assign '{given}' to '{type_name(element_type)}'")

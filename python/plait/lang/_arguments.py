"""Checks a call's arguments against their annotations, and tells the front end what they are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from plait import _plait
from plait._arrays import TensorOwner
from plait._errors import InvalidValueError
from plait._plait import DType
from plait._symbolic import Dim, Float, trace_knowing
from plait._tensor import Tensor

from ._container import fits
from ._dtypes import short_name
from ._errors import ArgumentTypeError, KernelSyntaxError
from ._field import Field
from ._functions import annotate
from ._matrix import Matrix
from ._ndarray import Ndarray
from ._specialization import ArrayParameter, Parameter, TemplateParameter, ValueParameter
from ._struct import members_of
from ._tracing import in_kernel
from ._types import (
    MatrixType,
    NdarrayType,
    StructType,
    Template,
    matrix_type,
    resolve_type,
)
from ._values import dtypes_in


def call_dtype(dtype: DType, value: Any) -> Any:
    """What `ti.i64(value)` gives."""
    if not in_kernel():
        raise KernelSyntaxError(
            "Data types cannot be called outside kernels: use `int`, `float` or NumPy's types"
        )
    return annotate(dtype, value)


def _unconvertible(given: Any, wanted: Any, name: str) -> ArgumentTypeError:
    described = given._type() if isinstance(given, Tensor) else type(given)
    spelt = short_name(wanted) if isinstance(wanted, DType) else wanted
    return ArgumentTypeError(
        f"Argument {name} (type={described}) cannot be converted into required type {spelt}"
    )


def _checked_scalar(given: Any, dtype: DType, name: str) -> Any:
    """A Python number, a `Dim`, a `Float` or a tensor of rank 0. Only a tensor is truncated."""
    if isinstance(given, np.generic):
        given = given.item()
    elif isinstance(given, np.ndarray | TensorOwner):
        given = _plait.as_array(given, f"argument {name}")
    if isinstance(given, int | Dim) or (isinstance(given, float | Float) and dtype.is_float):
        return given
    if isinstance(given, Tensor) and given.ndim == 0:
        return given
    raise _unconvertible(given, dtype, name)


def number_for(given: Any, dtype: DType, name: str) -> Any:
    """The Python number for a scalar argument of a kernel that runs at once."""
    scalar = _checked_scalar(given, dtype, name)
    return scalar if isinstance(scalar, int | float) else _known(scalar, name)


def _known(scalar: Any, name: str) -> Any:
    if isinstance(scalar, Tensor) and scalar.has_data:
        return scalar.item()
    raise ArgumentTypeError(f"Argument {name} belongs to a graph, but no graph is open")


def _entries(given: Any, wanted: MatrixType, name: str) -> list[Any]:
    shape = wanted.get_shape()
    if isinstance(given, Matrix):
        if fits(given.shape, shape):
            return given.scalars()
    elif isinstance(given, np.ndarray | Tensor):
        if fits(tuple(map(int, given.shape)), shape):
            if isinstance(given, np.ndarray) and not _plait.is_recording():
                return list(given.ravel().tolist())
            source = given if isinstance(given, Tensor) else _plait.read_data(given, None)
            return list(source.reshape(math.prod(shape)))
    elif isinstance(given, list | tuple) and len(given) == wanted.n:
        if wanted.ndim == 1:
            return list(given)
        row = matrix_type((wanted.m,), wanted.dtype)
        return [entry for item in given for entry in _entries(item, row, name)]
    raise _unconvertible(given, wanted, name)


def scalars_of(given: Any, wanted: Any, name: str) -> list[Any]:
    """The parts of an argument that is passed by value, as yet unchecked themselves."""
    if isinstance(wanted, MatrixType):
        return _entries(given, wanted, name)
    if not isinstance(wanted, StructType):
        return [given]
    members = members_of(given)
    kinds = wanted.members
    if not isinstance(members, Mapping) or members.keys() != kinds.keys():
        raise _unconvertible(given, wanted, name)
    return [
        scalar
        for member, kind in kinds.items()
        for scalar in scalars_of(members[member], kind, f"{name}.{member}")
    ]


def checked_scalars(given: Any, wanted: Any, dtypes: list[DType], name: str) -> list[Any]:
    pairs = zip(scalars_of(given, wanted, name), dtypes, strict=True)
    return [_checked_scalar(scalar, dtype, name) for scalar, dtype in pairs]


def tensor_of(given: Any, name: str) -> Tensor:
    """For an argument that is an array."""
    if isinstance(given, Tensor):
        return given
    tensor = None
    if not isinstance(given, Field | np.generic | Matrix):
        tensor = _plait.as_array(given, f"argument {name}")
    if tensor is None:
        advice = ": a field is passed as `ti.template()`" if isinstance(given, Field) else ""
        raise ArgumentTypeError(
            f"Invalid type for argument {name}, got {type(given).__name__}, but it takes an "
            f"ndarray, a NumPy array or a tensor{advice}"
        )
    return tensor


def _element_shape(extents: tuple[int | Dim, ...], wanted: Any) -> tuple[int, ...]:
    """A named extent that no trace knows is taken to be as annotated, which the run checks."""
    sizes = wanted.get_shape() if isinstance(wanted, MatrixType) else ()
    return tuple(
        size if size and isinstance(extent, Dim) and not trace_knowing(extent) else int(extent)
        for extent, size in zip(extents, (*sizes, None, None), strict=False)
    )


def _array_parameter(annotation: NdarrayType, given: Any, name: str) -> ArrayParameter:
    wanted = annotation.dtype
    tensor = tensor_of(given, name)
    if isinstance(given, Ndarray):
        element_rank = len(given.element_shape)
    else:
        implied = wanted.ndim if isinstance(wanted, MatrixType) else 0
        element_rank = min(getattr(tensor, "_element_rank", implied), tensor.ndim)
    rank = tensor.ndim - element_rank
    shape, element_shape = tensor.shape[:rank], _element_shape(tensor.shape[rank:], wanted)
    invalid = f"Invalid value for argument {name} - required"

    if 0 in element_shape:
        raise InvalidValueError(f"{invalid} element type: {wanted}, but an empty one is provided")
    found = matrix_type(element_shape, tensor.dtype)
    annotation.check_element(found, name)
    if annotation.ndim is not None and annotation.ndim != rank:
        raise InvalidValueError(
            f"{invalid} ndim={annotation.ndim}, but {rank}d ndarray with shape {shape} is provided"
        )
    boundary: Any = annotation.boundary
    return ArrayParameter(found, rank, boundary)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _template_parameter(given: Any, name: str) -> TemplateParameter:
    for leaf in _leaves(given):
        if isinstance(leaf, np.ndarray | Tensor | TensorOwner) and not isinstance(leaf, Field):
            raise ArgumentTypeError(
                f"Ndarray shouldn't be passed in via `ti.template()`: annotate the argument {name} "
                "with `ti.types.ndarray(...)`"
            )
    return TemplateParameter(_settled(given))


def _settled(value: Any) -> Any:
    """Under `compile`, asking for a number's value makes the trace hold for that value alone."""
    if isinstance(value, Dim | Float):
        return int(value) if isinstance(value, Dim) else float(value)
    return type(value)(map(_settled, value)) if type(value) in (tuple, list) else value


def parameter_for(annotation: Any, given: Any, name: str) -> Parameter:
    if isinstance(annotation, Template):
        return _template_parameter(given, name)
    if isinstance(annotation, NdarrayType):
        return _array_parameter(annotation, given, name)
    wanted = resolve_type(annotation)
    checked_scalars(given, wanted, dtypes_in(wanted), name)
    return ValueParameter(wanted)

"""What a call tells the front end about its arguments, and what it gets back.

`plait.lang._compiler.compile_kernel` turns a kernel and a `Parameter` for each of its parameters
into a `Specialization`. Parameters are counted in the order of the signature, `self` included.
An *element type* is a scalar dtype, a matrix or vector type, or a struct type, with `int` and
`float` resolved and every size known.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from plait import _plait

Boundary = Literal["check", "clamp", "unsafe"]


@dataclass(frozen=True, slots=True)
class ValueParameter:
    """A scalar, vector, matrix or struct, passed by value."""

    element_type: Any


@dataclass(frozen=True, slots=True)
class ArrayParameter:
    """An ndarray of any extents. `ndim` leaves out the axes of its elements."""

    element_type: Any
    ndim: int
    boundary: Boundary = "check"


@dataclass(frozen=True, slots=True)
class TemplateParameter:
    """A Python object that is known as the kernel compiles: a field, a number, a function."""

    value: Any


Parameter = ValueParameter | ArrayParameter | TemplateParameter


@dataclass(frozen=True, slots=True)
class ValueOperand:
    """Of rank 0: the scalar at `part` when the argument at `parameter` is flattened."""

    parameter: int
    part: int


@dataclass(frozen=True, slots=True)
class ArrayOperand:
    """The array at `parameter`, with the axes of its elements last."""

    parameter: int


@dataclass(frozen=True, slots=True)
class FieldOperand:
    """The tensor of a field of scalars, vectors or matrices."""

    field: Any


@dataclass(frozen=True, slots=True)
class StoreOperand:
    """One of the tensors of a sparse layout."""

    tensor: Any


@dataclass(frozen=True, slots=True)
class SeedOperand:
    """The `uint64` of rank 0 that seeds `random`."""


Operand = ValueOperand | ArrayOperand | FieldOperand | StoreOperand | SeedOperand


@dataclass(frozen=True, slots=True)
class Specialization:
    """A kernel's code for one set of parameters.

    `operands` has an entry for each operand of the code, in order. `fields` has each field that the
    source names, be it only for its shape.

    `returns` has the element type of each returned value, and is empty if the kernel returns
    nothing. A scalar is one result of rank 0, a vector or matrix is one result of its own shape,
    and a struct is its members' results in order. `returns_tuple` tells `-> (f32,)` from `-> f32`.
    Any further results of the code are its own variables.
    """

    code: _plait.Code
    operands: tuple[Operand, ...]
    fields: tuple[Any, ...]
    returns: tuple[Any, ...]
    returns_tuple: bool
    deactivated: tuple[Any, ...] = ()  # The layouts that need tidying if a run fails.
    is_repeatable: bool = False  # A run that exhausts a pool may be made again once that has grown.

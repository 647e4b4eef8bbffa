"""Scalars within a kernel.

A *scalar* is an `Expr`, known only at run time, or a Python or NumPy number. Numbers compute as
Python does until they meet an `Expr`, and then take the default float or integer type.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from plait._plait import DType, ScalarOp

from ._dtypes import (
    compute_dtype,
    default_fp,
    default_ip,
    f16,
    f32,
    integer_range,
    promote,
    resolve_dtype,
    short_name,
    stored_as,
    u1,
)
from ._errors import KernelTypeError
from ._operators import Operators
from ._tracing import builder, in_kernel

Number = bool | int | float
NUMBERS = (int, float, np.integer, np.floating, np.bool_)


@functools.cache
def operator_for(name: str) -> Callable[..., Any]:
    from ._elementwise import operator_named  # It builds on this module.

    return operator_named(name)


class Expr(Operators):
    """One value of the open kernel's code. `constant` is its number, if it is a literal."""

    __slots__ = ("constant", "dtype", "id")

    def __init__(self, id: int, dtype: DType, constant: Number | None = None) -> None:
        self.id = id
        self.dtype = dtype
        self.constant = constant

    @staticmethod
    def _operate(name: str, *operands: Any) -> Any:
        return operator_for(name)(*operands)

    def __bool__(self) -> NoReturn:
        raise KernelTypeError(
            "a run-time value has no truth while the kernel compiles: "
            "branch on it in a kernel or a `ti.func`, and outside `ti.static`"
        )

    def __repr__(self) -> str:
        return "<ti.Expr>"


SCALARS = (Expr, *NUMBERS)


def is_scalar(value: Any) -> bool:
    return isinstance(value, SCALARS) or (isinstance(value, np.ndarray) and value.ndim == 0)


def is_unknown(value: Any) -> bool:
    """Whether it is a scalar whose number only the run gives."""
    return isinstance(value, Expr) and value.constant is None


def known(value: Any) -> Any:
    """A Python number for a literal that has a type, and anything else as it is."""
    return value.constant if isinstance(value, Expr) and value.constant is not None else value


def as_number(value: Any) -> Number:
    """The Python number for one of Python's or NumPy's."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return as_number(value.item())
    raise KernelTypeError(f"Invalid constant scalar data type: {type(value)}")


def dtype_of(scalar: Any) -> DType:
    """Of an `Expr`, or what a number would take in a kernel."""
    if isinstance(scalar, Expr):
        return scalar.dtype
    number = as_number(scalar)
    if isinstance(number, bool):
        return u1
    return default_ip() if isinstance(number, int) else default_fp()


def constant(number: Number, dtype: DType) -> Expr:
    """Rounds or wraps `number` to `dtype`."""
    number = stored_as(number, dtype)
    if dtype.is_packed:
        return constant(number, compute_dtype(dtype))
    return Expr(builder().constant(number, dtype), dtype, number)


def as_expr(scalar: Any) -> Expr:
    if isinstance(scalar, Expr):
        return scalar
    number = as_number(scalar)
    dtype = dtype_of(number)
    if dtype.is_integer and number not in integer_range(dtype):
        raise KernelTypeError(
            f"Integer literal {number} exceeded the range of default_ip: {short_name(dtype)}; "
            f"give it a type, as in `ti.i64({number})`, or set `default_ip` in `ti.init`"
        )
    return constant(number, dtype)


def literal(number: Any, dtype: DType) -> Expr:
    """What `ti.i64(2**40)` and `ti.f64(0.1)` give: the number never takes a default type."""
    number = as_number(number)
    if dtype.is_integer and isinstance(number, int) and number not in integer_range(dtype):
        raise KernelTypeError(
            f"Integer literal {number} exceeded the range of specified dtype: {short_name(dtype)}"
        )
    return constant(number, dtype)


def cast(value: Any, dtype: Any) -> Expr:
    """A float literal takes the default type first, as it does everywhere else."""
    dtype = resolve_dtype(dtype)
    if isinstance(value, int | np.integer) and -(2**63) <= value < 2**64:
        return constant(int(value), dtype)
    scalar = as_expr(value)
    if scalar.dtype is dtype:
        return scalar
    if scalar.constant is not None:
        return constant(scalar.constant, dtype)
    if dtype.is_packed:
        return unpacked(packed(scalar, dtype), compute_dtype(dtype))
    return Expr(builder().cast(scalar.id, dtype), dtype)


def packed(value: Any, dtype: DType) -> int:
    """The id of a scalar as a packed dtype, which is only for storing."""
    if not isinstance(value, Expr) or value.constant is not None:
        return builder().constant(stored_as(as_number(known(value)), dtype), dtype)
    return builder().cast(value.id, dtype)


def unpacked(id: int, compute: DType) -> Expr:
    """The reverse, for computing with."""
    return Expr(builder().cast(id, compute), compute)


def typed(scalar: Any, dtype: DType) -> Any:
    """A scalar as an entry of type `dtype`. A number keeps as much of its value as that holds."""
    if isinstance(scalar, Expr):
        return cast(scalar, dtype)
    number = stored_as(as_number(scalar), dtype)
    if in_kernel():
        return literal(number, dtype)
    # NumPy's own scalar compares equal to the literal that it was made from.
    return dtype.dtype.type(number) if dtype is f32 or dtype is f16 else number


def alike(entries: list[Any]) -> list[Any]:
    """Gives entries the type that holds them all."""
    if in_kernel() and entries:
        dtype = functools.reduce(promote, map(dtype_of, entries))
        return [cast(as_expr(entry), dtype) for entry in entries]
    numbers = [as_number(entry) for entry in entries]
    kind = next((k for k in (float, int) if any(type(n) is k for n in numbers)), bool)
    return [kind(number) for number in numbers]


def apply(op: ScalarOp, dtype: DType, *operands: Expr) -> Expr:
    """One instruction, on operands that already have the right types. `dtype` is the result's."""
    return Expr(builder().apply(op, [operand.id for operand in operands]), dtype)

"""The functions that kernels call: `func` and `pyfunc` are inlined, and `real_func` is not."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from ._compilation import current
from ._dtypes import is_dtype
from ._errors import KernelSyntaxError, KernelTypeError
from ._frames import Frame
from ._functions import cast
from ._matrix import Matrix, as_matrix
from ._places import as_variables, describe, load
from ._printing import is_running
from ._real_functions import call_real_function
from ._signatures import Returns, as_ndarray, bind
from ._source import Definition
from ._statements import run
from ._struct import Struct
from ._tracing import in_kernel
from ._types import MatrixType, NdarrayType, RefType, StructType, Template


def _as_matrix_type(value: Any, wanted: MatrixType, what: str) -> Matrix:
    matrix = as_matrix(value) if isinstance(value, (list, tuple)) else value
    expected = f"{what} of type {wanted} is expected to be a Matrix"
    if not isinstance(matrix, Matrix):
        raise KernelSyntaxError(f"{expected}, but got {describe(matrix)}.")
    for size in ("ndim", "n", "m"):
        if getattr(wanted, size) not in (None, getattr(matrix, size)):
            raise KernelSyntaxError(
                f"{expected} with {size} {getattr(wanted, size)}, but got {getattr(matrix, size)}."
            )
    return matrix


def _as_annotated(value: Any, annotation: Any, what: str) -> Any:
    """A scalar type casts, even a vector's entries. The others only check, as in Taichi."""
    if is_dtype(annotation):
        return cast(value, annotation)
    if isinstance(annotation, MatrixType):
        return _as_matrix_type(value, annotation, what)
    if not isinstance(annotation, StructType):
        raise KernelSyntaxError(f"Invalid type annotation of {what}: {annotation!r}")
    if not isinstance(value, Struct):
        raise KernelTypeError(f"{what} is expected to be a {annotation}, not {describe(value)}")
    return value


def _passed(name: str, annotation: Any, argument: Any) -> Any:
    """What a parameter of an inlined function stands for."""
    if isinstance(annotation, NdarrayType):
        return as_ndarray(name, annotation, argument)
    if isinstance(annotation, Template | RefType):
        # A temporary vector or struct can be changed too, as by a method of its own.
        temporary = isinstance(argument, (Matrix, Struct)) and is_running(argument)
        return as_variables(argument, name) if temporary else argument
    value = load(argument)
    if annotation is not None:
        value = _as_annotated(value, annotation, f"Argument {name}")
    return as_variables(value, name)


class Function:
    """What `func`, `real_func` and `pyfunc` make."""

    takes_places = True

    def __init__(self, function: Callable[..., Any], is_real: bool, in_python: bool) -> None:
        functools.update_wrapper(self, function)
        self._definition = Definition(function)
        self._is_real = is_real
        self._runs_in_python = in_python
        # A method takes its `self` by reference, so that it can change a struct.
        scopes = getattr(function, "__qualname__", "").split(".")[:-1]
        self._is_in_class = bool(scopes) and scopes[-1] != "<locals>"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if not in_kernel():
            if self._runs_in_python:
                return self._definition.function(*arguments, **named)
            raise KernelSyntaxError(
                "Taichi functions cannot be called from Python-scope: "
                f"call `{self._definition.name}` from a kernel, or make it a `ti.pyfunc`"
            )
        current().open_guards()
        given = bind(self._definition, arguments, named)
        annotations = dict(self._definition.annotations)
        if self._is_in_class and "self" in given:
            annotations.setdefault("self", Template())
        if self._is_real:
            return call_real_function(self._definition, given, annotations)
        return self._inline(given, annotations)

    def _inline(self, given: dict[str, Any], annotations: dict[str, Any]) -> Any:
        returns = Returns.of(self._definition)
        results: list[Any] = [None]

        def give(value: Any) -> None:
            if returns.annotations and value is not None:
                pairs = zip(returns.split(load(value)), returns.annotations, strict=True)
                parts = [_cast_if_scalar_type(*pair) for pair in pairs]
                value = tuple(parts) if returns.is_tuple else parts[0]
            results[0] = value

        frame = Frame(self._definition, give)
        for name, argument in given.items():
            frame.scopes[0][name] = _passed(name, annotations.get(name), argument)
        run(frame, bool(returns.annotations), "Function")
        return results[0]


def _cast_if_scalar_type(value: Any, annotation: Any) -> Any:
    return _as_annotated(value, annotation, "the result") if is_dtype(annotation) else value


def func(fn: Callable[..., Any], is_real_function: bool = False) -> Function:
    """A function for kernels, inlined at each call. It takes all but templates by value."""
    return Function(fn, is_real=is_real_function, in_python=False)


def real_func(fn: Callable[..., Any]) -> Function:
    """A function for kernels that is really called, so it may recurse and return from anywhere."""
    return Function(fn, is_real=True, in_python=False)


def pyfunc(fn: Callable[..., Any]) -> Function:
    """A `func` that Python can call too."""
    return Function(fn, is_real=False, in_python=True)

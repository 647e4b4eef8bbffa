"""Matches arguments to a function's parameters, and returned values to its annotation."""

from __future__ import annotations

import inspect
import typing
from dataclasses import dataclass
from typing import Any

from plait._plait import DType

from ._errors import KernelSyntaxError, KernelTypeError
from ._places import describe, load
from ._scalars import is_scalar
from ._source import Definition
from ._types import MatrixType, NdarrayType, Template, resolve_type, type_name
from ._views import NdarrayView

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def bind(definition: Definition, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Every parameter's argument by name, in order."""
    parameters = definition.signature.parameters
    if any(parameter.kind in _VARIADIC for parameter in parameters.values()):
        raise KernelSyntaxError(f"`{definition.name}` cannot take `*args` or `**kwargs`")
    positional = [name for name, p in parameters.items() if p.kind != p.KEYWORD_ONLY]
    if len(arguments) > len(positional):
        raise KernelSyntaxError(
            f"Too many arguments. `{definition.name}` takes {len(positional)}, "
            f"but got {len(arguments)}."
        )
    given = dict(zip(positional, arguments, strict=False))
    for name in named:
        if name in given:
            raise KernelSyntaxError(f"Multiple values for argument '{name}'.")
        if name not in parameters:
            raise KernelSyntaxError(f"Unexpected argument '{name}'.")
    given |= named
    for name, parameter in parameters.items():
        if name not in given and parameter.default is parameter.empty:
            raise KernelSyntaxError(f"Parameter `{name}` missing.")
    return {name: given.get(name, parameter.default) for name, parameter in parameters.items()}


def is_template(annotation: Any) -> bool:
    return annotation is Template or isinstance(annotation, Template)


def is_ndarray(annotation: Any) -> bool:
    return annotation is NdarrayType or isinstance(annotation, NdarrayType)


def as_ndarray(name: str, annotation: Any, argument: Any) -> NdarrayView:
    """Checks an array that is passed on to a function. As in Taichi, `ndim` does not count."""
    if not isinstance(argument, NdarrayView):
        raise KernelTypeError(
            f"Expected ndarray in the kernel argument for argument {name}, got {describe(argument)}"
        )
    wanted = NdarrayType() if annotation is NdarrayType else annotation
    given = argument.element_type
    if isinstance(wanted.dtype, MatrixType):
        if not wanted.dtype.accepts(given):
            raise KernelTypeError(
                f"Invalid value for argument {name} - required element type: {wanted.dtype}, "
                f"but {type_name(given)} is provided"
            )
    elif wanted.dtype is not None and wanted.dtype != given:
        raise KernelTypeError(
            f"Expect element type {type_name(wanted.dtype)} for argument {name}, "
            f"but get {type_name(given)}"
        )
    return argument


@dataclass(frozen=True)
class Returns:
    """The types that a function's annotation gives its results, as they were written."""

    annotations: tuple[Any, ...]
    is_tuple: bool

    @staticmethod
    def of(definition: Definition) -> Returns:
        annotation = definition.annotations().get("return")
        if typing.get_origin(annotation) is tuple:
            annotation = typing.get_args(annotation)
        if isinstance(annotation, (tuple, list)):
            return Returns(tuple(annotation), is_tuple=True)
        return Returns(() if annotation is None else (annotation,), is_tuple=False)

    def types(self) -> tuple[Any, ...]:
        return tuple(map(resolve_type, self.annotations))

    def split(self, value: Any) -> list[Any]:
        """A value for each annotation."""
        if not self.is_tuple:
            return [value]
        if not isinstance(value, (tuple, list)) or len(value) != len(self.annotations):
            given = len(value) if isinstance(value, (tuple, list)) else describe(value)
            raise KernelTypeError(
                f"expected a tuple of {len(self.annotations)} values to return, but got {given}"
            )
        return list(value)

    def checked(self, value: Any, what: str) -> list[Any]:
        """As `split`, for a kernel or a real function, which must declare what it returns."""
        if not self.annotations:
            if value is not None:
                raise KernelSyntaxError(
                    f"A {what} with a return value must be annotated with a return type, "
                    "as in `def f() -> ti.f32`"
                )
            return []
        values = self.split(load(value))
        for part, element_type in zip(values, self.types(), strict=True):
            if part is None or (is_scalar(part) and not isinstance(element_type, DType)):
                raise KernelTypeError(
                    f"cannot return '{describe(part)}' as '{type_name(element_type)}'"
                )
        return values

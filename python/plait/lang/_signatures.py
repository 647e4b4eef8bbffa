"""Matches arguments to a function's parameters, and returned values to its annotation."""

from __future__ import annotations

import typing
from dataclasses import dataclass
from typing import Any

from plait._plait import DType

from ._errors import KernelSyntaxError, KernelTypeError
from ._places import describe, load
from ._scalars import is_scalar
from ._source import Definition
from ._types import NdarrayType, resolve_type, type_name
from ._views import NdarrayView


def bind(definition: Definition, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Every parameter's argument by name, in order."""
    parameters = definition.signature.parameters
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


def as_ndarray(name: str, annotation: NdarrayType, argument: Any) -> NdarrayView:
    """Checks an array that is passed on to a function. As in Taichi, `ndim` does not count."""
    if not isinstance(argument, NdarrayView):
        raise KernelTypeError(
            f"Expected ndarray in the kernel argument for argument {name}, got {describe(argument)}"
        )
    annotation.check_element(argument.element_type, name)
    return argument.clamping if annotation.boundary == "clamp" else argument


@dataclass(frozen=True)
class Returns:
    """The types that a function's annotation gives its results, as they were written."""

    annotations: tuple[Any, ...]
    is_tuple: bool

    @staticmethod
    def of(definition: Definition) -> Returns:
        annotation = definition.annotations.get("return")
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

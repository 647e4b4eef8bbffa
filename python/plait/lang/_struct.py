"""Structs: named members, each a scalar, a vector, a matrix or another struct."""

from __future__ import annotations

import types
from collections.abc import ItemsView, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import KernelSyntaxError, KernelTypeError
from ._matrix import Matrix
from ._scalars import as_expr, is_scalar
from ._tracing import in_kernel

if TYPE_CHECKING:
    from ._types import StructType


def _as_member(value: Any) -> Any:
    if is_scalar(value):
        return as_expr(value) if in_kernel() else value
    if isinstance(value, list | tuple | np.ndarray):
        return Matrix(value)
    return Struct(value) if isinstance(value, dict) else value


class Struct:
    """`Struct(a=1, b=[2, 3])`, or the same from a dictionary. It serves Python and kernels."""

    __slots__ = ("_members", "_methods", "_type")

    _members: MutableMapping[str, Any]
    _methods: Mapping[str, Any]
    _type: StructType | None  # What made it. Its members then keep their types when they are set.

    def __init__(self, *arguments: Any, **members: Any) -> None:
        if arguments:
            if members or len(arguments) > 1 or not isinstance(arguments[0], dict):
                raise KernelSyntaxError(
                    "Custom structs need to be initialized using either a dictionary or keywords"
                )
            members = dict(arguments[0])
        methods = members.pop("__struct_methods", {})
        members.pop("__matrix_ndim", None)
        self._hold({name: _as_member(value) for name, value in members.items()}, methods, None)

    def _hold(self, *parts: Any) -> None:
        for slot, part in zip(Struct.__slots__, parts, strict=True):
            object.__setattr__(self, slot, part)

    @staticmethod
    def of(members: MutableMapping[str, Any], type: StructType | None = None) -> Struct:
        """Takes `members` as they are. An array's element gives a view of its memory."""
        made = object.__new__(Struct)
        made._hold(members, {} if type is None else type.methods, type)
        return made

    def __getattribute__(self, name: str) -> Any:
        """A member hides an attribute of the same name, such as `keys`."""
        own = object.__getattribute__
        if name in Struct.__slots__ or name == "_hold":
            return own(self, name)
        if name in own(self, "_members"):
            return own(self, "_members")[name]
        method = own(self, "_methods").get(name)
        if method is None:
            return own(self, name)
        if isinstance(method, property):
            return method.__get__(self)
        return (
            method.__func__ if isinstance(method, staticmethod) else types.MethodType(method, self)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._members:
            raise AttributeError(f"the struct has no member '{name}'")
        self[name] = value

    def __getitem__(self, name: str) -> Any:
        return self._members[name]

    def __setitem__(self, name: str, value: Any) -> None:
        from ._values import convert, type_of  # It builds on this module.

        old = self._members[name]
        if self._type is not None:
            value = convert(value, self._type.members[name])
        elif in_kernel():
            value = convert(value, type_of(old))
        self._members[name] = _as_member(value)

    @property
    def keys(self) -> list[str]:
        return list(self._members)

    @property
    def items(self) -> ItemsView[str, Any]:
        return self._members.items()

    @property
    def entries(self) -> MutableMapping[str, Any]:
        return self._members

    @property
    def methods(self) -> Mapping[str, Any]:
        return self._methods

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members.values())

    def to_dict(self, include_methods: bool = False, include_ndim: bool = False) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, Struct):
                return Struct.to_dict(value, include_methods, include_ndim)
            return value.to_list() if isinstance(value, Matrix) else value

        members = self._members
        result = {name: plain(value) for name, value in members.items()}
        if include_methods:
            result["__struct_methods"] = dict(self._methods)
        if include_ndim:
            ranks = {name: v.ndim for name, v in members.items() if isinstance(v, Matrix)}
            result["__matrix_ndim"] = ranks
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Struct.of, (dict(self._members), self._type)

    def __repr__(self) -> str:
        return str(Struct.to_dict(self))

    @staticmethod
    def field(
        members: Mapping[str, Any],
        methods: Mapping[str, Any] | None = None,
        shape: Any = None,
        name: str = "",
        *arguments: Any,
        **options: Any,
    ) -> Any:
        """As `ti.field`, but there is no `order` between `shape` and `name`."""
        from ._types import StructType

        if not isinstance(methods, Mapping | None):
            raise KernelTypeError(
                f"the methods of a struct are a dict, not {methods!r}: give a shape as `shape=`"
            )
        return StructType(members, methods).field(shape, None, name, *arguments, **options)


def members_of(value: Any) -> Any:
    """A struct's `entries`, which no member can hide here. Anything else is given back."""
    return value._members if isinstance(value, Struct) else value

"""Fields: arrays of a fixed shape, which kernels use as globals or take as templates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NoReturn

from plait._errors import InvalidTypeError, InvalidValueError
from plait._plait import DType
from plait._tensor import Tensor

from . import _snode
from ._container import Container, Layout, checked_indices, is_recording
from ._errors import KernelSyntaxError, KernelTypeError
from ._ndarray import check_differentiable
from ._placed import Field, MatrixField, ScalarField, common_node
from ._positions import Shape
from ._snode import SNode
from ._struct import Struct, members_of
from ._types import MatrixType, StructType

__all__ = ["Field", "MatrixField", "ScalarField", "StructField", "field"]


class _Members(MutableMapping[str, Any]):
    """The members of one element of a field of structs, in their fields."""

    def __init__(self, fields: Mapping[str, Any], key: Any) -> None:
        self._fields = fields
        self._key = key

    def __len__(self) -> int:
        return len(self._fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __getitem__(self, name: str) -> Any:
        return self._fields[name][self._key]

    def __setitem__(self, name: str, value: Any) -> None:
        self._fields[name][self._key] = value

    def __delitem__(self, name: str) -> NoReturn:
        raise InvalidTypeError("an element has a fixed set of members")


class StructField(Field):
    """A field for each member, which is also an attribute. It has no tensor of its own."""

    element_shape: Shape = ()

    def __init__(self, element_type: StructType, name: str = "") -> None:
        super().__init__(name)
        self.field_dict: dict[str, Any] = {
            member: _unplaced(kind, name and f"{name}.{member}")
            for member, kind in element_type._members.items()
        }
        members = {member: part.element_type for member, part in self.field_dict.items()}
        self.element_type = StructType(members, element_type.methods, element_type.__name__)
        # A member hides a method of the same name, but no attribute.
        vars(self).update(self.field_dict | vars(self))

    @property
    def keys(self) -> list[str]:
        return list(self.field_dict)

    def get_member_field(self, key: str) -> Any:
        return self.field_dict[key]

    @property
    def snode(self) -> SNode:
        return common_node(list(self.field_dict.values())) if self.field_dict else super().snode

    @property
    def offset(self) -> Shape:
        parts: list[Field] = list(self.field_dict.values())
        return parts[0].offset if parts else super().offset

    def _tensors(self) -> list[Tensor]:
        return [tensor for part in self.field_dict.values() for tensor in part._tensors()]

    def _scalar_dtypes(self) -> list[DType]:
        return [dtype for part in self.field_dict.values() for dtype in part._scalar_dtypes()]

    def _place(self, parent: SNode, offset: Shape) -> None:
        super()._place(parent, offset)
        for part in self.field_dict.values():
            part._place(parent, offset)

    def _destroy(self) -> None:
        for part in self.field_dict.values():
            part._destroy()

    def _by_member(self, value: Any) -> Iterator[tuple[Any, Any]]:
        """Each member's field, with its part of a struct or a dict, or else with `value`."""
        values = members_of(value)
        if not isinstance(values, Mapping):
            values = dict.fromkeys(self.field_dict, value)
        if set(values) != set(self.field_dict):
            raise KernelTypeError(
                f"cannot assign the members {list(values)} to {self.element_type}"
            )
        return ((part, values[member]) for member, part in self.field_dict.items())

    def __getitem__(self, key: Any) -> Struct:
        key = checked_indices(self, key)
        # A graph's tensors are no values to convert to the members' types.
        kind = None if is_recording() else self.element_type
        return Struct.of(_Members(self.field_dict, key), kind)

    def __setitem__(self, key: Any, value: Any) -> None:
        for part, member in self._by_member(value):
            part[key] = member

    def fill(self, val: Any) -> None:
        """Sets every element to a struct, or every member to a scalar."""
        for part, member in self._by_member(val):
            part.fill(member)

    def copy_from(self, other: StructField) -> None:
        if not isinstance(other, StructField):
            raise InvalidTypeError(f"Cannot copy structs from a {type(other).__name__}")
        for part, source in self._by_member(other.field_dict):
            part.copy_from(source)

    def to_numpy(self) -> dict[str, Any]:
        """A dict with a copy of each member."""
        return {member: part.to_numpy() for member, part in self.field_dict.items()}

    def to_torch(self, device: Any = None) -> dict[str, Any]:
        return {member: part.to_torch(device) for member, part in self.field_dict.items()}

    def _arrays(self, array_dict: Any) -> Iterator[tuple[Any, Any]]:
        if not isinstance(array_dict, Mapping):
            raise InvalidTypeError("a field of structs takes a dict with an array for each member")
        if missing := self.field_dict.keys() - array_dict.keys():
            raise InvalidValueError(f"there is no array for the member {min(missing)!r}")
        return ((part, array_dict[member]) for member, part in self.field_dict.items())

    def from_numpy(self, array_dict: Mapping[str, Any]) -> None:
        for part, array in self._arrays(array_dict):
            part.from_numpy(array)

    def from_torch(self, array_dict: Mapping[str, Any]) -> None:
        for part, array in self._arrays(array_dict):
            part.from_torch(array)

    def __str__(self) -> str:
        return str(StructField.to_numpy(self))

    def __repr__(self) -> str:
        return f"<ti.Struct.field of {self.element_type}>"


def _unplaced(element_type: Any, name: str) -> Any:
    if isinstance(element_type, StructType):
        return StructField(element_type, name)
    kind: Any = MatrixField if isinstance(element_type, MatrixType) else ScalarField
    return kind(element_type, name)


def _levels(shape: Shape, order: str | None) -> SNode:
    if order is None:
        return _snode.root.dense(_snode.axes(*range(len(shape))), shape)
    if len(order) != len(shape):
        raise KernelSyntaxError(
            f"The dimensionality of shape and order must be the same ({len(shape)} != {len(order)})"
        )
    if len(set(order)) != len(order):
        raise KernelSyntaxError("The axes in order must be different")
    node = _snode.root
    for letter in order:
        axis = ord(letter) - ord("i")
        if not 0 <= axis < len(shape):
            raise KernelSyntaxError(f"Invalid axis {letter}")
        node = node.dense(_snode.axes(axis), shape[axis])
    return node


def field(
    dtype: Any,
    shape: Any = None,
    order: str | None = None,
    name: str = "",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout = Layout.AOS,
) -> Any:
    """A field of zeros, with elements of any type. Without `shape`, place it under `root`.

    `offset` is the first index of each axis, and `name` that of its variable in a graph. `order`
    and `layout` are checked, but the memory is row-major. `needs_grad` and `needs_dual` make
    `grad` and `dual` further such fields.
    """
    if not isinstance(layout, Layout):
        raise InvalidTypeError(f"layout must be ti.Layout.AOS or ti.Layout.SOA, not {layout!r}")
    if not (isinstance(name, str) and isinstance(order, str | None)):
        raise InvalidTypeError(f"a field's name and order must be strings: {name!r}, {order!r}")
    made = _unplaced(dtype, name)
    if shape is None:
        if offset is not None or order is not None:
            given = "order" if offset is None else "offset"
            raise KernelSyntaxError(f"shape cannot be None when {given} is set")
    else:
        extents = _snode.integers(shape, "a field's shape")
        if offset is not None and len(first := _snode.integers(offset, "offset")) != len(extents):
            raise KernelSyntaxError(
                "The dimensionality of shape and offset must be the same "
                f"({len(extents)} != {len(first)})"
            )
        _levels(extents, order).place(made, offset=offset)
    for attribute, wanted in (("grad", needs_grad), ("dual", needs_dual)):
        if wanted:
            if isinstance(made, Container):
                check_differentiable(made)
            setattr(
                made, attribute, field(dtype, shape, order, name and f"{name}.{attribute}", offset)
            )
    return made

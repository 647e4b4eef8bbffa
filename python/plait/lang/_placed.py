"""What every field has once it is placed, and the fields of scalars, vectors and matrices."""

from __future__ import annotations

import abc
import functools
import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _plait
from plait._plait import DType
from plait._tensor import Tensor

from . import _runtime, _snode
from ._container import Container, is_recording, refuse_loop, to_torch, zeros
from ._errors import KernelIndexError, KernelRuntimeError
from ._layout import Cells
from ._positions import Shape
from ._snode import SNode
from ._sparse import MaybeSparse
from ._types import MatrixType, type_name


class Memory(NamedTuple):
    """Where a field's elements are. Unlike the field, compiled code may keep this."""

    whole: Tensor
    entry: Shape = ()  # Of a vector's or matrix's component.

    def array(self) -> NDArray[Any]:
        index: Any = (..., *self.entry)
        view: NDArray[Any] = self.whole.numpy()[index]
        return view

    def tensor(self) -> Tensor:
        """A component is a view: of its field's variable, if a graph is open."""
        if not self.entry:
            return self.whole
        if is_recording():
            return _plait.capture(self.whole)[(..., *self.entry)]
        if self.whole.dtype.is_packed or self.whole.device != "cpu":
            return self.whole[(..., *self.entry)]
        return _plait.share(self.array())


class Field(_snode.Placeable):
    """What `field` gives. Fields compare and hash by identity."""

    # `compile` takes such an argument as it is, and a kernel compiles once for each.
    _is_global = True
    _kind = "field"
    element_type: Any

    def __init__(self, name: str) -> None:
        self.name = name
        self._node: SNode | None = None
        self._offset: Shape = ()

    def _label(self) -> str:
        return f"the field {self.name!r}" if self.name else "a field"

    def _check_usable(self) -> SNode:
        if self._node is None:
            raise KernelRuntimeError(
                f"These field(s) are not placed: {self._label()} has not been placed, so its "
                f"{type_name(self.element_type)} elements are nowhere; give it a shape, "
                "or a place such as `ti.root.dense(ti.i, n).place(x)`"
            )
        if self._node._tree is not None and self._node._tree.destroyed:
            raise KernelRuntimeError(f"{self._label()} is gone: its SNode tree has been destroyed")
        return self._node

    @property
    def snode(self) -> SNode:
        """Its own node, below the one that it was placed in."""
        return self._check_usable()

    @property
    def shape(self) -> Shape:
        return self.snode.shape

    @property
    def offset(self) -> Shape:
        """The first index of each axis."""
        self._check_usable()
        return self._offset

    def parent(self, n: int = 1) -> SNode | None:
        return self.snode.parent(n)

    @abc.abstractmethod
    def _tensors(self) -> list[Tensor]:
        """Those that hold its elements, as far as it is placed."""

    def __iter__(self) -> Iterator[Any]:
        refuse_loop(self._kind)

    def _place(self, parent: SNode, offset: Shape) -> None:
        if self._node is not None:
            raise KernelRuntimeError(
                f"{self._label()} has been placed already, with shape {self._node.shape}, "
                f"so cannot be placed again with shape {parent.shape}"
            )
        self._node = SNode(parent, "place", parent._extents)
        self._offset = offset


def common_node(parts: list[Any]) -> SNode:
    """That of the first, once the parts of one field are known to agree."""
    first: Field = parts[0]
    for part in parts:
        if (part.shape, part.offset) != (first.shape, first.offset):
            raise KernelRuntimeError(
                "Members of a field have different shapes or offsets: "
                f"{first.shape} from {first.offset}, and {part.shape} from {part.offset}"
            )
    return first.snode


class _DenseField(Field, MaybeSparse):
    def __init__(self, element_type: Any, name: str = "") -> None:
        Field.__init__(self, name)
        Container.__init__(self, element_type)
        self._held: Memory | None = None
        self.grad: Field | None = None
        self.dual: Field | None = None

    @property
    def _memory(self) -> Memory:
        self._check_usable()
        if self._held is None:
            raise KernelRuntimeError(
                f"{self._label()} has no memory: some of its components are not placed, or are gone"
            )
        return self._held

    def _tensors(self) -> list[Tensor]:
        if self._cells is not None:
            return self._cells.tensors()
        return [] if self._held is None else [self._held.whole]

    @property
    def tensor(self) -> Tensor:
        return self._memory.tensor() if self._cells is None else self._dense_copy(self._cells)

    @functools.cached_property
    def _shared(self) -> NDArray[Any]:
        return self._memory.array()

    def _scalar_dtypes(self) -> list[DType]:
        return [self.dtype] * math.prod(self.element_shape)

    def _place(self, parent: SNode, offset: Shape) -> None:
        super()._place(parent, offset)
        name = self.name or _runtime.fresh_name("field")
        if (layout := parent._layout) is None:
            self._held = Memory(zeros(self.total_shape, self.dtype, name))
            return
        number = layout.add(parent._level, "place", name, self.dtype, self.element_shape, offset)
        self._cells = Cells(layout, number, self.dtype, parent.shape, self.element_shape)

    def _destroy(self) -> None:
        if self._held is not None:
            _runtime.forget_users_of(self._held.whole)
        self._held = self._cells = None
        vars(self).pop("_shared", None)

    def __reduce__(self) -> tuple[Any, ...]:
        placed = self._node and (self.parent(), self.offset, self._cells or self._array)
        return _restored, (self.element_type, self.name, placed), {"grad": self.grad}

    def __str__(self) -> str:
        if self._node is None:
            return "<Field: Definition of this field is incomplete>"
        return str(self._array)


class ScalarField(_DenseField):
    def __repr__(self) -> str:
        return "<ti.field>"


class _Component(ScalarField):
    """One entry of each element of a field of vectors or matrices, in that field's memory."""

    def __init__(self, owner: MatrixField, entry: Shape) -> None:
        super().__init__(owner.dtype, owner.name and f"{owner.name}{list(entry)}")
        self._compute = owner._compute
        self._owner = weakref.ref(owner)  # It holds its components.
        self._node, self._offset = owner._node, owner._offset

    def _place(self, parent: SNode, offset: Shape) -> None:
        if (owner := self._owner()) is None:
            super()._place(parent, offset)
            return
        Field._place(self, parent, offset)
        parts = list(owner._components.values())
        if any(part._cells is not None for part in parts):
            raise KernelRuntimeError(
                f"{owner._label()} has components in a BitpackedFields, so all must be in one"
            )
        if all(part._node is not None for part in parts):
            common_node(parts)
            _DenseField._place(owner, parent, offset)
            owner._share()

    def _destroy(self) -> None:
        if (owner := self._owner()) is None:
            super()._destroy()
        else:
            owner._destroy()


class MatrixField(_DenseField):
    """A field of vectors or of matrices."""

    def __init__(self, element_type: MatrixType, name: str = "") -> None:
        super().__init__(element_type, name)
        self.n: int = element_type.n
        self.m: int = element_type.m
        self.ndim: int = element_type.ndim
        self._components: dict[Shape, _Component] = {}

    def get_scalar_field(self, *indices: int) -> ScalarField:
        """One entry of every element, as a field that shares the memory and can be placed."""
        if not self._components:
            entries = itertools.product(*map(range, self.element_shape))
            self._components = {entry: _Component(self, entry) for entry in entries}
            self._share()
        entry = (*indices, 0)[: self.ndim] if indices[self.ndim :] in ((), (0,)) else indices
        if not indices or entry not in self._components:
            raise KernelIndexError(f"an element of shape {self.element_shape} has no {indices}")
        return self._components[entry]

    def _place(self, parent: SNode, offset: Shape) -> None:
        for component in self._components.values():
            Field._place(component, parent, offset)
        super()._place(parent, offset)
        self._share()

    def _share(self) -> None:
        """Gives each component its part of the memory, which it keeps if this field is dropped."""
        for entry, component in self._components.items():
            if self._held is not None:
                component._held = Memory(self._held.whole, entry)
            elif self._cells is not None:
                component._cells = self._cells._replace(element=(), entry=entry)
            else:
                continue
            component._check_usable()._adopt(component)

    def _destroy(self) -> None:
        super()._destroy()
        for component in self._components.values():
            _DenseField._destroy(component)

    def to_numpy(self, keep_dims: bool = False, dtype: Any = None) -> NDArray[Any]:  # type: ignore[override]
        """A copy. Elements of one column have one axis, or with `keep_dims`, two."""
        element = (self.n,) if self.m == 1 and not keep_dims else (self.n, self.m)
        return super().to_numpy(dtype).reshape(self.shape + element)

    def to_torch(self, device: Any = None, keep_dims: bool = False) -> Any:
        return to_torch(self.to_numpy(keep_dims), device)

    def __repr__(self) -> str:
        return f"<{self.n}x{self.m} ti.Matrix.field>"


def _restored(element_type: Any, name: str, placed: tuple[SNode, Shape, Any] | None) -> Field:
    made = (MatrixField if element_type.shape() else ScalarField)(element_type, name)
    if placed is not None and not isinstance(placed[2], np.ndarray):
        Field._place(made, *placed[:2])
        made._cells = placed[2]
    elif placed is not None:
        made._place(*placed[:2])
        made.from_numpy(placed[2])
    return made

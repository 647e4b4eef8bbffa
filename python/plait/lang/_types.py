"""Compound types, and the annotations of parameters.

An *element type* is a dtype, a `MatrixType` or a `StructType`. A type made with `float` or `int`
follows the defaults of the latest `init`.
"""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Mapping
from typing import Any

from plait._errors import InvalidValueError
from plait._plait import DType

from ._dtypes import Computed, resolve_dtype, short_name
from ._errors import ArgumentTypeError, KernelSyntaxError, KernelTypeError
from ._matrix import Matrix, as_matrix
from ._positions import Shape
from ._scalars import is_scalar, typed
from ._struct import Struct, members_of
from ._tracing import in_kernel


class _Compound:
    def field(self, *arguments: Any, **options: Any) -> Any:
        from ._field import field  # It builds on this module.

        return field(self, *arguments, **options)

    def ndarray(self, shape: Any, **options: Any) -> Any:
        from ._ndarray import ndarray

        return ndarray(self, shape, **options)


def _size(size: Any) -> int | None:
    if size is None:
        return None
    if not hasattr(size, "__index__") or size < 1:
        raise KernelTypeError(f"a vector or matrix needs sizes of at least 1, not {size!r}")
    return operator.index(size)


def _scalars_in(value: Any) -> list[Any]:
    if is_scalar(value):
        return [value]
    if isinstance(value, list | tuple):
        return [scalar for item in value for scalar in _scalars_in(item)]
    return as_matrix(value).scalars()


class MatrixType(_Compound):
    """`n` rows and `m` columns of `dtype`. In an annotation, any of the three may be None."""

    ndim = 2

    def __init__(self, n: int | None = None, m: int | None = None, dtype: Any = None) -> None:
        self.n: Any = _size(n)
        self.m: Any = _size(m)
        self._dtype = dtype
        if dtype is not None:
            resolve_dtype(dtype)

    @property
    def dtype(self) -> Any:
        return None if self._dtype is None else resolve_dtype(self._dtype)

    def get_shape(self) -> tuple[int, ...]:
        return (self.n, self.m)[: self.ndim]

    def shape(self) -> list[int]:
        return list(self.get_shape())

    def element_type(self) -> Any:
        return self.dtype

    @property
    def is_complete(self) -> bool:
        return self._dtype is not None and None not in self.get_shape()

    def accepts(self, other: Any) -> bool:
        """Whether the element type `other` is this one, but for what this leaves open."""
        if not isinstance(other, MatrixType) or other.ndim != self.ndim:
            return False
        pairs = ((self.n, other.n), (self.m, other.m), (self.dtype, other.dtype))
        return all(wanted is None or wanted == given for wanted, given in pairs)

    def __call__(self, *parts: Any) -> Matrix:
        """From one scalar for every entry, or from scalars, lists and vectors laid end to end."""
        if not self.is_complete:
            raise KernelTypeError(f"{self} has no values: give it sizes and a dtype")
        if not parts:
            raise KernelSyntaxError(
                "Custom type instances need to be created with an initial value"
            )
        shape, dtype = self.get_shape(), self.dtype
        size = math.prod(shape)
        scalars = (
            [parts[0]] * size if len(parts) == 1 and is_scalar(parts[0]) else _scalars_in(parts)
        )
        if len(scalars) != size:
            raise KernelSyntaxError(
                f"Incompatible arguments for the custom vector/matrix type: {self} "
                f"has {size} entries, but got {len(scalars)}"
            )
        entries = [typed(scalar, dtype) for scalar in scalars]
        return Matrix.of(shape, entries, None if in_kernel() else dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MatrixType) and self.accepts(other) and other.accepts(self)

    def __hash__(self) -> int:
        return hash(self.get_shape())

    def to_string(self) -> str:
        sizes = ",".join(map(str, self.get_shape()))
        dtype = "" if self._dtype is None else short_name(self.dtype)
        return f"{'VectorType' if self.ndim == 1 else 'MatrixType'}[{sizes}, {dtype}]"

    __repr__ = to_string


class VectorType(MatrixType):
    ndim = 1

    def __init__(self, n: int | None = None, dtype: Any = None) -> None:
        super().__init__(n, 1, dtype)


def matrix_type(shape: tuple[int, ...], dtype: DType) -> Any:
    """The element type of that shape. For `()` it is the dtype itself."""
    if not shape:
        return dtype
    return VectorType(shape[0], dtype) if len(shape) == 1 else MatrixType(shape[0], shape[1], dtype)


class StructType(_Compound):
    """Named members in order, and the methods of its values."""

    def __init__(
        self,
        members: Mapping[str, Any],
        methods: Mapping[str, Any] | None = None,
        name: str = "struct",
    ) -> None:
        self._members = dict(members)
        self.methods = dict(methods or {})
        self.__name__ = name
        for member in self._members.values():
            resolve_type(member)

    @property
    def members(self) -> dict[str, Any]:
        """The element type of each."""
        return {name: resolve_type(member) for name, member in self._members.items()}

    def __call__(self, *arguments: Any, **named: Any) -> Struct:
        """Members that are left out are zero."""
        from ._values import convert  # It builds on this module.

        members = self.members
        if len(arguments) > len(members):
            raise KernelSyntaxError(f"{self} has {len(members)} members, but got {len(arguments)}")
        given = dict(zip(members, arguments, strict=False))
        for name in named:
            if name not in members or name in given:
                problem = "got two values for" if name in given else "has no member"
                raise KernelSyntaxError(f"{self} {problem} '{name}'")
        given |= named
        values = {name: convert(given.get(name, 0), member) for name, member in members.items()}
        return Struct.of(values, self)

    def cast(self, struct: Any) -> Struct:
        members = members_of(struct)
        if set(members) != set(self._members):
            raise KernelSyntaxError(f"Incompatible arguments for {self}: got {list(members)}")
        return self(**members)

    def filled_with_scalar(self, value: Any) -> Struct:
        return self(*[value] * len(self._members))

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, Struct) and instance._type == self

    def __getattr__(self, name: str) -> Any:
        """`Shape.area(shape)` calls a method through its class."""
        method = self.__dict__.get("methods", {}).get(name)
        if method is None:
            raise AttributeError(f"the struct type has no attribute '{name}'")
        return method.__func__ if isinstance(method, staticmethod) else method

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, StructType)
            and list(self.members.items()) == list(other.members.items())
            and self.methods == other.methods
        )

    def __hash__(self) -> int:
        return hash(tuple(self._members))

    def __repr__(self) -> str:
        members = ", ".join(f"{name}: {type_name(kind)}" for name, kind in self.members.items())
        return f"{self.__name__}({members})"


def dataclass(cls: type) -> StructType:
    """The struct type with the annotated members and the methods of a class."""
    members = inspect.get_annotations(cls, eval_str=True)
    if any(name in vars(cls) for name in members):
        raise KernelSyntaxError("Default value in @dataclass is not supported.")
    methods = {
        name: value
        for base in reversed(cls.__mro__[:-1])
        for name, value in vars(base).items()
        if not name.startswith("__") and (callable(value) or isinstance(value, property))
    }
    return StructType(members, methods, cls.__name__)


def resolve_type(annotation: Any) -> Any:
    """The element type that an annotation names, with every size and dtype known."""
    if isinstance(annotation, MatrixType):
        if not annotation.is_complete:
            raise KernelTypeError(f"{annotation} needs its sizes and its dtype here")
        return annotation
    return annotation if isinstance(annotation, StructType) else resolve_dtype(annotation)


def split_type(element_type: Any) -> tuple[Shape, DType]:
    """The shape and the dtype of a scalar, vector or matrix type, as the defaults now stand."""
    if isinstance(element_type, MatrixType):
        return resolve_type(element_type).get_shape(), element_type.dtype
    return (), resolve_dtype(element_type)


def chosen_compute(element_type: Any) -> DType | None:
    """The `compute` that a quantised scalar, vector or matrix type was given."""
    scalar = element_type._dtype if isinstance(element_type, MatrixType) else element_type
    return scalar.compute if isinstance(scalar, Computed) else None


def type_name(element_type: Any) -> str:
    """As messages spell it: "f32", "[Tensor (3) i32]", "[Tensor (2, 2) f32]"."""
    if isinstance(element_type, MatrixType):
        sizes = ", ".join(map(str, element_type.get_shape()))
        return f"[Tensor ({sizes}) {short_name(element_type.dtype)}]"
    return short_name(element_type) if isinstance(element_type, DType) else str(element_type)


class Template:
    """The annotation of an argument that is known as the kernel compiles."""

    def __init__(self, tensor: Any = None, dim: int | None = None) -> None:
        self.tensor = tensor
        self.dim = dim

    def __repr__(self) -> str:
        return "ti.template()"


class NdarrayType:
    """The annotation of an array. `boundary` says what an index out of range does."""

    def __init__(
        self,
        dtype: Any = None,
        ndim: int | None = None,
        element_dim: int | None = None,
        element_shape: tuple[int, ...] | None = None,
        field_dim: int | None = None,
        needs_grad: bool | None = None,
        boundary: str = "check",
    ) -> None:
        if field_dim is not None:
            raise ValueError(
                "The field_dim argument for ndarray type is already deprecated: use ndim"
            )
        if boundary not in ("check", "clamp", "unsafe"):
            raise ValueError(f"boundary must be 'check', 'clamp' or 'unsafe', not {boundary!r}")
        if element_dim is not None or element_shape is not None:
            sizes: Any = (None,) * (element_dim or 0) if element_shape is None else element_shape
            if (
                isinstance(dtype, MatrixType)
                or len(sizes) > 2
                or element_dim not in (None, len(sizes))
            ):
                raise ValueError("element_dim and element_shape must describe one vector or matrix")
            dtype = matrix_type(tuple(sizes), dtype)
        self._dtype = dtype
        self.ndim = ndim
        self.needs_grad = needs_grad
        self.boundary = boundary

    @property
    def dtype(self) -> Any:
        """An element type, a `MatrixType` that leaves something open, or None for any."""
        if self._dtype is None or isinstance(self._dtype, _Compound):
            return self._dtype
        return resolve_dtype(self._dtype)

    def check_element(self, given: Any, name: str) -> None:
        """Raises unless the parameter `name` takes an array of that element type."""
        wanted = self.dtype
        if isinstance(wanted, _Compound):
            if not (isinstance(wanted, MatrixType) and wanted.accepts(given)):
                raise InvalidValueError(
                    f"Invalid value for argument {name} - required element type: {wanted}, "
                    f"but {type_name(given)} is provided"
                )
        elif wanted is not None and wanted is not given:
            raise ArgumentTypeError(
                f"Expect element type {short_name(wanted)} for argument {name}, "
                f"but get {type_name(given)}"
            )

    def __class_getitem__(cls, arguments: Any) -> NdarrayType:
        return cls(*arguments) if isinstance(arguments, tuple) else cls(arguments)

    def __repr__(self) -> str:
        return f"NdarrayType(dtype={self.dtype}, ndim={self.ndim})"


class RefType:
    """The annotation of a `real_func`'s parameter that is passed by reference."""

    def __init__(self, tp: Any) -> None:
        self.tp = tp

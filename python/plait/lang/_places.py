"""What can be assigned to: a variable, an element of an array, or a part of either.

An expression evaluates to a *place* if it names one, and to a value otherwise. Lists, tuples and
dictionaries exist only at compile time, and may hold both. `load` turns places into values.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._plait import DType, ScalarOp, qint

from ._compilation import Compilation, current
from ._dtypes import compute_dtype, i32, i64, integer_range
from ._errors import KernelSyntaxError, KernelTypeError
from ._matrix import Matrix
from ._positions import Shape
from ._scalars import Expr, as_expr, cast, dtype_of, is_scalar, packed, unpacked
from ._struct import Struct, members_of
from ._types import StructType, matrix_type, split_type, type_name
from ._values import convert, flatten, type_of

Indices = Sequence[int]  # The values that name one scalar of an array.


@dataclass(eq=False)
class Array:
    """One of the code's arrays. `add` makes it, at its first use."""

    compilation: Compilation
    add: Callable[[], int]
    dtype: DType
    element_shape: Shape
    is_local: bool = False
    name: str = ""  # Of a local.
    is_private: bool = False  # Each turn of a parallel loop has its own.
    clamps: bool = False
    compute: DType | None = None  # What a packed element is loaded as, if not the default.

    @functools.cached_property
    def id(self) -> int:
        return self.add()

    @property
    def value_dtype(self) -> DType:
        return self.compute or compute_dtype(self.dtype)

    def load(self, indices: Indices) -> Expr:
        return self.value_of(self.compilation.builder.load(self.id, indices))

    def store(self, indices: Indices, scalar: Expr) -> None:
        self.compilation.builder.store(self.id, indices, self.element_for(scalar))

    def store_all(self, entries: Sequence[Indices], scalars: Sequence[Expr]) -> None:
        for indices, scalar in zip(entries, scalars, strict=True):
            self.store(indices, scalar)

    def atomic(self, op: ScalarOp, indices: Indices, scalar: Expr) -> Expr:
        """Gives the old element."""
        builder = self.compilation.builder
        return self.value_of(builder.atomic(op, self.id, indices, self.element_for(scalar)))

    def update(self, indices: Indices, change: Callable[[Expr], Expr]) -> Expr:
        """As `atomic`, for any change to a packed element."""
        return self.value_of(
            exchange_until_done(
                self, indices, lambda old: self.element_for(change(self.value_of(old)))
            )
        )

    def value_of(self, element: int) -> Expr:
        if self.dtype.is_packed:
            return unpacked(element, self.value_dtype)
        return Expr(element, self.dtype)

    def element_for(self, scalar: Expr) -> int:
        return packed(scalar, self.dtype) if self.dtype.is_packed else scalar.id

    @property
    def is_shared(self) -> bool:
        """Whether another thread may touch it at this point of the code."""
        return not self.is_local or (self.compilation.position.parallel and not self.is_private)

    def publish(self) -> None:
        """Turns a shared local into a result of the code, which real functions can see.

        It was declared at the top level, so like a result it starts once, as zeros.
        """
        compilation, local = self.compilation, self.id
        self.id = compilation.builder.add_result(self.name, self.dtype, self.element_shape)
        self.is_local = False
        compilation.published[local] = self.id


def exchange_until_done(array: Array, indices: Indices, change: Callable[[int], int]) -> int:
    """Replaces an element with `change` of it, in one step, and gives what it was."""
    builder = array.compilation.builder
    bits = qint(array.dtype.bits, False) if array.dtype.is_packed else array.dtype
    seen = builder.declare(array.dtype, (), "seen")
    builder.store(seen, (), builder.load(array.id, indices))
    builder.begin_loop()
    old = builder.load(seen, ())
    found = builder.exchange(array.id, indices, old, change(old))
    builder.store(seen, (), found)
    builder.begin_if(
        builder.apply(ScalarOp.equal, [builder.bitcast(x, bits) for x in (old, found)])
    )
    builder.emit_break()
    builder.end()
    builder.end()
    return builder.load(seen, ())


def _whole(scalar: Any) -> DType:
    """A type for an integer that loses none of a literal's low bits."""
    return scalar.dtype if isinstance(scalar, Expr) else i64


class Place:
    """A scalar, a vector or a matrix within one array.

    It is all that lies under `prefix`, unless `chosen` lists its entries, as for a swizzle.
    """

    __slots__ = ("array", "chosen", "in_range", "origin", "prefix", "shape")

    def __init__(
        self,
        array: Array,
        prefix: Indices,
        shape: Shape,
        in_range: bool,
        chosen: Sequence[Indices] | None = None,
    ) -> None:
        self.array = array
        self.prefix = prefix
        self.shape = shape
        self.in_range = in_range  # It is known to be.
        self.chosen = chosen
        self.origin = array.compilation.origin  # An index out of range is blamed on this line.

    @property
    def type(self) -> Any:
        return matrix_type(self.shape, self.array.value_dtype)

    def entries(self) -> Sequence[Indices]:
        """Row by row."""
        if self.chosen is not None:
            return self.chosen
        if not self.shape:
            return (self.prefix,)
        constant = self.array.compilation.builder.constant
        axes = [[constant(index, i32) for index in range(extent)] for extent in self.shape]
        return [(*self.prefix, *indices) for indices in itertools.product(*axes)]

    def select(self, shape: Shape, positions: list[int]) -> Place:
        entries = self.entries()
        return Place(self.array, (), shape, self.in_range, [entries[at] for at in positions])

    def value_from(self, scalars: list[Expr]) -> Any:
        return Matrix.of(self.shape, scalars) if self.shape else scalars[0]

    def scalars_for(self, value: Any) -> list[Expr]:
        """One for each entry, of the array's dtype, or if that is packed, of any."""
        dtype = self.array.dtype
        if dtype.is_packed:
            converted = flatten(convert(value, self.type))  # It checks the shape.
            given = [value] * len(converted) if is_scalar(value) else flatten(value)
            return [as_expr(x) if dtype_of(x).is_float else cast(x, _whole(x)) for x in given]
        if isinstance(value, int) and dtype.is_integer and int(value) not in integer_range(dtype):
            value = as_expr(value)  # A literal must fit one of the two types.
        if isinstance(value, Expr) and not self.shape:
            return [cast(value, dtype)]
        return flatten(convert(value, self.type))

    def load(self) -> Any:
        compilation, array = self.array.compilation, self.array
        if not self.in_range:
            compilation.open_guards()
            compilation.set_origin(self.origin)
        return self.value_from([array.load(indices) for indices in self.entries()])

    def prepare_to_write(self) -> None:
        self.array.compilation.open_guards()
        if not self.in_range:
            self.array.compilation.set_origin(self.origin)

    def store(self, value: Any) -> None:
        self.prepare_to_write()
        self.array.store_all(self.entries(), self.scalars_for(value))


class StructPlace:
    """Each member is a place of its own."""

    __slots__ = ("members", "type")

    def __init__(self, type: StructType, members: Mapping[str, Place | StructPlace]) -> None:
        self.type = type
        self.members = members

    def load(self) -> Struct:
        return Struct.of({name: place.load() for name, place in self.members.items()}, self.type)

    def store(self, value: Any) -> None:
        given = members_of(value)
        if not isinstance(given, Mapping):
            raise KernelTypeError("Only dict or Struct can be assigned to a Struct")
        if set(given) != set(self.members):
            raise KernelTypeError(
                f"Member mismatch between structs {list(self.members)}, {list(given)}"
            )
        for name, place in self.members.items():
            place.store(given[name])


PLACES = (Place, StructPlace)


def map_items(function: Callable[[Any], Any], thing: Any) -> Any:
    """Applies it within a list, a tuple or a dictionary. If no item changes, that is kept."""
    old = list(thing.values() if isinstance(thing, dict) else thing)
    new = [function(item) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return thing
    if isinstance(thing, dict):
        return dict(zip(thing, new, strict=True))
    if hasattr(thing, "_make"):  # A named tuple.
        return thing._make(new)
    return new if isinstance(thing, list) else tuple(new)


def load(thing: Any) -> Any:
    """The same with the present value of each place in it."""
    if isinstance(thing, PLACES):
        return thing.load()
    return map_items(load, thing) if isinstance(thing, (list, tuple, dict)) else thing


def place_of_type(element_type: Any, name: str, array: Callable[[str, DType, Shape], Array]) -> Any:
    """The whole of the arrays that `array` makes: one for each member that is no struct."""
    if isinstance(element_type, StructType):
        members = {
            member: place_of_type(kind, f"{name}.{member}", array)
            for member, kind in element_type.members.items()
        }
        return StructPlace(element_type, members)
    shape, dtype = split_type(element_type)
    return Place(array(name, dtype, shape), (), shape, in_range=True)


def declare(element_type: Any, name: str, outside: int = 0) -> Any:
    """A variable that holds zeros. It outlives the `outside` innermost open blocks."""
    compilation = current()

    def local(name: str, dtype: DType, shape: Shape) -> Array:
        id = compilation.builder.declare_outside(outside, dtype, shape, name)
        private = compilation.position.parallel
        return Array(
            compilation, lambda: id, dtype, shape, is_local=True, name=name, is_private=private
        )

    return place_of_type(element_type, name, local)


def as_variables(value: Any, name: str, outside: int = 0) -> Any:
    """A copy in which each scalar, vector, matrix and struct is a new variable."""
    if isinstance(value, (list, tuple, dict)):
        copy = value if isinstance(value, tuple) else value.copy()
        return map_items(lambda item: as_variables(item, name, outside), copy)
    if is_scalar(value):
        value = as_expr(value)
    elif isinstance(value, np.ndarray):
        raise KernelTypeError(
            "Only 0-dimensional numpy array can be used to initialize a scalar expression"
        )
    elif not isinstance(value, (Matrix, Struct)):
        return value
    place = declare(type_of(value), name, outside)
    place.store(value)
    return place


def writable(target: Any, operation: str) -> Place | StructPlace:
    if not isinstance(target, PLACES):
        raise KernelSyntaxError(
            f"cannot use a non-writable target as the first operand of '{operation}': "
            "only a variable or an element of an array can change"
        )
    return target


def describe(value: Any) -> str:
    """Its type, for a message."""
    if isinstance(value, PLACES):
        return type_name(value.type)
    if is_scalar(value) or isinstance(value, (Matrix, Struct)):
        return type_name(type_of(value))
    return type(value).__name__

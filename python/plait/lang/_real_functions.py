"""Calls of a `real_func`, which is compiled once for each set of arrays and template values.

The code's functions take and give only scalars, and see no variable of their caller. So an element
of an array crosses as its indices, and a variable that is passed by reference is copied in whole,
and copied back with the results. That would undo other turns' writes to a variable that a parallel
loop shares, so such a one is published instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ._compilation import Position, current
from ._errors import KernelSyntaxError, KernelTypeError
from ._frames import Frame
from ._matrix import Matrix
from ._places import PLACES, Array, Place, StructPlace, as_variables, declare, describe, load
from ._printing import is_running
from ._scalars import Expr, as_expr
from ._signatures import Returns, as_ndarray
from ._source import Definition
from ._statements import run
from ._struct import Struct
from ._types import NdarrayType, RefType, Template, resolve_type, type_name
from ._values import convert, dtypes_in, flatten, rebuild, type_of

# Makes an argument anew within the function, from its parameters and its copies of variables.
Remake = Callable[[Iterator[int], Sequence[Place]], Any]


def _exprs(element_type: Any, ids: Iterator[int]) -> Any:
    return rebuild(element_type, [Expr(next(ids), dtype) for dtype in dtypes_in(element_type)])


def _ids(values: Sequence[Any]) -> list[int]:
    return [as_expr(scalar).id for value in values for scalar in flatten(value)]


class _Same:
    """Compares as the identity of an object that it keeps alive."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)


class _Crossing:
    """What a call passes, and in `key`, all else that the function's code depends on."""

    def __init__(self) -> None:
        self.key: list[Any] = []
        self.values: list[int] = []
        self.variables: list[Array] = []

    def take(self, argument: Any) -> Remake:
        if isinstance(argument, Place):
            return self._take_place(argument)
        if isinstance(argument, StructPlace):
            self.key.append(argument.type)
            members = self.take(dict(argument.members))
            return lambda *parts: StructPlace(argument.type, members(*parts))
        if isinstance(argument, dict):
            self.key.append(tuple(argument))
            items = self.take(list(argument.values()))
            return lambda *parts: dict(zip(argument, items(*parts), strict=True))
        if type(argument) in (list, tuple):
            self.key.append((type(argument), len(argument)))
            remakes = [self.take(item) for item in argument]
            return lambda *parts: type(argument)(remake(*parts) for remake in remakes)
        if isinstance(argument, (Expr, Matrix, Struct)) and is_running(argument):
            element_type = type_of(argument)
            self.key.append(element_type)
            self.values += _ids([convert(argument, element_type)])
            return lambda ids, copies: _exprs(element_type, ids)
        plain = isinstance(argument, (int, float, str))
        self.key.append(repr(argument) if plain else _Same(argument))
        return lambda ids, copies: argument

    def _take_place(self, place: Place) -> Remake:
        array, copy = place.array, None
        if array.is_local and array.is_shared:
            array.publish()
        if array.is_local:
            if array not in self.variables:
                self.variables.append(array)
            copy = self.variables.index(array)
        entries = [place.prefix] if place.chosen is None else place.chosen
        self.values += [index for indices in entries for index in indices]
        where = array if copy is None else (copy, array.element_shape)
        self.key.append((where, place.shape, place.chosen is None))

        def remake(ids: Iterator[int], copies: Sequence[Place]) -> Place:
            inner = array if copy is None else copies[copy].array
            named = [[next(ids) for _ in indices] for indices in entries]
            if place.chosen is None:
                return Place(inner, named[0], place.shape, in_range=not named[0])
            return Place(inner, (), place.shape, in_range=False, chosen=named)

        return remake


def _prepared(definition: Definition, name: str, annotation: Any, argument: Any) -> Any:
    if annotation is None:
        problem = f"The real function `{definition.name}` parameter `{name}` must be type annotated"
        raise definition.at_parameter(name, KernelSyntaxError(problem))
    if isinstance(annotation, Template):
        return argument
    if isinstance(annotation, NdarrayType):
        return as_ndarray(name, annotation, argument)
    if not isinstance(annotation, RefType):
        return convert(load(argument), annotation)
    wanted = resolve_type(annotation.tp)
    if not isinstance(argument, PLACES):
        return as_variables(convert(load(argument), wanted), name)
    if argument.type != wanted:
        raise KernelTypeError(
            f"`{name}` is a reference to {type_name(wanted)}, but is given {describe(argument)}"
        )
    return argument


def _compile_body(
    definition: Definition,
    remakes: dict[str, Remake],
    parameters: list[int],
    variables: list[Any],
) -> None:
    """The first parameters hold a variable of each type in `variables`."""
    builder, returns, ids = current().builder, Returns.of(definition), iter(parameters)
    copies = [declare(element_type, "reference") for element_type in variables]
    for copy in copies:
        copy.store(_exprs(copy.type, ids))

    def leave(values: Sequence[Any]) -> None:
        results = map(convert, values, returns.types())
        builder.emit_return(_ids([*results, *load(copies)]))

    frame = Frame(definition, lambda value: leave(returns.checked(value, "function")), is_real=True)
    frame.immutable = {name: remake(ids, copies) for name, remake in remakes.items()}
    for name, value in frame.immutable.items():
        is_own = isinstance(value, Struct) and is_running(value)
        frame.scopes[0][name] = as_variables(value, name) if is_own else value
    if run(frame, bool(returns.annotations), "Function") is None:
        leave([0] * len(returns.annotations))


def call_real_function(
    definition: Definition, given: dict[str, Any], annotations: dict[str, Any]
) -> Any:
    compilation, returns, crossing = current(), Returns.of(definition), _Crossing()
    builder = compilation.builder
    remakes = {
        name: crossing.take(_prepared(definition, name, annotations.get(name), argument))
        for name, argument in given.items()
    }
    variables = [Place(a, (), a.element_shape, in_range=True) for a in crossing.variables]
    arguments = _ids(load(variables)) + crossing.values
    dtypes = tuple(map(builder.dtype_of, arguments))

    key = (definition, dtypes, *crossing.key)
    if key not in compilation.functions:
        copied = [variable.type for variable in variables]
        results = [dtype for kind in (*returns.types(), *copied) for dtype in dtypes_in(kind)]
        function = builder.begin_function(definition.name, dtypes, results)
        compilation.functions[key] = function
        outer, compilation.position = compilation.position, Position()
        with compilation.block():
            _compile_body(definition, remakes, builder.parameters(function), copied)
        compilation.position = outer

    ids = iter(builder.call(compilation.functions[key], arguments))
    values = tuple(_exprs(element_type, ids) for element_type in returns.types())
    for variable in variables:
        variable.store(_exprs(variable.type, ids))
    if returns.is_tuple:
        return values
    return values[0] if values else None

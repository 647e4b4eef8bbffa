"""Compiles a kernel's Python source to code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._plait import CodeBuilder, DType, Store

from . import _config
from ._compilation import Compilation, compiling, current
from ._errors import CompilationError
from ._frames import Frame
from ._layout import Layout
from ._places import Array, as_variables, place_of_type
from ._positions import Shape
from ._scalars import Expr
from ._signatures import Returns
from ._source import Definition
from ._specialization import (
    ArrayParameter,
    Parameter,
    SeedOperand,
    Specialization,
    StoreOperand,
    TemplateParameter,
    ValueOperand,
)
from ._statements import run
from ._struct import Struct
from ._values import dtypes_in, rebuild
from ._views import NdarrayView


def _argument(position: int, name: str, parameter: Parameter) -> Any:
    if isinstance(parameter, TemplateParameter):
        return parameter.value
    if isinstance(parameter, ArrayParameter):
        return NdarrayView(position, name, parameter)
    compilation = current()
    dtypes = dtypes_in(parameter.element_type)
    scalars = []
    for part, dtype in enumerate(dtypes):
        array = compilation.builder.add_operand(
            name if len(dtypes) == 1 else f"{name}.{part}", dtype, ()
        )
        compilation.operands[array] = ValueOperand(position, part)
        scalars.append(Expr(compilation.builder.load(array, ()), dtype))
    value = rebuild(parameter.element_type, scalars)
    # As in Taichi, only a struct's members can be assigned to.
    return as_variables(value, name) if isinstance(value, Struct) else value


def _result(name: str, dtype: DType, shape: Shape) -> Array:
    compilation = current()
    id = compilation.builder.add_result(name, dtype, shape)
    return Array(compilation, lambda: id, dtype, shape)


def _compile_body(definition: Definition, parameters: Sequence[Parameter]) -> None:
    tree, returns = definition.tree, Returns.of(definition)
    try:
        results = [place_of_type(kind, "result", _result) for kind in returns.types()]
    except CompilationError as error:
        raise definition.at_parameter("return", error) from None

    def give(value: Any) -> None:
        for result, part in zip(results, returns.checked(value, "kernel"), strict=True):
            result.store(part)

    frame = Frame(definition, give)
    frame.mark(tree)
    names = definition.signature.parameters
    for position, (name, parameter) in enumerate(zip(names, parameters, strict=True)):
        frame.immutable[name] = frame.scopes[0][name] = _argument(position, name, parameter)
    run(frame, bool(results), "Kernel")


def compile_kernel(definition: Definition, parameters: Sequence[Parameter]) -> Specialization:
    """Under the present settings, and with the present values of the globals that it names."""
    builder = CodeBuilder(definition.name, _config.config().check_out_of_bound)
    compilation = Compilation(builder)
    with compiling(compilation):
        _compile_body(definition, parameters)
    code = builder.finish(list(compilation.published.items()))
    if code.seed is not None:
        compilation.operands[code.seed] = SeedOperand()
    returns = Returns.of(definition)
    code, arrays, stores, pointers, is_repeatable = compilation.stand_ins.lower(code)
    layouts = [thing for thing in compilation.fields if isinstance(thing, Layout)]

    def layout_of(store: Store) -> Layout:
        return next(layout for layout in layouts if layout.owns(store))

    operands = (
        *(compilation.operands[array] for array in arrays),
        *(StoreOperand(layout_of(store).tensor_of(store)) for store in stores),
    )
    deactivated = tuple({layout_of(level.stores()[0]) for level in pointers})
    return Specialization(
        code,
        operands,
        tuple(compilation.fields),
        returns.types(),
        returns.is_tuple,
        deactivated,
        is_repeatable,
    )

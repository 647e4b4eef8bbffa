"""Compiles statements. A static `if` or `for` is carried out here, and leaves no trace."""

from __future__ import annotations

import ast
import enum
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from plait._errors import InternalError

from . import _arithmetic, _atomics, _config, _printing
from ._bindings import assign_name, bind_statically, name_of, unpacked, variable
from ._conditions import as_condition
from ._diagnostics import located
from ._dtypes import i32
from ._errors import KernelIndexError, KernelSyntaxError, KernelTypeError
from ._expressions import (
    OPERATORS,
    callee_of,
    evaluate,
    items_of,
    spelling,
    unsupported,
    value_of,
    values_of,
)
from ._field import Field
from ._frames import Frame, Loop
from ._matrix import Matrix
from ._ndarray import Ndarray
from ._places import Place, StructPlace, as_variables, declare, describe, load, writable
from ._ranges import Grouped, Ndrange, grouped, loop_over, next_loop_is_parallel
from ._scalars import Expr, cast, dtype_of, is_scalar
from ._snode import SNode
from ._static import static
from ._types import resolve_type
from ._views import View, loop_over_cells, view_of


class Jump(enum.Enum):
    """Why the statements after this one are not compiled."""

    BREAK = enum.auto()  # These three happen at compile time.
    CONTINUE = enum.auto()
    RETURN = enum.auto()
    EMITTED = enum.auto()  # This one leaves the innermost run-time block.


def execute(frame: Frame, statements: list[ast.stmt]) -> Jump | None:
    for statement in statements:
        frame.mark(statement)
        try:
            executor = _EXECUTORS.get(type(statement))
            if executor is None:
                raise unsupported(statement)
            jump = executor(frame, statement)
        except Exception:
            frame.blame(statement)
            raise
        if jump is not None:
            return jump
    return None


def _in_scope(frame: Frame, statements: list[ast.stmt]) -> Jump | None:
    with frame.scope():
        return execute(frame, statements)


# Assignments.


def _target(frame: Frame, node: ast.expr) -> Place | StructPlace:
    if isinstance(node, ast.Name):
        return variable(frame, node.id)
    return writable(evaluate(frame, node), "assign")


def _assign(frame: Frame, node: ast.Assign) -> None:
    is_static = callee_of(frame, node.value) is static
    value = (evaluate if is_static else value_of)(frame, node.value)
    for pattern in node.targets:
        for target, item in unpacked(pattern, value):
            if is_static:
                _alias(frame, name_of(target), item)
            elif isinstance(target, ast.Name):
                assign_name(frame, target.id, item)
            else:
                _target(frame, target).store(item)


def _alias(frame: Frame, name: str, value: Any) -> None:
    if name in frame.scopes[-1]:
        raise KernelSyntaxError(f"Recreating variables is not allowed: `{name}` exists already")
    frame.scopes[-1][name] = value


def _annotated_assign(frame: Frame, node: ast.AnnAssign) -> None:
    name = name_of(node.target)
    element_type = resolve_type(evaluate(frame, node.annotation))
    value = node.value and value_of(frame, node.value)
    is_new = not frame.binds(name)
    if is_new:
        frame.scopes[-1][name] = declare(element_type, name)
    place = variable(frame, name)
    if not is_new and place.type != element_type:
        raise KernelSyntaxError(
            f"Static assign cannot have type overloading: `{name}` is {describe(place)} already"
        )
    if node.value:
        place.store(value)


_ATOMICS: dict[type, _atomics.Atomic] = {
    ast.Add: _atomics.atomic_add,
    ast.Sub: _atomics.atomic_sub,
    ast.BitAnd: _atomics.atomic_and,
    ast.BitOr: _atomics.atomic_or,
    ast.BitXor: _atomics.atomic_xor,
}


def _augmented_assign(frame: Frame, node: ast.AugAssign) -> None:
    place, value = _target(frame, node.target), value_of(frame, node.value)
    frame.mark(node)
    if type(node.op) in _ATOMICS:
        _ATOMICS[type(node.op)](place, value)
    else:
        place.store(OPERATORS[type(node.op)](load(place), value))


# Branches.


def _if(frame: Frame, node: ast.If) -> Jump | None:
    if callee_of(frame, node.test) is static:
        return _in_scope(frame, node.body if evaluate(frame, node.test) else node.orelse)
    builder = frame.compilation.builder
    builder.begin_if(as_condition(value_of(frame, node.test), "if").id)
    with frame.compilation.block():
        _in_scope(frame, node.body)
        if node.orelse:
            builder.begin_else()
            _in_scope(frame, node.orelse)
    return None


def _assert(frame: Frame, node: ast.Assert) -> None:
    failed = _arithmetic.logical_not(as_condition(value_of(frame, node.test), "assert"))
    frame.compilation.builder.begin_if(failed.id)
    with frame.compilation.block(), frame.scope():
        # Without `debug` it is compiled all the same, so that its mistakes show.
        message = node.msg and value_of(frame, node.msg)
        if _config.config().debug:
            frame.mark(node)
            _printing.fail(ast.unparse(node.test) if message is None else message)


def _return(frame: Frame, node: ast.Return) -> Jump:
    if not frame.is_real and frame.compilation.position.depth > frame.first_depth:
        raise KernelSyntaxError("Return inside non-static if/for is not supported")
    # `return x[i]` and `return self` give the thing itself, which a `func`'s caller may change.
    names_one = isinstance(node.value, (ast.Name, ast.Subscript, ast.Attribute))
    value = node.value and (evaluate if names_one else value_of)(frame, node.value)
    frame.gave_a_value |= value is not None
    frame.give(value)
    return Jump.EMITTED if frame.is_real else Jump.RETURN


# Loops.


def _jump(frame: Frame, node: ast.Break | ast.Continue) -> Jump:
    is_break = isinstance(node, ast.Break)
    kind, depth = frame.loops[-1]
    if kind is Loop.STATIC:
        if depth == frame.compilation.position.depth:
            return Jump.BREAK if is_break else Jump.CONTINUE
        word = "break" if is_break else "continue"
        raise KernelSyntaxError(
            f"You are trying to `{word}` a static `for` loop, "
            f"but the `{word}` statement is inside a non-static `if`."
        )
    if is_break and kind is Loop.PARALLEL:
        raise KernelSyntaxError(
            "Cannot break in the outermost loop, which is parallel: "
            "`ti.loop_config(serialize=True)` runs it in order"
        )
    builder = frame.compilation.builder
    (builder.emit_break if is_break else builder.emit_continue)()
    return Jump.EMITTED


def _refuse_else(node: ast.For | ast.While) -> None:
    if node.orelse:
        keyword = type(node).__name__.lower()
        raise KernelSyntaxError(f"'else' clause for '{keyword}' not supported in kernels")


def _while(frame: Frame, node: ast.While) -> None:
    _refuse_else(node)
    builder = frame.compilation.builder
    builder.begin_loop()
    with frame.compilation.block(), frame.loop(Loop.SERIAL):
        builder.begin_if(
            _arithmetic.logical_not(as_condition(value_of(frame, node.test), "while")).id
        )
        builder.emit_break()
        builder.end()
        execute(frame, node.body)


def _static_for(frame: Frame, node: ast.For) -> Jump | None:
    for item in items_of(evaluate(frame, node.iter)):
        with frame.loop(Loop.STATIC) as names:
            bind_statically(names, node.target, item)
            jump = execute(frame, node.body)
        if jump is Jump.BREAK:
            break
        if jump is not None and jump is not Jump.CONTINUE:
            return jump
    return None


def _range(frame: Frame, call: ast.Call) -> Ndrange:
    ends = values_of(frame, call.args)
    if len(ends) not in (1, 2) or call.keywords:
        raise KernelSyntaxError(f"Range should have 1 or 2 arguments, found {len(ends)}")
    for position, end in enumerate(ends):
        if not is_scalar(end):
            raise KernelTypeError(f"the bounds of a range must be scalars, not {describe(end)}")
        if dtype_of(end).is_float:
            message = f"Casting range_for boundary values from {describe(end)} to i32"
            warnings.warn_explicit(message, UserWarning, frame.definition.filename, call.lineno)
            ends[position] = cast(end, i32)
    return Ndrange([ends if len(ends) == 2 else ends[0]])


def _bounds(over: Any, name: str) -> list[tuple[Any, Any]]:
    if isinstance(over, Ndrange):
        return over.bounds
    if isinstance(over, SNode):
        return [(0, extent) for extent in over.shape]
    if isinstance(over, (Field, View)):
        return (view_of(over, name) if isinstance(over, Field) else over).bounds()
    hint = (
        "an ndarray must be an argument of the kernel"
        if isinstance(over, Ndarray)
        else "`for` takes a range, an ndrange, a field or an ndarray, and `ti.static` the rest"
    )
    raise KernelTypeError(f"Cannot loop over the object {describe(over)}: {hint}")


def _loop(over: Any, bounds: Any, name: str) -> AbstractContextManager[list[Expr]]:
    if isinstance(over, SNode):
        return loop_over_cells(over, (0,) * len(bounds))
    return view_of(over, name).loop() if isinstance(over, Field) else loop_over(bounds)


def _check_indices(names: list[str], over: Any, axes: int, is_grouped: bool) -> None:
    if is_grouped:
        if len(names) != 1:
            raise KernelSyntaxError(f"Group for should have 1 loop target, found {len(names)}")
    elif isinstance(over, Ndrange) and len(names) != axes:
        raise KernelSyntaxError(
            "Ndrange for loop with number of the loop variables not equal to the dimension of "
            f"the ndrange is not supported: {len(names)} and {axes}"
        )
    elif len(names) != axes:
        raise KernelIndexError(
            "Number of struct-for indices does not match loop variable dimensionality "
            f"({len(names)} != {axes}). `for I in ti.grouped(x)` gives them as one vector"
        )


def _for(frame: Frame, node: ast.For) -> Jump | None:
    _refuse_else(node)
    callee, source = callee_of(frame, node.iter), node.iter
    if callee is static:
        return _static_for(frame, node)
    targets = node.target.elts if isinstance(node.target, (ast.Tuple, ast.List)) else [node.target]
    names = [name_of(target) for target in targets]
    if isinstance(source, ast.Call) and callee is range:
        if len(names) != 1:
            raise KernelSyntaxError(f"A range has one loop variable, not {len(names)}")
        over: Any = _range(frame, source)
    else:
        if isinstance(source, ast.Call) and callee is grouped and source.args:
            source = source.args[0]
            if callee_of(frame, source) is static:
                raise KernelSyntaxError("'ti.static' is not allowed inside 'ti.grouped'")
        over = evaluate(frame, node.iter)
    is_grouped = isinstance(over, Grouped)
    over = over.over if is_grouped else over
    bounds = _bounds(over, spelling(source))
    _check_indices(names, over, len(bounds), is_grouped)
    # The indices of an `ndrange` hide a variable of the same name, as in Taichi.
    hidden = [name for name in names if frame.binds(name)]
    if hidden and (callee is range or not isinstance(over, Ndrange)):
        raise KernelSyntaxError(
            f"Variable '{hidden[0]}' is already declared in the outer scope "
            "and cannot be used as loop variable"
        )

    kind = Loop.PARALLEL if next_loop_is_parallel() else Loop.SERIAL
    frame.mark(node)
    with _loop(over, bounds, spelling(source)) as indices, frame.loop(kind) as scope:
        if not is_grouped:
            scope.update((n, as_variables(i, n)) for n, i in zip(names, indices, strict=True))
        else:
            vector = Matrix.of((len(indices),), list(indices))
            scope[names[0]] = as_variables(vector, names[0]) if indices else vector
        execute(frame, node.body)
    return None


def _expression(frame: Frame, node: ast.Expr) -> None:
    value_of(frame, node.value)


def _definition(frame: Frame, node: ast.FunctionDef) -> None:
    raise KernelSyntaxError("Function definition is not allowed in a kernel or a `ti.func`")


_EXECUTORS: dict[type, Callable[[Frame, Any], Jump | None]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _annotated_assign,
    ast.AugAssign: _augmented_assign,
    ast.If: _if,
    ast.Assert: _assert,
    ast.Return: _return,
    ast.Break: _jump,
    ast.Continue: _jump,
    ast.While: _while,
    ast.For: _for,
    ast.Expr: _expression,
    ast.Pass: lambda frame, node: None,
    ast.FunctionDef: _definition,
}


def run(frame: Frame, returns_a_value: bool, what: str) -> Jump | None:
    """Compiles the function's body. An error leaves with a quote of the line that caused it."""
    tree = frame.definition.tree
    origin = frame.compilation.origin
    try:
        jump = execute(frame, tree.body)
        if returns_a_value and not frame.gave_a_value:
            raise KernelSyntaxError(
                f"{what} has a return type but does not have a return statement"
            )
    except (MemoryError, InternalError):
        raise
    except Exception as error:
        failure = located(error, frame.definition, frame.blamed or tree)
    else:
        frame.compilation.set_origin(origin)
        return jump
    try:
        raise failure
    finally:
        del failure  # Its traceback holds this frame, and through it the kernel's arguments.

"""Evaluates expressions. Python computes what is known, and the rest becomes instructions."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

from . import _arithmetic, _conditions, _printing
from ._bindings import assign_name, bind_statically
from ._builtins import meaning_of
from ._dtypes import is_dtype
from ._elementwise import elementwise
from ._errors import KernelSyntaxError, KernelTypeError
from ._field import Field
from ._frames import Frame
from ._matrix import Matrix
from ._members import attribute, subscript, takes_places
from ._places import PLACES, describe, load
from ._scalars import Expr
from ._static import static, static_assert, static_print
from ._views import View


def _modulo(a: Any, b: Any) -> Any:
    return _printing.percent_format(a, b) if isinstance(a, str) else a % b


def _not(value: Any) -> Any:
    running = isinstance(value, (Expr, Matrix))
    return elementwise(_arithmetic.logical_not, value) if running else not value


def _are_unlike_types(a: Any, b: Any) -> bool:
    """A dtype equals NumPy's reading of `int` or `float`, which is not what a kernel's mean."""
    return is_dtype(a) and is_dtype(b) and a is not b


def _contains(item: Any, items: Any) -> bool:
    if is_dtype(item) and isinstance(items, (list, tuple)):
        items = [other for other in items if not _are_unlike_types(item, other)]
    return item in items


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _modulo,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: _not,
    ast.Eq: lambda a, b: not _are_unlike_types(a, b) and a == b,
    ast.NotEq: lambda a, b: _are_unlike_types(a, b) or a != b,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: _contains,
    ast.NotIn: lambda item, items: not _contains(item, items),
}


def unsupported(node: ast.AST) -> KernelSyntaxError:
    return KernelSyntaxError(f'Unsupported node "{type(node).__name__}"')


def evaluate(frame: Frame, node: ast.expr) -> Any:
    """A place, a value, or any object of Python's."""
    try:
        evaluator = _EVALUATORS.get(type(node))
        if evaluator is None:
            raise unsupported(node)
        return evaluator(frame, node)
    except Exception:
        frame.blame(node)
        raise


def value_of(frame: Frame, node: ast.expr) -> Any:
    """What it holds at present. Each item of a display is read before the next is evaluated."""
    if isinstance(node, (ast.Tuple, ast.List)):
        items = values_of(frame, node.elts)
        return items if isinstance(node, ast.List) else tuple(items)
    return load(evaluate(frame, node))


def callee_of(frame: Frame, node: ast.expr) -> Any:
    """For a call of a name, or of a module's member, the function. It emits nothing."""
    if not isinstance(node, ast.Call):
        return None
    root = node.func
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name):
        return None
    found = evaluate(frame, root)
    if root is node.func:
        return found
    return evaluate(frame, node.func) if isinstance(found, ModuleType) else None


def spelling(node: ast.expr) -> str:
    """What messages call it."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return f"{spelling(node.value)}.{node.attr}"
    return f"{spelling(node.value)}[...]" if isinstance(node, ast.Subscript) else "(...)"


def _subscript(frame: Frame, node: ast.Subscript) -> Any:
    base, key = evaluate(frame, node.value), value_of(frame, node.slice)
    frame.mark(node)
    return subscript(base, key, spelling(node.value))


def _slice(frame: Frame, node: ast.Slice) -> slice:
    bounds = (node.lower, node.upper, node.step)
    return slice(*(bound and value_of(frame, bound) for bound in bounds))


def _attribute(frame: Frame, node: ast.Attribute) -> Any:
    return attribute(evaluate(frame, node.value), node.attr, spelling(node.value))


def _binary(frame: Frame, node: ast.BinOp) -> Any:
    # A long sum leans to the left, and would exhaust Python's stack if this recursed.
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    result = value_of(frame, chain[-1].left)
    for link in reversed(chain):
        try:
            result = OPERATORS[type(link.op)](result, value_of(frame, link.right))
        except Exception:
            frame.blame(link)
            raise
    return result


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    return OPERATORS[type(node.op)](value_of(frame, node.operand))


def _compare(frame: Frame, node: ast.Compare) -> Any:
    for op in node.ops:
        if isinstance(op, (ast.Is, ast.IsNot)):
            name = "is" if isinstance(op, ast.Is) else "is not"
            raise KernelSyntaxError(f'Operator "{name}" in Taichi scope is not supported: use `==`')
        if isinstance(op, (ast.In, ast.NotIn)) and not frame.in_static:
            raise KernelSyntaxError(f'"{type(op).__name__}" is only supported inside `ti.static`.')
    operands = [value_of(frame, operand) for operand in (node.left, *node.comparators)]
    results = map(lambda op, a, b: OPERATORS[type(op)](a, b), node.ops, operands, operands[1:])
    return functools.reduce(lambda a, b: _conditions.logical(True, a, lambda: b), results)


def _boolean(frame: Frame, node: ast.BoolOp) -> Any:
    result = value_of(frame, node.values[0])
    for operand in node.values[1:]:
        compute = functools.partial(value_of, frame, operand)
        result = _conditions.logical(isinstance(node.op, ast.And), result, compute)
    return result


def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    test = value_of(frame, node.test)
    if not isinstance(test, (Expr, Matrix)):
        return evaluate(frame, node.body if test else node.orelse)
    return _conditions.choose(
        test, lambda: value_of(frame, node.body), lambda: value_of(frame, node.orelse)
    )


def _named(frame: Frame, node: ast.NamedExpr) -> Any:
    assign_name(frame, node.target.id, value_of(frame, node.value))
    return load(frame.find(node.target.id))


def items_of(thing: Any) -> Iterator[Any]:
    """Iterates at compile time. The items of a list stay places."""
    if isinstance(thing, (Field, View)):
        raise KernelTypeError("a field or an ndarray cannot be iterated at compile time")
    items: Iterable[Any] = load(thing) if isinstance(thing, PLACES) else thing
    return iter(items)


def _items(frame: Frame, nodes: list[ast.expr], loaded: bool = False) -> list[Any]:
    items: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            new = list(items_of(evaluate(frame, node.value)))
            items += load(new) if loaded else new
        else:
            items.append(value_of(frame, node) if loaded else evaluate(frame, node))
    return items


def values_of(frame: Frame, nodes: list[ast.expr]) -> list[Any]:
    return _items(frame, nodes, loaded=True)


def _dictionary(frame: Frame, node: ast.Dict) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            result.update(evaluate(frame, value))
        else:
            name = value_of(frame, key)
            result[name] = evaluate(frame, value)
    return result


def _turns(frame: Frame, generators: list[ast.comprehension]) -> Iterator[None]:
    """Binds the names of a comprehension for each of its items."""
    if not generators:
        yield
        return
    first, *others = generators
    for item in items_of(_statically(frame, evaluate, first.iter)):
        with frame.scope() as names:
            bind_statically(names, first.target, item)
            if all(_statically(frame, value_of, test) for test in first.ifs):
                yield from _turns(frame, others)


def _statically(frame: Frame, compute: Callable[[Frame, Any], Any], node: ast.expr) -> Any:
    outer, frame.in_static = frame.in_static, True
    result = compute(frame, node)
    frame.in_static = outer
    return result


def _list_comprehension(frame: Frame, node: ast.ListComp) -> list[Any]:
    return [evaluate(frame, node.elt) for _ in _turns(frame, node.generators)]


def _dictionary_comprehension(frame: Frame, node: ast.DictComp) -> dict[Any, Any]:
    turns = _turns(frame, node.generators)
    return {value_of(frame, node.key): evaluate(frame, node.value) for _ in turns}


def _f_string(frame: Frame, node: ast.JoinedStr) -> Any:
    return _printing.joined([evaluate(frame, piece) for piece in node.values])


def _f_string_field(frame: Frame, node: ast.FormattedValue) -> Any:
    value = value_of(frame, node.value)
    spec = evaluate(frame, node.format_spec) if node.format_spec else ""
    return _printing.formatted(value, spec, chr(node.conversion) if node.conversion > 0 else None)


def _call(frame: Frame, node: ast.Call) -> Any:
    function = evaluate(frame, node.func)
    if isinstance(function, (*PLACES, Expr, Matrix)):
        raise KernelTypeError(f"a value of type {describe(function)} is not callable")

    outer = frame.in_static
    frame.in_static |= function is static or function is static_assert or function is static_print
    loaded = not takes_places(function)
    arguments = _items(frame, node.args, loaded)
    named: dict[str, Any] = {}
    for keyword in node.keywords:
        value = (value_of if loaded else evaluate)(frame, keyword.value)
        for name, item in (value if keyword.arg is None else {keyword.arg: value}).items():
            if name in named:
                raise KernelSyntaxError(f"Multiple values for argument '{name}'.")
            named[name] = item
    frame.in_static = outer

    if function is super and not arguments:
        first = next(iter(frame.definition.signature.parameters), "self")
        return super(frame.find("__class__"), frame.find(first))

    frame.mark(node)
    # Plait's functions and Python's are free of effects, or see to the guards themselves.
    if not str(getattr(function, "__module__", "")).startswith(("plait.", "builtins")):
        frame.compilation.open_guards()
    return meaning_of(function, arguments, frame.in_static)(*arguments, **named)


_EVALUATORS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Name: lambda frame, node: frame.find(node.id),
    ast.Constant: lambda frame, node: node.value,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Attribute: _attribute,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.NamedExpr: _named,
    ast.Tuple: lambda frame, node: tuple(_items(frame, node.elts)),
    ast.List: lambda frame, node: _items(frame, node.elts),
    ast.Dict: _dictionary,
    ast.ListComp: _list_comprehension,
    ast.DictComp: _dictionary_comprehension,
    ast.JoinedStr: _f_string,
    ast.FormattedValue: _f_string_field,
    ast.Call: _call,
}

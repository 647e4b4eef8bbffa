"""Makes a Python function of each entry in the table of builder functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from . import _conventions, _plait
from ._errors import InvalidTypeError

Builder: TypeAlias = Callable[..., Any]

# The annotation for each kind of parameter. `_typing` defines these names.
_ANNOTATIONS = {
    "operand": "Operand",
    "tensors": "Sequence[Operand]",
    "bool": "bool",
    "int": "SupportsIndex",
    "float": "Real",
    "dtype": "DTypeLike",
    "ints": "Ints",
    "shape": "ShapeLike",
    "bounds": "Bounds",
    "splits": "Ints",
    "string": "str",
    "floats": "Real | Sequence[Real]",
}


def takes_loose_list(function: _plait.Function) -> bool:
    """Whether `f(x, 2, 3)` can only mean `f(x, (2, 3))`."""
    kinds = [parameter[1] for parameter in function.parameters]
    return kinds in (["operand", "ints"], ["operand", "shape"])


def _signature(function: _plait.Function) -> inspect.Signature:
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=default[0] if default else inspect.Parameter.empty,
            annotation=_ANNOTATIONS[kind] + (" | None" if accepts_none else ""),
        )
        for name, kind, accepts_none, *default in function.parameters
    ]
    result = _conventions.result_annotation(function)
    return inspect.Signature(parameters, return_annotation=result)


def _plain(function: _plait.Function) -> Builder:
    call = function.call

    def builder(*arguments: Any, **keywords: Any) -> Any:
        return call(arguments, keywords)

    return builder


def _gathering(function: _plait.Function) -> Builder:
    plain = _plain(function)

    def builder(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > 2:
            return plain(arguments[0], arguments[1:], **keywords)
        return plain(*arguments, **keywords)

    return builder


def _arange(builder: Builder) -> Builder:
    """NumPy has the step third, where C++ has the dtype. Both are understood."""

    def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
        dtypes = (_plait.DType, np.dtype, type, str)
        if dtype is None and isinstance(stop, dtypes):
            stop, dtype = None, stop
        elif isinstance(step, dtypes) and not isinstance(dtype, dtypes):
            step, dtype = 1 if dtype is None else dtype, step
        return builder(
            _bound(start, "start"), _bound(stop, "stop"), dtype=dtype, step=_bound(step, "step")
        )

    return arange


def _bound(number: Any, name: str) -> Any:
    """The bounds decide a shape, so any but a number or a `Dim` must give its value."""
    try:
        if isinstance(number, np.ndarray | np.generic | _plait.TensorHandle) and number.ndim == 0:
            return number.item()
        if hasattr(number, "__float__") and not hasattr(number, "__index__"):
            return float(number)
    except InvalidTypeError:
        raise InvalidTypeError(
            f"arange: {name} must be known when the graph is built, but is {number!r}: "
            "ops.measure makes a size of a tensor"
        ) from None
    return number


def _squeeze(builder: Builder) -> Builder:
    """Without an axis, the rank depends on which extents are 1, which a trace must ask."""

    def squeeze(*arguments: Any, **keywords: Any) -> Any:
        said = [value for value in (*arguments, *keywords.values()) if value is not None]
        known = keywords.keys() <= {"x", "t", "axis", "axes"}
        if known and len(said) == 1 and isinstance(x := said[0], _plait.TensorHandle):
            return builder(x, [axis for axis, extent in enumerate(x.shape) if extent == 1])
        return builder(*arguments, **keywords)

    return squeeze


def _build(function: _plait.Function) -> Builder:
    builder = (_gathering if takes_loose_list(function) else _plain)(function)
    signature = _signature(function)
    if function.name == "arange":
        builder = _arange(builder)
        start, stop, dtype, step = signature.parameters.values()
        step = step.replace(annotation="Operand | DTypeLike")
        signature = signature.replace(parameters=[start, stop, step, dtype])
    elif function.name in ("squeeze", "squeeze_"):
        builder = _squeeze(builder)
    builder = _conventions.adapt(builder, function.name)
    builder.__name__ = builder.__qualname__ = function.name
    builder.__module__ = "plait.ops"
    builder.__doc__ = function.doc
    builder.__signature__ = signature  # type: ignore[attr-defined]
    return builder


BUILDERS = {function.name: _build(function) for function in _plait.all_functions()}
# Those that are also methods of `Tensor`.
METHODS = {
    function.name: BUILDERS[function.name]
    for function in _plait.all_functions()
    if function.parameters[0][0] == "x"
}

"""Control flow: subgraphs from Python functions, and the ops that run them.

A graph takes a flat list of tensors. This module takes nested arguments apart, and puts nested
results together again.
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from . import _plait, _trees, ops
from ._arrays import standing_for
from ._captures import Captures
from ._errors import InvalidTypeError, InvalidValueError
from ._matrices import is_matrix
from ._matrix_ports import matrix_inputs
from ._mismatches import explaining_call, naming_inputs
from ._results import Results, Unstackable, not_one_tensor
from ._spec import TensorSpec
from ._symbolic import Dim, Float, Number, Trace, tracing

if TYPE_CHECKING:
    from ._tensor import Tensor
    from ._typing import Operand

# A `Graph`, an `Ir`, a function, or an object with a `build` method.
Body: TypeAlias = Any
InputsDict: TypeAlias = "Mapping[Any, Operand] | None"

_DATA = (_plait.TensorHandle, np.ndarray, np.generic, int, float, Number)


@dataclasses.dataclass
class _Nesting:
    """What a graph that Python traced remembers of its function."""

    # A dict may list its keys in any order. The first that has these keys sets the order.
    orders: _trees.Orders = dataclasses.field(default_factory=dict)
    results: _trees.Structure = None


def _nesting(graph: _plait.Graph) -> _Nesting:
    nesting: _Nesting = vars(graph).get("_nesting") or _Nesting()
    return nesting


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, _DATA) or _trees.is_foreign_array(leaf)


def _to_tensor(data: Any) -> Any:
    return data if isinstance(data, _plait.TensorHandle) else ops.clone(data)


def _leaves(tree: Any, orders: _trees.Orders) -> list[Any]:
    leaves: list[Any] = []
    _trees.flatten(_trees.reordered(tree, orders), leaves)
    return leaves


def _spec_of(example: Any) -> tuple[Any, Any]:
    if isinstance(example, _plait.TensorHandle | TensorSpec):
        return example.shape, example.dtype
    if isinstance(example, Number):
        return (), _plait.int64 if isinstance(example, Dim) else _plait.float32
    return _spec_of(_plait.read_data(example, None))


def _function_of(body: Body, what: str) -> Callable[..., Any]:
    function = body if inspect.isroutine(body) else getattr(body, "build", body)
    if not callable(function):
        raise InvalidTypeError(
            f"{what} must be a graph or a function, but is of type {type(body).__name__}"
        )
    return function


def _trace(
    ir: _plait.Ir | None,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    is_parameter: Callable[[Any], bool],
    orders: _trees.Orders,
) -> _plait.Graph:
    examples = _leaves([*arguments, *keywords.values()], orders)
    nesting = _Nesting(orders)

    def record(parameters: tuple[Tensor, ...]) -> list[Tensor]:
        for parameter, example in zip(parameters, filter(is_parameter, examples), strict=True):
            standing_for(example, parameter)
            if isinstance(example, _plait.TensorHandle):
                _plait.note_argument(parameter, cast("Tensor", example))
        unused = iter(parameters)

        def replace(tree: Any) -> Any:
            leaves: list[Any] = []
            structure = _trees.flatten(_trees.reordered(tree, orders), leaves)
            if not any(map(is_parameter, leaves)):
                return tree
            return _trees.unflatten(
                structure, iter([next(unused) if is_parameter(x) else x for x in leaves])
            )

        result = function(*map(replace, arguments), **{k: replace(v) for k, v in keywords.items()})
        items = result if isinstance(result, list | tuple | Iterator) else [result]
        results: list[Any] = []
        nesting.results = _trees.flatten(
            _trees.reordered(() if result is None else tuple(items), orders), results
        )
        for leaf in results:
            if not _is_data(leaf):
                raise InvalidTypeError(
                    f"{name} must return None, a tensor or a sequence of tensors, but its result "
                    f"holds {'None' if leaf is None else f'a {type(leaf).__name__}'}"
                )
        return list(map(_to_tensor, results))

    owner = getattr(function, "__self__", function)
    name = getattr(function, "__name__", "build")
    name = {"build": type(owner).__name__, "<lambda>": "subgraph"}.get(name, name)
    specs = [_spec_of(example) for example in examples if is_parameter(example)]
    graph = _plait.trace_body(ir, name, specs, record)
    vars(graph)["_nesting"] = nesting
    return graph


def create_graph(self: _plait.Ir, fn: Body, /, *args: Any, **kwargs: Any) -> _plait.Graph:
    """Runs `fn`, or its `build` method, once to make a subgraph.

    Each tensor and `TensorSpec` among the arguments, within lists, tuples and dicts too, becomes a
    parameter, and all else reaches `fn` as it is. Other tensors that `fn` uses are captured.
    """
    function = _function_of(fn, "create_graph: fn")
    if kwargs:
        # Parameters stand in the order of the signature, where there is one.
        with contextlib.suppress(TypeError, ValueError):
            bound = inspect.signature(function).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
    kinds = (_plait.TensorHandle, TensorSpec)
    with explaining_call("create_graph: fn", function, args, kwargs):
        return _trace(self, function, args, kwargs, lambda x: isinstance(x, kinds), {})


class _Site:
    """One control op in the making."""

    def __init__(self, name: str, loops: bool = False) -> None:
        self._name = name
        self._loops = loops
        self._orders: _trees.Orders = {}
        # With no graph open, a body uses the arrays that it captures by reference, as in `compile`.
        self._own_trace = None if _plait.is_recording() else Trace({}, Captures(str))

    def graph(self, role: str, body: Body, inputs: Sequence[Any], by_key: InputsDict) -> Any:
        if isinstance(body, _plait.Ir):
            return body.main_graph
        if isinstance(body, _plait.Graph):
            self._orders |= _nesting(body).orders
            return body
        function = _function_of(body, f"{self._name}: {role}")
        if by_key:
            raise InvalidTypeError(
                f"{self._name}: {role} is a function, which has no tensors for a dict of inputs to "
                "name: give its inputs by position, or make it a graph with create_graph"
            )
        is_branch = role.endswith("_branch")
        advice = f"its arguments are {role.removesuffix('branch')}inputs" if is_branch else ""
        outer = tracing.current
        trace = tracing.current = self._own_trace or outer
        try:
            with explaining_call(f"{self._name}: {role}", function, inputs, {}, advice):
                graph = _trace(None, function, inputs, {}, _is_data, self._orders)
        finally:
            tracing.current = outer
        if self._loops and trace is not None:
            trace.captures.refuse_own_writes(graph)
        return graph

    def arguments(
        self, role: str, graphs: list[_plait.Graph], inputs: Sequence[Any], by_key: InputsDict
    ) -> list[Any]:
        """One for each parameter of `graphs`, which all take the same."""
        given = [leaf for leaf in _leaves(inputs, self._orders) if not self._passes(leaf, role)]
        parameters = graphs[0].inputs
        if by_key is not None:
            given += _by_key(f"{self._name}: {role}", parameters, len(given), by_key)
        for graph in graphs:
            if (count := len(graph.inputs)) != len(given):
                raise InvalidValueError(
                    f"{self._name}: {role} takes {count} argument{'s' * (count != 1)}, "
                    f"but was given {len(given)}"
                )
        written = [any(flags) for flags in zip(*(g._written() for g in graphs), strict=False)]
        return list(map(_to_argument, given, parameters, written))

    def _passes(self, leaf: Any, role: str) -> bool:
        """Whether `leaf` is one of the values that only tracing sees."""
        if isinstance(leaf, TensorSpec):
            raise InvalidTypeError(f"{self._name}: {role} needs tensors, but was given {leaf}")
        return not _is_data(leaf)


def _by_key(what: str, parameters: list[Tensor], start: int, by_key: Any) -> list[Any]:
    """The arguments from position `start` on. A key is a parameter, or its name."""
    if not isinstance(by_key, Mapping):
        raise InvalidTypeError(f"{what}: expected a dict of inputs, not {type(by_key).__name__}")
    positions: dict[Any, int] = {id(x): i for i, x in enumerate(parameters)}
    positions |= {x.name: i for i, x in enumerate(parameters)}
    given: dict[int, Any] = {}
    for key, value in by_key.items():
        position = positions.get(key if isinstance(key, str) else id(key))
        if position is None:
            names = ", ".join(repr(x.name) for x in parameters) or "none"
            raise InvalidValueError(f"{what} has no input {key!r}; it has {names}")
        if position < start or position in given:
            raise InvalidValueError(f"{what} was given {parameters[position].name!r} twice")
        given[position] = value
    for position in range(start, len(parameters)):
        if position not in given:
            raise InvalidValueError(f"{what} was not given its input {parameters[position]!r}")
    return [given[position] for position in sorted(given)]


def _to_argument(given: Any, parameter: Tensor, written: bool) -> Any:
    """A tensor, or a number for the op to make one of."""
    if isinstance(given, Float | list | tuple | range):
        natural = ops.clone(given)
        # The op refuses floats for an integer, with both dtypes.
        loses = natural.dtype.is_float and not parameter.dtype.is_float
        return natural if loses else ops.cast(given, parameter.dtype)
    if isinstance(given, _plait.TensorHandle | np.generic):
        return _to_tensor(given)
    if isinstance(given, int | float | Dim):
        return given
    return _plait.share(given) if written else _plait.read_data(given, None)


def _scalar(given: Any, what: str) -> Any:
    if isinstance(given, Unstackable):
        raise not_one_tensor(given, what)
    if not _is_data(given):
        raise InvalidTypeError(
            f"{what} must be a tensor or a number, but is of type {type(given).__name__}"
        )
    return given if isinstance(given, int | float | Dim) else _to_tensor(given)


def _results(graph: _plait.Graph, tensors: tuple[Tensor, ...]) -> Results:
    structure = _nesting(graph).results
    return Results(tensors if structure is None else _trees.unflatten(structure, iter(tensors)))


def call(graph: Body, *inputs: Any, inputs_dict: InputsDict = None) -> Any:
    """Runs a graph or a function once. Gives a tuple of its results, or an `Ir`'s outputs by name.

    What it writes to its arguments and captures reaches the caller. `inputs_dict` maps tensors of
    `graph.inputs` to their arguments.
    """
    if isinstance(graph, _plait.Ir):
        return graph(*inputs) if inputs_dict is None else _call_program(graph, inputs, inputs_dict)
    site = _Site("call")
    body = site.graph("graph", graph, inputs, inputs_dict)
    return _results(body, _plait.call(body, site.arguments("graph", [body], inputs, inputs_dict)))


def call_program(self: _plait.Ir, /, *inputs: Any, **named: Any) -> dict[str, Tensor]:
    """Adds this program's ops and variables to the open graph, and gives its outputs by name.

    The inputs come in a dict, by name or by tensor; as keywords; or in the order declared.
    """
    if list(named) == ["inputs"] and "inputs" not in self.inputs:
        inputs, named = (*inputs, named["inputs"]), {}
    is_dict = len(inputs) == 1 and isinstance(inputs[0], Mapping)
    by_key = dict(inputs[0]) if is_dict else {}
    if twice := by_key.keys() & named.keys():
        raise InvalidValueError(f"call: the program was given {min(twice)!r} twice")
    return _call_program(self, () if is_dict else inputs, by_key | named)


def _call_program(ir: _plait.Ir, inputs: Sequence[Any], by_key: InputsDict) -> dict[str, Tensor]:
    graph = ir.main_graph
    if isinstance(by_key, Mapping):
        dtypes = {name: tensor.dtype for name, tensor in ir.inputs.items()}
        parts = (
            matrix_inputs(x, key, dtypes) if is_matrix(x) else {key: x} for key, x in by_key.items()
        )
        by_key = {key: x for part in parts for key, x in part.items()}
    arguments = _Site("call").arguments("the program", [graph], inputs, by_key)
    with naming_inputs(list(ir.inputs)):
        results = _plait.call(graph, arguments)
    return dict(zip(ir.outputs, results, strict=True))


def repeat(
    graph: Body, repeat_count: Operand, *inputs: Any, inputs_dict: InputsDict = None
) -> tuple[Any, ...]:
    """Runs `inputs[:k] = graph(*inputs)` that many times, and gives the last `k` results.

    The count is an integer, a `Dim` or a tensor. A result that is its own argument stays the
    caller's tensor, so writes to it reach the caller on every turn; any other is a new tensor.
    """
    if _is_data(graph) or isinstance(graph, list | tuple):
        raise InvalidTypeError(
            "repeat: graph must be a graph or a function, but is data: this op is a loop, and "
            "NumPy's repeat is ops.repeat_interleave"
        )
    site = _Site("repeat", loops=True)
    body = site.graph("graph", graph, inputs, inputs_dict)
    count = _scalar(repeat_count, "repeat: repeat_count")
    arguments = site.arguments("graph", [body], inputs, inputs_dict)
    return _results(body, _plait.repeat(body, count, arguments))


def while_loop(cond: Body, body: Body, *inputs: Any) -> tuple[Any, ...]:
    """The loop of `repeat`, for as long as `cond(*inputs)` gives true."""
    site = _Site("while_loop", loops=True)
    step = site.graph("body", body, inputs, None)
    test = site.graph("cond", cond, inputs, None)
    arguments = site.arguments("body and cond each", [step, test], inputs, None)
    return _results(step, _plait.while_loop(test, step, arguments))


def conditional(
    cond: Operand,
    then_branch: Body,
    else_branch: Body,
    then_inputs: Any = None,
    else_inputs: Any = None,
    then_inputs_dict: InputsDict = None,
    else_inputs_dict: InputsDict = None,
) -> tuple[Any, ...]:
    """Runs `then_branch` if `cond` is true, else `else_branch`, and gives a tuple of its results.

    `cond` is one `bool`. Each branch has its own inputs, and both give the same types.
    """
    answer = _scalar(cond, "conditional: cond")
    site = _Site("conditional")
    graphs, arguments = [], []
    for role, branch, given, by_key in (
        ("then_branch", then_branch, then_inputs, then_inputs_dict),
        ("else_branch", else_branch, else_inputs, else_inputs_dict),
    ):
        inputs = list(given) if isinstance(given, list | tuple | Iterator) else [given]
        inputs = [] if given is None else inputs
        graphs.append(site.graph(role, branch, inputs, by_key))
        arguments.append(site.arguments(role, graphs[-1:], inputs, by_key))

    then_graph, else_graph = graphs
    a, b = (list(_trees.paths(_nesting(graph).results, "")) for graph in graphs)
    if a != b and sorted(a) == sorted(b):
        raise InvalidValueError(
            f"conditional: the branches give their results in different orders: {a} and {b}"
        )
    tensors = _plait.conditional(answer, then_graph, else_graph, *arguments)
    return _results(then_graph, tensors)


@contextlib.contextmanager
def in_sequence(enabled: bool = True) -> Iterator[bool]:
    """The ops recorded within run in the order written, which `strict_aliasing` then accepts.

    With `enabled` false this pins nothing more than what is around it does.
    """
    if not isinstance(enabled, int | np.bool_):
        raise InvalidTypeError(f"in_sequence: enabled must be True or False, but is {enabled!r}")
    with contextlib.ExitStack() as stack:
        if enabled:
            _plait.begin_sequence()
            stack.callback(_plait.end_sequence)
        yield enabled


@contextlib.contextmanager
def on_device(device: str) -> Iterator[None]:
    """The ops within run on `device`, which a session of the graph must then name.

    The innermost pin wins, and so does one within a subgraph over that of its call.
    """
    if not isinstance(device, str):
        raise InvalidTypeError(f"on_device: device must be a name such as 'cpu', but is {device!r}")
    _plait.begin_pin(device)
    try:
        yield
    finally:
        _plait.end_pin()


OPS = {function.__name__: function for function in (call, conditional, repeat, while_loop)}
for _function in OPS.values():
    _function.__module__ = "plait.ops"
for _name, _method in (("create_graph", create_graph), ("__call__", call_program)):
    setattr(_plait.Ir, _name, _method)

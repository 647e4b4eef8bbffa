"""`compile`: traces a Python function into a graph, and runs that in its place."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

import numpy as np

from . import _plait, _trees
from ._arrays import standing_for
from ._captures import Captures, build_in, repairs
from ._errors import InvalidTypeError, InvalidValueError
from ._graphs import output
from ._symbolic import Dim, Float, Number, Trace, evaluate, trace_knowing, tracing
from ._tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

_ARRAYS = (np.ndarray, Tensor, np.generic)
# Among the leaves of a function's result, marks one that the graph computes: a tensor, or a number
# that depends on data.
_OUTPUT = object()
_NUMBER = object()


class _Call:
    """The arguments of one call, taken apart."""

    __slots__ = ("inputs", "key", "leaves", "structure")

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any], follows: bool) -> None:
        """If it `follows` its tensors, their devices are part of its key."""
        self.leaves: list[Any] = []
        self.structure = _trees.flatten((arguments, keywords), self.leaves)
        # The arrays and floats, which the graph takes as inputs.
        self.inputs: list[Any] = []
        key: list[Any] = [self.structure, _plait.pinned_device()]
        for position, leaf in enumerate(self.leaves):
            if not isinstance(leaf, _ARRAYS) and _trees.is_foreign_array(leaf):
                leaf = self.leaves[position] = standing_for(leaf, _plait.read_data(leaf, None))
                key.append((position, getattr(leaf, "_element_rank", None)))
            if isinstance(leaf, _ARRAYS):
                self.inputs.append(leaf)
                dtype = leaf.dtype
                if isinstance(leaf, Tensor):
                    key.append((dtype, leaf.ndim))
                    if follows and leaf.has_data and (device := leaf.device) != "cpu":
                        key.append(device)
                else:
                    key.append((_dtype_of(dtype), leaf.ndim))
            elif isinstance(leaf, float):
                self.inputs.append(leaf)
                key.append(float)
            else:
                key.append((type(leaf), leaf))
        # Calls with equal keys can share a trace, if its guards hold.
        self.key = tuple(key)

    def shapes(self) -> list[Any]:
        return [getattr(leaf, "shape", ()) for leaf in self.inputs]


@functools.cache
def _dtype_of(dtype: np.dtype[Any]) -> _plait.DType:
    """Cached, since reading a NumPy dtype's name is slow."""
    return _plait.as_dtype(dtype)


class _Names:
    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def fresh(self, name: str) -> str:
        wanted = name
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}{self._uses[wanted]}"
        self._uses[name] = 1
        return name


class _Program:
    """One trace of a function."""

    def __init__(
        self,
        function: Callable[..., Any],
        call: _Call,
        paths: list[str],
        fixed: set[str] | None,
        export: bool,
    ) -> None:
        """Dimensions and floats named in `fixed` keep the values that they have in `call`.

        None stands for every dimension.
        """
        names = _Names()
        pairs = zip(call.leaves, paths, strict=True)
        self._input_names = [names.fresh(path) for leaf, path in pairs if _is_input(leaf)]
        self._axis_names = [
            [names.fresh(f"{name}_{axis}") for axis in range(getattr(leaf, "ndim", 0))]
            for name, leaf in zip(self._input_names, call.inputs, strict=True)
        ]
        self._shapes = call.shapes() if fixed is None else None
        kept = set(itertools.chain(*self._axis_names)) if fixed is None else fixed
        captures = Captures(names.fresh)
        values = {name: x for name, x in self._values(call).items() if name not in kept}
        self.trace = Trace(values, captures)
        self._structure: _trees.Structure = None
        self._results: list[Any] = []

        ir = _plait.Ir()
        outer, tracing.current = tracing.current, self.trace
        try:
            _plait.trace(
                ir, captures.placeholder, lambda: self._record(function, call, kept, export)
            )
        finally:
            tracing.current = outer
        self.ir, self.captured = captures.settle(ir)
        self._needs_values = bool(self.trace.guards) or any(
            isinstance(result, Number) for result in self._results
        )

    def _values(self, call: _Call) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, axes, leaf in zip(self._input_names, self._axis_names, call.inputs, strict=True):
            if isinstance(leaf, _ARRAYS):
                values.update(zip(axes, leaf.shape, strict=True))
            else:
                values[name] = leaf
        return values

    def _placeholders(self, call: _Call, fixed: set[str]) -> Iterator[Any]:
        for name, axes, leaf in zip(self._input_names, self._axis_names, call.inputs, strict=True):
            if isinstance(leaf, _ARRAYS):
                pairs = zip(axes, leaf.shape, strict=True)
                shape = [extent if axis in fixed else axis for axis, extent in pairs]
                yield standing_for(leaf, _plait.input(shape, leaf.dtype, name))
            elif name in fixed:
                yield leaf
            else:
                yield Float(_plait.input((), _plait.float64, name), frozenset([name]))

    def _record(
        self, function: Callable[..., Any], call: _Call, fixed: set[str], export: bool
    ) -> None:
        placeholders = self._placeholders(call, fixed)
        leaves = [next(placeholders) if _is_input(leaf) else leaf for leaf in call.leaves]
        arguments, keywords = _trees.unflatten(call.structure, iter(leaves))
        result = function(*arguments, **keywords)

        self._structure = _trees.flatten(result, self._results)
        names = _Names()
        paths = _trees.paths(self._structure, "" if isinstance(result, dict) else "output")
        for position, (leaf, path) in enumerate(zip(self._results, paths, strict=True)):
            if isinstance(leaf, _ARRAYS) or (
                export and isinstance(leaf, Dim | Float | int | float)
            ):
                output(leaf, names.fresh(path))
                self._results[position] = _OUTPUT
            # A call works out the other `Dim`s and floats itself, from its arguments.
            elif isinstance(leaf, Dim | Float) and trace_knowing(leaf) is None:
                output(leaf._tensor if isinstance(leaf, Float) else leaf, names.fresh(path))
                self._results[position] = _NUMBER

    def serves(self, call: _Call) -> bool:
        if self._shapes is not None and self._shapes != call.shapes():
            return False
        if not self.trace.guards:
            return True
        values = self._values(call)
        return all(guard.holds(values) for guard in self.trace.guards)

    def run(self, session: _plait.Session, call: _Call) -> Any:
        try:
            outputs = iter(session._run_in_order([*call.inputs, *self.captured.values()]))
        except BaseException:
            for repair in repairs:
                repair()
            raise
        values = self._values(call) if self._needs_values else {}

        def result(leaf: Any) -> Any:
            if leaf is _OUTPUT:
                return next(outputs)
            return next(outputs).item() if leaf is _NUMBER else evaluate(leaf, values)

        return _trees.unflatten(self._structure, map(result, self._results))


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, (*_ARRAYS, float))


class Compiled(Generic[P, R]):
    """What `compile` gives. Call it as the function that it wraps."""

    __module__ = "plait"

    def __init__(
        self, function: Callable[P, R], device: str | Sequence[str] | None, options: dict[str, Any]
    ) -> None:
        """`options` are those of its sessions."""
        if not callable(function):
            raise InvalidTypeError(f"compile needs a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._signature = inspect.signature(function)
        self._device, self._options = device, options
        self._traces = itertools.count()
        self._programs: dict[Any, list[tuple[_Program, _plait.Session]]] = {}

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        if _plait.is_recording():
            return self._function(*arguments, **keywords)
        call = self._take_apart(arguments, keywords)
        try:
            candidates = self._programs.get(call.key, ())
        except TypeError:
            raise self._unhashable(call) from None
        for program, session in candidates:  # noqa: B007
            if program.serves(call):
                break
        else:
            program = self._trace(call)
            operands = [*call.inputs, *program.captured.values()]
            session = _plait.Session(
                program.ir, self._devices_for(program, operands), **self._options
            )
            _separate_random_streams(session, program.ir, next(self._traces))
            self._programs.setdefault(call.key, []).append((program, session))
        result: R = program.run(session, call)
        return result

    def ir(self, *arguments: P.args, **keywords: P.kwargs) -> _plait.Ir:
        """The graph for such arguments, which stands on its own and can be saved.

        Its inputs are named after the parameters. Captured arrays are copied in, as constants or,
        if written, variables. A size or float whose value the function asked for is fixed.
        """
        call = self._take_apart(arguments, keywords)
        fixed: set[str] = set()
        while True:
            program = _Program(self._function, call, self._paths(call), fixed, export=True)
            if not program.trace.assumed:
                return build_in(program.ir, program.captured, keep_writes=True)
            fixed |= program.trace.assumed

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _BoundMethod(self, instance)

    def _trace(self, call: _Call) -> _Program:
        try:
            return _Program(self._function, call, self._paths(call), set(), export=False)
        except InvalidValueError as error:
            # As in a deep network whose windows, being arguments, have sizes of their own.
            if "a size expression is too long" not in str(error):
                raise
        return _Program(self._function, call, self._paths(call), None, export=False)

    def _devices_for(self, program: _Program, operands: list[Any]) -> str | Sequence[str]:
        given, pin = self._device, _plait.pinned_device()
        if given is not None:
            if pin is None:
                return given
            return list(dict.fromkeys([pin, *([given] if isinstance(given, str) else given)]))
        tensors = (x for x in operands if isinstance(x, Tensor) and x.has_data)
        found = [pin] if pin is not None else sorted({x.device for x in tensors} - {"cpu"})
        if len(found) > 1:
            raise InvalidValueError(
                f"the tensors of this call lie on two devices, {found[0]} and {found[1]}: "
                "move one with `to`, or give `compile` a device"
            )
        return list(dict.fromkeys([*(found or ["cpu"]), *_plait.pins_of(program.ir)]))

    def _take_apart(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> _Call:
        if keywords:
            bound = self._signature.bind(*arguments, **keywords)
            arguments, keywords = bound.args, bound.kwargs
        return _Call(arguments, keywords, self._device is None)

    def _paths(self, call: _Call) -> list[str]:
        """A name for each leaf of the arguments."""
        arguments, keywords = _trees.unflatten(call.structure, iter(call.leaves))
        bound = self._signature.bind(*arguments, **keywords)
        # `bind` puts keywords in the signature's order, as `_take_apart` has.
        return list(_trees.paths(_trees.flatten(bound.arguments, []), ""))

    def _unhashable(self, call: _Call) -> InvalidTypeError:
        path, leaf = next(
            (path, leaf)
            for path, leaf in zip(self._paths(call), call.leaves, strict=True)
            if not _is_input(leaf) and not _is_hashable(leaf)
        )
        return InvalidTypeError(
            f"argument {path} must be an array, a number, a list, a tuple, a dict or hashable, "
            f"but is of type {type(leaf).__name__}"
        )


def _separate_random_streams(session: _plait.Session, ir: _plait.Ir, trace: int) -> None:
    """Each trace has counters of its own, and must not draw the numbers that another has drawn."""
    # Multiples of 2**64 over the golden ratio lie far apart.
    offset = trace * 0x9E3779B97F4A7C15
    for counter in ir.main_graph.variables:
        if counter.name.startswith("random_counter_") and counter.dtype == _plait.uint64:
            session.write(counter, (session.read(counter).item() + offset) % 2**64)


def _is_hashable(leaf: Any) -> bool:
    try:
        hash(leaf)
    except TypeError:
        return False
    return True


class _BoundMethod(functools.partial[Any]):
    """A compiled method of one object, which counts among the arguments by its hash."""

    def ir(self, *arguments: Any, **keywords: Any) -> _plait.Ir:
        assert isinstance(self.func, Compiled)
        return self.func.ir(*self.args, *arguments, **keywords)


class _Options(TypedDict, total=False):
    strict_aliasing: bool
    require_inplace: bool
    deterministic: bool
    debug_memory: bool
    precision: str


@overload
def compile(
    fn: Callable[P, R],
    device: str | Sequence[str] | None = None,
    threads: int | None = None,
    **options: Unpack[_Options],
) -> Compiled[P, R]: ...


@overload
def compile(
    *,
    device: str | Sequence[str] | None = None,
    threads: int | None = None,
    **options: Unpack[_Options],
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...


def compile(
    fn: Callable[..., Any] | None = None,
    device: str | Sequence[str] | None = None,
    threads: int | None = None,
    **options: Unpack[_Options],
) -> Any:
    """Compiles `fn`, tracing it once for each dtype and rank of its arrays, whatever their sizes.

    Python floats are run-time inputs; ints, bools and strings trace again for each value. Lists,
    tuples, dicts and sparse matrices may nest, in the arguments and in the result. Writes to an
    argument reach the caller's array, and captured tensors and arrays are used by reference. Where
    the function asks for the value of a `Dim` or a float, it is traced again whenever the answer
    changes. A size that depends on data never traces again, and its value cannot be asked for.
    A function whose sizes grow too long as expressions is traced for each set of shapes.
    The other arguments are those of `Session`. With no `device`, a call runs where its tensors lie,
    or else on the CPU, but for the ops that are pinned elsewhere. Results stay on the device
    that computed them.
    """
    if unknown := options.keys() - _Options.__optional_keys__:
        known = ", ".join(_Options.__annotations__)
        raise InvalidTypeError(f"compile has no option {min(unknown)!r}; it has {known}")
    settings = {"threads": threads, **options}
    if fn is None:
        return lambda function: Compiled(function, device, settings)
    return Compiled(fn, device, settings)

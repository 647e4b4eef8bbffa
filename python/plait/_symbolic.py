"""Numbers that are known only when a graph runs: dynamic extents, and floats.

Both behave as Python's numbers do. Where Python needs an actual value, as `if` and `range` do, a
trace by `compile` answers for the present call, and notes a *guard*: the question and its answer. A
later call reuses the trace only if every guard still holds. No trace can answer for a size that
depends on data, so comparing one gives a tensor.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from . import _plait, _trees, _ufuncs, ops
from ._errors import InvalidTypeError
from ._results import Unstackable

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._captures import Captures
    from ._tensor import Tensor

# The value of each named dimension and float argument in one call.
Values: TypeAlias = Mapping[str, Any]
_Binary: TypeAlias = Callable[[Any, Any], Any]


class Guard(NamedTuple):
    question: Callable[..., Any]
    operands: tuple[Any, ...]
    answer: Any

    def holds(self, values: Values) -> bool:
        return bool(self.question(*(evaluate(x, values) for x in self.operands)) == self.answer)


@dataclasses.dataclass
class Trace:
    """What one trace has assumed about its call."""

    values: Values
    captures: Captures
    guards: list[Guard] = dataclasses.field(default_factory=list)
    # The names on whose values the graph's meaning depends.
    assumed: set[str] = dataclasses.field(default_factory=set)
    _asked: set[tuple[Any, ...]] = dataclasses.field(default_factory=set)

    def ask(self, question: Callable[..., Any], *operands: Any) -> Any:
        """Answers for this call."""
        answer = question(*(evaluate(x, self.values) for x in operands))
        key = (question, *(id(x) if isinstance(x, Float) else repr(x) for x in operands))
        if key not in self._asked:
            self._asked.add(key)
            self.guards.append(Guard(question, operands, answer))
        self.assumed.update(_names(*operands))
        return answer


class _Tracing(threading.local):
    current: Trace | None = None


tracing = _Tracing()


def trace_knowing(*numbers: Any) -> Trace | None:
    """This thread's trace, if it can evaluate `numbers`."""
    trace = tracing.current
    return trace if trace is not None and _names(*numbers) <= trace.values.keys() else None


def known_elements(data: Any) -> NDArray[Any] | None:
    """The elements of a tensor or an array, unless they may be others when the open graph runs."""
    if isinstance(data, _plait.TensorHandle) and not data.has_data:
        constant = data._constant()
        return None if constant is None else constant.numpy()
    return None if _plait.is_recording() and tracing.current is not None else np.asarray(data)


def _depends_on_data(number: Any) -> bool:
    """A trace knows every other name. It also sees the bodies around the open one."""
    if tracing.current is not None:
        return trace_knowing(number) is None
    return any(_plait.depends_on_data(_plait.Form(name)) for name in _names(number))


def evaluate(number: Any, values: Values) -> Any:
    if isinstance(number, Dim):
        return number._form.evaluate(values)
    if not isinstance(number, Float):
        return number
    # Without recursion: a loop that adds to a float makes a chain as long as the loop.
    known: dict[int, Any] = {}
    pending = [number]
    while pending:
        top = pending[-1]
        missing = [x for x in top._operands if isinstance(x, Float) and id(x) not in known]
        if missing:
            pending += missing
            continue
        pending.pop()
        if top._function is None:
            (name,) = top._names
            known[id(top)] = values[name]
        else:
            operands = (
                known[id(x)] if id(x) in known else evaluate(x, values) for x in top._operands
            )
            known[id(top)] = top._function(*operands)
    return known[id(number)]


def _names(*numbers: Any) -> frozenset[str]:
    names: set[str] = set()
    for number in numbers:
        if isinstance(number, Dim):
            names.update(number._form.names())
        elif isinstance(number, Float):
            names |= number._names
    return frozenset(names)


def _ask(question: Callable[..., Any], *operands: Any) -> Any:
    trace = trace_knowing(*operands)
    if trace is None:
        numbers = [x for x in operands if isinstance(x, Number)]
        unknown = next(filter(_depends_on_data, numbers), numbers[0])
        advice = (
            ": it depends on data, so a choice needs ops.conditional or ops.where, a loop needs "
            "ops.repeat, and a length is x.shape[0]"
        )
        raise InvalidTypeError(
            f"Python needs the value of {unknown!r} here, but it is known only when the graph runs"
            + advice * _depends_on_data(unknown)
        )
    return trace.ask(question, *operands)


def _plain(other: Any) -> Any:
    """NumPy's integers count as Python's."""
    if isinstance(other, np.ndarray | np.generic) and other.ndim == 0 and other.dtype.kind in "iu":
        return int(other)
    return int(other) if isinstance(other, bool) else other


def _arithmetic(
    python: _Binary, tensors: _Binary, integers: _Binary | None = None
) -> tuple[_Binary, _Binary]:
    """An operator and its reflection, from its forms for numbers, tensors and dimensions."""

    def apply(a: Any, b: Any) -> Any:
        a, b = _plain(a), _plain(b)
        if any(isinstance(x, np.ndarray | np.generic) for x in (a, b)):
            return tensors(a, b)
        if not all(isinstance(x, int | float | Number) for x in (a, b)):
            return NotImplemented
        divides = python in (operator.truediv, operator.floordiv, operator.mod)
        if divides and not isinstance(b, Number) and b == 0:
            raise ZeroDivisionError("division by zero")
        if integers is not None and isinstance(a, int | Dim) and isinstance(b, int | Dim):
            return integers(a, b)
        return Float(tensors(_float64(a), _float64(b)), _names(a, b), python, (a, b))

    return apply, lambda a, b: apply(b, a)


def _float64(number: Any) -> Tensor:
    return number._tensor if isinstance(number, Float) else ops.full((), number, _plait.float64)


def is_symbolic(data: Any) -> bool:
    """Whether `data`, or an item of its nested lists, is known only when the graph runs."""
    if isinstance(data, list | tuple):
        return any(map(is_symbolic, data))
    return isinstance(data, Number) or (isinstance(data, _plait.TensorHandle) and not data.has_data)


def record_list(items: Any) -> tuple[Tensor, bool] | None:
    """Stacks symbolic items in the open graph, and says whether they are Python's floats."""
    # What is not stacked here is read as data, which refuses an op's results.
    if isinstance(items, Unstackable) or not is_symbolic(items):
        return None
    leaves: list[Any] = []
    _trees.flatten(items, leaves)
    if not all(isinstance(leaf, int | float | Number) for leaf in leaves):
        return ops.stack(items), False
    floats = any(isinstance(leaf, float | Float) for leaf in leaves)

    def stack(item: Any) -> Tensor:
        if isinstance(item, list | tuple):
            return ops.stack([stack(child) for child in item])
        return ops.full((), item, _plait.float64 if floats else _plait.int64)

    return stack(items), floats


def _integer_power(base: int | Dim, exponent: int | Dim) -> Any:
    count = operator.index(exponent)
    if not isinstance(base, Dim):
        return base**count
    product = functools.reduce(operator.mul, [base] * abs(count), 1)
    return product if count >= 0 else 1 / product


def _comparison(python: _Binary, tensors: _Binary) -> _Binary:
    def compare(a: Any, b: Any) -> Any:
        if isinstance(b, np.ndarray | np.generic):
            if b.ndim > 0:
                return tensors(a, b)
            b = b.item()
        b = _plain(b)
        if not isinstance(b, int | float | Number):
            return NotImplemented
        if isinstance(a, Dim) and isinstance(b, int | Dim):
            # The signs that `a - b` may have.
            signs = {-1, 0, 1}
            if _plait.provably_at_most(a, b):
                signs -= {1, 0} if _plait.provably_at_most(a + 1, b) else {1}
            if _plait.provably_at_most(b, a):
                signs -= {-1, 0} if _plait.provably_at_most(b + 1, a) else {-1}
            if len(answers := {python(sign, 0) for sign in signs}) == 1:
                return answers.pop()
        if trace_knowing(a, b) is None:
            asks_equal = python in (operator.eq, operator.ne)
            may_record = _plait.is_recording() and not (asks_equal and tracing.current is None)
            if may_record and (_depends_on_data(a) or _depends_on_data(b)):
                exact = isinstance(a, Dim) and isinstance(b, int | Dim)
                return tensors(a, b) if exact else tensors(_float64(a), _float64(b))
            if asks_equal:
                return (a is b) == (python is operator.eq)
        return _ask(python, a, b)

    return compare


def _on_values(python: _Binary) -> tuple[_Binary, _Binary]:
    """An operator that no graph expresses, and its reflection."""

    def apply(a: Any, b: Any) -> Any:
        a, b = _plain(a), _plain(b)
        known = isinstance(a, int | Dim) and isinstance(b, int | Dim)
        return _ask(python, a, b) if known else NotImplemented

    return apply, lambda a, b: apply(b, a)


def _exact_text(number: float) -> str:
    """Unlike the float itself, this tells the zeros apart and is equal for two NaNs."""
    return float(number).hex()


class Number:
    """What `Dim` and `Float` share."""

    __slots__ = ()

    __add__, __radd__ = _arithmetic(operator.add, ops.add, _plait.dim_add)
    __sub__, __rsub__ = _arithmetic(operator.sub, ops.sub, _plait.dim_sub)
    __mul__, __rmul__ = _arithmetic(operator.mul, ops.mul, _plait.dim_mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, ops.true_divide)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, ops.floor_divide, _plait.dim_div)
    __mod__, __rmod__ = _arithmetic(operator.mod, ops.remainder, _plait.dim_mod)
    __pow__, __rpow__ = _arithmetic(operator.pow, ops.pow, _integer_power)
    __lt__ = _comparison(operator.lt, ops.less)
    __le__ = _comparison(operator.le, ops.less_equal)
    __gt__ = _comparison(operator.gt, ops.greater)
    __ge__ = _comparison(operator.ge, ops.greater_equal)
    __ne__ = _comparison(operator.ne, ops.not_equal)
    _equals = _comparison(operator.eq, ops.equal)

    def __eq__(self, other: object) -> Any:
        return self._equals(other)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __bool__(self) -> bool:
        return bool(_ask(bool, self))

    def __int__(self) -> int:
        return int(_ask(int, self))

    def __float__(self) -> float:
        return float.fromhex(_ask(_exact_text, self))

    def __round__(self, digits: int | None = None) -> Any:
        return _ask(round, self, digits)

    def __floor__(self) -> Any:
        return _ask(math.floor, self)

    def __ceil__(self) -> Any:
        return _ask(math.ceil, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(isinstance(x, _plait.TensorHandle) for x in inputs):
            return NotImplemented
        if method == "__call__" and ufunc in _ufuncs.OPERATORS:
            reflected = getattr(self, _ufuncs.OPERATORS[ufunc].reflected, None)
            if reflected is not None and not keywords and inputs[1] is self:
                return reflected(inputs[0])
            if (result := _ufuncs.apply_operator(ufunc, inputs, keywords)) is not NotImplemented:
                return result
        values = (
            int(x) if isinstance(x, Dim) else float(x) if isinstance(x, Float) else x
            for x in inputs
        )
        return getattr(ufunc, method)(*values, **keywords)


class Dim(Number):
    """A dynamic extent, with integer arithmetic. `Dim("n")` is the dimension named "n".

    Outside `compile`, `==` says whether two are the same expression, or whether one has a name.
    """

    __module__ = "plait"
    __slots__ = ("_form",)

    def __init__(self, name: str | _plait.Form) -> None:
        self._form = name if isinstance(name, _plait.Form) else _plait.Form(name)

    __lshift__, __rlshift__ = _on_values(operator.lshift)
    __rshift__, __rrshift__ = _on_values(operator.rshift)
    __and__, __rand__ = _on_values(operator.and_)
    __or__, __ror__ = _on_values(operator.or_)
    __xor__, __rxor__ = _on_values(operator.xor)

    def __abs__(self) -> int | Dim:
        return _plait.dim_max(self, -self)

    def __index__(self) -> int:
        return int(self)

    def __eq__(self, other: object) -> Any:
        return str(self) == other if isinstance(other, str) else self._equals(other)

    def __ne__(self, other: object) -> Any:
        return str(self) != other if isinstance(other, str) else super().__ne__(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return str(self._form)


class Float(Number):
    """A Python float that is computed as the graph runs, such as an argument, or `1 / n`.

    It has 64 bits until it meets a tensor, and then takes that tensor's dtype.
    """

    __slots__ = ("_function", "_names", "_operands", "_tensor")

    def __init__(
        self,
        tensor: Tensor,
        names: frozenset[str],
        function: Callable[..., Any] | None = None,
        operands: tuple[Any, ...] = (),
    ) -> None:
        """Without `function`, this is the argument that `names` names."""
        self._tensor = tensor
        self._names = names
        self._function = function
        self._operands = operands

    def __abs__(self) -> Float:
        return Float(ops.abs(self._tensor), self._names, abs, (self,))

    def __hash__(self) -> int:
        return hash(float(self))

    def __repr__(self) -> str:
        return f"<a float that depends on {', '.join(sorted(self._names))}>"

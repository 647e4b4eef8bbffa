"""Python's operators, for run-time scalars and for matrices alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._tracing import in_kernel


def _forward(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate(name, self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate(name, other, self)


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: self._operate(name, self)


class Operators:
    """Hands each operator to `_operate`, by the name of its function in `_arithmetic`."""

    __slots__ = ()

    @property
    def __array_priority__(self) -> float:
        """In a kernel, NumPy must leave `np.float32(2) * value` to the reflected operator."""
        return 1e3 if in_kernel() else -1e6

    @staticmethod
    def _operate(name: str, *operands: Any) -> Any:
        raise NotImplementedError

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("modulo"), _reflected("modulo")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __and__, __rand__ = _forward("bit_and"), _reflected("bit_and")
    __or__, __ror__ = _forward("bit_or"), _reflected("bit_or")
    __xor__, __rxor__ = _forward("bit_xor"), _reflected("bit_xor")
    __lshift__, __rlshift__ = _forward("shift_left"), _reflected("shift_left")
    __rshift__, __rrshift__ = _forward("shift_right"), _reflected("shift_right")
    __lt__, __gt__ = _forward("less"), _reflected("less")
    __le__, __ge__ = _forward("less_equal"), _reflected("less_equal")
    __neg__, __abs__, __invert__ = _unary("negate"), _unary("absolute"), _unary("bit_not")

    def __eq__(self, other: object) -> Any:
        return self._operate("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return self._operate("not_equal", self, other)

    def __pos__(self) -> Any:
        return self

    def __hash__(self) -> int:
        return id(self)

"""NumPy's operators are ufuncs, so `array + tensor` and `array += tensor` arrive here."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import _plait, ops


class Operator(NamedTuple):
    op: str
    reflected: str  # The method that Python tries on the right operand.


OPERATORS: dict[Any, Operator] = {
    np.add: Operator("add", "__radd__"),
    np.subtract: Operator("sub", "__rsub__"),
    np.multiply: Operator("mul", "__rmul__"),
    np.true_divide: Operator("true_divide", "__rtruediv__"),
    np.floor_divide: Operator("floor_divide", "__rfloordiv__"),
    np.remainder: Operator("remainder", "__rmod__"),
    np.power: Operator("pow", "__rpow__"),
    np.matmul: Operator("matmul", "__rmatmul__"),
    np.bitwise_and: Operator("bitwise_and", "__rand__"),
    np.bitwise_or: Operator("bitwise_or", "__ror__"),
    np.bitwise_xor: Operator("bitwise_xor", "__rxor__"),
    np.left_shift: Operator("shift_left", "__rlshift__"),
    np.right_shift: Operator("shift_right", "__rrshift__"),
    np.equal: Operator("equal", "__eq__"),
    np.not_equal: Operator("not_equal", "__ne__"),
    np.less: Operator("less", "__gt__"),
    np.less_equal: Operator("less_equal", "__ge__"),
    np.greater: Operator("greater", "__lt__"),
    np.greater_equal: Operator("greater_equal", "__le__"),
}


def apply_operator(ufunc: np.ufunc, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Runs or records the op that `ufunc` stands for, or gives `NotImplemented`."""
    name = OPERATORS[ufunc].op
    if not keywords:
        return getattr(ops, name)(*inputs)
    if list(keywords) != ["out"] or keywords["out"][0] is not inputs[0] or name == "matmul":
        return NotImplemented
    write = getattr(ops, name + "_")(*inputs)
    if not _plait.is_recording():
        return inputs[0]
    # A recorded write happens later. Python binds the name to what this returns, and only a tensor
    # on the same memory records the reads that follow, where NumPy would do them now.
    if not isinstance(write, _plait.TensorHandle):
        return write
    shared = _plait.share(inputs[0])
    shared._follow(write)
    return shared

"""Quantising the weights of a whole graph, as `plait convert --quantize` does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from . import _plait
from ._errors import InvalidTypeError
from ._quantized import DEFAULT_GROUP_SIZE
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._typing import Operand


@dataclass(frozen=True)
class Deviation:
    """How far a tensor is from the one that it stands for."""

    name: str
    shape: tuple[int, ...]
    dtype: _plait.DType
    max_error: float
    rms_error: float
    relative_error: float  # `rms_error` over the original's root mean square.


@dataclass(frozen=True)
class QuantizedWeight(Deviation):
    axis: int
    bytes_before: int
    bytes_after: int


@dataclass(frozen=True)
class QuantizedIr:
    """What `quantize_weights` gives."""

    ir: _plait.Ir = field(repr=False)
    weights: list[QuantizedWeight]
    kept: list[tuple[str, str]]  # The name of each weight that stays as it is, and why.
    outputs: list[Deviation]  # Empty without inputs.
    bytes_before: int  # Of all constants and variables.
    bytes_after: int


def quantize_weights(
    ir: _plait.Ir,
    bits: int = 4,
    group_size: int = DEFAULT_GROUP_SIZE,
    symmetric: bool = True,
    *,
    inputs: Mapping[str | Tensor, Operand] | None = None,
    device: str = "cpu",
) -> QuantizedIr:
    """A copy of `ir` in which the weights of products are quantised, and the error of each.

    A weight is a float constant, or a variable that the graph does not write. With `inputs`, both
    graphs run on `device`, and the result has the error of each output too.
    """
    if not isinstance(ir, _plait.Ir):
        raise InvalidTypeError(f"quantize_weights: ir must be an Ir, but is {type(ir).__name__}")
    changed, weights, kept, before, after = _plait.quantize_weights(ir, bits, group_size, symmetric)
    outputs = []
    if inputs is not None:
        declared = ir.inputs
        named = []
        for key, value in inputs.items():
            name = key.name if isinstance(key, Tensor) else key
            # As in a session's run, only data without a dtype of its own takes the input's.
            is_typed = hasattr(value, "dtype") or name not in declared
            named.append(
                (name, _plait.read_data(value, None if is_typed else declared[name].dtype))
            )
        outputs = [Deviation(*one) for one in _plait.compare_outputs(ir, changed, named, device)]
    return QuantizedIr(
        changed,
        [QuantizedWeight(*deviation, *rest) for deviation, *rest in weights],
        kept,
        outputs,
        before,
        after,
    )

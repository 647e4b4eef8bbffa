"""`Quantized`, and the ways in which ops give and take one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ._errors import InvalidTypeError
from ._results import Unstackable

if TYPE_CHECKING:
    from ._tensor import Tensor
    from ._typing import Operand

Builder: TypeAlias = Callable[..., Any]

DEFAULT_GROUP_SIZE = 32


class _Quantized(NamedTuple):
    codes: Tensor
    scales: Tensor
    zero_points: Tensor | None = None
    group_size: int = DEFAULT_GROUP_SIZE
    axis: int | None = None


class Quantized(Unstackable, _Quantized):
    """What `ops.quantize` gives. It stands for `(codes - zero_points) * scales`.

    `x @ weights` is `ops.quantized_matmul(x, weights)`.
    """

    __module__ = "plait"
    __slots__ = ()
    # NumPy then leaves `array @ weights` to this class.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.codes.shape

    @property
    def nbytes(self) -> Any:
        """Of all the parts."""
        return sum(part.nbytes for part in self[:3] if part is not None)

    @property
    def T(self) -> Quantized:
        """Aliases of the parts, with the axes reversed."""
        rank = len(self.shape)
        axis = max(rank - 2, 0) if self.axis is None else self.axis
        zero_points = None if self.zero_points is None else self.zero_points.T
        reversed_axis = rank - 1 - axis if axis >= 0 else -1 - axis
        return Quantized(self.codes.T, self.scales.T, zero_points, self.group_size, reversed_axis)

    def __rmatmul__(self, x: Operand) -> Tensor:
        from . import ops

        return ops.quantized_matmul(x, self)

    def __matmul__(self, x: Operand) -> Tensor:
        from . import ops

        return ops.matmul(ops.dequantize(self), x)


def giving_record(builder: Builder, name: str) -> Builder:
    def call(*arguments: Any, **keywords: Any) -> Quantized:
        codes, scales, *zero_points = builder(*arguments, **keywords)
        given = dict(zip(("x", "bits", "group_size", "axis"), arguments, strict=False)) | keywords
        rank, axis = codes.ndim, given.get("axis")
        return Quantized(
            codes,
            scales,
            zero_points[0] if zero_points else None,
            int(given.get("group_size", DEFAULT_GROUP_SIZE)),
            max(rank - 2, 0) if axis is None else int(axis) % rank,
        )

    return call


def taking_record(builder: Builder, name: str) -> Builder:
    """A `Quantized`, which comes last, stands for its parts."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        if not any(isinstance(argument, Quantized) for argument in arguments):
            return builder(*arguments, **keywords)
        *before, weights = arguments
        if keywords or not isinstance(weights, Quantized):
            raise InvalidTypeError(
                f"{name}: a Quantized holds all the other arguments, so must be the last"
            )
        return builder(*before, *weights)

    return call


def multiplying_record(builder: Builder, name: str) -> Builder:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 2 and not keywords:
            x, w = arguments
            if isinstance(w, Quantized):
                return w.__rmatmul__(x)
            if isinstance(x, Quantized):
                return x @ w
        return builder(*arguments, **keywords)

    return call

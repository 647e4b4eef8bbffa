"""`TensorSpec`: the type of a tensor, without the tensor."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from . import _plait

if TYPE_CHECKING:
    from ._symbolic import Dim
    from ._typing import DTypeLike, ShapeLike


@dataclasses.dataclass(frozen=True, init=False)
class TensorSpec:
    """A shape and a dtype, which stand for a parameter in `Ir.create_graph`."""

    __module__ = "plait"

    shape: tuple[int | Dim, ...]
    dtype: _plait.DType

    def __init__(self, shape: ShapeLike, dtype: DTypeLike = _plait.float32) -> None:
        object.__setattr__(self, "shape", _plait.as_shape(shape))
        object.__setattr__(self, "dtype", _plait.as_dtype(dtype))

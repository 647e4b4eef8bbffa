"""The names that annotations use for what a parameter accepts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias

if TYPE_CHECKING:
    import numpy as np

    from ._plait import DType
    from ._symbolic import Dim, Float


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class SupportsArray(Protocol):
    def __array__(self) -> Any: ...


class SupportsToCsr(Protocol):
    """SciPy's sparse matrices and arrays."""

    def tocsr(self) -> Any: ...


Data: TypeAlias = "SupportsDLPack | SupportsArray | float | Sequence[Any]"
Operand: TypeAlias = "Data | Dim | Float"
DTypeLike: TypeAlias = "DType | np.dtype[Any] | type | str"
Real: TypeAlias = SupportsFloat
Ints: TypeAlias = "SupportsIndex | Sequence[SupportsIndex]"
ShapeLike: TypeAlias = "SupportsIndex | str | Sequence[SupportsIndex | str]"
Bounds: TypeAlias = "SupportsIndex | Sequence[SupportsIndex | None]"
PathLike: TypeAlias = "str | os.PathLike[str]"

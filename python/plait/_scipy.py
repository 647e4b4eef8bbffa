"""SciPy's sparse matrices, as arrays and from tensors. SciPy is imported only to make one."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _plait
from ._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ._mismatches import on_behalf_of

if TYPE_CHECKING:
    from ._matrices import Matrix


def is_matrix(item: Any) -> bool:
    """There can be none unless something else has imported SciPy."""
    return hasattr(item, "tocsr") and bool(
        "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(item)
    )


def to_arrays(matrix: Any, what: str) -> tuple[str, Any, Any, Any]:
    """The format, the two arrays of ids and the values. Other formats than these two become CSR."""
    if len(matrix.shape) != 2:
        raise InvalidValueError(f"{what} must have two axes, but has shape {matrix.shape}")
    if matrix.format == "coo":
        first, second, values = matrix.row, matrix.col, matrix.data
    else:
        matrix = matrix.tocsr()
        # SciPy may keep spare room after the last entry.
        first, second, values = matrix.indptr, matrix.indices, matrix.data
        if len(first) > 0 and 0 <= first[-1] < len(second):
            second, values = second[: first[-1]], values[: first[-1]]
    dtype = np.promote_types(first.dtype, second.dtype)
    return matrix.format, first.astype(dtype, copy=False), second.astype(dtype, copy=False), values


def from_matrix(matrix: Matrix) -> Any:
    (first, second), shape, values = matrix._indices(), matrix.shape, matrix.values
    tensors = [first, second] if values is None else [first, second, values]
    if not all(x.has_data for x in tensors) or not all(isinstance(n, int) for n in shape):
        raise InvalidTypeError("to_scipy needs data, but this matrix belongs to a graph")
    if _plait.is_recording():
        raise InvalidTypeError("to_scipy cannot check the matrix while a graph is open")
    if values is not None and values.ndim != 1:
        raise InvalidValueError(
            f"to_scipy: SciPy has one number for each entry, but the values are {values._type()}"
        )
    try:
        scipy = importlib.import_module("scipy.sparse")
    except ImportError:
        raise UnsupportedError("to_scipy needs SciPy, which is not installed") from None

    if values is None:
        data = np.ones(len(second), np.float32)
    else:
        is_narrow = values.dtype.is_float and values.dtype.bits <= 16
        data = _plait.read_data(values, _plait.float32 if is_narrow else None).numpy()
    # SciPy's kernels trust their input.
    with on_behalf_of("to_scipy"):
        _plait.sparse_validate(matrix.with_values(None))
    a, b = first.numpy(), second.numpy()
    if matrix.format == "coo":
        return scipy.coo_array((data, (a, b)), shape=shape)
    return scipy.csr_array((data, b, a), shape=shape)

"""A matrix as the named inputs or outputs of a program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _plait, ops
from ._errors import InvalidTypeError, InvalidValueError
from ._matrices import Matrix, as_matrix
from ._mismatches import on_behalf_of


def named_parts(matrix: Any, name: str, what: str) -> dict[str, Any]:
    if not isinstance(name, str):
        raise InvalidTypeError(f"{what}: name must be a string, not {type(name).__name__}")
    parts = as_matrix(matrix, f"{what}: matrix")._parts()
    return {f"{name}_{part}": tensor for part, tensor in parts.items()}


def matrix_inputs(given: Any, key: Any, dtypes: Mapping[str, _plait.DType]) -> dict[str, Any]:
    """A program's inputs for the name that `sparse.input` took, or for the matrix that it gave.

    `dtypes` has all its inputs. The matrix takes their format and their width of ids.
    """
    name = key._indices()[0].name.rpartition("_")[0] if isinstance(key, Matrix) else key
    matrix = as_matrix(given, "run: matrix")
    for part, convert in (("indices", Matrix.to_csr), ("col", Matrix.to_coo)):
        index_dtype = dtypes.get(f"{name}_{part}")
        if index_dtype is not None:
            matrix = _with_values_for(matrix, name, dtypes.get(f"{name}_values"))
            with on_behalf_of(f"run: input {name!r}"):
                matrix = convert(matrix)
                if matrix.index_dtype != index_dtype:
                    matrix = matrix.with_index_dtype(index_dtype)
            break
    return named_parts(matrix, name, "run")


def _with_values_for(matrix: Matrix, name: str, dtype: _plait.DType | None) -> Matrix:
    """Values that are all 1 mean the same as none, and SciPy cannot leave them out."""
    values = matrix.values
    if values is None:
        return matrix if dtype is None else matrix.with_values(ops.ones((matrix.nnz,), dtype))
    if dtype is not None:
        return matrix
    if _plait.is_recording() or not ops.all(values == 1):
        raise InvalidValueError(
            f"run: input {name!r} takes no values, but the matrix has some that may not be 1: give "
            "sparse.input their dtype, or drop them with sparse.Csr(matrix).with_values(None)"
        )
    return matrix.with_values(None)

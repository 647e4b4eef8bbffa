"""The uncommon cases of turning Python's data into arrays, which the extension hands over."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ._results import Unstackable, not_one_tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._plait import DType
    from ._tensor import Tensor

_SEQUENCES = (list, tuple, range)


class TensorOwner:
    """An object that ops take for its tensor, as they do the fields and ndarrays of kernels."""

    element_shape: tuple[int, ...]  # The last axes of `tensor`, if it holds vectors or matrices.

    if TYPE_CHECKING:

        @property
        def tensor(self) -> Tensor: ...


def standing_for(array: Any, tensor: Tensor) -> Tensor:
    """Gives `tensor`, which kernels will take to have the same elements as `array`, if any."""
    if isinstance(array, TensorOwner):
        tensor._element_rank = len(array.element_shape)
    elif hasattr(array, "_element_rank"):
        tensor._element_rank = array._element_rank
    return tensor


def numpy_dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            raise UnsupportedError(
                "NumPy has no bfloat16: install ml_dtypes, or cast the tensor to float32"
            ) from None
    return np.dtype(name)


def native_copy(source: Any) -> NDArray[Any]:
    """A contiguous copy in the machine's byte order."""
    array = np.asarray(source)
    return array.astype(array.dtype.newbyteorder("="), order="C")


def literal_array(data: Any, dtype: DType | None, what: str) -> tuple[NDArray[Any], bool]:
    """A number or nested lists as an array that loses nothing, and whether they were floats.

    Python's integers get `dtype` if that is an integer, and else the first that fits of `int32`,
    `int64` and `uint64`. Lists of NumPy's own arrays and scalars keep their dtype.
    """
    first = data
    while isinstance(first, _SEQUENCES) and not isinstance(first, Unstackable) and len(first) > 0:
        first = first[0]
    if isinstance(first, Unstackable):
        raise not_one_tensor(first, what if first is data else f"an item of {what}")

    try:
        array = np.asarray(data)
    except InvalidTypeError:
        raise
    except ValueError as error:
        raise InvalidValueError(f"{what} has lists of unequal lengths") from error

    if hasattr(first, "dtype") or array.dtype.kind == "b":
        return array, False
    if array.dtype.kind in "iu":
        return _fit_integers(array, dtype, what), False
    if array.dtype == np.float64 and not (array.size > 0 and array.max() >= 2.0**63):
        return array, True

    # NumPy turns integers beyond int64 into floats or objects.
    items = np.asarray(data, dtype=object)
    for item in items.flat:
        if not isinstance(item, int | float | np.integer | np.floating):
            raise InvalidTypeError(
                f"{what} must hold plain numbers, but holds an item of type {type(item).__name__}"
            )
    if all(isinstance(item, int) for item in items.flat) and not (dtype and dtype.is_float):
        return _fit_integers(items, dtype, what), False
    try:
        return items.astype(np.float64), True
    except OverflowError:
        raise InvalidValueError(f"{what} holds an integer too large for any dtype") from None


def _fit_integers(array: NDArray[Any], dtype: DType | None, what: str) -> NDArray[Any]:
    names = [dtype.name] if dtype and dtype.is_integer else ["int32", "int64", "uint64"]
    low, high = int(array.min()), int(array.max())
    for name in names:
        limits = np.iinfo(name)
        if limits.min <= low and high <= limits.max:
            return array.astype(name)
    value = high if high > limits.max else low
    target = names[0] if len(names) == 1 else "an integer dtype"
    raise InvalidValueError(f"{what} holds {value}, which does not fit in {target}")

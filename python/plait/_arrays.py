"""The uncommon cases of turning Python's data into arrays, which the extension hands over."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _plait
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

    def _check_shareable(self, what: str) -> None:
        """Raises if `tensor` is only a copy of its elements."""


def standing_for(array: Any, tensor: Tensor) -> Tensor:
    """Gives `tensor`, which kernels will take to have the same elements as `array`, if any."""
    if isinstance(array, TensorOwner):
        tensor._element_rank = len(array.element_shape)
    elif hasattr(array, "_element_rank"):
        tensor._element_rank = array._element_rank
    return tensor


def dtype_named(name: str) -> DType:
    """Unpickles a dtype."""
    return _plait.as_dtype(name)


def is_from_ml_dtypes(dtype: DType) -> bool:
    return dtype.name.startswith(("bfloat", "float8", "float4"))


def numpy_dtype_for(dtype: DType) -> np.dtype[Any]:
    if not is_from_ml_dtypes(dtype):
        return np.dtype(dtype.arithmetic.name if dtype.is_packed else dtype.name)
    try:
        importlib.import_module("ml_dtypes")
        return np.dtype(dtype.name)
    except (ImportError, TypeError):
        raise UnsupportedError(
            f"NumPy has no {dtype}: install ml_dtypes, or cast the tensor to float32"
        ) from None


def check_stand_in(array: NDArray[Any], dtype: DType, what: str) -> None:
    """Raises unless a run can give `array` the elements of a packed tensor."""
    if dtype != array.dtype and array.dtype != dtype.dtype:
        raise InvalidTypeError(
            f"{what} is written, so for {dtype} it needs a tensor of that dtype or an array of "
            f"{dtype.dtype}, but the array's dtype is {array.dtype}"
        )
    if not _plait.is_writable(_plait.share(array.view(f"u{array.itemsize}"))):
        raise InvalidValueError(f"{what} is written, but is read-only or shows an element twice")


def refuse_overlap(array: NDArray[Any], given: list[Any], what: str) -> None:
    """`array` itself is one of those `given`."""
    views = [
        other.numpy() if isinstance(other, _plait.TensorHandle) and other._numpy_shares() else other
        for other in given
    ]
    if sum(isinstance(view, np.ndarray) and np.shares_memory(array, view) for view in views) > 1:
        raise InvalidValueError(
            f"{what} is written through a packed copy, so cannot overlap another of the run's "
            "arrays: make it a tensor first, with plait.tensor, and take views of that"
        )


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
    wide = [_plait.int32, _plait.int64, _plait.uint64]
    choices = [dtype] if dtype and dtype.is_integer else wide
    low, high = int(array.min()), int(array.max())
    for choice in choices:
        end = 1 << (choice.bits - choice.is_signed)
        if (-end if choice.is_signed else 0) <= low and high < end:
            return array.astype(choice.dtype)
    value = high if high >= end else low
    target = "an integer dtype" if choices is wide else dtype
    raise InvalidValueError(f"{what} holds {value}, which does not fit in {target}")

"""What fields and ndarrays share: elements in one row-major tensor, as Python reaches them.

While a graph is open, a write is recorded and an element is a tensor of that graph.
"""

from __future__ import annotations

import enum
import functools
import importlib
import math
import operator
from collections.abc import Callable, Iterator, MutableSequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from plait import _plait, ops
from plait._arrays import TensorOwner
from plait._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from plait._plait import DType
from plait._symbolic import is_symbolic, tracing
from plait._tensor import Tensor

from . import _config
from ._dtypes import stored_as
from ._errors import KernelIndexError, KernelSyntaxError, KernelTypeError
from ._matrix import Matrix, as_matrix
from ._positions import Shape
from ._scalars import as_number, is_scalar
from ._tracing import in_kernel
from ._types import chosen_compute, matrix_type, split_type, type_name

MOST_EXTENT = 2**31 - 1
_MOST_SPREAD_ON_HOST = 4096


class Layout(enum.Enum):
    """Accepted for Taichi's sake. It changes no result, and every tensor is row-major."""

    AOS = 0
    SOA = 1


def zeros(shape: Shape, dtype: DType, name: str) -> Tensor:
    """A tensor that a graph takes as the variable `name`."""
    if tracing.current is None:
        return _plait.lasting_zeros(shape, dtype, name, _config.config().memory)
    # Of a NumPy array, `compile` can tell whether it outlives the call.
    if not dtype.is_packed:
        return _plait.make_lasting(_plait.share(np.zeros(shape, dtype.dtype)), name)
    memory = np.zeros(int(_plait.lasting_zeros(shape, dtype, name, "cpu").nbytes), np.uint8)
    return _plait.make_lasting(_plait.from_bytes(_plait.share(memory), shape, dtype), name)


def is_recording() -> bool:
    """A kernel that compiles meanwhile sees the present contents."""
    return _plait.is_recording() and not in_kernel()


def checked_indices(array: Any, key: Any) -> tuple[Any, ...]:
    """One for each axis of a field or an ndarray. Those of an open graph are checked as it runs."""
    if type(key) is int:
        indices = [key]
    elif isinstance(key, tuple | list | Matrix) or getattr(key, "ndim", 0) == 1:
        indices = list(key)
    else:
        indices = [] if key is None else [key]
    kind, shape, offset = array._kind, array.shape, array.offset
    if len(indices) != len(shape):
        raise KernelIndexError(
            f"{len(shape)}d {kind} indexed with {len(indices)}d indices: {tuple(indices)}"
        )
    for axis, index in enumerate(indices):
        if type(index) is not int:
            if is_symbolic(index):
                continue
            try:
                index = indices[axis] = operator.index(index)
            except TypeError:
                raise InvalidTypeError(
                    f"the indices of this {kind} must be integers, and slicing is not supported, "
                    f"but one is of type {type(index).__name__}"
                ) from None
        if not 0 <= index - offset[axis] < shape[axis]:
            start = f" and offset {offset}" if any(offset) else ""
            raise KernelIndexError(
                f"index {tuple(indices)} is out of range for the {kind} of shape {shape}{start}"
            )
    return tuple(indices)


def refuse_loop(kind: str) -> NoReturn:
    raise UnsupportedError(
        f"Struct for is only available in a kernel: from Python, loop over the {kind}'s "
        "`to_numpy()`, or over `ti.ndrange(*shape)`"
    )


def fits(given: Shape, wanted: Shape) -> bool:
    """Of two elements' shapes. A vector and a matrix of one column stand for each other."""
    if len(given) + len(wanted) == 3 and given and wanted:
        return (*given, 1)[:2] == (*wanted, 1)[:2]
    return given == wanted


def _reported(number: Any) -> Any:
    return int(number) if isinstance(number, bool) else number


def _converted(entries: Any, dtype: DType) -> NDArray[Any]:
    """A vector, a matrix or nested lists, with each entry as a store leaves it."""
    if isinstance(entries, list | tuple) and all(type(entry) in (int, float) for entry in entries):
        shape, numbers = (len(entries),), entries
    else:
        matrix: Any = as_matrix(entries)
        shape, numbers = matrix.shape, [as_number(entry) for entry in matrix.scalars()]
    if dtype.is_packed or not dtype.is_float:
        numbers = [stored_as(number, dtype) for number in numbers]
    with np.errstate(over="ignore"):
        return np.array(numbers, dtype.dtype).reshape(shape)


def _reshaped(data: Tensor, shape: Shape) -> Tensor:
    return data if data.shape == shape else data.reshape(shape)


def _store(target: Tensor, data: Any) -> None:
    """What need not be spread over many elements goes to a device without a kernel."""
    if not target.dtype.is_packed and not isinstance(data, Tensor):
        with np.errstate(over="ignore"):
            data = np.asarray(data, target.dtype.dtype)
        if data.size != target.size and int(target.size) <= _MOST_SPREAD_ON_HOST:
            data = np.broadcast_to(data, tuple(map(int, target.shape)))
        data = _plait.read_data(data, None)
    if isinstance(data, Tensor) and (data.shape, data.dtype) == (target.shape, target.dtype):
        _plait.assign(target, data)
    else:
        target[...] = data


class Entries(MutableSequence[Any]):
    """The entries of one vector or matrix element, in its container's memory."""

    def __init__(
        self, read: Callable[[], list[Any]], write: Callable[[int, Any], None], dtype: DType
    ) -> None:
        self._read = read
        self._write = write
        self._dtype = dtype

    def __len__(self) -> int:
        return len(self._read())

    def __iter__(self) -> Iterator[Any]:
        return map(_reported, self._read())

    def __getitem__(self, position: Any) -> Any:
        return list(self)[position]

    def __setitem__(self, position: Any, number: Any) -> None:
        self._write(position, stored_as(as_number(number), self._dtype))

    def __delitem__(self, position: Any) -> NoReturn:
        raise InvalidTypeError("an element has a fixed number of entries")

    def insert(self, index: int, value: Any) -> NoReturn:
        raise InvalidTypeError("an element has a fixed number of entries")


class Container(TensorOwner):
    """`tensor` has the axes of `shape`, and then those of `element_shape`."""

    _kind: str  # For messages.

    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...
        @property
        def offset(self) -> Shape: ...

    def __init__(self, element_type: Any) -> None:
        self.element_shape, self.dtype = split_type(element_type)
        self.element_type = matrix_type(self.element_shape, self.dtype)
        self._compute = chosen_compute(element_type)

    @property
    def total_shape(self) -> Shape:
        return self.shape + self.element_shape

    @property
    def size(self) -> int:
        """The number of elements. A vector or a matrix is one."""
        return math.prod(self.shape)

    @property
    def element_size(self) -> int:
        """In bytes."""
        return math.prod(self.element_shape) * self.dtype.itemsize

    @functools.cached_property
    def _is_mapped(self) -> bool:
        """Whether a NumPy array can show the memory: it is the host's, and is not packed."""
        return not self.dtype.is_packed and self.tensor.device == "cpu"

    @functools.cached_property
    def _shared(self) -> NDArray[Any]:
        return self.tensor.numpy()

    @property
    def _array(self) -> NDArray[Any]:
        """The memory itself, or else a read-only copy."""
        return self._shared if self._is_mapped else self.tensor.numpy()

    def _recorded(self) -> Tensor:
        return _plait.capture(self.tensor)

    def _index(self, key: Any) -> tuple[Any, ...]:
        """Counted from 0."""
        indices, offset = checked_indices(self, key), self.offset
        return tuple(map(operator.sub, indices, offset)) if any(offset) else indices

    def __getitem__(self, key: Any) -> Any:
        index = self._index(key)
        if is_recording():
            element = self._recorded()[index]
            return element if self.element_shape else ops.clone(element)
        if not self._is_mapped:
            return self._unmapped_element(self.tensor[(*index, ...)])
        if not self.element_shape:
            return _reported(self._array.item(index))
        shared = self._array[index]
        entries = Entries(lambda: shared.ravel().tolist(), shared.flat.__setitem__, self.dtype)
        return Matrix.of(self.element_shape, entries, self.dtype)

    def _unmapped_element(self, element: Tensor) -> Any:
        if not self.element_shape:
            return _reported(element.item())

        def write(position: int, number: Any) -> None:
            _store(element.flatten_()[position], number)

        entries = Entries(lambda: element.numpy().ravel().tolist(), write, self.dtype)
        return Matrix.of(self.element_shape, entries, self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._write(self._index(key), self._element(value))

    def __iter__(self) -> Iterator[Any]:
        refuse_loop(self._kind)

    def _element(self, value: Any) -> Any:
        """`value` in this dtype: one number for all of an element, or an array of its shape."""
        if is_scalar(value):
            return stored_as(as_number(value), self.dtype)
        if isinstance(value, Tensor) or (_plait.is_recording() and is_symbolic(value)):
            element: Any = ops.cast(value, self.dtype)
        elif isinstance(value, Matrix | list | tuple | range | np.ndarray):
            element = _converted(value, self.dtype)
        else:
            raise KernelTypeError(
                f"cannot assign '{type(value).__name__}' to '{type_name(self.element_type)}'"
            )
        shape = tuple(map(int, element.shape))
        if shape and not fits(shape, self.element_shape):
            given = f"[Tensor ({', '.join(map(str, shape))}) {self.dtype.to_string()}]"
            raise KernelTypeError(f"cannot assign '{given}' to '{type_name(self.element_type)}'")
        return element.reshape(self.element_shape) if shape else element

    def _write(self, index: tuple[Any, ...], data: Any) -> None:
        """`data` has this dtype, and is broadcast."""
        if in_kernel():
            raise KernelSyntaxError(f"this writes a {self._kind} from Python, so no kernel may")
        if _plait.is_recording():
            self._recorded()[(*index, ...)] = data
        elif self._is_mapped:
            self._array[index] = data
        else:
            _store(self.tensor[(*index, ...)], data)

    def fill(self, val: Any) -> None:
        """Sets every element to a scalar, a vector or a matrix."""
        self._write((), self._element(val))

    def to_numpy(self, dtype: Any = None) -> NDArray[Any]:
        """A copy of the present contents, of `total_shape`."""
        if tracing.current is not None and is_recording():
            raise InvalidTypeError(
                f"to_numpy would give the {self._kind} as it was when the function was traced: "
                "use ops.clone, which gives its value at that point of each call"
            )
        if not self._is_mapped and dtype is None:
            return self.tensor.to_numpy()
        return np.array(self._array, dtype, order="C")

    def from_numpy(self, arr: Any) -> None:
        """Copies an array of `total_shape`, converting its dtype as a cast does."""
        if isinstance(arr, list | tuple | int | float):
            arr = np.asarray(arr)
        source = arr if isinstance(arr, Tensor) else _plait.read_data(arr, None)
        shape = tuple(map(int, source.shape))
        rank = len(self.shape)
        if shape[:rank] != self.shape or not fits(shape[rank:], self.element_shape):
            raise InvalidValueError(
                f"Mismatch shape: ti.{self._kind} shape {self.total_shape} does not match "
                f"the array's shape {shape}"
            )
        if is_recording() or self.dtype.is_packed:
            self._write((), ops.cast(source, self.dtype).reshape(self.total_shape))
            return
        if not self._is_mapped:
            self._write((), _reshaped(_plait.read_data(source, self.dtype), self.total_shape))
            return
        # NumPy leaves it open what a float beyond an integer's range becomes.
        if source.dtype.is_float and self.dtype.is_integer:
            source = _plait.read_data(source, self.dtype)
        with np.errstate(over="ignore"):
            self._write((), source.numpy().reshape(self.total_shape))

    def copy_from(self, other: Container) -> None:
        """Copies the elements of another of the same shape, converting their dtype."""
        if not isinstance(other, Container):
            raise InvalidTypeError(
                f"Cannot copy from a non-{self._kind} object, of type {type(other).__name__}"
            )
        if (other.shape, other.element_shape) != (self.shape, self.element_shape):
            raise InvalidValueError(
                f"ti.{self._kind} shape {self.total_shape} does not match "
                f"the source {other._kind} shape {other.total_shape}"
            )
        self.from_numpy(other.tensor)

    def to_torch(self, device: Any = None) -> Any:
        """A copy, as a PyTorch tensor."""
        return to_torch(self.to_numpy(), device)

    def from_torch(self, arr: Any) -> None:
        """As `from_numpy`, for a PyTorch tensor on any device."""
        self.from_numpy(arr.detach().cpu())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and not self._is_mapped:
            return self.tensor.__array__(dtype, copy)
        return np.array(self._array, dtype) if copy else self._array.view()

    def __dlpack__(self, **options: Any) -> Any:
        return self._exported().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._exported().__dlpack_device__()

    def _exported(self) -> Tensor:
        return _plait.share(self._array) if self._is_mapped else self.tensor


def to_torch(array: NDArray[Any], device: Any) -> Any:
    tensor = importlib.import_module("torch").from_dlpack(_plait.share(array))
    return tensor if device is None else tensor.to(device)

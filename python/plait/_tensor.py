"""`Tensor`: Python's operators and NumPy's protocols, on top of the ops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _counting, _indexing, _plait, _ufuncs, ops
from ._arrays import is_from_ml_dtypes
from ._errors import InvalidTypeError, InvalidValueError
from ._op_methods import OpMethods
from ._spec import TensorSpec
from ._symbolic import Dim, Number, is_symbolic, tracing

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._typing import DTypeLike, Operand, ShapeLike

_Operator: TypeAlias = "Callable[[Tensor, Operand], Tensor]"
_Op: TypeAlias = "Callable[[Operand, Operand], Tensor]"

_OPERANDS = (OpMethods, int, float, np.ndarray, np.generic, Number, list, tuple, range)
_DLPACK_CPU = (1, 0)
_DLPACK_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4, "vulkan": 7}
_DLPACK_OTHER_TYPE = 12


def _is_operand(other: Any) -> bool:
    return (
        isinstance(other, _OPERANDS) or hasattr(other, "__dlpack__") or hasattr(other, "__array__")
    )


def _forward(op: _Op) -> _Operator:
    return lambda self, other: op(self, other) if _is_operand(other) else NotImplemented


def _reflected(op: _Op) -> _Operator:
    return lambda self, other: op(other, self) if _is_operand(other) else NotImplemented


def _assigning(op: _Op) -> _Operator:
    def assign(self: Tensor, other: Operand) -> Tensor:
        self._follow(op(self, other))
        return self

    return assign


def _operators(op: _Op, inplace: _Op) -> tuple[_Operator, _Operator, _Operator]:
    return _forward(op), _reflected(op), _assigning(inplace)


def _to_arrays(item: Any) -> Any:
    """Replaces the tensors among a NumPy function's arguments."""
    if isinstance(item, Tensor):
        return item.numpy()
    if isinstance(item, list | tuple):
        return (list if isinstance(item, list) else tuple)(map(_to_arrays, item))
    return {key: _to_arrays(value) for key, value in item.items()} if type(item) is dict else item


class Tensor(OpMethods):
    """A value in a graph, or data. `plait.tensor`, `plait.input` and the ops make them.

    Operators and subscripts mean what they do in NumPy. `==` is elementwise, and tensors hash by
    identity.
    """

    __module__ = "plait"
    __slots__ = ("__weakref__", "_element_rank", "_subscript")
    # Of one that stands for a kernel's ndarray, how many of its axes are those of an element.
    _element_rank: int
    # Of a view that a subscript made, the tensor and the entries.
    _subscript: tuple[Tensor, list[Any]]

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise InvalidTypeError("to make a Tensor, call plait.tensor")

    __add__, __radd__, __iadd__ = _operators(ops.add, ops.add_)
    __sub__, __rsub__, __isub__ = _operators(ops.sub, ops.sub_)
    __mul__, __rmul__, __imul__ = _operators(ops.mul, ops.mul_)
    __truediv__, __rtruediv__, __itruediv__ = _operators(ops.true_divide, ops.true_divide_)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(ops.floor_divide, ops.floor_divide_)
    __mod__, __rmod__, __imod__ = _operators(ops.remainder, ops.remainder_)
    __pow__, __rpow__, __ipow__ = _operators(ops.pow, ops.pow_)
    __and__, __rand__, __iand__ = _operators(ops.bitwise_and, ops.bitwise_and_)
    __or__, __ror__, __ior__ = _operators(ops.bitwise_or, ops.bitwise_or_)
    __xor__, __rxor__, __ixor__ = _operators(ops.bitwise_xor, ops.bitwise_xor_)
    __lshift__, __rlshift__, __ilshift__ = _operators(ops.shift_left, ops.shift_left_)
    __rshift__, __rrshift__, __irshift__ = _operators(ops.shift_right, ops.shift_right_)
    __matmul__ = _forward(ops.matmul)
    __rmatmul__ = _reflected(ops.matmul)
    __lt__ = _forward(ops.less)
    __le__ = _forward(ops.less_equal)
    __gt__ = _forward(ops.greater)
    __ge__ = _forward(ops.greater_equal)

    def __imatmul__(self, other: Operand) -> Tensor:
        product = ops.matmul(self, other)
        if (product.dtype.is_float and not self.dtype.is_float) or product.ndim != self.ndim:
            raise InvalidTypeError(f"@= cannot write {product._type()} into {self._type()}")
        # Reshaping checks the size, where copying would broadcast.
        self._follow(ops.copy_(self, ops.reshape(product, self.shape)))
        return self

    def __divmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __neg__(self) -> Tensor:
        return ops.neg(self)

    def __pos__(self) -> Tensor:
        return ops.clone(self)

    def __abs__(self) -> Tensor:
        return ops.abs(self)

    def __round__(self) -> Tensor:
        return ops.round(self)

    def __invert__(self) -> Tensor:
        return ops.bitwise_not(self)

    def _compares_with(self, other: Any) -> bool:
        # Once a graph is closed its tensors compare by identity, so `x in graph.tensors` works.
        if isinstance(other, Tensor) and not (self.has_data or other.has_data):
            return _plait.is_recording()
        return _is_operand(other)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ops.equal(self, other) if self._compares_with(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ops.not_equal(self, other) if self._compares_with(other) else NotImplemented

    def __hash__(self) -> int:
        return self._identity() >> 4

    @property
    def spec(self) -> TensorSpec:
        """The shape and dtype."""
        return TensorSpec(self.shape, self.dtype)

    @property
    def T(self) -> Tensor:
        """An alias with the axes reversed."""
        return ops.transpose_(self)

    @property
    def T_(self) -> Tensor:
        """PopXL's name for the alias that `T` gives."""
        return self.T

    @property
    def mT(self) -> Tensor:
        """An alias with the last two axes swapped."""
        if self.ndim < 2:
            raise InvalidValueError(f"mT needs two axes or more, but this tensor is {self._type()}")
        return ops.transpose_(self, [*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    @property
    def rank(self) -> int:
        """PopXL's name for `ndim`."""
        return self.ndim

    @property
    def nelms(self) -> int | Dim:
        """PopXL's name for `size`."""
        return self.size

    def __getitem__(self, key: Any) -> Tensor:
        item: Tensor = _indexing.get_item(self, key)
        return item

    def __setitem__(self, key: Any, value: Operand) -> None:
        _indexing.set_item(self, key, value)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise InvalidTypeError("a tensor of rank 0 has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(ops.any(ops.equal(self, value)))

    unique = _counting.unique

    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        if not self.has_data:
            raise InvalidTypeError(
                "a tensor in a graph is neither true nor false until the graph runs, so a choice "
                "that depends on it needs an op, such as ops.where or ops.conditional"
            )
        if self.size != 1:
            raise InvalidValueError(
                f"only a tensor of one element is true or false, but this is {self._type()}: "
                "use .any() or .all()"
            )
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.ndim != 0 or not self.dtype.is_integer:
            raise InvalidTypeError(f"an integer is needed, but this tensor is {self._type()}")
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self.has_data and self.device != "cpu":
            raise InvalidValueError(f"this tensor lies on {self.device}, so NumPy cannot share it")
        if copy is False and not self._numpy_shares():
            raise InvalidValueError(
                f"no strides describe this {self._type()} tensor, so NumPy cannot share it"
            )
        return np.array(self.numpy(), dtype=dtype, copy=copy) if copy else self.numpy()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and ufunc in _ufuncs.OPERATORS:
            result = _ufuncs.apply_operator(ufunc, inputs, keywords)
            if result is not NotImplemented:
                return result
        return getattr(ufunc, method)(*_to_arrays(inputs), **_to_arrays(keywords))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return function(*_to_arrays(arguments), **_to_arrays(keywords))

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        wanted = own if dl_device is None else tuple(dl_device)
        versioned = max_version is not None and max_version[0] >= 1
        if wanted == own and own[0] == _DLPACK_TYPES["cuda"]:
            if stream is not None and (not isinstance(stream, int) or stream == 0 or stream < -1):
                raise BufferError(
                    "a CUDA stream is its handle, 1 or None for the legacy default stream, 2 for "
                    f"the thread's own, or -1 for none, but is {stream!r}"
                )
            return self._to_dlpack(versioned, copy, 1 if stream is None else stream)
        if stream is not None or (dl_device is not None and wanted != _DLPACK_CPU):
            raise BufferError(
                "DLPack gives a CUDA tensor where it lies, and any tensor in host memory, "
                "but on no other device or stream"
            )
        asks_for_copy = copy if copy is not None else dl_device is not None
        if own != _DLPACK_CPU and not asks_for_copy:
            raise BufferError(
                f"this tensor lies on {self.device}, whose memory DLPack cannot share"
                f"{'' if dl_device is None else ' with the host'}: "
                'ask for a copy, or make one with .to("cpu")'
            )
        return self._to_dlpack(versioned, copy, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, variant = (self.device if self.has_data else "cpu").partition(":")
        number = variant.partition(",")[0]
        return _DLPACK_TYPES.get(kind, _DLPACK_OTHER_TYPE), int(number) if number.isdigit() else 0

    def __reduce__(self) -> tuple[Any, ...]:
        if self.dtype.is_packed:
            return _from_bytes, (_plait.bytes_of(self).numpy(), self.shape, self.dtype, self.device)
        return tensor, (self.numpy(), None, self.device)

    def _type(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    def __repr__(self) -> str:
        if not self.has_data:
            return f"<Tensor {self.name + ': ' if self.name else ''}{self._type()}>"
        threshold, shown, place = np.get_printoptions()["threshold"], self, ""
        if self.device != "cpu":
            if int(self.size) > threshold:
                threshold, shown = 0, _edges_of(self)
            shown, place = shown.to("cpu"), f", device={self.device!r}"
        # Printing does not need ml_dtypes.
        shown = _plait.read_data(shown, _plait.float32 if is_from_ml_dtypes(self.dtype) else None)
        text = np.array2string(shown.numpy(), separator=", ", prefix="tensor(", threshold=threshold)
        shape = f", shape={self.shape}" if self.size == 0 and self.ndim != 1 else ""
        return f"tensor({text}{shape}, dtype={self.dtype}{place})"

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)


def _edges_of(x: Tensor) -> Tensor:
    """The elements that NumPy prints of a large array, and on each axis one for it to leave out."""
    if _plait.is_recording():
        return x
    edge = np.get_printoptions()["edgeitems"]
    x = _plait.kept_by(x, x)
    for axis, extent in enumerate(map(int, x.shape)):
        if extent > 2 * edge + 1:
            before = (slice(None),) * axis
            ends = [x[(*before, slice(edge + 1))], x[(*before, slice(extent - edge, None))]]
            x = ops.concat(ends, axis)
    return x


def _from_bytes(data: NDArray[Any], shape: ShapeLike, dtype: DTypeLike, device: str) -> Tensor:
    """A packed tensor on a copy of `data`, which an array owns."""
    return _plait.from_bytes(_plait.share(np.array(data)), shape, dtype).to(device)


def tensor(data: Operand, dtype: DTypeLike | None = None, device: str = "cpu") -> Tensor:
    """A tensor that holds a copy of `data`, in the memory of `device`.

    Arrays keep their dtype; Python's ints and floats give `int32` and `float32`. Data that is known
    only when the open graph runs gives a tensor of that graph.
    """
    if _plait.is_recording() and is_symbolic(data):
        return ops.clone(data) if dtype is None else ops.cast(data, dtype)
    source = _plait.read_data(data, dtype)
    if tracing.current is not None:
        # Of a NumPy array, `compile` can tell whether it outlives the call.
        if source.dtype.is_packed:
            return _from_bytes(_plait.bytes_of(source).numpy(), source.shape, source.dtype, device)
        return _plait.share(np.array(source.numpy(), order="C")).to(device)
    return _plait.copy_data(source, device)


def from_dlpack(x: Any) -> Tensor:
    """A tensor that shares the memory of `x`, and is read-only if that is."""
    return _plait.share(x)

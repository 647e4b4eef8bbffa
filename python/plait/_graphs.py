"""The sources and results of the open graph, and graphs from files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from . import _plait
from ._errors import FileError, InvalidTypeError, MissingFileError, UnsupportedError
from ._matrices import Matrix
from ._matrix_ports import named_parts

if TYPE_CHECKING:
    from ._tensor import Tensor
    from ._typing import Data, DTypeLike, Operand, PathLike, ShapeLike


def input(shape: ShapeLike, dtype: DTypeLike = _plait.float32, name: str | None = None) -> Tensor:
    """Adds an input to the open graph. A dimension is an int, or a name for one that varies."""
    return _plait.input(shape, dtype, name)


def output(tensor: Operand | Matrix, name: str | None = None) -> None:
    """Adds an output, which takes the value that `tensor` has at this point.

    A sparse matrix gives one for each of its parts, as `sparse.to_arrays` names them.
    """
    if not isinstance(tensor, Matrix):
        _plait.output(tensor, name)
        return
    for key, part in named_parts(tensor, "matrix" if name is None else name, "output").items():
        _plait.output(part, key)


def constant(data: Data, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Adds a copy of `data` that cannot be written.

    Arrays keep their dtype; Python's ints and floats give `int32` and `float32`.
    """
    return _plait.constant(_plait.read_data(data, dtype), name)


def variable(data: Data, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Adds a tensor that starts as a copy of `data`, and keeps its value between runs.

    Arrays keep their dtype; Python's ints and floats give `int32` and `float32`.
    """
    return _plait.variable(_plait.read_data(data, dtype), name)


def aliases(a: Data, b: Data) -> bool:
    """Whether two tensors, or arrays, may share an element."""
    first, second = (x if isinstance(x, _plait.TensorHandle) else _plait.share(x) for x in (a, b))
    return _plait.aliases(first, second)


@contextmanager
def _telling_a_missing_file(path: PathLike) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        try:
            os.stat(path)
        except FileNotFoundError:
            raise MissingFileError(*error.args) from None
        except OSError:
            pass
        raise


def load(path: PathLike, mmap: bool = False) -> _plait.Ir:
    """Reads a .plait file, the text form or an ONNX model, told apart by content.

    `mmap` maps a .plait file's weights instead of reading them. Use it only for a file that will
    not change while the graph, or a session made from it, lives.
    """
    with _telling_a_missing_file(path):
        return _plait.load(path, bool(mmap))


def parse(text: str) -> _plait.Ir:
    """Reads the text form, which `str(ir)` gives."""
    return _plait.parse(text)


def from_onnx(model: Any, trainable: bool = False) -> _plait.Ir:
    """Imports a path, the bytes of a model, or an `onnx.ModelProto`. Weights become constants."""
    if trainable:
        raise UnsupportedError("from_onnx: weights can be imported only as constants")
    if isinstance(model, bytes | bytearray | memoryview):
        return _plait.from_onnx(bytes(model))
    if hasattr(model, "SerializeToString"):
        return _plait.from_onnx(model.SerializeToString())
    if not isinstance(model, str | os.PathLike):
        raise InvalidTypeError(
            "from_onnx: model must be a path, bytes or a ModelProto, "
            f"but is of type {type(model).__name__}"
        )
    with _telling_a_missing_file(model):
        return _plait.from_onnx_file(model)


def devices() -> list[str]:
    """The names of the devices that can be used."""
    return [name for name, available, _ in _plait.device_statuses() if available]

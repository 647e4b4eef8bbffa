"""How Python reaches a field that lies beneath a sparse level, or in shared words."""

from __future__ import annotations

import functools
from typing import Any

from numpy.typing import NDArray

from plait import _plait
from plait._errors import InvalidValueError
from plait._tensor import Tensor

from ._container import Container, Entries, is_recording
from ._errors import KernelSyntaxError
from ._layout import Cells
from ._matrix import Matrix
from ._tracing import in_kernel


class MaybeSparse(Container):
    """With `_cells`, it has no tensor of its own, and `tensor` gives a dense copy."""

    _cells: Cells | None = None

    def _check_shareable(self, what: str) -> None:
        if self._cells is not None:
            raise InvalidValueError(
                f"{what} is a sparse or bitpacked field, which no op can write or alias: "
                "write it in a kernel, or with `from_numpy`"
            )

    @functools.cached_property
    def _is_mapped(self) -> bool:
        tensors = [self.tensor] if self._cells is None else self._cells.tensors()
        return not self.dtype.is_packed and tensors[0].device == "cpu"

    def _dense_copy(self, cells: Cells) -> Tensor:
        return cells.dense() if is_recording() else _plait.read_only(cells.dense())

    @property
    def _array(self) -> NDArray[Any]:
        if self._cells is None:
            return super()._array
        return _plait.read_only(self._cells.dense(at_once=True)).numpy()

    def to_numpy(self, dtype: Any = None) -> NDArray[Any]:
        """A copy of the present contents, of `total_shape`. An inactive cell gives 0."""
        if self._cells is None or is_recording() or dtype is not None:
            return super().to_numpy(dtype)
        dense = self._cells.dense()
        return dense.numpy() if dense._numpy_shares() else dense.to_numpy()

    def __getitem__(self, key: Any) -> Any:
        if (cells := self._cells) is None:
            return super().__getitem__(key)
        index = self._index(key)
        if is_recording():
            return cells.read(index)
        if not self.element_shape:
            number = cells.read(index).item()
            return int(number) if isinstance(number, bool) else number

        def write(position: int, number: Any) -> None:
            element = cells.read(index)
            element.flatten_()[position] = number
            self._write(index, element)

        entries = Entries(lambda: cells.read(index).numpy().ravel().tolist(), write, self.dtype)
        return Matrix.of(self.element_shape, entries, self.dtype)

    def _cells_to_write(self) -> Cells | None:
        if self._cells is not None and in_kernel():
            raise KernelSyntaxError(f"this writes a {self._kind} from Python, so no kernel may")
        return self._cells

    def _write(self, index: tuple[Any, ...], data: Any) -> None:
        if (cells := self._cells_to_write()) is None:
            super()._write(index, data)
        elif index:
            cells.write(index, data)
        else:
            cells.assign(data if isinstance(data, Tensor) else _plait.read_data(data, self.dtype))

    def fill(self, val: Any) -> None:
        """Sets every active element to a scalar, a vector or a matrix."""
        if (cells := self._cells_to_write()) is None:
            super().fill(val)
        else:
            cells.fill(self._element(val))

    def copy_from(self, other: Container) -> None:
        """Copies the elements of another of the same shape, converting their dtype."""
        cells, source = self._cells_to_write(), getattr(other, "_cells", None)
        if (
            not isinstance(cells, Cells)
            or not isinstance(source, Cells)
            or (cells.shape, cells.element) != (source.shape, source.element)
        ):
            super().copy_from(other)
        else:
            cells.copy_from(source)

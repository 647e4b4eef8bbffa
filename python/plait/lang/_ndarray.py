"""Ndarrays: arrays that are passed to kernels, which learn their extents only when called."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from plait import _plait
from plait._symbolic import tracing
from plait._tensor import Tensor

from . import _config
from ._container import MOST_EXTENT, Container, Layout, zeros
from ._errors import KernelRuntimeError, KernelTypeError
from ._positions import Shape
from ._runtime import fresh_name
from ._types import MatrixType, VectorType, split_type

_clearing = threading.Lock()


def _checked_shape(shape: Any) -> Shape:
    with contextlib.suppress(TypeError):
        several = isinstance(shape, tuple | list) or np.ndim(shape) > 0
        extents = tuple(map(operator.index, shape if several else (shape,)))
        if all(0 < extent <= MOST_EXTENT for extent in extents):
            return extents
    raise KernelRuntimeError(
        f"{shape} is not a valid shape for ndarray: each extent is an integer from 1 to 2**31 - 1"
    )


class NdarrayMetadata(NamedTuple):
    element_type: Any
    shape: Shape
    needs_grad: bool
    layout: Layout


class Ndarray(Container):
    """What `ndarray` gives. It starts at zero, and its memory is freed when it is dropped."""

    _kind = "ndarray"
    layout = Layout.AOS
    shape: Shape
    offset: Shape

    def __init__(self, element_type: Any, shape: Any) -> None:
        super().__init__(element_type)
        self.shape = _checked_shape(shape)
        self.offset = (0,) * len(self.shape)
        name, memory = fresh_name("ndarray"), _config.config().memory
        if memory == "cpu" or tracing.current is not None:
            vars(self)["tensor"] = zeros(self.total_shape, self.dtype, name)
        else:
            self._uncleared = _plait.lasting_empty(self.total_shape, self.dtype, name, memory)
        self.grad: Ndarray | None = None
        # Equal for two that one specialisation serves, and quick to hash.
        self._key = f"{self.dtype}{self.element_shape}{len(self.shape)}"

    @functools.cached_property
    def tensor(self) -> Tensor:
        """A device has no pages that are zeros until written, so it clears them at first use."""
        with _clearing:
            if "tensor" not in vars(self):
                _plait.clear(self._uncleared)
                vars(self)["tensor"] = self._uncleared
        return self._uncleared

    def get_type(self) -> NdarrayMetadata:
        return NdarrayMetadata(self.element_type, self.shape, self.grad is not None, self.layout)

    def __iter__(self) -> Iterator[Any]:
        if len(self.shape) != 1:
            return super().__iter__()
        return map(self.__getitem__, range(self.shape[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.element_type, self.shape, self._array), {"grad": self.grad}

    def __deepcopy__(self, memo: dict[int, Any]) -> Ndarray:
        made = ndarray(self.element_type, self.shape)
        made.copy_from(self)
        made.grad = copy.deepcopy(self.grad, memo)
        return made


class ScalarNdarray(Ndarray):
    def __init__(self, dtype: Any, arr_shape: Any) -> None:
        super().__init__(dtype, arr_shape)

    def __repr__(self) -> str:
        return "<ti.ndarray>"


class VectorNdarray(Ndarray):
    def __init__(self, n: int, dtype: Any, shape: Any) -> None:
        super().__init__(VectorType(n, dtype), shape)
        self.n, self.m = self.element_shape[0], 1

    def __repr__(self) -> str:
        return f"<{self.n} ti.Vector.ndarray>"


class MatrixNdarray(Ndarray):
    def __init__(self, n: int, m: int, dtype: Any, shape: Any) -> None:
        super().__init__(MatrixType(n, m, dtype), shape)
        self.n, self.m = self.element_shape

    def __repr__(self) -> str:
        return f"<{self.n}x{self.m} ti.Matrix.ndarray>"


def ndarray(dtype: Any, shape: Any, needs_grad: bool = False) -> Ndarray:
    """An array of zeros. `dtype` is a scalar, vector or matrix type, and `shape` may be an int.

    With `needs_grad`, its `grad` is a second such array.
    """
    try:
        element_shape, scalar = split_type(dtype)
    except KernelTypeError:
        raise KernelRuntimeError(f"{dtype} is not supported as ndarray element type") from None
    kind: Any = (ScalarNdarray, VectorNdarray, MatrixNdarray)[len(element_shape)]
    made: Ndarray = kind(*element_shape, scalar, shape)
    if needs_grad:
        check_differentiable(made)
        made.grad = ndarray(dtype, shape)
    return made


def _restored(element_type: Any, shape: Shape, contents: Any) -> Ndarray:
    made = ndarray(element_type, shape)
    made.from_numpy(contents)
    return made


def check_differentiable(container: Container) -> None:
    if not container.dtype.is_float:
        raise KernelRuntimeError(
            f"{container.dtype.to_string()} is not supported for {container._kind} "
            "with `needs_grad=True` or `needs_dual=True`"
        )

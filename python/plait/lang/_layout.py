"""A sparse level with all that lies beneath it, and the kernels by which Python reaches that."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait import _plait, ops
from plait._captures import repairs
from plait._errors import InvalidValueError, UnsupportedError
from plait._plait import Code, DType, Level, Store, Task
from plait._symbolic import tracing
from plait._tensor import Tensor

from . import _config, _runtime
from ._container import is_recording
from ._errors import KernelRuntimeError
from ._positions import Shape


class Transfer:
    """One of Plait's own kernels. `tensors` are its last operands."""

    def __init__(self, made: tuple[Code, list[Store]], source: Callable[[Store], Tensor]) -> None:
        self._code, stores = made
        self.tensors = list(map(source, stores))
        self._run = self.runner(self.tensors[-1].device if self.tensors else "cpu")

    def runner(self, device: str) -> Callable[[tuple[Any, ...]], Any]:
        """It takes all the operands."""
        operands = list(range(len(self._code.operands)))
        return _plait.Launcher(self._code, device, 0, operands, set(), True).run

    @functools.cached_property
    def run_on_host(self) -> Callable[[tuple[Any, ...]], Any]:
        return self._run if self.tensors[-1].device == "cpu" else self.runner("cpu")

    def run(self, *arguments: Any) -> None:
        self._run((*arguments, *self.tensors))

    def record(self, *arguments: Tensor) -> None:
        _plait.record_kernel(self._code, [*arguments, *self.tensors])


class _Step(NamedTuple):
    """A call that added a level or a field, to the level that an earlier one gave."""

    parent: int
    method: str
    arguments: tuple[Any, ...]


class Layout:
    """Nodes and fields know their part by number, so that `destroy` frees all the memory."""

    def __init__(self) -> None:
        self.above: tuple[Any, ...] = ()  # The dense nodes that it lies beneath.
        self.memory = _config.config().memory
        self._parts: list[Any] = [Level.root(self.memory)]
        self._steps: list[_Step] = []
        self._held: dict[int, Tensor] = {}  # By the store's key.
        self._transfers: dict[Any, Transfer] = {}
        # Those that copy from another layout, which they must not outlive.
        self.copies: weakref.WeakKeyDictionary[Layout, dict[Any, Transfer]]
        self.copies = weakref.WeakKeyDictionary()
        _runtime.note_layout(self)

    @property
    def is_destroyed(self) -> bool:
        return not self._parts

    def part(self, number: int) -> Any:
        if self.is_destroyed:
            raise KernelRuntimeError("a sparse level is gone: its SNode tree has been destroyed")
        return self._parts[number]

    def add(self, parent: int, method: str, *arguments: Any) -> int:
        if tracing.current is not None:
            raise UnsupportedError(
                "a compiled function cannot lay out a sparse field, which it would do only once: "
                "make the field outside the function"
            )
        self._parts.append(getattr(self.part(parent), method)(*arguments))
        self._steps.append(_Step(parent, method, arguments))
        self._forget_kernels()
        return len(self._parts) - 1

    def _forget_kernels(self) -> None:
        """One that deactivates must know every field."""
        self._transfers.clear()
        self.copies.clear()
        if self._held:
            _runtime.forget_users_of(self._tensors()[0])

    def _destroy(self) -> None:
        self._forget_kernels()
        self._held.clear()
        self._parts.clear()

    def owns(self, store: Store) -> bool:
        return any(own.key == store.key for own in self.part(0).stores())

    def tensor_of(self, store: Store) -> Tensor:
        """A graph takes it as a variable."""
        if store.key not in self._held:
            self._held[store.key] = _plait.make_lasting(store.tensor(), store.name)
        return self._held[store.key]

    def _tensors(self) -> list[Tensor]:
        """A graph that uses a part takes all of these, so a session can reach each field."""
        stores = [] if self.is_destroyed else self.part(0).stores()
        return [self.tensor_of(store) for store in stores if not store.is_scratch]

    def capture(self) -> None:
        for tensor in self._tensors():
            _plait.capture(tensor)

    def transfer(self, key: Any, make: Callable[[], tuple[Code, list[Store]]]) -> Transfer:
        if key not in self._transfers:
            self._transfers[key] = Transfer(make(), self.tensor_of)
        return self._transfers[key]

    def deactivate_all(self, level: int) -> None:
        transfer = self.transfer(level, self.part(level).deactivation)
        if is_recording():
            self.capture()
            transfer.record(ops.full((), True, _plait.bool_))
        else:
            transfer.run(np.array(True))

    def tidy(self) -> None:
        """Compacts what a kernel left that failed after it had deactivated."""
        self.part(0).tidy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the active blocks take room. A copy has the same capacities, so the same tensors."""
        steps = [
            step._replace(arguments=(*step.arguments[:2], self.part(number).capacity()))
            if step.method == "pointer"
            else step
            for number, step in enumerate(self._steps, 1)
        ]
        stores = self.part(0).stores()
        return _restored, (steps, [[] if x.is_scratch else x.stretches() for x in stores])


def _tidy_all() -> None:
    for layout in _runtime.layouts():
        layout.tidy()


repairs.append(_tidy_all)


def _restored(steps: list[_Step], contents: list[list[tuple[int, bytes]]]) -> Layout:
    layout = Layout()
    for parent, method, arguments in steps:
        layout.add(parent, method, *arguments)
    for store, stretches in zip(layout.part(0).stores(), contents, strict=True):
        store.restore(stretches)
    return layout


def blank(dtype: DType, shape: Shape, at_once: bool = False, memory: str = "cpu") -> Tensor:
    """Zeros for a transfer to write."""
    if is_recording() and not at_once:
        return ops.clone(ops.zeros(shape, dtype))
    return _plait.lasting_zeros(shape, dtype, "", memory)


def check_shape(dense: Tensor, shape: Shape) -> None:
    if tuple(dense.shape) != shape:
        raise InvalidValueError(f"the field has shape {shape}, but the data has {dense.shape}")


class Cells(NamedTuple):
    """Where a sparse field's elements are. While a graph is open, reads and writes are recorded."""

    layout: Layout
    number: int
    dtype: DType
    shape: Shape
    element: Shape
    entry: Shape = ()  # Of a vector's or matrix's component.

    @property
    def store(self) -> Store:
        store: Store = self.layout.part(self.number)
        return store

    def tensors(self) -> list[Tensor]:
        return self.layout._tensors()

    def _transfer(self, task: Task) -> Transfer:
        return self.layout.transfer(
            (self.number, self.entry, task), lambda: self.store.transfer(self.entry, task)
        )

    def _do(self, task: Task, *arguments: Any, at_once: bool = False) -> None:
        transfer = self._transfer(task)
        if is_recording() and not at_once:
            self.layout.capture()
            transfer.record(*arguments)
        else:
            transfer.run(*arguments)

    def _argument(self, data: Any, shape: Shape) -> Any:
        """`data` is a number, an array or a tensor, whose values are of this dtype already."""
        if not (is_recording() or self.dtype.is_packed or isinstance(data, Tensor)):
            return np.full(shape, data, self.dtype.dtype)
        made = blank(self.dtype, shape)
        made[...] = data
        return made

    def _index(self, index: Sequence[Any]) -> Any:
        if not is_recording():
            return np.array(index, np.int32)
        return ops.stack([as_index(i) for i in index])

    def dense(self, at_once: bool = False) -> Tensor:
        """A copy, with 0 in the inactive cells."""
        dense = blank(self.dtype, self.shape + self.element, at_once, self.layout.memory)
        self._do(Task.read_all, dense, at_once=at_once)
        return dense

    def assign(self, dense: Tensor) -> None:
        self._do(Task.write_all, dense)

    def fill(self, element: Any) -> None:
        self._do(Task.fill, self._argument(element, self.element))

    def read(self, index: Sequence[Any]) -> Tensor:
        element = blank(self.dtype, self.element)
        self._do(Task.read, self._index(index), element)
        return element

    def write(self, index: Sequence[Any], element: Any) -> None:
        self._do(Task.write, self._index(index), self._argument(element, self.element))

    def copy_from(self, other: Cells) -> None:
        def source(store: Store) -> Tensor:
            return (self if self.layout.owns(store) else other).layout.tensor_of(store)

        store, known = other.store, self.layout.copies.setdefault(other.layout, {})
        key = (self.number, self.entry, other.number, other.entry)
        if key not in known:
            known[key] = Transfer(self.store.copying(self.entry, store, other.entry), source)
        transfer = known[key]
        if is_recording():
            self.layout.capture()
            other.layout.capture()
            transfer.record()
        else:
            transfer.run()

    def read_from(self, read: Callable[[Tensor], Tensor]) -> Tensor:
        """As `dense`, in a session. `read` gives a copy of the variable for a tensor."""
        dense = blank(self.dtype, self.shape + self.element, at_once=True)
        self._run_on(Task.read_all, dense, read)
        return dense

    def write_to(
        self,
        dense: Tensor,
        read: Callable[[Tensor], Tensor],
        write: Callable[[Tensor, Tensor], None],
    ) -> None:
        """As `assign`, in a session."""
        check_shape(dense, self.shape + self.element)
        for own, copy in self._run_on(Task.write_all, dense, read):
            write(own, copy)

    def _run_on(
        self, task: Task, dense: Tensor, read: Callable[[Tensor], Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        """Runs on copies of a session's variables, and gives each beside the layout's own."""
        transfer = self._transfer(task)
        pairs = [(own, read(own)) for own in transfer.tensors]
        transfer.run_on_host((dense, *(copy for _, copy in pairs)))
        return pairs


def as_index(index: Any) -> Tensor:
    if isinstance(index, int):
        return ops.full((), index, _plait.int32)
    # One that is beyond 32 bits stays out of range.
    return ops.cast(ops.clip(ops.cast(index, _plait.int64), -1, 2**31 - 1), _plait.int32)

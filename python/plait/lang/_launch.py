"""One specialisation of a kernel, ready to run at once or to be recorded in the open graph."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait import _plait, ops
from plait._plait import DType
from plait._tensor import Tensor

from . import _config, _runtime
from ._arguments import checked_scalars, scalars_of, tensor_of
from ._dtypes import f16, f32, stored_as
from ._matrix import Matrix
from ._placed import Memory
from ._specialization import (
    FieldOperand,
    Parameter,
    SeedOperand,
    Specialization,
    StoreOperand,
    ValueOperand,
    ValueParameter,
)
from ._struct import Struct
from ._types import StructType, split_type
from ._values import dtypes_in


def _reader(kind: Any) -> Callable[[Iterator[Any]], Any]:
    """Makes a returned value from a result for each scalar, vector and matrix in `kind`."""
    if isinstance(kind, StructType):
        readers = {name: _reader(member) for name, member in kind.members.items()}
        return lambda results: Struct.of(
            {name: read(results) for name, read in readers.items()},
            None if _plait.is_recording() else kind,
        )
    shape, dtype = split_type(kind)
    # These entries stay NumPy's scalars, as in a vector that Python makes.
    narrow = dtype is f32 or dtype is f16

    def read(results: Iterator[Any]) -> Any:
        result = next(results)
        if isinstance(result, np.ndarray):
            return Matrix.of(shape, list(result.flat) if narrow else result.ravel().tolist(), dtype)
        return int(result) if type(result) is bool else result

    return read


def _recorded_scalar(scalar: Any, dtype: DType) -> Tensor:
    if isinstance(scalar, int | float):
        return ops.full((), stored_as(scalar, dtype), dtype)
    if isinstance(scalar, Tensor) and scalar.dtype is dtype:
        return scalar
    return ops.cast(scalar, dtype)


class Launch:
    """It holds the tensors of the fields that the kernel names, but no argument of any call."""

    def __init__(
        self, compiled: Specialization, parameters: Sequence[Parameter], names: Sequence[str]
    ) -> None:
        self._code = compiled.code
        self._readers = [_reader(kind) for kind in compiled.returns]
        self._returns_tuple = compiled.returns_tuple
        self._returns_number = not compiled.returns_tuple and any(
            isinstance(kind, DType) and not kind.is_bool for kind in compiled.returns
        )
        self._names = names
        self._deactivated = compiled.deactivated
        self._is_repeatable = compiled.is_repeatable
        self._settings = _config.config()
        self._fields = [tensor for field in compiled.fields for tensor in field._tensors()]
        self._operands = [
            operand.field._memory
            if isinstance(operand, FieldOperand)
            else Memory(operand.tensor)
            if isinstance(operand, StoreOperand)
            else Memory(_runtime.seed())
            if isinstance(operand, SeedOperand)
            else operand
            for operand in compiled.operands
        ]
        self._values = {
            position: parameter.element_type
            for position, parameter in enumerate(parameters)
            if isinstance(parameter, ValueParameter)
        }
        # The scalars of these follow the arguments in what the launcher is given.
        self._compounds = [
            (position, kind, names[position])
            for position, kind in self._values.items()
            if not isinstance(kind, DType)
        ]

    def uses(self, tensor: Tensor) -> bool:
        return any(field is tensor for field in self._fields)

    @functools.cached_property
    def _launcher(self) -> _plait.Launcher:
        starts, count = {}, len(self._names)
        for position, kind, _ in self._compounds:
            starts[position] = count
            count += len(dtypes_in(kind))
        sources: list[Any] = []
        numbers = set()
        for operand in self._operands:
            if isinstance(operand, Memory):
                sources.append(operand.tensor())
            elif isinstance(operand, ValueOperand):
                sources.append(starts.get(operand.parameter, operand.parameter) + operand.part)
                numbers.add(sources[-1])
            else:
                sources.append(operand.parameter)
        most = self._settings.cpu_max_num_threads
        threads = most if most < len(os.sched_getaffinity(0)) else 0
        return _plait.Launcher(
            self._code, self._settings.device, threads, sources, numbers, self._is_repeatable
        )

    def runner(self) -> Any:
        """A function of the tuple of arguments. Where it can be, it is the launcher's own."""
        if self._deactivated:
            return self._run_and_tidy
        return self._run if self._compounds or self._code.has_results else self._launcher.run

    def _run(self, arguments: tuple[Any, ...]) -> Any:
        for position, kind, name in self._compounds:
            arguments += tuple(scalars_of(arguments[position], kind, name))
        return self._result(self._launcher.run(arguments) or ())

    def _run_and_tidy(self, arguments: tuple[Any, ...]) -> Any:
        try:
            return self._run(arguments)
        except BaseException:
            for layout in self._deactivated:
                layout.tidy()
            raise

    def _result(self, results: tuple[Any, ...]) -> Any:
        if self._returns_number:
            return results[0]
        remaining = iter(results)
        values = tuple([read(remaining) for read in self._readers])
        return values if self._returns_tuple else values[0] if values else None

    def record(self, arguments: tuple[Any, ...]) -> Any:
        for field in self._fields:
            _plait.capture(field)
        scalars = {}
        for position, kind in self._values.items():
            dtypes = dtypes_in(kind)
            given = checked_scalars(arguments[position], kind, dtypes, self._names[position])
            scalars[position] = list(map(_recorded_scalar, given, dtypes))
        operands = [
            operand.tensor()
            if isinstance(operand, Memory)
            else scalars[operand.parameter][operand.part]
            if isinstance(operand, ValueOperand)
            else tensor_of(arguments[operand.parameter], self._names[operand.parameter])
            for operand in self._operands
        ]
        return self._result(_plait.record_kernel(self._code, operands))

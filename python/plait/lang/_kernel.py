"""`kernel` and `data_oriented`: from a call to the specialisation that serves it."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NoReturn, TypeVar

from plait._plait import is_recording
from plait._tensor import Tensor

from . import _runtime, _tracing
from ._arguments import parameter_for
from ._compiler import compile_kernel
from ._dtypes import is_dtype
from ._errors import CompilationError, KernelSyntaxError, refuse_differentiation
from ._keys import array_keys, template_key
from ._launch import Launch
from ._signatures import bind
from ._source import Definition
from ._specialization import Parameter, TemplateParameter
from ._types import MatrixType, NdarrayType, StructType, Template, resolve_type

_Class = TypeVar("_Class", bound=type)
_Arguments = tuple[Any, ...]

# Stands for the missing annotation of a method's first parameter.
_SELF = Template()


def _check_annotation(annotation: Any, position: int) -> None:
    if isinstance(annotation, NdarrayType):
        annotation = annotation.dtype  # Reading it checks it.
    elif isinstance(annotation, MatrixType):
        resolve_type(annotation)
    elif not (isinstance(annotation, Template | StructType) or is_dtype(annotation)):
        raise KernelSyntaxError(f"Invalid type annotation (argument {position}): {annotation!r}")


class _Entry:
    """A specialisation, and what must go with it."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.call_keys: list[Hashable] = []
        # A weak reference to each object whose `id` is in its keys, or else the object itself.
        self.watched: list[Any] = []


class Kernel:
    """A function's specialisations. Nothing about it is checked until it is called."""

    def __init__(self, function: Callable[..., Any], counted: bool = True) -> None:
        self.definition = Definition(function)
        self._counted = counted  # By `compiled_count`, as Plait's own kernels are not.
        # What `call` needs. The first call matches no count, and so reads the signature.
        self.count = -1
        self.keyed: list[tuple[int, Callable[[Any], Hashable]]] = []
        self.runners: dict[Hashable, Callable[[_Arguments], Any]] = {}

        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.RLock()
        _runtime.caches.add(self)

    def _refuse_bare(self, name: str) -> NoReturn:
        problem = f"a kernel's parameters must be type annotated, and `{name}` is not"
        raise self.definition.at_parameter(name, KernelSyntaxError(problem))

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        found = {}
        for position, name in enumerate(self.definition.signature.parameters):
            annotation = found[name] = self.definition.annotations.get(name, _SELF)
            if annotation is _SELF and position > 0:
                self._refuse_bare(name)
            try:
                _check_annotation(annotation, position)
            except CompilationError as error:
                raise self.definition.at_parameter(name, error) from None
        return found

    def _read_signature(self) -> None:
        keyed: list[tuple[int, Callable[[Any], Hashable]]] = []
        for position, annotation in enumerate(self._annotations.values()):
            if isinstance(annotation, Template):
                keyed.append((position, template_key))
            elif isinstance(annotation, NdarrayType):
                element = annotation.dtype
                rank = element.ndim if isinstance(element, MatrixType) else 0
                keyed.append((position, array_keys(rank)))
        self.keyed = keyed
        self.count = len(self._annotations)

    def bind(self, arguments: _Arguments, keywords: dict[str, Any]) -> _Arguments:
        """An argument for each parameter, in order."""
        if self.count < 0:
            self._read_signature()
        return tuple(bind(self.definition, arguments, keywords).values())

    def _check_owner(self, owner: Any) -> None:
        if getattr(owner, "_data_oriented", False):
            return
        scope = getattr(self.definition.function, "__qualname__", "").rpartition(".")[0]
        kind = owner if isinstance(owner, type) else type(owner)
        first = next(iter(self._annotations))
        if not any(base.__qualname__ == scope for base in kind.__mro__):
            self._refuse_bare(first)
        advice = f"Please decorate class {kind.__name__} with @ti.data_oriented"
        raise self.definition.at_parameter(first, KernelSyntaxError(advice))

    def _parameters(self, arguments: _Arguments) -> list[Parameter]:
        parameters = []
        for (name, annotation), given in zip(self._annotations.items(), arguments, strict=True):
            if annotation is _SELF:
                self._check_owner(given)
            parameters.append(parameter_for(annotation, given, name))
        return parameters

    def _entry(self, arguments: _Arguments) -> _Entry:
        if _tracing.in_kernel():
            raise KernelSyntaxError(
                f"Kernels cannot call other kernels: make `{self.definition.name}` a `ti.func`, "
                "or call it from Python"
            )
        parameters = self._parameters(arguments)
        mortal: list[Any] = []
        key = tuple(
            template_key(x.value, mortal) if isinstance(x, TemplateParameter) else x
            for x in parameters
        )
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                compiled = compile_kernel(self.definition, parameters)
                entry = _Entry(Launch(compiled, parameters, list(self._annotations)))
                drop = functools.partial(_drop, weakref.ref(self), key)
                for value in mortal:
                    try:
                        entry.watched.append(weakref.ref(value, drop))
                    except TypeError:
                        entry.watched.append(value)
                self._entries[key] = entry
                if self._counted:
                    _runtime.count_compilation()
            return entry

    def run(self, arguments: _Arguments) -> Any:
        """At once, even while a graph is open."""
        return self._entry(arguments).launch.runner()(arguments)

    def record(self, arguments: _Arguments) -> Any:
        return self._entry(arguments).launch.record(arguments)

    def add_runner(self, key: Hashable, arguments: _Arguments) -> Callable[[_Arguments], Any]:
        """Checks the arguments in full, which later calls with the same key need not."""
        entry = self._entry(arguments)
        runner: Callable[[_Arguments], Any] = entry.launch.runner()
        entry.call_keys.append(key)
        self.runners[key] = runner
        return runner

    def drop(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            for call_key in entry.call_keys:
                self.runners.pop(call_key, None)

    def forget(self, uses: Tensor | None = None) -> None:
        """Drops the specialisations that use a field's tensor, or all."""
        for key, entry in self._entries.copy().items():
            if uses is None or entry.launch.uses(uses):
                self.drop(key)


def _drop(owner: weakref.ref[Kernel], key: Hashable, dead: object) -> None:
    if (compiled := owner()) is not None:
        compiled.drop(key)


def kernel(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `fn` a kernel: compiled when it is called, with its top-level loops in parallel.

    It compiles once for each element type and rank of its arrays and each value of its templates,
    whatever the extents. While a graph is open, a call is recorded there instead of being run.
    """
    if isinstance(fn, staticmethod | classmethod):
        wrapper: Any = type(fn)
        wrapped: Callable[..., Any] = wrapper(kernel(fn.__func__))
        return wrapped
    compiled = Kernel(fn)
    runners, scope = compiled.runners, _tracing._state

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords or len(arguments) != compiled.count:
            arguments = compiled.bind(arguments, keywords)
        if is_recording() or scope.builder is not None:
            return compiled.record(arguments)
        key = tuple([key_of(arguments[position]) for position, key_of in compiled.keyed])
        return (runners.get(key) or compiled.add_runner(key, arguments))(arguments)

    vars(call)["grad"] = refuse_differentiation
    return call


def data_oriented(cls: _Class) -> _Class:
    """Lets a class have kernels as methods. Each compiles once for each object.

    A kernel reads the object's attributes as it compiles, so those that change must be fields.
    """
    marked: Any = cls
    marked._data_oriented = True
    return cls

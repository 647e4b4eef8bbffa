"""The errors of kernels. Each is a `plait.Error`, and also the built-in that matches it."""

from typing import Any, NoReturn

from .._errors import CompilationError as CompilationError
from .._errors import KernelAssertionError as KernelAssertionError
from .._errors import KernelRuntimeError as KernelRuntimeError
from .._errors import UnsupportedError


class KernelSyntaxError(CompilationError, SyntaxError):
    """Python that a kernel may not hold."""


class KernelNameError(CompilationError, NameError):
    """A name that is not defined where a kernel uses it."""


class KernelTypeError(CompilationError, TypeError):
    """A value of the wrong type or shape within a kernel."""


class KernelIndexError(CompilationError, IndexError):
    """The wrong number of indices, or one that is known to be out of range."""


class ArgumentTypeError(KernelRuntimeError, TypeError):
    """An argument that its parameter does not take."""


for _class in (CompilationError, *CompilationError.__subclasses__(), ArgumentTypeError):
    _class.__module__ = "plait.lang"


def refuse_differentiation(*arguments: Any, **options: Any) -> NoReturn:
    raise UnsupportedError("differentiating a kernel is not supported")

"""Each of Plait's errors is an `Error`, and also the built-in exception that matches it."""


class Error(Exception):
    """The base of every error that Plait raises."""


class InvalidValueError(Error, ValueError):
    """A wrong shape, size, name or attribute, or a malformed file."""


class InvalidTypeError(Error, TypeError):
    """A wrong dtype or kind of argument."""


class OutOfRangeError(Error, IndexError):
    """An index out of range."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class FileError(Error, OSError):
    """The operating system refused to open, read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file."""


class UnsupportedError(Error, ValueError, NotImplementedError):
    """Valid input that this release or this device cannot handle."""


class DeviceError(Error, RuntimeError):
    """A device is missing or has failed."""


class InternalError(Error, RuntimeError):
    """A bug in Plait."""


class CompilationError(Error):
    """A kernel cannot be compiled. The message names it, or quotes the line."""


class KernelRuntimeError(Error, RuntimeError):
    """A wrong use of a kernel, an ndarray or a field."""


class KernelAssertionError(KernelRuntimeError, AssertionError):
    """A kernel's `assert` failed, or with `debug=True`, an index was out of range."""


class OutOfRangeWarning(UserWarning, RuntimeWarning):
    """A kernel's index was out of range, so a read gave 0 or a write was dropped."""


class UnobservedWriteWarning(UserWarning):
    """A graph writes elements that nothing can read afterwards, such as those of a copy."""


# Tracebacks and pickles use the public name.
for _class in (
    Error,
    *Error.__subclasses__(),
    KernelAssertionError,
    MissingFileError,
    OutOfRangeWarning,
    UnobservedWriteWarning,
):
    _class.__module__ = "plait"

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


class UnobservedWriteWarning(UserWarning):
    """A graph writes elements that nothing can read afterwards, such as those of a copy."""


# Tracebacks and pickles use the public name.
for _class in (Error, *Error.__subclasses__(), MissingFileError, UnobservedWriteWarning):
    _class.__module__ = "plait"

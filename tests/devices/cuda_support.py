"""The stand-in for NVIDIA's driver, as a test sees it, and another library that uses it."""

import contextlib
import ctypes
import functools
import os
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np

from tests.devices.processes import in_process_with

ILLEGAL_ADDRESS, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 700, 900, 901
WAITS = ("cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize")


def on_stand_in(status=0, errors="", **variables):
    """Runs the test in its own process, on the stand-in even where the tests use a real GPU."""

    def all_variables():
        libraries = ("DRIVER", "NVRTC", "CUBLASLT", "CUDNN")
        stand_in = {f"PLAIT_CUDA_{name}": os.environ["STAND_IN_LIBRARY"] for name in libraries}
        return stand_in | {
            name: value() if callable(value) else value for name, value in variables.items()
        }

    return in_process_with(all_variables, status, errors)


@functools.cache
def stand_in():
    library = ctypes.CDLL(os.environ["STAND_IN_LIBRARY"])
    library.stand_in_calls.restype = c_int64
    return library


def count_calls(action, *functions):
    """How many calls of the functions `action` makes."""

    def total():
        return sum(stand_in().stand_in_calls(name.encode()) for name in functions)

    before = total()
    action()
    return total() - before


def fail_next(function, status):
    stand_in().stand_in_fail(function.encode(), status)


def call(function, *arguments):
    assert getattr(stand_in(), function)(*arguments) == 0, function


def made_by(function, *arguments):
    """The handle or the address that the driver gives through its first argument."""
    result = c_void_p()
    call(function, byref(result), *arguments)
    return result


@contextlib.contextmanager
def context_of(gpu):
    call("cuCtxPushCurrent_v2", made_by("cuDevicePrimaryCtxRetain", gpu))
    yield
    made_by("cuCtxPopCurrent_v2")


def used_bytes():
    free, total = c_size_t(), c_size_t()
    with context_of(0):
        call("cuMemGetInfo_v2", byref(free), byref(total))
    return total.value - free.value


class Managed(ctypes.Structure):
    """DLPack's `DLManagedTensor`."""

    _fields_ = (
        ("data", c_uint64),
        ("device", c_int * 2),
        ("ndim", c_int),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, c_void_p)),
    )


def python_function(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", ctypes.py_object, *[c_void_p] * 3)
open_capsule = python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, ctypes.c_char_p)
rename_capsule = python_function("PyCapsule_SetName", c_int, ctypes.py_object, ctypes.c_char_p)
NAME, USED_NAME = b"dltensor", b"used_dltensor"


class Foreign:
    """A vector of `float32` that another library holds, with work pending on its own stream."""

    def __init__(self, count, gpu=0, address=None):
        self.count, self.gpu, self.bytes = count, gpu, c_size_t(4 * count)
        self.exports, self.releases = [], 0
        with context_of(gpu):
            self.stream = made_by("cuStreamCreate", 1)
            self.address = address or made_by("cuMemAlloc_v2", self.bytes).value
            self.pinned = made_by("cuMemHostAlloc", self.bytes, 0)
        self.host = np.ctypeslib.as_array((ctypes.c_float * count).from_address(self.pinned.value))

    @classmethod
    def sharing(cls, tensor):
        self = cls(tensor.shape[0], tensor.__dlpack_device__()[1], address=1)
        capsule = tensor.__dlpack__(stream=self.stream.value)
        self.lent = Managed.from_address(open_capsule(capsule, NAME))
        rename_capsule(capsule, USED_NAME)
        assert list(self.lent.device) == [2, self.gpu]
        self.address = self.lent.data + self.lent.byte_offset
        return self

    def let_go(self):
        self.lent.deleter(ctypes.addressof(self.lent))

    def start_writing(self, values):
        self.host[:] = values
        with context_of(self.gpu):
            call(
                "cuMemcpyHtoDAsync_v2", c_uint64(self.address), self.pinned, self.bytes, self.stream
            )
        return self

    def start_reading(self):
        with context_of(self.gpu):
            call(
                "cuMemcpyDtoHAsync_v2", self.pinned, c_uint64(self.address), self.bytes, self.stream
            )
        return self

    def finish(self):
        with context_of(self.gpu):
            call("cuStreamSynchronize", self.stream)
        return self.host.copy()

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream=None):
        with context_of(self.gpu):
            event = made_by("cuEventCreate", 2)
            call("cuEventRecord", event, self.stream)
            call("cuStreamWaitEvent", c_void_p(stream or 1), event, 0)

        def release(_):
            self.releases += 1

        managed = Managed(self.address, (2, self.gpu), 1, (2, 32, 1, 0), (c_int64 * 1)(self.count))
        managed.deleter = dict(Managed._fields_)["deleter"](release)
        self.exports.append(managed)
        KEPT.append(self)
        return new_capsule(ctypes.addressof(managed), NAME, None)


KEPT = []  # A tensor may outlive the name that its producer had.

"""Plait: a tensor graph compiler and runtime."""

import importlib
from typing import TYPE_CHECKING

from . import ops, sparse
from ._compile import Compiled, compile
from ._control import in_sequence, on_device
from ._drawing import Drawing
from ._errors import (
    DeviceError,
    Error,
    FileError,
    InternalError,
    InvalidTypeError,
    InvalidValueError,
    KernelAssertionError,
    KernelRuntimeError,
    MissingFileError,
    OutOfMemoryError,
    OutOfRangeError,
    OutOfRangeWarning,
    UnobservedWriteWarning,
    UnsupportedError,
)
from ._graphs import aliases, constant, devices, from_onnx, input, load, output, parse, variable
from ._plait import (
    DType,
    Graph,
    Ir,
    Op,
    Profile,
    Session,
    bfloat16,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    qfixed,
    qfloat,
    qint,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._plait import __version__ as __version__
from ._plait import bool_ as bool
from ._quantize_weights import quantize_weights
from ._quantized import Quantized
from ._spec import TensorSpec
from ._symbolic import Dim
from ._tensor import Tensor, from_dlpack, tensor

__all__ = [
    "Compiled", "DType", "DeviceError", "Dim", "Drawing", "Error", "FileError", "Graph",
    "InternalError", "InvalidTypeError", "InvalidValueError", "Ir", "KernelAssertionError",
    "KernelRuntimeError", "MissingFileError", "Op", "OutOfMemoryError", "OutOfRangeError",
    "OutOfRangeWarning", "Profile", "Quantized", "Session", "Tensor", "TensorSpec",
    "UnobservedWriteWarning", "UnsupportedError", "aliases", "bfloat16", "bool", "compile",
    "constant", "devices", "float4_e2m1fn", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2",
    "float8_e5m2fnuz", "float8_e8m0fnu", "float16", "float32", "float64", "from_dlpack",
    "from_onnx", "in_sequence", "input", "int8", "int16", "int32", "int64", "load", "on_device",
    "ops", "output", "parse", "qfixed", "qfloat", "qint", "quantize_weights", "sparse", "tensor",
    "uint8", "uint16", "uint32", "uint64", "variable",
]  # fmt: skip

for _class in (DType, Graph, Ir, Op, Profile, Session):
    _class.__module__ = __name__

if TYPE_CHECKING:
    from . import lang as lang
else:

    def __getattr__(name: str) -> object:
        # The kernel language is large, so it loads on first use.
        if name == "lang":
            return importlib.import_module(f"{__name__}.lang")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

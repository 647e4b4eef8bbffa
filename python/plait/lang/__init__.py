"""Loop kernels in Python. This is Taichi 1.7's kernel language: `import plait.lang as ti`.

A kernel runs at once when it is called, or becomes a node of the graph that is open.
"""

from typing import TYPE_CHECKING

from . import algorithms, extension, math, types
from ._activity import (
    activate,
    append,
    deactivate,
    deactivate_all_snodes,
    is_active,
    length,
    no_activate,
)
from ._atomics import (
    atomic_add,
    atomic_and,
    atomic_max,
    atomic_min,
    atomic_mul,
    atomic_or,
    atomic_sub,
    atomic_xor,
)  # fmt: skip
from ._bitpacked import BitpackedFields
from ._calls import func, pyfunc, real_func
from ._config import Arch, config
from ._container import Layout
from ._decompositions import eig, polar_decompose, solve, svd, sym_eig
from ._errors import (
    ArgumentTypeError,
    CompilationError,
    KernelAssertionError,
    KernelIndexError,
    KernelNameError,
    KernelRuntimeError,
    KernelSyntaxError,
    KernelTypeError,
)  # fmt: skip
from ._field import Field, MatrixField, ScalarField, StructField, field
from ._functions import (
    abs,
    acos,
    asin,
    atan2,
    bit_cast,
    bit_shr,
    cast,
    ceil,
    cos,
    exp,
    floor,
    frexp,
    log,
    logical_and,
    logical_not,
    logical_or,
    max,
    min,
    one,
    pow,
    randn,
    random,
    raw_div,
    raw_mod,
    round,
    rsqrt,
    select,
    sin,
    sqrt,
    tan,
    tanh,
    zero,
)  # fmt: skip
from ._hints import (
    CRITICAL,
    DEBUG,
    ERROR,
    INFO,
    TRACE,
    WARN,
    assume_in_range,
    block_local,
    cache_read_only,
    set_logging_level,
    stop_grad,
)  # fmt: skip
from ._kernel import data_oriented, kernel
from ._matrix import Matrix, Vector
from ._ndarray import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray, ndarray
from ._ranges import grouped, loop_config, ndrange
from ._runtime import TAICHI_VERSION, compiled_count, init, is_arch_supported, reset, sync
from ._snode import FieldsBuilder, SNode, axes, rescale_index, root
from ._static import static, static_assert, static_print
from ._struct import Struct
from ._types import dataclass
from .extension import is_extension_supported
from .types import (
    f16,
    f32,
    f64,
    float16,
    float32,
    float64,
    i8,
    i16,
    i32,
    i64,
    int8,
    int16,
    int32,
    int64,
    ref,
    template,
    u1,
    u8,
    u16,
    u32,
    u64,
    uint1,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip

__version__ = TAICHI_VERSION

cpu = x64 = x86_64 = Arch.x64
arm64, amdgpu, cuda, dx11, dx12 = Arch.arm64, Arch.amdgpu, Arch.cuda, Arch.dx11, Arch.dx12
gles, metal, opencl, opengl, vulkan = Arch.gles, Arch.metal, Arch.opencl, Arch.opengl, Arch.vulkan
gpu = [cuda, metal, vulkan, opencl, opengl, dx11, dx12, gles, amdgpu]

i, j, k, l = axes(0), axes(1), axes(2), axes(3)  # noqa: E741
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

TaichiAssertionError = KernelAssertionError
TaichiCompilationError = CompilationError
TaichiIndexError = KernelIndexError
TaichiNameError = KernelNameError
TaichiRuntimeError = KernelRuntimeError
TaichiRuntimeTypeError = ArgumentTypeError
TaichiSyntaxError = KernelSyntaxError
TaichiTypeError = KernelTypeError

__all__ = [
    "CRITICAL", "DEBUG", "ERROR", "INFO", "TRACE", "WARN", "Arch", "ArgumentTypeError",
    "BitpackedFields", "CompilationError", "Field", "FieldsBuilder", "KernelAssertionError",
    "KernelIndexError", "KernelNameError", "KernelRuntimeError", "KernelSyntaxError",
    "KernelTypeError", "Layout", "Matrix", "MatrixField", "MatrixNdarray", "Ndarray", "SNode",
    "ScalarField", "ScalarNdarray", "Struct", "StructField", "TaichiAssertionError",
    "TaichiCompilationError", "TaichiIndexError", "TaichiNameError", "TaichiRuntimeError",
    "TaichiRuntimeTypeError", "TaichiSyntaxError", "TaichiTypeError", "Vector", "VectorNdarray",
    "abs", "acos", "activate", "algorithms", "amdgpu", "append", "arm64", "asin", "assume_in_range",
    "atan2", "atomic_add", "atomic_and", "atomic_max", "atomic_min", "atomic_mul", "atomic_or",
    "atomic_sub", "atomic_xor", "axes", "bit_cast", "bit_shr", "block_local", "cache_read_only",
    "cast", "ceil", "compiled_count", "config", "cos", "cpu", "cuda", "data_oriented", "dataclass",
    "deactivate", "deactivate_all_snodes", "dx11", "dx12", "eig", "exp", "extension", "f16", "f32",
    "f64", "field", "float16", "float32", "float64", "floor", "frexp", "func", "gles", "gpu",
    "grouped", "i", "i8", "i16", "i32", "i64", "ij", "ijk", "ijkl", "ijl", "ik", "ikl", "il",
    "init", "int8", "int16", "int32", "int64", "is_active", "is_arch_supported",
    "is_extension_supported", "j", "jk", "jkl", "jl", "k", "kernel", "kl", "l", "length", "log",
    "logical_and", "logical_not", "logical_or", "loop_config", "math", "max", "metal", "min",
    "ndarray", "ndrange", "no_activate", "one", "opencl", "opengl", "polar_decompose", "pow",
    "pyfunc", "randn", "random", "raw_div", "raw_mod", "real_func", "ref", "rescale_index", "reset",
    "root", "round", "rsqrt", "select", "set_logging_level", "sin", "solve", "sqrt", "static",
    "static_assert", "static_print", "stop_grad", "svd", "sym_eig", "sync", "tan", "tanh",
    "template", "types", "u1", "u8", "u16", "u32", "u64", "uint1", "uint8", "uint16", "uint32",
    "uint64", "vulkan", "x64", "x86_64", "zero",
]  # fmt: skip

if not TYPE_CHECKING:
    _OUTSIDE = frozenset(
        ["GUI", "Mesh", "Texture", "ad", "aot", "get_addr", "graph", "lang", "linalg", "profiler",
         "simt", "sparse", "tools", "ui"]
    )  # fmt: skip

    def __getattr__(name: str) -> object:
        if name == "cfg":
            return config()
        reason = ": that part of Taichi is not supported" if name in _OUTSIDE else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{reason}")

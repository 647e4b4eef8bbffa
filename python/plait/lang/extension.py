"""Taichi's names for the features that a back end may lack."""

import enum
from typing import Any

from ._runtime import is_arch_supported


class Extension(enum.Enum):
    adstack = enum.auto()
    assertion = enum.auto()
    bls = enum.auto()
    data64 = enum.auto()
    extfunc = enum.auto()
    mesh = enum.auto()
    quant = enum.auto()
    quant_basic = enum.auto()
    sparse = enum.auto()


adstack, assertion, bls, data64, extfunc, mesh, quant, quant_basic, sparse = Extension


def is_extension_supported(arch: Any, extension: Extension) -> bool:
    """Whether `arch` is there, and kernels may use the feature on it."""
    return is_arch_supported(arch) and extension in (assertion, data64, quant, quant_basic, sparse)

"""The settings that `init` made. `config()` reads them, and `init` and `reset` replace them."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

from .._plait import DType, float32, int32


class Arch(enum.Enum):
    """Taichi's back ends."""

    x64 = 0
    arm64 = 1
    cuda = 3
    metal = 4
    opengl = 5
    dx11 = 6
    dx12 = 7
    opencl = 8
    amdgpu = 9
    vulkan = 10
    gles = 11


@dataclasses.dataclass(frozen=True)
class Config:
    arch: Arch = Arch.x64
    device: str = "cpu"  # Plait's name for what runs the kernels.
    memory: str = "cpu"  # And for the memory in which that keeps fields and ndarrays.
    default_fp: DType = float32
    default_ip: DType = int32
    debug: bool = False  # Each `assert` is checked.
    check_out_of_bound: bool = False  # An index out of range raises. `debug` implies it.
    cpu_max_num_threads: int = 0  # 0 takes every CPU.
    random_seed: int = 0
    # What else `init` was given. These are attributes too.
    others: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name == "others" or name not in self.others:
            raise AttributeError(f"the configuration has no setting {name!r}")
        return self.others[name]


_present = Config()


def config() -> Config:
    """The present settings: `arch`, `default_fp`, `default_ip` and the rest of `init`'s."""
    return _present


def replace(settings: Config) -> None:
    global _present
    _present = settings

"""The variables that lead Plait to the tests' stand-in for NVIDIA's driver and libraries."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from devtools import bazel, environments

_LIBRARIES = ("DRIVER", "NVRTC", "CUBLASLT", "CUDNN")


def packages(name: str) -> Path:
    """The folder that holds the wheels of the set `name`, and so `nvidia/`."""
    return environments.site_packages(environments.python(name).parent.parent)


def for_tests(env: Mapping[str, str]) -> dict[str, str]:
    """`env` with the stand-in, unless PLAIT_TEST_GPU=1 asks for the machine's own GPU."""
    stand_in = str(bazel.BIN / "tests/devices/stand_in/libstand_in.so")
    settings = {
        "STAND_IN_LIBRARY": stand_in,
        "STAND_IN_COMPILER": str(environments.toolchain() / "bin/x86_64-conda-linux-gnu-g++"),
        "STAND_IN_NVRTC_FOLDER": str(packages("nvrtc") / "nvidia/cu13/lib"),
        "STAND_IN_DRIVER_STUB": str(
            environments.conda_prefix("cuda") / "targets/x86_64-linux/lib/stubs/libcuda.so"
        ),
    }
    if env.get("PLAIT_TEST_GPU") != "1":
        settings |= {f"PLAIT_CUDA_{name}": stand_in for name in _LIBRARIES}
    return {**env, **settings}

"""`init`, `reset`, arches and the names of errors."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.support import raises


def test_the_package_is_an_attribute_and_its_parts_can_be_imported():
    script = "import plait; plait.lang.f32; from plait.lang.math import vec3; plait.lang.types"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not hasattr(plait, "no_such_module")
    assert [name for name in ti.__all__ if not hasattr(ti, name)] == []
    assert (ti.f32, ti.i64, ti.uint8, ti.u1) == (
        plait.float32,
        plait.int64,
        plait.uint8,
        plait.bool,
    )


def test_defaults_hold_in_annotations_until_the_next_init():
    @ti.kernel
    def third(n: int, x: float) -> float:
        return n + x / 3

    ti.init(arch=ti.cpu, default_fp=ti.f64, default_ip=ti.i64)
    assert (ti.config().arch, ti.config().default_fp, ti.config().default_ip) == (
        ti.cpu, ti.f64, ti.i64,
    )  # fmt: skip
    assert third(2**40, 1.0) == 2**40 + 1 / 3
    ti.sync()
    ti.reset()
    assert (ti.config().default_fp, ti.config().default_ip, ti.compiled_count()) == (
        ti.f32, ti.i32, 0,
    )  # fmt: skip
    assert third(2**40, 1.0) == np.float32(1 / 3)


@pytest.mark.parametrize(
    "arch", [ti.opencl, ti.metal, ti.opengl, ti.amdgpu, "nowhere", "vulkan:99", "cuda:99"]
)
def test_a_missing_arch_falls_back(arch):
    with pytest.warns(UserWarning, match="not supported, falling back to CPU") as caught:
        ti.init(arch=arch)
    assert (ti.config().arch, caught[0].filename) == (ti.cpu, __file__)
    with raises(RuntimeError, "is not supported"):
        ti.init(arch=arch, enable_fallback=False)


@pytest.mark.parametrize(
    ("arch", "found"),
    [(ti.vulkan, ti.vulkan), ("vulkan:0", ti.vulkan), (ti.cuda, ti.cuda), (ti.gpu, ti.cuda)],
)
def test_a_gpu_is_an_arch(arch, found):
    ti.init(arch=arch, enable_fallback=False)
    assert (ti.config().arch, ti.field(ti.f32, 3).tensor.device) == (found, found.name)


def test_a_list_of_arches_takes_the_first_that_is_there():
    with warnings.catch_warnings(action="error"):
        ti.init(arch=[ti.metal, "reference", ti.cpu], enable_fallback=False)
    assert ti.config().device == "reference"


def test_taichis_keywords_are_accepted():
    ti.init(ti.x64, offline_cache=False, fast_math=False, log_level=ti.ERROR, device_memory_GB=1)
    assert ti.config().fast_math is False
    ti.init(require_version="1.7.0")
    assert ti.is_extension_supported(ti.cpu, ti.extension.data64)
    assert not ti.is_extension_supported(ti.cpu, ti.extension.mesh)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"colour": 1}, KeyError, "Unrecognized keyword argument.*colour"),
        ({"default_fp": ti.i32}, ValueError, "default_fp must be f32"),
        ({"default_ip": ti.u8}, ValueError, "default_ip must be i32 or i64"),
        ({"cpu_max_num_threads": -1}, ValueError, "must be a count"),
        ({"random_seed": 0.5}, TypeError, "must be an integer"),
        ({"arch": 3}, TypeError, "arch must be"),
        ({"require_version": "1.8"}, ValueError, "version mismatch"),
    ],
)
def test_invalid_settings_change_nothing(options, error, message):
    ti.init(default_fp=ti.f64)
    with raises(error, message):
        ti.init(**options)
    assert ti.config().default_fp is ti.f64


def test_arguments_override_the_environment(monkeypatch):
    for name, value in (("ARCH", "reference"), ("DEFAULT_FP", "64"), ("DEBUG", "1")):
        monkeypatch.setenv(f"TI_{name}", value)
    ti.init(debug=False)
    assert (ti.config().device, ti.config().default_fp, ti.config().debug) == (
        "reference", ti.f64, False,
    )  # fmt: skip


@pytest.mark.host
def test_cpu_max_num_threads_takes_effect(tmp_path):
    script = tmp_path / "threads.py"
    script.write_text("""
import os
import plait.lang as ti

@ti.kernel
def wave(x: ti.types.ndarray()):
    for i in x:
        x[i] = ti.sin(i * 0.5)

def workers():
    names = (open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task"))
    return sum(name.startswith("plait") for name in names)

for most in (1, 2):
    ti.init(cpu_max_num_threads=most)
    wave(ti.ndarray(ti.f32, 1 << 22))
    assert workers() == min(most, len(os.sched_getaffinity(0))) - 1
""")
    subprocess.run([sys.executable, script], check=True)


@pytest.mark.parametrize(
    ("name", "taichi_name", "builtin"),
    [
        ("CompilationError", "TaichiCompilationError", Exception),
        ("KernelSyntaxError", "TaichiSyntaxError", SyntaxError),
        ("KernelNameError", "TaichiNameError", NameError),
        ("KernelTypeError", "TaichiTypeError", TypeError),
        ("ArgumentTypeError", "TaichiRuntimeTypeError", TypeError),
        ("KernelIndexError", "TaichiIndexError", IndexError),
        ("KernelRuntimeError", "TaichiRuntimeError", RuntimeError),
        ("KernelAssertionError", "TaichiAssertionError", AssertionError),
    ],
)
def test_errors(name, taichi_name, builtin):
    kind = getattr(ti, name)
    assert getattr(ti, taichi_name) is kind
    assert issubclass(kind, builtin) and issubclass(kind, plait.Error)
    assert type(pickle.loads(pickle.dumps(kind("message")))) is kind


def test_dtypes_are_called_only_in_kernels():
    with raises(ti.KernelSyntaxError, "cannot be called outside"):
        ti.i64(3)

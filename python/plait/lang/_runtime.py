"""`init` and `reset`, and the state that they start afresh."""

from __future__ import annotations

import itertools
import os
import re
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from plait import _plait
from plait._errors import DeviceError, Error, InvalidTypeError, InvalidValueError
from plait._tensor import Tensor

from . import _config
from ._config import Arch, Config
from ._dtypes import f16, f32, f64, i32, i64, resolve_dtype

TAICHI_VERSION = (1, 7, 4)

# Taichi's other settings. They steer its compiler, its GPUs and its logs, and change nothing here.
_OTHER_SETTINGS = frozenset(
    """
    ad_stack_size advanced_optimization allow_nv_shader_extension auto_mesh_local_default_occupacy
    cache_loop_invariant_global_vars cfg_optimization cpu_block_dim_adaptive cuda_stack_limit
    default_cpu_block_dim default_gpu_block_dim demote_dense_struct_fors demote_no_access_mesh_fors
    detect_read_only device_memory_GB device_memory_fraction experimental_auto_mesh_local fast_math
    flatten_if force_scalarize_matrix gdb_trigger gpu_max_reg half2_vectorization kernel_profiler
    log_level lower_access make_block_local make_cpu_multithreading_loop make_mesh_block_local
    make_thread_local max_block_dim mesh_localize_all_attr_mappings mesh_localize_from_end_mapping
    mesh_localize_to_end_mapping move_loop_invariant_outside_if num_compile_threads offline_cache
    offline_cache_cleaning_factor offline_cache_cleaning_policy offline_cache_file_path
    offline_cache_max_size_of_files opt_level optimize_mesh_reordered_mapping print_accessor_ir
    print_full_traceback print_ir print_ir_dbg_info print_kernel_amdgcn print_kernel_asm
    print_kernel_llvm_ir print_kernel_llvm_ir_optimized print_preprocessed_ir print_struct_llvm_ir
    quant_opt_atomic_demotion quant_opt_store_fusion real_matrix_scalarize saturating_grid_dim
    short_circuit_operators simplify_after_lower_access simplify_before_lower_access timeline
    unrolling_limit use_llvm verbose verbose_kernel_launches vk_api_version _test_mode
    """.split()  # noqa: SIM905
)


class UnknownSettingError(Error, KeyError, TypeError):
    """`init` was given a keyword that Taichi does not have."""

    __str__ = Exception.__str__


class Cache(Protocol):
    """A kernel's compiled code."""

    def forget(self, uses: Tensor | None = None) -> None: ...


class _State:
    def __init__(self) -> None:
        self.compiled = 0
        self.serials = itertools.count()
        self.layouts: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self.seed = _plait.lasting_zeros((), _plait.uint64, "random_seed", "cpu")
        # Multiples of 2**64 over the golden ratio lie far apart, so no two seeds' calls meet.
        self.seed.numpy()[()] = _config.config().random_seed * 0x9E3779B97F4A7C15 % 2**64


caches: weakref.WeakSet[Cache] = weakref.WeakSet()
_state = _State()


def fresh_name(stem: str) -> str:
    """The same program gives the same names in every run."""
    return f"{stem}_{next(_state.serials)}"


def seed() -> Tensor:
    """Seeds the draws of every kernel. Each call of one that draws adds 1 to it."""
    return _state.seed


def note_layout(layout: Any) -> None:
    _state.layouts[layout] = None


def layouts() -> list[Any]:
    """The sparse ones that have been made since `init`, and still have their memory, in order."""
    return [layout for layout in _state.layouts if not layout.is_destroyed]


def count_compilation() -> None:
    _state.compiled += 1


def compiled_count() -> int:
    """How many specialisations of the user's kernels have been made since `init`."""
    return _state.compiled


def forget_users_of(tensor: Tensor) -> None:
    for cache in list(caches):
        cache.forget(tensor)


def _start(settings: Config) -> None:
    global _state
    _config.replace(settings)
    _state = _State()
    for cache in list(caches):
        cache.forget()


def reset() -> None:
    """Forgets every compiled kernel, and restores the default settings."""
    _start(Config())


def sync() -> None:
    """Does nothing, since a kernel has finished by the time that its call returns."""


def _device_for(arch: Any) -> tuple[Arch, str]:
    """Raises `DeviceError` if it is not there."""
    if isinstance(arch, Arch):
        arch = arch.name
    if not isinstance(arch, str):
        raise InvalidTypeError(
            f"init: arch must be such as ti.cpu, or a device's name, not {arch!r}"
        )
    device = "cpu" if arch == Arch.x64.name else arch
    try:
        _plait.memory_of(device)
    except InvalidValueError as error:
        raise DeviceError(str(error)) from None
    return Arch.__members__.get(device.partition(":")[0], Arch.x64), device


def is_arch_supported(arch: Any) -> bool:
    try:
        _device_for(arch)
    except DeviceError:
        return False
    return True


def _choose(arch: Any, enable_fallback: bool) -> tuple[Arch, str]:
    wanted = list(arch) if isinstance(arch, list | tuple) else [Arch.x64 if arch is None else arch]
    reasons = []
    for candidate in wanted:
        try:
            return _device_for(candidate)
        except DeviceError as error:
            reasons.append(str(error))
    problem = f"Arch=[{', '.join(map(str, wanted))}] is not supported"
    # Of a list, most have no plugin at all, and one that has says more.
    reasons.sort(key=lambda reason: reason.startswith("there is no device"))
    why = f": {reasons[0]}" if reasons else ""
    if not enable_fallback:
        raise DeviceError(problem + why)
    warnings.warn(f"{problem}, falling back to CPU{why}", stacklevel=3)
    return Arch.x64, "cpu"


def _check_version(required: str) -> None:
    match = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", str(required))
    if match is None:
        raise InvalidValueError(f"init: require_version must be like '1.7.0', not {required!r}")
    version = tuple(int(part or 0) for part in match.groups())
    if version[0] != TAICHI_VERSION[0] or version > TAICHI_VERSION:
        raise InvalidValueError(
            f"Taichi version mismatch: {required} is required, but the language is that of 1.7.4"
        )


def _setting(name: str, given: Any, parse: Callable[[str], Any], default: Any) -> Any:
    """An argument overrides Taichi's environment variable for the setting."""
    variable = f"TI_{name.upper()}"
    if given is not None or not (text := os.environ.get(variable)):
        return default if given is None else given
    try:
        return parse(text)
    except (KeyError, ValueError):
        raise InvalidValueError(f"Invalid {variable}={text}") from None


def _default_type(name: str, given: Any, choices: tuple[_plait.DType, ...]) -> _plait.DType:
    by_bits = {str(dtype.bits): dtype for dtype in choices}
    dtype = _setting(name, given, by_bits.__getitem__, choices[0])
    if dtype is float or dtype is int or resolve_dtype(dtype) not in choices:
        names = " or ".join(choice.to_string() for choice in choices)
        raise InvalidValueError(f"init: {name} must be {names}, but is {dtype}")
    return resolve_dtype(dtype)


def _integer(name: str, given: Any) -> int:
    number = _setting(name, given, int, 0)
    if not hasattr(number, "__index__"):
        raise InvalidTypeError(f"init: {name} must be an integer, but is {number!r}")
    return int(number)


def init(
    arch: Any = None,
    default_fp: Any = None,
    default_ip: Any = None,
    *,
    debug: bool | None = None,
    check_out_of_bound: bool | None = None,
    cpu_max_num_threads: int | None = None,
    random_seed: int | None = None,
    enable_fallback: bool = True,
    require_version: str | None = None,
    **others: Any,
) -> None:
    """Forgets every compiled kernel, and sets how the next ones are compiled and run.

    `arch` is such as `ti.cpu`, the name of one of Plait's devices, or a list in order of
    preference. If none is there this warns and takes the CPU, or without `enable_fallback`, raises.
    `default_fp` and `default_ip` are what `float` and `int` mean. `debug` checks each `assert`, and
    implies `check_out_of_bound`, with which an index out of range raises. Taichi's other keywords
    are accepted, and change nothing.
    """
    if unknown := sorted(others.keys() - _OTHER_SETTINGS):
        raise UnknownSettingError(
            f"Unrecognized keyword argument(s) for ti.init: {', '.join(unknown)}"
        )
    if require_version is not None:
        _check_version(require_version)
    threads = _integer("cpu_max_num_threads", cpu_max_num_threads)
    if threads < 0:
        raise InvalidValueError(f"init: cpu_max_num_threads must be a count, but is {threads}")
    debug = bool(_setting("debug", debug, int, False))
    checks = bool(_setting("check_out_of_bound", check_out_of_bound, int, False))
    chosen, device = _choose(_setting("arch", arch, str, None), enable_fallback)
    _start(
        Config(
            arch=chosen,
            device=device,
            memory=_plait.memory_of(device),
            default_fp=_default_type("default_fp", default_fp, (f32, f64, f16)),
            default_ip=_default_type("default_ip", default_ip, (i32, i64)),
            debug=debug,
            check_out_of_bound=debug or checks,
            cpu_max_num_threads=threads,
            random_seed=_integer("random_seed", random_seed),
            others=others,
        )
    )

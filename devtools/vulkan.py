"""The variables that lead Plait to lavapipe, a Vulkan driver that runs on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from devtools import environments

# Lavapipe's subgroups are as wide as its vectors, which it settles on once in a process.
SUBGROUPS_OF_8 = {"LP_NATIVE_VECTOR_WIDTH": "256"}
SUBGROUPS_OF_4 = {"LP_NATIVE_VECTOR_WIDTH": "128"}

_DRIVER_CHOICES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
# Where the loader looks for drivers: each variable, and the folders that stand for it when unset.
_SEARCHED = {
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_CONFIG_DIRS": "/etc/xdg",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_DATA_DIRS": "/usr/local/share:/usr/share",
}


def for_tests(env: Mapping[str, str]) -> dict[str, str]:
    """`env` with the validation layer on, and with lavapipe unless it names another driver."""
    layers = environments.conda_prefix("vulkan") / "share/vulkan/explicit_layer.d"
    checked = {"PLAIT_VULKAN_VALIDATE": "1", "VK_LAYER_PATH": str(layers)}
    # Layers that load by themselves, such as overlays, would make tests differ between machines.
    alone = {"VK_LOADER_LAYERS_DISABLE": "~implicit~"}
    return {**checked, **alone, **SUBGROUPS_OF_8, **_with_lavapipe(env)}


def for_programs(env: Mapping[str, str]) -> dict[str, str]:
    """`env`, with lavapipe if the machine has no driver of its own."""
    if env.get("PLAIT_VULKAN_VALIDATE", "0") not in ("", "0"):
        layers = environments.conda_prefix("vulkan") / "share/vulkan/explicit_layer.d"
        env = {"VK_ADD_LAYER_PATH": str(layers), "PLAIT_VULKAN_LOADER": _loader(), **env}
    return dict(env) if _has_driver(env) else _with_lavapipe(env)


def _loader() -> str:
    return str(environments.conda_prefix("vulkan") / "lib/libvulkan.so.1")


def _with_lavapipe(env: Mapping[str, str]) -> dict[str, str]:
    result = {"PLAIT_VULKAN_LOADER": _loader(), **env}
    if not any(env.get(name) for name in _DRIVER_CHOICES):
        manifest = environments.conda_prefix("vulkan") / "share/vulkan/icd.d/lvp_icd.x86_64.json"
        result["VK_DRIVER_FILES"] = str(manifest)
    return result


def _has_driver(env: Mapping[str, str]) -> bool:
    if any(env.get(name) for name in (*_DRIVER_CHOICES, "VK_ADD_DRIVER_FILES")):
        return True
    folders = ":".join(["/etc", *(env.get(name) or usual for name, usual in _SEARCHED.items())])
    return any(
        any(Path(folder, "vulkan/icd.d").expanduser().glob("*.json"))
        for folder in folders.split(":")
        if folder
    )

"""The staged package works away from the toolchain, and keeps its libraries to itself."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.packaging.support import output

PREFIX = Path(sys.base_prefix).resolve()
PLUGINS = [f"lib/libplait_device_{name}.so" for name in ("cpu", "cuda", "reference", "vulkan")]
DRIVER_VARIABLES = ("PLAIT_VULKAN_LOADER", "VK_DRIVER_FILES")
SYSTEM_LIBRARY = re.compile(r"(ld-linux-x86-64|lib(c|dl|gcc_s|m|pthread|rt))\.so\.\d")


def binutils(name, *arguments):
    return output(PREFIX / "bin" / f"x86_64-conda-linux-gnu-{name}", *arguments)


def exported_symbols(path):
    return binutils("nm", "--dynamic", "--defined-only", "--just-symbols", path).split()


def dynamic_entries(path, kind):
    return re.findall(rf"\({kind}\).*\[(.*)\]", binutils("readelf", "--dynamic", path))


def binaries(package):
    return [package / "_plait.abi3.so", package / "bin/plait", *(package / "lib").iterdir()]


@pytest.fixture(scope="module")
def package(repository, tmp_path_factory):
    """The package, moved after staging so that no path written into it can still be right."""
    staged = tmp_path_factory.mktemp("staged")
    output(repository / "dev", "stage", staged)
    return (staged / "plait").rename(tmp_path_factory.mktemp("moved elsewhere") / "plait")


@pytest.fixture(scope="module")
def system_libstdcxx():
    listing = output("/sbin/ldconfig", "--print-cache")
    paths = re.findall(r"libstdc\+\+\.so\.6 \(libc6,x86-64\) => (\S+)", listing)
    if not paths:
        pytest.skip("the system has no libstdc++")
    return paths[0]


def test_has_type_stubs(package):
    assert (package / "py.typed").exists()
    assert "class " in (package / "_plait.pyi").read_text()


def test_library_exports_only_its_namespace(package):
    symbols = exported_symbols(package / "lib/libplait.so")
    assert "_ZTIN5plait5ErrorE" in symbols
    ours = re.compile(r"_Z(GV|T[A-Z]|T[hv][n\d_]+)?Z?N[KRO]*5plait|plait_[a-z_]+$")
    assert [symbol for symbol in symbols if not ours.match(symbol)] == []


def test_extension_exports_only_its_entry_point(package):
    assert exported_symbols(package / "_plait.abi3.so") == ["PyInit__plait"]


@pytest.mark.parametrize("plugin", PLUGINS)
def test_plugin_exports_only_its_entry_point(package, plugin):
    assert exported_symbols(package / plugin) == ["plait_device_plugin"]


@pytest.mark.parametrize("binary", ["_plait.abi3.so", "bin/plait", *PLUGINS])
def test_links_the_one_library(package, binary):
    assert "libplait.so" in dynamic_entries(package / binary, "NEEDED")


def test_library_needs_no_device_library(package):
    needed = dynamic_entries(package / "lib/libplait.so", "NEEDED")
    assert [name for name in needed if re.search("dnnl|LLVM|shaderc|plait_device", name)] == []


@pytest.mark.parametrize("binary", ["lib/libplait.so", *PLUGINS])
def test_has_a_build_id(package, binary):
    assert re.search("Build ID: [0-9a-f]{40}", binutils("readelf", "--notes", package / binary))


def test_needs_only_itself_and_the_c_library(package):
    shipped = {path.name for path in (package / "lib").iterdir()}
    assert "libstdc++.so.6" not in shipped
    for binary in binaries(package):
        paths = dynamic_entries(binary, "RUNPATH") + dynamic_entries(binary, "RPATH")
        assert [Path(p.replace("$ORIGIN", str(binary.parent))).resolve() for p in paths] == [
            package / "lib"
        ]
        needed = set(dynamic_entries(binary, "NEEDED")) - shipped
        assert [name for name in needed if not SYSTEM_LIBRARY.fullmatch(name)] == [], binary


@pytest.mark.parametrize("binary", ["bin/plait", *PLUGINS])
def test_every_symbol_resolves_outside_the_prefix(package, binary):
    listing = output("ldd", "-r", package / binary, env={"PATH": os.defpath})
    assert not re.search("not found|undefined symbol", listing), listing
    assert str(PREFIX) not in listing


def test_tool_finds_its_plugins(package, tmp_path):
    env = {"PLAIT_CACHE_DIR": str(tmp_path)}
    listing = output(package / "bin/plait", "devices", env=env, cwd=tmp_path)
    assert "cpu" in listing
    assert "reference" in listing
    assert "vulkan" in listing


def test_tool_runs_on_a_driver_with_libraries_of_its_own(package, tmp_path):
    """Lavapipe brings another LLVM, libstdc++ and SPIRV-Tools into the process."""
    env = {name: os.environ[name] for name in DRIVER_VARIABLES} | {"PLAIT_CACHE_DIR": str(tmp_path)}
    model = tmp_path / "model.plait.txt"
    model.write_text("graph main(%x: f32[8]) {\n  %y = Tanh(%x)\n  output y = %y\n}\n")
    output(package / "bin/plait", "check", model, "--random", "--device", "vulkan", env=env)


@pytest.mark.parametrize("order", ["plait-first", "plait-last"])
@pytest.mark.parametrize("scope", [None, "RTLD_LOCAL", "RTLD_GLOBAL"])
def test_runs_beside_onnx_and_numba(request, package, tmp_path, order, scope):
    """With a `scope`, the other packages get the system's libstdc++, as in the system's Python."""
    env = {"PYTHONPATH": str(package.parent), "PLAIT_CACHE_DIR": str(tmp_path / "cache")}
    if not scope:
        # The pinned driver needs a newer libstdc++ than the system may have.
        env |= {name: os.environ[name] for name in DRIVER_VARIABLES}
    code = f"import ctypes, runpy, sys; sys.argv[1:] = [{order!r}];"
    if scope:
        code += f"ctypes.CDLL({request.getfixturevalue('system_libstdcxx')!r}, ctypes.{scope});"
    script = str(Path(__file__).with_name("beside_others.py"))
    code += f"runpy.run_path({script!r}, run_name='__main__')"
    printed = output(sys.executable, "-c", code, env=env, cwd=tmp_path)

    mapped = [Path(path) for path in json.loads(printed.splitlines()[-1])]
    ours = [
        path
        for path in mapped
        if re.match(r"_plait|lib(plait|dnnl|absl|shaderc|glslang)", path.name)
    ]
    assert package / "lib/libplait_device_cpu.so" in ours
    assert scope or package / "lib/libplait_device_vulkan.so" in ours
    assert [path for path in ours if not path.is_relative_to(package)] == []
    assert any(path.match("libstdc++-*") and path.is_relative_to(package) for path in mapped)

"""Programs in C and C++ build against the SDK with the system's compilers, wherever it lies."""

import re
import shlex
import shutil
import subprocess

import pytest

import plait
import plait.lang as ti
from devtools import environments
from devtools.common import CACHE, ROOT
from tests.packaging.support import bare_environment, output

WARNINGS = ["-Wall", "-Wextra", "-Werror"]


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    made = tmp_path_factory.mktemp("made")
    output(ROOT / "dev", "sdk", made)
    return made.rename(tmp_path_factory.mktemp("moved") / "the sdk")


@pytest.fixture
def run(sdk, tmp_path):
    """With CMake, Ninja and pkg-config, and else only what the system has."""
    tools = environments.conda_prefix("cmake") / "bin"
    env = bare_environment(tmp_path, tools) | {"PKG_CONFIG_PATH": str(sdk / "lib/pkgconfig")}

    def run(*command):
        return output(*command, env=env, cwd=tmp_path)

    run.options = {"env": env, "cwd": tmp_path, "capture_output": True, "text": True}
    return run


def test_a_cmake_project_builds_and_runs(sdk, run, tmp_path):
    shutil.copytree(ROOT / "examples/sdk", tmp_path / "project")
    run("cmake", "-GNinja", "-Sproject", "-Bbuild", f"-DCMAKE_PREFIX_PATH={sdk}")
    run("cmake", "--build", "build")
    assert "{2.0, 130.0}" in run("build/make_model", "model.plait")
    assert run("build/run_model", "model.plait").split() == ["2", "130", "0", "210"]
    assert '"y"' in run(sdk / "bin/plait", "run", "model.plait", "-i", "x=[[3,1]]", "--json")
    assert str(CACHE) not in run("ldd", "build/make_model")

    # The library throws, and the program's own libstdc++ catches.
    for program in ("build/make_model", "build/run_model"):
        failure = subprocess.run([program, "absent/model.plait"], **run.options)
        assert failure.returncode == 1 and "absent/model.plait" in failure.stderr


def test_cmake_serves_a_project_in_c_and_refuses_a_later_release(sdk, run, tmp_path):
    lists = """cmake_minimum_required(VERSION 3.16)
        project(only C)
        find_package(plait 99 QUIET)
        if(plait_FOUND)
          message(FATAL_ERROR "it claims to be release 99")
        endif()
        find_package(plait REQUIRED)
        add_executable(main main.c)
        target_link_libraries(main plait::plait)"""
    (tmp_path / "CMakeLists.txt").write_text(lists)
    (tmp_path / "main.c").write_text(
        "#include <plait/c/api.h>\n#include <stdio.h>\nint main(void) { puts(plait_version()); }"
    )
    run("cmake", "-GNinja", "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={sdk}")
    run("cmake", "--build", "build")
    assert run("build/main") == run("pkg-config", "--modversion", "plait")


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99", "-pedantic"), ("g++", "-xc++")])
def test_pkg_config_builds_a_program_whose_kernels_print(run, tmp_path, compiler):
    """The program has no streams of C++'s, and so leaves it to the library to start those."""

    @ti.kernel
    def speak(x: ti.types.ndarray()):
        print("the last is", x[1, 1] / 8)

    ir = plait.Ir()
    with ir.main_graph:
        speak(x := plait.input((2, 2), plait.float32, "x"))
        plait.output(-x, "y")
    ir.save(tmp_path / "model.plait")
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "plait"))
    run(*compiler, *WARNINGS, ROOT / "examples/sdk/run_model.c", "-o", "main", *flags)
    lines = run("./main", "model.plait").splitlines()
    assert lines == ["the last is 0.250000", "-3", "-1", "-1", "-2"]


def test_every_header_compiles_and_the_manuals_are_there(sdk, run, tmp_path):
    headers = {path.relative_to(sdk / "include").as_posix() for path in sdk.rglob("*.h")}
    manuals = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert set(re.findall(r"plait/[a-z_/]+\.h", manuals)) <= headers
    (tmp_path / "all.cc").write_text("".join(f"#include <{name}>\n" for name in sorted(headers)))
    run("g++", "-std=c++20", "-Wall", "-Werror", "-fsyntax-only", f"-I{sdk}/include", "all.cc")

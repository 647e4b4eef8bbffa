"""The wheel, and pip's own build, work in new environments that cannot reach the toolchain."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from benchmarks.pretrained import minilm_onnx
from devtools import backend, environments
from devtools.common import CACHE, ROOT, source_files
from tests.examples.test_pretrained import tokens
from tests.packaging.support import bare_environment, output

HERE = Path(__file__).parent
SYSTEM_PYTHON = shutil.which("python3", path=os.defpath)

KERNEL = """
import numpy as np, plait, plait.lang as ti

@ti.kernel
def square(x: ti.types.ndarray()):
    for i in x:
        x[i] *= x[i]

square(x := np.arange(4, dtype=np.float32))
try:
    plait.ops.matmul(x, np.ones((3, 2), np.float32))
except ValueError as error:
    print(x.tolist(), str(error).split(":")[0], plait._plait.__file__.split("/")[-1])
"""

MODEL = """
import sys, numpy as np, plait
np.savez("outputs.npz", **plait.Session(plait.load(sys.argv[1])).run(dict(np.load("inputs.npz"))))
print(open("/proc/self/maps").read())
"""


def pip(python, *arguments):
    return output(
        environments.toolchain() / "bin/python", "-Im", "pip", "--python", python, *arguments
    )


class Installation:
    def __init__(self, folder, python, *requirements):
        self.folder, self.bin = folder, folder / "the environment/bin"
        output(python, "-Im", "venv", "--without-pip", self.bin.parent)
        pip(self.bin / "python", "install", *requirements)

    def run(self, *command):
        return output(*command, env=bare_environment(self.folder, self.bin), cwd=self.folder)

    def run_source(self, source, *arguments):
        (self.folder / "program.py").write_text(source)
        return self.run("python", "program.py", *arguments)

    def check_kernel(self):
        *printed, extension = self.run_source(KERNEL).split()
        assert " ".join(printed) == "[0.0, 1.0, 4.0, 9.0] matmul"
        return extension

    def check_minilm(self):
        inputs, model = tokens(2, 16), minilm_onnx()
        [expected] = onnxruntime.InferenceSession(model).run(None, inputs)
        np.savez(self.folder / "inputs.npz", **inputs)
        assert str(CACHE) not in self.run_source(MODEL, model)
        self.run("plait", "run", model, "-i", "inputs.npz", "-o", "by_tool.npz")
        for name in ("outputs.npz", "by_tool.npz"):
            actual = np.load(self.folder / name)["last_hidden_state"]
            np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output(ROOT / "dev", "wheel", folder)
    [made] = folder.iterdir()
    return made


@pytest.fixture(scope="module")
def on_system(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("user"), SYSTEM_PYTHON, wheel)


def test_is_small_and_has_stubs_and_licences(wheel, tmp_path):
    assert wheel.stat().st_size < 70e6
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    assert all(
        (tmp_path / "plait" / name).exists() for name in ("py.typed", "_plait.pyi", "ops.pyi")
    )
    [licences] = tmp_path.glob("*.dist-info/licenses")
    for package in ("llvmdev", "onednn", "libstdcxx", "shaderc", "libabseil", "nanobind"):
        assert any(file.stat().st_size > 500 for file in (licences / package).rglob("*")), package


def test_needs_no_later_glibc_than_its_name_says(wheel):
    with zipfile.ZipFile(wheel) as archive:
        contents = b"".join(archive.read(name) for name in archive.namelist() if ".so" in name)
    assert "manylinux_2_28" in wheel.name
    assert max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", contents))) <= 28


def test_brings_only_numpy_and_ml_dtypes(on_system):
    installed = json.loads(pip(on_system.bin / "python", "list", "--format=json"))
    assert sorted(each["name"] for each in installed) == ["ml_dtypes", "numpy", "plait"]


def test_runs_a_kernel_on_each_abi(wheel, on_system, tmp_path):
    oldest = Installation(
        tmp_path / "old", environments.conda_prefix("python311") / "bin/python", wheel
    )
    later = Installation(tmp_path / "new", sys.executable, wheel)
    assert oldest.check_kernel() == "_plait.cpython-311-x86_64-linux-gnu.so"
    assert later.check_kernel() == "_plait.abi3.so"
    on_system.check_kernel()


def test_has_the_command(on_system):
    listed = json.loads(on_system.run("plait", "devices", "--json"))
    assert {"cpu", "cuda", "reference", "vulkan"} <= {each["name"] for each in listed}
    assert subprocess.run([on_system.bin / "plait", "rum"], capture_output=True).returncode == 2
    assert "--profile" in on_system.run("python", "-m", "plait", "help", "bench")
    versions = "import importlib.metadata as m, plait; print(m.version('plait'), plait.__version__)"
    installed, own = on_system.run_source(versions).split()
    assert installed == own and on_system.run("plait", "--version") == f"plait {own}\n"


def test_importing_it_loads_no_device_and_no_kernel_language(on_system):
    source = "import sys, plait; print(*sys.modules, open('/proc/self/maps').read())"
    loaded = on_system.run_source(source)
    assert "libplait.so" in loaded and not re.search(r"libplait_device|dnnl|plait\.lang", loaded)


@pytest.mark.models
def test_runs_minilm(on_system):
    on_system.check_minilm()


@pytest.mark.models
def test_runs_beside_pytorch_onnx_onnx_runtime_and_numba(wheel, tmp_path):
    [python, _], _ = environments.geometric_python()  # It has PyTorch.
    pip(python, "install", "--target", tmp_path / "site", wheel, "onnx", "onnxruntime", "numba")
    env = bare_environment(tmp_path) | {"PYTHONPATH": str(tmp_path / "site")}
    for order in ("plait-first", "plait-last"):
        command = [python, HERE / "beside_others.py", order, "onnxruntime", "torch"]
        assert "libtorch" in output(*command, env=env, cwd=tmp_path)


@pytest.mark.models
def test_pip_builds_the_same_from_git(wheel, tmp_path):
    """From the files as they are, committed or not. Bazel's cache has most of the work."""
    source = tmp_path / "source"
    for file in [Path(".bazelignore"), Path(".bazelrc"), *source_files()]:
        (source / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, source / file)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=all"]):
        output(*git, *arguments)
    installation = Installation(tmp_path, SYSTEM_PYTHON, f"git+file://{source}")
    installation.check_kernel()
    installation.check_minilm()
    [record] = tmp_path.glob("the environment/lib/*/site-packages/plait-*/RECORD")
    with zipfile.ZipFile(wheel) as archive:
        rows = archive.read(f"{record.parent.name}/RECORD").decode().splitlines()
    assert {row for row in rows if ".py" in row} <= set(record.read_text().splitlines())
    assert {row.split(",")[0] for row in rows} <= set(
        re.findall("^[^,]*", record.read_text(), re.M)
    )


def test_the_source_archive_has_what_a_build_needs(tmp_path):
    name = backend.build_sdist(str(tmp_path))
    with tarfile.open(tmp_path / name) as archive:
        files = {member.split("/", 1)[1] for member in archive.getnames()}
    assert {"PKG-INFO", "pyproject.toml", ".bazelrc", "WORKSPACE", "plait/c/api.cc"} <= files
    assert not any(file.startswith(("bazel-", ".git/")) for file in files)

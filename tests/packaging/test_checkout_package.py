"""The package that `./dev python` uses, which loads its libraries from the toolchain."""

import subprocess
import sys


def test_imports_after_a_package_that_takes_any_libstdcxx():
    code = "import onnxruntime, plait._plait"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

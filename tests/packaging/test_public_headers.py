"""A program can include Plait's header with the system's compiler and no other library."""

import os
import shutil
import subprocess

import pytest


def test_compiles_with_the_system_compiler(repository):
    compiler = shutil.which("g++", path=os.defpath)
    if not compiler:
        pytest.skip("the system has no g++")
    flags = ["-std=c++20", "-Wall", "-Werror", "-fsyntax-only", f"-I{repository}", "-xc++", "-"]
    result = subprocess.run(
        [compiler, *flags], input='#include "plait/plait.h"\n', capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr

"""The verbs of `./dev`."""

from __future__ import annotations

import importlib
import sys

from devtools.common import DevError, say

USAGE = """\
usage: ./dev VERB [ARGS...]

  plait ARGS...       run the tool
  python ARGS...      run Python with plait, NumPy, onnx and pytest importable
  test [--full] [--models] [PATH...] [--gtest_FLAG...] [PYTEST_FLAG...]
                      run the tests, or those under the paths
  lint [FILE...]      check the sources
  format [FILE...]    format the sources
  bench [NAME...]     time Plait beside its peers
  build [TARGET...]   build everything, or some Bazel targets
  wheel DIR           write the wheel, for Python 3.11 and later
  sdk DIR             write the headers, the libraries and the tool, for C and C++
  stage DIR           assemble the relocatable Python package as DIR/plait
  gpu-bundle DIR      write a check that runs on a bare machine with a GPU, as DIR/run
  bazel ARGS...       run the toolchain's Bazel
  pin [SET...]        solve devtools/pins/SET.in again

docs/development.md says more.
"""

# Each verb's module and function. Only one module is imported, which keeps start-up short.
_VERBS = {
    "bazel": ("bazel", "main"),
    "bench": ("programs", "bench"),
    "build": ("bazel", "build_main"),
    "format": ("formatting", "main"),
    "gpu-bundle": ("gpu_bundle", "main"),
    "lint": ("lint", "main"),
    "pin": ("pin", "main"),
    "plait": ("programs", "plait"),
    "python": ("programs", "python"),
    "sdk": ("sdk", "main"),
    "stage": ("stage", "main"),
    "test": ("testing", "main"),
    "wheel": ("wheel", "main"),
}


def main(arguments: list[str]) -> int:
    verb = arguments[0] if arguments else ""
    if verb in ("help", "--help", "-h"):
        print(USAGE, end="")
        return 0
    if verb not in _VERBS:
        if verb:
            say(f"there is no verb called {verb}")
        print(USAGE, end="", file=sys.stderr)
        return 2
    module, function = _VERBS[verb]
    try:
        return int(getattr(importlib.import_module(f"devtools.{module}"), function)(arguments[1:]))
    except DevError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130

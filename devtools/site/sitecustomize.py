"""Runs at the start of every Python that `./dev` starts, and loads the toolchain's libstdc++.

The extension in bazel-bin needs that one. A package imported before it could otherwise bring in
the system's, which is older and has the same soname.
"""

import ctypes
import sys
from pathlib import Path

# A child process may be another Python, which inherits PYTHONPATH.
if (_library := Path(sys.base_prefix, "lib", "libstdc++.so.6")).exists():
    ctypes.CDLL(str(_library))

"""The release's number, which plait/c/api.h holds."""

import re

from devtools.common import ROOT

(VERSION,) = re.findall(r'#define PLAIT_VERSION "(.*)"', (ROOT / "plait/c/api.h").read_text())
SUMMARY = "A tensor graph compiler and runtime"

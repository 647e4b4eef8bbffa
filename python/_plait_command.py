"""The wheel's `plait` command. It lies outside the package, so that it need not import that."""

import os
import signal
import sys


def main() -> None:
    tool = os.path.join(os.path.dirname(__file__), "plait", "bin", "plait")
    # Python ignores these two signals, and a program inherits that across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(tool, ["plait", *sys.argv[1:]])

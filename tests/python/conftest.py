"""Most tests of kernels and packed data run on each GPU too, by default only as a sample."""

import collections
import math
import os
import zlib

from tests.python.support import GPUS

SAMPLED = ("bits", "fuzz", "lang", "packed", "quantized")
# Of each file's tests on each device. One that is marked `unsampled` always runs.
SHARE = 1 / 6


def pytest_collection_modifyitems(config, items):
    """PLAIT_TEST_ALL_GPUS=1 runs them all, as a full run does."""
    if "1" in (os.environ.get("PLAIT_TEST_FULL"), os.environ.get("PLAIT_TEST_ALL_GPUS")):
        return
    groups = collections.defaultdict(list)
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        devices = [value for value in values if isinstance(value, str) and value in GPUS]
        if (
            devices
            and item.path.parent.name in SAMPLED
            and not item.get_closest_marker("unsampled")
        ):
            groups[item.path, devices[0]].append(item)
    # A test that is asked for by its name is not left to chance.
    if config.getoption("keyword") or any("::" in argument for argument in config.args):
        return
    dropped = set()
    for group in groups.values():
        group.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
        dropped.update(group[math.ceil(len(group) * SHARE) :])
    config.hook.pytest_deselected(items=[item for item in items if item in dropped])
    items[:] = [item for item in items if item not in dropped]

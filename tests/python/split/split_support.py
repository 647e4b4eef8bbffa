"""What the tests of graphs on several devices share."""

import re

BOTH = ["vulkan", "cpu"]


def transfers(session):
    """The source and the destination of each transfer, at any depth."""
    return re.findall(r"= transfer\(.*\) from (\S+) to ([^\s,]+)", session.explain())


def devices_running(session, op):
    """The device of each kernel that has `op`."""
    kernels = re.findall(r"= kernel\(.*\) on (\S+), .*\n\s*ops: (.*)", session.explain())
    return [device for device, ops in kernels if op in ops.split()]

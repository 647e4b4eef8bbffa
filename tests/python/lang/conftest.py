"""Each test starts with the default settings. One that takes `device` runs on each device, and any
other on the CPU and on each GPU, unless it is marked `host`."""

import os

import pytest

import plait.lang as ti
from tests.python.support import GPUS

DEVICES = ["cpu", "reference", *GPUS]
if os.environ.get("PLAIT_TEST_FULL") == "1":
    DEVICES += ["cpu:sse2", "cpu:wide", "reference:loops"]


def pytest_generate_tests(metafunc):
    chooses = {"device", "arch", "gpu_device"} & set(metafunc.fixturenames)
    if not chooses and not metafunc.definition.get_closest_marker("host"):
        metafunc.parametrize("default_settings", ["cpu", *GPUS], indirect=True)


@pytest.fixture(autouse=True)
def default_settings(request, monkeypatch):
    ti.reset()
    if (arch := getattr(request, "param", "cpu")) != "cpu":
        # For a test that calls `init` itself.
        monkeypatch.setenv("TI_ARCH", arch)
        ti.init(enable_fallback=False)
    yield
    ti.reset()


@pytest.fixture(params=DEVICES)
def device(request, default_settings):
    """Calls `ti.init` for the device, and gives its name, for `ti.init(device, debug=True)`."""
    ti.init(arch=request.param, enable_fallback=False)
    return request.param

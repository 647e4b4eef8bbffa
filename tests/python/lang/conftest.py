"""Each test starts with the default settings. One that takes `device` runs on each device."""

import os

import pytest

import plait.lang as ti

DEVICES = ["cpu", "reference"]
if os.environ.get("PLAIT_TEST_FULL") == "1":
    DEVICES += ["cpu:sse2", "cpu:wide", "reference:loops"]


@pytest.fixture(autouse=True)
def default_settings():
    ti.reset()


@pytest.fixture(params=DEVICES)
def device(request, default_settings):
    """Calls `ti.init` for the device, and gives its name, for `ti.init(device, debug=True)`."""
    ti.init(arch=request.param, enable_fallback=False)
    return request.param

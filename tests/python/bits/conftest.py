import pytest

import plait.lang as ti
from tests.python.bits.support import DEVICES
from tests.python.support import GPUS


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.setenv("PLAIT_VERIFY", "1")
    ti.reset()


@pytest.fixture(params=[*DEVICES, *GPUS])
def device(request, default_settings):
    """Calls `ti.init` for the device, and gives its name."""
    ti.init(arch=request.param, enable_fallback=False)
    return request.param

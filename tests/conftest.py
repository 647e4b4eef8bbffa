"""The `--models` option, and fixtures for devices and for what `./dev test` builds."""

import os
import tempfile
import zlib
from pathlib import Path

import pytest

VULKAN_DEVICES = ["vulkan", "vulkan:minimal"]


def pytest_addoption(parser):
    parser.addoption(
        "--models", action="store_true", help="run tests that download models or peers"
    )


def pytest_configure(config):
    if "PLAIT_CACHE_DIR" not in os.environ:
        scratch = tempfile.TemporaryDirectory(prefix="plait-cache-")
        config.add_cleanup(scratch.cleanup)
        os.environ["PLAIT_CACHE_DIR"] = scratch.name
    os.environ.setdefault("PLAIT_VERIFY", "1")


def pytest_collection_modifyitems(config, items):
    def keep(wanted):
        config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
        items[:] = filter(wanted, items)

    if not config.getoption("--models"):
        keep(lambda item: not item.get_closest_marker("models"))
    if os.environ.get("PLAIT_TEST_SECOND_WIDTH") == "1":
        keep(runs_at_second_width)


def runs_at_second_width(item):
    """Whether the test takes a Vulkan device with subgroups, and is in the sample."""
    parameters = item.callspec.id if hasattr(item, "callspec") else ""
    if "vulkan" not in parameters or "minimal" in parameters:
        return False
    return os.environ.get("PLAIT_TEST_FULL") == "1" or zlib.crc32(item.nodeid.encode()) % 4 == 0


@pytest.fixture(scope="session")
def repository():
    """The checkout's root."""
    return Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def plait_tool():
    """The path of the built `plait` program."""
    return Path(os.environ["PLAIT_TOOL"])


@pytest.fixture(scope="session")
def built_examples():
    """The folder that holds the program NAME for each `examples/NAME.cc`."""
    return Path(os.environ["PLAIT_EXAMPLES_DIR"])


@pytest.fixture(params=VULKAN_DEVICES)
def vulkan_device(request):
    """Vulkan with all that the driver offers, and with every optional feature masked off."""
    return request.param


@pytest.fixture(params=[*VULKAN_DEVICES, "cuda"])
def gpu_device(request):
    """Each kind of device with memory of its own."""
    return request.param

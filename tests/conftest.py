"""The `--models` option, and fixtures for what `./dev test` builds."""

import os
import tempfile
from pathlib import Path

import pytest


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
    if not config.getoption("--models"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("models")])
        items[:] = [item for item in items if not item.get_closest_marker("models")]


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

"""Real readers of drawings, from the `browser` set of packages, which the first use installs."""

import json
import subprocess

import pytest

from devtools import environments
from tests.tools.drawing.browser import open_browser


@pytest.fixture(scope="session")
def readers():
    return environments.conda_prefix("browser")


@pytest.fixture(scope="module")
def firefox(readers, tmp_path_factory):
    with open_browser(readers, tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def graphviz(readers):
    """Lays out DOT, which must draw no warning, and gives Graphviz's description of the result."""

    def read(text):
        done = subprocess.run(
            [readers / "bin/dot", "-Tjson"], input=text.encode(), capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b"")
        return json.loads(done.stdout)

    return read

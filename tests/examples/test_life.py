"""The example of Life agrees with NumPy, and saves an animation."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import plait.lang as ti
from examples import life


@pytest.mark.parametrize("arch", ["cpu", "cuda"])
def test_it_follows_the_rule_on_a_torus(arch):
    ti.init(arch=arch, debug=True, enable_fallback=False)
    cells = np.random.default_rng(0).integers(0, 2, (45, 333))
    world = life.Life(cells)
    for _ in range(9):
        world.step()
        around = sum(np.roll(cells, (i - 1, j - 1), (0, 1)) for i, j in np.ndindex(3, 3)) - cells
        cells = ((around == 3) | ((around == 2) & (cells == 1))).astype(int)
    np.testing.assert_array_equal(world.cells.to_numpy(), cells)
    ti.reset()


def test_it_saves_an_animation(repository, tmp_path):
    command = [sys.executable, repository / "examples" / "life.py", tmp_path / "life.gif"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    with Image.open(tmp_path / "life.gif") as animation:
        assert animation.n_frames == life.FRAMES
        alive = (np.asarray(animation.convert("RGB")) == life.ALIVE).all(axis=2)
    np.testing.assert_array_equal(alive[:: life.ZOOM, :: life.ZOOM], life.soup(256))

"""Conway's Life on a torus, at one bit a cell, saved as an animation.

The kernel is written for one cell. Plait compiles it to logic on whole words of cells.

./dev python examples/life.py life.gif
"""

import argparse

import numpy as np
from PIL import Image

import plait.lang as ti

FRAMES = 120
ZOOM = 2
BACKGROUND, TRAIL, ALIVE = (12, 16, 32), (40, 90, 160), (255, 244, 214)


@ti.kernel
def step(old: ti.template(), new: ti.template()):
    rows, columns = ti.static(old.shape)
    ti.loop_config(bit_vectorize=True)  # Only so that it is an error if it cannot be.
    for i, j in old:
        around = -old[i, j]
        for di, dj in ti.static(ti.ndrange((-1, 2), (-1, 2))):
            around += old[(i + di) % rows, (j + dj) % columns]
        new[i, j] = around == 3 or (around == 2 and old[i, j] == 1)


class Life:
    def __init__(self, cells: np.ndarray) -> None:
        bit = ti.types.quant.int(1, signed=False)
        self.cells, self.spare = (ti.field(bit, cells.shape) for _ in range(2))
        self.cells.from_numpy(cells)

    def step(self) -> None:
        step(self.cells, self.spare)
        self.cells, self.spare = self.spare, self.cells


def soup(size: int) -> np.ndarray:
    """A disc of random cells, with room round it for gliders."""
    y, x = np.indices((size, size)) - size / 2
    return (np.random.default_rng(0).random((size, size)) < 0.35) & (np.hypot(x, y) < size / 4)


def film(life: Life, frames: int) -> list[Image.Image]:
    """A cell that has died fades away."""
    palette = np.vstack([np.linspace(BACKGROUND, TRAIL, 15), ALIVE]).astype(np.uint8)
    shades = np.zeros(life.cells.shape, np.uint8)
    pictures = []
    for _ in range(frames):
        shades = np.where(life.cells.to_numpy(), np.uint8(15), np.maximum(shades, 1) - 1)
        picture = Image.fromarray(shades.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1))
        picture.putpalette(palette.tobytes())
        pictures.append(picture)
        life.step()
    return pictures


def main() -> None:
    parser = argparse.ArgumentParser(description="Animate Conway's Life.")
    parser.add_argument("animation", nargs="?", default="life.gif")
    path = parser.parse_args().animation

    ti.init(arch=ti.cpu)
    first, *rest = film(Life(soup(256)), FRAMES)
    first.save(path, save_all=True, append_images=rest, duration=50, loop=0)
    print(f"saved {path}")


if __name__ == "__main__":
    main()

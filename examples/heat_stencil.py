"""Lets a ring of hot spots cool on a plate, with a five-point stencil.

./dev python examples/heat_stencil.py heat.png
"""

import argparse

import numpy as np
from PIL import Image

import plait.lang as ti

COLD, HOT = 20.0, 100.0
RATE = 0.2  # Diffusivity times the time step, over a cell's area. Above 1/4 it is unstable.


@ti.data_oriented
class Plate:
    """Its edges stay cold."""

    def __init__(self, size: int = 512) -> None:
        self.size = size
        self.temperature = ti.field(ti.f32, shape=(size, size))
        self.spare = ti.field(ti.f32, shape=(size, size))

    @ti.kernel
    def start(self):
        for i, j in self.temperature:
            place = ti.Vector([i, j]) / self.size - 0.5
            heat = COLD
            for spot in range(7):
                centre = 0.28 * ti.math.vdir(spot * 2 * ti.math.pi / 7)
                if (place - centre).norm() < 0.03 + 0.012 * spot:
                    heat = HOT
            self.temperature[i, j] = heat
            self.spare[i, j] = heat

    @ti.kernel
    def diffuse(self, old: ti.template(), new: ti.template()):
        for i, j in old:
            if 0 < i < self.size - 1 and 0 < j < self.size - 1:
                around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
                new[i, j] = old[i, j] + RATE * (around - 4 * old[i, j])

    def step_twice(self) -> None:
        self.diffuse(self.temperature, self.spare)
        self.diffuse(self.spare, self.temperature)


def main() -> None:
    parser = argparse.ArgumentParser(description="Diffuse heat over a plate.")
    parser.add_argument("picture", nargs="?", default="heat.png")
    path = parser.parse_args().picture

    ti.init(arch=ti.cpu)
    plate = Plate()
    plate.start()
    for _ in range(500):
        plate.step_twice()

    warmth = (plate.temperature.to_numpy() - COLD) / (HOT - COLD)
    glow = np.clip(3 * warmth[..., None] - [0, 1, 2], 0, 1)  # Black, red, yellow, white.
    Image.fromarray((glow * 255).astype(np.uint8)).save(path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()

"""Moves a disc of stars under their gravity, summing over every pair at each step.

./dev python examples/nbody.py galaxy.png
"""

import argparse

import numpy as np
from PIL import Image

import plait.lang as ti

TIME_STEP = 5e-3
SOFTENING = 0.05  # Bounds the force between stars that nearly meet.


@ti.data_oriented
class Galaxy:
    """The masses add up to 1, and so does the constant of gravity."""

    def __init__(self, count: int = 4096) -> None:
        self.count = count
        self.mass = ti.field(ti.f32, shape=count)
        self.position = ti.Vector.field(3, ti.f32, shape=count)
        self.velocity = ti.Vector.field(3, ti.f32, shape=count)

    def start(self) -> None:
        """A thin disc of radius 1 that spins about fast enough to hold itself up."""
        random = np.random.default_rng(0)
        radius = np.sqrt(random.random((self.count, 1)))
        angle = random.uniform(0, 2 * np.pi, self.count)
        outward = np.stack([np.cos(angle), np.sin(angle), random.normal(0, 0.02, self.count)], 1)
        mass = random.uniform(0.5, 1.5, self.count)
        self.mass.from_numpy((mass / mass.sum()).astype(np.float32))
        self.position.from_numpy((radius * outward).astype(np.float32))
        self.velocity.from_numpy((1.2 * radius * np.cross([0, 0, 1], outward)).astype(np.float32))

    @ti.kernel
    def step(self):
        for i in self.position:
            here = self.position[i]
            acceleration = ti.Vector.zero(ti.f32, 3)
            for j in range(self.count):
                toward = self.position[j] - here
                acceleration += self.mass[j] * toward / toward.norm(SOFTENING**2) ** 3
            self.velocity[i] += TIME_STEP * acceleration
        for i in self.position:
            self.position[i] += TIME_STEP * self.velocity[i]

    @ti.kernel
    def expose(self, film: ti.types.ndarray(ti.f32, ndim=2)):
        """Adds a spot of light for each star. `+=` is atomic, so stars may share a pixel."""
        size = film.shape[0]
        for i in self.position:
            centre = (self.position[i].xy / 3.2 + 0.5) * size
            for offset in ti.grouped(ti.ndrange((-2, 3), (-2, 3))):
                pixel = ti.floor(centre, int) + offset
                if pixel.min() >= 0 and pixel.max() < size:
                    film[pixel] += ti.exp(-(pixel + 0.5 - centre).norm_sqr())


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate a disc of stars.")
    parser.add_argument("picture", nargs="?", default="galaxy.png")
    path = parser.parse_args().picture

    ti.init(arch=ti.cpu)
    galaxy = Galaxy()
    galaxy.start()
    for _ in range(150):
        galaxy.step()

    film = np.zeros((640, 640), np.float32)
    galaxy.expose(film)
    light = 1 - np.exp(-film[..., None] * [0.9, 1.1, 1.8])
    Image.fromarray((light * 255).astype(np.uint8)).save(path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()

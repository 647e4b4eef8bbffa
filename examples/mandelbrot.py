"""Paints a part of the Mandelbrot set, with a kernel whose loop runs longer at some pixels.

./dev python examples/mandelbrot.py mandelbrot.png
"""

import argparse

import numpy as np
from PIL import Image

import plait.lang as ti

MOST_STEPS = 256
ESCAPE_RADIUS = 16.0
CENTRE, SPAN = (-0.715, 0.19), 0.12  # The middle of the view, and its width.


@ti.func
def escape_time(c):
    """How many steps the orbit of `c` stays near, with a fraction so that no bands show."""
    z = ti.Vector([0.0, 0.0])
    steps = 0
    while steps < MOST_STEPS and z.norm_sqr() < ESCAPE_RADIUS**2:
        z = ti.math.cmul(z, z) + c
        steps += 1
    time = -1.0
    if steps < MOST_STEPS:
        time = steps + 3 - ti.math.log2(ti.log(z.norm()))
    return time


@ti.data_oriented
class Mandelbrot:
    def __init__(self, height: int = 768, width: int = 1024) -> None:
        self.pixels = ti.Vector.field(3, ti.f32, shape=(height, width))

    @ti.kernel
    def paint(self, centre_x: float, centre_y: float, span: float):
        height, width = self.pixels.shape
        for row, column in self.pixels:
            offset = ti.Vector([column - width / 2, height / 2 - row]) * (span / width)
            time = escape_time(ti.Vector([centre_x, centre_y]) + offset)
            colour = ti.Vector([0.0, 0.0, 0.0])
            if time >= 0:
                colour = 0.5 - 0.5 * ti.cos(0.9 * ti.sqrt(time) + ti.Vector([1.6, 2.1, 2.8]))
            self.pixels[row, column] = colour


def main() -> None:
    parser = argparse.ArgumentParser(description="Paint the Mandelbrot set.")
    parser.add_argument("picture", nargs="?", default="mandelbrot.png")
    path = parser.parse_args().picture

    ti.init(arch=ti.cpu)
    fractal = Mandelbrot()
    fractal.paint(*CENTRE, SPAN)
    Image.fromarray((fractal.pixels.to_numpy() * 255).astype(np.uint8)).save(path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()

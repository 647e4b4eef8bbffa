"""Throws two snowballs at each other, by the material point method (MPM).

Particles carry the snow, and a grid resolves the forces between them. Each step scatters the
particles' momentum to the grid, moves the grid, and gathers the new velocities back.

./dev python examples/snowballs.py snowballs.png
"""

import argparse

import numpy as np
from PIL import Image

import plait.lang as ti

TIME_STEP = 1e-4
GRAVITY = 9.8
SHEAR, BULK = 400.0, 280.0  # Lamé's constants, for a density of 1.
LEAST_STRETCH, MOST_STRETCH = 0.975, 1.0075  # Beyond these, snow deforms for good.
HARDENING = 8.0  # How much stiffer it gets as it packs.
WALL = 3  # In cells.


@ti.func
def spline(within):
    """The weights of three nodes, a row for each, at a place measured in cells from the first."""
    return ti.Matrix.rows(
        [0.5 * (1.5 - within) ** 2, 0.75 - (within - 1) ** 2, 0.5 * (within - 0.5) ** 2]
    )


@ti.data_oriented
class Snow:
    """It fills part of the unit square. Every particle has a mass of 1."""

    def __init__(self, count: int = 16384, cells: int = 128) -> None:
        self.count, self.cells = count, cells
        self.position = ti.Vector.field(2, ti.f32, shape=count)
        self.velocity = ti.Vector.field(2, ti.f32, shape=count)
        self.gradient = ti.Matrix.field(2, 2, ti.f32, shape=count)  # Of the velocity.
        self.elastic = ti.Matrix.field(2, 2, ti.f32, shape=count)  # The deformation that is held.
        self.volume = ti.field(ti.f32, shape=count)  # What yielding has left of it.
        self.node_mass = ti.field(ti.f32, shape=(cells, cells))
        self.node_motion = ti.Vector.field(2, ti.f32, shape=(cells, cells))

    def start(self) -> None:
        """Two spinning balls that are about to meet."""
        random = np.random.default_rng(0)
        radius = 0.12 * np.sqrt(random.random((self.count, 1)))
        angle = random.uniform(0, 2 * np.pi, self.count)
        offset = radius * np.stack([np.cos(angle), np.sin(angle)], 1)
        side = np.where(np.arange(self.count) < self.count // 2, -1, 1)[:, None]
        position = [0.5, 0.55] + side * [0.115, 0.045] + offset
        velocity = side * [-3.0, 0.0] + offset[:, ::-1] * [-6, 6]
        self.position.from_numpy(position.astype(np.float32))
        self.velocity.from_numpy(velocity.astype(np.float32))
        self.elastic.from_numpy(np.tile(np.eye(2, dtype=np.float32), (self.count, 1, 1)))
        self.gradient.fill(0)
        self.volume.fill(1)

    @ti.func
    def deform(self, p):
        """Stretches a particle for a step, lets it yield, and gives its Kirchhoff stress."""
        identity = ti.Matrix.identity(ti.f32, 2)
        u, stretch, v = ti.svd((identity + TIME_STEP * self.gradient[p]) @ self.elastic[p])
        volume = self.volume[p]
        for axis in ti.static(range(2)):
            held = ti.math.clamp(stretch[axis, axis], LEAST_STRETCH, MOST_STRETCH)
            volume *= stretch[axis, axis] / held
            stretch[axis, axis] = held
        elastic = u @ stretch @ v.transpose()
        self.elastic[p] = elastic
        self.volume[p] = volume

        stiffness = ti.min(ti.exp(HARDENING * (1 - volume)), 4.0)
        area = stretch.determinant()
        shear = 2 * SHEAR * (elastic - u @ v.transpose()) @ elastic.transpose()
        return stiffness * (shear + BULK * area * (area - 1) * identity)

    @ti.kernel
    def step(self):
        for i, j in self.node_mass:
            self.node_mass[i, j] = 0
            self.node_motion[i, j] = [0, 0]

        for p in self.position:
            first = ti.cast(self.position[p] * self.cells - 0.5, int)
            within = self.position[p] * self.cells - first
            weights = spline(within)
            affine = self.gradient[p] - 4 * TIME_STEP * self.cells**2 * self.deform(p)
            for i, j in ti.static(ti.ndrange(3, 3)):
                node = ti.Vector([i, j])
                weight = weights[i, 0] * weights[j, 1]
                momentum = self.velocity[p] + affine @ ((node - within) / self.cells)
                self.node_motion[first + node] += weight * momentum
                self.node_mass[first + node] += weight

        # From here on, a node's motion is its velocity, where it was its momentum.
        for node in ti.grouped(self.node_mass):
            if self.node_mass[node] > 0:
                velocity = self.node_motion[node] / self.node_mass[node]
                velocity.y -= TIME_STEP * GRAVITY
                for axis in ti.static(range(2)):
                    if node[axis] < WALL:
                        velocity[axis] = ti.max(velocity[axis], 0)
                    if node[axis] >= self.cells - WALL:
                        velocity[axis] = ti.min(velocity[axis], 0)
                self.node_motion[node] = velocity

        for p in self.position:
            first = ti.cast(self.position[p] * self.cells - 0.5, int)
            within = self.position[p] * self.cells - first
            weights = spline(within)
            velocity = ti.Vector.zero(ti.f32, 2)
            gradient = ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                node = ti.Vector([i, j])
                share = weights[i, 0] * weights[j, 1] * self.node_motion[first + node]
                velocity += share
                gradient += 4 * self.cells * share.outer_product(node - within)
            self.velocity[p] = velocity
            self.gradient[p] = gradient
            self.position[p] += TIME_STEP * velocity


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate two snowballs that collide.")
    parser.add_argument("picture", nargs="?", default="snowballs.png")
    path = parser.parse_args().picture

    ti.init(arch=ti.cpu)
    snow = Snow()
    snow.start()
    for _ in range(900):
        snow.step()

    x, y = snow.position.to_numpy().T
    density, _, _ = np.histogram2d(1 - y, x, bins=512, range=[(0, 1), (0, 1)])
    sky = np.array([0.06, 0.1, 0.2])
    colours = 1 - (1 - sky) * np.exp(-1.5 * density[..., None])
    Image.fromarray((colours * 255).astype(np.uint8)).save(path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()

"""Lets heat spread over a plate until it settles, in one compiled loop that works in place.

Run it with `./dev python examples/diffuse_heat.py`.
"""

import numpy as np

import plait
from plait import ops


@plait.compile
def settle(plate: plait.Tensor, tolerance: float) -> plait.Tensor:
    """Overwrites the inside of `plate`, and gives the number of steps. The edges stay as given."""

    def step(count: plait.Tensor, _: plait.Tensor) -> tuple[plait.Tensor, plait.Tensor]:
        mean = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) / 4
        change = abs(mean - plate[1:-1, 1:-1]).max()
        plate[1:-1, 1:-1] = mean
        return count + 1, change

    steps: plait.Tensor
    steps, _ = ops.while_loop(lambda _, change: change > tolerance, step, 0, np.inf)
    return steps


def main() -> None:
    plate = np.zeros((33, 33), np.float32)
    plate[0] = 100
    steps = settle(plait.from_dlpack(plate), 1e-4)
    print(f"after {steps.item()} steps the centre is at {plate[16, 16]:.1f} degrees")


if __name__ == "__main__":
    main()

import numpy as np

# The second is scheduled as a real GPU, and the third also lacks every optional feature.
DEVICES = ["vulkan", "vulkan:gpu", "vulkan:minimal", "cuda:generated"]


def whole_numbers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def methods_of(session):
    """The names of those that the last run took."""
    parts = (line.partition("on the GPU: ") for line in session.explain().splitlines())
    return {name for _, found, name in parts if found}

"""Layouts written as text, such as "pointer 4 3, dense 6 16", and what NumPy says of them."""

import numpy as np

import plait.lang as ti

LAYOUTS = [
    "pointer 5 3, dense 3 7",
    "pointer 6 6",
    "bitmasked 9 7",
    "bitmasked 3 3, dense 4 4",
    "pointer 3, pointer 2 4, dense 2 2",
    "dense 2 1, pointer 2 3, bitmasked 3 2",
    "bitmasked 2 2, pointer 2 2, bitmasked 2 1, dense 4 4",
    "pointer 2 2, dense 1 2, bitmasked 2 2, pointer 2 1, pointer 1 2, dense 1 2",
]


def layout_steps(layout):
    steps = [step.split() for step in layout.split(",")]
    return [(kind, *map(int, extents)) for kind, *extents in steps]


def lay_out(layout, *fields, offset=None, root=ti.root):
    """Gives the node of each step."""
    nodes = [root]
    for kind, *extents in layout_steps(layout):
        nodes.append(getattr(nodes[-1], kind)(ti.axes(*range(len(extents))), extents))
    nodes[-1].place(*fields, offset=offset)
    return nodes[1:]


@ti.kernel
def _count(cells: ti.template(), first: ti.template(), visits: ti.types.ndarray()):
    for cell in ti.grouped(cells):
        visits[cell - ti.Vector(first)] += 1


def cells_visited(cells):
    """How often a loop over a field or a node visits each cell."""
    visits = np.zeros(cells.shape, np.int32)
    _count(cells, getattr(cells, "offset", (0,) * len(cells.shape)), visits)
    return visits


class Model:
    """A field of two axes, and for each level, whether each cell is active."""

    def __init__(self, layout):
        self.kinds, self.shapes, self.masks = [], [], []
        shape, rank = np.ones(2, int), 0
        for kind, *extents in layout_steps(layout):
            shape, rank = shape * [*extents, 1][:2], max(rank, len(extents))
            self.kinds.append(kind)
            self.shapes.append(shape[:rank])
            self.masks.append(np.full(shape, kind == "dense"))
        self.values = np.zeros(shape, np.int32)

    @property
    def active(self):
        found, above = [], np.ones((1, 1), bool)
        for mask, shape in zip(self.masks, self.shapes, strict=True):
            above = mask & np.kron(above, np.ones(np.array(mask.shape) // above.shape, bool))
            found.append(above.reshape(shape))
        return found

    def write(self, cell, value):
        self.values[tuple(cell)] = value
        for mask in self.masks:
            mask[tuple(cell // (np.array(self.values.shape) // mask.shape))] = True

    def deactivate(self, depth, cell):
        sparse = zip(self.masks[depth:], self.kinds[depth:], strict=True)
        for array in [self.values, *(mask for mask, kind in sparse if kind != "dense")]:
            size = np.array(array.shape) // self.masks[depth].shape
            array[tuple(slice(i * n, (i + 1) * n) for i, n in zip(cell, size, strict=True))] = 0

"""What the tests of bit-slicing share."""

import itertools
import linecache
import os
import textwrap

import numpy as np

import plait.lang as ti

FULL = os.environ.get("PLAIT_TEST_FULL") == "1"
# The second checks every access of a word against its buffer.
DEVICES = ["cpu", "reference:loops"] + ["cpu:sse2", "cpu:avx2", "cpu:wide"] * FULL
BIT, SIGNED_BIT = ti.types.quant.int(1, False), ti.types.quant.int(1, True)

_numbers = itertools.count()


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 2, shape)


def holding(values, dtype=BIT, make=ti.field):
    array = make(dtype, values.shape)
    array.from_numpy(values)
    return array


def shifted(cells, di, dj):
    """`cells[i + di, j + dj]`, or 0 beyond the edges."""
    margin = max(abs(di), abs(dj))
    rows, columns = cells.shape
    return np.pad(cells, margin)[margin + di :, margin + dj :][:rows, :columns]


def count_around(cells, radius=1, mode="constant"):
    padded, (rows, columns) = np.pad(cells, radius, mode), cells.shape
    corners = np.ndindex(2 * radius + 1, 2 * radius + 1)
    return sum(padded[i : i + rows, j : j + columns] for i, j in corners) - cells


def life_of(cells, mode="constant"):
    around = count_around(cells, 1, mode)
    return ((around == 3) | ((around == 2) & (cells == 1))).astype(int)


def kernel_of(body, parameters="", **names):
    """A kernel named `subject`, from text. `names` are its globals."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    source = f"@ti.kernel\ndef subject({parameters}):\n{body}\n"
    path = f"<bits {next(_numbers)}>"
    linecache.cache[path] = (0, None, source.splitlines(True), path)
    names["ti"] = ti
    exec(compile(source, path, "exec"), names)
    return names["subject"]

"""Graphs to draw."""

import functools
import random

import numpy as np

import plait
import plait.lang as ti
from plait import ops

# Each name, and how a drawing must spell it.
HOSTILE = {
    "</script><img src=/a onerror=a()>": "</script><img src=/a onerror=a()>",
    "</title></svg><script>alert(2)": "</title></svg><script>alert(2)",
    "<!--<script ]]> &amp; &#60;": "<!--<script ]]> &amp; &#60;",
    "\"];} a->b 'q' {x|y}": "\"];} a->b 'q' {x|y}",
    "back\\slash \\N \\l \\": "back\\slash \\N \\l \\",
    "nul\0 esc\x1b line\n": "nul\\x00 esc\\x1b line\\x0a",
    "bad\udcff\udcc0\udc80 cut\udce2\udc82": "bad\\xff\\xc0\\x80 cut\\xe2\\x82",
    "\u202eevil\u2028\uffff\x85": "\\u202eevil\\u2028\\uffff\\x85",
    "größe 大小": "größe 大小",
}


def build(function):
    def built(*arguments):
        ir = plait.Ir()
        with ir.main_graph:
            function(*arguments)
        return ir

    return built


@build
def hostile():
    for name in HOSTILE:
        x = plait.input((4,), name=name)
        plait.output(
            ops.sum(x * plait.constant(np.arange(4, dtype=np.float32), name=name)) * x, name
        )


@build
def encoder(layers=12):
    """BERT's structure, with tiny weights."""
    draw = np.random.default_rng(0).standard_normal

    def linear(x, width):
        return x @ plait.constant(draw((x.shape[-1], width), np.float32)) + draw(width, np.float32)

    def heads(x):
        return ops.transpose(linear(x, 16).reshape(1, -1, 2, 8), (0, 2, 1, 3))

    x = plait.input((1, "n", 16), name="tokens")
    mask = plait.input((1, 1, 1, "n"), plait.bool, name="mask")
    for _ in range(layers):
        mixed = ops.transpose(ops.attention(heads(x), heads(x), heads(x), mask), (0, 2, 1, 3))
        x = ops.layer_norm(x + linear(mixed.reshape(x.shape), 16))
        x = ops.layer_norm(x + linear(ops.gelu(linear(x, 64)), 16))
    plait.output(x, "y")


@build
def writes():
    table = plait.variable(np.ones((8, 4), np.float32), name="table")
    row = table[0]
    flat = table.flatten_()
    flat[1:] += flat[:-1]
    plait.output(ops.exp(row), "y")


@build
def control():
    def shift(x):
        x -= ops.mean(x)
        x[1:] += x[:-1]

    x = plait.input(("n",), name="x")
    y = ops.sort(x)
    ops.repeat(shift, 3, y)
    (z,) = ops.conditional(
        ops.sum(y) > 0, lambda a: (ops.sort(-a) * 2,), lambda a: (ops.tanh(a),), [y], [y]
    )
    (z,) = ops.while_loop(lambda a: ops.max(ops.abs(a)) > 1, lambda a: (a / 2,), z)
    plait.output(z + x, "z")


@build
def split():
    x = plait.input(("n", 64), name="x")
    scores = ops.tanh(x)
    with plait.on_device("cpu"):
        ranked = ops.sort(scores, axis=0)
    with plait.on_device("vulkan"):
        plait.output(ops.exp(ranked) + scores, "y")


@build
def data_sizes():
    ids = plait.input(("n",), plait.int64, name="ids")
    table = plait.constant(np.ones((100, 16), np.float32), name="table")
    rows = ops.index_select(table, ops.relabel_([ids]))
    plait.output(ops.softmax(rows), "rows")


@ti.kernel
def smooth(x: ti.types.ndarray(boundary="clamp"), y: ti.types.ndarray()):
    for i in y:
        y[i] = (x[i - 1] + x[i] + x[i + 1]) / 3


@build
def user_kernel():
    x = plait.input(("n",), name="x")
    y = ops.zeros_like(x)
    smooth(x, y)
    plait.output(y, "y")


@build
def tangle(count, reach, seed):
    """Each op reads two of the `reach` values before it."""
    choose = random.Random(seed).choice
    values = [plait.input((4,), name=f"x{i}") for i in range(3)]
    for _ in range(count):
        values.append(choose(values[-reach:]) + choose(values[-reach:]))
    plait.output(values[-1], "y")


def run(ir, device="cpu", size=24):
    """A session that has run once, with `size` for every named dimension."""
    session = plait.Session(ir, device)
    inputs = {}
    for name, tensor in ir.inputs.items():
        shape = [extent if isinstance(extent, int) else size for extent in tensor.shape]
        inputs[name] = (np.arange(np.prod(shape)) % 7).reshape(shape).astype(tensor.dtype.name)
    session.run(inputs)
    return session


# What can be drawn, by name.
CASES = {
    "empty": plait.Ir,
    "empty compiled": lambda: plait.Session(plait.Ir()),
    "hostile": hostile,
    "hostile compiled": lambda: run(hostile()),
    "encoder": encoder,
    "encoder compiled": lambda: run(encoder()),
    "writes": writes,
    "writes compiled": lambda: run(writes()),
    "control": control,
    "control compiled": lambda: run(control()),
    "control not run": lambda: plait.Session(control()),
    "split": split,
    "split compiled": lambda: run(split(), ["vulkan", "cpu"]),
    "data sizes": data_sizes,
    "data sizes compiled": lambda: run(data_sizes()),
    "user kernel": user_kernel,
    "user kernel compiled": lambda: run(user_kernel()),
    "tangle": lambda: tangle(60, 12, 0),
}


@functools.cache
def case(name):
    return CASES[name]()

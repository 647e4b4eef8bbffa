"""Random programs that chain sizes from data with views, writes and loops, against NumPy.

A program is text that runs twice: on NumPy's arrays, and with Plait. All its values are `int64`
vectors, and no statement can fail at any sizes. PLAIT_SEEDS=START:STOP picks other seeds.
"""

import os
import random
import types

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import assert_same

# Each makes the new vector {y}, from any two others and a small positive number.
VALUES = [
    "{a}[{a} > {k}]",
    "{a}[{a} % 2 == 0] * {a}[{a} % 2 == 0]",
    "{a}[ops.isin({a}, {b})]",
    "{a}[{a} == 99]",
    "ops.nonzero({a} % {k})[0]",
    "ops.where({a}[:, None] > {b}[:3])[{k} % 2]",
    "ops.unique({a})",
    "ops.unique({a}, return_inverse=True)[1]",
    "ops.unique({a} // 2, return_counts=True)[1]",
    "ops.repeat_interleave({a}, {a} % 3)",
    "ops.relabel([{a}, {b}])[1]",
    "ops.relabel([{a}, {b}])[0][1]",
    "ops.bincount({a} % 9)",
    "ops.arange(ops.measure({a}.sum() % 6), dtype='int64')",
    "ops.concat([{a}, {b}])",
    "ops.cumsum({a}) % 11",
    "ops.sort({a})",
    "{a} + {b}.shape[0]",
    "{a} - {b}.sum() % 5",
    "({a}[:, None] * {b}).sum(1) % 13",
    "({a}[:, None] + {b}[:2])[{a} % 2 == 1].reshape(-1)",
    "{a}[: {b}.shape[0]] + {b}[: {a}.shape[0]]",
    # Extents that prove equal, or 1, only when the graph runs.
    "{a}[{a} > {k}] + {a}[{a} >= {k} + 1]",
    "{a} * ops.unique(ops.concat([{b} * 0, ops.zeros(1, 'int64')]) + {k})",
]
VIEWS = ["{a}[1:]", "{a}[::2]", "{a}[::-1]", "{a}[: {b}.shape[0]]", "{a}[{a}.shape[0] // 2 :]"]
WRITES = [
    "{a} += {k}",
    "{a}[{a} > {k}] = {b}.shape[0]",
    "{a}[{a} % 2 == 1] *= -1",
    "m = {a} > {k}; {a}[m] = {a}[::-1][m] - {a}[m]",
    "m = {a} < {k}; {a}[m] = {a}[m][::-1]",
    "{a}[{a} % 3 == 0] = ops.sort({a}[{a} % 3 == 0])",
    "{a}[...] = ops.unique({a}, return_inverse=True)[1]",
    "{a}[: {b}.shape[0]] = {b}[: {a}.shape[0]] + 1",
    "ops.relabel_([{a}])",
]
RELABELS = ["ops.relabel_([{a}])", "ops.relabel_([{a}[1::2], {a}[::2]])"]


def generate(seed):
    rng = random.Random(seed)
    fresh = (f"v{i}" for i in range(1000))

    def block(names, count, indent):
        lines = []
        for _ in range(count):
            a, b = (rng.choice(names[-3:] if rng.random() < 0.6 else names) for _ in range(2))
            fields, y, kind = {"a": a, "b": b, "k": rng.randint(1, 4)}, next(fresh), rng.random()
            if kind < 0.25:
                # `a += 1` in a body would make the name local to it.
                lines.append(f"t = {a}; " + rng.choice(WRITES).format(**fields | {"a": "t"}))
                continue
            if kind < 0.38 and indent < 3:
                inner = [*names, f"{y}_state"]
                body = block(inner, rng.randint(1, 3), indent + 1)
                lines += [f"def {y}_step({y}_state):", *body]
                lines.append(f"    return ({y}_state + {inner[-1]}.sum()) % 7")
                control = rng.choice(
                    [
                        f"ops.repeat({y}_step, 2, {a} + 0)",
                        f"ops.repeat({y}_step, {b}[{b} > 2].shape[0] % 3, {a} + 0)",
                        f"ops.conditional({b}.sum() % 2 == 0, {y}_step, lambda x: -x, +{a}, +{a})",
                        f"ops.call({y}_step, {a})",
                    ]
                )
                lines.append(f"({y},) = {control}")
            else:
                forms = VIEWS if kind < 0.5 else RELABELS if kind < 0.56 else VALUES
                lines.append(f"{y} = {rng.choice(forms).format(**fields)}")
            names.append(y)
        return ["    " + line for line in lines]

    names = ["p", "q"]
    lines = block(names, rng.randint(3, 9), 1)
    results = dict.fromkeys([names[-1], rng.choice(names)])
    return "\n".join(["def program(p, q):", *lines, f"    return [{', '.join(results)}]"])


def relabel(arrays):
    labels = {}
    new = [np.int64([labels.setdefault(x, len(labels)) for x in a.tolist()]) for a in arrays]
    return new, np.int64(list(labels))


def relabel_(arrays):
    new, ids = relabel(arrays)
    for array, labels in zip(arrays, new, strict=True):
        array[...] = labels
    return ids


def repeat(step, count, state):
    for _ in range(count):
        state = step(state)
    return (state,)


NUMPY = types.SimpleNamespace(
    **{name: getattr(np, name) for name in ("arange", "bincount", "concat", "cumsum", "isin")},
    **{name: getattr(np, name) for name in ("nonzero", "sort", "unique", "where", "zeros")},
    repeat_interleave=np.repeat,
    measure=int,
    relabel=relabel,
    relabel_=relabel_,
    repeat=repeat,
    call=lambda step, x: (step(x),),
    conditional=lambda answer, then, otherwise, x, y: (then(x) if answer else otherwise(y),),
)


def define(text, library):
    names = {"ops": library}
    exec(text, names)
    return names["program"]


def as_static_text(program, device):
    def run(p, q):
        ir = plait.Ir()
        with ir.main_graph:
            for result in program(*(plait.input(x.shape, x.dtype) for x in (p, q))):
                plait.output(result)
        session = plait.Session(plait.parse(str(ir)), device, debug_memory=True)
        return session.run(dict(zip(ir.inputs, (p, q), strict=True))).values()

    return run


SMALL = [(7, 4), (0, 3), (1, 1), (45, 11)]
# How each runs a program, at which sizes, and for how many seeds.
WAYS = {
    "loops": (lambda program: plait.compile(program, "reference:loops"), SMALL, 60),
    "cpu": (plait.compile, [*SMALL, (1500, 9)], 10),
    "text": (lambda program: as_static_text(program, "reference"), [(9, 1)], 30),
    "static": (lambda program: as_static_text(program, "cpu"), [(21, 5)], 4),
    "eager": (lambda program: lambda *x: program(*map(plait.from_dlpack, x)), SMALL[:2], 3),
}


def seeds(count):
    return range(*map(int, os.environ.get("PLAIT_SEEDS", f"0:{count}").split(":")))


@pytest.mark.filterwarnings("ignore::plait.UnobservedWriteWarning")
@pytest.mark.parametrize(("way", "seed"), [(w, seed) for w in WAYS for seed in seeds(WAYS[w][2])])
def test_random_programs_agree_with_numpy(way, seed):
    prepare, all_sizes, _ = WAYS[way]
    text = generate(f"{way} {seed}")
    print(text)
    ours, theirs = prepare(define(text, ops)), define(text, NUMPY)
    rng = np.random.default_rng(seed)
    for sizes in all_sizes:
        given = [rng.integers(-3, 9, size) for size in sizes]
        copies = [array.copy() for array in given]
        for a, b in zip([*ours(*given), *given], [*theirs(*copies), *copies], strict=True):
            assert_same(a, b)

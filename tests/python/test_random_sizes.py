"""Random programs that chain sizes from data with views, writes and loops, against NumPy.

A program is text that runs twice: on NumPy's arrays, and traced by `compile`. All its values are
`int64` vectors, and no statement can fail at any sizes. PLAIT_SEEDS=START:STOP picks other seeds.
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


def seeds(device, count):
    start, stop = map(int, os.environ.get("PLAIT_SEEDS", f"0:{count}").split(":"))
    return [(device, seed) for seed in range(start, stop)]


@pytest.mark.filterwarnings("ignore::plait.UnobservedWriteWarning")
@pytest.mark.parametrize(("device", "seed"), seeds("reference:loops", 80) + seeds("cpu", 16))
def test_random_programs_agree_with_numpy(device, seed):
    text = generate(seed)
    print(text)
    ours, theirs = plait.compile(define(text, ops), device), define(text, NUMPY)
    rng = np.random.default_rng(seed)
    for sizes in ((7, 4), (0, 3), (1, 1), (rng.integers(60), rng.integers(20))):
        given = [rng.integers(-3, 9, size) for size in sizes]
        copies = [array.copy() for array in given]
        for a, b in zip([*ours(*given), *given], [*theirs(*copies), *copies], strict=True):
            assert_same(a, b)

"""Random loops over bits are sliced, and give what `reference` gives from the code as written.

./dev python -m tests.python.bits.test_random_programs FIRST LAST [DEVICE...] tries more seeds.
"""

import random
import sys
import warnings

import numpy as np
import pytest

import plait.lang as ti
from tests.python.bits.support import BIT, DEVICES, FULL, SIGNED_BIT, holding, kernel_of, noise
from tests.python.support import GPUS

WIDTHS = [2, 5, 31, 32, 33, 64, 95, 129, 160, 257, 512, 700, 1111]


class Program:
    """Reads `a`, `b` and the signed `s`; writes `y`, `z` and `total`. No two turns race."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.choice
        self.seed = seed
        self.shape = pick([1, 2, 3, 7, 18]), pick(WIDTHS)
        self.named = self.chance(0.4)  # Ndarrays, whose extents are not known.
        # Of the 3x3 blocks that then hold the fields.
        self.leaf_shape = (pick([1, 4]), pick([5, 32, 64, 200])) if seed % 4 == 3 else None
        if self.leaf_shape:
            self.shape, self.named = tuple(3 * extent for extent in self.leaf_shape), False
        self.other_shape = pick([self.shape, (self.shape[0] + 1, pick(WIDTHS))])
        self.targets = {
            "y": pick(["i, j"] * 4 + ["i, j + 3", "i, m - 1 - j", "(i + 1) % n, (j + 1) % m"]),
            "z": pick(["i, j"] * 3 + ["i - 1, j - 33", "i, j + 1"]),
        }
        if self.leaf_shape:
            self.targets["y"] = pick(["i, j", "i, j + 3"])
        self.update = pick(["+=", "|=", "^=", "-=", "max", "min"])
        self.variables, self.counters = [], []
        loops = ["a", "y", "ti.ndrange((1, n - 1), (1, m - 1))", "ti.ndrange(n, (k, m - 35))"]
        loop = pick(loops if self.shape[1] > 35 else loops[:2])
        self.lines = [
            "n, m = y.shape",
            "ti.loop_config(bit_vectorize=True)",
            f"for i, j in {loop}:",
        ]
        self.block(1, self.random.randint(2, 6), True)
        self.lines.append(f"    y[{self.targets['y']}] ^= {self.number(2)}")

    def chance(self, probability):
        return self.random.random() < probability

    def index(self, variable, extent):
        pick = self.random.choice
        offset = pick([0, 0, 1, -1, 2, -2, *self.counters, *self.counters])
        if variable == "j" and self.chance(0.2):
            offset = pick([31, 32, -32, 33, -45, 64, "k", "-k"])
        moved = f"{variable} + {offset}"
        if self.leaf_shape:  # Only so is a block's slot found outside the loop.
            return moved.replace("k", "70")
        clamped = f"ti.max(ti.min({moved}, {extent} - 1), 0)"
        return pick([moved] * 7 + [f"({moved}) % {extent}", clamped, f"{extent} - 1 - ({moved})"])

    def leaf(self):
        pick = self.random.choice
        if self.chance(0.6):
            return f"int({pick('aaabs')}[{self.index('i', 'n')}, {self.index('j', 'm')}])"
        own = [f"int({name}[{index}])" for name, index in self.targets.items()]
        indices = ["((i + j) & 1)", "(j % 3)", "((j >> 2) & 3)", "int(a[i, 0])", "int(b[0, j])"]
        tests = [f"int(j {pick(['<', '<=', '==', '!=', '>'])} {pick(['k', 'i', 'm - 2', '40'])})"]
        numbers = [str(self.random.randint(-3, 9)), "(k & 7)", *self.counters]
        return pick(pick([own, indices, tests, numbers, *[self.variables or numbers] * 3]))

    def number(self, depth):
        if depth == 0 or self.chance(0.1):
            return self.leaf()
        pick, a = self.random.choice, self.number(depth - 1)

        def b():
            return self.number(depth - 1)

        return pick(
            [
                lambda: f"({a} + {b()} + {self.leaf()})",
                lambda: f"({a} {pick('+-*&|^')} {b()})",
                lambda: f"({a} {pick('+-*&|^')} {b()})",
                lambda: f"({a} {pick(['//', '%'])} {pick([2, 3, 5, -3, b()])})",
                lambda: f"({a} {pick(['<<', '>>'])} {pick([1, 2, f'({b()} & 3)'])})",
                lambda: f"ti.{pick(['min', 'max'])}({a}, {b()})",
                lambda: f"{pick(['-', '~', 'ti.abs'])}({a})",
                lambda: f"int(ti.cast({a}, ti.{pick(['u8', 'i8', 'i64', 'u1'])}))",
                lambda: f"({a} if {self.condition(depth - 1)} else {b()})",
                lambda: f"int({self.condition(depth)})",
                lambda: f"(({pick(['rule', '0x2D6B5A4C'])} >> ti.abs({a})) & 1)",
                lambda: f"(table[{a} & 7] & 3)",
            ]
        )()

    def condition(self, depth):
        pick = self.random.choice
        relation = pick(["==", "!=", "<", "<=", ">", ">="])
        test = f"{self.number(depth)} {relation} {pick([self.number(0), '1', '2', 'k'])}"
        if depth > 0 and self.chance(0.4):
            return f"({test} {pick(['and', 'or', 'and not'])} {self.condition(depth - 1)})"
        return f"({test})"

    def block(self, level, count, may_skip):
        known = len(self.variables)
        for _ in range(count):
            self.statement(level, may_skip)
        del self.variables[known:]

    def statement(self, level, may_skip):
        pick = self.random.choice

        def say(text):
            self.lines.append("    " * level + text)

        kind = pick(
            ["new", "new", "set", "store", "store", "total", "skip"]
            + ["if", "if", "for"] * (level < 3)
        )
        if kind == "set" and self.variables:
            say(f"{pick(self.variables)} {pick(['=', '+=', '|=', '-='])} {self.number(1)}")
        elif kind == "store":
            name = pick("yz")
            operator = pick(["=", "=", "^=", "|=", "&=", "+="])
            say(f"{name}[{self.targets[name]}] {operator} {self.number(2)}")
        elif kind == "total" and self.update in ("max", "min"):
            say(f"ti.atomic_{self.update}(total[None], {self.number(1)})")
        elif kind == "total":
            say(f"total[None] {self.update} {self.number(1)}")
        elif kind == "skip" and may_skip:
            test = self.condition(0)
            say(f"if {test}: {pick(['continue', 'break' if self.counters else 'continue'])}")
        elif kind == "if":
            for branch in [f"if {self.condition(1)}:", f"elif {self.condition(0)}:", "else:"][
                : pick([1, 2, 3])
            ]:
                say(branch)
                self.block(level + 1, pick([1, 2]), may_skip)
        elif kind == "for" and not self.counters:
            bounds = pick(["-1, 2", "2", "3" if self.leaf_shape else "k & 3"])
            say(f"for d{len(self.lines)} in range({bounds}):")
            self.counters.append(f"d{len(self.lines) - 1}")
            self.block(level + 1, pick([1, 2]), "k" not in bounds)
            self.counters.pop()
        else:
            say(f"v{len(self.lines)} = {self.number(2)}")
            self.variables.append(f"v{len(self.lines) - 1}")

    def __str__(self):
        return "\n".join(
            [f"# {self.seed}: {self.shape} {self.other_shape} {self.named}", *self.lines]
        )

    def array(self, shape, number, make):
        values = noise(*shape, seed=5 * self.seed + number)
        dtype = SIGNED_BIT if number == 2 else BIT
        if not self.leaf_shape or shape != self.shape:
            return holding(values, dtype, make)
        field = ti.field(dtype)
        ti.root.pointer(ti.ij, 3).dense(ti.ij, self.leaf_shape).place(field)
        active = np.kron(noise(3, 3, seed=5 * self.seed + number), np.ones(self.leaf_shape, int))
        fill = "for i, j in values:\n    if values[i, j]: field[i, j] = 1"
        kernel_of(fill, "values: ti.types.ndarray()", field=field)(values & active)
        return field

    def run(self, device):
        ti.init(arch=device, enable_fallback=False)
        make, annotation = (
            (ti.ndarray, "ti.types.ndarray()") if self.named else (ti.field, "ti.template()")
        )
        shapes = [self.shape, self.other_shape, self.shape, self.shape, self.other_shape]
        a, b, s, y, z = (self.array(shape, i, make) for i, shape in enumerate(shapes))
        table = holding(np.random.default_rng(self.seed).integers(-9, 9, 8), ti.i32, make)
        total = ti.field(ti.i32, ())
        parameters = ", ".join(f"{name}: {annotation}" for name in [*"absyz", "table"])
        kernel = kernel_of(str(self), parameters + ", k: int, rule: int", total=total)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            kernel(a, b, s, y, z, table, self.seed % 7, self.seed * 2654435761 % (1 << 31))
        return y.to_numpy(), z.to_numpy(), total[None], len(caught) > 0

    def check(self, devices):
        *expected, may_warn = self.run("reference")
        for device in devices:
            *results, warns = self.run(device)
            for name, ours, theirs in zip(["y", "z", "total"], results, expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, f"{name} on {device}, of\n{self}")
            assert may_warn or not warns, self  # A read that nothing uses may be dropped.


@pytest.mark.parametrize("seed", range(400 if FULL else 40))
def test_a_random_loop(seed):
    Program(seed).check(DEVICES)


@pytest.mark.parametrize("seed", range(200 if FULL else 40))
@pytest.mark.parametrize("device", GPUS)
def test_a_random_loop_in_workgroups(seed, device):
    Program(seed).check([device])


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            Program(number).check(sys.argv[3:] or DEVICES)
        except Exception as error:
            print(f"seed {number}: {str(error)[:300]}", flush=True)

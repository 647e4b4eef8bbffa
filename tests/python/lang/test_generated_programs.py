"""Seeded programs of integers do in a kernel what they do in Python."""

import random
import warnings

import numpy as np
import pytest

import plait.lang as ti

ROWS, COLUMNS = 37, 4

# Each turn has a row of its own. Every stored value is reduced, so that nothing overflows.
PROGRAM = """\
@ti.pyfunc
def bump(m: ti.template(), row, by):
    m[row, 0] = (m[row, 0] + by) % 97
    return m[row, 0]

@ti.pyfunc
def turn(m: ti.template(), row):
    a, b, c = row % 7, m[row, 1], 3
    v = ti.Vector([a, b, 1])
{body}
    m[row, 3] += a + 3 * b + 5 * c + v.sum()

@ti.kernel
def run(m: ti.types.ndarray()):
    for row in range(m.shape[0]):
        turn(m, row)
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = ["a", "b", "c", "row"]
        self.count = 0

    def condition(self, depth):
        left, right = self.number(depth - 1), self.number(depth - 1)
        kind = self.random.randrange(5 if depth > 0 else 2)
        if kind == 0:
            return f"{left} {self.random.choice(['<', '>=', '==', '!='])} {right}"
        if kind == 1:
            return f"{left} % 3 == 1"
        if kind == 2:
            return f"not ({self.condition(depth - 1)})"
        word = "and" if kind == 3 else "or"
        return f"({self.condition(depth - 1)}) {word} ({self.condition(depth - 1)})"

    def number(self, depth):
        if depth <= 0:
            return self.random.choice([*self.names, str(self.random.randrange(9)), "v.y"])
        left, right = self.number(depth - 1), self.number(depth - 1)
        name = self.random.choice(self.names)
        return self.random.choice(
            [
                f"({left} + {right})",
                f"({left} - {right})",
                f"({left} * {right} % 101)",
                f"({left} // 3 ^ {right})",
                f"min({left}, {right})",
                f"({left} {self.random.choice(['and', 'or'])} {right})",
                f"({left} if {self.condition(depth - 1)} else {right})",
                f"(m[row, {name}] if 0 <= {name} < {COLUMNS} else {left})",
                f"v[{left} % 3]",
                f"bump(m, row, {left})",
            ]
        )

    def loop(self, depth):
        self.count += 1
        name, end = f"k{self.count}", f"{self.number(1)} % 4"
        head, jumps = self.random.choice(
            [
                ([f"for {name} in range({end}):"], True),
                ([f"for {name}, _{name} in ti.ndrange((1, {end}), 2):"], True),
                ([f"for {name} in ti.static(range(2)):"], False),
                ([f"{name} = {end}", f"while {name} > 0:", f"    {name} -= 1"], True),
            ]
        )
        self.names.append(name)
        body = self.block(depth - 1, jumps)
        self.names.pop()
        return head + body

    def statement(self, depth, jumps):
        kind = self.random.randrange(7 if depth > 0 else 4)
        target = self.random.choice(["a", "b", "c", "v.z", "v[row % 3]", "m[row, 2]"])
        if kind == 0:
            return [f"{target} += {self.number(2)} % 5"]
        if kind == 1:
            return [f"a, {target} = {self.number(1)} % 13, a"]
        if kind == 2 and jumps:
            return [f"if {self.condition(1)}:", f"    {self.random.choice(['break', 'continue'])}"]
        if kind <= 3:
            return [f"{target} = {self.number(3)} % 23 - 5"]
        if kind == 4:
            return self.loop(depth)
        lines = [f"if {self.condition(2)}:", *self.block(depth - 1, jumps)]
        return lines if kind == 5 else [*lines, "else:", *self.block(depth - 1, jumps)]

    def block(self, depth, jumps):
        statements = [self.statement(depth, jumps) for _ in range(self.random.randint(2, 3))]
        return [f"    {line}" for lines in statements for line in lines]


@pytest.mark.parametrize("seed", range(12))
def test_a_program_agrees_with_python(device, seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(PROGRAM.format(body="\n".join(Writer(seed).block(3, jumps=False))))
    names = {"ti": ti}
    exec(compile(path.read_text(), path, "exec"), names)

    expected = np.random.default_rng(seed).integers(-3, 9, (ROWS, COLUMNS), dtype=np.int32)
    actual = expected.copy()
    for row in range(ROWS):
        names["turn"](expected, row)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        names["run"](actual)
    np.testing.assert_array_equal(actual, expected, path.read_text())

"""Generated programs of views, writes and control flow, with each statement on a random device."""

import ast
import os
import random

import pytest

from tests.python.fuzz.check import find_failure
from tests.python.fuzz.generator import generate

SEEDS = 400 if os.environ.get("PLAIT_TEST_FULL") == "1" else 24
DEVICES = ["cpu", "vulkan", "vulkan:minimal", "cuda", "cuda:1"]


class Pinner(ast.NodeTransformer):
    def __init__(self, choose):
        self.choose = choose

    def visit(self, node):
        node = self.generic_visit(node)
        device = self.choose() if isinstance(node, ast.stmt) else None
        if device is None:
            return node
        pinned = ast.parse(f"with plait.on_device({device!r}): pass").body[0]
        pinned.body = [node]
        return pinned


def split_failure(seed, devices=DEVICES):
    case, _, runs, _ = generate(seed, "large" if seed % 8 == 7 else "small")
    chance = random.Random(seed)
    order = chance.sample(devices, chance.randint(2, len(devices)))
    choices = order + [None] * chance.choice([0, 1, 4])
    source = ast.unparse(Pinner(lambda: chance.choice(choices)).visit(ast.parse(case.source)))
    failure = find_failure(case, order, compile(source, "program", "exec"), runs)
    return failure and f"{failure}\n{source}"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_split_program_agrees_with_numpy(seed):
    assert split_failure(seed) is None

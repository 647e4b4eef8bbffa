"""Some hundreds of generated programs, and proof that the generator can find a fault."""

import os
import re
import subprocess
import sys

import pytest

import plait
from tests.python.fuzz import arrays, campaign, expected
from tests.python.fuzz.case import Case
from tests.python.fuzz.check import Failure, check
from tests.python.fuzz.generator import generate
from tests.python.fuzz.shrink import shrink
from tests.python.support import GPUS

SCALE = 10 if os.environ.get("PLAIT_TEST_FULL") == "1" else 1


def python(*arguments):
    """A process of its own, since one that has run a session cannot fork."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("device", "sizes", "count"),
    [
        ("reference:loops", "small", 400),
        ("cpu", "small", 20),
        ("cpu", "large", 30),
        *((device, sizes, 10) for device in GPUS for sizes in ("small", "large")),
    ],
)
@pytest.mark.unsampled
def test_plait_agrees_with_numpy(device, sizes, count):
    flags = ["--device", device, "--sizes", sizes, "--seeds", f"0:{count * SCALE}", "--shrink", "1"]
    status, output = python("-m", "tests.python.fuzz", *flags)
    assert status == 0, output
    assert f"{count * SCALE} passed, 0 failed on {device}" in output


@pytest.fixture(scope="module")
def programs():
    return [generate(seed, "small") for seed in range(400)]


def test_those_programs_have_every_view_write_and_kind_of_control_flow(programs):
    features = set().union(*(program.features for program in programs))
    twins = """reshape flatten transpose slice squeeze unsqueeze flip broadcast_to split concat
        detach dynamic_slice elementwise copy fill dynamic_update scatter index_add scaled_add
        increment_mod"""
    subscripts = ["basic subscript", "array subscript", "mask"]
    assert features >= {
        *(name + "_" for name in twins.split()),
        *(f"{subscript} {operator}" for subscript in subscripts for operator in ("=", "+=")),
        *("call", "repeat", "while_loop", "conditional", "nested control flow", "in_sequence"),
        *("capture", "aliased arguments", "carried swap", "zero turns"),
        *("named dimension of 0", "named dimension of 1", "inputs that overlap", "strided input"),
    }


def test_a_seed_gives_the_same_program_in_any_process(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    scripts = [campaign.reproduction(generate(seed, "mixed").case, "cpu") for seed in range(30)]
    flags = ["--show", "--device", "cpu", "--sizes", "mixed", "--seeds", "0:30"]
    assert python("-m", "tests.python.fuzz", *flags) == (0, "\n".join(scripts) + "\n")


WRONG_RULES = {
    "a clone is an alias": (expected.OPS, "clone", lambda x: x),
    "a flip is a value": (expected.OPS, "flip_", expected.OPS.flip),
    "a loop copies all its state": (
        expected.OPS,
        "carry",
        lambda state, results: [arrays.fresh(result.read()) for result in results],
    ),
    "the first write wins": (
        arrays,
        "assign_in_order",
        lambda target, places, values: target.put(places.ravel()[::-1], values.ravel()[::-1]),
    ),
    "all tensors are aliases": (expected.Plait, "aliases", lambda self, a, b: True),
}


@pytest.mark.parametrize("rule", WRONG_RULES)
def test_a_wrong_rule_is_found_and_shrunk(monkeypatch, programs, rule):
    def failure_of(case):
        return campaign.try_case(case, "reference")[0]

    with monkeypatch.context() as patch:
        patch.setattr(*WRONG_RULES[rule])
        case = next(filter(failure_of, (program.case for program in programs)))
        kind = failure_of(case).kind
        small = shrink(case, lambda case: (found := failure_of(case)) and found.kind == kind, 60)
        assert len(small.source) < len(case.source) / 2
        with pytest.raises(AssertionError, match=r"wrong values|aliases gave"):
            exec(campaign.reproduction(small, "reference"), {})
    check(small, "reference")


def test_a_write_beside_an_input_is_found(monkeypatch):
    class Careless(plait.Session):
        def run(self, inputs, outputs):
            inputs["x1"].base[0] += 1
            return super().run(inputs, outputs)

    monkeypatch.setattr(plait, "Session", Careless)
    with pytest.raises(AssertionError, match="the memory of x1 differs in 1 of"):
        check(Case('plait.output(plait.input((3,), "int32", "x1"), "y2")\n', ({},)), "reference")


def test_a_crash_is_reported_and_shrunk_and_the_other_seeds_run():
    status, output = python(
        "-c",
        """if True:
        import os, signal
        from tests.python.fuzz import campaign

        def find_failure(case, device, code, runs):
            if "ops.clone" in case.source:
                os.kill(os.getpid(), signal.SIGKILL)

        campaign.find_failure = find_failure
        campaign.Campaign("reference", "small", 1, 0.5).run(range(40))
        """,
    )
    crashing = [seed for seed in range(40) if "ops.clone" in generate(seed, "small").case.source]
    message = Failure("process", "ended with SIGKILL")
    assert status == 0, output
    assert re.findall(rf"seed (\d+) fails: {message}", output) == list(map(str, crashing))
    assert "ops.clone" in output
    assert f"{40 - len(crashing)} passed, {len(crashing)} failed" in output

"""Kinds of aliasing that compilers get wrong, along axes long enough for vectors and threads, and
in the caller's memory. `tests/conformance/known_answers.cc` has the rest."""

import numpy as np
import pytest

import plait
from tests.python.fuzz.case import Case
from tests.python.fuzz.check import THREADS, check
from tests.python.support import GPUS, assert_same

DEVICES = ["reference:loops", "cpu:generated", "cpu"]

# `a` is square. `k` is 0, which the compiler can know only if `a` comes from a constant.
ZERO = "k = ops.cast(a[0, 0] > 100, 'int32')"
WRITES = {
    "shifts": "f = ops.flatten_(a); f[1:] = f[:-1]; a[:-1] += a[1:]; a[:, 1:] -= a[:, :-1]",
    "other steps": "f = ops.flatten_(a); f[::2] = f[: (f.shape[0] + 1) // 2]; f -= f[::-1]",
    "transposes": "a[...] = a.T; a -= a.T * 2",
    "a part of itself, broadcast": "a -= a[0]; a += a[:, -1:]; a -= a[1, 1]",
    "a reduction of itself": "a -= ops.max(a, 1, True); a += ops.min(a, 0, True); a -= ops.max(a)",
    "the target on the right": "b = a[::-1] + 1; b[...] = 2 * a + b; a[...] = 2 * b - a",
    "a product with itself": "a[...] = a @ a % 5; a += a @ a.T",
    "repeated indices": "i = ops.arange(a.shape[0], dtype='int32') // 2 + k; a[i] += a[i]",
    "indices from the target": "a[ops.cast(a[0], 'int32') % 2 + k] = a; a[a > 0] = a.T[a > 0]",
    "a place that data chose": "a[0] = 1; a[k] = 2; a[1] += a[0]",
}
TARGETS = {
    "an input": "a = plait.input(('n', 'n'), 'float32', 'x1')",
    "a variable": "a = plait.variable(data(1, (N, N), 'float32'), name='w')",
    "a constant's clone": "a = ops.clone(plait.constant(data(1, (N, N), 'float32')))",
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("kind", ["cpu", *GPUS])
def test_an_op_reads_all_its_operands_before_it_writes(write, target, kind):
    is_dynamic = "'n'" in TARGETS[target]
    for size in [141] if is_dynamic else [2, 141]:
        lines = [f"N = {size}", TARGETS[target], ZERO, WRITES[write]]
        # A variable and an input are seen without an output, which could hide a fault.
        lines.append("plait.output(a, 'y3')" if "clone" in target else "")
        runs = ({"n": 2}, {"n": size}) if is_dynamic else ({},)
        # Only a product tells the last two devices apart.
        on_host = DEVICES if "@" in WRITES[write] else DEVICES[:2]
        for device in on_host if kind == "cpu" else [kind]:
            check(Case("\n".join(lines), runs), device)


@pytest.fixture(params=["reference", *DEVICES, *GPUS])
def device(request):
    return request.param


@pytest.fixture(params=[4, 40_003])
def size(request):
    return request.param


def session_of(device, function):
    ir = plait.Ir()
    with ir.main_graph:
        for name, result in function().items():
            plait.output(result, name)
    return plait.Session(ir, device, threads=THREADS)


def vector(name):
    return plait.input(("n",), plait.int64, name)


def test_a_written_input_may_overlap_another(device):
    def update():
        p, q = vector("p"), vector("q")
        p *= 10
        return {"y": p + q}

    session = session_of(device, update)
    x = np.array([1, 2, 3, 4])
    assert session.run({"p": x[:3], "q": x[1:]})["y"].tolist() == [30, 50, 34]
    assert x.tolist() == [10, 20, 30, 4]
    S = np.s_
    for p, q in [
        (S[:-1], S[1:]),
        (S[1:], S[:-1]),
        (S[:], S[::-1]),
        (S[::2], S[1::2]),
        (S[:], S[:]),
    ]:
        ours, theirs = np.arange(40_002), np.arange(40_002)
        theirs[p] *= 10
        assert_same(session.run({"p": ours[p], "q": ours[q]})["y"], theirs[p] + theirs[q])
        assert_same(ours, theirs)


def test_equal_outputs_share_no_memory(device, size):
    data = np.arange(size)

    def outputs():
        sources = {"x": vector("x"), "c": plait.constant(data), "w": plait.variable(data)}
        results = {}
        for name, source in sources.items():
            both = source + 1
            alike = [source + 1, both, both, both[:], both.reshape(-1)]
            results |= {f"{name}{i}": result for i, result in enumerate(alike)}
        return results

    session = session_of(device, outputs)
    for _ in range(2):
        for result in session.run({"x": data}).values():
            assert_same(result, data + 1)
            result.fill(-1)


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_source_that_is_an_output_is_copied(device, size, is_bound):
    data = np.arange(size)

    def outputs():
        sources = {"x": vector("x"), "c": plait.constant(data), "w": plait.variable(data)}
        views = {f"view of {name}": source.flatten_() for name, source in sources.items()}
        return {f"same as {name}": source for name, source in sources.items()} | views

    session, x = session_of(device, outputs), data.copy()
    bound = {name: np.zeros_like(x) for name in session.run({"x": x})} if is_bound else {}
    for _ in range(2):
        for name, result in session.run({"x": x}, bound).items():
            assert_same(bound.get(name, result), data)
            result.fill(-1)
        assert_same(x, data)


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_variable_is_incremented_once_a_run(device, size, is_constant):
    def count():
        counter = plait.variable(np.zeros(size, np.int64), name="counter")
        counter += 1 if is_constant else plait.input((), plait.int64, "step")
        return {"count": counter}

    session = session_of(device, count)
    counts = [session.run({} if is_constant else {"step": 1})["count"] for _ in range(3)]
    assert_same(counts, np.array([[1], [2], [3]]).repeat(size, 1))
    assert_same(session.read("counter"), counts[-1])

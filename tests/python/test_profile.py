"""`Session.profile`: its counts against formulas, and its timeline. No time is compared."""

import itertools
import json

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.python.support import assert_same, raises

FUSING = ["cpu", "cpu:generated", "cpu:onednn", "vulkan", "cuda"]
ALL = ["reference", *FUSING]


def ones(*shape):
    return np.ones(shape, np.float32)


def session_of(function, device, **inputs):
    """The first extent of the first input is named, so that counts must follow the run's sizes."""
    ir = plait.Ir()
    with ir.main_graph:
        tensors = [
            plait.input(("n", *array.shape[1:]) if i == 0 else array.shape, array.dtype, name)
            for i, (name, array) in enumerate(inputs.items())
        ]
        if (result := function(*tensors)) is not None:
            plait.output(result, "y")
    return plait.Session(ir, device)


def kernels_of(function, device, **inputs):
    steps = session_of(function, device, **inputs).profile(inputs).steps
    return [step for step in steps if step["kind"] == "kernel"]


def counts(step):
    """Its operations and its bytes, which must both be exact."""
    assert step["operations_exact"], step
    assert step["bytes_exact"], step
    return step["operations"], step["bytes"]


def operations(steps):
    assert all(step["operations_exact"] for step in steps), steps
    return sum(step["operations"] for step in steps)


@pytest.mark.parametrize("device", ALL)
@pytest.mark.parametrize("constant", [False, True])
def test_a_product(device, constant):
    m, k, n = 37, 48, 64
    w = np.random.default_rng(0).standard_normal((k, n), np.float32)
    if constant:
        (step,) = kernels_of(lambda x: x @ plait.constant(w), device, x=ones(m, k))
    else:
        (step,) = kernels_of(lambda x, w: x @ w, device, x=ones(m, k), w=w)
    assert counts(step) == (2 * m * k * n, 4 * (m * k + k * n + m * n))
    assert (step["calls"], step["name"], step["device"]) == (1, "MatMul", device)
    if device == "cpu:onednn":
        assert step["method"] == "oneDNN"
    assert step["gflops"] == pytest.approx(step["operations"] / step["total_ms"] / 1e6)
    assert step["gb_per_second"] == pytest.approx(step["bytes"] / step["total_ms"] / 1e6)


@pytest.mark.parametrize("device", ALL)
def test_a_batched_product_with_its_neighbours(device):
    inputs = {"x": ones(3, 20, 16), "w": ones(16, 32), "b": ones(32)}
    steps = kernels_of(lambda x, w, b: ops.relu(x @ w + b), device, **inputs)
    assert operations(steps) == 3 * 20 * 32 * (2 * 16 + 2)


@pytest.mark.parametrize("device", ALL)
@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (2, 1), (32, 1)])
def test_a_convolution(device, groups, stride):
    x, bias = ones(2, 32, 10, 10), ones(64)
    w = np.random.default_rng(0).standard_normal((64, 32 // groups, 3, 3), np.float32)

    def convolve(x, bias):
        return ops.conv(x, plait.constant(w), stride, 1, groups=groups, bias=bias)

    steps = kernels_of(convolve, device, x=x, bias=bias)
    results = 2 * 64 * (10 // stride) ** 2
    assert operations(steps) == results * (2 * (32 // groups) * 9 + 1)
    if device != "reference":
        (step,) = [step for step in steps if "Conv" in step["ops"]]
        assert counts(step)[1] == x.nbytes + w.nbytes + bias.nbytes + 4 * results


@pytest.mark.parametrize("device", FUSING)
@pytest.mark.parametrize(
    ("function", "expected_operations", "expected_bytes"),
    [
        (lambda x, v: ops.exp(x * v) + 2, 3 * 600, 4 * (600 + 6 + 600)),
        (lambda x, v: x * x, 600, 4 * (600 + 600)),
        (lambda x, v: x * ops.exp(v), 600 + 6, 4 * (600 + 6 + 600)),
        (lambda x, v: ops.cast(x, plait.float16), 0, 4 * 600 + 2 * 600),
        (lambda x, v: ops.exp(x)[:, :2] + 1, 2 * 200, 4 * (200 + 200)),
        (lambda x, v: ops.sum(x * v, 1), 2 * 600, 4 * (600 + 6 + 100)),
    ],
    ids=["chain", "square", "broadcast", "cast", "slice", "sum"],
)
def test_fused_elementwise_work(device, function, expected_operations, expected_bytes):
    steps = kernels_of(function, device, x=ones(100, 6), v=ones(6))
    assert operations(steps) == expected_operations
    # A value that the compiler chose to store is written and read again.
    stored = 2 * 4 * 6 * (len(steps) - 1)
    assert sum(counts(step)[1] for step in steps) == expected_bytes + stored


def test_packed_elements_count_their_bits():
    ir = plait.parse("graph g(%x: qi4[n]) { %y = Cast(%x) dtype=f32 output y = %y }")
    (step,) = plait.Session(ir).profile({"x": np.zeros(800, np.int8)}).steps
    assert counts(step) == (0, 800 // 2 + 800 * 4)


def test_a_write_counts_the_elements_that_it_touches():
    def write(x):
        x[:, 1] += 2

    x = ones(1000, 6)
    (step,) = kernels_of(write, "cpu", x=x)
    assert counts(step) == (1000, 2 * 4 * 1000)


def test_a_gather_has_a_bound_by_what_it_picks():
    inputs = {"ids": np.array([3, 3, 7]), "table": ones(1000, 16)}
    (step,) = kernels_of(lambda ids, table: ops.index_select(table, ids), "cpu", **inputs)
    assert (step["bytes"], step["bytes_exact"]) == (3 * 8 + 2 * 3 * 16 * 4, False)


@pytest.mark.parametrize("device", FUSING)
@pytest.mark.parametrize(
    "function",
    [lambda x: ops.attention(x, x, x), ops.softmax, ops.layer_norm, ops.gelu],
    ids=["attention", "softmax", "layer_norm", "gelu"],
)
def test_a_composite_counts_alike_whether_or_not_it_expands(device, function):
    x = ones(2, 40, 32)
    expanded = operations(kernels_of(function, "reference", x=x))
    assert expanded > x.size
    # But for arithmetic on sizes, which the passes fold.
    assert operations(kernels_of(function, device, x=x)) == pytest.approx(expanded, abs=8)


@pytest.mark.parametrize("device", ["cpu", "reference", "vulkan", "cuda"])
class TestOnEachDevice:
    def test_loops_and_branches_count_their_calls(self, device):
        def graph(x, count, flag):
            (x,) = ops.repeat(lambda x: ops.sin(x), count, x)
            return ops.conditional(flag, lambda x: ops.exp(x), lambda x: ops.cos(x), x, x)[0]

        inputs = {"x": ones(50), "count": np.array(7), "flag": np.array(False)}
        session = session_of(graph, device, **inputs)
        profile = session.profile(inputs, runs=3)
        found = {op: step for step in profile.steps for op in step["ops"]}
        assert [found[op]["calls"] for op in ("Sin", "Exp", "Cos")] == [21, 0, 3]
        assert [found[op]["operations"] for op in ("Sin", "Exp", "Cos")] == [21 * 50, 0, 3 * 50]
        assert (found["Exp"]["gflops"], found["Exp"]["total_ms"], profile.runs) == (None, 0, 3)
        explained = session.explain()
        assert all(f"{found[op]['label']}. " in explained for op in ("Sin", "Exp", "Cos"))
        assert "test_profile.py:" in found["Sin"]["origins"][0]

    def test_sizes_that_change_with_the_data_on_each_turn(self, device):
        def turn(total, limit, x):
            return total + ops.sum(ops.exp(ops.masked_select(x, x < limit))), limit + 10

        def graph(x):
            zero = ops.zeros((), plait.float32)
            return ops.repeat(turn, 4, zero, zero, x)[0]

        steps = kernels_of(graph, device, x=np.arange(100, dtype=np.float32))
        (step,) = [step for step in steps if "Exp" in step["ops"]]
        # The kernel may hold the sum too, and then the one addition of each turn.
        each = 1 + step["ops"].count("ReduceSum")
        assert step["operations"] == each * (0 + 10 + 20 + 30) + 4 * step["ops"].count("Add")

    def test_a_users_kernel_has_its_name_and_no_count_of_operations(self, device):
        @ti.kernel
        def running_sum(x: ti.types.ndarray()):
            ti.loop_config(serialize=True)
            for i in range(1, x.shape[0]):
                x[i] += x[i - 1]

        x = ones(5)
        profile = session_of(running_sum, device, x=x).profile({"x": x}, runs=3)
        (step,) = [step for step in profile.steps if step["kind"] == "kernel"]
        assert (step["name"], step["calls"]) == ("running_sum", 3)
        assert (step["operations"], step["gflops"], step["bytes_exact"]) == (None, None, False)
        assert "? marks" in str(profile)
        assert_same(x, np.cumsum(ones(5)))

    def test_a_fault_is_raised_and_the_session_goes_on(self, device):
        inputs = {"ids": np.array([9]), "table": ones(4)}
        session = session_of(lambda ids, table: table[ids], device, **inputs)
        with raises(IndexError, "index 9"):
            session.profile(inputs)
        assert_same(session.run(inputs | {"ids": np.array([3])})["y"], ones(1))


@pytest.mark.parametrize("gpu", ["vulkan", "cuda"])
def test_transfers_have_their_bytes(gpu):
    def graph(x, counter):
        with plait.on_device(gpu):
            counter += 1
            x = ops.exp(x)
        with plait.on_device("cpu"):
            x = ops.sum(x, 1)
        with plait.on_device(gpu):
            return ops.cast(x, plait.float16)

    inputs = {"x": ones(10, 8), "counter": ones(3)}
    session = session_of(graph, [gpu, "cpu"], **inputs)
    moves = [step for step in session.profile(inputs, runs=2).steps if step["kind"] == "transfer"]
    assert {step["calls"] for step in moves} == {2}
    assert [(step["name"], step["bytes"] // 2) for step in moves] == [
        ("copies of the inputs", 320 + 12),
        (f"transfer from {gpu} to cpu", 320),
        (f"transfer from cpu to {gpu}", 40),
        ("copies back to the written inputs", 12),
        ("copies of the outputs", 20),
    ]


def test_variables_change_as_in_any_run():
    ir = plait.Ir()
    with ir.main_graph:
        count = plait.variable(0, name="count")
        count += 1
    session = plait.Session(ir)
    session.profile(runs=5)
    assert session.read("count") == 5


def test_bad_arguments():
    x = ones(4)
    session = session_of(lambda a, b: ops.add_(a, b), "cpu", a=x, b=x)
    with raises(ValueError, "runs must be at least 1, but is 0"):
        session.profile({"a": x, "b": x.copy()}, runs=0)
    with raises(ValueError, '"b"'):
        session.profile({"a": x}, runs=2)
    with raises(ValueError, "overlaps another"):
        session.profile({"a": x, "b": x})
    with raises(TypeError, "run"):
        session.profile(run=2)
    assert_same(x, ones(4))


def looping(turns):
    inputs = {"x": ones(4), "count": np.array(turns)}
    session = session_of(lambda x, n: ops.repeat(lambda x: x * 0.5, n, x)[0], "cpu", **inputs)
    return session.profile(inputs, runs=2)


def test_the_trace_has_each_call_within_its_run(tmp_path):
    profile = looping(3)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {event["ph"] for event in events} == {"M", "X"}
    runs, calls = (
        [e for e in events if e["ph"] == "X" and tracks[e["tid"]] == track]
        for track in ("runs", "cpu")
    )
    # The format wants the events of a track to nest.
    for track in (runs, calls):
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(track))
    for run in runs:
        within = [call for call in calls if 0 <= call["ts"] - run["ts"] <= run["dur"]]
        assert [call["args"]["operations"] for call in within if call["name"] == "Mul"] == [4] * 3
    assert (len(runs), len(calls)) == (2, sum(step["calls"] for step in profile.steps))
    # Its unit is the microsecond.
    assert sum(run["dur"] for run in runs) == pytest.approx(1000 * profile.to_dict()["total_ms"])


def test_a_long_timeline_is_cut_but_its_totals_are_not(tmp_path):
    profile = looping(60_000)
    assert max(step["calls"] for step in profile.steps) == 120_000
    profile.save_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    kept = sum(event.get("cat") == "kernel" for event in trace["traceEvents"])
    assert kept == 100_000
    assert kept + trace["otherData"]["dropped_calls"] == sum(s["calls"] for s in profile.steps)

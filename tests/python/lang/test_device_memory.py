"""Kernels on a device with memory of its own: what travels, and pools that grow."""

import pickle

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.python.support import assert_same, floats, raises

pytestmark = [pytest.mark.host, pytest.mark.unsampled]

Array = ti.types.ndarray()
# Of a field from `vast`, whose pool starts with room for 256 MiB.
BLOCK, FIRST_BLOCKS = 1 << 22, 15


@pytest.fixture
def on_vulkan():
    ti.init(ti.vulkan, enable_fallback=False)


@ti.kernel
def add(x: Array, y: Array):
    ti.loop_config(serialize=True)
    for i in range(x.shape[0]):
        x[i] += y[i]


@pytest.mark.parametrize(
    "pair",
    [
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[::2], a[1::2]),
        lambda a: (a[2::2], a[:-2:2]),
        lambda a: (a[::-3], a[:200]),
        lambda a: (a, a),
    ],
)
@pytest.mark.parametrize("home", ["numpy", "vulkan", "vulkan:minimal"])
def test_arguments_overlap_wherever_they_lie(on_vulkan, pair, home):
    expected = np.arange(600, dtype=np.int32) % 5
    data = expected.copy() if home == "numpy" else plait.tensor(expected, device=home)
    add(*pair(data))
    x, y = pair(expected)
    for i in range(len(x)):
        x[i] += y[i]
    assert_same(data, expected)


def test_arrays_stay_on_their_device_and_serve_any_other(on_vulkan):
    x = ti.ndarray(ti.f32, 4)
    x.from_numpy(floats(4))
    add(x, floats(4))
    with plait.on_device("cpu"):
        add(x, x)
    ti.init(ti.cpu)
    add(x, floats(4))
    assert (x.tensor.device, ops.neg(x).device) == ("vulkan", "vulkan")
    assert_same(x.to_numpy(), 5 * floats(4))
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 1
    with raises(MemoryError):
        ti.init(ti.vulkan)
        ti.ndarray(ti.f32, (1 << 20, 1 << 20))


def vast(name, **options):
    x = ti.field(ti.i32, name=name)
    ti.root.pointer(ti.i, 256, **options).dense(ti.i, BLOCK).place(x)
    return x


@ti.kernel
def count_in(x: ti.template(), first: int, last: int):
    for block in range(first, last):
        x[block * BLOCK] += block + 1


def heads(x, count):
    return [x[block * BLOCK] for block in range(count)]


def test_a_pool_grows_between_launches_and_never_loses_a_write(on_vulkan):
    x = vast("x")
    with raises(MemoryError, "grows only between launches"):
        count_in(x, 0, FIRST_BLOCKS + 1)
    x.parent(2).deactivate_all()
    count_in(x, 0, 40)
    assert heads(x, 41) == [*range(1, 41), 0]


def test_a_kernel_that_only_writes_is_run_again_once_its_pool_has_grown(on_vulkan):
    x = vast("x")

    @ti.kernel
    def seed(count: int):
        for block in range(count):
            x[block * BLOCK] = block + 1

    seed(20)
    assert heads(x, 21) == [*range(1, 21), 0]
    assert heads(pickle.loads(pickle.dumps(x)), 21) == heads(x, 21)


def test_a_capacity_is_there_from_the_start(on_vulkan):
    x = vast("x", capacity=20)
    count_in(x, 0, 20)
    assert heads(x, 20) == [*range(1, 21)]


def test_a_file_that_was_made_on_the_cpu_runs_on_a_device_and_comes_back(tmp_path):
    x, unused = (ti.field(ti.i32, name=name) for name in ("x", "unused"))
    blocks = ti.root.pointer(ti.i, 256)
    blocks.dense(ti.i, BLOCK).place(x)
    blocks.dense(ti.i, BLOCK).place(unused)
    x[200 * BLOCK] = 7

    @ti.kernel
    def total() -> int:
        result = 0
        for block in blocks:
            result += x[block * BLOCK]
        return result

    ir = plait.Ir()
    with ir.main_graph:
        first = plait.input((), plait.int32, "first")
        ops.repeat(lambda: count_in(x, first, first + 5), 2)
        plait.output(total(), "total")
    ir.save(tmp_path / "made.plait")
    session = plait.Session(plait.load(tmp_path / "made.plait"), "vulkan")
    for first in range(0, 20, 5):
        assert session.run({"first": first})["total"] == 7 + (first + 5) * (first + 6)
    session.save(tmp_path / "run.plait")
    assert (tmp_path / "run.plait").stat().st_size < 200_000
    assert plait.Session(plait.load(tmp_path / "run.plait")).run({"first": 0})["total"] == 457
    session.reset()
    assert session.run({"first": 0})["total"] == 37


@pytest.mark.parametrize(
    ("home", "runner"), [("vulkan", None), ("vulkan", "cpu"), ("cpu", "vulkan")]
)
def test_a_compiled_function_writes_a_vast_field_wherever_it_lies(home, runner):
    ti.init(home)
    x = vast("x")
    plait.compile(lambda: count_in(x, 0, 2), runner)()
    ops.repeat(lambda: count_in(x, 1, 3), 2)
    assert heads(x, 4) == [1, 6, 6, 0]


def test_a_level_does_not_grow_with_another_of_its_size(on_vulkan):
    full, empty = vast("full"), vast("empty")

    @ti.kernel
    def copy():
        empty[0] = full[0]

    count_in(full, 0, 10)
    count_in(full, 10, 20)
    copy()
    assert heads(empty, 2) == [1, 0]
    with raises(MemoryError, "grows only between launches"):
        count_in(empty, 1, FIRST_BLOCKS + 1)


def test_a_device_that_is_only_listed_does_not_limit_a_pool():
    x = vast("x")
    ir = plait.Ir()
    with ir.main_graph:
        count_in(x, 0, FIRST_BLOCKS + 5)
    session = plait.Session(ir, ["cpu", "vulkan"])
    session.run({})
    assert set(session.report()["devices"]) == {"cpu"}

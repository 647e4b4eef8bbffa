"""`ti.algorithms`."""

import numpy as np

import plait
import plait.lang as ti
from plait.lang.algorithms import parallel_sort
from tests.python.support import raises

KEYS = np.random.default_rng(0).integers(-20, 20, 100)
ORDER = np.argsort(KEYS, kind="stable")


def test_values_follow_their_keys():
    keys, values = ti.field(int, 100, offset=-5), ti.Vector.ndarray(2, float, 100)
    pairs = np.arange(200).reshape(100, 2)
    keys.from_numpy(KEYS)
    values.from_numpy(pairs)
    ti.algorithms.parallel_sort(keys, values)
    assert keys.to_numpy().tolist() == sorted(KEYS)
    assert values.to_numpy().tolist() == pairs[ORDER].tolist()
    assert ti.compiled_count() == 0


def test_structs_are_sorted_by_a_member_in_a_graph(device):
    items = ti.Struct.field({"key": float, "serial": int}, shape=100)
    items.from_numpy({"key": KEYS, "serial": np.arange(100)})
    ir = plait.Ir()
    with ir.main_graph:
        items.key.from_numpy(-plait.input((100,), name="x"))
        parallel_sort(items.key, items)
    session = plait.Session(ir, device)
    session.run({"x": -KEYS.astype(np.float32)})
    assert session.read(items.key).tolist() == sorted(KEYS)
    assert session.read(items.serial).tolist() == ORDER.tolist()
    assert items.key.to_numpy().tolist() == KEYS.tolist()


def test_mistakes():
    with raises(TypeError, "takes fields or ndarrays, not list"):
        parallel_sort([2, 1])
    for keys in (ti.field(int, (2, 2)), ti.Vector.field(2, int, 2)):
        with raises(ValueError, "scalars along one axis"):
            parallel_sort(keys)
    with raises(ValueError, r"shape \(2,\), and the values \(3,\)"):
        parallel_sort(ti.field(int, 2), ti.field(int, 3))

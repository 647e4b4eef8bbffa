"""A tuple of results is a tuple, and is never taken for one tensor."""

import contextlib
import pickle

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import MODES, assert_same, floats, raises

# Each with the way to unpack it that an error shows.
SOURCES = {
    "call": (lambda x: ops.call(ops.neg, x), "y,"),
    "repeat": (lambda x: ops.repeat(lambda a, b: (b, a), 2, x, x), "y0, y1"),
    "while_loop": (lambda x: ops.while_loop(lambda a: a.sum() < 0, ops.neg, x), "y,"),
    "conditional": (lambda x: ops.conditional(True, ops.neg, ops.abs, x, x), "y,"),
    "compile": (plait.compile(lambda x: ops.call(ops.neg, x), "reference"), "y,"),
    "topk": (lambda x: ops.topk(x, 3), "values, indices"),
    "unique_counts": (lambda x: ops.unique_counts(x, 3), "values, counts"),
    "unique_inverse": (lambda x: ops.unique_inverse(x, 3), "values, inverse_indices"),
    "unique_all": (lambda x: ops.unique_all(x, 3), "values, indices, inverse_indices, counts"),
}
USES = [
    lambda x, results: ops.relu(results),
    lambda x, results: ops.relu([results]),
    lambda x, results: ops.stack([results, results]),
    lambda x, results: x + results,
    lambda x, results: results + x,
    lambda x, results: results * 2,
    lambda x, results: 2 * results,
    lambda x, results: x.__iadd__(results),
    lambda x, results: x.__setitem__(..., results),
    lambda x, results: x.__setitem__([0, 1, 2], results),
    lambda x, results: plait.tensor(results),
    lambda x, results: ops.repeat(ops.neg, results, x),
]


@pytest.mark.parametrize("recording", [False, True])
@pytest.mark.parametrize("name", SOURCES)
def test_results_are_refused_for_one_tensor(name, recording):
    source, targets = SOURCES[name]
    uses = [*USES, lambda x, results: plait.output(results)] if recording else USES
    with plait.Ir().main_graph if recording else contextlib.nullcontext():
        x = plait.input((3,)) if recording else plait.tensor(floats(3))
        results = source(x)
        assert isinstance(results, tuple)
        for use in uses:
            with raises(TypeError, f"must be one tensor, but is a tuple.*`{targets} = ...`"):
                use(x, results)


@pytest.mark.parametrize("mode", ["eager", "compiled", "reference-dynamic"])
def test_results_serve_as_any_tuple_does(mode):
    def program(x):
        pair = ops.call(lambda a: ops.call(lambda b: (b, -b), a), x[0])
        places = ops.call(lambda: (ops.arange(2), ops.arange(2) + 1))
        best, _ = ops.call(lambda a: ops.topk(a, 2), x[1])
        return ops.concat([ops.concat(pair), x[places], x[0, places].flatten(), best])

    expected = np.float32([0, 1, 2, 0, -1, -2, 1, 5, 0, 1, 1, 2, 5, 4])
    assert_same(MODES[mode](program, floats(2, 3)), expected)


def test_named_results_keep_their_fields():
    best = pickle.loads(pickle.dumps(ops.topk(floats(3), 1)))
    assert (best.values.tolist(), best.indices.tolist()) == ([2], [2])
    assert repr(best).startswith("TopK(values=")

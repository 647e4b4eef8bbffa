"""Attention on Vulkan, by each form, against the plain formula in float64."""

import numpy as np
import pytest

from plait import ops
from tests.python import test_written_attention as written
from tests.python.matmul.oracle import FULL
from tests.python.matmul.test_matmul_workgroups import DEVICES, sampled
from tests.python.support import FLOATS, raises
from tests.python.test_attention import (
    PLAIN,
    Compiled,
    assert_close,
    attention,
    formula,
    join,
    split,
)

# Queries and keys for few rows and for many, and for both with the keys in parts.
LENGTHS = [(2, 70), (70, 75), (1, 700), (40, 300)]

ANY_SIZES = [("b", 2, "l", "d"), ("b", 1, "s", "d"), ("b", 1, "s", "e"), ("l", "s")]


@pytest.mark.parametrize("device", DEVICES)
def test_named_sizes(device):
    compiled, random = attention(ANY_SIZES, device=device), np.random.default_rng(0)
    usual = {"b": 2, "l": 19, "s": 70, "d": 5, "e": 3}
    cases = [usual | {"l": queries, name: 0} for name in usual for queries in (1, 19)]
    cases += [usual | {"l": queries, "s": keys} for queries, keys in LENGTHS]
    for sizes in [*cases, usual | {"d": 150, "e": 140}]:
        arrays = compiled.draw(random, **sizes)
        assert_close(compiled(*arrays), formula(*arrays))
    assert compiled.methods() == ["template"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(32 if FULL else 4))
def test_static_shapes(seed, device):
    random = np.random.default_rng([seed, DEVICES.index(device)])
    queries, keys = [*LENGTHS, (300, 300), (128, 64)][random.integers(6)]
    features, width = random.choice([1, 7, 20, 32, 64, 80, 136], 2).tolist()
    heads = int(random.choice([1, 3]))
    shapes = [(3, queries, features), (heads, keys, features), (heads, keys, width)]
    dtypes = [FLOATS[seed % 4]] * 3
    if random.random() < 0.75:
        shapes.append([(keys,), (queries, keys), (3, 1, keys)][random.integers(3)])
        dtypes.append(bool if random.random() < 0.5 else dtypes[0])
    options = {"causal": bool(random.random() < 0.5), "scale": [None, 0.1, -0.1][seed % 3]}
    compiled = attention(shapes, dtypes, device, **options)
    arrays = compiled.draw(random)
    assert_close(compiled(*arrays), formula(*arrays, **options))


@pytest.mark.parametrize("device", DEVICES)
def test_extreme_masks_and_values(device):
    compiled = attention([*PLAIN, ("l", "s")], device=device)
    random, limits = np.random.default_rng(0), np.finfo(np.float32)
    for queries, keys in LENGTHS if FULL else LENGTHS[1:3]:
        query, key, value, mask = compiled.draw(random, l=queries, s=keys)
        for hidden in (slice(0, -5), slice(1, None), slice(None)):
            for fill in (-np.inf, limits.min):
                changed = mask.copy()
                changed[-1, hidden] = fill
                arrays = query, key, value, changed
                assert_close(compiled(*arrays), formula(*arrays))
        huge = np.full_like(value, limits.max * 0.99)
        assert_close(compiled(query, key, huge, mask) / huge[0], np.ones((queries, 8)))
        value[-1, :2] = np.inf, np.nan
        for fill in (0, np.nan, np.inf):
            mask[0, 50] = fill
            assert_close(compiled(query, key, value, mask), formula(query, key, value, mask))


@pytest.mark.parametrize("device", DEVICES)
def test_a_nan_in_a_key_spoils_only_the_rows_that_see_it(device):
    compiled = attention([*PLAIN, ("l", "s")], [np.float32] * 3 + [bool], device, causal=True)
    query, key, value, mask = compiled.draw(np.random.default_rng(0), l=40, s=200)
    mask[:, :2] = True
    mask[1::2, 20] = False
    key[20, 3] = key[70] = np.nan
    expected = formula(query, key, value, mask, causal=True)
    assert 0 < np.isnan(expected).mean() < 1
    value[150] = np.nan  # It is skipped.
    assert_close(compiled(query, key, value, mask), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_heads_and_neighbours_are_one_kernel(device):
    def layer(attend):
        def function(query, key, value, kept, bias):
            heads = split(query + bias, 4), split(key * 2, 2), split(value, 2)
            return join(attend(*heads, (kept * 3)[:, None, None, :])) + query

        return function

    def grouped(query, key, value, mask):
        return formula(query, key.repeat(2, 1), value.repeat(2, 1), mask)

    shapes = [("b", "l", 96), ("b", "s", 48), ("b", "s", 48), ("b", "s"), (96,)]
    compiled = Compiled(layer(ops.attention), shapes, device=device, debug_memory=True)
    assert compiled.methods() == ["template"]
    for queries, keys in LENGTHS[1:3]:
        arrays = compiled.draw(np.random.default_rng(0), b=2, l=queries, s=keys)
        arrays[1] /= 4
        expected = layer(grouped)(*(array.astype(np.float64) for array in arrays))
        assert_close(compiled(*arrays), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_turned_operands_and_a_gathered_cache(device):
    def function(query, key, cache, ids):
        return ops.attention(query.T, key.T, cache[ids])

    shapes, dtypes = [(20, 36), (20, 84), (50, 16), (84,)], [np.float32] * 3 + [np.int32]
    compiled, random = Compiled(function, shapes, dtypes, device), np.random.default_rng(0)
    query, key, cache, _ = compiled.draw(random)
    ids = random.integers(-50, 50, 84, np.int32)
    assert_close(compiled(query, key, cache, ids), formula(query.T, key.T, cache[ids]))
    ids[-1] = 50
    with raises(IndexError, "50"):
        compiled(query, key, cache, ids)


@pytest.mark.parametrize(
    ("name", "device"),
    [*sampled(written.LINEAR, 6), *(("capped and causal", device) for device in DEVICES[:2])],
)
def test_fills_and_caps_that_are_written_out(name, device):
    case = written.LINEAR[name]
    session = written.session_of(case, 70, device)
    assert written.is_recognised(session)
    written.check(case, session, written.inputs_at(70))

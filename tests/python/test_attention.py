"""The template for attention, against the plain formula in float64."""

import json
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import FLOATS, MODES, assert_same, build, raises

DEVICES = ["cpu", "cpu:sse2", "cpu:avx2", "cpu:wide"]
# Either side of the few rows, a vector, a panel and a block, on each device.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 31, 33, 49, 64, 65, 130]


def formula(query, key, value, mask=None, scale=None, causal=False):
    query, key, value = (x.astype(np.float64) for x in (query, key, value))
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(np.float64(query.shape[-1])) if scale is None else scale
        scores = query @ key.swapaxes(-1, -2) * scale
        if mask is not None and mask.dtype == bool:
            scores = np.where(mask, scores, -np.inf)
        elif mask is not None:
            scores = scores + mask.astype(np.float64)
        if causal:
            scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return powers / powers.sum(-1, keepdims=True) @ value


def assert_close(actual, expected):
    """For values of about 1: some roundings in the arithmetic, and one to the dtype."""
    wide = np.finfo(np.float64 if actual.dtype == np.float64 else np.float32)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(
        actual.astype(np.float64),
        expected,
        rtol=float(ml_dtypes.finfo(actual.dtype).eps),
        atol=32 * wide.eps,
    )


def draw(random, shape, dtype=np.float32):
    if dtype is bool:
        return random.random(shape) < 0.7
    return random.standard_normal(shape).astype(dtype)


class Compiled:
    """`function` of inputs with these shapes, in which a string is a named size."""

    def __init__(self, function, shapes, dtypes=(), device="cpu", **options):
        dtypes = [*dtypes, *[np.float32] * (len(shapes) - len(dtypes))]
        self.types = {f"x{i}": pair for i, pair in enumerate(zip(shapes, dtypes, strict=True))}
        self.session = plait.Session(build(function, **self.types), device, **options)

    def draw(self, random, **sizes):
        return [
            draw(random, [sizes.get(extent, extent) for extent in shape], dtype)
            for shape, dtype in self.types.values()
        ]

    def __call__(self, *arrays):
        return self.session.run(dict(zip(self.types, arrays, strict=True)))["y"]

    def methods(self):
        return re.findall(r" on \S+, (.*)", self.session.explain())


def attention(shapes, dtypes=(), device="cpu", **options):
    def function(*operands):
        return ops.attention(*operands, **options)

    return Compiled(function, shapes, dtypes, device, debug_memory=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(16))
def test_static_shapes(device, seed):
    random = np.random.default_rng([seed, DEVICES.index(device)])
    queries, keys = (int(random.choice(LENGTHS)) for _ in range(2))
    features, width = (int(random.choice([1, 2, 7, 16, 20, 32, 72])) for _ in range(2))
    batch = random.integers(1, 4, random.integers(4)).tolist()

    def broadcasting(shape):
        kept = shape[random.integers(len(shape) + 1) * (random.random() < 0.3) :]
        return [extent if random.random() < 0.7 else 1 for extent in kept]

    shapes = [
        [*broadcasting(batch), queries, features],
        [*broadcasting(batch), keys, features],
        [*broadcasting(batch), keys, width],
    ]
    dtypes = [FLOATS[seed % 4]] * 3
    if random.random() < 0.75:
        scores = [*np.broadcast_shapes(shapes[0][:-2], shapes[1][:-2]), queries, keys]
        shapes.append(broadcasting(scores))
        dtypes.append(bool if random.random() < 0.5 else dtypes[0])
    options = {"causal": bool(random.random() < 0.4), "scale": [None, 0.25, -0.1][seed % 3]}
    compiled = attention(shapes, dtypes, device, **options)
    assert compiled.methods() == ["template"]
    arrays = compiled.draw(random)
    assert_close(compiled(*arrays), formula(*arrays, **options))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "heads", "columns", "mask", "causal"),
    [
        (np.float32, (2, 2), ("d", "e"), None, False),
        (np.float32, (2, 2), (32, 32), (("b", 1, 1, "s"), np.float32), False),
        (np.float32, (3, 1), (20, 9), (("b", 3, "l", "s"), bool), True),
        (np.float64, ("h", 1), ("d", "e"), (("l", "s"), np.float64), True),
        (np.float16, (4, 1), (64, 80), (("s",), bool), True),
    ],
)
def test_named_sizes(device, dtype, heads, columns, mask, causal):
    shapes = [
        ("b", heads[0], "l", columns[0]),
        ("b", heads[1], "s", columns[0]),
        ("b", heads[1], "s", columns[1]),
    ]
    dtypes = [dtype] * 3
    if mask:
        shapes, dtypes = [*shapes, mask[0]], [*dtypes, mask[1]]
    compiled = attention(shapes, dtypes, device, causal=causal)
    random = np.random.default_rng(0)
    usual = {"b": 2, "h": 2, "l": 19, "s": 70, "d": 5, "e": 3}
    cases = [usual | {"l": queries, name: 0} for name in usual for queries in (1, 19)]
    cases += [usual | {"l": 600, "s": 550}, usual | {"d": 300, "e": 270}]
    cases += [
        {
            "b": random.integers(1, 3),
            "h": random.integers(1, 4),
            "l": queries,
            "s": random.choice(LENGTHS),
            "d": random.choice([1, 3, 16, 40, 67]),
            "e": random.choice([1, 5, 16, 33, 64, 90]),
        }
        for queries in LENGTHS * 2
    ]
    for sizes in cases:
        arrays = compiled.draw(random, **sizes)
        assert_close(compiled(*arrays), formula(*arrays, causal=causal))


PLAIN = [("l", 8), ("s", 8), ("s", 8)]


@pytest.mark.parametrize("device", ["reference", "cpu", "cpu:sse2"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, "l"])
def test_extreme_masks(device, dtype, rows):
    compiled = attention([*PLAIN, (rows, "s")], [dtype] * 4, device)
    random, lowest = np.random.default_rng(0), np.finfo(dtype).min
    for queries in (1, 2, 40):
        *operands, mask = compiled.draw(random, l=queries, s=300)
        for hidden in (slice(0, 200), slice(64, 256), slice(1, None), slice(None)):
            for value in (-np.inf, lowest):
                changed = mask.copy()
                changed[-1, hidden] = value
                assert_close(compiled(*operands, changed), formula(*operands, changed))
        for value in (np.nan, np.inf, -lowest):
            mask[0, 100] = value
            assert_close(compiled(*operands, mask), formula(*operands, mask))


@pytest.mark.parametrize("device", ["reference", "cpu", "cpu:sse2"])
@pytest.mark.parametrize("queries", [2, 40])
def test_a_nan_in_a_key_spoils_only_the_rows_that_see_it(device, queries):
    compiled = attention([*PLAIN, ("l", "s")], [np.float32] * 3 + [bool], device, causal=True)
    query, key, value, mask = compiled.draw(np.random.default_rng(0), l=queries, s=90)
    mask[:, :2] = True
    mask[1::2, queries // 2] = queries == 2
    key[queries // 2, 3] = key[70] = np.nan
    expected = formula(query, key, value, mask, causal=True)
    assert 0 < np.isnan(expected).mean() < 1
    assert_close(compiled(query, key, value, mask), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("queries", [1, 20])
def test_the_largest_values_do_not_overflow(dtype, queries):
    compiled = attention([(queries, 1), ("s", 1), ("s", 1)], [dtype] * 3)
    for keys in (1, 2, 3, 256, 257):
        value = np.full((keys, 1), np.finfo(dtype).max * 0.99, dtype)
        result = compiled(np.zeros((queries, 1), dtype), np.ones((keys, 1), dtype), value)
        assert_close(result / value[0], np.ones((queries, 1)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("queries", [1, 20])
def test_weights_keep_their_digits_far_below_the_peak(dtype, queries):
    gaps = np.linspace(0, -np.log(np.finfo(dtype).tiny) - 1, 500).astype(dtype)
    compiled = attention([(500, queries, 1), (500, 2, 1), (2, 1)], [dtype] * 3)
    key = np.stack([-gaps, 0 * gaps], 1)[..., None]
    arrays = np.ones((500, queries, 1), dtype), key, np.array([[1], [0]], dtype)
    errors = np.abs(compiled(*arrays) / formula(*arrays) - 1)
    # Rounding a score changes its weight by this much.
    assert (errors <= (4 + gaps[:, None, None] / 2) * np.finfo(dtype).eps).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("value_heads", "mask_shape"), [(2, (7,)), (2, (2, 1, 3, 7)), (1, (6, 1, 7)), (6, (2, 6, 3, 7))]
)
def test_grouped_heads(mode, value_heads, mask_shape):
    random = np.random.default_rng(0)
    shapes = [(2, 6, 3, 4), (2, 2, 7, 4), (2, value_heads, 7, 5), mask_shape]
    query, key, value, mask = (draw(random, shape) for shape in shapes)

    def function(query, key, value, mask):
        # Only heads that are static can be grouped.
        query, key, value = (
            x.reshape((x.shape[0], shape[1], *x.shape[2:]))
            for x, shape in zip((query, key, value), shapes, strict=False)
        )
        return ops.attention(query, key, value, mask, causal=True)

    repeated = key.repeat(3, 1), value.repeat(6 // value_heads, 1)
    expected = formula(query, *repeated, mask, causal=True)
    assert_close(MODES[mode](function, query, key, value, mask), expected)


@pytest.mark.parametrize(
    ("heads", "message"),
    [((6, 4, 4), "6.*4"), ((2, 4, 4), "2.*4"), ((6, 2, 3), "heads.*6"), ((6, 2, 2, 2), "heads.*6")],
)
def test_heads_that_do_not_fit(heads, message):
    with raises(ValueError, f"attention.*{message}"):
        attention([(count, 5, 5) for count in heads])


def split(x, heads):
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def join(x):
    return x.transpose((0, 2, 1, 3)).reshape((x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


@pytest.mark.parametrize("device", ["cpu", "cpu:avx2"])
@pytest.mark.parametrize("key_heads", [4, 2])
def test_heads_and_neighbours_are_one_kernel(device, key_heads):
    def layer(library, attend):
        def function(query, key, value, kept, bias):
            mask = (kept * 3)[:, None, None, :]
            heads = split(query + bias, 4), split(library.tanh(key), key_heads)
            return library.tanh(join(attend(*heads, split(value, key_heads), mask)) + query)

        return function

    def grouped(query, key, value, mask):
        return formula(query, key.repeat(4 // key_heads, 1), value.repeat(4 // key_heads, 1), mask)

    cache = ("b", "s", 24 * key_heads)
    shapes = [("b", "l", 96), cache, cache, ("b", "s"), (96,)]
    compiled = Compiled(layer(ops, ops.attention), shapes, device=device, debug_memory=True)
    assert compiled.methods() == ["template"]
    random = np.random.default_rng(0)
    for queries in (1, 3, 45):
        arrays = compiled.draw(random, b=2, l=queries, s=77)
        expected = layer(np, grouped)(*(array.astype(np.float64) for array in arrays))
        assert_close(compiled(*arrays), expected)


@pytest.mark.parametrize("device", ["cpu", "cpu:sse2"])
def test_transposed_operands(device):
    def function(*operands):
        return ops.attention(*(x.T for x in operands))

    compiled = Compiled(function, [(20, "l"), (20, "s"), (9, "s"), ("s", "l")], device=device)
    assert compiled.methods() == ["template"]
    random = np.random.default_rng(0)
    for queries in (1, 2, 37):
        arrays = compiled.draw(random, l=queries, s=83)
        assert_close(compiled(*arrays), formula(*(array.T for array in arrays)))


def test_a_gathered_cache_and_a_computed_mask():
    def function(query, cache, ids):
        seen = ops.arange(ids.shape[0]) >= ops.arange(query.shape[0])[:, None]
        return ops.attention(query, cache[ids], cache[ids] * 2, seen)

    shapes = [("l", 16), (50, 16), ("s",)]
    compiled = Compiled(function, shapes, [np.float32, np.float32, np.int32], debug_memory=True)
    random = np.random.default_rng(0)
    for queries in (1, 7, 37):
        query, cache, _ = compiled.draw(random, l=queries, s=0)
        ids = random.integers(-50, 50, 83, np.int32)
        expected = formula(query, cache[ids], cache[ids] * 2, ~np.tri(queries, 83, -1, bool))
        assert_close(compiled(query, cache, ids), expected)
        ids[80] = 50
        with raises(IndexError, "50"):
            compiled(query, cache, ids)


def test_named_sizes_that_broadcast():
    shapes = [("h", "l", 8), ("g", "s", 8), ("g", "s", 8), ("m", "n")]
    compiled, random = attention(shapes), np.random.default_rng(0)
    for h, g, m, n in [(3, 3, 20, 70), (3, 1, 1, 70), (1, 2, 20, 1)]:
        arrays = compiled.draw(random, h=h, g=g, m=m, n=n, l=20, s=70)
        assert_close(compiled(*arrays), formula(*arrays))


@pytest.mark.parametrize("length", [1, 3, 70])
def test_the_result_overwrites_an_operand(length):
    def function(x):
        x[...] = ops.attention(x, x, x)
        return x

    compiled = Compiled(function, [(2, length, 16)])
    (x,) = compiled.draw(np.random.default_rng(0))
    assert_close(compiled(x.copy()), formula(x, x, x))


@pytest.mark.parametrize("causal", [False, True])
def test_threads_change_no_bit(causal):
    def function(*operands):
        return ops.attention(*operands, causal=causal)

    shapes = [("h", "l", 24), ("h", "s", 24), ("h", "s", 24)]
    first, *others = (Compiled(function, shapes, threads=threads) for threads in (1, 2, 5))
    for heads, queries, keys in [(1, 700, 700), (3, 210, 333), (7, 2, 3000)]:
        arrays = first.draw(np.random.default_rng(0), h=heads, l=queries, s=keys)
        for other in others:
            assert_same(other(*arrays), first(*arrays))


def test_memory_grows_with_the_length_alone():
    # At the second length, the scores would take 256 MiB.
    script = """
import json
import re
import numpy as np
import plait
ir = plait.Ir()
with ir.main_graph:
    x = plait.input(("n", 8), np.float32, "x")
    plait.output(plait.ops.attention(x, x, x), "y")
session = plait.Session(ir, threads=2)
for length in (256, 8192):
    session.run({"x": np.ones((length, 8), np.float32)})
    peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps([session.report()["arena_bytes"], peak]))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    (_, short_peak), (arena, long_peak) = map(json.loads, output.splitlines())
    assert arena <= 8192 * 8 * 4
    assert long_peak - short_peak < 16 << 20

"""Attention that is written out by hand: what is recognised, and that the result stays the same.

Each case is one function, which runs on NumPy as the oracle and on Plait as a graph.
"""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import bfloat16, build

LOWEST = float(np.finfo(np.float32).min)
BATCH, HEADS, FEATURES = 3, 4, 8
TRIANGLE = np.tril(np.ones((1, 1, 512, 512), bool))


def numpy_softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


COMMON = ["where", "reshape", "broadcast_to", "tril", "triu", "isnan", "maximum", "tanh", "tile"]
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in COMMON},
    arange=np.arange,
    max=lambda x, axis, keepdims: x.max(axis, keepdims=keepdims),
    cast=lambda x, dtype: x.astype(dtype),
    constant=lambda x: x,
    full=np.full,
    masked_fill=lambda x, mask, value: np.where(mask, value, x),
    matrix_transpose=np.matrix_transpose,
    repeat_interleave=np.repeat,
    softmax=numpy_softmax,
    transpose=np.transpose,
)
PLAIT = SimpleNamespace(
    **{name: getattr(ops, name) for name in vars(NUMPY) if name != "constant"},
    constant=plait.constant,
)


def types_at(length):
    heads = ((BATCH, HEADS, length, FEATURES), "float32")
    return {
        **dict.fromkeys("qkv", heads),
        "bias": ((HEADS, length, length), "float32"),
        "real": ((BATCH, 1, 1, length), "bool"),
        "pairs": ((BATCH, 1, length, length), "bool"),
        "factor": ((), "float32"),
        "by_head": ((HEADS, 1, 1), "float32"),
    }


def inputs_at(length):
    """The scores are large enough to survive adding -1e9. Some queries see no key."""
    random = np.random.default_rng(length)
    arrays = {
        name: np.asarray(
            random.normal(size=shape) > -0.5 if dtype == "bool" else random.normal(size=shape),
            dtype,
        )
        for name, (shape, dtype) in types_at(length).items()
    }
    arrays["q"][:, 0] *= 40
    arrays["real"][0, ..., :2] = False
    arrays["real"][1] = False
    arrays["pairs"][:, :, 1:2] = False
    return arrays


def session_of(case, length, device="cpu:generated", **options):
    names = types_at(length)

    def function(*tensors):
        return case(PLAIT, SimpleNamespace(**dict(zip(names, tensors, strict=True)), n=length))

    return plait.Session(build(function, **names), device, **options)


def expected_of(case, inputs):
    with np.errstate(all="ignore"):
        return case(NUMPY, SimpleNamespace(**inputs, n=inputs["q"].shape[2]))


def is_recognised(session):
    return re.search(r"ops: .*\b(Adjusted)?Attention\b", session.explain()) is not None


def check(case, session, inputs, tolerance=2e-4):
    got, expected = np.asarray(session.run(inputs)["y"]), expected_of(case, inputs)
    assert got.shape == expected.shape
    np.testing.assert_allclose(got.astype("f8"), expected.astype("f8"), rtol=0, atol=tolerance)


def scores(xp, t):
    return t.q @ xp.matrix_transpose(t.k)


def attending(adjust):
    return lambda xp, t: xp.softmax(adjust(xp, t, scores(xp, t) / 3)) @ t.v


def earlier(xp, t):
    return xp.arange(t.n)[None, :] <= xp.arange(t.n)[:, None]


def penalty(xp, keeps, fill=LOWEST):
    return xp.cast(xp.where(keeps, 0.0, fill), "float32")


def expanded_padding(xp, t):
    inverted = 1 - xp.cast(xp.broadcast_to(t.real, (BATCH, 1, t.n, t.n)), "float32")
    return xp.masked_fill(inverted, xp.cast(inverted, "bool"), LOWEST)


def causal_with_padding(xp, t, s):
    """As decoders make one additive mask of the two."""
    future = xp.full((t.n, t.n), LOWEST, "float32") * xp.cast(~earlier(xp, t), "float32")
    mask = xp.broadcast_to(future, (BATCH, 1, t.n, t.n))
    return s + xp.masked_fill(mask, mask + xp.cast(t.real, "float32") == 0, LOWEST)[..., : t.n]


def merged_heads(xp, t):
    q, k, v = (xp.reshape(x, (BATCH * HEADS, t.n, FEATURES)) for x in (t.q, t.k, t.v))
    split = xp.reshape(q @ xp.matrix_transpose(k), (BATCH, HEADS, t.n, t.n))
    masked = xp.maximum(split + expanded_padding(xp, t), LOWEST)
    return xp.softmax(xp.reshape(masked, (BATCH * HEADS, t.n, t.n))) @ v


def grouped(repeat):
    def case(xp, t):
        k, v = repeat(xp, t.k[:, :2]), repeat(xp, t.v[:, :2])
        s = (t.q * 0.5) @ (xp.matrix_transpose(k) * 0.5)
        return (
            xp.softmax(xp.where(t.real, s + t.by_head * xp.cast(xp.arange(t.n), "float32"), -1e4))
            @ v
        )

    return case


def repeated_before_transposing(xp, x):
    return xp.transpose(xp.repeat_interleave(xp.transpose(x, (0, 2, 1, 3)), 2, 2), (0, 2, 1, 3))


def zeroing_nan(xp, t):
    weights = xp.softmax(scores(xp, t) + penalty(xp, t.real, -np.inf))
    return xp.where(xp.isnan(weights), 0.0, weights) @ t.v


def window(xp, t):
    return earlier(xp, t) & (xp.arange(t.n)[:, None] - xp.arange(t.n)[None, :] < 20)


def alibi(xp, t):
    return t.by_head * xp.cast(abs(xp.arange(t.n)[:, None] - xp.arange(t.n)[None, :]), "float32")


def after_past_keys(xp, t):
    """The queries are the last half."""
    past = t.n // 2
    keeps = xp.arange(t.n)[None, :] <= xp.arange(t.n - past)[:, None] + past
    return xp.softmax(xp.where(keeps, t.q[:, :, past:] @ xp.matrix_transpose(t.k), -np.inf)) @ t.v


def in_layers(adjust, count=3):
    """Each layer makes the same mask, which the compiler merges."""

    def case(xp, t):
        x = t.v
        for _ in range(count):
            x = xp.softmax(adjust(xp, t, x @ xp.matrix_transpose(t.k) / 8)) @ t.v
        return x

    return case


def finite_causal_and_padding(xp, t, s):
    """As in GPT-2. Where the padding comes first, later keys have as much weight as earlier."""
    keeps = xp.constant(TRIANGLE)[:, :, : t.n, : t.n]
    return xp.where(keeps, s, LOWEST) + penalty(xp, t.real)


# These need no memory for each pair of a query and a key.
LINEAR = {
    "plain": lambda xp, t: xp.softmax(scores(xp, t)) @ t.v,
    "matrices": lambda xp, t: xp.softmax(t.q[0, 1] @ xp.matrix_transpose(t.k[0, 1])) @ t.v[0, 1],
    "one query": lambda xp, t: xp.softmax(t.q[:, :, :1] @ xp.matrix_transpose(t.k)) @ t.v,
    "negative scale": attending(lambda xp, t, s: -0.5 * s),
    "factors from inputs": attending(lambda xp, t, s: s * t.by_head / t.factor),
    "factor on the keys": lambda xp, t: (
        xp.softmax(t.q @ (t.factor * xp.matrix_transpose(t.k))) @ t.v
    ),
    "padding added first": attending(lambda xp, t, s: penalty(xp, t.real) + s),
    "padding subtracted": attending(lambda xp, t, s: s - penalty(xp, t.real, np.inf)),
    "expanded padding": attending(lambda xp, t, s: s + expanded_padding(xp, t)),
    **{
        f"padding filled with {fill}": attending(
            lambda xp, t, s, fill=fill: xp.masked_fill(
                s, xp.broadcast_to(~t.real, (BATCH, HEADS, t.n, t.n)), fill
            )
        )
        for fill in (-np.inf, LOWEST, -1e9, -2.0)
    },
    "causal by positions": attending(lambda xp, t, s: xp.where(earlier(xp, t), s, -1e9) / 2),
    "causal by a slice": attending(
        lambda xp, t, s: xp.where(xp.constant(TRIANGLE)[:, :, : t.n, : t.n], s, LOWEST)
    ),
    "causal by triu": attending(
        lambda xp, t, s: s + xp.triu(xp.full((t.n, t.n), -1e9, "float32"), 1)
    ),
    "causal by tril, and padding": attending(
        lambda xp, t, s: (
            xp.masked_fill(s, xp.tril(xp.full((t.n, t.n), 1, "float32")) == 0, -np.inf)
            + penalty(xp, t.real)
        )
    ),
    "causal and padding selected": attending(
        lambda xp, t, s: xp.where(earlier(xp, t) & t.real, s, -1e9)
    ),
    "causal and padding added": attending(causal_with_padding),
    "causal by a small fill": attending(lambda xp, t, s: xp.where(earlier(xp, t), s, -1e4)),
    "causal by -1e9, and padding added": attending(
        lambda xp, t, s: xp.where(earlier(xp, t), s, -1e9) + penalty(xp, t.real, -1e9)
    ),
    "finite causal and padding": attending(finite_causal_and_padding),
    "causal after past keys": after_past_keys,
    "capped": attending(lambda xp, t, s: xp.tanh(s)),
    "capped and causal": attending(
        lambda xp, t, s: xp.where(earlier(xp, t) & t.real, 30 * xp.tanh(s / 30), -1e4)
    ),
    "peak subtracted": attending(lambda xp, t, s: s - xp.max(s, -1, True)),
    "window in layers": in_layers(lambda xp, t, s: s + penalty(xp, window(xp, t) & t.real)),
    "window filled in layers": in_layers(lambda xp, t, s: xp.where(window(xp, t), s, -1e4)),
    "ALiBi in layers": in_layers(lambda xp, t, s: s - abs(alibi(xp, t))),
    "GPT-2 in layers": in_layers(finite_causal_and_padding),
    "merged heads": merged_heads,
    "grouped heads": grouped(lambda xp, x: xp.repeat_interleave(x, 2, 1)),
    "grouped before transposing": grouped(repeated_before_transposing),
    "tiled heads": grouped(lambda xp, x: xp.tile(x, (1, 2, 1, 1))),
    "zeroing NaN": zeroing_nan,
}

# A mask of these differs from query to query, and is not just causal.
WITH_WHOLE_MASKS = {
    "biases": attending(lambda xp, t, s: (t.bias + s) * 0.5 + penalty(xp, t.real)),
    "pairs hidden": attending(lambda xp, t, s: xp.where(t.pairs, s + t.bias, -np.inf)),
    "pairs filled": attending(lambda xp, t, s: xp.where(t.pairs, s, -1e9)),
    "pairs filled and biased": attending(lambda xp, t, s: xp.where(t.pairs, s, LOWEST) + t.bias),
    "small fill": attending(lambda xp, t, s: xp.where(t.pairs, s, -5.0)),
    "fill that does not absorb": attending(lambda xp, t, s: xp.where(t.pairs, s + t.bias, -1e9)),
    "negated fill": attending(lambda xp, t, s: xp.where(t.pairs, s, 1e9) * -1.0),
    "fill of a tensor": attending(lambda xp, t, s: xp.where(t.pairs, s, t.bias)),
    "two fills": attending(lambda xp, t, s: xp.where(t.real, xp.where(t.pairs, s, -3.0), -4.0)),
    "one key ahead": attending(
        lambda xp, t, s: xp.where(xp.tril(xp.full((t.n, t.n), True, "bool"), 1), s, -np.inf)
    ),
    "no own key": attending(
        lambda xp, t, s: xp.where(xp.tril(xp.full((t.n, t.n), True, "bool"), -1), s, -1e9)
    ),
    "later keys": attending(
        lambda xp, t, s: xp.where(xp.matrix_transpose(earlier(xp, t)), s, -1e9)
    ),
    "slight penalty": attending(lambda xp, t, s: s + penalty(xp, earlier(xp, t), -3.0)),
}


def weights_used_twice(xp, t):
    weights = xp.softmax(scores(xp, t))
    return weights @ t.v + weights[..., :1]


def scores_used_twice(xp, t):
    s = scores(xp, t) / 30
    return xp.softmax(s) @ t.v + s[..., :1]


NEAR_MISSES = {
    "another axis": lambda xp, t: xp.softmax(scores(xp, t), -2) @ t.v,
    "weights on the right": lambda xp, t: xp.matrix_transpose(t.v) @ xp.softmax(scores(xp, t)),
    "weights used twice": weights_used_twice,
    "scores used twice": scores_used_twice,
    "capped twice": attending(lambda xp, t, s: xp.tanh(xp.tanh(s))),
    "capped after a bias": attending(lambda xp, t, s: xp.tanh(s + t.bias)),
    "cap from an input": attending(lambda xp, t, s: xp.tanh(s) * t.factor),
    "peak of another axis": attending(lambda xp, t, s: s - xp.max(s, -2, True)),
    "factor by key": attending(lambda xp, t, s: s * xp.cast(t.real, "float32")),
    "subtracted from": attending(lambda xp, t, s: t.bias - s),
    "floor": attending(lambda xp, t, s: xp.maximum(s, -1.0)),
}


@pytest.mark.parametrize("name", LINEAR)
def test_is_recognised_and_takes_linear_memory(name):
    session = session_of(LINEAR[name], plait.Dim("n"))
    assert is_recognised(session)
    for length in (1, 2, 37, 150):
        check(LINEAR[name], session, inputs_at(length))
    arenas = []
    for length in (128, 512):
        session.run(inputs_at(length))
        arenas.append(session.report()["arena_bytes"])
    assert arenas[1] <= 4 * arenas[0] + 1024


@pytest.mark.parametrize("name", WITH_WHOLE_MASKS)
def test_is_recognised_with_a_whole_mask(name):
    session = session_of(WITH_WHOLE_MASKS[name], plait.Dim("n"))
    assert is_recognised(session)
    for length in (1, 37, 150):
        check(WITH_WHOLE_MASKS[name], session, inputs_at(length))


@pytest.mark.parametrize("name", [name for name in LINEAR if "causal" in name] + ["no own key"])
def test_masks_that_fold_at_a_static_length(name):
    case = (LINEAR | WITH_WHOLE_MASKS)[name]
    session = session_of(case, 9)
    assert is_recognised(session)
    check(case, session, inputs_at(9))


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_as_written(name):
    session = session_of(NEAR_MISSES[name], 9)
    assert not is_recognised(session)
    check(NEAR_MISSES[name], session, inputs_at(9))


@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e9])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("mask", ["real", "pairs"])
def test_a_hidden_key_may_be_nan(fill, biased, mask):
    case = attending(lambda xp, t, s: xp.where(getattr(t, mask), s + t.bias if biased else s, fill))
    session = session_of(case, plait.Dim("n"))
    assert is_recognised(session)
    for length in (3, 70):
        inputs = inputs_at(length)
        inputs["k"][0, :, 0] = np.nan
        inputs[mask][0, ..., 0] = False
        check(case, session, inputs)


@pytest.mark.parametrize("name", ["causal by a small fill", "causal by positions"])
def test_a_fill_outweighs_scores_that_are_lower(name):
    inputs = inputs_at(150)
    inputs["q"][..., 100:104, :] = -1e10
    inputs["k"] = abs(inputs["k"])
    check(LINEAR[name], session_of(LINEAR[name], 150), inputs)


def test_many_layers_share_a_mask_without_storing_it():
    case = in_layers(lambda xp, t, s: xp.where(window(xp, t) & t.real, s, -1e4), 36)
    session = session_of(case, plait.Dim("n"))
    arenas = []
    for length in (32, 128):
        check(case, session, inputs_at(length))
        arenas.append(session.report()["arena_bytes"])
    assert arenas[1] <= 4 * arenas[0] + 1024


@pytest.mark.parametrize("device", ["cpu:sse2", "cpu:avx2", "cpu:onednn"])
def test_fills_and_a_cap_on_other_devices(device):
    case = LINEAR["capped and causal"]
    check(case, session_of(case, 150, device), inputs_at(150))


def test_zeroing_nan_keeps_a_nan_among_the_values():
    inputs = inputs_at(9)
    inputs["v"][:, 1, 3, 2] = np.nan
    check(zeroing_nan, session_of(zeroing_nan, 9), inputs)


@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_no_keys_give_zeros(fill):
    def function(q, k, keeps):
        return ops.softmax(ops.where(keeps, q @ k.T, fill)) @ k

    types = {"q": ((3, 8), "float32"), "k": (("n", 8), "float32"), "keeps": ((3, "n"), "bool")}
    session = plait.Session(build(function, **types), "cpu:generated")
    assert is_recognised(session)
    inputs = {
        "q": np.ones((3, 8), "float32"),
        "k": np.ones((0, 8), "float32"),
        "keeps": np.ones((3, 0), "bool"),
    }
    np.testing.assert_array_equal(session.run(inputs)["y"], np.zeros((3, 8)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.dtype("f2"), 4e-3), (bfloat16, 3e-2)])
@pytest.mark.parametrize("padded", [False, True])
def test_a_wider_softmax_of_16_bit_scores(dtype, tolerance, padded):
    def case(xp, t):
        q, k, v = (xp.cast(x[:, 1:], dtype) for x in (t.q, t.k, t.v))
        if xp is NUMPY:
            q, k, v = (x.astype("f8") for x in (q, k, v))
        s = xp.cast(q @ xp.matrix_transpose(k), "float32") / 3
        return xp.cast(xp.softmax(s + penalty(xp, t.real) if padded else s), v.dtype) @ v

    session = session_of(case, 9)
    assert is_recognised(session)
    check(case, session, inputs_at(9), tolerance)


def test_scores_that_are_updated_in_place_and_in_sequence():
    def case(xp, t):
        with plait.in_sequence():
            s = scores(xp, t)
            s /= 3
            s += t.bias
            return xp.softmax(s) @ t.v

    session = session_of(case, 9, require_inplace=True)
    assert is_recognised(session)
    check(case, session, inputs_at(9))


@pytest.mark.parametrize("written", ["k", "bias", "v"])
@pytest.mark.parametrize("when", ["before", "between", "after"])
def test_a_write_to_an_operand_needs_no_copy(written, when):
    def case(xp, t):
        def write_if(now):
            if when == now:
                getattr(t, written)[..., 2, :] = 1.5

        write_if("before")
        s = scores(xp, t) + t.bias
        write_if("between")
        y = xp.softmax(s) @ (t.v + t.k + t.bias[..., :1])
        write_if("after")
        return y

    session = session_of(case, 9, require_inplace=True)
    assert is_recognised(session) == (when != "between" or written == "v")
    got = session.run(inputs_at(9))["y"]
    np.testing.assert_allclose(got, expected_of(case, inputs_at(9)), rtol=0, atol=2e-4)

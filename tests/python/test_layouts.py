"""Channels stay last from a network's first convolution to its end, whatever lies between."""

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import build
from tests.python.test_convolutions import kernels_of


def constant(*shape):
    values = np.random.default_rng(shape).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return plait.constant(values.astype(np.float32))


def conv(x, outputs=16, window=3, groups=1):
    weight = constant(outputs, x.shape[1] // groups, window, window)
    return ops.relu(ops.conv(x, weight, padding=window // 2, groups=groups))


def inception(x):
    return ops.concat([conv(x, 16, 1), conv(conv(x, 32, 1)), ops.average_pool(x, 3, 1, 1)], 1)


def dense(x):
    for _ in range(2):
        x = ops.concat([x, conv(ops.tanh(x))], 1)
    return x


def u_net(x):
    up = ops.conv_transpose(conv(ops.max_pool(x, 2, 2)), constant(16, 16, 2, 2), stride=2)
    return ops.concat([up, x], 1)


def transposed(x):
    up = ops.conv_transpose(x, constant(16, 16, 3, 3), stride=2, padding=1, groups=2)
    return up + conv(up, 32)


def squeeze_and_excite(x):
    return x * ops.sigmoid(conv(ops.mean(x, (2, 3), keepdims=True), 16, 1))


def excite_by_product(x):
    return x * ops.unsqueeze(ops.sigmoid(ops.max(x, (2, 3)) @ constant(16, 16)), (2, 3))


def split(x):
    left, right = ops.split(conv(x, 32), 2, 1)
    return ops.concat([left * right, conv(right, groups=16)], 1)


def normalize_channels(x):
    """The model transposes for itself, so neither operand of the sum comes from a convolution."""

    def norm(t):
        return ops.moveaxis(ops.layer_norm(ops.moveaxis(t, 1, -1), *[constant(16)] * 2), -1, 1)

    x = norm(x)
    return x + norm(conv(x, window=7, groups=16))


BETWEEN = {
    "max_pool": lambda x: ops.max_pool(x, 3, 2, 1, ceil_mode=True),
    "crop": lambda x: ops.tanh(x[:, :, 1:-1, ::2]),
    "pad": lambda x: ops.tanh(ops.pad(x, (0, 0, 1, 0), (0, 16, 0, 3))),
    "nearest": lambda x: ops.interpolate(x, 2),
    "linear": lambda x: ops.interpolate(x, 1.5, "linear"),
    "softmax": lambda x: ops.softmax(x, 1),
    "group_norm": lambda x: ops.group_norm(x, constant(16), constant(16), 1),
} | {
    block.__name__: block
    for block in (
        inception,
        dense,
        u_net,
        transposed,
        squeeze_and_excite,
        excite_by_product,
        split,
        normalize_channels,
    )
}


def agrees_with_reference(ir, device, x):
    session = plait.Session(ir, device)
    expected = plait.Session(ir, "reference").run({"x": x})["y"]
    np.testing.assert_allclose(session.run({"x": x})["y"], expected, rtol=1e-4, atol=1e-4)
    return session


@pytest.mark.parametrize("batch", [2, "n"])
@pytest.mark.parametrize("name", BETWEEN)
def test_every_stored_image_has_its_channels_last(name, batch):
    """Only channels come in multiples of 16 here."""

    def network(x):
        middle = BETWEEN[name](conv(x))
        return ops.mean(conv(middle) + conv(middle, window=1), (2, 3))

    x = np.random.default_rng(0).standard_normal((2, 16, 10, 14)).astype(np.float32)
    ir = build(network, x=((batch, *x.shape[1:]), x.dtype))
    agrees_with_reference(ir, "cpu:onednn", x)
    first, *rest = kernels_of(agrees_with_reference(ir, "cpu:generated", x))
    assert first.ops == ["Transpose"]
    for kernel in rest:
        assert kernel.ops != ["Transpose"], kernel
        if len(kernel.shape) == 4 and kernel.shape[1:].count("1") < 3:
            assert int(kernel.shape[-1]) % 16 == 0, kernel


def test_convolutions_store_straight_into_their_concat():
    ir = build(
        lambda x: ops.max_pool(ops.concat([conv(x, 16, 1), conv(x, 32, 1)], 1), 2),
        x=((1, 16, 20, 20), "float32"),
    )
    kernels = kernels_of(plait.Session(ir, "cpu:generated"))
    assert [kernel.method for kernel in kernels] == ["template", "template", "generated"]
    assert "Concat" not in kernels[-1].ops


def random_step(random, x):
    """An op whose attributes name axes, and so must change with the layout."""
    rank, shape = x.ndim, list(x.shape)
    axis = int(random.integers(rank))
    each = [int(n) for n in random.integers(3, size=2 * rank)]
    factor = next((n for n in (2, 3) if shape[axis] % n == 0), 1)
    split_axis = [*shape[:axis], factor, shape[axis] // factor, *shape[axis + 1 :]]
    steps = [
        lambda: ops.transpose(x, random.permutation(rank).tolist()),
        lambda: ops.reshape(x, split_axis),
        lambda: ops.reshape(x, [*shape[:axis], -1, *shape[axis + 2 :]]),
        lambda: ops.reshape(x, shape[::-1]),
        lambda: ops.unsqueeze(x, rank),
        lambda: ops.pad(x, each[:rank], [n // 2 for n in each[rank:]], 0.5),
        lambda: x[*[slice(None)] * axis, ::-2],
        lambda: ops.concat([x, ops.tanh(x)], axis),
        lambda: ops.index_select(x, plait.constant(np.array([-1, 0, 0])), axis),
        lambda: ops.sum(x, axis, keepdims=rank == 1),
        lambda: x - ops.max(x, sorted({axis, rank - 1}), keepdims=True),
        lambda: ops.broadcast_to(ops.min(x, axis, keepdims=True), shape),
        lambda: x * constant(*shape[axis:]),
        lambda: x * constant(shape[min(1, rank - 1)], *[1] * (rank - 2)),
    ]
    return steps[random.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(40))
def test_random_ops_after_a_convolution_keep_their_meaning(seed):
    random = np.random.default_rng(seed)

    def network(x):
        y = ops.conv(x, constant(6, 8, 1, 2))
        for _ in range(5):
            y = random_step(random, y)
        return y

    x = random.standard_normal((1 + seed % 2, 8, 4, 7)).astype(np.float32)
    agrees_with_reference(build(network, x=(x.shape, x.dtype)), "cpu:generated", x)

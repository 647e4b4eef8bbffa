"""Convolutions of random shapes against their definition, by each method and vector width."""

import collections
import dataclasses
import re

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.support import FLOATS, assert_same, raises

METHODS = ["cpu", "cpu:generated", "cpu:onednn"]
WIDTHS = ["cpu:sse2", "cpu:avx2", "cpu:wide"]


def convolve(x, weight, stride, padding, dilation, groups):
    """For each tap, every window's element times that tap's weights."""
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:], strict=True)])
    spans = (np.array(weight.shape[2:]) - 1) * dilation + 1
    places = (x.shape[2:] - spans) // stride + 1
    x = x.reshape(len(x), groups, weight.shape[1], *x.shape[2:])
    grouped = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    result = np.zeros((len(x), *grouped.shape[:2], *places))
    for tap in np.ndindex(*weight.shape[2:]):
        met = strided(np.multiply(tap, dilation), places, stride)
        result += np.einsum("ngi...,goi->ngo...", x[..., *met], grouped[..., *tap])
    return result.reshape(len(x), len(weight), *places)


def convolve_transposed(x, weight, stride, padding, dilation, groups, output_padding):
    """For each tap, every element times that tap's weights is added where the two meet."""
    rank, extents = x.ndim - 2, np.array(x.shape[2:])
    reach = (np.array(weight.shape[2:]) - 1) * dilation
    whole = (extents - 1) * stride + reach + 1 + output_padding
    grouped = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    x = x.reshape(len(x), *grouped.shape[:2], *extents)
    result = np.zeros((len(x), groups, weight.shape[1], *whole))
    for tap in np.ndindex(*weight.shape[2:]):
        met = strided(np.multiply(tap, dilation), extents, stride)
        result[..., *met] += np.einsum("ngi...,gio->ngo...", x, grouped[..., *tap])
    kept = map(slice, padding[:rank], whole - padding[rank:])
    return result.reshape(len(x), groups * weight.shape[1], *whole)[..., *kept]


def strided(starts, counts, steps):
    return list(map(slice, starts, starts + counts * steps, steps))


def per_channel(values, like):
    return values.reshape(-1, *[1] * (like.ndim - 2))


@dataclasses.dataclass
class Problem:
    x: np.ndarray
    weight: np.ndarray
    bias: np.ndarray | None
    parameters: dict
    named: bool = False
    held: str = "constant"

    @property
    def transposed(self):
        return "output_padding" in self.parameters

    def expected(self, x=None, change=lambda a: a):
        x, weight = (
            change(a.astype(np.float64)) for a in (self.x if x is None else x, self.weight)
        )
        result = (convolve_transposed if self.transposed else convolve)(
            x, weight, **self.parameters
        )
        if self.bias is None:
            return result
        return result + per_channel(change(self.bias.astype(np.float64)), result)

    def session(self, device, around=lambda convolution, x: convolution(x), **options):
        shape = [
            f"n{axis}" if self.named and axis != 1 else n for axis, n in enumerate(self.x.shape)
        ]
        ir = plait.Ir()
        with ir.main_graph:
            x = plait.input(shape, self.x.dtype, "x")
            weight, bias = self.hold(self.weight, "weight"), self.hold(self.bias, "bias")
            function = ops.conv_transpose if self.transposed else ops.conv
            plait.output(
                around(lambda x: function(x, weight, bias=bias, **self.parameters), x), "y"
            )
        return plait.Session(ir, device, **options)

    def hold(self, array, name):
        if array is None:
            return None
        if self.held == "constant":
            return plait.constant(array)
        if self.held == "variable":
            return plait.variable(array, name=name)
        window = [f"{name}{axis}" for axis in range(2, array.ndim)]
        shape = [*array.shape[:2], *window] if self.held == "named input" else array.shape
        return plait.input(shape, array.dtype, name)

    def run(self, session, x=None):
        inputs = {"x": self.x if x is None else x}
        if self.held.endswith("input"):
            inputs |= {"weight": self.weight} | ({} if self.bias is None else {"bias": self.bias})
        return np.asarray(session.run(inputs)["y"])

    def check(self, session, x=None):
        """Within one rounding of the result, and the worst rounding of a sum of that many terms."""
        actual, expected = self.run(session, x), self.expected(x)
        assert (actual.dtype, actual.shape) == (self.x.dtype, expected.shape), self
        stored = {"float16": 2.0**-11, "bfloat16": 2.0**-8}.get(actual.dtype.name, 0)
        summed = 2.0**-52 if actual.dtype == np.float64 else 2.0**-24
        terms = self.weight.size // max(expected.shape[1], 1) + 2
        bound = stored * (abs(expected) + 2.0**-14) + terms * summed * self.expected(x, abs)
        assert np.all(abs(actual.astype(np.float64) - expected) <= bound), self

    def __repr__(self):
        return (
            f"{self.x.dtype}{self.x.shape} with {self.weight.shape} as {self.held}, "
            f"{self.parameters}, named={self.named}, bias={self.bias is not None}"
        )


Kernel = collections.namedtuple("Kernel", "shape method ops")


def kernels_of(session):
    found = re.findall(
        r"^\d+\. \S+ \w+\[(.*?)\].*, (\w+)\n +ops: (.*)", session.explain(), re.MULTILINE
    )
    return [Kernel(shape.split(", "), method, names.split()) for shape, method, names in found]


def normal(random, dtype, *shape):
    return random.standard_normal(shape).astype(dtype)


# The choices of groups, and of each group's input and output channels.
KINDS = {
    "ordinary": ([1], [1, 3, 8, 17, 40], [1, 2, 7, 16, 33, 70]),
    "depthwise": ([2, 3, 5, 8, 15, 16, 17, 32, 50], [1], [1]),
    "multiplied": ([2, 3, 9, 16], [1], [2, 3, 4, 8, 9]),
    "one vector a group": ([2, 3], [1, 4, 9, 16], [16]),
    "narrow": ([2, 3, 5, 8], [2, 3, 4, 8], [1, 2, 4, 5, 8]),
    "grouped": ([2, 3], [1, 9, 16, 20], [1, 9, 16, 35]),
}


def random_problem(random, kind, transposed):
    def pick(choices):
        return choices[random.integers(len(choices))]

    def each(choices, count):
        return [pick(choices) for _ in range(count)]

    groups, ins, outs = map(pick, KINDS[kind])
    rank, dtype = pick([1, 2, 2, 3]), pick([*FLOATS, np.float32, np.float32])
    window = each([[1, 2, 3, 4, 7, 13, 31], [1, 2, 3, 3, 5], [1, 2, 3]][rank - 1], rank)
    stride, dilation = each([1, 1, 2, 3, 4], rank), each([1, 1, 1, 2, 3], rank)
    padding = each(pick([[0], [1], [0, 1, 2, 5]]), 2 * rank)
    parameters = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    spare = np.array(each([[0, 1, 6, 29, 70], [0, 1, 4, 16], [0, 1, 5]][rank - 1], rank))
    # What the span of a window exceeds the padding by.
    over = (np.array(window) - 1) * dilation + 1 - padding[:rank] - padding[rank:]
    if transposed:
        parameters["output_padding"] = each([0, 0, 1, 3], rank)
        extents = np.maximum(-((over - 1) // stride), 0) + 1 + spare // 2
        weight = normal(random, dtype, groups * ins, outs, *window)
    else:
        extents = np.maximum(over, 1) + spare
        weight = normal(random, dtype, groups * outs, ins, *window)
    return Problem(
        normal(random, dtype, pick([1, 1, 2, 3]), groups * ins, *extents.tolist()),
        weight,
        pick([None, normal(random, dtype, groups * outs)]),
        parameters,
        named=pick([False, False, True]),
        held=pick(["constant", "constant", "variable", "input", "named input"]),
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_random_convolution_agrees_with_its_definition(kind, transposed, seed):
    random = np.random.default_rng([seed, transposed, *kind.encode()])
    problem = random_problem(random, kind, transposed)
    for device in [*METHODS, WIDTHS[seed % len(WIDTHS)]]:
        session = problem.session(device)
        problem.check(session)
        if problem.named:
            batch, channels, *extents = problem.x.shape
            larger = (extents + random.integers(9, size=len(extents))).tolist()
            for items in (0, batch + 1):
                problem.check(session, normal(random, problem.x.dtype, items, channels, *larger))


@pytest.mark.parametrize("seed", range(12))
def test_a_small_window_over_many_channels_agrees_too(seed):
    """These are the shapes that Winograd's method takes, and their neighbours."""
    random = np.random.default_rng(seed)
    groups, dtype = 1 + (seed % 4 == 1), np.float64 if seed % 5 == 2 else np.float32
    ins, outs = random.choice([32, 33, 48, 70], 2).tolist()
    padding = [[1] * 4, [0] * 4, [1, 0, 0, 1], [0, 2, 1, 0]][seed // 3]
    problem = Problem(
        normal(random, dtype, 1 + seed % 2, groups * ins, *random.integers(12, 20, 2).tolist()),
        normal(random, dtype, groups * outs, ins, 3, 3),
        normal(random, dtype, groups * outs) if seed % 4 else None,
        {"stride": [1, 1], "padding": padding, "dilation": [1, 1], "groups": groups},
        named=seed % 3 == 0,
        held="variable" if seed % 2 else "constant",
    )
    for device in ("cpu:generated", WIDTHS[seed // 2 % len(WIDTHS)]):
        session = problem.session(device)
        problem.check(session)
        for height, width in [(3, 3), (4, 3), (3, 8), (7, 5)] if problem.named else []:
            problem.check(session, problem.x[:, :, :height, :width].copy())


def plain_problem(x, weight, dtype=np.float32, named=False, held="constant", **given):
    random, rank = np.random.default_rng(0), len(x) - 2
    parameters = {"groups": given.pop("groups", 1)} | {
        name: [value] * (2 * rank if name == "padding" else rank)
        for name, value in ({"stride": 1, "padding": 0, "dilation": 1} | given).items()
    }
    outs = weight[1] * parameters["groups"] if "output_padding" in given else weight[0]
    arrays = (normal(random, dtype, *shape) for shape in (x, weight, [outs]))
    return Problem(*arrays, parameters, named, held)


EXTREMES = {
    "no items": ((0, 4, 5), (4, 1, 3), {"groups": 4}),
    "no input channels": ((2, 0, 5), (3, 0, 3), {"padding": 1}),
    "no input channels in groups": ((2, 0, 5), (4, 0, 3), {"groups": 2}),
    "no output channels": ((2, 4, 5), (0, 2, 3), {"groups": 2}),
    "only padding": ((2, 16, 0, 3), (5, 16, 2, 2), {"padding": 2}),
    "only padding, depthwise": ((2, 5, 3, 0), (5, 1, 2, 2), {"padding": 2, "groups": 5}),
    "nothing to transpose": ((2, 3, 0), (3, 2, 5), {"stride": 2, "output_padding": 0}),
    "one element": ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    "one place": ((1, 20, 3, 3), (20, 1, 3, 3), {"groups": 20}),
    "one place, padded": ((1, 20, 1, 1), (20, 1, 3, 3), {"groups": 20, "padding": 1}),
    "one place an item": ((17, 20, 2, 2), (20, 1, 3, 3), {"groups": 20, "padding": 1, "stride": 2}),
    "one column": ((1, 20, 19, 1), (20, 1, 3, 3), {"groups": 20, "padding": 1}),
    "a wide dilation": ((1, 9, 9, 9), (9, 1, 3, 3), {"groups": 9, "padding": 12, "dilation": 12}),
    "a long window": ((1, 4, 300), (4, 1, 257), {"groups": 4, "padding": 128}),
    "a long stride": ((1, 2, 2), (2, 2, 3), {"stride": 1000, "dilation": 7, "output_padding": 0}),
}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("name", EXTREMES)
def test_an_empty_or_extreme_shape_agrees_too(name, named):
    x, weight, parameters = EXTREMES[name]
    problem = plain_problem(x, weight, named=named, **parameters)
    for device in METHODS:
        problem.check(problem.session(device))


LARGE = {
    "ordinary": ((2, 24, 23, 21), (40, 24, 3, 3), {"padding": 1}),
    "many channels": ((2, 40, 23, 21), (70, 40, 3, 3), {"padding": 1}),
    "depthwise": ((2, 72, 45, 37), (72, 1, 3, 3), {"padding": 1, "groups": 72}),
    "depthwise, one line": ((1, 600, 14), (600, 1, 99), {"padding": 49, "groups": 600}),
    "narrow": ((1, 40, 33, 31), (40, 4, 3, 3), {"padding": 1, "stride": 2, "groups": 10}),
    "grouped": ((1, 48, 20, 21), (60, 16, 3, 3), {"padding": 1, "groups": 3}),
    "transposed": (
        (1, 24, 19, 17),
        (24, 9, 4, 4),
        {"padding": 1, "stride": 2, "output_padding": 0},
    ),
}


@pytest.mark.parametrize("held", ["constant", "input"])
@pytest.mark.parametrize("name", LARGE)
def test_any_number_of_threads_gives_the_same_bits(name, held):
    x, weight, parameters = LARGE[name]
    problem = plain_problem(x, weight, held=held, **parameters)
    alone, *others = (problem.session("cpu:generated", threads=count) for count in (1, 2, 5))
    problem.check(alone)
    for session in others:
        assert_same(problem.run(session), problem.run(alone))


@pytest.mark.parametrize("name", LARGE)
def test_weights_that_are_written_are_packed_again(name):
    x, weight, parameters = LARGE[name]
    problem = plain_problem(x, weight, held="variable", **parameters)
    session = problem.session("cpu:generated")
    problem.check(session)
    problem.weight = problem.weight[::-1].copy()
    session.write("weight", problem.weight)
    problem.check(session)


def as_float(x):
    return ops.cast(x, "float32") if isinstance(x, plait.Tensor) else x.astype(np.float32)


@pytest.mark.parametrize("device", ["cpu:generated", *WIDTHS])
@pytest.mark.parametrize(
    ("weight", "parameters", "dtype", "before"),
    [
        ((21, 1, 3, 3), {"groups": 21, "padding": 1}, "int16", as_float),
        ((21, 1, 3, 3), {"groups": 21, "padding": 2, "dilation": 2}, "int16", as_float),
        ((21, 1, 3, 3), {"groups": 21, "padding": 1}, "float32", lambda x: x[:, :, ::-1]),
        ((21, 1, 1, 1), {"groups": 21}, "float32", lambda x: x * 2 + 1),
        ((20, 4, 3, 3), {"groups": 5, "padding": 1}, "int16", as_float),
        ((20, 20, 3, 3), {"padding": 1}, "float32", lambda x: x * 2 + 1),
        ((35, 35, 3, 3), {"padding": 1}, "float32", lambda x: x * 2 + 1),
    ],
)
def test_what_comes_before_and_after_joins_the_kernel(weight, parameters, dtype, before, device):
    problem = plain_problem((2, weight[0], 6, 17), weight, **parameters)
    image = (problem.x * 3).astype(dtype)
    problem.x = np.moveaxis(image, 1, -1).copy()

    def around(convolution, x):
        y = ops.relu(convolution(before(ops.moveaxis(x, -1, 1))))
        return ops.moveaxis(y, 1, -1) + x

    session = problem.session(device, around)
    expected = np.maximum(problem.expected(before(image)), 0) + image
    np.testing.assert_allclose(problem.run(session), np.moveaxis(expected, 1, -1), atol=5e-4)
    assert [kernel.method for kernel in kernels_of(session)] == ["template"]


@pytest.mark.parametrize("held", ["constant", "variable"])
@pytest.mark.parametrize(
    ("weight", "parameters"),
    [
        ((8, 8, 3, 3), {}),
        ((8, 1, 3, 3), {"groups": 8}),
        ((6, 4, 3, 3), {"groups": 2}),
        ((8, 5, 3, 3), {"output_padding": 0}),
        ((8, 5, 2, 2), {"stride": 2, "output_padding": 0}),
        ((8, 3, 3, 3), {"stride": 2, "padding": 1, "groups": 2, "output_padding": 1}),
        ((8, 1, 4, 4), {"stride": 2, "padding": 1, "groups": 8, "output_padding": 0}),
    ],
)
def test_batch_norm_folds_into_constants_and_else_takes_no_kernel(weight, parameters, held):
    problem = plain_problem((2, 8, 6, 7), weight, held=held, named=True, **parameters)
    scale, shift, mean, variance = np.random.default_rng(1).uniform(1, 2, (4, len(problem.bias)))

    def around(convolution, x):
        statistics = (plait.constant(a.astype(np.float32)) for a in (scale, shift, mean, variance))
        return ops.batch_norm(convolution(x), *statistics, eps=0.0)

    session = problem.session("cpu:generated", around)
    y = np.moveaxis(problem.expected(), 1, -1)
    expected = np.moveaxis((y - mean) / np.sqrt(variance) * scale + shift, -1, 1)
    np.testing.assert_allclose(problem.run(session), expected, atol=1e-4)
    kernels = kernels_of(session)
    assert len(kernels) == len(kernels_of(problem.session("cpu:generated")))
    arithmetic = {"Mul", "Add"} & {op for kernel in kernels for op in kernel.ops}
    assert arithmetic == (set() if held == "constant" else {"Mul", "Add"})


def test_a_scale_for_each_row_of_the_result_is_not_taken_for_a_channels():
    problem = plain_problem((1, 8, 6, 6), (4, 8, 3, 3))
    scale = np.arange(4, dtype=np.float32).reshape(4, 1, 1)
    session = problem.session(
        "cpu", lambda convolution, x: ops.transpose(convolution(x), (0, 2, 1, 3)) * scale
    )
    expected = problem.expected().transpose(0, 2, 1, 3) * scale
    np.testing.assert_allclose(problem.run(session), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("ins", "outs"), [(1, 1), (1, 2), (4, 4), (2, 1), (3, 3), (9, 9), (32, 32)]
)
def test_a_nan_stays_in_its_own_group_and_windows(ins, outs):
    problem = plain_problem((1, 5 * ins, 11, 19), (5 * outs, ins, 3, 3), groups=5, padding=1)
    for group, row, column in [(1, 4, 7), (3, 0, 18), (4, 10, 0), (4, 5, 14)]:
        problem.x[0, group * ins, row, column] = np.nan
    actual = problem.run(problem.session("cpu:generated"))
    assert_same(np.isnan(actual), np.isnan(problem.expected()))


def test_a_transposed_convolution_refuses_what_does_not_fit():
    x, weight = ops.ones((1, 2, 3)), ops.ones((2, 3, 2))
    with raises(ValueError, "conv_transpose.*bias needs an element for each of 3 output channels"):
        ops.conv_transpose(x, weight, stride=2, bias=ops.ones((1,)))
    problem = plain_problem((1, 2, 9), (2, 3, 2), named=True, stride=2, padding=4, output_padding=0)
    with raises(ValueError):
        problem.run(problem.session("cpu"), problem.x[..., :3])

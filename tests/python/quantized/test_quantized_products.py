"""Products with quantised weights, against NumPy's with their values."""

import ml_dtypes
import numpy as np
import pytest

import plait
from plait import ops
from tests.python.matmul.oracle import DEVICES, FULL, WIDTHS, methods_of, normal, whole
from tests.python.oracle.quantization import values
from tests.python.support import FLOATS, GPUS, assert_same, bfloat16

REFERENCES = ["reference", "reference:loops"]


def draw(random, shape, bits, size, zeros=False, axis=-2, dtype=np.float32):
    """Any codes, with scales that are powers of two, so that products with `whole` are exact."""
    signed = not zeros or bits % 2 == 1
    low = -(1 << (bits - 1)) if signed else 0
    groups = list(shape)
    groups[axis] = -(-shape[axis] // size) if size else 1

    def codes(shape):
        return plait.tensor(
            random.integers(low, low + (1 << bits), shape), plait.qint(bits, signed)
        )

    scales = plait.tensor(random.choice([-1, 0.5, 1, 2], groups).astype(dtype))
    return plait.Quantized(codes(shape), scales, codes(groups) if zeros else None, size, axis)


class Product:
    """A session for `function(x, weights)`, whose weights are of one `kind`."""

    def __init__(
        self,
        weights,
        device,
        shape,
        kind="constant",
        function=np.matmul,
        dtype=None,
        whole_record=False,
    ):
        self.weights, self.function, self.inputs = weights, function, {}
        self.dtype = dtype or weights.scales.numpy().dtype
        self.ir = plait.Ir()
        with self.ir.main_graph:
            parts = {
                name: self.declare(kind, name, part)
                for name, part in weights._asdict().items()
                if isinstance(part, plait.Tensor)
            }
            w = weights._replace(**parts)
            w = w if whole_record else ops.dequantize(w)
            plait.output(function(plait.input(shape, self.dtype, "x"), w), "y")
        self.session = plait.Session(self.ir, device, threads=3)

    def declare(self, kind, name, part):
        if kind != "input":
            return getattr(plait, kind)(part, name=name)
        self.inputs[name] = part
        return plait.input(part.shape, part.dtype, name)

    def check(self, *shape):
        x = whole(np.random.default_rng(shape), shape, self.dtype)
        y = self.session.run({"x": x, **self.inputs})["y"]
        expected = self.function(x.astype(np.float64), values(*self.weights))
        assert_same(y, expected.astype(y.dtype))

    def check_stores_no_floats(self):
        assert methods_of(self.session) == ["template"], self.session.explain()
        assert self.session.report()["arena_bytes"] == 0


@pytest.mark.parametrize("device", WIDTHS)
@pytest.mark.parametrize("bits", range(1, 9))
def test_every_width(bits, device):
    """The last group, block and panel are all short."""
    for zeros in (False, True) if FULL else [(bits + WIDTHS.index(device)) % 2 == 0]:
        weights = draw(np.random.default_rng(bits), (555, 131), bits, 32, zeros)
        product = Product(weights, device, ("n", 555))
        for rows in (1, 2, 3, 4, 5, 11, 25, 0):
            product.check(rows, 555)
        product.check_stores_no_floats()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("device", WIDTHS)
@pytest.mark.parametrize("bits", [2, 4, 7, 8])
def test_codes_that_are_inputs(bits, device, transposed):
    """Their lines are whole words, but end within a vector of those."""
    random = np.random.default_rng([bits, WIDTHS.index(device), transposed])
    for size in (0, 16, 32, 512) if FULL else [random.choice([0, 16, 32, 512])]:
        shape = (336, 592) if transposed else (592, 336)
        weights = draw(random, shape, bits, size, random.random() < 0.5, int(transposed))
        function = (lambda x, w: x @ w.T) if transposed else np.matmul
        product = Product(weights, device, ("n", 592), "input", function)
        for rows in (1, 8, 17):
            product.check(rows, 592)
        product.check_stores_no_floats()


@pytest.mark.parametrize("kind", ["constant", "variable", "input"])
@pytest.mark.parametrize("device", [*DEVICES, "cpu:onednn", *REFERENCES, *GPUS])
def test_every_device(device, kind):
    weights = draw(np.random.default_rng(0), (70, 37), 4, 32, zeros=True)
    product = Product(weights, device, ("n", 70), kind)
    for rows in (1, 26):
        product.check(rows, 70)
    if device not in REFERENCES + GPUS:
        product.check_stores_no_floats()


@pytest.mark.parametrize("seed", range(200 if FULL else 32))
@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_random_shapes(seed, device):
    random = np.random.default_rng(seed)
    depth = random.choice([2, 5, 31, 64, 257, 520, 1100])
    columns = random.choice([1, 2, 7, 16, 24, 48, 65, 200, 256])
    rows = random.choice([1, 1, 2, 3, 5, 6, 7, 13, 30])
    size = random.choice([0, 1, 2, 7, 16, 32, 48, 128, 263, 512])
    kind = random.choice(["constant", "variable", "input"])
    # A quarter have their groups along the columns.
    transposed, across = random.random() < 0.5, random.random() < 0.25
    shape = (columns, depth) if transposed else (depth, columns)
    bits, zeros = random.integers(2, 9), random.random() < 0.5
    weights = draw(random, shape, bits, size, zeros, int(transposed != across))
    function = (lambda x, w: x @ w.T) if transposed else np.matmul
    chosen = random.choice(WIDTHS) if device == "cpu" else device
    product = Product(weights, chosen, (rows, depth), kind, function)
    product.check(rows, depth)
    # A single column has no template, and is stored once if many rows read it.
    assert product.session.report()["kernels"] == 1 or (columns == 1 and rows > 8)


@pytest.mark.parametrize("kind", ["constant", "input"])
@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype != np.float32], ids=str)
def test_other_dtypes(dtype, kind):
    weights = draw(np.random.default_rng(1), (300, 70), 4, 64, dtype=dtype)
    product = Product(weights, "cpu", ("n", 300), kind)
    for rows in (1, 27):
        product.check(rows, 300)
    product.check_stores_no_floats()


def test_scales_and_activations_may_differ_in_dtype():
    for scales, activations in [(np.float16, np.float32), (np.float32, bfloat16)]:
        weights = draw(np.random.default_rng(2), (64, 20), 5, 16, dtype=scales)
        product = Product(weights, "cpu", (2, 64), dtype=activations)
        product.check(2, 64)
        product.check_stores_no_floats()


@pytest.mark.parametrize("kind", ["constant", "input"])
@pytest.mark.parametrize(
    ("left", "right", "function"),
    [
        ((2, 3, 96), (96, 40), np.matmul),
        ((96,), (96, 40), np.matmul),
        ((3, 2, 96), (3, 96, 40), np.matmul),
        ((2, 1, 7, 96), (3, 96, 40), np.matmul),
        ((2, 64), (96, 40), lambda x, w: x @ w[32:, 3:]),
        ((2, 64), (96, 40), lambda x, w: x @ w[5:69, ::-2]),
        ((2, 192), (2, 96, 40), lambda x, w: x @ w.reshape(192, 40)),
        ((96, 3), (96, 40), lambda x, w: abs(x.T) @ w * 2 + 1),
        ((40, 9), (96, 40), lambda x, w: w @ x),
    ],
)
def test_batches_views_and_neighbours(left, right, function, kind):
    product = Product(
        draw(np.random.default_rng(3), right, 4, 32, True), "cpu", left, kind, function
    )
    product.check(*left)
    product.check_stores_no_floats()


@pytest.mark.parametrize("kind", ["constant", "variable", "input"])
def test_parts_that_are_each_transposed(kind):
    weights = draw(np.random.default_rng(3), (40, 600), 4, 32, zeros=True, axis=1)
    product = Product(weights, "cpu", ("n", 600), kind, lambda x, w: x @ w.T, whole_record=True)
    for rows in (2, 30):
        product.check(rows, 600)
    product.check_stores_no_floats()


@pytest.mark.parametrize("kind", ["constant", "input"])
def test_parts_of_other_dtypes_and_shapes(kind):
    random = np.random.default_rng(4)
    weights = draw(random, (96, 40), 4, 32, True)
    codes, scales = weights.codes.numpy(), weights.scales.numpy()
    for parts in [
        {"zero_points": plait.tensor(whole(random, (3, 40)) / 4)},
        {"codes": plait.tensor(codes, plait.int8), "zero_points": None},
        {"codes": plait.tensor(codes, plait.int16)},
        {"codes": plait.tensor(codes.astype(ml_dtypes.float8_e4m3fn)), "zero_points": None},
        {"scales": plait.tensor(scales[:, :1]), "zero_points": None},
    ]:
        product = Product(weights._replace(**parts), "cpu", (2, 96), kind)
        product.check(2, 96)
        product.check_stores_no_floats()


def test_codes_with_no_scales():
    codes = draw(np.random.default_rng(5), (300, 70), 3, 0).codes
    ir = plait.Ir()
    with ir.main_graph:
        plait.output(plait.input((2, 300), name="x") @ plait.constant(codes), "y")
    x = whole(np.random.default_rng(6), (2, 300))
    assert_same(plait.Session(ir).run({"x": x})["y"], x @ codes.numpy())


def test_weights_that_two_products_share_are_not_stored():
    weights = draw(np.random.default_rng(7), (64, 64), 2, 16)
    product = Product(weights, "cpu", (3, 64), function=lambda x, w: x @ w @ w.T)
    product.check(3, 64)
    assert methods_of(product.session) == ["template"] * 2


def test_a_long_sum_is_not_left_to_a_library():
    product = Product(draw(np.random.default_rng(8), (8192, 16), 8, 128), "cpu", (1, 8192))
    product.check(1, 8192)
    product.check_stores_no_floats()


def test_a_write_to_a_variable_is_seen():
    random = np.random.default_rng(9)
    product = Product(draw(random, (64, 20), 6, 32), "cpu", (1, 64), "variable")
    for name in ("codes", "scales"):
        product.check(1, 64)
        part = getattr(draw(random, (64, 20), 6, 32), name)
        product.session.write(name, part)
        product.weights = product.weights._replace(**{name: part})
    product.check(1, 64)


@pytest.mark.parametrize("kind", ["constant", "input"])
def test_accuracy_and_threads(kind):
    """Nearly all codes are near a large zero point, which must cancel before they are summed."""
    random = np.random.default_rng(10)
    w = normal(random, (1024, 512)) / 100
    w[0] = -3
    weights = ops.quantize(w, 8, 0, symmetric=False)
    product = Product(weights, "cpu", ("n", 1024), kind)
    alone = plait.Session(product.ir, "cpu", threads=1)
    for rows in (1, 50):
        x = abs(normal(random, (rows, 1024)))
        x[:, 0] = 0
        y = product.session.run({"x": x, **product.inputs})["y"]
        assert (abs(y - x @ values(*weights)) <= 1e-6 * (x @ abs(values(*weights)))).all()
        assert_same(alone.run({"x": x, **product.inputs})["y"], y)


def test_what_is_not_finite_reaches_only_its_own_results():
    w, x = np.ones((64, 20), np.float32), np.ones((29, 64), np.float32)
    w[40, 3] = x[1, 5] = np.nan
    product = Product(ops.quantize(w), "cpu", ("n", 64))
    for rows in (2, 29):
        y = product.session.run({"x": x[:rows]})["y"]
        np.testing.assert_allclose(y, x[:rows] @ w, 1e-6)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_at_once(bits):
    random = np.random.default_rng(bits)
    for depth, columns in [(100, 37), (288, 256)]:
        weights = draw(random, (depth, columns), bits, 32, zeros=bits > 3)
        turned = draw(random, (columns, depth), bits, 32, axis=1)
        for rows in (1, 3, 10):
            x = whole(random, (rows, depth))
            assert_same(x @ weights, (x @ values(*weights)).astype(np.float32))
            assert_same(x @ turned.T, (x @ values(*turned).T).astype(np.float32))


def test_a_lookup_and_a_convolution():
    weights = draw(np.random.default_rng(11), (8, 4, 3), 4, 2, axis=1)
    image, ids = whole(np.random.default_rng(12), (1, 4, 9)), np.array([7, 0, 7])
    ir = plait.Ir()
    with ir.main_graph:
        w = ops.dequantize(weights)
        plait.output(w[plait.input((3,), plait.int64, "ids")], "rows")
        plait.output(ops.conv(plait.input(image.shape, name="image"), w), "features")
    rows, features = plait.Session(ir).run({"ids": ids, "image": image}).values()
    w = values(*weights).astype(np.float32)
    assert_same(rows, w[ids])
    windows = np.lib.stride_tricks.sliding_window_view(image, 3, 2)
    assert_same(features, np.einsum("bcpt,oct->bop", windows, w))

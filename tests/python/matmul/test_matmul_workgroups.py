"""Products and convolutions on GPUs, by each form and size of tile, against NumPy."""

import itertools
import zlib

import numpy as np
import pytest

import plait
from plait import ops
from tests.python import test_convolutions as convolutions
from tests.python.matmul import test_matmul_fusion as fusion
from tests.python.matmul.oracle import FULL, assert_product, methods_of, normal, session_of, whole
from tests.python.quantized import test_quantized_products as quantized
from tests.python.support import FLOATS, assert_same, build, raises

# The first is scheduled as the CPU that it is, and the others as real GPUs.
DEVICES = ["vulkan", "vulkan:gpu", "vulkan:minimal", "cuda:generated"]


def sampled(cases, one_in=1):
    """Each with a device. A quick run takes some cases, on one device each."""
    if FULL:
        return list(itertools.product(cases, DEVICES))
    kept = [case for case in cases if zlib.crc32(str(case).encode()) % one_in == 0]
    return list(zip(kept, itertools.cycle(DEVICES)))


# Rows, depth and columns for: a vector, short tiles, middling ones, both with the depth in parts,
# and large tiles. None fills its last tile or step.
SIZES = [(1, 37, 9), (7, 21, 70), (70, 35, 67), (5, 1301, 9), (45, 1301, 70), (1410, 11, 1601)]
EMPTY = [(0, 5, 5), (5, 0, 5), (70, 0, 5), (5, 5, 0)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", FLOATS if FULL else [np.dtype("f2"), np.dtype("f4")], ids=str)
def test_named_sizes(dtype, device):
    random = np.random.default_rng(0)
    session = session_of(ops.matmul, device, dtype, x=("m", "k"), w=("k", "n"))
    for rows, depth, columns in SIZES + EMPTY:
        x, w = normal(random, (rows, depth), dtype), normal(random, (depth, columns), dtype)
        assert_product(session.run({"x": x, "w": w})["y"], x, w)
    assert methods_of(session) == ["template"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(40 if FULL else 4))
def test_static_sizes_in_any_layout(seed, device):
    random = np.random.default_rng([seed, DEVICES.index(device)])
    rows, columns = random.choice([2, 3, 4, 8, 17, 32, 40, 64, 132], 2).tolist()
    depth = int(random.choice([2, 3, 8, 20, 64, 131, 640]))
    batches = [[], [], [3], [2, 1], [1, 3]]
    x, w = (
        normal(random, (*batches[random.integers(5)], *sides), FLOATS[seed % 4])
        for sides in [(rows, depth), (depth, columns)]
    )
    turned = random.random(2) < 0.5
    given = [
        a.swapaxes(-1, -2).copy() if turn else a for a, turn in zip((x, w), turned, strict=True)
    ]
    is_fixed = random.random() < 0.5

    def product(x, w):
        operands = x, plait.constant(given[1]) if is_fixed else w
        x, w = (
            ops.matrix_transpose(a) if turn else a for a, turn in zip(operands, turned, strict=True)
        )
        return x @ w

    session = session_of(product, device, x.dtype, x=given[0].shape, w=given[1].shape)
    assert_product(session.run({"x": given[0], "w": given[1]})["y"], x, w)


@pytest.mark.parametrize("device", DEVICES)
def test_an_infinity_at_an_edge_spoils_only_its_own_sums(device):
    random = np.random.default_rng(0)
    x, w = abs(whole(random, (19, 13))) + 1, abs(whole(random, (13, 11))) + 1
    x[-1, -1], w[-1, -1], x[0, 0] = np.inf, np.inf, np.nan
    session = session_of(ops.matmul, device, x=x.shape, w=w.shape)
    assert_same(session.run({"x": x, "w": w})["y"], (x[..., None] * w).sum(1))


@pytest.mark.parametrize("device", DEVICES)
def test_packed_weights_follow_their_variable(device):
    random = np.random.default_rng(0)
    w = whole(random, (37, 21))

    def product(x):
        held = plait.variable(w, name="w")
        return x @ (held * 2) + held[0]

    session = session_of(product, device, x=("m", 37))
    for rows in (1, 40):
        x = whole(random, (rows, 37))
        assert_same(session.run({"x": x})["y"], x @ (w * 2) + w[0])
        w = whole(random, w.shape)
        session.write("w", w)


@pytest.mark.parametrize(("name", "device"), sampled(fusion.ONE_KERNEL, 2))
def test_neighbours(name, device):
    function = fusion.ONE_KERNEL[name]
    session = session_of(lambda *given: function(ops, *given), device, **fusion.SHAPES)
    arrays = fusion.arrays_at(67, np.random.default_rng(0))
    assert_same(session.run(arrays)["y"], function(fusion.NUMPY, *arrays.values()))
    assert methods_of(session) == ["template"], session.explain()


@pytest.mark.parametrize(("statement", "device"), sampled(fusion.WRITES, 2))
def test_writes(statement, device):
    def write(library, *operands):
        exec(statement, {"o": library, **dict(zip(fusion.SHAPES, operands, strict=True))})

    session = session_of(lambda *given: write(ops, *given), device, **fusion.SHAPES)
    ours, theirs = (fusion.arrays_at(67, np.random.default_rng(0)) for _ in range(2))
    session.run(ours)
    write(fusion.NUMPY, *theirs.values())
    for name in ours:
        assert_same(ours[name], theirs[name])


@pytest.mark.parametrize(("name", "device"), sampled(fusion.GATHERS))
def test_an_index_out_of_range_raises(name, device):
    random = np.random.default_rng(0)
    arrays = {"x": whole(random, (20, 20)), "w": whole(random, (20, 20))}
    arrays["ids"] = ids = random.integers(-20, 20, 9)
    ir = build(fusion.GATHERS[name], **{n: (a.shape, a.dtype) for n, a in arrays.items()})
    session = plait.Session(ir, device)
    ids[-1] = 20
    with raises(IndexError, "index 20 is out of range.* 20"):
        session.run(arrays)
    ids[-1] = 19
    assert_same(session.run(arrays)["y"], fusion.GATHERS[name](*arrays.values()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bits", range(1, 9) if FULL else [4])
def test_quantised_weights(bits, device):
    is_turned = (bits + DEVICES.index(device)) % 2
    shape = (40, 96) if is_turned else (96, 40)
    weights = quantized.draw(np.random.default_rng(0), shape, bits, 32, True, is_turned)
    function = (lambda x, w: x @ w.T) if is_turned else np.matmul
    product = quantized.Product(weights, device, ("n", 96), function=function)
    for rows in (1, 45):
        product.check(rows, 96)
    product.check_stores_no_floats()


KINDS = ["ordinary", "grouped", "narrow"]
SEEDS = range(12 if FULL else 2)


@pytest.mark.parametrize(("case", "device"), sampled(itertools.product(SEEDS, [0, 1], KINDS)))
def test_a_random_convolution(case, device):
    seed, transposed, kind = case
    random = np.random.default_rng([seed, transposed, *kind.encode()])
    problem = convolutions.random_problem(random, kind, transposed)
    problem.check(problem.session(device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_padded_convolution_of_whole_vectors(dtype, device):
    problem = convolutions.plain_problem((2, 32, 9, 7), (40, 32, 3, 3), dtype, padding=1)
    problem.check(problem.session(device))


@pytest.mark.parametrize(("name", "device"), sampled(convolutions.EXTREMES, 3))
def test_an_empty_or_extreme_convolution(name, device):
    x, weight, parameters = convolutions.EXTREMES[name]
    problem = convolutions.plain_problem(x, weight, named=True, **parameters)
    problem.check(problem.session(device))

"""Products of odd, tiny and empty shapes, of views and of every float, against NumPy."""

import ctypes
import mmap
import operator

import numpy as np
import pytest

import plait
from plait import ops
from tests.python.matmul.oracle import (
    COLUMNS,
    DEPTHS,
    DEVICES,
    FULL,
    ROWS,
    WIDTHS,
    assert_product,
    methods_of,
    normal,
    session_of,
    whole,
)
from tests.python.support import FLOATS, assert_same

# What is stored for a matrix of `rows` by `columns`, and the view that shows it.
LAYOUTS = {
    "plain": (lambda rows, columns: (rows, columns), lambda a: a),
    "transposed": (lambda rows, columns: (columns, rows), lambda a: a.T),
    "inside": (lambda rows, columns: (rows + 2, columns + 3), lambda a: a[1:-1, 2:-1]),
    "stepped": (lambda rows, columns: (2 * rows, 3 * columns), lambda a: a[::2, ::3]),
    "reversed": (lambda rows, columns: (rows, columns), lambda a: a[::-1, ::-1]),
    "upside down": (lambda rows, columns: (rows, columns), lambda a: a[::-1]),
    "transposed inside": (lambda rows, columns: (columns + 1, rows), lambda a: a[1:].T[::-1]),
}


def sizes(random, count):
    """Rows, depths and columns. Each listed size is among the first, and the last are large."""
    for turn in range(count):
        yield tuple(
            each[turn] if turn < len(each) else int(random.choice(each))
            for each in map(list, (np.roll(ROWS, 5), np.roll(DEPTHS, 9), COLUMNS))
        )
    yield from [(0, 0, 0), (1, 1, 1), (7, 0, 70), (530, 520, 9), (2, 520, 1100)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_one_compilation_serves_every_size(dtype, device):
    random = np.random.default_rng(1)
    session = session_of(ops.matmul, device, dtype, x=("m", "k"), w=("k", "n"))
    for m, k, n in sizes(random, 60):
        x, w = normal(random, (m, k), dtype), normal(random, (k, n), dtype)
        assert_product(session.run({"x": x, "w": w})["y"], x, w)
    assert session.report()["compilations"] == 1
    assert device == "cpu" or methods_of(session) == ["template"]


@pytest.mark.parametrize("device", WIDTHS)
@pytest.mark.parametrize(
    "layouts", list(zip(LAYOUTS, np.roll(list(LAYOUTS), 1), strict=True)), ids="-".join
)
def test_views_of_any_size_are_not_copied(layouts, device):
    random = np.random.default_rng(2)
    (store_x, view_x), (store_w, view_w) = (LAYOUTS[name] for name in layouts)
    session = session_of(lambda x, w: view_x(x) @ view_w(w), device, x=("a", "b"), w=("c", "d"))
    for m, k, n in sizes(random, 25):
        x, w = normal(random, store_x(m, k)), normal(random, store_w(k, n))
        assert_product(session.run({"x": x, "w": w})["y"], view_x(x), view_w(w))
    assert methods_of(session) == ["template"]


def random_case(random):
    """For each operand: its array, the shape to declare, and the view of it to multiply."""
    dtype = FLOATS[random.choice([0, 1, 2, 2, 2, 3])]
    extents = {"m": ROWS, "k": DEPTHS, "n": COLUMNS}
    m, k, n = (int(random.choice(each)) for each in extents.values())
    batch = [int(extent) for extent in random.choice([1, 2, 3], random.integers(0, 3))]

    def operand(name, rows, columns):
        own = [1 if random.random() < 0.3 else extent for extent in batch]
        own = own[random.integers(0, len(own) + 1) :]
        store, view = LAYOUTS[random.choice(["plain", "transposed"] * 2 + list(LAYOUTS))]
        # The batch's axes lie between the matrix's, as a model's heads do.
        between = bool(own) and random.random() < 0.3
        first, second = store(rows, columns)
        array = normal(random, (first, *own, second) if between else (*own, first, second), dtype)
        shape = [
            f"{name}{axis}" if extent != 1 and random.random() < 0.25 else extent
            for axis, extent in enumerate(array.shape)
        ]

        def show(a):
            rank = len(a.shape)
            a = a.transpose((*range(1, rank - 1), 0, rank - 1)) if between else a
            return view(Matrices(a)).stack

        return array, shape, show

    return operand("x", m, k), operand("w", k, n)


class Matrices:
    """Applies a matrix's views to the last two axes of a stack."""

    def __init__(self, stack):
        self.stack = stack

    def __getitem__(self, key):
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return Matrices(self.stack[..., rows, columns])

    @property
    def T(self):
        rank = len(self.stack.shape)
        return Matrices(self.stack.transpose((*range(rank - 2), rank - 1, rank - 2)))


@pytest.mark.parametrize("seed", range(600 if FULL else 60))
def test_random_shapes_batches_and_views(seed):
    random = np.random.default_rng(seed)
    (x, x_shape, show_x), (w, w_shape, show_w) = random_case(random)
    hold = random.choice([None, None, plait.constant, plait.variable])
    session = session_of(
        lambda x, given=None: show_x(x) @ show_w(hold(w) if hold else given),
        DEVICES[seed % len(DEVICES)],
        x.dtype,
        **{"x": x_shape} | ({} if hold else {"w": w_shape}),
    )
    y = session.run({"x": x} | ({} if hold else {"w": w}))["y"]
    assert_product(y, show_x(x), show_w(w))


@pytest.mark.parametrize("device", ["cpu", "cpu:avx2"])
def test_batches_broadcast_as_the_graph_runs(device):
    random = np.random.default_rng(3)
    session = session_of(ops.matmul, device, x=("a", 2, "m", 19), w=("b", 1, 19, 21))
    for a, b, m in [(3, 3, 7), (1, 3, 1), (3, 1, 13), (1, 1, 5), (0, 0, 4), (0, 1, 4), (2, 2, 0)]:
        x, w = normal(random, (a, 2, m, 19)), normal(random, (b, 1, 19, 21))
        assert_product(session.run({"x": x, "w": w})["y"], x, w)


@pytest.mark.parametrize(
    ("left", "right"),
    [(("k",), ("k", "n")), (("m", "k"), ("k",)), (("k",), ("k",)), (("k",), (2, "k", "n"))],
)
def test_a_vector_is_a_row_or_a_column(left, right):
    random = np.random.default_rng(4)
    session = session_of(ops.matmul, x=left, w=right)
    for extents in sizes(random, 20):
        named = dict(zip("mkn", extents, strict=True))
        x, w = (normal(random, [named.get(e, e) for e in shape]) for shape in (left, right))
        assert_product(session.run({"x": x, "w": w})["y"], x, w)


@pytest.mark.parametrize("device", WIDTHS)
def test_rows_that_lie_whole_pages_apart(device):
    random = np.random.default_rng(5)
    x, w = normal(random, (19, 1024)), normal(random, (1024, 1024))
    session = session_of(ops.matmul, device, x=x.shape, w=w.shape)
    assert_product(session.run({"x": x, "w": w})["y"], x, w)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_eager_calls_take_strided_operands(dtype):
    random = np.random.default_rng(6)
    names = list(LAYOUTS) if dtype == np.float32 else ["plain", "transposed"]
    for layouts in zip(names, np.roll(names, 1), strict=True):
        (store_x, view_x), (store_w, view_w) = (LAYOUTS[name] for name in layouts)
        # Only a large operand keeps its strides.
        for m, k, n in [(3, 0, 5), (7, 9, 11), (9, 530, 67), (70, 65, 66)]:
            x = view_x(normal(random, store_x(m, k), dtype))
            w = view_w(normal(random, store_w(k, n), dtype))
            assert_product(ops.matmul(x, w), x, w)
    row = np.broadcast_to(normal(random, 600, dtype), (70, 600))
    assert_product(ops.matmul(row, row.T), row, row.T)


@pytest.mark.parametrize("fixed", [False, True])
def test_the_bits_depend_neither_on_the_threads_nor_on_the_other_rows(fixed):
    random = np.random.default_rng(7)
    x, w = normal(random, (301, 1100)), normal(random, (1100, 270))

    def product(x, given):
        return x @ (plait.constant(w) if fixed else given)

    expected = None
    for threads in (1, 2, 5):
        session = session_of(product, "cpu:generated", threads=threads, x=("m", 1100), w=w.shape)
        for rows in (301, 17, 1):
            y = session.run({"x": x[:rows], "w": w})["y"]
            expected = y if expected is None else expected
            assert_same(y, expected[:rows])
    assert_product(expected, x, w)


@pytest.mark.parametrize("device", WIDTHS)
@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_nan_and_infinities_keep_to_their_rows_and_columns(layout, device):
    random = np.random.default_rng(8)
    store, view = LAYOUTS[layout]
    session = session_of(
        lambda x, w: view(x) @ view(w), device, x=store("m", "k"), w=store("k", "n")
    )
    # A run that fills the scratch with NaN comes before each that leaves parts of it unused.
    spoiled = {
        "x": np.full(store(40, 1100), np.nan, "f4"),
        "w": np.full(store(1100, 140), np.nan, "f4"),
    }
    for m, k, n in [(7, 3, 17), (13, 530, 65), (1, 17, 2), (5, 1025, 70)]:
        assert np.isnan(session.run(spoiled)["y"]).all()
        x, w = whole(random, store(m, k)), whole(random, store(k, n))
        view(x)[-1, -1], view(w)[0, -1] = np.inf, -np.inf
        view(x)[m // 2, k // 2] = view(w)[-1, n // 2] = np.nan if m > 1 else 1
        with np.errstate(invalid="ignore"):
            expected = (view(x)[:, :, None] * view(w)).sum(axis=1)
        assert_same(session.run({"x": x, "w": w})["y"], expected)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_sixteen_bit_sums_stay_in_thirty_two_from_block_to_block(dtype):
    # The sum passes the largest `float16`, and loses the ones in either dtype, before it returns.
    column = np.concatenate([np.full(600, 256), np.ones(100), np.full(600, -256)])
    x, w = np.ones((3, 1300), dtype), np.tile(column[:, None], 20).astype(dtype)
    session = session_of(operator.matmul, dtype=dtype, x=x.shape, w=w.shape)
    assert_same(session.run({"x": x, "w": w})["y"], np.full((3, 20), 100, dtype))


def beside_a_locked_page(array, at_the_end):
    """A copy next to memory that it is fatal to touch."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for locked in (memory[:page], memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(locked.ctypes.data), page, 0) == 0
    start = page + (room - array.nbytes if at_the_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("device", WIDTHS)
@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_no_edge_touches_memory_outside_its_arrays(layout, device):
    random = np.random.default_rng(9)
    store, view = LAYOUTS[layout]
    session = session_of(
        lambda x, w: view(x) @ view(w), device, x=store("m", "k"), w=store("k", "n")
    )
    for turn, (m, k, n) in enumerate(sizes(random, 30)):
        x, w, y = (
            beside_a_locked_page(normal(random, shape), at_the_end=turn % 4 != 0)
            for shape in (store(m, k), store(k, n), (m, n))
        )
        session.run({"x": x, "w": w}, outputs={"y": y})
        assert_product(y, view(x), view(w))


@pytest.mark.parametrize("device", WIDTHS)
@pytest.mark.parametrize(("rows", "dtype"), list(zip([2, 1, 1, 3], FLOATS, strict=True)), ids=str)
def test_a_few_rows_read_their_weights_where_they_are(rows, dtype, device):
    random = np.random.default_rng(10)
    session = session_of(ops.matmul, device, dtype, x=(rows, "k"), w=("k", "n"))
    for _, k, n in sizes(random, 30):
        x, w = (
            beside_a_locked_page(normal(random, shape, dtype), at_the_end=True)
            for shape in ((rows, k), (k, n))
        )
        assert_product(session.run({"x": x, "w": w})["y"], x, w)

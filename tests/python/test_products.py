"""What the segment ops and the sparse products store, and how they take bad or extreme input."""

import numpy as np
import pytest
import scipy.sparse

import plait
from plait import ops, sparse
from tests.python.support import assert_same, build, raises

DEVICES = ["reference", "reference:loops", "cpu:generated", "cpu"]


def session_of(function, device="cpu", **arrays):
    """Each array's length is a named dimension."""
    types = {name: ((f"n_{name}", *a.shape[1:]), a.dtype) for name, a in arrays.items()}
    return plait.Session(build(function, **types), device, debug_memory=device != "cpu")


def csr(indptr, x):
    """Every entry is in column 0."""
    return sparse.Csr(indptr, ops.zeros(x.shape[:1], indptr.dtype), (indptr.shape[0] - 1, 1))


ON_SEGMENTS = {
    "segment_reduce": lambda x, indptr: ops.segment_reduce(x, indptr, "prod"),
    "segment_sum": ops.segment_sum,
    "segment_max": ops.segment_max,
    "segment_softmax": ops.segment_softmax,
    "segment_ids": lambda x, indptr: ops.segment_ids(indptr, x.shape[0]),
    "segment_lengths": lambda x, indptr: ops.segment_lengths(indptr, x.shape[0]),
    "spmm": lambda x, indptr: sparse.spmm(csr(indptr, x), x[:1], "mean"),
    "sddmm": lambda x, indptr: sparse.sddmm(csr(indptr, x), ops.ones(indptr[1:].shape), x[:1, 0]),
    "edge_softmax": lambda x, indptr: sparse.edge_softmax(csr(indptr, x), x),
}
MALFORMED = [
    ([2, 3, 9], "start at 0, but starts at 2"),
    ([-4, 3, 9], "start at 0, but starts at -4"),
    ([0, 7, 5, 9], "never fall, but 5 follows 7"),
    ([0, -(2**63), 9], f"{-(2**63)}"),
    ([0, 3, 8], "9, but ends at 8"),
    ([0, 3, 10], "9, but holds 10"),
    ([0, 2**32 + 3, 9], f"9, but holds {2**32 + 3}"),
    ([0], "no segment"),
    ([], "empty|negative"),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ON_SEGMENTS)
def test_a_malformed_indptr_is_refused_and_the_session_carries_on(name, device):
    good = {"x": np.ones((9, 20), np.float32), "indptr": np.array([0, 4, 4, 9])}
    session = session_of(ON_SEGMENTS[name], device, **good)
    before = session.run(good)["y"]
    for offsets, problem in MALFORMED:
        with raises(ValueError, f"{name}.*{problem}" if offsets else problem):
            session.run(good | {"indptr": np.array(offsets, np.int64)})
    assert_same(session.run(good)["y"], before)


def test_an_unsigned_offset_does_not_wrap_round():
    with raises(ValueError, "segment_sum.*3, but holds"):
        ops.segment_sum(np.ones(3), np.array([0, 2**64 - 1, 3], np.uint64))


def test_segments_that_the_dtype_cannot_number_are_refused():
    indptr = np.zeros(130, np.int8)
    indptr[-1] = 1
    assert_same(ops.segment_ids(indptr[1:], 1), np.array([127], np.int8))
    with raises(ValueError, "segment_ids.*cannot number"):
        ops.segment_ids(indptr, 1)


def test_a_gather_of_lengths_reads_only_its_rows():
    inputs = {"indptr": np.array([0, 2, 5, -1, 9]), "rows": np.array([1, 0, 1])}
    session = session_of(lambda indptr, rows: ops.segment_lengths(indptr, 9)[rows], **inputs)
    assert session.run(inputs)["y"].tolist() == [3, 2, 3]
    assert session.report()["kernels"] == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", ["csr", "coo"])
def test_a_column_out_of_range_does_not_count_from_the_end(form, device):
    def product(col, x):
        matrix = sparse.Csr(ops.arange(col.shape[0] + 1, dtype=col.dtype), col, (col.shape[0], 5))
        return sparse.spmm(matrix if form == "csr" else matrix.to_coo(), x)

    inputs = {"col": np.array([0, 4, 2]), "x": np.ones((5, 17), np.float32)}
    session = session_of(product, device, **inputs)
    for column in (-1, 5, 2**32):
        with raises(IndexError, f"(spmm|to_coo).*index {column} is out of range.* 5"):
            session.run(inputs | {"col": np.array([0, column, 2])})


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_edge_softmax_takes_huge_and_infinite_scores(form):
    matrix = scipy.sparse.csr_array((np.ones(9), np.zeros(9), [0, 2, 2, 4, 7, 9]), (5, 1))
    scores = np.array([3e38, 3e38, -1e30, -2e30, -np.inf, 1e4, 1e4, -np.inf, -np.inf], np.float32)
    result = sparse.edge_softmax(matrix.asformat(form), scores)
    assert_same(result, np.array([0.5, 0.5, 1, 0, 0, 0.5, 0.5, 0, 0], np.float32))


@pytest.mark.parametrize("reduction", ["max", "min"])
@pytest.mark.parametrize("form", ["csr", "coo"])
def test_extremes_pass_nan_on_and_give_an_empty_row_zero(form, reduction):
    matrix = scipy.sparse.csr_array((np.ones(5), [0, 1, 2, 3, 4], [0, 3, 3, 4, 5]), (4, 5))
    x = np.array([1, np.nan, 2, -np.inf, np.inf])
    result = sparse.spmm(matrix.asformat(form), x, reduction)
    assert_same(result, np.array([np.nan, 0, -np.inf, np.inf]))


def test_features_of_the_wrong_length_are_refused_with_both_lengths():
    matrix = sparse.Csr([0, 1], [0], (1, 5))
    with raises(ValueError, r"spmm: x must have a slice for each of the 5 columns.*f64\[6, 2\]"):
        sparse.spmm(matrix, np.ones((6, 2)))


def test_sixteen_bit_floats_accumulate_in_thirty_two():
    ones, indptr = np.ones((5000, 3), np.float16), np.array([0, 5000])
    assert_same(ops.segment_sum(ones, indptr), np.full((1, 3), 5000, np.float16))
    # The products, and their sum, are beyond float16.
    matrix = sparse.Csr(indptr, np.arange(5000), (1, 5000), np.full(5000, 300, np.float16))
    x = np.where(np.arange(5000) < 50, 300, 0).astype(np.float16)
    assert_same(sparse.spmm(matrix, x, "mean"), np.array([900], np.float16))


def test_integer_products_are_summed_in_sixty_four_bits():
    matrix = sparse.Csr([0, 2], [0, 0], (1, 1), np.array([2**30, 2**30], np.int32))
    x = np.array([[8]], np.int32)
    assert_same(sparse.spmm(matrix, x), np.array([[2**34]]))
    assert_same(sparse.sddmm(matrix, x, x), np.array([2**36, 2**36]))


NODES, EDGES, WIDTH = 200, 20_000, 64


def attention(matrix, x):
    weights = sparse.edge_softmax(matrix, sparse.sddmm(matrix, x, x))
    return sparse.spmm(matrix, x, values=weights)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("form", ["csr", "coo"])
@pytest.mark.parametrize(
    "function", [sparse.spmm, lambda matrix, x: sparse.spmm(matrix, x, "max"), attention]
)
def test_nothing_of_edges_by_features_is_stored(function, form, dtype):
    random = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((NODES, NODES), density=0.5, format=form, rng=random)
    assert matrix.nnz == EDGES
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((NODES, WIDTH), dtype, "x")
        plait.output(function(sparse.variable(matrix.astype(np.float32), "m"), x), "y")
    session = plait.Session(ir)
    session.run({"x": np.ones((NODES, WIDTH), dtype)})
    assert session.report()["arena_bytes"] < EDGES * WIDTH


def test_a_gather_edge_arithmetic_and_a_segment_sum_are_one_kernel():
    def messages(x, source, weight, indptr):
        return ops.relu(ops.segment_sum(ops.tanh(x[source] * weight), indptr))

    random = np.random.default_rng(0)
    arrays = {
        "x": random.standard_normal((NODES, WIDTH), np.float32),
        "source": random.integers(0, NODES, EDGES),
        "weight": random.standard_normal((EDGES, 1), np.float32),
        "indptr": np.arange(0, EDGES + 1, 50),
    }
    session = session_of(messages, **arrays)
    terms = np.tanh(arrays["x"][arrays["source"]] * arrays["weight"])
    expected = np.maximum(terms.reshape(-1, 50, WIDTH).sum(axis=1), 0)
    np.testing.assert_allclose(session.run(arrays)["y"], expected, atol=1e-4)
    assert (session.report()["kernels"], session.report()["arena_bytes"]) == (1, 0)

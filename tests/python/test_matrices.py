"""Sparse matrices as values: making them, SciPy, and passing them to graphs and functions."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse

import plait
from plait import ops, sparse
from tests.python.support import DEVICES, assert_same, build, floats, raises

DENSE = np.float32([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 5]])
INDPTR, ROW, COL = np.int32([0, 2, 2, 5]), np.int32([0, 0, 2, 2, 2]), np.int32([1, 3, 0, 2, 3])
VALUES = np.float32([1, 2, 3, 4, 5])


def random_matrix(seed, rows, cols, format="csr"):
    dense = np.random.default_rng(seed).integers(-9, 4, (rows, cols)).clip(0).astype(np.float32)
    return scipy.sparse.csr_array(dense).asformat(format)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sparse.Csr(INDPTR, COL, (3, 4), VALUES),
        lambda: sparse.Csr(INDPTR, COL, VALUES, (3, 4)),
        lambda: sparse.CSR(INDPTR, COL, VALUES, shape=[3, 4]),
        lambda: sparse.csr(indptr=INDPTR.tolist(), indices=COL, data=VALUES.tolist()),
        lambda: sparse.from_csr(plait.tensor(INDPTR), plait.tensor(COL), VALUES),
        lambda: sparse.csr_matrix((VALUES, COL, INDPTR), shape=(3, 4)),
        lambda: sparse.csr_matrix((VALUES, (ROW, COL))),
        lambda: sparse.Csr(DENSE),
        lambda: sparse.Csr(scipy.sparse.coo_matrix(DENSE), shape=(3, 4)),
        lambda: sparse.Coo(ROW, COL, np.array(DENSE).shape, VALUES),
        lambda: sparse.coo(ROW.tolist(), COL.tolist(), values=VALUES),
        lambda: sparse.coo_matrix((VALUES, (ROW, COL)), shape=(3, 4)),
        lambda: sparse.COO(DENSE.tolist()),
        lambda: pickle.loads(pickle.dumps(sparse.Csr(DENSE))),
    ],
)
def test_each_spelling_makes_the_same_matrix(make):
    matrix = make()
    assert (matrix.shape, matrix.nnz, matrix.dtype) == ((3, 4), 5, plait.float32)
    assert matrix.data is matrix.values
    assert_same(matrix.toarray(), DENSE)


def test_a_matrix_shares_its_arrays_and_keeps_its_fields():
    values = VALUES.copy()
    matrix = sparse.Csr(INDPTR, COL, values=values)
    matrix.values *= 2
    assert_same(values, VALUES * 2)
    assert plait.aliases(matrix.indices, COL)
    with pytest.raises(AttributeError, match="with_values"):
        matrix.values = VALUES
    assert repr(matrix) == "<Csr of shape (3, 4), 5 entries, int32 ids, values float32[5]>"
    assert matrix.with_index_dtype("int64").indptr.dtype == plait.int64


def test_an_empty_list_holds_ids():
    matrix = sparse.Coo([], [])
    assert (matrix.shape, matrix.nnz, matrix.index_dtype) == ((0, 0), 0, plait.int64)
    assert sparse.select_rows(sparse.Csr(INDPTR, COL), []).shape == (0, 4)
    assert_same(sparse.csr_matrix((2, 3)).toarray(), np.zeros((2, 3), np.float32))


@pytest.mark.parametrize(
    ("make", "builtin", "message"),
    [
        (lambda: sparse.Csr(INDPTR, COL.astype(np.int64)), TypeError, "Csr: .*int32.*int64"),
        (lambda: sparse.Csr(INDPTR, VALUES), TypeError, "Csr: indices .*float32"),
        (lambda: sparse.Csr(INDPTR, "01"), TypeError, "Csr: indices must be an array"),
        (lambda: sparse.Csr(INDPTR, [2**40]), ValueError, "does not fit in int32"),
        (lambda: sparse.Csr([], []), ValueError, "Csr: indptr"),
        (lambda: sparse.Csr(INDPTR, COL, (4, 4)), ValueError, "Csr: indptr .*4 rows"),
        (lambda: sparse.Csr(INDPTR, COL, (3, 4, 5)), ValueError, "Csr: .*shape"),
        (lambda: sparse.Csr(INDPTR, COL, (3, -4)), ValueError, "Csr: .*shape"),
        (lambda: sparse.Csr(INDPTR, COL, VALUES[1:]), ValueError, "Csr: values .*5 entries"),
        (lambda: sparse.Csr(INDPTR, COL, VALUES, data=VALUES), TypeError, "one array of values"),
        (lambda: sparse.Csr(DENSE, shape=(4, 3)), ValueError, r"Csr: shape is \(4, 3\)"),
        (lambda: sparse.Coo(ROW, COL[1:]), ValueError, "Coo: row has 5 .* 4"),
        (lambda: sparse.Coo(ROW[None], COL), ValueError, "Coo: row must be a vector"),
        (lambda: sparse.Coo([0, 1], [1, 2], [5, 6]), TypeError, "shape or the two values"),
        (lambda: sparse.Csr(DENSE)[None], IndexError, "subscripts must be"),
        (lambda: sparse.Coo((1, 2, 3)), TypeError, "Coo: a tuple must be"),
        (lambda: sparse.Coo([2**40], [0]).with_index_dtype("int32"), ValueError, "too narrow"),
        (lambda: sparse.from_scipy(DENSE), TypeError, "from_scipy: .*ndarray"),
        (lambda: sparse.from_scipy(scipy.sparse.coo_array(VALUES)), ValueError, "two axes"),
        (lambda: sparse.from_scipy(scipy.sparse.csr_array(DENSE * 1j)), TypeError, "complex"),
        (lambda: sparse.Csr(INDPTR, COL, (3, 2)).to_scipy(), IndexError, "^to_scipy: index [23]"),
        (lambda: sparse.Coo([-1], [0], (3, 2)).to_scipy(), IndexError, "^to_scipy: index -1"),
        (
            lambda: sparse.Coo([2**32], [0], (3, 2)).with_index_dtype("int32"),
            IndexError,
            "^with_index_dtype: index 4294967296",
        ),
        (lambda: sparse.to_block(sparse.Csr([0, 2, 1], [0]), [0]), ValueError, "^to_block: indptr"),
        (
            lambda: sparse.sample_neighbors(sparse.Coo([5], [0], (2, 2)), [0], 1, 0),
            IndexError,
            "^sample_neighbors: index 5",
        ),
        (lambda: floats(3) @ sparse.Csr(INDPTR, COL, (3, 2)), IndexError, "^@: index [23]"),
        (lambda: sparse.Csr(INDPTR, COL, (3, 3))[:, 1:], IndexError, "^submatrix: index 3"),
        (lambda: floats(2) @ sparse.Csr([0, 2, 1], [0]), ValueError, "^@: indptr"),
        (lambda: sparse.Csr([0, 9, 0], []).to_scipy(), ValueError, "to_scipy: indptr"),
        (lambda: sparse.Coo(ROW, COL, floats(5, 2)).to_scipy(), ValueError, "one number"),
        (lambda: sparse.from_arrays({"x": ROW}, "m"), ValueError, "no matrix 'm' among x"),
    ],
)
def test_wrong_matrices_are_refused(make, builtin, message):
    with raises(builtin, message):
        make()


@pytest.mark.parametrize("kind", [sparse.Csr, sparse.Coo])
def test_operators_and_subscripts_agree_with_the_dense_matrix(kind):
    matrix, s = kind(DENSE), np.s_
    assert_same(matrix @ floats(4, 2), DENSE @ floats(4, 2))
    for left in (floats(3), floats(2, 3), plait.tensor(floats(5, 2, 3))):
        assert_same(left @ matrix, np.asarray(left) @ DENSE)
    for key in (s[1:], s[::-1], s[[2, -3]], s[:, 1:], s[[2, 0], ::2], s[DENSE[:, 3] > 0]):
        assert_same(matrix[key].to_dense(), DENSE[key])
    for key in (s[:, -3:-1], s[:, 3:1], s[:, :99], s[1:, :3], s[[2, 0, 2], 2:], s[::-1, -99:1]):
        for part in (matrix[key], plait.compile(lambda m, key=key: m[key], "reference")(matrix)):
            assert isinstance(part, kind)
            assert_same(part.to_dense(), DENSE[key])
    assert_same(matrix[-1].to_dense(), DENSE[-1:])
    assert_same(matrix[2, -1], DENSE[2, -1])
    assert_same(matrix[[0, 2], [1, 1]], DENSE[[0, 2], [1, 1]])
    with raises(IndexError, "-4"):
        matrix[-4]


@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("format", ["csr", "coo", "csc", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format_converts(format, kind):
    theirs = getattr(scipy.sparse, f"{format}_{kind}")(DENSE)
    ours = sparse.from_scipy(theirs)
    assert ours.format == ours.to_scipy().format == ("coo" if format == "coo" else "csr")
    assert_same(sparse.to_scipy(ours).toarray(), DENSE)
    assert_same(sparse.spmm(theirs, floats(4)), DENSE @ floats(4))
    assert_same(plait.compile(sparse.to_dense, "reference")(theirs), DENSE)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_scipy_shares_memory_and_keeps_the_entries_as_they_stand(dtype):
    indptr, row, col = (np.array(x, dtype) for x in ([0, 3, 4], [1, 0, 1, 1], [2, 0, 2, 1]))
    values = np.float64([1, 2, 0, 4])
    for theirs, fields in (
        (scipy.sparse.csr_array((values, col, indptr), (2, 3)), ("indptr", "indices", "data")),
        (scipy.sparse.coo_array((values, (row, col)), (2, 3)), ("row", "col", "data")),
    ):
        ours = sparse.from_scipy(theirs)
        for matrix in (ours, ours.to_scipy()):
            for field in fields:
                assert_same(getattr(matrix, field), getattr(theirs, field))
                assert plait.aliases(getattr(matrix, field), getattr(theirs, field))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_matrix_is_an_input_and_an_output(format, device, tmp_path):
    ir = plait.Ir()
    with ir.main_graph:
        a = sparse.input(("n", "m"), "float32", "a", index_dtype="int32", format=format)
        x = plait.input(("m", 2), "float32", "x")
        plait.output(a @ x, "y")
        plait.output(a[ops.nonzero(sparse.row_lengths(a))[0]], "used")
    ir.save(tmp_path / "a.plait")
    session = plait.Session(plait.load(tmp_path / "a.plait"), device)
    for seed, (rows, cols) in enumerate([(6, 3), (2, 9), (30, 4)]):
        theirs, features = random_matrix(seed, rows, cols, format), floats(cols, 2)
        dense = theirs.toarray()
        for given in ({"a": theirs}, {a: sparse.from_scipy(theirs)}, sparse.to_arrays(theirs, "a")):
            results = session.run(given | {"x": features})
            assert_same(results["y"], dense @ features)
            assert_same(sparse.from_arrays(results, "used").toarray(), dense[dense.any(1)])
    assert session.report()["compilations"] == 1
    assert_same(ir(a=theirs, x=features)["y"], dense @ features)
    with raises(ValueError, "5"):
        session.run({"a": random_matrix(0, 3, 5, format), "x": floats(4, 2)})


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_matrix_is_converted_to_what_an_input_takes(format, index_dtype):
    ir, x, pattern = plait.Ir(), floats(4), DENSE != 0
    with ir.main_graph:
        for name, dtype in (("a", None), ("b", "float32")):
            matrix = sparse.input(("n", 4), dtype, name, index_dtype=index_dtype, format=format)
            plait.output(matrix @ x, name + "x")
    session = plait.Session(ir, "reference")
    bare = sparse.Coo(ROW, COL).with_index_dtype("int64")
    for kind in (scipy.sparse.csr_array, scipy.sparse.coo_array, scipy.sparse.csc_matrix):
        for b, dense in ((kind(DENSE), DENSE), (bare, pattern)):
            results = session.run({"a": kind(pattern.astype(float)), "b": b})
            assert_same(results["ax"], pattern @ x)
            assert_same(results["bx"], dense @ x)
    with raises(ValueError, "'a' takes no values.*dtype"):
        session.run({"a": scipy.sparse.csr_array(DENSE), "b": bare})


@pytest.mark.parametrize("use", [sparse.to_dense, sparse.is_sorted, sparse.has_duplicates])
def test_an_indptr_is_checked_although_there_are_no_entries(use):
    for indptr in ([0, 2, 0], [0, 0, 5], *([[5]] if use is not sparse.to_dense else [])):
        ir = build(lambda p: use(sparse.Csr(p, [], (len(p) - 1, 4))), p=((len(indptr),), "int64"))
        with raises(ValueError, f"{use.__name__}: indptr"):
            plait.Session(ir).run({"p": indptr})


def test_a_matrix_is_a_constant_or_a_variable():
    theirs = scipy.sparse.csr_array(DENSE)
    ir = plait.Ir()
    with ir.main_graph:
        fixed, growing = sparse.constant(theirs), sparse.variable(theirs, "w")
        growing.values += 1
        plait.output(fixed @ floats(4) + growing @ floats(4), "y")
    theirs.data[:] = 0
    session = plait.Session(ir, "reference")
    for turn in (1, 2):
        assert_same(session.run()["y"], (2 * DENSE + turn * np.sign(DENSE)) @ floats(4))
    assert_same(session.read("w_values"), VALUES + 2)


def test_a_missing_shape_is_measured_in_a_graph():
    dense = plait.compile(lambda row, col: sparse.Coo(row, col).to_dense(), "reference")
    assert_same(dense(ROW, COL), np.float32(DENSE > 0))
    assert_same(dense(ROW[:1], COL[:1]), np.float32([[0, 1]]))
    assert dense(ROW[:0], COL[:0]).shape == (0, 0)


def test_compile_uses_a_captured_matrix_by_reference():
    theirs = scipy.sparse.csr_array(DENSE)
    product = plait.compile(lambda x: sparse.spmm(theirs, x), "reference")
    for factor in (1, 2):
        assert_same(product(floats(4)), factor * DENSE @ floats(4))
        theirs.data *= 2


@pytest.mark.parametrize("way", [lambda f: f, plait.compile])
@pytest.mark.parametrize("format", ["csr", "coo"])
def test_matrices_pass_through_control_flow(format, way):
    def step(m, x):
        return m.with_values(m.values * 2), m @ x

    def program(m, x, flip):
        (m,) = ops.conditional(flip, lambda m: m.T, lambda m: m, m, m)
        return ops.repeat(step, 2, m, x)

    run = way(program)
    for size, flip in ((3, True), (6, False)):
        theirs = random_matrix(size, size, size, format)
        dense = theirs.toarray().T if flip else theirs.toarray()
        matrix, x = run(theirs, floats(size), np.array(flip))
        assert_same(matrix.toarray(), dense * 4)
        assert_same(x, 2 * dense @ dense @ floats(size))


def test_nodes_and_errors_name_the_callers_line():
    ir = plait.Ir()
    with ir.main_graph:
        matrix = sparse.input((3, 4))
        line = inspect.currentframe().f_lineno + 1
        plait.output(matrix @ floats(4), "y")
    assert {op.origin for op in ir.main_graph.ops} == {f"test_matrices.py:{line}"}
    with raises(IndexError, f"test_matrices.py:{line}: spmm: .*9"):
        plait.Session(ir, "reference").run({"matrix": sparse.Csr([0, 1, 1, 1], [9], (3, 4))})


def test_everything_public_is_documented(repository):
    page = (repository / "docs/sparse.md").read_text()
    for name in sparse.__all__:
        assert getattr(sparse, name).__doc__, name
        assert name in page, name

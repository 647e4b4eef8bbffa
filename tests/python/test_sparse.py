"""Each sparse function on random matrices, against SciPy or a plain loop over the entries."""

from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import plait
from plait import sparse
from tests.python.support import assert_same, raises

# Rows, columns and entries. The last uses vectors and threads.
SIZES = [(4, 5, 9), (1, 1, 1), (0, 0, 0), (0, 3, 0), (3, 0, 0), (5, 4, 0), (2, 2, 11), (9, 7, 30)]
LARGE = (700, 600, 9000)


class Entries(NamedTuple):
    """A matrix as the oracles see it: in the order stored."""

    row: np.ndarray
    col: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]

    def scipy(self):
        return scipy.sparse.coo_array((self.values, (self.row, self.col)), shape=self.shape)

    def at(self, positions):
        positions = np.asarray(positions, np.int64)
        return Entries(*(x[positions] for x in self[:3]), self.shape)

    def by_row(self):
        return self.at(np.argsort(self.row, kind="stable"))

    def sorted(self):
        return self.at(np.lexsort((self.values, self.col, self.row)))

    def in_row(self, row):
        return np.flatnonzero(self.row == row)


def whole_numbers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


def ids(rng, extent, count, dtype):
    return rng.integers(0, max(extent, 1), count if extent else 0).astype(dtype)


def draw(rng, size, format, dtype):
    """Rows are skewed and unsorted, with repeated entries."""
    rows, cols, count = size
    row = (rng.random(count) ** 2 * rows).astype(dtype)
    entries = Entries(row, ids(rng, cols, count, dtype), whole_numbers(rng, count), (rows, cols))
    if format == "coo":
        return entries, sparse.Coo(entries.row, entries.col, entries.shape, entries.values)
    entries = entries.by_row()
    indptr = np.searchsorted(entries.row, np.arange(rows + 1)).astype(dtype)
    return entries, sparse.Csr(indptr, entries.col, entries.shape, entries.values)


def entries_of(matrix):
    values = None if matrix.values is None else np.asarray(matrix.values)
    if isinstance(matrix, sparse.Coo):
        return Entries(np.asarray(matrix.row), np.asarray(matrix.col), values, matrix.shape)
    indptr = np.asarray(matrix.indptr)
    assert (indptr[0], indptr[-1], len(indptr)) == (0, matrix.nnz, matrix.shape[0] + 1)
    row = np.repeat(np.arange(matrix.shape[0], dtype=indptr.dtype), np.diff(indptr))
    return Entries(row, np.asarray(matrix.indices), values, matrix.shape)


def assert_entries(actual, expected):
    assert actual.shape == expected.shape
    for ours, theirs in zip(actual[:3], expected[:3], strict=True):
        assert_same(ours, theirs)


def assert_like_scipy(matrix, expected, dtype):
    """The same entries, repeated ones too, in any order."""
    coo = expected.tocoo()
    entries = Entries(coo.row.astype(dtype), coo.col.astype(dtype), coo.data, coo.shape)
    assert_entries(entries_of(matrix).sorted(), entries.sorted())


def unmerged(entries):
    """SciPy's own conversion to CSR would add repeated entries up."""
    row, col, values, shape = entries.by_row()
    indptr = np.searchsorted(row, np.arange(shape[0] + 1))
    return scipy.sparse.csr_array((values, col, indptr), shape=shape)


def at_once(function, tmp_path):
    return function


def compiled_for(device):
    def prepare(function, tmp_path):
        traces = []
        compiled = plait.compile(lambda *given: traces.append(1) or function(*given), device)

        def run(*given):
            result = compiled(*given)
            assert len(traces) == 1
            return result

        return run

    return prepare


def saved(function, tmp_path):
    """One file, made from the first call, serves them all."""
    sessions = []

    def named(matrix, rest):
        return {f"y{i}": y for i, y in enumerate(function(matrix, *rest))}

    def run(matrix, *rest):
        if not sessions:
            plait.compile(named).ir(matrix, rest).save(tmp_path / "f.plait")
            sessions.append(plait.Session(plait.load(tmp_path / "f.plait"), "reference:loops"))
        results = sessions[0].run({"matrix": matrix} | {f"rest_{i}": x for i, x in enumerate(rest)})
        names = dict.fromkeys(name.partition("_")[0] for name in results)
        return [results[y] if y in results else sparse.from_arrays(results, y) for y in names]

    return run


WAYS = {
    "eager-int64": (at_once, np.int64, [*SIZES, LARGE]),
    "cpu-int32": (compiled_for("cpu"), np.int32, [*SIZES, LARGE]),
    "reference-int32": (compiled_for("reference"), np.int32, SIZES),
    "saved-int64": (saved, np.int64, SIZES),
}


@pytest.fixture(params=[(way, format) for way in WAYS for format in ("csr", "coo")], ids="-".join)
def trials(request, tmp_path):
    """Yields a generator, entries, and what runs `function` on their matrix and other arrays."""
    way, format = request.param
    prepare, dtype, sizes = WAYS[way]

    def each(function):
        run = prepare(function, tmp_path)
        for seed, size in enumerate(sizes):
            rng = np.random.default_rng(seed)
            entries, matrix = draw(rng, size, format, dtype)
            yield rng, entries, lambda *rest, matrix=matrix: run(matrix, *rest)

    return each


def test_conversions(trials):
    def convert(m):
        dense = sparse.to_dense(sparse.validate(m))
        again = sparse.from_dense(dense, m.index_dtype)
        return sparse.to_csr(m), sparse.to_coo(m), m.T, dense, again, sparse.row_lengths(m)

    for _, entries, run in trials(convert):
        csr, coo, transposed, dense, again, lengths = run()
        dtype = entries.row.dtype
        assert (type(csr), type(coo), type(again)) == (sparse.Csr, sparse.Coo, sparse.Coo)
        assert_entries(entries_of(csr), entries.by_row())
        assert_entries(entries_of(coo), entries)
        assert_like_scipy(transposed, entries.scipy().T, dtype)
        assert_same(dense, entries.scipy().toarray())
        assert_like_scipy(again, scipy.sparse.coo_array(entries.scipy().toarray()), dtype)
        assert_same(lengths, np.bincount(entries.row, minlength=entries.shape[0]).astype(dtype))


def test_parts(trials):
    def parts(m, rows, cols):
        slices = sparse.slice_rows(m, 1, 3), sparse.slice_rows(m, -2, 99)
        return *slices, sparse.select_rows(m, rows), sparse.submatrix(m, rows, cols)

    for rng, entries, run in trials(parts):
        dtype, whole = entries.row.dtype, unmerged(entries)
        rows, cols = (ids(rng, n, n + 2, dtype) for n in entries.shape)
        expected = whole[1:3], whole[-2:99], whole[rows], whole[rows][:, cols]
        for ours, theirs in zip(run(rows, cols), expected, strict=True):
            assert_like_scipy(ours, theirs, dtype)


def test_entries_are_found(trials):
    def find(m, rows, cols):
        return sparse.find_entries(m, rows[:, None], cols), sparse.lookup(m, rows[:, None], cols)

    for rng, entries, run in trials(find):
        dtype = entries.row.dtype
        rows, cols = (ids(rng, n, 12, dtype) for n in entries.shape)
        first = np.full(entries.shape, -1, dtype)
        for position in reversed(range(len(entries.row))):
            first[entries.row[position], entries.col[position]] = position
        positions, elements = run(rows, cols)
        assert_same(positions, first[np.ix_(rows, cols)])
        assert_same(elements, entries.scipy().toarray()[np.ix_(rows, cols)])


def test_sorting_and_merging(trials):
    def tidy(m):
        merged = sparse.merge_duplicates(m)
        flags = [f(x) for x in (m, merged) for f in (sparse.is_sorted, sparse.has_duplicates)]
        return sparse.sort(m), merged, sparse.merge_duplicates(m, reduce="max"), *flags

    for _, entries, run in trials(tidy):
        ordered, summed, greatest, *flags = run()
        order = np.lexsort((entries.col, entries.row))
        assert_entries(entries_of(ordered), entries.at(order))

        places = entries.row.astype(np.int64) * entries.shape[1] + entries.col
        _, firsts, groups = np.unique(places, return_index=True, return_inverse=True)
        merged = entries.at(firsts)
        sums = entries.scipy().toarray()[merged.row, merged.col]
        assert_entries(entries_of(summed), merged._replace(values=sums))
        np.maximum.at(merged.values, groups, entries.values)
        assert_entries(entries_of(greatest), merged)
        expected = [(np.diff(places) >= 0).all(), len(firsts) < len(places), True, False]
        assert list(map(bool, flags)) == expected


def test_spmm(trials):
    reductions = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}

    def products(m, x):
        return *(sparse.spmm(m, x, name) for name in reductions), m.with_values(None) @ x[:, 0]

    for rng, entries, run in trials(products):
        x = whole_numbers(rng, entries.shape[1], 19)
        *results, unweighted = run(x)
        terms = entries.values[:, None] * x[entries.col]
        for result, reduce in zip(results, reductions.values(), strict=True):
            expected = np.zeros((entries.shape[0], 19), np.float32)
            for row in np.unique(entries.row):
                expected[row] = reduce(terms[entries.in_row(row)], axis=0)
            np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6, strict=True)
        assert_same(results[0], entries.scipy().tocsr() @ x)
        ones = entries._replace(values=np.ones_like(entries.values))
        assert_same(unweighted, ones.scipy().tocsr() @ x[:, 0])


def test_sddmm_and_edge_softmax(trials):
    def attend(m, x, y):
        scores = sparse.sddmm(m, x, y)
        return scores, sparse.sddmm(m, x, y, "sub"), sparse.edge_softmax(m, scores / 16)

    for rng, entries, run in trials(attend):
        x, y = (whole_numbers(rng, n, 5) for n in entries.shape)
        scores, differences, weights = run(x, y)
        expected = (x @ y.T)[entries.row, entries.col] * entries.values
        assert_same(scores, expected)
        assert_same(differences, (x[entries.row] - y[entries.col]) * entries.values[:, None])
        for row in np.unique(entries.row):
            own = entries.in_row(row)
            expected[own] = scipy.special.softmax(expected[own].astype(np.float64) / 16)
        np.testing.assert_allclose(np.asarray(weights), expected, rtol=1e-5, strict=True)


def test_segments(trials):
    def reduce(m):
        csr = m.to_csr()
        functions = sparse.segment_sum, sparse.segment_max, sparse.segment_min
        return *(f(csr.values, csr.indptr) for f in functions), sparse.segment_ids(
            csr.indptr, m.nnz
        )

    for _, entries, run in trials(reduce):
        *results, owners = run()
        rows = [entries.values[entries.in_row(row)] for row in range(entries.shape[0])]
        for result, function in zip(results, (np.sum, np.max, np.min), strict=True):
            assert_same(result, np.float32([function(row) if len(row) else 0 for row in rows]))
        assert_same(owners, np.sort(entries.row))


def test_sampling_and_blocks(trials):
    def sample(m, seeds, seed):
        numbered = m.with_values(plait.ops.arange(m.nnz, dtype="int64"))
        edges = sparse.sample_neighbors(numbered, seeds, 3, seed)
        everything = sparse.sample_neighbors(numbered, seeds, -1, seed)
        repeated = sparse.sample_neighbors(numbered, seeds, 2, seed, replace=True)
        return edges, everything, repeated, *sparse.to_block(edges, seeds)

    for rng, entries, run in trials(sample):
        dtype, count = entries.row.dtype, entries.shape[0]
        seeds = rng.permutation(count)[: (2 * count + 2) // 3].astype(dtype)
        *samples, block, source_ids = run(seeds, np.array(7))
        edges, everything, repeated = map(entries_of, samples)
        degrees = np.bincount(entries.row, minlength=count)[seeds]
        for drawn, counts in (
            (edges, np.minimum(degrees, 3)),
            (everything, degrees),
            (repeated, 2 * (degrees > 0)),
        ):
            assert_entries(drawn, entries.at(drawn.values)._replace(values=drawn.values))
            assert_same(drawn.row, np.repeat(seeds, counts))
        assert all(len(set(x.values)) == len(x.values) for x in (edges, everything))

        sources = list(dict.fromkeys([*seeds, *edges.col]))
        assert_same(source_ids, np.array(sources, dtype))
        small = {node: label for label, node in enumerate(sources)}
        row, col = (np.array([small[node] for node in x], dtype) for x in edges[:2])
        expected = Entries(row, col, edges.values, (len(seeds), len(sources)))
        assert_entries(entries_of(block), expected)


def test_a_sample_depends_on_its_arguments_alone():
    _, matrix = draw(np.random.default_rng(0), LARGE, "csr", np.int64)

    def sample(m, seed):
        return sparse.sample_neighbors(m, range(50), 4, seed).col

    expected = sample(matrix, 5)
    for options in ({"threads": 1}, {"threads": 3}, {"device": "reference"}):
        assert_same(plait.compile(sample, **options)(matrix, np.array(5)), expected)
    assert (sample(matrix, 6) != expected).any()


def test_each_neighbour_is_as_likely_as_any_other():
    rows, degree, fanout = 4000, 10, 3
    matrix = sparse.Csr(np.arange(rows + 1) * degree, np.tile(np.arange(degree), rows))
    counts = np.bincount(sparse.sample_neighbors(matrix, np.arange(rows), fanout, 1).col)
    share = fanout / degree
    assert np.abs(counts - rows * share).max() < 4.5 * np.sqrt(rows * share * (1 - share))


def test_values_may_have_axes_of_their_own():
    rng = np.random.default_rng(0)
    entries, matrix = draw(rng, (6, 5, 20), "csr", np.int32)
    heads, x = whole_numbers(rng, 20, 3), whole_numbers(rng, 5, 3, 4)
    expected = [entries._replace(values=heads[:, k]).scipy() @ x[:, k] for k in range(3)]
    assert_same(sparse.spmm(matrix, x, values=heads), np.stack(expected, 1))


X = np.ones((3, 2), np.float32)
USES = {
    "spmm": lambda m: sparse.spmm(m, X),
    "sddmm": lambda m: sparse.sddmm(m, X, X),
    "validate": sparse.validate,
    "to_dense": sparse.to_dense,
    "transpose": sparse.transpose,
    "sort": sparse.sort,
    "merge_duplicates": sparse.merge_duplicates,
    "select_rows": lambda m: sparse.select_rows(m, [0, 1, 2]),
    "submatrix": lambda m: sparse.submatrix(m, [0, 1, 2], [0, 1, 2]),
    "sample_neighbors": lambda m: sparse.sample_neighbors(m, [0, 1, 2], -1, 0),
}


@pytest.mark.parametrize("device", [None, "reference"])
@pytest.mark.parametrize("name", USES)
def test_a_malformed_matrix_is_refused_by_name_and_value(name, device):
    use = USES[name] if device is None else plait.compile(USES[name], device)
    for indptr, indices, builtin, value in (
        ([0, 1, 2, 3], [0, 77, 2], IndexError, 77),
        ([0, 1, 2, 3], [0, -2, 2], IndexError, -2),
        ([0, 2, 1, 3], [0, 1, 2], ValueError, "[12]"),
        ([0, 1, 2, 2**40], [0, 1, 2], ValueError, 2**40),
        ([-5, 1, 2, 3], [0, 1, 2], ValueError, -5),
    ):
        with raises(builtin, f"{name}: .*{value}"):
            use(sparse.Csr(indptr, indices, (3, 3)))


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda m: sparse.spmm(m, X[:2]), ValueError, "spmm: .*column"),
        (lambda m: sparse.spmm(m, X, "median"), ValueError, "spmm: .*median"),
        (lambda m: sparse.spmm(m, X, "sum", reduce="max"), TypeError, "spmm: reduce"),
        (lambda m: sparse.spmm(m, X, 3), TypeError, "spmm: reduction must be a string"),
        (lambda m: sparse.spmm(X, X), TypeError, "spmm: matrix must be .* ndarray"),
        (lambda m: sparse.spmm(m, None), TypeError, "spmm: x must be"),
        (lambda m: m @ m, TypeError, "must be dense"),
        (lambda m: sparse.sddmm(m, X, X, "pow"), ValueError, "sddmm: .*pow"),
        (lambda m: sparse.edge_softmax(m), ValueError, "edge_softmax: .*no values"),
        (lambda m: sparse.edge_softmax(m, X[:2]), ValueError, "edge_softmax: scores"),
        (lambda m: sparse.select_rows(m, [3]), IndexError, "select_rows: .*3"),
        (lambda m: sparse.select_rows(m, [0.5]), TypeError, "select_rows: "),
        (lambda m: sparse.lookup(m, 0, 9), IndexError, "lookup: .*9"),
        (lambda m: sparse.sample_neighbors(m, [8], 2, 0), IndexError, "sample_neighbors: .*8"),
        (lambda m: sparse.sample_neighbors(m, [0], -2, 0), ValueError, "sample_neighbors: .*-2"),
        (lambda m: sparse.sample_neighbors(m, [0], 1.5, 0), TypeError, "fanout must be an integer"),
        (lambda m: sparse.to_block(m, [0, 1, 2, 1]), ValueError, "to_block: .*1"),
        (lambda m: sparse.to_block(m, [0, 1]), ValueError, "to_block: .*2"),
    ],
)
def test_wrong_arguments_are_refused(call, builtin, message):
    with raises(builtin, message):
        call(sparse.Csr([0, 1, 2, 3], [2, 0, 1]))

"""`svd`, `polar_decompose`, `sym_eig`, `eig` and `solve`, on ordinary and degenerate matrices."""

import itertools

import numpy as np
import pytest

import plait.lang as ti

each_size = pytest.mark.parametrize("n", [2, 3])
each_dtype = pytest.mark.parametrize("dtype", [ti.f32, ti.f64], ids=str)


def matrices(n, dtype):
    random = np.random.default_rng(n)
    general = random.normal(size=(150, n, n))
    left, right = np.linalg.qr(random.normal(size=(2, 6**n, n, n)))[0]
    spectra = np.array(list(itertools.product([0, 1e-9, 1e-4, 1, 1 + 1e-5, -1], repeat=n)))
    limits = np.finfo(dtype)
    return np.concatenate(
        [
            general,
            general[:10] / 64 * float(limits.max),
            general[:10] * float(limits.tiny) * 2**30,
            np.eye(n) + 1e-4 * general[:20],
            left * spectra[:, None] @ right,
            spectra[:, None] * np.eye(n),
            random.integers(-1, 2, (100, n, n)),
        ]
    ).astype(dtype)


def decomposed(function, a, *shapes):
    """The results, as `float64`, of `function` on each matrix of `a`."""
    n, dtype = a.shape[-1], ti.f32 if a.dtype == np.float32 else ti.f64
    inputs = ti.Matrix.field(n, n, dtype, len(a))
    inputs.from_numpy(a)
    kinds = [(ti.types.vector, ti.types.matrix)[len(shape) - 1](*shape, dtype) for shape in shapes]
    outputs = [ti.field(kind, len(a)) for kind in kinds]

    @ti.kernel
    def apply():
        for i in inputs:
            results = function(inputs[i])
            for part in ti.static(range(len(outputs))):
                outputs[part][i] = results[part]

    apply()
    return [output.to_numpy().astype(float) for output in outputs]


def sizes_of(a):
    return np.where(a.any(axis=(1, 2)), abs(a).max(axis=(1, 2)), 1).astype(float)[:, None, None]


def assert_close(actual, expected, dtype):
    assert abs(actual - expected).max() <= 32 * np.finfo(dtype).eps


def assert_orthogonal(q, dtype, determinant=None):
    assert_close(q.mT @ q, np.eye(q.shape[-1]), dtype)
    if determinant is not None:
        assert_close(np.linalg.det(q), determinant, dtype)


@each_size
@each_dtype
def test_svd(device, n, dtype):
    a = matrices(n, dtype)
    u, s, v = decomposed(ti.svd, a, (n, n), (n, n), (n, n))
    a, s = a / sizes_of(a), s / sizes_of(a)
    values = np.diagonal(s, axis1=1, axis2=2)
    assert_close(u @ s @ v.mT, a, dtype)
    assert_close(abs(values), np.linalg.svd(a, compute_uv=False), dtype)
    assert_orthogonal(u, dtype, 1 if n == 3 else None)
    assert_orthogonal(v, dtype, 1)
    assert (values[:, :2] >= 0).all() and not (s * (1 - np.eye(n))).any()


@each_size
@each_dtype
def test_polar_decompose(device, n, dtype):
    a = matrices(n, dtype)
    r, s = decomposed(ti.polar_decompose, a, (n, n), (n, n))
    a, s = a / sizes_of(a), s / sizes_of(a)
    assert_close(r @ s, a, dtype)
    assert_orthogonal(r, dtype, 1 if n == 3 else None)
    assert (s == s.mT).all()
    stretches = np.linalg.svd(a, compute_uv=False)[:, ::-1]
    if n == 3:
        stretches[:, 0] *= np.sign(np.linalg.det(a))
    assert_close(np.linalg.eigvalsh(s), stretches, dtype)


@each_size
@each_dtype
def test_sym_eig(device, n, dtype):
    a = matrices(n, dtype)
    a = a + a.mT
    values, vectors = decomposed(ti.sym_eig, a, (n,), (n, n))
    a, values = a / sizes_of(a), values / sizes_of(a)[:, 0]
    assert_close(values[:, :: 1 if n == 3 else -1], np.linalg.eigvalsh(a), dtype)
    assert_close(a @ vectors, vectors * values[:, None], dtype)
    assert_orthogonal(vectors, dtype)


@each_dtype
def test_eig(device, dtype):
    a = matrices(2, dtype)
    values, vectors = decomposed(ti.eig, a, (2, 2), (4, 2))
    a, values = a / sizes_of(a), values / sizes_of(a) @ [1, 1j]
    vectors = vectors[:, ::2] + 1j * vectors[:, 1::2]
    assert_close(values.sum(axis=1), np.linalg.trace(a), dtype)
    assert_close(values.prod(axis=1), np.linalg.det(a), dtype)
    assert_close(a @ vectors, vectors * values[:, None], dtype)
    assert_close(np.linalg.norm(vectors, axis=1), 1, dtype)


@each_size
@each_dtype
def test_solve(device, n, dtype):
    a = matrices(n, dtype)
    a = a[(np.linalg.cond(a / sizes_of(a)) < 1e3) & (abs(np.log(sizes_of(a)[:, 0, 0])) < 5)]
    b = np.arange(1, n + 1)
    [x] = decomposed(lambda a: [ti.solve(a, ti.Vector(b))], a, (n,))
    scale = sizes_of(a)[:, 0] * abs(x).max(axis=1, keepdims=True)
    assert_close((np.matvec(a, x) - b) / scale, 0, dtype)


def test_the_svd_of_zero_turns_nothing(device):
    u, _, v = decomposed(ti.svd, np.zeros((1, 3, 3), np.float32), *[(3, 3)] * 3)
    assert u[0].tolist() == v[0].tolist() == np.eye(3).tolist()


def test_two_dimensions_have_taichis_signs(device):
    a = np.array([[[1, 2], [3, 4]], [[4, -2], [3, 1]]], np.float32)
    u, _, v = decomposed(ti.svd, a, (2, 2), (2, 2), (2, 2))
    _, symmetric = decomposed(ti.sym_eig, a + a.mT, (2,), (2, 2))
    _, general = decomposed(ti.eig, a, (2, 2), (4, 2))
    signs = [np.sign(each).reshape(2, -1).tolist() for each in (u, v, symmetric, general)]
    assert signs == [
        [[-1, -1, -1, 1], [1, -1, 1, 1]],
        [[-1, 1, -1, -1], [1, 1, -1, 1]],
        [[1, -1, 1, 1], [1, -1, 1, 1]],
        [[1, -1, 0, 0, 1, 1, 0, 0], [1, 1, 1, -1, 1, 1, 0, 0]],
    ]


def test_integers_and_halves_are_converted(device):
    @ti.kernel
    def values() -> ti.math.vec2:
        a = ti.Matrix([[0, 3, 0], [2, 0, 0], [0, 0, 1]])
        return [ti.svd(a)[1][2, 2], ti.svd(a, ti.f16)[1][0, 0]]

    assert values() == [-1, 3]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ti.svd(ti.math.eye(4)), "SVD only supports 2D and 3D"),
        (lambda: ti.eig(ti.math.eye(3)), "only supports 2D matrices"),
        (lambda: ti.sym_eig(ti.Matrix([[1, 2]])), "expected a square matrix"),
        (lambda: ti.polar_decompose(ti.math.eye(2), ti.i32), "needs a float type"),
        (lambda: ti.solve(ti.math.eye(2), ti.math.vec3(1)), "a vector of 2 entries"),
    ],
)
def test_mistakes(mistake, message):
    @ti.kernel
    def kernel():
        mistake()

    with pytest.raises(ti.KernelTypeError, match=message):
        kernel()
    with pytest.raises(ti.KernelSyntaxError, match="only inside a kernel"):
        mistake()

"""Singular values, eigenvalues and linear systems of small matrices, within a kernel.

Nothing here branches on data, so a loop that calls it still runs in vector lanes. The 3x3 cases are
Jacobi's method: a fixed number of plane rotations. Each turn rotates columns 0 and 1 and then
cycles the three, so the code holds one rotation and compiles quickly.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._plait import DType

from . import _functions as ti
from ._algebra import cross, dot
from ._dtypes import SIGNED, default_fp, f32, f64, i32, promote, resolve_dtype, short_name
from ._errors import KernelTypeError
from ._matrix import Matrix, Vector, as_matrix
from ._scalars import Expr, constant
from ._tracing import builder

Column = list[Any]

# A sweep is three rotations, and convergence is quadratic.
_SWEEPS = {f32: 4, f64: 5}
# Beside entries of about 1, this is nothing, yet its square is no subnormal number.
_NEGLIGIBLE = {f32: 2.0**-56, f64: 2.0**-400}


def _prepared(
    matrix: Any, dt: Any, name: str, sizes: Sequence[int], refusal: str
) -> tuple[Matrix, DType]:
    """The matrix in the dtype to work in, and the dtype of the results."""
    builder(f"ti.{name}")
    matrix = as_matrix(matrix)
    if len(matrix.square_rows(name)) not in sizes:
        raise KernelTypeError(refusal)
    dtype = promote(matrix.element_type(), default_fp()) if dt is None else resolve_dtype(dt)
    if not dtype.is_float:
        raise KernelTypeError(f"{name} needs a float type, not {short_name(dtype)}")
    return matrix.cast(promote(dtype, f32)), dtype


def _scaled(a: Matrix) -> tuple[Any, Any]:
    """`a` over a power of two, and that power. No square then overflows, and nothing is rounded."""
    dtype = a.element_type()
    layout, integer = np.finfo(dtype.dtype), SIGNED[dtype.bits]
    exponents = constant(((1 << layout.nexp) - 1) << layout.nmant, integer)
    greatest = (ti.bit_cast(a, integer) & exponents).max()
    scale = ti.bit_cast(ti.max(greatest, constant(1 << layout.nmant, integer)), dtype)
    return a * (1 / scale), scale


def _negligible(like: Expr) -> Expr:
    return constant(_NEGLIGIBLE[like.dtype], like.dtype)


def _sign(negative: Any, like: Expr) -> Any:
    return ti.select(negative, constant(-1, like.dtype), constant(1, like.dtype))


def _direction(entries: Column) -> tuple[Column, Any]:
    """A unit vector and a length. What is too short to have a direction takes the first axis."""
    length = ti.sqrt(dot(entries, entries))
    usable = length > _negligible(length)
    divisor = ti.select(usable, length, 1)
    return [ti.select(usable, x / divisor, int(i == 0)) for i, x in enumerate(entries)], length


def _jacobi(first: Any, between: Any, second: Any) -> tuple[Any, Any]:
    """The cosine and sine of the least turn that makes a symmetric 2x2 matrix diagonal."""
    gap, twice = second - first, between + between
    twice = ti.select(abs(twice) > _negligible(gap), twice, 0)
    adjacent = abs(gap) + ti.sqrt(gap * gap + twice * twice) + _negligible(gap)
    hypotenuse = ti.sqrt(adjacent * adjacent + twice * twice)
    return adjacent / hypotenuse, ti.select(gap < 0, -twice, twice) / hypotenuse


def _turned(c: Any, s: Any, p: Column, q: Column) -> tuple[Column, Column]:
    pairs = list(zip(p, q, strict=True))
    return [c * x - s * y for x, y in pairs], [s * x + c * y for x, y in pairs]


def _turned_diagonal(c: Any, s: Any, first: Any, between: Any, second: Any) -> tuple[Any, Any]:
    shift = s / c * between
    return first - shift, second + shift


def _swept(columns: list[Column], step: Callable[..., list[Column]]) -> list[Column]:
    """Applies `step` to three columns, in a loop of the kernel, for enough sweeps to converge."""
    code, dtype, height = builder(), columns[0][0].dtype, len(columns[0])
    array = code.declare(dtype, (3 * height,), "columns")
    places = [[constant(place, i32).id] for place in range(3 * height)]

    def store(values: list[Column]) -> None:
        for place, value in zip(places, (x for column in values for x in column), strict=True):
            code.store(array, place, value.id)

    def load() -> list[Column]:
        values = [Expr(code.load(array, place), dtype) for place in places]
        return [values[i * height : (i + 1) * height] for i in range(3)]

    store(columns)
    code.begin_for([constant(0, i32).id, constant(3 * _SWEEPS[dtype], i32).id], False)
    store(step(*load()))
    code.end()
    return load()


def _exchanged(swap: Any, p: Column, q: Column) -> tuple[Column, Column]:
    """Exchanges two columns where `swap`, negating one so that a rotation stays a rotation.

    The first entry is a key, whose sign stays.
    """
    turned = [q[0], *(-y for y in q[1:])]
    return (
        [ti.select(swap, y, x) for x, y in zip(p, turned, strict=True)],
        [ti.select(swap, x, y) for x, y in zip(p, q, strict=True)],
    )


def _descending(columns: list[Column]) -> list[Column]:
    """Sorts columns by their first entries."""
    columns = list(columns)
    for i in (0, 1, 0) if len(columns) == 3 else (0,):
        p, q = columns[i : i + 2]
        columns[i : i + 2] = _exchanged(p[0] < q[0], p, q)
    return columns


def _axes(like: Expr, size: int) -> list[Column]:
    return [[constant(int(i == j), like.dtype) for j in range(size)] for i in range(size)]


def _diagonal(entries: Column) -> Matrix:
    size = len(entries)
    return Matrix([[x if i == j else 0 for j in range(size)] for i, x in enumerate(entries)])


def _symmetric_2(first: Any, between: Any, second: Any) -> tuple[Column, list[Column]]:
    """The eigenvalues, descending, and the columns of a rotation that holds their vectors."""
    c, s = _jacobi(first, between, second)
    x, y = _turned_diagonal(c, s, first, between, second)
    columns = _descending([[x, c, -s], [y, s, c]])
    return [column[0] for column in columns], [column[1:] for column in columns]


def _symmetric_3(a: Matrix) -> tuple[Column, list[Column]]:
    """The eigenvalues, ascending, and their vectors."""

    # A column holds its diagonal entry, the entry between the other two columns, and its vector.
    def step(p: Column, q: Column, r: Column) -> list[Column]:
        c, s = _jacobi(p[0], r[1], q[0])
        x, y = _turned_diagonal(c, s, p[0], r[1], q[0])
        (p_with_r, *u), (q_with_r, *v) = _turned(c, s, [q[1], *p[2:]], [p[1], *q[2:]])
        return [[y, p_with_r, *v], [r[0], ti.zero(c), *r[2:]], [x, q_with_r, *u]]

    axes = _axes(a[0, 0], 3)
    start = [[a[i, i], a[(i + 1) % 3, (i + 2) % 3], *axes[i]] for i in range(3)]
    columns = _descending([[-column[0], *column[2:]] for column in _swept(start, step)])
    return [-column[0] for column in columns], [column[1:] for column in columns]


def _polar_2(a: Matrix) -> tuple[Matrix, Column]:
    """The nearest orthogonal matrix, and the upper triangle of the stretch that it leaves."""
    sign = _sign(a.determinant() < 0, a[0, 0])
    (c, s), _ = _direction([a[0, 0] + sign * a[1, 1], a[1, 0] - sign * a[0, 1]])
    turn = Matrix([[c, -sign * s], [s, sign * c]])
    return turn, [turn[:, i].dot(a[:, j]) for i, j in ((0, 0), (0, 1), (1, 1))]


def _svd_2(a: Matrix) -> tuple[Matrix, Column, Matrix]:
    turn, stretch = _polar_2(a)
    values, vectors = _symmetric_2(*stretch)
    v = Matrix.cols(vectors)
    return turn @ v, [values[0], ti.max(values[1], 0)], v


def _svd_3(a: Matrix) -> tuple[Matrix, Column, Matrix]:
    """Turns the columns of `a` until they are orthogonal, which keeps small values accurate."""

    # A column holds one of `a @ v` above one of `v`.
    def step(p: Column, q: Column, r: Column) -> list[Column]:
        c, s = _jacobi(dot(p[:3], p[:3]), dot(p[:3], q[:3]), dot(q[:3], q[:3]))
        p, q = _turned(c, s, p, q)
        return [q, r, p]

    axes = _axes(a[0, 0], 3)
    columns = _swept([[*a[:, j], *axes[j]] for j in range(3)], step)
    columns = _descending([[dot(column[:3], column[:3]), *column] for column in columns])
    largest, middle, least = (column[1:4] for column in columns)

    # Short columns are mostly rounding error, so `u` is built to be a rotation whatever they hold.
    (x, y, z), first = _direction(largest)
    sign = _sign(z < 0, z)
    slope = -y / (sign + z)
    across = [x * slope, sign + y * slope, -y]
    along = cross([x, y, z], across)
    (c, s), second = _direction([dot(across, middle), dot(along, middle)])
    u_middle, u_least = _turned(c, -s, across, along)
    u = Matrix.cols([[x, y, z], u_middle, u_least])
    return u, [first, second, dot(u_least, least)], Matrix.cols([column[4:] for column in columns])


def svd(A: Any, dt: Any = None) -> tuple[Matrix, Matrix, Matrix]:
    """`U`, a diagonal `S` and a rotation `V` with `A = U @ S @ V.transpose()`.

    The singular values descend in size. If `A` mirrors, then `U` does in two dimensions; in three,
    `U` is a rotation and the last value is negative.
    """
    a, dtype = _prepared(A, dt, "svd", (2, 3), "SVD only supports 2D and 3D matrices.")
    a, scale = _scaled(a)
    u, values, v = _svd_2(a) if a.n == 2 else _svd_3(a)
    return u.cast(dtype), _diagonal([x * scale for x in values]).cast(dtype), v.cast(dtype)


def polar_decompose(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """An orthogonal `R` and a symmetric `S` with `A = R @ S`. A 3x3 `R` is always a rotation."""
    refusal = "Polar decomposition only supports 2D and 3D matrices."
    a, dtype = _prepared(A, dt, "polar_decompose", (2, 3), refusal)
    a, scale = _scaled(a)
    if a.n == 2:
        turn, (first, between, second) = _polar_2(a)
        stretch = [[first, between], [between, second]]
    else:
        u, values, v = _svd_3(a)
        turn = u @ v.transpose()
        rows = list(v)
        entry = functools.cache(lambda i, j: (Vector(rows[i]) * values).dot(rows[j]))
        stretch = [[entry(*sorted((i, j))) for j in range(3)] for i in range(3)]
    return turn.cast(dtype), (Matrix(stretch) * scale).cast(dtype)


def sym_eig(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """The eigenvalues of a symmetric matrix, and a matrix with their unit vectors as columns.

    Two values descend, and three ascend.
    """
    refusal = "Symmetric eigen solver only supports 2D and 3D matrices."
    a, dtype = _prepared(A, dt, "sym_eig", (2, 3), refusal)
    a, scale = _scaled(a)
    if a.n == 2:
        values, (p, q) = _symmetric_2(a[0, 0], a[0, 1], a[1, 1])
        signs = _sign(p[0] < 0, p[0]), _sign(q[0] > 0, q[0])
        vectors = [[sign * x for x in vector] for sign, vector in zip(signs, (p, q), strict=True)]
    else:
        values, vectors = _symmetric_3(a)
    return (Vector(values) * scale).cast(dtype), Matrix.cols(vectors).cast(dtype)


def eig(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """The complex eigenvalues and unit eigenvectors of a 2x2 matrix.

    Each row of the first result is a value's real and imaginary part. Each column of the second,
    of 4x2, is a vector: the two parts of one entry, and then those of the other.
    """
    a, dtype = _prepared(A, dt, "eig", (2,), "Eigen solver only supports 2D matrices.")
    a, scale = _scaled(a)
    mean, half_gap = (a[0, 0] + a[1, 1]) / 2, (a[0, 0] - a[1, 1]) / 2
    discriminant = half_gap * half_gap + a[0, 1] * a[1, 0]
    root, nothing = ti.sqrt(abs(discriminant)), ti.zero(mean)
    real, imaginary = ti.select(discriminant > 0, [root, nothing], [nothing, root])
    values, vectors = [], []
    for index, (x, y) in enumerate(((real, imaginary), (-real, -imaginary))):
        # Each column of `a` less the other eigenvalue is a multiple of the vector.
        left = Vector([x + half_gap, y, a[1, 0], nothing])
        right = Vector([a[0, 1], nothing, x - half_gap, y])
        chosen = ti.select(left.norm_sqr() * 64 >= right.norm_sqr(), left, right)
        direction, length = _direction(list(chosen))
        axis = Vector.unit(4, 2 * index, mean.dtype)
        values.append([(mean + x) * scale, y * scale])
        vectors.append(ti.select(length > _negligible(length), direction, axis))
    return Matrix(values).cast(dtype), Matrix.cols(vectors).cast(dtype)


def solve(A: Any, b: Any, dt: Any = None) -> Matrix:
    """The `x` with `A @ x = b`, by elimination with partial pivoting."""
    a, dtype = _prepared(A, dt, "solve", (2, 3), "Solver only supports 2D and 3D matrices.")
    right = as_matrix(b).cast(a.element_type())
    if (right.n, right.m) != (a.n, 1):
        raise KernelTypeError(f"solve needs a vector of {a.n} entries, not the shape {right.shape}")
    rows = [Vector([*row, x]) for row, x in zip(a, right.scalars(), strict=True)]
    pivots = []
    while rows:
        pivot, *others = rows
        for i, row in enumerate(others):
            swap = abs(row[0]) > abs(pivot[0])
            pivot, others[i] = ti.select(swap, row, pivot), ti.select(swap, pivot, row)
        pivots.append(pivot[1:] / pivot[0])
        rows = [row[1:] - row[0] * pivots[-1] for row in others]
    known: Column = []
    for *factors, value in reversed(pivots):
        known.insert(0, value - dot(factors, known) if known else value)
    return Vector(known).cast(dtype)

"""Vectors, matrices and `ti.math`, in kernels and in plain Python."""

import cmath
import copy
import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import plait.lang as ti
from plait.lang import math as tm

RANDOM = np.random.default_rng(5)
A, B = RANDOM.normal(size=(2, 4, 4))
U, V = RANDOM.normal(size=(2, 3))
UNIT_U, UNIT_V = U / np.linalg.norm(U), V / np.linalg.norm(V)
Z, W = complex(*U[:2]), complex(*V[:2])


def parts(z):
    return [z.real, z.imag]


def homogeneous(linear, shift=(0, 0, 0)):
    return np.block([[linear, np.reshape(shift, (3, 1))], [np.zeros(3), 1]])


def refracted(eta):
    """By Snell's law, the part along the surface is scaled by `eta`."""
    along = eta * (UNIT_U - UNIT_U @ UNIT_V * UNIT_V)
    return along - np.sqrt(1 - along @ along) * UNIT_V


SMOOTH = np.clip((U + 1) / 2, 0, 1)
# Each takes a 4x4 `a` and `b`, and 3-vectors `u` and `v`.
CASES = [
    (lambda a, b, u, v: a + b * 2 - 1 / a, A + B * 2 - 1 / A),
    (lambda a, b, u, v: -(abs(u) ** 3) // 0.25 % 3, -(abs(U) ** 3) // 0.25 % 3),
    (lambda a, b, u, v: [1, 2, 3] - u * np.float32(2), [1, 2, 3] - U * 2),
    (lambda a, b, u, v: u < v, U < V),
    (lambda a, b, u, v: ti.select(u > 0, u, v), np.where(U > 0, U, V)),
    (lambda a, b, u, v: ti.max(u, v, 0.1), np.maximum(np.maximum(U, V), 0.1)),
    (lambda a, b, u, v: a @ b, A @ B),
    (lambda a, b, u, v: a[:, :3] @ u, A[:, :3] @ U),
    (lambda a, b, u, v: u @ a[1:, :], U @ A[1:]),
    (lambda a, b, u, v: u @ v, U @ V),
    (lambda a, b, u, v: a[1, ::-1], A[1, ::-1]),
    (lambda a, b, u, v: a[:2, 1:].transpose(), A[:2, 1:].T),
    (lambda a, b, u, v: u.zyxx + v.rgbb, U[[2, 1, 0, 0]] + V[[0, 1, 2, 2]]),
    (lambda a, b, u, v: a[ti.cast(u[0] > 9, int) + 1, 2], A[1, 2]),
    (lambda a, b, u, v: [a.sum(), a.min(), a.max()], [A.sum(), A.min(), A.max()]),
    (
        lambda a, b, u, v: [(u > -9).all(), (a > 0).all(), (a > 0).any(), (u > 9).any()],
        [1, 0, 1, 0],
    ),
    (lambda a, b, u, v: [a.trace(), a.norm(), u.dot(v)], [A.trace(), np.linalg.norm(A), U @ V]),
    (lambda a, b, u, v: [u.norm(1), u.norm_inv(1)], (U @ U + 1) ** np.array([0.5, -0.5])),
    (lambda a, b, u, v: u.normalized(1), U / (np.linalg.norm(U) + 1)),
    (lambda a, b, u, v: u.cross(v), np.cross(U, V)),
    (lambda a, b, u, v: u.xy.cross(v.xy), np.cross(U, V)[2]),
    (lambda a, b, u, v: u.outer_product(v.xy), np.outer(U, V[:2])),
    *(
        (lambda a, b, u, v, n=n: a[:n, :n].determinant(), np.linalg.det(A[:n, :n]))
        for n in (1, 2, 3, 4)
    ),
    *(
        (lambda a, b, u, v, n=n: a[:n, :n].inverse(), np.linalg.inv(A[:n, :n]))
        for n in (1, 2, 3, 4)
    ),
    (lambda a, b, u, v: (u * 5).cast(int), np.trunc(U * 5)),
    (lambda a, b, u, v: ti.Matrix.rows([u, v, [1, 2, 3]]), [U, V, [1, 2, 3]]),
    (lambda a, b, u, v: ti.Matrix.cols([u, v]), np.transpose([U, V])),
    (lambda a, b, u, v: ti.Matrix.diag(2, u.x) + ti.Matrix.one(int, 2, 2), U[0] * np.eye(2) + 1),
    (lambda a, b, u, v: ti.Matrix.identity(float, 4) - ti.one(a) + ti.zero(b), np.eye(4) - 1),
    (lambda a, b, u, v: ti.Vector.unit(3, 1) + ti.Vector.zero(float, 3), [0, 1, 0]),
    (lambda a, b, u, v: tm.vec4(u.xy, 1, v.z) + tm.vec4(2), [U[0] + 2, U[1] + 2, 3, V[2] + 2]),
    (
        lambda a, b, u, v: tm.mat2(u.xy, [1, 2]) + tm.mat2(1, 2, 3, 4),
        [U[:2] + np.array([1, 2]), [4, 6]],
    ),
    (lambda a, b, u, v: tm.ivec3(u * 5), np.trunc(U * 5)),
    (lambda a, b, u, v: tm.mix(u, v, 0.25), U + (V - U) / 4),
    (lambda a, b, u, v: tm.clamp(a, -0.5, 0.25), np.clip(A, -0.5, 0.25)),
    (lambda a, b, u, v: tm.step(v, u), U >= V),
    (lambda a, b, u, v: tm.smoothstep(-1, 1, u), 3 * SMOOTH**2 - 2 * SMOOTH**3),
    (lambda a, b, u, v: tm.fract(a) + tm.mod(b, 0.7), A % 1 + B % 0.7),
    (lambda a, b, u, v: tm.sign(tm.vec4(u, 0)), [*np.sign(U), 0]),
    (lambda a, b, u, v: tm.degrees(u) + tm.radians(v), np.degrees(U) + np.radians(V)),
    (lambda a, b, u, v: tm.isnan(u * [1, tm.nan, tm.inf]), [0, 1, 0]),
    (lambda a, b, u, v: tm.isinf(u * [1, tm.nan, -tm.inf]), [0, 0, 1]),
    (lambda a, b, u, v: [tm.length(u), tm.distance(u, v)], np.linalg.norm([U, U - V], axis=1)),
    (
        lambda a, b, u, v: tm.reflect(u, tm.normalize(v)),
        (np.eye(3) - 2 * np.outer(UNIT_V, UNIT_V)) @ U,
    ),
    (lambda a, b, u, v: tm.refract(tm.normalize(u), tm.normalize(v), 0.6), refracted(0.6)),
    (lambda a, b, u, v: tm.refract(tm.normalize(u), tm.normalize(v), 50), [0, 0, 0]),
    (lambda a, b, u, v: tm.rotation2d(u.x) @ tm.vdir(v.x), parts(cmath.rect(1, U[0] + V[0]))),
    (lambda a, b, u, v: tm.translate(*u) @ tm.scale(*v), homogeneous(np.diag(V), U)),
    (
        lambda a, b, u, v: tm.rot_by_axis(u, v.x),
        homogeneous(Rotation.from_rotvec(UNIT_U * V[0]).as_matrix().T),
    ),
    (
        lambda a, b, u, v: tm.rot_yaw_pitch_roll(*u),
        homogeneous(Rotation.from_euler("YXZ", U).as_matrix().T),
    ),
    (
        lambda a, b, u, v: tm.rotation3d(*u.yzx),
        homogeneous(Rotation.from_euler("YXZ", U).as_matrix().T),
    ),
    (lambda a, b, u, v: tm.cmul(u.xy, tm.cconj(v.xy)), parts(Z * W.conjugate())),
    (lambda a, b, u, v: tm.cdiv(u.xy, v.xy) + tm.cinv(u.xy), parts(Z / W + 1 / Z)),
    (lambda a, b, u, v: tm.cexp(u.xy) + tm.clog(v.xy), parts(cmath.exp(Z) + cmath.log(W))),
    (lambda a, b, u, v: tm.cpow(u.xy, 2.5) + tm.cpow(u.xy * 0, 2), parts(Z**2.5)),
    (lambda a, b, u, v: tm.csqrt(u.xy) + 3 * tm.csqrt(-u.xy), parts(Z**0.5 + 3 * (-Z) ** 0.5)),
    (lambda a, b, u, v: tm.csqrt(u.xy * 0), [0, 0]),
]


def check(results):
    for index, (result, (_, expected)) in enumerate(zip(results, CASES, strict=True)):
        actual, expected = np.asarray(result, float), np.asarray(expected, float)
        np.testing.assert_allclose(
            actual, expected, atol=1e-12, strict=True, err_msg=f"case {index}"
        )


def test_in_plain_python():
    ti.init(default_fp=ti.f64)
    arguments = ti.Matrix(A), ti.Matrix(B), ti.Vector(U), ti.Vector(V)
    check(function(*arguments) for function, _ in CASES)


def test_in_a_kernel(device):
    ti.init(device, default_fp=ti.f64)
    functions = [function for function, _ in CASES]
    shapes = [np.shape(expected) for _, expected in CASES]
    kinds = [float, ti.types.vector, ti.types.matrix]
    outputs = [ti.field(kinds[len(s)](*s, float) if s else float, ()) for s in shapes]

    @ti.kernel
    def evaluate(a: tm.mat4, b: tm.mat4, u: tm.vec3, v: tm.vec3):
        for case in ti.static(range(len(functions))):
            outputs[case][None] = functions[case](a, b, u, v)

    evaluate(ti.Matrix(A), ti.Matrix(B), ti.Vector(U), ti.Vector(V))
    check(output[None] for output in outputs)


def test_entries_take_one_type(device):
    @ti.kernel
    def mixed(i: ti.i32, x: ti.f64) -> tuple[ti.types.vector(2, ti.f64), tm.vec2, tm.vec2]:
        return ti.Vector([i, x]), ti.Vector([i, 0.5]) // 2, ti.Vector([x, 2.5], ti.i32)

    assert [value.to_list() for value in mixed(2**24 + 1, 0.1)] == [
        [2**24 + 1, 0.1],
        [2**23, 0],
        [0, 2],
    ]


def test_logic_on_vectors_gives_zeros_and_ones(device):
    @ti.kernel
    def logic(v: tm.ivec3) -> tuple[tm.ivec3, tm.ivec3, tm.ivec3]:
        return v and v - 2, v or v * 2, not v

    assert [value.to_list() for value in logic([0, 2, 5])] == [[0, 0, 1], [0, 1, 1], [1, 0, 0]]


def test_shapes_and_conversions():
    m, v = ti.Matrix([[1, 2, 3], [4, 5, 6]]), ti.Vector([1, 2.5])
    assert (m.n, m.m, m.ndim, len(m), m.get_shape()) == (2, 3, 2, 2, (2, 3))
    assert (v.n, v.m, v.ndim, len(v), v.get_shape()) == (2, 1, 1, 2, (2,))
    assert m.to_list() == list(m) == [[1, 2, 3], [4, 5, 6]]
    assert (str(v), v[-1], type(v[0])) == ("[1.  2.5]", 2.5, float)
    assert m.to_numpy().dtype == np.int64 and tm.vec2(1).to_numpy().dtype == np.float32
    assert tm.vec2(0.1).x == 0.1 and tm.uvec2(-1).x == 2**32 - 1
    assert (np.ones((3, 2)) + v).tolist() == [[2, 3.5]] * 3
    assert (v / 0).to_list() == [np.inf, np.inf]
    assert pickle.loads(pickle.dumps(m)) == m


def test_setting_entries():
    v = ti.Vector([0, 0, 0])
    before = copy.copy(v)
    v[0], v.zy = 1.75, (3, 2)
    m = ti.Matrix.zero(float, 2, 2)
    m.fill(7)
    m[1, :] = v.xy
    m[0, 1] += 1
    assert (v.to_list(), before.to_list(), m.to_list()) == ([1, 2, 3], [0, 0, 0], [[7, 8], [1, 2]])


def test_a_comparison_is_true_when_all_entries_are_equal():
    v = ti.Vector([1, 2])
    assert v == [1, 2] and [1, 2] == v and (v == ti.Vector([1.0, 2.0])).all()  # noqa: SIM300
    assert not (v == [1, 3]) and (v == [1, 3]).any()  # noqa: SIM201
    assert v != [1, 3] and not (v != (1, 2))  # noqa: SIM202
    assert v == pytest.approx([1, 2 + 1e-9]) and v not in (None, "text")


def test_types_follow_the_defaults():
    assert (tm.vec3.dtype, tm.ivec3.dtype, tm.uvec3.dtype) == (ti.f32, ti.i32, ti.u32)
    ti.init(default_fp=ti.f64, default_ip=ti.i64)
    assert (tm.vec3.dtype, tm.ivec3.dtype, tm.uvec3.dtype) == (ti.f64, ti.i64, ti.u64)
    assert tm.vec3 == ti.types.vector(3, ti.f64) != ti.types.matrix(3, 1, ti.f64)
    assert (tm.mat2.shape(), tm.mat2.element_type()) == ([2, 2], ti.f64)
    assert (str(tm.mat2), str(tm.uvec2)) == ("MatrixType[2,2, f64]", "VectorType[2, u64]")


def test_kinds_of_type():
    kinds = [ti.types.is_integral, ti.types.is_signed, ti.types.is_real, ti.types.is_tensor]
    table = [[int(kind(each)) for kind in kinds] for each in (ti.i8, ti.u1, ti.f16, tm.vec2)]
    assert table == [[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: tm.vec2(0) + tm.vec3(0), ti.KernelTypeError, r"shapes \(2,\) and \(3,\)"),
        (lambda: tm.mat2(0) @ tm.vec3(0), ti.KernelTypeError, "Dimension mismatch"),
        (lambda: tm.vec2(0).dot(tm.vec3(0)), ti.KernelTypeError, "one size, not 2 and 3"),
        (lambda: tm.vec4(0).cross(tm.vec4(0)), ti.KernelTypeError, "2D/3D vectors"),
        (lambda: tm.mat2(0).normalized(), ti.KernelTypeError, "expected a vector"),
        (lambda: tm.vec2(0).transpose(), ti.KernelTypeError, "cannot apply to a vector"),
        (lambda: ti.Matrix([[1, 2]]).inverse(), ti.KernelTypeError, "expected a square matrix"),
        (lambda: tm.eye(7).determinant(), ti.KernelTypeError, "more than 6 rows"),
        (lambda: ti.Matrix([[1, 2], [3]]), ti.KernelTypeError, "vectors of one length"),
        (lambda: ti.Vector(3), ti.KernelTypeError, "from a list of numbers"),
        (lambda: ti.Vector(["a"]), ti.KernelTypeError, "Invalid constant scalar"),
        (lambda: tm.vec3(1, 2), ti.KernelSyntaxError, "has 3 entries, but got 2"),
        (lambda: tm.vec2(0).z, ti.KernelSyntaxError, "vec2 only has attributes"),
        (lambda: tm.vec2(0).colour, AttributeError, "colour"),
        (lambda: setattr(tm.vec3(0), "xy", [1, 2, 3]), ti.KernelRuntimeError, "3 entries to 2"),
        (lambda: tm.vec2(0)[2], IndexError, "out of range"),
        (lambda: tm.mat2(0)[0], IndexError, "Expected 2 indices, got 1"),
        (lambda: tm.vec2(0)[0.5], ti.KernelTypeError, "must be integers"),
        (lambda: ti.types.vector(0, float), ti.KernelTypeError, "at least 1"),
        (lambda: ti.types.vector()(1), ti.KernelTypeError, "give it sizes and a dtype"),
        (lambda: ti.types.ndarray(boundary="wrap"), ValueError, "boundary must be"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()

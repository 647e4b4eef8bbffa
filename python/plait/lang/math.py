"""Vector types and functions in the manner of GLSL. They work in kernels and in plain Python.

Scalar functions act entrywise on vectors and matrices. A complex number is a `vec2`.
"""

from __future__ import annotations

from math import e, inf, nan, pi
from typing import Any

from . import _arithmetic, _reals
from ._dtypes import UNSIGNED, default_ip, u32
from ._elementwise import elementwise
from ._functions import (
    acos,
    asin,
    atan2,
    cast,
    ceil,
    cos,
    exp,
    floor,
    log,
    max,
    min,
    pow,
    round,
    select,
    sin,
    sqrt,
    tan,
    tanh,
)
from ._matrix import Matrix, Vector, as_matrix
from ._scalars import Expr, as_number, constant
from ._types import MatrixType, VectorType

__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz",
    "cmul", "cos", "cpow", "cross", "csqrt", "degrees", "determinant", "distance", "dot", "e",
    "exp", "eye", "floor", "fract", "inf", "inverse", "isinf", "isnan", "ivec2", "ivec3", "ivec4",
    "length", "log", "log2", "mat2", "mat3", "mat4", "max", "min", "mix", "mod", "nan", "normalize",
    "pi", "popcnt", "pow", "radians", "reflect", "refract", "rot_by_axis", "rot_yaw_pitch_roll",
    "rotation2d", "rotation3d", "round", "scale", "sign", "sin", "smoothstep", "sqrt", "step",
    "tan", "tanh", "translate", "uvec2", "uvec3", "uvec4", "vdir", "vec2", "vec3", "vec4",
]  # fmt: skip


class _UnsignedVectorType(VectorType):
    """Its entries are as wide as the default integer."""

    @property
    def dtype(self) -> Any:
        return UNSIGNED[default_ip().bits]


vec2, vec3, vec4 = (VectorType(n, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (VectorType(n, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (_UnsignedVectorType(n, u32) for n in (2, 3, 4))
mat2, mat3, mat4 = (MatrixType(n, n, float) for n in (2, 3, 4))


def _like(number: float, x: Any) -> Any:
    """A constant at the precision of the scalar `x`, which may be more than the default."""
    return constant(number, x.dtype) if isinstance(x, Expr) and x.dtype.is_float else number


# Scalars.


def mix(x: Any, y: Any, a: Any) -> Any:
    """`x` where `a` is 0, `y` where it is 1, and a straight line through them."""
    return elementwise(lambda x, y, a: x * (1.0 - a) + y * a, x, y, a)


def clamp(x: Any, xmin: Any, xmax: Any) -> Any:
    return max(xmin, min(xmax, x))


def step(edge: Any, x: Any) -> Any:
    """0.0 below `edge`, and 1.0 from there on."""
    return elementwise(lambda edge, x: select(x >= edge, 1.0, 0.0), edge, x)


def smoothstep(edge0: Any, edge1: Any, x: Any) -> Any:
    """A cubic from 0 at `edge0` to 1 at `edge1`, level at both."""

    def smooth(low: Any, high: Any, x: Any) -> Any:
        t = clamp(_arithmetic.divide(x - low, high - low), 0.0, 1.0)
        return t * t * (3.0 - 2.0 * t)

    return elementwise(smooth, edge0, edge1, x)


def fract(x: Any) -> Any:
    return elementwise(lambda x: x - floor(x), x)


def mod(x: Any, y: Any) -> Any:
    """`x - y * floor(x / y)`, as a float."""
    return elementwise(lambda x, y: x - y * floor(_arithmetic.divide(x, y)), x, y)


def sign(x: Any) -> Any:
    """-1.0, 0.0 or 1.0."""
    return step(0, x) - step(x, 0)


def degrees(x: Any) -> Any:
    return elementwise(lambda x: x * _like(180 / pi, x), x)


def radians(x: Any) -> Any:
    return elementwise(lambda x: x * _like(pi / 180, x), x)


def log2(x: Any) -> Any:
    return elementwise(_reals.log2, x)


def isnan(x: Any) -> Any:
    return elementwise(_arithmetic.not_equal, x, x)


def isinf(x: Any) -> Any:
    return elementwise(lambda x: _arithmetic.equal(abs(x), inf), x)


def _count_bits(x: Any, name: str, leading_zeros: bool) -> Any:
    if not isinstance(x, Expr):
        width = default_ip().bits
        number = int(as_number(x)) % (1 << width)
        return width - number.bit_length() if leading_zeros else number.bit_count()
    _arithmetic.require_integers(name, x)
    width = x.dtype.bits
    unsigned = UNSIGNED[width]
    bits = cast(x, unsigned)
    if leading_zeros:
        for power in range(width.bit_length() - 1):
            bits |= bits >> (1 << power)
        bits = ~bits

    def every_byte(pattern: int) -> Expr:
        return constant(int.from_bytes([pattern] * (width // 8)), unsigned)

    # Sums of two bits, then of four, then of eight. The product adds the bytes in the top one.
    bits -= (bits >> 1) & every_byte(0x55)
    bits = (bits & every_byte(0x33)) + ((bits >> 2) & every_byte(0x33))
    bits = (bits + (bits >> 4)) & every_byte(0x0F)
    return cast(bits * every_byte(1) >> (width - 8), x.dtype)


def popcnt(x: Any) -> Any:
    """How many bits of an integer are set."""
    return elementwise(lambda x: _count_bits(x, "popcnt", leading_zeros=False), x)


def clz(x: Any) -> Any:
    """How many zeros lead an integer's bits."""
    return elementwise(lambda x: _count_bits(x, "clz", leading_zeros=True), x)


# Vectors and matrices.


def dot(x: Any, y: Any) -> Any:
    return as_matrix(x).dot(y)


def cross(x: Any, y: Any) -> Any:
    return as_matrix(x).cross(y)


def length(x: Any) -> Any:
    return as_matrix(x).norm()


def distance(x: Any, y: Any) -> Any:
    return length(as_matrix(x) - y)


def normalize(v: Any) -> Any:
    return as_matrix(v) / length(v)


def reflect(x: Any, n: Any) -> Any:
    """The direction `x` after a mirror whose unit normal is `n`."""
    return x - 2.0 * dot(x, n) * as_matrix(n)


def refract(x: Any, n: Any, eta: Any) -> Any:
    """The unit direction `x` beyond a surface, or zero if all of it is reflected.

    `n` is the unit normal, and `eta` the ratio of the indices of refraction.
    """
    incoming = dot(x, n)
    outgoing_squared = 1.0 - eta * eta * (1.0 - incoming * incoming)
    bent = eta * as_matrix(x) - (eta * incoming + sqrt(outgoing_squared)) * as_matrix(n)
    return select(outgoing_squared >= 0, bent, 0)


def determinant(m: Any) -> Any:
    return as_matrix(m).determinant()


def inverse(mat: Any) -> Matrix:
    return as_matrix(mat).inverse()


def eye(n: int) -> Matrix:
    return Matrix.identity(float, n)


def vdir(ang: Any) -> Matrix:
    """The unit vector at an angle from the x axis."""
    return Vector([cos(ang), sin(ang)])


# Transforms. Those of space are homogeneous, of 4x4.


def rotation2d(ang: Any) -> Matrix:
    return Matrix.rotation2d(_real(ang))


def _real(x: Any) -> Any:
    return _arithmetic.as_float(x) if isinstance(x, Expr) else x


def _homogeneous(linear: Any, shift: Any = (0, 0, 0)) -> Matrix:
    return Matrix([*([*row, x] for row, x in zip(linear, shift, strict=True)), [0, 0, 0, 1.0]])


def translate(dx: Any, dy: Any, dz: Any) -> Matrix:
    return _homogeneous(eye(3), (dx, dy, dz))


def scale(sx: Any, sy: Any, sz: Any) -> Matrix:
    return _homogeneous([[sx, 0, 0], [0, sy, 0], [0, 0, sz]])


def rot_by_axis(axis: Any, ang: Any) -> Matrix:
    """Turns a row vector about `axis`, by the right hand. It turns a column the other way."""
    unit, c, s = normalize(axis), cos(ang), sin(ang)
    x, y, z = unit * s
    turn = Matrix([[c, z, -y], [-z, c, x], [y, -x, c]])
    return _homogeneous(turn + unit.outer_product(unit * (1 - c)))


def rot_yaw_pitch_roll(yaw: Any, pitch: Any, roll: Any) -> Matrix:
    """Turns a row vector by `roll` about z, then by `pitch` about x, then by `yaw` about y."""
    (cy, sy), (cp, sp), (cr, sr) = vdir(yaw), vdir(pitch), vdir(roll)
    right, up = Vector([cy, 0, -sy]), Vector([sy * sp, cp, cy * sp])
    return _homogeneous([right * cr + up * sr, up * cr - right * sr, [sy * cp, -sp, cy * cp]])


def rotation3d(ang_x: Any, ang_y: Any, ang_z: Any) -> Matrix:
    """`rot_yaw_pitch_roll(ang_z, ang_x, ang_y)`."""
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)


# Complex numbers.


def cconj(z: Any) -> Matrix:
    return Vector([z[0], -z[1]])


def cmul(z1: Any, z2: Any) -> Matrix:
    return Vector([z1[0] * z2[0] - z1[1] * z2[1], z1[0] * z2[1] + z1[1] * z2[0]])


def cdiv(z1: Any, z2: Any) -> Any:
    return cmul(z1, cconj(z2)) / dot(z2, z2)


def cinv(z: Any) -> Any:
    return cconj(z) / dot(z, z)


def csqrt(z: Any) -> Any:
    """The root whose real part is not negative."""
    larger = sqrt((length(z) + abs(z[0])) / 2)
    smaller = select(larger > 0, _arithmetic.divide(abs(z[1]), 2 * larger), 0)
    real, imaginary = select(z[0] < 0, [smaller, larger], [larger, smaller])
    return Vector([real, select(z[1] < 0, -imaginary, imaginary)])


def cexp(z: Any) -> Any:
    return exp(z[0]) * vdir(_real(z[1]))


def clog(z: Any) -> Matrix:
    """The logarithm whose imaginary part is in [-pi, pi]."""
    return Vector([log(dot(z, z)) / 2, atan2(z[1], z[0])])


def cpow(z: Any, n: Any) -> Any:
    """`z` to a real power."""
    squared = dot(z, z)
    return select(squared > 0, pow(squared, n / 2) * vdir(n * atan2(z[1], z[0])), 0)

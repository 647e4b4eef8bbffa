"""Calling kernels: arguments, returns and specialisations."""

import array
import dataclasses
import weakref

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.support import assert_same, floats, raises

vec2i = ti.types.vector(2, ti.i32)


@ti.kernel
def add(x: ti.types.ndarray(), amount: ti.i32 = 1):
    for index in ti.grouped(x):
        x[index] += amount


@ti.kernel
def total(x: ti.types.ndarray(ndim=1)) -> ti.f64:
    result = ti.f64(0.0)
    for i in x:
        result += x[i]
    return result


class OnlyDLPack:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


def test_keywords_and_defaults():
    @ti.kernel
    def digits(a: int, b: int = 2, *, c: int = 3) -> int:
        return 100 * a + 10 * b + c

    assert (digits(1), digits(c=7, a=4), digits(1, 5, c=6)) == (123, 427, 156)
    for call, message in [
        (lambda: digits(), "Parameter `a` missing"),
        (lambda: digits(1, 2, 3, 4), "Too many arguments"),
        (lambda: digits(1, a=2), "Multiple values for argument 'a'"),
        (lambda: digits(1, d=2), "Unexpected argument 'd'"),
    ]:
        with raises(ti.KernelSyntaxError, message):
            call()


def test_a_wrong_signature_is_an_error_at_the_call():
    @ti.kernel
    def bare(x):
        pass

    @ti.kernel
    def text(x: str):
        pass

    @ti.kernel
    def starred(*x: int):
        pass

    @ti.kernel
    def open_ended(x: ti.types.vector()):
        pass

    @ti.kernel
    def of_text(x: ti.types.ndarray(str)):
        pass

    for kernel, kind, message in [
        (bare, ti.KernelSyntaxError, "type annotated"),
        (text, ti.KernelSyntaxError, "Invalid type"),
        (starred, ti.KernelSyntaxError, r"\*args"),
        (open_ended, ti.KernelTypeError, "needs its sizes"),
        (of_text, ti.KernelTypeError, "Invalid data type"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            kernel(1)
        _, heading, line, carets, _ = str(caught.value).split("\n")
        assert "test_calls.py" in heading
        assert line[carets.index("^") : len(carets)] == line[line.index("x", line.index("(")) : -2]
    builtin = ti.kernel(abs)
    with raises(ti.KernelSyntaxError, "made from a function"):
        builtin(1)


def test_int_and_float_equal_no_dtype_within_a_kernel():
    @ti.kernel
    def matches(a: ti.template(), b: ti.template()) -> ti.math.ivec4:
        return ti.static([a == b, a != b, a in (ti.u8, b), a not in [b]])

    for a, b in [(ti.i64, int), (float, ti.f64), (ti.f32, ti.f64), (ti.i64, ti.i64), (int, int)]:
        assert matches(a, b).to_list() == [a is b, a is not b] * 2


def test_scalars(device):
    @ti.kernel
    def echo(a: ti.u64, b: ti.i8, c: ti.f16, d: ti.f64, e: bool) -> tuple[
        ti.u64, ti.i8, ti.f16, ti.f64, bool
    ]:  # fmt: skip
        return a, b, c, d, e

    assert echo(2**64 - 1, 200, 0.1, 0.1, True) == (2**64 - 1, -56, float(np.float16(0.1)), 0.1, 1)
    given = np.uint8(3), plait.tensor(-4), np.float32(0.5), 2**70, np.False_
    assert echo(*given) == (3, -4, 0.5, 2.0**70, 0)
    for wrong in (1.5, "1", None, [1], np.float32(1), np.zeros(2, np.int8)):
        with raises(
            ti.ArgumentTypeError, "Argument b .* cannot be converted into required type i8"
        ):
            echo(0, wrong, 0, 0, 0)


def test_vectors_matrices_and_structs(device):
    pair = ti.types.struct(count=ti.i32, at=ti.math.vec2)

    @ti.kernel
    def turn(m: ti.math.mat2, k: ti.i32, p: pair) -> tuple[pair, ti.math.mat2]:
        return pair(p.count + k, m @ p.at), m.transpose()

    rows = [[0, -1], [1, 0]]
    for m in (ti.Matrix(rows), rows, np.array(rows), plait.tensor(rows)):
        moved, transposed = turn(m, 1, pair(4, [2, 3]))
        assert moved.to_dict() == {"count": 5, "at": [-3, 2]}
        assert (transposed == [[0, 1], [-1, 0]]).all()
    for m, p in [([1, 2], pair()), (ti.math.mat3(0), pair()), (rows, 1), (rows, ti.Struct(a=1))]:
        with raises(ti.ArgumentTypeError, "cannot be converted"):
            turn(m, 1, p)
    assert ti.compiled_count() == 1


@pytest.mark.parametrize(
    ("annotation", "make", "error", "message"),
    [
        (
            {"dtype": vec2i},
            lambda: ti.Matrix.ndarray(2, 1, ti.i32, 4),
            ValueError,
            r"Invalid value for argument a - required element type: VectorType\[2, i32\], "
            r"but \[Tensor \(2, 1\) i32\] is provided",
        ),
        ({"dtype": vec2i}, lambda: np.zeros((4, 3), np.int32), ValueError, r"but .*\(3\) i32"),
        ({"dtype": vec2i}, lambda: np.zeros((4, 2)), ValueError, r"but .*\(2\) f64"),
        ({"dtype": vec2i}, lambda: np.zeros((4, 0)), ValueError, "required element type"),
        ({"dtype": vec2i}, lambda: ti.ndarray(ti.i32, (4, 2)), ValueError, "but i32 is provided"),
        ({"dtype": ti.types.matrix()}, lambda: ti.ndarray(vec2i, 4), ValueError, "element type"),
        ({"dtype": ti.types.matrix()}, lambda: np.zeros(4), ValueError, "element type"),
        (
            {"dtype": ti.types.matrix(2, 2, ti.i32)},
            lambda: ti.ndarray(vec2i, 4),
            ValueError,
            r"required element type: MatrixType\[2,2, i32\], but",
        ),
        (
            {"ndim": 1},
            lambda: ti.ndarray(vec2i, (12, 13)),
            ValueError,
            r"Invalid value for argument a - required ndim=1, "
            r"but 2d ndarray with shape \(12, 13\) is provided",
        ),
        ({"ndim": 1}, lambda: np.zeros((12, 13)), ValueError, r"2d ndarray with shape \(12, 13\)"),
        (
            {"dtype": ti.f32},
            lambda: ti.Vector.ndarray(3, ti.i32, 4),
            TypeError,
            r"Expect element type f32 for argument a, but get \[Tensor \(3\) i32\]",
        ),
        ({"dtype": float}, lambda: np.zeros(3), TypeError, "type f32 for argument a, but get f64"),
        ({}, lambda: [1, 2], ti.ArgumentTypeError, "Invalid type for argument a, got list"),
        ({}, lambda: ti.field(ti.f32, 2), ti.ArgumentTypeError, r"passed as `ti.template\(\)`"),
        ({}, lambda: np.zeros(2, complex), TypeError, "complex128"),
    ],
)
def test_wrong_arrays_are_refused_before_the_body(annotation, make, error, message):
    @ti.kernel
    def broken(a: ti.types.ndarray(**annotation)):
        undefined(a)  # noqa: F821

    with raises(error, message):
        broken(make())


def test_an_ndarray_is_no_template():
    @ti.kernel
    def take(x: ti.template()):
        pass

    for given in (ti.ndarray(ti.f32, 2), np.zeros(2), (1, plait.tensor([1]))):
        with raises(ti.ArgumentTypeError, "Ndarray shouldn't be passed in via"):
            take(given)


def test_a_kernel_compiles_for_each_element_type_and_rank_but_no_extent(device):
    @ti.kernel
    def mark(a: ti.types.ndarray(ti.types.vector())):
        for index in ti.grouped(a):
            a[index][1] = a[index].n

    def calls(*arrays):
        before = ti.compiled_count()
        for given in arrays:
            mark(given)
            assert (np.asarray(given)[..., 1] == np.asarray(given).shape[-1]).all()
        return ti.compiled_count() - before

    assert calls(ti.Vector.ndarray(10, ti.i32, 5), ti.Vector.ndarray(10, ti.i32, 1)) == 1
    assert calls(np.zeros((6, 10), np.int32), plait.tensor(np.zeros((9, 10), np.int32))) == 0
    assert calls(np.zeros((6, 20), np.int32)[::2, ::2], np.zeros((0, 10), np.int32)) == 0
    assert calls(np.zeros((6, 3), np.int32), np.zeros((6, 10)), np.zeros((2, 2, 10), np.int32)) == 3
    made = ti.field(ti.f32, 4)
    made.fill(1)
    made.copy_from(made)
    assert ti.compiled_count() == 4


def test_foreign_arrays_are_written_in_place(device):
    base = floats(4, 6)
    expected = base.copy()
    for view in (np.s_[:], np.s_[1:3, ::2], np.s_[::-1, 3], np.s_[2, 2, ...], np.s_[:0]):
        for wrap in (lambda a: a, lambda a: a.T, OnlyDLPack, plait.from_dlpack):
            add(wrap(base[view]), 3)
            expected[view] += 3
    assert_same(base, expected)
    buffer = array.array("i", [1, 2])
    add(buffer)
    assert buffer.tolist() == [2, 3]


def test_overlapping_arguments(device):
    @ti.kernel
    def carry(target: ti.types.ndarray(), source: ti.types.ndarray()):
        ti.loop_config(serialize=True)
        for i in range(target.shape[0]):
            target[i] += source[i]

    x, apart = floats(100), floats(99)
    carry(apart, floats(99))
    carry(x[1:], x[:-1])
    assert_same(x, np.cumsum(floats(100)))
    carry(apart, apart)
    assert_same(apart, 4 * floats(99))


def test_read_only_arrays_are_refused_only_if_written(device):
    frozen = floats(4)
    frozen.flags.writeable = False
    swapped, repeated = floats(4).astype(">f4"), np.broadcast_to(np.float32(1.5), 4)
    for given in (frozen, swapped, repeated, OnlyDLPack(frozen)):
        assert total(given) == 6
        with raises(ValueError, r"\bx\b"):
            add(given)
    assert_same(frozen, floats(4))


def test_templates_are_told_apart_by_type_and_contents():
    @ti.kernel
    def inverse(values: ti.template()) -> ti.f64:
        return ti.f64(1.0) / values[0]

    changing = [2]
    assert (inverse(changing), inverse([2])) == (0.5, 0.5)
    changing[0] = 4
    assert (inverse(changing), inverse(ti.Vector([8])), inverse({0: 16})) == (1 / 4, 1 / 8, 1 / 16)
    assert (inverse((0.0,)), inverse((-0.0,))) == (np.inf, -np.inf)
    assert ti.compiled_count() == 6
    for value in (1, 1.0, True, float("nan"), float("nan"), 1):
        inverse((value,))
    assert ti.compiled_count() == 10


@pytest.mark.parametrize("slots", [False, True])
def test_a_dead_object_is_never_taken_for_a_new_one(slots):
    @ti.data_oriented
    @dataclasses.dataclass(slots=slots)
    class Box:
        value: int

        @ti.kernel
        def get(self) -> int:
            return self.value

    ti.init("reference")
    assert [Box(value).get() for value in range(20)] == list(range(20))


def test_a_kernel_keeps_no_argument_alive():
    @ti.data_oriented
    class Owner:
        def __init__(self):
            self.x = ti.field(ti.f32, 4)

        @ti.kernel
        def copy_to(self, y: ti.types.ndarray()):
            for i in self.x:
                y[i] = self.x[i]

    owner, y = Owner(), floats(4)
    owner.copy_to(y)
    references = [weakref.ref(alive) for alive in (owner, owner.x.tensor, y)]
    del owner, y
    assert [reference() for reference in references] == [None] * 3


def test_data_oriented_classes(device):
    @ti.data_oriented
    class Counter:
        step = 1

        def __init__(self):
            self.count = ti.field(ti.i32, ())

        @ti.func
        def next(self):
            return self.count[None] + self.step

        @ti.kernel
        def advance(self):
            self.count[None] = self.next()

        @property
        @ti.kernel
        def doubled(self) -> int:
            return 2 * self.count[None]

        @staticmethod
        @ti.kernel
        def square(n: int) -> int:
            return n * n

        @classmethod
        @ti.kernel
        def steps(cls, n: int) -> int:
            return n * cls.step

    class Tens(Counter):
        step = 10

        def advance(self):
            super().advance()
            Counter.advance(self)

    ones, others, tens = Counter(), Counter(), Tens()
    for counter in (ones, ones, others, tens):
        counter.advance()
    assert (ones.doubled, others.doubled, tens.doubled) == (4, 2, 40)
    assert (ones.square(3), Tens.square(4), ones.steps(2), Tens.steps(2)) == (9, 16, 2, 20)


def test_a_method_needs_a_data_oriented_class():
    class Plain:
        @ti.kernel
        def run(self):
            pass

    with raises(ti.KernelSyntaxError, "Please decorate class Plain with @ti.data_oriented"):
        Plain().run()


def test_a_kernel_cannot_call_a_kernel():
    @ti.kernel
    def inner():
        pass

    @ti.kernel
    def outer():
        inner()

    inner()
    with raises(ti.KernelSyntaxError, "Kernels cannot call other kernels"):
        outer()

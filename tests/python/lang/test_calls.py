"""Calling kernels: arguments, returns, specialisations, messages and threads."""

import array
import dataclasses
import gc
import signal
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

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

    for kernel, message in [(bare, "type annotated"), (text, "Invalid type"), (starred, r"\*args")]:
        with raises(ti.KernelSyntaxError, message):
            kernel(1)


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
    gc.collect()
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


@ti.kernel
def pick(x: ti.types.ndarray(), i: int) -> float:
    assert i != 1, "not the second"
    return x[i]


def test_a_kernel_that_raised_stays_usable(device):
    ti.init(device, debug=True)
    x = floats(3)
    for _ in range(2):
        with raises(ti.KernelAssertionError, "not the second"):
            pick(x, 1)
        with raises(AssertionError, "Out of bound access"):
            pick(x, -1)
        with raises(ti.KernelIndexError):
            pick(floats(2, 2), 0)
        assert pick(x, 2) == 2
    assert ti.compiled_count() == 1


def test_check_out_of_bound_checks_no_assert(device):
    ti.init(device, check_out_of_bound=True)
    assert pick(floats(3), 1) == 1
    with raises(AssertionError, "Out of bound access"):
        pick(floats(3), 3)


def test_an_index_out_of_range_warns_once_at_the_callers_line(device):
    @ti.kernel
    def beyond(x: ti.types.ndarray()) -> float:
        for i in x:
            x[i + 77] = 1
        return x[-1]

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert beyond(floats(3) + 1) == 0
    (warning,) = caught
    assert (warning.category, warning.filename) == (plait.OutOfRangeWarning, __file__)
    assert all(part in str(warning.message) for part in ("beyond", "test_calls.py:", "77"))


def test_a_warning_may_be_an_error(device):
    with warnings.catch_warnings(action="error"), pytest.raises(plait.OutOfRangeWarning):
        pick(floats(3), 3)
    assert pick(floats(3), 2) == 2


def test_prints_keep_their_order_with_pythons(device, capsys, monkeypatch):
    @ti.kernel
    def say(n: int):
        print("é", n)

    print("before")
    say(1)
    print("after")
    assert capsys.readouterr().out == "before\né 1\nafter\n"

    class Full:
        def write(self, text):
            raise OSError("no room")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        say(2)
        patch.setattr(sys, "stdout", Full())
        with pytest.raises(OSError, match="no room"):
            say(3)


@ti.kernel
def draw(x: ti.types.ndarray()):
    for i in x:
        x[i] = ti.random(ti.u32)


def drawn():
    x = np.zeros(8, np.uint32)
    draw(x)
    return tuple(x.tolist())


def test_a_seed_repeats_the_draws_on_every_device(device):
    runs = []
    for arch, seed in ((device, 1), ("reference", 1), (device, 2)):
        ti.init(arch, random_seed=seed)
        runs.append([drawn() for _ in range(3)])
    assert runs[0] == runs[1]
    assert len({*runs[0], *runs[2]}) == 6


def test_threads_share_one_compilation_and_draw_apart():
    def work(amount):
        x = np.zeros(1000, np.int32)
        for _ in range(50):
            add(x, amount)
        return set(x.tolist()), [drawn() for _ in range(50)]

    with ThreadPoolExecutor(4) as pool:
        sums, draws = zip(*pool.map(work, range(4)), strict=True)
    assert sums == ({0}, {50}, {100}, {150})
    assert len({one for several in draws for one in several}) == 200
    assert ti.compiled_count() == 2


ENDLESS = """
import sys, threading, time
import numpy as np
import plait, plait.lang as ti

ti.init(sys.argv[1])

@ti.kernel
def spin(state: ti.types.ndarray(), turns: int, until: int):
    for i in range(turns):
        state[0] = 1
        k = 0
        while k != until:
            k += 2
        state[1] = k

def announce(state):
    while not state[0]:
        time.sleep(0.001)
    print("running", flush=True)

for run in (spin, plait.compile(lambda *given: spin(*given), sys.argv[1])):
    for turns in (1, 1000):
        state = np.zeros(2, np.int32)
        threading.Thread(target=announce, args=[state], daemon=True).start()
        try:
            run(state, turns, 1)
        except KeyboardInterrupt:
            run(state, turns, 4)
            print("stopped", state[1], flush=True)
"""


def test_ctrl_c_stops_a_kernel_that_never_ends(device, tmp_path):
    script = tmp_path / "endless.py"
    script.write_text(ENDLESS)
    with subprocess.Popen(
        [sys.executable, script, device],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: (signal.signal(signal.SIGINT, signal.SIG_DFL), signal.alarm(60)),
    ) as process:
        for _ in range(4):
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "stopped 4\n"
    assert process.returncode == 0

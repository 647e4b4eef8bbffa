"""`func`, `real_func` and `pyfunc`, and the methods of objects and structs."""

import math

import numpy as np
import pytest

import plait
import plait.lang as ti

ARRAY = ti.types.ndarray()


def test_arguments_are_copied_unless_they_are_templates(device):
    @ti.func
    def change(copy, cast: ti.f32, reference: ti.template(), extra=4, *, scale=1) -> ti.i32:
        copy[0] += 1
        reference += extra
        return (copy[0] + cast / 2) * scale

    @ti.kernel
    def call(a: ARRAY) -> ti.math.ivec4:
        v, n = ti.Vector([1, 2]), 0
        first = change(v, 3, n)
        second = change(*[v, 3], extra=5, reference=a[1], **{"scale": 2})
        change(v, 0, v.y)
        return [first, second, n, 10 * v.x + v.y]

    a = np.zeros(2, np.int32)
    assert call(a).to_list() == [3, 7, 4, 16]
    assert a.tolist() == [0, 5]


def test_a_func_returns_an_element_by_reference_and_a_struct_argument_can_change(device):
    counts, step = ti.Vector.field(2, int, 3), ti.types.struct(size=int)

    @ti.func
    def cell(i):
        return counts[i % 3]

    @ti.kernel
    def count(by: step) -> tuple[int, int]:
        by.size *= 2
        for i in range(7):
            cell(i).y += by.size
        return cell(0).y, ti.atomic_add(cell(0), 1).y

    assert list(count(step(5))) == [30, 30]
    assert counts.to_numpy().tolist() == [[1, 31], [0, 20], [0, 20]]


def test_a_func_recurses_at_compile_time(device):
    @ti.func
    def power(x, n: ti.template()):
        if ti.static(n == 0):
            return 1
        else:
            return x * power(x, n - 1)

    @ti.kernel
    def call(x: ti.i64) -> ti.i64:
        return power(x, 39)

    assert call(3) == 3**39


def test_functions_are_template_arguments(device):
    @ti.func
    def split(x):
        return x // 10, x % 10

    def plain(x):
        low, high = split(x)
        return high, low

    @ti.kernel
    def apply(f: ti.template(), x: int) -> tuple[int, int]:
        return f(x)

    assert [list(apply(f, 42)) for f in (split, plain)] == [[4, 2], [2, 4]]


def test_only_a_pyfunc_runs_in_python():
    def twice(x):
        return 2 * x

    assert ti.pyfunc(twice)(4) == 8
    for decorator in (ti.func, ti.real_func):
        with pytest.raises(ti.KernelSyntaxError, match="cannot be called from Python-scope"):
            decorator(twice)(4)
    with pytest.raises(ti.KernelSyntaxError, match="only inside a kernel"):
        ti.atomic_add(1, 2)


@pytest.mark.parametrize("decorator", [ti.func, ti.real_func])
def test_arrays_pass_on(device, decorator):
    @decorator
    def add(to: ti.types.ndarray(ndim=1), other: ti.template(), i: int):
        to[i] += other[i] * to.shape[0]

    x = ti.field(int, 3)
    x.fill(1)

    @ti.kernel
    def both(a: ARRAY, b: ARRAY):
        for i in range(2):
            add(a, x, i)
            add(b, a, i)

    a, b = np.zeros(2, np.int32), np.zeros(3, np.float64)
    both(a, b)
    assert (a.tolist(), b.tolist()) == ([2, 2], [6, 6, 0])


def test_real_functions_recurse(device):
    @ti.real_func
    def is_even(n: int) -> bool:
        if n == 0:
            return True
        return is_odd(n - 1)

    @ti.real_func
    def is_odd(n: int) -> bool:
        return n != 0 and is_even(n - 1)

    @ti.real_func
    def fibonacci(n: int) -> tuple[ti.i64, ti.i64]:
        if n == 0:
            return 0, 1
        a, b = fibonacci(n - 1)
        return b, a + b

    @ti.kernel
    def table(out: ARRAY):
        for i in out:
            out[i] = fibonacci(i)[0] * (1 if is_even(i) else -1)

    out = np.zeros(60, np.int64)
    table(out)
    expected = [0, 1]
    while len(expected) < 60:
        expected.append(sum(expected[-2:]))
    assert out.tolist() == [(-1) ** i * n for i, n in enumerate(expected)]


def test_a_real_function_returns_from_a_loop_or_gives_zeros(device):
    found = ti.types.struct(at=int, near=ti.math.vec2)

    @ti.real_func
    def find(a: ARRAY, least: float, scale: ti.math.vec2) -> found:
        for i in range(a.shape[0]):
            if a[i] >= least:
                return found(i, scale * a[i])

    @ti.kernel
    def search(a: ARRAY, least: int) -> ti.math.vec3:
        result = find(a, least, [1, 2])
        return [result.at, *result.near]

    a = np.array([1, 5, 9], np.float32)
    assert [search(a, least).to_list() for least in (4, 10)] == [[1, 5, 10], [0, 0, 0]]


def test_references_reach_variables_and_elements(device):
    @ti.real_func
    def count_down(n: int, a: ti.ref(int), b: ti.ref(int)):
        if n > 0:
            a += 1
            b += 10 * a
            count_down(n - 1, a, b)

    @ti.kernel
    def call(out: ARRAY, k: int) -> ti.math.ivec4:
        a, same, v = 0, 0, ti.Vector([0, 0])
        count_down(3, a, v[k])
        count_down(2, same, same)
        for _ in range(5000):
            own = 0
            count_down(1, own, out[k])
        return [a, same, v.x, v.y]

    out = np.zeros(2, np.int32)
    assert call(out, 1).to_list() == [3, 132, 0, 60]
    assert out.tolist() == [0, 50_000]


def test_a_real_function_reads_a_variable_that_parallel_turns_share(device):
    @ti.real_func
    def entry(table: ti.ref(ti.math.ivec2), i: int) -> int:
        return table[i] if i < 2 else entry(table, i - 2)

    @ti.kernel
    def call(out: ARRAY):
        table = ti.Vector([5, 6])
        for i in out:
            out[i] = entry(table, i)

    out = np.zeros(5, np.int32)
    call(out)
    assert out.tolist() == [5, 6, 5, 6, 5]


def test_a_real_function_changes_variables_that_parallel_turns_share(device):
    Tally = ti.types.struct(count=int, bins=ti.math.ivec2)

    @ti.real_func
    def add(total: ti.ref(int), n: int):
        if n > 0:
            total += 1
            add(total, n - 1)

    @ti.real_func
    def note(tally: ti.ref(Tally), i: int):
        add(tally.bins[i % 2], 1)
        ti.atomic_max(tally.count, i)

    @ti.kernel
    def call(n: int) -> ti.math.ivec4:
        total, tally = 7, Tally(0, [100, 200])
        add(total, 1)
        for i in range(n):
            total += 10
            add(total, 2)
            note(tally, i)
        add(total, 3)
        return [total, tally.count, *tally.bins]

    @ti.kernel
    def fill(out: ARRAY):
        total = 0
        for _ in out:
            add(total, 1)
        for i in out:
            out[i] = total

    for _ in range(2):
        assert call(5001).to_list() == [11 + 12 * 5001, 5000, 2601, 2700]
    out = np.zeros(3, np.int32)
    assert fill(out) is None
    assert out.tolist() == [3, 3, 3]
    assert plait.compile(lambda x: (fill(x), x + 1)[1], device=device)(out[:2]).tolist() == [3, 3]


def test_a_function_clamps_an_array_if_it_or_its_caller_asks(device):
    clamped = ti.types.ndarray(boundary="clamp")

    @ti.func
    def inlined(a: clamped, i):
        return a[i][i]

    @ti.real_func
    def real(a: clamped, i: int) -> int:
        return a[i][0] if i > 5 else real(a, i + 1)

    @ti.func
    def plain(a: ARRAY, i):
        return a[i][0]

    @ti.kernel
    def call(a: ARRAY, b: clamped) -> ti.math.ivec4:
        return [inlined(a, 9), real(a, 0), plain(b, -1), plain(a, 9)]

    a = ti.Vector.ndarray(2, int, 2)
    a.from_numpy(np.array([[1, 2], [3, 4]]))
    with pytest.warns(plait.OutOfRangeWarning, match="index .?9"):
        assert call(a, a).to_list() == [4, 3, 1, 0]


def test_a_function_returns_the_very_variable_that_it_was_given(device):
    @ti.dataclass
    class Counter:
        count: int

        @ti.func
        def bump(self):
            self.count += 1
            return self

    @ti.kernel
    def call() -> ti.math.ivec2:
        counter = Counter(1)
        copy = counter.bump().bump()
        copy.bump()
        return [counter.count, copy.count]

    assert call().to_list() == [3, 4]


def test_a_real_function_is_compiled_for_each_template_value(device, capsys):
    @ti.real_func
    def scaled(x: float, by: ti.template()) -> float:
        ti.static_print(by)
        return x * by

    @ti.kernel
    def call(x: float) -> float:
        return scaled(x, 2) + scaled(x + 1, 2) + scaled(x, 0.5) + scaled(x, x + 1)

    assert call(4) == 8 + 10 + 2 + 20
    assert capsys.readouterr().out.split() == ["2", "0.5", "<ti.Expr>"]


def test_methods_and_properties_of_an_object(device):
    @ti.data_oriented
    class Grid:
        def __init__(self, n):
            self.n = n
            self.cells = ti.field(float, n)

        @property
        def step(self):
            return 1 / self.n

        @property
        @ti.func
        def last(self):
            return self.cells[self.n - 1]

        @staticmethod
        @ti.func
        def square(x):
            x *= x
            return x

        @ti.real_func
        def centre(self, i: int) -> float:
            return (i + 0.5) * self.step

        @ti.func
        def height(self, i):
            return self.square(self.centre(i))

        @ti.kernel
        def fill(self) -> float:
            for i in self.cells:
                self.cells[i] = self.height(i)
            return self.last

    class Raised(Grid):
        @ti.func
        def height(self, i):
            return super().height(i) + 1

    assert (Grid(2).fill(), Grid(4).fill(), Raised(2).fill()) == (0.75**2, 0.875**2, 1 + 0.75**2)


def test_a_structs_method_changes_it_in_place(device):
    @ti.dataclass
    class Disc:
        centre: ti.math.vec2
        radius: float

        @ti.func
        def grow(self, by):
            self.radius += by

        @ti.func
        def area(self):
            return math.pi * self.radius**2

    discs = Disc.field(shape=2)

    @ti.kernel
    def call() -> float:
        disc = Disc(radius=1)
        disc.grow(1)
        discs[0] = disc
        for i in discs:
            discs[i].grow(i + 1)
            discs[i].centre.y = i + discs.radius[i]
        return disc.area() + Disc(radius=3).area()

    assert call() == pytest.approx(13 * math.pi)
    assert discs.radius.to_numpy().tolist() == [3, 2]
    assert discs.centre.to_numpy().tolist() == [[0, 3], [0, 3]]

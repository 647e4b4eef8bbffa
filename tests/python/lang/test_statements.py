"""Variables, scopes, conditions and what is done at compile time."""

import math
import warnings

import numpy as np
import pytest

import plait.lang as ti

ARRAY = ti.types.ndarray()


def test_a_variable_keeps_the_type_of_its_first_value(device):
    @ti.kernel
    def types(x: ti.f32) -> tuple[float, float, float, float, ti.i64]:
        whole = 1
        whole = x
        real: float = 1
        real = x
        narrow = ti.u8(250)
        narrow += 10
        zero: ti.f64
        wide: ti.i64 = 2**40
        return whole, real, narrow, zero, wide  # noqa: F821

    assert list(types(2.75)) == [2, 2.75, 4, 0, 2**40]


def test_adding_casts_the_operand_and_multiplying_casts_the_result(device):
    @ti.kernel
    def update(x: float) -> tuple[int, int, int]:
        added = 1
        added += -x
        scaled = 3
        scaled *= 1 + x
        halved = 7
        halved /= 2
        return added, scaled, halved

    assert list(update(0.7)) == [1, 5, 3]


def test_vectors_and_structs_are_copied(device):
    pair = ti.types.struct(count=ti.i32, at=ti.math.vec2)

    @ti.kernel
    def copies() -> tuple[ti.math.vec2, ti.math.vec2, int, int]:
        a = pair(1, [2, 3])
        b = a
        v = a.at
        b.count = 5.5
        b.at.y += 10
        v[0] = 7
        return a.at + b.at, v, a.count, b.count

    total, v, first, second = copies()
    assert (total.to_list(), v.to_list(), first, second) == ([4, 16], [7, 3], 1, 5)


def test_unpacking_reads_every_value_first(device):
    @ti.kernel
    def shuffle(a: ARRAY) -> ti.math.ivec4:
        a[0], a[1] = a[1], a[0]
        p, q = ti.Vector([1, 2])
        p, q = q, p + q
        r, (s, t) = p, (q, 9)
        u = w = t
        w += 1
        return [r, s, u, w]

    a = np.array([5, 6], np.int32)
    assert shuffle(a).to_list() == [2, 3, 9, 10]
    assert a.tolist() == [6, 5]


def test_a_block_has_its_own_variables(device):
    @ti.kernel
    def sibling(flag: int) -> float:
        total = 0.0
        if flag:
            part = 1
            part = 2.5
            total += part
        else:
            part = 1.0
            part = 2.5
            total += part
        return total

    assert (sibling(1), sibling(0)) == (2, 2.5)


def test_conditions_agree_with_python(device):
    @ti.pyfunc
    def conditions(a, b):
        return [
            0 < a < b,
            a == b != 1,
            a and b,
            a or b,
            not a,
            a > 0 and b > 0 or a < b,  # noqa: RUF021
            a if a > b else b * 2,
            -1 if a < 0 else 0 if a == 0 else 1,
        ]

    @ti.kernel
    def table(out: ti.types.ndarray(ti.types.vector(8, int))):
        for i, j in out:
            out[i, j] = ti.Vector(conditions(i - 1, j - 1))

    out = np.zeros((4, 4, 8), np.int32)
    table(out)
    assert out.tolist() == [[conditions(i - 1, j - 1) for j in range(4)] for i in range(4)]


def test_what_a_condition_skips_has_no_effect(device):
    @ti.func
    def bump(count: ti.template()):
        count += 1
        return count

    @ti.kernel
    def guarded(a: ARRAY, out: ARRAY):
        for i in a:
            calls = 0
            left = a[i - 1] if i > 0 else -1.5
            rising = i + 1 < a.shape[0] and a[i + 1] > a[i]
            either = i % 2 == 0 or bump(calls) > 0
            pair = (bump(calls), 0) if i == 2 else (0, calls)
            out[i, 0], out[i, 1], out[i, 2] = left, rising, either * 100 + calls * 10 + pair[0]

    out = np.zeros((4, 3), np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        guarded(np.array([3, 5, 4, 9], np.int32), out)
    assert out.tolist() == [[-1.5, 1, 100], [3, 0, 110], [5, 1, 111], [4, 0, 110]]


def test_a_name_made_in_a_condition_outlives_it(device):
    @ti.kernel
    def walrus(a: ARRAY, i: int) -> int:
        result = -1
        if (j := i + 1) < a.shape[0] and (found := a[j]) > 0:
            result = found * j
        return result

    a = np.array([1, 0, 7], np.int32)
    assert [walrus(a, i) for i in range(3)] == [-1, 14, -1]


def test_structs_and_vectors_can_be_chosen_between(device):
    hit = ti.types.struct(distance=float, normal=ti.math.vec2)

    @ti.kernel
    def nearer(d: float) -> tuple[float, ti.math.vec2, ti.math.vec2]:
        a, b = hit(d, [1, 0]), hit(2, [0, 1])
        best = a if a.distance < b.distance else b
        return best.distance, best.normal, (a.normal if d > 2 else 5)

    assert [np.hstack(nearer(d)).tolist() for d in (1, 3)] == [[1, 1, 0, 5, 5], [2, 0, 1, 1, 0]]


def test_only_the_chosen_static_branch_is_compiled(device):
    @ti.kernel
    def pick(mode: ti.template(), x: int) -> int:
        if ti.static(mode in ("double", "twice")):
            return 2 * x
        elif ti.static(mode == "square" and ti.f32 != ti.f64):
            return x * x
        return not_defined  # noqa: F821

    assert (pick("twice", 5), pick("square", 5)) == (10, 25)
    with pytest.raises(ti.KernelNameError):
        pick("other", 5)


def test_lists_dictionaries_and_comprehensions_exist_at_compile_time(device):
    weights = {"near": [1, 2], "far": np.array([10, 20])}

    @ti.kernel
    def mix(x: int) -> ti.types.vector(6, int):
        parts = [x * w for name in weights for w in weights[name] if w != 2]
        parts[0] += 1
        named = {name: x + k for k, name in enumerate(weights)}
        named["far"] *= 2
        return [*parts, named["far"], len(parts), sum(parts[1:])]

    assert mix(3).to_list() == [4, 30, 60, 8, 3, 90]


def test_static_gives_a_field_another_name(device):
    first, second = ti.field(int, 2), ti.field(int, 2)

    @ti.kernel
    def write():
        a, b = ti.static(first, second)
        count = ti.static(a.shape[0])
        for i in ti.static(range(count)):
            a[i], b[i] = i + 1, -i

    write()
    assert (first.to_numpy().tolist(), second.to_numpy().tolist()) == ([1, 2], [0, -1])


def test_pythons_own_functions(device):
    @ti.kernel
    def builtins(x: float) -> ti.types.vector(12, float):
        v = ti.Vector([x, 0.0, 4.0])
        scalars = [abs(x), int(x), float(7) / 2, bool(x), pow(x, 2), min(x, 1, 0), max([x, -9])]
        return [*scalars, any(v), all(v), len(v), max(v, 1).sum(), math.sqrt(16)]

    assert builtins(-2.5).to_list() == [2.5, -2, 3.5, 1, 6.25, -2.5, -2.5, 1, 0, 3, 6, 4]


def test_constants_are_computed_by_python_and_read_once(device):
    scale = 3

    @ti.kernel
    def constant() -> tuple[float, int]:
        return 1e60 * 1e-59 * scale, 2**70 // 2**68

    assert list(constant()) == [30, 4]
    scale = 4
    assert list(constant()) == [30, 4]


def test_a_very_long_sum_compiles(tmp_path):
    path = tmp_path / "long.py"
    path.write_text(f"@ti.kernel\ndef total(x: int) -> int:\n    return {' + '.join('x' * 900)}\n")
    names = {"ti": ti}
    exec(compile(path.read_text(), path, "exec"), names)
    assert names["total"](2) == 1800


def test_assert_is_checked_only_with_debug(device):
    @ti.kernel
    def check(a: ARRAY, kind: ti.template()):
        for i in a:
            if ti.static(kind == "plain"):
                assert a[i] < 2
            elif ti.static(kind == "percent"):
                assert a[i] < 2, "a[%d] is %f, 100%%" % (i, a[i])  # noqa: UP031
            else:
                assert a[i] < 2, f"a[{i}] is {a[i]:.2f}"

    a = np.array([1, 2.5], np.float32)
    check(a, "plain")
    ti.init(device, debug=True)
    for kind, message in [
        ("plain", "a[i] < 2"),
        ("percent", "a[1] is 2.5, 100%"),
        ("f", "is 2.50"),
    ]:
        with pytest.raises(ti.KernelAssertionError) as caught:
            check(a, kind)
        assert str(caught.value).endswith(message)
        assert "test_statements.py:" in str(caught.value)
        check(a[:1], kind)


def test_static_print_and_assert_act_once_at_compile_time(capsys):
    @ti.kernel
    def sized(n: ti.template()):
        ti.static_assert(n > 0, f"{n} is too few")
        ti.static_print("size", n)

    sized(2)
    sized(2)
    assert capsys.readouterr().out == "size 2\n"
    with pytest.raises(ti.CompilationError, match="0 is too few"):
        sized(0)

"""`BitpackedFields`, against NumPy on the unpacked values."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import plait
import plait.lang as ti

quant = ti.types.quant


def wrapped(values, bits, signed=True):
    half = 1 << (bits - 1) if signed else 0
    return (np.asarray(values, np.int64) + half) % (1 << bits) - half


def packed_together(node, word, *fields, **options):
    pack = ti.BitpackedFields(max_num_bits=word)
    pack.place(*fields, **options)
    node.place(pack)
    return fields


def state_of(kernel):
    """The variables that hold a kernel's fields."""
    ir = plait.Ir()
    with ir.main_graph:
        kernel()
    return [(v.dtype, v.shape) for v in ir.main_graph.variables]


@pytest.mark.parametrize(
    ("word", "widths"), [(8, (1, 7)), (16, (5, 6, 5)), (32, (13, 19)), (64, (21, 32, 1, 10))]
)
def test_members_share_a_word_and_wrap_apart(device, word, widths):
    kinds = [(bits, k % 2 == 0) for k, bits in enumerate(widths)]
    fields = [ti.field(quant.int(*kind)) for kind in kinds]
    packed_together(ti.root.dense(ti.ij, (5, 67)), word, *fields)

    @ti.kernel
    def step():
        for i, j in fields[0]:
            for k in ti.static(range(len(fields))):
                fields[k][i, j] = i * 1001 - j * (k + 1)
                fields[k][i, j] -= 3

    step()
    i, j = np.indices((5, 67))
    for k, field in enumerate(fields):
        assert np.array_equal(field.to_numpy(), wrapped(i * 1001 - j * (k + 1) - 3, *kinds[k]))
    assert state_of(step) == [(getattr(plait, f"uint{word}"), (5, 67))]


def test_threads_that_meet_in_a_word_lose_nothing(device):
    up, down, top, flag = (ti.field(quant.int(bits)) for bits in (11, 9, 10, 2))
    packed_together(ti.root.dense(ti.i, 3), 32, up, down, top, flag)
    count = 300_001 if device == "cpu" else 1001

    @ti.kernel
    def meet():
        for t in range(count):
            up[t % 3] += t
            down[t % 3] -= 1
            ti.atomic_max(top[t % 3], t % 400 - 50)
            flag[t % 3] = -1

    meet()
    turns = [np.arange(k, count, 3) for k in range(3)]
    assert up.to_numpy().tolist() == [wrapped(t.sum(), 11) for t in turns]
    assert down.to_numpy().tolist() == [wrapped(-len(t), 9) for t in turns]
    assert top.to_numpy().tolist() == [(t % 400).max() - 50 for t in turns]
    assert flag.to_numpy().tolist() == [-1] * 3


def test_a_matrix_may_lie_in_several_words(device):
    m = ti.Matrix.field(2, 2, quant.fixed(16, max_value=2.0))
    mass = ti.field(quant.float(exp=5, frac=11))
    node = ti.root.dense(ti.i, 9)
    packed_together(node, 32, m.get_scalar_field(0, 0), m.get_scalar_field(1, 1))
    packed_together(node, 64, m.get_scalar_field(0, 1), m.get_scalar_field(1, 0), mass)

    @ti.kernel
    def turn():
        for i in m:
            m[i] = m[i] @ ti.Matrix([[0, 1], [-1, 0]])
            m[i][i % 2, 1] += 0.25
            mass[i] = m[i][1, i % 2] * 100

    start = np.random.default_rng(0).integers(-8, 8, (9, 2, 2)) / 8
    m.from_numpy(start)
    turn()
    expected, i = start @ [[0, 1], [-1, 0]], np.arange(9)
    expected[i, i % 2, 1] += 0.25
    assert np.array_equal(m.to_numpy(), expected)
    assert np.array_equal(mass.to_numpy(), expected[i, 1, i % 2] * 100)


def sharing_an_exponent(values, digits):
    step = 2.0 ** (np.floor(np.log2(np.abs(values).max(-1, keepdims=True))) - digits + 1)
    return np.sign(values) * np.minimum(np.floor(np.abs(values) / step + 0.5), 2**digits - 1) * step


def test_floats_may_share_an_exponent(device):
    v = ti.Vector.field(3, quant.float(exp=7, frac=19))
    packed_together(ti.root.dense(ti.i, 50), 64, v, shared_exponent=True)
    rng = np.random.default_rng(1)
    given = np.float32(rng.normal(size=(50, 3)) * 10.0 ** rng.integers(-9, 9, (50, 1)))
    v.fill(1e15)

    @ti.kernel
    def store(given: ti.types.ndarray(ti.math.vec3)):
        for i in v:
            v[i] = given[i]

    @ti.kernel
    def grow():
        for i in v:
            v[i].y *= 64

    store(given)
    expected = sharing_an_exponent(np.float64(given), 18)
    assert np.array_equal(v.to_numpy(), expected)
    grow()
    assert np.array_equal(v.to_numpy(), sharing_an_exponent(expected * [1, 64, 1], 18))


def test_beneath_a_pointer(device):
    age, kind = ti.field(quant.int(12, False)), ti.field(quant.int(4))
    block = ti.root.pointer(ti.i, 8)
    packed_together(block.dense(ti.i, 4), 16, age, kind)

    @ti.kernel
    def grow() -> int:
        for i in age:
            age[i] += 2
        active = 0
        for _ in block:
            active += 1
        return active

    age[5] = 7
    kind.from_numpy(np.int8(np.arange(32) == 30) * -3)
    assert grow() == 2
    kind.fill(1)
    active = np.isin(np.arange(32) // 4, [1, 7])
    assert np.array_equal(age.to_numpy(), 2 * active + 7 * (np.arange(32) == 5))
    assert np.array_equal(kind.to_numpy(), active)


def test_in_a_list(device):
    x, node = ti.field(quant.int(5)), ti.root.dynamic(ti.i, 8)
    packed_together(node, 8, x)

    @ti.kernel
    def gather():
        ti.loop_config(serialize=True)
        for i in range(3):
            narrow: quant.int(2) = i + 1
            ti.append(node, [], narrow + 15)

    gather()
    assert x.to_numpy().tolist() == [-16, 13, 14, 0, 0, 0, 0, 0]


def test_access_from_python(device):
    s = ti.Struct.field({"a": quant.int(5), "v": ti.types.vector(2, quant.fixed(8))})
    pack = ti.BitpackedFields(32)
    pack.place(s)
    ti.root.dense(ti.i, 4).place(pack, offset=-2)
    s.a.fill(-3)
    s[-2].a = 17
    s.v[1] = [0.5, -0.25]
    s.v[1][0] = 0.125
    assert (s.a[-2], s.a[1], s.v[1].to_list()) == (-15, -3, [0.125, -0.25])
    assert pickle.loads(pickle.dumps(s.a)).to_numpy().tolist() == [-15, -3, -3, -3]
    assert ti.compiled_count() == 0


def test_recorded_and_saved(device, tmp_path):
    x, y = ti.field(quant.int(5), name="x"), ti.field(quant.int(3, False), name="y")
    packed_together(ti.root.dense(ti.i, 6), 8, x, y)
    x.from_numpy(np.arange(6))

    @ti.kernel
    def step():
        for i in x:
            x[i] -= 4
            y[i] += 3

    ir = plait.Ir()
    with ir.main_graph:
        step()
        x[0] = 9
        plait.output(x.tensor * 1, "x")
        plait.output(y[2], "y")
    session = plait.Session(ir, device)
    session.write(y, np.arange(6))
    assert session.run()["y"] == 5
    assert session.read(x).tolist() == [9, -3, -2, -1, 0, 1]
    assert x.to_numpy().tolist() == list(range(6))
    session.save(tmp_path / "step.plait")
    results = plait.Session(plait.load(tmp_path / "step.plait"), device).run()
    assert results["x"].tolist() == [9, -7, -6, -5, -4, -3] and results["y"] == 0


def test_no_op_writes_a_member_by_way_of_a_copy():
    (x,) = packed_together(ti.root.dense(ti.i, 6), 8, ti.field(quant.int(5)))
    with plait.Ir().main_graph, pytest.raises(ValueError, match="no op can write or alias"):
        plait.ops.add_(x, 1)


def test_dropped_members_free_their_words():
    (x,) = packed_together(ti.root.dense(ti.i, 6), 8, ti.field(quant.int(5)))
    x.fill(1)
    words = weakref.ref(x._cells.words[0])
    del x
    gc.collect()
    assert words() is None


def ints(*widths):
    return [ti.field(quant.int(bits)) for bits in widths]


def twice(first, second):
    pack, (x,) = ti.BitpackedFields(32), ints(3)
    first(pack, x)
    second(pack, x)


def in_pack(pack, x):
    pack.place(x)


def in_layout(pack, _):
    ti.root.dense(ti.i, 2).place(pack)


def sharing(*dtypes):
    ti.BitpackedFields(64).place([ti.field(dtype) for dtype in dtypes], shared_exponent=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ti.BitpackedFields(32).place(ints(13, 20)), r"13 \+ 20 bits make 33, .* is 32"),
        (lambda: twice(in_pack, lambda p, _: p.place(ints(30))), "after the 3 .* make 33"),
        (lambda: ti.BitpackedFields(33), "max_num_bits is 33"),
        (lambda: ti.BitpackedFields(32).place(ti.field(ti.u8)), "only quantised types"),
        (lambda: twice(in_pack, in_pack), "of 3 bits has been placed already"),
        (lambda: twice(in_layout, in_layout), "have been placed already"),
        (lambda: twice(in_layout, in_pack), "have been placed already"),
        (lambda: twice(in_pack, lambda _, x: x.fill(0)), "not placed"),
        (lambda: sharing(quant.float(5, 6)), "At least 2 fields"),
        (lambda: sharing(quant.float(5, 6), quant.float(6, 6)), r"agree on its bits: \[5, 6\]"),
        (lambda: sharing(quant.float(5, 6), quant.int(6)), "share an exponent, not qint6"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(plait.Error, match=message):
        mistake()

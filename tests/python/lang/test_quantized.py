"""Fields and ndarrays of quantised types, against NumPy on the unpacked values."""

import copy
import pickle

import numpy as np
import pytest

import plait
import plait.lang as ti

quant = ti.types.quant
WIDTHS = [(bits, signed) for bits in range(1, 33) for signed in (True, False)]


def wrapped(values, bits, signed):
    half = 1 << (bits - 1) if signed else 0
    return (np.asarray(values, np.int64) + half) % (1 << bits) - half


def stepped(values, bits, signed, max_value):
    step = max_value / 2 ** (bits - signed)
    steps = np.asarray(values, np.float64) / step
    return wrapped(np.sign(steps) * np.floor(np.abs(steps) + 0.5), bits, signed) * step


@pytest.mark.parametrize("first", range(0, 64, 16))
def test_stores_wrap_and_loads_extend_at_every_width(device, first):
    widths = WIDTHS[first : first + 16]
    fields = [ti.field(quant.int(*width), shape=(7, 45)) for width in widths]
    given = np.random.default_rng(first).integers(-(2**40), 2**40, (7, 45))
    loaded = np.zeros((len(fields), 7, 44), np.int64)

    @ti.kernel
    def store(source: ti.types.ndarray(), out: ti.types.ndarray()):
        for i, j in source:
            for field in ti.static(fields):
                field[i, j] = source[i, j]
        for i, j in ti.ndrange(7, 44):
            for k in ti.static(range(len(fields))):
                out[k, i, j] = fields[k][i, j + 1]

    store(given, loaded)
    for field, width, row in zip(fields, widths, loaded, strict=True):
        assert np.array_equal(field.to_numpy(), wrapped(given, *width)), width
        assert np.array_equal(row, wrapped(given, *width)[:, 1:]), width


@pytest.mark.parametrize("first", range(0, 64, 16))
def test_contended_words_lose_no_update(device, first):
    widths = WIDTHS[first : first + 16]
    count = 200_001 if device == "cpu" else 1001
    fields = [ti.field(quant.int(*width), shape=37) for width in widths]
    rng = np.random.default_rng(first)
    slots, terms = rng.integers(0, 37, count, np.int32), rng.integers(-9, 2**20, count, np.int32)

    @ti.kernel
    def scatter(slots: ti.types.ndarray(), terms: ti.types.ndarray()):
        for t in slots:
            for field in ti.static(fields):
                field[slots[t]] += terms[t]
                field[36 - slots[t]] -= 1

    scatter(slots, terms)
    totals = np.zeros(37, np.int64)
    np.add.at(totals, slots, terms)
    np.add.at(totals, 36 - slots, -1)
    for field, width in zip(fields, widths, strict=True):
        assert np.array_equal(field.to_numpy(), wrapped(totals, *width)), width


@pytest.mark.parametrize("bits", [1, 3, 4, 10])
def test_threads_store_to_neighbours_in_one_word(device, bits):
    count = 300_007 if device == "cpu" else 307
    x = ti.ndarray(quant.int(bits, False), count)
    order = np.random.default_rng(bits).permutation(count).astype(np.int32)

    @ti.kernel
    def store(x: ti.types.ndarray(), order: ti.types.ndarray()):
        for t in order:
            x[order[t]] = order[t] // 3

    store(x, order)
    assert np.array_equal(x.to_numpy(), wrapped(np.arange(count) // 3, bits, False))


def test_an_array_of_single_bits(device):
    x = ti.field(quant.int(1, signed=False))
    ti.root.quant_array(ti.i, 32, max_num_bits=32).place(x)

    @ti.kernel
    def flip() -> int:
        ones = 0
        for i in x:
            x[i] = 1 - x[i]
            ones += x[i]
        return ones

    for i in range(0, 32, 3):
        x[i] = 1
    assert flip() == 21 and x.tensor.nbytes == 4
    assert [x[i] for i in range(32)] == [int(i % 3 != 0) for i in range(32)]


def test_four_signed_sevens_to_a_word(device):
    x = ti.field(quant.int(7))
    ti.root.dense(ti.i, 5).quant_array(ti.i, 4, max_num_bits=32).place(x)

    @ti.kernel
    def count_down():
        for i in x:
            x[i] = -7 * i
            x[i] -= 1

    count_down()
    assert x.shape == (20,) and x.tensor.nbytes == 20
    assert np.array_equal(x.to_numpy(), wrapped(-7 * np.arange(20) - 1, 7, True))


def test_four_by_eight_in_one_word(device):
    x = ti.field(quant.int(1, signed=False))
    ti.root.quant_array(ti.ij, (4, 8), max_num_bits=32).place(x)

    @ti.kernel
    def chequer():
        for i, j in x:
            x[i, j] = (i * 3 + j) % 2

    chequer()
    assert x.shape == (4, 8) and x.tensor.nbytes == 4
    assert np.array_equal(x.to_numpy(), np.add.outer(3 * np.arange(4), np.arange(8)) % 2)


@pytest.mark.parametrize(
    ("bits", "signed", "max_value"),
    [(8, True, 1.0), (8, False, 2.0), (5, True, 3.0), (24, True, 9)],
)
def test_fixed_point_rounds_away_from_zero_and_wraps(device, bits, signed, max_value):
    x = ti.field(quant.fixed(bits, signed, max_value))
    ti.root.dense(ti.i, 101).quant_array(ti.i, 32 // bits, max_num_bits=32).place(x)
    step = max_value / 2 ** (bits - signed)
    values = np.random.default_rng(bits).uniform(-3, 3, x.shape).astype(np.float32) * max_value
    values[:4] = np.array([0.5, -0.5, 2.5, -2.5]) * step

    @ti.kernel
    def store(values: ti.types.ndarray(), term: float):
        for i in x:
            x[i] = values[i]
        for i in range(64):
            x[i % 2] -= term

    store(values, 3 * step)
    expected = stepped(values, bits, signed, max_value)
    expected[:2] = stepped(expected[:2] - 96 * step, bits, signed, max_value)
    np.testing.assert_allclose(x.to_numpy(), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("signed", "given", "expected"),
    [
        (True, [0.5, 1.5, 1.75, 1.625, -1.25, 1e9], [0.5, 1.5, 2, 1.5, -1.5, np.inf]),
        (False, [0.5, 1.5, 1.75, 1.625, -1.25, 2**-16], [0.5, 1.5, 1.75, 1.75, 0, 2**-16]),
    ],
)
def test_the_sign_of_a_packed_float_is_among_its_fraction(device, signed, given, expected):
    x = ti.field(quant.float(exp=5, frac=2, signed=signed), shape=6)

    @ti.kernel
    def store(values: ti.types.ndarray()):
        for i in x:
            x[i] = values[i]

    store(np.float32(given))
    assert x.to_numpy().tolist() == expected


def test_atomics_on_a_float_with_no_sign(device):
    x = ti.field(quant.float(exp=6, frac=13, signed=False), shape=2)
    x.fill(4000)

    @ti.kernel
    def drain() -> float:
        for i in range(3000):
            x[i % 2] -= 2
        return ti.atomic_max(x[1], 1500.5)

    assert drain() == 1000 and x.to_numpy().tolist() == [1000, 1500.5]


def test_elements_are_loaded_as_the_compute_type(device):
    narrow = ti.field(quant.int(20), shape=())
    wide = ti.field(quant.int(20, compute=ti.i64), shape=())
    fine = ti.field(quant.fixed(32, scale=2.0**-30, compute=ti.f64), shape=())
    narrow[None] = wide[None] = 2**18
    fine[None] = 1 + 2.0**-30

    @ti.kernel
    def square() -> tuple[ti.i64, ti.i64, ti.f64, int]:
        copied = narrow[None]
        copied *= 16
        return narrow[None] * narrow[None], wide[None] * wide[None], fine[None], copied

    assert square() == (0, 2**36, 1 + 2.0**-30, 2**22)


def test_vectors_structs_and_casts(device):
    v = ti.Vector.field(3, quant.int(10), shape=11)
    s = ti.Struct.field({"age": quant.int(3, False), "mass": quant.fixed(6)}, shape=11)

    @ti.kernel
    def step():
        for i in v:
            v[i] = ti.Vector([i, -i, 100 * i])
            v[i] += 1
            s[i].age = ti.cast(i, quant.int(2, False)) + 5
            s[i].mass = v[i].x / 16

    step()
    i = np.arange(11)
    assert np.array_equal(v.to_numpy(), wrapped(np.stack([i, -i, 100 * i], 1) + 1, 10, True))
    assert np.array_equal(s.age.to_numpy(), (i % 4 + 5) % 8)
    assert np.array_equal(s.mass.to_numpy(), (i + 1) / 16)
    v[2][1] = 513
    v.get_scalar_field(0)[2] = -4
    assert v[2].to_list() == [-4, -511, 201] and v.tensor.nbytes == 44


def test_access_from_python(device):
    x, y = ti.field(quant.int(5), shape=(3, 7)), ti.field(ti.f32, shape=(3, 7))
    values = np.arange(21).reshape(3, 7) * 3
    x.from_numpy(values)
    x[1, 2] = -17.9
    expected = wrapped(values, 5, True)
    expected[1, 2] = 15
    y.copy_from(x)
    for other in (y, pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert np.array_equal(other.to_numpy(), expected)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0, 0] = 1
    x.fill(-3)
    assert (x.to_numpy() == -3).all()


def test_views_that_start_within_a_word_are_arguments(device):
    whole = plait.tensor(np.arange(50) % 8, plait.qint(3, signed=False))

    @ti.kernel
    def add(target: ti.types.ndarray(), source: ti.types.ndarray()):
        for i in target:
            target[i] += source[i]

    add(whole[3:24], whole[45:24:-1])
    expected = np.arange(50) % 8
    expected[3:24] += expected[45:24:-1]
    assert np.array_equal(whole.numpy(), expected % 8)


@pytest.mark.parametrize("suffix", [".plait", ".plait.txt"])
def test_a_recorded_kernel_is_saved_with_its_packed_field(device, tmp_path, suffix):
    heat = ti.field(quant.fixed(6, max_value=4.0), shape=9, name="heat")
    heat.fill(0.5)

    @ti.kernel
    def warm(by: ti.types.ndarray()):
        for i in heat:
            heat[i] += by[i]

    ir = plait.Ir()
    with ir.main_graph:
        warm(plait.input((9,), plait.qint(2), name="by"))
    ir.save(tmp_path / f"warm{suffix}")
    session = plait.Session(plait.load(tmp_path / f"warm{suffix}"), device)
    by = np.int8([1, -1, 0] * 3)
    for _ in range(2):
        session.run({"by": by})
    assert np.array_equal(session.read("heat"), 0.5 + 2 * by)


def placed(field, count, max_num_bits=32):
    ti.root.quant_array(ti.i, count, max_num_bits).place(field)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: quant.int(0), "from 1 to 32 bits, but bits is 0"),
        (lambda: quant.fixed(33), "from 1 to 32 bits, but bits is 33"),
        (lambda: quant.float(9, 4), "from 2 to 8 bits, but exp is 9"),
        (lambda: quant.int(4, compute=ti.f32), "plain integer, not f32"),
        (lambda: placed(ti.field(quant.int(7)), 5), "5 x 7 bits make 35, and max_num_bits is 32"),
        (lambda: placed(ti.Vector.field(2, quant.int(5)), 4), r"4 x \(5 \+ 5\) bits make 40"),
        (lambda: placed(ti.field(quant.int(1)), 4, 24), "8, 16, 32 or 64 bits, but .* 24"),
        (lambda: placed(ti.field(ti.i8), 4), "only quantised types"),
        (lambda: placed(ti.field(quant.int(1), shape=4), 4), "placed already"),
        (lambda: ti.field(quant.int(1)).to_numpy(), "not placed"),
        (lambda: ti.root.quant_array(ti.i, 4, 32).dense(ti.i, 2), "no further level"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(plait.Error, match=message):
        mistake()


@pytest.mark.parametrize("make", [ti.field, ti.ndarray])
@pytest.mark.parametrize("bits", [1, 3, 7, 12])
def test_a_compiled_function_makes_packed_arrays_of_its_own(make, bits):
    @ti.kernel
    def add(
        given: ti.types.ndarray(), sums: ti.template() if make is ti.field else ti.types.ndarray()
    ):
        for i in given:
            sums[i] += given[i]

    @plait.compile
    def wrapped(given):
        sums = make(quant.int(bits, False), 37)
        add(given, sums)
        return plait.ops.cast(sums.tensor, plait.int32)

    values = np.arange(37, dtype=np.int32) * 131
    for _ in range(2):
        assert np.array_equal(wrapped(plait.tensor(values)).numpy(), values % 2**bits)

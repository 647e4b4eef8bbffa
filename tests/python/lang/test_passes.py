"""What the passes make of kernels in a graph: fusion, views, overlap and order."""

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.python.support import GPUS

DEVICES = ["cpu", "reference", "reference:loops", *GPUS]
Array = ti.types.ndarray()


@pytest.fixture(autouse=True)
def _fresh():
    ti.init(arch=ti.cpu)


def session_of(build, device="cpu", **options):
    ir = plait.Ir()
    with ir.main_graph:
        build()
    return plait.Session(ir, device, **options)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 3


@ti.kernel
def twice(x: Array, y: Array):
    for i in ti.grouped(y):
        y[i] = 2 * x[i]


@ti.kernel
def bump(x: Array):
    for i in ti.grouped(x):
        x[i] += 1


@ti.kernel
def counted(x: Array, y: Array, n: int):
    for i in range(n):
        y[i] = x[i] + i / x.shape[0]


@ti.kernel
def halvings(x: Array, y: Array):
    for i in y:
        if x[i] < 1:
            continue
        left = x[i]
        while left >= 1:
            left /= 2
            y[i] += 1


@ti.kernel
def running_sum(x: Array, y: Array):
    ti.loop_config(serialize=True)
    for i in range(y.shape[0]):
        y[i] = y[i] * 3 + x[i % x.shape[0]]


def count_halvings(x):
    return np.where(x < 1, 0, np.floor(np.log2(np.maximum(x, 1))) + 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("call", "oracle"),
    [
        (twice, lambda x: 2 * x),
        (lambda x, y: counted(x, y, x.shape[0]), lambda x: x + np.arange(len(x)) / len(x)),
        (halvings, count_halvings),
    ],
)
def test_a_loop_over_its_own_index_fuses_with_both_neighbours(device, call, oracle):
    def build():
        x = plait.input(("n",), plait.float32, name="x")
        y = ops.zeros(x.shape, plait.float32)
        call(ops.relu(x), y)
        plait.output(y - 1, name="y")

    session = session_of(build, device)
    for n in (1, 37, 5000):
        expected = oracle(np.maximum(ramp(n), 0)) - 1
        np.testing.assert_allclose(session.run({"x": ramp(n)})["y"], expected, rtol=1e-6, atol=1e-6)
    assert session.run({"x": ramp(0)})["y"].shape == (0,)
    if device != "reference":
        assert session.report()["kernels"] == 1
        assert session.report()["arena_bytes"] == 0


def test_kernels_and_writes_on_one_input_are_one_pass_in_place():
    def build():
        x = plait.input(("n", "m"), plait.float32, name="x")
        bump(x)
        x *= 2
        bump(x)

    session = session_of(build, require_inplace=True)
    x = ramp(5, 7)
    session.run({"x": x})
    np.testing.assert_array_equal(x, (ramp(5, 7) + 1) * 2 + 1)
    assert (session.report()["kernels"], session.report()["arena_bytes"]) == (1, 0)


@pytest.mark.parametrize("device", DEVICES)
def test_entries_of_vectors_and_other_orders_fuse(device):
    @ti.kernel
    def to_planes(image: ti.types.ndarray(ti.math.vec3, 2), scale: Array, planes: Array):
        for i, j in image:
            pixel = image[i, j].zyx * scale[j]
            for c in ti.static(range(3)):
                planes[c, i, j] = pixel[c]

    def build():
        image = plait.input(("h", "w", 3), plait.float32, name="image")
        scale = plait.input(("w",), plait.float32, name="scale")
        planes = ops.zeros((3, *image.shape[:2]), plait.float32)
        to_planes(image, scale, planes)
        plait.output(-planes, name="planes")

    session = session_of(build, device)
    planes = session.run({"image": ramp(4, 11, 3), "scale": ramp(11)})["planes"]
    np.testing.assert_array_equal(planes, -ramp(4, 11, 3).transpose(2, 0, 1)[::-1] * ramp(11))
    assert device == "reference" or session.report()["kernels"] == 1


@pytest.mark.parametrize("device", DEVICES)
def test_a_loop_over_part_of_an_array_keeps_the_rest(device):
    def build():
        y = ops.clone(plait.input((9,), plait.float32, name="x"))
        counted(ops.ones((8,), plait.float32), y, 4)
        plait.output(y, name="y")

    y = session_of(build, device).run({"x": ramp(9)})["y"]
    np.testing.assert_array_equal(y, [*(1 + np.arange(4) / 8), *ramp(9)[4:]])


def test_strided_views_are_neither_stored_nor_copied():
    def build():
        x = plait.input((64, 64), plait.float32, name="x")
        y = plait.input((64, 64), plait.float32, name="y")
        running_sum(x.T[3, ::-2], y[10:20, 5])

    session = session_of(build, require_inplace=True)
    x, y = ramp(64, 64), np.ones((64, 64), np.float32)
    expected = y.copy()
    expected[10:20, 5] = 3 + x.T[3, ::-2][:10]
    session.run({"x": x, "y": y})
    np.testing.assert_array_equal(y, expected)
    assert (session.report()["kernels"], session.report()["arena_bytes"]) == (1, 0)


# Each gives a vector that aliases one or both of two 4x6 tensors, or NumPy's positions of it.
VIEWS = [
    lambda a, b, flat, join: flat(a),
    lambda a, b, flat, join: flat(a)[1:],
    lambda a, b, flat, join: flat(a)[::-3],
    lambda a, b, flat, join: a[:, 2],
    lambda a, b, flat, join: flat(a.T),
    lambda a, b, flat, join: flat(b[1:, ::2]),
    lambda a, b, flat, join: join([b[1], a[0]]),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lasting", [False, True])
def test_overlapping_arguments_see_each_others_writes(device, lasting):
    pairs = [(read, written) for read in VIEWS for written in VIEWS]

    def build():
        for k, (read, written) in enumerate(pairs):
            first = ramp(2, 4, 6).astype(np.int32)
            roots = [plait.variable(part) for part in first]
            roots = roots if lasting else [root + 0 for root in roots]
            tools = (*roots, ops.flatten_, ops.concat_)
            running_sum(read(*tools), written(*tools))
            plait.output(ops.stack(roots), name=str(k))

    results = session_of(build, device).run()
    for k, (read, written) in enumerate(pairs):
        memory = ramp(48).astype(np.int32).tolist()
        tools = (*np.arange(48).reshape(2, 4, 6), np.ravel, np.concatenate)
        source = read(*tools)
        for i, position in enumerate(written(*tools)):
            memory[position] = memory[position] * 3 + memory[source[i % len(source)]]
        np.testing.assert_array_equal(results[str(k)].ravel(), memory, err_msg=f"pair {k}")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    "views",
    [
        lambda z: (z, z),
        lambda z: (z[:-1], z[1:]),
        lambda z: (z[2:], z[:-2]),
        lambda z: (z[::-1], z),
        lambda z: (z[::2], z[1::2]),
    ],
)
def test_a_parallel_loop_over_overlapping_arguments_runs_in_order(device, recorded, views):
    @ti.kernel
    def add_next(x: Array, y: Array):
        for i in range(y.shape[0] - 1):
            y[i] += x[i + 1] + x[i]

    ti.init(arch=device)
    z = np.arange(60_000, dtype=np.int64) % 7
    expected = z.tolist()
    source, target = views(range(len(z)))
    for i in range(len(target) - 1):
        expected[target[i]] = (
            expected[target[i]] + expected[source[i + 1]] + expected[source[i]]
        ) % 2**64
    if recorded:
        session = session_of(
            lambda: add_next(*views(plait.input(z.shape, plait.int64, "z"))), device
        )
        session.run({"z": z})
    else:
        add_next(*views(z))
    assert z.view(np.uint64).tolist() == expected


def test_checks_that_cannot_fail_do_not_stop_fusion():
    def build():
        y = plait.input(("n",), plait.float32, name="x") * 2
        bump(y)
        plait.output(-y, name="y")

    ti.init(debug=True)
    session = session_of(build)
    np.testing.assert_array_equal(session.run({"x": ramp(9)})["y"], -(ramp(9) * 2 + 1))
    assert session.report()["kernels"] == 1


@pytest.mark.parametrize("device", DEVICES)
def test_an_independent_value_keeps_what_the_kernel_overwrites(device):
    def build():
        x = plait.input((6,), plait.float32, name="x")
        plait.output(x, name="before")
        running_sum(ops.flip(x), x)

    x = ramp(6)
    before = session_of(build, device).run({"x": x})["before"]
    np.testing.assert_array_equal(before, ramp(6))
    np.testing.assert_array_equal(x, ramp(6) * 3 + ramp(6)[::-1])


@pytest.mark.parametrize("device", DEVICES)
def test_inputs_that_overlap_at_run_time(device):
    def build():
        running_sum(*(plait.input((5,), plait.float32, name=name) for name in "xy"))

    memory = np.ones(6, np.float32)
    session_of(build, device).run({"x": memory[:-1], "y": memory[1:]})
    np.testing.assert_array_equal(memory, [1, 4, 7, 10, 13, 16])


@pytest.mark.parametrize("device", DEVICES)
def test_values_pass_between_loops_as_they_were(device):
    @ti.kernel
    def steps(x: Array) -> float:
        first = x[0]
        total = 0.0
        for i in x:
            x[i] -= first
        second = x[1]
        for i in x:
            total += x[i] * second
        for i in x:
            x[i] = total + first
        return second

    def build():
        plait.output(steps(plait.input(("n",), plait.float32, name="x")), name="second")

    x = np.array([2, 5, 3, 10], np.float32)
    assert session_of(build, device).run({"x": x})["second"] == 3
    np.testing.assert_array_equal(x, [(3 + 1 + 8) * 3 + 2] * 4)


@pytest.mark.parametrize("device", DEVICES)
def test_prints_all_happen_and_in_the_order_written(device, capsys):
    @ti.kernel
    def say(label: int, x: Array):
        print(label, ti.i32(x[0]))

    def build():
        x = plait.input((1000,), plait.float32, name="x")
        say(1, ops.cumsum(x, 0))
        say(2, x)
        say(2, x)
        ops.repeat(plait.Ir().create_graph(lambda y: say(3, y), x), 2, x)
        say(4, x)

    session_of(build, device).run({"x": ramp(1000)})
    assert capsys.readouterr().out == "1 -3\n2 -3\n2 -3\n3 -3\n3 -3\n4 -3\n"


def test_alias_analysis_knows_what_a_kernel_reads_and_writes():
    def build(target):
        x = plait.input((8,), plait.float32, name="x")
        y = plait.input((8,), plait.float32, name="y")
        plait.output(ops.sum(x[4:]), name="sum")
        twice(x, {"another tensor": y, "other elements": x[:4], "the same": x[2:6]}[target])

    for target in ("another tensor", "other elements"):
        session_of(lambda target=target: build(target), strict_aliasing=True)
    with pytest.raises(ValueError, match="Inplacing ambiguity detected"):
        session_of(lambda: build("the same"), strict_aliasing=True)


def test_an_extent_that_a_kernel_cannot_index_is_refused():
    with pytest.raises(ValueError, match="is above 2147483647"):
        session_of(lambda: bump(plait.input((2**31,), plait.uint8)))


@pytest.mark.parametrize("device", DEVICES)
def test_each_of_many_loops_reports_its_own_line_and_array(device):
    @ti.kernel
    def many(x: Array, y: Array):
        for k in ti.static(range(300)):
            for i in range(x.shape[0] - 1):
                x[i + 1] += k
        for i in x:
            y[i] = x[i]

    ti.init(arch=device)
    x, y = np.zeros(4, np.int32), np.zeros(3, np.int32)
    line = many.__wrapped__.__code__.co_firstlineno + 6
    with pytest.warns(plait.OutOfRangeWarning, match=rf"py:{line}: .* index 3 of y"):
        many(x, y)
    assert y.tolist() == [0, sum(range(300)), sum(range(300))]


@pytest.mark.parametrize("device", DEVICES)
def test_an_empty_local_with_a_long_axis_reads_zero(device):
    ir = plait.parse("""
        kernel @k {
          operand x: u8[]
          local v: u8[0, 16000000]
          declare v
          %i = load x[]
          %j: i32 = cast(%i)
          %k = mul(%j, %j)
          %l = mul(%k, %k)
          %e = load v[%l, %l]
          store x[], %e
        }
        graph main(%x: u8[]) {
          Kernel(%x) code=@k
        }""")
    x = np.array(7, np.uint8)
    with pytest.warns(plait.OutOfRangeWarning):
        plait.Session(ir, device).run({"x": x})
    assert x == 0


def test_kernels_that_differ_only_in_the_bits_of_a_nan_keep_their_own_code():
    @ti.kernel
    def pack(x: Array, bits: ti.template()):
        for i in x:
            x[i] = ti.bit_cast(ti.u32(bits), ti.f32)

    x = np.zeros(3, np.float32)
    for bits in (0x7FC00001, 0x7FC12345, 0xFFC00001):
        pack(x, bits)
        assert x.view(np.uint32).tolist() == [bits] * 3

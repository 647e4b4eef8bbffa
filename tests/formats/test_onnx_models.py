"""Small ONNX models against ONNX Runtime: older opsets, named dimensions and shape arithmetic."""

import itertools

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import plait
from tests.formats.onnx_text import floats, model_of

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


def random_feeds(model, sizes):
    random = np.random.default_rng(0)
    feeds = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = random.normal(size=shape) if dtype.kind == "f" else random.integers(-9, 9, shape)
        feeds[port.name] = values.astype(dtype)
    return feeds


def check(model, sizes=({"n": 5, "m": 7}, {"n": 4, "m": 6})):
    """Compares with ONNX Runtime at each of `sizes`, and gives the types of the graph's ops."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    oracle = onnxruntime.InferenceSession(model.SerializeToString(), options)
    ir = plait.from_onnx(model)
    session = plait.Session(ir)
    for each in sizes:
        feeds = random_feeds(model, each)
        [expected] = oracle.run(None, feeds)
        got = session.run(feeds)["y"]
        np.testing.assert_allclose(got, expected, 1e-5, 1e-5, strict=True, err_msg=str(each))
    return [op.type for op in ir.main_graph.ops]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(x)"),
        (11, "y = Softmax<axis=0>(x)"),
        (12, "y = LogSoftmax<axis=-3>(x)"),
        (13, "y = Softmax<axis=1>(x)"),
        (9, "y = Slice<starts=[1, -3], ends=[1000, -1], axes=[0, 3]>(x)"),
        (9, "y = Slice<starts=[1], ends=[3]>(x)"),
        (10, "y = Clip<min=-0.5>(x)"),
        (10, "y = Pad<pads=[1, 0, 2, 0, 0, 1, 0, -2], value=1.5>(x)"),
        (10, 'y = Pad<pads=[0, 0, 0, 2, 3, 0, 0, 1], mode="reflect">(x)'),
        (10, 'y = Pad<pads=[0, 1, 0, -1, 3, 0, 0, 1], mode="edge">(x)'),
        (11, "y = Squeeze<axes=[-2]>(x)"),
        (11, "y = Unsqueeze<axes=[-1, 0]>(x)"),
        (11, "a, y = Split<axis=1, split=[1, 3]>(x)"),
        (11, "a, y = Split<axis=1>(x)"),
        (11, "y = Split<axis=1, split=[4]>(x)"),
        (18, "a, y = Split<axis=3, num_outputs=2>(x)"),
        (12, "y = ReduceSum<axes=[0, -1], keepdims=0>(x)"),
        (13, "y = ReduceMean<axes=[3]>(x)"),
        (17, "y = ReduceL2(x)"),
        (18, "y = ReduceMax<noop_with_empty_axes=1>(x)"),
        (9, "y = Dropout<ratio=0.3>(x)"),
        (11, "y = Flatten<axis=4>(x)"),
        (11, "y = Flatten<axis=-1>(x)"),
        (12, "y = ArgMax<axis=3, select_last_index=1>(x)"),
        (13, "y = DepthToSpace<blocksize=2>(x)"),
        (13, "y = Identity(x)"),
    ],
)
def test_an_op_has_its_opsets_meaning(opset, body):
    check(model_of(opset, "float[n, 4, 1, m] x", body))


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.25), (13, 0.5)])
def test_softmax_spans_the_later_axes_before_opset_13(opset, expected):
    model = model_of(opset, "float[1, 2, 2] x", "y = Softmax<axis=1>(x)")
    y = plait.Session(plait.from_onnx(model)).run({"x": np.zeros((1, 2, 2), "f4")})["y"]
    np.testing.assert_allclose(y, np.full((1, 2, 2), expected), rtol=1e-6)


def test_reflect_padding_may_exceed_the_axis():
    model = model_of(18, "int32[n] x", 'y = Pad<mode="reflect">(x, pads)', pads=[3, 0])
    y = plait.Session(plait.from_onnx(model)).run({"x": np.array([1, 2, 3], "i4")})["y"]
    assert y.tolist() == [2, 3, 2, 1, 2, 3]


@pytest.mark.parametrize(
    "body", ["ReduceSum(x)", "ReduceMean<axes=[1]>(x)", "ReduceL1<axes=[0]>(x)"]
)
def test_integer_reductions_keep_their_dtype(body):
    check(model_of(13, "int32[n, m] x", f"y = {body}"))


@pytest.mark.parametrize("extents", ["5, 8", "n, m"])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(
    "node",
    [
        "Conv<strides=[2, 3], group=2, {}>(x, w, b)",
        "Conv<{}>(x, w, b)",
        "MaxPool<kernel_shape=[2, 3], strides=[2, 2], {}>(x)",
        "AveragePool<kernel_shape=[2, 3], strides=[2, 2], {}>(x)",
    ],
)
def test_automatic_padding(node, mode, extents):
    body = "y = " + node.format(f'auto_pad="{mode}"')
    weights = {"w": floats(6, 2 if "group" in node else 4, 2, 3), "b": floats(6)}
    check(model_of(19, f"float[2, 4, {extents}] x", body, **weights))


@pytest.mark.parametrize(
    "attributes",
    [
        "pads=[1, 0, 0, 2], output_padding=[1, 0], dilations=[1, 2]",
        'auto_pad="SAME_UPPER"',
        'auto_pad="SAME_LOWER"',
        'auto_pad="VALID", kernel_shape=[3, 3]',
    ],
)
def test_transposed_convolution(attributes):
    body = f"y = ConvTranspose<strides=[2, 2], group=2, {attributes}>(x, w, b)"
    check(model_of(19, "float[2, 4, n, m] x", body, w=floats(4, 3, 3, 3), b=floats(6)))


def test_gemm_and_batch_norm():
    body = """g = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, c)
              y = BatchNormalization<epsilon=0.01>(g, c, b, b, v)"""
    weights = {"w": floats(4, 3), "c": floats(4), "b": floats(4) + 1, "v": floats(4) ** 2}
    check(model_of(9, "float[3, n] x", body, **weights))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_a_named_dimension(step):
    starts = [0, 2, -1, -4, 100, -100, INT64_MAX, INT64_MIN]
    # Going backwards, ONNX Runtime reads the largest stop as the smallest, against the standard.
    stops = [0, 3, -2, 100, -100, INT64_MIN, -INT64_MAX, *([INT64_MAX, 2**31 - 1] * (step > 0))]
    pairs = list(itertools.product(starts, stops))[:: 5 if step > 0 else 3]
    lines = [f"p{i} = Slice(x, start{i}, stop{i}, axis, step)" for i in range(len(pairs))]
    parts = ", ".join(f"p{i}, mark" for i in range(len(pairs)))
    bounds = {f"start{i}": [start] for i, (start, _) in enumerate(pairs)}
    bounds |= {f"stop{i}": [stop] for i, (_, stop) in enumerate(pairs)}
    body = "\n".join([*lines, f"y = Concat<axis=0>({parts})"])
    model = model_of(13, "float[n] x", body, axis=[0], step=[step], mark=floats(1), **bounds)
    check(model, [{"n": n} for n in (1, 2, 7)])


NUMBERS = {
    "zero": 0,
    "one": 1,
    "two": 2,
    "nine": 9,
    "first": [0],
    "second": [1],
    "infer": [-1],
    "end": [INT64_MAX],
}
EXTENTS = "s = Shape(x)  n = Gather(s, zero)  m = Gather(s, one)"


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (
            """k = Mul(m, two)  a = Unsqueeze(k, first)  t = Concat<axis=0>(a, infer)
               y = Reshape(x, t)""",
            ["Reshape"],
        ),
        ("t = Concat<axis=0>(first, infer)  y = Reshape(x, t)", ["Reshape"]),
        (
            """tail = Slice(s, second, end)  p = ReduceProd(tail)  t = Concat<axis=0>(infer, p)
               y = Reshape(x, t)""",
            ["Reshape"],
        ),
        (
            """c = Cast<to=6>(s)  t = Cast<to=7>(c)  r = Slice(t, infer, second, first, infer)
               u = Concat<axis=0>(infer, r)  y = Reshape(x, u)""",
            ["Reshape"],
        ),
        # How PyTorch exports `expand`, in which -1 keeps an extent.
        (
            """a = Unsqueeze(n, first)  t = Concat<axis=0>(a, infer, infer, infer)  rank = Shape(t)
               ones = ConstantOfShape<value=int64[1] {1}>(rank)  kept = Mul(ones, infer)
               same = Equal(t, kept)  u = Where(same, ones, t)  y = Expand(x, u)""",
            ["BroadcastTo"],
        ),
        (
            """h = Div(m, two)  a = Unsqueeze(h, first)  y = Slice(x, a, end, second)""",
            ["Slice"],
        ),
        # A quotient that is negative truncates, and then counts from the end.
        (
            """d = Sub(m, nine)  h = Div(d, two)  a = Unsqueeze(h, first)
               y = Slice(x, a, end, second)""",
            ["Slice"],
        ),
        (
            """big = Greater(n, m)  k = Where(big, n, m)  r = Mod(k, two)  l = Add(k, r)
               a = Unsqueeze(l, first)  y = Slice(x, first, a, infer)""",
            ["Slice"],
        ),
    ],
)
def test_shape_arithmetic_leaves_no_node(body, ops):
    model = model_of(17, "float[n, m, 6] x", f"{EXTENTS} {body}", **NUMBERS)
    sizes = [{"n": n, "m": m} for n, m in [(2, 4), (3, 1), (1, 12), (5, 2)]]
    assert check(model, sizes) == ops


@pytest.mark.parametrize(
    "body",
    [
        "y = Identity(s)",
        "y = Size(x)",
        "y = Cast<to=6>(s)",
        "y = Less(n, m)",
        "f = Cast<to=1>(m)  r = Sqrt(f)  y = Div(x, r)",
        "y = Range(one, m, two)",
        "y = Range(m, n, infer_scalar)",
        "a = Cast<to=1>(one)  b = Cast<to=1>(m)  y = Range(a, b, a)",
        "y = ConstantOfShape<value=float[1] {2.5}>(s)",
        "y = Tile(x, s)",
        "p = Concat<axis=0>(s, first, second)  y = Pad(x, p)",
        "d = Sub(n, nine)  q = Div(d, two)  r = Mod<fmod=1>(d, m)  y = Mul(q, r)",
        "big = Mul(end, two)  y = Add(s, big)",
        "c = Mul(nine, nine)  d = Mul(c, nine)  y = Cast<to=3>(d)",
    ],
)
def test_a_shape_becomes_a_tensor_where_one_is_needed(body):
    model = model_of(17, "float[n, m] x", f"{EXTENTS} {body}", infer_scalar=-1, **NUMBERS)
    check(model, [{"n": 2, "m": 5}, {"n": 3, "m": 1}])


@pytest.mark.parametrize("seed", range(10))
def test_random_shape_arithmetic(seed):
    random = np.random.default_rng(seed)
    names, lines = ["n", "m", "one", "two", "nine"], [EXTENTS]
    for i in range(10):
        a, b, c = random.choice(names, 3)
        divisor = random.choice(["m", "two", "nine"])
        forms = [f"v{i} = {op}({a}, {b})" for op in ("Add", "Sub", "Sub", "Mul", "Min", "Max")]
        forms += [f"v{i} = {op}({a}, {divisor})" for op in ("Div", "Mod")]
        forms += [f"v{i} = {op}({a})" for op in ("Neg", "Abs")]
        forms += [
            f"c{i} = {op}({a}, {b})  v{i} = Where(c{i}, {b}, {c})"
            for op in ("Equal", "Less", "GreaterOrEqual")
        ]
        lines += [random.choice(forms), f"u{i} = Unsqueeze(v{i}, first)"]
        names.append(f"v{i}")
    lines.append(f"y = Concat<axis=0>({', '.join(f'u{i}' for i in range(10))})")
    model = model_of(17, "float[n, m] x", "\n".join(lines), **NUMBERS)
    check(model, [{"n": n, "m": m} for n in (0, 1, 2, 9) for m in (1, 2, 11)])


def test_gather_elements_with_fewer_indices_than_data():
    indices = [[2, -1], [0, 1]]
    check(model_of(13, "float[n, m] x", "y = GatherElements<axis=1>(x, i)", i=indices))


def test_nodes_may_be_out_of_order():
    check(model_of(13, "float[n] x", "y = Sub(b, a)  b = Exp(a)  a = Neg(x)"))


def test_extents_without_a_name_are_independent():
    model = model_of(13, "float[?, ?] x, float[x_0] z", "y = Transpose(x)")
    ir = plait.from_onnx(model)
    assert [str(extent) for extent in ir.inputs["x"].shape] == ["x_0_", "x_1"]
    y = plait.Session(ir).run({"x": floats(2, 3), "z": floats(4)})["y"]
    np.testing.assert_array_equal(y, floats(2, 3).T)


def test_an_initializer_that_is_also_an_input_is_a_constant():
    model = model_of(13, "float[2] x, float[2] w", "y = Add(x, w)", w=floats(2), unused=floats(3))
    ir = plait.from_onnx(model)
    assert list(ir.inputs) == ["x"]
    assert [constant.name for constant in ir.main_graph.constants] == ["w"]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3, 100])
def test_every_dtype_is_read_from_both_encodings(count, raw):
    dtypes = [np.dtype(code) for code in "?bhilBHILefd"]
    values = np.random.default_rng(count).integers(-(2**15), 2**15, count)
    arrays = {d.name: values.astype(d) for d in [*dtypes, np.dtype(ml_dtypes.bfloat16)]}
    tensors = [
        helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape, x, raw)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in arrays]
    model = helper.make_model(helper.make_graph([], "constants", [], outputs, tensors))
    results = plait.Session(plait.from_onnx(model), "reference").run()
    for name, expected in arrays.items():
        np.testing.assert_array_equal(results[name], expected, strict=True)

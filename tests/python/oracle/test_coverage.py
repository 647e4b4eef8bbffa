"""Every function of PopXL's `ops` and of the Array API standard is here, or docs say why not."""

import inspect
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import pytest

import plait
from plait import _plait, ops
from tests.python.oracle import networks
from tests.python.support import DEVICES, assert_same, floats, raises, run

FUNCTIONS = {function.name: function for function in _plait.all_functions()}
PAGE = (Path(__file__).parents[3] / "docs/coverage.md").read_text()
LEFT_OUT = set(re.findall(r"`(\w+)`", PAGE[PAGE.index("## Left out") :]))

WINDOW = "t, kernel_size, stride, padding, out_pads, dilation, in_dilations, auto_pad, ceil_mode"
CONV = "t, weight, stride, padding, dilation, groups, pad_type"
UPDATER = "acc_first_order, acc_second_order, weight, time_step, weight_decay, beta1"
# The parameters, less those for IPUs alone, and the functions that have them.
POPXL = {
    "t": """abs ceil cos detach detach_ exp exp_ flatten flatten_ floor gelu gelu_ geluerf geluerf_
        isfinite isinf isnan lamb_square log logical_not negate relu relu_ sign sin sqrt swish
        swish_ tanh accumulator_zero_""",
    "lhs, rhs": "add add_ div equal fmod greater logical_and logical_or mul sub",
    "t, axis, keepdims": "l1 l2 logsum logsumexp max mean median min prod sum sumsquare",
    "t, dim, keepdim": "argmax argmin",
    "t, shape": "reshape reshape_",
    "t, permutation": "transpose transpose_",
    "t, start, stop, step, axis": "slice slice_",
    "t, min, max": "clip clamp",
    "t, output_name": "identity rename",
    "ts, axis": "concat concat_",
    "t, indices, axis, zero_OOR": "gather tied_gather",
    "t, index, axes, sizes, no_overlap": "dynamic_slice",
    "t, index, t_update, axes, sizes, no_overlap": "dynamic_update dynamic_update_",
    "t, increment, modulus": "increment_mod increment_mod_",
    "X, Y, a, b": "scaled_add scaled_add_",
    "t, e": "pow",
    "t, dim": "cumsum",
    "t, axes": "squeeze",
    "t, axis": "softmax",
    "t, strides": "subsample",
    "t, data_type": "cast",
    "t, splits, axis": "split",
    "t, indices, values, axis": "scatter",
    "data, indices, reduction, initial_values, axis, axis_size": "scatter_reduce",
    "t, k, axis, largest, sorted": "topk",
    "t, num_classes, values, axis": "onehot",
    "t, levels, absolute_of_input": "histogram",
    "lhs, rhs, output_type": "matmul",
    "condition, lhs, rhs": "where",
    "shape, dtype, name, init_type": "init",
    WINDOW: "average_pool",
    f"{WINDOW}, storage_order": "max_pool",
    CONV: "conv",
    f"{CONV}, output_padding, output_shape": "conv_transpose",
    "t, scale_factor, mode, nearest_mode, coordinate_transformation_mode": "interpolate",
    "t, rois, batch_index, output_size, spatial_scale, sampling_ratio": "roi_align",
    "t, weight, bias, eps": "layer_norm",
    "t, weight, bias, num_groups, eps": "group_norm",
    "t, scale, bias, mean, var, epsilon, momentum": "batch_norm_inference",
    "probs, labels, ignore_index, reduction, log_prob": "nll_loss",
    "probs, labels, loss_grad, ignore_index, reduction": "nll_loss_with_softmax_grad",
    "seed_tensor, shape, low, high, dtype": "random_uniform",
    "seed_tensor, shape, mean, std, dtype": "random_normal",
    "t, seed_tensor, p": "dropout",
    "t, seed_tensor, shape, ratio": "shaped_dropout",
    "seed, n": "split_random_seed",
    "t, X": "copy_var_update_",
    "t, f": "accumulator_scale_",
    "t, X, step": "accumulate_mean_",
    "t, X, f": """accumulate_ accumulate_square_ accumulate_moving_average_
        accumulate_moving_average_square_""",
    "t, X, indices, axis, f": "sparse_accumulate_",
    f"{UPDATER}, beta2, epsilon": "adam_updater lamb_updater",
    f"{UPDATER}, epsilon": "adamax_updater",
    "t, x, r1, r2, learning_rate, max_weight_norm": "adam_var_update",
}
POPXL_OTHERS = """call call_with_info cast_then_pow2scale collectives conditional
    conditional_with_info conv_pow2scaled conv_transpose_pow2scaled host_load host_store
    io_tile_copy ipu_copy matmul_pow2scaled maximum pow2scale_then_cast print_tensor
    remote_code_load remote_load remote_load_ remote_store repeat repeat_with_info var_updates"""


@pytest.mark.parametrize(
    ("name", "keywords"), [(name, text) for text in POPXL for name in POPXL[text].split()]
)
def test_a_popxl_function_has_its_parameters_in_order(name, keywords):
    function = FUNCTIONS[name]
    given = [function.other_keywords.get(word, word) for word in keywords.split(", ")]
    parameters = list(inspect.signature(getattr(ops, name)).parameters.values())
    assert given == [parameter.name for parameter in parameters[: len(given)]]
    assert all(parameter.default is not parameter.empty for parameter in parameters[len(given) :])


def test_the_rest_of_popxl_is_there_or_accounted_for():
    assert [n for n in POPXL_OTHERS.split() if not hasattr(ops, n) and n not in LEFT_OUT] == []
    for name in FUNCTIONS:
        if "accumul" in name or "_updater" in name or "_var_update" in name:
            assert getattr(ops.var_updates, name) is getattr(ops, name)


def call(*arguments, **keywords):
    return arguments, keywords


X = np.array([[0.25, 0.75, 0.5], [0.5, 0.125, 0.875]], np.float32)
Y = X[::-1] - 0.375
N = np.array([[1, 0, 2], [2, 2, 0]], np.int32)

# The main namespace of the standard's 2025.12 edition, with a call of each function. NumPy follows
# the standard, so the same call there is the oracle.
ARRAY_API = {
    """abs acos asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite isinf isnan
    log1p negative positive real reciprocal round sign signbit sin sinh square tan tanh trunc
    matrix_transpose unique_values""": call(Y),
    "acosh log log2 log10 sqrt": call(X + 1),
    """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
    logaddexp maximum minimum multiply nextafter not_equal pow remainder subtract
    broadcast_arrays""": call(X, Y),
    """bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor logical_and
    logical_or logical_xor""": call(N, N[0]),
    "bitwise_invert logical_not nonzero unique_all unique_counts unique_inverse": call(N),
    "all any argmax argmin count_nonzero max mean min": call(X, axis=1, keepdims=True),
    "prod sum": call(N, axis=0, dtype=np.int8, keepdims=True),
    "std var": call(X, axis=(0, 1), correction=1, keepdims=False),
    "cumulative_prod cumulative_sum": call(X, axis=1, dtype=np.float64, include_initial=True),
    "argsort sort": call(X, axis=0, stable=True),
    "ones zeros": call((2, 1), dtype=np.int8, device="cpu"),
    "ones_like zeros_like": call(X, dtype=None, device=None),
    "tril triu": call(X, k=1),
    "expand_dims flip unstack": call(X, axis=1),
    "concat stack": call((X, Y), axis=-1),
    "arange": call(1, stop=9, step=3, dtype=np.int16, device=None),
    "astype": call(X, np.float16, copy=True, device=None),
    "broadcast_to": call(X, shape=(2, 2, 3)),
    "clip": call(X, min=0.3, max=None),
    "diff": call(X, axis=0, n=1, prepend=Y, append=Y),
    "empty": call((0, 2), dtype=np.int8, device=None),
    "empty_like": call(X[:0], dtype=np.int8, device=None),
    "eye": call(2, 3, k=1, dtype=np.float32, device=None),
    "full": call((2,), fill_value=3, dtype=np.int8, device=None),
    "full_like": call(X, fill_value=3, dtype=None, device=None),
    "isin": call(N, N[1], invert=True),
    "linspace": call(0, 1, num=4, dtype=np.float32, device=None, endpoint=False),
    "matmul": call(X, Y.T),
    "meshgrid": call(X[0], X[:, 0], indexing="ij"),
    "moveaxis": call(X, 0, 1),
    "permute_dims": call(X, axes=(1, 0)),
    "reshape": call(X, shape=(3, -1), copy=True),
    "roll": call(X, shift=(1, 2), axis=(0, 1)),
    "searchsorted": call(X[0], Y[0], side="right", sorter=np.argsort(X[0])),
    "squeeze": call(X[:1], axis=0),
    "take": call(X, N[0], axis=1),
    "take_along_axis": call(X, N, axis=1),
    "tensordot": call(X, Y, axes=([0], [0])),
    "tile": call(X, (2, 1)),
    "vecdot": call(X, Y, axis=-2),
    "where": call(X > 0.3, X, Y),
}
ARRAY_API_OTHERS = "asarray broadcast_shapes can_cast finfo from_dlpack iinfo isdtype result_type"


@pytest.mark.parametrize(
    ("name", "text"),
    [(name, text) for text in ARRAY_API for name in text.split()],
    ids=lambda t: t[:20],
)
def test_an_array_api_call_gives_what_numpy_gives(name, text):
    arguments, keywords = ARRAY_API[text]
    results = [getattr(module, name)(*arguments, **keywords) for module in (ops, np)]
    if name == "unique_values":
        results[1].sort()
    assert getattr(results[0], "_fields", None) == getattr(results[1], "_fields", None)
    assert isinstance(results[0], tuple) == isinstance(results[1], tuple)
    lists = [result if isinstance(result, list | tuple) else [result] for result in results]
    for actual, expected in zip(*lists, strict=True):
        np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-6, strict=True)


def test_the_rest_of_the_array_api_is_accounted_for():
    assert set(ARRAY_API_OTHERS.split()) <= LEFT_OUT
    assert_same(ops.concat([X, Y[0]], axis=None), np.concat([X, Y[0]], axis=None))
    assert_same(ops.repeat_interleave(X, 2, axis=1), np.repeat(X, 2, axis=1))


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_a_scan_without_an_axis_flattens(name):
    ours, theirs = getattr(ops, name), getattr(np, name)
    for x in (X, X[0, 0], X[:0]):
        for result in (ours(x, None), ours(x, axis=None), ours(t=x, dim=None)):
            assert_same(result, theirs(x))
    assert_same(plait.compile(lambda x: ours(x, axis=None), "reference")(X), theirs(X))
    assert_same(ours(X), theirs(X, axis=0))
    with raises(TypeError, "no parameter"):
        ours(X, axis=None, reverse=True)


def test_arguments_in_numpys_manner_are_not_misread():
    for levels in (3, 0.5, np.int64(3), plait.tensor(3)):
        with raises(TypeError, "histogram: levels must be a sequence"):
            ops.histogram(X, levels=levels)
    with raises(TypeError, "histogram: levels must be a sequence"):
        plait.tensor(X).histogram(3)
    for draw in (ops.random_uniform, ops.random_normal):
        with raises(TypeError, r"seed comes before the shape, but \(2, 3\)"):
            draw((2, 3), 1)
        for result in (draw((2, 3), (4,)), draw((2, 3), shape=4), draw(np.uint32([2, 3]), 4)):
            assert result.shape == (4,)


def test_unstack_needs_an_extent_that_a_trace_can_ask_for():
    compiled = plait.compile(lambda x: ops.stack(ops.unstack(x, axis=-1)))
    for x in (X, X.T):
        assert_same(compiled(x), x.T)
    with raises(ValueError, "unstack: axis 0 needs a static extent"):
        run(ops.unstack, X, dynamic=True)


def test_popxl_names_and_defaults():
    assert_same(ops.maximum(X, Y, 0.5), np.maximum(np.maximum(X, Y), 0.5))
    assert_same(ops.maximum(X), X)
    assert_same(ops.argmax(X), X.argmax(0))
    assert_same(ops.argmin(t=X, dim=1, keepdim=True), X.argmin(1, keepdims=True))
    assert_same(ops.squeeze(t=X[None]), X)
    assert_same(ops.squeeze(t=X[None, None], axes=[1]), X[None])
    assert_same(ops.sub(rhs=X, lhs=Y), Y - X)
    assert_same(ops.negate(X), -X)
    assert_same(ops.swish(X), ops.silu(X))
    pooled = ops.max_pool(X[None], (2,), None, None, None, None, None, "not_set", None, None)
    assert_same(pooled, np.maximum(X[None, :, 1:], X[None, :, :-1]))
    large = np.full((1, 3), 100, np.int8)
    assert_same(ops.matmul(large, large.T, output_type="int32"), np.array([[30_000]], np.int32))
    with plait.Ir().main_graph:
        assert ops.identity(ops.init((2,), "int8", "a"), output_name="b").name == "b"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_pad_types(device, dynamic):
    x, weight = floats(1, 2, 6, 5) % 7 - 5, floats(3, 2, 3, 2) % 3
    paddings = {"same_upper": (0, 0, 1, 1), "same_lower": (1, 1, 0, 0), "valid": 0}

    def windows(x, weight):
        pools = [ops.max_pool, ops.average_pool]
        results = [ops.conv(x, weight, 2, 0, 1, 1, pad_type) for pad_type in paddings]
        results += [pool(x, (3, 2), 2, auto_pad=name) for pool in pools for name in paddings]
        return ops.concat([result.flatten() for result in results])

    expected = [networks.conv(x, weight, 2, padding) for padding in paddings.values()]
    for pool in (networks.max_pool, networks.average_pool):
        expected += [pool(x, (3, 2), 2, padding) for padding in paddings.values()]
    actual = run(windows, x, weight, device=device, dynamic=dynamic)
    np.testing.assert_allclose(actual, np.concatenate(expected, None), rtol=1e-6)


def by_onnx(op, inputs, **attributes):
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    node = onnx.helper.make_node(op, names, ["y"], **attributes)
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    return onnx.reference.ReferenceEvaluator(node).run(None, feeds)[0]


def test_resampling_agrees_with_onnx():
    x = np.random.default_rng(0).random((1, 2, 4, 6), np.float32)
    scales = np.array([1, 1, 2.5, 0.5], np.float32)
    for mode in ("nearest", "linear", "cubic"):
        for places in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
            options = {"mode": mode, "coordinate_transformation_mode": places}
            expected = by_onnx("Resize", [x, None, scales], **options)
            np.testing.assert_allclose(ops.interpolate(x, scales, **options), expected, atol=1e-6)

    rois, index = np.array([[0.5, 1, 9, 6.5], [-3, 0, 4, 11]], np.float32), np.array([0, 0])
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    options["coordinate_transformation_mode"] = "output_half_pixel"
    for ratio in (0, 3):
        expected = by_onnx("RoiAlign", [x, rois, index], sampling_ratio=ratio, **options)
        np.testing.assert_allclose(
            ops.roi_align(x, rois, index, (2, 3), 0.5, ratio), expected, atol=1e-6
        )

    weight = floats(2, 3, 3, 2)
    expected = by_onnx("ConvTranspose", [x, weight], strides=[2, 3], pads=[1, 0, 2, 1])
    np.testing.assert_allclose(ops.conv_transpose(x, weight, (2, 3), (1, 0, 2, 1)), expected, 1e-6)


IMAGE = (1, 2, 4, 4)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (lambda x: x.max_pool(2, auto_pad="same"), [IMAGE], 'max_pool.*"same_upper".*is "same"'),
        (lambda x: x.max_pool(2, 1, 1, auto_pad="valid"), [IMAGE], "decides the padding"),
        (lambda x: x.max_pool(2, 0, auto_pad="same_upper"), [IMAGE], "max_pool.*stride"),
        (lambda x: x.max_pool(2, auto_pad="same_upper"), [(4,)], "max_pool.*spatial"),
        (lambda x: x.average_pool(2, 1, 0, 2), [IMAGE], "out_pads must be zeros"),
        (lambda x: x.max_pool(2, in_dilations=2), [IMAGE], "in_dilations must be ones"),
        (ops.conv_transpose, [IMAGE, (3, 2, 1, 1)], "conv.*2.*3"),
        (ops.conv_transpose, [IMAGE, (2, 2)], "conv_transpose.*rank"),
        (lambda x, w: x.conv_transpose(w, 0), [IMAGE, (2, 1, 1, 1)], "conv_transpose: stride"),
        (lambda x, w: x.conv_transpose(w, groups=0), [IMAGE, (2, 1, 1, 1)], "0 groups"),
        (lambda x, w: x.conv_transpose(w, 1, 2), [IMAGE, (2, 1, 1, 1)], "conv"),
        (lambda x: x.interpolate((2, 2)), [IMAGE], r"scale_factor.*each axis, but is \[2, 2\]"),
        (lambda x: x.interpolate(np.nan), [IMAGE], "interpolate: scale_factor"),
        (lambda x: x.interpolate(2, "area"), [IMAGE], 'mode must be one of "nearest"'),
        (lambda x, r: x.roi_align(r, [0], 2), [IMAGE, (1, 5)], "roi_align.*four coordinates"),
        (lambda x, r: x.roi_align(r, [0], 2), [IMAGE, (2, 4)], "roi_align.*batch index"),
        (lambda x, r: x.roi_align(r, [0], 0), [IMAGE, (1, 4)], "roi_align.*output_size"),
        (lambda x, r: x.roi_align(r, [0], 2, 1, -1), [IMAGE, (1, 4)], "sampling_ratio"),
        (lambda x: x.moveaxis((0, 1), 0), [(2, 3)], "moveaxis.*length"),
        (lambda x: x.matrix_transpose(), [(2,)], "matrix_transpose.*two axes"),
        (lambda x: x.subsample(2), [(2, 3)], "subsample.*each axis"),
        (lambda x: x.roll((1, 2)), [(2, 3)], "roll: shift"),
        (lambda x: x.diff(n=-1), [(2, 3)], "diff: n"),
        (lambda x: x.median(1), [(2, 0)], "median.*empty"),
        (lambda x, y: ops.broadcast_arrays(x, y)[0], [(2,), (3,)], "broadcast.*[23].*[23]"),
        (lambda x: ops.meshgrid(x)[0], [(2, 3)], "meshgrid.*one axis"),
        (ops.tensordot, [(2, 3), (3, 2)], "tensordot.*2.*3|reshape"),
        (lambda x, y: ops.tensordot(x, y, 2), [(2,), (2,)], "tensordot.*0 to 1, but is 2"),
        (ops.vecdot, [(2, 3), (2, 1)], "vecdot.*3.*1|reshape"),
        (lambda x: ops.nll_loss(x, [0, 1, 0]), [(2, 3)], "[23].*[23]"),
        (lambda x: ops.nll_loss(x, [0], reduction="max"), [(1, 3)], "nll_loss: reduction"),
        (lambda x: ops.adam_updater(x, x, time_step=1), [(2,)], "needs beta1 and beta2"),
        (lambda x: ops.adam_updater(x, x, weight_decay=0.1), [(2,)], "weight_decay needs weight"),
        (lambda x: ops.adamax_updater(x, x), [(2,)], "adamax_updater: needs time_step"),
        (lambda: ops.eye(-1), [], "eye: n_rows"),
        (lambda: ops.linspace(0, 1, -1), [], "linspace: num"),
        (lambda: ops.zeros((2,), device="cpu"), [], "the session chooses the device"),
        (lambda x: x.reshape(-1, copy=False), [(2,)], "reshape_"),
    ],
)
def test_bad_arguments_raise(dynamic, function, shapes, message):
    with raises(ValueError, message):
        run(function, *(floats(*shape) for shape in shapes), dynamic=dynamic)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: ops.nll_loss(x[0, 0, :1], i),
        lambda x, i: ops.roi_align(x, [[0, 0, 2, 2]], i, 2),
        lambda x, i: ops.roi_align(x, [[0, 0, 2, 2]], i, 2, sampling_ratio=2),
    ],
)
def test_a_label_or_an_image_out_of_range_raises(device, function):
    with raises(IndexError, "7"):
        run(function, floats(*IMAGE), np.array([7]), device=device)

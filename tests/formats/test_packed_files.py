"""Packed dtypes in the text form, in `.plait` files and in ONNX models."""

import base64

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from plait import ops, qfixed, qint
from tests.formats.onnx_text import model_of
from tests.python.packed.oracle import NARROW, PACKED, assert_holds, sample, stored
from tests.python.support import raises


def graph_of(*tensors):
    ir = plait.Ir()
    with ir.main_graph:
        for i, tensor in enumerate(tensors):
            plait.output(plait.constant(tensor), f"y{i}")
    return ir


def results_of(ir):
    return list(plait.Session(ir, "reference").run(keep_on_device=True).values())


@pytest.mark.parametrize("dtype", PACKED, ids=str)
def test_round_trips(dtype, tmp_path):
    filled = np.full(101, sample(dtype, 9).max())
    nearly = np.append(filled, sample(dtype, 9).min())
    arrays = [sample(dtype, *shape) for shape in [(), (0, 2), (3, 5), (301,)]] + [filled, nearly]
    ir = graph_of(*(plait.tensor(array, dtype) for array in arrays))
    with ir.main_graph:
        plait.output(ops.cast(plait.constant(1.0), dtype), "cast")
    text = str(ir)
    assert text.count("base64") == 1
    ir.save(tmp_path / "first.plait")
    for again in (plait.parse(text), plait.load(tmp_path / "first.plait")):
        assert str(again) == text
        for result, array in zip(results_of(again), [*arrays, stored(1.0, dtype)], strict=True):
            assert_holds(result, array, dtype)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_the_text_form_keeps_every_code(dtype):
    codes = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.dtype)
    parts = [codes, codes[~np.isnan(codes.astype(float))], codes[-1:], codes[128:129]]
    for result, part in zip(results_of(plait.parse(str(graph_of(*parts)))), parts, strict=True):
        assert result.numpy().tobytes() == part.tobytes()


def constant_text(declaration):
    return f"graph main() {{ constant %c: {declaration}\n output y = %c }}"


def test_words_hold_whole_codes_from_the_low_end():
    words = np.uint32([0o7654321076, 0o5])
    encoded = base64.b64encode(words.tobytes()).decode()
    (result,) = results_of(plait.parse(constant_text(f'qu3[11] = base64 "{encoded}"')))
    assert result.tolist() == [6, 7, 0, 1, 2, 3, 4, 5, 6, 7, 5]


def test_spare_bits_do_not_reach_a_file(tmp_path):
    saved = []
    for words in ([0o7654321076, 0o5], [0o37654321076, 0o7775]):
        encoded = base64.b64encode(np.uint32(words).tobytes()).decode()
        plait.parse(constant_text(f'qu3[11] = base64 "{encoded}"')).save(tmp_path / "a.plait")
        saved.append((tmp_path / "a.plait").read_bytes())
    assert saved[0] == saved[1]


def test_a_fixed_point_dtype_is_several_tokens():
    (result,) = results_of(plait.parse(constant_text("qufixed4 ( 2e0 ) [2] = [0.3, 1.875]")))
    assert_holds(result, np.float32([0.25, 1.875]), qfixed(4, 2, False))


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("qi0[] = 0", "1:29: qint: .* bits is 0"),
        ("qu33[] = 0", "1:29: qint: .* bits is 33"),
        ("qfixed8[] = 0", "expected '\\(' and the max_value"),
        ("qfixed8(-1)[] = 0", "max_value must be .* but is -1"),
        ("qfixed8(1[] = 0", "expected '\\)'"),
        ("qfixedx(1)[] = 0", "expected a dtype"),
        ("qfloat_e9m2[] = 0", "exp is 9"),
        ("qi4[2] = [1, 8]", "within the range of qint4, got 8"),
        ("qfixed8(1)[] = 1", "within the range of qfixed8\\(1.0\\), got 1"),
        ("qfixed8(1)[] = nan", "within the range"),
        ("qufloat_e3m2[] = -1", "within the range"),
        ("f8e4m3fn[] = 500", "within the range"),
        ("f8e4m3fn[] = inf", "within the range"),
        ("f4e2m1fn[] = 8", "within the range"),
        ('qi4[3] = base64 "AAA="', "base64 of 4 bytes"),
    ],
)
def test_bad_text(declaration, message):
    with raises(ValueError, message):
        plait.parse(constant_text(declaration))


ONNX_TYPES = {
    "INT4": qint(4),
    "UINT4": qint(4, False),
    "INT2": qint(2),
    "UINT2": qint(2, False),
    **{dtype.name.upper().replace("_", ""): dtype for dtype in NARROW[:4]},
    "FLOAT8E8M0": plait.float8_e8m0fnu,
    "FLOAT4E2M1": plait.float4_e2m1fn,
}


@pytest.mark.parametrize("name", ONNX_TYPES)
@pytest.mark.parametrize("form", ["raw", "entries", "external"])
def test_onnx_initializers(name, form, tmp_path):
    dtype, code = ONNX_TYPES[name], getattr(TensorProto, name)
    for shape in [(0,), (3, 3), (16, 4), (5, 67)]:
        values = sample(dtype, *shape)
        array = values.astype(helper.tensor_dtype_to_np_dtype(code))
        model = model_of(25, "", "y = Identity(w)")
        model.graph.initializer.append(
            helper.make_tensor("w", code, shape, array.ravel())
            if form == "entries"
            else numpy_helper.from_array(array, "w")
        )
        path = tmp_path / f"{shape[0]}.onnx"
        onnx.save(model, path, save_as_external_data=form == "external", size_threshold=0)
        assert_holds(results_of(plait.load(path))[0], values, dtype)


def test_an_onnx_initializer_of_the_wrong_length():
    model = model_of(25, "", "y = Identity(w)", w=np.zeros(5, ml_dtypes.int4))
    model.graph.initializer[0].raw_data = b"\0\0"
    with raises(ValueError, r"qi4\[5\].* expected 3 bytes of data, got 2"):
        plait.from_onnx(model)


def cast_in_onnx(opset, attributes, values):
    model = model_of(opset, "float[n] x", f"y = Cast<{attributes}>(x)")
    return plait.Session(plait.from_onnx(model)).run({"x": np.float32(values)})["y"]


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_onnx_rounds_to_powers_of_two(mode, saturate):
    values = np.float32([0, 1e-45, 7e-39, 0.3, 1, 1.0000001, 1.5, 1.9999999, 2e38, 3e38, np.nan])
    got = cast_in_onnx(24, f'to=24, saturate={saturate}, round_mode="{mode}"', values)
    assert got.tobytes() == numpy_helper.to_float8e8m0(values, saturate, mode).tobytes()


@pytest.mark.parametrize(("opset", "infinity"), [(21, np.nan), (24, 240)])
def test_onnx_saturates_an_infinity_by_its_opset(opset, infinity):
    got = cast_in_onnx(opset, f"to={TensorProto.FLOAT8E4M3FNUZ}", [np.inf, -1e9, 3])
    assert_holds(got, np.float32([infinity, -240, 3]))

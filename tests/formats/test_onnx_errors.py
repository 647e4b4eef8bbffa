"""A bad ONNX model gets one message that says what is wrong, and never a crash."""

import os
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import plait
from tests.formats.onnx_text import floats, model_of


def refusal(model):
    with pytest.raises(plait.Error) as caught:
        plait.from_onnx(model)
    return str(caught.value)


def test_unsupported_ops_are_listed_together():
    body = """[first] a = Det(x)  b = Det(a)  c = Det(b)  d = Det(c)  e = Det(d)
              [fused] f = com.microsoft.Gelu(e)  g = Relu(f)  [old] y = Add(g, g)"""
    assert refusal(model_of(6, "float[2, 2] x", body)).splitlines() == [
        "the model uses 3 unsupported ONNX ops:",
        '  Add in opset 6 (supported from 7): node "old"',
        '  Det: nodes "first", #1, #2 and 2 more',
        '  com.microsoft.Gelu: node "fused"',
    ]


def test_ops_are_reported_before_their_dtypes():
    model = model_of(21, "float[2] s", "y = StringConcat(w, w)")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.STRING, [1], [b"a"]))
    assert "StringConcat: node #0" in refusal(model)


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (99, "y = Relu(x)", "opset 99, but the newest that Plait reads is 29"),
        (13, "[r] y = Relu<alpha=1.0>(x)", 'Relu node "r": attribute "alpha" is not supported'),
        (13, "y = Relu(x, x)", 'Relu node #0: input 1 ("x") is not supported'),
        (13, "y, z = Relu(x)", 'output 1 ("z") is not supported'),
        (13, "y = Add(x)", "expected 2 inputs, got 1"),
        (13, "y = MatMul(x)", "input 1 is missing"),
        (13, "y = Add(x, i)", "expected inputs of one dtype, got f32[n, 4, 6] and i64[2]"),
        (13, "y = Concat(x, x)", 'attribute "axis" is missing'),
        (13, "y = Softmax<axis=3>(x)", "axis 3 is out of range for a tensor of rank 3"),
        (13, "y = Softmax<axis=1.0>(x)", 'expected an integer for attribute "axis", got a float'),
        (13, "y = ReduceMax<keepdims=2>(x)", 'expected 0 or 1 for attribute "keepdims", got 2'),
        (13, "y = Squeeze<axes=[1]>(x)", "the rank of the result depends on the sizes"),
        (13, "y = ReduceSum<axes=[1]>(x)", 'attribute "axes" is not supported in opset 13'),
        (20, 'y = Gelu<approximate="fast">(x)', '"none", "tanh" for attribute "approximate"'),
        (13, "y = Cast<to=8>(x)", "unsupported element type string"),
        (13, "y = Cast<to=99>(x)", "unknown element type 99"),
        (13, "y = Reshape(x, i)", 'input "shape" decides a shape'),
        (
            13,
            "s = Shape(x)  f = Cast<to=1>(s)  t = Cast<to=7>(f)  y = Reshape(x, t)",
            "shapes computed through floats are not supported",
        ),
        (
            13,
            "f = Cast<to=1>(i)  t = Cast<to=7>(f)  y = Reshape(x, t)",
            '"t" is known only when the model runs',
        ),
        (
            13,
            "s = Shape(x)  f = Cast<to=1>(s)  m = ReduceMax<keepdims=0>(f)  y = Range(m, m, m)",
            "arithmetic on floats, which is not supported",
        ),
        (13, "s = Shape(x)  y = Unsqueeze(x, s)", '"axes" must be constant, but it is [n, 4, 6]'),
        (13, "y = MaxPool<kernel_shape=[2], strides=[0]>(x)", 'at least 1 for attribute "strides"'),
        (13, "y = MaxPool<kernel_shape=[2, 2]>(x)", "an axis for each of the window's [2, 2]"),
        (13, "y = MatMul(x, x)", "f32[n, 4, 6]"),
        (13, "y = Neg(z)", 'Neg node #0 reads "z", which no input, initializer or node defines'),
        (13, "z = Neg(x)", 'an output of the model reads "y"'),
        (13, "y = Neg(x)  y = Abs(x)", 'Abs node #1 defines "y", which is already defined'),
        (13, "y = Abs(a)  a = Add(x, b)  b = Neg(a)", "cycle: Add node #1 depends on its own"),
    ],
)
def test_a_bad_node(opset, body, message):
    assert message in refusal(model_of(opset, "float[n, 4, 6] x, int64[2] i", body))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("float[] x", 'input "x" does not declare its rank'),
        ("seq(float[2]) x", 'input "x" is not a tensor'),
        ("string[2] x", 'input "x" has the unsupported element type string'),
    ],
)
def test_a_bad_input(inputs, message):
    assert message in refusal(model_of(13, inputs, "y = Identity(x)"))


@pytest.fixture
def model():
    return model_of(13, "float[n, 2] x", "y = MatMul(x, w)", w=floats(2, 3))


def test_a_newer_ir_version(model):
    model.ir_version = 15
    assert "IR version 15, but the newest that Plait reads is 14" in refusal(model)


def test_an_output_of_another_dtype(model):
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT32
    assert 'output "y" is declared as int32, but the graph gives float32' in refusal(model)


@pytest.mark.parametrize(
    ("dims", "data", "message"),
    [
        ([2, 3], {"raw_data": bytes(20)}, "f32[2, 3]: expected 24 bytes of data, got 20"),
        ([2, 3], {"float_data": [1.0] * 7}, "f32[2, 3]: expected 6 elements of data, got 7"),
        ([2, 2**40], {}, "expected 2199023255552 elements of data, got 0"),
        ([2, -3], {"raw_data": bytes(24)}, "-3"),
        ([2**62, 2**62], {"raw_data": b""}, "4611686018427387904"),
    ],
)
def test_sizes_that_disagree_with_the_data(model, dims, data, message):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims, **data)
    model.graph.initializer[0].CopyFrom(tensor)
    text = refusal(model)
    assert 'initializer "w"' in text
    assert message in text


def test_every_truncation_is_called_one(model):
    data = model.SerializeToString()
    for length in range(2, len(data)):
        assert "truncated" in refusal(data[:length]), length


def test_damage_gives_an_error_or_a_graph():
    body = """c = Conv<pads=[1, 1], strides=[2]>(x, w)  p = MaxPool<kernel_shape=[2]>(c)
              s = Shape(p)  g = Gather(s, i)  t = Concat<axis=0>(g, k)  r = Reshape(p, t)
              a, b = Split<axis=1>(r)  u = Slice(a, i, k, i)  y = Softmax<axis=1>(u)"""
    model = model_of(12, "float[n, 1, 9] x", body, w=floats(2, 1, 3), i=[0], k=[-1])
    plait.from_onnx(model)
    data = np.frombuffer(model.SerializeToString(), np.uint8)
    random = np.random.default_rng(0)
    messages = []
    for _ in range(3000):
        damaged = data.copy()
        damaged[random.integers(len(data))] = random.choice(
            [0, 1, 2, 127, 255, random.integers(256)]
        )
        try:
            plait.from_onnx(damaged.tobytes())
        except plait.Error as error:
            messages.append(str(error))
    assert len(messages) > 1000
    assert [text for text in messages if "bug in Plait" in text] == []


class TestExternalData:
    @pytest.fixture
    def folder(self, tmp_path):
        (tmp_path / "model" / "data").mkdir(parents=True)
        for path in ("model/data/w.bin", "outside.bin"):
            (tmp_path / path).write_bytes(bytes(5) + floats(2, 3).tobytes())
        (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "outside.bin")
        os.mkfifo(tmp_path / "model" / "pipe")
        return tmp_path / "model"

    @staticmethod
    def save(model, path, **entries):
        weight = model.graph.initializer[0]
        weight.ClearField("raw_data")
        weight.data_location = TensorProto.EXTERNAL
        for key, value in entries.items():
            weight.external_data.add(key=key, value=str(value))
        path.write_bytes(model.SerializeToString())
        return path

    @staticmethod
    def check(path):
        y = plait.Session(plait.load(path)).run({"x": np.eye(2, dtype="f4")})["y"]
        np.testing.assert_array_equal(y, floats(2, 3))

    def test_as_onnx_writes_it(self, model, tmp_path):
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
        self.check(tmp_path / "m.onnx")

    def test_at_an_odd_offset_in_a_subfolder(self, model, folder):
        self.check(self.save(model, folder / "m.onnx", location="data/w.bin", offset=5, length=24))

    def test_in_a_cache_of_links(self, model, folder):
        stored = self.save(model, folder.parent / "stored.onnx", location="link.bin", offset=5)
        (folder / "m.onnx").symlink_to(stored)
        self.check(folder / "m.onnx")

    @pytest.mark.parametrize(
        ("entries", "message"),
        [
            ({"location": "../outside.bin"}, "outside the model's folder"),
            ({"location": "data/../../outside.bin"}, "outside the model's folder"),
            ({"location": "{parent}/outside.bin"}, "outside the model's folder"),
            ({"location": "link.bin"}, "outside the model's folder"),
            ({"location": "absent.bin"}, '"absent.bin", which cannot be opened: No such file'),
            ({"location": "pipe"}, "which is not a file"),
            ({}, "expected a file name"),
            ({"location": "data/w.bin", "offset": "6"}, "needs 24 bytes at offset 6"),
            (
                {"location": "data/w.bin", "offset": "-1"},
                'the offset of its external data, got "-1"',
            ),
            ({"location": "data/w.bin", "length": "20"}, "expected 24 bytes of data, got 20"),
        ],
    )
    def test_bad(self, model, folder, entries, message):
        entries = {key: value.format(parent=folder.parent) for key, value in entries.items()}
        with pytest.raises(plait.Error, match=re.escape(message)):
            plait.load(self.save(model, folder / "m.onnx", **entries))

    def test_without_a_path(self, model, folder):
        path = self.save(model, folder / "m.onnx", location="data/w.bin")
        assert "must be loaded from its path" in refusal(path.read_bytes())

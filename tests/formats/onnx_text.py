"""Small ONNX models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx.parser
from onnx import numpy_helper


def model_of(opset, inputs, body, **initializers):
    """A model in ONNX's text syntax, whose output is `y`. A list is a constant of `int64`."""
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} main ({inputs}) => (float y) {{ {body} }}")
    model.graph.output[0].ClearField("type")
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)

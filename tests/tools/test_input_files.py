"""Inputs in the files that NumPy, safetensors and onnx write."""

import json
import struct
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors
import safetensors.numpy
from onnx import helper, numpy_helper

PLAIN = ["bool", "float16", "float32", "float64"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]
BYTE_FLOATS = [f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
NARROW = {"float4_e2m1fn": "float4_e2m1fn"} | {
    f"{sign}int{bits}": f"q{sign}int{bits}" for sign in ("", "u") for bits in (2, 4)
}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def sample(name, shape=(3, 5)):
    """Random bits, but for those of NaN and infinity."""
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    top = 2 if name == "bool" else 4 if name.endswith("int2") else 16 if name in NARROW else 256
    bits = np.random.default_rng(1).integers(0, top, int(np.prod(shape)) * dtype.itemsize, np.uint8)
    array = bits.view(dtype).reshape(shape)
    with np.errstate(invalid="ignore"):
        array[~np.isfinite(array.astype(np.float64))] = 1
    return array


def write_graph(**inputs):
    """A graph that gives its inputs back."""
    ports = ", ".join(
        f'%"{name}": {NARROW.get(array.dtype.name, array.dtype.name)}{list(array.shape)}'
        for name, array in inputs.items()
    )
    body = " ".join(f'output "{name}" = %"{name}"' for name in inputs)
    Path("g.txt").write_text(f"graph g({ports}) {{ {body} }}")


def assert_read(tool, arguments, **inputs):
    write_graph(**inputs)
    tool(f"run g.txt {arguments} --device reference -o out.npz")
    with np.load("out.npz") as outputs:
        for name, array in inputs.items():
            got = outputs[name].view(array.dtype) if outputs[name].dtype == "V2" else outputs[name]
            assert (got.shape, got.tolist()) == (array.shape, array.astype(got.dtype).tolist())


def refusal(tool, content, dtype="float32"):
    write_graph(x=sample(dtype))
    Path("bad").write_bytes(content)
    message = tool.error("run g.txt -i bad")
    assert message.startswith("plait: bad: ")
    return message


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("ends", "<>")
def test_npy(tool, version, order, ends):
    x = sample("float64", (2, 3, 4))
    with open("x", "wb") as file:
        np.lib.format.write_array(file, x.astype(f"{ends}f8", order=order), version)
    assert_read(tool, "-i x=x", x=x)


def test_a_name_picks_its_member_of_an_archive_or_the_only_one(tool):
    x = np.arange(3, dtype=np.float32)
    np.savez("only.npz", x)
    np.savez("several.npz", label=np.arange(2), x=x)
    for archive in ("only.npz", "several.npz"):
        assert_read(tool, f"-i x={archive}", x=x)


def test_compressed_npz(tool):
    arrays = {name: np.asfortranarray(sample(name)) for name in PLAIN}
    np.savez_compressed("in.npz", **arrays)
    assert_read(tool, "-i in.npz", **arrays)


class TestSafetensors:
    def test_every_dtype_of_whole_bytes(self, tool):
        arrays = {name: sample(name) for name in [*PLAIN, "bfloat16", *BYTE_FLOATS]}
        arrays |= {"scalar": np.array(7), "empty": np.zeros((2, 0)), "größe/😀.0": np.arange(3)}
        safetensors.numpy.save_file(arrays, "weights.bin", metadata={"note": '"a"\n\\'})
        assert_read(tool, "-i weights.bin", **arrays)

    def test_four_bit_floats(self, tool):
        x = sample("float4_e2m1fn", (3, 6))
        codes = x.view(np.uint8)
        pairs = codes[:, ::2] | codes[:, 1::2] << 4  # As in PyTorch's float4_e2m1fn_x2.
        spec = safetensors.TensorSpec(
            dtype="float4_e2m1fn_x2", shape=[3, 3], data_ptr=pairs.ctypes.data, data_len=pairs.size
        )
        Path("in").write_bytes(safetensors.serialize({"x": spec}))
        assert_read(tool, "-i in", x=x)

    def test_plain_numbers_for_a_packed_input(self, tool):
        x = sample("int4")
        safetensors.numpy.save_file({"x": x.astype(np.int32)}, "in")
        assert_read(tool, "-i in", x=x)
        content = safetensors.numpy.save({"x": np.full((3, 5), 8)})
        assert 'tensor "x" holds 8, which does not fit' in refusal(tool, content, "int4")

    @staticmethod
    def file_of(header, data=bytes(60)):
        header = header if isinstance(header, bytes) else json.dumps(header).encode()
        return struct.pack("<Q", len(header)) + header + data

    @pytest.mark.parametrize("length", [0x280, 0x123, 0x108, 0x8B1F])
    def test_escapes_and_lengths_that_look_like_other_files(self, tool, length):
        name, x = "é€😀/", sample("float32")
        entry = {"dtype": "F32", "shape": [3, 5], "data_offsets": [0, 60], "more": [{"a": None}]}
        content = self.file_of(json.dumps({name: entry}).encode().ljust(length), x.tobytes())
        assert list(safetensors.numpy.load(content)) == [name]
        Path("in").write_bytes(content)
        assert_read(tool, "-i in", **{name: x})

    @pytest.mark.parametrize(
        ("change", "words"),
        [
            ({"shape": [3, 4]}, "is f32[3, 4]: expected 48 bytes of data"),
            ({"shape": [-3, 5]}, "expected a whole number"),
            ({"shape": [3.5]}, "expected ',' or ']'"),
            ({"shape": [2**40, 2**40]}, 'tensor "x"'),
            ({"data_offsets": [4, 64]}, "follows a gap"),
            ({"data_offsets": [60, 0]}, "its offsets are [60, 0]"),
            ({"data_offsets": [0]}, "two data_offsets"),
            ({"dtype": "F33"}, 'unsupported dtype "F33"'),
            ({"dtype": "F4", "shape": [121]}, "no whole number of bytes"),
        ],
    )
    def test_an_inconsistent_header(self, tool, change, words):
        entry = {"dtype": "F32", "shape": [3, 5], "data_offsets": [0, 60]}
        content = self.file_of({"x": entry | change})
        with pytest.raises(safetensors.SafetensorError):
            safetensors.deserialize(content)
        assert words in refusal(tool, content)

    def test_other_bad_files(self, tool):
        entry = b'{"dtype": "U8", "shape": [60], "data_offsets": [0, 60]}'
        good = safetensors.numpy.save({"x": sample("float32")})
        for content, words in [
            (good[:-1], "truncated: expected 60 bytes of data, got 59"),
            (good[:20], "bytes of header, got 12"),
            (good + b"\n", "too long"),
            (self.file_of(b'{"x": %s, "y": %s}' % (entry, entry)), '"y" overlaps another'),
            (self.file_of(b'{"x": %s, "x": %s}' % (entry, entry)), 'two tensors are named "x"'),
            (self.file_of(b'{"x": %s' % entry), "header is damaged"),
            (self.file_of(b'{"\\ud800": %s}' % entry), "surrogates"),
            (self.file_of(b'{"__metadata__": ' + b"[" * 10**5), "nesting"),
            (safetensors.numpy.save({"x": np.zeros(1, np.complex64)}), 'unsupported dtype "C64"'),
            (LFS_POINTER, "git lfs pull"),
        ]:
            assert words in refusal(tool, content)


class TestOnnxTensors:
    @pytest.mark.parametrize("raw", [True, False])
    def test_every_dtype(self, tool, raw):
        arrays = {name: sample(name) for name in [*PLAIN, "bfloat16", *BYTE_FLOATS, *NARROW]}
        arrays |= {"scalar": np.array(7), "empty": np.zeros((2, 0), np.float32)}
        for name, array in arrays.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = (
                numpy_helper.from_array(array, name)
                if raw
                else helper.make_tensor(name, kind, array.shape, array.flatten())
            )
            onnx.save_tensor(tensor, f"{name}.pb")
            arrays[name] = numpy_helper.to_array(tensor)
        assert_read(tool, " ".join(f"-i {name}.pb" for name in arrays), **arrays)

    def test_which_input_it_is(self, tool):
        x, w = sample("float32"), sample("int8")
        onnx.save_tensor(numpy_helper.from_array(x, "xx"), "named.pb")
        onnx.save_tensor(numpy_helper.from_array(w), "nameless.pb")
        assert_read(tool, "-i named.pb", only=x)
        assert_read(tool, "-i x=named.pb -i xx=nameless.pb", x=x, xx=w)
        assert "-i NAME=nameless.pb" in tool.error("run g.txt -i nameless.pb")
        write_graph(x=x, w=w)
        assert 'none is "xx" (did you mean "x"?)' in tool.error("run g.txt -i named.pb")

    def test_an_input_that_the_graph_writes(self, tool):
        onnx.save_tensor(numpy_helper.from_array(np.array([1, 2], np.int32)), "x.pb")
        result = tool.json("run writes.plait.txt -i x.pb")
        assert result["written_inputs"]["x"]["values"] == [2, 4]

    def test_extents_in_one_field_and_external_data(self, tool):
        x = sample("float32")
        tensor = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, data_location="EXTERNAL")
        tensor.external_data.add(key="location", value="x.data")
        content = b"\x0a\x02\x03\x05" + tensor.SerializeToString()
        assert onnx.load_tensor_from_string(content).dims == [3, 5]
        Path("x.pb").write_bytes(content)
        x.tofile("x.data")
        assert_read(tool, "-i x.pb", x=x)

    def test_bad_files(self, tool):
        tensor = numpy_helper.from_array(sample("float32"), "x")
        good = tensor.SerializeToString()
        tensor.dims[0] = 4
        model = helper.make_model(helper.make_graph([], "g", [], []))
        for content, words in [
            (good[:-1], f"ONNX tensor is truncated: expected at least {len(good)} bytes"),
            (good[:6], "expected 15 elements of data, got 0"),
            (tensor.SerializeToString(), "f32[4, 5]: expected 80 bytes of data, got 60"),
            (numpy_helper.from_array(np.array(["a"])).SerializeToString(), "element type string"),
            (model.SerializeToString(), "got an ONNX model"),
        ]:
            assert words in refusal(tool, content)
        Path("x.pb").write_bytes(good)
        assert "got an ONNX tensor" in tool.error("show x.pb")


@pytest.mark.parametrize("kind", ["safetensors", "onnx"])
def test_a_pipe(tool, kind):
    x = np.array([[1.5, 2]], np.float32)
    content = (
        safetensors.numpy.save({"x": x})
        if kind == "safetensors"
        else numpy_helper.from_array(x).SerializeToString()
    )
    command = [tool.path, "run", "same.plait.txt", "-i", "/dev/stdin", "--json"]
    done = subprocess.run(command, input=content, capture_output=True, check=True)
    assert json.loads(done.stdout)["outputs"]["y"]["values"] == [1.5, 2]

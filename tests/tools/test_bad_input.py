"""Bad input exits with 1, and bad usage with 2. Each gets one message that names the thing."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.formats.onnx_text import floats, model_of


@pytest.fixture
def arrays(tool):
    np.save("x.npy", floats(4, 3))
    np.save("w.npy", floats(3))
    np.save("doubles.npy", np.zeros((4, 3)))
    np.save("wide.npy", floats(4, 5))
    np.save("ids.npy", np.array([0, 7]))
    np.savez("others.npz", a=floats(1), b=floats(1))
    np.savez("extra.npz", x=floats(4, 3), w=floats(3), bias=floats(3))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", ['missing inputs "x" (f32[n, 3]), "w" (f32[3])', "--random"]),
        ("-i x=x.npy", ['missing input "w" (f32[3])']),
        ("-i xx=x.npy --random", ['no input "xx"', 'did you mean "x"', 'it has "x", "w"']),
        ("-i extra.npz", ["extra.npz", 'no input "bias"']),
        ("-i x=x.npy -i x=x.npy", ['input "x" is given twice']),
        ("-i x.npy", ["2 inputs", "-i NAME=x.npy"]),
        ("-i x=others.npz", ['the archive has no "x"', '"a", "b"']),
        ("-i x=absent.npy", ["absent.npy", "No such file"]),
        ("-i x=cut.npy", ["cut.npy", "truncated"]),
        ("-i x=scale.plait.txt", ["scale.plait.txt", "expected"]),
        ("-i x=doubles.npy --random", ['"x"', "32", "64"]),
        ("-i x=w.npy --random", ['"x"', "rank", "f32[n, 3]", "f32[3]"]),
        ("-i x=wide.npy --random", ['"x"', "[n, 3]", "[4, 5]"]),
        ("--random", ["--dim n=SIZE"]),
        ("--random --dim m=2", ['no dimension "m"', 'it has "n"']),
        ("-i x=x.npy --random --dim n=2", ["--dim makes n 2", "f32[4, 3]"]),
        ("--random --dim n=4611686018427387904", ['"x"', "4611686018427387904"]),
        ("--random --dim n=1 --device cpuu", ['"cpuu" (did you mean "cpu"?)', "reference"]),
    ],
)
@pytest.mark.parametrize("command", ["run", "check"])
def test_bad_inputs(tool, arrays, command, arguments, words):
    message = tool.error(f"{command} scale.plait.txt {arguments}")
    assert [word for word in words if word not in message] == [], message


def test_a_misspelt_dimension_or_variant(tool):
    Path("g.txt").write_text("graph g(%x: f32[batch]) { output y = %x }")
    assert 'did you mean "batch"' in tool.error("run g.txt --random --dim bacth=2")
    assert 'did you mean "minimal"' in tool.error("run g.txt -i [1] --device vulkan:minmal")


def test_an_index_out_of_range(tool, arrays):
    message = tool.error("run lookup.plait.txt -i ids=ids.npy -i table=w.npy -o out.npz")
    assert all(word in message for word in ("lookup.plait.txt:2", "7", "3")), message
    assert not Path("out.npz").exists()


def test_outputs_that_cannot_be_written(tool):
    run = "run writes.plait.txt --random --dim n=2"
    assert "absent/out.npz" in tool.error(f"{run} -o absent/out.npz")
    assert "holds one array, but the run gives 2" in tool.error(f"{run} -o out.npy")
    assert "absent/g.plait" in tool.error("convert scale.plait.txt absent/g.plait")
    with open("scale.plait.txt") as read_only:
        done = subprocess.run([tool.path, *run.split()], stdout=read_only, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"plait: cannot write to standard output\n")


def onnx_bytes(opset=13, body="y = MatMul(x, w)"):
    return model_of(opset, "float[2, 3] x", body, w=floats(3, 99)).SerializeToString()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", ["empty"]),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), ["expected a .plait file"]),
        (b"version https://git-lfs.github.com/spec/v1\nsize 9\n", ["LFS"]),
        (onnx_bytes()[:700], ["truncated", "got 700"]),
        (onnx_bytes(opset=99), ["opset 99", "29"]),
        (onnx_bytes(body="[a] t = Det(x)  [b] y = Foo(t)"), ['Det: node "a"', 'Foo: node "b"']),
        (b"graph g(%x: f32[2]) { %y = Rellu(%x) }", ["Rellu", "Relu"]),
        (b"plait 99 graph g() {}", ["version 99"]),
        (b"graph g(%x: f32[2]) { %y = Relu(", ["expected"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
@pytest.mark.parametrize("command", ["run bad --random", "show bad", "convert bad out.plait"])
def test_bad_graphs(tool, command, content, words):
    Path("bad").write_bytes(content)
    message = tool.error(command)
    assert message.startswith("plait: bad:")
    assert [word for word in words if word not in message] == [], message
    assert not Path("out.plait").exists()


def test_a_plait_file_that_is_truncated_or_damaged(tool):
    Path("m.onnx").write_bytes(onnx_bytes())
    tool("convert m.onnx m.plait")
    data = bytearray(Path("m.plait").read_bytes())
    Path("cut.plait").write_bytes(data[:-10])
    assert "truncated" in tool.error("run cut.plait --random")
    data[-100] ^= 1
    Path("damaged.plait").write_bytes(data)
    assert "checksum" in tool.error("run damaged.plait --random")


def test_converting_to_onnx(tool):
    Path("m.onnx").write_bytes(onnx_bytes())
    assert tool.error("convert m.onnx out.onnx").startswith("plait: out.onnx: Plait reads ONNX")
    assert not Path("out.onnx").exists()


def test_a_file_that_is_absent_or_a_folder(tool):
    assert "absent.onnx" in tool.error("show absent.onnx")
    Path("folder").mkdir()
    assert "folder" in tool.error("show folder")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ("", "expected a command (run, bench"),
        ("rnu g", 'did you mean "run"'),
        ("run", "FILE is required"),
        ("run g --colour", 'run has no option "--colour"\n'),
        ("run g --randm", 'no option "--randm" (did you mean "--random"?)'),
        ("run g -random", 'did you mean "--random"'),
        ("run --devcie=cpu", 'no option "--devcie" (did you mean "--device"?)'),
        ("bench g --thread 2", 'did you mean "--threads"'),
        ("run g --profile", "it belongs to bench"),
        ("cache claer", 'did you mean "clear"'),
        ("run g h", "h"),
        ("run g --dim n", 'expected NAME=SIZE, got "n"'),
        ("run g --dim n=-1", 'at least 0, got "-1"'),
        ("run g --dim n=1 --dim n=2", "given twice"),
        ("run g --threads -1", "--threads"),
        ("run g --seed -1", "--seed"),
        ("bench g --runs 2 --seconds 1", "excludes"),
        ("check g --tolerance nan", "--tolerance"),
        ("convert g", "OUT is required"),
    ],
)
def test_bad_usage(tool, arguments, word):
    message = tool.error(arguments, code=2)
    assert word in message
    assert "--help" in message


@pytest.mark.parametrize("command", ["run -o", "bench --runs 1 --trace", "draw --format dot -o"])
def test_the_graphs_own_file_is_not_overwritten(tool, command):
    before = Path("scale.plait.txt").read_text()
    message = tool.error(f"{command} ./scale.plait.txt scale.plait.txt --random --dim n=2")
    assert "is the graph's own file" in message and Path("scale.plait.txt").read_text() == before

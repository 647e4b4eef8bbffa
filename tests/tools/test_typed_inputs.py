"""What people type: literal inputs, and text graphs from any editor."""

from pathlib import Path

import numpy as np
import pytest

nan, inf = np.nan, np.inf


def command(kind, *inputs):
    Path("g.txt").write_text(f"graph g(%x: {kind}) {{ output y = %x }}")
    return ["run", "g.txt", "--device", "reference", "-o", "y.npy", "-i", *inputs]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("f32[n]", "x=[1,2,3]", np.float32([1, 2, 3])),
        ("f32[n]", " [ 1., .5, -.5, +2, 1E-3, ]", np.float32([1, 0.5, -0.5, 2, 1e-3])),
        ("f64[n]", "x=[nan, NaN, inf, -Infinity, -0.0]", np.array([nan, nan, inf, -inf, -0.0])),
        ("f16[n]", "x=[0.1, 65504]", np.float16([0.1, 65504])),
        ("i64[n, 2]", "x=[[1, 2],\n [3, -9223372036854775808]]", np.array([[1, 2], [3, -(2**63)]])),
        ("u64[]", "x=18446744073709551615", np.uint64(2**64 - 1)),
        ("i32[n, m]", "[[11]]", np.int32([[11]])),
        ("i32[n, m]", "[[]]", np.int32([[]])),
        ("i8[]", "-128", np.int8(-128)),
        ("f32[]", "x=-inf", np.float32(-inf)),
        ("f32[]", "x=.25", np.float32(0.25)),
        ("bool[]", "x=True", np.True_),
        ("bool[n]", "x=[true, False, 1, 0]", np.array([True, False, True, False])),
        ("qi4[n]", "x=[-8, 7, 3]", np.int8([-8, 7, 3])),
        ("f8e4m3fn[n]", "x=[448, 0.5]", np.float32([448, 0.5])),
        ("i32[n]", "x=[]", np.int32([])),
        ("f32[n, 3]", "x=[]", np.zeros((0, 3), np.float32)),
        ("f32[n, m, k]", "x=[[], []]", np.zeros((2, 0, 0), np.float32)),
    ],
)
def test_a_literal_takes_the_inputs_dtype(tool, kind, text, expected):
    tool(command(kind, text))
    got = np.load("y.npy")
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("f32[n, m]", "x=[[1, 2], [3]]", '"x":1:10: the lists are ragged: expected a length of 2'),
        ("f32[n, m]", "x=[[1], 2]", "ragged: expected a list, got a number"),
        ("f32[n, m]", "x=[1, [2]]", "ragged: expected a number, got a list"),
        ("f32[n, m]", "x=[[], [1]]", "ragged: expected a length of 0, got 1"),
        ("u8[n]", "x=[1, 256]", "within the range of uint8, got 256"),
        ("u8[n]", "x=[-1]", "within the range of uint8, got -1"),
        ("qi4[n]", "x=[8]", "within the range of qint4, got 8"),
        ("f16[n]", "x=[1e5]", "within the range of float16"),
        ("i32[n]", "x=[1.5]", "expected an integer"),
        ("i32[]", "x=nan", "expected an integer"),
        ("bool[n]", "x=[2]", "expected true or false"),
        ("f32[n]", "x=[1, 2", "expected ',' or ']'"),
        ("f32[n]", "x=[1 2]", "expected ',' or ']'"),
        ("f32[n]", "x=1,2", "a list needs brackets"),
        ("f32[n]", "x=1", "wrong rank: expected f32[n], got f32[]"),
        ("f32[3]", "x=[1, 2]", "f32[3]"),
        ("f32[n]", "x=" + "[" * 5000, "at most 32 axes"),
        ("f32[n]", "x=", "expected a file or a value"),
        ("f32[n]", "x=1.npy", "1.npy: "),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_literal(tool, kind, text, words):
    assert words in tool.error(command(kind, text))


def test_a_file_comes_before_a_literal_of_its_name(tool):
    with open("3", "wb") as file:
        np.save(file, np.int32(4))
    tool(command("i32[]", "x=3"))
    assert np.load("y.npy") == 4


def test_a_literal_fixes_sizes_and_needs_a_name_among_several_inputs(tool):
    result = tool.json("run scale.plait.txt -i x=[[1,2,3],[4,5,6]] -i w=[1,0,-1]")
    assert result["outputs"]["y"]["values"] == [1, 0, -3, 4, 0, -6]
    for flag in ("-i ", "-i", "--input ", "--input="):
        assert "-i NAME=[1,2]" in tool.error(f"run scale.plait.txt {flag}[1,2]")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_text_graph_from_any_editor(tool, line_end, mark):
    lines = [
        "# négatif",
        "graph\tg(%x:\tf32[n])\t{",
        "\t%y = Neg(%x)\t# here",
        "\toutput y = %y",
        "}",
    ]
    text = mark + line_end.join(lines)
    Path("g.txt").write_bytes(text.encode())
    assert tool.json("run g.txt -i [1,-2]")["outputs"]["y"]["values"] == [-1, 2]
    Path("g.txt").write_bytes(text.replace("Neg", "Nge").encode())
    message = tool.error("show g.txt")
    assert "g.txt:3" in message
    assert "did you mean" in message

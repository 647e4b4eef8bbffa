"""Drawing with the tool, from Python and in a notebook."""

import re
from pathlib import Path

import pytest

import plait
from tests.tools.drawing import graphs
from tests.tools.drawing.graphs import case

STARTS = {"dot": "digraph ", "svg": "<svg ", "html": "<!DOCTYPE html>"}


@pytest.mark.parametrize("format", STARTS)
def test_the_tool_takes_the_format_from_the_name_or_the_option(tool, format):
    assert tool(f"draw scale.plait.txt -o out.{format.upper()}") == ""
    text = Path(f"out.{format.upper()}").read_text()
    assert text.startswith(STARTS[format]) and "scale.plait.txt" in text
    assert tool(f"draw scale.plait.txt --format {format}") == text
    tool(f"draw scale.plait.txt --format {format} -o other.svg")
    assert Path("other.svg").read_text() == text


def test_the_tool_compiles_unless_told_not_to(tool):
    assert "cluster_" in tool("draw reverse.plait.txt")
    written = tool("draw reverse.plait.txt --as-written --device absent")
    assert "CopyInplace" in written and "cluster_" not in written


def test_the_tool_runs_the_graph_if_given_sizes(tool):
    assert "only after a run" in tool("draw reverse.plait.txt --format svg")
    assert "arena on cpu: 4 KiB" in tool("draw reverse.plait.txt --format svg --dim n=1024")
    assert "ignored" in tool.start("draw reverse.plait.txt --as-written --dim n=4", 0).stderr


def test_the_tool_refuses_what_it_cannot_do(tool):
    assert "does not end in .html, .svg or .dot" in tool.error("draw scale.plait.txt -o out.png")
    assert "absent/out.svg" in tool.error("draw scale.plait.txt -o absent/out.svg")
    assert "absent.plait" in tool.error("draw absent.plait -o out.svg")
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("name", ["hostile", "hostile compiled"])
@pytest.mark.parametrize("format", STARTS)
def test_python_writes_what_it_returns(name, format, tmp_path):
    path = tmp_path / f"out.{format}"
    drawing = case(name).draw(path)
    assert drawing.startswith(STARTS[format])
    assert drawing == path.read_text("utf-8") == case(name).draw(format=format)
    assert len(repr(drawing)) < 50
    assert (drawing._repr_html_() is None) == (format == "dot")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"format": "htlm"}, ValueError, 'did you mean "html"'),
        ({"format": 3}, TypeError, "draw: format"),
        ({"path": "out.png"}, ValueError, "does not end in"),
        ({"path": 3}, TypeError, "draw: path"),
        ({"path": "absent/out.svg"}, plait.FileError, "absent/out.svg"),
        ({"title": None}, TypeError, "draw: title"),
        ({"max_boxes": 0}, ValueError, "must be positive"),
    ],
)
@pytest.mark.parametrize("name", ["writes", "writes compiled"])
def test_python_refuses_bad_arguments(name, arguments, error, message):
    with pytest.raises(error, match=message) as raised:
        case(name).draw(**arguments)
    assert isinstance(raised.value, plait.Error)


def test_a_notebook_shows_a_small_graph_whole_and_a_large_one_in_part():
    assert case("writes")._repr_svg_() == case("writes").draw(format="svg")
    wide = plait.Ir()
    with wide.main_graph:
        plait.output(plait.ops.concat([plait.input((1,)) for _ in range(5000)]))
    for ir in (graphs.tangle(5000, 4, 0), wide):
        cell = ir._repr_html_()
        assert len(cell) < 300_000
        assert re.search(r"not drawn.*4,80\d (ops|inputs)", cell)

"""What Graphviz makes of a drawing."""

import pytest

from tests.tools.drawing.graphs import CASES, HOSTILE, case
from tests.tools.drawing.picture import Picture


def lines_of(thing):
    """What Graphviz draws as the label of a node, a cluster or the graph."""
    texts = [step["text"] for step in thing.get("_ldraw_", []) if step["op"] == "T"]
    return [text.replace("\\\\", "\\") for text in texts]  # Its JSON escapes backslashes twice.


@pytest.mark.parametrize("name", CASES)
def test_it_has_the_boxes_and_edges_of_the_svg(name, graphviz):
    graph, picture = graphviz(case(name).draw(format="dot")), Picture(case(name))
    titles = [line.split("  ")[0] for thing in graph["objects"] for line in lines_of(thing)[:1]]
    assert all(titles.count(box.title) for box in picture.boxes)
    kinds = [edge["class"] for edge in graph.get("edges", []) if edge["style"] != "invis"]
    assert sorted(kinds) == sorted(edge.kind for edge in picture.edges)


def test_kernels_are_clusters_in_their_devices_colours(graphviz):
    objects = graphviz(case("split compiled").draw(format="dot"))["objects"]
    kernels = [thing for thing in objects if thing["name"].startswith("cluster_")]
    assert len(kernels) == case("split compiled").report()["kernels"]
    colours = {}
    for kernel in kernels:
        for node in kernel["nodes"]:
            colours[lines_of(objects[node])[0]] = kernel["fillcolor"]
    assert colours["Tanh"] == colours["Exp"] != colours["Sort"]


@pytest.mark.parametrize("name", ["hostile", "hostile compiled"])
def test_hostile_names_are_text(name, graphviz):
    title = '"]; injected [label="\\'
    graph = graphviz(case(name).draw(format="dot", title=title))
    assert lines_of(graph)[0] == title
    lines = [line for thing in graph["objects"] for line in lines_of(thing)]
    for shown in HOSTILE.values():
        assert lines.count(f"{shown}  f32[4]") == 2

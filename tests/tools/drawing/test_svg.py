"""What an SVG drawing shows, and where."""

import itertools
import re

import numpy as np
import pytest

import plait
from plait import ops
from tests.tools.drawing import graphs
from tests.tools.drawing.graphs import CASES, HOSTILE, case
from tests.tools.drawing.picture import SVG, Picture


def assert_boxes_are_apart(picture):
    """But for those that lie wholly within control flow."""
    bounds = np.array([box.bounds for box in picture.boxes])
    assert np.all(bounds >= 0) and np.all(bounds[:, 2:] < (picture.width, picture.height))
    for i, box in enumerate(picture.boxes):
        later = bounds[i + 1 :]
        later = later[(later[:, 1] < bounds[i, 3]) & (later[:, 3] > bounds[i, 1])]
        met = later[(later[:, 0] < bounds[i, 2]) & (later[:, 2] > bounds[i, 0])]
        assert len(met) == 0 or ("control" in box.kinds and box.holds(met.reshape(-1, 2), 8).all())


def assert_is_tidy(picture):
    assert_boxes_are_apart(picture)
    if not picture.edges:
        return
    for edge in picture.edges:
        assert np.all(np.diff(edge.points[:, 1]) > -0.01)
        picture.ends(edge)
    points = np.concatenate([edge.points for edge in picture.edges])
    starts = np.cumsum([0] + [len(edge.points) for edge in picture.edges[:-1]])
    for box in picture.boxes:
        within = box.holds(points, 0.5)
        some, whole = (
            np.logical_or.reduceat(within, starts),
            np.logical_and.reduceat(within, starts),
        )
        assert not np.any(some & ~whole if "control" in box.kinds else some), box


@pytest.mark.parametrize("name", CASES)
def test_no_box_meets_another_or_an_edge(name):
    assert_is_tidy(Picture(case(name)))


@pytest.mark.parametrize(("reach", "seed"), list(itertools.product((3, 10, 80), range(2))))
def test_random_graphs_are_tidy_and_lose_no_edge(reach, seed):
    ir = graphs.tangle(80, reach, seed)
    picture = Picture(ir)
    assert_is_tidy(picture)
    far = sum(text.startswith("↑") for box in picture.boxes for text in box.texts)
    assert len(picture.edges) + far == 1 + sum(
        len({id(x) for x in op.inputs}) for op in ir.main_graph.ops
    )


def test_ten_thousand_ops_make_a_drawing_in_proportion():
    ir = graphs.tangle(10_000, 300, 0)
    svg = ir.draw(format="svg")
    assert len(svg) < 10_000 * 2000
    assert float(re.search(r'width="(.*?)"', svg)[1]) < 300 * 250  # No row has 300 boxes.
    text = ir.draw(format="html")
    assert text.count('<g class="box op ') == 10_000


@pytest.mark.parametrize("name", ["encoder", "encoder compiled"])
def test_bert_is_a_narrow_column_without_long_edges(name):
    picture = Picture(case(name))
    assert picture.width < 1100
    assert max(np.ptp(edge.points[:, 1]) for edge in picture.edges) < picture.height / 12
    assert sum("↑ mask" in box.texts for box in picture.boxes) == 11
    (mask,) = (box for box in picture.boxes if box.title == "mask")
    assert "↓ to 11 far below" in mask.texts
    # Weights are lines in their users' boxes.
    assert {box.title for box in picture.of_kind("input")} == {"tokens", "mask"}
    assert (
        sum(any(fact.startswith("constant") for fact in box.facts) for box in picture.boxes) >= 48
    )


def test_a_chain_runs_straight_down():
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((4,), name="x")
        for i in range(6):
            x = ops.tanh(ops.exp(x)) * plait.input((4,), name=f"scale{i}") + x
        plait.output(x, "y")
    assert len({box.bounds[0] + box.bounds[2] for box in Picture(ir).of_kind("op")}) == 1


def test_views_writes_and_their_order_have_edges_of_their_own():
    picture = Picture(case("writes"))
    assert ("table", "ReshapeInplace") in picture.links("view")
    assert picture.links("write") == {("SliceInplace", "AddInplace")}
    assert ("AddInplace", "Exp") in picture.links("order")
    assert {"alias", "in place", "waits for"} <= set(picture.text.split("\n"))


def test_a_forced_copy_and_a_write_in_place_are_shown():
    picture = Picture(case("writes compiled"))
    assert "copy of table (124 bytes)" in picture.text
    assert [source for source, _ in picture.links("write")] == ["table"]
    assert ["table", "updated"] in [box.texts for box in picture.of_kind("output")]


@pytest.mark.parametrize("name", [name for name in CASES if "compiled" in name])
def test_each_kernel_is_a_box(name):
    assert len(Picture(case(name)).of_kind("kernel")) == case(name).report()["kernels"]


def test_a_kernel_holds_the_ops_that_were_fused():
    kernels = Picture(case("encoder compiled")).of_kind("kernel")
    assert sum({"MatMul", "Add", "Gelu"} <= set(box.texts) for box in kernels) == 12


@pytest.mark.parametrize("name", ["control", "control compiled"])
def test_bodies_lie_within_their_ops(name):
    picture = Picture(case(name))
    loop, branch, until = picture.of_kind("control")
    for outer, roles in (
        (loop, ["body"]),
        (branch, ["then", "else"]),
        (until, ["condition", "body"]),
    ):
        assert all(any(text.startswith(role) for text in outer.texts[1:]) for role in roles)
    (tanh,) = (box for box in picture.boxes if "Tanh" in box.texts)
    assert branch.holds(np.reshape(tanh.bounds, (2, 2))).all()


def test_a_body_that_is_called_often_is_drawn_once():
    ir = plait.Ir()
    with ir.main_graph:
        x = plait.input((4,), name="x")
        layer = ir.create_graph(lambda a: ops.tanh(a), x)
        for _ in range(3):
            (x,) = ops.call(layer, x)
        plait.output(x)
    picture = Picture(ir)
    assert [box.title for box in picture.of_kind("op")] == ["Tanh"]
    assert picture.text.count("as at its first use") == 2


def test_devices_have_colours_and_transfers_have_boxes():
    picture = Picture(case("split compiled"))
    colours = {
        (box.kinds[2], box.facts[[fact.startswith("device") for fact in box.facts].index(True)])
        for box in picture.of_kind("kernel")
    }
    assert colours == {("device0", "device: cpu"), ("device1", "device: vulkan")}
    assert [box.texts[1] for box in picture.of_kind("transfer")] == [
        "vulkan → cpu (6 KiB)",
        "cpu → vulkan (6 KiB)",
    ]
    assert "arena on cpu" in picture.text and "arena on vulkan" in picture.text
    assert {box.title for box in Picture(case("split")).of_kind("device0")} == {"Sort"}


def test_a_size_from_data_shows_the_wait_and_who_needs_it():
    picture = Picture(case("data sizes compiled"))
    (finder,) = (box for box in picture.boxes if any("the host waits for" in t for t in box.texts))
    assert any(text.endswith(" = 7") for text in finder.texts)
    assert finder.title in {source for source, _ in picture.links("order")}
    assert "held on cpu" in picture.text


@pytest.mark.parametrize("name", ["user kernel", "user kernel compiled"])
def test_a_users_kernel_goes_by_its_name(name):
    assert any("smooth" in box.texts for box in Picture(case(name)).of_kind("heavy"))


def blocks_of(lane):
    """The left, right, top and bottom of each."""
    for block in lane.iterfind(f"{SVG}g"):
        rectangle = block.find(f"{SVG}rect")
        left, width = (float(rectangle.get(key).rstrip("%")) for key in ("x", "width"))
        top, height = (float(rectangle.get(key)) for key in ("y", "height"))
        yield left, left + width, top, top + height


@pytest.mark.parametrize("name", ["encoder", "control", "split", "data sizes"])
def test_buffers_that_are_live_together_lie_apart(name):
    lanes = Picture(case(f"{name} compiled")).groups("lane")
    assert lanes
    for lane in lanes:
        for a, b in itertools.combinations(blocks_of(lane), 2):
            # The thinnest are drawn a pixel tall.
            assert (
                min(a[1], b[1]) - max(a[0], b[0]) < 0.01 or min(a[3], b[3]) - max(a[2], b[2]) < 1.1
            )


@pytest.mark.parametrize("name", ["encoder", "control"])
def test_the_chart_agrees_with_the_report(name):
    session = graphs.run(case(name), size=1024 if name == "control" else 64)
    text = Picture(session).text
    arena, live = re.search(r"· (.*) of arena · (.*?) live at most", text).groups()
    assert f"arena on cpu: {arena} · the line is what is live, at most {live} at" in text


def test_without_a_chart_it_says_why():
    assert "only after a run" in Picture(case("control not run")).text
    assert "an empty graph" in Picture(case("empty")).text
    assert "an empty graph" in Picture(case("empty compiled")).text


@pytest.mark.parametrize("name", ["hostile", "hostile compiled"])
def test_hostile_names_are_text(name):
    picture = Picture(case(name), title=next(iter(HOSTILE)))
    for kind in ("input", "output"):
        assert sorted(box.title for box in picture.of_kind(kind)) == sorted(HOSTILE.values())
    tags = {element.tag.removeprefix(SVG) for element in picture.root.iter()}
    assert tags <= {"svg", "style", "g", "rect", "path", "text", "title"}


def test_a_long_name_keeps_its_ends():
    ir = plait.Ir()
    with ir.main_graph:
        plait.input((), name="first" + "大" * 100_000 + "last")
    (box,) = Picture(ir).boxes
    assert re.fullmatch("first大+…大+last", box.title)
    assert len(ir.draw(format="svg")) < 10_000


@pytest.mark.parametrize("name", ["encoder", "encoder compiled", "control", "control compiled"])
@pytest.mark.parametrize("most", [1, 7])
def test_a_note_stands_for_what_does_not_fit(name, most):
    picture = Picture(case(name), max_boxes=most)
    assert_is_tidy(picture)
    assert len(picture.boxes) <= most + 5
    assert "not drawn" in [box.title for box in picture.of_kind("note")]

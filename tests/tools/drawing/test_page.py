"""The HTML page, and what a notebook shows, in a real browser."""

import pytest

from tests.tools.drawing.browser import ENTER, ESCAPE, SHIFT
from tests.tools.drawing.graphs import CASES, HOSTILE, case

BOUNDS = "it.getBoundingClientRect().toJSON()"
# The texts that stick out of their boxes.
SPILT = """[...document.querySelectorAll('.box text')].filter(text => {
  const own = text.getBBox(), box = text.parentNode.querySelector('.outline').getBBox();
  return own.x < 0 || own.x + own.width > box.width || own.y + own.height > box.height;
}).map(text => text.textContent)"""


@pytest.fixture
def browser(firefox):
    yield firefox
    assert firefox.problems() == []


def is_in_view(browser, selector):
    (view,), (box,) = browser.each("#view", BOUNDS), browser.each(selector, BOUNDS)
    return all(
        view[a] <= box[a] and box[b] <= view[b] for a, b in [("left", "right"), ("top", "bottom")]
    )


def test_the_checks_notice_an_error_and_a_request(firefox):
    firefox.open("<head><script>missing()</script></head><img src=/picture.png>")
    problems = "\n".join(firefox.problems())
    assert "missing is not defined" in problems and "/picture.png" in problems


@pytest.mark.parametrize("name", CASES)
def test_it_loads_and_each_text_fits_its_box(name, browser):
    browser.open(case(name).draw())
    assert "Click a box" in browser.each("#details")[0]
    assert browser.run(SPILT) == []


def test_a_large_graph_opens_at_its_top_and_can_be_read(browser):
    browser.open(case("encoder compiled").draw())
    assert is_in_view(browser, ".box[data-box='0']")
    assert min(browser.each(".box .title", "it.getBoundingClientRect().height")) >= 11


def test_search_steps_through_the_matches(browser):
    browser.open(case("encoder compiled").draw())
    browser.type("#search", "gelu MATMUL")
    matches = browser.each(".match .title")
    assert len(matches) == 12

    def assert_is_at(position):
        assert browser.each("#count") == [f"{position + 1} of 12"]
        assert browser.each(".chosen .title") == browser.each("#details h2") == [matches[position]]
        assert is_in_view(browser, ".chosen")

    assert_is_at(0)
    browser.type("#search", ENTER * 2)
    assert_is_at(2)
    browser.type("#search", SHIFT + ENTER * 3)
    assert_is_at(11)
    browser.click("#next")
    assert_is_at(0)
    browser.type("#search", " absent")
    assert (browser.each("#count"), browser.each(".match")) == (["no match"], [])
    browser.type("#search", ESCAPE)
    assert (browser.each("#count"), browser.each(".chosen")) == ([""], [])


def test_it_pans_and_zooms(browser):
    browser.open(case("encoder").draw())
    first, last = ".box[data-box='0']", ".box.output"
    (before,) = browser.each(first, BOUNDS)
    browser.drag("#graph", 30, -100)
    (after,) = browser.each(first, BOUNDS)
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx(
        (30, -100), abs=0.1
    )
    assert browser.each(".chosen") == []
    browser.click("#in")
    assert browser.each(first, BOUNDS)[0]["width"] == pytest.approx(1.4 * before["width"], 0.05)
    browser.click("#map")
    assert not is_in_view(browser, first) and not is_in_view(browser, last)
    browser.click("#fit")
    assert is_in_view(browser, first) and is_in_view(browser, last)


def test_a_click_gives_details_whose_links_reach_far_boxes(browser):
    browser.open(case("encoder compiled").draw())
    browser.type("#search", "mask bool")
    (mask,) = browser.each(".chosen", "it.dataset.box")
    browser.type("#search", ESCAPE)
    browser.click(f".box[data-box='{mask}']")
    assert len(browser.each(".box.near")) == len(browser.each("#details button")) == 12
    browser.click("#details button:last-of-type")
    assert "↑ mask" in browser.each(".chosen text") and is_in_view(browser, ".chosen")
    assert any("graphs.py:" in text for text in browser.each("#details dd"))


def test_the_arena_and_the_kernels_point_at_each_other(browser):
    browser.open(case("encoder compiled").draw())
    browser.type("#search", "gelu" + ENTER * 5)
    (result,) = browser.each(".chosen .result")
    buffers = browser.each(".block.near title")
    assert any(result in buffer for buffer in buffers)
    (cursor,) = browser.each("#cursor", BOUNDS)
    for block in browser.each(".block.near rect", BOUNDS):
        assert block["left"] < cursor["x"] + cursor["width"] / 2 < block["right"]

    (kernel,) = browser.each(".chosen .title")
    browser.run("[...document.querySelectorAll('.block.near')].at(-1).id = 'made'")
    browser.type("#search", ESCAPE)
    browser.click("#fit")
    browser.click("#made")
    users = browser.each(".box.near .title")
    assert users[0] == kernel and users == browser.each("#details button")


def test_a_users_kernel_shows_its_code(browser):
    browser.open(case("user kernel").draw())
    browser.click(".box.heavy")
    assert "for " in browser.each("#details pre")[0]


@pytest.mark.parametrize("name", ["hostile", "hostile compiled"])
def test_hostile_names_are_text(name, browser):
    title = "</title></h1><script>alert(3)</script>"
    browser.open(case(name).draw(title=title))
    assert browser.run("document.title") == browser.each("h1")[0] == title
    assert sorted(browser.each(".input .title")) == sorted(HOSTILE.values())
    for shown in HOSTILE.values():
        browser.type("#search", ESCAPE)
        browser.type("#search", shown)
        assert browser.each("#details h2") == [shown]
        assert browser.each("#details dd") == [f"{shown}: f32[4]"]
    assert len(browser.each("img, script")) == 3  # The page's two, and the one that watches it.


def test_a_notebook_may_show_any_number_of_graphs(browser):
    cells = [case(name)._repr_html_() for name in ("hostile", "encoder", "hostile")]
    own = "<svg id=own><text class=title>a plot</text></svg>"
    browser.open(
        f"<head><meta charset=utf-8><link rel=icon href=data:,></head>{own}{''.join(cells)}"
    )
    assert browser.each("[id]", "it.id") == ["own"]
    assert len(browser.each("img, script")) == 1
    assert browser.each("#own text", "getComputedStyle(it).fontWeight") == ["400"]
    assert browser.each(".input .title").count(next(iter(HOSTILE))) == 2
    assert max(browser.each("body > div", "it.offsetHeight")) <= 640


def test_a_notebook_shows_the_page_in_a_frame(browser):
    cell = case("hostile compiled").draw()._repr_html_()
    browser.open(f"<head><meta charset=utf-8><link rel=icon href=data:,></head>{cell}")
    browser.call("/frame", {"id": 0})
    browser.type("#search", "onerror")
    found = browser.each("#details h2")
    browser.call("/frame/parent")
    assert found == [next(iter(HOSTILE))]

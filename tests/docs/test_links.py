"""The manual's links lead somewhere, and its README leads to every page."""

import pytest

from tests.docs.pages import Page, manual

PAGES = manual()


def target_of(page, link):
    path = link.partition("#")[0]
    return (page.path.parent / path).resolve() if path else page.path


def broken_links(page):
    def resolves(link):
        target, anchor = target_of(page, link), link.partition("#")[2]
        return target.exists() and (not anchor or anchor in Page(target).anchors())

    return [link for link in page.links() if not resolves(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    linked = {target_of(readme, link) for link in readme.links()}
    assert [page.name for page in others if page.path not in linked] == []


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text(
        "# From C++\n## `x`, twice\n## x twice\n```sh\n# note\n```\n"
    )
    (tmp_path / "page.md").write_text(
        "# Top\n"
        "[a](#top) [b](other.md#from-c) [c](other.md#x-twice-1) `f[0](x)` [d](https://example.org)\n"
        "[e](#bottom) ![f](absent.png) [`g`](other.md#note)\n"
        "[h]: absent.md\n"
    )
    found = broken_links(Page(tmp_path / "page.md"))
    assert found == ["#bottom", "absent.png", "other.md#note", "absent.md"]

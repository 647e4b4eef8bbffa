"""The examples in the manual's pages for Python run, each page's in turn."""

import linecache
import re

import pytest


@pytest.mark.parametrize(
    "page",
    [
        "python.md",
        "sparse.md",
        "lang.md",
        "levels.md",
        "packed.md",
        "bits.md",
        "quantization.md",
        "devices.md",
    ],
)
def test_the_examples_run(page, repository, tmp_path, monkeypatch):
    text = (repository / "docs" / page).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, example in enumerate(examples):
        name = f"<{page} {number}>"
        # A kernel needs its source, which a notebook keeps in the same way.
        monkeypatch.setitem(linecache.cache, name, (0, None, example.splitlines(True), name))
        exec(compile(example, name, "exec"), names)

"""The examples in the manual's pages for Python run, each page's in turn."""

import re

import pytest


@pytest.mark.parametrize("page", ["python.md", "sparse.md"])
def test_the_examples_run(page, repository, tmp_path, monkeypatch):
    text = (repository / "docs" / page).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples:
        exec(compile(example, page, "exec"), names)

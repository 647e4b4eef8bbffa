"""Every block in the manual runs, or says by its tag or in NOT_RUN that it does not."""

import functools

import numpy as np
import onnx
import pytest

import plait
from tests.docs.pages import Page, manual
from tests.docs.reader import NOT_RUN, CppProgram, Reader, SnippetError, commands, excuse

PAGES = manual()
BLOCKS = [block for page in PAGES for block in page.blocks]

CLASSIFIER = """
<ir_version: 10, opset_import: ["": 21]>
classifier (float[n, 64] image) => (float[n, 64] logits) {
  product = MatMul(image, weights)
  logits = Relu(product)
}"""


def write_readers_files(folder):
    """Stand-ins for the files that pages take their reader to have."""
    random = np.random.default_rng(0)
    weights, image = (random.normal(size=(rows, 64)).astype(np.float32) for rows in (64, 2))
    model = onnx.parser.parse_model(CLASSIFIER)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.save(model, folder / "model.onnx")
    plait.from_onnx(model).save(folder / "model.plait")
    np.save(folder / "cat.npy", image)
    np.savez(folder / "inputs.npz", image=image)


@pytest.fixture(scope="module")
def library(plait_tool):
    return plait_tool.parents[1] / "plait"


@pytest.fixture(scope="module")
def cpp(library, tmp_path_factory):
    """Compiles all the manual's C++ when a page first needs it."""
    return functools.cache(lambda: CppProgram(BLOCKS, tmp_path_factory.mktemp("cpp"), library))


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=lambda p: p.name)
def test_the_page_can_be_followed(page, plait_tool, cpp, tmp_path):
    write_readers_files(tmp_path)
    Reader(tmp_path, plait_tool, cpp).follow(page.blocks)


def test_each_command_that_is_not_run_is_still_in_the_manual():
    shell = [command for block in BLOCKS if block.tag == "sh" for command in commands(block)]
    assert set(NOT_RUN) <= set(map(excuse, shell))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```\nx\n```", "page.md:1: .*the tag is ''"),
        ("- a list\n\n  ~~~bash\n  true\n  ~~~", "page.md:3: .*the tag is 'bash'"),
        ("```python\nx = 1\n```\n```python\nassert x == 2\n```", "page.md:4: AssertionError"),
        ("```python\nimport warnings\nwarnings.warn('lost')\n```", "UserWarning: lost"),
        ("```python\nx = 1\n```\n```python\n# whole.py\nx\n```", "NameError"),
        ("```python\nprint(12)\n```\n```output\n1\n```", "page.md:4: .*printed:\n12"),
        ("```sh\necho a b c\n```\n```output\na ... d\n```", "printed:\na b c"),
        ("```output\n...\n```", "no block before it"),
        ("```sh\nplait run absent.plait\ntrue\n```", "status 1:\n.*absent.plait"),
        ("```sh\nfalse | cat\n```", "status 1"),
        ("```sh\nfalse && true\ntrue\n```", "status 1"),
        ("```sh\n./dev lint\n```", "list it in NOT_RUN"),
        ("```sh\nA='b c' ./dev test tests/absent\n```", "FileNotFoundError: tests/absent"),
        ("```plait\ngraph g() {\n  %y = Absent()\n}\n```", "Absent"),
        ("```cpp\n// plait/plait.h\nint absent;\n```", "does not have this text"),
    ],
)
def test_a_wrong_block_fails(text, message, plait_tool, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(SnippetError, match=message):
        Reader(tmp_path, plait_tool, None).follow(Page(tmp_path / "page.md").blocks)


def test_wrong_cpp_fails(plait_tool, library, tmp_path):
    (tmp_path / "page.md").write_text(
        '```cpp\n#include <cstdio>\nint main() { std::puts("whole"); }\n```\n'
        "```output\nwhole\n```\n"
        "```cpp\nassert(ops::zeros({}).item<int>() == 1);\n```"
    )
    blocks = Page(tmp_path / "page.md").blocks
    program = CppProgram(blocks, tmp_path, library)
    with pytest.raises(SnippetError, match=r"(?s)page.md:8: .*page.md:9: .*Assertion"):
        Reader(tmp_path, plait_tool, lambda: program).follow(blocks)

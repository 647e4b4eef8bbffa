"""The manual's pages, taken apart into fenced blocks, links and anchors."""

import collections
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_FENCE = re.compile(r"\s*(?:> ?)*(`{3,}|~{3,})\s*([^`]*)")
_FILE_NAME = re.compile(r"(?:#|//) ([\w./-]+\.[a-z]+)\n")
_CODE_SPAN = re.compile(r"(`+).+?\1", re.DOTALL)
_LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    place: str  # As in docs/python.md:7.
    tag: str
    text: str

    @property
    def file_name(self):
        """The file that a comment on the first line names, or None."""
        comment = _FILE_NAME.match(self.text)
        return comment and comment[1]


class Page:
    def __init__(self, path, name=None):
        self.path = path
        self.name = name or path.name
        self.blocks = []
        prose = []
        lines = enumerate(path.read_text(encoding="utf-8").splitlines(True), 1)
        for number, line in lines:
            if fence := _FENCE.fullmatch(line):
                self.blocks.append(_read_block(f"{self.name}:{number}", fence, lines))
            else:
                prose.append(line)
        self.prose = "".join(prose)

    def links(self):
        """The targets of its links and images, but for those on other sites."""
        text = _CODE_SPAN.sub("code", self.prose)
        targets = (inline or defined for inline, defined in _LINK.findall(text))
        return [target for target in targets if not re.match(r"[a-z]+:", target)]

    def anchors(self):
        """Those that GitHub gives its headings."""
        seen = collections.Counter()
        for heading in re.findall(r"^#+ +(.*?) *$", self.prose, re.MULTILINE):
            words = re.sub(r"\]\([^)]*\)", "", heading).lower()
            anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def _read_block(place, fence, lines):
    body = []
    for _, line in lines:
        if line.strip() == fence[1]:
            return Block(place, fence[2].strip(), textwrap.dedent("".join(body)))
        body.append(line)
    raise ValueError(f"{place}: the block never ends")


def manual():
    paths = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    return [Page(path, str(path.relative_to(ROOT))) for path in paths]

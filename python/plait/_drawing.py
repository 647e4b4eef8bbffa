"""`Ir.draw` and `Session.draw`, and what a notebook shows."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from . import _plait
from ._errors import InvalidTypeError

if TYPE_CHECKING:
    from ._typing import PathLike

# A notebook saves what it shows, each time that a cell ends in an `Ir`.
_BOXES_IN_A_NOTEBOOK = 200


class Drawing(str):
    """The text of a drawing. A notebook shows the picture."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Drawing of {len(self):,} characters>"

    def _repr_html_(self) -> str | None:
        if self.startswith("<svg"):
            return f'<div style="max-height:640px;overflow:auto">{self}</div>'
        if not self.startswith("<!DOCTYPE html>"):
            return None
        # The frame keeps the page's script and the notebook from each other.
        page = self.replace("&", "&amp;").replace('"', "&quot;")
        style = "width:100%;height:720px;border:1px solid #dbe2ea"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


Drawing.__module__ = "plait"


def draw(
    self: _plait.Ir | _plait.Session,
    path: PathLike | None = None,
    format: str | None = None,
    *,
    title: str = "",
    max_boxes: int | None = None,
) -> Drawing:
    """Draws an `Ir`'s own ops, or a `Session`'s kernels and its arena as of the last run.

    `format` is "html", "svg" or "dot": by default that of `path`, or else "html". The text is
    returned, and written to `path` if there is one. Past about `max_boxes`, a note stands for the
    rest.
    """
    if not isinstance(path, str | bytes | os.PathLike | None):
        raise InvalidTypeError(f"draw: path must be a path, but is of type {type(path).__name__}")
    if format is None:
        format = "html" if path is None else _plait.drawing_format_of_path(path)
    text = self._draw(format, title, sys.maxsize if max_boxes is None else max_boxes)
    if path is not None:
        _plait.write_drawing(path, text)
    return Drawing(text)


def _as_svg(self: _plait.Ir) -> str:
    return self._draw("svg", "", _BOXES_IN_A_NOTEBOOK)


def _as_html(self: _plait.Ir) -> str | None:
    return Drawing(_as_svg(self))._repr_html_()


for _class, _name, _method in (
    (_plait.Ir, "draw", draw),
    (_plait.Ir, "_repr_svg_", _as_svg),
    (_plait.Ir, "_repr_html_", _as_html),
    (_plait.Session, "draw", draw),
):
    setattr(_class, _name, _method)

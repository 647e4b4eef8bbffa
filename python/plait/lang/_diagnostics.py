"""Gives an error that arose as a kernel compiled its class, and quotes the lines that led to it."""

from __future__ import annotations

import ast
import itertools
from typing import TYPE_CHECKING

from plait._errors import Error, UnsupportedError

from ._errors import (
    ArgumentTypeError,
    CompilationError,
    KernelIndexError,
    KernelNameError,
    KernelRuntimeError,
    KernelSyntaxError,
    KernelTypeError,
)

if TYPE_CHECKING:
    from ._source import Definition

Node = ast.stmt | ast.expr | ast.arg

_CLASSES = {
    TypeError: KernelTypeError,
    IndexError: KernelIndexError,
    NameError: KernelNameError,
    SyntaxError: KernelSyntaxError,
}
_MOST_QUOTED_LINES = 6
_MOST_QUOTES = 12


def quote(definition: Definition, node: Node) -> str:
    """The lines of `node`, with carets under it. Of a compound statement, the first alone."""
    compound = isinstance(node, ast.stmt) and hasattr(node, "body")
    last = node.lineno if compound else node.end_lineno or node.lineno
    text = f'File "{definition.filename}", line {node.lineno}, in {definition.name}:\n'
    for number in range(node.lineno, min(last + 1, node.lineno + _MOST_QUOTED_LINES)):
        line = definition.lines[number - 1].rstrip()
        # Columns count the bytes of UTF-8.
        encoded = line.encode()
        begin = node.col_offset if number == node.lineno else len(encoded) - len(encoded.lstrip())
        end = node.end_col_offset if number == node.end_lineno else len(encoded)
        margin = "".join(c if c == "\t" else " " for c in encoded[:begin].decode())
        text += f"{line}\n{margin}{'^' * len(encoded[begin:end].decode())}\n"
    return text


def _class_and_reason(error: Exception) -> tuple[type[Exception], str]:
    if isinstance(error, ArgumentTypeError):  # A function's arguments are checked as it compiles.
        return KernelTypeError, str(error)
    if isinstance(error, CompilationError | KernelRuntimeError | UnsupportedError):
        return type(error), str(error)
    if isinstance(error, RecursionError):
        return CompilationError, (
            "RecursionError: the calls nest too deeply. A `ti.func` is inlined, so it can recurse "
            "only under `ti.static`; a `ti.real_func` recurses at run time"
        )
    for builtin, kind in _CLASSES.items():
        if isinstance(error, builtin):
            return kind, str(error)
    name = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return CompilationError, f"{name}{error}"


def _users_part(error: Exception) -> Exception | None:
    """If it passed through the user's own Python, the error with its traceback from there on."""
    link = error.__traceback__
    while link and link.tb_frame.f_globals.get("__package__") == __package__:
        link = link.tb_next
    return error.with_traceback(link) if link and not isinstance(error, RecursionError) else None


def located(error: Exception, definition: Definition, node: Node) -> Exception:
    """`error` with a quote of `node` before those that it has from the functions called there."""
    kind, reason = _class_and_reason(error)
    inner, reason = getattr(error, "_located", ([], reason))
    quotes = [text for text, _ in itertools.groupby([quote(definition, node), *inner])]
    if len(quotes) > _MOST_QUOTES:
        quotes[_MOST_QUOTES // 2 : 1 - _MOST_QUOTES // 2] = ["...\n"]
    result = kind(f"\n{''.join(quotes)}{reason}")
    vars(result)["_located"] = quotes, reason
    result.__cause__ = error.__cause__ if isinstance(error, Error) else _users_part(error)
    result.__suppress_context__ = True
    return result

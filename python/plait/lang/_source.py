"""Finds the source text of a function, and the objects that its names and annotations mean."""

from __future__ import annotations
import __future__

import ast
import builtins
import contextlib
import functools
import inspect
import linecache
import os
import re
import sys
import tokenize
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from ._diagnostics import located
from ._errors import KernelNameError, KernelSyntaxError
from ._types import NdarrayType, Template

# How far back in the interactive prompt's history a definition may start.
_MOST_HISTORY_LINES = 2000


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)


def _compiles_to(text: str, code: CodeType) -> bool:
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        module = compile(text, code.co_filename, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    return code in _nested_code(module)


def _unsaved_texts(filename: str) -> Iterator[str]:
    """What the interpreter may have read, where it keeps no file."""
    if filename == "<string>":
        for argument in sys.orig_argv[1:]:
            yield argument.removeprefix("-c")
    elif filename == "<stdin>":
        with contextlib.suppress(OSError, UnicodeError):
            yield os.pread(0, os.fstat(0).st_size, 0).decode()
        if readline := sys.modules.get("readline"):
            last = readline.get_current_history_length()
            text = ""
            for number in range(last, max(0, last - _MOST_HISTORY_LINES), -1):
                text = f"{readline.get_history_item(number)}\n{text}"
                if text.startswith(("@", "def ", "class ", "if ", "for ", "with ", "try:")):
                    yield text


def _source_lines(function: Callable[..., Any]) -> list[str]:
    """Those of the whole file or cell, or none."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    if lines := linecache.getlines(code.co_filename, function.__globals__):
        return lines
    # Only a text that compiles to this very function will do, since these are guesses.
    for text in _unsaved_texts(code.co_filename):
        if _compiles_to(text, code):
            return re.findall(r".*\n", f"{text}\n")
    with contextlib.suppress(OSError, TypeError):
        return inspect.findsource(function)[0]  # From Python 3.13, it knows the prompt's input.
    return []


def _names_around(function: Callable[..., Any]) -> dict[str, Any]:
    """The locals of the enclosing functions and classes that its string annotations mention."""
    texts = [text for text in function.__annotations__.values() if isinstance(text, str)]
    wanted = set(re.findall(r"\w+", " ".join(texts)))
    found: dict[str, Any] = {}
    code = function.__code__
    frame: FrameType | None = sys._getframe() if wanted else None
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            names = frame.f_locals
            if names is not frame.f_globals:
                found = {name: names[name] for name in wanted if name in names} | found
            # Before Python 3.13 it is a copy, which would keep alive what the function drops.
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED and isinstance(names, dict):
                names.clear()
            code = frame.f_code
        frame = frame.f_back
    return found


class Definition:
    """A function as it was written. Make it as the function is defined; it fails only on use."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", repr(function))
        self._written = inspect.unwrap(function)
        self.filename = ""
        self.lines: list[str] = []
        self._names_around: dict[str, Any] = {}
        if inspect.isfunction(self._written):
            self.filename = self._written.__code__.co_filename
            # Read now, since the file may change or go before the first call.
            self.lines = _source_lines(self._written)
            self._names_around = _names_around(self._written)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        if not inspect.isfunction(self._written):
            raise KernelSyntaxError(
                f"`{self.name}` must be made from a function that `def` defines"
            )
        signature = inspect.signature(self._written)
        for name, parameter in signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                problem = f"`{self.name}` cannot take `*args` or `**kwargs`"
                raise self.at_parameter(name, KernelSyntaxError(problem))
        return signature

    def at_parameter(self, name: str, error: Exception) -> Exception:
        """`error` with a quote of that parameter, or for "return", of the result's annotation."""
        nodes = {node.arg: node for node in ast.walk(self.tree.args) if isinstance(node, ast.arg)}
        return located(error, self, nodes.get(name) or self.tree.returns or self.tree)

    @functools.cached_property
    def tree(self) -> ast.FunctionDef:
        """With the lines and columns of the file."""
        if not self.lines:
            raise KernelSyntaxError(
                f"Cannot find the source code of `{self.name}`: define it with `def` in a file, "
                "a notebook or at the prompt, or put its text in `linecache`"
            )
        code = self._written.__code__
        first = code.co_firstlineno
        node = None
        with contextlib.suppress(SyntaxError, IndexError, tokenize.TokenError):
            text = "".join(inspect.getblock(self.lines[first - 1 :]))
            if text[0].isspace():
                node = ast.parse("\n" * (first - 2) + "if 1:\n" + text).body[0]
                node = node.body[0] if isinstance(node, ast.If) else None
            else:
                node = ast.parse("\n" * (first - 1) + text).body[0]
        if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
            raise KernelSyntaxError(
                f'File "{self.filename}", line {first}: expected the plain `def` of `{self.name}`'
            )
        return node

    @functools.cached_property
    def _cells(self) -> dict[str, Any]:
        names = self._written.__code__.co_freevars
        return dict(zip(names, self._written.__closure__ or (), strict=True))

    def find(self, name: str) -> Any:
        """What a name that the function does not bind means at present."""
        try:
            if name in self._cells:
                return self._cells[name].cell_contents
            for names in (self._written.__globals__, self._names_around):
                if name in names:
                    return names[name]
            return getattr(builtins, name)
        except (ValueError, AttributeError):
            raise KernelNameError(f'Name "{name}" is not defined') from None

    @functools.cached_property
    def annotations(self) -> dict[str, Any]:
        """By parameter, and "return"."""
        return {name: self._meaning(name, x) for name, x in self._written.__annotations__.items()}

    def _meaning(self, name: str, annotation: Any) -> Any:
        # `from __future__ import annotations` quotes a string again.
        for _ in range(2):
            if isinstance(annotation, str):
                try:
                    annotation = eval(annotation, self._written.__globals__, self._names_around)
                except Exception as error:
                    unknown = isinstance(error, NameError | AttributeError)
                    kind = KernelNameError if unknown else KernelSyntaxError
                    problem = f"cannot evaluate the annotation `{name}: {annotation}`: {error}"
                    raise self.at_parameter(name, kind(problem)) from None
        return annotation() if annotation is Template or annotation is NdarrayType else annotation

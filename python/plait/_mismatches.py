"""Says in the caller's terms why arguments do not fit a body's function, or a program."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ._errors import Error, InvalidTypeError


@contextmanager
def explaining_call(
    what: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    advice: str = "",
) -> Iterator[None]:
    """Only a call that has failed is judged, since a function may take more than it declares."""
    try:
        yield
    except TypeError as error:
        parameters = None if isinstance(error, Error) else _unmet(function, arguments, keywords)
        if parameters is None:
            raise
        given = [*map(_describe, arguments), *(f"{k}={_describe(v)}" for k, v in keywords.items())]
        if not advice and len(arguments) == 1 and isinstance(arguments[0], list | tuple):
            advice = "to pass its items one by one, write * before it"
        raise InvalidTypeError(
            f"{what} takes {parameters}, but was given {len(given)} "
            f"argument{'s' * (len(given) != 1)}"
            + (f": {', '.join(given)}" if given else "")
            + (f"; {advice}" if advice else "")
        ) from error


def _unmet(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
) -> str | None:
    """The parameters of `function`, if these arguments do not fit them."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        return str(inspect.Signature(bare))
    return None


def _describe(argument: Any) -> str:
    if isinstance(argument, list | tuple | dict):
        kind = next(kind for kind in (list, tuple, dict) if isinstance(argument, kind))
        return f"a {kind.__name__} of {len(argument)}"
    if hasattr(argument, "dtype") and hasattr(argument, "shape"):
        return f"{argument.dtype}[{', '.join(map(str, argument.shape))}]"
    return repr(argument) if isinstance(argument, int | float) else type(argument).__name__


@contextmanager
def on_behalf_of(function: str) -> Iterator[None]:
    """An error of one of the steps that `function` takes gets its name, which the caller wrote."""
    try:
        yield
    except Error as error:
        error.args = (re.sub(r"(?<!\S)[a-z_]+(?=: )", lambda _: function, str(error), count=1),)
        raise


@contextmanager
def naming_inputs(names: list[str]) -> Iterator[None]:
    """The op that calls a program knows its arguments by position, and the caller by name."""

    def rename(found: re.Match[str]) -> str:
        if found[1] is not None:
            return f"call: input {names[int(found[1])]!r} is {found[2]}, but the program takes "
        return f"{names[int(found[3])]!r} is "

    try:
        yield
    except Error as error:
        positions = (
            r"call: argument (\d+) is (.+?), but (?:body|the program) takes |arguments\[(\d+)\] is "
        )
        error.args = (re.sub(positions, rename, str(error)),)
        raise

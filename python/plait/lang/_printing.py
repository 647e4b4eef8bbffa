"""Text with run-time values in it, for `print` and for the message of an `assert`."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Iterator
from typing import Any

from ._compilation import current
from ._dtypes import default_fp, default_ip, f64, short_name
from ._errors import KernelSyntaxError, KernelTypeError
from ._matrix import Matrix
from ._scalars import Expr, as_expr, as_number, cast, is_scalar
from ._struct import Struct, members_of

# Text as it stands, or a scalar and its format, as in printf.
Part = str | tuple[Expr, str]

_SPEC = re.compile(r"([<>]?)([-+ #0]*\d{0,3}(?:\.\d{1,3})?)l{0,2}([a-zA-Z]?)")
_PERCENT = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)l{0,2}(.?)", re.DOTALL)


class Text:
    """A string that is complete only at run time."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = list(parts)

    def __add__(self, other: object) -> Text:
        return Text([*self.parts, *_parts(other)]) if _is_text(other) else NotImplemented

    def __radd__(self, other: object) -> Text:
        return Text([*_parts(other), *self.parts]) if _is_text(other) else NotImplemented


def _is_text(value: Any) -> bool:
    return isinstance(value, (str, Text))


def is_running(value: Any) -> bool:
    """Whether some of it is known only at run time."""
    value = value.scalars() if isinstance(value, Matrix) else members_of(value)
    if isinstance(value, (list, tuple, dict)):
        return any(map(is_running, value.values() if isinstance(value, dict) else value))
    return isinstance(value, (Expr, Text)) or hasattr(type(value), "__ti_repr__")


def _field(scalar: Expr, spec: str) -> Part:
    match = _SPEC.fullmatch(spec)
    if not match or match[3] not in ("fFeEgGaA" if scalar.dtype.is_float else "diuoxX"):
        raise KernelTypeError(f"'{spec}' doesn't match '{short_name(scalar.dtype)}'.")
    return scalar, ("-" if match[1] == "<" else "") + match[2] + match[3]


def _parts(value: Any, spec: str = "") -> Iterator[Part]:
    if isinstance(value, Text):
        yield from value.parts
    elif is_scalar(value):
        if not spec and not isinstance(value, Expr) and isinstance(as_number(value), int):
            yield str(int(value))
        else:
            yield _field(as_expr(value), spec)
    elif isinstance(value, (Matrix, list, tuple)):
        yield "["
        for position, item in enumerate(value):
            yield ", " if position else ""
            yield from _parts(item, spec)
        yield "]"
    elif isinstance(value, (Struct, dict)):
        yield "{"
        for position, (name, member) in enumerate(members_of(value).items()):
            yield f"{', ' if position else ''}{name!r}: "
            yield from _parts(member, spec)
        yield "}"
    elif hasattr(type(value), "__ti_repr__"):
        for item in value.__ti_repr__():
            yield from _parts(item)
    else:
        yield str(value)


def joined(pieces: Iterable[str | Text]) -> str | Text:
    parts = [part for piece in pieces for part in _parts(piece)]
    texts = [part for part in parts if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(parts) else Text(parts)


def formatted(value: Any, spec: Any, conversion: str | None = None) -> str | Text:
    """One field of an f-string. What is known at compile time is formatted by Python."""
    if not isinstance(spec, str):
        raise KernelTypeError("a format must be known at compile time")
    if is_running(value) or isinstance(value, Matrix):
        return Text(_parts(value, spec))
    return format(string.Formatter().convert_field(value, conversion), spec)


def format_method(template: str, /, *arguments: Any, **named: Any) -> str | Text:
    """`template.format(...)`."""
    formatter = string.Formatter()
    pieces: list[str | Text] = []
    automatic = 0
    for text, name, spec, conversion in formatter.parse(template):
        pieces.append(text)
        if name is None:
            continue
        if name[:1] in ("", ".", "["):
            name, automatic = f"{automatic}{name}", automatic + 1
        try:
            value = formatter.get_field(name, arguments, named)[0]
        except KeyError:
            raise KernelSyntaxError(f"Keyword '{name}' not found.") from None
        except IndexError:
            raise KernelSyntaxError(
                f"Expected a positional argument for {{{name}}}, but received {len(arguments)}."
            ) from None
        pieces.append(formatted(value, (spec or "").format(*arguments, **named), conversion))
    return joined(pieces)


def percent_format(template: str, arguments: Any) -> str | Text:
    """`template % arguments`."""
    if not is_running(arguments):
        return str(template % arguments)
    waiting = list(arguments) if isinstance(arguments, tuple) else [arguments]
    pieces: list[str | Text] = []
    end = 0
    for match in _PERCENT.finditer(template):
        pieces.append(template[end : match.start()])
        end = match.end()
        options, conversion = match.groups()
        if conversion == "%":
            pieces.append("%")
            continue
        if not waiting:
            raise KernelTypeError("not enough arguments for format string")
        value = waiting.pop(0)
        if not is_running(value):
            pieces.append(f"%{options}{conversion}" % (value,))
            continue
        if isinstance(value, Expr) and conversion in ("d", "i") and value.dtype.is_float:
            value = cast(value, default_ip())
        if isinstance(value, Expr) and conversion in tuple("fFeEgG") and not value.dtype.is_float:
            value = cast(value, default_fp())
        plain = conversion in ("s", "r") or (conversion in ("d", "f") and not options)
        pieces.append(Text(_parts(value, options + ("" if plain else conversion))))
    if waiting:
        raise KernelTypeError("not all arguments converted during string formatting")
    return joined([*pieces, template[end:]])


def _message(parts: Iterable[Part]) -> tuple[list[str], list[int], list[str]]:
    texts, values, formats = [""], [], []
    for part in parts:
        if isinstance(part, str):
            texts[-1] += part
        else:
            texts.append("")
            values.append(part[0].id)
            formats.append(part[1])
    return texts, values, formats


def kernel_print(*values: Any, sep: Any = " ", end: Any = "\n") -> None:
    sep, end = " " if sep is None else sep, "\n" if end is None else end
    if not _is_text(sep) or not _is_text(end):
        raise KernelTypeError("`sep` and `end` must be strings")
    items = [item for value in values for item in (sep, value)][1:]
    compilation = current()
    compilation.open_guards()
    compilation.builder.print(*_message(part for item in (*items, end) for part in _parts(item)))


def fail(message: Any) -> None:
    """Ends the run. Unlike `print`, it shows a float with no more digits than it needs."""

    def brief(part: Part) -> Part:
        if isinstance(part, str) or part[1] or not part[0].dtype.is_float:
            return part
        return part[0], ".15g" if part[0].dtype is f64 else ".7g"

    current().builder.fail(*_message(map(brief, _parts(message))))

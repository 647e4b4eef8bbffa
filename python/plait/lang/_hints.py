"""Taichi's names that change no result here, and those of its sparse fields, which are refused."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ._snode import refuse_sparse

TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = "trace", "debug", "info", "warn", "error", "critical"


def _ignored(*arguments: Any) -> None:
    """A hint to Taichi's compiler or its log, which does nothing."""


block_local = cache_read_only = no_activate = stop_grad = set_logging_level = _ignored
deactivate_all_snodes = _ignored


def assume_in_range(val: Any, base: Any, low: int, high: int) -> Any:
    """Gives `val`. Nothing is assumed, so an index that is made from it is still checked."""
    return val


def _sparse(name: str) -> Callable[..., NoReturn]:
    return lambda *arguments, **options: refuse_sparse(name)


activate, append, deactivate = _sparse("activate"), _sparse("append"), _sparse("deactivate")
is_active, length = _sparse("is_active"), _sparse("length")
BitpackedFields = _sparse("BitpackedFields")

"""Taichi's names that change no result here."""

from __future__ import annotations

from typing import Any

TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = "trace", "debug", "info", "warn", "error", "critical"


def _ignored(*arguments: Any) -> None:
    """A hint to Taichi's compiler or its log, which does nothing."""


block_local = cache_read_only = stop_grad = set_logging_level = _ignored


def assume_in_range(val: Any, base: Any, low: int, high: int) -> Any:
    """Gives `val`. Nothing is assumed, so an index that is made from it is still checked."""
    return val

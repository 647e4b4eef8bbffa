"""The tuples that ops give, which are not mistaken for one tensor as a list of numbers would be."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ._errors import InvalidTypeError

if TYPE_CHECKING:
    from ._tensor import Tensor


class Unstackable:
    """Marks a tuple whose items are unrelated, so that stacking them is never what was meant."""

    __slots__ = ()

    def __mul__(self, other: object) -> NoReturn:
        # Repeating the tuple would give a plain one, which an op would then stack.
        raise not_one_tensor(self, "an operand of *")

    def __rmul__(self, other: object) -> NoReturn:
        raise not_one_tensor(self, "an operand of *")


def not_one_tensor(results: Any, what: str) -> InvalidTypeError:
    count = len(results)
    names = getattr(results, "_fields", None) or [f"y{i}" for i in range(count)]
    targets = "y," if count == 1 else ", ".join(names)
    return InvalidTypeError(
        f"{what} must be one tensor, but is a tuple of {count} result{'s' * (count != 1)}"
        + (f": unpack it first, as in `{targets} = ...`" if count else "")
    )


class Results(Unstackable, tuple[Any, ...]):
    """What control flow gives, and `unique` with a flag."""

    __slots__ = ()

    @classmethod
    def _make(cls, items: Iterable[Any]) -> Results:
        """As for a named tuple, so that `_trees` keeps the type."""
        return cls(items)


class _Relabelled(NamedTuple):
    arrays: list[Tensor]
    ids: Tensor


class _TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class _UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class _UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class _UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


class Relabelled(Unstackable, _Relabelled):
    __slots__ = ()


class TopK(Unstackable, _TopK):
    __slots__ = ()


class UniqueAll(Unstackable, _UniqueAll):
    __slots__ = ()


class UniqueCounts(Unstackable, _UniqueCounts):
    __slots__ = ()


class UniqueInverse(Unstackable, _UniqueInverse):
    __slots__ = ()

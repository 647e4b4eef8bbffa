"""Masks whose values are known only when the graph runs.

How many elements such a mask selects depends on data, so `x[mask]` cannot be a tensor. It is a
`Selection` instead: a value for every position of the mask, of which only the selected ones count.
Elementwise ops work on all of them, and an assignment keeps the selected ones, so that
`x[mask] = y[mask] * 2` is one kernel, and nothing is ever packed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from . import _functions, _plait, _trees, _ufuncs, ops
from ._errors import UnsupportedError
from ._gathering import Pick, Views, as_array, at_most_rank, is_number, moved, with_extent
from ._symbolic import Guard, tracing

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._tensor import Tensor

_VALUES = Views(alias=False)
# Besides the ops that say so, the functions that are made of such ops.
_ELEMENTWISE = _plait.elementwise_functions() | {
    "clone", "fill_", "full_like", "ones_like", "where_", "zeros_like",
}  # fmt: skip
_NO_SIZE = (
    "the size of x[mask] depends on data, so in a graph it can only take part in elementwise ops "
    "and be assigned to another x[mask]: use ops.where, or ops.nonzero with a size"
)


def known_mask(mask: Any) -> NDArray[Any] | None:
    """The elements of `mask`, unless they may be others when the open graph runs."""
    if isinstance(mask, _plait.TensorHandle) and not mask.has_data:
        data = mask._constant()
        return None if data is None else data.numpy()
    return None if _plait.is_recording() and tracing.current is not None else np.asarray(mask)


def _before(x: Any, axes: int) -> Any:
    """`x` with that many more axes at the end."""
    return ops.unsqueeze(x, list(range(-axes, 0))) if axes else x


class Mask:
    """One use of a mask. `flat` holds the elements that it had then."""

    def __init__(self, source: Any, flat: Tensor) -> None:
        self.source = source
        self.flat = flat
        self._graph, self._position = _plait.recording_position()

    def select(self, pick: Pick) -> Selection:
        pick, depth = self._at_every_position(pick)
        return Selection(self, pick.gather() if pick.arrays else ops.clone(pick.x), depth)

    def assign(self, pick: Pick, value: Any) -> None:
        pick, depth = self._at_every_position(pick)
        target = pick.gather() if pick.arrays else pick.x
        if not is_number(value):
            value = at_most_rank(self.align(value, depth, target.dtype), target.ndim)
        if pick.arrays:
            # No two positions of the mask pick one element, so the unselected ones may be written.
            pick.scatter(ops.masked_fill(target, _before(self.flat, depth), value))
        else:
            ops.masked_fill_(target, _before(self.flat, depth), value)

    def align(self, value: Any, depth: int, dtype: _plait.DType | None) -> Any:
        """Gives `value`, which has an entry for each selected position, one for every position.

        `depth` axes follow the selected one. A list takes `dtype`.
        """
        if isinstance(value, Selection) and value._packed is None and value._depth == depth:
            axis = value.ndim - 1 - depth
            if self._selects_as(value._mask):
                return with_extent(value._values, axis, self.flat.shape[0], _VALUES)
            flat = value._mask.flat
            [positions] = ops.nonzero(flat, size=flat.shape[0])
            packed = ops.index_select(value._values, positions, axis)
            return self._spread(packed, axis, ops.sum(flat))
        value = value.tensor() if isinstance(value, Selection) else as_array(value, dtype)
        axis = value.ndim - 1 - depth
        if axis < 0 or (isinstance(value.shape[axis], int) and value.shape[axis] == 1):
            return value
        return self._spread(value, axis, value.shape[axis])

    def _selects_as(self, other: Mask) -> bool:
        if self is other:
            return True
        graph, _ = _plait.recording_position()
        if self.source is not other.source or not graph == self._graph == other._graph:
            return False
        since = min(self._position, other._position)
        return not _plait.written_since(_as_tensor(self.source), since)

    def _spread(self, values: Any, axis: int, count: Any) -> Tensor:
        """Puts the first `count` entries along `axis` at the selected positions, or one at all."""
        rows = _VALUES.transpose(values, moved(values.ndim, [axis], 0))
        capacity, *rest = rows.shape

        def scatter(mask: Tensor) -> Tensor:
            room = ops.zeros((mask.shape[0], *rest), rows.dtype)
            return ops.masked_scatter(room, _before(mask, len(rest)), rows)

        if isinstance(count, int):
            spread = scatter(self.flat)
        else:
            # Spare places at the end take the rows beyond the count, or all if there is one row.
            single = ops.equal(count, 1)
            places = ops.arange(capacity + 1, dtype="int64")
            spare = (places >= ops.where(single, 0, count)) & (places < capacity)
            both = scatter(ops.concat([self.flat & ~single, spare]))
            spread, spares = ops.split(both, [self.flat.shape[0], capacity + 1])
            spread = ops.where(single, ops.select(spares, 0, 0), spread)
        return _VALUES.transpose(spread, moved(spread.ndim, [0], axis))

    def _at_every_position(self, pick: Pick) -> tuple[Pick, int]:
        """`pick` as if this mask were all true, and how many axes follow the selected one.

        Where this mask is the only array, the result has none, and its `x` is what is picked.
        """
        x, arrays, position, views = pick
        depth = x.ndim - len(arrays) - position
        if len(arrays) == 1:
            x = views.transpose(x, moved(x.ndim, list(arrays), position))
            return Pick(x, {}, position, views), depth
        return pick._replace(arrays={k: self._indices(a) for k, a in arrays.items()}), depth

    def _indices(self, entry: Any) -> Any:
        if isinstance(entry, Mask):
            positions = ops.arange(entry.flat.shape[0], dtype="int64")
            if entry is self:
                return positions
            entry = Selection(entry, positions, 0)
        # An index that is not selected must not raise.
        return ops.where(self.flat, self.align(entry, 0, None), 0)


def _as_tensor(mask: Any) -> Any:
    return mask if isinstance(mask, _plait.TensorHandle) else _plait.read_data(mask, None)


class Selection(_functions.Deferred):
    """`x[mask]`, for a mask that is known only when the graph runs.

    It takes part in elementwise ops, and can be assigned to the elements that a mask selects.
    """

    def __init__(self, mask: Mask, values: Tensor, depth: int) -> None:
        self._mask = mask
        self._values = values  # In memory of its own.
        self._depth = depth  # How many axes follow the selected one.
        self._packed: Tensor | None = None  # Once there is one, it holds the elements instead.

    @property
    def dtype(self) -> _plait.DType:
        return self._values.dtype

    @property
    def ndim(self) -> int:
        return self._values.ndim

    def tensor(self) -> Tensor:
        """Possible for a mask that a trace has captured, whose present count then is a guard."""
        if self._packed is None:
            source, trace = _as_tensor(self._mask.source), tracing.current
            if trace is None or not source.has_data:
                raise UnsupportedError(_NO_SIZE)
            count = np.count_nonzero(source.numpy())
            trace.counted.append(source)
            trace.guards.append(Guard(lambda: np.count_nonzero(source.numpy()), (), count))
            [positions] = ops.nonzero(self._mask.flat, size=int(count))
            self._packed = ops.index_select(self._values, positions, -1 - self._depth)
        return self._packed

    def apply(
        self, function: _plait.Function, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        name = function.same_as or function.name
        leaves: list[Any] = []
        structure = _trees.flatten((arguments, keywords), leaves)
        selections = [leaf for leaf in leaves if isinstance(leaf, Selection)]
        target = None
        if name.endswith("_"):
            position = 1 if name == "where_" else 0
            target = arguments[position] if position < len(arguments) else keywords.get("x")
        if (
            name not in _ELEMENTWISE
            or not (target is None or isinstance(target, Selection))
            or any(s._packed is not None or s._depth != self._depth for s in selections)
        ):
            packed = (leaf.tensor() if isinstance(leaf, Selection) else leaf for leaf in leaves)
            return function.call(*_trees.unflatten(structure, packed))

        mask = (self if target is None else target)._mask

        def align(item: Any) -> Any:
            if not isinstance(item, Selection | _plait.TensorHandle | np.ndarray | list | tuple):
                return item
            return mask.align(item, self._depth, self.dtype if self.dtype.is_float else None)

        result = function.call(
            tuple(map(align, arguments)), {key: align(item) for key, item in keywords.items()}
        )
        if target is None:
            return Selection(mask, result, self._depth)
        target._values = result
        return target

    def __getattr__(self, name: str) -> Any:
        if name in _functions.METHODS:
            return functools.partial(_functions.METHODS[name], self)
        if name.startswith("_") or not hasattr(type(self._values), name):
            raise AttributeError(f"a masked selection has no attribute {name!r}")
        return getattr(self.tensor(), name)

    def __getitem__(self, key: Any) -> Tensor:
        return self.tensor()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor()[key] = value

    def __len__(self) -> int:
        return len(self.tensor())

    def __iter__(self) -> Any:
        return iter(self.tensor())

    def __bool__(self) -> bool:
        return bool(self.tensor())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise UnsupportedError(_NO_SIZE)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and ufunc in _ufuncs.OPERATORS:
            return _ufuncs.apply_operator(ufunc, inputs, keywords)
        raise UnsupportedError(_NO_SIZE)

    def __neg__(self) -> Any:
        return ops.neg(self)

    def __pos__(self) -> Any:
        return ops.clone(self)

    def __abs__(self) -> Any:
        return ops.abs(self)

    def __invert__(self) -> Any:
        return ops.bitwise_not(self)

    def __repr__(self) -> str:
        return f"<the {self.dtype} elements that a mask selects>"


def _define_operators(name: str, reflected: str) -> None:
    op: Callable[..., Any] = getattr(ops, name)
    setattr(Selection, reflected, lambda self, other: op(other, self))
    if reflected.startswith("__r"):
        setattr(Selection, f"__{reflected[3:]}", lambda self, other: op(self, other))
    if twin := reflected.startswith("__r") and getattr(ops, name + "_", None):

        def assign(self: Selection, other: Any) -> Selection:
            twin(self, other)
            return self

        setattr(Selection, f"__i{reflected[3:]}", assign)


for _operator in _ufuncs.OPERATORS.values():
    _define_operators(*_operator)

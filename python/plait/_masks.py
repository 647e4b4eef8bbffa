"""A mask that is a subscript's only array, and is known only when the graph runs.

Reading is `compress`. Assigning is one pass over what the mask covers wherever the value can be had
for every position, as a number can, or `y[mask] * 2`. Otherwise it is a scatter.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _plait, ops
from ._gathering import Pick, as_array, at_most_rank, is_number, moved

if TYPE_CHECKING:
    from ._tensor import Tensor


def stands_alone(pick: Pick) -> bool:
    return _plait.as_dtype(next(iter(pick.arrays.values())).dtype).is_bool


def _laid_out(pick: Pick) -> tuple[Tensor, Any]:
    """A view in which the mask's axis stands where the selected one will, and the mask."""
    [(axis, mask)] = pick.arrays.items()
    return pick.views.transpose(pick.x, moved(pick.x.ndim, [axis], pick.position)), mask


def select(pick: Pick) -> Tensor:
    return ops.compress(*_laid_out(pick), pick.position)


def assign(pick: Pick, value: Any) -> None:
    x, mask = _laid_out(pick)
    depth = x.ndim - 1 - pick.position
    whole = value
    if not is_number(value):
        value = whole = at_most_rank(as_array(value, x.dtype), x.ndim)
        if value.ndim > depth and str(value.shape[-1 - depth]) != "1":
            whole = _plait.unpack(_as_tensor(value), _as_tensor(mask), depth)
    if whole is None:
        ops.index_copy_(x, ops.nonzero(mask)[0], value, pick.position)
    else:
        ops.masked_fill_(x, ops.unsqueeze(mask, list(range(-depth, 0))) if depth else mask, whole)


def _as_tensor(data: Any) -> Any:
    return data if isinstance(data, _plait.TensorHandle) else _plait.read_data(data, None)

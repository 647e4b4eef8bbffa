"""Ways of calling an op that PopXL, NumPy or the Array API standard has, and C++ cannot."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from . import _other_orders, _plait, _quantized
from ._errors import InvalidTypeError, InvalidValueError
from ._ids import as_ids, common_dtype
from ._results import Relabelled, TopK, UniqueAll, UniqueCounts, UniqueInverse

Builder: TypeAlias = Callable[..., Any]

_NAMED_TUPLES = {
    "topk": TopK,
    "unique_all": UniqueAll,
    "unique_counts": UniqueCounts,
    "unique_inverse": UniqueInverse,
}
_TUPLES = """broadcast_arrays meshgrid nll_loss_with_softmax_grad nonzero pack_padded pack_rows
    split_random_seed unstack unstack_"""


def _as_tuple(builder: Builder, name: str) -> Builder:
    def call(*arguments: Any, **keywords: Any) -> Any:
        results = builder(*arguments, **keywords)
        return _NAMED_TUPLES[name](*results) if name in _NAMED_TUPLES else tuple(results)

    return call


def _asking_extent(builder: Builder, name: str) -> Builder:
    """The number of results is an extent, which a trace can ask for and a graph must have."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return builder(*arguments, **keywords)
        except InvalidValueError:
            x, axis, *_ = *arguments, *keywords.values(), 0
            with contextlib.suppress(InvalidTypeError, IndexError):
                if isinstance(x, _plait.TensorHandle) and not isinstance(x.shape[axis], int):
                    shape = list(x.shape)
                    shape[axis] = operator.index(shape[axis])
                    from . import ops

                    reshape: Builder = ops.reshape_ if name.endswith("_") else ops.reshape
                    return builder(reshape(x, shape), axis)
            raise

    return call


def _loose_tensors(builder: Builder, name: str) -> Builder:
    """`f(a, b)` for `f([a, b])`."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        lists = [isinstance(argument, list | tuple) for argument in arguments]
        if "tensors" in keywords or lists == [True]:
            return builder(*arguments, **keywords)
        if len(arguments) == 2 and lists[0] and isinstance(arguments[1], str):
            return builder(*arguments, **keywords)
        return builder(arguments, **keywords)

    return call


def _any_number(builder: Builder, name: str) -> Builder:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords or not arguments:
            return builder(*arguments, **keywords)
        return functools.reduce(builder, arguments * 2 if len(arguments) == 1 else arguments)

    return call


def _pair_of_axes(builder: Builder, name: str) -> Builder:
    def call(*arguments: Any, **keywords: Any) -> Any:
        axes = arguments[2] if len(arguments) == 3 else keywords.get("axes")
        if "y_axes" in keywords or not isinstance(axes, list | tuple) or len(axes) != 2:
            return builder(*arguments, **keywords)
        return builder(*arguments[:2], **keywords | {"axes": axes[0], "y_axes": axes[1]})

    return call


def _flattening(builder: Builder, name: str) -> Builder:
    """`axis=None` joins the flattened tensors."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values())
        if not arguments or len(given) != 2 or given[1] is not None or keywords.keys() - {"axis"}:
            return builder(*arguments, **keywords)
        from . import ops

        return builder([ops.flatten(tensor) for tensor in arguments[0]])

    return call


def _scanning_flat(builder: Builder, name: str) -> Builder:
    """`axis=None` runs along the flattened tensor."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        tensors = [*arguments[:1], *(keywords[key] for key in keywords.keys() & {"x", "t"})]
        axes = [*arguments[1:], *(keywords[key] for key in keywords.keys() & {"axis", "dim"})]
        if not (len(tensors) == len(axes) == 1 and axes[0] is None):
            return builder(*arguments, **keywords)
        from . import ops

        others = {key: keywords[key] for key in keywords.keys() - {"x", "t", "axis", "dim"}}
        return builder(ops.flatten(tensors[0]), **others)

    return call


def _several_levels(builder: Builder, name: str) -> Builder:
    """To NumPy a bare number is a count of bins, so it is not taken for one level."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        levels = arguments[1] if len(arguments) > 1 else keywords.get("levels")
        if isinstance(levels, int | float) or getattr(levels, "ndim", None) == 0:
            raise InvalidTypeError(
                f"{name}: levels must be a sequence of the edges between bins, but is the number "
                f"{levels}"
            )
        return builder(*arguments, **keywords)

    return call


def _seed_first(builder: Builder, name: str) -> Builder:
    """Two integers are a seed as well as a shape, so a swap shows only in what follows them."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        if [isinstance(argument, list | tuple) for argument in arguments[:2]] == [True, False]:
            raise InvalidTypeError(
                f"{name}: the seed comes before the shape, but {arguments[0]} looks like a shape: "
                "swap the two, or name them with seed= and shape="
            )
        return builder(*arguments, **keywords)

    return call


def _with_device(builder: Builder, name: str) -> Builder:
    def call(*arguments: Any, device: str | None = None, **keywords: Any) -> Any:
        if device is not None and _plait.is_recording():
            raise InvalidValueError(f"{name}: in a graph, the session chooses the device")
        result = builder(*arguments, **keywords)
        return result if device is None else result.to(device)

    return call


def _with_copy(builder: Builder, name: str) -> Builder:
    """The result is always independent, which for a cast `copy=False` allows."""

    def call(*arguments: Any, copy: bool | None = None, **keywords: Any) -> Any:
        if name == "reshape" and copy is not None and not copy:
            raise InvalidValueError("reshape: copy=False asks for an alias, which reshape_ gives")
        return builder(*arguments, **keywords)

    return call


def _condition_alone(builder: Builder, name: str) -> Builder:
    """`where(condition)` is `nonzero(condition)`."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) + len(keywords) != 1 or keywords.keys() - {"condition"}:
            return builder(*arguments, **keywords)
        from . import ops

        return ops.nonzero(*arguments, *keywords.values())

    return call


def _sliced(x: Any, axis: Any = 0, *, dim: Any = None, part: slice) -> Any:
    from . import ops

    step = 1 if part.step is None else part.step
    return ops.slice(x, [part.start], [part.stop], [step], [axis if dim is None else dim])


def _by_range(builder: Builder, name: str) -> Builder:
    """A range is its indices, each of which is checked. A slice clamps."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        indices = arguments[1] if len(arguments) > 1 else keywords.get("indices")
        if not isinstance(indices, (range, slice)):
            return builder(*arguments, **keywords)
        from . import ops

        if isinstance(indices, slice):
            others = {key: value for key, value in keywords.items() if key != "indices"}
            return _sliced(*arguments[:1], *arguments[2:], **others, part=indices)
        indices = ops.arange(indices.start, indices.stop, indices.step, _plait.int64)
        if len(arguments) > 1:
            return builder(arguments[0], indices, *arguments[2:], **keywords)
        return builder(*arguments, **keywords | {"indices": indices})

    return call


def _relabelling(builder: Builder, name: str) -> Builder:
    """Takes the arrays in a list or one by one."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        given = [*arguments, *keywords.values()]
        if not given or keywords.keys() - {"arrays"} or (arguments and keywords):
            return builder(*arguments, **keywords)
        arrays = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
        for position, array in enumerate(arrays):
            if isinstance(array, int | float) or (
                name.endswith("_") and isinstance(array, list | tuple | range)
            ):
                raise InvalidTypeError(
                    f"{name}: arrays[{position}] must be a tensor or an array, but is of type "
                    f"{type(array).__name__}"
                )
        if name.endswith("_"):
            return builder(arrays)
        dtype = common_dtype(arrays, _plait.int64)
        *labels, ids = builder([as_ids(array, dtype) for array in arrays])
        return Relabelled(labels, ids)

    return call


_CREATING = """arange astype empty empty_like eye full full_like linspace ones ones_like zeros
    zeros_like"""

_CONVENTIONS = {
    _loose_tensors: ["broadcast_arrays", "meshgrid"],
    _any_number: ["maximum", "minimum"],
    _pair_of_axes: ["tensordot"],
    _flattening: ["concat"],
    _scanning_flat: ["cumprod", "cumsum"],
    _several_levels: ["histogram"],
    _seed_first: ["random_normal", "random_uniform"],
    _with_device: _CREATING.split(),
    _with_copy: ["astype", "reshape"],
    _asking_extent: ["unstack", "unstack_"],
    _condition_alone: ["where"],
    _by_range: ["index_select"],
    _other_orders.condition_first: ["compress"],
    _other_orders.target_first: ["scatter_reduce"],
    _quantized.giving_record: ["quantize"],
    _quantized.taking_record: ["dequantize", "quantized_matmul"],
    _quantized.multiplying_record: ["matmul"],
    _relabelling: ["relabel", "relabel_"],
    _as_tuple: [*_NAMED_TUPLES, *_TUPLES.split()],
}

# For the stubs: the keywords that these add, and the other forms that they allow.
KEYWORDS = {_with_device: "device: str | None = None", _with_copy: "copy: bool | None = None"}
FORMS = {
    "broadcast_arrays": ["*tensors: Operand"],
    "compress": ["condition: Operand", "a: Operand", "axis: SupportsIndex | None = None"],
    "concat": ["tensors: Sequence[Operand]", "/", "*", "axis: None"],
    "cumprod": ["x: Operand", "axis: SupportsIndex | None"],
    "cumsum": ["x: Operand", "axis: SupportsIndex | None"],
    "dequantize": ["weights: _quantized.Quantized", "/"],
    "index_select": ["x: Operand", "indices: builtins.slice", "axis: SupportsIndex = 0"],
    "meshgrid": ["*tensors: Operand", "indexing: str = 'xy'"],
    "maximum": ["x: Operand", "/", "*others: Operand"],
    "minimum": ["x: Operand", "/", "*others: Operand"],
    "quantized_matmul": ["x: Operand", "weights: _quantized.Quantized", "/"],
    "scatter_reduce": [
        "x: Operand",
        "dim: SupportsIndex",
        "index: Operand",
        "src: Operand",
        "reduce: str",
        "*",
        "include_self: bool = True",
    ],
    "tensordot": ["x: Operand", "y: Operand", "axes: tuple[Ints, Ints]"],
    "where": ["condition: Operand"],
}
# What such a form gives, where that differs.
FORM_RESULTS = {"where": "tuple[Tensor, ...]"}

# What PopXL keeps in `ops.var_updates`.
VAR_UPDATES = [
    "accumulate_",
    "accumulate_mean_",
    "accumulate_moving_average_",
    "accumulate_moving_average_square_",
    "accumulate_square_",
    "accumulator_scale_",
    "accumulator_zero_",
    "adam_updater",
    "adam_var_update",
    "adam_var_update_",
    "adamax_updater",
    "copy_var_update_",
    "lamb_updater",
    "sparse_accumulate_",
]


def adapt(builder: Builder, name: str) -> Builder:
    for convention, names in _CONVENTIONS.items():
        if name in names:
            builder = convention(builder, name)
    return builder


def result_annotation(function: _plait.Function) -> str:
    if function.name == "relabel":
        return "_results.Relabelled"
    if function.name == "quantize":
        return "_quantized.Quantized"
    if function.name in _NAMED_TUPLES:
        return f"_results.{_NAMED_TUPLES[function.name].__name__}"
    if function.name in _CONVENTIONS[_as_tuple]:
        return "tuple[Tensor, ...]"
    return "list[Tensor]" if function.returns_list else "Tensor"


def added_keywords(name: str) -> list[str]:
    return [text for convention, text in KEYWORDS.items() if name in _CONVENTIONS[convention]]

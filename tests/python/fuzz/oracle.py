"""Stands in for `plait.ops`, with NumPy and Python's own loops. It shares no code with Plait.

It raises on what Plait would refuse, so that shrinking a program keeps it valid.
"""

import numpy as np

from tests.python.fuzz.arrays import (
    Array,
    Inexact,
    assign_in_order,
    exact,
    fresh,
    pure,
    read,
    read_alike,
    twin,
)

MOST_TURNS = 20

ELEMENTWISE = {
    "abs": np.abs,
    "add": np.add,
    "bitwise_and": np.bitwise_and,
    "bitwise_not": np.invert,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "clip": np.clip,
    "equal": np.equal,
    "exp": np.exp,
    "floor_divide": np.floor_divide,
    "greater": np.greater,
    "less": np.less,
    "logical_and": np.logical_and,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "not_equal": np.not_equal,
    "relu": lambda x, **out: np.maximum(x, 0, **out),
    "remainder": np.remainder,
    "round": np.rint,
    "sign": np.sign,
    "square": np.square,
    "sub": np.subtract,
}


def _window(x, index, axes, sizes):
    key = [slice(None)] * x.ndim
    for start, axis, size in zip(np.ravel(read(index)).tolist(), axes, sizes, strict=True):
        start += x.shape[axis] if start < 0 else 0
        if not 0 <= start <= x.shape[axis] - size:
            raise IndexError(f"a window of {size} at {start}, in {x.shape[axis]}")
        key[axis] = slice(start, start + size)
    return tuple(key)


def _ends(dtype):
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _summable(x, axis):
    """The values of `x`, if every order of adding them is exact."""
    values = x.read()
    if x.dtype.kind == "f":
        exact(np.abs(values).sum(axis))
    return values


def _taps(values, window, stride, padding, filler):
    """For each place in a window over the axes after the first two: what lies there."""
    padded = np.pad(
        values, [(0, 0)] * 2 + [(padding, padding)] * len(window), constant_values=filler
    )
    windows = np.lib.stride_tricks.sliding_window_view(padded, window, range(2, values.ndim))
    windows = windows[:, :, *[slice(None, None, stride)] * len(window)]
    return [(tap, windows[..., *tap]) for tap in np.ndindex(window)]


def _places(x):
    return np.arange(x.size).reshape(x.shape)


def _put(x, places, values, reduction):
    _, values = read_alike(x, values)
    places, values = places.ravel(), np.broadcast_to(values, places.shape).ravel()
    result = x.read().reshape(x.size)
    if reduction == "none":
        assign_in_order(result, places, values)
    else:
        if reduction == "sum" and x.dtype.kind == "f":
            exact((np.abs(result) + np.bincount(places, np.abs(values), x.size)).astype(x.dtype))
        {"sum": np.add, "max": np.maximum, "min": np.minimum}[reduction].at(result, places, values)
    with x.written() as target:
        target[...] = result.reshape(x.shape)
    return x


def _copies(tensors):
    return tuple(fresh(tensor.read()) for tensor in tensors)


class Ops:
    """Each op takes just the arguments that programs give it."""

    def __init__(self):
        for name, function in ELEMENTWISE.items():
            setattr(self, name, pure(function))
            setattr(self, name + "_", twin(function))
        for name in ("reshape", "flatten", "transpose", "slice", "flip", "concat", "dynamic_slice"):
            setattr(self, name, self._value_of(getattr(self, name + "_")))
        self.broadcast_to = self._value_of(self.broadcast_to_)
        for name in ("dynamic_update", "scatter", "index_add", "index_copy", "masked_fill"):
            setattr(self, name, self._on_a_copy(getattr(self, name + "_")))

    @staticmethod
    def _value_of(view):
        return lambda *arguments: fresh(view(*arguments).read())

    @staticmethod
    def _on_a_copy(write):
        return lambda x, *others, **named: write(fresh(x.read()), *others, **named)

    # Views.

    def reshape_(self, x, shape):
        return x.reshaped(shape)

    def flatten_(self, x):
        return x.reshaped(x.size)

    def transpose_(self, x, permutation):
        return x.view(lambda elements: elements.transpose(permutation))

    def slice_(self, x, start, stop, step, axis):
        return x[(slice(None),) * range(x.ndim)[axis] + (slice(start, stop, step),)]

    def squeeze_(self, x, axis):
        return x.view(lambda elements: elements.squeeze(axis))

    def unsqueeze_(self, x, axis):
        return x.view(lambda elements: np.expand_dims(elements, axis))

    def flip_(self, x, axis):
        return x.view(lambda elements: np.flip(elements, axis))

    def detach_(self, x):
        return x[...]

    def broadcast_to_(self, x, shape):
        view = x.view(lambda elements: np.broadcast_to(elements, shape))
        view.writable = False
        return view

    def split_(self, x, sizes, axis):
        if sum(sizes) != x.shape[axis] or min(sizes) < 0:
            raise ValueError(f"parts of {sizes}, from {x.shape[axis]}")
        ends = np.cumsum(sizes).tolist()
        return [self.slice_(x, e - s, e, 1, axis) for s, e in zip(sizes, ends, strict=True)]

    def concat_(self, parts, axis):
        (dtype,) = {part.dtype for part in parts}
        positions = np.concatenate([part.positions() for part in parts], axis)
        ordered = np.sort(positions, None)
        writable = all(part.writable for part in parts) and (ordered[1:] != ordered[:-1]).all()
        return Array(positions, dtype, False, writable, any(part.moves for part in parts))

    def dynamic_slice_(self, x, index, axes, sizes):
        view = x[_window(x, index, axes, sizes)]
        view.moves = True
        return view

    # Writes.

    def copy_(self, x, source):
        values = self.cast(source, x.dtype).read()
        with x.written() as target:
            target[...] = np.broadcast_to(values, x.shape)
        return x

    def fill_(self, x, value):
        x[...] = value
        return x

    def dynamic_update_(self, x, index, update, axes, sizes):
        window = x[_window(x, index, axes, sizes)]
        if update.shape != window.shape:
            raise ValueError(f"an update of {update.shape}, for a window of {window.shape}")
        window[...] = update
        return x

    def scatter_(self, x, indices, values, axis, reduction="none"):
        places = np.take_along_axis(_places(x), indices.read(), axis)
        if places.shape != indices.shape:
            raise ValueError(f"indices of {indices.shape}, for a tensor of {x.shape}")
        return _put(x, places, values, reduction)

    def index_add_(self, x, indices, values, axis):
        return _put(x, _places(x).take(indices.read(), axis), values, "sum")

    def index_copy_(self, x, indices, values, axis):
        return _put(x, _places(x).take(indices.read(), axis), values, "none")

    def masked_fill_(self, x, mask, value):
        return self.copy_(x, self.where(mask, value, x))

    def scaled_add_(self, x, y, a=1, b=1):
        return self.copy_(x, x * a + y * b)

    def increment_mod_(self, x, increment, modulus):
        return self.copy_(x, (x + increment) % modulus)

    # Pure ops.

    def clone(self, x):
        return fresh(x.read())

    def full(self, shape, value, dtype):
        return fresh(np.full(shape, value, dtype))

    def arange(self, stop, dtype):
        return fresh(np.arange(stop, dtype=dtype))

    def cast(self, x, dtype):
        values, dtype = x.read(), np.dtype(dtype)
        if x.dtype.kind == "f" and dtype.kind in "iu":
            values = np.clip(exact(values).astype(np.int64), *_ends(dtype))
        return fresh(exact(np.asarray(values).astype(dtype)))

    def where(self, condition, x, y):
        return fresh(np.where(condition.read(), *read_alike(x, y)))

    def pad(self, x, before, after, value):
        return fresh(np.pad(x.read(), list(zip(before, after, strict=True)), constant_values=value))

    def index_select(self, x, indices, axis):
        return fresh(x.read().take(indices.read(), axis))

    def take_along_axis(self, x, indices, axis):
        return fresh(np.take_along_axis(x.read(), indices.read(), axis))

    def sum(self, x, axis=None, keepdims=False):
        return fresh(_summable(x, axis).sum(axis, keepdims=keepdims))

    def cumsum(self, x, axis):
        return fresh(_summable(x, axis).cumsum(axis))

    def max(self, x, axis=None, keepdims=False):
        return fresh(x.read().max(axis, keepdims=keepdims, initial=_ends(x.dtype)[0]))

    def min(self, x, axis=None, keepdims=False):
        return fresh(x.read().min(axis, keepdims=keepdims, initial=_ends(x.dtype)[1]))

    def sort(self, x, axis):
        return fresh(np.sort(x.read(), axis))

    def conv(self, x, weight, stride, padding):
        values, weights = read_alike(x, weight)
        total = 0
        for tap, moved in _taps(values, weights.shape[2:], stride, padding, 0):
            total = total + np.moveaxis(moved, 1, -1).astype(np.float64) @ weights[..., *tap].T
        # A convolution may take any algebraically equal method, so leave it much room.
        exact(np.abs(values).max(initial=0) * np.abs(weights).sum() * 16)
        return fresh(np.moveaxis(total, -1, 1).astype(x.dtype))

    def max_pool(self, x, width, stride, padding):
        taps = _taps(x.read(), (width,) * (x.ndim - 2), stride, padding, _ends(x.dtype)[0])
        return fresh(np.max([moved for _, moved in taps], 0))

    def softmax(self, x, axis):
        """Programs only compare this with 0.3, so it is exact enough if it is not near that."""
        powers = np.exp((x - self.max(x, axis, True)).read().astype(np.float64))
        shares = powers / powers.sum(axis, keepdims=True)
        if (np.abs(shares - 0.3) < 1e-3).any():
            raise Inexact("a share is near the threshold")
        return fresh(shares.astype(x.dtype))

    # Control flow. A graph is the Python function itself.

    def call(self, body, *arguments):
        return _copies(body(*arguments))

    def repeat(self, body, count, *arguments):
        turns = iter(range(int(read(count))))
        return self._loop(lambda *_: next(turns, None) is not None, body, arguments)

    def while_loop(self, condition, body, *arguments):
        return self._loop(lambda *state: condition(*state)[0].read(), body, arguments)

    def conditional(self, condition, then_branch, else_branch, then_inputs, else_inputs):
        if condition.read():
            return self.call(then_branch, *then_inputs)
        return self.call(else_branch, *else_inputs)

    def _loop(self, goes_on, body, arguments):
        # New objects, so that a capture or another argument is never taken for this one.
        state = [argument[...] for argument in arguments]
        for _ in range(MOST_TURNS):
            if not goes_on(*state):
                # With no turns the count of results is unknown, so programs drop the extra ones.
                return _copies(state)
            results = body(*state)
            for old, new in zip(state, results, strict=False):
                if (old.shape, old.dtype) != (new.shape, new.dtype):
                    raise ValueError("a loop changes the type of its state")
            state[: len(results)] = self.carry(state, results)
        raise ValueError("a loop does not end")

    def carry(self, state, results):
        """A result that is its own argument stays the caller's tensor. Any other is a new value."""
        pairs = zip(state, results, strict=False)
        return [old if new is old else fresh(new.read()) for old, new in pairs]

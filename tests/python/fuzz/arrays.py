"""The oracle's tensors: NumPy's own views, of arrays that all lie in one flat heap.

Since they do, every element has a position. A view that NumPy cannot make, such as a reshape of a
transpose or a join of two arrays, is an array of those positions.
"""

import contextlib
import math

import numpy as np

HEAP_BYTES = 1 << 28
# Up to these, each dtype holds every whole number.
EXACT_UP_TO = {"e": 2**11, "f": 2**24, "d": 2**53}


class Inexact(Exception):
    """The program is valid, but its result could depend on rounding, or it needs too much room."""


class Heap:
    """Memory that is handed out in order, and taken back all at once."""

    def __init__(self):
        self.bytes = np.empty(HEAP_BYTES, np.uint8)
        self.start = self.bytes.ctypes.data
        self.used = 0

    def copy(self, values):
        offset = self.used
        self.used += (values.nbytes + 7) & -8
        if self.used > HEAP_BYTES:
            raise Inexact("the heap is full")
        array = np.ndarray(values.shape, values.dtype, self.bytes, offset)
        array[...] = values
        return array

    def positions(self, view):
        offsets = np.full(view.shape, view.ctypes.data - self.start, np.int64)
        for index, stride in zip(np.indices(view.shape, sparse=True), view.strides, strict=True):
            offsets += index * stride
        return np.asarray(offsets // view.itemsize)


heap = Heap()


def exact(values):
    """`values`, which if they are floats must be too small to have been rounded."""
    limit = EXACT_UP_TO.get(values.dtype.char)
    if limit and values.size and not np.abs(values).max() < limit:
        raise Inexact("a float is too large")
    return values


def read(operand):
    """The present values of an operand, in memory that no write reaches."""
    return operand.read() if isinstance(operand, Array) else operand


def read_alike(*operands):
    """Refuses to mix dtypes, since NumPy promotes them by other rules."""
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Array)}
    if len(dtypes) != 1:
        raise TypeError(f"operands need one dtype, but have {dtypes}")
    return [read(operand) for operand in operands]


def fresh(values, writable=True):
    array = heap.copy(np.asarray(values))
    return Array(array, array.dtype, True, writable, False)


def pure(function):
    """The op that gives `function` of its operands."""
    return lambda *operands: fresh(exact(function(*read_alike(*operands))))


def twin(function):
    """The op that writes `function` of its operands into the first."""

    def write(x, *others):
        _, *values = read_alike(x, *others)
        with x.written() as target:
            function(target, *values, out=target)
        return x

    return write


def _is_basic(key):
    return not any(isinstance(entry, Array | np.ndarray | list) for entry in key)


def _subscripts(key):
    """With a `...`, NumPy gives a view of rank 0 where it would give a number."""
    key = key if isinstance(key, tuple) else (key,)
    return key if any(entry is Ellipsis for entry in key) else (*key, ...)


class Array:
    """Stands in for `plait.Tensor`. A write returns the very object that it wrote."""

    __slots__ = ("dtype", "elements", "is_real", "moves", "writable")
    __array_ufunc__ = None

    def __init__(self, elements, dtype, is_real, writable, moves):
        self.elements = elements  # A view of the heap if `is_real`, and else positions in it.
        self.dtype = dtype
        self.is_real = is_real
        self.writable = writable
        self.moves = moves  # Whether data chose the elements that it shows.

    @property
    def shape(self):
        return self.elements.shape

    @property
    def ndim(self):
        return self.elements.ndim

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def T(self):
        return self.view(np.transpose)

    def positions(self):
        return heap.positions(self.elements) if self.is_real else self.elements

    def read(self):
        if self.is_real:
            return self.elements.copy()
        return np.asarray(heap.bytes.view(self.dtype)[self.elements])

    @contextlib.contextmanager
    def written(self):
        """An array for NumPy to write."""
        if not self.writable:
            raise ValueError("a write to a constant, or through a view that repeats an element")
        target = self.elements if self.is_real else self.read()
        yield target
        exact(target)
        if not self.is_real:
            heap.bytes.view(self.dtype)[self.elements] = target

    def view(self, rearrange):
        return Array(rearrange(self.elements), self.dtype, self.is_real, self.writable, self.moves)

    def reshaped(self, shape):
        try:
            return self.view(lambda elements: elements.reshape(shape, copy=False))
        except ValueError:
            positions = self.positions().reshape(shape)
            return Array(positions, self.dtype, False, self.writable, self.moves)

    def __getitem__(self, key):
        key = _subscripts(key)
        if _is_basic(key):
            return self.view(lambda elements: elements[key])
        return fresh(self.read()[tuple(map(read, key))])

    def __setitem__(self, key, value):
        key = tuple(map(read, _subscripts(key)))
        _, value = read_alike(self, value)
        with self.written() as target:
            # NumPy does not promise that the last of several writes to one element wins.
            places = np.arange(target.size).reshape(target.shape)[key]
            values = np.empty(places.shape, self.dtype)
            values[...] = value
            if _is_basic(key):
                target[key] = values
            else:
                assign_in_order(target, places, values)

    __add__, __iadd__ = pure(np.add), twin(np.add)
    __sub__, __isub__ = pure(np.subtract), twin(np.subtract)
    __mul__, __imul__ = pure(np.multiply), twin(np.multiply)
    __mod__, __imod__ = pure(np.remainder), twin(np.remainder)
    __floordiv__, __ifloordiv__ = pure(np.floor_divide), twin(np.floor_divide)
    __xor__, __ixor__ = pure(np.bitwise_xor), twin(np.bitwise_xor)
    __lt__, __gt__ = pure(np.less), pure(np.greater)
    __rmul__ = __mul__

    def __matmul__(self, other):
        left, right = read_alike(self, other)
        if self.dtype.kind == "f":
            exact(np.abs(left) @ np.abs(right))
        return fresh(left @ right)

    def __bool__(self):
        raise TypeError("a tensor in a graph is neither true nor false")


def assign_in_order(target, places, values):
    """Writes `values` at the row-major `places` of `target`, first to last."""
    turn = np.full(target.size, -1)
    np.maximum.at(turn, places.ravel(), np.arange(places.size))
    turn = turn.reshape(target.shape)
    target[turn >= 0] = values.ravel()[turn[turn >= 0]]

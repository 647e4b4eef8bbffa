"""Statements that write or compute. Each gives None if it does not suit its operand."""

from tests.python.fuzz import operands, views
from tests.python.fuzz.operands import for_shape, number, of_shape, operand_for
from tests.python.fuzz.program import DTYPES, listed, replaced

UNARY = ["neg", "abs", "relu", "sign"]
BINARY = ["add", "add", "sub", "mul", "maximum", "minimum"]
INTEGER_UNARY = [*UNARY, "bitwise_not", "square"]
INTEGER_BINARY = [*BINARY, "bitwise_xor", "bitwise_and", "bitwise_or", "remainder", "floor_divide"]
COMPARISONS = ["less", "greater", "equal", "not_equal"]


def _apply(p, op, suffix, x, *arguments):
    """Writes `x`, or without the suffix gives a changed copy of it."""
    expression = f"ops.{op}{suffix}({listed([x, *arguments])})"
    feature = "elementwise" if op in INTEGER_UNARY + INTEGER_BINARY + COMPARISONS else op
    if not suffix:
        return p.let(expression, x.dtype, x.shape, feature)
    p.note_write(x, *arguments)
    if p.chance(0.25):
        return p.alias(expression, x, x.shape, feature + suffix, "result of a write")
    p.emit(expression, feature + suffix)
    return x


# These have a pure form and a twin.


def elementwise(p, x, suffix):
    if p.chance(0.2):
        return _apply(p, p.choose(UNARY if x.is_float else INTEGER_UNARY), suffix, x)
    if p.chance(0.05):
        return _apply(p, "clip", suffix, x, 1, 6)
    op = p.choose(BINARY if x.is_float else INTEGER_BINARY)
    if suffix and p.chance(0.05):
        op = p.choose(COMPARISONS)
    return _apply(p, op, suffix, x, operand_for(p, x.shape, x.dtype, x))


def dynamic_update(p, x, suffix):
    if x.rank == 0:
        return None
    axes, sizes, shape = operands.window(p, x)
    update = of_shape(p, shape, x.dtype, x)
    start = operands.window_start(p, x, axes, sizes)
    return _apply(p, "dynamic_update", suffix, x, start, update, axes, f"[{listed(sizes)}]")


def _along_an_axis(p, x):
    """An axis of `x`, a count of indices into it, and the shape that they pick."""
    if x.rank == 0:
        return None
    axis = p.between(0, x.rank - 1)
    count = operands.count_of_indices(p, x.shape[axis])
    shape = replaced(x.shape, axis, count)
    return (axis, count, shape) if p.fits(shape) else None


def scatter(p, x, suffix):
    if (choice := _along_an_axis(p, x)) is None:
        return None
    axis, _, shape = choice
    values = of_shape(p, shape, x.dtype, x)
    indices = operands.signed_indices(p, shape, x.shape[axis], x)
    reduction = [p.choose(('"sum"', '"max"', '"min"'))] if p.chance(0.3) else []
    return _apply(p, "scatter", suffix, x, indices, values, axis, *reduction)


def index_add(p, x, suffix):
    if (choice := _along_an_axis(p, x)) is None:
        return None
    axis, count, shape = choice
    values = for_shape(p, shape, x.dtype, x)
    indices = operands.signed_indices(p, [count], x.shape[axis], x)
    op = "index_add" if p.chance(0.75) else "index_copy"
    return _apply(p, op, suffix, x, indices, values, axis)


def masked_fill(p, x, suffix):
    return _apply(p, "masked_fill", suffix, x, operands.mask(p, x.shape, x), number(p, x.dtype))


# These only write.


def copy(p, x):
    if p.chance(0.25):
        return _apply(p, "fill", "_", x, number(p, x.dtype))
    dtype = "int32" if not x.is_float and p.chance(0.1) else x.dtype
    return _apply(p, "copy", "_", x, for_shape(p, x.shape, dtype, x))


def scaled_add(p, x):
    y = for_shape(p, x.shape, x.dtype, x)
    return _apply(p, "scaled_add", "_", x, y, number(p, x.dtype), number(p, x.dtype))


def increment_mod(p, x):
    return _apply(p, "increment_mod", "_", x, p.between(1, 3), p.between(2, 9))


def _assign(p, x, key, value, kind):
    operator = p.choose(("=", "=", "=", "+=", "+=", "-=", "*="))
    p.emit(f"{x}[{key}] {operator} {value}", f"{kind} {'=' if operator == '=' else '+='}")
    p.note_write(x, value)
    return x


def assign_basic(p, x):
    key, shape = views.basic_key(p, x)
    if not all(extent.text for extent in shape):
        shape = p.alias(f"{x}[{key}]", x, shape).shape
    return _assign(p, x, key, operand_for(p, shape, x.dtype, x), "basic subscript")


def assign_through_arrays(p, x):
    if x.rank == 0:
        return None
    shape, key = operands.advanced_key(p, x)
    if not p.fits(shape):
        return None
    value = operand_for(p, shape, x.dtype, x)
    return _assign(p, x, key(), value, "array subscript")


def assign_through_a_mask(p, x):
    if x.rank == 0:
        return None
    axes = p.between(1, x.rank)
    mask = p.new_name("k")
    p.emit(f"{mask} = {operands.mask(p, x.shape[:axes], x)}")
    if p.chance(0.4):
        return _assign(p, x, mask, f"{of_shape(p, x.shape, x.dtype, x)}[{mask}]", "mask")
    return _assign(p, x, mask, operand_for(p, x.shape[axes:], x.dtype, x), "mask")


def assign_computed(p, x):
    """Overwrites `x` with what a kernel computes from it."""
    result = p.choose(
        (rows, rows, cumsum, sort, square_product, elementwise_value, *[neighbours] * 3)
    )(p, x)
    if result is None:
        return None
    return _apply(p, p.choose(("copy", "copy", "add")), "_", x, result)


def softmax(p, x):
    if not x.is_float or x.rank == 0:
        return None
    axis = p.choose((-1, -1, 0))
    p.emit(f"ops.greater_(ops.copy_({x}, ops.softmax({x}, {axis})), 0.3)", "softmax")
    p.note_write(x)
    return x


# These only compute.


def _narrowed(p, total, dtype):
    """An integer sum has 64 bits, and a float one may be too large to go on with."""
    if not dtype.startswith("float"):
        return f'ops.cast({total}, "{dtype}")'
    return f"{total} % 13" if p.chance(0.7 if p.large else 0.2) else total


def elementwise_value(p, x):
    return elementwise(p, x, "")


def clone(p, x):
    return p.let(f"ops.clone({x})", x.dtype, x.shape, "clone")


def cast(p, x):
    return operands.converted(p, x, p.choose(DTYPES))


def where(p, x):
    mask, other = operands.mask(p, x.shape, x), operand_for(p, x.shape, x.dtype, x)
    return p.let(f"ops.where({mask}, {x}, {other})", x.dtype, x.shape, "where")


def reduce(p, x):
    axis = p.between(0, x.rank - 1) if x.rank and p.chance(0.8) else None
    keep = axis is not None and p.chance(0.4)
    shape = () if axis is None else replaced(x.shape, axis, *[p.static(1)] * keep)
    op = p.choose(("sum", "sum", "max", "min")) if min(x.counts) else "sum"
    expression = f"ops.{op}({x}, {axis}, {keep})"
    expression = _narrowed(p, expression, x.dtype) if op == "sum" else expression
    return p.let(expression, x.dtype, shape, "reduction")


def rows(p, x):
    """Several passes over each row, as in a softmax or a norm."""
    if x.rank == 0:
        return None
    axis = p.choose((-1, -1, p.between(0, x.rank - 1)))
    if not min(x.counts) and x.is_float:
        staged = x
    else:
        shifted = f"{x} - ops.max({x}, {axis}, True)"
        costly = f"ops.round(ops.exp({shifted}) * 4)" if x.is_float else f"({shifted}) // 3"
        staged = p.let(p.choose((shifted, costly)), x.dtype, x.shape, "passes over rows")
        if p.chance(0.3):
            return staged
    total = _narrowed(p, f"ops.sum({staged}, {axis}, True)", x.dtype)
    return p.let(f"{staged} - {total}", x.dtype, x.shape, "passes over rows")


def cumsum(p, x):
    if x.rank == 0:
        return None
    total = f"ops.cumsum({x}, {p.between(-x.rank, x.rank - 1)})"
    return p.let(_narrowed(p, total, x.dtype), x.dtype, x.shape, "cumsum")


def _product(p, x, columns):
    batch = x.shape[p.between(0, x.rank - 2) : -2] if x.rank > 2 and p.chance(0.3) else ()
    weights, shape = (*batch, x.shape[-1], columns), (*x.shape[:-1], columns)
    work = max(p.counts((*x.shape, columns)))
    if not p.fits(weights) or not p.fits(shape) or work > 20 * p.most_elements:
        return None
    expression = f"{x} @ {of_shape(p, weights, x.dtype, x)}"
    if p.chance(0.3):
        expression = f"ops.relu({expression} + {for_shape(p, shape, x.dtype, x)})"
    return p.let(expression, x.dtype, shape, "matmul")


def matmul(p, x):
    """Some have more columns than a vector or a tile."""
    columns = p.static(p.choose((9, 17, 35, 70))) if p.chance(0.4) else operands.extent(p)
    return _product(p, x, columns) if x.rank else None


def square_product(p, x):
    return _product(p, x, x.shape[-1]) if x.rank else None


def sort(p, x):
    if x.rank == 0:
        return None
    return p.let(f"ops.sort({x}, {p.between(-x.rank, x.rank - 1)})", x.dtype, x.shape, "sort")


def neighbours(p, x):
    """A convolution or a pool that keeps the shape. A device may ask for another layout."""
    if x.rank < 3 or not x.is_float or not all(min(extent.sizes) for extent in x.shape[1:]):
        return None
    channels = x.shape[1]
    if p.chance(0.3) or not channels.is_static or channels.sizes[0] > 32:
        return p.let(f"ops.max_pool({x}, 3, 1, 1)", x.dtype, x.shape, "max_pool")
    width = p.choose((1, 3))
    weights = of_shape(p, (channels, channels, *[p.static(width)] * (x.rank - 2)), x.dtype, x)
    expression = f"ops.conv({x}, {weights}, 1, {width // 2})"
    if p.chance(0.4):
        expression = f"ops.relu({expression} + {for_shape(p, x.shape, x.dtype, x)})"
    return p.let(expression, x.dtype, x.shape, "conv")


def pad(p, x):
    before, after = ([p.choose((0, 0, 1, 2)) for _ in x.shape] for _ in range(2))
    shape = [
        extent.derived(lambda size, more=first + last: size + more)
        for extent, first, last in zip(x.shape, before, after, strict=True)
    ]
    if x.rank == 0 or not p.fits(shape):
        return None
    return p.let(f"ops.pad({x}, {before}, {after}, {number(p, x.dtype)})", x.dtype, shape, "pad")


def gather(p, x):
    if x.rank and p.chance(0.5):
        shape, key = operands.advanced_key(p, x)
        return p.let(f"{x}[{key()}]", x.dtype, shape, "gather") if p.fits(shape) else None
    if (choice := _along_an_axis(p, x)) is None:
        return None
    axis, count, shape = choice
    op, picked = p.choose((("index_select", [count]), ("take_along_axis", shape)))
    indices = operands.signed_indices(p, picked, x.shape[axis], x)
    return p.let(f"ops.{op}({x}, {indices}, {axis})", x.dtype, shape, "gather")


def _with_suffix(statement, suffix):
    return lambda p, x: statement(p, x, suffix)


_TWINNED = [*[elementwise] * 6, *[dynamic_update, scatter, index_add] * 2, masked_fill]
WRITES = [
    *(_with_suffix(statement, "_") for statement in _TWINNED),
    *[copy, assign_basic] * 4,
    *[assign_through_arrays, assign_computed] * 3,
    *[assign_through_a_mask, scaled_add, increment_mod, softmax],
]
COMPUTATIONS = [
    *(_with_suffix(statement, "") for statement in _TWINNED),
    *[_with_suffix(views.rearranged, "")] * 6,
    *[_with_suffix(views.concat, ""), clone, reduce, matmul, gather] * 2,
    *[neighbours] * 6,
    *[cast, where, rows, cumsum, sort, pad],
]


def _one_of(p, statements, x):
    while True:
        if (result := p.choose(statements)(p, x)) is not None:
            return result


def write(p):
    x = p.pick(lambda x: x.writable) or clone(p, p.pick())
    while p.chance(0.4):
        view = views.rearranged(p, x, "_")
        x = view if view.writable else x
    _one_of(p, WRITES, x)


def compute(p):
    _one_of(p, COMPUTATIONS, p.pick())


def view(p):
    views.rearranged(p, p.pick(), "_")

"""Statements that rearrange a tensor. Each takes the suffix "_" for an alias, or "" for a value,
and gives None if it does not suit its operand."""

from tests.python.fuzz import operands
from tests.python.fuzz.program import Extent, as_tuple, listed, replaced


def _result(p, op, suffix, x, arguments, shape):
    expression = f"ops.{op}{suffix}({listed([x, *arguments])})"
    if suffix:
        return p.alias(expression, x, shape, op + suffix)
    return p.let(expression, x.dtype, shape, "pure rearrangement")


def _written_axis(p, axis, rank):
    return axis - rank if p.chance(0.2) else axis


def reshape(p, x, suffix):
    if x.rank > 1 and p.chance(0.3):
        shape = p.shuffled(x.shape)
    elif x.rank > 1 and p.chance(0.5):
        axis = p.between(0, x.rank - 2)
        shape = (*x.shape[:axis], p.product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
    elif 0 < x.rank < 4:
        axis = p.between(0, x.rank - 1)
        extent = x.shape[axis]
        factors = [k for k in (2, 3, 4, 5, 8, 16) if not any(size % k for size in extent.sizes)]
        factor = p.choose(factors or [1])
        shape = replaced(x.shape, axis, *p.shuffled([extent.part(factor), p.static(factor)]))
    else:
        return None
    return _result(p, "reshape", suffix, x, [as_tuple(shape)], shape)


def flatten(p, x, suffix):
    return _result(p, "flatten", suffix, x, [], [p.product(x.shape)])


def transpose(p, x, suffix):
    if x.rank < 2:
        return None
    if suffix and p.chance(0.4):
        return p.alias(f"{x}.T", x, x.shape[::-1], "transpose_")
    order = p.shuffled(range(x.rank))
    return _result(p, "transpose", suffix, x, [order], [x.shape[axis] for axis in order])


def random_slice(p, extent):
    """Bounds that leave most of the axis, as a rule, and the extent that they leave."""
    size = max(extent.sizes)
    step = p.choose((1, 1, 1, 1, 2, 2, 3, -1, -1, -2))
    if p.chance(0.05):
        start, stop = p.between(-size - 2, size + 2), p.between(-size - 2, size + 2)
    else:
        low, high = p.between(0, size // 3), p.between(0, size // 3)
        if step > 0:
            start, stop = low or None, p.choose((-high or None, size - high))
        else:
            start, stop = p.choose((-high - 1, None)), low - 1 if low else None
    bounds = slice(start, stop, step)
    return bounds, extent.derived(lambda size: len(range(size)[bounds]))


def slice_text(bounds):
    start, stop = ("" if bound is None else bound for bound in (bounds.start, bounds.stop))
    return f"{start}:{stop}" if bounds.step == 1 else f"{start}:{stop}:{bounds.step}"


def basic_key(p, x):
    """Subscripts for `x`, and the shape that they leave."""
    entries, shape = [], []
    for extent in x.shape[: p.between(1, x.rank + 1)]:
        least = min(extent.sizes)
        if least > 0 and p.chance(0.1 if p.large and least > 8 else 0.25):
            entries.append(p.between(-least, least - 1))
            p.features.add("integer subscript")
        elif p.chance(0.3):
            entries.append(":")
            shape.append(extent)
        elif not extent.is_static and p.chance(0.3):
            entries.append(f"{extent} // 2:")
            shape.append(extent.derived(lambda size: size - size // 2))
        else:
            bounds, left = random_slice(p, extent)
            entries.append(slice_text(bounds))
            shape.append(left)
    shape += x.shape[len(entries) :]
    if len(shape) < 4 and p.chance(0.05):
        return listed([None, *entries]), (p.static(1), *shape)
    return listed(entries) or "...", tuple(shape)


def subscript(p, x, suffix):
    if not suffix:
        return None
    key, shape = basic_key(p, x)
    return p.alias(f"{x}[{key}]", x, shape, "basic subscript")


def slice_axis(p, x, suffix):
    if x.rank == 0:
        return None
    axis = p.between(0, x.rank - 1)
    bounds, left = random_slice(p, x.shape[axis])
    arguments = [bounds.start, bounds.stop, bounds.step, _written_axis(p, axis, x.rank)]
    return _result(p, "slice", suffix, x, arguments, replaced(x.shape, axis, left))


def squeeze(p, x, suffix):
    """Or unsqueeze, if there is nothing to squeeze."""
    if not suffix:
        return None
    if axes := [axis for axis, extent in enumerate(x.shape) if extent.text == "1"]:
        axis = p.choose(axes)
        return _result(p, "squeeze", suffix, x, [axis], replaced(x.shape, axis))
    if x.rank > 3:
        return None
    axis = p.between(0, x.rank)
    shape = (*x.shape[:axis], p.static(1), *x.shape[axis:])
    return _result(p, "unsqueeze", suffix, x, [_written_axis(p, axis, x.rank + 1)], shape)


def flip(p, x, suffix):
    if x.rank == 0:
        return None
    return _result(p, "flip", suffix, x, [p.between(-x.rank, x.rank - 1)], x.shape)


def detach(p, x, suffix):
    return _result(p, "detach", suffix, x, [], x.shape) if suffix else None


def broadcast(p, x, suffix):
    shape = [operands.extent(p) if extent.text == "1" else extent for extent in x.shape]
    if p.chance(0.7):
        shape.insert(0, operands.extent(p))
    if not p.fits(shape):
        return None
    return _result(p, "broadcast_to", suffix, x._replace(writable=False), [as_tuple(shape)], shape)


def _split(p, x):
    axis = p.between(0, x.rank - 1)
    whole = x.shape[axis]
    if whole.is_static:
        cuts = sorted(p.between(0, whole.sizes[0]) for _ in range(p.between(1, 2)))
        ends = zip([0, *cuts], [*cuts, whole.sizes[0]], strict=True)
        extents = [p.static(stop - start) for start, stop in ends]
    else:
        rest = tuple(size - size // 2 for size in whole.sizes)
        extents = [whole.part(2), Extent(rest, f"{whole} - {whole} // 2")]
    names = [p.new_name("v") for _ in extents]
    p.emit(f"{listed(names)} = ops.split_({x}, [{listed(extents)}], {axis})", "split_")
    return axis, [
        p.value(name, x.dtype, replaced(x.shape, axis, extent), x.roots, x.writable)
        for name, extent in zip(names, extents, strict=True)
    ]


def split(p, x, suffix):
    return p.choose(_split(p, x)[1]) if suffix and x.rank else None


def _joined(p, suffix, parts, axis, shape, disjoint):
    expression = f"ops.concat{suffix}([{listed(parts)}], {_written_axis(p, axis, len(shape))})"
    if not suffix:
        return p.let(expression, parts[0].dtype, shape, "concat")
    whole = parts[0]._replace(
        roots=frozenset().union(*(part.roots for part in parts)),
        writable=disjoint and all(part.writable for part in parts),
    )
    return p.alias(expression, whole, shape, "concat_")


def rejoin(p, x, suffix):
    """Takes `x` apart, and joins the parts in another order."""
    if x.rank == 0:
        return None
    if p.chance(0.6):
        axis, parts = _split(p, x)
    else:
        axis, parts = p.between(0, x.rank - 1), []
        for start in (0, 1):
            extent = x.shape[axis].derived(lambda size, start=start: (size + 1 - start) // 2)
            shape = replaced(x.shape, axis, extent)
            parts.append(_result(p, "slice", "_", x, [start, None, 2, axis], shape))
    return _joined(p, suffix, p.shuffled(parts), axis, x.shape, disjoint=True)


def concat(p, x, suffix):
    if x.rank == 0:
        return None
    axis = p.between(0, x.rank - 1)
    extents = [p.choose((x.shape[axis], operands.extent(p))) for _ in range(p.between(1, 2))]
    joined = [x.shape[axis], *extents]
    sizes = tuple(map(sum, zip(*(extent.sizes for extent in joined), strict=True)))
    total = Extent(sizes, str(sizes[0]) if all(extent.is_static for extent in joined) else "")
    shape = replaced(x.shape, axis, total)
    if not p.fits(shape):
        return None
    parts = [x]
    for extent in extents:
        parts.append(operands.of_shape(p, replaced(x.shape, axis, extent), x.dtype))
    disjoint = not any(a.may_share(b) for i, a in enumerate(parts) for b in parts[:i])
    return _joined(p, suffix, p.shuffled(parts), axis, shape, disjoint)


def dynamic_slice(p, x, suffix):
    if x.rank == 0:
        return None
    axes, sizes, shape = operands.window(p, x)
    start = operands.window_start(p, x, axes, sizes)
    return _result(p, "dynamic_slice", suffix, x, [start, axes, f"[{listed(sizes)}]"], shape)


KINDS = [
    *[reshape, transpose, subscript] * 3,
    *[slice_axis, flip, concat, dynamic_slice, squeeze] * 2,
    *[flatten, detach, broadcast, split, rejoin],
]


def rearranged(p, x, suffix):
    while True:
        if (result := p.choose(KINDS)(p, x, suffix)) is not None:
            return result

"""Finds or makes a tensor of a given shape, by preference from memory that is already in use."""

import operator

from tests.python.fuzz.case import LAYOUTS
from tests.python.fuzz.program import Extent, as_tuple, listed, replaced, sizes_of


def extent(p):
    """A small extent, or a named one."""
    if p.dimensions and p.chance(0.3):
        return p.choose(list(p.dimensions.values()))
    return p.static(p.choose((1, 2, 2, 3, 3, 4, 5, 8)))


def number(p, dtype):
    return p.between(1, 4) if dtype[0] == "u" else p.choose((-3, -2, -1, 0, 1, 2, 3, 5))


def random_data(p, shape, dtype):
    return f'data({p.between(0, 99)}, {as_tuple(shape)}, "{dtype}")'


def new_input(p, shape, dtype):
    """An extent that is neither a number nor a name gets a name of its own, as do a few others."""
    name, roots = p.new_name("x"), None
    renames = p.dimensions and p.chance(0.25)
    shape = [
        Extent(extent.sizes, p.new_name("d"))
        if not extent.text.isalnum() or (renames and p.chance(0.7))
        else extent
        for extent in shape
    ]
    extents = [extent if extent.is_static else f'"{extent}"' for extent in shape]
    p.declarations.append(f'{name} = plait.input({as_tuple(extents)}, "{dtype}", "{name}")')
    for axis, extent in enumerate(shape):
        if not extent.is_static and extent.text not in p.dimensions:
            p.dimensions[extent.text] = extent
            p.declarations.append(f"{extent} = {name}.shape[{axis}]")
            p.features.add("named dimension")
    p.features.update(["extents that only a run shows to be equal"] * bool(renames))
    if p.chance(0.12):
        p.layouts[name] = p.choose(list(LAYOUTS)[1:])
        p.features.add("strided input")
    if p.inputs and p.chance(0.08) and (other := p.choose(p.inputs)).dtype == dtype:
        p.overlaps[name] = (other.name, p.between(-2, 2))
        p.features.add("inputs that overlap")
        roots = other.roots
    p.inputs.append(p.value(name, dtype, shape, roots))
    return p.inputs[-1]


def new(p, shape, dtype):
    """An input, a variable, a constant, or failing those a count."""
    if all(extent.is_static for extent in shape) and p.chance(0.55):
        is_variable = p.chance(0.6)
        name, values = p.new_name("w" if is_variable else "c"), random_data(p, shape, dtype)
        made = f'variable({values}, name="{name}")' if is_variable else f"constant({values})"
        p.declarations.append(f"{name} = plait.{made}")
        return p.value(name, dtype, shape, writable=is_variable)
    if all(extent.text.isalnum() for extent in shape) or p.chance(0.5):
        return new_input(p, shape, dtype)
    count = f'ops.cast(ops.arange({p.product(shape)}, dtype="int32") % 11, "{dtype}")'
    return p.let(f"ops.reshape({count}, {as_tuple(shape)})", dtype, shape)


def converted(p, x, dtype):
    if x.dtype == dtype:
        return x
    small = f"{x} % 8" if dtype.startswith("float") and not x.is_float else x
    return p.let(f'ops.cast({small}, "{dtype}")', dtype, x.shape, "cast")


def _covers(larger, smaller):
    return all(map(operator.ge, larger, smaller))


def _bounds(p, room, wanted):
    """A slice that takes `wanted` elements, from an axis whose sizes are `room`."""
    spare = min(have - need for have, need in zip(room, wanted.sizes, strict=True))
    step = 2 if _covers(room, [2 * size for size in wanted.sizes]) and p.chance(0.4) else 1
    start = p.between(0, min(spare, 1 if step == 2 else p.choose((1, spare))))
    if wanted.is_static:
        stop = start + step * wanted.sizes[0]
    else:
        stop = f"{start} + " * bool(start) + "2 * " * (step == 2) + str(wanted)
    return f"{start or ''}:{stop}" + ":2" * (step == 2)


def _cut(p, y, shape):
    """A view of `y`, which has enough elements, in this shape."""
    pairs = list(zip(sizes_of(y.shape), shape, strict=False))
    is_inside = y.rank == len(shape) > 0 and all(_covers(a, b.sizes) for a, b in pairs)
    if is_inside and p.chance(0.75):
        key = listed(_bounds(p, room, wanted) for room, wanted in pairs)
        expression = f"{y}[{key}]"
        if p.chance(0.4):
            expression = f"ops.flip_({expression}, {p.between(0, y.rank - 1)})"
        # Plait cannot know that a slice of a dynamic extent was not clamped.
        shape = [
            wanted if have.is_static and wanted.is_static else Extent(wanted.sizes, "")
            for have, wanted in zip(y.shape, shape, strict=True)
        ]
        return p.alias(expression, y, shape, "basic subscript")
    whole = f"{y}.T" if y.rank > 1 and p.chance(0.2) else y
    part = f"ops.flatten_({whole})[{_bounds(p, y.counts, p.product(shape))}]"
    if len(shape) > 1 and p.chance(0.3):
        return p.alias(f"ops.reshape_({part}, {as_tuple(shape[::-1])}).T", y, shape, "reshape_")
    return p.alias(f"ops.reshape_({part}, {as_tuple(shape)})", y, shape, "reshape_")


def of_shape(p, shape, dtype, near=None):
    """A tensor of this shape and dtype. It is often a view of the same memory as `near`."""
    sizes, counts = sizes_of(shape), p.counts(shape)
    y = None
    if near is not None and p.chance(0.45):
        y = p.pick(lambda y: y.roots & near.roots and _covers(y.counts, counts))
    elif p.chance(0.45):
        y = p.pick(lambda y: y is not near and y.counts == counts and sizes_of(y.shape) == sizes)
    if y is None and p.chance(0.5):
        y = p.pick(lambda y: _covers(y.counts, counts))
    if y is None:
        return new(p, shape, dtype)
    if sizes_of(y.shape) != sizes or (y is near and p.chance(0.8)):
        y = _cut(p, y, shape)
    return converted(p, y, dtype)


def for_shape(p, shape, dtype, near=None):
    """A tensor that broadcasts to this shape."""
    if shape and p.chance(0.3):
        shape = shape[p.between(0, len(shape)) :]
        shape = [p.static(1) if p.chance(0.3) else extent for extent in shape]
        p.features.add("operand that broadcasts")
    elif shape and p.dimensions and p.chance(0.06):
        p.features.add("named dimension that broadcasts")
        axis = p.between(0, len(shape) - 1)
        sizes = tuple(p.choose((1, size)) for size in shape[axis].sizes)
        return new_input(p, replaced(shape, axis, Extent(sizes, "")), dtype)
    y = of_shape(p, shape, dtype, near)
    if p.chance(0.2):
        return p.let(f"{y} {p.choose('+-*')} {number(p, dtype)}", dtype, y.shape, "arithmetic")
    return y


def operand_for(p, shape, dtype, near=None):
    """The same, or a number."""
    return number(p, dtype) if p.chance(0.2) else for_shape(p, shape, dtype, near)


def mask(p, shape, near):
    return f"{of_shape(p, shape, near.dtype, near)} % 3 {p.choose('<>')} 1"


def count_of_indices(p, *extents):
    """How many indices to take into all of `extents`: none where one of them is empty."""
    if all(min(extent.sizes) > 0 for extent in extents):
        return p.choose((extent(p), extent(p), extents[0]))
    empty = [extent for extent in extents if min(extent.sizes) == 0]
    return empty[0] if len(empty) == 1 else p.static(0)


def indices(p, shape, bound, near, may_write=True):
    """Integers that are valid for an axis of extent `bound`. Use them before any other write."""
    least = min(bound.sizes)
    if least > 0 and all(extent.is_static for extent in shape) and p.chance(0.25):
        name = p.new_name("c")
        p.declarations.append(
            f"{name} = plait.constant({random_data(p, shape, 'int64')} % {least})"
        )
        return p.value(name, "int64", shape, writable=False)
    dtype = near.dtype if near.dtype in ("int32", "int64") else p.choose(("int32", "int64"))
    y = of_shape(p, shape, dtype, near)
    if may_write and y.writable and least > 0 and p.chance(0.3):
        p.emit(f"ops.increment_mod_({y}, 1, {bound})", "increment_mod_", "indices written in place")
        p.note_write(y)
        return y
    return p.let(f"{y} % {bound}", dtype, shape)


def signed_indices(p, shape, bound, near, may_write=True):
    y = indices(p, shape, bound, near, may_write)
    return p.let(f"{y} - {bound}", y.dtype, shape, "negative indices") if p.chance(0.2) else y


def window(p, x):
    """The axes and sizes of a dynamic slice of `x`, and its shape."""
    axes = p.shuffled(range(x.rank))[: p.choose((1, 1, 2))]
    sizes, shape = [], x.shape
    for axis in axes:
        whole = x.shape[axis]
        least = min(whole.sizes)
        if whole.is_static or (least > 0 and p.chance(0.5)):
            size = p.static(p.choose((min(1, least), (least + 1) // 2, p.between(0, least))))
        else:
            size = whole.part(2)
        sizes.append(size)
        shape = replaced(shape, axis, size)
    return axes, sizes, shape


def window_start(p, x, axes, sizes):
    room = [
        tuple(whole - part + 1 for whole, part in zip(x.shape[axis].sizes, size.sizes, strict=True))
        for axis, size in zip(axes, sizes, strict=True)
    ]
    if len(axes) == 1 and not x.shape[axes[0]].is_static:
        bound = Extent(room[0], f"({x.shape[axes[0]]} - {sizes[0]} + 1)")
    else:
        bound = p.static(min(map(min, room)))
    return indices(p, [p.static(len(axes))] if len(axes) > 1 or p.chance(0.5) else [], bound, x)


def advanced_key(p, x):
    """Subscripts with one or two arrays: the shape that they pick, and a function to write them."""
    axes = sorted(p.shuffled(range(x.rank))[: p.choose((1, 1, 2))])
    picked = [count_of_indices(p, *(x.shape[axis] for axis in axes))]
    if p.chance(0.15):
        picked.insert(0, p.static(2))
    others = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    position = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    shape = (*others[:position], *picked, *others[position:])

    def key():
        return listed(
            signed_indices(p, picked, x.shape[axis], x, len(axes) == 1)
            if axis in axes
            else p.choose((":", ":", "::-1"))
            for axis in range(axes[-1] + 1)
        )

    return shape, key

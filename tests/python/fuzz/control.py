"""Statements that run subgraphs. `fill` writes some statements of any kind."""

import re

from tests.python.fuzz import operands, statements, views
from tests.python.fuzz.program import UNKNOWN, as_tuple, listed, sizes_of


def _arguments(p):
    arguments = [p.pick()]
    while len(arguments) < 3 and p.chance(0.55):
        first = arguments[0]
        if p.chance(0.6):
            arguments.append(operands.of_shape(p, first.shape, first.dtype, first))
        else:
            arguments.append(views.rearranged(p, first, "_") if p.chance(0.3) else p.pick())
        if arguments[-1].roots & first.roots:
            p.features.add("aliased arguments")
    return arguments


def _graph(p, arguments, write_body, is_reused=False, counter=None):
    """Defines a subgraph. `write_body` takes its parameters, and gives its results."""
    name, names = p.new_name("g"), [p.new_name("a") for _ in arguments]
    outer, first_line = {value.name for value in p.scope}, len(p.lines)
    if p.depth > 0:
        p.features.add("nested control flow")
    with p.body(f"def {name}({listed(['i'] * bool(counter) + names)}):"):
        unknown = {UNKNOWN} if is_reused else set()
        parameters = [
            p.value(name, x.dtype, x.shape, x.roots | unknown, x.writable)
            for name, x in zip(names, arguments, strict=True)
        ]
        results = write_body(parameters)
        p.emit(f"return {as_tuple(results)}")
    if outer.intersection(re.findall(r"\w+", " ".join(p.lines[first_line:]))):
        p.features.add("capture")
    p.emit(f"{name} = ir.create_graph({listed([name, *[counter] * bool(counter), *arguments])})")
    return name, results


def _run(p, expression, results, *features, skipped=()):
    """Names the results of a control op, which have the types of `results`."""
    names = [p.new_name("v") for _ in results]
    targets = f"{listed([*skipped, *names])}, *_ = " if names else ""
    p.emit(targets + expression, *features)
    p.subgraph_results.update(names)
    for name, result in zip(names, results, strict=True):
        p.value(name, result.dtype, result.shape)


def call(p, fill):
    def write_body(_):
        fill(p)
        return [p.pick() for _ in range(p.choose((0, 1, 1, 2)))]

    arguments, is_reused = _arguments(p), p.chance(0.25)
    graph, results = _graph(p, arguments, write_body, is_reused)
    _run(p, f"ops.call({listed([graph, *arguments])})", results, "call")
    if is_reused:
        others = []
        for x in arguments:
            other = operands.of_shape(p, x.shape, x.dtype, x)
            others.append(other if other.writable or not x.writable else statements.clone(p, other))
        _run(p, f"ops.call({listed([graph, *others])})", results, "subgraph called twice")


def _next_state(p, parameters):
    results = []
    for x in parameters[: p.choose((0, 1, 2, 3, 3))]:
        alike = [
            y
            for y in parameters
            if y is not x and (y.dtype, sizes_of(y.shape)) == (x.dtype, sizes_of(x.shape))
        ]
        if alike and p.chance(0.5):
            results.append(p.choose(alike))
            p.features.add("carried swap")
        elif p.chance(0.35):
            results.append(x)
            p.features.add("carried argument")
        elif p.chance(0.6):
            kinds = (statements.elementwise, statements.dynamic_update, statements.index_add)
            suffix = "_" if x.writable and p.chance(0.2) else ""
            results.append(p.choose(kinds)(p, x, suffix) or x)
            p.features.add("carried new value")
        else:
            # Whether an inner subgraph's result is still `x` depends on branches that NumPy skips.
            other = operands.of_shape(p, x.shape, x.dtype, x)
            is_result = str(other) in p.subgraph_results
            results.append(statements.clone(p, other) if is_result else other)
            p.features.add("carried new value")
    return results


def _turns(p):
    few = [extent for extent in p.dimensions.values() if max(extent.sizes) <= 5]
    if few and p.chance(0.3):
        p.features.add("count from a dimension")
        return p.choose(few)
    if p.chance(0.2):
        p.features.add("count from data")
        return f"{operands.of_shape(p, (), 'int32')} % 4"
    count = p.choose((0, 1, 2, 2, 2, 3, 3))
    p.features.update(["zero turns"] * (count == 0))
    return count


def repeat(p, fill):
    def write_body(parameters):
        fill(p)
        return _next_state(p, parameters)

    arguments = _arguments(p)
    graph, results = _graph(p, arguments, write_body)
    expression = f"ops.repeat({listed([graph, _turns(p), *arguments])})"
    _run(p, expression, arguments[: len(results)], "repeat")


def while_loop(p, fill):
    def write_condition(_):
        goes_on = f"i < {p.choose((0, 1, 2, 2, 3, 3))}"
        if p.chance(0.4):
            total = f'ops.sum(ops.cast({p.pick()}, "int32"))'
            goes_on = f"ops.logical_and({goes_on}, {total} % 4 > 0)"
            p.features.add("condition from data")
        return [goes_on]

    def write_body(parameters):
        fill(p)
        return [p.choose(("i + 1", "ops.add_(i, 1)")), *_next_state(p, parameters)]

    arguments, counter = _arguments(p), p.new_name("i")
    p.emit(f'{counter} = ops.full((), 0, "int32")')
    condition, _ = _graph(p, arguments, write_condition, counter=counter)
    body, results = _graph(p, arguments, write_body, counter=counter)
    expression = f"ops.while_loop({listed([condition, body, counter, *arguments])})"
    _run(p, expression, arguments[: len(results) - 1], "while_loop", skipped=["_"])


def conditional(p, fill):
    types = [p.pick() for _ in range(p.choose((0, 1, 1, 2)))]

    def write_body(_):
        if p.chance(0.8):
            fill(p)
        return [operands.of_shape(p, x.shape, x.dtype, x) for x in types]

    then_inputs = _arguments(p) if p.chance(0.8) else []
    else_inputs = p.choose((then_inputs, then_inputs, [p.pick()], []))
    then_branch, _ = _graph(p, then_inputs, write_body)
    else_branch, _ = _graph(p, else_inputs, write_body)
    condition = f"{operands.of_shape(p, (), 'int32')} % 2 > 0"
    inputs = f"[{listed(then_inputs)}], [{listed(else_inputs)}]"
    expression = f"ops.conditional({condition}, {then_branch}, {else_branch}, {inputs})"
    _run(p, expression, types, "conditional")


KINDS = [call, call, repeat, repeat, repeat, while_loop, conditional, conditional]

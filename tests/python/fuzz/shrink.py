"""Makes a failing case smaller, for as long as it fails in the same way.

Edits know Python's syntax and nothing of Plait. The oracle refuses those that break the program.
"""

import ast
import dataclasses
import itertools
import re
import time


def _simpler_settings(case):
    replace = dataclasses.replace
    for option in case.options:
        yield replace(case, options=tuple(other for other in case.options if other != option))
    for field in ("overlaps", "layouts"):
        settings = getattr(case, field)
        for name in settings:
            yield replace(case, **{field: {k: v for k, v in settings.items() if k != name}})
    for i in range(len(case.runs) if len(case.runs) > 1 else 0):
        yield replace(case, runs=case.runs[:i] + case.runs[i + 1 :])


def _lists(tree):
    return [
        items
        for node in ast.walk(tree)
        for field in ("body", "elts", "args")
        if isinstance(items := getattr(node, field, None), list)
    ]


def _without_statements(case):
    """Drops a statement, and all that then have a name missing. Later ones go first."""
    for line in reversed(range(1, case.source.count("\n") + 1)):
        tree, missing = ast.parse(case.source), set()
        tree.body = _pruned(tree.body, line, missing)
        yield tree


def _pruned(statements, line, missing):
    kept = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.With) and statement.lineno != line:
            statement.body = _pruned(statement.body, line, missing)
            is_function = isinstance(statement, ast.FunctionDef)
            stays = statement.body and (not is_function or type(statement.body[-1]) is ast.Return)
        else:
            stays = statement.lineno != line and not missing & _names(statement, ast.Load)
        if stays:
            kept.append(statement)
        elif isinstance(statement, ast.With):
            kept += statement.body
        elif isinstance(statement, ast.FunctionDef):
            missing.add(statement.name)
        else:
            missing |= _names(statement, ast.Store)
    return kept


def _names(node, context):
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is context}


def _operands(node):
    match node:
        case ast.Call(args=[ast.List(elts=parts), *_]):
            return parts
        case ast.Call():
            return [argument for argument in node.args if not isinstance(argument, ast.Constant)]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.Subscript(ctx=ast.Load()) | ast.Attribute(attr="T"):
            return [node.value]
    return []


def _with_operands(case):
    """Puts one of its operands in the place of an expression."""
    tree = ast.parse(case.source)
    for parent in list(ast.walk(tree)):
        for field, child in ast.iter_fields(parent):
            if isinstance(child, list):
                for i, node in enumerate(child):
                    for child[i] in _operands(node):
                        yield tree
                    child[i] = node
            else:
                for operand in _operands(child):
                    setattr(parent, field, operand)
                    yield tree
                setattr(parent, field, child)


def _with_other_names(case):
    """Uses a tensor in the place of one that was made from it."""
    tree = ast.parse(case.source)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    for statement in reversed(list(ast.walk(tree))):
        if isinstance(statement, ast.Assign):
            for old in sorted(_names(statement, ast.Store)):
                uses = [name for name in names if name.id == old and type(name.ctx) is ast.Load]
                others = filter(re.compile(r"[acvwx]\d").match, _names(statement, ast.Load))
                for new in sorted(others):
                    for use in uses:
                        use.id = new
                    yield tree
                for use in uses:
                    use.id = old


def _without_parameters(case):
    """Drops an argument of a subgraph, or a result, wherever it is listed."""
    for function in ast.walk(ast.parse(case.source)):
        if isinstance(function, ast.FunctionDef):
            for i in range(len(function.args.args)):
                yield _without_parameter(ast.parse(case.source), function.name, i)
    tree = ast.parse(case.source)
    for items in _lists(tree):
        if items and isinstance(items[-1], ast.expr):
            last = items.pop()
            yield tree
            items.append(last)


def _without_parameter(tree, name, position):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef() if node.name == name:
                del node.args.args[position]
            case ast.Call(func=ast.Attribute(attr=op), args=[ast.Name(id=id), *_]) if id == name:
                first = position + (2 if op == "repeat" else 1)
                del node.args[first : first + 1]
    return tree


# Each gives cases, or syntax trees that last until the next is asked for.
EDITS = [
    _simpler_settings,
    _without_statements,
    _with_other_names,
    _with_operands,
    _without_parameters,
]


def shrink(case, still_fails, seconds):
    deadline, tried = time.monotonic() + seconds, set()

    def improved(case, edit):
        """One sweep. After a success it goes on from the same place in the new list."""
        place = 0
        while True:
            for candidate in itertools.islice(edit(case), place, None):
                if isinstance(candidate, ast.Module):
                    candidate = dataclasses.replace(case, source=ast.unparse(candidate) + "\n")
                if time.monotonic() > deadline:
                    return case
                if (text := repr(candidate)) not in tried:
                    tried.add(text)
                    if still_fails(candidate):
                        case = candidate
                        break
                place += 1
            else:
                return case

    case = dataclasses.replace(case, source=ast.unparse(ast.parse(case.source)) + "\n")
    tried.add(repr(case))
    while True:
        before = case
        for edit in EDITS:
            case = improved(case, edit)
        if case is before:
            return case

"""Makes a failing case smaller, for as long as it fails in the same way.

Edits know Python's syntax and nothing of Plait. The oracle refuses those that break the program.
"""

import ast
import dataclasses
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


def _without_statements(source):
    """Drops a statement, and all that then have a name missing. Later ones go first."""
    for line in reversed(range(1, source.count("\n") + 1)):
        tree, missing = ast.parse(source), set()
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


def _with_operands(source):
    """Puts one of its operands in the place of an expression."""
    tree = ast.parse(source)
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


def _with_other_names(source):
    """Uses a tensor in the place of one that was made from it."""
    tree = ast.parse(source)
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


def _without_parameters(source):
    """Drops an argument of a subgraph, or a result, wherever it is listed."""
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, ast.FunctionDef):
            for i in range(len(function.args.args)):
                yield _without_parameter(ast.parse(source), function.name, i)
    tree = ast.parse(source)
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


EDITS = [_without_statements, _with_other_names, _with_operands, _without_parameters]


def shrink(case, still_fails, seconds):
    deadline, tried = time.monotonic() + seconds, set()

    def edited(edit):
        return lambda case: (
            dataclasses.replace(case, source=ast.unparse(tree) + "\n") for tree in edit(case.source)
        )

    def improved(case, candidates):
        for candidate in candidates(case):
            if time.monotonic() > deadline:
                break
            if repr(candidate) not in tried:
                tried.add(repr(candidate))
                if still_fails(candidate):
                    return candidate
        return None

    case = dataclasses.replace(case, source=ast.unparse(ast.parse(case.source)) + "\n")
    tried.add(repr(case))
    while True:
        before = case
        for candidates in (_simpler_settings, *map(edited, EDITS)):
            while smaller := improved(case, candidates):
                case = smaller
        if case is before:
            return case

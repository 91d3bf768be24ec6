"""Cuts a failing program down to a few lines that fail in the same way."""

import ast
import re
import time


def shrink(program, still_fails, seconds):
    """Greedily drop statements and operands for as long as `still_fails(program)`."""
    deadline = time.monotonic() + seconds
    tree, progress = ast.parse(program.source), True

    def attempt():
        nonlocal program, progress
        smaller = program._replace(source=ast.unparse(tree) + "\n")
        if time.monotonic() > deadline or not still_fails(smaller):
            return False
        program, progress = smaller, True
        return True

    while progress and time.monotonic() < deadline:
        progress = False
        _drop_statements(tree.body, attempt)
        if not progress:
            _drop_operands(tree, attempt)
    return program


def _drop_statements(body, attempt):
    for position in reversed(range(len(body))):
        statement = body[position]
        if isinstance(statement, ast.Import):
            continue
        inner = [getattr(statement, field, []) for field in ("body", "orelse")]
        for replacement in ([], *filter(None, inner)):
            body[position : position + 1] = replacement
            if attempt():
                break
            body[position : position + len(replacement)] = [statement]
        else:
            for block in inner:
                _drop_statements(block, attempt)


def _drop_operands(node, attempt):
    for field, value in ast.iter_fields(node):
        for position, child in enumerate(value if isinstance(value, list) else [value]):

            def put(new):
                if isinstance(value, list):
                    value[position] = new
                else:
                    setattr(node, field, new)

            if not isinstance(child, ast.AST):
                continue
            if isinstance(child, ast.BinOp | ast.BoolOp | ast.UnaryOp | ast.IfExp | ast.Call):
                operands = getattr(child, "args", None) or list(ast.iter_child_nodes(child))
                for operand in (part for part in operands if isinstance(part, ast.expr)):
                    put(operand)
                    if attempt():
                        child = operand
                        break
                    put(child)
            _drop_operands(child, attempt)


def report(program, verdict):
    """A failure, with all that is needed to reproduce it."""
    body = program.source.split("import treadle as tr\n")[-1].strip()
    used = [p for p in program.parameters if len(re.findall(rf"\b{p.name}\b", body)) > 1]
    described = "; ".join(f"{p.name}: {p.kind} {p.shape or ''} {p.fill} {p.layout}" for p in used)
    return (
        f"seed {program.seed}: {verdict.status}\n{verdict.detail}\n"
        f"over {program.extent}; {described}\n{body}\n"
    )

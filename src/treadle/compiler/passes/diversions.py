"""Says which statements can keep an item from those that follow."""

from treadle.compiler.ir.nodes import (
    FALSE,
    Assume,
    Block,
    Check,
    Effect,
    Jump,
    Let,
    Load,
    Loop,
    Statement,
)
from treadle.compiler.ir.traversal import regions, walk


def may_divert(statement: Statement) -> bool:
    """A failed bounds check does not count: to pass one only changes which `IndexError` comes."""
    if isinstance(statement, Let | Load | Assume):
        return False
    inside = [statement, *(inner for region in regions(statement) for inner in walk(region))]
    labels = {inner.label for inner in inside if isinstance(inner, Block)}
    return any(
        isinstance(inner, Loop | Effect)
        or (isinstance(inner, Jump) and inner.label not in labels)
        or (isinstance(inner, Check) and not is_bounds_check(inner))
        for inner in inside
    )


def is_bounds_check(check: Check) -> bool:
    return check.failure.exception == "IndexError" and check.condition != FALSE  # not a `raise`

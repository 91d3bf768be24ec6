"""Keeps a vectorised loop to the error that its iterations would raise in turn.

In a vector, a later iteration's first check comes before an earlier one's second. Where that would
matter, a vector in which any check fails is left to the original loop.
"""

from collections.abc import Iterable
from itertools import dropwhile

from treadle.compiler.ir.nodes import Check, CheckKind, Region, Statement
from treadle.compiler.ir.traversal import may_raise, regions, walk, writes_memory


def may_fail_early(statements: Iterable[Statement]) -> bool:
    """Whether their checks may swap places: all are implicit, or all raise the very same."""
    checks = [statement for statement in statements if isinstance(statement, Check)]
    if all(check.kind is not CheckKind.OTHER for check in checks):
        return True
    errors = {(check.failure.exception, check.failure.message) for check in checks}
    return len(errors) == 1 and not any(check.payload for check in checks)


def fails_before_storing(iteration: Region) -> bool:
    """Whether its checks are under no branch, and all come before its first store."""

    def only_reads(statement: Statement) -> bool:
        return not any(map(writes_memory, walk(Region((statement,), None))))

    nested = (s for outer in iteration.body for inner in regions(outer) for s in walk(inner))
    return not may_raise((*nested, *dropwhile(only_reads, iteration.body)))

"""If-conversion: computes both arms of a short branch, and selects.

A check in an arm becomes one that passes unless the arm is taken. Run it after the passes that use
range analysis, to which each arm says something.
"""

from dataclasses import replace

from treadle.compiler.ir.nodes import Check, If, Kernel, Let, Region, Statement
from treadle.compiler.ir.operations import ACROSS_LANES, COSTLY
from treadle.compiler.ir.traversal import add_let, definitions, operands, regions, with_regions

_MOST_STATEMENTS = 12
_SLOW = COSTLY | ACROSS_LANES


def convert_branches(kernel: Kernel) -> Kernel:
    """Run `simplify` afterwards."""
    votes = {v for v, let in definitions(kernel.region).items() if let.operation in ACROSS_LANES}
    is_scalar, changed = kernel.mapping.width == 1 or not kernel.mapping.across_items, False

    def rewrite(region: Region) -> Region:
        nonlocal changed
        body: list[Statement] = []
        for statement in region.body:
            statement = with_regions(statement, rewrite)
            if (
                isinstance(statement, If)
                and statement.condition not in votes
                and _is_short(statement, is_scalar)
            ):
                body, changed = body + _converted(statement), True
            else:
                body.append(statement)
        return Region(body, region.yields)

    region = rewrite(kernel.region)
    return kernel._replace(region=region) if changed else kernel


def _is_short(branch: If, is_scalar: bool) -> bool:
    """Without a check, the emitter would convert it anyway if its lanes could differ."""
    both = (*branch.then.body, *branch.otherwise.body)
    if not (branch.results and branch.then.yields and branch.otherwise.yields):
        return False
    checks = sum(isinstance(statement, Check) for statement in both)
    return (
        (checks > 0 or is_scalar)
        and sum(map(_live_operations, regions(branch))) <= _MOST_STATEMENTS
        and checks + sum(map(_is_cheap, both)) == len(both)
    )


def _live_operations(arm: Region) -> int:
    """Bit-width reduction has just left dead ones, and conversions that will cancel."""
    needed, count = set(arm.yields or ()), 0
    for statement in reversed(arm.body):
        if not isinstance(statement, Let) or statement.result in needed:
            needed.update(operands(statement))
            count += not (isinstance(statement, Let) and statement.operation.endswith("convert"))
    return count


def _is_cheap(statement: Statement) -> bool:
    """Turning a float into an integer takes branches of its own."""
    if not isinstance(statement, Let) or statement.operation in _SLOW:
        return False
    return statement.result.type.kind != "i" or not statement.arguments[-1].type.is_float


def _converted(branch: If) -> list[Statement]:
    body: list[Statement] = []
    untaken = add_let(body, branch.at, "not", branch.condition)
    for arm, excuse in ((branch.then, untaken), (branch.otherwise, branch.condition)):
        for statement in arm.body:
            if isinstance(statement, Check):
                # LLVM branches on each operand in turn, and only the first is predictable.
                passes = add_let(body, statement.at, "or", statement.condition, excuse)
                statement = replace(statement, condition=passes)
            body.append(statement)
    pairs = zip(branch.then.yields or (), branch.otherwise.yields or (), strict=True)
    for result, pair in zip(branch.results, pairs, strict=True):
        body.append(Let(result, "select", (branch.condition, *pair), branch.at))
    return body

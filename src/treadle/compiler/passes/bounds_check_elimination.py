"""Bounds-check elimination: folds the checks and comparisons that range analysis decides.

That includes the tests for a negative index, and the sign fix-ups of floor division.
"""

from treadle.compiler.ir.nodes import Check, Constant, If, Kernel, Let, Region, Statement
from treadle.compiler.ir.traversal import with_operands, with_regions
from treadle.compiler.ir.types import BOOL
from treadle.compiler.passes.ranges import Ranges, find_ranges


def eliminate_bounds_checks(kernel: Kernel) -> Kernel:
    """Run `simplify` before and after."""
    ranges, changed = find_ranges(kernel), False

    def rewrite(region: Region) -> Region:
        nonlocal changed
        body: list[Statement] = []
        for statement in region.body:
            if type(statement) is Let:
                if not statement.result.type.is_float:
                    old, statement = statement, _fold(statement, ranges)
                    changed |= statement is not old
            elif type(statement) is Check or type(statement) is If:
                known = ranges.arguments[statement][0]
                if known.low == known.high and type(statement) is If:
                    statement = with_operands(statement, (Constant(BOOL, bool(known.low)),))
                    changed = True
                elif known.low:
                    changed = True
                    continue
            body.append(with_regions(statement, rewrite))
        return Region(body, region.yields)

    region = rewrite(kernel.region)
    return kernel._replace(region=region) if changed else kernel


def _fold(let: Let, ranges: Ranges) -> Let:
    result, known = let.result, ranges.defined[let.result]
    first = ranges.arguments[let][0]
    if result.type == BOOL and known.low == known.high:
        return Let(result, "convert", (Constant(BOOL, bool(known.low)),), let.at)
    if let.operation == "normalise_index" and first.low >= 0:
        return Let(result, "convert", let.arguments[:1], let.at)
    if let.operation == "normalise_index" and first.high < 0:
        return Let(result, "add", let.arguments, let.at)
    if (
        let.operation in ("floordiv", "mod")
        and first.low >= 0
        and ranges.arguments[let][1].low >= 0
    ):
        return Let(result, "udiv" if let.operation == "floordiv" else "urem", let.arguments, let.at)
    return let

"""Early-return elimination: nests the rest of a block in the other arm of each `if ...: return`."""

from collections.abc import Sequence

from treadle.compiler.ir.nodes import Block, If, Jump, Kernel, Label, Region, Statement, Value
from treadle.compiler.ir.traversal import walk, with_regions


def eliminate_early_returns(kernel: Kernel) -> Kernel:
    """Needs `simplify`. Each exit nests the rest deeper, so this is for short kernels."""
    return kernel._replace(region=without_early_exits(kernel.region))


def without_early_exits(region: Region) -> Region:
    body: list[Statement] = []
    for statement in region.body:
        statement = with_regions(statement, without_early_exits)
        if isinstance(statement, Block):
            nested = _nested(statement.region, statement.label, statement.results)
            if nested is not None and not _leaves(nested.body, statement.label):
                body.extend(nested.body)
                continue
        body.append(statement)
    return Region(body, region.yields)


def _leaves(body: Sequence[Statement], label: Label) -> bool:
    return any(isinstance(s, Jump) and s.label is label for s in walk(Region(body, None)))


def _nested(region: Region, label: Label, outputs: tuple[Value, ...]) -> Region | None:
    """The region as one that yields `outputs`, made by a last branch that holds its first exit."""
    for position, branch in enumerate(region.body):
        if isinstance(branch, If) and not branch.results and _leaves([branch], label):
            if branch.then.yields is not None and branch.otherwise.yields is not None:
                return None
            rest, arms = region.body[position + 1 :], []
            for arm in (branch.then, branch.otherwise):
                whole = arm if arm.yields is None else Region((*arm.body, *rest), region.yields)
                arms.append(_arm(whole, label, outputs))
            then, otherwise = arms
            choice = If(outputs, branch.condition, then, otherwise, branch.at)
            return Region((*region.body[:position], choice), outputs)
    return None


def _arm(region: Region, label: Label, like: tuple[Value, ...]) -> Region:
    match region.body[-1:]:
        case [Jump(target, values)] if target is label:
            region = Region(region.body[:-1], values)
    return _nested(region, label, tuple(Value(value.type) for value in like)) or region

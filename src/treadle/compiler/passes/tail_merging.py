"""Code hoisting and tail merging: takes out of a branch what both of its arms do.

`if c: out[i] = a` and `else: out[i] = b` become one store of a choice, which needs no mask.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    If,
    Kernel,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import ACROSS_LANES
from treadle.compiler.ir.traversal import (
    operands,
    replaced,
    results,
    substituted,
    walk,
    with_regions,
)
from treadle.compiler.passes.addresses import Aliases
from treadle.compiler.passes.partitioning import in_interior


def merge_arms(kernel: Kernel) -> Kernel:
    """In the interior, where no check stands in the way. Run `simplify` afterwards."""
    if not any(isinstance(s, If) and s.then.body and s.otherwise.body for s in walk(kernel.region)):
        return kernel
    aliases, changed = Aliases(kernel), False

    def rewrite(region: Region) -> Region:
        nonlocal changed
        body: list[Statement] = []
        for statement in region.body:
            statement, after = with_regions(statement, rewrite), list[Statement]()
            if isinstance(statement, If) and None not in (
                statement.then.yields,
                statement.otherwise.yields,
            ):
                old = statement
                statement = _sunk(_hoisted(statement, body), after, aliases)
                changed |= statement is not old
            body += (statement, *after)
        return Region(body, region.yields)

    new = in_interior(kernel, rewrite)
    return new if changed else kernel


def _leading(arm: Region) -> Iterator[Let | Load]:
    """What could be done ahead of the arm, given its operands."""
    is_clear = True
    for statement in arm.body:
        if isinstance(statement, Let):
            yield from [statement] * (statement.operation not in ACROSS_LANES)
        elif isinstance(statement, Load):
            yield from [statement] * is_clear
        else:
            is_clear = False


def _key(statement: Let | Load, given: tuple[Operand, ...]) -> Hashable:
    kind = (
        statement.address[3:]
        if isinstance(statement, Load)
        else (statement.operation, statement.rounding)
    )
    return kind, given, *(result.type for result in results(statement))


def _hoisted(branch: If, before: list[Statement]) -> If:
    """An operand that only one arm defines keeps two statements from being equal."""
    ours = {_key(statement, operands(statement)): statement for statement in _leading(branch.then)}
    same: dict[Operand, Operand] = {}
    moved: set[Statement] = set()
    for theirs in _leading(branch.otherwise):
        twin = ours.get(_key(theirs, replaced(operands(theirs), same)))
        if twin is not None and twin not in moved:
            before.append(twin)
            moved.update((twin, theirs))
            same.update(zip(results(theirs), results(twin), strict=True))
    if not moved:
        return branch
    then, otherwise = (
        Region([statement for statement in arm.body if statement not in moved], arm.yields)
        for arm in (branch.then, branch.otherwise)
    )
    return replace(branch, then=then, otherwise=substituted(otherwise, same))


def _trailing(arm: Region, aliases: Aliases) -> Iterator[Store]:
    """The stores that could wait until after the arm, last first."""
    later: list[Load | Store] = []
    for statement in reversed(arm.body):
        if isinstance(statement, Store) and not statement.following:
            if not any(aliases.may_meet(access, statement) for access in later):
                yield statement
        if isinstance(statement, Load | Store):
            later.append(statement)
        elif not isinstance(statement, Let):
            return


def _sunk(branch: If, after: list[Statement], aliases: Aliases) -> If:
    """Addresses that are equal have no operand from within the arms."""
    while True:
        ours = {(s.address, s.value.type): s for s in _trailing(branch.then, aliases)}
        pairs = (
            (ours.get((s.address, s.value.type)), s) for s in _trailing(branch.otherwise, aliases)
        )
        one, other = next(((one, other) for one, other in pairs if one), (None, None))
        if one is None or other is None:
            return branch
        then, otherwise = (
            Region([s for s in arm.body if s is not store], (*(arm.yields or ()), store.value))
            for arm, store in ((branch.then, one), (branch.otherwise, other))
        )
        after.insert(0, replace(one, value=(chosen := Value(one.value.type))))
        branch = If((*branch.results, chosen), branch.condition, then, otherwise, branch.at)

"""Loop-invariant code motion: moves work that is the same on every iteration out of loops.

`eliminate_bounds_checks` removes checks on the strength of earlier ones, so after it no check may
move, and nothing that can fault may pass one.
"""

import functools
from dataclasses import replace

from treadle.compiler.ir.loops import leaves_early, take_apart
from treadle.compiler.ir.nodes import (
    FALSE,
    Block,
    Call,
    Check,
    Constant,
    Effect,
    For,
    If,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Value,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    may_raise,
    operands,
    results,
    walk,
    with_regions,
    writes_memory,
)
from treadle.compiler.passes.addresses import Aliases
from treadle.compiler.passes.side_exits import has_side_exit
from treadle.compiler.requests import HEAP


def hoist_invariants(kernel: Kernel, checks_are_trusted: bool = False) -> Kernel:
    """Needs `simplify`. Run it again afterwards, to share what has come together."""
    if not any(isinstance(statement, Loop) for statement in walk(kernel.region)):
        return kernel
    aliases, changed = Aliases(kernel), False

    def rewrite(region: Region) -> Region:
        nonlocal changed
        body: list[Statement] = []
        for statement in region.body:
            statement = with_regions(statement, rewrite)
            if isinstance(statement, Loop):
                statement = _hoist_from(statement, body, aliases, checks_are_trusted)
            body.append(statement)
        changed |= len(body) > len(region.body)
        return Region(body, region.yields)

    region = rewrite(kernel.region)
    return kernel._replace(region=region) if changed else kernel


def _hoist_from(loop: Loop, before: list[Statement], aliases: Aliases, trusting: bool) -> Loop:
    varying: set[Operand] = set(loop.carried)
    writes = [*filter(writes_memory, walk(loop.region))]

    skips = {} if trusting else _skips(loop, aliases)

    def thin(region: Region, certain: bool, unless: Operand = FALSE) -> Region:
        """`certain` says that some iteration is sure to get here, `unless` that holds."""
        kept: list[Statement] = []
        for statement in region.body:
            match statement:
                case Let(operation=operation):
                    movable = certain or operation not in COSTLY
                case Check():
                    movable = certain and not trusting
                case Call(function=function):
                    movable = certain and not trusting and not (writes and function.reads)
                    movable &= unless is FALSE
                case Load(address=address):  # A `while` may be waiting for another item's store.
                    waits = address.sharing == "racy" or not isinstance(loop, For)
                    waits &= not address.sharing.startswith(HEAP)
                    clobbers = (waits or aliases.may_touch(w, address.pointer) for w in writes)
                    movable = certain and not any(clobbers)
                case _:
                    movable = False
            if movable and varying.isdisjoint(operands(statement)):
                before.extend(_excused(statement, unless))
                continue
            varying.update(results(statement))
            if certain and unless is FALSE and isinstance(statement, If) and statement in skips:
                only = _is_only_iteration(loop, skips[statement], before)
                if statement.then.yields is None:  # It is a `continue`.
                    unless = only
                    kept.append(statement)
                else:
                    kept.append(replace(statement, then=thin(statement.then, True, only)))
                    certain = not has_side_exit(statement)
                continue
            guards = trusting and certain and may_raise(walk(Region((statement,), None)))
            enters = certain and isinstance(statement, Block) and bool(skips)
            certain = certain and not (guards or has_side_exit(statement))
            if enters:
                statement = with_regions(
                    statement, functools.partial(thin, certain=True, unless=unless)
                )
            elif not isinstance(statement, Loop):  # An inner loop has given up all that it can.
                statement = with_regions(statement, lambda inner: thin(inner, False))
            kept.append(statement)
        return Region(kept, region.yields)

    return replace(loop, region=thin(loop.region, True))


def _skips(loop: Loop, aliases: Aliases) -> dict[Statement, Operand]:
    """Branches that skip the rest for one value of the counter, as `if j != i` does, by that value.

    There are none if anything else could keep the loop from its second iteration.
    """
    found: dict[Statement, Operand] = {}
    for branch in walk(loop.region) if isinstance(loop, For) else ():
        test = aliases.lets.get(branch.condition) if isinstance(branch, If) else None
        if (
            isinstance(branch, If)
            and isinstance(loop, For)
            and test
            and loop.counter in test.arguments
        ):
            leaves = branch.then.yields is None and not branch.otherwise.body
            if (
                test.operation == ("eq" if leaves else "ne")
                and branch.otherwise.yields is not None
                and (leaves or branch.then.yields is not None)
            ):
                found[branch] = test.arguments[test.arguments[0] is loop.counter]
    parts = take_apart(loop) if found else None
    if parts is None or abs(parts.step) != 1 or leaves_early(parts.iteration):
        return {}
    if any(
        isinstance(s, Loop | Effect | Call) or (isinstance(s, Check) and has_side_exit(s))
        for s in walk(parts.iteration)
    ):
        return {}
    changing = defined_in(loop)
    return {branch: value for branch, value in found.items() if value not in changing}


def _is_only_iteration(loop: Loop, value: Operand, before: list[Statement]) -> Operand:
    assert isinstance(loop, For)
    let = functools.partial(add_let, before, loop.at)
    is_last = let("eq", let("add", loop.start, loop.step), loop.stop)
    return let("and", let("eq", loop.start, value), is_last)


def _excused(statement: Statement, unless: Operand) -> list[Statement]:
    """The statement, such that it cannot fail or fault if that holds."""
    body: list[Statement] = []
    if isinstance(statement, Check) and unless is not FALSE:
        statement = replace(
            statement, condition=add_let(body, statement.at, "or", unless, statement.condition)
        )
    elif isinstance(statement, Load) and unless is not FALSE:
        loaded = tuple(Value(result.type) for result in statement.results)
        zeros = Region((), tuple(Constant(value.type, 0) for value in loaded))
        statement = If(
            statement.results,
            unless,
            zeros,
            Region((replace(statement, results=loaded),), loaded),
            statement.at,
        )
    return [*body, statement]

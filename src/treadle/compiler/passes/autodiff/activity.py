"""Finds the values and the memory that depend on what a function is differentiated by."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Effect,
    Jump,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import reachable, regions, results, users_of
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.autodiff.markers import RULE, WRITES, opening
from treadle.compiler.passes.autodiff.pointers import Pointers

# Two operations that exist only until the outermost derivative is taken. Both give their first
# operand. `FROZEN` has no derivative; that of `SLOPED(value, slope, x)` is `d value + slope * dx`.
# With a depth as its second operand, `FROZEN` lasts only until that derivative is taken.
FROZEN, SLOPED = "frozen", "sloped"
_FLAT = ("floor", "ceil", "trunc", "rint", FROZEN)


def sources(let: Let) -> Sequence[Operand]:
    """The operands whose tangents go into that of the result."""
    if let.operation in _FLAT or let.result.type.kind not in "fp":
        return ()
    if let.operation in ("copysign", "nextafter"):
        return let.arguments[:1]
    return let.arguments[::2] if let.operation == SLOPED else let.arguments


def find_activity(
    users: Mapping[Operand, list[Operand]], seeds: Mapping[Operand, Iterable[int]]
) -> dict[Operand, set[int]]:
    """The directions in which each value may vary. A pointer stands for all of its memory."""
    active = {seed: set(directions) for seed, directions in seeds.items()}
    pending = list(active)
    while pending:
        source = pending.pop()
        for user in users.get(source, ()):
            if not active[source] <= active.setdefault(user, set()):
                active[user] |= active[source]
                pending.append(user)
    return active


def between(
    users: Mapping[Operand, list[Operand]], seeds: Iterable[Operand], outputs: Iterable[Operand]
) -> set[Operand]:
    """The values that depend on some seeds, and on which some outputs depend."""
    return reachable(seeds, users) & reachable(outputs, users_of(users))


def find_users(region: Region, pointers: Pointers | None = None) -> dict[Operand, list[Operand]]:
    """For each value, those whose tangents its own goes into.

    Host code needs its `pointers`, for the arrays and containers from outside.
    """
    users: dict[Operand, list[Operand]] = defaultdict(list)
    blocks: dict[Label, Block] = {}

    def feed(targets: Sequence[Operand], given: Sequence[Operand] | None) -> None:
        for target, source in zip(targets, given or (), strict=False):
            if isinstance(source, Value) and source.type.kind in "fp":
                users[source].append(target)
                if source.type == POINTER:  # A store through either changes both.
                    users[target].append(source)

    def pass_on(given: Collection[Operand], targets: Collection[Operand]) -> None:
        for source in (
            each for each in given if isinstance(each, Value) and each.type.kind in "fp"
        ):
            users[source].extend(target for target in targets if target.type.kind in "fp")

    def hold(source: Operand, target: Operand, container: Operand) -> None:
        pass_on((source,), (target,))
        if source.type == target.type and not (pointers and pointers.is_outside(container)):
            pass_on((target,), (source,))

    def visit(region: Region) -> None:
        for statement in region.body:
            match statement:
                case Let(result):
                    feed([result] * len(given := sources(statement)), given)
                    continue
                case Load((loaded, *_), address):
                    hold(address.pointer, loaded, address.pointer)
                case Store(address, value):
                    hold(value, address.pointer, address.pointer)
                case Atomic(result, _, address, arguments):
                    pass_on(arguments, (address.pointer,))
                    pass_on((address.pointer,), (result,))
                case Effect(given, operation, arguments):
                    pass_on(arguments, arguments if operation == WRITES else given)
                case Block(joined, _, inner) if rule := opening(statement, RULE):
                    pass_on((*rule.arguments, *joined), joined)
                    feed(joined, inner.yields)
                    continue
                case Block(label=label):
                    blocks[label] = statement
                case Jump(label, values):
                    feed(blocks[label].results, values)
                case Loop(carried, initial):
                    feed(carried, initial)
            for inner in regions(statement):
                joined = statement.carried if isinstance(statement, Loop) else results(statement)
                feed(joined, inner.yields)
                visit(inner)

    visit(region)
    if pointers:
        for pointer, given in pointers.sources.items():  # A container's items are its own.
            if pointer not in pointers.foreign and isinstance(pointers.makers[pointer], Load):
                feed([pointer] * len(given), given)
        for first, second in overlapping(pointers):
            feed((first,), (second,))
    return users


def overlapping(pointers: Pointers) -> list[tuple[Operand, Operand]]:
    """The pairs from outside of which a store through one may show through the other."""
    written = {root for _, pointer in pointers.writes for root in pointers.roots(pointer)}
    pairs = itertools.combinations(pointers.outer, 2)
    return [pair for pair in pairs if not written.isdisjoint(pair) and pointers.meet(*pair)]

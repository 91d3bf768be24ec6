"""Refuses a shuffle or a vote that only part of a subgroup reaches, where that is certain.

Conditions are evaluated for each item of a few sample groups, as far as they follow from the
item's position alone. A set of items is a bit mask, with the sample groups one after another.
"""

import itertools
import math
from typing import TypeAlias

from treadle.compiler.diagnostics import compile_error
from treadle.compiler.ir.nodes import (
    NOWHERE,
    Block,
    Constant,
    Effect,
    Group,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    integer,
)
from treadle.compiler.ir.operations import fold
from treadle.compiler.ir.traversal import results, walk
from treadle.compiler.ir.types import BOOL
from treadle.language.groups import SUBGROUP_SIZE
from treadle.tuples import NamedTuple

# Every launch has the first. The others show whether a fault is common to all groups.
_SAMPLE_GROUPS = (0, 1, 7919)
# A longer chain of operations counts as unknown, which bounds the recursion.
_DEPTH_LIMIT = 40

# An operand's value for each item, with None where it is unknown; or None if it always is.
_Column: TypeAlias = list[Constant | None] | None


class _Reach(NamedTuple):
    """The items that may get to a point, those that must, and whom each condition turns away."""

    may: int
    must: int
    guards: tuple[tuple[int, Position], ...] = ()

    def merged(self, other: "_Reach") -> "_Reach":
        guards = tuple(dict.fromkeys(self.guards + other.guards))
        return _Reach(self.may | other.may, self.must | other.must, guards)


_NOBODY = _Reach(0, 0)


def _is_exchange(statement: Statement) -> bool:
    return isinstance(statement, Effect) and statement.operation in ("shuffle", "ballot")


def check_subgroups(kernel: Kernel) -> Kernel:
    """Run it before any pass adds branches of its own."""
    if kernel.group is not None and any(map(_is_exchange, walk(kernel.region))):
        checker = _Checker(kernel, kernel.group)
        checker.region(kernel.region, _Reach(checker.everyone, checker.everyone))
    return kernel


class _Samples:
    """Evaluates operands for the items of the sample groups."""

    def __init__(self, kernel: Kernel, group: Group) -> None:
        copies = enumerate(itertools.product(*map(range, group.shape)))
        items = [
            (n, *linear_index) for n, linear_index in itertools.product(_SAMPLE_GROUPS, copies)
        ]
        self._count = len(items)
        self._definitions = {v: s for s in walk(kernel.region) for v in results(s)}
        self._columns: dict[Operand, _Column] = {
            kernel.linear_index: [integer(s) for _, s, _ in items]
        }
        for axis, size in enumerate(group.shape):
            self._columns[group.numbers[axis]] = [integer(n) for n, _, _ in items]
            self._columns[group.locals[axis]] = [integer(at[axis]) for _, _, at in items]
            indices = (n * size + at[axis] for n, _, at in items)
            self._columns[kernel.indices[axis]] = list(map(integer, indices))

    def outcomes(self, condition: Operand) -> tuple[int, int]:
        """The items for which a condition is known to hold, and those for which it is not to."""
        masks = [0, 0]
        for item, known in enumerate(self._column(condition, 0) or ()):
            if known is not None:
                masks[not known.value] |= 1 << item
        return masks[0], masks[1]

    def _column(self, operand: Operand, depth: int) -> _Column:
        if isinstance(operand, Constant):
            return [operand] * self._count
        if operand not in self._columns and depth < _DEPTH_LIMIT:
            match self._definitions.get(operand):
                case Let(_, operation, arguments) if operation != "all_lanes":
                    self._columns[operand] = self._apply(operand, operation, arguments, depth)
                case If(joined, condition, Region(yields=[*then]), Region(yields=[*otherwise])):
                    position = joined.index(operand)
                    arguments = (condition, then[position], otherwise[position])
                    self._columns[operand] = self._apply(operand, "select", arguments, depth)
        return self._columns.get(operand)

    def _apply(
        self, result: Operand, operation: str, arguments: tuple[Operand, ...], depth: int
    ) -> _Column:
        columns = [self._column(argument, depth + 1) for argument in arguments]
        # One operand can decide a logical operation, whatever the other is.
        decisive = result.type == BOOL and operation in ("and", "or", "select")
        if not (any(columns) if decisive else all(columns)):
            return None
        found: list[Constant | None] = []
        for item in range(self._count):
            given = [(c and c[item]) or a for c, a in zip(columns, arguments, strict=True)]
            folded = fold(operation, given, result.type)
            found.append(folded if isinstance(folded, Constant) else None)
        return found if any(found) else None


class _Checker:
    def __init__(self, kernel: Kernel, group: Group) -> None:
        self._samples, size = _Samples(kernel, group), math.prod(group.shape)
        self.everyone = (1 << (size * len(_SAMPLE_GROUPS))) - 1
        own = [
            ((1 << min(SUBGROUP_SIZE, size - first)) - 1) << first
            for first in range(0, size, SUBGROUP_SIZE)
        ]
        self._subgroups = [[mask << (n * size) for mask in own] for n in range(len(_SAMPLE_GROUPS))]
        self._jumped: dict[Label, _Reach] = {}
        self._raised = 0  # An item that raises ends the launch, so it keeps nobody waiting.

    def region(self, region: Region, reach: _Reach) -> _Reach:
        """Who gets to its end."""
        for statement in region.body:
            reach = self._statement(statement, reach)
        if region.yields is None:
            self._raised |= reach.may
            return _NOBODY
        return reach

    def _statement(self, statement: Statement, reach: _Reach) -> _Reach:
        match statement:
            case If(_, condition, then, otherwise, at):
                true, false = self._samples.outcomes(condition)
                first = self.region(then, _taking(reach, true, false, at))
                after = first.merged(self.region(otherwise, _taking(reach, false, true, at)))
            case Block(_, label, region):
                after = self.region(region, reach).merged(self._jumped.pop(label, _NOBODY))
            case Loop():  # Those in a later iteration were all in the first.
                self.region(statement.region, reach)
                return _NOBODY
            case Jump(label):
                self._jumped[label] = reach.merged(self._jumped.get(label, _NOBODY))
                return _NOBODY
            case _:
                if isinstance(statement, Effect) and _is_exchange(statement):
                    self._require_whole(statement, reach)
                return reach
        inside = list(walk(Region((statement,), None)))
        labels = {inner.label for inner in inside if isinstance(inner, Block)}
        escapes = any(isinstance(inner, Jump) and inner.label not in labels for inner in inside)
        return after if escapes or not after.may else reach._replace(may=after.may)

    def _require_whole(self, exchange: Effect, reach: _Reach) -> None:
        absent = self.everyone & ~(reach.may | self._raised)

        def left_out(subgroups: list[int], present: int) -> int:
            return next(
                (mask & absent for mask in subgroups if mask & absent and mask & present), 0
            )

        # Under a condition that is not known, some groups may never come here at all.
        each = [left_out(subgroups, reach.may) for subgroups in self._subgroups]
        missing = left_out(self._subgroups[0], reach.must) or (each[0] if all(each) else 0)
        if missing:
            name, at = "shuffle" if exchange.operation == "shuffle" else "vote", exchange.at
            guard = next((at for mask, at in reversed(reach.guards) if mask & missing), NOWHERE)
            condition = str(compile_error("Its condition is here:", guard))
            raise compile_error(
                f"only part of a subgroup reaches this {name}, but all of its items must",
                at,
                f"{condition}\nMove the {name} out, and use its result under the condition.",
            )


def _taking(reach: _Reach, taking: int, leaving: int, at: Position) -> _Reach:
    guards = (*reach.guards, (reach.may & leaving, at)) if reach.may & leaving else reach.guards
    return _Reach(reach.may & ~leaving, reach.must & taking, guards)

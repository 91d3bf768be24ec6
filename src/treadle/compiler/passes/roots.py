"""Tells each allocation of host code which pointers are live, so that the others' arrays can go.

It is the stack map of a precise garbage collector, by backward liveness analysis.
"""

from dataclasses import replace

from treadle.compiler.ir.nodes import (
    Block,
    Effect,
    If,
    Jump,
    Kernel,
    Label,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import (
    defined_in,
    definitions,
    free_values,
    joined_operands,
    operands,
    reachable,
    results,
    users_of,
    walk,
)
from treadle.compiler.ir.types import POINTER
from treadle.compiler.requests import ALLOCATE, COLLECT, CREATE, PIN, RUNTIME_CALLS

Live = frozenset[Value]


def allocates(kernel: Kernel) -> bool:
    effects = (s for s in walk(kernel.region) if isinstance(s, Effect))
    return any(effect.operation in RUNTIME_CALLS for effect in effects)


def add_roots(host: Kernel) -> Kernel:
    """The last pass. An array whose pointer is stored is pinned: from then on it must be traced."""
    return host._replace(region=_Liveness(host).region(host.region, frozenset())[0])


class _Liveness:
    def __init__(self, host: Kernel) -> None:
        self._given = set(host.inputs)
        sources = joined_operands(host.region) | {
            value: [*let.arguments]
            for value, let in definitions(host.region).items()
            if value.type == POINTER
        }
        effects = (s for s in walk(host.region) if isinstance(s, Effect) and s.operation != CREATE)
        made = (value for effect in effects for value in effect.results if value.type == POINTER)
        self._unpinned = reachable(made, users_of(sources))
        self._after: dict[Label, Live] = {}

    def _pointers(self, used: tuple[Operand, ...] | None) -> Live:
        found = (o for o in used or () if isinstance(o, Value) and o.type == POINTER)
        return frozenset(found) - self._given

    def region(self, region: Region, after: Live) -> tuple[Region, Live]:
        """The region with its roots, and what is live at its start."""
        live = frozenset() if region.yields is None else after | self._pointers(region.yields)
        body: list[Statement] = []
        for statement in reversed(region.body):
            new, live = self._statement(statement, live - {*results(statement)})
            body.append(new)
            live |= self._pointers(operands(statement))
            if isinstance(statement, Store):
                stored = self._pointers((statement.value, *statement.following)) & self._unpinned
                body += (Effect((), PIN, (each,), statement.at) for each in _in_order(stored))
        return Region(body[::-1], region.yields), live

    def _statement(self, s: Statement, after: Live) -> tuple[Statement, Live]:
        if isinstance(s, Effect) and s.operation in (ALLOCATE, COLLECT, CREATE):
            return replace(s, arguments=(*s.arguments, *_in_order(after))), after
        if isinstance(s, If):
            (then, ours), (otherwise, theirs) = (
                self.region(r, after) for r in (s.then, s.otherwise)
            )
            return replace(s, then=then, otherwise=otherwise), ours | theirs
        if isinstance(s, Block):
            self._after[s.label] = after
            region, live = self.region(s.region, after)
            return replace(s, region=region), live
        if isinstance(s, Loop):
            live = self._needed(s)
            return replace(s, region=self.region(s.region, live)[0]), live
        return s, self._after[s.label] if isinstance(s, Jump) else after

    def _needed(self, loop: Loop) -> Live:
        """What is live all through a loop: all from outside that it, or a way out of it, uses."""
        inside = list(walk(loop.region))
        jumps = (self._after.get(s.label, ()) for s in inside if isinstance(s, Jump))
        outer = self._pointers((*free_values(loop.region), *(v for live in jumps for v in live)))
        return outer - defined_in(loop)


def _in_order(values: Live) -> list[Value]:
    return sorted(values, key=lambda value: value.serial)

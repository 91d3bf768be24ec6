"""`outline` and `switches`: the second rewrites a traced function to report on each switch."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives.by_rule import spelled_out
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.switches import sites
from treadle.compiler.frontend.switches.tracing import Tracer
from treadle.compiler.frontend.values import AbstractValue, Scalar, Tuple, literal
from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Check,
    Constant,
    Effect,
    If,
    Jump,
    Label,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import definitions, walk, work
from treadle.compiler.ir.types import FLOAT32, FLOAT64, INT64, Type
from treadle.compiler.passes.autodiff.activity import FROZEN
from treadle.language import switches
from treadle.registry import HOST
from treadle.tuples import NamedTuple

# Further switches share these reports, as the turns of a loop do.
_REPORTS = 32
# The operations that all copies of a function may have. One trajectory is soon solved regardless.
# A GPU's kernel is slow once it is so large that it is cut into functions.
_WORK, _WORK_ON_GPU, _WORK_ALONE = 12_000, 4000, 1200


def _traced(
    context: Context,
    function: AbstractValue,
    arguments: AbstractValue,
    by_state: AbstractValue,
    tables: AbstractValue,
) -> tuple[Tracer, sites.Trace, sites.Sites]:
    assert isinstance(by_state, Scalar) and by_state.known is not None
    tracer = Tracer(context, tables, bool(by_state.known))
    trace = tracer.run(function, arguments.children())
    return tracer, trace, sites.find_sites(trace, tracer.by_state)


@handles(switches.outline)
def _outline(
    context: Context,
    function: AbstractValue,
    arguments: AbstractValue,
    by_state: AbstractValue,
    tables: AbstractValue,
) -> AbstractValue:
    tracer, trace, found = _traced(context, function, arguments, by_state, tables)
    read = {}
    for place, (table, axis, *_) in trace.lookups.items():
        if place in found.switches:
            key = tuple(map(_identity, table.children() or (table,)))
            read[key, axis] = Tuple((table, literal(axis)))
    facts = found.matters, found.is_guarded, found.is_steep
    allowed = _WORK if context.job.target.device == HOST else _WORK_ON_GPU
    allowed = _WORK_ALONE if context.job.options.shares_loops else allowed
    more = found.has_regimes, allowed // max(work(walk(trace.region)), 1), tracer.changes_state
    return Tuple((*map(literal, facts), Tuple(tuple(read.values())), *map(literal, more)))


def _identity(aval: AbstractValue) -> object:
    return (
        aval.operand
        if isinstance(aval, Scalar)
        else (aval.type_key(), *map(_identity, aval.children()))
    )


@handles(switches.switches)
def _switches(
    context: Context,
    function: AbstractValue,
    arguments: AbstractValue,
    by_state: AbstractValue,
    tables: AbstractValue,
) -> AbstractValue:
    tracer, trace, found = _traced(context, function, arguments, by_state, tables)
    result = tracer.result
    returned = [n.operand for n in (result.children() if result else ()) if isinstance(n, Scalar)]
    reporter, at = _Reporter(context, trace, found, returned), context.at
    region = reporter.whole()
    joined = tuple(Value(operand.type) for operand in reporter.failed)
    block = Region([Block(joined, reporter.exit, region, at)], ())
    context.body.extend((block if context.derivative_order else spelled_out(context, block)).body)
    context.at = at
    numbers, count = [Scalar(value) for value in joined], len(returned)
    alone = len(found.switches) <= _REPORTS
    smooth = [literal(each and alone) for each in found.switches.values()][:_REPORTS]
    columns = numbers[:count], *(numbers[count + n :: 3] for n in range(3)), smooth
    return Tuple(tuple(Tuple(tuple(column)) for column in columns))


class _Report(NamedTuple):
    """A hash of a switch's outcomes so far, the margin nearest to zero, and its rounding error."""

    outcome: Operand
    margin: Operand
    noise: Operand


class _Reporter:
    """Carries the reports through the function's regions, as if they were its variables."""

    def __init__(
        self, context: Context, trace: sites.Trace, found: sites.Sites, returned: Sequence[Operand]
    ) -> None:
        self.context, self.trace, self.returned = context, trace, returned
        self.lets, self.exit = definitions(trace.region), Label()
        self.slots = {site: n % _REPORTS for n, site in enumerate(found.switches)}
        self.carries: dict[Label, list[int]] = {}
        self.outside = {parameter.value for parameter in context.parameters}
        self.unreached: dict[int, _Report] = {}
        for site, slot in self.slots.items():
            type = FLOAT64 if self.lets[site].arguments[0].type == FLOAT64 else FLOAT32
            blank = _Report(integer(0), constant(type, math.inf), constant(type, 0))
            self.unreached.setdefault(slot, blank)
        # Where the function would raise is a piece of its own.
        failed = (part for r in self.unreached.values() for part in (integer(-2), *r[1:]))
        self.failed = (*(constant(each.type, math.nan) for each in returned), *failed)

    def whole(self) -> Region:
        body, yields = self.trace.region
        if not self.returned:
            ends = [n + 1 for n, statement in enumerate(body) if self.slots_in([statement])]
            if max(ends, default=0) < len(body):
                body, yields = body[: max(ends, default=0)], ()
        region = Region(body, None if yields is None else tuple(self.returned))
        return self.region(region, self.unreached, list(self.unreached))

    def slots_in(self, body: Sequence[Statement]) -> list[int]:
        lets = (s for s in walk(Region(body, None)) if isinstance(s, Let))
        return sorted({self.slots[let.result] for let in lets if let.result in self.slots})

    def region(self, region: Region, before: Mapping[int, _Report], slots: list[int]) -> Region:
        body: list[Statement] = []
        reports = dict(before)
        with self.context.appending_to(body):
            for statement in region.body:
                self.context.at = statement.at
                self.statement(statement, reports)
                if body and isinstance(body[-1], Jump):
                    return Region(body, None)
        yields = region.yields
        return Region(body, None if yields is None else (*yields, *_flat(reports, slots)))

    def statement(self, statement: Statement, reports: dict[int, _Report]) -> None:
        slots = self.slots_in([statement])
        match statement:
            case If(joined, condition, then, otherwise, at):
                arms = self.region(then, reports, slots), self.region(otherwise, reports, slots)
                statement = If((*joined, *_renewed(reports, slots)), condition, *arms, at)
            case Block(joined, label, region, at):
                self.carries[label] = slots
                inner = self.region(region, reports, slots)
                statement = Block((*joined, *_renewed(reports, slots)), label, inner, at)
            case Loop(carried, initial, region, at):
                initial = (*initial, *_flat(reports, slots))
                carried = (*carried, *_renewed(reports, slots))
                statement = Loop(carried, initial, self.region(region, reports, slots), at)
            case Jump(label, values, at):
                statement = Jump(label, (*values, *_flat(reports, self.carries[label])), at)
            case Check(Constant(), at=at):
                statement = Jump(self.exit, self.failed, at)
            case Check(condition, at=at):
                leave = Region([Jump(self.exit, self.failed, at)], None)
                statement = If((), condition, Region((), ()), leave, at)
            case Atomic(result, at=at):
                statement = Let(result, "convert", (constant(result.type, 0),), at)
            case Effect(operation="print"):
                return
            case Store(address) if address.pointer in self.outside:
                return
        self.context.body.append(statement)
        if isinstance(statement, Let) and slots:
            reports[slots[0]] = self.updated(reports[slots[0]], self.report(statement))

    def updated(self, old: _Report, new: _Report) -> _Report:
        let = self.context.let
        # It is odd, and so differs from that of a switch that is not reached.
        outcome = let("convert", new.outcome, type=INT64)
        outcome = let("add", let("add", outcome, outcome), integer(1))
        margin, noise = (let("convert", part, type=old.margin.type) for part in new[1:])
        if isinstance(old.margin, Constant):
            return _Report(outcome, margin, noise)
        earlier = let("mul", old.outcome, integer(1_000_003))
        nearer = let("lt", let("abs", margin), let("abs", old.margin))
        return _Report(
            let("add", earlier, outcome),
            let("select", nearer, margin, old.margin),
            let("select", nearer, noise, old.noise),
        )

    def report(self, site: Let) -> _Report:
        def let(name: str, *arguments: Operand) -> Operand:
            return self.context.let(name, *arguments, exact=True)

        name, arguments = site.operation, [self.thawed(each) for each in site.arguments]
        a, b, type = arguments[0], arguments[-1], arguments[0].type
        zero, half = constant(type, 0), constant(type, 0.5)
        if site.result in self.trace.lookups:
            lookup = self.trace.lookups[site.result]
            return _Report(lookup.piece, lookup.margin, zero)
        if name in (*sites.ROUNDINGS, *sites.REMAINDERS):
            if name in sites.ROUNDINGS:
                whole, b = (
                    (let("trunc", a) if name == "convert" else site.result),
                    constant(type, 1),
                )
            else:
                whole = let("rint", let("divide", let("sub", a, site.result), b))
            ratio = let("divide", a, b)
            ties = name in ("rint", "remainder")
            edge = let("add", let("floor", ratio), half) if ties else let("rint", ratio)
            return _Report(whole, let("sub", a, let("mul", edge, b)), zero)
        if name in (*sites.SIGNS, "abs"):
            x = arguments[sites.SIGNS.get(name, 0)]
            return _Report(let("lt", let("copysign", half, x), zero), x, self.noise(x, type))
        outcome = site.result if name in ("lt", "le") else let("lt", a, b)
        noise = let("add", self.noise(a, type), self.noise(b, type))
        return _Report(outcome, let("sub", a, b), noise)

    def thawed(self, operand: Operand) -> Operand:
        """A margin needs its derivative, even inside a routine that has a rule for its own."""
        let = self.lets.get(operand)
        return self.thawed(let.arguments[0]) if let and let.operation == FROZEN else operand

    def noise(self, x: Operand, type: Type, depth: int = 3) -> Operand:
        """A running error bound over the last few operations, which shows what has cancelled."""
        let, made = self.context.let, self.lets.get(x) if depth else None
        name, given = (made.operation, made.arguments) if made else ("", ())
        if name in ("add", "sub", "neg", "abs", "convert") and given[0].type.is_float:
            noises = [self.noise(each, type, depth - 1) for each in given]
            return noises[0] if len(noises) == 1 else let("add", *noises)
        if name in ("mul", "divide"):
            first, second = (let("abs", each) for each in given)
            total = let(name, self.noise(given[0], x.type, depth - 1), second)
            if name == "mul":
                total = let(
                    "add", total, let("mul", first, self.noise(given[1], x.type, depth - 1))
                )
            return let("convert", total, type=type)
        size = let("abs", let("convert", x, type=type))
        return let("mul", size, constant(type, 8 * float(np.finfo(x.type.name).eps)))


def _flat(reports: Mapping[int, _Report], slots: list[int]) -> list[Operand]:
    return [part for slot in slots for part in reports[slot]]


def _renewed(reports: dict[int, _Report], slots: list[int]) -> list[Value]:
    """Gives these reports new values, for a construct to define."""
    made = {slot: [Value(part.type) for part in reports[slot]] for slot in slots}
    reports.update({slot: _Report(*values) for slot, values in made.items()})
    return [value for values in made.values() for value in values]

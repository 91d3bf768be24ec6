"""The tangents of one operation, and the only place that decides what zero times infinity is.

A tangent of zero may be exact, or only the first term of a series: at 0, `x * x` still moves, and
its root has a slope. So a value that some guard depends on has a flag in each direction, which
says whether it *moves*. It does not if its seed is zero, a branch gave a constant, a zero absorbed
it, or it overflowed or underflowed. Only then does an infinite slope contribute nothing.
"""

import functools
import math
from typing import TypeAlias

from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Constant,
    If,
    Let,
    Operand,
    Region,
    Statement,
    Value,
)
from treadle.compiler.ir.operations import constant, fold
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.autodiff import rules
from treadle.compiler.passes.autodiff.activity import sources
from treadle.compiler.passes.autodiff.hazards import Hazards
from treadle.compiler.passes.autodiff.host import Host
from treadle.compiler.passes.autodiff.linearisation import LinearEdge, Linearisation

# For each operand, its tangent in each direction in which it has one.
Tangents: TypeAlias = dict[Operand, dict[int, Operand]]

KEEP_IT_INSIDE = "Return the value, or keep it in a `tr.private` array that the function makes."
# The most operations that `_reassociate` looks back through.
_REASSOCIATED = 16


class ChainRule:
    def __init__(self, host: Host, tangents: Tangents, hazards: Hazards) -> None:
        self.host, self.tangents, self.hazards = host, tangents, hazards
        self.flags: dict[tuple[Operand, int], Operand] = {}
        self._poles: dict[tuple[Operand, int], Operand] = {}
        # For each value that is a few operations past an exponential: how it came about.
        self._grown: dict[Operand, list[LinearEdge]] = {}
        self._rounding = "exact"

    def tangent(self, operand: Operand, direction: int) -> Operand:
        found = self.tangents.get(operand, {}).get(direction)
        if found is None and operand.type == POINTER and isinstance(operand, Value):
            self.host.fail(
                "cannot differentiate a store to what may be an array from outside", KEEP_IT_INSIDE
            )
        return found or constant(operand.type, 0)

    def moves(self, operand: Operand, direction: int) -> Operand:
        """For an operand that is watched. A seed has no flag, and moves unless it is zero."""
        return self.flags.get((operand, direction)) or self._compare(
            "ne", self.tangent(operand, direction), 0
        )

    def apply(self, let: Let, directions: list[int]) -> None:
        """Emit the tangents of a statement that has just been emitted."""
        # The slopes of weights cancel, as in a flat table, so they count as a user's.
        self._rounding = let.rounding.replace("library", "written")
        if self.host.fuses_tangents:
            self._rounding = self._rounding.replace("written", "fuse")
        self.tangents[let.result] = {}
        if let.operation in ("convert", "select", "min", "max"):
            self._choose(let, directions)
        else:
            self._combine(let, directions)

    def _choose(self, let: Let, directions: list[int]) -> None:
        emit, result = self.host.let, let.result
        first, last = let.arguments[0], let.arguments[-1]
        if let.operation in ("min", "max"):
            order = (last, first) if let.operation == "min" else (first, last)
            condition, *options = emit("lt", *order), last, first
        else:
            condition, *options = let.arguments if let.operation == "select" else (TRUE, last, last)
        for d in directions:
            tangent = emit("select", condition, *(self.tangent(each, d) for each in options))
            self.tangents[result][d] = emit("convert", tangent, type=result.type)
            if result in self.hazards.watched and result.type.is_float:
                for known, find in ((self.flags, self.moves), (self._poles, self._at_pole)):
                    known[result, d] = emit("select", condition, *(find(o, d) for o in options))

    def _combine(self, let: Let, directions: list[int]) -> None:
        result, hazards = let.result, self.hazards
        watched, guarded = result in hazards.watched, result in hazards.guarded
        linear = Linearisation(self.host, let, hazards.names[result])
        varying = [n for n, source in enumerate(sources(let)) if self.tangents.get(source)]
        with_zeros = watched and (
            result in hazards.delicate or (guarded and let.operation != "mul")
        )
        edges, divisor = [linear.edge(n, with_zeros) for n in varying], linear.divisor()
        pole = linear.pole() if watched and result in hazards.singular else None
        for d in directions:
            present = [edge for edge in edges if d in self.tangents[edge.source]]
            terms = [self._scaled(edge.slope, self.tangent(edge.source, d)) for edge in present]
            idle = [self._is_idle(edge, result, d) for edge in present] if watched else []
            for n, edge in enumerate(present if guarded else ()):
                if divisor is None or edge.source in hazards.steep:
                    terms[n] = self._guarded_term(terms[n], edge, idle[n], d)
            total = self._sum(terms)
            still = self._logic("and", *idle) if watched else FALSE
            if divisor is not None:
                total = self._compute("divide", total, divisor)
                if guarded:
                    # Once the divisor is out of range, it is no matter what the dividend does.
                    total = self._zeroed(
                        total, self._logic("or", still, self._saturated(present[-1], result, d))
                    )
            self.tangents[result][d] = total
            if watched:
                self.flags[result, d] = self.host.let("not", still)
                inherited = [e.source for e in present if hazards.passes_poles(e.source, result)]
                own = self._logic("and", pole[1], self.moves(pole[0], d)) if pole else FALSE
                self._poles[result, d] = self._logic(
                    "or", own, *(self._at_pole(source, d) for source in inherited)
                )

        follows = any(edge.source in self._grown for edge in edges)
        if divisor is None and (follows or let.operation in rules.GROWING):
            self._grown[result] = edges
        elif (
            divisor is not None
            and guarded
            and edges[-1].source in self._grown
            and not hazards.nested
        ):
            self._reassociate(result, edges, divisor)

    def _reassociate(self, result: Value, edges: list[LinearEdge], divisor: Operand) -> None:
        """Divide first, where a tangent has overflowed just ahead of its exponential.

        That of `exp(10 * x)` does, though that of `log(1 + exp(10 * x))` is 10.
        """
        host, tangents = self.host, self.tangents[result]
        finite = [host.let("finite", tangent) for tangent in tangents.values()]
        body: list[Statement] = []
        with host.appending_to(body):
            pending = [
                (edge.source, self._compute("divide", edge.slope, divisor)) for edge in edges
            ]
            ends = []
            for count, (source, weight) in enumerate(pending):
                if source in self._grown and count < _REASSOCIATED:
                    pending += [
                        (e.source, self._scaled(e.slope, weight)) for e in self._grown[source]
                    ]
                else:
                    ends.append((source, weight))
            better = []
            for (d, tangent), is_finite in zip(tangents.items(), finite, strict=True):
                present = [(v, weight) for v, weight in ends if d in self.tangents[v]]
                total = self._sum([self._scaled(w, self.tangent(v, d)) for v, w in present])
                stays = self._logic("or", is_finite, host.let("not", host.let("finite", total)))
                better.append(host.let("select", stays, tangent, total))
        chosen = tuple(Value(result.type) for _ in better)
        arms = Region((), tuple(tangents.values())), Region(body, tuple(better))
        host.emit(If(chosen, self._logic("and", *finite), *arms, host.at))
        tangents.update(zip(tangents, chosen, strict=True))

    def _at_pole(self, operand: Operand, direction: int) -> Operand:
        """Whether it comes from a pole, which `1 / (1 + 1 / x)` turns into a finite slope."""
        if operand not in self.hazards.polar or direction not in self.tangents[operand]:
            return FALSE
        # No flag passes through a join or memory, so there any infinity may be a pole.
        return self._poles.get((operand, direction)) or self._is_infinite(operand)

    def _saturated(self, edge: LinearEdge, result: Operand, direction: int) -> Operand:
        if edge.saturated == FALSE or not self.hazards.passes_poles(edge.source, result):
            return edge.saturated
        regular = self.host.let("not", self._at_pole(edge.source, direction))
        return self._logic("and", edge.saturated, regular)

    def _is_idle(self, edge: LinearEdge, result: Operand, direction: int) -> Operand:
        """Whether nothing passes along an edge, in any order of the series."""
        emit = self.host.let
        reasons = [emit("not", self.moves(edge.source, direction))]
        if edge.partner is not None:
            fixed = emit("not", self.moves(edge.partner, direction))
            reasons.append(self._logic("and", edge.absorbed, fixed))
        return self._logic("or", *reasons, self._saturated(edge, result, direction))

    def _guarded_term(
        self, term: Operand, edge: LinearEdge, idle: Operand, direction: int
    ) -> Operand:
        if isinstance(edge.slope, Constant) and 0 < abs(edge.slope.value) < math.inf:
            return term
        if edge.partner is not None and edge.source in self.hazards.steep:
            # In `x * sqrt(x)` at 0, the zero has a finite slope and the root is continuous.
            slower = self.host.let("finite", self.tangent(edge.partner, direction))
            vertical = self._is_infinite(self.tangent(edge.source, direction))
            idle = self._logic("or", idle, self._logic("and", edge.absorbed, slower, vertical))
        return self._zeroed(term, idle)

    def _zeroed(self, term: Operand, idle: Operand) -> Operand:
        """A term that is finite stays, since it may have a derivative even where it is zero."""
        emit = self.host.let
        if idle == FALSE:
            return term
        stays = self._logic("or", emit("not", idle), emit("finite", term))
        return emit("select", stays, term, constant(term.type, 0))

    def _is_infinite(self, number: Operand) -> Operand:
        return self._compare("eq", self.host.let("abs", number), math.inf)

    def _compare(self, operation: str, number: Operand, other: float) -> Operand:
        return self.host.let(operation, number, constant(number.type, other))

    def _logic(self, operation: str, *conditions: Operand) -> Operand:
        return functools.reduce(functools.partial(self.host.let, operation), conditions)

    def _sum(self, terms: list[Operand]) -> Operand:
        return functools.reduce(functools.partial(self._compute, "add"), terms)

    def _scaled(self, slope: Operand, tangent: Operand) -> Operand:
        for known, other in ((slope, tangent), (tangent, slope)):
            if isinstance(known, Constant) and abs(known.value) == 1:
                return other if known.value > 0 else self._compute("neg", other)
        return self._compute("mul", slope, tangent)

    def _compute(self, operation: str, *arguments: Operand) -> Operand:
        """Arithmetic that may be fused or reordered as far as the primal's may."""
        type = arguments[0].type
        folded = fold(operation, arguments, type)
        if folded is not None:
            return folded
        result = Value(type)
        self.host.emit(Let(result, operation, arguments, self.host.at, self._rounding))
        return result

"""Pulls the adjoint of one operation back along the edges of its linearisation.

An adjoint is *alive* where the result depends on its value. Where it is not, as in the arm of a
`where` that is not taken, it must give zero even through a slope that is infinite or NaN. A product
is therefore *dirty* until a select has cleaned it, which waits until it meets an unrelated one.
"""

import functools
from collections.abc import Collection, Hashable
from typing import TypeAlias

from treadle.compiler.ir.nodes import TRUE, Constant, Let, Operand, Value, integer
from treadle.compiler.ir.operations import constant, fold
from treadle.compiler.passes.autodiff import rules
from treadle.compiler.passes.autodiff.activity import sources
from treadle.compiler.passes.autodiff.hazards import Hazards
from treadle.compiler.passes.autodiff.host import Host
from treadle.compiler.passes.autodiff.linearisation import LinearEdge, Linearisation
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.tuples import NamedTuple

# The `rounding` of a select that cleans a product.
GUARD = "guard"


class Adjoint(NamedTuple):
    """Without `alive`, it is alive unless it is zero."""

    value: Operand
    alive: Operand | None = None
    is_dirty: bool = False


# By their values. One that is absent is zero whatever happens at run time.
Adjoints: TypeAlias = dict[Hashable, Adjoint]


class Transposer:
    def __init__(
        self, host: Host, builder: HostBuilder, hazards: Hazards, active: Collection[Operand]
    ) -> None:
        self._host, self._builder, self._hazards, self._active = host, builder, hazards, active
        self._is_nested, self._rounding = host.derivative_order > 0, "written"

    def compute(self, operation: str, *arguments: Operand) -> Operand:
        """Arithmetic that may be fused or reordered as far as the primal's may."""
        type = arguments[0].type
        if (folded := fold(operation, arguments, type)) is not None:
            return folded
        result = Value(type)
        self._builder.body.append(
            Let(result, operation, arguments, self._builder.at, self._rounding)
        )
        return result

    def _alive(self, adjoint: Adjoint) -> Operand:
        return adjoint.alive or self._builder.let(
            "ne", adjoint.value, constant(adjoint.value.type, 0)
        )

    def cleaned(self, adjoint: Adjoint) -> Operand:
        """A finite term stays for a further derivative, which it may have even where it is zero."""
        let, (value, alive, is_dirty) = self._builder.let, adjoint
        if not is_dirty or alive is None or alive == TRUE:
            return value
        zero = constant(value.type, 0)
        if self._is_nested or isinstance(alive, Constant):
            return let(
                "select",
                let("or", alive, let("finite", value)) if self._is_nested else alive,
                value,
                zero,
            )
        guard = Let(Value(value.type), "select", (alive, value, zero), self._builder.at, GUARD)
        self._builder.body.append(guard)
        return guard.result

    def add(self, adjoints: Adjoints, key: Hashable, new: Adjoint) -> None:
        if isinstance(new.value, Constant) and new.value.value == 0:
            return
        if (old := adjoints.get(key)) is None:
            adjoints[key] = new
        elif old.alive is not None and old.alive == new.alive:
            total = self.compute("add", old.value, new.value)
            adjoints[key] = Adjoint(total, old.alive, old.is_dirty or new.is_dirty)
        else:
            total = self.compute("add", self.cleaned(old), self.cleaned(new))
            is_watched = isinstance(key, Value) and key in self._hazards.steep
            alive = self._builder.let("or", *map(self._alive, (old, new))) if is_watched else None
            adjoints[key] = Adjoint(total, alive)

    def give(self, adjoints: Adjoints, source: Operand, adjoint: Adjoint) -> None:
        if source in self._active and source.type.is_float:
            self.add(adjoints, source, adjoint)

    def pull(self, let: Let, adjoint: Adjoint, adjoints: Adjoints) -> None:
        emit, name = self._builder.let, let.operation
        self._rounding = let.rounding.replace("library", "written")
        first, last = let.arguments[0], let.arguments[-1]
        if name == "convert":
            converted = emit("convert", adjoint.value, type=first.type)
            self.give(adjoints, first, adjoint._replace(value=converted))
        elif name == "lookup":
            for number, entry in enumerate(let.arguments[1:]):
                self._choose(adjoints, entry, adjoint, emit("eq", first, integer(number)))
        elif name in ("select", "min", "max"):
            order = (last, first) if name == "min" else (first, last)
            test, *options = (
                let.arguments if name == "select" else (emit("lt", *order), last, first)
            )
            self._choose(adjoints, options[0], adjoint, test)
            self._choose(adjoints, options[1], adjoint, emit("not", test))
        else:
            self._combine(let, adjoint, adjoints)
        self._rounding = "written"

    def _choose(
        self, adjoints: Adjoints, source: Operand, adjoint: Adjoint, taken: Operand
    ) -> None:
        if source in self._active:
            let = self._builder.let
            value = let("select", taken, adjoint.value, constant(source.type, 0))
            alive = adjoint.alive and let("and", adjoint.alive, taken)
            self.give(adjoints, source, Adjoint(value, alive, adjoint.is_dirty))

    def _combine(self, let: Let, adjoint: Adjoint, adjoints: Adjoints) -> None:
        host, hazards, result = self._host, self._hazards, let.result
        linear = Linearisation(host, let, hazards.names[result])
        varying = [n for n, source in enumerate(sources(let)) if source in self._active]
        if let.operation == "mul" and let.arguments[0] is let.arguments[1]:
            doubled = self.compute("add", adjoint.value, adjoint.value)
            varying, adjoint = varying[:1], adjoint._replace(value=doubled)
        host.at = let.at
        with host.appending_to(self._builder.body):
            edges = [linear.edge(n, self._has_zeros(let, n)) for n in varying]
            divisor = linear.divisor()
        if divisor is not None:
            is_reciprocal = let.operation == "divide" and let.arguments[0] == constant(
                result.type, 1
            )
            step = ("mul", result) if is_reciprocal else ("divide", divisor)
            quotient = self.compute(step[0], adjoint.value, step[1])
            adjoint = self._through(adjoint, divisor)._replace(value=quotient)
        for edge in edges:
            term = self._through(adjoint, edge.slope)
            if (idle := self._idle(let, edge)) is not None:
                alive = self._builder.let("and", self._alive(term), self._builder.let("not", idle))
                term = Adjoint(term.value, alive, True)
            self.give(
                adjoints, edge.source, term._replace(value=self._scaled(edge.slope, term.value))
            )

    def _through(self, adjoint: Adjoint, factor: Operand) -> Adjoint:
        if isinstance(factor, Constant) and factor.value - factor.value == 0 != factor.value:
            return adjoint
        return Adjoint(adjoint.value, self._alive(adjoint), True)

    def _has_zeros(self, let: Let, position: int) -> bool:
        """Whether it matters where the slope of an edge is surely zero."""
        hazards, source = self._hazards, sources(let)[position]
        if let.operation in ("mul", "fma") and all(a in self._active for a in let.arguments[:2]):
            return source in hazards.steep
        return source in hazards.unbounded or let.result in hazards.delicate

    def _idle(self, let: Let, edge: LinearEdge) -> Operand | None:
        """Where nothing passes along an edge. A zero with a finite slope outweighs a root."""
        hazards, reasons = self._hazards, []
        if edge.partner is not None and edge.partner not in hazards.steep:
            if edge.partner not in self._active or edge.source in hazards.steep:
                reasons.append(edge.absorbed)
        is_flat = hazards.names[let.result] in rules.EXPONENTIAL
        if let.operation != "mul" and (is_flat or edge.source not in hazards.polar):
            reasons.append(edge.saturated)
        reasons = [each for each in reasons if not isinstance(each, Constant) or each.value]
        return (
            functools.reduce(functools.partial(self._builder.let, "or"), reasons)
            if reasons
            else None
        )

    def _scaled(self, slope: Operand, value: Operand) -> Operand:
        for known, other in ((slope, value), (value, slope)):
            if isinstance(known, Constant) and abs(known.value) == 1:
                return other if known.value > 0 else self.compute("neg", other)
        return self.compute("mul", slope, value)

"""One operation's derivative as a linear map, whose coefficients depend on its values alone.

Tangents are pushed along the map's edges. Nothing here sees one, so adjoints can be pulled back
along the same edges.
"""

from collections.abc import Callable
from typing import Any

from treadle.compiler.ir.nodes import FALSE, Let, Operand
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import BOOL, Type
from treadle.compiler.passes.autodiff import rules
from treadle.compiler.passes.autodiff.activity import SLOPED, sources
from treadle.compiler.passes.autodiff.host import Host
from treadle.tuples import NamedTuple

_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,), "fma": (None, None, 1), SLOPED: (1, None)}


class LinearEdge(NamedTuple):
    """The result changes by `slope` times the change of `source`, over the map's divisor.

    Where `saturated` holds, overflow or underflow has cut the result off from the source. Where
    `absorbed` does, the operand `partner` has, as a zero does in a product.
    """

    source: Operand
    slope: Operand
    saturated: Operand = FALSE
    absorbed: Operand = FALSE
    partner: Operand | None = None


class Linearisation:
    """`name` is the operation's entry in the rules. Each method emits what it returns."""

    def __init__(self, host: Host, let: Let, name: str) -> None:
        self.host, self.let, self.name = host, let, name

    def divisor(self) -> Operand | None:
        """What divides the sum over the edges. Its reciprocal could overflow."""
        if self.name == "divide":
            return self.let.arguments[1]
        rule = rules.DIVISORS.get(self.name)
        return rule and self._apply(rule, self.let.result.type)

    def pole(self) -> tuple[Operand, Operand] | None:
        """An operand, and whether it is where the result is infinite without overflow."""
        if self.name not in rules.POLES:
            return None
        position, rule = rules.POLES[self.name]
        return sources(self.let)[position], self._apply(rule, BOOL)

    def edge(self, position: int, with_zeros: bool) -> LinearEdge:
        """The edge from one of `sources(let)`. `with_zeros` asks where its slope is surely zero."""
        edge = LinearEdge(sources(self.let)[position], self._slope(position))
        if not with_zeros:
            return edge
        key = (self.name, position)
        if key in rules.SATURATED:
            edge = edge._replace(saturated=self._apply(rules.SATURATED[key], BOOL, edge.slope))
        if key in rules.ABSORBED:
            absorbed = self._apply(rules.ABSORBED[key], BOOL)
            edge = edge._replace(absorbed=absorbed, partner=self.let.arguments[1 - position])
        return edge

    def _slope(self, position: int) -> Operand:
        name, arguments, result = self.name, self.let.arguments, self.let.result
        if name in rules.PARTIALS:
            return self._apply(rules.PARTIALS[name][position], result.type)
        if name == "divide":
            return self.host.let("neg", result) if position else constant(result.type, 1)
        if name not in _SIGNS and name != "mul":
            self.host.fail(f"cannot differentiate the operation `{name}`")
        if sign := name in _SIGNS and _SIGNS[name][position]:
            return constant(result.type, sign)
        return arguments[1 if name == SLOPED else 1 - position]

    def _apply(self, rule: Callable[..., Any], type: Type, *first: Operand) -> Operand:
        return self.host.apply(rule, type, *first, self.let.result, *self.let.arguments)

"""Under `fastmath`, computes Python floats in float32, for a device that has no float64.

The IR does not say which float64 values are Python's. So values that meet in an operation or a
join form a web, which is demoted whole unless it holds an element of an array, a number's bits, a
constant beyond float32's range, or arithmetic that must be exact.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    NOWHERE,
    Block,
    Check,
    Constant,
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
    Value,
)
from treadle.compiler.ir.operations import COSTLY, constant
from treadle.compiler.ir.traversal import (
    add_let,
    joined_operands,
    operands,
    reachable,
    results,
    users_of,
    walk,
    with_operands,
)
from treadle.compiler.ir.types import FLOAT32, FLOAT64

_ROUNDED = frozenset({"add", "sub", "mul", "fma", "multiply_add", *COSTLY})


def _is_out_of_range(operand: Operand) -> bool:
    size = abs(operand.value) if isinstance(operand, Constant) else 0
    return 0 < size < 2.0**-126 or 2.0**127 < size < math.inf


def demote_fast_floats(kernel: Kernel, fixed: Collection[Operand]) -> Kernel:
    """The `fixed` values stay as they are, and are rounded where a demoted web uses them."""
    links, pinned = dict[Operand, list[Operand]](), list[Operand]()

    def link(members: Sequence[Operand], is_pinned: bool = False) -> None:
        wide = [member for member in members if member.type is FLOAT64]
        free = [each for each in wide if isinstance(each, Value) and each not in fixed]
        if free:
            links.setdefault(free[0], []).extend(free)
            pinned.extend(free if is_pinned or any(map(_is_out_of_range, wide)) else ())

    for value, given in joined_operands(kernel.region).items():
        link((value, *given))
    for s in walk(kernel.region):
        if isinstance(s, Let):
            is_exact = s.operation in _ROUNDED and s.rounding != "fast"
            link((s.result, *s.arguments), is_exact or s.operation in ("bitcast", "nextafter"))
        elif not isinstance(s, If | Block | Loop | Jump | Check):
            link((*results(s), *operands(s)), True)
    for value, users in users_of(links).items():
        links.setdefault(value, []).extend(users)
    demoted = links.keys() - reachable(pinned, links)
    return (
        kernel._replace(region=_Demoter(demoted).region(kernel.region, ())) if demoted else kernel
    )


class _Demoter:
    def __init__(self, values: Collection[Operand]) -> None:
        self._new = {value: Value(FLOAT32) for value in values}
        self._blocks: dict[Label, Sequence[Value]] = {}

    def _single(self, operand: Operand, body: list[Statement], at: Position) -> Operand:
        if operand.type is not FLOAT64:
            return operand
        if isinstance(operand, Constant):
            return constant(FLOAT32, operand.value)
        return self._new.get(operand) or add_let(body, at, "convert", operand, type=FLOAT32)

    def _arriving(
        self, given: Sequence[Operand], values: Sequence[Value], body: list[Statement]
    ) -> tuple[Operand, ...]:
        pairs = zip(given, values, strict=True)
        return tuple(self._single(g, body, NOWHERE) if v in self._new else g for g, v in pairs)

    def _renamed(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self._new.get(value, value) for value in values)

    def region(self, region: Region, outputs: Sequence[Value]) -> Region:
        body: list[Statement] = []
        for s in region.body:
            body.append(self._statement(s, body))
        return Region(body, region.yields and self._arriving(region.yields, outputs, body))

    def _statement(self, s: Statement, body: list[Statement]) -> Statement:
        match s:
            case Let() if not self._new.keys().isdisjoint((s.result, *s.arguments)):
                given = tuple(self._single(each, body, s.at) for each in s.arguments)
                return replace(s, result=self._new.get(s.result, s.result), arguments=given)
            case Check():  # Its message has a place for a float64.
                widened = (
                    add_let(body, s.at, "convert", self._new[v], type=FLOAT64)
                    if v in self._new
                    else v
                    for v in operands(s)
                )
                return with_operands(s, tuple(widened))
            case If():
                then, otherwise = (self.region(arm, s.results) for arm in (s.then, s.otherwise))
                return replace(s, results=self._renamed(s.results), then=then, otherwise=otherwise)
            case Block():
                self._blocks[s.label] = s.results
                inner = self.region(s.region, s.results)
                return replace(s, results=self._renamed(s.results), region=inner)
            case Loop():
                initial = self._arriving(s.initial, s.carried, body)
                inner = self.region(s.region, s.carried)
                return replace(s, carried=self._renamed(s.carried), initial=initial, region=inner)
            case Jump():
                return replace(s, values=self._arriving(s.values, self._blocks[s.label], body))
        return s

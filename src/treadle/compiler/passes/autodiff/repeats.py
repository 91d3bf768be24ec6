"""The one form of loop that reverse mode works on: it has a single way out, at its end."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.loops import NOTHING
from treadle.compiler.ir.nodes import (
    Block,
    Constant,
    For,
    If,
    Jump,
    Label,
    Let,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import add_let
from treadle.compiler.ir.types import INT64
from treadle.tuples import NamedTuple


class Repeat(NamedTuple):
    """It runs at least once, and its results are what the body yields the last time.

    It ends after the iteration in which `leaves` holds, or before `counter` would reach `stop`.
    With `leaves`, one of its yields is the counter.
    """

    results: tuple[Value, ...]
    carried: tuple[Value, ...]
    initial: tuple[Operand, ...]
    body: Region
    counter: Value
    start: Operand
    stop: Operand | None
    step: int
    leaves: Operand | None
    at: Position

    @property
    def yields(self) -> tuple[Operand, ...]:
        return self.body.yields or ()

    def with_body(self, body: Region, *more: tuple[Value, Value, Operand]) -> "Repeat":
        """Each further variable is a result, what carries it, and its first value."""
        results, carried, initial = zip(*more, strict=True) if more else ((), (), ())
        return self._replace(
            results=(*self.results, *results),
            carried=(*self.carried, *carried),
            initial=(*self.initial, *initial),
            body=body,
        )

    def as_block(self) -> Block:
        label, body, at, step = Label(), [*self.body.body], self.at, integer(self.step)

        def leave_if(condition: Operand) -> None:
            body.append(
                If((), condition, Region((Jump(label, self.yields, at),), None), NOTHING, at)
            )

        if self.leaves is not None:
            leave_if(self.leaves)
        following = add_let(body, at, "add", self.counter, step)
        if self.stop is not None:
            leave_if(
                add_let(body, at, "le", *(self.stop, following)[:: 1 if self.step > 0 else -1])
            )
        region = Region(body, (*self.yields, following))
        parts = (*self.carried, self.counter), (*self.initial, self.start), region, at
        loop = Loop(*parts) if self.stop is None else For(*parts, self.counter, self.stop, step)
        return Block(self.results, label, Region((loop,), None), at)

    def number_of(self, builder: Builder, counter: Operand) -> Operand:
        """That of an iteration, from 0."""
        ends = (counter, self.start)[:: 1 if self.step > 0 else -1]
        return builder.let("udiv", builder.let("sub", *ends), integer(abs(self.step)))

    def counter_at(self, builder: Builder, number: Operand) -> Operand:
        return builder.let("add", self.start, builder.let("mul", number, integer(self.step)))

    def trips(self, builder: Builder) -> Operand:
        """How many iterations it has made."""
        if self.leaves is not None or self.stop is None:
            last: Operand = self.results[self.yields.index(self.counter)]
        elif self.step == 1:
            return builder.let("sub", self.stop, self.start)
        else:
            last = builder.let("sub", self.stop, integer(1 if self.step > 0 else -1))
        return builder.let("add", self.number_of(builder, last), integer(1))


def as_repeat(statement: Statement) -> Repeat | None:
    """For what `Repeat.as_block` has made. It may have gained variables since."""
    if not (isinstance(statement, Block) and len(statement.region.body) == 1):
        return None
    if not isinstance(loop := statement.region.body[0], Loop):
        return None
    tail = 3 if isinstance(loop, For) else 1
    body, advance = loop.region.body[:-tail], cast(Let, loop.region.body[-tail])
    counter, step = cast(tuple[Value, Constant], advance.arguments)
    leaves = None
    match body[-1:]:
        case [If((), condition, Region([Jump(label)]))] if label is statement.label:
            body, leaves = body[:-1], condition
    place = loop.carried.index(counter)
    carried, initial, yields = (
        (*each[:place], *each[place + 1 :])
        for each in (loop.carried, loop.initial, loop.region.yields or ())
    )
    stop = loop.stop if isinstance(loop, For) else None
    span = counter, loop.initial[place], stop, int(step.value)
    own = cast(tuple[Value, ...], carried)
    return Repeat(statement.results, own, initial, Region(body, yields), *span, leaves, loop.at)


def repeat(
    builder: Builder,
    span: tuple[Operand, Operand],
    initial: Sequence[Operand],
    iteration: Callable[[Value, tuple[Value, ...]], Sequence[Operand]],
) -> tuple[Value, ...]:
    """Append a loop over a range that is not empty, and give the last of its variables."""
    counter, at = Value(INT64), builder.at
    carried, results = (tuple(Value(each.type) for each in initial) for _ in range(2))
    body = builder.nested(functools.partial(iteration, counter, carried))
    loop = Repeat(results, carried, tuple(initial), body, counter, *span, 1, None, at)
    builder.body.append(loop.as_block())
    return results

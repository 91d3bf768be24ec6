"""Recursion elimination: turns a function that calls itself into a loop over an explicit stack.

The function is cut into its entry, and one continuation for each of its calls of itself, and these
are numbered (defunctionalisation; Reynolds, 1972). Each iteration runs one of them. A call saves
its continuation's number and live values, and a return restores them. The result is ordinary IR,
so it runs in SIMD lanes and on a GPU, and no thread's own stack can overflow.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeAlias

from treadle.compiler.diagnostics import compile_error
from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import (
    Address,
    Block,
    Call,
    Constant,
    Effect,
    Function,
    If,
    Jump,
    Label,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import (
    defined_in,
    duplicate,
    free_values,
    regions,
    results,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import INT32, POINTER, UINT16, Type
from treadle.compiler.job import Sites
from treadle.errors import RECURSION_LIMIT, too_deep

# Makes a private array of `RECURSION_LIMIT` numbers, and gives the address for each depth.
NewStack: TypeAlias = Callable[[Type], Callable[[Operand], Address]]

_ENTRY, _NOTHING = Constant(UINT16, 0), Region((), ())


class Frames(Protocol):
    """Where a recursion saves its values."""

    limit: int  # of the depth
    holds_pointers: bool

    def prepare(self, saved: Sequence[Sequence[Operand]]) -> None:
        """Take note of what each call saves."""

    def places(self, builder: Builder, values: Sequence[Operand], depth: Operand) -> list[Address]:
        """Where they are at a depth."""

    def resize(self, builder: Builder, depth: Operand, grows: bool) -> None:
        """There are to be so many frames."""


class PrivateFrames:
    """In private memory. All calls share the stacks of each type."""

    limit, holds_pointers = RECURSION_LIMIT, False

    def __init__(self, new_stack: NewStack) -> None:
        self._new_stack = new_stack
        self._stacks: dict[tuple[Type, int], Callable[[Operand], Address]] = {}

    def prepare(self, saved: Sequence[Sequence[Operand]]) -> None:
        pass

    def places(self, builder: Builder, values: Sequence[Operand], depth: Operand) -> list[Address]:
        taken: Counter[Type] = Counter()
        found = []
        for value in values:
            key = value.type, taken[value.type]
            taken[value.type] += 1
            if key not in self._stacks:
                self._stacks[key] = self._new_stack(value.type)
            found.append(self._stacks[key](depth))
        return found

    def resize(self, builder: Builder, depth: Operand, grows: bool) -> None:
        pass


def as_loop(
    call: Call, itself: Function, frames: Frames, own_memory: set[Operand], sites: Sites
) -> Block:
    """A statement that does what `call` does. Within its function, calls of `itself` are recursive.

    `own_memory` are the buffers that the function allocates, of which a deeper call gets no copy.
    """
    return _Converter(call, itself, frames, own_memory, sites).convert()


def _continuation(region: Region, call: Call, rewrite: Callable[[Region], Region]) -> Region | None:
    """What is left to do of a region after a call in it, with `rewrite` applied to each piece."""
    for position, statement in enumerate(region.body):
        inner = next(
            filter(None, (_continuation(r, call, rewrite) for r in regions(statement))), None
        )
        if inner is None and statement is not call:
            continue
        rest = rewrite(Region(region.body[position + 1 :], region.yields))
        if inner is None:
            return rest
        if not isinstance(statement, Loop):
            label = statement.label if isinstance(statement, Block) else Label()
            return Region(
                (Block(results(statement), label, inner, statement.at), *rest.body), rest.yields
            )
        if inner.yields is None:
            return inner
        # The rest of this iteration, and then the loop from the next one on.
        fresh = tuple(Value(value.type) for value in statement.carried)
        again = duplicate(
            rewrite(statement.region), dict(zip(statement.carried, fresh, strict=True))
        )
        return Region((*inner.body, Loop(fresh, inner.yields, again, statement.at)), None)
    return None


class _Converter(Builder):
    def __init__(
        self,
        call: Call,
        itself: Function,
        frames: Frames,
        own_memory: set[Operand],
        sites: Sites,
    ) -> None:
        super().__init__(sites)
        self.call, self.function, self.at = call, call.function, call.at
        self.frames, self.own_memory = frames, own_memory
        inside = list(walk(self.function.region))
        self.calls = [s for s in inside if isinstance(s, Call) and s.function is itself]
        for statement in inside:
            if isinstance(statement, Effect) and statement.operation in (
                "barrier",
                "shuffle",
                "ballot",
            ):
                raise compile_error(
                    f"`{self.function.name}` is recursive, so it cannot wait for other items",
                    statement.at,
                    "Move the barrier, shuffle or vote to its caller, or use a loop.",
                )
        self.own = {*self.function.parameters}.union(*map(defined_in, self.function.region.body))
        self.live = {each: self.live_across(each) for each in self.calls}
        frames.prepare([(_ENTRY, *live) for live in self.live.values()])
        # The loop's variables. Part 0 is the entry, and part n continues after the nth call.
        self.depth, self.part, self.again = Value(INT32), Value(UINT16), Label()
        self.arguments = tuple(Value(value.type) for value in self.function.parameters)
        self.returned = tuple(Value(value.type) for value in call.results)

    def live_across(self, call: Call) -> tuple[Value, ...]:
        rest = _continuation(self.function.region, call, lambda region: region)
        assert rest is not None
        used = [value for value in free_values(rest) if value not in call.results]
        live = tuple(value for value in used if value in self.own)
        has_pointers = any(value.type == POINTER for value in live)
        if not self.own_memory.isdisjoint(used) or (
            has_pointers and not self.frames.holds_pointers
        ):
            raise compile_error(
                f"`{self.function.name}` makes or picks an array, and uses it after this call",
                call.at,
                "Make the array in the kernel, pass it down, and give each call a part of it.",
            )
        return live

    def descending(self, region: Region) -> Region:
        """The region, with each recursive call replaced by a push and a jump to the entry."""
        body: list[Statement] = []
        for statement in region.body:
            if isinstance(statement, Call) and statement in self.live:
                return Region((*body, *self.nested(partial(self.push, statement)).body), None)
            body.append(with_regions(statement, self.descending))
        return Region(body, region.yields)

    def push(self, call: Call) -> None:
        self.at = at = call.at
        deeper = self.let("add", self.depth, Constant(INT32, 1))
        self.check(
            self.let("lt", deeper, Constant(INT32, self.frames.limit)),
            "RecursionError",
            too_deep(self.function.name, self.frames.limit),
        )
        saved: tuple[Operand, ...] = (
            Constant(UINT16, 1 + self.calls.index(call)),
            *self.live[call],
        )
        self.frames.resize(self, deeper, True)
        places = self.frames.places(self, saved, self.depth)
        self.body += (Store(*pair, at) for pair in zip(places, saved, strict=True))
        self.body.append(Jump(self.again, (deeper, _ENTRY, *call.arguments, *self.returned), at))

    def restore(self, live: Sequence[Value], call: Call) -> None:
        places = self.frames.places(self, (self.part, *live), self.depth)[1:]
        self.body += (Load((v,), place, call.at) for v, place in zip(live, places, strict=True))

    def parts(self) -> list[Region]:
        function = self.function
        entry = dict[Operand, Operand](zip(function.parameters, self.arguments, strict=True))
        found = [duplicate(self.descending(function.region), entry)]
        for call, live in self.live.items():
            rest = _continuation(function.region, call, self.descending)
            assert rest is not None
            loads = self.nested(partial(self.restore, live, call)).body
            given = dict[Operand, Operand](zip(call.results, self.returned, strict=True))
            found.append(duplicate(Region((*loads, *rest.body), rest.yields), given))
        return found

    def convert(self) -> Block:
        at, done, returning = self.at, Label(), Label()
        *others, last = self.parts()

        def dispatch() -> Sequence[Operand] | None:
            for number, (body, yields) in enumerate(others):
                leaving = [] if yields is None else [Jump(returning, yields, at)]
                chosen = self.let("eq", self.part, Constant(UINT16, number))
                self.body.append(If((), chosen, Region((*body, *leaving), None), _NOTHING, at))
            self.body += last.body
            return last.yields

        def run_and_pop() -> Sequence[Operand]:
            given, part = tuple(Value(value.type) for value in self.returned), Value(UINT16)
            self.body.append(Block(given, returning, self.nested(dispatch), at))
            outermost = self.let("le", self.depth, Constant(INT32, 0))
            self.body.append(
                If((), outermost, Region((Jump(done, given, at),), None), _NOTHING, at)
            )
            depth = self.let("add", self.depth, Constant(INT32, -1))
            self.frames.resize(self, depth, False)
            (place,) = self.frames.places(self, [part], depth)
            self.body.append(Load((part,), place, at))
            return (depth, part, *self.arguments, *given)

        carried = (self.depth, self.part, *self.arguments, *self.returned)
        following = tuple(Value(value.type) for value in carried)
        iteration = Region((Block(following, self.again, self.nested(run_and_pop), at),), following)
        zeros = (constant(value.type, 0) for value in self.returned)
        loop = Loop(
            carried, (Constant(INT32, 0), _ENTRY, *self.call.arguments, *zeros), iteration, at
        )
        return Block(self.call.results, done, Region((loop,), None), at)

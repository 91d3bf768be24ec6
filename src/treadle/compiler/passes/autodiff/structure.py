"""Gives every construct a single way out, so that its reverse can be written as its mirror.

What is left is branches without jumps, and the loops of `repeats.py`. On the way it numbers values,
hoists invariant operations and unrolls short loops, since each use of a value is to have an adjoint
of its own. Every value keeps a definition under its name, for the front end may still hold it.
"""

from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TypeAlias

from treadle.compiler.ir.loops import NOTHING, leaves_early
from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Block,
    Check,
    Constant,
    Effect,
    For,
    If,
    Jump,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.operations import OPERATIONS, constant, fold, fold_unbounded
from treadle.compiler.ir.traversal import (
    defined_in,
    duplicate,
    replaced,
    results,
    substitute,
    substituted,
    walk,
    writes_memory,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.passes.autodiff.markers import is_opaque
from treadle.compiler.passes.autodiff.repeats import Repeat
from treadle.tuples import NamedTuple

# A loop is unrolled up to so many iterations and statements in all. One with barriers always is,
# up to the depth of a group's reduction, since a tape would hide that all its items agree.
_FEW, _SMALL, _WITH_BARRIERS = 9, 700, 12


class _Exit(NamedTuple):
    taken: Operand
    values: tuple[Operand, ...]


# The ways out of some code, of which exactly one is taken. There are none if it cannot end.
_Exits: TypeAlias = dict[Label, _Exit]
_Code: TypeAlias = Callable[[], _Exits]


def structured(region: Region, pinned: Collection[Operand]) -> Region:
    """The operations that give the `pinned` values stay as they are."""
    structurer, end = _Structurer(pinned), Label()
    exits = structurer.run(region, end)
    return Region(structurer.body, exits[end].values if exits else None)


def is_guard(statement: Statement) -> bool:
    """Whether, in structured code, all that it can do is raise."""
    if isinstance(statement, If):
        ended = (arm for arm in (statement.then, statement.otherwise) if arm.yields is None)
        return any(not (arm.body and isinstance(arm.body[-1], Jump)) for arm in ended)
    return isinstance(statement, Check)


def folded(let: Let, arguments: tuple[Operand, ...]) -> Operand | None:
    if let.operation not in OPERATIONS:
        return None
    if let.rounding == "unbounded":
        return fold_unbounded(let.operation, arguments)
    return fold(let.operation, arguments, let.result.type)


def _outward_jumps(statements: Sequence[Statement]) -> list[Jump]:
    inside = list(walk(Region(statements, None)))
    own = {statement.label for statement in inside if isinstance(statement, Block)}
    return [s for s in inside if isinstance(s, Jump) and s.label not in own]


class _Structurer:
    def __init__(self, pinned: Collection[Operand]) -> None:
        self.body: list[Statement] = []
        self._pinned, self._memory = pinned, 0
        self._new: dict[Operand, Operand] = {}
        self._known = ChainMap[Hashable, Operand]()
        self._depths: dict[Operand, int] = {}  # of the loops around each value
        self._around: list[tuple[list[Statement], ChainMap[Hashable, Operand]]] = []  # each loop
        self._redirected: dict[Label, Callable[[tuple[Operand, ...]], _Exits]] = {}

    def run(self, region: Region, end: Label) -> _Exits:
        for position, s in enumerate(region.body):
            if isinstance(s, Jump):
                return self._jump(s.label, s.values)
            if isinstance(s, Loop):
                return self._loop(s)
            if not isinstance(s, If | Block) or is_opaque(s):
                self._simple(s)
                continue

            def rest(start: int = position + 1) -> _Exits:
                return self.run(Region(region.body[start:], region.yields), end)

            own = s.label if isinstance(s, Block) else Label()
            if isinstance(s, Block):
                exits = self.run(s.region, own)
            elif self._leaves_by_one_arm(s):
                return self._arms(s, lambda arm: self._go_on(self.run(arm, own), own, s, rest))  # noqa: B023
            else:
                exits = self._arms(s, lambda arm: self.run(arm, own))  # noqa: B023
            if exits.keys() != {own}:
                return self._go_on(exits, own, s, rest)
            self._bind(s.results, exits[own].values, s.at)
        return {} if region.yields is None else self._jump(end, region.yields)

    def _leaves_by_one_arm(self, branch: If) -> bool:
        """If so, what follows it can go into the other."""
        ended = [arm for arm in (branch.then, branch.otherwise) if arm.yields is None]
        is_open = isinstance(self._new.get(branch.condition, branch.condition), Value)
        return is_open and any(map(leaves_early, ended))

    def _jump(self, label: Label, values: tuple[Operand, ...]) -> _Exits:
        values = replaced(values, self._new)
        redirected = self._redirected.get(label)
        return redirected(values) if redirected else {label: _Exit(TRUE, values)}

    def _bind(self, names: Sequence[Value], values: Sequence[Operand], at: Position) -> None:
        for name, value in zip(names, values, strict=True):
            self._new[name] = value
            self.body.append(Let(name, "convert", (value,), at))

    def _emit(self, statement: Statement) -> None:
        self.body.append(statement)
        self._depths.update(dict.fromkeys(results(statement), len(self._around)))

    def _simple(self, s: Statement) -> None:
        if isinstance(s, Let):
            return self._let(s)
        if isinstance(s, Block):
            self._memory += 1
            return self._emit(substituted(Region((s,), None), self._new).body[0])
        s = substitute(s, self._new)
        self._memory += writes_memory(s)
        if isinstance(s, Load):
            key = s.address, s.results[0].type, self._memory
            if (known := self._known.setdefault(key, s.results[0])) is not s.results[0]:
                return self._bind(s.results, (known,), s.at)
        return self._emit(s)

    def _let(self, let: Let) -> None:
        result, arguments = let.result, replaced(let.arguments, self._new)
        new = Let(result, let.operation, arguments, let.at, let.rounding)
        if result in self._pinned or (result.type == POINTER and let.operation != "convert"):
            return self._emit(new)
        is_quotient = let.operation == "divide" and let.rounding in ("written", "library")
        key = let.operation, arguments, result.type, "exact" if is_quotient else let.rounding
        if known := folded(let, arguments) or self._known.get(key):
            return self._bind((result,), (known,), let.at)
        depth = self._depths[result] = max(self._depths.get(each, 0) for each in arguments)
        body, table = (*self._around, (self.body, self._known))[depth]
        table[key] = result
        return body.append(new)

    def _nested(self, code: _Code) -> tuple[list[Statement], _Exits]:
        outer, known = self.body, self._known
        self.body, self._known = [], known.new_child()
        exits = code()
        body, self.body, self._known = self.body, outer, known
        return body, exits

    def _arms(self, branch: If, run: Callable[[Region], _Exits]) -> _Exits:
        condition = self._new.get(branch.condition, branch.condition)
        arms = (lambda: run(branch.then)), (lambda: run(branch.otherwise))
        return self._branch(condition, *arms, branch.at)

    def _go_on(self, exits: _Exits, own: Label, s: If | Block, rest: _Code) -> _Exits:
        """Run what follows a construct, where that has ended by its own way out."""
        if own not in exits:
            return exits
        others = {label: exit for label, exit in exits.items() if label is not own}

        def stay() -> _Exits:
            self._bind(s.results, exits[own].values, s.at)
            return rest()

        return self._branch(exits[own].taken, stay, lambda: others, s.at) if others else stay()

    def _branch(self, condition: Operand, then: _Code, otherwise: _Code, at: Position) -> _Exits:
        if isinstance(condition, Constant):
            return then() if condition.value else otherwise()
        (first, ours), (second, theirs) = self._nested(then), self._nested(otherwise)
        if not (ours and theirs):
            dead = (
                (NOTHING if ours else Region(first, None)),
                (NOTHING if theirs else Region(second, None)),
            )
            self.body += (
                If((), condition, *dead, at),
                *(first if ours else second if theirs else ()),
            )
            return ours or theirs
        inner = {value for s in (*first, *second) for value in results(s)}
        joins: dict[tuple[Operand, Operand], Value] = {}

        def joined(a: Operand | None, b: Operand | None) -> Operand:
            either = a or b
            assert either is not None
            blank = constant(either.type, 0) if either in inner else either
            a, b = a or blank, b or blank
            if a == b or (a, b) == (TRUE, FALSE):
                return a if a == b else condition
            return joins.setdefault((a, b), Value(either.type))

        exits, labels = {}, [*{**ours, **theirs}]
        for label in labels:
            sides = [side.get(label) for side in (ours, theirs)]
            count = max(len(side.values) for side in sides if side)
            flags = [
                FALSE if not exit else exit.taken if len(side) > 1 else TRUE
                for exit, side in zip(sides, (ours, theirs), strict=True)
            ]
            values = map(joined, *(side.values if side else (None,) * count for side in sides))
            exits[label] = _Exit(joined(*flags) if len(labels) > 1 else TRUE, tuple(values))
        arms = (Region(b, tuple(pair[n] for pair in joins)) for n, b in enumerate((first, second)))
        self._emit(If(tuple(joins.values()), condition, next(arms), next(arms), at))
        return exits

    def _loop(self, loop: Loop) -> _Exits:
        inside = list(walk(loop.region))
        if not _outward_jumps(loop.region.body):
            self.body += substituted(Region((loop,), None), self._new).body
            return {}
        if count := self._trips_to_unroll(loop, inside):
            body, given = list[Statement](), loop.initial
            for _ in range(count):
                copy = duplicate(loop.region, dict(zip(loop.carried, given, strict=True)))
                body, given = [*body, *copy.body], copy.yields or ()
            return self.run(Region(body, None), Label())
        self._memory += any(map(writes_memory, inside))
        return self._repeat(_Iteration(loop))

    def _trips_to_unroll(self, loop: Loop, inside: Sequence[Statement]) -> int:
        """How often it runs, if that is small and follows from constants. Otherwise 0."""
        effects = {s.operation for s in inside if isinstance(s, Effect)}
        most = _WITH_BARRIERS if "barrier" in effects else min(_FEW, _SMALL // len(inside))
        if effects - {"barrier"} or any(v in self._pinned for s in inside for v in results(s)):
            return 0
        if loop.region.yields is None:
            return 1
        given = replaced(loop.initial, self._new)
        for count in range(1, most + 1):
            known = ChainMap(
                dict[Operand, Operand](zip(loop.carried, given, strict=True)), self._new
            )
            for s in loop.region.body:
                if isinstance(s, Let):
                    known[s.result] = folded(s, replaced(s.arguments, known)) or s.result
                elif isinstance(s, If) and isinstance(test := known.get(s.condition), Constant):
                    if (s.then if test.value else s.otherwise).yields is None:
                        return count
            given = tuple(
                each if isinstance(each, Constant) else Value(each.type)
                for each in replaced(loop.region.yields, known)
            )
        return 0

    def _repeat(self, iteration: "_Iteration") -> _Exits:
        loop, following, before = iteration.loop, Label(), self._redirected
        initial = replaced(iteration.initial, self._new)

        def leave(label: Label) -> Callable[[tuple[Operand, ...]], _Exits]:
            return lambda given: {following: _Exit(TRUE, iteration.leaving(label, given))}

        self._redirected = {label: leave(label) for label in iteration.places}
        self._around.append((self.body, self._known))
        self._depths.update(
            dict.fromkeys((*iteration.carried, iteration.counter), len(self._around))
        )
        body, exits = self._nested(lambda: self.run(iteration.region, following))
        self._around.pop()
        self._redirected = before
        if not exits:
            self.body.append(
                Loop(
                    (*iteration.carried, iteration.counter),
                    (*initial, integer(0)),
                    Region(body, None),
                    loop.at,
                )
            )
            return {}
        *yields, leaves = exits[following].values
        carried, ends = iteration.carried, None if leaves == FALSE and iteration.stop else leaves
        if ends is not None:
            yields, initial = [*yields, iteration.counter], (*initial, integer(0))
            carried = (*carried, Value(INT64))
        final = tuple(Value(each.type) for each in carried)
        start, stop = (
            each and self._new.get(each, each) for each in (iteration.start, iteration.stop)
        )
        span = iteration.counter, start or integer(0), stop, iteration.step
        self._emit(
            Repeat(
                final, carried, initial, Region(body, tuple(yields)), *span, ends, loop.at
            ).as_block()
        )
        return self.run(iteration.afterwards(final), Label())


class _Iteration:
    """A loop's body, for when each way out puts its values in variables and ends the iteration.

    It yields those variables, and whether it leaves.
    """

    def __init__(self, loop: Loop) -> None:
        self.loop, body = loop, [*loop.region.body]
        self.counter, self.step = Value(INT64), 1
        self.start: Operand | None = None
        self.stop: Operand | None = None
        yields, last = loop.region.yields or loop.carried, None
        if isinstance(loop, For) and isinstance(loop.step, Constant) and loop.counter.type == INT64:
            self.counter, self.step = loop.counter, int(loop.step.value)
            self.start, self.stop = loop.start, loop.stop
            body, last = self._without_test(loop, body)
        kept = [n for n, value in enumerate(loop.carried) if value is not self.counter]
        self.carried = tuple(loop.carried[n] for n in kept)
        self.initial, self._yields = (
            tuple(each[n] for n in kept) for each in (loop.initial, yields)
        )
        self._inner = defined_in(loop)
        # For each label, where each of its values is: the number of a variable, or outside.
        self.places: dict[Label, list[int | Operand]] = {}
        jumps = [*filter(None, [last]), *_outward_jumps(body)]
        for label in dict.fromkeys(jump.label for jump in jumps):
            own = [jump.values for jump in jumps if jump.label is label]
            places = self.places[label] = list[int | Operand]()
            for given in zip(*own, strict=True):
                places.append(self._place(given, places, bool(last and last.label is label)))
        self._which = self._add(integer(0)) if len(self.places) > 1 else None
        self.region = Region(body, None if loop.region.yields is None else (*self._yields, FALSE))

    @staticmethod
    def _without_test(loop: For, body: list[Statement]) -> tuple[list[Statement], Jump | None]:
        """The counter's own way out needs no flag, if only operations come with it or after it."""
        others = [n for n, s in enumerate(body) if not isinstance(s, Let)]
        match body[others[-1]] if others and loop.region.yields else None:
            case If((), done, Region([*lets, Jump() as last]), Region([], ())):
                ends = {loop.stop, (loop.region.yields or ())[loop.carried.index(loop.counter)]}
                tests = (s for s in body if isinstance(s, Let) and s.result is done)
                if any({*s.arguments} == ends for s in tests) and all(type(s) is Let for s in lets):
                    return [*body[: others[-1]], *lets, *body[others[-1] + 1 :]], last
        return body, None

    def _add(self, yielded: Operand | None, like: Operand | None = None) -> int:
        """A new variable. It keeps its value in an iteration that does not leave, or takes this."""
        either = yielded or like
        assert either is not None
        self.carried += (variable := Value(either.type),)
        self.initial += (constant(either.type, 0),)
        self._yields += (yielded or variable,)
        return len(self.carried) - 1

    def _place(
        self, given: tuple[Operand, ...], taken: Sequence[int | Operand], by_counter: bool
    ) -> int | Operand:
        if len({*given}) == 1 and given[0] not in self._inner:
            return given[0]
        for n, pair in enumerate(zip(self._yields, self.carried, strict=True)):
            fits = given[0] == pair[0] if by_counter else not {*given}.isdisjoint(pair)
            if fits and n not in taken:
                return n
        return self._add(given[0] if by_counter else None, given[0])

    def leaving(self, label: Label, given: tuple[Operand, ...]) -> tuple[Operand, ...]:
        values: list[Operand] = [*self.carried]
        for place, value in zip(self.places[label], given, strict=True):
            if isinstance(place, int):
                values[place] = value
        if self._which is not None:
            values[self._which] = integer([*self.places].index(label))
        return (*values, TRUE)

    def afterwards(self, final: tuple[Value, ...]) -> Region:
        """The jump that the loop has stood for."""
        at, body = self.loop.at, list[Statement]()
        *others, last = (
            Jump(label, tuple(final[p] if isinstance(p, int) else p for p in places), at)
            for label, places in self.places.items()
        )
        for number, jump in enumerate(others):
            assert self._which is not None
            test = Let(Value(TRUE.type), "eq", (final[self._which], integer(number)), at)
            body += test, If((), test.result, Region((jump,), None), NOTHING, at)
        return Region((*body, last), None)

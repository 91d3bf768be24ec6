"""Inlining: puts a function's body in place of its calls, unless that makes too much code.

A function may stay out of line only if it writes nothing and reads only private memory, so the
analysis of races need not look into calls. One that stays gets the values that it uses as
parameters (lambda lifting).
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from treadle.compiler.ir.functions import callees, make_function
from treadle.compiler.ir.nodes import (
    Call,
    Check,
    Effect,
    Function,
    Kernel,
    Let,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    Value,
)
from treadle.compiler.ir.traversal import (
    duplicate,
    free_values,
    regions,
    replaced,
    walk,
    with_regions,
    work,
)
from treadle.compiler.job import Failure, Sites

# All in simple operations, each of which takes about 0.15 ms to compile. A call costs about
# `_CALL`, and `_WORD` more for each argument and result, so a smaller function is always inlined.
_CALL, _WORD = 12, 2
# So is everything in a kernel of up to this size.
_SMALL_KERNEL = 4000
# In a larger one, this is how much the copies of one function may add. It is more in a loop, where
# the time of a call would count many times over, unless the kernel is huge, or the function does
# the work of more than `_SHARE` calls.
_GROWTH, _GROWTH_IN_LOOPS, _HUGE_KERNEL, _SHARE = 400, 12_000, 16_000, 4


def inline(kernel: Kernel, sites: Sites, bodies: Mapping[Function, Region] | None = None) -> Kernel:
    """The first pass. `sites` gives the lines that the failures of library code are reported at.

    Some functions may be given other, short `bodies`.
    """
    bodies = bodies or {}
    functions = callees(kernel.region)
    if not functions:
        return kernel
    inliner = _Inliner(_left_out_of_line(kernel.region, functions) - bodies.keys(), sites)
    for function in functions:
        inliner.prepare(function, bodies.get(function, function.region))
    return kernel._replace(region=inliner.region(kernel.region))


def _left_out_of_line(region: Region, functions: list[Function]) -> set[Function]:
    """The cost model. It decides on callers first, which tells how many copies a callee gets."""
    total = work(walk(region))
    if total <= _SMALL_KERNEL:
        return set()
    copies: Counter[Function] = Counter()
    in_loops: set[Function] = set()

    def count(region: Region, times: int, in_loop: bool) -> None:
        for statement in region.body:
            if isinstance(statement, Call):
                copies[statement.function] += times
                in_loops.update([statement.function] * in_loop)
            for inner in regions(statement):
                count(inner, times, in_loop or isinstance(statement, Loop))

    count(region, 1, False)
    left = set()
    for function in reversed(functions):
        call = _CALL + _WORD * (len(function.parameters) + len(function.region.yields or ()))
        shows = function in in_loops and total <= _HUGE_KERNEL and function.work <= _SHARE * call
        allowed = _GROWTH_IN_LOOPS if shows else _GROWTH
        saved = (copies[function] - 1) * (function.work - call)
        if not (function.writes or function.always_inline) and saved > allowed:
            left.add(function)
        count(function.region, 1 if function in left else copies[function], function in in_loops)
    return left


class _Inliner:
    def __init__(self, left: set[Function], sites: Sites) -> None:
        self.left, self.sites = left, sites
        self.bodies: dict[Function, Region] = {}  # with their own calls dealt with
        self.placed: set[Function] = set()
        self.lifted: dict[Function, tuple[Function, tuple[Value, ...]]] = {}

    def prepare(self, function: Function, region: Region) -> None:
        body = self.bodies[function] = self.region(region)
        if function in self.left:
            used = free_values(body)
            parameters = tuple(Value(value.type) for value in used)
            closed = duplicate(body, dict(zip(used, parameters, strict=True)))
            self.lifted[function] = (
                make_function(function.name, parameters, closed, function.at),
                used,
            )

    def region(self, region: Region) -> Region:
        body: list[Statement] = []
        for statement in region.body:
            if isinstance(statement, Call):
                body += self.expanded(statement)
            else:
                body.append(with_regions(statement, self.region))
        return Region(body, region.yields)

    def expanded(self, call: Call) -> Sequence[Statement]:
        function, body = call.function, self.bodies[call.function]
        renaming: dict[Operand, Operand] = dict(
            zip(function.parameters, call.arguments, strict=True)
        )
        if function in self.lifted:
            closed, used = self.lifted[function]
            return [Call(call.results, closed, replaced(used, renaming), call.at)]
        # The call that it was lowered for has the function's own values, and so needs no copy.
        own = (call.arguments, call.results) == (function.parameters, body.yields)
        if own and call.at is function.at and function not in self.placed:
            self.placed.add(function)
            return body.body
        renaming.update(zip(body.yields or (), call.results, strict=True))
        return duplicate(body, renaming, self.relocation(function.at, call.at)).body

    def relocation(self, old: Position, new: Position) -> Callable[[Statement], Statement]:
        """Gives a statement the position that it has when it is reached through another call."""
        known = {id(old): new}

        def moved(at: Position) -> Position:
            if id(at) not in known:
                known[id(at)] = Position(*at[:-1], at.caller and moved(at.caller))
            return known[id(at)]

        def reported(failure: Failure) -> Failure:
            return Failure(*failure[:2], *self.sites.get(new[:2], failure[2:]))

        def relocate(statement: Statement) -> Statement:
            match statement:
                case Let(result, operation, arguments, at, rounding):
                    return Let(result, operation, arguments, moved(at), rounding)
                # Library code has the position of the user's call.
                case Check(failure=failure) if statement.at is old:
                    return replace(statement, failure=reported(failure), at=new)
                case Effect(detail=Failure() as line) if statement.at is old:
                    return replace(statement, detail=reported(line), at=new)
            return replace(statement, at=moved(statement.at))

        return relocate

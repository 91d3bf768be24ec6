"""Shape inference: runs a function's host code on its sizes alone, by constant propagation.

Parallel regions are skipped, and all that is loaded is unknown. It needs the front end's IR.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from treadle.compiler.ir.nodes import (
    Block,
    Call,
    Check,
    Constant,
    Effect,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Loop,
    Operand,
    Region,
)
from treadle.compiler.ir.operations import fold
from treadle.compiler.ir.traversal import definitions, results
from treadle.compiler.requests import ITEMS, REQUEST

_Known: TypeAlias = tuple[Constant | None, ...]
# Takes the words of a request, and gives those of its answer, or None.
Server: TypeAlias = Callable[[Sequence[int | float | None]], Sequence[int | None] | None]

# Loops are followed turn by turn for up to this many statements.
STEP_LIMIT = 1_000_000


def serve_requests(
    kernel: Kernel, given: Mapping[Operand, Constant], serve: Server, steps: int = 0
) -> None:
    """Call `serve` for each request that may be made. After `steps`, loops go to a fixed point."""
    _Propagation(kernel, given, serve, steps).run(kernel.region)


def _joined(options: Sequence[_Known | None]) -> _Known | None:
    reached = [option for option in options if option is not None]
    if not reached:
        return None
    columns = zip(*reached, strict=True)
    return tuple(each[0] if each.count(each[0]) == len(each) else None for each in columns)


class _Propagation:
    def __init__(
        self, kernel: Kernel, given: Mapping[Operand, Constant], serve: Server, steps: int
    ) -> None:
        self._known: dict[Operand, Constant | None] = dict(given)
        self._serve, self._steps, self._lets = serve, steps, definitions(kernel.region)
        self._exits: dict[Label, _Known | None] = {}

    def _of(self, operands: Sequence[Operand]) -> _Known:
        return tuple(x if isinstance(x, Constant) else self._known.get(x) for x in operands)

    def run(self, region: Region) -> _Known | None:
        """What it yields, or None if its end is not reached."""
        for statement in region.body:
            self._steps -= 1
            found: _Known | None = (None,) * len(results(statement))
            match statement:
                case Let(result, operation, arguments):
                    pairs = zip(self._of(arguments), arguments, strict=True)
                    folded = fold(operation, [a or b for a, b in pairs], result.type)
                    found = (folded if isinstance(folded, Constant) else None,)
                case Check(condition):
                    (holds,) = self._of([condition])
                    found = found if holds is None or holds.value else None
                case If(_, condition, then, otherwise):
                    (holds,) = self._of([condition])
                    arms = (then if holds.value else otherwise,) if holds else (then, otherwise)
                    found = _joined([self.run(arm) for arm in arms])
                case Block(_, label, inner) if not _is_parallel(inner):
                    self._exits[label] = None
                    found = _joined([self.run(inner), self._exits[label]])
                case Jump(label, values):
                    self._exits[label] = _joined([self._exits[label], self._of(values)])
                    return None
                case Loop():
                    self._repeat(statement)
                    return None
                case Call(_, function, arguments):
                    self._known.update(zip(function.parameters, self._of(arguments), strict=True))
                    found = self.run(function.region)
                case Effect(own, operation, arguments) if operation == REQUEST:
                    if words := self._serve([*map(self._word, arguments)]):
                        both = zip(own, words, strict=True)
                        found = tuple(None if n is None else Constant(v.type, n) for v, n in both)
            if found is None:
                return None
            self._known.update(zip(results(statement), found, strict=True))
        return None if region.yields is None else self._of(region.yields)

    def _word(self, operand: Operand) -> int | float | None:
        """Where a leaf's header is chosen at run time, the last choice is the general one."""
        (found,) = self._of([operand])
        if found is None and (let := self._lets.get(operand)) and let.operation == "select":
            last = self._word(let.arguments[-1])
            return last if isinstance(last, int) and last >> 32 > 0 else None
        return None if found is None else found.value

    def _repeat(self, loop: Loop) -> None:
        state = self._of(loop.initial)
        while True:
            self._known.update(zip(loop.carried, state, strict=True))
            after = self.run(loop.region)
            after = after if after is None or self._steps > 0 else _joined([state, after])
            if after is None or after == state:
                return
            state = after


def _is_parallel(region: Region) -> bool:
    first = region.body[0] if region.body else None
    return isinstance(first, Effect) and first.operation == ITEMS

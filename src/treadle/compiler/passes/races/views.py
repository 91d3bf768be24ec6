"""The arrays that a user's parallel region reaches, and whether two of them can be the same."""

from collections.abc import Callable, Sequence

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import (
    Constant,
    Effect,
    Kernel,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    integer,
)
from treadle.compiler.ir.traversal import joined_operands, regions, results
from treadle.compiler.ir.types import INT64, POINTER
from treadle.tuples import NamedTuple


class View(NamedTuple):
    """An array, as a `VIEW` describes it."""

    name: str
    pointer: Operand
    item_size: Operand
    offset: Operand
    shape: tuple[Operand, ...]
    strides: tuple[Operand, ...]

    @classmethod
    def of(cls, effect: Effect) -> "View":
        pointer, item_size, offset, *rest = effect.arguments
        shape, strides = tuple(rest[: len(rest) // 2]), tuple(rest[len(rest) // 2 :])
        return cls(str(effect.detail), pointer, item_size, offset, shape, strides)

    @property
    def numbers(self) -> tuple[Operand, ...]:
        return (self.item_size, self.offset, *self.shape, *self.strides)

    @property
    def grid(self) -> object:
        """The same for two whose elements lie along the same axes, as a transpose's do."""
        return self.offset, frozenset(self.strides)


def span(builder: Builder, views: Sequence[View]) -> tuple[Operand, Operand]:
    """The offsets from their pointer between which some views lie."""
    let, ends = builder.let, []
    for view in views:
        low, high = view.offset, let("add", view.offset, view.item_size)
        for size, stride in zip(view.shape, view.strides, strict=True):
            last = let("mul", let("max", let("sub", size, integer(1)), integer(0)), stride)
            low = let("add", low, let("min", last, integer(0)))
            high = let("add", high, let("max", last, integer(0)))
        ends.append((low, high))
    lows, highs = zip(*ends, strict=True)
    return builder.reduce("min", *lows), builder.reduce("max", *highs)


def overlap(builder: Builder, ours: Sequence[View], theirs: Sequence[View]) -> Operand:
    """Whether the memory that each of two pointers' views span meets."""
    let = builder.let
    (low, high), (start, end) = (
        [let("add", let("address", own[0].pointer, type=INT64), n) for n in span(builder, own)]
        for own in (ours, theirs)
    )
    meet = let("and", let("lt", start, high), let("lt", low, end))
    for view in (own[0] for own in (ours, theirs) if len(own) == 1):
        for size in view.shape:
            meet = let("and", meet, let("lt", integer(0), size))
    return meet


def are_one(builder: Builder, first: View, second: View) -> Operand:
    """Whether each subscript reaches the same bytes of both."""
    let = builder.let
    pairs = zip((first.pointer, *first.numbers), (second.pointer, *second.numbers), strict=True)
    return builder.reduce("and", *(let("eq", *pair) for pair in pairs))


class Origins:
    """Alias analysis of host code's pointers. `are_apart` answers for two of its parameters."""

    def __init__(self, host: Kernel, are_apart: Callable[[int, int], bool]) -> None:
        self._are_apart, self.sources = are_apart, joined_operands(host.region)
        self._reads: dict[Operand, int] = {p.value: p.slot.read for p in host.parameters}
        self._makers: dict[Operand, tuple[int, Statement]] = {}
        self._scan(host.region)

    def _scan(self, region: Region) -> None:
        for statement in region.body:
            self._note(statement.carried if isinstance(statement, Loop) else (), statement)
            for inner in regions(statement):
                self._scan(inner)
            self._note(results(statement), statement)

    def _note(self, values: Sequence[Operand], maker: Statement) -> None:
        for value in (value for value in values if value.type == POINTER):
            self._makers[value] = len(self._makers), maker
            if isinstance(maker, Let):
                self.sources[value] = [a for a in maker.arguments if a.type == POINTER]

    def base(self, pointer: Operand) -> Operand:
        """What it is another name for."""
        maker = self._makers.get(pointer, (0, None))[1]
        is_copy = isinstance(maker, Let) and len({*self.sources[pointer]}) == 1
        return self.base(self.sources[pointer][0]) if is_copy else pointer

    def differ(self, first: Operand, second: Operand) -> bool:
        """Whether two pointers that are live together never lead to the same elements.

        A new array differs from all that came before. Two variables of one loop do if they start
        so and stay so, as when it swaps them.
        """
        pending, seen = [(first, second)], set[frozenset[Operand]]()
        for pair in pending:
            if frozenset(pair) in seen or any(isinstance(each, Constant) for each in pair):
                continue
            seen.add(frozenset(pair))
            old, new = sorted(pair, key=lambda each: self._makers.get(each, (-1,))[0])
            maker = self._makers.get(new, (0, None))[1]
            if old is new:
                return False
            if maker is None:
                if not (self._reads.keys() >= {old, new}):
                    return False
                if not self._are_apart(self._reads[old], self._reads[new]):
                    return False
            elif new not in self.sources:
                if not isinstance(maker, Effect):
                    return False
            elif self._makers.get(old, (0, None))[1] is maker:
                pending += zip(self.sources[old], self.sources[new], strict=True)
            else:
                pending += ((old, source) for source in self.sources[new])
        return True

"""Loop distribution: splits an iteration into what depends on earlier ones, and all the rest.

The rest can then run for a vector of iterations, and the recurrence for one lane after another. So
`total += math.exp(x[i])` is vectorised, and still adds its terms in order.
"""

from collections.abc import Collection, Iterable, Sequence

from treadle.compiler.ir.loops import counted_loop
from treadle.compiler.ir.nodes import (
    Address,
    Buffer,
    Constant,
    If,
    Load,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    duplicate,
    free_values,
    may_raise,
    regions,
    results,
    substituted,
    uses,
    walk,
)
from treadle.compiler.ir.types import INT64, UINT8
from treadle.compiler.passes.early_returns import without_early_exits
from treadle.tuples import NamedTuple


class Handover(NamedTuple):
    """Scratch memory with a row of words for each value that passes from one part to the other."""

    pointer: Value
    lane: Value
    width: int

    def address(self, row: int, lane: Operand, value: Operand) -> Address:
        strides = integer(INT64.size * self.width), integer(value.type.size)
        return Address(self.pointer, (integer(row), lane), strides, True, True)

    def buffer(self, rows: int, at: Position) -> Buffer:
        return Buffer(self.pointer, "scratch", UINT8, rows * self.width * INT64.size, at)


class Slices(NamedTuple):
    """`parallel` yields the `shared` values. From those and `carried`, `serial` yields the next."""

    parallel: Region
    serial: Region
    shared: tuple[Value, ...]
    carried: tuple[Value, ...]

    def in_turn(self, vector: Region, given: Sequence[Operand], handover: Handover) -> Region:
        """A vector of iterations, from the copy of `parallel` in which the lanes differ."""
        at, values = self.serial.body[0].at, [*enumerate(vector.yields or ())]

        def turn(lane: Value, given: tuple[Value, ...]) -> Region:
            own = [Value(value.type) for _, value in values]
            loads = (Load((v,), handover.address(n, lane, v), at) for n, v in enumerate(own))
            names = zip((*self.shared, *self.carried), (*own, *given), strict=True)
            copy = duplicate(self.serial, dict(names))
            return Region((*loads, *copy.body), copy.yields)

        stores = (Store(handover.address(n, handover.lane, v), v, at) for n, v in values)
        turns = counted_loop((integer(0), integer(handover.width), 1), given, turn, at)
        return Region((*vector.body, *stores, turns), turns.results)


def slice_recurrence(
    iteration: Region, counter: Value, carried: Sequence[Value], arrays: Collection[Operand]
) -> Slices | None:
    """The region yields what follows `carried`. All accesses to `arrays` keep their order too."""
    parallel, serial = _Slicer({*carried, *arrays}).parts(without_early_exits(iteration))
    if not serial:
        return None
    recurrence = Region(serial, iteration.yields)
    shared = _among(free_values(recurrence), parallel, counter)
    return Slices(Region(parallel, shared), recurrence, shared, tuple(carried))


def _among(values: Iterable[Value], body: Sequence[Statement], *others: Value) -> tuple[Value, ...]:
    defined = {*others, *(value for statement in body for value in results(statement))}
    return tuple(value for value in values if value in defined)


class _Slicer:
    """`chain` grows by whatever needs something in it."""

    def __init__(self, chain: set[Operand]) -> None:
        self._chain = chain
        self._raises = False  # A check that has moved may be what keeps a later access in bounds.

    def parts(self, region: Region) -> tuple[list[Statement], list[Statement]]:
        """Its parallel statements, and its serial ones."""
        parallel: list[Statement] = []
        serial: list[Statement] = []
        for statement in region.body:
            alone = Region((statement,), None)
            is_guarded = self._raises and any(
                isinstance(s, Load | Store | Loop) for s in walk(alone)
            )
            if not is_guarded and self._chain.isdisjoint(uses(alone)):
                parallel.append(statement)
            elif (
                isinstance(statement, If)
                and statement.condition not in self._chain
                and None not in (statement.then.yields, statement.otherwise.yields)
            ):
                first, second = self._branches(statement)
                parallel.append(first)
                serial.append(second)
            else:
                self._chain.update(results(statement))
                self._raises |= may_raise(walk(alone))
                serial.append(statement)
        return parallel, serial

    def _branches(self, branch: If) -> tuple[If, If]:
        """Both parts make its test. The first hands out of each arm what the second needs there."""
        halves = [*map(self.parts, regions(branch))]
        pairs = zip(branch.results, *(arm.yields or () for arm in regions(branch)), strict=True)
        options = {result: pair for result, *pair in pairs}
        late = tuple(result for result, pair in options.items() if not self._chain.isdisjoint(pair))
        early = {result: pair for result, pair in options.items() if result not in late}
        self._chain.update(late)
        tails = []
        for side, (head, tail) in enumerate(halves):
            arm = Region(tail, tuple(options[result][side] for result in late))
            outer = {value: Value(value.type) for value in _among(free_values(arm), head)}
            for value, result in outer.items():
                early[result] = [value if n == side else Constant(value.type, 0) for n in (0, 1)]
            tails.append(substituted(arm, dict[Operand, Operand](outer.items())))
        heads = [
            Region(head, tuple(pair[side] for pair in early.values()))
            for side, (head, _) in enumerate(halves)
        ]
        return (
            If(tuple(early), branch.condition, heads[0], heads[1], branch.at),
            If(late, branch.condition, tails[0], tails[1], branch.at),
        )

"""Builds counted loops, and takes them apart."""

from collections.abc import Callable, Iterator, Sequence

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
)
from treadle.compiler.ir.traversal import add_let, regions, walk, with_regions
from treadle.tuples import NamedTuple

NOTHING = Region((), ())


class Rotated(NamedTuple):
    """A `For` without its exit test: an iteration, its constant step, and what follows the last."""

    iteration: Region
    step: int
    exit: Region


def take_apart(loop: Loop) -> Rotated | None:
    """None unless it is a `For` with a constant step, which still ends in its own test."""
    if not (isinstance(loop, For) and isinstance(loop.step, Constant) and loop.region.yields):
        return None
    match loop.region.body:
        case [*body, If((), done, Region(_, None) as exit, Region([], ()))]:
            ends = {loop.stop, loop.region.yields[loop.carried.index(loop.counter)]}
            for test in body:
                if isinstance(test, Let) and test.result is done and {*test.arguments} == ends:
                    return Rotated(Region(body, loop.region.yields), int(loop.step.value), exit)
    return None


def counted_loop(
    span: tuple[Operand, Operand, int],
    initial: Sequence[Operand],
    iteration: Callable[[Value, tuple[Value, ...]], Region],
    at: Position,
    kind: type[For] = For,
) -> Block:
    """A loop over `range(*span)`. It gives the last of the values that start as `initial`.

    `iteration` gets the counter and those values, and yields the next ones.
    """
    (start, stop, number), label = span, Label()
    counter, step = Value(start.type), Constant(start.type, number)
    carried, final = (tuple(Value(each.type) for each in initial) for _ in range(2))

    def leave_at(position: Operand, given: Sequence[Operand], body: list[Statement]) -> None:
        done = add_let(body, at, "le", *(stop, position)[:: 1 if number > 0 else -1])
        body.append(If((), done, Region((Jump(label, tuple(given), at),), None), NOTHING, at))

    ahead: list[Statement] = []
    leave_at(start, initial, ahead)
    region = iteration(counter, carried)
    if region.yields is not None:
        body = list(region.body)
        following = add_let(body, at, "add", counter, step)
        leave_at(following, region.yields, body)
        region = Region(body, (*region.yields, following))
    ahead.append(kind((*carried, counter), (*initial, start), region, at, counter, stop, step))
    return Block(final, label, Region(ahead, None), at)


def loops_in(region: Region) -> Iterator[Loop]:
    return (statement for statement in walk(region) if isinstance(statement, Loop))


def is_innermost(loop: Loop) -> bool:
    return next(loops_in(loop.region), None) is None


def leaves_early(region: Region) -> bool:
    """Whether a jump in it goes to a block outside it."""
    inside = list(walk(region))
    own = {statement.label for statement in inside if isinstance(statement, Block)}
    return any(isinstance(s, Jump) and s.label not in own for s in inside)


def with_depths(region: Region, depth: int = 0) -> Iterator[tuple[Statement, int]]:
    """Every statement, with the number of loops around it."""
    for statement in region.body:
        yield statement, depth
        for inner in () if type(statement) is Let else regions(statement):
            yield from with_depths(inner, depth + isinstance(statement, Loop))


def rewrite_loops(region: Region, rewrite: Callable[[Loop], Sequence[Statement]]) -> Region:
    """Put statements in place of each loop, innermost first. They must not reach their end."""
    changed = False

    def visit(region: Region) -> Region:
        nonlocal changed
        body = [with_regions(statement, visit) for statement in region.body]
        if body and isinstance(last := body[-1], Loop):
            body[-1:] = rewrite(last)
            changed |= body[-1] is not last or len(body) > len(region.body)
        return Region(body, region.yields)

    new = visit(region)
    return new if changed else region

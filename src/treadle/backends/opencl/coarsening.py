"""Thread coarsening: a thread runs several items of a short kernel, statement by statement.

Their loads are then in flight together. Items are independent, so any interleaving is right.
Where some of them are past the end of the range, or they part at a branch, they run in turn.
"""

from collections.abc import Sequence

from treadle.compiler.ir.nodes import (
    NOWHERE,
    Block,
    If,
    Jump,
    Kernel,
    Label,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.operations import VOTES
from treadle.compiler.ir.traversal import add_let, definitions, duplicate, walk
from treadle.compiler.ir.types import INT64


def interleave_items(kernel: Kernel, axis: int, count: int, width: Value) -> Kernel:
    """The items lie `width` apart along an axis. The first is in range."""
    index, extent = kernel.indices[axis], kernel.extents[axis]
    body: list[Statement] = []
    places = [
        add_let(body, NOWHERE, "add", index, add_let(body, NOWHERE, "mul", width, integer(n)))
        for n in range(count)
    ]
    copies = [duplicate(kernel.region, {index: place}) for place in places]
    votes = {v for copy in copies for v, let in definitions(copy).items() if let.operation in VOTES}
    is_whole = add_let(body, NOWHERE, "lt", places[-1], extent)
    arms = _together(copies, votes), _in_turn(kernel.region, index, extent, width)
    return kernel._replace(region=Region((*body, If((), is_whole, *arms, NOWHERE)), ()))


def _in_turn(region: Region, index: Value, extent: Value, width: Value) -> Region:
    place, label = Value(INT64), Label()
    body = [*duplicate(region, {index: place}).body]
    if region.yields is None:
        return duplicate(region)
    following = add_let(body, NOWHERE, "add", place, width)
    goes_on, leaving = add_let(body, NOWHERE, "lt", following, extent), Jump(label, (), NOWHERE)
    body.append(If((), goes_on, Region((), ()), Region((leaving,), None), NOWHERE))
    loop = Loop((place,), (index,), Region(body, (following,)), NOWHERE)
    return Region((Block((), label, Region((loop,), None), NOWHERE),), ())


def _together(copies: Sequence[Region], votes: set[Operand]) -> Region:
    """One region that yields what each of these would, in turn."""
    if copies[0].yields is None:  # The first item is sure to fail.
        return copies[0]
    body: list[Statement] = []
    for twins in zip(*(copy.body for copy in copies), strict=True):
        branches = [twin for twin in twins if isinstance(twin, If)]
        if branches and any(isinstance(s, Load) for s in walk(branches[0].then)):
            _branch_together(branches, votes, body)
        else:
            body += twins
    return Region(body, tuple(value for copy in copies for value in copy.yields or ()))


def _branch_together(branches: Sequence[If], votes: set[Operand], body: list[Statement]) -> None:
    """The other arm of a vote is the general code, which serves any item."""
    at, all_take = branches[0].at, branches[0].condition
    for branch in branches[1:]:
        all_take = add_let(body, at, "and", all_take, branch.condition)
    joined = tuple(value for branch in branches for value in branch.results)
    if branches[0].condition in votes:
        otherwise = _together([branch.otherwise for branch in branches], set())
    else:
        otherwise = duplicate(Region(branches, joined))
    then = _together([branch.then for branch in branches], votes)
    body.append(If(joined, all_take, then, otherwise, at))

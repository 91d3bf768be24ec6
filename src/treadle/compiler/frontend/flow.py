"""Builds branches, blocks and loops, joining the variables that pass through them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from treadle.compiler.frontend import heap, joins
from treadle.compiler.frontend.context import Context, Edge, Unreachable
from treadle.compiler.frontend.context import Variables as Variables
from treadle.compiler.frontend.joins import RESULT as RESULT
from treadle.compiler.frontend.joins import Changes as Changes
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.unification import Unifier
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Reference,
    Scalar,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    options_of,
)
from treadle.compiler.ir.nodes import (
    FALSE,
    Block,
    Constant,
    For,
    If,
    Jump,
    Label,
    Loop,
    Operand,
    Region,
    Statement,
    integer,
    serial_numbers,
)
from treadle.errors import CompileError
from treadle.tuples import NamedTuple

# A change of type may move along a chain of variables, by one in each round.
TYPING_ROUNDS = 40
# A variable that has had vectors of more lengths than this, in as many rounds, keeps growing.
_GROWING = 3


def branch(
    context: Context, condition: Operand, then: Callable[[], None], otherwise: Callable[[], None]
) -> None:
    """Run one of two pieces of code. Only the one that is taken is compiled, if that is known."""
    if isinstance(condition, Constant):
        return then() if condition.value else otherwise()
    frame, at, unifier = context.frame, context.at, Unifier(context)
    before, branch_dependencies = context.state(frame.variables), context.branch_dependencies
    bodies: tuple[list[Statement], ...] = ([], [])
    edges = []
    context.branch_dependencies = branch_dependencies | context.dependencies.get(
        condition, frozenset()
    )
    for body, arm in zip(bodies, (then, otherwise), strict=True):
        frame.variables = context.resume(before)
        with context.appending_to(body):
            arm()
            edges.append(
                Edge(body, context.state(frame.variables), None, context.branch_dependencies)
            )
    context.branch_dependencies, context.at = branch_dependencies, at
    if len(edges) == 2:
        after, results, given = joins.meet(context, unifier, edges, before)
        frame.variables = context.resume(after)
        context.emit(If(results, condition, *map(Region, bodies, given), at))  # type: ignore[call-arg, arg-type]
    elif edges:
        # With one arm gone, the other needs no region: it is simply what comes next.
        (edge,) = edges
        first, second = (Region((), ()) if b is edge.body else Region(b, None) for b in bodies)
        context.emit(If((), condition, first, second, at))
        context.body.extend(edge.body)
        frame.variables = context.resume(edge.state)
    else:
        context.emit(If((), condition, Region(bodies[0], None), Region(bodies[1], None), at))
        raise Unreachable
    return None


def take_result(context: Context) -> AbstractValue:
    """The value that has just come through a join as `RESULT`, which may be an old snapshot."""
    return heap.current(context, context.frame.variables.pop(RESULT))


def choose(
    context: Context,
    condition: Operand,
    then: Callable[[], AbstractValue],
    otherwise: Callable[[], AbstractValue],
) -> AbstractValue:
    """The value of one of two expressions."""

    def keep(compute: Callable[[], AbstractValue]) -> None:
        result = compute()
        context.frame.variables[RESULT] = result

    branch(context, condition, partial(keep, then), partial(keep, otherwise))
    return take_result(context)


def cases(context: Context, tag: Operand, count: int, run: Callable[[int], None]) -> None:
    """`run(tag)` with a constant in its place, for a tag in `range(count)`."""

    def among(start: int, stop: int) -> None:
        if stop - start == 1:
            return run(start)
        middle = (start + stop) // 2
        lower = context.let("lt", tag, integer(middle))
        return branch(context, lower, lambda: among(start, middle), lambda: among(middle, stop))

    among(0, count)


def switch(
    context: Context,
    tag: Operand,
    options: Sequence[AbstractValue],
    use: Callable[[AbstractValue], AbstractValue],
) -> AbstractValue:
    """`use(options[tag])`, for a tag that is in range."""

    def keep(position: int) -> None:
        result = use(options[position])
        context.frame.variables[RESULT] = result

    cases(context, tag, len(options), keep)
    return take_result(context)


def for_each_alternative(
    context: Context, choice: TaggedUnion, use: Callable[[AbstractValue], AbstractValue]
) -> AbstractValue:
    """Apply an operation to whichever option a choice holds at run time."""

    def checked(option: AbstractValue) -> AbstractValue:
        """What the front end cannot follow may have ruled out None, or the 0 that starts a sum."""
        try:
            return use(option)
        except CompileError as error:
            is_start = is_none(option) or (has_array and isinstance(option, Scalar))
            is_start |= is_node and isinstance(option, Scalar | Reference)
            if not is_start or context.at != at:  # The fault is not this operation's.
                _prefer_arrays(context)
                raise
            context.check(FALSE, "TypeError", str(error).partition("\n")[0])
            raise Unreachable from None

    at, has_array = context.at, any(isinstance(option, Array) for option in choice.options)
    # The values of a tree's dict are numbers and other dicts, which only its keys tell apart.
    is_node = {Scalar, Reference} <= {*map(type, choice.options)}
    return switch(context, choice.tag.operand, choice.options, checked)


def for_each_form(
    context: Context, aval: AbstractValue, use: Callable[[AbstractValue], AbstractValue | None]
) -> AbstractValue | None:
    """The same for a choice of arrays, which may be within tuples. None if there is none."""
    if isinstance(aval, TaggedUnion):
        if any(isinstance(option, Vector | Array) for option in aval.options):
            return for_each_alternative(context, aval, lambda option: use(option) or NONE)
    parts = aval.items if isinstance(aval, Tuple) else ()
    for position, part in enumerate(parts):

        def within(option: AbstractValue, n: int = position) -> AbstractValue | None:
            return use(aval.with_children([*parts[:n], option, *parts[n + 1 :]]))

        if isinstance(part, Tuple | TaggedUnion) and (
            found := for_each_form(context, part, within)
        ):
            return found
    return None


def _prefer_arrays(context: Context, most: int = 1) -> None:
    """Start again if a variable holds vectors of several lengths. As arrays they have one type."""
    shapes: set[tuple[int, ...]] = set()
    held_now = (heap.current(context, aval) for aval in context.frame.variables.values())
    for held in (part for aval in held_now for part in descendants(aval)):
        grids = [option for option in options_of(held) if isinstance(option, Vector | Array)]
        ranks = [len(grid.shape) for grid in grids]
        shapes |= {
            g.shape for g in grids if isinstance(g, Vector) and ranks.count(len(g.shape)) > most
        }
    if not shapes <= context.open_arrays.in_memory:
        raise MustBeInMemory(shapes)


def block(context: Context, label: Label, run: Callable[[], Variables]) -> Variables:
    """Run code that may `context.leave(label, ...)`, and join what each way out hands over."""
    at, unifier, start = context.at, Unifier(context), len(context.edges)
    before = context.state(context.frame.variables)
    body: list[Statement] = []
    with context.appending_to(body):
        context.leave(label, run())
    edges = [edge for edge in context.edges[start:] if edge.label is label]
    context.edges[start:] = [edge for edge in context.edges[start:] if edge.label is not label]
    context.at = at
    if len(edges) == 1 and edges[0].body is body:
        context.body.extend(body)
        return context.resume(edges[0].state)
    after, results, given = joins.meet(context, unifier, edges, before)
    yields = None
    for edge, values in zip(edges, given, strict=True):
        if edge.body is body:
            yields = values
        else:
            edge.body.append(Jump(label, values, at))
    context.emit(Block(results, label, Region(body, yields), at))
    if not edges:
        raise Unreachable
    return context.resume(after)


def statement_block(context: Context, label: Label, run: Callable[[], None]) -> None:
    """A block within one function, through which all its variables pass."""
    frame = context.frame

    def variables() -> Variables:
        run()
        return frame.variables

    frame.variables = block(context, label, variables)


def leave_if(context: Context, condition: Operand, label: Label) -> None:
    """Jump out of a `statement_block` where the condition holds."""
    frame = context.frame
    branch(context, condition, lambda: context.leave(label, frame.variables), lambda: None)


class Count(NamedTuple):
    """The variable that is a loop's counter, and the rest of its range."""

    name: str
    stop: Operand
    step: Operand
    kind: type[For] = For


def loop(
    context: Context, changes: Changes, run: Callable[[], None], count: Count | None = None
) -> NoReturn:
    """Repeat code until it jumps out. It is compiled again until its variables' types settle."""
    frame, at, first = context.frame, context.at, next(serial_numbers)
    assigned = {*changes.assigned, count and count.name}
    before = context.state(frame.variables)
    head = joins.LoopHead(context, before, changes._replace(assigned=assigned))
    undo = context.checkpoint()
    for turn in range(TYPING_ROUNDS):
        body: list[Statement] = []
        at_end = None
        undo()
        frame.variables = context.resume(head.phis)
        if turn >= _GROWING:
            _prefer_arrays(context, _GROWING)
        with context.appending_to(body), context.looping(first):
            run()
            at_end = context.state(frame.variables)
        context.at = at
        with context.appending_to(body):
            if at_end is None or head.covers(at_end):
                break
    else:
        context.fail("the types of this loop's variables keep changing", "Give each one type.")
    head.remember()
    yields = None
    if at_end is not None:
        with context.appending_to(body):
            yields = head.incoming(head.repeated)
    parts = head.values(), head.incoming(head.initial), Region(body, yields), at
    if count is None:
        context.emit(Loop(*parts))
    else:
        counter = head.unifier.values(head.phis[count.name])[0]
        context.emit(count.kind(*parts, counter, count.stop, count.step))
    raise Unreachable

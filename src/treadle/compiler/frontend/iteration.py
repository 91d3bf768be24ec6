"""Loops over ranges, arrays, tuples and lists, and over iterators."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from treadle.compiler.frontend import (
    accesses,
    attributes,
    calls,
    flow,
    generators,
    heap,
    messages,
    operators,
    sizes,
    static_objects,
)
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.promotion import convert, require_fit
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Characters,
    Compound,
    Dict,
    Fields,
    List,
    Mutable,
    Record,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    code_for_non_vector,
    literal,
    rebuilt,
    text_of,
)
from treadle.compiler.ir.nodes import (
    FALSE,
    Constant,
    For,
    ItemLoop,
    Label,
    Operand,
    integer,
    serial_numbers,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import INT64, UINT64
from treadle.compiler.requests import SEQUENCES
from treadle.errors import ErrorCode

_ITERATORS = ("range", "enumerate", "zip", "reversed", "iter")
_SHORT = 16  # Host code puts a longer list of a range or an array on the heap.


@dataclass(eq=False, repr=False)
class _Progress:
    born: int = field(default_factory=serial_numbers.__next__)
    used: bool = False
    stepper: AbstractValue | None = None  # once `next` has advanced it


@dataclass(eq=False, repr=False)
class Iterator(AbstractValue):
    """A generator, `enumerate`, `zip` or the like. One loop can take its items, and is then fused
    with it. A second use is refused, unless `next` came first and has made an object of it.

    No two share a type key until they are in use, so that a join cannot mistake one for another.
    """

    items: Compound
    progress: _Progress = field(default_factory=_Progress)
    joined_stepper: AbstractValue | None = None
    holds_mutable = True

    def type_key(self) -> Hashable:
        if self.progress.stepper:
            return (Iterator, Record)
        return Iterator if self.progress.used else self.progress

    def children(self) -> Sequence[AbstractValue]:
        if stepper := self.joined_stepper or self.progress.stepper:
            return (stepper,)
        return () if self.progress.used else self.items.children()

    def with_children(self, parts: Sequence[AbstractValue]) -> AbstractValue:
        if self.progress.stepper:
            return Iterator(self.items, self.progress, parts[0])
        return Iterator(Compound(self.items.kind, tuple(parts)), self.progress) if parts else self

    def describe(self) -> str:
        if self.progress.used:
            return "an iterator that is used up"
        return "a generator" if is_lazy(self.items) else self.items.describe()

    def stepper(self, context: Context) -> AbstractValue:
        """An object whose `__next__` gives the items. It counts as made along with this one."""
        from treadle.compiler.frontend import resumable

        progress = self.progress
        if progress.used:
            self.refuse(context, "an earlier use")
        if progress.stepper is None:
            progress.stepper = made = resumable.of_items(context, _as_made(self.items))
            if isinstance(made, Record) and self.items.kind != "next":
                made.born, made.identities = progress.born, frozenset({progress.born})
        return heap.current(context, self.children()[0])

    def refuse(self, context: Context, user: str) -> NoReturn:
        kind = self.items.kind
        what, maker = (
            ("generator", "Make it")
            if is_lazy(self.items)
            else (f"`{kind}(...)`", f"Call `{kind}`")
        )
        context.fail(
            f"this {what} may have been used up by {user}",
            f"{maker} again where it is used, or keep a `tuple(...)` of it.",
            ErrorCode.USED_ITERATOR,
        )


class ParallelRange(Compound):
    """What `prange` gives. Only host code, and a group that shares loops, tell it from a range."""


def _as_made(aval: AbstractValue) -> AbstractValue:
    """With the first snapshot of each object, which is visible wherever the object is."""
    if isinstance(aval, Mutable):
        return aval.first
    return rebuilt(aval, [_as_made(part) for part in aval.children()])


def is_lazy(iterable: AbstractValue) -> bool:
    """Whether the items of what `take` gives come only one by one, with no length in advance."""
    return isinstance(iterable, Compound) and iterable.kind in ("generator", "next")


def take(context: Context, iterable: AbstractValue) -> AbstractValue:
    """What `for_each` works on, as do `length` and `item` unless it is lazy.

    This uses an iterator up.
    """
    if isinstance(iterable, Dict):
        from treadle.compiler.frontend import dicts

        return dicts.keys(context, iterable)
    if isinstance(iterable, Compound) and iterable.kind in ("values", "items"):
        if isinstance(choice := iterable.arguments[0], TaggedUnion):
            return TaggedUnion(
                choice.tag, tuple(iterable.with_children([o]) for o in choice.options)
            )
    if isinstance(iterable, StaticObject) and static_objects.is_enum(iterable):
        return Tuple(tuple(static_objects.members(context, iterable).children()))
    if (text := text_of(iterable)) is not None:
        from treadle.compiler.frontend import strings

        return strings.iterated(context, text)
    if isinstance(iterable, messages.Text):
        from treadle.compiler.frontend import strings

        return strings.made(context, iterable)
    if isinstance(iterable, Reference) and iterable.kind in SEQUENCES:
        return iterable
    if isinstance(iterable, Record | Reference | StaticObject):
        return _take_from_object(context, iterable)
    if not isinstance(iterable, Iterator):
        return iterable
    progress = iterable.progress
    if progress.stepper:
        return Compound("next", (iterable.stepper(context),))
    if progress.used or (context.loops and context.loops[-1] > progress.born):
        iterable.refuse(
            context, "an earlier use" if progress.used else "an earlier turn of the loop"
        )
    progress.used = True
    return iterable.items.arguments[0] if iterable.items.kind == "iter" else iterable.items


def _take_from_object(context: Context, instance: AbstractValue) -> AbstractValue:
    def has(owner: AbstractValue, *names: str) -> bool:
        return all(attributes.special_method(context, owner, name) for name in names)

    iterator = attributes.converted(context, instance, "__iter__")
    if has(iterator, "__next__"):
        return Compound("next", (iterator,))
    if iterator is not instance:
        return take(context, iterator)
    if not has(instance, "__getitem__", "__len__"):
        return instance
    from treadle.compiler.frontend import iteration_routines

    return take(context, calls.routine(context, iteration_routines.by_position, instance))


def has_known_length(context: Context, iterable: AbstractValue) -> bool:
    """Whether the length of what `take` gives is a constant, or can be made one."""
    if isinstance(iterable, TaggedUnion | Fields) or accesses.is_record(iterable):
        return True
    if is_lazy(iterable):
        return False
    size = length(context, iterable)
    if context.has_heap and unrolled_length(context, iterable) is None:
        return isinstance(size, Constant) and size.value <= _SHORT
    return isinstance(size, Constant) or sizes.can_fix(context, size)


def _bounds(context: Context, span: Compound) -> list[Operand]:
    return [convert(context, part, INT64) for part in span.arguments if isinstance(part, Scalar)]


def _unsigned(context: Context, operand: Operand) -> Operand:
    return context.let("convert", operand, type=UINT64)


def _towards(
    context: Context, start: Operand, stop: Operand, step: Operand
) -> tuple[Operand, Operand]:
    """The two ends of a range, lower first."""
    forward = context.let("lt", integer(0), step)
    return context.let("select", forward, start, stop), context.let("select", forward, stop, start)


def range_length(context: Context, start: Operand, stop: Operand, step: Operand) -> Operand:
    """`len(range(start, stop, step))`."""
    let = context.let
    low, high = _towards(context, start, stop, step)
    count = let("sub", high, low)
    if step not in (integer(1), integer(-1)):
        gaps = _unsigned(context, let("sub", count, integer(1)))
        count = let("udiv", gaps, _unsigned(context, let("abs", step)))
        count = let("convert", let("add", count, constant(UINT64, 1)), type=INT64)
    return let("select", let("lt", low, high), count, integer(0))


def length(context: Context, iterable: AbstractValue) -> Operand:
    """How many items an iterable gives."""
    match operators.usable(context, iterable):
        case Tuple(items):
            return integer(len(items))
        case Vector(shape):
            return integer(shape[0])
        case Stack(size):
            return size.operand
        case Reference(cls=None) as container:
            from treadle.compiler.frontend.containers import methods

            return methods.length(context, container)
        case Dict():
            return length(context, take(context, iterable))
        case Compound("values" | "items", (owner,)):
            return length(context, owner)
        case Array(shape=shape) | Characters(Array(shape=shape)) if shape:
            return shape[0]
        case Compound("range") as span:
            return range_length(context, *_bounds(context, span))
        case Compound("enumerate" | "reversed" | "unroll" | "iter", (inner, *_)):
            return length(context, inner)
        case Compound("zip", inners):
            lengths = [length(context, inner) for inner in inners] or [integer(0)]
            return functools.reduce(functools.partial(context.let, "min"), lengths)
    if is_lazy(iterable):
        context.fail("a generator has no length", "Take its items in a `for` loop.")
    used = any(isinstance(part, Iterator) and part.progress.used for part in iterable.children())
    context.fail(
        f"cannot iterate over {iterable.describe()}",
        "A kernel iterates over ranges, arrays, tuples, lists, dicts, generators and iterators.",
        ErrorCode.USED_ITERATOR if used else code_for_non_vector(iterable),
    )


def item(context: Context, iterable: AbstractValue, position: Operand) -> AbstractValue:
    """The item at a position below `length(iterable)`."""
    match iterable:
        case Tuple(items) if isinstance(position, Constant):
            return items[int(position.value)]
        case Tuple():
            from treadle.compiler.frontend import subscripts

            return subscripts.get(context, iterable, Scalar(position, True))
        case Vector():
            from treadle.compiler.frontend.static_arrays import indexing, views

            row = indexing.row(context, iterable, position)
            return views.subscripted(context, iterable, Scalar(position, True), row)
        case Stack():
            from treadle.compiler.frontend import stack_items

            return stack_items.read(context, iterable, position)
        case Reference():
            from treadle.compiler.frontend.containers import buffers

            return buffers.load(context, iterable, position)
        case Compound("values" | "items"):
            from treadle.compiler.frontend import dicts

            assert isinstance(position, Constant)
            return dicts.entry(context, iterable, int(position.value))
        case Compound("unroll" | "iter", (inner,)):
            return item(context, inner, position)
        case Array():
            return accesses.row(context, iterable, position)
        case Characters():
            from treadle.compiler.frontend.host import characters

            return characters.item(context, iterable, position)
        case Compound("range"):
            start, _, step = _bounds(context, iterable)
            return Scalar(context.let("add", start, context.let("mul", position, step)), True)
        case Compound("enumerate", (inner, start)):
            count = operators.binary(context, "+", start, Scalar(position, True))
            return Tuple((count, item(context, inner, position)))
        case Compound("reversed", (inner,)):
            last = context.let("sub", length(context, inner), integer(1))
            return item(context, inner, context.let("sub", last, position))
    return Tuple(tuple(item(context, inner, position) for inner in iterable.children()))


def unrolled(context: Context, iterable: AbstractValue, role: str = "an unrolled loop") -> Compound:
    """`tr.unroll(iterable)`."""
    iterable = take(context, iterable)
    size = Scalar(length(context, iterable))
    count = operators.known_integer(context, size, f"the length of {role}")
    if not 0 <= count <= static_objects.TUPLE_LIMIT:
        context.fail(
            f"{role} can have at most {static_objects.TUPLE_LIMIT} items", "Write an ordinary loop."
        )
    return Compound("unroll", (iterable,))


def unrolled_if_short(context: Context, iterable: AbstractValue, most: int) -> AbstractValue:
    """What `take` gives, to be unrolled if it is known to have at most so many items."""
    iterable = take(context, iterable)
    if is_lazy(iterable) or isinstance(iterable, TaggedUnion) or _has_list(iterable):
        return iterable
    size = length(context, iterable)
    is_short = isinstance(size, Constant) and 0 <= size.value <= most
    return Compound("unroll", (iterable,)) if is_short else iterable


def unrolled_length(context: Context, iterable: AbstractValue) -> int | None:
    """The most items that an iterable can give, if a loop over it is unrolled."""
    match iterable:
        case Tuple(items):
            is_text = context.host and all(len(text_of(each) or "") == 1 for each in items)
            return None if is_text and len(items) > _SHORT else len(items)
        case Compound("values" | "items", (Dict(entries),)):
            return len(entries)
        case Vector(shape, storage=None):
            return shape[0]
        case Compound("unroll", (Stack(size),)) if not isinstance(size.operand, Constant):
            return None
        case Compound("unroll"):
            size = Scalar(length(context, iterable))
            return operators.known_integer(context, size, "the length of an unrolled loop")
        case Compound(kind, arguments) if kind in _ITERATORS:
            limits = (unrolled_length(context, inner) for inner in arguments)
            return min((limit for limit in limits if limit is not None), default=None)
    return None


def unpack(
    context: Context, iterable: AbstractValue, count: int | None = None
) -> tuple[AbstractValue, ...]:
    """All items of an iterable whose length is known, or is checked to be `count`."""
    iterable = take(context, iterable)
    if is_lazy(iterable):
        from treadle.compiler.frontend import lists

        iterable = lists.collected(context, iterable)
    if isinstance(iterable, Tuple):
        return iterable.items
    if isinstance(iterable, TaggedUnion):

        def of_option(option: AbstractValue) -> AbstractValue:
            items = unpack(context, option, count)
            if count is not None and len(items) != count:
                message = f"expected {count} values to unpack, got {len(items)}"
                context.check(FALSE, "ValueError", message)
                raise Unreachable
            return Tuple(items)

        each = flow.for_each_alternative(context, iterable, of_option)
        if isinstance(each, Tuple):
            return each.items
    if isinstance(iterable, Fields) or accesses.is_record(iterable):
        from treadle.compiler.frontend import records

        return records.unpack(context, iterable)
    if isinstance(iterable, Scalar):
        ranged = iterable.operand in (*context.indices, *context.extents)
        remedy = "The launched range is 1-D. Choose another with `.over(shape)`." * ranged
        context.fail(f"cannot unpack {iterable.describe()}", remedy, code_for_non_vector(iterable))
    size = length(context, iterable)
    if count is None and isinstance(iterable, Stack | Reference) and not isinstance(size, Constant):
        context.fail(
            "the length of this list is known only at run time, and is needed here at compile time",
            "Loop over it. To fix its length, append in a loop over `tr.unroll(range(n))`.",
        )
    if count is None or isinstance(size, Constant):
        count = operators.known_integer(context, Scalar(size), "the number of items here")
    else:
        fits = context.let("eq", size, integer(count))
        context.check(fits, "ValueError", f"expected {count} values to unpack, got ", size)
    operators.make_tuple(context, [iterable] * min(count, 1 << 12))  # Refuse huge counts early.
    return tuple(item(context, iterable, integer(position)) for position in range(count))


def for_each(
    context: Context,
    iterable: AbstractValue,
    changes: flow.Changes,
    done: Label,
    body: Callable[[AbstractValue], None],
) -> None:
    """Run `body` on each item. The caller has opened the `statement_block` named `done`."""
    iterable = take(context, operators.usable(context, iterable))

    def now() -> AbstractValue:
        return operators.usable(context, heap.current(context, iterable))

    with context.holding(iterable):
        match iterable:
            case TaggedUnion(tag, options):
                each = functools.partial(for_each, context, changes=changes, done=done, body=body)
                flow.cases(context, tag.operand, len(options), lambda n: each(options[n]))
            case Compound("generator"):
                generators.run(context, iterable, changes, body)
            case Compound("next", (iterator,)):
                generators.step_through(context, iterator, changes, done, body)
            case Compound("range"):
                start, stop, step = _bounds(context, iterable)
                is_shared = context.job.options.shares_loops and context.job.geometry.group
                kind = ItemLoop if is_shared and isinstance(iterable, ParallelRange) else For
                counted_loop(
                    context, start, stop, step, changes, done, lambda i: body(Scalar(i, True)), kind
                )
            case _:
                _by_position(context, now, changes, done, body)


def _has_list(iterable: AbstractValue) -> bool:
    """Whether its length may change while a loop goes through it."""
    if isinstance(iterable, Compound) and iterable.kind in ("enumerate", "zip"):
        return any(map(_has_list, iterable.arguments))
    return isinstance(iterable, List | Stack | Reference)


def _by_position(
    context: Context,
    now: Callable[[], AbstractValue],
    changes: flow.Changes,
    done: Label,
    body: Callable[[AbstractValue], None],
) -> None:
    """`now()` gives the iterable, which the body may change. A list may also grow or shrink."""
    iterable, position, let = now(), 0, context.let
    is_list, count = _has_list(iterable), length(context, iterable)
    limit = unrolled_length(context, iterable)
    while limit is not None:  # A tuple's items may differ in type, so its loop is unrolled.
        if position >= limit:
            return
        flow.leave_if(context, let("le", count, integer(position)), done)
        context.spend()
        if context.survey:
            context.survey.turn(context.frame, position)
        context.turns.append(position)
        try:
            body(item(context, iterable, integer(position)))
        finally:
            context.turns.pop()
        iterable, position = now(), position + 1
        if is_list:
            count, limit = length(context, iterable), unrolled_length(context, iterable)
        elif iterable.holds_mutable and unrolled_length(context, iterable) != limit:
            context.fail(
                "this loop changes the length of what it goes through", "Loop over a copy."
            )

    def visit(index: Operand) -> None:
        iterable = now()
        if is_list:
            flow.leave_if(context, let("le", length(context, iterable), index), done)
        body(item(context, iterable, index))

    stop = integer(INT64.greatest) if is_list else count
    counted_loop(context, integer(position), stop, integer(1), changes, done, visit)


def counted_loop(
    context: Context,
    start: Operand,
    stop: Operand,
    step: Operand,
    changes: flow.Changes,
    done: Label,
    body: Callable[[Operand], None],
    kind: type[For] = For,
) -> None:
    """Emit a `For`, and the test for an empty range that precedes it."""
    let, frame, at, site = context.let, context.frame, context.at, context.site
    low, high = _towards(context, start, stop, step)
    flow.leave_if(context, let("le", high, low), done)
    name = f"<counter {id(done)}>"
    frame.variables[name] = Scalar(start, True)

    def iteration() -> None:
        counter = frame.variables.pop(name)
        assert isinstance(counter, Scalar)
        now = counter.operand
        body(now)
        context.at, context.site = at, site
        following = let("add", now, step)
        if step in (integer(1), integer(-1)):
            finished = let("le", *reversed(_towards(context, following, stop, step)))
        else:  # Compare distances, since `following` may have overflowed.
            remaining = let("sub", *reversed(_towards(context, now, stop, step)))
            finished = let(
                "le", _unsigned(context, remaining), _unsigned(context, let("abs", step))
            )
        flow.leave_if(context, finished, done)
        frame.variables[name] = Scalar(following, True)

    flow.loop(context, changes, iteration, flow.Count(name, stop, step, kind))


def make_range(context: Context, *bounds: AbstractValue) -> Compound:
    """`range(...)`."""
    if not 1 <= len(bounds) <= 3:
        context.fail(f"`range` takes 1 to 3 arguments, not {len(bounds)}")
    numbers = [operators.whole_number(context, b, "a bound of `range`") for b in bounds]
    for number in numbers:  # The counter is one signed word.
        require_fit(context, number, INT64)
    given = [Scalar(convert(context, number, INT64), True) for number in numbers]
    start, stop, step = [literal(0)] * (len(given) == 1) + given + [literal(1)] * (len(given) < 3)
    nonzero = context.let("ne", step.operand, integer(0))
    context.check(nonzero, "ValueError", "range() arg 3 must not be zero")
    return Compound("range", (start, stop, step))


def make_parallel_range(context: Context, *bounds: AbstractValue) -> Compound:
    """`prange(...)`."""
    return ParallelRange("range", make_range(context, *bounds).arguments)

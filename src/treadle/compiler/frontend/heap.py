"""The present contents of the objects, lists and vectors that a kernel has changed in place.

Abstract values never change. A variable holds a snapshot, and a change files a later one under the
first, in a table that passes through joins as variables do. So an object is never in memory: its
fields are IR values, as if they had been local variables.

Where a join or a view gives one object a second name, a change is repeated for that name, under a
run-time test of their `Location`s if need be.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from treadle.compiler.frontend import flow
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    OUTSIDE,
    REPEATED,
    AbstractValue,
    DeferredError,
    List,
    Members,
    Mutable,
    Stack,
    TaggedUnion,
    Vector,
    rebuilt,
)
from treadle.compiler.ir.nodes import FALSE, TRUE, Operand
from treadle.errors import ErrorCode

_Aval = TypeVar("_Aval", bound=AbstractValue)
_Mutable = TypeVar("_Mutable", bound=Mutable)


def current(context: Context, aval: AbstractValue) -> AbstractValue:
    """A value, with all that is in it brought up to date."""
    return as_of(context.heap, aval) if context.heap and aval.holds_mutable else aval


def as_of(
    heap: Mapping[Any, AbstractValue],
    aval: AbstractValue,
    is_lost: Callable[[int], bool] = lambda born: False,
    within: tuple[Mutable, ...] = (),
) -> AbstractValue:
    """The same for any heap. An object within itself stays as it is, unless its entry `is_lost`."""
    if not aval.holds_mutable:
        return aval
    if isinstance(aval, Mutable):
        if aval.first in within:
            return _CYCLE if is_lost(aval.born) else aval
        within = (*within, aval.first)
        aval = heap.get(aval.first, aval)
        if isinstance(aval, Vector):
            return aval
    parts = (as_of(heap, p, is_lost, within) if p.holds_mutable else p for p in aval.children())
    new = rebuilt(aval, list(parts))
    if isinstance(new, TaggedUnion) and new is not aval:
        if len({option.type_key() for option in new.options}) < len(new.options):
            return DeferredError(
                "this value depends on the path taken, and has since changed its length or fields",
                "Make the change before choosing it.",
            )
    return new


_CYCLE = DeferredError(
    "an object that refers to itself cannot be made in a branch or a loop, and used after it",
    "Make it beforehand, or pass it to what needs it.",
)


def reachable(heap: Mapping[Any, AbstractValue], avals: Iterable[AbstractValue]) -> list[Mutable]:
    """The latest snapshot of each object that some values lead to."""
    found: dict[Mutable, Mutable] = {}
    pending = [aval for aval in avals if aval.holds_mutable]
    while pending:
        aval = pending.pop()
        if isinstance(aval, Mutable):
            aval = heap.get(aval.first, aval)
            if not isinstance(aval, Mutable) or aval.first in found:
                continue
            found[aval.first] = aval
        if not isinstance(aval, Vector):
            pending += [part for part in aval.children() if part.holds_mutable]
    return list(found.values())


def roots(context: Context, since: int = -1) -> Iterator[AbstractValue]:
    """All the values in use that may lead to an object made after the serial number `since`."""
    yield from context.held
    for frame in reversed(context.frames):
        for each in (frame, *(consumer.frame for consumer in frame.consumers())):
            yield from each.variables.values()
            yield from each.captured.values()
        if frame.born < since:
            yield from (aval for first, aval in context.heap.items() if first.born < frame.born)
            return


def aliases(context: Context, target: Mutable) -> list[Mutable]:
    """The other objects in use that may be, or may overlap, this one."""
    found = reachable(context.heap, roots(context, min(target.identities)))
    return [other for other in found if other.first is not target.first and overlap(target, other)]


def overlap(one: Mutable, other: Mutable) -> bool:
    """Whether two objects may share contents."""
    common = one.identities & other.identities
    if all(each.first.borrowed or isinstance(each, Members) for each in (one, other)):
        common -= one.first.borrowed | other.first.borrowed
    return any(identity != REPEATED for identity in common)


def writable(context: Context, target: _Mutable) -> _Mutable:
    """The latest snapshot of an object that is about to be changed."""
    now = current(context, target)
    if isinstance(now, DeferredError):
        context.fail(now.cause, now.remedy, now.code)
    if OUTSIDE in target.identities:
        if context.on_host and target.site:
            from treadle.compiler.frontend.containers import arguments

            arguments.note_change(context, target.site)
        context.fail(
            f"cannot change {now.describe()} that was made outside the kernel: all items share it",
            "Change a `.copy()`, or keep what changes in an array.",
            ErrorCode.MUTATION,
        )
    return cast(_Mutable, now)


def record(context: Context, old: Mutable, new: Mutable) -> None:
    """Give an object new contents, or note that those in its private memory have changed."""
    context.changes.append(old.identities)
    if new is not old:
        if context.host and context.host.given.mirrored:
            from treadle.compiler.frontend.containers import arguments

            arguments.reflect(context, old, new)
        context.heap[old.first] = new.continuing(old)


def same_root(context: Context, one: Mutable, other: Mutable) -> Operand | None:
    """Whether two objects that may overlap are parts of the same one. None if that is not known."""
    context.locations_compared += 1
    first, second = one.location, other.location
    if first.root == second.root:
        return TRUE
    return context.let("eq", first.root, second.root) if first.exact and second.exact else None


def invalidate(context: Context, other: Mutable) -> None:
    """Make it an error to use an object that a change to another may have reached."""
    line = f"line {context.at.line}"
    if isinstance(other, Members):
        cause = f"this list holds copies of its items, and one of them was changed at {line}"
        remedy = "Change it straight after `items[k]` or in `for item in items`, or `pop` it first."
    else:
        cause = f"{other.describe()} may share its contents with what was changed at {line}"
        remedy = "Make one of them a `.copy()`, or take the view again after the change."
    context.changes.append(other.identities)
    context.heap[other.first] = DeferredError(cause, remedy, ErrorCode.MUTATION)


def change(context: Context, target: _Mutable, edit: Callable[[_Mutable], Mutable]) -> None:
    """Replace the contents of anything but a vector by a new value that `edit` makes of them."""
    target = writable(context, target)
    others = aliases(context, target)

    def apply(aval: Any) -> None:
        now = writable(context, aval)
        record(context, now, edit(now))

    apply(target)
    for other in stored_back(context, target, others):
        if not isinstance(other, Members) and not _may_be(target, other):
            continue
        same = None if isinstance(other, Members) else same_root(context, target, other)
        if same is None:
            invalidate(context, other)
        else:
            flow.branch(context, same, functools.partial(apply, other), lambda: None)


def stored_back(context: Context, old: Mutable, others: Sequence[Mutable]) -> Sequence[Mutable]:
    """If what has just changed is a copy of a list's item, change that. Gives the aliases left."""
    if old.first.home is None:
        return others
    from treadle.compiler.frontend import stack_items

    return stack_items.store_back(context, old, writable(context, old), others)


def _may_be(one: Mutable, other: Mutable) -> bool:
    """Whether their kinds allow them to be one object."""
    if isinstance(one, List | Stack) and isinstance(other, List | Stack):
        return type(one) is not type(other) or one.type_key() == other.type_key()
    classes = [getattr(getattr(each, "cls", None), "value", None) for each in (one, other)]
    return type(one) is type(other) and classes[0] is classes[1]


def identical(context: Context, one: Mutable, other: Mutable) -> Operand:
    """`one is other`."""
    if one.first is other.first:
        return TRUE
    if not overlap(one, other) or not _may_be(one, other):
        return FALSE
    first, second = one.first.home, other.first.home
    if first and second and first.stack.first is second.stack.first:
        if REPEATED not in one.identities | other.identities:
            return (
                context.let("eq", first.index, second.index) if first.path == second.path else FALSE
            )
    same = same_root(context, one, other)
    if same is None or isinstance(one, Vector):
        context.fail(f"`is` cannot tell whether {one.describe()} is this other one", "Use `==`.")
    return same


def forget_younger(context: Context, born: int, kept: Iterable[AbstractValue]) -> None:
    """Drop the objects that a function has made, unless these values or older ones lead to them."""
    heap = context.heap
    if younger := {first for first in heap if first.born > born}:
        older = (aval for first, aval in heap.items() if first.born < born)
        for first in younger - {each.first for each in reachable(heap, (*kept, *older))}:
            del heap[first]

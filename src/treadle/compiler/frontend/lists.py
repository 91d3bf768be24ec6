"""The subscripts, operators and methods of lists, whether or not their length is known."""

import functools
from collections.abc import Callable
from dataclasses import replace

from treadle.compiler.frontend import (
    calls,
    flow,
    heap,
    iteration,
    list_routines,
    operators,
    subscripts,
)
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Compound,
    Dict,
    List,
    Method,
    Partial,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    literal,
)
from treadle.compiler.ir.nodes import FALSE, CheckKind, Constant, Operand, integer
from treadle.compiler.ir.types import INT64

_LAST = literal(-1)
# A longer list of numbers goes to memory once it is assigned to at a run-time index.
_MOST_SELECTED = 16
_ROUTINES: tuple[str, ...] = (
    "copy",
    "count",
    "extend",
    "index",
    "insert",
    "remove",
    "reverse",
    "sort",
)
_ROUTINES += ("appendleft", "popleft")  # A `deque` is a list here.


def _is_slice(key: AbstractValue) -> bool:
    return isinstance(key, Compound) and key.kind == "slice"


def _varies(key: AbstractValue) -> bool:
    """Whether it is a slice that is known only at run time."""
    return _is_slice(key) and any(getattr(part, "known", 0) is None for part in key.children())


def _is_shared(context: Context, owner: List | Stack) -> bool:
    """Whether it is older than the open `prange`."""
    host = context.host
    return bool(host and host.parallel_loop and host.items and owner.born < host.items.opening)


def _to_heap(context: Context, owner: List | Stack) -> AbstractValue:
    from treadle.compiler.frontend.containers import placement

    return placement.moved(context, owner)


def _in_loop(context: Context) -> bool:
    """There, a later turn may find a list longer, and a test may keep an index within it."""
    return bool(context.loops or context.frame.loops)


def _index(context: Context, owner: List | Stack, key: AbstractValue) -> Operand:
    """An index counted from the start, after checking its bounds."""
    number = operators.whole_number(context, key, "an index")
    if isinstance(owner, List):
        size, known = len(owner.items), number.known
        is_outside = not size if known is None else not -size <= known < size
        if not (is_outside and _in_loop(context)):
            return subscripts.tuple_index(context, owner, key)
        context.check(FALSE, "IndexError", "list index out of range")
        raise Unreachable
    given, length = convert(context, number, INT64), owner.length.operand
    index = context.let("normalise_index", given, length)
    if context.frame.checks:
        message = "index ", given, " is out of range for a list of ", length
        inside = context.let("in_bounds", index, length)
        context.check(inside, "IndexError", *message, kind=CheckKind.BOUNDS)
    return index


def _evict(context: Context, owner: List | Stack) -> None:
    if isinstance(owner, Stack):
        from treadle.compiler.frontend import stack_items

        stack_items.evict(context, owner)


def for_numpy(context: Context, aval: AbstractValue) -> AbstractValue:
    """A list in memory as a plain list, or else as an array, for what only reads its numbers."""
    if not isinstance(aval, Stack) or aval.slots is None:
        return aval
    if isinstance(aval.length.operand, Constant):
        return List(iteration.unpack(context, aval))
    context.open_arrays.bound(aval.length.operand, aval.slots.capacity)
    return aval.slots.as_array(aval.length.operand) or aval


def get(context: Context, owner: List | Stack, key: AbstractValue) -> AbstractValue:
    """`owner[key]`."""
    if isinstance(owner, List) and not (context.has_heap and _varies(key)):
        if (
            _in_loop(context)
            and isinstance(key, Scalar)
            and (key.known is not None or not owner.items)
        ):
            _index(context, owner, key)
        return subscripts.get(context, owner, key)
    if _is_slice(key):
        return calls.routine(context, list_routines.sliced, owner, *key.children())
    return iteration.item(context, owner, _index(context, owner, key))


def put(context: Context, owner: List | Stack, key: AbstractValue, value: AbstractValue) -> None:
    """`owner[key] = value`."""
    is_open = _is_slice(key) and (_varies(key) or isinstance(value, Reference | Array))
    is_long = getattr(key, "known", 0) is None and len(owner.children()) > _MOST_SELECTED
    if context.host and owner.site and (is_open or is_long or _is_shared(context, owner)):
        subscripts.put(context, _to_heap(context, owner), key, value)
        return None
    if _is_slice(key):
        if not isinstance(owner, List):
            context.fail(f"cannot assign to a slice of {owner.describe()}", "Write the loop.")
        items = list(owner.items)
        try:
            items[subscripts.known_slice(context, key, owner)] = iteration.unpack(context, value)  # type: ignore[arg-type]
        except ValueError as error:
            context.fail(str(error))
        return heap.change(context, owner, lambda _: List(tuple(items)))
    index = _index(context, owner, key)
    moves = context.frame.function.value.__module__ == list_routines.__name__

    def edit(index: Operand, now: List | Stack) -> List | Stack:
        if isinstance(now, List) and isinstance(index, Constant):
            position = int(index.value)
            return List((*now.items[:position], value, *now.items[position + 1 :]))
        from treadle.compiler.frontend import stacks

        _evict(context, now)
        return stacks.stored(context, stacks.as_stack(now), index, value, () if moves else None)

    def at(index: Operand) -> None:
        heap.change(context, owner, functools.partial(edit, index))

    if isinstance(owner, Stack) or isinstance(index, Constant):
        return at(index)
    are_numbers = all(isinstance(item, Scalar | Complex) for item in (*owner.items, value))
    if are_numbers and len(owner.items) > _MOST_SELECTED:
        return at(index)
    return flow.cases(context, index, len(owner.items), lambda n: at(integer(n)))


def append(context: Context, owner: List | Stack, value: AbstractValue, /) -> AbstractValue:
    if context.host and context.loops and context.loops[-1] > owner.born and owner.site:
        _to_heap(context, owner)
        return NONE

    def edit(now: List | Stack) -> List | Stack:
        if isinstance(now, List):
            return List(operators.make_tuple(context, (*now.items, value)).items)
        from treadle.compiler.frontend import stacks

        return stacks.appended(context, now, value)

    heap.change(context, owner, edit)
    return NONE


def _shorten(context: Context, owner: List | Stack, position: int = -1) -> None:
    def edit(now: List | Stack) -> List | Stack:
        if isinstance(now, List):
            items = list(now.items)
            del items[position]
            return List(tuple(items))
        _evict(context, now)
        return replace(now, length=Scalar(context.let("sub", now.length.operand, integer(1)), True))

    heap.change(context, owner, edit)


def _pop(context: Context, owner: List | Stack, key: AbstractValue = _LAST, /) -> AbstractValue:
    filled = operators.truth(context, heap.writable(context, owner))
    context.check(filled, "IndexError", "pop from empty list")
    if filled == FALSE:
        raise Unreachable
    known = operators.whole_number(context, key, "an index").known
    if isinstance(owner, List) and known is not None and not heap.aliases(context, owner):
        found = get(context, owner, key)
        _shorten(context, owner, int(known))
        return found
    if known != -1:
        return calls.routine(context, list_routines.pop, owner, key)
    if isinstance(owner, List):
        found = owner.items[-1]
    else:
        from treadle.compiler.frontend import stacks

        found = stacks.taken(context, owner, context.let("sub", owner.length.operand, integer(1)))
    _shorten(context, owner)
    return found


def _clear(context: Context, owner: List | Stack, /) -> AbstractValue:
    def edit(now: List | Stack) -> List | Stack:
        _evict(context, now)
        return List(()) if isinstance(now, List) else replace(now, length=literal(0))

    heap.change(context, owner, edit)
    return NONE


_METHODS: dict[str, Callable[..., AbstractValue]] = {"append": append, "pop": _pop, "clear": _clear}


def attribute(context: Context, owner: AbstractValue, name: str) -> AbstractValue | None:
    """`owner.name`, or None if a list has no such method."""
    if isinstance(owner, List) and name in {*_METHODS, *_ROUTINES} - {"copy", "count", "index"}:
        heap.writable(context, owner)
    if name == "sort" and isinstance(owner, List):
        if any(isinstance(part, StaticObject) for part in descendants(owner)):
            return Partial(StaticObject(list_routines.sort_objects), (owner,), {})
    if name in _ROUTINES:
        return Partial(StaticObject(getattr(list_routines, name)), (owner,), {})
    return Partial(Method(_METHODS[name]), (owner,), {}) if name in _METHODS else None


def update(
    context: Context, symbol: str, left: List | Stack, right: AbstractValue
) -> AbstractValue | None:
    """`left += right` or `left *= right`."""
    if symbol == "+":
        calls.routine(context, list_routines.extend, left, right)
    elif isinstance(result := operators.binary(context, symbol, left, right), List):
        heap.change(context, left, lambda _: List(result.items))
    else:
        return None
    return heap.current(context, left)


def binary(
    context: Context, symbol: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    """An operator on a dict, or on a list of run-time length."""
    routine: Callable[..., object] | None
    if isinstance(left, Dict) and isinstance(right, Dict):
        routine = {"|": list_routines.merged, "==": list_routines.have_equal_entries}.get(symbol)
    elif isinstance(left, List | Stack) and isinstance(right, List | Stack):
        routine = {"+": list_routines.concatenated, "==": list_routines.are_equal}.get(symbol)
    elif symbol == "*" and not isinstance(left, Dict) and not isinstance(right, Dict):
        routine = list_routines.repeated
        left, right = (right, left) if isinstance(right, Stack) else (left, right)
    else:
        return literal(False) if symbol == "==" else None
    return routine and calls.routine(context, routine, left, right)


def collected(context: Context, iterable: AbstractValue) -> AbstractValue:
    """`list(iterable)`."""
    iterable = iteration.take(context, iterable)
    if context.has_heap and isinstance(iterable, TaggedUnion):
        return calls.routine(context, list_routines.copy, iterable)
    if iteration.has_known_length(context, iterable):
        return List(iteration.unpack(context, iterable))
    if context.has_heap and not iteration.is_lazy(iterable):
        from treadle.compiler.frontend.containers import methods

        return methods.filled(context, "list", iterable)
    return calls.routine(context, list_routines.copy, iterable)

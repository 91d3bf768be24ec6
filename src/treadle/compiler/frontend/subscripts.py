"""Finds what a subscript of an array or a tuple selects, and checks its bounds."""

import ast
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treadle.compiler.frontend import (
    accesses,
    attributes,
    calls,
    elements,
    flow,
    iteration,
    operators,
    sizes,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.open_arrays import Selection, Window
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Compound,
    Fields,
    List,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    code_for_non_vector,
    is_none,
    text_of,
)
from treadle.compiler.ir.nodes import Address, CheckKind, Constant, Operand, integer
from treadle.compiler.ir.types import BOOL, INT64
from treadle.compiler.job import PAYLOAD_SLOTS
from treadle.compiler.passes.addresses import difference

# NumPy's objects whose subscripts make something.
MAKERS = {id(getattr(np, name)): name for name in ("r_", "c_", "mgrid", "ogrid", "s_")}
_WHOLE = Compound("slice", (NONE, NONE, NONE))


def name_in_messages(node: ast.expr) -> str:
    """How a run-time error refers to the array that an expression gives."""
    return f"`{ast.unparse(node)}`" if isinstance(node, ast.Name | ast.Attribute) else "an array"


def holds_indices(aval: AbstractValue) -> bool:
    """Whether a subscript, or an item of one, has what NumPy calls an advanced index."""
    if type(aval) is Tuple:
        return any(type(item) is Tuple or holds_indices(item) for item in aval.items)
    if isinstance(aval, Compound):
        return aval.kind == "range"
    return isinstance(aval, List | Stack | Vector) or (isinstance(aval, Array) and bool(aval.shape))


def _selects_field(owner: AbstractValue, key: AbstractValue) -> bool:
    if accesses.is_record(owner):
        return not (isinstance(key, Tuple) or is_ellipsis(key))
    return isinstance(owner, Fields) or (isinstance(owner, Array) and text_of(key) is not None)


def get(
    context: Context, owner: AbstractValue, key: AbstractValue, name: str = "an array"
) -> AbstractValue:
    """`owner[key]`."""
    if isinstance(owner, TaggedUnion):
        return flow.for_each_alternative(context, owner, lambda o: get(context, o, key, name))
    if _selects_field(owner, key):
        from treadle.compiler.frontend import records

        return records.get(context, owner, key)
    if (
        isinstance(owner, Array)
        and context.on_host
        and owner.dtype.kind == "V"
        and holds_indices(key)
    ):
        from treadle.compiler.frontend.host import record_arrays

        return record_arrays.get(context, owner, key, name)
    if isinstance(owner, Vector | Array) and holds_indices(key):
        from treadle.compiler.frontend.static_arrays import gathering

        return gathering.get(context, _of_numbers(context, owner), key, name)
    if isinstance(owner, StaticObject) and id(owner.value) in MAKERS:
        from treadle.compiler.frontend.static_arrays import library

        return library.subscripted(context, StaticObject(MAKERS[id(owner.value)]), key)
    if isinstance(owner, Vector):
        from treadle.compiler.frontend.static_arrays import indexing

        return indexing.get(context, owner, key, name)
    if isinstance(operators.usable(context, owner), Array):
        assert isinstance(owner, Array)
        place = locate(context, owner, key, name)
        return place if isinstance(place, Array) else accesses.load(context, owner, place)
    method = attributes.special_method(context, owner, "__getitem__")
    if method is not None:
        return calls.call(context, method, (key,))
    if context.on_host and isinstance(owner, Scalar) and not owner.weak and _adds_axes(key):
        return get(context, calls.call(context, StaticObject(np.array), (owner,)), key, name)
    if not isinstance(owner, Tuple):
        context.fail(
            f"{owner.describe()} cannot be subscripted",
            _scalar_remedy(context, owner),
            code_for_non_vector(owner),
        )
    return _from_tuple(context, owner, key)


def _of_numbers(context: Context, owner: Vector | Array) -> Vector | Array:
    if isinstance(owner, Array) and owner.dtype.kind == "V":
        context.fail("an array of indices cannot select records", "Select one of the fields first.")
    return owner


def _scalar_remedy(context: Context, owner: AbstractValue) -> str:
    if isinstance(owner, Scalar) and owner.operand in (*context.indices, *context.extents):
        return "The launched range is 1-D, so this is an int. Choose another with `.over(shape)`."
    return ""


def put(
    context: Context,
    owner: AbstractValue,
    key: AbstractValue,
    value: AbstractValue,
    name: str = "an array",
) -> AbstractValue:
    """`owner[key] = value`."""
    if isinstance(owner, TaggedUnion):
        return flow.for_each_alternative(
            context, owner, lambda o: put(context, o, key, value, name)
        )
    if isinstance(owner, Array) and _selects_field(owner, key):
        from treadle.compiler.frontend import records

        accesses.fill(context, records.view(context, owner, key), value)
        return NONE
    if isinstance(owner, Array) and holds_indices(key):
        from treadle.compiler.frontend.static_arrays import gathering

        if (
            context.on_host
            and owner.dtype.kind == "V"
            and isinstance(value, Array)
            and value.dtype == owner.dtype
        ):
            from treadle.compiler.frontend.host import record_arrays

            record_arrays.put(context, owner, key, value, name)
            return NONE
        gathering.put(context, _of_numbers(context, owner), key, value, name)
        return NONE
    if isinstance(operators.usable(context, owner), Array):
        assert isinstance(owner, Array)
        place = locate(context, owner, key, name)
        if isinstance(place, Array):
            accesses.fill(context, place, value)
        else:
            accesses.store(context, owner, place, value)
        return NONE
    method = attributes.special_method(context, owner, "__setitem__")
    if method is None:
        context.fail(
            f"cannot assign to an item of {owner.describe()}",
            "Only arrays, vectors and lists can be changed in a kernel. Build a new value instead.",
        )
    calls.call(context, method, (key, value))
    return NONE


def is_ellipsis(aval: AbstractValue) -> bool:
    return isinstance(aval, StaticObject) and aval.value is Ellipsis


def split_key(
    context: Context, key: AbstractValue, rank: int, name: str
) -> tuple[list[AbstractValue], int]:
    """The items of a subscript, and how many axes they leave out."""
    keys = list(key.items) if isinstance(key, Tuple) else [key]
    used = sum(not is_none(k) and not is_ellipsis(k) for k in keys)
    if used > rank or sum(map(is_ellipsis, keys)) > 1:
        context.fail(f"too many indices: {name} has {rank} dimensions, and {used} are given")
    return keys, rank - used


def locate(context: Context, array: Array, key: AbstractValue, name: str) -> Address | Array:
    """The element or the view that a subscript selects, after checking its bounds."""
    rank = len(array.shape)
    keys, skipped = split_key(context, key, rank, name)
    ellipses = any(map(is_ellipsis, keys))
    if not ellipses and [k.operand for k in keys if isinstance(k, Scalar)] == list(context.indices):
        if len(keys) == rank and context.host and context.host.items:
            context.host.items.self_indexed.append(array)
        if len(keys) == rank == len(context.indices) and _is_whole(context, array):
            context.self_indexed |= array.origins
    indices: list[Operand] = []
    steps: list[Operand] = []
    shape: list[Operand] = []
    strides: list[Operand] = []
    axis, spelled = 0, list[AbstractValue]()
    for item in keys if ellipses else [*keys, StaticObject(Ellipsis)]:
        spelled += [_WHOLE] * skipped if is_ellipsis(item) else [item]
        if is_none(item):
            shape.append(integer(1))
            strides.append(integer(0))
        elif is_ellipsis(item):
            shape.extend(array.shape[axis : axis + skipped])
            strides.extend(array.strides[axis : axis + skipped])
            axis += skipped
        else:
            if isinstance(item, Compound) and item.kind == "slice":
                first, count, step = _slice(context, item, array.shape[axis])
                shape.append(count)
                strides.append(context.let("mul", array.strides[axis], step))
            else:
                first = checked_index(context, array.shape, axis, item, name)
            indices.append(first)
            steps.append(array.strides[axis])
            axis += 1
    if not shape and not ellipses:
        return accesses.address_of(array, indices, steps)
    offset = array.offset
    for index, step in zip(indices, steps, strict=True):
        offset = context.let("add", offset, context.let("mul", index, step))
    view = replace(array, offset=offset, shape=tuple(shape), strides=tuple(strides))
    context.open_arrays.selections[view] = Selection(array, tuple(spelled), context.frame)
    return view


def _is_whole(context: Context, array: Array) -> bool:
    """Whether this is an array as it was passed in, and not a view of it."""
    passed = (context.avals.get(origin) for origin in array.origins)
    return all(isinstance(whole, Array) and whole.shape == array.shape for whole in passed)


def _index(context: Context, aval: AbstractValue, size: Operand) -> tuple[Operand, Operand]:
    """An index as it was given, for messages, and counted from the start."""
    if isinstance(aval, Tuple) and [getattr(t, "operand", 0) for t in aval.items] == list(
        context.indices
    ):
        context.fail(
            f"an index must be an integer, but `tr.index()` is {aval.describe()} here",
            "Unpack it, or launch over a 1-D range with `.over(n)`.",
        )
    number = operators.whole_number(context, aval, "an index")
    if number.type == BOOL:
        context.fail("an index must be an integer, not a bool", "Convert it with `int(...)`.")
    index = _clipped(context, number) if number.weak else convert(context, number, INT64)
    if number.type.kind == "u":
        return number.operand, index
    return index, context.let("normalise_index", index, size)


def checked_index(
    context: Context,
    shape: Sequence[Operand],
    axis: int,
    aval: AbstractValue,
    name: str,
    always: bool = False,
) -> Operand:
    """An index counted from the start of its axis, after checking its bounds."""
    given, index = _index(context, aval, shape[axis])
    if context.frame.checks or always:
        shown = [part for size in shape[: PAYLOAD_SLOTS - 1] for part in (", ", size)]
        context.check(
            context.let("in_bounds", index, shape[axis]),
            "IndexError",
            *("index ", given, f" is out of bounds for axis {axis} of {name} with shape ("),
            *shown[1:],
            ",)" if len(shape) == 1 else ")",
            kind=CheckKind.BOUNDS,
        )
    return index


def _clipped(context: Context, number: Scalar) -> Operand:
    """An integer as an int64, with values beyond that range moved to its ends."""
    if number.known is not None:
        return integer(max(-INT64.greatest, min(int(number.known), INT64.greatest)))
    value = convert(context, number, INT64)
    if number.type.name != "uint64":
        return value
    return context.let(
        "select", context.let("lt", value, integer(0)), integer(INT64.greatest), value
    )


def _slice(context: Context, key: Compound, size: Operand) -> tuple[Operand, Operand, Operand]:
    """A slice's first index, length and step, as `slice.indices` defines them."""
    let = context.let

    def number(part: AbstractValue, if_forward: int, if_backward: int) -> Operand | None:
        """The other two stand for None, on the paths where it is that."""
        if isinstance(part, TaggedUnion):
            is_forward = let("lt", integer(0), step)
            blank = let("select", is_forward, integer(if_forward), integer(if_backward))
            found = flow.for_each_alternative(
                context, part, lambda option: Scalar(number(option, 0, 0) or blank)
            )
            return elements.real(context, found, "a slice").operand
        if is_none(part):
            return None
        return _clipped(context, operators.whole_number(context, part, "a slice"))

    step: Operand = integer(1)
    step = number(key.arguments[2], 1, 1) or step
    start = number(key.arguments[0], 0, INT64.greatest)
    stop = number(key.arguments[1], INT64.greatest, INT64.least)
    if start in (None, integer(0)) and stop is None and step == integer(1):
        return integer(0), size, step
    if context.follows_numpy and (place := _only_index(context, size, start, stop, step)):
        return place, integer(1), step
    context.check(let("ne", step, integer(0)), "ValueError", "slice step cannot be zero")
    forward = let("lt", integer(0), step)
    least = let("select", forward, integer(0), integer(-1))
    most = let("add", size, least)

    def bound(given: Operand | None, if_forward: Operand, if_backward: Operand) -> Operand:
        if given is None:
            return let("select", forward, if_forward, if_backward)
        return let("min", let("max", let("normalise_index", given, size), least), most)

    first, last = bound(start, least, most), bound(stop, most, least)
    count = iteration.range_length(context, first, last, step)
    if start is None and stop is None and step == integer(-1):
        count = size
    elif not isinstance(count, Constant):
        _note_window(context, count, size, start, stop, step)
        if context.follows_numpy:
            _note_length(context, count, size, start, stop, step)
    return first, count, step


def _only_index(
    context: Context, size: Operand, start: Operand | None, stop: Operand | None, step: Operand
) -> Operand | None:
    """That of `a[:, 2:3]`, whose axis of length 1 is likely to be broadcast."""
    first, last = start or integer(0), stop or integer(0)
    if isinstance(first, Constant) and isinstance(last, Constant) and step == integer(1):
        if last.value == first.value + 1 and (stop is None) == (first.value == -1):
            if sizes.has_index(context, size, int(first.value)):
                return context.let("normalise_index", first, size)
    return None


def _note_length(
    context: Context,
    count: Operand,
    size: Operand,
    start: Operand | None,
    stop: Operand | None,
    step: Operand,
) -> None:
    """Give equal lengths one key, as those of `a[2:]` and `a[1:-1]` are."""
    keys = context.open_arrays.size_keys
    whole, first, last = (
        keys.get(size) or frozenset({size}),
        start or integer(0),
        stop or integer(0),
    )
    key = tuple(part and sizes.spelling(context, part) for part in (first, stop, step))
    if isinstance(first, Constant) and isinstance(last, Constant) and step == integer(1):
        if first.value >= 0 and (stop is None or last.value < 0):
            key = (first.value - last.value,)
    keys[count] = frozenset({(whole, *key)})


def _note_window(
    context: Context,
    count: Operand,
    size: Operand,
    start: Operand | None,
    stop: Operand | None,
    step: Operand,
) -> None:
    """Keep what bounds a slice's length, in case it needs a copy."""
    known, limits = context.open_arrays, list[int]()
    if stop == integer(0) or step != integer(1):
        stop = None
    elif stop is None and isinstance(start, Constant) and start.value < 0:
        stop = integer(0)
    start = start or integer(0)
    known.windows[count] = Window(size, start, stop)
    if isinstance(size, Constant) or size in known.limits:
        limits.append(int(size.value) if isinstance(size, Constant) else known.limits[size])
    if stop is not None:
        width = difference(stop, start, sizes.recent_definitions(context)).constant
        limits += [width] if width and width > 0 else []
    if limits:
        known.limits[count] = min(limits)


def known_slice(context: Context, key: Compound, owner: AbstractValue) -> slice:
    """A slice whose bounds are known at compile time."""
    role = f"a slice of {owner.describe()}"
    start, stop, step = (
        None if is_none(part) else operators.known_integer(context, part, role)
        for part in key.arguments
    )
    if step == 0:
        context.fail("slice step cannot be zero")
    return slice(start, stop, step)


def _adds_axes(key: AbstractValue) -> bool:
    """Whether it has only `None` and `...`, which NumPy's numbers take."""
    return all(isinstance(k, StaticObject) for k in (key.items if type(key) is Tuple else (key,)))


def _from_tuple(context: Context, owner: Tuple, key: AbstractValue) -> AbstractValue:
    if isinstance(key, Compound) and key.kind == "slice":
        return type(owner)(owner.items[known_slice(context, key, owner)])
    index = tuple_index(context, owner, key)
    if isinstance(index, Constant):
        return owner.items[int(index.value)]
    from treadle.compiler.frontend import tables

    return tables.item(context, owner.items, index)


def tuple_index(context: Context, owner: Tuple, key: AbstractValue) -> Operand:
    """An index counted from the start of a tuple or a list, after checking its bounds."""
    items = owner.items
    number = operators.whole_number(context, key, "an index")
    if number.known is not None or not items:
        if number.known is None or not -len(items) <= number.known < len(items):
            context.fail(f"index {number.known} is out of range for {owner.describe()}")
        return integer(int(number.known) % len(items))
    given = _clipped(context, number)
    index = context.let("normalise_index", given, integer(len(items)))
    if number.operand in context.dependencies:
        context.dependencies[index] = context.dependencies[number.operand]
    if context.frame.checks:
        inside = context.let("in_bounds", index, integer(len(items)))
        context.check(
            inside,
            "IndexError",
            "index ",
            given,
            f" is out of range for {owner.describe()}",
            kind=CheckKind.BOUNDS,
        )
    return index

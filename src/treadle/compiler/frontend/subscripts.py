"""Subscripts of arrays and tuples: elements, views and stores."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.frontend import attributes, calls, flow, iteration, operators, routines
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.values import (
    NONE,
    Array,
    Choice,
    Compound,
    Outside,
    Scalar,
    Term,
    Tuple,
    is_none,
)
from treadle.compiler.ir.nodes import Address, Load, Operand, Store, Value, integer
from treadle.compiler.ir.types import BOOL, INT64
from treadle.compiler.job import PAYLOAD_SLOTS


def name_in_messages(node: ast.expr) -> str:
    """How a run-time error refers to the array that an expression gives."""
    return f"`{ast.unparse(node)}`" if isinstance(node, ast.Name | ast.Attribute) else "an array"


def get(context: Context, owner: Term, key: Term, name: str = "an array") -> Term:
    """`owner[key]`."""
    if isinstance(owner, Choice):
        return flow.for_each_option(context, owner, lambda o: get(context, o, key, name))
    if isinstance(operators.usable(context, owner), Array):
        assert isinstance(owner, Array)
        place = locate(context, owner, key, name)
        return place if isinstance(place, Array) else load(context, owner, place)
    method = attributes.special_method(context, owner, "__getitem__")
    if method is not None:
        return calls.call(context, method, (key,))
    if not isinstance(owner, Tuple):
        context.fail(f"{owner.describe()} cannot be subscripted", _scalar_remedy(context, owner))
    return _from_tuple(context, owner, key)


def _scalar_remedy(context: Context, owner: Term) -> str:
    if isinstance(owner, Scalar) and owner.operand in (*context.indices, *context.extents):
        return "The launched range is 1-D, so this is an int. Choose another with `.over(shape)`."
    return ""


def put(context: Context, owner: Term, key: Term, value: Term, name: str = "an array") -> Term:
    """`owner[key] = value`."""
    if isinstance(owner, Choice):
        return flow.for_each_option(context, owner, lambda o: put(context, o, key, value, name))
    if isinstance(operators.usable(context, owner), Array):
        assert isinstance(owner, Array)
        place = locate(context, owner, key, name)
        if isinstance(place, Array):
            _fill(context, place, value)
        else:
            store(context, owner, place, value)
        return NONE
    method = attributes.special_method(context, owner, "__setitem__")
    if method is None:
        context.fail(
            f"cannot assign to an item of {owner.describe()}",
            "Only arrays can be changed in a kernel. Build a new value instead.",
        )
    calls.call(context, method, (key, value))
    return NONE


def load(context: Context, array: Array, address: Address) -> Term:
    result = Value(array.dtype)
    context.emit(Load((result,), address, context.at))
    return Scalar(result)


def store(context: Context, array: Array, address: Address, value: Term) -> None:
    context.written |= array.origins
    number = operators.number(context, value, "a value stored in an array")
    context.emit(Store(address, convert(context, number, array.dtype), context.at))


def _fill(context: Context, view: Array, value: Term) -> None:
    if isinstance(value, Array):
        context.fail("a kernel cannot assign one array to another", "Copy it with a loop.")
    if not view.shape:
        store(context, view, address_of(view, (), ()), value)
    elif isinstance(value, Tuple) and len(view.shape) == 1:
        count = len(value.items)
        fits = context.let("eq", view.shape[0], integer(count))
        context.check(
            fits, "ValueError", f"cannot store {count} values in a row of ", view.shape[0]
        )
        for position, item in enumerate(value.items):
            store(context, view, address_of(view, (integer(position),), view.strides), item)
    else:
        calls.routine(context, routines.fill, view, value)


def address_of(array: Array, indices: Sequence[Operand], strides: Sequence[Operand]) -> Address:
    """Where an element lies, for indices that are in bounds."""
    if array.offset != integer(0):
        indices, strides = (array.offset, *indices), (integer(1), *strides)
    return Address(array.pointer, tuple(indices), tuple(strides), array.aligned, array.narrow)


def row(context: Context, array: Array, index: Operand) -> Term:
    """`array[index]`, for an index that is in bounds and not negative."""
    if len(array.shape) == 1:
        return load(context, array, address_of(array, (index,), array.strides))
    offset = context.let("add", array.offset, context.let("mul", index, array.strides[0]))
    return replace(array, offset=offset, shape=array.shape[1:], strides=array.strides[1:])


def _is_ellipsis(term: Term) -> bool:
    return isinstance(term, Outside) and term.value is Ellipsis


def locate(context: Context, array: Array, key: Term, name: str) -> Address | Array:
    """The element or the view that a subscript selects, after checking its bounds."""
    keys = list(key.items) if isinstance(key, Tuple) else [key]
    rank = len(array.shape)
    used = sum(not is_none(k) and not _is_ellipsis(k) for k in keys)
    ellipses = sum(map(_is_ellipsis, keys))
    if used > rank or ellipses > 1:
        context.fail(f"too many indices: {name} has {rank} dimensions, and {used} are given")
    if not ellipses and [k.operand for k in keys if isinstance(k, Scalar)] == list(context.indices):
        if len(keys) == rank == len(context.indices) and _is_whole(context, array):
            context.self_indexed |= array.origins
    indices: list[Operand] = []
    steps: list[Operand] = []
    shape: list[Operand] = []
    strides: list[Operand] = []
    axis = 0
    for item in keys if ellipses else [*keys, Outside(Ellipsis)]:
        if is_none(item):
            shape.append(integer(1))
            strides.append(integer(0))
        elif _is_ellipsis(item):
            shape.extend(array.shape[axis : axis + rank - used])
            strides.extend(array.strides[axis : axis + rank - used])
            axis += rank - used
        else:
            if isinstance(item, Compound) and item.kind == "slice":
                first, count, step = _slice(context, item, array.shape[axis])
                shape.append(count)
                strides.append(context.let("mul", array.strides[axis], step))
            else:
                first = _checked_index(context, array, axis, item, name)
            indices.append(first)
            steps.append(array.strides[axis])
            axis += 1
    if not shape and not ellipses:
        return address_of(array, indices, steps)
    offset = array.offset
    for index, step in zip(indices, steps, strict=True):
        offset = context.let("add", offset, context.let("mul", index, step))
    return replace(array, offset=offset, shape=tuple(shape), strides=tuple(strides))


def _is_whole(context: Context, array: Array) -> bool:
    """Whether this is an array as it was passed in, and not a view of it."""
    passed = (context.terms.get(origin) for origin in array.origins)
    return all(isinstance(whole, Array) and whole.shape == array.shape for whole in passed)


def _index(context: Context, term: Term, size: Operand) -> tuple[Operand, Operand]:
    """An index as it was given, for messages, and counted from the start."""
    if isinstance(term, Tuple) and [getattr(t, "operand", 0) for t in term.items] == list(
        context.indices
    ):
        context.fail(
            f"an index must be an integer, but `tr.index()` is {term.describe()} here",
            "Unpack it, or launch over a 1-D range with `.over(n)`.",
        )
    number = operators.whole_number(context, term, "an index")
    if number.type == BOOL:
        context.fail("an index must be an integer, not a bool", "Convert it with `int(...)`.")
    index = _clipped(context, number) if number.weak else convert(context, number, INT64)
    if number.type.kind == "u":
        return number.operand, index
    return index, context.let("wrap", index, size)


def _checked_index(context: Context, array: Array, axis: int, term: Term, name: str) -> Operand:
    given, index = _index(context, term, array.shape[axis])
    if context.frame.checks:
        sizes = [part for size in array.shape[: PAYLOAD_SLOTS - 1] for part in (", ", size)]
        context.check(
            context.let("below", index, array.shape[axis]),
            "IndexError",
            *("index ", given, f" is out of bounds for axis {axis} of {name} with shape ("),
            *sizes[1:],
            ",)" if len(array.shape) == 1 else ")",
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
    start, stop, step = (
        None
        if is_none(part)
        else _clipped(context, operators.whole_number(context, part, "a slice"))
        for part in key.arguments
    )
    step = step or integer(1)
    context.check(let("ne", step, integer(0)), "ValueError", "slice step cannot be zero")
    forward = let("lt", integer(0), step)
    least = let("select", forward, integer(0), integer(-1))
    most = let("add", size, least)

    def bound(given: Operand | None, if_forward: Operand, if_backward: Operand) -> Operand:
        if given is None:
            return let("select", forward, if_forward, if_backward)
        return let("min", let("max", let("wrap", given, size), least), most)

    first, last = bound(start, least, most), bound(stop, most, least)
    return first, iteration.range_length(context, first, last, step), step


def _from_tuple(context: Context, owner: Tuple, key: Term) -> Term:
    items = owner.items
    if isinstance(key, Compound) and key.kind == "slice":
        start, stop, step = (
            None if is_none(part) else operators.known_integer(context, part, "a tuple's slice")
            for part in key.arguments
        )
        if step == 0:
            context.fail("slice step cannot be zero")
        return Tuple(items[start:stop:step])
    number = operators.whole_number(context, key, "an index")
    if number.known is not None or not items:
        if number.known is None or not -len(items) <= number.known < len(items):
            context.fail(f"index {number.known} is out of range for {owner.describe()}")
        return items[int(number.known)]
    given = _clipped(context, number)
    index = context.let("wrap", given, integer(len(items)))
    if number.operand in context.steady:
        context.steady[index] = context.steady[number.operand]
    if context.frame.checks:
        inside = context.let("below", index, integer(len(items)))
        context.check(
            inside, "IndexError", "index ", given, f" is out of range for {owner.describe()}"
        )
    return flow.switch(context, index, items, lambda item: item)

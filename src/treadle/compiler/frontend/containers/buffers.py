"""Makes containers, and loads and stores their items. `backends/cpu/heap.ll` has their layout."""

import ast
from collections.abc import Sequence

from treadle.compiler.frontend import flow
from treadle.compiler.frontend.containers import forms, placement
from treadle.compiler.frontend.containers.forms import Form, Item
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.host import memory
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import NONE, AbstractValue, Array, DeferredError, Reference
from treadle.compiler.ir.nodes import FALSE, Address, Load, Operand, Store, Value, integer
from treadle.compiler.ir.types import BOOL, INT64, POINTER, Type
from treadle.compiler.requests import (
    BUFFER_WORDS,
    CREATE,
    HEAP,
    MOVE,
    RESERVE,
    SEQUENCES,
    Contents,
    Header,
)


def _require_heap(context: Context, what: str) -> None:
    if not context.has_heap:
        context.prefer_order()
        context.fail(
            f"a kernel cannot {what} a list, a dict, a set or an object that is on the heap",
            "Use arrays.",
        )


def _loop(context: Context) -> ast.For | None:
    return context.host.parallel_loop if context.host and not context.on_host else None


def note_change(context: Context, owner: Reference) -> None:
    _require_heap(context, "change")
    owner.form.root.changed_by.add(_loop(context))


def emit(context: Context, owner: Reference, access: Load | Store) -> None:
    """Whatever the function has declared of its arrays, this keeps its own `sharing`."""
    if isinstance(access, Store):
        note_change(context, owner)
    elif context.job.is_offloaded:
        _require_heap(context, "use, on an accelerator,")
    context.spend()
    context.body.append(access)


def call(context: Context, operation: str, owner: Reference, *arguments: Operand) -> None:
    """One of the runtime's, which gives whether it found memory."""
    note_change(context, owner)
    (found,) = memory.call_runtime(context, operation, (owner.pointer, *arguments), (BOOL,))
    context.check(found, "MemoryError", "no room for a list or a dict to grow")


def create(context: Context, size: int, contents: int, form: Form | None = None) -> Value:
    """A block of zeros."""
    _require_heap(context, "make")
    inference, loop = forms.inference_of(context), _loop(context)
    if loop and loop not in inference.with_heaps:
        inference.with_heaps.add(loop)
        inference.abandon()
    if form:
        form.root.made_by.add(loop)
    given = integer(size), integer(int(contents))
    return memory.call_runtime(context, CREATE, given, (POINTER,))[0]


def empty(
    context: Context, kind: str, detail: AbstractValue = NONE, form: Form | None = None
) -> Reference:
    """A new list or table. By default its form is that of the current expression."""
    form = form or forms.inference_of(context).new_form(forms.site_of(context, kind))
    size = 8 * BUFFER_WORDS * (1 if kind in SEQUENCES else 3)
    return Reference(kind, create(context, size, Contents.BUFFERS, form), form, detail)


def _in_header(owner: Reference, word: Header) -> Address:
    position = integer(BUFFER_WORDS * owner.part + word)
    return Address(owner.pointer, (position,), (integer(8),), True, False, f"{HEAP} header")


def read(context: Context, owner: Reference, word: Header, type: Type = INT64) -> Value:
    emit(context, owner, Load((value := Value(type),), _in_header(owner, word), context.at))
    return value


def write(context: Context, owner: Reference, word: Header, value: Operand) -> None:
    emit(context, owner, Store(_in_header(owner, word), value, context.at))


def load_from(context: Context, owner: Reference, item: Item, start: Address) -> AbstractValue:
    """What is at an address."""
    phi, values = item.used(), dict[Operand, Operand]()
    if phi is None:  # Nothing is ever stored there.
        context.check(FALSE, "IndexError", "the container is empty")
        raise Unreachable
    if isinstance(phi, DeferredError):
        context.fail(phi.cause, phi.remedy, phi.code)
    for value, offset in item.offsets().items():
        values[value] = loaded = Value(value.type)
        emit(context, owner, Load((loaded,), _further(start, offset), context.at))
    found = forms.with_values(phi, values)
    for part in descendants(found) if context.is_enclosed else ():
        if isinstance(part, Array) and part.pointer in values.values():
            from treadle.compiler.frontend.derivatives.enclosing import note_extent

            note_extent(context, part)
    return found


def admit(context: Context, item: Item, aval: AbstractValue) -> Sequence[Operand]:
    """Widen an item to hold a value, and give that one's operands."""
    _require_heap(context, "change")
    aval = placement.storable(context, aval)
    item.widen(aval)
    assert item.phi is not None
    forms.require_storable(context, item.phi)
    return item.unifier.operands(context, item.phi, aval)


def store_to(
    context: Context, owner: Reference, item: Item, start: Address, operands: Sequence[Operand]
) -> None:
    for offset, operand in zip(item.offsets().values(), operands, strict=True):
        emit(context, owner, Store(_further(start, offset), operand, context.at))


def _further(start: Address, offset: int) -> Address:
    if not offset:
        return start
    indices, strides = (*start.indices, integer(offset)), (*start.strides, integer(1))
    return start._replace(indices=indices, strides=strides)


def item_of(owner: Reference) -> Item:
    return owner.form.item(owner.part)


def _address(context: Context, owner: Reference, index: Operand) -> Address:
    """It is good until the next call of the runtime. Items of other types are elsewhere."""
    item, data = item_of(owner), read(context, owner, Header.DATA, POINTER)
    sharing = " ".join((HEAP, "items", *(value.type.name for value in item.offsets())))
    return Address(data, (index,), (integer(item.size),), True, False, sharing)


def load(context: Context, owner: Reference, index: Operand) -> AbstractValue:
    """The item at an index that is in bounds."""
    return load_from(context, owner, item_of(owner), _address(context, owner, index))


def store(context: Context, owner: Reference, index: Operand, aval: AbstractValue) -> None:
    operands = admit(context, item_of(owner), aval)
    store_to(context, owner, item_of(owner), _address(context, owner, index), operands)


def _grow(context: Context, owner: Reference, capacity: Operand, before: Operand) -> None:
    item = item_of(owner)
    numbers = map(integer, (owner.part, item.size, item.size * item.has_pointers))
    call(context, RESERVE, owner, *numbers, capacity, before)


def reserve(context: Context, owner: Reference, capacity: Operand) -> None:
    """Make room for so many items in all."""
    is_full = context.let("lt", read(context, owner, Header.CAPACITY), capacity)
    flow.branch(context, is_full, lambda: _grow(context, owner, capacity, integer(0)), lambda: None)


def append(context: Context, owner: Reference, aval: AbstractValue) -> None:
    operands, length = admit(context, item_of(owner), aval), read(context, owner, Header.LENGTH)
    reserve(context, owner, longer := context.let("add", length, integer(1)))
    store_to(context, owner, item_of(owner), _address(context, owner, length), operands)
    write(context, owner, Header.LENGTH, longer)


def advance(context: Context, owner: Reference, count: int) -> None:
    """Drop the first item, or with -1 put one ahead of it, which is yet to be stored."""
    let = context.let
    if count < 0:
        start, data = (read(context, owner, word) for word in (Header.MEMORY, Header.DATA))
        is_full = let("or", let("eq", start, integer(0)), let("eq", start, data))
        length = read(context, owner, Header.LENGTH)
        before = let("add", length, integer(4))
        flow.branch(context, is_full, lambda: _grow(context, owner, length, before), lambda: None)
    steps = {Header.DATA: item_of(owner).size, Header.LENGTH: -1, Header.CAPACITY: -1}
    for word, step in steps.items():
        write(context, owner, word, let("add", read(context, owner, word), integer(count * step)))


def move(context: Context, owner: Reference, *numbers: Operand) -> None:
    """Where to, where from, and how many items."""
    note_change(context, owner)
    memory.call_runtime(context, MOVE, (owner.pointer, integer(item_of(owner).size), *numbers))

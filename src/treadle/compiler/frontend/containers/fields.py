"""The fields of Python's objects that a function sets.

It keeps each one's value as it would a variable's, and also stores it for the end of the call,
however that comes. A number or an array is stored as a leaf, for `backends/cpu/boxing.ll`.
Anything else goes in the object's mirror, as `arguments.py` describes.
"""

from treadle.compiler.frontend import attributes, heap, refinement, static_objects
from treadle.compiler.frontend.containers import arguments, buffers, forms, objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import requests
from treadle.compiler.frontend.values import (
    NONE,
    UNSET,
    AbstractValue,
    Array,
    Cell,
    Complex,
    Scalar,
    StaticObject,
    options_of,
)
from treadle.compiler.ir.nodes import Address, Let, Operand, Store, integer
from treadle.compiler.ir.types import BOOL, INT64
from treadle.compiler.requests import HEAP, Contents

_WORDS, _MOST_AXES = 16, 5  # for each field, and then for each list whose items are replaced


def begin(context: Context) -> None:
    """What is changed must be older than any branch."""
    given = arguments.given_of(context)
    for read, name in forms.inference_of(context).fields:
        owner = StaticObject(context.recorder.values[read], read)
        first = attributes.own_field(context, owner, static_objects.class_of(context, owner), name)
        given.fields[read, name] = cell = Cell(first or UNSET)
        context.held.append(cell)
        context.instances = None  # A helper may reach it by way of a global or a field.


def _key(context: Context, owner: StaticObject, name: str) -> tuple[int, str] | None:
    assert owner.read is not None
    keys = (key for key in arguments.given_of(context).fields if key[1] == name)
    return next((key for key in keys if arguments.is_same(context, owner.read, key[0])), None)


def get(context: Context, owner: StaticObject, name: str) -> AbstractValue | None:
    """`owner.name`, if the function sets that."""
    key = _key(context, owner, name)
    cell = key and heap.current(context, arguments.given_of(context).fields[key])
    if not isinstance(cell, Cell):
        return cell or None
    if cell.contents is UNSET and not context.loops:
        return None
    message = f"{owner.describe()} has no attribute `{name}`"
    return refinement.require_set(context, cell.contents, "AttributeError", message)


def _is_leaf(context: Context, aval: AbstractValue) -> bool:
    if isinstance(aval, Array):
        return len(aval.shape) <= _MOST_AXES and not context.job.is_offloaded
    return isinstance(aval, Scalar | Complex)


def _store(context: Context, first: int, words: list[Operand]) -> None:
    block = arguments.given_of(context).leaves
    for position, word in enumerate(words, first):
        place = Address(block, (integer(position),), (integer(8),), True, False, f"{HEAP} leaves")
        word = context.let("convert", word, type=INT64) if word.type == BOOL else word
        context.body.append(Store(place, word, context.at))


def put(context: Context, owner: StaticObject, name: str, value: AbstractValue) -> None:
    """`owner.name = value`."""
    assert owner.read is not None
    known, given = forms.inference_of(context).fields, arguments.given_of(context)
    key = _key(context, owner, name) or (owner.read, name)
    is_leaf = known.get(key, True) and all(_is_leaf(context, each) for each in options_of(value))
    if known.get(key) != is_leaf:
        known[key] = is_leaf
        forms.inference_of(context).abandon()
    if key not in given.fields:
        return None  # What follows may yet show other fields, in this pass.
    heap.change(context, given.fields[key], lambda _: Cell(value))
    if not is_leaf:
        return objects.put(context, arguments.mirror_of(context, key[0], "fields"), name, value)

    def store(option: AbstractValue) -> AbstractValue:
        (message := requests.Message(context)).template(option)
        _store(context, _WORDS * [*given.fields].index(key) + 2, message.words)
        return NONE

    requests.for_each_form(context, value, store)
    return None


def prepare(context: Context) -> None:
    """Emit the function's first statements, once nothing more can be added to its tables."""
    given, host = arguments.given_of(context), context.host
    assert host is not None
    if count := len(given.fields) + len(given.replaced):
        block = buffers.create(context, 8 * _WORDS * count, Contents.LEAVES + Contents.LASTS)
        context.emit(Let(given.leaves, "convert", (block,), context.at))
    context.body += given.start_up
    for number, (read, owner) in enumerate(given.replaced.items(), len(given.fields)):
        (message := requests.Message(context, ends_lists=True)).template(owner)
        _store(context, _WORDS * number, [message.address_of(read), integer(0), *message.words])
    for number, (read, name) in enumerate(given.fields):
        host.names.append(name)
        place = integer(len(host.dtypes) + len(host.names))
        _store(context, _WORDS * number, [requests.Message(context).address_of(read), place])

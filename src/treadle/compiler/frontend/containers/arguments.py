"""Containers and objects that come from Python, and the changes to them that go back.

A container whose items are alike is *open*: Python copies it to the heap as the call starts, and
back if it has changed when the call ends, however that is. Any other is read
through capture as in a kernel. If the function changes it, it keeps the new parts as its own, and
also stores them in a *mirror* on the heap, from which Python takes them.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

import numpy as np

from treadle.capture import containers
from treadle.capture.containers import Options
from treadle.compiler.frontend import calls, elements, static_objects
from treadle.compiler.frontend.containers import (
    buffers,
    forms,
    layouts,
    objects,
    placement,
    table_routines,
)
from treadle.compiler.frontend.context import Context, MustBePassed
from treadle.compiler.frontend.host import memory, requests
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.frontend.promotion import kind_of
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.static_objects import TUPLE_LIMIT, Binding
from treadle.compiler.frontend.values import (
    NONE,
    UNSET,
    AbstractValue,
    Array,
    Cell,
    Complex,
    DeferredError,
    Dict,
    List,
    Mutable,
    Reference,
    Scalar,
    StaticObject,
    Tuple,
)
from treadle.compiler.ir.nodes import Let, Operand, Statement, Value, integer
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.requests import (
    BUFFER_WORDS,
    RECORDS,
    SEQUENCES,
    UNBOX,
    Action,
    Contents,
    Request,
)
from treadle.errors import CompileError
from treadle.tuples import NamedTuple

# Up to this length, an open container is read through capture if the function needs that.
_CLOSABLE = 64
LEAF_WORDS = 14  # the most in a leaf that is kept for the end of the call


class Source(NamedTuple):
    """The site of what a read has found."""

    read: int
    binding: Binding


@dataclass(eq=False, repr=False)
class Given:
    """What one pass has met."""

    leaves: Value = field(default_factory=lambda: Value(POINTER))  # for `fields.py`
    copied: dict[int, Reference] = field(
        default_factory=dict
    )  # by their reads, as are the next two
    mirrors: dict[int, Reference] = field(default_factory=dict)
    mirrored: dict[int, Mutable] = field(default_factory=dict)
    replaced: dict[int, Reference] = field(default_factory=dict)  # flat lists that it changes
    fields: dict[tuple[int, str], Cell] = field(default_factory=dict)
    placing: list[int] = field(default_factory=list)
    start_up: list[Statement] = field(default_factory=list)  # for the start of the function
    has_arrays: bool = False  # in what is copied, which may overlap any others

    @property
    def start(self) -> int:
        """The serial number for what the start of the function defines."""
        return self.leaves.serial


def given_of(context: Context) -> Given:
    assert context.host is not None
    return context.host.given


def _reference(
    context: Context, kind: str, site: Hashable, detail: AbstractValue = NONE
) -> Reference:
    """Its pointer comes from the start of the function, so no join takes it for its own."""
    pointer = Value(POINTER)
    pointer.serial = given_of(context).start
    form = forms.inference_of(context).form_at(site)
    form.root.made_by.add(None)
    return Reference(kind, pointer, form, detail)


def is_same(context: Context, read: int, other: int) -> bool:
    """Whether two reads have found one object. The code is kept only for calls that agree."""
    values = context.recorder.values
    if read == other or type(values[read]) is not type(values[other]):
        return read == other
    return bool(static_objects.ask(context, StaticObject(values[read], read), "is", other))


def _known(context: Context, read: int) -> AbstractValue | None:
    given = given_of(context)
    earlier = {**given.copied, **given.mirrored}
    return next((aval for other, aval in earlier.items() if is_same(context, read, other)), None)


def opened(context: Context, read: int, binding: Binding, depth: int) -> AbstractValue:
    """A container that capture has described by its items."""
    recorder, given = context.recorder, given_of(context)
    description = recorder.reads[read].found.detail  # type: ignore[union-attr]
    *_, arrays, has_text = cast(containers.Description, containers.describe(recorder.values[read]))
    are_hosts = any(isinstance(array, np.ndarray) for array in arrays[:1])
    if read in forms.inference_of(context).closed or (
        (are_hosts or has_text) and context.job.is_offloaded
    ):
        parent, step, key, *_ = recorder.reads[read]
        again = recorder.read(parent, step, key, False, pinned=True)
        return static_objects.value_of(context, again, binding, depth)
    if known := _known(context, read):
        return known
    given.has_arrays |= bool(arrays)
    if arrays and not are_hosts:  # One of them says where the function is to run.
        given.placing.append(recorder.read(read, "array within", 0, False))
    whole = StaticObject(recorder.values[read], read)
    pointer = _reference(context, "", None).pointer
    sample = _sample(context, whole, description, (read,))
    assert isinstance(sample, Reference)
    given.copied[read] = Reference(sample.kind, pointer, sample.form, sample.detail)
    return given.copied[read]


def _sample(context: Context, whole: StaticObject, option: Any, site: Any) -> AbstractValue:
    """A value of the type that `capture/containers.py` has described."""
    kind, *rest = option

    def each(options: Options, place: Hashable) -> Iterator[AbstractValue]:
        return (_sample(context, whole, one, (*site, place, n)) for n, one in enumerate(options))

    def named(number: int | None) -> Any:
        return (
            None
            if number is None
            else static_objects.follow(context, whole, "class within", number)
        )

    if kind == "none":
        return NONE
    if kind == "number":
        weak = rest[0] in ("int", "float", "complex")
        type = elements.type_of(np.dtype(rest[0] + "64" * (rest[0] == "int")))
        assert type is not None
        parts = [Scalar(Value(elements.part_type(type)), weak) for _ in range(2)]
        return Complex(*parts) if type.kind == "c" else parts[0]
    if kind == "text":
        from treadle.compiler.frontend.host import characters

        return characters.unknown()
    if kind == "array":
        name, rank, is_packed, is_view, _ = rest
        type = elements.type_of(np.dtype(name))
        assert type is not None
        shape, strides = ([Value(INT64) for _ in range(rank)] for _ in range(2))
        steps: tuple[Operand, ...]
        steps = (*strides[:-1], integer(type.size)) if is_packed and rank else tuple(strides)
        offset = Value(INT64) if is_view else integer(0)  # Races then take two to be shifted.
        return Array(type, Value(POINTER), offset, tuple(shape), steps, True, False, frozenset())
    if kind == "tuple":
        item = forms.Item(forms.inference_of(context))
        columns = [[*each(options, n)] for n, options in enumerate(rest[1:])]
        for n in range(max(map(len, columns), default=1)):
            item.widen(Tuple(tuple(each[n % len(each)] for each in columns), named(rest[0])))
        assert item.phi is not None
        return item.phi
    owner = _reference(context, kind, site, named(rest[0]) or NONE)
    for part, options in rest[1:] if kind == "object" else enumerate(rest[1:]):
        if options is None:
            cause = f"the field `{part}` of these objects is not a number, an array or a container"
            owner.form.item(part).widen(DeferredError(cause, "Pass it on its own."))
        for sample in each(options or (), part):
            _admit(owner, part, sample)
    return owner


def _admit(owner: Reference, part: Any, sample: AbstractValue) -> None:
    """A table's parts are counted from its keys."""
    if owner.kind in (*SEQUENCES, *RECORDS):
        owner.form.item(part).widen(sample)
    else:
        owner.form.item(part + 1).widen(sample if part else Tuple((Scalar(Value(INT64)), sample)))


def loaded(context: Context, aval: Mutable) -> Reference:
    """A list or a dict that has been read through capture, as Python copies it to the heap."""
    from treadle.compiler.frontend import dicts

    assert isinstance(aval.site, Source)
    owner = _reference(context, "dict" if isinstance(aval, Dict) else "list", aval.site)
    owner = given_of(context).copied.setdefault(aval.site.read, owner)
    for key in aval.items if isinstance(aval, Dict) else ():
        _admit(owner, 0, dicts.as_value(context, key))
    for item in aval.children():
        _admit(owner, int(isinstance(aval, Dict)), placement.storable(context, item))
        given_of(context).has_arrays |= any(isinstance(part, Array) for part in descendants(item))
    return owner


def closed(context: Context, aval: List | Dict, source: Source) -> AbstractValue:
    """A list or a dict that has just been read through capture."""
    inference, given = forms.inference_of(context), given_of(context)
    if known := _known(context, source.read):
        return known
    aval.site, recorder = source, context.recorder
    is_changed = source in inference.on_heap or source in inference.changed
    if is_changed and source.binding != "const" and recorder.reads[source.read].constant:
        raise MustBePassed(source.read)
    if source in inference.on_heap:
        return loaded(context, aval)
    if source in inference.changed:
        aval = given.mirrored[source.read] = aval.renamed()
        context.held.append(aval)
    return aval


def mirror_of(context: Context, read: int, kind: str) -> Reference:
    return given_of(context).mirrors.setdefault(read, _reference(context, kind, ("mirror", read)))


def note_change(context: Context, source: Any) -> NoReturn:
    """Start again, with a mirror for it."""
    inference = forms.inference_of(context)
    inference.changed.add(source)
    inference.abandon()
    raise MustBeInMemory(set())


def begin(context: Context) -> None:
    """What is changed must be older than any branch, and in reach of every change."""
    inference = forms.inference_of(context)
    moved = sorted(site for site in inference.on_heap if isinstance(site, Source))
    for source in (*moved, *sorted(inference.changed)):
        static_objects.value_of(context, *source)
    if inference.changed:  # A helper may reach them by way of a global or a field.
        context.instances = None
    for item in inference.items:
        for part in descendants(item.phi or NONE):
            for origin in sorted(part.origins) if isinstance(part, Array) else ():
                static_objects.value_of(context, origin, "launch")


def reflect(context: Context, old: Mutable, new: Mutable) -> None:
    """Store a change to a list or a dict in its mirror, if it has one."""
    given = given_of(context)
    if not isinstance(old.site, Source) or given.mirrored.get(old.site.read) is not old.first:
        return
    before, after = (
        each.items if isinstance(each, Dict) else dict(enumerate(each.children()))
        for each in (old, new)
    )
    if isinstance(old, List) and len(before) != len(after):
        placement.start_again(context, old)
    for key in {**before, **after}:
        if (value := after.get(key, UNSET)) is not before.get(key):
            objects.put(context, mirror_of(context, old.site.read, "entries"), key, value)


def _is_flat(context: Context, read: int, owner: Reference) -> bool:
    """Whether it is a list whose numbers keep their one type, which needs no Python to copy."""
    found: Any = context.recorder.reads[read].found
    if found[:2] != ("container", "list") or len(options := found.detail[2]) > 1:
        return False
    if not 0 < len(layouts.plan_of(context, owner, {owner.pointer: 0}, 0)) <= LEAF_WORDS:
        return False
    if not options or options[0][0] != "number" or options[0][1] == "bool":  # Python's or NumPy's
        return not options
    sample, phi = _sample(context, NONE, options[0], ()), owner.form.item(0).phi
    return (
        isinstance(sample, Scalar) and isinstance(phi, Scalar) and kind_of(sample) == kind_of(phi)
    )


def _unbox(context: Context, read: int, owner: Reference) -> None:
    item = owner.form.item(0)
    block = buffers.create(context, 8 * BUFFER_WORDS, Contents.BUFFERS)
    context.emit(Let(cast(Value, owner.pointer), "convert", (block,), context.at))
    is_int = context.recorder.reads[read].found.detail[2] == (("number", "int"),)  # type: ignore[union-attr]
    numbers = map(integer, (0, item.size, item.size * item.has_pointers, 0, 0, int(is_int)))
    given = (owner.pointer, *numbers, requests.Message(context).address_of(read))
    memory.call_runtime(context, UNBOX, given)
    if owner.form.root.changed_by:
        given_of(context).replaced[read] = owner


def take(context: Context) -> None:
    """Emit the start of the function, in which Python fills the heap."""
    given, table = given_of(context), layouts.Layouts(context)
    owners = [*given.copied.items(), *given.mirrors.items()]
    if all(_is_flat(context, read, owner) for read, owner in owners):
        for read, owner in owners:
            _unbox(context, read, owner)
        return
    numbers = tuple(table.number_of(owner) for _, owner in owners)
    pairs = enumerate(table.references)
    tables = [(n, owner) for n, owner in pairs if owner.kind not in (*SEQUENCES, *RECORDS)]
    classes = [owner.detail.value for owner in table.references if owner.cls]  # type: ignore[attr-defined]
    others = [n for n, value in enumerate(context.recorder.values) if type(value) in classes]
    message = requests.Message(context)
    template = (
        *("method", "take", table.template(message), ("constant", numbers)),
        *(("tuple", *(message.argument(n) for n, _ in owners)), ("constant", (*dict(tables),))),
        ("tuple", *map(message.argument, (*others, *given.placing))),
    )
    results = message.send(Action.CALL, Request(template), [POINTER] * len([*owners, *tables]))
    for (_, owner), pointer in zip(owners, results, strict=False):
        assert isinstance(owner.pointer, Value)
        context.emit(Let(owner.pointer, "convert", (pointer,), context.at))
    for (_, owner), pointer in zip(tables, results[len(owners) :], strict=True):
        form = forms.Form(forms.inference_of(context))
        form.item(0).widen(owner)
        calls.routine(context, table_routines.index_all, Reference("list", pointer, form))


def close(context: Context, owners: Sequence[AbstractValue]) -> None:
    """Start again with the lengths of these known, if any is a list or a dict from Python."""
    pointers = {owner.pointer for owner in owners if isinstance(owner, Reference)}
    copied, inference = given_of(context).copied, forms.inference_of(context)
    reads = {n for n in _closable(context, TUPLE_LIMIT) if copied[n].pointer in pointers}
    if reads - inference.closed:
        inference.closed |= reads
        inference.abandon()
        raise MustBeInMemory(set())


def _closable(context: Context, limit: int) -> set[int]:
    recorder = context.recorder
    return {
        read
        for read, owner in given_of(context).copied.items()
        if recorder.reads[read].found[0] == "container" and owner.kind in ("list", "dict")
        if type(recorder.values[read]) in (list, dict) and len(recorder.values[read]) <= limit
    }


def close_short(context: Context, error: CompileError) -> None:
    """After an error, start again if knowing some lengths might help. Else raise the first."""
    inference, short = forms.inference_of(context), _closable(context, _CLOSABLE)
    if inference.first_error or not short:
        raise inference.first_error or error
    inference.first_error, inference.closed = error, inference.closed | short
    inference.abandon()

"""Objects on the heap. Each field has a word that says whether it is set, and then its values."""

from collections.abc import Hashable, Mapping

from treadle.compiler.frontend import flow
from treadle.compiler.frontend.containers import buffers
from treadle.compiler.frontend.containers.forms import Form
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.values import UNSET, AbstractValue, Reference, StaticObject
from treadle.compiler.ir.nodes import FALSE, Address, Load, Operand, Store, Value, integer
from treadle.compiler.ir.types import INT64
from treadle.compiler.requests import HEAP, Contents, Field


def layout(form: Form) -> tuple[dict[Hashable, int], int]:
    """Where each field starts, and the size of the whole."""
    starts, size = {}, 0
    for name, item in form.listed().items():
        starts[name], size = size, size + 8 + 8 * len(item.offsets())
    return starts, max(size, 8)


def make(
    context: Context, cls: StaticObject, form: Form, fields: Mapping[str, AbstractValue]
) -> Reference:
    pointer = buffers.create(context, layout(form)[1], Contents.FIELDS, form)
    instance = Reference("object", pointer, form, cls)
    for name, value in fields.items():
        put(context, instance, name, value)
    return instance


def _at(owner: Reference, offset: int) -> Address:
    return Address(owner.pointer, (integer(offset),), (integer(1),), True, False, f"{HEAP} fields")


def put(context: Context, owner: Reference, name: Hashable, value: AbstractValue) -> None:
    """`UNSET` deletes it."""
    item = owner.form.item(name)
    operands = () if value is UNSET else buffers.admit(context, item, value)
    start, state = layout(owner.form)[0][name], Field.DELETED if value is UNSET else Field.SET
    buffers.emit(context, owner, Store(_at(owner, start), integer(int(state)), context.at))
    if value is not UNSET:
        buffers.store_to(context, owner, item, _at(owner, start + 8), operands)


def get(
    context: Context, owner: Reference, name: str, shared: AbstractValue | None
) -> AbstractValue:
    """A field, or where it is not set what its class has, if that has anything."""
    start = layout(owner.form)[0].get(name)

    def other() -> AbstractValue:
        if shared is None:
            context.check(FALSE, "AttributeError", f"{owner.describe()} has no attribute `{name}`")
            raise Unreachable
        return shared

    if start is None:
        return other()
    return flow.choose(
        context,
        is_set(context, owner, name),
        lambda: buffers.load_from(context, owner, owner.form.item(name), _at(owner, start + 8)),
        other,
    )


def is_set(context: Context, owner: Reference, name: str) -> Operand:
    if (start := layout(owner.form)[0].get(name)) is None:
        return FALSE
    buffers.emit(context, owner, Load((state := Value(INT64),), _at(owner, start), context.at))
    return context.let("eq", state, integer(int(Field.SET)))


def has_field(owner: Reference, name: str) -> bool:
    """Whether anything sets it."""
    return name in owner.form.listed()


def copied(context: Context, owner: Reference) -> Reference:
    """`copy.copy(owner)`."""
    assert owner.cls is not None
    new = make(context, owner.cls, owner.form, {})
    for name in map(str, [*owner.form.listed()]):

        def carry(name: str = name) -> None:
            put(context, new, name, get(context, owner, name, None))

        flow.branch(context, is_set(context, owner, name), carry, lambda: None)
    return new

"""Lists whose length is known only at run time: a column of private memory for each number.

All items are stored in the form of one phi, as if they were the values of one variable.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import accesses, heap, sizes
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.number_unification import is_held_by
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.frontend.promotion import kind_of
from treadle.compiler.frontend.signatures import descendants, renamed
from treadle.compiler.frontend.static_arrays import memory, vectors
from treadle.compiler.frontend.unification import ConflictError, Unifier
from treadle.compiler.frontend.values import (
    NONE,
    OUTSIDE,
    REPEATED,
    AbstractValue,
    Array,
    DeferredError,
    List,
    Members,
    Mutable,
    Scalar,
    Stack,
    Tuple,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import Address, Load, Operand, Store, Value, integer
from treadle.compiler.ir.promotion import Kind
from treadle.compiler.ir.types import BOOL, INT64, POINTER, UINT32
from treadle.errors import LIST_CAPACITY, list_is_full


class _ItemUnifier(Unifier):
    """An item outlives the statement that appends it, so all that was computed must be stored."""

    def _is_inner(self, operand: Operand) -> bool:
        context = self._context
        if not isinstance(operand, Value) or context.is_input(operand):
            return False
        return all(buffer.pointer is not operand for buffer in context.buffers)

    def start(self, aval: AbstractValue, vary: bool = False) -> AbstractValue:
        return super().start(aval, vary or (isinstance(aval, Vector) and bool(aval.storage)))

    def _widen_number(self, phi: Scalar, number: Scalar, kind: Kind | None = None) -> Scalar:
        """Narrow integers stay narrow beside literals, as in a stack that starts as `[0]`."""
        for narrow, other in ((phi, number), (number, phi)):
            is_narrow = narrow.type.kind in "iu" and narrow.type.size < 8 and narrow.type != UINT32
            if not kind and is_narrow and other.type == INT64 and is_held_by(narrow.type, other):
                kind = kind_of(narrow)
        return super()._widen_number(phi, number, kind)


def _samples(stack: Stack) -> Sequence[AbstractValue]:
    return [stack.slots.form] if stack.slots else stack.items


def _compile_in_sizes(context: Context, items: Sequence[AbstractValue]) -> None:
    """Start again if the arrays that were made for a list can be vectors."""
    made = (
        p for item in items for p in descendants(item) if isinstance(p, Array) and not p.origins
    )
    if axes := {a for array in made for size in array.shape for a in sizes.axes_in(context, size)}:
        if not axes <= context.open_arrays.compiled_in:
            raise MustBeInMemory(set(), axes)


class Slots:
    """The memory of a `Stack`, made to hold all that some others do."""

    def __init__(self, context: Context, sources: Sequence[Stack]) -> None:
        self.mark = Value(BOOL)  # Its serial number says when these were made.
        self._unifier = unifier = _ItemUnifier(context)
        first, *rest = (sample for source in sources for sample in _samples(source))
        self.form = unifier.start(first, True)
        for sample in rest:
            self.form = unifier.widen("an item", self.form, sample)
        self._values = unifier.values(self.form)
        if any(v.type == POINTER for v in self._values):
            _compile_in_sizes(context, (first, *rest))
        large = [
            part for part in descendants(self.form) if isinstance(part, Vector) and part.storage
        ]
        if any(v.type == POINTER for v in self._values) or any(
            isinstance(part, Stack) for part in descendants(self.form)
        ):
            raise ConflictError(
                "is a list of varying length, which cannot hold different arrays, or lists of "
                "varying length",
                "Append an index, or store the rows in an array from `np.empty((most, n))`.",
            )
        lengths = (s.slots.capacity if s.slots else len(s.items) for s in sources)
        longest = 0 if large else context.job.options.longest_list
        self.capacity: int = max(LIST_CAPACITY, longest, *lengths)
        self._places: list[tuple[Array, Operand]]
        self._table: Array | None = None  # all the columns, if NumPy can read them as one array
        self._rows = {
            part: memory.allocate(context, (self.capacity, *part.shape), vectors.kind_of(part)[0])
            for part in large
        }
        if self.form in large:
            self._table, self._places = self._rows[large[0]], []
        elif shape := self._numeric_shape():
            self._table = table = memory.allocate(context, shape, self._values[0].type)
            step, whole = (
                table.strides[-1],
                replace(table, shape=table.shape[:1], strides=table.strides[:1]),
            )
            offsets = (context.let("mul", step, integer(n)) for n in range(len(self._values)))
            self._places = [(whole, offset) for offset in offsets]
        else:
            columns = (memory.allocate(context, (self.capacity,), v.type) for v in self._values)
            self._places = [(column, integer(0)) for column in columns]

    def _numeric_shape(self) -> tuple[int, ...] | None:
        form = self.form
        numbers = form.children() if isinstance(form, Vector | Tuple) else (form,)
        if not numbers or not all(isinstance(n, Scalar) and not n.variant for n in numbers):
            return None
        if len({kind_of(cast(Scalar, number)) for number in numbers}) > 1:
            return None
        inner = (
            form.shape if isinstance(form, Vector) else (len(numbers),) * isinstance(form, Tuple)
        )
        return (self.capacity, *inner)

    def hold(self, source: Stack) -> bool:
        """Whether the items of another list fit here."""
        self._unifier.changed = False
        for sample in _samples(source):
            self._unifier.widen("an item", self.form, sample)
        length = source.slots.capacity if source.slots else len(source.items)
        return not self._unifier.changed and length <= self.capacity

    def _addresses(self, index: Operand) -> list[Address]:
        return [
            accesses.address_of(column, (index, offset), (*column.strides, integer(1)))
            for column, offset in self._places
        ]

    def store(self, context: Context, index: Operand, item: AbstractValue) -> None:
        operands = self._unifier.operands(context, self.form, item)
        for address, operand in zip(self._addresses(index), operands, strict=True):
            context.emit(Store(address, operand, context.at))
        copies, self._unifier.copies = self._unifier.copies, []
        for part, vector in copies:
            memory.write(context, self._row(context, part, index), vector)

    def _row(self, context: Context, part: Vector, index: Operand) -> Array:
        row = accesses.row(context, self._rows[part], index)
        return replace(cast(Array, row), weak=part.weak)

    def load(self, context: Context, index: Operand, identities: frozenset[int]) -> AbstractValue:
        """Any objects in the item get these identities, or else are apart from all others."""
        loaded = [Value(value.type) for value in self._values]
        for address, value in zip(self._addresses(index), loaded, strict=True):
            context.emit(Load((value,), address, context.at))
        values = dict[Operand, Operand](zip(self._values, loaded, strict=True))

        def remake(old: Mutable, new: Mutable) -> Mutable:
            if isinstance(old, Vector) and old.storage:
                new = cast(Vector, vectors.copy(context, self._row(context, old, index)))
            return new.renamed(identities)

        return renamed(self.form, values, remake)

    def as_array(self, length: Operand) -> Array | None:
        """A view of the first items, if they are numbers, or rows of them of one type."""
        if self._table is None:
            return None
        weak = next(
            part.weak
            for part in descendants(self.form)
            if isinstance(part, Scalar) or part in self._rows
        )
        return replace(self._table, shape=(length, *self._table.shape[1:]), weak=weak)

    def fill(self, context: Context, source: Stack) -> None:
        """Start anew, with the items of another list."""
        columns = (*(column for column, _ in self._places), *self._rows.values())
        for column in {column.pointer: column for column in columns}.values():
            memory.LifetimeMarker(context).reuse(column)
        for position, item in enumerate(source.items):
            self.store(context, integer(position), item)
        if slots := source.slots:

            def copy(index: vectors.Index, _: AbstractValue) -> AbstractValue:
                self.store(context, index[0], slots.load(context, index[0], frozenset()))
                return NONE

            vectors.repeat(context, (source.length.operand,), copy)


def _joined(members: Members | None, items: Sequence[AbstractValue]) -> Members:
    """The members of a list that gains some items."""
    objects = [part for item in items for part in descendants(item) if isinstance(part, Mutable)]
    found = set(members.identities if members else ())
    for each in objects:
        if found & (each.identities - each.first.borrowed):
            found.add(REPEATED)
        found |= each.identities
    return members if members and not objects else Members(identities=frozenset(found))


def as_stack(aval: List | Stack) -> Stack:
    """Any list in the form of a `Stack`, without putting it in memory."""
    if isinstance(aval, Stack):
        return aval
    length = literal(len(aval.items))
    return Stack(length, _joined(None, aval.items), None, aval.items, identities=aval.identities)


def in_memory(context: Context, stack: Stack, extra: Sequence[AbstractValue] = ()) -> Stack:
    """The same list, in slots that can also hold some further items."""
    more = Stack(literal(0), NONE, None, tuple(extra))
    if stack.slots and stack.slots.hold(more):
        return stack
    try:
        slots = Slots(context, (stack, more))
    except ConflictError as conflict:
        context.fail(f"this {conflict.args[0]}", conflict.args[1])
    slots.fill(context, stack)
    return replace(stack, slots=slots, items=())


def copy_at_once(context: Context, pairs: Sequence[tuple[Stack, Stack]]) -> None:
    """Give each target what its source held before any of them changed."""
    pending = [(cast(Slots, t.slots), source) for t, source in pairs if t.slots is not source.slots]
    while pending:
        read = [source.slots for _, source in pending]
        if free := [n for n, (slots, _) in enumerate(pending) if slots not in read]:
            slots, source = pending.pop(free[0])
            slots.fill(context, source)
            continue
        written = [slots for slots, _ in pending]
        position = next(n for n, slots in enumerate(read) if slots in written)  # Break a cycle.
        target, source = pending[position]
        spare = Slots(context, (source,))
        spare.fill(context, source)
        pending[position] = (target, replace(source, slots=spare))


def _members(context: Context, stack: Stack) -> Members:
    members = stack.members
    if isinstance(members, DeferredError):
        context.fail(members.cause, members.remedy, members.code)
    return cast(Members, members)


def item(context: Context, stack: Stack, index: Operand) -> AbstractValue:
    """The item at an index that is in bounds."""
    return cast(Slots, stack.slots).load(context, index, _members(context, stack).identities)


def stored(
    context: Context,
    stack: Stack,
    index: Operand,
    value: AbstractValue,
    gained: Sequence[AbstractValue] | None = None,
) -> Stack:
    """The list with an item replaced. `gained` has the objects that are new to it, if not all."""
    members, stack = _members(context, stack), in_memory(context, stack, (value,))
    cast(Slots, stack.slots).store(context, index, value)
    return replace(stack, members=_joined(members, (value,) if gained is None else gained))


def appended(context: Context, stack: Stack, value: AbstractValue) -> Stack:
    length, capacity = stack.length.operand, cast(Slots, stack.slots).capacity
    context.check(
        context.let("lt", length, integer(capacity)), "OverflowError", list_is_full(capacity)
    )
    longer = Scalar(context.let("add", length, integer(1)), True)
    return replace(stored(context, stack, length, value), length=longer)


def taken(context: Context, stack: Stack, index: Operand) -> AbstractValue:
    """An item that is about to be removed, and so may be changed without changing the list."""
    members, slots = _members(context, stack), cast(Slots, stack.slots)
    if not slots.form.holds_mutable or members.identities & {OUTSIDE, REPEATED}:
        return item(context, stack, index)
    found = slots.load(context, index, frozenset())
    others = (other.identities for other in heap.aliases(context, members))
    if borrowed := members.identities & frozenset[int]().union(*others):

        def remake(old: Mutable, new: Mutable) -> Mutable:
            new = new.renamed(old.identities | borrowed)
            new.borrowed = borrowed
            return new

        return renamed(found, {}, remake)
    return found

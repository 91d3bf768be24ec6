"""Type unification: finds the one abstract value, or phi, that a variable has where paths meet."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import elements, number_unification, promotion
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import kind_of
from treadle.compiler.frontend.values import (
    UNSET,
    AbstractValue,
    Array,
    Complex,
    DeferredError,
    List,
    Literals,
    Mutable,
    Reference,
    Scalar,
    Stack,
    TaggedUnion,
    Variant,
    Vector,
    literal,
    options_of,
)
from treadle.compiler.ir.nodes import Constant, Operand, Value, integer, serial_numbers
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.promotion import Kind
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64

_OPTION_LIMIT = 1024


class ConflictError(Exception):
    """Two values cannot share a variable."""


def _as_complex(number: AbstractValue) -> Complex:
    if isinstance(number, Complex):
        return number
    assert isinstance(number, Scalar)
    return Complex(number, Scalar(constant(number.type, 0), number.weak))


def _operands_of(number: Scalar) -> tuple[Operand, ...]:
    variant = number.variant
    if variant is None:
        return (number.operand,)
    return (number.operand, variant.where, *[variant.operand] * number.type.is_float)


def _admit(phi: Scalar, number: Scalar) -> bool:
    """Note the constants that arrive. False if code has counted on their being the only ones."""
    variant = phi.variant
    if variant and phi.type.is_integer and kind_of(number) == variant.kind:
        return True
    return phi.literals is None or phi.literals.admit(number_unification.literals_of(number))


class Unifier:
    """Builds phis: values with a fresh value wherever the incoming paths may differ.

    Make it before the construct's own statements, so that it can tell which values are older.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.first_inner = next(serial_numbers)
        self._fresh: set[Operand] = set()
        self.lasting: set[Operand] = set()  # memory that counts as older, whenever it was made
        self.changed = False  # whether `widen` has had to alter a phi
        self.retyped = False  # whether paths disagreed about a type
        self.has_mutables = False
        # Vectors in private memory are copied on each path: `operands` leaves that work here.
        self.copies: list[tuple[Vector, Vector]] = []
        self.transfers: list[tuple[Stack, Stack]] = []  # likewise

    def is_inner(self, serial: int) -> bool:
        """Whether a value or an identity was made within the construct."""
        return serial > self.first_inner

    def _is_inner(self, operand: Operand) -> bool:
        is_new = isinstance(operand, Value) and operand.serial > self.first_inner
        return is_new and operand not in self.lasting

    def has_memory(self, phi: AbstractValue) -> bool:
        """Whether a phi has private memory of its own, which each path fills."""
        if isinstance(phi, Vector) and phi.storage:
            return phi.storage.pointer in self._fresh
        return isinstance(phi, Stack) and phi.slots is not None and phi.slots.mark in self._fresh

    def _with_slots(self, stack: Stack, *sources: Stack) -> Stack:
        from treadle.compiler.frontend import stacks

        slots = stacks.Slots(self._context, sources)
        self._fresh.add(slots.mark)
        self.changed = True
        return replace(stack, slots=slots, items=())

    def _new_storage(self, vector: Vector, kind: Kind) -> Vector:
        from treadle.compiler.frontend.static_arrays import memory

        storage = memory.allocate(self._context, vector.shape, kind[0])
        self._fresh.add(storage.pointer)
        self.changed = True
        return replace(vector, storage=storage, weak=kind[1])

    def _new(self, kind: Kind, variant: Kind | None = None, *sources: Scalar) -> Scalar:
        number = Scalar(Value(kind[0]), kind[1])
        if variant is not None:
            whole = Value(INT64) if kind[0].is_float else number.operand
            number.variant = Variant(Value(BOOL), variant, whole)
        if kind[1] is True:
            number.literals = Literals()
            for source in sources:
                _admit(number, source)
        elif kind == (FLOAT64, False) and self._context.on_host:
            self._context.joined_floats.add(number.operand)
        self._fresh.update(_operands_of(number))
        self.changed = True
        return number

    def start(self, aval: AbstractValue, vary: bool = False) -> AbstractValue:
        """A phi that covers one value. With `vary`, its numbers are expected to change."""
        if isinstance(aval, Scalar):
            if vary or any(map(self._is_inner, _operands_of(aval))):
                return self._new(kind_of(aval), aval.variant and aval.variant.kind, aval)
            return aval
        self.has_mutables |= isinstance(aval, Mutable)
        if isinstance(aval, Vector) and (storage := aval.storage):
            inner = self._is_inner(storage.pointer) or self._is_inner(storage.offset)
            return self._new_storage(aval, (storage.dtype, aval.weak)) if inner or vary else aval
        if isinstance(aval, Stack) and aval.slots and (vary or self._is_inner(aval.slots.mark)):
            aval = self._with_slots(aval, aval)
        parts = aval.children()
        new = [self.start(part, vary and not isinstance(aval, Array)) for part in parts]
        return (
            aval
            if all(a is b for a, b in zip(parts, new, strict=True))
            else aval.with_children(new)
        )

    def widen(
        self, name: object, phi: AbstractValue, aval: AbstractValue, grows: bool = False
    ) -> AbstractValue:
        """A phi that covers `aval` as well. If it `grows`, any lists can make a `Stack`."""
        try:
            return self._widen(phi, aval, grows)
        except ConflictError as conflict:
            self.changed = self.retyped = True
            name = name[1] if isinstance(name, tuple) else name
            subject = f"`{name}`" if str(name).isidentifier() else "the result"
            subject = name.describe() if isinstance(name, Mutable) else subject
            return DeferredError(f"{subject} {conflict.args[0]}", conflict.args[1])

    def _widen(self, phi: AbstractValue, aval: AbstractValue, grows: bool = False) -> AbstractValue:
        if phi is aval or isinstance(phi, DeferredError):
            return phi
        if isinstance(aval, DeferredError):
            self.changed = True
            return aval
        if isinstance(phi, Scalar) and isinstance(aval, Scalar):
            return self._widen_number(phi, aval)
        if isinstance(phi, List | Stack) and isinstance(aval, List | Stack):
            if isinstance(phi, Stack) or isinstance(aval, Stack):
                return self._widen_stack(phi, aval)
            are_numbers = all(isinstance(item, Scalar) for item in (*phi.items, *aval.items))
            if len(phi.items) != len(aval.items) and (grows or are_numbers):
                return self._widen_stack(phi, aval)
        if isinstance(phi, TaggedUnion) or phi.type_key() != aval.type_key():
            return self._widen_choice(phi, aval)
        if isinstance(phi, Complex) or isinstance(aval, Complex):
            self.changed |= isinstance(phi, Scalar)
            self.retyped |= type(phi) is not type(aval)
            return self._widen_complex(_as_complex(phi), _as_complex(aval))
        if isinstance(phi, Vector) and isinstance(aval, Vector):
            widen = self._widen_stored if phi.storage else self._widen_vector
            return widen(phi, aval)
        if isinstance(phi, Reference) and isinstance(aval, Reference):
            phi.form.merge(aval.form)
        pairs = zip(phi.children(), aval.children(), strict=True)
        wider = phi.with_children([self._widen(old, new, grows) for old, new in pairs])
        if isinstance(wider, Array) and isinstance(aval, Array):
            traits = wider.traits
            wider = replace(
                wider,
                aligned=wider.aligned and aval.aligned,
                narrow=wider.narrow and aval.narrow,
                read_only=wider.read_only and aval.read_only,
                is_sequence=wider.is_sequence or aval.is_sequence,
                origins=wider.origins | aval.origins,
                weak=elements.joined_kind((wider.dtype, wider.weak), (aval.dtype, aval.weak))[1],
            )
            self.changed |= traits != wider.traits
        return wider

    def _widen_number(self, phi: Scalar, number: Scalar, kind: Kind | None = None) -> Scalar:
        """`kind` is given for the parts of a complex number or a vector, which all have one."""
        kind, variant = (kind, None) if kind else number_unification.joined_kinds(phi, number)
        same_kind = kind_of(phi) == kind_of(number)
        self.retyped |= not same_kind
        covers = kind == kind_of(phi) and variant == (phi.variant or (0, None))[1]
        if covers and same_kind and _operands_of(phi) == _operands_of(number):
            return phi
        if not (covers and phi.operand in self._fresh):
            return self._new(kind, variant, phi, number)
        self.changed |= not _admit(phi, number)
        return phi

    def _widen_complex(self, phi: Complex, number: Complex, kind: Kind | None = None) -> Complex:
        kind = kind or number_unification.common_kind([*phi.children(), *number.children()])
        kind = (FLOAT32, False) if kind[0] == FLOAT16 else kind
        pairs = zip(phi.children(), number.children(), strict=True)
        return Complex(*(self._widen_number(old, new, kind) for old, new in pairs))

    def _widen_vector(self, phi: Vector, vector: Vector) -> AbstractValue:
        type, weak = elements.kind_of_all([*phi.items, *vector.items])
        kind, pairs = (
            (elements.part_type(type), weak),
            zip(phi.items, vector.items, strict=True),
        )
        if type.kind != "c":
            numbers = cast(Iterable[tuple[Scalar, Scalar]], pairs)
            return phi.with_children([self._widen_number(*pair, kind) for pair in numbers])
        self.changed |= isinstance(phi.items[0], Scalar)
        self.retyped |= isinstance(phi.items[0], Scalar) != isinstance(vector.items[0], Scalar)
        return phi.with_children(
            [self._widen_complex(_as_complex(old), _as_complex(new), kind) for old, new in pairs]
        )

    def select(self, condition: Operand, then: Scalar, otherwise: Scalar, name: str) -> Scalar:
        """Join two numbers without a branch. `name` is "min" or "max", which gives the value."""
        context = self._context
        phi = self._new(*number_unification.joined_kinds(then, otherwise), then, otherwise)
        values, *others = zip(
            *(self.operands(context, phi, number) for number in (otherwise, then)), strict=True
        )
        number = replace(phi, operand=context.let(name, *values))
        if phi.variant is not None:
            where, *whole = (context.let("select", condition, new, old) for old, new in others)
            number.variant = Variant(where, phi.variant.kind, (*whole, number.operand)[0])
        return number

    def _widen_stored(self, phi: Vector, vector: Vector) -> Vector:
        assert phi.storage and vector.storage
        old, new = (phi.storage.dtype, phi.weak), (vector.storage.dtype, vector.weak)
        self.retyped |= old != new
        kind = elements.joined_kind(old, new)
        covers = phi.storage is vector.storage or phi.storage.pointer in self._fresh
        return phi if covers and kind == old else self._new_storage(phi, kind)

    def _widen_stack(self, phi: List | Stack, aval: List | Stack) -> AbstractValue:
        from treadle.compiler.frontend import stacks

        host, is_placed = self._context.host, phi.site is not None or aval.site is not None
        if host and (self._context.on_host or is_placed):
            host.inference.move_to_heap(phi)
            host.inference.move_to_heap(aval)
            raise ConflictError("is a list that cannot grow", "Take a `.copy()` of it first.")
        old, new = stacks.as_stack(phi), stacks.as_stack(aval)
        slots = old.slots
        if not (slots and (slots is new.slots or (slots.mark in self._fresh and slots.hold(new)))):
            old = self._with_slots(old, old, new)
        pairs = zip(old.children(), new.children(), strict=True)
        return old.with_children([self._widen(*pair) for pair in pairs])

    def _widen_choice(self, phi: AbstractValue, aval: AbstractValue) -> TaggedUnion:
        forms = {option.type_key() for option in (*options_of(phi), *options_of(aval))}
        if host := self._context.host:
            host.inference.meet((*options_of(phi), *options_of(aval)))
        self.retyped |= len(forms - {UNSET.type_key()}) > 1
        options = {option.type_key(): option for option in options_of(phi)}
        for option in options_of(aval):
            if option.type_key() in options:
                options[option.type_key()] = self._widen(options[option.type_key()], option)
            else:
                options[option.type_key()] = self.start(option)
                self.changed = True
        if len(options) > _OPTION_LIMIT:
            raise ConflictError(
                f"takes more than {_OPTION_LIMIT} forms",
                "Keep their numbers in arrays, and choose an index.",
            )
        reuse = isinstance(phi, TaggedUnion) and phi.tag.operand in self._fresh
        tag = cast(TaggedUnion, phi).tag if reuse else self._new((INT64, False))
        return TaggedUnion(tag, tuple(options.values()))

    def values(self, phi: AbstractValue) -> list[Value]:
        """The fresh values of a phi, in order."""
        if isinstance(phi, Scalar):
            return [cast(Value, each) for each in _operands_of(phi) if each in self._fresh]
        return [value for part in phi.children() for value in self.values(part)]

    def operands(
        self, context: Context, phi: AbstractValue, aval: AbstractValue
    ) -> Sequence[Operand]:
        """What one path gives for `values(phi)`, after converting it."""
        if isinstance(phi, Scalar):
            if phi.operand not in self._fresh:
                return []
            number = cast(Scalar, aval)
            value = number.operand
            if kind_of(number) != kind_of(phi):
                value = promotion.cast(context, number, kind_of(phi)).operand
            if phi.variant is None:
                return [value]
            return [value, *number_unification.variant_operands(context, phi, number)]
        if isinstance(phi, Complex):
            aval = _as_complex(aval)
        elif isinstance(phi, Vector) and phi.storage:
            if phi.storage.pointer in self._fresh:
                self.copies.append((phi, cast(Vector, aval)))
        elif isinstance(phi, Stack) and phi.slots:
            from treadle.compiler.frontend import stacks

            aval = stacks.as_stack(cast(List | Stack, aval))
            if phi.slots.mark in self._fresh:
                self.transfers.append((phi, aval))
        elif isinstance(phi, TaggedUnion):
            return self._choice_operands(context, phi, aval)
        pairs = zip(phi.children(), aval.children(), strict=False)  # An error has none.
        return [operand for old, new in pairs for operand in self.operands(context, old, new)]

    def _choice_operands(
        self, context: Context, phi: TaggedUnion, aval: AbstractValue
    ) -> list[Operand]:
        given = {option.type_key(): option for option in options_of(aval)}
        forms = [option.type_key() for option in phi.options]
        old_tag = (aval.tag if isinstance(aval, TaggedUnion) else literal(0)).operand
        positions = {form: position for position, form in enumerate(forms)}
        moves = [positions[form] - position for position, form in enumerate(given)]
        tag = context.let("add", old_tag, integer(moves[0]))
        for position, move in enumerate(moves):
            if move != moves[0]:
                taken = context.let("eq", old_tag, integer(position))
                tag = context.let("select", taken, integer(position + move), tag)
        operands = [tag] if phi.tag.operand in self._fresh else []
        for form, option in zip(forms, phi.options, strict=True):
            if form in given:
                operands.extend(self.operands(context, option, given[form]))
            else:
                operands.extend(Constant(value.type, 0) for value in self.values(option))
        return operands

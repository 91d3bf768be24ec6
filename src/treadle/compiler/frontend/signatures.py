"""The signature of some values: all that lowering code on them can depend on, as a key.

Two calls with one signature differ only in which IR values they are given, so they can share IR.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import cast

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Characters,
    Complex,
    Compound,
    Dict,
    Fields,
    List,
    Mutable,
    Partial,
    Record,
    Reference,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    Unset,
    Variant,
    Vector,
)
from treadle.compiler.ir.nodes import Constant, Operand, Value
from treadle.compiler.ir.traversal import replaced
from treadle.compiler.ir.types import INT64

FEW_ITEMS = 4  # For a run-time index into so many, branches are as quick as a table.
# Any other value may hide state: a closure its frame, and an iterator its progress.
_PLAIN = {
    Array,
    Characters,
    TaggedUnion,
    Complex,
    Compound,
    Dict,
    Fields,
    List,
    StaticObject,
    Partial,
    Record,
    Reference,
    Scalar,
    Tuple,
    Unset,
    Vector,
}


class _OpaqueError(Exception):
    pass


class Signature:
    """`key` is None if there is none. `values` and `objects` are those that it leaves open."""

    def __init__(self, context: Context, avals: Iterable[AbstractValue]) -> None:
        self._context = context
        self.values: dict[Value, int] = {}
        self.objects: dict[Mutable, tuple[int, Mutable]] = {}  # by their first snapshots
        self._identities: dict[int, int] = {}
        # The launch's numbers in a long tuple, which `tables.py` must still know for that.
        self._tabled, self._in_table = set[Operand](), False
        self.python_ints: set[Operand] = set()  # that have been computed, and may exceed a word
        try:
            self.key: Hashable = (
                *map(self._of, avals),
                context.branch_dependencies,
                len(context.fixed_sizes),
            )
        except _OpaqueError:
            self.key = None

    def _of(self, aval: AbstractValue) -> Hashable:
        if isinstance(aval, Scalar):
            return self._of_number(aval)
        traits: Hashable = None
        if isinstance(aval, Vector) and (storage := aval.storage):
            if storage.pointer not in self._context.vector_memory:
                raise _OpaqueError
            return self._of(storage), aval.weak, aval.shape, self._of_object(aval)
        if not is_plain(aval):
            raise _OpaqueError
        if isinstance(aval, StaticObject):
            traits = aval.constant
        elif isinstance(aval, Array):
            traits = aval.traits
        elif isinstance(aval, Reference):
            traits = aval.form.root
        elif isinstance(aval, Mutable):
            traits = self._of_object(aval)
        outer = self._in_table
        self._in_table = outer or (isinstance(aval, Tuple) and len(aval.items) > FEW_ITEMS)
        key = (aval.type_key(), traits, *map(self._of, aval.children()))
        self._in_table = outer
        return key

    def _of_object(self, aval: Mutable) -> Hashable:
        number, _ = self.objects.setdefault(aval.first, (len(self.objects), aval))
        known, (root, offset, strides, _) = self._identities, aval.location
        identities = [known.setdefault(each, len(known)) for each in sorted(aval.identities)]
        places = (part for part in (root, offset, *(strides or ())) if isinstance(part, Value))
        return number, tuple(identities), *map(self._of_operand, places)

    def _of_number(self, number: Scalar) -> Hashable:
        operand, literals, variant = number.operand, number.literals, number.variant
        if isinstance(operand, Constant) and literals is None and variant is None:
            return operand, number.weak
        if may_exceed_word(number) and not self._context.is_input(operand):
            self.python_ints.add(operand)
        other = variant and (variant.kind, *map(self._of_operand, (variant.where, variant.operand)))
        known = literals and (literals.is_open or literals)
        return self._of_operand(operand), operand.type, number.weak, known, other

    def _of_operand(self, operand: Operand) -> Hashable:
        """A value that the front end knows more about than its type stands for itself."""
        context = self._context
        is_array = operand.type.kind == "p" and operand not in context.vector_memory
        if isinstance(operand, Constant) or is_array or context.is_static(operand):
            return operand
        if self._in_table and operand not in self.values and context.is_launched(operand):
            self._tabled.add(operand)
        if (operand.type == INT64 and context.is_input(operand)) or operand in self._tabled:
            return operand
        return self.values.setdefault(operand, len(self.values))


def may_exceed_word(number: Scalar) -> bool:
    """Whether it is, or may be, a Python int."""
    return bool(number.variant or (number.weak and number.type == INT64))


def is_plain(aval: AbstractValue) -> bool:
    """Whether a value is wholly described by its type key and its children."""
    return type(aval) in _PLAIN and not getattr(aval, "storage", None)


def descendants(aval: AbstractValue) -> Iterator[AbstractValue]:
    """The value, and its children at any depth."""
    yield aval
    for part in aval.children():
        yield from descendants(part)


def operands_in(aval: AbstractValue) -> Iterator[Operand]:
    for number in descendants(aval):
        if isinstance(number, Scalar):
            yield number.operand
            yield from (number.variant.where, number.variant.operand) if number.variant else ()


def renamed(
    aval: AbstractValue,
    values: Mapping[Operand, Operand],
    remake: Callable[[Mutable, Mutable], AbstractValue],
) -> AbstractValue:
    """The value with other IR values, and `remake(old, copy)` for what is mutable."""
    if isinstance(aval, Scalar):
        variant = aval.variant
        if variant:
            where, whole = replaced((variant.where, variant.operand), values)
            variant = Variant(where, variant.kind, whole)
        return Scalar(values.get(aval.operand, aval.operand), aval.weak, aval.literals, variant)
    new = aval.with_children([renamed(part, values, remake) for part in aval.children()])
    return remake(aval, cast(Mutable, new)) if isinstance(aval, Mutable) else new

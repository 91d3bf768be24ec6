"""Type inference for what containers hold.

A container's `Form` is a type variable. Each place in the source that makes one has its own, two
that meet become one (union-find), and a store widens it as a join would. A list, dict or object
also stays off the heap until something needs it there. When either finding overturns code that has
been emitted, the function is lowered again with all that is known, up to a fixed point.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, cast

from treadle.compiler.frontend import messages, number_unification
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import kind_of
from treadle.compiler.frontend.signatures import descendants, is_plain, renamed
from treadle.compiler.frontend.unification import Unifier
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    DeferredError,
    Dict,
    List,
    Mutable,
    Record,
    Reference,
    Scalar,
    TaggedUnion,
)
from treadle.compiler.ir.nodes import Operand, Value
from treadle.compiler.ir.promotion import PYTHON_FLOAT, PYTHON_INT, Kind
from treadle.compiler.ir.types import POINTER

_MOST_PASSES = 60
# How often what rests on an early type is forgotten.
_SECOND_THOUGHTS = 3


class _ItemUnifier(Unifier):
    """Every number of an item is stored, in one kind, but for the constants of an array."""

    def _is_inner(self, operand: Operand) -> bool:
        return isinstance(operand, Value)

    def start(self, aval: AbstractValue, vary: bool = True) -> AbstractValue:
        if isinstance(aval, Scalar) and vary:
            variant = aval.variant.kind if aval.variant and aval.type.is_float else None
            return self._new(kind_of(aval), variant, aval)
        return super().start(aval, vary)

    def _widen_number(self, phi: Scalar, number: Scalar, kind: Kind | None = None) -> Scalar:
        """As in `np.array`, Python's numbers do not take a narrower type from their neighbours."""
        if kind is None:
            kind, variant = number_unification.joined_kinds(phi, number)
            if variant and kind[0].is_float:  # An integer among floats stays one.
                kind = None
            elif kind[0].bits < 64 and True in (phi.weak, number.weak):
                kind = PYTHON_FLOAT if kind[0].is_float else PYTHON_INT
        return super()._widen_number(phi, number, kind)


def _outline(aval: AbstractValue | None) -> object:
    if aval is None or isinstance(aval, Scalar):
        return aval and (kind_of(aval), aval.known, aval.variant and aval.variant.kind)
    traits = isinstance(aval, Array) and aval.traits
    return (type(aval), aval.type_key(), traits, *map(_outline, aval.children()))


class Item:
    """The phi of all that is stored in one part of a form. It is None while nothing is."""

    def __init__(self, inference: Inference) -> None:
        self._inference, self.unifier = inference, _ItemUnifier(inference.context)
        self.phi: AbstractValue | None = None
        self.used_in = -1  # the last pass that emitted code for it
        self.is_guessed = False  # whether it was taken for a float, while it was None

    def widen(self, aval: AbstractValue) -> None:
        before, unifier = _outline(self.phi), self.unifier
        self.phi = unifier.widen("an item", self.phi, aval) if self.phi else unifier.start(aval)
        if self.used_in == self._inference.passes and _outline(self.phi) != before:
            self._inference.is_stale = True

    def used(self) -> AbstractValue | None:
        """The phi, for code that is right only while that stays as it is."""
        self.used_in = self._inference.passes
        return self.phi

    def offsets(self) -> dict[Operand, int]:
        """Where each of its values lies."""
        values = self.unifier.values(self.phi) if self.used() and self.phi else ()
        return {value: 8 * position for position, value in enumerate(values)}

    @property
    def size(self) -> int:
        """In bytes. A single value takes only its own."""
        values = [*self.offsets()]
        return values[0].type.size if len(values) == 1 else max(8 * len(values), 1)

    @property
    def has_pointers(self) -> bool:
        return any(value.type == POINTER for value in self.offsets())


class Form:
    """The parts of a list or a table go by their numbers, and an object's by their names."""

    def __init__(self, inference: Inference) -> None:
        self._inference, self._parent = inference, self
        self._items: dict[Hashable, Item] = {}
        self._listed_in = -1
        # The `prange` loops that make such a container, and that change one. None is host code.
        self.made_by: set[ast.For | None] = set()
        self.changed_by: set[ast.For | None] = set()

    @property
    def root(self) -> Form:
        while self._parent is not self._parent._parent:
            self._parent = self._parent._parent
        return self._parent

    def item(self, part: Hashable) -> Item:
        root = self.root
        if part not in root._items:
            root._items[part] = Item(self._inference)
            self._inference.items.append(root._items[part])
            self._inference.is_stale |= root._listed_in == self._inference.passes
        return root._items[part]

    def listed(self) -> dict[Hashable, Item]:
        """All its parts, for code that is right only while it gains no other."""
        self.root._listed_in = self._inference.passes
        return self.root._items

    def merge(self, other: Form) -> None:
        root, merged, inference = self.root, other.root, self._inference
        if root is merged:
            return
        merged._parent = root
        root.made_by |= merged.made_by
        root.changed_by |= merged.changed_by
        if merged._listed_in == inference.passes:
            inference.is_stale |= [*merged._items] != [*root._items]
        for part, old in merged._items.items():
            new = root.item(part)
            if old.phi is not None:
                new.widen(old.phi)
            if old.used_in == inference.passes:
                inference.is_stale |= _outline(new.used()) != _outline(old.phi)
            new.is_guessed |= old.is_guessed
        root._listed_in = max(root._listed_in, merged._listed_in)


class Inference:
    """What the passes over one function have found. A *site* is where something is made."""

    context: Context

    def __init__(self, unrolls: bool = False) -> None:
        self.unrolls = unrolls  # whether short loops over ranges are to be
        self.passes, self.is_stale = 0, False
        self.on_heap: set[Hashable] = set()  # sites
        # The `prange` loops whose iterations use a heap, and those that need the host's.
        self.with_heaps: set[ast.For] = set()
        self.in_order: set[ast.For] = set()
        self.items: list[Item] = []
        # For `arguments.py`: what the function changes in place, the containers that it needs the
        # lengths of, and the error that showed this.
        self.changed: set[Any] = set()
        self.fields: dict[tuple[int, str], bool] = {}  # for `fields.py`: whether each is a leaf
        self.closed: set[int] = set()
        self.first_error: Exception | None = None
        self._forms: dict[Hashable, Form] = {}
        self._is_abandoned, self._second_thoughts = False, _SECOND_THOUGHTS

    def begin(self, context: Context) -> None:
        """Start a pass."""
        self.context, self.passes = context, self.passes + 1
        if self.passes > _MOST_PASSES:
            context.fail(
                "the types in this function's lists and dicts keep changing",
                "Give the items of each one type.",
            )
        if self._is_abandoned:
            self._forms, self.items = {}, []
        elif self._second_thoughts and (doubtful := self._doubtful()):
            self._second_thoughts -= 1
            for item in doubtful:
                item.phi = None
        self.is_stale = self._is_abandoned = False
        for item in self.items:
            item.unifier._context = context

    def _doubtful(self) -> list[Item]:
        """Those that may have been given an array of a list, before that had its last type."""
        if wrong := [item for item in self.items if item.is_guessed and item.phi]:
            for item in wrong:
                item.is_guessed = False
            return [item for item in self.items if item not in wrong]
        return [item for item in self.items if item.phi and _has_choice_of_arrays(item.phi)]

    def end(self) -> None:
        """No iteration of a `prange` may change a container that another one can reach."""
        for form in {form.root for form in self._forms.values()}:
            if shared := {loop for loop in form.changed_by if loop and form.made_by != {loop}}:
                self.in_order |= shared
                self.abandon()

    def abandon(self) -> None:
        """The rest of this pass goes wrong, and serves only to find more sites."""
        self.is_stale = self._is_abandoned = True

    def new_form(self, site: Hashable) -> Form:
        """That of what is made at a site. The turns of an unrolled loop may differ in type."""
        return self.form_at((site, *self.context.turns))

    def form_at(self, site: Hashable) -> Form:
        return self._forms.get(site) or self._forms.setdefault(site, Form(self))

    def move_to_heap(self, aval: Mutable) -> bool:
        """From the next pass on. False if it is not known where the value was made."""
        if aval.site is None or (aval.site in self.on_heap and not self._is_abandoned):
            return False
        self.on_heap.add(aval.site)
        self.abandon()
        return True

    def meet(self, options: Iterable[AbstractValue]) -> None:
        """Where a container may be on the heap, so are the others of its kind."""
        options = list(options)
        kinds = {kind_on_heap(each) for each in options if isinstance(each, Reference)}
        for each in options:
            if isinstance(each, List | Dict | Record) and kind_on_heap(each) in kinds:
                self.move_to_heap(each)


def _has_choice_of_arrays(phi: AbstractValue) -> bool:
    choices = (part.options for part in descendants(phi) if isinstance(part, TaggedUnion))
    return any(sum(isinstance(each, Array) for each in options) > 1 for options in choices)


def kind_on_heap(aval: AbstractValue) -> object:
    """A container's kind, or an object's class."""
    if isinstance(aval, Reference):
        return aval.cls.value if aval.cls else aval.kind
    return aval.cls.value if isinstance(aval, Record) else {List: "list", Dict: "dict"}[type(aval)]


def inference_of(context: Context) -> Inference:
    assert context.host is not None
    return context.host.inference


def site_of(context: Context, kind: object) -> Hashable:
    """The current expression, in the calls that have led to it."""
    return (kind, *(frame.node for frame in context.frames))


def require_storable(context: Context, aval: AbstractValue) -> None:
    for part in descendants(aval):
        if isinstance(part, DeferredError):
            context.fail(part.cause, part.remedy, part.code)
        if isinstance(part, Mutable) or not (is_plain(part) or isinstance(part, messages.Text)):
            context.prefer_order()
            context.fail(
                f"{part.describe()} cannot be kept in a list, a dict or an object that may grow "
                "or be shared",
                "Keep numbers, arrays, tuples, lists, dicts, sets, objects, and functions that are "
                "defined outside this one.",
            )


def with_values(phi: AbstractValue, values: dict[Operand, Operand]) -> AbstractValue:
    """An item that has been loaded."""
    if isinstance(phi, Scalar):
        return replace(cast(Scalar, renamed(phi, values, lambda old, _: old)), literals=None)
    return phi.with_children([with_values(part, values) for part in phi.children()])

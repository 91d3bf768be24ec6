"""Describes the layouts of containers to `runtime/containers/`, which copies them."""

from collections.abc import Hashable
from typing import Any

from treadle.compiler.frontend import dicts, elements, promotion
from treadle.compiler.frontend.containers import objects
from treadle.compiler.frontend.containers.forms import Item
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import requests
from treadle.compiler.frontend.signatures import operands_in
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Characters,
    Complex,
    Compound,
    DeferredError,
    Reference,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    Variant,
)
from treadle.compiler.ir.nodes import Constant, Operand
from treadle.compiler.ir.types import BOOL, INT64, Type
from treadle.compiler.requests import RECORDS, SEQUENCES, Layout, Leaf, Template

_VIEWS = ("keys", "values", "items")
_DEEPEST = 8


def plan_of(
    context: Context, phi: AbstractValue, offsets: dict[Operand, int], depth: int
) -> list[int]:
    """For `backends/cpu/boxing.ll`. It is empty if the value is not plain enough for that."""
    assert context.host is not None

    def planned(kind: Leaf, words: list[int], detail: int = 0) -> list[int]:
        return [kind.header(len(words), detail), *words]

    def codes(aval: AbstractValue) -> list[int]:
        words = operands_in(aval)
        return [2 * int(w.value) if isinstance(w, Constant) else 2 * offsets[w] + 1 for w in words]

    number_of = requests.Message(context).dtype_number
    match phi:
        case Scalar(variant=None) | Complex():
            type, weak = elements.kind_of(phi)
            if type == BOOL or weak is True:
                kinds = {"b": Leaf.BOOL, "i": Leaf.INT, "f": Leaf.FLOAT, "c": Leaf.COMPLEX}
                return planned(kinds[type.kind], codes(phi))
            if not weak and type != elements.COMPLEX64:
                return planned(Leaf.SCALAR, codes(phi), number_of(type))
        case Array() if not (
            phi.origins or context.host.given.has_arrays or context.job.is_offloaded
        ):
            return planned(Leaf.ARRAY, [0, *codes(phi)], number_of(phi.dtype))
        case Tuple(items, None):
            plans = [plan_of(context, item, offsets, depth) for item in items]
            if all(plans):
                return planned(Leaf.TUPLE, [word for plan in plans for word in plan], len(items))
        case Reference("list") if depth < _DEEPEST:
            item = phi.form.item(0)
            if plan := plan_of(context, item.used() or Tuple(()), item.offsets(), depth + 1):
                return planned(Leaf.LIST, [*codes(phi), 2 * item.size, *plan])
    return []


class Layouts:
    """Those that one request needs, and the Python objects that they name by number."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._numbers: dict[Hashable, int] = {}
        self._layouts: dict[int, Layout] = {}
        self._objects: list[AbstractValue] = []
        self._origins: set[int] = set()
        self.references: list[Reference] = []  # one for each layout

    def fixed(self, aval: AbstractValue) -> int:
        self._objects.append(aval)
        return len(self._objects) - 1

    def number_of(self, owner: Reference) -> int:
        if owner.kind in _VIEWS:
            self._context.fail(
                f"{owner.describe()} cannot be handed to Python", "Make a `list` of it."
            )
        form, key = owner.form.root, (owner.form.root, owner.type_key())
        if key not in self._numbers:
            number = self._numbers[key] = len(self._numbers)
            self.references.append(owner)
            detail = owner.detail if isinstance(owner.detail, StaticObject) else NONE
            if owner.kind in RECORDS:
                starts, size = objects.layout(form)
                parts = [
                    (
                        self.fixed(dicts.as_value(self._context, name)),
                        start,
                        self._item(form.item(name), start + 8),
                    )
                    for name, start in starts.items()
                ]
            else:
                items = [form.item(n) for n in ((0,) if owner.kind in SEQUENCES else (1, 2))]
                size = 0
                parts = [(item.has_pointers, item.size, self._item(item, 0)) for item in items]
            self._layouts[number] = Layout(owner.kind, self.fixed(detail), size, tuple(parts))
        return self._numbers[key]

    def _item(self, item: Item, start: int) -> Template | None:
        offsets = {value: start + offset for value, offset in item.offsets().items()}
        is_known = item.phi is not None and not isinstance(item.phi, DeferredError)
        return self._template(item.phi, offsets) if item.phi and is_known else None

    def _template(self, phi: AbstractValue, offsets: dict[Operand, int]) -> Template:
        def each(parts: Any) -> list[Template]:
            return [self._template(part, offsets) for part in parts]

        match phi:
            case Scalar(variant=Variant(where, (type, weak), whole)):
                own = Scalar(whole, weak or (type != INT64 and type))
                return ("either", offsets[where], *each((promotion.plain(phi), own)))
            case Scalar() | Complex():
                type, weak = elements.kind_of(phi)
                narrow = weak.name if isinstance(weak, Type) and weak != BOOL else ""
                given = narrow or ("" if weak or type == BOOL else type.name)
                places = (offsets[value] for value in operands_in(phi))
                return ("number", elements.part_type(type).name, given, *places)
            case Array(dtype):
                self._origins |= phi.origins
                words = (
                    ("constant", word.value) if isinstance(word, Constant) else offsets[word]
                    for word in operands_in(phi)
                )
                return ("array", self.fixed(StaticObject(elements.numpy_dtype(dtype))), *words)
            case Tuple(items, cls):
                return ("tuple", self.fixed(cls or StaticObject(tuple)), *each(items))
            case Compound("range" | "slice" as kind, parts):
                cls = StaticObject(range if kind == "range" else slice)
                return ("call", self.fixed(cls), *each(parts))
            case Characters(codes):
                return ("call", self.fixed(requests.Named("text_from")), *each((codes,)))
            case TaggedUnion(tag, options):
                return ("choice", offsets[tag.operand], *each(options))
            case Reference():
                return ("reference", self.number_of(phi), offsets[phi.pointer])
        if not isinstance(phi, StaticObject):
            self._context.fail(f"{phi.describe()} cannot be handed to Python")
        return ("fixed", self.fixed(phi))

    def template(self, message: "requests.Message") -> Template:
        """That of a `Copier`."""
        layouts = tuple(self._layouts[number] for number in range(len(self._layouts)))
        state, fixed = message.state(), message.template(Tuple(tuple(self._objects)))
        given = ("tuple", *map(message.argument, sorted(self._origins)))
        session = message.session() if self._context.job.is_offloaded else ("constant", None)
        return ("copier", ("constant", layouts), state, fixed, given, session)

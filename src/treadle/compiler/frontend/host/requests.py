"""Hands values to Python: a function's result, and the arguments of a library's routine."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

import numpy as np

from treadle.capture.fingerprints import is_versioned
from treadle.compiler.frontend import elements, flow, heap, messages, operators, promotion
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.host import closures, driving, memory
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import (
    NONE,
    UNSET,
    AbstractValue,
    Array,
    Characters,
    Closure,
    Complex,
    Compound,
    Dict,
    List,
    Partial,
    Record,
    Reference,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    options_of,
    rebuilt,
)
from treadle.compiler.generators import Word
from treadle.compiler.ir.nodes import Effect, Jump, Operand, integer
from treadle.compiler.ir.types import BOOL, INT64, POINTER, UINT32, UINT64, Type
from treadle.compiler.job import AS_REAL_PART, AS_STR, SESSION, Slot
from treadle.compiler.passes.autodiff.markers import WRITES
from treadle.compiler.requests import COLLECT, LEAF, REQUEST, Action, Leaf, Request, Template

# With more choices of type than this, a result has too many forms to give each its own path.
_FEW_CHOICES = 2


def dtype_text(dtype: np.dtype[Any]) -> str:
    return json.dumps(_spelled(dtype))


def _spelled(dtype: np.dtype[Any]) -> Any:
    if dtype.names is None:
        return dtype.str
    fields: Any = dtype.fields
    return {
        "names": dtype.names,
        "formats": [(_spelled(dtype[name].base), dtype[name].shape) for name in dtype.names],
        "offsets": [fields[name][1] for name in dtype.names],
        "itemsize": dtype.itemsize,
    }


@dataclass(eq=False, repr=False)
class Named(AbstractValue):
    """A function of `runtime/requests.py`, which the compiler may not import."""

    name: str


class Message:
    """The words of one request's leaves."""

    def __init__(self, context: Context, ends_lists: bool = False, chooses: bool = False) -> None:
        assert context.host is not None
        self._context, self._host = context, context.host
        self.words: list[Operand] = []
        self._chooses = chooses  # as in `for_each_form`
        self.ends_lists = (
            ends_lists  # whether its lists are never used again, as a result's are not
        )

    def template(self, aval: AbstractValue) -> Template:
        """Add a value's leaves. It must have one form: see `for_each_form`."""
        context = self._context
        match aval := operators.usable(context, heap.current(context, aval)):
            case TaggedUnion(tag, options):
                return self._choice(tag.operand, options)
            case Scalar(variant=variant) if variant and self._chooses:
                both = promotion.plain(aval), promotion.as_variant(context, variant)
                return self._choice(context.let("convert", variant.where, type=INT64), both)
            case Scalar() | Complex():
                return self._number(aval)
            case Array():
                return self._array(aval)
            case StaticObject():
                return self._object(aval)
            case Tuple(items, cls) if cls is not None:
                return ("named tuple", *map(self.template, (cls, *items)))
            case Tuple(items):
                return ("list" if isinstance(aval, List) else "tuple", *map(self.template, items))
            case messages.Text(parts) if AS_REAL_PART not in (p[-1] for p in parts):
                return ("method", "join", ("constant", ""), ("tuple", *map(self._text, parts)))
            case Characters(codes):
                return ("method", "__call__", *map(self.template, (Named("text_from"), codes)))
            case Reference():
                return self._container(aval)
            case Dict(items):
                return self._dict(items)
            case Record(cls, fields):
                return ("instance", self.template(cls), self._dict(fields))
            case Named(name):
                return ("library", "treadle.runtime.requests", name)
            case Compound(kind) if kind in driving.HANDLES:
                from treadle.compiler.frontend.host import handles

                return self._add(Leaf.OBJECT, handles.word(context, aval, Word.OBJECT))
            case Closure():
                parts = (Named("closure"), *closures.parts_of(context, aval).items)
                return ("method", "__call__", *map(self.template, parts))
            case Partial(function, bound, keywords):
                parts = (Named("partial"), function, Tuple(bound), Dict(keywords))
                return ("method", "__call__", *map(self.template, parts))
            case Compound("range" | "slice" as kind, parts):
                return ("builtin", kind, *map(self.template, parts))
        context.fail(
            f"{aval.describe()} cannot be handed to Python",
            "Return numbers, arrays, or tuples, lists, dicts and objects of those.",
        )

    def _choice(self, tag: Operand, options: Sequence[AbstractValue]) -> Template:
        """Python picks one of them. The words of an array that is not picked are sent as an int."""
        context, templates = self._context, []
        for number, option in enumerate(options):
            start = len(self.words)
            templates.append(self.template(option))
            if isinstance(option, Array):
                idle = integer(Leaf.INT.header(len(self.words) - start - 1))
                taken = context.let("eq", context.let("convert", tag, type=INT64), integer(number))
                self.words[start] = context.let("select", taken, self.words[start], idle)
        number_leaf = self._add(Leaf.INT, context.let("convert", tag, type=INT64))
        return ("method", "__getitem__", ("tuple", *templates), number_leaf)

    def _text(self, part: str | tuple[Operand, str]) -> Template:
        if isinstance(part, str):
            return ("constant", part)
        number = self._number(Scalar(part[0]))
        return (
            ("builtin", "str", number)
            if part[1] == AS_STR
            else ("builtin", "format", number, ("constant", part[1]))
        )

    def _dict(self, items: Mapping[Any, AbstractValue]) -> Template:
        pairs = ((key, aval) for key, aval in items.items() if aval is not UNSET)
        return ("dict", *(t for k, v in pairs for t in (self._key(k), self.template(v))))

    def _key(self, key: Any) -> Template:
        if isinstance(key, tuple):
            return ("tuple", *map(self._key, key))
        return self._object(StaticObject(key))

    def _container(self, owner: Reference) -> Template:
        from treadle.compiler.frontend.containers.layouts import Layouts, plan_of

        if self.ends_lists and (plan := plan_of(self._context, owner, {owner.pointer: 0}, 0)):
            if len(plan) < 256:
                self.words += (integer(plan[0]), owner.pointer, *map(integer, plan[2:]))
                return LEAF
        layouts = Layouts(self._context)
        number = ("constant", layouts.number_of(owner))
        return (
            "method",
            "give",
            layouts.template(self),
            number,
            self._add(Leaf.INT, owner.pointer),
        )

    def state(self) -> Template:
        return self._add(Leaf.STATE)

    def argument(self, read: int) -> Template:
        """The very object that a read has found."""
        return self._add(Leaf.OBJECT, self.address_of(read))

    def dtype_number(self, type: Type) -> int:
        text, known = dtype_text(elements.numpy_dtype(type)), self._host.dtypes
        return known.setdefault(text, 1 + len(known))

    def _add(self, kind: Leaf, *words: Operand, dtype: int = 0) -> Template:
        self.words += (integer(kind.header(len(words), dtype)), *words)
        return LEAF

    def _number(self, number: Scalar | Complex) -> Template:
        context, (type, weak) = self._context, elements.kind_of(number)
        parts = [part.operand for part in number.children() or (number,)]  # type: ignore[attr-defined]
        if type == BOOL:
            return self._add(Leaf.BOOL, *parts)
        if isinstance(weak, Type) and weak != BOOL:  # It is exact, so NumPy's type may not hold it.
            fits = promotion.within(context, parts[0], weak)
            headers = (integer(Leaf.SCALAR.header(1, self.dtype_number(t))) for t in (weak, INT64))
            self.words += (context.let("select", fits, *headers), *parts)
            return LEAF
        if weak:
            return self._add({"i": Leaf.INT, "f": Leaf.FLOAT, "c": Leaf.COMPLEX}[type.kind], *parts)
        if type == elements.COMPLEX64:
            let = context.let
            low, high = (let("convert", let("bitcast", p, type=UINT32), type=UINT64) for p in parts)
            parts = [let("or", low, let("shl", high, let("convert", integer(32), type=UINT64)))]
        return self._add(Leaf.SCALAR, *parts, dtype=self.dtype_number(type))

    def address_of(self, read: int) -> Operand:
        """That of the Python object which a read has found."""
        known = self._host.objects
        if read not in known:
            known[read] = self._context.parameter(Slot(read, "object", 0, "int64"), INT64)
        return known[read]

    def session(self) -> Template:
        """The `Session` of `runtime/offloading.py`."""
        self._host.session = self._host.session or self._context.parameter(SESSION, INT64)
        return self._add(Leaf.OBJECT, self._host.session)

    def _array(self, array: Array) -> Template:
        """An argument that is handed back whole is that very object."""
        context, let = self._context, self._context.let
        if context.job.is_offloaded:
            session, dtype = self.session(), dtype_text(elements.numpy_dtype(array.dtype))
            words = (array.pointer, array.offset, *array.shape, *array.strides)
            numbers = [self._add(Leaf.INT, word) for word in words]
            method = "read_only_array" if array.read_only else "array"
            return ("method", method, session, ("dtype", dtype), *numbers)
        owner: Operand = integer(0)
        header = Leaf.ARRAY.header(3 + 2 * len(array.shape), self.dtype_number(array.dtype))
        chosen: Operand = integer(header)
        layout = (array.offset, *array.shape, *array.strides)
        for origin in sorted(array.origins):
            given = context.avals[origin]
            assert isinstance(given, Array)
            same = let("eq", array.pointer, given.pointer)
            if given.type_key() == array.type_key() and not array.read_only:
                whole = same
                for pair in zip(layout, (given.offset, *given.shape, *given.strides), strict=True):
                    whole = let("and", whole, let("eq", *pair))
                # Another argument may start at the same address.
                same = let("or", whole, let("and", same, let("eq", owner, integer(0))))
                chosen = let("select", whole, integer(header - Leaf.ARRAY + Leaf.OBJECT), chosen)
            else:
                same = let("and", same, let("eq", owner, integer(0)))
            owner = let("select", same, self.address_of(origin), owner)
        owner = let("add", owner, integer(int(array.read_only)))
        self.words += (chosen, owner, array.pointer, *layout)
        return LEAF

    def _object(self, found: StaticObject) -> Template:
        value = found.value
        if value is None or type(value) in (str, int, float, bool):
            return ("constant", value)
        if found.read is not None:
            return self.argument(found.read)
        if isinstance(value, np.dtype):
            return ("dtype", dtype_text(value))
        if value is Ellipsis:
            return ("library", "builtins", "Ellipsis")
        module, name = str(getattr(value, "__module__", "numpy")), getattr(value, "__name__", "")
        if module.startswith("treadle.tensor."):  # Its public name imports it.
            module = "treadle"
        is_named = is_versioned(module) or module.startswith("scipy.")  # A derivative calls SciPy.
        if is_named and getattr(sys.modules.get(module), name, None) is value:
            return ("library", module, name)
        self._context.fail(f"{found.describe()} cannot be handed to Python")

    def send(
        self, action: Action, request: Request, types: Sequence[Type] = ()
    ) -> Sequence[Operand]:
        if action >= Action.RETURN:
            known = self._host.requests
            self._add(Leaf.INT, integer(known.setdefault(request, len(known))))
        return memory.call_runtime(self._context, REQUEST, (integer(action), *self.words), types)


def for_each_form(
    context: Context,
    aval: AbstractValue,
    use: Callable[[AbstractValue], AbstractValue],
    chooses: bool = False,
) -> AbstractValue:
    """`use` a value, on one path for each type that its parts may have.

    If the message `chooses`, the simple choices are left to it.
    """
    aval = heap.current(context, aval)
    choice = next((p for p in _choices(aval) if not (chooses and _is_simple(context, p))), None)
    if choice is None:
        return use(aval)

    def settled(part: AbstractValue, option: AbstractValue) -> AbstractValue:
        return (
            option
            if part is choice
            else rebuilt(part, [settled(c, option) for c in part.children()])
        )

    def go_on(option: AbstractValue) -> AbstractValue:
        new = settled(aval, option)
        return for_each_form(context, _detached(new), use, chooses)

    if isinstance(choice, TaggedUnion):
        return flow.switch(context, choice.tag.operand, choice.options, go_on)
    assert isinstance(choice, Scalar) and choice.variant is not None
    variant = choice.variant
    return flow.choose(
        context,
        variant.where,
        lambda: go_on(promotion.as_variant(context, variant)),
        lambda: go_on(promotion.plain(choice)),
    )


def _choices(aval: AbstractValue) -> list[AbstractValue]:
    parts = descendants(aval)
    return [p for p in parts if isinstance(p, TaggedUnion) or (isinstance(p, Scalar) and p.variant)]


def _is_simple(context: Context, choice: AbstractValue) -> bool:
    """Whether its options can all be sent, whichever is the one."""
    kinds = (Scalar, Complex, StaticObject) + (Array,) * (not context.job.is_offloaded)
    return all(isinstance(option, kinds) for option in options_of(choice))


def _detached(aval: AbstractValue) -> AbstractValue:
    """A copy that the heap knows nothing of."""
    parts = aval.children()
    return aval.with_children([*map(_detached, parts)]) if aval.holds_mutable else aval


def give_back(context: Context, result: AbstractValue) -> NoReturn:
    """End the function with this result."""
    host = context.host
    assert host is not None

    def send(result: AbstractValue) -> AbstractValue:
        message = Message(context, ends_lists=True, chooses=chooses)
        template, action = message.template(result), Action.RETURN
        if template == LEAF:
            action = Action.RETURN_LEAF
        elif template[0] == "tuple" and all(part == LEAF for part in template[1:]):
            action = Action.RETURN_TUPLE
        if template != ("constant", None):
            message.send(action, Request(template))
        context.emit(Jump(host.exit, (), context.at))
        raise Unreachable

    given = {
        getattr(aval, "first", aval): StaticObject(context.recorder.values[read], read)
        for read, aval in context.avals.items()
        if isinstance(aval, Tuple | Dict)
    }

    def as_given(aval: AbstractValue) -> AbstractValue:
        found = given.get(getattr(aval, "first", aval))
        return found or rebuilt(aval, [*map(as_given, aval.children())])

    result = _detached(as_given(heap.current(context, result)))
    chooses = len(_choices(result)) > _FEW_CHOICES
    for_each_form(context, result, send, chooses)
    raise Unreachable


def call(
    context: Context,
    function: AbstractValue,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
    answers: Sequence[tuple[Type, int]] = (),
    stays: bool = False,
    ends_lists: bool = False,
) -> Sequence[AbstractValue]:
    """Have Python make a call. `answers` are its results' types and ranks, as in `Request`.

    An array that it gives goes to the function's device, unless it `stays`.
    """
    if answers:
        memory.call_runtime(context, COLLECT, (integer(0), integer(0)))
    message = Message(context, ends_lists)
    given = message.template(Tuple((function, Tuple(tuple(arguments)), Dict(dict(keywords)))))
    given += (message.session(),) if context.job.is_offloaded and not stays else ()
    caught = [(cls, handler) for handler in context.handlers for cls in handler.classes]
    classes = message.template(Tuple(tuple(cls for cls, _ in caught))) if caught else None
    request = Request(given, tuple((type.name, rank) for type, rank in answers), classes)
    layouts = [
        [POINTER, *[INT64] * rank] if rank >= 0 else [elements.part_type(t)] * (1 + (t.kind == "c"))
        for t, rank in answers
    ]
    wanted = [INT64] * bool(caught) + [t for types in layouts for t in types]
    words = iter(message.send(Action.CALL, request, wanted))
    if context.is_enclosed:
        _describe(
            context,
            function,
            () if answers or "out" in keywords else (*arguments, *keywords.values()),
        )
    if caught:
        from treadle.compiler.frontend.host import handlers

        raised = next(words)
        for number, (_, handler) in enumerate(caught, 1):
            handlers.jump_unless(context, context.let("ne", raised, integer(number)), handler)
    results: list[AbstractValue] = []
    for (type, rank), types in zip(answers, layouts, strict=True):
        first, *rest = (next(words) for _ in types)
        if rank >= 0:
            results.append(array := memory.packed(context, first, rest, type))
            if context.is_enclosed:
                from treadle.compiler.frontend.derivatives.enclosing import note_extent

                note_extent(context, array)
        else:
            results.append(Complex(Scalar(first), Scalar(rest[0])) if rest else Scalar(first))
    return results


def warn(
    context: Context,
    message: AbstractValue,
    category: AbstractValue = NONE,
    stacklevel: AbstractValue = NONE,
) -> AbstractValue:
    """`warnings.warn`. Compiled code has no frames, so it points at the function's caller."""
    return for_effect(Named("warn"), context, message, category)


def for_effect(
    function: AbstractValue, context: Context, /, *avals: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    """Have Python call a function that gives nothing, and changes none of its arguments."""

    def send(given: AbstractValue) -> AbstractValue:
        parts = given.children()
        keywords = dict(zip(named, parts[len(avals) :], strict=True))
        call(context, function, parts[: len(avals)], keywords, stays=True)
        return NONE

    return for_each_form(context, Tuple((*avals, *named.values())), send)


def _describe(context: Context, function: AbstractValue, changed: Sequence[AbstractValue]) -> None:
    """Tell a derivative of the latest request. One that keeps a state has no name."""
    request, value = cast(Effect, context.body[-1]), getattr(function, "value", None)
    if value is not None or getattr(function, "name", "") == "warn":
        name = getattr(value, "__name__", type(value).__name__) if value else "print"
        context.body[-1] = replace(request, detail=f"`{name}`")
    arrays = (part for part in descendants(Tuple(tuple(changed))) if isinstance(part, Array))
    if pointers := tuple(array.pointer for array in arrays):
        context.body.append(Effect((), WRITES, pointers, context.at))

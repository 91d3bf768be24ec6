"""`ode.solve` and `ode.solve_sde` in host code: requests, with rules for their derivatives.

A call is taken apart into a template and its leaves, so that the rules see a flat tuple of floats.
"""

import inspect
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import calls, elements, heap, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import requests
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Dict,
    List,
    Number,
    Record,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    Tuple,
    Vector,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import Constant, Operand
from treadle.compiler.requests import LEAF, Template
from treadle.errors import CompileError
from treadle.hooks import SOLVES
from treadle.language.derivatives import varies

_SERVER = requests.Named("for_solves")
_LISTS_OF_NUMBERS = ("y0", "t_eval", "t_stops")
# A sample's axes of unknown length take the first that suits: a known one, or one of these.
_LENGTHS = (2, 3, 1, 4)


class _Flattening(requests.Message):
    """Keeps the leaves as they are."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.leaves: list[AbstractValue] = []

    def template(self, aval: AbstractValue) -> Template:
        aval = operators.usable(self._context, heap.current(self._context, aval))
        if isinstance(aval, Reference):
            self._context.fail(f"a solver cannot be given {aval.describe()}", "Make it a tuple.")
        is_object = isinstance(aval, StaticObject) and aval.read is not None
        if isinstance(aval, Scalar | Complex | Array) or (is_object and not text_of(aval)):
            self.leaves.append(aval)
            return LEAF
        return super().template(aval)


def call(
    function: StaticObject, context: Context, /, *given: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    try:
        bound = inspect.signature(function.value).bind(*given, **named).arguments
    except TypeError as error:
        context.fail(f"`{function.value.__name__}` does not take these arguments: {error}")
    for name in _LISTS_OF_NUMBERS:
        if isinstance(bound.get(name), Reference | Stack | Vector):
            bound[name] = calls.call(context, StaticObject(np.array), (bound[name],))
    return requests.for_each_form(
        context, Dict(dict(bound)), lambda one: _Solve(context, one).solution()
    )


class _Solve:
    """`places` are those of the leaves that may vary: the first *inputs* of a derivative."""

    def __init__(self, context: Context, arguments: AbstractValue) -> None:
        self.context, message = context, _Flattening(context)
        self.template, self.leaves = json.dumps(message.template(arguments)), message.leaves
        self.sample, self.floats, self.rest = _sampled(context, self.template, self.leaves)
        self.places = [n for n, leaf in enumerate(self.leaves) if _may_vary(leaf)]

    def solution(self) -> AbstractValue:
        found = self._derived(Tuple(tuple(self.leaves[n] for n in self.places)), ())
        avals = (aval for part in found.children() for aval in part.children())
        parts = zip(map(id, (*self.floats, *self.rest)), avals, strict=True)
        return _built(self.context, self.sample, dict(parts))

    def _derived(self, inputs: AbstractValue, orders: tuple[Tuple, ...]) -> AbstractValue:
        """The outputs of a derivative of any order, and the solve's other results."""
        context = self.context
        if not context.derivative_order:
            return self._requested(inputs.children(), orders)
        from treadle.compiler.frontend.derivatives.custom import with_rule

        is_reverse = context.pulls_back

        def linear(given: AbstractValue, more: AbstractValue) -> AbstractValue:
            flags = tuple(calls.call(context, StaticObject(varies), (x,)) for x in given.children())
            own = (more.children()[0] if is_reverse else more).children()
            order = Tuple((literal(is_reverse), Tuple(flags)))
            found = self._derived(Tuple((*given.children(), *own)), (*orders, order)).children()[0]
            return found if is_reverse else Tuple((found, NONE))

        return with_rule(
            context, inputs, lambda given: (self._derived(given, orders), given), linear
        )

    def _requested(self, inputs: Sequence[AbstractValue], orders: tuple[Tuple, ...]) -> Tuple:
        replaced = dict(zip(self.places, inputs, strict=False))
        leaves = Tuple(tuple(replaced.get(n, leaf) for n, leaf in enumerate(self.leaves)))
        forms = [*map(_form, self.floats)]
        more: list[AbstractValue]
        if not orders:
            count, forms = len(forms), [*forms, *map(_form, self.rest)]
            name, more = "solution", [StaticObject(json.dumps([(t.kind, n) for t, n in forms]))]
        else:
            for is_reverse, flags in (order.items for order in orders):
                if cast(Scalar, is_reverse).known:
                    forms = [*map(_form_of_input, inputs[: len(flags.children())])]
            count, name = len(forms), "derivative"
            others = Tuple(tuple(inputs[len(self.places) :])), Tuple(orders)
            more = [StaticObject(json.dumps(self.places)), literal(len(self.floats)), *others]
        given = StaticObject(name), StaticObject(self.template), leaves, *more
        found = requests.call(self.context, _SERVER, given, {}, forms)
        return Tuple((Tuple(tuple(found[:count])), Tuple(tuple(found[count:]))))


def _may_vary(leaf: AbstractValue) -> bool:
    if isinstance(leaf, Scalar):
        return leaf.type.is_float and leaf.known is None
    return isinstance(leaf, Complex) or (isinstance(leaf, Array) and leaf.dtype.kind in "fc")


def _form_of_input(aval: AbstractValue) -> tuple[Any, int]:
    if isinstance(aval, Array):
        return aval.dtype, len(aval.shape)
    return elements.kind_of(cast(Number, aval))[0], -1


def _form(part: Any) -> tuple[Any, int]:
    return elements.type_of(np.asarray(part).dtype), part.ndim if np.ndim(part) else -1


def _built(context: Context, value: Any, parts: Mapping[int, AbstractValue]) -> AbstractValue:
    """A sample's structure, with these in the places of its numbers and arrays."""
    if id(value) in parts:
        found = parts[id(value)]
        return elements.as_python(context, found) if type(value) is int else found
    if isinstance(value, tuple | list):
        items = tuple(_built(context, item, parts) for item in value)
        cls = StaticObject(type(value)) if hasattr(value, "_fields") else None
        return List(items) if isinstance(value, list) else Tuple(items, cls)
    if value is None:
        return StaticObject(None)
    fields = value if isinstance(value, dict) else vars(value)
    fields = {name: _built(context, field, parts) for name, field in fields.items()}
    return Dict(fields) if isinstance(value, dict) else Record(StaticObject(type(value)), fields)


def _sampled(context: Context, template: str, leaves: Sequence[AbstractValue]) -> Any:
    """What the solver makes of the call, with the sizes that it has now where those are known."""
    sizes = [_size(context, n) for leaf in leaves if isinstance(leaf, Array) for n in leaf.shape]
    lengths = dict.fromkeys((*filter(None, sizes), *_LENGTHS)) if None in sizes else (1,)
    errors = []
    for length, knows in (*((n, True) for n in lengths), *((n, False) for n in _LENGTHS)):
        samples = [_sample(context, leaf, length, knows) for leaf in leaves]
        try:
            with warnings.catch_warnings(action="ignore"):
                return SOLVES.load().sample(template, samples)
        except CompileError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            errors.append(error)
    context.fail(f"the solver does not take these arguments: {errors[0]}")


def _size(context: Context, size: Operand) -> int | None:
    if isinstance(size, Constant):
        return int(size.value)
    read, axis = context.axes.get(size, (None, 0))
    return None if read is None else int(context.recorder.values[read].shape[axis])


def _sample(context: Context, leaf: AbstractValue, length: int, knows: bool) -> Any:
    if isinstance(leaf, StaticObject):
        return leaf.value
    if isinstance(leaf, Array):
        sizes = (_size(context, size) if knows else None for size in leaf.shape)
        return np.ones(
            [length if n is None else n for n in sizes], elements.numpy_dtype(leaf.dtype)
        )
    assert isinstance(leaf, Scalar | Complex)
    (type, weak), known = elements.kind_of(leaf), getattr(leaf, "known", None)
    number = elements.numpy_dtype(type).type(1 if known is None else known)
    return number.item() if weak is True else number

"""Treadle's libraries in a `tr.jit` function: operations, formulas and interpolators.

What works on each element by itself is compiled in. What plans from the sizes is a request.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import (
    accesses,
    calls,
    elements,
    items,
    operators,
    static_objects,
)
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.host import differentiated, libraries, loops, requests
from treadle.compiler.frontend.registry import Handler
from treadle.compiler.frontend.static_arrays import scratch, vectors
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    List,
    Method,
    Number,
    Partial,
    Reference,
    Stack,
    StaticObject,
    Tuple,
    Vector,
    is_none,
    literal,
    rebuilt,
    text_of,
)
from treadle.compiler.ir.nodes import Call, Load, Region, Statement, Value, integer
from treadle.compiler.ir.traversal import walk
from treadle.compiler.ir.types import INT64
from treadle.hooks import RESULT_FORMS

_ORDERS = {"__call__": 0, "gradient": 1, "hessian": 2}
_KINDS = "biufc"


def handler_for(context: Context, function: StaticObject, name: str) -> Handler | None:
    method = name.rpartition(".")[2]
    if function.value.__module__.startswith("treadle.interp."):
        is_call = method in _ORDERS and context.follows_numpy
        return functools.partial(_interpolate, function) if is_call else None
    if not context.on_host:
        return None
    handlers: dict[str, Callable[..., AbstractValue]] = {
        **dict.fromkeys(("zeros", "empty", "full"), _create),
        **dict.fromkeys(("reduce", "scan", "compute", "Formula.__call__"), _planned),
        "elementwise": _elementwise,
        "elementwise.<locals>.on_arrays": _on_arrays,
        "formula": _formula,
        "copy_to": _copy,
    }
    return functools.partial(handlers[name], function) if name in handlers else None


def _create(
    function: StaticObject, context: Context, /, *given: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    here = context.job.target.device
    device = text_of(named.pop("device", StaticObject(here))) or ""
    if device.partition(":")[0] not in (here, "auto"):
        context.fail(
            f'this function runs on "{here}", so it cannot make an array on "{device}"',
            "Leave `device` out.",
        )
    return calls.call(context, StaticObject(getattr(np, function.value.__name__)), given, named)


def _copy(
    _: StaticObject, context: Context, destination: AbstractValue, source: AbstractValue
) -> AbstractValue:
    items.put(context, destination, StaticObject(Ellipsis), source, "the destination")
    return NONE


@contextlib.contextmanager
def _as_item(context: Context, fma: AbstractValue = NONE) -> Iterator[None]:
    """Compile what a library would give a kernel to do."""
    before = context.follows_numpy, context.job
    context.follows_numpy = False
    if (chosen := getattr(fma, "known", None)) is not None:
        context.job = context.job._replace(options=context.job.options._replace(fma=bool(chosen)))
    try:
        with context.in_region():
            yield
    finally:
        context.follows_numpy, context.job = before


def _for_host(context: Context, aval: AbstractValue) -> AbstractValue:
    """An item's vectors and scratch arrays become the host's arrays."""
    if isinstance(aval, Vector) or (isinstance(aval, Array) and not aval.origins):
        element = functools.partial(vectors.element, context, aval)
        return vectors.make(context, vectors.sizes_of(aval), element)
    if isinstance(aval, Tuple):
        return rebuilt(aval, [_for_host(context, part) for part in aval.items])
    return aval


def _strong(context: Context, aval: AbstractValue) -> Number:
    number = elements.number(context, aval, "the result for one element")
    return elements.cast(context, number, (elements.kind_of(number)[0], False))


def _as_grid(context: Context, aval: AbstractValue) -> AbstractValue:
    """A list stands for an array."""
    if isinstance(aval, Reference) and aval.kind == "list":
        return operators.for_numpy(context, aval)
    return vectors.operand(context, aval) if isinstance(aval, List | Stack) else aval


def _mapped(
    context: Context,
    compute: Callable[..., AbstractValue],
    operands: Sequence[AbstractValue],
    leading: int = 0,
    others: Sequence[Array] = (),
) -> AbstractValue:
    """`compute` on each element of some arrays, which broadcast together with the `others`.

    It may give a tuple, or a vector whose `leading` axes go before those of the arrays.
    """
    grids = [_as_grid(context, each) for each in operands]
    sizes = vectors.broadcast(context, [*grids, *others])
    sample, trial = None, list[Statement]()
    with context.appending_to(trial):
        index = [Value(INT64) for _ in sizes]
        numbers = [vectors.element(context, grid, index) for grid in grids]
        trial.clear()
        sample = compute(*numbers)
    if sample is None:
        raise Unreachable
    is_pure = not any(isinstance(s, Load | Call) for s in walk(Region(trial, ())))
    grids = [
        vectors.stretched(
            context, scratch.fused(context, g) if vectors.sizes_of(g) == sizes else g, sizes
        )
        for g in grids
    ]

    def at(index: Index) -> AbstractValue:
        return compute(*(vectors.element(context, grid, index) for grid in grids))

    if isinstance(sample, Number) or not sizes:

        def one(index: Index) -> AbstractValue:
            return _strong(context, at(index))

        if not sizes and not isinstance(sample, Number):
            return _for_host(context, at(()))
        return vectors.make(context, sizes, one, grids if is_pure else None, True)
    outputs = []
    for part in sample.items if isinstance(sample, Tuple) else (sample,):
        own = vectors.sizes_of(part)
        type = (
            vectors.kind_of(part)[0]
            if isinstance(part, Vector)
            else elements.kind_of(_strong(context, part) if not isinstance(part, Number) else part)[
                0
            ]
        )
        outputs.append(scratch.allocate(context, (*own[:leading], *sizes, *own[leading:]), type))

    def store(index: Index) -> None:
        found = at(index)
        for output, part in zip(
            outputs, found.items if isinstance(found, Tuple) else (found,), strict=True
        ):

            def step(
                own: Index, _: AbstractValue, output: Array = output, part: AbstractValue = part
            ) -> AbstractValue:
                place = accesses.address_of(
                    output, (*own[:leading], *index, *own[leading:]), output.strides
                )
                accesses.store(context, output, place, vectors.element(context, part, own))
                return NONE

            vectors.repeat(context, vectors.sizes_of(part), step)

    loops.for_each(context, sizes, store, loops.APART)
    return Tuple(tuple(outputs)) if isinstance(sample, Tuple) else outputs[0]


def _elementwise(
    _: StaticObject, context: Context, function: AbstractValue, *, fma: AbstractValue = NONE
) -> AbstractValue:
    return Partial(Method(_apply), (function, fma), {})


def _on_arrays(
    made: StaticObject, context: Context, *operands: AbstractValue, out: AbstractValue = NONE
) -> AbstractValue:
    function, fma = (
        static_objects.follow(context, made, "cell", name, "cell") or NONE
        for name in ("function", "fma")
    )
    return _apply(context, function, fma, *operands, out=out)


def _apply(
    context: Context,
    function: AbstractValue,
    fma: AbstractValue,
    *operands: AbstractValue,
    out: AbstractValue = NONE,
) -> AbstractValue:
    def compute(*numbers: AbstractValue) -> AbstractValue:
        with _as_item(context, fma):
            return calls.call(context, function, numbers)

    outputs = () if is_none(out) else out.items if isinstance(out, Tuple) else (out,)
    if not all(isinstance(output, Array) for output in outputs):
        context.fail("`out` must be an array or a tuple of arrays")
    found = _mapped(context, compute, operands, 0, cast(Sequence[Array], outputs))
    results = found.items if isinstance(found, Tuple) else (found,)
    if outputs and len(outputs) != len(results):
        context.fail(f"the function returns {len(results)} value(s), but `out` has {len(outputs)}")
    for output, result in zip(cast(Sequence[Array], outputs), results, strict=False):
        type = (
            result.dtype
            if isinstance(result, Array)
            else elements.kind_of(_strong(context, result))[0]
        )
        if _KINDS.index(output.dtype.kind.replace("i", "u")) < _KINDS.index(type.kind):
            context.fail(
                f"a result of {type.name} cannot be stored in an `out` of {output.dtype.name}"
            )
        items.put(context, output, StaticObject(Ellipsis), result, "`out`")
    return out if outputs else found


def _interpolate(
    method: StaticObject,
    context: Context,
    table: AbstractValue,
    /,
    *point: AbstractValue,
    **named: AbstractValue,
) -> AbstractValue:
    """On arrays it means what it does in Python."""
    name, cls = method.value.__name__, type(getattr(table, "value", None)).__name__

    def compute(*numbers: AbstractValue) -> AbstractValue:
        with _as_item(context):
            return calls.call(context, method, (table, *numbers), named)

    if cls == "Grid" and len(point) == 1 and isinstance(point[0], Tuple):
        point = point[0].items
    elif cls == "Grid" and len(point) == 1 and len(vectors.sizes_of(point[0])) > 1:
        rank = operators.known_integer(
            context,
            static_objects.follow(context, cast(StaticObject, table), "field", "_ndim") or NONE,
            "a rank",
        )
        vectors.require_equal(
            context,
            vectors.sizes_of(point[0])[-1],
            integer(rank),
            "the points have the wrong length",
        )
        keys = (Tuple((StaticObject(Ellipsis), literal(axis))) for axis in range(rank))
        point = tuple(items.get(context, point[0], key) for key in keys)
    point = tuple(elements.unwrapped(context, each) for each in point)
    is_one = cls == "Grid" and len(point) == 1
    point = point if is_one else tuple(_as_grid(context, each) for each in point)
    if is_one or not any(map(vectors.sizes_of, point)):
        return _for_host(context, compute(*point)) if context.on_host else compute(*point)
    moves_axes = isinstance(table, StaticObject) and static_objects.ask(
        context, table, "field", "_axis"
    )
    if method.value.__qualname__.startswith("Surface") or moves_axes:
        context.fail(
            "this interpolator takes only numbers in a `tr.jit` function", "Call it in a loop."
        )
    return _mapped(context, compute, point, _ORDERS[name])


def _formula(
    maker: StaticObject, context: Context, text: AbstractValue, /, *, fma: AbstractValue = NONE
) -> AbstractValue:
    options = {} if is_none(fma) else {"fma": fma}
    return Partial(StaticObject(maker.value.__globals__["compute"]), (text,), options)


def _planned(
    function: StaticObject, context: Context, /, *given: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    """A request, whose result's type the library gives for small samples."""
    forms, name = RESULT_FORMS.load(), function.value.__name__
    if name in ("reduce", "scan"):
        if context.derivative_order:
            return differentiated.operation(context, name, given, named)
        return libraries.call(context, function, given, named, getattr(forms, name))
    text = given[0] if given else NONE
    if name == "__call__":
        function, given = cast(StaticObject, text), ()
        text = static_objects.follow(context, function, "field", "_text") or NONE
    if (source := text_of(text)) is None:
        context.fail("the text of a formula must be known at compile time")
    try:
        output = named.get(forms.output_of(source))
    except (TypeError, ValueError) as error:
        context.fail(str(error))
    if context.derivative_order:
        fma = static_objects.follow(context, function, "field", "_fma") if not given else None
        fma = named.pop("fma", fma) if not forms.names_fma(source) else fma
        chosen = None if fma is None or is_none(fma) else bool(getattr(fma, "known", None))
        return differentiated.formula(context, source, chosen, named, lambda: _as_item(context))

    def formula(*_: Any, **arguments: Any) -> Any:
        return forms.formula(source, arguments)

    if not isinstance(output, Array):
        return libraries.call(context, function, given, named, formula)
    context.written |= output.origins

    def run(forms: AbstractValue) -> AbstractValue:
        requests.call(context, function, given, dict(zip(named, forms.children(), strict=True)))
        return NONE

    requests.for_each_form(context, Tuple(tuple(named.values())), run)
    return output

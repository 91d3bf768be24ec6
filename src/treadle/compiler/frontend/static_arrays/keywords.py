"""The options that many of NumPy's functions share: `out`, `where`, `dtype`, `order` and `copy`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import builtins, calls, elements, flow, heap, items, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import layouts, mutation, striding, vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    StaticObject,
    Tuple,
    Vector,
    is_none,
    literal,
    text_of,
)

_CAST_AFTER = (np.concatenate, np.stack, np.hstack, np.vstack, np.linspace, np.logspace)
_CAST_BEFORE = (np.var, np.std, np.nansum, np.nanprod, np.nanmean, np.trace)
_WITH_OUT = (np.matmul, np.dot, np.cumsum, np.cumprod)
_MAKERS = (
    *(np.array, np.asarray, np.astype, np.copy, np.eye, np.empty, np.full, np.ones, np.zeros),
    *(np.empty_like, np.full_like, np.ones_like, np.zeros_like),
)


def call(
    context: Context,
    function: Any,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """The call, by way of one with an option less. None if it has no such option."""

    def run(function: Any, *given: AbstractValue, without: str = "") -> AbstractValue:
        rest = {name: aval for name, aval in keywords.items() if without and name != without}
        return calls.call(context, StaticObject(function), given, rest)

    is_ufunc, out = isinstance(function, np.ufunc), keywords.get("out")
    if isinstance(out, Tuple) and len(out.items) == 1:
        out = out.items[0]
    if (dtype := keywords.get("dtype")) is not None:
        if is_ufunc or function in _CAST_BEFORE:
            count = getattr(function, "nin", 1) * (not is_none(dtype))
            cast = [run(np.astype, each, dtype) for each in arguments[:count]]
            return run(function, *cast, *arguments[count:], without="dtype")
        if function in _CAST_AFTER:
            result = run(function, *arguments, without="dtype")
            if function is np.linspace and not is_none(dtype):
                is_whole = builtins.dtype_of(context, dtype).is_integer
                result = run(np.floor, result) if is_whole else result
            return result if is_none(dtype) else run(np.astype, result, dtype)
    if is_ufunc and out and not is_none(out) and keywords.keys() == {"out", "where"}:
        return stored(context, _where(context, function, arguments, keywords["where"], out), out)
    if isinstance(out, Tuple) and len(out.items) == getattr(function, "nout", 1):
        pairs = zip(run(function, *arguments, without="out").children(), out.items, strict=True)
        return Tuple(tuple(stored(context, *pair) for pair in pairs))
    if isinstance(out, Array) and context.on_host and function in _WITH_OUT:
        from treadle.compiler.frontend.host import outputs

        def by_temporary() -> None:
            stored(context, run(function, *arguments, without="out"), out)

        outputs.with_out(context, function, arguments, {**keywords, "out": out}, by_temporary)
        return out
    if isinstance(out, Array) and context.on_host and function is np.concatenate:
        from treadle.compiler.frontend.static_arrays import reshaping

        rest = {name: aval for name, aval in keywords.items() if name != "out"}
        if rest.keys() <= {"axis"} and 0 < len(arguments) + len(rest) <= 2:
            return stored(context, reshaping.joined(context, out, *arguments, **rest), out)
    if out is not None:
        result = run(function, *arguments, without="out")
        return result if is_none(out) else stored(context, result, out)
    if (order := keywords.get("order")) is not None:
        if context.on_host and function in _MAKERS and text_of(order) in ("C", "F", "K"):
            made = run(function, *arguments, without="order")
            return _in_order(context, made, text_of(order), any(made is each for each in arguments))
        if text_of(order) == "C" and function in (*_MAKERS, np.reshape, np.ravel):
            return run(function, *arguments, without="order")
        if function in (np.reshape, np.ravel) and text_of(order) == "F" and len(keywords) == 1:
            shape = arguments[1:]
            shape = shape[0].children() if shape and isinstance(shape[0], Tuple) else shape
            turned = run(function, run(np.transpose, arguments[0]), *shape[::-1])
            return run(np.transpose, turned)
    if "copy" in keywords and function in (np.array, np.asarray, np.astype):
        copy = keywords["copy"]
        copies = not is_none(copy) and operators.known_integer(context, copy, "`copy`")
        own = np.astype if function is np.astype else np.array
        if "ndmin" in keywords and not copies:
            made = run(np.asarray, *arguments[:1], *arguments[1:] or [keywords.get("dtype", NONE)])
            wanted = operators.known_integer(context, keywords["ndmin"], "`ndmin`")
            spare = tuple(map(literal, range(wanted - len(vectors.sizes_of(made)))))
            return run(np.expand_dims, made, Tuple(spare)) if spare else made
        return run(own if copies else np.asarray, *arguments, without="copy")
    if "copy" in keywords and function is np.nan_to_num:
        result = run(function, *arguments, without="copy")
        in_place = not operators.known_integer(context, keywords["copy"], "`copy`")
        is_array = bool(vectors.sizes_of(result))
        return stored(context, result, arguments[0]) if in_place and is_array else result
    return None


def _in_order(
    context: Context, made: AbstractValue, name: str | None, is_old: bool
) -> AbstractValue:
    if not isinstance(made, Array) or name == "K":
        return made
    order = layouts.fortran(len(made.shape)) if name == "F" else ()
    if is_old:
        return striding.contiguous(context, made, order)
    return made if layouts.order_of(made) == order else striding.copied(context, made, order)


def _where(
    context: Context,
    ufunc: np.ufunc,
    arguments: Sequence[AbstractValue],
    mask: AbstractValue,
    out: AbstractValue,
) -> AbstractValue:
    """It is not applied where the mask is false, so it cannot raise there."""

    def element(keeps: AbstractValue, old: AbstractValue, *given: AbstractValue) -> AbstractValue:
        taken = operators.truth(context, keeps)
        return flow.choose(
            context, taken, lambda: vectors.apply(context, ufunc, *given), lambda: old
        )

    return vectors.elementwise(context, element, mask, out, *arguments)


def stored(context: Context, result: AbstractValue, out: AbstractValue) -> AbstractValue:
    """`out`, once it holds the result."""
    if not isinstance(out, Vector | Array):
        context.fail(f"`out` must be an array, not {out.describe()}")
    found = (
        vectors.kind_of(result)
        if isinstance(result, Vector | Array)
        else elements.kind_as_number(context, result, "a result")
    )
    if not mutation.fits(found, vectors.kind_of(out)):
        context.fail(f"`out` cannot hold {found[0].name} values, since it is {out.describe()}")
    items.put(context, out, StaticObject(...), result, "`out`")
    return heap.current(context, out)

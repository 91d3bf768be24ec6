"""Formulas, reductions and scans under differentiation, to which a request is opaque."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import calls, elements
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import requests
from treadle.compiler.frontend.result_types import type_of
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Complex,
    Compound,
    Method,
    Scalar,
    StaticObject,
    Tuple,
    literal,
)
from treadle.compiler.ir.nodes import Value
from treadle.compiler.ir.types import INT64, Type
from treadle.errors import CompileError
from treadle.hooks import COMPILED_FORMULAS, COMPILED_OPERATIONS


def operation(
    context: Context, name: str, given: Sequence[AbstractValue], named: Mapping[str, AbstractValue]
) -> AbstractValue:
    library = COMPILED_OPERATIONS.load()
    function = library.reduced if name == "reduce" else library.scanned
    return calls.call(context, StaticObject(function), given, named)


def formula(
    context: Context,
    text: str,
    fma: bool | None,
    named: Mapping[str, AbstractValue],
    as_item: Callable[[], AbstractContextManager[None]],
) -> AbstractValue:
    library = COMPILED_FORMULAS.load()
    described = {name: _described(context, aval) for name, aval in named.items()}

    def result_of(name: str, operands: Sequence[Any]) -> Any:
        found = None
        with context.appending_to([]), as_item():
            samples = [
                _unknown(context, x) if isinstance(x, type) else literal(x) for x in operands
            ]
            found = type_of(context, calls.call(context, named[name], samples))
        return found

    try:
        form = library.form_for(text, fma, described, result_of)
    except CompileError:
        raise
    except (TypeError, ValueError) as error:
        context.fail(str(error))
    if context.derivative_modes == ("reverse",) and form.suits_the_planner:
        return _by_the_planner(context, (StaticObject(text), StaticObject(fma)), named, form.result)
    sizes: list[AbstractValue] = [StaticObject("numbers_for"), StaticObject(form.description)]
    for name, aval in named.items():
        if isinstance(aval, Array):
            sizes += [Scalar(size, True) for size in aval.shape]
        elif isinstance(aval, Compound) or name in form.integers:
            sizes += aval.arguments if isinstance(aval, Compound) else [aval]
    answers = [(INT64, -1)] * form.count
    found = requests.call(context, requests.Named("for_formulas"), sizes, {}, answers, stays=True)
    numbers = Tuple(tuple(elements.as_python(context, number) for number in found))
    return calls.call(context, StaticObject(library.run), (StaticObject(form), numbers), named)


def _by_the_planner(
    context: Context,
    formula: Sequence[AbstractValue],
    named: Mapping[str, AbstractValue],
    result: tuple[np.dtype[Any], int],
) -> AbstractValue:
    """The value is one request, and so is the gradient by each argument that varies."""
    from treadle.compiler.frontend.derivatives import custom, trees

    names = [n for n, aval in named.items() if trees.is_leaf(aval)]
    names = [n for n in names if getattr(named[n], "known", None) is None]

    def request(given: AbstractValue, dtype: Any, rank: int, *more: AbstractValue) -> AbstractValue:
        arguments = {**named, **dict(zip(names, given.children(), strict=True))}
        answer = cast(Type, elements.type_of(dtype)), rank or -1

        def ask(own: AbstractValue) -> AbstractValue:
            keywords = dict(zip(arguments, own.children(), strict=True))
            routine = requests.Named("for_formulas")
            positional = (StaticObject("planned"), *formula, *more)
            return requests.call(context, routine, positional, keywords, [answer])[0]

        return requests.for_each_form(context, Tuple(tuple(arguments.values())), ask)

    def pulled(given: AbstractValue, cotangent: AbstractValue) -> AbstractValue:
        def gradient(name: str, leaf: AbstractValue, _: Context) -> AbstractValue:
            if not isinstance(leaf, Array):
                return request(given, np.dtype(float), 0, StaticObject(name), cotangent)
            dtype = elements.numpy_dtype(leaf.dtype)
            return request(given, dtype, len(leaf.shape), StaticObject(name), cotangent)

        pairs = zip(names, given.children(), strict=True)
        return Tuple(tuple(Method(functools.partial(gradient, *pair)) for pair in pairs))

    varying = Tuple(tuple(named[name] for name in names))
    return custom.with_rule(
        context, varying, lambda given: (request(given, *result), given), pulled
    )


def _described(context: Context, aval: AbstractValue) -> tuple[Any, ...]:
    if isinstance(aval, Array):
        return "array", elements.numpy_dtype(aval.dtype).name, len(aval.shape)
    if isinstance(aval, Scalar | Complex):
        return "number", np.bool_ if (cls := type_of(context, aval)) is bool else cls
    return ("range",) if isinstance(aval, Compound) and aval.kind == "range" else ("function",)


def _unknown(context: Context, cls: type) -> AbstractValue:
    type = elements.type_of(np.dtype(cls))
    assert type is not None
    parts = [
        Scalar(Value(elements.part_type(type)), cls in (int, float, complex)) for _ in range(2)
    ]
    return Complex(*parts) if type.kind == "c" else parts[0]

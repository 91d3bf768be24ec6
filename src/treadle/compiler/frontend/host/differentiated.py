"""Formulas, reductions and scans under differentiation, to which a request is opaque."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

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
    Scalar,
    StaticObject,
    Tuple,
    literal,
)
from treadle.compiler.ir.nodes import Value
from treadle.compiler.ir.types import INT64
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

    def result_of(name: str, operands: Sequence[Any]) -> Any:
        found = None
        with context.appending_to([]), as_item():
            samples = [
                _unknown(context, x) if isinstance(x, type) else literal(x) for x in operands
            ]
            found = type_of(context, calls.call(context, named[name], samples))
        return found

    described = {name: _described(context, aval) for name, aval in named.items()}
    try:
        form = library.form_for(text, fma, described, result_of)
    except CompileError:
        raise
    except (TypeError, ValueError) as error:
        context.fail(str(error))
    sizes: list[AbstractValue] = [StaticObject(form.description)]
    for name, aval in named.items():
        if isinstance(aval, Array):
            sizes += [Scalar(size, True) for size in aval.shape]
        elif isinstance(aval, Compound) or name in form.integers:
            sizes += aval.arguments if isinstance(aval, Compound) else [aval]
    answers = [(INT64, -1)] * form.count
    found = requests.call(context, requests.Named("for_formulas"), sizes, {}, answers, stays=True)
    numbers = Tuple(tuple(elements.as_python(context, number) for number in found))
    return calls.call(context, StaticObject(library.run), (StaticObject(form), numbers), named)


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

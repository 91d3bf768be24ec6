"""Host code's calls of heavy routines under a derivative, by rules in the kernel language."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives import custom, trees
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import AbstractValue, StaticObject, Tuple, is_none
from treadle.language.ndarrays import differentials


def _fits(routine: Any, arguments: Sequence[object], keywords: Mapping[str, object]) -> bool:
    try:
        inspect.signature(routine).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _each(context: Context, routine: Any, result: AbstractValue) -> AbstractValue:
    if not isinstance(result, Tuple):
        return calls.routine(context, routine, result)
    return replace(result, items=tuple(_each(context, routine, part) for part in result.items))


def _as_complex(x: Any) -> Any:
    return x + 0j


def _as_real(x: Any) -> Any:
    return x.real


def _is_real(result: Any, argument: Any) -> Any:
    return not np.iscomplexobj(argument) and not result.imag.any()


def by_rule(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """None if the routine has no rule, so that only a constant may be passed to it."""
    name = differentials.name_of(function.value)
    tables: Any = differentials
    if name.startswith("scipy.") and name not in differentials.RULES:
        from treadle.language.ndarrays import scipy_differentials

        tables = scipy_differentials
    # SciPy only allows itself to overwrite, and a rule needs the arguments as they were.
    keywords = {
        k: aval for k, aval in keywords.items() if not k.startswith(("overwrite", "workers"))
    }
    if (other := tables.EQUIVALENTS.get(name)) and _fits(other, arguments, keywords):
        found = calls.call_function(context, StaticObject(other), arguments, keywords)
        if not is_none(found):
            return found
    rule = tables.RULES.get(name)
    if rule and keywords and len(arguments) < rule.skipped + rule.arity:
        names = [*inspect.signature(function.value).parameters][: rule.skipped + rule.arity]
        arguments = (
            *arguments,
            *(keywords.pop(k) for k in names[len(arguments) :] if k in keywords),
        )
    if rule is None or len(arguments) < rule.skipped + rule.arity:
        return None
    ahead, arguments = arguments[: rule.skipped], arguments[rule.skipped :]
    given = Tuple(tuple(vectors.operand(context, aval) for aval in arguments[: rule.arity]))
    if not any(map(trees.is_leaf, given.items)):
        return None
    options = tuple(arguments[rule.arity :])

    def forward(frozen: AbstractValue) -> tuple[AbstractValue, AbstractValue]:
        result = calls.call(context, function, (*ahead, *frozen.children(), *options), keywords)
        if rule.may_be_real:
            result = _each(context, _as_complex, result)
        return result, Tuple((function, result, *frozen.children()))

    def apply(
        routine: object, known: AbstractValue, change: Sequence[AbstractValue]
    ) -> AbstractValue:
        avals = (*known.children(), *change, *ahead, *options)
        return calls.call_function(context, StaticObject(routine), avals, keywords)

    def pushed(known: AbstractValue, tangents: AbstractValue) -> AbstractValue:
        return apply(rule.jvp, known, tangents.children())

    def pulled(known: AbstractValue, cotangent: AbstractValue) -> AbstractValue:
        return apply(rule.vjp, known, (cotangent,))

    found = custom.with_rule(context, given, forward, pulled if context.pulls_back else pushed)
    if rule.may_be_real:
        first = found.items[0] if isinstance(found, Tuple) else found
        is_real = operators.truth(context, calls.routine(context, _is_real, first, *given.items))
        return flow.choose(context, is_real, lambda: _each(context, _as_real, found), lambda: found)
    return found

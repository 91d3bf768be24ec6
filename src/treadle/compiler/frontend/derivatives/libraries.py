"""Host code's calls of heavy routines under a derivative, by rules in the kernel language."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.compiler.frontend import calls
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

    is_reverse = context.derivative_modes[-1] != "forward"
    return custom.with_rule(context, given, forward, pulled if is_reverse else pushed)

"""Host code's calls of heavy routines under a derivative, by rules in the kernel language."""

import functools
from collections.abc import Mapping, Sequence

from treadle.compiler.frontend import calls
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives import custom, trees
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import AbstractValue, StaticObject, Tuple
from treadle.language.ndarrays import differentials


def by_rule(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """None if the routine has no rule, so that only a constant may be passed to it."""
    name = differentials.name_of(function.value)
    if other := differentials.EQUIVALENTS.get(name):
        return calls.call_function(context, StaticObject(other), arguments, keywords)
    rule = differentials.RULES.get(name)
    if rule is None or len(arguments) < rule.arity:
        return None
    given = Tuple(tuple(vectors.operand(context, aval) for aval in arguments[: rule.arity]))
    if not any(map(trees.is_leaf, given.items)):
        return None
    if context.derivative_modes[-1] == "transpose" and not rule.vjp:
        with custom.outside_innermost(context):
            return calls.call(context, function, arguments, keywords)
    options = tuple(arguments[rule.arity :])

    def forward(frozen: AbstractValue) -> tuple[AbstractValue, AbstractValue]:
        result = calls.call(context, function, (*frozen.children(), *options), keywords)
        return result, Tuple((function, result, *frozen.children()))

    def apply(
        routine: object, known: AbstractValue, change: Sequence[AbstractValue]
    ) -> AbstractValue:
        avals = (*known.children(), *change, *options)
        return calls.call_function(context, StaticObject(routine), avals, keywords)

    def pushed(known: AbstractValue, tangents: AbstractValue) -> AbstractValue:
        return apply(rule.jvp, known, tangents.children())

    def pulled(known: AbstractValue, cotangent: AbstractValue) -> AbstractValue:
        if rule.vjp:
            return apply(rule.vjp, known, (cotangent,))
        with context.holding(known):
            return custom.transposed(context, functools.partial(pushed, known), given, cotangent)

    is_reverse = context.derivative_modes[-1] != "forward"
    return custom.with_rule(context, given, forward, pulled if is_reverse else pushed)
